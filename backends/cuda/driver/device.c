#include "backends/cuda/driver/device.h"
#include "backends/kit/features.h"

#include "backends/cuda/driver/kernels.h"
#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/blas.h"

#include <stdio.h>
#include <stdlib.h>

/* Freed memory beyond this goes back to the system at the next wait. */
#define POOL_RESERVE (UINT64_C(256) << 20)

static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode callers_mode;

void tn_cuda_enter(tn_backend_device *device) {
    tn_driver.cuCtxPushCurrent(device->context);
    if (depth++ == 0) {
        callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        tn_driver.cuThreadExchangeStreamCaptureMode(&callers_mode);
    }
}

tn_code tn_cuda_leave(tn_code code) {
    if (--depth == 0) {
        tn_driver.cuThreadExchangeStreamCaptureMode(&callers_mode);
    }
    CUcontext context;
    tn_driver.cuCtxPopCurrent(&context);
    return code;
}

tn_code tn_cuda_count_devices(int32_t *out_count) {
    tn_code code = tn_driver_start();
    int count = 0;
    code = code ? code : tn_driver_check(tn_driver.cuDeviceGetCount(&count), "listing devices");
    if (!code && count == 0) {
        return tn_cuda_host->fail(TN_UNAVAILABLE, "the NVIDIA driver lists no device");
    }
    *out_count = count;
    return code;
}

static tn_code find_device(int32_t index, CUdevice *out_handle) {
    tn_code code = tn_driver_start();
    return code ? code
                : tn_driver_check(tn_driver.cuDeviceGet(out_handle, index), "finding a device");
}

static int attribute_of(CUdevice handle, CUdevice_attribute attribute) {
    int value = 0;
    tn_driver.cuDeviceGetAttribute(&value, attribute, handle);
    return value;
}

static int architecture_of(CUdevice handle) {
    return 10 * attribute_of(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute_of(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

static int driver_version(void) {
    int version = 0;
    tn_driver.cuDriverGetVersion(&version);
    return version;
}

/* Fails with TN_UNAVAILABLE and the reason for a GPU on which no kernel could run. */
static tn_code find_usable_device(int32_t index, CUdevice *out_handle, tn_cuda_target *out_target) {
    tn_code code = find_device(index, out_handle);
    if (code) {
        return code;
    }
    char name[128] = "";
    tn_driver.cuDeviceGetName(name, sizeof name, *out_handle);
    if (attribute_of(*out_handle, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED) {
        return tn_cuda_host->fail(TN_UNAVAILABLE, "the compute mode of %s is \"prohibited\"", name);
    }
    return tn_nvrtc_choose(name, architecture_of(*out_handle), driver_version(), out_target);
}

/* As nvidia-smi writes it. */
static void write_uuid(const CUuuid *uuid, char *text) {
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text += sprintf(text, "%s%02x", dash ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
}

tn_code tn_cuda_describe(int32_t index, tn_device_info *out_info) {
    CUdevice handle = 0;
    tn_cuda_target target = {0};
    tn_code code = find_usable_device(index, &handle, &target);
    if (code) {
        return code;
    }
    CUuuid uuid = {0};
    size_t memory = 0;
    tn_driver.cuDeviceGetName(out_info->name, sizeof out_info->name, handle);
    tn_driver.cuDeviceGetUuid(&uuid, handle);
    tn_driver.cuDeviceTotalMem(&memory, handle);
    snprintf(out_info->driver, sizeof out_info->driver, "CUDA %.16s, %.64s",
             tn_cuda_version_text(driver_version()).text, tn_nvrtc_identity(target).text);
    write_uuid(&uuid, out_info->uuid);
    out_info->rank = 100;
    out_info->dtypes = TN_ALL_DTYPES;
    /* Only atomic additions and the weights in attention do. */
    out_info->flags = TN_DEVICE_FLUSHES_SUBNORMALS;
    out_info->alignment = TN_CUDA_ALIGNMENT;
    out_info->memory_bytes = memory;
    return TN_OK;
}

static void create_pool(tn_backend_device *device, int32_t index) {
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, index}};
    cuuint64_t reserve = POOL_RESERVE;
    if (tn_driver.cuMemPoolCreate(&device->pool, &properties) != CUDA_SUCCESS) {
        device->pool = NULL;
        return;
    }
    tn_driver.cuMemPoolSetAttribute(device->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &reserve);
}

static void open_cache(tn_backend_device *device, int32_t index, const char *directory) {
    tn_device_info info = {.size = sizeof info};
    tn_cuda_describe(index, &info);
    char context[640];
    snprintf(context, sizeof context, "%s; %s; " TN_CUDA_CONTRACTION_OPTION, info.name,
             info.driver);
    device->cache = tn_cache_open(directory, "cuda", context, TN_CACHE_DEFAULT_LIMIT);
}

static tn_code read_disabled(uint32_t *out_disabled) {
    static const char *const names[] = {"cudnn", "convolution", "sort", NULL};
    return tn_read_disabled(tn_cuda_host, "TENON_CUDA_DISABLE", names, out_disabled);
}

static tn_code start_device(tn_backend_device *device, int32_t index,
                            const tn_open_options *options) {
    tn_code code = read_disabled(&device->disabled);
    if (code) {
        return code;
    }
    CUdevice handle = device->handle;
    device->architecture = architecture_of(handle);
    device->shared_bytes =
        attribute_of(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    device->dialect =
        tn_cuda_dialect((uint32_t)attribute_of(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    device->deterministic = options->deterministic != 0;
    if (!device->deterministic) {
        device->dialect.atomic_dtypes =
            TN_DTYPE_BIT(TN_F32) | TN_DTYPE_BIT(TN_I32) | TN_DTYPE_BIT(TN_U32);
        device->dialect.adds_vectors = device->architecture >= 90;
    }
    create_pool(device, index);
    open_cache(device, index, options->cache_directory);
    device->kernels = tn_cuda_kernels_new(device, options->threads);
    if (!device->kernels) {
        return tn_cuda_out_of_memory();
    }
    return tn_driver_check(tn_driver.cuStreamCreate(&device->stream, CU_STREAM_NON_BLOCKING),
                           "creating a stream");
}

tn_code tn_cuda_open(int32_t index, const tn_open_options *options,
                     tn_backend_device **out_device) {
    CUdevice handle = 0;
    tn_cuda_target target = {0};
    tn_code code = find_usable_device(index, &handle, &target);
    if (code) {
        return code;
    }
    tn_backend_device *device = calloc(1, sizeof *device);
    if (!device) {
        return tn_cuda_out_of_memory();
    }
    device->index = index;
    device->handle = handle;
    device->target = target;
    code = tn_driver_check(tn_driver.cuDevicePrimaryCtxRetain(&device->context, handle),
                           "opening the device");
    if (code) {
        free(device);
        return code;
    }
    tn_cuda_enter(device);
    code = tn_cuda_leave(start_device(device, index, options));
    if (code) {
        tn_cuda_close(device);
        return code;
    }
    *out_device = device;
    return TN_OK;
}

void tn_cuda_close(tn_backend_device *device) {
    tn_cuda_enter(device);
    if (device->stream) {
        tn_driver.cuStreamSynchronize(device->stream);
        tn_blas_close(device);
        tn_dnn_close(device);
        tn_driver.cuStreamDestroy(device->stream);
    }
    tn_kernel_pool_free(device->kernels);
    if (device->token) {
        tn_driver.cuMemFree(device->token);
    }
    if (device->pool) {
        tn_driver.cuMemPoolDestroy(device->pool);
    }
    tn_cuda_leave(TN_OK);
    tn_driver.cuDevicePrimaryCtxRelease(device->handle);
    tn_cache_close(device->cache);
    free(device);
}

/* ---- Memory ---- */

tn_code tn_cuda_allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    CUdeviceptr address = 0;
    tn_cuda_enter(device);
    CUresult result = device->pool ? tn_driver.cuMemAllocFromPoolAsync(&address, bytes,
                                                                       device->pool, device->stream)
                                   : tn_driver.cuMemAlloc(&address, bytes);
    *out_buffer = (tn_buffer)(uintptr_t)address;
    /* A size beyond the address space counts as an invalid value. */
    result = result == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_OUT_OF_MEMORY : result;
    return tn_cuda_leave(tn_driver_check(result, "allocating memory"));
}

void tn_cuda_free(tn_backend_device *device, tn_buffer buffer) {
    tn_cuda_enter(device);
    if (device->pool) {
        tn_driver.cuMemFreeAsync(tn_cuda_address(buffer), device->stream);
    } else {
        tn_driver.cuStreamSynchronize(device->stream);
        tn_driver.cuMemFree(tn_cuda_address(buffer));
    }
    tn_cuda_leave(TN_OK);
}

tn_code tn_cuda_copy_in(tn_backend_device *device, tn_buffer buffer, uint64_t offset,
                        const void *source, uint64_t bytes) {
    tn_cuda_enter(device);
    CUresult result = tn_driver.cuMemcpyHtoDAsync(tn_cuda_address(buffer) + offset, source, bytes,
                                                  device->stream);
    /* The driver has staged ordinary memory by now, but reads page-locked memory later. */
    unsigned flags = 0;
    if (result == CUDA_SUCCESS &&
        tn_driver.cuMemHostGetFlags(&flags, (void *)source) == CUDA_SUCCESS) {
        result = tn_driver.cuStreamSynchronize(device->stream);
    }
    return tn_cuda_leave(tn_driver_check(result, "copying to the device"));
}

tn_code tn_cuda_copy_out(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                         uint64_t bytes) {
    tn_cuda_enter(device);
    CUresult result = tn_driver.cuMemcpyDtoHAsync(target, tn_cuda_address(buffer) + offset, bytes,
                                                  device->stream);
    result = result ? result : tn_driver.cuStreamSynchronize(device->stream);
    return tn_cuda_leave(tn_driver_check(result, "copying from the device"));
}

tn_code tn_cuda_wait(tn_backend_device *device) {
    tn_cuda_enter(device);
    return tn_cuda_leave(
        tn_driver_check(tn_driver.cuStreamSynchronize(device->stream), "running kernels"));
}

/* ---- Sharing. Libraries on the CUDA runtime use the primary context too. ---- */

static int32_t device_id(tn_backend_device *device) {
    return device->index;
}

/* The other libraries' streams are not known here, and synchronising the whole context spoils any
 * capture that is under way. Freeing memory from outside a pool also waits for every stream that is
 * running, and spoils none. The byte is allocated ahead, so that this works on a full device. */
static tn_code wait_for_others(tn_backend_device *device) {
    tn_cuda_enter(device);
    CUresult result = device->token ? CUDA_SUCCESS : tn_driver.cuMemAlloc(&device->token, 1);
    result = result ? result : tn_driver.cuMemFree(device->token);
    if (result != CUDA_SUCCESS || tn_driver.cuMemAlloc(&device->token, 1) != CUDA_SUCCESS) {
        device->token = 0;
    }
    return tn_cuda_leave(tn_driver_check(result, "waiting for all streams"));
}

const tn_sharing_extension tn_cuda_sharing = {.size = sizeof tn_cuda_sharing,
                                              .device_type = 2,
                                              .alignment = TN_CUDA_ALIGNMENT,
                                              .device_id = device_id,
                                              .wait_for_others = wait_for_others};

/* ---- Timers and events ---- */

static tn_code record_event(tn_backend_device *device, unsigned flags, void **out_event) {
    CUevent event = NULL;
    tn_cuda_enter(device);
    CUresult result = tn_driver.cuEventCreate(&event, flags);
    result = result ? result : tn_driver.cuEventRecord(event, device->stream);
    if (result != CUDA_SUCCESS && event) {
        tn_driver.cuEventDestroy(event);
        event = NULL;
    }
    *out_event = event;
    return tn_cuda_leave(tn_driver_check(result, "recording an event"));
}

static tn_code record_timed(tn_backend_device *device, void **out_event) {
    return record_event(device, CU_EVENT_DEFAULT, out_event);
}

static tn_code record_untimed(tn_backend_device *device, void **out_event) {
    return record_event(device, CU_EVENT_DISABLE_TIMING, out_event);
}

static tn_code query_event(tn_backend_device *device, void *event, int32_t *out_has_passed) {
    tn_cuda_enter(device);
    CUresult result = tn_driver.cuEventQuery(event);
    *out_has_passed = result == CUDA_SUCCESS;
    return tn_cuda_leave(
        result == CUDA_ERROR_NOT_READY ? TN_OK : tn_driver_check(result, "running kernels"));
}

/* Another thread may be recording on the stream. The event is no part of that capture, and entering
 * the device relaxes this thread's capture mode, so the wait is allowed. */
static tn_code wait_for_event(tn_backend_device *device, void *event) {
    tn_cuda_enter(device);
    return tn_cuda_leave(tn_driver_check(tn_driver.cuEventSynchronize(event), "running kernels"));
}

static tn_code measure_events(tn_backend_device *device, void *start, void *stop,
                              double *out_seconds) {
    float milliseconds = 0;
    tn_cuda_enter(device);
    CUresult result = tn_driver.cuEventSynchronize(start);
    result = result ? result : tn_driver.cuEventSynchronize(stop);
    result = result ? result : tn_driver.cuEventElapsedTime(&milliseconds, start, stop);
    *out_seconds = milliseconds * 1e-3;
    return tn_cuda_leave(tn_driver_check(result, "timing kernels"));
}

static void release_event(tn_backend_device *device, void *event) {
    tn_cuda_enter(device);
    tn_driver.cuEventDestroy(event);
    tn_cuda_leave(TN_OK);
}

const tn_timer_extension tn_cuda_timer = {.size = sizeof tn_cuda_timer,
                                          .record = record_timed,
                                          .elapsed = measure_events,
                                          .release = release_event};

const tn_events_extension tn_cuda_events = {.size = sizeof tn_cuda_events,
                                            .record = record_untimed,
                                            .query = query_event,
                                            .wait = wait_for_event,
                                            .release = release_event};
