/* Convolutions and their gradients through oneDNN, version 2 or 3. */
#ifndef TENON_CPU_CONVOLUTION_ONEDNN_H
#define TENON_CPU_CONVOLUTION_ONEDNN_H

#include "backends/cpu/tuned/device.h"

typedef struct cpu_onednn_convolution cpu_onednn_convolution;

/* NULL if oneDNN would take reference code, a matrix of patches or emulated bf16. */
cpu_onednn_convolution *cpu_onednn_convolution_new(tn_backend_device *device, const tn_call *call,
                                                   uint64_t *out_scratch_bytes);
/* False if the calling thread cannot have the threads that it was prepared for, or if the padding
 * must meet an infinity or a NaN: oneDNN skips those zeros. */
bool cpu_onednn_may_convolve(const cpu_onednn_convolution *prepared, const tn_call *call);
tn_code cpu_onednn_convolve(const tn_backend_device *device, const cpu_onednn_convolution *prepared,
                            const tn_call *call);
void cpu_onednn_convolution_free(cpu_onednn_convolution *prepared);

#endif
