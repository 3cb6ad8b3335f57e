/* The caller's tensors: checking them, choosing those that a run uses, and returning its outputs.
 */
#include "core/base/status.h"
#include "core/graph/extent.h"
#include "core/runtime/run.h"

#include <inttypes.h>

static tn_status wrong_input(const tn_run_state *run, size_t index, tn_type expected) {
    const tn_tensor *input = tn_run_input(run, index);
    tn_text text = {0};
    tn_type_format(NULL, (tn_type){input->dtype, input->rank, input->shape}, &text);
    tn_text_format(&text, ", but the program takes ");
    tn_type_format(run->program->graph, expected, &text);
    tn_status status = tn_status_new(TN_INVALID, "input %zu (\"%s\") is %s", index,
                                     run->program->input_names[index], tn_text_string(&text));
    tn_text_free(&text);
    return status;
}

static tn_status bind_symbols_of(const tn_run_state *run, size_t index) {
    tn_program *program = run->program;
    const tn_tensor *input = tn_run_input(run, index);
    tn_type type = program->source.block->parameters.items[index]->type;
    if (input->dtype != type.dtype || input->rank != type.rank) {
        return wrong_input(run, index, type);
    }
    for (int32_t axis = 0; axis < type.rank; axis++) {
        int64_t symbol = tn_extent_symbol(program->graph, type.shape[axis]);
        int64_t bound = tn_extent_bound(program->graph, type.shape[axis]);
        if (symbol >= 0 && input->shape[axis] > bound) {
            return tn_status_prefix(wrong_input(run, index, type), "the bound of %s is %" PRId64,
                                    tn_symbol_name(program->graph, (size_t)symbol), bound);
        }
        if (symbol >= 0 && program->symbols[symbol] < 0) {
            program->symbols[symbol] = input->shape[axis];
        }
    }
    return NULL;
}

tn_status tn_run_bind_symbols(const tn_run_state *run) {
    for (size_t i = 0; i < run->program->symbol_count; i++) {
        run->program->symbols[i] = -1;
    }
    for (size_t i = 0; run->program->symbol_count && i < run->program->input_count; i++) {
        TN_TRY(tn_run_input(run, i) ? bind_symbols_of(run, i) : NULL);
    }
    tn_program_open_truncations(run->program);
    return NULL;
}

static bool overlaps_variable(const tn_run_state *run, const tn_tensor *tensor, bool only_written) {
    /* Whoever keeps a variable holds a reference of its own. */
    if (!tensor->shared_address &&
        atomic_load_explicit(&tensor->object.references, memory_order_relaxed) == 1) {
        return false;
    }
    const tn_slot *slots = run->executable->slots.items + run->program->input_count;
    for (size_t i = 0; i < run->program->variable_count; i++) {
        if ((!only_written || slots[i].is_written) &&
            tn_tensors_overlap(run->variables[i], tensor)) {
            return true;
        }
    }
    return false;
}

/* Through the host: only a variable or shared memory that one run both reads and writes needs it.
 */
static tn_status copy_tensor(const tn_tensor *source, tn_tensor *target) {
    if (source->device->info.flags & TN_DEVICE_NO_DATA) {
        return NULL;
    }
    void *bytes = tn_allocate(source->bytes, 1);
    tn_status status =
        bytes ? tn_device_copy_out(source->device, source->buffer, 0, bytes, source->bytes)
              : tn_out_of_memory();
    status = status ? status
                    : tn_device_copy_in(target->device, target->buffer, 0, bytes, target->bytes);
    tn_free(bytes);
    return status;
}

static tn_status allocate_like(const tn_run_state *run, tn_type type, tn_tensor **out_tensor) {
    return tn_tensor_allocate(run->executable->device, type.dtype, type.shape, (size_t)type.rank,
                              out_tensor);
}

/* Whether a run may read the input where it lies and, if it is donated, overwrite it. */
static bool is_usable_input(const tn_run_state *run, size_t index, bool is_donated) {
    const tn_tensor *input = tn_run_input(run, index);
    if (overlaps_variable(run, input, !is_donated) || (is_donated && input->loan.is_read_only)) {
        return false;
    }
    for (size_t i = 0; is_donated && i < run->program->input_count; i++) {
        if (i != index && tn_run_input(run, i) && tn_tensors_overlap(tn_run_input(run, i), input)) {
            return false;
        }
    }
    return true;
}

static tn_status choose_input(const tn_run_state *run, size_t index) {
    tn_tensor *input = tn_run_input(run, index);
    const tn_slot *slot = &run->executable->slots.items[index];
    const char *name = run->program->input_names[index];
    bool is_used = slot->is_used || slot->is_written;
    if (!input) {
        return is_used ? tn_status_new(TN_INVALID, "input %zu (\"%s\") is missing", index, name)
                       : NULL;
    }
    if (input->device != run->executable->device) {
        return tn_mixed_devices("input", name, input, run->executable->device);
    }
    if (slot->type.dtype && !tn_tensor_has_type(input, slot->type)) {
        return wrong_input(run, index, slot->type);
    }
    if (!is_used || is_usable_input(run, index, slot->is_written)) {
        run->bound[index] = input;
        return NULL;
    }
    TN_TRY(allocate_like(run, slot->type, &run->bound[index]));
    return copy_tensor(input, run->bound[index]);
}

/* Whether its memory comes back as a donated output, and so can hold no other. */
static bool overlaps_donation(const tn_run_state *run, const tn_tensor *tensor) {
    for (size_t i = 0; i < run->program->input_count; i++) {
        if (run->executable->slots.items[i].is_written &&
            tn_tensors_overlap(run->bound[i], tensor)) {
            return true;
        }
    }
    return false;
}

static tn_status choose_output(const tn_run_state *run, size_t index, tn_tensor *given) {
    const tn_executable *executable = run->executable;
    size_t slot = executable->output_slots[index];
    tn_type type = executable->slots.items[slot].type;
    size_t at = run->program->input_count + index;
    if (slot < run->program->input_count) {
        run->bound[at] = run->bound[slot] == given ? given : tn_tensor_retain(run->bound[slot]);
        return NULL;
    }
    bool fits = given && given->device == executable->device && tn_tensor_has_type(given, type);
    if (given && given->loan.end && (!fits || given->loan.is_read_only)) {
        return tn_status_new(TN_INVALID, "output %zu is borrowed memory that %s", index,
                             fits ? "is read-only" : "has the wrong type, shape or device");
    }
    if (given && given->loan.end && overlaps_donation(run, given)) {
        return tn_status_new(TN_INVALID, "output %zu is borrowed memory that is also donated",
                             index);
    }
    bool is_usable = fits && !overlaps_variable(run, given, false);
    for (size_t i = 0; is_usable && i < at; i++) {
        is_usable = !run->bound[i] || !tn_tensors_overlap(run->bound[i], given);
    }
    run->bound[at] = is_usable ? given : NULL;
    return is_usable ? NULL : allocate_like(run, type, &run->bound[at]);
}

tn_status tn_run_choose_tensors(const tn_run_state *run) {
    size_t input_count = run->program->input_count;
    tn_status lost = run->executable->device->lost;
    tn_status status = lost ? tn_status_copy(lost) : NULL;
    for (size_t i = 0; i < input_count; i++) {
        run->bound[i] = NULL;
        status = status ? status : choose_input(run, i);
    }
    for (size_t i = 0; i < run->output_count; i++) {
        run->bound[input_count + i] = NULL;
        status = status ? status : choose_output(run, i, run->outputs[i]);
    }
    return status;
}

/* Gives `given` the contents of `result`, which is about to be released. */
static tn_status move_contents(tn_tensor *result, tn_tensor *given) {
    if (given->shared_address ||
        atomic_load_explicit(&given->object.references, memory_order_relaxed) > 1) {
        return copy_tensor(result, given);
    }
    tn_buffer old = given->buffer;
    uint64_t old_serial = given->serial;
    given->buffer = result->buffer;
    given->serial = result->serial;
    result->buffer = old;
    result->serial = old_serial;
    return NULL;
}

static tn_status hand_over(const tn_run_state *run, size_t index) {
    tn_tensor *result = run->bound[run->program->input_count + index];
    tn_tensor *given = run->outputs[index];
    bool is_donated = run->executable->output_slots[index] < run->program->input_count;
    if (given == result) {
        return NULL;
    }
    if (given && !is_donated && given->device == result->device &&
        tn_tensor_has_type(given, (tn_type){result->dtype, result->rank, result->shape}) &&
        !overlaps_donation(run, given)) {
        return move_contents(result, given);
    }
    run->outputs[index] = result;
    run->bound[run->program->input_count + index] = given;
    return NULL;
}

tn_status tn_run_hand_over(const tn_run_state *run, tn_status status) {
    size_t input_count = run->program->input_count;
    /* The caller's two lists may be one, so the inputs are done with before an output changes. */
    for (size_t i = 0; i < input_count; i++) {
        if (run->bound[i] != tn_run_input(run, i)) {
            tn_tensor_release(run->bound[i]);
        }
    }
    for (size_t i = 0; i < run->output_count; i++) {
        status = status ? status : hand_over(run, i);
        if (!status) {
            tn_tensor_set_outcome(run->outputs[i], run->outcome, true);
        }
        if (run->bound[input_count + i] == run->outputs[i]) {
            run->bound[input_count + i] = NULL;
        }
    }
    return status;
}
