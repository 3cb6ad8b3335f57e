/* The product of 16-bit floats on cooperative matrices. Subgroups form a grid over the tile. Slabs
 * lie in shared memory as they do in the operands, so that fetching one is a plain copy. */

#define SUBGROUPS (WORKGROUP_SIZE / SUBGROUP_SIZE)
#define SUBGROUP_COLUMNS (SUBGROUPS / SUBGROUP_ROWS)
#define DOWN (TILE_ROWS / SUBGROUP_ROWS / MATRIX_M)
#define ACROSS (TILE_COLUMNS / SUBGROUP_COLUMNS / MATRIX_N)

/* In runs of 8 elements. One run of padding per line spreads the lines over the banks. */
#define PITCH(along_k, extent) ((along_k != 0 ? TILE_DEPTH : extent) / 8 + 1)
#define SLAB_RUNS(along_k, extent) ((along_k != 0 ? extent : TILE_DEPTH) * PITCH(along_k, extent))
#define LEFT_PITCH PITCH(LEFT_ALONG_K, TILE_ROWS)
#define RIGHT_PITCH PITCH(RIGHT_ALONG_K, TILE_COLUMNS)
#define RIGHT_START SLAB_RUNS(LEFT_ALONG_K, TILE_ROWS)
#define LEFT_RUNS (TILE_ROWS * TILE_DEPTH / 8 / WORKGROUP_SIZE)
#define RIGHT_RUNS (TILE_COLUMNS * TILE_DEPTH / 8 / WORKGROUP_SIZE)
#define MATRIX_QUADS (MATRIX_M * MATRIX_N / 4)

shared uvec4 slabs[RIGHT_START + SLAB_RUNS(RIGHT_ALONG_K, TILE_COLUMNS)];
shared vec4 finished[SUBGROUPS * MATRIX_QUADS];

/* Where this thread's run `run` lies in a slab, as (outer, k). */
uvec2 run_place(Operand operand, uint extent, uint run) {
    uint index = run * WORKGROUP_SIZE + THREAD_ID;
    if (operand.along_k) {
        return uvec2(index / (TILE_DEPTH / 8), index % (TILE_DEPTH / 8) * 8u);
    }
    return uvec2(index % (extent / 8u) * 8u, index / (extent / 8u));
}

uint slab_index(bool along_k, uint pitch, uvec2 place) {
    return along_k ? place.x * pitch + place.y / 8u : place.y * pitch + place.x / 8u;
}

/* `next` is the run's address, and moves on to the same run of the following slab. */
uvec4 fetch(Operand operand, uvec2 place, uint end, inout u64 next) {
    uvec4 run = uvec4(0);
    if (!operand.in_vectors) {
        UNROLL for (uint i = 0u; i < 8u; i++) {
            run[i / 2u] |= uint(run_element(operand, place.x, place.y, end, i)) << i % 2u * 16u;
        }
    } else if (place.y < end) {
        run = load_128(next);
    }
    next += (operand.along_k ? 2ul : operand.matrix.inner_stride) * TILE_DEPTH;
    return run;
}

uvec4 left_runs[LEFT_RUNS];
uvec4 right_runs[RIGHT_RUNS];
u64 left_next[LEFT_RUNS];
u64 right_next[RIGHT_RUNS];

void find_first_slabs(Tile tile, Operand left, Operand right) {
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        uvec2 place = uvec2(tile.row, tile.first) + run_place(left, TILE_ROWS, run);
        left_next[run] = vector_address(left, place.x, place.y, 8u);
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        uvec2 place = uvec2(tile.column, tile.first) + run_place(right, TILE_COLUMNS, run);
        right_next[run] = vector_address(right, place.x, place.y, 8u);
    }
}

void fetch_slabs(Tile tile, Operand left, Operand right, uint k) {
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        uvec2 place = uvec2(tile.row, k) + run_place(left, TILE_ROWS, run);
        left_runs[run] = fetch(left, place, tile.end, left_next[run]);
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        uvec2 place = uvec2(tile.column, k) + run_place(right, TILE_COLUMNS, run);
        right_runs[run] = fetch(right, place, tile.end, right_next[run]);
    }
}

void share_slabs(Operand left, Operand right) {
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        uint index = slab_index(left.along_k, LEFT_PITCH, run_place(left, TILE_ROWS, run));
        slabs[index] = left_runs[run];
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        uint index = slab_index(right.along_k, RIGHT_PITCH, run_place(right, TILE_COLUMNS, run));
        slabs[RIGHT_START + index] = right_runs[run];
    }
}

Sums sums[DOWN * ACROSS];

void multiply_slabs(uvec2 corner) {
    UNROLL for (uint k = 0u; k < TILE_DEPTH; k += MATRIX_K) {
        Right across[ACROSS];
        UNROLL for (uint j = 0u; j < ACROSS; j++) {
            uint index =
                slab_index(bool(RIGHT_ALONG_K), RIGHT_PITCH, uvec2(corner.x + j * MATRIX_N, k));
            coopMatLoad(across[j], slabs, RIGHT_START + index, RIGHT_PITCH,
                        LAYOUT(RIGHT_ALONG_K == 0));
        }
        UNROLL for (uint i = 0u; i < DOWN; i++) {
            Left down;
            uint index = slab_index(bool(LEFT_ALONG_K), LEFT_PITCH, uvec2(corner.y + i * MATRIX_M, k));
            coopMatLoad(down, slabs, index, LEFT_PITCH, LAYOUT(LEFT_ALONG_K != 0));
            UNROLL for (uint j = 0u; j < ACROSS; j++) {
                sums[i * ACROSS + j] = coopMatMulAdd(down, across[j], sums[i * ACROSS + j]);
            }
        }
    }
}

/* Which thread holds which sum is the driver's secret, so they pass through shared memory. A
 * driver may refuse to unroll a long body, and one varying index would put all sums in memory. */
void store_tile(Tile tile, uvec2 corner) {
    uint start = gl_SubgroupID * MATRIX_QUADS;
    [[dont_unroll]] for (uint i = 0u; i < DOWN * ACROSS; i++) {
        UNROLL for (uint n = 0u; n < DOWN * ACROSS; n++) {
            if (n == i) {
                coopMatStore(sums[n], finished, start, MATRIX_N / 4, LAYOUT(true));
            }
        }
        meet_subgroup();
        UNROLL for (uint first = 0u; first < MATRIX_QUADS; first += SUBGROUP_SIZE) {
            uint q = first + gl_SubgroupInvocationID;
            uint row = tile.row + corner.y + i / ACROSS * MATRIX_M + q / (MATRIX_N / 4);
            uint column = tile.column + corner.x + i % ACROSS * MATRIX_N + q % (MATRIX_N / 4) * 4u;
            if (MATRIX_QUADS >= SUBGROUP_SIZE || q < MATRIX_QUADS) {
                store_sums(tile.result_batch, row, column, finished[start + q]);
            }
        }
        meet_subgroup();
    }
}

KERNEL {
    uvec2 corner = uvec2(gl_SubgroupID / SUBGROUP_ROWS * ACROSS * MATRIX_N,
                         gl_SubgroupID % SUBGROUP_ROWS * DOWN * MATRIX_M);
    for (uint index = GROUP_ID; index < tile_count(); index += GROUP_COUNT) {
        Tile tile = tile_at(index);
        Operand left = LEFT(tile.batch);
        Operand right = RIGHT(tile.batch);
        UNROLL for (uint i = 0u; i < DOWN * ACROSS; i++) {
            sums[i] = Sums(0.0);
        }
        find_first_slabs(tile, left, right);
        fetch_slabs(tile, left, right, tile.first);
        [[dont_unroll]] for (uint k = tile.first; k < tile.end; k += TILE_DEPTH) {
            share_slabs(left, right);
            BARRIER();
            fetch_slabs(tile, left, right, k + TILE_DEPTH);
            multiply_slabs(corner);
            BARRIER();
        }
        store_tile(tile, corner);
    }
}
