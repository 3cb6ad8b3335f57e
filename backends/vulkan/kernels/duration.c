#include "backends/vulkan/kernels/duration.h"

#include "backends/kit/attention.h"
#include "backends/kit/convolution.h"
#include "backends/vulkan/kernels/stages.h"

#include <math.h>

/* What a compute unit of a small integrated GPU achieves. An operation is an f32 multiply-add. */
#define OPERATIONS_PER_SECOND 1e10
#define BYTES_PER_SECOND 2e9
#define DISPATCH_SECONDS 2e-5

enum {
    COOPERATIVE_SPEEDUP = 8,
    FUNCTION_OPERATIONS = 40,
    SORTING_OPERATIONS = 100, /* for each element, in each stage */
    /* An access at a scattered address moves a whole cache line, or waits for others. */
    SCATTERED_SLOWDOWN = 4,
    WORKGROUPS_PER_UNIT = 4,
};

static double operations_of(tn_dtype dtype) {
    return dtype == TN_F64 ? 32 : tn_dtype_size(dtype) == 8 ? 4 : 1;
}

static double multiply_add_operations(const tn_vk_traits *traits, tn_dtype dtype) {
    return tn_vk_matrix_for(traits, dtype) ? 1.0 / COOPERATIVE_SPEEDUP : operations_of(dtype);
}

static bool is_function(tn_op op) {
    return op == TN_OP_DIVIDE || op == TN_OP_REMAINDER ||
           (op >= TN_OP_SQRT && op <= TN_OP_LOGISTIC);
}

static double fusion_operations(const tn_call *call) {
    const tn_body *body = tn_call_body(call, "body");
    double each = 0;
    for (int32_t i = 0; i < body->node_count; i++) {
        const tn_body_node *node = body->nodes[i];
        bool is_long = is_function(node->op) || node->op == TN_OP_SCAN_AXIS;
        each += operations_of(node->dtype) * (is_long ? FUNCTION_OPERATIONS : 2);
    }
    return each * (double)tn_fusion_points(call);
}

/* For each query and key, a pass has up to four products along a head, and an exponential. A
 * careful one has five and two, and no cooperative matrices. */
static double attention_operations(const tn_vk_traits *traits, const tn_call *call,
                                   const tn_stage *stage) {
    if (!stage->schedule) {
        return 0;
    }
    tn_attention_parts parts = tn_attention_parts_of(call);
    const int64_t *queries = parts.views[TN_QUERIES]->shape;
    const int64_t *values = parts.views[TN_VALUES]->shape;
    double pairs = (double)queries[0] * (double)queries[1] * (double)queries[2] * (double)values[1];
    double products = 2 * (double)(queries[3] + values[3]);
    if (strcmp(stage->schedule, TN_VK_CAREFUL_PASS) == 0) {
        return pairs * (1.25 * products + 2 * FUNCTION_OPERATIONS);
    }
    return pairs * (products * multiply_add_operations(traits, parts.views[TN_VALUES]->dtype) +
                    FUNCTION_OPERATIONS);
}

/* As if the zeros of a spread input were multiplied too. */
static double convolution_operations(const tn_vk_traits *traits, const tn_call *call) {
    tn_convolution_problem problem;
    tn_convolution_as_written(call, &problem);
    const tn_convolution_tensor *filter = &problem.tensors[TN_FILTER];
    bool is_cooperative = filter->dtype != TN_F32 && tn_vk_supports_convolution(traits, call);
    return (double)tn_view_count(call->results[0]) * (double)filter->shape[TN_AXIS_CHANNEL] *
           (double)tn_convolution_points(filter) *
           (is_cooperative ? 1.0 / COOPERATIVE_SPEEDUP : operations_of(filter->dtype));
}

static double count_operations(const tn_vk_traits *traits, const tn_call *call,
                               const tn_stage *stage) {
    if (stage->schedule && strcmp(stage->schedule, TN_VK_SIDE_PASS) == 0) {
        return 0;
    }
    switch (call->op) {
    case TN_OP_CONVOLUTION:
    case TN_OP_CONVOLUTION_FUSION:
        return convolution_operations(traits, call);
    case TN_OP_FUSION:
    case TN_OP_INDEXED_FUSION:
    case TN_OP_SCATTER_FUSION:
        return fusion_operations(call);
    case TN_OP_KEY_SORT:
    case TN_OP_SORT:
        return SORTING_OPERATIONS * (double)tn_view_count(call->operands[0]);
    case TN_OP_PRODUCT:
        return (double)tn_view_count(call->results[0]) * (double)call->operands[0]->shape[2] *
               multiply_add_operations(traits, call->operands[0]->dtype);
    case TN_OP_ATTENTION:
    case TN_OP_BIASED_ATTENTION:
        return attention_operations(traits, call, stage);
    default:
        return 0;
    }
}

/* A repeated element counts once. */
static double bytes_of(const tn_view *view) {
    double bytes = (double)tn_dtype_size(view->dtype);
    for (int32_t axis = 0; axis < view->rank; axis++) {
        bytes *= view->strides[axis] == 0 ? 1 : (double)view->shape[axis];
    }
    return bytes;
}

/* A table may be read many times over, or hardly at all. */
static double loaded_bytes(const tn_call *call) {
    const tn_body *body = tn_call_body(call, "body");
    double each = 0;
    for (int32_t i = 0; i < body->node_count; i++) {
        const tn_body_node *node = body->nodes[i];
        if (node->op == TN_OP_LOAD) {
            bool is_scattered = body->nodes[node->operands[0]]->op != TN_OP_CONSTANT;
            each += (double)tn_dtype_size(node->dtype) * (is_scattered ? SCATTERED_SLOWDOWN : 1);
        }
    }
    return each * (double)tn_fusion_points(call);
}

static double count_bytes(const tn_call *call) {
    if (call->op == TN_OP_ROW_GATHER || call->op == TN_OP_ROW_SCATTER) {
        const tn_view *rows = call->op == TN_OP_ROW_GATHER ? call->results[0] : call->operands[2];
        return SCATTERED_SLOWDOWN * 2 * (bytes_of(rows) + bytes_of(call->operands[1]));
    }
    if (call->op == TN_OP_SCATTER_FUSION) {
        return loaded_bytes(call) + SCATTERED_SLOWDOWN * 2 * 4.0 * (double)tn_fusion_points(call);
    }
    int64_t tables = call->op == TN_OP_INDEXED_FUSION ? tn_call_int(call, "tables") : 0;
    double bytes = tables > 0 ? loaded_bytes(call) : 0;
    for (int32_t i = 0; i < call->operand_count - tables; i++) {
        bytes += bytes_of(call->operands[i]);
    }
    for (int32_t i = 0; i < call->result_count; i++) {
        bytes += bytes_of(call->results[i]);
    }
    return bytes;
}

double tn_vk_stage_seconds(const tn_vk_traits *traits, const tn_call *call, const tn_stage *stage) {
    double on_one_unit = count_operations(traits, call, stage) / OPERATIONS_PER_SECOND +
                         count_bytes(call) / BYTES_PER_SECOND;
    return DISPATCH_SECONDS + on_one_unit / traits->compute_units;
}

/* In whole waves, so that only the last dispatch leaves part of the device idle. */
uint32_t tn_vk_dispatch_workgroups(const tn_vk_traits *traits, uint32_t workgroups,
                                   double stage_seconds) {
    if (stage_seconds <= traits->submission_seconds) {
        return workgroups;
    }
    double wave = (double)traits->compute_units * WORKGROUPS_PER_UNIT;
    double waves = floor(workgroups * traits->submission_seconds / stage_seconds / wave);
    return (uint32_t)fmin(fmax(waves, 1) * wave, workgroups);
}
