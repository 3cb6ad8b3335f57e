/* Indexing, sorting, windows and convolution.
 *
 * Axes may be negative and then count from the end, except in tn_gather_dimensions and
 * tn_scatter_dimensions. In the structs, set `size` to the struct's size. A list there is a pointer
 * followed by its count, so in C `.offset_dims = TN_AXES(1, 2)` sets both. Indices have any integer
 * type. */
#ifndef TENON_INDEXING_H
#define TENON_INDEXING_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

/* ---- Reading and writing by index ---- */

/* The entries of `x` on `axis` that `indices` name; the indices' axes take that axis's place. An
 * index out of range is clamped. */
TN_EXPORT tn_value tn_take(tn_value x, tn_value indices, int64_t axis);
/* `indices` has the shape of `x` but for `axis`, and is the result's shape. Each element names a
 * place on that axis, clamped. */
TN_EXPORT tn_value tn_take_along_axis(tn_value x, tn_value indices, int64_t axis);
/* Rows of `table` [N, W] for `ids` [...], as [..., W]. An id outside [0, N) is a data error. */
TN_EXPORT tn_value tn_embedding(tn_value table, tn_value ids);

/* One integer scalar per axis gives the start, which is clamped so that the slice fits. */
TN_EXPORT tn_value tn_dynamic_slice(tn_value x, const tn_value *starts, size_t start_count,
                                    const int64_t *sizes, size_t size_count);
/* `x` with `update` at those starts. Assigned to the variable `x`, it writes only the slice. */
TN_EXPORT tn_value tn_dynamic_update_slice(tn_value x, tn_value update, const tn_value *starts,
                                           size_t start_count);

/* The dimension numbers of StableHLO's gather. */
typedef struct tn_gather_dimensions {
    uint32_t size;
    const int64_t *offset_dims;
    size_t offset_count;
    const int64_t *collapsed_slice_dims;
    size_t collapsed_count;
    const int64_t *operand_batching_dims;
    size_t operand_batching_count;
    const int64_t *start_indices_batching_dims;
    size_t indices_batching_count;
    const int64_t *start_index_map;
    size_t index_map_count;
    int64_t index_vector_dim;
} tn_gather_dimensions;

/* Starts are clamped so that each slice fits. */
TN_EXPORT tn_value tn_gather(tn_value x, tn_value indices, const tn_gather_dimensions *dimensions,
                             const int64_t *slice_sizes, size_t size_count);

/* The dimension numbers of StableHLO's scatter. */
typedef struct tn_scatter_dimensions {
    uint32_t size;
    const int64_t *update_window_dims;
    size_t window_count;
    const int64_t *inserted_window_dims;
    size_t inserted_count;
    const int64_t *input_batching_dims;
    size_t input_batching_count;
    const int64_t *scatter_indices_batching_dims;
    size_t indices_batching_count;
    const int64_t *scatter_dims_to_operand_dims;
    size_t index_map_count;
    int64_t index_vector_dim;
} tn_scatter_dimensions;

/* An element that falls outside `x` is dropped. Repeated indices all combine; with
 * TN_COMBINE_REPLACE the last one wins. */
TN_EXPORT tn_value tn_scatter(tn_value x, tn_value indices, tn_value updates,
                              const tn_scatter_dimensions *dimensions, tn_combiner combiner);
/* The same into `count` inputs of one shape. `combine` gets a scalar of each input, then one of
 * each update, and gives a scalar for each input. */
TN_EXPORT void tn_scatter_with(const tn_value *inputs, size_t count, tn_value indices,
                               const tn_value *updates, const tn_scatter_dimensions *dimensions,
                               tn_function combine, void *context, tn_value *out_results);

/* ---- Order ---- */

/* Stable. NaN counts as the largest number, and the two zeros as equal. */
TN_EXPORT tn_value tn_sort(tn_value x, int64_t axis, bool descending);
/* The i32 places from which tn_sort takes its elements. */
TN_EXPORT tn_value tn_argsort(tn_value x, int64_t axis, bool descending);
/* Sorts `count` inputs of one shape together. `before` gets two scalars of the first input, two of
 * the second and so on, and gives a bool: whether the left ones go strictly first. */
TN_EXPORT void tn_sort_with(const tn_value *inputs, size_t count, int64_t axis, tn_function before,
                            void *context, tn_value *out_results);
/* The `k` largest entries of the last axis in IEEE 754's total order, largest first, and the
 * earlier of equal ones first. `out_indices`, which may be NULL, gets their i32 places. */
TN_EXPORT tn_value tn_top_k(tn_value x, int64_t k, tn_value *out_indices);

/* Running sums and products that include the current element. */
TN_EXPORT tn_value tn_cumsum(tn_value x, int64_t axis);
TN_EXPORT tn_value tn_cumprod(tn_value x, int64_t axis);

/* Applies `function`, from a scalar of each input to one scalar, at every element. */
TN_EXPORT tn_value tn_map(const tn_value *inputs, size_t count, tn_function function,
                          void *context);

/* ---- Windows ---- */

/* A sliding window. Each list has `count` entries; NULL means ones, or no padding. */
typedef struct tn_window {
    uint32_t size;
    const int64_t *dimensions;
    size_t count;
    const int64_t *strides;
    const int64_t *padding_low;
    const int64_t *padding_high;
    const int64_t *base_dilations;
    const int64_t *window_dilations;
} tn_window;

/* Reduces each window, which has an entry for every axis. Padding holds the combiner's identity. */
TN_EXPORT tn_value tn_reduce_window(tn_value x, const tn_window *window, tn_combiner combiner);
/* The same for `count` inputs of one shape, padded with the scalars `initial`. `combine` is as in
 * tn_scatter_with; it must be associative, and `initial` its identity. */
TN_EXPORT void tn_reduce_window_with(const tn_value *inputs, const tn_value *initial, size_t count,
                                     const tn_window *window, tn_function combine, void *context,
                                     tn_value *out_results);
/* Picks an element of `x` in each window and combines that window's element of `source` into its
 * place in a result filled with the scalar `initial`. `select` gets the element picked so far and
 * the next one, and gives a bool: whether to keep the first. The window has no dilations. */
TN_EXPORT tn_value tn_select_and_scatter(tn_value x, tn_value source, tn_value initial,
                                         const tn_window *window, tn_function select, void *context,
                                         tn_combiner combiner);

/* Pooling over the last `window->count` axes. Here NULL strides are the window's dimensions. The
 * gradient of a maximum goes to the first of equal elements. An average leaves padding out. */
TN_EXPORT tn_value tn_max_pool(tn_value x, const tn_window *window);
TN_EXPORT tn_value tn_average_pool(tn_value x, const tn_window *window);

/* Lists have an entry per spatial axis; NULL means ones, no padding or no reversal. */
typedef struct tn_convolution_options {
    uint32_t size;
    const int64_t *strides;
    const int64_t *padding_low;
    const int64_t *padding_high;
    const int64_t *input_dilations; /* above 1 for a transposed convolution */
    const int64_t *kernel_dilations;
    const int64_t *reversed; /* nonzero flips the kernel on that axis */
    int64_t feature_groups;  /* 0 means 1, as for the next */
    int64_t batch_groups;
    /* Where the axes lie, with an entry per axis: batch, feature, spatial... for the input and the
     * output; output feature, input feature, spatial... for the kernel. NULL means that order. */
    const int64_t *input_axes;
    const int64_t *kernel_axes;
    const int64_t *output_axes;
    bool tf32;
} tn_convolution_options;

/* Cross-correlation, by default of [N, C, spatial...] with [O, C / groups, spatial...]. */
TN_EXPORT tn_value tn_convolution(tn_value x, tn_value kernel,
                                  const tn_convolution_options *options);

TN_END_DECLARATIONS

#endif
