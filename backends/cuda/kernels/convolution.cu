/* An engine for the kit's tiled convolution, on the tensor cores. It follows matrices.cu. The tiles
 * keep the orientation in which their vectors come. Each of 8 subgroups has 32 lines and half the
 * columns, in blocks of 16 x 8. */

#define TOTALS (LINES * COLUMNS / WORKGROUP_SIZE)
#define COLUMN_BLOCKS (COLUMNS / 16)

/* The spare elements put neighbouring rows in different banks. */
template <int SIZE, bool ALONG_TERMS> struct __align__(16) operand_tile {
    unsigned short elements[ALONG_TERMS ? SIZE : DEPTH][(ALONG_TERMS ? DEPTH : SIZE) + 8];

    __device__ unsigned short *at(int across, int term) {
        return ALONG_TERMS ? &elements[across][term] : &elements[term][across];
    }

    /* Lanes 8 * i to 8 * i + 7 name the rows of the i-th of four 8 x 8 matrices. */
    __device__ void load(uint(&words)[4], int across, int term) {
        int row = THREAD_ID % 8;
        load_matrices<!ALONG_TERMS>(words,
                                    ALONG_TERMS ? at(across + row, term) : at(across, term + row));
    }
};

SHARED operand_tile<LINES, IMAGE_ALONG_TERMS> pixel_tile;
SHARED operand_tile<COLUMNS, FILTER_ALONG_TERMS> weight_tile;

template <int WIDTH> FUNCTION void stash(unsigned short *place, uvec4 vector) {
    if (WIDTH == 8) {
        *(uvec4 *)place = vector;
    } else if (WIDTH == 4) {
        *(uvec2 *)place = uvec2(vector.x, vector.y);
    } else if (WIDTH == 2) {
        *(uint *)place = vector.x;
    } else {
        *place = vector.x;
    }
}

#define stash_pixels(line, term, vector) stash<IMAGE_WIDTH>(pixel_tile.at(line, term), vector)
#define stash_weights(column, term, vector)                                                        \
    stash<FILTER_WIDTH>(weight_tile.at(column, term), vector)

#define FIRST_LINE int(THREAD_ID / 64 * 32)
#define FIRST_COLUMN int(THREAD_ID / 32 % 2 * (COLUMNS / 2))

FUNCTION int line_of_total(int i) {
    return FIRST_LINE + i / (4 * COLUMN_BLOCKS) * 16 + i % 4 / 2 * 8 + THREAD_ID % 32 / 4;
}

FUNCTION int column_of_total(int i) {
    return FIRST_COLUMN + i / 4 % COLUMN_BLOCKS * 8 + THREAD_ID % 4 * 2 + i % 2;
}

FUNCTION void multiply_tiles(float (&blocks)[2][COLUMN_BLOCKS][4]) {
    const int odd = THREAD_ID & 8;
    const int late = (THREAD_ID & 16) / 2;
    UNROLL for (int term = 0; term < DEPTH; term += 16) {
        uint a[2][4];
        pixel_tile.load(a[0], FIRST_LINE + odd, term + late);
        pixel_tile.load(a[1], FIRST_LINE + 16 + odd, term + late);
        UNROLL for (int n = 0; n < COLUMN_BLOCKS; n += 2) {
            uint b[4];
            weight_tile.load(b, FIRST_COLUMN + 8 * n + late, term + odd);
            UNROLL for (int m = 0; m < 2; m++) {
                multiply_block<BRAIN>(blocks[m][n], a[m], b[0], b[1]);
                multiply_block<BRAIN>(blocks[m][n + 1], a[m], b[2], b[3]);
            }
        }
    }
}

#define MULTIPLY(totals) multiply_tiles((float(&)[2][COLUMN_BLOCKS][4])totals);
