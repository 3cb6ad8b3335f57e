/* Mends the result of a convolution, as it is written, after a kernel that has multiplied other
 * zeros. In the common subset of CUDA C and GLSL. Beside the definitions of kernels.h it expects
 * ITEMS, RECOMPUTES and RUN, the response's elements one by one as `single`, and LANE_SPACING
 * between those of a vector. */

#define TAKE_POINT(number)                                                                         \
    TAKE_DIGIT(point_2, number, RESPONSE_2);                                                       \
    TAKE_DIGIT(point_1, number, RESPONSE_1);                                                       \
    TAKE_DIGIT(point_0, number, RESPONSE_0)
#define TAKE_TAP(number)                                                                           \
    TAKE_DIGIT(tap_2, number, FILTER_2);                                                           \
    TAKE_DIGIT(tap_1, number, FILTER_1);                                                           \
    TAKE_DIGIT(tap_0, number, FILTER_0)

#define MEETS(i) PLACE(i, point_##i, tap_##i)
#define MEETS_ELEMENT                                                                              \
    (IS_ELEMENT(0, MEETS(0)) && IS_ELEMENT(1, MEETS(1)) && IS_ELEMENT(2, MEETS(2)))
#define IMAGE_OFFSET(i) ((IS_ELEMENT(i, MEETS(i)) ? MEETS(i) : 0) / SPREAD_##i * IMAGE_STEP_##i)

#define FILTER_AT(channel)                                                                         \
    (feature * FILTER_OUTER + group * FILTER_GROUP + (channel)*FILTER_CHANNEL +                    \
     tap_0 * FILTER_STEP_0 + tap_1 * FILTER_STEP_1 + tap_2 * FILTER_STEP_2)
#define RESPONSE_AT                                                                                \
    (batch * RESPONSE_OUTER + group * RESPONSE_GROUP + feature * RESPONSE_CHANNEL +                \
     point_0 * RESPONSE_STEP_0 + point_1 * RESPONSE_STEP_1 + point_2 * RESPONSE_STEP_2)

#if RECOMPUTES
/* Sums each NaN again, as it may stem from a zero that the call does not have. */
KERNEL {
    FOR_EACH_ITEM(item, ITEMS) {
        uint rest = item;
        TAKE_FEATURES(rest);
        TAKE_POINT(rest);
        int batch = int(rest);
        uvec4 stored = response_fetch(RESPONSE_AT);
        float totals[WIDTH];
        uint doubts = 0u;
        UNROLL for (int e = 0; e < WIDTH; e++) {
            totals[e] = response_element(stored, e);
            doubts |= uint(is_nan_f32(totals[e])) << e;
            totals[e] = is_nan_f32(totals[e]) ? 0.0f : totals[e];
        }
        if (doubts == 0u) {
            continue;
        }
        for (int term = 0; doubts != 0u && term < CHANNELS * FILTER_0 * FILTER_1 * FILTER_2;
             term++) {
            uint number = uint(term);
            TAKE_TAP(number);
            int channel = int(number);
            /* No branch: NVRTC 13.0 crashes on one that is the same for every term. */
            int place = batch * IMAGE_OUTER + group * IMAGE_GROUP + channel * IMAGE_CHANNEL +
                        IMAGE_OFFSET(0) + IMAGE_OFFSET(1) + IMAGE_OFFSET(2);
            uvec4 pixel = image_fetch(place);
            pixel = MEETS_ELEMENT ? pixel : NO_BITS;
            uvec4 weight = filter_fetch(FILTER_AT(channel));
            UNROLL for (int e = 0; e < WIDTH; e++) {
                if ((doubts >> e & 1u) != 0u) {
                    totals[e] = multiply_add_f32(image_element(pixel, e), filter_element(weight, e),
                                                 totals[e]);
                    doubts ^= uint(is_nan_f32(totals[e])) << e;
                }
            }
        }
        response_store(RESPONSE_AT, totals, 0);
    }
}
#else
/* Looks at a RUN of channels of one tap. If one is not finite, every result at which the tap meets
 * a zero is NaN. Threads may store the same NaN. */
KERNEL {
    FOR_EACH_ITEM(item, ITEMS) {
        uint rest = item;
        TAKE_FEATURES(rest);
        TAKE_TAP(rest);
        int first = int(rest) * RUN;
        uvec4 weights[RUN];
        UNROLL for (int i = 0; i < RUN; i++) {
            weights[i] = filter_fetch(FILTER_AT(first + i < CHANNELS ? first + i : first));
        }
        uint flaws = 0u;
        UNROLL for (int i = 0; i < RUN * WIDTH; i++) {
            uint bits = f32_bits(filter_element(weights[i / WIDTH], i % WIDTH));
            flaws |= uint((bits & 0x7f800000u) == 0x7f800000u) << i % WIDTH;
        }
        float not_a_number[1];
        not_a_number[0] = f32_from_bits(0x7fc00000u);
        for (int point = 0; flaws != 0u && point < BATCH * RESPONSE_0 * RESPONSE_1 * RESPONSE_2;
             point++) {
            uint number = uint(point);
            TAKE_POINT(number);
            int batch = int(number);
            UNROLL for (int e = 0; e < WIDTH; e++) {
                if ((flaws >> e & 1u) != 0u && !MEETS_ELEMENT) {
                    single_store(RESPONSE_AT + e * LANE_SPACING, not_a_number, 0);
                }
            }
        }
    }
}
#endif
