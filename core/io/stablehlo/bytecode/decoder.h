/* Decoding MLIR bytecode. A file has tables of strings, op names, attributes, types and properties,
 * and then ops that refer to them by index. An entry is decoded when it is first used, so what
 * Tenon has no use for, such as locations, is never looked at.
 *
 * Failure is reported as in builder.h. After it every read gives 0, so a caller may read on, and
 * need only stop its loops. */
#ifndef TENON_CORE_IO_STABLEHLO_BYTECODE_DECODER_H
#define TENON_CORE_IO_STABLEHLO_BYTECODE_DECODER_H

#include "core/io/stablehlo/tree/builder.h"

/* A list of strings that ends with NULL. */
#define BC_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct bc_decoder bc_decoder;

/* What is left of a section, or of an entry. */
typedef struct bc_cursor {
    bc_decoder *file;
    const uint8_t *next;
    const uint8_t *end;
} bc_cursor;

typedef enum bc_dialect { BC_FOREIGN, BC_BUILTIN, BC_VHLO, BC_SHARDY } bc_dialect;

typedef struct bc_string {
    hlo_word word;
    const char *kept; /* in the module's arena, once it has been used */
} bc_string;

/* An op of one version, and what it is in StableHLO. */
typedef struct bc_op_name {
    bc_dialect dialect;
    hlo_word dialect_name;
    hlo_word name;
    const hlo_opcode *opcode;      /* once it has been used */
    const char *const *properties; /* the same; their names in order, and then NULL */
} bc_op_name;

typedef struct bc_type {
    tn_dtype dtype;                 /* of an element type that Tenon has */
    const tn_type *value;           /* of a tensor, a token or a tuple that Tenon has */
    const hlo_signature *signature; /* of a function */
    bool is_none;
    hlo_word name; /* of any other element type */
} bc_type;

/* An attribute or a type. */
typedef struct bc_entry {
    bc_cursor bytes;
    bc_dialect dialect;
    bool is_text; /* printed, since its dialect has no encoding for it */
    const void *decoded;
} bc_entry;

struct bc_decoder {
    hlo_builder *tree;
    const uint8_t *start;
    TN_VECTOR(bc_string) strings;
    TN_VECTOR(bc_op_name) op_names;
    TN_VECTOR(bc_entry) attributes;
    TN_VECTOR(bc_entry) types;
    TN_VECTOR(bc_cursor) properties;
    uint32_t depth; /* of the entries being decoded */
};

/* ---- cursor.c ---- */

hlo_place tn_bc_place(const bc_cursor *at);
static inline bool bc_failed(const bc_cursor *at) {
    return at->file->tree->error != NULL;
}
/* Fails with "the bytecode is damaged: WHAT" and returns false. */
bool tn_bc_damaged(const bc_cursor *at, const char *what);

uint8_t tn_bc_byte(bc_cursor *at);
uint64_t tn_bc_number(bc_cursor *at);
int64_t tn_bc_signed(bc_cursor *at);
/* A number whose lowest bit is a flag. */
uint64_t tn_bc_flagged(bc_cursor *at, bool *out_flag);
/* The length of a list whose items take at least a byte each. */
size_t tn_bc_count(bc_cursor *at);
/* Whether `index` is within a table of `count` entries. False after any failure. */
bool tn_bc_within(const bc_cursor *at, uint64_t index, size_t count);
/* The next `length` bytes. */
bc_cursor tn_bc_take(bc_cursor *at, uint64_t length);
bc_cursor tn_bc_section(bc_cursor *at, uint8_t *out_kind);
/* Fails unless all is read. */
bool tn_bc_finish(const bc_cursor *at);
/* What `decode` makes of an entry of `table`, once, in `size` bytes that
 * were zero. NULL on failure. */
const void *tn_bc_entry(const bc_cursor *at, bc_entry *table, size_t count, uint64_t index,
                        size_t size, void (*decode)(const bc_entry *entry, void *out_decoded));

/* ---- container.c ---- */

/* Checks the header, fills the decoder's tables and returns the section of ops. */
bc_cursor tn_bc_open(bc_decoder *file, size_t length);
/* Reads an index. NULL on failure. */
const char *tn_bc_string(bc_cursor *at);

/* ---- types.c, attributes.c: each reads an index, and gives NULL on failure ---- */

const bc_type *tn_bc_type(bc_cursor *at);
/* `index` has been read already. */
const tn_type *tn_bc_value_type(const bc_cursor *at, uint64_t index);
/* Appends a counted list of them. */
bool tn_bc_value_types(bc_cursor *at, hlo_types *types);
/* One that says "none" is a literal with no text. */
const hlo_literal *tn_bc_attribute(bc_cursor *at);
const hlo_literal *tn_bc_attribute_at(const bc_cursor *at, uint64_t index);
static inline bool bc_is_none(const hlo_literal *literal) {
    return literal->kind == HLO_TEXT && !literal->text;
}

/* ---- vhlo.c ---- */

/* Sets `properties` and, unless it is a function or a mesh, `opcode`. */
bool tn_bc_resolve(bc_op_name *name, const bc_cursor *at, bool is_in_function);
/* Makes the attributes those that the op has in text. */
bool tn_bc_convert_attributes(hlo_builder *tree, hlo_op *op);

#endif
