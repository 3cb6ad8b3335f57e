/* The tuned CPU backend at sizes that reach each of its schedules, against the reference. */
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>

typedef struct scene {
    tn_graph *graph;
    tn_device *device;
    uint64_t seed;
} scene;

static tn_value data(scene *at, const int64_t *shape, size_t rank) {
    return test_random(at->graph, at->device, TN_F32, shape, rank, ++at->seed);
}

static tn_value flattened(const tn_value *values, size_t count) {
    tn_value parts[4];
    for (size_t i = 0; i < count; i++) {
        int64_t elements = 1;
        for (size_t axis = 0; axis < tn_value_rank(values[i]); axis++) {
            elements *= tn_value_shape(values[i])[axis];
        }
        parts[i] = tn_reshape(tn_convert(values[i], TN_F32), TN_SHAPE(elements));
    }
    return tn_concatenate(parts, count, 0);
}

static tn_value transposed_operand(scene *at) {
    tn_value a = data(at, TN_SHAPE(3, 211, 133));
    tn_value b = data(at, TN_SHAPE(3, 133, 211));
    return flattened(
        TN_VALUES(tn_add(tn_tanh(a), tn_swap_axes(b, 1, 2)),
                  tn_swap_axes(tn_mul(a, tn_exp(data(at, TN_SHAPE(3, 211, 133)))), 1, 2)));
}

static tn_value rows_of_several_tiles(scene *at) {
    tn_value x = data(at, TN_SHAPE(37, 2500));
    return tn_scale(tn_softmax(tn_layer_norm(x, data(at, TN_SHAPE(2500)), NULL, 1e-5), -1), 1000);
}

static tn_value short_rows(scene *at) {
    return tn_softmax(data(at, TN_SHAPE(20011, 3)), -1);
}

static tn_value one_long_row(scene *at) {
    return tn_layer_norm(tn_add_scalar(data(at, TN_SHAPE(300007)), 3), NULL, NULL, 1e-5);
}

static tn_value columns(scene *at) {
    tn_value x = data(at, TN_SHAPE(701, 301));
    return flattened(TN_VALUES(tn_mean(x, TN_AXES(0), false), tn_log_softmax(x, 0)));
}

static tn_value separated_axes(scene *at) {
    tn_value x = tn_slice_axis(data(at, TN_SHAPE(90, 5, 70, 23)), -1, 1, 21);
    return flattened(TN_VALUES(tn_mean(x, TN_AXES(0, 3), false), tn_max(x, TN_AXES(0, 2, 3), false),
                               tn_mean(x, TN_AXES(0, 1, 2, 3), false)));
}

static tn_value product(scene *at, tn_dtype dtype, int64_t rows, int64_t depth, int64_t width) {
    tn_value x = tn_convert(tn_scale(data(at, TN_SHAPE(rows, depth)), 0.25), dtype);
    tn_value weight = tn_convert(data(at, TN_SHAPE(width, depth)), dtype);
    tn_value other = tn_convert(data(at, TN_SHAPE(depth, width)), dtype);
    tn_value bias = tn_convert(data(at, TN_SHAPE(width)), dtype);
    return flattened(TN_VALUES(tn_linear(x, weight, bias), tn_matmul(x, other)));
}

static tn_value blocked_product(scene *at) {
    return product(at, TN_F32, 301, 270, 75);
}

static tn_value library_product(scene *at) {
    return product(at, TN_F32, 1001, 130, 125);
}

static tn_value thin_product(scene *at) {
    return product(at, TN_F32, 3, 133, 4201);
}

static tn_value wide_bf16_product(scene *at) {
    return product(at, TN_BF16, 7, 261, 801);
}

static tn_value thin_f16_product(scene *at) {
    return product(at, TN_F16, 1, 263, 301);
}

static tn_value attention(scene *at, tn_dtype dtype, int64_t key_heads,
                          const tn_attention_options *options) {
    tn_value inputs[3];
    inputs[0] = tn_scale(data(at, TN_SHAPE(1, 200, 4, 12)), 4);
    inputs[1] = data(at, TN_SHAPE(1, 300, key_heads, 12));
    inputs[2] = data(at, TN_SHAPE(1, 300, key_heads, 20));
    for (size_t i = 0; i < 3; i++) {
        inputs[i] = tn_convert(inputs[i], dtype);
    }
    tn_value all[4];
    all[0] = tn_attention(inputs[0], inputs[1], inputs[2], options);
    tn_value cotangent = tn_convert(data(at, TN_SHAPE(1, 200, 4, 20)), dtype);
    tn_vjp(all, 1, inputs, 3, &cotangent, all + 1);
    return flattened(all, 4);
}

static tn_value causal_attention(scene *at) {
    const tn_attention_options options = {
        .size = sizeof options,
        .causal = true,
        .offset = tn_scalar_int(at->graph, TN_I32, 90),
        .key_lengths = tn_scalar_int(at->graph, TN_I32, 280),
    };
    return attention(at, TN_F32, 4, &options);
}

static tn_value f16_attention(scene *at) {
    return attention(at, TN_F16, 2, NULL);
}

static tn_value packed_attention(scene *at) {
    const tn_attention_options options = {
        .size = sizeof options,
        .mask = tn_compare(data(at, TN_SHAPE(200, 300)), TN_LT, tn_scalar(at->graph, TN_F32, 0.5)),
        .query_boundaries =
            tn_constant(at->graph, TN_I32, TN_SHAPE(4), (int32_t[]){0, 7, 110, 200}),
        .key_boundaries = tn_constant(at->graph, TN_I32, TN_SHAPE(4), (int32_t[]){0, 0, 20, 300}),
    };
    return attention(at, TN_F32, 1, &options);
}

static tn_value repeated_rows(scene *at) {
    tn_value table = data(at, TN_SHAPE(50, 200));
    tn_value ids = tn_convert(tn_scale(tn_abs(data(at, TN_SHAPE(2000))), 49), TN_I32);
    tn_value rows = tn_embedding(table, ids);
    return tn_grad(tn_sum(tn_sin(rows), TN_AXES(0, 1), false), table);
}

static tn_value shifted(tn_value x, int64_t axis, int64_t by) {
    return tn_pad_axis(x, axis, by, -by);
}

static tn_value laplacian(tn_value x) {
    tn_value across = tn_add(shifted(x, 1, 1), shifted(x, 1, -1));
    return tn_sub(tn_add(across, tn_add(shifted(x, 0, 1), shifted(x, 0, -1))), tn_scale(x, 4));
}

/* Rows of whole blocks have rims that keep their selects, and other rows are cut exactly. */
static tn_value stencils(scene *at) {
    return flattened(TN_VALUES(laplacian(data(at, TN_SHAPE(301, 256))),
                               laplacian(data(at, TN_SHAPE(211, 333)))));
}

/* Boxes pass their totals on, and one of them is shared among threads too. */
static tn_value totals_across_boxes(scene *at) {
    tn_value energy = tn_square(laplacian(data(at, TN_SHAPE(700, 256))));
    tn_value wide = tn_concatenate(
        TN_VALUES(tn_exp(data(at, TN_SHAPE(90, 700))), data(at, TN_SHAPE(90, 1))), 1);
    tn_value tall = tn_concatenate(
        TN_VALUES(data(at, TN_SHAPE(33, 70)), tn_tanh(data(at, TN_SHAPE(2000, 70)))), 0);
    return flattened(TN_VALUES(tn_mean(energy, TN_AXES(0, 1), false),
                               tn_mean(wide, TN_AXES(1), false), tn_max(wide, TN_AXES(1), false),
                               tn_mean(tall, TN_AXES(0), false)));
}

/* Some lie outside the table, and some count as missing. */
static tn_value take_rows(scene *at, tn_value table, int64_t count) {
    const double height = (double)tn_value_shape(table)[0];
    tn_value places = tn_scale(tn_add_scalar(data(at, TN_SHAPE(count)), 0.99), height * 0.51);
    tn_value rows = tn_take(table, tn_convert(places, TN_I32), 0);
    tn_value is_present =
        tn_compare(data(at, TN_SHAPE(count, 1)), TN_LT, tn_scalar(at->graph, TN_F32, 0.9));
    return tn_where(is_present, rows, tn_scalar(at->graph, TN_F32, 7));
}

/* The table is too large for the second-level cache, so its rows are requested ahead. */
static tn_value gathered_rows(scene *at) {
    tn_value table = data(at, TN_SHAPE(8200, 72));
    return flattened(TN_VALUES(tn_softmax(take_rows(at, table, 1501), -1),
                               tn_mean(take_rows(at, table, 3001), TN_AXES(0), false)));
}

/* Of whole numbers, whose sums are exact. */
static tn_value scans(scene *at) {
    tn_value whole = tn_round_even(tn_scale(data(at, TN_SHAPE(2, 3000)), 8));
    tn_value tall = tn_round_even(tn_scale(data(at, TN_SHAPE(900, 50)), 8));
    return flattened(TN_VALUES(tn_cumsum(whole, 1), tn_cumsum(tall, 0)));
}

static const struct {
    const char *name;
    tn_value (*record)(scene *at);
    double tolerance; /* some roundings of the result's type */
} programs[] = {
#define PROGRAM(function, tolerance)                                                               \
    { #function, function, tolerance }
    PROGRAM(transposed_operand, 0x1p-22),
    PROGRAM(rows_of_several_tiles, 0x1p-18),
    PROGRAM(short_rows, 0x1p-22),
    PROGRAM(one_long_row, 0x1p-19),
    PROGRAM(columns, 0x1p-21),
    PROGRAM(separated_axes, 0x1p-22),
    PROGRAM(blocked_product, 0x1p-17),
    PROGRAM(library_product, 0x1p-17),
    PROGRAM(thin_product, 0x1p-17),
    PROGRAM(wide_bf16_product, 0x1p-6),
    PROGRAM(thin_f16_product, 0x1p-9),
    PROGRAM(causal_attention, 0x1p-17),
    PROGRAM(packed_attention, 0x1p-17),
    PROGRAM(f16_attention, 0x1p-9),
    PROGRAM(repeated_rows, 0x1p-18),
    PROGRAM(stencils, 0x1p-22),
    PROGRAM(totals_across_boxes, 0x1p-21),
    PROGRAM(gathered_rows, 0x1p-21),
    PROGRAM(scans, 0),
};

static double *evaluate(int program, const char *backend, int32_t threads, tn_switch deterministic,
                        size_t *out_count) {
    const tn_device_options options = {
        .size = sizeof options,
        .threads = threads,
        .deterministic = deterministic,
        .fallback = TN_OFF,
    };
    scene at = {.graph = tn_graph_new()};
    ck_ok(tn_device_open(backend, &options, &at.device));
    double *values = test_eval(at.device, programs[program].record(&at), out_count);
    tn_graph_free(at.graph);
    tn_device_release(at.device);
    return values;
}

START_TEST(every_instruction_set_agrees_with_the_reference) {
    static const char *const sets[] = {"portable", "avx2", "avx512"};
    size_t count = 0;
    double *expected = evaluate(_i, "reference", 0, TN_DEFAULT, &count);
    for (size_t set = 0; set < sizeof sets / sizeof sets[0]; set++) {
        setenv("TENON_CPU_ISA", sets[set], 1);
        tn_device *device = NULL;
        tn_status status = tn_device_open("cpu", NULL, &device);
        tn_device_release(device);
        if (status && set > 0) {
            ck_fails(status, TN_UNAVAILABLE, "TENON_CPU_ISA");
            continue;
        }
        double *actual = evaluate(_i, "cpu", set == 0 ? 1 : 3, TN_OFF, &count);
        size_t i = 0;
        while (i < count &&
               fabs(actual[i] - expected[i]) <= programs[_i].tolerance * (1 + fabs(expected[i]))) {
            i++;
        }
        ck_assert_msg(i == count, "%s with %s: element %zu is %.9g, not %.9g", programs[_i].name,
                      sets[set], i, actual[i % count], expected[i % count]);
        free(actual);
    }
    unsetenv("TENON_CPU_ISA");
    free(expected);
}
END_TEST

START_TEST(deterministic_bits_do_not_depend_on_the_threads) {
    size_t count = 0;
    double *alone = evaluate(_i, "cpu", 1, TN_ON, &count);
    double *shared = evaluate(_i, "cpu", 5, TN_ON, &count);
    ck_assert_msg(memcmp(alone, shared, count * sizeof(double)) == 0, "%s", programs[_i].name);
    free(alone);
    free(shared);
}
END_TEST

/* A matrix of small integers, whose products are exact, stored by rows or by columns. */
static tn_value whole_numbers(scene *at, int64_t rows, int64_t width, bool by_columns) {
    tn_value drawn = by_columns ? data(at, TN_SHAPE(width, rows)) : data(at, TN_SHAPE(rows, width));
    tn_tensor *tensor = NULL;
    ck_ok(tn_eval(at->device, tn_round_even(tn_scale(drawn, 8)), &tensor));
    tn_value stored = tn_variable(at->graph, "matrix", tensor);
    tn_tensor_release(tensor);
    return by_columns ? tn_swap_axes(stored, 0, 1) : stored;
}

START_TEST(large_products_are_exact_in_every_layout) {
    enum { ROWS = 601, DEPTH = 513, WIDTH = 590, CHECKED_EVERY = 37 };
    scene at = {.graph = tn_graph_new(), .device = test_device("cpu")};
    tn_value values[4] = {whole_numbers(&at, ROWS, DEPTH, _i & 1),
                          whole_numbers(&at, DEPTH, WIDTH, _i & 2),
                          whole_numbers(&at, ROWS, WIDTH, false)};
    values[3] = tn_matmul(values[0], values[1]);
    values[3] = _i & 4 ? tn_add(values[3], values[2]) : values[3];
    double *numbers[4];
    size_t count = 0;
    for (size_t i = 0; i < 4; i++) {
        numbers[i] = test_eval(at.device, values[i], &count);
    }
    size_t wrong = 0;
    for (size_t i = 0; i < count; i += CHECKED_EVERY) {
        double sum = _i & 4 ? numbers[2][i] : 0;
        for (size_t k = 0; k < DEPTH; k++) {
            sum += numbers[0][i / WIDTH * DEPTH + k] * numbers[1][k * WIDTH + i % WIDTH];
        }
        wrong += sum != numbers[3][i];
    }
    ck_assert_uint_eq(count, (size_t)ROWS * WIDTH);
    ck_assert_uint_eq(wrong, 0);
    for (size_t i = 0; i < 4; i++) {
        free(numbers[i]);
    }
    tn_graph_free(at.graph);
    tn_device_release(at.device);
}
END_TEST

START_TEST(variables_updated_in_place_see_their_old_values) {
    enum { COUNT = 4096 };
    tn_device *device = test_device("cpu");
    tn_graph *graph = tn_graph_new();
    tn_value a = test_random(graph, device, TN_F32, TN_SHAPE(COUNT), 1);
    tn_value b = test_random(graph, device, TN_F32, TN_SHAPE(COUNT), 2);
    size_t count = 0;
    double *old_a = test_eval(device, a, &count);
    double *old_b = test_eval(device, b, &count);
    tn_assign(a, tn_add(a, b));
    tn_assign(b, tn_sub(a, b));
    tn_program *program = NULL;
    ck_ok(tn_compile_graph(device, graph, NULL, 0, NULL, &program));
    ck_ok(tn_run(program, NULL, NULL));
    double *new_a = test_eval(device, a, &count);
    double *new_b = test_eval(device, b, &count);
    for (size_t i = 0; i < COUNT; i++) {
        ck_assert(new_a[i] == (float)(old_a[i] + old_b[i]));
        ck_assert(new_b[i] == (float)(old_a[i] - old_b[i]));
    }
    free(old_a);
    free(old_b);
    free(new_a);
    free(new_b);
    tn_program_free(program);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

/* Each pair of values has a plan of its own, and in some a result is just an operand. */
START_TEST(scalar_conditions_pick_their_sides_in_place) {
    enum { COUNT = 1000 };
    tn_device *device = test_device("cpu");
    tn_graph *graph = tn_graph_new();
    tn_value a = test_random(graph, device, TN_F32, TN_SHAPE(COUNT), 1);
    tn_value b = test_random(graph, device, TN_F32, TN_SHAPE(COUNT), 2);
    size_t count = 0;
    double *old_a = test_eval(device, a, &count);
    double *old_b = test_eval(device, b, &count);
    const bool truths[2] = {_i & 1, _i & 2};
    tn_tensor *flags[2] = {NULL};
    for (size_t i = 0; i < 2; i++) {
        ck_ok(tn_eval(device, tn_constant(graph, TN_BOOL, NULL, 0, &truths[i]), &flags[i]));
    }
    tn_value next_a = tn_where(tn_variable(graph, "first", flags[0]), b, a);
    tn_value next_b = tn_where(tn_variable(graph, "second", flags[1]), tn_add(next_a, b), a);
    tn_assign(a, next_a);
    tn_assign(b, next_b);
    tn_program *program = NULL;
    ck_ok(tn_compile_graph(device, graph, NULL, 0, NULL, &program));
    ck_ok(tn_run(program, NULL, NULL));
    double *new_a = test_eval(device, a, &count);
    double *new_b = test_eval(device, b, &count);
    for (size_t i = 0; i < COUNT; i++) {
        ck_assert(new_a[i] == (truths[0] ? old_b[i] : old_a[i]));
        ck_assert(new_b[i] == (truths[1] ? (float)(new_a[i] + old_b[i]) : old_a[i]));
    }
    free(old_a);
    free(old_b);
    free(new_a);
    free(new_b);
    tn_program_free(program);
    tn_graph_free(graph);
    tn_tensor_release(flags[0]);
    tn_tensor_release(flags[1]);
    tn_device_release(device);
}
END_TEST

START_TEST(the_score_of_a_lone_key_has_no_gradient) {
    scene at = {.graph = tn_graph_new()};
    ck_ok(tn_device_open("cpu", NULL, &at.device));
    tn_value inputs[4];
    for (size_t i = 0; i < 3; i++) {
        inputs[i] = data(&at, TN_SHAPE(2, 1, 8, 64));
    }
    inputs[3] = data(&at, TN_SHAPE(2, 8, 1, 1));
    const tn_attention_options options = {.size = sizeof options, .bias = inputs[3]};
    tn_value result = tn_attention(inputs[0], inputs[1], inputs[2], &options);
    tn_value cotangent = data(&at, TN_SHAPE(2, 1, 8, 64));
    tn_value by[4];
    tn_vjp(&result, 1, inputs, 4, &cotangent, by);
    size_t count = 0;
    double *gradients = test_eval(at.device, flattened(TN_VALUES(by[0], by[1], by[3])), &count);
    for (size_t i = 0; i < count; i++) {
        ck_assert_msg(gradients[i] == 0, "element %zu is %g", i, gradients[i]);
    }
    free(gradients);
    tn_graph_free(at.graph);
    tn_device_release(at.device);
}
END_TEST

Suite *test_suite(void) {
    const int count = sizeof programs / sizeof programs[0];
    Suite *suite = suite_create("cpu");
    TCase *tests = test_case(suite, "schedules");
    tcase_add_loop_test(tests, every_instruction_set_agrees_with_the_reference, 0, count);
    tcase_add_loop_test(tests, deterministic_bits_do_not_depend_on_the_threads, 0, count);
    tcase_add_loop_test(tests, large_products_are_exact_in_every_layout, 0, 8);
    tcase_add_test(tests, variables_updated_in_place_see_their_old_values);
    tcase_add_loop_test(tests, scalar_conditions_pick_their_sides_in_place, 0, 4);
    tcase_add_test(tests, the_score_of_a_lone_key_has_no_gradient);
    return suite;
}
