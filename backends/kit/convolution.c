#include "backends/kit/convolution.h"

#include <stdlib.h>

/* Where the call's attributes list an axis. A kernel's output feature stands for the batch. */
enum { BATCH, FEATURE, FIRST_SPATIAL };

static int64_t entry(const tn_call *call, const char *name, int32_t index, int64_t otherwise) {
    int32_t count = 0;
    const int64_t *items = tn_call_ints(call, name, &count);
    return index >= 0 && index < count ? items[index] : otherwise;
}

static void set_axis(tn_convolution_tensor *tensor, int axis, int64_t extent, int64_t stride) {
    tensor->shape[axis] = extent;
    tensor->strides[axis] = extent > 1 ? stride : 0;
}

/* The groups are the leading factor of the axis `grouped`. */
static tn_convolution_tensor read_tensor(const tn_call *call, int32_t operand, const char *name,
                                         int64_t groups, int grouped) {
    tn_convolution_tensor tensor = {.operand = operand};
    const tn_view *view = tn_convolution_view(call, &tensor);
    const int64_t *axes = tn_call_ints(call, name, NULL);
    tensor.dtype = view->dtype;
    set_axis(&tensor, TN_AXIS_OUTER, view->shape[axes[BATCH]], view->strides[axes[BATCH]]);
    set_axis(&tensor, TN_AXIS_CHANNEL, view->shape[axes[FEATURE]], view->strides[axes[FEATURE]]);
    const int64_t each = tensor.shape[grouped] / groups;
    set_axis(&tensor, TN_AXIS_GROUP, groups, each * tensor.strides[grouped]);
    set_axis(&tensor, grouped, each, tensor.strides[grouped]);
    for (int axis = TN_AXIS_SPATIAL; axis < TN_CONVOLUTION_AXES; axis++) {
        const int32_t listed = view->rank - TN_CONVOLUTION_AXES + axis;
        const bool exists = listed >= FIRST_SPATIAL;
        set_axis(&tensor, axis, exists ? view->shape[axes[listed]] : 1,
                 exists ? view->strides[axes[listed]] : 0);
    }
    return tensor;
}

static int64_t count_groups(const tn_call *call) {
    return entry(call, "batch_group_count", 0, 1) * entry(call, "feature_group_count", 0, 1);
}

tn_convolution_tensor tn_convolution_like_result(const tn_call *call, int32_t operand) {
    return read_tensor(call, operand, "output_dimensions", count_groups(call), TN_AXIS_CHANNEL);
}

static void reverse_axis(tn_convolution_tensor *tensor, int axis) {
    tensor->first += (tensor->shape[axis] - 1) * tensor->strides[axis];
    tensor->strides[axis] = -tensor->strides[axis];
}

static void find_high_edges(tn_convolution_problem *problem) {
    const tn_convolution_tensor *tensors = problem->tensors;
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        tn_convolution_window *window = &problem->windows[i];
        const int axis = TN_AXIS_SPATIAL + i;
        window->high = (tensors[TN_RESPONSE].shape[axis] - 1) * window->stride +
                       (tensors[TN_FILTER].shape[axis] - 1) * window->dilation - window->low -
                       (tensors[TN_IMAGE].shape[axis] - 1) * window->spread;
    }
}

bool tn_convolution_as_written(const tn_call *call, tn_convolution_problem *out_problem) {
    const int32_t spatial = call->operands[0]->rank - FIRST_SPATIAL;
    if (spatial > TN_CONVOLUTION_SPATIAL || tn_view_count(call->operands[0]) == 0 ||
        tn_view_count(call->operands[1]) == 0) {
        return false;
    }
    const int64_t batch_groups = entry(call, "batch_group_count", 0, 1);
    const int64_t groups = count_groups(call);
    tn_convolution_problem problem = {
        .written = TN_RESPONSE,
        .spatial = spatial,
        .tensors = {[TN_IMAGE] = read_tensor(call, 0, "input_dimensions", groups,
                                             batch_groups > 1 ? TN_AXIS_OUTER : TN_AXIS_CHANNEL),
                    [TN_FILTER] = read_tensor(call, 1, "kernel_dimensions", groups, TN_AXIS_OUTER),
                    [TN_RESPONSE] = tn_convolution_like_result(call, -1)},
        .tf32 = tn_call_int(call, "tf32") != 0,
    };
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        const int32_t listed = i + spatial - TN_CONVOLUTION_SPATIAL;
        const int axis = TN_AXIS_SPATIAL + i;
        const bool moves = problem.tensors[TN_RESPONSE].shape[axis] > 1;
        const bool has_taps = problem.tensors[TN_FILTER].shape[axis] > 1;
        const bool has_gaps = problem.tensors[TN_IMAGE].shape[axis] > 1;
        problem.windows[i] = (tn_convolution_window){
            .stride = moves ? entry(call, "window_strides", listed, 1) : 1,
            .dilation = has_taps ? entry(call, "rhs_dilation", listed, 1) : 1,
            .low = entry(call, "padding_low", listed, 0),
            .spread = has_gaps ? entry(call, "lhs_dilation", listed, 1) : 1,
        };
        if (entry(call, "window_reversal", listed, 0)) {
            reverse_axis(&problem.tensors[TN_FILTER], axis);
        }
    }
    find_high_edges(&problem);
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        const tn_convolution_window *window = &problem.windows[i];
        problem.has_zeros |= window->low > 0 || window->high > 0 || window->spread > 1;
    }
    *out_problem = problem;
    return true;
}

static void exchange_outer_and_channel(tn_convolution_tensor *tensor) {
    const tn_convolution_tensor old = *tensor;
    set_axis(tensor, TN_AXIS_OUTER, old.shape[TN_AXIS_CHANNEL], old.strides[TN_AXIS_CHANNEL]);
    set_axis(tensor, TN_AXIS_CHANNEL, old.shape[TN_AXIS_OUTER], old.strides[TN_AXIS_OUTER]);
}

static void exchange_parts(tn_convolution_problem *problem, tn_convolution_part a,
                           tn_convolution_part b) {
    const tn_convolution_tensor first = problem->tensors[a];
    problem->tensors[a] = problem->tensors[b];
    problem->tensors[b] = first;
    problem->written = problem->written == a ? b : problem->written == b ? a : problem->written;
}

/* The filter and the response play the same part in the sum, so they can trade places. */
static void exchange_filter_and_response(tn_convolution_problem *problem) {
    exchange_parts(problem, TN_FILTER, TN_RESPONSE);
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        exchange_outer_and_channel(&problem->tensors[part]);
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        tn_convolution_window *window = &problem->windows[i];
        const int64_t stride = window->stride;
        window->stride = window->dilation;
        window->dilation = stride;
    }
}

/* With a stride of 1, a spread image is the response of a convolution whose stride is the spread,
 * and whose taps run the other way. */
static bool exchange_image_and_response(tn_convolution_problem *problem) {
    tn_convolution_tensor *filter = &problem->tensors[TN_FILTER];
    exchange_parts(problem, TN_IMAGE, TN_RESPONSE);
    exchange_outer_and_channel(filter);
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        tn_convolution_window *window = &problem->windows[i];
        if (window->stride != 1) {
            return false;
        }
        reverse_axis(filter, TN_AXIS_SPATIAL + i);
        window->low = (filter->shape[TN_AXIS_SPATIAL + i] - 1) * window->dilation - window->low;
        window->stride = window->spread;
        window->spread = 1;
    }
    find_high_edges(problem);
    return true;
}

bool tn_convolution_transpose(tn_convolution_problem *problem) {
    return problem->written == TN_RESPONSE && exchange_image_and_response(problem);
}

/* A weight gradient has batch groups in place of feature groups. Without groups, its kernel is the
 * larger picture, and it sums over the axis that is the batch in memory. */
static bool is_weight_gradient(const tn_call *call, const tn_convolution_problem *written) {
    const tn_convolution_tensor *image = &written->tensors[TN_IMAGE];
    if (image->shape[TN_AXIS_GROUP] > 1) {
        return entry(call, "batch_group_count", 0, 1) > 1;
    }
    const int64_t *axes = tn_call_ints(call, "input_dimensions", NULL);
    const int64_t summed = llabs(image->strides[TN_AXIS_CHANNEL]);
    const int64_t kept = llabs(image->strides[TN_AXIS_OUTER]);
    const bool sums_batch = summed > 0 && kept > 0 ? summed > kept : axes[FEATURE] < axes[BATCH];
    return sums_batch && 4 * tn_convolution_points(&written->tensors[TN_FILTER]) >=
                             tn_convolution_points(&written->tensors[TN_RESPONSE]);
}

bool tn_convolution_with_zeros(const tn_call *call, tn_convolution_problem *out_problem) {
    if (!tn_convolution_as_written(call, out_problem)) {
        return false;
    }
    if (is_weight_gradient(call, out_problem)) {
        exchange_filter_and_response(out_problem);
    }
    return true;
}

bool tn_convolution_parse(const tn_call *call, tn_convolution_problem *out_problem) {
    if (!tn_convolution_with_zeros(call, out_problem)) {
        return false;
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        if (out_problem->windows[i].spread > 1) {
            return exchange_image_and_response(out_problem);
        }
    }
    return true;
}
