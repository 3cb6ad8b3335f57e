/* Copies to a device, from it, and between two. Each has ended when its call returns, unless it
 * stays on one device. */
#include "bindings/pjrt/buffer.h"
#include "bindings/pjrt/values.h"

#include <stdlib.h>

typedef struct strided_copy {
    size_t element_bytes;
    size_t rank;
    const int64_t *shape;
    const int64_t *source_strides; /* in bytes, which need not be whole elements */
    const int64_t *target_strides;
} strided_copy;

static void copy_from_axis(const strided_copy *copy, size_t axis, const char *source,
                           char *target) {
    int64_t extent = copy->shape[axis];
    int64_t source_stride = copy->source_strides[axis];
    int64_t target_stride = copy->target_strides[axis];
    bool is_last = axis + 1 == copy->rank;
    if (is_last && source_stride == target_stride &&
        source_stride == (int64_t)copy->element_bytes) {
        memcpy(target, source, (size_t)extent * copy->element_bytes);
        return;
    }
    for (int64_t i = 0; i < extent; i++) {
        if (is_last) {
            memcpy(target + i * target_stride, source + i * source_stride, copy->element_bytes);
        } else {
            copy_from_axis(copy, axis + 1, source + i * source_stride, target + i * target_stride);
        }
    }
}

static bool holds_data(const PJRT_Device *device) {
    return !(device->info.flags & TN_DEVICE_NO_DATA);
}

static tn_status upload_strided(tn_device *device, tn_dtype dtype,
                                const PJRT_Client_BufferFromHostBuffer_Args *args,
                                tn_tensor **out_tensor) {
    int64_t strides[TN_MAX_RANK];
    TN_TRY(pjrt_layout_strides(NULL, dtype, args->dims, args->num_dims, strides));
    char *dense = reallocarray(NULL, (size_t)args->dims[0], (size_t)strides[0]);
    if (!dense) {
        return pjrt_out_of_memory();
    }
    const strided_copy copy = {tn_dtype_size(dtype), args->num_dims, args->dims, args->byte_strides,
                               strides};
    copy_from_axis(&copy, 0, args->data, dense);
    tn_status status = tn_tensor_new(device, dtype, args->dims, args->num_dims, dense, out_tensor);
    free(dense);
    return status;
}

static tn_status check_device_layout(const PJRT_Buffer_MemoryLayout *layout, tn_dtype dtype,
                                     const int64_t *shape, size_t rank) {
    int64_t strides[TN_MAX_RANK];
    TN_TRY(pjrt_layout_strides(layout, dtype, shape, rank, strides));
    return pjrt_strides_are_row_major(strides, dtype, shape, rank)
               ? NULL
               : tn_status_new(TN_UNSUPPORTED, "an array on a Tenon device is always row-major");
}

tn_status pjrt_client_buffer_from_host_buffer(PJRT_Client_BufferFromHostBuffer_Args *args) {
    PJRT_Device *device = pjrt_choose_device(args->client, args->memory, args->device);
    tn_device *opened = NULL;
    tn_dtype dtype = 0;
    TN_TRY(pjrt_device_open(device, &opened));
    TN_TRY(pjrt_read_type(args->type, &dtype));
    TN_TRY(check_device_layout(args->device_layout, dtype, args->dims, args->num_dims));
    if (args->num_byte_strides && args->num_byte_strides != args->num_dims) {
        return tn_status_new(TN_INVALID, "there are %zu strides for %zu axes",
                             args->num_byte_strides, args->num_dims);
    }
    bool is_dense =
        !args->num_byte_strides || !holds_data(device) ||
        pjrt_strides_are_row_major(args->byte_strides, dtype, args->dims, args->num_dims);
    tn_tensor *tensor = NULL;
    TN_TRY(is_dense ? tn_tensor_new(opened, dtype, args->dims, args->num_dims, args->data, &tensor)
                    : upload_strided(opened, dtype, args, &tensor));
    args->done_with_host_buffer = pjrt_ready_event();
    return pjrt_buffer_new(device, tensor, pjrt_ready_event(), &args->buffer);
}

tn_status
pjrt_client_create_uninitialized_buffer(PJRT_Client_CreateUninitializedBuffer_Args *args) {
    PJRT_Device *device = pjrt_choose_device(args->client, args->memory, args->device);
    tn_device *opened = NULL;
    tn_dtype dtype = 0;
    tn_tensor *tensor = NULL;
    TN_TRY(pjrt_device_open(device, &opened));
    TN_TRY(pjrt_read_type(args->shape_element_type, &dtype));
    TN_TRY(check_device_layout(args->shape_layout, dtype, args->shape_dims, args->shape_num_dims));
    TN_TRY(tn_tensor_new(opened, dtype, args->shape_dims, args->shape_num_dims, NULL, &tensor));
    return pjrt_buffer_new(device, tensor, pjrt_ready_event(), &args->buffer);
}

static tn_status read_buffer(PJRT_Buffer *buffer, void *target) {
    tn_tensor *tensor = NULL;
    TN_TRY(pjrt_buffer_begin_read(buffer, &tensor));
    tn_status status = tn_tensor_read(tensor, target, buffer->bytes);
    pjrt_buffer_end_read(buffer, tensor);
    return status;
}

static tn_status download(PJRT_Buffer *buffer, const PJRT_Buffer_MemoryLayout *layout,
                          void *target) {
    int64_t wanted[TN_MAX_RANK];
    int64_t own[TN_MAX_RANK];
    TN_TRY(pjrt_layout_strides(layout, buffer->dtype, buffer->shape, buffer->rank, wanted));
    if (pjrt_strides_are_row_major(wanted, buffer->dtype, buffer->shape, buffer->rank)) {
        return read_buffer(buffer, target);
    }
    TN_TRY(pjrt_layout_strides(NULL, buffer->dtype, buffer->shape, buffer->rank, own));
    char *dense = malloc(buffer->bytes);
    if (!dense) {
        return pjrt_out_of_memory();
    }
    tn_status status = read_buffer(buffer, dense);
    if (!status) {
        const strided_copy copy = {tn_dtype_size(buffer->dtype), buffer->rank, buffer->shape, own,
                                   wanted};
        copy_from_axis(&copy, 0, dense, target);
    }
    free(dense);
    return status;
}

tn_status pjrt_buffer_to_host_buffer(PJRT_Buffer_ToHostBuffer_Args *args) {
    PJRT_Buffer *buffer = args->src;
    /* With no target, the caller asks for the size. An empty array may have none either. */
    if (!args->dst && buffer->bytes) {
        args->dst_size = buffer->bytes;
        args->event = NULL;
        return NULL;
    }
    if (args->dst_size < buffer->bytes) {
        return tn_status_new(TN_INVALID, "the buffer has %zu bytes, but the target only %zu",
                             buffer->bytes, args->dst_size);
    }
    args->dst_size = buffer->bytes;
    args->event = pjrt_ready_event();
    return download(buffer, args->host_layout, args->dst);
}

tn_status pjrt_copy_tensor(tn_tensor *tensor, tn_tensor **out_copy) {
    tn_graph *graph = tn_graph_new();
    tn_status status =
        tn_eval(tn_tensor_device(tensor), tn_variable(graph, "original", tensor), out_copy);
    tn_graph_free(graph);
    return status;
}

static tn_status copy_on_device(PJRT_Buffer *buffer, tn_tensor **out_copy) {
    tn_tensor *tensor = NULL;
    TN_TRY(pjrt_buffer_begin_read(buffer, &tensor));
    tn_status status = pjrt_copy_tensor(tensor, out_copy);
    pjrt_buffer_end_read(buffer, tensor);
    return status;
}

static tn_status copy_through_host(PJRT_Buffer *buffer, PJRT_Device *device, tn_tensor **out_copy) {
    tn_device *opened = NULL;
    TN_TRY(pjrt_device_open(device, &opened));
    void *elements = malloc(buffer->bytes + 1);
    tn_status status = elements ? read_buffer(buffer, elements) : pjrt_out_of_memory();
    if (!status) {
        status =
            tn_tensor_new(opened, buffer->dtype, buffer->shape, buffer->rank, elements, out_copy);
    }
    free(elements);
    return status;
}

static tn_status copy_buffer(PJRT_Buffer *buffer, PJRT_Device *device, PJRT_Buffer **out_copy) {
    tn_tensor *copy = NULL;
    TN_TRY(device == buffer->device ? copy_on_device(buffer, &copy)
                                    : copy_through_host(buffer, device, &copy));
    return pjrt_buffer_new(device, copy, buffer->ready, out_copy);
}

tn_status pjrt_buffer_copy_to_device(PJRT_Buffer_CopyToDevice_Args *args) {
    return copy_buffer(args->buffer, args->dst_device, &args->dst_buffer);
}

tn_status pjrt_buffer_copy_to_memory(PJRT_Buffer_CopyToMemory_Args *args) {
    return copy_buffer(args->buffer, args->dst_memory->device, &args->dst_buffer);
}
