/* The plugin `cuda`: its dispatch table and its entry point. */
#include "backends/cuda/driver/collectives.h"
#include "backends/cuda/driver/replay.h"
#include "backends/cuda/kernels/work.h"

static int32_t supports_generated(tn_backend_device *device, const tn_call *call) {
    bool is_disabled = tn_is_sort(call) && (device->disabled & TN_CUDA_SORT);
    return !is_disabled && tn_generator_supports(&device->dialect, call);
}

static void plan_generated(tn_cuda_work *work, const tn_call *call) {
    tn_cuda_add_generated(work, call, work->may_alias);
}

TN_CUDA_ROW(tn_cuda_fusion, TN_OP_FUSION, TN_ROLE_PRIMAL, supports_generated, plan_generated);
TN_CUDA_ROW(tn_cuda_indexed_fusion, TN_OP_INDEXED_FUSION, TN_ROLE_PRIMAL, supports_generated,
            plan_generated);
TN_CUDA_ROW(tn_cuda_key_sort, TN_OP_KEY_SORT, TN_ROLE_PRIMAL, supports_generated, plan_generated);
TN_CUDA_ROW(tn_cuda_sort, TN_OP_SORT, TN_ROLE_PRIMAL, supports_generated, plan_generated);
TN_CUDA_ROW(tn_cuda_scatter_fusion, TN_OP_SCATTER_FUSION, TN_ROLE_PRIMAL, supports_generated,
            plan_generated);
TN_CUDA_ROW(tn_cuda_batch, TN_OP_FUSION_BATCH, TN_ROLE_PRIMAL, supports_generated, plan_generated);
TN_CUDA_ROW(tn_cuda_copy, TN_OP_COPY, TN_ROLE_PRIMAL, supports_generated, plan_generated);

static const tn_kernel *const kernels[] = {
    &tn_cuda_fusion,
    &tn_cuda_indexed_fusion,
    &tn_cuda_batch,
    &tn_cuda_copy,
    &tn_cuda_product,
    &tn_cuda_gather,
    &tn_cuda_scatter,
    &tn_cuda_attention,
    &tn_cuda_attention_forward,
    &tn_cuda_attention_vjp,
    &tn_cuda_biased_attention,
    &tn_cuda_biased_attention_forward,
    &tn_cuda_biased_attention_vjp,
    &tn_cuda_convolution,
    &tn_cuda_convolution_fusion,
    &tn_cuda_scatter_fusion,
    &tn_cuda_key_sort,
    &tn_cuda_sort,
};

static const void *find_extension(const char *name, uint32_t version) {
    static const struct {
        const char *name;
        const void *table;
    } extensions[] = {
#ifdef WITH_NCCL
        {TN_EXTENSION_COLLECTIVES, &tn_cuda_collectives},
#endif
        {TN_EXTENSION_COMPILER, &tn_cuda_compiler},       {TN_EXTENSION_REPLAY, &tn_cuda_replay},
        {TN_EXTENSION_SHARING, &tn_cuda_sharing},         {TN_EXTENSION_TIMER, &tn_cuda_timer},
        {TN_EXTENSION_EVENTS, &tn_cuda_events},
    };
    for (size_t i = 0; version <= 1 && i < sizeof extensions / sizeof *extensions; i++) {
        if (strcmp(name, extensions[i].name) == 0) {
            return extensions[i].table;
        }
    }
    return NULL;
}

static const tn_backend backend = {
    .size = sizeof backend,
    .abi_major = TN_ABI_MAJOR,
    .abi_minor = TN_ABI_MINOR,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .kernels = kernels,
    .count_devices = tn_cuda_count_devices,
    .describe = tn_cuda_describe,
    .open = tn_cuda_open,
    .close = tn_cuda_close,
    .allocate = tn_cuda_allocate,
    .free = tn_cuda_free,
    .copy_in = tn_cuda_copy_in,
    .copy_out = tn_cuda_copy_out,
    .wait = tn_cuda_wait,
    .extension = find_extension,
};

const tn_backend *tenon_backend_entry(const tn_host *host) {
    tn_cuda_host = host;
    return &backend;
}
