/* The op table: every family of definitions. */
#ifndef TENON_CORE_OPS_TABLE_H
#define TENON_CORE_OPS_TABLE_H

#include "core/graph/op.h"

extern const tn_op_family tn_while_ops;
extern const tn_op_family tn_scan_ops;
extern const tn_op_family tn_case_ops;
extern const tn_op_family tn_checkpoint_ops;
extern const tn_op_family tn_custom_derivative_ops;
extern const tn_op_family tn_extent_ops;
extern const tn_op_family tn_flow_ops;
extern const tn_op_family tn_arithmetic_ops;
extern const tn_op_family tn_function_ops;
extern const tn_op_family tn_special_ops;
extern const tn_op_family tn_bit_ops;
extern const tn_op_family tn_conversion_ops;
extern const tn_op_family tn_shape_ops;
extern const tn_op_family tn_slice_ops;
extern const tn_op_family tn_reduce_ops;
extern const tn_op_family tn_scan_axis_ops;
extern const tn_op_family tn_dot_ops;
extern const tn_op_family tn_product_ops;
extern const tn_op_family tn_gather_ops;
extern const tn_op_family tn_scatter_ops;
extern const tn_op_family tn_sort_ops;
extern const tn_op_family tn_key_sort_ops;
extern const tn_op_family tn_map_ops;
extern const tn_op_family tn_window_ops;
extern const tn_op_family tn_convolution_ops;
extern const tn_op_family tn_activation_ops;
extern const tn_op_family tn_norm_ops;
extern const tn_op_family tn_rotary_ops;
extern const tn_op_family tn_attention_ops;
extern const tn_op_family tn_random_ops;
extern const tn_op_family tn_cross_entropy_ops;
extern const tn_op_family tn_lm_loss_ops;
extern const tn_op_family tn_chunked_ops;
extern const tn_op_family tn_collective_ops;

/* Ends with NULL. */
extern const tn_op_family *const tn_op_families[];

/* NULL if there is none. */
const tn_op_def *tn_op_find(tn_op number);
const tn_op_def *tn_op_find_name(const char *name);

#endif
