/* DLPack's own header, with what a copy of it from before version 1.0 lacks. */
#ifndef TENON_CORE_IO_DLPACK_H
#define TENON_CORE_IO_DLPACK_H

#include <dlpack/dlpack.h>
#include <tenon/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_FLAG_BITMASK_READ_ONLY UINT64_C(1)

typedef struct DLManagedTensorVersioned {
    struct {
        uint32_t major;
        uint32_t minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

#ifndef DLPACK_FLAG_BITMASK_IS_COPIED
#define DLPACK_FLAG_BITMASK_IS_COPIED UINT64_C(2)
#endif

enum { TN_DLPACK_MAJOR = 1, TN_DLPACK_MINOR = 0, TN_DLPACK_BOOL = 6 };

static inline DLDataType tn_dlpack_type(tn_dtype dtype) {
    uint8_t code = dtype == TN_BOOL            ? TN_DLPACK_BOOL
                   : dtype == TN_BF16          ? kDLBfloat
                   : tn_dtype_is_float(dtype)  ? kDLFloat
                   : tn_dtype_is_signed(dtype) ? kDLInt
                                               : kDLUInt;
    return (DLDataType){.code = code, .bits = (uint8_t)(8 * tn_dtype_size(dtype)), .lanes = 1};
}

#endif
