#include "backends/vulkan/kernels/spirv.h"

#include "backends/vulkan/kernels/traits.h"

#include <stdlib.h>
#include <string.h>

/* The specification's numbers. */
enum {
    HEADER_WORDS = 5,
    OP_EXTENDED = 12,
    OP_ENTRY_POINT = 15,
    OP_EXECUTION_MODE = 16,
    OP_CAPABILITY = 17,
    OP_DECORATE = 71,
    OP_FLOAT_TO_UNSIGNED = 109, /* then the other conversions of floats and integers */
    OP_UNSIGNED_TO_FLOAT = 112,
    OP_FLOAT_CONVERT = 115,
    OP_FLOAT_NEGATE = 127,
    OP_FLOAT_ADD = 129,
    OP_FLOAT_SUBTRACT = 131,
    OP_FLOAT_MULTIPLY = 133,
    OP_FLOAT_DIVIDE = 136,
    OP_FLOAT_REMAINDER = 140, /* then the modulus, and products of vectors and matrices */
    OP_DOT = 148,
    CAPABILITY_FLOAT64 = 10,
    DECORATION_NO_CONTRACTION = 42,
    GLSL_FMA = 50,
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
    {TN_VK_SUBNORMALS_F16, 4464, 4459, 16}, /* DenormPreserve */
    {TN_VK_SUBNORMALS_F64, 4464, 4459, 64},
};

enum { MODE_COUNT = sizeof(modes) / sizeof(modes[0]), WORDS_PER_MODE = 6 };

static uint32_t op_of(const uint32_t *instruction) {
    return instruction[0] & 0xffff;
}

static uint32_t length_of(const uint32_t *instruction) {
    return instruction[0] >> 16;
}

static uint32_t *append(uint32_t *end, const uint32_t *words, size_t count) {
    memcpy(end, words, count * sizeof(uint32_t));
    return end + count;
}

static const uint32_t *find(const uint32_t *instruction, uint32_t op) {
    while (op_of(instruction) != op) {
        instruction += length_of(instruction);
    }
    return instruction;
}

/* Copies the module up to its entry point, which `entry` is, with capabilities and modes added. */
static uint32_t *append_head(uint32_t *end, const uint32_t *words, const uint32_t *entry,
                             uint32_t float_modes) {
    const uint32_t *first = words + HEADER_WORDS;
    bool has_f64 = false;
    for (const uint32_t *next = first; next < entry; next += length_of(next)) {
        has_f64 |= op_of(next) == OP_CAPABILITY && next[1] == CAPABILITY_FLOAT64;
    }
    bool applies[MODE_COUNT];
    end = append(end, words, HEADER_WORDS);
    for (size_t i = 0; i < MODE_COUNT; i++) {
        const uint32_t capability[] = {2 << 16 | OP_CAPABILITY, modes[i].capability};
        applies[i] = (float_modes & modes[i].flag) && (modes[i].width == 32 || has_f64);
        end = append(end, capability, applies[i] ? 2 : 0);
    }
    end = append(end, first, (size_t)(entry - first) + length_of(entry));
    for (size_t i = 0; i < MODE_COUNT; i++) {
        const uint32_t mode[] = {4 << 16 | OP_EXECUTION_MODE, entry[2], modes[i].mode,
                                 modes[i].width};
        end = append(end, mode, applies[i] ? 4 : 0);
    }
    return end;
}

/* The only extended instructions in a kernel are GLSL's. */
static bool is_float_operation(const uint32_t *instruction) {
    uint32_t op = op_of(instruction);
    return (op >= OP_FLOAT_TO_UNSIGNED && op <= OP_UNSIGNED_TO_FLOAT) || op == OP_FLOAT_CONVERT ||
           op == OP_FLOAT_NEGATE || op == OP_FLOAT_ADD || op == OP_FLOAT_SUBTRACT ||
           op == OP_FLOAT_MULTIPLY || op == OP_FLOAT_DIVIDE ||
           (op >= OP_FLOAT_REMAINDER && op <= OP_DOT) ||
           (op == OP_EXTENDED && instruction[4] == GLSL_FMA);
}

static uint32_t *append_marks(uint32_t *end, const uint32_t *next, const uint32_t *limit) {
    for (; next < limit; next += length_of(next)) {
        if (is_float_operation(next)) {
            const uint32_t mark[] = {3 << 16 | OP_DECORATE, next[2], DECORATION_NO_CONTRACTION};
            end = append(end, mark, 3);
        }
    }
    return end;
}

/* No result may be marked twice. */
static uint32_t *append_without_marks(uint32_t *end, const uint32_t *next, const uint32_t *limit) {
    for (; next < limit; next += length_of(next)) {
        if (op_of(next) != OP_DECORATE || next[2] != DECORATION_NO_CONTRACTION) {
            end = append(end, next, length_of(next));
        }
    }
    return end;
}

uint32_t *tn_vk_spirv_make_strict(const uint32_t *words, size_t count, uint32_t float_modes,
                                  size_t *out_count) {
    /* A mark is shorter than its instruction. */
    uint32_t *copy = calloc(2 * count + MODE_COUNT * WORDS_PER_MODE, sizeof(uint32_t));
    if (!copy) {
        return NULL;
    }
    const uint32_t *entry = find(words + HEADER_WORDS, OP_ENTRY_POINT);
    const uint32_t *after_entry = entry + length_of(entry);
    /* Every kernel has one, for the block of its arguments. */
    const uint32_t *decorations = find(entry, OP_DECORATE);
    uint32_t *end = append_head(copy, words, entry, float_modes);
    end = append(end, after_entry, (size_t)(decorations - after_entry));
    end = append_marks(end, decorations, words + count);
    end = append_without_marks(end, decorations, words + count);
    *out_count = (size_t)(end - copy);
    return copy;
}
