/* One pass of a radix sort, which orders each row stably by one byte of its keys' ranks. A row is
 * cut into spans of tiles, and a workgroup has a thread for each value of that digit. The pass has
 * three launches:
 *
 *   COUNTS_DIGITS  counts each digit in each span, and in the part of it before each tile;
 *   SUMS_COUNTS    replaces a span's count by the sum of the earlier ones, and gives the totals;
 *   MOVES_KEYS     orders a tile in shared memory, so that it is stored in whole runs. Neighbouring
 *                  tiles run at about the same time, so the cache joins the ends of their runs. */

#define DIGITS 256u
#define count_index(row, span, digit)                                                              \
    ((u64(row) * u64(SPANS) + u64(span)) * u64(DIGITS) + u64(digit))

#if defined(SUMS_COUNTS)

#define BATCH 8u

SHARED uint lane_totals[DIGITS];

/* LANES threads share a digit, and each has a stretch of the spans. */
KERNEL {
    uint digits = DIGITS / LANES;
    uint row = GROUP_NUMBER / LANES;
    uint digit = GROUP_NUMBER % LANES * digits + THREAD_ID % digits;
    uint stretch = (SPANS + LANES - 1u) / LANES;
    uint first = THREAD_ID / digits * stretch;
    uint end = lesser(first + stretch, SPANS);
    uint total = 0u;
    for (uint span = first; span < end; span += BATCH) {
        UNROLL_ON_GPUS for (uint i = 0u; i < BATCH; i++) {
            uint count =
                load_element_4(COUNTS, count_index(row, lesser(span + i, end - 1u), digit));
            total += span + i < end ? count : 0u;
        }
    }
    lane_totals[THREAD_ID] = total;
    BARRIER();
    total = 0u;
    for (uint other = THREAD_ID % digits; other < THREAD_ID; other += digits) {
        total += lane_totals[other];
    }
    for (uint span = first; span < end; span += BATCH) {
        uint counts[BATCH];
        UNROLL_ON_GPUS for (uint i = 0u; i < BATCH; i++) {
            counts[i] = load_element_4(COUNTS, count_index(row, lesser(span + i, end - 1u), digit));
        }
        UNROLL_ON_GPUS for (uint i = 0u; i < BATCH; i++) {
            if (span + i < end) {
                store_element_4(COUNTS, count_index(row, span + i, digit), u64(total));
                total += counts[i];
            }
        }
    }
    if (THREAD_ID + digits >= DIGITS) {
        store_element_4(TOTALS, u64(row) * u64(DIGITS) + u64(digit), u64(total));
    }
}

#else

#define TILE (DIGITS * ITEMS)
#define EACH_ITEM(i) UNROLL_ON_GPUS for (uint i = 0u; i < ITEMS; i++)
#define digit_of(key) (uint(rank_of(key) >> SHIFT) % DIGITS)
#define tile_index(row, tile) ((u64(row) * u64(TILES) + u64(tile)) * u64(DIGITS) + u64(THREAD_ID))

/* Fills `values` from every `spacing`-th of the `count` elements that start at `first`. */
#define LOAD_ITEMS(values, load, first, spacing, count)                                            \
    EACH_ITEM(i) {                                                                                 \
        if (i * (spacing) < (count)) {                                                             \
            values[i] = load((first) + u64(i * (spacing)));                                        \
        }                                                                                          \
    }

#endif
#if defined(COUNTS_DIGITS)

SHARED uint counts[DIGITS];

KERNEL {
    uint row = GROUP_NUMBER / SPANS;
    uint span = GROUP_NUMBER % SPANS;
    counts[THREAD_ID] = 0u;
    uint counted = 0u;
    for (uint tile = span * SPAN_TILES; tile < lesser((span + 1u) * SPAN_TILES, TILES); tile++) {
        uint remaining = excess(LENGTH, tile * TILE + THREAD_ID);
        u64 first = u64(row) * u64(LENGTH) + u64(tile * TILE + THREAD_ID);
        KEY keys[ITEMS];
        LOAD_ITEMS(keys, load_key, first, DIGITS, remaining)
        store_element_4(TILE_COUNTS, tile_index(row, tile), u64(counted));
        BARRIER();
        EACH_ITEM(i) {
            if (i * DIGITS < remaining) {
                shared_add(counts[digit_of(keys[i])], 1u);
            }
        }
        BARRIER();
        counted = counts[THREAD_ID];
    }
    store_element_4(COUNTS, count_index(row, span, THREAD_ID), u64(counted));
}

#elif defined(MOVES_KEYS)

/* A band is 32 neighbouring threads. It has a stretch of the tile, and takes 32 keys at a time. */
#define BANDS (DIGITS / 32u)

/* First each band's count of each digit, and then one word of each element, in the new order. */
SHARED uint staged[TILE];
SHARED uint offsets[DIGITS];
SHARED uint subgroup_totals[DIGITS / uint(SHUFFLED)];

#if defined(ballot_32)
#define BAND_BARRIER() SUBGROUP_BARRIER()

/* A bit for each thread of the band that has this digit. */
FUNCTION uint find_peers(uint digit) {
    uint strangers = 0u;
    UNROLL for (uint bit = 1u; bit < DIGITS; bit *= 2u) {
        bool is_set = (digit & bit) != 0u;
        uint votes = ballot_32(is_set);
        strangers |= is_set ? ~votes : votes;
    }
    return ~strangers;
}
#else
#define BAND_BARRIER() BARRIER()

FUNCTION uint find_peers(uint digit) {
    offsets[THREAD_ID] = digit;
    BARRIER();
    uint peers = 0u;
    UNROLL_ON_GPUS for (uint lane = 0u; lane < 32u; lane++) {
        peers |= uint(offsets[THREAD_ID / 32u * 32u + lane] == digit) << lane;
    }
    return peers;
}
#endif

/* The sum of `x` over the earlier threads. It has a barrier, and needs another between two uses. */
FUNCTION uint sum_before(uint x) {
    uint before = 0u;
#if SHUFFLED > 1
    UNROLL for (uint gap = 1u; gap < uint(SHUFFLED); gap *= 2u) {
        uint other = shuffle_xor(x, gap);
        before += (THREAD_ID & gap) != 0u ? other : 0u;
        x += other;
    }
#endif
    if (THREAD_ID % uint(SHUFFLED) == 0u) {
        subgroup_totals[THREAD_ID / uint(SHUFFLED)] = x;
    }
    BARRIER();
    UNROLL_ON_GPUS for (uint subgroup = 0u; subgroup < DIGITS / uint(SHUFFLED); subgroup++) {
        before += subgroup < THREAD_ID / uint(SHUFFLED) ? subgroup_totals[subgroup] : 0u;
    }
    return before;
}

/* Puts `values` at their `positions`, and gives each thread every 256th of the tile instead. */
#define REORDER(TYPE, values, words)                                                               \
    UNROLL for (uint word = 0u; word < uint(words); word++) {                                      \
        BARRIER();                                                                                 \
        EACH_ITEM(i) {                                                                             \
            staged[positions[i]] = uint(values[i]);                                                \
        }                                                                                          \
        BARRIER();                                                                                 \
        EACH_ITEM(i) {                                                                             \
            uint moved = staged[i * DIGITS + THREAD_ID];                                           \
            values[i] =                                                                            \
                words == 1 ? TYPE(moved) : TYPE(join_words(word_of(values[i], 1u), moved));        \
        }                                                                                          \
    }

#if CARRIED_WORDS == 2
#define CARGO u64
#else
#define CARGO uint
#endif

CROWDED_KERNEL(3) {
    uint row = GROUP_NUMBER / TILES;
    uint tile = GROUP_NUMBER % TILES;
    uint extent = lesser(LENGTH - tile * TILE, TILE);
    uint own_slot = THREAD_ID / 32u * 32u * ITEMS + THREAD_ID % 32u;
    uint remaining = excess(extent, own_slot);
    u64 first = u64(row) * u64(LENGTH) + u64(tile * TILE + own_slot);
    KEY keys[ITEMS];
    EACH_ITEM(i) {
        keys[i] = KEY(0);
    }
    LOAD_ITEMS(keys, load_key, first, 32u, remaining)

    /* Where the tile's first key goes whose digit is this thread's. */
    uint first_target = load_element_4(COUNTS, count_index(row, tile / SPAN_TILES, THREAD_ID)) +
                        load_element_4(TILE_COUNTS, tile_index(row, tile));
    uint row_total = load_element_4(TOTALS, u64(row) * u64(DIGITS) + u64(THREAD_ID));
    UNROLL_ON_GPUS for (uint band = 0u; band < BANDS; band++) {
        staged[band * DIGITS + THREAD_ID] = 0u;
    }
    first_target += sum_before(row_total);

    /* Slots past the row's end get the last digit, and so stay at the end. */
    uint band_counts = THREAD_ID / 32u * DIGITS;
    uint earlier_lanes = (1u << THREAD_ID % 32u) - 1u;
    uint positions[ITEMS];
    EACH_ITEM(i) {
        uint digit = 32u * i < remaining ? digit_of(keys[i]) : DIGITS - 1u;
        uint peers = find_peers(digit);
        uint seen = staged[band_counts + digit] + popcount_u32(peers & earlier_lanes);
        BAND_BARRIER();
        if (peers >> THREAD_ID % 32u == 1u) {
            staged[band_counts + digit] = seen + 1u;
        }
        BAND_BARRIER();
        positions[i] = seen * DIGITS + digit;
    }
    BARRIER();

    uint before_band[BANDS];
    uint total = 0u;
    UNROLL_ON_GPUS for (uint band = 0u; band < BANDS; band++) {
        before_band[band] = total;
        total += staged[band * DIGITS + THREAD_ID];
    }
    uint before_digit = sum_before(total);
    UNROLL_ON_GPUS for (uint band = 0u; band < BANDS; band++) {
        staged[band * DIGITS + THREAD_ID] = before_digit + before_band[band];
    }
    offsets[THREAD_ID] = first_target - before_digit;
    BARRIER();
    EACH_ITEM(i) {
        positions[i] = staged[band_counts + positions[i] % DIGITS] + positions[i] / DIGITS;
    }

    REORDER(KEY, keys, KEY_WORDS)
#if CARRIED_WORDS > 0
    CARGO cargo[ITEMS];
    EACH_ITEM(i) {
        cargo[i] = CARGO(tile * TILE + own_slot + 32u * i);
    }
    uint carried = PAYLOAD != 0ul ? remaining : 0u;
    LOAD_ITEMS(cargo, load_PAYLOAD, first, 32u, carried)
#endif
    u64 row_target = u64(row) * u64(KEPT);
    uint kept_keys = SORTED != 0ul ? KEPT : 0u;
    uint stored = excess(extent, THREAD_ID);
    uint targets[ITEMS];
    EACH_ITEM(i) {
        uint target = offsets[digit_of(keys[i])] + i * DIGITS + THREAD_ID;
        targets[i] = i * DIGITS < stored ? target : KEPT;
        if (targets[i] < kept_keys) {
            store_SORTED(row_target + u64(targets[i]), keys[i]);
        }
    }
#if CARRIED_WORDS > 0
    REORDER(CARGO, cargo, CARRIED_WORDS)
    EACH_ITEM(i) {
        if (targets[i] < KEPT) {
            store_CARRIED(row_target + u64(targets[i]), cargo[i]);
        }
    }
#endif
}

#endif
