/* What the files of the sort share. */
#ifndef TENON_BACKENDS_KIT_SORT_PROBLEM_H
#define TENON_BACKENDS_KIT_SORT_PROBLEM_H

#include "backends/kit/template.h"

enum { TN_SORT_THREADS = 256 };

/* An array of elements in memory. It is absent if `bytes` is 0. */
typedef struct tn_sort_array {
    tn_argument start;
    int32_t bytes;
} tn_sort_array;

/* The inputs are [rows / inner, length, inner], and the results have `kept` for `length`. */
typedef struct tn_sort_problem {
    const tn_call *call;
    int64_t rows;
    int64_t length;
    int64_t inner;
    int64_t kept;
    const tn_body *comparator; /* if not NULL, the call has all else */

    tn_dtype dtype; /* of the keys, once they are loaded */
    bool descends;
    bool is_total;
    tn_sort_array keys;
    tn_sort_array payload; /* without it, the places are carried */
    tn_sort_array sorted_keys;
    tn_sort_array carried;
    /* Unless `height` is 0, the keys are signed indices, which are limited to it. */
    int64_t height;
    int64_t index_stride;
} tn_sort_problem;

static inline int64_t tn_sort_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t tn_sort_shared_bytes(const tn_dialect *dialect) {
    return dialect->shared_bytes ? dialect->shared_bytes : 16 << 10;
}

static inline tn_argument tn_sort_result(int32_t index) {
    return (tn_argument){TN_ARGUMENT_RESULT, index, 0};
}

static inline tn_argument tn_sort_scratch(tn_template *stages, int64_t bytes) {
    return tn_template_scratch(stages, TN_U8, bytes).start;
}

/* ---- keys.c ---- */

/* Starts a stage's text with elements.cu. */
void tn_sort_begin_stage(tn_template *stages);
/* Defines the address NAME, and load_NAME(index) and store_NAME(index, x) for its elements. */
void tn_sort_define_array(tn_template *stages, const char *name, tn_sort_array array);
/* Defines KEY, a uint or a u64; load_key(index), which reads `keys`; and rank_of(KEY), whose
 * unsigned order is the one that is wanted. */
void tn_sort_define_keys(tn_template *stages, const tn_sort_problem *problem, tn_sort_array keys);
/* How many low bits of a rank can be set. */
int32_t tn_sort_rank_bits(const tn_sort_problem *problem);

/* ---- entries.c: what merge.cu moves, and how it compares that ---- */

bool tn_sort_can_compare(const tn_dialect *dialect, const tn_call *call);
/* Whether a copy of the comparator is so long that a kernel should have few. */
bool tn_sort_comparator_is_long(const tn_sort_problem *problem);
int32_t tn_sort_entry_words(const tn_sort_problem *problem);
/* Defines the types `entry` and `captures`, load_captures(captures) and precedes(a, b, captures).
 * It also defines load_entry(entry, index) if the stage `reads` the inputs, and
 * store_results(index, source index, place) if it `writes` the results. That leaves out the keys of
 * a sort by key, for which it defines the array SORTED if they are wanted. */
void tn_sort_define_entries(tn_template *stages, const tn_sort_problem *problem, bool reads,
                            bool writes);

/* ---- merge.c and radix.c ---- */

/* The longest row that one workgroup sorts; 0 if the entries are too wide for any. */
int64_t tn_sort_longest_tile(const tn_dialect *dialect, const tn_sort_problem *problem);
void tn_sort_add_merges(tn_template *stages, const tn_sort_problem *problem);
void tn_sort_add_radix_passes(tn_template *stages, const tn_sort_problem *problem);

#endif
