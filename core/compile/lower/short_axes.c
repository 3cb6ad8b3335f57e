/* Reductions of pairwise arithmetic with a short last axis, such as the coordinates of points:
 *
 *     distances = square(points[:, None] - centres).sum(-1)
 *
 * A fusion has one row, so the sum over the coordinates would be stored before anything could
 * reduce it over the centres. Written out for each coordinate it is elementwise, and fuses with
 * what follows. If the short axis is kept, each coordinate gets a reduction of its own instead. */
#include "core/compile/lower/lowering.h"
#include "core/ops/combining.h"

enum {
    LEAST_ELEMENTS = 1 << 16,
    LONGEST_REDUCED = 24,
    LONGEST_KEPT = 4,
    MOST_OPS = 128,   /* after writing out */
    MOST_VIEWS = 48,  /* likewise */
    LEAST_REPEATS = 8 /* of each element that is read along the short axis */
};

/* A barrier that is merged with an equal one. */
static const tn_op_def store_def = {
    .number = TN_OP_BARRIER, .name = "tenon.store", .min_operands = 1, .infer = tn_infer_same};

typedef struct census {
    int64_t ops;
    int64_t views;
} census;

static bool is_arithmetic(tn_value value) {
    return value->node->def->flags & TN_OP_ELEMENTWISE;
}

/* A square may come as x * x, whose operand is computed once. */
static bool repeats_operand(const tn_node *node, size_t i) {
    return i > 0 && node->operands[i] == node->operands[i - 1];
}

/* Whether the value is a little arithmetic on views that repeat their elements. */
static bool is_pairwise(tn_value value, int64_t length, census *seen) {
    if (is_arithmetic(value)) {
        seen->ops += length;
        bool holds = seen->ops <= MOST_OPS;
        for (size_t i = 0; holds && i < value->node->operand_count; i++) {
            holds = repeats_operand(value->node, i) ||
                    is_pairwise(value->node->operands[i], length, seen);
        }
        return holds;
    }
    tn_layout layout = tn_view_layout(value);
    if (!layout.strides || !layout.strides[layout.rank - 1]) {
        return layout.strides != NULL;
    }
    int64_t repeats = 1;
    for (int32_t axis = 0; axis < layout.rank; axis++) {
        repeats *= layout.strides[axis] ? 1 : layout.shape[axis];
    }
    seen->views += length;
    return repeats >= LEAST_REPEATS && seen->views <= MOST_VIEWS;
}

/* The same elements from a small copy in which the short axis comes first, so that the axis before
 * it can be read in vectors. */
static tn_value with_short_axis_outermost(tn_lowering *lowering, tn_value view) {
    tn_layout layout = tn_view_layout(view);
    int32_t last = layout.rank - 1;
    int64_t shape[TN_MAX_RANK];
    int64_t strides[TN_MAX_RANK];
    for (int32_t axis = 0; axis <= last; axis++) {
        int32_t from = axis ? axis - 1 : last;
        strides[axis] = layout.strides[from];
        shape[axis] = strides[axis] ? layout.shape[from] : 1;
    }
    tn_value copy = tn_lower_whole(
        lowering, tn_lower_view(lowering, tn_view_base(view),
                                (tn_layout){layout.rank, shape, strides, layout.offset}));
    copy = tn_lower_spec(lowering, &(tn_node_spec){&store_def, TN_ROLE_PRIMAL, &copy, 1, NULL, 0});
    int64_t count = 1;
    for (int32_t axis = last; axis >= 0; axis--) {
        strides[axis ? axis - 1 : last] = shape[axis] > 1 ? count : 0;
        count *= shape[axis];
    }
    return tn_lower_view(lowering, copy, (tn_layout){layout.rank, layout.shape, strides, 0});
}

/* The value at one place of its last axis, which keeps an extent of 1. */
static tn_value at_place(tn_lowering *lowering, tn_value value, int64_t place) {
    const tn_node *node = value->node;
    if (is_arithmetic(value)) {
        tn_value operands[3];
        for (size_t i = 0; i < node->operand_count; i++) {
            operands[i] = repeats_operand(node, i) ? operands[i - 1]
                                                   : at_place(lowering, node->operands[i], place);
        }
        return tn_lower_op(lowering, node->def->number, operands, node->operand_count, node->attrs,
                           node->attr_count);
    }
    int32_t last = value->type.rank - 1;
    const int64_t *strides = tn_view_layout(value).strides;
    if (strides[last] && strides[last - 1] > 1 && value->type.shape[last - 1] > 1) {
        value = with_short_axis_outermost(lowering, value);
    }
    if (tn_lowering_has_stopped(lowering)) {
        return lowering->graph->poison;
    }
    tn_layout layout = tn_view_layout(value);
    tn_dims shape = tn_value_dims(value);
    shape.at[last] = 1;
    layout.shape = shape.at;
    layout.offset += place * layout.strides[last];
    return tn_lower_view(lowering, tn_view_base(value), layout);
}

static tn_value combine_places(tn_lowering *lowering, const tn_node *reduce, const tn_value *places,
                               int64_t length) {
    tn_type type = reduce->results->type;
    tn_combiner combiner = tn_node_combiner(reduce);
    tn_block *scratch = tn_block_begin(lowering->graph);
    tn_value total = reduce->operand_count > 1
                         ? reduce->operands[1]
                         : tn_combiner_identity(lowering->graph, combiner, type.dtype);
    for (int64_t i = 0; i < length; i++) {
        total = tn_combine(combiner, total, places[i]);
    }
    total = tn_reshape(total, type.shape, (size_t)type.rank);
    tn_lower_scratch(lowering, scratch, &total, 1);
    return total;
}

static tn_value reduce_places(tn_lowering *lowering, const tn_node *reduce, tn_value *places,
                              int64_t length) {
    for (int64_t i = 0; i < length; i++) {
        const tn_value operands[] = {places[i], reduce->operands[reduce->operand_count - 1]};
        places[i] = tn_lower_op(lowering, TN_OP_REDUCE, operands, reduce->operand_count,
                                reduce->attrs, reduce->attr_count);
    }
    return tn_lower_op(lowering, TN_OP_CONCATENATE, places, (size_t)length,
                       TN_ATTRS(TN_INT("dimension", reduce->results->type.rank - 1)));
}

tn_value tn_write_out_short_axis(tn_lowering *lowering, const tn_node *reduce) {
    tn_value x = reduce->operands[0];
    tn_type type = x->type;
    if (!lowering->shared->fuses || !lowering->shared->target->fuses || type.rank < 3 ||
        !is_arithmetic(x) || reduce->result_count != 1 || reduce->operand_count > 2 ||
        tn_dtype_is_half(type.dtype) || tn_type_count(type) < LEAST_ELEMENTS ||
        !tn_combiner_op(tn_node_combiner(reduce))) {
        return NULL;
    }
    tn_dims axes = tn_node_dims(reduce, "dimensions");
    int64_t length = type.shape[type.rank - 1];
    bool is_reduced = tn_dims_find(&axes, type.rank - 1) >= 0;
    if (length < 2 || length > (is_reduced ? LONGEST_REDUCED : LONGEST_KEPT) ||
        (is_reduced && axes.count > 1) || !is_pairwise(x, length, &(census){0})) {
        return NULL;
    }
    tn_value places[LONGEST_REDUCED];
    for (int64_t i = 0; i < length; i++) {
        places[i] = at_place(lowering, x, i);
    }
    return (is_reduced ? combine_places(lowering, reduce, places, length)
                       : reduce_places(lowering, reduce, places, length));
}
