#include "backends/cpu/tuned/convolution/staging.h"

#include <stdlib.h>

/* How many of the image's positions lie before the first window. May be negative. */
static int64_t start_of(const tn_convolution_problem *problem, int axis) {
    return axis < TN_AXIS_SPATIAL ? 0 : -problem->windows[axis - TN_AXIS_SPATIAL].low;
}

static cpu_staged_axis staged_axis(const tn_convolution_problem *problem, int axis) {
    const tn_convolution_tensor *image = &problem->tensors[TN_IMAGE];
    const int64_t start = start_of(problem, axis);
    const int64_t high = axis < TN_AXIS_SPATIAL ? 0 : problem->windows[axis - TN_AXIS_SPATIAL].high;
    const int64_t extent = image->shape[axis] - start + high;
    const int64_t begin = cpu_min(cpu_max(-start, 0), extent);
    const int64_t end = cpu_max(cpu_min(image->shape[axis] - start, extent), begin);
    return (cpu_staged_axis){extent, begin, end, image->strides[axis]};
}

double cpu_staged_count(const tn_convolution_problem *problem) {
    double count = 1;
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        count *= (double)staged_axis(problem, axis).extent;
    }
    return count;
}

/* Lists the axes from the outermost to the innermost. */
static void order_axes(const tn_convolution_tensor *image, int innermost, int *order) {
    int64_t keys[TN_CONVOLUTION_AXES];
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        const int64_t stride = llabs(image->strides[axis]);
        keys[axis] = axis == innermost ? 0 : stride == 0 ? INT64_MAX : stride;
        int place = axis;
        for (; place > 0 && keys[order[place - 1]] < keys[axis]; place--) {
            order[place] = order[place - 1];
        }
        order[place] = axis;
    }
}

static void append_axis(cpu_staging *staging, cpu_staged_axis axis) {
    cpu_staged_axis *outer = &staging->axes[staging->rank - 1];
    const bool is_whole = axis.begin == 0 && axis.end == axis.extent;
    if (is_whole && axis.extent == 1) {
        return;
    }
    if (is_whole && staging->rank > 2 && outer->stride == axis.extent * axis.stride) {
        *outer = (cpu_staged_axis){outer->extent * axis.extent, outer->begin * axis.extent,
                                   outer->end * axis.extent, axis.stride};
        return;
    }
    staging->axes[staging->rank++] = axis;
}

void cpu_plan_staging(const tn_convolution_problem *problem, int innermost,
                      cpu_staging *out_staging, int64_t *out_strides) {
    const tn_convolution_tensor *image = &problem->tensors[TN_IMAGE];
    int order[TN_CONVOLUTION_AXES];
    order_axes(image, innermost, order);
    cpu_staging staging = {
        .rank = 2,
        .axes = {{.extent = 1, .end = 1}, {.extent = 1, .end = 1}},
        .dtype = image->dtype,
        .first = image->first,
        .count = 1,
    };
    for (int i = 0; i < TN_CONVOLUTION_AXES; i++) {
        const cpu_staged_axis axis = staged_axis(problem, order[i]);
        if (axis.begin < axis.end) {
            staging.first += (start_of(problem, order[i]) + axis.begin) * axis.stride;
        }
        append_axis(&staging, axis);
    }
    for (int i = TN_CONVOLUTION_AXES - 1; i >= 0; i--) {
        out_strides[order[i]] = staging.count;
        staging.count *= staged_axis(problem, order[i]).extent;
    }
    *out_staging = staging;
}

typedef struct staging_job {
    const cpu_loops *loops;
    const cpu_staging *staging;
    const char *image;
    float *copy;
} staging_job;

/* The first copied element of a line along the last axis. False if the line is all zeros. */
static bool find_line(const cpu_staging *staging, int64_t line, int64_t *out_element) {
    *out_element = staging->first;
    for (int32_t i = staging->rank - 2; i >= 0; i--) {
        const cpu_staged_axis *axis = &staging->axes[i];
        const int64_t position = line % axis->extent;
        if (position < axis->begin || position >= axis->end) {
            return false;
        }
        *out_element += (position - axis->begin) * axis->stride;
        line /= axis->extent;
    }
    return true;
}

static void stage_lines(const void *context, char *workspace, int64_t begin, int64_t end) {
    enum { FLOATS_AT_ONCE = 4096, LINES_AT_ONCE = 16 };
    (void)workspace;
    const staging_job *job = context;
    const cpu_staging *staging = job->staging;
    const cpu_staged_axis *along = &staging->axes[staging->rank - 1];
    const cpu_staged_axis *down = along - 1;
    const int64_t copied = along->end - along->begin;
    const int64_t most = cpu_max(LINES_AT_ONCE, FLOATS_AT_ONCE / along->extent);
    /* A load of a short line writes a whole block. From these last lines, that would reach into
     * those of the next thread, so they pass through a block of their own. */
    const int64_t first_late = copied < CPU_LANES ? end - CPU_LANES : end;
    float block[CPU_LANES];
    for (int64_t line = begin, lines; line < end; line += lines) {
        const bool is_late = line >= first_late;
        float *target = job->copy + line * along->extent;
        int64_t element;
        const bool is_inside = copied > 0 && find_line(staging, line, &element);
        lines = is_inside && !is_late
                    ? cpu_min(cpu_min(first_late - line, most), down->end - line % down->extent)
                    : 1;
        if (!is_inside || (copied < along->extent && along->extent <= 8 * CPU_LANES)) {
            memset(target, 0, (size_t)(lines * along->extent) * sizeof(float));
        } else if (copied < along->extent) {
            for (float *row = target; row < target + lines * along->extent; row += along->extent) {
                memset(row, 0, (size_t)along->begin * sizeof(float));
                memset(row + along->end, 0, (size_t)(along->extent - along->end) * sizeof(float));
            }
        }
        if (is_inside) {
            char *first = (char *)job->image + element * (int64_t)tn_dtype_size(staging->dtype);
            const cpu_matrix source = {first, staging->dtype, down->stride, along->stride};
            job->loops->load_float[staging->dtype](
                (char *)(is_late ? block : target + along->begin),
                along->extent * (ptrdiff_t)sizeof(float), &source, lines, copied);
            if (is_late) {
                memcpy(target + along->begin, block, (size_t)copied * sizeof(float));
            }
        }
    }
}

void cpu_stage(const tn_backend_device *device, const cpu_staging *staging, const char *image,
               float *copy) {
    const staging_job job = {&device->loops, staging, image, copy};
    cpu_parallel(device, cpu_threads_for(device, (double)staging->count / 2),
                 staging->count / staging->axes[staging->rank - 1].extent, stage_lines, &job);
}
