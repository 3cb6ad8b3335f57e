/* The product of 16-bit floats on matrices that a whole workgroup holds. The driver moves the slabs
 * and overlaps that with the arithmetic. Every matrix is contiguous and aligned along one axis. */
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#if TYPE == BF16
#extension GL_EXT_bfloat16 : require
#define element bfloat16_t
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define element float16_t
#endif

#if RESULT_TYPE == TYPE
#define result_element element
#else
#define result_element float
#endif

#define Left coopmat<element, gl_ScopeWorkgroup, TILE_ROWS, TILE_DEPTH, gl_MatrixUseA>
#define Right coopmat<element, gl_ScopeWorkgroup, TILE_DEPTH, TILE_COLUMNS, gl_MatrixUseB>
#define TILE_OF(type)                                                                              \
    coopmat<type, gl_ScopeWorkgroup, TILE_ROWS, TILE_COLUMNS, gl_MatrixUseAccumulator>
#define UNCHECKED gl_CooperativeMatrixClampModeUndefinedNV
#define CHECKED gl_CooperativeMatrixClampModeConstantNV

POINTER(16) Elements { element values[]; };
POINTER(16) ResultElements { result_element values[]; };

/* The mask tells the compiler what the host has checked, so that it uses wide accesses. */
#define LINES(edge, lines, length, pitch)                                                          \
    setTensorLayoutStrideNV(                                                                       \
        setTensorLayoutDimensionNV(createTensorLayoutNV(2, edge), lines, length), (pitch) & ~7u, 1u)

#define SLAB_ALONG_K(edge, operand, extent, k)                                                     \
    sliceTensorLayoutNV(                                                                           \
        LINES(edge, operand.remaining, depth, uint(operand.matrix.outer_stride) / 2u), 0u, extent, \
        k, TILE_DEPTH)
#define SLAB_ALONG_OUTER(edge, operand, extent, k)                                                 \
    sliceTensorLayoutNV(                                                                           \
        LINES(edge, depth, operand.remaining, uint(operand.matrix.inner_stride) / 2u), k,          \
        TILE_DEPTH, 0u, extent)
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

#if LEFT_ALONG_K
#define LEFT_SLAB(edge, k) SLAB_ALONG_K(edge, left, TILE_ROWS, k)
#else
#define LEFT_SLAB(edge, k) SLAB_ALONG_OUTER(edge, left, TILE_ROWS, k), TRANSPOSED
#endif
#if RIGHT_ALONG_K
#define RIGHT_SLAB(edge, k) SLAB_ALONG_K(edge, right, TILE_COLUMNS, k), TRANSPOSED
#else
#define RIGHT_SLAB(edge, k) SLAB_ALONG_OUTER(edge, right, TILE_COLUMNS, k)
#endif

#define MULTIPLY_SLABS(edge, k)                                                                    \
    {                                                                                              \
        Left down;                                                                                 \
        Right across;                                                                              \
        coopMatLoadTensorNV(down, Elements(left.matrix.base).values, 0u, LEFT_SLAB(edge, k));      \
        coopMatLoadTensorNV(across, Elements(right.matrix.base).values, 0u, RIGHT_SLAB(edge, k));  \
        sums = coopMatMulAdd(down, across, sums);                                                  \
    }

#define RESULT_TILE(matrix)                                                                        \
    ResultElements(address_in(matrix, tile.row, tile.column)).values, 0u,                          \
        sliceTensorLayoutNV(LINES(CHECKED, left.remaining, right.remaining,                        \
                                  uint(matrix.outer_stride) / size_of(RESULT_TYPE)),               \
                            0u, TILE_ROWS, 0u, TILE_COLUMNS)

/* An operand from a tile's corner on. */
struct Corner {
    Matrix matrix;
    uint remaining;
};

Corner corner_of(Operand operand, uint outer, uint k) {
    operand.matrix.base = address_in(operand.matrix, outer, k);
    return Corner(operand.matrix, (operand.extent - outer) & (operand.along_k ? ~0u : ~7u));
}

KERNEL {
    for (uint index = GROUP_ID; index < tile_count(); index += GROUP_COUNT) {
        Tile tile = tile_at(index);
        Corner left = corner_of(LEFT(tile.batch), tile.row, tile.first);
        Corner right = corner_of(RIGHT(tile.batch), tile.column, tile.first);
        uint depth = (tile.end - tile.first) & (LEFT_ALONG_K + RIGHT_ALONG_K > 0 ? ~7u : ~0u);
        bool is_inside = left.remaining >= TILE_ROWS && right.remaining >= TILE_COLUMNS;
        uint rounds = is_inside ? depth / (STAGES * TILE_DEPTH) : 0u;
        TILE_OF(float) sums = TILE_OF(float)(0.0);
        for (uint turn = 0u; turn < rounds; turn++) {
            UNROLL for (uint stage = 0u; stage < STAGES; stage++) {
                MULTIPLY_SLABS(UNCHECKED, (turn * STAGES + stage) * TILE_DEPTH)
            }
        }
        for (uint slab = rounds * STAGES; slab < divide_up(depth, TILE_DEPTH); slab++) {
            MULTIPLY_SLABS(CHECKED, slab * TILE_DEPTH)
        }
#if HAS_ADDEND
        Matrix addend = MATRIX(12, tile.result_batch);
        TILE_OF(result_element) added;
        coopMatLoadTensorNV(added, RESULT_TILE(addend));
        sums += TILE_OF(float)(added);
#endif
        Matrix result = MATRIX(8, tile.result_batch);
        coopMatStoreTensorNV(TILE_OF(result_element)(sums), RESULT_TILE(result));
    }
}
