/* Graphs of cuDNN's backend interface, over tensors of rank 4 or 5. */
#ifndef TENON_BACKENDS_CUDA_DNN_H
#define TENON_BACKENDS_CUDA_DNN_H

#include "backends/cuda/kernels/work.h"
#include "backends/kit/convolution.h"

#include <cudnn_graph.h>

typedef struct tn_dnn_graph tn_dnn_graph;

typedef struct tn_dnn_layout {
    cudnnDataType_t type;
    int64_t shape[5]; /* the last is 0 for rank 4 */
    int64_t strides[5];
} tn_dnn_layout;

typedef struct tn_dnn_tensor {
    cudnnBackendDescriptor_t descriptor;
    tn_dnn_layout layout;
} tn_dnn_tensor;

/* The version of the library, or 0 if it cannot be used. */
size_t tn_dnn_start(tn_backend_device *device);

/* Records the call's graph with the functions below. After a failure they do nothing. */
typedef void (*tn_dnn_builder)(tn_dnn_graph *graph, const tn_call *call);

/* `key` must determine the graph. Returns false, having added nothing, if no engine takes it. */
bool tn_dnn_add(tn_cuda_work *work, const tn_call *call, const char *key, tn_dnn_builder builder);

/* What a plan's engine must be like. */
typedef struct tn_dnn_demands {
    uint32_t unwanted_notes;  /* a bit for each numerical note that it must not have */
    uint32_t wanted_notes;    /* and for each that it must have */
    bool is_precompiled;      /* any other takes a second or more to build */
    bool rounds_once;         /* it adds no parts of a sum in the result's type */
    bool is_measured;         /* the first run times several, and keeps the fastest */
    uint64_t workspace_limit; /* 0 for none */
    uint64_t own_scratch;     /* bytes before the workspace, which are the caller's */
} tn_dnn_demands;

/* tn_dnn_add in two steps, for a caller that has found no plan with its key. The first gives NULL
 * if memory runs out, and the second takes the graph. */
tn_dnn_graph *tn_dnn_begin(tn_dnn_demands demands);
bool tn_dnn_finish(tn_cuda_work *work, tn_dnn_graph *graph, const char *key);

/* Row-major. */
tn_dnn_layout tn_dnn_dense(cudnnDataType_t type, const int64_t shape[4]);

/* A view of the call, scratch memory, a number, and a value that is never stored. */
tn_dnn_tensor tn_dnn_bound(tn_dnn_graph *graph, tn_dnn_layout layout, tn_argument argument);
tn_dnn_tensor tn_dnn_scratch(tn_dnn_graph *graph, tn_dnn_layout layout);
tn_dnn_tensor tn_dnn_number(tn_dnn_graph *graph, float value);
tn_dnn_tensor tn_dnn_virtual(tn_dnn_graph *graph, tn_dnn_layout layout);

/* Each returns `result`. Operands that an op does not have are NULL. */
tn_dnn_tensor tn_dnn_product(tn_dnn_graph *graph, tn_dnn_tensor a, tn_dnn_tensor b,
                             tn_dnn_tensor result);
tn_dnn_tensor tn_dnn_pointwise(tn_dnn_graph *graph, cudnnPointwiseMode_t mode, tn_dnn_tensor x,
                               const tn_dnn_tensor *other, const tn_dnn_tensor *condition,
                               tn_dnn_tensor result);
tn_dnn_tensor tn_dnn_index(tn_dnn_graph *graph, tn_dnn_tensor x, int64_t axis,
                           tn_dnn_tensor result);
tn_dnn_tensor tn_dnn_reduce(tn_dnn_graph *graph, cudnnReduceTensorOp_t reducer, tn_dnn_tensor x,
                            tn_dnn_tensor result);
tn_dnn_tensor tn_dnn_reshape(tn_dnn_graph *graph, tn_dnn_tensor x, tn_dnn_tensor result);

/* Writes one of the tensors, which are [outer, channels, spatial...] with 2 or 3 spatial axes. The
 * last of the windows belong to those. */
void tn_dnn_convolve(tn_dnn_graph *graph, const tn_dnn_tensor tensors[TN_CONVOLUTION_PARTS],
                     tn_convolution_part written,
                     const tn_convolution_window windows[TN_CONVOLUTION_SPATIAL]);

#endif
