#include "backends/vulkan/kernels/packing.h"

#include <stdlib.h>

static const char text[] = {
#include "backends/vulkan/kernels/packing.glsl.inc"
};

enum {
    USUAL_WORKGROUP = 256,
    /* Lines whose elements fill a sector of the cache together. */
    PACKED_NEIGHBOURS = 16,
};

tn_argument tn_vk_add_pass(tn_vk_builder *builder, const tn_vk_lines *lines, bool packs,
                           const tn_argument *verdicts) {
    if (!packs && !verdicts) {
        return lines->base;
    }
    int64_t count = 1;
    for (int axis = 0; axis < TN_VK_LINE_AXES; axis++) {
        count *= lines->extents[axis];
    }
    int64_t runs = count * tn_vk_divide_up(lines->length, TN_VK_RUN);
    uint64_t bytes = (uint64_t)runs * TN_VK_RUN * tn_dtype_size(lines->dtype);
    tn_argument packed = packs ? tn_vk_take_scratch(builder, bytes) : lines->base;

    tn_vk_arguments arguments = {0};
    const tn_vk_numbering to = {builder, &arguments, !lines->extents_vary};
    tn_vk_pass(builder, &arguments, "SOURCE", "u64", lines->base);
    tn_vk_pass(builder, &arguments, "PACKED", "u64", packed);
    tn_vk_pass(builder, &arguments, "VERDICTS", "u64", verdicts ? *verdicts : tn_vk_value(0));
    tn_vk_number_list(&to, "EXTENTS", "int[]", lines->extents, TN_VK_LINE_AXES);
    tn_vk_number_list(&to, "STEPS", "int[]", lines->steps, TN_VK_LINE_AXES);
    tn_vk_number(&to, "LINE_COUNT", count);
    tn_vk_number(&to, "LENGTH", lines->length);
    tn_vk_number(&to, "STEP", lines->step);
    bool transposes = llabs(lines->steps[TN_VK_LINE_AXES - 1]) < llabs(lines->step);
    tn_vk_define(builder, "NEIGHBOURS", transposes ? PACKED_NEIGHBOURS : 1);
    tn_vk_define(builder, "PACKS", packs);
    tn_vk_define(builder, "INSPECTS", verdicts != NULL);
    uint32_t threads = verdicts ? builder->language->traits.largest_workgroup : USUAL_WORKGROUP;
    int64_t workgroups = verdicts ? TN_VK_VERDICT_COUNT : tn_vk_divide_up(runs, threads);
    tn_vk_add_stage(builder, &(tn_vk_stage_plan){.texts = {tn_vk_runs_text, text},
                                                 .dtype = lines->dtype,
                                                 .schedule = TN_VK_SIDE_PASS,
                                                 .workgroup_size = threads,
                                                 .workgroups = (uint64_t)workgroups,
                                                 .arguments = arguments.items,
                                                 .argument_count = arguments.count});
    return packed;
}
