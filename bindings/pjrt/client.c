#include "bindings/pjrt/device.h"
#include "bindings/pjrt/sharing.h"
#include "bindings/pjrt/values.h"

#include <stdio.h>
#include <stdlib.h>

#define PLATFORM "tenon"

static void free_client(PJRT_Client *client) {
    for (size_t i = 0; client && i < client->device_count; i++) {
        pjrt_device_free(client->devices[i]);
    }
    free(client ? client->devices : NULL);
    free(client ? client->memories : NULL);
    free(client);
}

static bool add_device(PJRT_Client *client, const char *name, const tn_device_info *info) {
    size_t count = client->device_count;
    PJRT_Device **devices = reallocarray(client->devices, count + 1, sizeof(PJRT_Device *));
    client->devices = devices ? devices : client->devices;
    PJRT_Memory **memories = reallocarray(client->memories, count + 1, sizeof(PJRT_Memory *));
    client->memories = memories ? memories : client->memories;
    PJRT_Device *device = devices && memories ? pjrt_device_new(client, name, info) : NULL;
    if (device) {
        devices[count] = device;
        memories[count] = &device->memory;
        client->device_count++;
    }
    return device != NULL;
}

typedef struct census {
    PJRT_Client *client;
    bool is_whole;
} census;

static void add_other_device(const tn_backend_listing *listing, void *context) {
    census *self = context;
    char name[sizeof(self->client->devices[0]->name)];
    snprintf(name, sizeof(name), "%s:%d", listing->name, listing->index);
    if (listing->info && strcmp(name, self->client->devices[0]->name) != 0) {
        self->is_whole &= add_device(self->client, name, listing->info);
    }
}

static tn_status add_devices(PJRT_Client *client, tn_device *first) {
    const tn_device_info *info = tn_device_describe(first);
    DLTensor sample = {0};
    TN_TRY(info->flags & TN_DEVICE_NO_DATA ? NULL : pjrt_dlpack_sample(first, TN_F32, &sample));
    client->dlpack_type = (int)sample.device.device_type;
    if (!add_device(client, tn_device_name(first), info)) {
        return pjrt_out_of_memory();
    }
    client->devices[0]->opened = tn_device_retain(first);
    census others = {.client = client, .is_whole = true};
    TN_TRY(tn_list_devices(first, add_other_device, &others));
    return others.is_whole ? NULL : pjrt_out_of_memory();
}

tn_status pjrt_client_create(PJRT_Client_Create_Args *args) {
    tn_device *first = NULL;
    TN_TRY(tn_device_open(NULL, NULL, &first));
    PJRT_Client *client = calloc(1, sizeof(*client));
    tn_status status = client ? add_devices(client, first) : pjrt_out_of_memory();
    tn_device_release(first);
    if (status || !client) {
        free_client(client);
        return status;
    }
    snprintf(client->version, sizeof(client->version), "Tenon %s", tn_version());
    args->client = client;
    return NULL;
}

tn_status pjrt_client_destroy(PJRT_Client_Destroy_Args *args) {
    free_client(args->client);
    return NULL;
}

tn_status pjrt_client_platform_name(PJRT_Client_PlatformName_Args *args) {
    args->platform_name = PLATFORM;
    args->platform_name_size = strlen(PLATFORM);
    return NULL;
}

tn_status pjrt_client_platform_version(PJRT_Client_PlatformVersion_Args *args) {
    args->platform_version = args->client->version;
    args->platform_version_size = strlen(args->client->version);
    return NULL;
}

tn_status pjrt_client_process_index(PJRT_Client_ProcessIndex_Args *args) {
    args->process_index = 0;
    return NULL;
}

tn_status pjrt_client_devices(PJRT_Client_Devices_Args *args) {
    args->devices = args->client->devices;
    args->num_devices = args->client->device_count;
    return NULL;
}

tn_status pjrt_client_addressable_devices(PJRT_Client_AddressableDevices_Args *args) {
    args->addressable_devices = args->client->devices;
    args->num_addressable_devices = args->client->device_count;
    return NULL;
}

tn_status pjrt_client_addressable_memories(PJRT_Client_AddressableMemories_Args *args) {
    args->addressable_memories = args->client->memories;
    args->num_addressable_memories = args->client->device_count;
    return NULL;
}

tn_status pjrt_find_device(const PJRT_Client *client, int64_t id, PJRT_Device **out_device) {
    if ((uint64_t)id >= client->device_count) {
        return tn_status_new(TN_INVALID, "there is no device %lld; the last is %zu", (long long)id,
                             client->device_count - 1);
    }
    *out_device = client->devices[id];
    return NULL;
}

PJRT_Device *pjrt_choose_device(const PJRT_Client *client, const PJRT_Memory *memory,
                                PJRT_Device *device) {
    if (memory) {
        return memory->device;
    }
    return device ? device : client->devices[0];
}

tn_status pjrt_client_lookup_device(PJRT_Client_LookupDevice_Args *args) {
    return pjrt_find_device(args->client, args->id, &args->device);
}

tn_status pjrt_client_lookup_addressable_device(PJRT_Client_LookupAddressableDevice_Args *args) {
    for (size_t i = 0; i < args->client->device_count; i++) {
        if (args->client->devices[i]->index == args->local_hardware_id) {
            args->addressable_device = args->client->devices[i];
            return NULL;
        }
    }
    return tn_status_new(TN_INVALID, "the backend has no usable device with the index %d",
                         args->local_hardware_id);
}

tn_status pjrt_client_default_device_assignment(PJRT_Client_DefaultDeviceAssignment_Args *args) {
    for (size_t i = 0; i < args->default_assignment_size; i++) {
        args->default_assignment[i] = (int)i;
    }
    return NULL;
}

tn_status pjrt_client_topology_description(PJRT_Client_TopologyDescription_Args *args) {
    (void)args;
    return tn_status_new(TN_UNSUPPORTED, "Tenon has no topologies: it compiles for an open device");
}
