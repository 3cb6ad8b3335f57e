/* The types of VHLO, and those of MLIR itself, which Shardy's ops have. */
#include "core/io/stablehlo/bytecode/decoder.h"

typedef enum type_form {
    UNKNOWN,
    ELEMENT,
    INTEGER, /* whose width and sign follow */
    TENSOR,
    ENCODED_TENSOR,
    UNRANKED,
    QUANTIZED,
    TOKEN,
    TUPLE,
    FUNCTION,
    NONE,
} type_form;

typedef struct type_code {
    type_form form;
    tn_dtype dtype;
    const char *name; /* of what Tenon lacks */
} type_code;

static const type_code vhlo_codes[] = {
    [0] = {ELEMENT, TN_BOOL, NULL},
    [1] = {ELEMENT, 0, "complex"},
    [2] = {ELEMENT, TN_BF16, NULL},
    [3] = {ELEMENT, TN_F16, NULL},
    [4] = {ELEMENT, TN_F32, NULL},
    [5] = {ELEMENT, TN_F64, NULL},
    [6] = {ELEMENT, 0, "f8E4M3FN"},
    [7] = {ELEMENT, 0, "f8E5M2"},
    [8] = {.form = FUNCTION},
    [9] = {ELEMENT, TN_I64, NULL}, /* index */
    [10] = {ELEMENT, 0, "i4"},
    [11] = {ELEMENT, TN_I8, NULL},
    [12] = {ELEMENT, TN_I16, NULL},
    [13] = {ELEMENT, TN_I32, NULL},
    [14] = {ELEMENT, TN_I64, NULL},
    [15] = {ELEMENT, 0, "ui4"},
    [16] = {ELEMENT, TN_U8, NULL},
    [17] = {ELEMENT, TN_U16, NULL},
    [18] = {ELEMENT, TN_U32, NULL},
    [19] = {ELEMENT, TN_U64, NULL},
    [20] = {.form = TENSOR},
    [21] = {.form = ENCODED_TENSOR},
    [22] = {.form = TOKEN},
    [23] = {.form = TUPLE},
    [24] = {.form = QUANTIZED},
    [25] = {.form = UNRANKED},
    [26] = {ELEMENT, 0, "witness"},
    [27] = {ELEMENT, 0, "f8E4M3FNUZ"},
    [28] = {ELEMENT, 0, "f8E5M2FNUZ"},
    [29] = {ELEMENT, 0, "f8E4M3B11FNUZ"},
    [30] = {.form = QUANTIZED},
    [31] = {ELEMENT, 0, "i2"},
    [32] = {ELEMENT, 0, "ui2"},
    [33] = {.form = NONE},
    [34] = {ELEMENT, 0, "tf32"},
    [35] = {ELEMENT, 0, "f8E4M3"},
    [36] = {ELEMENT, 0, "f8E3M4"},
    [37] = {ELEMENT, 0, "f4E2M1FN"},
    [38] = {ELEMENT, 0, "f6E2M3FN"},
    [39] = {ELEMENT, 0, "f6E3M2FN"},
    [40] = {ELEMENT, 0, "f8E8M0FNU"},
    [41] = {ELEMENT, 0, "memref"},
    [42] = {ELEMENT, 0, "future"},
};

static const type_code builtin_codes[] = {
    [0] = {.form = INTEGER},        [1] = {ELEMENT, TN_I64, NULL},   [2] = {.form = FUNCTION},
    [3] = {ELEMENT, TN_BF16, NULL}, [4] = {ELEMENT, TN_F16, NULL},   [5] = {ELEMENT, TN_F32, NULL},
    [6] = {ELEMENT, TN_F64, NULL},  [9] = {ELEMENT, 0, "complex"},   [12] = {.form = NONE},
    [13] = {.form = TENSOR},        [14] = {.form = ENCODED_TENSOR}, [15] = {.form = TUPLE},
    [18] = {.form = UNRANKED},
};

static hlo_word word_of(const char *text) {
    return (hlo_word){text, strlen(text)};
}

static void decode_integer(bc_cursor *at, bc_type *type) {
    enum { UNSIGNED = 2 };
    uint64_t code = tn_bc_number(at);
    uint64_t bits = code >> 2;
    uint64_t family = (code & 3) == UNSIGNED ? TN_UNSIGNED : TN_SIGNED;
    type->dtype = bits == 1 ? TN_BOOL : 0;
    type->name = word_of("of that width");
    for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
        if (tn_dtype_in(dtype, family) && 8 * tn_dtype_size(dtype) == bits) {
            type->dtype = dtype;
        }
    }
}

static void decode_tensor(bc_cursor *at, bc_type *type) {
    hlo_builder *tree = at->file->tree;
    hlo_place place = tn_bc_place(at);
    int64_t shape[TN_MAX_RANK];
    size_t rank = tn_bc_count(at);
    if (rank > TN_MAX_RANK) {
        tn_hlo_fail(tree, place, "the rank passes the limit of %d", TN_MAX_RANK);
        return;
    }
    for (size_t axis = 0; axis < rank; axis++) {
        int64_t extent = tn_bc_signed(at);
        if (extent < 0 && extent != INT64_MIN) {
            tn_bc_damaged(at, "an extent is negative");
        }
        shape[axis] = extent < 0 ? HLO_DYNAMIC : extent;
    }
    const bc_type *element = tn_bc_type(at);
    if (element && element->dtype) {
        type->value =
            tn_hlo_tensor_type(tree, (tn_type){element->dtype, (int32_t)rank, shape}, place);
    } else if (element) {
        tn_hlo_fail(tree, place, "the element type %.*s is not supported", HLO_SHOW(element->name));
    }
}

static void decode_signature(bc_cursor *at, bc_type *type) {
    hlo_signature *signature = tn_hlo_allocate(at->file->tree, 1, sizeof *signature);
    if (signature && tn_bc_value_types(at, &signature->operands)) {
        tn_bc_value_types(at, &signature->results);
    }
    type->signature = signature;
}

static type_code read_code(bc_cursor *at, bc_dialect dialect) {
    uint64_t code = tn_bc_number(at);
    if (dialect == BC_VHLO && code < TN_COUNT_OF(vhlo_codes)) {
        return vhlo_codes[code];
    }
    bool is_builtin = dialect == BC_BUILTIN && code < TN_COUNT_OF(builtin_codes);
    return is_builtin ? builtin_codes[code] : (type_code){0};
}

static void decode_type(const bc_entry *entry, void *out_type) {
    bc_type *type = out_type;
    bc_cursor at = entry->bytes;
    hlo_builder *tree = at.file->tree;
    if (entry->is_text) {
        const char *text = (const char *)at.next;
        type->name = (hlo_word){text, strnlen(text, (size_t)(at.end - at.next))};
        type->value = hlo_word_is(type->name, "!stablehlo.token") ? &tn_hlo_token : NULL;
        return;
    }
    type_code code = read_code(&at, entry->dialect);
    type->dtype = code.dtype;
    type->name = word_of(code.name ? code.name : "with that code");
    hlo_types elements = {0};
    switch (code.form) {
    case INTEGER:
        decode_integer(&at, type);
        return;
    case ENCODED_TENSOR:
        tn_bc_number(&at); /* bounds on its extents */
        decode_tensor(&at, type);
        return;
    case TENSOR:
        decode_tensor(&at, type);
        return;
    case UNRANKED:
        tn_hlo_fail(tree, tn_bc_place(&at), "tensors of unknown rank are not supported");
        return;
    case QUANTIZED:
        tn_hlo_fail(tree, tn_bc_place(&at), "quantized types are not supported");
        return;
    case TOKEN:
        type->value = &tn_hlo_token;
        return;
    case TUPLE:
        if (tn_bc_value_types(&at, &elements)) {
            type->value = tn_hlo_tuple_type(tree, elements, tn_bc_place(&entry->bytes));
        }
        return;
    case FUNCTION:
        decode_signature(&at, type);
        return;
    default:
        type->is_none = code.form == NONE;
    }
}

static const bc_type *type_at(const bc_cursor *at, uint64_t index) {
    bc_decoder *file = at->file;
    return tn_bc_entry(at, file->types.items, file->types.count, index, sizeof(bc_type),
                       decode_type);
}

const bc_type *tn_bc_type(bc_cursor *at) {
    return type_at(at, tn_bc_number(at));
}

const tn_type *tn_bc_value_type(const bc_cursor *at, uint64_t index) {
    const bc_type *type = type_at(at, index);
    if (type && !type->value) {
        tn_hlo_fail(at->file->tree, tn_bc_place(at), "a value of the type %.*s is not supported",
                    HLO_SHOW(type->dtype ? word_of(tn_hlo_dtype_name(type->dtype)) : type->name));
    }
    return type ? type->value : NULL;
}

bool tn_bc_value_types(bc_cursor *at, hlo_types *types) {
    for (size_t left = tn_bc_count(at); left > 0; left--) {
        const tn_type *type = tn_bc_value_type(at, tn_bc_number(at));
        if (!type || !HLO_PUSH(at->file->tree, types, type)) {
            return false;
        }
    }
    return !bc_failed(at);
}
