/* An update of one box at a place that is known when compiling, as `u.at[1:-1, 1:-1].set(v)` is. As
 * an assembly of the tensor and the box it fuses with what computes either, and needs no indices.
 * It then writes the whole tensor, so a small box of a stored tensor stays a scatter, in place. */
#include "core/compile/lower/lowering.h"
#include "core/ops/combining.h"

enum {
    LARGE_PART = 4, /* a box is large if the tensor is at most this many times its size */
    MOST_LAYERS = 6,
};

typedef struct box {
    int64_t starts[TN_MAX_RANK];
    int64_t shape[TN_MAX_RANK];
    tn_value update;
    tn_combiner combiner;
} box;

/* Element `index` of a constant vector, which may be a concatenation of scalars. */
static bool read_index(tn_value indices, int64_t index, int64_t *out_number) {
    tn_value base = tn_whole_base(indices);
    const tn_node *node = base ? base->node : NULL;
    const void *elements = tn_value_splat(indices);
    if (elements) {
        index = 0;
    } else if (node && node->def->number == TN_OP_CONSTANT) {
        elements = tn_node_bytes(node, "value");
    } else if (node && node->def->number == TN_OP_ASSEMBLE &&
               node->operand_count == tn_type_count(base->type) &&
               tn_type_count(node->operands[0]->type) == 1) {
        elements = tn_value_splat(node->operands[index]);
        index = 0;
    }
    *out_number = elements ? tn_element_int(indices->type.dtype, elements, (size_t)index) : -1;
    return *out_number >= 0;
}

static bool find_slice_box(const tn_node *node, box *out_box) {
    out_box->update = node->operands[1];
    out_box->combiner = TN_COMBINE_REPLACE;
    for (int32_t axis = 0; axis < out_box->update->type.rank; axis++) {
        out_box->shape[axis] = out_box->update->type.shape[axis];
        if (!read_index(node->operands[2 + axis], 0, &out_box->starts[axis])) {
            return false;
        }
    }
    return true;
}

static bool find_scatter_box(const tn_node *node, box *out_box) {
    tn_dims window = tn_node_dims(node, "update_window_dims");
    tn_dims inserted = tn_node_dims(node, "inserted_window_dims");
    tn_dims map = tn_node_dims(node, "scatter_dims_to_operand_dims");
    out_box->combiner = tn_node_combiner(node);
    if (node->result_count != 1 || !out_box->combiner || map.count == 0 ||
        tn_node_dims(node, "input_batching_dims").count ||
        tn_type_count(node->operands[1]->type) != map.count) {
        return false;
    }
    out_box->update = node->operands[2];
    for (int32_t axis = 0, next = 0; axis < node->results->type.rank; axis++) {
        int32_t component = tn_dims_find(&map, axis);
        out_box->shape[axis] =
            tn_dims_find(&inserted, axis) >= 0 ? 1 : out_box->update->type.shape[window.at[next++]];
        if (component >= 0 && !read_index(node->operands[1], component, &out_box->starts[axis])) {
            return false;
        }
    }
    return true;
}

/* Whether a fusion writes the whole tensor anyway, with few enough boxes in it for one more. */
static bool is_being_computed(const tn_lowering *lowering, tn_value tensor) {
    const tn_node *node = tn_view_base(tensor)->node;
    for (int layers = 1; node->def->number == TN_OP_ASSEMBLE && layers < MOST_LAYERS; layers++) {
        node = tn_view_base(node->operands[0])->node;
    }
    return tn_lowered_kind(&lowering->lowered, node) == TN_KIND_FUSIBLE;
}

tn_value tn_lower_fixed_update(tn_lowering *lowering, const tn_node *node) {
    const tn_target *target = lowering->shared->target;
    tn_value tensor = node->operands[0];
    tn_type type = tensor->type;
    box part = {0};
    if (!target->fuses || !tn_target_lists_fusion(target, TN_OP_INDEXED_FUSION) ||
        !(node->def->number == TN_OP_SCATTER ? find_scatter_box : find_slice_box)(node, &part)) {
        return NULL;
    }
    int64_t limits[TN_MAX_RANK];
    for (int32_t axis = 0; axis < type.rank; axis++) {
        if (part.starts[axis] > type.shape[axis] - part.shape[axis]) {
            return NULL;
        }
        limits[axis] = part.starts[axis] + part.shape[axis];
    }
    int64_t count = tn_type_count(part.update->type);
    if (!count ||
        (count < tn_type_count(type) / LARGE_PART && !is_being_computed(lowering, tensor))) {
        return NULL;
    }
    size_t rank = (size_t)type.rank;
    tn_block *scratch = tn_block_begin(lowering->graph);
    tn_value piece = tn_reshape(part.update, part.shape, rank);
    if (part.combiner != TN_COMBINE_REPLACE) {
        piece = tn_combine(part.combiner, tn_slice(tensor, part.starts, limits, NULL, rank), piece);
    }
    tn_lower_scratch(lowering, scratch, &piece, 1);
    return count == tn_type_count(type) ? piece
                                        : tn_lower_overlay(lowering, tensor, piece, part.starts);
}
