/* A device's kernels: one for each distinct source, kept on disk and compiled on several threads.
 *
 * A plugin describes its compiler, and then hands the ABI's calls on:
 *
 *   prepare                 tn_kernel_pool_acquire, for each kernel of the call
 *   launch                  tn_kernel_pool_require, and then it reads the kernel's `state`
 *   release                 tn_kernel_pool_release
 *   compile, finish         tn_kernel_pool_compile, tn_kernel_pool_finish
 *
 * The core prepares, compiles and finishes a program on one thread. So the last two work on what
 * the calling thread has acquired since it last finished, and a program neither waits for kernels
 * that only another needs nor hears of their errors.
 *
 * Calls come one at a time, as the core's do. Only tn_kernel_pool_compile may run beside others. */
#ifndef TENON_BACKENDS_KIT_POOL_H
#define TENON_BACKENDS_KIT_POOL_H

#include "backends/kit/cache.h"

#include <stdbool.h>
#include <tenon/backend.h>

typedef struct tn_kernel_pool tn_kernel_pool;

typedef struct tn_pooled_kernel {
    char *source; /* also its key in the cache */
    void *state;  /* the plugin's `state_bytes` bytes, such as its handle for the kernel */
    void *image;  /* what the cache keeps; the pool frees it once the kernel is loaded */
    size_t image_bytes;
} tn_pooled_kernel;

/* `restore` and `compile` run on any thread, beside each other and beside every call on the device,
 * so they change nothing but their kernel, and note a failure in its state for `load` to report.
 * `load` and `destroy` run inside the pool's serial calls. */
typedef struct tn_kernel_compiler {
    void *context;
    size_t state_bytes;
    /* Optional. Makes use of an image from the cache. After false, the kernel is compiled. */
    bool (*restore)(void *context, tn_pooled_kernel *kernel);
    /* Sets the image, in memory from malloc, unless there is nothing to keep. */
    void (*compile)(void *context, tn_pooled_kernel *kernel);
    /* Makes the kernel ready to launch, or fails through the host. After a failure it is called
     * again for each other program that needs the kernel. */
    tn_code (*load)(void *context, tn_pooled_kernel *kernel);
    /* Frees what the state holds, however far the kernel has come. */
    void (*destroy)(void *context, tn_pooled_kernel *kernel);
} tn_kernel_compiler;

typedef struct tn_kernel_pool_options {
    const tn_host *host;
    tn_kernel_compiler compiler;
    tn_cache *cache;    /* outlives the pool; may be NULL */
    int32_t threads;    /* for one program's kernels; 0 for one per processor */
    size_t most_unused; /* so many kernels stay loaded for later programs, the latest first */
} tn_kernel_pool_options;

/* NULL when memory runs out. */
tn_kernel_pool *tn_kernel_pool_new(const tn_kernel_pool_options *options);
/* Takes NULL too. */
void tn_kernel_pool_free(tn_kernel_pool *pool);

/* Takes `source`, also when memory runs out and it returns NULL. If no kernel has that source, a
 * new one starts with a copy of `state`. Another thread may begin to compile it at once, while this
 * one goes on preparing and waits for libraries. */
tn_pooled_kernel *tn_kernel_pool_acquire(tn_kernel_pool *pool, char *source, const void *state);
/* The device's queue must be idle. A kernel that failed goes with its last user, so that a later
 * program tries it again. */
void tn_kernel_pool_release(tn_kernel_pool *pool, tn_pooled_kernel *kernel);

/* Restores or compiles this thread's kernels, and waits for those that another has begun. */
void tn_kernel_pool_compile(tn_kernel_pool *pool);
/* Compiles what is left of this thread's kernels, and loads them. Returns the first failure. */
tn_code tn_kernel_pool_finish(tn_kernel_pool *pool);
/* Loads a kernel that no `finish` has. For one that is loaded it only tests a flag. */
tn_code tn_kernel_pool_require(tn_kernel_pool *pool, tn_pooled_kernel *kernel);

/* How many kernels have been loaded since the pool was made. */
uint64_t tn_kernel_pool_count(const tn_kernel_pool *pool);

#endif
