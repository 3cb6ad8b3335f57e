/* Rewrites of one node. Each keeps every result's bits, NaN, infinity and signed zero included. */
#include "core/compile/lower/lowering.h"
#include "core/ops/reduce/scan_axis.h"
#include "core/ops/rules.h"

#include <math.h>

static const int64_t no_strides[TN_MAX_RANK];

tn_value tn_lower_splat(tn_lowering *lowering, tn_type type, const void *element) {
    tn_attr value = {.name = "value", .kind = TN_ATTR_BYTES, .bytes = element};
    value.count = tn_dtype_size(type.dtype);
    tn_value scalar =
        tn_lower_op(lowering, TN_OP_CONSTANT, TN_NONE,
                    TN_ATTRS(TN_INT("dtype", type.dtype), TN_INTS("shape", NULL, 0), value));
    return tn_lower_view(lowering, scalar, (tn_layout){type.rank, type.shape, no_strides, 0});
}

tn_value tn_lower_empty(tn_lowering *lowering, tn_type type) {
    const tn_attr nothing = {.name = "value", .kind = TN_ATTR_BYTES};
    return tn_lower_op(
        lowering, TN_OP_CONSTANT, TN_NONE,
        TN_ATTRS(TN_INT("dtype", type.dtype), TN_INTS("shape", type.shape, type.rank), nothing));
}

bool tn_simplify_empty(tn_lowering *lowering, const tn_node *node, tn_value *out_results) {
    tn_op op = node->def->number;
    bool all_are_empty = op != TN_OP_CONSTANT && !node->has_effects;
    for (size_t i = 0; all_are_empty && i < node->result_count; i++) {
        all_are_empty = tn_type_count(node->results[i].type) == 0;
    }
    for (size_t i = 0; all_are_empty && i < node->result_count; i++) {
        out_results[i] = tn_lower_empty(lowering, node->results[i].type);
    }
    if (all_are_empty || op != TN_OP_REDUCE_AXIS || node->operands[0]->type.shape[1] != 0 ||
        !lowering->shared->simplifies) {
        return all_are_empty;
    }
    tn_type type = node->results[0].type;
    tn_combiner combiner = (tn_combiner)tn_node_int(node, "combiner");
    tn_block *scratch = tn_block_begin(lowering->graph);
    out_results[0] = tn_broadcast_to(tn_combiner_identity(lowering->graph, combiner, type.dtype),
                                     type.shape, (size_t)type.rank);
    tn_lower_scratch(lowering, scratch, out_results, 1);
    return true;
}

static tn_value simplify_constant(tn_lowering *lowering, const tn_node *node) {
    tn_type type = node->results[0].type;
    size_t size = tn_dtype_size(type.dtype);
    size_t count = (size_t)tn_type_count(type);
    const char *bytes = tn_node_bytes(node, "value");
    bool is_splat = type.rank && count && memcmp(bytes, bytes + size, (count - 1) * size) == 0;
    return is_splat ? tn_lower_splat(lowering, type, bytes) : NULL;
}

/* Leaves iotas of one axis alone, so that an index is an affine function of a fusion's axes. */
static tn_value simplify_iota(tn_lowering *lowering, const tn_node *node) {
    tn_type type = node->results[0].type;
    if (type.rank == 1) {
        return NULL;
    }
    int64_t axis = tn_node_int(node, "iota_dimension");
    int64_t strides[TN_MAX_RANK] = {0};
    strides[axis] = 1;
    tn_value line =
        tn_lower_op(lowering, TN_OP_IOTA, TN_NONE,
                    TN_ATTRS(TN_INT("dtype", type.dtype), TN_INTS("shape", &type.shape[axis], 1),
                             TN_INT("iota_dimension", 0)));
    return tn_lower_view(lowering, line, (tn_layout){type.rank, type.shape, strides, 0});
}

static tn_value simplify_reduction(tn_lowering *lowering, const tn_node *node) {
    tn_type type = node->results[0].type;
    if (node->operands[0]->type.shape[1] != 1) {
        return NULL;
    }
    tn_block *scratch = tn_block_begin(lowering->graph);
    tn_value x = tn_reshape(node->operands[0], type.shape, (size_t)type.rank);
    if (tn_node_int(node, "combiner") == TN_COMBINE_SUM && tn_dtype_is_float(type.dtype)) {
        x = tn_add_scalar(x, 0);
    }
    tn_lower_scratch(lowering, scratch, &x, 1);
    return x;
}

/* A plugin gives each row of a scan to one processor, so a few long rows are cut into many. */
static tn_value split_long_scan(tn_lowering *lowering, const tn_node *node) {
    enum { LONG_ROW = 1 << 17, ENOUGH_ROWS = 32, PART = 1 << 12 };
    const int64_t *shape = node->operands[0]->type.shape;
    if (shape[1] <= LONG_ROW || shape[0] * shape[2] >= ENOUGH_ROWS ||
        !tn_target_lists_fusion(lowering->shared->target, TN_OP_INDEXED_FUSION)) {
        return NULL;
    }
    tn_block *scratch = tn_block_begin(lowering->graph);
    tn_value x =
        tn_scan_in_parts(node->operands[0], (tn_combiner)tn_node_int(node, "combiner"), PART);
    tn_lower_scratch(lowering, scratch, &x, 1);
    return x;
}

static bool is_number(tn_value value, double number) {
    const void *element = tn_value_splat(value);
    if (!element) {
        return false;
    }
    double actual = tn_element_real(value->type.dtype, element, 0);
    return actual == number &&
           (!tn_dtype_is_float(value->type.dtype) || !signbit(actual) == !signbit(number));
}

static tn_value drop_identity(const tn_node *node) {
    tn_value a = node->operands[0];
    tn_value b = node->operands[node->operand_count - 1];
    switch (node->def->number) {
    case TN_OP_ADD:
        return is_number(b, -0.0) ? a : is_number(a, -0.0) ? b : NULL;
    case TN_OP_SUBTRACT:
        return is_number(b, 0) ? a : NULL;
    case TN_OP_MULTIPLY:
        return is_number(b, 1) ? a : is_number(a, 1) ? b : NULL;
    case TN_OP_DIVIDE:
        return is_number(b, 1) ? a : NULL;
    case TN_OP_AND:
    case TN_OP_OR: {
        double neutral = node->def->number == TN_OP_AND;
        return a->type.dtype != TN_BOOL ? NULL
               : is_number(b, neutral)  ? a
               : is_number(a, neutral)  ? b
                                        : NULL;
    }
    case TN_OP_SELECT:
        return is_number(a, 1)                             ? node->operands[1]
               : is_number(a, 0) || node->operands[1] == b ? b
                                                           : NULL;
    case TN_OP_CONVERT:
    case TN_OP_BITCAST:
        return a->type.dtype == node->results[0].type.dtype ? a : NULL;
    default:
        return NULL;
    }
}

/* A 16-bit float survives the trip through f32. */
static tn_value drop_round_trip(tn_lowering *lowering, const tn_node *node) {
    tn_value wide = tn_view_base(node->operands[0]);
    tn_dtype dtype = node->results[0].type.dtype;
    if (node->def->number != TN_OP_CONVERT || !tn_dtype_is_half(dtype) ||
        wide->type.dtype != TN_F32 || wide->node->def->number != TN_OP_CONVERT) {
        return NULL;
    }
    tn_value original = wide->node->operands[0];
    tn_layout first = tn_view_layout(original);
    if (original->type.dtype != dtype || !tn_layout_is_dense(first)) {
        return NULL;
    }
    tn_layout layout = tn_view_layout(node->operands[0]);
    layout.offset += first.offset;
    return tn_lower_view(lowering, tn_view_base(original), layout);
}

/* An operation in f64, rounded to a narrower float, is that float's correctly rounded one. */
static tn_value fold_constants(tn_lowering *lowering, const tn_node *node) {
    tn_op op = node->def->number;
    tn_type type = node->results[0].type;
    const void *a = tn_value_splat(node->operands[0]);
    const void *b = tn_value_splat(node->operands[node->operand_count - 1]);
    uint64_t element = 0;
    if (a && op == TN_OP_CONVERT) {
        tn_convert_elements(node->operands[0]->type.dtype, a, type.dtype, &element, 1);
        return tn_lower_splat(lowering, type, &element);
    }
    if (a && b && tn_dtype_in(type.dtype, TN_INTEGERS) && op >= TN_OP_ADD && op <= TN_OP_MULTIPLY) {
        uint64_t i = (uint64_t)tn_element_int(type.dtype, a, 0);
        uint64_t j = (uint64_t)tn_element_int(type.dtype, b, 0);
        /* The low bytes, which come first, are the result in any width. */
        element = op == TN_OP_ADD ? i + j : op == TN_OP_SUBTRACT ? i - j : i * j;
        return tn_lower_splat(lowering, type, &element);
    }
    if (!a || !b || !tn_dtype_is_float(type.dtype) ||
        ((op < TN_OP_ADD || op > TN_OP_DIVIDE) && op != TN_OP_NEGATE)) {
        return NULL;
    }
    double x = tn_element_real(type.dtype, a, 0);
    double y = tn_element_real(type.dtype, b, 0);
    double result = op == TN_OP_ADD        ? x + y
                    : op == TN_OP_SUBTRACT ? x - y
                    : op == TN_OP_MULTIPLY ? x * y
                    : op == TN_OP_DIVIDE   ? x / y
                                           : -x;
    tn_element_set_real(type.dtype, &element, 0, result);
    return tn_lower_splat(lowering, type, &element);
}

/* Processors have no vector instruction that divides integers. A negative dividend first gains the
 * divisor less one, so that the shift rounds towards zero. */
static tn_value divide_by_shifting(tn_lowering *lowering, const tn_node *node) {
    tn_op op = node->def->number;
    tn_value x = node->operands[0];
    tn_dtype dtype = x->type.dtype;
    const void *element =
        (op == TN_OP_DIVIDE || op == TN_OP_REMAINDER) && tn_dtype_in(dtype, TN_INTEGERS)
            ? tn_value_splat(node->operands[1])
            : NULL;
    int64_t divisor = element ? tn_element_int(dtype, element, 0) : 0;
    if (divisor < 2 || divisor & (divisor - 1) || !lowering->shared->fuses) {
        return NULL;
    }
    int64_t bits = 8 * (int64_t)tn_dtype_size(dtype);
    tn_block *scratch = tn_block_begin(lowering->graph);
    tn_value places = tn_full_like_int(x, __builtin_ctzll((uint64_t)divisor));
    tn_value quotient = NULL;
    if (tn_dtype_is_signed(dtype)) {
        tn_value sign = tn_binary(TN_OP_SHIFT_RIGHT_ARITHMETIC, x, tn_full_like_int(x, bits - 1));
        quotient = tn_binary(TN_OP_SHIFT_RIGHT_ARITHMETIC,
                             tn_add(x, tn_and(sign, tn_full_like_int(x, divisor - 1))), places);
    } else {
        quotient = tn_binary(TN_OP_SHIFT_RIGHT_LOGICAL, x, places);
    }
    tn_value result =
        op == TN_OP_DIVIDE ? quotient : tn_sub(x, tn_binary(TN_OP_SHIFT_LEFT, quotient, places));
    tn_lower_scratch(lowering, scratch, &result, 1);
    return result;
}

/* Along an axis on which every operand repeats, computes one element and repeats that. */
static tn_value hoist_broadcast(tn_lowering *lowering, const tn_node *node) {
    tn_type type = node->results[0].type;
    tn_layout layouts[3];
    for (size_t i = 0; i < node->operand_count; i++) {
        layouts[i] = tn_view_layout(node->operands[i]);
        if (!layouts[i].strides) {
            return NULL;
        }
    }
    int64_t shape[TN_MAX_RANK];
    int64_t strides[TN_MAX_RANK];
    int64_t count = 1;
    for (int32_t axis = type.rank - 1; axis >= 0; axis--) {
        bool repeats = true;
        for (size_t i = 0; i < node->operand_count; i++) {
            repeats &= layouts[i].strides[axis] == 0;
        }
        shape[axis] = repeats ? 1 : type.shape[axis];
        strides[axis] = repeats ? 0 : count;
        count *= shape[axis];
    }
    if (count == tn_type_count(type)) {
        return NULL;
    }
    tn_value operands[3];
    for (size_t i = 0; i < node->operand_count; i++) {
        layouts[i].shape = shape;
        operands[i] = tn_lower_view(lowering, tn_view_base(node->operands[i]), layouts[i]);
    }
    tn_value small = tn_lower_op(lowering, node->def->number, operands, node->operand_count,
                                 node->attrs, node->attr_count);
    small = tn_lower_whole(lowering, small);
    return tn_lower_view(lowering, tn_view_base(small),
                         (tn_layout){type.rank, type.shape, strides, 0});
}

/* Converts a transposed tensor in its own order, and leaves the transposing to the users. */
static tn_value convert_before_view(tn_lowering *lowering, const tn_node *node) {
    tn_value base = tn_view_base(node->operands[0]);
    tn_layout layout = tn_view_layout(node->operands[0]);
    if (node->def->number != TN_OP_CONVERT || tn_layout_is_dense(layout) ||
        tn_layout_count(layout) != tn_type_count(base->type)) {
        return NULL;
    }
    tn_value converted =
        tn_lower_op(lowering, TN_OP_CONVERT, &base, 1, node->attrs, node->attr_count);
    return tn_lower_view(lowering, tn_view_base(tn_lower_whole(lowering, converted)), layout);
}

static tn_value simplify_elementwise(tn_lowering *lowering, const tn_node *node) {
    tn_value simpler = drop_identity(node);
    simpler = simpler ? simpler : fold_constants(lowering, node);
    simpler = simpler ? simpler : drop_round_trip(lowering, node);
    simpler = simpler ? simpler : hoist_broadcast(lowering, node);
    simpler = simpler ? simpler : divide_by_shifting(lowering, node);
    simpler = simpler ? simpler : convert_before_view(lowering, node);
    if (simpler || node->def->number != TN_OP_ADD) {
        return simpler;
    }
    simpler = tn_add_assemblies(lowering, node);
    return simpler ? simpler : tn_add_interleaved(lowering, node);
}

bool tn_simplify(tn_lowering *lowering, const tn_node *node, tn_value *out_results) {
    tn_op op = node->def->number;
    tn_value simpler = NULL;
    if (op == TN_OP_CONSTANT) {
        simpler = simplify_constant(lowering, node);
    } else if (op == TN_OP_IOTA) {
        simpler = simplify_iota(lowering, node);
    } else if (op == TN_OP_SCAN_AXIS && node->operands[0]->type.shape[1] > 1) {
        simpler = split_long_scan(lowering, node);
    } else if (op == TN_OP_REDUCE_AXIS || op == TN_OP_SCAN_AXIS) {
        simpler = simplify_reduction(lowering, node);
    } else if (op == TN_OP_REDUCE) {
        simpler = tn_write_out_short_axis(lowering, node);
    } else if (op == TN_OP_SCATTER || op == TN_OP_DYNAMIC_UPDATE_SLICE) {
        simpler = tn_lower_fixed_update(lowering, node);
    } else if (node->def->flags & TN_OP_ELEMENTWISE && op != TN_OP_COPY) {
        simpler = simplify_elementwise(lowering, node);
    }
    if (simpler) {
        out_results[0] = simpler;
    }
    return simpler != NULL;
}
