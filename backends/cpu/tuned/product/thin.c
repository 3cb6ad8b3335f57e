/* Products with a few rows, as in generating text. Their speed is that of reading b once. */
#include "backends/cpu/tuned/product/multiply.h"

enum { MOST_ROWS = 4, BLOCK_DEPTH = 8192, BLOCK_COLUMNS = 4096, SMALLEST_B = 1024 };

typedef struct buffers {
    float a[MOST_ROWS][BLOCK_DEPTH];
    float sums[MOST_ROWS][BLOCK_COLUMNS];
} buffers;

_Static_assert(sizeof(buffers) <= CPU_MULTIPLY_WORKSPACE, "the workspace is too small");

static bool has_columns(const cpu_product *product) {
    return product->b.row_stride == 1 && (product->b.column_stride != 1 || product->columns == 1);
}

bool cpu_product_is_thin(const cpu_product *product) {
    return product->rows <= MOST_ROWS && product->depth * product->columns >= SMALLEST_B &&
           (product->b.row_stride == 1 || product->b.column_stride == 1);
}

static void add_block(const cpu_loops *loops, buffers *space, const cpu_product *block,
                      bool by_columns) {
    const int64_t lines = by_columns ? block->columns : block->depth;
    for (int64_t line = 0; line < lines; line += CPU_THIN_LINES) {
        const int64_t count = cpu_min(CPU_THIN_LINES, lines - line);
        const cpu_matrix b = cpu_matrix_at(block->b, by_columns ? 0 : line, by_columns ? line : 0);
        for (int64_t row = 0; row < block->rows; row++) {
            if (by_columns) {
                loops->add_dots[b.dtype](&space->sums[row][line], space->a[row], &b, block->depth,
                                         count);
            } else {
                loops->add_rows[b.dtype](space->sums[row], &space->a[row][line], &b, count,
                                         block->columns);
            }
        }
    }
}

void cpu_multiply_thin(const cpu_loops *loops, char *workspace, const cpu_product *product) {
    buffers *space = (buffers *)workspace;
    const cpu_lanes sums = {(char *)space->sums, CPU_LANES * sizeof(float), sizeof space->sums[0]};
    for (int64_t column = 0; column < product->columns; column += BLOCK_COLUMNS) {
        cpu_product block = cpu_product_block(product, 0, column, product->rows, BLOCK_COLUMNS);
        if (block.addend.data) {
            loops->load_float[block.addend.dtype](sums.data, sums.pitch, &block.addend, block.rows,
                                                  block.columns);
        }
        for (int64_t row = 0; !block.addend.data && row < block.rows; row++) {
            memset(space->sums[row], 0, (size_t)block.columns * sizeof(float));
        }
        for (int64_t done = 0; done < product->depth; done += BLOCK_DEPTH) {
            block.depth = cpu_min(BLOCK_DEPTH, product->depth - done);
            block.a = cpu_matrix_at(product->a, 0, done);
            block.b = cpu_matrix_at(product->b, done, column);
            loops->load_float[block.a.dtype]((char *)space->a, sizeof space->a[0], &block.a,
                                             block.rows, block.depth);
            add_block(loops, space, &block, has_columns(product));
        }
        loops->store_float[block.c.dtype](&block.c, &sums, block.rows, block.columns);
    }
}
