#include "core/ops/combining.h"

size_t tn_node_own_count(const tn_node *node) {
    size_t captures = tn_node_capture_count(node);
    return captures < node->operand_count ? node->operand_count - captures : 0;
}

const tn_value *tn_node_captures(const tn_node *node, const char *name) {
    const tn_value *captures = node->operands + tn_node_own_count(node);
    for (uint32_t i = 0; i < node->attr_count && strcmp(node->attrs[i].name, name) != 0; i++) {
        if (node->attrs[i].kind == TN_ATTR_BLOCK) {
            captures += node->attrs[i].block->captures.count;
        }
    }
    return captures;
}

tn_combiner tn_node_combiner(const tn_node *node) {
    const tn_block *body = tn_node_block(node, "body");
    return body ? tn_block_combiner(body) : (tn_combiner)tn_node_int(node, "combiner");
}

tn_value *tn_node_arguments(const tn_node *node, const char *name) {
    const tn_block *body = tn_node_block(node, name);
    tn_value *arguments = TN_GRAPH_NEW(tn_node_graph(node), tn_value, body->parameters.count);
    if (arguments) {
        memcpy(arguments + body->parameters.count - body->captures.count,
               tn_node_captures(node, name), body->captures.count * sizeof(tn_value));
    }
    return arguments;
}

void tn_node_combine(const tn_node *node, const tn_value *accumulators, const tn_value *elements,
                     size_t count, tn_value *out_results) {
    tn_graph *graph = tn_node_graph(node);
    tn_combiner combiner = tn_node_combiner(node);
    if (combiner) {
        out_results[0] = tn_combine(combiner, accumulators[0], elements[0]);
        return;
    }
    tn_value *arguments = tn_node_arguments(node, "body");
    if (!arguments) {
        tn_store_results(graph, NULL, count, out_results);
        return;
    }
    memcpy(arguments, accumulators, count * sizeof(tn_value));
    memcpy(arguments + count, elements, count * sizeof(tn_value));
    tn_type type = elements[0]->type;
    tn_block_apply_elementwise(graph, tn_node_block(node, "body"), arguments, type.shape,
                               (size_t)type.rank, out_results);
}

bool tn_rule_combining(const tn_node *node, const tn_value *inputs, size_t count,
                       bool may_replace) {
    const tn_block *body = tn_node_block(node, "body");
    if (!body == !tn_attr_find(node->attrs, node->attr_count, "combiner")) {
        return tn_rule_fail(node, "it needs either a combiner or a body");
    }
    if (body) {
        return tn_rule_scalar_body(node, body, inputs, count, 2, inputs, count);
    }
    if (count != 1) {
        return tn_rule_fail(node, "a combiner takes one input");
    }
    return tn_rule_combiner(node, inputs[0]->type.dtype, may_replace);
}

bool tn_rule_one_shape(const tn_node *node, const tn_value *values, size_t count,
                       const char *what) {
    for (size_t i = 1; i < count; i++) {
        if (!tn_shape_matches(tn_node_graph(node), values[0]->type, values[i]->type)) {
            return tn_rule_fail(node, "the %s differ in shape", what);
        }
    }
    return true;
}

tn_block *tn_record_scalar_body(const tn_value *values, size_t count, size_t runs, size_t repeats,
                                size_t result_count, tn_function function, void *context) {
    tn_graph *graph = tn_value_graph(values[0]);
    size_t total = runs * count * repeats;
    tn_type *types = TN_GRAPH_NEW(graph, tn_type, total);
    if (!types) {
        return NULL;
    }
    for (size_t i = 0; i < total; i++) {
        types[i].dtype = values[i / repeats % count]->type.dtype;
    }
    return tn_block_record(graph, types, total, result_count, function, context);
}

void tn_sample_extremes(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                        void *context) {
    (void)graph;
    (void)context;
    out_results[0] = tn_maximum(arguments[0], arguments[2]);
    out_results[1] = tn_minimum(arguments[1], arguments[3]);
}

void tn_store_results(tn_graph *graph, const tn_node *node, size_t count, tn_value *out_results) {
    for (size_t i = 0; i < count; i++) {
        out_results[i] = graph ? tn_result(graph, node, i) : NULL;
    }
}
