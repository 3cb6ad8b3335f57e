/* Fusions that strain a code generator: more values than registers, and idioms that have an
 * instruction of their own beside near misses that do not. */
#include "conformance/cases/trial.h"

#include <tenon/tenon.h>

enum { OPERANDS = 12, ALIVE = 44, CONDITIONS = 10 };

static tn_value draw(conform_trial *trial, tn_dtype dtype, int64_t rows, double bound) {
    const tn_type type = {dtype, 2, (int64_t[]){rows, 37}};
    const double least = tn_dtype_is_unsigned(dtype) ? 0 : -bound;
    return trial->sampler.operand(&trial->sampler, type, (tn_domain){least, bound, true});
}

/* Each value is made early, and needed again only once all have been combined. */
static void many_values(conform_trial *trial) {
    tn_value values[ALIVE];
    tn_value conditions[CONDITIONS];
    values[0] = draw(trial, trial->sampler.dtype, 3, 1000);
    for (int i = 1; i < ALIVE; i++) {
        tn_value term = i < OPERANDS ? draw(trial, trial->sampler.dtype, 3, 1000) : values[i / 2];
        values[i] = tn_add(tn_scale(values[i - 1], 2 * i + 1), term);
    }
    for (int i = 0; i < CONDITIONS; i++) {
        conditions[i] = tn_compare(values[i], TN_EQ + i % 6, values[i + 1]);
    }
    tn_value mixed = values[ALIVE - 1];
    for (int i = ALIVE - 2; i >= 0; i--) {
        tn_value other = tn_xor(mixed, values[i]);
        mixed = tn_where(conditions[i % CONDITIONS], other, tn_add(other, mixed));
    }
    conform_output(trial, mixed);
}

static tn_value join_shifts(tn_value left, double up, tn_value right, double down) {
    return tn_or(tn_shift_right_logical(right, tn_full_like(right, down)),
                 tn_shift_left(left, tn_full_like(left, up)));
}

static void rotations(conform_trial *trial) {
    const double bits = 8 * (double)tn_dtype_size(trial->sampler.dtype);
    tn_value x = tn_square(tn_square(draw(trial, trial->sampler.dtype, 2, 255)));
    conform_output(trial, join_shifts(x, 5, x, bits - 5));
    conform_output(trial, join_shifts(x, 0, x, bits));
    conform_output(trial, join_shifts(x, 5, x, bits - 6));
    conform_output(trial, join_shifts(x, 13, x, 19));
    conform_output(trial, join_shifts(x, 5, tn_not(x), bits - 5));
}

/* The upper word of a counter is 0 only while the counter is small. */
static void upper_words(conform_trial *trial) {
    tn_value counter = tn_iota(trial->sampler.graph, trial->sampler.dtype, TN_SHAPE(70), 0);
    tn_value x = tn_slice_axis(tn_reshape(draw(trial, TN_I32, 2, 9), TN_SHAPE(74)), 0, 0, 70);
    const tn_value counters[] = {counter, tn_scale(counter, 1 << 26),
                                 tn_sub(counter, tn_ones_like(counter))};
    for (size_t i = 0; i < TN_COUNT_OF(counters); i++) {
        tn_value upper = tn_shift_right_logical(counters[i], tn_full_like(counter, 32));
        conform_output(trial, tn_add(x, tn_convert(upper, TN_I32)));
    }
}

/* Shifts can stand for a division by some of these. */
static void constant_divisors(conform_trial *trial) {
    const tn_dtype dtype = trial->sampler.dtype;
    const int64_t top = INT64_C(1) << (8 * tn_dtype_size(dtype) - 2);
    const int64_t divisors[] = {1, 2, 7, 16, top};
    tn_value x = draw(trial, dtype, 1, 127);
    x = tn_mul(x, tn_square(tn_square(tn_square(tn_square(x)))));
    for (size_t i = 0; i < TN_COUNT_OF(divisors); i++) {
        tn_value divisor = tn_scalar_int(trial->sampler.graph, dtype, divisors[i]);
        conform_output(trial, tn_div(x, divisor));
        conform_output(trial, tn_remainder(x, divisor));
    }
}

/* The sum cancels all but the bits that an f32 product would lose. */
static void wide_multiply_add(conform_trial *trial) {
    const tn_type type = {TN_F32, 1, (int64_t[]){2}};
    tn_value x = conform_fixed(trial, type, (const double[]){1 + 0x1p-13, 3});
    tn_value term = conform_fixed(trial, type, (const double[]){-1 - 0x1p-12, 0.5});
    tn_value wide = tn_convert(x, TN_F64);
    conform_output(trial, tn_convert(tn_add(tn_mul(wide, wide), tn_convert(term, TN_F64)), TN_F32));
}

#define WORDS (TN_DTYPE_BIT(TN_I32) | TN_DTYPE_BIT(TN_U32))
#define UNSIGNED (TN_DTYPE_BIT(TN_U16) | TN_DTYPE_BIT(TN_U32) | TN_DTYPE_BIT(TN_U64))
#define LONG_WORDS (TN_DTYPE_BIT(TN_I64) | TN_DTYPE_BIT(TN_U64))

void conform_add_crowded_cases(conform_catalog *catalog) {
    static const conform_family families[] = {
        {"many_values", many_values, &conform_dense, WORDS, 1, WORDS, 1},
        {"rotations", rotations, &conform_dense, UNSIGNED, 1, UNSIGNED, 1},
        {"constant_divisors", constant_divisors, &conform_dense, TN_INTEGERS, 1, TN_INTEGERS, 1},
        {"upper_words", upper_words, &conform_dense, LONG_WORDS, 1, LONG_WORDS, 1},
        {"wide_multiply_add", wide_multiply_add, &conform_dense, TN_DTYPE_BIT(TN_F64), 1,
         TN_DTYPE_BIT(TN_F64), 1},
    };
    conform_add_families(catalog, "corner", families, TN_COUNT_OF(families));
}
