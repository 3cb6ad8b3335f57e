/* Loops whose carried tensors trade places, as in `a, b = update(b), a`. Each step would copy them
 * whole. A step of the loop that is lowered instead is as many of the old ones as bring every such
 * tensor back to its own place. */
#include "core/compile/lower/lowering.h"
#include "core/graph/extent.h"
#include "core/ops/control/bodies.h"

#include <tenon/control.h>

enum { LONGEST_PERIOD = 6, LEAST_ELEMENTS = 1024, LONGEST_CHAIN = 1024 };

/* The copies of a body multiply with those of the loops in it, so only the innermost are made. */
enum { MOST_LEVELS = 2 };

typedef struct unrolling {
    const tn_node *loop;
    int64_t steps;
} unrolling;

/* The carried value that result `number` is, after any updates; or SIZE_MAX. */
static size_t find_origin(const tn_block *body, size_t number) {
    tn_value value = body->results.items[number];
    for (int steps = 0; steps < LONGEST_CHAIN; steps++) {
        const tn_node *node = value->node;
        tn_op op = node->def->number;
        if (op == TN_OP_PARAMETER) {
            size_t origin = (size_t)tn_node_int(node, "number");
            return origin < body->results.count ? origin : SIZE_MAX;
        }
        if (op != TN_OP_RESHAPE && op != TN_OP_DYNAMIC_UPDATE_SLICE && op != TN_OP_SCATTER &&
            op != TN_OP_ROW_SCATTER) {
            break;
        }
        value = node->operands[value - node->results];
    }
    return SIZE_MAX;
}

/* After how many steps a carried value is back in its place; 1 if it never is. */
static int64_t find_cycle(const tn_block *body, size_t number) {
    size_t place = number;
    for (int64_t length = 1; length <= LONGEST_PERIOD && place != SIZE_MAX; length++) {
        place = find_origin(body, place);
        if (place == number) {
            return length;
        }
    }
    return 1;
}

static int64_t find_period(const tn_block *body) {
    int64_t period = 1;
    for (size_t i = 0; i < body->results.count; i++) {
        if (tn_type_bound(body->graph, body->results.items[i]->type) < LEAST_ELEMENTS) {
            continue;
        }
        int64_t cycle = find_cycle(body, i);
        int64_t multiple = period;
        while (multiple % cycle != 0) {
            multiple += period;
        }
        period = multiple <= LONGEST_PERIOD ? multiple : period;
    }
    return period;
}

/* How deep such loops nest in the node, counting itself. */
static int count_levels(const tn_node *node) {
    int levels = 0;
    for (size_t i = 0; i < node->attr_count; i++) {
        const tn_block *block = node->attrs[i].kind == TN_ATTR_BLOCK ? node->attrs[i].block : NULL;
        for (size_t j = 0; block && j < block->nodes.count; j++) {
            int inner = count_levels(block->nodes.items[j]);
            levels = inner > levels ? inner : levels;
        }
    }
    tn_op op = node->def->number;
    bool is_loop = op == TN_OP_WHILE || op == TN_OP_REPEAT || op == TN_OP_SCAN;
    return levels + (is_loop && find_period(tn_node_block(node, "body")) > 1);
}

static void test(tn_graph *graph, const tn_value *state, tn_value *out_results, void *context) {
    (void)graph;
    tn_inline_loop_body(((const unrolling *)context)->loop, "cond", state, out_results);
}

static void pass_on(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    (void)graph;
    memmove(out_state, state, ((const unrolling *)context)->loop->result_count * sizeof(tn_value));
}

static void take_steps(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    const unrolling *self = context;
    pass_on(graph, state, out_state, context);
    for (int64_t i = 0; i < self->steps; i++) {
        tn_inline_loop_body(self->loop, "body", out_state, out_state);
    }
}

/* One step, and then the others for as long as the condition holds. */
static void try_steps(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    const unrolling *self = context;
    tn_inline_loop_body(self->loop, "body", state, out_state);
    if (self->steps > 1) {
        unrolling rest = {self->loop, self->steps - 1};
        size_t count = self->loop->result_count;
        tn_value goes_on = NULL;
        test(graph, out_state, &goes_on, context);
        tn_if(goes_on, try_steps, pass_on, &rest, out_state, count, out_state, count);
    }
}

bool tn_lower_rotating_loop(tn_lowering *lowering, const tn_node *loop, tn_value *out_results) {
    unrolling self = {loop, find_period(tn_node_block(loop, "body"))};
    bool is_counted = loop->def->number == TN_OP_REPEAT;
    if (self.steps == 1 || count_levels(loop) > MOST_LEVELS ||
        (!is_counted && tn_node_block(loop, "cond")->has_effects)) {
        return false;
    }
    size_t count = loop->result_count;
    tn_block *scratch = tn_block_begin(lowering->graph);
    if (is_counted) {
        int64_t times = tn_node_ints(loop, "count", NULL)[0];
        tn_repeat(times / self.steps, take_steps, &self, loop->operands, count, out_results);
        self.steps = times % self.steps;
        take_steps(lowering->graph, out_results, out_results, &self);
    } else {
        tn_while(test, try_steps, &self, loop->operands, count, out_results);
    }
    tn_lower_scratch(lowering, scratch, out_results, count);
    return true;
}
