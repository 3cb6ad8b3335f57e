/* The library's matrices are column-major, so a row-major result is computed as b' x a'. */
#include "backends/cuda/kernels/blas.h"

#include "backends/cuda/kernels/activation.h"

#include <cublasLt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define BLAS_FUNCTIONS(X)                                                                          \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtGetVersion)                                                                          \
    X(cublasLtMatmulDescInit_internal)                                                             \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatrixLayoutInit_internal)                                                           \
    X(cublasLtMatrixLayoutSetAttribute)                                                            \
    X(cublasLtMatmulPreferenceInit_internal)                                                       \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmul)

#define WORKSPACE_LIMIT (UINT64_C(32) << 20)
/* Below this many multiplications, measuring costs more than it could save. */
#define WORTH_MEASURING 1e8

enum { FIRST, SECOND, ADDEND, RESULT, MATRICES };
enum { MOST_CANDIDATES = 8, ROUNDS = 3 };

typedef struct blas_functions {
    BLAS_FUNCTIONS(TN_LIBRARY_POINTER)
} blas_functions;

/* A device uses the library that goes with its NVRTC. */
static blas_functions versions[TN_CUDA_TOOLKITS];

/* As it lies in memory. */
typedef struct matrix {
    int64_t rows;
    int64_t columns;
    int64_t leading;
    int64_t batch_stride;
    uint32_t alignment;
    bool transposed;
    tn_dtype dtype;
} matrix;

typedef struct product_form {
    matrix matrices[MATRICES];
    int32_t batch;
    bool swapped; /* the first matrix is b */
    bool has_bias;
    bool has_addend;
    tn_activation activation;
    bool tf32;
} product_form;

typedef struct blas_plan {
    tn_cuda_plan base;
    const blas_functions *blas;
    product_form form;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[MATRICES];
    int candidate_count; /* 1 once the choice is made */
    cublasLtMatmulHeuristicResult_t candidates[MOST_CANDIDATES];
} blas_plan;

/* ---- From views to matrices ---- */

/* `down` is the view's axis that runs down a column of the matrix that the product uses. */
static bool describe_matrix(const tn_view *view, int down, bool transposed, matrix *out_matrix) {
    int inner = transposed ? 3 - down : down;
    int outer = 3 - inner;
    *out_matrix = (matrix){
        .rows = view->shape[inner],
        .columns = view->shape[outer],
        .leading = view->shape[outer] == 1 ? view->shape[inner] : view->strides[outer],
        .batch_stride = view->shape[0] == 1 ? 0 : view->strides[0],
        .transposed = transposed,
        .dtype = view->dtype,
    };
    uint64_t multiples = (uint64_t)(out_matrix->leading | out_matrix->batch_stride);
    multiples = multiples * tn_dtype_size(view->dtype) | view->alignment | TN_CUDA_ALIGNMENT;
    out_matrix->alignment = (uint32_t)(multiples & -multiples);
    return (view->shape[inner] == 1 || view->strides[inner] == 1) && out_matrix->rows > 0 &&
           out_matrix->columns > 0 && out_matrix->columns <= INT32_MAX &&
           out_matrix->leading >= out_matrix->rows && out_matrix->leading <= INT32_MAX &&
           out_matrix->batch_stride >= 0;
}

static bool describe_factor(const tn_view *view, int down, matrix *out_matrix) {
    bool turned = view->shape[down] == 1 && view->strides[3 - down] == 1;
    return describe_matrix(view, down, turned, out_matrix) ||
           describe_matrix(view, down, !turned, out_matrix);
}

static bool is_bias(const tn_view *view, int down) {
    return view->dtype != TN_F64 && view->strides[down] == 1 && view->alignment >= 16 &&
           view->shape[3 - down] > 1 && view->strides[3 - down] == 0 &&
           (view->shape[0] == 1 || view->strides[0] == 0);
}

static bool describe_product(const tn_call *call, product_form *out_form) {
    const tn_view *result = call->results[0];
    *out_form =
        (product_form){.batch = (int32_t)result->shape[0],
                       .activation = call->op == TN_OP_CONVOLUTION_FUSION
                                         ? tn_activation_of(tn_call_body(call, "body"))
                                         : TN_NO_ACTIVATION,
                       .tf32 = tn_call_int(call, "tf32") && call->operands[0]->dtype == TN_F32};
    matrix *matrices = out_form->matrices;
    out_form->swapped = describe_matrix(result, 2, false, &matrices[RESULT]);
    int down = out_form->swapped ? 2 : 1;
    if (!tn_dtype_is_float(result->dtype) || result->shape[0] > INT32_MAX ||
        !describe_matrix(result, down, false, &matrices[RESULT]) ||
        !describe_factor(call->operands[out_form->swapped], down, &matrices[FIRST]) ||
        !describe_factor(call->operands[!out_form->swapped], down, &matrices[SECOND])) {
        return false;
    }
    matrices[ADDEND] = matrices[RESULT];
    if (call->operand_count < 3) {
        return true;
    }
    out_form->has_bias = is_bias(call->operands[2], down);
    out_form->has_addend = !out_form->has_bias;
    return out_form->has_bias || describe_matrix(call->operands[2], down, false, &matrices[ADDEND]);
}

bool tn_blas_can_describe(const tn_call *call) {
    product_form form;
    return describe_product(call, &form);
}

static bool has_axes(const tn_call *call, const char *name, const int64_t axes[3]) {
    int32_t count = 0;
    const int64_t *given = tn_call_ints(call, name, &count);
    return count == 3 && memcmp(given, axes, 3 * sizeof *axes) == 0;
}

/* The core offers a product as a convolution whose views are those of the product. */
static bool has_views_of_product(const tn_call *call) {
    static const int64_t rows_first[] = {1, 2, 0};
    return has_axes(call, "input_dimensions", rows_first) &&
           has_axes(call, "kernel_dimensions", (const int64_t[]){2, 1, 0}) &&
           has_axes(call, "output_dimensions", rows_first) && call->operands[0]->shape[0] == 1 &&
           call->operands[1]->shape[0] == 1 && call->results[0]->shape[0] == 1 &&
           tn_call_int(call, "padding_low") == 0 && tn_call_int(call, "feature_group_count") <= 1 &&
           tn_call_int(call, "batch_group_count") <= 1;
}

bool tn_blas_has_epilogue(const tn_call *call) {
    product_form form;
    bool fits = call->op == TN_OP_CONVOLUTION_FUSION && has_views_of_product(call) &&
                describe_product(call, &form) && form.activation != TN_NO_ACTIVATION &&
                call->results[0]->dtype != TN_F64 && !form.has_addend;
    for (int32_t i = 0; fits && i < call->operand_count; i++) {
        fits = call->operands[i]->dtype == call->results[0]->dtype;
    }
    /* Its fast kernels need this alignment. */
    for (int i = 0; fits && i < MATRICES; i++) {
        fits = form.matrices[i].alignment >= 16;
    }
    return fits;
}

static char *key_of(const blas_functions *blas, const product_form *form) {
    tn_writer key = {0};
    tn_write(&key, "cuBLASLt %zu: %d %d %d %d %d %d", blas->cublasLtGetVersion(), form->batch,
             form->swapped, form->has_bias, form->has_addend, form->activation, form->tf32);
    for (const matrix *next = form->matrices; next < form->matrices + MATRICES; next++) {
        tn_write(&key, "; %d %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %u %d", next->dtype,
                 next->rows, next->columns, next->leading, next->batch_stride, next->alignment,
                 next->transposed);
    }
    return tn_writer_finish(&key);
}

/* ---- Running ---- */

static cublasStatus_t multiply(tn_backend_device *device, const tn_call *call, blas_plan *plan,
                               int candidate, void *result) {
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    const product_form *form = &plan->form;
    bool wide = form->matrices[RESULT].dtype == TN_F64;
    const void *alpha = wide ? (const void *)&doubles[1] : &singles[1];
    const void *beta = wide ? (const void *)&doubles[form->has_addend] : &singles[form->has_addend];
    if (form->has_bias) {
        const void *bias = tn_cuda_pointer(call->operands[2]);
        plan->blas->cublasLtMatmulDescSetAttribute(
            &plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
    }
    uint64_t workspace = plan->base.scratch_bytes;
    return plan->blas->cublasLtMatmul(
        device->blas, &plan->operation, alpha, tn_cuda_pointer(call->operands[form->swapped]),
        &plan->layouts[FIRST], tn_cuda_pointer(call->operands[!form->swapped]),
        &plan->layouts[SECOND], beta,
        form->has_addend ? tn_cuda_pointer(call->operands[2]) : result, &plan->layouts[ADDEND],
        result, &plan->layouts[RESULT], &plan->candidates[candidate].algo,
        workspace ? tn_cuda_scratch(call, 0) : NULL, workspace, device->stream);
}

static double time_candidate(tn_backend_device *device, const tn_call *call, blas_plan *plan,
                             int candidate, void *result) {
    void *start = NULL;
    void *stop = NULL;
    double seconds = INFINITY;
    /* The first run keeps the device busy while the host submits the second. */
    bool timed =
        !multiply(device, call, plan, candidate, result) && !tn_cuda_timer.record(device, &start) &&
        !multiply(device, call, plan, candidate, result) && !tn_cuda_timer.record(device, &stop) &&
        !tn_cuda_timer.elapsed(device, start, stop, &seconds);
    if (start) {
        tn_cuda_timer.release(device, start);
    }
    if (stop) {
        tn_cuda_timer.release(device, stop);
    }
    return timed ? seconds : INFINITY;
}

/* The candidates take turns, because the clock falls as the chip warms. */
static int find_fastest(tn_backend_device *device, const tn_call *call, blas_plan *plan,
                        void *result) {
    double totals[MOST_CANDIDATES] = {0};
    int best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double bound = 1.15 * totals[best];
        for (int i = 0; i < plan->candidate_count; i++) {
            totals[i] +=
                totals[i] > bound ? INFINITY : time_candidate(device, call, plan, i, result);
        }
        for (int i = 0; i < plan->candidate_count; i++) {
            best = totals[i] < totals[best] ? i : best;
        }
    }
    tn_cuda_host->log(TN_LOG_DEBUG, "%s: candidate %d of %d takes %.1f us, the first %.1f us",
                      plan->base.key, best, plan->candidate_count, 1e6 * totals[best] / ROUNDS,
                      1e6 * totals[0] / ROUNDS);
    return best;
}

/* Measures on the call's own data. A result that replaces its addend needs a stand-in. */
static void choose_algorithm(tn_backend_device *device, const tn_call *call, blas_plan *plan) {
    const matrix *shape = &plan->form.matrices[RESULT];
    void *result = tn_cuda_pointer(call->results[0]);
    tn_buffer spare = NULL;
    if (plan->form.has_addend && result == tn_cuda_pointer(call->operands[2])) {
        int64_t count =
            (plan->form.batch - 1) * shape->batch_stride + shape->columns * shape->leading;
        tn_cuda_allocate(device, (uint64_t)count * tn_dtype_size(shape->dtype), &spare);
        result = spare;
    }
    if (result) {
        plan->candidates[0] = plan->candidates[find_fastest(device, call, plan, result)];
        tn_cache_store(device->cache, plan->base.key, &plan->candidates[0].algo,
                       sizeof plan->candidates[0].algo);
    }
    plan->candidate_count = 1;
    if (spare) {
        tn_cuda_free(device, spare);
    }
}

static tn_code run_plan(tn_backend_device *device, const tn_call *call, tn_cuda_plan *base) {
    blas_plan *plan = (blas_plan *)base;
    if (plan->candidate_count > 1 && !device->recorder) {
        choose_algorithm(device, call, plan);
    }
    cublasStatus_t status = multiply(device, call, plan, 0, tn_cuda_pointer(call->results[0]));
    if (status == CUBLAS_STATUS_SUCCESS) {
        return TN_OK;
    }
    return tn_cuda_host->fail(status == CUBLAS_STATUS_ALLOC_FAILED ? TN_OUT_OF_MEMORY : TN_INTERNAL,
                              "a product failed with status %d (%s)", (int)status, base->key);
}

/* ---- Planning ---- */

static cudaDataType_t type_of(tn_dtype dtype) {
    static const cudaDataType_t types[] = {[TN_F16] = CUDA_R_16F,
                                           [TN_BF16] = CUDA_R_16BF,
                                           [TN_F32] = CUDA_R_32F,
                                           [TN_F64] = CUDA_R_64F};
    return types[dtype];
}

static bool set_operation(blas_plan *plan, cublasLtMatmulDescAttributes_t name, int32_t value) {
    return !plan->blas->cublasLtMatmulDescSetAttribute(&plan->operation, name, &value,
                                                       sizeof value);
}

static bool describe_operation(blas_plan *plan) {
    const product_form *form = &plan->form;
    bool wide = form->matrices[RESULT].dtype == TN_F64;
    cublasComputeType_t single = form->tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    bool done =
        !plan->blas->cublasLtMatmulDescInit_internal(&plan->operation, sizeof plan->operation,
                                                     wide ? CUBLAS_COMPUTE_64F : single,
                                                     wide ? CUDA_R_64F : CUDA_R_32F) &&
        set_operation(plan, CUBLASLT_MATMUL_DESC_TRANSA, form->matrices[FIRST].transposed) &&
        set_operation(plan, CUBLASLT_MATMUL_DESC_TRANSB, form->matrices[SECOND].transposed);
    static const int32_t activations[] = {
        [TN_RELU] = CUBLASLT_EPILOGUE_RELU, [TN_TANH_GELU] = CUBLASLT_EPILOGUE_GELU};
    int32_t epilogue =
        (form->has_bias ? CUBLASLT_EPILOGUE_BIAS : 0) | activations[form->activation];
    done = done && (!epilogue || set_operation(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
    if (done && form->has_bias) {
        /* The heuristic goes by the pointer's alignment alone. */
        const void *bias = (const void *)(uintptr_t)16;
        done = !plan->blas->cublasLtMatmulDescSetAttribute(
            &plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
    }
    for (int i = 0; done && i < MATRICES; i++) {
        const matrix *next = &form->matrices[i];
        cublasLtMatrixLayout_t layout = &plan->layouts[i];
        done = !plan->blas->cublasLtMatrixLayoutInit_internal(layout, sizeof *layout,
                                                              type_of(next->dtype), next->rows,
                                                              next->columns, next->leading) &&
               !plan->blas->cublasLtMatrixLayoutSetAttribute(
                   layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &form->batch, sizeof form->batch) &&
               !plan->blas->cublasLtMatrixLayoutSetAttribute(
                   layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &next->batch_stride,
                   sizeof next->batch_stride);
    }
    return done;
}

static bool find_candidates(tn_backend_device *device, blas_plan *plan, int wanted) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[MATRICES] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    cublasLtMatmulPreferenceOpaque_t preference;
    const uint64_t workspace = WORKSPACE_LIMIT;
    /* The other schemes add partial sums in the result's type. */
    const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    bool done =
        !plan->blas->cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference) &&
        !plan->blas->cublasLtMatmulPreferenceSetAttribute(
            &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace) &&
        !plan->blas->cublasLtMatmulPreferenceSetAttribute(
            &preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes);
    for (int i = 0; done && i < MATRICES; i++) {
        done = !plan->blas->cublasLtMatmulPreferenceSetAttribute(
            &preference, alignments[i], &plan->form.matrices[i].alignment, sizeof(uint32_t));
    }
    return done &&
           !plan->blas->cublasLtMatmulAlgoGetHeuristic(
               device->blas, &plan->operation, &plan->layouts[FIRST], &plan->layouts[SECOND],
               &plan->layouts[ADDEND], &plan->layouts[RESULT], &preference, wanted,
               plan->candidates, &plan->candidate_count) &&
           plan->candidate_count > 0;
}

static void recall_choice(tn_backend_device *device, const char *key, blas_plan *plan) {
    size_t bytes = 0;
    void *algorithm = plan->candidate_count > 1 ? tn_cache_load(device->cache, key, &bytes) : NULL;
    for (int i = 0; bytes == sizeof(cublasLtMatmulAlgo_t) && i < plan->candidate_count; i++) {
        if (memcmp(algorithm, &plan->candidates[i].algo, bytes) == 0) {
            plan->candidates[0] = plan->candidates[i];
            plan->candidate_count = 1;
        }
    }
    free(algorithm);
}

static void destroy_plan(tn_cuda_plan *plan) {
    free(plan);
}

static bool add_new_plan(tn_cuda_work *work, const tn_call *call, const product_form *form,
                         const char *key) {
    blas_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        work->code = tn_cuda_out_of_memory();
        return true;
    }
    plan->base = (tn_cuda_plan){.run = run_plan, .destroy = destroy_plan};
    plan->blas = &versions[work->device->target.toolkit];
    plan->form = *form;
    double products = (double)tn_view_count(call->results[0]) * (double)call->operands[0]->shape[2];
    bool measures = products >= WORTH_MEASURING && !work->device->deterministic &&
                    !(call->flags & TN_CALL_EXTENTS_VARY);
    if (!describe_operation(plan) ||
        !find_candidates(work->device, plan, measures ? MOST_CANDIDATES : 1)) {
        free(plan);
        return false;
    }
    recall_choice(work->device, key, plan);
    for (int i = 0; i < plan->candidate_count; i++) {
        uint64_t bytes = plan->candidates[i].workspaceSize;
        plan->base.scratch_bytes =
            bytes > plan->base.scratch_bytes ? bytes : plan->base.scratch_bytes;
    }
    tn_cuda_add_plan(work, key, &plan->base);
    return true;
}

static bool start_library(tn_backend_device *device) {
    static const char *const names[] = {BLAS_FUNCTIONS(TN_LIBRARY_NAME) NULL};
    static tn_library libraries[] = TN_TOOLKIT_LIBRARIES("libcublasLt", names, versions);
    int toolkit = device->target.toolkit;
    const char *failure = tn_library_open(&libraries[toolkit]);
    cublasLtHandle_t handle = device->blas;
    if (!failure && !handle && versions[toolkit].cublasLtCreate(&handle) != CUBLAS_STATUS_SUCCESS) {
        failure = "it did not start";
    }
    if (failure) {
        tn_cuda_host->log(TN_LOG_WARNING, "a product will be slow without cuBLASLt: %s", failure);
        return false;
    }
    device->blas = handle;
    return true;
}

bool tn_blas_add_product(tn_cuda_work *work, const tn_call *call) {
    product_form form;
    if (!describe_product(call, &form) || !start_library(work->device)) {
        return false;
    }
    char *key = key_of(&versions[work->device->target.toolkit], &form);
    if (!key) {
        work->code = tn_cuda_out_of_memory();
        return true;
    }
    bool added = tn_cuda_find_plan(work, key) || add_new_plan(work, call, &form, key);
    free(key);
    return added;
}

void tn_blas_close(tn_backend_device *device) {
    if (device->blas) {
        versions[device->target.toolkit].cublasLtDestroy(device->blas);
    }
}
