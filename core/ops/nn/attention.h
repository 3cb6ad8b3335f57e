/* What attention's definitions share with their decompositions, and with no other file. */
#ifndef TENON_CORE_OPS_NN_ATTENTION_H
#define TENON_CORE_OPS_NN_ATTENTION_H

#include "core/ops/composite.h"

enum { QUERIES, KEYS, VALUES, REQUIRED };
enum { MASK, OFFSET, KEY_LENGTHS, QUERY_BOUNDARIES, KEY_BOUNDARIES, BIAS, OPTIONAL_COUNT };
enum { BATCH, TIME, HEADS, WIDTH };

static inline tn_value optional(const tn_node *node, size_t which) {
    return tn_node_optional(node, REQUIRED, which);
}

/* Whether the keys that are not seen have the score `fill`, and take part like the others. */
static inline bool fills(const tn_node *node) {
    return tn_attr_find(node->attrs, node->attr_count, "fill") != NULL;
}

static inline int64_t extent(const tn_node *node, size_t operand, size_t axis) {
    return node->operands[operand]->type.shape[axis];
}

/* [B, Hq, Tq, Tk]. */
static inline tn_dims score_shape(tn_value q, tn_value k) {
    return tn_dims_from(TN_SHAPE(tn_value_extent(q, BATCH), tn_value_extent(q, HEADS),
                                 tn_value_extent(q, TIME), tn_value_extent(k, TIME)));
}

/* Serves the primal and the forward role. */
void tn_decompose_attention(const tn_node *node, tn_value *out_results);
void tn_attention_jvp(const tn_node *node, tn_value *out_results);
void tn_attention_vjp(const tn_node *node, tn_value *out_results);

#endif
