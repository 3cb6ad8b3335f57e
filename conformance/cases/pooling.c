/* Pooling as networks have it, with its gradients: alone, and between convolutions whose pictures
 * have their channels first. */
#include "conformance/cases/trial.h"

#include <tenon/tenon.h>

static const struct {
    const char *name;
    int64_t size, stride, low, high;
} windows[] = {
    {"tiling", 2, 2, 0, 0},  {"overlapping", 3, 2, 0, 1}, {"centred", 3, 2, 1, 1},
    {"sliding", 3, 1, 1, 1}, {"gapped", 2, 3, 0, 0},      {"wide", 9, 2, 4, 4},
};

#define SQUARE(middle, ends) ((const int64_t[]){(ends), (middle), (middle), (ends)})

static void keep_first_maximum(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                               void *context) {
    (void)graph;
    (void)context;
    out_results[0] = tn_compare(arguments[0], TN_GE, arguments[1]);
}

/* Of whole numbers, so that there are ties and every sum is exact. */
static tn_value whole_numbers(conform_trial *trial, const int64_t *shape, size_t rank) {
    return tn_floor(conform_within(trial, 3, shape, rank));
}

static void build_alone(conform_trial *trial) {
    const size_t which = (size_t)trial->origin->parameter;
    const tn_window window = {.size = sizeof window,
                              .count = 4,
                              .dimensions = SQUARE(windows[which].size, 1),
                              .strides = SQUARE(windows[which].stride, 1),
                              .padding_low = SQUARE(windows[which].low, 0),
                              .padding_high = SQUARE(windows[which].high, 0)};
    tn_value x = whole_numbers(trial, TN_SHAPE(2, 12, 11, 16));
    const tn_value pooled[] = {tn_reduce_window(x, &window, TN_COMBINE_MAX),
                               tn_reduce_window(x, &window, TN_COMBINE_SUM)};
    tn_value seed = whole_numbers(trial, tn_value_shape(pooled[0]), 4);
    for (size_t i = 0; i < TN_COUNT_OF(pooled); i++) {
        tn_value gradient = NULL;
        tn_vjp(&pooled[i], 1, &x, 1, &seed, &gradient);
        conform_output(trial, pooled[i]);
        conform_output(trial, gradient);
    }
    tn_value zero = tn_scalar(trial->sampler.graph, trial->sampler.dtype, 0);
    conform_output(trial, tn_select_and_scatter(x, seed, zero, &window, keep_first_maximum, NULL,
                                                TN_COMBINE_SUM));
    /* The sign of a sum of zeros is free. */
    trial->accuracy = (tn_accuracy){TN_WITHIN_ULPS, 0, 0x1p-20};
}

static void build_between_convolutions(conform_trial *trial) {
    const int64_t ones[] = {1, 1};
    const tn_convolution_options same = {
        .size = sizeof same, .padding_low = ones, .padding_high = ones};
    const tn_window halves = {.size = sizeof halves,
                              .count = 2,
                              .dimensions = (const int64_t[]){2, 3},
                              .strides = (const int64_t[]){2, 2}};
    const tn_value inputs[] = {conform_within(trial, 1, TN_SHAPE(2, 3, 8, 9)),
                               conform_within(trial, 0.3, TN_SHAPE(16, 3, 3, 3)),
                               conform_within(trial, 0.2, TN_SHAPE(8, 24, 3, 3))};
    tn_value y = tn_convolution(inputs[0], inputs[1], &same);
    y = tn_silu(tn_sub(y, tn_mean(y, TN_AXES(0, 2, 3), true)));
    tn_value gate = tn_sigmoid(tn_reverse(tn_slice_axis(y, 1, 4, 12), TN_AXES(1, 2)));
    y = tn_pad_axis(tn_concatenate(TN_VALUES(y, gate), 1), 3, 1, 2);
    conform_output(trial, tn_sum(y, TN_AXES(2), false));
    conform_output(trial, tn_convolution(tn_average_pool(y, &halves), inputs[2], &same));
    conform_output_cotangents(trial, inputs, TN_COUNT_OF(inputs));
}

void conform_add_pooling_cases(conform_catalog *catalog) {
    for (tn_dtype dtype = TN_F16; dtype <= TN_F32; dtype++) {
        conform_case entry = {.dtype = dtype, .build = build_alone};
        for (size_t i = 0; i < TN_COUNT_OF(windows); i++) {
            entry.parameter = (int64_t)i;
            entry.is_quick = dtype == TN_BF16 && i < 2;
            conform_catalog_add(catalog, entry, "corner/pooling/%s/%s", windows[i].name,
                                tn_dtype_name(dtype));
        }
        entry.build = build_between_convolutions;
        entry.is_quick = dtype == TN_F32;
        conform_catalog_add(catalog, entry, "corner/pooling/channels_first/%s",
                            tn_dtype_name(dtype));
    }
}
