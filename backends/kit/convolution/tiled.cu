/* A convolution, as it is written, as an implicit product: LINES of batch and point, COLUMNS of
 * features, and terms of channel and tap. Each workgroup sums a tile of it over one of PARTS of the
 * terms, DEPTH at a time, and fetches the next terms while it multiplies. In the common subset of
 * CUDA C and GLSL. Beside the definitions of kernels.h and an engine it expects:
 *
 *   BATCH_INNER, CHANNELS_INNER     which digit of a line, and of a term, changes fastest
 *   IMAGE_WIDTH, IMAGE_ALONG_TERMS  the vectors of `image`; the same for `filter`
 *   target, TARGET_WIDTH            the response, or the parts' sums PART_STRIDE apart
 *   STEPS                           how often a part takes DEPTH terms */

#define POINTS (RESPONSE_0 * RESPONSE_1 * RESPONSE_2)
#define TERMS (CHANNELS * FILTER_0 * FILTER_1 * FILTER_2)
#define LINE_TILES ((BATCH * POINTS + LINES - 1) / LINES)
#define COLUMN_TILES ((FEATURES + COLUMNS - 1) / COLUMNS)

#define TAKE_THREE(name, number, EXTENT)                                                           \
    TAKE_DIGIT(name##_2, number, EXTENT##_2);                                                      \
    TAKE_DIGIT(name##_1, number, EXTENT##_1);                                                      \
    TAKE_DIGIT(name##_0, number, EXTENT##_0)

#if BATCH_INNER
#define TAKE_LINE(number)                                                                          \
    TAKE_DIGIT(batch, number, BATCH);                                                              \
    TAKE_THREE(point, number, RESPONSE)
#else
#define TAKE_LINE(number)                                                                          \
    TAKE_THREE(point, number, RESPONSE);                                                           \
    int batch = int(number)
#endif

#if CHANNELS_INNER
#define TAKE_TERM(number)                                                                          \
    TAKE_DIGIT(channel, number, CHANNELS);                                                         \
    TAKE_THREE(tap, number, FILTER)
#else
#define TAKE_TERM(number)                                                                          \
    TAKE_THREE(tap, number, FILTER);                                                               \
    int channel = int(number)
#endif

/* Goes through the thread's vectors of a tile, with each one's place `across` and `along` it. */
#define TURNS(SIZE, WIDTH) ((SIZE * DEPTH / WIDTH + WORKGROUP_SIZE - 1) / WORKGROUP_SIZE)
#define FOR_EACH_VECTOR(SIZE, WIDTH, ALONG_TERMS)                                                  \
    UNROLL for (int turn = 0; turn < TURNS(SIZE, WIDTH); turn++) {                                 \
        uint own = uint(turn * WORKGROUP_SIZE) + THREAD_ID;                                        \
        uint run = uint((ALONG_TERMS != 0 ? DEPTH : SIZE) / WIDTH);                                \
        int across = int(ALONG_TERMS != 0 ? own / run : own % run * uint(WIDTH));                  \
        int along = int(ALONG_TERMS != 0 ? own % run * uint(WIDTH) : own / run);                   \
        if (SIZE * DEPTH / WIDTH % WORKGROUP_SIZE == 0 || own < uint(SIZE * DEPTH / WIDTH))
#define END_FOR }

#define MEETS(i) PLACE(i, point_##i, tap_##i)

KERNEL {
    for (uint tile = GROUP_ID; tile < uint(COLUMN_TILES * LINE_TILES * GROUPS * PARTS);
         tile += GROUP_COUNT) {
        uint rest = tile;
        TAKE_DIGIT(column_tile, rest, COLUMN_TILES);
        TAKE_DIGIT(line_tile, rest, LINE_TILES);
        TAKE_DIGIT(group, rest, GROUPS);
        int part = int(rest);
        float totals[TOTALS];
        UNROLL for (int i = 0; i < TOTALS; i++) {
            totals[i] = 0.0f;
        }
        uvec4 pixels[TURNS(LINES, IMAGE_WIDTH)];
        uvec4 weights[TURNS(COLUMNS, FILTER_WIDTH)];
        for (int trip = 0; trip <= STEPS; trip++) {
            int first_term = (part * STEPS + trip) * DEPTH;
            FOR_EACH_VECTOR(LINES, IMAGE_WIDTH, IMAGE_ALONG_TERMS) {
                uint line = uint(line_tile * LINES + across);
                uint term = uint(first_term + along);
                bool exists = trip < STEPS && line < uint(BATCH * POINTS) && term < uint(TERMS);
                TAKE_LINE(line);
                TAKE_TERM(term);
                pixels[turn] = NO_BITS;
                if (exists && IS_ELEMENT(0, MEETS(0)) && IS_ELEMENT(1, MEETS(1)) &&
                    IS_ELEMENT(2, MEETS(2))) {
                    pixels[turn] = image_fetch(
                        batch * IMAGE_OUTER + group * IMAGE_GROUP + channel * IMAGE_CHANNEL +
                        MEETS(0) / SPREAD_0 * IMAGE_STEP_0 + MEETS(1) / SPREAD_1 * IMAGE_STEP_1 +
                        MEETS(2) / SPREAD_2 * IMAGE_STEP_2);
                }
            }
            END_FOR
            FOR_EACH_VECTOR(COLUMNS, FILTER_WIDTH, FILTER_ALONG_TERMS) {
                int feature = column_tile * COLUMNS + across;
                uint term = uint(first_term + along);
                bool exists = trip < STEPS && feature < FEATURES && term < uint(TERMS);
                TAKE_TERM(term);
                weights[turn] = NO_BITS;
                if (exists) {
                    weights[turn] = filter_fetch(feature * FILTER_OUTER + group * FILTER_GROUP +
                                                 channel * FILTER_CHANNEL + tap_0 * FILTER_STEP_0 +
                                                 tap_1 * FILTER_STEP_1 + tap_2 * FILTER_STEP_2);
                }
            }
            END_FOR
            if (trip > 0) {
                MULTIPLY(totals)
            }
            BARRIER();
            FOR_EACH_VECTOR(LINES, IMAGE_WIDTH, IMAGE_ALONG_TERMS) {
                stash_pixels(across, along, pixels[turn]);
            }
            END_FOR
            FOR_EACH_VECTOR(COLUMNS, FILTER_WIDTH, FILTER_ALONG_TERMS) {
                stash_weights(across, along, weights[turn]);
            }
            END_FOR
            BARRIER();
        }
        ARRANGE(totals)
        UNROLL for (int i = 0; i < TOTALS; i += TARGET_WIDTH) {
            uint line = uint(line_tile * LINES + line_of_total(i));
            int feature = column_tile * COLUMNS + column_of_total(i);
            if (line < uint(BATCH * POINTS) && feature < FEATURES) {
                TAKE_LINE(line);
                FINISH(totals, i, batch, group, feature, point_0, point_1, point_2)
                target_store(part * PART_STRIDE + batch * RESPONSE_OUTER + group * RESPONSE_GROUP +
                                 feature * RESPONSE_CHANNEL + point_0 * RESPONSE_STEP_0 +
                                 point_1 * RESPONSE_STEP_1 + point_2 * RESPONSE_STEP_2,
                             totals, i);
            }
        }
    }
}
