/* The integer scalars of a counted loop's body that are known for every step before the loop runs:
 * its counters, and what is computed from them and from constants. */
#ifndef TENON_CORE_COMPILE_LOWER_INDUCTION_H
#define TENON_CORE_COMPILE_LOWER_INDUCTION_H

#include "core/graph/op.h"

/* In step i the value is `first + i * stride`. It never leaves its type, nor the range of an i32.
 */
typedef struct tn_induction {
    bool is_known;
    int64_t first;
    int64_t stride;
} tn_induction;

/* A table by the values of the body of a REPEAT with at least one step, which the graph owns. NULL
 * once the graph has failed. */
const tn_induction *tn_find_inductions(const tn_node *loop);

#endif
