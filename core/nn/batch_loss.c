/* The loss of each kind of batch: its refusals, the caller's backbone, and then the head. */
#include "core/nn/batch.h"
#include "core/nn/layout.h"
#include "core/ops/composite.h"

typedef struct request {
    const char *name;
    tn_graph *graph;
    tn_batch_kind kind;
    tn_batch_values batch;
    tn_head head;
    tn_loss_options options;
} request;

/* Fails the graph and returns false. */
static bool refuse(const request *call, const tn_value *operands, size_t count,
                   const char *problem) {
    tn_graph_refuse(call->graph, call->name, operands, count, "%s", problem);
    return false;
}

static bool check_options(const request *call) {
    const tn_batch_values *batch = &call->batch;
    const tn_loss_options *options = &call->options;
    if (batch->kind != call->kind) {
        return refuse(call, TN_NONE, "the batch is of another kind");
    }
    if ((options->has_ignore_index || options->ignore_index != 0) &&
        options->ignore_index != batch->ignore_index) {
        tn_graph_refuse(call->graph, call->name, TN_NONE,
                        "the ignore index is %lld, but the batch was made with %lld",
                        (long long)options->ignore_index, (long long)batch->ignore_index);
        return false;
    }
    bool shifts = batch->alignment == TN_NEXT_TOKEN;
    if (!shifts && batch->alignment != TN_SAME_POSITION) {
        return refuse(call, TN_NONE, "the batch has no valid alignment");
    }
    if (tn_batch_has_encoder(call->kind) && (shifts || options->shift == TN_ON)) {
        return refuse(call, TN_NONE, "seq2seq labels are never shifted again");
    }
    if (options->shift == (shifts ? TN_OFF : TN_ON)) {
        return refuse(call, TN_NONE, "the shift disagrees with the batch's alignment");
    }
    if (options->boundaries && options->boundaries != batch->decoder.boundaries) {
        return refuse(call, TN_NONE, "the boundaries are not the batch's own");
    }
    return true;
}

static bool same_shape(const request *call, tn_value a, tn_value b) {
    return tn_shape_matches(call->graph, a->type, b->type);
}

static bool check_side(const request *call, const tn_batch_side *side, tn_value labels) {
    bool is_packed = tn_batch_is_packed(call->kind);
    tn_value extents = is_packed ? side->boundaries : side->mask;
    tn_value values[] = {side->ids, side->positions, extents, labels};
    size_t count = labels ? 4 : 3;
    if (!side->ids || !side->positions || !extents) {
        return refuse(call, TN_NONE,
                      is_packed ? "a side needs ids, positions and boundaries"
                                : "a side needs ids, positions and a mask");
    }
    tn_value poison;
    if (!tn_values_usable(call->name, values, count, &poison)) {
        return false;
    }
    if (side->ids->type.rank != (is_packed ? 1 : 2)) {
        return refuse(call, values, count,
                      is_packed ? "packed ids must be [N]" : "padded ids must be [B, T]");
    }
    if (!same_shape(call, side->ids, side->positions) ||
        (labels && !same_shape(call, side->ids, labels)) ||
        (!is_packed && !same_shape(call, side->ids, extents))) {
        return refuse(call, values, count, "the operands of one side differ in shape");
    }
    if (is_packed && (extents->type.rank != 1 || extents->type.shape[0] == 0)) {
        return refuse(call, values, count, "the boundaries must be [documents + 1]");
    }
    return true;
}

static bool check_sides(const request *call) {
    const tn_batch_values *batch = &call->batch;
    if (!batch->labels) {
        return refuse(call, TN_NONE, "the batch has no labels");
    }
    if (!check_side(call, &batch->decoder, batch->labels)) {
        return false;
    }
    if (!tn_batch_has_encoder(call->kind)) {
        return true;
    }
    if (!check_side(call, &batch->encoder, NULL)) {
        return false;
    }
    bool is_packed = tn_batch_is_packed(call->kind);
    tn_value encoder = is_packed ? batch->encoder.boundaries : batch->encoder.ids;
    tn_value decoder = is_packed ? batch->decoder.boundaries : batch->decoder.ids;
    if (!tn_extent_matches(call->graph, encoder->type.shape[0], decoder->type.shape[0])) {
        return refuse(call, TN_VALUES(encoder, decoder),
                      "the encoder and the decoder have different numbers of examples");
    }
    return true;
}

/* Compiling would find this too, but only among the variables that the backbone happens to use. */
static bool check_devices(const request *call) {
    const tn_batch_side *decoder = &call->batch.decoder;
    const tn_batch_side *encoder = &call->batch.encoder;
    const tn_value values[] = {
        call->batch.labels,  decoder->ids,      decoder->positions, decoder->mask,
        decoder->boundaries, encoder->ids,      encoder->positions, encoder->mask,
        encoder->boundaries, call->head.weight, call->options.bias,
    };
    const tn_device *first = NULL;
    for (size_t i = 0; i < TN_COUNT_OF(values); i++) {
        const tn_object *tensor = values[i] ? tn_node_object(values[i]->node, "tensor") : NULL;
        const tn_device *device = tensor ? tn_tensor_device((const tn_tensor *)tensor) : first;
        if (first && device != first) {
            tn_graph_refuse(call->graph, call->name, TN_NONE,
                            "the operands are on different devices, %s and %s",
                            tn_device_name(first), tn_device_name(device));
            return false;
        }
        first = device;
    }
    return true;
}

static tn_value run_backbone(const request *call, tn_backbone backbone, void *context) {
    const tn_batch_values *batch = &call->batch;
    if (call->kind == TN_PACKED_SEQ2SEQ) {
        tn_guard_boundaries(batch->encoder.boundaries, batch->encoder.ids->type.shape[0],
                            "tn_packed_seq2seq_loss: the encoder's boundaries must start at 0, end "
                            "at the number of tokens and never fall");
    }
    const tn_shard_layout *layout = call->head.layout;
    tn_value hidden = backbone(batch, layout ? layout->communicator : NULL, context);
    if (tn_value_rank(hidden) == 0 ||
        !tn_shape_matches(call->graph, tn_row_type(hidden->type, TN_I32), batch->labels->type)) {
        refuse(call, TN_VALUES(hidden, batch->labels),
               "the backbone must give a hidden row for each of the decoder's cells");
    }
    return hidden;
}

static tn_loss batch_loss(request call, const tn_batch_values *batch, tn_backbone backbone,
                          void *context, const tn_head *head, const tn_loss_options *options) {
    tn_status unsized_batch = TN_READ_OPTIONS(tn_batch_values, &call.batch, batch);
    tn_status unsized_head = TN_READ_OPTIONS(tn_head, &call.head, head);
    call.graph =
        tn_values_graph(TN_VALUES(call.batch.labels, call.batch.decoder.ids, call.head.weight));
    tn_graph_fail_with(call.graph, unsized_batch);
    tn_graph_fail_with(call.graph, unsized_head);
    tn_graph_fail_with(call.graph, TN_READ_OPTIONS(tn_loss_options, &call.options, options));
    tn_value hidden = NULL;
    if (!backbone) {
        refuse(&call, TN_NONE, "the backbone is NULL");
    } else if (check_options(&call) && check_sides(&call) && check_devices(&call)) {
        hidden = run_backbone(&call, backbone, context);
    }
    if (!hidden || tn_graph_failed(call.graph)) {
        tn_value poison = tn_result(call.graph, NULL, 0);
        return (tn_loss){poison, poison};
    }
    call.options.size = sizeof call.options;
    call.options.has_ignore_index = true;
    call.options.ignore_index = call.batch.ignore_index;
    call.options.shift = call.batch.alignment == TN_NEXT_TOKEN ? TN_ON : TN_OFF;
    call.options.boundaries = tn_batch_is_packed(call.kind) ? call.batch.decoder.boundaries : NULL;
    return tn_head_loss(hidden, head, call.batch.labels, &call.options);
}

tn_loss tn_padded_causal_loss(const tn_batch_values *batch, tn_backbone backbone, void *context,
                              const tn_head *head, const tn_loss_options *options) {
    request call = {.name = __func__, .kind = TN_PADDED_CAUSAL};
    return batch_loss(call, batch, backbone, context, head, options);
}

tn_loss tn_packed_causal_loss(const tn_batch_values *batch, tn_backbone backbone, void *context,
                              const tn_head *head, const tn_loss_options *options) {
    request call = {.name = __func__, .kind = TN_PACKED_CAUSAL};
    return batch_loss(call, batch, backbone, context, head, options);
}

tn_loss tn_padded_seq2seq_loss(const tn_batch_values *batch, tn_backbone backbone, void *context,
                               const tn_head *head, const tn_loss_options *options) {
    request call = {.name = __func__, .kind = TN_PADDED_SEQ2SEQ};
    return batch_loss(call, batch, backbone, context, head, options);
}

tn_loss tn_packed_seq2seq_loss(const tn_batch_values *batch, tn_backbone backbone, void *context,
                               const tn_head *head, const tn_loss_options *options) {
    request call = {.name = __func__, .kind = TN_PACKED_SEQ2SEQ};
    return batch_loss(call, batch, backbone, context, head, options);
}
