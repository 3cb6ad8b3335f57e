/* A StableHLO program as read from text or bytecode. Ops have their generic form, values are slot
 * numbers, tuples are their elements, and every use of a value agrees with its declared type. */
#ifndef TENON_CORE_IO_STABLEHLO_TREE_SYNTAX_H
#define TENON_CORE_IO_STABLEHLO_TREE_SYNTAX_H

#include "core/graph/op.h"

#include <tenon/io.h>

#define HLO_MAX_BYTES (UINT64_C(1) << 31)
#define HLO_MAX_NESTING 60 /* of regions, and of attributes; less than TN_MAX_DEPTH */
#define HLO_MAX_CALL_DEPTH 200
#define HLO_MAX_OPS 5000000 /* once calls are inlined */
#define HLO_DYNAMIC (-1)    /* the extent `?` */

typedef struct hlo_place {
    uint32_t line;   /* 0 in bytecode */
    uint32_t column; /* in bytes; in bytecode, from the start */
} hlo_place;

/* Interned, so equal types are one pointer. */
typedef TN_VECTOR(const tn_type *) hlo_types;

typedef struct hlo_signature {
    hlo_types operands;
    hlo_types results;
} hlo_signature;

typedef struct hlo_dense {
    const tn_type *type;
    const void *bytes;
    bool splat; /* one element stands for all */
} hlo_dense;

typedef enum hlo_literal_kind {
    HLO_OTHER,   /* nothing that Tenon uses */
    HLO_INTEGER, /* also a flag */
    HLO_REAL,
    HLO_TEXT, /* a string, a symbol or an enumerator */
    HLO_LIST,
    HLO_DICTIONARY,
    HLO_STRUCT, /* a dictionary whose fields are attributes of the op that has it */
    HLO_DENSE,
    HLO_SIGNATURE,
} hlo_literal_kind;

typedef struct hlo_literal hlo_literal;
typedef TN_VECTOR(hlo_literal) hlo_literals;

struct hlo_literal {
    const char *name; /* in a dictionary */
    hlo_literal_kind kind;
    bool is_field; /* of a struct, so unlike other attributes it cannot be ignored */
    union {
        int64_t integer;
        double real;
        const char *text;
        hlo_literals items;
        hlo_dense dense;
        const hlo_signature *signature;
    };
};

typedef struct hlo_op hlo_op;
typedef struct hlo_function hlo_function;
typedef struct hlo_parser hlo_parser;
typedef struct hlo_step hlo_step;

/* What all ops of one name share. */
typedef struct hlo_opcode {
    const char *name;
    const tn_op_def *def;                          /* NULL if `record` needs none */
    bool (*parse)(hlo_parser *parser, hlo_op *op); /* the pretty form, in text */
    void (*record)(hlo_step *step);                /* NULL for a return */
} hlo_opcode;

typedef struct hlo_region {
    hlo_types parameters;
    uint32_t first_parameter; /* a slot */
    hlo_op *first;            /* the ops are a chain that ends with a return */
} hlo_region;

struct hlo_op {
    hlo_op *next;
    const hlo_opcode *opcode;
    hlo_place place;
    TN_VECTOR(uint32_t) operands;
    hlo_types results;
    uint32_t first_result; /* a slot */
    hlo_literals attributes;
    TN_VECTOR(hlo_region) regions;
    hlo_function *callee;
};

/* What a function says of a parameter beside its type. */
typedef struct hlo_argument {
    hlo_place place;
    bool is_donated;
    int64_t alias; /* the result that may take its memory, or -1 */
} hlo_argument;

struct hlo_function {
    const char *name;
    hlo_place place;
    hlo_region body; /* a declaration has no ops */
    TN_VECTOR(hlo_argument) arguments;
    hlo_types results;
    uint32_t slot_count;
    TN_VECTOR(hlo_op *) calls;
    uint64_t size;   /* in ops; once linked, with those of its callees */
    uint32_t height; /* the longest chain of calls from it, once linked */
    bool is_linking;
};

struct tn_module {
    tn_arena arena;
    const char *name;  /* for messages */
    const char *title; /* the name that it gives itself, or NULL */
    bool is_for_xla;   /* it has the attributes that XLA's clients give every module */
    const hlo_function *entry;
};

/* A token is recorded as a bool[0]: ops with effects keep their order without it. */
extern const tn_type tn_hlo_token;

/* Takes `status` and returns it with the module's name and the place in front. */
tn_status tn_hlo_locate(tn_status status, const tn_module *module, hlo_place place);
void tn_hlo_format_place(const tn_module *module, hlo_place place, tn_text *text);

const hlo_literal *tn_hlo_find(const hlo_literals *dictionary, const char *name);
/* NULL unless that entry is text. */
const char *tn_hlo_find_text(const hlo_literals *dictionary, const char *name);

/* "i1", "ui8" and so on. */
const char *tn_hlo_dtype_name(tn_dtype dtype);
/* Appends "tensor<2x?xf32>", for a declared or a recorded type. */
void tn_hlo_format_type(tn_type type, tn_text *text);

typedef struct hlo_type_name {
    char text[160];
} hlo_type_name;

/* The same for messages, cut short if need be. */
hlo_type_name tn_hlo_type_name(tn_type type);

/* The enumerators of comparison_direction, by tn_direction. */
extern const char *const tn_hlo_directions[TN_GE + 1];

#endif
