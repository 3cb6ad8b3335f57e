/* Forward mode. Tangents are recorded in the current block, and NULL is a zero. */
#ifndef TENON_CORE_AUTODIFF_LINEARIZE_H
#define TENON_CORE_AUTODIFF_LINEARIZE_H

#include "core/autodiff/copy.h"

/* The tangents of `outputs`, given those of `inputs`. All are values of the current block or of one
 * around it. Only nodes from the first input to the last output are visited. */
void tn_linearize(tn_graph *graph, const tn_value *outputs, size_t output_count,
                  const tn_value *inputs, size_t input_count, const tn_value *tangents,
                  tn_value *out_tangents);

/* The tangents of a body's results, given its parameters' and a copy that has those results. */
void tn_linearize_copy(const tn_body_copy *copy, const tn_value *tangents, tn_value *out_tangents);

/* Whether what a rule of `node` gave has this type. If not, fails the graph and names the rule. */
bool tn_rule_gave(const tn_node *node, const char *rule, tn_value value, tn_type type);

#endif
