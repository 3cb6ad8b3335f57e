#include "core/autodiff/split.h"

#include "core/autodiff/linearize.h"
#include "core/autodiff/rules.h"
#include "core/base/status.h"

static bool *find_effects(const tn_block *block, const bool *linear) {
    bool *effects = TN_GRAPH_NEW(block->graph, bool, block->nodes.count);
    for (size_t i = 0; effects && i < block->nodes.count; i++) {
        const tn_node *node = block->nodes.items[i];
        effects[i] = node->has_effects && !(linear && linear[i]);
    }
    return effects;
}

/* Sets `active_results`, and packs the active tangents after the results. */
static size_t pack_results(tn_split *split, size_t carried, tn_value *results) {
    const tn_block *body = split->body;
    size_t count = body->results.count;
    for (size_t i = 0; i < body->results.count; i++) {
        tn_value tangent = results[body->results.count + i];
        split->active_results[i] = tangent || (i < carried && split->active_parameters[i]);
        if (split->active_results[i]) {
            results[count++] = tn_tangent_or_zeros(body->graph, tangent, results[i]->type);
        }
    }
    return count;
}

static const tn_block *record_joint(tn_split *split, size_t carried) {
    const tn_block *body = split->body;
    tn_graph *graph = body->graph;
    size_t count = body->parameters.count;
    tn_value *arguments = TN_GRAPH_NEW(graph, tn_value, 2 * (count + body->results.count));
    const bool *effects = find_effects(body, NULL);
    tn_block *joint = tn_block_begin(graph);
    if (!joint) {
        return NULL;
    }
    tn_value *tangents = arguments + count;
    tn_value *results = tangents + count;
    for (size_t i = 0; i < 2 * count; i++) {
        if (i < count || split->active_parameters[i - count]) {
            arguments[i] = tn_block_parameter(graph, body->parameters.items[i % count]->type);
        }
    }
    size_t result_count = 0;
    tn_body_copy copy;
    if (tn_body_copy_begin(&copy, body, arguments)) {
        tn_body_copy_record(&copy, effects, body->results.items, body->results.count, results);
        tn_linearize_copy(&copy, tangents, results + body->results.count);
        result_count = pack_results(split, carried, results);
    }
    return tn_block_end(graph, joint, results, result_count);
}

static bool *find_linear_nodes(const tn_split *split) {
    const tn_block *joint = split->joint;
    bool *linear = TN_GRAPH_NEW(joint->graph, bool, joint->nodes.count);
    if (!linear) {
        return NULL;
    }
    for (size_t i = split->body->parameters.count; i < joint->parameters.count; i++) {
        linear[joint->parameters.items[i]->node->index] = true;
    }
    for (size_t i = 0; i < joint->nodes.count; i++) {
        const tn_node *node = joint->nodes.items[i];
        for (uint32_t k = 0; k < node->operand_count; k++) {
            linear[i] = linear[i] || linear[node->operands[k]->node->index];
        }
    }
    return linear;
}

/* Whether making it again costs nothing, and keeping it would cost no less than its operands. */
static bool is_free(const tn_node *node) {
    switch (node->def->number) {
    case TN_OP_CONSTANT:
        return node->results[0].type.rank == 0;
    case TN_OP_BROADCAST:
    case TN_OP_EXTENT:
    case TN_OP_IOTA:
    case TN_OP_RESHAPE:
    case TN_OP_TRANSPOSE:
        return true;
    default:
        return false;
    }
}

static void find_residuals(tn_split *split, const bool *linear) {
    const tn_block *joint = split->joint;
    tn_graph *graph = joint->graph;
    bool *used = TN_GRAPH_NEW(graph, bool, joint->value_count);
    if (!used) {
        return;
    }
    for (size_t i = split->body->results.count; i < joint->results.count; i++) {
        used[joint->results.items[i]->id] = true;
    }
    for (size_t i = joint->nodes.count; i-- > 0;) {
        tn_node *node = joint->nodes.items[i];
        bool recorded = false;
        for (uint32_t k = 0; k < node->result_count; k++) {
            if (!used[node->results[k].id]) {
                continue;
            }
            recorded = linear[i] || is_free(node);
            if (!recorded && !TN_PUSH(&graph->arena, &split->residuals, &node->results[k])) {
                tn_graph_fail_with(graph, tn_out_of_memory());
            }
        }
        for (uint32_t k = 0; recorded && k < node->operand_count; k++) {
            used[node->operands[k]->id] = true;
        }
    }
}

bool tn_split_body(tn_split *split, const tn_block *body, const tn_value *tangents,
                   size_t carried) {
    tn_graph *graph = body->graph;
    *split = (tn_split){
        .body = body,
        .active_parameters = TN_GRAPH_NEW(graph, bool, body->parameters.count),
        .active_results = TN_GRAPH_NEW(graph, bool, body->results.count),
    };
    if (tn_graph_failed(graph)) {
        return false;
    }
    for (size_t i = 0; i < body->parameters.count; i++) {
        split->active_parameters[i] = tangents[i] != NULL;
    }
    for (bool settled = false; !settled;) {
        split->joint = record_joint(split, carried);
        if (!split->joint) {
            return false;
        }
        settled = memcmp(split->active_parameters, split->active_results, carried) == 0;
        memcpy(split->active_parameters, split->active_results, carried);
    }
    const bool *linear = find_linear_nodes(split);
    split->effects = find_effects(split->joint, linear);
    find_residuals(split, linear);
    return !tn_graph_failed(graph);
}

void tn_split_forward(const tn_split *split, const tn_value *arguments, const tn_value *extra,
                      size_t extra_count, tn_value *out_values) {
    const tn_block *joint = split->joint;
    size_t count = split->body->results.count;
    tn_value *wanted = TN_GRAPH_NEW(joint->graph, tn_value, count + extra_count);
    tn_body_copy copy;
    if (!tn_body_copy_begin(&copy, joint, NULL)) {
        tn_poison_all(joint->graph, out_values, count + extra_count);
        return;
    }
    for (size_t i = 0; i < split->body->parameters.count; i++) {
        copy.values[joint->parameters.items[i]->id] = arguments[i];
    }
    for (size_t i = 0; i < count + extra_count; i++) {
        wanted[i] = i < count ? joint->results.items[i] : extra[i - count];
    }
    tn_body_copy_record(&copy, split->effects, wanted, count + extra_count, out_values);
}

void tn_split_linear(const tn_split *split, const tn_value *residuals, const tn_value *tangents,
                     tn_value *out_tangents) {
    const tn_block *joint = split->joint;
    size_t count = split->body->results.count;
    size_t active = joint->results.count - count;
    tn_body_copy copy;
    if (!tn_body_copy_begin(&copy, joint, NULL)) {
        tn_poison_all(joint->graph, out_tangents, count);
        return;
    }
    for (size_t i = 0; i < split->residuals.count; i++) {
        copy.values[split->residuals.items[i]->id] = residuals[i];
    }
    size_t next = split->body->parameters.count;
    for (size_t i = 0; i < split->body->parameters.count; i++) {
        if (split->active_parameters[i]) {
            copy.values[joint->parameters.items[next++]->id] = tangents[i];
        }
    }
    tn_body_copy_record(&copy, NULL, joint->results.items + count, active, out_tangents);
    for (size_t i = count; i-- > 0;) {
        out_tangents[i] = split->active_results[i] ? out_tangents[--active] : NULL;
    }
}
