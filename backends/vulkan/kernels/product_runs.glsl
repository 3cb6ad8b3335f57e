/* Fetches a product's runs for multiply.glsl. */

/* Where each of this thread's runs is in the slab at 0, or else where its line starts. */
u64 left_lines[LEFT_RUNS];
u64 right_lines[RIGHT_RUNS];

u64 line_address(Operand operand, uint outer, uvec2 place) {
    return vector_address(operand, outer + place.x, WHOLE_SLABS != 0 ? place.y : 0u, 8u);
}

void aim(inout Tile tile) {
    take_terms(tile, DEPTH);
    UNROLL for (uint run = 0u; run < LEFT_RUNS; run++) {
        left_lines[run] = line_address(LEFT(tile.batch), tile.row, LEFT_PLACE(run));
    }
    UNROLL for (uint run = 0u; run < RIGHT_RUNS; run++) {
        right_lines[run] = line_address(RIGHT(tile.batch), tile.column, RIGHT_PLACE(run));
    }
}

Run fetch_elements(Operand operand, uvec2 place, uint end) {
    Run run = run_of_zeros();
    UNROLL for (uint i = 0u; i < 8u; i++) {
        put_element(run, i, uint(run_element(operand, place.x, place.y, end, i)));
    }
    return run;
}

Run fetch(Operand operand, u64 line, uint outer, uvec2 place, uint k, uint end) {
    if (!operand.in_vectors) {
        return fetch_elements(operand, uvec2(outer, k) + place, end);
    }
    bool exists = WHOLE_SLABS != 0 || k + place.y < end;
    k = WHOLE_SLABS != 0 ? k : exists ? k + place.y : 0u;
    u64 step = operand.along_k ? u64(size_of(TYPE)) : operand.matrix.inner_stride;
    return load_run(line + step * u64(k), exists);
}

Run fetch_left(Tile tile, uint run, uint k) {
    return fetch(LEFT(tile.batch), left_lines[run], tile.row, LEFT_PLACE(run), k, tile.end);
}

Run fetch_right(Tile tile, uint run, uint k) {
    return fetch(RIGHT(tile.batch), right_lines[run], tile.column, RIGHT_PLACE(run), k, tile.end);
}
