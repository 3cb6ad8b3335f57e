/* What compiling makes of one block with known extents: a list of steps over numbered slots.
 *
 * The slots are, in order: the block's parameters, the outputs that are not tied to one of those,
 * the slabs of workspace, and the constants. A program's parameters are its inputs, its variables
 * and its status word. Whoever runs it binds all but the last kind. An executable
 * holds no reference to its device or to a variable. */
#ifndef TENON_CORE_COMPILE_IR_EXECUTABLE_H
#define TENON_CORE_COMPILE_IR_EXECUTABLE_H

#include "core/compile/ir/call.h"
#include "core/compile/ir/lowered.h"

#include <tenon/program.h>

typedef struct tn_executable tn_executable;
typedef struct tn_logical_buffer tn_logical_buffer;

typedef struct tn_binding {
    tn_buffer buffer;
    uint64_t offset;
} tn_binding;

typedef struct tn_slot {
    tn_type type; /* of the first two kinds, if known */
    uint64_t bytes;
    bool is_used;
    bool is_written;
} tn_slot;

/* Where a view lies. */
typedef struct tn_location {
    union {
        tn_logical_buffer *buffer; /* until the pass `memory` */
        size_t slot;
    };
    uint64_t offset;
} tn_location;

typedef enum tn_step_kind {
    TN_STEP_KERNEL,
    TN_STEP_FALLBACK,
    TN_STEP_HOST,
    TN_STEP_WHILE,  /* children: the condition, the body */
    TN_STEP_REPEAT, /* the body */
    TN_STEP_CASE,   /* the branches; the first view is the index */
} tn_step_kind;

typedef struct tn_child {
    tn_executable *executable;
    const size_t *locations; /* the step's location for each slot, up to the constants */
} tn_child;

typedef struct tn_step {
    tn_step_kind kind;
    tn_call *call;
    tn_location *locations; /* one per view, then scratch */
    size_t location_count;
    const tn_kernel *kernel;
    void *state;
    bool is_prepared;
    bool is_copy; /* of all of one buffer to all of another */
    uint64_t scratch_bytes;
    uint64_t *may_alias; /* until `prepare`: NULL, or the most that the plugin can allow */
    double flops;
    const tn_op_def *def; /* of a host step */
    tn_object *object;
    tn_child *children;
    size_t child_count;
    int64_t repeats;
    const tn_slot_window *windows;
    size_t window_count;
    bool may_overrun;    /* as in tn_control */
    int64_t last_length; /* the steps that a loop with a condition took when it last ran */
} tn_step;

#define TN_RECORDINGS 4

/* Kernels and counted loops of them in a row, which the plugin can replay, or else one step. */
typedef struct tn_segment {
    size_t first;
    size_t count;
    uint64_t launches; /* 0 if it cannot be recorded */
    bool is_replayable;
    size_t next_entry;
    struct tn_recording {
        uint64_t key; /* of the bindings; seen once if there is no handle yet */
        bool is_current;
        void *handle;
    } recordings[TN_RECORDINGS];
} tn_segment;

struct tn_executable {
    tn_arena arena;
    tn_device *device;
    tn_probe probe;
    TN_VECTOR(tn_step) steps;
    TN_VECTOR(tn_segment) segments;
    /* Of a loop's body. Its last `swap_count` steps are copies in no segment, whose two slots trade
     * memory after each step instead. The `count` of `batch` is in steps of the loop. */
    size_t swap_count;
    tn_segment batch;
    TN_VECTOR(tn_slot) slots;
    TN_VECTOR(tn_executable *) children;
    TN_VECTOR(tn_object *) objects;
    tn_binding *bindings;
    const size_t *output_slots;
    size_t first_output;
    size_t first_slab;
    size_t first_constant;
    /* Itself or in a child. The first counts calls of host functions too. */
    bool has_collectives;
    bool calls_host;
    uint64_t decomposed_ops;
};

/* Of a program's executable. */
static inline size_t tn_status_slot(const tn_executable *executable) {
    return executable->first_output - 1;
}

void tn_executable_free(tn_executable *executable);

/* Appends a line's worth about a step, for logs and timelines. */
void tn_step_format(const tn_step *step, tn_text *text);
/* Appends a line for each step, with its slots and offsets. */
void tn_executable_print(const tn_executable *executable, tn_text *text);

#endif
