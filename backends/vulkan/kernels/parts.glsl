/* Adds up the parts of a split sum, in a fixed order. LANES threads share the parts of a quad. */

#define MEMBERS (WORKGROUP_SIZE / LANES)
#define AT_ONCE 4u

shared quad totals[WORKGROUP_SIZE];

/* Several loads are under way at once. Those past the last part repeat it. */
quad sum_lane(Tile tile, uint lane) {
    quad sums = quad(0);
    [[dont_unroll]] for (uint first = lane; first < PARTS; first += AT_ONCE * LANES) {
        quad loaded[AT_ONCE];
        UNROLL for (uint i = 0u; i < AT_ONCE; i++) {
            tile.part = min(first + i * LANES, PARTS - 1u);
            loaded[i] = load_partial(partial_address(tile, tile.row, tile.column));
        }
        UNROLL for (uint i = 0u; i < AT_ONCE; i++) {
            sums += first + i * LANES < PARTS ? loaded[i] : quad(0);
        }
    }
    return sums;
}

KERNEL {
    uint row_quads = divide_up(COLUMNS, 4u);
    uint groups_each = divide_up(ROWS * row_quads, MEMBERS);
    for (uint group = GROUP_ID; group < groups_each * BATCHES; group += GROUP_COUNT) {
        uint index = group % groups_each * MEMBERS + THREAD_ID % MEMBERS;
        Tile tile = Tile(index / row_quads, index % row_quads * 4u, group / groups_each, 0u, 0u, 0u);
        quad sums = tile.row < ROWS ? sum_lane(tile, THREAD_ID / MEMBERS) : quad(0);
#if LANES > 1
        totals[THREAD_ID] = sums;
        BARRIER();
        UNROLL for (uint lane = 1u; lane < LANES; lane++) {
            sums += totals[lane * MEMBERS + THREAD_ID % MEMBERS];
        }
        BARRIER();
#endif
        if (THREAD_ID < MEMBERS && tile.row < ROWS) {
#if HAS_ADDEND
            sums += load_addend(tile.batch, tile.row, tile.column);
#endif
            store_result(tile.batch, tile.row, tile.column, sums);
        }
    }
}
