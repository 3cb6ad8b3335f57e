/* Host functions that a StableHLO program calls. */
#include "tests/core/runtime/queued.h"
#include "tests/support/support.h"

#include <pthread.h>
#include <stdio.h>

static tn_device *device;
static char journal[256];

/* Notes its config and first element, and returns its operand doubled if it has a result. */
static tn_status note(const tn_host_call *call, void *context) {
    ck_assert_ptr_eq(context, journal);
    const int32_t *elements = call->operand_count ? call->operands[0].data : &(int32_t){-1};
    size_t used = strlen(journal);
    snprintf(journal + used, sizeof(journal) - used, "%s%d ", call->config, elements[0]);
    for (size_t i = 0; call->result_count && i < call->results[0].bytes / sizeof(int32_t); i++) {
        ((int32_t *)call->results[0].data)[i] = 2 * elements[i];
    }
    return strcmp(call->config, "fail") == 0 ? tn_status_new(TN_IO_ERROR, "no paper") : NULL;
}

static void *use_device(void *unused) {
    tn_tensor_release(test_tensor(device, TN_F32, TN_SCALAR, TEST_DATA(1)));
    return unused;
}

static tn_status wait_for_another_thread(const tn_host_call *call, void *context) {
    (void)call;
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, use_device, context), 0);
    pthread_join(thread, NULL);
    strcpy(journal, "joined");
    return NULL;
}

static void register_functions(void) {
    ck_ok(tn_register_host_function("test.note", note, journal));
    ck_ok(tn_register_host_function("test.wait", wait_for_another_thread, NULL));
}

/* Runs a function from i32[2] to i32[2], with these ops, on [3, 4]. */
static tn_status run(int backend, const char *ops, int32_t *out_elements) {
    char text[2048];
    snprintf(text, sizeof(text), "func.func @main(%%x: tensor<2xi32>) -> tensor<2xi32> {\n%s}",
             ops);
    device = backend < test_backend_count() ? test_device(test_backend(backend)) : queued_open();
    journal[0] = '\0';
    tn_module *module = NULL;
    ck_ok(tn_module_parse("test", text, strlen(text), &module));
    tn_graph *graph = tn_graph_new();
    tn_value result = NULL;
    tn_module_call(graph, module, NULL, 0, &result, 1);
    tn_program *program = NULL;
    ck_ok(tn_compile(device, &result, 1, &program));
    tn_graph_free(graph);
    tn_module_free(module);

    tn_tensor *input = test_tensor(device, TN_I32, TN_SHAPE(2), TEST_DATA(3, 4));
    tn_tensor *output = NULL;
    tn_status status = tn_run(program, &input, &output);
    status = status ? status : tn_tensor_read(output, out_elements, 2 * sizeof(int32_t));
    tn_tensor_release(input);
    tn_tensor_release(output);
    tn_program_free(program);
    tn_device_release(device);
    return status;
}

#define NOTE(operand, config)                                                                      \
    "stablehlo.custom_call @test.note(" operand ") {backend_config = \"" config "\"} : "

START_TEST(calls_happen_once_each_and_in_order) {
    int32_t elements[2];
    // clang-format off
    ck_ok(run(_i,
        NOTE("", "a") "() -> ()\n"
        "%r = stablehlo.reverse %x, dims = [0] : tensor<2xi32>\n"
        "%y = " NOTE("%r", "b") "(tensor<2xi32>) -> tensor<2xi32>\n"
        "%unused = " NOTE("%r", "b") "(tensor<2xi32>) -> tensor<2xi32>\n"
        NOTE("%x", "c") "(tensor<2xi32>) -> ()\n"
        "%z = stablehlo.add %x, %y : tensor<2xi32>\n"
        "return %z : tensor<2xi32>\n", elements));
    // clang-format on
    ck_assert_str_eq(journal, "a-1 b4 b4 c3 ");
    ck_assert_int_eq(elements[0], 11);
    ck_assert_int_eq(elements[1], 10);
}

START_TEST(a_call_in_a_loop_happens_each_time) {
    int32_t elements[2];
    // clang-format off
    ck_ok(run(_i,
        "%zero = stablehlo.constant dense<0> : tensor<i32>\n"
        "%one = stablehlo.constant dense<1> : tensor<i32>\n"
        "%three = stablehlo.constant dense<3> : tensor<i32>\n"
        "%r:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, tensor<2xi32>\n"
        "cond {\n"
        "  %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
        "  stablehlo.return %more : tensor<i1>\n"
        "} do {\n"
        NOTE("%three", "k") "(tensor<i32>) -> ()\n"
        "  %w = " NOTE("%v", "v") "(tensor<2xi32>) -> tensor<2xi32>\n"
        "  %j = stablehlo.add %i, %one : tensor<i32>\n"
        "  stablehlo.return %j, %w : tensor<i32>, tensor<2xi32>\n"
        "}\n"
        "return %r#1 : tensor<2xi32>\n", elements));
    // clang-format on
    ck_assert_str_eq(journal, "k3 v3 k3 v6 k3 v12 ");
    ck_assert_int_eq(elements[1], 32);
}

START_TEST(an_error_ends_the_run) {
    int32_t elements[2];
    const char *ops = NOTE("", "fail") "() -> ()\n" NOTE("", "b") "() -> ()\n"
                                                                  "return %x : tensor<2xi32>\n";
    ck_fails(run(_i, ops, elements), TN_IO_ERROR, "no paper");
    ck_assert_str_eq(journal, "fail-1 ");
}

START_TEST(other_threads_use_the_device_during_a_call) {
    int32_t elements[2];
    ck_ok(run(_i, "stablehlo.custom_call @test.wait() : () -> ()\nreturn %x : tensor<2xi32>\n",
              elements));
    ck_assert_str_eq(journal, "joined");
}

static tn_status reduce_alone(void *context, void *data, size_t count, tn_dtype dtype,
                              tn_combiner combiner) {
    (void)context, (void)data, (void)count, (void)dtype, (void)combiner;
    return NULL;
}

static tn_status gather_alone(void *context, const void *source, void *target, size_t bytes) {
    (void)context;
    memmove(target, source, bytes);
    return NULL;
}

static tn_status broadcast_alone(void *context, void *data, size_t bytes, int32_t root) {
    (void)root;
    return gather_alone(context, data, data, bytes);
}

/* The second time, the program has a collective too. */
START_TEST(a_call_that_would_happen_twice_is_refused) {
    static const tn_transport alone = {sizeof(alone), .all_reduce = reduce_alone,
                                       .all_gather = gather_alone, .broadcast = broadcast_alone};
    tn_communicator *group = NULL;
    ck_ok(tn_communicator_new(&alone, NULL, 0, 1, &group));
    static const char text[] = "func.func @main() -> tensor<i32> {\n%n = " NOTE(
        "", "n") "() -> tensor<i32>\nreturn %n : tensor<i32>\n}";
    device = test_device("reference");
    tn_module *module = NULL;
    ck_ok(tn_module_parse("test", text, strlen(text), &module));
    tn_graph *graph = tn_graph_new();
    tn_value size = NULL;
    tn_module_call(graph, module, NULL, 0, &size, 1);
    size = _i ? tn_all_reduce(size, TN_COMBINE_SUM, group) : size;
    tn_value x = test_random(graph, device, TN_F32, TN_SHAPE(4), 1);
    tn_program *program = NULL;
    tn_tensor *output = NULL;
    ck_ok(tn_compile(device, TN_VALUES(tn_dynamic_truncate(x, size, 0)), &program));
    ck_fails(tn_run(program, NULL, &output), TN_UNSUPPORTED, "a host function cannot come before");
    tn_communicator_release(group);
    tn_program_free(program);
    tn_graph_free(graph);
    tn_module_free(module);
    tn_device_release(device);
}

START_TEST(a_target_is_registered_once) {
    ck_fails(tn_register_host_function("test.note", note, NULL), TN_INVALID, "already");
    ck_fails(tn_register_host_function("test.other", NULL, NULL), TN_INVALID, "a function");
}

Suite *test_suite(void) {
    Suite *suite = suite_create("host calls");
    TCase *tcase = test_case(suite, "calls");
    int devices = test_backend_count() + 1;
    tcase_add_unchecked_fixture(tcase, register_functions, NULL);
    tcase_add_loop_test(tcase, calls_happen_once_each_and_in_order, 0, devices);
    tcase_add_loop_test(tcase, a_call_in_a_loop_happens_each_time, 0, devices);
    tcase_add_loop_test(tcase, an_error_ends_the_run, 0, devices);
    tcase_add_loop_test(tcase, other_threads_use_the_device_during_a_call, 0, devices);
    tcase_add_loop_test(tcase, a_call_that_would_happen_twice_is_refused, 0, 2);
    tcase_add_test(tcase, a_target_is_registered_once);
    return suite;
}
