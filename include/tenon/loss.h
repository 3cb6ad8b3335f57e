/* Classification and language-model losses. */
#ifndef TENON_LOSS_H
#define TENON_LOSS_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

/* A loss is a pair of scalars, so that batches of any sizes combine exactly. */
typedef struct tn_loss {
    tn_value sum;   /* over the counted tokens: f32, or f64 for f64 operands */
    tn_value count; /* of those tokens, in the labels' type */
} tn_loss;

/* sum / max(count, 1). */
TN_EXPORT tn_value tn_loss_mean(tn_loss loss);
/* The loss of both batches together. */
TN_EXPORT tn_loss tn_loss_add(tn_loss a, tn_loss b);
/* Any float scalar as a loss with a count of 1. */
TN_EXPORT tn_loss tn_loss_of(tn_value value);

#define TN_IGNORE_INDEX (-100)

typedef struct tn_loss_options {
    uint32_t size;
    bool has_ignore_index;  /* without it, an `ignore_index` of 0 means TN_IGNORE_INDEX */
    int64_t ignore_index;   /* a token with this label adds nothing */
    double label_smoothing; /* from 0 to 1 */
    int64_t vocabulary;     /* the real classes, if the later stored ones are padding */

    /* The rest is for the language-model losses alone. */
    tn_switch shift;     /* position t predicts labels[t + 1] unless this is TN_OFF */
    tn_value boundaries; /* of packed documents: integers from 0 to N that never fall */
    tn_value bias;       /* [stored], added to the logits */
    int64_t chunk;       /* the most tokens whose logits exist at once; 0 chooses */
    /* The scalar by which the mean will be multiplied before it is differentiated, such as
     * tn_optimizer_loss_scale. It changes no result, but keeps f16 gradients from underflowing. */
    tn_value loss_scale;
} tn_loss_options;

/* `logits` is [..., stored] and `labels` is [...], in i32 or i64. A label that is neither ignored
 * nor a real class is a data error. */
TN_EXPORT tn_loss tn_cross_entropy(tn_value logits, tn_value labels,
                                   const tn_loss_options *options);
/* Each token's loss, in the labels' shape; 0 where it is ignored. */
TN_EXPORT tn_value tn_cross_entropy_per_token(tn_value logits, tn_value labels,
                                              const tn_loss_options *options);

/* The cross-entropy of the logits hidden x weight^T, a chunk of tokens at a time. `hidden` is
 * [B, T, H] or [N, H], `weight` is [stored, H] and `labels` is [B, T] or [N]. For mixed precision,
 * an f32 weight and bias are rounded to the type of a 16-bit `hidden`. */
TN_EXPORT tn_loss tn_lm_loss(tn_value hidden, tn_value weight, tn_value labels,
                             const tn_loss_options *options);

TN_END_DECLARATIONS

#endif
