#include "examples/resnet/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>

static const resnet_architecture architectures[] = {
    {"resnet18", {2, 2, 2, 2}, false, false},
    {"resnet18d", {2, 2, 2, 2}, false, true},
    {"resnet26", {2, 2, 2, 2}, true, false},
    {"resnet26d", {2, 2, 2, 2}, true, true},
    {"resnet34", {3, 4, 6, 3}, false, false},
    {"resnet34d", {3, 4, 6, 3}, false, true},
    {"resnet50", {3, 4, 6, 3}, true, false},
    {"resnet50d", {3, 4, 6, 3}, true, true},
    {"resnet101", {3, 4, 23, 3}, true, false},
    {"resnet101d", {3, 4, 23, 3}, true, true},
    {"resnet152", {3, 8, 36, 3}, true, false},
    {"resnet152d", {3, 8, 36, 3}, true, true},
    {"resnet200d", {3, 24, 36, 3}, true, true},
    {"resnext50_32x4d", {3, 4, 6, 3}, true, false},
    {"resnext50d_32x4d", {3, 4, 6, 3}, true, true},
    {"resnext101_32x4d", {3, 4, 23, 3}, true, false},
    {"resnext101_32x8d", {3, 4, 23, 3}, true, false},
    {"resnext101_64x4d", {3, 4, 23, 3}, true, false},
    {"wide_resnet50_2", {3, 4, 6, 3}, true, false},
    {"wide_resnet101_2", {3, 4, 23, 3}, true, false},
};

enum { ARCHITECTURE_COUNT = sizeof architectures / sizeof architectures[0], LONGEST_NAME = 64 };

tn_status resnet_identify(config file, const resnet_architecture **out_architecture) {
    TN_TRY(config_require(file, "{\"model_args\": null, \"global_pool\": \"avg\"}"));
    char known[ARCHITECTURE_COUNT * LONGEST_NAME];
    int length = sprintf(known, "one of these models of timm's:");
    for (size_t i = 0; i < ARCHITECTURE_COUNT; i++) {
        if (json_member_is(file.members, "architecture", architectures[i].name)) {
            *out_architecture = &architectures[i];
            return NULL;
        }
        length += sprintf(known + length, " %s", architectures[i].name);
    }
    return config_refuse(file, "architecture", known);
}

/* Only training reads the counts of batches. */
static const char *without_counts(const char *name, void *context) {
    (void)context;
    return strstr(name, ".num_batches_tracked") ? NULL : name;
}

tn_status resnet_load(const char *folder, tn_store *weights) {
    return tn_store_load(
        weights, folder,
        TN_OPTIONS(tn_load_options, .float_dtype = TN_F32, .rename = without_counts));
}

typedef struct network {
    const resnet_architecture *architecture;
    const tn_store *weights;
    tn_graph *graph;
    bool *used;               /* for each of the weights */
    char block[LONGEST_NAME]; /* what the present block's names start with */
} network;

static tn_value parameter(network *self, const char *layer, const char *role) {
    char name[2 * LONGEST_NAME];
    snprintf(name, sizeof name, "%s%s.%s", self->block, layer, role);
    for (size_t i = 0; i < tn_store_count(self->weights); i++) {
        self->used[i] |= strcmp(tn_store_name(self->weights, i), name) == 0;
    }
    return tn_store_variable(self->graph, self->weights, name);
}

/* Activations have their channels last, which every backend is fastest at. */
static const int64_t channels_last[] = {0, 3, 1, 2};

/* A convolution that keeps the size but for its stride, and its batch norm. */
static tn_value convolve(network *self, const char *layer, const char *norm, tn_value x,
                         int64_t stride) {
    tn_value kernel = parameter(self, layer, "weight");
    const int64_t inputs = tn_value_extent(kernel, 1);
    const int64_t padding[] = {tn_value_extent(kernel, 2) / 2, tn_value_extent(kernel, 3) / 2};
    const tn_convolution_options convolution = {
        .size = sizeof convolution,
        .strides = (const int64_t[]){stride, stride},
        .padding_low = padding,
        .padding_high = padding,
        .feature_groups = inputs > 0 ? tn_value_extent(x, -1) / inputs : 1,
        .input_axes = channels_last,
        .output_axes = channels_last,
    };
    x = tn_convolution(x, kernel, &convolution);
    tn_value gain = parameter(self, norm, "weight");
    tn_value bias = parameter(self, norm, "bias");
    tn_batch_norm_options statistics = {.size = sizeof statistics};
    statistics.running_mean = parameter(self, norm, "running_mean");
    statistics.running_variance = parameter(self, norm, "running_var");
    return tn_batch_norm(x, -1, gain, bias, &statistics);
}

static tn_value stem(network *self, tn_value x) {
    if (self->architecture->is_variant_d) {
        x = tn_relu(convolve(self, "conv1.0", "conv1.1", x, 2));
        x = tn_relu(convolve(self, "conv1.3", "conv1.4", x, 1));
        x = tn_relu(convolve(self, "conv1.6", "bn1", x, 1));
    } else {
        x = tn_relu(convolve(self, "conv1", "bn1", x, 2));
    }
    const int64_t padding[] = {1, 1, 0};
    return tn_max_pool(x, TN_OPTIONS(tn_window, .dimensions = TN_SHAPE(3, 3, 1),
                                     .strides = (const int64_t[]){2, 2, 1}, .padding_low = padding,
                                     .padding_high = padding));
}

/* `x` in the shape of its block's result. */
static tn_value shortcut(network *self, tn_value x, int64_t channels, int64_t stride) {
    if (stride == 1 && tn_value_extent(x, -1) == channels) {
        return x;
    }
    if (!self->architecture->is_variant_d) {
        return convolve(self, "downsample.0", "downsample.1", x, stride);
    }
    const int64_t rest[] = {tn_value_extent(x, 1) % stride, tn_value_extent(x, 2) % stride, 0};
    x = tn_average_pool(
        x, TN_OPTIONS(tn_window, .dimensions = TN_SHAPE(stride, stride, 1), .padding_high = rest));
    return convolve(self, "downsample.1", "downsample.2", x, 1);
}

static tn_value block(network *self, tn_value x, int64_t stride) {
    tn_value y;
    if (self->architecture->has_bottlenecks) {
        y = tn_relu(convolve(self, "conv1", "bn1", x, 1));
        y = tn_relu(convolve(self, "conv2", "bn2", y, stride));
        y = convolve(self, "conv3", "bn3", y, 1);
    } else {
        y = tn_relu(convolve(self, "conv1", "bn1", x, stride));
        y = convolve(self, "conv2", "bn2", y, 1);
    }
    return tn_relu(tn_add(y, shortcut(self, x, tn_value_extent(y, -1), stride)));
}

tn_value resnet_logits(const resnet_architecture *architecture, const tn_store *weights,
                       tn_value images) {
    network self = {
        .architecture = architecture,
        .weights = weights,
        .graph = tn_value_graph(images),
        .used = calloc(tn_store_count(weights) + 1, sizeof(bool)),
    };
    if (!self.used) {
        return tn_graph_fail(self.graph, "out of memory");
    }
    tn_value x = stem(&self, tn_transpose(images, TN_AXES(0, 2, 3, 1)));
    for (int stage = 0; stage < STAGES; stage++) {
        for (int number = 0; number < architecture->blocks[stage]; number++) {
            snprintf(self.block, sizeof self.block, "layer%d.%d.", stage + 1, number);
            x = block(&self, x, stage > 0 && number == 0 ? 2 : 1);
        }
    }
    self.block[0] = '\0';
    tn_value weight = parameter(&self, "fc", "weight");
    x = tn_linear(tn_mean(x, TN_AXES(1, 2), false), weight, parameter(&self, "fc", "bias"));
    for (size_t i = 0; i < tn_store_count(weights); i++) {
        if (!self.used[i]) {
            x = tn_graph_fail(self.graph, "%s has no use for the weight \"%s\"", architecture->name,
                              tn_store_name(weights, i));
        }
    }
    free(self.used);
    return x;
}
