/* The C library's functions. GLSL's own are too loose in f32 and absent in f64.
 *
 * The text stands for both types: `real` is float or double, `word` its bits, `pair` a sum of two
 * reals that is kept unrounded, and a name that ends in _real ends in _f32 or _f64. A kernel gets
 * only the paragraphs that it needs, so each is one function and uses only earlier ones.
 * Every operation rounds as it is written; spirv.h says how. */

bool is_finite_real(real x) {
    return (bits_real(x) & ~SIGN_real) < INFINITE_BITS_real;
}

bool is_undefined_real(real x) {
    return (bits_real(x) & ~SIGN_real) > INFINITE_BITS_real;
}

real infinity_real() {
    return from_bits_real(INFINITE_BITS_real);
}

real not_a_number_real() {
    return from_bits_real(INFINITE_BITS_real | word(1) << (MANTISSA_real - 1));
}

bool has_sign_real(real x) {
    return bits_real(x) >= SIGN_real;
}

real with_sign_real(real x, real model) {
    return from_bits_real(bits_real(x) & ~SIGN_real | bits_real(model) & SIGN_real);
}

real times_sign_real(real x, real model) {
    return from_bits_real(bits_real(x) ^ bits_real(model) & SIGN_real);
}

real two_to_real(int exponent) {
    return from_bits_real(word(exponent + BIAS_real) << MANTISSA_real);
}

/* For exponents up to twice the type's own. */
real scale_real(real x, int exponent) {
    int first = exponent >> 1;
    return x * two_to_real(first) * two_to_real(exponent - first);
}

/* The size of a finite x other than 0, as a number in [1, 2) times a power of two. */
real split_real(real x, out int exponent) {
    word size = bits_real(x) & ~SIGN_real;
    word unit = word(1) << MANTISSA_real;
    word normal = size < unit ? bits_real(real(size)) : size;
    exponent = int(normal >> MANTISSA_real) - BIAS_real;
    exponent -= size < unit ? BIAS_real - 1 + MANTISSA_real : 0;
    return from_bits_real(normal & (unit - word(1)) | bits_real(real(1)));
}

u64 whole_mantissa_real(real x, out int exponent) {
    word unit = word(1) << MANTISSA_real;
    word bits = bits_real(split_real(x, exponent));
    exponent -= MANTISSA_real;
    return u64(bits & (unit - word(1)) | unit);
}

/* ---- Exact sums and products ---- */

/* Needs |a| >= |b|. */
pair ordered_sum_real(real a, real b) {
    real high = a + b;
    real low = (a - high) + b;
    return pair(high, low);
}

pair exact_sum_real(real a, real b) {
    real high = a + b;
    real part = high - a;
    real low = (a - (high - part)) + (b - part);
    return pair(high, low);
}

real upper_half_real(real x) {
    word last = word(1) << (MANTISSA_real / 2 + 1);
    return from_bits_real((bits_real(x) + (last >> 1)) & ~(last - word(1)));
}

pair exact_product_real(real a, real b) {
    real high = a * b;
#if FUSED_real
    real low = fma(a, b, -high);
#else
    real a1 = upper_half_real(a);
    real b1 = upper_half_real(b);
    real a2 = a - a1;
    real b2 = b - b1;
    real low = (((a1 * b1 - high) + a1 * b2) + a2 * b1) + a2 * b2;
#endif
    return pair(high, low);
}

/* What a lacks of b * c, when they are close. */
real residual_real(real a, real b, real c) {
#if FUSED_real
    return fma(-b, c, a);
#else
    pair product = exact_product_real(b, c);
    return (a - product.x) - product.y;
#endif
}

real rounded_real(pair a) {
    return a.x + a.y;
}

pair pair_sum_real(pair a, pair b) {
    pair high = exact_sum_real(a.x, b.x);
    real low = high.y + (a.y + b.y);
    return ordered_sum_real(high.x, low);
}

pair pair_product_real(pair a, pair b) {
    pair high = exact_product_real(a.x, b.x);
    real low = high.y + (a.x * b.y + a.y * b.x);
    return ordered_sum_real(high.x, low);
}

/* ---- Quotients and roots ---- */

/* Within a few ULP. Vulkan promises an f64 quotient only the precision of an f32. */
real inverse_real(real x) {
    real y = real(1) / x;
    UNROLL for (int step = 0; step < (EXACT_real != 0 ? 0 : EXTRA_STEPS_real); step++) {
        y = fma(y, residual_real(real(1), x, y), y);
    }
    return y;
}

/* For operands and results that are far from the ends of the range. */
real quotient_real(real a, real b) {
#if EXACT_real
    return a / b;
#else
    real y = inverse_real(b);
    real first = a * y;
    return fma(residual_real(a, first, b), y, first);
#endif
}

pair pair_quotient_real(pair a, pair b) {
    real y = inverse_real(b.x);
    real high = a.x * y;
    real low = (residual_real(a.x, high, b.x) + (a.y - high * b.y)) * y;
    return ordered_sum_real(high, low);
}

real divide_real(real a, real b) {
    real result = quotient_real(a, b);
#if !EXACT_real
    bool is_sound = min(abs(a), abs(result)) >= SMALL_real && is_finite_real(result);
#if !FUSED_real
    /* The lower half of the divisor, or of its inverse, may be a subnormal that is flushed. */
    is_sound = is_sound && abs(b) >= SMALL_real && abs(b) <= real(1) / SMALL_real;
#endif
    if (!is_sound) {
        int over;
        int under;
        result = quotient_real(split_real(a, over), split_real(b, under));
        result = scale_real(result, clamp(over - under, -EXPONENT_REACH_real, EXPONENT_REACH_real));
        bool vanishes = a == real(0) || !is_finite_real(b);
        bool explodes = b == real(0) || !is_finite_real(a);
        result = vanishes ? real(0) : explodes ? infinity_real() : result;
        result = times_sign_real(times_sign_real(result, a), b);
        bool fails = vanishes && explodes || is_undefined_real(a) || is_undefined_real(b);
        result = fails ? not_a_number_real() : result;
    }
#endif
    return result;
}

/* Of a normal number. */
real inverse_root_real(real x) {
    real y = inversesqrt(x);
    UNROLL for (int step = 0; step <= EXTRA_STEPS_real; step++) {
        real root = x * y;
        y = fma(real(0.5) * y, residual_real(real(1), root, y), y);
    }
    return y;
}

/* Brings x near 1 by an even power of two, and gives half of its exponent. */
real split_evenly_real(real x, out int half_exponent) {
    int exponent;
    real mantissa = split_real(x, exponent);
    half_exponent = exponent >> 1;
    return (exponent & 1) != 0 ? mantissa + mantissa : mantissa;
}

real sqrt_real(real x) {
#if EXACT_real
    return sqrt(x);
#else
    int exponent;
    real mantissa = split_evenly_real(x, exponent);
    real y = inverse_root_real(mantissa);
    real root = mantissa * y;
    real result = fma(residual_real(mantissa, root, root), real(0.5) * y, root);
    result *= two_to_real(exponent);
    return x < real(0) ? not_a_number_real() : x == real(0) || !is_finite_real(x) ? x : result;
#endif
}

real rsqrt_real(real x) {
    int exponent;
    real result = inverse_root_real(split_evenly_real(x, exponent));
    result *= two_to_real(-exponent);
    result = x == real(0) ? with_sign_real(infinity_real(), x) : is_finite_real(x) ? result : real(0);
    return x < real(0) || is_undefined_real(x) ? not_a_number_real() : result;
}

real cbrt_real(real x) {
    int exponent;
    real mantissa = split_real(x, exponent);
    int third = (exponent + 1200) / 3 - 400;
    mantissa *= two_to_real(exponent - 3 * third);
    real y = real(exp2(log2(float(mantissa)) / 3.0));
    UNROLL for (int step = 0; step <= EXTRA_STEPS_real; step++) {
        pair square = exact_product_real(y, y);
        real lack = residual_real(mantissa, square.x, y) - square.y * y;
        y = fma(lack, inverse_real(real(3) * square.x), y);
    }
    return x == real(0) || !is_finite_real(x) ? x : with_sign_real(y * two_to_real(third), x);
}

/* ---- Rounding ---- */

real floor_real(real x) {
    return with_sign_real(floor(x), x);
}

real ceil_real(real x) {
    return with_sign_real(ceil(x), x);
}

real round_even_real(real x) {
    real whole = two_to_real(MANTISSA_real);
    real nearest = (abs(x) + whole) - whole;
    return abs(x) < whole ? with_sign_real(nearest, x) : x;
}

real round_away_real(real x) {
    real below = floor(abs(x));
    return with_sign_real(abs(x) - below >= real(0.5) ? below + real(1) : below, x);
}

/* Long division of the mantissas, which is exact. */
real remainder_real(real a, real b) {
    if (!is_finite_real(a) || is_undefined_real(b) || b == real(0)) {
        return not_a_number_real();
    }
    if (abs(a) < abs(b)) {
        return a;
    }
    int over;
    int under;
    u64 rest = whole_mantissa_real(a, over);
    u64 divisor = whole_mantissa_real(b, under);
    int gap = over - under;
    do {
        int step = min(gap, 63 - MANTISSA_real);
        rest = (rest << step) % divisor;
        gap -= step;
    } while (gap > 0);
    return with_sign_real(scale_real(real(rest), under), a);
}

/* ---- Exponentials ---- */

/* The multiple of ln 2 that is nearest to x, after x is limited to where exp is 0 or infinite. */
real count_doublings_real(inout real x, out int doublings) {
    x = abs(x) > EXP_REACH_real ? with_sign_real(EXP_REACH_real, x) : x;
    real offset = real(3) * two_to_real(MANTISSA_real - 1);
    real shifted = fma(x, LOG2_E_real, offset);
    doublings = int(uint(bits_real(shifted) - bits_real(offset)));
    return shifted - offset;
}

real exp_real(real x) {
#if MAY_FLUSH_real
    /* Where the result is a normal number, the doublings can be added to its exponent. */
    real offset = real(3) * two_to_real(MANTISSA_real - 1);
    real shifted = fma(x, LOG2_E_real, offset);
    real count = shifted - offset;
    real r = fma(count, -LN2_LOW_real, fma(count, -LN2_HIGH_real, x));
    real near_one = fma(fma(exp_series_real(r), r, real(1)), r, real(1));
    real normal = from_bits_real(bits_real(near_one) + (bits_real(shifted) << MANTISSA_real));
    real beyond = x + infinity_real();
    normal = x <= LOG_LARGEST_real ? normal : beyond;
    return x < LOG_LEAST_real ? real(0) : normal;
#else
    int doublings;
    real count = count_doublings_real(x, doublings);
    real r = fma(count, -LN2_LOW_real, fma(count, -LN2_HIGH_real, x));
    real near_one = real(1) + fma(r * r, exp_series_real(r), r);
    return scale_real(near_one, doublings);
#endif
}

/* exp(x) is 1 plus the result, doubled so many times. */
pair exp_excess_real(pair x, out int doublings) {
    real count = count_doublings_real(x.x, doublings);
    real high = fma(count, -LN2_HIGH_real, x.x);
    pair r = exact_sum_real(high, fma(count, -LN2_LOW_real, x.y));
    real rest = fma(r.x * r.x, exp_series_real(r.x), fma(r.x, r.y, r.y));
    return ordered_sum_real(r.x, rest);
}

real pair_exp_real(pair x) {
    int doublings;
    pair excess = exp_excess_real(pair(x.x, abs(x.x) < EXP_REACH_real ? x.y : real(0)), doublings);
    return scale_real(rounded_real(pair_sum_real(pair(1, 0), excess)), doublings);
}

real expm1_real(real x) {
    int doublings;
    pair excess = exp_excess_real(pair(x, 0), doublings);
    int reach = MANTISSA_real + 8;
    pair whole = exact_sum_real(real(1), -two_to_real(-clamp(doublings, -reach, reach)));
    real result = scale_real(rounded_real(pair_sum_real(whole, excess)), doublings);
    return abs(x) < SMALL_real ? x : doublings < -reach && x < real(0) ? real(-1) : result;
}

real tanh_real(real x) {
    real size = abs(x);
    real square = x * x;
    real near = fma(size * square, tanh_series_real(square), size);
    real growth = exp_real(size > real(20) ? real(40) : size + size);
    real far = real(1) - quotient_real(real(2), growth + real(1));
    return with_sign_real(size < real(1) ? near : far, x);
}

real logistic_real(real x) {
    real decay = exp_real(-abs(x));
    return quotient_real(x < real(0) ? decay : real(1), real(1) + decay);
}

/* ---- Logarithms ---- */

/* A positive x as a number from sqrt(1/2) to sqrt(2), doubled so many times. */
real split_near_one_real(real x, out real doublings) {
    int exponent;
    real mantissa = split_real(x, exponent);
    bool halves = mantissa > real(1.41421356);
    doublings = real(exponent + int(halves));
    return halves ? real(0.5) * mantissa : mantissa;
}

/* The logarithm of x, plus a small addend. With s = f / (2 + f), that of 1 + f is 2 atanh(s), and
 * 2 s is f - s f. */
real log_plus_real(real x, real addend) {
    real doublings;
    real f = split_near_one_real(x, doublings) - real(1);
    real s = f * inverse_real(real(2) + f);
    real square = s * s;
    real tail = square * fma(square, atanh_series_real(square), TWO_THIRDS_real.x);
    real lead = real(0.5) * f * f;
    real small = fma(s, lead + tail, fma(doublings, LN2_LOW_real, addend));
    real result = fma(doublings, LN2_HIGH_real, f - (lead - small));
    result = x == real(0) ? -infinity_real() : is_finite_real(x) ? result : x;
    return x < real(0) ? not_a_number_real() : result;
}

real log_real(real x) {
    return log_plus_real(x, real(0));
}

real log1p_real(real x) {
    pair sum = exact_sum_real(real(1), x);
    bool is_moderate = sum.x > real(0) && sum.x < real(1e18);
    real result = log_plus_real(sum.x, is_moderate ? quotient_real(sum.y, sum.x) : real(0));
    return abs(x) < SMALL_real ? x : result;
}

/* Of a positive, finite x, with about 11 bits more than the type has. */
pair pair_log_real(real x) {
    real doublings;
    real mantissa = split_near_one_real(x, doublings);
    pair s = pair_quotient_real(pair(mantissa - real(1), 0), exact_sum_real(mantissa, real(1)));
    pair square = pair_product_real(s, s);
    pair factor = pair_sum_real(TWO_THIRDS_real, pair(square.x * atanh_series_real(square.x), 0));
    pair sum = pair_sum_real(s + s, pair_product_real(pair_product_real(square, s), factor));
    return pair_sum_real(pair_product_real(LN2_real, pair(doublings, 0)), sum);
}

real power_real(real base, real exponent) {
    real size = abs(base);
    bool is_whole = floor(exponent) == exponent;
    bool is_odd = is_whole && floor(real(0.5) * exponent) != real(0.5) * exponent;
    pair logarithm = pair_log_real(size);
    real result = pair_exp_real(pair_product_real(logarithm, pair(exponent, 0)));
    if (size == real(0) || !is_finite_real(size) || !(abs(logarithm.x * exponent) < EXP_REACH_real)) {
        result = (size > real(1)) == (exponent > real(0)) ? infinity_real() : real(0);
    }
    result = size == real(1) ? real(1) : result;
    /* Mesa 22 loses the sign of a bf16 base if it is copied. */
    result = from_bits_real(bits_real(result) | (is_odd && has_sign_real(base) ? SIGN_real : word(0)));
    bool is_complex = base < real(0) && is_finite_real(base) && !is_whole;
    bool fails = is_complex || is_undefined_real(base) || is_undefined_real(exponent);
    return base == real(1) || exponent == real(0) ? real(1) : fails ? not_a_number_real() : result;
}

/* ---- Angles ---- */

/* |x| less whole quarter turns, from -pi / 4 to pi / 4. */
pair reduce_angle_real(real x, out uint quarters) {
    quarters = 0u;
    if (!is_finite_real(x) || abs(x) <= QUARTER_PI_real.x) {
        return pair(is_finite_real(x) ? abs(x) : not_a_number_real(), 0);
    }
    int exponent;
    u64 mantissa = whole_mantissa_real(x, exponent);
    bool is_below;
    int shift;
    u64 size = reduce_quarter_turns(mantissa, exponent, quarters, is_below, shift);
    u64 dropped = size & (~0ul >> (MANTISSA_real + 1));
    pair angle = ordered_sum_real(real(size - dropped), real(dropped)) * two_to_real(-shift);
    return is_below ? -angle : angle;
}

pair near_sine_real(pair r) {
    real square = r.x * r.x;
    real slope = fma(real(-0.5), square, real(1));
    return ordered_sum_real(r.x, fma(r.x * square, sin_series_real(square), r.y * slope));
}

pair near_cosine_real(pair r) {
    pair square = exact_product_real(r.x, r.x);
    real rest = fma(square.x * square.x, cos_series_real(square.x), -r.x * r.y);
    return pair_sum_real(ordered_sum_real(real(1), real(-0.5) * square.x),
                         pair(fma(real(-0.5), square.y, rest), 0));
}

/* The sine of |x| plus so many quarter turns. */
real turned_sine_real(real x, uint added) {
    uint quarters;
    pair r = reduce_angle_real(x, quarters);
    quarters += added;
    real size = (quarters & 1u) != 0u ? near_cosine_real(r).x : near_sine_real(r).x;
    return (quarters & 2u) != 0u ? -size : size;
}

real sin_real(real x) {
    return abs(x) < SMALL_real ? x : times_sign_real(turned_sine_real(x, 0u), x);
}

real cos_real(real x) {
    return turned_sine_real(x, 1u);
}

real tan_real(real x) {
    uint quarters;
    pair r = reduce_angle_real(x, quarters);
    pair sine = near_sine_real(r);
    pair cosine = near_cosine_real(r);
    bool is_turned = (quarters & 1u) != 0u;
    pair ratio = pair_quotient_real(is_turned ? -cosine : sine, is_turned ? sine : cosine);
    return abs(x) < SMALL_real ? x : times_sign_real(ratio.x, x);
}

/* The angle of finite sides with 0 <= rise <= run, less `eighths` of a turn. */
pair first_octant_real(real rise, real run, out int eighths) {
    eighths = 0;
    real slope = divide_real(rise, run);
    if (slope < real(1e-9)) {
        return pair(slope, 0);
    }
    int exponent;
    run = split_real(run, exponent);
    rise = scale_real(rise, -exponent);
    eighths = int(slope > real(0.4142));
    pair t = pair_quotient_real(exact_sum_real(rise, eighths != 0 ? -run : real(0)),
                                exact_sum_real(run, eighths != 0 ? rise : real(0)));
    real square = t.x * t.x;
    return ordered_sum_real(t.x, fma(t.x * square, atan_series_real(square), t.y - t.y * square));
}

real atan2_real(real y, real x) {
    bool is_steep = abs(y) > abs(x);
    real rise = is_steep ? abs(x) : abs(y);
    real run = is_steep ? abs(y) : abs(x);
    if (run == real(0) || !is_finite_real(run)) {
        rise = is_finite_real(rise) ? real(0) : real(1);
        run = real(1);
    }
    int eighths;
    pair angle = first_octant_real(rise, run, eighths);
    eighths = is_steep ? 2 - eighths : eighths;
    eighths = has_sign_real(x) ? 4 - eighths : eighths;
    angle = is_steep != has_sign_real(x) ? -angle : angle;
    angle = pair_sum_real(pair_product_real(QUARTER_PI_real, pair(eighths, 0)), angle);
    return is_undefined_real(x) || is_undefined_real(y) ? x + y : with_sign_real(angle.x, y);
}

/* ---- The error function and gamma ---- */

/* erfc(x) times exp(x^2), from 0.5 on. */
real scaled_erfc_real(real x) {
    real u = quotient_real(real(1), x + real(2));
    return u * erfc_series_real(fma(real(5), u, real(-1)));
}

real near_erf_real(real x) {
    return fma(x, erf_series_real(x * x), x);
}

real erf_real(real x) {
    real size = abs(x) > real(7) ? real(7) : abs(x);
    real far = fma(-exp_real(-size * size), scaled_erfc_real(size), real(1));
    return with_sign_real(size < real(1) ? near_erf_real(size) : far, x);
}

real erfc_real(real x) {
    real size = abs(x) > real(30) ? real(30) : abs(x);
    real far = pair_exp_real(-exact_product_real(size, size)) * scaled_erfc_real(size);
    return size < real(0.5) ? real(1) - near_erf_real(x) : x < real(0) ? real(2) - far : far;
}

/* Only f32 has the series. */
real erf_inv_real(real x) {
    real w = -log_real((real(1) - x) * (real(1) + x));
    real slope = central_inverse_erf_series_real(w - real(2.5));
    if (w >= real(5)) {
        slope = is_finite_real(w) ? outer_inverse_erf_series_real(sqrt_real(w) - real(3)) : w;
    }
    return x * slope;
}

/* Of a positive x, by Stirling's series at the first of x, x + 1... that reaches 8. */
pair pair_log_gamma_real(real x) {
    pair z = pair(x, 0);
    pair skipped = pair(1, 0);
    for (int step = 0; step < 8 && z.x < real(8); step++) {
        skipped = pair_product_real(skipped, z);
        z = pair_sum_real(z, pair(1, 0));
    }
    real y = inverse_real(z.x);
    pair factor = pair_sum_real(pair_log_real(z.x), exact_sum_real(real(-1), z.y * y));
    pair sum = pair_product_real(pair_sum_real(z, pair(-0.5, 0)), factor);
    sum = pair_sum_real(sum, pair_sum_real(STIRLING_real, pair(y * gamma_series_real(y * y), 0)));
    pair excess = pair_sum_real(pair_log_real(skipped.x), pair(skipped.y / skipped.x, 0));
    return pair_sum_real(sum, -excess);
}

real lgamma_real(real x) {
    real size = abs(x);
    if (!is_finite_real(x) || x <= real(0) && floor(x) == x) {
        return is_undefined_real(x) ? x : infinity_real();
    }
    if (size < two_to_real(-MANTISSA_real - 2) || size > real(1e20)) {
        real logarithm = log_real(size);
        return size < real(1) ? -logarithm : size * (logarithm - real(1));
    }
    pair result = pair_log_gamma_real(size);
    if (x < real(0)) {
        real angle = real(4) * QUARTER_PI_real.x * abs(size - round_even_real(size));
        real reflected = quotient_real(size * sin_real(angle), real(4) * QUARTER_PI_real.x);
        result = -pair_sum_real(result, pair_log_real(reflected));
    }
    return x == real(1) || x == real(2) ? real(0) : result.x;
}
