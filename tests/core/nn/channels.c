/* Batch norm, group norm and convolution with a bias. The long numbers are PyTorch's. */
#include "tests/core/nn/nn_support.h"

#include <math.h>

#define ELEMENTS 1, -2, 0.5, 4, 3, 3, -1, 0, 2, 7, -5, 1.5
#define TRAINED                                                                                    \
    1.6555243, -2.9443734, 0.88887469, 0.76018404, 0.89722173, 0.89722173, -1.4110742, 0.12222506, \
        3.1888236, 0.34907097, 1.9935233, 1.1027783
#define BATCH_NORM(x, axis, gain, bias, ...)                                                       \
    tn_batch_norm(x, axis, gain, bias, TN_OPTIONS(tn_batch_norm_options, __VA_ARGS__))

/* The sum of each element times the square of its number, over 16. */
static tn_value weighed(tn_value y) {
    tn_value weights = tn_scale(tn_square(tn_iota(graph, TN_F32, TN_SHAPE(12), 0)), 1.0 / 16);
    return nn_total(tn_mul(tn_reshape(y, TN_SHAPE(12)), weights));
}

START_TEST(batch_norm_trains_on_the_batch) {
    nn_open(test_backend(_i));
    tn_value x = FLOATS(TN_SHAPE(2, 2, 3), ELEMENTS);
    tn_value gain = FLOATS(TN_SHAPE(2), 2, -0.5);
    tn_value bias = FLOATS(TN_SHAPE(2), 0.25, 1);
    tn_value y = BATCH_NORM(x, 1, gain, bias, .training = true);
    ck_value(device, y, 1e-6, TRAINED);
    ck_value(device, tn_batch_norm(x, 1, gain, bias, NULL), 1e-6, TRAINED);
    tn_value last = tn_batch_norm(tn_swap_axes(x, 1, 2), -1, gain, bias, NULL);
    ck_value(device, tn_swap_axes(last, 1, 2), 1e-6, TRAINED);
    ck_value(device, tn_grad(weighed(y), x), 2e-6, -3.1409126, -0.8155522, -2.3859996, 0.35323668,
             0.33451192, 0.25742822, 1.7953635, 2.2979928, 2.249108, -0.38712061, -0.055102136,
             -0.50295408);
    ck_value(device, tn_grad(weighed(y), gain), 2e-6, 3.7933185, -6.586374);
    ck_value(device, tn_grad(weighed(y), bias), 1e-6, 9.625, 22);
}
END_TEST

START_TEST(batch_norm_infers_from_running_statistics) {
    nn_open(test_backend(_i));
    tn_value mean = FLOATS(TN_SHAPE(2), 0.5, -1);
    tn_value y = BATCH_NORM(FLOATS(TN_SHAPE(2, 2, 3), ELEMENTS), 1, FLOATS(TN_SHAPE(2), 2, -0.5),
                            FLOATS(TN_SHAPE(2), 0.25, 1), .running_mean = mean,
                            .running_variance = FLOATS(TN_SHAPE(2), 2, 0.25));
    ck_value(device, y, 1e-6, 0.95710501, -3.2855251, 0.25, -3.9999, -2.99992, -2.99992, -1.871315,
             -0.45710501, 2.371315, -6.99984, 4.99992, -1.49995);
    ck_ok(nn_run(y));
    ck_value(device, mean, 0, 0.5, -1);
    ck_value(device, tn_grad(weighed(y), mean), 0, 0, 0);
}
END_TEST

START_TEST(each_use_of_a_batch_norm_updates_its_statistics) {
    nn_open(test_backend(_i));
    tn_value x = FLOATS(TN_SHAPE(2, 2, 3), ELEMENTS);
    tn_value next[2];
    tn_batch_norm_options options = {
        .size = sizeof options,
        .training = true,
        .running_mean = FLOATS(TN_SHAPE(2), 0.5, -1),
        .running_variance = FLOATS(TN_SHAPE(2), 2, 0.25),
        .out_running = next,
    };
    ck_ok(nn_run(tn_batch_norm(x, 1, NULL, NULL, &options)));
    ck_value(device, options.running_mean, 0, 0.5, -1);
    ck_value(device, next[0], 1e-6, 0.45833333, -0.675);
    ck_value(device, next[1], 1e-6, 2.0041667, 1.8225);

    options.out_running = NULL;
    tn_batch_norm(x, 1, NULL, NULL, &options);
    options.momentum = -1;
    tn_batch_norm(tn_neg(x), 1, NULL, NULL, &options);
    options.momentum = 0.25;
    ck_ok(nn_run(tn_batch_norm(tn_scale(x, 2), 1, NULL, NULL, &options)));
    ck_value(device, options.running_mean, 1e-6, 0.38541667, 0.61875);
    ck_value(device, options.running_variance, 1e-6, 3.5447917, 17.341875);
}
END_TEST

START_TEST(an_optimiser_leaves_running_statistics_to_their_layer) {
    nn_open(test_backend(_i));
    tn_value gain = tn_parameter(graph, store, "gain", TN_SHAPE(2), TN_INIT(.constant = 1));
    tn_value mean = tn_parameter(graph, store, "mean", TN_SHAPE(2), NULL);
    tn_value variance = tn_parameter(graph, store, "variance", TN_SHAPE(2), TN_INIT(.constant = 1));
    tn_value y = BATCH_NORM(FLOATS(TN_SHAPE(2, 2), 1, 10, 3, 20), 1, gain, NULL, .training = true,
                            .running_mean = mean, .running_variance = variance);
    tn_optimizer *optimizer;
    ck_ok(tn_sgd_new(store, store, NULL, &optimizer));
    const tn_loss loss = {tn_mse(y, tn_zeros_like(y)), tn_scalar_int(graph, TN_I32, 1)};
    tn_optimizer_minimize(optimizer, loss, tn_scalar(graph, TN_F32, 0.5));
    ck_ok(nn_run(NULL));
    ck_value(device, gain, 1e-5, 0.5, 0.5);
    ck_value(device, mean, 1e-6, 0.2, 1.5);
    ck_value(device, variance, 1e-6, 0.9 + 0.2, 0.9 + 5);
    tn_optimizer_free(optimizer);
}
END_TEST

START_TEST(statistics_hold_at_any_size) {
    nn_open(test_backend(_i));
    /* By column: flat, flat and huge, a small spread far from 0, and squares that overflow. */
    tn_value x = FLOATS(TN_SHAPE(3, 4), 1000.1, 3e38, 1 << 23, -3e38, 1000.1, 3e38, 1 << 23, 3e38,
                        1000.1, 3e38, (1 << 23) + 1, 3e38);
    tn_value y = BATCH_NORM(x, 1, NULL, NULL, .epsilon = 1e-12);
    ck_value(device, y, 1e-6, 0, 0, -M_SQRT1_2, -M_SQRT2, 0, 0, -M_SQRT1_2, M_SQRT1_2, 0, 0,
             M_SQRT2, M_SQRT1_2);
    ck_value(device, tn_all(tn_is_finite(tn_grad(weighed(y), x)), TN_ALL_AXES, false), 0, 1);
    tn_value half = test_value(graph, device, TN_F16, TN_SHAPE(1, 2), TEST_DATA(-60000, 60000));
    y = tn_group_norm(half, 1, 1, FLOATS(TN_SHAPE(2), 2, 3), NULL, 1e-5);
    ck_assert_int_eq(tn_value_dtype(y), TN_F16);
    ck_value(device, y, 0, -2, 3);
}
END_TEST

START_TEST(group_norm_measures_neighbouring_channels) {
    nn_open(test_backend(_i));
    tn_value x = FLOATS(TN_SHAPE(1, 4, 3), ELEMENTS);
    tn_value gain = FLOATS(TN_SHAPE(4), 2, -0.5, 1, 3);
    tn_value bias = FLOATS(TN_SHAPE(4), 0.25, 1, 0, -1);
    tn_value y = tn_group_norm(x, 1, 2, gain, bias, 0.01);
    ck_value(device, y, 1e-6, -0.33009943, -3.3134679, -0.82732751, 0.39918273, 0.64779677,
             0.64779677, -0.48556503, -0.2080993, 0.34683217, 4.2024825, -5.7862839, -0.3757021);
    ck_value(device, tn_grad(weighed(y), x), 2e-6, 0.036047414, -0.11597066, 0.24896619, 0.1103736,
             -0.069785574, -0.20963097, -2.4069252, -2.1917755, -1.9522339, 1.1004576, 2.2124244,
             3.2380526);
    /* The examples of a batch do not meet. */
    tn_value batch =
        tn_concatenate(TN_VALUES(RANDOM(TN_F32, 1, 1, 3, 4), tn_swap_axes(x, 1, 2)), 0);
    tn_value last = tn_slice_axis(tn_group_norm(batch, -1, 2, gain, bias, 0.01), 0, 1, 2);
    ck_same(tn_swap_axes(last, 1, 2), y, 1e-6);
    ck_same(tn_grad(weighed(tn_swap_axes(last, 1, 2)), x), tn_grad(weighed(y), x), 1e-5);
}
END_TEST

START_TEST(a_bias_runs_along_the_features) {
    nn_open(test_backend(_i));
    tn_value x = test_value(graph, device, TN_BF16, TN_SHAPE(1, 1, 3), TEST_DATA(1, 2, 4));
    tn_value kernel = FLOATS(TN_SHAPE(2, 1, 2), 1, 1, -1, 1);
    tn_value bias = FLOATS(TN_SHAPE(2), 10, 20);
    tn_value y = tn_convolution_with_bias(x, kernel, bias, NULL);
    ck_assert_int_eq(tn_value_dtype(y), TN_BF16);
    ck_value(device, y, 0, 13, 16, 21, 22);
    ck_value(device, tn_grad(nn_total(y), bias), 0, 2, 2);
    ck_value(device, tn_convolution_with_bias(x, kernel, NULL, NULL), 0, 3, 6, 1, 2);
    const tn_convolution_options last = {.size = sizeof last,
                                         .output_axes = (const int64_t[]){0, -1, 1}};
    ck_value(device, tn_convolution_with_bias(x, kernel, bias, &last), 0, 13, 21, 16, 22);
}
END_TEST

START_TEST(bad_layers_are_refused) {
    nn_open(test_backend(_i));
#define IMAGES RANDOM(TN_F32, 1, 2, 6, 3)
#define VECTOR(extent) RANDOM(TN_F32, 2, extent)
    ck_refused(tn_group_norm(IMAGES, 1, 4, NULL, NULL, 1e-5), "the groups must divide");
    ck_refused(tn_group_norm(IMAGES, 0, 2, NULL, NULL, 1e-5), "the first of them the batch");
    ck_refused(tn_group_norm(IMAGES, 1, 2, VECTOR(3), NULL, 1e-5), "the gain must be a vector");
    ck_refused(tn_group_norm(IMAGES, 1, 2, NULL, NULL, -1), "epsilon is -1");
    ck_refused(tn_batch_norm(IMAGES, 3, NULL, NULL, NULL), "axis 3 is out of range");
    ck_refused(tn_batch_norm(VECTOR(3), 0, NULL, NULL, NULL), "a batch and channels");
    ck_refused(BATCH_NORM(IMAGES, 1, NULL, NULL, .running_mean = VECTOR(6)), "both running");
    ck_refused(BATCH_NORM(IMAGES, 1, NULL, NULL, .momentum = 2), "at most 1");
    ck_refused(BATCH_NORM(RANDOM(TN_F32, 1, 1, 6), 1, NULL, NULL, .training = true),
               "more than one element per channel");
    ck_refused(tn_convolution_with_bias(IMAGES, RANDOM(TN_F32, 2, 4, 6, 1), VECTOR(6), NULL),
               "the bias must be a vector");
}
END_TEST

START_TEST(a_batch_may_have_a_run_time_size) {
    nn_open(test_backend(_i));
    tn_value x = tn_input(graph, "x", TN_F32, TN_SHAPE(tn_symbol(graph, "N", 8), 1));
    tn_value variance = FLOATS(TN_SHAPE(1), 1);
    tn_value y = BATCH_NORM(x, 1, NULL, NULL, .training = true, .momentum = 1,
                            .running_mean = FLOATS(TN_SHAPE(1), 0), .running_variance = variance);
    tn_program *program;
    ck_ok(tn_compile(device, &y, 1, &program));
    tn_tensor *three = test_tensor(device, TN_F32, TN_SHAPE(3, 1), TEST_DATA(1, 3, 5));
    tn_tensor *one = test_tensor(device, TN_F32, TN_SHAPE(1, 1), TEST_DATA(1));
    tn_tensor *result = NULL;
    ck_ok(tn_run(program, &three, &result));
    ck_ok(tn_run(program, &one, &result));
    ck_fails(tn_device_wait(device), TN_DATA_ERROR, "more than one element per channel");
    ck_value(device, variance, 1e-6, 4);
    tn_tensor_release(result);
    tn_tensor_release(one);
    tn_tensor_release(three);
    tn_program_free(program);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("channels");
    nn_add_tests(suite,
                 NN_TESTS(batch_norm_trains_on_the_batch, batch_norm_infers_from_running_statistics,
                          each_use_of_a_batch_norm_updates_its_statistics,
                          an_optimiser_leaves_running_statistics_to_their_layer,
                          statistics_hold_at_any_size, group_norm_measures_neighbouring_channels,
                          a_bias_runs_along_the_features, bad_layers_are_refused,
                          a_batch_may_have_a_run_time_size),
                 test_backend_count());
    return suite;
}
