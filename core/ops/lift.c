/* Applying a scalar body to whole tensors. Each value of the body is either the same at every
 * element, and keeps its type, or varies: then it has one element in the body and the common shape
 * outside. */
#include "core/ops/rules.h"

typedef struct lifted {
    tn_value value;
    bool varies;
} lifted;

typedef struct lifter {
    tn_graph *graph;
    tn_dims shape;
} lifter;

static void lift_block(const lifter *self, const tn_block *body, const lifted *arguments,
                       lifted *out_results);

static bool has_one_element(tn_type type) {
    return tn_shape_is_known(type) && tn_type_count(type) == 1;
}

static tn_value spread(const lifter *self, lifted item) {
    if (item.varies) {
        return item.value;
    }
    return tn_broadcast_to(tn_reshape(item.value, TN_SCALAR), TN_DIMS(self->shape));
}

/* Evaluates every branch and selects, so the branches must have no effects. */
static void lift_case(const lifter *self, const tn_node *node, const lifted *operands,
                      lifted *out_results) {
    lifted *results = TN_GRAPH_NEW(self->graph, lifted, node->result_count);
    const lifted *captures = operands + node->operand_count;
    tn_value index = spread(self, operands[0]);
    for (size_t branch = node->attr_count; branch-- > 0 && results;) {
        const tn_block *body = node->attrs[branch].block;
        captures -= body->captures.count;
        lift_block(self, body, captures, results);
        for (size_t i = 0; i < node->result_count; i++) {
            tn_value value = spread(self, results[i]);
            if (branch + 1 < node->attr_count) {
                value = tn_where(tn_compare_scalar(index, TN_EQ, (double)branch), value,
                                 out_results[i].value);
            }
            out_results[i] = (lifted){value, true};
        }
    }
}

static bool only_moves_one_element(const tn_node *node) {
    tn_op op = node->def->number;
    return op == TN_OP_RESHAPE || op == TN_OP_BROADCAST || op == TN_OP_TRANSPOSE ||
           op == TN_OP_SLICE || op == TN_OP_REVERSE;
}

static bool works_per_element(const tn_node *node) {
    tn_op op = node->def->number;
    bool is_activation = op >= TN_OP_RELU && op <= TN_OP_SOFTPLUS;
    return (node->def->flags & TN_OP_ELEMENTWISE) || is_activation || op == TN_OP_ASSERT ||
           op == TN_OP_BARRIER || op == TN_OP_COPY || op == TN_OP_STOP_GRADIENT;
}

static void lift_node(const lifter *self, const tn_node *node, const lifted *operands,
                      lifted *out_results) {
    bool varies = false;
    for (size_t i = 0; i < node->operand_count; i++) {
        varies |= operands[i].varies;
    }
    bool is_scalar = true;
    for (size_t i = 0; i < node->result_count; i++) {
        is_scalar &= has_one_element(node->results[i].type);
    }
    if (varies && is_scalar && only_moves_one_element(node)) {
        out_results[0] = operands[0];
        return;
    }
    if (varies && is_scalar && node->def->number == TN_OP_CASE && !node->has_effects) {
        lift_case(self, node, operands, out_results);
        return;
    }
    if (varies && !(is_scalar && works_per_element(node))) {
        tn_graph_fail_with(self->graph,
                           tn_status_new(TN_UNSUPPORTED,
                                         "%s cannot be applied to the elements in a scalar body",
                                         node->def->name));
        return;
    }
    tn_value *values = TN_GRAPH_NEW(self->graph, tn_value, node->operand_count);
    for (size_t i = 0; values && i < node->operand_count; i++) {
        values[i] = varies ? spread(self, operands[i]) : operands[i].value;
    }
    const tn_node *copy = values ? tn_emit_like(node, values) : NULL;
    for (size_t i = 0; i < node->result_count; i++) {
        out_results[i] = (lifted){tn_result(self->graph, copy, i), varies};
    }
}

static void lift_block(const lifter *self, const tn_block *body, const lifted *arguments,
                       lifted *out_results) {
    lifted *values = TN_GRAPH_NEW(self->graph, lifted, body->value_count);
    for (size_t i = 0; values && i < body->parameters.count; i++) {
        values[body->parameters.items[i]->id] = arguments[i];
    }
    for (size_t n = 0; n < body->nodes.count && !tn_graph_failed(self->graph); n++) {
        const tn_node *node = body->nodes.items[n];
        lifted *operands =
            TN_GRAPH_NEW(self->graph, lifted, node->operand_count + node->result_count);
        if (!operands || node->def->number == TN_OP_PARAMETER) {
            continue;
        }
        for (size_t i = 0; i < node->operand_count; i++) {
            operands[i] = values[node->operands[i]->id];
        }
        lifted *results = operands + node->operand_count;
        lift_node(self, node, operands, results);
        for (size_t i = 0; i < node->result_count; i++) {
            values[node->results[i].id] = results[i];
        }
    }
    for (size_t i = 0; i < body->results.count; i++) {
        out_results[i] = tn_graph_failed(self->graph) ? (lifted){self->graph->poison, true}
                                                      : values[body->results.items[i]->id];
    }
}

void tn_block_apply_elementwise(tn_graph *graph, const tn_block *body, const tn_value *arguments,
                                const int64_t *shape, size_t rank, tn_value *out_results) {
    const lifter self = {graph, tn_dims_from(shape, rank)};
    size_t count = body->parameters.count;
    lifted *items = TN_GRAPH_NEW(graph, lifted, count + body->results.count);
    if (items) {
        for (size_t i = 0; i < count; i++) {
            bool is_capture = i >= count - body->captures.count;
            items[i] = (lifted){arguments[i], !is_capture && tn_value_rank(arguments[i]) > 0};
        }
        lift_block(&self, body, items, items + count);
    }
    for (size_t i = 0; i < body->results.count; i++) {
        out_results[i] = items ? spread(&self, items[count + i]) : graph->poison;
    }
}
