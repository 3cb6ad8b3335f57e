/* Plans the implicit product: the orders of lines and terms in which the operands come in vectors,
 * and how many parts it takes to fill the device. */
#include "backends/kit/convolution/kernels.h"
#include "backends/kit/schedule.h"

enum {
    THREADS = 256,
    LINES = 128,
    VECTOR_BYTES = 16,
    WORKGROUPS_PER_UNIT = 4,
    LEAST_STEPS_PER_PART = 8,
    COLUMNS_PER_FETCH = 32, /* cost as much as fetching the image once more */
};

static const char text[] = {
#include "backends/kit/convolution/tiled.cu.inc"
};
static const char plain_text[] = {
#include "backends/kit/convolution/engine.cu.inc"
};

static const tn_convolution_engine plain_engine = {
    .text = plain_text, .depth = 16, .least_columns = 16, .most_columns = 64, .run = 4};

/* The most neighbours along the axis that can be fetched as one. */
static int32_t width_along(const tn_call *call, const tn_convolution_tensor *tensor, int axis) {
    const tn_region region = tn_convolution_region(call, tensor);
    int32_t width = VECTOR_BYTES / (int32_t)tn_dtype_size(tensor->dtype);
    while (tensor->shape[axis] % width != 0 ||
           !tn_region_has_vectors(region, tensor->strides, TN_CONVOLUTION_AXES, axis, width)) {
        width /= 2;
    }
    return width;
}

/* Without vectors, neighbouring threads still take neighbouring elements. */
static void define_operands(tn_template *stages, const tn_call *call,
                            const tn_convolution_problem *problem) {
    const tn_convolution_tensor *image = &problem->tensors[TN_IMAGE];
    const tn_convolution_tensor *filter = &problem->tensors[TN_FILTER];
    const bool channels_inner = image->strides[TN_AXIS_CHANNEL] == 1;
    const bool batch_inner = !channels_inner && image->strides[TN_AXIS_OUTER] == 1;
    const bool has_more_taps = filter->shape[TN_CONVOLUTION_AXES - 1] >
                               problem->tensors[TN_RESPONSE].shape[TN_CONVOLUTION_AXES - 1];
    const int32_t image_width =
        width_along(call, image, channels_inner ? TN_AXIS_CHANNEL : TN_AXIS_OUTER);
    const bool features_inner = filter->strides[TN_AXIS_OUTER] == 1;
    const int32_t filter_width = features_inner   ? width_along(call, filter, TN_AXIS_OUTER)
                                 : channels_inner ? width_along(call, filter, TN_AXIS_CHANNEL)
                                                  : 1;
    tn_template_constant(stages, "CHANNELS_INNER", channels_inner);
    tn_template_constant(stages, "BATCH_INNER", batch_inner);
    tn_template_constant(stages, "IMAGE_ALONG_TERMS",
                         channels_inner || (!batch_inner && has_more_taps));
    tn_template_constant(stages, "FILTER_ALONG_TERMS", !features_inner);
    tn_template_constant(stages, "IMAGE_WIDTH", image_width);
    tn_template_constant(stages, "FILTER_WIDTH", filter_width);
    tn_template_vectors(stages, "image", tn_convolution_region(call, image), image_width, 1, true);
    tn_template_vectors(stages, "filter", tn_convolution_region(call, filter), filter_width, 1,
                        true);
}

static void define_target(tn_template *stages, const tn_call *call, tn_region region,
                          const tn_convolution_tensor *response, int32_t run) {
    const int axis = TN_AXIS_CHANNEL;
    int32_t width = tn_convolution_epilogue_width(call, axis, run);
    while (response->shape[axis] % width != 0 ||
           width * (int32_t)tn_dtype_size(region.dtype) > VECTOR_BYTES ||
           !tn_region_has_vectors(region, response->strides, TN_CONVOLUTION_AXES, axis, width)) {
        width /= 2;
    }
    tn_template_constant(stages, "TARGET_WIDTH", width);
    tn_template_vectors(stages, "target", region, width, 1, true);
    tn_convolution_define_epilogue(stages, call, axis, width);
}

/* A wider tile reads the image less often, but may lie further past the last feature. */
static int32_t choose_columns(const tn_convolution_engine *engine, int64_t features) {
    int32_t best = engine->least_columns;
    for (int32_t columns = 2 * best; columns <= engine->most_columns; columns *= 2) {
        if (tn_divide_up(features, columns) * (columns + COLUMNS_PER_FETCH) <
            tn_divide_up(features, best) * (best + COLUMNS_PER_FETCH)) {
            best = columns;
        }
    }
    return best;
}

static int64_t choose_parts(const tn_dialect *dialect, int64_t tiles, int64_t steps) {
    const int64_t to_fill = (int64_t)dialect->compute_units * WORKGROUPS_PER_UNIT / tiles;
    const int64_t most = steps / LEAST_STEPS_PER_PART;
    const int64_t wanted = to_fill < most ? to_fill : most;
    const int64_t least = dialect->longest_walk ? tn_divide_up(steps, dialect->longest_walk) : 1;
    return tn_divide_up(steps, tn_divide_up(steps, wanted > least ? wanted : least));
}

void tn_convolution_add_tiled(tn_template *stages, const tn_call *call,
                              const tn_convolution_engine *engine) {
    engine = engine ? engine : &plain_engine;
    tn_convolution_problem problem;
    tn_convolution_as_written(call, &problem);
    const tn_convolution_tensor *filter = &problem.tensors[TN_FILTER];
    const tn_convolution_tensor result = problem.tensors[TN_RESPONSE];
    const int32_t columns = choose_columns(engine, result.shape[TN_AXIS_CHANNEL]);
    const int64_t tiles =
        tn_divide_up(result.shape[TN_AXIS_OUTER] * tn_convolution_points(&result), LINES) *
        tn_divide_up(result.shape[TN_AXIS_CHANNEL], columns) * result.shape[TN_AXIS_GROUP];
    const int64_t steps =
        tn_divide_up(filter->shape[TN_AXIS_CHANNEL] * tn_convolution_points(filter), engine->depth);
    /* An epilogue needs the whole sum. */
    const int64_t parts =
        call->op == TN_OP_CONVOLUTION_FUSION ? 1 : choose_parts(stages->dialect, tiles, steps);
    tn_region target = tn_convolution_region(call, &result);
    if (parts > 1) {
        target =
            tn_convolution_parts(stages, &problem.tensors[TN_RESPONSE], TN_AXIS_CHANNEL, parts);
    }
    tn_convolution_define(stages, &problem);
    define_operands(stages, call, &problem);
    define_target(stages, call, target, &problem.tensors[TN_RESPONSE], engine->run);
    tn_template_constant(stages, "LINES", LINES);
    tn_template_constant(stages, "COLUMNS", columns);
    tn_template_constant(stages, "DEPTH", engine->depth);
    tn_template_number(stages, "PARTS", parts);
    tn_template_number(stages, "PART_STRIDE", tn_view_count(call->results[0]));
    tn_template_number(stages, "STEPS", tn_divide_up(steps, parts));
    tn_write(&stages->definitions, "%s", engine->text);
    tn_template_add_stage(stages, text, "tiled", THREADS, tiles * parts);
    if (parts > 1) {
        tn_convolution_add_parts(stages, call, &result, &problem.tensors[TN_RESPONSE], target,
                                 parts);
    }
}
