/* How products and convolutions share out their work. There are BATCHES matrices of ROWS by COLUMNS
 * sums. A workgroup computes a tile of one, from one of the PARTS of the sum. */

struct Tile {
    uint row;
    uint column;
    uint batch;
    uint part;
    uint first; /* the part's terms, once take_terms has set them */
    uint end;
};

uint divide_up(uint a, uint b) {
    return (a + b - 1u) / b;
}

uint tile_count() {
    return divide_up(ROWS, TILE_ROWS) * divide_up(COLUMNS, TILE_COLUMNS) * BATCHES * PARTS;
}

/* Tiles that run together form a patch, so that the cache serves both operands. */
Tile tile_at(uint index) {
    const uint band_rows = 8u;
    uint down = divide_up(ROWS, TILE_ROWS);
    uint across = divide_up(COLUMNS, TILE_COLUMNS);
    uint matrix = index / (down * across);
    index -= matrix * down * across;
    uint band = index / (band_rows * across) * band_rows;
    uint height = min(down - band, band_rows);
    index -= band * across;
    return Tile((band + index % height) * TILE_ROWS, index / height * TILE_COLUMNS,
                matrix % BATCHES, matrix / BATCHES, 0u, 0u);
}

void take_terms(inout Tile tile, uint depth) {
    uint each = divide_up(divide_up(depth, TILE_DEPTH), PARTS) * TILE_DEPTH;
    tile.first = min(tile.part * each, depth);
    tile.end = min(tile.first + each, depth);
}

/* The parts of a split sum lie in PARTIAL_SUMS as [part, batch, row, column], in whole quads. */
u64 partial_address(Tile tile, uint row, uint column) {
    u64 line = u64(tile.part * BATCHES + tile.batch) * ROWS + row;
    return PARTIAL_SUMS + (line * ((COLUMNS + 3u) & ~3u) + column) * size_of(WIDE_TYPE);
}

quad load_partial(u64 address) {
    if (size_of(WIDE_TYPE) == 4u) {
        return load_quad(address, WIDE_TYPE);
    }
    quad sums;
    UNROLL for (uint i = 0u; i < 4u; i++) {
        sums[i] = load_number(address + i * size_of(WIDE_TYPE), WIDE_TYPE);
    }
    return sums;
}

void store_partial(u64 address, quad sums) {
    if (size_of(WIDE_TYPE) == 4u) {
        store_quad(address, WIDE_TYPE, sums);
        return;
    }
    UNROLL for (uint i = 0u; i < 4u; i++) {
        store_number(address + i * size_of(WIDE_TYPE), WIDE_TYPE, sums[i]);
    }
}

/* The op's own text defines these. Four sums are neighbours in a row, or in a column if
 * STORES_COLUMNS. An addend is there if HAS_ADDEND, and may be asked for past the edges. */
quad load_addend(uint batch, uint row, uint column);
void store_result(uint batch, uint row, uint column, quad sums);

/* The first of the four must be inside the matrix. */
void store_sums(Tile tile, uint row, uint column, quad sums) {
#if STORES_PARTS
    store_partial(partial_address(tile, row, column), sums);
#else
    store_result(tile.batch, row, column, sums);
#endif
}
