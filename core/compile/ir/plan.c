#include "core/compile/ir/plan.h"

#include "core/base/status.h"

static void add_slot(tn_executable *executable, tn_type type) {
    tn_slot slot = {0};
    if (tn_shape_is_known(type)) {
        slot.type = type;
        slot.type.shape =
            tn_arena_copy(&executable->arena, type.shape, (size_t)type.rank, sizeof(int64_t));
        slot.bytes = (uint64_t)tn_type_count(type) * tn_dtype_size(type.dtype);
    }
    (void)TN_PUSH(&executable->arena, &executable->slots, slot);
}

tn_status tn_plan_start(tn_plan *plan, tn_device *device, const tn_lowered *lowered) {
    tn_executable_free(plan->executable);
    tn_executable *executable = tn_allocate(1, sizeof(*executable));
    *plan = (tn_plan){.arena = plan->arena, .executable = executable};
    if (!executable) {
        return tn_out_of_memory();
    }
    executable->device = device;
    executable->probe = lowered->probe;
    executable->decomposed_ops = lowered->decomposed_ops;
    executable->first_output = lowered->block->parameters.count;
    executable->output_slots = tn_arena_copy(&executable->arena, lowered->output_slots.items,
                                             lowered->output_slots.count, sizeof(size_t));
    for (size_t i = 0; i < executable->first_output; i++) {
        add_slot(executable, lowered->block->parameters.items[i]->type);
    }
    for (size_t i = 0; i < lowered->writes.count; i++) {
        if (lowered->writes.items[i].slot >= executable->first_output) {
            add_slot(executable, lowered->writes.items[i].value->type);
        }
    }
    executable->first_slab = executable->slots.count;
    plan->slot_buffers = TN_NEW(plan->arena, tn_logical_buffer, executable->first_slab);
    if (!plan->slot_buffers || executable->arena.failed) {
        return tn_out_of_memory();
    }
    for (size_t i = 0; i < executable->first_slab; i++) {
        plan->slot_buffers[i] =
            (tn_logical_buffer){.bytes = executable->slots.items[i].bytes, .slot = (int64_t)i};
    }
    for (size_t i = 0; i < lowered->writes.count; i++) {
        executable->slots.items[lowered->writes.items[i].slot].is_written = true;
    }
    for (size_t i = 0; i < lowered->output_slots.count; i++) {
        executable->slots.items[lowered->output_slots.items[i]].is_written = true;
    }
    return NULL;
}

tn_logical_buffer *tn_plan_add_buffer(tn_plan *plan, uint64_t bytes) {
    tn_logical_buffer *buffer = TN_NEW(plan->arena, tn_logical_buffer, 1);
    if (!buffer || !TN_PUSH(plan->arena, &plan->buffers, buffer)) {
        return NULL;
    }
    *buffer = (tn_logical_buffer){.bytes = bytes, .slot = -1};
    return buffer;
}

void tn_plan_find_lifetimes(tn_plan *plan) {
    const tn_executable *executable = plan->executable;
    for (size_t i = 0; i < plan->buffers.count + executable->first_slab; i++) {
        tn_logical_buffer *buffer = i < plan->buffers.count
                                        ? plan->buffers.items[i]
                                        : &plan->slot_buffers[i - plan->buffers.count];
        buffer->first_step = -1;
        buffer->last_step = -1;
    }
    for (size_t i = 0; i < executable->steps.count; i++) {
        const tn_step *step = &executable->steps.items[i];
        for (size_t j = 0; j < step->location_count; j++) {
            tn_logical_buffer *buffer = tn_step_buffer(step, j);
            if (j != 1 || !tn_step_writes_slot(plan, step)) {
                if (buffer->first_step < 0) {
                    buffer->first_step = (int64_t)i;
                    buffer->first_location = (int32_t)j;
                }
                buffer->last_step = (int64_t)i;
            }
        }
    }
}
