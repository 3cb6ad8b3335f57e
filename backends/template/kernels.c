/* Each kernel is a `supports`, which says what it takes, and a `launch`. Whatever it refuses, the
 * core brings into a form that it takes: dense, in f32, or as simpler ops. */
#include "kernels.h"

static bool is_half(tn_dtype dtype) {
    return dtype == TN_F16 || dtype == TN_BF16;
}

/* Enumerations may grow, so a type or any other value that is not known here is refused. */
static int32_t takes_known_types(tn_backend_device *device, const tn_call *call) {
    (void)device;
    for (int32_t i = 0; i < call->operand_count; i++) {
        if (tn_dtype_size(call->operands[i]->dtype) == 0) {
            return 0;
        }
    }
    return tn_dtype_size(call->results[0]->dtype) != 0;
}

static int32_t takes_dense(tn_backend_device *device, const tn_call *call) {
    for (int32_t i = 0; i < call->operand_count; i++) {
        if (!tn_view_is_dense(call->operands[i])) {
            return 0;
        }
    }
    return tn_view_is_dense(call->results[0]) && takes_known_types(device, call);
}

/* ---- Copy and iota ---- */

static void copy_from_axis(const tn_view *from, const char *source, const tn_view *to, char *target,
                           int32_t axis) {
    int64_t width = (int64_t)tn_dtype_size(to->dtype);
    if (axis == to->rank) {
        memcpy(target, source, width);
    } else if (axis == to->rank - 1 && from->strides[axis] == 1 && to->strides[axis] == 1) {
        memmove(target, source, to->shape[axis] * width);
    } else {
        for (int64_t i = 0; i < to->shape[axis]; i++) {
            copy_from_axis(from, source + i * from->strides[axis] * width, to,
                           target + i * to->strides[axis] * width, axis + 1);
        }
    }
}

static tn_code launch_copy(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const tn_view *from = call->operands[0];
    const tn_view *to = call->results[0];
    copy_from_axis(from, view_data(from), to, view_data(to), 0);
    return TN_OK;
}

static tn_code launch_iota(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const tn_view *result = call->results[0];
    int64_t axis = tn_call_int(call, "iota_dimension");
    int64_t inner = 1;
    for (int64_t later = axis + 1; later < result->rank; later++) {
        inner *= result->shape[later];
    }
    for (int64_t i = 0, count = tn_view_count(result); i < count; i++) {
        element index = {.bits = (uint64_t)(i / inner % result->shape[axis])};
        element_store(result->dtype, view_data(result), i,
                      element_convert(index, TN_I64, result->dtype));
    }
    return TN_OK;
}

/* ---- Elementwise ---- */

static int32_t takes_elementwise(tn_backend_device *device, const tn_call *call) {
    bool is_integer_power = call->op == TN_OP_POWER && !tn_dtype_is_float(call->results[0]->dtype);
    return takes_dense(device, call) && !is_integer_power &&
           tn_call_int(call, "direction") <= TN_GE;
}

/* SELECT and BITCAST move bits, so even a NaN's payload survives. */
static void move_elements(const tn_call *call) {
    const tn_view *result = call->results[0];
    size_t width = tn_dtype_size(result->dtype);
    const char *first = view_data(call->operands[0]);
    for (int64_t i = 0, count = tn_view_count(result); i < count; i++) {
        const char *source =
            call->op == TN_OP_SELECT ? view_data(call->operands[first[i] ? 1 : 2]) : first;
        memcpy(view_data(result) + i * width, source + i * width, width);
    }
}

static tn_code launch_elementwise(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    if (call->op == TN_OP_SELECT || call->op == TN_OP_BITCAST) {
        move_elements(call);
        return TN_OK;
    }
    const tn_view *result = call->results[0];
    tn_dtype dtype = call->operands[0]->dtype;
    const char *first = view_data(call->operands[0]);
    const char *last = view_data(call->operands[call->operand_count - 1]);
    tn_direction direction = (tn_direction)tn_call_int(call, "direction");
    for (int64_t i = 0, count = tn_view_count(result); i < count; i++) {
        element a = element_load(dtype, first, i);
        element b = element_load(dtype, last, i);
        element value;
        if (call->op == TN_OP_CONVERT) {
            value = element_convert(a, dtype, result->dtype);
        } else if (call->op == TN_OP_COMPARE) {
            value.bits = scalar_compare(direction, dtype, a, b);
        } else {
            value = scalar_apply(call->op, dtype, a, b);
        }
        element_store(result->dtype, view_data(result), i, value);
    }
    return TN_OK;
}

/* ---- Reduction and product ---- */

static int32_t takes_combiner(tn_backend_device *device, const tn_call *call) {
    return takes_dense(device, call) && tn_call_int(call, "combiner") <= TN_COMBINE_REPLACE;
}

static tn_code launch_reduce(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const tn_view *x = call->operands[0];
    int64_t length = x->shape[1];
    int64_t inner = x->shape[2];
    tn_combiner combiner = (tn_combiner)tn_call_int(call, "combiner");
    for (int64_t i = 0; i < x->shape[0] * inner; i++) {
        int64_t start = i / inner * length * inner + i % inner;
        element total = scalar_identity(combiner, x->dtype);
        for (int64_t n = 0; n < length; n++) {
            element next = element_load(x->dtype, view_data(x), start + n * inner);
            total = scalar_combine(combiner, x->dtype, total, next);
        }
        element_store(x->dtype, view_data(call->results[0]), i, total);
    }
    return TN_OK;
}

static int32_t takes_product(tn_backend_device *device, const tn_call *call) {
    return takes_dense(device, call) && call->operand_count == 2;
}

/* Row `row` of a x b, where the rows of all batches are counted together. */
static void multiply_row(const tn_view *a, const tn_view *b, const tn_view *result, int64_t row) {
    int64_t depth = a->shape[2];
    int64_t width = b->shape[2];
    int64_t matrix = row / a->shape[1] * depth * width;
    for (int64_t column = 0; column < width; column++) {
        element sum = scalar_identity(TN_COMBINE_SUM, a->dtype);
        for (int64_t k = 0; k < depth; k++) {
            element left = element_load(a->dtype, view_data(a), row * depth + k);
            element right = element_load(a->dtype, view_data(b), matrix + k * width + column);
            element term = scalar_apply(TN_OP_MULTIPLY, a->dtype, left, right);
            sum = scalar_apply(TN_OP_ADD, a->dtype, sum, term);
        }
        element_store(result->dtype, view_data(result), row * width + column, sum);
    }
}

/* The same for f32, where training spends its time, in an order that the compiler vectorises. */
static void multiply_f32_row(const tn_view *a, const tn_view *b, const tn_view *result,
                             int64_t row) {
    int64_t depth = a->shape[2];
    int64_t width = b->shape[2];
    float *restrict sums = (float *)view_data(result) + row * width;
    memset(sums, 0, width * sizeof(float));
    for (int64_t k = 0; k < depth; k++) {
        float left = ((const float *)view_data(a))[row * depth + k];
        const float *right = (const float *)view_data(b) + (row / a->shape[1] * depth + k) * width;
        for (int64_t column = 0; column < width; column++) {
            sums[column] += left * right[column];
        }
    }
}

static tn_code launch_product(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const tn_view *a = call->operands[0];
    for (int64_t row = 0; row < a->shape[0] * a->shape[1]; row++) {
        (a->dtype == TN_F32 ? multiply_f32_row : multiply_row)(a, call->operands[1],
                                                               call->results[0], row);
    }
    return TN_OK;
}

/* ---- Gather and scatter ---- */

static int64_t row_index(const tn_call *call, int64_t position) {
    const tn_view *indices = call->operands[1];
    return (int64_t)element_load(indices->dtype, view_data(indices), position).bits;
}

static tn_code launch_row_gather(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const tn_view *table = call->operands[0];
    size_t row_bytes = table->shape[1] * tn_dtype_size(table->dtype);
    for (int64_t i = 0; i < call->operands[1]->shape[0]; i++) {
        int64_t row = row_index(call, i);
        row = row < 0 ? 0 : row >= table->shape[0] ? table->shape[0] - 1 : row;
        memcpy(view_data(call->results[0]) + i * row_bytes, view_data(table) + row * row_bytes,
               row_bytes);
    }
    return TN_OK;
}

/* Combining in place would round after each update, so the core is left to widen 16-bit floats. */
static int32_t takes_row_scatter(tn_backend_device *device, const tn_call *call) {
    return takes_combiner(device, call) && !is_half(call->results[0]->dtype);
}

static tn_code launch_row_scatter(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const tn_view *table = call->results[0];
    int64_t width = table->shape[1];
    tn_combiner combiner = (tn_combiner)tn_call_int(call, "combiner");
    for (int64_t i = 0; i < call->operands[1]->shape[0]; i++) {
        int64_t row = row_index(call, i);
        for (int64_t j = 0; row >= 0 && row < table->shape[0] && j < width; j++) {
            element old = element_load(table->dtype, view_data(table), row * width + j);
            element update =
                element_load(table->dtype, view_data(call->operands[2]), i * width + j);
            element_store(table->dtype, view_data(table), row * width + j,
                          scalar_combine(combiner, table->dtype, old, update));
        }
    }
    return TN_OK;
}

#define KERNEL(first, last, takes, run)                                                            \
    {                                                                                              \
        .size = sizeof(tn_kernel), .first_op = (first), .last_op = (last), .supports = (takes),    \
        .launch = (run)                                                                            \
    }

const tn_kernel copy_kernel = KERNEL(TN_OP_COPY, 0, takes_known_types, launch_copy);
const tn_kernel iota_kernel = KERNEL(TN_OP_IOTA, 0, takes_dense, launch_iota);
const tn_kernel elementwise_kernel =
    KERNEL(TN_OP_ADD, TN_OP_LAST_REQUIRED, takes_elementwise, launch_elementwise);
const tn_kernel reduce_kernel = KERNEL(TN_OP_REDUCE_AXIS, 0, takes_combiner, launch_reduce);
const tn_kernel product_kernel = KERNEL(TN_OP_PRODUCT, 0, takes_product, launch_product);
const tn_kernel row_gather_kernel = KERNEL(TN_OP_ROW_GATHER, 0, takes_dense, launch_row_gather);
const tn_kernel row_scatter_kernel =
    KERNEL(TN_OP_ROW_SCATTER, 0, takes_row_scatter, launch_row_scatter);
