/* A direct convolution, or its weight gradient. In the common subset of CUDA C and GLSL. Beside the
 * definitions of kernels.h it expects:
 *
 *   SPAN, CHUNK   how many points and taps of the last axis a thread takes at once
 *   ITEMS         how many threads have work
 *
 * A tile is a span of one row of the response. Where features are inner, tiles are counted down the
 * rows first, so that those which are in flight together share the image's rows. */

#define STEP (SPAN > 1 ? STRIDE_2 : 0)
#define COLUMNS ((SPAN - 1) * STEP + CHUNK)
#define TILES ((RESPONSE_2 + SPAN - 1) / SPAN)
#define CHUNKS ((FILTER_2 + CHUNK - 1) / CHUNK)

#if FEATURES_INNER
#define TAKE_TILE(number)                                                                          \
    TAKE_DIGIT(row, number, RESPONSE_1);                                                           \
    TAKE_DIGIT(tile, number, TILES);                                                               \
    TAKE_DIGIT(layer, number, RESPONSE_0)
#else
#define TAKE_TILE(number)                                                                          \
    TAKE_DIGIT(tile, number, TILES);                                                               \
    TAKE_DIGIT(row, number, RESPONSE_1);                                                           \
    TAKE_DIGIT(layer, number, RESPONSE_0)
#endif

#define HAS_POINT(s) (RESPONSE_2 % SPAN == 0 || tile * SPAN + (s) < RESPONSE_2)
#define HAS_TAP(t) (FILTER_2 % CHUNK == 0 || chunk * CHUNK + (t) < FILTER_2)

#define RESPONSE_AT(s)                                                                             \
    (batch * RESPONSE_OUTER + group * RESPONSE_GROUP + feature * RESPONSE_CHANNEL +                \
     layer * RESPONSE_STEP_0 + row * RESPONSE_STEP_1 + (tile * SPAN + (s)) * RESPONSE_STEP_2)

#if SPREAD_2 == 1
#define COLUMN_ADDRESS(i, x) (row_address + image_bytes((i)*DILATION_2 * IMAGE_STEP_2))
#else
#define COLUMN_ADDRESS(i, x) (row_address + image_bytes((x) / SPREAD_2 * IMAGE_STEP_2))
#endif

/* Times an infinity this gives NaN. Some drivers drop a product with a zero that they can see. */
#define PADDING uvec4(HIDDEN_ZERO, HIDDEN_ZERO, HIDDEN_ZERO, HIDDEN_ZERO)

/* Declares the columns that a tile reads under a chunk of taps. */
#define FETCH_COLUMNS(columns)                                                                     \
    uvec4 columns[COLUMNS];                                                                        \
    int z = PLACE(0, layer, tap_0);                                                                \
    int y = PLACE(1, row, tap_1);                                                                  \
    int first_x = PLACE(2, tile * SPAN, chunk * CHUNK);                                            \
    bool has_row = IS_ELEMENT(0, z) && IS_ELEMENT(1, y);                                           \
    u64 row_address =                                                                              \
        image_address(batch * IMAGE_OUTER + group * IMAGE_GROUP + channel * IMAGE_CHANNEL +        \
                      z / SPREAD_0 * IMAGE_STEP_0 + y / SPREAD_1 * IMAGE_STEP_1 +                  \
                      (SPREAD_2 == 1 ? first_x * IMAGE_STEP_2 : 0));                               \
    UNROLL for (int i = 0; i < COLUMNS; i++) {                                                     \
        int x = first_x + i * DILATION_2;                                                          \
        columns[i] = PADDING;                                                                      \
        if (has_row && IS_ELEMENT(2, x)) {                                                         \
            columns[i] = image_fetch_at(COLUMN_ADDRESS(i, x));                                     \
        }                                                                                          \
    }

#if WRITES_FILTER
/* Each of PARTS sums its share of ALL_TILES into `sums`, [part, taps..., channel, group, feature].
 */
KERNEL {
    FOR_EACH_ITEM(item, ITEMS) {
        uint rest = item;
#if FEATURES_INNER
        TAKE_FEATURES(rest);
#else
        TAKE_DIGIT(part, rest, PARTS);
#endif
        TAKE_DIGIT(chunk, rest, CHUNKS);
        TAKE_DIGIT(tap_1, rest, FILTER_1);
        TAKE_DIGIT(tap_0, rest, FILTER_0);
        TAKE_DIGIT(channel, rest, CHANNELS);
#if FEATURES_INNER
        int part = int(rest);
#else
        TAKE_FEATURES(rest);
#endif
        float totals[CHUNK * WIDTH];
        UNROLL for (int i = 0; i < CHUNK * WIDTH; i++) {
            totals[i] = 0.0f;
        }
        for (int turn = 0; turn < TILES_PER_PART; turn++) {
            uint number =
                uint(FEATURES_INNER != 0 ? part * TILES_PER_PART + turn : turn * PARTS + part);
            if (number >= uint(ALL_TILES)) {
                break;
            }
            TAKE_TILE(number);
            int batch = int(number);
            FETCH_COLUMNS(columns)
            uvec4 points[SPAN];
            u64 first_point = response_address(RESPONSE_AT(0));
            UNROLL for (int s = 0; s < SPAN; s++) {
                points[s] = response_fetch_at(
                    first_point + response_bytes((HAS_POINT(s) ? s : 0) * RESPONSE_STEP_2));
            }
            UNROLL for (int s = 0; s < SPAN; s++) {
                if (HAS_POINT(s)) {
                    UNROLL for (int i = 0; i < CHUNK * WIDTH; i++) {
                        totals[i] = multiply_add_f32(
                            image_element(columns[s * STEP + i / WIDTH], i % WIDTH),
                            response_element(points[s], i % WIDTH), totals[i]);
                    }
                }
            }
        }
        int first_tap = ((part * FILTER_0 + tap_0) * FILTER_1 + tap_1) * FILTER_2 + chunk * CHUNK;
        UNROLL for (int t = 0; t < CHUNK; t++) {
            if (HAS_TAP(t)) {
                sums_store((((first_tap + t) * CHANNELS + channel) * GROUPS + group) * FEATURES +
                               feature,
                           totals, t * WIDTH);
            }
        }
    }
}
#else
KERNEL {
    FOR_EACH_ITEM(item, ITEMS) {
        uint rest = item;
#if FEATURES_INNER
        TAKE_FEATURES(rest);
        TAKE_TILE(rest);
#else
        TAKE_TILE(rest);
        TAKE_FEATURES(rest);
#endif
        int batch = int(rest);
        float totals[SPAN * WIDTH];
        UNROLL for (int i = 0; i < SPAN * WIDTH; i++) {
            totals[i] = 0.0f;
        }
        for (int turn = 0; turn < CHANNELS * FILTER_0 * CHUNKS; turn++) {
            uint number = uint(turn);
            TAKE_DIGIT(chunk, number, CHUNKS);
            TAKE_DIGIT(tap_0, number, FILTER_0);
            int channel = int(number);
            u64 first_tap = filter_address(feature * FILTER_OUTER + group * FILTER_GROUP +
                                           channel * FILTER_CHANNEL + tap_0 * FILTER_STEP_0 +
                                           chunk * CHUNK * FILTER_STEP_2);
            for (int tap_1 = 0; tap_1 < FILTER_1; tap_1++) {
                FETCH_COLUMNS(columns)
                uvec4 taps[CHUNK];
                UNROLL for (int t = 0; t < CHUNK; t++) {
                    taps[t] = filter_fetch_at(first_tap +
                                              filter_bytes((HAS_TAP(t) ? t : 0) * FILTER_STEP_2));
                }
                UNROLL for (int t = 0; t < CHUNK; t++) {
                    if (HAS_TAP(t)) {
                        UNROLL for (int i = 0; i < SPAN * WIDTH; i++) {
                            totals[i] = multiply_add_f32(
                                image_element(columns[i / WIDTH * STEP + t], i % WIDTH),
                                filter_element(taps[t], i % WIDTH), totals[i]);
                        }
                    }
                }
                first_tap += filter_bytes(FILTER_STEP_1);
            }
        }
        UNROLL for (int s = 0; s < SPAN; s++) {
            if (HAS_POINT(s)) {
                FINISH(totals, s * WIDTH, batch, group, feature, layer, row, tile * SPAN + s)
                response_store(RESPONSE_AT(s), totals, s * WIDTH);
            }
        }
    }
}
#endif
