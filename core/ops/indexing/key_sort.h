/* Sorting the last axis by one key in a stated order, which needs no comparator. */
#ifndef TENON_CORE_OPS_INDEXING_KEY_SORT_H
#define TENON_CORE_OPS_INDEXING_KEY_SORT_H

#include "core/graph/op.h"

typedef struct tn_key_order {
    bool descends;
    bool is_total; /* else NaNs are equal and the greatest, and the zeros are equal */
} tn_key_order;

typedef struct tn_key_sort {
    tn_key_order order;
    int64_t k; /* how many entries of each row are wanted; 0 for all */
    bool gives_keys;
    bool gives_places; /* then there is no payload */
    tn_value payload;  /* may be NULL */
} tn_key_sort;

/* What was not asked for is NULL. */
typedef struct tn_sorted {
    tn_value keys;
    tn_value carried; /* the payload, or the places */
} tn_sorted;

tn_sorted tn_sort_by_key(tn_value keys, tn_key_sort request);

/* Records whether `a` comes strictly before `b`. */
tn_value tn_key_precedes(tn_value a, tn_value b, tn_key_order order);

#endif
