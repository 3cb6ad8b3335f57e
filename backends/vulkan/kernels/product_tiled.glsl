/* The product on any device. Threads form a grid, and each keeps QUADS by QUADS blocks of 4 by 4
 * sums in registers. The next slab of the operands is fetched while the last one is multiplied. */

#define THREAD_ROWS (TILE_ROWS / 4 / QUADS)
#define THREAD_COLUMNS (TILE_COLUMNS / 4 / QUADS)
#define LEFT_PITCH (TILE_ROWS / 4 + 1)
#define RIGHT_PITCH (TILE_COLUMNS / 4 + 1)
#define RIGHT_START (TILE_DEPTH * LEFT_PITCH)
#define LEFT_RUNS (TILE_ROWS * TILE_DEPTH / 4 / WORKGROUP_SIZE)
#define RIGHT_RUNS (TILE_COLUMNS * TILE_DEPTH / 4 / WORKGROUP_SIZE)

/* Each operand's slab as [k, outer]. */
shared quad slabs[TILE_DEPTH * (LEFT_PITCH + RIGHT_PITCH)];

/* Where this thread's run `run` lies in a slab, as (outer, k). */
uvec2 run_place(Operand operand, uint extent, uint run) {
    uint index = run * WORKGROUP_SIZE + THREAD_ID;
    if (operand.along_k) {
        return uvec2(index / (TILE_DEPTH / 4), index % (TILE_DEPTH / 4) * 4u);
    }
    return uvec2(index % (extent / 4u) * 4u, index / (extent / 4u));
}

/* As load_quad, but the load may stay in flight across a barrier. */
quad load_input_quad(u64 address) {
#if TYPE == F32
    return f32_from_bits(load_input_128(address));
#else
    return load_quad(address, TYPE);
#endif
}

quad fetch(Operand operand, uvec2 place, uint end) {
    if (operand.in_vectors) {
        u64 address = vector_address(operand, place.x, place.y, 4u);
        return WHOLE_SLABS != 0 || place.y < end ? load_input_quad(address) : quad(0);
    }
    quad run;
    UNROLL for (uint i = 0u; i < 4u; i++) {
        run[i] = widen(run_element(operand, place.x, place.y, end, i), TYPE);
    }
    return run;
}

void share(Operand operand, uint start, uint pitch, uvec2 place, quad run) {
    uint index = start + place.y * pitch + place.x / 4u;
    if (!operand.along_k) {
        slabs[index] = run;
        return;
    }
    UNROLL for (uint i = 0u; i < 4u; i++) {
        slabs[index + i * pitch][place.x % 4u] = run[i];
    }
}

quad left_runs[LEFT_RUNS];
quad right_runs[RIGHT_RUNS];

void fetch_slabs(Tile tile, Operand left, Operand right, uint k) {
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        left_runs[run] = fetch(left, uvec2(tile.row, k) + run_place(left, TILE_ROWS, run), tile.end);
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        uvec2 place = uvec2(tile.column, k) + run_place(right, TILE_COLUMNS, run);
        right_runs[run] = fetch(right, place, tile.end);
    }
}

void share_slabs(Operand left, Operand right) {
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        share(left, 0u, LEFT_PITCH, run_place(left, TILE_ROWS, run), left_runs[run]);
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        share(right, RIGHT_START, RIGHT_PITCH, run_place(right, TILE_COLUMNS, run), right_runs[run]);
    }
}

#if TYPE >= F16
#define multiply_add fma
#else
#define multiply_add(a, b, c) (a * b + c)
#endif

quad sums[4 * QUADS][QUADS];

void multiply_slabs(uvec2 thread) {
    UNROLL_ON_GPUS for (uint k = 0u; k < TILE_DEPTH; k++) {
        quad across[QUADS];
        UNROLL for (uint j = 0u; j < QUADS; j++) {
            across[j] = slabs[RIGHT_START + k * RIGHT_PITCH + j * THREAD_COLUMNS + thread.x];
        }
        UNROLL for (uint i = 0u; i < QUADS; i++) {
            quad down = slabs[k * LEFT_PITCH + i * THREAD_ROWS + thread.y];
            UNROLL for (uint j = 0u; j < QUADS; j++) {
                UNROLL for (uint e = 0u; e < 4u; e++) {
                    sums[4u * i + e][j] = multiply_add(quad(down[e]), across[j], sums[4u * i + e][j]);
                }
            }
        }
    }
}

/* The row and the column of sums[i][j]. */
uvec2 quad_place(Tile tile, uvec2 thread, uint i, uint j) {
    return uvec2(tile.row + 4u * (i / 4u * THREAD_ROWS + thread.y) + i % 4u,
                 tile.column + 4u * (j * THREAD_COLUMNS + thread.x));
}

KERNEL {
    /* Neighbouring threads form blocks 8 wide, which read fewer distinct quads than a row does. */
    uvec2 thread = uvec2(THREAD_ID / (8u * THREAD_ROWS) * 8u + THREAD_ID % 8u,
                         THREAD_ID / 8u % THREAD_ROWS);
    for (uint index = GROUP_ID; index < tile_count(); index += GROUP_COUNT) {
        Tile tile = tile_at(index);
        take_terms(tile, DEPTH);
        Operand left = LEFT(tile.batch);
        Operand right = RIGHT(tile.batch);
        UNROLL for (uint i = 0u; i < 4 * QUADS * QUADS; i++) {
            sums[i / QUADS][i % QUADS] = quad(0);
        }
        fetch_slabs(tile, left, right, tile.first);
        for (uint k = tile.first; k < tile.end; k += TILE_DEPTH) {
            share_slabs(left, right);
            BARRIER();
            fetch_slabs(tile, left, right, min(k + TILE_DEPTH, WHOLE_SLABS != 0 ? tile.end - TILE_DEPTH : ~0u));
            multiply_slabs(thread);
            BARRIER();
        }
#if HAS_ADDEND
        UNROLL for (uint i = 0u; i < 4 * QUADS * QUADS; i++) {
            uvec2 place = quad_place(tile, thread, i / QUADS, i % QUADS);
            sums[i / QUADS][i % QUADS] += load_addend(tile.batch, place.x, place.y);
        }
#endif
        UNROLL for (uint i = 0u; i < 4 * QUADS * QUADS; i++) {
            uvec2 place = quad_place(tile, thread, i / QUADS, i % QUADS);
            if (place.x < ROWS && place.y < COLUMNS) {
                store_sums(tile, place.x, place.y, sums[i / QUADS][i % QUADS]);
            }
        }
    }
}
