/* One device of compute capability 9.0, whose work is done at once on the host. */
#include "tests/standin/standin.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MEMORY_BYTES ((size_t)8 << 30)
#define SUCCEED(name, ...)                                                                         \
    CUresult name(__VA_ARGS__) {                                                                   \
        return CUDA_SUCCESS;                                                                       \
    }

/* Few, so that small tensors get the schedules of large ones. */
enum { MULTIPROCESSORS = 4, MOST_DEPENDENCIES = 128 };

SUCCEED(cuInit, unsigned Flags)
SUCCEED(cuDeviceGetUuid, CUuuid *uuid, CUdevice dev)
SUCCEED(cuDevicePrimaryCtxRetain, CUcontext *pctx, CUdevice dev)
SUCCEED(cuDevicePrimaryCtxRelease, CUdevice dev)
SUCCEED(cuCtxPushCurrent, CUcontext ctx)
SUCCEED(cuCtxPopCurrent, CUcontext *pctx)
SUCCEED(cuCtxSynchronize, void)
SUCCEED(cuStreamDestroy, CUstream hStream)
SUCCEED(cuStreamSynchronize, CUstream hStream)
SUCCEED(cuMemPoolCreate, CUmemoryPool *pool, const CUmemPoolProps *poolProps)
SUCCEED(cuMemPoolDestroy, CUmemoryPool pool)
SUCCEED(cuMemPoolSetAttribute, CUmemoryPool pool, CUmemPool_attribute attr, void *value)
SUCCEED(cuFuncSetAttribute, CUfunction hfunc, CUfunction_attribute attrib, int value)
SUCCEED(cuEventSynchronize, CUevent hEvent)
SUCCEED(cuGraphDestroy, CUgraph hGraph)

CUresult cuDriverGetVersion(int *driverVersion) {
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    *pStr = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the stand-in";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    snprintf(name, (size_t)len, "stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    static const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = MULTIPROCESSORS,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 227 << 10};
    *pi = values[attrib];
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    *bytes = MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    static char stream;
    *phStream = (CUstream)&stream;
    return CUDA_SUCCESS;
}

/* ---- Memory, which starts as NaN ---- */

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    void *memory = NULL;
    if (bytesize > MEMORY_BYTES || posix_memalign(&memory, 256, bytesize) != 0) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *dptr = (uintptr_t)memset(memory, 0xff, bytesize);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    free((void *)(uintptr_t)dptr);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream) {
    return cuMemAlloc(dptr, bytesize);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) {
    return cuMemFree(dptr);
}

CUresult cuMemHostGetFlags(unsigned *pFlags, void *p) {
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
    memcpy((void *)(uintptr_t)dstDevice, srcHost, ByteCount);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    memcpy(dstHost, (const void *)(uintptr_t)srcDevice, ByteCount);
    return CUDA_SUCCESS;
}

/* ---- Events ---- */

struct CUevent_st {
    struct timespec time;
};

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    *phEvent = calloc(1, sizeof **phEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    free(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    clock_gettime(CLOCK_MONOTONIC, &hEvent->time);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    *pMilliseconds = 1e3f * (float)(hEnd->time.tv_sec - hStart->time.tv_sec) +
                     1e-6f * (float)(hEnd->time.tv_nsec - hStart->time.tv_nsec);
    return CUDA_SUCCESS;
}

/* ---- Graphs. A graph, and an executable one, is its newest node. ---- */

struct CUgraphNode_st {
    CUgraphNode previous;
    size_t dependency_count;
    CUgraphNode dependencies[MOST_DEPENDENCIES];
    bool done;
    void (*run)(const void *data);
    _Alignas(16) char data[];
};

static _Thread_local struct {
    bool active;
    CUgraphNode newest;
    size_t dependency_count;
    CUgraphNode dependencies[MOST_DEPENDENCIES];
} capture;

void standin_submit(void (*run)(const void *data), const void *data, size_t bytes) {
    if (!capture.active) {
        run(data);
        return;
    }
    CUgraphNode node = calloc(1, sizeof *node + bytes);
    node->previous = capture.newest;
    node->dependency_count = capture.dependency_count;
    node->run = run;
    memcpy(node->dependencies, capture.dependencies, sizeof node->dependencies);
    memcpy(node->data, data, bytes);
    capture.newest = node;
    capture.dependencies[0] = node;
    capture.dependency_count = 1;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    memset(&capture, 0, sizeof capture);
    capture.active = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    capture.active = false;
    *phGraph = (CUgraph)capture.newest;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                cuuint64_t *id_out, CUgraph *graph_out,
                                const CUgraphNode **dependencies_out,
                                const CUgraphEdgeData **edgeData_out, size_t *numDependencies_out) {
    *dependencies_out = capture.dependencies;
    *numDependencies_out = capture.dependency_count;
    return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream hStream, CUgraphNode *dependencies,
                                           const CUgraphEdgeData *dependencyData,
                                           size_t numDependencies, unsigned flags) {
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) {
        capture.dependency_count = 0;
    }
    for (size_t i = 0; i < numDependencies; i++) {
        capture.dependencies[capture.dependency_count++] = dependencies[i];
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
    *phGraphExec = (CUgraphExec)hGraph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec hGraphExec, CUgraph hGraph,
                           CUgraphExecUpdateResultInfo *resultInfo) {
    return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
}

static void run_node(CUgraphNode node) {
    if (node->done) {
        return;
    }
    for (size_t i = 0; i < node->dependency_count; i++) {
        run_node(node->dependencies[i]);
    }
    node->run(node->data);
    node->done = true;
}

/* The newest nodes run as early as their edges allow, so that a missing edge shows. */
CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    for (CUgraphNode node = (CUgraphNode)hGraphExec; node; node = node->previous) {
        node->done = false;
    }
    for (CUgraphNode node = (CUgraphNode)hGraphExec; node; node = node->previous) {
        run_node(node);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
    for (CUgraphNode node = (CUgraphNode)hGraphExec; node;) {
        CUgraphNode previous = node->previous;
        free(node);
        node = previous;
    }
    return CUDA_SUCCESS;
}

/* ---- Kernels ---- */

typedef struct kernel_launch {
    const standin_kernel *kernel;
    unsigned groups;
    unsigned threads;
    uint64_t words[512];
} kernel_launch;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    const uint64_t *header = image;
    char path[] = "/tmp/tenon-standin-XXXXXX";
    int file = mkstemp(path);
    bool written = write(file, &header[2], header[0]) == (ssize_t)header[0];
    close(file);
    void *library = written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(path);
    if (!library) {
        return CUDA_ERROR_INVALID_IMAGE;
    }
    standin_kernel *kernel = malloc(sizeof *kernel);
    *kernel = (standin_kernel){.library = library,
                               .current = dlsym(library, "standin_current"),
                               .run = (void (*)(const void *))dlsym(library, "standin_run"),
                               .argument_bytes =
                                   *(const size_t *)dlsym(library, "standin_argument_bytes"),
                               .waits = (int)header[1]};
    *module = (CUmodule)kernel;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
    dlclose(((standin_kernel *)hmod)->library);
    free(hmod);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    *hfunc = (CUfunction)hmod;
    return CUDA_SUCCESS;
}

static void run_launch(const void *data) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const kernel_launch *launch = data;
    pthread_mutex_lock(&lock);
    standin_run_kernel(launch->kernel, launch->groups, launch->threads, launch->words);
    pthread_mutex_unlock(&lock);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra) {
    kernel_launch launch = {(const standin_kernel *)f, config->gridDimX, config->blockDimX, {0}};
    if (launch.groups == 0 || launch.threads > 1024 || launch.threads % 32 != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    memcpy(launch.words, kernelParams[0], launch.kernel->argument_bytes);
    standin_submit(run_launch, &launch, sizeof launch);
    return CUDA_SUCCESS;
}
