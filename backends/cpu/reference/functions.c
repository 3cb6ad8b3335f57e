/* Real functions, each evaluated in a type wider than that of its result. */
#include "backends/cpu/reference/element.h"

#include <float.h>
#include <math.h>

#define PI 3.14159265358979323846264338327950288L

static long double reciprocal_root(long double x) {
    return 1 / sqrtl(x);
}

static double logistic(double x) {
    return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x));
}

static long double logistic_precise(long double x) {
    return x < 0 ? expl(x) / (1 + expl(x)) : 1 / (1 + expl(-x));
}

/* Unlike lgammal, this writes no global. */
static long double log_gamma(long double x) {
    int sign;
    return lgammal_r(x, &sign);
}

/* Newton's method. Towards 1 it solves for log(erfc), which keeps the digits and is concave, so
 * that it converges from any start. */
static long double inverse_erf(long double y) {
    long double target = fabsl(y);
    if (!(target < 1)) {
        return target == 1 ? y * INFINITY : NAN;
    }
    long double x = target < 0.5L ? target : sqrtl(-logl(1 - target));
    for (int round = 0; round < 32 && x != 0; round++) {
        long double slope = 2 / sqrtl(PI) * expl(-x * x);
        long double step = target < 0.5L ? (target - erfl(x)) / slope
                                         : logl(erfcl(x) / (1 - target)) * erfcl(x) / slope;
        x += step;
        if (fabsl(step) <= 1e-12L * x) {
            break;
        }
    }
    return copysignl(x, y);
}

static long double digamma(long double x) {
    /* B(2n) / 2n, for the asymptotic series. */
    static const long double coefficients[] = {1.0L / 12,   -1.0L / 120,     1.0L / 252,
                                               -1.0L / 240, 1.0L / 132,      -691.0L / 32760,
                                               1.0L / 12,   -3617.0L / 8160, 43867.0L / 14364};
    if (x <= 0 && x == floorl(x)) {
        return NAN;
    }
    long double result = 0;
    if (x < 0) {
        result = -PI / tanl(PI * (x - roundl(x)));
        x = 1 - x;
    }
    while (x < 16) {
        result -= 1 / x;
        x += 1;
    }
    long double series = 0;
    for (size_t i = sizeof(coefficients) / sizeof(coefficients[0]); i-- > 0;) {
        series = (series + coefficients[i]) / (x * x);
    }
    return result + logl(x) - 0.5L / x - series;
}

/* The power series, whose terms are all positive, and from 30 on the asymptotic one. */
static long double scaled_bessel_i1(long double x) {
    long double size = fabsl(x);
    long double term = 1;
    long double sum = 1;
    if (size < 30) {
        for (int k = 1; term > sum * LDBL_EPSILON; k++) {
            term *= size * size / (4 * k * (k + 1));
            sum += term;
        }
        return x / 2 * sum * expl(-size);
    }
    for (int k = 1; k < 40 && fabsl(term) > LDBL_EPSILON; k++) {
        term *= ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * size);
        sum += term;
    }
    return copysignl(sum / sqrtl(2 * PI * size), x);
}

typedef struct function {
    long double (*precise)(long double);
    double (*quick)(double); /* optional */
} function;

static const function functions[] = {
    [TN_OP_CBRT] = {cbrtl, cbrt},
    [TN_OP_EXP] = {expl, exp},
    [TN_OP_EXPM1] = {expm1l, expm1},
    [TN_OP_LOG] = {logl, log},
    [TN_OP_LOG1P] = {log1pl, log1p},
    [TN_OP_SIN] = {sinl, sin},
    [TN_OP_COS] = {cosl, cos},
    [TN_OP_TAN] = {tanl, tan},
    [TN_OP_TANH] = {tanhl, tanh},
    [TN_OP_ERF] = {erfl, erf},
    [TN_OP_ERFC] = {erfcl, erfc},
    [TN_OP_LGAMMA] = {log_gamma, NULL},
    [TN_OP_RSQRT] = {reciprocal_root, NULL},
    [TN_OP_LOGISTIC] = {logistic_precise, logistic},
    [TN_OP_ACOS] = {acosl, acos},
    [TN_OP_ACOSH] = {acoshl, acosh},
    [TN_OP_ASIN] = {asinl, asin},
    [TN_OP_ASINH] = {asinhl, asinh},
    [TN_OP_ATAN] = {atanl, atan},
    [TN_OP_ATANH] = {atanhl, atanh},
    [TN_OP_COSH] = {coshl, cosh},
    [TN_OP_SINH] = {sinhl, sinh},
    [TN_OP_ERF_INV] = {inverse_erf, NULL},
    [TN_OP_DIGAMMA] = {digamma, NULL},
    [TN_OP_BESSEL_I1E] = {scaled_bessel_i1, NULL},
};

double ref_real_function(tn_op op, double x, double y, bool precise) {
    if (op == TN_OP_POWER) {
        return precise ? (double)powl(x, y) : pow(x, y);
    }
    if (op == TN_OP_ATAN2) {
        return precise ? (double)atan2l(x, y) : atan2(x, y);
    }
    const function *entry = &functions[op];
    return precise || !entry->quick ? (double)entry->precise(x) : entry->quick(x);
}
