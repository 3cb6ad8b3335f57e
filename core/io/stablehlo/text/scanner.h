/* The tokens, types and attribute values of MLIR text.
 *
 * Each function first skips spaces and comments. Failure is reported as in builder.h. `accept`
 * functions take what they find and never fail. */
#ifndef TENON_CORE_IO_STABLEHLO_TEXT_SCANNER_H
#define TENON_CORE_IO_STABLEHLO_TEXT_SCANNER_H

#include "core/io/stablehlo/tree/builder.h"

#include <locale.h>

typedef struct hlo_cursor {
    const char *next;
    const char *line_start;
    uint32_t line;
} hlo_cursor;

typedef struct hlo_scanner {
    hlo_builder *tree;
    hlo_cursor at;
    const char *end;
    locale_t c_locale;
    tn_index aliases; /* of named literals */
    tn_index resources;
    bool has_found_resources;
    uint32_t literal_depth;
} hlo_scanner;

static inline bool hlo_is_digit(int character) {
    return character >= '0' && character <= '9';
}

/* Returns false. */
bool tn_hlo_expected(hlo_scanner *scanner, const char *what);

/* Of the next token. */
hlo_place tn_hlo_place(hlo_scanner *scanner);
/* The next token's first byte, or -1 at the end. */
int tn_hlo_peek(hlo_scanner *scanner);
/* Punctuation, or a whole keyword. */
bool tn_hlo_accept(hlo_scanner *scanner, const char *token);
bool tn_hlo_expect(hlo_scanner *scanner, const char *token);
/* An identifier or a run of digits; empty if there is none. */
hlo_word tn_hlo_accept_word(hlo_scanner *scanner);
/* The same after a sign such as % or ^, where it may hold hyphens. */
bool tn_hlo_name(hlo_scanner *scanner, const char *sign, hlo_word *out_name);
/* What lies between quotes, with its escapes as they are. */
bool tn_hlo_quoted(hlo_scanner *scanner, hlo_word *out_contents);
const char *tn_hlo_string(hlo_scanner *scanner);
/* @name or @"name". */
const char *tn_hlo_symbol(hlo_scanner *scanner);
/* Passes from an opening bracket of any kind to the one that closes it. */
bool tn_hlo_skip_brackets(hlo_scanner *scanner);
/* Passes a loc(...), if there is one. */
bool tn_hlo_skip_location(hlo_scanner *scanner);
/* Steps through a list with commas whose opening bracket has been taken. True before each item;
 * false once `close` is taken, or on an error. `index` counts the items so far. */
bool tn_hlo_more(hlo_scanner *scanner, const char *close, size_t index);
/* The value of a hexadecimal digit, or -1. */
int tn_hlo_hex_digit(char character);

typedef struct hlo_number {
    bool is_real;
    bool is_hex;
    bool is_negative;
    uint64_t magnitude; /* unless it is real */
    double real;
} hlo_number;

bool tn_hlo_number(hlo_scanner *scanner, hlo_number *out_number);
bool tn_hlo_integer(hlo_scanner *scanner, int64_t *out_integer);

/* ---- type.c ---- */

/* 0 if it is none of Tenon's. */
tn_dtype tn_hlo_find_dtype(hlo_word name);
const tn_type *tn_hlo_type(hlo_scanner *scanner);
/* Appends one type or several with commas. */
bool tn_hlo_types(hlo_scanner *scanner, hlo_types *types);
/* Appends one type, or a list in parentheses whose entries may have attributes. */
bool tn_hlo_result_types(hlo_scanner *scanner, hlo_types *types);
/* (types) -> types */
bool tn_hlo_signature(hlo_scanner *scanner, hlo_signature *signature);

/* ---- literal.c, dense.c ---- */

bool tn_hlo_literal(hlo_scanner *scanner, hlo_literal *out_literal);
/* Appends `literal` under `name`, or its fields if it is a struct. */
bool tn_hlo_add(hlo_scanner *scanner, hlo_literals *dictionary, const char *name,
                hlo_literal literal);
/* Appends the entries of a {dictionary}, if one follows. */
bool tn_hlo_attributes(hlo_scanner *scanner, hlo_literals *dictionary);
/* The same for the entries with one of these names, in a list that ends with NULL. The others may
 * have any syntax. */
bool tn_hlo_pick_attributes(hlo_scanner *scanner, const char *const *names,
                            hlo_literals *dictionary);
/* Appends the three lists of axes that [b, 0, f]x[0, i, o]->[b, 0, f] stands for. */
bool tn_hlo_convolution_layout(hlo_scanner *scanner, hlo_literals *dictionary);
/* #name = value */
bool tn_hlo_alias(hlo_scanner *scanner);
/* What follows the keyword `dense`: <elements> : type */
bool tn_hlo_dense(hlo_scanner *scanner, hlo_dense *out_dense);
/* The bytes of a string "0x...", in the module's arena. */
uint8_t *tn_hlo_hex_string(hlo_scanner *scanner, size_t *out_length);

/* ---- resource.c ---- */

/* What follows the keyword `dense_resource`: <name> : type */
bool tn_hlo_dense_resource(hlo_scanner *scanner, hlo_dense *out_dense);
/* Passes {-# ... #-}. */
bool tn_hlo_resources(hlo_scanner *scanner);

#endif
