/* Arithmetic, shapes, reductions and products.
 *
 * Each call records an op in the graph of its operands; bad operands fail that graph. Operands of
 * an elementwise op broadcast as NumPy's do, except that a symbolic extent never stretches. They
 * must have one element type, because nothing converts silently. A negative axis counts from the
 * end. */
#ifndef TENON_OPS_H
#define TENON_OPS_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

/* ---- Making tensors ---- */

TN_EXPORT tn_value tn_full(tn_graph *graph, tn_dtype dtype, const int64_t *shape, size_t rank,
                           double value);
TN_EXPORT tn_value tn_full_like(tn_value like, double value);
TN_EXPORT tn_value tn_zeros_like(tn_value like);
TN_EXPORT tn_value tn_ones_like(tn_value like);
/* Each element is its own index on `axis`. */
TN_EXPORT tn_value tn_iota(tn_graph *graph, tn_dtype dtype, const int64_t *shape, size_t rank,
                           int64_t axis);

/* ---- Arithmetic. Integers wrap. ---- */

TN_EXPORT tn_value tn_add(tn_value a, tn_value b);
TN_EXPORT tn_value tn_sub(tn_value a, tn_value b);
TN_EXPORT tn_value tn_mul(tn_value a, tn_value b);
/* Integers truncate, and give all ones for a divisor of 0. */
TN_EXPORT tn_value tn_div(tn_value a, tn_value b);
/* Has the sign of `a`. */
TN_EXPORT tn_value tn_remainder(tn_value a, tn_value b);
TN_EXPORT tn_value tn_pow(tn_value base, tn_value exponent);
/* NaN wins, and -0 is below +0. A tie splits the gradient evenly. */
TN_EXPORT tn_value tn_maximum(tn_value a, tn_value b);
TN_EXPORT tn_value tn_minimum(tn_value a, tn_value b);
/* minimum(maximum(x, low), high). */
TN_EXPORT tn_value tn_clamp(tn_value x, tn_value low, tn_value high);
TN_EXPORT tn_value tn_neg(tn_value x);
TN_EXPORT tn_value tn_abs(tn_value x);
TN_EXPORT tn_value tn_sign(tn_value x);
TN_EXPORT tn_value tn_square(tn_value x);
/* The number is rounded to a float type; an integer type must hold it exactly. */
TN_EXPORT tn_value tn_scale(tn_value x, double factor);
TN_EXPORT tn_value tn_add_scalar(tn_value x, double term);

/* ---- Functions of floats ---- */

TN_EXPORT tn_value tn_floor(tn_value x);
TN_EXPORT tn_value tn_ceil(tn_value x);
/* To the nearest integer; halves go away from zero, or to the even one. */
TN_EXPORT tn_value tn_round_away(tn_value x);
TN_EXPORT tn_value tn_round_even(tn_value x);
TN_EXPORT tn_value tn_reciprocal(tn_value x);
TN_EXPORT tn_value tn_sqrt(tn_value x);
TN_EXPORT tn_value tn_rsqrt(tn_value x);
TN_EXPORT tn_value tn_cbrt(tn_value x);
TN_EXPORT tn_value tn_exp(tn_value x);
TN_EXPORT tn_value tn_expm1(tn_value x);
TN_EXPORT tn_value tn_log(tn_value x);
TN_EXPORT tn_value tn_log1p(tn_value x);
/* 1 / (1 + exp(-x)). */
TN_EXPORT tn_value tn_sigmoid(tn_value x);
TN_EXPORT tn_value tn_sin(tn_value x);
TN_EXPORT tn_value tn_cos(tn_value x);
TN_EXPORT tn_value tn_tan(tn_value x);
TN_EXPORT tn_value tn_asin(tn_value x);
TN_EXPORT tn_value tn_acos(tn_value x);
TN_EXPORT tn_value tn_atan(tn_value x);
TN_EXPORT tn_value tn_atan2(tn_value y, tn_value x);
TN_EXPORT tn_value tn_sinh(tn_value x);
TN_EXPORT tn_value tn_cosh(tn_value x);
TN_EXPORT tn_value tn_tanh(tn_value x);
TN_EXPORT tn_value tn_asinh(tn_value x);
TN_EXPORT tn_value tn_acosh(tn_value x);
TN_EXPORT tn_value tn_atanh(tn_value x);
TN_EXPORT tn_value tn_erf(tn_value x);
TN_EXPORT tn_value tn_erfc(tn_value x);
TN_EXPORT tn_value tn_erf_inv(tn_value x);
TN_EXPORT tn_value tn_lgamma(tn_value x);
TN_EXPORT tn_value tn_digamma(tn_value x);
/* exp(-|x|) times the modified Bessel function of the first kind and order 1. */
TN_EXPORT tn_value tn_bessel_i1e(tn_value x);
TN_EXPORT tn_value tn_next_after(tn_value x, tn_value towards);
/* Rounds to a narrower format, without subnormals, and keeps the type. */
TN_EXPORT tn_value tn_reduce_precision(tn_value x, int32_t exponent_bits, int32_t mantissa_bits);

/* ---- Bits, of integers; the first four take bools too ---- */

TN_EXPORT tn_value tn_and(tn_value a, tn_value b);
TN_EXPORT tn_value tn_or(tn_value a, tn_value b);
TN_EXPORT tn_value tn_xor(tn_value a, tn_value b);
TN_EXPORT tn_value tn_not(tn_value x);
/* The count is unsigned. From the width on, the result is 0, or the sign for the arithmetic one. */
TN_EXPORT tn_value tn_shift_left(tn_value x, tn_value count);
TN_EXPORT tn_value tn_shift_right_arithmetic(tn_value x, tn_value count);
TN_EXPORT tn_value tn_shift_right_logical(tn_value x, tn_value count);
TN_EXPORT tn_value tn_popcount(tn_value x);
TN_EXPORT tn_value tn_count_leading_zeros(tn_value x);

/* ---- Comparing and converting ---- */

TN_EXPORT tn_value tn_compare(tn_value a, tn_direction direction, tn_value b);
/* Floats in IEEE 754's total order: -NaN, -inf, ..., -0, +0, ..., +inf, +NaN. */
TN_EXPORT tn_value tn_compare_total(tn_value a, tn_direction direction, tn_value b);
TN_EXPORT tn_value tn_is_finite(tn_value x);
TN_EXPORT tn_value tn_is_nan(tn_value x);
TN_EXPORT tn_value tn_where(tn_value condition, tn_value on_true, tn_value on_false);
/* A float becomes an integer by truncating and saturating, NaN giving 0. Integers narrow by
 * wrapping. Everything else rounds to nearest even, and to bool it is `x != 0`. */
TN_EXPORT tn_value tn_convert(tn_value x, tn_dtype dtype);
/* The same bytes as another type. A narrower type adds a last axis; a wider one consumes it. */
TN_EXPORT tn_value tn_bitcast(tn_value x, tn_dtype dtype);

/* ---- Shapes. Most of these cost nothing: they end up as strides. ---- */

/* One extent may be -1, for whatever is left. */
TN_EXPORT tn_value tn_reshape(tn_value x, const int64_t *shape, size_t rank);
/* Adds an axis of extent 1, which is `axis` of the result; or drops one. */
TN_EXPORT tn_value tn_unsqueeze(tn_value x, int64_t axis);
TN_EXPORT tn_value tn_squeeze(tn_value x, int64_t axis);
/* Axis i of the result is axis `permutation[i]` of `x`. */
TN_EXPORT tn_value tn_transpose(tn_value x, const int64_t *permutation, size_t count);
TN_EXPORT tn_value tn_swap_axes(tn_value x, int64_t first, int64_t second);
/* Aligns the last axes, as NumPy does. */
TN_EXPORT tn_value tn_broadcast_to(tn_value x, const int64_t *shape, size_t rank);
/* Axis i of `x` becomes axis `axes[i]` of the result. */
TN_EXPORT tn_value tn_broadcast_in_dim(tn_value x, const int64_t *shape, size_t rank,
                                       const int64_t *axes, size_t count);
/* `count` entries each, one per axis, with 0 <= start <= limit <= extent. NULL strides are 1. */
TN_EXPORT tn_value tn_slice(tn_value x, const int64_t *starts, const int64_t *limits,
                            const int64_t *strides, size_t count);
/* Entries `start` to `limit` - 1 of one axis, with 0 <= start <= limit <= extent. */
TN_EXPORT tn_value tn_slice_axis(tn_value x, int64_t axis, int64_t start, int64_t limit);
TN_EXPORT tn_value tn_reverse(tn_value x, const int64_t *axes, size_t count);
TN_EXPORT tn_value tn_concatenate(const tn_value *values, size_t count, int64_t axis);
/* Puts the scalar `value` (NULL for zero) before, after and between the entries of each axis. A
 * negative edge crops. Each list has `count` entries, one per axis, or is NULL for zeros. */
TN_EXPORT tn_value tn_pad(tn_value x, tn_value value, const int64_t *low, const int64_t *high,
                          const int64_t *interior, size_t count);
/* Zeros before and after one axis. */
TN_EXPORT tn_value tn_pad_axis(tn_value x, int64_t axis, int64_t low, int64_t high);
/* The same values, across which compiling merges, fuses and moves nothing. */
TN_EXPORT void tn_optimization_barrier(const tn_value *values, size_t count, tn_value *out_values);

/* ---- Reductions ---- */

/* NULL for `axes` reduces every axis. With `keepdim` the reduced axes stay, with extent 1. */
#define TN_ALL_AXES NULL, 0

/* Sums, means and products of 16-bit floats accumulate in f32. */
TN_EXPORT tn_value tn_sum(tn_value x, const int64_t *axes, size_t count, bool keepdim);
TN_EXPORT tn_value tn_mean(tn_value x, const int64_t *axes, size_t count, bool keepdim);
TN_EXPORT tn_value tn_prod(tn_value x, const int64_t *axes, size_t count, bool keepdim);
/* Of no elements, the type's lowest or highest value. Ties share the gradient evenly. */
TN_EXPORT tn_value tn_max(tn_value x, const int64_t *axes, size_t count, bool keepdim);
TN_EXPORT tn_value tn_min(tn_value x, const int64_t *axes, size_t count, bool keepdim);
/* Of bools. */
TN_EXPORT tn_value tn_any(tn_value x, const int64_t *axes, size_t count, bool keepdim);
TN_EXPORT tn_value tn_all(tn_value x, const int64_t *axes, size_t count, bool keepdim);
/* The index of the first NaN, else of the first extreme, on an axis that is not empty. It is i32,
 * or i64 if the axis can have 2^31 entries or more. */
TN_EXPORT tn_value tn_argmax(tn_value x, int64_t axis, bool keepdim);
TN_EXPORT tn_value tn_argmin(tn_value x, int64_t axis, bool keepdim);

/* Reduces `count` inputs of one shape together, each from its scalar initial value. `body` gets
 * `count` accumulators and then `count` elements, all scalars, and gives `count` accumulators. It
 * must be associative, but need not be commutative: elements combine in row-major order. */
TN_EXPORT void tn_reduce(const tn_value *inputs, const tn_value *initial_values, size_t count,
                         const int64_t *axes, size_t axis_count, tn_function body, void *context,
                         tn_value *out_results);

/* ---- Products. 16-bit floats accumulate in f32. ---- */

/* Set `size` to the struct's size. NULL means the defaults, which are zeros. */
typedef struct tn_product_options {
    uint32_t size;
    tn_dtype dtype;  /* of the result, to which the operands convert; 0 for their own */
    bool tf32;       /* lets an f32 product round its operands to 10 bits of mantissa */
    bool batch_last; /* for tn_dot_general */
} tn_product_options;

/* The axes of one side of tn_dot_general: {TN_AXES(2), TN_AXES(0)}. They pair up in order. This
 * struct never grows. */
typedef struct tn_dot_axes {
    const int64_t *contracting;
    size_t contracting_count;
    const int64_t *batch;
    size_t batch_count;
} tn_dot_axes;

/* The result's axes are the batch axes, the other axes of `lhs`, and those of `rhs`. */
TN_EXPORT tn_value tn_dot_general(tn_value lhs, tn_dot_axes lhs_axes, tn_value rhs,
                                  tn_dot_axes rhs_axes, const tn_product_options *options);
/* As NumPy's: a vector gains an axis that the result drops, and batch axes broadcast. */
TN_EXPORT tn_value tn_matmul(tn_value a, tn_value b);
TN_EXPORT tn_value tn_matmul_with(tn_value a, tn_value b, const tn_product_options *options);
/* As NumPy's, such as "bhqd,bhkd->bhqk", with "...", diagonals and an implicit result. Of more
 * than two operands, the pair with the smallest product goes first. */
TN_EXPORT tn_value tn_einsum(const char *equation, const tn_value *operands, size_t count);

TN_END_DECLARATIONS

#endif
