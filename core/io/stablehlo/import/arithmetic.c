/* Elementwise ops of StableHLO and CHLO that the op table lacks, from ones that it has. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/composite.h"

#include <math.h>

bool tn_hlo_takes_alike(const hlo_step *step, size_t count, uint64_t dtypes) {
    if (!tn_hlo_arity(step, count, 1, 0)) {
        return false;
    }
    tn_type first = step->operands[0]->type;
    for (size_t i = 1; i < count; i++) {
        tn_type type = step->operands[i]->type;
        if (type.dtype != first.dtype || !tn_shape_matches(step->graph, type, first)) {
            return tn_hlo_refuse(step, "its operands must have one type and shape");
        }
    }
    return tn_dtype_in(first.dtype, dtypes) ||
           tn_hlo_refuse(step, "is not defined for %s", tn_hlo_dtype_name(first.dtype));
}

static void record_exp2(hlo_step *step) {
    if (tn_hlo_takes_alike(step, 1, TN_FLOATS)) {
        step->results[0] = tn_pow(tn_full_like(step->operands[0], 2), step->operands[0]);
    }
}

/* The nearest power of two is taken out first, so that such powers give whole numbers. */
static void record_log2(hlo_step *step) {
    if (!tn_hlo_takes_alike(step, 1, TN_FLOATS)) {
        return;
    }
    tn_value x = tn_widen(step->operands[0]);
    bool is_f64 = x->type.dtype == TN_F64;
    double bias = is_f64 ? 1023 : 127;
    tn_value whole = tn_round_even(tn_scale(tn_log(x), M_LOG2E));
    whole = tn_clamp(whole, tn_full_like(x, 1 - bias), tn_full_like(x, bias - 1));
    whole = tn_convert(whole, is_f64 ? TN_I64 : TN_I32);
    tn_value bits =
        tn_shift_left(tn_add_scalar(tn_neg(whole), bias), tn_full_like(whole, is_f64 ? 52 : 23));
    tn_value rest = tn_log(tn_mul(x, tn_bitcast(bits, x->type.dtype)));
    step->results[0] = tn_convert(tn_add(tn_convert(whole, x->type.dtype), tn_scale(rest, M_LOG2E)),
                                  step->operands[0]->type.dtype);
}

/* ---- A product and a sum with no rounding between them ---- */

/* A number as the exact sum of two. */
typedef struct two_terms {
    tn_value high;
    tn_value low;
} two_terms;

/* Halves of at most 26 bits, whose products are exact in f64. */
static two_terms split(tn_value x) {
    tn_value bits = tn_add_scalar(tn_bitcast(x, TN_I64), 0x1p26);
    tn_value high = tn_bitcast(tn_and(bits, tn_full_like(bits, -0x1p27)), TN_F64);
    return (two_terms){high, tn_sub(x, high)};
}

/* Knuth's two-sum. */
static two_terms add_exactly(tn_value a, tn_value b) {
    tn_value sum = tn_add(a, b);
    tn_value part = tn_sub(sum, a);
    tn_value lost = tn_sub(a, tn_sub(sum, part));
    return (two_terms){sum, tn_add(lost, tn_sub(b, part))};
}

/* Every product here is exact, so a backend that contracts some of them changes nothing. */
static tn_value multiply_add_f64(tn_value a, tn_value b, tn_value c) {
    two_terms x = split(a);
    two_terms y = split(b);
    two_terms first = add_exactly(tn_mul(x.high, y.high), c);
    tn_value middle = tn_mul(x.high, y.low);
    two_terms second = add_exactly(first.high, tn_add(middle, tn_mul(x.low, y.high)));
    tn_value rest = tn_add(first.low, second.low);
    tn_value sum = tn_add(second.high, tn_add(rest, tn_mul(x.low, y.low)));
    /* The plain form has the right infinities and the right sign of zero. */
    tn_value plain = tn_add(tn_mul(a, b), c);
    return tn_where(tn_and(tn_is_finite(sum), tn_compare(sum, TN_NE, plain)), sum, plain);
}

static void record_fma(hlo_step *step) {
    if (!tn_hlo_takes_alike(step, 3, TN_FLOATS)) {
        return;
    }
    tn_value *operands = step->operands;
    tn_dtype dtype = operands[0]->type.dtype;
    if (dtype == TN_F64) {
        step->results[0] = multiply_add_f64(operands[0], operands[1], operands[2]);
        return;
    }
    for (size_t i = 0; i < 3; i++) {
        operands[i] = tn_convert(operands[i], tn_dtype_is_half(dtype) ? TN_F32 : TN_F64);
    }
    step->results[0] = tn_convert(tn_add(tn_mul(operands[0], operands[1]), operands[2]), dtype);
}

/* ---- The upper half of a product of integers ---- */

static two_terms halves(tn_value x) {
    int bits = 4 * (int)tn_dtype_size(x->type.dtype);
    tn_value high = tn_shift_right_logical(x, tn_full_like(x, bits));
    return (two_terms){high, tn_and(x, tn_full_like(x, ldexp(1, bits) - 1))};
}

/* Long multiplication of the bits as unsigned, less what a negative operand adds to that. */
static void record_mulhi(hlo_step *step) {
    if (!tn_hlo_takes_alike(step, 2, TN_INTEGERS)) {
        return;
    }
    two_terms a = halves(step->operands[0]);
    two_terms b = halves(step->operands[1]);
    tn_value carry = halves(tn_mul(a.low, b.low)).high;
    two_terms first = halves(tn_add(tn_mul(a.high, b.low), carry));
    two_terms second = halves(tn_add(tn_mul(a.low, b.high), first.low));
    tn_value upper = tn_add(tn_mul(a.high, b.high), first.high);
    upper = tn_add(upper, second.high);
    for (size_t i = 0; i < 2 && tn_dtype_is_signed(step->operands[0]->type.dtype); i++) {
        tn_value is_negative = tn_compare_scalar(step->operands[i], TN_LT, 0);
        upper = tn_sub(upper, tn_mask(is_negative, step->operands[1 - i]));
    }
    step->results[0] = upper;
}

const hlo_recording tn_hlo_arithmetic_ops[] = {
    {"chlo.mulhi", record_mulhi},
    {"stablehlo.exp2", record_exp2},
    {"stablehlo.fma", record_fma},
    {"stablehlo.log2", record_log2},
    {0},
};
