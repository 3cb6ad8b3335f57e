/* A sum of scatter-adds into zeros, as the gradient of a table that is gathered from twice is. One
 * scatter adds into the other's result instead, which saves a table and two passes over it. Such a
 * result holds no -0, so leaving out the addition of zeros changes no bit. */
#include "core/compile/rewrite/pattern.h"
#include "core/ops/combining.h"

#include <math.h>

enum { LONGEST_CHAIN = 64 };

static bool is_zeros(tn_value value) {
    double number = tn_splat_number(value);
    return number == 0 && !signbit(number);
}

static bool adds_updates(const tn_node *node) {
    return node->def->number == TN_OP_SCATTER && node->operand_count == 3 &&
           tn_node_combiner(node) == TN_COMBINE_SUM;
}

/* Whether it is one or more scatter-adds into zeros. */
static bool is_scattered_sum(tn_value value) {
    for (int steps = 0; steps < LONGEST_CHAIN && adds_updates(value->node); steps++) {
        value = value->node->operands[0];
        if (is_zeros(value)) {
            return true;
        }
    }
    return false;
}

/* A 16-bit scatter rounds its result once, which a chain of them would do for each. */
bool tn_chain_scatters(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results) {
    size_t later = node->operands[1]->node->index > node->operands[0]->node->index;
    const tn_node *moved = node->operands[later]->node;
    tn_value base = node->operands[!later];
    if (!adds_updates(moved) || !is_zeros(moved->operands[0]) || !is_scattered_sum(base) ||
        tn_dtype_is_half(base->type.dtype) || tn_rewriter_uses(rewriter, base) != 1 ||
        tn_rewriter_uses(rewriter, moved->results) != 1) {
        return false;
    }
    if (out_results) {
        const tn_value operands[] = {base, moved->operands[1], moved->operands[2]};
        out_results[0] = tn_result(tn_node_graph(node), tn_emit_like(moved, operands), 0);
    }
    return true;
}
