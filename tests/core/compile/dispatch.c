/* What the core does about a plugin that refuses, errs, or is watched. Each test wraps the rows of
 * a real plugin. */
#include "core/device/device.h"
#include "core/device/plugin.h"
#include "core/ops/indexing/row_numbers.h"
#include "tests/support/support.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static tn_device *real;
static bool (*refuses)(const tn_call *call);
static tn_op spoiled_op;
static int launches;

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    (void)device;
    return !(refuses && refuses(call)) && tn_device_find_kernel(real, call);
}

/* The reference keeps no state, and its buffers are host memory. */
static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    launches++;
    tn_code code = tn_device_find_kernel(real, call)->launch(real->handle, call, NULL);
    if (call->op == spoiled_op) {
        *(float *)((char *)call->results[0]->buffer + call->results[0]->offset) += 1;
    }
    return code;
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    tn_code code = real->backend.describe(index, out_info);
    out_info->flags &= ~(uint64_t)TN_DEVICE_AS_RECORDED;
    return code;
}

static tn_device *open_wrapped(tn_device_options options) {
    static const tn_kernel row = {.size = sizeof(row),
                                  .first_op = TN_OP_COPY,
                                  .last_op = TN_OP_LAST_REQUIRED,
                                  .supports = supports,
                                  .launch = launch};
    static const tn_kernel *const rows[] = {&row};
    real = test_device("reference");
    tn_backend backend = real->backend;
    backend.kernels = rows;
    backend.kernel_count = 1;
    backend.describe = describe;
    options.size = sizeof(options);
    tn_device *device = NULL;
    ck_ok(tn_device_open_backend(&backend, "wrapped", 0, &options, &device));
    return device;
}

static void close_wrapped(tn_device *device, tn_graph *graph) {
    tn_graph_free(graph);
    tn_device_release(device);
    tn_device_release(real);
}

/* |x' x + 1 - row maxima|, which for these numbers is [4, 0, 6, 0]. */
static tn_value record_sample(tn_graph *graph, tn_device *device, tn_dtype dtype) {
    tn_value x = test_value(graph, device, dtype, TN_SHAPE(2, 2), TEST_DATA(1, 2, 3, 4));
    tn_value y = tn_add_scalar(tn_matmul(tn_transpose(x, TN_AXES(1, 0)), x), 1);
    y = tn_abs(tn_sub(y, tn_max(y, TN_AXES(1), true)));
    return tn_add(y, tn_scale(tn_iota(graph, dtype, TN_SHAPE(2, 2), 0), 0));
}

static bool is_fusion(const tn_call *call) {
    return call->op == TN_OP_FUSION;
}

static bool is_long_fusion(const tn_call *call) {
    return is_fusion(call) && tn_call_body(call, "body")->node_count > 4;
}

static bool is_strided(const tn_call *call) {
    bool is_dense = true;
    for (int32_t i = 0; i < call->operand_count; i++) {
        is_dense &= tn_view_is_dense(call->operands[i]);
    }
    return !is_dense && call->op != TN_OP_COPY;
}

static bool is_half_arithmetic(const tn_call *call) {
    return is_fusion(call) || (call->op != TN_OP_COPY && call->op != TN_OP_CONVERT &&
                               call->results[0]->dtype == TN_BF16);
}

static bool is_product(const tn_call *call) {
    return call->op == TN_OP_PRODUCT;
}

static bool (*const refusals[])(const tn_call *) = {is_fusion, is_long_fusion, is_strided,
                                                    is_half_arithmetic};

START_TEST(a_refused_form_is_offered_in_a_plainer_one) {
    refuses = refusals[_i];
    tn_device *device = open_wrapped((tn_device_options){.fallback = TN_OFF});
    tn_graph *graph = tn_graph_new();
    ck_value(device, record_sample(graph, device, TN_BF16), 0, 4, 0, 6, 0);
    ck_assert_int_gt(launches, 2);
    close_wrapped(device, graph);
}
END_TEST

static void count_warning(tn_log_level level, const char *message, void *count) {
    *(int *)count += level == TN_LOG_WARNING && strstr(message, "falls back") != NULL;
}

START_TEST(a_fallback_is_counted_and_logged_or_refused) {
    refuses = is_product;
    int warnings = 0;
    tn_set_log(TN_LOG_WARNING, count_warning, &warnings);
    tn_device *device = open_wrapped((tn_device_options){.fallback = TN_ON});
    tn_graph *graph = tn_graph_new();
    tn_value sample = record_sample(graph, device, TN_F32);
    ck_value(device, sample, 0, 4, 0, 6, 0);
    tn_device_stats stats = {.size = sizeof(stats)};
    tn_device_get_stats(device, &stats);
    ck_assert_uint_eq(stats.fallbacks, 1);
    ck_assert_int_eq(warnings, 1);
    const tn_compile_options strict = {.size = sizeof(strict), .fallback = TN_OFF};
    tn_program *program = NULL;
    ck_fails(tn_compile_graph(device, graph, &sample, 1, &strict, &program), TN_UNSUPPORTED,
             "wrapped:0 has no kernel for tenon.product(f32[1,2,2], f32[1,2,2])");
    tn_set_log(0, NULL, NULL);
    close_wrapped(device, graph);
}
END_TEST

static tn_status run_reproducer(tn_device *device, const char *message) {
    char program[256];
    char data[256];
    ck_assert_int_eq(
        sscanf(strstr(message, "tenon run "), "tenon run %255s --inputs %255s", program, data), 2);
    tn_module *module = NULL;
    tn_store *inputs = NULL;
    ck_ok(tn_module_load(program, &module));
    ck_ok(tn_store_new(device, &inputs));
    ck_ok(tn_store_load(inputs, data, NULL));
    tn_graph *graph = tn_graph_new();
    tn_value values[8];
    for (size_t i = 0; i < tn_store_count(inputs); i++) {
        char name[32];
        snprintf(name, sizeof(name), "arg%zu", i);
        values[i] = tn_store_variable(graph, inputs, name);
    }
    tn_module_call(graph, module, values, tn_store_count(inputs), &values[4],
                   tn_module_result_count(module));
    tn_tensor *result = NULL;
    tn_status status = tn_eval(device, values[4], &result);
    tn_tensor_release(result);
    tn_graph_free(graph);
    tn_store_free(inputs);
    tn_module_free(module);
    return status;
}

/* The same four numbers: rows of [1, 0; 3, 0], doubled, and added into zeros. One is dropped. */
static tn_value record_scattered_sample(tn_graph *graph, tn_device *device) {
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(2, 2), TEST_DATA(1, 0, 3, 0));
    tn_value from = test_value(graph, device, TN_I32, TN_SHAPE(4), TEST_DATA(0, 1, 0, 1));
    tn_value to = test_value(graph, device, TN_I32, TN_SHAPE(4), TEST_DATA(0, 1, 0, 2));
    return tn_scatter_rows(tn_zeros_like(x), to, tn_scale(tn_take(x, from, 0), 2), TN_COMBINE_SUM);
}

START_TEST(verifying_names_a_wrong_kernel_and_writes_its_reproducer) {
    static const struct {
        tn_op op;
        const char *name;
    } kernels[] = {{TN_OP_PRODUCT, "verifying tenon.product"},
                   {TN_OP_FUSION, "verifying fusion"},
                   {TN_OP_SCATTER_FUSION, "verifying scatter fusion"}};
    char folder[] = "/tmp/tenon-dispatch-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(folder));
    setenv("TMPDIR", folder, 1);
    tn_device *device = open_wrapped((tn_device_options){.verify = TN_ON});
    tn_graph *graph = tn_graph_new();
    tn_value sample =
        _i < 2 ? record_sample(graph, device, TN_F32) : record_scattered_sample(graph, device);
    ck_value(device, sample, 0, 4, 0, 6, 0);
    spoiled_op = kernels[_i].op;
    tn_tensor *result = NULL;
    tn_status status = tn_eval(device, sample, &result);
    ck_fails(run_reproducer(device, tn_status_message(status)), TN_INTERNAL,
             _i ? "is 5, but the reference gives 4" : "is 11, but the reference gives 10");
    spoiled_op = 0;
    ck_ok(run_reproducer(device, tn_status_message(status)));
    ck_fails(status, TN_INTERNAL, kernels[_i].name);
    close_wrapped(device, graph);
    char command[64];
    snprintf(command, sizeof(command), "rm -r %s", folder);
    ck_assert_int_eq(system(command), 0);
}
END_TEST

START_TEST(a_trace_has_an_event_for_each_kernel) {
    char path[] = "/tmp/tenon-trace-XXXXXX";
    ck_assert_int_eq(close(mkstemp(path)), 0);
    tn_device *device = open_wrapped((tn_device_options){.trace_file = path});
    tn_graph *graph = tn_graph_new();
    ck_value(device, record_sample(graph, device, TN_F32), 0, 4, 0, 6, 0);
    close_wrapped(device, graph);
    json_t *events = json_load_file(path, 0, NULL);
    ck_assert_uint_eq(json_array_size(events), 1 + launches);
    const char *name = json_string_value(json_object_get(json_array_get(events, 1), "name"));
    ck_assert_ptr_nonnull(strstr(name, "tenon.product"));
    json_decref(events);
    unlink(path);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("dispatch");
    TCase *tests = test_case(suite, "plugins");
    tcase_add_loop_test(tests, a_refused_form_is_offered_in_a_plainer_one, 0, 4);
    tcase_add_test(tests, a_fallback_is_counted_and_logged_or_refused);
    tcase_add_loop_test(tests, verifying_names_a_wrong_kernel_and_writes_its_reproducer, 0, 3);
    tcase_add_test(tests, a_trace_has_an_event_for_each_kernel);
    return suite;
}
