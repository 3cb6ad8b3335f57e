/* Row gather and row scatter. A thread handles one unit of UNIT_BYTES in one row of the block.
 *
 * A scatter gives each target row to one thread per unit, which combines that row's updates in
 * order and rounds once. To find them, a long list of indices first goes through the kit's sort. A
 * long run of one target is cut at multiples of CHUNK, and an earlier launch has combined each
 * piece but the first. */
#if KIND == ADD_ATOMICALLY
#extension GL_EXT_shader_atomic_float : require
POINTER(4) Real32 { float value; };
#endif

#define TABLE ARGUMENT(0)
#define INDICES ARGUMENT(1)
#define BLOCK ARGUMENT(2)
#define HEIGHT ARGUMENT(3)
#define COUNT uint(ARGUMENT(4))
#define UNITS ARGUMENT(5) /* per row */
#define ROW_THREADS_LOG uint(ARGUMENT(6))
#define GROUPS_ACROSS uint(ARGUMENT(7))
#define GROUPS uint(ARGUMENT(8))
#define SORTED ARGUMENT(9)
#define PIECES ARGUMENT(10)
#define CHUNK uint(ARGUMENT(11))

#define NUMBER_TYPE (TYPE == F16 || TYPE == BF16 ? 12 : TYPE)

u64 unit;

u64 unit_of(u64 matrix, u64 row) {
    return matrix + (row * UNITS + unit) * UNIT_BYTES;
}

u64 piece_at(uint place) {
    return PIECES + (u64(place / CHUNK) * UNITS + unit) * size_of(NUMBER_TYPE);
}

void copy_unit(u64 target, u64 source) {
#if UNIT_BYTES == 16
    store_128(target, load_128(source));
#else
    store_bits(target, UNIT_BYTES, load_bits(source, UNIT_BYTES));
#endif
}

/* Negative ones come out above every height. */
u64 index_at(uint place) {
    u64 bits = load_bits(INDICES + u64(place) * INDEX_BYTES, INDEX_BYTES);
    return INDEX_BYTES == 8 ? bits : u64(i64(int(bits)));
}

#if KIND == SCATTER_FEW
#define target_at(place) index_at(place)
#define update_at(place) unit_of(BLOCK, u64(place))
#else
#define target_at(place) load_bits(SORTED + u64(place) * 8ul, 8u)
#define update_at(place) unit_of(BLOCK, load_bits(SORTED + u64(COUNT) * 8ul + u64(place) * 4ul, 4u))
#endif

#if KIND == GATHER
void work(uint place) {
    i64 row = clamp(i64(index_at(place)), 0l, i64(HEIGHT) - 1l);
    copy_unit(unit_of(BLOCK, u64(place)), unit_of(TABLE, u64(row)));
}
#elif KIND == ADD_ATOMICALLY
void work(uint place) {
    u64 row = index_at(place);
    if (row < HEIGHT) {
        atomicAdd(Real32(unit_of(TABLE, row)).value, load_number(unit_of(BLOCK, u64(place)), TYPE));
    }
}
#elif REPLACES
void work(uint place) {
    u64 row = target_at(place);
    bool wins = row < HEIGHT;
    uint end = KIND == SCATTER_FEW ? COUNT : min(place + 2u, COUNT);
    for (uint later = place + 1u; later < end; later++) {
        wins = wins && target_at(later) != row;
    }
    if (wins) {
        copy_unit(unit_of(TABLE, row), update_at(place));
    }
}
#else
/* Combines the updates for `row` from `place` to `end`. */
number combine_updates(number total, u64 row, uint place, uint end) {
    for (; place < min(end, COUNT); place++) {
        if (target_at(place) == row) {
            number next = load_number(update_at(place), TYPE);
            total = COMBINE(total, next);
        } else if (KIND != SCATTER_FEW) {
            break;
        }
    }
    return total;
}

#if KIND == COMBINE_PIECES
void work(uint chunk) {
    uint place = chunk * CHUNK;
    if (chunk == 0u || u64(chunk) * CHUNK >= u64(COUNT)) {
        return;
    }
    u64 row = target_at(place);
    if (row < HEIGHT && target_at(place - 1u) == row) {
        number first = load_number(update_at(place), TYPE);
        store_number(piece_at(place), NUMBER_TYPE,
                     combine_updates(first, row, place + 1u, place + CHUNK));
    }
}
#else
void work(uint place) {
    u64 row = target_at(place);
    bool leads = row < HEIGHT;
    for (uint earlier = KIND == SCATTER_FEW ? 0u : max(place, 1u) - 1u; earlier < place; earlier++) {
        leads = leads && target_at(earlier) != row;
    }
    if (!leads) {
        return;
    }
    uint end = (place / CHUNK + 1u) * CHUNK;
    number total = combine_updates(load_number(unit_of(TABLE, row), TYPE), row, place, end);
    for (; end < COUNT && target_at(end) == row; end += CHUNK) {
        number next = load_number(piece_at(end), NUMBER_TYPE);
        total = COMBINE(total, next);
    }
    store_number(unit_of(TABLE, row), TYPE, total);
}
#endif
#endif

KERNEL {
    for (uint group = GROUP_ID; group < GROUPS; group += GROUP_COUNT) {
        uint down = group / GROUPS_ACROSS;
        uint place = down * (WORKGROUP_SIZE >> ROW_THREADS_LOG) + (THREAD_ID >> ROW_THREADS_LOG);
        unit = u64(group - down * GROUPS_ACROSS) << ROW_THREADS_LOG |
               u64(THREAD_ID & ~(~0u << ROW_THREADS_LOG));
        if (place < COUNT && unit < UNITS) {
            work(place);
        }
    }
}
