#include "core/device/device.h"

#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/plugin.h"

#include <inttypes.h>
#include <stdlib.h>

static void destroy_device(tn_object *object) {
    tn_device *device = (tn_device *)object;
    for (size_t i = 0; i < TN_ATTACHMENT_COUNT; i++) {
        if (device->attachments[i]) {
            tn_object_release(device->attachments[i]);
            device->attachments[i] = NULL;
        }
    }
    if (device->backend.close) {
        tn_outcomes_free(device);
        tn_pool_empty(device);
        tn_status_free(tn_device_drain(device));
        device->backend.close(device->handle);
    }
    tn_device_release(device->reference);
    tn_status_free(device->lost);
    pthread_mutex_destroy(&device->lock);
    tn_arena_free(&device->arena);
    tn_free(device);
}

static const char *keep_text(tn_device *device, const char *text) {
    return text ? tn_arena_text(&device->arena, text) : NULL;
}

static const char *keep_built_text(tn_device *device, tn_text *text) {
    device->arena.failed |= text->failed;
    const char *kept = keep_text(device, text->data);
    tn_text_free(text);
    return kept;
}

static const char *cache_directory(tn_device *device, const char *chosen) {
    chosen = chosen ? chosen : tn_environment(TN_ENV_CACHE_DIR);
    if (chosen) {
        return keep_text(device, chosen);
    }
    const char *caches = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    tn_text path = {0};
    if (caches && caches[0] == '/') {
        tn_text_format(&path, "%s/tenon", caches);
    } else if (home && home[0] == '/') {
        tn_text_format(&path, "%s/.cache/tenon", home);
    }
    return keep_built_text(device, &path);
}

static tn_status thread_count(int32_t chosen, int32_t *out_threads) {
    const char *text = tn_environment(TN_ENV_THREADS);
    char *end = NULL;
    long threads = !chosen && text ? strtol(text, &end, 10) : chosen;
    if ((end && *end) || threads < 0 || threads > 4096) {
        return tn_status_new(TN_INVALID, "%s must be a number from 0 to 4096",
                             chosen ? "the thread count" : "TENON_THREADS");
    }
    *out_threads = (int32_t)threads;
    return NULL;
}

static tn_status read_options(tn_device *device, const tn_device_options *given,
                              tn_open_options *out_open) {
    tn_device_options options;
    tn_options_copy(&options, sizeof(options), given);
    TN_TRY(
        tn_environment_switch(TN_ENV_FALLBACK, options.fallback, true, &device->allows_fallback));
    TN_TRY(tn_environment_switch(TN_ENV_DETERMINISTIC, options.deterministic, false,
                                 &device->is_deterministic));
    TN_TRY(tn_environment_switch(TN_ENV_VERIFY, options.verify, false, &device->verifies));
    device->backend_path = keep_text(device, options.backend_path);
    const char *trace = options.trace_file ? options.trace_file : tn_environment(TN_ENV_TRACE);
    device->trace_file = trace && *trace ? keep_text(device, trace) : NULL;
    *out_open = (tn_open_options){
        .size = sizeof(*out_open),
        .deterministic = device->is_deterministic,
        .cache_directory = cache_directory(device, options.cache_directory),
    };
    return thread_count(options.threads, &out_open->threads);
}

static void copy_kernels(tn_device *device, const tn_backend *backend) {
    size_t count = backend->kernel_count > 0 ? (size_t)backend->kernel_count : 0;
    device->kernels = TN_NEW(&device->arena, tn_kernel, count);
    for (size_t i = 0; device->kernels && i < count; i++) {
        tn_kernel *row = &device->kernels[device->kernel_count];
        tn_options_copy(row, sizeof(*row), backend->kernels[i]);
        row->last_op = row->last_op ? row->last_op : row->first_op;
        device->kernel_count += row->supports && row->launch;
    }
}

static void copy_extension(const tn_backend *backend, const char *name, void *table, size_t size) {
    tn_options_copy(table, size, backend->extension ? backend->extension(name, 1) : NULL);
}

static void copy_extensions(tn_device *device, const tn_backend *backend) {
    copy_extension(backend, TN_EXTENSION_REPLAY, &device->replay, sizeof(device->replay));
    copy_extension(backend, TN_EXTENSION_COMPILER, &device->compiler, sizeof(device->compiler));
    copy_extension(backend, TN_EXTENSION_TIMER, &device->timer, sizeof(device->timer));
    copy_extension(backend, TN_EXTENSION_EVENTS, &device->events, sizeof(device->events));
    copy_extension(backend, TN_EXTENSION_COLLECTIVES, &device->collectives,
                   sizeof(device->collectives));
    copy_extension(backend, TN_EXTENSION_SHARING, &device->sharing, sizeof(device->sharing));
    if (!device->replay.end || !device->replay.replay || !device->replay.release) {
        device->replay = (tn_replay_extension){0};
    }
    if (!device->events.query || !device->events.wait || !device->events.release) {
        device->events = (tn_events_extension){0};
    }
    if (!device->timer.elapsed || !device->timer.release) {
        device->timer = (tn_timer_extension){0};
    }
}

static tn_status start_device(tn_device *device, const tn_backend *offered, const char *name,
                              int32_t index, const tn_device_options *options) {
    tn_backend backend;
    tn_open_options open_options;
    tn_text full_name = {0};
    TN_TRY(tn_plugin_accept(offered, &backend));
    TN_TRY(read_options(device, options, &open_options));
    tn_text_format(&full_name, "%s:%d", name, index);
    device->name = keep_built_text(device, &full_name);
    copy_kernels(device, &backend);
    if (device->arena.failed) {
        return tn_out_of_memory();
    }
    tn_status status = tn_plugin_describe(&backend, index, &device->info);
    if (!status) {
        status = tn_plugin_status(backend.open(index, &open_options, &device->handle));
    }
    TN_TRY(tn_status_prefix(status, "cannot open %s", device->name));
    device->backend = backend;
    copy_extensions(device, &backend);
    tn_log_message(TN_LOG_INFO, "opened %s (%s)", device->name, device->info.name);
    return NULL;
}

tn_status tn_device_open_backend(const tn_backend *backend, const char *name, int32_t index,
                                 const tn_device_options *options, tn_device **out_device) {
    *out_device = NULL;
    tn_device *device = tn_allocate(1, sizeof(*device));
    if (!device) {
        return tn_out_of_memory();
    }
    tn_object_init(&device->object, destroy_device);
    device->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    tn_status status = start_device(device, backend, name, index, options);
    if (status) {
        tn_device_release(device);
        return status;
    }
    *out_device = device;
    return NULL;
}

tn_device *tn_device_retain(tn_device *device) {
    if (device) {
        tn_object_retain(&device->object);
    }
    return device;
}

void tn_device_release(tn_device *device) {
    if (device) {
        tn_object_release(&device->object);
    }
}

const char *tn_device_name(const tn_device *device) {
    return device ? device->name : "no device";
}

const tn_device_info *tn_device_describe(const tn_device *device) {
    return device ? &device->info : NULL;
}

void tn_device_get_stats(tn_device *device, tn_device_stats *out_stats) {
    if (!device || !out_stats) {
        return;
    }
    tn_device_lock(device);
    if (device->compiler.kernel_count) {
        device->stats.kernels_compiled = device->compiler.kernel_count(device->handle);
    }
    tn_options_store(out_stats, &device->stats, sizeof(device->stats));
    tn_device_unlock(device);
}

tn_object *tn_device_attachment(tn_device *device, tn_attachment which, size_t size,
                                void (*destroy)(tn_object *object)) {
    if (!device->attachments[which]) {
        device->attachments[which] = tn_allocate(1, size);
        if (device->attachments[which]) {
            tn_object_init(device->attachments[which], destroy);
        }
    }
    return device->attachments[which];
}

tn_status tn_device_status(tn_device *device, tn_code code) {
    if (code == TN_OK) {
        return NULL;
    }
    tn_status status = tn_status_prefix(tn_plugin_status(code), "%s", device->name);
    if (code == TN_DEVICE_LOST && !device->lost) {
        device->lost = tn_status_copy(status);
    }
    return status;
}

tn_status tn_device_loss(tn_device *device) {
    tn_device_lock(device);
    tn_status status = tn_status_copy(device->lost);
    tn_device_unlock(device);
    return status;
}

/* Runs `call` on the plugin under the lock, unless the device is lost, and sets `status`. */
#define CALL_PLUGIN(device, status, call)                                                          \
    do {                                                                                           \
        tn_device_lock(device);                                                                    \
        (status) = (device)->lost ? tn_status_copy((device)->lost)                                 \
                                  : tn_device_status((device), (device)->backend.call);            \
        tn_device_unlock(device);                                                                  \
    } while (0)

void tn_device_count_allocation(tn_device *device, uint64_t bytes) {
    device->stats.allocated_bytes += bytes;
    if (device->stats.allocated_bytes > device->stats.peak_bytes) {
        device->stats.peak_bytes = device->stats.allocated_bytes;
    }
}

/* Frees memory that is only kept for speed, the cheaper kind first. False if there is none. */
static bool make_room(tn_device *device) {
    if (device->pool.count) {
        tn_pool_empty(device);
        return true;
    }
    return device->free_idle_workspaces && device->free_idle_workspaces(device);
}

tn_status tn_device_allocate(tn_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    *out_buffer = NULL;
    if (!bytes) {
        return NULL;
    }
    if (device->info.largest_allocation && bytes > device->info.largest_allocation) {
        return tn_status_new(TN_OUT_OF_MEMORY,
                             "%s: %" PRIu64 " bytes are over its largest allocation, %" PRIu64,
                             device->name, bytes, device->info.largest_allocation);
    }
    tn_status status = NULL;
    tn_buffer buffer = NULL;
    tn_device_lock(device);
    if (tn_pool_is_in_the_way(device, bytes)) {
        tn_pool_empty(device);
    }
    CALL_PLUGIN(device, status, allocate(device->handle, bytes, &buffer));
    while (tn_status_code(status) == TN_OUT_OF_MEMORY && make_room(device)) {
        tn_status_free(status);
        CALL_PLUGIN(device, status, allocate(device->handle, bytes, &buffer));
    }
    if (!status) {
        tn_device_count_allocation(device, bytes);
        *out_buffer = buffer;
    }
    tn_device_unlock(device);
    return status;
}

void tn_device_free(tn_device *device, tn_buffer buffer, uint64_t bytes) {
    if (!buffer) {
        return;
    }
    tn_device_lock(device);
    device->backend.free(device->handle, buffer);
    device->stats.allocated_bytes -= bytes;
    tn_device_unlock(device);
}

tn_status tn_device_copy_in(tn_device *device, tn_buffer buffer, uint64_t offset,
                            const void *source, uint64_t bytes) {
    tn_status status = NULL;
    if (bytes && !(device->info.flags & TN_DEVICE_NO_DATA)) {
        CALL_PLUGIN(device, status, copy_in(device->handle, buffer, offset, source, bytes));
    }
    return status;
}

tn_status tn_device_copy_out(tn_device *device, tn_buffer buffer, uint64_t offset, void *target,
                             uint64_t bytes) {
    if (device->info.flags & TN_DEVICE_NO_DATA) {
        return tn_status_new(TN_INVALID, "%s holds shapes only, so its tensors cannot be read",
                             device->name);
    }
    tn_status status = NULL;
    if (bytes) {
        CALL_PLUGIN(device, status, copy_out(device->handle, buffer, offset, target, bytes));
    }
    return status;
}

tn_status tn_device_drain(tn_device *device) {
    tn_status status = NULL;
    CALL_PLUGIN(device, status, wait(device->handle));
    return status;
}

tn_status tn_device_wait(tn_device *device) {
    if (!device) {
        return tn_status_new(TN_INVALID, "tn_device_wait: the device is NULL");
    }
    tn_device_lock(device);
    tn_status status = tn_device_drain(device);
    status = status ? status : tn_outcomes_report(device);
    tn_device_unlock(device);
    return status;
}

static bool row_is_for(const tn_kernel *row, tn_op op, tn_role role) {
    return op >= row->first_op && op <= row->last_op && role == row->role;
}

const tn_kernel *tn_device_find_kernel(tn_device *device, const tn_call *call) {
    const tn_kernel *found = NULL;
    tn_device_lock(device);
    for (size_t i = 0; !found && i < device->kernel_count; i++) {
        const tn_kernel *row = &device->kernels[i];
        if (row_is_for(row, call->op, call->role) &&
            (call->op != TN_OP_CUSTOM || (row->name && strcmp(row->name, call->name) == 0)) &&
            row->supports(device->handle, call)) {
            found = row;
        }
    }
    tn_device_unlock(device);
    return found;
}

bool tn_device_lists_op(const tn_device *device, tn_op op, tn_role role) {
    for (size_t i = 0; i < device->kernel_count; i++) {
        if (row_is_for(&device->kernels[i], op, role)) {
            return true;
        }
    }
    return false;
}

tn_status tn_device_reference(tn_device *device, tn_device **out_reference) {
    const tn_device_options options = {
        .size = sizeof(options),
        .verify = TN_OFF,
        .backend_path = device->backend_path,
        .trace_file = "",
    };
    tn_device_lock(device);
    tn_status status =
        device->reference ? NULL : tn_device_open("reference", &options, &device->reference);
    *out_reference = device->reference;
    tn_device_unlock(device);
    return status;
}
