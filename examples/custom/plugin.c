/* The plugin "example": host memory and two kernels, one for a user's op and one for a role of a
 * composite. It has no others, so the rest of a program falls back to the reference. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/backend.h>

struct tn_backend_device {
    char unused;
};

static const tn_host *host;

/* ---- Kernels ---- */

static float *floats(const tn_view *view) {
    return (float *)((char *)view->buffer + view->offset);
}

static int32_t all_dense_f32(const tn_view *const *views, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        if (views[i]->dtype != TN_F32 || !tn_view_is_dense(views[i])) {
            return 0;
        }
    }
    return 1;
}

static int32_t supports_dense_f32(tn_backend_device *device, const tn_call *call) {
    (void)device;
    return all_dense_f32(call->operands, call->operand_count) &&
           all_dense_f32(call->results, call->result_count);
}

static tn_code launch_soft_clip(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const float *x = floats(call->operands[0]);
    float *y = floats(call->results[0]);
    float limit = (float)tn_call_real(call, "limit");
    for (int64_t i = 0, count = tn_view_count(call->results[0]); i < count; i++) {
        y[i] = x[i] / hypotf(1, x[i] / limit);
    }
    host->log(TN_LOG_INFO, "example: ran the kernel of %s", call->name);
    return TN_OK;
}

/* It gives the prediction's gradient only. Tenon decomposes any other request. */
static int32_t supports_mse_vjp(tn_backend_device *device, const tn_call *call) {
    return tn_call_int(call, "wanted") == 1 && supports_dense_f32(device, call);
}

/* The operands are the prediction, the target, the loss and its cotangent. */
static tn_code launch_mse_vjp(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    const float *prediction = floats(call->operands[0]);
    const float *target = floats(call->operands[1]);
    float *gradient = floats(call->results[0]);
    int64_t count = tn_view_count(call->results[0]);
    float scale = 2 * *floats(call->operands[3]) / (float)count;
    for (int64_t i = 0; i < count; i++) {
        gradient[i] = scale * (prediction[i] - target[i]);
    }
    host->log(TN_LOG_INFO, "example: ran the VJP kernel of %s", call->name);
    return TN_OK;
}

static const tn_kernel soft_clip_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_CUSTOM,
    .name = "example.soft_clip",
    .supports = supports_dense_f32,
    .launch = launch_soft_clip,
};

static const tn_kernel mse_vjp_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_MSE,
    .role = TN_ROLE_VJP,
    .supports = supports_mse_vjp,
    .launch = launch_mse_vjp,
};

/* ---- The device ---- */

static tn_code count_devices(int32_t *out_count) {
    *out_count = 1;
    return TN_OK;
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    (void)index;
    snprintf(out_info->name, sizeof(out_info->name), "Two example kernels");
    out_info->dtypes = TN_ALL_DTYPES;
    out_info->flags = TN_DEVICE_HOST_MEMORY;
    out_info->alignment = _Alignof(max_align_t);
    return TN_OK;
}

static tn_code open_device(int32_t index, const tn_open_options *options,
                           tn_backend_device **out_device) {
    (void)index;
    (void)options;
    static tn_backend_device device;
    *out_device = &device;
    return TN_OK;
}

static void close_device(tn_backend_device *device) {
    (void)device;
}

static tn_code allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    (void)device;
    *out_buffer = malloc(bytes);
    return *out_buffer ? TN_OK : host->fail(TN_OUT_OF_MEMORY, "out of host memory");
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

static tn_code wait_for_device(tn_backend_device *device) {
    (void)device;
    return TN_OK;
}

const tn_backend *tenon_backend_entry(const tn_host *services) {
    static const tn_kernel *const kernels[] = {&soft_clip_kernel, &mse_vjp_kernel};
    static const tn_backend backend = {
        .size = sizeof(tn_backend),
        .abi_major = TN_ABI_MAJOR,
        .abi_minor = TN_ABI_MINOR,
        .kernel_count = sizeof(kernels) / sizeof(kernels[0]),
        .kernels = kernels,
        .count_devices = count_devices,
        .describe = describe,
        .open = open_device,
        .close = close_device,
        .allocate = allocate,
        .free = free_buffer,
        .copy_in = copy_in,
        .copy_out = copy_out,
        .wait = wait_for_device,
    };
    host = services;
    return &backend;
}
