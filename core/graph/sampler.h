/* How an op's definition makes test cases. The conformance suite and the derivative tests each
 * supply a sampler, which picks the numbers and the data; the op's `sample` picks the form. Over
 * many draws it should reach every attribute and optional operand. */
#ifndef TENON_CORE_GRAPH_SAMPLER_H
#define TENON_CORE_GRAPH_SAMPLER_H

#include "core/graph/op.h"

/* Where an operand's elements lie. Zeroed, it allows any value of the type. */
typedef struct tn_domain {
    double low; /* equal bounds: no range */
    double high;
    bool strict; /* never outside the range, and no NaN or infinity, even to test corners */
} tn_domain;

struct tn_sampler {
    tn_graph *graph;
    tn_dtype dtype; /* the main element type, one of the op's `dtypes` */
    /* Uniform from `low` to `high`, both included. */
    int64_t (*integer)(tn_sampler *sampler, int64_t low, int64_t high);
    /* An extent of at least `least`. The sampler keeps the product of a case's draws moderate. */
    int64_t (*extent)(tn_sampler *sampler, int64_t least);
    /* An operand with data of the sampler's choice, perhaps as a strided view. */
    tn_value (*operand)(tn_sampler *sampler, tn_type type, tn_domain domain);
    /* An integer or bool operand with these elements, known only at run time. */
    tn_value (*given)(tn_sampler *sampler, tn_type type, const int64_t *elements);
};

/* A type of the sampler's element type with a rank from `min_rank` to `max_rank` and extents of at
 * least `least`. The graph owns the shape. */
tn_type tn_sample_type(tn_sampler *sampler, int32_t min_rank, int32_t max_rank, int64_t least);
/* Fills `out_order` with a random order of 0 to `count` - 1. */
void tn_sample_permutation(tn_sampler *sampler, int32_t count, int64_t *out_order);

#endif
