#include "examples/seq2seq/model.h"

#include "examples/seq2seq/numbers.h"

#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 64, HEADS = 4, DECODER_LAYERS = 2, NAME_LENGTH = 64 };

#define DEVIATION 0.2

/* Equal shards, so that their logits can be gathered; classes past the last word are padding. */
static tn_status share_out_words(model *net) {
    int32_t count = tn_communicator_count(net->ranks);
    int64_t *widths = calloc((size_t)count, sizeof *widths);
    for (int32_t rank = 0; widths && rank < count; rank++) {
        widths[rank] = (WORD_COUNT + count - 1) / count;
    }
    tn_status status =
        tn_shard_layout_new(net->ranks, widths, (size_t)count, WORD_COUNT, &net->layout);
    free(widths);
    return status;
}

/* Cuts this rank's rows from one random table, so that any number of ranks starts alike. */
static tn_status add_word_table(model *net, tn_device *device) {
    int64_t start = tn_shard_layout_start(net->layout);
    int64_t limit = start + tn_shard_layout_width(net->layout);
    tn_graph *graph = tn_graph_new();
    tn_value table = tn_random_normal(tn_random_key(graph, 1), TN_F32, TN_SHAPE(limit, WIDTH));
    tn_tensor *shard = NULL;
    tn_status status =
        tn_eval(device, tn_scale(tn_slice_axis(table, 0, start, limit), DEVIATION), &shard);
    status = status ? status : tn_store_put(net->weights, WORD_TABLE, shard);
    tn_tensor_release(shard);
    tn_graph_free(graph);
    return status;
}

tn_status model_open(model *net, tn_device *device, tn_communicator *ranks) {
    *net = (model){.ranks = ranks};
    TN_TRY(share_out_words(net));
    tn_status status = tn_store_new(device, &net->weights);
    return tn_communicator_agree(ranks, status ? status : add_word_table(net, device));
}

void model_close(model *net) {
    tn_store_free(net->weights);
    tn_shard_layout_free(net->layout);
}

static tn_value word_table(const model *net, tn_graph *graph) {
    return tn_store_variable(graph, net->weights, WORD_TABLE);
}

static tn_value look_up(model *net, const char *name, int64_t rows, tn_value ids) {
    return tn_embedding(tn_parameter(tn_value_graph(ids), net->weights, name, TN_SHAPE(rows, WIDTH),
                                     TN_INIT(.deviation = DEVIATION)),
                        ids);
}

static tn_value dense(model *net, const char *block, int layer, const char *part, tn_value x,
                      int64_t outputs) {
    char name[NAME_LENGTH];
    snprintf(name, sizeof name, "%s.%d.%s", block, layer, part);
    return tn_dense(net->weights, name, x, outputs);
}

static tn_value normalise(tn_value x) {
    return tn_rms_norm(x, NULL, 1e-5);
}

static tn_value heads(model *net, const char *block, int layer, const char *part, tn_value x) {
    return tn_reshape(dense(net, block, layer, part, x, WIDTH), TN_SHAPE(-1, HEADS, WIDTH / HEADS));
}

/* A NULL `memory` makes it self-attention. */
static tn_value attend(model *net, const char *block, int layer, tn_value x, tn_value memory,
                       const tn_attention_options *options) {
    tn_value normal = normalise(x);
    tn_value q = heads(net, block, layer, "query", normal);
    tn_value k = heads(net, block, layer, "key", memory ? memory : normal);
    tn_value v = heads(net, block, layer, "value", memory ? memory : normal);
    tn_value mixed = tn_reshape(tn_attention(q, k, v, options), TN_SHAPE(-1, WIDTH));
    return tn_add(x, dense(net, block, layer, "output", mixed, WIDTH));
}

static tn_value feed_forward(model *net, const char *block, int layer, tn_value x) {
    tn_value inner = tn_relu(dense(net, block, layer, "up", normalise(x), 4 * WIDTH));
    return tn_add(x, dense(net, block, layer, "down", inner, WIDTH));
}

static tn_value encode(model *net, const tn_batch_side *side) {
    tn_value x = look_up(net, "digits", 10, side->ids);
    x = tn_add(x, look_up(net, "places", MAX_DIGITS, side->positions));
    tn_attention_options within = {.size = sizeof within, .query_boundaries = side->boundaries};
    x = attend(net, "encoder", 0, x, NULL, &within);
    return normalise(feed_forward(net, "encoder", 0, x));
}

static tn_value backbone(const tn_batch_values *batch, tn_communicator *ranks, void *context) {
    (void)ranks;
    model *net = context;
    const tn_batch_side *side = &batch->decoder;
    tn_attention_options earlier = {
        .size = sizeof earlier,
        .causal = true,
        .query_boundaries = side->boundaries,
    };
    tn_attention_options across = {
        .size = sizeof across,
        .query_boundaries = side->boundaries,
        .key_boundaries = batch->encoder.boundaries,
    };
    tn_value memory = encode(net, &batch->encoder);
    tn_value x =
        tn_sharded_embedding(word_table(net, tn_value_graph(side->ids)), side->ids, net->layout);
    x = tn_add(x, look_up(net, "positions", MAX_WORDS, side->positions));
    for (int layer = 0; layer < DECODER_LAYERS; layer++) {
        x = attend(net, "decoder", layer, x, NULL, &earlier);
        x = attend(net, "cross", layer, x, memory, &across);
        x = feed_forward(net, "decoder", layer, x);
    }
    return normalise(x);
}

tn_loss model_loss(model *net, const tn_batch_values *batch) {
    tn_head head = {
        .size = sizeof head,
        .layout = net->layout,
        .weight = word_table(net, tn_value_graph(batch->labels)),
    };
    return tn_packed_seq2seq_loss(batch, backbone, net, &head, NULL);
}

tn_value model_predict(model *net, const tn_batch_values *batch) {
    tn_value hidden = backbone(batch, net->ranks, net);
    tn_value own = tn_linear(hidden, word_table(net, tn_value_graph(hidden)), NULL);
    return tn_argmax(tn_slice_axis(tn_all_gather(own, 1, net->ranks), 1, 0, WORD_COUNT), 1, false);
}
