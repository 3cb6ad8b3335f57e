/* Each path of the `cpu` backend's convolution and of both gradients, against the reference. The
 * operands are small whole numbers, so every order of adding gives the same bits. */
#include "core/base/memory.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>

typedef struct layer {
    const char *name;
    tn_dtype dtype;
    bool channels_last;
    int64_t batch, inputs, outputs, groups;
    size_t spatial;
    int64_t sides[3], taps[3], strides[3], dilations[3], low[3], high[3];
    bool has_infinity; /* in the first weight and the first cotangent, which both meet padding */
} layer;

#define PLANE(side, tap, stride)                                                                   \
    2, {side, (side) + 1}, {tap, tap}, {stride, stride}, {1, 1}, {(tap) / 2, (tap) / 2}, {         \
        (tap) / 2, (tap) / 2                                                                       \
    }

static const layer layers[] = {
    {"panels and chunks", TN_F32, true, 1, 33, 112, 1, PLANE(5, 3, 1), false},
    {"transposed stores", TN_F32, false, 2, 30, 70, 1, PLANE(5, 3, 2), false},
    {"in place", TN_F32, true, 1, 300, 16, 1, PLANE(6, 1, 2), false},
    {"blocks and parts", TN_F32, true, 4, 3, 16, 1, PLANE(35, 3, 1), false},
    {"depthwise", TN_F32, true, 2, 80, 80, 80, PLANE(9, 7, 1), false},
    {"depthwise, channels first", TN_F32, false, 1, 20, 40, 20, PLANE(6, 3, 2), false},
    {"along rows", TN_F32, false, 2, 3, 3, 3, PLANE(46, 5, 1), false},
    {"along a summed line", TN_F32, false, 2, 1, 2, 1, 1, {1000}, {9}, {1}, {1}, {4}, {4}, false},
    {"summed rows in parts", TN_BF16, false, 300, 1, 1, 1, PLANE(20, 3, 1), false},
    {"groups", TN_F16, false, 2, 34, 36, 2, PLANE(6, 3, 1), false},
    {"a cropped line", TN_F32, false, 2, 5, 17, 1, 1, {300}, {3}, {2}, {7}, {-4}, {20}, false},
    {"only padding", TN_F32, true, 1, 2, 16, 1, 1, {2}, {2}, {1}, {1}, {9}, {-5}, false},
    {"a volume",
     TN_F32,
     true,
     1,
     4,
     18,
     1,
     3,
     {4, 5, 6},
     {2, 3, 2},
     {1, 2, 1},
     {2, 1, 1},
     {1, 0, 2},
     {0, 1, -1},
     false},
    {"the library", TN_F32, true, 2, 16, 32, 1, PLANE(11, 3, 1), false},
    {"the library in bf16", TN_BF16, false, 2, 32, 64, 2, PLANE(16, 3, 2), false},
    {"the library's line", TN_BF16, true, 1, 16, 48, 1, 1, {500}, {3}, {1}, {4}, {8}, {0}, false},
    {"the library's volume",
     TN_F32,
     false,
     1,
     16,
     16,
     1,
     3,
     {5, 6, 7},
     {3, 3, 3},
     {1, 1, 1},
     {1, 1, 1},
     {1, 1, 1},
     {1, 1, 1},
     false},
    {"infinity by padding", TN_BF16, true, 2, 16, 32, 1, PLANE(11, 3, 1), true},
};

typedef struct scene {
    tn_graph *graph;
    tn_device *device;
    const layer *layer;
    uint64_t seed;
} scene;

static tn_value whole_numbers(scene *at, const int64_t *shape, bool has_infinity) {
    const size_t rank = 2 + at->layer->spatial;
    tn_value drawn = test_random(at->graph, at->device, TN_F32, shape, rank, ++at->seed);
    tn_value flat = tn_reshape(tn_round_even(tn_scale(drawn, 2)), TN_SHAPE(-1));
    if (has_infinity) {
        flat = tn_dynamic_update_slice(flat, tn_full(at->graph, TN_F32, TN_SHAPE(1), INFINITY),
                                       TN_VALUES(tn_scalar_int(at->graph, TN_I32, 0)));
    }
    tn_tensor *tensor = NULL;
    ck_ok(
        tn_eval(at->device, tn_convert(tn_reshape(flat, shape, rank), at->layer->dtype), &tensor));
    tn_value stored = tn_variable(at->graph, "numbers", tensor);
    tn_tensor_release(tensor);
    return stored;
}

/* The result and both gradients, end to end. */
static tn_value record(scene *at) {
    const layer *it = at->layer;
    const int64_t spatial = (int64_t)it->spatial;
    int64_t image_axes[5] = {0, it->channels_last ? spatial + 1 : 1};
    int64_t filter_axes[5] = {it->channels_last ? spatial + 1 : 0, it->channels_last ? spatial : 1};
    int64_t image[5];
    int64_t filter[5];
    for (int64_t i = 0; i < spatial; i++) {
        image_axes[2 + i] = i + (it->channels_last ? 1 : 2);
        filter_axes[2 + i] = i + (it->channels_last ? 0 : 2);
        image[image_axes[2 + i]] = it->sides[i];
        filter[filter_axes[2 + i]] = it->taps[i];
    }
    image[image_axes[0]] = it->batch;
    image[image_axes[1]] = it->inputs;
    filter[filter_axes[0]] = it->outputs;
    filter[filter_axes[1]] = it->inputs / it->groups;
    tn_value operands[2];
    operands[0] = whole_numbers(at, image, false);
    operands[1] = whole_numbers(at, filter, it->has_infinity);
    tn_value all[3];
    all[0] = tn_convolution(operands[0], operands[1],
                            TN_OPTIONS(tn_convolution_options, .strides = it->strides,
                                       .padding_low = it->low, .padding_high = it->high,
                                       .kernel_dilations = it->dilations,
                                       .feature_groups = it->groups, .input_axes = image_axes,
                                       .kernel_axes = filter_axes, .output_axes = image_axes));
    tn_value cotangent = whole_numbers(at, tn_value_shape(all[0]), it->has_infinity);
    tn_vjp(all, 1, operands, 2, &cotangent, all + 1);
    for (size_t i = 0; i < 3; i++) {
        all[i] = tn_reshape(all[i], TN_SHAPE(-1));
    }
    return tn_concatenate(all, 3, 0);
}

/* NULL if the processor lacks the instruction set. */
static double *evaluate(const layer *it, const char *backend, const tn_device_options *options,
                        size_t *out_count) {
    scene at = {.layer = it};
    tn_status status = tn_device_open(backend, options, &at.device);
    if (status) {
        ck_fails(status, TN_UNAVAILABLE, "TENON_CPU_ISA");
        return NULL;
    }
    at.graph = tn_graph_new();
    double *values = test_eval(at.device, record(&at), out_count);
    tn_graph_free(at.graph);
    tn_device_release(at.device);
    return values;
}

START_TEST(every_path_is_exact) {
    static const struct {
        const char *set;
        const char *disabled;
        int32_t threads;
        tn_switch deterministic;
    } ways[] = {
        {"portable", "", 2, TN_OFF}, {"portable", "onednn", 1, TN_OFF},
        {"avx2", "", 3, TN_ON},      {"avx512", "", 1, TN_OFF},
        {"avx512", "", 3, TN_ON},    {"", "convolution", 1, TN_OFF},
    };
    size_t count = 0;
    double *expected = evaluate(&layers[_i], "reference", NULL, &count);
    for (size_t way = 0; way < TN_COUNT_OF(ways); way++) {
        setenv("TENON_CPU_ISA", ways[way].set, 1);
        setenv("TENON_CPU_DISABLE", ways[way].disabled, 1);
        double *actual =
            evaluate(&layers[_i], "cpu",
                     TN_OPTIONS(tn_device_options, .threads = ways[way].threads,
                                .deterministic = ways[way].deterministic, .fallback = TN_OFF),
                     &count);
        for (size_t i = 0; actual && i < count; i++) {
            if (actual[i] != expected[i] && !(isnan(actual[i]) && isnan(expected[i]))) {
                ck_abort_msg("%s, way %zu: element %zu of %zu is %g, not %g", layers[_i].name, way,
                             i, count, actual[i], expected[i]);
            }
        }
        free(actual);
    }
    unsetenv("TENON_CPU_ISA");
    unsetenv("TENON_CPU_DISABLE");
    free(expected);
}
END_TEST

/* The weight gradient's depth is cut into parts. */
static double *sum_long_depth(int32_t threads) {
    tn_device *device = NULL;
    ck_ok(tn_device_open(
        "cpu", TN_OPTIONS(tn_device_options, .threads = threads, .deterministic = TN_ON), &device));
    tn_graph *graph = tn_graph_new();
    tn_value x = test_random(graph, device, TN_F32, TN_SHAPE(8, 4, 60, 60), 1);
    tn_value filter = test_random(graph, device, TN_F32, TN_SHAPE(16, 4, 3, 3), 2);
    tn_value loss = tn_sum(tn_square(tn_convolution(x, filter, NULL)), TN_ALL_AXES, false);
    size_t count = 0;
    double *gradient = test_eval(device, tn_grad(loss, filter), &count);
    tn_graph_free(graph);
    tn_device_release(device);
    return gradient;
}

START_TEST(deterministic_bits_do_not_depend_on_the_threads) {
    double *alone = sum_long_depth(1);
    double *shared = sum_long_depth(5);
    ck_assert_mem_eq(alone, shared, sizeof(double) * 16 * 4 * 3 * 3);
    free(alone);
    free(shared);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu_convolution");
    TCase *tests = test_case(suite, "paths");
    tcase_add_loop_test(tests, every_path_is_exact, 0, TN_COUNT_OF(layers));
    tcase_add_test(tests, deterministic_bits_do_not_depend_on_the_threads);
    return suite;
}
