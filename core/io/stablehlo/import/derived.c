/* StableHLO's ops that are recorded as a few others. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/composite.h"
#include "core/ops/table.h"

#include <tenon/autodiff.h>

static bool takes_one_float(const hlo_step *step) {
    return tn_hlo_arity(step, 1, 1, 0) && (tn_dtype_is_float(step->operands[0]->type.dtype) ||
                                           tn_hlo_refuse(step, "takes a float tensor"));
}

static void record_real(hlo_step *step) {
    if (takes_one_float(step)) {
        step->results[0] = step->operands[0];
    }
}

static void record_imag(hlo_step *step) {
    if (takes_one_float(step)) {
        step->results[0] = tn_zeros_like(step->operands[0]);
    }
}

/* An axis of operand 0 that the text must give. */
static bool read_axis(const hlo_step *step, const char *name, int64_t *out_axis) {
    *out_axis = -1;
    return tn_hlo_read_int(step, name, out_axis) &&
           ((*out_axis >= 0 && *out_axis < step->operands[0]->type.rank) ||
            tn_hlo_refuse(step, "the attribute %s is missing or out of range", name));
}

static void record_dimension_size(hlo_step *step) {
    int64_t axis;
    if (tn_hlo_arity(step, 1, 1, 0) && read_axis(step, "dimension", &axis)) {
        step->results[0] =
            tn_extent_value(step->graph, TN_I32, step->operands[0]->type.shape[axis]);
    }
}

static void record_dot(hlo_step *step) {
    if (tn_hlo_arity(step, 2, 1, 0)) {
        const int64_t axes[] = {step->operands[0]->type.rank - 1, 0};
        tn_hlo_set(step, TN_INTS("lhs_contracting_dimensions", &axes[0], 1));
        tn_hlo_set(step, TN_INTS("rhs_contracting_dimensions", &axes[1], 1));
        tn_hlo_emit_product(step, tn_op_find(TN_OP_DOT_GENERAL));
    }
}

static void record_leading_broadcast(hlo_step *step) {
    tn_attr sizes;
    if (tn_hlo_arity(step, 1, 1, 0) && tn_hlo_read_ints(step, "broadcast_sizes", &sizes)) {
        tn_dims shape = tn_dims_from(sizes.ints, sizes.count);
        tn_dims_extend(&shape, tn_value_dims(step->operands[0]));
        step->results[0] = tn_broadcast_to(step->operands[0], TN_DIMS(shape));
    }
}

/* The bits lie along the last axis, lowest first. */
void tn_hlo_bitcast_bits(hlo_step *step, tn_dtype from, tn_dtype to) {
    static const tn_dtype words[] = {[1] = TN_I8, [2] = TN_I16, [4] = TN_I32, [8] = TN_I64};
    tn_value x = step->operands[0];
    size_t bytes = tn_dtype_size(from == TN_BOOL ? to : from);
    int64_t width = 8 * (int64_t)bytes;
    if (from == to) {
        step->results[0] = x;
        return;
    }
    tn_value places = tn_iota(step->graph, words[bytes], &width, 1, 0);
    if (to == TN_BOOL) {
        tn_value word = tn_unsqueeze(tn_bitcast(x, words[bytes]), -1);
        tn_value bit = tn_and(tn_shift_right_logical(word, places), tn_ones_like(places));
        step->results[0] = tn_convert(bit, TN_BOOL);
    } else if (x->type.rank > 0 && x->type.shape[x->type.rank - 1] == width) {
        tn_value bits = tn_shift_left(tn_convert(x, words[bytes]), places);
        step->results[0] = tn_bitcast(tn_sum(bits, TN_AXES(-1), false), to);
    } else {
        tn_hlo_refuse(step, "the last extent must be %d", (int)width);
    }
}

/* ---- Batch normalisation ---- */

typedef struct batch_norm {
    tn_value x;
    int64_t feature_axis;
    tn_dims other_axes;
    double epsilon;
} batch_norm;

static bool begin_batch_norm(const hlo_step *step, size_t operands, size_t results,
                             batch_norm *out_norm) {
    if (!tn_hlo_arity(step, operands, results, 0) ||
        !read_axis(step, "feature_index", &out_norm->feature_axis)) {
        return false;
    }
    out_norm->x = step->operands[0];
    out_norm->other_axes =
        tn_dims_others(tn_dims_from(&out_norm->feature_axis, 1), out_norm->x->type.rank);
    out_norm->epsilon = 0;
    return tn_hlo_read_real(step, "epsilon", &out_norm->epsilon);
}

static tn_value spread(const batch_norm *norm, tn_value per_feature) {
    return tn_broadcast_in_dim(per_feature, norm->x->type.shape, (size_t)norm->x->type.rank,
                               &norm->feature_axis, 1);
}

static tn_value feature_sum(const batch_norm *norm, tn_value x) {
    return tn_reduce_named(x, TN_COMBINE_SUM, norm->other_axes);
}

static tn_value feature_mean(const batch_norm *norm, tn_value x) {
    return norm->other_axes.count ? tn_mean(x, TN_DIMS(norm->other_axes), false) : x;
}

static tn_value deviation(const batch_norm *norm, tn_value variance) {
    return spread(norm, tn_sqrt(tn_add_scalar(variance, norm->epsilon)));
}

static tn_value standardise(const batch_norm *norm, tn_value mean, tn_value variance) {
    return tn_div(tn_sub(norm->x, spread(norm, mean)), deviation(norm, variance));
}

static tn_value scale_and_shift(const hlo_step *step, const batch_norm *norm, tn_value x) {
    return tn_add(tn_mul(spread(norm, step->operands[1]), x), spread(norm, step->operands[2]));
}

/* (x, scale, offset, mean, variance) -> y */
static void record_batch_norm_inference(hlo_step *step) {
    batch_norm norm;
    if (begin_batch_norm(step, 5, 1, &norm)) {
        step->results[0] =
            scale_and_shift(step, &norm, standardise(&norm, step->operands[3], step->operands[4]));
    }
}

/* The point of each feature's range that is nearest to 0. Measured from there, the mean rounds at
 * the size of the spread, and a flat feature is all zeros. */
static tn_value feature_origin(const batch_norm *norm) {
    tn_value fixed = tn_stop_gradient(norm->x);
    tn_value least = tn_reduce_named(fixed, TN_COMBINE_MIN, norm->other_axes);
    tn_value most = tn_reduce_named(fixed, TN_COMBINE_MAX, norm->other_axes);
    return tn_clamp(tn_zeros_like(least), least, most);
}

/* (x, scale, offset) -> y, mean, variance */
static void record_batch_norm_training(hlo_step *step) {
    batch_norm norm;
    if (!begin_batch_norm(step, 3, 3, &norm)) {
        return;
    }
    tn_dtype dtype = norm.x->type.dtype;
    tn_value origin = tn_widen(feature_origin(&norm));
    norm.x = tn_sub(tn_widen(norm.x), spread(&norm, origin));
    tn_value offset = feature_mean(&norm, norm.x);
    tn_value variance = feature_mean(&norm, tn_square(tn_sub(norm.x, spread(&norm, offset))));
    step->results[0] =
        scale_and_shift(step, &norm, tn_convert(standardise(&norm, offset, variance), dtype));
    step->results[1] = tn_convert(tn_add(origin, offset), dtype);
    step->results[2] = tn_convert(variance, dtype);
}

/* (x, scale, mean, variance, the gradient of y) -> the gradients of x, scale and offset */
static void record_batch_norm_grad(hlo_step *step) {
    batch_norm norm;
    if (!begin_batch_norm(step, 5, 3, &norm)) {
        return;
    }
    tn_value gradient = step->operands[4];
    tn_value standard = standardise(&norm, step->operands[2], step->operands[3]);
    tn_value weighted = tn_mul(gradient, standard);
    tn_value centred = tn_sub(gradient, spread(&norm, feature_mean(&norm, gradient)));
    tn_value along = tn_mul(standard, spread(&norm, feature_mean(&norm, weighted)));
    tn_value gain = tn_div(spread(&norm, step->operands[1]), deviation(&norm, step->operands[3]));
    step->results[0] = tn_mul(gain, tn_sub(centred, along));
    step->results[1] = feature_sum(&norm, weighted);
    step->results[2] = feature_sum(&norm, gradient);
}

const hlo_recording tn_hlo_derived_ops[] = {
    {"stablehlo.batch_norm_grad", record_batch_norm_grad},
    {"stablehlo.batch_norm_inference", record_batch_norm_inference},
    {"stablehlo.batch_norm_training", record_batch_norm_training},
    {"stablehlo.broadcast", record_leading_broadcast},
    {"stablehlo.dot", record_dot},
    {"stablehlo.get_dimension_size", record_dimension_size},
    {"stablehlo.imag", record_imag},
    {"stablehlo.real", record_real},
    {0},
};
