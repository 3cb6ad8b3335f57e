/* Arranges a convolution's loops as the rows, columns and depth of a product, and cuts them up. */
#include "backends/cpu/tuned/convolution/direct.h"

#include <stdlib.h>

enum {
    MULTIPLIES_PER_CYCLE = 16,
    /* In deterministic mode the depth is cut as if there were this many threads. */
    NOMINAL_THREADS = 16,
    ITEMS_PER_THREAD = 4,
    FEWEST_PART_CHUNKS = 8,
    FEWEST_BLOCK_ROWS = 48,
    /* Whole tiles of every height fit in this many rows. */
    ROW_MULTIPLE = 24,
};

bool cpu_direct_suits(const tn_convolution_problem *problem) {
    const tn_convolution_tensor *tensors = problem->tensors;
    const tn_dtype dtype = tensors[TN_RESPONSE].dtype;
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        const bool is_half = tensors[part].dtype == TN_F16 || tensors[part].dtype == TN_BF16;
        if (is_half ? dtype != TN_F32 && dtype != tensors[part].dtype
                    : dtype != TN_F32 || tensors[part].dtype != TN_F32) {
            return false;
        }
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        if (problem->windows[i].spread > 1) {
            return false;
        }
    }
    /* Windows that lie far apart in the padding span more than their patches would hold. */
    const int64_t *shape = tensors[TN_IMAGE].shape;
    const double planes = (double)shape[TN_AXIS_OUTER] * (double)shape[TN_AXIS_GROUP] *
                          (double)shape[TN_AXIS_CHANNEL];
    const double patches = (double)tn_convolution_points(&tensors[TN_RESPONSE]) *
                           (double)tn_convolution_points(&tensors[TN_FILTER]);
    return cpu_staged_count(problem) <=
           4 * planes * (patches + (double)tn_convolution_points(&tensors[TN_IMAGE]));
}

static int64_t vector_floats(const tn_backend_device *device) {
    return device->loops.vector_floats;
}

/* What the lanes run along: an axis of the result, or one of the filter that is summed. */
typedef struct lane_axis {
    tn_convolution_part part;
    int axis;
} lane_axis;

static bool runs_by_features(lane_axis lanes) {
    return lanes.part == TN_RESPONSE && lanes.axis == TN_AXIS_CHANNEL;
}

/* As a share of the best. Loading a vector of the image for each multiplication is about half as
 * fast, and each transposition costs some more. */
static double estimate_speed(const tn_backend_device *device, const tn_convolution_problem *problem,
                             lane_axis lanes) {
    const tn_convolution_tensor *tensors = problem->tensors;
    const int64_t extent = tensors[lanes.part].shape[lanes.axis];
    const double use = (double)extent / (double)cpu_round_up(extent, vector_floats(device));
    if (runs_by_features(lanes)) {
        return use;
    }
    const double speed = use * (tensors[TN_IMAGE].strides[lanes.axis] == 1 ? 0.5 : 0.3);
    if (lanes.axis < TN_AXIS_SPATIAL) {
        return lanes.part == TN_RESPONSE ? speed : 0;
    }
    const tn_convolution_window *window = &problem->windows[lanes.axis - TN_AXIS_SPATIAL];
    if (lanes.part == TN_RESPONSE) {
        return window->stride == 1 ? speed : 0;
    }
    return window->dilation != 1
               ? 0
               : speed * (tensors[TN_FILTER].strides[lanes.axis] == 1 ? 0.6 : 0.4);
}

static lane_axis choose_lanes(const tn_backend_device *device,
                              const tn_convolution_problem *problem) {
    lane_axis chosen = {TN_RESPONSE, TN_AXIS_CHANNEL};
    for (int i = 0; i < 2 * TN_CONVOLUTION_AXES; i++) {
        const lane_axis lanes = {i < TN_CONVOLUTION_AXES ? TN_RESPONSE : TN_FILTER,
                                 i % TN_CONVOLUTION_AXES};
        if (estimate_speed(device, problem, lanes) > estimate_speed(device, problem, chosen)) {
            chosen = lanes;
        }
    }
    return chosen;
}

/* Decides whether the image is copied, and gives its strides. */
static void place_image(const tn_backend_device *device, const tn_convolution_problem *problem,
                        lane_axis lanes, cpu_direct_plan *plan, int64_t *out_strides) {
    const tn_convolution_tensor *image = &problem->tensors[TN_IMAGE];
    plan->is_staged = image->dtype != TN_F32 || problem->has_zeros;
    if (!runs_by_features(lanes)) {
        plan->is_staged |=
            image->strides[lanes.axis] != 1 ||
            problem->tensors[lanes.part].shape[lanes.axis] % vector_floats(device) != 0;
    }
    plan->dtypes[TN_IMAGE] = TN_F32;
    if (plan->is_staged) {
        cpu_plan_staging(problem, runs_by_features(lanes) ? -1 : lanes.axis, &plan->staging,
                         out_strides);
        plan->firsts[TN_IMAGE] = 0;
        /* The unused lanes of the last vector are read too. */
        plan->first_partial =
            cpu_round_up(plan->staging.count + CPU_LANES, CPU_LANES) * (int64_t)sizeof(float);
        return;
    }
    memcpy(out_strides, image->strides, sizeof image->strides);
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        plan->firsts[TN_IMAGE] -= problem->windows[i].low * image->strides[TN_AXIS_SPATIAL + i];
    }
}

/* Keeps the loops ordered so that they walk forwards through the tensor `leader`. */
static void insert_axis(cpu_direct_plan *plan, cpu_axes *axes, cpu_axis axis,
                        tn_convolution_part leader) {
    if (axis.extent == 1) {
        return;
    }
    const bool runs_backwards = axis.strides[leader] < 0;
    for (int part = 0; runs_backwards && part < TN_CONVOLUTION_PARTS; part++) {
        plan->firsts[part] += (axis.extent - 1) * axis.strides[part];
        axis.strides[part] = -axis.strides[part];
    }
    int32_t place = axes->count++;
    for (; place > 0 && axes->at[place - 1].strides[leader] < axis.strides[leader]; place--) {
        axes->at[place] = axes->at[place - 1];
    }
    axes->at[place] = axis;
    axes->points *= axis.extent;
}

static void arrange_loops(const tn_convolution_problem *problem, const int64_t *image,
                          lane_axis lanes, cpu_direct_plan *plan, cpu_axes *out_depth) {
    const tn_convolution_tensor *filter = &problem->tensors[TN_FILTER];
    const tn_convolution_tensor *result = &problem->tensors[TN_RESPONSE];
    plan->outer = plan->rows = *out_depth = (cpu_axes){.points = 1};
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        cpu_axis kept = {result->shape[axis], {image[axis], 0, result->strides[axis]}};
        cpu_axis summed = {filter->shape[axis], {image[axis], filter->strides[axis], 0}};
        if (axis >= TN_AXIS_SPATIAL) {
            kept.strides[TN_IMAGE] *= problem->windows[axis - TN_AXIS_SPATIAL].stride;
            summed.strides[TN_IMAGE] *= problem->windows[axis - TN_AXIS_SPATIAL].dilation;
        } else if (axis == TN_AXIS_GROUP) {
            kept.strides[TN_FILTER] = filter->strides[TN_AXIS_GROUP];
        } else if (axis == TN_AXIS_CHANNEL) {
            kept.strides[TN_IMAGE] = 0;
            kept.strides[TN_FILTER] = filter->strides[TN_AXIS_OUTER];
        }
        if (axis == lanes.axis && lanes.part == TN_FILTER) {
            plan->columns = summed;
            plan->sums_columns = true;
        } else if (axis >= TN_AXIS_CHANNEL) {
            insert_axis(plan, out_depth, summed, TN_FILTER);
        }
        if (axis == lanes.axis && lanes.part == TN_RESPONSE) {
            plan->columns = kept;
        } else {
            insert_axis(plan, kept.strides[TN_FILTER] ? &plan->outer : &plan->rows, kept,
                        TN_RESPONSE);
        }
    }
}

void cpu_list_offsets(const cpu_axes *axes, tn_convolution_part part, int64_t scale, int64_t first,
                      int64_t count, ptrdiff_t *out_offsets) {
    if (axes->count == 0) {
        out_offsets[0] = 0;
        return;
    }
    int64_t index[TN_CONVOLUTION_AXES + 1];
    int64_t offset = 0;
    for (int32_t i = axes->count - 1; i >= 0; i--) {
        index[i] = first % axes->at[i].extent;
        first /= axes->at[i].extent;
        offset += index[i] * axes->at[i].strides[part];
    }
    const int32_t last = axes->count - 1;
    const int64_t step = axes->at[last].strides[part];
    while (count > 0) {
        const int64_t run = cpu_min(count, axes->at[last].extent - index[last]);
        for (int64_t i = 0; i < run; i++) {
            *out_offsets++ = (offset + i * step) * scale;
        }
        count -= run;
        index[last] += run;
        offset += run * step;
        for (int32_t i = last; i > 0 && index[i] == axes->at[i].extent; i--) {
            offset += axes->at[i - 1].strides[part] - index[i] * axes->at[i].strides[part];
            index[i] = 0;
            index[i - 1]++;
        }
    }
}

/* Lists the lines of one panel in the order of memory, as far as there is room. */
static void list_filter_lines(cpu_direct_plan *plan) {
    cpu_chunking *chunking = &plan->chunking;
    const int64_t element = (int64_t)tn_dtype_size(plan->dtypes[TN_FILTER]);
    const int64_t across = plan->columns.strides[TN_FILTER] * element;
    const int64_t columns = cpu_min(plan->columns.extent, plan->panel_columns);
    const bool by_rows = llabs(across) <= element;
    const int64_t outer_count = by_rows ? chunking->depth : columns;
    const int64_t inner_count = by_rows ? columns : chunking->depth;
    ptrdiff_t *lines = chunking->filter_lines;
    int64_t count = 0;
    for (int64_t outer = 0; outer < outer_count; outer++) {
        for (int64_t inner = 0; inner < inner_count && count < CPU_CHUNK_LINES; inner++) {
            const ptrdiff_t offset = chunking->filter_offsets[by_rows ? outer : inner] +
                                     (by_rows ? inner : outer) * across;
            /* A run that starts within a line ends in one more. */
            const bool ends_run = !by_rows && inner == inner_count - 1;
            if (count == 0 || ends_run || llabs(offset - lines[count - 1]) >= CPU_CACHE_LINE) {
                lines[count++] = offset;
            }
        }
    }
    chunking->filter_line_count = count;
    for (int64_t i = count; i < count + CPU_CHUNK_DEPTH; i++) {
        lines[i] = lines[i - 1];
    }
}

/* The chunks of a wide panel are halved, so that one stays in the first-level cache. */
static void cut_depth(const tn_backend_device *device, cpu_direct_plan *plan, cpu_axes depth) {
    cpu_chunking *chunking = &plan->chunking;
    const int64_t fitting =
        device->processor->level1_bytes * 3 / 4 / (int64_t)sizeof(float) / plan->panel_columns;
    const int64_t most = fitting >= CPU_CHUNK_DEPTH ? CPU_CHUNK_DEPTH : CPU_CHUNK_DEPTH / 2;
    if (depth.count == 0) {
        depth.at[depth.count++] = (cpu_axis){.extent = 1};
    }
    int32_t cut = depth.count - 1;
    int64_t inner = 1;
    for (; cut > 0 && inner * depth.at[cut].extent <= most; cut--) {
        inner *= depth.at[cut].extent;
    }
    const int64_t extent = depth.at[cut].extent;
    const int64_t portions = cpu_divide_up(extent, most / inner);
    const int64_t portion = cpu_divide_up(extent, portions);
    chunking->depth = portion * inner;
    chunking->last_depth = (extent - (portions - 1) * portion) * inner;
    chunking->chunks = depth;
    chunking->chunks.count = cut + 1;
    chunking->chunks.points = depth.points / inner / extent * portions;
    chunking->chunks.at[cut].extent = portions;
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        chunking->chunks.at[cut].strides[part] *= portion;
    }
    cpu_list_offsets(&depth, TN_IMAGE, sizeof(float), 0, chunking->depth, chunking->image_offsets);
    cpu_list_offsets(&depth, TN_FILTER, (int64_t)tn_dtype_size(plan->dtypes[TN_FILTER]), 0,
                     chunking->depth, chunking->filter_offsets);
    chunking->filter_run = cpu_even_run(chunking->filter_offsets, chunking->depth);
    list_filter_lines(plan);
}

/* Only the parts change the order of a sum. They come first where the depth is long, as in a weight
 * gradient, because each block of rows copies all of its panel of the filter. */
static void share_work(const tn_backend_device *device, cpu_direct_plan *plan, int64_t depth,
                       int64_t group_elements) {
    const int64_t rows = plan->rows.points;
    const int64_t products = plan->outer.points * plan->panels;
    const int64_t lanes = cpu_round_up(plan->columns.extent, vector_floats(device));
    plan->threads = cpu_threads_for(device, (double)(plan->outer.points * rows * lanes) *
                                                (double)(depth + 16) / MULTIPLIES_PER_CYCLE);
    int64_t blocks = cpu_divide_up(rows, CPU_BLOCK_ROWS - ROW_MULTIPLE);
    if (plan->panels > 1 && depth <= 4 * rows) {
        /* Each panel reads a block's part of the image again, so that should stay in the cache. */
        const int64_t fitting = cpu_divide_up(group_elements * (int64_t)sizeof(float),
                                              device->processor->level2_bytes / 2);
        blocks = cpu_max(blocks, cpu_min(fitting, rows / (2 * FEWEST_BLOCK_ROWS)));
    }
    const int64_t sharers = device->deterministic ? NOMINAL_THREADS : plan->threads;
    plan->parts = 1;
    if (sharers > 1 && depth > 4 * rows) {
        const int64_t wanted = cpu_divide_up(ITEMS_PER_THREAD * sharers, products * blocks);
        plan->parts =
            cpu_max(1, cpu_min(wanted, plan->chunking.chunks.points / FEWEST_PART_CHUNKS));
    }
    while (plan->threads > 1 && rows / blocks >= 2 * FEWEST_BLOCK_ROWS &&
           products * blocks * plan->parts < (int64_t)ITEMS_PER_THREAD * plan->threads) {
        blocks *= 2;
    }
    plan->block_rows = cpu_min(rows, cpu_round_up(cpu_divide_up(rows, blocks), ROW_MULTIPLE));
    plan->blocks = cpu_divide_up(rows, plan->block_rows);
    const int64_t partials = plan->parts > 1 ? products * plan->blocks * plan->parts : 0;
    plan->scratch_bytes = plan->first_partial + partials * plan->block_rows * plan->panel_columns *
                                                    (int64_t)sizeof(float);
}

void cpu_direct_prepare(const tn_backend_device *device, const tn_convolution_problem *problem,
                        cpu_direct_plan *out_plan) {
    cpu_direct_plan *plan = memset(out_plan, 0, sizeof *out_plan);
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        plan->dtypes[part] = problem->tensors[part].dtype;
        plan->firsts[part] = problem->tensors[part].first;
    }
    const lane_axis lanes = choose_lanes(device, problem);
    int64_t image_strides[TN_CONVOLUTION_AXES];
    place_image(device, problem, lanes, plan, image_strides);
    cpu_axes depth;
    arrange_loops(problem, image_strides, lanes, plan, &depth);
    plan->panels = cpu_divide_up(plan->columns.extent, device->loops.panel_columns);
    plan->panel_columns =
        cpu_round_up(cpu_divide_up(plan->columns.extent, plan->panels), vector_floats(device));
    if (plan->sums_columns) {
        plan->panels = 1;
    }
    cut_depth(device, plan, depth);
    const int64_t image = (int64_t)cpu_staged_count(problem);
    share_work(device, plan, depth.points, image / problem->tensors[TN_IMAGE].shape[TN_AXIS_GROUP]);
}
