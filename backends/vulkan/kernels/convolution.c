/* Convolution on cooperative matrices: which axes its runs lie along, which operands have to be
 * packed for that, and the numbers that convolution.glsl needs. */
#include "backends/kit/convolution.h"
#include "backends/vulkan/kernels/packing.h"

#include <math.h>
#include <stdlib.h>

static const char convolution_text[] = {
#include "backends/vulkan/kernels/convolution.glsl.inc"
};
static const char runs_text[] = {
#include "backends/vulkan/kernels/convolution_runs.glsl.inc"
};

enum {
    SPATIAL = TN_CONVOLUTION_SPATIAL,
    OTHER_AXES = TN_VK_LINE_AXES,
    /* With fewer in a group, a direct kernel does better. */
    LEAST_GROUP_FEATURES = 4,
    MOST_SPREAD = 64,
    MOST_PLACE = 1 << 29,
};

/* An operand as the product reads it. */
typedef struct source {
    tn_convolution_tensor given;
    int axis; /* of its runs */
    bool is_packed;
    tn_convolution_tensor read; /* `given`, or its packed copy */
    tn_argument base;           /* of `read` */
} source;

typedef struct convolution {
    const tn_call *call;
    tn_convolution_problem problem;
    source image;
    source filter;
    int64_t periods[SPATIAL];
    int64_t positions[SPATIAL]; /* of a phase, at most */
    int64_t tap_steps[SPATIAL];
    bool has_phases;
    tn_vk_tiling tiling;
    tn_argument verdicts;
} convolution;

/* ---- Layouts ---- */

static int64_t element_count(const tn_convolution_tensor *tensor) {
    const int64_t *shape = tensor->shape;
    return shape[TN_AXIS_OUTER] * shape[TN_AXIS_GROUP] * shape[TN_AXIS_CHANNEL] *
           tn_convolution_points(tensor);
}

static bool has_small_offsets(const tn_convolution_tensor *tensor) {
    double reach = 0;
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        reach += (double)tensor->shape[axis] * (double)llabs(tensor->strides[axis]);
    }
    return reach <= INT32_MAX && element_count(tensor) <= INT32_MAX / 2;
}

/* Whether each `length` elements along the axis are one aligned access. */
static bool in_vectors(const tn_call *call, const tn_convolution_tensor *tensor, int axis,
                       int64_t length) {
    int64_t bytes = length * (int64_t)tn_dtype_size(tensor->dtype);
    int64_t multiples = tensor->first | tensor->shape[axis];
    for (int other = 0; other < TN_CONVOLUTION_AXES; other++) {
        multiples |= other == axis ? 0 : tensor->strides[other];
    }
    return tensor->strides[axis] == 1 && multiples % length == 0 &&
           tn_convolution_view(call, tensor)->alignment >= (bytes < 16 ? bytes : 16);
}

/* All axes but one, from the widest stride to the narrowest. */
static void order_others(const tn_convolution_tensor *tensor, int axis, int out_order[OTHER_AXES]) {
    int64_t keys[OTHER_AXES];
    for (int count = 0; count < OTHER_AXES; count++) {
        int next = count + (count >= axis);
        int64_t key = tensor->shape[next] == 1 ? INT64_MAX : llabs(tensor->strides[next]);
        int place = count;
        for (; place > 0 && keys[place - 1] < key; place--) {
            keys[place] = keys[place - 1];
            out_order[place] = out_order[place - 1];
        }
        keys[place] = key;
        out_order[place] = next;
    }
}

static tn_argument base_of(const tn_convolution_tensor *tensor) {
    uint64_t start = (uint64_t)(tensor->first * (int64_t)tn_dtype_size(tensor->dtype));
    return tensor->operand < 0 ? (tn_argument){TN_ARGUMENT_RESULT, 0, start}
                               : (tn_argument){TN_ARGUMENT_OPERAND, tensor->operand, start};
}

static source source_along(const tn_call *call, const tn_convolution_tensor *given, int axis) {
    source made = {.given = *given,
                   .axis = axis,
                   .is_packed = !in_vectors(call, given, axis, TN_VK_RUN),
                   .read = *given,
                   .base = base_of(given)};
    if (!made.is_packed) {
        return made;
    }
    int order[OTHER_AXES];
    order_others(given, axis, order);
    int64_t stride = made.read.shape[axis] = tn_vk_whole_runs(given->shape[axis]);
    made.read.strides[axis] = 1;
    for (int i = OTHER_AXES; i-- > 0;) {
        made.read.strides[order[i]] = given->shape[order[i]] > 1 ? stride : 0;
        stride *= given->shape[order[i]];
    }
    return made;
}

/* In elements moved, where a term that is read from the cache counts for a part of one. */
static double image_cost(const convolution *self, const source *image) {
    const tn_convolution_tensor *result = &self->problem.tensors[TN_RESPONSE];
    const int64_t *shape = image->read.shape;
    double terms = (double)(shape[TN_AXIS_OUTER] * shape[TN_AXIS_GROUP] * shape[TN_AXIS_CHANNEL]) *
                   (double)tn_convolution_points(result) *
                   (double)tn_convolution_points(&self->problem.tensors[TN_FILTER]);
    bool scatters = image->axis == TN_AXIS_OUTER && result->strides[TN_AXIS_OUTER] != 1 &&
                    result->strides[TN_AXIS_CHANNEL] != 1;
    return terms * (0.25 + (double)result->shape[TN_AXIS_CHANNEL] / 256) +
           (image->is_packed ? 3 * (double)element_count(&image->read) : 0) +
           (scatters ? 16 * (double)element_count(result) : 0);
}

static void choose_sources(convolution *self) {
    const tn_convolution_tensor *tensors = self->problem.tensors;
    source by_channels = source_along(self->call, &tensors[TN_IMAGE], TN_AXIS_CHANNEL);
    source by_outers = source_along(self->call, &tensors[TN_IMAGE], TN_AXIS_OUTER);
    bool takes_channels = image_cost(self, &by_channels) <= image_cost(self, &by_outers);
    self->image = takes_channels ? by_channels : by_outers;
    /* Channels make runs of terms only where they are a term's fastest digit. */
    self->filter = source_along(self->call, &tensors[TN_FILTER], TN_AXIS_OUTER);
    if (takes_channels && self->filter.is_packed) {
        self->filter = source_along(self->call, &tensors[TN_FILTER], TN_AXIS_CHANNEL);
    }
}

/* ---- Planning ---- */

static int64_t common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

static bool has_small_places(const tn_convolution_problem *problem, int i) {
    const tn_convolution_window *window = &problem->windows[i];
    const int axis = TN_AXIS_SPATIAL + i;
    double reach =
        (double)(problem->tensors[TN_RESPONSE].shape[axis] + MOST_SPREAD) * (double)window->stride +
        (double)problem->tensors[TN_FILTER].shape[axis] * (double)window->dilation;
    return window->spread <= MOST_SPREAD && reach + fabs((double)window->low) <= MOST_PLACE;
}

static bool is_suitable(const tn_vk_traits *traits, const tn_convolution_problem *problem) {
    const tn_convolution_tensor *tensors = problem->tensors;
    const tn_convolution_tensor *result = &tensors[TN_RESPONSE];
    tn_dtype dtype = tensors[TN_IMAGE].dtype;
    bool is_small = true;
    for (int i = 0; i < SPATIAL; i++) {
        is_small &= has_small_places(problem, i);
    }
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        is_small &= has_small_offsets(&tensors[part]);
    }
    return is_small && (traits->features & TN_VK_COOPERATIVE_CONVOLUTION) &&
           tn_vk_matrix_for_sums(traits, dtype, problem->tf32) &&
           tensors[TN_FILTER].dtype == dtype &&
           (result->dtype == dtype || result->dtype == TN_F32) &&
           (result->shape[TN_AXIS_GROUP] == 1 ||
            result->shape[TN_AXIS_CHANNEL] >= LEAST_GROUP_FEATURES);
}

/* Returns whether these kernels take the call. */
static bool plan(const tn_vk_traits *traits, const tn_call *call, convolution *out) {
    *out = (convolution){.call = call};
    if (!tn_convolution_as_written(call, &out->problem) || !is_suitable(traits, &out->problem)) {
        return false;
    }
    choose_sources(out);
    const int64_t *result = out->problem.tensors[TN_RESPONSE].shape;
    tn_vk_sums sums = {.dtype = out->image.given.dtype,
                       .tf32 = out->problem.tf32,
                       .batches = result[TN_AXIS_GROUP],
                       .rows = out->image.read.shape[TN_AXIS_OUTER],
                       .columns = result[TN_AXIS_CHANNEL],
                       .depth = out->image.read.shape[TN_AXIS_CHANNEL]};
    for (int i = 0; i < SPATIAL; i++) {
        const tn_convolution_window *window = &out->problem.windows[i];
        const int axis = TN_AXIS_SPATIAL + i;
        out->periods[i] = window->spread / common_divisor(window->stride, window->spread);
        out->positions[i] = tn_vk_divide_up(result[axis], out->periods[i]);
        out->tap_steps[i] = window->spread / common_divisor(window->dilation, window->spread);
        out->has_phases |= window->spread > 1;
        sums.batches *= out->periods[i];
        sums.rows *= out->positions[i];
        sums.depth *= tn_vk_divide_up(out->filter.given.shape[axis], out->tap_steps[i]);
    }
    int64_t all_terms =
        out->image.read.shape[TN_AXIS_CHANNEL] * tn_convolution_points(&out->filter.given);
    if (all_terms > INT32_MAX || !has_small_offsets(&out->image.read) ||
        !has_small_offsets(&out->filter.read) || !tn_vk_can_tile(&sums)) {
        return false;
    }
    out->tiling = tn_vk_choose_tiling(traits, &sums);
    return out->tiling.matrix != NULL;
}

bool tn_vk_supports_convolution(const tn_vk_traits *traits, const tn_call *call) {
    convolution planned;
    return plan(traits, call, &planned);
}

/* ---- Numbers ---- */

static bool extents_vary(const convolution *self) {
    return self->call->flags & TN_CALL_EXTENTS_VARY;
}

/* A tensor's extents or strides on the spatial axes, and then on `axis`. */
static void define_digits(const tn_vk_numbering *to, const char *name, const int64_t *of_axes,
                          int axis) {
    const int64_t *spatial = of_axes + TN_AXIS_SPATIAL;
    tn_vk_number_list(to, name, "ivec4",
                      (int64_t[]){spatial[0], spatial[1], spatial[2], of_axes[axis]}, SPATIAL + 1);
}

static void define_windows(const tn_vk_numbering *to, const convolution *self) {
    enum { STRIDE, DILATION, SPREAD, LEAD, START, IS_PADDED, LIST_COUNT };
    static const char *const names[] = {"STRIDE", "DILATION", "SPREAD",
                                        "LEAD",   "START",    "IS_PADDED"};
    int64_t lists[LIST_COUNT][SPATIAL];
    for (int i = 0; i < SPATIAL; i++) {
        const tn_convolution_window *window = &self->problem.windows[i];
        lists[STRIDE][i] = window->stride;
        lists[DILATION][i] = window->dilation;
        lists[SPREAD][i] = window->spread;
        lists[LEAD][i] = window->low > 0 ? tn_vk_divide_up(window->low, window->spread) : 0;
        lists[START][i] = lists[LEAD][i] * window->spread - window->low;
        lists[IS_PADDED][i] = window->low > 0 || window->high > 0 || window->spread > 1;
    }
    tn_vk_numbering literal = {.builder = to->builder, .is_literal = true};
    for (int list = 0; list < LIST_COUNT; list++) {
        tn_vk_number_list(list == LEAD || list == START ? to : &literal, names[list], "ivec3",
                          lists[list], SPATIAL);
    }
    tn_vk_number_list(&literal, "PERIOD", "ivec3", self->periods, SPATIAL);
    tn_vk_number_list(&literal, "TAP_STEP", "ivec3", self->tap_steps, SPATIAL);
    tn_vk_number_list(to, "POSITIONS", "ivec3", self->positions, SPATIAL);
    tn_vk_number_list(to, "TAPS", "ivec3", self->filter.given.shape + TN_AXIS_SPATIAL, SPATIAL);
}

static void define_tensors(const tn_vk_numbering *to, const convolution *self) {
    const tn_convolution_tensor *image = &self->image.read;
    const tn_convolution_tensor *filter = &self->filter.read;
    const tn_convolution_tensor *result = &self->problem.tensors[TN_RESPONSE];
    tn_vk_pass(to->builder, to->arguments, "IMAGE", "u64", self->image.base);
    tn_vk_number(to, "OUTERS", image->shape[TN_AXIS_OUTER]);
    tn_vk_number(to, "CHANNELS", image->shape[TN_AXIS_CHANNEL]);
    tn_vk_number_list(to, "IMAGE_EXTENTS", "ivec3", image->shape + TN_AXIS_SPATIAL, SPATIAL);
    define_digits(to, "IMAGE_STEPS", image->strides, TN_AXIS_OUTER);
    tn_vk_number(to, "IMAGE_GROUP_STEP", image->strides[TN_AXIS_GROUP]);
    tn_vk_number(to, "IMAGE_CHANNEL_STEP", image->strides[TN_AXIS_CHANNEL]);

    tn_vk_pass(to->builder, to->arguments, "FILTER", "u64", self->filter.base);
    tn_vk_number(to, "FILTER_CHANNELS", filter->shape[TN_AXIS_CHANNEL]);
    define_digits(to, "FILTER_STEPS", filter->strides, TN_AXIS_CHANNEL);
    tn_vk_number(to, "FILTER_GROUP_STEP", filter->strides[TN_AXIS_GROUP]);
    tn_vk_number(to, "FILTER_FEATURE_STEP", filter->strides[TN_AXIS_OUTER]);

    tn_vk_pass(to->builder, to->arguments, "RESULT", "u64", base_of(result));
    define_digits(to, "RESULT_EXTENTS", result->shape, TN_AXIS_OUTER);
    define_digits(to, "RESULT_STEPS", result->strides, TN_AXIS_OUTER);
    tn_vk_number(to, "RESULT_GROUP_STEP", result->strides[TN_AXIS_GROUP]);
    tn_vk_number(to, "RESULT_FEATURE_STEP", result->strides[TN_AXIS_CHANNEL]);
}

static void define_convolution(tn_vk_builder *builder, const void *context,
                               tn_vk_arguments *arguments) {
    const convolution *self = context;
    const tn_vk_sums *sums = &self->tiling.sums;
    const tn_vk_numbering to = {builder, arguments, !extents_vary(self)};
    tn_vk_number_list(&to, "BATCHES", "uint", &sums->batches, 1);
    tn_vk_number_list(&to, "ROWS", "uint", &sums->rows, 1);
    tn_vk_number_list(&to, "COLUMNS", "uint", &sums->columns, 1);
    define_windows(&to, self);
    define_tensors(&to, self);
    tn_vk_pass(builder, arguments, "VERDICTS", "u64", self->verdicts);

    const int64_t *image = self->image.read.shape;
    bool along_channels = self->image.axis == TN_AXIS_CHANNEL;
    tn_vk_define(builder, "VERDICT_COUNT", TN_VK_VERDICT_COUNT);
    tn_vk_define(builder, "RESULT_TYPE", self->problem.tensors[TN_RESPONSE].dtype);
    tn_vk_define(builder, "LEFT_ALONG_K", along_channels);
    tn_vk_define(builder, "RIGHT_ALONG_K", self->filter.axis == TN_AXIS_CHANNEL);
    tn_vk_define(builder, "FEW_TERMS", true);
    tn_vk_define(builder, "HAS_PHASES", self->has_phases);
    tn_vk_define(builder, "CHANNELS_FILL_SLABS",
                 along_channels && image[TN_AXIS_CHANNEL] % self->tiling.depth == 0);
    tn_vk_define(builder, "HAS_SPARE_CHANNELS",
                 image[TN_AXIS_CHANNEL] > self->filter.read.shape[TN_AXIS_CHANNEL]);
    const tn_convolution_tensor *result = &self->problem.tensors[TN_RESPONSE];
    tn_vk_define(builder, "HAS_SPARE_ROWS",
                 sums->batches * sums->rows * sums->columns > element_count(result));
}

/* ---- Stages ---- */

/* Packs the operand if it has to be, and inspects it if asked to. */
static void add_pass(tn_vk_builder *builder, const convolution *self, source *operand,
                     bool inspects) {
    const tn_convolution_tensor *given = &operand->given;
    tn_vk_lines lines = {.base = operand->base,
                         .dtype = given->dtype,
                         .length = given->shape[operand->axis],
                         .step = given->strides[operand->axis],
                         .extents_vary = extents_vary(self)};
    int order[OTHER_AXES];
    order_others(given, operand->axis, order);
    for (int i = 0; i < OTHER_AXES; i++) {
        lines.extents[i] = given->shape[order[i]];
        lines.steps[i] = given->strides[order[i]];
    }
    operand->base =
        tn_vk_add_pass(builder, &lines, operand->is_packed, inspects ? &self->verdicts : NULL);
}

/* The axis of the result along which neighbouring rows lie. */
static int fastest_row_axis(const convolution *self) {
    int axis = self->image.axis == TN_AXIS_OUTER ? TN_AXIS_OUTER : TN_CONVOLUTION_AXES - 1;
    while (axis > TN_AXIS_SPATIAL && self->problem.tensors[TN_RESPONSE].shape[axis] == 1) {
        axis--;
    }
    return axis;
}

void tn_vk_build_convolution(tn_vk_builder *builder, const tn_call *call) {
    convolution self;
    plan(&builder->language->traits, call, &self);
    if (self.has_phases) {
        self.verdicts = tn_vk_take_scratch(builder, TN_VK_VERDICT_COUNT * sizeof(uint32_t));
    }
    add_pass(builder, &self, &self.image, false);
    add_pass(builder, &self, &self.filter, self.has_phases);

    const tn_convolution_tensor *result = &self.problem.tensors[TN_RESPONSE];
    int along = fastest_row_axis(&self);
    bool stores_columns = result->strides[along] == 1;
    bool are_adjacent =
        !stores_columns || along == TN_AXIS_OUTER || self.periods[along - TN_AXIS_SPATIAL] == 1;
    tn_vk_add_tiled_stages(
        builder, &self.tiling,
        &(tn_vk_tiled_op){
            .text = convolution_text,
            .multiplier = runs_text,
            .define = define_convolution,
            .context = &self,
            .has_whole_slabs = !self.has_phases && self.tiling.sums.depth % self.tiling.depth == 0,
            .stores_columns = stores_columns,
            .result_in_vectors =
                are_adjacent &&
                in_vectors(call, result, stores_columns ? along : TN_AXIS_CHANNEL, 4),
        });
}
