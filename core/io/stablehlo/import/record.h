/* Recording a parsed program in a graph. Failures go to the graph, as in any recording. */
#ifndef TENON_CORE_IO_STABLEHLO_IMPORT_RECORD_H
#define TENON_CORE_IO_STABLEHLO_IMPORT_RECORD_H

#include "core/io/stablehlo/import/check.h"
#include "core/ops/dims.h"

/* An attribute that gives a composite's role, and an op that gives a run-time extent the number by
 * which later attributes name it. The writer makes both. */
#define HLO_ROLE "tenon.role"
#define HLO_NAME_EXTENT "tenon.name_extent"

/* MLIR's attribute for the lengths of an op's lists of operands. */
#define HLO_OPERAND_COUNTS "operandSegmentSizes"

/* A custom call's list of functions. The first is the body of its comparator or its reducer. */
#define HLO_CALLED "called_computations"

enum { HLO_MAX_ATTRS = 20 };

typedef struct hlo_recorder {
    tn_graph *graph;
    const tn_module *module;
    const tn_block *top;
    size_t first_node;     /* of those in `top` that are the module's */
    tn_checks *checks;     /* takes the checks of the top block, unless it is NULL */
    tn_index extents;      /* by the numbers that HLO_NAME_EXTENT gave them */
    tn_index shape_values; /* what tn_hlo_evaluate has found */
    bool has_place;        /* the graph's error says where it arose */
} hlo_recorder;

/* One op on its way into the graph. Its `record` function may change the operands, and may set
 * attributes ahead of those that tn_hlo_emit takes from the text. */
struct hlo_step {
    hlo_recorder *recorder;
    tn_graph *graph;
    tn_value *slots; /* of the enclosing function */
    const hlo_op *op;
    tn_value *operands;
    size_t operand_count;
    tn_value *results; /* room for as many as the op declares */
    tn_attr attrs[HLO_MAX_ATTRS];
    size_t attr_count;
};

/* ---- record.c ---- */

/* Fails the graph with "OP: MESSAGE" and returns false. */
bool tn_hlo_refuse(const hlo_step *step, const char *format, ...) TN_PRINTF(2, 3);
/* Whether the op has exactly these numbers of operands, results and regions. */
bool tn_hlo_arity(const hlo_step *step, size_t operands, size_t results, size_t regions);
/* Region `index` as a body. Its parameters have their declared types, or those of `like`. */
const tn_block *tn_hlo_body(const hlo_step *step, size_t index, const tn_value *like);
/* Records region `index` in the current block, with an argument for each of the op's operands.
 * Returns its `count` results, or NULL after a failure. */
const tn_value *tn_hlo_inline(const hlo_step *step, size_t index, const tn_value *arguments,
                              size_t count);
/* Inlines the op's callee. */
void tn_hlo_call(hlo_step *step);
/* A custom call's callee as a body. */
const tn_block *tn_hlo_called_body(const hlo_step *step);
/* Records the op as if it had this opcode and these attributes. */
void tn_hlo_record_as(const hlo_step *step, const hlo_opcode *opcode, hlo_literals attributes);
/* Takes the op's results from `node`, which may be NULL after a failure. */
void tn_hlo_take_results(hlo_step *step, const tn_node *node);
tn_value tn_hlo_constant(tn_graph *graph, const hlo_dense *dense);

/* ---- attributes.c ---- */

void tn_hlo_set(hlo_step *step, tn_attr attr);
/* Each reads an attribute of the text. An absent one leaves the result as it is. */
bool tn_hlo_read_int(const hlo_step *step, const char *name, int64_t *integer);
bool tn_hlo_read_real(const hlo_step *step, const char *name, double *real);
/* Nested lists and dense<> are flattened. `list->ints` is NULL if the attribute is absent. */
bool tn_hlo_read_ints(const hlo_step *step, const char *name, tn_attr *out_list);
/* Records `def` on the step's operands. An attribute of its definition that is not set yet comes
 * from the text, and `dtype` and `shape` from the declared result. */
void tn_hlo_emit(hlo_step *step, const tn_op_def *def);

/* ---- extent.c ---- */

/* Records HLO_NAME_EXTENT. */
void tn_hlo_name_extent(hlo_step *step);
/* The value of an expression such as "2*s0-1" over the named extents. */
bool tn_hlo_evaluate_extent(const hlo_step *step, const char *text, int64_t *out_extent);

/* ---- shape_values.c ---- */

/* The elements of a small integer tensor as a list of extents with this name. False, with no
 * failure of the graph, if they do not follow from shapes and constants. */
bool tn_hlo_evaluate(const hlo_step *step, tn_value value, const char *name, tn_attr *out_list);
/* The same for an operand that must. */
bool tn_hlo_operand_extents(const hlo_step *step, size_t operand, const char *name,
                            tn_attr *out_list);
/* The declared shape of a result if that is static, and else the one that `operand` holds. */
bool tn_hlo_result_shape(const hlo_step *step, size_t result, size_t operand, tn_dims *out_shape);

/* ---- The files of particular ops ---- */

/* `pairs` holds a low and a high amount per axis. */
void tn_hlo_set_padding(hlo_step *step, tn_attr pairs);
/* Sets `combiner` if the body is a named one for these elements, else `body`. Returns the former.
 */
tn_combiner tn_hlo_set_reducer(hlo_step *step, const tn_block *body, tn_value elements,
                               bool may_replace);
/* tn_hlo_emit for a product or a convolution of the first two operands. */
void tn_hlo_emit_product(hlo_step *step, const tn_op_def *def);
/* A scatter's indices, with each window that lies partly outside `operand` moved wholly outside. */
tn_value tn_hlo_drop_partial_windows(const hlo_step *step, tn_value operand, tn_value indices,
                                     tn_value updates);
/* Whether it has `count` operands of one shape and one of these types, and one result. */
bool tn_hlo_takes_alike(const hlo_step *step, size_t count, uint64_t dtypes);

/* Sets `def` and `record` from the name. Returns NULL, or why there is no such op. */
const char *tn_hlo_choose_recorder(hlo_opcode *opcode);
/* The attribute that names the function which this op calls, or NULL. */
const char *tn_hlo_callee_attribute(const hlo_op *op);

typedef struct hlo_recording {
    const char *name;
    void (*record)(hlo_step *step);
} hlo_recording;

/* Searches a table that ends with a NULL name. */
const hlo_recording *tn_hlo_find_recording(const hlo_recording *table, const char *name);

/* The ops that the op table lacks because others express them. */
extern const hlo_recording tn_hlo_derived_ops[];
extern const hlo_recording tn_hlo_arithmetic_ops[];
extern const hlo_recording tn_hlo_chlo_ops[];
extern const hlo_recording tn_hlo_dynamic_ops[];
extern const hlo_recording tn_hlo_random_ops[];
/* Collectives and sharding, which hold on one device only. */
extern const hlo_recording tn_hlo_placement_ops[];
/* Tokens, tuples and casts, which compute nothing. */
extern const hlo_recording tn_hlo_wiring_ops[];

/* Whether TENON_TF32 lets this product use TF32, and the op does not ask for more. */
bool tn_hlo_allows_tf32(const hlo_step *step);

void tn_hlo_scan(hlo_step *step);
void tn_hlo_ragged_dot(hlo_step *step);
void tn_hlo_ragged_all_to_all(hlo_step *step);
void tn_hlo_top_k(hlo_step *step);
void tn_hlo_approximate_top_k(hlo_step *step);
void tn_hlo_random_bits(hlo_step *step);
void tn_hlo_dynamic_reduce_window(hlo_step *step);
void tn_hlo_shape_assertion(hlo_step *step);
/* For an op whose results are its operands, such as a hint about placement or layout. */
void tn_hlo_pass_through(hlo_step *step);
void tn_hlo_custom_call(hlo_step *step);
/* An entry of a custom call's backend_config, or NULL. */
const hlo_literal *tn_hlo_find_setting(const hlo_step *step, const char *name);
/* False if tn_hlo_custom_call would refuse this target whatever its operands. */
bool tn_hlo_may_call(const char *target);

/* bitcast_convert from or to i1, which is one bit wide there but a byte in Tenon. */
void tn_hlo_bitcast_bits(hlo_step *step, tn_dtype from, tn_dtype to);

/* Records the check op or custom call of this name. False if there is no such check. */
bool tn_hlo_check(hlo_step *step, const char *name, bool is_custom_call);

#endif
