/* Attention's quick kernels go wrong in two ways. A weight of 0 does not hide an infinity or a NaN
 * from a product, and beside huge scores the log-sum-exp is too coarse to give the weights again.
 * So an inspection follows them, and gives each key head of each batch row 16 bytes of verdicts.
 * Unless all are 0, a careful kernel then does each pass of that head again. */
#ifndef TENON_BACKENDS_KIT_INSPECTION_H
#define TENON_BACKENDS_KIT_INSPECTION_H

#include "backends/kit/attention.h"

enum { TN_FOLLOWER_THREADS = 128, TN_FOLLOWER_MOST_ARGUMENTS = TN_ATTENTION_ARGUMENTS + 5 };

/* A launch that follows the quick kernels. Heads must be at most 128 wide. */
typedef struct tn_attention_follower {
    const char *texts[2]; /* they follow what tn_attention_define_follower writes */
    int64_t workgroups;
    int64_t turns; /* at most how often a thread goes round a loop */
    int32_t argument_count;
    tn_argument arguments[TN_FOLLOWER_MOST_ARGUMENTS];
} tn_attention_follower;

uint64_t tn_inspection_verdict_bytes(const tn_attention_parts *parts);

/* A library's kernels are trusted less than the plugin's own. It has no more workgroups than an
 * inspected result has tiles of 64 rows. */
tn_attention_follower tn_attention_inspection(const tn_attention_plan *plan, bool follows_library);
/* A workgroup does 8 rows at a time, at most `most_rounds` times. */
tn_attention_follower tn_attention_careful_pass(const tn_attention_plan *plan,
                                                tn_attention_pass pass, int64_t most_rounds);

void tn_attention_define_follower(const tn_attention_plan *plan, tn_writer *definitions);

#endif
