/* CUDA C's side of the contract in backends/kit/generator.h. It includes no header, so that a
 * kernel compiles quickly and NVRTC is all that it needs. */

typedef unsigned int uint;
typedef long i64;
typedef unsigned long u64;

#define FUNCTION static __device__ __forceinline__
#define SHARED __shared__
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")
#define THREAD_ID threadIdx.x
#define GROUP_ID blockIdx.x
#define GROUP_COUNT gridDim.x
#define BARRIER() __syncthreads()
#define ARGUMENT(n) arguments.words[n]
#define KERNEL                                                                                     \
    extern "C" __global__ void __launch_bounds__(WORKGROUP_SIZE)                                   \
        tenon_kernel(const kernel_arguments arguments)
#define CROWDED_KERNEL(groups)                                                                     \
    extern "C" __global__ void __launch_bounds__(WORKGROUP_SIZE, groups)                           \
        tenon_kernel(const kernel_arguments arguments)

struct kernel_arguments {
    u64 words[ARGUMENT_COUNT];
};

struct __align__(8) uvec2 {
    uint x, y;
    uvec2() = default;
    __device__ uvec2(uint a, uint b) : x(a), y(b) {
    }
};

struct __align__(16) uvec4 {
    uint x, y, z, w;
    uvec4() = default;
    __device__ uvec4(uint a, uint b, uint c, uint d) : x(a), y(b), z(c), w(d) {
    }
};

#define AT(type, address) (*(type *)__cvta_global_to_generic(address))

#define DEFINE_ACCESS(BITS, HELD, STORED)                                                          \
    FUNCTION HELD load_##BITS(u64 address) {                                                       \
        return AT(const STORED, address);                                                          \
    }                                                                                              \
    FUNCTION void store_##BITS(u64 address, HELD value) {                                          \
        AT(STORED, address) = value;                                                               \
    }

DEFINE_ACCESS(8, uint, unsigned char)
DEFINE_ACCESS(16, uint, unsigned short)
DEFINE_ACCESS(32, uint, uint)

#ifdef __CUDA_ARCH__
/* Left to itself, the compiler takes some wide accesses apart. */
FUNCTION uvec2 load_64(u64 address) {
    uvec2 v;
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(address));
    return v;
}

FUNCTION uvec4 load_128(u64 address) {
    uvec4 v;
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
    return v;
}

FUNCTION void store_64(u64 address, uvec2 v) {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(v.x), "r"(v.y) : "memory");
}

FUNCTION void store_128(u64 address, uvec4 v) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(v.x), "r"(v.y),
                 "r"(v.z), "r"(v.w)
                 : "memory");
}

FUNCTION float rough_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#else
DEFINE_ACCESS(64, uvec2, uvec2)
DEFINE_ACCESS(128, uvec4, uvec4)
#define rough_reciprocal(x) (1 / (x))
#endif

#define add_atomically_u32(address, x) atomicAdd(&AT(uint, address), uint(x))
#define add_atomically_f32(address, x) atomicAdd(&AT(float, address), x)
FUNCTION void add_atomically_f32x4(u64 address, uvec4 v) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address),
                 "f"(__uint_as_float(v.x)), "f"(__uint_as_float(v.y)), "f"(__uint_as_float(v.z)),
                 "f"(__uint_as_float(v.w))
                 : "memory");
#else
    add_atomically_f32(address, __uint_as_float(v.x));
    add_atomically_f32(address + 4, __uint_as_float(v.y));
    add_atomically_f32(address + 8, __uint_as_float(v.z));
    add_atomically_f32(address + 12, __uint_as_float(v.w));
#endif
}

#define compare_swap(address, expected, x) atomicCAS(&AT(uint, address), expected, x)
#define shared_add(word, x) atomicAdd(&(word), x)
#define shared_compare_swap(word, expected, x) atomicCAS(&(word), expected, x)
#define shuffle_xor(x, distance) __shfl_xor_sync(0xffffffffu, x, distance)
#define ballot_32(condition) __ballot_sync(0xffffffffu, condition)
#define SUBGROUP_BARRIER() __syncwarp()
#define f32_bits __float_as_uint
#define f32_from_bits __uint_as_float
#define f64_bits(x) u64(__double_as_longlong(x))
#define f64_from_bits(x) __longlong_as_double(i64(x))
#define multiply_add_f32 fmaf
#define popcount_u32(x) uint(__popc(x))
#define leading_zeros_u32(x) uint(__clz(int(x)))

#ifdef __CUDA_ARCH__
FUNCTION float f16_to_f32(uint bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
    return x;
}

FUNCTION uint f32_to_f16(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

#if __CUDA_ARCH__ >= 800
#define pack_bf16 pack_bf16
FUNCTION uint pack_bf16(float low, float high) {
    uint bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

#define round_bf16(x) pack_bf16(0.0f, x)

#define maximum_f32 maximum_f32
FUNCTION float maximum_f32(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

FUNCTION float minimum_f32(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

#define divide_f32(a, b) ((a) / (b))
#define divide_f64(a, b) ((a) / (b))

#define remainder_f32 fmodf
#define floor_f32 floorf
#define ceil_f32 ceilf
#define round_away_f32 roundf
#define round_even_f32 rintf
#define sqrt_f32 sqrtf
#define rsqrt_f32 rsqrtf
#define cbrt_f32 cbrtf
#define exp_f32 expf
#define expm1_f32 expm1f
#define log_f32 logf
#define log1p_f32 log1pf
#define sin_f32 sinf
#define cos_f32 cosf
#define tanh_f32 tanhf
#define erf_f32 erff
#define acos_f32 acosf
#define asin_f32 asinf
#define atan_f32 atanf
#define cosh_f32 coshf
#define erf_inv_f32 erfinvf

/* The library's f32 forms of these are not within 2 ULP. */
#define power_f32(a, b) float(pow(double(a), double(b)))
#define atan2_f32(a, b) float(atan2(double(a), double(b)))
#define tan_f32(x) float(tan(double(x)))
#define erfc_f32(x) float(erfc(double(x)))
#define lgamma_f32(x) float(lgamma(double(x)))
#define acosh_f32(x) float(acosh(double(x)))
#define asinh_f32(x) float(asinh(double(x)))
#define atanh_f32(x) float(atanh(double(x)))
#define sinh_f32(x) float(sinh(double(x)))

#define remainder_f64 fmod
#define power_f64 pow
#define floor_f64 floor
#define ceil_f64 ceil
#define round_away_f64 round
#define round_even_f64 rint
#define sqrt_f64 sqrt
#define rsqrt_f64 rsqrt
#define cbrt_f64 cbrt
#define exp_f64 exp
#define expm1_f64 expm1
#define log_f64 log
#define log1p_f64 log1p
#define sin_f64 sin
#define cos_f64 cos
#define tan_f64 tan
#define tanh_f64 tanh
#define atan2_f64 atan2
#define erf_f64 erf
#define erfc_f64 erfc
#define lgamma_f64 lgamma
#define acos_f64 acos
#define acosh_f64 acosh
#define asin_f64 asin
#define asinh_f64 asinh
#define atan_f64 atan
#define atanh_f64 atanh
#define cosh_f64 cosh
#define sinh_f64 sinh
#define erf_inv_f64 erfinv

/* The exponential never overflows here, so the far left keeps its subnormals. The divisor lies
 * between 1 and 2, where one correction does the work of a full division. */
FUNCTION float logistic_f32(float x) {
    float small = expf(-fabsf(x));
    float top = x < 0 ? small : 1;
    float inverse = rough_reciprocal(1 + small);
    float quotient = top * inverse;
    return fmaf(fmaf(-quotient, 1 + small, top), inverse, quotient);
}

FUNCTION double logistic_f64(double x) {
    double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}
