/* Building the syntax tree: what the readers of text and of bytecode share, limits included.
 *
 * A function that can fail returns false or NULL, and the builder keeps the first error. */
#ifndef TENON_CORE_IO_STABLEHLO_TREE_BUILDER_H
#define TENON_CORE_IO_STABLEHLO_TREE_BUILDER_H

#include "core/io/stablehlo/tree/syntax.h"

#define HLO_MAX_ENTRIES 1000 /* of a dictionary */
#define HLO_SEVERAL_DEVICES "the program is sharded over several devices; export it for one"

typedef struct hlo_builder {
    tn_module *module;
    tn_arena *arena;  /* the module's */
    tn_arena scratch; /* freed when reading ends */
    tn_status error;
    tn_index types;
    tn_index tuples;
    size_t tuple_elements; /* so far, counting each use */
    tn_index opcodes;
    tn_index function_names;
    TN_VECTOR(hlo_function *) functions;
    hlo_function *function; /* the one being built */
    hlo_types slots;        /* the type of each of its values */
    uint32_t depth;         /* of regions; a function's body is 1 */
    bool has_several_devices;
    const char *first_placement; /* the name of the first op that holds on one device only */
    hlo_place first_placement_place;
} hlo_builder;

/* A piece of the input. */
typedef struct hlo_word {
    const char *start;
    size_t length;
} hlo_word;

/* The arguments for "%.*s", of a length fit for a message. */
#define HLO_SHOW(word) ((word).length < 80 ? (int)(word).length : 80), (word).start

static inline bool hlo_word_is(hlo_word word, const char *text) {
    return strlen(text) == word.length && memcmp(word.start, text, word.length) == 0;
}

/* Append to a vector in the module's arena, or in the scratch one. */
#define HLO_PUSH(tree, vector, ...)                                                                \
    (TN_PUSH((tree)->arena, vector, __VA_ARGS__) || tn_hlo_no_memory(tree))
#define HLO_PUSH_SCRATCH(tree, vector, ...)                                                        \
    (TN_PUSH(&(tree)->scratch, vector, __VA_ARGS__) || tn_hlo_no_memory(tree))

/* ---- builder.c ---- */

/* These two return false. */
bool tn_hlo_fail(hlo_builder *tree, hlo_place place, const char *format, ...) TN_PRINTF(3, 4);
bool tn_hlo_no_memory(hlo_builder *tree);

void *tn_hlo_allocate(hlo_builder *tree, size_t count, size_t size);
const char *tn_hlo_keep(hlo_builder *tree, hlo_word word);

const tn_type *tn_hlo_tensor_type(hlo_builder *tree, tn_type type, hlo_place place);
bool tn_hlo_check_constant_type(hlo_builder *tree, const tn_type *type, hlo_place place);
/* Gives `dense`, which has its type, these bytes of the module's arena: all elements, one for all,
 * or a bit for each bool. */
bool tn_hlo_set_elements(hlo_builder *tree, hlo_place place, uint8_t *bytes, size_t length,
                         hlo_dense *dense);

/* Refuses an op that Tenon cannot record. */
hlo_opcode *tn_hlo_opcode(hlo_builder *tree, hlo_word name, hlo_place place);
/* The same for a custom call. It comes before the call's types, which may be unknown too. */
bool tn_hlo_check_target(hlo_builder *tree, const char *target, hlo_place place);
bool tn_hlo_new_slot(hlo_builder *tree, const tn_type *type);
/* Gives the op's results their slots. */
bool tn_hlo_number_results(hlo_builder *tree, hlo_op *op);
/* Counts a finished op towards the limit, and notes it if it is a call. */
bool tn_hlo_count_op(hlo_builder *tree, hlo_op *op);
/* Adds 1 to `depth`, which the caller takes off again. */
bool tn_hlo_enter_region(hlo_builder *tree, hlo_place place);

/* ---- functions.c ---- */

/* The attributes that matter, in lists that end with NULL. */
extern const char *const tn_hlo_module_attributes[];
extern const char *const tn_hlo_argument_attributes[];

/* Returns true. */
bool tn_hlo_describe_module(hlo_builder *tree, const hlo_literals *attributes);
hlo_function *tn_hlo_begin_function(hlo_builder *tree, hlo_place place);
/* Gives the innermost region its next parameter, in a new slot. */
bool tn_hlo_add_parameter(hlo_builder *tree, hlo_region *region, const tn_type *type,
                          hlo_place place, const hlo_literals *attributes);
/* Takes the function's name and results from the attributes of its generic form, after its body. */
bool tn_hlo_describe_function(hlo_builder *tree, const hlo_literals *attributes);
bool tn_hlo_end_function(hlo_builder *tree);
/* Finds the entry among at least one function, and the callee of each call that it reaches. */
bool tn_hlo_link(hlo_builder *tree);

/* ---- tuples.c ---- */

/* A type with no dtype, which lasts only until its function ends. It keeps `elements`. */
const tn_type *tn_hlo_tuple_type(hlo_builder *tree, hlo_types elements, hlo_place place);
/* Replaces each tuple of the function by its tensors and tokens. */
bool tn_hlo_flatten_tuples(hlo_builder *tree);

#endif
