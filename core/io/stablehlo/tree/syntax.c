#include "core/io/stablehlo/tree/syntax.h"

#include <inttypes.h>
#include <stdio.h>

const char *const tn_hlo_directions[TN_GE + 1] = {
    [TN_EQ] = "EQ", [TN_NE] = "NE", [TN_LT] = "LT", [TN_LE] = "LE", [TN_GT] = "GT", [TN_GE] = "GE",
};

const tn_type tn_hlo_token = {TN_BOOL, 1, (const int64_t[]){0}};

void tn_hlo_format_place(const tn_module *module, hlo_place place, tn_text *text) {
    if (place.line == 0) {
        tn_text_format(text, "%s: byte %u", module->name, place.column);
    } else {
        tn_text_format(text, "%s:%u:%u", module->name, place.line, place.column);
    }
}

tn_status tn_hlo_locate(tn_status status, const tn_module *module, hlo_place place) {
    tn_text text = {0};
    tn_hlo_format_place(module, place, &text);
    status = tn_status_prefix(status, "%s", tn_text_string(&text));
    tn_text_free(&text);
    return status;
}

const hlo_literal *tn_hlo_find(const hlo_literals *dictionary, const char *name) {
    for (size_t i = 0; i < dictionary->count; i++) {
        if (strcmp(dictionary->items[i].name, name) == 0) {
            return &dictionary->items[i];
        }
    }
    return NULL;
}

const char *tn_hlo_find_text(const hlo_literals *dictionary, const char *name) {
    const hlo_literal *literal = tn_hlo_find(dictionary, name);
    return literal && literal->kind == HLO_TEXT ? literal->text : NULL;
}

const char *tn_hlo_dtype_name(tn_dtype dtype) {
    static const char *const own_names[] = {
        [TN_BOOL] = "i1", [TN_U8] = "ui8", [TN_U16] = "ui16", [TN_U32] = "ui32", [TN_U64] = "ui64",
    };
    return tn_dtype_in(dtype, TN_BOOLS | TN_UNSIGNED) ? own_names[dtype] : tn_dtype_name(dtype);
}

void tn_hlo_format_type(tn_type type, tn_text *text) {
    tn_text_format(text, "tensor<");
    for (int32_t axis = 0; axis < type.rank; axis++) {
        if (type.shape[axis] != HLO_DYNAMIC && tn_extent_is_known(type.shape[axis])) {
            tn_text_format(text, "%" PRId64 "x", type.shape[axis]);
        } else {
            tn_text_format(text, "?x");
        }
    }
    tn_text_format(text, "%s>", tn_hlo_dtype_name(type.dtype));
}

hlo_type_name tn_hlo_type_name(tn_type type) {
    tn_text text = {0};
    if (type.dtype == 0 || type.shape == tn_hlo_token.shape) {
        tn_text_format(&text, "%s", type.dtype == 0 ? "a tuple" : "a token");
    } else {
        tn_hlo_format_type(type, &text);
    }
    hlo_type_name name;
    snprintf(name.text, sizeof name.text, "%s", tn_text_string(&text));
    tn_text_free(&text);
    return name;
}
