/* Attention where a weight of 0, or one log-sum-exp for a query, is not enough: with hidden numbers
 * that are not finite, with huge scores, and with a bias or a fill. */
#include "conformance/cases/trial.h"
#include "conformance/judge/format.h"
#include "core/ops/composite.h"

#include <math.h>
#include <tenon/tenon.h>

enum { BATCH, TIME, HEADS, WIDTH };
enum { QUERIES, KEYS, VALUES, SEED, OPERANDS };
/* The result, and the gradients of the first three operands and of a learned bias. */
enum { RESULTS = 4, MOST_RESULTS };

typedef enum hiding { NOTHING, FUTURE, DOCUMENTS, MASK, CACHE, PADDING } hiding;

/* A learned bias has q's type and is the same for each batch row. A shared one is f32, and the same
 * for each head too. A padding is f32, and the same for each head and query. The last two are fills
 * too: of -inf with `safe`, and with `tf32`. */
typedef enum scoring { PLAIN, LEARNED_BIAS, SHARED_BIAS, PADDING_BIAS, FILL, SAFE, TF32 } scoring;

typedef struct scene {
    conform_trial *trial;
    tn_value operands[OPERANDS];
    tn_attention_options options;
    scoring scores;
} scene;

typedef struct form {
    const char *name;
    void (*change)(scene *at);
    hiding hides;
    struct {
        int64_t batches, queries, keys, width, sharing;
    } size;
    uint64_t types;
    uint64_t quick_types;
    scoring scores;
} form;

/* ---- Operands ---- */

static tn_value number(const scene *at, tn_dtype dtype, double value) {
    return conform_fixed(at->trial, (tn_type){.dtype = dtype}, &value);
}

static tn_value index_of(tn_value x, int64_t axis) {
    return tn_iota(tn_value_graph(x), TN_I32, tn_value_shape(x), tn_value_rank(x), axis);
}

static tn_value has_index(tn_value x, int64_t axis, int64_t index) {
    return tn_compare_scalar(index_of(x, axis), TN_EQ, (double)index);
}

static tn_value index_modulo(tn_value index, int64_t divisor) {
    return tn_remainder(index, tn_full_like_int(index, divisor));
}

static void overwrite(scene *at, int operand, tn_value places, double value) {
    tn_value x = at->operands[operand];
    at->operands[operand] = tn_where(places, number(at, tn_value_dtype(x), value), x);
}

/* Under it, every seventh query sees nothing, and no query sees every fifth key. */
static tn_value patterned_mask(conform_trial *trial, int64_t queries, int64_t keys) {
    double *seen = CONFORM_NEW(&trial->arena, double, queries *keys);
    for (int64_t i = 0; i < queries * keys; i++) {
        int64_t query = i / keys;
        int64_t key = i % keys;
        seen[i] = query % 7 != 6 && key % 5 != 4 && (query + key) % 3 != 1;
    }
    return conform_fixed(trial, (tn_type){TN_BOOL, 2, (int64_t[]){queries, keys}}, seen);
}

/* [B, 1, 1, Tk]. It hides ever more of the first keys, and all those of the last batch row. */
static tn_value padding_mask(tn_value keys) {
    const int64_t shape[] = {tn_value_extent(keys, BATCH), 1, 1, tn_value_extent(keys, TIME)};
    tn_value row = tn_iota(tn_value_graph(keys), TN_F32, shape, 4, 0);
    return tn_compare(tn_iota(tn_value_graph(keys), TN_F32, shape, 4, 3), TN_GE,
                      tn_scale(row, (double)shape[3] / (double)(shape[0] - 1)));
}

/* The keys of a cache that are in use. */
static int64_t filled_part(int64_t keys) {
    return keys - keys / 3;
}

static tn_attention_options hide(const scene *at, hiding hides, int64_t queries, int64_t keys) {
    tn_attention_options options = {.size = sizeof options,
                                    .causal = hides == FUTURE || hides == CACHE};
    if (hides == DOCUMENTS) {
        const double edges[] = {0, floor(0.4 * (double)keys), ceil(0.7 * (double)keys),
                                (double)keys};
        options.query_boundaries =
            conform_fixed(at->trial, (tn_type){TN_I32, 1, (int64_t[]){4}}, edges);
    } else if (hides == MASK) {
        options.mask = patterned_mask(at->trial, queries, keys);
    } else if (hides == PADDING) {
        options.mask = padding_mask(at->operands[KEYS]);
    } else if (hides == CACHE) {
        options.offset = number(at, TN_I32, (double)(filled_part(keys) - queries));
    }
    return options;
}

static scene set_scene(conform_trial *trial, const form *shape) {
    scene at = {.trial = trial, .scores = shape->scores};
    for (int operand = 0; operand < OPERANDS; operand++) {
        bool is_per_key = operand == KEYS || operand == VALUES;
        at.operands[operand] = conform_within(
            trial, 2,
            TN_SHAPE(shape->size.batches, is_per_key ? shape->size.keys : shape->size.queries,
                     is_per_key ? OPERANDS : OPERANDS * shape->size.sharing, shape->size.width));
    }
    at.options = hide(&at, shape->hides, shape->size.queries, shape->size.keys);
    if (shape->scores == LEARNED_BIAS) {
        at.options.bias = conform_within(
            trial, 2,
            TN_SHAPE(OPERANDS * shape->size.sharing, shape->size.queries, shape->size.keys));
    } else if (shape->scores == SHARED_BIAS) {
        tn_value bias = conform_within(trial, 2, TN_SHAPE(shape->size.queries, shape->size.keys));
        at.options.bias = tn_convert(bias, tn_dtype_wide(trial->sampler.dtype));
    } else if (shape->scores == PADDING_BIAS) {
        tn_value bias =
            conform_within(trial, 2, TN_SHAPE(shape->size.batches, 1, 1, shape->size.keys));
        bias = tn_convert(bias, tn_dtype_wide(trial->sampler.dtype));
        tn_value is_padding =
            tn_compare_scalar(index_of(bias, 3), TN_GE, (double)filled_part(shape->size.keys));
        at.options.bias = tn_where(is_padding, number(&at, tn_value_dtype(bias), -INFINITY), bias);
    }
    return at;
}

/* ---- Changes to the operands ---- */

/* Each operand has one bad element, under a key head of its own in the last batch row. */
static void spoil_one_token(scene *at) {
    const double flaws[OPERANDS] = {NAN, NAN, INFINITY, -INFINITY};
    for (int operand = 0; operand < OPERANDS; operand++) {
        tn_value x = at->operands[operand];
        const int64_t *shape = tn_value_shape(x);
        const int64_t place[] = {shape[BATCH] - 1, shape[TIME] / 2,
                                 (operand + 1) * (shape[HEADS] / OPERANDS) - 1, shape[WIDTH] - 1};
        tn_value here = has_index(x, BATCH, place[BATCH]);
        for (int64_t axis = TIME; axis <= WIDTH; axis++) {
            here = tn_and(here, has_index(x, axis, place[axis]));
        }
        overwrite(at, operand, here, flaws[operand]);
    }
}

static tn_value idle_tokens(const scene *at, int operand) {
    tn_value token = index_of(at->operands[operand], TIME);
    bool is_per_key = operand == KEYS || operand == VALUES;
    if (at->options.mask) {
        return tn_compare_scalar(index_modulo(token, is_per_key ? 5 : 7), TN_EQ,
                                 is_per_key ? 4 : 6);
    }
    int64_t count = tn_value_extent(token, TIME);
    return tn_compare_scalar(token, TN_GE, (double)(is_per_key ? filled_part(count) : count));
}

/* Fills the keys that no query sees, and the queries that see no key. The largest number overflows
 * in a product. */
static void spoil_idle_tokens(scene *at) {
    const double flaws[OPERANDS] = {NAN, INFINITY, -INFINITY,
                                    conform_largest(at->trial->sampler.dtype)};
    for (int operand = 0; operand < OPERANDS; operand++) {
        tn_value idle = idle_tokens(at, operand);
        tn_value head = index_of(idle, HEADS);
        head = tn_div(head, tn_full_like_int(head, tn_value_extent(idle, HEADS) / OPERANDS));
        for (int i = 0; i < OPERANDS; i++) {
            overwrite(at, operand, tn_and(idle, tn_compare_scalar(head, TN_EQ, i)), flaws[i]);
        }
    }
}

/* Makes every score 0: each column is 0 in the queries or in the keys, and the first in both. */
static void tie_scores(scene *at) {
    for (int operand = QUERIES; operand <= KEYS; operand++) {
        tn_value column = index_of(at->operands[operand], WIDTH);
        tn_value is_zero = tn_compare_scalar(index_modulo(column, 2), TN_EQ, operand);
        overwrite(at, operand, tn_or(is_zero, tn_compare_scalar(column, TN_EQ, 0)), 0);
    }
}

/* Adds one number to all of a head's tied scores. It changes only the first column's gradients. */
static void shift_scores(scene *at) {
    const double factors[OPERANDS] = {0x1p-3, -0x1p6, 0x1p15, -0x1p15};
    overwrite(at, QUERIES, has_index(at->operands[QUERIES], WIDTH, 0), 0x1p15);
    for (int head = 0; head < OPERANDS; head++) {
        tn_value k = at->operands[KEYS];
        overwrite(at, KEYS, tn_and(has_index(k, WIDTH, 0), has_index(k, HEADS, head)),
                  factors[head]);
    }
}

/* So large that one key has all of a query's weight, however the scores round. */
static void spread_scores(scene *at) {
    at->operands[QUERIES] = tn_scale(at->operands[QUERIES], 0x1p14);
    at->operands[KEYS] = tn_scale(at->operands[KEYS], 0x1p14);
}

/* Every score of the first query is -inf, which is not the same as seeing no key. */
static void sink_scores(scene *at) {
    tn_value q = at->operands[QUERIES];
    overwrite(at, QUERIES, tn_and(has_index(q, WIDTH, 0), has_index(q, TIME, 0)), -INFINITY);
    overwrite(at, KEYS, has_index(at->operands[KEYS], WIDTH, 0), 1);
}

/* As programs hide a whole row: with a bias so low that it swallows the scores. */
static void swallow_scores(scene *at) {
    tn_value bias = tn_convert(at->options.bias, tn_dtype_wide(at->trial->sampler.dtype));
    tn_value is_hidden = tn_compare_scalar(index_modulo(index_of(bias, 1), 7), TN_EQ, 6);
    at->options.bias = tn_where(is_hidden, number(at, tn_value_dtype(bias), -0x1p100), bias);
}

/* Its gradient must then be finer than a 16-bit result can make it. */
static void widen_bias(scene *at) {
    at->options.bias = tn_convert(at->options.bias, TN_F32);
}

static void change_nothing(scene *at) {
    (void)at;
}

static void allow_tf32(scene *at) {
    at->scores = TF32;
}

/* No library is given a mask for each pair of each batch row. So the
 * plugin's own kernels must then give the same. */
static void spell_out_mask(scene *at) {
    const int64_t *q = tn_value_shape(at->operands[QUERIES]);
    const int64_t shape[] = {q[BATCH], 1, q[TIME], tn_value_extent(at->operands[KEYS], TIME)};
    tn_graph *graph = tn_value_graph(at->operands[QUERIES]);
    tn_value row = tn_iota(graph, TN_I32, shape, 4, 0);
    tn_value query = tn_add(tn_iota(graph, TN_I32, shape, 4, 2), row);
    tn_value key = tn_add(tn_iota(graph, TN_I32, shape, 4, 3), row);
    tn_value mask = at->options.causal ? tn_compare(query, TN_GE, key)
                                       : tn_compare_scalar(tn_add(query, key), TN_GE, 0);
    at->options.mask = tn_both(at->options.mask, mask);
    at->options.causal = false;
}

/* ---- Cases ---- */

/* Below the scores of the second head that shift_scores makes, and above those of the last. */
#define FILLER (-0x1p24)

static tn_value attend_with_fill(const scene *at) {
    const tn_value *x = at->operands;
    const int64_t *shape = tn_value_shape(x[QUERIES]);
    const int64_t scores[] = {shape[BATCH], shape[HEADS], shape[TIME],
                              tn_value_extent(x[KEYS], TIME)};
    tn_value mask = at->options.mask ? tn_broadcast_to(at->options.mask, scores, 4) : NULL;
    const tn_node *node = tn_emit_optional(
        TN_OP_BIASED_ATTENTION, SEED, TN_VALUES(x[QUERIES], x[KEYS], x[VALUES], mask),
        TN_ATTRS(TN_INT("causal", at->options.causal), TN_REAL("scale", 0.25),
                 TN_REAL("fill", at->scores == SAFE ? -INFINITY : FILLER),
                 TN_INT("safe", at->scores == SAFE), TN_INT("tf32", at->scores == TF32)));
    return tn_result(tn_value_graph(x[QUERIES]), node, 0);
}

/* Returns how many results there are. */
static size_t attend(const scene *at, bool learns_bias, tn_value out_results[MOST_RESULTS]) {
    const tn_value *x = at->operands;
    const tn_value inputs[] = {x[QUERIES], x[KEYS], x[VALUES], at->options.bias};
    out_results[0] = at->scores >= FILL
                         ? attend_with_fill(at)
                         : tn_attention(x[QUERIES], x[KEYS], x[VALUES], &at->options);
    tn_vjp(out_results, 1, inputs, SEED + learns_bias, &x[SEED], out_results + 1);
    return RESULTS + learns_bias;
}

/* Which elements are finite must be exact, but a NaN will do for an infinity. */
static tn_value finite_part(conform_trial *trial, tn_value x) {
    conform_output(trial, tn_is_finite(x));
    return tn_mask(tn_is_finite(x), x);
}

static tn_value after_first_column(tn_value x) {
    return tn_slice_axis(x, WIDTH, 1, tn_value_extent(x, WIDTH));
}

/* The usual yardstick takes minutes at a library's sizes. There the device is held to what it gives
 * without the change, which other cases check. */
static void output_agreement(conform_trial *trial, tn_dtype precision, tn_value changed,
                             tn_value plain) {
    double tolerance = 16 * conform_roundoff(precision);
    changed = tn_convert(changed, TN_F32);
    plain = tn_convert(plain, TN_F32);
    tn_value bound = tn_scale(tn_add_scalar(tn_abs(plain), 1), tolerance);
    conform_output(trial, tn_compare(tn_abs(tn_sub(changed, plain)), TN_LE, bound));
}

#define F32 TN_DTYPE_BIT(TN_F32)
#define F16 TN_DTYPE_BIT(TN_F16)
#define BF16 TN_DTYPE_BIT(TN_BF16)
#define HALVES (F16 | BF16)

/* Short ones have too few queries for a GPU's tiles, long ones cross a processor's blocks, and
 * those of a library have the fewest scores that it is started for. */
static const form forms[] = {
    {"future/short", spoil_one_token, FUTURE, {2, 5, 5, 3, 1}, TN_FLOATS, F32, PLAIN},
    {"future/tiles", spoil_one_token, FUTURE, {1, 70, 70, 16, 1}, TN_FLOATS, F32 | BF16, PLAIN},
    {"future/long", spoil_one_token, FUTURE, {1, 270, 270, 8, 1}, F32 | BF16, 0, PLAIN},
    {"future/wide", spoil_one_token, FUTURE, {1, 40, 40, 128, 1}, F32 | BF16, 0, PLAIN},
    {"future/library", spoil_one_token, FUTURE, {8, 256, 256, 32, 2}, HALVES, 0, PLAIN},
    {"documents/short", spoil_one_token, DOCUMENTS, {1, 10, 10, 3, 2}, TN_FLOATS, F32, PLAIN},
    {"documents/tiles",
     spoil_one_token,
     DOCUMENTS,
     {2, 40, 40, 16, 2},
     TN_FLOATS,
     F32 | BF16,
     PLAIN},
    {"documents/odd", spoil_one_token, DOCUMENTS, {1, 33, 33, 5, 1}, F32 | HALVES, 0, PLAIN},
    {"mask/tiles", spoil_one_token, MASK, {1, 33, 70, 16, 1}, TN_FLOATS, F16, PLAIN},
    {"idle_mask/short", spoil_idle_tokens, MASK, {1, 7, 11, 3, 1}, TN_FLOATS, F32, PLAIN},
    {"idle_mask/tiles", spoil_idle_tokens, MASK, {1, 33, 70, 16, 1}, TN_FLOATS, F16, PLAIN},
    {"cache/short", spoil_idle_tokens, CACHE, {2, 1, 70, 16, 2}, TN_FLOATS, F32 | BF16, PLAIN},
    {"cache/tiles", spoil_idle_tokens, CACHE, {1, 20, 70, 16, 1}, TN_FLOATS, F32, PLAIN},
    {"tied_scores/short", shift_scores, NOTHING, {1, 3, 5, 4, 1}, TN_FLOATS, F32, PLAIN},
    {"tied_scores/tiles", shift_scores, FUTURE, {1, 70, 70, 16, 1}, TN_FLOATS, F32 | BF16, PLAIN},
    {"tied_scores/long", shift_scores, CACHE, {1, 20, 450, 8, 2}, F32 | BF16, 0, PLAIN},
    {"tied_scores/library", shift_scores, FUTURE, {8, 256, 256, 32, 2}, HALVES, 0, PLAIN},
    {"spread_scores/short", spread_scores, NOTHING, {1, 3, 300, 16, 1}, TN_FLOATS, F32, PLAIN},
    {"spread_scores/tiles",
     spread_scores,
     NOTHING,
     {1, 40, 70, 16, 1},
     TN_FLOATS,
     F32 | BF16,
     PLAIN},
    {"sunken_scores/short", sink_scores, MASK, {1, 7, 11, 3, 1}, F32, F32, PLAIN},
    {"sunken_scores/tiles", sink_scores, FUTURE, {1, 20, 20, 16, 1}, F32 | BF16, F32, PLAIN},
    {"sunken_scores/mask", sink_scores, MASK, {1, 20, 20, 16, 1}, F32 | F16, 0, PLAIN},
    {"bias/short", spoil_one_token, FUTURE, {2, 5, 5, 3, 1}, TN_FLOATS, F32, LEARNED_BIAS},
    {"bias/tiles", change_nothing, FUTURE, {2, 70, 70, 16, 2}, TN_FLOATS, BF16, LEARNED_BIAS},
    {"bias/vectors", change_nothing, MASK, {2, 70, 80, 16, 1}, F32 | HALVES, BF16, LEARNED_BIAS},
    {"bias/long", change_nothing, NOTHING, {1, 20, 270, 8, 1}, F32 | F16, 0, LEARNED_BIAS},
    {"bias/spoiled", spoil_one_token, FUTURE, {1, 70, 70, 16, 1}, F32 | BF16, 0, LEARNED_BIAS},
    {"bias/swallowed", swallow_scores, NOTHING, {1, 70, 70, 16, 1}, TN_FLOATS, F32, LEARNED_BIAS},
    {"bias/wide", widen_bias, MASK, {1, 70, 80, 16, 1}, HALVES, BF16, LEARNED_BIAS},
    {"bias/library", spell_out_mask, FUTURE, {8, 256, 256, 32, 2}, HALVES, 0, LEARNED_BIAS},
    {"padding/tiles", change_nothing, NOTHING, {2, 20, 210, 16, 1}, F32 | BF16, 0, PADDING_BIAS},
    {"padding/library", spell_out_mask, NOTHING, {8, 256, 256, 32, 2}, HALVES, 0, PADDING_BIAS},
    {"fill/short", spoil_one_token, FUTURE, {2, 5, 5, 3, 1}, TN_FLOATS, F32, FILL},
    {"padding/vectors", change_nothing, FUTURE, {2, 80, 80, 16, 1}, F32 | BF16, 0, PADDING_BIAS},
    {"fill/vectors", change_nothing, MASK, {1, 70, 80, 16, 1}, F32 | BF16, 0, FILL},
    {"fill/mask", change_nothing, MASK, {1, 33, 70, 16, 2}, TN_FLOATS, BF16, FILL},
    {"fill/idle_mask", spoil_one_token, MASK, {1, 33, 70, 16, 1}, F32 | F16, 0, FILL},
    {"fill/future", spoil_one_token, FUTURE, {1, 130, 130, 8, 1}, F32 | BF16, F32, FILL},
    {"fill/outweighs", shift_scores, FUTURE, {1, 130, 130, 8, 1}, F32 | BF16, F32, FILL},
    {"safe/short", sink_scores, MASK, {1, 7, 11, 3, 1}, TN_FLOATS, F32, SAFE},
    {"safe/tiles", change_nothing, MASK, {1, 33, 70, 16, 1}, F32 | BF16, BF16, SAFE},
    {"safe/spoiled", spoil_one_token, MASK, {1, 33, 70, 16, 1}, F32 | BF16, 0, SAFE},
    {"fill/tf32", allow_tf32, FUTURE, {1, 70, 70, 24, 1}, F32, F32, FILL},
    {"mask/library", spell_out_mask, PADDING, {8, 256, 256, 32, 2}, HALVES, 0, PLAIN},
    {"bias/shared_library", spell_out_mask, NOTHING, {8, 256, 256, 32, 2}, HALVES, 0, SHARED_BIAS},
    {"fill/library", spell_out_mask, FUTURE, {8, 256, 256, 32, 2}, HALVES, 0, FILL},
};

static bool is_for_a_library(const form *shape) {
    return shape->size.batches * shape->size.queries * shape->size.keys * shape->size.sharing >=
           1 << 20;
}

static void build(conform_trial *trial) {
    const form *shape = &forms[trial->origin->parameter];
    const bool is_shifted = shape->change == shift_scores;
    scene plain = set_scene(trial, shape);
    if (is_shifted) {
        tie_scores(&plain);
    }
    scene changed = plain;
    shape->change(&changed);
    tn_value results[MOST_RESULTS];
    const bool learns_bias = shape->scores == LEARNED_BIAS && !is_for_a_library(shape);
    const size_t count = attend(&changed, learns_bias, results);
    trial->data_sets = 1;
    if (!is_for_a_library(shape) && changed.scores != TF32) {
        trial->accuracy = (tn_accuracy){.kind = TN_AS_COMPOSITE};
        for (size_t i = 0; i < count; i++) {
            conform_output(trial, finite_part(trial, is_shifted ? after_first_column(results[i])
                                                                : results[i]));
        }
        return;
    }
    /* TF32 has the digits of f16. */
    const tn_dtype precision = changed.scores == TF32 ? TN_F16 : trial->sampler.dtype;
    tn_value plain_results[MOST_RESULTS];
    attend(&plain, false, plain_results);
    for (int i = 0; i < RESULTS; i++) {
        output_agreement(trial, precision, after_first_column(results[i]),
                         after_first_column(plain_results[i]));
    }
}

void conform_add_attention_cases(conform_catalog *catalog) {
    for (size_t i = 0; i < TN_COUNT_OF(forms); i++) {
        for (tn_dtype dtype = TN_F16; dtype <= TN_F64; dtype++) {
            conform_case entry = {.dtype = dtype,
                                  .parameter = (int64_t)i,
                                  .is_quick = tn_dtype_in(dtype, forms[i].quick_types),
                                  .build = build};
            if (tn_dtype_in(dtype, forms[i].types)) {
                conform_catalog_add(catalog, entry, "corner/attention/%s/%s", forms[i].name,
                                    tn_dtype_name(dtype));
            }
        }
    }
}
