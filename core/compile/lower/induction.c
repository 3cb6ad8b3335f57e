#include "core/compile/lower/induction.h"

typedef struct analysis {
    const tn_node *loop;
    const tn_block *body;
    int64_t last_step;
    tn_induction *values;
} analysis;

static const tn_induction unknown;

static bool fits(tn_dtype dtype, int64_t number) {
    int64_t element = 0;
    tn_element_set_int(dtype, &element, 0, number);
    return number >= INT32_MIN && number <= INT32_MAX &&
           tn_element_int(dtype, &element, 0) == number &&
           (number >= 0 || tn_dtype_is_signed(dtype));
}

static tn_induction checked(const analysis *self, tn_dtype dtype, int64_t first, int64_t stride) {
    bool holds =
        fits(dtype, first) && fits(TN_I32, stride) && fits(dtype, first + stride * self->last_step);
    return holds ? (tn_induction){true, first, stride} : unknown;
}

static tn_induction of_splat(const analysis *self, tn_value value) {
    const void *element = tn_value_splat(value);
    tn_dtype dtype = value->type.dtype;
    return element ? checked(self, dtype, tn_element_int(dtype, element, 0), 0) : unknown;
}

static bool is_integer_scalar(tn_type type) {
    return !tn_dtype_is_float(type.dtype) && tn_shape_is_known(type) && tn_type_count(type) == 1;
}

/* What `next` adds to `counter` by a chain of additions of constants, as the induction's `first`.
 */
static tn_induction find_increment(const analysis *self, tn_value next, tn_value counter) {
    int64_t sum = 0;
    while (next != counter) {
        const tn_node *node = next->node;
        tn_op op = node->def->number;
        if (op != TN_OP_ADD && op != TN_OP_SUBTRACT) {
            return unknown;
        }
        size_t side = op == TN_OP_SUBTRACT || tn_value_splat(node->operands[1]);
        tn_induction term = self->values[node->operands[side]->id];
        if (!term.is_known || term.stride) {
            return unknown;
        }
        sum += op == TN_OP_ADD ? term.first : -term.first;
        next = node->operands[!side];
    }
    return (tn_induction){true, sum, 0};
}

static tn_induction of_parameter(const analysis *self, tn_value parameter) {
    size_t number = (size_t)tn_node_int(parameter->node, "number");
    tn_induction start = of_splat(self, self->loop->operands[number]);
    if (!start.is_known || number >= self->loop->result_count) {
        return start;
    }
    tn_induction increment = find_increment(self, self->body->results.items[number], parameter);
    return increment.is_known && (parameter->type.dtype != TN_BOOL || !increment.first)
               ? checked(self, parameter->type.dtype, start.first, increment.first)
               : unknown;
}

/* Known if the difference has one sign in all steps, as when JAX asks if an index is negative. */
static tn_induction of_comparison(const analysis *self, tn_direction direction, tn_induction a,
                                  tn_induction b) {
    int64_t first = a.first - b.first;
    int64_t last = first + (a.stride - b.stride) * self->last_step;
    if (direction == TN_LT || direction == TN_GE) {
        return (tn_induction){(first < 0) == (last < 0), (first < 0) == (direction == TN_LT), 0};
    }
    if (direction == TN_GT || direction == TN_LE) {
        return (tn_induction){(first > 0) == (last > 0), (first > 0) == (direction == TN_GT), 0};
    }
    return unknown;
}

static tn_induction of_node(const analysis *self, const tn_node *node) {
    tn_dtype dtype = node->results->type.dtype;
    tn_induction a = node->operand_count > 0 ? self->values[node->operands[0]->id] : unknown;
    tn_induction b = node->operand_count > 1 ? self->values[node->operands[1]->id] : unknown;
    bool are_numbers = a.is_known && b.is_known && dtype != TN_BOOL;
    switch (node->def->number) {
    case TN_OP_CONSTANT:
        return of_splat(self, node->results);
    case TN_OP_PARAMETER:
        return of_parameter(self, node->results);
    case TN_OP_RESHAPE:
    case TN_OP_BROADCAST:
        return a;
    case TN_OP_CONVERT:
        return a.is_known && dtype != TN_BOOL ? checked(self, dtype, a.first, a.stride) : unknown;
    case TN_OP_ADD:
        return are_numbers ? checked(self, dtype, a.first + b.first, a.stride + b.stride) : unknown;
    case TN_OP_SUBTRACT:
        return are_numbers ? checked(self, dtype, a.first - b.first, a.stride - b.stride) : unknown;
    case TN_OP_MULTIPLY:
        return are_numbers && (!a.stride || !b.stride)
                   ? checked(self, dtype, a.first * b.first,
                             a.first * b.stride + a.stride * b.first)
                   : unknown;
    case TN_OP_COMPARE:
        return a.is_known && b.is_known
                   ? of_comparison(self, (tn_direction)tn_node_int(node, "direction"), a, b)
                   : unknown;
    case TN_OP_SELECT:
        return a.is_known ? self->values[node->operands[a.first ? 1 : 2]->id] : unknown;
    default:
        return unknown;
    }
}

const tn_induction *tn_find_inductions(const tn_node *loop) {
    const tn_block *body = tn_node_block(loop, "body");
    analysis self = {.loop = loop,
                     .body = body,
                     .last_step = tn_node_ints(loop, "count", NULL)[0] - 1,
                     .values = TN_GRAPH_NEW(tn_node_graph(loop), tn_induction, body->value_count)};
    /* The first round finds the constants that counters are advanced by. */
    for (int round = 0; self.values && self.last_step <= INT32_MAX && round < 2; round++) {
        for (size_t i = 0; i < body->nodes.count; i++) {
            const tn_node *node = body->nodes.items[i];
            if (node->result_count == 1 && node->role == TN_ROLE_PRIMAL &&
                is_integer_scalar(node->results->type)) {
                self.values[node->results->id] = of_node(&self, node);
            }
        }
    }
    return self.values;
}
