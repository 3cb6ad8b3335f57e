/* The library's side of CONVOLUTION. */
#ifndef TENON_BACKENDS_CUDA_CONVOLUTION_H
#define TENON_BACKENDS_CUDA_CONVOLUTION_H

#include "backends/cuda/kernels/work.h"
#include "backends/kit/convolution/kernels.h"

/* Takes the stages, or notes that memory ran out. */
void tn_cuda_add_templates(tn_cuda_work *work, tn_template *stages);

#if HAVE_CUDNN_GRAPH_H
/* Whether the library is there and may be used. It does not start it. */
bool tn_dnn_is_present(const tn_backend_device *device);
/* The same, and whether it is trusted with the call's types. */
bool tn_dnn_may_convolve(const tn_backend_device *device, const tn_call *call);
/* Returns false, having added nothing, if cuDNN is missing or has no engine for the call. */
bool tn_dnn_add_convolution(tn_cuda_work *work, const tn_call *call);
#else
#define tn_dnn_may_convolve(device, call) false
#define tn_dnn_add_convolution(work, call) false
#endif

#endif
