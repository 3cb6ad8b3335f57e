/* Parsing attribute values. */
#include "core/io/stablehlo/text/scanner.h"

bool tn_hlo_add(hlo_scanner *scanner, hlo_literals *dictionary, const char *name,
                hlo_literal literal) {
    if (literal.kind == HLO_STRUCT) {
        for (size_t i = 0; i < literal.items.count && !scanner->tree->error; i++) {
            hlo_literal field = literal.items.items[i];
            field.is_field = true;
            tn_hlo_add(scanner, dictionary, field.name, field);
        }
        return !scanner->tree->error;
    }
    if (dictionary->count == HLO_MAX_ENTRIES) {
        return tn_hlo_fail(scanner->tree, tn_hlo_place(scanner), "more than %d attributes",
                           HLO_MAX_ENTRIES);
    }
    if (tn_hlo_find(dictionary, name)) {
        return tn_hlo_fail(scanner->tree, tn_hlo_place(scanner),
                           "the attribute '%s' is given twice", name);
    }
    literal.name = name;
    return HLO_PUSH(scanner->tree, dictionary, literal);
}

static const char *parse_key(hlo_scanner *scanner) {
    if (tn_hlo_peek(scanner) == '"') {
        return tn_hlo_string(scanner);
    }
    hlo_word word = tn_hlo_accept_word(scanner);
    if (word.length == 0) {
        tn_hlo_expected(scanner, "an attribute's name");
        return NULL;
    }
    return tn_hlo_keep(scanner->tree, word);
}

/* An entry with no value is a flag that is set. */
static bool parse_entries(hlo_scanner *scanner, const char *close, hlo_literals *dictionary) {
    for (size_t i = 0; tn_hlo_more(scanner, close, i); i++) {
        const char *name = parse_key(scanner);
        hlo_literal value = {.kind = HLO_INTEGER, .integer = 1};
        if (name && (!tn_hlo_accept(scanner, "=") || tn_hlo_literal(scanner, &value))) {
            tn_hlo_add(scanner, dictionary, name, value);
        }
    }
    return !scanner->tree->error;
}

bool tn_hlo_attributes(hlo_scanner *scanner, hlo_literals *dictionary) {
    return !tn_hlo_accept(scanner, "{") || parse_entries(scanner, "}", dictionary);
}

/* Passes to the comma or the brace that ends an entry. */
static bool skip_entry(hlo_scanner *scanner) {
    for (int next; (next = tn_hlo_peek(scanner)) != ',' && next != '}' && next >= 0;) {
        hlo_word contents;
        if (next == '"') {
            tn_hlo_quoted(scanner, &contents);
        } else {
            tn_hlo_skip_brackets(scanner); /* which takes one byte of anything else */
        }
        if (scanner->tree->error) {
            return false;
        }
    }
    return true;
}

bool tn_hlo_pick_attributes(hlo_scanner *scanner, const char *const *names,
                            hlo_literals *dictionary) {
    bool has_entries = tn_hlo_accept(scanner, "{");
    for (size_t i = 0; has_entries && tn_hlo_more(scanner, "}", i); i++) {
        hlo_word key = tn_hlo_accept_word(scanner);
        const char *const *name = names;
        while (*name && !hlo_word_is(key, *name)) {
            name++;
        }
        hlo_literal value;
        if (!*name || !tn_hlo_accept(scanner, "=")) {
            skip_entry(scanner);
        } else if (tn_hlo_literal(scanner, &value)) {
            tn_hlo_add(scanner, dictionary, *name, value);
        }
    }
    return !scanner->tree->error;
}

static bool parse_items(hlo_scanner *scanner, const char *close, hlo_literal *list) {
    list->kind = HLO_LIST;
    for (size_t i = 0; tn_hlo_more(scanner, close, i); i++) {
        hlo_literal item;
        if (tn_hlo_literal(scanner, &item)) {
            (void)HLO_PUSH(scanner->tree, &list->items, item);
        }
    }
    return !scanner->tree->error;
}

/* One bracket of a convolution's layout. `letters` name the two axes that are not spatial. */
static bool parse_axis_roles(hlo_scanner *scanner, const char *letters, const char *name,
                             hlo_literals *dictionary) {
    hlo_place place = tn_hlo_place(scanner);
    hlo_literal *axes = tn_hlo_allocate(scanner->tree, TN_MAX_RANK, sizeof *axes);
    if (!axes || !tn_hlo_expect(scanner, "[")) {
        return false;
    }
    size_t count = 0;
    for (; tn_hlo_more(scanner, "]", count); count++) {
        int next = tn_hlo_peek(scanner);
        int64_t role = next == letters[0] ? -2 : -1;
        if (next == letters[0] || next == letters[1]) {
            scanner->at.next++;
        } else if (!hlo_is_digit(next) || !tn_hlo_integer(scanner, &role)) {
            return tn_hlo_expected(scanner, "the role of an axis");
        }
        if (role >= TN_MAX_RANK - 2 || axes[role + 2].kind == HLO_INTEGER) {
            return tn_hlo_fail(scanner->tree, place, "an axis role is repeated or out of range");
        }
        axes[role + 2] = (hlo_literal){.kind = HLO_INTEGER, .integer = (int64_t)count};
    }
    for (size_t i = 0; i < count; i++) {
        if (axes[i].kind != HLO_INTEGER) {
            return tn_hlo_fail(scanner->tree, place, "an axis role is missing");
        }
    }
    hlo_literal list = {.kind = HLO_LIST, .items = {axes, count, count}};
    return !scanner->tree->error && tn_hlo_add(scanner, dictionary, name, list);
}

bool tn_hlo_convolution_layout(hlo_scanner *scanner, hlo_literals *dictionary) {
    return parse_axis_roles(scanner, "bf", "input_dimensions", dictionary) &&
           tn_hlo_expect(scanner, "x") &&
           parse_axis_roles(scanner, "oi", "kernel_dimensions", dictionary) &&
           tn_hlo_expect(scanner, "->") &&
           parse_axis_roles(scanner, "bf", "output_dimensions", dictionary);
}

static bool has_name(const void *literal, const void *word) {
    return hlo_word_is(*(const hlo_word *)word, ((const hlo_literal *)literal)->name);
}

static const hlo_literal *find_alias(const hlo_scanner *scanner, hlo_word name) {
    return tn_index_find(&scanner->aliases, tn_hash_bytes(0, name.start, name.length), has_name,
                         &name);
}

bool tn_hlo_alias(hlo_scanner *scanner) {
    hlo_word name;
    hlo_literal value;
    if (!tn_hlo_name(scanner, "#", &name) || !tn_hlo_expect(scanner, "=") ||
        !tn_hlo_literal(scanner, &value)) {
        return false;
    }
    if (value.kind == HLO_OTHER || find_alias(scanner, name)) {
        return true;
    }
    value.name = tn_hlo_keep(scanner->tree, name);
    hlo_literal *kept =
        value.name ? tn_arena_copy(scanner->tree->arena, &value, 1, sizeof value) : NULL;
    uint64_t hash = tn_hash_bytes(0, name.start, name.length);
    return (kept && tn_index_add(&scanner->aliases, scanner->tree->arena, hash, kept)) ||
           tn_hlo_no_memory(scanner->tree);
}

/* What starts with #: an alias, or an attribute of some dialect. */
static bool parse_dialect_literal(hlo_scanner *scanner, hlo_literal *literal) {
    hlo_word name;
    if (!tn_hlo_name(scanner, "#", &name)) {
        return false;
    }
    if (tn_hlo_peek(scanner) != '<') {
        const hlo_literal *alias = find_alias(scanner, name);
        *literal = alias ? *alias : *literal;
        return true;
    }
    if (hlo_word_is(name, "stablehlo") || hlo_word_is(name, "chlo")) {
        scanner->at.next++;
        tn_hlo_accept_word(scanner); /* the enumeration's name */
        literal->kind = HLO_TEXT;
        literal->text = tn_hlo_keep(scanner->tree, tn_hlo_accept_word(scanner));
        return literal->text && tn_hlo_expect(scanner, ">");
    }
    bool is_convolution = hlo_word_is(name, "stablehlo.conv");
    if (!is_convolution && !hlo_word_is(name, "stablehlo.gather") &&
        !hlo_word_is(name, "stablehlo.scatter") && !hlo_word_is(name, "stablehlo.dot") &&
        !hlo_word_is(name, "chlo.ragged_dot")) {
        return tn_hlo_skip_brackets(scanner);
    }
    scanner->at.next++;
    literal->kind = HLO_STRUCT;
    if (is_convolution && !tn_hlo_accept(scanner, "raw")) {
        return tn_hlo_convolution_layout(scanner, &literal->items) && tn_hlo_expect(scanner, ">");
    }
    return parse_entries(scanner, ">", &literal->items);
}

/* A number's type follows it after a colon. In a pretty form, so may the op's types. */
static tn_dtype accept_number_type(hlo_scanner *scanner) {
    hlo_cursor before = scanner->at;
    if (tn_hlo_accept(scanner, ":")) {
        hlo_word name = tn_hlo_accept_word(scanner);
        if (name.length > 0 && !hlo_word_is(name, "tensor")) {
            return tn_hlo_find_dtype(name);
        }
    }
    scanner->at = before;
    return 0;
}

static bool parse_number(hlo_scanner *scanner, hlo_literal *literal) {
    hlo_number number;
    if (!tn_hlo_number(scanner, &number)) {
        return false;
    }
    tn_dtype dtype = accept_number_type(scanner);
    bool too_large = number.magnitude > (uint64_t)INT64_MAX + number.is_negative;
    if (tn_dtype_is_float(dtype) && number.is_hex) {
        literal->kind = HLO_REAL;
        literal->real = tn_element_real(dtype, &number.magnitude, 0);
    } else if (number.is_real || tn_dtype_is_float(dtype) || too_large) {
        literal->kind = HLO_REAL;
        literal->real = number.real;
    } else {
        literal->kind = HLO_INTEGER;
        literal->integer = (int64_t)(number.is_negative ? -number.magnitude : number.magnitude);
    }
    return true;
}

/* array<i64> or array<i64: 1, 2> */
static bool parse_array(hlo_scanner *scanner, hlo_literal *literal) {
    if (!tn_hlo_expect(scanner, "<")) {
        return false;
    }
    tn_hlo_accept_word(scanner);
    tn_hlo_accept(scanner, ":");
    return parse_items(scanner, ">", literal);
}

static bool parse_keyword_literal(hlo_scanner *scanner, hlo_literal *literal) {
    hlo_place place = tn_hlo_place(scanner);
    hlo_word word = tn_hlo_accept_word(scanner);
    if (word.length == 0) {
        return tn_hlo_expected(scanner, "a value");
    }
    if (hlo_word_is(word, "dense")) {
        literal->kind = HLO_DENSE;
        return tn_hlo_dense(scanner, &literal->dense);
    }
    if (hlo_word_is(word, "array")) {
        return parse_array(scanner, literal);
    }
    if (hlo_word_is(word, "dense_resource")) {
        literal->kind = HLO_DENSE;
        return tn_hlo_dense_resource(scanner, &literal->dense);
    }
    if (hlo_word_is(word, "sparse")) {
        return tn_hlo_fail(scanner->tree, place,
                           "sparse is not supported; write the elements with dense<>");
    }
    if (hlo_word_is(word, "true") || hlo_word_is(word, "false")) {
        literal->kind = HLO_INTEGER;
        literal->integer = hlo_word_is(word, "true");
        return true;
    }
    if (tn_hlo_peek(scanner) == '<' || tn_hlo_peek(scanner) == '(') {
        return tn_hlo_skip_brackets(scanner);
    }
    literal->kind = HLO_TEXT;
    literal->text = tn_hlo_keep(scanner->tree, word);
    return literal->text != NULL;
}

static bool parse_signature(hlo_scanner *scanner, hlo_literal *literal) {
    hlo_signature *signature = tn_hlo_allocate(scanner->tree, 1, sizeof *signature);
    literal->kind = HLO_SIGNATURE;
    literal->signature = signature;
    return signature && tn_hlo_signature(scanner, signature);
}

static bool parse_literal(hlo_scanner *scanner, hlo_literal *literal) {
    int next = tn_hlo_peek(scanner);
    switch (next) {
    case '"':
    case '@':
        literal->kind = HLO_TEXT;
        literal->text = next == '"' ? tn_hlo_string(scanner) : tn_hlo_symbol(scanner);
        return literal->text != NULL;
    case '[':
        scanner->at.next++;
        return parse_items(scanner, "]", literal);
    case '{':
        literal->kind = HLO_DICTIONARY;
        return tn_hlo_attributes(scanner, &literal->items);
    case '#':
        return parse_dialect_literal(scanner, literal);
    case '(':
        return parse_signature(scanner, literal);
    case '<':
        return tn_hlo_skip_brackets(scanner);
    default:
        return next == '-' || hlo_is_digit(next) ? parse_number(scanner, literal)
                                                 : parse_keyword_literal(scanner, literal);
    }
}

bool tn_hlo_literal(hlo_scanner *scanner, hlo_literal *out_literal) {
    memset(out_literal, 0, sizeof *out_literal);
    if (scanner->literal_depth == HLO_MAX_NESTING) {
        return tn_hlo_fail(scanner->tree, tn_hlo_place(scanner),
                           "attributes nest more than %d deep", HLO_MAX_NESTING);
    }
    scanner->literal_depth++;
    bool parsed = parse_literal(scanner, out_literal);
    scanner->literal_depth--;
    return parsed;
}
