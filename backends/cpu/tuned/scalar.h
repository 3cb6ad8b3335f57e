/* Scalar arithmetic with Tenon's corner rules, written without calls so that loops vectorise. */
#ifndef TENON_CPU_SCALAR_H
#define TENON_CPU_SCALAR_H

#include <math.h>
#include <stdint.h>

#define CPU_INLINE static inline __attribute__((always_inline))

CPU_INLINE int64_t cpu_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

CPU_INLINE int64_t cpu_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

CPU_INLINE int64_t cpu_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

CPU_INLINE int64_t cpu_round_up(int64_t a, int64_t b) {
    return cpu_divide_up(a, b) * b;
}

/* Of two equal numbers the bits are merged, which orders -0 below +0. */
#define CPU_FLOAT_HELPERS(name, type, word)                                                        \
    typedef union name##_pun {                                                                     \
        type value;                                                                                \
        word bits;                                                                                 \
    } name##_pun;                                                                                  \
    CPU_INLINE word name##_bits(type value) {                                                      \
        return (name##_pun){.value = value}.bits;                                                  \
    }                                                                                              \
    CPU_INLINE type name##_from_bits(word bits) {                                                  \
        return (name##_pun){.bits = bits}.value;                                                   \
    }                                                                                              \
    CPU_INLINE type name##_maximum(type a, type b) {                                               \
        word merged = name##_bits(a > b ? a : b) & name##_bits(b > a ? b : a);                     \
        return isunordered(a, b) ? a + b : name##_from_bits(merged);                               \
    }                                                                                              \
    CPU_INLINE type name##_minimum(type a, type b) {                                               \
        word merged = name##_bits(a < b ? a : b) | name##_bits(b < a ? b : a);                     \
        return isunordered(a, b) ? a + b : name##_from_bits(merged);                               \
    }
CPU_FLOAT_HELPERS(f32, float, uint32_t)
CPU_FLOAT_HELPERS(f64, double, uint64_t)

CPU_INLINE float bf16_decode(uint32_t bits) {
    return f32_from_bits(bits << 16);
}

CPU_INLINE uint32_t bf16_encode(float value) {
    uint32_t bits = f32_bits(value);
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (isnan(value) ? bits | 0x400000 : rounded) >> 16;
}

CPU_INLINE float f16_decode(uint32_t bits) {
    int32_t magnitude = (int32_t)(bits & 0x7fff);
    uint32_t bias = magnitude >= 0x7c00 ? 224U << 23 : 112U << 23;
    uint32_t normal = ((uint32_t)magnitude << 13) + bias;
    uint32_t subnormal = f32_bits((float)magnitude * 0x1p-24F);
    return f32_from_bits((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

CPU_INLINE uint32_t f16_encode(float value) {
    float magnitude = fabsf(value);
    uint32_t bits = f32_bits(magnitude);
    uint32_t normal = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    /* Next to 0.5 the floats are as far apart as f16's subnormals, so this sum does the rounding.
     */
    uint32_t subnormal = f32_bits(magnitude + 0.5F) - f32_bits(0.5F);
    uint32_t result = magnitude < 0x1p-14F ? subnormal : normal;
    result = magnitude >= 0x1p16F ? 0x7c00 : result;
    result = isnan(value) ? 0x7e00 | (bits >> 13 & 0x3ff) : result;
    return result | (f32_bits(value) >> 16 & 0x8000);
}

#endif
