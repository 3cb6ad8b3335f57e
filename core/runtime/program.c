#include "core/runtime/program.h"

#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/graph/extent.h"

/* After this many sizes, kernels are asked to take their extents at launch. */
enum { SIZES_WITH_OWN_KERNELS = 3 };

void tn_program_release_workspace(tn_program *program) {
    for (size_t i = 0; i < program->slabs.count; i++) {
        tn_slab *slab = &program->slabs.items[i];
        tn_device_free(program->target.device, slab->buffer, slab->bytes);
        *slab = (tn_slab){0};
    }
}

static bool free_idle_workspaces(tn_device *device) {
    uint64_t before = device->stats.allocated_bytes;
    for (tn_program *at = LIST_FIRST(&device->programs); at; at = LIST_NEXT(at, link)) {
        if (pthread_mutex_trylock(&at->lock) == 0) {
            tn_program_release_workspace(at);
            pthread_mutex_unlock(&at->lock);
        }
    }
    return device->stats.allocated_bytes < before;
}

tn_status tn_program_bind_workspace(tn_program *program, tn_executable *executable) {
    for (size_t slot = executable->first_slab; slot < executable->first_constant; slot++) {
        size_t index = slot - executable->first_slab;
        if (index == program->slabs.count &&
            !TN_PUSH(&program->arena, &program->slabs, (tn_slab){0})) {
            return tn_out_of_memory();
        }
        tn_slab *slab = &program->slabs.items[index];
        uint64_t bytes = executable->slots.items[slot].bytes;
        if (slab->bytes < bytes) {
            tn_device_free(executable->device, slab->buffer, slab->bytes);
            slab->bytes = 0;
            program->workspace_serial = tn_next_serial();
            TN_TRY(tn_device_allocate(executable->device, bytes, &slab->buffer));
            slab->bytes = bytes;
        }
        executable->bindings[slot].buffer = slab->buffer;
    }
    return NULL;
}

static void empty_specialisation(tn_device *device, tn_specialisation *entry) {
    for (size_t i = 0; i < entry->stage_count; i++) {
        tn_device_free(device, entry->stages[i].buffer, entry->stages[i].bytes);
        tn_program_free(entry->stages[i].copy);
    }
    tn_free(entry->stages);
    tn_executable_free(entry->executable);
    *entry = (tn_specialisation){.symbols = entry->symbols};
}

void tn_program_free(tn_program *program) {
    if (!program) {
        return;
    }
    tn_device *device = program->target.device;
    tn_device_lock(device);
    for (size_t i = 0; i < TN_SPECIALISATIONS; i++) {
        empty_specialisation(device, &program->specialisations[i]);
    }
    tn_program_release_workspace(program);
    tn_status_word_close(device, &program->word);
    if (program->variables) {
        LIST_REMOVE(program, link);
        tn_pool_close(device);
    }
    tn_device_unlock(device);
    tn_graph_free(program->graph);
    for (size_t i = 0; i < program->effects.communicators.count; i++) {
        tn_object_release(program->effects.communicators.items[i]);
    }
    for (size_t i = 0; program->variables && i < program->variable_count; i++) {
        tn_tensor_release(program->variables[i]);
    }
    tn_device_release(program->variables ? device : NULL);
    pthread_mutex_destroy(&program->lock);
    tn_arena_free(&program->arena);
    tn_free(program);
}

void tn_program_open_truncations(tn_program *program) {
    for (size_t i = 0; i < program->effects.truncated_extents.count; i++) {
        int64_t symbol =
            tn_extent_symbol(program->graph, program->effects.truncated_extents.items[i]);
        if (symbol >= 0) {
            program->symbols[symbol] = -1;
        }
    }
}

void tn_program_count_compilation(const tn_program *program) {
    tn_device_lock(program->target.device);
    program->target.device->stats.programs_compiled++;
    tn_device_unlock(program->target.device);
}

tn_status tn_program_specialise(tn_program *program, tn_specialisation **out_entry) {
    size_t bytes = program->symbol_count * sizeof(int64_t);
    tn_specialisation *oldest = program->specialisations;
    for (size_t i = 0; i < TN_SPECIALISATIONS; i++) {
        tn_specialisation *entry = &program->specialisations[i];
        if (entry->executable && (!bytes || memcmp(entry->symbols, program->symbols, bytes) == 0)) {
            entry->last_use = ++program->clock;
            *out_entry = entry;
            return NULL;
        }
        oldest = entry->last_use < oldest->last_use ? entry : oldest;
    }
    oldest->symbols =
        oldest->symbols ? oldest->symbols : tn_arena_allocate(&program->arena, bytes, 1);
    if (!oldest->symbols) {
        return tn_out_of_memory();
    }
    bool varies = program->sizes_compiled >= SIZES_WITH_OWN_KERNELS;
    program->target.call_flags = varies ? TN_CALL_EXTENTS_VARY : 0;
    tn_executable *executable = NULL;
    TN_TRY(tn_pipeline_compile(&program->target, &program->source, program->symbols, &executable));
    tn_program_count_compilation(program);
    program->sizes_compiled += !executable->probe.is_needed;
    empty_specialisation(program->target.device, oldest);
    oldest->executable = executable;
    *out_entry = oldest;
    oldest->last_use = ++program->clock;
    memcpy(oldest->symbols, program->symbols, bytes);
    return NULL;
}

static tn_status read_options(const tn_compile_options *options, tn_target *target) {
    TN_TRY(tn_environment_switch(TN_ENV_FUSION, options->fusion, true, &target->fuses));
    bool raises = true;
    TN_TRY(tn_environment_switch(TN_ENV_RAISE_ATTENTION, TN_DEFAULT, true, &raises));
    target->keeps_attention = !raises;
    target->allows_fallback = options->fallback == TN_DEFAULT ? target->device->allows_fallback
                                                              : options->fallback == TN_ON;
    return tn_environment_switch(TN_ENV_REPLAY, options->replay, true, &target->replays);
}

static tn_status keep_effects(tn_program *program, const tn_subgraph *source) {
    bool fits = tn_find_effects(source->block, source->live, &program->arena, &program->effects);
    for (size_t i = 0; i < program->effects.communicators.count; i++) {
        tn_object_retain(program->effects.communicators.items[i]);
    }
    return fits ? NULL : tn_out_of_memory();
}

static tn_status start_program(tn_program *program, const tn_subgraph *source,
                               const tn_compile_options *options) {
    tn_device *device = program->target.device;
    TN_TRY(read_options(options, &program->target));
    program->input_count = source->block->parameters.count;
    program->output_count = source->output_count;
    program->variable_count = source->variable_count;
    program->assigns = source->assignment_count > 0;
    program->input_names = TN_NEW(&program->arena, const char *, program->input_count);
    for (size_t i = 0; program->input_names && i < program->input_count; i++) {
        const char *name = tn_node_text(source->block->parameters.items[i]->node, "name");
        program->input_names[i] = tn_arena_text(&program->arena, name ? name : "");
    }
    bool is_symbolic = tn_subgraph_is_symbolic(source);
    program->symbol_count = is_symbolic ? tn_symbol_count(source->block->graph) : 0;
    program->symbols = TN_NEW(&program->arena, int64_t, program->symbol_count);
    if (program->arena.failed) {
        return tn_out_of_memory();
    }
    if (is_symbolic) {
        TN_TRY(tn_subgraph_copy(source, &program->graph, &program->source));
        return keep_effects(program, &program->source);
    }
    TN_TRY(keep_effects(program, source));
    TN_TRY(tn_device_loss(device));
    return tn_pipeline_compile(&program->target, source, NULL,
                               &program->specialisations->executable);
}

tn_status tn_evaluate_constants(const tn_target *target, const tn_subgraph *constants,
                                void *const *out_elements) {
    const tn_compile_options options = {.size = sizeof(options),
                                        .fallback = target->allows_fallback ? TN_ON : TN_OFF,
                                        .fusion = target->fuses ? TN_ON : TN_OFF};
    tn_program *program = NULL;
    tn_tensor **outputs = tn_allocate(constants->output_count, sizeof(tn_tensor *));
    tn_status status = outputs
                           ? tn_program_create(target->device, constants, &options, false, &program)
                           : tn_out_of_memory();
    status = status ? status : tn_program_run(program, NULL, NULL, outputs, NULL);
    for (size_t i = 0; outputs && i < constants->output_count; i++) {
        status = status ? status : tn_tensor_read(outputs[i], out_elements[i], outputs[i]->bytes);
        tn_tensor_release(outputs[i]);
    }
    tn_free(outputs);
    tn_program_free(program);
    return status;
}

tn_status tn_program_create(tn_device *device, const tn_subgraph *source,
                            const tn_compile_options *given, bool folds, tn_program **out_program) {
    tn_compile_options options;
    tn_options_copy(&options, sizeof(options), given);
    tn_program *program = tn_allocate(1, sizeof(*program));
    if (!program) {
        return tn_out_of_memory();
    }
    program->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    program->target.device = device;
    program->target.evaluate = folds ? tn_evaluate_constants : NULL;
    tn_status status = start_program(program, source, &options);
    if (status) {
        tn_program_free(program);
        return status;
    }
    *out_program = program;
    return NULL;
}

tn_status tn_subgraph_tensors(const tn_subgraph *source, const tn_device *device, tn_arena *arena,
                              tn_tensor ***out_tensors) {
    tn_tensor **tensors = *out_tensors = TN_NEW(arena, tn_tensor *, source->variable_count);
    if (!tensors) {
        return tn_out_of_memory();
    }
    for (size_t i = 0; i < source->variable_count; i++) {
        const tn_node *node = source->variables[i]->node;
        tensors[i] = (tn_tensor *)tn_node_object(node, "tensor");
        if (tensors[i]->device != device) {
            return tn_mixed_devices("variable", tn_node_text(node, "name"), tensors[i], device);
        }
    }
    return NULL;
}

static tn_status check_outputs(const tn_graph *graph, const tn_value *outputs, size_t count) {
    TN_TRY(tn_graph_status(graph));
    if (graph->current != graph->root) {
        return tn_status_new(TN_INVALID, "cannot compile while a body is being recorded");
    }
    for (size_t i = 0; i < count; i++) {
        if (!outputs || !outputs[i] || outputs[i]->node->block != graph->root) {
            return tn_status_new(TN_INVALID,
                                 "output %zu is NULL, of another graph, or from inside a body", i);
        }
    }
    return NULL;
}

/* Shared memory may be read-only, or be that of another variable too. */
static tn_status check_assignment(const tn_subgraph *source, tn_tensor *const *tensors,
                                  const tn_node *variable) {
    const tn_tensor *tensor = (const tn_tensor *)tn_node_object(variable, "tensor");
    const char *name = tn_node_text(variable, "name");
    if (tensor->loan.is_read_only) {
        return tn_status_new(TN_INVALID, "the variable \"%s\" is assigned, but is read-only", name);
    }
    for (size_t i = 0; tensor->shared_address && i < source->variable_count; i++) {
        if (tensors[i] != tensor && tn_tensors_overlap(tensors[i], tensor)) {
            return tn_status_new(TN_INVALID,
                                 "the variable \"%s\" is assigned, but shares memory with \"%s\"",
                                 name, tn_node_text(source->variables[i]->node, "name"));
        }
    }
    return NULL;
}

static tn_status check_assignments(tn_device *device, const tn_subgraph *source,
                                   tn_tensor *const *tensors) {
    tn_status status = NULL;
    tn_device_lock(device);
    for (size_t i = 0; !status && i < source->assignment_count; i++) {
        status = check_assignment(source, tensors, source->assignments[i].variable->node);
    }
    tn_device_unlock(device);
    return status;
}

/* Ties the first listing of each donated output to its input. */
static bool find_ties(tn_subgraph *source, tn_arena *arena) {
    const tn_graph *graph = source->block->graph;
    if (!graph->donations.count) {
        return true;
    }
    int32_t *ties = TN_NEW(arena, int32_t, source->output_count);
    int32_t *donors = TN_NEW(arena, int32_t, source->block->value_count);
    if (!ties || !donors) {
        return false;
    }
    for (size_t i = 0; i < graph->donations.count; i++) {
        const tn_donation *donation = &graph->donations.items[i];
        donors[donation->output->id] = (int32_t)tn_node_int(donation->input->node, "number") + 1;
    }
    for (size_t i = 0; i < source->output_count; i++) {
        ties[i] = donors[source->outputs[i]->id] - 1;
        donors[source->outputs[i]->id] = 0;
    }
    source->ties = ties;
    return true;
}

static tn_status compile_source(tn_device *device, tn_subgraph *source,
                                const tn_compile_options *options, tn_arena *arena,
                                tn_program **out_program) {
    tn_tensor **tensors = NULL;
    tn_program *program = NULL;
    if (!tn_subgraph_find_live(source, arena, true) || !find_ties(source, arena)) {
        return tn_out_of_memory();
    }
    TN_TRY(tn_subgraph_tensors(source, device, arena, &tensors));
    TN_TRY(check_assignments(device, source, tensors));
    TN_TRY(tn_program_create(device, source, options, true, &program));
    program->variables =
        tn_arena_copy(&program->arena, tensors, source->variable_count, sizeof(tn_tensor *));
    if (!program->variables) {
        tn_program_free(program);
        return tn_out_of_memory();
    }
    if (!program->graph) {
        tn_program_count_compilation(program);
    }
    tn_device_retain(device);
    tn_device_lock(device);
    LIST_INSERT_HEAD(&device->programs, program, link);
    device->free_idle_workspaces = free_idle_workspaces;
    tn_device_unlock(device);
    for (size_t i = 0; i < program->variable_count; i++) {
        tn_tensor_retain(program->variables[i]);
    }
    *out_program = program;
    return NULL;
}

tn_status tn_compile_graph(tn_device *device, tn_graph *graph, const tn_value *outputs,
                           size_t count, const tn_compile_options *given,
                           tn_program **out_program) {
    if (!device || !out_program) {
        return tn_status_new(TN_INVALID, "compiling needs a device and a place for the program");
    }
    *out_program = NULL;
    TN_TRY(check_outputs(graph, outputs, count));
    tn_compile_options options;
    TN_TRY(TN_READ_OPTIONS(tn_compile_options, &options, given));
    tn_subgraph source = {
        .block = graph->root,
        .outputs = outputs,
        .output_count = count,
        .assignments = graph->assignments.items,
        .assignment_count = options.assign == TN_OFF ? 0 : graph->assignments.count,
    };
    tn_arena arena = {0};
    tn_status status = compile_source(device, &source, &options, &arena, out_program);
    tn_arena_free(&arena);
    return status;
}

tn_status tn_compile(tn_device *device, const tn_value *outputs, size_t count,
                     tn_program **out_program) {
    if (!outputs || !count) {
        return tn_status_new(TN_INVALID, "tn_compile needs an output; tn_compile_graph does not");
    }
    return tn_compile_graph(device, tn_values_graph(outputs, count), outputs, count, NULL,
                            out_program);
}
