/* Flow matching and the regression losses. Operands are not empty and have one float type, which
 * is the type of the results; sums accumulate in f32 or wider. */
#ifndef TENON_FLOW_H
#define TENON_FLOW_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

typedef struct tn_flow_point {
    tn_value state;    /* clean + time * velocity */
    tn_value velocity; /* noise - clean */
} tn_flow_point;

/* The point at `time` on the line from `clean` to `noise`, which have one shape. If their rank is 2
 * or more and `time` is a vector of length 1 or of the first extent, it runs along the first axis.
 * Otherwise it broadcasts to them. */
TN_EXPORT tn_flow_point tn_linear_match(tn_value clean, tn_value noise, tn_value time);

/* state + velocity * delta_time, for equal shapes. `delta_time` is finite and may be negative. */
TN_EXPORT tn_value tn_euler_step(tn_value state, tn_value velocity, double delta_time);
/* The same by a scalar, so that one program serves every step size. One that is not finite is a
 * data error. */
TN_EXPORT tn_value tn_euler_step_by(tn_value state, tn_value velocity, tn_value delta_time);

/* sum(m * (prediction - target)^2) / max(sum(m), 1), where m is `mask` broadcast to the prediction.
 * Where m is 0, the term and its gradient are 0 whatever the operands hold. Only the prediction
 * gets a gradient. */
TN_EXPORT tn_value tn_masked_mse(tn_value prediction, tn_value target, tn_value mask);
/* The mean of (prediction - target)^2, for equal shapes. */
TN_EXPORT tn_value tn_mse(tn_value prediction, tn_value target);
/* The mean cross-entropy of logistic(logits) against probabilities of the same shape. */
TN_EXPORT tn_value tn_binary_cross_entropy(tn_value logits, tn_value targets);

TN_END_DECLARATIONS

#endif
