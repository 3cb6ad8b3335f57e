/* Batches of examples for language models, and a loss for each kind of batch. */
#ifndef TENON_BATCH_H
#define TENON_BATCH_H

#include <tenon/head.h>

TN_BEGIN_DECLARATIONS

typedef int32_t tn_batch_kind;
enum {
    TN_PADDED_CAUSAL = 1,
    TN_PACKED_CAUSAL = 2,
    TN_PADDED_SEQ2SEQ = 3,
    TN_PACKED_SEQ2SEQ = 4,
};

/* Which label a position predicts. */
typedef int32_t tn_alignment;
enum {
    TN_NEXT_TOKEN = 1, /* the next one; a document's first label is then ignored */
    TN_SAME_POSITION = 2,
};

/* These two structs never grow. */
typedef struct tn_tokens {
    const int32_t *ids;
    size_t count;
} tn_tokens;

typedef struct tn_example {
    tn_tokens inputs; /* the decoder's; never empty */
    tn_tokens labels; /* one for each input: a class or the ignore index */
    tn_tokens source; /* the encoder's inputs, for seq2seq alone; may be empty */
} tn_example;

typedef struct tn_collate_options {
    uint32_t size;
    bool has_ignore_index; /* as in tn_loss_options */
    int32_t ignore_index;
    int32_t pad_id; /* the id in every cell that holds no token */
    bool pad_left;
    tn_alignment alignment; /* 0: TN_NEXT_TOKEN if causal; seq2seq is always TN_SAME_POSITION */
    int64_t length_limit;   /* an example with more tokens on a side is refused; 0 for none */
    /* Capacities give every batch one shape; 0 fits the examples, and more is refused. Tokens count
     * for each row when padded, and in all when packed. */
    int64_t token_capacity;
    int64_t source_capacity;
    int64_t document_capacity;
} tn_collate_options;

/* Tensors on one device. It never changes, so any thread may use it. */
typedef struct tn_batch tn_batch;

/* Never truncates, shifts or adds a token to an example. It refuses an empty batch and a negative
 * token. A packed batch with a token or source capacity has one more document, its last, which
 * holds the unused cells. */
TN_EXPORT TN_MUST_USE tn_status tn_collate(tn_device *device, tn_batch_kind kind,
                                           const tn_example *examples, size_t count,
                                           const tn_collate_options *options, tn_batch **out_batch);
TN_EXPORT void tn_batch_free(tn_batch *batch);

#define TN_MAX_BATCH_TENSORS 7

/* Gives the batch's tensors, borrowed and in the order of tn_batch_inputs, and returns how many. */
TN_EXPORT size_t tn_batch_tensors(const tn_batch *batch, tn_tensor **out_tensors);

/* Padded, its values are [B, T]; packed, they are [N]. All but the mask are i32. This struct never
 * grows. */
typedef struct tn_batch_side {
    tn_value ids;
    tn_value positions;  /* from 0 at each document's first token; 0 in unused cells */
    tn_value mask;       /* padded: true at tokens */
    tn_value boundaries; /* packed: [documents + 1] */
} tn_batch_side;

/* A batch in a graph. A caller with a data pipeline of their own may fill one in. */
typedef struct tn_batch_values {
    uint32_t size;
    tn_batch_kind kind;
    tn_alignment alignment;
    int64_t ignore_index;
    tn_value labels;
    tn_batch_side decoder;
    tn_batch_side encoder; /* for seq2seq alone */
} tn_batch_values;

/* Declares inputs for any batch of this one's shape. Set `out_values->size` first. */
TN_EXPORT void tn_batch_inputs(tn_graph *graph, const tn_batch *batch, tn_batch_values *out_values);
/* The same with this very batch, as variables. */
TN_EXPORT void tn_batch_variables(tn_graph *graph, const tn_batch *batch,
                                  tn_batch_values *out_values);

/* Records the model up to its last hidden states: [B, T, H] or [N, H], a row for each of the
 * decoder's cells. `communicator` is that of the head's layout, or NULL. */
typedef tn_value (*tn_backbone)(const tn_batch_values *batch, tn_communicator *communicator,
                                void *context);

/* Each checks a batch of its kind, calls `backbone` and then takes tn_head_loss. The batch decides
 * the ignore index, the shift and the boundaries; options that say otherwise are refused. */
TN_EXPORT tn_loss tn_padded_causal_loss(const tn_batch_values *batch, tn_backbone backbone,
                                        void *context, const tn_head *head,
                                        const tn_loss_options *options);
TN_EXPORT tn_loss tn_packed_causal_loss(const tn_batch_values *batch, tn_backbone backbone,
                                        void *context, const tn_head *head,
                                        const tn_loss_options *options);
TN_EXPORT tn_loss tn_padded_seq2seq_loss(const tn_batch_values *batch, tn_backbone backbone,
                                         void *context, const tn_head *head,
                                         const tn_loss_options *options);
TN_EXPORT tn_loss tn_packed_seq2seq_loss(const tn_batch_values *batch, tn_backbone backbone,
                                         void *context, const tn_head *head,
                                         const tn_loss_options *options);

TN_END_DECLARATIONS

#endif
