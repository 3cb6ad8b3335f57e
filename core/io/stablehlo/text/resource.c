/* dense_resource<name>, whose bytes are at the end of the text:
 *
 *     {-# dialect_resources: { builtin: { name: "0x04000000..." } } #-}
 */
#include "core/io/stablehlo/text/scanner.h"

#define OPENING "{-#"

/* The bytes start with the alignment that they want. */
enum { HEADER_BYTES = 4 };

typedef struct resource {
    hlo_word name;
    hlo_cursor bytes;
    hlo_dense dense; /* once it has been used */
} resource;

static bool has_name(const void *item, const void *key) {
    const hlo_word *a = &((const resource *)item)->name;
    const hlo_word *b = key;
    return a->length == b->length && memcmp(a->start, b->start, a->length) == 0;
}

static bool parse_name(hlo_scanner *scanner, hlo_word *out_name) {
    if (tn_hlo_peek(scanner) == '"') {
        return tn_hlo_quoted(scanner, out_name);
    }
    *out_name = tn_hlo_accept_word(scanner);
    return out_name->length > 0 || tn_hlo_expected(scanner, "a resource's name");
}

static bool add_resource(hlo_scanner *scanner, hlo_word name) {
    resource *entry = tn_hlo_allocate(scanner->tree, 1, sizeof *entry);
    if (!entry) {
        return false;
    }
    *entry = (resource){.name = name, .bytes = scanner->at};
    uint64_t hash = tn_hash_bytes(0, name.start, name.length);
    return tn_index_add(&scanner->resources, &scanner->tree->scratch, hash, entry) ||
           tn_hlo_no_memory(scanner->tree);
}

/* Entries `name: value`, where a value at a depth below 2 has more of them in braces. */
static bool parse_entries(hlo_scanner *scanner, const char *close, int depth, bool keeps) {
    for (size_t i = 0; tn_hlo_more(scanner, close, i); i++) {
        hlo_word name;
        if (!parse_name(scanner, &name) || !tn_hlo_expect(scanner, ":")) {
            return false;
        }
        if (depth < 2 && tn_hlo_expect(scanner, "{")) {
            parse_entries(scanner, "}", depth + 1,
                          keeps && (depth == 0 || hlo_word_is(name, "builtin")));
        } else if (depth == 2 && (!keeps || add_resource(scanner, name))) {
            parse_name(scanner, &name);
        }
    }
    return !scanner->tree->error;
}

bool tn_hlo_resources(hlo_scanner *scanner) {
    return tn_hlo_expect(scanner, OPENING) && parse_entries(scanner, "#-}", 0, false);
}

/* Looks ahead, by tokens so that the lines are counted and strings are passed. */
static bool find_resources(hlo_scanner *scanner) {
    scanner->has_found_resources = true;
    for (int next; (next = tn_hlo_peek(scanner)) >= 0;) {
        hlo_word contents;
        if (tn_hlo_accept(scanner, OPENING)) {
            return parse_entries(scanner, "#-}", 0, true);
        }
        if (next != '"') {
            scanner->at.next++;
        } else if (!tn_hlo_quoted(scanner, &contents)) {
            return false;
        }
    }
    return true;
}

static bool read_resource(hlo_scanner *scanner, resource *entry, const tn_type *type) {
    scanner->at = entry->bytes;
    hlo_place place = tn_hlo_place(scanner);
    size_t length;
    uint8_t *bytes = tn_hlo_hex_string(scanner, &length);
    entry->dense.type = type;
    if (bytes && length < HEADER_BYTES) {
        return tn_hlo_fail(scanner->tree, place, "a resource starts with its alignment");
    }
    return bytes && tn_hlo_set_elements(scanner->tree, place, bytes + HEADER_BYTES,
                                        length - HEADER_BYTES, &entry->dense);
}

bool tn_hlo_dense_resource(hlo_scanner *scanner, hlo_dense *out_dense) {
    hlo_place place = tn_hlo_place(scanner);
    hlo_word name;
    if (!tn_hlo_expect(scanner, "<") || !parse_name(scanner, &name) ||
        !tn_hlo_expect(scanner, ">") || !tn_hlo_expect(scanner, ":")) {
        return false;
    }
    const tn_type *type = tn_hlo_type(scanner);
    hlo_cursor after = scanner->at;
    if (!type || !tn_hlo_check_constant_type(scanner->tree, type, place) ||
        !(scanner->has_found_resources || find_resources(scanner))) {
        return false;
    }
    resource *entry = tn_index_find(&scanner->resources, tn_hash_bytes(0, name.start, name.length),
                                    has_name, &name);
    if (!entry) {
        return tn_hlo_fail(scanner->tree, place,
                           "the text lacks the resource %.*s; print it with nothing elided",
                           HLO_SHOW(name));
    }
    if (!entry->dense.type && !read_resource(scanner, entry, type)) {
        return false;
    }
    const tn_type *first = entry->dense.type;
    if (first->dtype != type->dtype || tn_type_count(*first) != tn_type_count(*type)) {
        return tn_hlo_fail(scanner->tree, place, "the resource %.*s is a %s elsewhere",
                           HLO_SHOW(name), tn_hlo_type_name(*first).text);
    }
    *out_dense = entry->dense;
    out_dense->type = type;
    scanner->at = after;
    return true;
}
