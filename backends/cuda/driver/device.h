/* A GPU, with the one stream that all its work goes through. */
#ifndef TENON_BACKENDS_CUDA_DEVICE_H
#define TENON_BACKENDS_CUDA_DEVICE_H

#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/driver/library.h"
#include "backends/kit/pool.h"

#define TN_CUDA_ALIGNMENT 256

/* Optional paths. TENON_CUDA_DISABLE masks them by name. */
enum {
    TN_CUDA_DNN = 1 << 0,
    TN_CUDA_CONVOLUTION = 1 << 1,
    TN_CUDA_SORT = 1 << 2,
};

typedef struct tn_cuda_recorder tn_cuda_recorder;
typedef struct tn_cuda_plan tn_cuda_plan;

struct tn_backend_device {
    int32_t index;
    CUdevice handle;
    CUcontext context;
    CUstream stream;
    CUdeviceptr token; /* a byte that is freed to wait for other libraries; 0 until then */
    CUmemoryPool pool; /* NULL where the device has none */
    int architecture;  /* 90 for compute capability 9.0 */
    int shared_bytes;  /* the most that a workgroup can ask for */
    bool deterministic;
    uint32_t disabled;
    tn_cuda_target target;
    tn_dialect dialect;
    tn_cache *cache;
    tn_kernel_pool *kernels;
    tn_cuda_recorder *recorder; /* while launches are being recorded */
    tn_cuda_plan *plans;
    void *blas; /* the libraries' handles, made when first needed */
    void *dnn;
};

/* Makes the device's context current, and keeps the thread's calls from spoiling what another
 * library's stream is capturing. Leaving restores both and returns `code`. Pairs may nest. */
void tn_cuda_enter(tn_backend_device *device);
tn_code tn_cuda_leave(tn_code code);

/* A buffer is a device address. */
static inline uint64_t tn_cuda_address(tn_buffer buffer) {
    return (uint64_t)(uintptr_t)buffer;
}

static inline void *tn_cuda_pointer(const tn_view *view) {
    return (void *)(uintptr_t)(tn_cuda_address(view->buffer) + view->offset);
}

static inline void *tn_cuda_scratch(const tn_call *call, uint64_t offset) {
    return (void *)(uintptr_t)(tn_cuda_address(call->scratch) + call->scratch_offset + offset);
}

/* The slots of tn_backend. */
tn_code tn_cuda_count_devices(int32_t *out_count);
tn_code tn_cuda_describe(int32_t index, tn_device_info *out_info);
tn_code tn_cuda_open(int32_t index, const tn_open_options *options, tn_backend_device **out_device);
void tn_cuda_close(tn_backend_device *device);
tn_code tn_cuda_allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer);
void tn_cuda_free(tn_backend_device *device, tn_buffer buffer);
tn_code tn_cuda_copy_in(tn_backend_device *device, tn_buffer buffer, uint64_t offset,
                        const void *source, uint64_t bytes);
tn_code tn_cuda_copy_out(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                         uint64_t bytes);
tn_code tn_cuda_wait(tn_backend_device *device);

extern const tn_events_extension tn_cuda_events;
extern const tn_sharing_extension tn_cuda_sharing;
extern const tn_timer_extension tn_cuda_timer;

#endif
