/* Copies between strided matrices in memory and dense rows of machine types. */
#include "backends/cpu/tuned/vector/isa.h"

#include <stdlib.h>

/* From this many elements on, a short row is moved under a mask, where that is quick. */
enum { FEWEST_MASKED = VECTOR_BYTES == 64 ? 4 : CPU_LANES };

#define SAME(value) (value)

/* The smaller stride is walked first, so that each cache line is used up while it is at hand. The
 * last block of a contiguous row overlaps the one before it, here and in a store. */
#define LOAD(name, type, stored, widen)                                                            \
    static void name(char *target, ptrdiff_t pitch, const cpu_matrix *source, int64_t rows,        \
                     int64_t columns) {                                                            \
        const stored *data = (const stored *)source->data;                                         \
        const int64_t down = source->row_stride;                                                   \
        const int64_t along = source->column_stride;                                               \
        if (along != 1 && down != 0 && llabs(down) < llabs(along) && rows >= 8) {                  \
            for (int64_t column = 0; column < columns; column++) {                                 \
                for (int64_t row = 0; row < rows; row++) {                                         \
                    ((type *)(target + row * pitch))[column] =                                     \
                        (type)widen(data[row * down + column * along]);                            \
                }                                                                                  \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            type *to = (type *)(target + row * pitch);                                             \
            const stored *from = data + row * down;                                                \
            int64_t column = 0;                                                                    \
            for (; along == 1 && column + CPU_LANES <= columns; column += CPU_LANES) {             \
                EACH_LANE(lane) {                                                                  \
                    to[column + lane] = (type)widen(from[column + lane]);                          \
                }                                                                                  \
            }                                                                                      \
            if (along == 1 && column > 0 && column < columns) {                                    \
                EACH_LANE(lane) {                                                                  \
                    to[columns - CPU_LANES + lane] =                                               \
                        (type)widen(from[columns - CPU_LANES + lane]);                             \
                }                                                                                  \
                continue;                                                                          \
            }                                                                                      \
            if (along == 1 && column == 0 && columns >= FEWEST_MASKED) {                           \
                EACH_LANE(lane) {                                                                  \
                    to[lane] = (type)widen(lane < (int)columns ? from[lane] : 0);                  \
                }                                                                                  \
                continue;                                                                          \
            }                                                                                      \
            for (; along == 0 && column + CPU_LANES <= columns; column += CPU_LANES) {             \
                const type repeated = (type)widen(*from);                                          \
                EACH_LANE(lane) {                                                                  \
                    to[column + lane] = repeated;                                                  \
                }                                                                                  \
            }                                                                                      \
            for (; column < columns; column++) {                                                   \
                to[column] = (type)widen(from[column * along]);                                    \
            }                                                                                      \
        }                                                                                          \
    }

#define STORE(name, type, stored, narrow)                                                          \
    static void name(const cpu_matrix *target, const cpu_lanes *source, int64_t rows,              \
                     int64_t columns) {                                                            \
        const int64_t along = target->column_stride;                                               \
        const ptrdiff_t step = source->step / (ptrdiff_t)sizeof(type);                             \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            stored *to = (stored *)target->data + row * target->row_stride;                        \
            const type *from = (const type *)(source->data + row * source->pitch);                 \
            int64_t column = 0;                                                                    \
            for (; along == 1 && column + CPU_LANES <= columns; column += CPU_LANES) {             \
                EACH_LANE(lane) {                                                                  \
                    to[column + lane] = (stored)narrow(from[lane]);                                \
                }                                                                                  \
                from += step;                                                                      \
            }                                                                                      \
            if (column > 0 && column < columns) {                                                  \
                from -= step ? column + CPU_LANES - columns : 0;                                   \
                EACH_LANE(lane) {                                                                  \
                    to[columns - CPU_LANES + lane] = (stored)narrow(from[lane]);                   \
                }                                                                                  \
                continue;                                                                          \
            }                                                                                      \
            if (along == 1 && column == 0 && columns >= FEWEST_MASKED) {                           \
                EACH_LANE(lane) {                                                                  \
                    if (lane < (int)columns) {                                                     \
                        to[lane] = (stored)narrow(from[lane]);                                     \
                    }                                                                              \
                }                                                                                  \
                continue;                                                                          \
            }                                                                                      \
            for (; column < columns; column++) {                                                   \
                to[column * along] = (stored)narrow(*from);                                        \
                from += step != 0;                                                                 \
            }                                                                                      \
        }                                                                                          \
    }

/* NOLINTNEXTLINE(bugprone-signed-char-misuse): an i8 is a number, and its sign is to extend. */
LOAD(load_i8, i32, int8_t, SAME)
LOAD(load_u8, u32, uint8_t, SAME)
LOAD(load_i16, i32, int16_t, SAME)
LOAD(load_u16, u32, uint16_t, SAME)
LOAD(load_words, u32, u32, SAME)
LOAD(load_64, u64, u64, SAME)
LOAD(load_f16, f32, uint16_t, f16_decode)
LOAD(load_bf16, f32, uint16_t, bf16_decode)
STORE(store_8, u32, uint8_t, SAME)
STORE(store_16, u32, uint16_t, SAME)
STORE(store_words, u32, u32, SAME)
STORE(store_64, u64, u64, SAME)
STORE(store_f16, f32, uint16_t, f16_encode)
STORE(store_bf16, f32, uint16_t, bf16_encode)

#if VECTOR_BYTES >= 32
/* Writes four columns of eight lines, which lie `stride` apart, as four rows. */
CPU_INLINE void transpose_half(char *target, ptrdiff_t pitch, const f32 *source, int64_t stride) {
    __m256 lines[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        lines[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(source + i * stride)),
                                        _mm_loadu_ps(source + (i + 4) * stride), 1);
    }
    __m256 low_01 = _mm256_unpacklo_ps(lines[0], lines[1]);
    __m256 low_23 = _mm256_unpacklo_ps(lines[2], lines[3]);
    __m256 high_01 = _mm256_unpackhi_ps(lines[0], lines[1]);
    __m256 high_23 = _mm256_unpackhi_ps(lines[2], lines[3]);
    _mm256_storeu_ps((f32 *)target, _mm256_shuffle_ps(low_01, low_23, 0x44));
    _mm256_storeu_ps((f32 *)(target + pitch), _mm256_shuffle_ps(low_01, low_23, 0xee));
    _mm256_storeu_ps((f32 *)(target + 2 * pitch), _mm256_shuffle_ps(high_01, high_23, 0x44));
    _mm256_storeu_ps((f32 *)(target + 3 * pitch), _mm256_shuffle_ps(high_01, high_23, 0xee));
}

#if VECTOR_BYTES == 64
/* The same for sixteen columns of sixteen lines, so that whole cache lines are read and written. */
CPU_INLINE void transpose_square(char *target, ptrdiff_t pitch, const f32 *source, int64_t stride) {
    __m512 lines[16];
    __m512 mixed[16];
    UNROLLED for (int i = 0; i < 16; i += 2) {
        const __m512 even = _mm512_loadu_ps(source + i * stride);
        const __m512 odd = _mm512_loadu_ps(source + (i + 1) * stride);
        mixed[i] = _mm512_unpacklo_ps(even, odd);
        mixed[i + 1] = _mm512_unpackhi_ps(even, odd);
    }
    UNROLLED for (int i = 0; i < 16; i += 4) {
        lines[i] = _mm512_shuffle_ps(mixed[i], mixed[i + 2], 0x44);
        lines[i + 1] = _mm512_shuffle_ps(mixed[i], mixed[i + 2], 0xee);
        lines[i + 2] = _mm512_shuffle_ps(mixed[i + 1], mixed[i + 3], 0x44);
        lines[i + 3] = _mm512_shuffle_ps(mixed[i + 1], mixed[i + 3], 0xee);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        const __m512 even_low = _mm512_shuffle_f32x4(lines[i], lines[i + 4], 0x88);
        const __m512 odd_low = _mm512_shuffle_f32x4(lines[i], lines[i + 4], 0xdd);
        const __m512 even_high = _mm512_shuffle_f32x4(lines[i + 8], lines[i + 12], 0x88);
        const __m512 odd_high = _mm512_shuffle_f32x4(lines[i + 8], lines[i + 12], 0xdd);
        _mm512_storeu_ps(target + i * pitch, _mm512_shuffle_f32x4(even_low, even_high, 0x88));
        _mm512_storeu_ps(target + (i + 4) * pitch, _mm512_shuffle_f32x4(odd_low, odd_high, 0x88));
        _mm512_storeu_ps(target + (i + 8) * pitch, _mm512_shuffle_f32x4(even_low, even_high, 0xdd));
        _mm512_storeu_ps(target + (i + 12) * pitch, _mm512_shuffle_f32x4(odd_low, odd_high, 0xdd));
    }
}

static void transpose_squares(char *target, ptrdiff_t pitch, const f32 *source, int64_t stride,
                              int64_t rows, int64_t columns) {
    for (int64_t next_column = 0; next_column < columns; next_column += 16) {
        const int64_t column = cpu_min(next_column, columns - 16);
        for (int64_t next_row = 0; next_row < rows; next_row += 16) {
            const int64_t row = cpu_min(next_row, rows - 16);
            transpose_square(target + row * pitch + column * sizeof(f32), pitch,
                             source + column * stride + row, stride);
        }
    }
}
#endif

static void load_32(char *target, ptrdiff_t pitch, const cpu_matrix *source, int64_t rows,
                    int64_t columns) {
    const int64_t stride = source->column_stride;
    if (source->row_stride != 1 || stride == 0 || stride == 1 || rows < 4 || columns < 8) {
        load_words(target, pitch, source, rows, columns);
        return;
    }
    /* The last pieces overlap their neighbours instead of being cut short. */
#if VECTOR_BYTES == 64
    if (rows >= 16 && columns >= 16) {
        transpose_squares(target, pitch, (const f32 *)source->data, stride, rows, columns);
        return;
    }
#endif
    for (int64_t next_column = 0; next_column < columns; next_column += 8) {
        const int64_t column = cpu_min(next_column, columns - 8);
        for (int64_t next_row = 0; next_row < rows; next_row += 4) {
            const int64_t row = cpu_min(next_row, rows - 4);
            transpose_half(target + row * pitch + column * sizeof(f32), pitch,
                           (const f32 *)source->data + column * stride + row, stride);
        }
    }
}

/* Storing to contiguous columns is loading with the sides exchanged. */
static void store_32(const cpu_matrix *target, const cpu_lanes *source, int64_t rows,
                     int64_t columns) {
    if (target->row_stride != 1 || target->column_stride == 1 || source->step == 0 || rows < 8) {
        store_words(target, source, rows, columns);
        return;
    }
    const ptrdiff_t word = sizeof(u32);
    const cpu_matrix turned = {source->data, TN_U32, 1, source->pitch / word};
    load_32(target->data, target->column_stride * word, &turned, columns, rows);
}

static void store_past_caches(const cpu_matrix *target, const cpu_lanes *source, int64_t rows,
                              int64_t columns) {
    const ptrdiff_t step = source->step;
    for (int64_t row = 0; row < rows; row++) {
        f32 *to = (f32 *)target->data + row * target->row_stride;
        const char *from = source->data + row * source->pitch;
        for (const f32 *end = to + columns; to < end; to += CPU_LANES, from += step) {
            _mm256_stream_ps(to, _mm256_loadu_ps((const f32 *)from));
            _mm256_stream_ps(to + 8, _mm256_loadu_ps((const f32 *)from + 8));
        }
    }
}

static void fence(void) {
    _mm_sfence();
}
#else
#define load_32 load_words
#define store_32 store_words
#endif

void ISA(cpu_fill_transfers)(cpu_loops *loops) {
    static const struct {
        cpu_load_loop *load;
        cpu_store_loop *store;
        cpu_load_loop *load_float;
        cpu_store_loop *store_float;
    } by_type[CPU_TYPE_COUNT] = {
        [TN_BOOL] = {.load = load_u8, .store = store_8},
        [TN_I8] = {.load = load_i8, .store = store_8},
        [TN_U8] = {.load = load_u8, .store = store_8},
        [TN_I16] = {.load = load_i16, .store = store_16},
        [TN_U16] = {.load = load_u16, .store = store_16},
        [TN_I32] = {.load = load_32, .store = store_32},
        [TN_U32] = {.load = load_32, .store = store_32},
        [TN_I64] = {.load = load_64, .store = store_64},
        [TN_U64] = {.load = load_64, .store = store_64},
        [TN_F64] = {.load = load_64, .store = store_64},
        [TN_F16] = {load_u16, store_16, load_f16, store_f16},
        [TN_BF16] = {load_u16, store_16, load_bf16, store_bf16},
        [TN_F32] = {load_32, store_32, load_32, store_32},
    };

#if VECTOR_BYTES >= 32
    loops->store_past_caches = store_past_caches;
    loops->fence = fence;
#endif

    for (tn_dtype dtype = 0; dtype < CPU_TYPE_COUNT; dtype++) {
        loops->load[dtype] = by_type[dtype].load;
        loops->store[dtype] = by_type[dtype].store;
        loops->load_float[dtype] = by_type[dtype].load_float;
        loops->store_float[dtype] = by_type[dtype].store_float;
    }
}
