/* Products of tiles in shared memory, for attention. Follows matrices.cu. Expects HALF (0 for f32),
 * BRAIN (for bf16), TF32, and STEP, the rows of a tile that streams past.
 *
 * Each of 4 subgroups owns 16 rows of a result, held as the tensor cores hold it: block[n][i] is
 * row lane / 4 + 8 * (i / 2) and column 8 * n + 2 * (lane % 4) + i % 2. */

#if HALF
typedef unsigned short scalar;
#else
typedef float scalar;
#endif

enum { OWN = 64, BLOCKS = STEP / 8, PER_CHUNK = 16 / sizeof(scalar) };

#define LANE (THREAD_ID % 32)
#define PADDED(width) (((width) + 15) / 16 * 16)

template <int COUNT> struct __align__(sizeof(scalar) * COUNT) scalars {
    scalar at[COUNT];
};

typedef scalars<PER_CHUNK> chunk;

/* The extra chunk puts neighbouring rows in different banks. */
template <int ROWS, int WIDTH> struct __align__(16) tile {
    scalar at[ROWS][PADDED(WIDTH) + PER_CHUNK];
};

FUNCTION float widen(scalar x) {
    return !HALF ? float(x) : BRAIN ? f32_from_bits(uint(x) << 16) : f16_to_f32(uint(x));
}

/* Starts to load the rows from `first` on, with zeros from row `end` on. `stride` is in bytes. */
template <int ROWS, int WIDTH>
FUNCTION void start_tile(tile<ROWS, WIDTH> &target, u64 base, i64 stride, int first, int end) {
    const uint chunks = PADDED(WIDTH) / PER_CHUNK;
    UNROLL for (uint start = 0; start < ROWS * chunks; start += WORKGROUP_SIZE) {
        uint row = (start + THREAD_ID) / chunks;
        uint column = (start + THREAD_ID) % chunks * PER_CHUNK;
        bool inside = first + int(row) < end && column < WIDTH;
        if (ROWS * chunks % WORKGROUP_SIZE == 0 || row < ROWS) {
            start_copy(&target.at[row][column],
                       inside ? base + (first + row) * stride + column * sizeof(scalar) : base,
                       inside);
        }
    }
}

FUNCTION uint own_row(uint half) {
    return THREAD_ID / 32 * 16 + LANE / 4 + 8 * half;
}

FUNCTION uint own_column(uint block, uint i) {
    return 8 * block + 2 * (LANE % 4) + i % 2;
}

/* Stores one of the thread's two rows, times `factor`. */
template <int WIDTH>
FUNCTION void store_row(u64 row, const float (&sums)[PADDED(WIDTH) / 8][4], uint half,
                        float factor) {
    UNROLL for (uint n = 0; n < (WIDTH + 7) / 8; n++) {
        float low = sums[n][2 * half] * factor;
        float high = sums[n][2 * half + 1] * factor;
        u64 address = row + own_column(n, 0) * sizeof(scalar);
        if (HALF) {
            store_32(address, pack_pair<BRAIN>(low, high));
        } else if (own_column(n, 0) < WIDTH) {
            store_64(address, uvec2(f32_bits(low), f32_bits(high)));
        }
    }
}

#if HALF || TF32

#if TF32
#define multiply_block multiply_tf32
#endif

/* sums = own x other' */
template <int WIDTH>
FUNCTION void multiply_rows(float (&sums)[BLOCKS][4], const tile<OWN, WIDTH> &own,
                            const tile<STEP, WIDTH> &other) {
    UNROLL for (uint k = 0; k < PADDED(WIDTH); k += 2 * PER_CHUNK) {
        uint a[4];
        load_matrices<false>(a,
                             &own.at[THREAD_ID / 32 * 16 + LANE % 16][k + LANE / 16 * PER_CHUNK]);
        UNROLL for (uint n = 0; n < BLOCKS; n += 2) {
            uint b[4];
            load_matrices<false>(
                b, &other.at[8 * n + LANE % 8 + LANE / 16 * 8][k + LANE / 8 % 2 * PER_CHUNK]);
            multiply_block<BRAIN>(sums[n], a, b[0], b[1]);
            multiply_block<BRAIN>(sums[n + 1], a, b[2], b[3]);
        }
    }
}

#else

template <int WIDTH>
FUNCTION void multiply_rows(float (&sums)[BLOCKS][4], const tile<OWN, WIDTH> &own,
                            const tile<STEP, WIDTH> &other) {
#pragma unroll 2
    for (uint k = 0; k < WIDTH; k += 4) {
        UNROLL for (uint n = 0; n < 4 * BLOCKS; n++) {
            scalars<4> a = (const scalars<4> &)own.at[own_row(n % 4 / 2)][k];
            scalars<4> b = (const scalars<4> &)other.at[own_column(n / 4, n)][k];
            UNROLL for (uint i = 0; i < 4; i++) {
                sums[n / 4][n % 4] = fmaf(a.at[i], b.at[i], sums[n / 4][n % 4]);
            }
        }
    }
}

#endif

#if HALF

/* sums += weights x other */
template <int WIDTH>
FUNCTION void add_weighted(float (&sums)[PADDED(WIDTH) / 8][4], const float (&weights)[BLOCKS][4],
                           const tile<STEP, WIDTH> &other) {
    UNROLL for (uint k = 0; k < BLOCKS; k += 2) {
        uint a[4];
        UNROLL for (uint i = 0; i < 4; i++) {
            a[i] =
                pack_pair<BRAIN>(weights[k + i / 2][i % 2 * 2], weights[k + i / 2][i % 2 * 2 + 1]);
        }
        UNROLL for (uint n = 0; n < PADDED(WIDTH) / 8; n += 2) {
            uint b[4];
            load_matrices<true>(b, &other.at[8 * k + LANE % 16][8 * n + LANE / 16 * 8]);
            multiply_block<BRAIN>(sums[n], a, b[0], b[1]);
            multiply_block<BRAIN>(sums[n + 1], a, b[2], b[3]);
        }
    }
}

#elif TF32

/* The instruction wants terms t and t + 4 from a thread that has 2t and 2t + 1, so the rows of
 * `other` are taken in that order too. */
template <int WIDTH>
FUNCTION void add_weighted(float (&sums)[PADDED(WIDTH) / 8][4], const float (&weights)[BLOCKS][4],
                           const tile<STEP, WIDTH> &other) {
    UNROLL for (uint k = 0; k < BLOCKS; k++) {
        const uint a[4] = {f32_bits(weights[k][0]), f32_bits(weights[k][2]),
                           f32_bits(weights[k][1]), f32_bits(weights[k][3])};
        UNROLL for (uint n = 0; n < PADDED(WIDTH) / 8; n++) {
            multiply_block<BRAIN>(sums[n], a,
                                  f32_bits(other.at[own_column(k, 0)][8 * n + LANE / 4]),
                                  f32_bits(other.at[own_column(k, 1)][8 * n + LANE / 4]));
        }
    }
}

#else

template <int WIDTH>
FUNCTION void add_weighted(float (&sums)[PADDED(WIDTH) / 8][4], const float (&weights)[BLOCKS][4],
                           const tile<STEP, WIDTH> &other) {
#pragma unroll 1
    for (uint peer = 0; peer < 4; peer++) {
        UNROLL for (uint k = 0; k < 2 * BLOCKS; k++) {
            float upper = shuffle_xor(weights[k / 2][k % 2], LANE % 4 ^ peer);
            float lower = shuffle_xor(weights[k / 2][2 + k % 2], LANE % 4 ^ peer);
            const scalar *row = other.at[k / 2 * 8 + 2 * peer + k % 2];
            UNROLL for (uint n = 0; n < PADDED(WIDTH) / 8; n++) {
                scalars<2> b = (const scalars<2> &)row[own_column(n, 0)];
                UNROLL for (uint i = 0; i < 4; i++) {
                    sums[n][i] = fmaf(i < 2 ? upper : lower, widen(b.at[i % 2]), sums[n][i]);
                }
            }
        }
    }
}

#endif
