/* Reductions over sliding windows, their counterpart for gradients, and the calls built on them. */
#include "core/autodiff/rules.h"
#include "core/ops/combining.h"
#include "core/ops/indexing/row_numbers.h"
#include "core/ops/reduce/window_tiles.h"
#include "core/ops/table.h"

static tn_value reduce_named(tn_value x, tn_value initial, const tn_geometry *geometry,
                             tn_combiner combiner) {
    tn_graph *graph = tn_value_graph(x);
    if (!initial) {
        initial = tn_combiner_identity(graph, combiner, x->type.dtype);
    }
    tn_node *node =
        tn_emit_reduce_window(TN_VALUES(x, initial), geometry, TN_INT("combiner", combiner));
    return tn_result(graph, node, 0);
}

static tn_value flattened(tn_value x) {
    tn_dims shape = tn_value_dims(x);
    return tn_reshape(x, TN_SHAPE(tn_extent_product(tn_value_graph(x), TN_DIMS(shape))));
}

static double window_flops(const tn_node *node) {
    tn_geometry geometry = tn_node_geometry(node);
    tn_dims counts =
        tn_geometry_counts(tn_node_graph(node), &geometry, node->operands[0]->type.shape);
    double flops = node->result_count;
    for (int32_t axis = 0; axis < counts.count; axis++) {
        flops *= (double)counts.at[axis] * (double)geometry.sizes.at[axis];
    }
    return flops;
}

/* ---- REDUCE_WINDOW ---- */

static bool rule_initial(const tn_node *node, tn_value input, tn_value initial) {
    if (initial->type.rank != 0 || initial->type.dtype != input->type.dtype) {
        return tn_rule_fail(node, "an initial value must be a scalar of its input's type");
    }
    return true;
}

static bool infer_reduce_window(tn_node *node) {
    size_t own = tn_node_own_count(node);
    if (own == 0 || own % 2 != 0) {
        return tn_rule_fail(node, "it takes inputs and an initial value for each");
    }
    size_t count = own / 2;
    const tn_value *inputs = node->operands;
    if (!tn_rule_one_shape(node, inputs, count, "inputs") || !tn_rule_geometry(node) ||
        !tn_rule_combining(node, inputs, count, false)) {
        return false;
    }
    tn_geometry geometry = tn_node_geometry(node);
    tn_dims shape = tn_geometry_counts(tn_node_graph(node), &geometry, inputs[0]->type.shape);
    for (size_t i = 0; i < count; i++) {
        if (!rule_initial(node, inputs[i], inputs[count + i]) ||
            !tn_rule_result(node, tn_dims_type(inputs[i]->type.dtype, &shape))) {
            return false;
        }
    }
    return true;
}

static tn_value keeps_first_extreme(tn_value picked, tn_value next, const tn_node *node) {
    tn_direction direction = tn_node_combiner(node) == TN_COMBINE_MAX ? TN_GE : TN_LE;
    return tn_or(tn_compare(picked, direction, next), tn_is_nan(picked));
}

/* The tangent of the first extreme element, or of the initial value where that is beyond all. */
static tn_value extreme_tangent(const tn_node *node, const tn_value *tangents) {
    tn_graph *graph = tn_node_graph(node);
    tn_value x = node->operands[0];
    tn_value result = &node->results[0];
    tn_geometry geometry = tn_node_geometry(node);
    tn_window_tiling tiling;
    bool is_tiled = tn_tile_windows(graph, &geometry, tn_value_dims(x), &tiling);
    tn_value picked = NULL;
    tn_value place = NULL;
    if (is_tiled) {
        place = tn_pick_taps(&tiling, x, keeps_first_extreme, node, &picked);
    } else {
        tn_node *pick = tn_window_pick(x, &geometry, keeps_first_extreme, node);
        picked = tn_result(graph, pick, 0);
        place = tn_result(graph, pick, 1);
    }
    tn_value won = tn_compare_scalar(place, TN_GE, 0);
    if (!tn_combiner_is_identity(tn_node_combiner(node), node->operands[1])) {
        won = tn_and(won, tn_or(tn_compare(picked, TN_EQ, result), tn_is_nan(picked)));
    }
    tn_value tangent = tangents[1] ? tn_mask(tn_not(won), tangents[1]) : NULL;
    if (tangents[0]) {
        tn_value read =
            is_tiled ? tn_read_taps(&tiling, tangents[0], place)
                     : tn_gather_rows(tn_unsqueeze(flattened(tangents[0]), 1), flattened(place));
        read = tn_reshape(read, result->type.shape, (size_t)result->type.rank);
        tangent = tn_tangent_add(tangent, tn_mask(won, read));
    }
    return tangent;
}

static tn_geometry cumulative_geometry(tn_value x, int64_t axis) {
    tn_graph *graph = tn_value_graph(x);
    tn_dims ones = tn_dims_or(NULL, x->type.rank, 1);
    tn_dims zeros = tn_dims_or(NULL, x->type.rank, 0);
    tn_geometry geometry = {ones, ones, zeros, zeros, ones, ones};
    geometry.sizes.at[axis] = tn_extent_max(graph, x->type.shape[axis], 1);
    geometry.low.at[axis] = tn_extent_sub(graph, geometry.sizes.at[axis], 1);
    return geometry;
}

static bool same_dims(const tn_dims *a, const tn_dims *b) {
    return memcmp(a->at, b->at, (size_t)a->count * sizeof(int64_t)) == 0;
}

/* The symbolic axis along which the node is a running product, or -1. */
static int32_t symbolic_product_axis(const tn_node *node) {
    tn_value x = node->operands[0];
    tn_geometry own = tn_node_geometry(node);
    if (tn_node_combiner(node) != TN_COMBINE_PRODUCT) {
        return -1;
    }
    for (int32_t axis = 0; axis < x->type.rank; axis++) {
        tn_geometry running = cumulative_geometry(x, axis);
        if (!tn_extent_is_known(own.sizes.at[axis]) && same_dims(&own.sizes, &running.sizes) &&
            same_dims(&own.strides, &running.strides) && same_dims(&own.low, &running.low) &&
            same_dims(&own.high, &running.high) && same_dims(&own.dilations, &running.dilations) &&
            same_dims(&own.base_dilations, &running.base_dilations)) {
            return axis;
        }
    }
    return -1;
}

/* Doubles the reach of each element until it covers the extent's bound. */
static void multiply_by_doubling(const tn_node *node, tn_value *out_results) {
    int32_t axis = symbolic_product_axis(node);
    tn_graph *graph = tn_node_graph(node);
    tn_type type = node->operands[0]->type;
    tn_value x = tn_convert(node->operands[0], tn_dtype_wide(type.dtype));
    tn_value one = tn_scalar(graph, tn_dtype_wide(type.dtype), 1);
    tn_dims low = tn_dims_or(NULL, type.rank, 0);
    for (int64_t reach = 1; reach < tn_extent_bound(graph, type.shape[axis]); reach *= 2) {
        low.at[axis] = tn_extent_min(graph, reach, type.shape[axis]);
        tn_value shifted = tn_pad(x, one, low.at, NULL, NULL, (size_t)type.rank);
        x = tn_mul(tn_slice_axis(shifted, axis, 0, type.shape[axis]), x);
    }
    out_results[0] = tn_convert(x, type.dtype);
}

static void linearize_reduce_window(const tn_node *node, const tn_value *tangents,
                                    tn_value *out_tangents) {
    switch (tn_node_combiner(node)) {
    case TN_COMBINE_SUM:
        tn_linearize_linear(node, tangents, out_tangents);
        break;
    case TN_COMBINE_MAX:
    case TN_COMBINE_MIN:
        out_tangents[0] = extreme_tangent(node, tangents);
        break;
    default:
        if (symbolic_product_axis(node) >= 0 && !tangents[1] &&
            tn_combiner_is_identity(TN_COMBINE_PRODUCT, node->operands[1])) {
            tn_linearize_through(node, multiply_by_doubling, tangents, out_tangents);
        } else {
            tn_linearize_decomposition(node, tangents, out_tangents);
        }
    }
}

static void transpose_reduce_window(const tn_node *node, const bool *linear,
                                    const tn_value *cotangents, tn_value *out_cotangents) {
    tn_graph *graph = tn_node_graph(node);
    if (tn_node_combiner(node) != TN_COMBINE_SUM) {
        tn_rule_fail(node, "only a sum is linear");
        return;
    }
    tn_type input = node->operands[0]->type;
    tn_geometry geometry = tn_node_geometry(node);
    if (linear[0] && !tn_type_is_empty(input) && !tn_type_is_empty(node->results[0].type)) {
        tn_geometry back = tn_geometry_transposed(graph, &geometry, input.shape);
        out_cotangents[0] = tn_reshape(reduce_named(cotangents[0], NULL, &back, TN_COMBINE_SUM),
                                       input.shape, (size_t)input.rank);
    }
    if (linear[1]) {
        tn_value uses = reduce_named(tn_emit_full(graph, input, 0),
                                     tn_scalar(graph, input.dtype, 1), &geometry, TN_COMBINE_SUM);
        out_cotangents[1] = tn_sum(tn_mul(cotangents[0], uses), TN_ALL_AXES, false);
    }
}

static tn_node *sample_reduce_window(tn_sampler *sampler, const tn_op_def *def) {
    (void)def;
    /* Longer running sums would cost the reference the square of their length. */
    const int64_t longest_cumulative = 600;
    tn_graph *graph = sampler->graph;
    tn_type type = tn_sample_type(sampler, 1, 3, 1);
    size_t count = sampler->integer(sampler, 0, 4) == 0 ? 2 : 1;
    tn_combiner combiner = count == 2 ? TN_COMBINE_MAX : tn_sample_combiner(sampler);
    tn_value operands[4];
    for (size_t i = 0; i < count; i++) {
        operands[i] = sampler->operand(sampler, type, tn_combiner_domain(combiner, type.dtype));
        operands[count + i] =
            tn_combiner_identity(graph, i ? TN_COMBINE_MIN : combiner, type.dtype);
    }
    if (tn_graph_failed(graph)) {
        return NULL;
    }
    tn_geometry geometry = tn_sample_geometry(sampler, type, true);
    int64_t axis = sampler->integer(sampler, 0, type.rank - 1);
    if (sampler->integer(sampler, 0, 3) == 0 && type.shape[axis] <= longest_cumulative) {
        geometry = cumulative_geometry(operands[0], axis);
        if (sampler->integer(sampler, 0, 1)) {
            geometry = tn_geometry_transposed(graph, &geometry, type.shape);
        }
    }
    tn_attr how = TN_INT("combiner", combiner);
    if (count == 2) {
        how =
            TN_BLOCK("body", tn_record_scalar_body(operands, 2, 2, 1, 2, tn_sample_extremes, NULL));
    }
    return tn_emit_reduce_window(operands, 2 * count, &geometry, how);
}

/* ---- SELECT_AND_SCATTER ---- */

static bool infer_select_and_scatter(tn_node *node) {
    if (tn_node_own_count(node) != 3) {
        return tn_rule_fail(node, "it takes an operand, a source and an initial value");
    }
    tn_value x = node->operands[0];
    tn_type source = node->operands[1]->type;
    const tn_block *select = tn_node_block(node, "select");
    if (!tn_rule_geometry(node) || !rule_initial(node, x, node->operands[2]) ||
        !tn_rule_scalar_body(node, select, &x, 1, 2, NULL, 1) ||
        !tn_rule_combining(node, &x, 1, true)) {
        return false;
    }
    if (select->results.items[0]->type.dtype != TN_BOOL) {
        return tn_rule_fail(node, "select must give a bool");
    }
    tn_geometry geometry = tn_node_geometry(node);
    tn_dims windows = tn_geometry_counts(tn_node_graph(node), &geometry, x->type.shape);
    if (source.dtype != x->type.dtype ||
        !tn_shape_matches(tn_node_graph(node), source, tn_dims_type(source.dtype, &windows))) {
        return tn_rule_fail(node, "the source must have one element of that type per window");
    }
    return tn_rule_result(node, x->type);
}

static tn_value keeps_selected(tn_value picked, tn_value next, const tn_node *node) {
    tn_graph *graph = tn_node_graph(node);
    tn_value keeps = graph->poison;
    tn_value *arguments = tn_node_arguments(node, "select");
    if (arguments) {
        arguments[0] = picked;
        arguments[1] = next;
        tn_block_apply_elementwise(graph, tn_node_block(node, "select"), arguments,
                                   next->type.shape, (size_t)next->type.rank, &keeps);
    }
    return keeps;
}

static void decompose_select_and_scatter(const tn_node *node, tn_value *out_results) {
    tn_graph *graph = tn_node_graph(node);
    tn_value x = node->operands[0];
    const tn_block *body = tn_node_block(node, "body");
    size_t captures = body ? body->captures.count : 0;
    tn_value *operands = TN_GRAPH_NEW(graph, tn_value, 3 + captures);
    out_results[0] = tn_broadcast_to(node->operands[2], x->type.shape, (size_t)x->type.rank);
    if (!operands || tn_type_is_empty(x->type)) {
        return;
    }
    tn_geometry geometry = tn_node_geometry(node);
    tn_window_tiling tiling;
    if (tn_tile_windows(graph, &geometry, tn_value_dims(x), &tiling)) {
        tn_value picked = NULL;
        tn_value taps = tn_pick_taps(&tiling, x, keeps_selected, node, &picked);
        out_results[0] =
            tn_combine_into_taps(&tiling, node, node->operands[1], taps, node->operands[2]);
        return;
    }
    tn_value position = tn_result(graph, tn_window_pick(x, &geometry, keeps_selected, node), 1);
    operands[0] = flattened(out_results[0]);
    operands[1] = flattened(position);
    operands[2] = flattened(node->operands[1]);
    memcpy(operands + 3, tn_node_captures(node, "body"), captures * sizeof(tn_value));
    const int64_t axis = 0;
    tn_attr how = body ? TN_BLOCK("body", body) : TN_INT("combiner", tn_node_combiner(node));
    tn_value flat = tn_emit(graph, TN_OP_SCATTER, operands, 3 + captures,
                            TN_ATTRS(TN_INTS("inserted_window_dims", &axis, 1),
                                     TN_INTS("scatter_dims_to_operand_dims", &axis, 1),
                                     TN_INT("index_vector_dim", 1), how));
    out_results[0] = tn_reshape(flat, x->type.shape, (size_t)x->type.rank);
}

static tn_node *emit_select_and_scatter(const tn_value *operands, const tn_geometry *geometry,
                                        tn_function select, void *context, tn_combiner combiner) {
    int32_t rank = geometry->sizes.count;
    tn_block *body = tn_record_scalar_body(operands, 1, 2, 1, 1, select, context);
    return tn_emit_with_bodies(tn_value_graph(operands[0]), TN_OP_SELECT_AND_SCATTER, operands, 3,
                               TN_ATTRS(TN_INTS("window_dimensions", geometry->sizes.at, rank),
                                        TN_INTS("window_strides", geometry->strides.at, rank),
                                        TN_INTS("padding_low", geometry->low.at, rank),
                                        TN_INTS("padding_high", geometry->high.at, rank),
                                        TN_BLOCK("select", body), TN_INT("combiner", combiner)));
}

/* Associative even among NaNs, so that any order of evaluation picks the same element. */
static void select_in_direction(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                                void *context) {
    (void)graph;
    tn_value is_nan = tn_compare(arguments[0], TN_NE, arguments[0]);
    out_results[0] =
        tn_or(tn_compare(arguments[0], *(tn_direction *)context, arguments[1]), is_nan);
}

static tn_node *sample_select_and_scatter(tn_sampler *sampler, const tn_op_def *def) {
    (void)def;
    tn_type type = tn_sample_type(sampler, 1, 3, 1);
    tn_geometry geometry = tn_sample_geometry(sampler, type, false);
    tn_dims windows = tn_geometry_counts(sampler->graph, &geometry, type.shape);
    tn_combiner combiner = tn_sample_combiner(sampler);
    tn_direction direction = (tn_direction)sampler->integer(sampler, TN_LT, TN_GE);
    tn_value x = tn_sample_operand(sampler, type);
    tn_value source = sampler->operand(sampler, tn_dims_type(type.dtype, &windows),
                                       tn_combiner_domain(combiner, type.dtype));
    tn_value operands[] = {x, source, tn_combiner_identity(sampler->graph, combiner, type.dtype)};
    return emit_select_and_scatter(operands, &geometry, select_in_direction, &direction, combiner);
}

static const tn_op_def defs[] = {
    {
        .number = TN_OP_REDUCE_WINDOW,
        .name = "stablehlo.reduce_window",
        .summary = "Reduces each position of a window that slides over the padded inputs.",
        .min_operands = 2,
        .max_operands = TN_VARIADIC,
        .attrs = TN_ATTR_DEFS(
            {"window_dimensions", TN_ATTR_INTS, false}, {"window_strides", TN_ATTR_INTS, true},
            {"base_dilations", TN_ATTR_INTS, true}, {"window_dilations", TN_ATTR_INTS, true},
            {"padding_low", TN_ATTR_INTS, true}, {"padding_high", TN_ATTR_INTS, true},
            {"combiner", TN_ATTR_INT, true}, {"body", TN_ATTR_BLOCK, true}),
        .accuracy = {.kind = TN_AS_SUM},
        .infer = infer_reduce_window,
        .linearize = linearize_reduce_window,
        .transpose = transpose_reduce_window,
        .decompose = tn_decompose_reduce_window,
        .flops = window_flops,
        .sample = sample_reduce_window,
    },
    {
        .number = TN_OP_SELECT_AND_SCATTER,
        .name = "stablehlo.select_and_scatter",
        .summary = "Combines each window's source element into the place that the window selects.",
        .min_operands = 3,
        .max_operands = TN_VARIADIC,
        .attrs = TN_ATTR_DEFS(
            {"window_dimensions", TN_ATTR_INTS, false}, {"window_strides", TN_ATTR_INTS, true},
            {"padding_low", TN_ATTR_INTS, true}, {"padding_high", TN_ATTR_INTS, true},
            {"select", TN_ATTR_BLOCK, false}, {"combiner", TN_ATTR_INT, true},
            {"body", TN_ATTR_BLOCK, true}),
        .accuracy = {.kind = TN_AS_SUM},
        .infer = infer_select_and_scatter,
        .linearize = tn_linearize_decomposition,
        .decompose = decompose_select_and_scatter,
        .flops = window_flops,
        .sample = sample_select_and_scatter,
    },
};

const tn_op_family tn_window_ops = {"Windows", defs, TN_COUNT_OF(defs)};

/* ---- Public calls ---- */

static tn_value reduce_given(const char *name, tn_value x, const tn_window *window, bool pooling,
                             tn_combiner combiner) {
    tn_value poison;
    if (!tn_values_usable(name, &x, 1, &poison)) {
        return poison;
    }
    tn_geometry geometry;
    if (!tn_geometry_from(name, x, window, pooling, &geometry)) {
        return tn_value_graph(x)->poison;
    }
    return reduce_named(x, NULL, &geometry, combiner);
}

tn_value tn_reduce_window(tn_value x, const tn_window *window, tn_combiner combiner) {
    return reduce_given("reduce_window", x, window, false, combiner);
}

void tn_reduce_window_with(const tn_value *inputs, const tn_value *initial, size_t count,
                           const tn_window *window, tn_function combine, void *context,
                           tn_value *out_results) {
    tn_graph *graph = inputs ? tn_values_graph(inputs, count) : NULL;
    if (!initial) {
        tn_graph_fail(graph, "reduce_window: each input needs an initial value");
    }
    tn_value *operands = TN_GRAPH_NEW(graph, tn_value, 2 * count);
    if (operands) {
        memcpy(operands, inputs, count * sizeof(tn_value));
        memcpy(operands + count, initial, count * sizeof(tn_value));
    }
    tn_value poison;
    tn_geometry geometry;
    tn_node *node = NULL;
    if (operands && tn_values_usable("reduce_window", operands, 2 * count, &poison) &&
        tn_geometry_from("reduce_window", inputs[0], window, false, &geometry)) {
        tn_block *body = tn_record_scalar_body(inputs, count, 2, 1, count, combine, context);
        node = tn_emit_reduce_window(operands, 2 * count, &geometry, TN_BLOCK("body", body));
    }
    tn_store_results(graph, node, count, out_results);
}

tn_value tn_select_and_scatter(tn_value x, tn_value source, tn_value initial,
                               const tn_window *window, tn_function select, void *context,
                               tn_combiner combiner) {
    const char *name = "select_and_scatter";
    tn_value operands[] = {x, source, initial};
    tn_value poison;
    if (!tn_values_usable(name, operands, 3, &poison)) {
        return poison;
    }
    tn_graph *graph = tn_value_graph(x);
    tn_geometry geometry;
    if (!tn_geometry_from(name, x, window, false, &geometry)) {
        return graph->poison;
    }
    for (int32_t axis = 0; axis < x->type.rank; axis++) {
        if (geometry.base_dilations.at[axis] != 1 || geometry.dilations.at[axis] != 1) {
            return tn_graph_refuse(graph, name, operands, 3, "the window cannot be dilated");
        }
    }
    return tn_result(graph, emit_select_and_scatter(operands, &geometry, select, context, combiner),
                     0);
}

tn_value tn_max_pool(tn_value x, const tn_window *window) {
    return reduce_given("max_pool", x, window, true, TN_COMBINE_MAX);
}

tn_value tn_average_pool(tn_value x, const tn_window *window) {
    const char *name = "average_pool";
    tn_value poison;
    if (!tn_values_usable(name, &x, 1, &poison)) {
        return poison;
    }
    tn_graph *graph = tn_value_graph(x);
    if (!tn_dtype_is_float(x->type.dtype)) {
        return tn_graph_refuse(graph, name, &x, 1, "it takes floats");
    }
    tn_dtype wide = tn_dtype_wide(x->type.dtype);
    tn_value sums = reduce_given(name, tn_convert(x, wide), window, true, TN_COMBINE_SUM);
    if (tn_graph_failed(graph)) {
        return graph->poison;
    }
    size_t kept = (size_t)x->type.rank - window->count;
    tn_value ones = tn_full(graph, wide, x->type.shape + kept, window->count, 1);
    tn_value counts = reduce_given(name, ones, window, true, TN_COMBINE_SUM);
    return tn_convert(tn_div(sums, counts), x->type.dtype);
}

tn_value tn_cumulative(const char *name, tn_value x, int64_t axis, tn_combiner combiner) {
    tn_value poison;
    if (!tn_values_usable(name, &x, 1, &poison)) {
        return poison;
    }
    if (!tn_resolve_axis(name, x, x->type.rank, &axis)) {
        return tn_value_graph(x)->poison;
    }
    tn_geometry geometry = cumulative_geometry(x, axis);
    return reduce_named(x, NULL, &geometry, combiner);
}

tn_value tn_cumsum(tn_value x, int64_t axis) {
    return tn_cumulative("cumsum", x, axis, TN_COMBINE_SUM);
}

tn_value tn_cumprod(tn_value x, int64_t axis) {
    return tn_cumulative("cumprod", x, axis, TN_COMBINE_PRODUCT);
}
