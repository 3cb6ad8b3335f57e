#include "bindings/pjrt/device.h"

#include "bindings/pjrt/values.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

PJRT_Device *pjrt_device_new(const PJRT_Client *client, const char *name,
                             const tn_device_info *info) {
    PJRT_Device *device = calloc(1, sizeof(*device));
    pjrt_watcher *watcher = device ? pjrt_watcher_new() : NULL;
    if (!watcher) {
        free(device);
        return NULL;
    }
    device->id = (int)client->device_count;
    device->index = (int)strtol(strrchr(name, ':') + 1, NULL, 10);
    snprintf(device->name, sizeof(device->name), "%s", name);
    snprintf(device->label, sizeof(device->label), "TenonDevice(id=%d, %s)", device->id, name);
    device->info = *info;
    device->attributes[0] = pjrt_named_text("tenon_name", device->name);
    device->attributes[1] = pjrt_named_text("driver", device->info.driver);
    device->attributes[2] = pjrt_named_integer("dlpack_type", client->dlpack_type);
    device->memory.device = device;
    device->memories[0] = &device->memory;
    device->watcher = watcher;
    device->opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return device;
}

void pjrt_device_free(PJRT_Device *device) {
    pjrt_watcher_close(device->watcher);
    tn_device_release(device->opened);
    free(device);
}

/* The first device has the trace's file, so another adds its number to the name. */
static tn_status open_later_device(PJRT_Device *device) {
    const char *trace = secure_getenv("TENON_TRACE");
    char own_trace[PATH_MAX + 16] = "";
    if (trace && *trace) {
        snprintf(own_trace, sizeof(own_trace), "%s.%d", trace, device->id);
    }
    tn_device *opened = NULL;
    TN_TRY(tn_device_open(device->name, TN_OPTIONS(tn_device_options, .trace_file = own_trace),
                          &opened));
    device->opened = opened;
    return NULL;
}

tn_status pjrt_device_open(PJRT_Device *device, tn_device **out_opened) {
    pthread_mutex_lock(&device->opening);
    tn_status status = device->opened ? NULL : open_later_device(device);
    *out_opened = device->opened;
    pthread_mutex_unlock(&device->opening);
    return status;
}

/* ---- Descriptions ---- */

tn_status pjrt_device_description_id(PJRT_DeviceDescription_Id_Args *args) {
    args->id = args->device_description->id;
    return NULL;
}

tn_status pjrt_device_description_process_index(PJRT_DeviceDescription_ProcessIndex_Args *args) {
    args->process_index = 0;
    return NULL;
}

tn_status pjrt_device_description_attributes(PJRT_DeviceDescription_Attributes_Args *args) {
    args->attributes = args->device_description->attributes;
    args->num_attributes = sizeof(args->device_description->attributes) / sizeof(PJRT_NamedValue);
    return NULL;
}

tn_status pjrt_device_description_kind(PJRT_DeviceDescription_Kind_Args *args) {
    args->device_kind = args->device_description->info.name;
    args->device_kind_size = strlen(args->device_kind);
    return NULL;
}

tn_status pjrt_device_description_debug_string(PJRT_DeviceDescription_DebugString_Args *args) {
    args->debug_string = args->device_description->label;
    args->debug_string_size = strlen(args->debug_string);
    return NULL;
}

tn_status pjrt_device_description_to_string(PJRT_DeviceDescription_ToString_Args *args) {
    args->to_string = args->device_description->label;
    args->to_string_size = strlen(args->to_string);
    return NULL;
}

/* ---- Devices ---- */

tn_status pjrt_device_get_description(PJRT_Device_GetDescription_Args *args) {
    args->device_description = args->device;
    return NULL;
}

tn_status pjrt_device_is_addressable(PJRT_Device_IsAddressable_Args *args) {
    args->is_addressable = true;
    return NULL;
}

tn_status pjrt_device_local_hardware_id(PJRT_Device_LocalHardwareId_Args *args) {
    args->local_hardware_id = args->device->index;
    return NULL;
}

tn_status pjrt_device_addressable_memories(PJRT_Device_AddressableMemories_Args *args) {
    args->memories = args->device->memories;
    args->num_memories = 1;
    return NULL;
}

tn_status pjrt_device_default_memory(PJRT_Device_DefaultMemory_Args *args) {
    args->memory = &args->device->memory;
    return NULL;
}

tn_status pjrt_device_memory_stats(PJRT_Device_MemoryStats_Args *args) {
    tn_device_stats stats = {.size = sizeof(stats)};
    tn_device_get_stats(args->device->opened, &stats);
    *args = (PJRT_Device_MemoryStats_Args){
        .struct_size = args->struct_size,
        .extension_start = args->extension_start,
        .device = args->device,
        .bytes_in_use = (int64_t)stats.allocated_bytes,
        .peak_bytes_in_use = (int64_t)stats.peak_bytes,
        .peak_bytes_in_use_is_set = true,
        .bytes_limit = (int64_t)args->device->info.memory_bytes,
        .bytes_limit_is_set = args->device->info.memory_bytes > 0,
    };
    return NULL;
}

/* ---- Memories ---- */

tn_status pjrt_memory_id(PJRT_Memory_Id_Args *args) {
    args->id = args->memory->device->id;
    return NULL;
}

tn_status pjrt_memory_kind(PJRT_Memory_Kind_Args *args) {
    args->kind = PJRT_MEMORY_KIND;
    args->kind_size = strlen(PJRT_MEMORY_KIND);
    return NULL;
}

tn_status pjrt_memory_kind_id(PJRT_Memory_Kind_Id_Args *args) {
    args->kind_id = 0;
    return NULL;
}

tn_status pjrt_memory_debug_string(PJRT_Memory_DebugString_Args *args) {
    args->debug_string = args->memory->device->name;
    args->debug_string_size = strlen(args->debug_string);
    return NULL;
}

tn_status pjrt_memory_to_string(PJRT_Memory_ToString_Args *args) {
    args->to_string = args->memory->device->name;
    args->to_string_size = strlen(args->to_string);
    return NULL;
}

tn_status pjrt_memory_addressable_by_devices(PJRT_Memory_AddressableByDevices_Args *args) {
    args->devices = &args->memory->device;
    args->num_devices = 1;
    return NULL;
}
