#include "bindings/pjrt/buffer.h"

#include "bindings/pjrt/values.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

tn_status pjrt_buffer_new(PJRT_Device *device, tn_tensor *tensor, PJRT_Event *ready,
                          PJRT_Buffer **out_buffer) {
    size_t rank = tn_tensor_rank(tensor);
    PJRT_Buffer *buffer = *out_buffer = malloc(sizeof(*buffer) + rank * sizeof(int64_t));
    if (!buffer) {
        tn_tensor_release(tensor);
        return pjrt_out_of_memory();
    }
    *buffer = (PJRT_Buffer){
        .device = device,
        .ready = pjrt_event_retain(ready),
        .dtype = tn_tensor_dtype(tensor),
        .bytes = tn_tensor_bytes(tensor),
        .rank = rank,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .tensor = tensor,
    };
    memcpy(buffer->shape, tn_tensor_shape(tensor), rank * sizeof(int64_t));
    return NULL;
}

void pjrt_buffer_free(PJRT_Buffer *buffer) {
    if (!buffer) {
        return;
    }
    if (buffer->exported) {
        buffer->exported->deleter(buffer->exported);
    }
    tn_tensor_release(buffer->tensor);
    pjrt_event_release(buffer->ready);
    free(buffer);
}

void pjrt_buffer_clear(PJRT_Buffer *buffer) {
    pthread_mutex_lock(&buffer->lock);
    tn_tensor *tensor = buffer->tensor;
    buffer->tensor = NULL;
    pthread_mutex_unlock(&buffer->lock);
    tn_tensor_release(tensor);
}

tn_status pjrt_buffer_begin_read(PJRT_Buffer *buffer, tn_tensor **out_tensor) {
    pthread_mutex_lock(&buffer->lock);
    *out_tensor = tn_tensor_retain(buffer->tensor);
    buffer->readers += buffer->tensor != NULL;
    pthread_mutex_unlock(&buffer->lock);
    return *out_tensor ? NULL : tn_status_new(TN_INVALID, "the buffer has been deleted or donated");
}

void pjrt_buffer_end_read(PJRT_Buffer *buffer, tn_tensor *tensor) {
    pthread_mutex_lock(&buffer->lock);
    buffer->readers--;
    pthread_mutex_unlock(&buffer->lock);
    tn_tensor_release(tensor);
}

bool pjrt_buffer_claim(PJRT_Buffer *buffer) {
    pthread_mutex_lock(&buffer->lock);
    bool is_alone = buffer->readers == 1 && !buffer->is_shared && !buffer->external_references;
    tn_tensor *tensor = is_alone ? buffer->tensor : NULL;
    buffer->tensor = is_alone ? NULL : buffer->tensor;
    pthread_mutex_unlock(&buffer->lock);
    tn_tensor_release(tensor);
    return is_alone;
}

tn_status pjrt_buffer_destroy(PJRT_Buffer_Destroy_Args *args) {
    pjrt_buffer_free(args->buffer);
    return NULL;
}

tn_status pjrt_buffer_delete(PJRT_Buffer_Delete_Args *args) {
    pjrt_buffer_clear(args->buffer);
    return NULL;
}

tn_status pjrt_buffer_is_deleted(PJRT_Buffer_IsDeleted_Args *args) {
    pthread_mutex_lock(&args->buffer->lock);
    args->is_deleted = !args->buffer->tensor;
    pthread_mutex_unlock(&args->buffer->lock);
    return NULL;
}

/* JAX asks for this just before it sleeps until the event. Waking up takes some 80 us, which would
 * show in the time of a short run. */
tn_status pjrt_buffer_ready_event(PJRT_Buffer_ReadyEvent_Args *args) {
    pjrt_event_poll_briefly(args->buffer->ready);
    args->event = pjrt_event_retain(args->buffer->ready);
    return NULL;
}

tn_status pjrt_buffer_element_type(PJRT_Buffer_ElementType_Args *args) {
    args->type = pjrt_type_of(args->buffer->dtype);
    return NULL;
}

tn_status pjrt_buffer_dimensions(PJRT_Buffer_Dimensions_Args *args) {
    args->dims = args->buffer->shape;
    args->num_dims = args->buffer->rank;
    return NULL;
}

tn_status pjrt_buffer_unpadded_dimensions(PJRT_Buffer_UnpaddedDimensions_Args *args) {
    args->unpadded_dims = args->buffer->shape;
    args->num_dims = args->buffer->rank;
    return NULL;
}

tn_status pjrt_buffer_dynamic_dimension_indices(PJRT_Buffer_DynamicDimensionIndices_Args *args) {
    args->dynamic_dim_indices = NULL;
    args->num_dynamic_dims = 0;
    return NULL;
}

tn_status pjrt_buffer_on_device_size_in_bytes(PJRT_Buffer_OnDeviceSizeInBytes_Args *args) {
    args->on_device_size_in_bytes = args->buffer->bytes;
    return NULL;
}

tn_status pjrt_buffer_device(PJRT_Buffer_Device_Args *args) {
    args->device = args->buffer->device;
    return NULL;
}

tn_status pjrt_buffer_memory(PJRT_Buffer_Memory_Args *args) {
    args->memory = &args->buffer->device->memory;
    return NULL;
}

/* Even on `cpu`: a client would take the memory for its NumPy arrays, which would stop donation. */
tn_status pjrt_buffer_is_on_cpu(PJRT_Buffer_IsOnCpu_Args *args) {
    args->is_on_cpu = false;
    return NULL;
}
