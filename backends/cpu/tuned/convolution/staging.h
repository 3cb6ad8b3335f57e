/* A dense f32 copy of a convolution's image, with its padding. */
#ifndef TENON_CPU_STAGING_H
#define TENON_CPU_STAGING_H

#include "backends/cpu/tuned/device.h"
#include "backends/kit/convolution.h"

/* Of `extent` positions, those from `begin` to `end` are copied and the others are zeros. */
typedef struct cpu_staged_axis {
    int64_t extent;
    int64_t begin;
    int64_t end;
    int64_t stride; /* in the image */
} cpu_staged_axis;

typedef struct cpu_staging {
    int32_t rank; /* at least 2 */
    cpu_staged_axis axes[TN_CONVOLUTION_AXES + 2];
    tn_dtype dtype;
    int64_t first; /* the first element that is copied */
    int64_t count; /* of the copy's elements */
} cpu_staging;

/* How many elements the copy has: all that the windows span. It may be very large. */
double cpu_staged_count(const tn_convolution_problem *problem);
/* Keeps the image's order of axes, but for `innermost` unless that is negative. `out_strides` gets
 * the copy's stride for each of the image's axes. */
void cpu_plan_staging(const tn_convolution_problem *problem, int innermost,
                      cpu_staging *out_staging, int64_t *out_strides);
void cpu_stage(const tn_backend_device *device, const cpu_staging *staging, const char *image,
               float *copy);

#endif
