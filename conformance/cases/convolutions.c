/* Convolutions in the forms that networks have, each with both its gradients. The op's own cases
 * are too small and too irregular for a library or a tuned kernel to take. */
#include "conformance/cases/trial.h"

#include <tenon/tenon.h>

enum { SPATIAL = 3, DRAWN_CASES = 8 };
enum { LOW, HIGH, STRIDE, DILATION, SPREAD, WINDOW_NUMBERS };

/* Of the image and the filter, outermost first. S stands for the spatial axes. */
typedef enum layout { NSC_SIO, NSC_OSI, NCS_OIS } layout;

typedef struct form {
    const char *name;
    layout order;
    struct {
        int64_t batch, groups, channels, features; /* the last two are those of a group */
    } size;
    int64_t extents[SPATIAL]; /* 0 for an axis that it lacks */
    int64_t taps[SPATIAL];
    int64_t window[WINDOW_NUMBERS]; /* on every axis */
    enum { FULL, QUICK, TF32 } use;
} form;

/* The forms from "plain" on have over four million multiplications. */
static const form forms[] = {
    {"depthwise", NSC_SIO, {2, 8, 1, 1}, {9, 14}, {3, 3}, {1, 1, 1, 1, 1}, QUICK},
    {"depthwise_strided", NSC_SIO, {2, 6, 1, 1}, {10, 22}, {3, 3}, {0, 1, 2, 1, 1}, QUICK},
    {"depthwise_large", NSC_OSI, {3, 12, 1, 1}, {12, 19}, {7, 7}, {3, 3, 1, 1, 1}, FULL},
    {"depthwise_long", NSC_SIO, {2, 4, 1, 1}, {75}, {31}, {15, 15, 1, 1, 1}, FULL},
    {"depthwise_dilated", NSC_SIO, {2, 5, 1, 1}, {11, 13}, {3, 3}, {2, 2, 1, 2, 1}, FULL},
    {"depthwise_planes", NCS_OIS, {2, 3, 1, 1}, {13, 21}, {5, 5}, {2, 2, 1, 1, 1}, QUICK},
    {"depthwise_volume", NSC_SIO, {1, 4, 1, 1}, {5, 6, 9}, {3, 3, 3}, {1, 1, 1, 1, 1}, FULL},
    {"depthwise_transposed", NSC_SIO, {2, 4, 1, 1}, {5, 6}, {4, 4}, {2, 2, 1, 1, 2}, FULL},
    {"multiplier", NSC_SIO, {2, 3, 1, 4}, {8, 9}, {3, 3}, {1, 1, 1, 1, 1}, FULL},
    {"plain", NSC_SIO, {2, 1, 32, 40}, {14, 14}, {3, 3}, {1, 1, 1, 1, 1}, QUICK},
    {"plain_tf32", NSC_OSI, {2, 1, 32, 40}, {14, 14}, {3, 3}, {1, 1, 1, 1, 1}, TF32},
    {"strided", NSC_SIO, {2, 1, 64, 64}, {16, 16}, {3, 3}, {0, 1, 2, 1, 1}, QUICK},
    {"strided_tf32", NSC_SIO, {2, 1, 64, 64}, {16, 16}, {3, 3}, {0, 1, 2, 1, 1}, TF32},
    {"long_sums", NSC_SIO, {4, 1, 16, 16}, {48, 48}, {3, 3}, {1, 1, 1, 1, 1}, FULL},
    {"shortcut", NSC_SIO, {4, 1, 128, 136}, {16, 16}, {1, 1}, {0, 0, 2, 1, 1}, FULL},
    {"pointwise", NSC_SIO, {4, 1, 72, 64}, {16, 16}, {1, 1}, {0, 0, 1, 1, 1}, FULL},
    {"expansion", NSC_SIO, {4, 1, 24, 144}, {21, 21}, {1, 1}, {0, 0, 1, 1, 1}, FULL},
    {"small_stem", NSC_SIO, {4, 1, 3, 32}, {72, 72}, {3, 3}, {0, 1, 2, 1, 1}, FULL},
    {"stem", NSC_SIO, {2, 1, 3, 64}, {32, 32}, {7, 7}, {2, 3, 2, 1, 1}, QUICK},
    {"head", NSC_SIO, {3, 1, 64, 3}, {29, 29}, {3, 3}, {1, 1, 1, 1, 1}, FULL},
    {"patches", NCS_OIS, {3, 1, 3, 72}, {84, 84}, {14, 14}, {0, 0, 14, 1, 1}, FULL},
    {"transposed", NSC_SIO, {2, 1, 32, 24}, {7, 7}, {4, 4}, {2, 2, 1, 1, 2}, QUICK},
    {"transposed_dilated", NSC_SIO, {2, 1, 40, 32}, {8, 8}, {3, 3}, {2, 2, 1, 2, 2}, FULL},
    {"cropped", NSC_SIO, {2, 1, 48, 48}, {16, 16}, {3, 3}, {-1, -2, 1, 1, 1}, FULL},
    {"cropped_strided", NSC_SIO, {5, 1, 48, 48}, {20, 20}, {3, 3}, {-1, 0, 2, 1, 1}, FULL},
    {"planes", NCS_OIS, {2, 1, 35, 37}, {15, 14}, {3, 3}, {1, 1, 1, 1, 1}, FULL},
    {"causal", NCS_OIS, {2, 1, 48, 64}, {240}, {3}, {8, 0, 1, 4, 1}, FULL},
    {"sequence", NSC_SIO, {2, 1, 80, 48}, {380}, {3}, {1, 1, 2, 1, 1}, FULL},
    {"volume", NSC_SIO, {1, 1, 16, 24}, {7, 8, 8}, {3, 3, 3}, {1, 1, 1, 1, 1}, FULL},
    {"grouped", NSC_SIO, {2, 4, 16, 24}, {13, 13}, {3, 3}, {1, 1, 1, 1, 1}, FULL},
    {"grouped_planes", NCS_OIS, {4, 16, 4, 4}, {44, 44}, {3, 3}, {0, 1, 2, 1, 1}, FULL},
};

static const conform_variant special = {.name = "special", .values = CONFORM_SPECIAL};

/* Lists where the outer axis, the channels and the spatial axes lie. */
static void list_axes(int32_t spatial, int64_t outer, int64_t channels, int64_t first_spatial,
                      int64_t *out_axes) {
    out_axes[0] = outer;
    out_axes[1] = channels;
    for (int32_t i = 0; i < spatial; i++) {
        out_axes[2 + i] = first_spatial + i;
    }
}

static tn_value operand(conform_trial *trial, int32_t rank, const int64_t *axes, int64_t outer,
                        int64_t channels, const int64_t *extents) {
    int64_t shape[2 + SPATIAL];
    for (int32_t i = 0; i < rank; i++) {
        shape[axes[i]] = i == 0 ? outer : i == 1 ? channels : extents[i - 2];
    }
    return conform_operand(trial, (tn_type){trial->sampler.dtype, rank, shape},
                           (tn_domain){-1, 1, false});
}

typedef struct geometry {
    form given;
    int64_t windows[WINDOW_NUMBERS][SPATIAL];
} geometry;

static geometry listed_geometry(const form *given) {
    geometry listed = {.given = *given};
    for (int i = 0; i < WINDOW_NUMBERS * SPATIAL; i++) {
        listed.windows[i / SPATIAL][i % SPATIAL] = given->window[i / SPATIAL];
    }
    return listed;
}

/* Gives how many results there are along the axis. */
static int64_t draw_axis(conform_trial *trial, geometry *drawn, int axis, int32_t spatial) {
    const int64_t taps = conform_choose(trial, 1, spatial == SPATIAL ? 3 : 5);
    const int64_t extent = conform_choose(trial, 11, spatial == 1 ? 90 : 24 / spatial + 4);
    const int64_t step = conform_choose(trial, 0, 5);
    const int64_t window[] = {
        [LOW] = conform_choose(trial, 0, taps),
        [HIGH] = conform_choose(trial, 0, taps) - (step == 5),
        [STRIDE] = step == 3 || step == 4 ? step - 1 : 1,
        [DILATION] = 1 + (conform_choose(trial, 0, 3) == 3),
        [SPREAD] = drawn->given.window[SPREAD],
    };
    for (int i = 0; i < WINDOW_NUMBERS; i++) {
        drawn->windows[i][axis] = i == STRIDE && window[SPREAD] > 1 ? 1 : window[i];
    }
    drawn->given.extents[axis] = extent;
    drawn->given.taps[axis] = taps;
    const int64_t room = (extent - 1) * window[SPREAD] + window[LOW] + window[HIGH];
    return (room - (taps - 1) * window[DILATION]) / drawn->windows[STRIDE][axis] + 1;
}

/* Each axis has a window of its own. The batch brings it to five million multiplications. */
static geometry draw_geometry(conform_trial *trial) {
    static const int64_t widths[] = {8, 3, 16, 24, 5, 32, 64, 1};
    geometry drawn = {.given.order = (layout)conform_choose(trial, NSC_SIO, NCS_OIS)};
    form *given = &drawn.given;
    const int32_t spatial = (int32_t)conform_choose(trial, 1, SPATIAL);
    given->use = conform_choose(trial, 0, 1) ? TF32 : FULL;
    given->window[SPREAD] = 1 + (conform_choose(trial, 0, 4) == 4);
    given->size.groups = conform_choose(trial, 0, 3) == 3 ? conform_choose(trial, 2, 4) : 1;
    given->size.channels = widths[conform_choose(trial, 0, 7)];
    given->size.features = widths[conform_choose(trial, 0, 6)];
    int64_t each = given->size.groups * given->size.channels * given->size.features;
    for (int axis = 0; axis < spatial; axis++) {
        each *= draw_axis(trial, &drawn, axis, spatial);
        each *= given->taps[axis];
    }
    given->size.batch = conform_up_to(trial, 5000000 / each + 1);
    trial->is_rejected = each > 10000000 || given->size.batch > 200;
    given->size.batch = trial->is_rejected ? 1 : given->size.batch;
    return drawn;
}

/* Gives the image and the filter too. */
static tn_value convolve(conform_trial *trial, tn_value out_operands[2]) {
    const size_t number = (size_t)trial->origin->parameter;
    const geometry chosen =
        number < TN_COUNT_OF(forms) ? listed_geometry(&forms[number]) : draw_geometry(trial);
    const form *given = &chosen.given;
    const int32_t spatial = 1 + (given->extents[1] > 0) + (given->extents[2] > 0);
    const int32_t rank = spatial + 2;
    int64_t image_axes[2 + SPATIAL];
    int64_t filter_axes[2 + SPATIAL];
    const bool is_planar = given->order == NCS_OIS;
    list_axes(spatial, 0, is_planar ? 1 : rank - 1, is_planar ? 2 : 1, image_axes);
    memcpy(filter_axes, image_axes, sizeof filter_axes);
    if (given->order == NSC_SIO) {
        list_axes(spatial, rank - 1, rank - 2, 0, filter_axes);
    }
    const int64_t groups = given->size.groups;
    const tn_value operands[] = {
        operand(trial, rank, image_axes, given->size.batch, groups * given->size.channels,
                given->extents),
        operand(trial, rank, filter_axes, groups * given->size.features, given->size.channels,
                given->taps),
    };
    const tn_convolution_options options = {
        .size = sizeof options,
        .strides = chosen.windows[STRIDE],
        .padding_low = chosen.windows[LOW],
        .padding_high = chosen.windows[HIGH],
        .input_dilations = chosen.windows[SPREAD],
        .kernel_dilations = chosen.windows[DILATION],
        .feature_groups = groups,
        .input_axes = image_axes,
        .kernel_axes = filter_axes,
        .output_axes = image_axes,
        .tf32 = given->use == TF32,
    };
    memcpy(out_operands, operands, sizeof operands);
    return tn_convolution(operands[0], operands[1], &options);
}

static void build(conform_trial *trial) {
    tn_value operands[2];
    tn_value result = convolve(trial, operands);
    conform_output_node(trial, result->node);
    tn_value seed = conform_operand(trial, result->type, (tn_domain){-1, 1, false});
    tn_value gradients[2];
    tn_vjp(&result, 1, operands, 2, &seed, gradients);
    conform_output(trial, gradients[0]);
    conform_output(trial, gradients[1]);
    trial->data_sets = 1;
}

/* What a plugin may make part of the kernel: a bias, an activation, a gain in f32 that changes
 * along the first axis, and a sum with another input. */
static void build_activated(conform_trial *trial) {
    tn_value operands[2];
    tn_value y = convolve(trial, operands);
    const tn_type type = y->type;
    const int32_t features = forms[trial->origin->parameter].order == NCS_OIS ? 1 : type.rank - 1;
    int64_t shape[2 + SPATIAL] = {1, 1, 1, 1, 1};
    shape[features] = type.shape[features];
    y = tn_silu(tn_add(y, conform_within(trial, 1, shape, (size_t)type.rank)));
    if (type.shape[0] % 2 == 1) {
        shape[features] = 1;
        shape[0] = type.shape[0];
        tn_value gain =
            conform_operand(trial, (tn_type){TN_F32, type.rank, shape}, (tn_domain){1, 2, true});
        y = tn_convert(tn_mul(tn_convert(y, TN_F32), gain), type.dtype);
    }
    y = tn_minimum(y, tn_full_like(y, 2));
    conform_output(trial, tn_add(y, conform_within(trial, 1, type.shape, (size_t)type.rank)));
    trial->accuracy = (tn_accuracy){.kind = TN_AS_COMPOSITE};
    trial->data_sets = 1;
}

static bool has_few_terms(const form *given) {
    int64_t terms = given->size.channels;
    for (int i = 0; i < SPATIAL && given->taps[i] > 0; i++) {
        terms *= given->taps[i];
    }
    return terms <= 128;
}

void conform_add_convolution_cases(conform_catalog *catalog) {
    for (size_t i = 0; i < TN_COUNT_OF(forms); i++) {
        for (tn_dtype dtype = forms[i].use == TF32 ? TN_F32 : TN_F16; dtype <= TN_F32; dtype++) {
            conform_case entry = {.dtype = dtype,
                                  .parameter = (int64_t)i,
                                  .is_quick = forms[i].use == QUICK && dtype == TN_F32,
                                  .build = build};
            const char *type = tn_dtype_name(dtype);
            conform_catalog_add(catalog, entry, "corner/convolution/%s/%s/dense", forms[i].name,
                                type);
            if (has_few_terms(&forms[i])) {
                conform_case activated = entry;
                activated.build = build_activated;
                conform_catalog_add(catalog, activated, "corner/convolution/%s/%s/activated",
                                    forms[i].name, type);
            }
            entry.variant = &special;
            entry.is_quick = forms[i].use == QUICK && dtype == TN_BF16;
            conform_catalog_add(catalog, entry, "corner/convolution/%s/%s/special", forms[i].name,
                                type);
        }
    }
    for (int i = 0; i < 3 * DRAWN_CASES; i++) {
        const conform_case entry = {.dtype = TN_F16 + i / DRAWN_CASES,
                                    .variant = i % 2 ? &special : NULL,
                                    .parameter = TN_COUNT_OF(forms),
                                    .build = build};
        conform_catalog_add(catalog, entry, "corner/convolution/drawn/%s/%d",
                            tn_dtype_name(entry.dtype), i % DRAWN_CASES);
    }
}
