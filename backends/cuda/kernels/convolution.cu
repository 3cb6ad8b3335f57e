/* An engine for the kit's tiled convolution, on the tensor cores. It follows matrices.cu. The tiles
 * keep the orientation in which their vectors come. Each of 8 subgroups has blocks of 16 x 8
 * totals, of which a thread has two columns. Among each 32, the columns are shuffled so that those
 * of a thread are 8 neighbouring features, which it stores at once. */

#define TOTALS (LINES * COLUMNS / WORKGROUP_SIZE)
#define SUBGROUPS_ACROSS (COLUMNS > 32 ? 2 : 1)
#define LINE_BLOCKS SUBGROUPS_ACROSS
#define COLUMN_BLOCKS (COLUMNS / 8 / SUBGROUPS_ACROSS)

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

FUNCTION void stash_weights(int feature, int term, uvec4 vector) {
    const int column = feature / 32 * 32 + feature % 8 / 2 * 8 + feature % 32 / 8 * 2 + feature % 2;
    if (FILTER_ALONG_TERMS || FILTER_WIDTH == 1) {
        stash<FILTER_WIDTH>(weight_tile.at(column, term), vector);
        return;
    }
    UNROLL for (int pair = 0; pair < FILTER_WIDTH / 2; pair++) {
        *(uint *)weight_tile.at(column + 8 * pair, term) = word_at(vector, pair);
    }
}

#define FIRST_LINE int(THREAD_ID / 32 / SUBGROUPS_ACROSS * 16 * LINE_BLOCKS)
#define FIRST_COLUMN int(THREAD_ID / 32 % SUBGROUPS_ACROSS * 8 * COLUMN_BLOCKS)

/* Once arranged, the totals are [line block][upper or lower 8 lines][column block][2]. */
FUNCTION int line_of_total(int i) {
    return FIRST_LINE + i / (2 * COLUMN_BLOCKS) * 8 + THREAD_ID % 32 / 4;
}

FUNCTION int column_of_total(int i) {
    return FIRST_COLUMN + i % (2 * COLUMN_BLOCKS) / 8 * 32 + THREAD_ID % 4 * 8 + i % 8;
}

typedef float total_blocks[LINE_BLOCKS][COLUMN_BLOCKS][4];

FUNCTION void arrange_totals(float (&totals)[TOTALS]) {
    float blocks[TOTALS];
    UNROLL for (int i = 0; i < TOTALS; i++) {
        blocks[i] = totals[i];
    }
    UNROLL for (int i = 0; i < TOTALS; i++) {
        const int lines = i / (2 * COLUMN_BLOCKS);
        totals[i] =
            blocks[(lines / 2 * COLUMN_BLOCKS + i / 2 % COLUMN_BLOCKS) * 4 + lines % 2 * 2 + i % 2];
    }
}

FUNCTION void multiply_tiles(total_blocks &blocks) {
    const int odd = THREAD_ID & 8;
    const int late = (THREAD_ID & 16) / 2;
    UNROLL for (int term = 0; term < DEPTH; term += 16) {
        uint a[LINE_BLOCKS][4];
        UNROLL for (int m = 0; m < LINE_BLOCKS; m++) {
            pixel_tile.load(a[m], FIRST_LINE + 16 * m + odd, term + late);
        }
        UNROLL for (int n = 0; n < COLUMN_BLOCKS; n += 2) {
            uint b[4];
            weight_tile.load(b, FIRST_COLUMN + 8 * n + late, term + odd);
            UNROLL for (int m = 0; m < LINE_BLOCKS; m++) {
                multiply_block<BRAIN>(blocks[m][n], a[m], b[0], b[1]);
                multiply_block<BRAIN>(blocks[m][n + 1], a[m], b[2], b[3]);
            }
        }
    }
}

#define MULTIPLY(totals) multiply_tiles((total_blocks &)totals);
#define ARRANGE(totals) arrange_totals(totals);
