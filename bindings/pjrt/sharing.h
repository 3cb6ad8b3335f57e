/* Memory that a buffer shares with other libraries. */
#ifndef TENON_BINDINGS_PJRT_SHARING_H
#define TENON_BINDINGS_PJRT_SHARING_H

#include <dlpack/dlpack.h>
#include <tenon/device.h>

/* Sets the DLPack device and type that such a tensor is exported with, and zeroes the rest. The
 * device is the host if the backend shares no memory. */
tn_status pjrt_dlpack_sample(tn_device *device, tn_dtype dtype, DLTensor *out_sample);

/* For the Python package, to which a JAX array shows its address but not its PJRT_Buffer. Until
 * this thread calls it with NULL, PJRT_Buffer_UnsafePointer gives no address there, but puts a
 * reference to the buffer's tensor in `*slot`. No run overwrites that tensor from then on. */
TN_EXPORT void tenon_pjrt_take_tensor(tn_tensor **slot);

#endif
