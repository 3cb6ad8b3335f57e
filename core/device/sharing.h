/* Memory that a device shares with another library. All of this needs the plugin's extension. */
#ifndef TENON_CORE_DEVICE_SHARING_H
#define TENON_CORE_DEVICE_SHARING_H

#include "core/device/tensor.h"

static inline bool tn_device_can_share(const tn_device *device) {
    return device->sharing.device_type != 0;
}

/* DLPack's number for the device among those of its type. */
int32_t tn_device_sharing_id(tn_device *device);
/* Waits for what other libraries have submitted to the same hardware. */
tn_status tn_device_wait_for_others(tn_device *device);
/* Copies another library's memory on the device, at any alignment, to the host. */
tn_status tn_device_copy_foreign(tn_device *device, void *address, void *target, uint64_t bytes);

/* A tensor, which is not empty, over the memory at `address`. On success it owns the loan. */
tn_status tn_tensor_borrow(tn_device *device, tn_dtype dtype, const int64_t *shape, size_t rank,
                           void *address, tn_loan loan, tn_tensor **out_tensor);
/* Where other libraries find the tensor's memory; NULL if it is empty. */
tn_status tn_tensor_lend(tn_tensor *tensor, void **out_address);

#endif
