/* Finding out what a body of comparisons does, however it is spelled.
 *
 * A body that only compares and selects can tell its arguments apart by their order alone, so a few
 * samples show all that it does. A sample is a double. For a float type, a size of
 * TN_SAMPLE_NAN or more stands for a NaN, which sorts by its sign and payload in the total order.
 */
#ifndef TENON_CORE_COMPILE_REWRITE_ORDERING_H
#define TENON_CORE_COMPILE_REWRITE_ORDERING_H

#include "core/graph/op.h"

#include <math.h>

enum { TN_SAMPLE_NAN = 100, TN_MOST_SAMPLED_VALUES = 256 };

typedef struct tn_samples {
    const double *at;
    size_t count;
} tn_samples;

/* Their pairs have every order that two values can have, with each other and with the constants
 * that a body may hold: bools, zeros and the usual NaN. */
tn_samples tn_samples_of(tn_dtype dtype);

static inline bool tn_sample_is_nan(double sample) {
    return fabs(sample) >= TN_SAMPLE_NAN;
}

/* Whether `a` comes before `b` in the total order. */
static inline bool tn_sample_precedes(double a, double b) {
    return a < b || (a == b && signbit(a) && !signbit(b));
}

/* A sample and the number of the op's input that it came from. */
typedef struct tn_sample {
    double number;
    int input;
} tn_sample;

/* Evaluates the body of a REDUCE or a SORT, with an argument for each declared parameter. False if
 * it does more than compare and select, or compares different inputs. */
bool tn_try_body(const tn_node *node, const tn_sample *arguments, tn_sample *out_results);
/* The same, but gives all values of the body by their ids, up to TN_MOST_SAMPLED_VALUES. */
bool tn_evaluate_body(const tn_node *node, const tn_sample *arguments, tn_sample *out_values);

/* Whether the node is a REVERSE of this axis and no other. */
bool tn_reverses_only(const tn_node *node, int64_t axis);
/* Whether the value counts 0, 1, 2... along `axis`, in integers of 32 bits or more. */
bool tn_counts_along(tn_value value, int64_t axis);

#endif
