/* Element types, layouts and named values, as PJRT has them. */
#ifndef TENON_BINDINGS_PJRT_VALUES_H
#define TENON_BINDINGS_PJRT_VALUES_H

#include "bindings/pjrt/abi.h"

/* A type that Tenon lacks is refused by name. */
tn_status pjrt_read_type(int type, tn_dtype *out_dtype);
int pjrt_type_of(tn_dtype dtype);

/* The strides in bytes of a dense array. A NULL layout is row-major. */
tn_status pjrt_layout_strides(const PJRT_Buffer_MemoryLayout *layout, tn_dtype dtype,
                              const int64_t *shape, size_t rank, int64_t *out_strides);
/* Strides do not matter on an axis of extent 1, or in an empty array. */
bool pjrt_strides_are_row_major(const int64_t *strides, tn_dtype dtype, const int64_t *shape,
                                size_t rank);

/* These keep the pointers that they are given. */
PJRT_NamedValue pjrt_named_text(const char *name, const char *text);
PJRT_NamedValue pjrt_named_integer(const char *name, int64_t integer);
PJRT_NamedValue pjrt_named_integers(const char *name, const int64_t *integers, size_t count);
PJRT_NamedValue pjrt_named_real(const char *name, double real);

static inline tn_status pjrt_out_of_memory(void) {
    return tn_status_new(TN_OUT_OF_MEMORY, "out of memory on the host");
}

#endif
