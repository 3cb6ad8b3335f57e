/* cuBLASLt's product as its manual defines it, for f32 and f64. It has no algorithm for the rest.
 */
#include "tests/backends/standin/standin.h"

#include <cublasLt.h>
#include <cuda.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

typedef struct layout {
    cudaDataType type;
    int32_t batch;
    int64_t rows, columns, leading, batch_stride;
} layout;

typedef struct operation {
    int32_t transposed[2];
    const void *bias;
    int32_t epilogue;
} operation;

typedef struct product {
    operation options;
    double alpha, beta;
    layout layouts[4];
    const void *data[4];
} product;

#define SUCCEED(name, ...)                                                                         \
    cublasStatus_t name(__VA_ARGS__) {                                                             \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }

SUCCEED(cublasLtDestroy, cublasLtHandle_t lightHandle)
SUCCEED(cublasLtMatmulPreferenceInit_internal, cublasLtMatmulPreference_t pref, size_t size)
SUCCEED(cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreference_t pref,
        cublasLtMatmulPreferenceAttributes_t attr, const void *buf, size_t sizeInBytes)

/* The driver may be of the other version. */
#define DRIVER(name) ((__typeof__(name) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    int driver_version = 0;
    DRIVER(cuDriverGetVersion)(&driver_version);
    bool serves = DRIVER(standin_architecture)() >= STANDIN_OLDEST_GPU &&
                  driver_version / 1000 >= STANDIN_VERSION / 1000;
    return serves ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

size_t cublasLtGetVersion(void) {
    return STANDIN_VERSION;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
    memset(matmulDesc, 0, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    operation *options = (operation *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB) {
        memcpy(&options->transposed[attr == CUBLASLT_MATMUL_DESC_TRANSB], buf, sizeInBytes);
    } else if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE) {
        memcpy(&options->epilogue, buf, sizeInBytes);
    } else if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER) {
        memcpy(&options->bias, buf, sizeInBytes);
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    *(layout *)matLayout = (layout){type, 1, (int64_t)rows, (int64_t)cols, ld, 0};
    return ld >= (int64_t)rows ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    layout *matrix = (layout *)matLayout;
    bool count = attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
    memcpy(count ? (void *)&matrix->batch : &matrix->batch_stride, buf, sizeInBytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    cudaDataType type = ((const layout *)Adesc)->type;
    *returnAlgoCount = type == CUDA_R_32F || type == CUDA_R_64F ? 1 + (requestedAlgoCount > 1) : 0;
    memset(heuristicResultsArray, 0, (size_t)*returnAlgoCount * sizeof *heuristicResultsArray);
    return CUBLAS_STATUS_SUCCESS;
}

static double element(cudaDataType type, const void *data, int64_t index) {
    return type == CUDA_R_64F ? ((const double *)data)[index] : ((const float *)data)[index];
}

static int64_t place(const product *call, int matrix, int64_t batch, int64_t row, int64_t column) {
    const layout *shape = &call->layouts[matrix];
    bool transposed = matrix < 2 && call->options.transposed[matrix];
    return batch * shape->batch_stride +
           (transposed ? row * shape->leading + column : column * shape->leading + row);
}

static void compute(const product *call, int64_t batch, int64_t row, int64_t column) {
    cudaDataType type = call->layouts[0].type;
    int64_t depth = call->options.transposed[0] ? call->layouts[0].rows : call->layouts[0].columns;
    double sum = 0;
    for (int64_t k = 0; k < depth; k++) {
        sum += call->alpha * element(type, call->data[0], place(call, 0, batch, row, k)) *
               element(type, call->data[1], place(call, 1, batch, k, column));
    }
    if (call->beta != 0) {
        sum += call->beta * element(type, call->data[2], place(call, 2, batch, row, column));
    }
    sum += call->options.bias ? element(type, call->options.bias, row) : 0;
    sum = call->options.epilogue & CUBLASLT_EPILOGUE_RELU && sum <= 0 ? 0 : sum;
    if (type == CUDA_R_64F) {
        ((double *)call->data[3])[place(call, 3, batch, row, column)] = sum;
    } else {
        ((float *)call->data[3])[place(call, 3, batch, row, column)] = (float)sum;
    }
}

static void run_product(const void *data) {
    const product *call = data;
    const layout *result = &call->layouts[3];
    for (int64_t n = 0; n < result->batch * result->rows * result->columns; n++) {
        compute(call, n / result->rows / result->columns, n % result->rows,
                n / result->rows % result->columns);
    }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    cudaDataType type = ((const layout *)Adesc)->type;
    const product call = {*(const operation *)computeDesc,
                          element(type, alpha, 0),
                          element(type, beta, 0),
                          {*(layout *)Adesc, *(layout *)Bdesc, *(layout *)Cdesc, *(layout *)Ddesc},
                          {A, B, C, D}};
    DRIVER(standin_submit)(run_product, &call, sizeof call);
    return CUBLAS_STATUS_SUCCESS;
}
