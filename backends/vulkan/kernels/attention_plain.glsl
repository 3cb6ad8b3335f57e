/* Attention's products on any device. The own rows stay in shared memory after the passing ones,
 * and a thread's share of a row is one quad. */

#define KEPT(side) ((2 * STEP) + (side) * OWN)
#define WEIGHTS_START(row) ((row) * LANES + (row) / 4)

shared vec4 shared_weights[WEIGHTS_START(OWN)];
vec4 sums[2][ROWS_EACH][PIECES];

void keep(uint side, Rows rows, int first, int end) {
    share_own(KEPT(side), rows, first, end);
}

void clear(uint side) {
    UNROLL for (uint n = 0u; n < ROWS_EACH * PIECES; n++) {
        sums[side][n / PIECES][n % PIECES] = vec4(0);
    }
}

Share products(uint side) {
    Share found;
    EACH_ROW {
        found.at[i][0] = vec4(0);
    }
    UNROLL_ON_GPUS for (uint run = 0u; run < RUNS; run++) {
        mat4 passing;
        UNROLL for (uint e = 0u; e < 4u; e++) {
            passing[e] = f32_from_bits(tiles[PASSING(side, 4u * LANE + e) + run]);
        }
        passing = transpose(passing);
        EACH_ROW {
            vec4 own = f32_from_bits(tiles[ROW_START(KEPT(side) + OWN_ROW(i)) + run]);
            UNROLL for (uint e = 0u; e < 4u; e++) {
                found.at[i][0] = fma(vec4(own[e]), passing[e], found.at[i][0]);
            }
        }
    }
    return found;
}

void add_weighted(uint side, Share weights) {
    BARRIER();
    EACH_ROW {
        shared_weights[WEIGHTS_START(OWN_ROW(i)) + LANE] = weights.at[i][0];
    }
    BARRIER();
    UNROLL_ON_GPUS for (uint lane = 0u; lane < LANES; lane++) {
        vec4 four[ROWS_EACH];
        EACH_ROW {
            four[i] = shared_weights[WEIGHTS_START(OWN_ROW(i)) + lane];
        }
        UNROLL for (uint e = 0u; e < 4u; e++) {
            UNROLL for (uint piece = 0u; piece < PIECES; piece++) {
                vec4 passing = f32_from_bits(tiles[PASSING(side, 4u * lane + e) + OWN_QUAD(piece)]);
                EACH_ROW {
                    sums[side][i][piece] = fma(vec4(four[i][e]), passing, sums[side][i][piece]);
                }
            }
        }
    }
}

void scale_sums(uint side, float factors[ROWS_EACH]) {
    UNROLL for (uint n = 0u; n < ROWS_EACH * PIECES; n++) {
        sums[side][n / PIECES][n % PIECES] *= factors[n / PIECES];
    }
}

Share sums_from(uint side, uint piece) {
    Share found;
    EACH_ROW {
        found.at[i][0] = sums[side][i][0];
        UNROLL for (uint n = 1u; n < PIECES; n++) {
            found.at[i][0] = n == piece ? sums[side][i][n] : found.at[i][0];
        }
    }
    return found;
}

