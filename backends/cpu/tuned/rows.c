/* Row gather and row scatter. */
#include "backends/cpu/tuned/device.h"

enum { CYCLES_PER_ROW = 10, BYTES_PER_CYCLE = 4 };

typedef void combine_loop(char *table_row, const char *update_row, int64_t width);

typedef struct row_job {
    char *table;
    char *rows; /* gathered, or to scatter */
    const char *indices;
    bool wide_indices;
    int64_t index_stride;
    int64_t table_rows;
    int64_t count;
    int64_t width;
    size_t row_bytes;
    ptrdiff_t table_pitch;
    ptrdiff_t rows_pitch;
    combine_loop *combine; /* NULL replaces */
    int64_t stripes;
} row_job;

#define COMBINE(name, type, expression)                                                            \
    static void name(char *table_row, const char *update_row, int64_t width) {                     \
        _Pragma("omp simd") for (int64_t i = 0; i < width; i++) {                                  \
            const type a = ((type *)table_row)[i];                                                 \
            const type b = ((const type *)update_row)[i];                                          \
            ((type *)table_row)[i] = (type)(expression);                                           \
        }                                                                                          \
    }

#define COMBINE_INTEGERS(bits)                                                                     \
    COMBINE(sum_##bits, uint##bits##_t, a + b)                                                     \
    COMBINE(product_##bits, uint##bits##_t, 1U * a * b)                                            \
    COMBINE(and_##bits, uint##bits##_t, (a) & (b))                                                 \
    COMBINE(or_##bits, uint##bits##_t, a | b)                                                      \
    COMBINE(max_u##bits, uint##bits##_t, a > b ? a : b)                                            \
    COMBINE(min_u##bits, uint##bits##_t, a < b ? a : b)                                            \
    COMBINE(max_i##bits, int##bits##_t, a > b ? a : b)                                             \
    COMBINE(min_i##bits, int##bits##_t, a < b ? a : b)

#define COMBINE_FLOATS(name, type)                                                                 \
    COMBINE(sum_##name, type, a + b)                                                               \
    COMBINE(product_##name, type, (a) * (b))                                                       \
    COMBINE(max_##name, type, name##_maximum(a, b))                                                \
    COMBINE(min_##name, type, name##_minimum(a, b))

COMBINE_INTEGERS(8)
COMBINE_INTEGERS(16)
COMBINE_INTEGERS(32)
COMBINE_INTEGERS(64)
COMBINE_FLOATS(f32, float)
COMBINE_FLOATS(f64, double)

/* The 16-bit floats are absent: they must accumulate in f32, so the core widens them. */
static combine_loop *find_combiner(tn_dtype dtype, int64_t combiner) {
    static combine_loop *const by_type[CPU_TYPE_COUNT][TN_COMBINE_OR] = {
        [TN_BOOL] = {or_8, and_8, or_8, and_8, and_8, or_8},
        [TN_I8] = {sum_8, product_8, max_i8, min_i8, and_8, or_8},
        [TN_U8] = {sum_8, product_8, max_u8, min_u8, and_8, or_8},
        [TN_I16] = {sum_16, product_16, max_i16, min_i16, and_16, or_16},
        [TN_U16] = {sum_16, product_16, max_u16, min_u16, and_16, or_16},
        [TN_I32] = {sum_32, product_32, max_i32, min_i32, and_32, or_32},
        [TN_U32] = {sum_32, product_32, max_u32, min_u32, and_32, or_32},
        [TN_I64] = {sum_64, product_64, max_i64, min_i64, and_64, or_64},
        [TN_U64] = {sum_64, product_64, max_u64, min_u64, and_64, or_64},
        [TN_F32] = {sum_f32, product_f32, max_f32, min_f32},
        [TN_F64] = {sum_f64, product_f64, max_f64, min_f64},
    };
    const bool named = combiner >= TN_COMBINE_SUM && combiner <= TN_COMBINE_OR;
    return named ? by_type[dtype][combiner - TN_COMBINE_SUM] : NULL;
}

static bool has_whole_rows(const tn_view *view) {
    return tn_dtype_size(view->dtype) != 0 && (view->shape[1] == 1 || view->strides[1] == 1);
}

static row_job describe_job(const tn_view *table, const tn_view *indices, const tn_view *rows) {
    const ptrdiff_t element = (ptrdiff_t)tn_dtype_size(table->dtype);
    return (row_job){
        .table = cpu_address(table),
        .rows = cpu_address(rows),
        .indices = cpu_address(indices),
        .wide_indices = indices->dtype == TN_I64,
        .index_stride = indices->strides[0],
        .table_rows = table->shape[0],
        .count = indices->shape[0],
        .width = table->shape[1],
        .row_bytes = (size_t)(table->shape[1] * element),
        .table_pitch = table->strides[0] * element,
        .rows_pitch = rows->strides[0] * element,
    };
}

static int32_t threads_for_job(const tn_backend_device *device, const row_job *job) {
    const double per_row = CYCLES_PER_ROW + (double)job->row_bytes / BYTES_PER_CYCLE;
    return cpu_threads_for(device, (double)job->count * per_row);
}

CPU_INLINE int64_t index_at(const row_job *job, int64_t position) {
    position *= job->index_stride;
    return job->wide_indices ? ((const int64_t *)job->indices)[position]
                             : ((const int32_t *)job->indices)[position];
}

/* Gathers of single words are common, and a copy of known size needs no call. */
CPU_INLINE void copy_row(char *target, const char *source, size_t bytes) {
    if (bytes == sizeof(uint32_t)) {
        memcpy(target, source, sizeof(uint32_t));
    } else {
        memcpy(target, source, bytes);
    }
}

static void gather_rows(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const row_job job = *(const row_job *)context;
    for (int64_t position = begin; position < end; position++) {
        const int64_t index = cpu_max(0, cpu_min(index_at(&job, position), job.table_rows - 1));
        copy_row(job.rows + position * job.rows_pitch, job.table + index * job.table_pitch,
                 job.row_bytes);
    }
}

static int32_t supports_gather(tn_backend_device *device, const tn_call *call) {
    (void)device;
    return has_whole_rows(call->operands[0]) && has_whole_rows(call->results[0]);
}

static tn_code launch_gather(tn_backend_device *device, const tn_call *call, void *state) {
    (void)state;
    const row_job job = describe_job(call->operands[0], call->operands[1], call->results[0]);
    cpu_parallel(device, threads_for_job(device, &job), job.count, gather_rows, &job);
    return TN_OK;
}

/* Each thread owns stripes of the table and applies their updates in order, so that there are no
 * races and the result does not depend on the number of threads. */
static void scatter_stripes(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const row_job job = *(const row_job *)context;
    const int64_t first = job.table_rows * begin / job.stripes;
    const int64_t last = job.table_rows * end / job.stripes;
    for (int64_t position = 0; position < job.count; position++) {
        const int64_t index = index_at(&job, position);
        if (index < first || index >= last) {
            continue;
        }
        char *target = job.table + index * job.table_pitch;
        const char *update = job.rows + position * job.rows_pitch;
        if (job.combine) {
            job.combine(target, update, job.width);
        } else {
            copy_row(target, update, job.row_bytes);
        }
    }
}

/* Sums of single elements, as in a histogram, for which a call for each would be most of the time.
 */
#define ADD_ELEMENTS(name, type)                                                                   \
    static void name(const row_job *job) {                                                         \
        const row_job own = *job;                                                                  \
        for (int64_t position = 0; position < own.count; position++) {                             \
            const int64_t index = index_at(&own, position);                                        \
            if ((uint64_t)index < (uint64_t)own.table_rows) {                                      \
                *(type *)(own.table + index * own.table_pitch) +=                                  \
                    *(const type *)(own.rows + position * own.rows_pitch);                         \
            }                                                                                      \
        }                                                                                          \
    }

ADD_ELEMENTS(add_elements_32, uint32_t)
ADD_ELEMENTS(add_elements_64, uint64_t)
ADD_ELEMENTS(add_elements_f32, float)
ADD_ELEMENTS(add_elements_f64, double)

static void (*const element_adders[CPU_TYPE_COUNT])(const row_job *job) = {
    [TN_I32] = add_elements_32, [TN_U32] = add_elements_32,  [TN_I64] = add_elements_64,
    [TN_U64] = add_elements_64, [TN_F32] = add_elements_f32, [TN_F64] = add_elements_f64,
};

static int32_t supports_scatter(tn_backend_device *device, const tn_call *call) {
    (void)device;
    const int64_t combiner = tn_call_int(call, "combiner");
    return has_whole_rows(call->results[0]) && has_whole_rows(call->operands[2]) &&
           (combiner == TN_COMBINE_REPLACE || find_combiner(call->results[0]->dtype, combiner));
}

static tn_code launch_scatter(tn_backend_device *device, const tn_call *call, void *state) {
    (void)state;
    row_job job = describe_job(call->results[0], call->operands[1], call->operands[2]);
    const tn_dtype dtype = call->results[0]->dtype;
    const int64_t combiner = tn_call_int(call, "combiner");
    if (job.width == 1 && combiner == TN_COMBINE_SUM && element_adders[dtype]) {
        element_adders[dtype](&job);
        return TN_OK;
    }
    job.combine = find_combiner(dtype, combiner);
    /* Every stripe reads all the indices, which pays only when the rows are the larger part. */
    const int32_t threads = job.row_bytes >= CPU_CACHE_LINE ? threads_for_job(device, &job) : 1;
    job.stripes = threads > 1 ? 4 * (int64_t)threads : 1;
    cpu_parallel(device, threads, job.stripes, scatter_stripes, &job);
    return TN_OK;
}

const tn_kernel cpu_gather_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_ROW_GATHER,
    .supports = supports_gather,
    .launch = launch_gather,
};

const tn_kernel cpu_scatter_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_ROW_SCATTER,
    .supports = supports_scatter,
    .launch = launch_scatter,
};
