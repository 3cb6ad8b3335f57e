/* The plugin `cpu`. A buffer is a host address, and every launch has ended when it returns. */
#include "backends/cpu/tuned/device.h"
#include "backends/cpu/tuned/onednn.h"
#include "backends/kit/features.h"

#include <stdio.h>
#include <stdlib.h>

const tn_host *cpu_host;

typedef struct instruction_set {
    const char *name;
    bool present;
    void (*fill)(cpu_loops *loops);
} instruction_set;

/* The best set that the processor has, or the one that TENON_CPU_ISA names. */
static tn_code choose_instruction_set(instruction_set *out_set) {
#ifdef CPU_HAS_X86_BUILDS
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
#endif
    const instruction_set sets[] = {
#ifdef CPU_HAS_X86_BUILDS
        {"avx512", avx512, cpu_fill_loops_avx512},
        {"avx2", avx2, cpu_fill_loops_avx2},
#endif
        {"portable", true, cpu_fill_loops_portable},
    };
    const char *wanted = getenv("TENON_CPU_ISA");
    for (size_t i = 0; i < sizeof sets / sizeof sets[0]; i++) {
        if (sets[i].present && (!wanted || !*wanted || strcmp(wanted, sets[i].name) == 0)) {
            *out_set = sets[i];
            return TN_OK;
        }
    }
    cpu_host->fail(TN_UNAVAILABLE,
                   "TENON_CPU_ISA is '%s'; it must be portable, or avx2 or avx512 on a processor "
                   "that has them",
                   wanted);
    return TN_UNAVAILABLE;
}

static tn_code count_devices(int32_t *out_count) {
    instruction_set set;
    *out_count = 1;
    return choose_instruction_set(&set);
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    (void)index;
    instruction_set set;
    tn_code code = choose_instruction_set(&set);
    if (code != TN_OK) {
        return code;
    }
    const cpu_processor *processor = cpu_examine_processor();
    snprintf(out_info->name, sizeof out_info->name, "%s", processor->model);
    char library[64];
    cpu_onednn_describe(library, sizeof library);
    snprintf(out_info->driver, sizeof out_info->driver, "%s, %d cores, %s", set.name,
             processor->cores, library);
    snprintf(out_info->uuid, sizeof out_info->uuid, "host");
    out_info->rank = 50;
    out_info->dtypes = TN_ALL_DTYPES;
    out_info->flags = TN_DEVICE_HOST_MEMORY;
    out_info->alignment = CPU_CACHE_LINE;
    out_info->memory_bytes = processor->memory_bytes;
    return TN_OK;
}

static tn_code open_device(int32_t index, const tn_open_options *options,
                           tn_backend_device **out_device) {
    (void)index;
    instruction_set set;
    tn_code code = choose_instruction_set(&set);
    if (code != TN_OK) {
        return code;
    }
    static const char *const features[] = {"onednn", "convolution", "sort", "machine-code", NULL};
    uint32_t disabled;
    code = tn_read_disabled(cpu_host, "TENON_CPU_DISABLE", features, &disabled);
    if (code != TN_OK) {
        return code;
    }
    tn_backend_device *device = calloc(1, sizeof *device);
    if (!device) {
        return cpu_out_of_memory();
    }
    device->disabled = disabled;
    device->processor = cpu_examine_processor();
    const bool counted = TN_HAS_FIELD(tn_open_options, options, threads) && options->threads > 0;
    device->threads =
        (int32_t)cpu_min(counted ? options->threads : device->processor->cores, CPU_MOST_THREADS);
    device->deterministic =
        TN_HAS_FIELD(tn_open_options, options, deterministic) && options->deterministic;
    set.fill(&device->loops);
    cpu_host->log(TN_LOG_INFO, "cpu: %s loops on %d threads", set.name, device->threads);
    *out_device = device;
    return TN_OK;
}

static void close_device(tn_backend_device *device) {
    cpu_onednn_close(device);
    cpu_free(device, device->workspaces);
    free(device);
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

static tn_code wait_device(tn_backend_device *device) {
    (void)device;
    return TN_OK;
}

static const tn_kernel *const kernels[] = {
    &cpu_fusion_kernels[0],    &cpu_fusion_kernels[1],    &cpu_product_kernel,
    &cpu_gather_kernel,        &cpu_scatter_kernel,       &cpu_attention_kernels[0],
    &cpu_attention_kernels[1], &cpu_attention_kernels[2], &cpu_attention_kernels[3],
    &cpu_attention_kernels[4], &cpu_attention_kernels[5], &cpu_convolution_kernel,
    &cpu_key_sort_kernel,      &cpu_sort_kernel,
};

static const void *find_extension(const char *name, uint32_t version) {
    static const tn_sharing_extension host_memory = {.size = sizeof host_memory, .device_type = 1};
    return version <= 1 && strcmp(name, TN_EXTENSION_SHARING) == 0 ? &host_memory : NULL;
}

static const tn_backend backend = {
    .size = sizeof backend,
    .abi_major = TN_ABI_MAJOR,
    .abi_minor = TN_ABI_MINOR,
    .kernel_count = sizeof kernels / sizeof kernels[0],
    .kernels = kernels,
    .count_devices = count_devices,
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .allocate = cpu_allocate,
    .free = cpu_free,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .wait = wait_device,
    .extension = find_extension,
};

const tn_backend *tenon_backend_entry(const tn_host *host) {
    cpu_host = host;
    return &backend;
}
