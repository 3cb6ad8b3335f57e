/* Copies a tensor of a convolution to [outer, spatial..., group, channel], with zeros around it.
 * Along the last spatial axis, FOLDED taps of a window become channels:
 *
 *   target[n, z, y, x, g, t * CHANNELS + c] =
 *       source[n, g, c, z - LOW_0, y - LOW_1, x * STRIDE + t * DILATION - LOW_2]
 *
 * Each thread writes WIDTH neighbours. */

KERNEL {
    FOR_EACH_ITEM(item, ITEMS) {
        uint rest = item;
        TAKE_DIGIT(vector, rest, GROUPS * TARGET_CHANNELS / WIDTH);
        TAKE_DIGIT(column, rest, TARGET_2);
        TAKE_DIGIT(row, rest, TARGET_1);
        TAKE_DIGIT(layer, rest, TARGET_0);
        int outer = int(rest);
        int z = layer - LOW_0;
        int y = row - LOW_1;
        bool has_row = outer < OUTER && uint(z) < uint(SOURCE_0) && uint(y) < uint(SOURCE_1);
        int row_start = has_row ? outer * SOURCE_OUTER + z * SOURCE_STEP_0 + y * SOURCE_STEP_1 : 0;
        float values[WIDTH];
        UNROLL for (int e = 0; e < WIDTH; e++) {
            uint group = uint(vector * WIDTH + e);
            TAKE_DIGIT(folded, group, TARGET_CHANNELS);
            uint tap = uint(folded);
            TAKE_DIGIT(channel, tap, CHANNELS);
            int x = column * STRIDE + int(tap) * DILATION - LOW_2;
            uvec4 bits = NO_BITS;
            if (has_row && int(tap) < FOLDED && uint(x) < uint(SOURCE_2)) {
                bits = source_fetch(row_start + x * SOURCE_STEP_2 + int(group) * SOURCE_GROUP +
                                    channel * SOURCE_CHANNEL);
            }
            values[e] = source_element(bits, 0);
        }
        target_store(int(item) * WIDTH, values, 0);
    }
}
