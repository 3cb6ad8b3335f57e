/* Parsing ops and regions. Failure is reported as in builder.h. */
#ifndef TENON_CORE_IO_STABLEHLO_TEXT_PARSER_H
#define TENON_CORE_IO_STABLEHLO_TEXT_PARSER_H

#include "core/io/stablehlo/text/scanner.h"

/* A name with the number of values that it stands for, or a parameter with its type. */
typedef struct hlo_definition {
    hlo_word name;
    hlo_place place;
    uint32_t count;
    const tn_type *type;
    hlo_literals attributes; /* those of a parameter that matter */
} hlo_definition;

typedef TN_VECTOR(hlo_definition) hlo_definitions;

struct hlo_parser {
    hlo_scanner scanner;
    hlo_builder *tree; /* the scanner's */
    tn_index names;
    TN_VECTOR(struct hlo_binding *) scope; /* the visible names, innermost last */
    hlo_definitions results;               /* of the ops being parsed, innermost last */
    hlo_signature signature;               /* the one parsed last */
    size_t named_results;                  /* of the op whose pretty form has just begun */
};

/* Appends the slot of %name or %name#index. */
bool tn_hlo_operand(hlo_parser *parser, hlo_op *op);
/* The same for a list in parentheses. */
bool tn_hlo_operands(hlo_parser *parser, hlo_op *op);
/* %name: type, with any attributes and location. */
bool tn_hlo_parameter(hlo_parser *parser, hlo_definitions *parameters);
/* A region in braces, whose parameters are these or else follow its ^label. */
bool tn_hlo_region(hlo_parser *parser, hlo_definitions parameters, hlo_region *out_region);

/* Empties `parser->signature` and returns it. */
hlo_signature *tn_hlo_fresh_signature(hlo_parser *parser);
/* Checks the op's operands against `parser->signature`, and takes its results from there. */
bool tn_hlo_apply_signature(hlo_parser *parser, hlo_op *op);
/* `: (types) -> types`, and then the above. */
bool tn_hlo_function_type(hlo_parser *parser, hlo_op *op);

/* Sets `opcode->parse`; see pretty.c. */
void tn_hlo_choose_parser(hlo_opcode *opcode);

#endif
