/* What every template may use. In the common subset of CUDA C and GLSL. */

#define NO_BITS uvec4(0u, 0u, 0u, 0u)

/* Gives each thread of the launch its own items, up to `count`. */
#define FOR_EACH_ITEM(item, count)                                                                 \
    for (uint item = GROUP_ID * uint(WORKGROUP_SIZE) + THREAD_ID; item < uint(count);              \
         item += GROUP_COUNT * uint(WORKGROUP_SIZE))

/* Declares an int with the last digit of the uint `number`, and takes that off. */
#define TAKE_DIGIT(name, number, base)                                                             \
    int name = int(number % uint(base));                                                           \
    number /= uint(base)

FUNCTION uvec4 from_one_word(uint word) {
    return uvec4(word, 0u, 0u, 0u);
}

FUNCTION uvec4 from_two_words(uvec2 words) {
    return uvec4(words.x, words.y, 0u, 0u);
}

FUNCTION uint word_at(uvec4 words, int index) {
    return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

/* Element `e` of a vector that has `per_word` of them in each word. */
FUNCTION float f32_at(uvec4 words, int e, int per_word) {
    return f32_from_bits(word_at(words, e / per_word));
}

FUNCTION float bf16_at(uvec4 words, int e, int per_word) {
    uint word = word_at(words, e / per_word);
    return f32_from_bits(e % per_word == 0 ? word << 16 : word & 0xffff0000u);
}

FUNCTION float f16_at(uvec4 words, int e, int per_word) {
    uint word = word_at(words, e / per_word);
    return f16_to_f32(e % per_word == 0 ? word & 0xffffu : word >> 16);
}

#define f32_alone(x) f32_bits(x)
#define bf16_alone(x) (round_bf16(x) >> 16)
#define f16_alone(x) f32_to_f16(x)
#define bf16_pair(low, high) pack_bf16(low, high)
#define f16_pair(low, high) (f32_to_f16(low) | f32_to_f16(high) << 16)
