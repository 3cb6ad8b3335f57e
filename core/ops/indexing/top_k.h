/* Finding the first few entries of a row without sorting all of it. */
#ifndef TENON_CORE_OPS_INDEXING_TOP_K_H
#define TENON_CORE_OPS_INDEXING_TOP_K_H

#include "core/ops/indexing/key_sort.h"

/* Cuts long rows down to short ones, which it leaves to KEY_SORT. */
void tn_decompose_top_k(const tn_node *node, tn_value *out_results);

/* The places of the first `k` keys of the last axis in that order, without a KEY_SORT. The shape is
 * known, and k is above 0. */
tn_value tn_select_places(tn_value keys, tn_key_order order, int64_t k);

/* Values whose total order, from the greatest down, is that order of `x`. */
tn_value tn_greatest_first(tn_value x, tn_key_order order);

#endif
