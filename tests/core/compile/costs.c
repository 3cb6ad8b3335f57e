/* What the benchmarks cost when planned on `meta`. A change to the compiler may lower a figure, and
 * then lowers it here too; raising one needs a reason. */
#include "bench/bench.h"
#include "core/base/memory.h"
#include "tests/support/support.h"

typedef struct cost {
    const char *workload;
    bench_size size;
    uint64_t kernels;
    double megabytes_moved;
    double peak_megabytes;
} cost;

static const cost costs[] = {
    {"gpt2", BENCH_CPU, 320, 6229, 2001},         {"gpt2", BENCH_GPU, 371, 50309, 7787},
    {"lm-loss", BENCH_CPU, 7, 987, 417},          {"lm-loss", BENCH_GPU, 25, 26603, 2778},
    {"flow", BENCH_GPU, 2, 1376, 1359},           {"rows", BENCH_GPU, 1, 806, 806},
    {"mlp", BENCH_GPU, 24, 1.39, 0.47},           {"gemm", BENCH_GPU, 1, 806, 806},
    {"meta", BENCH_GPU, 2841, 12553315, 2642317},
};

static tn_report plan(const cost *pinned) {
    const bench_workload *workload = bench_workloads;
    while (strcmp(workload->name, pinned->workload) != 0) {
        workload++;
    }
    bench_rig rig = {
        .settings = {.size = pinned->size, .scale = 1, .half = TN_BF16},
        .device = test_device("meta"),
        .graph = tn_graph_new(),
    };
    tn_program *program = NULL;
    tn_report report = {.size = sizeof(report)};
    ck_ok(tn_store_new(rig.device, &rig.tensors));
    ck_ok(tn_store_new(rig.device, &rig.state));
    ck_ok(workload->record(&rig));
    ck_ok(tn_compile(rig.device, rig.step.outputs, rig.step.output_count, &program));
    ck_ok(tn_program_report(program, &report));
    tn_program_free(program);
    tn_graph_free(rig.graph);
    tn_optimizer_free(rig.optimizer);
    tn_store_free(rig.state);
    tn_store_free(rig.tensors);
    tn_device_release(rig.device);
    return report;
}

START_TEST(a_workload_costs_no_more_than_is_pinned) {
    const cost *pinned = &costs[_i];
    tn_report report = plan(pinned);
    double moved = report.bytes_moved / 1e6;
    double peak = (double)report.peak_bytes / 1e6;
    ck_assert_msg(report.kernels <= pinned->kernels && moved <= pinned->megabytes_moved &&
                      peak <= pinned->peak_megabytes,
                  "%s takes %llu kernels, moves %.2f MB and peaks at %.2f MB", pinned->workload,
                  (unsigned long long)report.kernels, moved, peak);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("costs");
    tcase_add_loop_test(test_case(suite, "benchmarks"), a_workload_costs_no_more_than_is_pinned, 0,
                        TN_COUNT_OF(costs));
    return suite;
}
