/* Single elements in host memory, and sets of types. */
#ifndef TENON_CORE_BASE_DTYPE_H
#define TENON_CORE_BASE_DTYPE_H

#include <tenon/base.h>

#define TN_BOOLS TN_DTYPE_BIT(TN_BOOL)
#define TN_SIGNED (TN_DTYPE_BIT(TN_U8) - TN_DTYPE_BIT(TN_I8))
#define TN_UNSIGNED (TN_DTYPE_BIT(TN_F16) - TN_DTYPE_BIT(TN_U8))
#define TN_INTEGERS (TN_SIGNED | TN_UNSIGNED)
#define TN_FLOATS (TN_DTYPE_BIT(TN_F64 + 1) - TN_DTYPE_BIT(TN_F16))
#define TN_NUMBERS (TN_INTEGERS | TN_FLOATS)

static inline bool tn_dtype_in(tn_dtype dtype, uint64_t set) {
    return tn_dtype_size(dtype) != 0 && (set & TN_DTYPE_BIT(dtype)) != 0;
}

static inline bool tn_dtype_is_half(tn_dtype dtype) {
    return dtype == TN_F16 || dtype == TN_BF16;
}

/* The type in which sums of `dtype` accumulate. */
static inline tn_dtype tn_dtype_wide(tn_dtype dtype) {
    return tn_dtype_is_half(dtype) ? TN_F32 : dtype;
}

/* Element `index` of `data`, which need not be aligned, converted as the convert op does. */
double tn_element_real(tn_dtype dtype, const void *data, size_t index);
int64_t tn_element_int(tn_dtype dtype, const void *data, size_t index);
void tn_element_set_real(tn_dtype dtype, void *data, size_t index, double value);
void tn_element_set_int(tn_dtype dtype, void *data, size_t index, int64_t value);

/* False if an extent is negative or the size passes 2^62. */
bool tn_shape_bytes(tn_dtype dtype, const int64_t *shape, size_t rank, uint64_t *out_bytes);

#endif
