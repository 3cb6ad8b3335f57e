/* Ops that combine scalars with either the attribute `combiner` or the attribute `body`. */
#ifndef TENON_CORE_OPS_COMBINING_H
#define TENON_CORE_OPS_COMBINING_H

#include "core/ops/rules.h"

/* How many operands come before the captures. */
size_t tn_node_own_count(const tn_node *node);
/* The operands that the body `name` captures. */
const tn_value *tn_node_captures(const tn_node *node, const char *name);
/* The combiner that the node names, or that its body is; 0 for any other body. */
tn_combiner tn_node_combiner(const tn_node *node);

/* Arguments for the node's body `name`: room for its declared parameters, then its captures. NULL
 * on failure. */
tn_value *tn_node_arguments(const tn_node *node, const char *name);

/* Combines `count` tensors of one shape with as many others, element by element. The results may
 * replace either list. */
void tn_node_combine(const tn_node *node, const tn_value *accumulators, const tn_value *elements,
                     size_t count, tn_value *out_results);

/* The node has a combiner for its one input, or a body for its `count` inputs. */
bool tn_rule_combining(const tn_node *node, const tn_value *inputs, size_t count, bool may_replace);
/* The values have one shape. `what` names them. */
bool tn_rule_one_shape(const tn_node *node, const tn_value *values, size_t count, const char *what);

/* Records a user's function of scalars: `runs` runs of the values' element types, each type
 * `repeats` times. */
tn_block *tn_record_scalar_body(const tn_value *values, size_t count, size_t runs, size_t repeats,
                                size_t result_count, tn_function function, void *context);

/* For samplers: an associative, commutative and exact body for two inputs. */
void tn_sample_extremes(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                        void *context);

/* Stores the results of `node`, or poison for NULL. */
void tn_store_results(tn_graph *graph, const tn_node *node, size_t count, tn_value *out_results);

#endif
