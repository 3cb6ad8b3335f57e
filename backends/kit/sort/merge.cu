/* A stable merge sort of entries, which entries.c defines. It is one of:
 *
 *   SORTS_TILES    sorts several short rows, or one tile of a long row, in shared memory. Each
 *                  thread orders its ITEMS entries, and then runs are merged in pairs.
 *   FINDS_SPLITS   for the merge of runs of 2^(LEVEL - 1) tiles: finds how many entries of the
 *                  left run come before each tile of the result.
 *   MERGES_TILES   makes one such tile.
 *
 * A merge is shared out by such splits, each found by bisection. A comparator that is no order can
 * make them cross, which would lose some entries and repeat others. So unless it IS_TRUSTED they
 * are checked, and a row that fails has its runs joined as they are. */

#define PITCH (LANES * ITEMS)
#define ROWS_AT_ONCE (uint(WORKGROUP_SIZE) / LANES)
#define TILE (uint(WORKGROUP_SIZE) * ITEMS)
#define PLACE (ENTRY_WORDS - 1u)
#define EACH_ITEM(i) UNROLL_ON_GPUS for (uint i = 0u; i < ITEMS; i++)
#define EACH_WORD(w) UNROLL for (uint w = 0u; w < ENTRY_WORDS; w++)

#if IS_STRIDED
#define index_of(row, place, extent)                                                               \
    ((u64((row) / INNER) * u64(extent) + u64(place)) * u64(INNER) + u64((row) % INNER))
#else
#define index_of(row, place, extent) (u64(row) * u64(extent) + u64(place))
#endif

/* Between stages, each word of a row's entries is an array of its own. */
FUNCTION u64 word_address(u64 start, uint row, uint extent, uint place, uint word) {
    return start + ((u64(row) * u64(ENTRY_WORDS) + u64(word)) * u64(extent) + u64(place)) * 4ul;
}

FUNCTION entry stored_entry(u64 start, uint row, uint extent, uint place) {
    entry result;
    EACH_WORD(w) {
        result.words[w] = load_32(word_address(start, row, extent, place, w));
    }
    return result;
}

/* Two runs that follow each other, and the stretch of their merge that is wanted. */
struct runs {
    uint left;
    uint right;
    uint end;
    uint first;
    uint limit;
};

FUNCTION runs runs_around(uint first, uint count, uint left, uint run_length, uint extent) {
    runs result;
    result.left = lesser(left, extent);
    result.right = result.left + lesser(run_length, extent - result.left);
    result.end = result.right + lesser(run_length, extent - result.right);
    result.first = lesser(first, extent);
    result.limit = result.first + lesser(count, result.end - result.first);
    return result;
}

/* Declares `split`: how many of the merge's entries before `place` are from the left run. */
#define FIND_SPLIT(split, place, entry_at)                                                         \
    uint split = excess((place)-both.left, both.end - both.right);                                 \
    for (uint high = lesser(place, both.right) - both.left; split < high;) {                       \
        uint middle = (split + high) / 2u;                                                         \
        entry later = entry_at(both.right + ((place)-both.left - 1u - middle));                    \
        entry earlier = entry_at(both.left + middle);                                              \
        bool overtakes = precedes(later, earlier, captured);                                       \
        high = overtakes ? middle : high;                                                          \
        split = overtakes ? split : middle + 1u;                                                   \
    }

FUNCTION bool splits_cross(runs both, uint split, uint next_split) {
    return next_split - split > both.limit - both.first;
}

FUNCTION uint split_for_joining(runs both, uint place) {
    return lesser(place, both.right) - both.left;
}

#define runs_of_tile(tile)                                                                         \
    runs_around((tile)*TILE, TILE, ((tile) >> LEVEL << LEVEL) * TILE, TILE << (LEVEL - 1u), LENGTH)

#if defined(FINDS_SPLITS)

#define source_entry(place) stored_entry(SOURCE, row, LENGTH, place)

KERNEL {
    uint number = GROUP_NUMBER * uint(WORKGROUP_SIZE) + THREAD_ID;
    uint row = number / TILES;
    if (row >= ROWS) {
        return;
    }
    captures captured;
    load_captures(captured);
    runs both = runs_of_tile(number % TILES);
    FIND_SPLIT(split, both.first, source_entry)
    FIND_SPLIT(next_split, both.limit, source_entry)
    store_element_4(SPLITS, u64(number), u64(split));
    if (splits_cross(both, split, next_split)) {
        store_element_4(BROKEN, u64(row), u64(LEVEL));
    }
}

#else

SHARED uint staged[ENTRY_WORDS * TILE];
#if !IS_TRUSTED
SHARED uint splits[WORKGROUP_SIZE];
SHARED uint broken_widths[WORKGROUP_SIZE];
#endif

FUNCTION entry staged_entry(uint slot) {
    entry result;
    EACH_WORD(w) {
        result.words[w] = staged[w * TILE + slot];
    }
    return result;
}

FUNCTION void stage_entry(uint slot, entry value) {
    EACH_WORD(w) {
        staged[w * TILE + slot] = value.words[w];
    }
}

FUNCTION entry choose(bool condition, entry a, entry b) {
    entry result;
    EACH_WORD(w) {
        result.words[w] = condition ? a.words[w] : b.words[w];
    }
    return result;
}

/* A merge reads past the end of a run, and ignores what it finds. */
#define row_entry(place) staged_entry(lesser(row_slot + (place), TILE - 1u))

KERNEL {
    captures captured;
    load_captures(captured);
    uint first_row = GROUP_NUMBER / TILES * ROWS_AT_ONCE;
    uint row_count = lesser(ROWS - first_row, ROWS_AT_ONCE);
    uint start = GROUP_NUMBER % TILES * PITCH;
    uint extent = lesser(LENGTH - start, PITCH);
    uint own_row = THREAD_ID / LANES;
    uint lane = THREAD_ID % LANES;
    uint row_slot = own_row * PITCH;
    uint own_extent = own_row < row_count ? extent : 0u;
    entry items[ITEMS];

#if defined(SORTS_TILES)
    EACH_ITEM(i) {
        uint slot = i * uint(WORKGROUP_SIZE) + THREAD_ID;
        uint row = first_row + lesser(slot / PITCH, row_count - 1u);
        uint place = start + lesser(slot % PITCH, extent - 1u);
        load_entry(items[i], index_of(row, place, LENGTH));
        items[i].words[PLACE] = place;
    }
#if !IS_LAST
    if (start == 0u && THREAD_ID == 0u) {
        store_element_4(BROKEN, u64(first_row), 0ul);
    }
#endif
#else
    runs whole = runs_of_tile(GROUP_NUMBER % TILES);
    uint skipped = split_for_joining(whole, whole.first);
    uint left_count = split_for_joining(whole, whole.limit);
    if (load_element_4(BROKEN, u64(first_row)) != LEVEL) {
        skipped = load_element_4(SPLITS, u64(GROUP_NUMBER));
        if (whole.limit < whole.end) {
            left_count = load_element_4(SPLITS, u64(GROUP_NUMBER + 1u));
        }
    }
    left_count -= skipped;
    EACH_ITEM(i) {
        uint slot = lesser(i * uint(WORKGROUP_SIZE) + THREAD_ID, extent - 1u);
        uint place = slot < left_count
                         ? whole.left + skipped + slot
                         : whole.right + (whole.first - whole.left - skipped) + (slot - left_count);
        items[i] = stored_entry(SOURCE, first_row, LENGTH, place);
    }
#endif
    EACH_ITEM(i) {
        stage_entry(i * uint(WORKGROUP_SIZE) + THREAD_ID, items[i]);
    }
#if !IS_TRUSTED
    broken_widths[THREAD_ID] = 0u;
#endif
    BARRIER();

#if defined(SORTS_TILES)
    EACH_ITEM(i) {
        items[i] = staged_entry(THREAD_ID * ITEMS + i);
    }
    uint own_count = excess(own_extent, lane * ITEMS);
    EACH_ITEM(sweep) {
        UNROLL_ON_GPUS for (uint i = 1u; i < ITEMS; i++) {
            if (i % 2u != sweep % 2u) {
                entry earlier = items[i - 1u];
                bool swaps = precedes(items[i], earlier, captured) && i < own_count;
                items[i - 1u] = choose(swaps, items[i], earlier);
                items[i] = choose(swaps, earlier, items[i]);
            }
        }
    }
    for (uint width = 1u; width < LANES; width *= 2u) {
        EACH_ITEM(i) {
            stage_entry(THREAD_ID * ITEMS + i, items[i]);
        }
        BARRIER();
        runs both = runs_around(lane * ITEMS, ITEMS, (lane & ~(2u * width - 1u)) * ITEMS,
                                width * ITEMS, own_extent);
#else
    {
        uint width = 1u;
        runs both = runs_around(lane * ITEMS, ITEMS, 0u, TILE, extent);
        both.right = left_count;
#endif
        FIND_SPLIT(split, both.first, row_entry)
        uint left_end = both.right;
        uint right_end = both.end;
#if !IS_TRUSTED
        splits[THREAD_ID] = split;
        BARRIER();
        uint next_split = split_for_joining(both, both.limit);
        if (both.limit < both.end) {
            next_split = splits[THREAD_ID + 1u];
        }
        if (splits_cross(both, split, next_split)) {
            broken_widths[own_row] = width;
        }
        BARRIER();
        if (broken_widths[own_row] == width) {
            split = split_for_joining(both, both.first);
            next_split = split_for_joining(both, both.limit);
        }
        left_end = both.left + next_split;
        right_end = both.right + (both.limit - left_end);
#endif
        uint left = both.left + split;
        uint right = both.right + (both.first - left);
        entry left_entry = row_entry(left);
        entry right_entry = row_entry(right);
        EACH_ITEM(i) {
            bool overtakes = precedes(right_entry, left_entry, captured);
            bool takes_right = right < right_end && (left >= left_end || overtakes);
            items[i] = choose(takes_right, right_entry, left_entry);
            right += takes_right ? 1u : 0u;
            left += takes_right ? 0u : 1u;
            entry next = row_entry(takes_right ? right : left);
            right_entry = choose(takes_right, next, right_entry);
            left_entry = choose(takes_right, left_entry, next);
        }
        BARRIER();
    }

    EACH_ITEM(i) {
        stage_entry(THREAD_ID * ITEMS + i, items[i]);
    }
    BARRIER();
#if defined(SORTED)
    /* All keys are fetched before any is stored, so that they may be sorted in place. */
    EACH_ITEM(i) {
        uint slot = i * uint(WORKGROUP_SIZE) + THREAD_ID;
        uint row = first_row + lesser(slot / PITCH, row_count - 1u);
        KEY key = load_key(index_of(row, staged[PLACE * TILE + slot], LENGTH));
        UNROLL for (uint w = 0u; w < PLACE; w++) {
            staged[w * TILE + slot] = word_of(key, w);
        }
    }
    BARRIER();
#endif
    EACH_ITEM(i) {
        uint slot = i * uint(WORKGROUP_SIZE) + THREAD_ID;
        uint row = first_row + slot / PITCH;
        uint position = start + slot % PITCH;
        if (slot / PITCH < row_count && position < KEPT) {
            entry found = staged_entry(slot);
#if IS_LAST
            u64 target = index_of(row, position, KEPT);
            u64 source = index_of(row, found.words[PLACE], LENGTH);
            store_results(target, source, found.words[PLACE]);
#if defined(SORTED)
            store_SORTED(target, KEY(join_words(found.words[0], found.words[PLACE - 1u])));
#endif
#else
            EACH_WORD(w) {
                store_32(word_address(TARGET, row, LENGTH, position, w), found.words[w]);
            }
#endif
        }
    }
}

#endif
