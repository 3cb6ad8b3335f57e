/* Steps are first made as if every value had memory of its own, and results were copied to their
 * slots at the end. Merging buffers then removes those copies, and makes kernels work in place. */
#include "core/compile/schedule/schedule.h"

static bool views_coincide(const tn_view *a, const tn_view *b) {
    if (a->rank != b->rank || a->offset != b->offset ||
        tn_dtype_size(a->dtype) != tn_dtype_size(b->dtype)) {
        return false;
    }
    for (int32_t axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] != b->shape[axis] ||
            (a->shape[axis] > 1 && (a->strides[axis] != b->strides[axis] || !a->strides[axis]))) {
            return false;
        }
    }
    return true;
}

/* The part of the step that first writes this buffer. */
static tn_member member_of(const tn_step *step, const tn_logical_buffer *written) {
    return tn_call_member(step->call, written->first_location - step->call->operand_count);
}

/* Whether the step, which first writes `written` and last reads `read`, lets them be one. */
static bool may_overwrite(const tn_step *step, const tn_logical_buffer *read,
                          const tn_logical_buffer *written) {
    if (step->is_copy || !step->may_alias) {
        return step->is_copy;
    }
    const tn_view *views = tn_call_views(step->call);
    const tn_member own = member_of(step, written);
    bool is_own_operand = false;
    for (int32_t result = own.first_result; result < own.end_result; result++) {
        size_t location = (size_t)step->call->operand_count + (size_t)result;
        const tn_logical_buffer *target = tn_step_buffer(step, location);
        if (target == read) {
            return false;
        }
        for (int32_t i = own.first_operand; target == written && i < own.end_operand; i++) {
            int32_t bit = i - own.first_operand;
            if (tn_step_buffer(step, (size_t)i) != read) {
                continue;
            }
            if (bit >= 64 || !(step->may_alias[result] >> bit & 1) ||
                !views_coincide(&views[i], &views[location])) {
                return false;
            }
            is_own_operand = true;
        }
    }
    return is_own_operand || step->call->op != TN_OP_FUSION_BATCH;
}

static void merge(tn_logical_buffer *into, tn_logical_buffer *buffer) {
    buffer->merged = into;
    into->last_step = buffer->last_step;
}

/* Lets results take over the temporaries that their step reads for the last time. */
static void reuse_operands(tn_step *step, int64_t index) {
    size_t operand_count = (size_t)step->call->operand_count;
    for (int32_t result = 0; result < step->call->result_count; result++) {
        tn_logical_buffer *written = tn_step_buffer(step, operand_count + (size_t)result);
        if (!tn_buffer_is_temporary(written) || written->first_step != index) {
            continue;
        }
        const tn_member own = tn_call_member(step->call, result);
        for (int32_t i = own.first_operand; i < own.end_operand; i++) {
            tn_logical_buffer *read = tn_step_buffer(step, (size_t)i);
            if (read != written && tn_buffer_is_temporary(read) && read->last_step == index &&
                read->bytes == written->bytes && may_overwrite(step, read, written)) {
                merge(read, written);
                break;
            }
        }
    }
}

/* The temporary that `value` could be computed over, if it too can lie in `slot`, or NULL. */
static tn_logical_buffer *overwritten_operand(const tn_plan *plan, const tn_logical_buffer *value,
                                              const tn_logical_buffer *slot) {
    const tn_step *step = &plan->executable->steps.items[value->first_step];
    const tn_member own = member_of(step, value);
    for (int32_t i = own.first_operand; step->may_alias && i < own.end_operand; i++) {
        tn_logical_buffer *read = tn_step_buffer(step, (size_t)i);
        if (read != value && tn_buffer_is_temporary(read) && read->last_step == value->first_step &&
            read->bytes == value->bytes && slot->last_step < read->first_step &&
            may_overwrite(step, read, value)) {
            return read;
        }
    }
    return NULL;
}

/* Has a value computed straight into the slot that it would be copied to, along with the values
 * that it takes over, such as the earlier sums of an accumulation. */
static void write_through(tn_plan *plan, const tn_step *copy) {
    tn_logical_buffer *value = tn_step_buffer(copy, 0);
    tn_logical_buffer *slot = tn_step_buffer(copy, 1);
    if (tn_buffer_is_temporary(value) &&
        (slot->last_step < value->first_step ||
         (slot->last_step == value->first_step &&
          may_overwrite(&plan->executable->steps.items[value->first_step], slot, value)))) {
        while (value) {
            tn_logical_buffer *earlier = overwritten_operand(plan, value, slot);
            value->merged = slot;
            value = earlier;
        }
    }
}

void tn_schedule(tn_plan *plan) {
    for (size_t i = 0; i < plan->bodies.count; i++) {
        tn_schedule(plan->bodies.items[i]);
    }
    tn_executable *executable = plan->executable;
    tn_step *steps = executable->steps.items;
    size_t count = executable->steps.count;
    tn_schedule_readers_first(plan);
    for (size_t i = 0; i < count; i++) {
        if (steps[i].is_copy) {
            reuse_operands(&steps[i], (int64_t)i);
        }
    }
    /* Slots come before other reuse, which would make values start earlier than they need. */
    for (size_t i = 0; i < count; i++) {
        if (tn_step_writes_slot(plan, &steps[i])) {
            write_through(plan, &steps[i]);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (steps[i].may_alias) {
            reuse_operands(&steps[i], (int64_t)i);
        }
        if (!steps[i].is_copy || tn_step_buffer(&steps[i], 0) != tn_step_buffer(&steps[i], 1)) {
            steps[kept++] = steps[i];
        }
    }
    executable->steps.count = kept;
    if (plan->is_loop_body) {
        tn_schedule_swaps(plan);
    }
}
