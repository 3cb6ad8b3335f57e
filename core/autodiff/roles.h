/* Decomposing a node in any role. */
#ifndef TENON_CORE_AUTODIFF_ROLES_H
#define TENON_CORE_AUTODIFF_ROLES_H

#include "core/graph/op.h"

/* Records the decomposition of `node`, whose operands are visible from the current block of its
 * graph. False if it has none; a failure is left in the graph. */
bool tn_decompose(const tn_node *node, tn_value *out_results);

#endif
