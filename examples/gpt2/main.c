/* Fine-tunes GPT-2 and generates with it. `gpt2 --help` lists the options. */
#include "examples/common/language_model.h"
#include "examples/gpt2/model.h"

static tn_status configure(language_model *model, void *network) {
    gpt2_model *gpt2 = network;
    TN_TRY(config_size(model, "n_layer", 0, &gpt2->layers));
    TN_TRY(config_size(model, "n_embd", 0, &gpt2->width));
    TN_TRY(config_size(model, "n_head", 0, &gpt2->heads));
    TN_TRY(config_size(model, "vocab_size", 0, &gpt2->vocabulary));
    TN_TRY(config_size(model, "n_positions", 0, &gpt2->context));
    int64_t inner;
    TN_TRY(config_size(model, "n_inner", 4 * gpt2->width, &inner));
    if (gpt2->width % gpt2->heads != 0 || inner != 4 * gpt2->width) {
        return tn_status_new(
            TN_INVALID,
            "in config.json, n_embd must be a multiple of n_head and a quarter of n_inner");
    }
    gpt2->parameters = model->store;
    gpt2->precision = model->options->bf16 ? TN_BF16 : TN_F32;
    gpt2->recompute = model->options->recompute;
    model->vocabulary = gpt2->vocabulary;
    model->context = gpt2->context;
    return NULL;
}

/* Files may have a prefix, a copy of the tied head, and causal masks that look like biases. */
static const char *rename_weight(const char *name, void *context) {
    (void)context;
    if (strstr(name, ".attn.bias") || strstr(name, ".attn.masked_bias") ||
        strcmp(name, "lm_head.weight") == 0) {
        return NULL;
    }
    const size_t prefix = strlen("transformer.");
    return strncmp(name, "transformer.", prefix) == 0 ? name + prefix : name;
}

static tn_loss loss(void *network, const tn_batch_values *batch) {
    return gpt2_loss(network, batch->decoder.ids, batch->labels);
}

static tn_value next_logits(void *network, tn_value ids, const kv_cache *cache) {
    const int64_t count = tn_value_extent(ids, 1);
    return gpt2_logits(network,
                       tn_slice_axis(gpt2_hidden(network, ids, cache), 1, count - 1, count));
}

static const architecture gpt2_architecture = {
    .name = "gpt2",
    .small_config = "{\"model_type\": \"gpt2\", \"n_layer\": 2, \"n_embd\": 128, \"n_head\": 4,"
                    " \"vocab_size\": 256, \"n_positions\": 128,"
                    " \"bos_token_id\": null, \"eos_token_id\": null}",
    .fixed_config = "{\"model_type\": \"gpt2\", \"activation_function\": \"gelu_new\","
                    " \"layer_norm_epsilon\": 1e-5, \"tie_word_embeddings\": true,"
                    " \"scale_attn_weights\": true, \"scale_attn_by_inverse_layer_idx\": false}",
    .batch_kind = TN_PADDED_CAUSAL,
    .rename = rename_weight,
    .configure = configure,
    .loss = loss,
    .next_logits = next_logits,
};

int main(int count, char **words) {
    gpt2_model network = {0};
    return language_model_main(&gpt2_architecture, &network, count, words);
}
