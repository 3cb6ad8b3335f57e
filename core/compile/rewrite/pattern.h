/* Patterns. A new one is a function, declared here, and a row of the table in patterns.c.
 *
 * Most programs match none, so the pass first only asks, on the recorded graph. If any pattern says
 * yes, the graph is copied, and each is called again on every copied node, whose operands have been
 * rewritten already. */
#ifndef TENON_CORE_COMPILE_REWRITE_PATTERN_H
#define TENON_CORE_COMPILE_REWRITE_PATTERN_H

#include "core/compile/ir/target.h"
#include "core/graph/op.h"

typedef struct tn_rewriter tn_rewriter;

/* Returns whether the node matches. If it does and `out_results` is not NULL, records ops that give
 * its results; otherwise it records nothing. Extents may be symbolic. */
typedef bool (*tn_pattern)(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);

typedef struct tn_pattern_row {
    tn_op op; /* of the node that the pattern ends in, in the primal role */
    tn_pattern apply;
    tn_op contains; /* a rarer op in it, or 0; a program without one is not searched */
} tn_pattern_row;

/* Ends with a row of zeros. The first pattern that matches a node gets it. */
extern const tn_pattern_row tn_patterns[];

const tn_target *tn_rewriter_target(const tn_rewriter *rewriter);

/* One use of a value, in the graph as it was recorded. */
typedef struct tn_user {
    const tn_node *node; /* NULL for an output or an assignment */
    const struct tn_user *next;
} tn_user;

/* The list for a value of the node's own block, or for a result of a node in such a list. */
const tn_user *tn_rewriter_users(tn_rewriter *rewriter, tn_value value);
/* How many live nodes, outputs and assignments use a value of the node's own block. */
uint32_t tn_rewriter_uses(tn_rewriter *rewriter, tn_value value);
/* Memory until the end of the pass. When it runs out, the pass fails. */
tn_arena *tn_rewriter_arena(tn_rewriter *rewriter);

bool tn_chain_scatters(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
/* ---- For a pattern that gives the results of later nodes ---- */

/* The node of the graph as it was recorded that the pattern's node is, or is a copy of. */
const tn_node *tn_rewriter_original(const tn_rewriter *rewriter);

/* Records ops that give the results of `original`. */
typedef void (*tn_replacement)(tn_rewriter *rewriter, const tn_node *original, void *context,
                               tn_value *out_results);
/* Calls `replace`, and no pattern, when a later node of the original's block has been copied. */
void tn_rewriter_replace_later(tn_rewriter *rewriter, const tn_node *original,
                               tn_replacement replace, void *context);
/* While recording: what stands for an earlier value of the original's block. */
tn_value tn_rewriter_copy_of(const tn_rewriter *rewriter, tn_value original);

/* ---- The patterns ---- */

bool tn_dilate_padded_input(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_dilate_padded_window(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_hoist_from_loop(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_raise_argmax(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_pack_argmax(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_raise_associative_scan(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_raise_attention(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_raise_logistic(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_raise_top_k(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
bool tn_raise_key_sort(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results);
/* Whether tn_raise_top_k will replace all users of this SORT. */
bool tn_is_partial_sort(tn_rewriter *rewriter, const tn_node *sort);

#endif
