#include "core/io/stablehlo/text/scanner.h"

#include <stdio.h>
#include <stdlib.h>

bool tn_hlo_expected(hlo_scanner *scanner, const char *what) {
    int next = tn_hlo_peek(scanner);
    hlo_place place = tn_hlo_place(scanner);
    if (next < 0) {
        return tn_hlo_fail(scanner->tree, place, "expected %s, but the text ends", what);
    }
    if (next < ' ' || next > '~') {
        return tn_hlo_fail(scanner->tree, place, "expected %s, found the byte 0x%02X", what, next);
    }
    hlo_word found = tn_hlo_accept_word(scanner);
    found.length += found.length == 0;
    return tn_hlo_fail(scanner->tree, place, "expected %s, found '%.*s'", what, HLO_SHOW(found));
}

static bool starts_with(const hlo_scanner *scanner, const char *text, size_t length) {
    return (size_t)(scanner->end - scanner->at.next) >= length &&
           memcmp(scanner->at.next, text, length) == 0;
}

/* A line ends with LF, CRLF or a lone CR. */
static void skip_space(hlo_scanner *scanner) {
    hlo_cursor *at = &scanner->at;
    while (at->next < scanner->end) {
        char character = *at->next;
        if (character == '\n' || character == '\r') {
            at->next += starts_with(scanner, "\r\n", 2) ? 2 : 1;
            at->line_start = at->next;
            at->line++;
        } else if (character == ' ' || character == '\t') {
            at->next++;
        } else if (character == '/' && starts_with(scanner, "//", 2)) {
            while (at->next < scanner->end && *at->next != '\n' && *at->next != '\r') {
                at->next++;
            }
        } else {
            return;
        }
    }
}

hlo_place tn_hlo_place(hlo_scanner *scanner) {
    skip_space(scanner);
    return (hlo_place){scanner->at.line, (uint32_t)(scanner->at.next - scanner->at.line_start + 1)};
}

int tn_hlo_peek(hlo_scanner *scanner) {
    skip_space(scanner);
    return scanner->at.next < scanner->end ? (unsigned char)*scanner->at.next : -1;
}

static bool is_word_character(char character) {
    return hlo_is_digit(character) || ((character | 0x20) >= 'a' && (character | 0x20) <= 'z') ||
           character == '_' || character == '.' || character == '$';
}

bool tn_hlo_accept(hlo_scanner *scanner, const char *token) {
    if (tn_hlo_peek(scanner) != token[0]) {
        return false;
    }
    size_t length = strlen(token);
    if (!starts_with(scanner, token, length)) {
        return false;
    }
    const char *after = scanner->at.next + length;
    if (is_word_character(token[0]) && after < scanner->end && is_word_character(*after)) {
        return false;
    }
    scanner->at.next = after;
    return true;
}

bool tn_hlo_expect(hlo_scanner *scanner, const char *token) {
    if (tn_hlo_accept(scanner, token)) {
        return true;
    }
    char quoted[40];
    snprintf(quoted, sizeof quoted, "'%s'", token);
    return tn_hlo_expected(scanner, quoted);
}

static hlo_word take_word(hlo_scanner *scanner, bool with_hyphens) {
    const char *start = scanner->at.next;
    const char *next = start;
    while (next < scanner->end && (is_word_character(*next) || (with_hyphens && *next == '-'))) {
        next++;
    }
    scanner->at.next = next;
    return (hlo_word){start, (size_t)(next - start)};
}

hlo_word tn_hlo_accept_word(hlo_scanner *scanner) {
    skip_space(scanner);
    return take_word(scanner, false);
}

bool tn_hlo_name(hlo_scanner *scanner, const char *sign, hlo_word *out_name) {
    if (!tn_hlo_expect(scanner, sign)) {
        return false;
    }
    *out_name = take_word(scanner, true);
    return out_name->length > 0 || tn_hlo_expected(scanner, "a name");
}

bool tn_hlo_quoted(hlo_scanner *scanner, hlo_word *out_contents) {
    hlo_place place = tn_hlo_place(scanner);
    if (!tn_hlo_expect(scanner, "\"")) {
        return false;
    }
    const char *start = scanner->at.next;
    for (const char *next = start; next < scanner->end && *next != '\n'; next++) {
        if (*next == '"') {
            *out_contents = (hlo_word){start, (size_t)(next - start)};
            scanner->at.next = next + 1;
            return true;
        }
        next += *next == '\\' && next + 1 < scanner->end;
    }
    return tn_hlo_fail(scanner->tree, place, "the string does not end on its line");
}

int tn_hlo_hex_digit(char character) {
    if (hlo_is_digit(character)) {
        return character - '0';
    }
    int lower = character | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

const char *tn_hlo_string(hlo_scanner *scanner) {
    hlo_word raw;
    char *text =
        tn_hlo_quoted(scanner, &raw) ? tn_hlo_allocate(scanner->tree, raw.length + 1, 1) : NULL;
    if (!text) {
        return NULL;
    }
    size_t length = 0;
    for (size_t i = 0; i < raw.length; i++) {
        char character = raw.start[i];
        if (character == '\\') {
            character = raw.start[++i];
            int high = tn_hlo_hex_digit(character);
            int low = tn_hlo_hex_digit(raw.start[i + 1]);
            if (high >= 0 && low >= 0) {
                character = (char)(high << 4 | low);
                i++;
            } else if (character == 'n' || character == 't') {
                character = character == 'n' ? '\n' : '\t';
            }
        }
        text[length++] = character;
    }
    return text;
}

const char *tn_hlo_symbol(hlo_scanner *scanner) {
    skip_space(scanner);
    if (starts_with(scanner, "@\"", 2)) {
        scanner->at.next++;
        return tn_hlo_string(scanner);
    }
    hlo_word name;
    return tn_hlo_name(scanner, "@", &name) ? tn_hlo_keep(scanner->tree, name) : NULL;
}

bool tn_hlo_skip_brackets(hlo_scanner *scanner) {
    hlo_place place = tn_hlo_place(scanner);
    int64_t depth = 0;
    do {
        int next = tn_hlo_peek(scanner);
        hlo_word contents;
        if (next < 0) {
            return tn_hlo_fail(scanner->tree, place, "this bracket is never closed");
        }
        if (next == '"') {
            if (!tn_hlo_quoted(scanner, &contents)) {
                return false;
            }
            continue;
        }
        depth += next == '(' || next == '[' || next == '{' || next == '<';
        depth -= next == ')' || next == ']' || next == '}' || next == '>';
        scanner->at.next += next == '-' && starts_with(scanner, "->", 2) ? 2 : 1;
    } while (depth > 0);
    return true;
}

bool tn_hlo_skip_location(hlo_scanner *scanner) {
    if (!tn_hlo_accept(scanner, "loc")) {
        return true;
    }
    return tn_hlo_peek(scanner) == '(' ? tn_hlo_skip_brackets(scanner)
                                       : tn_hlo_expected(scanner, "'('");
}

bool tn_hlo_more(hlo_scanner *scanner, const char *close, size_t index) {
    if (scanner->tree->error || tn_hlo_accept(scanner, close)) {
        return false;
    }
    if (index == 0 || tn_hlo_accept(scanner, ",")) {
        return true;
    }
    char choices[16];
    snprintf(choices, sizeof choices, "',' or '%s'", close);
    return tn_hlo_expected(scanner, choices);
}

/* Takes digits in this base, and returns false if their value passes 64 bits. */
static bool take_digits(hlo_scanner *scanner, int base, uint64_t *out_value) {
    bool fits = true;
    *out_value = 0;
    for (; scanner->at.next < scanner->end; scanner->at.next++) {
        int digit = tn_hlo_hex_digit(*scanner->at.next);
        if (digit < 0 || digit >= base) {
            break;
        }
        fits = fits && !__builtin_mul_overflow(*out_value, (uint64_t)base, out_value) &&
               !__builtin_add_overflow(*out_value, (uint64_t)digit, out_value);
    }
    return fits;
}

/* Takes the next byte if it is one of these, with no space before it. */
static bool take_one_of(hlo_scanner *scanner, char first, char second) {
    const char *next = scanner->at.next;
    bool found = next < scanner->end && (*next == first || *next == second);
    scanner->at.next += found;
    return found;
}

static bool finish_real(hlo_scanner *scanner, const char *start, hlo_place place,
                        double *out_real) {
    char text[1100];
    size_t length = (size_t)(scanner->at.next - start);
    if (length >= sizeof text) {
        return tn_hlo_fail(scanner->tree, place, "the number has too many digits");
    }
    memcpy(text, start, length);
    text[length] = '\0';
    char *end;
    *out_real = strtod_l(text, &end, scanner->c_locale);
    return *end == '\0' || tn_hlo_fail(scanner->tree, place, "'%s' is not a number", text);
}

bool tn_hlo_number(hlo_scanner *scanner, hlo_number *out_number) {
    hlo_place place = tn_hlo_place(scanner);
    const char *start = scanner->at.next;
    hlo_number number = {.is_negative = take_one_of(scanner, '-', '-')};
    number.is_hex = starts_with(scanner, "0x", 2);
    scanner->at.next += number.is_hex ? 2 : 0;
    const char *digits = scanner->at.next;
    bool fits = take_digits(scanner, number.is_hex ? 16 : 10, &number.magnitude);
    if (scanner->at.next == digits) {
        return tn_hlo_expected(scanner, "a number");
    }
    uint64_t ignored;
    if (!number.is_hex && take_one_of(scanner, '.', '.')) {
        number.is_real = true;
        take_digits(scanner, 10, &ignored);
    }
    if (!number.is_hex && take_one_of(scanner, 'e', 'E')) {
        number.is_real = true;
        take_one_of(scanner, '+', '-');
        take_digits(scanner, 10, &ignored);
    }
    if (!number.is_real && !fits) {
        return tn_hlo_fail(scanner->tree, place, "the integer does not fit in 64 bits");
    }
    number.real = number.is_negative ? -(double)number.magnitude : (double)number.magnitude;
    *out_number = number;
    return !number.is_real || finish_real(scanner, start, place, &out_number->real);
}

bool tn_hlo_integer(hlo_scanner *scanner, int64_t *out_integer) {
    hlo_place place = tn_hlo_place(scanner);
    hlo_number number;
    if (!tn_hlo_number(scanner, &number)) {
        return false;
    }
    if (number.is_real || number.magnitude > (uint64_t)INT64_MAX + number.is_negative) {
        return tn_hlo_fail(scanner->tree, place, "expected a 64-bit signed integer");
    }
    *out_integer = (int64_t)(number.is_negative ? -number.magnitude : number.magnitude);
    return true;
}
