/* Reading, writing and converting single elements. */
#include "kernels.h"

#include <math.h>

/* A 16-bit float has a sign, then an exponent, then this many bits of fraction. */
static int fraction_bits(tn_dtype dtype) {
    return dtype == TN_F16 ? 10 : 7;
}

static int exponent_bias(tn_dtype dtype) {
    return dtype == TN_F16 ? 15 : 127;
}

static double decode_half(tn_dtype dtype, uint16_t bits) {
    int width = fraction_bits(dtype);
    int bias = exponent_bias(dtype);
    int exponent = (bits & 0x7fff) >> width;
    int fraction = bits & ((1 << width) - 1);
    double magnitude = ldexp(fraction, 1 - bias - width);
    if (exponent == 2 * bias + 1) {
        magnitude = fraction ? NAN : INFINITY;
    } else if (exponent > 0) {
        magnitude = ldexp(fraction + (1 << width), exponent - bias - width);
    }
    return bits >> 15 ? -magnitude : magnitude;
}

/* Rounds to nearest even. A carry out of the fraction steps the exponent, as it should. */
static uint16_t encode_half(tn_dtype dtype, long double value) {
    int width = fraction_bits(dtype);
    int bias = exponent_bias(dtype);
    int sign = signbit(value) ? 0x8000 : 0;
    int infinity = (2 * bias + 1) << width;
    if (isnan(value)) {
        return (uint16_t)(sign | infinity | 1 << (width - 1));
    }
    int exponent = fabsl(value) < ldexpl(1, 1 - bias) ? 1 - bias : ilogbl(value);
    if (exponent > bias) {
        return (uint16_t)(sign | infinity);
    }
    int significand = (int)nearbyintl(ldexpl(fabsl(value), width - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << width) + significand));
}

element element_load(tn_dtype dtype, const char *data, int64_t index) {
    switch (dtype) {
    case TN_F32:
        return (element){.real = ((const float *)data)[index]};
    case TN_F64:
        return (element){.real = ((const double *)data)[index]};
    case TN_F16:
    case TN_BF16:
        return (element){.real = decode_half(dtype, ((const uint16_t *)data)[index])};
    default:
        break;
    }
    size_t width = tn_dtype_size(dtype);
    uint64_t bits = 0;
    memcpy(&bits, data + index * width, width);
    uint64_t sign = tn_dtype_is_signed(dtype) ? UINT64_C(1) << (8 * width - 1) : 0;
    return (element){.bits = (bits ^ sign) - sign};
}

void element_store(tn_dtype dtype, char *data, int64_t index, element value) {
    if (dtype == TN_F32) {
        ((float *)data)[index] = (float)value.real;
    } else if (dtype == TN_F16 || dtype == TN_BF16) {
        ((uint16_t *)data)[index] = encode_half(dtype, value.real);
    } else if (dtype == TN_BOOL) {
        data[index] = (char)(value.bits != 0);
    } else {
        memcpy(data + index * tn_dtype_size(dtype), &value, tn_dtype_size(dtype));
    }
}

/* Truncates and saturates; NaN gives 0. */
static uint64_t real_to_integer(double value, tn_dtype to) {
    bool is_signed = tn_dtype_is_signed(to);
    int digits = 8 * (int)tn_dtype_size(to) - is_signed;
    uint64_t largest = UINT64_MAX >> (64 - digits);
    if (value >= ldexp(1, digits)) {
        return largest;
    }
    if (!is_signed || isnan(value)) {
        return value > 0 ? (uint64_t)value : 0;
    }
    return value <= -ldexp(1, digits) ? ~largest : (uint64_t)(int64_t)value;
}

element element_convert(element value, tn_dtype from, tn_dtype to) {
    if (tn_dtype_is_float(from) == tn_dtype_is_float(to)) {
        return value;
    }
    if (tn_dtype_is_float(from)) {
        return (element){.bits = to == TN_BOOL ? value.real != 0 : real_to_integer(value.real, to)};
    }
    /* Going through a double would round a large integer twice. */
    long double exact = tn_dtype_is_signed(from) ? (long double)(int64_t)value.bits : value.bits;
    if (to == TN_F16 || to == TN_BF16) {
        return (element){.real = decode_half(to, encode_half(to, exact))};
    }
    return (element){.real = to == TN_F32 ? (float)exact : (double)exact};
}
