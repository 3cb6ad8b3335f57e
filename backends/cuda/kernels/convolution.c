/* CONVOLUTION: the kit's direct kernel when groups are narrow, cuDNN for other large ones, and the
 * kit's implicit product for the rest. */
#include "backends/cuda/kernels/convolution.h"

#include "backends/cuda/kernels/blas.h"

enum { TENSOR_CORE_ARCHITECTURE = 80, FEW_TENSOR_CORE_TERMS = 96 };

static const char matrices_text[] = {
#include "backends/cuda/kernels/matrices.cu.inc"
};
static const char engine_text[] = {
#include "backends/cuda/kernels/convolution.cu.inc"
};

static const tn_convolution_engine tensor_cores = {
    .text = engine_text, .depth = 32, .least_columns = 32, .most_columns = 128, .run = 8};

/* A thread of the direct kernel goes through all terms in turn. */
static bool is_direct(const tn_call *call) {
    return tn_convolution_is_narrow(call) ||
           (tn_convolution_is_small(call) &&
            tn_convolution_terms(call) <= TN_CONVOLUTION_FEW_TERMS);
}

static int32_t supports_convolution(tn_backend_device *device, const tn_call *call) {
    tn_convolution_problem problem;
    if (device->disabled & TN_CUDA_CONVOLUTION || !tn_convolution_fits_kernels(call) ||
        tn_convolution_is_product(call)) {
        return false;
    }
    if (is_direct(call) || tn_convolution_is_small(call)) {
        return true;
    }
    /* The implicit product would multiply the zeros of a dilated input, which the core avoids. */
    return tn_view_is_dense(call->results[0]) && tn_convolution_parse(call, &problem) &&
           (problem.tensors[TN_IMAGE].operand == 0 || tn_dnn_may_convolve(device, call));
}

void tn_cuda_add_templates(tn_cuda_work *work, tn_template *stages) {
    tn_generated generated;
    tn_cuda_add_stages(work, tn_template_end(stages, &generated) ? &generated : NULL);
}

static bool has_tensor_cores(const tn_backend_device *device, const tn_call *call) {
    return call->operands[0]->dtype != TN_F32 && device->architecture >= TENSOR_CORE_ARCHITECTURE;
}

static void add_tiled(const tn_backend_device *device, const tn_call *call, tn_template *stages) {
    if (!has_tensor_cores(device, call)) {
        tn_convolution_add_tiled(stages, call, NULL);
        return;
    }
    tn_template_constant(stages, "BRAIN", call->operands[0]->dtype == TN_BF16);
    tn_write(&stages->definitions, "%s", matrices_text);
    tn_convolution_add_tiled(stages, call, &tensor_cores);
}

static bool suits_blas(const tn_call *call) {
    return !tn_convolution_is_small(call) && tn_blas_has_epilogue(call);
}

static int32_t supports_fusion(tn_backend_device *device, const tn_call *call) {
    if (device->disabled & TN_CUDA_CONVOLUTION ||
        !tn_convolution_fits_epilogue(&device->dialect, call)) {
        return false;
    }
    const int64_t few =
        has_tensor_cores(device, call) ? FEW_TENSOR_CORE_TERMS : TN_CONVOLUTION_FEW_TERMS;
    return tn_convolution_is_narrow(call) || suits_blas(call) ||
           (!tn_convolution_is_small(call) && tn_convolution_terms(call) <= few);
}

static void plan_convolution(tn_cuda_work *work, const tn_call *call) {
    if (suits_blas(call) && tn_blas_add_product(work, call)) {
        return;
    }
    tn_template stages = tn_template_begin(&work->device->dialect, call);
    if (is_direct(call)) {
        tn_convolution_add_direct(&stages, call);
    } else if (call->op == TN_OP_CONVOLUTION_FUSION || tn_convolution_is_small(call) ||
               !tn_dnn_add_convolution(work, call)) {
        add_tiled(work->device, call, &stages);
    }
    tn_cuda_add_templates(work, &stages);
}

TN_CUDA_ROW(tn_cuda_convolution, TN_OP_CONVOLUTION, TN_ROLE_PRIMAL, supports_convolution,
            plan_convolution);
TN_CUDA_ROW(tn_cuda_convolution_fusion, TN_OP_CONVOLUTION_FUSION, TN_ROLE_PRIMAL, supports_fusion,
            plan_convolution);
