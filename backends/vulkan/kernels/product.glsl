/* What the kernels of a product share. Both operands are seen as [batch, outer, k], and strides
 * count bytes. The matrices are the first arguments. */

/* Four arguments each: the address and three strides. */
struct Matrix {
    u64 base;
    u64 outer_stride;
    u64 inner_stride;
};

#define MATRIX(first, batch)                                                                       \
    Matrix(ARGUMENT(first) + ARGUMENT(first + 1) * u64(batch), ARGUMENT(first + 2),                \
           ARGUMENT(first + 3))

u64 address_in(Matrix matrix, uint outer, uint inner) {
    return matrix.base + matrix.outer_stride * u64(outer) + matrix.inner_stride * u64(inner);
}

struct Operand {
    Matrix matrix;
    uint extent;
    bool along_k;   /* threads fetch runs along k, rather than along the outer axis */
    bool in_vectors; /* a run is contiguous and aligned, with zeros past the edge */
};

#define LEFT(batch) Operand(MATRIX(0, batch), ROWS, bool(LEFT_ALONG_K), bool(LEFT_IN_VECTORS))
#define RIGHT(batch) Operand(MATRIX(4, batch), COLUMNS, bool(RIGHT_ALONG_K), bool(RIGHT_IN_VECTORS))

/* Where the run of `length` elements at (outer, k) starts. Past the outer edge it repeats the last
 * run, which reaches only results that are not stored. */
u64 vector_address(Operand operand, uint outer, uint k, uint length) {
    Matrix matrix = operand.matrix;
    if (operand.along_k) {
        matrix.inner_stride = u64(size_of(TYPE));
    } else {
        matrix.outer_stride = u64(size_of(TYPE));
    }
    return address_in(matrix, min(outer, (operand.extent - 1u) & (operand.along_k ? ~0u : -length)), k);
}

/* The bits of element `i` of such a run, or 0 past the end of the sum. */
u64 run_element(Operand operand, uint outer, uint k, uint end, uint i) {
    outer = min(operand.along_k ? outer : outer + i, operand.extent - 1u);
    k = operand.along_k ? k + i : k;
    return k < end ? load_bits(address_in(operand.matrix, outer, k), size_of(TYPE)) : 0ul;
}

quad load_addend(uint batch, uint row, uint column) {
    Matrix addend = MATRIX(12, batch);
    row = min(row, ROWS - 1u);
#if RESULT_IN_VECTORS
    addend.inner_stride = u64(size_of(RESULT_TYPE));
    return load_quad(address_in(addend, row, min(column, COLUMNS - 4u)), RESULT_TYPE);
#else
    quad loaded;
    UNROLL for (uint i = 0u; i < 4u; i++) {
        loaded[i] = load_number(address_in(addend, row, min(column + i, COLUMNS - 1u)), RESULT_TYPE);
    }
    return loaded;
#endif
}

void store_result(uint batch, uint row, uint column, quad sums) {
    Matrix result = MATRIX(8, batch);
#if RESULT_IN_VECTORS
    result.inner_stride = u64(size_of(RESULT_TYPE));
    store_quad(address_in(result, row, column), RESULT_TYPE, sums);
#else
    UNROLL for (uint i = 0u; i < 4u; i++) {
        if (column + i < COLUMNS) {
            store_number(address_in(result, row, column + i), RESULT_TYPE, sums[i]);
        }
    }
#endif
}
