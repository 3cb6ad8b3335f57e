/* Parsing dense<...>: nested lists, one element for all, or a string of hexadecimal bytes. */
#include "core/io/stablehlo/text/scanner.h"

#include <inttypes.h>

static bool integer_fits(const hlo_number *number, tn_dtype dtype) {
    uint64_t all_ones = dtype == TN_BOOL ? 1 : UINT64_MAX >> (64 - 8 * tn_dtype_size(dtype));
    if (!number->is_negative || number->magnitude == 0) {
        return number->magnitude <= all_ones; /* MLIR's i8 has no sign, so it takes 255 */
    }
    return tn_dtype_in(dtype, TN_SIGNED | TN_BOOLS) && number->magnitude <= all_ones / 2 + 1;
}

static bool parse_element(hlo_scanner *scanner, tn_dtype dtype, char *element) {
    hlo_place place = tn_hlo_place(scanner);
    if (dtype == TN_BOOL) {
        *element = tn_hlo_accept(scanner, "true");
        if (*element || tn_hlo_accept(scanner, "false")) {
            return true;
        }
    }
    hlo_number number;
    if (!tn_hlo_number(scanner, &number)) {
        return false;
    }
    if (tn_dtype_is_float(dtype) && !number.is_hex) {
        tn_element_set_real(dtype, element, 0, number.real);
        return true;
    }
    if (number.is_real || !integer_fits(&number, dtype)) {
        return tn_hlo_fail(scanner->tree, place, "this number is not a value of %s",
                           tn_hlo_dtype_name(dtype));
    }
    uint64_t bits = number.is_negative && dtype != TN_BOOL ? -number.magnitude : number.magnitude;
    memcpy(element, &bits, tn_dtype_size(dtype));
    return true;
}

/* Parses the part that lies below `axis`, and moves `*element` past it. */
static bool parse_list(hlo_scanner *scanner, const tn_type *type, int32_t axis, char **element) {
    if (axis == type->rank) {
        *element += tn_dtype_size(type->dtype);
        return parse_element(scanner, type->dtype, *element - tn_dtype_size(type->dtype));
    }
    hlo_place place = tn_hlo_place(scanner);
    if (!tn_hlo_expect(scanner, "[")) {
        return false;
    }
    int64_t count = 0;
    for (; tn_hlo_more(scanner, "]", (size_t)count); count++) {
        if (count == type->shape[axis]) {
            return tn_hlo_fail(scanner->tree, place,
                               "the list has more than the %" PRId64 " items of %s", count,
                               tn_hlo_type_name(*type).text);
        }
        parse_list(scanner, type, axis + 1, element);
    }
    if (count != type->shape[axis]) {
        tn_hlo_fail(scanner->tree, place, "the list has %" PRId64 " items, but %s needs %" PRId64,
                    count, tn_hlo_type_name(*type).text, type->shape[axis]);
    }
    return !scanner->tree->error;
}

uint8_t *tn_hlo_hex_string(hlo_scanner *scanner, size_t *out_length) {
    hlo_place place = tn_hlo_place(scanner);
    hlo_word text;
    if (!tn_hlo_quoted(scanner, &text)) {
        return NULL;
    }
    if (text.length < 2 || text.length % 2 != 0 || memcmp(text.start, "0x", 2) != 0) {
        tn_hlo_fail(scanner->tree, place,
                    "expected \"0x\" and two hexadecimal digits for each byte");
        return NULL;
    }
    *out_length = text.length / 2 - 1;
    uint8_t *bytes = tn_hlo_allocate(scanner->tree, *out_length, 1);
    for (size_t i = 0; bytes && i < *out_length; i++) {
        int high = tn_hlo_hex_digit(text.start[2 * i + 2]);
        int low = tn_hlo_hex_digit(text.start[2 * i + 3]);
        if (high < 0 || low < 0) {
            place.column += (uint32_t)(2 * i + 3 + (high >= 0));
            tn_hlo_fail(scanner->tree, place, "expected a hexadecimal digit");
            return NULL;
        }
        bytes[i] = (uint8_t)(high << 4 | low);
    }
    return bytes;
}

static bool parse_hex(hlo_scanner *scanner, hlo_dense *dense) {
    hlo_place place = tn_hlo_place(scanner);
    size_t length;
    uint8_t *bytes = tn_hlo_hex_string(scanner, &length);
    if (!bytes) {
        return false;
    }
    return tn_hlo_set_elements(scanner->tree, place, bytes, length, dense);
}

/* `room` is the length of the elements' text, which bounds how many there can be. */
static bool parse_elements(hlo_scanner *scanner, size_t room, hlo_dense *dense) {
    int next = tn_hlo_peek(scanner);
    if (next == '"') {
        return parse_hex(scanner, dense);
    }
    const tn_type *type = dense->type;
    size_t count = (size_t)tn_type_count(*type);
    dense->splat = next != '[' && (next != '>' || count > 0);
    if (!dense->splat && count > room) {
        return tn_hlo_fail(scanner->tree, tn_hlo_place(scanner),
                           "there are too few elements for %s", tn_hlo_type_name(*type).text);
    }
    char *element =
        tn_hlo_allocate(scanner->tree, dense->splat ? 1 : count, tn_dtype_size(type->dtype));
    dense->bytes = element;
    if (!element) {
        return false;
    }
    if (dense->splat) {
        return parse_element(scanner, type->dtype, element);
    }
    return next == '>' || parse_list(scanner, type, 0, &element);
}

/* The type follows the elements but is needed to read them, so they are passed over first. */
bool tn_hlo_dense(hlo_scanner *scanner, hlo_dense *out_dense) {
    if (tn_hlo_peek(scanner) != '<') {
        return tn_hlo_expected(scanner, "'<'");
    }
    hlo_cursor elements = scanner->at;
    if (!tn_hlo_skip_brackets(scanner) || !tn_hlo_expect(scanner, ":")) {
        return false;
    }
    size_t room = (size_t)(scanner->at.next - elements.next);
    hlo_place place = tn_hlo_place(scanner);
    *out_dense = (hlo_dense){.type = tn_hlo_type(scanner)};
    if (!out_dense->type || !tn_hlo_check_constant_type(scanner->tree, out_dense->type, place)) {
        return false;
    }
    hlo_cursor after = scanner->at;
    scanner->at = elements;
    scanner->at.next++;
    if (!parse_elements(scanner, room, out_dense) || !tn_hlo_expect(scanner, ">")) {
        return false;
    }
    scanner->at = after;
    return true;
}
