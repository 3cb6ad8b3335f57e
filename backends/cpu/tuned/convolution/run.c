/* Runs the plan of a convolution. A tile is a block of rows by a panel of columns. */
#include "backends/cpu/tuned/convolution/direct.h"

typedef struct buffers {
    float filter[CPU_CHUNK_DEPTH * CPU_WIDEST_PANEL];
    float sums[CPU_BLOCK_ROWS * CPU_WIDEST_PANEL];
    float lanes[CPU_BLOCK_ROWS * CPU_WIDEST_PANEL]; /* of columns that are summed */
    ptrdiff_t image_rows[CPU_BLOCK_ROWS];
    ptrdiff_t result_rows[CPU_BLOCK_ROWS];
    ptrdiff_t sum_rows[CPU_BLOCK_ROWS];
} buffers;

size_t cpu_direct_workspace_bytes(void) {
    return sizeof(buffers);
}

typedef struct job {
    const cpu_loops *loops;
    const cpu_direct_plan *plan;
    char *tensors[TN_CONVOLUTION_PARTS];
    float *partials;
} job;

typedef struct tile {
    int64_t first_row;
    int64_t rows;
    int64_t columns;
    char *tensors[TN_CONVOLUTION_PARTS]; /* at its first column, and the product's first row */
} tile;

static int64_t element_bytes(const cpu_direct_plan *plan, tn_convolution_part part) {
    return (int64_t)tn_dtype_size(plan->dtypes[part]);
}

static ptrdiff_t offset_at(const cpu_direct_plan *plan, const cpu_axes *axes,
                           tn_convolution_part part, int64_t point) {
    ptrdiff_t offset;
    cpu_list_offsets(axes, part, element_bytes(plan, part), point, 1, &offset);
    return offset;
}

/* Neighbouring tiles have the same rows, and so share the image's lines in the cache. */
static tile find_tile(const job *self, int64_t number) {
    const cpu_direct_plan *plan = self->plan;
    const int64_t column = number % plan->panels * plan->panel_columns;
    const int64_t product = number / plan->panels % plan->outer.points;
    tile found = {
        .first_row = number / plan->panels / plan->outer.points * plan->block_rows,
        .columns =
            plan->sums_columns ? 1 : cpu_min(plan->panel_columns, plan->columns.extent - column),
    };
    found.rows = cpu_min(plan->block_rows, plan->rows.points - found.first_row);
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        found.tensors[part] = self->tensors[part] + offset_at(plan, &plan->outer, part, product) +
                              column * plan->columns.strides[part] * element_bytes(plan, part);
    }
    return found;
}

static void list_rows(const cpu_direct_plan *plan, const tile *at, buffers *space) {
    cpu_list_offsets(&plan->rows, TN_IMAGE, sizeof(float), at->first_row, at->rows,
                     space->image_rows);
    cpu_list_offsets(&plan->rows, TN_RESPONSE, element_bytes(plan, TN_RESPONSE), at->first_row,
                     at->rows, space->result_rows);
    for (int64_t row = 0; row < at->rows; row++) {
        space->sum_rows[row] = row * plan->panel_columns * (ptrdiff_t)sizeof(float);
    }
}

/* A chunk of the tile's filter as dense rows of `width` floats. It is copied unless it lies so. */
static const float *fetch_filter(const job *self, char *filter, int64_t depth, int64_t columns,
                                 int64_t width, float *copy) {
    const cpu_direct_plan *plan = self->plan;
    const ptrdiff_t *offsets = plan->chunking.filter_offsets;
    const int64_t run = plan->chunking.filter_run;
    cpu_matrix source = {
        .dtype = plan->dtypes[TN_FILTER],
        .row_stride = run > 1 ? offsets[1] / element_bytes(plan, TN_FILTER) : width,
        .column_stride = plan->columns.strides[TN_FILTER],
    };
    if (source.dtype == TN_F32 && source.column_stride == 1 && source.row_stride == width &&
        columns == width && run >= depth) {
        return (const float *)filter;
    }
    if (columns < width) {
        memset(copy, 0, (size_t)(depth * width) * sizeof(float));
    }
    for (int64_t done = 0; done < depth; done += run) {
        source.data = filter + offsets[done];
        self->loops->load_float[source.dtype]((char *)(copy + done * width),
                                              width * (ptrdiff_t)sizeof(float), &source,
                                              cpu_min(run, depth - done), columns);
    }
    return copy;
}

/* Sums one part of the depth into `product`'s result, or adds it if that `accumulates`.
 * `next_filter` is the following tile's. */
static void multiply_part(const job *self, const tile *at, int64_t part, const char *next_filter,
                          cpu_indexed_product product, buffers *space) {
    const cpu_direct_plan *plan = self->plan;
    const cpu_chunking *chunking = &plan->chunking;
    const cpu_axes *chunks = &chunking->chunks;
    const int64_t portions = chunks->at[chunks->count - 1].extent;
    const int64_t begin = chunks->points * part / plan->parts;
    const int64_t end = chunks->points * (part + 1) / plan->parts;
    char *filter = at->tensors[TN_FILTER] + offset_at(plan, chunks, TN_FILTER, begin);
    product.rows = at->rows;
    product.vectors = cpu_divide_up(at->columns, self->loops->vector_floats);
    product.a_moves_with_lanes = plan->columns.strides[TN_IMAGE] != 0;
    product.a_rows = space->image_rows;
    product.a_depths = chunking->image_offsets;
    product.request_offsets = chunking->filter_lines;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        product.depth = chunk % portions == portions - 1 ? chunking->last_depth : chunking->depth;
        product.a = at->tensors[TN_IMAGE] + offset_at(plan, chunks, TN_IMAGE, chunk);
        product.b = fetch_filter(self, filter, product.depth, at->columns,
                                 product.vectors * self->loops->vector_floats, space->filter);
        product.accumulates |= chunk > begin;
        if (chunk + 1 < end) {
            filter = at->tensors[TN_FILTER] + offset_at(plan, chunks, TN_FILTER, chunk + 1);
        }
        product.requested = chunk + 1 < end ? filter : next_filter;
        product.request_count = product.requested ? chunking->filter_line_count : 0;
        self->loops->multiply_indexed(&product);
    }
}

/* Runs through the panels, and leaves the total of each row in the first of its `sums`. The last
 * panel may have unused lanes, so it is summed apart. */
static void multiply_summed(const job *self, tile at, int64_t part, float *sums, buffers *space) {
    const cpu_direct_plan *plan = self->plan;
    const int64_t width = plan->panel_columns;
    const cpu_indexed_product fresh = {.c = (char *)space->lanes, .c_rows = space->sum_rows};
    for (int64_t row = 0; row < at.rows; row++) {
        sums[row * width] = 0;
    }
    for (int64_t left = plan->columns.extent; left > 0;) {
        at.columns = cpu_min(left, width);
        for (cpu_indexed_product product = fresh; left >= at.columns; left -= at.columns) {
            multiply_part(self, &at, part, NULL, product, space);
            product.accumulates = true;
            for (tn_convolution_part each = TN_IMAGE; each <= TN_FILTER; each++) {
                at.tensors[each] +=
                    at.columns * plan->columns.strides[each] * element_bytes(plan, each);
            }
        }
        for (int64_t row = 0; row < at.rows; row++) {
            for (int64_t column = 0; column < at.columns; column++) {
                sums[row * width] += space->lanes[row * width + column];
            }
        }
    }
}

static void store_sums(const job *self, const tile *at, const float *sums, const buffers *space) {
    const cpu_direct_plan *plan = self->plan;
    const ptrdiff_t *offsets = space->result_rows;
    for (int64_t row = 0, run; row < at->rows; row += run) {
        run = cpu_even_run(offsets + row, at->rows - row);
        const cpu_matrix target = {
            .data = at->tensors[TN_RESPONSE] + offsets[row],
            .dtype = plan->dtypes[TN_RESPONSE],
            .row_stride =
                run > 1 ? (offsets[row + 1] - offsets[row]) / element_bytes(plan, TN_RESPONSE) : 0,
            .column_stride = plan->columns.strides[TN_RESPONSE],
        };
        const cpu_lanes source = {(char *)sums + space->sum_rows[row], CPU_LANES * sizeof(float),
                                  plan->panel_columns * (ptrdiff_t)sizeof(float)};
        self->loops->store_float[target.dtype](&target, &source, run, at->columns);
    }
}

static float *partial_sums(const job *self, int64_t item) {
    return self->partials + item * self->plan->block_rows * self->plan->panel_columns;
}

static void multiply_items(const void *context, char *workspace, int64_t begin, int64_t end) {
    const job *self = context;
    const cpu_direct_plan *plan = self->plan;
    buffers *space = (buffers *)workspace;
    int64_t listed_row = -1;
    tile next = find_tile(self, begin / plan->parts);
    for (int64_t item = begin; item < end; item++) {
        const tile at = next;
        next = item + 1 < end ? find_tile(self, (item + 1) / plan->parts) : (tile){0};
        if (at.first_row != listed_row) {
            list_rows(plan, &at, space);
            listed_row = at.first_row;
        }
        const bool is_in_place = plan->parts == 1 && plan->dtypes[TN_RESPONSE] == TN_F32 &&
                                 plan->columns.strides[TN_RESPONSE] == 1 &&
                                 at.columns % self->loops->vector_floats == 0;
        float *sums = plan->parts > 1 ? partial_sums(self, item) : space->sums;
        const cpu_indexed_product product = {
            .c = is_in_place ? at.tensors[TN_RESPONSE] : (char *)sums,
            .c_rows = is_in_place ? space->result_rows : space->sum_rows,
        };
        if (plan->sums_columns) {
            multiply_summed(self, at, item % plan->parts, sums, space);
        } else {
            multiply_part(self, &at, item % plan->parts,
                          plan->parts == 1 ? next.tensors[TN_FILTER] : NULL, product, space);
        }
        if (plan->parts == 1 && !is_in_place) {
            store_sums(self, &at, sums, space);
        }
    }
}

static void join_parts(const void *context, char *workspace, int64_t begin, int64_t end) {
    const job *self = context;
    const cpu_direct_plan *plan = self->plan;
    buffers *space = (buffers *)workspace;
    for (int64_t number = begin; number < end; number++) {
        const tile at = find_tile(self, number);
        float *sums = partial_sums(self, number * plan->parts);
        for (int64_t part = 1; part < plan->parts; part++) {
            const float *more = partial_sums(self, number * plan->parts + part);
            for (int64_t row = 0; row < at.rows; row++) {
                const int64_t first = row * plan->panel_columns;
#pragma omp simd
                for (int64_t i = first; i < first + at.columns; i++) {
                    sums[i] += more[i];
                }
            }
        }
        list_rows(plan, &at, space);
        store_sums(self, &at, sums, space);
    }
}

void cpu_direct_run(const tn_backend_device *device, const cpu_direct_plan *plan,
                    const tn_call *call) {
    char *scratch = cpu_scratch(call);
    job whole = {
        .loops = &device->loops,
        .plan = plan,
        .tensors = {cpu_address(call->operands[0]), cpu_address(call->operands[1]),
                    cpu_address(call->results[0])},
        .partials = plan->parts > 1 ? (float *)(scratch + plan->first_partial) : NULL,
    };
    if (plan->is_staged) {
        cpu_stage(device, &plan->staging, whole.tensors[TN_IMAGE], (float *)scratch);
        memset((float *)scratch + plan->staging.count, 0, CPU_LANES * sizeof(float));
        whole.tensors[TN_IMAGE] = scratch;
    }
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        whole.tensors[part] += plan->firsts[part] * element_bytes(plan, part);
    }
    const int64_t tiles = plan->blocks * plan->outer.points * plan->panels;
    cpu_parallel(device, plan->threads, tiles * plan->parts, multiply_items, &whole);
    if (plan->parts > 1) {
        cpu_parallel(device, plan->threads, tiles, join_parts, &whole);
    }
}
