/* A carried value that cannot be updated in place, such as a stencil's grid, is computed in a
 * buffer and copied back at the end of the body. The buffer and the slot trade places after each
 * step instead, and the copy runs only once, after an odd number of steps. */
#include "core/compile/schedule/schedule.h"

static bool is_touched_later(const tn_executable *body, size_t index) {
    const tn_step *copy = &body->steps.items[index];
    for (size_t i = index + 1; i < body->steps.count; i++) {
        const tn_step *later = &body->steps.items[i];
        for (size_t j = 0; j < later->location_count; j++) {
            const tn_logical_buffer *buffer = tn_step_buffer(later, j);
            if (buffer == tn_step_buffer(copy, 0) || buffer == tn_step_buffer(copy, 1)) {
                return true;
            }
        }
    }
    return false;
}

static bool can_swap(const tn_plan *body, size_t index) {
    const tn_step *copy = &body->executable->steps.items[index];
    const tn_logical_buffer *source = tn_step_buffer(copy, 0);
    const tn_logical_buffer *slot = tn_step_buffer(copy, 1);
    return copy->kind == TN_STEP_KERNEL && tn_buffer_is_temporary(source) &&
           source->bytes == slot->bytes && slot->slot < (int64_t)body->executable->first_output &&
           !is_touched_later(body->executable, index);
}

void tn_schedule_swaps(tn_plan *body) {
    tn_executable *executable = body->executable;
    tn_step *steps = executable->steps.items;
    size_t count = executable->steps.count;
    for (size_t i = count; i-- > 0 && tn_step_writes_slot(body, &steps[i]);) {
        if (can_swap(body, i)) {
            tn_step copy = steps[i];
            memmove(&steps[i], &steps[i + 1], (count - 1 - i) * sizeof(copy));
            steps[count - 1] = copy;
            executable->swap_count++;
        }
    }
}
