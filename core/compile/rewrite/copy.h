/* Copying the live nodes of a subgraph to a new graph, with a chance to replace each. */
#ifndef TENON_CORE_COMPILE_REWRITE_COPY_H
#define TENON_CORE_COMPILE_REWRITE_COPY_H

#include "core/compile/ir/subgraph.h"

typedef struct tn_copier tn_copier;

struct tn_copier {
    tn_importer importer;
    /* `results` are those of `copy`, and it may record others in their place. `live` is for the
     * block of `original`. */
    void (*visit)(tn_copier *copier, const tn_node *original, const bool *live, const tn_node *copy,
                  tn_value *results);
    /* During a visit: by the values of that block, what stands for each that has been copied. */
    const tn_value *copies;
    bool visits_bodies; /* of the nodes for which tn_node_has_open_bodies holds */
};

/* Whether the node's bodies are plain programs that nothing will differentiate any more. */
static inline bool tn_node_has_open_bodies(const tn_node *node) {
    tn_op op = node->def->number;
    return node->role == TN_ROLE_PRIMAL &&
           (op == TN_OP_WHILE || op == TN_OP_REPEAT || op == TN_OP_SCAN || op == TN_OP_CASE ||
            op == TN_OP_CHECKPOINT);
}

/* Sets the copier's importer, and replaces `*source` by its copy in a new graph, as the passes do.
 * Inputs and variables keep their order, even if nothing uses them any more. */
tn_status tn_copy_subgraph(tn_copier *copier, tn_subgraph *source, tn_graph **out_graph);

#endif
