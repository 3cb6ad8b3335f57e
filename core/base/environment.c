#include "core/base/environment.h"

#include <stdlib.h>

const tn_environment_variable tn_environment_table[TN_ENV_COUNT] = {
    [TN_ENV_BACKEND] = {"TENON_BACKEND", "NAME, NAME:INDEX or NAME:UUID; unset, the best device"},
    [TN_ENV_BACKEND_PATH] = {"TENON_BACKEND_PATH", "more folders to search for plugins"},
    [TN_ENV_FALLBACK] = {"TENON_FALLBACK", "0 makes falling back to the reference an error"},
    [TN_ENV_DETERMINISTIC] = {"TENON_DETERMINISTIC", "1 gives the same bits in every run"},
    [TN_ENV_VERIFY] = {"TENON_VERIFY", "1 checks each kernel against the reference"},
    [TN_ENV_TRACE] = {"TENON_TRACE", "a file for a timeline of kernels, which Perfetto opens"},
    [TN_ENV_DUMP] = {"TENON_DUMP", "a folder for each program as it stands after each pass"},
    [TN_ENV_LOG] = {"TENON_LOG", "error, warning, info or debug"},
    [TN_ENV_THREADS] = {"TENON_THREADS", "how many CPU threads to use"},
    [TN_ENV_CACHE_DIR] = {"TENON_CACHE_DIR", "the folder of compiled kernels"},
    [TN_ENV_FUSION] = {"TENON_FUSION", "0 runs one op per kernel"},
    [TN_ENV_RAISE_ATTENTION] = {"TENON_RAISE_ATTENTION",
                                "0 runs attention that is written as primitives op by op"},
    [TN_ENV_REPLAY] = {"TENON_REPLAY", "0 launches each kernel by itself"},
    [TN_ENV_TF32] = {"TENON_TF32", "1 lets f32 products of imported programs use TF32"},
    [TN_ENV_CPU_ISA] = {"TENON_CPU_ISA", "portable, avx2 or avx512: the loops of the cpu backend"},
    [TN_ENV_CPU_DISABLE] = {"TENON_CPU_DISABLE", "libraries and kernels that cpu must not use"},
    [TN_ENV_CUDA_DISABLE] = {"TENON_CUDA_DISABLE", "libraries and kernels that cuda must not use"},
    [TN_ENV_VULKAN_DISABLE] = {"TENON_VULKAN_DISABLE", "features that vulkan must not use"},
    [TN_ENV_VULKAN_VALIDATE] = {"TENON_VULKAN_VALIDATE",
                                "1 runs vulkan under the validation layer"},
    [TN_ENV_VULKAN_LOADER] = {"TENON_VULKAN_LOADER", "a loader in place of libvulkan.so.1"},
    [TN_ENV_VULKAN_COOPERATIVE] = {"TENON_VULKAN_COOPERATIVE",
                                   "1 uses cooperative matrices on a software device too"},
    [TN_ENV_VULKAN_SUBMISSION_MS] = {"TENON_VULKAN_SUBMISSION_MS",
                                     "the longest that vulkan lets a submission be, by estimate"},
};

const char *tn_environment(tn_variable_id id) {
    const char *value = secure_getenv(tn_environment_table[id].name);
    return value && *value ? value : NULL;
}

tn_status tn_environment_switch(tn_variable_id id, tn_switch option, bool by_default,
                                bool *out_value) {
    if (option != TN_DEFAULT) {
        *out_value = option == TN_ON;
        return NULL;
    }
    const char *value = tn_environment(id);
    if (value && strcmp(value, "0") != 0 && strcmp(value, "1") != 0) {
        return tn_status_new(TN_INVALID, "%s is \"%s\", but must be 0 or 1",
                             tn_environment_table[id].name, value);
    }
    *out_value = value ? *value == '1' : by_default;
    return NULL;
}
