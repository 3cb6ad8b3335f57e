#include "core/compile/rewrite/softmax_terms.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HIGHEST_POWER = 4 };

const tn_terms tn_unknown_terms = {.is_unknown = true};
const tn_terms tn_exponential_terms = {.count = 1, .at = {{1, {1, 0, 0, 0}}}};
const tn_terms tn_weight_terms = {.count = 1, .at = {{1, {1, -1, 0, 0}}}};
const tn_terms tn_weight_gradient_terms = {.count = 1, .at = {{1, {0, 0, 1, 0}}}};
const tn_terms tn_score_gradient_terms = {.count = 2,
                                          .at = {{1, {1, -1, 1, 0}}, {-1, {1, -2, 0, 1}}}};

static int find(const tn_terms *x, const tn_term *like) {
    int i = 0;
    while (i < x->count && memcmp(x->at[i].powers, like->powers, sizeof like->powers) != 0) {
        i++;
    }
    return i;
}

static void add_term(tn_terms *sum, tn_term term) {
    const int place = find(sum, &term);
    sum->is_unknown |= place == TN_MOST_TERMS || !isfinite(term.factor) || term.factor == 0;
    for (int i = 0; i < TN_POWERS; i++) {
        sum->is_unknown |= abs(term.powers[i]) > HIGHEST_POWER;
    }
    if (sum->is_unknown) {
        return;
    }
    if (place == sum->count) {
        sum->at[sum->count++] = term;
    } else if ((sum->at[place].factor += term.factor) == 0) {
        sum->at[place] = sum->at[--sum->count];
    }
}

tn_terms tn_terms_of_number(double number) {
    tn_terms terms = {0};
    add_term(&terms, (tn_term){.factor = number});
    return terms;
}

tn_terms tn_terms_add(tn_terms a, tn_terms b) {
    a.is_unknown |= b.is_unknown;
    for (int i = 0; i < b.count; i++) {
        add_term(&a, b.at[i]);
    }
    return a;
}

tn_terms tn_terms_multiply(tn_terms a, tn_terms b) {
    if (tn_terms_are_zero(&a) || tn_terms_are_zero(&b)) {
        return (tn_terms){0};
    }
    tn_terms product = {.is_unknown = a.is_unknown || b.is_unknown};
    for (int i = 0; i < a.count * b.count; i++) {
        tn_term term = a.at[i / b.count];
        term.factor *= b.at[i % b.count].factor;
        for (int k = 0; k < TN_POWERS; k++) {
            term.powers[k] += b.at[i % b.count].powers[k];
        }
        add_term(&product, term);
    }
    return product;
}

/* Of the four, only Z is never 0, so nothing else may be a divisor. */
tn_terms tn_terms_power(tn_terms base, double exponent) {
    const int *powers = base.at[0].powers;
    if (base.is_unknown || base.count != 1 || !(fabs(exponent) <= HIGHEST_POWER) ||
        exponent != floor(exponent) || exponent == 0 || powers[TN_POWER_OF_E] ||
        powers[TN_POWER_OF_G] || powers[TN_POWER_OF_R]) {
        return tn_unknown_terms;
    }
    tn_terms result = {0};
    add_term(&result, (tn_term){pow(base.at[0].factor, exponent),
                                {[TN_POWER_OF_Z] = powers[TN_POWER_OF_Z] * (int)exponent}});
    return result;
}

tn_terms tn_terms_sum_rows(tn_terms x) {
    tn_terms sum = {.is_unknown = x.is_unknown};
    for (int i = 0; i < x.count; i++) {
        int *powers = x.at[i].powers;
        sum.is_unknown |= powers[TN_POWER_OF_E] != 1 || powers[TN_POWER_OF_G] > 1;
        powers[powers[TN_POWER_OF_G] ? TN_POWER_OF_R : TN_POWER_OF_Z]++;
        powers[TN_POWER_OF_E] = powers[TN_POWER_OF_G] = 0;
        add_term(&sum, x.at[i]);
    }
    return sum;
}

double tn_terms_ratio(const tn_terms *x, const tn_terms *unit) {
    if (x->is_unknown || x->count != unit->count) {
        return 0;
    }
    double ratio = 0;
    for (int i = 0; i < unit->count; i++) {
        const int place = find(x, &unit->at[i]);
        const double own = place < x->count ? x->at[place].factor / unit->at[i].factor : 0;
        if (i > 0 && own != ratio) {
            return 0;
        }
        ratio = own;
    }
    return ratio;
}
