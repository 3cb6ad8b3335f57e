/* Sorting on a GPU. tn_generate comes here for KEY_SORT and SORT.
 *
 * Rows that fit a workgroup's shared memory are merged there, many rows at once. Longer ones take a
 * radix sort if the order is a key's, and merges through memory if it is a comparator's. No
 * workgroup waits for another, and the result never depends on timing. */
#ifndef TENON_BACKENDS_KIT_SORT_SORT_H
#define TENON_BACKENDS_KIT_SORT_SORT_H

#include "backends/kit/generator.h"

/* These two act as tn_generator_supports and tn_generate do. */
bool tn_sort_supports(const tn_dialect *dialect, const tn_call *call);
bool tn_sort_generate(const tn_dialect *dialect, const tn_call *call, uint64_t *may_alias,
                      tn_generated *out_generated);

/* For a ROW_SCATTER that takes each row's updates in order, and has 1 to INT32_MAX of them. These
 * stages sort its indices. Scratch memory then starts with a u64 for each, in rising order, where
 * any outside the table has become its height. A u32 for each follows, with its update's number. */
bool tn_sort_scatter_indices(const tn_dialect *dialect, const tn_call *call,
                             tn_generated *out_generated);

#endif
