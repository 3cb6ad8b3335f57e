/* The op table: every family of definitions. */
#ifndef TENON_CORE_OPS_TABLE_H
#define TENON_CORE_OPS_TABLE_H

#include "core/graph/op.h"

/* Ends with NULL. */
extern const tn_op_family *const tn_op_families[];

/* NULL if there is none. */
const tn_op_def *tn_op_find(tn_op number);
const tn_op_def *tn_op_find_name(const char *name);

#endif
