/* The plugin `reference`: the meaning of every op, in plain loops on the host. */
#include "backends/cpu/reference/kernels.h"

#include <stdio.h>
#include <stdlib.h>

enum { ALIGNMENT = 64 };

static const tn_host *_Atomic host;

typedef struct op_entry {
    ref_kernel kernel;
    bool has_derivative; /* the kernel also serves the forward and VJP roles */
} op_entry;

/* Elementwise ops are not listed. */
static const op_entry ops[] = {
    [TN_OP_COPY] = {.kernel = ref_reshape},
    [TN_OP_IOTA] = {.kernel = ref_iota},
    [TN_OP_REDUCE_AXIS] = {.kernel = ref_reduce_axis},
    [TN_OP_PRODUCT] = {.kernel = ref_batched_product},
    [TN_OP_ROW_GATHER] = {.kernel = ref_row_gather},
    [TN_OP_ROW_SCATTER] = {.kernel = ref_row_scatter},
    [TN_OP_FUSION] = {.kernel = ref_fusion},
    [TN_OP_INDEXED_FUSION] = {.kernel = ref_fusion},
    [TN_OP_FUSION_BATCH] = {.kernel = ref_fusion_batch},
    [TN_OP_SCATTER_FUSION] = {.kernel = ref_scatter_fusion},
    [TN_OP_CONVOLUTION_FUSION] = {.kernel = ref_convolution_fusion},
    [TN_OP_SCAN_AXIS] = {.kernel = ref_scan_axis},
    [TN_OP_KEY_SORT] = {.kernel = ref_key_sort},
    [TN_OP_RESHAPE] = {.kernel = ref_reshape},
    [TN_OP_TRANSPOSE] = {.kernel = ref_transpose},
    [TN_OP_BROADCAST] = {.kernel = ref_broadcast_in_dim},
    [TN_OP_SLICE] = {.kernel = ref_slice},
    [TN_OP_REVERSE] = {.kernel = ref_reverse},
    [TN_OP_CONCATENATE] = {.kernel = ref_concatenate},
    [TN_OP_PAD] = {.kernel = ref_pad},
    [TN_OP_BITCAST_RESIZE] = {.kernel = ref_bitcast_resize},
    [TN_OP_DYNAMIC_SLICE] = {.kernel = ref_dynamic_slice},
    [TN_OP_DYNAMIC_UPDATE_SLICE] = {.kernel = ref_dynamic_update_slice},
    [TN_OP_GATHER] = {.kernel = ref_gather},
    [TN_OP_SCATTER] = {.kernel = ref_scatter},
    [TN_OP_DOT_GENERAL] = {.kernel = ref_dot_general},
    [TN_OP_REDUCE] = {.kernel = ref_reduce},
    [TN_OP_REDUCE_WINDOW] = {.kernel = ref_reduce_window},
    [TN_OP_SELECT_AND_SCATTER] = {.kernel = ref_select_and_scatter},
    [TN_OP_CONVOLUTION] = {.kernel = ref_convolution},
    [TN_OP_SORT] = {.kernel = ref_sort},
    [TN_OP_TOP_K] = {.kernel = ref_top_k},
    [TN_OP_MAP] = {.kernel = ref_map},
    [TN_OP_MATMUL] = {.kernel = ref_matmul},
    [TN_OP_RELU] = {.kernel = ref_relu},
    [TN_OP_GELU] = {.kernel = ref_activation},
    [TN_OP_SILU] = {.kernel = ref_activation},
    [TN_OP_SOFTPLUS] = {.kernel = ref_activation},
    [TN_OP_SOFTMAX] = {.kernel = ref_softmax},
    [TN_OP_LOG_SOFTMAX] = {.kernel = ref_softmax},
    [TN_OP_LOGSUMEXP] = {.kernel = ref_logsumexp},
    [TN_OP_LAYER_NORM] = {.kernel = ref_norm, .has_derivative = true},
    [TN_OP_RMS_NORM] = {.kernel = ref_norm, .has_derivative = true},
    [TN_OP_ROTARY] = {.kernel = ref_rotary},
    [TN_OP_ATTENTION] = {.kernel = ref_attention, .has_derivative = true},
    [TN_OP_CROSS_ENTROPY] = {.kernel = ref_cross_entropy, .has_derivative = true},
    [TN_OP_LM_LOSS] = {.kernel = ref_lm_loss, .has_derivative = true},
    [TN_OP_LINEAR_MATCH] = {.kernel = ref_linear_match},
    [TN_OP_EULER_STEP] = {.kernel = ref_euler_step},
    [TN_OP_MASKED_MSE] = {.kernel = ref_mean_loss, .has_derivative = true},
    [TN_OP_MSE] = {.kernel = ref_mean_loss, .has_derivative = true},
    [TN_OP_BINARY_CROSS_ENTROPY] = {.kernel = ref_mean_loss, .has_derivative = true},
    [TN_OP_RANDOM_BITS] = {.kernel = ref_random_bits},
    [TN_OP_BIASED_ATTENTION] = {.kernel = ref_attention, .has_derivative = true},
};

static ref_kernel find_kernel(const tn_call *call) {
    if (call->op >= TN_OP_ADD && call->op <= TN_OP_NEXT_AFTER) {
        return call->role == TN_ROLE_PRIMAL ? ref_elementwise : NULL;
    }
    const op_entry *entry = &ops[call->op];
    return call->role == TN_ROLE_PRIMAL || entry->has_derivative ? entry->kernel : NULL;
}

static bool knows_types(const tn_view *const *views, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        if (tn_dtype_size(views[i]->dtype) == 0) {
            return false;
        }
    }
    return true;
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    (void)device;
    return find_kernel(call) && knows_types(call->operands, call->operand_count) &&
           knows_types(call->results, call->result_count) &&
           tn_call_int(call, "combiner") <= TN_COMBINE_REPLACE &&
           tn_call_int(call, "direction") <= TN_GE;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)state;
    if (!ref_run(call, find_kernel(call))) {
        return host->fail(TN_OUT_OF_MEMORY, "no host memory to evaluate %s", call->name);
    }
    return TN_OK;
}

static tn_code count_devices(int32_t *out_count) {
    *out_count = 1;
    return TN_OK;
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    (void)index;
    out_info->rank = 10;
    snprintf(out_info->name, sizeof(out_info->name), "Reference interpreter");
    snprintf(out_info->driver, sizeof(out_info->driver), "plain loops on the host");
    snprintf(out_info->uuid, sizeof(out_info->uuid), "reference");
    out_info->dtypes = TN_ALL_DTYPES;
    out_info->flags = TN_DEVICE_AS_RECORDED | TN_DEVICE_HOST_MEMORY;
    out_info->alignment = ALIGNMENT;
    return TN_OK;
}

/* A device has no state, so all share one handle. */
static tn_code open_device(int32_t index, const tn_open_options *options,
                           tn_backend_device **out_device) {
    static max_align_t handle;
    (void)index;
    (void)options;
    *out_device = (tn_backend_device *)&handle;
    return TN_OK;
}

static void close_device(tn_backend_device *device) {
    (void)device;
}

static tn_code allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    (void)device;
    if (bytes > PTRDIFF_MAX || posix_memalign(out_buffer, ALIGNMENT, bytes) != 0) {
        return host->fail(TN_OUT_OF_MEMORY, "cannot allocate %llu bytes",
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

static tn_code wait_idle(tn_backend_device *device) {
    (void)device;
    return TN_OK;
}

#define ROW(which)                                                                                 \
    &(const tn_kernel) {                                                                           \
        .size = sizeof(tn_kernel), .first_op = TN_OP_COPY,                                         \
        .last_op = sizeof ops / sizeof *ops - 1, .role = (which), .supports = supports,            \
        .launch = launch                                                                           \
    }

static const tn_kernel *const rows[] = {ROW(TN_ROLE_PRIMAL), ROW(TN_ROLE_FORWARD),
                                        ROW(TN_ROLE_VJP)};

static const void *find_extension(const char *name, uint32_t version) {
    static const tn_sharing_extension host_memory = {.size = sizeof host_memory, .device_type = 1};
    return version <= 1 && strcmp(name, TN_EXTENSION_SHARING) == 0 ? &host_memory : NULL;
}

static const tn_backend backend = {
    .size = sizeof(tn_backend),
    .abi_major = TN_ABI_MAJOR,
    .abi_minor = TN_ABI_MINOR,
    .kernel_count = sizeof(rows) / sizeof(rows[0]),
    .kernels = rows,
    .count_devices = count_devices,
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_buffer,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .wait = wait_idle,
    .extension = find_extension,
};

const tn_backend *tenon_backend_entry(const tn_host *new_host) {
    host = new_host;
    return &backend;
}
