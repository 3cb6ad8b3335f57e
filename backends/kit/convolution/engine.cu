/* The plain engine of tiled.cu, which multiplies in f32. A thread has 4 columns of a few lines. In
 * the common subset of CUDA C and GLSL. */

#define TOTALS (LINES * COLUMNS / WORKGROUP_SIZE)

/* The spare elements put neighbouring terms in different banks. */
SHARED float pixel_tile[DEPTH][LINES + 4];
SHARED float weight_tile[DEPTH][COLUMNS + 4];

FUNCTION void stash_pixels(int line, int term, uvec4 vector) {
    UNROLL for (int e = 0; e < IMAGE_WIDTH; e++) {
        pixel_tile[term + e * IMAGE_ALONG_TERMS][line + e * (1 - IMAGE_ALONG_TERMS)] =
            image_element(vector, e);
    }
}

FUNCTION void stash_weights(int column, int term, uvec4 vector) {
    UNROLL for (int e = 0; e < FILTER_WIDTH; e++) {
        weight_tile[term + e * FILTER_ALONG_TERMS][column + e * (1 - FILTER_ALONG_TERMS)] =
            filter_element(vector, e);
    }
}

FUNCTION int line_of_total(int i) {
    return int(THREAD_ID / uint(COLUMNS / 4)) * (TOTALS / 4) + i / 4;
}

FUNCTION int column_of_total(int i) {
    return int(THREAD_ID % uint(COLUMNS / 4)) * 4 + i % 4;
}

/* Puts the totals in the order that the two functions above describe. */
#define ARRANGE(totals)

#define MULTIPLY(totals)                                                                           \
    UNROLL for (int term = 0; term < DEPTH; term++) {                                              \
        UNROLL for (int i = 0; i < TOTALS; i++) {                                                  \
            totals[i] = multiply_add_f32(pixel_tile[term][line_of_total(i)],                       \
                                         weight_tile[term][column_of_total(i)], totals[i]);        \
        }                                                                                          \
    }
