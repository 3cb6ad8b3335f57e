/* Single elements, and what each elementwise op makes of them. */
#ifndef TENON_REFERENCE_ELEMENT_H
#define TENON_REFERENCE_ELEMENT_H

#include <stdbool.h>
#include <tenon/backend.h>

/* An element's bits, zero-extended. Moving one never changes it, whatever NaN it holds. */
typedef uint64_t ref_element;

static inline int ref_width(tn_dtype dtype) {
    return dtype == TN_BOOL ? 1 : (int)(8 * tn_dtype_size(dtype));
}

static inline ref_element ref_all_ones(tn_dtype dtype) {
    return UINT64_MAX >> (64 - ref_width(dtype));
}

static inline ref_element ref_sign_bit(tn_dtype dtype) {
    return UINT64_C(1) << (ref_width(dtype) - 1);
}

/* The element read as a two's complement number, whatever its type. */
static inline int64_t ref_sign_extend(tn_dtype dtype, ref_element element) {
    return (int64_t)((element ^ ref_sign_bit(dtype)) - ref_sign_bit(dtype));
}

/* The stored bits of a float type's significand. */
int ref_fraction_bits(tn_dtype dtype);

/* These two take float types only. The second rounds to nearest even. */
double ref_to_real(tn_dtype dtype, ref_element element);
ref_element ref_from_real(tn_dtype dtype, double value);

/* The convert op. */
ref_element ref_convert(tn_dtype from, ref_element element, tn_dtype to);
/* An integer element as a position, saturated far enough inside int64_t to add an extent. */
int64_t ref_to_index(tn_dtype dtype, ref_element element);
/* A key whose unsigned order is the type's own; for floats, IEEE 754's total order. */
uint64_t ref_order_key(tn_dtype dtype, ref_element element);

/* An elementwise op with its types settled. */
typedef struct ref_scalar_op {
    tn_op op;
    tn_dtype from; /* of the last operand */
    tn_dtype to;
    int64_t immediate; /* as in a body's node */
} ref_scalar_op;

/* `operands` has room for three. */
ref_element ref_apply(const ref_scalar_op *op, const ref_element *operands);

/* The ops that are real functions of one or two arguments. `precise` asks for long double. */
double ref_real_function(tn_op op, double x, double y, bool precise);

/* A running reduction with a named combiner. */
typedef struct ref_total {
    long double real; /* of a float sum or product */
    ref_element element;
    tn_combiner combiner;
    tn_dtype dtype;
} ref_total;

ref_total ref_total_start(tn_combiner combiner, tn_dtype dtype);
void ref_total_add(ref_total *total, ref_element element);
ref_element ref_total_value(const ref_total *total);

#endif
