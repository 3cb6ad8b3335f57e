/* One pass of a radix sort, which orders each row stably by one byte of its keys' ranks. A row is
 * cut into spans of tiles, and a workgroup has a thread for each value of that digit. The pass has
 * three launches:
 *
 *   COUNTS_DIGITS  counts each digit in each span;
 *   SUMS_COUNTS    replaces each count by the sum of those in earlier spans, and gives the totals;
 *   MOVES_KEYS     orders each tile in shared memory, so that it is stored in whole runs. */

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

#endif
#if defined(COUNTS_DIGITS)

SHARED uint counts[DIGITS];

KERNEL {
    uint row = GROUP_NUMBER / SPANS;
    uint span = GROUP_NUMBER % SPANS;
    uint end = lesser((span + 1u) * SPAN_TILES * TILE, LENGTH);
    counts[THREAD_ID] = 0u;
    BARRIER();
    for (uint start = span * SPAN_TILES * TILE; start < end; start += TILE) {
        u64 first = u64(row) * u64(LENGTH) + u64(start);
        KEY keys[ITEMS];
        EACH_ITEM(i) {
            keys[i] = load_key(first + u64(lesser(i * DIGITS + THREAD_ID, end - start - 1u)));
        }
        EACH_ITEM(i) {
            if (i * DIGITS + THREAD_ID < end - start) {
                shared_add(counts[digit_of(keys[i])], 1u);
            }
        }
    }
    BARRIER();
    store_element_4(COUNTS, count_index(row, span, THREAD_ID), u64(counts[THREAD_ID]));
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

/* The sum of `x` over the earlier threads of the workgroup. A barrier must lie between two uses. */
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

KERNEL {
    uint row = GROUP_NUMBER / SPANS;
    uint span = GROUP_NUMBER % SPANS;
    uint end = lesser((span + 1u) * SPAN_TILES * TILE, LENGTH);
    uint band_counts = THREAD_ID / 32u * DIGITS;
    uint own_slot = THREAD_ID / 32u * 32u * ITEMS + THREAD_ID % 32u;
    uint earlier_lanes = (1u << THREAD_ID % 32u) - 1u;
    u64 row_target = u64(row) * u64(KEPT);
    /* Where the next key goes whose digit is this thread's. */
    uint next_target = load_element_4(COUNTS, count_index(row, span, THREAD_ID));
    next_target += sum_before(load_element_4(TOTALS, u64(row) * u64(DIGITS) + u64(THREAD_ID)));

    for (uint start = span * SPAN_TILES * TILE; start < end; start += TILE) {
        u64 first = u64(row) * u64(LENGTH) + u64(start);
        uint extent = lesser(end - start, TILE);
        KEY keys[ITEMS];
        EACH_ITEM(i) {
            keys[i] = load_key(first + u64(lesser(own_slot + 32u * i, extent - 1u)));
        }
        BARRIER();
        UNROLL_ON_GPUS for (uint band = 0u; band < BANDS; band++) {
            staged[band * DIGITS + THREAD_ID] = 0u;
        }
        BARRIER();

        /* Slots past the row's end get the last digit, and so stay at the end. */
        uint positions[ITEMS];
        EACH_ITEM(i) {
            uint digit = own_slot + 32u * i < extent ? digit_of(keys[i]) : DIGITS - 1u;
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
        offsets[THREAD_ID] = next_target - before_digit;
        next_target += total;
        BARRIER();
        EACH_ITEM(i) {
            positions[i] = staged[band_counts + positions[i] % DIGITS] + positions[i] / DIGITS;
        }

        REORDER(KEY, keys, KEY_WORDS)
#if CARRIED_WORDS > 0
        CARGO cargo[ITEMS];
        EACH_ITEM(i) {
            cargo[i] = CARGO(start + own_slot + 32u * i);
        }
        if (PAYLOAD != 0ul) {
            EACH_ITEM(i) {
                cargo[i] = load_PAYLOAD(first + u64(lesser(own_slot + 32u * i, extent - 1u)));
            }
        }
#endif
        uint targets[ITEMS];
        EACH_ITEM(i) {
            uint slot = i * DIGITS + THREAD_ID;
            uint target = offsets[digit_of(keys[i])] + slot;
            targets[i] = slot < extent ? target : KEPT;
            if (SORTED != 0ul && targets[i] < KEPT) {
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
}

#endif
