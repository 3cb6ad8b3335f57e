/* The core set as plain loops over host memory. With these kernels a device runs every op,
 * gradient and loss; <tenon/backend.h> gives the operands of each. */
#ifndef KERNELS_H
#define KERNELS_H

#include <stdbool.h>
#include <tenon/backend.h>

extern const tn_kernel copy_kernel;
extern const tn_kernel iota_kernel;
extern const tn_kernel elementwise_kernel;
extern const tn_kernel reduce_kernel;
extern const tn_kernel product_kernel;
extern const tn_kernel row_gather_kernel;
extern const tn_kernel row_scatter_kernel;

/* The first element of a view. Here a buffer is an address; on a real device it is any handle. */
static inline char *view_data(const tn_view *view) {
    return view->buffer ? (char *)view->buffer + view->offset : NULL;
}

/* One element of any type. A float is in `real`. An integer or a bool is in `bits`, extended by its
 * sign if it has one. */
typedef union element {
    double real;
    uint64_t bits;
} element;

element element_load(tn_dtype dtype, const char *data, int64_t index);
/* Rounds a float to its type, and wraps an integer. */
void element_store(tn_dtype dtype, char *data, int64_t index, element value);
element element_convert(element value, tn_dtype from, tn_dtype to);

/* An arithmetic or bitwise op, or a function. One with a single operand ignores `b`. */
element scalar_apply(tn_op op, tn_dtype dtype, element a, element b);
bool scalar_compare(tn_direction direction, tn_dtype dtype, element a, element b);
element scalar_combine(tn_combiner combiner, tn_dtype dtype, element total, element next);
element scalar_identity(tn_combiner combiner, tn_dtype dtype);

#endif
