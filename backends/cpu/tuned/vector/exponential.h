/* The f32 functions that neural networks spend their time in. They are inline, and several times
 * faster than a call per vector. The polynomials are minimax fits of the relative error. */
#ifndef TENON_CPU_EXPONENTIAL_H
#define TENON_CPU_EXPONENTIAL_H

#include "backends/cpu/tuned/vector/isa.h"

#define POLYNOMIAL(type, step)                                                                     \
    CPU_INLINE type polynomial_##type(type x, const type *coefficients, int count) {               \
        type sum = coefficients[0];                                                                \
        UNROLLED for (int i = 1; i < count; i++) {                                                 \
            sum = step(sum, x, coefficients[i]);                                                   \
        }                                                                                          \
        return sum;                                                                                \
    }
POLYNOMIAL(f32, multiply_add)
POLYNOMIAL(f64, multiply_add_wide)
#define EVALUATE(type, x, coefficients)                                                            \
    polynomial_##type(x, coefficients, sizeof(coefficients) / sizeof(type))

/* exp(x) is the result times 2 to the low bits of `*out_exponent`. */
CPU_INLINE f32 exp_fraction(f32 x, u32 *out_exponent) {
    static const f32 tail[] = {0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F,
                               0.49999994F};
    const f32 shifted = multiply_add(x, (f32)M_LOG2E, 0x1.8p23F);
    const f32 whole = shifted - 0x1.8p23F;
    /* The first part of log(2) is short, so that its product is exact. */
    f32 rest = multiply_add(whole, -0x1.62e4p-1F, x);
    rest = multiply_add(whole, (f32)(0x1.62e4p-1 - M_LN2), rest);
    *out_exponent = f32_bits(shifted);
    return 1 + multiply_add(rest * rest, EVALUATE(f32, rest, tail), rest);
}

/* For x whose exponential is a normal number, and for NaN. */
CPU_INLINE f32 exp_normal(f32 x) {
    u32 exponent;
    const f32 fraction = exp_fraction(x, &exponent);
    return fraction * f32_from_bits((exponent << 23) + f32_bits(1));
}

/* A result of 0 is chosen rather than computed: some processors underflow very slowly. */
CPU_INLINE f32 exp_any(f32 x) {
    const bool vanishes = x < -104;
    u32 exponent;
    const f32 fraction = exp_fraction(vanishes ? 0 : x > 89 ? 89 : x, &exponent);
    const u32 half = exponent >> 1;
    const f32 result = fraction * f32_from_bits((half << 23) + f32_bits(1)) *
                       f32_from_bits(((exponent - half) << 23) + f32_bits(1));
    return vanishes ? 0 : result;
}

/* True only if exp_normal serves for the whole block. */
CPU_INLINE bool is_moderate(const f32 *block) {
#if defined(CPU_BUILD_AVX512)
    return !_mm512_cmp_ps_mask(_mm512_abs_ps(_mm512_loadu_ps(block)), _mm512_set1_ps(87),
                               _CMP_GT_OQ);
#elif defined(CPU_BUILD_AVX2)
    const __m256 sign = _mm256_set1_ps(-0.0F);
    const __m256i largest =
        _mm256_max_epi32(_mm256_castps_si256(_mm256_andnot_ps(sign, _mm256_loadu_ps(block))),
                         _mm256_castps_si256(_mm256_andnot_ps(sign, _mm256_loadu_ps(block + 8))));
    return !_mm256_movemask_epi8(_mm256_cmpgt_epi32(largest, _mm256_set1_epi32((i32)f32_bits(87))));
#else
    (void)block;
    return false;
#endif
}

CPU_INLINE void exp_block(f32 *results, const f32 *values) {
    /* NOLINTNEXTLINE(bugprone-branch-clone): the check does not look inside OpenMP loops. */
    if (is_moderate(values)) {
        EACH_LANE(lane) {
            results[lane] = exp_normal(values[lane]);
        }
    } else {
        EACH_LANE(lane) {
            results[lane] = exp_any(values[lane]);
        }
    }
}

CPU_INLINE f32 tanh_any(f32 x) {
    static const f32 tail[] = {-0.00571704516F, 0.020650588F, -0.0537434965F, 0.133314908F,
                               -0.333332837F};
    const f32 magnitude = fabsf(x) > 10 ? 10 : fabsf(x);
    const f32 square = magnitude * magnitude;
    const f32 near = multiply_add(magnitude * square, EVALUATE(f32, square, tail), magnitude);
    const f32 far = 1 - 2 / (exp_normal(2 * magnitude) + 1);
    return copysignf(magnitude < 0.625F ? near : far, x);
}

/* erfc(|x|) to a little better than f32's precision. */
CPU_INLINE f64 erfc_of_magnitude(f32 x) {
    static const f64 power_of_two[] = {0.0001534581035223, 0.0013399931205246, 0.0096184889631949,
                                       0.055503287770083,  0.24022646890578,   0.69314720573724,
                                       1.0000000005542};
    /* exp(x^2) erfc(x) / t, in t = 2.5 / (2.5 + x). */
    static const f64 scaled[] = {-0.018827461790373, 0.080191159202664, -0.082636370839637,
                                 -0.085384126230814, 0.15950234132215,  -0.042531284404668,
                                 0.1708055858509,    0.15775825313903,  0.20999023826332,
                                 0.22544624647414,   0.22568541712068};
    const f64 magnitude = fabsf(x) > 10.25F ? 10.25F : fabsf(x);
    const f64 t = 2.5 / (2.5 + magnitude);
    const f64 exponent = magnitude * magnitude * -M_LOG2E;
    const f64 shifted = exponent + 0x1.8p52;
    const f64 gaussian = EVALUATE(f64, exponent - (shifted - 0x1.8p52), power_of_two) *
                         f64_from_bits((f64_bits(shifted) << 52) + f64_bits(1));
    return gaussian * t * EVALUATE(f64, t, scaled);
}

CPU_INLINE f32 erfc_any(f32 x) {
    const f64 tail = erfc_of_magnitude(x);
    return (f32)(x < 0 ? 2 - tail : tail);
}

CPU_INLINE f32 erf_any(f32 x) {
    static const f64 ratio[] = {0.004717990006567, -0.026757184237494, 0.112828228094,
                                -0.37612608572821, 1.1283791655673};
    const f32 near = (f32)(x * EVALUATE(f64, (f64)x * x, ratio));
    return fabsf(x) < 0.5F ? near : copysignf((f32)(1 - erfc_of_magnitude(x)), x);
}

#endif
