/* The register kernels of convolutions: products whose left operand is read through tables. */
#include "backends/cpu/tuned/vector/isa.h"

enum { MOST_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, MOST_ROWS = 8 };

/* As many rows as leave registers for their sums and their addresses. */
#define ROWS_FOR(vectors) ((vectors) == MOST_VECTORS ? CPU_PANEL_ROWS : MOST_ROWS)

/* A few rows of a product, and the lines to request meanwhile: one for each step of the depth. */
typedef struct strip {
    int64_t first;
    int64_t count;
    const char *requested;
    const ptrdiff_t *request_offsets;
} strip;

/* The last three arguments are constants at each call, so that the sums stay in registers. If the
 * strip has fewer than `rows`, its last row stands in for the others. */
CPU_INLINE void multiply_strip(const cpu_indexed_product *product, const strip *at, const int rows,
                               const int vectors, const bool a_moves) {
    const char *lines[MOST_ROWS];
    f32_vector sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        const int64_t number = at->first + cpu_min(row, at->count - 1);
        lines[row] = product->a + product->a_rows[number];
        UNROLLED for (int i = 0; i < vectors; i++) {
            sums[row][i] = (f32_vector){0};
            __builtin_prefetch((f32_vector *)(product->c + product->c_rows[number]) + i, 1);
        }
    }
    const f32_vector *b = (const f32_vector *)product->b;
    const ptrdiff_t *depths = product->a_depths + product->depth;
    const ptrdiff_t *requests = at->request_offsets + product->depth;
    const char *requested = at->requested;
    for (int64_t step = -product->depth; step < 0; step++, b += vectors) {
        const ptrdiff_t offset = depths[step];
        __builtin_prefetch(requested + requests[step], 0, 2);
        UNROLLED for (int row = 0; row < rows; row++) {
            const char *a = lines[row] + offset;
            UNROLLED for (int i = 0; i < vectors; i++) {
                sums[row][i] =
                    a_moves
                        ? vector_multiply_add_from(b[i], (const f32_vector *)a + i, sums[row][i])
                        : vector_multiply_add(vector_splat(*(const f32 *)a), b[i], sums[row][i]);
            }
        }
    }
    char *const c = product->c;
    const ptrdiff_t *const c_rows = product->c_rows + at->first;
    const int64_t count = at->count;
    const bool accumulates = product->accumulates;
    UNROLLED for (int row = 0; row < rows; row++) {
        if (row < count) {
            f32_vector *target = (f32_vector *)(c + c_rows[row]);
            UNROLLED for (int i = 0; i < vectors; i++) {
                if (accumulates) {
                    sums[row][i] += target[i];
                }
                target[i] = sums[row][i];
            }
        }
    }
}

typedef void strip_kernel(const cpu_indexed_product *product, const strip *at);

/* For a full strip, for one with a row less, and for one of half as many rows or fewer. */
enum { FULL, SHORT, HALF, HEIGHTS };

#define STRIP_KERNEL(name, rows, vectors, a_moves)                                                 \
    static void name(const cpu_indexed_product *product, const strip *at) {                        \
        multiply_strip(product, at, rows, vectors, a_moves);                                       \
    }
#define STRIP_KERNELS(name, vectors, a_moves)                                                      \
    STRIP_KERNEL(name##_full, ROWS_FOR(vectors), vectors, a_moves)                                 \
    STRIP_KERNEL(name##_short, ROWS_FOR(vectors) - 1, vectors, a_moves)                            \
    STRIP_KERNEL(name##_half, ROWS_FOR(vectors) / 2 + 1, vectors, a_moves)                         \
    static strip_kernel *const name[HEIGHTS] = {name##_full, name##_short, name##_half};

STRIP_KERNELS(repeat_1, 1, false)
STRIP_KERNELS(repeat_2, 2, false)
STRIP_KERNELS(move_1, 1, true)
STRIP_KERNELS(move_2, 2, true)
#if VECTOR_BYTES == 64
STRIP_KERNELS(repeat_3, 3, false)
STRIP_KERNELS(repeat_4, 4, false)
STRIP_KERNELS(move_3, 3, true)
STRIP_KERNELS(move_4, 4, true)
#endif

/* The first strips request the caller's lines. The others request the left operand's of a later
 * strip. */
static void multiply_indexed(const cpu_indexed_product *product) {
    static strip_kernel *const *const kernels[MOST_VECTORS][2] = {
        {repeat_1, move_1},
        {repeat_2, move_2},
#if VECTOR_BYTES == 64
        {repeat_3, move_3},
        {repeat_4, move_4},
#endif
    };
    strip_kernel *const *heights = kernels[product->vectors - 1][product->a_moves_with_lanes];
    const int64_t most = ROWS_FOR(product->vectors);
    int64_t strips = cpu_divide_up(product->rows, most);
    int64_t requested = 0;
    for (strip at = {0}; at.first < product->rows; at.first += at.count, strips--) {
        /* The last strips share the rows that are left, so that none is much too short. */
        const int64_t left = product->rows - at.first;
        at.count = left > strips * (most - 1) ? most : cpu_divide_up(left, strips);
        if (requested < product->request_count) {
            at.requested = product->requested;
            at.request_offsets = product->request_offsets + requested;
            requested += product->depth;
        } else {
            at.requested =
                product->a + product->a_rows[cpu_min(at.first + 3 * most, product->rows) - 1];
            at.request_offsets = product->a_depths;
        }
        heights[at.count == most ? FULL : at.count > most / 2 + 1 ? SHORT : HALF](product, &at);
    }
}

void ISA(cpu_fill_indexed_products)(cpu_loops *loops) {
    loops->vector_floats = VECTOR_FLOATS;
    loops->multiply_indexed = multiply_indexed;
}
