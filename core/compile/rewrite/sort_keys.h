/* Reading a SORT's comparator as a list of keys, each with an order. */
#ifndef TENON_CORE_COMPILE_REWRITE_SORT_KEYS_H
#define TENON_CORE_COMPILE_REWRITE_SORT_KEYS_H

#include "core/ops/indexing/key_sort.h"

enum { TN_MOST_SORT_KEYS = 6, TN_MOST_SORT_INPUTS = 32 };

/* A key decides only where all earlier ones tie. */
typedef struct tn_sort_keys {
    size_t count;
    size_t inputs[TN_MOST_SORT_KEYS];
    tn_key_order orders[TN_MOST_SORT_KEYS];
} tn_sort_keys;

/* False if the comparator is anything else. A bare < or > on one float, which is how torch-mlir
 * writes PyTorch's sort, is no order once a NaN is there. It gets PyTorch's: NaN is the greatest.
 */
bool tn_find_sort_keys(const tn_node *sort, tn_sort_keys *out_keys);

#endif
