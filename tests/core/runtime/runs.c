/* Runs: whom a data error belongs to, submissions, donation, and tensors that come and go. */
#include "core/base/memory.h"
#include "core/device/device.h"
#include "tests/core/runtime/queued.h"
#include "tests/support/support.h"

#include <pthread.h>
#include <stdlib.h>

/* The last backend of the loop tests is the queued device. */
static tn_device *open_device(int index) {
    return index < test_backend_count() ? test_device(test_backend(index)) : queued_open();
}

static tn_tensor *number(tn_device *device, double value) {
    return test_tensor(device, TN_F32, TN_SCALAR, &value);
}

static double item(const tn_tensor *tensor) {
    double value = 0;
    ck_ok(tn_tensor_item(tensor, &value));
    return value;
}

static tn_status try_item(const tn_tensor *tensor) {
    double value = 0;
    return tn_tensor_item(tensor, &value);
}

/* (x) -> x + `read`. It counts its runs in `counter`, and fails on a negative x if it has a
 * message. Either tensor may be NULL. */
static tn_program *counting_program(tn_device *device, tn_tensor *counter, tn_tensor *read,
                                    const char *message) {
    tn_graph *graph = tn_graph_new();
    tn_value x = tn_input(graph, "x", TN_F32, TN_SCALAR);
    if (counter) {
        tn_value variable = tn_variable(graph, "counter", counter);
        tn_assign(variable, tn_add_scalar(variable, 1));
    }
    if (message) {
        tn_assert(tn_compare(x, TN_GE, tn_scalar(graph, TN_F32, 0)), message);
    }
    tn_value sum = read ? tn_add(x, tn_variable(graph, "read", read)) : tn_abs(x);
    tn_program *program = NULL;
    ck_ok(tn_compile(device, &sum, 1, &program));
    tn_graph_free(graph);
    return program;
}

static void release_all(tn_tensor *const *tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tn_tensor_release(tensors[i]);
    }
}

typedef tn_tensor *tensor_pointer;
#define RELEASE(...) release_all(TN_LIST(tensor_pointer, __VA_ARGS__))

START_TEST(an_error_leaves_other_programs_alone) {
    tn_device *device = open_device(_i);
    tn_tensor *counter = number(device, 0);
    tn_tensor *bad = number(device, -1);
    tn_tensor *loss = NULL;
    tn_tensor *other = NULL;
    /* It reads the counter, as an evaluation reads the weights that another program trains. */
    tn_program *failing = counting_program(device, NULL, counter, "negative");
    tn_program *counting = counting_program(device, counter, NULL, NULL);
    ck_ok(tn_run(failing, &bad, &loss));
    for (int i = 0; i < 10; i++) {
        ck_ok(tn_run(counting, &bad, &other));
    }
    tn_program_free(failing);
    ck_assert_double_eq(item(counter), 10);
    ck_assert_double_eq(item(other), 1);
    ck_fails(try_item(loss), TN_DATA_ERROR, "negative");
    ck_ok(tn_device_wait(device));
    ck_fails(try_item(loss), TN_DATA_ERROR, "negative");
    ck_ok(tn_tensor_write(loss, &(float){3}, sizeof(float)));
    ck_assert_double_eq(item(loss), 3);
    RELEASE(counter, bad, loss, other);
    tn_program_free(counting);
    tn_device_release(device);
}
END_TEST

START_TEST(each_run_of_one_program_has_its_own_status) {
    enum { RUNS = 700 };
    tn_device *device = open_device(_i);
    tn_tensor *inputs[] = {number(device, -1), number(device, 2)};
    tn_tensor *outputs[RUNS] = {NULL};
    tn_program *program = counting_program(device, NULL, NULL, "negative");
    for (int i = 0; i < RUNS; i++) {
        ck_ok(tn_run(program, &inputs[i % 7 != 0], &outputs[i]));
    }
    for (int i = RUNS - 1; i > 0; i--) {
        if (i % 7) {
            ck_assert_double_eq(item(outputs[i]), 2);
        } else {
            ck_fails(try_item(outputs[i]), TN_DATA_ERROR, "negative");
        }
    }
    release_all(outputs, RUNS);
    ck_fails(tn_device_wait(device), TN_DATA_ERROR, "negative");
    ck_ok(tn_device_wait(device));
    release_all(inputs, 2);
    tn_program_free(program);
    tn_device_release(device);
}
END_TEST

START_TEST(errors_that_nobody_reads_do_not_pile_up) {
    tn_device *device = open_device(_i);
    tn_tensor *counter = number(device, 0);
    tn_tensor *bad = number(device, -1);
    tn_tensor *output = NULL;
    for (int i = 0; i < 4 * TN_MOST_CAUSES; i++) {
        tn_program *program = counting_program(device, counter, NULL, i ? "later" : "first");
        ck_ok(tn_run(program, &bad, &output));
        tn_program_free(program);
    }
    int kept = 0;
    for (tn_outcome *at = LIST_FIRST(&device->outcomes.unreported); at; at = LIST_NEXT(at, link)) {
        kept++;
    }
    ck_assert_int_le(kept, 2 * TN_MOST_CAUSES);
    ck_fails(try_item(counter), TN_DATA_ERROR, "first");
    ck_assert_double_eq(item(counter), 0);
    RELEASE(counter, bad, output);
    tn_device_release(device);
}
END_TEST

/* (size) -> the sum of so many ones. It counts its runs, and fails on a size above 3. */
static tn_program *truncating_program(tn_device *device, tn_tensor *counter) {
    tn_graph *graph = tn_graph_new();
    tn_value size = tn_input(graph, "size", TN_F32, TN_SCALAR);
    tn_value variable = tn_variable(graph, "counter", counter);
    tn_assert(tn_compare(size, TN_LE, tn_scalar(graph, TN_F32, 3)), "too long");
    tn_assign(variable, tn_add_scalar(variable, 1));
    tn_value ones = tn_constant(graph, TN_F32, TN_SHAPE(3), (const float[]){1, 1, 1});
    tn_value sum = tn_sum(tn_dynamic_truncate(ones, tn_sqrt(size), 0), TN_ALL_AXES, false);
    tn_program *program = NULL;
    ck_ok(tn_compile(device, &sum, 1, &program));
    tn_graph_free(graph);
    return program;
}

START_TEST(a_size_from_a_failed_run_gives_that_error) {
    tn_device *device = open_device(_i);
    tn_tensor *counter = number(device, 0);
    tn_tensor *bad = number(device, -1);
    tn_tensor *size = NULL;
    tn_tensor *sum = NULL;
    tn_program *truncating = truncating_program(device, counter);
    /* The first leaves a size of 1, and the second one whose root is NaN. */
    tn_program *failing[] = {counting_program(device, NULL, NULL, "negative"),
                             counting_program(device, NULL, counter, "negative")};
    ck_ok(tn_run(failing[0], &bad, &size));
    ck_ok(tn_run(truncating, &size, &sum));
    ck_fails(try_item(counter), TN_DATA_ERROR, "negative");
    ck_assert_double_eq(item(counter), 0);

    ck_ok(tn_run(failing[1], &bad, &size));
    ck_fails(tn_run(truncating, &size, &sum), TN_DATA_ERROR, "negative");
    ck_ok(tn_device_wait(device));
    ck_assert_double_eq(item(counter), 0);
    RELEASE(counter, bad, size, sum);
    tn_program_free(truncating);
    tn_program_free(failing[0]);
    tn_program_free(failing[1]);
    tn_device_release(device);
}
END_TEST

/* ---- Random sequences of runs and reads, against the manual's rules ---- */

enum { VARIABLES = 3, OUTPUTS = 4, PROGRAMS = 6, MOST_ERRORS = 64 };

typedef struct modelled_tensor {
    tn_tensor *tensor;
    uint64_t errors; /* a bit for each that stands behind it */
    bool is_spoiled;
    int count;
} modelled_tensor;

typedef struct model {
    modelled_tensor tensors[VARIABLES + OUTPUTS];
    uint64_t unreported;
    uint64_t errors_of[PROGRAMS];
    int error_count;
    tn_program *programs[PROGRAMS];
    tn_tensor *good;
    tn_tensor *bad;
} model;

static const struct {
    int assigned;
    int read;
    const char *message;
} programs[PROGRAMS] = {{0, -1, "first"}, {1, 0, NULL},     {2, 1, "second"},
                        {-1, 1, NULL},    {-1, 2, "third"}, {-1, -1, "fourth"}};

static void model_run(model *self, int which, modelled_tensor *input, bool is_bad,
                      modelled_tensor *output) {
    int assigned = programs[which].assigned;
    int read = programs[which].read;
    uint64_t through_input = input ? input->errors & self->unreported : 0;
    uint64_t errors = through_input;
    errors |= assigned < 0 ? 0 : self->tensors[assigned].errors & self->unreported;
    errors |= read < 0 ? 0 : self->tensors[read].errors & self->unreported;
    bool fails = is_bad && programs[which].message;
    if (fails && !(errors & self->errors_of[which])) {
        uint64_t error = UINT64_C(1) << self->error_count++;
        errors |= error;
        self->unreported |= error;
        self->errors_of[which] |= error;
    }
    tn_tensor *given = input ? input->tensor : is_bad ? self->bad : self->good;
    ck_ok(tn_run(self->programs[which], &given, &output->tensor));
    output->is_spoiled = fails || (through_input && input->is_spoiled);
    output->errors = errors;
    if (assigned >= 0) {
        self->tensors[assigned].errors = errors;
        self->tensors[assigned].count += !errors;
    }
}

static void model_read(model *self, size_t index) {
    const modelled_tensor *read = &self->tensors[index];
    if (read->is_spoiled || read->errors & self->unreported) {
        ck_fails(try_item(read->tensor), TN_DATA_ERROR, "");
        self->unreported &= ~read->errors;
    } else if (index < VARIABLES) {
        ck_assert_double_eq(item(read->tensor), read->count);
    } else {
        ck_ok(try_item(read->tensor));
    }
}

static void model_wait(model *self, tn_device *device) {
    tn_status status = tn_device_wait(device);
    ck_assert_int_eq(tn_status_code(status), self->unreported ? TN_DATA_ERROR : TN_OK);
    tn_status_free(status);
    self->unreported = 0;
}

static void take_random_step(model *self, tn_device *device, unsigned *seed, int rarity) {
    int choice = rand_r(seed) % rarity;
    modelled_tensor *output = &self->tensors[VARIABLES + rand_r(seed) % OUTPUTS];
    modelled_tensor *input = &self->tensors[VARIABLES + rand_r(seed) % OUTPUTS];
    if (choice == 0) {
        model_wait(self, device);
    } else if (choice < 4) {
        model_read(self, (size_t)rand_r(seed) % (VARIABLES + OUTPUTS));
    } else if (choice < 6) {
        tn_tensor_release(output->tensor);
        *output = (modelled_tensor){.tensor = number(device, 0)};
    } else {
        int which = rand_r(seed) % PROGRAMS;
        for (int repeats = rand_r(seed) % 3; repeats >= 0; repeats--) {
            bool is_bad = rand_r(seed) % rarity < 2;
            /* The output of a failed run may be negative, so it goes where that does not matter. */
            bool chains = !programs[which].message && rand_r(seed) % 2;
            model_run(self, which, chains ? input : NULL, is_bad, output);
        }
    }
}

START_TEST(random_runs_and_reads_follow_the_rules) {
    tn_device *device = open_device(_i);
    for (unsigned round = 0; round < 30; round++) {
        unsigned seed = round;
        model self = {.good = number(device, 1), .bad = number(device, -1)};
        for (size_t i = 0; i < VARIABLES + OUTPUTS; i++) {
            self.tensors[i].tensor = number(device, 0);
        }
        for (size_t i = 0; i < PROGRAMS; i++) {
            self.programs[i] = counting_program(
                device, programs[i].assigned < 0 ? NULL : self.tensors[programs[i].assigned].tensor,
                programs[i].read < 0 ? NULL : self.tensors[programs[i].read].tensor,
                programs[i].message);
        }
        for (int step = 0; step < 400 && self.error_count < MOST_ERRORS - 3; step++) {
            take_random_step(&self, device, &seed, 12 << round % 5);
        }
        model_wait(&self, device);
        for (size_t i = 0; i < VARIABLES + OUTPUTS; i++) {
            model_read(&self, i);
            tn_tensor_release(self.tensors[i].tensor);
        }
        for (size_t i = 0; i < PROGRAMS; i++) {
            tn_program_free(self.programs[i]);
        }
        RELEASE(self.good, self.bad);
    }
    tn_device_release(device);
}
END_TEST

START_TEST(programs_that_share_variables_never_wait_for_each_other) {
    tn_device *device = queued_open();
    tn_tensor *first = number(device, 0);
    tn_tensor *second = number(device, 0);
    tn_tensor *x = number(device, 1);
    tn_tensor *outputs[2] = {NULL};
    tn_program *accumulate = counting_program(device, first, second, "negative");
    tn_program *update = counting_program(device, second, first, NULL);
    ck_ok(tn_run(accumulate, &x, &outputs[0]));
    int64_t first_launches = queued.launches;
    for (int i = 1; i < 1000; i++) {
        ck_ok(tn_run(accumulate, &x, &outputs[0]));
    }
    ck_assert_int_le(queued.launches - first_launches + queued.replays, 1000);
    for (int i = 0; i < 50; i++) {
        ck_ok(tn_run(update, &x, &outputs[1]));
        ck_ok(tn_run(accumulate, &x, &outputs[0]));
    }
    ck_assert_int_eq(queued.waits, 0);
    ck_assert_double_eq(item(first), 1050);
    RELEASE(first, second, x, outputs[0], outputs[1]);
    tn_program_free(accumulate);
    tn_program_free(update);
    tn_device_release(device);
}
END_TEST

START_TEST(a_submission_has_its_own_status_and_end) {
    tn_device *device = open_device(_i);
    tn_tensor *inputs[] = {number(device, 1), number(device, -1), number(device, 1)};
    tn_tensor *output = NULL;
    tn_submission *runs[3];
    tn_program *program = counting_program(device, NULL, NULL, "negative");
    for (size_t i = 0; i < 3; i++) {
        ck_ok(tn_submit(program, &inputs[i], &output, &runs[i]));
    }
    ck_assert(_i < test_backend_count() || !tn_submission_has_ended(runs[0]));
    tn_program_free(program);
    RELEASE(inputs[0], inputs[1], inputs[2], output);
    tn_device_release(device);
    ck_ok(tn_submission_wait(runs[2]));
    ck_fails(tn_submission_wait(runs[1]), TN_DATA_ERROR, "negative");
    ck_ok(tn_submission_wait(runs[0]));
    for (size_t i = 0; i < 3; i++) {
        ck_assert(tn_submission_has_ended(runs[i]));
        tn_submission_free(runs[i]);
    }
}
END_TEST

/* (state, step) -> state + reversed step, with the state donated. */
static tn_program *donating_program(tn_device *device) {
    tn_graph *graph = tn_graph_new();
    tn_value state = tn_input(graph, "state", TN_F32, TN_SHAPE(2));
    tn_value step = tn_input(graph, "step", TN_F32, TN_SHAPE(2));
    tn_value next = tn_add(state, tn_reverse(step, TN_AXES(0)));
    tn_donate(state, next);
    tn_program *program = NULL;
    ck_ok(tn_compile(device, TN_VALUES(state, next), &program));
    tn_donate(state, state);
    ck_fails(tn_graph_status(graph), TN_INVALID, "part of a donation already");
    tn_graph_free(graph);
    return program;
}

static void expect_pair(const tn_tensor *tensor, double first, double second) {
    double *elements = test_read(tensor);
    ck_assert_double_eq(elements[0], first);
    ck_assert_double_eq(elements[1], second);
    free(elements);
}

START_TEST(a_donated_input_comes_back_as_the_output) {
    tn_device *device = open_device(_i);
    tn_program *program = donating_program(device);
    tn_tensor *state = test_tensor(device, TN_F32, TN_SHAPE(2), TEST_DATA(1, 2));
    tn_tensor *step = test_tensor(device, TN_F32, TN_SHAPE(2), TEST_DATA(10, 20));
    tn_tensor *outputs[2] = {NULL};
    for (int i = 0; i < 3; i++) {
        ck_ok(tn_run(program, (tn_tensor *[]){state, step}, outputs));
        ck_assert_ptr_eq(outputs[1], state);
    }
    expect_pair(outputs[0], 41, 22);
    expect_pair(state, 61, 32);

    ck_ok(tn_run(program, (tn_tensor *[]){step, step}, outputs));
    expect_pair(outputs[1], 30, 30);
    expect_pair(step, 10, 20);
    expect_pair(state, 61, 32);
    RELEASE(state, step, outputs[0], outputs[1]);
    tn_program_free(program);
    tn_device_release(device);
}
END_TEST

/* Also as the place for another output, as when a caller feeds that one back. */
START_TEST(a_donated_tensor_holds_only_its_own_output) {
    tn_device *device = open_device(_i);
    tn_program *program = donating_program(device);
    tn_tensor *step = test_tensor(device, TN_F32, TN_SHAPE(2), TEST_DATA(10, 20));
    tn_tensor *state = test_tensor(device, TN_F32, TN_SHAPE(2), TEST_DATA(1, 2));
    tn_tensor *outputs[2] = {state};
    ck_ok(tn_run(program, (tn_tensor *[]){state, step}, outputs));
    ck_assert_ptr_eq(outputs[1], state);
    expect_pair(outputs[0], 1, 2);
    expect_pair(outputs[1], 21, 12);
    RELEASE(step, outputs[0], outputs[1]);
    tn_program_free(program);
    tn_device_release(device);
}
END_TEST

/* Doubles a row of four, by a chain of products. */
static tn_program *many_kernels(tn_device *device) {
    static const float identity[4][4] = {{1}, {0, 1}, {0, 0, 1}, {0, 0, 0, 1}};
    tn_graph *graph = tn_graph_new();
    tn_value x = tn_scale(tn_input(graph, "x", TN_F32, TN_SHAPE(1, 4)), 2);
    for (int i = 0; i < 12; i++) {
        x = tn_matmul(x, tn_constant(graph, TN_F32, TN_SHAPE(4, 4), identity));
    }
    tn_program *program = NULL;
    ck_ok(tn_compile(device, &x, 1, &program));
    tn_graph_free(graph);
    return program;
}

/* `_i` is whether the caller keeps every tensor, so that no buffer ever comes again. */
START_TEST(runs_on_new_tensors_are_replayed) {
    enum { RUNS = 60, SETTLED = 20 };
    tn_device *device = queued_open();
    tn_program *program = many_kernels(device);
    tn_tensor *inputs[RUNS] = {NULL};
    tn_tensor *outputs[RUNS] = {NULL};
    for (int i = 0; i < RUNS; i++) {
        queued = i == SETTLED ? (queued_counts){0} : queued;
        inputs[i] = test_tensor(device, TN_F32, TN_SHAPE(1, 4), TEST_DATA(i, 1, 0, 0));
        ck_ok(tn_run(program, &inputs[i], &outputs[i]));
        if (!_i && i > 0) {
            expect_pair(outputs[i - 1], 2 * (i - 1), 2);
            RELEASE(inputs[i - 1], outputs[i - 1]);
            inputs[i - 1] = outputs[i - 1] = NULL;
        }
    }
    ck_assert_int_eq(queued.replays, RUNS - SETTLED);
    ck_assert_int_eq(queued.launches, _i ? 2 * (RUNS - SETTLED) : 0);
    ck_assert_int_eq(queued.allocations, _i ? 2 * (RUNS - SETTLED) : 0);
    for (int i = _i ? 0 : RUNS - 1; i < RUNS; i++) {
        expect_pair(outputs[i], 2 * i, 2);
        RELEASE(inputs[i], outputs[i]);
    }
    tn_program_free(program);
    tn_device_release(device);
}
END_TEST

START_TEST(runs_that_fit_need_no_memory_for_replay) {
    enum { RUNS = 40 };
    tn_device *device = queued_open();
    tn_program *program = many_kernels(device);
    tn_tensor *inputs[RUNS] = {NULL};
    tn_tensor *output = NULL;
    for (int i = 0; i < RUNS; i++) {
        inputs[i] = test_tensor(device, TN_F32, TN_SHAPE(1, 4), TEST_DATA(i, 1, 0, 0));
    }
    for (int i = 0; i < RUNS; i++) {
        ck_ok(tn_run(program, &inputs[i], &output));
        expect_pair(output, 2 * i, 2);
        queued.is_full = true;
    }
    ck_assert_int_le(queued.refusals, RUNS / 4);
    release_all(inputs, RUNS);
    tn_tensor_release(output);
    tn_program_free(program);
    tn_device_release(device);
}
END_TEST

START_TEST(an_idle_program_gives_up_its_workspace_when_memory_runs_out) {
    tn_device *device = queued_open();
    tn_program *program = many_kernels(device);
    tn_tensor *input = test_tensor(device, TN_F32, TN_SHAPE(1, 4), TEST_DATA(3, 1, 0, 0));
    tn_tensor *output = NULL;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 3; i++) {
            ck_ok(tn_run(program, &input, &output));
            expect_pair(output, 6, 2);
        }
        tn_device_stats stats = {.size = sizeof(stats)};
        tn_device_get_stats(device, &stats);
        uint64_t with_workspace = stats.allocated_bytes;
        tn_tensor *more = NULL;
        queued.is_full = true;
        ck_fails(tn_tensor_new(device, TN_F32, TN_SHAPE(99), NULL, &more), TN_OUT_OF_MEMORY, "");
        queued.is_full = false;
        tn_device_get_stats(device, &stats);
        ck_assert_uint_lt(stats.allocated_bytes, with_workspace);
    }
    RELEASE(input, output);
    tn_program_free(program);
    tn_device_release(device);
}
END_TEST

static struct {
    tn_program *program;
    tn_tensor *input;
    tn_tensor *output;
} bystander;

static void *run_bystander(void *unused) {
    ck_ok(tn_run(bystander.program, &bystander.input, &bystander.output));
    return unused;
}

static void run_on_another_thread(void) {
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, run_bystander, NULL), 0);
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
}

START_TEST(other_threads_run_while_one_compiles) {
    tn_device *device = queued_open();
    tn_tensor *counter = number(device, 0);
    bystander.program = counting_program(device, counter, NULL, NULL);
    bystander.input = number(device, 1);
    queued_while_compiling = run_on_another_thread;

    tn_graph *graph = tn_graph_new();
    tn_value x = tn_input(graph, "x", TN_F32, TN_SHAPE(tn_symbol(graph, "N", 4)));
    tn_program *sized = NULL;
    tn_tensor *pair = test_tensor(device, TN_F32, TN_SHAPE(2), TEST_DATA(1, 2));
    tn_tensor *result = NULL;
    tn_program_free(many_kernels(device));
    ck_ok(tn_compile(device, TN_VALUES(tn_neg(x)), &sized));
    ck_ok(tn_run(sized, &pair, &result));
    ck_value(device, tn_neg(tn_variable(graph, "pair", pair)), 0, -1, -2);
    queued_while_compiling = NULL;
    ck_assert_double_eq(item(counter), 3);
    tn_graph_free(graph);
    RELEASE(counter, pair, result, bystander.input, bystander.output);
    tn_program_free(sized);
    tn_program_free(bystander.program);
    tn_device_release(device);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("runs");
    TCase *tests = test_case(suite, "runs");
    int backends = test_backend_count() + 1;
    tcase_add_loop_test(tests, an_error_leaves_other_programs_alone, 0, backends);
    tcase_add_loop_test(tests, each_run_of_one_program_has_its_own_status, 0, backends);
    tcase_add_loop_test(tests, errors_that_nobody_reads_do_not_pile_up, 0, backends);
    tcase_add_loop_test(tests, a_size_from_a_failed_run_gives_that_error, 0, backends);
    tcase_add_loop_test(tests, random_runs_and_reads_follow_the_rules, 0, backends);
    tcase_add_test(tests, programs_that_share_variables_never_wait_for_each_other);
    tcase_add_loop_test(tests, a_submission_has_its_own_status_and_end, 0, backends);
    tcase_add_loop_test(tests, a_donated_input_comes_back_as_the_output, 0, backends);
    tcase_add_loop_test(tests, a_donated_tensor_holds_only_its_own_output, 0, backends);
    tcase_add_loop_test(tests, runs_on_new_tensors_are_replayed, 0, 2);
    tcase_add_test(tests, runs_that_fit_need_no_memory_for_replay);
    tcase_add_test(tests, an_idle_program_gives_up_its_workspace_when_memory_runs_out);
    tcase_add_test(tests, other_threads_run_while_one_compiles);
    return suite;
}
