/* What CUDA C has built in, for the host's C++ compiler. It includes nothing, to compile quickly.
 */
#include "standin.h"

standin_thread standin_current;

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define __syncthreads() standin_current.wait_for_group()
#define __cvta_global_to_generic(address) (address)
#define __popc __builtin_popcount

struct standin_index {
    unsigned x;
};

#define threadIdx (standin_index{standin_current.thread})
#define blockIdx (standin_index{standin_current.group})
#define gridDim (standin_index{standin_current.groups})

#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __double_as_longlong(x) __builtin_bit_cast(long, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, long(x))

#define DECLARE(name, ...)                                                                         \
    extern "C" double name(__VA_ARGS__);                                                           \
    template <class... T> static float name##f(T... x) {                                           \
        return float(name(double(x)...));                                                          \
    }

// clang-format off
DECLARE(floor, double) DECLARE(ceil, double) DECLARE(round, double) DECLARE(rint, double)
DECLARE(sqrt, double) DECLARE(cbrt, double) DECLARE(fabs, double) DECLARE(exp, double)
DECLARE(exp2, double) DECLARE(expm1, double) DECLARE(log, double) DECLARE(log2, double)
DECLARE(log1p, double) DECLARE(sin, double) DECLARE(cos, double) DECLARE(tan, double)
DECLARE(tanh, double) DECLARE(erf, double) DECLARE(erfc, double) DECLARE(lgamma, double)
DECLARE(acos, double) DECLARE(acosh, double) DECLARE(asin, double) DECLARE(asinh, double)
DECLARE(atan, double) DECLARE(atanh, double) DECLARE(cosh, double) DECLARE(sinh, double)
DECLARE(fmod, double, double) DECLARE(pow, double, double) DECLARE(atan2, double, double)
DECLARE(fmax, double, double) DECLARE(fma, double, double, double)
    // clang-format on

    template <class T>
    static T rsqrt(T x) {
    return T(1 / __builtin_sqrtl(x));
}

/* By bisection, on whichever of erf and erfc is far from 1. */
template <class T> static T erfinv(T x) {
    long double size = __builtin_fabsl(x);
    if (!(size < 1) || size == 0) {
        return size == 0 ? x : size == 1 ? x * T(__builtin_inf()) : T(__builtin_nan(""));
    }
    long double low = 0.88L * size;
    long double high = 7 * size;
    for (int step = 0; step < 70; step++) {
        long double middle = (low + high) / 2;
        bool below =
            size < 0.5 ? __builtin_erfl(middle) < size : __builtin_erfcl(middle) > 1 - size;
        (below ? low : high) = middle;
    }
    return T(x < 0 ? -low : low);
}

#define rsqrtf rsqrt
#define erfinvf erfinv

static inline int __clz(int x) {
    return x ? __builtin_clz(x) : 32;
}

static inline float f16_to_f32(unsigned bits) {
    return float(__builtin_bit_cast(_Float16, (unsigned short)bits));
}

static inline unsigned f32_to_f16(float x) {
    return __builtin_bit_cast(unsigned short, _Float16(x));
}

static inline unsigned atomicCAS(unsigned *address, unsigned expected, unsigned value) {
    unsigned old = *address;
    *address = old == expected ? value : old;
    return old;
}

template <class T> static void atomicAdd(T *address, T value) {
    *address += value;
}

template <class T> static T __shfl_xor_sync(unsigned, T x, unsigned distance) {
    unsigned word = __builtin_bit_cast(unsigned, x);
    return __builtin_bit_cast(
        T, standin_current.exchange(&word, 1)[8 * (standin_current.thread % 32 ^ distance)]);
}

static inline unsigned __ballot_sync(unsigned, bool condition) {
    unsigned word = condition;
    const unsigned *offers = standin_current.exchange(&word, 1);
    unsigned votes = 0;
    for (unsigned lane = 0; lane < 32; lane++) {
        votes |= offers[8 * lane] << lane;
    }
    return votes;
}

#define __syncwarp() __ballot_sync(0, false)

/* ---- The instructions of matrices.cu, as PTX defines them ---- */

#define power_of_two exp2f
#define finish_copies()
#define shared_memory() standin_current.shared

static inline void start_copy(void *target, unsigned long source, bool inside) {
    struct alignas(16) sixteen {
        char bytes[16];
    };
    *(sixteen *)target = inside ? *(const sixteen *)source : sixteen{};
}

template <bool TURNED> static void load_matrices(unsigned (&words)[4], const void *row) {
    const unsigned *offers = standin_current.exchange((const unsigned *)row, 4);
    unsigned lane = standin_current.thread % 32;
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        auto rows = (const unsigned short(*)[16]) & offers[64 * matrix];
        unsigned pair = 2 * (lane % 4);
        words[matrix] = TURNED ? rows[pair][lane / 4] | rows[pair + 1][lane / 4] << 16
                               : rows[lane / 4][pair] | rows[lane / 4][pair + 1] << 16;
    }
}

template <bool BRAIN> static unsigned pack_pair(float low, float high) {
    auto narrow = [](float x) {
        unsigned bits = __float_as_uint(x);
        return !BRAIN ? f32_to_f16(x) : x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return narrow(low) | narrow(high) << 16;
}

template <bool BRAIN>
static void multiply_block(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned mine[6] = {a[0], a[1], a[2], a[3], b0, b1};
    const unsigned *offers = standin_current.exchange(mine, 6);
    auto element = [&](unsigned line, unsigned k, unsigned word) {
        unsigned bits = offers[8 * (4 * line + k % 8 / 2) + word] >> k % 2 * 16 & 0xffff;
        return BRAIN ? __uint_as_float(bits << 16) : f16_to_f32(bits);
    };
    unsigned lane = standin_current.thread % 32;
    for (unsigned i = 0; i < 4; i++) {
        for (unsigned k = 0; k < 16; k++) {
            c[i] += element(lane / 4, k, i / 2 + k / 8 * 2) *
                    element(2 * (lane % 4) + i % 2, k, 4 + k / 8);
        }
    }
}

template <bool>
static void multiply_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned mine[6] = {a[0], a[1], a[2], a[3], b0, b1};
    const unsigned *offers = standin_current.exchange(mine, 6);
    auto element = [&](unsigned line, unsigned k, unsigned word) {
        unsigned bits = offers[8 * (4 * line + k % 4) + word];
        return __uint_as_float(bits << 1 > 0xff000000 ? bits : bits + 0x1000 & ~0x1fff);
    };
    unsigned lane = standin_current.thread % 32;
    for (unsigned i = 0; i < 4; i++) {
        for (unsigned k = 0; k < 8; k++) {
            c[i] += element(lane / 4, k, i / 2 + k / 4 * 2) *
                    element(2 * (lane % 4) + i % 2, k, 4 + k / 4);
        }
    }
}
