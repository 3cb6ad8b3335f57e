/* The forms that a loop can be lowered in, and those that need no file of their own: a short loop
 * is unrolled, a cheap branch in a loop becomes selects, and a loop with a condition is made safe
 * to run past its end. The last two spare a device with a queue the host's wait in each step. */
#include "core/compile/lower/lowering.h"
#include "core/ops/control/bodies.h"

#include <math.h>

enum {
    MOST_UNROLLED_STEPS = 32,
    MOST_UNROLLED_OPS = 512,
    MOST_SHARED_TENSORS = 2,
    MOST_CHOSEN_OPS = 256,
    SMALL_COUNT = 1 << 14,
    /* Beyond these, waiting for the condition costs little beside a step, or less than a select. */
    MOST_OVERRUN_LAUNCHES = 128,
    MOST_OVERRUN_BYTES = 8 << 20,
};

static bool is_free(const tn_node *node) {
    tn_op op = node->def->number;
    return tn_op_is_view(op) || op == TN_OP_PARAMETER || op == TN_OP_CONSTANT ||
           op == TN_OP_STOP_GRADIENT;
}

static bool is_small(tn_value value) {
    return tn_shape_is_known(value->type) && tn_type_count(value->type) <= SMALL_COUNT;
}

static bool is_likely_to_fuse(const tn_node *node) {
    tn_op op = node->def->number;
    return node->def->flags & TN_OP_ELEMENTWISE || op == TN_OP_IOTA || op == TN_OP_GATHER ||
           op == TN_OP_ROW_GATHER || op == TN_OP_DYNAMIC_SLICE || op == TN_OP_CONCATENATE;
}

/* Whether all branches together cost less than the host's wait for the index would. */
static bool is_cheap_choice(const tn_node *node) {
    size_t ops = 0;
    for (size_t i = 0; i < node->attr_count; i++) {
        const tn_block *branch = node->attrs[i].block;
        ops += branch->results.count;
        for (size_t j = 0; j < branch->nodes.count; j++) {
            const tn_node *inner = branch->nodes.items[j];
            if (!is_free(inner) && !(is_likely_to_fuse(inner) && is_small(inner->results))) {
                return false;
            }
            ops += !is_free(inner);
        }
    }
    for (size_t i = 0; i < node->result_count; i++) {
        if (!is_small(&node->results[i])) {
            return false;
        }
    }
    return ops <= MOST_CHOSEN_OPS;
}

static double estimate_node_launches(const tn_node *node) {
    tn_op op = node->def->number;
    if (op == TN_OP_WHILE || (op == TN_OP_CASE && !is_cheap_choice(node)) ||
        node->def->run_on_host) {
        return INFINITY;
    }
    if (op == TN_OP_REPEAT || op == TN_OP_SCAN) {
        int64_t steps = tn_node_ints(node, op == TN_OP_SCAN ? "length" : "count", NULL)[0];
        return fmax((double)steps, 1) * tn_estimate_launches(tn_node_block(node, "body"));
    }
    if (op == TN_OP_CHECKPOINT && tn_node_block(node, "body")) {
        return tn_estimate_launches(tn_node_block(node, "body"));
    }
    /* A kernel of its own also ends the fusion before it. */
    return is_free(node) || is_likely_to_fuse(node) || op == TN_OP_DYNAMIC_UPDATE_SLICE ? 0 : 2;
}

double tn_estimate_launches(const tn_block *body) {
    double launches = 1;
    for (size_t i = 0; i < body->nodes.count; i++) {
        launches += estimate_node_launches(body->nodes.items[i]);
    }
    return launches;
}

/* ---- Unrolling ---- */

/* Whether the node's results may differ from step to step, given that of the nodes before it. */
static bool varies(const tn_block *body, const tn_node *node, const bool *earlier) {
    if (node->def->number == TN_OP_PARAMETER) {
        size_t number = (size_t)tn_node_int(node, "number");
        return number < body->results.count && body->results.items[number] != node->results;
    }
    bool does = false;
    for (size_t i = 0; i < node->operand_count; i++) {
        does |= earlier[node->operands[i]->node->index];
    }
    return does;
}

/* The steps of such a loop fuse with each other, as the rounds of a cipher or of a binary search
 * do, so that its state never goes to memory. Tensors that all steps compute alike would be
 * computed once and stored, so there must be few of those. */
static bool is_worth_unrolling(const tn_block *body, int64_t steps) {
    bool *is_varying = TN_GRAPH_NEW(body->graph, bool, body->nodes.count);
    int64_t ops = 0;
    int64_t shared_tensors = 0;
    for (size_t i = 0; is_varying && i < body->nodes.count; i++) {
        const tn_node *node = body->nodes.items[i];
        is_varying[i] = varies(body, node, is_varying);
        if (is_free(node)) {
            continue;
        }
        if (!is_likely_to_fuse(node)) {
            return false;
        }
        ops++;
        shared_tensors += !is_varying[i] && !is_small(node->results);
    }
    return is_varying && steps <= MOST_UNROLLED_STEPS && steps * ops <= MOST_UNROLLED_OPS &&
           shared_tensors <= MOST_SHARED_TENSORS;
}

static bool lower_unrolled(tn_lowering *lowering, const tn_node *loop, tn_value *out_results) {
    int64_t steps = tn_node_ints(loop, "count", NULL)[0];
    if (!lowering->shared->fuses || !is_worth_unrolling(tn_node_block(loop, "body"), steps)) {
        return false;
    }
    tn_block *scratch = tn_block_begin(lowering->graph);
    memcpy(out_results, loop->operands, loop->result_count * sizeof(tn_value));
    for (int64_t i = 0; i < steps; i++) {
        tn_inline_loop_body(loop, "body", out_results, out_results);
    }
    tn_lower_scratch(lowering, scratch, out_results, loop->result_count);
    return true;
}

/* ---- Branches in a loop ---- */

bool tn_lower_as_selects(tn_lowering *lowering, const tn_node *branch, tn_value *out_results) {
    tn_graph *graph = lowering->graph;
    const tn_target *target = lowering->shared->target;
    if (!lowering->lowered.is_repeated || !lowering->shared->fuses || !target->fuses ||
        !target->device->replay.begin || !is_cheap_choice(branch)) {
        return false;
    }
    tn_value *chosen = TN_GRAPH_NEW(graph, tn_value, branch->result_count);
    tn_block *scratch = tn_block_begin(graph);
    /* An index out of range takes the last branch. */
    for (size_t i = branch->attr_count; scratch && i-- > 0;) {
        const tn_attr *body = &branch->attrs[i];
        tn_value is_taken = tn_compare_scalar(branch->operands[0], TN_EQ, (double)i);
        tn_block_inline(graph, body->block, branch->operands + tn_body_first_capture(branch, body),
                        chosen);
        for (size_t j = 0; j < branch->result_count; j++) {
            out_results[j] = i + 1 == branch->attr_count
                                 ? chosen[j]
                                 : tn_where(is_taken, chosen[j], out_results[j]);
        }
    }
    tn_lower_scratch(lowering, scratch, out_results, branch->result_count);
    return true;
}

/* ---- Running past the end ----
 *
 * The loop carries its condition as one more value. Once that is false it stays so, and the results
 * that anything reads stay as they are. The others may become nonsense, which no built-in op minds.
 */

typedef struct guarded_loop {
    const tn_node *loop;
    const bool *is_used;
} guarded_loop;

static bool needs_guard(const guarded_loop *self, size_t result) {
    const tn_block *body = tn_node_block(self->loop, "body");
    return (!self->is_used || self->is_used[result]) &&
           body->results.items[result] != body->parameters.items[result];
}

/* A user's kernel may count on its operands making sense. */
static bool has_custom_op(const tn_node *node) {
    for (size_t i = 0; i < node->attr_count; i++) {
        const tn_block *body = node->attrs[i].kind == TN_ATTR_BLOCK ? node->attrs[i].block : NULL;
        for (size_t j = 0; body && j < body->nodes.count; j++) {
            if (has_custom_op(body->nodes.items[j])) {
                return true;
            }
        }
    }
    return node->def->number == TN_OP_CUSTOM;
}

static bool may_overrun(const tn_lowering *lowering, const guarded_loop *self) {
    const tn_target *target = lowering->shared->target;
    const tn_block *condition = tn_node_block(self->loop, "cond");
    const tn_block *body = tn_node_block(self->loop, "body");
    double bytes = 0;
    for (size_t i = 0; i < self->loop->result_count; i++) {
        tn_type type = self->loop->results[i].type;
        bytes += needs_guard(self, i) ? (double)tn_type_count(type) * tn_dtype_size(type.dtype) : 0;
    }
    return target->replays && target->device->replay.begin && !self->loop->has_effects &&
           !has_custom_op(self->loop) && bytes <= MOST_OVERRUN_BYTES &&
           tn_estimate_launches(condition) + tn_estimate_launches(body) <= MOST_OVERRUN_LAUNCHES;
}

static void read_flag(tn_graph *graph, const tn_value *state, tn_value *out_results,
                      void *context) {
    (void)graph;
    out_results[0] = state[((const guarded_loop *)context)->loop->result_count];
}

static void take_guarded_step(tn_graph *graph, const tn_value *state, tn_value *out_state,
                              void *context) {
    const guarded_loop *self = context;
    size_t count = self->loop->result_count;
    tn_value goes_on = graph->poison;
    tn_inline_loop_body(self->loop, "body", state, out_state);
    tn_inline_loop_body(self->loop, "cond", out_state, &goes_on);
    out_state[count] = tn_and(state[count], goes_on);
    for (size_t i = 0; i < count; i++) {
        if (needs_guard(self, i)) {
            out_state[i] = tn_where(state[count], out_state[i], state[i]);
        }
    }
}

static bool lower_guarded(tn_lowering *lowering, const tn_node *loop, const bool *is_used,
                          tn_value *out_results) {
    tn_graph *graph = lowering->graph;
    guarded_loop self = {loop, is_used};
    size_t count = loop->result_count + 1;
    tn_value *state = may_overrun(lowering, &self) ? TN_GRAPH_NEW(graph, tn_value, count) : NULL;
    if (!state) {
        return false;
    }
    memcpy(state, loop->operands, loop->result_count * sizeof(tn_value));
    state[count - 1] = graph->poison;
    tn_block *scratch = tn_block_begin(graph);
    tn_inline_loop_body(loop, "cond", state, &state[count - 1]);
    tn_lower_scratch(lowering, scratch, &state[count - 1], 1);

    const tn_block *test = tn_record_function(graph, "while", read_flag, &self, state, count, 1);
    const tn_block *step =
        tn_record_function(graph, "while", take_guarded_step, &self, state, count, count);
    tn_control *control =
        tn_lower_new_loop(lowering, TN_OP_WHILE, state, count,
                          TN_ATTRS(TN_BLOCK("cond", test), TN_BLOCK("body", step)), state);
    if (control) {
        /* Guards become assertions only as they are lowered, and nonsense would fail them. */
        control->may_overrun = !control->may_fail && !control->node.has_effects;
        memcpy(out_results, state, loop->result_count * sizeof(tn_value));
    }
    return true;
}

/* ---- For all forms ---- */

void tn_inline_loop_body(const tn_node *loop, const char *name, const tn_value *state,
                         tn_value *out_results) {
    const tn_attr *body = tn_node_attr(loop, name);
    tn_block_inline(tn_node_graph(loop), body->block, tn_body_arguments(loop, body, state),
                    out_results);
}

tn_control *tn_lower_new_loop(tn_lowering *lowering, tn_op op, const tn_value *operands,
                              size_t operand_count, const tn_attr *attrs, size_t attr_count,
                              tn_value *out_results) {
    const tn_node *loop =
        tn_lowering_has_stopped(lowering)
            ? NULL
            : tn_emit_with_bodies(lowering->graph, op, operands, operand_count, attrs, attr_count);
    if (!loop) {
        return NULL;
    }
    /* Its lowered form takes its place in the block. */
    lowering->lowered.block->nodes.count--;
    tn_control *control = tn_lower_control(lowering, loop, out_results);
    return tn_lowering_has_stopped(lowering) ? NULL : control;
}

static bool lower_in_better_form(tn_lowering *lowering, const tn_node *loop, const bool *is_used,
                                 tn_value *out_results) {
    bool fuses = lowering->shared->target->fuses;
    if (loop->def->number == TN_OP_WHILE) {
        return tn_lower_rotating_loop(lowering, loop, out_results) ||
               lower_guarded(lowering, loop, is_used, out_results);
    }
    return (fuses && lower_unrolled(lowering, loop, out_results)) ||
           tn_lower_rotating_loop(lowering, loop, out_results) ||
           (fuses && tn_lower_with_windows(lowering, loop, is_used, out_results));
}

void tn_lower_loop(tn_lowering *lowering, const tn_node *loop, const bool *is_used,
                   tn_value *out_results) {
    if (!lowering->shared->simplifies ||
        !lower_in_better_form(lowering, loop, is_used, out_results)) {
        tn_lower_control(lowering, loop, out_results);
    }
}
