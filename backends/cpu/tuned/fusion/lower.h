/* A fusion's body in machine types. */
#ifndef TENON_CPU_LOWER_H
#define TENON_CPU_LOWER_H

#include "backends/cpu/tuned/fusion/nest.h"

typedef struct cpu_value {
    int32_t op;    /* PARAMETER, CONSTANT, IOTA, LOAD, REDUCE_AXIS, SCAN_AXIS or a machine op */
    tn_dtype type; /* under which `loop` is listed; 0 for a compound */
    int32_t width;
    int32_t operand_count;
    int32_t operands[CPU_MOST_SOURCES];
    int32_t stream;    /* PARAMETER, IOTA, LOAD */
    int64_t immediate; /* CONSTANT: the bits */
    cpu_map_loop *loop;
    const cpu_reducer *reducer;
    const cpu_scanner *scanner;
    uint64_t axes; /* of the nest, along which it varies */
    int32_t stage; /* how many sweeps must have ended before it is known */
    /* It has one lane for each row of a tile, rather than a block. Only gathers read such values.
     */
    bool is_packed;
} cpu_value;

/* Operands come before their users. Values that no result needs may be present. */
typedef struct cpu_code {
    cpu_value *values;
    int32_t count;
    int32_t *results;
    int32_t result_count;
} cpu_code;

bool cpu_can_lower(const cpu_loops *loops, const tn_call *call);
/* Returns false when memory has run out. Either way the caller frees the code. */
bool cpu_lower(const cpu_loops *loops, const cpu_study *study, const cpu_nest *nest,
               cpu_code *out_code);
/* Gives the gathers of rows packed copies of their starts, where it can. */
bool cpu_pack_starts(const cpu_nest *nest, cpu_code *code);
/* `native_bytes` is as in cpu_plan. What chains can do is left to them. */
bool cpu_combine(const cpu_loops *loops, int native_bytes, cpu_code *code);
void cpu_code_free(cpu_code *code);

#endif
