#include "examples/common/options.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum option_kind { FLAG, TEXT, INTEGER, REAL } option_kind;

#define UNSET (-1)
#define LARGE 1e9
#define AT(field) offsetof(options, field)

static const struct {
    const char *name;
    const char *placeholder;
    option_kind kind;
    size_t offset;
    double least;
    double most;
    const char *help;
} table[] = {
    {"model", "DIR", TEXT, AT(model), 0, 0, "a Hugging Face folder"},
    {"resume", "DIR", TEXT, AT(resume), 0, 0, "go on from a folder that --save wrote"},
    {"random-weights", "", FLAG, AT(random_weights), 0, 0, "take no weights from the folder"},
    {"bf16", "", FLAG, AT(bf16), 0, 0, "16-bit products; weights and moments stay f32"},
    {"steps", "N", INTEGER, AT(steps), 0, LARGE, "updates to make (100; 400 if new)"},
    {"batch", "N", INTEGER, AT(batch), 1, 1 << 15, "rows in a batch (4; 8 if new)"},
    {"length", "N", INTEGER, AT(length), 2, 1 << 20, "tokens in a row (128)"},
    {"accumulate", "N", INTEGER, AT(accumulate), 1, 1 << 15, "batches for each update (1)"},
    {"learning-rate", "X", REAL, AT(learning_rate), 0, 10, "of AdamW (5e-5; 3e-3 if new)"},
    {"warmup", "N", INTEGER, AT(warmup), 1, LARGE, "updates over which the rate rises (10)"},
    {"weight-decay", "X", REAL, AT(weight_decay), 0, 10, "of matrices (0.01)"},
    {"clip", "X", REAL, AT(clip), 0, LARGE, "the gradient's greatest norm, or 0 (1)"},
    {"recompute", "", FLAG, AT(recompute), 0, 0, "checkpoint each block: less memory, more time"},
    {"in-order", "", FLAG, AT(in_order), 0, 0, "do not shuffle the text"},
    {"log-every", "N", INTEGER, AT(log_every), 1, LARGE, "updates between progress lines"},
    {"save", "DIR", TEXT, AT(save), 0, 0, "save there at the end, or when interrupted"},
    {"save-every", "N", INTEGER, AT(save_every), 1, LARGE, "also save after every N updates"},
    {"memory", "GIB", REAL, AT(memory), 0, LARGE, "on meta: exit 1 unless a step fits in this"},
    {"print-tokens", "", FLAG, AT(print_tokens), 0, 0, "only print the text's token ids"},
    {"prompt", "TEXT", TEXT, AT(prompt), 0, 0, "the text to continue"},
    {"generate", "N", INTEGER, AT(generate), 0, LARGE, "the most tokens to add to it (200)"},
    {"temperature", "X", REAL, AT(temperature), 0, 100, "0 takes the likeliest token (0.8)"},
    {"top-k", "N", INTEGER, AT(top_k), 1, MOST_TOP_K, "how many tokens to choose from (40)"},
    {"logits", "FILE", TEXT, AT(logits), 0, 0, "write the logits after the prompt as .npy"},
    {"seed", "N", INTEGER, AT(seed), 0, LARGE, "of the shuffling and the sampling (0)"},
    {"help", "", FLAG, AT(help), 0, 0, "show this"},
};

enum { OPTION_COUNT = sizeof(table) / sizeof(table[0]) };

void options_print_help(const char *name) {
    printf(
        "usage: %s [OPTION...] [TEXT-FILE...]\n\n"
        "Trains on the text files, then continues a prompt. With --model and no file it only\n"
        "generates. With no model it makes a new, small byte-level one, and with no file either\n"
        "it trains that on Tenon's documentation. TENON_BACKEND chooses the device; on meta\n"
        "nothing is allocated, and it reports what a training step would need.\n\n",
        name);
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        printf("  --%s %-*s %s\n", table[i].name, 18 - (int)strlen(table[i].name),
               table[i].placeholder, table[i].help);
    }
}

static tn_status store_option(options *self, size_t index, const char *text) {
    void *field = (char *)self + table[index].offset;
    if (table[index].kind == FLAG) {
        *(bool *)field = true;
        return NULL;
    }
    if (table[index].kind == TEXT) {
        *(const char **)field = text;
        return *text ? NULL : tn_status_new(TN_INVALID, "--%s is empty", table[index].name);
    }
    char *end;
    double number = strtod(text, &end);
    bool is_integer = table[index].kind == INTEGER;
    if (end == text || *end || !(number >= table[index].least && number <= table[index].most) ||
        (is_integer && number != floor(number))) {
        return tn_status_new(TN_INVALID, "--%s takes %s from %.0f to %.0f, not \"%s\"",
                             table[index].name, is_integer ? "an integer" : "a number",
                             table[index].least, table[index].most, text);
    }
    if (is_integer) {
        *(int64_t *)field = (int64_t)number;
    } else {
        *(double *)field = number;
    }
    return NULL;
}

static tn_status complete(options *self) {
    if (self->resume && (self->model || self->random_weights)) {
        return tn_status_new(TN_INVALID, "--resume goes with neither --model nor --random-weights");
    }
    if (self->save_every && !self->save) {
        return tn_status_new(TN_INVALID, "--save-every needs --save");
    }
    self->model = self->resume ? self->resume : self->model;
    if (self->steps == UNSET) {
        self->steps = !self->model ? 400 : self->file_count > 0 ? 100 : 0;
    }
    if (self->batch == UNSET) {
        self->batch = self->model ? 4 : 8;
    }
    if (self->learning_rate == UNSET) {
        self->learning_rate = self->model ? 5e-5 : 3e-3;
    }
    if (self->log_every == UNSET) {
        self->log_every = self->model ? 1 : 50;
    }
    return NULL;
}

tn_status options_parse(int count, char **words, options *out_options) {
    *out_options = (options){
        .steps = UNSET,
        .batch = UNSET,
        .length = 128,
        .accumulate = 1,
        .learning_rate = UNSET,
        .warmup = 10,
        .weight_decay = 0.01,
        .clip = 1,
        .log_every = UNSET,
        .prompt = "The",
        .generate = 200,
        .temperature = 0.8,
        .top_k = 40,
    };
    struct option known[OPTION_COUNT + 1] = {0};
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        known[i] = (struct option){table[i].name, table[i].kind != FLAG, NULL, 256 + (int)i};
    }
    opterr = 0;
    for (int found; (found = getopt_long(count, words, ":h", known, NULL)) != -1;) {
        if (found == 'h') {
            out_options->help = true;
        } else if (found < 256) {
            return tn_status_new(TN_INVALID, "%s %s; see --help", words[optind - 1],
                                 found == ':' ? "needs a value" : "is not an option");
        } else {
            TN_TRY(store_option(out_options, (size_t)found - 256, optarg));
        }
    }
    out_options->files = words + optind;
    out_options->file_count = (size_t)(count - optind);
    return complete(out_options);
}
