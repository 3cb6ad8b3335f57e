/* What a GPU's kernels for ATTENTION and BIASED_ATTENTION have in common: the parts of a call in
 * the primal, forward or VJP role, the scratch memory, and the arguments that attention.cu names.
 */
#ifndef TENON_BACKENDS_KIT_ATTENTION_H
#define TENON_BACKENDS_KIT_ATTENTION_H

#include "backends/kit/generator.h"
#include "backends/kit/writer.h"

typedef enum tn_attention_part {
    /* [B, T, H, D] */
    TN_QUERIES,
    TN_KEYS,
    TN_VALUES,
    TN_ATTENDED,
    TN_SEED,
    TN_QUERY_GRADIENT,
    TN_KEY_GRADIENT,
    TN_VALUE_GRADIENT,
    /* [B, H, T] */
    TN_LOG_SUM,
    /* [B, H, Tq, Tk] */
    TN_MASK,
    TN_BIAS,
    TN_BIAS_GRADIENT,
    /* Vectors. */
    TN_OFFSETS,
    TN_KEY_LENGTHS,
    TN_QUERY_BOUNDARIES,
    TN_KEY_BOUNDARIES,
    TN_ATTENTION_PARTS,
} tn_attention_part;

/* An absent part has no view, and the value 0 as its argument. */
typedef struct tn_attention_parts {
    const tn_view *views[TN_ATTENTION_PARTS];
    tn_argument arguments[TN_ATTENTION_PARTS];
} tn_attention_parts;

static inline bool tn_is_attention(const tn_call *call) {
    return call->op == TN_OP_ATTENTION || call->op == TN_OP_BIASED_ATTENTION;
}

tn_attention_parts tn_attention_parts_of(const tn_call *call);

/* 0 for an absent view, and along an axis of one element. */
int64_t tn_attention_stride_bytes(const tn_view *view, int axis);

typedef enum tn_attention_pass {
    TN_FORWARD_PASS,
    TN_QUERY_PASS, /* the gradients of the queries and the bias, and a note on each query */
    TN_KEY_PASS,   /* the gradients of the keys and the values, from those notes */
} tn_attention_pass;

enum { TN_ATTENTION_ARGUMENTS = 73, TN_ATTENTION_NOTE_BYTES = 32 };

/* It points into itself, so it is never copied. */
typedef struct tn_attention_plan {
    const tn_call *call;
    tn_attention_parts parts;
    tn_attention_pass first_pass;
    tn_attention_pass last_pass;
    bool in_vectors; /* rows are whole, aligned runs of 16 bytes */
    /* So are the rows of the mask, the bias and its gradient, and keys are taken from the first on.
     */
    bool pairs_in_vectors;
    bool fills; /* the call has a `fill` */
    /* Huge scores are common under a bias or a fill, since that is how such programs hide a whole
     * row. The quick passes must then be sound for them. */
    bool surveys;
    /* Up to here, rounding the log-sum-exp changes a weight by less than 4e-6, or by an eighth of
     * a 16-bit rounding. */
    float largest_trusted;
    /* The quick passes leave out the later keys of a causal call, even with a fill. That is right
     * above this log-sum-exp, where their weights are 0. */
    float least_trusted;
    uint64_t verdicts; /* offsets into the scratch memory */
    uint64_t notes;
    uint64_t scratch_end;
    tn_view kept_log_sum;
    int64_t kept_layout[2][3];
} tn_attention_plan;

/* The plan's scratch memory starts at `scratch`, a multiple of 16. */
void tn_attention_plan_init(tn_attention_plan *out_plan, const tn_call *call, uint64_t scratch);
/* In the primal role, makes TN_LOG_SUM a dense part at this offset of the scratch memory. */
void tn_attention_keep_log_sum(tn_attention_plan *plan, uint64_t offset);

void tn_attention_list_arguments(const tn_attention_plan *plan,
                                 tn_argument out_arguments[TN_ATTENTION_ARGUMENTS]);
/* Writes attention.cu, after the definitions that it describes for a quick pass. */
void tn_attention_define(const tn_attention_plan *plan, tn_attention_pass pass,
                         tn_writer *definitions);

extern const char tn_attention_text[];

#endif
