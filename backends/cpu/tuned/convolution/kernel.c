/* The CONVOLUTION kernel. oneDNN takes what it is faster at. The plugin's own code takes the rest,
 * and everything in deterministic mode. */
#include "backends/cpu/tuned/convolution/direct.h"
#include "backends/cpu/tuned/convolution/onednn.h"

#include <stdlib.h>

enum { FEWEST_ONEDNN_CHANNELS = 16, FEWEST_ONEDNN_PIXELS = 96 };

/* Below this many multiplications, calling oneDNN costs more than it gains. */
#define ONEDNN_WORK 1e6

typedef struct convolution_plan {
    cpu_direct_plan direct;
    cpu_onednn_convolution *onednn;
} convolution_plan;

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    tn_convolution_problem problem;
    return !(device->disabled & CPU_CONVOLUTION) && tn_convolution_as_written(call, &problem) &&
           cpu_direct_suits(&problem);
}

/* oneDNN gains where it has instructions that the plugin's loops lack: those for bf16, and any wide
 * ones beside the portable loops. It first reorders the filter, which few pixels do not repay. */
static bool suits_onednn(const tn_backend_device *device, const tn_call *call) {
    const bool is_portable = device->loops.panel_columns < CPU_LANES;
    tn_convolution_problem problem;
    if (device->deterministic || (call->operands[0]->dtype != TN_BF16 && !is_portable) ||
        !tn_convolution_parse(call, &problem)) {
        return false;
    }
    const tn_convolution_tensor *filter = &problem.tensors[TN_FILTER];
    const tn_convolution_tensor *response = &problem.tensors[TN_RESPONSE];
    const int64_t outputs = filter->shape[TN_AXIS_OUTER];
    const int64_t inputs = filter->shape[TN_AXIS_CHANNEL];
    const int64_t pixels = response->shape[TN_AXIS_OUTER] * tn_convolution_points(response);
    const int64_t weights =
        outputs * filter->shape[TN_AXIS_GROUP] * inputs * tn_convolution_points(filter);
    return cpu_min(outputs, inputs) >= FEWEST_ONEDNN_CHANNELS && pixels >= FEWEST_ONEDNN_PIXELS &&
           (double)pixels * (double)weights >= ONEDNN_WORK;
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    const tn_code code = cpu_reserve_workspace(device, cpu_direct_workspace_bytes());
    if (code != TN_OK) {
        return code;
    }
    convolution_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        return cpu_out_of_memory();
    }
    tn_convolution_problem problem;
    tn_convolution_as_written(call, &problem);
    cpu_direct_prepare(device, &problem, &plan->direct);
    uint64_t scratch_bytes = 0;
    if (suits_onednn(device, call)) {
        plan->onednn = cpu_onednn_convolution_new(device, call, &scratch_bytes);
    }
    out_prepared->scratch_bytes =
        (uint64_t)cpu_max(plan->direct.scratch_bytes, (int64_t)scratch_bytes);
    out_prepared->state = plan;
    return TN_OK;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    const convolution_plan *plan = state;
    if (plan->onednn && cpu_onednn_may_convolve(plan->onednn, call)) {
        return cpu_onednn_convolve(device, plan->onednn, call);
    }
    cpu_direct_run(device, &plan->direct, call);
    return TN_OK;
}

static void release(tn_backend_device *device, void *state) {
    (void)device;
    convolution_plan *plan = state;
    cpu_onednn_convolution_free(plan->onednn);
    free(plan);
}

const tn_kernel cpu_convolution_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_CONVOLUTION,
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
    .release = release,
};
