/* Fine-tunes a Llama-family model on packed paragraphs and generates with it. `llama --help` lists
 * the options. */
#include "examples/common/language_model.h"
#include "examples/llama/model.h"

#include <math.h>

static double number_or(const json_t *object, const char *key, double fallback) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

/* Llama 3 slows the frequencies that turn few times over its original context, keeps those that
 * turn often, and blends in between. */
static double stretch_frequency(const json_t *rope, double frequency) {
    double turns =
        number_or(rope, "original_max_position_embeddings", 8192) * frequency / (2 * M_PI);
    double few = number_or(rope, "low_freq_factor", 1);
    double many = number_or(rope, "high_freq_factor", 4);
    double kept = fmin(fmax((turns - few) / (many - few), 0), 1);
    return frequency * (kept + (1 - kept) / number_or(rope, "factor", 8));
}

static tn_status configure_rotation(const json_t *config, llama_model *llama) {
    const char *member =
        json_has_member(config, "rope_parameters") ? "rope_parameters" : "rope_scaling";
    const json_t *rope = json_object_get(config, member);
    bool stretches = json_member_is(rope, "rope_type", "llama3");
    if (json_is_object(rope) && !stretches && !json_member_is(rope, "rope_type", "default")) {
        return tn_status_new(
            TN_INVALID, "config.json has a kind of %s that the llama example does not implement",
            member);
    }
    if (llama->head_width % 2 != 0 || llama->head_width > LLAMA_MOST_HEAD_WIDTH) {
        return tn_status_new(TN_INVALID, "a head's width must be even and at most %d",
                             LLAMA_MOST_HEAD_WIDTH);
    }
    double base = number_or(rope, "rope_theta", number_or(config, "rope_theta", 10000));
    for (int64_t i = 0; i < llama->head_width / 2; i++) {
        double frequency = pow(base, -2 * (double)i / (double)llama->head_width);
        llama->frequencies[i] = (float)(stretches ? stretch_frequency(rope, frequency) : frequency);
    }
    return NULL;
}

static tn_status configure(language_model *model, void *network) {
    llama_model *llama = network;
    TN_TRY(config_size(model, "num_hidden_layers", 0, &llama->layers));
    TN_TRY(config_size(model, "hidden_size", 0, &llama->width));
    TN_TRY(config_size(model, "intermediate_size", 0, &llama->inner_width));
    TN_TRY(config_size(model, "num_attention_heads", 0, &llama->heads));
    TN_TRY(config_size(model, "num_key_value_heads", llama->heads, &llama->key_heads));
    TN_TRY(config_size(model, "head_dim", llama->width / llama->heads, &llama->head_width));
    TN_TRY(config_size(model, "vocab_size", 0, &llama->vocabulary));
    TN_TRY(config_size(model, "max_position_embeddings", 2048, &model->context));
    llama->epsilon = number_or(model->config, "rms_norm_eps", 1e-6);
    llama->tied = json_is_true(json_object_get(model->config, "tie_word_embeddings"));
    llama->parameters = model->store;
    llama->precision = model->options->bf16 ? TN_BF16 : TN_F32;
    llama->recompute = model->options->recompute;
    model->vocabulary = llama->vocabulary;
    return configure_rotation(model->config, llama);
}

/* Some files have the rotary frequencies, or a copy of a tied head. */
static const char *rename_weight(const char *name, void *network) {
    const llama_model *llama = network;
    bool is_copy = llama->tied && strcmp(name, "lm_head.weight") == 0;
    return is_copy || strstr(name, ".rotary_emb.") ? NULL : name;
}

static tn_loss loss(void *network, const tn_batch_values *batch) {
    return llama_loss(network, batch);
}

static tn_value next_logits(void *network, tn_value ids, const kv_cache *cache) {
    return llama_next_logits(network, ids, cache);
}

static const architecture llama_architecture = {
    .name = "llama",
    .small_config = "{\"model_type\": \"llama\", \"num_hidden_layers\": 2, \"hidden_size\": 128,"
                    " \"intermediate_size\": 352, \"num_attention_heads\": 4,"
                    " \"num_key_value_heads\": 2, \"vocab_size\": 256,"
                    " \"max_position_embeddings\": 128, \"tie_word_embeddings\": true,"
                    " \"bos_token_id\": null, \"eos_token_id\": null}",
    .fixed_config = "{\"model_type\": \"llama\", \"hidden_act\": \"silu\","
                    " \"attention_bias\": false, \"mlp_bias\": false}",
    .batch_kind = TN_PACKED_CAUSAL,
    .rename = rename_weight,
    .configure = configure,
    .loss = loss,
    .next_logits = next_logits,
};

int main(int count, char **words) {
    llama_model network = {0};
    return language_model_main(&llama_architecture, &network, count, words);
}
