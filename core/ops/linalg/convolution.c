/* Convolution: its shape rule, and its gradients, which are convolutions. */
#include "core/ops/linalg/convolution.h"

#include "core/ops/indexing/row_numbers.h"
#include "core/ops/table.h"

#include <inttypes.h>

static int64_t group_count(const tn_node *node, const char *name) {
    return tn_attr_find(node->attrs, node->attr_count, name) ? tn_node_int(node, name) : 1;
}

tn_convolution_form tn_convolution_read(const tn_node *node) {
    int32_t spatial = node->operands[0]->type.rank - TN_SPATIAL;
    tn_convolution_form form = {
        .window = {.strides = tn_node_dims_or(node, "window_strides", spatial, 1),
                   .low = tn_node_dims_or(node, "padding_low", spatial, 0),
                   .high = tn_node_dims_or(node, "padding_high", spatial, 0),
                   .base_dilations = tn_node_dims_or(node, "lhs_dilation", spatial, 1),
                   .dilations = tn_node_dims_or(node, "rhs_dilation", spatial, 1)},
        .reversal = tn_node_dims_or(node, "window_reversal", spatial, 0),
        .input_axes = tn_node_dims(node, "input_dimensions"),
        .kernel_axes = tn_node_dims(node, "kernel_dimensions"),
        .output_axes = tn_node_dims(node, "output_dimensions"),
        .feature_groups = group_count(node, "feature_group_count"),
        .batch_groups = group_count(node, "batch_group_count"),
        .tf32 = tn_node_int(node, "tf32") != 0,
        .dtype = (tn_dtype)tn_node_int(node, "dtype"),
    };
    form.window.sizes =
        tn_dims_extents(node->operands[1]->type, tn_spatial_axes(&form.kernel_axes));
    return form;
}

tn_value tn_convolution_emit(tn_value x, tn_value kernel, const tn_convolution_form *form) {
    int32_t rank = form->input_axes.count;
    int32_t spatial = rank - TN_SPATIAL;
    const tn_geometry *window = &form->window;
    const tn_attr attrs[] = {
        TN_INTS("window_strides", window->strides.at, spatial),
        TN_INTS("padding_low", window->low.at, spatial),
        TN_INTS("padding_high", window->high.at, spatial),
        TN_INTS("lhs_dilation", window->base_dilations.at, spatial),
        TN_INTS("rhs_dilation", window->dilations.at, spatial),
        TN_INTS("window_reversal", form->reversal.at, spatial),
        TN_INTS("input_dimensions", form->input_axes.at, rank),
        TN_INTS("kernel_dimensions", form->kernel_axes.at, rank),
        TN_INTS("output_dimensions", form->output_axes.at, rank),
        TN_INT("feature_group_count", form->feature_groups),
        TN_INT("batch_group_count", form->batch_groups),
        TN_INT("tf32", form->tf32),
        TN_INT("dtype", form->dtype),
    };
    return tn_emit(tn_value_graph(x), TN_OP_CONVOLUTION, TN_VALUES(x, kernel), attrs,
                   TN_COUNT_OF(attrs) - !form->dtype);
}

/* ---- The shape rule ---- */

static bool rule_lists(const tn_node *node, int32_t rank) {
    static const char *const orders[] = {"input_dimensions", "kernel_dimensions",
                                         "output_dimensions"};
    for (size_t i = 0; i < TN_COUNT_OF(orders); i++) {
        if (!tn_rule_length(node, orders[i], rank) || !tn_rule_axes(node, orders[i], rank)) {
            return false;
        }
    }
    int32_t spatial = rank - TN_SPATIAL;
    return tn_rule_window_list(node, "window_strides", spatial, true) &&
           tn_rule_window_list(node, "padding_low", spatial, false) &&
           tn_rule_window_list(node, "padding_high", spatial, false) &&
           tn_rule_window_list(node, "lhs_dilation", spatial, true) &&
           tn_rule_window_list(node, "rhs_dilation", spatial, true) &&
           tn_rule_window_list(node, "window_reversal", spatial, false);
}

static bool rule_divides(const tn_node *node, int64_t groups, int64_t extent, const char *what) {
    if (tn_extent_is_known(extent) && extent % groups != 0) {
        return tn_rule_fail(node, "%" PRId64 " groups do not divide the %s", groups, what);
    }
    return true;
}

static bool rule_groups(const tn_node *node, const tn_convolution_form *form, const tn_dims *input,
                        const tn_dims *kernel) {
    tn_graph *graph = tn_node_graph(node);
    if (form->feature_groups < 1 || form->batch_groups < 1) {
        return tn_rule_fail(node, "the group counts must be positive");
    }
    if (form->feature_groups > 1 && form->batch_groups > 1) {
        return tn_rule_fail(node, "features and batches cannot both be grouped");
    }
    if (!rule_divides(node, form->batch_groups, input->at[TN_BATCH], "batch") ||
        !rule_divides(node, form->feature_groups, input->at[TN_FEATURE], "input features") ||
        !rule_divides(node, form->feature_groups * form->batch_groups,
                      kernel->at[TN_OUTPUT_FEATURE], "output features")) {
        return false;
    }
    int64_t per_group = tn_extent_div(graph, input->at[TN_FEATURE], form->feature_groups);
    if (!tn_extent_matches(graph, per_group, kernel->at[TN_INPUT_FEATURE])) {
        return tn_rule_fail(node, "the kernel must have the input's features per group");
    }
    return true;
}

static bool infer_convolution(tn_node *node) {
    tn_graph *graph = tn_node_graph(node);
    tn_type x = node->operands[0]->type;
    tn_type weights = node->operands[1]->type;
    tn_dtype dtype = (tn_dtype)tn_node_int(node, "dtype");
    if (x.rank < TN_SPATIAL || x.rank != weights.rank) {
        return tn_rule_fail(node, "the input and the kernel must have one rank, of at least 2");
    }
    if (!dtype && x.dtype != weights.dtype) {
        return tn_rule_fail(node, "the input and the kernel differ in element type");
    }
    if (!rule_lists(node, x.rank)) {
        return false;
    }
    tn_convolution_form form = tn_convolution_read(node);
    tn_dims input = tn_dims_extents(x, form.input_axes);
    tn_dims kernel = tn_dims_extents(weights, form.kernel_axes);
    if (!rule_groups(node, &form, &input, &kernel)) {
        return false;
    }
    tn_dims output = {2,
                      {tn_extent_div(graph, input.at[TN_BATCH], form.batch_groups),
                       kernel.at[TN_OUTPUT_FEATURE]}};
    tn_dims_extend(&output, tn_geometry_counts(graph, &form.window, input.at + TN_SPATIAL));
    tn_dims shape = tn_dims_extents(tn_dims_type(0, &output), tn_dims_inverse(form.output_axes));
    return tn_rule_result(node, tn_dims_type(dtype ? dtype : x.dtype, &shape));
}

static bool has_no_terms(const tn_node *node) {
    return tn_type_is_empty(node->operands[1]->type) || tn_type_is_empty(node->results[0].type);
}

static double convolution_flops(const tn_node *node) {
    tn_type kernel = node->operands[1]->type;
    if (has_no_terms(node)) {
        return 0;
    }
    int64_t features = kernel.shape[tn_node_dims(node, "kernel_dimensions").at[TN_OUTPUT_FEATURE]];
    double terms = (double)tn_type_count(kernel) / (double)features;
    /* The zeros of a dilated input do not count. */
    tn_dims dilations = tn_node_dims_or(node, "lhs_dilation", kernel.rank - TN_SPATIAL, 1);
    for (int32_t i = 0; i < dilations.count; i++) {
        terms /= (double)dilations.at[i];
    }
    return 2 * terms * (double)tn_type_count(node->results[0].type);
}

tn_value tn_forward_kernel(tn_value kernel, const tn_convolution_form *form) {
    tn_dims axes = {0};
    for (int32_t i = 0; i < form->reversal.count; i++) {
        if (form->reversal.at[i]) {
            tn_dims_push(&axes, form->kernel_axes.at[TN_SPATIAL + i]);
        }
    }
    return axes.count > 0 ? tn_reverse(kernel, TN_DIMS(axes)) : kernel;
}

static void decompose_convolution(const tn_node *node, tn_value *out_results) {
    tn_type result = node->results[0].type;
    if (!tn_shape_is_known(node->operands[0]->type) ||
        !tn_shape_is_known(node->operands[1]->type) || !tn_shape_is_known(result)) {
        return;
    }
    if (has_no_terms(node)) {
        out_results[0] = tn_emit_full(tn_node_graph(node), result, 0);
        return;
    }
    tn_value phased = tn_convolve_phases(node);
    out_results[0] = phased ? phased : tn_convolve_patches(node);
}

/* ---- Transposes ---- */

static tn_dims first_two_swapped(tn_dims axes) {
    int64_t first = axes.at[0];
    axes.at[0] = axes.at[1];
    axes.at[1] = first;
    return axes;
}

/* Takes the leading factor `groups` off axis `from` and makes it the leading factor of axis `to`.
 */
static tn_value move_groups(tn_value x, int64_t groups, int64_t from, int64_t to) {
    tn_graph *graph = tn_value_graph(x);
    if (groups == 1 || tn_graph_failed(graph)) {
        return x;
    }
    tn_dims order = {2, {from, to}};
    tn_dims_extend(&order, tn_dims_others(order, x->type.rank));
    tn_dims shape = tn_dims_extents(x->type, order);
    int64_t rest = tn_extent_product(graph, shape.at + 2, (size_t)shape.count - 2);
    shape.at[0] = tn_extent_div(graph, shape.at[0], groups);
    x = tn_reshape(tn_transpose(x, TN_DIMS(order)),
                   TN_SHAPE(groups, shape.at[0], shape.at[1], rest));
    shape.at[1] = tn_extent_mul(graph, shape.at[1], groups);
    tn_dims back = tn_dims_inverse(order);
    return tn_transpose(tn_reshape(tn_swap_axes(x, 0, 1), TN_DIMS(shape)), TN_DIMS(back));
}

static tn_value input_cotangent(const tn_node *node, tn_value cotangent) {
    tn_convolution_form form = tn_convolution_read(node);
    tn_dims extents = tn_dims_extents(node->operands[0]->type, tn_spatial_axes(&form.input_axes));
    tn_convolution_form back = {
        .window = tn_geometry_transposed(tn_node_graph(node), &form.window, extents.at),
        .input_axes = form.output_axes,
        .kernel_axes = first_two_swapped(form.kernel_axes),
        .output_axes = form.input_axes,
        .feature_groups = form.feature_groups * form.batch_groups,
        .batch_groups = 1,
        .tf32 = form.tf32,
    };
    for (int32_t i = 0; i < form.reversal.count; i++) {
        tn_dims_push(&back.reversal, !form.reversal.at[i]);
    }
    tn_value kernel =
        move_groups(tn_convert(node->operands[1], cotangent->type.dtype), back.feature_groups,
                    form.kernel_axes.at[TN_OUTPUT_FEATURE], form.kernel_axes.at[TN_INPUT_FEATURE]);
    return move_groups(tn_convolution_emit(cotangent, kernel, &back), form.batch_groups,
                       form.input_axes.at[TN_FEATURE], form.input_axes.at[TN_BATCH]);
}

static tn_value kernel_cotangent(const tn_node *node, tn_value cotangent) {
    tn_graph *graph = tn_node_graph(node);
    tn_convolution_form form = tn_convolution_read(node);
    tn_dims extents = tn_dims_extents(node->operands[0]->type, tn_spatial_axes(&form.input_axes));
    tn_convolution_form back = {
        .window = form.window,
        .reversal = tn_dims_or(NULL, extents.count, 0),
        .input_axes = first_two_swapped(form.input_axes),
        .kernel_axes = first_two_swapped(form.output_axes),
        .output_axes = first_two_swapped(form.kernel_axes),
        .feature_groups = form.batch_groups,
        .batch_groups = form.feature_groups,
        .tf32 = form.tf32,
    };
    back.window.strides = form.window.dilations;
    back.window.dilations = form.window.strides;
    /* Pads to the end of the last window exactly. */
    tn_geometry transposed = tn_geometry_transposed(graph, &form.window, extents.at);
    for (int32_t i = 0; i < extents.count; i++) {
        int64_t surplus = tn_extent_sub(graph, transposed.high.at[i], form.window.low.at[i]);
        back.window.high.at[i] = tn_extent_sub(graph, transposed.low.at[i], surplus);
    }
    tn_value x = tn_convert(node->operands[0], cotangent->type.dtype);
    return tn_forward_kernel(tn_convolution_emit(x, cotangent, &back), &form);
}

static void transpose_convolution(const tn_node *node, const bool *linear,
                                  const tn_value *cotangents, tn_value *out_cotangents) {
    if (linear[0] && linear[1]) {
        tn_rule_fail(node, "it is not linear in both operands at once");
        return;
    }
    if (has_no_terms(node) || tn_type_is_empty(node->operands[0]->type)) {
        return;
    }
    size_t which = linear[0] ? 0 : 1;
    tn_type type = node->operands[which]->type;
    tn_value cotangent =
        linear[0] ? input_cotangent(node, cotangents[0]) : kernel_cotangent(node, cotangents[0]);
    out_cotangents[which] =
        tn_convert(tn_reshape(cotangent, type.shape, (size_t)type.rank), type.dtype);
}

/* ---- Samples ---- */

/* An operand whose listed axes have these extents. */
static tn_value sample_in_order(tn_sampler *sampler, tn_dims extents, const tn_dims *axes) {
    tn_dims shape = tn_dims_extents(tn_dims_type(0, &extents), tn_dims_inverse(*axes));
    return sampler->operand(sampler, tn_dims_type(sampler->dtype, &shape),
                            tn_combiner_domain(TN_COMBINE_SUM, sampler->dtype));
}

static tn_node *sample_convolution(tn_sampler *sampler, const tn_op_def *def) {
    (void)def;
    tn_type image = tn_sample_type(sampler, 0, 2, 1);
    int32_t rank = image.rank + TN_SPATIAL;
    tn_convolution_form form = {
        .window = tn_sample_geometry(sampler, image, true), .feature_groups = 1, .batch_groups = 1};
    tn_dims *orders[] = {&form.input_axes, &form.kernel_axes, &form.output_axes};
    for (size_t i = 0; i < TN_COUNT_OF(orders); i++) {
        orders[i]->count = rank;
        tn_sample_permutation(sampler, rank, orders[i]->at);
    }
    for (int32_t i = 0; i < image.rank; i++) {
        tn_dims_push(&form.reversal, sampler->integer(sampler, 0, 1));
    }
    int64_t groups = sampler->integer(sampler, 1, 3);
    *(sampler->integer(sampler, 0, 1) ? &form.feature_groups : &form.batch_groups) = groups;
    int64_t batch = sampler->integer(sampler, 1, 2) * form.batch_groups;
    int64_t features = sampler->integer(sampler, 1, 3);
    tn_dims input = {2, {batch, features * form.feature_groups}};
    tn_dims kernel = {2, {sampler->integer(sampler, 1, 3) * groups, features}};
    tn_dims_extend(&input, tn_dims_from(image.shape, (size_t)image.rank));
    tn_dims_extend(&kernel, form.window.sizes);
    tn_value x = sample_in_order(sampler, input, &form.input_axes);
    tn_value result =
        tn_convolution_emit(x, sample_in_order(sampler, kernel, &form.kernel_axes), &form);
    return tn_graph_failed(sampler->graph) ? NULL : result->node;
}

static const tn_op_def defs[] = {
    {
        .number = TN_OP_CONVOLUTION,
        .name = "stablehlo.convolution",
        .summary = "Correlates an input with a kernel, with strides, dilations and groups.",
        .min_operands = 2,
        .attrs = TN_ATTR_DEFS(
            {"window_strides", TN_ATTR_INTS, true}, {"padding_low", TN_ATTR_INTS, true},
            {"padding_high", TN_ATTR_INTS, true}, {"lhs_dilation", TN_ATTR_INTS, true},
            {"rhs_dilation", TN_ATTR_INTS, true}, {"window_reversal", TN_ATTR_INTS, true},
            {"input_dimensions", TN_ATTR_INTS, false}, {"kernel_dimensions", TN_ATTR_INTS, false},
            {"output_dimensions", TN_ATTR_INTS, false}, {"feature_group_count", TN_ATTR_INT, true},
            {"batch_group_count", TN_ATTR_INT, true}, {"dtype", TN_ATTR_INT, true},
            {"tf32", TN_ATTR_INT, true}),
        .accuracy = {.kind = TN_AS_SUM},
        .infer = infer_convolution,
        .linearize = tn_linearize_multilinear,
        .transpose = transpose_convolution,
        .decompose = decompose_convolution,
        .flops = convolution_flops,
        .sample = sample_convolution,
    },
};

const tn_op_family tn_convolution_ops = {"Convolution", defs, TN_COUNT_OF(defs)};

static tn_dims given_axes(const int64_t *axes, int32_t rank) {
    tn_dims dims = tn_dims_range(0, rank);
    for (int32_t i = 0; axes && i < rank; i++) {
        dims.at[i] = axes[i] < 0 && axes[i] >= -rank ? axes[i] + rank : axes[i];
    }
    return dims;
}

tn_value tn_convolution(tn_value x, tn_value kernel, const tn_convolution_options *options) {
    tn_value poison;
    if (!tn_values_usable("convolution", TN_VALUES(x, kernel), &poison)) {
        return poison;
    }
    int32_t rank = x->type.rank;
    if (rank < TN_SPATIAL) {
        return tn_graph_refuse(tn_value_graph(x), "convolution", TN_VALUES(x, kernel),
                               "the input needs a batch axis and a feature axis");
    }
    tn_convolution_options given;
    tn_graph_fail_with(tn_value_graph(x), TN_READ_OPTIONS(tn_convolution_options, &given, options));
    int32_t spatial = rank - TN_SPATIAL;
    tn_convolution_form form = {
        .window = {.strides = tn_dims_or(given.strides, spatial, 1),
                   .low = tn_dims_or(given.padding_low, spatial, 0),
                   .high = tn_dims_or(given.padding_high, spatial, 0),
                   .base_dilations = tn_dims_or(given.input_dilations, spatial, 1),
                   .dilations = tn_dims_or(given.kernel_dilations, spatial, 1)},
        .reversal = tn_dims_or(given.reversed, spatial, 0),
        .input_axes = given_axes(given.input_axes, rank),
        .kernel_axes = given_axes(given.kernel_axes, rank),
        .output_axes = given_axes(given.output_axes, rank),
        .feature_groups = given.feature_groups ? given.feature_groups : 1,
        .batch_groups = given.batch_groups ? given.batch_groups : 1,
        .tf32 = given.tf32,
    };
    return tn_convolution_emit(x, kernel, &form);
}
