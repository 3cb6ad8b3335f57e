#include "core/compile/plan.h"

static tn_kind kind_of(const tn_lowering *lowering, size_t index) {
    return index < lowering->kinds.count ? (tn_kind)lowering->kinds.items[index] : TN_KIND_LEAF;
}

tn_use tn_use_through(tn_cell *cell, tn_layout layout) {
    tn_use use = {.cell = cell, .layout = layout, .relation = TN_SAME};
    if (!layout.strides && tn_layout_count(layout) == cell->count) {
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
    bool fits = !at && space.outer * space.inner == cell->count;
    use.relation = !fits ? TN_OTHER : space.n > 1 ? TN_SPREAD : TN_SAME;
    use.spread = space;
    return use;
}

static tn_use use_of(tn_cell *const *cells, tn_value value) {
    tn_cell *cell = cells[tn_view_base(value)->id];
    cell->uses++;
    return tn_use_through(cell, tn_view_layout(value));
}

static bool tests_equality(const tn_node *node) {
    tn_op op = node->def->number;
    return (op == TN_OP_COMPARE || op == TN_OP_COMPARE_TOTAL) &&
           tn_dtype_is_float(node->operands[0]->type.dtype) && !tn_value_splat(node->operands[0]) &&
           !tn_value_splat(node->operands[1]) && node->operands[0] != node->operands[1] &&
           tn_node_int(node, "direction") <= TN_NE;
}

static void add_item(tn_plan *plan, const tn_node *node, tn_kind kind, tn_cell **cells) {
    tn_item *item = &plan->items[plan->item_count++];
    *item = (tn_item){
        .node = node,
        .kind = kind,
        .operand_count = node->operand_count,
        .operands = TN_NEW(plan->arena, tn_use, node->operand_count),
        .results = TN_NEW(plan->arena, tn_cell, node->result_count),
        .limit = kind == TN_KIND_FUSIBLE && !plan->compilation->target->fuses,
    };
    if (plan->arena->failed) {
        return;
    }
    for (size_t i = 0; i < node->operand_count; i++) {
        item->operands[i] = use_of(cells, node->operands[i]);
        item->operands[i].cell->is_pinned |= kind != TN_KIND_FUSIBLE && kind != TN_KIND_ASSEMBLE;
        item->operands[i].cell->is_exact |= tests_equality(node);
    }
    for (size_t i = 0; i < node->result_count; i++) {
        tn_type type = node->results[i].type;
        item->results[i] = (tn_cell){.item = item, .type = type, .count = tn_type_count(type)};
        item->results[i].same_as = kind == TN_KIND_BARRIER ? item->operands[i].cell : NULL;
        cells[node->results[i].id] = &item->results[i];
    }
}

void tn_plan_items(tn_plan *plan) {
    const tn_lowering *lowering = plan->lowering;
    const tn_block *block = lowering->block;
    bool *live = TN_NEW(plan->arena, bool, block->nodes.count);
    tn_cell **cells = TN_NEW(plan->arena, tn_cell *, block->value_count);
    plan->writes = TN_NEW(plan->arena, tn_use, lowering->writes.count);
    if (plan->arena->failed) {
        return;
    }
    for (size_t i = 0; i < lowering->writes.count; i++) {
        live[lowering->writes.items[i].value->node->index] = true;
    }
    tn_spread_liveness(block, live, !lowering->probe.is_needed);
    size_t count = 0;
    for (size_t i = 0; i < block->nodes.count; i++) {
        live[i] &= kind_of(lowering, i) != TN_KIND_VIEW;
        count += live[i];
    }
    plan->items = TN_NEW(plan->arena, tn_item, count);
    for (size_t i = 0; i < block->nodes.count && !plan->arena->failed; i++) {
        tn_prefetch_node(block, i + TN_NODES_AHEAD);
        if (live[i]) {
            add_item(plan, block->nodes.items[i], kind_of(lowering, i), cells);
        }
    }
    for (size_t i = 0; i < lowering->writes.count && !plan->arena->failed; i++) {
        plan->writes[i] = use_of(cells, lowering->writes.items[i].value);
        plan->writes[i].cell->is_pinned = true;
    }
    if (!plan->arena->failed && plan->compilation->simplifies && plan->compilation->target->fuses) {
        tn_plan_epilogues(plan);
    }
}
