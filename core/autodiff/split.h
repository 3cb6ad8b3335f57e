/* The derivative of a loop's or a branch's body, split into a forward part that keeps residuals
 * and a linear part that uses them. */
#ifndef TENON_CORE_AUTODIFF_SPLIT_H
#define TENON_CORE_AUTODIFF_SPLIT_H

#include "core/autodiff/copy.h"

/* The graph owns all of it. */
typedef struct tn_split {
    const tn_block *body;
    /* (the body's parameters, a tangent per active one) -> its results, a tangent per active one */
    const tn_block *joint;
    bool *active_parameters;
    bool *active_results;
    /* The values of `joint` that the linear part needs and cannot cheaply make itself. */
    tn_value_vector residuals;
    bool *effects; /* by node of `joint`: the forward part must keep it */
} tn_split;

/* Differentiates `body` by the parameters that have a tangent; only whether each is NULL matters.
 * The first `carried` results become the first parameters again, so each such pair is active if
 * either is. False if the graph has failed. */
bool tn_split_body(tn_split *split, const tn_block *body, const tn_value *tangents, size_t carried);

/* Records the body's results and then `extra`, which are values of `joint`, with its effects. */
void tn_split_forward(const tn_split *split, const tn_value *arguments, const tn_value *extra,
                      size_t extra_count, tn_value *out_values);

/* Records a tangent per result, NULL for an inactive one, from a value per residual and a tangent
 * per parameter, of which the inactive are ignored. */
void tn_split_linear(const tn_split *split, const tn_value *residuals, const tn_value *tangents,
                     tn_value *out_tangents);

#endif
