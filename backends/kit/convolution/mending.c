/* Plans the kernels that give a result its true infinities and NaNs. While all is finite they only
 * read the call's kernel, and the result where that may have too many NaNs. */
#include "backends/kit/convolution/kernels.h"
#include "backends/kit/schedule.h"

enum { THREADS = 128, CHANNELS_PER_THREAD = 8 };

static const char text[] = {
#include "backends/kit/convolution/mending.cu.inc"
};

static void add_pass(tn_template *stages, const tn_call *call, bool recomputes) {
    tn_convolution_problem problem;
    tn_convolution_as_written(call, &problem);
    tn_convolution_define(stages, &problem);
    const tn_convolution_lanes lanes = tn_convolution_define_lanes(stages, call, &problem);
    const int32_t width = lanes.width;
    const tn_convolution_tensor *result = &problem.tensors[TN_RESPONSE];
    tn_template_vectors(stages, "single", tn_convolution_region(call, result), 1, 0, false);
    tn_template_number(stages, "LANE_SPACING",
                       result->strides[lanes.cross_groups ? TN_AXIS_GROUP : TN_AXIS_CHANNEL]);
    const int64_t channels = problem.tensors[TN_FILTER].shape[TN_AXIS_CHANNEL];
    const int64_t vectors = recomputes ? tn_view_count(call->results[0])
                                       : tn_view_count(call->operands[1]) / channels *
                                             tn_divide_up(channels, CHANNELS_PER_THREAD);
    tn_template_constant(stages, "RECOMPUTES", recomputes);
    tn_template_constant(stages, "RUN", CHANNELS_PER_THREAD);
    tn_template_number(stages, "ITEMS", vectors / width);
    tn_template_add_stage(stages, text, "mending", THREADS, tn_divide_up(vectors / width, THREADS));
}

static bool may_have_other_zeros(const tn_convolution_problem *problem) {
    const tn_convolution_tensor *image = &problem->tensors[TN_IMAGE];
    for (int i = 0; problem->written == TN_IMAGE && i < TN_CONVOLUTION_SPATIAL; i++) {
        if (problem->windows[i].stride > 1) {
            return true;
        }
    }
    /* The weight gradient of a transposed convolution pads the other operand than its call does. */
    return image->shape[TN_AXIS_GROUP] > 1 ||
           (problem->written == TN_FILTER && image->operand == 1);
}

void tn_convolution_add_mending(tn_template *stages, const tn_call *call) {
    tn_convolution_problem problem;
    tn_convolution_parse(call, &problem);
    if (may_have_other_zeros(&problem)) {
        add_pass(stages, call, true);
    }
    if (problem.has_zeros) {
        add_pass(stages, call, false);
    }
}
