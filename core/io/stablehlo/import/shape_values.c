/* Small integer tensors as lists of extents.
 *
 * A program with symbolic shapes computes them with ordinary ops, from get_dimension_size and
 * constants. Here those ops are done again in the arithmetic of extents, where a bool is 0 or 1. */
#include "core/graph/extent.h"
#include "core/io/stablehlo/import/record.h"
#include "core/ops/dims.h"

enum { MAX_ITEMS = 2 * TN_MAX_RANK, MAX_DEPTH = 200 };

/* A larger number could not be told from a symbol's handle. */
#define LARGEST (INT64_C(1) << 40)

typedef struct evaluated {
    tn_value value;
    const int64_t *items; /* NULL if they depend on data */
} evaluated;

typedef struct evaluator {
    tn_graph *graph;
    tn_index *known;
    int depth;
} evaluator;

/* ---- One element ---- */

static int64_t is_at_least(tn_graph *graph, int64_t a, int64_t b) {
    int64_t surplus = tn_extent_add(graph, tn_extent_sub(graph, a, b), 1);
    return tn_extent_min(graph, tn_extent_max(graph, surplus, 0), 1);
}

static int64_t compare(tn_graph *graph, int64_t direction, int64_t a, int64_t b) {
    bool is_negated = direction == TN_NE || direction == TN_LT || direction == TN_GT;
    int64_t holds = direction == TN_LE || direction == TN_GT ? 1 : is_at_least(graph, a, b);
    if (direction != TN_GE && direction != TN_LT) {
        holds = tn_extent_min(graph, holds, is_at_least(graph, b, a));
    }
    return is_negated ? tn_extent_sub(graph, 1, holds) : holds;
}

/* Towards zero, by a positive number. */
static int64_t quotient(tn_graph *graph, int64_t a, int64_t b) {
    int64_t above = tn_extent_max(graph, a, 0);
    int64_t below = tn_extent_max(graph, tn_extent_sub(graph, 0, a), 0);
    return tn_extent_sub(graph, tn_extent_div(graph, above, b), tn_extent_div(graph, below, b));
}

/* The maximum changes nothing, but lets later comparisons with 0 be decided. */
static int64_t leftover(tn_graph *graph, int64_t a, int64_t b) {
    int64_t rest = tn_extent_sub(graph, a, tn_extent_mul(graph, quotient(graph, a, b), b));
    return tn_extent_least(graph, a) >= 0 ? tn_extent_max(graph, rest, 0) : rest;
}

/* The limits change nothing either, but without them the range would be far too wide. */
static int64_t choose(tn_graph *graph, int64_t condition, int64_t a, int64_t b) {
    int64_t chosen =
        tn_extent_add(graph, b, tn_extent_mul(graph, condition, tn_extent_sub(graph, a, b)));
    int64_t least = tn_extent_min(graph, tn_extent_least(graph, a), tn_extent_least(graph, b));
    int64_t most = tn_extent_max(graph, tn_extent_bound(graph, a), tn_extent_bound(graph, b));
    return tn_extent_min(graph, tn_extent_max(graph, chosen, least), most);
}

static bool can_divide_by(const tn_graph *graph, int64_t b) {
    return tn_extent_least(graph, b) >= 0 && tn_extent_bound(graph, b) > 0;
}

/* False if the op is not one that shapes are made with. `x` has an item of each operand. */
static bool compute(tn_graph *graph, const tn_node *node, const int64_t *x, int64_t *out_item) {
    bool is_bool = node->results[0].type.dtype == TN_BOOL;
    switch (node->def->number) {
    case TN_OP_CONVERT:
        *out_item = is_bool ? compare(graph, TN_NE, x[0], 0) : x[0];
        return true;
    case TN_OP_ADD:
        *out_item = tn_extent_add(graph, x[0], x[1]);
        return !is_bool;
    case TN_OP_SUBTRACT:
        *out_item = tn_extent_sub(graph, x[0], x[1]);
        return true;
    case TN_OP_NEGATE:
        *out_item = tn_extent_sub(graph, 0, x[0]);
        return true;
    case TN_OP_MULTIPLY:
        *out_item = tn_extent_mul(graph, x[0], x[1]);
        return true;
    case TN_OP_DIVIDE:
    case TN_OP_REMAINDER:
        if (!can_divide_by(graph, x[1])) {
            return false;
        }
        *out_item = (node->def->number == TN_OP_DIVIDE ? quotient : leftover)(graph, x[0], x[1]);
        return true;
    case TN_OP_OR:
    case TN_OP_MAXIMUM:
        *out_item = tn_extent_max(graph, x[0], x[1]);
        return is_bool || node->def->number == TN_OP_MAXIMUM;
    case TN_OP_AND:
    case TN_OP_MINIMUM:
        *out_item = tn_extent_min(graph, x[0], x[1]);
        return is_bool || node->def->number == TN_OP_MINIMUM;
    case TN_OP_NOT:
        *out_item = tn_extent_sub(graph, is_bool ? 1 : -1, x[0]);
        return true;
    case TN_OP_SIGN:
        *out_item = tn_extent_max(graph, tn_extent_min(graph, x[0], 1), -1);
        return true;
    case TN_OP_CLAMP:
        *out_item = tn_extent_min(graph, tn_extent_max(graph, x[1], x[0]), x[2]);
        return true;
    case TN_OP_COMPARE:
        *out_item = compare(graph, tn_node_int(node, "direction"), x[0], x[1]);
        return true;
    case TN_OP_SELECT:
        *out_item = choose(graph, x[0], x[1], x[2]);
        return true;
    default:
        return false;
    }
}

/* ---- One tensor ---- */

static const int64_t *evaluate(evaluator *state, tn_value value);

/* What a body's captured parameter stands for outside. */
static tn_value outermost(tn_value value) {
    while (value->node->def->number == TN_OP_PARAMETER) {
        const tn_block *block = value->node->block;
        size_t number = (size_t)tn_node_int(value->node, "number");
        size_t own = block->parameters.count - block->captures.count;
        if (number < own) {
            break;
        }
        value = block->captures.items[number - own];
    }
    return value;
}

/* Operand `index` of the op that made `value`, if that is `op`. NULL gives NULL. */
static tn_value operand_of(tn_value value, tn_op op, size_t index) {
    return value && value->node->def->number == op ? value->node->operands[index] : NULL;
}

static bool is_number(tn_value value, double number) {
    return value && tn_splat_number(outermost(value)) == number;
}

static tn_value side_of_inequality(tn_value value, size_t index) {
    tn_value side = operand_of(value, TN_OP_COMPARE, index);
    return side && tn_node_int(value->node, "direction") == TN_NE ? side : NULL;
}

/* JAX rounds a quotient q = a / b down as `sign(a) != sign(b) and a % b != 0 ? q - 1 : q`. Taken op
 * by op, that would be an extent too involved to compute with. Returns the node of q, or NULL. */
static const tn_node *find_floor_division(tn_value value) {
    tn_value condition = operand_of(value, TN_OP_SELECT, 0);
    tn_value lowered = operand_of(value, TN_OP_SELECT, 1);
    tn_value truncated = operand_of(value, TN_OP_SELECT, 2);
    tn_value signs = operand_of(condition, TN_OP_AND, 0);
    tn_value inexact = operand_of(condition, TN_OP_AND, 1);
    bool fits = operand_of(truncated, TN_OP_DIVIDE, 0) &&
                operand_of(lowered, TN_OP_SUBTRACT, 0) == truncated &&
                is_number(operand_of(lowered, TN_OP_SUBTRACT, 1), 1) &&
                is_number(side_of_inequality(inexact, 1), 0);
    for (size_t i = 0; fits && i < 2; i++) {
        tn_value term = outermost(truncated->node->operands[i]);
        tn_value signed_term = operand_of(side_of_inequality(signs, i), TN_OP_SIGN, 0);
        tn_value divided = operand_of(side_of_inequality(inexact, 0), TN_OP_REMAINDER, i);
        fits =
            signed_term && divided && outermost(signed_term) == term && outermost(divided) == term;
    }
    return fits ? truncated->node : NULL;
}

static bool evaluate_elementwise(evaluator *state, tn_value value, int64_t *items) {
    const tn_node *division = find_floor_division(value);
    const tn_node *node = division ? division : value->node;
    const int64_t *operands[3];
    if (node->operand_count > TN_COUNT_OF(operands)) {
        return false;
    }
    for (size_t i = 0; i < node->operand_count; i++) {
        operands[i] = evaluate(state, node->operands[i]);
        if (!operands[i]) {
            return false;
        }
    }
    for (int64_t at = 0; at < tn_type_count(value->type); at++) {
        int64_t x[3] = {0};
        for (size_t i = 0; i < node->operand_count; i++) {
            x[i] = operands[i][at];
        }
        if (division && can_divide_by(state->graph, x[1])) {
            items[at] = tn_extent_div(state->graph, x[0], x[1]);
        } else if (division || !compute(state->graph, node, x, &items[at])) {
            return false;
        }
    }
    return true;
}

static bool evaluate_concatenation(evaluator *state, const tn_node *node, int64_t *items) {
    for (size_t i = 0; i < node->operand_count; i++) {
        const int64_t *part = evaluate(state, node->operands[i]);
        if (!part) {
            return false;
        }
        size_t count = (size_t)tn_type_count(node->operands[i]->type);
        memcpy(items, part, count * sizeof *items);
        items += count;
    }
    return tn_node_int(node, "dimension") == 0;
}

/* A reshape, a broadcast of one element, or a slice of a vector. */
static bool evaluate_view(evaluator *state, tn_value value, int64_t *items) {
    const tn_node *node = value->node;
    tn_type source = node->operands[0]->type;
    const int64_t *from = evaluate(state, node->operands[0]);
    int64_t start = 0;
    int64_t step = node->def->number == TN_OP_RESHAPE;
    if (from && node->def->number == TN_OP_SLICE && source.rank == 1) {
        start = *tn_node_ints(node, "start_indices", NULL);
        step = *tn_node_ints(node, "strides", NULL);
    } else if (!from || (step == 0 && tn_type_count(source) != 1)) {
        return false;
    }
    if (!tn_extent_is_known(start) || !tn_extent_is_known(step)) {
        return false;
    }
    for (int64_t at = 0; at < tn_type_count(value->type); at++) {
        items[at] = from[start + at * step];
    }
    return true;
}

static bool evaluate_node(evaluator *state, tn_value value, int64_t *items) {
    const tn_node *node = value->node;
    switch (node->def->number) {
    case TN_OP_CONSTANT:
        for (int64_t at = 0; at < tn_type_count(value->type); at++) {
            items[at] = tn_element_int(value->type.dtype, tn_node_bytes(node, "value"), (size_t)at);
            if (items[at] < -LARGEST || items[at] > LARGEST) {
                return false;
            }
        }
        return true;
    case TN_OP_EXTENT:
        items[0] = *tn_node_ints(node, "extent", NULL);
        return true;
    case TN_OP_CONCATENATE:
        return evaluate_concatenation(state, node, items);
    case TN_OP_RESHAPE:
    case TN_OP_BROADCAST:
    case TN_OP_SLICE:
        return evaluate_view(state, value, items);
    default:
        return node->def->flags & TN_OP_ELEMENTWISE && evaluate_elementwise(state, value, items);
    }
}

static bool is_for_value(const void *entry, const void *value) {
    return ((const evaluated *)entry)->value == value;
}

/* Narrower and unsigned integers would wrap where extents do not. */
static bool could_be_shape(tn_value value) {
    tn_type type = value->type;
    bool is_wide = type.dtype == TN_I32 || type.dtype == TN_I64 || type.dtype == TN_BOOL;
    bool is_constant = value->node->def->number == TN_OP_CONSTANT;
    return (is_wide || (is_constant && tn_dtype_in(type.dtype, TN_INTEGERS))) &&
           tn_shape_is_known(type) && tn_type_count(type) <= MAX_ITEMS;
}

static const int64_t *evaluate(evaluator *state, tn_value value) {
    tn_graph *graph = state->graph;
    value = outermost(value);
    uint64_t hash = tn_hash_word(0, (uintptr_t)value);
    evaluated *entry = tn_index_find(state->known, hash, is_for_value, value);
    if (entry) {
        return entry->items;
    }
    if (state->depth == MAX_DEPTH || !could_be_shape(value)) {
        return NULL;
    }
    entry = TN_GRAPH_NEW(graph, evaluated, 1);
    int64_t *items = TN_GRAPH_NEW(graph, int64_t, (size_t)tn_type_count(value->type));
    if (!items || !tn_index_add(state->known, &graph->arena, hash, entry)) {
        tn_graph_fail_with(graph, tn_out_of_memory());
        return NULL;
    }
    entry->value = value;
    state->depth++;
    entry->items = evaluate_node(state, value, items) && !tn_graph_failed(graph) ? items : NULL;
    state->depth--;
    return entry->items;
}

bool tn_hlo_evaluate(const hlo_step *step, tn_value value, const char *name, tn_attr *out_list) {
    evaluator state = {step->graph, &step->recorder->shape_values, 0};
    const int64_t *items = tn_graph_failed(step->graph) ? NULL : evaluate(&state, value);
    *out_list = TN_INTS(name, items, items ? tn_type_count(value->type) : 0);
    return items != NULL;
}

bool tn_hlo_operand_extents(const hlo_step *step, size_t operand, const char *name,
                            tn_attr *out_list) {
    return tn_hlo_evaluate(step, step->operands[operand], name, out_list) ||
           tn_hlo_refuse(step, "operand %zu must follow from shapes and constants, not from data",
                         operand);
}

bool tn_hlo_result_shape(const hlo_step *step, size_t result, size_t operand, tn_dims *out_shape) {
    const tn_type *declared = step->op->results.items[result];
    *out_shape = tn_dims_from(declared->shape, (size_t)declared->rank);
    if (tn_dims_find(out_shape, HLO_DYNAMIC) < 0) {
        return true;
    }
    tn_attr shape;
    if (operand >= step->operand_count) {
        return tn_hlo_refuse(step, "nothing says what the '?' of its result stands for");
    }
    if (!tn_hlo_operand_extents(step, operand, "shape", &shape)) {
        return false;
    }
    if (shape.count != (size_t)declared->rank) {
        return tn_hlo_refuse(step, "operand %zu must have an extent for each axis", operand);
    }
    *out_shape = tn_dims_from(shape.ints, shape.count);
    return true;
}
