/* The GLSL side of the kernel generator's contract. Kernels reach memory by address alone. */
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_shader_atomic_float : enable
#if SUBGROUP_SIZE > 1
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if SUBGROUP_SIZE >= 32
#extension GL_KHR_shader_subgroup_ballot : require
#endif
#if HAS_STORAGE_8
#extension GL_EXT_shader_8bit_storage : require
#endif
#if HAS_STORAGE_16
#extension GL_EXT_shader_16bit_storage : require
#endif

#define i64 int64_t
#define u64 uint64_t
#define FUNCTION
#define SHARED shared
#define UNROLL [[unroll]]
/* A software device gains nothing from the longer code, and takes seconds to compile it. */
#if IS_SOFTWARE
#define UNROLL_ON_GPUS [[dont_unroll]]
#endif
#define KEEP_LOOP [[dont_unroll]]
#define KERNEL void main()
#define THREAD_ID gl_LocalInvocationID.x
/* A long launch is several dispatches. */
#define GROUP_ID (arguments.first_group + gl_WorkGroupID.x)
#define GROUP_COUNT arguments.group_count
#define BARRIER() barrier()
#define shuffle_xor subgroupShuffleXor
#define SUBGROUP_BARRIER() subgroupBarrier()
#if SUBGROUP_SIZE == 32
#define ballot_32(condition) subgroupBallot(condition).x
#elif SUBGROUP_SIZE > 32
#define ballot_32(condition) subgroupBallot(condition)[THREAD_ID % uint(SUBGROUP_SIZE) / 32u]
#endif
/* Drivers turn x + 0 into x, and skip a conversion to f16 and back, whatever a shader asks for. */
#define HIDDEN_ZERO gl_WorkGroupID.y

layout(local_size_x = WORKGROUP_SIZE) in;

#define POINTER(bytes) layout(buffer_reference, std430, buffer_reference_align = bytes) buffer

#if ARGUMENT_COUNT > PUSH_WORDS
POINTER(8) ArgumentTable { readonly u64 words[ARGUMENT_COUNT]; };
layout(push_constant) uniform Arguments { uint first_group, group_count; u64 table; } arguments;
#define ARGUMENT(n) ArgumentTable(arguments.table).words[n]
#else
layout(push_constant) uniform Arguments {
    uint first_group, group_count;
    u64 words[ARGUMENT_COUNT];
} arguments;
#define ARGUMENT(n) arguments.words[n]
#endif

POINTER(4) Bits32 { uint value; };
POINTER(8) Bits64 { uvec2 value; };
POINTER(16) Bits128 { uvec4 value; };
POINTER(16) Input128 { readonly uvec4 value; };

#define load_32(address) Bits32(address).value
#define load_64(address) Bits64(address).value
#define load_128(address) Bits128(address).value
/* Of memory that no thread writes. Unlike other loads, it may stay in flight across a barrier. */
#define load_input_128(address) Input128(address).value
#define store_32(address, x) Bits32(address).value = x
#define store_64(address, x) Bits64(address).value = x
#define store_128(address, x) Bits128(address).value = x

POINTER(4) Summand32 { float value; };
#define add_atomically_u32(address, x) atomicAdd(Bits32(address).value, x)
#define add_atomically_f32(address, x) atomicAdd(Summand32(address).value, x)
#define compare_swap(address, expected, x) atomicCompSwap(Bits32(address).value, expected, x)
#define shared_add atomicAdd
#define shared_compare_swap atomicCompSwap

#if !HAS_STORAGE_8 || !HAS_STORAGE_16
uint load_part(u64 address, uint mask) {
    return load_32(address & ~3ul) >> (uint(address) & 3u) * 8u & mask;
}

/* Other threads may be writing the rest of the word. */
void store_part(u64 address, uint mask, uint x) {
    Bits32 whole = Bits32(address & ~3ul);
    uint shift = (uint(address) & 3u) * 8u;
    atomicXor(whole.value, ((atomicOr(whole.value, 0u) >> shift ^ x) & mask) << shift);
}
#endif

#if HAS_STORAGE_8
POINTER(1) Bits8 { uint8_t value; };
#define load_8(address) uint(Bits8(address).value)
#define store_8(address, x) Bits8(address).value = uint8_t(x)
#else
#define load_8(address) load_part(address, 0xffu)
#define store_8(address, x) store_part(address, 0xffu, x)
#endif

#if HAS_STORAGE_16
POINTER(2) Bits16 { uint16_t value; };
#define load_16(address) uint(Bits16(address).value)
#define store_16(address, x) Bits16(address).value = uint16_t(x)
#else
#define load_16(address) load_part(address, 0xffffu)
#define store_16(address, x) store_part(address, 0xffffu, x)
#endif

#define f32_bits floatBitsToUint
#define f32_from_bits uintBitsToFloat
#define f64_bits doubleBitsToUint64
#define f64_from_bits uint64BitsToDouble
#define bits_f32 f32_bits
#define bits_f64 f64_bits
#define from_bits_f32 f32_from_bits
#define from_bits_f64 f64_from_bits
#define multiply_add_f32 fma
#define popcount_u32(x) uint(bitCount(x))
#define leading_zeros_u32(x) uint(31 - findMSB(x))
/* NVIDIA's driver gets the low word wrong from 2^63 on. Halving such a number is exact. */
#define truncate_to_u64(x) (x < 9223372036854775808.0 ? u64(x) : u64(x * 0.5) << 1)

/* Subnormals of f32 may be flushed. The logarithms of its normal numbers lie within these two. */
#define MAY_FLUSH_f32 1
#define MAY_FLUSH_f64 0
#define LOG_LEAST_f32 -87.33654404
#define LOG_LARGEST_f32 88.72283173

#if EXACT_f16
#define f16_to_f32(bits) unpackHalf2x16(bits).x
#define f32_to_f16(x) (packHalf2x16(vec2(x, 0.0)) | HIDDEN_ZERO)
#else
float f16_to_f32(uint bits) {
    uint size = bits & 0x7fffu;
    uint normal = (size << 13) + (size >= 0x7c00u ? 0x70000000u : 0x38000000u);
    uint subnormal = f32_bits(float(size) * 5.9604644775390625e-8);
    return f32_from_bits((size < 0x400u ? subnormal : normal) | (bits & 0x8000u) << 16);
}

uint f32_to_f16(float x) {
    uint size = f32_bits(x) & 0x7fffffffu;
    uint normal = min((size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13, 0x7c00u);
    /* The last place of 0.5 is that of an f16 subnormal. */
    uint subnormal = f32_bits(f32_from_bits(size) + 0.5) - 0x3f000000u;
    uint rounded = size > 0x7f800000u ? 0x7e00u : size < 0x38800000u ? subnormal : normal;
    return rounded | f32_bits(x) >> 16 & 0x8000u;
}
#endif

/* GPUs do more float than integer operations at a time, so a product that is too small to change
 * any number brings back a NaN, which the carry may have spoilt. Its low bits may then be set.
 * A conversion to bfloat16_t would not do: NVIDIA's driver truncates, whatever the rounding mode. */
#define round_bf16 round_bf16
uint round_bf16(float x) {
    uint bits = f32_bits(x);
    uint nearest = bits + 0x7fffu + (bits >> 16 & 1u) & 0xffff0000u;
    return f32_bits(fma(x, 1e-20, f32_from_bits(nearest)));
}

#if ORDERED_ZEROS
#define maximum_f32 maximum_f32
float maximum_f32(float a, float b) {
    return any(isnan(vec2(a, b))) ? f32_from_bits(0x7fc00000u) : max(a, b);
}

float minimum_f32(float a, float b) {
    return any(isnan(vec2(a, b))) ? f32_from_bits(0x7fc00000u) : min(a, b);
}

#define running_maximum max
#define running_minimum min
#define note_lost_nan(lost, x) any(bvec2(lost, isnan(x)))
#endif

/* Linked functions follow. */
