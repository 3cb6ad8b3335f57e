/* A convolution of an input that a pad has spread out with zeros is one of a dilated input, which
 * lowers without multiplying them. The same goes for a reduction over windows. */
#include "core/compile/rewrite/pattern.h"
#include "core/ops/combining.h"
#include "core/ops/linalg/convolution.h"

#include <math.h>

static bool is_positive_zero(tn_value value) {
    double number = tn_splat_number(value);
    return number == 0 && !signbit(number);
}

bool tn_dilate_padded_input(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results) {
    (void)rewriter;
    const tn_node *pad = node->operands[0]->node;
    if (pad->def->number != TN_OP_PAD || !is_positive_zero(pad->operands[1])) {
        return false;
    }
    const int64_t *low = tn_node_ints(pad, "edge_padding_low", NULL);
    const int64_t *high = tn_node_ints(pad, "edge_padding_high", NULL);
    const int64_t *gaps = tn_node_ints(pad, "interior_padding", NULL);
    tn_convolution_form form = tn_convolution_read(node);
    tn_geometry *window = &form.window;
    bool spreads = false;
    for (int32_t i = 0; i < form.input_axes.count; i++) {
        int64_t axis = form.input_axes.at[i];
        if (low[axis] == 0 && high[axis] == 0 && gaps[axis] == 0) {
            continue;
        }
        int32_t spatial = i - TN_SPATIAL;
        const int64_t edges[] = {low[axis], high[axis]};
        for (size_t side = 0; side < 2; side++) {
            if (spatial < 0 || window->base_dilations.at[spatial] != 1 ||
                !tn_extent_is_known(edges[side]) || edges[side] < 0) {
                return false;
            }
            int64_t *own = &(side == 0 ? &window->low : &window->high)->at[spatial];
            *own = out_results ? tn_extent_add(tn_node_graph(node), *own, edges[side]) : *own;
        }
        window->base_dilations.at[spatial] = gaps[axis] + 1;
        spreads |= gaps[axis] > 0;
    }
    if (spreads && out_results) {
        out_results[0] = tn_convolution_emit(pad->operands[0], node->operands[1], &form);
    }
    return spreads;
}

bool tn_dilate_padded_window(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results) {
    (void)rewriter;
    const tn_node *pad = node->operands[0]->node;
    tn_combiner combiner = tn_node_combiner(node);
    if (pad->def->number != TN_OP_PAD || !tn_combiner_op(combiner) ||
        !tn_combiner_is_identity(combiner, pad->operands[1]) ||
        !tn_combiner_is_identity(combiner, node->operands[1])) {
        return false;
    }
    tn_geometry own = tn_node_geometry(node);
    tn_geometry window = own;
    window.low = tn_node_dims(pad, "edge_padding_low");
    window.high = tn_node_dims(pad, "edge_padding_high");
    const int64_t *gaps = tn_node_ints(pad, "interior_padding", NULL);
    bool spreads = false;
    for (int32_t axis = 0; axis < own.sizes.count; axis++) {
        if (own.base_dilations.at[axis] != 1 || own.low.at[axis] != 0 || own.high.at[axis] != 0) {
            return false;
        }
        window.base_dilations.at[axis] = gaps[axis] + 1;
        spreads |= gaps[axis] > 0;
    }
    if (spreads && out_results) {
        tn_node *spread = tn_emit_reduce_window(TN_VALUES(pad->operands[0], node->operands[1]),
                                                &window, TN_INT("combiner", combiner));
        out_results[0] = tn_result(tn_node_graph(node), spread, 0);
    }
    return spreads;
}
