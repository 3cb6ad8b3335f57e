/* Ops across the ranks of a communicator.
 *
 * Every rank must record the same collectives in the same order, on operands of the same type, and
 * run its program when the others do. No pass drops, merges or reorders one, though tn_eval runs
 * just those that its value needs. A data error on any rank of such a run is an error on all of
 * them, and none changes a variable. So is a run that one rank cannot start.
 *
 * For derivatives, a value is either a rank's own or replicated: the same on all ranks and counted
 * once. The gradient of a replicated value is complete on every rank. */
#ifndef TENON_COLLECTIVE_H
#define TENON_COLLECTIVE_H

#include <tenon/communicator.h>
#include <tenon/loss.h>

TN_BEGIN_DECLARATIONS

/* The sum, maximum or minimum of the ranks' own values, replicated. */
TN_EXPORT tn_value tn_all_reduce(tn_value x, tn_combiner combiner, tn_communicator *communicator);
/* The ranks' own values joined along `axis` in rank order, replicated. */
TN_EXPORT tn_value tn_all_gather(tn_value x, int64_t axis, tn_communicator *communicator);
/* This rank's own part of the sum of the ranks' own values, which is cut evenly along `axis`. */
TN_EXPORT tn_value tn_reduce_scatter(tn_value x, int64_t axis, tn_communicator *communicator);
/* The own value of rank `root`, replicated. */
TN_EXPORT tn_value tn_broadcast_from(tn_value x, int32_t root, tn_communicator *communicator);
/* A replicated value as this rank's own. It moves nothing, but its gradient sums over the ranks.
 * Apply it wherever a replicated value meets a shard. */
TN_EXPORT tn_value tn_use_replicated(tn_value x, tn_communicator *communicator);

/* The loss over the tokens of all ranks, replicated. */
TN_EXPORT tn_loss tn_loss_all_reduce(tn_loss loss, tn_communicator *communicator);

TN_END_DECLARATIONS

#endif
