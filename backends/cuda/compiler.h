/* CUDA C as the generator's dialect, and NVRTC. None of this needs a driver. */
#ifndef TENON_BACKENDS_CUDA_COMPILER_H
#define TENON_BACKENDS_CUDA_COMPILER_H

#include "backends/common/generator.h"
#include "backends/common/writer.h"

#define TN_CUDA_ENTRY_POINT "tenon_kernel"
#define TN_CUDA_ARGUMENT_LIMIT 500

tn_dialect tn_cuda_dialect(uint32_t multiprocessors);

tn_code tn_nvrtc_start(void);
/* The compiler's version and options, for cache keys. */
tn_phrase tn_nvrtc_identity(int architecture);

typedef struct tn_compilation {
    tn_code code;
    char *output; /* the image, or after a failure the compiler's log; may be NULL then */
    size_t bytes;
} tn_compilation;

/* Any thread may call it. The caller frees `output`. */
tn_compilation tn_nvrtc_compile(const char *source, int architecture);

#endif
