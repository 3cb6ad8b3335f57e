/* Fetches a convolution's runs for multiply.glsl. */

/* The taps that the tile takes, and where its first position's tap 0 lies in the spread image. That
 * is counted from LEAD elements before the image, so it is never negative. */
ivec3 tap_counts;
ivec3 first_taps;
ivec3 tap_steps;
ivec3 phase_start;

/* Of each of this thread's runs: its window's place in the image, and where its row or column is. */
ivec3 windows[LEFT_RUNS];
int left_offsets[LEFT_RUNS];
int right_offsets[RIGHT_RUNS];

#if HAS_PHASES
/* A zero times an infinity or a NaN is NaN, so such a filter has no tap skipped. */
bool filter_is_finite() {
    uint found = 0u;
    UNROLL for (uint first = 0u; first < VERDICT_COUNT; first += 4u * SUBGROUP_SIZE) {
        uint index = (first + 4u * gl_SubgroupInvocationID) % VERDICT_COUNT;
        found |= uint(load_input_128(VERDICTS + 4ul * index) != uvec4(0));
    }
    UNROLL for (uint apart = 1u; apart < SUBGROUP_SIZE; apart *= 2u) {
        found |= shuffle_xor(found, apart);
    }
    return found == 0u;
}

void skip_taps() {
    tap_steps = TAP_STEP;
    UNROLL for (int axis = 0; axis < 3; axis++) {
        int first = TAPS[axis];
        for (int tap = min(TAP_STEP[axis], TAPS[axis]) - 1; tap >= 0; tap--) {
            first = (phase_start[axis] + tap * DILATION[axis]) % SPREAD[axis] == 0 ? tap : first;
        }
        first_taps[axis] = SPREAD[axis] == 1 ? 0 : first;
        tap_counts[axis] = (TAPS[axis] - first_taps[axis] + TAP_STEP[axis] - 1) / TAP_STEP[axis];
    }
}
#endif

void aim(inout Tile tile) {
    phase_start = phase_of(tile.batch) * STRIDE + START;
    tap_counts = TAPS;
    first_taps = ivec3(0);
    tap_steps = ivec3(1);
#if HAS_PHASES
    if (filter_is_finite()) {
        skip_taps();
    }
#endif
    take_terms(tile, uint(tap_counts.x * tap_counts.y * tap_counts.z * CHANNELS));
    tap_counts = max(tap_counts, 1);

    int group = group_of(tile.batch);
    /* Past an edge the last run is repeated, which reaches only sums that are not stored. */
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        uint row = min(tile.row + LEFT_PLACE(run).x, ROWS - (LEFT_ALONG_K != 0 ? 1u : 8u));
        ivec4 digits = row_digits(row);
        windows[run] = digits.xyz * (PERIOD * STRIDE / SPREAD) - LEAD;
        left_offsets[run] =
            offset_of(ivec4(windows[run], digits.w), IMAGE_STEPS) + group * IMAGE_GROUP_STEP;
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        uint column = min(tile.column + RIGHT_PLACE(run).x,
                          (COLUMNS - 1u) & (RIGHT_ALONG_K != 0 ? ~0u : ~7u));
        right_offsets[run] = int(column) * FILTER_FEATURE_STEP + group * FILTER_GROUP_STEP;
    }
}

/* The tap and the channel of term `inside` of the slab at `k`. */
ivec4 term_digits(uint k, uint inside) {
#if CHANNELS_FILL_SLABS
    /* One slab of channels meets all taps in turn, while the cache still has its elements. */
    ivec4 digits = digits_of(k / TILE_DEPTH, tap_counts, 1, false);
    digits.w = digits.w * TILE_DEPTH + int(inside);
#else
    ivec4 digits = digits_of(k + inside, tap_counts, CHANNELS, LEFT_ALONG_K != 0);
#endif
    return ivec4(first_taps + digits.xyz * tap_steps, digits.w);
}

Run fetch_left(Tile tile, uint run, uint k) {
    uint inside = LEFT_PLACE(run).y;
    ivec4 term = term_digits(k, inside);
    uvec3 spread_shift = uvec3(phase_start + term.xyz * DILATION);
    ivec3 shift = ivec3(spread_shift / uvec3(SPREAD));
    bvec3 is_inside = lessThan(uvec3(windows[run] + shift), uvec3(IMAGE_EXTENTS));
    bool exists = all(bvec3(WHOLE_SLABS != 0 || k + inside < tile.end,
                            spread_shift % uvec3(SPREAD) == uvec3(0),
                            all(mix(bvec3(true), is_inside, bvec3(IS_PADDED)))));
    int offset = left_offsets[run] + offset_of(ivec4(shift, term.w),
                                               ivec4(IMAGE_STEPS.xyz, IMAGE_CHANNEL_STEP));
    return load_run(element_address(IMAGE, exists ? offset : 0, TYPE), exists);
}

Run fetch_right(Tile tile, uint run, uint k) {
    uint inside = RIGHT_PLACE(run).y;
    ivec4 term = term_digits(k, inside);
    bool exists = all(bvec2(WHOLE_SLABS != 0 || k + inside < tile.end,
                            HAS_SPARE_CHANNELS == 0 || term.w < FILTER_CHANNELS));
    int offset = right_offsets[run] + offset_of(term, FILTER_STEPS);
    return load_run(element_address(FILTER, exists ? offset : 0, TYPE), exists);
}
