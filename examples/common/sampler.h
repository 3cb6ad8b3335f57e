/* Choosing the next token from its logits, by the rules of transformers' `generate`. */
#ifndef TENON_EXAMPLES_SAMPLER_H
#define TENON_EXAMPLES_SAMPLER_H

#include "examples/common/config.h"
#include "examples/common/options.h"
#include "examples/tokenizer/token_list.h"

typedef struct sampler sampler;

/* An option that was given goes before the file's member. A member that changes the text and is not
 * implemented is refused. */
tn_status sampler_new(config file, const options *given, int64_t vocabulary, sampler **out_sampler);
void sampler_free(sampler *self);

/* The most tokens to add to a prompt of this many. */
int64_t sampler_most_tokens(const sampler *self, size_t prompt_length);
/* The token to follow `text`, which starts with the prompt. It overwrites the logits. */
tn_status sampler_choose(sampler *self, const token_list *text, size_t prompt_length, float *logits,
                         int32_t *out_id);
bool sampler_ends_text(const sampler *self, int32_t id);

/* The next of a stream of numbers in [0, 1). */
double random_fraction(uint64_t *state);

/* Appends a token id or a list of them, without those that are outside the vocabulary. */
tn_status config_tokens(config file, const char *key, int64_t vocabulary, token_list *tokens);

#endif
