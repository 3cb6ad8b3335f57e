/* A small Transformer with an encoder and a decoder, on packed batches. Its table of words, which
 * both embeds the decoder's inputs and scores its outputs, is sharded over the ranks. */
#ifndef TENON_EXAMPLES_SEQ2SEQ_MODEL_H
#define TENON_EXAMPLES_SEQ2SEQ_MODEL_H

#include <tenon/tenon.h>

/* The one parameter that differs between ranks. */
#define WORD_TABLE "words"

typedef struct model {
    tn_communicator *ranks;
    tn_shard_layout *layout;
    tn_store *weights;
} model;

/* Collective. Close it even after a failure. */
tn_status model_open(model *net, tn_device *device, tn_communicator *ranks);
void model_close(model *net);

tn_loss model_loss(model *net, const tn_batch_values *batch);
/* The likeliest next word after each of the decoder's cells. */
tn_value model_predict(model *net, const tn_batch_values *batch);

#endif
