/* The memory of a loop's or a branch's bodies, each an executable of its own within one step. */
#include "core/base/status.h"
#include "core/compile/memory/memory.h"

typedef TN_VECTOR(tn_location) location_list;

/* Gives each slot an operand of the step, one of its results, or a new buffer. */
static const size_t *bind_body(tn_plan *plan, const tn_step *step, const tn_executable *body,
                               location_list *locations) {
    tn_arena *arena = &plan->executable->arena;
    size_t *indices = TN_NEW(arena, size_t, body->first_constant);
    if (!indices) {
        return NULL;
    }
    bool gives_results = step->kind != TN_STEP_WHILE;
    for (int32_t i = 0; gives_results && i < step->call->result_count; i++) {
        indices[body->output_slots[i]] = (size_t)step->call->operand_count + (size_t)i;
    }
    for (size_t slot = 0; slot < body->first_constant; slot++) {
        if (slot < body->first_output) {
            indices[slot] = slot;
        } else if (slot >= body->first_slab || !gives_results) {
            indices[slot] = locations->count;
            tn_logical_buffer *scratch = tn_plan_add_buffer(plan, body->slots.items[slot].bytes);
            (void)TN_PUSH(arena, locations, (tn_location){.buffer = scratch});
        }
    }
    return indices;
}

tn_status tn_bind_bodies(tn_plan *plan) {
    tn_executable *executable = plan->executable;
    for (size_t i = 0; plan->bodies.count && i < executable->steps.count; i++) {
        tn_step *step = &executable->steps.items[i];
        location_list locations = {step->locations, step->location_count, step->location_count};
        for (size_t j = 0; j < step->child_count; j++) {
            tn_child *child = &step->children[j];
            child->locations = bind_body(plan, step, child->executable, &locations);
        }
        step->locations = locations.items;
        step->location_count = locations.count;
    }
    return executable->arena.failed || plan->arena->failed ? tn_out_of_memory() : NULL;
}
