/* Folding what follows a kernel into it: a transpose, an addition, or a place in a concatenation.
 */
#include "core/compile/plan.h"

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
        tn_draft_set_view(&drafting, draft, count + i, result->type.dtype,
                          result->placement ? *result->placement : tn_dense_layout(result->type));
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

/* Makes one item of the sum and the product, with an addend, where that saves a pass over memory.
 * It takes the place of `kept`, which is either of them. */
static void fold_sum(tn_plan *plan, tn_item *sum, tn_item *product, tn_item *kept) {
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
    operands[2] = tn_use_through(addend->cell, *layout);
    if (is_taken(plan, product, operands, 3)) {
        addend->cell->is_pinned = true;
        sum->results->type = product->results->type;
        sum->results->item = kept;
        *kept = (tn_item){.node = product->node,
                          .kind = TN_KIND_KERNEL,
                          .operand_count = 3,
                          .operands = operands,
                          .results = sum->results};
        tn_item *dropped = kept == sum ? product : sum;
        dropped->kind = TN_KIND_LEAF;
        dropped->is_dropped = true;
    }
}

/* A sum moves back to a product of its own size whose addend is ready by then. */
static void fold_sum_early(tn_plan *plan, tn_item *sum) {
    const tn_cell *left = sum->operands[0].cell;
    const tn_cell *right = sum->operands[1].cell;
    tn_item *later = left->item > right->item ? left->item : right->item;
    if (left->item != right->item && left->count == right->count &&
        tn_item_op(later) == TN_OP_PRODUCT && later->operand_count == 2 && !later->is_dropped) {
        fold_sum(plan, sum, later, later);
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

/* The product whose result `cell` is, perhaps after conversions that nothing else sees. */
static tn_item *product_behind(const tn_cell *cell) {
    tn_item *item = cell->item;
    for (int steps = 0; steps < 2 && tn_item_op(item) == TN_OP_CONVERT; steps++) {
        if (item->operands[0].relation != TN_SAME || item->operands[0].cell->uses != 1) {
            return NULL;
        }
        item = item->operands[0].cell->item;
    }
    return tn_item_op(item) == TN_OP_PRODUCT && item->operand_count == 2 ? item : NULL;
}

/* Swaps the last two axes of a product's operand or result. `numbers` has room for six. */
static tn_layout swapped(tn_layout layout, int64_t *numbers) {
    int64_t strides[3];
    tn_layout_strides(layout, strides);
    memcpy(numbers,
           (const int64_t[]){layout.shape[0], layout.shape[2], layout.shape[1], strides[0],
                             strides[2], strides[1]},
           6 * sizeof(int64_t));
    return (tn_layout){3, numbers, numbers + 3, layout.offset};
}

static bool reads_transposed(const tn_use *use, const tn_item *product) {
    int64_t numbers[6];
    tn_runs wanted;
    tn_runs actual;
    tn_layout_runs(swapped(tn_dense_layout(product->node->results->type), numbers), &wanted);
    tn_layout_runs(use->layout, &actual);
    size_t bytes = (size_t)wanted.count * sizeof(int64_t);
    return wanted.count == actual.count && memcmp(wanted.extents, actual.extents, bytes) == 0 &&
           memcmp(wanted.strides, actual.strides, bytes) == 0;
}

/* Computes B' A' in place of A B. */
static bool transpose_product(tn_plan *plan, tn_item *product) {
    int64_t *numbers = TN_NEW(plan->arena, int64_t, 18);
    if (!numbers) {
        return false;
    }
    tn_type type = product->results->type;
    tn_use operands[2];
    for (size_t i = 0; i < 2; i++) {
        const tn_use *other = &product->operands[!i];
        operands[i] = tn_use_through(other->cell, swapped(other->layout, numbers + 6 * i));
    }
    product->results->type.shape = swapped(tn_dense_layout(type), numbers + 12).shape;
    if (!is_taken(plan, product, operands, 2)) {
        product->results->type = type;
        return false;
    }
    memcpy(product->operands, operands, sizeof(operands));
    return true;
}

/* Transposes each product that is only read transposed, as weight gradients often are. */
static void fold_transposes(tn_plan *plan) {
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < plan->item_count; i++) {
            for (size_t j = 0;
                 plan->items[i].kind != TN_KIND_KERNEL && j < plan->items[i].operand_count; j++) {
                tn_use *use = &plan->items[i].operands[j];
                tn_cell *cell = use->cell;
                tn_item *product = use->relation == TN_OTHER ? product_behind(cell) : NULL;
                if (!product || pass == 0) {
                    cell->transposed_uses += product && reads_transposed(use, product);
                    continue;
                }
                if (cell->transposed_uses == cell->uses && !cell->is_transposed) {
                    cell->is_transposed = transpose_product(plan, product);
                }
                if (cell->is_transposed) {
                    *use = tn_use_through(
                        cell, (tn_layout){.rank = use->layout.rank, .shape = use->layout.shape});
                }
            }
        }
    }
}

void tn_plan_epilogues(tn_plan *plan) {
    fold_transposes(plan);
    /* Only the latest kernel moves to its sum, so that its operands live no longer. */
    tn_item *product = NULL;
    for (size_t i = 0; i < plan->item_count; i++) {
        tn_item *item = &plan->items[i];
        if (tn_item_op(item) == TN_OP_ADD && product && !product->is_dropped) {
            fold_sum(plan, item, product, item);
        }
        if (tn_item_op(item) == TN_OP_ADD) {
            fold_sum_early(plan, item);
        } else if (item->kind == TN_KIND_ASSEMBLE) {
            place_pieces(plan, item);
        }
        if (item->kind >= TN_KIND_BARRIER && tn_item_op(item) != TN_OP_ADD) {
            product = tn_item_op(item) == TN_OP_PRODUCT && item->operand_count == 2 ? item : NULL;
        }
    }
}
