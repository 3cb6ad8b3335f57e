#include "core/base/dtype.h"

#include <math.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Tenon needs a little-endian host"
#endif

static const char *const names[] = {
    [TN_BOOL] = "bool", [TN_I8] = "i8",   [TN_I16] = "i16", [TN_I32] = "i32", [TN_I64] = "i64",
    [TN_U8] = "u8",     [TN_U16] = "u16", [TN_U32] = "u32", [TN_U64] = "u64", [TN_F16] = "f16",
    [TN_BF16] = "bf16", [TN_F32] = "f32", [TN_F64] = "f64",
};

const char *tn_dtype_name(tn_dtype dtype) {
    return tn_dtype_size(dtype) ? names[dtype] : "?";
}

tn_dtype tn_dtype_parse(const char *name) {
    for (tn_dtype dtype = TN_BOOL; name && dtype <= TN_F64; dtype++) {
        if (strcmp(name, names[dtype]) == 0) {
            return dtype;
        }
    }
    return 0;
}

static uint64_t load_bits(tn_dtype dtype, const void *data, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)data + index * tn_dtype_size(dtype), tn_dtype_size(dtype));
    return bits;
}

static void store_bits(tn_dtype dtype, void *data, size_t index, uint64_t bits) {
    memcpy((char *)data + index * tn_dtype_size(dtype), &bits, tn_dtype_size(dtype));
}

static int mantissa_bits(tn_dtype half) {
    return half == TN_F16 ? 10 : 7;
}

static double half_to_real(tn_dtype half, uint64_t bits) {
    int mantissa = mantissa_bits(half);
    int top = 0x7fff >> mantissa;
    int exponent = (int)(bits & 0x7fff) >> mantissa;
    int fraction = (int)bits & ((1 << mantissa) - 1);
    double magnitude = fraction ? NAN : INFINITY;
    if (exponent != top) {
        magnitude = ldexp(exponent ? fraction + (1 << mantissa) : fraction,
                          (exponent ? exponent : 1) - top / 2 - mantissa);
    }
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint64_t real_to_half(tn_dtype half, double value) {
    int mantissa = mantissa_bits(half);
    int top = 0x7fff >> mantissa;
    uint64_t sign = signbit(value) ? 0x8000 : 0;
    uint64_t infinity = (uint64_t)top << mantissa;
    if (!isfinite(value)) {
        return sign | infinity | (isnan(value) ? UINT64_C(1) << (mantissa - 1) : 0);
    }
    int lowest = 1 - top / 2;
    int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
    /* A carry out of the mantissa lands in the exponent, which is what rounding up needs. */
    uint64_t bits = ((uint64_t)(exponent - lowest) << mantissa) +
                    (uint64_t)nearbyint(ldexp(fabs(value), mantissa - exponent));
    return sign | (bits < infinity ? bits : infinity);
}

static uint64_t real_to_integer(tn_dtype dtype, double value) {
    int bits = (int)tn_dtype_size(dtype) * 8 - tn_dtype_is_signed(dtype);
    uint64_t largest = UINT64_MAX >> (64 - bits);
    double limit = ldexp(1, bits);
    if (isnan(value) || (value <= 0 && tn_dtype_is_unsigned(dtype))) {
        return 0;
    }
    if (fabs(value) >= limit) {
        return value > 0 ? largest : ~largest;
    }
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

void tn_element_set_real(tn_dtype dtype, void *data, size_t index, double value) {
    uint64_t bits = 0;
    if (dtype == TN_F64) {
        memcpy(&bits, &value, sizeof(value));
    } else if (dtype == TN_F32) {
        float narrow = (float)value;
        memcpy(&bits, &narrow, sizeof(narrow));
    } else if (tn_dtype_is_half(dtype)) {
        bits = real_to_half(dtype, value);
    } else {
        bits = dtype == TN_BOOL ? value != 0 : real_to_integer(dtype, value);
    }
    store_bits(dtype, data, index, bits);
}

/* Keeps dropped bits as one sticky bit, so that rounding to a narrower float happens once. */
static double magnitude_to_real(tn_dtype target, uint64_t magnitude) {
    if (target != TN_F64 && magnitude >> 53) {
        magnitude = (magnitude & ~UINT64_C(0x7ff)) | (magnitude & 0x7ff ? 0x800 : 0);
    }
    return (double)magnitude;
}

void tn_element_set_int(tn_dtype dtype, void *data, size_t index, int64_t value) {
    if (tn_dtype_is_float(dtype)) {
        double magnitude = magnitude_to_real(dtype, value < 0 ? -(uint64_t)value : (uint64_t)value);
        tn_element_set_real(dtype, data, index, value < 0 ? -magnitude : magnitude);
        return;
    }
    store_bits(dtype, data, index, dtype == TN_BOOL ? value != 0 : (uint64_t)value);
}

static int64_t load_integer(tn_dtype dtype, const void *data, size_t index) {
    uint64_t bits = load_bits(dtype, data, index);
    uint64_t sign = tn_dtype_is_signed(dtype) ? UINT64_C(1) << (tn_dtype_size(dtype) * 8 - 1) : 0;
    return dtype == TN_BOOL ? bits != 0 : (int64_t)((bits ^ sign) - sign);
}

double tn_element_real(tn_dtype dtype, const void *data, size_t index) {
    uint64_t bits = load_bits(dtype, data, index);
    if (dtype == TN_F64) {
        double value = 0;
        memcpy(&value, &bits, sizeof(value));
        return value;
    }
    if (dtype == TN_F32) {
        float value = 0;
        memcpy(&value, &bits, sizeof(value));
        return value;
    }
    if (tn_dtype_is_half(dtype)) {
        return half_to_real(dtype, bits);
    }
    return dtype == TN_U64 ? (double)bits : (double)load_integer(dtype, data, index);
}

int64_t tn_element_int(tn_dtype dtype, const void *data, size_t index) {
    if (tn_dtype_is_float(dtype)) {
        return (int64_t)real_to_integer(TN_I64, tn_element_real(dtype, data, index));
    }
    return load_integer(dtype, data, index);
}

void tn_convert_elements(tn_dtype from, const void *source, tn_dtype to, void *target,
                         size_t count) {
    if (!count || !tn_dtype_size(from) || !tn_dtype_size(to)) {
        return;
    }
    if (from == to) {
        memmove(target, source, count * tn_dtype_size(from));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (from == TN_BF16 && to == TN_F32) {
            uint16_t halves[2] = {0};
            memcpy(&halves[1], (const char *)source + i * 2, 2);
            memcpy((char *)target + i * 4, halves, 4);
        } else if (tn_dtype_is_float(from)) {
            tn_element_set_real(to, target, i, tn_element_real(from, source, i));
        } else if (from == TN_U64 && tn_dtype_is_float(to)) {
            tn_element_set_real(to, target, i, magnitude_to_real(to, load_bits(from, source, i)));
        } else {
            tn_element_set_int(to, target, i, load_integer(from, source, i));
        }
    }
}

bool tn_shape_bytes(tn_dtype dtype, const int64_t *shape, size_t rank, uint64_t *out_bytes) {
    /* An extent of 0 does not excuse the others, whose product is still a stride. */
    uint64_t bytes = tn_dtype_size(dtype);
    bool empty = false;
    for (size_t axis = 0; axis < rank; axis++) {
        empty |= shape[axis] == 0;
        if (shape[axis] < 0 ||
            __builtin_mul_overflow(bytes, (uint64_t)(shape[axis] ? shape[axis] : 1), &bytes) ||
            bytes > UINT64_C(1) << 62) {
            return false;
        }
    }
    *out_bytes = empty ? 0 : bytes;
    return true;
}
