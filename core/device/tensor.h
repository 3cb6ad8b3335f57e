/* A tensor: a whole buffer with a type and a shape, which never change. */
#ifndef TENON_CORE_DEVICE_TENSOR_H
#define TENON_CORE_DEVICE_TENSOR_H

#include "core/device/device.h"

struct tn_tensor {
    tn_object object;
    tn_device *device;
    tn_buffer buffer; /* NULL when empty */
    /* No other tensor of the process has had this one, whereas a buffer's handle may come again. */
    uint64_t serial;
    uint64_t bytes;
    tn_dtype dtype;
    int32_t rank;
    bool is_optimizer_state;
    int64_t shape[];
};

/* With undefined contents. */
tn_status tn_tensor_allocate(tn_device *device, tn_dtype dtype, const int64_t *shape, size_t rank,
                             tn_tensor **out_tensor);

/* The error for a tensor, such as an "input" of that name, that is not on `device`. */
tn_status tn_mixed_devices(const char *kind, const char *name, const tn_tensor *tensor,
                           const tn_device *device);

/* A number that this process has not used before. */
uint64_t tn_next_serial(void);

#endif
