/* The parts of an ATTENTION call, in any role that the plugin takes. */
#ifndef TENON_BACKENDS_CUDA_ATTENTION_H
#define TENON_BACKENDS_CUDA_ATTENTION_H

#include "backends/cuda/work.h"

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
    /* The optional operands, in order. */
    TN_MASK,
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

tn_attention_parts tn_attention_parts_of(const tn_call *call);

#if HAVE_CUDNN_GRAPH_H
/* Returns false, having added nothing, if cuDNN is missing or has no engine for the call. */
bool tn_dnn_add_attention(tn_cuda_work *work, const tn_call *call);
void tn_dnn_close(tn_backend_device *device);
#else
#define tn_dnn_add_attention(work, call) false
#define tn_dnn_close(device) (void)(device)
#endif

#endif
