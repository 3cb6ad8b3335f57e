/* A block of a stays in the second cache while panels of b pass through the first. Either operand
 * is copied, and widened to f32, only where its own memory would not do. */
#include "backends/cpu/tuned/product/multiply.h"

enum {
    BLOCK_DEPTH = 256,
    BLOCK_ROWS = 288,
    /* The extra line keeps the rows of a block in different cache sets. */
    A_STRIDE = BLOCK_DEPTH + 16,
    STAGED_COLUMNS = 768,
    /* Operands of up to this many elements are in the cache whatever their layout. */
    SMALL_OPERAND = 16384,
};

typedef struct buffers {
    float a[BLOCK_ROWS * A_STRIDE];
    float b[BLOCK_DEPTH * CPU_WIDEST_PANEL];
    float edge[CPU_PANEL_ROWS * CPU_WIDEST_PANEL];
    float c[BLOCK_ROWS * STAGED_COLUMNS];
} buffers;

_Static_assert(sizeof(buffers) <= CPU_MULTIPLY_WORKSPACE, "the workspace is too small");

/* Memory that will be copied next. Its lines are requested a few at a time between panels, so that
 * they arrive while the processor multiplies. */
typedef struct lookahead {
    const char *line; /* the start of the present run of contiguous bytes */
    int64_t offset;
    int64_t run_bytes;
    int64_t run_stride;
    int64_t runs;
    int64_t pace; /* cache lines per panel */
} lookahead;

static lookahead look_at(cpu_matrix matrix, int64_t rows, int64_t columns, int64_t panels) {
    const bool by_rows = matrix.column_stride == 1;
    const int64_t element = (int64_t)tn_dtype_size(matrix.dtype);
    if (rows <= 0 || columns <= 0 || (!by_rows && matrix.row_stride != 1)) {
        return (lookahead){0};
    }
    lookahead ahead = {
        .line = matrix.data,
        .run_bytes = (by_rows ? columns : rows) * element,
        .run_stride = (by_rows ? matrix.row_stride : matrix.column_stride) * element,
        .runs = by_rows ? rows : columns,
    };
    ahead.pace = cpu_divide_up(ahead.runs * cpu_divide_up(ahead.run_bytes, CPU_CACHE_LINE), panels);
    return ahead;
}

CPU_INLINE void request_lines(lookahead *ahead) {
    for (int64_t i = 0; i < ahead->pace && ahead->runs > 0; i++) {
        __builtin_prefetch(ahead->line + ahead->offset, 0, 2);
        ahead->offset += CPU_CACHE_LINE;
        if (ahead->offset >= ahead->run_bytes) {
            ahead->offset = 0;
            ahead->line += ahead->run_stride;
            ahead->runs--;
        }
    }
}

static void widen(const cpu_loops *loops, float *target, int64_t stride, const cpu_matrix *source,
                  int64_t rows, int64_t columns) {
    loops->load_float[source->dtype]((char *)target, stride * (ptrdiff_t)sizeof(float), source,
                                     rows, columns);
}

static bool has_float_rows(const cpu_matrix *matrix) {
    return matrix->dtype == TN_F32 && matrix->column_stride == 1;
}

/* A panel that is too narrow for the kernel goes through a buffer of full width. */
static void multiply_edge(const cpu_loops *loops, buffers *space, cpu_panel panel,
                          int64_t columns) {
    float *target = panel.c;
    const int64_t target_stride = panel.c_stride;
    const float *addend = panel.addend;
    panel.addend = NULL;
    panel.c = space->edge;
    panel.c_stride = CPU_WIDEST_PANEL;
    loops->multiply_panel(&panel);
    for (int64_t row = 0; row < panel.rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const float sum = space->edge[row * CPU_WIDEST_PANEL + column];
            target[row * target_stride + column] =
                addend ? sum + addend[row * panel.addend_stride + column] : sum;
        }
    }
}

/* All rows of one panel. Everything is f32, and b has the panel's full width. */
static void multiply_strip(const cpu_loops *loops, buffers *space, const cpu_product *strip,
                           lookahead next_b, lookahead *next_a) {
    cpu_panel panel = {
        .depth = strip->depth,
        .a_row_stride = strip->a.row_stride,
        .a_depth_stride = strip->a.column_stride,
        .b = (const float *)strip->b.data,
        .b_stride = strip->b.row_stride,
        .addend_stride = strip->addend.row_stride,
        .c_stride = strip->c.row_stride,
    };
    const float *addend = (const float *)strip->addend.data;
    for (int64_t row = 0; row < strip->rows; row += panel.rows) {
        /* One or two rows alone would wait on their own sums, so the last two panels share. */
        const int64_t left = strip->rows - row;
        panel.rows =
            left > CPU_PANEL_ROWS && left < CPU_PANEL_ROWS + 4 ? 4 : cpu_min(left, CPU_PANEL_ROWS);
        panel.a = (const float *)strip->a.data + row * panel.a_row_stride;
        panel.addend = addend ? addend + row * panel.addend_stride : NULL;
        panel.c = (float *)strip->c.data + row * panel.c_stride;
        request_lines(&next_b);
        request_lines(next_a);
        if (strip->columns == loops->panel_columns) {
            loops->multiply_panel(&panel);
        } else {
            multiply_edge(loops, space, panel, strip->columns);
        }
    }
}

/* At most BLOCK_ROWS x BLOCK_DEPTH of a, and any number of columns. */
static void multiply_block(const cpu_loops *loops, buffers *space, cpu_product block,
                           const cpu_product *next) {
    const int64_t width = loops->panel_columns;
    const int64_t panels = cpu_divide_up(block.rows, CPU_PANEL_ROWS);
    lookahead next_a =
        look_at(next->a, next->rows, next->depth, panels * cpu_divide_up(block.columns, width));
    const bool small_a = block.rows * block.depth <= SMALL_OPERAND || block.columns <= 2 * width;
    if (block.a.dtype != TN_F32 || !small_a) {
        widen(loops, space->a, A_STRIDE, &block.a, block.rows, block.depth);
        block.a = cpu_matrix_of_floats(space->a, A_STRIDE);
    }
    const bool b_will_do =
        has_float_rows(&block.b) && (block.rows <= CPU_PANEL_ROWS ||
                                     block.depth * cpu_max(block.b.row_stride, 1) <= SMALL_OPERAND);
    for (int64_t column = 0; column < block.columns; column += width) {
        cpu_product strip = cpu_product_block(&block, 0, column, block.rows, width);
        if (strip.columns < width) {
            memset(space->b, 0, (size_t)(block.depth * width) * sizeof(float));
        }
        if (strip.columns < width || !b_will_do) {
            widen(loops, space->b, width, &strip.b, strip.depth, strip.columns);
            strip.b = cpu_matrix_of_floats(space->b, width);
        }
        const int64_t left = block.columns - column - width;
        lookahead next_b = {0};
        if (!b_will_do) {
            next_b = left > 0
                         ? look_at(cpu_matrix_at(block.b, 0, column + width), block.depth,
                                   cpu_min(width, left), panels)
                         : look_at(next->b, next->depth, cpu_min(width, next->columns), panels);
        }
        multiply_strip(loops, space, &strip, next_b, &next_a);
    }
}

static cpu_product slice_depth(const cpu_product *band, int64_t done) {
    cpu_product block = *band;
    block.depth = cpu_min(BLOCK_DEPTH, band->depth - done);
    block.a = cpu_matrix_at(band->a, 0, done);
    block.b = cpu_matrix_at(band->b, done, 0);
    return block;
}

/* At most BLOCK_ROWS rows of an f32 result. */
static void multiply_rows(const cpu_loops *loops, buffers *space, cpu_product band,
                          const cpu_product *next_band) {
    if (band.addend.data && !has_float_rows(&band.addend)) {
        widen(loops, (float *)band.c.data, band.c.row_stride, &band.addend, band.rows,
              band.columns);
        band.addend = band.c;
    }
    int64_t done = 0;
    do {
        const cpu_product block = slice_depth(&band, done);
        done += BLOCK_DEPTH;
        const cpu_product next =
            done < band.depth ? slice_depth(&band, done) : slice_depth(next_band, 0);
        multiply_block(loops, space, block, &next);
        band.addend = band.c;
    } while (done < band.depth);
}

/* A 16-bit result is summed in f32 and rounded once. */
static void multiply_staged(const cpu_loops *loops, buffers *space, const cpu_product *band) {
    const cpu_lanes staged = {(char *)space->c, CPU_LANES * sizeof(float),
                              STAGED_COLUMNS * sizeof(float)};
    for (int64_t column = 0; column < band->columns; column += STAGED_COLUMNS) {
        cpu_product block = cpu_product_block(band, 0, column, band->rows, STAGED_COLUMNS);
        const cpu_matrix result = block.c;
        block.c = cpu_matrix_of_floats(space->c, STAGED_COLUMNS);
        multiply_rows(loops, space, block, &(cpu_product){0});
        loops->store_float[result.dtype](&result, &staged, block.rows, block.columns);
    }
}

void cpu_multiply(const cpu_loops *loops, char *workspace, const cpu_product *product) {
    const int64_t bands = cpu_divide_up(product->rows, BLOCK_ROWS);
    const int64_t rows = cpu_round_up(cpu_divide_up(product->rows, bands), CPU_PANEL_ROWS);
    for (int64_t row = 0; row < product->rows; row += rows) {
        const cpu_product band = cpu_product_block(product, row, 0, rows, product->columns);
        if (band.c.dtype == TN_F32) {
            const cpu_product next =
                row + rows < product->rows
                    ? cpu_product_block(product, row + rows, 0, rows, product->columns)
                    : (cpu_product){0};
            multiply_rows(loops, (buffers *)workspace, band, &next);
        } else {
            multiply_staged(loops, (buffers *)workspace, &band);
        }
    }
}
