/* Raising attention that is written as primitives, and its backward pass, to the fused op.
 *
 *   attention_scores.c   goes back from a softmax to a product, and reads the scale, biases and
 * masks attention_uses.c     follows all that is computed from the scores, to the products that end
 * it attention.c          asks the plugin, and records the op in the place of those products */
#ifndef TENON_CORE_COMPILE_REWRITE_ATTENTION_H
#define TENON_CORE_COMPILE_REWRITE_ATTENTION_H

#include "core/compile/rewrite/frame.h"
#include "core/compile/rewrite/pattern.h"

enum { TN_LONGEST_SCORING = 24, TN_MOST_MASKS = 8, TN_MOST_BIASES = 4, TN_MOST_ENDS = 8 };

/* The op's operands, and what it gives. The gradients are in the order of the operands. */
typedef enum tn_attention_piece {
    TN_PIECE_Q,
    TN_PIECE_K,
    TN_PIECE_V,
    TN_PIECE_BIAS,
    TN_PIECE_RESULT, /* or, as an operand, its gradient */
    TN_PIECES,
} tn_attention_piece;

typedef struct tn_condition {
    tn_framed source;
    bool is_negated;
} tn_condition;

typedef struct tn_bias_term {
    tn_framed source;
    double factor;
    tn_dtype dtype; /* in which it was added */
    bool is_late;   /* after a selection of -inf */
} tn_bias_term;

/* A node that is a multiple of the op's result, or of the gradient of a piece. */
typedef struct tn_attention_end {
    const tn_node *node;
    tn_attention_piece piece;
    tn_frame frame;
    double factor;
    bool is_safe;
} tn_attention_end;

/* All values are of the graph as it was recorded. */
typedef struct tn_attention_match {
    const tn_node *softmax; /* a SOFTMAX, or the EXP of one */
    /* From the product's result to the scores that the softmax takes. The last few, from
     * `first_final` on, differ only in their arrangement and type. */
    tn_framed scoring[TN_LONGEST_SCORING];
    size_t scoring_count;
    size_t first_final;

    int64_t counts[TN_OF_COLUMN];                 /* of each coordinate */
    int64_t widths[2];                            /* of the keys, and of the values */
    tn_frame batch, key_head, sharer, place, key; /* the digits that each of the op's axes has */

    tn_framed operands[TN_PIECES]; /* without a value if absent or not yet met */
    tn_dtype dtype;
    bool allows_tf32;
    double scale;
    tn_bias_term biases[TN_MOST_BIASES];
    size_t bias_count;
    tn_condition selections[TN_MOST_MASKS]; /* as the program has them */
    size_t selection_count;
    double fill;
    tn_condition masks[TN_MOST_MASKS]; /* what is left of them for the op's mask */
    size_t mask_count;
    bool is_causal;

    bool is_safe; /* as in PyTorch, scores that are all -inf get weights of 0 */
    tn_attention_end ends[TN_MOST_ENDS];
    size_t end_count;
} tn_attention_match;

/* One factor of a product, and the axes of the result that are its free ones. */
typedef struct tn_factor {
    tn_value value;
    tn_dims batch, free, contracting;
    tn_dims result_batch, result_free;
} tn_factor;

/* False unless the node is a DOT_GENERAL, or a MATMUL that broadcasts nothing, of floats. */
bool tn_read_product(const tn_node *node, tn_factor out_factors[2]);
int64_t tn_count_along(tn_type type, tn_dims axes);
/* The source of a factor whose free or contracting axes are columns. */
tn_framed tn_factor_source(const tn_factor *factor, tn_frame batch, tn_frame free,
                           tn_frame contracting);
/* The frame of the result of a view or a conversion. A broadcast may add only the keys. */
tn_frame tn_frame_after(const tn_attention_match *match, const tn_node *node,
                        const tn_frame *frame);
/* The condition of a SELECT under which it gives operand `kept`. */
tn_condition tn_condition_of(const tn_node *select, size_t kept, const tn_frame *frame);
/* Makes the match's type hold this one too. */
void tn_match_widen(tn_attention_match *match, tn_dtype dtype);

/* Fills in the match up to `is_causal`, but for the values. The keys are the product's operand
 * `key_side`. */
bool tn_match_scores(tn_attention_match *match, const tn_node *softmax, size_t key_side);
/* Fills in the rest. False if something else needs the scores or the weights. */
bool tn_match_uses(tn_attention_match *match, tn_rewriter *rewriter);

#endif
