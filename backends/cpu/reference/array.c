#include "backends/cpu/reference/array.h"

#include <stdlib.h>

struct ref_allocation {
    struct ref_allocation *next;
    max_align_t data[];
};

void *ref_allocate(ref_job *job, int64_t count, size_t size) {
    struct ref_allocation *allocation = NULL;
    if ((uint64_t)count <= SIZE_MAX / 4 / size) {
        allocation = calloc(1, sizeof(*allocation) + (size_t)count * size);
    }
    if (!allocation) {
        job->out_of_memory = true;
        return NULL;
    }
    allocation->next = job->allocations;
    job->allocations = allocation;
    return allocation->data;
}

static ref_array *arrays_of(ref_job *job, const tn_view *const *views, int32_t count) {
    /* An empty view has no buffer. Nothing reads this, but a view of a view adds to it. */
    static char nothing;
    ref_array *arrays = REF_NEW(job, ref_array, count);
    for (int32_t i = 0; arrays && i < count; i++) {
        const tn_view *view = views[i];
        arrays[i].data = view->buffer ? (char *)view->buffer + view->offset : &nothing;
        arrays[i].dtype = view->dtype;
        arrays[i].rank = view->rank;
        int64_t width = view->buffer ? (int64_t)tn_dtype_size(view->dtype) : 0;
        for (int32_t axis = 0; axis < view->rank; axis++) {
            arrays[i].shape[axis] = view->shape[axis];
            arrays[i].strides[axis] = view->shape[axis] > 1 ? view->strides[axis] * width : 0;
        }
    }
    return arrays;
}

bool ref_run(const tn_call *call, ref_kernel kernel) {
    ref_job job = {.call = call, .primal_operand_count = call->operand_count};
    if (call->role != TN_ROLE_PRIMAL) {
        job.primal_operand_count = (int32_t)tn_call_int(call, "operand_count");
    }
    job.operands = arrays_of(&job, call->operands, call->operand_count);
    job.results = arrays_of(&job, call->results, call->result_count);
    bool done = job.operands && job.results && kernel(&job);
    while (job.allocations) {
        struct ref_allocation *next = job.allocations->next;
        free(job.allocations);
        job.allocations = next;
    }
    return done;
}

const ref_array *ref_optional(const ref_job *job, int32_t required, int32_t which) {
    int64_t present = tn_call_int(job->call, "optional");
    for (int32_t i = 0; i < which; i++) {
        required += (int32_t)(present >> i & 1);
    }
    return present >> which & 1 ? &job->operands[required] : NULL;
}

const ref_array *ref_gradient(const ref_job *job, const ref_array *operand) {
    uint64_t wanted = (uint64_t)tn_call_int(job->call, "wanted");
    if (!operand || !(wanted >> (operand - job->operands) & 1)) {
        return NULL;
    }
    int32_t result = job->call->result_count;
    for (wanted >>= operand - job->operands; wanted; wanted >>= 1) {
        result -= (int32_t)(wanted & 1);
    }
    return &job->results[result];
}

ref_list ref_attribute(const ref_job *job, const char *name, int64_t fallback) {
    ref_list list;
    const int64_t *ints = tn_call_ints(job->call, name, &list.count);
    for (int32_t i = 0; i < TN_MAX_RANK; i++) {
        list.at[i] = i < list.count ? ints[i] : fallback;
    }
    return list;
}

bool ref_list_has(const ref_list *list, int64_t value) {
    for (int32_t i = 0; i < list->count; i++) {
        if (list->at[i] == value) {
            return true;
        }
    }
    return false;
}

ref_list ref_other_axes(int32_t rank, const ref_list *first, const ref_list *second) {
    ref_list others = {0};
    for (int32_t axis = 0; axis < rank; axis++) {
        if (!ref_list_has(first, axis) && !(second && ref_list_has(second, axis))) {
            others.at[others.count++] = axis;
        }
    }
    return others;
}

ref_list ref_list_join(ref_list first, const ref_list *second) {
    for (int32_t i = 0; i < second->count; i++) {
        first.at[first.count++] = second->at[i];
    }
    return first;
}

int64_t ref_product(const int64_t *extents, int32_t count) {
    uint64_t product = 1;
    for (int32_t i = 0; i < count; i++) {
        product *= (uint64_t)extents[i];
    }
    return (int64_t)product;
}

ref_element ref_get(const ref_array *array, const ref_index *index) {
    const void *address = ref_address(array, index);
    switch (tn_dtype_size(array->dtype)) {
    case 1:
        return *(const uint8_t *)address;
    case 2:
        return *(const uint16_t *)address;
    case 4:
        return *(const uint32_t *)address;
    default:
        return *(const uint64_t *)address;
    }
}

void ref_set(const ref_array *array, const ref_index *index, ref_element element) {
    void *address = ref_address(array, index);
    switch (tn_dtype_size(array->dtype)) {
    case 1:
        *(uint8_t *)address = (uint8_t)element;
        break;
    case 2:
        *(uint16_t *)address = (uint16_t)element;
        break;
    case 4:
        *(uint32_t *)address = (uint32_t)element;
        break;
    default:
        *(uint64_t *)address = element;
        break;
    }
}

ref_element ref_item(const ref_array *array) {
    static const ref_index first;
    return ref_get(array, &first);
}

double ref_real_item(const ref_array *array) {
    return ref_to_real(TN_F64, ref_convert(array->dtype, ref_item(array), TN_F64));
}

ref_array ref_permute(const ref_array *array, const ref_list *axes) {
    ref_array permuted = {.data = array->data, .dtype = array->dtype, .rank = axes->count};
    for (int32_t i = 0; i < axes->count; i++) {
        permuted.shape[i] = array->shape[axes->at[i]];
        permuted.strides[i] = array->strides[axes->at[i]];
    }
    return permuted;
}

ref_array ref_axis_last(const ref_array *array, int64_t axis) {
    ref_list last = {.count = 1, .at = {axis}};
    ref_list axes = ref_list_join(ref_other_axes(array->rank, &last, NULL), &last);
    return ref_permute(array, &axes);
}

ref_array ref_broadcast(const ref_array *array, const int64_t *shape, int32_t rank) {
    ref_array spread = {.data = array->data, .dtype = array->dtype, .rank = rank};
    for (int32_t axis = 0; axis < rank; axis++) {
        int32_t own = axis - (rank - array->rank);
        spread.shape[axis] = shape[axis];
        spread.strides[axis] = own >= 0 && array->shape[own] != 1 ? array->strides[own] : 0;
    }
    return spread;
}

static ref_array dense_like(const ref_array *like, tn_dtype dtype, void *data) {
    ref_array dense = *like;
    dense.data = data;
    dense.dtype = dtype;
    uint64_t stride = tn_dtype_size(dtype);
    for (int32_t axis = dense.rank - 1; axis >= 0; axis--) {
        dense.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)dense.shape[axis];
    }
    return dense;
}

ref_array ref_temporary(ref_job *job, const ref_array *like, tn_dtype dtype) {
    return dense_like(like, dtype, ref_allocate(job, ref_count(like), tn_dtype_size(dtype)));
}

void ref_copy(const ref_array *source, const ref_array *target) {
    ref_index from = {0};
    ref_index to = {0};
    for (int64_t left = ref_count(target); left > 0; left--) {
        ref_set(target, &to, ref_convert(source->dtype, ref_get(source, &from), target->dtype));
        ref_advance(&from, source->shape, source->rank);
        ref_advance(&to, target->shape, target->rank);
    }
}

void ref_fill(const ref_array *target, ref_element element) {
    ref_index index = {0};
    for (int64_t left = ref_count(target); left > 0; left--) {
        ref_set(target, &index, element);
        ref_advance(&index, target->shape, target->rank);
    }
}

static void *read_as(ref_job *job, const ref_array *array, tn_dtype dtype) {
    if (!array) {
        return NULL;
    }
    ref_array dense = ref_temporary(job, array, dtype);
    if (dense.data) {
        ref_copy(array, &dense);
    }
    return dense.data;
}

double *ref_read_reals(ref_job *job, const ref_array *array) {
    return read_as(job, array, TN_F64);
}

int64_t *ref_read_integers(ref_job *job, const ref_array *array) {
    return read_as(job, array, TN_I64);
}

static void write_from(const ref_array *array, tn_dtype dtype, const void *data) {
    if (array) {
        ref_array dense = dense_like(array, dtype, (void *)data);
        ref_copy(&dense, array);
    }
}

void ref_write_reals(const ref_array *array, const double *reals) {
    write_from(array, TN_F64, reals);
}

void ref_write_integers(const ref_array *array, const int64_t *integers) {
    write_from(array, TN_I64, integers);
}
