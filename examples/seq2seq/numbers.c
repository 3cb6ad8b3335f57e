#include "examples/seq2seq/numbers.h"

enum { TWENTY = 20, HUNDRED = 28, THOUSAND = 29, HELD_OUT_MULTIPLE = 7 };

const char *number_word(int32_t word) {
    static const char *const words[WORD_COUNT] = {
        ".",        "one",      "two",      "three",   "four",    "five",
        "six",      "seven",    "eight",    "nine",    "ten",     "eleven",
        "twelve",   "thirteen", "fourteen", "fifteen", "sixteen", "seventeen",
        "eighteen", "nineteen", "twenty",   "thirty",  "forty",   "fifty",
        "sixty",    "seventy",  "eighty",   "ninety",  "hundred", "thousand",
    };
    return words[word];
}

static void say(number *item, int32_t word) {
    item->words[++item->word_count] = word;
}

static void say_below_thousand(number *item, int32_t value) {
    if (value >= 100) {
        say(item, value / 100);
        say(item, HUNDRED);
        value %= 100;
    }
    if (value >= 20) {
        say(item, TWENTY + value / 10 - 2);
        value %= 10;
    }
    if (value > 0) {
        say(item, value);
    }
}

static int32_t draw_below(uint64_t *state, int32_t limit) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int32_t)((*state >> 33) % (uint64_t)limit);
}

number number_draw(uint64_t *state, bool held_out) {
    static const int32_t limits[] = {1000, 10000, 100000, 1000000};
    number item = {.words = {STOP}};
    while (item.value == 0 || (item.value % HELD_OUT_MULTIPLE == 0) != held_out) {
        item.value = draw_below(state, limits[draw_below(state, 4)]);
    }
    for (int32_t rest = item.value; rest > 0; rest /= 10) {
        item.digits[item.digit_count++] = rest % 10;
    }
    if (item.value >= 1000) {
        say_below_thousand(&item, item.value / 1000);
        say(&item, THOUSAND);
    }
    say_below_thousand(&item, item.value % 1000);
    say(&item, STOP);
    return item;
}
