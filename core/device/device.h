/* An open device, as the rest of the core sees it. Hold its lock around every call into the plugin
 * and every use of a field that changes. */
#ifndef TENON_CORE_DEVICE_DEVICE_H
#define TENON_CORE_DEVICE_DEVICE_H

#include "core/base/hash.h"
#include "core/base/object.h"

#include <pthread.h>
#include <tenon/device.h>

/* What a higher layer keeps per device. It holds no reference, and ends before the device does. */
typedef enum tn_attachment {
    TN_ATTACHED_EVALUATIONS,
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

    /* An i32 that is 0, or the number of the message of the first data error not yet reported. */
    tn_buffer status_word;
    bool status_word_may_be_set;
    TN_VECTOR(const char *) messages;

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

/* These take the lock themselves. No bytes need no buffer, and give NULL. */
tn_status tn_device_allocate(tn_device *device, uint64_t bytes, tn_buffer *out_buffer);
void tn_device_free(tn_device *device, tn_buffer buffer, uint64_t bytes);
tn_status tn_device_copy_in(tn_device *device, tn_buffer buffer, uint64_t offset,
                            const void *source, uint64_t bytes);
tn_status tn_device_copy_out(tn_device *device, tn_buffer buffer, uint64_t offset, void *target,
                             uint64_t bytes);
/* Waits for the queue, and leaves a data error latched. */
tn_status tn_device_drain(tn_device *device);

/* The first row that takes `call`, or NULL. */
const tn_kernel *tn_device_find_kernel(tn_device *device, const tn_call *call);
/* Whether any row is for this op and role, whatever the operands. */
bool tn_device_lists_op(const tn_device *device, tn_op op, tn_role role);
/* The reference, which `device` owns. */
tn_status tn_device_reference(tn_device *device, tn_device **out_reference);

/* Makes the status word exist. */
tn_status tn_device_need_status_word(tn_device *device);
/* What to put in the status word for this message. */
tn_status tn_device_message_number(tn_device *device, const char *message, int32_t *out_number);
/* Reports a latched data error, and clears it. */
tn_status tn_device_take_data_error(tn_device *device);

#endif
