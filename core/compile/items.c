#include "core/compile/plan.h"

static tn_kind kind_of(const tn_lowering *lowering, size_t index) {
    return index < lowering->kinds.count ? (tn_kind)lowering->kinds.items[index] : TN_KIND_LEAF;
}

static tn_use use_through(tn_cell *cell, tn_layout layout) {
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
    return use_through(cell, tn_view_layout(value));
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

static tn_draft *draft_item(const tn_drafting *drafting, const tn_node *node,
                            const tn_use *operands, size_t count) {
    tn_draft *draft = tn_draft_node(drafting, node, count - node->operand_count);
    for (size_t i = 0; i < count; i++) {
        tn_draft_set_view(drafting, draft, i, operands[i].cell->type.dtype, operands[i].layout);
    }
    return draft;
}

/* Whether the plugin takes the item's node on these operands, with its results where they go. */
static bool is_taken(tn_plan *plan, const tn_item *item, const tn_use *operands, size_t count) {
    tn_arena arena = {0};
    const tn_drafting drafting = {&arena, plan->compilation->device,
                                  plan->compilation->target->call_flags};
    tn_draft *draft = draft_item(&drafting, item->node, operands, count);
    for (size_t i = 0; i < item->node->result_count; i++) {
        const tn_cell *result = &item->results[i];
        if (result->placement) {
            tn_draft_set_view(&drafting, draft, count + i, result->type.dtype, *result->placement);
        }
    }
    bool answer = !arena.failed && tn_draft_find_kernel(drafting.device, draft);
    plan->arena->failed |= arena.failed;
    tn_arena_free(&arena);
    return answer;
}

/* `layout` in the shape of `type`, in the plan's memory, or NULL. */
static const tn_layout *reshaped(tn_plan *plan, tn_layout layout, tn_type type) {
    tn_layout *result = TN_NEW(plan->arena, tn_layout, 1);
    int64_t *strides = TN_NEW(plan->arena, int64_t, (size_t)type.rank);
    if (!result || !strides || !tn_layout_reshape(layout, type.shape, type.rank, strides)) {
        return NULL;
    }
    *result = (tn_layout){type.rank, type.shape, strides, layout.offset};
    return result;
}

/* Makes the sum item the product item, with an addend, where that saves a pass over memory. */
static void fold_sum(tn_plan *plan, tn_item *sum, tn_item *product) {
    size_t side = sum->operands[1].cell == product->results;
    const tn_use *addend = &sum->operands[!side];
    if (sum->operands[side].cell != product->results || sum->operands[side].relation != TN_SAME ||
        product->results->uses != 1) {
        return;
    }
    bool is_small = addend->cell->count < product->results->count;
    bool is_stored = addend->cell->item->kind != TN_KIND_FUSIBLE || addend->cell->is_pinned;
    if (is_small ? !sum->results->is_pinned : !is_stored) {
        return;
    }
    const tn_layout *layout = reshaped(plan, addend->layout, product->results->type);
    tn_use *operands = TN_NEW(plan->arena, tn_use, 3);
    if (!layout || !operands) {
        return;
    }
    memcpy(operands, product->operands, 2 * sizeof(*operands));
    operands[2] = use_through(addend->cell, *layout);
    if (is_taken(plan, product, operands, 3)) {
        addend->cell->is_pinned = true;
        sum->results->type = product->results->type;
        *sum = (tn_item){.node = product->node,
                         .kind = TN_KIND_KERNEL,
                         .operand_count = 3,
                         .operands = operands,
                         .results = sum->results};
        product->is_dropped = true;
    }
}

/* Lets a kernel write its result straight into the concatenation that alone uses it. */
static void place_pieces(tn_plan *plan, tn_item *assembly) {
    if (assembly->operands[0].layout.rank == 0 ||
        tn_layout_count(assembly->operands[0].layout) == assembly->results->count) {
        return;
    }
    for (size_t i = 0; i < assembly->operand_count; i++) {
        tn_cell *piece = assembly->operands[i].cell;
        const tn_item *maker = piece->item;
        if (maker->kind != TN_KIND_KERNEL || tn_item_op(maker) == TN_OP_ROW_SCATTER ||
            piece->uses != 1 || assembly->operands[i].relation != TN_SAME) {
            continue;
        }
        piece->placement = reshaped(plan, tn_piece_layout(assembly->node, i), piece->type);
        if (piece->placement && is_taken(plan, maker, maker->operands, maker->operand_count)) {
            piece->assembly = assembly->results;
        } else {
            piece->placement = NULL;
        }
    }
}

static void improve_items(tn_plan *plan) {
    /* Only the latest kernel moves to its sum, so that its operands live no longer. */
    tn_item *product = NULL;
    for (size_t i = 0; i < plan->item_count; i++) {
        tn_item *item = &plan->items[i];
        if (tn_item_op(item) == TN_OP_ADD && product && !product->is_dropped) {
            fold_sum(plan, item, product);
        } else if (item->kind == TN_KIND_ASSEMBLE) {
            place_pieces(plan, item);
        }
        if (item->kind >= TN_KIND_BARRIER && tn_item_op(item) != TN_OP_ADD) {
            product = tn_item_op(item) == TN_OP_PRODUCT && item->operand_count == 2 ? item : NULL;
        }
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
        if (live[i]) {
            add_item(plan, block->nodes.items[i], kind_of(lowering, i), cells);
        }
    }
    for (size_t i = 0; i < lowering->writes.count && !plan->arena->failed; i++) {
        plan->writes[i] = use_of(cells, lowering->writes.items[i].value);
        plan->writes[i].cell->is_pinned = true;
    }
    if (!plan->arena->failed && plan->compilation->simplifies && plan->compilation->target->fuses) {
        improve_items(plan);
    }
}
