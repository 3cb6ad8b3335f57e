/* A box of a fusion as a program for tiles.
 *
 * The steps form sections: one for what is the same everywhere, and then by turns a stage, which
 * runs once per group, and a sweep, which runs for each of the group's tiles. A stage begins by
 * finishing the reductions of the sweep before it. */
#ifndef TENON_CPU_PLAN_H
#define TENON_CPU_PLAN_H

#include "backends/cpu/tuned/fusion/lower.h"
#include "backends/cpu/tuned/native/assembler.h"

typedef enum cpu_step_kind {
    CPU_STEP_MAP,
    CPU_STEP_CHAIN,  /* several MAP steps as one function of machine code */
    CPU_STEP_LOAD,   /* points the register at the operand's memory where it can, else copies */
    CPU_STEP_AIM,    /* points the register at the result's memory where it can */
    CPU_STEP_STORE,  /* copies the register to the result, unless it is there already */
    CPU_STEP_RECALL, /* points the register at this tile's part of a value kept between sweeps */
    CPU_STEP_GATHER, /* like a LOAD, from a table */
    CPU_STEP_SCAN,   /* the second source holds its carries */
    CPU_STEP_IOTA,
    CPU_STEP_RESET,
    CPU_STEP_FOLD,
    CPU_STEP_FINISH,
} cpu_step_kind;

typedef void cpu_chain_function(const cpu_lanes *lanes, int64_t rows, int64_t row_bytes);

typedef struct cpu_step {
    cpu_step_kind kind;
    bool has_rows; /* whether it works on all of the tile's rows, or on one */
    bool has_columns;
    bool is_packed; /* then it has neither */
    bool direct;    /* LOAD, GATHER, AIM: the memory has the layout of a register */
    bool is_placed; /* an AIM or a RECALL has just said where the target is */
    /* The part of each lookahead, out of CPU_SHARES, that this step requests from memory. */
    int16_t first_share;
    int16_t end_share;
    int32_t target;
    int32_t sources[CPU_MOST_SOURCES];
    int32_t source_count;
    int32_t stream;
    int32_t op; /* MAP: as in cpu_value */
    tn_dtype type;
    int32_t chain_length; /* if it is the first step of a chain; else 0 */
    size_t entries[2];    /* CHAIN: where its function lies in the code, and its bypassing one */
    cpu_map_loop *loop;
    const cpu_reducer *reducer;
    const cpu_scanner *scanner;
    uint64_t later_reads; /* AIM: a bit for each operand that is read later */
} cpu_step;

/* Each value has a register. A reduction has a second one, for its totals, and a scan for its
 * carries. */
typedef struct cpu_register {
    int32_t width;
    bool has_rows;
    bool has_columns;
    bool is_packed;
    bool kept;      /* from one sweep to another, for all of the group's tiles */
    bool transient; /* its memory is free for others after its last use */
    bool is_constant;
    bool is_in_chain;     /* it lives within one chain, and so has no memory */
    bool bypasses_caches; /* when its chain runs from its bypassing entry */
    int64_t bits;         /* of a constant */
    int64_t offset;       /* in the workspace, or among the constants */
    int64_t bytes;        /* for one tile */
    ptrdiff_t step;
    ptrdiff_t pitch;
    int32_t request_distance; /* unless it is 0, a chain requests the memory this far ahead */
    int64_t partial_offset;   /* of totals, in a part's share of the scratch */
} cpu_register;

enum { CPU_SHARES = 1024, CPU_MOST_LOOKAHEADS = 12 };

/* A stream whose later tiles are requested while the present one is being computed. The processor's
 * own prefetcher rests during all the steps that touch no memory. */
typedef struct cpu_lookahead {
    int32_t stream;
    int64_t distance; /* in bytes from the present tile */
    int64_t lines;
} cpu_lookahead;

typedef struct cpu_kept_lanes {
    const char *workspace; /* that they point into */
    cpu_lanes lanes[];
} cpu_kept_lanes;

typedef struct cpu_plan {
    cpu_nest nest;
    int32_t operand_count;
    int native_bytes; /* of a vector in the machine code of chains; 0 for no chains */
    const char *code;
    cpu_step *steps;
    int32_t step_count;
    int32_t *section_starts;
    int32_t sweep_count;
    cpu_register *registers;
    int32_t register_count;
    char *constants;
    /* A sweep is cut into this many parts when there are too few groups for the threads. Parts of
     * a reduction meet after each sweep, through totals in the scratch. */
    int64_t parts;
    int64_t partial_bytes;
    int64_t first_partial; /* in the scratch */
    int64_t workspace_bytes;
    int32_t threads;
    /* A plan for one thread keeps its table of lanes, since filling that would be much of a tiny
     * launch. It is filled again when the workspace moves. */
    cpu_kept_lanes *kept_lanes;
    cpu_lookahead lookaheads[CPU_MOST_LOOKAHEADS];
    int32_t lookahead_count;
    /* The streams of gathers whose rows are requested in the same way, going by their guides. */
    int32_t far_gathers[CPU_MOST_LOOKAHEADS];
    int32_t far_gather_count;
    uint64_t chain_bypasses; /* a bit for each result that its chain can write past the caches */
} cpu_plan;

enum { CPU_UNIFORM_SECTION = 0 };

static inline int32_t cpu_stage_section(int32_t stage) {
    return 1 + 2 * stage;
}

static inline int32_t cpu_sweep_section(int32_t sweep) {
    return 2 + 2 * sweep;
}

static inline bool cpu_step_reads(const cpu_step *step, int32_t source) {
    for (int32_t i = 0; i < step->source_count; i++) {
        if (step->sources[i] == source) {
            return true;
        }
    }
    return false;
}

/* How many steps it stands for: all of its chain, or itself. */
static inline int32_t cpu_step_span(const cpu_step *step) {
    return step->chain_length ? step->chain_length : 1;
}

/* Writes the steps and registers anew. With `keep`, values that a later sweep needs are kept rather
 * than computed again. These return false when memory has run out. */
bool cpu_plan_schedule(cpu_plan *plan, const cpu_code *code, bool keep);
/* A part of that. It orders the steps so that those of each chain follow each other. */
bool cpu_plan_form_chains(cpu_plan *plan);
/* Gives the registers their memory, for the nest's present tiles. */
bool cpu_plan_place(cpu_plan *plan);
/* Once they are placed, makes one step of each chain and appends its function to `code`. */
bool cpu_plan_write_chains(cpu_plan *plan, x86_code *code);

/* Chooses the lookaheads, and the results that bypass the caches. */
void cpu_plan_traffic(cpu_plan *plan, const tn_backend_device *device);

void cpu_plan_run(const tn_backend_device *device, const cpu_plan *plan, const tn_call *call);

#endif
