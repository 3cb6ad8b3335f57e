#include "backends/cuda/driver/compiler.h"

#include "backends/cuda/driver/library.h"

#include <nvrtc.h>
#include <stdlib.h>

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(nvrtcVersion)                                                                                \
    X(nvrtcGetNumSupportedArchs)                                                                   \
    X(nvrtcGetSupportedArchs)                                                                      \
    X(nvrtcCreateProgram)                                                                          \
    X(nvrtcDestroyProgram)                                                                         \
    X(nvrtcCompileProgram)                                                                         \
    X(nvrtcGetProgramLogSize)                                                                      \
    X(nvrtcGetProgramLog)                                                                          \
    X(nvrtcGetPTXSize)                                                                             \
    X(nvrtcGetPTX)                                                                                 \
    X(nvrtcGetCUBINSize)                                                                           \
    X(nvrtcGetCUBIN)

typedef struct nvrtc_functions {
    NVRTC_FUNCTIONS(TN_LIBRARY_POINTER)
} nvrtc_functions;

static nvrtc_functions compilers[TN_CUDA_TOOLKITS];

static const char prelude[] = {
#include "backends/cuda/kernels/prelude.cu.inc"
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
                        .shared_bytes = 48 << 10,
                        .argument_limit = TN_CUDA_ARGUMENT_LIMIT};
}

/* ---- Choosing a target ---- */

static int version_of(const nvrtc_functions *nvrtc) {
    int major = 0;
    int minor = 0;
    nvrtc->nvrtcVersion(&major, &minor);
    return 1000 * major + 10 * minor;
}

tn_phrase tn_cuda_version_text(int version) {
    return tn_phrase_of("%d.%d", version / 1000, version % 1000 / 10);
}

/* The newest architecture that the compiler knows and that is no newer than `limit`, or 0. */
static int newest_known(const nvrtc_functions *nvrtc, int limit) {
    int known[256];
    int count = 0;
    if (nvrtc->nvrtcGetNumSupportedArchs(&count) || count > (int)(sizeof known / sizeof *known) ||
        nvrtc->nvrtcGetSupportedArchs(known)) {
        return 0;
    }
    int newest = 0;
    for (int i = 0; i < count; i++) {
        newest = known[i] <= limit && known[i] > newest ? known[i] : newest;
    }
    return newest;
}

/* Returns why the toolkit does not serve, or no text. A driver runs the machine code of any toolkit
 * of its major version, but no PTX that is newer than itself. */
static tn_phrase try_toolkit(int toolkit, int architecture, int driver_version,
                             tn_cuda_target *out_target) {
    static const char *const names[] = {NVRTC_FUNCTIONS(TN_LIBRARY_NAME) NULL};
    static tn_library libraries[] = TN_TOOLKIT_LIBRARIES("libnvrtc", names, compilers);
    const char *failure = tn_library_open(&libraries[toolkit]);
    if (failure) {
        return tn_phrase_of("%s", failure);
    }
    int version = version_of(&compilers[toolkit]);
    int known = newest_known(&compilers[toolkit], architecture);
    *out_target = (tn_cuda_target){toolkit, known, known != architecture};
    if (known == 0) {
        return tn_phrase_of("NVRTC %s does not compile for so old a GPU",
                            tn_cuda_version_text(version).text);
    }
    if (driver_version < (out_target->is_ptx ? version : version / 1000 * 1000)) {
        return tn_phrase_of("NVRTC %s is newer than the driver, which is for CUDA %s",
                            tn_cuda_version_text(version).text,
                            tn_cuda_version_text(driver_version).text);
    }
    return (tn_phrase){""};
}

tn_code tn_nvrtc_choose(const char *gpu, int architecture, int driver_version,
                        tn_cuda_target *out_target) {
    tn_phrase obstacles[TN_CUDA_TOOLKITS];
    for (int toolkit = 0; toolkit < TN_CUDA_TOOLKITS; toolkit++) {
        obstacles[toolkit] = try_toolkit(toolkit, architecture, driver_version, out_target);
        if (!obstacles[toolkit].text[0]) {
            return TN_OK;
        }
    }
    return tn_cuda_host->fail(TN_UNAVAILABLE, "no NVRTC for %s (sm_%d): %s; %s", gpu, architecture,
                              obstacles[0].text, obstacles[1].text);
}

/* The suffix opens the instructions that only this generation has. */
static tn_phrase name_of(tn_cuda_target target) {
    return target.is_ptx
               ? tn_phrase_of("compute_%d", target.architecture)
               : tn_phrase_of("sm_%d%s", target.architecture, target.architecture == 90 ? "a" : "");
}

tn_phrase tn_nvrtc_identity(tn_cuda_target target) {
    return tn_phrase_of("NVRTC %s for %s",
                        tn_cuda_version_text(version_of(&compilers[target.toolkit])).text,
                        name_of(target).text);
}

/* ---- Compiling ---- */

static tn_compilation take_output(tn_cuda_target target, nvrtcProgram program, nvrtcResult result) {
    const nvrtc_functions *nvrtc = &compilers[target.toolkit];
    nvrtcResult (*measure)(nvrtcProgram, size_t *) = nvrtc->nvrtcGetProgramLogSize;
    nvrtcResult (*fetch)(nvrtcProgram, char *) = nvrtc->nvrtcGetProgramLog;
    tn_compilation compilation = {.code = TN_INTERNAL};
    if (result == NVRTC_SUCCESS) {
        measure = target.is_ptx ? nvrtc->nvrtcGetPTXSize : nvrtc->nvrtcGetCUBINSize;
        fetch = target.is_ptx ? nvrtc->nvrtcGetPTX : nvrtc->nvrtcGetCUBIN;
        compilation.code = TN_OK;
    }
    measure(program, &compilation.bytes);
    compilation.output = calloc(compilation.bytes + 1, 1);
    if (!compilation.output || result == NVRTC_ERROR_OUT_OF_MEMORY) {
        compilation.code = TN_OUT_OF_MEMORY;
        return compilation;
    }
    fetch(program, compilation.output);
    return compilation;
}

tn_compilation tn_nvrtc_compile(const char *source, tn_cuda_target target) {
    const nvrtc_functions *nvrtc = &compilers[target.toolkit];
    nvrtcProgram program = NULL;
    if (nvrtc->nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL) != NVRTC_SUCCESS) {
        return (tn_compilation){.code = TN_OUT_OF_MEMORY};
    }
    tn_phrase architecture = tn_phrase_of("-arch=%s", name_of(target).text);
    const char *const options[] = {architecture.text, TN_CUDA_CONTRACTION_OPTION,
                                   "--disable-warnings", "--no-cache"};
    /* Older versions refuse the last. */
    int count = (int)(sizeof options / sizeof *options) - (version_of(nvrtc) < 13000);
    tn_compilation compilation =
        take_output(target, program, nvrtc->nvrtcCompileProgram(program, count, options));
    nvrtc->nvrtcDestroyProgram(&program);
    return compilation;
}
