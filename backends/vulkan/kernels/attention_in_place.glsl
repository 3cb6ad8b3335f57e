/* Where the probe has found which thread has which element of a cooperative matrix, a share is
 * those elements. traits.h describes them: two rows, with columns 2l, 2l + 1, 2l + 8 and 2l + 9 in
 * lane l. The passing rows are shuffled so that those columns are rows 4l to 4l + 3, a quad. */

#define EACH_HELD EACH_ROW UNROLL for (uint e = 0u; e < 4u; e++)
#define HELD(order) int(order >> 4u * (4u * i + e) & 7u)

/* Weights become elements through their bits, because a driver's own conversion may truncate. */
#if TYPE == BF16
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#define unpack_pair(bits) uintBitsToBFloat16EXT(unpackUint2x16(bits))
#else
#define unpack_pair unpackFloat2x16
#endif

Share share_of(Sums found[DOWN][STEP_ACROSS]) {
    Share share;
    EACH_QUAD EACH_HELD {
        share.at[i][j][e] = found[0][j][HELD(SUMS_ORDER)];
    }
    return share;
}

void add_weighted(uint side, Share weights) {
    EACH_QUAD {
        Left own[DOWN];
        own[0] = Left(element(0.0));
        EACH_HELD {
            own[0][HELD(LEFT_ORDER)] = unpack_pair(pack_quad(weights.at[i][j])[e / 2u])[e % 2u];
        }
        add_passing(side, j * MATRIX_K, own);
    }
}

void scale_sums(uint side, float factors[ROWS_EACH]) {
    UNROLL for (uint n = 0u; n < ACROSS; n++) {
        EACH_HELD {
            sums[side][0][n][HELD(SUMS_ORDER)] *= factors[i];
        }
    }
}

/* The columns of the sums are in their own order, so a quad comes from two other lanes. */
Share sums_from(uint side, uint piece) {
    Share share;
    UNROLL for (uint n = 0u; n < ACROSS; n++) {
        if (n < QUADS_EACH || n / QUADS_EACH == piece) {
            EACH_HELD {
                share.at[i][n % QUADS_EACH][e] = sums[side][0][n][HELD(SUMS_ORDER)];
            }
        }
    }
    uint first = gl_SubgroupInvocationID - LANE + LANE % 2u * 2u;
    EACH_ROW UNROLL for (uint j = 0u; j < min(QUADS_EACH, ACROSS); j++) {
        vec4 low = subgroupShuffle(share.at[i][j], first);
        vec4 high = subgroupShuffle(share.at[i][j], first + 1u);
        share.at[i][j] = LANE < 2u ? vec4(low.xy, high.xy) : vec4(low.zw, high.zw);
    }
    return share;
}
