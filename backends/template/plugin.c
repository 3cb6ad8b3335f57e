/* The plugin's entry, its device and its memory. A port to real hardware starts here. */
#include "kernels.h"

#include <stdio.h>
#include <stdlib.h>

/* The dispatch table. The first row that supports a call gets it, so tuned kernels go on top. */
static const tn_kernel *const kernels[] = {
    &copy_kernel,    &iota_kernel,       &elementwise_kernel, &reduce_kernel,
    &product_kernel, &row_gather_kernel, &row_scatter_kernel,
};

static const tn_host *host;

/* Whatever one open device needs: a driver's context, a queue, compiled kernels. */
struct tn_backend_device {
    int32_t index;
};

static tn_code count_devices(int32_t *out_count) {
    *out_count = 1;
    return TN_OK;
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    snprintf(out_info->name, sizeof out_info->name, "Plain loops on the host");
    snprintf(out_info->driver, sizeof out_info->driver, "none");
    snprintf(out_info->uuid, sizeof out_info->uuid, "host-%d", index);
    out_info->rank = 10;
    out_info->dtypes = TN_ALL_DTYPES; /* f32, i32 and bool are enough to conform */
    out_info->alignment = 16;
    return TN_OK;
}

static tn_code open_device(int32_t index, const tn_open_options *options,
                           tn_backend_device **out_device) {
    (void)options;
    *out_device = calloc(1, sizeof **out_device);
    if (!*out_device) {
        return host->fail(TN_OUT_OF_MEMORY, "no memory for a device");
    }
    (*out_device)->index = index;
    return TN_OK;
}

static void close_device(tn_backend_device *device) {
    free(device);
}

static tn_code allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    *out_buffer = malloc(bytes);
    if (!*out_buffer) {
        return host->fail(TN_OUT_OF_MEMORY, "device %d cannot allocate %llu bytes", device->index,
                          (unsigned long long)bytes);
    }
    return TN_OK;
}

static void free_buffer(tn_backend_device *device, tn_buffer buffer) {
    (void)device;
    free(buffer);
}

static tn_code copy_in(tn_backend_device *device, tn_buffer buffer, uint64_t offset,
                       const void *source, uint64_t bytes) {
    (void)device;
    memcpy((char *)buffer + offset, source, bytes);
    return TN_OK;
}

static tn_code copy_out(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                        uint64_t bytes) {
    (void)device;
    memcpy(target, (const char *)buffer + offset, bytes);
    return TN_OK;
}

/* These kernels finish before `launch` returns, so there is nothing to wait for. */
static tn_code wait_until_idle(tn_backend_device *device) {
    (void)device;
    return TN_OK;
}

static const tn_backend backend = {
    .size = sizeof(tn_backend),
    .abi_major = TN_ABI_MAJOR,
    .abi_minor = TN_ABI_MINOR,
    .kernel_count = sizeof kernels / sizeof kernels[0],
    .kernels = kernels,
    .count_devices = count_devices,
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_buffer,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .wait = wait_until_idle,
};

const tn_backend *tenon_backend_entry(const tn_host *services) {
    host = services;
    return &backend;
}
