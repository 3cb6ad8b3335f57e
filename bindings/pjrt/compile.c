/* From StableHLO to an executable. */
#include "bindings/pjrt/executable.h"
#include "bindings/pjrt/values.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/autodiff.h>
#include <tenon/io.h>

static uint64_t value_bytes(tn_value value) {
    uint64_t bytes = tn_dtype_size(tn_value_dtype(value));
    for (size_t axis = 0; axis < tn_value_rank(value); axis++) {
        bytes *= (uint64_t)tn_value_shape(value)[axis];
    }
    return bytes;
}

static tn_status describe_results(PJRT_Executable *executable, const tn_value *values) {
    pjrt_results *results = &executable->results;
    size_t axes = 0;
    for (size_t i = 0; i < results->count; i++) {
        axes += tn_value_rank(values[i]);
    }
    results->types = calloc(results->count + 1, sizeof(*results->types));
    results->ranks = calloc(results->count + 1, sizeof(*results->ranks));
    results->extents = calloc(axes + 1, sizeof(*results->extents));
    results->memory_kinds = calloc(results->count + 1, sizeof(*results->memory_kinds));
    results->memory_kind_sizes = calloc(results->count + 1, sizeof(*results->memory_kind_sizes));
    if (!results->types || !results->ranks || !results->extents || !results->memory_kinds ||
        !results->memory_kind_sizes) {
        return pjrt_out_of_memory();
    }
    int64_t *extent = results->extents;
    for (size_t i = 0; i < results->count; i++) {
        results->types[i] = pjrt_type_of(tn_value_dtype(values[i]));
        results->ranks[i] = tn_value_rank(values[i]);
        for (size_t axis = 0; axis < results->ranks[i]; axis++) {
            *extent++ = tn_value_shape(values[i])[axis];
        }
        results->memory_kinds[i] = PJRT_MEMORY_KIND;
        results->memory_kind_sizes[i] = strlen(PJRT_MEMORY_KIND);
        executable->result_bytes += value_bytes(values[i]);
    }
    return NULL;
}

static tn_value record_argument(tn_graph *graph, const tn_module *module, size_t index) {
    const int64_t *shape = tn_module_argument_shape(module, index);
    size_t rank = tn_module_argument_rank(module, index);
    for (size_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) {
            return tn_graph_fail(
                graph, "argument %zu has a dynamic shape, and PJRT needs a fixed one", index);
        }
    }
    char name[32];
    snprintf(name, sizeof(name), "arg%zu", index);
    return tn_input(graph, name, tn_module_argument_dtype(module, index), shape, rank);
}

/* A donation names a value, so a result that repeats an earlier one needs a value of its own. */
static tn_value distinct_result(const tn_value *results, size_t index) {
    for (size_t i = 0; i < index; i++) {
        if (results[i] == results[index]) {
            return tn_stop_gradient(results[index]);
        }
    }
    return results[index];
}

/* `arguments` has room for the results too. */
static tn_status compile_graph(PJRT_Executable *executable, const tn_module *module,
                               tn_graph *graph, tn_value *arguments) {
    tn_value *results = arguments + executable->argument_count;
    for (size_t i = 0; i < executable->argument_count; i++) {
        arguments[i] = record_argument(graph, module, i);
        executable->argument_bytes += value_bytes(arguments[i]);
    }
    tn_module_call(graph, module, arguments, executable->argument_count, results,
                   executable->results.count);
    for (size_t i = 0; i < executable->argument_count; i++) {
        int64_t alias = tn_module_argument_alias(module, i);
        if (alias >= 0) {
            results[alias] = distinct_result(results, (size_t)alias);
            tn_donate(arguments[i], results[alias]);
            executable->is_donated[i] = true;
            executable->donated_bytes += value_bytes(arguments[i]);
        }
    }
    tn_device *device = NULL;
    TN_TRY(pjrt_device_open(executable->device, &device));
    TN_TRY(tn_compile_graph(device, graph, results, executable->results.count, NULL,
                            &executable->program));
    return describe_results(executable, results);
}

static tn_status measure(PJRT_Executable *executable) {
    tn_report *report = &executable->report;
    report->size = sizeof(*report);
    TN_TRY(tn_program_report(executable->program, report));
    executable->costs[0] = pjrt_named_real("flops", report->flops);
    executable->costs[1] = pjrt_named_real("bytes accessed", report->bytes_moved);
    executable->costs[2] = pjrt_named_real("kernels", (double)report->kernels);
    return NULL;
}

static tn_status compile_module(PJRT_Executable *executable, const tn_module *module) {
    executable->argument_count = tn_module_argument_count(module);
    executable->results.count = tn_module_result_count(module);
    executable->name = strdup(tn_module_name(module));
    executable->is_donated = calloc(executable->argument_count + 1, sizeof(bool));
    tn_value *values =
        calloc(executable->argument_count + executable->results.count + 1, sizeof(tn_value));
    tn_graph *graph = tn_graph_new();
    tn_status status = executable->name && executable->is_donated && values
                           ? compile_graph(executable, module, graph, values)
                           : pjrt_out_of_memory();
    tn_graph_free(graph);
    free(values);
    return status ? status : measure(executable);
}

static tn_status choose_device(const PJRT_Client_Compile_Args *args, PJRT_Device **out_device) {
    pjrt_placement placement;
    TN_TRY(pjrt_read_placement(args->compile_options, args->compile_options_size, &placement));
    if (placement.replicas > 1 || placement.partitions > 1) {
        return tn_status_new(TN_UNSUPPORTED,
                             "the program is sharded over %" PRIu64
                             " devices, and Tenon runs a program on one",
                             placement.replicas * placement.partitions);
    }
    return pjrt_find_device(args->client, placement.device, out_device);
}

static tn_status parse(const PJRT_Program *program, tn_module **out_module) {
    static const char format[] = "mlir";
    if (program->format_size != strlen(format) ||
        memcmp(program->format, format, strlen(format)) != 0) {
        return tn_status_new(TN_UNSUPPORTED, "Tenon reads StableHLO, not the format \"%.*s\"",
                             (int)program->format_size, program->format);
    }
    return tn_module_parse("program", program->code, program->code_size, out_module);
}

tn_status pjrt_client_compile(PJRT_Client_Compile_Args *args) {
    PJRT_Device *device = NULL;
    tn_module *module = NULL;
    TN_TRY(choose_device(args, &device));
    TN_TRY(parse(args->program, &module));
    PJRT_Executable *executable = calloc(1, sizeof(*executable));
    if (!executable) {
        tn_module_free(module);
        return pjrt_out_of_memory();
    }
    executable->references = 1;
    executable->device = device;
    executable->assignment_size = pjrt_write_assignment(device->id, executable->assignment);
    tn_status status = compile_module(executable, module);
    tn_module_free(module);
    if (status) {
        pjrt_executable_release(executable);
        return status;
    }
    args->executable = executable;
    return NULL;
}
