/* A convolution as the product of a matrix of patches, which is never stored, and the filter.
 *
 * A row is an outer index and a position of the result, a term is a channel and a tap, and a column
 * is a feature. A weight gradient is no different: its channels are the batch, and its taps a whole
 * picture. The image's runs lie along its channels if LEFT_ALONG_K, else along its outer axis. That
 * axis is the fastest digit of a term's or a row's number, and is padded to whole runs.
 *
 * A spread image has zeros between its elements. Positions that are a PERIOD apart form a phase:
 * they meet elements under the same taps, and skip the others. Batches are groups and phases.
 *
 * Steps count elements. Digits are an ivec4 of three spatial coordinates and one more index. */

ivec4 digits_of(uint flat_index, ivec3 extents, int count, bool count_is_fastest) {
    uint rest = count_is_fastest ? flat_index / uint(count) : flat_index;
    uvec3 e = uvec3(extents);
    uvec4 digits = uvec4(rest / e.z / e.y, rest / e.z % e.y, rest % e.z, flat_index % uint(count));
    if (!count_is_fastest) {
        digits.xw = uvec2(digits.x % e.x, digits.x / e.x);
    }
    return ivec4(digits);
}

int offset_of(ivec4 digits, ivec4 steps) {
    return digits.x * steps.x + digits.y * steps.y + digits.z * steps.z + digits.w * steps.w;
}

u64 element_address(u64 base, int offset, uint type) {
    return base + u64(i64(offset) * i64(size_of(type)));
}

ivec4 row_digits(uint row) {
    return digits_of(row, POSITIONS, OUTERS, LEFT_ALONG_K == 0);
}

int group_of(uint batch) {
    return digits_of(batch, PERIOD, 1, false).w;
}

/* The phase's first position. */
ivec3 phase_of(uint batch) {
    return digits_of(batch, PERIOD, 1, false).xyz;
}

void store_element(uint batch, uint row, uint column, quad sums, uint i) {
    ivec4 digits = row_digits(row);
    digits.xyz = digits.xyz * PERIOD + phase_of(batch);
    if (HAS_SPARE_ROWS != 0 && any(greaterThanEqual(digits, RESULT_EXTENTS))) {
        return;
    }
    int offset = offset_of(digits, RESULT_STEPS) + group_of(batch) * RESULT_GROUP_STEP +
                 int(column) * RESULT_FEATURE_STEP;
#if RESULT_IN_VECTORS
    store_quad(element_address(RESULT, offset, RESULT_TYPE), RESULT_TYPE, sums);
#else
    store_number(element_address(RESULT, offset, RESULT_TYPE), RESULT_TYPE, sums[i]);
#endif
}

void store_result(uint batch, uint row, uint column, quad sums) {
    UNROLL for (uint i = 0u; i < (RESULT_IN_VECTORS != 0 ? 1u : 4u); i++) {
        uvec2 place = STORES_COLUMNS != 0 ? uvec2(row + i, column) : uvec2(row, column + i);
        if (i == 0u || (place.x < ROWS && place.y < COLUMNS)) {
            store_element(batch, place.x, place.y, sums, i);
        }
    }
}
