/* Lowers REDUCE_WINDOW to elementwise ops on slices, which fuse. Elements always combine in
 * row-major order, so a body has to be associative but need not commute. */
#include "core/ops/combining.h"
#include "core/ops/indexing/row_numbers.h"
#include "core/ops/reduce/scan_axis.h"
#include "core/ops/reduce/window_tiles.h"

enum { LONGEST_CHAIN = 32 }; /* a window of up to this many elements is one chain of slices */

/* Each list of values has one per result of the node. */
typedef struct lowering {
    const tn_node *node;
    tn_graph *graph;
    size_t count;
    tn_combiner combiner;
    tn_value *piece;
    tn_value *total;
} lowering;

static void combine_piece(const lowering *state, bool is_first) {
    if (is_first) {
        memcpy(state->total, state->piece, state->count * sizeof(tn_value));
    } else {
        tn_node_combine(state->node, state->total, state->piece, state->count, state->total);
    }
}

/* `count` entries of one axis, `stride` apart. */
static tn_value stride_axis(tn_value x, int32_t axis, int64_t start, int64_t count,
                            int64_t stride) {
    tn_graph *graph = tn_value_graph(x);
    if (tn_graph_failed(graph)) {
        return x;
    }
    tn_dims starts = tn_dims_or(NULL, x->type.rank, 0);
    tn_dims strides = tn_dims_or(NULL, x->type.rank, 1);
    tn_dims limits = tn_value_dims(x);
    starts.at[axis] = start;
    strides.at[axis] = stride;
    limits.at[axis] = tn_extent_add(graph, start, tn_extent_dilated(graph, count, stride));
    return tn_slice(x, starts.at, limits.at, TN_DIMS(strides));
}

/* Adds each element of the window to `total` in turn. */
static void reduce_in_chain(const lowering *state, const tn_geometry *geometry,
                            const tn_value *padded, int64_t elements) {
    tn_type result = state->node->results[0].type;
    for (int64_t element = 0; element < elements; element++) {
        for (size_t i = 0; i < state->count; i++) {
            tn_value piece = padded[i];
            int64_t rest = element;
            for (int32_t axis = result.rank - 1; axis >= 0; axis--) {
                int64_t start = rest % geometry->sizes.at[axis] * geometry->dilations.at[axis];
                rest /= geometry->sizes.at[axis];
                piece =
                    stride_axis(piece, axis, start, result.shape[axis], geometry->strides.at[axis]);
            }
            state->piece[i] = piece;
        }
        combine_piece(state, false);
    }
}

/* Reduces along one axis, in place. `runs` come to hold the reductions of 1, 2, 4... neighbours,
 * and a window is one run per binary digit of its size. */
static void reduce_by_doubling(const lowering *state, const tn_geometry *geometry, int32_t axis,
                               tn_value *runs) {
    int64_t size = geometry->sizes.at[axis];
    int64_t dilation = geometry->dilations.at[axis];
    int64_t windows = state->node->results[0].type.shape[axis];
    int64_t covered = 0;
    for (int64_t run = 1; covered < size && !tn_graph_failed(state->graph); run *= 2) {
        if (size & run) {
            for (size_t i = 0; i < state->count; i++) {
                state->piece[i] = stride_axis(runs[i], axis, covered * dilation, windows,
                                              geometry->strides.at[axis]);
            }
            combine_piece(state, covered == 0);
            covered += run;
        }
        if (covered < size) {
            int64_t length = tn_value_extent(runs[0], axis);
            int64_t shorter = tn_extent_sub(state->graph, length, run * dilation);
            for (size_t i = 0; i < state->count; i++) {
                state->piece[i] = tn_slice_axis(runs[i], axis, run * dilation, length);
                runs[i] = tn_slice_axis(runs[i], axis, 0, shorter);
            }
            tn_node_combine(state->node, runs, state->piece, state->count, runs);
        }
    }
    memcpy(runs, state->total, state->count * sizeof(tn_value));
}

/* `x` as [outer, extent of `axis`, inner]. */
static tn_value around_axis(tn_value x, int32_t axis) {
    tn_graph *graph = tn_value_graph(x);
    if (tn_graph_failed(graph)) {
        return x;
    }
    const int64_t *shape = x->type.shape;
    size_t after = (size_t)(x->type.rank - axis - 1);
    return tn_reshape(x, TN_SHAPE(tn_extent_product(graph, shape, (size_t)axis), shape[axis],
                                  tn_extent_product(graph, shape + axis + 1, after)));
}

/* Windows that tile the axis are a plain reduction. */
static tn_value reduce_tiles(const lowering *state, tn_value x, int32_t axis, int64_t size) {
    int64_t windows = state->node->results[0].type.shape[axis];
    tn_dims shape = tn_value_dims(x);
    shape.at[axis] = windows;
    x = around_axis(tn_slice_axis(x, axis, 0, tn_extent_mul(state->graph, windows, size)), axis);
    x = tn_reshape(x, TN_SHAPE(tn_value_extent(x, 0), windows, size, tn_value_extent(x, 2)));
    return tn_reshape(tn_reduce_named(x, state->combiner, (tn_dims){1, {2}}), TN_DIMS(shape));
}

static void reduce_axis_by_axis(const lowering *state, const tn_geometry *geometry,
                                tn_value *values) {
    tn_type result = state->node->results[0].type;
    for (int32_t axis = result.rank - 1; axis >= 0; axis--) {
        int64_t size = geometry->sizes.at[axis];
        bool tiles = geometry->dilations.at[axis] == 1 &&
                     (geometry->strides.at[axis] == size || result.shape[axis] == 1);
        if (size > 1 && tiles && tn_combiner_op(state->combiner)) {
            values[0] = reduce_tiles(state, values[0], axis, size);
        } else {
            reduce_by_doubling(state, geometry, axis, values);
        }
    }
}

/* ---- Cumulative forms ---- */

/* The one axis along which each window reaches from an end to its own element, or -1. */
static int32_t cumulative_axis(const tn_geometry *geometry, tn_type input) {
    int32_t found = -1;
    for (int32_t axis = 0; axis < input.rank; axis++) {
        int64_t size = geometry->sizes.at[axis];
        int64_t low = geometry->low.at[axis];
        int64_t high = geometry->high.at[axis];
        bool is_plain = geometry->strides.at[axis] == 1 && geometry->dilations.at[axis] == 1 &&
                        geometry->base_dilations.at[axis] == 1 &&
                        ((low == 0 && high == size - 1) || (high == 0 && low == size - 1));
        if (!is_plain || (size > 1 && (found >= 0 || size < input.shape[axis]))) {
            return -1;
        }
        found = size > 1 ? axis : found;
    }
    return found;
}

/* False if the node is not of that form. */
static bool reduce_cumulative(const lowering *state, const tn_geometry *geometry, tn_value *x) {
    tn_type type = state->node->operands[0]->type;
    if (!tn_combiner_op(state->combiner) || !tn_shape_is_known(type) ||
        !tn_combiner_is_identity(state->combiner, state->node->operands[1])) {
        return false;
    }
    int32_t axis = cumulative_axis(geometry, type);
    if (axis < 0) {
        return false;
    }
    bool backwards = geometry->low.at[axis] == 0;
    tn_value rows = around_axis(*x, axis);
    rows = tn_scan_axis(backwards ? tn_reverse(rows, TN_AXES(1)) : rows, state->combiner);
    *x = tn_reshape(backwards ? tn_reverse(rows, TN_AXES(1)) : rows, type.shape, (size_t)type.rank);
    return true;
}

/* ---- A dilated input ---- */

/* With no strides, as in the gradient of an average, each input is a window over the results. NULL
 * if the node is not of that form. */
static tn_value reduce_dilated(const tn_node *node, const tn_geometry *geometry) {
    tn_graph *graph = tn_node_graph(node);
    tn_combiner combiner = tn_node_combiner(node);
    tn_type input = node->operands[0]->type;
    tn_type result = node->results[0].type;
    bool is_dilated = false;
    for (int32_t axis = 0; axis < input.rank; axis++) {
        is_dilated |= geometry->base_dilations.at[axis] > 1;
    }
    if (!is_dilated || !tn_combiner_op(combiner) || tn_type_is_empty(input) ||
        !tn_combiner_is_identity(combiner, node->operands[1])) {
        return NULL;
    }
    tn_geometry back = tn_geometry_transposed(graph, geometry, input.shape);
    tn_window_tiling tiling;
    if (!tn_tile_windows(graph, &back, tn_dims_from(result.shape, (size_t)result.rank), &tiling)) {
        return NULL;
    }
    return tn_combine_into_taps(&tiling, node, node->operands[0], NULL, node->operands[1]);
}

/* ---- The whole op ---- */

static void pad_inputs(const lowering *state, const tn_geometry *geometry, tn_value *values,
                       const tn_value *initial) {
    tn_dims interior = geometry->base_dilations;
    for (int32_t axis = 0; axis < interior.count; axis++) {
        interior.at[axis]--;
    }
    for (size_t i = 0; i < state->count; i++) {
        values[i] =
            tn_pad(values[i], initial[i], geometry->low.at, geometry->high.at, TN_DIMS(interior));
    }
}

static void start_totals(const lowering *state, const tn_value *initial) {
    tn_type result = state->node->results[0].type;
    for (size_t i = 0; i < state->count; i++) {
        state->total[i] = tn_broadcast_to(initial[i], result.shape, (size_t)result.rank);
    }
}

static void reduce_windows(const lowering *state, const tn_geometry *geometry, tn_value *values,
                           const tn_value *initial) {
    double elements = 1;
    for (int32_t axis = 0; axis < geometry->sizes.count; axis++) {
        elements *= (double)geometry->sizes.at[axis];
    }
    bool is_cumulative = reduce_cumulative(state, geometry, &values[0]);
    if (!is_cumulative && elements <= LONGEST_CHAIN) {
        pad_inputs(state, geometry, values, initial);
        start_totals(state, initial);
        reduce_in_chain(state, geometry, values, (int64_t)elements);
        return;
    }
    if (!is_cumulative) {
        pad_inputs(state, geometry, values, initial);
        reduce_axis_by_axis(state, geometry, values);
    }
    start_totals(state, initial);
    tn_node_combine(state->node, state->total, values, state->count, state->total);
}

void tn_decompose_reduce_window(const tn_node *node, tn_value *out_results) {
    tn_graph *graph = tn_node_graph(node);
    size_t count = node->result_count;
    tn_geometry geometry = tn_node_geometry(node);
    if (!tn_shape_is_known(tn_dims_type(0, &geometry.sizes))) {
        tn_rule_fail(node, "this derivative needs a window whose size is a number");
    }
    out_results[0] = reduce_dilated(node, &geometry);
    if (out_results[0]) {
        return;
    }
    tn_value *values = TN_GRAPH_NEW(graph, tn_value, 3 * count);
    if (!values) {
        tn_store_results(graph, NULL, count, out_results);
        return;
    }
    lowering state = {node, graph, count, tn_node_combiner(node), values + 2 * count, out_results};
    bool accumulates = state.combiner == TN_COMBINE_SUM || state.combiner == TN_COMBINE_PRODUCT;
    for (size_t i = 0; i < 2 * count; i++) {
        tn_value operand = node->operands[i];
        values[i] = accumulates ? tn_convert(operand, tn_dtype_wide(operand->type.dtype)) : operand;
    }
    if (tn_type_is_empty(node->results[0].type)) {
        start_totals(&state, values + count);
    } else {
        reduce_windows(&state, &geometry, values, values + count);
    }
    for (size_t i = 0; i < count; i++) {
        out_results[i] = tn_convert(out_results[i], node->results[i].type.dtype);
    }
}
