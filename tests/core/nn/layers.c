/* Activations, norms, attention, rotary positions, random numbers and parameters. */
#include "core/autodiff/roles.h"
#include "tests/core/nn/nn_support.h"

#include <math.h>

static tn_value slope(tn_value (*function)(tn_value), tn_value x) {
    return tn_grad(nn_total(function(x)), x);
}

/* The numbers are PyTorch's. */
START_TEST(activations_and_their_slopes) {
    nn_open(test_backend(_i));
    tn_value x = FLOATS(TN_SHAPE(5), -2, -0.5, 0, 1, 3);
    ck_value(device, tn_relu(x), 0, 0, 0, 0, 1, 3);
    ck_value(device, slope(tn_relu, x), 0, 0, 0, 0, 1, 1);
    ck_value(device, tn_gelu(x), 1e-6, -0.04550026, -0.15426877, 0, 0.84134475, 2.99595031);
    ck_value(device, slope(tn_gelu, x), 1e-6, -0.0852318, 0.13250488, 0.5, 1.08331547, 1.01194565);
    ck_value(device, tn_gelu_tanh(x), 1e-6, -0.04540231, -0.15428599, 0, 0.84119199, 2.99636261);
    ck_value(device, slope(tn_gelu_tanh, x), 1e-6, -0.08609926, 0.1326301, 0.5, 1.08296408,
             1.01158417);
    ck_value(device, tn_silu(x), 1e-6, -0.23840584, -0.18877033, 0, 0.73105858, 2.85772238);
    ck_value(device, slope(tn_silu, x), 1e-6, -0.09078425, 0.26003881, 0.5, 0.92767051, 1.08810411);
    ck_value(device, tn_softplus(x), 1e-6, 0.12692801, 0.47407698, M_LN2, 1.31326169, 3.04858735);
    ck_same(slope(tn_softplus, x), tn_sigmoid(x), 1e-6);
    ck_value(device, tn_relu(FLOATS(TN_SHAPE(1), NAN)), 0, NAN);
}
END_TEST

START_TEST(activations_stay_finite_far_out) {
    nn_open(test_backend(_i));
    tn_value x = FLOATS(TN_SHAPE(4), -1e30, -120, 120, 1e30);
    tn_value (*const functions[])(tn_value) = {tn_gelu, tn_gelu_tanh, tn_silu, tn_softplus};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        ck_value(device, functions[i](x), 1e-6, 0, 0, 120, 1e30);
        ck_value(device, slope(functions[i], x), 1e-6, 0, 0, 1, 1);
    }
}
END_TEST

START_TEST(softmax_of_masked_and_large_rows) {
    nn_open(test_backend(_i));
    tn_value x = FLOATS(TN_SHAPE(3, 2), -INFINITY, -INFINITY, -INFINITY, 5, 1000, 1000);
    ck_value(device, tn_softmax(x, -1), 1e-6, NAN, NAN, 0, 1, 0.5, 0.5);
    ck_value(device, tn_log_softmax(x, 1), 1e-6, NAN, NAN, -INFINITY, 0, -M_LN2, -M_LN2);
    ck_value(device, tn_logsumexp(x, -1), 1e-6, -INFINITY, 5, 1000 + M_LN2);
    ck_value(device, tn_logsumexp(x, 0), 1e-6, 1000, 1000);
    ck_refused(tn_softmax(x, -3), "axis -3 is out of range");
}
END_TEST

/* Compares two functions of the inputs, with a weighted sum's gradients and one second derivative.
 */
static void expect_same_function(tn_value actual, tn_value expected, const tn_value *inputs,
                                 size_t count) {
    tn_value weights =
        test_random(graph, device, TN_F32, tn_value_shape(actual), tn_value_rank(actual), 99);
    tn_value sides[2][6] = {{actual}, {expected}};
    for (size_t side = 0; side < 2; side++) {
        tn_value *values = sides[side];
        tn_grads(nn_total(tn_mul(values[0], weights)), inputs, count, values + 1);
        values[count + 1] = tn_grad(nn_total(tn_square(values[1])), inputs[0]);
    }
    nn_expect_same(sides[0], sides[1], count + 2, 1e-4, __FILE__, __LINE__);
}

static tn_value by_root_mean_square(tn_value x) {
    return tn_div(x, tn_sqrt(tn_add_scalar(tn_mean(tn_square(x), TN_AXES(-1), true), 0.01)));
}

START_TEST(norms_follow_their_formulas) {
    nn_open(test_backend(_i));
    tn_value x = RANDOM(TN_F32, 1, 2, 3, 17);
    tn_value gain = RANDOM(TN_F32, 2, 17);
    tn_value bias = RANDOM(TN_F32, 3, 17);
    tn_value normal = by_root_mean_square(tn_sub(x, tn_mean(x, TN_AXES(-1), true)));
    expect_same_function(tn_layer_norm(x, gain, bias, 0.01), tn_add(tn_mul(normal, gain), bias),
                         TN_VALUES(x, gain, bias));
    expect_same_function(tn_layer_norm(x, NULL, bias, 0.01), tn_add(normal, bias),
                         TN_VALUES(x, bias));
    expect_same_function(tn_rms_norm(x, gain, 0.01), tn_mul(by_root_mean_square(x), gain),
                         TN_VALUES(x, gain));
    ck_refused(tn_layer_norm(x, RANDOM(TN_F32, 2, 16), NULL, 0.01), "the gain must be a vector");
}
END_TEST

START_TEST(half_norms_take_wide_statistics) {
    nn_open(test_backend(_i));
    tn_value x = test_value(graph, device, TN_F16, TN_SHAPE(2), TEST_DATA(-60000, 60000));
    tn_value y = tn_layer_norm(x, FLOATS(TN_SHAPE(2), 2, 3), NULL, 1e-5);
    ck_assert_int_eq(tn_value_dtype(y), TN_F16);
    ck_value(device, y, 0, -2, 3);
    ck_value(device, tn_rms_norm(x, NULL, 0), 0, -1, 1);
}
END_TEST

START_TEST(grouped_attention_follows_its_formula) {
    nn_open(test_backend(_i));
    tn_value q = RANDOM(TN_F32, 1, 2, 5, 6, 4);
    tn_value k = RANDOM(TN_F32, 2, 2, 7, 2, 4);
    tn_value v = RANDOM(TN_F32, 3, 2, 7, 2, 3);
    tn_value head_of = INTS(TN_SHAPE(6), 0, 0, 0, 1, 1, 1);
    tn_value scores = tn_einsum("bqhd,bkhd->bhqk", TN_VALUES(q, tn_take(k, head_of, 2)));
    tn_value seen = tn_compare(tn_iota(graph, TN_I32, TN_SHAPE(5, 7), 1), TN_LE,
                               tn_add_scalar(tn_iota(graph, TN_I32, TN_SHAPE(5, 7), 0), 2));
    tn_value weights = tn_mul(tn_exp(tn_scale(scores, 0.5)), tn_convert(seen, TN_F32));
    weights = tn_div(weights, tn_sum(weights, TN_AXES(-1), true));
    tn_value expected = tn_einsum("bhqk,bkhd->bqhd", TN_VALUES(weights, tn_take(v, head_of, 2)));
    tn_value offset = INTS(TN_SCALAR, 2);
    expect_same_function(
        tn_attention(q, k, v, TN_OPTIONS(tn_attention_options, .causal = true, .offset = offset)),
        expected, TN_VALUES(q, k, v));
    expect_same_function(tn_attention(q, k, v, TN_OPTIONS(tn_attention_options, .mask = seen)),
                         expected, TN_VALUES(q, k, v));
}
END_TEST

START_TEST(a_bias_is_added_to_the_scaled_scores) {
    nn_open(test_backend(_i));
    tn_value q = RANDOM(TN_F32, 1, 2, 5, 3, 4);
    tn_value k = RANDOM(TN_F32, 2, 2, 7, 3, 4);
    tn_value v = RANDOM(TN_F32, 3, 2, 7, 3, 4);
    tn_value bias = RANDOM(TN_F32, 4, 3, 1, 7);
    tn_value scores = tn_add(tn_scale(tn_einsum("bqhd,bkhd->bhqk", TN_VALUES(q, k)), 0.5), bias);
    expect_same_function(tn_attention(q, k, v, TN_OPTIONS(tn_attention_options, .bias = bias)),
                         tn_einsum("bhqk,bkhd->bqhd", TN_VALUES(tn_softmax(scores, -1), v)),
                         TN_VALUES(q, k, v, bias));
    bias = tn_convert(bias, TN_F16);
    ck_refused(tn_attention(q, k, v, TN_OPTIONS(tn_attention_options, .bias = bias)),
               "in q's type");
}
END_TEST

/* Both backends have kernels for attention, so this asks for the decompositions by hand. With an
 * offset the queries stay in one block. */
START_TEST(attention_decomposes_in_blocks) {
    nn_open(test_backend(_i));
    tn_value inputs[] = {RANDOM(TN_F32, 1, 1, 520, 2, 2), RANDOM(TN_F32, 2, 1, 520, 1, 2),
                         RANDOM(TN_F32, 3, 1, 520, 1, 2), RANDOM(TN_F32, 6, 1, 2, 520, 520)};
    tn_attention_options options = {
        .size = sizeof options,
        .causal = true,
        .mask = tn_compare(RANDOM(TN_F32, 4, 520, 1), TN_LT, RANDOM(TN_F32, 5, 520)),
        .query_boundaries = INTS(TN_SHAPE(4), 0, 100, 450, 520),
    };
    /* Plain, with an offset, with a bias, and with that bias's gradient. */
    for (int form = 0; form < 4; form++) {
        options.offset = form == 1 ? INTS(TN_SCALAR, 3) : NULL;
        options.bias = form >= 2 ? inputs[3] : NULL;
        tn_value whole[6] = {tn_attention(inputs[0], inputs[1], inputs[2], &options)};
        tn_value decomposed[6];
        whole[5] = decomposed[5] = inputs[0];
        tn_vjp(whole, 1, inputs, form == 3 ? 4 : 3, inputs, whole + 2);
        tn_node *forward = whole[0]->node->superset;
        ck_assert(tn_decompose(forward, decomposed));
        ck_assert(tn_decompose(whole[2]->node, decomposed + 2));
        whole[1] = tn_exp(&forward->results[1]);
        decomposed[1] = tn_exp(decomposed[1]);
        ck_all_same(decomposed, whole, 1e-5);
    }
}
END_TEST

/* With equal scores, a query gets the mean of the values that it sees. */
static tn_value mean_of_seen(const tn_attention_options *options) {
    tn_value zeros = FLOATS(TN_SHAPE(4, 1, 1), 0, 0, 0, 0);
    return tn_attention(zeros, zeros, FLOATS(TN_SHAPE(4, 1, 1), 10, 20, 1, 3), options);
}

#define MEAN_OF_SEEN(...) mean_of_seen(TN_OPTIONS(tn_attention_options, __VA_ARGS__))

START_TEST(attention_sees_only_what_it_may) {
    nn_open(test_backend(_i));
    tn_value halves = INTS(TN_SHAPE(4), 0, 2, 2, 4);
    ck_value(device, MEAN_OF_SEEN(.causal = true, .query_boundaries = halves), 1e-6, 10, 15, 1, 2);
    ck_value(
        device,
        MEAN_OF_SEEN(.query_boundaries = halves, .key_boundaries = INTS(TN_SHAPE(4), 0, 0, 1, 4)),
        1e-6, 0, 0, 8, 8);
    ck_value(device, MEAN_OF_SEEN(.causal = true, .key_lengths = INTS(TN_SCALAR, 2)), 1e-6, 10, 15,
             15, 15);
    ck_value(device, MEAN_OF_SEEN(.causal = true, .offset = INTS(TN_SHAPE(1), -1)), 1e-6, 0, 10, 15,
             31.0 / 3);
    ck_fails(nn_run(MEAN_OF_SEEN(.query_boundaries = INTS(TN_SHAPE(4), 0, 3, 2, 4))), TN_DATA_ERROR,
             "never fall");
}
END_TEST

START_TEST(a_query_that_sees_nothing_has_no_gradient) {
    nn_open(test_backend(_i));
    tn_value x = RANDOM(TN_F32, 1, 1, 2, 1, 2);
    tn_value y =
        tn_attention(x, x, x, TN_OPTIONS(tn_attention_options, .key_lengths = INTS(TN_SCALAR, 0)));
    ck_value(device, tn_grad(nn_total(y), x), 0, 0, 0, 0, 0);
    tn_value keys = RANDOM(TN_F32, 1, 1, 2, 2, 2);
    ck_refused(tn_attention(x, keys, keys, NULL), "a multiple of the key heads");
}
END_TEST

/* The result, the three gradients and the tangent, from the device's kernels or else from the
 * decompositions. `x` has q, k, v and a cotangent, and the operands are their own tangents. */
static void attend_both_ways(const tn_value x[4], const tn_attention_options *options,
                             bool decomposes, tn_value out_values[5]) {
    out_values[0] = tn_attention(x[0], x[1], x[2], options);
    tn_vjp(out_values, 1, x, 3, &x[3], out_values + 1);
    tn_jvp(out_values, 1, x, 3, x, out_values + 4);
    if (decomposes) {
        ck_assert(tn_decompose(out_values[0]->node, out_values));
        ck_assert(tn_decompose(out_values[1]->node, out_values + 1));
    }
}

START_TEST(a_document_is_not_spoiled_by_the_next) {
    nn_open(test_backend(_i));
    const tn_attention_options alone = {.size = sizeof alone, .causal = true};
    tn_attention_options packed = alone;
    packed.query_boundaries = INTS(TN_SHAPE(3), 0, 18, 20);
    tn_value flaws = FLOATS(TN_SHAPE(1, 2, 1, 2), INFINITY, 1, -INFINITY, NAN);
    tn_value first[4];
    tn_value both[4];
    for (int i = 0; i < 4; i++) {
        first[i] = RANDOM(TN_F32, i + 1, 1, 18, 1, 2);
        both[i] = tn_concatenate(TN_VALUES(first[i], flaws), 1);
    }
    tn_value expected[5];
    attend_both_ways(first, &alone, false, expected);
    for (int decomposes = 0; decomposes < 2; decomposes++) {
        tn_value actual[5];
        attend_both_ways(both, &packed, decomposes, actual);
        ck_value(device, tn_slice_axis(actual[0], 1, 19, 20), 0, NAN, NAN);
        for (int i = 0; i < 5; i++) {
            actual[i] = tn_slice_axis(actual[i], 1, 0, 18);
        }
        ck_all_same(actual, expected, 1e-5);
    }
}
END_TEST

/* The decomposition sums in one way for a few queries and in another for many. */
START_TEST(a_value_that_is_seen_shows_in_its_column) {
    nn_open(test_backend(_i));
    tn_value last =
        FLOATS(TN_SHAPE(1, 3, 1, 3), 1, 1, 1, INFINITY, -INFINITY, 1, -INFINITY, 1, NAN);
    for (int64_t length = 3; length < 30; length += 20) {
        tn_value ones = tn_full(graph, TN_F32, TN_SHAPE(1, length, 1, 3), 1);
        tn_value v = tn_concatenate(TN_VALUES(tn_slice_axis(ones, 1, 3, length), last), 1);
        tn_value results[2] = {
            tn_attention(ones, ones, v, TN_OPTIONS(tn_attention_options, .causal = true))};
        ck_assert(tn_decompose(results[0]->node, results + 1));
        for (int i = 0; i < 2; i++) {
            ck_value(device, tn_slice_axis(results[i], 1, length - 3, length), 1e-6, 1, 1, 1,
                     INFINITY, -INFINITY, 1, NAN, -INFINITY, NAN);
        }
    }
}
END_TEST

/* Each of four keys has a quarter of every query's weight. */
START_TEST(huge_tied_scores_share_their_gradient) {
    nn_open(test_backend(_i));
    const tn_value x[] = {tn_broadcast_to(FLOATS(TN_SCALAR, 0x1p15), TN_SHAPE(1, 16, 1, 1)),
                          FLOATS(TN_SHAPE(1, 4, 1, 1), 0x1p15, 0x1p15, 0x1p15, 0x1p15),
                          FLOATS(TN_SHAPE(1, 4, 1, 1), 0, 2, 2, 4),
                          tn_full(graph, TN_F32, TN_SHAPE(1, 16, 1, 1), 1)};
    for (int decomposes = 0; decomposes < 2; decomposes++) {
        tn_value values[5];
        attend_both_ways(x, NULL, decomposes, values);
        ck_value(device, tn_scale(values[2], 0x1p-18), 1e-5, -1, 0, 0, 1);
        ck_value(device, values[3], 1e-5, 4, 4, 4, 4);
        ck_value(device, tn_slice_axis(values[4], 1, 0, 1), 1e-5, 2);
    }
}
END_TEST

START_TEST(rotary_turns_halves_or_neighbours) {
    nn_open(test_backend(_i));
    tn_value x = FLOATS(TN_SHAPE(1, 2, 1, 4), 1, 2, 3, 4, 1, 2, 3, 4);
    tn_value positions = INTS(TN_SHAPE(2), 0, 2);
    tn_value frequencies = FLOATS(TN_SHAPE(2), M_PI_4, M_PI_2);
    tn_value halves = tn_rotary(x, positions, frequencies, TN_ROTARY_HALVES);
    ck_value(device, halves, 1e-6, 1, 2, 3, 4, -3, -2, 1, -4);
    ck_value(device, tn_rotary(x, positions, frequencies, TN_ROTARY_INTERLEAVED), 1e-6, 1, 2, 3, 4,
             -2, 1, -3, -4);
    ck_same(tn_grad(nn_total(tn_square(halves)), x), tn_scale(x, 2), 1e-6);
}
END_TEST

/* The numbers are those of JAX's generator. */
START_TEST(random_bits_are_threefry) {
    nn_open(test_backend(_i));
    tn_value key = INTS(TN_SHAPE(2), 0, 42);
    ck_value(device, tn_random_bits(key, TN_SHAPE(2, 3)), 0, 2098992034, -1375260455, -1648100871,
             -1885421097, 1935504149, -1778692392);
    ck_value(device, tn_random_fold(key, INTS(TN_SCALAR, 7)), 0, -1747954385, 1371500959);
    ck_value(device, tn_random_fold_int(tn_random_key(graph, 42), 7), 0, -1747954385, 1371500959);
}
END_TEST

static tn_value moment(tn_value x, double power) {
    x = tn_convert(x, TN_F32);
    return tn_mean(tn_pow(x, tn_full_like(x, power)), TN_ALL_AXES, false);
}

/* Each tolerance is about four standard errors of 20,000 draws. */
START_TEST(random_numbers_have_their_distributions) {
    nn_open(test_backend(_i));
    tn_value key = INTS(TN_SHAPE(2), 5, 6);
    const tn_dtype dtypes[] = {TN_BF16, TN_F32, TN_F64};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        tn_value uniform = tn_random_uniform(key, dtypes[i], TN_SHAPE(20000));
        tn_value normal = tn_random_normal(key, dtypes[i], TN_SHAPE(20000));
        ck_value(device, moment(uniform, 1), 0.006, 0.5);
        ck_value(device, tn_floor(tn_max(uniform, TN_ALL_AXES, false)), 0, 0);
        ck_value(device, moment(normal, 1), 0.03, 0);
        ck_value(device, moment(normal, 2), 0.02, 1);
        ck_value(device, moment(normal, 4), 0.07, 3);
    }
    tn_value ones = tn_full(graph, TN_F32, TN_SHAPE(20000), 1);
    tn_value kept = tn_dropout(ones, 0.75, key);
    ck_value(device, moment(kept, 1), 0.025, 1);
    ck_value(device, tn_max(kept, TN_ALL_AXES, false), 0, 4);
    ck_same(tn_grad(nn_total(kept), ones), kept, 0);
    ck_value(device, nn_total(tn_dropout(ones, 1, key)), 0, 0);
}
END_TEST

START_TEST(linear_rounds_wide_parameters) {
    nn_open(test_backend(_i));
    tn_value x = test_value(graph, device, TN_BF16, TN_SHAPE(1, 2), TEST_DATA(1, 2));
    tn_value weight = FLOATS(TN_SHAPE(3, 2), 1, 0, 0, 1, 1.001, -1);
    tn_value y = tn_linear(x, weight, FLOATS(TN_SHAPE(3), 10, 20, 1));
    tn_value gradient = tn_grad(nn_total(y), weight);
    ck_assert_int_eq(tn_value_dtype(y), TN_BF16);
    ck_assert_int_eq(tn_value_dtype(gradient), TN_F32);
    ck_value(device, y, 0, 11, 22, 0);
    ck_value(device, gradient, 0, 1, 2, 1, 2, 1, 2);
    ck_refused(tn_linear(x, tn_swap_axes(weight, 0, 1), NULL), "a weight [out, in]");
}
END_TEST

START_TEST(parameters_are_made_once) {
    nn_open(test_backend(_i));
    const tn_init *init = TN_INIT(.constant = 1, .deviation = 0.5);
    tn_value a = tn_parameter(graph, store, "a", TN_SHAPE(20000), init);
    tn_value b = tn_parameter(graph, store, "b", TN_SHAPE(20000), init);
    ck_value(device, moment(a, 2), 0.015, 1.25);
    ck_value(device, moment(tn_sub(a, b), 2), 0.015, 0.5);
    ck_assert_ptr_eq(tn_parameter(graph, store, "a", TN_SHAPE(20000), NULL), a);
    ck_refused(tn_parameter(graph, store, "a", TN_SHAPE(3), init), "a");
}
END_TEST

Suite *test_suite(void) {
    const TTest *const tests[] = {
        activations_and_their_slopes,
        activations_stay_finite_far_out,
        softmax_of_masked_and_large_rows,
        norms_follow_their_formulas,
        half_norms_take_wide_statistics,
        grouped_attention_follows_its_formula,
        a_bias_is_added_to_the_scaled_scores,
        attention_decomposes_in_blocks,
        attention_sees_only_what_it_may,
        a_query_that_sees_nothing_has_no_gradient,
        a_document_is_not_spoiled_by_the_next,
        a_value_that_is_seen_shows_in_its_column,
        huge_tied_scores_share_their_gradient,
        rotary_turns_halves_or_neighbours,
        random_bits_are_threefry,
        random_numbers_have_their_distributions,
        linear_rounds_wide_parameters,
        parameters_are_made_once,
        NULL,
    };
    Suite *suite = suite_create("layers");
    nn_add_tests(suite, tests, test_backend_count());
    return suite;
}
