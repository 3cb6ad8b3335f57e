/* A plan: an executable whose steps still use logical buffers. `fuse` makes it, giving every stored
 * value a buffer of its own; `schedule` merges buffers; `memory` gives each a place. */
#ifndef TENON_CORE_COMPILE_IR_PLAN_H
#define TENON_CORE_COMPILE_IR_PLAN_H

#include "core/compile/ir/executable.h"

/* Bytes that one run needs for a while. */
struct tn_logical_buffer {
    tn_logical_buffer *merged; /* the buffer that it has become part of */
    uint64_t bytes;
    uint64_t offset;
    int64_t slot; /* -1 until it has one */
    int64_t first_step;
    int64_t last_step;
    int32_t first_location; /* in its first step */
    int32_t readers;        /* for `batch` to count in */
    const void *constant;
};

typedef struct tn_plan {
    tn_arena *arena; /* running out of it shows in `failed` */
    tn_executable *executable;
    TN_VECTOR(tn_logical_buffer *) buffers;
    tn_logical_buffer *slot_buffers;    /* for the parameters and outputs */
    TN_VECTOR(struct tn_plan *) bodies; /* of its loops and branches */
    bool is_loop_body;
} tn_plan;

/* Gives the plan a new executable with the block's slots and no steps, in place of any it had. */
tn_status tn_plan_start(tn_plan *plan, tn_device *device, const tn_lowered *lowered);
/* A new buffer, or NULL. */
tn_logical_buffer *tn_plan_add_buffer(tn_plan *plan, uint64_t bytes);

/* The buffer at one of a step's locations, after any merging. */
static inline tn_logical_buffer *tn_step_buffer(const tn_step *step, size_t location) {
    tn_logical_buffer *buffer = step->locations[location].buffer;
    while (buffer->merged) {
        if (buffer->merged->merged) {
            buffer->merged = buffer->merged->merged;
        }
        buffer = buffer->merged;
    }
    return buffer;
}

static inline bool tn_buffer_is_temporary(const tn_logical_buffer *buffer) {
    return buffer->slot < 0 && !buffer->constant;
}

/* Whether the step is the copy that leaves a final value in a slot. */
static inline bool tn_step_writes_slot(const tn_plan *plan, const tn_step *step) {
    const tn_logical_buffer *target = step->is_copy ? step->locations[1].buffer : NULL;
    return target && target >= plan->slot_buffers &&
           target < plan->slot_buffers + plan->executable->first_slab;
}

/* Sets every buffer's first and last step. A slot's are those of what it held at the start. */
void tn_plan_find_lifetimes(tn_plan *plan);
/* Appends a line for each step, with the buffers that it uses. */
void tn_plan_print(const tn_plan *plan, tn_text *text);

#endif
