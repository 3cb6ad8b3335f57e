/* A counted loop that slices tensors by its counter, as every scan does. Where each slice lies is
 * known before the loop runs, so the body gets the slices as windows: slots whose memory moves on
 * in each step. It then needs no gather, no scatter and mostly no counter, and a stack of outputs
 * needs no first value. The loop becomes a SCAN, and loses the carried values that nothing needs.
 */
#include "core/compile/lower/induction.h"
#include "core/compile/lower/lowering.h"
#include "core/ops/control/scan.h"

#include <stdlib.h>

enum {
    /* Windows must be aligned. Others are padded, if all of their tensor then takes at most this.
     */
    MOST_PADDED_BYTES = 4 << 20,
    /* Every step has addresses of its own, so only a recording of the whole loop can be replayed.
     */
    MOST_RECORDED_LAUNCHES = 1 << 14,
    /* A longer loop with windows launches its kernels one by one. That must cost less than the
     * copies and the replayed scatters that the windows save, which are counted in bytes. */
    BYTES_PER_LAUNCH = 4 << 20,
    BYTES_PER_REPLAYED_KERNEL = 2 << 20,
};

typedef struct analysis {
    tn_lowering *lowering;
    const tn_node *loop;
    const tn_block *body;
    int64_t steps;
    const tn_induction *inductions;
    uint32_t *uses;  /* by value */
    bool *is_window; /* by node: a slice that is read from a window, or an update written to one */
    bool *is_needed; /* by node */
    bool *is_kept;   /* by carried value */
    int64_t direction; /* of the stacks: 1, -1, or 0 while there is none */
    double saved_bytes;
} analysis;

static size_t parameter_number(tn_value value) {
    bool is_parameter = value->node->def->number == TN_OP_PARAMETER;
    return is_parameter ? (size_t)tn_node_int(value->node, "number") : SIZE_MAX;
}

static bool is_unchanged(const analysis *self, size_t parameter) {
    return parameter >= self->loop->result_count ||
           self->body->results.items[parameter] == self->body->parameters.items[parameter];
}

static int64_t row_length(tn_type type) {
    return tn_type_count(tn_entry_type(type));
}

static bool is_aligned(const tn_lowering *lowering, tn_dtype dtype, int64_t count) {
    return tn_window_pitch(lowering, dtype, llabs(count)) == llabs(count);
}

/* Whether `part` is whole rows of `whole`, in range in every step, and aligned or worth padding. */
static bool can_be_window(const analysis *self, tn_type whole, tn_type part, tn_value start) {
    tn_induction row = self->inductions[start->id];
    if (!row.is_known || !row.stride || !tn_shape_is_known(whole) || !tn_shape_is_known(part) ||
        !tn_type_count(part) || row_length(part) != row_length(whole)) {
        return false;
    }
    int64_t last = row.first + row.stride * (self->steps - 1);
    int64_t room = whole.shape[0] - part.shape[0];
    if (row.first < 0 || row.first > room || last < 0 || last > room) {
        return false;
    }
    int64_t length = row_length(whole);
    if (part.shape[0] > 1) {
        return is_aligned(self->lowering, whole.dtype, row.first * length) &&
               is_aligned(self->lowering, whole.dtype, row.stride * length);
    }
    int64_t pitch = tn_window_pitch(self->lowering, whole.dtype, length);
    return pitch == length ||
           pitch * (int64_t)tn_dtype_size(whole.dtype) <= MOST_PADDED_BYTES / whole.shape[0];
}

static bool reads_window(const analysis *self, const tn_node *node) {
    if (node->def->number != TN_OP_DYNAMIC_SLICE || node->operand_count < 2) {
        return false;
    }
    size_t source = parameter_number(node->operands[0]);
    return source != SIZE_MAX && is_unchanged(self, source) &&
           !tn_value_splat(self->loop->operands[source]) &&
           can_be_window(self, node->operands[0]->type, node->results->type, node->operands[1]);
}

/* Whether the steps fill a carried value that the body does not read, a row each and in order. */
static bool writes_window(const analysis *self, const tn_node *node) {
    if (node->def->number != TN_OP_DYNAMIC_UPDATE_SLICE || node->operand_count < 3) {
        return false;
    }
    tn_value stack = node->operands[0];
    size_t number = parameter_number(stack);
    int64_t stride = self->inductions[node->operands[2]->id].stride;
    return number < self->loop->result_count &&
           self->body->results.items[number] == node->results && self->uses[stack->id] == 1 &&
           self->uses[node->results->id] == 1 && stack->type.shape[0] == self->steps &&
           llabs(stride) == 1 && stride != -self->direction &&
           can_be_window(self, stack->type, node->operands[1]->type, node->operands[2]);
}

static void count_uses(const analysis *self, const tn_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        self->uses[values[i]->id]++;
    }
}

static void find_windows(analysis *self) {
    const tn_block *body = self->body;
    for (size_t i = 0; i < body->nodes.count; i++) {
        count_uses(self, body->nodes.items[i]->operands, body->nodes.items[i]->operand_count);
    }
    count_uses(self, body->results.items, body->results.count);
    for (size_t i = 0; i < body->nodes.count; i++) {
        const tn_node *node = body->nodes.items[i];
        bool writes = writes_window(self, node);
        self->is_window[i] = writes || reads_window(self, node);
        self->direction = writes ? self->inductions[node->operands[2]->id].stride : self->direction;
        if (self->is_window[i]) {
            tn_type type = writes ? node->operands[1]->type : node->results->type;
            self->saved_bytes += (double)tn_type_count(type) * (double)tn_dtype_size(type.dtype) +
                                 (writes ? BYTES_PER_REPLAYED_KERNEL : 0);
        }
    }
    const tn_target *target = self->lowering->shared->target;
    double launches = tn_estimate_launches(body);
    if (target->replays && target->device->replay.begin &&
        launches * (double)self->steps > MOST_RECORDED_LAUNCHES &&
        self->saved_bytes < launches * BYTES_PER_LAUNCH) {
        memset(self->is_window, 0, body->nodes.count * sizeof(bool));
        self->saved_bytes = 0;
    }
}

/* The update that fills a carried value through a window, or NULL. */
static const tn_node *stacking_update(const analysis *self, size_t carried) {
    const tn_node *node = self->body->results.items[carried]->node;
    return self->is_window[node->index] && node->def->number == TN_OP_DYNAMIC_UPDATE_SLICE ? node
                                                                                           : NULL;
}

static void spread_need(const analysis *self) {
    for (size_t i = self->body->nodes.count; i-- > 0;) {
        const tn_node *node = self->body->nodes.items[i];
        self->is_needed[i] |= node->has_effects;
        for (size_t j = 0; self->is_needed[i] && j < node->operand_count; j++) {
            bool is_update = node->def->number == TN_OP_DYNAMIC_UPDATE_SLICE && j == 1;
            self->is_needed[node->operands[j]->node->index] |= !self->is_window[i] || is_update;
        }
    }
}

/* Keeps the carried values that are used after the loop, and those that they need. Gives whether
 * that leaves out any that the body changes. */
static bool find_kept(const analysis *self, const bool *is_used) {
    const tn_block *body = self->body;
    size_t dropped = 0;
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        dropped = 0;
        spread_need(self);
        for (size_t i = 0; i < body->results.count; i++) {
            bool is_wanted =
                !is_used || is_used[i] || self->is_needed[body->parameters.items[i]->node->index];
            has_grown |= is_wanted && !self->is_kept[i];
            self->is_kept[i] = is_wanted;
            self->is_needed[body->results.items[i]->node->index] |= is_wanted;
            dropped += !is_wanted && !is_unchanged(self, i);
        }
    }
    return dropped > 0;
}

static bool is_carried(const analysis *self, size_t number) {
    return self->is_kept[number] && !stacking_update(self, number);
}

static bool is_sequence(const analysis *self, const tn_node *node) {
    return self->is_window[node->index] && self->is_needed[node->index] &&
           node->def->number == TN_OP_DYNAMIC_SLICE;
}

/* The tensor as a matrix whose rows are dense and aligned. A padded stack is one already. */
static tn_value as_aligned_rows(tn_lowering *lowering, tn_value whole) {
    tn_dtype dtype = whole->type.dtype;
    const int64_t shape[] = {whole->type.shape[0], row_length(whole->type)};
    int64_t strides[2];
    tn_layout layout = tn_view_layout(whole);
    if (tn_layout_reshape(layout, shape, 2, strides) && (strides[1] == 1 || shape[1] == 1) &&
        is_aligned(lowering, dtype, strides[0]) && is_aligned(lowering, dtype, layout.offset)) {
        return tn_lower_view(lowering, tn_view_base(whole),
                             (tn_layout){2, shape, strides, layout.offset});
    }
    int64_t pitch = tn_window_pitch(lowering, dtype, shape[1]);
    tn_block *scratch = tn_block_begin(lowering->graph);
    tn_value rows = tn_reshape(whole, shape, 2);
    rows = shape[1] == 1 ? tn_broadcast_to(rows, TN_SHAPE(shape[0], pitch))
                         : tn_pad_axis(rows, 1, 0, pitch - shape[1]);
    tn_lower_scratch(lowering, scratch, &rows, 1);
    return tn_lower_view(lowering, tn_view_base(tn_lower_whole(lowering, rows)),
                         (tn_layout){2, shape, (const int64_t[]){pitch, 1}, 0});
}

/* The slices of all steps as one aligned view, in the order of the stacks. */
static tn_value lower_sequence(const analysis *self, const tn_node *slice) {
    tn_lowering *lowering = self->lowering;
    tn_type type = slice->results->type;
    tn_value whole = self->loop->operands[parameter_number(slice->operands[0])];
    whole = type.shape[0] == 1 ? as_aligned_rows(lowering, whole) : tn_lower_whole(lowering, whole);
    if (tn_lowering_has_stopped(lowering)) {
        return whole;
    }
    tn_induction row = self->inductions[slice->operands[1]->id];
    if (self->direction < 0) {
        row = (tn_induction){true, row.first + row.stride * (self->steps - 1), -row.stride};
    }
    int64_t strides[TN_MAX_RANK];
    tn_layout layout = tn_view_layout(whole);
    tn_layout_strides(layout, strides);
    return tn_lower_view(lowering, tn_view_base(whole),
                         (tn_layout){2, (const int64_t[]){self->steps, tn_type_count(type)},
                                     (const int64_t[]){row.stride * strides[0], 1},
                                     layout.offset + row.first * strides[0]});
}

/* `operands` has the `carried` values and then the sequences. */
static const tn_block *record_body(const analysis *self, const tn_value_vector *operands,
                                   size_t carried) {
    tn_graph *graph = self->lowering->graph;
    const tn_block *body = self->body;
    tn_value *parameters = TN_GRAPH_NEW(graph, tn_value, operands->count);
    bool *effects = TN_GRAPH_NEW(graph, bool, body->nodes.count);
    tn_body_copy copy;
    if (!tn_body_copy_begin(&copy, body, self->loop->operands)) {
        return NULL;
    }
    tn_block *block = tn_block_begin(graph);
    for (size_t i = 0; i < operands->count; i++) {
        tn_type type = operands->items[i]->type;
        parameters[i] = tn_block_parameter(graph, i < carried ? type : tn_entry_type(type));
    }
    tn_value_vector results = {0};
    for (size_t i = 0; i < body->results.count; i++) {
        if (is_carried(self, i)) {
            copy.values[body->parameters.items[i]->id] = *parameters++;
            tn_values_push(graph, &results, body->results.items[i]);
        }
    }
    for (size_t i = 0; i < body->nodes.count; i++) {
        const tn_node *node = body->nodes.items[i];
        effects[i] = node->has_effects;
        if (is_sequence(self, node)) {
            tn_type type = node->results->type;
            copy.values[node->results->id] =
                tn_reshape(*parameters++, type.shape, (size_t)type.rank);
        }
    }
    for (size_t i = 0; i < body->results.count; i++) {
        if (self->is_kept[i] && stacking_update(self, i)) {
            tn_values_push(graph, &results, stacking_update(self, i)->operands[1]);
        }
    }
    tn_body_copy_record(&copy, effects, results.items, results.count, results.items);
    for (size_t i = carried; i < results.count; i++) {
        results.items[i] = tn_squeeze(results.items[i], 0);
    }
    return tn_block_end(graph, block, results.items, results.count);
}

static void lower_as_scan(const analysis *self, tn_value *out_results) {
    tn_graph *graph = self->lowering->graph;
    const tn_node *loop = self->loop;
    tn_value *results = TN_GRAPH_NEW(graph, tn_value, loop->result_count);
    tn_value_vector operands = {0};
    for (size_t i = 0; i < loop->result_count; i++) {
        if (is_carried(self, i)) {
            tn_values_push(graph, &operands, loop->operands[i]);
        }
    }
    size_t carried = operands.count;
    for (size_t i = 0; i < self->body->nodes.count; i++) {
        if (is_sequence(self, self->body->nodes.items[i])) {
            tn_values_push(graph, &operands, lower_sequence(self, self->body->nodes.items[i]));
        }
    }
    const tn_block *body = record_body(self, &operands, carried);
    if (!tn_lower_new_loop(self->lowering, TN_OP_SCAN, operands.items, operands.count,
                           TN_ATTRS(TN_INT("carried", (int64_t)carried),
                                    TN_INTS("length", &self->steps, 1),
                                    TN_INT("reverse", self->direction < 0), TN_BLOCK("body", body)),
                           results)) {
        return;
    }
    const tn_value *stacks = results + carried;
    for (size_t i = 0; i < loop->result_count; i++) {
        out_results[i] = !self->is_kept[i]     ? loop->operands[i]
                         : is_carried(self, i) ? *results++
                                               : *stacks++;
    }
}

bool tn_lower_with_windows(tn_lowering *lowering, const tn_node *loop, const bool *is_used,
                           tn_value *out_results) {
    tn_graph *graph = lowering->graph;
    const tn_block *body = tn_node_block(loop, "body");
    int64_t steps = tn_node_ints(loop, "count", NULL)[0];
    if (steps == 0) {
        return false;
    }
    analysis self = {
        .lowering = lowering,
        .loop = loop,
        .body = body,
        .steps = steps,
        .inductions = tn_find_inductions(loop),
        .uses = TN_GRAPH_NEW(graph, uint32_t, body->value_count),
        .is_window = TN_GRAPH_NEW(graph, bool, body->nodes.count),
        .is_needed = TN_GRAPH_NEW(graph, bool, body->nodes.count),
        .is_kept = TN_GRAPH_NEW(graph, bool, loop->result_count),
    };
    if (graph->error) {
        return false;
    }
    find_windows(&self);
    if (!find_kept(&self, is_used) && self.saved_bytes == 0) {
        return false;
    }
    lower_as_scan(&self, out_results);
    return true;
}
