/* The instructions for each op that can be part of a chain. They give the bits that its loop does.
 */
#ifndef TENON_CPU_INSTRUCTIONS_H
#define TENON_CPU_INSTRUCTIONS_H

#include "backends/cpu/tuned/loops.h"
#include "backends/cpu/tuned/native/assembler.h"

/* The vector registers below this number, and the mask registers below the next, belong to the
 * present op. */
enum { CPU_FIRST_FREE_VECTOR = 3, CPU_FIRST_FREE_MASK = 2 };

/* One op with its registers. The target may be any of the operands. */
typedef struct cpu_operation {
    int32_t op;
    tn_dtype type;
    int target; /* a vector register; negative if only the mask is wanted */
    /* The last may be in memory if cpu_reads_memory says so; the others are in vector registers. */
    x86_operand operands[3];
    /* With AVX-512, a mask register or 0. A comparison leaves its truths there too, and a select
     * finds its condition there instead. */
    int mask;
} cpu_operation;

/* `vector_bytes` is as in x86_code. */
bool cpu_has_instructions(int vector_bytes, int32_t op, tn_dtype type);
bool cpu_reads_memory(int32_t op, tn_dtype type);
bool cpu_commutes(int32_t op, tn_dtype type);

static inline bool cpu_op_compares(int32_t op) {
    return op >= CPU_OP_EQUAL && op <= CPU_OP_LESS_OR_EQUAL;
}

/* The code must begin with the constants that the instructions read. */
void cpu_write_shared_constants(x86_code *code);
/* A vector with these bits in each lane. It must not lie in the path of execution. */
x86_operand cpu_write_constant(x86_code *code, uint32_t bits);
void cpu_write_operation(x86_code *code, const cpu_operation *it);
void cpu_write_load(x86_code *code, int number, x86_operand source);
/* Past the caches, the target must be aligned. */
void cpu_write_store(x86_code *code, x86_operand target, int number, bool past_caches);

#endif
