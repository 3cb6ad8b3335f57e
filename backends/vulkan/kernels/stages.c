#include "backends/vulkan/kernels/stages.h"

#include "backends/kit/attention.h"
#include "backends/kit/convolution/kernels.h"

#include <inttypes.h>
#include <stdlib.h>

static const char elements[] = {
#include "backends/vulkan/kernels/elements.glsl.inc"
};
static const char cooperative[] = {
#include "backends/vulkan/kernels/cooperative.glsl.inc"
};

const tn_vk_matrix_shape *tn_vk_matrix_for(const tn_vk_traits *traits, tn_dtype dtype) {
    if (dtype == TN_F16 && (traits->features & TN_VK_COOPERATIVE)) {
        return &traits->f16_matrix;
    }
    bool has_bf16 = traits->features & TN_VK_COOPERATIVE_BF16;
    return dtype == TN_BF16 && has_bf16 ? &traits->bf16_matrix : NULL;
}

const tn_vk_matrix_shape *tn_vk_matrix_for_sums(const tn_vk_traits *traits, tn_dtype dtype,
                                                bool tf32) {
    return tn_vk_matrix_for(traits, dtype == TN_F32 && tf32 ? TN_BF16 : dtype);
}

void tn_vk_define(tn_vk_builder *builder, const char *name, int64_t value) {
    tn_write(&builder->definitions, "#define %s %" PRId64 "\n", name, value);
}

void tn_vk_add_stage(tn_vk_builder *builder, const tn_vk_stage_plan *plan) {
    tn_vk_define(builder, "TYPE", plan->dtype);
    if (plan->matrix) {
        tn_vk_define(builder, "MATRIX_M", plan->matrix->m);
        tn_vk_define(builder, "MATRIX_N", plan->matrix->n);
        tn_vk_define(builder, "MATRIX_K", plan->matrix->k);
        tn_write(&builder->definitions, "#define SUMS_ORDER %#xu\n#define LEFT_ORDER %#xu\n",
                 plan->matrix->sums_order, plan->matrix->left_order);
    }
    tn_write(&builder->definitions, "%s%s", elements, plan->matrix ? cooperative : "");
    for (size_t i = 0; i < sizeof(plan->texts) / sizeof(plan->texts[0]); i++) {
        tn_write(&builder->definitions, "%s", plan->texts[i] ? plan->texts[i] : "");
    }
    char *text = tn_writer_finish(&builder->definitions);
    builder->definitions = (tn_writer){0};

    tn_generated *generated = &builder->generated;
    size_t count = (size_t)generated->stage_count + 1;
    tn_stage *stages = text ? realloc(generated->stages, count * sizeof(*stages)) : NULL;
    if (!stages) {
        free(text);
        builder->failed = true;
        return;
    }
    const tn_dialect *dialect = &builder->language->dialect;
    uint64_t limit = dialect->workgroup_limit;
    tn_stage stage = {
        .source =
            tn_source_with_prelude(dialect, plan->workgroup_size, (int32_t)plan->argument_count,
                                   plan->dtype == TN_F64, text),
        .schedule = plan->schedule,
        .workgroup_size = plan->workgroup_size,
        .workgroup_count = (uint32_t)(plan->workgroups < limit ? plan->workgroups : limit),
        .argument_count = (int32_t)plan->argument_count,
        .arguments = malloc(plan->argument_count * sizeof(tn_argument)),
    };
    free(text);
    if (stage.arguments) {
        memcpy(stage.arguments, plan->arguments, plan->argument_count * sizeof(tn_argument));
    }
    builder->failed |= !stage.source || !stage.arguments;
    generated->stages = stages;
    stages[generated->stage_count++] = stage;
}

static bool is_generated(const tn_call *call) {
    return tn_is_fusion(call) || tn_is_sort(call) || call->op == TN_OP_COPY;
}

/* The reduction of an angle is long, and is written out for each element of a vector. */
static int32_t count_angles(const tn_call *call) {
    const tn_body *body = tn_call_body(call, "body");
    int32_t count = 0;
    for (int32_t i = 0; body && i < body->node_count; i++) {
        tn_op op = body->nodes[i]->op;
        count += op == TN_OP_SIN || op == TN_OP_COS || op == TN_OP_TAN;
    }
    return count;
}

static bool convolves_directly(const tn_vk_language *language, const tn_call *call) {
    return language->traits.features & TN_VK_CONVOLUTION && tn_convolution_is_narrow(call);
}

/* The kit's implicit product would multiply the zeros of a dilated input, which the core avoids. */
static bool convolves_in_tiles(const tn_vk_language *language, const tn_call *call) {
    tn_convolution_problem problem;
    return language->traits.features & TN_VK_CONVOLUTION && tn_convolution_fits_kernels(call) &&
           !tn_convolution_is_product(call) && tn_convolution_parse(call, &problem) &&
           problem.tensors[TN_IMAGE].operand == 0;
}

static bool takes_epilogue(const tn_vk_language *language, const tn_call *call) {
    if (!(language->traits.features & TN_VK_CONVOLUTION) || count_angles(call) > 0 ||
        !tn_convolution_fits_epilogue(&language->dialect, call)) {
        return false;
    }
    return tn_convolution_is_narrow(call) ||
           (!tn_convolution_is_small(call) &&
            tn_convolution_terms(call) <= TN_CONVOLUTION_FEW_TERMS);
}

static bool is_kit_convolution(const tn_vk_language *language, const tn_call *call) {
    if (call->op == TN_OP_CONVOLUTION_FUSION) {
        return true;
    }
    return call->op == TN_OP_CONVOLUTION && (convolves_directly(language, call) ||
                                             !tn_vk_supports_convolution(&language->traits, call));
}

static bool generate_convolution(const tn_vk_language *language, const tn_call *call,
                                 tn_generated *out_generated) {
    tn_template stages = tn_template_begin(&language->dialect, call);
    if (convolves_directly(language, call)) {
        tn_convolution_add_direct(&stages, call);
    } else {
        tn_convolution_add_tiled(&stages, call, NULL);
    }
    return tn_template_end(&stages, out_generated);
}

bool tn_vk_supports(const tn_vk_language *language, const tn_call *call) {
    if (tn_is_sort(call) && !(language->traits.features & TN_VK_SORT)) {
        return false;
    }
    if (is_generated(call)) {
        /* A software driver takes many minutes to compile a kernel with several. */
        return (!language->traits.is_software || count_angles(call) <= 1) &&
               tn_generator_supports(&language->dialect, call);
    }
    tn_dtype dtype = call->results[0]->dtype;
    if (tn_dtype_size(dtype) == 0 || !(language->dialect.dtypes & TN_DTYPE_BIT(dtype))) {
        return false;
    }
    if (call->op == TN_OP_ROW_GATHER || call->op == TN_OP_ROW_SCATTER) {
        return tn_vk_supports_rows(language, call);
    }
    if (tn_is_attention(call)) {
        return tn_vk_supports_attention(&language->traits, call);
    }
    if (call->op == TN_OP_CONVOLUTION_FUSION) {
        return takes_epilogue(language, call);
    }
    if (call->op == TN_OP_CONVOLUTION) {
        return convolves_directly(language, call) ||
               tn_vk_supports_convolution(&language->traits, call) ||
               convolves_in_tiles(language, call);
    }
    return call->op == TN_OP_PRODUCT && tn_vk_supports_product(call);
}

bool tn_vk_generate(const tn_vk_language *language, const tn_call *call, uint64_t *may_alias,
                    tn_generated *out_generated) {
    if (is_generated(call)) {
        return tn_generate(&language->dialect, call, may_alias, out_generated);
    }
    if (is_kit_convolution(language, call)) {
        return generate_convolution(language, call, out_generated);
    }
    tn_vk_builder builder = {.language = language};
    uint64_t aliases = 0;
    if (call->op == TN_OP_PRODUCT) {
        tn_vk_build_product(&builder, call);
        aliases = call->operand_count == 3 ? 1 << 2 : 0;
    } else if (call->op == TN_OP_CONVOLUTION) {
        tn_vk_build_convolution(&builder, call);
    } else if (tn_is_attention(call)) {
        tn_vk_build_attention(&builder, call);
    } else {
        tn_vk_build_rows(&builder, call);
        aliases = call->op == TN_OP_ROW_SCATTER;
    }
    if (may_alias) {
        may_alias[0] = aliases;
    }
    if (builder.failed) {
        tn_generated_free(&builder.generated);
    }
    *out_generated = builder.generated;
    return !builder.failed;
}
