#include "backends/vulkan/spirv.h"

#include "backends/vulkan/traits.h"

#include <stdlib.h>
#include <string.h>

/* The specification's numbers. */
enum {
    HEADER_WORDS = 5,
    OP_ENTRY_POINT = 15,
    OP_EXECUTION_MODE = 16,
    OP_CAPABILITY = 17,
    CAPABILITY_FLOAT64 = 10,
};

static const struct {
    uint32_t flag;
    uint32_t capability;
    uint32_t mode;
    uint32_t width;
} modes[] = {
    {TN_VK_SPECIALS_F32, 4466, 4461, 32}, /* SignedZeroInfNanPreserve */
    {TN_VK_SPECIALS_F64, 4466, 4461, 64},
    {TN_VK_NEAREST_F32, 4467, 4462, 32}, /* RoundingModeRTE */
    {TN_VK_NEAREST_F64, 4467, 4462, 64},
    {TN_VK_SUBNORMALS_F64, 4464, 4459, 64}, /* DenormPreserve */
};

enum { MODE_COUNT = sizeof(modes) / sizeof(modes[0]), WORDS_PER_MODE = 6 };

static uint32_t *append(uint32_t *end, const uint32_t *words, size_t count) {
    memcpy(end, words, count * sizeof(uint32_t));
    return end + count;
}

uint32_t *tn_vk_spirv_with_modes(const uint32_t *words, size_t count, uint32_t float_modes,
                                 size_t *out_count) {
    uint32_t *copy = calloc(count + MODE_COUNT * WORDS_PER_MODE, sizeof(uint32_t));
    if (!copy) {
        return NULL;
    }
    bool has_f64 = false;
    size_t entry = HEADER_WORDS;
    for (; (words[entry] & 0xffff) != OP_ENTRY_POINT; entry += words[entry] >> 16) {
        has_f64 |=
            (words[entry] & 0xffff) == OP_CAPABILITY && words[entry + 1] == CAPABILITY_FLOAT64;
    }
    size_t after_entry = entry + (words[entry] >> 16);

    bool applies[MODE_COUNT];
    uint32_t *end = append(copy, words, HEADER_WORDS);
    for (size_t i = 0; i < MODE_COUNT; i++) {
        const uint32_t capability[] = {2 << 16 | OP_CAPABILITY, modes[i].capability};
        applies[i] = (float_modes & modes[i].flag) && (modes[i].width == 32 || has_f64);
        end = append(end, capability, applies[i] ? 2 : 0);
    }
    end = append(end, words + HEADER_WORDS, after_entry - HEADER_WORDS);
    for (size_t i = 0; i < MODE_COUNT; i++) {
        const uint32_t mode[] = {4 << 16 | OP_EXECUTION_MODE, words[entry + 2], modes[i].mode,
                                 modes[i].width};
        end = append(end, mode, applies[i] ? 4 : 0);
    }
    end = append(end, words + after_entry, count - after_entry);
    *out_count = (size_t)(end - copy);
    return copy;
}
