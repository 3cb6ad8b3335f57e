#include "examples/common/sampler.h"

#include <math.h>
#include <stdlib.h>

#define USUAL_NEW_TOKENS 200
#define MOST_RANKED_BY_INSERTION 1000

static const char unimplemented[] =
    "{\"num_beams\": 1, \"num_beam_groups\": 1, \"num_return_sequences\": 1,"
    " \"penalty_alpha\": 0, \"dola_layers\": null, \"guidance_scale\": 1, \"constraints\": null,"
    " \"force_words_ids\": null, \"bad_words_ids\": null, \"sequence_bias\": null,"
    " \"forced_bos_token_id\": null, \"forced_eos_token_id\": null,"
    " \"forced_decoder_ids\": null, \"force_bos_token_to_be_generated\": false,"
    " \"encoder_repetition_penalty\": 1, \"encoder_no_repeat_ngram_size\": 0,"
    " \"exponential_decay_length_penalty\": null, \"stop_strings\": null, \"max_time\": null,"
    " \"token_healing\": false, \"watermarking_config\": null, \"cache_config\": null,"
    " \"use_mtp\": false, \"assistant_ensemble_weight\": null}";
static const char unimplemented_sampling[] =
    "{\"typical_p\": 1, \"epsilon_cutoff\": 0, \"eta_cutoff\": 0, \"top_h\": null}";

typedef struct candidate {
    int32_t id;
    float score;
    double sum; /* of the weights up to this one */
} candidate;

struct sampler {
    int64_t vocabulary;
    uint64_t random;
    candidate *candidates;
    bool *is_penalised;

    double temperature; /* 0 takes the likeliest token */
    int64_t top_k;      /* 0 for all */
    double top_p;
    double min_p;
    double repetition_penalty;
    int64_t unrepeated_length; /* no run of this many tokens comes twice; 0 for no limit */
    token_list ends;
    token_list suppressed;
    token_list suppressed_first;

    /* Each may be UNSET. A count of new tokens goes before a length, which includes the prompt. */
    int64_t most_new;
    int64_t most_length;
    int64_t least_new;
    int64_t least_length;
};

double random_fraction(uint64_t *state) {
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15); /* SplitMix64 */
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* ---- Settings ---- */

static double option_or(double option, double fallback) {
    return option == UNSET ? fallback : option;
}

/* A file that asks for sampling gets transformers' defaults, and any other the example's. */
static tn_status read_sampling(sampler *self, config file, const options *given) {
    bool samples = true;
    const bool file_decides = json_has_member(file.members, "do_sample");
    TN_TRY(file_decides ? config_flag(file, "do_sample", &samples) : NULL);
    self->temperature = file_decides && samples ? 1 : 0.8;
    self->top_k = file_decides && samples ? 50 : 40;
    self->top_p = 1;
    TN_TRY(config_number(file, "temperature", NOT_NEGATIVE, &self->temperature));
    TN_TRY(config_count(file, "top_k", &self->top_k));
    TN_TRY(config_number(file, "top_p", FRACTION, &self->top_p));
    TN_TRY(config_number(file, "min_p", FRACTION, &self->min_p));

    samples |= given->top_k != UNSET || given->top_p != UNSET || given->min_p != UNSET;
    self->temperature = option_or(given->temperature, samples ? self->temperature : 0);
    self->top_k = given->top_k == UNSET ? self->top_k : given->top_k;
    self->top_p = option_or(given->top_p, self->top_p);
    self->min_p = option_or(given->min_p, self->min_p);
    return self->temperature > 0 ? config_require(file, unimplemented_sampling) : NULL;
}

tn_status config_tokens(config file, const char *key, int64_t vocabulary, token_list *tokens) {
    if (!json_has_member(file.members, key)) {
        return NULL;
    }
    const json_t *member = json_object_get(file.members, key);
    const bool is_list = json_is_array(member);
    for (size_t i = 0; i < (is_list ? json_array_size(member) : 1); i++) {
        const json_t *item = is_list ? json_array_get(member, i) : member;
        if (!json_is_integer(item)) {
            return config_refuse(file, key, "a token id or a list of them");
        }
        const json_int_t id = json_integer_value(item);
        if (id >= 0 && id < vocabulary) {
            TN_TRY(token_list_push(tokens, (int32_t)id));
        }
    }
    return NULL;
}

static tn_status read_limits(sampler *self, config file, const options *given) {
    self->most_new = self->most_length = self->least_new = self->least_length = UNSET;
    self->repetition_penalty = 1;
    TN_TRY(config_count(file, "max_new_tokens", &self->most_new));
    TN_TRY(config_count(file, "max_length", &self->most_length));
    TN_TRY(config_count(file, "min_new_tokens", &self->least_new));
    TN_TRY(config_count(file, "min_length", &self->least_length));
    TN_TRY(config_count(file, "no_repeat_ngram_size", &self->unrepeated_length));
    TN_TRY(config_number(file, "repetition_penalty", POSITIVE, &self->repetition_penalty));
    self->most_new = given->generate == UNSET ? self->most_new : given->generate;
    self->repetition_penalty = option_or(given->repetition_penalty, self->repetition_penalty);
    TN_TRY(config_tokens(file, "eos_token_id", self->vocabulary, &self->ends));
    TN_TRY(config_tokens(file, "suppress_tokens", self->vocabulary, &self->suppressed));
    return config_tokens(file, "begin_suppress_tokens", self->vocabulary, &self->suppressed_first);
}

static tn_status set_up(sampler *self, config file, const options *given) {
    TN_TRY(config_require(file, unimplemented));
    if (json_member_is(file.members, "cache_implementation", "quantized")) {
        return config_refuse(file, "cache_implementation", "one that does not round");
    }
    TN_TRY(read_sampling(self, file, given));
    TN_TRY(read_limits(self, file, given));
    self->candidates = calloc((size_t)self->vocabulary, sizeof(*self->candidates));
    self->is_penalised = calloc((size_t)self->vocabulary, sizeof(*self->is_penalised));
    return self->candidates && self->is_penalised ? NULL : out_of_memory();
}

tn_status sampler_new(config file, const options *given, int64_t vocabulary,
                      sampler **out_sampler) {
    *out_sampler = malloc(sizeof(sampler));
    if (!*out_sampler) {
        return out_of_memory();
    }
    **out_sampler = (sampler){.vocabulary = vocabulary, .random = (uint64_t)given->seed};
    tn_status status = set_up(*out_sampler, file, given);
    if (status) {
        sampler_free(*out_sampler);
        *out_sampler = NULL;
    }
    return status;
}

void sampler_free(sampler *self) {
    if (self) {
        free(self->candidates);
        free(self->is_penalised);
        free(self->ends.ids);
        free(self->suppressed.ids);
        free(self->suppressed_first.ids);
        free(self);
    }
}

int64_t sampler_most_tokens(const sampler *self, size_t prompt_length) {
    if (self->most_new != UNSET) {
        return self->most_new;
    }
    return self->most_length == UNSET ? USUAL_NEW_TOKENS
                                      : self->most_length - (int64_t)prompt_length;
}

bool sampler_ends_text(const sampler *self, int32_t id) {
    for (size_t i = 0; i < self->ends.count; i++) {
        if (self->ends.ids[i] == id) {
            return true;
        }
    }
    return false;
}

/* ---- Changing the logits ---- */

static void forbid(const token_list *tokens, float *logits) {
    for (size_t i = 0; i < tokens->count; i++) {
        logits[tokens->ids[i]] = -INFINITY;
    }
}

/* Once for each token of the text, however often it occurs. */
static void penalise_repeats(sampler *self, const token_list *text, float *logits) {
    const float penalty = (float)self->repetition_penalty;
    memset(self->is_penalised, 0, (size_t)self->vocabulary * sizeof(*self->is_penalised));
    for (size_t i = 0; i < text->count; i++) {
        const int32_t id = text->ids[i];
        if (!self->is_penalised[id]) {
            logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
        }
        self->is_penalised[id] = true;
    }
}

static void forbid_repeated_runs(size_t length, const token_list *text, float *logits) {
    for (size_t start = 0; start + length <= text->count; start++) {
        const int32_t *tail = text->ids + text->count - (length - 1);
        if (memcmp(text->ids + start, tail, (length - 1) * sizeof(*tail)) == 0) {
            logits[text->ids[start + length - 1]] = -INFINITY;
        }
    }
}

static void restrict_tokens(sampler *self, const token_list *text, size_t prompt_length,
                            float *logits) {
    if (self->repetition_penalty != 1) {
        penalise_repeats(self, text, logits);
    }
    if (self->unrepeated_length > 0) {
        forbid_repeated_runs((size_t)self->unrepeated_length, text, logits);
    }
    const int64_t least_length =
        self->least_new == UNSET ? self->least_length : self->least_new + (int64_t)prompt_length;
    if ((int64_t)text->count < least_length) {
        forbid(&self->ends, logits);
    }
    forbid(&self->suppressed, logits);
    if (text->count == prompt_length) {
        forbid(&self->suppressed_first, logits);
    }
}

/* ---- Drawing ---- */

static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->id - b->id;
}

/* Puts the `most` likeliest tokens in `candidates`, best first. */
static void rank_tokens(sampler *self, const float *logits, size_t most) {
    candidate *best = self->candidates;
    if (most > MOST_RANKED_BY_INSERTION) {
        for (int32_t id = 0; id < self->vocabulary; id++) {
            best[id] = (candidate){.id = id, .score = logits[id]};
        }
        qsort(best, (size_t)self->vocabulary, sizeof(*best), compare_candidates);
        return;
    }
    size_t count = 0;
    for (int32_t id = 0; id < self->vocabulary; id++) {
        if (count == most && logits[id] <= best[count - 1].score) {
            continue;
        }
        count += count < most;
        size_t place = count - 1;
        for (; place > 0 && logits[id] > best[place - 1].score; place--) {
            best[place] = best[place - 1];
        }
        best[place] = (candidate){.id = id, .score = logits[id]};
    }
}

/* Of the likeliest token, which has 1. */
static double relative_weight(const sampler *self, size_t rank) {
    return exp((self->candidates[rank].score - self->candidates[0].score) / self->temperature);
}

static int32_t draw(sampler *self, size_t count) {
    candidate *best = self->candidates;
    best[0].sum = 1;
    for (size_t i = 1; i < count; i++) {
        best[i].sum = best[i - 1].sum + relative_weight(self, i);
    }
    size_t kept = 1;
    while (kept < count && best[kept - 1].sum < self->top_p * best[count - 1].sum &&
           relative_weight(self, kept) >= self->min_p) {
        kept++;
    }
    const double point = random_fraction(&self->random) * best[kept - 1].sum;
    size_t chosen = 0;
    while (chosen + 1 < kept && best[chosen].sum <= point) {
        chosen++;
    }
    return best[chosen].id;
}

tn_status sampler_choose(sampler *self, const token_list *text, size_t prompt_length, float *logits,
                         int32_t *out_id) {
    for (int64_t id = 0; id < self->vocabulary; id++) {
        if (!(logits[id] < INFINITY)) {
            return tn_status_new(TN_DATA_ERROR, "the model gives a logit of %g", logits[id]);
        }
    }
    restrict_tokens(self, text, prompt_length, logits);
    const bool takes_all = self->top_k == 0 || self->top_k > self->vocabulary;
    const int64_t count = self->temperature == 0 ? 1 : takes_all ? self->vocabulary : self->top_k;
    rank_tokens(self, logits, (size_t)count);
    if (self->candidates[0].score == -INFINITY) {
        return tn_status_new(
            TN_INVALID,
            "\"suppress_tokens\", \"begin_suppress_tokens\", \"no_repeat_ngram_size\" and "
            "the least length together forbid every token");
    }
    *out_id = draw(self, (size_t)count);
    return NULL;
}
