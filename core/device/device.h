/* An open device, as the rest of the core sees it. Hold its lock around every call into the plugin
 * and every use of a field that changes. */
#ifndef TENON_CORE_DEVICE_DEVICE_H
#define TENON_CORE_DEVICE_DEVICE_H

#include "core/base/hash.h"
#include "core/base/object.h"
#include "core/device/outcome.h"
#include "core/device/pool.h"

#include <pthread.h>
#include <tenon/device.h>

/* What a higher layer keeps per device. It holds no reference, and ends before the device does. */
typedef enum tn_attachment {
    TN_ATTACHED_EVALUATIONS,
    TN_ATTACHED_ROUTINES,
    TN_ATTACHED_TRACE,
    TN_ATTACHMENT_COUNT,
} tn_attachment;

struct tn_device {
    tn_object object;
    pthread_mutex_t lock; /* recursive */
    tn_arena arena;
    const char *name;
    tn_backend backend;
    tn_backend_device *handle;
    tn_device_info info;
    tn_kernel *kernels;
    size_t kernel_count;
    /* An extension that the plugin lacks is all NULL. */
    tn_replay_extension replay;
    tn_compiler_extension compiler;
    tn_timer_extension timer;
    tn_events_extension events;
    tn_collectives_extension collectives;
    tn_sharing_extension sharing;

    bool allows_fallback;
    bool is_deterministic;
    bool verifies;
    const char *backend_path; /* may be NULL, as may the next */
    const char *trace_file;

    tn_device *reference; /* opened for the first fallback */
    tn_device_stats stats;
    tn_status lost;

    tn_pool pool;
    tn_outcomes outcomes;

    /* The run that holds the lock may give it up during a step on the host, because no other run
     * can disturb it: it has no variable and no status word. */
    bool run_may_pause;

    /* The programs that users have compiled, and a function that frees the workspaces of those that
     * are not running. It returns whether there were any. */
    LIST_HEAD(, tn_program) programs;
    bool (*free_idle_workspaces)(tn_device *device);

    tn_object *attachments[TN_ATTACHMENT_COUNT];
};

/* Opens a device of a table that is already in memory, such as a wrapper around a plugin. */
tn_status tn_device_open_backend(const tn_backend *backend, const char *name, int32_t index,
                                 const tn_device_options *options, tn_device **out_device);

static inline void tn_device_lock(tn_device *device) {
    pthread_mutex_lock(&device->lock);
}

static inline void tn_device_unlock(tn_device *device) {
    pthread_mutex_unlock(&device->lock);
}

/* The status for what a plugin has returned, with the device's name. Remembers a lost device. */
tn_status tn_device_status(tn_device *device, tn_code code);

/* The attachment, which is made zeroed and of `size` bytes if there is none. NULL when memory has
 * run out. */
tn_object *tn_device_attachment(tn_device *device, tn_attachment which, size_t size,
                                void (*destroy)(tn_object *object));
void tn_device_count_allocation(tn_device *device, uint64_t bytes);

/* These take the lock themselves. No bytes need no buffer, and give NULL. */
tn_status tn_device_loss(tn_device *device); /* why the device is lost, or NULL */
tn_status tn_device_allocate(tn_device *device, uint64_t bytes, tn_buffer *out_buffer);
void tn_device_free(tn_device *device, tn_buffer buffer, uint64_t bytes);
tn_status tn_device_copy_in(tn_device *device, tn_buffer buffer, uint64_t offset,
                            const void *source, uint64_t bytes);
tn_status tn_device_copy_out(tn_device *device, tn_buffer buffer, uint64_t offset, void *target,
                             uint64_t bytes);
/* Waits for the queue, and reports no data error. */
tn_status tn_device_drain(tn_device *device);

/* The first row that takes `call`, or NULL. */
const tn_kernel *tn_device_find_kernel(tn_device *device, const tn_call *call);
/* Whether any row is for this op and role, whatever the operands. */
bool tn_device_lists_op(const tn_device *device, tn_op op, tn_role role);
/* The reference, which `device` owns. */
tn_status tn_device_reference(tn_device *device, tn_device **out_reference);

#endif
