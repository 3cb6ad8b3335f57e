/* How multiply.glsl takes its operands. A slab is TILE_DEPTH terms of a tile's rows or columns. It
 * is fetched in runs of 8 elements, which lie along k or along the outer axis, and it lies the same
 * way in shared memory. An f32 slab has two planes there, of high and of low bf16 halves. */

#define LINES(along_k, extent) (along_k != 0 ? extent : TILE_DEPTH)
#define LINE_RUNS(along_k, extent) ((along_k != 0 ? TILE_DEPTH : extent) / 8)
#define RUNS_EACH(extent) ((extent * TILE_DEPTH / 8 + WORKGROUP_SIZE - 1) / WORKGROUP_SIZE)
#define LEFT_RUNS RUNS_EACH(TILE_ROWS)
#define RIGHT_RUNS RUNS_EACH(TILE_COLUMNS)

/* Where this thread's run `run` lies in a slab, as (outer, k). With FEW_TERMS, all its runs have one
 * k if there are threads enough. Spare threads repeat the work of others. */
uvec2 run_place(bool along_k, uint extent, uint run) {
    uint lines = along_k ? extent : TILE_DEPTH;
    uint line_runs = (along_k ? TILE_DEPTH : extent) / 8u;
    uint lanes = along_k || FEW_TERMS == 0 ? min(line_runs, WORKGROUP_SIZE)
                                          : clamp(WORKGROUP_SIZE / lines, 1u, line_runs);
    uint line = THREAD_ID / lanes;
    if (lanes < 8u && WORKGROUP_SIZE / lanes >= 8u) {
        /* Eight threads store at once, and lines `lanes` apart fall in different banks. */
        line = line & ~7u | line % (8u / lanes) * lanes | (line & 7u) / (8u / lanes);
    }
    line += run / (line_runs / lanes) * (WORKGROUP_SIZE / lanes);
    line = lines * line_runs < WORKGROUP_SIZE ? line % lines : line;
    uint along = (THREAD_ID % lanes + run % (line_runs / lanes) * lanes) * 8u;
    return along_k ? uvec2(line, along) : uvec2(along, line);
}

#define LEFT_PLACE(run) run_place(LEFT_ALONG_K != 0, TILE_ROWS, run)
#define RIGHT_PLACE(run) run_place(RIGHT_ALONG_K != 0, TILE_COLUMNS, run)

/* The op's own text defines these. `aim` starts a tile and takes its terms. The others fetch from
 * the slab at `k`. If WHOLE_SLABS, all its terms are the tile's. */
void aim(inout Tile tile);
Run fetch_left(Tile tile, uint run, uint k);
Run fetch_right(Tile tile, uint run, uint k);
