/* Reducers. A tile is combined lane by lane in the values' type and then joins the totals, which
 * for f32 sums and products are doubles: the error grows with the tile, not with the row. */
#include "backends/cpu/tuned/vector/isa.h"

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define BOTH(a, b) ((a) & (b))
#define EITHER(a, b) ((a) | (b))

/* Combines `count` blocks that lie `stride` bytes apart, and `tail` lanes of one more, into one
 * block of totals. Two chains hide the latency of the combiner. */
#define FOLD(name, type, total, identity, combine)                                                 \
    CPU_INLINE void name##_fold(total *totals, const char *values, ptrdiff_t stride,               \
                                int64_t count, int tail) {                                         \
        type even[CPU_LANES];                                                                      \
        type odd[CPU_LANES];                                                                       \
        EACH_LANE(lane) {                                                                          \
            even[lane] = (identity);                                                               \
            odd[lane] = (identity);                                                                \
        }                                                                                          \
        for (; count >= 2; count -= 2, values += 2 * stride) {                                     \
            EACH_LANE(lane) {                                                                      \
                even[lane] = combine(even[lane], ((const type *)values)[lane]);                    \
                odd[lane] = combine(odd[lane], ((const type *)(values + stride))[lane]);           \
            }                                                                                      \
        }                                                                                          \
        if (count) {                                                                               \
            EACH_LANE(lane) {                                                                      \
                even[lane] = combine(even[lane], ((const type *)values)[lane]);                    \
            }                                                                                      \
            values += stride;                                                                      \
        }                                                                                          \
        if (tail) {                                                                                \
            EACH_LANE(lane) {                                                                      \
                type value = ((const type *)values)[lane];                                         \
                odd[lane] = combine(odd[lane], lane < tail ? value : (type)(identity));            \
            }                                                                                      \
        }                                                                                          \
        EACH_LANE(lane) {                                                                          \
            totals[lane] = combine(totals[lane], (total)combine(even[lane], odd[lane]));           \
        }                                                                                          \
    }                                                                                              \
    static void name##_fold_rows(char *totals, ptrdiff_t pitch, const cpu_lanes *values,           \
                                 int64_t rows, int64_t length) {                                   \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            name##_fold((total *)(totals + row * pitch), values->data + row * values->pitch,       \
                        values->step, length / CPU_LANES, (int)(length % CPU_LANES));              \
        }                                                                                          \
    }                                                                                              \
    static void name##_fold_columns(char *totals, const cpu_lanes *values, int64_t rows,           \
                                    int64_t blocks) {                                              \
        for (int64_t block = 0; block < blocks; block++) {                                         \
            name##_fold((total *)totals + block * CPU_LANES, values->data + block * values->step,  \
                        values->pitch, rows, 0);                                                   \
        }                                                                                          \
    }

#define FINISH(name, type, total, combine)                                                         \
    CPU_INLINE total name##_across(const total *totals) {                                          \
        total quarters[4];                                                                         \
        _Pragma("omp simd") for (int lane = 0; lane < 4; lane++) {                                 \
            quarters[lane] = combine(combine(totals[lane], totals[lane + 4]),                      \
                                     combine(totals[lane + 8], totals[lane + 12]));                \
        }                                                                                          \
        return combine(combine(quarters[0], quarters[1]), combine(quarters[2], quarters[3]));      \
    }                                                                                              \
    static void name##_finish(char *values, const char *totals, int64_t blocks, bool across) {     \
        for (int64_t block = 0; block < blocks; block++) {                                         \
            type *target = (type *)values + block * CPU_LANES;                                     \
            const total *source = (const total *)totals + block * CPU_LANES;                       \
            if (across) {                                                                          \
                const type whole = (type)name##_across(source);                                    \
                EACH_LANE(lane) {                                                                  \
                    target[lane] = whole;                                                          \
                }                                                                                  \
            } else {                                                                               \
                EACH_LANE(lane) {                                                                  \
                    target[lane] = (type)source[lane];                                             \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

#define REDUCER(name, type, total, identity, combine)                                              \
    FOLD(name, type, total, identity, combine)                                                     \
    FINISH(name, type, total, combine)                                                             \
    static void name##_reset(char *totals, int64_t blocks) {                                       \
        for (total *block = (total *)totals; blocks > 0; blocks--, block += CPU_LANES) {           \
            EACH_LANE(lane) {                                                                      \
                block[lane] = (identity);                                                          \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static void name##_merge(char *totals, const char *others, int64_t blocks) {                   \
        for (int64_t i = 0; i < blocks * CPU_LANES; i++) {                                         \
            ((total *)totals)[i] = combine(((total *)totals)[i], ((const total *)others)[i]);      \
        }                                                                                          \
    }                                                                                              \
    static const cpu_reducer name = {sizeof(total),       name##_reset, name##_fold_rows,          \
                                     name##_fold_columns, name##_merge, name##_finish};

#define FLOAT_REDUCERS(type)                                                                       \
    REDUCER(sum_##type, type, f64, 0, SUM)                                                         \
    REDUCER(product_##type, type, f64, 1, PRODUCT)                                                 \
    REDUCER(max_##type, type, type, -INFINITY, type##_maximum)                                     \
    REDUCER(min_##type, type, type, INFINITY, type##_minimum)

#define INTEGER_REDUCERS(type, word, lowest, highest)                                              \
    REDUCER(sum_##word, word, word, 0, SUM)                                                        \
    REDUCER(product_##word, word, word, 1, PRODUCT)                                                \
    REDUCER(max_##word, word, word, 0, LARGER)                                                     \
    REDUCER(min_##word, word, word, ~(word)0, SMALLER)                                             \
    REDUCER(max_##type, type, type, lowest, LARGER)                                                \
    REDUCER(min_##type, type, type, highest, SMALLER)                                              \
    REDUCER(and_##word, word, word, ~(word)0, BOTH)                                                \
    REDUCER(or_##word, word, word, 0, EITHER)

FLOAT_REDUCERS(f32)
FLOAT_REDUCERS(f64)
INTEGER_REDUCERS(i32, u32, INT32_MIN, INT32_MAX)
INTEGER_REDUCERS(i64, u64, INT64_MIN, INT64_MAX)

void ISA(cpu_fill_reducers)(cpu_loops *loops) {
    static const cpu_reducer *const by_type[CPU_TYPE_COUNT][TN_COMBINE_OR] = {
        [TN_F32] = {&sum_f32, &product_f32, &max_f32, &min_f32},
        [TN_F64] = {&sum_f64, &product_f64, &max_f64, &min_f64},
        [TN_I32] = {&sum_u32, &product_u32, &max_i32, &min_i32, &and_u32, &or_u32},
        [TN_U32] = {&sum_u32, &product_u32, &max_u32, &min_u32, &and_u32, &or_u32},
        [TN_I64] = {&sum_u64, &product_u64, &max_i64, &min_i64, &and_u64, &or_u64},
        [TN_U64] = {&sum_u64, &product_u64, &max_u64, &min_u64, &and_u64, &or_u64},
    };
    for (tn_dtype dtype = 0; dtype < CPU_TYPE_COUNT; dtype++) {
        for (tn_combiner combiner = TN_COMBINE_SUM; combiner <= TN_COMBINE_OR; combiner++) {
            const cpu_reducer *reducer = by_type[dtype][combiner - TN_COMBINE_SUM];
            if (reducer) {
                loops->reduce[combiner][dtype] = *reducer;
            }
        }
    }
}
