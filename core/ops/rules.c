#include "core/ops/rules.h"

#include <inttypes.h>

tn_dims tn_dims_from(const int64_t *items, size_t count) {
    tn_dims dims;
    dims.count = 0;
    for (size_t i = 0; i < count && i < TN_MAX_RANK; i++) {
        tn_dims_push(&dims, items[i]);
    }
    return dims;
}

void tn_dims_extend(tn_dims *dims, tn_dims more) {
    for (int32_t i = 0; i < more.count; i++) {
        tn_dims_push(dims, more.at[i]);
    }
}

tn_dims tn_dims_range(int64_t first, int64_t limit) {
    tn_dims dims = {0};
    for (int64_t item = first; item < limit; item++) {
        tn_dims_push(&dims, item);
    }
    return dims;
}

int32_t tn_dims_find(const tn_dims *dims, int64_t item) {
    for (int32_t i = 0; i < dims->count; i++) {
        if (dims->at[i] == item) {
            return i;
        }
    }
    return -1;
}

tn_dims tn_dims_others(tn_dims axes, int32_t rank) {
    tn_dims others;
    others.count = 0;
    for (int32_t axis = 0; axis < rank; axis++) {
        if (tn_dims_find(&axes, axis) < 0) {
            tn_dims_push(&others, axis);
        }
    }
    return others;
}

tn_dims tn_dims_inverse(tn_dims permutation) {
    tn_dims inverse = {.count = permutation.count};
    for (int32_t i = 0; i < permutation.count; i++) {
        inverse.at[permutation.at[i]] = i;
    }
    return inverse;
}

tn_dims tn_dims_extents(tn_type type, tn_dims axes) {
    /* An axis beyond the rank is one of a poisoned value. */
    for (int32_t i = 0; i < axes.count; i++) {
        axes.at[i] = axes.at[i] < type.rank ? type.shape[axes.at[i]] : 0;
    }
    return axes;
}

tn_dims tn_node_dims(const tn_node *node, const char *name) {
    int32_t count = 0;
    const int64_t *items = tn_node_ints(node, name, &count);
    return tn_dims_from(items, (size_t)count);
}

bool tn_values_usable(const char *name, const tn_value *values, size_t count,
                      tn_value *out_poison) {
    tn_graph *graph = values ? tn_values_graph(values, count) : NULL;
    *out_poison = graph ? graph->poison : NULL;
    if (tn_graph_failed(graph)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!values[i] || tn_node_graph(values[i]->node) != graph) {
            tn_graph_fail(graph, "%s: operand %zu %s", name, i,
                          values[i] ? "belongs to another graph" : "is NULL");
            return false;
        }
    }
    return true;
}

bool tn_resolve_axis(const char *name, tn_value x, int32_t rank, int64_t *axis) {
    if (*axis < -rank || *axis >= rank) {
        tn_graph_refuse(tn_value_graph(x), name, &x, 1,
                        "axis %" PRId64 " is out of range for rank %d", *axis, rank);
        return false;
    }
    *axis += *axis < 0 ? rank : 0;
    return true;
}

bool tn_resolve_axes(const char *name, tn_value x, const int64_t *axes, size_t count,
                     tn_dims *out_axes) {
    out_axes->count = 0;
    if (count > 0 && !axes) {
        tn_graph_refuse(tn_value_graph(x), name, &x, 1, "the list of axes is NULL");
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        int64_t axis = axes[i];
        if (!tn_resolve_axis(name, x, x->type.rank, &axis)) {
            return false;
        }
        if (tn_dims_find(out_axes, axis) >= 0) {
            tn_graph_refuse(tn_value_graph(x), name, &x, 1, "axis %" PRId64 " is listed twice",
                            axis);
            return false;
        }
        tn_dims_push(out_axes, axis);
    }
    return true;
}

static bool common_shape(const tn_value *values, size_t count, tn_dims *out_shape) {
    const tn_graph *graph = tn_value_graph(values[0]);
    out_shape->count = 0;
    for (size_t i = 0; i < count; i++) {
        while (out_shape->count < values[i]->type.rank) {
            tn_dims_push(out_shape, 1);
        }
    }
    for (size_t i = 0; i < count; i++) {
        tn_type type = values[i]->type;
        int64_t *common = out_shape->at + (out_shape->count - type.rank);
        for (int32_t axis = 0; axis < type.rank; axis++) {
            if (common[axis] == 1) {
                common[axis] = type.shape[axis];
            } else if (type.shape[axis] != 1 &&
                       !tn_extent_matches(graph, common[axis], type.shape[axis])) {
                return false;
            }
        }
    }
    return true;
}

bool tn_broadcast_together(const char *name, tn_value *values, size_t count) {
    tn_value poison;
    if (!tn_values_usable(name, values, count, &poison)) {
        return false;
    }
    tn_graph *graph = tn_value_graph(values[0]);
    tn_dims shape;
    if (!common_shape(values, count, &shape)) {
        tn_graph_refuse(graph, name, values, count, "the shapes do not broadcast");
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = tn_broadcast_to(values[i], TN_DIMS(shape));
    }
    return !tn_graph_failed(graph);
}

bool tn_rule_axes(const tn_node *node, const char *name, int32_t rank) {
    int32_t count = 0;
    const int64_t *axes = tn_node_ints(node, name, &count);
    uint64_t seen = 0;
    for (int32_t i = 0; i < count; i++) {
        if (axes[i] < 0 || axes[i] >= rank) {
            return tn_rule_fail(node, "axis %" PRId64 " in %s is out of range for rank %d", axes[i],
                                name, rank);
        }
        if (seen >> axes[i] & 1) {
            return tn_rule_fail(node, "axis %" PRId64 " is listed twice in %s", axes[i], name);
        }
        seen |= UINT64_C(1) << axes[i];
    }
    return true;
}

bool tn_rule_length(const tn_node *node, const char *name, int32_t count) {
    int32_t actual = 0;
    tn_node_ints(node, name, &actual);
    return actual == count ||
           tn_rule_fail(node, "%s has %d entries instead of %d", name, actual, count);
}

bool tn_rule_dtype(const tn_node *node, uint64_t dtypes, tn_dtype *out_dtype) {
    int64_t dtype = tn_node_int(node, "dtype");
    *out_dtype = dtype >= TN_BOOL && dtype <= TN_F64 ? (tn_dtype)dtype : 0;
    if (!*out_dtype) {
        return tn_rule_fail(node, "%" PRId64 " is not an element type", dtype);
    }
    return tn_dtype_in(*out_dtype, dtypes) ||
           tn_rule_fail(node, "the result cannot be %s", tn_dtype_name(*out_dtype));
}

bool tn_infer_same(tn_node *node) {
    return tn_rule_result(node, node->operands[0]->type);
}

void tn_decompose_identity(const tn_node *node, tn_value *out_results) {
    out_results[0] = node->operands[0];
}

void tn_transpose_self(const tn_node *node, const bool *linear, const tn_value *cotangents,
                       tn_value *out_cotangents) {
    (void)linear;
    out_cotangents[0] = tn_result(tn_node_graph(node), tn_emit_like(node, cotangents), 0);
}

double tn_no_flops(const tn_node *node) {
    (void)node;
    return 0;
}

double tn_type_bound(const tn_graph *graph, tn_type type) {
    double count = 1;
    for (int32_t axis = 0; axis < type.rank; axis++) {
        count *= (double)tn_extent_bound(graph, type.shape[axis]);
    }
    return count;
}

tn_value tn_mask(tn_value condition, tn_value x) {
    return tn_where(condition, x, tn_scalar(tn_value_graph(x), tn_value_dtype(x), 0));
}

tn_value tn_pin_extent(tn_value x, int32_t axis, int64_t extent) {
    tn_dims shape = tn_value_dims(x);
    if (axis < 0 || axis >= shape.count || tn_extent_is_known(shape.at[axis])) {
        return x;
    }
    shape.at[axis] = extent;
    return tn_reshape(x, TN_DIMS(shape));
}

tn_value tn_sample_operand(tn_sampler *sampler, tn_type type) {
    return sampler->operand(sampler, type, (tn_domain){0});
}

tn_dims tn_sample_order(tn_sampler *sampler, int32_t rank) {
    tn_dims order = {.count = rank};
    tn_sample_permutation(sampler, rank, order.at);
    return order;
}
