/* Conversions between machine types, and to and from the 16-bit floats. */
#include "backends/cpu/tuned/vector/isa.h"

/* `high + 1` is a power of two, so `high` either converts exactly or rounds up to it. */
#define SATURATE(to, from, low, high)                                                              \
    UNARY(from##_to_##to, to, from,                                                                \
          isnan(a)            ? 0                                                                  \
          : a >= (from)(high) ? (high)                                                             \
          : a <= (from)(low)  ? (low)                                                              \
                              : (to)a)

#define CAST(to, from) UNARY(from##_to_##to, to, from, a)

#define FROM_FLOAT(from)                                                                           \
    SATURATE(i32, from, INT32_MIN, INT32_MAX)                                                      \
    SATURATE(u32, from, 0, UINT32_MAX)                                                             \
    SATURATE(i64, from, INT64_MIN, INT64_MAX)                                                      \
    SATURATE(u64, from, 0, UINT64_MAX)

#define TO_FLOAT(from) CAST(f32, from) CAST(f64, from)

FROM_FLOAT(f32)
FROM_FLOAT(f64)
TO_FLOAT(i32)
TO_FLOAT(u32)
TO_FLOAT(i64)
TO_FLOAT(u64)
CAST(f64, f32)
CAST(f32, f64)
CAST(i64, i32)
CAST(u64, u32)
CAST(u32, u64)

CPU_INLINE f32 narrow_to_odd(f64 value) {
    f32 nearest = (f32)value;
    u32 truncated = f32_bits(nearest) - (fabs((f64)nearest) > fabs(value));
    return isnan(value) ? nearest : f32_from_bits(truncated | ((f64)nearest != value));
}

/* Bits that a double cannot hold collapse into the lowest one that it can. */
CPU_INLINE f64 widen_to_odd(u64 value) {
    u64 sticky = (value & ~(u64)0x7ff) | (value & 0x7ff ? 0x800 : 0);
    return (f64)(value >> 53 ? sticky : value);
}

UNARY(f64_to_odd, f32, f64, narrow_to_odd(a))
UNARY(u64_to_odd, f64, u64, widen_to_odd(a))
UNARY(i64_to_odd, f64, i64, a < 0 ? -widen_to_odd(-(u64)a) : widen_to_odd((u64)a))

/* The product is exact, so fusing it with the sum changes nothing. */
TERNARY(wide_multiply_add, f32, f32, (f32)multiply_add_wide(a, b, c))

#define HALF_LOOPS(half)                                                                           \
    UNARY(decode_##half, f32, u32, half##_decode(a))                                               \
    UNARY(encode_##half, u32, f32, half##_encode(a))                                               \
    UNARY(round_##half, f32, f32, half##_decode(half##_encode(a)))

HALF_LOOPS(f16)
HALF_LOOPS(bf16)

void ISA(cpu_fill_conversions)(cpu_loops *loops) {
    static const map_entry entries[] = {
        {CPU_OP_TO_I32, TN_F32, f32_to_i32},
        {CPU_OP_TO_I32, TN_F64, f64_to_i32},
        {CPU_OP_TO_U32, TN_F32, f32_to_u32},
        {CPU_OP_TO_U32, TN_F64, f64_to_u32},
        {CPU_OP_TO_I64, TN_F32, f32_to_i64},
        {CPU_OP_TO_I64, TN_F64, f64_to_i64},
        {CPU_OP_TO_U64, TN_F32, f32_to_u64},
        {CPU_OP_TO_U64, TN_F64, f64_to_u64},
        {CPU_OP_TO_F32, TN_I32, i32_to_f32},
        {CPU_OP_TO_F64, TN_I32, i32_to_f64},
        {CPU_OP_TO_F32, TN_U32, u32_to_f32},
        {CPU_OP_TO_F64, TN_U32, u32_to_f64},
        {CPU_OP_TO_F32, TN_I64, i64_to_f32},
        {CPU_OP_TO_F64, TN_I64, i64_to_f64},
        {CPU_OP_TO_F32, TN_U64, u64_to_f32},
        {CPU_OP_TO_F64, TN_U64, u64_to_f64},
        {CPU_OP_TO_F32, TN_F64, f64_to_f32},
        {CPU_OP_TO_F64, TN_F32, f32_to_f64},
        {CPU_OP_TO_I64, TN_I32, i32_to_i64},
        {CPU_OP_TO_U64, TN_I32, i32_to_i64},
        {CPU_OP_TO_I64, TN_U32, u32_to_u64},
        {CPU_OP_TO_U64, TN_U32, u32_to_u64},
        {CPU_OP_TO_I32, TN_I64, u64_to_u32},
        {CPU_OP_TO_U32, TN_I64, u64_to_u32},
        {CPU_OP_TO_I32, TN_U64, u64_to_u32},
        {CPU_OP_TO_U32, TN_U64, u64_to_u32},
        {CPU_OP_TO_ODD_F64, TN_I64, i64_to_odd},
        {CPU_OP_TO_ODD_F64, TN_U64, u64_to_odd},
        {CPU_OP_TO_ODD_F64, TN_I32, i32_to_f64},
        {CPU_OP_TO_ODD_F64, TN_U32, u32_to_f64},
        {CPU_OP_TO_ODD_F32, TN_F64, f64_to_odd},
        {CPU_OP_DECODE, TN_F16, decode_f16},
        {CPU_OP_DECODE, TN_BF16, decode_bf16},
        {CPU_OP_ENCODE, TN_F16, encode_f16},
        {CPU_OP_ENCODE, TN_BF16, encode_bf16},
        {CPU_OP_ROUND, TN_F16, round_f16},
        {CPU_OP_ROUND, TN_BF16, round_bf16},
        {CPU_OP_WIDE_MULTIPLY_ADD, TN_F32, wide_multiply_add},
    };
    ADD_ENTRIES(loops, entries)
}
