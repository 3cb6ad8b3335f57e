/* What the files of the pass `lower` share. They call each other, since whatever one of them
 * records is lowered in turn. */
#ifndef TENON_CORE_COMPILE_LOWER_LOWERING_H
#define TENON_CORE_COMPILE_LOWER_LOWERING_H

#include "core/compile/ir/call.h"
#include "core/compile/ir/lowered.h"
#include "core/compile/ir/target.h"
#include "core/compile/lower/memo.h"

/* What holds for all blocks of a program. */
typedef struct tn_lowering_shared {
    const tn_target *target;
    const tn_subgraph *source;
    tn_device *device;
    tn_importer importer; /* from the recorded graph */
    size_t symbol_count;  /* of the recorded graph, which are all that a run can give a value */
    tn_index fusible;     /* the plugin's answers on lone fusions */
    tn_effects effects;   /* of the nodes that were kept */
    tn_arena calls;       /* for one question to the plugin */
    bool fuses;
    bool simplifies;
} tn_lowering_shared;

/* One block. */
typedef struct tn_lowering {
    tn_lowered lowered;
    tn_lowering_shared *shared;
    tn_graph *graph; /* holds every lowered block, and the first error */
    size_t untied_outputs;
    tn_memo known;           /* nodes that were lowered already */
    tn_memo views;           /* so that equal ones are one value */
    tn_index decompositions; /* each recorded once, for all the nodes that it fits */
    int32_t depth;           /* of decomposition */
    bool is_guarded;
    bool is_body;
    tn_index overwritten; /* in a body, the dense values that have been updated in place */

    tn_value failure;    /* the message of its first assertion to fail, or 0; NULL if it has none */
    bool *is_assigned;   /* by parameter number */
    tn_index saved_rows; /* what scatters into variables have overwritten */

    /* Set when lowering has stopped at a run-time extent that has no value yet. */
    tn_value probed_size;
} tn_lowering;

static inline bool tn_lowering_has_stopped(const tn_lowering *lowering) {
    return lowering->graph->error || lowering->probed_size;
}

/* ---- lower.c ---- */

/* Lowers one op on lowered operands, and gives its first result. */
tn_value tn_lower_op(tn_lowering *lowering, tn_op op, const tn_value *operands,
                     size_t operand_count, const tn_attr *attrs, size_t attr_count);
tn_value tn_lower_spec(tn_lowering *lowering, const tn_node_spec *spec);
/* Lowers the `live` nodes of a body that was recorded on lowered values. `arguments` has one for
 * each declared parameter. A NULL body, which a failure leaves, gives poison. */
void tn_lower_body(tn_lowering *lowering, const tn_block *body, const bool *live,
                   const tn_value *arguments, tn_value *out_results, size_t count);
/* Lowers the `live` nodes of a loop's or a branch's body, with an argument for each parameter.
 * `sparse_sums` is from tn_find_sparse_sums, or NULL. */
void tn_lower_block(tn_lowering *lowering, const tn_block *block, const bool *live,
                    const tn_node *const *sparse_sums, const tn_value *arguments,
                    tn_value *out_results);
/* Ends a scratch body that was recorded on lowered values, lowers it, and updates `values`. */
void tn_lower_scratch(tn_lowering *lowering, tn_block *scratch, tn_value *values, size_t count);
/* Appends a node to the lowered block and gives its results. */
void tn_lower_keep(tn_lowering *lowering, tn_node *node, tn_kind kind, tn_value *out_results);

/* ---- control.c ---- */

/* Lowers a loop or a branch, with its bodies, as it stands. The sequences of a SCAN must be
 * matrices with dense and aligned rows. */
tn_control *tn_lower_control(tn_lowering *lowering, const tn_node *node, tn_value *out_results);
/* `count` elements, rounded up to what keeps the next window aligned. */
int64_t tn_window_pitch(const tn_lowering *lowering, tn_dtype dtype, int64_t count);

/* ---- loops.c ---- */

/* Lowers a WHILE or a REPEAT in its best form. `is_used` marks the results that must be right, or
 * is NULL for all. */
void tn_lower_loop(tn_lowering *lowering, const tn_node *loop, const bool *is_used,
                   tn_value *out_results);
/* tn_lower_control for a loop on lowered operands whose bodies have just been recorded. NULL once
 * lowering has stopped. */
tn_control *tn_lower_new_loop(tn_lowering *lowering, tn_op op, const tn_value *operands,
                              size_t operand_count, const tn_attr *attrs, size_t attr_count,
                              tn_value *out_results);
/* Lowers a CASE in a loop whose branches are all cheap as those and selects. False for others. */
bool tn_lower_as_selects(tn_lowering *lowering, const tn_node *branch, tn_value *out_results);
/* Records the loop's body or condition, as `name` says, on these carried values. */
void tn_inline_loop_body(const tn_node *loop, const char *name, const tn_value *state,
                         tn_value *out_results);
/* A guess at the kernels that one step launches. Infinite if the host takes part. */
double tn_estimate_launches(const tn_block *body);

/* ---- windows.c ---- */

/* Lowers a REPEAT that slices by its counter, or carries what nothing needs. False for others. */
bool tn_lower_with_windows(tn_lowering *lowering, const tn_node *loop, const bool *is_used,
                           tn_value *out_results);

/* ---- rotation.c ---- */

/* Lowers a loop whose carried tensors trade places as one in which they do not. False for others.
 */
bool tn_lower_rotating_loop(tn_lowering *lowering, const tn_node *loop, tn_value *out_results);

/* ---- sparse_sums.c ---- */

/* By node of a loop's body: for an ADD that need only add a slice, the DYNAMIC_UPDATE_SLICE that is
 * one of its terms. May be NULL if there is none. `initial` has the loop's first values. */
const tn_node **tn_find_sparse_sums(const tn_block *body, const tn_value *initial, size_t carried,
                                    const tn_value *arguments);
/* Lowers such a sum. `values` has the lowered form of each earlier value of the body, by id. */
void tn_lower_sparse_sum(tn_lowering *lowering, const tn_node *sum, const tn_node *update,
                         tn_value *values);

/* ---- old_reads.c ---- */

/* To be called on what a scatter, a loop or a branch updates in place. */
void tn_note_overwritten(tn_lowering *lowering, tn_value value);
/* If `value` shows a small part of what has been overwritten, a copy that fuses with no user. */
tn_value tn_isolate_old_view(tn_lowering *lowering, tn_value value);
/* The same for each operand of a node that is about to be lowered. */
void tn_isolate_old_operands(tn_lowering *lowering, tn_node *node);
/* The same for the lowered result of a ROW_GATHER. */
void tn_isolate_old_rows(tn_lowering *lowering, const tn_node *gather, tn_value *rows);

/* ---- decompose.c ---- */

/* Lowers the node's decomposition in its place. False if it has none. */
bool tn_lower_decomposition(tn_lowering *lowering, const tn_node *node, tn_value *out_results);

/* ---- dispatch.c ---- */

/* Keeps the node if the plugin takes it. */
bool tn_dispatch_to_plugin(tn_lowering *lowering, tn_node *node, tn_value *out_results);
/* Computes in f32 what the plugin can store, but not compute, in 16 bits. */
bool tn_dispatch_widened(tn_lowering *lowering, const tn_node *node, tn_value *out_results);
void tn_dispatch_to_reference(tn_lowering *lowering, tn_node *node, tn_value *out_results);

/* ---- simplify.c ---- */

/* True if it has found simpler values for the node's results. */
bool tn_simplify(tn_lowering *lowering, const tn_node *node, tn_value *out_results);
/* `element` at every place of `type`. */
tn_value tn_lower_splat(tn_lowering *lowering, tn_type type, const void *element);
/* A value of a type that has no elements. */
tn_value tn_lower_empty(tn_lowering *lowering, tn_type type);
/* tn_simplify for empty results and operands, which no kernel but the reference's has to handle. */
bool tn_simplify_empty(tn_lowering *lowering, const tn_node *node, tn_value *out_results);

/* ---- short_axes.c ---- */

/* A REDUCE of pairwise arithmetic with a short last axis, written out along that axis; or NULL. */
tn_value tn_write_out_short_axis(tn_lowering *lowering, const tn_node *reduce);

/* ---- fixed_updates.c ---- */

/* A SCATTER or DYNAMIC_UPDATE_SLICE of one box at a known place, as an assembly; or NULL. */
tn_value tn_lower_fixed_update(tn_lowering *lowering, const tn_node *node);

/* ---- views.c ---- */

/* Lowers the shape ops, to VIEW and ASSEMBLE. False for any other op. */
bool tn_lower_shape_op(tn_lowering *lowering, tn_node *node, tn_value *out_results);
/* A tn_op_is_view op on `x`, in place of the node's operand. The node may be of any graph. */
tn_value tn_lower_view_op(tn_lowering *lowering, const tn_node *node, tn_value x);
tn_value tn_lower_view(tn_lowering *lowering, tn_value base, tn_layout layout);
/* `value` as all of a dense value, copied if need be. */
tn_value tn_lower_whole(tn_lowering *lowering, tn_value value);
/* `whole` with `piece`, which is smaller, in the box that begins at `starts`. */
tn_value tn_lower_overlay(tn_lowering *lowering, tn_value whole, tn_value piece,
                          const int64_t *starts);
/* A sum of two assemblies whose pieces meet only constants, as one assembly, or NULL. */
tn_value tn_add_assemblies(tn_lowering *lowering, const tn_node *sum);

/* ---- interleave.c ---- */

/* A sum of two assemblies that have their tensors at alternate places, as one, or NULL. */
tn_value tn_add_interleaved(tn_lowering *lowering, const tn_node *sum);

/* ---- effects.c ---- */

void tn_lower_assert(tn_lowering *lowering, const tn_node *node);
/* To be called before a ROW_SCATTER is kept, so that an assignment of it can be undone. */
void tn_save_scattered_rows(tn_lowering *lowering, const tn_node *scatter);
/* Makes `failure`, an i32 of the lowered block, count unless an earlier assertion has failed. */
void tn_lower_failure(tn_lowering *lowering, tn_value failure);
/* Adds the writes of the status word, which is the last parameter, and of these assignments. */
void tn_lower_assignments(tn_lowering *lowering, const tn_assignment *assignments, size_t count);
void tn_lower_write(tn_lowering *lowering, size_t slot, tn_value value);
/* The next output goes to the slot of parameter `tie`, or for -1 to one of its own. The block must
 * have all its parameters. */
void tn_lower_output(tn_lowering *lowering, tn_value value, int32_t tie);

/* ---- equality.c ---- */

/* By op, role, attributes and the number of operands. */
uint64_t tn_op_hash(const tn_node *node);
bool tn_ops_equal(const tn_node *a, const tn_node *b);
/* By the operands as well. */
uint64_t tn_node_hash(const tn_node *node);
bool tn_nodes_equal(const tn_node *a, const tn_node *b);

#endif
