/* A buffer: a tensor that looks as if it never changed, until it is deleted or donated. Any thread
 * may use it. */
#ifndef TENON_BINDINGS_PJRT_BUFFER_H
#define TENON_BINDINGS_PJRT_BUFFER_H

#include "bindings/pjrt/device.h"

struct PJRT_Buffer {
    PJRT_Device *device;
    PJRT_Event *ready;
    tn_dtype dtype;
    size_t bytes;
    size_t rank;

    pthread_mutex_t lock; /* of the next five */
    tn_tensor *tensor;    /* NULL once it is deleted */
    size_t readers;
    bool is_shared; /* another library may see the tensor, so no run overwrites it */
    size_t external_references;
    struct DLManagedTensor *exported; /* while there are any */

    int64_t shape[];
};

/* Takes the tensor, also when it fails, and a reference of its own to the event. */
tn_status pjrt_buffer_new(PJRT_Device *device, tn_tensor *tensor, PJRT_Event *ready,
                          PJRT_Buffer **out_buffer);
/* Accepts NULL. */
void pjrt_buffer_free(PJRT_Buffer *buffer);
/* Deletes its contents. */
void pjrt_buffer_clear(PJRT_Buffer *buffer);

/* A reference to the tensor, which no other run overwrites until the read has ended. */
tn_status pjrt_buffer_begin_read(PJRT_Buffer *buffer, tn_tensor **out_tensor);
/* Releases `tensor`. */
void pjrt_buffer_end_read(PJRT_Buffer *buffer, tn_tensor *tensor);
/* During a read: if no one else can see the tensor, deletes the buffer and returns true. The reader
 * may then overwrite the tensor. */
bool pjrt_buffer_claim(PJRT_Buffer *buffer);

/* A copy on the same device, made there. */
tn_status pjrt_copy_tensor(tn_tensor *tensor, tn_tensor **out_copy);

#endif
