/* The tuned CPU device: its processor, threads and working memory. */
#ifndef TENON_CPU_DEVICE_H
#define TENON_CPU_DEVICE_H

#include "backends/cpu/tuned/loops.h"
#include "backends/cpu/tuned/scalar.h"

enum { CPU_CACHE_LINE = 64, CPU_MOST_THREADS = 256 };

/* Optional paths. TENON_CPU_DISABLE masks them by name. */
enum {
    CPU_ONEDNN = 1 << 0,
    CPU_CONVOLUTION = 1 << 1,
    CPU_SORT = 1 << 2,
    CPU_NATIVE = 1 << 3,
};

typedef struct cpu_processor {
    char model[128];
    int32_t cores; /* that this process may keep busy */
    int64_t level1_bytes;
    int64_t level2_bytes;
    int64_t level3_bytes;
    uint64_t memory_bytes;
} cpu_processor;

struct tn_backend_device {
    const cpu_processor *processor;
    int32_t threads;
    bool deterministic;
    uint32_t disabled;
    uint32_t allocation_count;
    char *workspaces;
    size_t workspace_bytes; /* of each thread */
    struct cpu_onednn *onednn;
    cpu_loops loops;
};

extern const tn_host *cpu_host;

extern const tn_kernel cpu_fusion_kernels[2];
extern const tn_kernel cpu_product_kernel;
extern const tn_kernel cpu_convolution_kernel;
extern const tn_kernel cpu_key_sort_kernel;
extern const tn_kernel cpu_sort_kernel;
extern const tn_kernel cpu_gather_kernel;
extern const tn_kernel cpu_scatter_kernel;
extern const tn_kernel cpu_attention_kernels[6];

/* Examined once per process. */
const cpu_processor *cpu_examine_processor(void);

tn_code cpu_allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer);
void cpu_free(tn_backend_device *device, tn_buffer buffer);
tn_code cpu_out_of_memory(void);

/* Makes each thread's workspace at least this large. For `prepare`; the contents are lost. */
tn_code cpu_reserve_workspace(tn_backend_device *device, size_t bytes);

/* Handles items `begin` to `end` with a workspace that no other thread is using. */
typedef void cpu_task(const void *context, char *workspace, int64_t begin, int64_t end);

/* How many threads a job of about this many processor cycles deserves. */
int32_t cpu_threads_for(const tn_backend_device *device, double cycles);
/* Runs a task on all of `count` items, on as many of `threads` as OpenMP gives, so no item may wait
 * for another. With one thread or item it is a plain call. */
void cpu_parallel(const tn_backend_device *device, int32_t threads, int64_t count, cpu_task *task,
                  const void *context);
/* How many of `wanted` threads OpenMP is sure to give the calling thread now, with its dynamic
 * adjustment off. For a library that divides its work before it sees its team. */
int32_t cpu_certain_threads(int32_t wanted);

/* Starts bringing memory into the second-level cache. It need not exist. */
CPU_INLINE void cpu_request(const char *memory, int64_t bytes) {
    for (int64_t offset = 0; offset < bytes; offset += CPU_CACHE_LINE) {
        __builtin_prefetch(memory + offset, 0, 2);
    }
}

static inline char *cpu_address(const tn_view *view) {
    return view->buffer ? (char *)view->buffer + view->offset : NULL;
}

static inline char *cpu_scratch(const tn_call *call) {
    return call->scratch ? (char *)call->scratch + call->scratch_offset : NULL;
}

#endif
