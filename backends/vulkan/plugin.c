/* The plugin's table, and the life of a device. */
#include "backends/vulkan/driver/device.h"

#include <stdlib.h>

enum { BLOCK_BYTES = 64 << 20 };

static tn_code describe(int32_t index, tn_device_info *out_info) {
    tn_vk_adapter adapter;
    TRY(tn_vk_adapter_get(index, &adapter));
    adapter.info.size = out_info->size;
    memcpy(out_info, &adapter.info,
           out_info->size < sizeof(adapter.info) ? out_info->size : sizeof(adapter.info));
    return TN_OK;
}

static void close_device(tn_backend_device *device) {
    if (device->handle) {
        tn_vk_queue_free(device->queue);
        tn_vk_timer_destroy(&device->timer);
        tn_vk_pipelines_destroy(&device->pipelines);
        tn_vk_heap_destroy(&device->heap);
        tn_vk.DestroyDevice(device->handle, NULL);
    }
    free(device);
}

static tn_code start_device(tn_backend_device *device, int32_t index,
                            const tn_open_options *options) {
    const tn_vk_adapter *adapter = &device->adapter;
    VkDevice handle = VK_NULL_HANDLE;
    TRY(tn_vk_adapter_get(index, &device->adapter));
    TRY(tn_vk_adapter_open(adapter, &handle));
    device->handle = handle;
    device->heap = (tn_vk_heap){
        .adapter = adapter, .device = handle, .use = TN_VK_TENSORS, .block_bytes = BLOCK_BYTES};
    TRY(tn_vk_queue_new(adapter, handle, &device->queue));
    device->timer = (tn_vk_timer){.adapter = adapter, .device = handle, .queue = device->queue};
    device->pipelines = (tn_vk_pipelines){
        .adapter = adapter, .device = handle, .layout = tn_vk_queue_layout(device->queue)};
    TRY(tn_vk_pipelines_start(&device->pipelines, options));
    tn_vk_traits traits = adapter->traits;
    if (traits.features & TN_VK_NATIVE_MATH) {
        TRY(tn_vk_probe(device, &traits));
    }
    tn_vk_language_init(&device->language, &traits, options->deterministic != 0);
    tn_vk.host->log(
        TN_LOG_INFO,
        "vulkan: %s has features %#x, arithmetic %#x, float modes %#x, subgroups of %u%s%s",
        adapter->info.name, traits.features, traits.arithmetic, traits.float_modes,
        traits.subgroup_size,
        traits.features & TN_VK_COOPERATIVE ? ", with cooperative matrices" : "",
        traits.f16_matrix.left_order ? " of a known layout" : "");
    return TN_OK;
}

static tn_code open_device(int32_t index, const tn_open_options *given,
                           tn_backend_device **out_device) {
    tn_open_options options = {0};
    if (given) {
        memcpy(&options, given, given->size < sizeof(options) ? given->size : sizeof(options));
    }
    tn_backend_device *device = calloc(1, sizeof(*device));
    if (!device) {
        return tn_vk_no_host_memory();
    }
    tn_code code = start_device(device, index, &options);
    if (code != TN_OK) {
        close_device(device);
        return code;
    }
    *out_device = device;
    return TN_OK;
}

/* ---- Memory ---- */

static tn_code allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    tn_vk_piece *piece = NULL;
    tn_code code = tn_vk_heap_allocate(&device->heap, bytes, &piece);
    if (code == TN_OUT_OF_MEMORY && device->heap.idle_bytes > 0) {
        TRY(tn_vk_queue_wait(device->queue));
        tn_vk_heap_trim(&device->heap);
        code = tn_vk_heap_allocate(&device->heap, bytes, &piece);
    }
    *out_buffer = piece;
    return code;
}

static void free_buffer(tn_backend_device *device, tn_buffer buffer) {
    tn_vk_heap_free(&device->heap, buffer);
}

/* Idle blocks serve later allocations, but a device keeps only so much from other programs. */
static tn_code trim_after(tn_backend_device *device, tn_code waited) {
    if (waited == TN_OK && device->heap.idle_bytes > device->adapter.info.memory_bytes / 8) {
        tn_vk_heap_trim(&device->heap);
    }
    return waited;
}

static tn_code copy_in(tn_backend_device *device, tn_buffer buffer, uint64_t offset,
                       const void *source, uint64_t bytes) {
    return tn_vk_queue_write(device->queue, buffer, offset, source, bytes);
}

static tn_code copy_out(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                        uint64_t bytes) {
    if (bytes == 0) {
        return TN_OK;
    }
    return trim_after(device, tn_vk_queue_read(device->queue, buffer, offset, target, bytes));
}

static tn_code wait_idle(tn_backend_device *device) {
    return trim_after(device, tn_vk_queue_wait(device->queue));
}

/* ---- Extensions ---- */

static tn_code begin_recording(tn_backend_device *device) {
    return tn_vk_queue_begin_recording(device->queue);
}

static void release_recording(tn_backend_device *device, void *recording) {
    (void)device;
    if (recording) {
        tn_vk_recording_release(recording);
    }
}

static tn_code end_recording(tn_backend_device *device, void **recording) {
    release_recording(device, *recording);
    tn_vk_batch *batch = NULL;
    tn_code code = tn_vk_queue_end_recording(device->queue, &batch);
    *recording = batch;
    return code;
}

static tn_code replay(tn_backend_device *device, void *recording) {
    return tn_vk_queue_replay(device->queue, recording);
}

static void compile(tn_backend_device *device) {
    tn_kernel_pool_compile(device->pipelines.pool);
}

static tn_code finish(tn_backend_device *device) {
    return tn_kernel_pool_finish(device->pipelines.pool);
}

static uint64_t kernel_count(tn_backend_device *device) {
    bool has_probed = device->adapter.traits.features & TN_VK_NATIVE_MATH;
    return tn_kernel_pool_count(device->pipelines.pool) - has_probed;
}

static tn_code record_time(tn_backend_device *device, void **out_event) {
    tn_vk_event *event = NULL;
    TRY(tn_vk_timer_record(&device->timer, &event));
    *out_event = event;
    return TN_OK;
}

static tn_code elapsed(tn_backend_device *device, void *start, void *stop, double *out_seconds) {
    return tn_vk_timer_elapsed(&device->timer, start, stop, out_seconds);
}

static void release_time(tn_backend_device *device, void *event) {
    tn_vk_timer_release(&device->timer, event);
}

/* An event is a value of the queue's timeline. */
static tn_code record_event(tn_backend_device *device, void **out_event) {
    uint64_t serial = 0;
    TRY(tn_vk_queue_mark(device->queue, &serial));
    uint64_t *event = malloc(sizeof(*event));
    if (!event) {
        return tn_vk_no_host_memory();
    }
    *event = serial;
    *out_event = event;
    return TN_OK;
}

static tn_code query_event(tn_backend_device *device, void *event, int32_t *out_has_passed) {
    bool has_passed = false;
    TRY(tn_vk_queue_has_reached(device->queue, *(const uint64_t *)event, &has_passed));
    *out_has_passed = has_passed;
    return TN_OK;
}

static tn_code wait_for_event(tn_backend_device *device, void *event) {
    return tn_vk_queue_wait_until(device->queue, *(const uint64_t *)event);
}

static void release_event(tn_backend_device *device, void *event) {
    (void)device;
    free(event);
}

static const tn_events_extension events_extension = {
    .size = sizeof(tn_events_extension),
    .record = record_event,
    .query = query_event,
    .wait = wait_for_event,
    .release = release_event,
};

static const tn_replay_extension replay_extension = {
    .size = sizeof(tn_replay_extension),
    .begin = begin_recording,
    .end = end_recording,
    .replay = replay,
    .release = release_recording,
};

static const tn_compiler_extension compiler_extension = {
    .size = sizeof(tn_compiler_extension),
    .finish = finish,
    .source = tn_vk_kernel_source,
    .kernel_count = kernel_count,
    .compile = compile,
};

static const tn_timer_extension timer_extension = {
    .size = sizeof(tn_timer_extension),
    .record = record_time,
    .elapsed = elapsed,
    .release = release_time,
};

static const void *extension(const char *name, uint32_t version) {
    static const struct {
        const char *name;
        const void *table;
    } extensions[] = {{TN_EXTENSION_REPLAY, &replay_extension},
                      {TN_EXTENSION_COMPILER, &compiler_extension},
                      {TN_EXTENSION_EVENTS, &events_extension},
                      {TN_EXTENSION_TIMER, &timer_extension}};
    for (size_t i = 0; version <= 1 && i < COUNT_OF(extensions); i++) {
        if (strcmp(name, extensions[i].name) == 0) {
            return extensions[i].table;
        }
    }
    return NULL;
}

static const tn_kernel *const kernels[] = {&tn_vk_kernel,
                                           &tn_vk_indexed_fusion,
                                           &tn_vk_convolution,
                                           &tn_vk_convolution_fusion,
                                           &tn_vk_fusion_batch,
                                           &tn_vk_scatter_fusion,
                                           &tn_vk_attention,
                                           &tn_vk_attention_forward,
                                           &tn_vk_attention_vjp,
                                           &tn_vk_biased_attention,
                                           &tn_vk_biased_attention_forward,
                                           &tn_vk_biased_attention_vjp,
                                           &tn_vk_key_sort,
                                           &tn_vk_sort};

static const tn_backend backend = {
    .size = sizeof(tn_backend),
    .abi_major = TN_ABI_MAJOR,
    .abi_minor = TN_ABI_MINOR,
    .kernel_count = COUNT_OF(kernels),
    .kernels = kernels,
    .count_devices = tn_vk_adapter_count,
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_buffer,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .wait = wait_idle,
    .extension = extension,
};

const tn_backend *tenon_backend_entry(const tn_host *host) {
    if (host->abi_major < TN_ABI_MAJOR) {
        host->fail(TN_UNSUPPORTED, "the vulkan backend needs ABI %d, not %u", TN_ABI_MAJOR,
                   host->abi_major);
        return NULL;
    }
    tn_vk.host = host;
    return &backend;
}
