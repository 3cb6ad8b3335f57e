/* Another library's tensor as one of ours: its very memory if possible, else a dense copy. */
#include "core/base/dtype.h"
#include "core/base/status.h"
#include "core/device/sharing.h"
#include "core/io/dlpack.h"

/* A DLTensor that has been checked. */
typedef struct foreign {
    tn_dtype dtype;
    size_t rank;
    const int64_t *shape;
    uint64_t bytes;
    char *first;                /* the element whose indices are all 0 */
    int64_t steps[TN_MAX_RANK]; /* in bytes */
    int64_t lowest;             /* the bytes that it spans, relative to `first` */
    int64_t end;
    bool is_dense;
    bool is_on_device;
    bool is_on_host;
} foreign;

static tn_status read_type(DLDataType type, tn_dtype *out_dtype) {
    for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
        DLDataType own = tn_dlpack_type(dtype);
        if (type.code == own.code && type.bits == own.bits && type.lanes == own.lanes) {
            *out_dtype = dtype;
            return NULL;
        }
    }
    return tn_status_new(TN_UNSUPPORTED,
                         "Tenon has no element type with code %d, %d bits and %d lanes", type.code,
                         type.bits, type.lanes);
}

static tn_status read_strides(const int64_t *strides, foreign *source) {
    int64_t size = (int64_t)tn_dtype_size(source->dtype);
    int64_t dense = 1;
    source->end = size;
    for (size_t axis = source->rank; axis-- > 0;) {
        int64_t extent = source->shape[axis];
        int64_t stride = strides && extent > 1 ? strides[axis] : dense;
        int64_t *edge = stride < 0 ? &source->lowest : &source->end;
        int64_t reach = 0;
        int64_t span = 0;
        if (__builtin_mul_overflow(stride, size, &source->steps[axis]) ||
            __builtin_mul_overflow(source->steps[axis], extent - 1, &reach) ||
            __builtin_add_overflow(*edge, reach, edge) ||
            __builtin_sub_overflow(source->end, source->lowest, &span)) {
            return tn_status_new(TN_INVALID, "the strides reach beyond any memory");
        }
        source->is_dense &= stride == dense;
        dense *= extent;
    }
    return NULL;
}

static tn_status read_place(tn_device *device, DLDevice place, foreign *source) {
    int32_t type = (int32_t)place.device_type;
    source->is_on_host = type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost;
    source->is_on_device = source->is_on_host ? device->sharing.device_type == kDLCPU
                                              : tn_device_can_share(device) &&
                                                    type == device->sharing.device_type &&
                                                    place.device_id == tn_device_sharing_id(device);
    if (!source->is_on_host && !source->is_on_device) {
        return tn_status_new(TN_UNSUPPORTED, "%s cannot reach the memory of device %d of type %d",
                             device->name, place.device_id, type);
    }
    return NULL;
}

static tn_status read_tensor(tn_device *device, const DLTensor *tensor, foreign *source) {
    *source = (foreign){.rank = (size_t)tensor->ndim, .shape = tensor->shape, .is_dense = true};
    TN_TRY(read_type(tensor->dtype, &source->dtype));
    if (source->rank > TN_MAX_RANK || (source->rank && !source->shape) ||
        !tn_shape_bytes(source->dtype, source->shape, source->rank, &source->bytes)) {
        return tn_status_new(TN_INVALID,
                             "a tensor has a shape of at most %d axes, no negative extent, and at "
                             "most 2^62 bytes",
                             TN_MAX_RANK);
    }
    TN_TRY(read_place(device, tensor->device, source));
    if (!source->bytes) {
        return NULL;
    }
    if (!tensor->data) {
        return tn_status_new(TN_INVALID, "the tensor has elements but its data is NULL");
    }
    source->first = (char *)tensor->data + tensor->byte_offset;
    return read_strides(tensor->strides, source);
}

static const char *why_not_shared(const tn_device *device, const foreign *source) {
    if (!tn_device_can_share(device)) {
        return "the backend shares no memory";
    }
    if (!source->is_on_device) {
        return "it is in host memory";
    }
    if (!source->is_dense) {
        return "it is not dense and row-major";
    }
    uint64_t alignment = tn_dtype_size(source->dtype);
    alignment = device->sharing.alignment > alignment ? device->sharing.alignment : alignment;
    return (uintptr_t)source->first % alignment ? "its address is not aligned" : NULL;
}

static char *gather(const foreign *source, size_t axis, const char *from, char *to) {
    size_t size = tn_dtype_size(source->dtype);
    if (axis == source->rank) {
        memcpy(to, from, size);
        return to + size;
    }
    if (axis + 1 == source->rank && source->steps[axis] == (int64_t)size) {
        memcpy(to, from, size * (size_t)source->shape[axis]);
        return to + size * (size_t)source->shape[axis];
    }
    for (int64_t i = 0; i < source->shape[axis]; i++) {
        to = gather(source, axis + 1, from + i * source->steps[axis], to);
    }
    return to;
}

/* `first` is in host memory. */
static tn_status upload(tn_device *device, const foreign *source, const char *first,
                        tn_tensor **out_tensor) {
    if (source->is_dense) {
        return tn_tensor_new(device, source->dtype, source->shape, source->rank, first, out_tensor);
    }
    char *dense = tn_allocate(source->bytes, 1);
    if (!dense) {
        return tn_out_of_memory();
    }
    gather(source, 0, first, dense);
    tn_status status =
        tn_tensor_new(device, source->dtype, source->shape, source->rank, dense, out_tensor);
    tn_free(dense);
    return status;
}

static tn_status copy_tensor(tn_device *device, const foreign *source, tn_tensor **out_tensor) {
    if (source->is_on_host || !source->bytes) {
        return upload(device, source, source->first, out_tensor);
    }
    uint64_t bytes = (uint64_t)(source->end - source->lowest);
    char *span = tn_allocate(bytes, 1);
    if (!span) {
        return tn_out_of_memory();
    }
    tn_status status = tn_device_copy_foreign(device, source->first + source->lowest, span, bytes);
    status = status ? status : upload(device, source, span - source->lowest, out_tensor);
    tn_free(span);
    return status;
}

static tn_status share_or_copy(tn_device *device, const DLTensor *tensor, tn_loan loan,
                               tn_switch copy, tn_tensor **out_tensor) {
    foreign source;
    TN_TRY(read_tensor(device, tensor, &source));
    if (source.bytes && copy != TN_ON) {
        const char *reason = why_not_shared(device, &source);
        tn_status status =
            reason ? tn_status_new(TN_UNSUPPORTED, "%s cannot take the tensor without a copy: %s",
                                   device->name, reason)
                   : tn_tensor_borrow(device, source.dtype, source.shape, source.rank, source.first,
                                      loan, out_tensor);
        if (copy == TN_OFF || tn_status_code(status) != TN_UNSUPPORTED) {
            return status;
        }
        tn_status_free(status);
    }
    TN_TRY(copy_tensor(device, &source, out_tensor));
    loan.end(loan.context);
    return NULL;
}

static tn_status import(tn_device *device, const DLTensor *tensor, tn_loan loan,
                        const tn_dlpack_options *given, tn_tensor **out_tensor) {
    tn_dlpack_options options;
    TN_TRY(TN_READ_OPTIONS(tn_dlpack_options, &options, given));
    return tn_status_prefix(share_or_copy(device, tensor, loan, options.copy, out_tensor),
                            "importing through DLPack");
}

static tn_status check_arguments(const tn_device *device, const void *managed,
                                 tn_tensor **out_tensor) {
    if (out_tensor) {
        *out_tensor = NULL;
    }
    return device && managed && out_tensor
               ? NULL
               : tn_status_new(TN_INVALID, "importing through DLPack needs a device, a managed "
                                           "tensor and a place for the result");
}

static void delete_versioned(void *context) {
    DLManagedTensorVersioned *managed = context;
    if (managed->deleter) {
        managed->deleter(managed);
    }
}

static void delete_legacy(void *context) {
    DLManagedTensor *managed = context;
    if (managed->deleter) {
        managed->deleter(managed);
    }
}

tn_status tn_dlpack_import(tn_device *device, DLManagedTensorVersioned *managed,
                           const tn_dlpack_options *options, tn_tensor **out_tensor) {
    TN_TRY(check_arguments(device, managed, out_tensor));
    if (managed->version.major != TN_DLPACK_MAJOR) {
        return tn_status_new(TN_UNSUPPORTED, "the tensor is of DLPack %u.%u, but Tenon reads %d.x",
                             managed->version.major, managed->version.minor, TN_DLPACK_MAJOR);
    }
    tn_loan loan = {.end = delete_versioned,
                    .context = managed,
                    .is_read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY};
    return import(device, &managed->dl_tensor, loan, options, out_tensor);
}

tn_status tn_dlpack_import_legacy(tn_device *device, DLManagedTensor *managed,
                                  const tn_dlpack_options *options, tn_tensor **out_tensor) {
    TN_TRY(check_arguments(device, managed, out_tensor));
    tn_loan loan = {.end = delete_legacy, .context = managed};
    return import(device, &managed->dl_tensor, loan, options, out_tensor);
}
