/* The walk of lowering, and the order in which it tries each way to run a node. */
#include "core/compile/lower/lower.h"

#include "core/base/status.h"
#include "core/compile/lower/lowering.h"
#include "core/graph/extent.h"

/* Arrays of values up to this length are on the stack. */
enum { FEW_OPERANDS = 8, FEW_VALUES = 64 };

typedef struct known_node {
    const tn_node *node;
    tn_value results[];
} known_node;

void tn_lower_keep(tn_lowering *lowering, tn_node *node, tn_kind kind, tn_value *out_results) {
    tn_arena *arena = &lowering->graph->arena;
    tn_block *block = lowering->lowered.block;
    bool fits = true;
    while (fits && lowering->lowered.kinds.count < block->nodes.count) {
        fits = TN_PUSH(arena, &lowering->lowered.kinds, TN_KIND_LEAF);
    }
    node->index = (uint32_t)block->nodes.count;
    if (!fits || !TN_PUSH(arena, &lowering->lowered.kinds, kind) ||
        !TN_PUSH(arena, &block->nodes, node)) {
        tn_graph_fail_with(lowering->graph, tn_out_of_memory());
    }
    for (size_t i = 0; i < node->result_count; i++) {
        out_results[i] = &node->results[i];
    }
}

static void keep_on_whole_operands(tn_lowering *lowering, tn_node *node, tn_kind kind,
                                   tn_value *out_results) {
    for (size_t i = 0; i < node->operand_count; i++) {
        node->operands[i] = tn_lower_whole(lowering, node->operands[i]);
    }
    tn_lower_keep(lowering, node, kind, out_results);
}

static void lower_truncation(tn_lowering *lowering, const tn_node *node, tn_value *out_results) {
    tn_value x = node->operands[0];
    int64_t axis = tn_node_int(node, "axis");
    int64_t extent = tn_node_ints(node, "extent", NULL)[0];
    size_t symbol = (size_t)tn_extent_symbol(lowering->graph, extent);
    if (tn_extent_is_known(extent)) {
        tn_layout layout = tn_view_layout(x);
        int64_t strides[TN_MAX_RANK];
        tn_layout_strides(layout, strides);
        layout.strides = strides;
        layout.shape = node->results[0].type.shape;
        out_results[0] = tn_lower_view(lowering, tn_view_base(x), layout);
    } else if (lowering->is_body) {
        tn_rule_fail(node, "in a loop or a branch, the size must come from outside any body");
    } else if (symbol >= lowering->shared->symbol_count) {
        tn_rule_fail(node, "a size that a run computes is not supported in a custom op");
    } else {
        lowering->probed_size = node->operands[1];
        lowering->lowered.probe =
            (tn_probe){.is_needed = true, .symbol = symbol, .limit = x->type.shape[axis]};
    }
}

static bool lower_own_op(tn_lowering *lowering, tn_node *node, const bool *is_used,
                         tn_value *out_results) {
    switch (node->role == TN_ROLE_PRIMAL ? node->def->number : 0) {
    case TN_OP_CONSTANT:
        tn_lower_keep(lowering, node, TN_KIND_LEAF, out_results);
        return true;
    case TN_OP_ASSERT:
        tn_lower_assert(lowering, node);
        return true;
    case TN_OP_BARRIER:
        keep_on_whole_operands(lowering, node, TN_KIND_BARRIER, out_results);
        return true;
    case TN_OP_WHILE:
    case TN_OP_REPEAT:
        tn_lower_loop(lowering, node, is_used, out_results);
        return true;
    case TN_OP_CASE:
        if (!tn_lower_as_selects(lowering, node, out_results)) {
            tn_lower_control(lowering, node, out_results);
        }
        return true;
    default:
        if (node->def->run_on_host) {
            keep_on_whole_operands(lowering, node, TN_KIND_HOST, out_results);
            if (!tn_add_effect(node, &lowering->graph->arena, &lowering->shared->effects)) {
                tn_graph_fail_with(lowering->graph, tn_out_of_memory());
            }
        }
        return node->def->run_on_host != NULL;
    }
}

static void lower_guard(tn_lowering *lowering, const tn_node *node) {
    if (node->def->guard && !lowering->is_guarded && node->role <= TN_ROLE_FORWARD) {
        tn_block *scratch = tn_block_begin(lowering->graph);
        if (scratch) {
            node->def->guard(node);
            tn_lower_scratch(lowering, scratch, NULL, 0);
        }
    }
}

static void choose_lowering(tn_lowering *lowering, tn_node *node, const bool *is_used,
                            tn_value *out_results) {
    if (node->def->number == TN_OP_DYNAMIC_TRUNCATE && tn_shape_is_known(node->operands[0]->type)) {
        lower_truncation(lowering, node, out_results);
        return;
    }
    if (tn_node_has_open_extent(node)) {
        /* Only an op that holds the truncation which defines the extent can go on. */
        if (!node->has_effects || !tn_lower_decomposition(lowering, node, out_results)) {
            tn_rule_fail(node, "an extent has no value: no input of this run has it on an axis");
        }
        return;
    }
    bool simplifies = lowering->shared->simplifies;
    lower_guard(lowering, node);
    bool is_done = tn_lowering_has_stopped(lowering) ||
                   tn_simplify_empty(lowering, node, out_results) ||
                   (simplifies && tn_simplify(lowering, node, out_results)) ||
                   lower_own_op(lowering, node, is_used, out_results) ||
                   (simplifies && tn_lower_shape_op(lowering, node, out_results)) ||
                   tn_dispatch_to_plugin(lowering, node, out_results) ||
                   (!simplifies && tn_lower_shape_op(lowering, node, out_results)) ||
                   tn_lower_decomposition(lowering, node, out_results) ||
                   tn_dispatch_widened(lowering, node, out_results);
    if (!is_done) {
        tn_dispatch_to_reference(lowering, node, out_results);
    }
}

static bool is_known_as(const void *item, const void *node) {
    return tn_nodes_equal(((const known_node *)item)->node, node);
}

static uint64_t hash_node(const void *node) {
    return tn_node_hash(node);
}

static tn_memo_key key_of(const tn_node *node) {
    uint32_t latest = 0;
    for (size_t i = 0; i < node->operand_count; i++) {
        latest = node->operands[i]->id > latest ? node->operands[i]->id : latest;
    }
    return (tn_memo_key){latest, node, hash_node, is_known_as};
}

/* The lowered results of a node that has just been recorded, or NULL once lowering has stopped.
 * `is_used` is as for tn_lower_loop. */
static const tn_value *lower_recorded(tn_lowering *lowering, tn_node *node, const bool *is_used) {
    tn_graph *graph = lowering->graph;
    if (!node) {
        return NULL;
    }
    /* It enters the block again only if it is kept. */
    lowering->lowered.block->nodes.count--;
    if (node->def->flags & TN_OP_IN_PLACE) {
        tn_note_overwritten(lowering, node->operands[0]);
    }
    if (lowering->overwritten.count) {
        tn_isolate_old_operands(lowering, node);
    }
    bool merges =
        lowering->shared->simplifies && !(node->def->flags & TN_OP_DISTINCT) && !node->has_effects;
    known_node *known = merges ? tn_memo_find(&lowering->known, key_of(node)) : NULL;
    if (known) {
        return known->results;
    }
    known =
        tn_graph_allocate(graph, 1, sizeof(*known) + (node->result_count + 1) * sizeof(tn_value));
    if (!known) {
        return NULL;
    }
    known->node = node;
    choose_lowering(lowering, node, is_used, known->results);
    if (lowering->overwritten.count && node->def->number == TN_OP_ROW_GATHER) {
        tn_isolate_old_rows(lowering, node, known->results);
    }
    if (merges && !is_used && !tn_memo_add(&lowering->known, &graph->arena, key_of(node), known)) {
        tn_graph_fail_with(graph, tn_out_of_memory());
    }
    return tn_lowering_has_stopped(lowering) ? NULL : known->results;
}

tn_value tn_lower_spec(tn_lowering *lowering, const tn_node_spec *spec) {
    tn_node *node = tn_lowering_has_stopped(lowering) ? NULL : tn_emit_spec(lowering->graph, spec);
    lowering->depth++;
    const tn_value *results = lower_recorded(lowering, node, NULL);
    lowering->depth--;
    return results ? results[0] : lowering->graph->poison;
}

tn_value tn_lower_op(tn_lowering *lowering, tn_op op, const tn_value *operands,
                     size_t operand_count, const tn_attr *attrs, size_t attr_count) {
    const tn_node_spec spec = {
        lowering->graph->find_op(op), TN_ROLE_PRIMAL, operands, operand_count, attrs, attr_count};
    return tn_lower_spec(lowering, &spec);
}

/* Gives `values` the results of `first` and of its supersets up to `node`, which serves for them.
 */
static void lower_node(tn_lowering *lowering, const tn_node *first, const tn_node *node,
                       const bool *is_used, tn_value *values) {
    tn_graph *graph = lowering->graph;
    tn_value few[FEW_OPERANDS];
    tn_value *operands = node->operand_count <= FEW_OPERANDS
                             ? few
                             : TN_GRAPH_NEW(graph, tn_value, node->operand_count);
    if (!operands) {
        return;
    }
    for (size_t i = 0; i < node->operand_count; i++) {
        operands[i] = values[node->operands[i]->id];
    }
    const tn_value *results = NULL;
    if (!tn_node_keeps_its_types(node, operands)) {
        tn_node_spec spec = tn_import_spec(&lowering->shared->importer, node, operands);
        results = lower_recorded(lowering, tn_emit_spec(graph, &spec), is_used);
    } else if (lowering->shared->simplifies && tn_op_is_view(node->def->number)) {
        few[0] = tn_lower_view_op(lowering, node, operands[0]);
        results = few;
    } else {
        results = lower_recorded(lowering, tn_emit_copy(graph, node, operands), is_used);
    }
    if (results) {
        tn_serve_supersets(first, node, results, values);
    }
}

static void mark_used(bool *is_used, const tn_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        is_used[values[i]->id] = true;
    }
}

/* By value of the block. NULL once the graph has failed. */
static const bool *find_used(const tn_lowering *lowering, const tn_block *block, const bool *live) {
    const tn_subgraph *source = lowering->shared->source;
    bool *is_used = TN_GRAPH_NEW(lowering->graph, bool, block->value_count);
    if (!is_used) {
        return NULL;
    }
    for (size_t i = 0; i < block->nodes.count; i++) {
        const tn_node *node = block->nodes.items[i];
        mark_used(is_used, node->operands, live[i] ? node->operand_count : 0);
    }
    mark_used(is_used, block->results.items, block->results.count);
    if (block == source->block) {
        mark_used(is_used, source->outputs, source->output_count);
        for (size_t i = 0; i < source->assignment_count; i++) {
            mark_used(is_used, &source->assignments[i].value, 1);
        }
    }
    return is_used;
}

/* `values` has the lowered form of each parameter and variable, and gets the rest. */
static void lower_nodes(tn_lowering *lowering, const tn_block *block, const bool *live,
                        const tn_node *const *sparse_sums, tn_value *values) {
    const bool *is_used = NULL;
    for (size_t i = 0; i < block->nodes.count && !tn_lowering_has_stopped(lowering); i++) {
        const tn_node *first = block->nodes.items[i];
        if (block->graph != lowering->graph) {
            tn_prefetch_node(block, i + TN_NODES_AHEAD);
        }
        if (!live[i] || (first->result_count && values[first->results[0].id])) {
            continue;
        }
        if (sparse_sums && sparse_sums[i]) {
            tn_lower_sparse_sum(lowering, first, sparse_sums[i], values);
            continue;
        }
        const tn_node *node = tn_serving_superset(first, live);
        tn_op op = node->def->number;
        bool is_loop =
            (op == TN_OP_WHILE || op == TN_OP_REPEAT) && node == first && node->result_count;
        is_used = is_loop && !is_used ? find_used(lowering, block, live) : is_used;
        lower_node(lowering, first, node, is_loop && is_used ? &is_used[node->results->id] : NULL,
                   values);
    }
}

void tn_lower_body(tn_lowering *lowering, const tn_block *body, const bool *live,
                   const tn_value *arguments, tn_value *out_results, size_t count) {
    tn_graph *graph = lowering->graph;
    tn_value few[FEW_VALUES];
    tn_value *values = NULL;
    if (body && !tn_lowering_has_stopped(lowering)) {
        values = body->value_count <= FEW_VALUES
                     ? memset(few, 0, body->value_count * sizeof(tn_value))
                     : TN_GRAPH_NEW(graph, tn_value, body->value_count);
    }
    if (values) {
        size_t declared = body->parameters.count - body->captures.count;
        for (size_t i = 0; i < body->parameters.count; i++) {
            values[body->parameters.items[i]->id] =
                i < declared ? arguments[i] : body->captures.items[i - declared];
        }
        lowering->depth++;
        lower_nodes(lowering, body, live, NULL, values);
        lowering->depth--;
    }
    for (size_t i = 0; i < count; i++) {
        out_results[i] = !values || tn_lowering_has_stopped(lowering)
                             ? graph->poison
                             : values[body->results.items[i]->id];
    }
}

void tn_lower_block(tn_lowering *lowering, const tn_block *block, const bool *live,
                    const tn_node *const *sparse_sums, const tn_value *arguments,
                    tn_value *out_results) {
    tn_value *values = TN_GRAPH_NEW(lowering->graph, tn_value, block->value_count);
    if (!values) {
        return;
    }
    for (size_t i = 0; i < block->parameters.count; i++) {
        values[block->parameters.items[i]->id] = arguments[i];
    }
    lower_nodes(lowering, block, live, sparse_sums, values);
    for (size_t i = 0; i < block->results.count; i++) {
        out_results[i] = values[block->results.items[i]->id];
    }
}

void tn_lower_scratch(tn_lowering *lowering, tn_block *scratch, tn_value *values, size_t count) {
    scratch = tn_block_end(lowering->graph, scratch, values, count);
    tn_lower_body(lowering, scratch, tn_body_liveness(scratch), NULL, values, count);
}

static void add_parameters(tn_lowering *lowering, const tn_value *sources, size_t count,
                           tn_value *values) {
    for (size_t i = 0; i < count; i++) {
        tn_type type = tn_import_type(&lowering->shared->importer, tn_value_graph(sources[i]),
                                      sources[i]->type);
        values[sources[i]->id] = tn_block_add_parameter(lowering->lowered.block, type, NULL);
    }
}

static void lower_results(tn_lowering *lowering, const tn_subgraph *source,
                          const tn_value *values) {
    tn_assignment *assignments =
        TN_GRAPH_NEW(lowering->graph, tn_assignment, source->assignment_count);
    for (size_t i = 0; assignments && i < source->assignment_count; i++) {
        assignments[i].variable = values[source->assignments[i].variable->id];
        assignments[i].value = values[source->assignments[i].value->id];
    }
    for (size_t i = 0; i < source->output_count; i++) {
        tn_lower_output(lowering, values[source->outputs[i]->id],
                        source->ties ? source->ties[i] : -1);
    }
    if (assignments) {
        tn_lower_assignments(lowering, assignments, source->assignment_count);
    }
}

static void lower_program(tn_lowering *lowering, const tn_subgraph *source) {
    tn_graph *graph = lowering->graph;
    const tn_block *block = source->block;
    tn_value *values = TN_GRAPH_NEW(graph, tn_value, block->value_count);
    lowering->is_assigned =
        TN_GRAPH_NEW(graph, bool, block->parameters.count + source->variable_count + 1);
    lowering->lowered.block = tn_block_begin(graph);
    if (!lowering->lowered.block) {
        return;
    }
    add_parameters(lowering, block->parameters.items, block->parameters.count, values);
    add_parameters(lowering, source->variables, source->variable_count, values);
    tn_block_add_parameter(lowering->lowered.block, (tn_type){.dtype = TN_I32}, NULL);
    for (size_t i = 0; i < source->assignment_count && !graph->error; i++) {
        lowering->is_assigned[values[source->assignments[i].variable->id]->node->index] = true;
    }
    lower_nodes(lowering, block, source->live, NULL, values);
    if (lowering->probed_size) {
        tn_value size = lowering->probed_size;
        lowering->probed_size = NULL;
        tn_lower_output(lowering, size, -1);
    } else if (!graph->error) {
        lower_results(lowering, source, values);
    }
    tn_block_end(graph, lowering->lowered.block, NULL, 0);
}

const tn_lowered *tn_lower(const tn_target *target, const tn_subgraph *source,
                           const int64_t *symbols, tn_graph *graph) {
    tn_lowering *lowering = TN_GRAPH_NEW(graph, tn_lowering, 1);
    if (!lowering) {
        return NULL;
    }
    const tn_graph *recorded = source->block->graph;
    tn_lowering_shared shared = {
        .target = target,
        .source = source,
        .device = target->device,
        .importer =
            symbols ? tn_importer_new(recorded, graph, symbols) : (tn_importer){graph, NULL},
        .symbol_count = symbols ? tn_symbol_count(recorded) : 0,
        .simplifies = tn_target_simplifies(target),
        .fuses = tn_target_lists_fusion(target, TN_OP_FUSION),
    };
    graph->borrows_bytes = true;
    *lowering = (tn_lowering){.shared = &shared, .graph = graph};
    lower_program(lowering, source);
    tn_arena_free(&shared.calls);
    lowering->shared = NULL;
    return &lowering->lowered;
}
