/* Where it is the driver's secret which thread has which element of a cooperative matrix, shares
 * pass through shared memory. */

#define RESULT_PITCH (STEP / 4 + (LANES > 1 ? 2 : 1))
#define WEIGHT_PITCH (STEP / 4 + 2)
#define RESULT_BLOCK(m, n)                                                                         \
    results, MATRIX_ROW(m) * RESULT_PITCH + (n) * (MATRIX_N / 4), RESULT_PITCH, LAYOUT(true)

shared vec4 results[OWN * RESULT_PITCH];
shared uvec2 shared_weights[OWN * WEIGHT_PITCH];

Share read_results() {
    meet_subgroup();
    Share found;
    EACH_QUAD {
        found.at[0][j] = results[OWN_ROW(0) * RESULT_PITCH + OWN_QUAD(j)];
    }
    meet_subgroup();
    return found;
}

Share share_of(Sums found[DOWN][STEP_ACROSS]) {
    UNROLL for (uint n = 0u; n < STEP_ACROSS; n++) {
        EACH_DOWN {
            coopMatStore(found[m][n], RESULT_BLOCK(m, n));
        }
    }
    return read_results();
}

void add_weighted(uint side, Share weights) {
    EACH_QUAD {
        shared_weights[OWN_ROW(0) * WEIGHT_PITCH + OWN_QUAD(j)] = pack_quad(weights.at[0][j]);
    }
    meet_subgroup();
    UNROLL for (uint k = 0u; k < STEP; k += MATRIX_K) {
        Left own[DOWN];
        EACH_DOWN {
            coopMatLoad(own[m], shared_weights, MATRIX_ROW(m) * WEIGHT_PITCH + k / 4u, WEIGHT_PITCH,
                        LAYOUT(true));
        }
        add_passing(side, k, own);
    }
    meet_subgroup();
}

void scale_sums(uint side, float factors[ROWS_EACH]) {
    UNROLL for (uint j = 0u; j * LANES < MATRIX_N / 4; j++) {
        results[OWN_ROW(0) * RESULT_PITCH + OWN_QUAD(j)] = vec4(factors[0]);
    }
    meet_subgroup();
    EACH_DOWN {
        Sums spread;
        coopMatLoad(spread, RESULT_BLOCK(m, 0u));
        UNROLL for (uint n = 0u; n < ACROSS; n++) {
            sums[side][m][n] = sums[side][m][n] * spread;
        }
    }
    meet_subgroup();
}

Share sums_from(uint side, uint piece) {
    UNROLL for (uint n = 0u; n < ACROSS; n++) {
        EACH_DOWN {
            if (n / STEP_ACROSS == piece) {
                coopMatStore(sums[side][m][n], RESULT_BLOCK(m, n % STEP_ACROSS));
            }
        }
    }
    return read_results();
}

