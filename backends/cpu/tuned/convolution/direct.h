/* The plugin's own convolution, which also serves both gradients: they are convolutions too.
 *
 * Once the image has its padding, every loop of a convolution moves through the three tensors by
 * fixed strides. So it is a product of matrices whose rows and depth each span several axes:
 *
 *   result[row, column] = sum over d of image[rows[row] + depths[d]] * filter[d, column]
 *
 * The patches are read where they lie, through those two tables of offsets. Only a panel of the
 * filter is copied. Vector lanes run along the columns, which are the output features. Where a
 * group has too few of those, the columns are the groups or a spatial axis, and the image moves
 * with the lanes too. That axis may even be one that is summed, as in the weight gradient of a few
 * channels. */
#ifndef TENON_CPU_DIRECT_H
#define TENON_CPU_DIRECT_H

#include "backends/cpu/tuned/convolution/staging.h"

enum {
    CPU_CHUNK_DEPTH = 288, /* whole cache lines of a 3 x 3 filter */
    CPU_BLOCK_ROWS = 512,
    CPU_CHUNK_LINES = (CPU_CHUNK_DEPTH / CPU_LANES + 1) * CPU_WIDEST_PANEL,
};

/* A loop, with what one step adds in each tensor, in elements. */
typedef struct cpu_axis {
    int64_t extent;
    int64_t strides[TN_CONVOLUTION_PARTS];
} cpu_axis;

/* Nested loops, the outermost first. */
typedef struct cpu_axes {
    int32_t count;
    int64_t points;
    cpu_axis at[TN_CONVOLUTION_AXES + 1];
} cpu_axes;

/* The depth is cut into chunks of one shape: all of its inner axes, and a portion of the next. */
typedef struct cpu_chunking {
    cpu_axes chunks; /* the last axis counts the portions */
    int64_t depth;
    int64_t last_depth;                        /* of the last portion */
    ptrdiff_t image_offsets[CPU_CHUNK_DEPTH];  /* in bytes */
    ptrdiff_t filter_offsets[CPU_CHUNK_DEPTH]; /* in bytes */
    int64_t filter_run;                        /* how many of those in turn are evenly spaced */
    ptrdiff_t filter_lines[CPU_CHUNK_LINES +
                           CPU_CHUNK_DEPTH]; /* the cache lines of a panel, and then repeats */
    int64_t filter_line_count;
} cpu_chunking;

typedef struct cpu_direct_plan {
    bool is_staged;
    cpu_staging staging;
    tn_dtype dtypes[TN_CONVOLUTION_PARTS]; /* the image's is that of its copy, if it has one */
    int64_t firsts[TN_CONVOLUTION_PARTS];
    cpu_axes outer; /* independent products */
    cpu_axes rows;
    cpu_axis columns;
    bool sums_columns; /* they are a part of the depth, and one tile has them all */
    cpu_chunking chunking;
    int64_t panel_columns;
    int64_t panels;
    int64_t block_rows;
    int64_t blocks;
    /* A long depth is shared among threads in this many parts, whose sums meet in the scratch. */
    int64_t parts;
    int64_t first_partial;
    int64_t scratch_bytes;
    int32_t threads;
} cpu_direct_plan;

/* For a problem as it is written: floats of at most 32 bits, and an image with no spread. */
bool cpu_direct_suits(const tn_convolution_problem *problem);
void cpu_direct_prepare(const tn_backend_device *device, const tn_convolution_problem *problem,
                        cpu_direct_plan *out_plan);
size_t cpu_direct_workspace_bytes(void);
void cpu_direct_run(const tn_backend_device *device, const cpu_direct_plan *plan,
                    const tn_call *call);

/* What `count` points of the loops, from point `first` on, add in one tensor, times `scale`. */
void cpu_list_offsets(const cpu_axes *axes, tn_convolution_part part, int64_t scale, int64_t first,
                      int64_t count, ptrdiff_t *out_offsets);

/* How many of the first offsets are evenly spaced. */
static inline int64_t cpu_even_run(const ptrdiff_t *offsets, int64_t count) {
    int64_t run = cpu_min(count, 2);
    while (run < count && offsets[run] - offsets[run - 1] == offsets[1] - offsets[0]) {
        run++;
    }
    return run;
}

#endif
