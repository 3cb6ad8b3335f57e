#include "core/compile/rewrite/copy.h"

#include "core/base/status.h"

static tn_value *copy_nodes(tn_copier *copier, const tn_block *block, const bool *live);

static const tn_block *copy_body(tn_copier *copier, const tn_block *body) {
    tn_graph *graph = copier->importer.target;
    const bool *live = tn_block_liveness(body, &graph->arena);
    tn_graph_fail_with(graph, live ? NULL : tn_out_of_memory());
    tn_block *copy = tn_block_begin(graph);
    const tn_value *values = copy ? copy_nodes(copier, body, live) : NULL;
    copy = tn_block_end(graph, copy,
                        tn_map_values(graph, values, body->results.items, body->results.count),
                        body->results.count);
    if (copy) {
        copy->captures.count = body->captures.count;
    }
    return copy;
}

static const tn_node *copy_node(tn_copier *copier, const tn_node *node, const tn_value *operands) {
    tn_graph *graph = copier->importer.target;
    if (tn_node_keeps_its_types(node, operands)) {
        return tn_emit_copy(graph, node, operands);
    }
    if (!copier->visits_bodies || !tn_node_has_open_bodies(node)) {
        tn_node_spec spec = tn_import_spec(&copier->importer, node, operands);
        return tn_emit_spec(graph, &spec);
    }
    tn_attr *attrs = TN_GRAPH_NEW(graph, tn_attr, node->attr_count);
    for (size_t i = 0; attrs && i < node->attr_count; i++) {
        attrs[i] = node->attrs[i];
        if (attrs[i].kind == TN_ATTR_BLOCK) {
            attrs[i].block = copy_body(copier, attrs[i].block);
        } else {
            attrs[i] = tn_import_attr(&copier->importer, tn_node_graph(node), &attrs[i]);
        }
    }
    return tn_emit_spec(graph, &(tn_node_spec){node->def, node->role, operands, node->operand_count,
                                               attrs, node->attr_count});
}

/* As in lowering, the last live superset serves for the nodes before it, so the copy has no
 * supersets. */
static void copy_with_supersets(tn_copier *copier, const tn_node *first, const bool *live,
                                tn_value *values) {
    tn_graph *graph = copier->importer.target;
    const tn_node *node = tn_serving_superset(first, live);
    tn_value *results = TN_GRAPH_NEW(graph, tn_value, node->result_count);
    const tn_value *operands = tn_map_values(graph, values, node->operands, node->operand_count);
    const tn_node *copy = operands ? copy_node(copier, node, operands) : NULL;
    if (!copy) {
        return;
    }
    for (size_t i = 0; i < node->result_count; i++) {
        results[i] = &copy->results[i];
    }
    copier->copies = values;
    copier->visit(copier, node, live, copy, results);
    tn_serve_supersets(first, node, results, values);
}

static tn_value *copy_nodes(tn_copier *copier, const tn_block *block, const bool *live) {
    tn_graph *graph = copier->importer.target;
    tn_value *values = tn_import_parameters(&copier->importer, block);
    for (size_t i = 0; i < block->nodes.count && !graph->error; i++) {
        const tn_node *node = block->nodes.items[i];
        if (live[i] && !(node->result_count && values[node->results[0].id])) {
            copy_with_supersets(copier, node, live, values);
        }
    }
    return graph->error ? NULL : values;
}

tn_status tn_copy_subgraph(tn_copier *copier, tn_subgraph *source, tn_graph **out_graph) {
    tn_graph *graph = *out_graph = tn_graph_new();
    TN_TRY(tn_graph_status(graph));
    graph->borrows_bytes = true;
    copier->importer = tn_importer_new(source->block->graph, graph, NULL);
    const tn_value *values = copy_nodes(copier, source->block, source->live);
    tn_subgraph copy;
    tn_subgraph_map(source, graph, values, &copy);
    copy.variables = tn_map_values(graph, values, source->variables, source->variable_count);
    copy.variable_count = source->variable_count;
    TN_TRY(tn_graph_status(graph));
    for (size_t i = 0; i < copy.variable_count; i++) {
        ((bool *)copy.live)[copy.variables[i]->node->index] = true;
    }
    *source = copy;
    return NULL;
}
