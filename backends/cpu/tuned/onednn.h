/* What the kernels that call oneDNN share, and what differs between its versions 2 and 3. */
#ifndef TENON_CPU_ONEDNN_H
#define TENON_CPU_ONEDNN_H

#include "backends/cpu/tuned/device.h"

#include <dnnl.h>

/* The device's engine, which the first call starts. NULL if that fails or oneDNN is turned off. */
dnnl_engine_t cpu_onednn_engine(tn_backend_device *device);
void cpu_onednn_describe(char *text, size_t capacity);
void cpu_onednn_close(tn_backend_device *device);

/* oneDNN divides its work by the calling thread's setting, and leaves out the share of any thread
 * that OpenMP then withholds. So a primitive is made and run under one setting, of
 * cpu_certain_threads. */
typedef struct cpu_team {
    int threads;
    int is_dynamic;
} cpu_team;

/* Returns the earlier setting. */
cpu_team cpu_set_team(cpu_team team);

/* Version 2's memory descriptors are plain structs, and version 3's are handles. */
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t cpu_onednn_layout;
typedef const_dnnl_memory_desc_t cpu_onednn_const_layout;
#else
typedef dnnl_memory_desc_t *cpu_onednn_layout;
typedef const dnnl_memory_desc_t *cpu_onednn_const_layout;
#endif

/* NULL `strides` leave the layout to the primitive. Either way the caller frees it. */
bool cpu_onednn_layout_new(cpu_onednn_layout *out_layout, int rank, const dnnl_dims_t extents,
                           tn_dtype dtype, const dnnl_dims_t strides);
void cpu_onednn_layout_free(cpu_onednn_layout layout);

/* Attributes under which a primitive takes its scratchpad as an argument, or NULL. */
dnnl_primitive_attr_t cpu_onednn_attributes_new(void);
/* Such as "brgconv:avx512_core". */
const char *cpu_onednn_implementation(const_dnnl_primitive_desc_t description);

enum { CPU_ONEDNN_MOST_ARGUMENTS = 4 };

/* A primitive, with a memory object for each argument. It starts as zeros. */
typedef struct cpu_onednn_step {
    dnnl_primitive_t primitive;
    int count;
    dnnl_exec_arg_t arguments[CPU_ONEDNN_MOST_ARGUMENTS];
    uint64_t scratch_bytes;
} cpu_onednn_step;

/* `roles` are DNNL_ARG_ numbers; the scratchpad follows them. Either way the caller releases it. */
bool cpu_onednn_step_init(cpu_onednn_step *step, dnnl_engine_t engine,
                          const_dnnl_primitive_desc_t description, const int *roles, int count);
/* With an address for each role, and then the scratchpad's. */
dnnl_status_t cpu_onednn_step_run(const tn_backend_device *device, const cpu_onednn_step *step,
                                  char *const *addresses);
void cpu_onednn_step_release(cpu_onednn_step *step);

/* TN_OK for success; else it reports that oneDNN failed in `work`. */
tn_code cpu_onednn_code(dnnl_status_t status, const char *work);

#endif
