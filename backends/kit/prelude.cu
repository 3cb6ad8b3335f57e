/* The portable prelude, in the common subset of CUDA C and GLSL. Signed integers travel as unsigned
 * ones. A dialect replaces a function that is under #ifndef by defining a macro of its name. */

/* A 0 that a dialect can keep its compiler from seeing. */
#ifndef HIDDEN_ZERO
#define HIDDEN_ZERO 0u
#endif

/* A kernel that should use so few registers that this many workgroups fit on a compute unit. */
#ifndef CROWDED_KERNEL
#define CROWDED_KERNEL(groups) KERNEL
#endif

#ifndef UNROLL_ON_GPUS
#define UNROLL_ON_GPUS UNROLL
#endif

/* What precedes a loop that had better compile quickly than be unrolled. */
#ifndef KEEP_LOOP
#define KEEP_LOOP
#endif

/* For a float in the range of a u64. */
#ifndef truncate_to_u64
#define truncate_to_u64(x) u64(x)
#endif

FUNCTION u64 join_words(uint low, uint high) {
    return u64(low) | u64(high) << 32;
}

FUNCTION uint extend_8(uint x) {
    return uint(int(x << 24) >> 24);
}

FUNCTION uint extend_16(uint x) {
    return uint(int(x << 16) >> 16);
}

FUNCTION uint clamp_i32(uint x, int low, int high) {
    return uint(int(x) < low ? low : int(x) > high ? high : int(x));
}

/* The sign is not found by a comparison, which Mesa 22 gets wrong for a widened int. */
FUNCTION i64 clamp_index(i64 index, u64 last) {
    u64 natural = u64(index & ~(index >> 63));
    return i64(natural < last ? natural : last);
}

FUNCTION int order_key_32(uint bits) {
    return int(bits ^ uint(int(bits) >> 31) >> 1);
}

FUNCTION i64 order_key_64(u64 bits) {
    return i64(bits ^ u64(i64(bits) >> 63) >> 1);
}

FUNCTION uint count_ones_uint(uint x) {
    return popcount_u32(x);
}

FUNCTION u64 count_ones_u64(u64 x) {
    return u64(popcount_u32(uint(x)) + popcount_u32(uint(x >> 32)));
}

FUNCTION uint count_leading_uint(uint x, uint width) {
    return leading_zeros_u32(x) + width - 32u;
}

FUNCTION u64 count_leading_u64(u64 x, uint width) {
    uint high = uint(x >> 32);
    return u64((high != 0u ? leading_zeros_u32(high) : 32u + leading_zeros_u32(uint(x))) + width -
               64u);
}

/* Signed division works on magnitudes, since GLSL leaves % of negative numbers undefined. */
#define DEFINE_INTEGERS(T, S, SIGNED, UNSIGNED)                                                    \
    FUNCTION T divide_##UNSIGNED(T a, T b) {                                                       \
        return b == T(0) ? ~T(0) : a / (b == T(0) ? T(1) : b);                                     \
    }                                                                                              \
    FUNCTION T remainder_##UNSIGNED(T a, T b) {                                                    \
        return b == T(0) ? a : a % (b == T(0) ? T(1) : b);                                         \
    }                                                                                              \
    FUNCTION T negate_if_##SIGNED(T x, T test) {                                                   \
        return S(test) < S(0) ? T(0) - x : x;                                                      \
    }                                                                                              \
    FUNCTION T divide_##SIGNED(T a, T b) {                                                         \
        T quotient = divide_##UNSIGNED(negate_if_##SIGNED(a, a), negate_if_##SIGNED(b, b));        \
        return b == T(0) ? ~T(0) : negate_if_##SIGNED(quotient, a ^ b);                            \
    }                                                                                              \
    FUNCTION T remainder_##SIGNED(T a, T b) {                                                      \
        T rest = remainder_##UNSIGNED(negate_if_##SIGNED(a, a), negate_if_##SIGNED(b, b));         \
        return negate_if_##SIGNED(rest, a);                                                        \
    }                                                                                              \
    FUNCTION T power_##UNSIGNED(T base, T exponent) {                                              \
        T result = T(1);                                                                           \
        for (; exponent != T(0); exponent >>= 1) {                                                 \
            result *= (exponent & T(1)) != T(0) ? base : T(1);                                     \
            base *= base;                                                                          \
        }                                                                                          \
        return result;                                                                             \
    }                                                                                              \
    FUNCTION T power_##SIGNED(T base, T exponent) {                                                \
        bool vanishes = S(exponent) < S(0) && base != T(1) && base != ~T(0);                       \
        return vanishes ? T(0) : power_##UNSIGNED(base, exponent);                                 \
    }

DEFINE_INTEGERS(uint, int, i32, u32)
DEFINE_INTEGERS(u64, i64, i64, u64)

FUNCTION uint shift_signed_uint(uint x, uint count, uint width) {
    return uint(int(x << (32u - width)) >> (32u - width + (count < width ? count : width - 1u)));
}

FUNCTION u64 shift_signed_u64(u64 x, u64 count, uint width) {
    return u64(i64(x) >> (count < u64(width) ? uint(count) : width - 1u));
}

/* Rounding to odd keeps enough for a later rounding to a narrower type to be correct. */
FUNCTION float odd_from_u64(u64 x) {
    uint zeros = uint(count_leading_u64(x, 64u));
    u64 dropped = (u64(1) << (zeros < 40u ? 40u - zeros : 0u)) - u64(1);
    return float((x | ((x & dropped) + dropped)) & ~dropped);
}

/* Without a comparison, which Mesa 22 gets wrong for a widened int. */
FUNCTION float odd_from_i64(i64 x) {
    u64 flip = u64(x >> 63);
    return f32_from_bits(f32_bits(odd_from_u64((u64(x) ^ flip) - flip)) | uint(flip) << 31);
}

FUNCTION bool is_nan_f32(float x) {
    return (f32_bits(x) & 0x7fffffffu) > 0x7f800000u;
}

/* The bits of the nearest f32 that is also a bf16. */
#ifndef round_bf16
FUNCTION uint round_bf16(float x) {
    uint bits = f32_bits(x);
    return (is_nan_f32(x) ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u;
}
#endif

#ifndef pack_bf16
FUNCTION uint pack_bf16(float low, float high) {
    return round_bf16(low) >> 16 | round_bf16(high) >> 16 << 16;
}
#endif

#define DEFINE_EXTREMES(T, NAME, KEY)                                                              \
    FUNCTION T maximum_##NAME(T a, T b) {                                                          \
        bool first = KEY(NAME##_bits(a)) > KEY(NAME##_bits(b));                                    \
        return is_nan_##NAME(a) || (first && !is_nan_##NAME(b)) ? a : b;                           \
    }                                                                                              \
    FUNCTION T minimum_##NAME(T a, T b) {                                                          \
        bool first = KEY(NAME##_bits(a)) < KEY(NAME##_bits(b));                                    \
        return is_nan_##NAME(a) || (first && !is_nan_##NAME(b)) ? a : b;                           \
    }

#define DEFINE_SIGN_AND_SATURATION(T, NAME)                                                        \
    FUNCTION T sign_##NAME(T x) {                                                                  \
        return x > T(0) ? T(1) : x < T(0) ? T(-1) : x;                                             \
    }                                                                                              \
    FUNCTION uint NAME##_to_i32(T x) {                                                             \
        T limit = T(2147483648.0f);                                                                \
        uint inside = is_nan_##NAME(x) ? 0u : uint(int(x));                                        \
        return x >= limit ? 0x7fffffffu : x <= -limit ? 0x80000000u : inside;                      \
    }                                                                                              \
    FUNCTION uint NAME##_to_u32(T x) {                                                             \
        return x >= T(4294967296.0f) ? ~0u : x > T(0) ? uint(x) : 0u;                              \
    }                                                                                              \
    FUNCTION u64 NAME##_to_i64(T x) {                                                              \
        T limit = T(9223372036854775808.0f);                                                       \
        u64 inside = is_nan_##NAME(x) ? u64(0) : u64(i64(x));                                      \
        return x >= limit ? ~u64(0) >> 1 : x <= -limit ? u64(1) << 63 : inside;                    \
    }                                                                                              \
    FUNCTION u64 NAME##_to_u64(T x) {                                                              \
        u64 inside = x > T(0) ? truncate_to_u64(x) : u64(0);                                       \
        return x >= T(18446744073709551616.0f) ? ~u64(0) : inside;                                 \
    }

#ifndef maximum_f32
DEFINE_EXTREMES(float, f32, order_key_32)
#endif
DEFINE_SIGN_AND_SATURATION(float, f32)

/* The steps of an f32 reduction. A dialect's own may lose a NaN, if its note_lost_nan tells. */
#ifndef note_lost_nan
#define running_maximum maximum_f32
#define running_minimum minimum_f32
#define note_lost_nan(lost, x) false
#endif

#if USES_F64
FUNCTION bool is_nan_f64(double x) {
    return (f64_bits(x) & 0x7ffffffffffffffful) > 0x7ff0000000000000ul;
}

DEFINE_EXTREMES(double, f64, order_key_64)
DEFINE_SIGN_AND_SATURATION(double, f64)

FUNCTION float odd_from_f64(double x) {
    float nearest = float(x);
    if (is_nan_f64(x) || double(nearest) == x) {
        return nearest;
    }
    bool beyond = x > double(0) ? double(nearest) > x : double(nearest) < x;
    return f32_from_bits((f32_bits(nearest) - uint(beyond)) | 1u);
}
#endif
