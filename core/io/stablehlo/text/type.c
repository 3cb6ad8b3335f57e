/* Parsing types. */
#include "core/io/stablehlo/text/scanner.h"

tn_dtype tn_hlo_find_dtype(hlo_word name) {
    if (hlo_word_is(name, "index")) { /* in layouts */
        return TN_I64;
    }
    if (name.length > 2 && memcmp(name.start, "si", 2) == 0) {
        name = (hlo_word){name.start + 1, name.length - 1};
    }
    for (tn_dtype dtype = TN_F64; dtype >= TN_BOOL; dtype--) {
        if (hlo_word_is(name, tn_hlo_dtype_name(dtype))) {
            return dtype;
        }
    }
    return 0;
}

/* Digits are decimal here, so 0x3 is two extents. One that is too large stays too large. */
static int64_t take_extent(hlo_scanner *scanner) {
    if (tn_hlo_accept(scanner, "?")) {
        return HLO_DYNAMIC;
    }
    int64_t extent = 0;
    for (; scanner->at.next < scanner->end && hlo_is_digit(*scanner->at.next); scanner->at.next++) {
        extent = extent < INT64_MAX / 10 ? extent * 10 + (*scanner->at.next - '0') : INT64_MAX;
    }
    return extent;
}

static bool parse_shape(hlo_scanner *scanner, int64_t *shape, int32_t *out_rank) {
    while (hlo_is_digit(tn_hlo_peek(scanner)) || tn_hlo_peek(scanner) == '?') {
        if (*out_rank == TN_MAX_RANK) {
            return tn_hlo_fail(scanner->tree, tn_hlo_place(scanner),
                               "the rank passes the limit of %d", TN_MAX_RANK);
        }
        shape[(*out_rank)++] = take_extent(scanner);
        if (tn_hlo_peek(scanner) != 'x') {
            return tn_hlo_expected(scanner, "'x'");
        }
        scanner->at.next++;
    }
    return tn_hlo_peek(scanner) != '*' || tn_hlo_fail(scanner->tree, tn_hlo_place(scanner),
                                                      "tensors of unknown rank are not supported");
}

static bool parse_dtype(hlo_scanner *scanner, tn_dtype *out_dtype) {
    hlo_place place = tn_hlo_place(scanner);
    if (tn_hlo_accept(scanner, "!quant")) {
        return tn_hlo_fail(scanner->tree, place, "quantized types are not supported");
    }
    hlo_word name = tn_hlo_accept_word(scanner);
    if (name.length == 0) {
        return tn_hlo_expected(scanner, "an element type");
    }
    *out_dtype = tn_hlo_find_dtype(name);
    return *out_dtype != 0 || tn_hlo_fail(scanner->tree, place,
                                          "the element type %.*s is not supported", HLO_SHOW(name));
}

/* <2x?xf32> */
static const tn_type *parse_tensor_type(hlo_scanner *scanner, hlo_place place) {
    int64_t shape[TN_MAX_RANK];
    tn_type type = {.shape = shape};
    hlo_literal encoding;
    if (!tn_hlo_expect(scanner, "<") || !parse_shape(scanner, shape, &type.rank) ||
        !parse_dtype(scanner, &type.dtype) ||
        (tn_hlo_accept(scanner, ",") && !tn_hlo_literal(scanner, &encoding)) ||
        !tn_hlo_expect(scanner, ">")) {
        return NULL;
    }
    return tn_hlo_tensor_type(scanner->tree, type, place);
}

/* <types> */
static const tn_type *parse_tuple_type(hlo_scanner *scanner, hlo_place place) {
    if (scanner->literal_depth == HLO_MAX_NESTING) {
        tn_hlo_fail(scanner->tree, place, "tuples nest more than %d deep", HLO_MAX_NESTING);
        return NULL;
    }
    hlo_types elements = {0};
    scanner->literal_depth++;
    bool parsed = tn_hlo_expect(scanner, "<") &&
                  (tn_hlo_peek(scanner) == '>' || tn_hlo_types(scanner, &elements)) &&
                  tn_hlo_expect(scanner, ">");
    scanner->literal_depth--;
    return parsed ? tn_hlo_tuple_type(scanner->tree, elements, place) : NULL;
}

const tn_type *tn_hlo_type(hlo_scanner *scanner) {
    hlo_place place = tn_hlo_place(scanner);
    if (tn_hlo_accept(scanner, "tensor")) {
        return parse_tensor_type(scanner, place);
    }
    if (tn_hlo_accept(scanner, "tuple")) {
        return parse_tuple_type(scanner, place);
    }
    if (tn_hlo_accept(scanner, "!stablehlo.token")) {
        return &tn_hlo_token;
    }
    tn_hlo_expected(scanner, "a tensor type");
    return NULL;
}

static bool append_type(hlo_scanner *scanner, hlo_types *types) {
    const tn_type *type = tn_hlo_type(scanner);
    return type && HLO_PUSH(scanner->tree, types, type);
}

bool tn_hlo_types(hlo_scanner *scanner, hlo_types *types) {
    do {
        if (!append_type(scanner, types)) {
            return false;
        }
    } while (tn_hlo_accept(scanner, ","));
    return true;
}

bool tn_hlo_result_types(hlo_scanner *scanner, hlo_types *types) {
    if (!tn_hlo_accept(scanner, "(")) {
        return append_type(scanner, types);
    }
    for (size_t i = 0; tn_hlo_more(scanner, ")", i); i++) {
        if (append_type(scanner, types) && tn_hlo_peek(scanner) == '{') {
            tn_hlo_skip_brackets(scanner);
        }
    }
    return !scanner->tree->error;
}

bool tn_hlo_signature(hlo_scanner *scanner, hlo_signature *signature) {
    if (tn_hlo_peek(scanner) != '(') {
        return tn_hlo_expected(scanner, "'(' and the operands' types");
    }
    return tn_hlo_result_types(scanner, &signature->operands) && tn_hlo_expect(scanner, "->") &&
           tn_hlo_result_types(scanner, &signature->results);
}
