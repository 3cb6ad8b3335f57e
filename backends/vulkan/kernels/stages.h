/* Turns a call into stages: fusions and copies through the shared generator, and products,
 * attention, gathers and scatters through this backend's own kernels. None of it needs a device. */
#ifndef TENON_BACKENDS_VULKAN_STAGES_H
#define TENON_BACKENDS_VULKAN_STAGES_H

#include "backends/kit/writer.h"
#include "backends/vulkan/kernels/shader.h"

/* These two act as tn_generator_supports and tn_generate do. */
bool tn_vk_supports(const tn_vk_language *language, const tn_call *call);
bool tn_vk_generate(const tn_vk_language *language, const tn_call *call, uint64_t *may_alias,
                    tn_generated *out_generated);

/* ---- For the backend's own kernels ---- */

/* A software device ends a shader's loops after this many turns in all. */
enum { TN_VK_MOST_TURNS = 65535 };

/* Starts zeroed but for the language. After a failed allocation it ignores what it is given. */
typedef struct tn_vk_builder {
    const tn_vk_language *language;
    tn_generated generated;
    tn_writer definitions; /* of the next stage */
    bool failed;
} tn_vk_builder;

typedef struct tn_vk_stage_plan {
    const char *texts[6]; /* they follow the definitions and elements.glsl; some may be NULL */
    const tn_vk_matrix_shape *matrix; /* if not NULL, cooperative.glsl comes before the texts */
    tn_dtype dtype;                   /* TYPE */
    const char *schedule;             /* may be NULL */
    uint32_t workgroup_size;
    uint64_t workgroups; /* kernels loop when there are more than the device launches */
    const tn_argument *arguments;
    size_t argument_count;
} tn_vk_stage_plan;

void tn_vk_define(tn_vk_builder *builder, const char *name, int64_t value);
void tn_vk_add_stage(tn_vk_builder *builder, const tn_vk_stage_plan *plan);

static inline tn_argument tn_vk_value(int64_t value) {
    return (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)value};
}

static inline int64_t tn_vk_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* The type in which sums of `dtype` accumulate. */
static inline tn_dtype tn_vk_wide(tn_dtype dtype) {
    return dtype == TN_F16 || dtype == TN_BF16 ? TN_F32 : dtype;
}

/* NULL if the device has no cooperative matrices of the type. */
const tn_vk_matrix_shape *tn_vk_matrix_for(const tn_vk_traits *traits, tn_dtype dtype);
/* The same, but those of bf16 serve f32 where `tf32` allows it. */
const tn_vk_matrix_shape *tn_vk_matrix_for_sums(const tn_vk_traits *traits, tn_dtype dtype,
                                                bool tf32);

/* The schedule of a stage of a product or a convolution that multiplies nothing. */
#define TN_VK_SIDE_PASS "side"

/* The schedules of attention's passes. Its inspection has none. */
#define TN_VK_QUICK_PASS "quick"
#define TN_VK_CAREFUL_PASS "careful"

bool tn_vk_supports_attention(const tn_vk_traits *traits, const tn_call *call);
void tn_vk_build_attention(tn_vk_builder *builder, const tn_call *call);
bool tn_vk_supports_convolution(const tn_vk_traits *traits, const tn_call *call);
void tn_vk_build_convolution(tn_vk_builder *builder, const tn_call *call);
bool tn_vk_supports_product(const tn_call *call);
void tn_vk_build_product(tn_vk_builder *builder, const tn_call *call);
bool tn_vk_supports_rows(const tn_vk_language *language, const tn_call *call);
void tn_vk_build_rows(tn_vk_builder *builder, const tn_call *call);

#endif
