#include "backends/cuda/compiler.h"

#include "backends/cuda/library.h"

#include <nvrtc.h>
#include <stdlib.h>

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(nvrtcVersion)                                                                                \
    X(nvrtcCreateProgram)                                                                          \
    X(nvrtcDestroyProgram)                                                                         \
    X(nvrtcCompileProgram)                                                                         \
    X(nvrtcGetProgramLogSize)                                                                      \
    X(nvrtcGetProgramLog)                                                                          \
    X(nvrtcGetCUBINSize)                                                                           \
    X(nvrtcGetCUBIN)

/* Contraction is off because a value that two passes compute must be the same in both. */
#define CONTRACTION_OPTION "--fmad=false"

static struct { NVRTC_FUNCTIONS(TN_LIBRARY_POINTER) } nvrtc;

static const char prelude[] = {
#include "backends/cuda/prelude.cu.inc"
};

static bool has_function(tn_op op, tn_dtype dtype) {
    (void)op;
    (void)dtype;
    return true;
}

tn_dialect tn_cuda_dialect(uint32_t multiprocessors) {
    return (tn_dialect){.prelude = prelude,
                        .dtypes = TN_ALL_DTYPES,
                        .has_function = has_function,
                        .subgroup_size = 32,
                        .largest_workgroup = 1024,
                        .workgroup_limit = 1 << 22,
                        .compute_units = multiprocessors,
                        .argument_limit = TN_CUDA_ARGUMENT_LIMIT};
}

tn_code tn_nvrtc_start(void) {
    static const char *const names[] = {NVRTC_FUNCTIONS(TN_LIBRARY_NAME) NULL};
    static tn_library library = {
        .file = "libnvrtc.so." TN_CUDA_MAJOR, .names = names, .pointers = &nvrtc};
    const char *failure = tn_library_open(&library);
    return failure ? tn_cuda_host->fail(TN_UNAVAILABLE, "no NVRTC: %s", failure) : TN_OK;
}

tn_phrase tn_nvrtc_identity(int architecture) {
    int major = 0;
    int minor = 0;
    nvrtc.nvrtcVersion(&major, &minor);
    return tn_phrase_of("NVRTC %d.%d sm_%d " CONTRACTION_OPTION, major, minor, architecture);
}

static tn_compilation take_output(nvrtcProgram program, nvrtcResult result) {
    bool compiled = result == NVRTC_SUCCESS;
    tn_compilation compilation = {.code = compiled ? TN_OK : TN_INTERNAL};
    (compiled ? nvrtc.nvrtcGetCUBINSize : nvrtc.nvrtcGetProgramLogSize)(program,
                                                                        &compilation.bytes);
    compilation.output = calloc(compilation.bytes + 1, 1);
    if (!compilation.output || result == NVRTC_ERROR_OUT_OF_MEMORY) {
        compilation.code = TN_OUT_OF_MEMORY;
        return compilation;
    }
    (compiled ? nvrtc.nvrtcGetCUBIN : nvrtc.nvrtcGetProgramLog)(program, compilation.output);
    return compilation;
}

tn_compilation tn_nvrtc_compile(const char *source, int architecture) {
    nvrtcProgram program = NULL;
    if (nvrtc.nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL) != NVRTC_SUCCESS) {
        return (tn_compilation){.code = TN_OUT_OF_MEMORY};
    }
    /* The suffix opens the instructions that only this generation has. */
    tn_phrase target = tn_phrase_of("-arch=sm_%d%s", architecture, architecture == 90 ? "a" : "");
    const char *const options[] = {target.text, CONTRACTION_OPTION, "--disable-warnings",
                                   "--no-cache"};
    int count = sizeof options / sizeof *options;
    tn_compilation compilation =
        take_output(program, nvrtc.nvrtcCompileProgram(program, count, options));
    nvrtc.nvrtcDestroyProgram(&program);
    return compilation;
}
