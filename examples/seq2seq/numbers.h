/* The task: from a number's digits to its name in English. */
#ifndef TENON_EXAMPLES_SEQ2SEQ_NUMBERS_H
#define TENON_EXAMPLES_SEQ2SEQ_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_DIGITS = 6,
    MAX_WORDS = 10, /* with the stop word */
    WORD_COUNT = 30,
    STOP = 0, /* ends a name, and is the decoder's first input */
};

typedef struct number {
    int32_t value;
    int32_t digits[MAX_DIGITS]; /* the units first */
    size_t digit_count;
    int32_t words[1 + MAX_WORDS]; /* STOP, the name, STOP */
    size_t word_count;            /* after the first STOP */
} number;

/* Advances `state`. The numbers that are held out never come up otherwise. */
number number_draw(uint64_t *state, bool held_out);
const char *number_word(int32_t word);

#endif
