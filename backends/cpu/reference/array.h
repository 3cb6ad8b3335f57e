/* Strided arrays in host memory, and one launch's view of its call. */
#ifndef TENON_REFERENCE_ARRAY_H
#define TENON_REFERENCE_ARRAY_H

#include "backends/cpu/reference/element.h"

/* A view that can be changed: most data movement is a change of view and a copy. */
typedef struct ref_array {
    char *data;
    tn_dtype dtype;
    int32_t rank;
    int64_t shape[TN_MAX_RANK];
    int64_t strides[TN_MAX_RANK]; /* in bytes */
} ref_array;

/* A position in an array. Zeroed, it is the first. */
typedef struct ref_index {
    int64_t at[TN_MAX_RANK];
} ref_index;

typedef struct ref_job {
    const tn_call *call;
    const ref_array *operands;
    const ref_array *results;
    int32_t primal_operand_count;
    bool out_of_memory; /* some allocation has failed */
    struct ref_allocation *allocations;
} ref_job;

/* False when memory has run out. */
typedef bool (*ref_kernel)(ref_job *job);

bool ref_run(const tn_call *call, ref_kernel kernel);
/* Zeroed memory that lasts until the end of the launch, or NULL. */
void *ref_allocate(ref_job *job, int64_t count, size_t size);
#define REF_NEW(job, type, count) ((type *)ref_allocate((job), (count), sizeof(type)))

/* Optional operand number `which` of an op with `required` others, or NULL. */
const ref_array *ref_optional(const ref_job *job, int32_t required, int32_t which);

/* The result that holds an operand's gradient, or NULL if the operand is NULL or not wanted. Such
 * results come last, in the VJP role and in a forward role whose residuals are gradients. */
const ref_array *ref_gradient(const ref_job *job, const ref_array *operand);

/* In the VJP role of an op with one float result. */
static inline const ref_array *ref_cotangent(const ref_job *job) {
    return &job->operands[job->call->operand_count - 1];
}

/* A list attribute, with `fallback` wherever it has no entry. */
typedef struct ref_list {
    int32_t count;
    int64_t at[TN_MAX_RANK];
} ref_list;

ref_list ref_attribute(const ref_job *job, const char *name, int64_t fallback);
bool ref_list_has(const ref_list *list, int64_t value);
/* The axes below `rank` that are in neither list, in order. `second` may be NULL. */
ref_list ref_other_axes(int32_t rank, const ref_list *first, const ref_list *second);
ref_list ref_list_join(ref_list first, const ref_list *second);

int64_t ref_product(const int64_t *extents, int32_t count);

static inline int64_t ref_count(const ref_array *array) {
    return ref_product(array->shape, array->rank);
}

/* Steps in row-major order; after the last position it is at the first again. */
static inline void ref_advance(ref_index *index, const int64_t *shape, int32_t rank) {
    for (int32_t axis = rank - 1; axis >= 0 && ++index->at[axis] == shape[axis]; axis--) {
        index->at[axis] = 0;
    }
}

static inline char *ref_address(const ref_array *array, const ref_index *index) {
    int64_t offset = 0;
    for (int32_t axis = 0; axis < array->rank; axis++) {
        offset += index->at[axis] * array->strides[axis];
    }
    return array->data + offset;
}

ref_element ref_get(const ref_array *array, const ref_index *index);
void ref_set(const ref_array *array, const ref_index *index, ref_element element);
/* The element of a scalar. */
ref_element ref_item(const ref_array *array);
double ref_real_item(const ref_array *array);

/* The array whose axis i is `axes.at[i]` of this one; an axis left out stays at position 0. */
ref_array ref_permute(const ref_array *array, const ref_list *axes);
/* The array with one axis moved to the end. */
ref_array ref_axis_last(const ref_array *array, int64_t axis);
/* The array broadcast to a shape as NumPy does it. */
ref_array ref_broadcast(const ref_array *array, const int64_t *shape, int32_t rank);
/* A dense array of the same shape on new memory; `data` is NULL if there is none. */
ref_array ref_temporary(ref_job *job, const ref_array *like, tn_dtype dtype);

/* Copies in row-major order between arrays with equally many elements, converting the type. */
void ref_copy(const ref_array *source, const ref_array *target);
void ref_fill(const ref_array *target, ref_element element);

/* Dense copies. NULL when memory has run out, and for a NULL array. */
double *ref_read_reals(ref_job *job, const ref_array *array);
int64_t *ref_read_integers(ref_job *job, const ref_array *array);
/* Rounds dense numbers into an array, which may be NULL. */
void ref_write_reals(const ref_array *array, const double *reals);
void ref_write_integers(const ref_array *array, const int64_t *integers);

#endif
