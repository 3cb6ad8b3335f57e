/* A tile's sums on cooperative matrices. Subgroups form a grid over the tile.
 *
 * Three slabs are under way: one is multiplied, the next waits in registers, and the third is being
 * fetched. Two in shared memory would leave room for fewer workgroups, which is slower. The loop
 * has no branch: its last turns fetch the last slab again, and leave it unused. */

#define SUBGROUPS (WORKGROUP_SIZE / SUBGROUP_SIZE)
#define DOWN (TILE_ROWS / SUBGROUP_ROWS / MATRIX_M)
#define ACROSS (TILE_COLUMNS / (SUBGROUPS / SUBGROUP_ROWS) / MATRIX_N)
#define MATRICES (DOWN * ACROSS)
#define STEPS (TILE_DEPTH / MATRIX_K)

/* In runs. A line has its planes side by side, and padding that spreads lines over the banks. */
#define PITCH(along_k, extent) (PLANES * LINE_RUNS(along_k, extent) + 1)
#define LEFT_PITCH PITCH(LEFT_ALONG_K, TILE_ROWS)
#define RIGHT_PITCH PITCH(RIGHT_ALONG_K, TILE_COLUMNS)
#define RIGHT_START (LINES(LEFT_ALONG_K, TILE_ROWS) * LEFT_PITCH)
#define SLAB_RUNS (RIGHT_START + LINES(RIGHT_ALONG_K, TILE_COLUMNS) * RIGHT_PITCH)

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
#define LINE_QUADS (MATRICES / STRIPS * MATRIX_QUADS)
#define STRIP_PITCH (LINE_QUADS + 2)
#define QUADS_EACH ((STRIP_LINES * LINE_QUADS + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE)

shared uvec4 slabs[max(SLAB_RUNS, SUBGROUPS * STRIP_LINES * STRIP_PITCH)];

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

void share_slabs(Runs runs) {
    UNROLL for (uint plane = 0u; plane < PLANES; plane++) {
        UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
            slabs[left_index(LEFT_PLACE(run), plane)] = plane_of(runs.left[run], plane);
        }
        UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
            slabs[right_index(RIGHT_PLACE(run), plane)] = plane_of(runs.right[run], plane);
        }
    }
}

/* ---- Multiplying ---- */

uvec2 corner; /* the subgroup's first row and column in the tile */
Sums sums[MATRICES];
Left down[STEPS * PLANES][DOWN];
Right across[STEPS * PLANES][ACROSS];

void load_step(uint step) {
    UNROLL for (uint plane = 0u; plane < PLANES; plane++) {
        UNROLL for (uint j = 0u; j < ACROSS; j++) {
            uint index = right_index(uvec2(corner.y + j * MATRIX_N, step * MATRIX_K), plane);
            coopMatLoad(across[step * PLANES + plane][j], slabs, index, RIGHT_PITCH,
                        LAYOUT(RIGHT_ALONG_K == 0));
        }
        UNROLL for (uint i = 0u; i < DOWN; i++) {
            uint index = left_index(uvec2(corner.x + i * MATRIX_M, step * MATRIX_K), plane);
            coopMatLoad(down[step * PLANES + plane][i], slabs, index, LEFT_PITCH,
                        LAYOUT(LEFT_ALONG_K != 0));
        }
    }
}

/* The product of two low halves is too small to matter. */
void multiply_step(uint step) {
    UNROLL for (uint pair = 0u; pair < 2 * PLANES - 1; pair++) {
        UNROLL for (uint n = 0u; n < MATRICES; n++) {
            sums[n] = coopMatMulAdd(down[step * PLANES + pair % 2u][n / ACROSS],
                                    across[step * PLANES + pair / 2u][n % ACROSS], sums[n]);
        }
    }
}

void multiply_tile(Tile tile) {
    Runs first = fetch_slabs(tile, tile.first);
    Runs waiting = fetch_slabs(tile, tile.first + TILE_DEPTH);
    UNROLL for (uint n = 0u; n < MATRICES; n++) {
        sums[n] = Sums(0.0);
    }
    share_slabs(first);
    BARRIER();
    load_step(0u);
    [[dont_unroll]] for (uint k = tile.first; k < tile.end; k += TILE_DEPTH) {
        Runs coming = fetch_slabs(tile, k + 2 * TILE_DEPTH);
        UNROLL for (uint step = 1u; step < STEPS; step++) {
            load_step(step);
            multiply_step(step - 1u);
        }
        BARRIER();
        share_slabs(waiting);
        multiply_step(STEPS - 1u);
        BARRIER();
        load_step(0u);
        waiting = coming;
    }
    BARRIER();
}

/* ---- Storing ---- */

#if STORES_COLUMNS
#define TURNED yx
#else
#define TURNED xy
#endif

/* This thread's quad `n` in a strip, as (line, quad of the line). One beyond `last` repeats that
 * instead, since a test before each store would have every quad wait for the one before. */
uvec2 quad_in_strip(uint n, uvec2 last) {
    uvec2 own = uvec2(gl_SubgroupInvocationID / LINE_QUADS, gl_SubgroupInvocationID % LINE_QUADS);
    return min(own + uvec2(n * SUBGROUP_SIZE / LINE_QUADS, n * SUBGROUP_SIZE % LINE_QUADS), last);
}

/* `origin` and `extents` are the strip's and the result's, as (line, element of the line). */
void store_strip(Tile tile, uint start, uvec2 origin, uvec2 extents) {
    uvec2 last = min((extents - origin - 1u) / uvec2(1, 4), uvec2(STRIP_LINES, LINE_QUADS) - 1u);
    quad finished[QUADS_EACH];
    UNROLL for (uint n = 0u; n < QUADS_EACH; n++) {
        uvec2 inside = quad_in_strip(n, last);
        finished[n] = f32_from_bits(slabs[start + inside.x * STRIP_PITCH + inside.y]);
#if HAS_ADDEND
        uvec2 place = (origin + inside * uvec2(1, 4)).TURNED;
        finished[n] += load_addend(tile.batch, place.x, place.y);
#endif
    }
    /* The result may be the addend, so all have loaded before any stores. */
    meet_subgroup();
    UNROLL for (uint n = 0u; n < QUADS_EACH; n++) {
        uvec2 place = (origin + quad_in_strip(n, last) * uvec2(1, 4)).TURNED;
        store_sums(tile, place.x, place.y, finished[n]);
    }
}

/* Which thread holds which sum is the driver's secret, so they pass through shared memory. A
 * driver may refuse to unroll a long body, and one varying index would put all sums in memory. */
void store_tile(Tile tile) {
    uint start = gl_SubgroupID * STRIP_LINES * STRIP_PITCH;
    uvec2 origin = (uvec2(tile.row, tile.column) + corner).TURNED;
    uvec2 extents = uvec2(ROWS, COLUMNS).TURNED;
    [[dont_unroll]] for (uint strip = 0u; strip < STRIPS && all(lessThan(origin, extents)); strip++) {
        UNROLL for (uint which = 0u; which < STRIPS; which++) {
            if (which != strip) {
                continue;
            }
            UNROLL for (uint i = 0u; i < MATRICES / STRIPS; i++) {
                uvec2 matrix = uvec2(which, i).TURNED;
                coopMatStore(sums[matrix.x * ACROSS + matrix.y], slabs, start + i * MATRIX_QUADS,
                             STRIP_PITCH, LAYOUT(STORES_COLUMNS == 0));
            }
        }
        meet_subgroup();
        store_strip(tile, start, origin, extents);
        origin.x += STRIP_LINES;
    }
    BARRIER();
}

KERNEL {
    corner = uvec2(gl_SubgroupID % SUBGROUP_ROWS * DOWN * MATRIX_M,
                   gl_SubgroupID / SUBGROUP_ROWS * ACROSS * MATRIX_N);
    for (uint index = GROUP_ID; index < tile_count(); index += GROUP_COUNT) {
        Tile tile = tile_at(index);
        aim(tile);
        multiply_tile(tile);
        store_tile(tile);
    }
}
