/* Attention's products on cooperative matrices. A subgroup holds its own rows and their sums. The
 * text that follows this one takes shares out of matrices, and puts them in. */

#define SUBGROUP_ROWS (SUBGROUP_SIZE / LANES * ROWS_EACH)
#define DOWN (SUBGROUP_ROWS / MATRIX_M)
#define ACROSS (WIDTH / MATRIX_N)
#define STEP_ACROSS (STEP / MATRIX_N)
#define EACH_DOWN UNROLL for (uint m = 0u; m < DOWN; m++)
#define MATRIX_ROW(m) (gl_SubgroupID * SUBGROUP_ROWS + (m) * MATRIX_M)

Left kept[2][DOWN][WIDTH / MATRIX_K];
Sums sums[2][DOWN][ACROSS];

void keep(uint side, Rows rows, int first, int end) {
    share_own(0u, rows, first, end);
    EACH_DOWN {
        UNROLL for (uint k = 0u; k < WIDTH / MATRIX_K; k++) {
            coopMatLoad(kept[side][m][k], tiles, ROW_START(MATRIX_ROW(m)) + k * (MATRIX_K / 8),
                        RUNS + 1, LAYOUT(true));
        }
    }
}

void clear(uint side) {
    UNROLL for (uint n = 0u; n < DOWN * ACROSS; n++) {
        sums[side][n / ACROSS][n % ACROSS] = Sums(0.0);
    }
}

Share share_of(Sums found[DOWN][STEP_ACROSS]);

Share products(uint side) {
    Sums found[DOWN][STEP_ACROSS];
    UNROLL for (uint n = 0u; n < DOWN * STEP_ACROSS; n++) {
        found[n / STEP_ACROSS][n % STEP_ACROSS] = Sums(0.0);
    }
    UNROLL for (uint k = 0u; k < WIDTH / MATRIX_K; k++) {
        UNROLL for (uint n = 0u; n < STEP_ACROSS; n++) {
            Right passing;
            coopMatLoad(passing, tiles, PASSING(side, n * MATRIX_N) + k * (MATRIX_K / 8), RUNS + 1,
                        LAYOUT(false));
            EACH_DOWN {
                found[m][n] = coopMatMulAdd(kept[side][m][k], passing, found[m][n]);
            }
        }
    }
    return share_of(found);
}

uvec2 pack_quad(vec4 x) {
#if TYPE == BF16
    /* Adds half of the last place that is kept. That spares a NaN, and is short. */
    uvec4 bits = f32_bits(fma(f32_from_bits(f32_bits(x) & 0xff800000u), vec4(1.0 / 256.0), x));
    return bits.xz >> 16 | bits.yw & 0xffff0000u;
#elif EXACT_f16
    return uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw));
#else
    return uvec2(f32_to_f16(x.x) | f32_to_f16(x.y) << 16, f32_to_f16(x.z) | f32_to_f16(x.w) << 16);
#endif
}

/* Adds the passing rows from `k` on. */
void add_passing(uint side, uint k, Left weights[DOWN]) {
    UNROLL for (uint n = 0u; n < ACROSS; n++) {
        Right passing;
        coopMatLoad(passing, tiles, PASSING(side, k) + n * (MATRIX_N / 8), RUNS + 1, LAYOUT(true));
        EACH_DOWN {
            sums[side][m][n] = coopMatMulAdd(weights[m], passing, sums[side][m][n]);
        }
    }
}
