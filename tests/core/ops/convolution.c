/* Convolutions of dilated inputs and of any length: the reference's values, for no more work than
 * their terms. */
#include "core/base/memory.h"
#include "tests/core/ops/ops_support.h"

enum { MOST_SPATIAL = 3, MOST_ELEMENTS = 1 << 13, GEOMETRIES = 12 };

static int64_t draw(uint64_t *seed, int64_t low, int64_t high) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return low + (int64_t)((*seed >> 33) % (uint64_t)(high - low + 1));
}

static void shuffle_axes(uint64_t *seed, int64_t rank, int64_t *out_axes) {
    for (int64_t i = 0; i < rank; i++) {
        int64_t other = draw(seed, 0, i);
        out_axes[i] = other < i ? out_axes[other] : i;
        out_axes[other] = i;
    }
}

/* Small integers, whose sums are exact, with `infinities` among them. */
static tn_value draw_operand(uint64_t *seed, const int64_t *extents, const int64_t *axes,
                             size_t rank, int64_t infinities) {
    static double elements[MOST_ELEMENTS];
    int64_t shape[MOST_SPATIAL + 2];
    int64_t count = 1;
    for (size_t i = 0; i < rank; i++) {
        shape[axes[i]] = extents[i];
        count *= extents[i];
    }
    ck_assert_int_le(count, MOST_ELEMENTS);
    for (int64_t i = 0; i < count; i++) {
        elements[i] = (double)draw(seed, -3, 3);
    }
    for (int64_t i = 0; i < infinities; i++) {
        elements[draw(seed, 0, count - 1)] = INFINITY;
    }
    return test_value(graph, device, TN_F32, shape, rank, elements);
}

static tn_value draw_convolution(uint64_t seed) {
    int64_t spatial = draw(&seed, 1, MOST_SPATIAL);
    int64_t groups = draw(&seed, 1, 2);
    bool groups_features = draw(&seed, 0, 1);
    int64_t input[MOST_SPATIAL + 2] = {groups_features ? 2 : groups,
                                       groups_features ? 2 * groups : 2};
    int64_t kernel[MOST_SPATIAL + 2] = {2 * groups, 2};
    int64_t lists[6][MOST_SPATIAL];
    int64_t axes[3][MOST_SPATIAL + 2];
    for (int64_t i = 0; i < spatial; i++) {
        input[2 + i] = draw(&seed, 3, 6);
        kernel[2 + i] = draw(&seed, 1, 9 - spatial);
        lists[0][i] = draw(&seed, 0, 1) ? 1 : draw(&seed, 2, 4);
        lists[1][i] = draw(&seed, -1, 7);
        lists[2][i] = draw(&seed, -1, 7);
        lists[3][i] = draw(&seed, 1, 7 - spatial);
        lists[4][i] = draw(&seed, 0, 1) ? 1 : draw(&seed, 2, 3);
        lists[5][i] = draw(&seed, 0, 1);
    }
    for (size_t i = 0; i < TN_COUNT_OF(axes); i++) {
        shuffle_axes(&seed, spatial + 2, axes[i]);
    }
    int64_t infinities = draw(&seed, 0, 2);
    tn_value x = draw_operand(&seed, input, axes[0], (size_t)spatial + 2, 0);
    tn_value weights = draw_operand(&seed, kernel, axes[1], (size_t)spatial + 2, infinities);
    return tn_convolution(x, weights,
                          TN_OPTIONS(tn_convolution_options, .strides = lists[0],
                                     .padding_low = lists[1], .padding_high = lists[2],
                                     .input_dilations = lists[3], .kernel_dilations = lists[4],
                                     .reversed = lists[5], .input_axes = axes[0],
                                     .kernel_axes = axes[1], .output_axes = axes[2],
                                     .feature_groups = groups_features ? groups : 1,
                                     .batch_groups = groups_features ? 1 : groups));
}

static void expect_the_references(tn_value (*record)(uint64_t), uint64_t seed) {
    double *results[2];
    size_t count = 0;
    for (int i = 0; i < 2; i++) {
        device = test_device(i == 0 ? "reference" : test_backend(1));
        graph = tn_graph_new();
        results[i] = test_eval(device, record(seed), &count);
        ops_finish();
    }
    size_t same = 0;
    while (same < count && (results[0][same] == results[1][same] ||
                            (isnan(results[0][same]) && isnan(results[1][same])))) {
        same++;
    }
    ck_assert_msg(same == count, "seed %d: element %zu is %g, not %g", (int)seed, same,
                  results[1][same], results[0][same]);
    free(results[0]);
    free(results[1]);
}

START_TEST(any_geometry_gives_the_references_values_and_nans) {
    for (int i = 0; i < GEOMETRIES; i++) {
        expect_the_references(draw_convolution, (uint64_t)_i * GEOMETRIES + (uint64_t)i);
    }
}
END_TEST

static tn_value draw_padded(uint64_t seed) {
    const int64_t axes[] = {0, 1, 2};
    tn_value x = draw_operand(&seed, (const int64_t[]){2, 2, 7}, axes, 3, 0);
    tn_value kernel = draw_operand(&seed, (const int64_t[]){2, 2, 3}, axes, 3, 1);
    const int64_t low[] = {0, 0, draw(&seed, -2, 2)};
    const int64_t high[] = {0, 0, draw(&seed, -2, 2)};
    const int64_t gaps[] = {draw(&seed, 0, 3) == 0, 0, draw(&seed, 1, 2)};
    const int64_t edge = draw(&seed, -1, 2);
    return tn_convolution(
        tn_pad(x, NULL, low, high, gaps, 3), kernel,
        TN_OPTIONS(tn_convolution_options, .padding_low = &edge, .padding_high = &edge));
}

START_TEST(an_explicit_pad_gives_the_references_values) {
    for (uint64_t seed = 0; seed < 24; seed++) {
        expect_the_references(draw_padded, seed);
    }
}
END_TEST

enum { LENGTHS = 6, CHANNELS = 12 };

/* The gradients of the filters of a depthwise layer and a plain one, for each length in turn. */
static void run_lengths(const char *backend, double *out_gradients[LENGTHS]) {
    device = test_device(backend);
    graph = tn_graph_new();
    uint64_t seed = 1;
    const int64_t axes[] = {0, 1, 2};
    const int64_t edge = 1;
    const int64_t stride = 2;
    tn_value filters[] = {draw_operand(&seed, (const int64_t[]){CHANNELS, 1, 3}, axes, 3, 0),
                          draw_operand(&seed, (const int64_t[]){9, CHANNELS, 3}, axes, 3, 0)};
    tn_value x =
        tn_input(graph, "x", TN_F32, TN_SHAPE(2, CHANNELS, tn_symbol(graph, "length", 99)));
    tn_value y = tn_convolution(x, filters[0],
                                TN_OPTIONS(tn_convolution_options, .padding_low = &edge,
                                           .padding_high = &edge, .feature_groups = CHANNELS));
    y = tn_convolution(tn_relu(y), filters[1],
                       TN_OPTIONS(tn_convolution_options, .strides = &stride));
    tn_value loss = total(tn_abs(y));
    for (size_t i = 0; i < TN_COUNT_OF(filters); i++) {
        filters[i] = tn_reshape(tn_grad(loss, filters[i]), TN_SHAPE(-1));
    }
    tn_value both = tn_concatenate(filters, 2, 0);
    tn_program *program = NULL;
    ck_ok(tn_compile(device, &both, 1, &program));
    for (int i = 0; i < LENGTHS; i++) {
        static double elements[MOST_ELEMENTS];
        for (int n = 0; n < MOST_ELEMENTS; n++) {
            elements[n] = (double)draw(&seed, -3, 3);
        }
        tn_tensor *input = test_tensor(device, TN_F32, TN_SHAPE(2, CHANNELS, 41 + 2 * i), elements);
        tn_tensor *output = NULL;
        ck_ok(tn_run(program, &input, &output));
        out_gradients[i] = test_read(output);
        tn_tensor_release(input);
        tn_tensor_release(output);
    }
    tn_program_free(program);
    ops_finish();
}

/* From the fourth length on, a plugin's kernels take their extents at launch. */
START_TEST(any_length_gives_the_references_gradients) {
    double *expected[LENGTHS];
    double *actual[LENGTHS];
    run_lengths("reference", expected);
    run_lengths(test_backend(1), actual);
    for (int i = 0; i < LENGTHS; i++) {
        for (int n = 0; n < 10 * CHANNELS * 3; n++) {
            ck_assert_double_eq(actual[i][n], expected[i][n]);
        }
        free(expected[i]);
        free(actual[i]);
    }
}
END_TEST

static tn_report plan(tn_value output) {
    tn_program *program = NULL;
    tn_report report = {.size = sizeof(report)};
    ck_ok(tn_compile(device, &output, 1, &program));
    ck_ok(tn_program_report(program, &report));
    tn_program_free(program);
    return report;
}

static const struct {
    int64_t size;
    int64_t stride;
} windows[] = {{16, 16}, {3, 2}, {4, 2}, {7, 4}};

/* Meta has a kernel for the first, and leaves the second to the decomposition. */
static const tn_dtype planned_types[] = {TN_F32, TN_F64};

START_TEST(each_gradient_costs_about_what_the_convolution_does) {
    const tn_dtype dtype = planned_types[_i % 2];
    const int64_t size = windows[_i / 2].size;
    device = test_device("meta");
    graph = tn_graph_new();
    const int64_t strides[] = {windows[_i / 2].stride, windows[_i / 2].stride};
    tn_value x = INPUT(dtype, 2, 64, 224, 224);
    tn_value kernel = tn_input(graph, "kernel", dtype, TN_SHAPE(64, 64, size, size));
    tn_value y = tn_convolution(x, kernel, TN_OPTIONS(tn_convolution_options, .strides = strides));
    tn_value seed = tn_input(graph, "seed", dtype, tn_value_shape(y), 4);
    tn_report forward = plan(y);
    for (int i = 0; i < 2; i++) {
        tn_report backward = plan(tn_grad(total(tn_mul(y, seed)), i == 0 ? x : kernel));
        ck_assert_double_lt(backward.flops, 1.2 * forward.flops);
        ck_assert_double_lt(backward.bytes_moved, 2.5 * forward.bytes_moved);
    }
}
END_TEST

START_TEST(the_zeros_of_an_explicit_pad_are_not_multiplied) {
    device = test_device("meta");
    graph = tn_graph_new();
    const int64_t edges[] = {0, 0, 7};
    tn_value x = tn_pad(INPUT(planned_types[_i], 1, 64, 1000), NULL, edges, edges, edges, 3);
    tn_value y =
        tn_convolution(x, tn_input(graph, "kernel", planned_types[_i], TN_SHAPE(64, 64, 8)), NULL);
    ck_assert_double_lt(plan(y).flops, 1.1 * 2 * 1000 * 64 * 64 * 8);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("convolution");
    TCase *tcase = ops_case(suite, "dilated inputs");
    tcase_add_loop_test(tcase, any_geometry_gives_the_references_values_and_nans, 0, 20);
    tcase_add_test(tcase, an_explicit_pad_gives_the_references_values);
    tcase_add_loop_test(tcase, each_gradient_costs_about_what_the_convolution_does, 0,
                        2 * TN_COUNT_OF(windows));
    tcase_add_loop_test(tcase, the_zeros_of_an_explicit_pad_are_not_multiplied, 0, 2);
    tcase_add_test(ops_case(suite, "lengths"), any_length_gives_the_references_gradients);
    return suite;
}
