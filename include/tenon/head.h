/* The two ends of a language model when its vocabulary is shared out among ranks, and losses
 * through a projection of the caller's. Hidden states, ids and labels are the same on all ranks. */
#ifndef TENON_HEAD_H
#define TENON_HEAD_H

#include <tenon/collective.h>

TN_BEGIN_DECLARATIONS

/* Which classes each rank stores. It never changes, so any thread may use it. Graphs and programs
 * do not depend on it. */
typedef struct tn_shard_layout tn_shard_layout;

/* Collective. `widths` has each rank's number of stored classes, none of them 0, in rank order.
 * Classes from `vocabulary` on are padding, which may fill whole shards. Unless every rank gives
 * the same valid layout, it fails on all of them. */
TN_EXPORT TN_MUST_USE tn_status tn_shard_layout_new(tn_communicator *communicator,
                                                    const int64_t *widths, size_t count,
                                                    int64_t vocabulary,
                                                    tn_shard_layout **out_layout);
TN_EXPORT void tn_shard_layout_free(tn_shard_layout *layout);

/* This rank's first class, and how many it stores. */
TN_EXPORT int64_t tn_shard_layout_start(const tn_shard_layout *layout);
TN_EXPORT int64_t tn_shard_layout_width(const tn_shard_layout *layout);

/* Rows of the whole table for `ids` [...], replicated, from this rank's `shard` [width, H]. An id
 * that is not a real class is a data error. With a NULL layout it is tn_embedding. */
TN_EXPORT tn_value tn_sharded_embedding(tn_value shard, tn_value ids,
                                        const tn_shard_layout *layout);

/* Records this rank's logits [n, width] for a chunk of hidden `rows` [n, H]. It is called once. The
 * outside values that it uses get gradients; pass those that all ranks share through
 * tn_use_replicated. Each row's logits must depend on that row alone. */
typedef tn_value (*tn_projection)(tn_value rows, tn_communicator *communicator, void *context);

/* How hidden states become logits: by a weight or by a projection. */
typedef struct tn_head {
    uint32_t size;
    const tn_shard_layout *layout; /* NULL if this process has the whole vocabulary */
    tn_value weight;               /* [width, H] */
    tn_projection projection;
    void *context;
} tn_head;

/* tn_lm_loss with any head; the option `bias` is this rank's part. Every rank gets the whole loss,
 * the whole gradient of `hidden`, and the gradient of its own shard. */
TN_EXPORT tn_loss tn_head_loss(tn_value hidden, const tn_head *head, tn_value labels,
                               const tn_loss_options *options);

TN_END_DECLARATIONS

#endif
