/* A client and its devices. Each device has one memory, its own. */
#ifndef TENON_BINDINGS_PJRT_DEVICE_H
#define TENON_BINDINGS_PJRT_DEVICE_H

#include "bindings/pjrt/event.h"

#include <pthread.h>

#define PJRT_MEMORY_KIND "device"

struct PJRT_Memory {
    PJRT_Device *device;
};

struct PJRT_Device {
    int id;    /* its place in the client's list */
    int index; /* its place in the backend's */
    char name[96];
    char label[160];
    tn_device_info info;
    PJRT_NamedValue attributes[3];
    PJRT_Memory memory;
    PJRT_Memory *memories[1];
    pjrt_watcher *watcher;
    pthread_mutex_t opening;
    tn_device *_Atomic opened; /* NULL until it is first used */
};

/* The device that TENON_BACKEND names comes first, and then the others of its backend. */
struct PJRT_Client {
    size_t device_count;
    PJRT_Device **devices;
    PJRT_Memory **memories;
    int dlpack_type; /* DLPack's kind of device for its buffers, or 0 if they hold no data */
    char version[64];
};

/* The client's next device, which has the name BACKEND:INDEX. NULL when memory has run out. */
PJRT_Device *pjrt_device_new(const PJRT_Client *client, const char *name,
                             const tn_device_info *info);
void pjrt_device_free(PJRT_Device *device);
/* Tenon's device, which `device` owns. */
tn_status pjrt_device_open(PJRT_Device *device, tn_device **out_opened);

tn_status pjrt_find_device(const PJRT_Client *client, int64_t id, PJRT_Device **out_device);
/* Where a new buffer goes: to the memory if it is not NULL, else to the device, else to the first.
 */
PJRT_Device *pjrt_choose_device(const PJRT_Client *client, const PJRT_Memory *memory,
                                PJRT_Device *device);

#endif
