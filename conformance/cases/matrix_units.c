/* Products and convolutions in the shapes and layouts for which a kernel on matrix units has paths
 * of its own. Those in f32 allow TF32, without which it would not take them. */
#include "conformance/cases/trial.h"

#include <math.h>
#include <tenon/tenon.h>

enum { MOST_SPATIAL = 3, MOST_AXES = MOST_SPATIAL + 2 };

enum {
    CHANNELS_FIRST = 1,
    /* The kernel's two feature axes trade places, and its taps are reversed. */
    INPUT_GRADIENT = 2,
    /* So do the first two axes of all three tensors, and groups are those of the batch. */
    WEIGHT_GRADIENT = 4,
    INFINITE_WEIGHT = 8,
};

/* A 0 stands for 1, except as padding. Channels and features are those of a group. */
typedef struct form {
    const char *name;
    int flags;
    int64_t batch;
    int64_t channels;
    int64_t features;
    int64_t image[MOST_SPATIAL];
    int64_t taps[MOST_SPATIAL];
    int64_t low;
    int64_t high;
    int64_t stride;
    int64_t dilation;
    int64_t spread;
    int64_t groups;
} form;

static const form forms[] = {
    {"whole_channels", 0, 2, 64, 72, {9, 10}, {3, 3}, .low = 1, .high = 1},
    {"no_padding", 0, 3, 32, 8, {8, 9}, {2, 3}, .stride = 2},
    {"cropped", 0, 2, 24, 20, {40}, {5}, .low = -3, .high = -2, .dilation = 2},
    {"few_channels", 0, 15, 3, 16, {9, 9}, {5, 5}, .low = 2, .high = 2, .stride = 2},
    {"spare_channels", 0, 1, 13, 16, {12, 12}, {3, 3}, .low = 1},
    {"few_features", 0, 2, 16, 3, {7, 7}, {3, 3}, .low = 1, .high = 1},
    {"groups", 0, 2, 8, 12, {6, 7}, {3, 2}, .high = 1, .groups = 3},
    {"long_sum", 0, 1, 512, 8, {3, 3}, {3, 3}, .low = 1, .high = 1},
    {"planes", CHANNELS_FIRST, 2, 16, 24, {4, 5, 8}, {2, 3, 3}, .low = 1, .high = 1},
    {"ragged_planes", CHANNELS_FIRST, 3, 14, 5, {37}, {3}, .low = 4, .dilation = 2, .groups = 2},
    {"back", INPUT_GRADIENT, 2, 32, 16, {6, 5}, {3, 3}, .low = 1, .high = 1},
    {"phases", INPUT_GRADIENT, 2, 32, 16, {6, 5}, {3, 3}, .low = 2, .high = 1, .spread = 2},
    {"empty_phases", INPUT_GRADIENT, 2, 16, 8, {5, 5}, {1, 2}, .high = 2, .spread = 3},
    {"strided_phases",
     CHANNELS_FIRST,
     2,
     8,
     5,
     {12, 7},
     {4, 3},
     .low = -1,
     .high = 3,
     .stride = 4,
     .dilation = 2,
     .spread = 6},
    {"infinite_phases", INFINITE_WEIGHT, 2, 8, 8, {5, 4}, {3, 4}, .low = 1, .high = 1, .spread = 2},
    {"weights", WEIGHT_GRADIENT, 16, 6, 24, {12, 12}, {12, 12}, .low = 1, .high = 1},
    {"strided_weights", WEIGHT_GRADIENT, 3, 8, 16, {14, 14}, {7, 7}, .low = 1, .dilation = 2},
    {"grouped_weights", WEIGHT_GRADIENT | CHANNELS_FIRST, 8, 3, 6, {50}, {48}, .groups = 2},
    {"spread_weights",
     WEIGHT_GRADIENT,
     8,
     3,
     8,
     {6, 6},
     {12, 12},
     .low = 2,
     .high = 2,
     .spread = 2},
};

static int64_t at_least_one(int64_t number) {
    return number ? number : 1;
}

/* Where a tensor's axes lie, if in a plain convolution its first two are at these places. */
static void place_axes(int64_t first, int64_t second, bool are_traded, int32_t rank,
                       int64_t *out_axes) {
    out_axes[are_traded] = first;
    out_axes[!are_traded] = second;
    for (int64_t place = 0, next = 2; place < rank; place++) {
        if (place != first && place != second) {
            out_axes[next++] = place;
        }
    }
}

static tn_type type_on_axes(conform_trial *trial, const int64_t *axes, int32_t rank, int64_t first,
                            int64_t second, const int64_t *spatial) {
    int64_t *shape = CONFORM_NEW(&trial->arena, int64_t, (size_t)rank);
    for (int32_t i = 0; i < rank; i++) {
        shape[axes[i]] = i == 0 ? first : i == 1 ? second : spatial[i - 2];
    }
    return (tn_type){trial->sampler.dtype, rank, shape};
}

static tn_value drawn(conform_trial *trial, tn_type type) {
    return conform_within(trial, 2, type.shape, (size_t)type.rank);
}

static tn_value with_an_infinity(conform_trial *trial, tn_type type) {
    int64_t count = tn_type_count(type);
    double *elements = CONFORM_NEW(&trial->arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        elements[i] = i == count / 2 + 3 ? INFINITY : (double)(i * i % 23) / 16 - 0.625;
    }
    return conform_fixed(trial, type, elements);
}

static void output_op(conform_trial *trial, tn_value value) {
    conform_output_node(trial, tn_graph_failed(trial->sampler.graph) ? NULL : value->node);
}

#define EACH_AXIS(number) ((const int64_t[MOST_SPATIAL]){number, number, number})

static void convolution(conform_trial *trial) {
    const form *shape = &forms[trial->origin->parameter];
    int32_t rank = 3 + (shape->image[1] > 0) + (shape->image[2] > 0);
    bool is_first = shape->flags & CHANNELS_FIRST;
    bool of_weights = shape->flags & WEIGHT_GRADIENT;
    bool is_back = shape->flags & INPUT_GRADIENT;
    int64_t of_pictures[MOST_AXES];
    int64_t of_filters[MOST_AXES];
    place_axes(0, is_first ? 1 : rank - 1, of_weights, rank, of_pictures);
    place_axes(is_first ? 0 : rank - 1, is_first ? 1 : rank - 2, of_weights || is_back, rank,
               of_filters);
    int64_t groups = at_least_one(shape->groups);
    tn_convolution_options options = {
        .size = sizeof(options),
        .strides = EACH_AXIS(at_least_one(shape->stride)),
        .padding_low = EACH_AXIS(shape->low),
        .padding_high = EACH_AXIS(shape->high),
        .input_dilations = EACH_AXIS(at_least_one(shape->spread)),
        .kernel_dilations = EACH_AXIS(at_least_one(shape->dilation)),
        .reversed = EACH_AXIS(is_back),
        .feature_groups = of_weights ? 1 : groups,
        .batch_groups = of_weights ? groups : 1,
        .input_axes = of_pictures,
        .kernel_axes = of_weights ? of_pictures : of_filters,
        .output_axes = of_weights ? of_filters : of_pictures,
        .tf32 = trial->sampler.dtype == TN_F32,
    };
    tn_type image = type_on_axes(trial, of_pictures, rank, shape->batch * options.batch_groups,
                                 shape->channels * options.feature_groups, shape->image);
    tn_type kernel = type_on_axes(trial, options.kernel_axes, rank, shape->features * groups,
                                  shape->channels, shape->taps);
    tn_value x = drawn(trial, image);
    tn_value weights = (shape->flags & INFINITE_WEIGHT ? with_an_infinity : drawn)(trial, kernel);
    output_op(trial, tn_convolution(x, weights, &options));
}

static tn_value loose_product(tn_value a, tn_value b) {
    return tn_matmul_with(a, b, TN_OPTIONS(tn_product_options, .tf32 = true));
}

static void tf32_product(conform_trial *trial) {
    static const int64_t sizes[][3] = {{136, 64, 72}, {40, 104, 264}, {33, 17, 65}, {16, 2048, 24}};
    int64_t which = trial->origin->parameter;
    const int64_t *size = sizes[which];
    tn_value a = which & 1
                     ? tn_swap_axes(conform_within(trial, 2, TN_SHAPE(size[1], size[0])), 0, 1)
                     : conform_within(trial, 2, TN_SHAPE(size[0], size[1]));
    tn_value b = which & 1
                     ? tn_swap_axes(conform_within(trial, 2, TN_SHAPE(size[2], size[1])), 0, 1)
                     : conform_within(trial, 2, TN_SHAPE(size[1], size[2]));
    output_op(trial, loose_product(a, b));
}

/* No line is aligned, and each element is used often enough to be copied to one that is. */
static void odd_product(conform_trial *trial) {
    bool is_turned = trial->origin->parameter;
    tn_value a = is_turned ? tn_swap_axes(conform_within(trial, 2, TN_SHAPE(2, 37, 257)), 1, 2)
                           : conform_within(trial, 2, TN_SHAPE(2, 257, 37));
    tn_value b = is_turned ? tn_swap_axes(conform_within(trial, 2, TN_SHAPE(2, 259, 37)), 1, 2)
                           : conform_within(trial, 2, TN_SHAPE(2, 37, 259));
    output_op(trial, trial->sampler.dtype == TN_F32 ? loose_product(a, b) : tn_matmul(a, b));
}

/* TF32 has the range of f32. Each sum has one term, so that no other hides its error. */
static void tf32_range(conform_trial *trial) {
    enum { SIDE = 8 };
    static const double downs[SIDE] = {INFINITY, -INFINITY, NAN, 0, 1, -1.0039, 3.3e30, 1.77e-20};
    static const double acrosses[SIDE] = {1, -0.9999, 0, INFINITY, 1.0077e6, 1.31e-9, -3, 0x1p-30};
    double left[SIDE * SIDE] = {0};
    double right[SIDE * SIDE] = {0};
    for (int i = 0; i < SIDE; i++) {
        left[i * SIDE] = downs[i];
        right[i] = acrosses[i];
    }
    tn_type type = {TN_F32, 2, (const int64_t[]){SIDE, SIDE}};
    tn_value a = conform_fixed(trial, type, left);
    output_op(trial, loose_product(a, conform_fixed(trial, type, right)));
}

void conform_add_matrix_unit_cases(conform_catalog *catalog) {
    for (tn_dtype dtype = TN_F16; dtype <= TN_F32; dtype++) {
        for (size_t i = 0; i < TN_COUNT_OF(forms); i++) {
            conform_case entry = {
                .dtype = dtype, .parameter = (int64_t)i, .is_quick = true, .build = convolution};
            conform_catalog_add(catalog, entry, "corner/matrix_units/%s/%s", forms[i].name,
                                tn_dtype_name(dtype));
        }
        for (int64_t which = 0; which < 2; which++) {
            conform_case entry = {
                .dtype = dtype, .parameter = which, .is_quick = true, .build = odd_product};
            conform_catalog_add(catalog, entry, "corner/matrix_units/odd_product_%d/%s", (int)which,
                                tn_dtype_name(dtype));
        }
    }
    for (int64_t which = 0; which < 5; which++) {
        conform_case entry = {.dtype = TN_F32,
                              .parameter = which,
                              .is_quick = true,
                              .build = which < 4 ? tf32_product : tf32_range};
        conform_catalog_add(catalog, entry, "corner/matrix_units/product_%d/f32", (int)which);
    }
}
