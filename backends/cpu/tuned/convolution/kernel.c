/* The CONVOLUTION kernel. */
#include "backends/cpu/tuned/convolution/direct.h"

#include <stdlib.h>

typedef struct convolution_plan {
    cpu_direct_plan direct;
} convolution_plan;

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    tn_convolution_problem problem;
    return !(device->disabled & CPU_CONVOLUTION) && tn_convolution_as_written(call, &problem) &&
           cpu_direct_suits(&problem);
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
    out_prepared->scratch_bytes = (uint64_t)plan->direct.scratch_bytes;
    out_prepared->state = plan;
    return TN_OK;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    const convolution_plan *plan = state;
    cpu_direct_run(device, &plan->direct, call);
    return TN_OK;
}

static void release(tn_backend_device *device, void *state) {
    (void)device;
    free(state);
}

const tn_kernel cpu_convolution_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_CONVOLUTION,
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
    .release = release,
};
