/* The command line of the language-model examples. options.c has each one's help. */
#ifndef TENON_EXAMPLES_OPTIONS_H
#define TENON_EXAMPLES_OPTIONS_H

#include <tenon/base.h>

typedef struct options {
    char **files;
    size_t file_count;
    bool help;

    const char *model; /* also set when resuming */
    const char *resume;
    bool random_weights;
    bool bf16;

    int64_t steps;
    int64_t batch;
    int64_t length;
    int64_t accumulate;
    double learning_rate;
    int64_t warmup;
    double weight_decay;
    double clip;
    bool recompute;
    bool in_order;
    int64_t log_every;
    const char *save;
    int64_t save_every;
    double memory;
    bool print_tokens;

    const char *prompt;
    int64_t generate;
    double temperature;
    int64_t top_k;
    const char *logits;
    int64_t seed;
} options;

#define MOST_TOP_K 1000

/* Also applies the defaults. `words` is reordered and must outlive the options. */
tn_status options_parse(int count, char **words, options *out_options);
void options_print_help(const char *name);

#endif
