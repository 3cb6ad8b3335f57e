/* The idioms that `rewrite` raises give what the reference, which runs them as written, gives. */
#include "core/compile/pipeline.h"
#include "core/ops/indexing/key_sort.h"
#include "core/ops/rules.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_RESULTS = 4 };

/* A program of one operand. `form` and `options` choose among its spellings. */
typedef struct idiom {
    size_t (*record)(const struct idiom *self, tn_value x, tn_value *out_results);
    int form;
    unsigned options;
    tn_dtype dtype;
    int64_t shape[2];
    int64_t axis;
    int64_t count;
    double tolerance;
    bool is_tame; /* the operand has small whole numbers only */
} idiom;

/* Each line along the axis draws from its own few numbers, so that many tie for its extreme. */
static double hard_number(const idiom *self, int64_t line, uint64_t draw) {
    static const double pools[][6] = {
        {-0.0, 0, -1, -0.0, 0, -2},
        {0, -0.0, 1, 0, -0.0, 2},
        {NAN, 1, -NAN, INFINITY, -INFINITY, 3},
        {-INFINITY, -INFINITY, -INFINITY, -INFINITY, -INFINITY, -INFINITY},
        {INFINITY, 3e9, -3e9, -INFINITY, 7, -100},
        {NAN, NAN, -INFINITY, NAN, NAN, NAN},
        {INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, INFINITY},
    };
    size_t pool = (size_t)line % (TN_COUNT_OF(pools) + 1);
    if (self->is_tame) {
        return pools[line % 2][draw % 6];
    }
    return pool == 0 ? (double)(draw % 2001) / 8 - 125 : pools[pool - 1][draw % 6];
}

static tn_value hard_operand(const idiom *self, tn_graph *graph, tn_device *device) {
    int64_t count = self->shape[0] * self->shape[1];
    double *elements = calloc((size_t)count, sizeof(double));
    ck_assert_ptr_nonnull(elements);
    uint64_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        int64_t line = self->axis == 1 ? i / self->shape[1] : i % self->shape[1];
        elements[i] = hard_number(self, line, state >> 33);
    }
    tn_value x = test_value(graph, device, self->dtype, self->shape, 2, elements);
    free(elements);
    return x;
}

static double *evaluate(const idiom *self, const char *backend, size_t *out_count) {
    tn_device *device = test_device(backend);
    tn_graph *graph = tn_graph_new();
    tn_value results[MOST_RESULTS];
    size_t count = self->record(self, hard_operand(self, graph, device), results);
    for (size_t i = 0; i < count; i++) {
        results[i] = tn_reshape(tn_convert(results[i], TN_F32), TN_SHAPE(-1));
    }
    double *values = test_eval(device, tn_concatenate(results, count, 0), out_count);
    tn_graph_free(graph);
    tn_device_release(device);
    return values;
}

static void expect_as_written(const idiom *self) {
    size_t count = 0;
    double *expected = evaluate(self, "reference", &count);
    double *actual = evaluate(self, test_backend(1), &count);
    for (size_t i = 0; i < count; i++) {
        bool is_close = actual[i] == expected[i] ||
                        fabs(actual[i] - expected[i]) < self->tolerance * fabs(expected[i]) ||
                        (self->tolerance > 0 && fabs(actual[i] - expected[i]) < 1e-37);
        if (isnan(expected[i]) ? !isnan(actual[i])
                               : !is_close || !signbit(actual[i]) != !signbit(expected[i])) {
            ck_abort_msg("form %d, options %u, %s[%d,%d]: element %zu is %g instead of %g",
                         self->form, self->options, tn_dtype_name(self->dtype), (int)self->shape[0],
                         (int)self->shape[1], i, actual[i], expected[i]);
        }
    }
    free(expected);
    free(actual);
}

/* Whether the program's text has this op after `rewrite`. */
static bool keeps(const idiom *self, const char *op) {
    tn_graph *graph = tn_graph_new();
    tn_value results[MOST_RESULTS];
    size_t count = self->record(self, tn_input(graph, "x", self->dtype, self->shape, 2), results);
    ck_ok(tn_graph_status(graph));
    tn_subgraph source = {.block = graph->root, .outputs = results, .output_count = count};
    ck_assert(tn_subgraph_find_live(&source, &graph->arena, true));
    const tn_target target = {.device = test_device("meta"), .fuses = true};
    tn_text text = {0};
    ck_ok(tn_pipeline_print(&target, &source, "rewrite", "rewrite", &text));
    bool is_kept = strstr(tn_text_string(&text), op) != NULL;
    tn_text_free(&text);
    tn_device_release(target.device);
    tn_graph_free(graph);
    return is_kept;
}

static uint64_t count_kernels(const idiom *self, const char *backend) {
    tn_device *device = test_device(backend);
    tn_graph *graph = tn_graph_new();
    tn_value results[MOST_RESULTS];
    size_t count = self->record(self, tn_input(graph, "x", self->dtype, self->shape, 2), results);
    tn_program *program = NULL;
    ck_ok(tn_compile(device, results, count, &program));
    tn_report report = {.size = sizeof(report)};
    ck_ok(tn_program_report(program, &report));
    tn_program_free(program);
    tn_graph_free(graph);
    tn_device_release(device);
    return report.kernels;
}

static tn_value places_along(tn_value x, tn_dtype dtype, int64_t axis) {
    return tn_iota(tn_value_graph(x), dtype, tn_value_shape(x), 2, axis);
}

/* ---- Argmax ---- */

enum { JAX, TORCH, SKIPS_NAN, BY_MAXIMUM, BODIES, LAST_OF_TIES = BODIES, BY_SIZE, WRONG_IOTA };
enum { LEAST = 1, FINITE_START = 2, INDEX_ONLY = 4, COMPUTED = 8 };

static void choose_pair(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                        void *context) {
    (void)graph;
    const idiom *self = context;
    bool is_least = self->options & LEAST;
    tn_value a = arguments[0];
    tn_value b = arguments[2];
    tn_value beats = self->form == BY_SIZE ? tn_compare(tn_abs(a), TN_GT, tn_abs(b))
                                           : tn_compare(a, is_least ? TN_LT : TN_GT, b);
    tn_value ties = tn_compare(a, TN_EQ, b);
    if (self->form == TORCH) {
        tn_value stays = tn_compare(a, is_least ? TN_LE : TN_GE, b);
        out_results[0] = tn_where(stays, a, b);
        out_results[1] = tn_where(ties, tn_minimum(arguments[1], arguments[3]),
                                  tn_where(stays, arguments[1], arguments[3]));
    } else if (self->form == SKIPS_NAN) {
        tn_value replaces = tn_compare(b, is_least ? TN_LT : TN_GT, a);
        out_results[0] = tn_where(replaces, b, a);
        out_results[1] = tn_where(replaces, arguments[3], arguments[1]);
    } else {
        tn_value stays = tn_or(beats, tn_compare(a, TN_NE, a));
        tn_value leads =
            tn_compare(arguments[1], self->form == LAST_OF_TIES ? TN_GT : TN_LT, arguments[3]);
        out_results[0] = self->form != BY_MAXIMUM ? tn_where(stays, a, b)
                                                  : (is_least ? tn_minimum : tn_maximum)(a, b);
        out_results[1] = tn_where(tn_or(stays, tn_and(ties, leads)), arguments[1], arguments[3]);
    }
}

static size_t record_pairs(const idiom *self, tn_value x, tn_value *out_results) {
    tn_graph *graph = tn_value_graph(x);
    x = self->options & COMPUTED ? tn_add(tn_square(x), x) : x;
    tn_combiner combiner = self->options & LEAST ? TN_COMBINE_MIN : TN_COMBINE_MAX;
    const tn_value inputs[] = {x, places_along(x, TN_I32, self->axis ^ (self->form == WRONG_IOTA))};
    const tn_value initial[] = {self->options & FINITE_START
                                    ? tn_scalar(graph, self->dtype, 0)
                                    : tn_combiner_identity(graph, combiner, self->dtype),
                                tn_scalar(graph, TN_I32, 0)};
    tn_reduce(inputs, initial, 2, &self->axis, 1, choose_pair, (void *)self, out_results);
    out_results[0] = out_results[(self->options & INDEX_ONLY) != 0];
    return self->options & INDEX_ONLY ? 1 : 2;
}

static size_t record_argmax(const idiom *self, tn_value x, tn_value *out_results) {
    out_results[0] = (self->options & LEAST ? tn_argmin : tn_argmax)(x, self->axis, false);
    return 1;
}

static const tn_dtype dtypes[] = {TN_F32, TN_F16, TN_BF16, TN_F64, TN_I32, TN_U32, TN_I8, TN_BOOL};

/* Rows are searched in two passes, and columns in one. */
START_TEST(a_reduction_of_pairs_keeps_its_nans_ties_and_zeros) {
    for (int spelling = 0; spelling < BODIES * 8; spelling++) {
        idiom self = {record_pairs, spelling / 8,     spelling & 3,
                      dtypes[_i],   .shape = {32, 9}, .axis = 1};
        if (spelling & 4) {
            self = (idiom){record_pairs, self.form,        self.options,
                           self.dtype,   .shape = {9, 32}, .axis = 0};
        }
        expect_as_written(&self);
        ck_assert(count_kernels(&self, "meta") <= 3);
    }
}
END_TEST

START_TEST(argmax_is_the_same_in_one_pass) {
    for (unsigned options = 0; options <= LEAST; options++) {
        expect_as_written(
            &(idiom){record_argmax, 0, options, dtypes[_i], .shape = {9, 32}, .axis = 0});
    }
}
END_TEST

START_TEST(argmax_is_one_kernel_for_any_shape) {
    static const int64_t shapes[][3] = {
        {512, 1000, 1}, {4, 128256, 1}, {1, 1000000, 1}, {100000, 3, 1}, {1000, 1000, 0}};
    static const tn_dtype types[] = {TN_F32, TN_BF16, TN_I32};
    for (size_t i = 0; i < 4 * TN_COUNT_OF(types); i++) {
        const int64_t *shape = shapes[_i];
        idiom self = {i & 1 ? record_pairs : record_argmax,
                      JAX,
                      INDEX_ONLY | COMPUTED,
                      types[i / 4],
                      .shape = {shape[0], shape[1]},
                      .axis = shape[2]};
        ck_assert_uint_eq(count_kernels(&self, i & 2 ? "meta" : test_backend(1)), 1);
    }
}
END_TEST

START_TEST(other_reductions_of_pairs_stay) {
    const char *pair = ", tensor<f32>, tensor<i32>) -> (tensor<8xf32>, tensor<8xi32>)";
    ck_assert(!keeps(&(idiom){record_pairs, JAX, 0, TN_F32, .shape = {8, 8}, .axis = 1}, pair));
    for (int form = LAST_OF_TIES; form <= WRONG_IOTA; form++) {
        ck_assert(keeps(&(idiom){record_pairs, form, 0, TN_F32, .shape = {8, 8}, .axis = 1}, pair));
    }
}
END_TEST

/* The first `count` entries of each row, as a size that only the run knows. */
static size_t record_pairs_of_prefix(const idiom *self, tn_value x, tn_value *out_results) {
    tn_value size = tn_scalar(tn_value_graph(x), TN_I32, (double)self->count);
    return record_pairs(self, tn_dynamic_truncate(x, size, self->axis), out_results);
}

START_TEST(a_row_of_run_time_length_may_be_empty) {
    for (int64_t count = 0; count <= 5; count += 5) {
        expect_as_written(&(idiom){record_pairs_of_prefix, _i, 0, TN_F32, .shape = {16, 9},
                                   .axis = 1, .count = count});
        expect_as_written(&(idiom){record_pairs_of_prefix, _i, 0, TN_F32, .shape = {9, 16},
                                   .axis = 0, .count = count});
    }
}
END_TEST

/* ---- Scans ---- */

enum { PADS_WITH_ONE = 1, SHIFTS_PAIRS = 2, MIXES_COMBINERS = 4 };

static tn_value every_other(const idiom *self, tn_value x, int64_t start, int64_t count) {
    int64_t starts[2] = {0, 0};
    int64_t limits[2] = {tn_value_extent(x, 0), tn_value_extent(x, 1)};
    int64_t strides[2] = {1, 1};
    starts[self->axis] = start;
    limits[self->axis] = count ? start + 2 * count - 1 : start;
    strides[self->axis] = 2;
    return tn_slice(x, starts, limits, strides, 2);
}

static tn_value interleave(const idiom *self, tn_value x, int64_t start, int64_t length) {
    int64_t edges[3][2] = {{0}};
    edges[0][self->axis] = start;
    edges[1][self->axis] = length - start - (2 * tn_value_extent(x, self->axis) - 1);
    edges[2][self->axis] = 1;
    tn_value fill = tn_scalar(tn_value_graph(x), self->dtype, self->options & PADS_WITH_ONE);
    return tn_pad(x, fill, edges[0], edges[1], edges[2], 2);
}

static tn_value scan_by_halves(const idiom *self, tn_value x) {
    int64_t length = tn_value_extent(x, self->axis);
    if (length < 2) {
        return x;
    }
    int64_t shift = self->options & SHIFTS_PAIRS ? length % 2 : 0;
    tn_combiner combiner = (tn_combiner)self->form;
    bool is_mixed = self->options & MIXES_COMBINERS && length == 2;
    tn_value odd = scan_by_halves(self, tn_combine(is_mixed ? TN_COMBINE_MIN : combiner,
                                                   every_other(self, x, shift, length / 2),
                                                   every_other(self, x, 1, length / 2)));
    tn_value before = length % 2 ? odd : tn_slice_axis(odd, self->axis, 0, length / 2 - 1);
    tn_value rest = tn_combine(combiner, before, every_other(self, x, 2, (length - 1) / 2));
    tn_value even = tn_concatenate(TN_VALUES(tn_slice_axis(x, self->axis, 0, 1), rest), self->axis);
    return (self->dtype == TN_BOOL ? tn_or : tn_add)(interleave(self, even, 0, length),
                                                     interleave(self, odd, 1, length));
}

static size_t record_scan(const idiom *self, tn_value x, tn_value *out_results) {
    out_results[0] = scan_by_halves(self, x);
    return 1;
}

START_TEST(an_unrolled_scan_is_one_kernel) {
    static const idiom scans[] = {
        {record_scan, TN_COMBINE_SUM, 0, TN_F32, .shape = {16, 11}, .axis = 1, .is_tame = true},
        {record_scan, TN_COMBINE_SUM, 0, TN_I8, .shape = {16, 100}, .axis = 1},
        {record_scan, TN_COMBINE_PRODUCT, 0, TN_F32, .shape = {16, 12}, .axis = 1, .is_tame = true},
        {record_scan, TN_COMBINE_PRODUCT, 0, TN_I32, .shape = {16, 37}, .axis = 1},
        {record_scan, TN_COMBINE_MAX, 0, TN_F32, .shape = {16, 16}, .axis = 1},
        {record_scan, TN_COMBINE_MIN, 0, TN_F16, .shape = {23, 16}, .axis = 0},
        {record_scan, TN_COMBINE_OR, 0, TN_BOOL, .shape = {16, 7}, .axis = 1},
    };
    for (size_t i = 0; i < TN_COUNT_OF(scans); i++) {
        expect_as_written(&scans[i]);
        ck_assert(!keeps(&scans[i], "stablehlo.pad"));
        ck_assert_uint_eq(count_kernels(&scans[i], "meta"), 1);
    }
}
END_TEST

START_TEST(what_is_nearly_a_scan_stays) {
    for (unsigned options = PADS_WITH_ONE; options <= MIXES_COMBINERS; options *= 2) {
        const idiom self = {record_scan, TN_COMBINE_SUM,    options,
                            TN_I32,      .shape = {16, 11}, .axis = 1};
        expect_as_written(&self);
        ck_assert(keeps(&self, "stablehlo.pad"));
    }
}
END_TEST

/* ---- Logistic ---- */

enum {
    LOGISTIC,
    OF_NEGATIVE,
    SILU,
    BY_SIZE_OF_X,
    RAISED,
    KEEPS_EXP = RAISED,
    OVER_TWO,
    OF_EXP,
    OF_OTHER,
    WRONG_SIDE,
    FORMS
};

static size_t record_logistic(const idiom *self, tn_value x, tn_value *out_results) {
    if (self->form == BY_SIZE_OF_X || self->form == WRONG_SIDE) {
        tn_value small = tn_exp(tn_neg(tn_abs(x)));
        tn_value side = tn_compare_scalar(x, self->form == WRONG_SIDE ? TN_LE : TN_GE, 0);
        out_results[0] = tn_div(tn_where(side, tn_ones_like(x), small), tn_add_scalar(small, 1));
        return 1;
    }
    tn_value power = tn_exp(self->form == OF_NEGATIVE || self->form == OF_OTHER ? x : tn_neg(x));
    tn_value dividend = self->form == SILU || self->form == OF_OTHER ? x
                        : self->form == OF_EXP                       ? power
                                                                     : tn_ones_like(x);
    out_results[0] = tn_div(dividend, tn_add_scalar(power, self->form == OVER_TWO ? 2 : 1));
    out_results[1] = power;
    return self->form == KEEPS_EXP ? 2 : 1;
}

START_TEST(logistic_is_raised_where_nothing_changes_or_is_computed_twice) {
    const idiom self = {record_logistic,  _i, 0, TN_F32, .shape = {16, 20}, .axis = 1,
                        .tolerance = 1e-6};
    ck_assert_int_eq(keeps(&self, "stablehlo.exponential"), _i >= RAISED);
    if (_i < RAISED) {
        expect_as_written(&self);
    }
}
END_TEST

/* Op by op it would be 0, which is the slope of abs there. */
START_TEST(logistic_by_the_size_of_x_has_its_slope_at_zero) {
    tn_device *device = test_device("reference");
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(3), TEST_DATA(0, -0.0, -200));
    tn_value y;
    record_logistic(&(idiom){.form = BY_SIZE_OF_X}, x, &y);
    ck_value(device, tn_grad(tn_sum(y, TN_ALL_AXES, false), x), 1e-6, 0.25, 0.25, 0);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

/* ---- Top-k ---- */

enum { NAN_LAST, TOTAL, ORDERS, PLAIN = ORDERS, TWO_KEYS, USES_ALL, USES_MIDDLE };
enum { DESCENDS = 1, SUFFIX = 2, REVERSED = 4 };

static void compare_keys(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                         void *context) {
    const idiom *self = context;
    const tn_value pair[] = {arguments[self->options & DESCENDS],
                             arguments[!(self->options & DESCENDS)]};
    bool is_float = tn_dtype_is_float(self->dtype);
    tn_op op = self->form == TOTAL && is_float ? TN_OP_COMPARE_TOTAL : TN_OP_COMPARE;
    out_results[0] = tn_emit(graph, op, pair, 2, TN_ATTRS(TN_INT("direction", TN_LT)));
    if (is_float && self->form != TOTAL && self->form != PLAIN) {
        tn_value is_last = tn_and(tn_is_nan(pair[1]), tn_not(tn_is_nan(pair[0])));
        out_results[0] = tn_or(out_results[0], is_last);
    }
    if (self->form == TWO_KEYS) {
        tn_value is_later = tn_compare(arguments[2], TN_GT, arguments[3]);
        out_results[0] =
            tn_or(out_results[0], tn_and(tn_compare(pair[0], TN_EQ, pair[1]), is_later));
    }
}

static size_t record_sort(const idiom *self, tn_value x, tn_value *out_results) {
    tn_value places = places_along(x, TN_I32, self->axis);
    const tn_value inputs[] = {x, places, tn_reverse(places, &self->axis, 1)};
    tn_sort_with(inputs, 3, self->axis, compare_keys, (void *)self, out_results);
    int64_t length = self->shape[self->axis];
    for (int64_t i = 0; i < 3 - (self->form == USES_ALL); i++) {
        int64_t count = self->count - (i == 2);
        int64_t start = self->options & SUFFIX ? length - count : 0;
        start = self->form == USES_MIDDLE ? length / 2 - 1 : start;
        tn_value sorted = out_results[i];
        sorted = self->options & REVERSED ? tn_reverse(sorted, &self->axis, 1) : sorted;
        out_results[i] = tn_slice_axis(sorted, self->axis, start, start + count);
    }
    return 3;
}

START_TEST(an_end_of_a_sort_is_a_top_k) {
    for (unsigned spelling = 0; spelling < ORDERS * 8; spelling++) {
        idiom self = {record_sort, (int)spelling / 8, spelling % 8, dtypes[_i], .shape = {16, 16}};
        self.axis = spelling % 3 > 0;
        self.count = spelling % 5 ? 3 : 6;
        expect_as_written(&self);
        ck_assert(!keeps(&self, "stablehlo.sort"));
    }
}
END_TEST

START_TEST(other_sorts_are_no_top_k) {
    for (int form = TWO_KEYS; form <= USES_MIDDLE; form++) {
        idiom self = {record_sort, form, 0, TN_F32, .shape = {8, 16}, .axis = 1, .count = 3};
        ck_assert(!keeps(&self, "chlo.top_k"));
    }
}
END_TEST

/* ---- Sorts by keys ---- */

/* How a comparator on three inputs goes on where it has not found the first key to be less. */
enum { WHERE_TIED, BY_TWO_MORE, KEY_FORMS, WHERE_EQUAL = KEY_FORMS, ALWAYS, BY_SUM };

static tn_value key_precedes(const idiom *self, const tn_value *pair, bool is_flipped) {
    tn_key_order order = {(self->options & DESCENDS) != is_flipped, self->options & SUFFIX};
    return tn_key_precedes(pair[0], pair[1], order);
}

static void compare_in_turn(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                            void *context) {
    (void)graph;
    const idiom *self = context;
    tn_value rest = key_precedes(self, arguments + 2, true);
    if (self->form == BY_TWO_MORE) {
        tn_value ties = tn_not(key_precedes(self, arguments + 2, false));
        rest = tn_or(rest, tn_and(ties, tn_compare(arguments[4], TN_GT, arguments[5])));
    } else if (self->form == BY_SUM) {
        rest = tn_compare(tn_add(arguments[0], arguments[2]), TN_LT, arguments[3]);
    }
    tn_value goes_on = self->form == WHERE_EQUAL ? tn_compare(arguments[0], TN_EQ, arguments[1])
                                                 : tn_not(key_precedes(self, arguments, true));
    rest = self->form == ALWAYS ? rest : tn_and(goes_on, rest);
    out_results[0] = tn_or(key_precedes(self, arguments, false), rest);
}

static size_t record_keys(const idiom *self, tn_value x, tn_value *out_results) {
    const tn_value inputs[] = {x, tn_reverse(x, &self->axis, 1),
                               places_along(x, TN_I32, self->axis)};
    tn_sort_with(inputs, 3, self->axis, compare_in_turn, (void *)self, out_results);
    return self->options & REVERSED ? 1 : 3;
}

START_TEST(keys_in_turn_are_key_sorts) {
    for (unsigned spelling = 0; spelling < KEY_FORMS * 8; spelling++) {
        idiom self = {record_keys, (int)spelling / 8, spelling % 8, dtypes[_i], .shape = {16, 16}};
        self.axis = spelling % 3 > 0;
        expect_as_written(&self);
        ck_assert(!keeps(&self, "stablehlo.sort"));
    }
}
END_TEST

/* As JAX's argsort with `descending`. */
static size_t record_mirrored(const idiom *self, tn_value x, tn_value *out_results) {
    const tn_value inputs[] = {tn_reverse(x, &self->axis, 1),
                               tn_reverse(places_along(x, TN_I32, self->axis), &self->axis, 1)};
    tn_sort_with(inputs, 2, self->axis, compare_keys, (void *)self, out_results);
    out_results[0] = tn_reverse(out_results[0], &self->axis, 1);
    out_results[1] = tn_reverse(out_results[1], &self->axis, 1);
    return 2;
}

START_TEST(a_sort_between_reversals_is_one_kernel) {
    for (unsigned spelling = 0; spelling < ORDERS * 2; spelling++) {
        idiom self = {record_mirrored, (int)spelling / 2, spelling % 2,
                      dtypes[_i],      .shape = {16, 16}, .axis = 1};
        expect_as_written(&self);
        ck_assert_uint_eq(count_kernels(&self, "meta"), 1);
    }
}
END_TEST

START_TEST(other_comparators_stay) {
    for (int form = WHERE_EQUAL; form <= BY_SUM; form++) {
        ck_assert(keeps(&(idiom){record_keys, form, 0, TN_F32, .shape = {8, 16}, .axis = 1},
                        "stablehlo.sort"));
    }
}
END_TEST

static size_t record_whole_sort(const idiom *self, tn_value x, tn_value *out_results) {
    const tn_value inputs[] = {x, places_along(x, TN_I64, self->axis)};
    tn_sort_with(inputs, 2, self->axis, compare_keys, (void *)self, out_results);
    return 2;
}

/* It is how torch-mlir writes torch.sort, which puts NaN above every number. */
START_TEST(a_bare_comparison_of_floats_takes_nan_as_the_greatest) {
    idiom self = {record_whole_sort, PLAIN, (unsigned)_i, TN_F32, .shape = {16, 16}, .axis = 1};
    size_t count = 0;
    double *actual = evaluate(&self, test_backend(1), &count);
    self.form = NAN_LAST;
    double *expected = evaluate(&self, "reference", &count);
    ck_assert_mem_eq(actual, expected, count * sizeof(double));
    free(actual);
    free(expected);
}
END_TEST

static size_t record_top_k(const idiom *self, tn_value x, tn_value *out_results) {
    out_results[0] = tn_top_k(x, self->count, &out_results[1]);
    return 2;
}

/* In rounds, by counting, by a key sort, and in chunks with a rest. Without that kernel, also by
 * counting, in chunks of chunks, and by a network. */
START_TEST(each_way_to_a_top_k_breaks_ties_alike) {
    static const int64_t sizes[][2] = {{16, 2}, {100, 30}, {1001, 7}, {9001, 50}, {600, 100}};
    setenv("TENON_CPU_DISABLE", _i / 2 ? "sort" : "", true);
    for (size_t i = 0; i < TN_COUNT_OF(sizes); i++) {
        expect_as_written(&(idiom){record_top_k, 0, 0, _i % 2 ? TN_U32 : TN_F32,
                                   .shape = {8, sizes[i][0]}, .axis = 1, .count = sizes[i][1]});
    }
    unsetenv("TENON_CPU_DISABLE");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("idioms");
    int dtype_count = (int)TN_COUNT_OF(dtypes);
    TCase *tcase = test_case(suite, "argmax");
    tcase_add_loop_test(tcase, a_reduction_of_pairs_keeps_its_nans_ties_and_zeros, 0, dtype_count);
    tcase_add_loop_test(tcase, argmax_is_the_same_in_one_pass, 0, dtype_count);
    tcase_add_loop_test(tcase, argmax_is_one_kernel_for_any_shape, 0, 5);
    tcase_add_test(tcase, other_reductions_of_pairs_stay);
    tcase_add_loop_test(tcase, a_row_of_run_time_length_may_be_empty, 0, BODIES);
    tcase = test_case(suite, "scan");
    tcase_add_test(tcase, an_unrolled_scan_is_one_kernel);
    tcase_add_test(tcase, what_is_nearly_a_scan_stays);
    tcase = test_case(suite, "logistic");
    tcase_add_loop_test(tcase, logistic_is_raised_where_nothing_changes_or_is_computed_twice, 0,
                        FORMS);
    tcase_add_test(tcase, logistic_by_the_size_of_x_has_its_slope_at_zero);
    tcase = test_case(suite, "top_k");
    tcase_add_loop_test(tcase, an_end_of_a_sort_is_a_top_k, 0, dtype_count);
    tcase_add_test(tcase, other_sorts_are_no_top_k);
    tcase_add_loop_test(tcase, keys_in_turn_are_key_sorts, 0, dtype_count);
    tcase_add_loop_test(tcase, a_sort_between_reversals_is_one_kernel, 0, dtype_count);
    tcase_add_test(tcase, other_comparators_stay);
    tcase_add_loop_test(tcase, a_bare_comparison_of_floats_takes_nan_as_the_greatest, 0, 2);
    tcase_add_loop_test(tcase, each_way_to_a_top_k_breaks_ties_alike, 0, 4);
    return suite;
}
