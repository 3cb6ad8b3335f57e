/* Layer and RMS normalisation. The second is the first without the mean and the bias. */
#include "core/ops/composite.h"
#include "core/ops/table.h"

#include <math.h>
#include <tenon/nn.h>

enum { REQUIRED = 1, GAIN = 0, BIAS = 1 };

static bool is_centred(const tn_node *node) {
    return node->def->number == TN_OP_LAYER_NORM;
}

static bool infer_norm(tn_node *node) {
    tn_type type = node->operands[0]->type;
    double epsilon = tn_node_real(node, "epsilon");
    if (type.rank == 0) {
        return tn_rule_fail(node, "a scalar has no axis to normalise");
    }
    if (!isfinite(epsilon) || epsilon < 0) {
        return tn_rule_fail(node, "epsilon is %g, but must be finite and not negative", epsilon);
    }
    int64_t width = type.shape[type.rank - 1];
    return tn_rule_optional(node, REQUIRED) &&
           tn_rule_coefficients(node, "gain", tn_node_optional(node, REQUIRED, GAIN), type.dtype,
                                width) &&
           tn_rule_coefficients(node, "bias", tn_node_optional(node, REQUIRED, BIAS), type.dtype,
                                width) &&
           tn_rule_result(node, type);
}

static bool norm_residuals(tn_node *node) {
    tn_type type = node->operands[0]->type;
    tn_type rows = tn_row_type(type, tn_dtype_wide(type.dtype));
    return tn_rule_result(node, rows) && (!is_centred(node) || tn_rule_result(node, rows));
}

static tn_value row_mean(tn_value x) {
    return tn_mean(x, TN_AXES(-1), true);
}

static tn_value apply_gain(const tn_node *node, tn_value x) {
    tn_value gain = tn_node_optional(node, REQUIRED, GAIN);
    return gain ? tn_mul(x, tn_widen(gain)) : x;
}

/* Serves the primal and the forward role. */
static void decompose_norm(const tn_node *node, tn_value *out_results) {
    tn_value x = tn_widen(node->operands[0]);
    tn_value mean = is_centred(node) ? row_mean(x) : NULL;
    if (mean) {
        x = tn_sub(x, mean);
    }
    tn_value factor =
        tn_rsqrt(tn_add_scalar(row_mean(tn_mul(x, x)), tn_node_real(node, "epsilon")));
    tn_value result = apply_gain(node, tn_mul(x, factor));
    tn_value bias = tn_node_optional(node, REQUIRED, BIAS);
    if (bias) {
        result = tn_add(result, tn_widen(bias));
    }
    *out_results++ = tn_convert(result, node->operands[0]->type.dtype);
    if (node->role != TN_ROLE_FORWARD) {
        return;
    }
    if (mean) {
        *out_results++ = tn_squeeze(mean, -1);
    }
    *out_results = tn_squeeze(factor, -1);
}

static tn_value sum_rows(tn_value x, tn_value like) {
    tn_dims rows = tn_dims_range(0, x->type.rank - 1);
    return tn_convert(tn_reduce_named(x, TN_COMBINE_SUM, rows), like->type.dtype);
}

static void norm_vjp(const tn_node *node, tn_value *out_results) {
    tn_value x = tn_widen(node->operands[0]);
    if (is_centred(node)) {
        x = tn_sub(x, tn_unsqueeze(tn_role_saved(node, 1), -1));
    }
    tn_value factor = tn_unsqueeze(tn_role_saved(node, is_centred(node) ? 2 : 1), -1);
    tn_value normal = tn_mul(x, factor);
    tn_value seed = tn_widen(tn_role_seed(node));
    if (tn_role_wants(node, 0)) {
        tn_value scaled = apply_gain(node, seed);
        tn_value gradient = tn_sub(scaled, tn_mul(normal, row_mean(tn_mul(scaled, normal))));
        if (is_centred(node)) {
            gradient = tn_sub(gradient, row_mean(scaled));
        }
        *out_results++ = tn_convert(tn_mul(gradient, factor), node->operands[0]->type.dtype);
    }
    if (tn_role_wants(node, tn_optional_position(node, REQUIRED, GAIN))) {
        *out_results++ = sum_rows(tn_mul(seed, normal), tn_node_optional(node, REQUIRED, GAIN));
    }
    if (tn_role_wants(node, tn_optional_position(node, REQUIRED, BIAS))) {
        *out_results = sum_rows(seed, tn_node_optional(node, REQUIRED, BIAS));
    }
}

static double norm_flops(const tn_node *node) {
    return (is_centred(node) ? 7.0 : 4.0) * (double)tn_type_count(node->operands[0]->type);
}

static tn_node *emit_norm(tn_op op, tn_value x, tn_value gain, tn_value bias, double epsilon) {
    return tn_emit_optional(op, REQUIRED, TN_VALUES(x, gain, bias),
                            TN_ATTRS(TN_REAL("epsilon", epsilon)));
}

static tn_node *sample_norm(tn_sampler *sampler, const tn_op_def *def) {
    tn_type type = tn_sample_type(sampler, 1, 3, 1);
    if (tn_graph_failed(sampler->graph)) {
        return NULL;
    }
    /* A mean far from 0 shows a variance that is taken as a difference of squares. */
    double centre = sampler->integer(sampler, 0, 3) == 0 ? 30 : 0;
    tn_value x = sampler->operand(sampler, type, (tn_domain){centre - 3, centre + 3, true});
    int64_t width = type.shape[type.rank - 1];
    tn_value gain = tn_sample_coefficients(sampler, width);
    tn_value bias = def->number == TN_OP_LAYER_NORM ? tn_sample_coefficients(sampler, width) : NULL;
    return emit_norm(def->number, x, gain, bias, tn_sample_flag(sampler) ? 1e-5 : 0.25);
}

static const tn_roles roles = {
    .residuals = norm_residuals,
    .forward = decompose_norm,
    .vjp = norm_vjp,
};

#define NORM                                                                                       \
    .flags = TN_OP_COMPOSITE, .min_operands = REQUIRED, .dtypes = TN_FLOATS,                       \
    .attrs = TN_ATTR_DEFS({"epsilon", TN_ATTR_REAL, false}, {"optional", TN_ATTR_INT, true}),      \
    .accuracy = {.kind = TN_AS_COMPOSITE}, .infer = infer_norm, .decompose = decompose_norm,       \
    .roles = &roles, .flops = norm_flops, .sample = sample_norm

static const tn_op_def defs[] = {
    {
        .number = TN_OP_LAYER_NORM,
        .name = "tenon.layer_norm",
        .summary = "(x - mean) / sqrt(biased variance + epsilon) over the last axis, with an "
                   "optional gain and bias.",
        .max_operands = 3,
        NORM,
    },
    {
        .number = TN_OP_RMS_NORM,
        .name = "tenon.rms_norm",
        .summary = "x / sqrt(mean(x^2) + epsilon) over the last axis, with an optional gain.",
        .max_operands = 2,
        NORM,
    },
};

const tn_op_family tn_norm_ops = {"Normalisation", defs, TN_COUNT_OF(defs)};

tn_value tn_layer_norm(tn_value x, tn_value gain, tn_value bias, double epsilon) {
    return tn_result(tn_value_graph(x), emit_norm(TN_OP_LAYER_NORM, x, gain, bias, epsilon), 0);
}

tn_value tn_rms_norm(tn_value x, tn_value gain, double epsilon) {
    return tn_result(tn_value_graph(x), emit_norm(TN_OP_RMS_NORM, x, gain, NULL, epsilon), 0);
}
