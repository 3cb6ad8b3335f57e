/* Sorting, and the largest entries. */
#include "core/ops/indexing/sort.h"

#include "core/ops/combining.h"
#include "core/ops/indexing/row_numbers.h"
#include "core/ops/indexing/top_k.h"
#include "core/ops/table.h"

#include <inttypes.h>
#include <tenon/indexing.h>

static tn_node *emit_sort(const tn_value *inputs, size_t count, int64_t axis, tn_function before,
                          void *context) {
    tn_block *body = tn_record_scalar_body(inputs, count, 1, 2, 1, before, context);
    return tn_emit_with_bodies(tn_value_graph(inputs[0]), TN_OP_SORT, inputs, count,
                               TN_ATTRS(TN_INT("dimension", axis), TN_BLOCK("body", body)));
}

/* Orders by the first input in the direction that `context` points to, with NaN the largest. */
static void compare_numbers(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                            void *context) {
    (void)graph;
    tn_key_order order = {.descends = *(const tn_direction *)context == TN_GT};
    out_results[0] = tn_key_precedes(arguments[0], arguments[1], order);
}

static tn_value places_along(tn_value x, tn_dtype dtype, int64_t axis) {
    return tn_iota(tn_value_graph(x), dtype, x->type.shape, (size_t)x->type.rank, axis);
}

/* ---- SORT ---- */

static bool infer_sort(tn_node *node) {
    size_t count = tn_node_own_count(node);
    int64_t axis = tn_node_int(node, "dimension");
    if (count == 0) {
        return tn_rule_fail(node, "it needs an input");
    }
    if (axis < 0 || axis >= node->operands[0]->type.rank) {
        return tn_rule_fail(node, "dimension %" PRId64 " is out of range", axis);
    }
    tn_value *pairs = TN_GRAPH_NEW(tn_node_graph(node), tn_value, 2 * count);
    if (!pairs || !tn_rule_one_shape(node, node->operands, count, "inputs")) {
        return false;
    }
    for (size_t i = 0; i < 2 * count; i++) {
        pairs[i] = node->operands[i / 2];
    }
    const tn_block *body = tn_node_block(node, "body");
    if (!tn_rule_scalar_body(node, body, pairs, 2 * count, 1, NULL, 1)) {
        return false;
    }
    if (body->results.items[0]->type.dtype != TN_BOOL) {
        return tn_rule_fail(node, "the comparator must give a bool");
    }
    for (size_t i = 0; i < count; i++) {
        if (!tn_rule_result(node, node->operands[i]->type)) {
            return false;
        }
    }
    return true;
}

bool tn_comparator_reads(const tn_block *body, size_t input) {
    tn_value left = body->parameters.items[2 * input];
    tn_value right = body->parameters.items[2 * input + 1];
    for (size_t n = 0; n < body->nodes.count; n++) {
        const tn_node *node = body->nodes.items[n];
        for (uint32_t i = 0; i < node->operand_count; i++) {
            if (node->operands[i] == left || node->operands[i] == right) {
                return true;
            }
        }
    }
    return body->results.items[0] == left || body->results.items[0] == right;
}

/* A bitonic network whose comparators all point one way. In each stage, place i meets place
 * i xor mask; a partner past the end is larger than everything, so any length works. Returns the
 * masks as [stages, 1]. */
static tn_value network_masks(tn_graph *graph, int64_t length, tn_dtype dtype) {
    enum { MOST_STAGES = 63 * 64 / 2 };
    int64_t masks[MOST_STAGES];
    int64_t stages = 0;
    for (int64_t half = 1; half < length; half *= 2) {
        masks[stages++] = 2 * half - 1;
        for (int64_t distance = half / 2; distance > 0; distance /= 2) {
            masks[stages++] = distance;
        }
    }
    void *elements = tn_graph_allocate(graph, (size_t)stages, tn_dtype_size(dtype));
    if (!elements) {
        return graph->poison;
    }
    tn_convert_elements(TN_I64, masks, dtype, elements, (size_t)stages);
    return tn_constant(graph, dtype, TN_SHAPE(stages, 1), elements);
}

/* What the loop carries, as [length, columns]: the keys, then each element's first place. */
typedef struct network {
    const tn_node *node;
    size_t key_count;
    size_t *inputs; /* which input each key is */
} network;

static tn_value goes_before(const network *sort, const tn_value *left, const tn_value *right) {
    tn_graph *graph = tn_node_graph(sort->node);
    tn_value before = graph->poison;
    tn_value *arguments = tn_node_arguments(sort->node, "body");
    if (!arguments) {
        return before;
    }
    for (size_t i = 0; i < 2 * sort->node->result_count; i++) {
        arguments[i] = tn_scalar(graph, sort->node->operands[i / 2]->type.dtype, 0);
    }
    for (size_t key = 0; key < sort->key_count; key++) {
        arguments[2 * sort->inputs[key]] = left[key];
        arguments[2 * sort->inputs[key] + 1] = right[key];
    }
    tn_dims shape = tn_value_dims(left[0]);
    tn_block_apply_elementwise(graph, tn_node_block(sort->node, "body"), arguments, TN_DIMS(shape),
                               &before);
    return before;
}

/* Both partners reach the same verdict, so even an inconsistent comparator only permutes. */
static void exchange(const network *sort, tn_value mask, tn_value *mine) {
    tn_graph *graph = tn_node_graph(sort->node);
    size_t last = sort->key_count;
    tn_value *theirs = TN_GRAPH_NEW(graph, tn_value, last + 1);
    if (!theirs) {
        return;
    }
    int64_t length = tn_value_extent(mine[0], 0);
    tn_value place = tn_iota(graph, mask->type.dtype, TN_SHAPE(length, 1), 0);
    tn_value partner = tn_xor(place, mask);
    for (size_t i = 0; i <= last; i++) {
        theirs[i] = tn_gather_rows(mine[i], tn_squeeze(partner, 1));
    }
    tn_value they_lead = goes_before(sort, theirs, mine);
    tn_value is_tie = tn_compare(they_lead, TN_EQ, goes_before(sort, mine, theirs));
    they_lead = tn_where(is_tie, tn_compare(theirs[last], TN_LT, mine[last]), they_lead);
    tn_value swaps = tn_and(tn_compare(they_lead, TN_EQ, tn_compare(place, TN_LT, partner)),
                            tn_compare_scalar(partner, TN_LT, (double)length));
    for (size_t i = 0; i <= last; i++) {
        mine[i] = tn_where(swaps, theirs[i], mine[i]);
    }
}

/* `state` has the keys, the places and room for the stage's number. */
static tn_node *run_network(const network *sort, tn_value *state) {
    tn_graph *graph = tn_node_graph(sort->node);
    size_t count = sort->key_count + 2;
    tn_value numbers = state[count - 2];
    tn_value masks = network_masks(graph, tn_value_extent(numbers, 0), numbers->type.dtype);
    int64_t stages = tn_value_extent(masks, 0);
    state[count - 1] = tn_full(graph, TN_I32, TN_SHAPE(1), 0);
    tn_value *inner = TN_GRAPH_NEW(graph, tn_value, count);
    if (!inner) {
        return NULL;
    }
    tn_block *body = tn_block_begin(graph);
    for (size_t i = 0; i < count; i++) {
        inner[i] = tn_block_parameter(graph, state[i]->type);
    }
    exchange(sort, tn_gather_rows(masks, inner[count - 1]), inner);
    inner[count - 1] = tn_add_scalar(inner[count - 1], 1);
    body = tn_block_end(graph, body, inner, count);
    return tn_emit_with_bodies(graph, TN_OP_REPEAT, state, count,
                               TN_ATTRS(TN_INTS("count", &stages, 1), TN_BLOCK("body", body)));
}

static void decompose_sort(const tn_node *node, tn_value *out_results) {
    tn_graph *graph = tn_node_graph(node);
    size_t count = node->result_count;
    tn_type type = node->operands[0]->type;
    int64_t axis = tn_node_int(node, "dimension");
    int64_t length = type.shape[axis];
    if (!tn_shape_is_known(type)) {
        return;
    }
    memcpy(out_results, node->operands, count * sizeof(tn_value));
    network sort = {node, 0, TN_GRAPH_NEW(graph, size_t, count)};
    tn_value *state = TN_GRAPH_NEW(graph, tn_value, count + 2);
    if (!state || length < 2 || tn_type_is_empty(type)) {
        return;
    }

    tn_row_numbers columns = {.height = length, .width = tn_type_count(type) / length};
    columns.order = (tn_dims){1, {axis}};
    tn_dims_extend(&columns.order, tn_dims_others(columns.order, type.rank));
    columns.ordered_shape = tn_dims_extents(type, columns.order);
    for (size_t i = 0; i < count; i++) {
        if (tn_comparator_reads(tn_node_block(node, "body"), i)) {
            tn_value ordered = tn_transpose(node->operands[i], TN_DIMS(columns.order));
            state[sort.key_count] = tn_row_numbers_table(&columns, ordered);
            sort.inputs[sort.key_count++] = i;
        }
    }
    state[sort.key_count] =
        tn_iota(graph, tn_index_type(graph, length), TN_SHAPE(length, columns.width), 0);
    tn_node *loop = run_network(&sort, state);

    tn_value numbers = tn_row_numbers_to_block(&columns, tn_result(graph, loop, sort.key_count));
    for (size_t i = 0, key = 0; i < count; i++) {
        if (key < sort.key_count && sort.inputs[key] == i) {
            out_results[i] = tn_row_numbers_to_block(&columns, tn_result(graph, loop, key++));
        } else {
            out_results[i] = tn_take_along_axis(node->operands[i], numbers, axis);
        }
    }
}

/* The comparator of the node in `context`, for its inputs and one more. */
static void compare_as_node(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                            void *context) {
    const tn_node *node = context;
    tn_value *passed = tn_node_arguments(node, "body");
    out_results[0] = graph->poison;
    if (passed) {
        memcpy(passed, arguments, 2 * sizeof(tn_value) * node->result_count);
        tn_block_inline(graph, tn_node_block(node, "body"), passed, out_results);
    }
}

static void linearize_sort(const tn_node *node, const tn_value *tangents, tn_value *out_tangents) {
    tn_graph *graph = tn_node_graph(node);
    size_t count = node->result_count;
    int64_t axis = tn_node_int(node, "dimension");
    tn_value *inputs = TN_GRAPH_NEW(graph, tn_value, count + 1);
    if (!inputs || tn_type_is_empty(node->results[0].type)) {
        return;
    }
    memcpy(inputs, node->operands, count * sizeof(tn_value));
    inputs[count] =
        places_along(inputs[0], tn_index_type(graph, inputs[0]->type.shape[axis]), axis);
    tn_value numbers =
        tn_result(graph, emit_sort(inputs, count + 1, axis, compare_as_node, (void *)node), count);
    for (size_t i = 0; i < count; i++) {
        out_tangents[i] = tangents[i] ? tn_take_along_axis(tangents[i], numbers, axis) : NULL;
    }
}

/* The comparisons of a merge sort. */
static double comparisons(tn_type type, int64_t length) {
    double count = 0;
    for (int64_t run = 1; run < length; run *= 2) {
        count += (double)tn_type_count(type);
    }
    return count;
}

static double sort_flops(const tn_node *node) {
    tn_type type = node->operands[0]->type;
    return comparisons(type, type.shape[tn_node_int(node, "dimension")]);
}

static tn_node *sample_sort(tn_sampler *sampler, const tn_op_def *def) {
    (void)def;
    tn_type type = tn_sample_type(sampler, 1, 3, 0);
    int64_t axis = sampler->integer(sampler, 0, type.rank - 1);
    tn_direction direction = sampler->integer(sampler, 0, 1) ? TN_LT : TN_GT;
    size_t count = (size_t)sampler->integer(sampler, 1, 2);
    tn_value inputs[2] = {tn_sample_operand(sampler, type)};
    if (count == 2) {
        inputs[1] = tn_sample_operand(sampler, tn_type_as(type, TN_I32));
    }
    return emit_sort(inputs, count, axis, compare_numbers, &direction);
}

/* ---- TOP_K ---- */

static bool infer_top_k(tn_node *node) {
    tn_graph *graph = tn_node_graph(node);
    tn_dims shape = tn_value_dims(node->operands[0]);
    int64_t k = tn_node_int(node, "k");
    if (shape.count == 0) {
        return tn_rule_fail(node, "a scalar has no last axis");
    }
    int64_t *last = &shape.at[shape.count - 1];
    if (k < 0 || tn_extent_exceeds(graph, k, *last)) {
        return tn_rule_fail(node, "k is %" PRId64 ", outside 0 to the last extent", k);
    }
    if (tn_extent_exceeds(graph, *last, INT32_MAX)) {
        return tn_rule_fail(node, "the last axis is too long for i32 indices");
    }
    *last = k;
    return tn_rule_result(node, tn_dims_type(node->operands[0]->type.dtype, &shape)) &&
           tn_rule_result(node, tn_dims_type(TN_I32, &shape));
}

static void linearize_top_k(const tn_node *node, const tn_value *tangents, tn_value *out_tangents) {
    out_tangents[0] = tn_take_along_axis(tangents[0], &node->results[1], -1);
}

static double top_k_flops(const tn_node *node) {
    return comparisons(node->operands[0]->type, 2 * tn_node_int(node, "k"));
}

static tn_node *sample_top_k(tn_sampler *sampler, const tn_op_def *def) {
    tn_value x = tn_sample_operand(sampler, tn_sample_type(sampler, 1, 3, 1));
    int64_t length = tn_value_extent(x, -1);
    int64_t most = length > 5 && sampler->integer(sampler, 0, 1) ? 5 : length;
    int64_t k = sampler->integer(sampler, most > 0, most);
    return tn_emit_node(sampler->graph, def->number, &x, 1, TN_ATTRS(TN_INT("k", k)));
}

static const tn_op_def defs[] = {
    {
        .number = TN_OP_SORT,
        .name = "stablehlo.sort",
        .summary = "Sorts its inputs together along one axis, stably, by a comparator.",
        .min_operands = 1,
        .max_operands = TN_VARIADIC,
        .attrs = TN_ATTR_DEFS({"dimension", TN_ATTR_INT, false}, {"body", TN_ATTR_BLOCK, false}),
        .infer = infer_sort,
        .linearize = linearize_sort,
        .decompose = decompose_sort,
        .flops = sort_flops,
        .sample = sample_sort,
    },
    {
        .number = TN_OP_TOP_K,
        .name = "chlo.top_k",
        .summary = "The k largest entries of the last axis in total order, and their indices.",
        .min_operands = 1,
        .attrs = TN_ATTR_DEFS({"k", TN_ATTR_INT, false}),
        .infer = infer_top_k,
        .linearize = linearize_top_k,
        .decompose = tn_decompose_top_k,
        .flops = top_k_flops,
        .sample = sample_top_k,
    },
};

const tn_op_family tn_sort_ops = {"Sorting", defs, TN_COUNT_OF(defs)};

/* ---- Public calls ---- */

static tn_value sort_numbers(const char *name, tn_value x, int64_t axis, bool descending,
                             bool gives_places) {
    tn_value poison;
    if (!tn_values_usable(name, &x, 1, &poison)) {
        return poison;
    }
    tn_graph *graph = tn_value_graph(x);
    if (!tn_resolve_axis(name, x, x->type.rank, &axis)) {
        return graph->poison;
    }
    if (gives_places && tn_extent_exceeds(graph, x->type.shape[axis], INT32_MAX)) {
        return tn_graph_refuse(graph, name, &x, 1, "the axis is too long for i32 indices");
    }
    tn_direction direction = descending ? TN_GT : TN_LT;
    tn_value inputs[] = {x, gives_places ? places_along(x, TN_I32, axis) : NULL};
    tn_node *node = emit_sort(inputs, 1 + (size_t)gives_places, axis, compare_numbers, &direction);
    return tn_result(graph, node, gives_places);
}

tn_value tn_sort(tn_value x, int64_t axis, bool descending) {
    return sort_numbers("sort", x, axis, descending, false);
}

tn_value tn_argsort(tn_value x, int64_t axis, bool descending) {
    return sort_numbers("argsort", x, axis, descending, true);
}

void tn_sort_with(const tn_value *inputs, size_t count, int64_t axis, tn_function before,
                  void *context, tn_value *out_results) {
    tn_graph *graph = inputs ? tn_values_graph(inputs, count) : NULL;
    tn_value poison;
    tn_node *node = NULL;
    if (graph && tn_values_usable("sort", inputs, count, &poison) &&
        tn_resolve_axis("sort", inputs[0], inputs[0]->type.rank, &axis)) {
        node = emit_sort(inputs, count, axis, before, context);
    }
    tn_store_results(graph, node, count, out_results);
}

tn_value tn_top_k(tn_value x, int64_t k, tn_value *out_indices) {
    tn_value results[2];
    tn_graph *graph = tn_values_graph(&x, 1);
    tn_node *node = tn_emit_node(graph, TN_OP_TOP_K, &x, 1, TN_ATTRS(TN_INT("k", k)));
    tn_store_results(graph, node, 2, results);
    if (out_indices) {
        *out_indices = results[1];
    }
    return results[0];
}
