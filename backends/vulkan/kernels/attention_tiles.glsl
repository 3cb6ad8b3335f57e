/* How attention moves its operands. A workgroup owns OWN queries or keys of one head, while those of
 * the other kind stream past, STEP at a time. Each has two sides: a row of q or k, which is side 0,
 * and a row of v or of the seed. Both are padded with zeros to WIDTH.
 *
 * LANES neighbouring threads share ROWS_EACH of the own rows. The text that follows this one
 * multiplies tiles, and gives attention.glsl these functions, which all threads call together:
 *
 *   keep(side, rows, first, end)   takes in the own rows
 *   clear(side)                    zeroes the sums, OWN by WIDTH
 *   products(side)                 the own rows times the passing ones
 *   add_weighted(side, weights)    adds the passing rows to the sums
 *   scale_sums(side, factors)
 *   sums_from(side, piece)         STEP columns of the sums */

#if COOPERATIVE
#define THREAD (gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID)
#define PER_RUN 8
/* The padding spreads the rows that are read together over the banks. */
#define ROW_START(row) ((row) * (RUNS + 1))
#else
#define THREAD THREAD_ID
#define PER_RUN 4
#define ROW_START(row) ((row) * RUNS + (row) / 4)
#endif

#define RUNS (WIDTH / PER_RUN)
#define RUNS_EACH(rows) (((rows) * RUNS + WORKGROUP_SIZE - 1) / WORKGROUP_SIZE)
#define QUADS_EACH (STEP / 4 / LANES)
#define PIECES ((WIDTH + STEP - 1) / STEP)
#define LANE (THREAD % LANES)
#if IN_PLACE
/* attention_in_place.glsl explains these. */
#define OWN_ROW(i) (gl_SubgroupID * 16u + gl_SubgroupInvocationID / LANES + 8u * (i))
#define SHUFFLED(row) ((row) & ~14u | (row) >> 1 & 6u | (row) << 2 & 8u)
#else
#define OWN_ROW(i) (THREAD / LANES * ROWS_EACH + (i))
#define SHUFFLED(row) (row)
#endif
#define OWN_QUAD(j) ((j) * LANES + LANE)
#define EACH_ROW UNROLL for (uint i = 0u; i < ROWS_EACH; i++)
#define EACH_QUAD UNROLL for (uint j = 0u; j < QUADS_EACH; j++)
#define PASSING(side, row) ROW_START((side) * STEP + (row))

/* A thread's share of a matrix of OWN by STEP. */
struct Share {
    vec4 at[ROWS_EACH][QUADS_EACH];
};

/* Those of one head. */
struct Rows {
    u64 base;
    u64 stride;
    uint width;
};

/* In runs of 16 bytes: elements as they are for cooperative matrices, and else as f32. */
shared uvec4 tiles[ROW_START(TILE_ROWS)];

u64 address_in(Rows rows, int row, uint column) {
    return rows.base + rows.stride * u64(uint(row)) + u64(column * size_of(TYPE));
}

vec4 read_quad(Rows rows, int row, uint column) {
#if IN_VECTORS
    return column < rows.width ? load_quad(address_in(rows, row, column), TYPE) : vec4(0);
#else
    vec4 x;
    UNROLL for (uint e = 0u; e < 4u; e++) {
        x[e] = column + e < rows.width ? load_number(address_in(rows, row, column + e), TYPE) : 0.0;
    }
    return x;
#endif
}

void write_quad(Rows rows, int row, uint column, vec4 x) {
#if IN_VECTORS
    if (column < rows.width) {
        store_quad(address_in(rows, row, column), TYPE, x);
    }
#else
    UNROLL for (uint e = 0u; e < 4u; e++) {
        if (column + e < rows.width) {
            store_number(address_in(rows, row, column + e), TYPE, x[e]);
        }
    }
#endif
}

/* This thread's run `run` of the tile that starts at row `first`. Rows from `end` on are zeros. */
uvec4 fetch_run(Rows rows, int first, int end, uint run) {
    uint index = run * WORKGROUP_SIZE + THREAD;
    int row = first + int(index / RUNS);
    uint column = index % RUNS * PER_RUN;
    uvec4 bits = uvec4(0);
    if (row < end && column < rows.width) {
#if COOPERATIVE
        bits = load_input_128(address_in(rows, row, column));
#else
        bits = f32_bits(read_quad(rows, row, column));
#endif
    }
    return bits;
}

void share_run(uint first, bool passes, uint run, uvec4 bits) {
    uint count = passes ? STEP : OWN;
    uint index = run * WORKGROUP_SIZE + THREAD;
    uint row = passes ? SHUFFLED(index / RUNS) : index / RUNS;
    if (count * RUNS % WORKGROUP_SIZE == 0u || index < count * RUNS) {
        tiles[ROW_START(first + row) + index % RUNS] = bits;
    }
}

/* Puts the own rows in `tiles`, from row `place` on. */
void share_own(uint place, Rows rows, int first, int end) {
    BARRIER();
    UNROLL for (uint run = 0u; run < RUNS_EACH(OWN); run++) {
        share_run(place, false, run, fetch_run(rows, first, end, run));
    }
    BARRIER();
}

/* The next rows wait in registers while the last ones are multiplied. */
uvec4 waiting[2][RUNS_EACH(STEP)];

void fetch_passing(Rows side_0, Rows side_1, int first, int end) {
    UNROLL for (uint run = 0u; run < RUNS_EACH(STEP); run++) {
        waiting[0][run] = fetch_run(side_0, first, end, run);
        waiting[1][run] = fetch_run(side_1, first, end, run);
    }
}

void share_passing() {
    UNROLL for (uint run = 0u; run < RUNS_EACH(STEP); run++) {
        share_run(0u, true, run, waiting[0][run]);
        share_run(STEP, true, run, waiting[1][run]);
    }
}

