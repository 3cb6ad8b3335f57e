/* The algebra of a softmax and of its derivative. However a program spells them, each value in them
 * is a sum of products of four things:
 *
 *     E   exp(score - the row's highest)        Z   the row's sum of E
 *     G   the gradient of the weights           R   the row's sum of E G
 *
 * The weights are E / Z, and the gradient of the scores is E G / Z - E R / Z^2. */
#ifndef TENON_CORE_COMPILE_REWRITE_SOFTMAX_TERMS_H
#define TENON_CORE_COMPILE_REWRITE_SOFTMAX_TERMS_H

#include <stdbool.h>

enum { TN_POWER_OF_E, TN_POWER_OF_Z, TN_POWER_OF_G, TN_POWER_OF_R, TN_POWERS };
enum { TN_MOST_TERMS = 4 };

typedef struct tn_term {
    double factor;
    int powers[TN_POWERS];
} tn_term;

/* Zero has no terms. A value that has no such form is unknown, and so is all that follows from it,
 * but for its product with zero. */
typedef struct tn_terms {
    bool is_unknown;
    int count;
    tn_term at[TN_MOST_TERMS];
} tn_terms;

extern const tn_terms tn_unknown_terms;
extern const tn_terms tn_exponential_terms;
extern const tn_terms tn_weight_terms;
extern const tn_terms tn_weight_gradient_terms;
extern const tn_terms tn_score_gradient_terms;

/* Unknown unless the number is finite and not 0: such a 0 must keep the NaN that it multiplies. */
tn_terms tn_terms_of_number(double number);
tn_terms tn_terms_add(tn_terms a, tn_terms b);
tn_terms tn_terms_multiply(tn_terms a, tn_terms b);
tn_terms tn_terms_power(tn_terms base, double exponent);
tn_terms tn_terms_sum_rows(tn_terms x);

static inline bool tn_terms_are_zero(const tn_terms *x) {
    return !x->is_unknown && x->count == 0;
}

/* The number by which `x` is a multiple of `unit`, or 0. */
double tn_terms_ratio(const tn_terms *x, const tn_terms *unit);

#endif
