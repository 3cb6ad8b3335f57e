#include "core/ops/indexing/key_sort.h"

#include "core/ops/combining.h"
#include "core/ops/indexing/row_numbers.h"
#include "core/ops/indexing/top_k.h"
#include "core/ops/table.h"

#include <inttypes.h>
#include <math.h>
#include <tenon/indexing.h>

static tn_node *emit_key_sort(tn_value keys, tn_key_sort request) {
    const tn_value operands[] = {keys, request.payload};
    return tn_emit_node(tn_value_graph(keys), TN_OP_KEY_SORT, operands, request.payload ? 2 : 1,
                        TN_ATTRS(TN_INT("descending", request.order.descends),
                                 TN_INT("total_order", request.order.is_total),
                                 TN_INT("k", request.k), TN_INT("keys", request.gives_keys),
                                 TN_INT("places", request.gives_places)));
}

tn_sorted tn_sort_by_key(tn_value keys, tn_key_sort request) {
    tn_graph *graph = tn_value_graph(keys);
    tn_node *node = emit_key_sort(keys, request);
    bool carries = request.gives_places || request.payload;
    return (tn_sorted){request.gives_keys ? tn_result(graph, node, 0) : NULL,
                       carries ? tn_result(graph, node, request.gives_keys) : NULL};
}

tn_value tn_key_precedes(tn_value a, tn_value b, tn_key_order order) {
    const tn_value pair[] = {order.descends ? b : a, order.descends ? a : b};
    if (!tn_dtype_is_float(tn_value_dtype(a))) {
        return tn_compare(pair[0], TN_LT, pair[1]);
    }
    if (order.is_total) {
        return tn_emit(tn_value_graph(a), TN_OP_COMPARE_TOTAL, pair, 2,
                       TN_ATTRS(TN_INT("direction", TN_LT)));
    }
    tn_value is_less = tn_compare(pair[0], TN_LT, pair[1]);
    return tn_or(is_less, tn_and(tn_is_nan(pair[1]), tn_not(tn_is_nan(pair[0]))));
}

static tn_key_sort request_of(const tn_node *node) {
    return (tn_key_sort){
        .order = {tn_node_int(node, "descending") != 0, tn_node_int(node, "total_order") != 0},
        .k = tn_node_int(node, "k"),
        .gives_keys = tn_node_int(node, "keys") != 0,
        .gives_places = tn_node_int(node, "places") != 0,
        .payload = node->operand_count > 1 ? node->operands[1] : NULL,
    };
}

static bool infer_key_sort(tn_node *node) {
    tn_graph *graph = tn_node_graph(node);
    tn_key_sort request = request_of(node);
    tn_dims shape = tn_value_dims(node->operands[0]);
    if (shape.count == 0) {
        return tn_rule_fail(node, "a scalar has no last axis");
    }
    int64_t *last = &shape.at[shape.count - 1];
    if (request.k < 0 || tn_extent_exceeds(graph, request.k, *last)) {
        return tn_rule_fail(node, "k is %" PRId64 ", outside 0 to the last extent", request.k);
    }
    if (tn_extent_exceeds(graph, *last, INT32_MAX)) {
        return tn_rule_fail(node, "the last axis is too long for i32 places");
    }
    if (request.payload ? request.gives_places : !request.gives_keys && !request.gives_places) {
        return tn_rule_fail(node, "it must give something, and not both a payload and places");
    }
    *last = request.k ? request.k : *last;
    tn_dtype carried = request.payload ? request.payload->type.dtype : TN_I32;
    return tn_rule_one_shape(node, node->operands, node->operand_count, "keys and payload") &&
           (!request.gives_keys ||
            tn_rule_result(node, tn_dims_type(node->operands[0]->type.dtype, &shape))) &&
           (!(request.payload || request.gives_places) ||
            tn_rule_result(node, tn_dims_type(carried, &shape)));
}

static void compare_keys(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                         void *context) {
    (void)graph;
    out_results[0] = tn_key_precedes(arguments[0], arguments[1], *(const tn_key_order *)context);
}

/* The given entries of each of `values` that the node has a result for. NULL stays NULL. */
static void take_results(const tn_node *node, const tn_value *values, tn_value places,
                         tn_value *out_results) {
    size_t count = 0;
    for (size_t i = tn_node_int(node, "keys") ? 0 : 1; i < node->operand_count; i++) {
        out_results[count++] = values[i] ? tn_take_along_axis(values[i], places, -1) : NULL;
    }
}

static void decompose_key_sort(const tn_node *node, tn_value *out_results) {
    tn_key_sort request = request_of(node);
    tn_value keys = node->operands[0];
    tn_type type = keys->type;
    if (request.k > 0 && !tn_shape_is_known(type)) {
        return;
    }
    if (request.k > 0 && request.k < type.shape[type.rank - 1]) {
        tn_value places = tn_select_places(keys, request.order, request.k);
        out_results[node->result_count - 1] = places;
        take_results(node, node->operands, places, out_results);
        return;
    }
    tn_value inputs[] = {keys, request.payload};
    if (request.gives_places) {
        inputs[1] =
            tn_iota(tn_node_graph(node), TN_I32, type.shape, (size_t)type.rank, type.rank - 1);
    }
    tn_sort_with(inputs, inputs[1] ? 2 : 1, -1, compare_keys, &request.order, inputs);
    memcpy(out_results, inputs + !request.gives_keys, node->result_count * sizeof(tn_value));
}

static void linearize_key_sort(const tn_node *node, const tn_value *tangents,
                               tn_value *out_tangents) {
    tn_key_sort request = request_of(node);
    request = (tn_key_sort){.order = request.order, .k = request.k, .gives_places = true};
    take_results(node, tangents, tn_sort_by_key(node->operands[0], request).carried, out_tangents);
}

static double key_sort_flops(const tn_node *node) {
    tn_type type = node->results[0].type;
    double kept = (double)type.shape[type.rank - 1];
    return (double)tn_type_count(node->operands[0]->type) * ceil(log2(fmax(kept, 2)));
}

static tn_node *sample_key_sort(tn_sampler *sampler, const tn_op_def *def) {
    (void)def;
    enum { NOTHING, PLACES, PAYLOAD };
    tn_type type = tn_sample_type(sampler, 1, 3, 0);
    tn_value keys = tn_sample_operand(sampler, type);
    int64_t carried = sampler->integer(sampler, NOTHING, PAYLOAD);
    tn_key_sort request = {.gives_places = carried == PLACES};
    request.order.descends = sampler->integer(sampler, 0, 1);
    request.order.is_total = sampler->integer(sampler, 0, 1);
    request.gives_keys = carried == NOTHING || sampler->integer(sampler, 0, 3) < 3;
    request.payload = carried == PAYLOAD ? tn_sample_operand(sampler, type) : NULL;
    if (sampler->integer(sampler, 0, 1)) {
        request.k = sampler->integer(sampler, 0, type.shape[type.rank - 1]);
    }
    return emit_key_sort(keys, request);
}

static const tn_op_def defs[] = {
    {
        .number = TN_OP_KEY_SORT,
        .name = "tenon.key_sort",
        .summary = "Sorts the last axis by one key, stably, with its places or a payload.",
        .min_operands = 1,
        .max_operands = 2,
        .attrs = TN_ATTR_DEFS({"descending", TN_ATTR_INT, false},
                              {"total_order", TN_ATTR_INT, false}, {"k", TN_ATTR_INT, false},
                              {"keys", TN_ATTR_INT, false}, {"places", TN_ATTR_INT, false}),
        .infer = infer_key_sort,
        .linearize = linearize_key_sort,
        .decompose = decompose_key_sort,
        .flops = key_sort_flops,
        .sample = sample_key_sort,
    },
};

const tn_op_family tn_key_sort_ops = {"Sorting by a key", defs, TN_COUNT_OF(defs)};
