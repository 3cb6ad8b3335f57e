/* What differs between the builds of this folder, and the macros that define its loops. */
#ifndef TENON_CPU_ISA_H
#define TENON_CPU_ISA_H

#include "backends/cpu/tuned/loops.h"
#include "backends/cpu/tuned/scalar.h"

/* Every loop asks to be vectorised, and some, such as integer division, cannot be. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

#if defined(CPU_BUILD_AVX512)
#include <immintrin.h>
#define ISA_NAME "avx512"
#define ISA(name) name##_avx512
#define VECTOR_BYTES 64
#elif defined(CPU_BUILD_AVX2)
#include <immintrin.h>
#define ISA_NAME "avx2"
#define ISA(name) name##_avx2
#define VECTOR_BYTES 32
#else
#define ISA_NAME "portable"
#define ISA(name) name##_portable
#define VECTOR_BYTES 16
#endif

typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

enum { VECTOR_FLOATS = VECTOR_BYTES / sizeof(f32) };

/* These may lie at any element's address. */
typedef f32 f32_vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef f64 f64_vector __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));

CPU_INLINE f32_vector vector_splat(f32 value) {
    return value - (f32_vector){0};
}

CPU_INLINE f32_vector vector_multiply_add(f32_vector a, f32_vector b, f32_vector c) {
#if VECTOR_BYTES >= 32
    /* Given the choice of the instruction's three forms, GCC moves and spills the sums. */
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    return a * b + c;
#endif
}

/* The same with an operand that stays in memory, and so takes no register. */
CPU_INLINE f32_vector vector_multiply_add_from(f32_vector a, const f32_vector *b, f32_vector c) {
#if VECTOR_BYTES >= 32
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "m"(*b));
    return c;
#else
    return a * *b + c;
#endif
}

CPU_INLINE f32 multiply_add(f32 a, f32 b, f32 c) {
#if VECTOR_BYTES >= 32
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

CPU_INLINE f64 multiply_add_wide(f64 a, f64 b, f64 c) {
#if VECTOR_BYTES >= 32
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

CPU_INLINE f32 sum_of_lanes(const f32 *lanes) {
    f32 quarters[4];
#pragma omp simd
    for (int i = 0; i < 4; i++) {
        quarters[i] = (lanes[i] + lanes[i + 4]) + (lanes[i + 8] + lanes[i + 12]);
    }
    return (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]);
}

#define EACH_LANE(lane) _Pragma("omp simd") for (int lane = 0; lane < CPU_LANES; lane++)
#define UNROLLED _Pragma("GCC unroll 16")

CPU_INLINE const char *row_of(const cpu_lanes *lanes, int64_t row) {
    return lanes->data + row * lanes->pitch;
}

/* Defines a cpu_map_loop whose statements turn the blocks `as` to `ds` into `results`. */
#define BLOCK_LOOP(name, result_type, a_type, type, ...)                                           \
    static void name(const cpu_lanes *out, const cpu_lanes *lanes, const int32_t *sources,         \
                     int64_t rows, int64_t blocks) {                                               \
        const cpu_lanes from[] = {lanes[sources[0]], lanes[sources[1]], lanes[sources[2]],         \
                                  lanes[sources[3]]};                                              \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            result_type *results = (result_type *)(out->data + row * out->pitch);                  \
            const result_type *end = results + blocks * CPU_LANES;                                 \
            const a_type *as = (const a_type *)row_of(&from[0], row);                              \
            const type *bs = (const type *)row_of(&from[1], row);                                  \
            const type *cs = (const type *)row_of(&from[2], row);                                  \
            const type *ds = (const type *)row_of(&from[3], row);                                  \
            do {                                                                                   \
                __VA_ARGS__                                                                        \
                as = (const a_type *)((const char *)as + from[0].step);                            \
                bs = (const type *)((const char *)bs + from[1].step);                              \
                cs = (const type *)((const char *)cs + from[2].step);                              \
                ds = (const type *)((const char *)ds + from[3].step);                              \
                results += CPU_LANES;                                                              \
            } while (results < end);                                                               \
        }                                                                                          \
    }

/* Each defines a cpu_map_loop from an expression in `a`, `b` and `c`. */
#define UNARY(name, result_type, type, expression)                                                 \
    BLOCK_LOOP(                                                                                    \
        name, result_type, type, type, EACH_LANE(lane) {                                           \
            const type a = as[lane];                                                               \
            results[lane] = (result_type)(expression);                                             \
        })
#define BINARY(name, result_type, type, expression)                                                \
    BLOCK_LOOP(                                                                                    \
        name, result_type, type, type, EACH_LANE(lane) {                                           \
            const type a = as[lane];                                                               \
            const type b = bs[lane];                                                               \
            results[lane] = (result_type)(expression);                                             \
        })
#define TERNARY(name, a_type, type, expression)                                                    \
    BLOCK_LOOP(                                                                                    \
        name, type, a_type, type, EACH_LANE(lane) {                                                \
            const a_type a = as[lane];                                                             \
            const type b = bs[lane];                                                               \
            const type c = cs[lane];                                                               \
            results[lane] = (expression);                                                          \
        })

typedef struct map_entry {
    int32_t op;
    tn_dtype dtype;
    cpu_map_loop *loop;
} map_entry;

#define ADD_ENTRIES(loops, entries)                                                                \
    for (size_t entry = 0; entry < sizeof(entries) / sizeof((entries)[0]); entry++) {              \
        (loops)->map[(entries)[entry].op][(entries)[entry].dtype] = (entries)[entry].loop;         \
    }

void ISA(cpu_fill_arithmetic)(cpu_loops *loops);
void ISA(cpu_fill_compounds)(cpu_loops *loops);
void ISA(cpu_fill_conversions)(cpu_loops *loops);
void ISA(cpu_fill_functions)(cpu_loops *loops);
void ISA(cpu_fill_reducers)(cpu_loops *loops);
void ISA(cpu_fill_scanners)(cpu_loops *loops);
void ISA(cpu_fill_gathers)(cpu_loops *loops);
void ISA(cpu_fill_transfers)(cpu_loops *loops);
void ISA(cpu_fill_products)(cpu_loops *loops);
void ISA(cpu_fill_indexed_products)(cpu_loops *loops);
void ISA(cpu_fill_softmax)(cpu_loops *loops);

#endif
