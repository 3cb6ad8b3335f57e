/* Attention that is written as primitives runs as the fused op, and gives what the reference gives,
 * which runs it as written. */
#include "core/compile/pipeline.h"
#include "core/ops/rules.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>

enum { BATCHES = 2, TOKENS = 40, HEADS = 4, WIDTH = 8 };
enum { Q, K, V, BIAS, INPUTS, RESULTS = 1 + INPUTS };

typedef enum layout { EINSUM, MATMUL, MERGED_HEADS, GROUPED, KEYS_FIRST, LAYOUTS } layout;

/* How the softmax and its derivative are spelled. The last differentiates the maximum too. */
typedef enum spelling { QUOTIENT, BY_RESULT, SAFE, UNSTOPPED, SPELLINGS } spelling;

typedef enum hiding {
    NOTHING,
    IOTAS,
    STORED_TRIANGLE,
    WINDOW, /* not causal, though it looks so */
    MASK,   /* it hides all of every seventh row */
    IOTAS_AND_MASK,
    ADDED_MASK,
    HIDINGS,
} hiding;

typedef struct program {
    layout layout;
    spelling spelling;
    hiding hides;
    double fill;
    tn_dtype dtype; /* 0 for f32 */
    bool has_bias;
    bool adds_bias_last;
    bool scales_last;
    bool gives_weights;
    bool mixes_up_values; /* the backward pass multiplies by the keys in their place */
    int spoiled;          /* this input has `flaw` as an element of the last token */
    double flaw;
    double bias_offset;
} program;

typedef struct recording {
    const program *program;
    tn_graph *graph;
    tn_device *device;
    tn_value seen; /* [B, 1, T, T], or NULL */
} recording;

/* ---- Products, between [B, T, H, D] and scores [B, H, T, T] ---- */

static tn_value heads_first(tn_value x) {
    return tn_swap_axes(x, 1, 2);
}

static tn_value merged(tn_value x) {
    return tn_reshape(x, TN_SHAPE(BATCHES * HEADS, TOKENS, -1));
}

static tn_value parted(tn_value x) {
    return tn_reshape(x, TN_SHAPE(BATCHES, HEADS, TOKENS, -1));
}

static tn_value grouped_rows(tn_value x) {
    return tn_reshape(x, TN_SHAPE(BATCHES, TOKENS, HEADS / 2, 2, WIDTH));
}

static tn_value grouped_scores(tn_value x) {
    return tn_reshape(x, TN_SHAPE(BATCHES, HEADS / 2, 2, TOKENS, TOKENS));
}

static tn_value pairs(layout form, tn_value q, tn_value k) {
    switch (form) {
    case MATMUL:
        return tn_matmul(heads_first(q), tn_transpose(k, TN_AXES(0, 2, 3, 1)));
    case MERGED_HEADS:
        return parted(
            tn_matmul(merged(heads_first(q)), tn_swap_axes(merged(heads_first(k)), 1, 2)));
    case GROUPED:
        return parted(tn_einsum("btkgd,bskd->bkgts", TN_VALUES(grouped_rows(q), k)));
    case KEYS_FIRST:
        return tn_swap_axes(tn_einsum("bshd,bthd->bhst", TN_VALUES(k, q)), 2, 3);
    default:
        return tn_einsum("bthd,bshd->bhts", TN_VALUES(q, k));
    }
}

static tn_value over_keys(layout form, tn_value scores, tn_value rows) {
    switch (form) {
    case MATMUL:
        return heads_first(tn_matmul(scores, heads_first(rows)));
    case MERGED_HEADS:
        return heads_first(parted(tn_matmul(merged(scores), merged(heads_first(rows)))));
    case GROUPED:
        return tn_reshape(tn_einsum("bskd,bkgts->btkgd", TN_VALUES(rows, grouped_scores(scores))),
                          TN_SHAPE(BATCHES, TOKENS, HEADS, WIDTH));
    default:
        return tn_einsum("bhts,bshd->bthd", TN_VALUES(scores, rows));
    }
}

static tn_value over_queries(layout form, tn_value scores, tn_value rows) {
    if (form == GROUPED) {
        return tn_einsum("bkgts,btkgd->bskd",
                         TN_VALUES(grouped_scores(scores), grouped_rows(rows)));
    }
    return over_keys(form, tn_swap_axes(scores, 2, 3), rows);
}

/* ---- Scores ---- */

static tn_value pattern(const recording *at, bool is_stored_triangle) {
    static double elements[BATCHES * TOKENS * TOKENS];
    for (int i = 0; i < BATCHES * TOKENS * TOKENS; i++) {
        int query = i / TOKENS % TOKENS;
        elements[i] = is_stored_triangle ? i % TOKENS <= query : query % 7 != 6 && i % 3 != 1;
    }
    if (!is_stored_triangle) {
        return test_value(at->graph, at->device, TN_BOOL, TN_SHAPE(BATCHES, 1, TOKENS, TOKENS),
                          elements);
    }
    return tn_compare_scalar(tn_constant(at->graph, TN_F64, TN_SHAPE(TOKENS, TOKENS), elements),
                             TN_NE, 0);
}

static tn_value seen_keys(const recording *at) {
    tn_value query = tn_iota(at->graph, TN_I32, TN_SHAPE(TOKENS, 1), 0);
    tn_value key = tn_iota(at->graph, TN_I32, TN_SHAPE(TOKENS), 0);
    switch (at->program->hides) {
    case IOTAS:
        return tn_not(tn_compare(tn_add_scalar(query, 1), TN_LE, tn_mul(key, tn_ones_like(key))));
    case WINDOW:
        return tn_compare(tn_add_scalar(query, 1), TN_GE, key);
    case IOTAS_AND_MASK:
        return tn_and(tn_compare(query, TN_GE, key), pattern(at, false));
    case NOTHING:
        return NULL;
    default:
        return pattern(at, at->program->hides == STORED_TRIANGLE);
    }
}

static bool selects(const recording *at) {
    return at->seen && at->program->hides != ADDED_MASK;
}

static tn_value score(const recording *at, const tn_value x[INPUTS]) {
    const program *self = at->program;
    tn_value scores = pairs(self->layout, x[Q], x[K]);
    scores = self->scales_last ? scores : tn_div(scores, tn_sqrt(tn_full_like(scores, 4)));
    scores = self->has_bias && !self->adds_bias_last ? tn_add(x[BIAS], scores) : scores;
    if (at->seen) {
        tn_value fill = tn_full_like(scores, self->fill);
        scores = selects(at) ? tn_where(at->seen, scores, fill)
                             : tn_add(scores, tn_mask(tn_not(at->seen), fill));
    }
    scores = self->adds_bias_last ? tn_add(scores, x[BIAS]) : scores;
    return tn_convert(self->scales_last ? tn_scale(scores, 0.5) : scores, TN_F32);
}

static tn_value row_sums(tn_value x) {
    return tn_sum(x, TN_AXES(3), true);
}

/* Gives the weights, and the gradient of the scores from theirs. */
static tn_value weigh(spelling form, tn_value scores, tn_value slopes, tn_value *out_changes) {
    tn_value peaks = tn_max(scores, TN_AXES(3), true);
    tn_value terms = tn_exp(tn_sub(scores, peaks));
    tn_value total = row_sums(terms);
    tn_value weights = form == SAFE ? tn_softmax(scores, 3) : tn_div(terms, total);
    if (form == SAFE) {
        tn_value is_sunken = tn_compare_scalar(scores, TN_EQ, -INFINITY);
        weights = tn_where(tn_not(tn_any(tn_not(is_sunken), TN_AXES(3), true)),
                           tn_zeros_like(weights), weights);
    }
    tn_value weighted = tn_mul(slopes, weights);
    *out_changes = tn_sub(weighted, tn_mul(weights, row_sums(weighted)));
    if (form == QUOTIENT) {
        tn_value by_total =
            row_sums(tn_mul(tn_mul(slopes, tn_reciprocal(tn_square(total))), terms));
        *out_changes = tn_mul(tn_add(tn_div(slopes, total), tn_neg(by_total)), terms);
    } else if (form == UNSTOPPED) {
        tn_value ties = tn_convert(tn_compare(scores, TN_EQ, peaks), TN_F32);
        tn_value by_peak = tn_div(tn_neg(row_sums(*out_changes)), row_sums(ties));
        *out_changes = tn_add(*out_changes, tn_mul(by_peak, ties));
    }
    return weights;
}

static tn_value input(const recording *at, int which) {
    const program *self = at->program;
    const tn_dtype dtype = self->dtype ? self->dtype : TN_F32;
    if (which == BIAS) {
        return tn_add_scalar(
            test_random(at->graph, at->device, dtype, TN_SHAPE(HEADS, TOKENS, TOKENS), 9),
            self->bias_offset);
    }
    const int64_t heads = self->layout == GROUPED && (which == K || which == V) ? HEADS / 2 : HEADS;
    return test_random(at->graph, at->device, dtype, TN_SHAPE(BATCHES, TOKENS, heads, WIDTH),
                       (uint64_t)which);
}

static tn_value spoil(tn_value x, double flaw) {
    const int64_t count = tn_type_count(x->type);
    tn_value place = tn_iota(tn_value_graph(x), TN_I32, TN_SHAPE(count), 0);
    /* In a bias, that is the first query and the last key. */
    place = tn_compare_scalar(place, TN_EQ, (double)(x->type.rank == 3 ? TOKENS : count) - 1);
    return tn_where(tn_reshape(place, x->type.shape, (size_t)x->type.rank), tn_full_like(x, flaw),
                    x);
}

/* The result comes first, and then the gradients. */
static size_t record(const program *self, tn_graph *graph, tn_device *device, tn_value *out) {
    recording at = {self, graph, device, NULL};
    at.seen = seen_keys(&at);
    tn_value x[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
        x[i] = self->flaw != 0 && i == self->spoiled ? spoil(input(&at, i), self->flaw)
                                                     : input(&at, i);
    }
    const tn_dtype dtype = x[Q]->type.dtype;
    tn_value seed = input(&at, INPUTS);
    tn_value slopes =
        tn_convert(pairs(self->layout, seed, x[self->mixes_up_values ? K : V]), TN_F32);
    tn_value changes;
    tn_value weights = tn_convert(weigh(self->spelling, score(&at, x), slopes, &changes), dtype);
    changes = tn_convert(changes, dtype);
    changes = self->scales_last ? tn_scale(changes, 0.5) : changes;
    tn_value by_bias = changes;
    changes = selects(&at) ? tn_mask(at.seen, changes) : changes;
    by_bias = self->adds_bias_last ? by_bias : changes;
    changes = self->scales_last ? changes : tn_scale(changes, 0.5);
    out[0] = over_keys(self->layout, weights, x[V]);
    out[1 + Q] = over_keys(self->layout, changes, x[K]);
    out[1 + K] = over_queries(self->layout, changes, x[Q]);
    out[1 + V] = over_queries(self->layout, weights, seed);
    out[1 + BIAS] = self->gives_weights ? weights : tn_sum(by_bias, TN_AXES(0), false);
    ck_ok(tn_graph_status(graph));
    return RESULTS - !(self->has_bias || self->gives_weights);
}

/* ---- Checks ---- */

/* Returns how many results there are. */
static size_t evaluate(const program *self, const char *backend, tn_tensor *out_results[RESULTS]) {
    tn_device *device = test_device(backend);
    tn_graph *graph = tn_graph_new();
    tn_value results[RESULTS];
    size_t count = record(self, graph, device, results);
    tn_program *compiled = NULL;
    ck_ok(tn_compile(device, results, count, &compiled));
    ck_ok(tn_run(compiled, NULL, out_results));
    tn_program_free(compiled);
    tn_graph_free(graph);
    tn_device_release(device);
    return count;
}

/* Only a gradient may have become finite. */
static void expect_as_written(const program *self) {
    tn_tensor *expected[RESULTS] = {0};
    tn_tensor *actual[RESULTS] = {0};
    size_t count = evaluate(self, "reference", expected);
    evaluate(self, test_backend(1), actual);
    for (size_t i = 0; i < count; i++) {
        double *wanted = test_read(expected[i]);
        double *got = test_read(actual[i]);
        for (size_t n = 0; n < tn_tensor_bytes(actual[i]) / (self->dtype ? 2 : 4); n++) {
            bool agrees = isfinite(wanted[n])
                              ? fabs(got[n] - wanted[n]) <=
                                    (self->dtype ? 0.03 : 1e-5) * (1 + fabs(wanted[n]))
                              : i > 0 || !isfinite(got[n]);
            if (!agrees) {
                ck_abort_msg("layout %d, spelling %d, hiding %d: result %zu[%zu] is %g, not %g",
                             self->layout, self->spelling, self->hides, i, n, got[n], wanted[n]);
            }
        }
        free(wanted);
        free(got);
        tn_tensor_release(expected[i]);
        tn_tensor_release(actual[i]);
    }
}

/* Whether the program has this text once it is lowered. */
static bool lowers_to(const program *self, const char *fragment) {
    tn_graph *graph = tn_graph_new();
    const tn_target target = {.device = test_device("meta"), .fuses = true};
    tn_device *holder = test_device("reference");
    tn_value results[RESULTS];
    size_t count = record(self, graph, holder, results);
    tn_subgraph source = {.block = graph->root, .outputs = results, .output_count = count};
    ck_assert(tn_subgraph_find_live(&source, &graph->arena, true));
    tn_text text = {0};
    ck_ok(tn_pipeline_print(&target, &source, "rewrite", "lower", &text));
    bool has_it = strstr(tn_text_string(&text), fragment) != NULL;
    tn_text_free(&text);
    tn_graph_free(graph);
    tn_device_release(holder);
    tn_device_release(target.device);
    return has_it;
}

static void expect_raised(const program *self) {
    ck_assert_msg(!lowers_to(self, "= product"), "layout %d, spelling %d, hiding %d is not raised",
                  self->layout, self->spelling, self->hides);
    expect_as_written(self);
}

START_TEST(every_layout_and_spelling_is_raised) {
    for (spelling form = 0; form < SPELLINGS; form++) {
        expect_raised(&(program){(layout)_i, form, (hiding)((_i * SPELLINGS + form) % HIDINGS),
                                 -1e9, .has_bias = (_i + form) % 2,
                                 .scales_last = (_i + form) % 3 == 0});
    }
}
END_TEST

START_TEST(only_a_triangle_is_causal) {
    const program self = {GROUPED, QUOTIENT, (hiding)_i, .fill = -1e4};
    ck_assert(lowers_to(&self, "causal=1") == (_i == IOTAS || _i == STORED_TRIANGLE));
    expect_raised(&self);
}
END_TEST

START_TEST(a_hidden_row_stays_uniform_or_nan_or_zero) {
    static const double fills[] = {-INFINITY, -3e38, -1e4, 0};
    for (size_t i = 0; i < TN_COUNT_OF(fills); i++) {
        expect_raised(
            &(program){EINSUM, _i % 2 ? SAFE : BY_RESULT, _i / 2 ? MASK : IOTAS, .fill = fills[i]});
        expect_raised(&(program){MATMUL, _i % 2 ? SAFE : BY_RESULT, ADDED_MASK,
                                 i == 2 ? -1e4 : fills[i],
                                 .dtype = i == 2 || _i / 2 ? TN_BF16 : 0});
    }
    expect_raised(&(program){MATMUL, BY_RESULT, ADDED_MASK, -65504, .dtype = TN_F16});
}
END_TEST

START_TEST(a_low_16_bit_bias_keeps_its_order_with_the_fill) {
    static const program programs[] = {
        {.hides = IOTAS, .fill = -1e9, .dtype = TN_BF16, .has_bias = true, .bias_offset = -1e6},
        {.hides = MASK, .fill = -1e9, .dtype = TN_BF16, .has_bias = true, .bias_offset = -1e9},
        {.hides = IOTAS, .fill = -65504, .dtype = TN_F16, .has_bias = true, .bias_offset = -65504},
        {.hides = IOTAS, .fill = -1e32, .dtype = TN_BF16, .has_bias = true, .bias_offset = -1e30},
        {.hides = IOTAS, .fill = -3e38, .dtype = TN_BF16, .has_bias = true, .bias_offset = -1e30},
    };
    (programs[_i].fill < -1e38 ? expect_raised : expect_as_written)(&programs[_i]);
}
END_TEST

START_TEST(what_is_not_finite_spreads_as_before) {
    for (int operand = 0; operand < INPUTS; operand++) {
        program self = {EINSUM,
                        BY_RESULT,
                        (hiding)_i,
                        -INFINITY,
                        .has_bias = operand == BIAS,
                        .spoiled = operand,
                        .flaw = operand % 2 ? NAN : -INFINITY};
        expect_raised(&self);
        self.has_bias = self.adds_bias_last = true;
        expect_raised(&self);
    }
}
END_TEST

START_TEST(what_the_op_does_not_give_stays) {
    static const program others[] = {
        {.gives_weights = true},
        {.mixes_up_values = true},
        {.hides = MASK, .fill = -1e9, .has_bias = true, .adds_bias_last = true},
        {.hides = MASK, .fill = INFINITY},
    };
    ck_assert(!lowers_to(&others[_i], "attention"));
    expect_as_written(&others[_i]);
}
END_TEST

/* Gives the compiled program's peak memory, or else the failure. */
static tn_status compile_for_cpu(int64_t allocations, uint64_t *out_bytes) {
    tn_device *device = test_device("cpu");
    tn_graph *graph = tn_graph_new();
    tn_value results[RESULTS];
    const program self = {GROUPED, SAFE, IOTAS_AND_MASK, -1e9, .has_bias = true};
    size_t count = record(&self, graph, device, results);
    tn_program *compiled = NULL;
    tn_fail_allocation_after(allocations);
    tn_status status = tn_compile(device, results, count, &compiled);
    tn_fail_allocation_after(-1);
    tn_report report = {.size = sizeof report};
    ck_ok(status ? NULL : tn_program_report(compiled, &report));
    *out_bytes = report.peak_bytes;
    tn_program_free(compiled);
    tn_graph_free(graph);
    tn_device_release(device);
    return status;
}

START_TEST(raising_can_be_turned_off) {
    uint64_t raised = 0;
    uint64_t as_written = 0;
    ck_ok(compile_for_cpu(-1, &raised));
    setenv("TENON_RAISE_ATTENTION", "0", 1);
    ck_ok(compile_for_cpu(-1, &as_written));
    unsetenv("TENON_RAISE_ATTENTION");
    ck_assert_uint_gt(as_written, raised);
}
END_TEST

START_TEST(every_allocation_may_fail) {
    uint64_t bytes = 0;
    int64_t allowed = 0;
    for (tn_status status; (status = compile_for_cpu(allowed, &bytes)); allowed += test_stride(3)) {
        ck_fails(status, TN_OUT_OF_MEMORY, "");
    }
    ck_assert_int_gt(allowed, 10);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("raising attention");
    TCase *tcase = test_case(suite, "attention");
    tcase_add_loop_test(tcase, every_layout_and_spelling_is_raised, 0, LAYOUTS);
    tcase_add_loop_test(tcase, only_a_triangle_is_causal, 0, HIDINGS);
    tcase_add_loop_test(tcase, a_hidden_row_stays_uniform_or_nan_or_zero, 0, 4);
    tcase_add_loop_test(tcase, a_low_16_bit_bias_keeps_its_order_with_the_fill, 0, 5);
    tcase_add_loop_test(tcase, what_is_not_finite_spreads_as_before, NOTHING, IOTAS + 1);
    tcase_add_loop_test(tcase, what_the_op_does_not_give_stays, 0, 4);
    tcase_add_test(tcase, raising_can_be_turned_off);
    tcase_add_test(tcase, every_allocation_may_fail);
    return suite;
}
