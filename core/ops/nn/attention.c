/* Scaled dot-product attention. */
#include "core/ops/nn/attention.h"

#include "core/ops/table.h"

#include <math.h>
#include <tenon/nn.h>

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

static bool check_bias(const tn_node *node, tn_dims scores) {
    tn_value bias = optional(node, BIAS);
    tn_dtype dtype = node->operands[QUERIES]->type.dtype;
    if (bias && node->def->number == TN_OP_ATTENTION) {
        return tn_rule_fail(node, "only tenon.biased_attention takes a bias");
    }
    dtype = bias && bias->type.dtype == dtype ? dtype : tn_dtype_wide(dtype);
    return check_optional(node, BIAS, (tn_type){dtype, 4, scores.at},
                          "the bias must be [B, Hq, Tq, Tk], in q's type or f32 for a 16-bit q");
}

static bool check_fill(const tn_node *node) {
    if (!fills(node)) {
        return true;
    }
    double fill = tn_node_real(node, "fill");
    fill = node->operands[QUERIES]->type.dtype == TN_F64 ? fill : (float)fill;
    if (!(fill < INFINITY)) {
        return tn_rule_fail(node, "the fill must be finite or -inf");
    }
    if (optional(node, OFFSET) || optional(node, KEY_LENGTHS) || optional(node, QUERY_BOUNDARIES)) {
        return tn_rule_fail(node, "a fill goes with no offset, key lengths or boundaries");
    }
    int64_t queries = extent(node, QUERIES, TIME);
    int64_t keys = extent(node, KEYS, TIME);
    if (tn_node_int(node, "causal") && tn_extent_is_known(queries) && queries < keys) {
        return tn_rule_fail(node, "a causal fill needs at least as many queries as keys");
    }
    return true;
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
           check_boundaries(node) && check_bias(node, scores) && check_fill(node) &&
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
    tn_op op = operands[REQUIRED + BIAS] ? TN_OP_BIASED_ATTENTION : TN_OP_ATTENTION;
    return tn_emit_optional(op, REQUIRED, operands, REQUIRED + OPTIONAL_COUNT,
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

/* It is broadcast along some axes. */
static tn_value sample_bias(tn_sampler *sampler, tn_dims scores) {
    tn_dims own = scores;
    for (int32_t axis = 0; axis < own.count; axis++) {
        own.at[axis] = sampler->integer(sampler, 0, 2) == 0 ? 1 : own.at[axis];
    }
    tn_dtype dtype = tn_sample_flag(sampler) ? sampler->dtype : tn_dtype_wide(sampler->dtype);
    return tn_broadcast_to(tn_sample_within(sampler, (tn_type){dtype, 4, own.at}, 2),
                           TN_DIMS(scores));
}

static tn_node *sample_filled(tn_sampler *sampler, tn_value *operands, tn_dims scores) {
    static const double choices[] = {-1, -1e4, -2e38};
    operands[REQUIRED + BIAS] = tn_sample_flag(sampler) ? sample_bias(sampler, scores) : NULL;
    if (tn_sample_flag(sampler)) {
        operands[REQUIRED + MASK] = tn_sample_operand(sampler, (tn_type){TN_BOOL, 4, scores.at});
    }
    bool causal = tn_sample_flag(sampler) && scores.at[2] == scores.at[3];
    double fill = choices[sampler->integer(sampler, 0, TN_COUNT_OF(choices) - 1)];
    return tn_emit_optional(
        TN_OP_BIASED_ATTENTION, REQUIRED, operands, REQUIRED + OPTIONAL_COUNT,
        TN_ATTRS(TN_INT("causal", causal), TN_REAL("scale", 0.375), TN_REAL("fill", fill)));
}

static tn_node *sample_attention(tn_sampler *sampler, const tn_op_def *def) {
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
    tn_dims scores = score_shape(operands[QUERIES], operands[KEYS]);
    if (def->number == TN_OP_BIASED_ATTENTION) {
        if (tn_sample_flag(sampler)) {
            return sample_filled(sampler, operands, scores);
        }
        operands[REQUIRED + BIAS] = sample_bias(sampler, scores);
    }
    if (sampler->integer(sampler, 0, 3) != 0) {
        sample_restrictions(sampler, scores, operands + REQUIRED);
    }
    bool causal = tn_sample_flag(sampler) || operands[REQUIRED + OFFSET];
    return emit_attention(operands, causal,
                          tn_sample_flag(sampler) ? 1 / sqrt((double)q[WIDTH]) : 0.75);
}

static const tn_roles roles = {.residuals = attention_residuals,
                               .forward = tn_decompose_attention,
                               .jvp = tn_attention_jvp,
                               .vjp = tn_attention_vjp};

#define SHARED_FIELDS                                                                              \
    .flags = TN_OP_COMPOSITE, .min_operands = REQUIRED, .dtypes = TN_FLOATS,                       \
    .accuracy = {.kind = TN_AS_COMPOSITE}, .infer = infer_attention,                               \
    .decompose = tn_decompose_attention, .roles = &roles, .guard = guard_attention,                \
    .flops = attention_flops, .sample = sample_attention

static const tn_op_def defs[] = {
    {
        .number = TN_OP_ATTENTION,
        .name = "tenon.attention",
        .summary = "softmax(scale * q k^T) v over the keys that each query sees, with grouped "
                   "heads; a query that sees none gives zeros.",
        .max_operands = REQUIRED + BIAS,
        .attrs = TN_ATTR_DEFS({"causal", TN_ATTR_INT, true}, {"scale", TN_ATTR_REAL, false},
                              {"tf32", TN_ATTR_INT, true}, {"optional", TN_ATTR_INT, true}),
        SHARED_FIELDS,
    },
    {
        .number = TN_OP_BIASED_ATTENTION,
        .name = "tenon.biased_attention",
        .summary = "Attention with a bias added to the scaled scores; with `fill`, a key that is "
                   "not seen has that score and is weighed like any other; with `safe`, scores "
                   "that are all -inf weigh nothing.",
        .max_operands = REQUIRED + OPTIONAL_COUNT,
        .attrs = TN_ATTR_DEFS({"causal", TN_ATTR_INT, true}, {"scale", TN_ATTR_REAL, false},
                              {"fill", TN_ATTR_REAL, true}, {"safe", TN_ATTR_INT, true},
                              {"tf32", TN_ATTR_INT, true}, {"optional", TN_ATTR_INT, true}),
        SHARED_FIELDS,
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
        extra[BIAS] = broadcast_optional(options->bias, scores.at, 4);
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
    tn_graph_fail_with(tn_value_graph(q), TN_READ_OPTIONS(tn_attention_options, &own, options));
    if (q->type.rank != 3 || k->type.rank != 3 || v->type.rank != 3) {
        return batched_attention(q, k, v, &own);
    }
    return tn_squeeze(
        batched_attention(tn_unsqueeze(q, 0), tn_unsqueeze(k, 0), tn_unsqueeze(v, 0), &own), 0);
}
