/* A stand-in for NVIDIA's driver, NVRTC and cuBLASLt, so that the `cuda` plugin's own logic and
 * kernels can be tested with no GPU. Kernels go through the real NVRTC, to show that they compile,
 * and through the host's C++ compiler, to be run. */
#ifndef TENON_TESTS_STANDIN_H
#define TENON_TESTS_STANDIN_H

#include <stddef.h>

/* What builtins.cu reads, for the thread that is running. */
typedef struct standin_thread {
    unsigned thread, group, groups;
    void *shared;
    void (*wait_for_group)(void);
    /* Waits for the subgroup, and returns the 32 x 8 words that its threads offered. */
    const unsigned *(*exchange)(const unsigned *words, int count);
} standin_thread;

typedef struct standin_kernel {
    void *library;
    standin_thread *current;
    void (*run)(const void *arguments);
    size_t argument_bytes;
    int waits; /* it has a barrier or an exchange */
} standin_kernel;

void standin_run_kernel(const standin_kernel *kernel, unsigned groups, unsigned threads,
                        const void *arguments);

/* Calls `run` on `data` now, or at each replay of the graph being recorded. It copies `data`. */
void standin_submit(void (*run)(const void *data), const void *data, size_t bytes);

#endif
