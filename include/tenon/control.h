/* Loops, branches, and extents that a run decides.
 *
 * Each function is called once, before the op returns, to record its body. On failure every result
 * is poisoned. A carried value keeps its type and shape from step to step. */
#ifndef TENON_CONTROL_H
#define TENON_CONTROL_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

/* While `condition` (carried values -> a bool scalar) holds, replaces the carried values with the
 * results of `body`. A loop that steps an integer by a constant between constant bounds becomes
 * tn_repeat. Any other has forward derivatives only. */
TN_EXPORT void tn_while(tn_function condition, tn_function body, void *context,
                        const tn_value *initial, size_t count, tn_value *out_results);

/* Applies `body` to the carried values `times` times. `times` is an extent. */
TN_EXPORT void tn_repeat(int64_t times, tn_function body, void *context, const tn_value *initial,
                         size_t count, tn_value *out_results);

typedef struct tn_scan_options {
    uint32_t size;
    bool reverse;   /* from the last entry to the first; outputs line up with the sequences */
    int64_t length; /* the number of steps, an extent, when there is no sequence */
} tn_scan_options;

/* A loop along the first axis of `sequences`. `body` maps the carried values and one entry of each
 * sequence to `result_count` values: the next carried values, then the step's outputs. The results
 * are the last carried values, then each output stacked along a new first axis. */
TN_EXPORT void tn_scan(tn_function body, void *context, const tn_value *initial,
                       size_t carried_count, const tn_value *sequences, size_t sequence_count,
                       const tn_scan_options *options, tn_value *out_results, size_t result_count);

/* Runs one of two functions on `arguments`, by a bool scalar. Their results agree in type. */
TN_EXPORT void tn_if(tn_value condition, tn_function on_true, tn_function on_false, void *context,
                     const tn_value *arguments, size_t argument_count, tn_value *out_results,
                     size_t result_count);
/* The same by an i32 scalar. An index out of range takes the last branch. */
TN_EXPORT void tn_case(tn_value index, const tn_function *branches, size_t branch_count,
                       void *context, const tn_value *arguments, size_t argument_count,
                       tn_value *out_results, size_t result_count);

/* The first `size` entries along `axis`. `size` is a scalar of any number type; it is rounded half
 * away from zero and clamped to the extent, and NaN or infinity is a data error. Unless `size` is a
 * constant, the result's extent is a new symbol. In a loop or a branch, such a size must be a value
 * from outside any body. */
TN_EXPORT tn_value tn_dynamic_truncate(tn_value x, tn_value size, int64_t axis);
/* `x` with zeros appended along `axis` up to the extent of `like` there, if that is more. Only the
 * shape of `like` is used. */
TN_EXPORT tn_value tn_pad_to_match(tn_value x, tn_value like, int64_t axis);
/* The extent of `axis` as an i64 scalar. */
TN_EXPORT tn_value tn_shape_of(tn_value x, int64_t axis);

TN_END_DECLARATIONS

#endif
