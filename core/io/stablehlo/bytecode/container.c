/* The header of a file, its sections, and the tables in them. */
#include "core/io/formats.h"
#include "core/io/stablehlo/bytecode/decoder.h"

#include <inttypes.h>
#include <stdlib.h>

#define PRODUCER "StableHLO_v"

/* Every release of StableHLO from 0.15 on writes this version of MLIR's container. */
enum { CONTAINER_VERSION = 6 };

static const int64_t newest_version[3] = {1, 27, 4};

enum {
    STRINGS = 0,
    DIALECTS = 1,
    ENTRIES = 2,
    ENTRY_SIZES = 3,
    OPS = 4,
    PROPERTIES = 8,
    SECTION_COUNT,
};

typedef struct dialect {
    bc_dialect kind;
    hlo_word name;
} dialect;

typedef TN_VECTOR(dialect) dialects;

void tn_stablehlo_version(int64_t out_version[3]) {
    memcpy(out_version, newest_version, sizeof newest_version);
}

/* A patch adds nothing that a file can hold. */
static bool is_too_new(const char *version) {
    char *end;
    long major = strtol(version, &end, 10);
    long minor = *end == '.' ? strtol(end + 1, NULL, 10) : 0;
    return major > newest_version[0] || (major == newest_version[0] && minor > newest_version[1]);
}

static bool check_header(bc_cursor *at) {
    hlo_builder *tree = at->file->tree;
    tn_bc_take(at, strlen(TN_BYTECODE_MAGIC));
    uint64_t container = tn_bc_number(at);
    hlo_place place = tn_bc_place(at);
    const char *producer = (const char *)at->next;
    while (tn_bc_byte(at) != '\0') {
    }
    if (bc_failed(at)) {
        return false;
    }
    if (strncmp(producer, PRODUCER, strlen(PRODUCER)) != 0) {
        return tn_hlo_fail(tree, place,
                           "this MLIR bytecode is not a portable artifact of StableHLO; serialize "
                           "it as one, or print the module as text");
    }
    const char *version = producer + strlen(PRODUCER);
    int length = (int)strspn(version, "0123456789.");
    if (is_too_new(version) || container > CONTAINER_VERSION) {
        return tn_hlo_fail(tree, place,
                           "the bytecode is too new: it is of StableHLO %.*s in MLIR's format "
                           "%" PRIu64 ", and Tenon reads up to %" PRId64 ".%" PRId64
                           " in format %d; serialize it for that version",
                           length, version, container, newest_version[0], newest_version[1],
                           CONTAINER_VERSION);
    }
    return container == CONTAINER_VERSION ||
           tn_hlo_fail(tree, place,
                       "the bytecode is too old: it is of StableHLO %.*s, and Tenon reads 0.15 and "
                       "later; serialize it again",
                       length, version);
}

/* The lengths come last to first, and each counts a closing NUL. */
static void read_strings(bc_cursor at) {
    bc_decoder *file = at.file;
    size_t count = tn_bc_count(&at);
    file->strings.items = TN_NEW(&file->tree->scratch, bc_string, count);
    if (!file->strings.items) {
        tn_hlo_no_memory(file->tree);
        return;
    }
    for (size_t i = count; i-- > 0;) {
        size_t length = tn_bc_count(&at);
        if (length == 0) {
            tn_bc_damaged(&at, "a string has no end");
            return;
        }
        at.end -= length;
        file->strings.items[i].word = (hlo_word){(const char *)at.end, length - 1};
    }
    file->strings.count = tn_bc_finish(&at) ? count : 0;
}

const char *tn_bc_string(bc_cursor *at) {
    uint64_t index = tn_bc_number(at);
    if (!tn_bc_within(at, index, at->file->strings.count)) {
        return NULL;
    }
    bc_string *string = &at->file->strings.items[index];
    string->kept = string->kept ? string->kept : tn_hlo_keep(at->file->tree, string->word);
    return string->kept;
}

static hlo_word read_name(bc_cursor *at, bool *out_flag) {
    uint64_t index = tn_bc_flagged(at, out_flag);
    return tn_bc_within(at, index, at->file->strings.count) ? at->file->strings.items[index].word
                                                            : (hlo_word){"", 0};
}

static dialect read_dialect(bc_cursor *at, const dialects *known) {
    uint64_t index = tn_bc_number(at);
    return tn_bc_within(at, index, known->count) ? known->items[index] : (dialect){0};
}

/* The dialects, and then groups of op names, each of one dialect. */
static void read_op_names(bc_cursor at, dialects *known) {
    static const char *const names[] = {
        [BC_BUILTIN] = "builtin", [BC_VHLO] = "vhlo", [BC_SHARDY] = "sdy"};
    bc_decoder *file = at.file;
    for (size_t left = tn_bc_count(&at); left > 0 && !bc_failed(&at); left--) {
        bool has_version;
        dialect next = {.kind = BC_SHARDY, .name = read_name(&at, &has_version)};
        while (next.kind != BC_FOREIGN && !hlo_word_is(next.name, names[next.kind])) {
            next.kind--;
        }
        uint8_t kind;
        if (has_version) {
            tn_bc_section(&at, &kind);
        }
        (void)HLO_PUSH_SCRATCH(file->tree, known, next);
    }
    tn_bc_number(&at); /* how many names follow */
    while (at.next < at.end && !bc_failed(&at)) {
        dialect owner = read_dialect(&at, known);
        for (size_t left = tn_bc_count(&at); left > 0 && !bc_failed(&at); left--) {
            bool is_registered;
            bc_op_name name = {.dialect = owner.kind,
                               .dialect_name = owner.name,
                               .name = read_name(&at, &is_registered)};
            (void)HLO_PUSH_SCRATCH(file->tree, &file->op_names, name);
        }
    }
}

/* The sizes come in groups of one dialect: those of the attributes, and then those of the types. */
static void read_entries(bc_cursor sizes, bc_cursor data, const dialects *known) {
    bc_decoder *file = sizes.file;
    size_t attribute_count = tn_bc_count(&sizes);
    size_t type_count = tn_bc_count(&sizes);
    while (sizes.next < sizes.end && !bc_failed(&sizes)) {
        dialect owner = read_dialect(&sizes, known);
        for (size_t left = tn_bc_count(&sizes); left > 0 && !bc_failed(&sizes); left--) {
            bool is_encoded;
            uint64_t size = tn_bc_flagged(&sizes, &is_encoded);
            bc_entry entry = {
                .bytes = tn_bc_take(&data, size), .dialect = owner.kind, .is_text = !is_encoded};
            (void)(file->attributes.count < attribute_count
                       ? HLO_PUSH_SCRATCH(file->tree, &file->attributes, entry)
                       : HLO_PUSH_SCRATCH(file->tree, &file->types, entry));
        }
    }
    if (file->attributes.count != attribute_count || file->types.count != type_count) {
        tn_bc_damaged(&sizes, "a table has not the length that it says");
    }
    tn_bc_finish(&data);
}

static void read_properties(bc_cursor at) {
    for (size_t left = tn_bc_count(&at); left > 0 && !bc_failed(&at); left--) {
        bc_cursor entry = tn_bc_take(&at, tn_bc_number(&at));
        (void)HLO_PUSH_SCRATCH(at.file->tree, &at.file->properties, entry);
    }
    tn_bc_finish(&at);
}

static bool find_sections(bc_cursor *at, bc_cursor *sections) {
    while (at->next < at->end && !bc_failed(at)) {
        uint8_t kind;
        bc_cursor section = tn_bc_section(at, &kind);
        if (kind >= SECTION_COUNT || sections[kind].file) {
            return tn_bc_damaged(&section, "a section is unknown or repeated");
        }
        sections[kind] = section;
    }
    for (size_t kind = STRINGS; kind <= OPS; kind++) {
        if (!sections[kind].file) {
            return tn_bc_damaged(at, "a section is missing");
        }
    }
    return sections[PROPERTIES].file ? !bc_failed(at) : tn_bc_damaged(at, "a section is missing");
}

bc_cursor tn_bc_open(bc_decoder *file, size_t length) {
    bc_cursor at = {file, file->start, file->start + length};
    bc_cursor sections[SECTION_COUNT] = {{0}};
    if (!check_header(&at) || !find_sections(&at, sections)) {
        return at;
    }
    dialects known = {0};
    read_strings(sections[STRINGS]);
    read_op_names(sections[DIALECTS], &known);
    read_entries(sections[ENTRY_SIZES], sections[ENTRIES], &known);
    read_properties(sections[PROPERTIES]);
    return sections[OPS];
}
