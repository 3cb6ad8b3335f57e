/* What the plugin keeps for a prepared call: launches of its own kernels, and perhaps one call of a
 * library among them. Every row of the dispatch table is an operation that fills this in. */
#ifndef TENON_BACKENDS_CUDA_WORK_H
#define TENON_BACKENDS_CUDA_WORK_H

#include "backends/cuda/driver/kernels.h"
#include "backends/kit/writer.h"

/* What a library made for one kind of call. Equal calls share it. */
struct tn_cuda_plan {
    tn_code (*run)(tn_backend_device *device, const tn_call *call, tn_cuda_plan *plan);
    void (*destroy)(tn_cuda_plan *plan);
    uint64_t scratch_bytes;
    char *key;
    int64_t users;
    tn_cuda_plan *next;
};

typedef struct tn_cuda_launch {
    tn_stage stage; /* its source belongs to the kernel */
    tn_pooled_kernel *kernel;
} tn_cuda_launch;

typedef struct tn_cuda_work {
    tn_backend_device *device;
    tn_code code; /* the first failure; later additions do nothing */
    int32_t launch_count;
    tn_cuda_launch *launches;
    tn_cuda_plan *plan;
    int32_t launches_before_plan;
    uint64_t scratch_bytes;
    uint64_t *may_alias;
} tn_cuda_work;

/* A kernel that is written by hand. */
typedef struct tn_cuda_template {
    const char *definitions;
    const char *text;
    uint32_t workgroup_size;
    int64_t workgroups; /* more than the device's limit are cut to it */
    uint32_t shared_bytes;
    const tn_argument *arguments;
    int32_t argument_count;
} tn_cuda_template;

#define TN_ARGUMENTS(...)                                                                          \
    .arguments = (const tn_argument[]){__VA_ARGS__},                                               \
    .argument_count = sizeof((const tn_argument[]){__VA_ARGS__}) / sizeof(tn_argument)
#define TN_NUMBER(value)                                                                           \
    { TN_ARGUMENT_VALUE, 0, (uint64_t)(value) }
#define TN_OPERAND(index)                                                                          \
    { TN_ARGUMENT_OPERAND, (index), 0 }
#define TN_RESULT(index)                                                                           \
    { TN_ARGUMENT_RESULT, (index), 0 }
#define TN_SCRATCH(offset)                                                                         \
    { TN_ARGUMENT_SCRATCH, 0, (offset) }

void tn_cuda_add_template(tn_cuda_work *work, const tn_cuda_template *kernel);
/* Takes the writer's text as the template's definitions. */
void tn_cuda_add_written(tn_cuda_work *work, tn_writer *definitions, tn_cuda_template kernel);
/* Takes the stages. NULL says that memory ran out in making them. */
void tn_cuda_add_stages(tn_cuda_work *work, tn_generated *generated);
/* `call` is a FUSION or a COPY with the operands and results of the call being prepared. */
void tn_cuda_add_generated(tn_cuda_work *work, const tn_call *call, uint64_t *may_alias);
/* Returns the offset of that much more scratch memory. */
uint64_t tn_cuda_add_scratch(tn_cuda_work *work, uint64_t bytes);

/* Uses the device's plan with that key, if it has one. */
bool tn_cuda_find_plan(tn_cuda_work *work, const char *key);
/* Takes a new plan. Either way the plan's scratch memory comes first, so add no other before. */
void tn_cuda_add_plan(tn_cuda_work *work, const char *key, tn_cuda_plan *plan);

/* Defines NAME, the type that holds `dtype` (float for 16-bit floats), and load_NAME(base, place)
 * and store_NAME(base, place, value). Returns the type that NAME stands for. */
tn_dtype tn_cuda_define_element(tn_writer *writer, const char *name, tn_dtype dtype);
/* Defines `name`(a, b) as an elementwise op. */
void tn_cuda_define_op(tn_writer *writer, const char *name, tn_op op, tn_dtype dtype);

typedef void (*tn_cuda_planner)(tn_cuda_work *work, const tn_call *call);

tn_code tn_cuda_prepare(tn_backend_device *device, const tn_call *call, tn_cuda_planner planner,
                        tn_prepared *out_prepared);
tn_code tn_cuda_run(tn_backend_device *device, const tn_call *call, void *state);
void tn_cuda_release(tn_backend_device *device, void *state);

/* Defines a row of the dispatch table. */
#define TN_CUDA_ROW(row, op, kernel_role, supports_call, planner)                                  \
    static tn_code prepare_##row(tn_backend_device *device, const tn_call *call,                   \
                                 tn_prepared *out_prepared) {                                      \
        return tn_cuda_prepare(device, call, planner, out_prepared);                               \
    }                                                                                              \
    const tn_kernel row = {.size = sizeof(tn_kernel),                                              \
                           .first_op = (op),                                                       \
                           .role = (kernel_role),                                                  \
                           .supports = (supports_call),                                            \
                           .prepare = prepare_##row,                                               \
                           .launch = tn_cuda_run,                                                  \
                           .release = tn_cuda_release}

extern const tn_kernel tn_cuda_product;
extern const tn_kernel tn_cuda_convolution;
extern const tn_kernel tn_cuda_convolution_fusion;
extern const tn_kernel tn_cuda_gather;
extern const tn_kernel tn_cuda_scatter;
extern const tn_kernel tn_cuda_attention;
extern const tn_kernel tn_cuda_attention_forward;
extern const tn_kernel tn_cuda_attention_vjp;
extern const tn_kernel tn_cuda_biased_attention;
extern const tn_kernel tn_cuda_biased_attention_forward;
extern const tn_kernel tn_cuda_biased_attention_vjp;

extern const tn_compiler_extension tn_cuda_compiler;

static inline int64_t tn_cuda_groups(int64_t count, int64_t per_group) {
    return (count + per_group - 1) / per_group;
}

#endif
