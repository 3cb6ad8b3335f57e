#include "bindings/pjrt/values.h"

static const struct {
    tn_dtype dtype;   /* 0 if Tenon has none */
    const char *name; /* of such a type, as NumPy and JAX write it */
} types[] = {
    [PJRT_Buffer_Type_PRED] = {.dtype = TN_BOOL},
    [PJRT_Buffer_Type_S8] = {.dtype = TN_I8},
    [PJRT_Buffer_Type_S16] = {.dtype = TN_I16},
    [PJRT_Buffer_Type_S32] = {.dtype = TN_I32},
    [PJRT_Buffer_Type_S64] = {.dtype = TN_I64},
    [PJRT_Buffer_Type_U8] = {.dtype = TN_U8},
    [PJRT_Buffer_Type_U16] = {.dtype = TN_U16},
    [PJRT_Buffer_Type_U32] = {.dtype = TN_U32},
    [PJRT_Buffer_Type_U64] = {.dtype = TN_U64},
    [PJRT_Buffer_Type_F16] = {.dtype = TN_F16},
    [PJRT_Buffer_Type_F32] = {.dtype = TN_F32},
    [PJRT_Buffer_Type_F64] = {.dtype = TN_F64},
    [PJRT_Buffer_Type_BF16] = {.dtype = TN_BF16},
    [PJRT_Buffer_Type_C64] = {.name = "complex64"},
    [PJRT_Buffer_Type_C128] = {.name = "complex128"},
    [PJRT_Buffer_Type_F8E5M2] = {.name = "float8_e5m2"},
    [PJRT_Buffer_Type_F8E4M3FN] = {.name = "float8_e4m3fn"},
    [PJRT_Buffer_Type_F8E4M3B11FNUZ] = {.name = "float8_e4m3b11fnuz"},
    [PJRT_Buffer_Type_F8E5M2FNUZ] = {.name = "float8_e5m2fnuz"},
    [PJRT_Buffer_Type_F8E4M3FNUZ] = {.name = "float8_e4m3fnuz"},
    [PJRT_Buffer_Type_S4] = {.name = "int4"},
    [PJRT_Buffer_Type_U4] = {.name = "uint4"},
    [PJRT_Buffer_Type_TOKEN] = {.name = "token"},
    [PJRT_Buffer_Type_S2] = {.name = "int2"},
    [PJRT_Buffer_Type_U2] = {.name = "uint2"},
    [PJRT_Buffer_Type_F8E4M3] = {.name = "float8_e4m3"},
    [PJRT_Buffer_Type_F8E3M4] = {.name = "float8_e3m4"},
    [PJRT_Buffer_Type_F8E8M0FNU] = {.name = "float8_e8m0fnu"},
    [PJRT_Buffer_Type_F4E2M1FN] = {.name = "float4_e2m1fn"},
};

enum { TYPE_COUNT = sizeof(types) / sizeof(types[0]) };

tn_status pjrt_read_type(int type, tn_dtype *out_dtype) {
    if (type <= 0 || type >= TYPE_COUNT) {
        return tn_status_new(TN_UNSUPPORTED, "Tenon does not have PJRT's element type %d", type);
    }
    *out_dtype = types[type].dtype;
    return *out_dtype ? NULL
                      : tn_status_new(TN_UNSUPPORTED, "Tenon does not have the element type %s",
                                      types[type].name);
}

int pjrt_type_of(tn_dtype dtype) {
    int type = TYPE_COUNT - 1;
    while (type > 0 && types[type].dtype != dtype) {
        type--;
    }
    return type;
}

tn_status pjrt_layout_strides(const PJRT_Buffer_MemoryLayout *layout, tn_dtype dtype,
                              const int64_t *shape, size_t rank, int64_t *out_strides) {
    if (rank > TN_MAX_RANK) {
        return tn_status_new(TN_UNSUPPORTED, "an array has at most %d axes, not %zu", TN_MAX_RANK,
                             rank);
    }
    if (layout && (layout->type != PJRT_Buffer_MemoryLayout_Type_Tiled || layout->tiled.num_tiles ||
                   layout->tiled.minor_to_major_size != rank)) {
        return tn_status_new(TN_UNSUPPORTED, "a layout may only give the order of the axes");
    }
    uint64_t stride = tn_dtype_size(dtype);
    uint64_t seen = 0;
    for (size_t i = 0; i < rank; i++) {
        size_t axis = layout ? (size_t)layout->tiled.minor_to_major[i] : rank - 1 - i;
        if (axis >= rank || seen >> axis & 1) {
            return tn_status_new(TN_INVALID, "a layout must list each axis once");
        }
        seen |= UINT64_C(1) << axis;
        out_strides[axis] = (int64_t)stride;
        stride *= (uint64_t)shape[axis];
    }
    return NULL;
}

bool pjrt_strides_are_row_major(const int64_t *strides, tn_dtype dtype, const int64_t *shape,
                                size_t rank) {
    uint64_t dense = tn_dtype_size(dtype);
    bool are_dense = true;
    for (size_t axis = rank; axis-- > 0;) {
        are_dense &= shape[axis] == 1 || (uint64_t)strides[axis] == dense;
        dense *= (uint64_t)shape[axis];
    }
    return are_dense || dense == 0;
}

static PJRT_NamedValue named(const char *name, int type, size_t size) {
    return (PJRT_NamedValue){.struct_size = sizeof(PJRT_NamedValue),
                             .name = name,
                             .name_size = strlen(name),
                             .type = type,
                             .value_size = size};
}

PJRT_NamedValue pjrt_named_text(const char *name, const char *text) {
    PJRT_NamedValue value = named(name, PJRT_NamedValue_kString, strlen(text));
    value.string_value = text;
    return value;
}

PJRT_NamedValue pjrt_named_integer(const char *name, int64_t integer) {
    PJRT_NamedValue value = named(name, PJRT_NamedValue_kInt64, 1);
    value.int64_value = integer;
    return value;
}

PJRT_NamedValue pjrt_named_integers(const char *name, const int64_t *integers, size_t count) {
    PJRT_NamedValue value = named(name, PJRT_NamedValue_kInt64List, count);
    value.int64_array_value = integers;
    return value;
}

PJRT_NamedValue pjrt_named_real(const char *name, double real) {
    PJRT_NamedValue value = named(name, PJRT_NamedValue_kFloat, 1);
    value.float_value = (float)real;
    return value;
}
