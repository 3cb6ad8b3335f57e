/* Convolution kernels run along channels, and copy a picture that has them first. So a convolution
 * that gives [N, C, H, W] is made to give [N, H, W, C], which a transpose then shows as before:
 *
 *   transpose(convolution(x, w))  ->  relu  ->  convolution
 *
 * Such a value is "turned". An op on one moves in front of the transpose, and so the transpose ends
 * up as strides of the next convolution's operand. A network's pictures stay turned throughout. */
#include "core/base/status.h"
#include "core/compile/rewrite/copy.h"
#include "core/compile/rewrite/rewrite.h"
#include "core/ops/combining.h"
#include "core/ops/linalg/convolution.h"

#include <tenon/ops.h>

/* With fewer, lanes along a row do better. */
enum { FEWEST_CHANNELS = 8, MOST_OPERANDS = 16, MOST_ATTRS = 12 };

/* Where a turned value has the axis. */
static int64_t turned_axis(int64_t axis, int32_t rank) {
    return axis == TN_BATCH ? axis : axis == TN_FEATURE ? rank - 1 : axis - 1;
}

/* The permutation that shows a turned value as it was. */
static tn_dims showing(int32_t rank) {
    tn_dims order = {0};
    for (int32_t axis = 0; axis < rank; axis++) {
        tn_dims_push(&order, turned_axis(axis, rank));
    }
    return order;
}

static bool dims_equal(tn_dims a, tn_dims b) {
    return a.count == b.count && memcmp(a.at, b.at, (size_t)a.count * sizeof(int64_t)) == 0;
}

static bool is_turned(tn_value value) {
    return value->type.rank > TN_SPATIAL && value->node->def->number == TN_OP_TRANSPOSE &&
           dims_equal(tn_node_dims(value->node, "permutation"), showing(value->type.rank));
}

static tn_value turned(tn_value value) {
    const tn_dims order = tn_dims_inverse(showing(value->type.rank));
    return is_turned(value) ? value->node->operands[0] : tn_transpose(value, TN_DIMS(order));
}

static tn_value shown(tn_value value, int32_t rank) {
    const tn_dims order = showing(rank);
    return tn_transpose(value, TN_DIMS(order));
}

/* A result that is smaller than the kernel is the gradient of a weight, and no picture. */
static bool gives_channels_first(const tn_node *node) {
    if (node->def->number != TN_OP_CONVOLUTION) {
        return false;
    }
    const tn_type result = node->results[0].type;
    const tn_convolution_form form = tn_convolution_read(node);
    if (result.rank == TN_SPATIAL || !dims_equal(form.output_axes, tn_dims_range(0, result.rank))) {
        return false;
    }
    double points_per_tap = 1;
    for (int32_t axis = TN_SPATIAL; axis < result.rank; axis++) {
        const int64_t taps = form.window.sizes.at[axis - TN_SPATIAL];
        if (!tn_extent_is_known(taps)) {
            return false;
        }
        points_per_tap *= (double)tn_extent_bound(tn_node_graph(node), result.shape[axis]) /
                          (double)(taps > 0 ? taps : 1);
    }
    return tn_extent_is_known(result.shape[TN_FEATURE]) &&
           result.shape[TN_FEATURE] >= FEWEST_CHANNELS && points_per_tap >= 1;
}

static bool is_one_of(const char *name, const char *const *names) {
    while (*names && !tn_names_equal(name, *names)) {
        names++;
    }
    return *names != NULL;
}

static tn_attr turned_attr(tn_attr attr, int32_t rank, tn_dims *storage) {
    static const char *const per_axis[] = {"start_indices",
                                           "limit_indices",
                                           "strides",
                                           "edge_padding_low",
                                           "edge_padding_high",
                                           "interior_padding",
                                           "window_dimensions",
                                           "window_strides",
                                           "base_dilations",
                                           "window_dilations",
                                           "padding_low",
                                           "padding_high",
                                           NULL};
    if (tn_names_equal(attr.name, "dimension")) {
        return TN_INT(attr.name, turned_axis(attr.integer, rank));
    }
    if (attr.kind != TN_ATTR_INTS || attr.count == 0) {
        return attr;
    }
    const tn_dims given = tn_dims_from(attr.ints, attr.count);
    const tn_dims order = tn_dims_inverse(showing(rank));
    *storage = (tn_dims){0};
    for (int32_t axis = 0; axis < rank; axis++) {
        if (is_one_of(attr.name, per_axis)) {
            tn_dims_push(storage, given.at[order.at[axis]]);
        } else if (tn_dims_find(&given, order.at[axis]) >= 0) {
            tn_dims_push(storage, axis);
        }
    }
    return TN_INTS(attr.name, storage->at, storage->count);
}

/* The axes that a reduction keeps are in the same order unless they include both kinds. */
static bool keeps_order(const tn_node *node, int32_t rank) {
    const tn_dims reduced = tn_node_dims(node, "dimensions");
    const tn_dims kept = tn_dims_others(reduced, rank);
    return tn_dims_find(&kept, TN_FEATURE) < 0 || kept.at[kept.count - 1] == TN_FEATURE;
}

static bool can_turn(const tn_node *node, int32_t rank) {
    switch (node->def->number) {
    case TN_OP_RELU:
    case TN_OP_GELU:
    case TN_OP_SILU:
    case TN_OP_SOFTPLUS:
    case TN_OP_SLICE:
    case TN_OP_REVERSE:
    case TN_OP_CONCATENATE:
    case TN_OP_PAD:
        return true;
    case TN_OP_REDUCE:
        return tn_combiner_op(tn_node_combiner(node)) && keeps_order(node, rank);
    case TN_OP_REDUCE_WINDOW:
    case TN_OP_SELECT_AND_SCATTER:
        return tn_node_dims(node, "window_dimensions").at[TN_FEATURE] == 1;
    default:
        return node->def->flags & TN_OP_ELEMENTWISE;
    }
}

/* The rank of the node's turned operands, or 0 if it has none or has others that are no scalars of
 * another rank. */
static int32_t turned_rank(const tn_node *node) {
    int32_t rank = 0;
    for (size_t i = 0; i < node->operand_count; i++) {
        rank = is_turned(node->operands[i]) ? node->operands[i]->type.rank : rank;
    }
    for (size_t i = 0; i < node->operand_count; i++) {
        const int32_t own = node->operands[i]->type.rank;
        rank = own == 0 || own == rank ? rank : 0;
    }
    return rank;
}

static void turn_node(const tn_node *node, int32_t rank, tn_value *out_results) {
    tn_graph *graph = tn_node_graph(node);
    tn_value operands[MOST_OPERANDS];
    tn_attr attrs[MOST_ATTRS];
    tn_dims lists[MOST_ATTRS];
    for (size_t i = 0; i < node->operand_count; i++) {
        operands[i] = node->operands[i]->type.rank ? turned(node->operands[i]) : node->operands[i];
    }
    for (size_t i = 0; i < node->attr_count; i++) {
        attrs[i] = turned_attr(node->attrs[i], rank, &lists[i]);
    }
    const tn_node *made =
        tn_emit_spec(graph, &(tn_node_spec){node->def, node->role, operands, node->operand_count,
                                            attrs, node->attr_count});
    for (size_t i = 0; i < node->result_count; i++) {
        tn_value result = tn_result(graph, made, i);
        out_results[i] = node->def->number == TN_OP_REDUCE ? result : shown(result, rank);
    }
}

typedef struct layout_pass {
    tn_copier copier;
    tn_arena arena;
    /* By depth: the latest block that was asked about, and which of its values reach a convolution
     * through ops that can turn. Any other would only have to be turned back. */
    const tn_block *blocks[TN_MAX_DEPTH + 1];
    const bool *reaches[TN_MAX_DEPTH + 1];
} layout_pass;

static const bool *find_reaching(tn_arena *arena, const tn_block *block, const bool *live) {
    bool *reaches = TN_NEW(arena, bool, block->value_count);
    for (size_t i = block->nodes.count; reaches && i-- > 0;) {
        const tn_node *node = block->nodes.items[i];
        bool passes_on = node->def->number == TN_OP_CONVOLUTION && live[i];
        for (size_t j = 0; j < node->result_count; j++) {
            const int32_t rank = node->results[j].type.rank;
            passes_on |= reaches[node->results[j].id] && rank > TN_SPATIAL &&
                         node->def->number != TN_OP_REDUCE && can_turn(node, rank);
        }
        for (size_t j = 0; passes_on && j < node->operand_count; j++) {
            reaches[node->operands[j]->id] = true;
        }
    }
    return reaches;
}

static bool is_worth_turning(layout_pass *self, const tn_node *node, const bool *live) {
    if (!gives_channels_first(node)) {
        return false;
    }
    const size_t depth = node->block->depth;
    if (self->blocks[depth] != node->block) {
        self->blocks[depth] = node->block;
        self->reaches[depth] = find_reaching(&self->arena, node->block, live);
    }
    return self->reaches[depth] && self->reaches[depth][node->results[0].id];
}

static void visit(tn_copier *copier, const tn_node *original, const bool *live, const tn_node *copy,
                  tn_value *results) {
    if (is_worth_turning((layout_pass *)copier, original, live)) {
        tn_convolution_form form = tn_convolution_read(copy);
        form.output_axes = showing(form.output_axes.count);
        results[0] = shown(tn_convolution_emit(copy->operands[0], copy->operands[1], &form),
                           form.output_axes.count);
        return;
    }
    const int32_t rank = turned_rank(copy);
    if (rank > 0 && copy->operand_count <= MOST_OPERANDS && copy->attr_count <= MOST_ATTRS &&
        can_turn(copy, rank)) {
        turn_node(copy, rank, results);
    }
}

static bool has_work(layout_pass *self, const tn_block *block, const bool *live) {
    for (size_t i = 0; live && i < block->nodes.count; i++) {
        const tn_node *node = block->nodes.items[i];
        for (size_t j = 0; live[i] && tn_node_has_open_bodies(node) && j < node->attr_count; j++) {
            const tn_block *body =
                node->attrs[j].kind == TN_ATTR_BLOCK ? node->attrs[j].block : NULL;
            if (body && has_work(self, body, tn_block_liveness(body, &self->arena))) {
                return true;
            }
        }
        if (live[i] && is_worth_turning(self, node, live)) {
            return true;
        }
    }
    return false;
}

tn_status tn_put_channels_last(const tn_target *target, tn_subgraph *source, tn_graph **out_graph) {
    layout_pass self = {.copier = {.visit = visit, .visits_bodies = true}};
    tn_status status = NULL;
    if (tn_device_lists_op(target->device, TN_OP_CONVOLUTION, TN_ROLE_PRIMAL) &&
        has_work(&self, source->block, source->live)) {
        status = tn_copy_subgraph(&self.copier, source, out_graph);
    }
    status = !status && self.arena.failed ? tn_out_of_memory() : status;
    tn_arena_free(&self.arena);
    return status;
}
