/* JAX interleaves two tensors, in each level of an associative scan, by spreading both over zeros
 * and adding. That is five passes over memory. Joining them along a new axis is one. */
#include "core/compile/lower/lowering.h"

#include <tenon/ops.h>

/* The axis along which the assembly has a tensor at every other place from `start` on, and one
 * constant between. -1 if it is no such thing. */
static int32_t spread_axis(const tn_lowering *lowering, const tn_node *assembly, int64_t start) {
    tn_type type = assembly->results->type;
    if (tn_lowered_kind(&lowering->lowered, assembly) != TN_KIND_ASSEMBLE ||
        assembly->operand_count != 2 || !tn_value_splat(assembly->operands[0]) ||
        tn_type_count(assembly->operands[0]->type) != tn_type_count(type)) {
        return -1;
    }
    int64_t dense[TN_MAX_RANK];
    tn_layout_strides(tn_dense_layout(type), dense);
    tn_layout piece = tn_piece_layout(assembly, 1);
    int32_t found = -1;
    for (int32_t axis = 0; axis < type.rank; axis++) {
        if (piece.shape[axis] == type.shape[axis]) {
            continue;
        }
        if (found >= 0 || 2 * piece.shape[axis] != type.shape[axis] ||
            piece.strides[axis] != 2 * dense[axis] || piece.offset != start * dense[axis]) {
            return -1;
        }
        found = axis;
    }
    return found;
}

/* What the sum has at the places of `own`'s tensor, with a new axis after `axis`. */
static tn_value own_places(const tn_node *own, const tn_node *other, int32_t axis) {
    tn_value x = own->operands[1];
    tn_value fill = tn_constant(tn_value_graph(x), x->type.dtype, TN_SCALAR,
                                tn_value_splat(other->operands[0]));
    return tn_unsqueeze(tn_add(x, fill), axis + 1);
}

tn_value tn_add_interleaved(tn_lowering *lowering, const tn_node *sum) {
    tn_type type = sum->results->type;
    for (size_t side = 0; side < 2 && type.rank < TN_MAX_RANK; side++) {
        const tn_node *even = sum->operands[side]->node;
        const tn_node *odd = sum->operands[1 - side]->node;
        int32_t axis = spread_axis(lowering, even, 0);
        if (axis >= 0 && spread_axis(lowering, odd, 1) == axis) {
            tn_block *scratch = tn_block_begin(lowering->graph);
            tn_value pairs = tn_concatenate(
                TN_VALUES(own_places(even, odd, axis), own_places(odd, even, axis)), axis + 1);
            tn_value joined = tn_reshape(pairs, type.shape, (size_t)type.rank);
            tn_lower_scratch(lowering, scratch, &joined, 1);
            return joined;
        }
    }
    return NULL;
}
