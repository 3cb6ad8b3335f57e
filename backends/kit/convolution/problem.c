/* A convolution's problem as the definitions that the kit's kernels for it share. */
#include "backends/kit/convolution/kernels.h"

#include <stdlib.h>

/* Tiles reach a little past a tensor's end, and a thread's item past the last. */
enum { LARGEST_POSITION = (1 << 30) + (1 << 29), LARGEST_STEP = 1 << 20, USUAL_WIDTH = 4 };

enum { FEW_MULTIPLICATIONS = 1 << 22 };

static const char *const capitals[] = {"IMAGE", "FILTER", "RESPONSE"};

bool tn_convolution_positions_fit(const tn_convolution_tensor *tensor) {
    double reach = 0;
    double count = 1;
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        reach += (double)(tensor->shape[axis] - 1) * (double)llabs(tensor->strides[axis]);
        count *= (double)tensor->shape[axis];
    }
    return reach < LARGEST_POSITION && count < LARGEST_POSITION;
}

static bool window_fits(const tn_convolution_problem *problem, int i) {
    const tn_convolution_window *window = &problem->windows[i];
    const double extent = (double)problem->tensors[TN_IMAGE].shape[TN_AXIS_SPATIAL + i];
    return window->stride < LARGEST_STEP && window->dilation < LARGEST_STEP &&
           extent * (double)window->spread + (double)llabs(window->low) +
                   (double)llabs(window->high) <
               LARGEST_POSITION;
}

bool tn_convolution_fits_kernels(const tn_call *call) {
    const tn_dtype from = call->operands[0]->dtype;
    const tn_dtype to = call->results[0]->dtype;
    tn_convolution_problem problem;
    if ((from != TN_F16 && from != TN_BF16 && from != TN_F32) || call->operands[1]->dtype != from ||
        (to != from && to != TN_F32) || !tn_convolution_as_written(call, &problem)) {
        return false;
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        if (!window_fits(&problem, i)) {
            return false;
        }
    }
    return tn_convolution_positions_fit(&problem.tensors[TN_IMAGE]) &&
           tn_convolution_positions_fit(&problem.tensors[TN_FILTER]) &&
           tn_convolution_positions_fit(&problem.tensors[TN_RESPONSE]);
}

bool tn_convolution_is_product(const tn_call *call) {
    tn_convolution_problem problem;
    if (!tn_convolution_parse(call, &problem) || problem.written != TN_RESPONSE) {
        return false;
    }
    const tn_convolution_tensor *image = &problem.tensors[TN_IMAGE];
    const tn_convolution_tensor *response = &problem.tensors[TN_RESPONSE];
    return image->shape[TN_AXIS_GROUP] == 1 && !problem.has_zeros &&
           tn_convolution_points(&problem.tensors[TN_FILTER]) == 1 &&
           tn_convolution_points(image) == tn_convolution_points(response) &&
           image->strides[TN_AXIS_CHANNEL] == 1 && response->strides[TN_AXIS_CHANNEL] == 1;
}

int64_t tn_convolution_terms(const tn_call *call) {
    const tn_view *kernel = call->operands[1];
    return tn_view_count(kernel) / kernel->shape[tn_call_int(call, "kernel_dimensions")];
}

bool tn_convolution_is_small(const tn_call *call) {
    return tn_convolution_terms(call) <= FEW_MULTIPLICATIONS / tn_view_count(call->results[0]);
}

tn_region tn_convolution_region(const tn_call *call, const tn_convolution_tensor *tensor) {
    return tn_region_after(tn_region_of(call, tensor->operand), tensor->first);
}

/* ---- Sums in parts ---- */

tn_region tn_convolution_parts(tn_template *stages, tn_convolution_tensor *tensor, int inner,
                               int64_t parts) {
    const int order[] = {inner,
                         TN_AXIS_GROUP,
                         TN_AXIS_OUTER + TN_AXIS_CHANNEL - inner,
                         TN_AXIS_SPATIAL + 2,
                         TN_AXIS_SPATIAL + 1,
                         TN_AXIS_SPATIAL};
    int64_t count = 1;
    for (int i = 0; i < TN_CONVOLUTION_AXES; i++) {
        tensor->strides[order[i]] = tensor->shape[order[i]] > 1 ? count : 0;
        count *= tensor->shape[order[i]];
    }
    return tn_template_scratch(stages, TN_F32, parts * count);
}

void tn_convolution_add_parts(tn_template *stages, const tn_call *call,
                              const tn_convolution_tensor *result,
                              const tn_convolution_tensor *part, tn_region sums, int64_t parts) {
    int64_t shape[TN_CONVOLUTION_AXES + 1] = {[TN_CONVOLUTION_AXES] = parts};
    int64_t from[TN_CONVOLUTION_AXES + 1] = {[TN_CONVOLUTION_AXES] =
                                                 tn_view_count(call->results[0])};
    int64_t to[TN_CONVOLUTION_AXES + 1] = {0};
    memcpy(shape, result->shape, sizeof result->shape);
    memcpy(from, part->strides, sizeof part->strides);
    memcpy(to, result->strides, sizeof result->strides);
    tn_template_add_copy(stages, &(tn_template_copy){TN_CONVOLUTION_AXES + 1, shape, sums, from,
                                                     tn_convolution_region(call, result), to,
                                                     .sums = true});
}

/* ---- Definitions ---- */

static void define_tensor(tn_template *stages, const char *name,
                          const tn_convolution_tensor *tensor) {
    static const char *const axes[] = {"OUTER", "GROUP", "CHANNEL", "STEP_0", "STEP_1", "STEP_2"};
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        tn_template_number(stages, tn_phrase_of("%s_%s", name, axes[axis]).text,
                           tensor->strides[axis]);
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        tn_template_number(stages, tn_phrase_of("%s_%d", name, i).text,
                           tensor->shape[TN_AXIS_SPATIAL + i]);
    }
}

void tn_convolution_define(tn_template *stages, const tn_convolution_problem *problem) {
    const int64_t *image = problem->tensors[TN_IMAGE].shape;
    tn_template_number(stages, "BATCH", image[TN_AXIS_OUTER]);
    tn_template_number(stages, "GROUPS", image[TN_AXIS_GROUP]);
    tn_template_number(stages, "CHANNELS", image[TN_AXIS_CHANNEL]);
    tn_template_number(stages, "FEATURES", problem->tensors[TN_FILTER].shape[TN_AXIS_OUTER]);
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        define_tensor(stages, capitals[part], &problem->tensors[part]);
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        const tn_convolution_window *window = &problem->windows[i];
        tn_template_constant(stages, tn_phrase_of("STRIDE_%d", i).text, window->stride);
        tn_template_constant(stages, tn_phrase_of("DILATION_%d", i).text, window->dilation);
        tn_template_constant(stages, tn_phrase_of("SPREAD_%d", i).text, window->spread);
        tn_template_number(stages, tn_phrase_of("LOW_%d", i).text, window->low);
    }
    tn_write(
        &stages->definitions, "%s",
        "#define PLACE(i, point, tap) ((point) * STRIDE_##i + (tap) * DILATION_##i - LOW_##i)\n"
        "#define IS_ELEMENT(i, place) (uint(place) <= uint((IMAGE_##i - 1) * SPREAD_##i) && "
        "uint(place) % uint(SPREAD_##i) == 0u)\n");
}

/* ---- Lanes ---- */

static tn_convolution_lanes choose_lanes(const tn_convolution_problem *problem) {
    const tn_convolution_tensor *response = &problem->tensors[TN_RESPONSE];
    tn_convolution_lanes lanes = {.width = 1,
                                  .cross_groups = response->shape[TN_AXIS_CHANNEL] == 1};
    const int axis = lanes.cross_groups ? TN_AXIS_GROUP : TN_AXIS_CHANNEL;
    const int64_t between_points = llabs(response->strides[TN_CONVOLUTION_AXES - 1]);
    lanes.are_inner = between_points != 1 && response->shape[axis] > 1;
    while (lanes.are_inner && lanes.width < USUAL_WIDTH &&
           response->shape[axis] % (2 * lanes.width) == 0) {
        lanes.width *= 2;
    }
    return lanes;
}

tn_convolution_lanes tn_convolution_define_lanes(tn_template *stages, const tn_call *call,
                                                 const tn_convolution_problem *problem) {
    static const char *const names[] = {"image", "filter", "response"};
    const tn_convolution_lanes lanes = choose_lanes(problem);
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        const tn_convolution_tensor *tensor = &problem->tensors[part];
        const tn_region region = tn_convolution_region(call, tensor);
        const int axis = lanes.cross_groups  ? TN_AXIS_GROUP
                         : part == TN_FILTER ? TN_AXIS_OUTER
                                             : TN_AXIS_CHANNEL;
        const bool is_shared = part == TN_IMAGE && !lanes.cross_groups;
        const bool is_whole =
            !is_shared &&
            tn_region_has_vectors(region, tensor->strides, TN_CONVOLUTION_AXES, axis, lanes.width);
        tn_template_vectors(stages, names[part], region, lanes.width,
                            is_shared ? 0 : tensor->strides[axis], is_whole);
    }
    tn_template_constant(stages, "WIDTH", lanes.width);
    tn_template_constant(stages, "FEATURES_INNER", lanes.are_inner);
    tn_write(&stages->definitions, "#define TAKE_FEATURES(number) %s\n",
             lanes.cross_groups
                 ? "int feature = 0; TAKE_DIGIT(group, number, GROUPS / WIDTH); group *= WIDTH"
                 : "TAKE_DIGIT(feature, number, FEATURES / WIDTH); feature *= WIDTH; "
                   "TAKE_DIGIT(group, number, GROUPS)");
    return lanes;
}
