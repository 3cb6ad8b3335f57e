/* A loop that accumulates with `sum + dynamic_update_slice(zeros, part)`, as JAX writes the
 * gradient of a slice. Adding the part to its own place alone gives the same bits unless `sum`
 * holds a -0, which adding 0 would change. A sum is -0 only if both terms are, so one that starts
 * as 0 never is.
 */
#include "core/compile/lower/lowering.h"
#include "core/ops/combining.h"

#include <math.h>
#include <tenon/indexing.h>

typedef struct analysis {
    const tn_block *body;
    size_t carried;
    const tn_value *arguments;
    bool *is_plain; /* by node: its first result never holds a -0 */
} analysis;

static bool is_plain_splat(tn_value value) {
    double number = tn_splat_number(value);
    return number == 0 ? !signbit(number) : !isnan(number);
}

static bool is_plain(const analysis *self, tn_value value) {
    return value == value->node->results && self->is_plain[value->node->index];
}

static bool gives_plain(const analysis *self, const tn_node *node) {
    const tn_value *operands = node->operands;
    switch (node->def->number) {
    case TN_OP_PARAMETER:
        return self->is_plain[node->index];
    case TN_OP_CONSTANT:
        return is_plain_splat(node->results);
    case TN_OP_BROADCAST:
    case TN_OP_RESHAPE:
        return is_plain(self, operands[0]);
    case TN_OP_ADD:
        return is_plain(self, operands[0]) || is_plain(self, operands[1]);
    case TN_OP_DYNAMIC_UPDATE_SLICE:
        return is_plain(self, operands[0]) && is_plain(self, operands[1]);
    case TN_OP_SCATTER:
        return is_plain(self, operands[0]) &&
               (tn_node_combiner(node) == TN_COMBINE_SUM ||
                (tn_node_combiner(node) == TN_COMBINE_REPLACE && is_plain(self, operands[2])));
    default:
        return false;
    }
}

/* Assumes that what is plain at the start stays so, and gives up each value for which that fails.
 */
static void find_plain_values(const analysis *self, const tn_value *initial) {
    const tn_block *body = self->body;
    for (size_t i = 0; i < body->parameters.count; i++) {
        self->is_plain[body->parameters.items[i]->node->index] =
            is_plain_splat(i < self->carried ? initial[i] : self->arguments[i]);
    }
    for (bool has_settled = false; !has_settled;) {
        for (size_t i = 0; i < body->nodes.count; i++) {
            self->is_plain[i] = gives_plain(self, body->nodes.items[i]);
        }
        has_settled = true;
        for (size_t i = 0; i < self->carried; i++) {
            bool *assumed = &self->is_plain[body->parameters.items[i]->node->index];
            if (*assumed && !is_plain(self, body->results.items[i])) {
                *assumed = has_settled = false;
            }
        }
    }
}

static bool updates_zeros(const analysis *self, tn_value term) {
    if (term->node->def->number != TN_OP_DYNAMIC_UPDATE_SLICE) {
        return false;
    }
    tn_value table = term->node->operands[0];
    if (table->node->def->number == TN_OP_PARAMETER) {
        table = self->arguments[tn_node_int(table->node, "number")];
    }
    return tn_splat_number(table) == 0;
}

const tn_node **tn_find_sparse_sums(const tn_block *body, const tn_value *initial, size_t carried,
                                    const tn_value *arguments) {
    analysis self = {.body = body, .carried = carried, .arguments = arguments};
    const tn_node **updates = NULL;
    for (size_t i = 0; i < body->nodes.count; i++) {
        const tn_node *node = body->nodes.items[i];
        for (size_t side = 0; node->def->number == TN_OP_ADD && side < 2; side++) {
            if (!updates_zeros(&self, node->operands[side])) {
                continue;
            }
            if (!updates) {
                self.is_plain = TN_GRAPH_NEW(body->graph, bool, body->nodes.count);
                updates = TN_GRAPH_NEW(body->graph, const tn_node *, body->nodes.count);
                if (!updates) {
                    return NULL;
                }
                find_plain_values(&self, initial);
            }
            tn_value sum = node->operands[1 - side];
            if (is_plain(&self, sum) || !tn_dtype_is_float(sum->type.dtype)) {
                updates[i] = node->operands[side]->node;
            }
        }
    }
    return updates;
}

void tn_lower_sparse_sum(tn_lowering *lowering, const tn_node *sum, const tn_node *update,
                         tn_value *values) {
    tn_value table = values[sum->operands[sum->operands[0]->node == update]->id];
    tn_value part = values[update->operands[1]->id];
    size_t rank = (size_t)part->type.rank;
    tn_value starts[TN_MAX_RANK];
    for (size_t axis = 0; axis < rank; axis++) {
        starts[axis] = values[update->operands[2 + axis]->id];
    }
    tn_block *scratch = tn_block_begin(lowering->graph);
    part = tn_add(tn_dynamic_slice(table, starts, rank, part->type.shape, rank), part);
    values[sum->results->id] = tn_dynamic_update_slice(table, part, starts, rank);
    tn_lower_scratch(lowering, scratch, &values[sum->results->id], 1);
}
