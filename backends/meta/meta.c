/* The plugin `meta`: a device with no data. It takes the ops that a tuned backend takes, so that
 * the core plans a program for it as it would for real hardware. */
#include <stdbool.h>
#include <stdio.h>
#include <tenon/backend.h>

struct tn_backend_device {
    char unused;
};

static const tn_host *host;
static tn_backend_device the_device;

/* The scatters that a GPU makes with atomic updates. */
static bool updates_many_words(const tn_call *call) {
    enum { FEW_UPDATES = 2048 };
    tn_view nest = {0};
    nest.shape = tn_call_ints(call, "shape", &nest.rank);
    int64_t combiner = tn_call_int(call, "combiner");
    return (combiner == TN_COMBINE_SUM || combiner == TN_COMBINE_MAX ||
            combiner == TN_COMBINE_MIN) &&
           tn_dtype_size(call->results[0]->dtype) == sizeof(uint32_t) &&
           tn_view_count(&nest) / call->results[0]->shape[1] > FEW_UPDATES;
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    (void)device;
    if (call->op == TN_OP_SCATTER_FUSION && !updates_many_words(call)) {
        return 0;
    }
    if (call->op == TN_OP_CONVOLUTION_FUSION && tn_call_int(call, "feature_group_count") <= 1) {
        return 0;
    }
    if (call->op == TN_OP_CONVOLUTION) {
        return call->operands[0]->dtype >= TN_F16 && call->operands[0]->dtype <= TN_F32;
    }
    bool sorts = call->op == TN_OP_KEY_SORT || call->op == TN_OP_SORT;
    for (int32_t i = 0; sorts && i < call->operand_count; i++) {
        if (!tn_view_is_dense(call->operands[i])) {
            return 0;
        }
    }
    const tn_body *body = tn_call_body(call, "body");
    for (int32_t i = 0; body && i < body->node_count; i++) {
        if (body->nodes[i]->op > TN_OP_NEXT_AFTER) {
            return 0;
        }
    }
    return 1;
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    (void)device;
    bool is_fusion = call->op == TN_OP_FUSION || call->op == TN_OP_INDEXED_FUSION ||
                     call->op == TN_OP_FUSION_BATCH;
    for (int32_t i = 0; is_fusion && i < call->result_count; i++) {
        out_prepared->may_alias[i] = UINT64_MAX;
    }
    if (call->op == TN_OP_PRODUCT && call->operand_count == 3) {
        out_prepared->may_alias[0] = UINT64_C(1) << 2;
    }
    return TN_OK;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)call;
    (void)state;
    return TN_OK;
}

#define ROW(first, last, which_role)                                                               \
    &(const tn_kernel) {                                                                           \
        .size = sizeof(tn_kernel), .first_op = (first), .last_op = (last), .role = (which_role),   \
        .supports = supports, .prepare = prepare, .launch = launch                                 \
    }

static const tn_kernel *const kernels[] = {
    ROW(TN_OP_COPY, TN_OP_FUSION, TN_ROLE_PRIMAL),
    ROW(TN_OP_INDEXED_FUSION, TN_OP_INDEXED_FUSION, TN_ROLE_PRIMAL),
    ROW(TN_OP_CONVOLUTION, TN_OP_CONVOLUTION, TN_ROLE_PRIMAL),
    ROW(TN_OP_CONVOLUTION_FUSION, TN_OP_CONVOLUTION_FUSION, TN_ROLE_PRIMAL),
    ROW(TN_OP_KEY_SORT, TN_OP_KEY_SORT, TN_ROLE_PRIMAL),
    ROW(TN_OP_SORT, TN_OP_SORT, TN_ROLE_PRIMAL),
    ROW(TN_OP_FUSION_BATCH, TN_OP_FUSION_BATCH, TN_ROLE_PRIMAL),
    ROW(TN_OP_SCATTER_FUSION, TN_OP_SCATTER_FUSION, TN_ROLE_PRIMAL),
    ROW(TN_OP_ATTENTION, TN_OP_ATTENTION, TN_ROLE_PRIMAL),
    ROW(TN_OP_ATTENTION, TN_OP_ATTENTION, TN_ROLE_FORWARD),
    ROW(TN_OP_ATTENTION, TN_OP_ATTENTION, TN_ROLE_VJP),
    ROW(TN_OP_BIASED_ATTENTION, TN_OP_BIASED_ATTENTION, TN_ROLE_PRIMAL),
    ROW(TN_OP_BIASED_ATTENTION, TN_OP_BIASED_ATTENTION, TN_ROLE_FORWARD),
    ROW(TN_OP_BIASED_ATTENTION, TN_OP_BIASED_ATTENTION, TN_ROLE_VJP),
};

static tn_code count_devices(int32_t *out_count) {
    *out_count = 1;
    return TN_OK;
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    (void)index;
    snprintf(out_info->name, sizeof(out_info->name), "Shapes only");
    snprintf(out_info->driver, sizeof(out_info->driver), "Tenon %s", PACKAGE_VERSION);
    out_info->dtypes = TN_ALL_DTYPES;
    out_info->flags = TN_DEVICE_NO_DATA;
    return TN_OK;
}

static tn_code open_device(int32_t index, const tn_open_options *options,
                           tn_backend_device **out_device) {
    (void)index;
    (void)options;
    *out_device = &the_device;
    return TN_OK;
}

static void close_device(tn_backend_device *device) {
    (void)device;
}

static tn_code allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    (void)bytes;
    *out_buffer = device;
    return TN_OK;
}

static void free_buffer(tn_backend_device *device, tn_buffer buffer) {
    (void)device;
    (void)buffer;
}

static tn_code copy_in(tn_backend_device *device, tn_buffer buffer, uint64_t offset,
                       const void *source, uint64_t bytes) {
    (void)device;
    (void)buffer;
    (void)offset;
    (void)source;
    (void)bytes;
    return TN_OK;
}

static tn_code copy_out(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                        uint64_t bytes) {
    (void)device;
    (void)buffer;
    (void)offset;
    (void)target;
    (void)bytes;
    return host->fail(TN_INVALID, "a meta tensor has no data to read");
}

static tn_code wait_idle(tn_backend_device *device) {
    (void)device;
    return TN_OK;
}

const tn_backend *tenon_backend_entry(const tn_host *services) {
    static const tn_backend backend = {
        .size = sizeof(backend),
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
        .wait = wait_idle,
    };
    host = services;
    return &backend;
}
