/* Decomposing a node in any role, and differentiating a composite through its roles. */
#ifndef TENON_CORE_AUTODIFF_ROLES_H
#define TENON_CORE_AUTODIFF_ROLES_H

#include "core/graph/op.h"

/* Records the decomposition of `node`, whose operands are visible from the current block of its
 * graph. False if it has none; a failure is left in the graph. */
bool tn_decompose(const tn_node *node, tn_value *out_results);

/* The decomposition as a body with a parameter per operand, for tn_block_jvp and its kin. A NULL
 * `decompose` stands for tn_decompose. NULL if there is none or the graph has failed. */
const tn_block *tn_decomposition_body(const tn_node *node, tn_decomposition decompose);

/* The linearize rule of every composite's primal, that of its other roles, and the transpose rule
 * of its JVP role. */
void tn_linearize_composite(const tn_node *node, const tn_value *tangents, tn_value *out_tangents);
void tn_linearize_role(const tn_node *node, const tn_value *tangents, tn_value *out_tangents);
void tn_transpose_composite(const tn_node *node, const tn_value *cotangents,
                            tn_value *out_cotangents);

#endif
