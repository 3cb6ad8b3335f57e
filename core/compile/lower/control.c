/* Lowering a loop or a branch with its bodies.
 *
 * All bodies get the same parameters, one for each distinct operand. A result is tied to the
 * operand that it updates, so that it is computed in that operand's memory: a loop's carried values
 * are, and so is what every branch passes on or scatters into. If a body has assertions, their
 * failure is one more tied result. The sequences and the stacked outputs of a SCAN are windows. */
#include "core/base/status.h"
#include "core/compile/lower/lowering.h"
#include "core/ops/control/scan.h"

/* How far a chain of updates is followed. */
enum { LONGEST_CHAIN = 1024 };

typedef struct builder {
    tn_lowering *outer;
    tn_graph *graph;
    const tn_node *recorded;
    tn_control *control;
    tn_lowering *bodies;
    tn_value_vector operands;
    tn_index shared;    /* the entries of `positions` for the operands that no body changes */
    int32_t *positions; /* of each recorded operand among the new ones; -1 for a constant */
    tn_value **body_results;
    TN_VECTOR(struct tn_value_record) results;
    int32_t *tied_results;
} builder;

typedef struct shared_key {
    const builder *state;
    tn_value value;
} shared_key;

static bool is_loop(const tn_node *node) {
    return node->def->number != TN_OP_CASE;
}

static size_t count_carried(const tn_node *loop) {
    return loop->def->number == TN_OP_SCAN ? tn_loop_of(loop).carried : loop->result_count;
}

/* Whether the recorded operand is a carried value that the loop's body changes. */
static bool is_carried(const tn_node *node, size_t operand) {
    if (!is_loop(node) || operand >= count_carried(node)) {
        return false;
    }
    const tn_block *body = tn_node_block(node, "body");
    return body->results.items[operand] != body->parameters.items[operand];
}

/* The operand that a result always is: what a loop leaves alone, or every branch passes on. */
static tn_value unchanged_operand(const tn_node *node, size_t result) {
    if (is_loop(node)) {
        return result >= count_carried(node) || is_carried(node, result) ? NULL
                                                                         : node->operands[result];
    }
    tn_value common = NULL;
    const tn_value *captures = node->operands + 1;
    for (size_t i = 0; i < node->attr_count; i++) {
        const tn_block *branch = node->attrs[i].block;
        const tn_node *source = branch->results.items[result]->node;
        bool is_passed = source->def->number == TN_OP_PARAMETER;
        tn_value passed = is_passed ? captures[tn_node_int(source, "number")] : NULL;
        if (!passed || (common && passed != common)) {
            return NULL;
        }
        common = passed;
        captures += branch->captures.count;
    }
    return common;
}

static int32_t add_view(builder *state, tn_value value) {
    if (!TN_PUSH(&state->graph->arena, &state->operands, value)) {
        tn_graph_fail_with(state->graph, tn_out_of_memory());
    }
    return (int32_t)state->operands.count - 1;
}

static int32_t add_operand(builder *state, tn_value value) {
    return add_view(state, tn_lower_whole(state->outer, value));
}

int64_t tn_window_pitch(const tn_lowering *lowering, tn_dtype dtype, int64_t count) {
    int64_t unit = (int64_t)(lowering->shared->device->info.alignment / tn_dtype_size(dtype));
    return unit > 1 ? (count + unit - 1) / unit * unit : count;
}

static void add_window(builder *state, size_t slot, tn_dtype dtype, int64_t start, int64_t stride) {
    int64_t size = (int64_t)tn_dtype_size(dtype);
    const tn_slot_window window = {slot, (uint64_t)(start * size), stride * size};
    if (!TN_PUSH(&state->graph->arena, &state->control->windows, window)) {
        tn_graph_fail_with(state->graph, tn_out_of_memory());
    }
}

/* The operand is the row of the first step. */
static int32_t add_sequence(builder *state, tn_value sequence) {
    tn_loop loop = tn_loop_of(state->recorded);
    tn_layout rows = tn_view_layout(sequence);
    int64_t strides[2];
    tn_layout_strides(rows, strides);
    int64_t offset = rows.offset + (loop.reverse ? (loop.length - 1) * strides[0] : 0);
    const tn_layout row = {1, rows.shape + 1, strides + 1, offset};
    add_window(state, state->operands.count, sequence->type.dtype, 0,
               loop.reverse ? -strides[0] : strides[0]);
    return add_view(state, tn_lower_view(state->outer, tn_view_base(sequence), row));
}

static bool stands_for(const void *item, const void *key) {
    const shared_key *wanted = key;
    ptrdiff_t operand = (const int32_t *)item - wanted->state->positions;
    return wanted->state->recorded->operands[operand] == wanted->value;
}

static void place_operand(builder *state, size_t index) {
    const tn_node *node = state->recorded;
    tn_value value = node->operands[index];
    int32_t *position = &state->positions[index];
    if (is_carried(node, index) || (!is_loop(node) && index == 0)) {
        *position = add_operand(state, value);
        return;
    }
    if (node->def->number == TN_OP_SCAN && index >= count_carried(node) &&
        index < tn_node_own_count(node)) {
        *position = add_sequence(state, value);
        return;
    }
    if (state->outer->shared->simplifies && tn_value_splat(value)) {
        *position = -1;
        return;
    }
    uint64_t hash = tn_hash_word(0, value->id);
    const int32_t *known =
        tn_index_find(&state->shared, hash, stands_for, &(shared_key){state, value});
    *position = known ? *known : add_operand(state, value);
    if (!known && !tn_index_add(&state->shared, &state->graph->arena, hash, position)) {
        tn_graph_fail_with(state->graph, tn_out_of_memory());
    }
}

static void lower_body(builder *state, size_t number, const tn_block *recorded,
                       size_t first_capture) {
    tn_graph *graph = state->graph;
    tn_lowering *body = &state->bodies[number];
    tn_value *arguments = TN_GRAPH_NEW(graph, tn_value, recorded->parameters.count);
    tn_value *results = TN_GRAPH_NEW(graph, tn_value, recorded->results.count);
    *body = (tn_lowering){
        .shared = state->outer->shared,
        .graph = graph,
        .lowered.block = tn_block_begin(graph),
        .lowered.is_repeated = is_loop(state->recorded) || state->outer->lowered.is_repeated,
        .is_guarded = state->outer->is_guarded,
        .is_body = true,
    };
    if (!body->lowered.block) {
        return;
    }
    for (size_t i = 0; i < state->operands.count; i++) {
        tn_block_add_parameter(body->lowered.block, state->operands.items[i]->type, NULL);
    }
    size_t declared = recorded->parameters.count - recorded->captures.count;
    for (size_t i = 0; i < recorded->parameters.count && !graph->error; i++) {
        size_t operand = i < declared ? i : first_capture + i - declared;
        tn_value outside = state->recorded->operands[operand];
        int32_t position = state->positions[operand];
        arguments[i] = position < 0 ? tn_lower_splat(body, outside->type, tn_value_splat(outside))
                                    : body->lowered.block->parameters.items[position];
    }
    bool accumulates = !graph->error && body->shared->simplifies &&
                       recorded == tn_node_block(state->recorded, "body");
    const tn_node **sparse_sums =
        accumulates ? tn_find_sparse_sums(recorded, state->recorded->operands,
                                          count_carried(state->recorded), arguments)
                    : NULL;
    tn_lower_block(body, recorded, tn_body_liveness(recorded), sparse_sums, arguments, results);
    state->body_results[number] = results;
    tn_block_end(graph, body->lowered.block, NULL, 0);
}

static void lower_bodies(builder *state) {
    const tn_node *node = state->recorded;
    size_t first_capture = node->operand_count - tn_node_capture_count(node);
    for (size_t i = 0; i < node->attr_count; i++) {
        const tn_attr *attr = &node->attrs[i];
        if (attr->kind == TN_ATTR_BLOCK) {
            size_t number = node->def->number == TN_OP_WHILE ? tn_names_equal(attr->name, "body")
                                                             : state->control->body_count;
            lower_body(state, number, attr->block, first_capture);
            first_capture += attr->block->captures.count;
            state->control->body_count++;
        }
    }
}

/* The operand in whose memory a value is computed, or NULL. */
static tn_value tied_operand(tn_value result) {
    const tn_node *node = result->node;
    for (size_t i = 0; i < node->operand_count; i++) {
        if (tn_tied_result(node, i) == result - node->results) {
            return node->operands[i];
        }
    }
    return NULL;
}

/* The number of the parameter that `value` is, after any updates in place, or -1. */
static int32_t updated_parameter(tn_value value) {
    for (int steps = 0; value && steps < LONGEST_CHAIN; steps++) {
        value = tn_whole_base(value);
        if (value && value->node->def->number == TN_OP_PARAMETER) {
            return (int32_t)tn_node_int(value->node, "number");
        }
        value = value ? tied_operand(value) : NULL;
    }
    return -1;
}

static bool updates_in_place(const builder *state, size_t branch) {
    for (size_t i = 0; i < state->recorded->result_count; i++) {
        tn_value result = state->body_results[branch][i];
        if (updated_parameter(result) >= 0 &&
            tn_whole_base(result)->node->def->number != TN_OP_PARAMETER) {
            return true;
        }
    }
    return false;
}

/* Where branches pass on different operands, the first has its way if it updates one. */
static int32_t choose_branch_tie(const builder *state, size_t result) {
    int32_t tie = -1;
    for (size_t i = 0; i < state->control->body_count; i++) {
        int32_t parameter = updated_parameter(state->body_results[i][result]);
        if (parameter >= 0 && tie >= 0 && parameter != tie) {
            tie =
                updates_in_place(state, 0) ? updated_parameter(state->body_results[0][result]) : -1;
            break;
        }
        tie = parameter >= 0 ? parameter : tie;
    }
    return tie >= 0 && state->tied_results[tie] < 0 ? tie : -1;
}

/* Adds a result to the node, and has each body from `first` on write its own value for it. */
static void add_result(builder *state, tn_type type, int32_t tie, const tn_value *values,
                       size_t first) {
    tn_graph *graph = state->graph;
    if (tie >= 0) {
        state->tied_results[tie] = (int32_t)state->results.count;
        tn_note_overwritten(state->outer, state->operands.items[tie]);
    }
    const struct tn_value_record result = {&state->control->node, type,
                                           state->outer->lowered.block->value_count++};
    if (!TN_PUSH(&graph->arena, &state->results, result)) {
        tn_graph_fail_with(graph, tn_out_of_memory());
    }
    for (size_t i = first; i < state->control->body_count; i++) {
        graph->current = state->bodies[i].lowered.block;
        tn_lower_output(&state->bodies[i], tn_isolate_old_view(&state->bodies[i], values[i]), tie);
    }
    graph->current = state->outer->lowered.block;
}

static int64_t stack_pitch(const builder *state, tn_type stack) {
    return tn_window_pitch(state->outer, stack.dtype, tn_type_count(tn_entry_type(stack)));
}

/* The result is a matrix with a padded row for each step. */
static void add_stack(builder *state, tn_type stack, const tn_value *entry) {
    tn_loop loop = tn_loop_of(state->recorded);
    int64_t pitch = stack_pitch(state, stack);
    const int64_t *shape = tn_arena_copy(&state->graph->arena,
                                         (const int64_t[]){loop.length, pitch}, 2, sizeof(int64_t));
    add_window(state, state->operands.count + state->bodies->untied_outputs, stack.dtype,
               loop.reverse ? (loop.length - 1) * pitch : 0, loop.reverse ? -pitch : pitch);
    if (!shape) {
        tn_graph_fail_with(state->graph, tn_out_of_memory());
        return;
    }
    add_result(state, (tn_type){stack.dtype, 2, shape}, -1, entry, 0);
}

static tn_value without_padding(const builder *state, tn_value rows, tn_type stack) {
    int64_t strides[TN_MAX_RANK];
    tn_layout_strides(tn_dense_layout(stack), strides);
    strides[0] = stack_pitch(state, stack);
    return tn_lower_view(state->outer, rows, (tn_layout){stack.rank, stack.shape, strides, 0});
}

static bool is_stack(const tn_node *node, size_t result) {
    return is_loop(node) && result >= count_carried(node);
}

/* Adds an operand and a parameter for the first failure so far, and gives each body's next one. */
static bool thread_failure(builder *state, tn_value *out_failures) {
    static const int32_t no_failure = 0;
    tn_control *control = state->control;
    bool may_fail = false;
    for (size_t i = 0; i < control->body_count; i++) {
        may_fail |= state->bodies[i].failure != NULL;
    }
    if (!may_fail) {
        return false;
    }
    const tn_type word = {.dtype = TN_I32};
    add_operand(state, tn_lower_splat(state->outer, word, &no_failure));
    for (size_t i = 0; i < control->body_count; i++) {
        tn_lowering *body = &state->bodies[i];
        tn_value own = body->failure;
        state->graph->current = body->lowered.block;
        body->failure = tn_block_add_parameter(body->lowered.block, word, NULL);
        if (own) {
            tn_lower_failure(body, own);
        }
        out_failures[i] = body->failure;
    }
    state->graph->current = state->outer->lowered.block;
    return true;
}

static void add_results(builder *state, const tn_value *failures) {
    const tn_node *node = state->recorded;
    tn_control *control = state->control;
    size_t first = node->def->number == TN_OP_WHILE;
    tn_value *values = TN_GRAPH_NEW(state->graph, tn_value, control->body_count);
    if (first) {
        state->graph->current = state->bodies->lowered.block;
        tn_lower_output(state->bodies, state->body_results[0][0], -1);
        state->graph->current = state->outer->lowered.block;
    }
    for (size_t i = 0; i < node->result_count && !state->graph->error; i++) {
        for (size_t j = first; j < control->body_count; j++) {
            values[j] = state->body_results[j][i];
        }
        if (is_stack(node, i)) {
            add_stack(state, node->results[i].type, values);
        } else if (!unchanged_operand(node, i)) {
            int32_t tie = is_loop(node) ? state->positions[i] : choose_branch_tie(state, i);
            add_result(state, node->results[i].type, tie, values, first);
        }
    }
    if (failures) {
        add_result(state, (tn_type){.dtype = TN_I32}, (int32_t)state->operands.count - 1, failures,
                   0);
    }
}

static void keep_node(builder *state, tn_value *out_results) {
    const tn_node *recorded = state->recorded;
    tn_control *control = state->control;
    tn_attr *attrs = TN_GRAPH_NEW(state->graph, tn_attr, control->body_count);
    const tn_lowered **bodies = TN_GRAPH_NEW(state->graph, const tn_lowered *, control->body_count);
    tn_value *results = TN_GRAPH_NEW(state->graph, tn_value, state->results.count);
    if (!results) {
        return;
    }
    control->node = (tn_node){
        .def = recorded->def->number == TN_OP_SCAN ? state->graph->find_op(TN_OP_REPEAT)
                                                   : recorded->def,
        .block = state->outer->lowered.block,
        .operand_count = (uint32_t)state->operands.count,
        .result_count = (uint32_t)state->results.count,
        .attr_count = (uint32_t)control->body_count,
        .operands = state->operands.items,
        .results = state->results.items,
        .attrs = attrs,
    };
    for (size_t i = 0; i < control->body_count; i++) {
        bodies[i] = &state->bodies[i].lowered;
        attrs[i] = TN_BLOCK("body", state->bodies[i].lowered.block);
        control->node.has_effects |= state->bodies[i].lowered.block->has_effects;
    }
    state->outer->lowered.block->has_effects |= control->node.has_effects;
    control->bodies = bodies;
    control->tied_results = state->tied_results;
    control->repeats = control->node.def->number == TN_OP_REPEAT ? tn_loop_of(recorded).length : 1;
    tn_lower_keep(state->outer, &control->node, TN_KIND_CONTROL, results);
    size_t next = 0;
    for (size_t i = 0; i < recorded->result_count; i++) {
        tn_value unchanged = unchanged_operand(recorded, i);
        out_results[i] = unchanged ? unchanged : results[next++];
        if (is_stack(recorded, i)) {
            out_results[i] = without_padding(state, out_results[i], recorded->results[i].type);
        }
    }
    if (next < state->results.count) {
        tn_lower_failure(state->outer, results[next]);
    }
}

tn_control *tn_lower_control(tn_lowering *lowering, const tn_node *node, tn_value *out_results) {
    tn_graph *graph = lowering->graph;
    builder state = {
        .outer = lowering,
        .graph = graph,
        .recorded = node,
        .control = TN_GRAPH_NEW(graph, tn_control, 1),
        .bodies = TN_GRAPH_NEW(graph, tn_lowering, node->attr_count),
        .positions = TN_GRAPH_NEW(graph, int32_t, node->operand_count),
        .body_results = TN_GRAPH_NEW(graph, tn_value *, node->attr_count),
        .tied_results = TN_GRAPH_NEW(graph, int32_t, node->operand_count + 1),
    };
    tn_value *failures = TN_GRAPH_NEW(graph, tn_value, node->attr_count);
    if (!failures) {
        return NULL;
    }
    memset(state.tied_results, -1, (node->operand_count + 1) * sizeof(int32_t));
    for (size_t i = 0; i < node->operand_count && !graph->error; i++) {
        place_operand(&state, i);
    }
    lower_bodies(&state);
    if (graph->error) {
        return NULL;
    }
    state.control->may_fail = thread_failure(&state, failures);
    add_results(&state, state.control->may_fail ? failures : NULL);
    keep_node(&state, out_results);
    return state.control;
}
