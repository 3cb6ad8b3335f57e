/* The table of environment variables. The core reads no other. */
#ifndef TENON_CORE_BASE_ENVIRONMENT_H
#define TENON_CORE_BASE_ENVIRONMENT_H

#include <tenon/base.h>

typedef enum tn_variable_id {
    TN_ENV_BACKEND,
    TN_ENV_BACKEND_PATH,
    TN_ENV_FALLBACK,
    TN_ENV_DETERMINISTIC,
    TN_ENV_VERIFY,
    TN_ENV_TRACE,
    TN_ENV_DUMP,
    TN_ENV_LOG,
    TN_ENV_THREADS,
    TN_ENV_CACHE_DIR,
    TN_ENV_FUSION,
    TN_ENV_RAISE_ATTENTION,
    TN_ENV_REPLAY,
    TN_ENV_TF32,
    TN_ENV_CPU_ISA,
    TN_ENV_CPU_DISABLE,
    TN_ENV_CUDA_DISABLE,
    TN_ENV_VULKAN_DISABLE,
    TN_ENV_VULKAN_VALIDATE,
    TN_ENV_VULKAN_LOADER,
    TN_ENV_VULKAN_COOPERATIVE,
    TN_ENV_VULKAN_SUBMISSION_MS,
    TN_ENV_COUNT,
} tn_variable_id;

typedef struct tn_environment_variable {
    const char *name;
    const char *help;
} tn_environment_variable;

extern const tn_environment_variable tn_environment_table[TN_ENV_COUNT];

/* NULL if it is unset or empty, or the process has raised privileges. */
const char *tn_environment(tn_variable_id id);

/* `option` if the caller set it, else the variable (0 or 1), else `by_default`. */
tn_status tn_environment_switch(tn_variable_id id, tn_switch option, bool by_default,
                                bool *out_value);

#endif
