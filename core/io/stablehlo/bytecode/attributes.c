/* Attributes, as the literals that their text gives. One that Tenon has no use for is HLO_OTHER. */
#include "core/io/stablehlo/bytecode/decoder.h"

static void decode_list(bc_cursor *at, hlo_literal *list) {
    list->kind = HLO_LIST;
    for (size_t left = tn_bc_count(at); left > 0 && !bc_failed(at); left--) {
        const hlo_literal *item = tn_bc_attribute(at);
        if (item) {
            (void)HLO_PUSH(at->file->tree, &list->items,
                           bc_is_none(item) ? (hlo_literal){0} : *item);
        }
    }
}

static void decode_dictionary(bc_cursor *at, hlo_literal *dictionary) {
    dictionary->kind = HLO_DICTIONARY;
    size_t count = tn_bc_count(at);
    if (count > HLO_MAX_ENTRIES) {
        tn_hlo_fail(at->file->tree, tn_bc_place(at), "more than %d attributes", HLO_MAX_ENTRIES);
    }
    for (size_t i = 0; i < count && !bc_failed(at); i++) {
        const hlo_literal *key = tn_bc_attribute(at);
        const hlo_literal *value = tn_bc_attribute(at);
        if (!key || !value || key->kind != HLO_TEXT || !key->text) {
            tn_bc_damaged(at, "an attribute's name is not a string");
        } else if (!bc_is_none(value)) {
            hlo_literal entry = *value;
            entry.name = key->text;
            (void)HLO_PUSH(at->file->tree, &dictionary->items, entry);
        }
    }
}

static void decode_string(bc_cursor *at, hlo_literal *literal) {
    literal->kind = HLO_TEXT;
    literal->text = tn_bc_string(at);
}

static void decode_symbol(bc_cursor *at, hlo_literal *literal) {
    const hlo_literal *name = tn_bc_attribute(at);
    *literal = name ? *name : *literal;
}

static void decode_flag(bc_cursor *at, hlo_literal *literal) {
    literal->kind = HLO_INTEGER;
    literal->integer = tn_bc_number(at) != 0;
}

static void decode_unit(bc_cursor *at, hlo_literal *literal) {
    (void)at;
    literal->kind = HLO_INTEGER;
    literal->integer = 1;
}

/* A type, and then the bits of an element. */
static void decode_number(bc_cursor *at, hlo_literal *literal) {
    const bc_type *type = tn_bc_type(at);
    if (!type || !type->dtype) {
        return;
    }
    int64_t bits = tn_dtype_size(type->dtype) == 1 ? tn_bc_byte(at) : tn_bc_signed(at);
    if (tn_dtype_is_float(type->dtype) || (type->dtype == TN_U64 && bits < 0)) {
        literal->kind = HLO_REAL;
        literal->real = tn_element_real(type->dtype, &bits, 0);
    } else {
        literal->kind = HLO_INTEGER;
        literal->integer =
            type->dtype == TN_BOOL ? bits != 0 : tn_element_int(type->dtype, &bits, 0);
    }
}

static void decode_tensor(bc_cursor *at, hlo_literal *literal) {
    hlo_builder *tree = at->file->tree;
    hlo_place place = tn_bc_place(at);
    const tn_type *type = tn_bc_value_type(at, tn_bc_number(at));
    bc_cursor elements = tn_bc_take(at, tn_bc_number(at));
    if (!tn_bc_finish(at) || !tn_hlo_check_constant_type(tree, type, place)) {
        return;
    }
    size_t length = (size_t)(elements.end - elements.next);
    uint8_t *bytes = tn_hlo_allocate(tree, length, 1);
    if (bytes) {
        literal->kind = HLO_DENSE;
        literal->dense.type = type;
        tn_hlo_set_elements(tree, place, memcpy(bytes, elements.next, length), length,
                            &literal->dense);
    }
}

static void decode_type(bc_cursor *at, hlo_literal *literal) {
    const bc_type *type = tn_bc_type(at);
    if (type && type->signature) {
        literal->kind = HLO_SIGNATURE;
        literal->signature = type->signature;
    } else if (type && type->is_none) {
        literal->kind = HLO_TEXT;
    }
}

/* An axis of a mesh stands for its size, and a mesh for the list of those. */
static void decode_mesh_axis(bc_cursor *at, hlo_literal *literal) {
    tn_bc_number(at); /* its name */
    literal->kind = HLO_INTEGER;
    literal->integer = tn_bc_signed(at);
}

typedef struct attribute_code {
    void (*decode)(bc_cursor *at, hlo_literal *literal);
    const char *const *enumerators; /* by value */
} attribute_code;

static const attribute_code vhlo_codes[] = {
    [1] = {.decode = decode_list},
    [2] = {.decode = decode_flag},
    [3] = {.enumerators = BC_NAMES("EQ", "NE", "GE", "GT", "LE", "LT")},
    [4] = {.enumerators = BC_NAMES("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")},
    [6] = {.decode = decode_dictionary},
    [8] = {.decode = decode_number},
    [9] = {.decode = decode_number},
    [11] = {.enumerators = BC_NAMES("DEFAULT", "HIGH", "HIGHEST")},
    [12] = {.enumerators = BC_NAMES("DEFAULT", "THREE_FRY", "PHILOX")},
    [13] = {.enumerators = BC_NAMES("INVALID", "UNIFORM", "NORMAL")},
    [14] = {.decode = decode_string},
    [15] = {.decode = decode_tensor},
    [17] = {.decode = decode_type},
};

static const attribute_code builtin_codes[] = {
    [0] = {.decode = decode_list},   [1] = {.decode = decode_dictionary},
    [2] = {.decode = decode_string}, [4] = {.decode = decode_symbol},
    [7] = {.decode = decode_unit},   [8] = {.decode = decode_number},
    [9] = {.decode = decode_number}, [18] = {.decode = decode_tensor},
};

static const attribute_code shardy_codes[] = {
    [1] = {.decode = decode_mesh_axis},
    [2] = {.decode = decode_list},
};

static void decode_enumerator(bc_cursor *at, const char *const *names, hlo_literal *literal) {
    for (uint64_t left = tn_bc_number(at); left > 0 && *names; left--) {
        names++;
    }
    literal->kind = HLO_TEXT;
    literal->text = *names;
    if (!*names) {
        tn_bc_damaged(at, "an enumerator is out of range");
    }
}

static void decode_attribute(const bc_entry *entry, void *out_literal) {
    static const struct {
        const attribute_code *codes;
        size_t count;
    } dialects[] = {
        [BC_BUILTIN] = {builtin_codes, TN_COUNT_OF(builtin_codes)},
        [BC_VHLO] = {vhlo_codes, TN_COUNT_OF(vhlo_codes)},
        [BC_SHARDY] = {shardy_codes, TN_COUNT_OF(shardy_codes)},
    };
    bc_cursor at = entry->bytes;
    uint64_t number = entry->is_text ? UINT64_MAX : tn_bc_number(&at);
    if (number >= dialects[entry->dialect].count) {
        return;
    }
    const attribute_code *code = &dialects[entry->dialect].codes[number];
    if (code->decode) {
        code->decode(&at, out_literal);
    } else if (code->enumerators) {
        decode_enumerator(&at, code->enumerators, out_literal);
    }
}

const hlo_literal *tn_bc_attribute_at(const bc_cursor *at, uint64_t index) {
    bc_decoder *file = at->file;
    return tn_bc_entry(at, file->attributes.items, file->attributes.count, index,
                       sizeof(hlo_literal), decode_attribute);
}

const hlo_literal *tn_bc_attribute(bc_cursor *at) {
    return tn_bc_attribute_at(at, tn_bc_number(at));
}
