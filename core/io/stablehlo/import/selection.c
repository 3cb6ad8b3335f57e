/* The custom calls that pick the first entries in some order. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/indexing/key_sort.h"
#include "core/ops/rules.h"

#include <tenon/indexing.h>

/* The results' extent on `axis` if that is static; else what that operand holds. */
static bool read_count(const hlo_step *step, int64_t axis, size_t operand, int64_t *out_count) {
    const tn_type *first = step->op->results.items[0];
    if (axis < 0 || axis >= first->rank) {
        return tn_hlo_refuse(step, "the axis is missing or out of range");
    }
    *out_count = first->shape[axis];
    if (*out_count != HLO_DYNAMIC) {
        return true;
    }
    tn_attr count = {0};
    if (operand < step->operand_count && !tn_hlo_operand_extents(step, operand, "k", &count)) {
        return false;
    }
    *out_count = count.count == 1 ? count.ints[0] : 0;
    return count.count == 1 || tn_hlo_refuse(step, "nothing says how many entries it takes");
}

void tn_hlo_top_k(hlo_step *step) {
    int64_t k;
    if (!tn_hlo_arity(step, step->operand_count == 2 ? 2 : 1, 2, 0) ||
        !read_count(step, step->op->results.items[0]->rank - 1, 1, &k)) {
        return;
    }
    tn_value x = step->operands[0];
    if (tn_extent_is_known(k)) {
        step->results[0] = tn_top_k(x, k, &step->results[1]);
        return;
    }
    tn_sorted all = tn_sort_by_key(x, (tn_key_sort){.order = {.descends = true, .is_total = true},
                                                    .gives_keys = true,
                                                    .gives_places = true});
    step->results[0] = tn_slice_axis(all.keys, -1, 0, k);
    step->results[1] = tn_slice_axis(all.carried, -1, 0, k);
}

/* The operands are the inputs, a start for each, and perhaps k. The exact answer meets any target
 * of recall, and the compiler makes a partial sort of it. */
void tn_hlo_approximate_top_k(hlo_step *step) {
    size_t count = step->op->results.count;
    const hlo_literal *axis = tn_hlo_find_setting(step, "reduction_dim");
    if (count == 0 || step->operand_count < 2 * count || !axis || axis->kind != HLO_INTEGER) {
        tn_hlo_refuse(step, "it needs inputs, a start for each, and a reduction_dim");
        return;
    }
    int64_t k;
    if (!read_count(step, axis->integer, 2 * count, &k)) {
        return;
    }
    const tn_block *before = tn_hlo_called_body(step);
    const tn_node *sorted =
        tn_emit_with_bodies(step->graph, TN_OP_SORT, step->operands, count,
                            TN_ATTRS(TN_INT("dimension", axis->integer), TN_BLOCK("body", before)));
    for (size_t i = 0; i < count; i++) {
        step->results[i] = tn_slice_axis(tn_result(step->graph, sorted, i), axis->integer, 0, k);
    }
}
