#include "core/compile/fuse/graph.h"

#include "core/compile/ir/call.h"

enum { MOST_FUSED_PIECES = 8 };

tn_use tn_use_through(tn_fuse_value *value, tn_layout layout) {
    tn_use use = {.value = value, .layout = layout, .relation = TN_SAME};
    if (!layout.strides && tn_layout_count(layout) == value->count) {
        return use;
    }
    tn_runs runs;
    tn_layout_runs(layout, &runs);
    int32_t at = runs.count;
    tn_space space = {1, 1, 1};
    if (at && runs.strides[at - 1] == 1) {
        space.inner = runs.extents[--at];
    }
    if (at && runs.strides[at - 1] == 0) {
        space.n = runs.extents[--at];
    }
    if (at && runs.strides[at - 1] == space.inner) {
        space.outer = runs.extents[--at];
    }
    bool fits = !at && space.outer * space.inner == value->count;
    use.relation = !fits ? TN_OTHER : space.n > 1 ? TN_SPREAD : TN_SAME;
    use.spread = space;
    return use;
}

static tn_use use_of(tn_fuse_value *const *values, tn_value shown) {
    tn_fuse_value *value = values[tn_view_base(shown)->id];
    value->uses++;
    return tn_use_through(value, tn_view_layout(shown));
}

static bool tests_equality(const tn_node *node) {
    tn_op op = node->def->number;
    return (op == TN_OP_COMPARE || op == TN_OP_COMPARE_TOTAL) &&
           tn_dtype_is_float(node->operands[0]->type.dtype) && !tn_value_splat(node->operands[0]) &&
           !tn_value_splat(node->operands[1]) && node->operands[0] != node->operands[1] &&
           tn_node_int(node, "direction") <= TN_NE;
}

/* Whether the plugin loads from tables at all. It sees each real fusion too. */
static bool takes_loads(tn_fuse_graph *graph) {
    const tn_target *target = graph->target;
    if (!graph->has_asked_about_loads && target->fuses &&
        tn_target_lists_fusion(target, TN_OP_INDEXED_FUSION)) {
        const tn_call_maker maker = {&graph->arena, target->device, target->call_flags};
        graph->takes_loads = tn_call_find_kernel(target->device, tn_call_for_lone_load(&maker));
    }
    graph->has_asked_about_loads = true;
    return graph->takes_loads;
}

/* A gather that comes after an update of its table stays a kernel, which can move before that. */
static bool is_fusible_gather(tn_fuse_graph *graph, const tn_fuse_node *node) {
    return node->op == TN_OP_ROW_GATHER && !node->operands[0].value->overwritten_at &&
           tn_dtype_in(node->results->type.dtype, graph->target->device->info.dtypes) &&
           takes_loads(graph);
}

static bool is_fusible_scatter(tn_fuse_graph *graph, const tn_fuse_node *node) {
    const tn_target *target = graph->target;
    if (node->op != TN_OP_ROW_SCATTER || !target->fuses || !node->operands[2].value->count ||
        !tn_target_lists_fusion(target, TN_OP_SCATTER_FUSION)) {
        return false;
    }
    const tn_call_maker maker = {&graph->scratch, target->device, target->call_flags};
    bool is_taken =
        tn_call_find_kernel(target->device, tn_call_for_lone_scatter(&maker, node->lowered));
    graph->arena.failed |= graph->scratch.failed;
    tn_arena_clear(&graph->scratch);
    return is_taken;
}

static void add_node(tn_fuse_graph *graph, const tn_node *lowered, tn_fuse_value **values) {
    tn_kind kind = tn_lowered_kind(graph->lowered, lowered);
    tn_fuse_node *node = &graph->nodes[graph->node_count++];
    *node = (tn_fuse_node){
        .lowered = lowered,
        .op = lowered->def->number,
        .kind = kind,
        .is_cheap =
            lowered->def->number != TN_OP_ROW_GATHER && !(lowered->def->flags & TN_OP_COSTLY),
        .operand_count = lowered->operand_count,
        .result_count = lowered->result_count,
        .limit = kind == TN_KIND_FUSIBLE && !graph->target->fuses,
        .operands = TN_NEW(&graph->arena, tn_use, lowered->operand_count),
        .results = TN_NEW(&graph->arena, tn_fuse_value, lowered->result_count),
    };
    if (graph->arena.failed) {
        return;
    }
    for (size_t i = 0; i < lowered->operand_count; i++) {
        node->operands[i] = use_of(values, lowered->operands[i]);
    }
    for (size_t i = 0; i < lowered->result_count; i++) {
        tn_type type = lowered->results[i].type;
        node->results[i] = (tn_fuse_value){
            .node = node,
            .type = type,
            .count = tn_type_count(type),
            .number = graph->value_count++,
            .same_as = kind == TN_KIND_BARRIER ? node->operands[i].value : NULL,
        };
        values[lowered->results[i].id] = &node->results[i];
    }
    if (kind == TN_KIND_FUSIBLE || node->op == TN_OP_PARAMETER ||
        (node->op == TN_OP_CONSTANT && node->results->count == 1)) {
        node->immediate = tn_body_node_for(lowered).immediate;
    }
    if (is_fusible_gather(graph, node)) {
        node->kind = TN_KIND_FUSIBLE;
        node->is_indirect = true;
        node->operands[0].value->is_pinned = true;
    }
    node->computes_updates = is_fusible_scatter(graph, node);
    bool is_exact = tests_equality(lowered);
    for (size_t i = 0; i < lowered->operand_count; i++) {
        tn_fuse_value *operand = node->operands[i].value;
        operand->is_pinned |= node->kind != TN_KIND_FUSIBLE && node->kind != TN_KIND_ASSEMBLE &&
                              !(node->computes_updates && i > 0);
        operand->is_exact |= is_exact;
        if (node->kind >= TN_KIND_KERNEL && !operand->overwritten_at &&
            tn_tied_result(lowered, i) >= 0) {
            operand->overwritten_at = (uint32_t)graph->node_count - 1;
        }
    }
}

void tn_fuse_graph_build(tn_fuse_graph *graph) {
    const tn_lowered *lowered = graph->lowered;
    const tn_block *block = lowered->block;
    bool *live = tn_lowered_liveness(lowered, &graph->arena);
    tn_fuse_value **values = TN_NEW(&graph->arena, tn_fuse_value *, block->value_count);
    graph->writes = TN_NEW(&graph->arena, tn_use, lowered->writes.count);
    if (graph->arena.failed) {
        return;
    }
    size_t count = 0;
    for (size_t i = 0; i < block->nodes.count; i++) {
        live[i] &= i >= lowered->kinds.count || lowered->kinds.items[i] != TN_KIND_VIEW;
        count += live[i];
    }
    graph->nodes = TN_NEW(&graph->arena, tn_fuse_node, count);
    for (size_t i = 0; i < block->nodes.count && !graph->arena.failed; i++) {
        tn_prefetch_node(block, i + TN_NODES_AHEAD);
        if (live[i]) {
            add_node(graph, block->nodes.items[i], values);
        }
    }
    for (size_t i = 0; i < lowered->writes.count && !graph->arena.failed; i++) {
        graph->writes[i] = use_of(values, lowered->writes.items[i].value);
        graph->writes[i].value->is_pinned = true;
        size_t slot = lowered->writes.items[i].slot;
        tn_fuse_value *old =
            slot < block->parameters.count ? values[block->parameters.items[slot]->id] : NULL;
        if (old) {
            old->is_updated = true;
        }
    }
}

/* Whether each piece is a box of neighbouring elements that no kernel writes in place. */
static bool has_plain_pieces(const tn_fuse_node *assembly) {
    int64_t dense[TN_MAX_RANK];
    tn_layout_strides(tn_dense_layout(assembly->results->type), dense);
    for (size_t i = 0; i < assembly->operand_count; i++) {
        tn_layout piece = tn_piece_layout(assembly->lowered, i);
        for (int32_t axis = 0; axis < piece.rank; axis++) {
            if (piece.shape[axis] > 1 && piece.strides[axis] != dense[axis]) {
                return false;
            }
        }
        if (assembly->operands[i].value->assembly) {
            return false;
        }
    }
    return assembly->operand_count <= MOST_FUSED_PIECES;
}

static size_t count_data_pieces(const tn_fuse_node *assembly) {
    size_t count = 0;
    for (size_t i = 0; i < assembly->operand_count; i++) {
        count += !tn_is_scalar_constant(assembly->operands[i].value);
    }
    return count;
}

/* Whether the first piece fills the result, so that a kernel for each would write places twice. */
static bool lies_on_whole(const tn_fuse_node *assembly) {
    return tn_layout_count(assembly->operands[0].layout) == assembly->results->count;
}

/* A fused assembly computes every piece at every point. So a large concatenation that must be
 * stored anyway is better off with a kernel for each piece. */
void tn_fuse_assemblies(tn_fuse_graph *graph) {
    enum { SMALL_IN_A_LOOP = 1 << 18 };
    int64_t small = graph->lowered->is_repeated ? SMALL_IN_A_LOOP : TN_SMALL_COUNT;
    for (size_t i = 0; i < graph->node_count; i++) {
        tn_fuse_node *node = &graph->nodes[i];
        if (node->kind == TN_KIND_ASSEMBLE && has_plain_pieces(node) &&
            (!node->results->is_pinned || node->results->count <= small ||
             count_data_pieces(node) == 1 || lies_on_whole(node)) &&
            takes_loads(graph)) {
            node->kind = TN_KIND_FUSIBLE;
            node->is_indirect = true;
        }
    }
}

void tn_fuse_limit(tn_fuse_graph *graph, tn_fuse_node *node, uint32_t limit) {
    graph->must_retry = true;
    for (size_t i = 1; node->computes_updates && i < node->operand_count; i++) {
        node->operands[i].value->is_pinned = true;
    }
    node->computes_updates = false;
    if (limit > 1 || !node->is_indirect) {
        node->limit = limit;
        return;
    }
    node->is_indirect = false;
    node->limit = 0;
    node->kind = node->op == TN_OP_ROW_GATHER ? TN_KIND_KERNEL : TN_KIND_ASSEMBLE;
    for (size_t i = 0; node->kind == TN_KIND_KERNEL && i < node->operand_count; i++) {
        node->operands[i].value->is_pinned = true;
    }
}
