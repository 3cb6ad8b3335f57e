/* Number formats and the conversions between them. */
#include "backends/cpu/reference/element.h"

#include <math.h>

enum { DOUBLE_FRACTION = 52, DOUBLE_BIAS = 1023 };

int ref_fraction_bits(tn_dtype dtype) {
    static const int bits[] = {[TN_F16] = 10, [TN_BF16] = 7, [TN_F32] = 23, [TN_F64] = 52};
    return bits[dtype];
}

static double double_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static uint64_t double_to_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static double power_of_two(int exponent) {
    return double_from_bits((uint64_t)(exponent + DOUBLE_BIAS) << DOUBLE_FRACTION);
}

static double float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static double half_to_real(ref_element element) {
    int exponent = (int)(element >> 10 & 31);
    double fraction = (double)(element & 1023);
    double magnitude = fraction * power_of_two(-24);
    if (exponent == 31) {
        magnitude = fraction == 0 ? INFINITY : NAN;
    } else if (exponent > 0) {
        magnitude = (1024 + fraction) * power_of_two(exponent - 25);
    }
    return element >> 15 ? -magnitude : magnitude;
}

double ref_to_real(tn_dtype dtype, ref_element element) {
    switch (dtype) {
    case TN_F16:
        return half_to_real(element);
    case TN_BF16:
        return float_from_bits((uint32_t)element << 16);
    case TN_F32:
        return float_from_bits((uint32_t)element);
    default:
        return double_from_bits(element);
    }
}

/* Rounds to a 16-bit format in one step; going through f32 would round twice. */
static ref_element real_to_narrow(double value, int fraction_bits) {
    int bias = (1 << (14 - fraction_bits)) - 1;
    ref_element sign = signbit(value) ? 0x8000 : 0;
    ref_element infinity = (ref_element)(2 * bias + 1) << fraction_bits;
    if (isnan(value)) {
        return sign | infinity | UINT64_C(1) << (fraction_bits - 1);
    }
    double magnitude = fabs(value);
    int exponent = (int)(double_to_bits(magnitude) >> DOUBLE_FRACTION) - DOUBLE_BIAS;
    if (exponent > bias) {
        return sign | infinity;
    }
    if (exponent < 1 - bias) {
        exponent = 1 - bias;
    }
    /* The significand's leading one adds to the exponent field, and so does a carry out of it. */
    ref_element significand = (ref_element)rint(magnitude * power_of_two(fraction_bits - exponent));
    return sign | (((ref_element)(exponent + bias - 1) << fraction_bits) + significand);
}

ref_element ref_from_real(tn_dtype dtype, double value) {
    if (dtype == TN_F64) {
        return double_to_bits(value);
    }
    if (dtype == TN_F32) {
        float narrow = (float)value;
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof(bits));
        return bits;
    }
    return real_to_narrow(value, ref_fraction_bits(dtype));
}

static ref_element real_to_integer(double value, tn_dtype to) {
    if (isnan(value)) {
        return 0;
    }
    if (tn_dtype_is_unsigned(to)) {
        if (value >= power_of_two(ref_width(to))) {
            return ref_all_ones(to);
        }
        return value <= 0 ? 0 : (ref_element)value;
    }
    double limit = power_of_two(ref_width(to) - 1);
    if (value >= limit) {
        return ref_sign_bit(to) - 1;
    }
    return value <= -limit ? ref_sign_bit(to) : (ref_element)(int64_t)value & ref_all_ones(to);
}

static ref_element integer_to_float(tn_dtype from, ref_element element, tn_dtype to) {
    bool negative = tn_dtype_is_signed(from) && ref_sign_extend(from, element) < 0;
    uint64_t magnitude = negative ? 0 - (uint64_t)ref_sign_extend(from, element) : element;
    /* Bits that a double cannot hold become one sticky bit, so that only the last step rounds. */
    if (to != TN_F64 && magnitude >> 53 && magnitude & 0x7ff) {
        magnitude = (magnitude & ~UINT64_C(0x7ff)) | 0x800;
    }
    return ref_from_real(to, negative ? -(double)magnitude : (double)magnitude);
}

ref_element ref_convert(tn_dtype from, ref_element element, tn_dtype to) {
    if (from == to) {
        return element;
    }
    if (tn_dtype_is_float(from)) {
        double value = ref_to_real(from, element);
        if (to == TN_BOOL) {
            return value != 0;
        }
        return tn_dtype_is_float(to) ? ref_from_real(to, value) : real_to_integer(value, to);
    }
    if (to == TN_BOOL) {
        return element != 0;
    }
    if (tn_dtype_is_float(to)) {
        return integer_to_float(from, element, to);
    }
    if (tn_dtype_is_signed(from)) {
        element = (ref_element)ref_sign_extend(from, element);
    }
    return element & ref_all_ones(to);
}

int64_t ref_to_index(tn_dtype dtype, ref_element element) {
    const int64_t limit = INT64_C(1) << 62;
    if (!tn_dtype_is_signed(dtype)) {
        return element > (uint64_t)limit ? limit : (int64_t)element;
    }
    int64_t value = ref_sign_extend(dtype, element);
    if (value < -limit) {
        return -limit;
    }
    return value > limit ? limit : value;
}

uint64_t ref_order_key(tn_dtype dtype, ref_element element) {
    if (tn_dtype_is_float(dtype) && element & ref_sign_bit(dtype)) {
        return ~element & ref_all_ones(dtype);
    }
    if (tn_dtype_is_float(dtype) || tn_dtype_is_signed(dtype)) {
        return element ^ ref_sign_bit(dtype);
    }
    return element;
}
