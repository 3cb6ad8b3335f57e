/* Functions of floats: SLEEF's 1-ULP tier where that covers the whole range, else the C library.
 * The busiest ones in f32 are the plugin's own. */
#include "backends/cpu/tuned/vector/exponential.h"

#include <sleef.h>

#if defined(CPU_BUILD_AVX512)
#define SLEEF_f32(name, tier) Sleef_##name##f16_##tier##avx512f
#define SLEEF_f64(name, tier) Sleef_##name##d8_##tier##avx512f
#elif defined(CPU_BUILD_AVX2)
#define SLEEF_f32(name, tier) Sleef_##name##f8_##tier##avx2
#define SLEEF_f64(name, tier) Sleef_##name##d4_##tier##avx2
#elif defined(__SSE2__) || defined(__aarch64__)
#define SLEEF_f32(name, tier) Sleef_##name##f4_##tier
#define SLEEF_f64(name, tier) Sleef_##name##d2_##tier
#else
#define SLEEF_f32(name, tier) Sleef_##name##f_##tier
#define SLEEF_f64(name, tier) Sleef_##name##_##tier
#define SLEEF_IS_SCALAR
#endif

#ifdef SLEEF_IS_SCALAR
#define UNIT(type) type
#else
#define UNIT(type) type##_vector
#endif

/* Applies a SLEEF function to a block. Its arguments are written with AT. */
#define AT(type, block) (*(const UNIT(type) *)((block) + first_lane))
#define APPLY(type, target, name, tier, ...)                                                       \
    for (size_t first_lane = 0; first_lane < CPU_LANES;                                            \
         first_lane += sizeof(UNIT(type)) / sizeof(type)) {                                        \
        *(UNIT(type) *)((target) + first_lane) = SLEEF_##type(name, tier)(__VA_ARGS__);            \
    }

#define SLEEF_UNARY(type, name, tier)                                                              \
    BLOCK_LOOP(name##_##type, type, type, type, APPLY(type, results, name, tier, AT(type, as)))
#define SLEEF_BINARY(type, name)                                                                   \
    BLOCK_LOOP(name##_##type, type, type, type,                                                    \
               APPLY(type, results, name, u10, AT(type, as), AT(type, bs)))

/* SLEEF's exp and pow overflow a little early, so the C library has the last word on infinities. */
#define CHECKED(name, type, library, ...)                                                          \
    CPU_INLINE void name##_checked_##type(type *results, const type *as, const type *bs) {         \
        type found[CPU_LANES];                                                                     \
        int overflows = 0;                                                                         \
        APPLY(type, found, name, u10, __VA_ARGS__)                                                 \
        _Pragma("omp simd reduction(| : overflows)") for (int lane = 0; lane < CPU_LANES;          \
                                                          lane++) {                                \
            overflows |= isinf(found[lane]) != 0;                                                  \
        }                                                                                          \
        for (int lane = 0; overflows && lane < CPU_LANES; lane++) {                                \
            found[lane] = isinf(found[lane]) ? (type)(library) : found[lane];                      \
        }                                                                                          \
        (void)bs;                                                                                  \
        memcpy(results, found, sizeof found);                                                      \
    }                                                                                              \
    BLOCK_LOOP(name##_##type, type, type, type, name##_checked_##type(results, as, bs);)

static double log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

/* SLEEF's log1p overflows near the top of the range, so a huge argument is scaled down first. */
#define LOG1P(type)                                                                                \
    CPU_INLINE void log1p_block_##type(type *results, const type *values) {                        \
        type scaled[CPU_LANES];                                                                    \
        EACH_LANE(lane) {                                                                          \
            scaled[lane] = values[lane] > 0x1p120F ? values[lane] * 0x1p-16F : values[lane];       \
        }                                                                                          \
        APPLY(type, scaled, log1p, u10, AT(type, scaled))                                          \
        EACH_LANE(lane) {                                                                          \
            type restored = scaled[lane] + (type)(16 * M_LN2);                                     \
            results[lane] = values[lane] > 0x1p120F ? restored : scaled[lane];                     \
        }                                                                                          \
    }                                                                                              \
    BLOCK_LOOP(log1p_##type, type, type, type, log1p_block_##type(results, as);)

#define FUNCTION_LOOPS(type, suffix)                                                               \
    UNARY(floor_##type, type, type, floor##suffix(a))                                              \
    UNARY(ceil_##type, type, type, ceil##suffix(a))                                                \
    UNARY(round_away_##type, type, type, round##suffix(a))                                         \
    UNARY(round_even_##type, type, type, rint##suffix(a))                                          \
    UNARY(sqrt_##type, type, type, sqrt##suffix(a))                                                \
    UNARY(rsqrt_##type, type, type, 1 / sqrt##suffix(a))                                           \
    BINARY(remainder_##type, type, type, fmod##suffix(a, b))                                       \
    UNARY(lgamma_##type, type, type, log_gamma(a))                                                 \
    UNARY(sinh_##type, type, type, sinh((double)a))                                                \
    UNARY(cosh_##type, type, type, cosh((double)a))                                                \
    UNARY(asinh_##type, type, type, asinh((double)a))                                              \
    UNARY(acosh_##type, type, type, acosh((double)a))                                              \
    SLEEF_UNARY(type, cbrt, u10)                                                                   \
    SLEEF_UNARY(type, expm1, u10)                                                                  \
    SLEEF_UNARY(type, log, u10)                                                                    \
    SLEEF_UNARY(type, sin, u10)                                                                    \
    SLEEF_UNARY(type, cos, u10)                                                                    \
    SLEEF_UNARY(type, tan, u10)                                                                    \
    SLEEF_UNARY(type, acos, u10)                                                                   \
    SLEEF_UNARY(type, asin, u10)                                                                   \
    SLEEF_UNARY(type, atan, u10)                                                                   \
    SLEEF_UNARY(type, atanh, u10)                                                                  \
    CHECKED(pow, type, pow((double)as[lane], (double)bs[lane]), AT(type, as), AT(type, bs))        \
    SLEEF_BINARY(type, atan2)                                                                      \
    LOG1P(type)

FUNCTION_LOOPS(f32, f)
FUNCTION_LOOPS(f64, )

/* The exponential is taken on the side where it cannot overflow. */
#define LOGISTIC(type, absolute, exponentiate)                                                     \
    CPU_INLINE void logistic_block_##type(type *results, const type *values) {                     \
        type small[CPU_LANES];                                                                     \
        EACH_LANE(lane) {                                                                          \
            small[lane] = -absolute(values[lane]);                                                 \
        }                                                                                          \
        exponentiate(small, small);                                                                \
        EACH_LANE(lane) {                                                                          \
            results[lane] = (values[lane] >= 0 ? 1 : small[lane]) / (1 + small[lane]);             \
        }                                                                                          \
    }                                                                                              \
    BLOCK_LOOP(logistic_##type, type, type, type, logistic_block_##type(results, as);)

CPU_INLINE void exp_block_wide(f64 *results,
                               const f64 *values){APPLY(f64, results, exp, u10, AT(f64, values))}

BLOCK_LOOP(exp_f32, f32, f32, f32, exp_block(results, as);) UNARY(tanh_f32, f32, f32, tanh_any(a))
    UNARY(erf_f32, f32, f32, erf_any(a)) UNARY(erfc_f32, f32, f32, erfc_any(a))
        LOGISTIC(f32, fabsf, exp_block) CHECKED(exp, f64, exp(as[lane]), AT(f64, as))
            SLEEF_UNARY(f64, tanh, u10) SLEEF_UNARY(f64, erf, u10)
                UNARY(erfc_f64, f64, f64, erfc(a)) LOGISTIC(f64, fabs, exp_block_wide)

                    void ISA(cpu_fill_functions)(cpu_loops *loops) {
    static const struct {
        tn_op op;
        cpu_map_loop *narrow;
        cpu_map_loop *wide;
    } entries[] = {
        {TN_OP_FLOOR, floor_f32, floor_f64},
        {TN_OP_CEIL, ceil_f32, ceil_f64},
        {TN_OP_ROUND_AWAY, round_away_f32, round_away_f64},
        {TN_OP_ROUND_EVEN, round_even_f32, round_even_f64},
        {TN_OP_SQRT, sqrt_f32, sqrt_f64},
        {TN_OP_RSQRT, rsqrt_f32, rsqrt_f64},
        {TN_OP_REMAINDER, remainder_f32, remainder_f64},
        {TN_OP_LGAMMA, lgamma_f32, lgamma_f64},
        {TN_OP_ERFC, erfc_f32, erfc_f64},
        {TN_OP_SINH, sinh_f32, sinh_f64},
        {TN_OP_COSH, cosh_f32, cosh_f64},
        {TN_OP_ASINH, asinh_f32, asinh_f64},
        {TN_OP_ACOSH, acosh_f32, acosh_f64},
        {TN_OP_CBRT, cbrt_f32, cbrt_f64},
        {TN_OP_EXP, exp_f32, exp_f64},
        {TN_OP_EXPM1, expm1_f32, expm1_f64},
        {TN_OP_LOG, log_f32, log_f64},
        {TN_OP_LOG1P, log1p_f32, log1p_f64},
        {TN_OP_SIN, sin_f32, sin_f64},
        {TN_OP_COS, cos_f32, cos_f64},
        {TN_OP_TAN, tan_f32, tan_f64},
        {TN_OP_TANH, tanh_f32, tanh_f64},
        {TN_OP_ERF, erf_f32, erf_f64},
        {TN_OP_ACOS, acos_f32, acos_f64},
        {TN_OP_ASIN, asin_f32, asin_f64},
        {TN_OP_ATAN, atan_f32, atan_f64},
        {TN_OP_ATANH, atanh_f32, atanh_f64},
        {TN_OP_POWER, pow_f32, pow_f64},
        {TN_OP_ATAN2, atan2_f32, atan2_f64},
        {TN_OP_LOGISTIC, logistic_f32, logistic_f64},
    };
    for (size_t i = 0; i < sizeof entries / sizeof entries[0]; i++) {
        loops->map[entries[i].op][TN_F32] = entries[i].narrow;
        loops->map[entries[i].op][TN_F64] = entries[i].wide;
    }
}
