/* The inner loops. The folder vector/ is compiled once per instruction set to fill this table.
 *
 * Loops compute in six machine types: i32, u32, i64, u64, f32 and f64. Narrower elements are
 * widened to 32 bits as they are loaded. Values come in blocks of CPU_LANES, so that no loop has a
 * tail. */
#ifndef TENON_CPU_LOOPS_H
#define TENON_CPU_LOOPS_H

#include <stdbool.h>
#include <tenon/backend.h>

enum { CPU_LANES = 16, CPU_TYPE_COUNT = TN_F64 + 1 };

/* Machine ops that are not elementwise ops of the ABI. */
enum {
    CPU_OP_EQUAL = TN_OP_NEXT_AFTER + 1,
    CPU_OP_NOT_EQUAL,
    CPU_OP_LESS,
    CPU_OP_LESS_OR_EQUAL,
    CPU_OP_ROTATE,            /* to the left, by a count below 32 */
    CPU_OP_WIDE_MULTIPLY_ADD, /* of f32: a * b + c in f64, and then rounded to f32 */
    CPU_OP_TO_I32,
    CPU_OP_TO_U32,
    CPU_OP_TO_I64,
    CPU_OP_TO_U64,
    CPU_OP_TO_F32,
    CPU_OP_TO_F64,
    /* These round to odd, so that rounding again to a narrower type is as good as rounding once. */
    CPU_OP_TO_ODD_F32,
    CPU_OP_TO_ODD_F64,
    /* These are listed under f16 and bf16. */
    CPU_OP_DECODE, /* bits to f32 */
    CPU_OP_ENCODE, /* f32 to bits */
    CPU_OP_ROUND,  /* both in turn */
    CPU_OP_COUNT,
};

/* Rows of blocks. `step` leads to the next block and `pitch` to the next row, both in bytes; either
 * is 0 when the value repeats that way. */
typedef struct cpu_lanes {
    char *data;
    ptrdiff_t step;
    ptrdiff_t pitch;
} cpu_lanes;

/* A matrix in memory, with strides in elements. */
typedef struct cpu_matrix {
    char *data;
    tn_dtype dtype;
    int64_t row_stride;
    int64_t column_stride;
} cpu_matrix;

enum { CPU_MOST_SOURCES = 4 };

/* Computes `out` from the entries of `lanes` that `sources` number. It may be the memory of one of
 * them that has the same width and layout. */
typedef void cpu_map_loop(const cpu_lanes *out, const cpu_lanes *lanes, const int32_t *sources,
                          int64_t rows, int64_t blocks);

/* An f32 op together with the binary ops that give its first two operands, where those are not 0.
 * The loop takes the operands of the inner ops, and then the other operands. */
typedef struct cpu_compound {
    int32_t op;
    int32_t inner[2];
    cpu_map_loop *loop;
} cpu_compound;

/* Copies `rows` x `columns` elements to rows that are `pitch` bytes apart, or back. */
typedef void cpu_load_loop(char *target, ptrdiff_t pitch, const cpu_matrix *source, int64_t rows,
                           int64_t columns);
typedef void cpu_store_loop(const cpu_matrix *target, const cpu_lanes *source, int64_t rows,
                            int64_t columns);

/* Each element is `first` plus the steps to its row and its column, and wraps. */
typedef void cpu_count_loop(const cpu_lanes *out, int64_t first, int64_t row_step,
                            int64_t column_step, int64_t rows, int64_t blocks);

/* A reducer keeps totals, in blocks of a type that may be wider than the values'. */
typedef struct cpu_reducer {
    size_t total_width;
    void (*reset)(char *totals, int64_t blocks);
    /* Combines the first `length` elements of each row of `values` into that row's block of
     * `totals`, which are `pitch` bytes apart. */
    void (*fold_rows)(char *totals, ptrdiff_t pitch, const cpu_lanes *values, int64_t rows,
                      int64_t length);
    /* Combines all rows into one row of totals. */
    void (*fold_columns)(char *totals, const cpu_lanes *values, int64_t rows, int64_t blocks);
    void (*merge)(char *totals, const char *others, int64_t blocks);
    /* Turns totals into values. With `across`, each lane gets the total of its whole block. */
    void (*finish)(char *values, const char *totals, int64_t blocks, bool across);
} cpu_reducer;

/* Scans a tile. `carries` hold what the earlier tiles come to, in 8 bytes or less for each row or
 * column, and are ignored in the first. `out` may be the memory of `values`. */
typedef void cpu_scan_loop(const cpu_lanes *out, const cpu_lanes *values, const cpu_lanes *carries,
                           bool is_first, int64_t rows, int64_t blocks);

typedef struct cpu_scanner {
    cpu_scan_loop *along_rows;
    cpu_scan_loop *down_columns;
} cpu_scanner;

/* A vector in memory, and what a tile's points add to their starts to give indices into it. */
typedef struct cpu_table {
    char *data;
    int64_t length;
    int64_t first;
    int64_t row_step;
    int64_t column_step;
} cpu_table;

/* Where the step of `starts` is 0, only the first lane of each row is read. `out` may be the memory
 * of `starts`, if they have the same width and layout. */
typedef void cpu_gather_loop(const cpu_lanes *out, const cpu_table *table, const cpu_lanes *starts,
                             int64_t rows, int64_t blocks);

enum { CPU_PANEL_ROWS = 6, CPU_WIDEST_PANEL = 64 };

/* c = a x b + addend on at most CPU_PANEL_ROWS rows of `panel_columns` columns. */
typedef struct cpu_panel {
    int64_t rows;
    int64_t depth;
    const float *a;
    int64_t a_row_stride;
    int64_t a_depth_stride;
    const float *b;
    int64_t b_stride;
    const float *addend; /* NULL for none; may be `c` */
    int64_t addend_stride;
    float *c;
    int64_t c_stride;
} cpu_panel;

/* c [rows, vectors] = a [rows, depth] x b [depth, vectors], where b is dense and a and c are found
 * through tables of offsets in bytes. */
typedef struct cpu_indexed_product {
    int64_t rows;
    int64_t depth;
    int64_t vectors;         /* of `vector_floats`; at most a panel */
    bool a_moves_with_lanes; /* each column has its own a, an element further on */
    bool accumulates;        /* adds to what c holds */
    const char *a;
    const ptrdiff_t *a_rows;
    const ptrdiff_t *a_depths;
    const float *b;
    char *c;
    const ptrdiff_t *c_rows;
    /* Memory to bring into the cache meanwhile. The table has `depth` entries past its count. */
    const char *requested;
    const ptrdiff_t *request_offsets;
    int64_t request_count;
} cpu_indexed_product;

enum { CPU_THIN_LINES = 4 };

/* sums [columns] += a [depth] x b [depth, columns]. */
typedef void cpu_thin_loop(float *sums, const float *a, const cpu_matrix *b, int64_t depth,
                           int64_t columns);

typedef struct cpu_loops {
    const char *name;
    int native_bytes; /* of a vector, if chains can be machine code beside these loops; else 0 */
    cpu_map_loop *map[CPU_OP_COUNT][CPU_TYPE_COUNT]; /* by the machine type of the last operand */
    const cpu_compound *compounds;                   /* the best first; ends with an op of 0 */
    cpu_count_loop *count_up[2];                     /* in 32 bits, and in 64 */
    cpu_reducer reduce[TN_COMBINE_OR + 1][CPU_TYPE_COUNT];
    cpu_reducer sum_squares; /* of f32 */
    const cpu_scanner *scan[TN_COMBINE_OR + 1][CPU_TYPE_COUNT];
    /* By element type. A 16-bit float travels as its bits. */
    cpu_load_loop *load[CPU_TYPE_COUNT];
    cpu_store_loop *store[CPU_TYPE_COUNT];
    cpu_gather_loop *gather[CPU_TYPE_COUNT][2]; /* by i32 starts, and by i64 ones */
    /* Between f32 and f32, f16 or bf16 in memory. */
    cpu_load_loop *load_float[CPU_TYPE_COUNT];
    cpu_store_loop *store_float[CPU_TYPE_COUNT];
    /* For whole blocks of 32-bit elements in rows that start on cache lines, or NULL. Other threads
     * see these stores only after a `fence`. */
    cpu_store_loop *store_past_caches;
    void (*fence)(void);
    int64_t panel_columns;
    void (*multiply_panel)(const cpu_panel *panel);
    int64_t vector_floats;
    void (*multiply_indexed)(const cpu_indexed_product *product);
    /* By b's type, for at most CPU_THIN_LINES of its contiguous columns, or of its rows. */
    cpu_thin_loop *add_dots[CPU_TYPE_COUNT];
    cpu_thin_loop *add_rows[CPU_TYPE_COUNT];
    /* On one row of attention's scores. The first scales them, hides those outside `first` to `end`
     * and gives the largest. The second makes them exp(score - shift) and gives their sum. The
     * third turns the gradients of the weights into those of the unscaled scores. */
    float (*scale_scores)(float *scores, int64_t blocks, float scale, int32_t first, int32_t end);
    float (*weigh_scores)(float *scores, int64_t blocks, float shift);
    void (*differentiate_scores)(float *gradients, const float *weights, int64_t blocks, float mean,
                                 float scale);
} cpu_loops;

void cpu_fill_loops_portable(cpu_loops *loops);
void cpu_fill_loops_avx2(cpu_loops *loops);
void cpu_fill_loops_avx512(cpu_loops *loops);

#endif
