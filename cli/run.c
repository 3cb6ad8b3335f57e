/* `tenon run`: runs StableHLO programs and their checks. */
#include "cli/run.h"

#include "core/base/status.h"
#include "core/io/elements.h"
#include "core/io/stablehlo/import/check.h"

#include <stdlib.h>
#include <time.h>

/* What the command line asks of every program. */
typedef struct request {
    tn_store *inputs;
    const char *outputs_path;
    size_t *gradients; /* argument numbers */
    size_t gradient_count;
    int64_t repeats;
    bool is_alone; /* the only program: the inputs are meant for it, and its outputs are shown */
    bool prints_report;
} request;

/* One program. Its outputs are the results, the gradients, and the two sides of each check. */
typedef struct job {
    const request *asked;
    tn_device *device;
    tn_module *module;
    tn_graph *graph; /* owns the arrays below */
    tn_program *program;
    tn_store *named_outputs;
    tn_checks checks;
    tn_tensor **inputs;
    tn_value *arguments;
    tn_value_vector values;
    tn_tensor **outputs;
} job;

/* A device that holds no data needs only shapes, which the program may state itself. */
static tn_status find_input(const job *work, size_t index, const char *name,
                            tn_tensor **out_tensor) {
    const int64_t *shape = tn_module_argument_shape(work->module, index);
    size_t rank = tn_module_argument_rank(work->module, index);
    tn_dtype dtype = tn_module_argument_dtype(work->module, index);
    tn_tensor *given = tn_store_find(work->asked->inputs, name);
    uint64_t bytes;
    if (!given && !tn_device_holds_data(work->device) &&
        tn_shape_bytes(dtype, shape, rank, &bytes)) {
        return tn_tensor_new(work->device, dtype, shape, rank, NULL, out_tensor);
    }
    TN_TRY(tn_module_accept(work->module, index, given));
    *out_tensor = tn_tensor_retain(given);
    return NULL;
}

static tn_status bind_inputs(job *work) {
    size_t count = tn_module_argument_count(work->module);
    work->inputs = TN_GRAPH_NEW(work->graph, tn_tensor *, count);
    work->arguments = TN_GRAPH_NEW(work->graph, tn_value, count);
    TN_TRY(tn_graph_status(work->graph));
    for (size_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "arg%zu", i);
        TN_TRY(find_input(work, i, name, &work->inputs[i]));
        const tn_tensor *tensor = work->inputs[i];
        work->arguments[i] = tn_input(work->graph, name, tn_tensor_dtype(tensor),
                                      tn_tensor_shape(tensor), tn_tensor_rank(tensor));
    }
    return NULL;
}

/* JAX drops the arguments that a function does not use, which moves the later ones. */
static tn_status refuse_extra_inputs(const job *work, const char *path) {
    size_t count = tn_module_argument_count(work->module);
    size_t given = tn_store_count(work->asked->inputs);
    if (!work->asked->is_alone || given <= count) {
        return NULL;
    }
    return tn_status_new(TN_INVALID,
                         "%s takes %zu of the %zu inputs given. JAX leaves out unused arguments, "
                         "which moves the later ones; export with jax.jit(f, keep_unused=True)",
                         path, count, given);
}

static tn_status add_outputs(job *work, const tn_value *values, size_t count) {
    TN_TRY(tn_graph_status(work->graph));
    for (size_t i = 0; i < count; i++) {
        if (!TN_PUSH(&work->graph->arena, &work->values, values[i])) {
            return tn_out_of_memory();
        }
    }
    return NULL;
}

static tn_status add_gradients(job *work) {
    size_t count = work->asked->gradient_count;
    if (work->values.count == 0) {
        return tn_status_new(TN_INVALID, "the program has no result");
    }
    tn_value *wanted = TN_GRAPH_NEW(work->graph, tn_value, 2 * count);
    if (!wanted) {
        return tn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        size_t number = work->asked->gradients[i];
        if (number >= tn_module_argument_count(work->module)) {
            return tn_status_new(TN_INVALID, "the program has no argument %zu", number);
        }
        wanted[i] = work->arguments[number];
    }
    tn_grads(work->values.items[0], wanted, count, wanted + count);
    return add_outputs(work, wanted + count, count);
}

static tn_status record(job *work, const char *path) {
    TN_TRY(tn_module_load(path, &work->module));
    work->graph = tn_graph_new();
    TN_TRY(refuse_extra_inputs(work, path));
    TN_TRY(bind_inputs(work));
    size_t count = tn_module_result_count(work->module);
    tn_value *results = TN_GRAPH_NEW(work->graph, tn_value, count);
    TN_TRY(tn_graph_status(work->graph));
    tn_module_call_checked(work->graph, work->module, work->arguments, results, &work->checks);
    TN_TRY(add_outputs(work, results, count));
    if (work->asked->gradient_count > 0) {
        TN_TRY(tn_status_prefix(add_gradients(work), "%s: --grad", path));
    }
    for (size_t i = 0; i < work->checks.count; i++) {
        const tn_check *check = &work->checks.items[i];
        TN_TRY(add_outputs(work, TN_VALUES(check->actual, check->expected)));
    }
    work->outputs = TN_GRAPH_NEW(work->graph, tn_tensor *, work->values.count);
    return tn_graph_status(work->graph);
}

static tn_status run_once(job *work) {
    TN_TRY(tn_run(work->program, work->inputs, work->outputs));
    return tn_device_wait(work->device);
}

static tn_status judge_checks(const job *work) {
    if (work->checks.count > 0 && !tn_device_holds_data(work->device)) {
        fprintf(stderr, "tenon: %s holds no data, so the checks are not judged\n",
                tn_device_name(work->device));
        return NULL;
    }
    tn_tensor *const *sides = work->outputs + work->values.count - 2 * work->checks.count;
    for (size_t i = 0; i < work->checks.count; i++) {
        TN_TRY(tn_check_judge(&work->checks.items[i], sides[2 * i], sides[2 * i + 1]));
    }
    return NULL;
}

static tn_status deliver_outputs(job *work) {
    const request *asked = work->asked;
    size_t results = tn_module_result_count(work->module);
    TN_TRY(tn_store_new(work->device, &work->named_outputs));
    for (size_t i = 0; i < results + asked->gradient_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%zu", i < results ? "result" : "grad",
                 i < results ? i : asked->gradients[i - results]);
        TN_TRY(tn_store_put(work->named_outputs, name, work->outputs[i]));
    }
    if (asked->outputs_path) {
        return cli_save_outputs(work->named_outputs, asked->outputs_path);
    }
    return asked->is_alone ? cli_print_outputs(work->named_outputs) : NULL;
}

static double milliseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static int compare_times(const void *first, const void *second) {
    double difference = *(const double *)first - *(const double *)second;
    return (difference > 0) - (difference < 0);
}

static tn_status time_runs(job *work, double *out_median) {
    size_t count = (size_t)work->asked->repeats;
    double *times = TN_GRAPH_NEW(work->graph, double, count);
    if (!times) {
        return tn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        double start = milliseconds_now();
        TN_TRY(run_once(work));
        times[i] = milliseconds_now() - start;
    }
    qsort(times, count, sizeof *times, compare_times);
    *out_median = (times[(count - 1) / 2] + times[count / 2]) / 2;
    return NULL;
}

/* Errors of the text and of checks have the path in them already. */
static tn_status name_program(tn_status status, const char *path) {
    return tn_check_failed(status) ? status : tn_status_prefix(status, "%s", path);
}

static tn_status perform(job *work, const char *path) {
    TN_TRY(record(work, path));
    TN_TRY(name_program(tn_compile_graph(work->device, work->graph, work->values.items,
                                         work->values.count, NULL, &work->program),
                        path));
    TN_TRY(name_program(run_once(work), path));
    TN_TRY(judge_checks(work));
    double median = 0;
    if (work->asked->repeats > 0) {
        TN_TRY(name_program(time_runs(work, &median), path));
    }
    TN_TRY(deliver_outputs(work));
    if (work->asked->prints_report) {
        TN_TRY(cli_print_report(work->program));
    }
    if (work->asked->repeats > 0) {
        printf("median %.4f ms\n", median);
    }
    return NULL;
}

static int run_program(const request *asked, const char *path) {
    job work = {.asked = asked, .device = tn_store_device(asked->inputs)};
    tn_status status = perform(&work, path);
    for (size_t i = 0; work.inputs && i < tn_module_argument_count(work.module); i++) {
        tn_tensor_release(work.inputs[i]);
    }
    for (size_t i = 0; work.outputs && i < work.values.count; i++) {
        tn_tensor_release(work.outputs[i]);
    }
    tn_store_free(work.named_outputs);
    tn_program_free(work.program);
    tn_graph_free(work.graph);
    tn_module_free(work.module);
    bool is_check = tn_check_failed(status);
    int exit_status = cli_finish(status);
    return is_check ? CLI_CHECK_FAILED : exit_status;
}

/* The exit status is the highest of the programs'. */
static int run_programs(const request *asked, const cli_arguments *arguments) {
    bool several = arguments->operand_count > 1;
    int worst = CLI_SUCCESS;
    size_t failed = 0;
    for (size_t i = 0; i < arguments->operand_count; i++) {
        if (several && (asked->prints_report || asked->repeats > 0)) {
            printf("%s:\n", arguments->operands[i]);
        }
        int exit_status = run_program(asked, arguments->operands[i]);
        failed += exit_status != CLI_SUCCESS;
        worst = exit_status > worst ? exit_status : worst;
    }
    if (several) {
        printf("%zu passed, %zu failed\n", arguments->operand_count - failed, failed);
    }
    return worst;
}

/* `asked->gradients` has room for a number per byte of `text`. */
static bool parse_gradients(const char *text, request *asked) {
    do {
        size_t digits = strspn(text, "0123456789");
        if (digits == 0 || digits > 9) {
            return false;
        }
        asked->gradients[asked->gradient_count++] = strtoul(text, NULL, 10);
        text += digits;
    } while (*text++ == ',');
    return text[-1] == '\0';
}

static tn_status load_inputs(const cli_arguments *arguments, request *asked) {
    tn_device *device;
    TN_TRY(tn_device_open(NULL, NULL, &device));
    tn_status status = tn_store_new(device, &asked->inputs);
    tn_device_release(device);
    return status ? status : cli_load_inputs(arguments, asked->inputs);
}

static int run_request(const cli_arguments *arguments, request *asked) {
    if (arguments->operand_count == 0) {
        return cli_usage_error(arguments, "name a program to run");
    }
    if (arguments->operand_count > 1 && asked->outputs_path) {
        return cli_usage_error(arguments, "--outputs takes the results of one program only");
    }
    if (!cli_integer(arguments, "repeat", 1, 100000000, &asked->repeats)) {
        return CLI_BAD_INPUT;
    }
    const char *gradients = cli_value(arguments, "grad");
    if (gradients) {
        asked->gradients = tn_allocate(strlen(gradients), sizeof *asked->gradients);
        if (!asked->gradients) {
            return cli_finish(tn_out_of_memory());
        }
        if (!parse_gradients(gradients, asked)) {
            return cli_usage_error(arguments, "--grad needs argument numbers such as 0,2, not '%s'",
                                   gradients);
        }
    }
    tn_status status = load_inputs(arguments, asked);
    return status ? cli_finish(status) : run_programs(asked, arguments);
}

static int run(const cli_arguments *arguments) {
    request asked = {
        .outputs_path = cli_value(arguments, "outputs"),
        .is_alone = arguments->operand_count == 1,
        .prints_report = cli_flag(arguments, "stats"),
    };
    int exit_status = run_request(arguments, &asked);
    tn_store_free(asked.inputs);
    tn_free(asked.gradients);
    return exit_status;
}

const cli_command cli_run = {
    .name = "run",
    .operands = "PROGRAM.mlir...",
    .summary = "Run StableHLO text or bytecode, and its check ops.",
    .details = "A safetensors input holds tensors named arg0, arg1 and so on. A .npy input is the\n"
               "next missing argument, unless it is named argN.npy or given as argN=FILE.npy.\n"
               "Outputs are named resultN and gradN; without --outputs they are printed.\n"
               "Several programs run in one process, with a count at the end.\n\n"
               "--grad differentiates the program as written. JAX leaves stop_gradient and custom\n"
               "derivative rules out of its text: for JAX's own derivative, export jax.grad(f).",
    .options =
        (const cli_option[]){
            {"inputs", "FILE", "a safetensors or .npy file; may be repeated"},
            {"outputs", "FILE", "write safetensors, or a single result as .npy"},
            {"grad", "N,N", "also the gradients of scalar result 0 by these arguments"},
            {"repeat", "N", "run N more times and print the median time"},
            {"stats", NULL, "print peak memory, arithmetic, kernels and fallbacks"},
            {0},
        },
    .run = run,
};
