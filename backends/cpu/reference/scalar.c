/* The meaning of each elementwise op and of each named combiner. */
#include "backends/cpu/reference/element.h"

#include <math.h>

static bool holds(tn_direction direction, bool less, bool equal, bool greater) {
    switch (direction) {
    case TN_EQ:
        return equal;
    case TN_NE:
        return !equal;
    case TN_LT:
        return less;
    case TN_LE:
        return less || equal;
    case TN_GT:
        return greater;
    default:
        return greater || equal;
    }
}

static bool compare(const ref_scalar_op *op, ref_element a, ref_element b) {
    tn_direction direction = (tn_direction)op->immediate;
    if (op->op == TN_OP_COMPARE && tn_dtype_is_float(op->from)) {
        double x = ref_to_real(op->from, a);
        double y = ref_to_real(op->from, b);
        return holds(direction, isless(x, y), x == y, isgreater(x, y));
    }
    uint64_t x = ref_order_key(op->from, a);
    uint64_t y = ref_order_key(op->from, b);
    return holds(direction, y > x, x == y, x > y);
}

static bool is_nan(tn_dtype dtype, ref_element element) {
    return tn_dtype_is_float(dtype) && isnan(ref_to_real(dtype, element));
}

static ref_element extreme(tn_dtype dtype, ref_element a, ref_element b, bool largest) {
    if (is_nan(dtype, a)) {
        return a;
    }
    if (is_nan(dtype, b)) {
        return b;
    }
    return (ref_order_key(dtype, a) > ref_order_key(dtype, b)) == largest ? a : b;
}

/* ---- Integers and bools. The caller wraps the result to the type's width. ---- */

static uint64_t divide(tn_dtype dtype, uint64_t a, uint64_t b) {
    if (b == 0) {
        return UINT64_MAX;
    }
    if (!tn_dtype_is_signed(dtype)) {
        return a / b;
    }
    int64_t divisor = ref_sign_extend(dtype, b);
    return divisor == -1 ? 0 - a : (uint64_t)(ref_sign_extend(dtype, a) / divisor);
}

static uint64_t integer_power(tn_dtype dtype, uint64_t base, uint64_t exponent) {
    bool is_unit = base == 1 || base == ref_all_ones(dtype);
    if (tn_dtype_is_signed(dtype) && exponent & ref_sign_bit(dtype) && !is_unit) {
        return 0;
    }
    uint64_t result = 1;
    for (; exponent; exponent >>= 1) {
        result *= exponent & 1 ? base : 1;
        base *= base;
    }
    return result;
}

static uint64_t shift_right_arithmetic(tn_dtype dtype, uint64_t a, uint64_t count) {
    uint64_t fill = a & ref_sign_bit(dtype) ? ref_all_ones(dtype) : 0;
    return count >= (uint64_t)ref_width(dtype) ? fill : fill ^ (a ^ fill) >> count;
}

static uint64_t count_ones(uint64_t a) {
    uint64_t count = 0;
    for (; a; a >>= 1) {
        count += a & 1;
    }
    return count;
}

static uint64_t count_leading_zeros(tn_dtype dtype, uint64_t a) {
    uint64_t count = (uint64_t)ref_width(dtype);
    for (; a; a >>= 1) {
        count--;
    }
    return count;
}

static uint64_t apply_integer(tn_op op, tn_dtype dtype, uint64_t a, uint64_t b) {
    bool negative = tn_dtype_is_signed(dtype) && a & ref_sign_bit(dtype);
    uint64_t width = (uint64_t)ref_width(dtype);
    switch (op) {
    case TN_OP_ADD:
        return dtype == TN_BOOL ? a | b : a + b;
    case TN_OP_SUBTRACT:
        return a - b;
    case TN_OP_MULTIPLY:
        return a * b;
    case TN_OP_SQUARE:
        return a * a;
    case TN_OP_DIVIDE:
        return divide(dtype, a, b);
    case TN_OP_REMAINDER:
        return a - divide(dtype, a, b) * b;
    case TN_OP_POWER:
        return integer_power(dtype, a, b);
    case TN_OP_NEGATE:
        return 0 - a;
    case TN_OP_ABS:
        return negative ? 0 - a : a;
    case TN_OP_SIGN:
        return negative ? UINT64_MAX : a != 0;
    case TN_OP_AND:
        return a & b;
    case TN_OP_OR:
        return a | b;
    case TN_OP_XOR:
        return a ^ b;
    case TN_OP_NOT:
        return ~a;
    case TN_OP_SHIFT_LEFT:
        return b >= width ? 0 : a << b;
    case TN_OP_SHIFT_RIGHT_LOGICAL:
        return b >= width ? 0 : a >> b;
    case TN_OP_SHIFT_RIGHT_ARITHMETIC:
        return shift_right_arithmetic(dtype, a, b);
    case TN_OP_POPCOUNT:
        return count_ones(a);
    case TN_OP_COUNT_LEADING_ZEROS:
        return count_leading_zeros(dtype, a);
    case TN_OP_IS_FINITE:
        return 1;
    default: /* rounding */
        return a;
    }
}

/* ---- Floats ---- */

static ref_element next_after(tn_dtype dtype, ref_element a, ref_element b) {
    double x = ref_to_real(dtype, a);
    double y = ref_to_real(dtype, b);
    if (isnan(x) || isnan(y)) {
        return ref_from_real(dtype, NAN);
    }
    if (x == y) {
        return b;
    }
    if (x == 0) {
        return (b & ref_sign_bit(dtype)) | 1;
    }
    return (x < y) == (x > 0) ? a + 1 : a - 1;
}

/* What is too small to be normal in the narrower format becomes zero. */
static ref_element reduce_precision(tn_dtype dtype, ref_element a, int64_t exponent_bits,
                                    int64_t mantissa_bits) {
    if (is_nan(dtype, a)) {
        return a;
    }
    int fraction_bits = ref_fraction_bits(dtype);
    int own_exponent_bits = ref_width(dtype) - 1 - fraction_bits;
    ref_element sign = a & ref_sign_bit(dtype);
    ref_element magnitude = a ^ sign;
    if (mantissa_bits < fraction_bits) {
        ref_element unit = UINT64_C(1) << (fraction_bits - mantissa_bits);
        magnitude = (magnitude + unit / 2 - (magnitude & unit ? 0 : 1)) & ~(unit - 1);
    }
    if (exponent_bits < own_exponent_bits) {
        int64_t own_bias = (INT64_C(1) << (own_exponent_bits - 1)) - 1;
        int64_t bias = (INT64_C(1) << (exponent_bits - 1)) - 1;
        int64_t exponent = (int64_t)(magnitude >> fraction_bits) - own_bias;
        if (exponent > bias) {
            magnitude = ref_from_real(dtype, INFINITY);
        } else if (exponent <= -bias) {
            magnitude = 0;
        }
    }
    return sign | magnitude;
}

/* A double has over twice the digits of each narrower type, so rounding its result once more
 * still gives the correctly rounded one. */
static double apply_real(tn_op op, tn_dtype dtype, double x, double y) {
    switch (op) {
    case TN_OP_ADD:
        return x + y;
    case TN_OP_SUBTRACT:
        return x - y;
    case TN_OP_MULTIPLY:
        return x * y;
    case TN_OP_SQUARE:
        return x * x;
    case TN_OP_DIVIDE:
        return x / y;
    case TN_OP_REMAINDER:
        return fmod(x, y);
    case TN_OP_SQRT:
        return sqrt(x);
    case TN_OP_FLOOR:
        return floor(x);
    case TN_OP_CEIL:
        return ceil(x);
    case TN_OP_ROUND_AWAY:
        return round(x);
    case TN_OP_ROUND_EVEN:
        return rint(x);
    case TN_OP_SIGN:
        return x == 0 || isnan(x) ? x : copysign(1, x);
    default:
        return ref_real_function(op, x, y, dtype == TN_F64);
    }
}

static ref_element apply_float(const ref_scalar_op *op, ref_element a, ref_element b) {
    tn_dtype dtype = op->from;
    switch (op->op) {
    case TN_OP_NEGATE:
        return a ^ ref_sign_bit(dtype);
    case TN_OP_ABS:
        return a & ~ref_sign_bit(dtype);
    case TN_OP_IS_FINITE:
        return isfinite(ref_to_real(dtype, a)) != 0;
    case TN_OP_NEXT_AFTER:
        return next_after(dtype, a, b);
    case TN_OP_REDUCE_PRECISION:
        return reduce_precision(dtype, a, op->immediate >> 32, op->immediate & UINT32_MAX);
    default:
        return ref_from_real(
            dtype, apply_real(op->op, dtype, ref_to_real(dtype, a), ref_to_real(dtype, b)));
    }
}

ref_element ref_apply(const ref_scalar_op *op, const ref_element *operands) {
    ref_element a = operands[0];
    ref_element b = operands[1];
    switch (op->op) {
    case TN_OP_COPY:
    case TN_OP_BITCAST:
        return a;
    case TN_OP_CONVERT:
        return ref_convert(op->from, a, op->to);
    case TN_OP_SELECT:
        return a ? b : operands[2];
    case TN_OP_COMPARE:
    case TN_OP_COMPARE_TOTAL:
        return compare(op, a, b);
    case TN_OP_MAXIMUM:
    case TN_OP_MINIMUM:
        return extreme(op->from, a, b, op->op == TN_OP_MAXIMUM);
    case TN_OP_CLAMP:
        return extreme(op->from, extreme(op->from, b, a, true), operands[2], false);
    default:
        break;
    }
    if (tn_dtype_is_float(op->from)) {
        return apply_float(op, a, b);
    }
    return apply_integer(op->op, op->from, a, b) & ref_all_ones(op->to);
}

/* ---- Combiners ---- */

static ref_element identity(tn_combiner combiner, tn_dtype dtype) {
    switch (combiner) {
    case TN_COMBINE_PRODUCT:
        return ref_convert(TN_BOOL, 1, dtype);
    case TN_COMBINE_MAX:
        return dtype == TN_BOOL ? 0 : ref_convert(TN_F64, ref_from_real(TN_F64, -INFINITY), dtype);
    case TN_COMBINE_MIN:
        return ref_convert(TN_F64, ref_from_real(TN_F64, INFINITY), dtype);
    case TN_COMBINE_AND:
        return ref_all_ones(dtype);
    default:
        return 0;
    }
}

static bool accumulates_wide(const ref_total *total) {
    return tn_dtype_is_float(total->dtype) &&
           (total->combiner == TN_COMBINE_SUM || total->combiner == TN_COMBINE_PRODUCT);
}

ref_total ref_total_start(tn_combiner combiner, tn_dtype dtype) {
    return (ref_total){.real = combiner == TN_COMBINE_PRODUCT,
                       .element = identity(combiner, dtype),
                       .combiner = combiner,
                       .dtype = dtype};
}

void ref_total_add(ref_total *total, ref_element element) {
    static const tn_op ops[] = {
        [TN_COMBINE_SUM] = TN_OP_ADD,     [TN_COMBINE_PRODUCT] = TN_OP_MULTIPLY,
        [TN_COMBINE_MAX] = TN_OP_MAXIMUM, [TN_COMBINE_MIN] = TN_OP_MINIMUM,
        [TN_COMBINE_AND] = TN_OP_AND,     [TN_COMBINE_OR] = TN_OP_OR,
        [TN_COMBINE_REPLACE] = TN_OP_COPY};
    if (accumulates_wide(total)) {
        double value = ref_to_real(total->dtype, element);
        total->real = total->combiner == TN_COMBINE_SUM ? total->real + value : total->real * value;
        return;
    }
    ref_scalar_op op = {.op = ops[total->combiner], .from = total->dtype, .to = total->dtype};
    total->element = ref_apply(&op, (ref_element[3]){element, total->element});
}

ref_element ref_total_value(const ref_total *total) {
    return accumulates_wide(total) ? ref_from_real(total->dtype, (double)total->real)
                                   : total->element;
}
