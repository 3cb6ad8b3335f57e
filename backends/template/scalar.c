/* The elementwise ops on single elements, with the corner cases that Tenon fixes. */
#include "kernels.h"

#include <math.h>

/* Some C libraries miss the bound for these in double precision. */
static double cube_root(double x) {
    return (double)cbrtl(x);
}

static double log_gamma(double x) {
    int sign;
    return (double)lgammal_r(x, &sign);
}

static double (*const functions[TN_OP_LAST_REQUIRED + 1])(double) = {
    [TN_OP_ABS] = fabs,
    [TN_OP_FLOOR] = floor,
    [TN_OP_CEIL] = ceil,
    [TN_OP_ROUND_AWAY] = round,
    [TN_OP_ROUND_EVEN] = nearbyint,
    [TN_OP_SQRT] = sqrt,
    [TN_OP_CBRT] = cube_root,
    [TN_OP_EXP] = exp,
    [TN_OP_EXPM1] = expm1,
    [TN_OP_LOG] = log,
    [TN_OP_LOG1P] = log1p,
    [TN_OP_SIN] = sin,
    [TN_OP_COS] = cos,
    [TN_OP_TAN] = tan,
    [TN_OP_TANH] = tanh,
    [TN_OP_ERF] = erf,
    [TN_OP_ERFC] = erfc,
    [TN_OP_LGAMMA] = log_gamma,
};

/* NaN wins, and -0 is below +0. */
static double real_maximum(double a, double b) {
    return isnan(a) || a > b || (a == b && !signbit(a)) ? a : b;
}

static double apply_real(tn_op op, double a, double b) {
    switch (op) {
    case TN_OP_ADD:
        return a + b;
    case TN_OP_SUBTRACT:
        return a - b;
    case TN_OP_MULTIPLY:
        return a * b;
    case TN_OP_DIVIDE:
        return a / b;
    case TN_OP_REMAINDER:
        return fmod(a, b);
    case TN_OP_MAXIMUM:
        return real_maximum(a, b);
    case TN_OP_MINIMUM:
        return -real_maximum(-a, -b);
    case TN_OP_NEGATE:
        return -a;
    case TN_OP_POWER:
        return pow(a, b);
    case TN_OP_ATAN2:
        return atan2(a, b);
    default:
        return functions[op](a);
    }
}

static bool is_less(tn_dtype dtype, uint64_t a, uint64_t b) {
    return tn_dtype_is_signed(dtype) ? (int64_t)a < (int64_t)b : a < b;
}

/* Neither a divisor of 0 nor the most negative number over -1 may trap. */
static uint64_t quotient(tn_dtype dtype, uint64_t a, uint64_t b) {
    if (b == 0) {
        return UINT64_MAX;
    }
    if (!tn_dtype_is_signed(dtype)) {
        return a / b;
    }
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

/* The count is unsigned, and may reach past the type's width. */
static uint64_t shift(tn_op op, tn_dtype dtype, uint64_t a, uint64_t count) {
    uint64_t width = 8 * tn_dtype_size(dtype);
    uint64_t mask = UINT64_MAX >> (64 - width);
    uint64_t fill = op == TN_OP_SHIFT_RIGHT_ARITHMETIC && a >> (width - 1) & 1 ? UINT64_MAX : 0;
    if (count >= width) {
        return fill;
    }
    return op == TN_OP_SHIFT_LEFT ? a << count : (((a ^ fill) & mask) >> count) ^ fill;
}

static uint64_t apply_integer(tn_op op, tn_dtype dtype, uint64_t a, uint64_t b) {
    switch (op) {
    case TN_OP_ADD:
        return a + b;
    case TN_OP_SUBTRACT:
        return a - b;
    case TN_OP_MULTIPLY:
        return a * b;
    case TN_OP_DIVIDE:
        return quotient(dtype, a, b);
    case TN_OP_REMAINDER:
        return a - quotient(dtype, a, b) * b;
    case TN_OP_MAXIMUM:
        return is_less(dtype, a, b) ? b : a;
    case TN_OP_MINIMUM:
        return is_less(dtype, a, b) ? a : b;
    case TN_OP_NEGATE:
        return -a;
    case TN_OP_ABS:
        return is_less(dtype, a, 0) ? -a : a;
    case TN_OP_AND:
        return a & b;
    case TN_OP_OR:
        return a | b;
    case TN_OP_XOR:
        return a ^ b;
    case TN_OP_NOT:
        return dtype == TN_BOOL ? !a : ~a;
    default:
        return shift(op, dtype, a, b);
    }
}

element scalar_apply(tn_op op, tn_dtype dtype, element a, element b) {
    if (tn_dtype_is_float(dtype)) {
        return (element){.real = apply_real(op, a.real, b.real)};
    }
    return (element){.bits = apply_integer(op, dtype, a.bits, b.bits)};
}

bool scalar_compare(tn_direction direction, tn_dtype dtype, element a, element b) {
    bool is_float = tn_dtype_is_float(dtype);
    bool equal = is_float ? a.real == b.real : a.bits == b.bits;
    bool less = is_float ? a.real < b.real : is_less(dtype, a.bits, b.bits);
    bool greater = is_float ? a.real > b.real : is_less(dtype, b.bits, a.bits);
    const bool answers[] = {
        [TN_EQ] = equal,         [TN_NE] = !equal,  [TN_LT] = less,
        [TN_LE] = less || equal, [TN_GT] = greater, [TN_GE] = greater || equal,
    };
    return answers[direction];
}

element scalar_combine(tn_combiner combiner, tn_dtype dtype, element total, element next) {
    static const tn_op ops[] = {
        [TN_COMBINE_SUM] = TN_OP_ADD,     [TN_COMBINE_PRODUCT] = TN_OP_MULTIPLY,
        [TN_COMBINE_MAX] = TN_OP_MAXIMUM, [TN_COMBINE_MIN] = TN_OP_MINIMUM,
        [TN_COMBINE_AND] = TN_OP_AND,     [TN_COMBINE_OR] = TN_OP_OR,
    };
    return combiner == TN_COMBINE_REPLACE ? next : scalar_apply(ops[combiner], dtype, total, next);
}

element scalar_identity(tn_combiner combiner, tn_dtype dtype) {
    static const double reals[TN_COMBINE_OR + 1] = {
        [TN_COMBINE_PRODUCT] = 1, [TN_COMBINE_MAX] = -INFINITY, [TN_COMBINE_MIN] = INFINITY};
    if (combiner == TN_COMBINE_AND || (combiner == TN_COMBINE_MAX && dtype == TN_BOOL)) {
        return (element){.bits = combiner == TN_COMBINE_AND ? UINT64_MAX : 0};
    }
    /* Converting saturates, so an infinity becomes the end of an integer type's range. */
    return element_convert((element){.real = reals[combiner]}, TN_F64, dtype);
}
