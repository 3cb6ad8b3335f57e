/* Sums of products: contractions and convolution. */
#include "backends/cpu/reference/kernels.h"

/* A float as a double; an integer or bool as its bits, whose arithmetic wraps. */
typedef union number {
    double real;
    uint64_t integer;
} number;

/* Floats add up in f64, term by term, which is what StableHLO's own interpreter gives for f64. */
typedef struct sum {
    double real;
    uint64_t integer;
} sum;

/* A dense copy, by way of the type `dtype`. */
static number *read_numbers(ref_job *job, const ref_array *array, tn_dtype dtype) {
    int64_t count = ref_count(array);
    number *numbers = REF_NEW(job, number, count);
    ref_index index = {0};
    for (int64_t i = 0; numbers && i < count; i++) {
        ref_element element = ref_convert(array->dtype, ref_get(array, &index), dtype);
        if (tn_dtype_is_float(dtype)) {
            numbers[i].real = ref_to_real(dtype, element);
        } else {
            numbers[i].integer = element;
        }
        ref_advance(&index, array->shape, array->rank);
    }
    return numbers;
}

long double ref_dot(const double *a, const double *b, int64_t count) {
    long double total = 0;
    for (int64_t i = 0; i < count; i++) {
        total += (long double)a[i] * b[i];
    }
    return total;
}

static void add_products(sum *total, tn_dtype dtype, const number *a, const number *b,
                         int64_t count) {
    if (tn_dtype_is_float(dtype)) {
        for (int64_t i = 0; i < count; i++) {
            total->real += a[i].real * b[i].real;
        }
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        total->integer += a[i].integer * b[i].integer;
    }
}

static ref_element sum_element(const sum *total, tn_dtype dtype) {
    return tn_dtype_is_float(dtype) ? ref_from_real(dtype, total->real)
                                    : ref_convert(TN_U64, total->integer, dtype);
}

/* In row-major order `a` is [B, M, K], `b` is [B, N, K] and `result` is [B, M, N]. */
typedef struct contraction {
    ref_array a;
    ref_array b;
    ref_array result;
    const ref_array *addend; /* optional, with the result's shape */
    int64_t rows;
    int64_t columns;
    int64_t depth;
} contraction;

static bool contract(ref_job *job, const contraction *form) {
    tn_dtype dtype = form->result.dtype;
    const number *a = read_numbers(job, &form->a, dtype);
    const number *b = read_numbers(job, &form->b, dtype);
    const number *addend = form->addend ? read_numbers(job, form->addend, dtype) : NULL;
    if (!a || !b || (form->addend && !addend)) {
        return false;
    }
    int64_t count = ref_count(&form->result);
    ref_index index = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t row = i / form->columns;
        int64_t column = row / form->rows * form->columns + i % form->columns;
        sum total = {0};
        if (addend && tn_dtype_is_float(dtype)) {
            total.real = addend[i].real;
        } else if (addend) {
            total.integer = addend[i].integer;
        }
        add_products(&total, dtype, a + row * form->depth, b + column * form->depth, form->depth);
        ref_set(&form->result, &index, sum_element(&total, dtype));
        ref_advance(&index, form->result.shape, form->result.rank);
    }
    return true;
}

bool ref_batched_product(ref_job *job) {
    const ref_array *a = &job->operands[0];
    return contract(job, &(contraction){
                             .a = *a,
                             .b = ref_axis_last(&job->operands[1], 1),
                             .result = job->results[0],
                             .addend = job->call->operand_count > 2 ? &job->operands[2] : NULL,
                             .rows = a->shape[1],
                             .columns = job->operands[1].shape[2],
                             .depth = a->shape[2],
                         });
}

/* One side of a dot_general, with its axes in the order batch, free, contracting. */
static ref_array arrange(const ref_array *array, const ref_list *batch, const ref_list *contracting,
                         int64_t *out_free_count) {
    ref_list free_axes = ref_other_axes(array->rank, batch, contracting);
    ref_list order = ref_list_join(ref_list_join(*batch, &free_axes), contracting);
    ref_array arranged = ref_permute(array, &order);
    *out_free_count = ref_product(arranged.shape + batch->count, free_axes.count);
    return arranged;
}

bool ref_dot_general(ref_job *job) {
    ref_list lhs_batch = ref_attribute(job, "lhs_batching_dimensions", 0);
    ref_list rhs_batch = ref_attribute(job, "rhs_batching_dimensions", 0);
    ref_list lhs_contracting = ref_attribute(job, "lhs_contracting_dimensions", 0);
    ref_list rhs_contracting = ref_attribute(job, "rhs_contracting_dimensions", 0);
    contraction form = {.result = job->results[0]};
    form.a = arrange(&job->operands[0], &lhs_batch, &lhs_contracting, &form.rows);
    form.b = arrange(&job->operands[1], &rhs_batch, &rhs_contracting, &form.columns);
    form.depth =
        ref_product(form.a.shape + form.a.rank - lhs_contracting.count, lhs_contracting.count);
    if (tn_call_int(job->call, "batch_last")) {
        for (int32_t i = lhs_batch.count; i < form.result.rank; i++) {
            form.result = ref_axis_last(&form.result, 0);
        }
    }
    return contract(job, &form);
}

/* A side of a matmul, whose last axis contracts, as the batch axes of `result` and a matrix. */
static ref_array as_matrices(const ref_array *side, const ref_array *result, int32_t batch_rank) {
    int64_t shape[TN_MAX_RANK];
    int32_t own = side->rank > 1 ? 2 : 1;
    memcpy(shape, result->shape, batch_rank * sizeof(int64_t));
    memcpy(shape + batch_rank, side->shape + side->rank - own, own * sizeof(int64_t));
    return ref_broadcast(side, shape, batch_rank + own);
}

bool ref_matmul(ref_job *job) {
    const ref_array *a = &job->operands[0];
    const ref_array *result = &job->results[0];
    ref_array b = job->operands[1];
    if (b.rank > 1) {
        b = ref_axis_last(&b, b.rank - 2);
    }
    int32_t batch_rank = result->rank - (a->rank > 1) - (b.rank > 1);
    return contract(job, &(contraction){.a = as_matrices(a, result, batch_rank),
                                        .b = as_matrices(&b, result, batch_rank),
                                        .result = *result,
                                        .rows = a->rank > 1 ? a->shape[a->rank - 2] : 1,
                                        .columns = b.rank > 1 ? b.shape[b.rank - 2] : 1,
                                        .depth = a->shape[a->rank - 1]});
}

/* ---- Convolution ---- */

/* Each array has its features last: the input is [batch, spatial..., features], the kernel is
 * [output features, spatial..., input features]. */
typedef struct convolution {
    ref_array input;
    ref_array kernel;
    ref_array result;
    ref_window window;
    ref_list reversed;
    int64_t feature_groups;
    int64_t batch_groups;
    const number *inputs;
    const number *weights;
    const number *zeros; /* what padding holds; it still multiplies the weights */
} convolution;

static ref_array features_last(const ref_job *job, const ref_array *array, const char *name) {
    ref_list order = ref_attribute(job, name, 0);
    ref_array ordered = ref_permute(array, &order);
    return ref_axis_last(&ordered, 1);
}

static ref_element convolve_point(const convolution *form, const ref_index *point) {
    int32_t spatial = form->window.rank;
    int64_t feature = point->at[spatial + 1];
    int64_t features = form->kernel.shape[0];
    int64_t depth = form->kernel.shape[spatial + 1];
    int64_t batch =
        feature / (features / form->batch_groups) * form->result.shape[0] + point->at[0];
    int64_t first_feature = feature / (features / form->feature_groups) * depth;
    const int64_t *sizes = form->kernel.shape + 1;
    sum total = {0};
    ref_index offset = {0};
    ref_index place = {0};
    for (int64_t left = ref_product(sizes, spatial); left > 0; left--) {
        bool inside = ref_window_place(&form->window, point->at + 1, &offset, &place);
        int64_t pixel = batch;
        int64_t tap = feature;
        for (int32_t axis = 0; axis < spatial; axis++) {
            pixel = pixel * form->window.extents[axis] + place.at[axis];
            tap = tap * sizes[axis] +
                  (form->reversed.at[axis] ? sizes[axis] - 1 - offset.at[axis] : offset.at[axis]);
        }
        const number *values =
            inside ? form->inputs + pixel * form->input.shape[spatial + 1] + first_feature
                   : form->zeros;
        add_products(&total, form->result.dtype, values, form->weights + tap * depth, depth);
        ref_advance(&offset, sizes, spatial);
    }
    return sum_element(&total, form->result.dtype);
}

bool ref_convolution(ref_job *job) {
    convolution form = {.input = features_last(job, &job->operands[0], "input_dimensions"),
                        .kernel = features_last(job, &job->operands[1], "kernel_dimensions"),
                        .result = features_last(job, &job->results[0], "output_dimensions"),
                        .reversed = ref_attribute(job, "window_reversal", 0),
                        .feature_groups = ref_attribute(job, "feature_group_count", 1).at[0],
                        .batch_groups = ref_attribute(job, "batch_group_count", 1).at[0]};
    form.window = (ref_window){.rank = form.input.rank - 2,
                               .extents = form.input.shape + 1,
                               .strides = ref_attribute(job, "window_strides", 1),
                               .dilations = ref_attribute(job, "rhs_dilation", 1),
                               .base_dilations = ref_attribute(job, "lhs_dilation", 1),
                               .low = ref_attribute(job, "padding_low", 0)};
    form.inputs = read_numbers(job, &form.input, form.result.dtype);
    form.weights = read_numbers(job, &form.kernel, form.result.dtype);
    form.zeros = REF_NEW(job, number, form.kernel.shape[form.kernel.rank - 1]);
    if (!form.inputs || !form.weights || !form.zeros) {
        return false;
    }
    ref_index point = {0};
    for (int64_t left = ref_count(&form.result); left > 0; left--) {
        ref_set(&form.result, &point, convolve_point(&form, &point));
        ref_advance(&point, form.result.shape, form.result.rank);
    }
    return true;
}
