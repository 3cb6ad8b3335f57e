/* The StableHLO reader through the C API: what it takes, what it refuses, and where it says so. */
#include "core/base/memory.h"
#include "core/graph/graph.h"

#include "tests/core/io/programs.h"

#include <math.h>

#define T "tensor<2xf32>"
#define S "tensor<f32>"
#define MAIN(body) "func.func @main(%x: " T ") {\n" body "\n  return\n}"
#define CONSTANT(value) MAIN("%c = stablehlo.constant " value)

/* Parses and records; compiles and runs too if there is a device. */
static tn_status try_text(const char *text, size_t length, tn_device *device) {
    tn_module *module;
    TN_TRY(tn_module_parse("p", text, length, &module));
    tn_graph *graph = tn_graph_new();
    tn_value results[1];
    tn_module_call(graph, module, NULL, 0, results, tn_module_result_count(module));
    tn_module_free(module);
    tn_program *program = NULL;
    tn_status status =
        device ? tn_compile_graph(device, graph, NULL, 0, NULL, &program) : tn_graph_status(graph);
    if (program) {
        status = tn_run(program, (tn_tensor *[]){NULL}, NULL);
        status = status ? status : tn_device_wait(device);
    }
    tn_program_free(program);
    tn_graph_free(graph);
    return status;
}

START_TEST(checks_become_assertions) {
    tn_device *device = test_device(test_backend(_i));
    tn_text text = read_program("forms.mlir");
    ck_ok(try_text(text.data, text.length, device));
    strstr(text.data, "0.00669")[4] = '7';
    ck_fails(try_text(text.data, text.length, device), TN_DATA_ERROR,
             "check.expect_almost_eq_const does not hold");
    tn_text_free(&text);
    tn_device_release(device);
}
END_TEST

static const char *const program_names[] = {"forms.mlir", "exports.mlir", "one_device.mlir",
                                            "zeta.mlir"};

START_TEST(what_exporters_print_gives_the_right_values) {
    tn_device *device = test_device(test_backend(_i));
    for (size_t i = 1; i < TN_COUNT_OF(program_names); i++) {
        tn_text text = read_program(program_names[i]);
        ck_ok(try_text(text.data, text.length, device));
        tn_text_free(&text);
    }
    tn_device_release(device);
}
END_TEST

#define DOT(options)                                                                               \
    "%y = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]" options                      \
    " : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>"
#define CONVOLUTION(precision)                                                                     \
    "%y = stablehlo.convolution(%x, %x) dim_numbers = [b, f]x[i, o]->[b, f], window = {} "         \
    "{batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = "             \
    "[#stablehlo<precision DEFAULT>, #stablehlo<precision " precision ">]}"                        \
    " : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>"

static const struct {
    const char *setting;
    const char *op;
    bool uses_tf32;
} precisions[] = {
    {"", DOT(""), false},
    {"0", CONVOLUTION("DEFAULT"), false},
    {"1", DOT(""), true},
    {"1", DOT(", precision = [DEFAULT, HIGH]"), true},
    {"1", DOT(", precision = [DEFAULT, HIGHEST]"), false},
    {"1",
     DOT(", algorithm = <lhs_precision_type = f32, rhs_precision_type = f32, accumulation_type = "
         "f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, "
         "allow_imprecise_accumulation = false>"),
     false},
    {"1", CONVOLUTION("DEFAULT"), true},
    {"1", CONVOLUTION("HIGHEST"), false},
};

START_TEST(tf32_needs_the_users_leave_and_the_programs) {
    setenv("TENON_TF32", precisions[_i].setting, 1);
    tn_text text = {0};
    tn_text_format(&text,
                   "func.func @main(%%x: tensor<2x2xf32>) -> tensor<2x2xf32> {\n%s\n"
                   "return %%y : tensor<2x2xf32> }",
                   precisions[_i].op);
    tn_module *module;
    ck_ok(tn_module_parse("p", text.data, text.length, &module));
    tn_graph *graph = tn_graph_new();
    tn_value result;
    tn_module_call(graph, module, NULL, 0, &result, 1);
    unsetenv("TENON_TF32");
    ck_ok(tn_graph_status(graph));
    ck_assert_int_eq(tn_node_int(result->node, "tf32"), precisions[_i].uses_tf32);
    tn_graph_free(graph);
    tn_module_free(module);
    tn_text_free(&text);
}
END_TEST

/* The running products of (2, 3) from 5 sum to 5 * 2 + 5 * 2 * 3. */
START_TEST(a_scan_is_differentiated_in_both_its_forms) {
    tn_text text = {0};
    tn_text_format(&text,
                   "func.func @main(%%x: " T ", %%start: " S ") -> " T " {\n"
                   "%%y:2 = chlo.scan(%%x) inits (%%start) dimension=0 attributes "
                   "{is_associative = %s} { ^bb0(%%a: " S ", %%b: " S "):\n"
                   "%%c = stablehlo.multiply %%a, %%b : " S "\n"
                   "stablehlo.return %%c, %%c : " S ", " S " } : (" T ", " S ") -> (" T ", " S ")\n"
                   "return %%y#0 : " T " }",
                   _i ? "true" : "false");
    tn_module *module;
    ck_ok(tn_module_parse("p", text.data, text.length, &module));
    tn_device *device = test_device("reference");
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(2), TEST_DATA(2, 3));
    tn_value start = test_value(graph, device, TN_F32, TN_SCALAR, TEST_DATA(5));
    tn_value products;
    tn_module_call(graph, module, TN_VALUES(x, start), &products, 1);
    tn_value sum = tn_sum(products, TN_ALL_AXES, false);
    ck_value(device, tn_grad(sum, x), 0, 20, 10);
    ck_value(device, tn_grad(sum, start), 0, 8);
    tn_graph_free(graph);
    tn_module_free(module);
    tn_device_release(device);
    tn_text_free(&text);
}
END_TEST

START_TEST(a_loaded_program_is_differentiated_on_any_size) {
    static const char text[] = "func.func @cube(%x: tensor<?xf32>) -> tensor<?xf32> {\n"
                               "  %0 = chlo.square %x : tensor<?xf32> -> tensor<?xf32>\n"
                               "  %1 = stablehlo.multiply %0, %x : tensor<?xf32>\n"
                               "  return %1 : tensor<?xf32>\n}";
    tn_module *module;
    ck_ok(tn_module_parse("p", text, strlen(text), &module));
    ck_assert_int_eq(tn_module_argument_shape(module, 0)[0], -1);
    tn_device *device = test_device("reference");
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(3), TEST_DATA(1, 2, 3));
    tn_value cube;
    tn_module_call(graph, module, &x, 1, &cube, 1);
    ck_value(device, tn_grad(tn_sum(cube, TN_ALL_AXES, false), x), 0, 3, 12, 27);
    x = tn_convert(x, TN_F64);
    tn_module_call(graph, module, &x, 1, &cube, 1);
    ck_fails(tn_graph_status(graph), TN_INVALID, "p:1:1: @cube: argument 0 is tensor<3xf64>");
    tn_graph *miscounted = tn_graph_new();
    tn_module_call(miscounted, module, NULL, 0, NULL, 0);
    ck_fails(tn_graph_status(miscounted), TN_INVALID, "1 results, not 0 and 0");
    tn_graph_free(miscounted);
    tn_graph_free(graph);
    tn_module_free(module);
    tn_device_release(device);
}
END_TEST

/* Windows of two ones start at -1, 1 and 3 of four zeros. */
START_TEST(only_a_module_for_xla_drops_whole_windows) {
    tn_text text = {0};
    tn_text_format(
        &text,
        "module attributes {%s} { func.func @main(%%at: tensor<3x1xi8>) -> tensor<4xf32> {\n"
        "%%x = stablehlo.constant dense<0.0> : tensor<4xf32>\n"
        "%%ones = stablehlo.constant dense<1.0> : tensor<3x2xf32>\n"
        "%%y = \"stablehlo.scatter\"(%%x, %%at, %%ones) <{scatter_dimension_numbers = "
        "#stablehlo.scatter<update_window_dims = [1], scatter_dims_to_operand_dims = [0], "
        "index_vector_dim = 1>}> ({ ^bb0(%%a: " S ", %%b: " S "): stablehlo.return %%b : " S " })"
        " : (tensor<4xf32>, tensor<3x1xi8>, tensor<3x2xf32>) -> tensor<4xf32>\n"
        "return %%y : tensor<4xf32> } }",
        _i ? "mhlo.num_partitions = 1 : i32" : "");
    tn_module *module;
    ck_ok(tn_module_parse("p", text.data, text.length, &module));
    tn_device *device = test_device("reference");
    tn_graph *graph = tn_graph_new();
    tn_value starts = test_value(graph, device, TN_I8, TN_SHAPE(3, 1), TEST_DATA(-1, 1, 3));
    tn_value y;
    tn_module_call(graph, module, &starts, 1, &y, 1);
    ck_value(device, y, 0, !_i, 1, 1, !_i);
    tn_graph_free(graph);
    tn_module_free(module);
    tn_device_release(device);
    tn_text_free(&text);
}
END_TEST

/* Draws from [1, 3) have a mean of 2, within six deviations, and differ from the run before. */
START_TEST(rng_draws_anew_in_each_run) {
    static const char text[] =
        "func.func @main() -> tensor<4096xf32> {\n"
        "%low = stablehlo.constant dense<1.0> : " S "\n"
        "%high = stablehlo.constant dense<3.0> : " S "\n"
        "%shape = stablehlo.constant dense<4096> : tensor<1xi64>\n"
        "%y = stablehlo.rng %low, %high, %shape, distribution = UNIFORM : (" S ", " S
        ", tensor<1xi64>) -> tensor<4096xf32>\n return %y : tensor<4096xf32> }";
    enum { COUNT = 4096, RUNS = 4 };
    tn_module *module;
    ck_ok(tn_module_parse("p", text, strlen(text), &module));
    tn_device *device = test_device(test_backend(_i));
    tn_graph *graph = tn_graph_new();
    tn_value drawn;
    tn_module_call(graph, module, NULL, 0, &drawn, 1);
    tn_program *program;
    ck_ok(tn_compile(device, &drawn, 1, &program));
    tn_tensor *output = NULL;
    static float draws[RUNS][COUNT];
    for (size_t run = 0; run < RUNS; run++) {
        ck_ok(tn_run(program, NULL, &output));
        ck_ok(tn_tensor_read(output, draws[run], sizeof draws[run]));
        double sum = 0;
        size_t repeats = 0;
        for (size_t i = 0; i < COUNT; i++) {
            ck_assert(draws[run][i] >= 1 && draws[run][i] < 3);
            sum += draws[run][i];
            repeats += run > 0 && draws[run][i] == draws[run - 1][i];
        }
        ck_assert_double_eq_tol(sum / COUNT, 2, 6 / sqrt(3.0 * COUNT));
        ck_assert_uint_le(repeats, 1);
    }
    tn_tensor_release(output);
    tn_program_free(program);
    tn_graph_free(graph);
    tn_module_free(module);
    tn_device_release(device);
}
END_TEST

static const struct {
    const char *text;
    const char *message;
} refusals[] = {
    {"", "p:1:1: the text holds no function"},
    {"GGUF", "p:1:1: not StableHLO text but a GGUF file"},
    {"func.func @a() {\n return\n}\nfunc.func @b() {\n return\n}", "p:4:1: there are 2 functions"},
    {"func.func @main() {\n}", "p:2:1: expected an op or a return"},
    {"func.func @main() -> " T " {\n return\n}", "p:2:2: @main declares 1 results, not 0"},
    {"func.func @main() {\n call @main() : () -> ()\n return\n}", "p:2:2: @main calls itself"},
    {MAIN("call @gone() : () -> ()"), "p:2:1: @gone is not defined"},
    {MAIN("%y = stablehlo.frobnicate %x : " T), "p:2:6: unknown or unsupported op 'stablehlo.frob"},
    {MAIN("%y = stablehlo.fft %x : " T), "p:2:6: FFT is not supported"},
    {MAIN("%y = stablehlo.abs %z : " T), "p:2:20: %z is not defined"},
    {MAIN("%y = stablehlo.abs %x#1 : " T), "p:2:20: %x has only 1"},
    {MAIN("%x = stablehlo.abs %x : " T), "p:2:1: %x is already defined"},
    {MAIN("%y:2 = stablehlo.abs %x : " T), "p:2:8: stablehlo.abs has 1 results, but 2 are named"},
    {MAIN("%y = stablehlo.abs %x : tensor<3xf32>"), "p:2:6: operand 0 of stablehlo.abs is " T},
    {MAIN("%y = stablehlo.abs %x : (" T ") -> tensor<3xf32>"), "p:2:6: stablehlo.abs: result 0 is"},
    {MAIN("%y = stablehlo.add %x : " T), "p:2:6: stablehlo.add(f32[2]): takes 2 operands"},
    {MAIN("%y = stablehlo.reverse %x, dims = [1] : " T), "p:2:6: stablehlo.reverse(f32[2])"},
    {MAIN("%y = stablehlo.reverse %x, axes = [0] : " T), "p:2:28: expected an operand or a key"},
    {MAIN("%y = \"tenon.gelu\"(%x) {tan} : (" T ") -> " T), "p:2:6: tenon.gelu: there is no attr"},
    {MAIN("stablehlo.custom_call @lapack(%x) : (" T ") -> ()"), "@lapack is not supported"},
    {MAIN("%y = stablehlo.custom_call @geev(%x) {layouts = [dense<0> : tensor<1xindex>]} : (" T
          ") -> tensor<2xcomplex<f32>>"),
     "p:2:6: the custom call @geev is not supported"},
    {MAIN("\"stablehlo.custom_call\"(%x) {call_target_name = \"getrf\", layouts = "
          "[dense<0> : tensor<1xindex>]} : (" T ") -> ()"),
     "@getrf is not supported"},
    {"sdy.mesh @m = <[\"a\"=1, \"b\"=2]>\n" MAIN("%y = sdy.sharding_constraint %x <@m, [{}]> : " T),
     "p:3:6: the program is sharded over several devices"},
    {MAIN("%y = chlo.scan(%x) inits () dimension=1 { ^bb0(%a: " S "): stablehlo.return %a : " S
          " } : (" T ") -> " T),
     "chlo.scan: the dimension is missing or out of range"},
    {MAIN("%y = chlo.scan(%x) inits () dimension=0 { ^bb0(%a: " S "): stablehlo.return } : (" T
          ") -> " T),
     "chlo.scan: its body returns 0 values, not 1"},
    {"module attributes {mhlo.num_replicas = 2 : i32} {\n" MAIN(
         "%y = stablehlo.replica_id : tensor<ui32>") "}",
     "p:3:6: the program is sharded over several devices"},
    {MAIN("%y = \"stablehlo.collective_broadcast\"(%x) {replica_groups = dense<[[0, 1]]> : "
          "tensor<1x2xi64>} : (" T ") -> " T),
     "the program is sharded over several devices"},
    {MAIN("%t = stablehlo.tuple %x : tuple<" T
          ">\n%y = stablehlo.get_tuple_element %t[1] : (tuple<" T ">) -> " T),
     "p:3:6: stablehlo.get_tuple_element needs a tuple and an index within it"},
    {MAIN("%n = stablehlo.convert %x : (" T ") -> tensor<2xi32>\n%y = stablehlo.dynamic_iota %n, "
          "dim = 0 : (tensor<2xi32>) -> tensor<?x?xf32>"),
     "operand 0 must follow from shapes and constants, not from data"},
    {CONSTANT("dense_resource<__elided__> : " T), "the text lacks the resource __elided__"},
    {CONSTANT(
         "dense_resource<w> : " T) "\n{-# dialect_resources: {builtin: {w: \"0x0400000000\"}} #-}",
     "p:5:38: the elements take 1 bytes"},
    {CONSTANT("dense<0> : tuple<>"), "a constant needs a static shape"},
    {CONSTANT("dense<0> : tensor<complex<f32>>"), "p:2:43: the element type complex is not"},
    {CONSTANT("dense<0> : tensor<f8E4M3FN>"), "f8E4M3FN is not supported"},
    {CONSTANT("dense<0> : tensor<!quant.uniform<i8:f32, 1.0>>"), "quantized types are not"},
    {CONSTANT("dense<[1.0]> : " T), "p:2:31: the list has 1 items"},
    {CONSTANT("dense<[1, 2, 3]> : " T), "p:2:31: the list has more than the 2 items"},
    {CONSTANT("dense<1,5> : " T), "p:2:32: expected '>', found ','"},
    {CONSTANT("dense<256> : tensor<ui8>"), "p:2:31: this number is not a value of ui8"},
    {CONSTANT("dense<0.5> : tensor<i32>"), "not a value of i32"},
    {CONSTANT("dense<\"0x0000\"> : " T), "the elements take 2 bytes, but " T " needs 8"},
    {CONSTANT("dense<\"0x0G\"> : tensor<i8>"), "p:2:35: expected a hexadecimal digit"},
    {CONSTANT("dense<[1]> : tensor<1000000000000xf32>"), "too few elements"},
    {CONSTANT("dense<1> : tensor<4294967296x4294967296xf32>"), "limit of 2^62 bytes"},
};

START_TEST(a_wrong_program_is_refused_with_its_place) {
    const char *text = refusals[_i].text;
    ck_fails(try_text(text, strlen(text), NULL), TN_INVALID, refusals[_i].message);
}
END_TEST

static void expect_refusal(tn_text *text, const char *message) {
    ck_fails(try_text(text->data, text->length, NULL), TN_INVALID, message);
    tn_text_free(text);
    *text = (tn_text){0};
}

/* Function i calls the next one `calls` times. */
static void add_call_chain(tn_text *text, int length, int calls) {
    tn_text_format(text, "func.func @main() { call @f0() : () -> () return }\n");
    for (int i = 0; i <= length; i++) {
        tn_text_format(text, "func.func @f%d() {\n", i);
        for (int j = 0; i < length && j < calls; j++) {
            tn_text_format(text, "call @f%d() : () -> ()\n", i + 1);
        }
        tn_text_format(text, "return }\n");
    }
}

START_TEST(limits_stop_deep_and_exponential_programs) {
    tn_text text = {0};
    add_call_chain(&text, 100, 2);
    expect_refusal(&text, "passes the limit of 5000000 ops");
    add_call_chain(&text, 10000, 1);
    expect_refusal(&text, "calls nest more than 200 deep");
    tn_text_format(&text, "func.func @main(%%x: tensor<i32>) {");
    for (int i = 0; i < 100000; i++) {
        tn_text_format(&text, "\"stablehlo.case\"(%%x) ({");
    }
    expect_refusal(&text, "regions nest more than 60 deep");
    tn_text_format(&text, "#deep = ");
    for (int i = 0; i < 100000; i++) {
        tn_text_format(&text, "[");
    }
    expect_refusal(&text, "attributes nest more than 60 deep");
}
END_TEST

START_TEST(a_text_cut_anywhere_is_refused) {
    tn_text text = read_program("forms.mlir");
    size_t end = (size_t)(strstr(text.data, "} loc(#last)") - text.data);
    for (size_t length = 0; length <= end; length++) {
        ck_fails(try_text(text.data, length, NULL), TN_INVALID, "p:");
    }
    tn_text_free(&text);
}
END_TEST

static tn_status read_and_write(const tn_text *text) {
    tn_module *module;
    TN_TRY(tn_module_parse("p", text->data, text->length, &module));
    tn_graph *graph = tn_graph_new();
    tn_value result;
    size_t count = tn_module_result_count(module);
    tn_module_call(graph, module, NULL, 0, &result, count);
    tn_module_free(module);
    char *written;
    tn_status status = tn_stablehlo_write(graph, &result, count, NULL, &written);
    tn_stablehlo_free(written);
    tn_graph_free(graph);
    return status;
}

START_TEST(each_failed_allocation_gives_a_status) {
    tn_text text = read_program(program_names[_i]);
    bool has_failed = true;
    for (int64_t allowed = 0; has_failed; allowed++) {
        tn_fail_allocation_after(allowed);
        tn_status status = read_and_write(&text);
        has_failed = tn_fail_allocation_after(-1) < 0;
        if (status) {
            ck_assert(has_failed);
            ck_fails(status, TN_OUT_OF_MEMORY, "");
        }
    }
    tn_text_free(&text);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("stablehlo");
    TCase *tests = test_case(suite, "stablehlo");
    tcase_add_loop_test(tests, checks_become_assertions, 0, test_backend_count());
    tcase_add_loop_test(tests, what_exporters_print_gives_the_right_values, 0,
                        test_backend_count());
    tcase_add_loop_test(tests, a_scan_is_differentiated_in_both_its_forms, 0, 2);
    tcase_add_loop_test(tests, tf32_needs_the_users_leave_and_the_programs, 0,
                        TN_COUNT_OF(precisions));
    tcase_add_loop_test(tests, only_a_module_for_xla_drops_whole_windows, 0, 2);
    tcase_add_loop_test(tests, rng_draws_anew_in_each_run, 0, test_backend_count());
    tcase_add_test(tests, a_loaded_program_is_differentiated_on_any_size);
    tcase_add_loop_test(tests, a_wrong_program_is_refused_with_its_place, 0, TN_COUNT_OF(refusals));
    tcase_add_test(tests, limits_stop_deep_and_exponential_programs);
    tcase_add_test(tests, a_text_cut_anywhere_is_refused);
    tcase_add_loop_test(tests, each_failed_allocation_gives_a_status, 0, 3);
    return suite;
}
