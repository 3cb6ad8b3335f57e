/* Programs that compute their shapes, as jax.export writes them for symbolic ones. */
#include "tests/core/io/programs.h"

static const double counting[] = {1, 2, 3, 4, 5, 6, 7, 8};

static tn_value record(tn_graph *graph, tn_value x) {
    tn_module *module = parse_program("symbolic.mlir");
    tn_value result;
    tn_module_call(graph, module, &x, 1, &result, 1);
    tn_module_free(module);
    return result;
}

static void expect_run(tn_program *program, tn_device *device, int64_t length,
                       const double *expected, size_t count) {
    tn_tensor *input = test_tensor(device, TN_F32, &length, 1, counting);
    tn_tensor *output = NULL;
    ck_ok(tn_run(program, &input, &output));
    ck_assert_int_eq(tn_tensor_count(output), (int64_t)count);
    double *elements = test_read(output);
    ck_assert_mem_eq(elements, expected, count * sizeof *expected);
    free(elements);
    tn_tensor_release(output);
    tn_tensor_release(input);
}

START_TEST(one_program_serves_every_size) {
    tn_device *device = test_device(test_backend(_i));
    tn_graph *graph = tn_graph_new();
    tn_value result =
        record(graph, tn_input(graph, "x", TN_F32, TN_SHAPE(tn_symbol(graph, "n", 8))));
    tn_program *program;
    ck_ok(tn_compile(device, &result, 1, &program));
    expect_run(program, device, 8, TEST_NUMBERS(3, 7, 11, 15, 0, 1));
    expect_run(program, device, 4, TEST_NUMBERS(3, 7));
    expect_run(program, device, 6, TEST_NUMBERS(3, 7, 11, 0));
    tn_tensor *odd = test_tensor(device, TN_F32, TN_SHAPE(5), counting);
    tn_tensor *output = NULL;
    ck_fails(tn_run(program, &odd, &output), TN_INVALID, "reshape");
    tn_tensor_release(odd);
    tn_program_free(program);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

START_TEST(known_sizes_give_a_static_graph_with_a_gradient) {
    tn_device *device = test_device("reference");
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(6), counting);
    tn_value result = record(graph, x);
    ck_assert_int_eq(tn_value_extent(result, 0), 4);
    ck_value(device, tn_grad(tn_sum(tn_square(result), TN_ALL_AXES, false), x), 0, 6, 6, 14, 14, 22,
             22);
    record(graph, tn_slice_axis(x, 0, 0, 5));
    ck_fails(tn_graph_status(graph), TN_INVALID, "symbolic.mlir:11:3: the length 5 is odd");
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

START_TEST(a_run_checks_what_only_it_can_know) {
    static const char text[] =
        "func.func @main(%x: tensor<?xf32>) {\n"
        "%n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>\n"
        "%least = stablehlo.constant dense<3> : tensor<i32>\n"
        "%fits = stablehlo.compare GE, %n, %least : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
        "stablehlo.custom_call @shape_assertion(%fits, %n) {error_message = \"{0} is short\"} : "
        "(tensor<i1>, tensor<i32>) -> ()\n return }";
    tn_module *module;
    ck_ok(tn_module_parse("p", text, strlen(text), &module));
    tn_device *device = test_device(test_backend(_i));
    tn_graph *graph = tn_graph_new();
    tn_value x = tn_input(graph, "x", TN_F32, TN_SHAPE(tn_symbol(graph, "batch", 8)));
    tn_module_call(graph, module, &x, 1, NULL, 0);
    tn_program *program;
    ck_ok(tn_compile_graph(device, graph, NULL, 0, NULL, &program));
    for (int64_t length = 3; length >= 2; length--) {
        tn_tensor *input = test_tensor(device, TN_F32, &length, 1, counting);
        ck_ok(tn_run(program, &input, NULL));
        if (length == 3) {
            ck_ok(tn_device_wait(device));
        }
        tn_tensor_release(input);
    }
    ck_fails(tn_device_wait(device), TN_DATA_ERROR, "batch is short");
    tn_program_free(program);
    tn_graph_free(graph);
    tn_module_free(module);
    tn_device_release(device);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("symbolic_shapes");
    TCase *tests = test_case(suite, "symbolic_shapes");
    tcase_add_loop_test(tests, one_program_serves_every_size, 0, test_backend_count());
    tcase_add_test(tests, known_sizes_give_a_static_graph_with_a_gradient);
    tcase_add_loop_test(tests, a_run_checks_what_only_it_can_know, 0, test_backend_count());
    return suite;
}
