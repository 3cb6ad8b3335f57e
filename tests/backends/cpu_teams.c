/* The `cpu` backend when OpenMP gives it fewer threads than it was opened with. The variables that
 * OpenMP reads at start-up are set by cpu_teams.sh. */
#include "tests/support/support.h"

#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4 };

typedef struct job {
    tn_device *device;
    tn_value value;
    tn_program *program;
    double *result;
} job;

static tn_value data(tn_graph *graph, tn_device *device, const int64_t *shape, size_t rank) {
    return test_random(graph, device, TN_F32, shape, rank, (uint64_t)shape[0]);
}

static tn_value product(tn_graph *graph, tn_device *device, int64_t depth) {
    tn_value a = data(graph, device, TN_SHAPE(600, depth));
    tn_value b = data(graph, device, TN_SHAPE(depth, 520));
    return tn_add(tn_matmul(a, b), data(graph, device, TN_SHAPE(600, 520)));
}

static tn_value deep_product(tn_graph *graph, tn_device *device) {
    return product(graph, device, 512);
}

static tn_value shallow_product(tn_graph *graph, tn_device *device) {
    return product(graph, device, 64);
}

static tn_value long_row(tn_graph *graph, tn_device *device) {
    return tn_layer_norm(data(graph, device, TN_SHAPE(300007)), NULL, NULL, 1e-5);
}

static tn_value gathered_rows(tn_graph *graph, tn_device *device) {
    tn_value table = data(graph, device, TN_SHAPE(50, 400));
    tn_value ids = tn_convert(tn_scale(tn_abs(data(graph, device, TN_SHAPE(2000))), 49), TN_I32);
    return tn_grad(tn_sum(tn_square(tn_embedding(table, ids)), TN_ALL_AXES, false), table);
}

static tn_value attention(tn_graph *graph, tn_device *device) {
    tn_value x = data(graph, device, TN_SHAPE(1, 200, 4, 16));
    return tn_grad(tn_sum(tn_square(tn_attention(x, x, x, NULL)), TN_ALL_AXES, false), x);
}

/* In bf16, so that oneDNN takes it. The sums are whole numbers that bf16 holds. */
static tn_value convolution(tn_graph *graph, tn_device *device) {
    tn_value x = tn_convert(tn_round_even(data(graph, device, TN_SHAPE(4, 16, 20, 20))), TN_BF16);
    tn_value w = tn_convert(tn_round_even(data(graph, device, TN_SHAPE(32, 16, 3, 3))), TN_BF16);
    return tn_convolution(x, w, NULL);
}

static tn_value (*const programs[])(tn_graph *graph, tn_device *device) = {
    deep_product, shallow_product, long_row, gathered_rows, attention, convolution,
};

static void *compile(void *argument) {
    job *self = argument;
    ck_ok(tn_compile(self->device, &self->value, 1, &self->program));
    return NULL;
}

static void *run(void *argument) {
    job *self = argument;
    tn_tensor *result = NULL;
    ck_ok(tn_run(self->program, NULL, &result));
    self->result = test_read(result);
    tn_tensor_release(result);
    return NULL;
}

/* ---- The places from which a step is called ---- */

typedef void *step(void *self);

static void plainly(step *action, job *self) {
    action(self);
}

static void with_dynamic_teams(step *action, job *self) {
    int was_dynamic = omp_get_dynamic();
    omp_set_dynamic(1);
    action(self);
    ck_assert(omp_get_dynamic());
    omp_set_dynamic(was_dynamic);
}

static void with_no_active_level(step *action, job *self) {
    int levels = omp_get_max_active_levels();
    omp_set_max_active_levels(0);
    action(self);
    omp_set_max_active_levels(levels);
}

static void in_a_parallel_region(step *action, job *self) {
#pragma omp parallel num_threads(2)
#pragma omp single
    action(self);
}

static void on_another_thread(step *action, job *self) {
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, action, self), 0);
    pthread_join(thread, NULL);
}

static void (*const places[])(step *action, job *self) = {
    plainly, with_dynamic_teams, with_no_active_level, in_a_parallel_region, on_another_thread,
};

static job start(int program, int32_t threads, tn_graph *graph) {
    const tn_device_options options = {
        .size = sizeof options, .threads = threads, .fallback = TN_OFF};
    job self = {0};
    ck_ok(tn_device_open("cpu", &options, &self.device));
    self.value = programs[program](graph, self.device);
    return self;
}

START_TEST(results_are_those_of_one_thread_wherever_they_are_compiled_and_run) {
    const size_t place_count = sizeof places / sizeof places[0];
    tn_graph *graphs[2] = {tn_graph_new(), tn_graph_new()};
    job alone = start(_i, 1, graphs[0]);
    job shared = start(_i, THREADS, graphs[1]);
    size_t count = 0;
    double *expected = test_eval(alone.device, alone.value, &count);
    for (size_t pair = 0; pair < place_count * place_count; pair++) {
        places[pair / place_count](compile, &shared);
        places[pair % place_count](run, &shared);
        size_t wrong = 0;
        for (size_t i = 0; i < count; i++) {
            wrong += !(fabs(shared.result[i] - expected[i]) <= 0x1p-14 * (1 + fabs(expected[i])));
        }
        ck_assert_msg(wrong == 0, "compiled in place %zu and run in place %zu: %zu of %zu wrong",
                      pair / place_count, pair % place_count, wrong, count);
        free(shared.result);
        tn_program_free(shared.program);
    }
    free(expected);
    tn_graph_free(graphs[0]);
    tn_graph_free(graphs[1]);
    tn_device_release(alone.device);
    tn_device_release(shared.device);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu_teams");
    tcase_add_loop_test(test_case(suite, "teams"),
                        results_are_those_of_one_thread_wherever_they_are_compiled_and_run, 0,
                        sizeof programs / sizeof programs[0]);
    return suite;
}
