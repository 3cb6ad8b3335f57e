#include "bindings/pjrt/sharing.h"

#include "bindings/pjrt/buffer.h"
#include "bindings/pjrt/values.h"

#include <stdlib.h>
#include <tenon/dlpack.h>

#define NO_COPY TN_OPTIONS(tn_dlpack_options, .copy = TN_OFF)

static _Thread_local tn_tensor **taker;

void tenon_pjrt_take_tensor(tn_tensor **slot) {
    taker = slot;
}

static tn_status take_tensor(PJRT_Buffer *buffer, tn_tensor **out_tensor) {
    tn_tensor *tensor = NULL;
    TN_TRY(pjrt_buffer_begin_read(buffer, &tensor));
    pthread_mutex_lock(&buffer->lock);
    buffer->is_shared = true;
    pthread_mutex_unlock(&buffer->lock);
    *out_tensor = tn_tensor_retain(tensor);
    pjrt_buffer_end_read(buffer, tensor);
    return NULL;
}

static tn_status export_buffer(PJRT_Buffer *buffer, DLManagedTensor **out_managed) {
    tn_tensor *tensor = NULL;
    TN_TRY(pjrt_buffer_begin_read(buffer, &tensor));
    tn_status status = tn_dlpack_export_legacy(tensor, NO_COPY, out_managed);
    pjrt_buffer_end_read(buffer, tensor);
    return status;
}

static tn_status find_address(PJRT_Buffer *buffer, void **out_address) {
    DLManagedTensor *managed = NULL;
    TN_TRY(export_buffer(buffer, &managed));
    *out_address = managed->dl_tensor.data;
    managed->deleter(managed);
    return NULL;
}

tn_status pjrt_buffer_unsafe_pointer(PJRT_Buffer_UnsafePointer_Args *args) {
    void *address = NULL;
    TN_TRY(taker ? take_tensor(args->buffer, taker) : find_address(args->buffer, &address));
    args->buffer_pointer = (uintptr_t)address;
    return NULL;
}

tn_status pjrt_buffer_opaque_device_memory_data_pointer(
    PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args *args) {
    return find_address(args->buffer, &args->device_memory_ptr);
}

tn_status pjrt_buffer_increase_external_reference_count(
    PJRT_Buffer_IncreaseExternalReferenceCount_Args *args) {
    PJRT_Buffer *buffer = args->buffer;
    DLManagedTensor *managed = NULL;
    TN_TRY(export_buffer(buffer, &managed));
    pthread_mutex_lock(&buffer->lock);
    bool is_first = buffer->external_references++ == 0;
    buffer->exported = is_first ? managed : buffer->exported;
    pthread_mutex_unlock(&buffer->lock);
    if (!is_first) {
        managed->deleter(managed);
    }
    return NULL;
}

tn_status pjrt_buffer_decrease_external_reference_count(
    PJRT_Buffer_DecreaseExternalReferenceCount_Args *args) {
    PJRT_Buffer *buffer = args->buffer;
    pthread_mutex_lock(&buffer->lock);
    size_t before = buffer->external_references;
    DLManagedTensor *ended = before == 1 ? buffer->exported : NULL;
    buffer->exported = ended ? NULL : buffer->exported;
    buffer->external_references -= before > 0;
    pthread_mutex_unlock(&buffer->lock);
    if (ended) {
        ended->deleter(ended);
    }
    return before ? NULL : tn_status_new(TN_INVALID, "the buffer has no external reference");
}

/* ---- Another library's memory as a buffer ---- */

typedef struct view {
    DLManagedTensor managed;
    int64_t strides[TN_MAX_RANK];
    void (*on_delete)(void *address, void *context);
    void *context;
} view;

static void end_view(DLManagedTensor *managed) {
    view *self = managed->manager_ctx;
    if (self->on_delete) {
        self->on_delete(managed->dl_tensor.data, self->context);
    }
    free(self);
}

tn_status pjrt_dlpack_sample(tn_device *device, tn_dtype dtype, DLTensor *out_sample) {
    tn_tensor *empty = NULL;
    DLManagedTensor *managed = NULL;
    TN_TRY(tn_tensor_new(device, dtype, TN_SHAPE(0), NULL, &empty));
    tn_status status = tn_dlpack_export_legacy(empty, NULL, &managed);
    tn_tensor_release(empty);
    TN_TRY(status);
    *out_sample =
        (DLTensor){.device = managed->dl_tensor.device, .dtype = managed->dl_tensor.dtype};
    managed->deleter(managed);
    return NULL;
}

static tn_status import_view(const PJRT_Client_CreateViewOfDeviceBuffer_Args *args,
                             PJRT_Device *device, view *self, tn_tensor **out_tensor) {
    tn_device *opened = NULL;
    tn_dtype dtype = 0;
    DLTensor *tensor = &self->managed.dl_tensor;
    TN_TRY(pjrt_device_open(device, &opened));
    TN_TRY(pjrt_read_type(args->element_type, &dtype));
    TN_TRY(pjrt_layout_strides(args->layout, dtype, args->dims, args->num_dims, self->strides));
    TN_TRY(pjrt_dlpack_sample(opened, dtype, tensor));
    for (size_t axis = 0; axis < args->num_dims; axis++) {
        self->strides[axis] /= (int64_t)tn_dtype_size(dtype);
    }
    tensor->data = args->device_buffer_ptr;
    tensor->ndim = (int)args->num_dims;
    tensor->shape = (int64_t *)args->dims;
    tensor->strides = self->strides;
    return tn_dlpack_import_legacy(opened, &self->managed, NULL, out_tensor);
}

/* What Tenon cannot use where it lies is copied, which is as good since a buffer never changes. */
tn_status
pjrt_client_create_view_of_device_buffer(PJRT_Client_CreateViewOfDeviceBuffer_Args *args) {
    PJRT_Device *device = pjrt_choose_device(args->client, args->memory, args->device);
    view *self = malloc(sizeof(*self));
    if (!self) {
        return pjrt_out_of_memory();
    }
    *self = (view){.managed = {.manager_ctx = self, .deleter = end_view},
                   .on_delete = args->on_delete_callback,
                   .context = args->on_delete_callback_arg};
    tn_tensor *tensor = NULL;
    tn_status status = import_view(args, device, self, &tensor);
    if (status) {
        free(self);
        return status;
    }
    TN_TRY(pjrt_buffer_new(device, tensor, pjrt_ready_event(), &args->buffer));
    args->buffer->is_shared = true;
    return NULL;
}
