/* What the sort's kernels share. An element of up to 4 bytes is held in a uint, and one of 8 in a
 * u64, as its bits. */

FUNCTION uint lesser(uint a, uint b) {
    return a < b ? a : b;
}

/* a - b, but no less than 0. */
FUNCTION uint excess(uint a, uint b) {
    return a - lesser(a, b);
}

FUNCTION u64 limit_index(u64 index, u64 limit) {
    return index < limit ? index : limit;
}

/* The word that holds bits 32 * n and up. */
#define word_of(x, n) uint(u64(x) >> 32u * (n))

#define DEFINE_NARROW_ELEMENT(BYTES, BITS)                                                         \
    FUNCTION uint load_element_##BYTES(u64 start, u64 index) {                                     \
        return load_##BITS(start + index * u64(BYTES));                                            \
    }                                                                                              \
    FUNCTION void store_element_##BYTES(u64 start, u64 index, u64 x) {                             \
        store_##BITS(start + index * u64(BYTES), uint(x));                                         \
    }

DEFINE_NARROW_ELEMENT(1, 8)
DEFINE_NARROW_ELEMENT(2, 16)
DEFINE_NARROW_ELEMENT(4, 32)

FUNCTION u64 load_element_8(u64 start, u64 index) {
    uvec2 words = load_64(start + index * 8ul);
    return join_words(words.x, words.y);
}

FUNCTION void store_element_8(u64 start, u64 index, u64 x) {
    store_64(start + index * 8ul, uvec2(uint(x), uint(x >> 32)));
}
