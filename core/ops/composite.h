/* What the layers and losses share: their wide type, optional operands and the parts of a role. */
#ifndef TENON_CORE_OPS_COMPOSITE_H
#define TENON_CORE_OPS_COMPOSITE_H

#include "core/ops/rules.h"

static inline tn_value tn_widen(tn_value x) {
    return tn_convert(x, tn_dtype_wide(x->type.dtype));
}

/* Mixed precision: an f32 parameter in the 16-bit type `dtype`. Any other stays as it is. */
static inline tn_value tn_round_parameter(tn_value parameter, tn_dtype dtype) {
    bool mixed = parameter->type.dtype == TN_F32 && tn_dtype_is_half(dtype);
    return mixed ? tn_convert(parameter, dtype) : parameter;
}

/* `type` without its last axis. */
static inline tn_type tn_row_type(tn_type type, tn_dtype dtype) {
    return (tn_type){dtype, type.rank - 1, type.shape};
}

/* ---- Optional operands ---- */

/* Records `op` on those of `operands` that are not NULL. The first `required` must be there; which
 * of the others are goes into the attribute `optional`. */
tn_node *tn_emit_optional(tn_op op, size_t required, const tn_value *operands, size_t count,
                          const tn_attr *attrs, size_t attr_count);
/* For shape rules: `optional` agrees with the number of operands. */
bool tn_rule_optional(const tn_node *node, size_t required);
/* For shape rules: `value`, unless it is NULL, is a vector of `extent` elements in the type `dtype`
 * or its wide type. */
bool tn_rule_coefficients(const tn_node *node, const char *name, tn_value value, tn_dtype dtype,
                          int64_t extent);
/* The operand number of optional operand `which`; -1 if it is absent. */
int32_t tn_optional_position(const tn_node *node, size_t required, size_t which);

/* ---- Roles ---- */

/* In a JVP or a VJP: result `index` of the forward role, whose residuals follow its results. */
static inline tn_value tn_role_saved(const tn_node *node, size_t index) {
    return node->operands[(size_t)tn_node_int(node, "operand_count") + index];
}

/* The tangent of a JVP with one wanted operand, or the cotangent of a VJP with one float result. */
static inline tn_value tn_role_seed(const tn_node *node) {
    return node->operands[node->operand_count - 1];
}

/* ---- Rows ---- */

/* The parts of a softmax. Those that are the same along the axis keep it, with extent 1. */
typedef struct tn_exponentials {
    tn_value shift;   /* the maximum, or 0 if that is not finite; it has no derivative */
    tn_value shifted; /* x - shift */
    tn_value terms;   /* exp(shifted) */
    tn_value total;   /* of the terms */
} tn_exponentials;

tn_exponentials tn_exponentials_of(tn_value x, int64_t axis);

/* `x` where the condition holds, else -inf. A NULL condition always holds. */
tn_value tn_mask_scores(tn_value condition, tn_value x);
/* The conjunction, where NULL is true. */
tn_value tn_both(tn_value a, tn_value b);

/* ---- Packed documents ---- */

/* Records the data errors of boundaries that do not run from 0 to `total` without falling. */
void tn_guard_boundaries(tn_value boundaries, int64_t total, const char *message);
/* A run-time vector of boundaries for `documents` documents, some of them perhaps empty. */
tn_value tn_sample_boundaries(tn_sampler *sampler, tn_dtype dtype, int64_t documents,
                              int64_t total);

/* ---- For samplers ---- */

static inline bool tn_sample_flag(tn_sampler *sampler) {
    return sampler->integer(sampler, 0, 1) != 0;
}

/* An operand with finite elements from -`bound` to `bound`. */
static inline tn_value tn_sample_within(tn_sampler *sampler, tn_type type, double bound) {
    return sampler->operand(sampler, type, (tn_domain){-bound, bound, true});
}

/* NULL, or a vector that tn_rule_coefficients accepts. */
tn_value tn_sample_coefficients(tn_sampler *sampler, int64_t extent);
/* A run-time operand of integers from `low` to `high`. */
tn_value tn_sample_integers(tn_sampler *sampler, tn_type type, int64_t low, int64_t high);

#endif
