/* Products of single matrices on one thread. */
#ifndef TENON_CPU_MULTIPLY_H
#define TENON_CPU_MULTIPLY_H

#include "backends/cpu/tuned/device.h"

/* c [rows, columns] = a [rows, depth] x b [depth, columns] + addend. The rows of c are contiguous.
 */
typedef struct cpu_product {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    cpu_matrix a;
    cpu_matrix b;
    cpu_matrix addend; /* no data for none; it may be c */
    cpu_matrix c;
} cpu_product;

enum { CPU_MULTIPLY_WORKSPACE = 3 << 19 };

/* For f32, f16 and bf16 in any mixture, with f32 sums. An element's value depends neither on its
 * place nor on the numbers of rows and columns, so a product may be cut up in any way. */
void cpu_multiply(const cpu_loops *loops, char *workspace, const cpu_product *product);
/* The same, faster, for a few rows and a matrix b with contiguous rows or columns. */
void cpu_multiply_thin(const cpu_loops *loops, char *workspace, const cpu_product *product);
bool cpu_product_is_thin(const cpu_product *product);
/* The same for f64, integers and bool, all matrices being of one type. */
void cpu_multiply_plainly(char *workspace, const cpu_product *product);

/* The matrix from that element on. */
static inline cpu_matrix cpu_matrix_at(cpu_matrix matrix, int64_t row, int64_t column) {
    if (matrix.data) {
        matrix.data += (row * matrix.row_stride + column * matrix.column_stride) *
                       (int64_t)tn_dtype_size(matrix.dtype);
    }
    return matrix;
}

static inline cpu_matrix cpu_matrix_transposed(cpu_matrix matrix) {
    return (cpu_matrix){matrix.data, matrix.dtype, matrix.column_stride, matrix.row_stride};
}

static inline cpu_matrix cpu_matrix_of_floats(float *data, int64_t row_stride) {
    return (cpu_matrix){(char *)data, TN_F32, row_stride, 1};
}

/* At most `rows` x `columns` of a product, from that element of c on. */
static inline cpu_product cpu_product_block(const cpu_product *whole, int64_t row, int64_t column,
                                            int64_t rows, int64_t columns) {
    return (cpu_product){
        .rows = cpu_min(rows, whole->rows - row),
        .columns = cpu_min(columns, whole->columns - column),
        .depth = whole->depth,
        .a = cpu_matrix_at(whole->a, row, 0),
        .b = cpu_matrix_at(whole->b, 0, column),
        .addend = cpu_matrix_at(whole->addend, row, column),
        .c = cpu_matrix_at(whole->c, row, column),
    };
}

#endif
