/* A pass over an operand that copies it into the runs that multiply.glsl fetches, or looks for
 * elements that are not finite, or both. */
#ifndef TENON_BACKENDS_VULKAN_PACKING_H
#define TENON_BACKENDS_VULKAN_PACKING_H

#include "backends/vulkan/kernels/tiling.h"

enum { TN_VK_RUN = 8, TN_VK_LINE_AXES = 5, TN_VK_VERDICT_COUNT = 128 };

/* Lines of `length` elements that are `step` apart. Steps count elements, and all offsets must fit
 * an int. */
typedef struct tn_vk_lines {
    tn_argument base;
    tn_dtype dtype;
    int64_t extents[TN_VK_LINE_AXES];
    int64_t steps[TN_VK_LINE_AXES];
    int64_t length;
    int64_t step;
    bool extents_vary;
} tn_vk_lines;

static inline int64_t tn_vk_whole_runs(int64_t length) {
    return tn_vk_divide_up(length, TN_VK_RUN) * TN_VK_RUN;
}

/* Returns where the lines are afterwards. If it `packs` them, that is scratch memory, where they
 * follow each other and are padded with zeros to whole runs. Otherwise they must be in whole runs
 * already. `verdicts`, unless NULL, gets TN_VK_VERDICT_COUNT words, all 0 if all is finite. */
tn_argument tn_vk_add_pass(tn_vk_builder *builder, const tn_vk_lines *lines, bool packs,
                           const tn_argument *verdicts);

#endif
