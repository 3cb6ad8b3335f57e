/* A tile's sums on cooperative matrices. Subgroups form a grid over the tile.
 *
 * Slabs pass from memory through registers to shared memory, while earlier ones are multiplied. The
 * loop has no branch: its last turns fetch the last slab again, and leave it unused. */

#define SUBGROUPS (WORKGROUP_SIZE / SUBGROUP_SIZE)
#define DOWN (TILE_ROWS / SUBGROUP_ROWS / MATRIX_M)
#define ACROSS (TILE_COLUMNS / (SUBGROUPS / SUBGROUP_ROWS) / MATRIX_N)
#define BUFFERS (LOOP >= 2 ? 2 : 1)
#define STEPS (TILE_DEPTH / MATRIX_K)

/* In runs. A line has its planes side by side, and padding that spreads lines over the banks. */
#define PITCH(along_k, extent) (PLANES * LINE_RUNS(along_k, extent) + 1)
#define LEFT_PITCH PITCH(LEFT_ALONG_K, TILE_ROWS)
#define RIGHT_PITCH PITCH(RIGHT_ALONG_K, TILE_COLUMNS)
#define RIGHT_START (LINES(LEFT_ALONG_K, TILE_ROWS) * LEFT_PITCH)
#define BUFFER_RUNS (RIGHT_START + LINES(RIGHT_ALONG_K, TILE_COLUMNS) * RIGHT_PITCH)

/* A subgroup's sums leave in strips: rows of its matrices, or columns if STORES_COLUMNS. */
#if STORES_COLUMNS
#define STRIPS ACROSS
#define STRIP_LINES MATRIX_N
#define MATRIX_QUADS (MATRIX_M / 4)
#else
#define STRIPS DOWN
#define STRIP_LINES MATRIX_M
#define MATRIX_QUADS (MATRIX_N / 4)
#endif
#define LINE_QUADS (DOWN * ACROSS / STRIPS * MATRIX_QUADS)
#define STRIP_PITCH (LINE_QUADS + 2)
#define QUADS_EACH ((STRIP_LINES * LINE_QUADS + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE)

shared uvec4 slabs[max(BUFFERS * BUFFER_RUNS, SUBGROUPS * STRIP_LINES * STRIP_PITCH)];

uint left_index(uvec2 place, uint plane) {
    place = LEFT_ALONG_K != 0 ? place : place.yx;
    return place.x * LEFT_PITCH + place.y / 8u + plane * LINE_RUNS(LEFT_ALONG_K, TILE_ROWS);
}

uint right_index(uvec2 place, uint plane) {
    place = RIGHT_ALONG_K != 0 ? place : place.yx;
    return RIGHT_START + place.x * RIGHT_PITCH + place.y / 8u +
           plane * LINE_RUNS(RIGHT_ALONG_K, TILE_COLUMNS);
}

/* ---- From memory to shared memory ---- */

/* A thread's share of both operands' slabs. */
struct Runs {
    Run left[LEFT_RUNS];
    Run right[RIGHT_RUNS];
};

Runs fetch_slabs(Tile tile, uint k) {
    k = min(k, (max(tile.end, 1u) - 1u) / TILE_DEPTH * TILE_DEPTH);
    Runs runs;
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        runs.left[run] = fetch_left(tile, run, k);
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        runs.right[run] = fetch_right(tile, run, k);
    }
    return runs;
}

#if TYPE == F32
/* What the high 16 bits leave over. It has the number's sign, and is 0 only if the number is, so
 * that the three products with an infinity agree. */
uvec4 low_halves(uvec4 bits) {
    uvec4 size = bits & 0x7fffffffu;
    vec4 rest = f32_from_bits(size) - f32_from_bits(min(size, 0x7f7f0000u) & 0xffff0000u);
    return max(f32_bits(rest) & 0x7fffffffu, min(size, 0x00800000u)) | bits & 0x80000000u;
}

uvec4 plane_of(Run run, uint plane) {
    uvec4 a = plane == 0u ? run.bits[0] : low_halves(run.bits[0]);
    uvec4 b = plane == 0u ? run.bits[1] : low_halves(run.bits[1]);
    return run.exists ? uvec4(a.xz, b.xz) >> 16 | uvec4(a.yw, b.yw) & 0xffff0000u : uvec4(0);
}
#else
uvec4 plane_of(Run run, uint plane) {
    return run.exists ? run.bits[0] : uvec4(0);
}
#endif

void share_slabs(Runs runs, uint start) {
    UNROLL for (uint plane = 0u; plane < PLANES; plane++) {
        UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
            slabs[start + left_index(LEFT_PLACE(run), plane)] = plane_of(runs.left[run], plane);
        }
        UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
            slabs[start + right_index(RIGHT_PLACE(run), plane)] = plane_of(runs.right[run], plane);
        }
    }
}

/* ---- Multiplying ---- */

uvec2 corner; /* the subgroup's first row and column in the tile */
Sums sums[DOWN * ACROSS];
Left down[STEPS * PLANES][DOWN];
Right across[STEPS * PLANES][ACROSS];

void load_step(uint start, uint step) {
    UNROLL for (uint plane = 0u; plane < PLANES; plane++) {
        UNROLL for (uint j = 0u; j < ACROSS; j++) {
            uint index = right_index(uvec2(corner.y + j * MATRIX_N, step * MATRIX_K), plane);
            coopMatLoad(across[step * PLANES + plane][j], slabs, start + index, RIGHT_PITCH,
                        LAYOUT(RIGHT_ALONG_K == 0));
        }
        UNROLL for (uint i = 0u; i < DOWN; i++) {
            uint index = left_index(uvec2(corner.x + i * MATRIX_M, step * MATRIX_K), plane);
            coopMatLoad(down[step * PLANES + plane][i], slabs, start + index, LEFT_PITCH,
                        LAYOUT(LEFT_ALONG_K != 0));
        }
    }
}

/* The product of two low halves is too small to matter. */
void multiply_step(uint step) {
    UNROLL for (uint pair = 0u; pair < 2 * PLANES - 1; pair++) {
        UNROLL for (uint n = 0u; n < DOWN * ACROSS; n++) {
            sums[n] = coopMatMulAdd(down[step * PLANES + pair % 2u][n / ACROSS],
                                    across[step * PLANES + pair / 2u][n % ACROSS], sums[n]);
        }
    }
}

/* With the first step loaded, multiplies all but the last, which then no longer needs the slabs. */
void drain_slabs(uint start) {
    UNROLL for (uint step = 1u; step < STEPS; step++) {
        load_step(start, step);
        multiply_step(step - 1u);
    }
}

void multiply_tile(Tile tile) {
    Runs first = fetch_slabs(tile, tile.first);
    Runs waiting = fetch_slabs(tile, tile.first + TILE_DEPTH);
    share_slabs(first, 0u);
    BARRIER();
    load_step(0u, 0u);
    uint start = 0u;
    [[dont_unroll]] for (uint k = tile.first; k < tile.end; k += TILE_DEPTH) {
#if LOOP == 0
        Runs coming = fetch_slabs(tile, k + 2 * TILE_DEPTH);
        drain_slabs(0u);
        BARRIER();
        share_slabs(waiting, 0u);
        multiply_step(STEPS - 1u);
        BARRIER();
        load_step(0u, 0u);
        waiting = coming;
#elif LOOP == 1
        drain_slabs(0u);
        BARRIER();
        share_slabs(waiting, 0u);
        waiting = fetch_slabs(tile, k + 2 * TILE_DEPTH);
        multiply_step(STEPS - 1u);
        BARRIER();
        load_step(0u, 0u);
#else
#if LOOP == 2
        share_slabs(waiting, BUFFER_RUNS - start);
        waiting = fetch_slabs(tile, k + 2 * TILE_DEPTH);
        drain_slabs(start);
#else
        drain_slabs(start);
        share_slabs(waiting, BUFFER_RUNS - start);
        waiting = fetch_slabs(tile, k + 2 * TILE_DEPTH);
#endif
        start = BUFFER_RUNS - start;
#if STEPS == 1
        multiply_step(0u);
        BARRIER();
        load_step(start, 0u);
#else
        BARRIER();
        load_step(start, 0u);
        multiply_step(STEPS - 1u);
#endif
#endif
    }
}

/* ---- Storing ---- */

/* This thread's quad `n` in a strip, as (line, quad of the line). */
uvec2 quad_in_strip(uint n) {
    uint index = n * SUBGROUP_SIZE + gl_SubgroupInvocationID;
    return uvec2(index / LINE_QUADS, index % LINE_QUADS);
}

/* Its row and column in the result. */
uvec2 quad_place(Tile tile, uint strip, uint n) {
    uvec2 place = quad_in_strip(n) * uvec2(1, 4) + uvec2(strip * STRIP_LINES, 0);
    return uvec2(tile.row, tile.column) + corner + (STORES_COLUMNS != 0 ? place.yx : place);
}

/* Which thread holds which sum is the driver's secret, so they pass through shared memory. A
 * driver may refuse to unroll a long body, and one varying index would put all sums in memory. */
void store_tile(Tile tile) {
    uint start = gl_SubgroupID * STRIP_LINES * STRIP_PITCH;
    [[dont_unroll]] for (uint strip = 0u; strip < STRIPS; strip++) {
#if HAS_ADDEND
        /* The result may be the addend, so a load after a store would wait its turn. */
        quad addends[QUADS_EACH];
        UNROLL for (uint n = 0u; n < QUADS_EACH; n++) {
            uvec2 place = quad_place(tile, strip, n);
            addends[n] = load_addend(tile.batch, place.x, place.y);
        }
#endif
        UNROLL for (uint n = 0u; n < DOWN * ACROSS; n++) {
            uvec2 matrix = uvec2(n / ACROSS, n % ACROSS);
            matrix = STORES_COLUMNS != 0 ? matrix.yx : matrix;
            if (matrix.x == strip) {
                coopMatStore(sums[n], slabs, start + matrix.y * MATRIX_QUADS, STRIP_PITCH,
                             LAYOUT(STORES_COLUMNS == 0));
            }
        }
        meet_subgroup();
        UNROLL for (uint n = 0u; n < QUADS_EACH; n++) {
            uvec2 inside = quad_in_strip(n);
            if (STRIP_LINES * LINE_QUADS >= SUBGROUP_SIZE || inside.x < STRIP_LINES) {
                quad finished = f32_from_bits(slabs[start + inside.x * STRIP_PITCH + inside.y]);
#if HAS_ADDEND
                finished += addends[n];
#endif
                uvec2 place = quad_place(tile, strip, n);
                store_sums(tile, place.x, place.y, finished);
            }
        }
        meet_subgroup();
    }
}

KERNEL {
    corner = uvec2(gl_SubgroupID % SUBGROUP_ROWS * DOWN * MATRIX_M,
                   gl_SubgroupID / SUBGROUP_ROWS * ACROSS * MATRIX_N);
    for (uint index = GROUP_ID; index < tile_count(); index += GROUP_COUNT) {
        Tile tile = tile_at(index);
        aim(tile);
        UNROLL for (uint n = 0u; n < DOWN * ACROSS; n++) {
            sums[n] = Sums(0.0);
        }
        multiply_tile(tile);
        BARRIER();
        store_tile(tile);
        BARRIER();
    }
}
