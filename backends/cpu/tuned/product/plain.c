/* Products of f64, integers and bool: each row of c gathers multiples of the rows of a block of b.
 */
#include "backends/cpu/tuned/product/multiply.h"

enum { BLOCK_DEPTH = 128, BLOCK_COLUMNS = 32 };

#define ELEMENT(type, matrix, row, column)                                                         \
    ((type *)(matrix).data)[(row) * (matrix).row_stride + (column) * (matrix).column_stride]

/* Unsigned integers serve the signed ones too, since both wrap. */
#define PLAIN_BLOCK(name, type, add, multiply)                                                     \
    static void name(char *workspace, const cpu_product *block) {                                  \
        type(*packed)[BLOCK_COLUMNS] = (type(*)[BLOCK_COLUMNS])workspace;                          \
        for (int64_t k = 0; k < block->depth; k++) {                                               \
            for (int64_t j = 0; j < BLOCK_COLUMNS; j++) {                                          \
                packed[k][j] = j < block->columns ? ELEMENT(type, block->b, k, j) : 0;             \
            }                                                                                      \
        }                                                                                          \
        for (int64_t i = 0; i < block->rows; i++) {                                                \
            type sums[BLOCK_COLUMNS] = {0};                                                        \
            for (int64_t k = 0; k < block->depth; k++) {                                           \
                const type factor = ELEMENT(type, block->a, i, k);                                 \
                _Pragma("omp simd") for (int j = 0; j < BLOCK_COLUMNS; j++) {                      \
                    sums[j] = (type)(sums[j] add((1U * factor) multiply packed[k][j]));            \
                }                                                                                  \
            }                                                                                      \
            for (int64_t j = 0; j < block->columns; j++) {                                         \
                const type addend = block->addend.data ? ELEMENT(type, block->addend, i, j) : 0;   \
                ELEMENT(type, block->c, i, j) = (type)(sums[j] add addend);                        \
            }                                                                                      \
        }                                                                                          \
    }

PLAIN_BLOCK(multiply_bool, uint8_t, |, &)
PLAIN_BLOCK(multiply_8, uint8_t, +, *)
PLAIN_BLOCK(multiply_16, uint16_t, +, *)
PLAIN_BLOCK(multiply_32, uint32_t, +, *)
PLAIN_BLOCK(multiply_64, uint64_t, +, *)
PLAIN_BLOCK(multiply_f64, double, +, *)

void cpu_multiply_plainly(char *workspace, const cpu_product *product) {
    static void (*const by_type[CPU_TYPE_COUNT])(char *, const cpu_product *) = {
        [TN_BOOL] = multiply_bool, [TN_I8] = multiply_8,   [TN_U8] = multiply_8,
        [TN_I16] = multiply_16,    [TN_U16] = multiply_16, [TN_I32] = multiply_32,
        [TN_U32] = multiply_32,    [TN_I64] = multiply_64, [TN_U64] = multiply_64,
        [TN_F64] = multiply_f64,
    };
    for (int64_t column = 0; column < product->columns; column += BLOCK_COLUMNS) {
        cpu_product block = cpu_product_block(product, 0, column, product->rows, BLOCK_COLUMNS);
        int64_t done = 0;
        do {
            block.depth = cpu_min(BLOCK_DEPTH, product->depth - done);
            block.a = cpu_matrix_at(product->a, 0, done);
            block.b = cpu_matrix_at(product->b, done, column);
            by_type[product->c.dtype](workspace, &block);
            block.addend = block.c;
            done += BLOCK_DEPTH;
        } while (done < product->depth);
    }
}
