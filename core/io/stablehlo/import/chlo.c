/* The ops of CHLO that the op table lacks, from ones that it has. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/composite.h"
#include "core/ops/elementwise/elementwise.h"

#include <math.h>
#include <stdio.h>

/* ---- Hurwitz's zeta function: the sum of (q + k)^-s over k = 0, 1, ... ---- */

/* B(2k) / (2k)!, of the Bernoulli numbers. */
static const double corrections[] = {
    1.0 / 12,          -1.0 / 720,
    1.0 / 30240,       -1.0 / 1209600,
    1.0 / 47900160,    -691.0 / 1307674368000,
    1.0 / 74724249600, -3617.0 / 10670622842880000.0,
};

/* For s > 1 and q > 0: some terms, and the rest by the formula of Euler and Maclaurin. */
static tn_value sum_powers(tn_value s, tn_value q) {
    bool is_double = s->type.dtype == TN_F64;
    int direct_terms = is_double ? 10 : 6;
    size_t correction_count = is_double ? TN_COUNT_OF(corrections) : 4;
    tn_value far = tn_add_scalar(q, direct_terms);
    tn_value power = tn_pow(far, tn_neg(s));
    tn_value term = tn_mul(power, tn_div(s, far));
    tn_value sum = tn_scale(power, 0.5);
    for (size_t k = 0; k < correction_count; k++) {
        sum = tn_add(sum, tn_scale(term, corrections[k]));
        term = tn_mul(term, tn_div(tn_add_scalar(s, (double)(2 * k + 1)), far));
        term = tn_mul(term, tn_div(tn_add_scalar(s, (double)(2 * k + 2)), far));
    }
    sum = tn_where(tn_compare_scalar(power, TN_EQ, 0), power, sum);
    sum = tn_add(sum, tn_div(tn_pow(far, tn_sub_from(1, s)), tn_add_scalar(s, -1)));
    for (int k = direct_terms - 1; k >= 0; k--) {
        sum = tn_add(sum, tn_pow(tn_add_scalar(q, k), tn_neg(s)));
    }
    return sum;
}

static tn_value is_whole(tn_value x) {
    return tn_compare(x, TN_EQ, tn_floor(x));
}

static tn_value is_even(tn_value x) {
    return is_whole(tn_scale(x, 0.5));
}

static tn_value unless(tn_value condition, double number, tn_value otherwise) {
    return tn_where(condition, tn_number_like(otherwise, number), otherwise);
}

/* With a negative q, which needs a whole s, the terms below zero are a difference of two sums. */
static tn_value zeta(tn_value s, tn_value q) {
    tn_value is_positive = tn_not(tn_compare_scalar(q, TN_LE, 0));
    tn_value negative = unless(is_positive, -0.5, q);
    tn_value above = sum_powers(s, tn_where(is_positive, q, tn_sub(negative, tn_floor(negative))));
    tn_value below = tn_sub(sum_powers(s, tn_sub(tn_ceil(negative), negative)),
                            sum_powers(s, tn_sub_from(1, negative)));
    tn_value both = tn_add(above, tn_where(is_even(s), below, tn_neg(below)));
    tn_value pole = unless(is_even(s), INFINITY, tn_full_like(s, NAN));
    both = unless(tn_not(is_whole(s)), NAN, tn_where(is_whole(negative), pole, both));
    tn_value value =
        unless(tn_compare_scalar(s, TN_LT, 1), NAN, tn_where(is_positive, above, both));
    return unless(tn_compare_scalar(s, TN_EQ, 1), INFINITY, value);
}

/* Derivative n of digamma is -(-1)^n n! zeta(n + 1, x). */
static tn_value polygamma(tn_value n, tn_value x) {
    tn_value is_digamma = tn_compare_scalar(n, TN_EQ, 0);
    tn_value s = tn_add_scalar(unless(is_digamma, 1, n), 1);
    tn_value factorial = tn_round_even(tn_exp(tn_lgamma(s)));
    tn_value value = tn_mul(tn_where(is_even(s), factorial, tn_neg(factorial)), zeta(s, x));
    tn_value has_none = tn_or(tn_compare_scalar(n, TN_LT, 0), tn_not(is_whole(n)));
    return unless(has_none, NAN, tn_where(is_digamma, tn_digamma(x), value));
}

static void record_in_wide_type(hlo_step *step, tn_value (*function)(tn_value a, tn_value b)) {
    if (tn_hlo_takes_alike(step, 2, TN_FLOATS)) {
        tn_value wide = function(tn_widen(step->operands[0]), tn_widen(step->operands[1]));
        step->results[0] = tn_convert(wide, step->operands[0]->type.dtype);
    }
}

static void record_zeta(hlo_step *step) {
    record_in_wide_type(step, zeta);
}

static void record_polygamma(hlo_step *step) {
    record_in_wide_type(step, polygamma);
}

/* ---- The rest ---- */

static void record_is_inf(hlo_step *step) {
    if (tn_hlo_takes_alike(step, 1, TN_FLOATS)) {
        step->results[0] = tn_compare_scalar(tn_abs(step->operands[0]), TN_EQ, INFINITY);
    }
}

static void record_is_neg_inf(hlo_step *step) {
    if (tn_hlo_takes_alike(step, 1, TN_FLOATS)) {
        step->results[0] = tn_compare_scalar(step->operands[0], TN_EQ, -INFINITY);
    }
}

static void record_is_pos_inf(hlo_step *step) {
    if (tn_hlo_takes_alike(step, 1, TN_FLOATS)) {
        step->results[0] = tn_compare_scalar(step->operands[0], TN_EQ, INFINITY);
    }
}

static void record_constant_like(hlo_step *step) {
    const hlo_literal *value = tn_hlo_find(&step->op->attributes, "value");
    if (!value || (value->kind != HLO_INTEGER && value->kind != HLO_REAL)) {
        tn_hlo_refuse(step, "its value must be a number");
    } else if (tn_hlo_arity(step, 1, 1, 0)) {
        tn_dtype dtype = step->op->results.items[0]->dtype;
        tn_value scalar = value->kind == HLO_REAL
                              ? tn_scalar(step->graph, dtype, value->real)
                              : tn_scalar_int(step->graph, dtype, value->integer);
        step->results[0] = tn_broadcast_to(scalar, TN_DIMS(tn_value_dims(step->operands[0])));
    }
}

/* Axes line up at the end, unless broadcast_dimensions places those of a shorter operand. */
static void broadcast_operands(hlo_step *step) {
    tn_attr axes;
    int32_t rank = step->op->results.items[0]->rank;
    tn_value shaped = tn_full(step->graph, TN_BOOL, TN_SCALAR, 0);
    tn_hlo_read_ints(step, "broadcast_dimensions", &axes);
    for (size_t i = 0; i < step->operand_count && !tn_graph_failed(step->graph); i++) {
        tn_type type = step->operands[i]->type;
        if (axes.count > 0 && axes.count == (size_t)type.rank && type.rank < rank) {
            tn_dims shape = {0};
            tn_dims listed = tn_dims_from(axes.ints, axes.count);
            for (int32_t axis = 0; axis < rank; axis++) {
                int32_t own = tn_dims_find(&listed, axis);
                tn_dims_push(&shape, own < 0 ? 1 : type.shape[own]);
            }
            step->operands[i] =
                tn_broadcast_in_dim(step->operands[i], TN_DIMS(shape), TN_DIMS(listed));
        }
        shaped = tn_or(shaped,
                       tn_full(step->graph, TN_BOOL, TN_DIMS(tn_value_dims(step->operands[i])), 0));
    }
    for (size_t i = 0; i < step->operand_count; i++) {
        step->operands[i] = tn_broadcast_to(step->operands[i], TN_DIMS(tn_value_dims(shaped)));
    }
}

/* chlo.broadcast_NAME is the op NAME of StableHLO, or else of CHLO, after broadcasting. */
static void record_broadcasting(hlo_step *step) {
    const char *own = step->op->opcode->name + strlen("chlo.broadcast_");
    char name[64];
    hlo_opcode opcode = {.name = name};
    snprintf(name, sizeof name, "stablehlo.%s", own);
    if (tn_hlo_choose_recorder(&opcode)) {
        snprintf(name, sizeof name, "chlo.%s", own);
        tn_hlo_choose_recorder(&opcode);
    }
    if (tn_hlo_arity(step, strcmp(own, "select") == 0 ? 3 : 2, 1, 0)) {
        broadcast_operands(step);
        tn_hlo_record_as(step, &opcode, step->op->attributes);
    }
}

const hlo_recording tn_hlo_chlo_ops[] = {
    {"chlo.broadcast_add", record_broadcasting},
    {"chlo.broadcast_and", record_broadcasting},
    {"chlo.broadcast_atan2", record_broadcasting},
    {"chlo.broadcast_compare", record_broadcasting},
    {"chlo.broadcast_divide", record_broadcasting},
    {"chlo.broadcast_maximum", record_broadcasting},
    {"chlo.broadcast_minimum", record_broadcasting},
    {"chlo.broadcast_multiply", record_broadcasting},
    {"chlo.broadcast_next_after", record_broadcasting},
    {"chlo.broadcast_or", record_broadcasting},
    {"chlo.broadcast_polygamma", record_broadcasting},
    {"chlo.broadcast_power", record_broadcasting},
    {"chlo.broadcast_remainder", record_broadcasting},
    {"chlo.broadcast_select", record_broadcasting},
    {"chlo.broadcast_shift_left", record_broadcasting},
    {"chlo.broadcast_shift_right_arithmetic", record_broadcasting},
    {"chlo.broadcast_shift_right_logical", record_broadcasting},
    {"chlo.broadcast_subtract", record_broadcasting},
    {"chlo.broadcast_xor", record_broadcasting},
    {"chlo.broadcast_zeta", record_broadcasting},
    {"chlo.conj", tn_hlo_pass_through},
    {"chlo.constant_like", record_constant_like},
    {"chlo.is_inf", record_is_inf},
    {"chlo.is_neg_inf", record_is_neg_inf},
    {"chlo.is_pos_inf", record_is_pos_inf},
    {"chlo.polygamma", record_polygamma},
    {"chlo.ragged_dot", tn_hlo_ragged_dot},
    {"chlo.zeta", record_zeta},
    {0},
};
