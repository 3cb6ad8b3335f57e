/* Layers with a parameter for each channel: batch norm, group norm and convolution with a bias. */
#include "core/ops/composite.h"
#include "core/ops/elementwise/elementwise.h"

#include <math.h>
#include <tenon/autodiff.h>
#include <tenon/nn.h>

/* A vector along `axis` of a tensor of `rank` axes, with extent 1 on the later ones. */
static tn_value along(tn_value vector, int64_t axis, int32_t rank) {
    for (int64_t later = axis + 1; later < rank; later++) {
        vector = tn_unsqueeze(vector, -1);
    }
    return vector;
}

/* Whether `vector` is NULL, or has an element for each channel of `x`. If not, the graph fails. */
static bool fits_channels(const char *layer, const char *role, tn_value vector, tn_value x,
                          int64_t axis) {
    tn_value poison;
    if (!vector) {
        return true;
    }
    if (!tn_values_usable(layer, TN_VALUES(x, vector), &poison)) {
        return false;
    }
    tn_graph *graph = tn_value_graph(x);
    const tn_dtype dtype = x->type.dtype;
    if (tn_shape_matches(graph, vector->type, (tn_type){dtype, 1, &x->type.shape[axis]}) &&
        (vector->type.dtype == dtype || vector->type.dtype == tn_dtype_wide(dtype))) {
        return true;
    }
    tn_graph_refuse(graph, layer, TN_VALUES(x, vector),
                    "the %s must be a vector of %s%s with an element per channel", role,
                    tn_dtype_name(dtype), tn_dtype_is_half(dtype) ? " or f32" : "");
    return false;
}

/* ---- Statistics ---- */

/* In the wide type. The last two keep the reduced axes, with extent 1. */
typedef struct statistics {
    tn_value normal;
    tn_value mean;
    tn_value variance; /* biased */
} statistics;

/* The elements that share their statistics: those along `axes`, and with `groups` also those of
 * each group of the last axis. */
typedef struct sample {
    tn_dims axes;
    int64_t groups;
} sample;

typedef tn_value reducer(tn_value x, const int64_t *axes, size_t count, bool keepdim);

/* A group's result is repeated for its channels, so that passes over `x` keep its rows whole. */
static tn_value reduce(reducer *function, tn_value x, const sample *over) {
    x = function(x, TN_DIMS(over->axes), true);
    if (!over->groups || tn_graph_failed(tn_value_graph(x))) {
        return x;
    }
    const int64_t shape[] = {x->type.shape[0], over->groups, tn_value_extent(x, -1) / over->groups};
    tn_value each = function(tn_reshape(x, shape, 3), TN_AXES(2), true);
    return tn_reshape(tn_broadcast_to(each, shape, 3), x->type.shape, (size_t)x->type.rank);
}

/* Two passes. The first finds a rough mean, and whether the squares need scaling down to stay
 * finite. The second measures from there, so nothing cancels, and equal elements give exactly 0. */
static statistics measure(tn_value x, const sample *over, double epsilon) {
    const bool is_f64 = x->type.dtype == TN_F64;
    const double widest = is_f64 ? 0x1p480 : 0x1p48;
    const double shrink = is_f64 ? 0x1p-544 : 0x1p-80;
    x = tn_widen(x);
    tn_value fixed = tn_stop_gradient(x);
    tn_value least = reduce(tn_min, fixed, over);
    tn_value most = reduce(tn_max, fixed, over);
    tn_value rough = reduce(tn_mean, fixed, over);
    tn_value origin = tn_clamp(tn_mask(tn_is_finite(rough), rough), least, most);
    tn_value scale = tn_where(tn_compare_scalar(tn_sub(most, least), TN_GT, widest),
                              tn_number_like(x, shrink), tn_number_like(x, 1));

    tn_value distance = tn_sub(tn_mul(x, scale), tn_mul(origin, scale));
    tn_value offset = reduce(tn_mean, distance, over);
    tn_value squares = reduce(tn_mean, tn_mul(distance, distance), over);
    tn_value variance = tn_relu(tn_sub(squares, tn_mul(offset, offset)));
    tn_value factor = tn_rsqrt(tn_add(variance, tn_mul(tn_scale(scale, epsilon), scale)));
    return (statistics){
        .normal = tn_mul(tn_sub(distance, offset), factor),
        .mean = tn_add(origin, tn_div(offset, scale)),
        .variance = tn_div(tn_div(variance, scale), scale),
    };
}

/* ---- Norms ---- */

typedef struct norm {
    const char *name;
    tn_value x;
    int64_t axis;
    tn_value gain;
    tn_value bias;
    double epsilon;
} norm;

/* Resolves the axis too. */
static bool check_norm(norm *layer) {
    tn_value x = layer->x;
    tn_graph *graph = tn_value_graph(x);
    if (!tn_dtype_is_float(x->type.dtype) || x->type.rank < 2) {
        tn_graph_refuse(graph, layer->name, &x, 1, "it takes floats with a batch and channels");
        return false;
    }
    if (!isfinite(layer->epsilon) || layer->epsilon < 0) {
        tn_graph_refuse(graph, layer->name, &x, 1,
                        "epsilon is %g, but must be finite and not negative", layer->epsilon);
        return false;
    }
    return tn_resolve_axis(layer->name, x, x->type.rank, &layer->axis) &&
           fits_channels(layer->name, "gain", layer->gain, x, layer->axis) &&
           fits_channels(layer->name, "bias", layer->bias, x, layer->axis);
}

static tn_value per_channel(const norm *layer, tn_value vector) {
    return along(tn_widen(vector), layer->axis, layer->x->type.rank);
}

static tn_value scale_and_shift(const norm *layer, tn_value normal) {
    if (layer->gain) {
        normal = tn_mul(normal, per_channel(layer, layer->gain));
    }
    if (layer->bias) {
        normal = tn_add(normal, per_channel(layer, layer->bias));
    }
    return tn_convert(normal, layer->x->type.dtype);
}

tn_value tn_group_norm(tn_value x, int64_t axis, int64_t groups, tn_value gain, tn_value bias,
                       double epsilon) {
    norm layer = {"tn_group_norm", x, axis, gain, bias, epsilon};
    tn_value poison;
    if (!tn_values_usable(layer.name, &x, 1, &poison)) {
        return poison;
    }
    tn_graph *graph = tn_value_graph(x);
    if (!check_norm(&layer)) {
        return graph->poison;
    }
    const int64_t channels = x->type.shape[layer.axis];
    if (layer.axis == 0 || x->type.rank == TN_MAX_RANK) {
        return tn_graph_refuse(graph, layer.name, &x, 1,
                               "it takes fewer than %d axes, the first of them the batch",
                               TN_MAX_RANK);
    }
    if (!tn_extent_is_known(channels) || !tn_extent_is_known(groups) || groups < 1 ||
        channels % groups != 0) {
        return tn_graph_refuse(graph, layer.name, &x, 1,
                               "the groups must divide a known number of channels");
    }
    if (layer.axis > 1 && layer.axis == x->type.rank - 1) {
        const sample over = {tn_dims_range(1, layer.axis), groups};
        return scale_and_shift(&layer, measure(x, &over, epsilon).normal);
    }
    tn_dims grouped = tn_dims_from(x->type.shape, (size_t)layer.axis);
    tn_dims_extend(&grouped, tn_dims_from(TN_SHAPE(groups, channels / groups)));
    tn_dims_extend(&grouped, tn_dims_from(x->type.shape + layer.axis + 1,
                                          (size_t)(x->type.rank - layer.axis - 1)));
    const tn_dims within = tn_dims_others(tn_dims_from(TN_AXES(0, layer.axis)), grouped.count);
    tn_value normal =
        measure(tn_reshape(x, TN_DIMS(grouped)), &(sample){.axes = within}, epsilon).normal;
    return scale_and_shift(&layer, tn_reshape(normal, x->type.shape, (size_t)x->type.rank));
}

/* What the graph has assigned to a variable so far, else the value itself. */
static tn_value latest(tn_value value) {
    const tn_graph *graph = tn_value_graph(value);
    for (size_t i = 0; i < graph->assignments.count; i++) {
        if (graph->assignments.items[i].variable == value) {
            return graph->assignments.items[i].value;
        }
    }
    return value;
}

static tn_value blend(tn_value running, tn_value batch, double momentum) {
    if (momentum == 0) {
        return running;
    }
    batch = tn_reshape(batch, running->type.shape, 1);
    tn_value next = tn_add(tn_scale(tn_widen(running), 1 - momentum), tn_scale(batch, momentum));
    return tn_stop_gradient(tn_convert(next, running->type.dtype));
}

/* `count` is the extent of the elements in each channel. */
static void update_running(const tn_batch_norm_options *options, statistics batch, int64_t count,
                           tn_value *running) {
    tn_graph *graph = tn_value_graph(batch.mean);
    const double momentum = options->momentum == 0 ? 0.1 : fmax(options->momentum, 0);
    tn_value size = tn_extent_value(graph, batch.mean->type.dtype, count);
    tn_value unbiased = tn_mul(batch.variance, tn_div(size, tn_add_scalar(size, -1)));
    running[0] = blend(running[0], batch.mean, momentum);
    running[1] = blend(running[1], unbiased, momentum);
    if (!options->out_running) {
        tn_assign(options->running_mean, running[0]);
        tn_assign(options->running_variance, running[1]);
    }
}

static tn_value normalise_batch(const norm *layer, const tn_batch_norm_options *options,
                                tn_value *running) {
    static const char too_few[] = "training a batch norm needs more than one element per channel";
    tn_value x = layer->x;
    tn_graph *graph = tn_value_graph(x);
    const tn_dims others = tn_dims_others(tn_dims_from(&layer->axis, 1), x->type.rank);
    const statistics batch = measure(x, &(sample){.axes = others}, layer->epsilon);
    if (!options->training) {
        return batch.normal;
    }
    const tn_dims extents = tn_dims_extents(x->type, others);
    const int64_t count = tn_extent_product(graph, TN_DIMS(extents));
    if (!tn_extent_is_known(count)) {
        tn_assert(tn_compare_scalar(tn_extent_value(graph, TN_F32, count), TN_GT, 1), too_few);
    } else if (count < 2) {
        return tn_graph_refuse(graph, layer->name, &x, 1, too_few);
    }
    if (running[0]) {
        update_running(options, batch, count, running);
    }
    return batch.normal;
}

static bool check_running(const norm *layer, const tn_batch_norm_options *options) {
    tn_value x = layer->x;
    const char *problem = NULL;
    if (!options->running_mean != !options->running_variance) {
        problem = "it takes both running statistics or neither";
    } else if (options->out_running && !options->running_mean) {
        problem = "out_running needs running statistics";
    } else if (!(options->momentum <= 1)) {
        problem = "the momentum must be at most 1";
    }
    if (problem) {
        tn_graph_refuse(tn_value_graph(x), layer->name, &x, 1, "%s", problem);
        return false;
    }
    return fits_channels(layer->name, "running mean", options->running_mean, x, layer->axis) &&
           fits_channels(layer->name, "running variance", options->running_variance, x,
                         layer->axis);
}

/* `running` gets the statistics as they are after this layer. */
static tn_value record_batch_norm(norm *layer, const tn_batch_norm_options *options,
                                  tn_value *running) {
    if (!check_norm(layer) || !check_running(layer, options)) {
        return tn_value_graph(layer->x)->poison;
    }
    running[0] = options->running_mean;
    running[1] = options->running_variance;
    if (running[0] && options->training && !options->out_running) {
        running[0] = latest(running[0]);
        running[1] = latest(running[1]);
    }
    if (options->training || !running[0]) {
        return scale_and_shift(layer, normalise_batch(layer, options, running));
    }
    tn_value mean = per_channel(layer, tn_stop_gradient(running[0]));
    tn_value variance = per_channel(layer, tn_stop_gradient(running[1]));
    tn_value factor = tn_rsqrt(tn_add_scalar(variance, layer->epsilon));
    return scale_and_shift(layer, tn_mul(tn_sub(tn_widen(layer->x), mean), factor));
}

tn_value tn_batch_norm(tn_value x, int64_t axis, tn_value gain, tn_value bias,
                       const tn_batch_norm_options *options) {
    tn_batch_norm_options given;
    tn_graph *graph = tn_values_graph(&x, 1);
    tn_graph_fail_with(graph, TN_READ_OPTIONS(tn_batch_norm_options, &given, options));
    norm layer = {"tn_batch_norm", x, axis, gain, bias, given.epsilon == 0 ? 1e-5 : given.epsilon};
    tn_value running[2] = {0};
    tn_value result;
    if (tn_values_usable(layer.name, &x, 1, &result)) {
        result = record_batch_norm(&layer, &given, running);
    }
    for (size_t i = 0; given.out_running && i < 2; i++) {
        given.out_running[i] = tn_graph_failed(graph) ? result : running[i];
    }
    return result;
}

/* ---- Convolution ---- */

tn_value tn_convolution_with_bias(tn_value x, tn_value kernel, tn_value bias,
                                  const tn_convolution_options *options) {
    const char *name = "tn_convolution_with_bias";
    tn_value poison;
    if (!tn_values_usable(name, TN_VALUES(x, kernel), &poison)) {
        return poison;
    }
    tn_value y = tn_convolution(x, tn_round_parameter(kernel, x->type.dtype), options);
    tn_graph *graph = tn_value_graph(x);
    if (!bias || tn_graph_failed(graph)) {
        return y;
    }
    tn_convolution_options given;
    tn_options_copy(&given, sizeof given, options);
    int64_t axis = given.output_axes ? given.output_axes[1] : 1;
    if (!tn_resolve_axis(name, y, y->type.rank, &axis) ||
        !fits_channels(name, "bias", bias, y, axis)) {
        return graph->poison;
    }
    return tn_add(y, along(tn_round_parameter(bias, y->type.dtype), axis, y->type.rank));
}
