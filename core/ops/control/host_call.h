/* Calls of the functions that tn_register_host_function has named. */
#ifndef TENON_CORE_OPS_CONTROL_HOST_CALL_H
#define TENON_CORE_OPS_CONTROL_HOST_CALL_H

#include "core/graph/op.h"

enum { TN_OP_HOST_CALL = TN_OP_LIMIT - 1 };

bool tn_host_function_exists(const char *target);

/* Records a call with results of these types, whose extents are known. NULL on failure. */
tn_node *tn_emit_host_call(tn_graph *graph, const char *target, const char *config,
                           const tn_value *operands, size_t operand_count,
                           const tn_type *const *results, size_t result_count);

#endif
