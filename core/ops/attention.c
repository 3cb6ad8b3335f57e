/* Scaled dot-product attention. Its decompositions work on [B, Hkv, G, T, D], where G query heads
 * share each key head, so that keys and values are never repeated. */
#include "core/ops/composite.h"
#include "core/ops/table.h"

#include <math.h>
#include <tenon/nn.h>

enum { QUERIES, KEYS, VALUES, REQUIRED };
enum { MASK, OFFSET, KEY_LENGTHS, QUERY_BOUNDARIES, KEY_BOUNDARIES, OPTIONAL_COUNT };
enum { BATCH, TIME, HEADS, WIDTH };

static tn_value optional(const tn_node *node, size_t which) {
    return tn_node_optional(node, REQUIRED, which);
}

static int64_t extent(const tn_node *node, size_t operand, size_t axis) {
    return node->operands[operand]->type.shape[axis];
}

/* [B, Hq, Tq, Tk]. */
static tn_dims score_shape(tn_value q, tn_value k) {
    return tn_dims_from(TN_SHAPE(tn_value_extent(q, BATCH), tn_value_extent(q, HEADS),
                                 tn_value_extent(q, TIME), tn_value_extent(k, TIME)));
}

/* ---- The shape rule ---- */

static bool check_heads(const tn_node *node) {
    tn_graph *graph = tn_node_graph(node);
    tn_type q = node->operands[QUERIES]->type;
    tn_type k = node->operands[KEYS]->type;
    tn_type v = node->operands[VALUES]->type;
    if (q.rank != 4 || k.rank != 4 || v.rank != 4) {
        return tn_rule_fail(node, "q, k and v must be [B, T, H, D]");
    }
    if (k.dtype != q.dtype || v.dtype != q.dtype) {
        return tn_rule_fail(node, "q, k and v must have one element type");
    }
    if (!tn_shape_matches(graph, tn_row_type(k, k.dtype), tn_row_type(v, v.dtype))) {
        return tn_rule_fail(node, "k and v may differ only in their last extent");
    }
    if (!tn_extent_matches(graph, q.shape[BATCH], k.shape[BATCH]) ||
        !tn_extent_matches(graph, q.shape[WIDTH], k.shape[WIDTH])) {
        return tn_rule_fail(node, "q and k must have the same first and last extents");
    }
    if (tn_extent_is_known(q.shape[HEADS]) && tn_extent_is_known(k.shape[HEADS]) &&
        (k.shape[HEADS] == 0 || q.shape[HEADS] % k.shape[HEADS] != 0)) {
        return tn_rule_fail(node, "the query heads must be a multiple of the key heads");
    }
    return true;
}

static bool check_optional(const tn_node *node, size_t which, tn_type type, const char *rule) {
    tn_value value = optional(node, which);
    if (value && (value->type.dtype != type.dtype ||
                  !tn_shape_matches(tn_node_graph(node), value->type, type))) {
        return tn_rule_fail(node, "%s", rule);
    }
    return true;
}

static bool check_boundaries(const tn_node *node) {
    tn_value queries = optional(node, QUERY_BOUNDARIES);
    if (!queries != !optional(node, KEY_BOUNDARIES)) {
        return tn_rule_fail(node, "boundaries must be given for both sides or for neither");
    }
    if (!queries) {
        return true;
    }
    if (queries->type.dtype != TN_I32 || queries->type.rank != 1 || queries->type.shape[0] == 0) {
        return tn_rule_fail(node, "the boundaries must be i32 [documents + 1]");
    }
    return check_optional(node, KEY_BOUNDARIES, queries->type,
                          "both sides must have i32 boundaries for as many documents");
}

static bool infer_attention(tn_node *node) {
    if (!tn_rule_optional(node, REQUIRED) || !check_heads(node)) {
        return false;
    }
    if (!isfinite(tn_node_real(node, "scale"))) {
        return tn_rule_fail(node, "the scale must be finite");
    }
    tn_dims scores = score_shape(node->operands[QUERIES], node->operands[KEYS]);
    tn_type per_row = {TN_I32, 1, scores.at};
    tn_dims result = tn_value_dims(node->operands[QUERIES]);
    result.at[WIDTH] = extent(node, VALUES, WIDTH);
    return check_optional(node, MASK, (tn_type){TN_BOOL, 4, scores.at},
                          "the mask must be bool [B, Hq, Tq, Tk]") &&
           check_optional(node, OFFSET, per_row, "the offset must be i32 [B]") &&
           check_optional(node, KEY_LENGTHS, per_row, "the key lengths must be i32 [B]") &&
           check_boundaries(node) &&
           tn_rule_result(node, (tn_type){node->operands[QUERIES]->type.dtype, 4, result.at});
}

static bool attention_residuals(tn_node *node) {
    tn_dims scores = score_shape(node->operands[QUERIES], node->operands[KEYS]);
    tn_dtype wide = tn_dtype_wide(node->operands[QUERIES]->type.dtype);
    return tn_rule_result(node, (tn_type){wide, 3, scores.at});
}

static void guard_attention(const tn_node *node) {
    if (!optional(node, QUERY_BOUNDARIES)) {
        return;
    }
    const char *message = "tenon.attention: boundaries must start at 0, end at the number of "
                          "tokens and never fall";
    tn_guard_boundaries(optional(node, QUERY_BOUNDARIES), extent(node, QUERIES, TIME), message);
    tn_guard_boundaries(optional(node, KEY_BOUNDARIES), extent(node, KEYS, TIME), message);
}

/* ---- Which keys a query sees ---- */

/* Vectors with an element per token. */
typedef struct places {
    tn_value document; /* NULL without boundaries */
    tn_value position; /* in the document */
} places;

static places find_places(tn_graph *graph, tn_value boundaries, int64_t count) {
    tn_value index = tn_iota(graph, TN_I32, &count, 1, 0);
    if (!boundaries) {
        return (places){NULL, index};
    }
    tn_value passed = tn_compare(boundaries, TN_LE, tn_unsqueeze(index, 1));
    tn_value start = tn_max(tn_mask(passed, boundaries), TN_AXES(1), false);
    return (places){tn_sum(tn_convert(passed, TN_I32), TN_AXES(1), false), tn_sub(index, start)};
}

/* A bool of the scores' shape, or NULL if every key is seen. */
static tn_value visibility(const tn_node *node) {
    tn_graph *graph = tn_node_graph(node);
    tn_dims shape = score_shape(node->operands[QUERIES], node->operands[KEYS]);
    places queries = find_places(graph, optional(node, QUERY_BOUNDARIES), shape.at[2]);
    places keys = find_places(graph, optional(node, KEY_BOUNDARIES), shape.at[3]);
    tn_value visible = optional(node, MASK);
    if (queries.document) {
        tn_value document = tn_broadcast_in_dim(queries.document, TN_DIMS(shape), TN_AXES(2));
        visible = tn_both(visible, tn_compare(document, TN_EQ, keys.document));
    }
    if (optional(node, KEY_LENGTHS)) {
        tn_value end = tn_broadcast_in_dim(optional(node, KEY_LENGTHS), TN_DIMS(shape), TN_AXES(0));
        visible =
            tn_both(visible, tn_compare(tn_iota(graph, TN_I32, TN_DIMS(shape), 3), TN_LT, end));
    }
    if (!tn_node_int(node, "causal")) {
        return visible;
    }
    tn_value own = tn_broadcast_in_dim(queries.position, TN_DIMS(shape), TN_AXES(2));
    if (!optional(node, OFFSET)) {
        return tn_both(visible, tn_compare(keys.position, TN_LE, own));
    }
    tn_value offset = tn_broadcast_in_dim(optional(node, OFFSET), TN_DIMS(shape), TN_AXES(0));
    return tn_both(visible, tn_compare(tn_sub(keys.position, own), TN_LE, offset));
}

/* ---- Products ---- */

/* [B, T, H, X] and [B, H, T, X], each as the other. */
static tn_value swap_heads(tn_value x) {
    return tn_swap_axes(x, 1, 2);
}

/* [B, Hq, Tq, X] as [B, Hkv, G, Tq, X]. */
static tn_value group(const tn_node *node, tn_value x) {
    int64_t key_heads = extent(node, KEYS, HEADS);
    int64_t sharing = tn_extent_div(tn_node_graph(node), extent(node, QUERIES, HEADS), key_heads);
    return tn_reshape(x, TN_SHAPE(extent(node, QUERIES, BATCH), key_heads, sharing,
                                  extent(node, QUERIES, TIME), tn_value_extent(x, 3)));
}

/* Contracts the last axis of `x` [B, Hq, Tq, X] with `axis` of the keys or the values. */
static tn_value per_query(const tn_node *node, tn_value x, tn_value per_key, int64_t axis,
                          tn_dtype dtype) {
    tn_product_options options = {.size = sizeof options, .dtype = dtype};
    tn_value product = tn_dot_general(group(node, x), (tn_dot_axes){TN_AXES(4), TN_AXES(0, 1)},
                                      per_key, (tn_dot_axes){&axis, 1, TN_AXES(0, 2)}, &options);
    tn_dims shape = tn_value_dims(x);
    shape.at[3] = tn_value_extent(product, -1);
    return tn_reshape(product, TN_DIMS(shape));
}

/* Sums `weights` [B, Hq, Tq, Tk] times `x` [B, Tq, Hq, X] over the queries, to [B, Tk, Hkv, X]. */
static tn_value per_key(const tn_node *node, tn_value weights, tn_value x) {
    tn_dot_axes axes = {TN_AXES(2, 3), TN_AXES(0, 1)};
    return swap_heads(
        tn_dot_general(group(node, weights), axes, group(node, swap_heads(x)), axes, NULL));
}

static tn_value masked_scores(const tn_node *node, tn_value q) {
    tn_value scores =
        per_query(node, swap_heads(q), node->operands[KEYS], WIDTH, tn_dtype_wide(q->type.dtype));
    return tn_mask_scores(visibility(node), tn_scale(scores, tn_node_real(node, "scale")));
}

/* Serves the primal and the forward role. */
static void decompose_attention(const tn_node *node, tn_value *out_results) {
    tn_dtype dtype = node->operands[QUERIES]->type.dtype;
    tn_exponentials parts = tn_exponentials_of(masked_scores(node, node->operands[QUERIES]), 3);
    tn_value sees = tn_compare_scalar(parts.total, TN_NE, 0);
    tn_value total = tn_where(sees, parts.total, tn_ones_like(parts.total));
    tn_value weights = tn_convert(tn_mul(parts.terms, tn_reciprocal(total)), dtype);
    if (node->role == TN_ROLE_FORWARD) {
        out_results[1] = tn_squeeze(tn_mask_scores(sees, tn_add(tn_log(total), parts.shift)), 3);
    }
    out_results[0] = swap_heads(per_query(node, weights, node->operands[VALUES], TIME, dtype));
}

static void attention_vjp(const tn_node *node, tn_value *out_results) {
    tn_dtype dtype = node->operands[QUERIES]->type.dtype;
    /* Without the barrier these scores would merge with those of the forward pass, which would then
     * stay in memory. */
    tn_value q;
    tn_optimization_barrier(&node->operands[QUERIES], 1, &q);
    tn_value seed = tn_role_seed(node);

    tn_value scores = masked_scores(node, q);
    tn_value weight_gradient =
        per_query(node, swap_heads(seed), node->operands[VALUES], WIDTH, tn_dtype_wide(dtype));
    tn_value normaliser = tn_unsqueeze(tn_role_saved(node, 1), 3);
    normaliser = tn_mask(tn_compare_scalar(normaliser, TN_NE, -INFINITY), normaliser);
    tn_value weights = tn_exp(tn_sub(scores, normaliser));
    tn_value expected = tn_sum(tn_mul(weights, weight_gradient), TN_AXES(3), true);
    tn_value score_gradient = tn_mul(weights, tn_sub(weight_gradient, expected));
    score_gradient = tn_convert(tn_scale(score_gradient, tn_node_real(node, "scale")), dtype);
    weights = tn_convert(weights, dtype);

    if (tn_role_wants(node, QUERIES)) {
        *out_results++ =
            swap_heads(per_query(node, score_gradient, node->operands[KEYS], TIME, dtype));
    }
    if (tn_role_wants(node, KEYS)) {
        *out_results++ = per_key(node, score_gradient, q);
    }
    if (tn_role_wants(node, VALUES)) {
        *out_results = per_key(node, weights, seed);
    }
}

/* ---- The definition ---- */

/* Counts every score, seen or not. */
static double attention_flops(const tn_node *node) {
    double flops = 2.0 * (double)(extent(node, KEYS, WIDTH) + extent(node, VALUES, WIDTH));
    tn_dims scores = score_shape(node->operands[QUERIES], node->operands[KEYS]);
    for (int32_t axis = 0; axis < scores.count; axis++) {
        flops *= (double)scores.at[axis];
    }
    return flops;
}

static tn_node *emit_attention(const tn_value *operands, bool causal, double scale) {
    return tn_emit_optional(TN_OP_ATTENTION, REQUIRED, operands, REQUIRED + OPTIONAL_COUNT,
                            TN_ATTRS(TN_INT("causal", causal), TN_REAL("scale", scale)));
}

static void sample_restrictions(tn_sampler *sampler, tn_dims scores, tn_value *out_optional) {
    int64_t keys = scores.at[3];
    tn_type per_row = {TN_I32, 1, scores.at};
    if (sampler->integer(sampler, 0, 2) == 0) {
        out_optional[MASK] = tn_sample_operand(sampler, (tn_type){TN_BOOL, 4, scores.at});
    }
    if (sampler->integer(sampler, 0, 2) == 0) {
        out_optional[OFFSET] = tn_sample_integers(sampler, per_row, -2, keys);
    }
    if (sampler->integer(sampler, 0, 2) == 0) {
        out_optional[KEY_LENGTHS] = tn_sample_integers(sampler, per_row, 0, keys + 1);
    }
    if (sampler->integer(sampler, 0, 2) == 0) {
        int64_t documents = sampler->integer(sampler, 1, 4);
        out_optional[QUERY_BOUNDARIES] =
            tn_sample_boundaries(sampler, TN_I32, documents, scores.at[2]);
        out_optional[KEY_BOUNDARIES] = tn_sample_boundaries(sampler, TN_I32, documents, keys);
    }
}

static tn_node *sample_attention(tn_sampler *sampler, const tn_op_def *def) {
    (void)def;
    int64_t q[4];
    q[BATCH] = sampler->integer(sampler, 1, 2);
    q[TIME] = sampler->extent(sampler, 1);
    int64_t k[4] = {q[BATCH], tn_sample_flag(sampler) ? q[TIME] : sampler->extent(sampler, 0)};
    k[HEADS] = sampler->integer(sampler, 1, 2);
    q[HEADS] = k[HEADS] * sampler->integer(sampler, 1, 3);
    /* Fused kernels tend to exist only for the usual widths. */
    bool usual = sampler->integer(sampler, 0, 3) == 0;
    q[WIDTH] = usual ? 16 << sampler->integer(sampler, 0, 2) : sampler->integer(sampler, 1, 9);
    k[WIDTH] = q[WIDTH];
    int64_t v[4] = {k[BATCH], k[TIME], k[HEADS],
                    usual ? k[WIDTH] : sampler->integer(sampler, 1, 9)};

    tn_value operands[REQUIRED + OPTIONAL_COUNT] = {0};
    operands[QUERIES] = tn_sample_within(sampler, (tn_type){sampler->dtype, 4, q}, 2);
    operands[KEYS] = tn_sample_within(sampler, (tn_type){sampler->dtype, 4, k}, 2);
    operands[VALUES] = tn_sample_within(sampler, (tn_type){sampler->dtype, 4, v}, 2);
    if (sampler->integer(sampler, 0, 3) != 0) {
        sample_restrictions(sampler, score_shape(operands[QUERIES], operands[KEYS]),
                            operands + REQUIRED);
    }
    bool causal = tn_sample_flag(sampler) || operands[REQUIRED + OFFSET];
    return emit_attention(operands, causal,
                          tn_sample_flag(sampler) ? 1 / sqrt((double)q[WIDTH]) : 0.75);
}

static const tn_op_def defs[] = {
    {
        .number = TN_OP_ATTENTION,
        .name = "tenon.attention",
        .summary = "softmax(scale * q k^T) v over the keys that each query sees, with grouped "
                   "heads; a query that sees none gives zeros.",
        .flags = TN_OP_COMPOSITE,
        .min_operands = REQUIRED,
        .max_operands = REQUIRED + OPTIONAL_COUNT,
        .dtypes = TN_FLOATS,
        .attrs = TN_ATTR_DEFS({"causal", TN_ATTR_INT, true}, {"scale", TN_ATTR_REAL, false},
                              {"optional", TN_ATTR_INT, true}),
        .accuracy = {.kind = TN_AS_COMPOSITE},
        .infer = infer_attention,
        .decompose = decompose_attention,
        .roles = &(const tn_roles){.residuals = attention_residuals,
                                   .forward = decompose_attention,
                                   .vjp = attention_vjp},
        .guard = guard_attention,
        .flops = attention_flops,
        .sample = sample_attention,
    },
};

const tn_op_family tn_attention_ops = {"Attention", defs, TN_COUNT_OF(defs)};

/* ---- The public call ---- */

static tn_value broadcast_optional(tn_value value, const int64_t *shape, size_t rank) {
    return value ? tn_broadcast_to(value, shape, rank) : NULL;
}

static tn_value batched_attention(tn_value q, tn_value k, tn_value v,
                                  const tn_attention_options *options) {
    tn_graph *graph = tn_value_graph(q);
    tn_value operands[REQUIRED + OPTIONAL_COUNT] = {q, k, v};
    double scale = options->scale;
    if (q->type.rank == 4 && k->type.rank == 4) {
        tn_dims scores = score_shape(q, k);
        tn_value *extra = operands + REQUIRED;
        extra[MASK] = broadcast_optional(options->mask, scores.at, 4);
        extra[OFFSET] = broadcast_optional(options->offset, scores.at, 1);
        extra[KEY_LENGTHS] = broadcast_optional(options->key_lengths, scores.at, 1);
        extra[QUERY_BOUNDARIES] = options->query_boundaries;
        extra[KEY_BOUNDARIES] =
            options->key_boundaries ? options->key_boundaries : options->query_boundaries;
        int64_t width = q->type.shape[WIDTH];
        if (scale == 0 && !tn_extent_is_known(width)) {
            return tn_graph_refuse(graph, "tenon.attention", operands, REQUIRED,
                                   "a symbolic head width needs an explicit scale");
        }
        if (scale == 0) {
            scale = 1 / sqrt(fmax((double)width, 1));
        }
    }
    return tn_result(graph, emit_attention(operands, options->causal, scale), 0);
}

tn_value tn_attention(tn_value q, tn_value k, tn_value v, const tn_attention_options *options) {
    tn_value poison;
    if (!tn_values_usable("tenon.attention", TN_VALUES(q, k, v), &poison)) {
        return poison;
    }
    tn_attention_options own;
    tn_options_copy(&own, sizeof own, options);
    if (q->type.rank != 3 || k->type.rank != 3 || v->type.rank != 3) {
        return batched_attention(q, k, v, &own);
    }
    return tn_squeeze(
        batched_attention(tn_unsqueeze(q, 0), tn_unsqueeze(k, 0), tn_unsqueeze(v, 0), &own), 0);
}
