/* One run: checking the caller's tensors, finding the extents, binding and executing. */
#include "core/base/status.h"
#include "core/graph/extent.h"
#include "core/runtime/execute.h"
#include "core/runtime/program.h"

#include <inttypes.h>
#include <math.h>
#include <tenon/communicator.h>

enum { FEW_TENSORS = 16 };

typedef struct run {
    tn_program *program;
    tn_executable *executable;
    tn_tensor *const *inputs;
    tn_tensor *const *variables;
    /* What is bound for each input and then each output. Any but the caller's own is ours. */
    tn_tensor **bound;
    uint64_t key; /* of the bindings */
    /* The other ranks are past the point where they could be told of a failure. */
    bool has_met_peers;
} run;

static tn_tensor *input_at(const run *state, size_t index) {
    return state->inputs ? state->inputs[index] : NULL;
}

static bool has_type(const tn_tensor *tensor, tn_type type) {
    if (tensor->dtype != type.dtype || tensor->rank != type.rank) {
        return false;
    }
    for (int32_t axis = 0; axis < type.rank; axis++) {
        if (tensor->shape[axis] != type.shape[axis]) {
            return false;
        }
    }
    return true;
}

static tn_status wrong_input(const run *state, size_t index, tn_type expected) {
    const tn_tensor *input = input_at(state, index);
    tn_text text = {0};
    tn_type_format(NULL, (tn_type){input->dtype, input->rank, input->shape}, &text);
    tn_text_format(&text, ", but the program takes ");
    tn_type_format(state->program->graph, expected, &text);
    tn_status status = tn_status_new(TN_INVALID, "input %zu (\"%s\") is %s", index,
                                     state->program->input_names[index], tn_text_string(&text));
    tn_text_free(&text);
    return status;
}

static tn_status bind_symbols_of(const run *state, size_t index) {
    tn_program *program = state->program;
    const tn_tensor *input = input_at(state, index);
    tn_type type = program->source.block->parameters.items[index]->type;
    if (input->dtype != type.dtype || input->rank != type.rank) {
        return wrong_input(state, index, type);
    }
    for (int32_t axis = 0; axis < type.rank; axis++) {
        int64_t symbol = tn_extent_symbol(program->graph, type.shape[axis]);
        int64_t bound = tn_extent_bound(program->graph, type.shape[axis]);
        if (symbol >= 0 && input->shape[axis] > bound) {
            return tn_status_prefix(wrong_input(state, index, type), "the bound of %s is %" PRId64,
                                    tn_symbol_name(program->graph, (size_t)symbol), bound);
        }
        if (symbol >= 0 && program->symbols[symbol] < 0) {
            program->symbols[symbol] = input->shape[axis];
        }
    }
    return NULL;
}

static tn_status bind_symbols(const run *state) {
    for (size_t i = 0; i < state->program->symbol_count; i++) {
        state->program->symbols[i] = -1;
    }
    for (size_t i = 0; state->program->symbol_count && i < state->program->input_count; i++) {
        TN_TRY(input_at(state, i) ? bind_symbols_of(state, i) : NULL);
    }
    tn_program_open_truncations(state->program);
    return NULL;
}

static bool overlaps_variable(const run *state, const tn_tensor *tensor, bool only_written) {
    /* Whoever keeps a variable holds a reference of its own. */
    if (!tensor->shared_address &&
        atomic_load_explicit(&tensor->object.references, memory_order_relaxed) == 1) {
        return false;
    }
    const tn_slot *slots = state->executable->slots.items + state->program->input_count;
    for (size_t i = 0; i < state->program->variable_count; i++) {
        if ((!only_written || slots[i].is_written) &&
            tn_tensors_overlap(state->variables[i], tensor)) {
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

static tn_status allocate_like(const run *state, tn_type type, tn_tensor **out_tensor) {
    return tn_tensor_allocate(state->executable->device, type.dtype, type.shape, (size_t)type.rank,
                              out_tensor);
}

static tn_status choose_input(const run *state, size_t index) {
    tn_tensor *input = input_at(state, index);
    const tn_slot *slot = &state->executable->slots.items[index];
    const char *name = state->program->input_names[index];
    if (!input) {
        return slot->is_used
                   ? tn_status_new(TN_INVALID, "input %zu (\"%s\") is missing", index, name)
                   : NULL;
    }
    if (input->device != state->executable->device) {
        return tn_mixed_devices("input", name, input, state->executable->device);
    }
    if (slot->type.dtype && !has_type(input, slot->type)) {
        return wrong_input(state, index, slot->type);
    }
    if (!slot->is_used || !overlaps_variable(state, input, true)) {
        state->bound[index] = input;
        return NULL;
    }
    TN_TRY(allocate_like(state, slot->type, &state->bound[index]));
    return copy_tensor(input, state->bound[index]);
}

static tn_status choose_output(const run *state, size_t index, tn_tensor *given) {
    const tn_executable *executable = state->executable;
    tn_type type = executable->slots.items[executable->status_slot + 1 + index].type;
    size_t at = state->program->input_count + index;
    bool fits = given && given->device == executable->device && has_type(given, type);
    if (given && given->loan.end && (!fits || given->loan.is_read_only)) {
        return tn_status_new(TN_INVALID, "output %zu is borrowed memory that %s", index,
                             fits ? "is read-only" : "has the wrong type, shape or device");
    }
    bool is_usable = fits && !overlaps_variable(state, given, false);
    for (size_t i = 0; is_usable && i < at; i++) {
        is_usable = !state->bound[i] || !tn_tensors_overlap(state->bound[i], given);
    }
    state->bound[at] = is_usable ? given : NULL;
    return is_usable ? NULL : allocate_like(state, type, &state->bound[at]);
}

static tn_status bind_slots(run *state, tn_tensor *const *outputs, size_t output_count) {
    tn_program *program = state->program;
    tn_executable *executable = state->executable;
    tn_device *device = executable->device;
    uint64_t key = 0;
    for (size_t i = 0; i < program->input_count + output_count; i++) {
        size_t output = i - program->input_count;
        bool is_input = i < program->input_count;
        TN_TRY(is_input ? choose_input(state, i) : choose_output(state, output, outputs[output]));
        size_t slot = is_input ? i : executable->status_slot + 1 + output;
        executable->bindings[slot].buffer = state->bound[i] ? state->bound[i]->buffer : NULL;
        key = tn_hash_word(key, state->bound[i] ? state->bound[i]->serial : 0);
    }
    for (size_t i = 0; i < program->variable_count; i++) {
        executable->bindings[program->input_count + i].buffer = state->variables[i]->buffer;
        key = tn_hash_word(key, state->variables[i]->serial);
    }
    if (executable->may_set_status || executable->slots.items[executable->status_slot].is_used) {
        TN_TRY(tn_device_need_status_word(device));
        executable->bindings[executable->status_slot].buffer = device->status_word;
        device->status_word_may_be_set |= executable->may_set_status;
    }
    TN_TRY(tn_program_bind_workspace(program, executable));
    state->key = tn_hash_word(key, program->workspace_serial);
    return NULL;
}

/* Collective: fails on every rank of the program's communicators if `status` is an error on any. */
static tn_status meet_peers(run *state, tn_status status) {
    const tn_program *program = state->program;
    state->has_met_peers = true;
    if (program->target.device->info.flags & TN_DEVICE_NO_DATA) {
        return status;
    }
    for (size_t i = 0; i < program->effects.communicators.count; i++) {
        status = tn_communicator_agree((tn_communicator *)program->effects.communicators.items[i],
                                       status);
    }
    return status;
}

/* Before a rank enters a collective, it learns whether the others will come. */
static tn_status execute(run *state) {
    tn_executable *executable = state->executable;
    if (!executable->probe.is_needed || executable->has_collectives) {
        TN_TRY(meet_peers(state, NULL));
    }
    if (!(executable->device->info.flags & TN_DEVICE_NO_DATA)) {
        TN_TRY(tn_execute(executable, state->key));
    }
    /* After a probe they meet again. */
    state->has_met_peers = !executable->probe.is_needed;
    return NULL;
}

/* Gives `given` the contents of `result`, which is about to be released. */
static tn_status move_contents(tn_tensor *result, tn_tensor *given) {
    if (given->shared_address ||
        atomic_load_explicit(&given->object.references, memory_order_relaxed) > 1) {
        return copy_tensor(result, given);
    }
    tn_buffer old = given->buffer;
    given->buffer = result->buffer;
    given->serial = result->serial;
    result->buffer = old;
    return NULL;
}

static tn_status hand_over(const run *state, size_t index, tn_tensor **output) {
    tn_tensor **result = &state->bound[state->program->input_count + index];
    tn_tensor *given = *output;
    if (given == *result) {
        return NULL;
    }
    if (given && given->device == (*result)->device &&
        has_type(given, (tn_type){(*result)->dtype, (*result)->rank, (*result)->shape})) {
        return move_contents(*result, given);
    }
    tn_tensor_release(given);
    *output = *result;
    return NULL;
}

static tn_status run_executable(run *state, tn_tensor **outputs, size_t output_count) {
    size_t input_count = state->program->input_count;
    size_t count = input_count + output_count;
    tn_tensor *few[FEW_TENSORS] = {NULL};
    state->bound = count <= FEW_TENSORS ? few : tn_allocate(count, sizeof(tn_tensor *));
    if (!state->bound) {
        return tn_out_of_memory();
    }
    tn_status status = bind_slots(state, outputs, output_count);
    status = status ? status : execute(state);
    /* The caller's two lists may be one, so the inputs are done with before an output changes. */
    for (size_t i = 0; i < input_count; i++) {
        if (state->bound[i] != input_at(state, i)) {
            tn_tensor_release(state->bound[i]);
        }
    }
    for (size_t i = 0; i < output_count; i++) {
        status = status ? status : hand_over(state, i, &outputs[i]);
        if (state->bound[input_count + i] != outputs[i]) {
            tn_tensor_release(state->bound[input_count + i]);
        }
    }
    tn_free(state->bound == few ? NULL : state->bound);
    state->bound = NULL;
    return status;
}

/* Runs a probe, and gives its symbol the size that it found. With no data, that is the limit. */
static tn_status take_size(run *state) {
    tn_probe probe = state->executable->probe;
    tn_device *device = state->executable->device;
    double size = (double)probe.limit;
    if (!(device->info.flags & TN_DEVICE_NO_DATA)) {
        tn_tensor *tensor = NULL;
        uint64_t element = 0;
        TN_TRY(run_executable(state, &tensor, 1));
        tn_status status = tn_device_copy_out(device, tensor->buffer, 0, &element, tensor->bytes);
        size = round(tn_element_real(tensor->dtype, &element, 0));
        tn_tensor_release(tensor);
        TN_TRY(status);
    }
    if (!isfinite(size)) {
        return tn_status_new(TN_DATA_ERROR, "tenon.dynamic_truncate: the size is %s",
                             isnan(size) ? "NaN" : "infinite");
    }
    state->program->symbols[probe.symbol] =
        size >= (double)probe.limit ? probe.limit : (int64_t)fmax(size, 0);
    return NULL;
}

static tn_status find_executable(run *state) {
    tn_program *program = state->program;
    TN_TRY(tn_status_copy(program->target.device->lost));
    TN_TRY(bind_symbols(state));
    TN_TRY(tn_program_specialise(program, &state->executable));
    while (state->executable->probe.is_needed) {
        TN_TRY(take_size(state));
        TN_TRY(tn_program_specialise(program, &state->executable));
    }
    return NULL;
}

tn_status tn_program_run(tn_program *program, tn_tensor *const *inputs, tn_tensor *const *variables,
                         tn_tensor **outputs) {
    run state = {.program = program, .inputs = inputs, .variables = variables};
    tn_status status = find_executable(&state);
    status = status ? status : run_executable(&state, outputs, program->output_count);
    return status && !state.has_met_peers ? meet_peers(&state, status) : status;
}

tn_status tn_run(tn_program *program, tn_tensor *const *inputs, tn_tensor **outputs) {
    if (!program || (program->output_count && !outputs)) {
        return tn_status_new(TN_INVALID, "tn_run: the program or the list of outputs is NULL");
    }
    tn_device_lock(program->target.device);
    tn_status status = tn_program_run(program, inputs, program->variables, outputs);
    tn_device_unlock(program->target.device);
    return status;
}
