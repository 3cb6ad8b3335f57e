/* Each node is worked out as p(x) + q(x) t, where p and q are polynomials and t is the one tanh. */
#include "backends/cuda/kernels/activation.h"

#include <math.h>
#include <stdbool.h>

enum { TERMS = 4, MOST_NODES = 32 };

/* Twice the error of a constant that was rounded to bf16, as a coefficient may come from two. */
#define ROUNDING 0x1p-7

typedef struct polynomial {
    double at[TERMS]; /* by the power of x */
} polynomial;

typedef enum form_kind {
    OTHER,
    PRODUCT,
    BIAS,
    ALGEBRAIC,
    NOUGHT,
    AT_MOST_NOUGHT,
    RECTIFIED
} form_kind;

typedef struct form {
    form_kind kind;
    polynomial p;
    polynomial q;
} form;

static const polynomial zero = {{0}};
static const form other = {.kind = OTHER};
static const form x = {ALGEBRAIC, .p = {{0, 1}}};

static bool is_close(polynomial actual, polynomial wanted) {
    for (int i = 0; i < TERMS; i++) {
        if (!(fabs(actual.at[i] - wanted.at[i]) <= ROUNDING * wanted.at[i])) {
            return false;
        }
    }
    return true;
}

/* Adds a b to `sum`. False if the degree gets too high. */
static bool add_product(polynomial *sum, polynomial a, polynomial b) {
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS) {
                sum->at[i + j] += a.at[i] * b.at[j];
            } else if (a.at[i] != 0 && b.at[j] != 0) {
                return false;
            }
        }
    }
    return true;
}

static form add(form a, form b) {
    if ((a.kind == PRODUCT && b.kind == BIAS) || (a.kind == BIAS && b.kind == PRODUCT)) {
        return x;
    }
    for (int i = 0; i < TERMS; i++) {
        a.p.at[i] += b.p.at[i];
        a.q.at[i] += b.q.at[i];
    }
    return a.kind == ALGEBRAIC && b.kind == ALGEBRAIC ? a : other;
}

static form multiply(form a, form b) {
    form result = {.kind = ALGEBRAIC};
    bool fits = a.kind == ALGEBRAIC && b.kind == ALGEBRAIC &&
                (is_close(a.q, zero) || is_close(b.q, zero)) && add_product(&result.p, a.p, b.p) &&
                add_product(&result.q, a.p, b.q) && add_product(&result.q, a.q, b.p);
    return fits ? result : other;
}

static form hyperbolic_tangent(form a) {
    const double scale = sqrt(M_2_PI);
    bool fits = a.kind == ALGEBRAIC && is_close(a.q, zero) &&
                is_close(a.p, (polynomial){{0, scale, 0, scale * 0.044715}});
    return fits ? (form){ALGEBRAIC, .q = {{1}}} : other;
}

/* Only positive, normal numbers occur. Then no terms cancel, which could hide an overflow. */
static form constant(const tn_body_node *node) {
    static const int fraction_bits[] = {[TN_F16] = 10, [TN_BF16] = 7, [TN_F32] = 23, [TN_F64] = 52};
    const int bits = fraction_bits[node->dtype];
    const int64_t bias = node->dtype == TN_F16 ? 15 : 127;
    const int64_t exponent = node->immediate >> bits;
    if (node->dtype == TN_F64 || exponent < 1 || exponent > 2 * bias) {
        return other;
    }
    const double fraction = ldexp((double)(node->immediate - (exponent << bits)), -bits);
    return (form){ALGEBRAIC, .p = {{ldexp(1 + fraction, (int)(exponent - bias))}}};
}

static bool is_x(form a) {
    return a.kind == ALGEBRAIC && a.p.at[1] == 1 && is_close(a.p, x.p) && is_close(a.q, zero);
}

/* ReLU is written as max(x, 0), or as x <= 0 ? 0 : x. */
static form rectifier(const tn_body_node *node, const form *forms) {
    const form first = forms[node->operands[0]];
    const form second = forms[node->operands[1]];
    const bool has_x_first = is_x(first) && second.kind == NOUGHT;
    if (node->op == TN_OP_COMPARE) {
        return has_x_first && node->immediate == TN_LE ? (form){.kind = AT_MOST_NOUGHT} : other;
    }
    const bool fits = node->op == TN_OP_MAXIMUM
                          ? has_x_first || (first.kind == NOUGHT && is_x(second))
                          : first.kind == AT_MOST_NOUGHT && second.kind == NOUGHT &&
                                is_x(forms[node->operands[2]]);
    return fits ? (form){.kind = RECTIFIED} : other;
}

static form form_of(const tn_body *body, int32_t number, const form *forms) {
    const tn_body_node *node = body->nodes[number];
    const int32_t *operands = node->operands;
    switch (tn_dtype_is_float(node->dtype) || node->op == TN_OP_COMPARE ? node->op : 0) {
    case TN_OP_PARAMETER:
        return body->parameter_count == 1 ? x : (form){.kind = node->immediate ? BIAS : PRODUCT};
    case TN_OP_CONSTANT:
        return node->immediate == 0 ? (form){.kind = NOUGHT} : constant(node);
    case TN_OP_CONVERT:
        /* One that rounds can be left out only where the result is rounded anyway. */
        return node->dtype == TN_F32 || number == body->results[0] ? forms[operands[0]] : other;
    case TN_OP_ADD:
        return add(forms[operands[0]], forms[operands[1]]);
    case TN_OP_MULTIPLY:
        return multiply(forms[operands[0]], forms[operands[1]]);
    case TN_OP_SQUARE:
        return multiply(forms[operands[0]], forms[operands[0]]);
    case TN_OP_TANH:
        return hyperbolic_tangent(forms[operands[0]]);
    case TN_OP_COMPARE:
    case TN_OP_MAXIMUM:
    case TN_OP_SELECT:
        return rectifier(node, forms);
    default:
        return other;
    }
}

tn_activation tn_activation_of(const tn_body *body) {
    if (body->node_count > MOST_NODES || body->parameter_count > 2) {
        return TN_NO_ACTIVATION;
    }
    form forms[MOST_NODES] = {other};
    for (int32_t i = 0; i < body->node_count; i++) {
        forms[i] = form_of(body, i, forms);
    }
    const form *result = &forms[body->results[0]];
    if (result->kind == RECTIFIED) {
        return TN_RELU;
    }
    const polynomial half_x = {{0, 0.5}};
    const bool is_gelu = tn_dtype_size(body->nodes[body->results[0]]->dtype) == 2 &&
                         result->kind == ALGEBRAIC && is_close(result->p, half_x) &&
                         is_close(result->q, half_x);
    return is_gelu ? TN_TANH_GELU : TN_NO_ACTIVATION;
}
