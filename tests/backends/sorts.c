/* What conformance leaves out of a backend's sorts: threads, the off switch, and keys that differ
 * in only some bytes. It tests `cpu`, or the backend that TEST_BACKEND names. */
#include "tests/support/support.h"

#include <stdlib.h>

/* Entry i of a row has the key (i % KINDS * STEP % KINDS) * scale. So the j-th least key stands at
 * j * INVERSE % KINDS, and again after every KINDS entries. */
enum { KINDS = 101, STEP = 37, INVERSE = 71 };

static void compare_halves(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                           void *context) {
    (void)graph;
    (void)context;
    out_results[0] = tn_compare(tn_scale(arguments[0], 0.5), TN_LT, tn_scale(arguments[1], 0.5));
}

static tn_value places_by(bool is_comparator, tn_value x) {
    if (!is_comparator) {
        return tn_argsort(x, 1, false);
    }
    tn_value inputs[] = {tn_convert(x, TN_F32),
                         tn_iota(tn_value_graph(x), TN_I32, tn_value_shape(x), 2, 1)};
    tn_sort_with(inputs, 2, 1, compare_halves, NULL, inputs);
    return inputs[1];
}

static void expect_sorted(tn_device *device, bool is_comparator, int64_t rows, int64_t repeats,
                          double scale) {
    int64_t length = KINDS * repeats;
    double *keys = calloc((size_t)(rows * length), sizeof(double));
    ck_assert_ptr_nonnull(keys);
    for (int64_t i = 0; i < rows * length; i++) {
        keys[i] = (double)(i % KINDS * STEP % KINDS) * scale;
    }
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_I64, TN_SHAPE(rows, length), keys);
    size_t count = 0;
    double *places = test_eval(device, places_by(is_comparator, x), &count);
    for (int64_t i = 0; i < rows * length; i++) {
        int64_t expected = i % length / repeats * INVERSE % KINDS + i % repeats * KINDS;
        if (places[i] != (double)expected) {
            ck_abort_msg("[%d,%d] times %g: place %d is %g, not %d", (int)rows, (int)length, scale,
                         (int)i, places[i], (int)expected);
        }
    }
    free(places);
    free(keys);
    tn_graph_free(graph);
}

START_TEST(keys_may_differ_in_any_bytes) {
    static const double scales[] = {1, 0x1p8, 3, 0x1p40, 0x10001p16};
    tn_device *device = test_device(test_backend(1));
    for (size_t i = 0; i < sizeof scales / sizeof *scales; i++) {
        expect_sorted(device, false, 1, 25, scales[i]);
    }
    tn_device_release(device);
}
END_TEST

START_TEST(any_number_of_threads_shares_rows_or_parts_of_one) {
    for (int32_t threads = 1; threads <= 5; threads += 2) {
        tn_device *device = NULL;
        ck_ok(tn_device_open(test_backend(1), TN_OPTIONS(tn_device_options, .threads = threads),
                             &device));
        expect_sorted(device, _i, 2, 1400, 1000);
        expect_sorted(device, _i, 1, _i ? 2 : 2700, 1000);
        expect_sorted(device, _i, 70, 3, 1000);
        tn_device_release(device);
    }
}
END_TEST

static uint64_t count_decomposed(tn_device *device, bool is_comparator) {
    tn_graph *graph = tn_graph_new();
    tn_value places = places_by(is_comparator, tn_input(graph, "x", TN_F32, TN_SHAPE(2, KINDS)));
    tn_program *program = NULL;
    ck_ok(tn_compile(device, &places, 1, &program));
    tn_report report = {.size = sizeof(report)};
    ck_ok(tn_program_report(program, &report));
    tn_program_free(program);
    tn_graph_free(graph);
    return report.decomposed_ops;
}

START_TEST(the_off_switch_leaves_the_decomposition) {
    static const char *const variables[] = {"TENON_CPU_DISABLE", "TENON_CUDA_DISABLE",
                                            "TENON_VULKAN_DISABLE"};
    for (int is_off = 1; is_off >= 0; is_off--) {
        for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
            setenv(variables[i], is_off ? "sort" : "", true);
        }
        tn_device *device = test_device(test_backend(1));
        ck_assert_int_eq(count_decomposed(device, _i) > 0, is_off);
        expect_sorted(device, _i, 2, 1, 1);
        tn_device_release(device);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("sorts");
    TCase *tests = test_case(suite, "methods");
    tcase_add_test(tests, keys_may_differ_in_any_bytes);
    tcase_add_loop_test(tests, any_number_of_threads_shares_rows_or_parts_of_one, 0, 2);
    tests = test_case(suite, "switch");
    tcase_add_loop_test(tests, the_off_switch_leaves_the_decomposition, 0, 2);
    return suite;
}
