#include "core/compile/rewrite/ordering.h"

#include "core/ops/combining.h"

enum { USUAL_NAN = TN_SAMPLE_NAN + 2, NO_INPUT = -1 };

tn_samples tn_samples_of(tn_dtype dtype) {
    /* The first two serve for integers and bools. Two NaNs lie on each side of the usual one. */
    static const double samples[] = {0, 1, 2, -0.0, -1, -2, 100, 101, 102, 103, 104, -100, -101};
    return (tn_samples){samples, tn_dtype_is_float(dtype) ? TN_COUNT_OF(samples) : 2};
}

static bool read_constant(tn_value value, tn_sample *out_sample) {
    const void *element = tn_value_splat(value);
    tn_dtype dtype = value->type.dtype;
    if (!element || tn_dtype_in(dtype, TN_INTEGERS)) {
        return false;
    }
    *out_sample = (tn_sample){tn_element_real(dtype, element, 0), NO_INPUT};
    if (dtype == TN_BOOL || out_sample->number == 0) {
        return true;
    }
    uint64_t usual_nan = 0;
    tn_element_set_real(dtype, &usual_nan, 0, NAN);
    out_sample->number = USUAL_NAN;
    return memcmp(element, &usual_nan, tn_dtype_size(dtype)) == 0;
}

static bool compare(const tn_node *node, double a, double b) {
    bool is_total = node->def->number == TN_OP_COMPARE_TOTAL;
    bool is_ordered = is_total || !(tn_sample_is_nan(a) || tn_sample_is_nan(b));
    bool is_less = is_total ? tn_sample_precedes(a, b) : is_ordered && a < b;
    bool is_greater = is_total ? tn_sample_precedes(b, a) : is_ordered && a > b;
    bool is_equal = is_ordered && !is_less && !is_greater;
    const bool holds[] = {
        [TN_EQ] = is_equal,   [TN_NE] = !is_equal,
        [TN_LT] = is_less,    [TN_LE] = is_less || is_equal,
        [TN_GT] = is_greater, [TN_GE] = is_greater || is_equal,
    };
    return holds[tn_node_int(node, "direction")];
}

static bool apply_to_pair(const tn_node *node, tn_sample a, tn_sample b, tn_sample *out_result) {
    tn_op op = node->def->number;
    bool are_bools = node->operands[0]->type.dtype == TN_BOOL;
    if (!are_bools && a.input != b.input && a.input != NO_INPUT && b.input != NO_INPUT) {
        return false;
    }
    switch (op) {
    case TN_OP_COMPARE:
    case TN_OP_COMPARE_TOTAL:
        *out_result = (tn_sample){compare(node, a.number, b.number), NO_INPUT};
        return true;
    case TN_OP_MAXIMUM:
    case TN_OP_OR:
    case TN_OP_MINIMUM:
    case TN_OP_AND: {
        bool is_maximum = op == TN_OP_MAXIMUM || op == TN_OP_OR;
        *out_result = tn_sample_precedes(a.number, b.number) == is_maximum ? b : a;
        /* Which NaN these give is not known. */
        bool has_nan = tn_sample_is_nan(a.number) || tn_sample_is_nan(b.number);
        out_result->number = has_nan ? INFINITY : out_result->number;
        return are_bools || op == TN_OP_MAXIMUM || op == TN_OP_MINIMUM;
    }
    case TN_OP_XOR:
        *out_result = (tn_sample){a.number != b.number, NO_INPUT};
        return are_bools;
    default:
        return false;
    }
}

static bool apply(const tn_node *node, tn_sample *values) {
    if (node->result_count != 1 || node->operand_count > 3 || node->results->type.rank != 0) {
        return false;
    }
    tn_sample *result = &values[node->results->id];
    tn_sample operands[3] = {0};
    for (size_t i = 0; i < node->operand_count; i++) {
        operands[i] = values[node->operands[i]->id];
    }
    switch (node->def->number) {
    case TN_OP_PARAMETER:
        return true;
    case TN_OP_CONSTANT:
        return read_constant(node->results, result);
    case TN_OP_RESHAPE:
    case TN_OP_BROADCAST:
    case TN_OP_CONVERT:
        *result = operands[0];
        return node->operands[0]->type.dtype == node->results->type.dtype;
    case TN_OP_NOT:
        *result = (tn_sample){operands[0].number == 0, NO_INPUT};
        return node->results->type.dtype == TN_BOOL;
    case TN_OP_SELECT:
        *result = operands[operands[0].number != 0 ? 1 : 2];
        return true;
    case TN_OP_COMPARE_TOTAL:
        return isfinite(operands[0].number) && isfinite(operands[1].number) &&
               apply_to_pair(node, operands[0], operands[1], result);
    default:
        return node->operand_count == 2 && apply_to_pair(node, operands[0], operands[1], result);
    }
}

bool tn_evaluate_body(const tn_node *node, const tn_sample *arguments, tn_sample *out_values) {
    const tn_block *body = tn_node_block(node, "body");
    if (body->value_count > TN_MOST_SAMPLED_VALUES) {
        return false;
    }
    size_t declared = body->parameters.count - body->captures.count;
    const tn_value *captures = tn_node_captures(node, "body");
    for (size_t i = 0; i < body->parameters.count; i++) {
        tn_sample *value = &out_values[body->parameters.items[i]->id];
        if (i < declared) {
            *value = arguments[i];
        } else if (!read_constant(captures[i - declared], value)) {
            return false;
        }
    }
    for (size_t i = 0; i < body->nodes.count; i++) {
        if (!apply(body->nodes.items[i], out_values)) {
            return false;
        }
    }
    return true;
}

bool tn_try_body(const tn_node *node, const tn_sample *arguments, tn_sample *out_results) {
    const tn_block *body = tn_node_block(node, "body");
    tn_sample values[TN_MOST_SAMPLED_VALUES];
    if (!tn_evaluate_body(node, arguments, values)) {
        return false;
    }
    for (size_t i = 0; i < body->results.count; i++) {
        out_results[i] = values[body->results.items[i]->id];
    }
    return true;
}

bool tn_reverses_only(const tn_node *node, int64_t axis) {
    int32_t count = 0;
    const int64_t *axes =
        node->def->number == TN_OP_REVERSE ? tn_node_ints(node, "dimensions", &count) : NULL;
    return count == 1 && axes[0] == axis;
}

bool tn_counts_along(tn_value value, int64_t axis) {
    const uint64_t wide =
        TN_DTYPE_BIT(TN_I32) | TN_DTYPE_BIT(TN_U32) | TN_DTYPE_BIT(TN_I64) | TN_DTYPE_BIT(TN_U64);
    int64_t length = value->type.shape[axis];
    while (axis >= 0 && value->type.shape[axis] == length && tn_dtype_in(value->type.dtype, wide)) {
        const tn_node *node = value->node;
        if (node->def->number == TN_OP_BROADCAST) {
            tn_dims kept = tn_node_dims(node, "broadcast_dimensions");
            axis = tn_dims_find(&kept, axis);
        } else if (node->def->number != TN_OP_CONVERT) {
            return node->def->number == TN_OP_IOTA && tn_node_int(node, "iota_dimension") == axis;
        }
        value = node->operands[0];
    }
    return false;
}
