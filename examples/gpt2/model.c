#include "model.h"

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
} place;

static tn_value tensor(place at, tn_store *store, const char *module, const char *role,
                       const int64_t *shape, size_t rank, const tn_init *init) {
    char name[96];
    if (at.layer == NO_LAYER) {
        snprintf(name, sizeof name, "%s.%s", module, role);
    } else {
        snprintf(name, sizeof name, "h.%" PRId64 ".%s.%s", at.layer, module, role);
    }
    return tn_parameter(at.graph, store, name, shape, rank, init);
}

static tn_value table(place at, const char *module, int64_t rows) {
    return tensor(at, at.model->parameters, module, "weight", TN_SHAPE(rows, at.model->width),
                  TN_INIT(.deviation = DEVIATION));
}

static tn_value normalize(place at, const char *module, tn_value x) {
    tn_store *store = at.model->parameters;
    const int64_t width = at.model->width;
    tn_value gain = tensor(at, store, module, "weight", TN_SHAPE(width), TN_INIT(.constant = 1));
    tn_value bias = tensor(at, store, module, "bias", TN_SHAPE(width), NULL);
    return tn_convert(tn_layer_norm(x, gain, bias, EPSILON), at.model->precision);
}

/* GPT-2 stores a weight as [inputs, outputs]. */
static tn_value project(place at, const char *module, tn_value x, int64_t outputs,
                        double deviation) {
    tn_store *store = at.model->parameters;
    tn_value weight = tensor(at, store, module, "weight", TN_SHAPE(tn_value_extent(x, -1), outputs),
                             TN_INIT(.deviation = deviation));
    tn_value bias = tensor(at, store, module, "bias", TN_SHAPE(outputs), NULL);
    return tn_linear(x, tn_swap_axes(weight, 0, 1), bias);
}

/* Adds a projection of `branch` to the residual stream, which stays in f32. */
static tn_value add_branch(place at, const char *module, tn_value x, tn_value branch) {
    const double deviation = DEVIATION / sqrt(2.0 * (double)at.model->layers);
    return tn_add(x, tn_convert(project(at, module, branch, at.model->width, deviation), TN_F32));
}

/* Writes new keys or values [B, T, heads, D] into the cache, and returns all of them. */
static tn_value remember(place at, const gpt2_cache *cache, const char *role, tn_value fresh) {
    const gpt2_model *model = at.model;
    tn_value all = tensor(at, cache->tensors, "cache", role,
                          TN_SHAPE(tn_value_extent(fresh, 0), model->context, model->heads,
                                   model->width / model->heads),
                          TN_INIT(.dtype = model->precision));
    tn_value zero = tn_scalar_int(at.graph, TN_I32, 0);
    tn_value updated =
        tn_dynamic_update_slice(all, fresh, TN_VALUES(zero, cache->position, zero, zero));
    tn_assign(all, updated);
    return updated;
}

static tn_value attend(place at, tn_value x, const gpt2_cache *cache) {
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
    tn_attention_options options = {.size = sizeof options, .causal = true};
    if (cache) {
        parts[1] = remember(at, cache, "keys", parts[1]);
        parts[2] = remember(at, cache, "values", parts[2]);
        options.offset = cache->position;
    }
    return tn_reshape(tn_attention(parts[0], parts[1], parts[2], &options),
                      TN_SHAPE(batch, tokens, width));
}

static tn_value embed(place at, tn_value ids, const gpt2_cache *cache) {
    const int64_t tokens = tn_value_extent(ids, 1);
    tn_value words = tn_embedding(table(at, "wte", at.model->vocabulary), ids);
    tn_value places = table(at, "wpe", at.model->context);
    if (!cache) {
        return tn_add(words, tn_slice_axis(places, 0, 0, tokens));
    }
    tn_value positions = tn_add(tn_iota(at.graph, TN_I32, TN_SHAPE(tokens), 0), cache->position);
    return tn_add(words, tn_embedding(places, positions));
}

tn_value gpt2_hidden(const gpt2_model *model, tn_value ids, const gpt2_cache *cache) {
    const place outside = {model, tn_value_graph(ids), NO_LAYER};
    tn_value x = embed(outside, ids, cache);
    for (place at = {model, outside.graph, 0}; at.layer < model->layers; at.layer++) {
        x = add_branch(at, "attn.c_proj", x, attend(at, normalize(at, "ln_1", x), cache));
        tn_value wide =
            project(at, "mlp.c_fc", normalize(at, "ln_2", x), 4 * model->width, DEVIATION);
        x = add_branch(at, "mlp.c_proj", x, tn_gelu_tanh(wide));
    }
    return normalize(outside, "ln_f", x);
}

/* The output layer shares the embedding's weight. */
static tn_value head(const gpt2_model *model, tn_value hidden) {
    return table((place){model, tn_value_graph(hidden), NO_LAYER}, "wte", model->vocabulary);
}

tn_value gpt2_logits(const gpt2_model *model, tn_value hidden) {
    return tn_convert(tn_linear(hidden, head(model, hidden), NULL), TN_F32);
}

tn_loss gpt2_loss(const gpt2_model *model, tn_value ids, tn_value targets) {
    const tn_loss_options options = {.size = sizeof options, .shift = TN_OFF};
    tn_value hidden = gpt2_hidden(model, ids, NULL);
    return tn_lm_loss(hidden, head(model, hidden), targets, &options);
}
