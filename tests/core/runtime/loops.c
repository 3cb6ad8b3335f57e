/* What loops cost the host on a device with a queue. The conformance cases `loop/` check results.
 */
#include "core/base/memory.h"
#include "core/ops/indexing/row_numbers.h"
#include "tests/core/runtime/queued.h"
#include "tests/support/support.h"

/* The state is a count, a vector and a limit. The vector moves on by one place and gains 1. */
static void step(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    (void)graph;
    (void)context;
    tn_value moved = tn_concatenate(
        TN_VALUES(tn_slice_axis(state[1], 0, 1, 3), tn_slice_axis(state[1], 0, 0, 1)), 0);
    out_state[0] = tn_add_scalar(state[0], 1);
    out_state[1] = tn_add_scalar(moved, 1);
    out_state[2] = state[2];
}

static void is_below_limit(tn_graph *graph, const tn_value *state, tn_value *out_results,
                           void *context) {
    (void)graph;
    (void)context;
    out_results[0] = tn_compare(state[0], TN_LT, state[2]);
}

typedef struct rig {
    tn_device *device;
    tn_graph *graph;
    tn_value state[3];
} rig;

static rig start(int64_t limit) {
    rig self = {queued_open(), tn_graph_new(), {NULL}};
    self.state[0] = tn_scalar_int(self.graph, TN_I32, 0);
    self.state[1] = test_value(self.graph, self.device, TN_F32, TN_SHAPE(3), TEST_DATA(0, 10, 20));
    self.state[2] =
        test_value(self.graph, self.device, TN_I32, TN_SCALAR, TEST_DATA((double)limit));
    return self;
}

/* Runs three times, checks the sum of `output` each time, and gives the counts of the last run. */
static queued_counts finish(rig *self, tn_value output, double expected) {
    tn_value sum = tn_sum(output, TN_ALL_AXES, false);
    tn_program *program = NULL;
    tn_tensor *result = NULL;
    queued_counts counts = {0};
    ck_ok(tn_compile(self->device, &sum, 1, &program));
    for (int run = 0; run < 3; run++) {
        double got = 0;
        queued = (queued_counts){0};
        ck_ok(tn_run(program, NULL, &result));
        counts = queued;
        ck_ok(tn_tensor_item(result, &got));
        ck_assert_double_eq(got, expected);
    }
    tn_tensor_release(result);
    tn_program_free(program);
    tn_graph_free(self->graph);
    tn_device_release(self->device);
    return counts;
}

/* After `steps` steps. */
static double first_element(int64_t steps) {
    return (double)(steps + 10 * (steps % 3));
}

static tn_value first_of(tn_value vector) {
    return tn_slice_axis(vector, 0, 0, 1);
}

START_TEST(a_counted_loop_is_one_replay_with_the_steps_around_it) {
    rig self = start(0);
    int64_t steps = 200 + _i;
    tn_repeat(steps, step, NULL, self.state, 3, self.state);
    queued_counts counts = finish(&self, first_of(self.state[1]), first_element(steps));
    ck_assert_int_eq(counts.replays, 1);
    ck_assert_int_eq(counts.launches, 0);
    ck_assert_int_eq(counts.waits, 0);
}
END_TEST

START_TEST(a_long_loop_is_replayed_in_batches) {
    rig self = start(0);
    int64_t steps = 100 * 256 + _i;
    tn_repeat(steps, step, NULL, self.state, 3, self.state);
    queued_counts counts = finish(&self, first_of(self.state[1]), first_element(steps));
    ck_assert_int_le(counts.replays + counts.launches, 110);
    ck_assert_int_eq(counts.waits, 0);
}
END_TEST

static void add_entry(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                      void *context) {
    (void)graph;
    (void)context;
    out_results[0] = out_results[1] = tn_add(arguments[0], arguments[1]);
}

static void keep_sum(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                     void *context) {
    (void)graph;
    (void)context;
    out_results[0] = out_results[1] = arguments[0];
}

static void add_if_positive(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                            void *context) {
    tn_value is_positive = tn_compare(arguments[1], TN_GT, tn_scalar(graph, TN_F32, 0));
    tn_if(is_positive, add_entry, keep_sum, context, arguments, 2, out_results, 2);
}

START_TEST(a_scan_with_a_cheap_branch_is_one_replay) {
    enum { STEPS = 500 };
    rig self = start(0);
    double entries[STEPS];
    for (int i = 0; i < STEPS; i++) {
        entries[i] = i % 2 ? -7 : 1;
    }
    tn_value sequence = test_value(self.graph, self.device, TN_F32, TN_SHAPE(STEPS), entries);
    tn_value zero = tn_scalar(self.graph, TN_F32, 0);
    tn_value results[2];
    tn_scan(add_if_positive, NULL, &zero, 1, &sequence, 1, NULL, results, 2);
    queued_counts counts = finish(&self, results[1], 250 * 251);
    ck_assert_int_eq(counts.replays, 1);
    ck_assert_int_eq(counts.launches, 0);
    ck_assert_int_eq(counts.waits, 0);
}
END_TEST

/* How far it runs between waits depends on the clock, and its result must not. */
START_TEST(a_loop_with_a_condition_ends_where_it_should) {
    static const int64_t limits[] = {0, 1, 2, 3, 17, 1000, 1001};
    int64_t limit = limits[_i];
    rig self = start(limit);
    tn_while(is_below_limit, step, NULL, self.state, 3, self.state);
    finish(&self, first_of(self.state[1]), first_element(limit));
}
END_TEST

/* The count is the label, which is out of range in any step past the end. */
static void add_loss(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    step(graph, state, out_state, NULL);
    tn_value loss = tn_cross_entropy_per_token(context, tn_reshape(state[0], TN_SHAPE(1)), NULL);
    out_state[1] = tn_add(out_state[1], tn_floor(tn_scale(loss, 1e-3)));
}

START_TEST(a_loop_that_can_fail_never_runs_past_its_end) {
    enum { STEPS = 301 };
    rig self = start(STEPS);
    tn_value logits = test_random(self.graph, self.device, TN_F32, TN_SHAPE(1, STEPS), 1);
    tn_while(is_below_limit, add_loss, logits, self.state, 3, self.state);
    queued_counts counts = finish(&self, first_of(self.state[1]), first_element(STEPS));
    ck_assert_int_ge(counts.waits, STEPS + 1);
}
END_TEST

static void add_one(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    (void)graph;
    (void)context;
    out_state[0] = tn_add_scalar(state[0], 1);
}

/* A program with a loop in each of the forms, a fixed box, a short axis and scattered sums. */
static tn_value record_every_form(rig *self) {
    tn_value zero = tn_scalar(self->graph, TN_F32, 0);
    tn_value results[2];
    tn_while(is_below_limit, step, NULL, self->state, 3, self->state);
    tn_repeat(41, step, NULL, self->state, 3, self->state);
    tn_value points = test_random(self->graph, self->device, TN_F32, TN_SHAPE(2100, 1, 2), 1);
    tn_value gaps = tn_sub(points, tn_reshape(tn_slice_axis(points, 0, 0, 16), TN_SHAPE(16, 2)));
    tn_value nearest = tn_argmin(tn_sum(tn_square(gaps), TN_AXES(2), false), 1, false);
    tn_value table = tn_full(self->graph, TN_F32, TN_SHAPE(50, 2), 0);
    tn_value rows = tn_reshape(points, TN_SHAPE(2100, 2));
    tn_value sums = tn_add(tn_scatter_rows(table, nearest, rows, TN_COMBINE_SUM),
                           tn_scatter_rows(table, nearest, tn_neg(rows), TN_COMBINE_SUM));
    tn_scan(add_if_positive, NULL, &zero, 1, TN_VALUES(tn_reshape(sums, TN_SHAPE(100))), NULL,
            results, 2);
    tn_repeat(3, add_one, NULL, &results[1], 1, &results[1]);
    return tn_dynamic_update_slice(results[1], self->state[1],
                                   TN_VALUES(tn_scalar_int(self->graph, TN_I32, 2)));
}

START_TEST(compiling_loops_survives_each_failed_allocation) {
    rig self = start(5);
    tn_value output = record_every_form(&self);
    ck_ok(tn_graph_status(self.graph));
    bool has_failed = true;
    for (int64_t allowed = 0; has_failed; allowed += test_stride(7)) {
        tn_program *program = NULL;
        tn_fail_allocation_after(allowed);
        tn_status status = tn_compile(self.device, &output, 1, &program);
        has_failed = tn_fail_allocation_after(-1) < 0;
        ck_assert_msg(!status || (has_failed && tn_status_code(status) == TN_OUT_OF_MEMORY),
                      "after %d allocations: %s", (int)allowed, tn_status_message(status));
        tn_status_free(status);
        tn_program_free(program);
    }
    tn_graph_free(self.graph);
    tn_device_release(self.device);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("loops");
    TCase *tests = test_case(suite, "loops");
    tcase_add_loop_test(tests, a_counted_loop_is_one_replay_with_the_steps_around_it, 0, 2);
    tcase_add_loop_test(tests, a_long_loop_is_replayed_in_batches, 0, 2);
    tcase_add_test(tests, a_scan_with_a_cheap_branch_is_one_replay);
    tcase_add_loop_test(tests, a_loop_with_a_condition_ends_where_it_should, 0, 7);
    tcase_add_test(tests, a_loop_that_can_fail_never_runs_past_its_end);
    tcase_add_test(tests, compiling_loops_survives_each_failed_allocation);
    return suite;
}
