#include "examples/gpt2/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define DEVIATION 0.02
#define EPSILON 1e-5

enum { NO_LAYER = -1 };

/* Where in the model something is being recorded. */
typedef struct place {
    const gpt2_model *model;
    tn_graph *graph;
    int64_t layer;
    const kv_cache *cache;
} place;

static tn_value tensor(place at, const char *module, const char *role, const int64_t *shape,
                       size_t rank, const tn_init *init) {
    char name[96];
    if (at.layer == NO_LAYER) {
        snprintf(name, sizeof name, "%s.%s", module, role);
    } else {
        snprintf(name, sizeof name, "h.%" PRId64 ".%s.%s", at.layer, module, role);
    }
    return tn_parameter(at.graph, at.model->parameters, name, shape, rank, init);
}

static tn_value table(place at, const char *module, int64_t rows) {
    return tensor(at, module, "weight", TN_SHAPE(rows, at.model->width),
                  TN_INIT(.deviation = DEVIATION));
}

static tn_value normalize(place at, const char *module, tn_value x) {
    const int64_t width = at.model->width;
    tn_value gain = tensor(at, module, "weight", TN_SHAPE(width), TN_INIT(.constant = 1));
    tn_value bias = tensor(at, module, "bias", TN_SHAPE(width), NULL);
    return tn_convert(tn_layer_norm(x, gain, bias, EPSILON), at.model->precision);
}

/* GPT-2 stores a weight as [inputs, outputs]. */
static tn_value project(place at, const char *module, tn_value x, int64_t outputs,
                        double deviation) {
    tn_value weight = tensor(at, module, "weight", TN_SHAPE(tn_value_extent(x, -1), outputs),
                             TN_INIT(.deviation = deviation));
    tn_value bias = tensor(at, module, "bias", TN_SHAPE(outputs), NULL);
    return tn_linear(x, tn_swap_axes(weight, 0, 1), bias);
}

/* Adds a projection of `branch` to the residual stream, which stays in f32. */
static tn_value add_branch(place at, const char *module, tn_value x, tn_value branch) {
    const double deviation = DEVIATION / sqrt(2.0 * (double)at.model->layers);
    return tn_add(x, tn_convert(project(at, module, branch, at.model->width, deviation), TN_F32));
}

static tn_value attend(place at, tn_value x) {
    const int64_t width = at.model->width;
    const int64_t heads = at.model->heads;
    const int64_t batch = tn_value_extent(x, 0);
    const int64_t tokens = tn_value_extent(x, 1);
    tn_value joined = project(at, "attn.c_attn", x, 3 * width, DEVIATION);
    tn_value parts[3];
    for (int64_t i = 0; i < 3; i++) {
        parts[i] = tn_reshape(tn_slice_axis(joined, -1, i * width, (i + 1) * width),
                              TN_SHAPE(batch, tokens, heads, width / heads));
    }
    const tn_attention_options causal = {.size = sizeof causal, .causal = true};
    tn_value mixed = at.cache ? kv_cache_attend(at.cache, at.layer, parts[0], parts[1], parts[2])
                              : tn_attention(parts[0], parts[1], parts[2], &causal);
    return tn_reshape(mixed, TN_SHAPE(batch, tokens, width));
}

static void block(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                  void *context) {
    (void)graph;
    const place at = *(const place *)context;
    tn_value x = arguments[0];
    x = add_branch(at, "attn.c_proj", x, attend(at, normalize(at, "ln_1", x)));
    tn_value wide =
        project(at, "mlp.c_fc", normalize(at, "ln_2", x), 4 * at.model->width, DEVIATION);
    out_results[0] = add_branch(at, "mlp.c_proj", x, tn_gelu_tanh(wide));
}

static tn_value embed(place at, tn_value ids) {
    const int64_t tokens = tn_value_extent(ids, 1);
    tn_value words = tn_embedding(table(at, "wte", at.model->vocabulary), ids);
    tn_value places = table(at, "wpe", at.model->context);
    return tn_add(words, at.cache ? tn_embedding(places, kv_cache_positions(at.cache, tokens))
                                  : tn_slice_axis(places, 0, 0, tokens));
}

tn_value gpt2_hidden(const gpt2_model *model, tn_value ids, const kv_cache *cache) {
    const place outside = {model, tn_value_graph(ids), NO_LAYER, cache};
    tn_value x = embed(outside, ids);
    for (place at = {model, outside.graph, 0, cache}; at.layer < model->layers; at.layer++) {
        tn_value input = x;
        if (model->recompute && !cache) {
            tn_checkpoint(block, &at, &input, 1, &x, 1);
        } else {
            block(at.graph, &input, &x, &at);
        }
    }
    return normalize(outside, "ln_f", x);
}

/* The output layer shares the embedding's weight. */
static tn_value head(const gpt2_model *model, tn_value hidden) {
    return table((place){model, tn_value_graph(hidden), NO_LAYER, NULL}, "wte", model->vocabulary);
}

tn_value gpt2_logits(const gpt2_model *model, tn_value hidden) {
    return tn_convert(tn_linear(hidden, head(model, hidden), NULL), TN_F32);
}

tn_loss gpt2_loss(const gpt2_model *model, tn_value ids, tn_value targets) {
    const tn_loss_options options = {.size = sizeof options, .shift = TN_OFF};
    tn_value hidden = gpt2_hidden(model, ids, NULL);
    return tn_lm_loss(hidden, head(model, hidden), targets, &options);
}
