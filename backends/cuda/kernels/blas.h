/* Products through cuBLASLt. */
#ifndef TENON_BACKENDS_CUDA_BLAS_H
#define TENON_BACKENDS_CUDA_BLAS_H

#include "backends/cuda/kernels/work.h"

/* Whether the library has a form for the types and strides of this PRODUCT. */
bool tn_blas_can_describe(const tn_call *call);
/* Whether it is a CONVOLUTION_FUSION that the library can run as a product with an epilogue. */
bool tn_blas_has_epilogue(const tn_call *call);
/* Takes a call for which either of those holds. Returns false, having added nothing, if the library
 * is missing or has no algorithm. */
bool tn_blas_add_product(tn_cuda_work *work, const tn_call *call);
void tn_blas_close(tn_backend_device *device);

#endif
