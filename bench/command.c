/* `tenon bench`: its options and reports. */
#include "cli/command.h"
#include "bench/bench.h"

#include <jansson.h>

enum { GPU_RANK = 100, MOST_SCALE = 1000, MOST_SAMPLES = 100000 };

static const char *const size_names[BENCH_SIZE_COUNT] = {"small", "cpu", "gpu"};

static const bench_workload *find_workload(const char *name) {
    for (const bench_workload *workload = bench_workloads; workload->name; workload++) {
        if (strcmp(workload->name, name) == 0) {
            return workload;
        }
    }
    return NULL;
}

static tn_status read_defaults(bench_settings *settings) {
    tn_device *device = NULL;
    TN_TRY(tn_device_open(NULL, NULL, &device));
    const tn_device_info *info = tn_device_describe(device);
    /* A GPU's second backend may rank a little below its first. */
    settings->size = info->rank > GPU_RANK / 2 ? BENCH_GPU : BENCH_CPU;
    settings->half = info->dtypes & TN_DTYPE_BIT(TN_BF16) ? TN_BF16 : TN_F16;
    tn_device_release(device);
    return NULL;
}

static int read_settings(const cli_arguments *arguments, bench_settings *settings) {
    for (size_t i = 0; i < arguments->operand_count; i++) {
        if (!find_workload(arguments->operands[i])) {
            return cli_usage_error(arguments, "unknown workload '%s'", arguments->operands[i]);
        }
    }
    *settings = (bench_settings){.scale = 1, .save_folder = cli_value(arguments, "save")};
    if (!cli_integer(arguments, "scale", 1, MOST_SCALE, &settings->scale) ||
        !cli_integer(arguments, "samples", 1, MOST_SAMPLES, &settings->samples)) {
        return CLI_BAD_INPUT;
    }
    const char *size_name = cli_value(arguments, "size");
    bench_size size = BENCH_SMALL;
    while (size_name && strcmp(size_name, size_names[size]) != 0) {
        if (++size == BENCH_SIZE_COUNT) {
            return cli_usage_error(arguments, "--size is small, cpu or gpu, not '%s'", size_name);
        }
    }
    const char *half_name = cli_value(arguments, "half");
    const tn_dtype half = half_name ? tn_dtype_parse(half_name) : 0;
    if (half_name && half != TN_F16 && half != TN_BF16) {
        return cli_usage_error(arguments, "--half is f16 or bf16, not '%s'", half_name);
    }
    const int exit_status = cli_finish(read_defaults(settings));
    settings->size = size_name ? size : settings->size;
    settings->half = half_name ? half : settings->half;
    return exit_status;
}

static double mebibytes(uint64_t bytes) {
    return (double)bytes / (1 << 20);
}

static void print_result(const bench_workload *workload, const bench_result *result) {
    printf("%-9s %-12s %-5s %11.5g %11.5g %9.0f %8llu", workload->name, result->device,
           tn_dtype_name(result->step.dtype), result->median_ms, result->first_step_ms,
           mebibytes(result->peak_bytes), (unsigned long long)result->report.kernels);
    if (result->step.flops > 0) {
        printf("  %.1f GFLOP/s", result->step.flops / result->median_ms / 1e6);
    } else if (result->step.bytes > 0) {
        printf("  %.1f GB/s", result->step.bytes / result->median_ms / 1e6);
    }
    printf("\n");
    fflush(stdout);
}

static json_t *describe(const bench_workload *workload, const bench_settings *settings,
                        const bench_result *result) {
    json_t *facts = json_object();
    for (size_t i = 0; i < result->step.fact_count; i++) {
        const bench_fact *fact = &result->step.facts[i];
        json_object_set_new(facts, fact->name, json_real(fact->value));
    }
    json_t *losses = json_array();
    for (int i = 0; workload->trains && i < BENCH_LOSS_STEPS; i++) {
        json_array_append_new(losses, json_real(result->losses[i]));
    }
    return json_pack("{s:s, s:s, s:s, s:s, s:f, s:f, s:f, s:I, s:I, s:f, s:I, s:I, s:f, s:f, s:b, "
                     "s:o, s:o}",
                     "workload", workload->name, "device", result->device, "size",
                     size_names[settings->size], "dtype", tn_dtype_name(result->step.dtype),
                     "median_ms", result->median_ms, "fastest_ms", result->fastest_ms,
                     "first_step_ms", result->first_step_ms, "samples", (json_int_t)result->samples,
                     "batch", (json_int_t)workload->batch, "peak_mib",
                     mebibytes(result->peak_bytes), "kernels", (json_int_t)result->report.kernels,
                     "fallback_kernels", (json_int_t)result->report.fallback_kernels, "flops",
                     result->step.flops, "bytes", result->step.bytes, "finite", result->finite,
                     "losses", losses, "facts", facts);
}

/* Adds to `list`, or prints a line if there is none. */
static int run_workload(const bench_workload *workload, const bench_settings *settings,
                        json_t *list) {
    bench_result result;
    tn_status status = bench_measure(workload, settings, &result);
    if (status) {
        tn_status named = tn_status_new(tn_status_code(status), "%s: %s", workload->name,
                                        tn_status_message(status));
        tn_status_free(status);
        return cli_finish(named);
    }
    if (!list) {
        print_result(workload, &result);
    } else if (json_array_append_new(list, describe(workload, settings, &result)) != 0) {
        return cli_finish(tn_status_new(TN_OUT_OF_MEMORY, "out of memory"));
    }
    if (!result.finite) {
        fprintf(stderr, "tenon: %s: a result is not finite\n", workload->name);
    }
    return result.finite ? CLI_SUCCESS : CLI_CHECK_FAILED;
}

/* The workloads that were named, or else all. A failure does not stop the others. */
static int run_workloads(const cli_arguments *arguments, const bench_settings *settings,
                         json_t *list) {
    const bool named = arguments->operand_count > 0;
    int worst = CLI_SUCCESS;
    for (size_t i = 0; named ? i < arguments->operand_count : bench_workloads[i].name != NULL;
         i++) {
        const bench_workload *workload =
            named ? find_workload(arguments->operands[i]) : &bench_workloads[i];
        if (named || !workload->only_on_gpus || settings->size == BENCH_GPU) {
            const int exit_status = run_workload(workload, settings, list);
            worst = exit_status > worst ? exit_status : worst;
        }
    }
    return worst;
}

static int run(const cli_arguments *arguments) {
    bench_settings settings;
    int exit_status = read_settings(arguments, &settings);
    if (exit_status != CLI_SUCCESS) {
        return exit_status;
    }
    if (!cli_flag(arguments, "json")) {
        printf("%-9s %-12s %-5s %11s %11s %9s %8s\n", "workload", "device", "type", "median ms",
               "first ms", "peak MiB", "kernels");
        return run_workloads(arguments, &settings, NULL);
    }
    json_t *list = json_array();
    if (!list) {
        return cli_finish(tn_status_new(TN_OUT_OF_MEMORY, "out of memory"));
    }
    exit_status = run_workloads(arguments, &settings, list);
    json_dumpf(list, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    printf("\n");
    json_decref(list);
    return exit_status;
}

const cli_command cli_bench = {
    .name = "bench",
    .operands = "[WORKLOAD...]",
    .summary = "Time the standard workloads.",
    .details =
        "The workloads are gpt2, lm-loss, flow, rows, mlp, gemm, gemm-16, conv, sort, scan,\n"
        "loop, dispatch and meta.\n"
        "'first ms' is the time to record, compile and run the first step.",
    .options =
        (const cli_option[]){
            {"json", NULL, "print a JSON list"},
            {"size", "SIZE", "small, cpu or gpu; by default the one that suits the device"},
            {"scale", "N", "use N times the tokens or elements"},
            {"half", "TYPE", "f16 or bf16, for the work that is 16-bit at the gpu size"},
            {"samples", "N", "how many timings to take the median of"},
            {"save", "FOLDER", "write inputs and results there, for other runtimes to check"},
            {0},
        },
    .run = run,
};
