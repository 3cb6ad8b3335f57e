#include "core/ops/composite.h"

#include <math.h>
#include <tenon/autodiff.h>

enum { MAX_OPERANDS = 9, MAX_ATTRS = 8 };

tn_node *tn_emit_optional(tn_op op, size_t required, const tn_value *operands, size_t count,
                          const tn_attr *attrs, size_t attr_count) {
    tn_value present[MAX_OPERANDS];
    size_t present_count = 0;
    int64_t optional = 0;
    for (size_t i = 0; i < count; i++) {
        if (i >= required && operands[i]) {
            optional |= INT64_C(1) << (i - required);
        }
        if (i < required || operands[i]) {
            present[present_count++] = operands[i];
        }
    }
    tn_attr all[MAX_ATTRS];
    memcpy(all, attrs, attr_count * sizeof *attrs);
    all[attr_count] = TN_INT("optional", optional);
    return tn_emit_node(tn_values_graph(operands, count), op, present, present_count, all,
                        attr_count + 1);
}

bool tn_rule_optional(const tn_node *node, size_t required) {
    uint64_t optional = (uint64_t)tn_node_int(node, "optional");
    if (optional >> (node->def->max_operands - required) != 0 ||
        required + (size_t)__builtin_popcountll(optional) != node->operand_count) {
        return tn_rule_fail(node, "`optional` needs a bit for each operand after the first %zu",
                            required);
    }
    return true;
}

bool tn_rule_coefficients(const tn_node *node, const char *name, tn_value value, tn_dtype dtype,
                          int64_t extent) {
    if (!value) {
        return true;
    }
    if (!tn_shape_matches(tn_node_graph(node), value->type, (tn_type){dtype, 1, &extent})) {
        return tn_rule_fail(node, "the %s must be a vector with an element per column", name);
    }
    if (value->type.dtype != dtype && value->type.dtype != tn_dtype_wide(dtype)) {
        return tn_rule_fail(node, "the %s must be %s%s", name, tn_dtype_name(dtype),
                            tn_dtype_is_half(dtype) ? " or f32" : "");
    }
    return true;
}

int32_t tn_optional_position(const tn_node *node, size_t required, size_t which) {
    uint64_t optional = (uint64_t)tn_node_int(node, "optional");
    if (!(optional >> which & 1)) {
        return -1;
    }
    return (int32_t)required + __builtin_popcountll(optional & ((UINT64_C(1) << which) - 1));
}

tn_exponentials tn_exponentials_of(tn_value x, int64_t axis) {
    tn_exponentials parts;
    tn_value maximum = tn_max(tn_stop_gradient(x), &axis, 1, true);
    parts.shift = tn_mask(tn_is_finite(maximum), maximum);
    parts.shifted = tn_sub(x, parts.shift);
    parts.terms = tn_exp(parts.shifted);
    parts.total = tn_sum(parts.terms, &axis, 1, true);
    return parts;
}

tn_value tn_mask_scores(tn_value condition, tn_value x) {
    return condition ? tn_where(condition, x, tn_full_like(x, -INFINITY)) : x;
}

tn_value tn_both(tn_value a, tn_value b) {
    if (!a || !b) {
        return a ? a : b;
    }
    return tn_and(a, b);
}

void tn_guard_boundaries(tn_value boundaries, int64_t total, const char *message) {
    tn_graph *graph = tn_value_graph(boundaries);
    int64_t count = tn_value_extent(boundaries, 0);
    int64_t last = tn_extent_sub(graph, count, 1);
    tn_value end = tn_extent_value(graph, boundaries->type.dtype, total);
    tn_value starts = tn_compare_scalar(tn_slice_axis(boundaries, 0, 0, 1), TN_EQ, 0);
    tn_value ends = tn_compare(tn_slice_axis(boundaries, 0, last, count), TN_EQ, end);
    tn_value rises = tn_compare(tn_slice_axis(boundaries, 0, 0, last), TN_LE,
                                tn_slice_axis(boundaries, 0, 1, count));
    tn_assert(tn_and(tn_and(starts, ends), tn_all(rises, TN_ALL_AXES, false)), message);
}

tn_value tn_sample_boundaries(tn_sampler *sampler, tn_dtype dtype, int64_t documents,
                              int64_t total) {
    int64_t count = documents + 1;
    int64_t *elements = TN_GRAPH_NEW(sampler->graph, int64_t, (size_t)count);
    if (!elements) {
        return tn_result(sampler->graph, NULL, 0);
    }
    for (int64_t i = 1; i < documents; i++) {
        elements[i] = sampler->integer(sampler, elements[i - 1], total);
    }
    elements[documents] = total;
    return sampler->given(sampler, (tn_type){dtype, 1, &count}, elements);
}

tn_value tn_sample_coefficients(tn_sampler *sampler, int64_t extent) {
    int64_t choice = sampler->integer(sampler, 0, 2);
    if (choice == 0) {
        return NULL;
    }
    tn_dtype dtype = choice == 1 ? sampler->dtype : tn_dtype_wide(sampler->dtype);
    return tn_sample_within(sampler, (tn_type){dtype, 1, &extent}, 2);
}

tn_value tn_sample_integers(tn_sampler *sampler, tn_type type, int64_t low, int64_t high) {
    size_t count = (size_t)tn_type_count(type);
    int64_t *elements = TN_GRAPH_NEW(sampler->graph, int64_t, count);
    if (!elements) {
        return tn_result(sampler->graph, NULL, 0);
    }
    for (size_t i = 0; i < count; i++) {
        elements[i] = sampler->integer(sampler, low, high);
    }
    return sampler->given(sampler, type, elements);
}
