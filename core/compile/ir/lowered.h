/* A lowered block: what `lower` gives and `fuse` takes. All extents are known, the plugin or the
 * core can run every node, and every value is either dense or one view of a dense one. */
#ifndef TENON_CORE_COMPILE_IR_LOWERED_H
#define TENON_CORE_COMPILE_IR_LOWERED_H

#include "core/compile/ir/layout.h"
#include "core/graph/op.h"

/* How a lowered node will run. */
typedef enum tn_kind {
    TN_KIND_LEAF, /* a parameter or a constant */
    TN_KIND_VIEW,
    TN_KIND_FUSIBLE,
    TN_KIND_ASSEMBLE, /* a concatenation or a pad: a buffer that each piece is copied into */
    TN_KIND_BARRIER,
    TN_KIND_KERNEL, /* the plugin's, or else the reference's */
    TN_KIND_HOST,
    TN_KIND_CONTROL,
} tn_kind;

/* A value that a run leaves in a slot. Slots number the parameters and then the other outputs. */
typedef struct tn_write {
    size_t slot;
    tn_value value;
} tn_write;

/* A run-time extent that must be known before the rest can be compiled. The block then computes
 * only the size that the symbol comes from, as its one output. */
typedef struct tn_probe {
    bool is_needed;
    size_t symbol;
    int64_t limit;
} tn_probe;

typedef struct tn_lowered {
    tn_block *block;
    TN_VECTOR(uint8_t) kinds; /* by node index */
    TN_VECTOR(tn_write) writes;
    TN_VECTOR(size_t) output_slots;
    tn_probe probe;
    uint64_t decomposed_ops;
    bool is_repeated; /* it is in a loop */
} tn_lowered;

/* A node of kind VIEW. Most lowered nodes are, so one is a single small allocation. */
typedef struct tn_view_node {
    tn_node node;
    struct tn_value_record result;
    tn_value base;
    int64_t offset;
    int64_t numbers[]; /* the shape, then the strides */
} tn_view_node;

/* A slot of a counted loop's body that is another part of an operand or a result in each step. */
typedef struct tn_slot_window {
    size_t slot;
    uint64_t start;  /* in bytes from the view, for the first step */
    int64_t advance; /* in bytes */
} tn_slot_window;

/* A node of kind CONTROL. Each body's parameters stand for the node's first operands. */
typedef struct tn_control {
    tn_node node;
    const tn_lowered **bodies; /* the condition and the body, the body alone, or the branches */
    size_t body_count;
    int64_t repeats;
    const int32_t *tied_results; /* for each operand, the result that overwrites it, or -1 */
    TN_VECTOR(tn_slot_window) windows;
    bool may_fail;    /* its last result is the first failure of an assertion in a body */
    bool may_overrun; /* steps after the condition has failed change no result that is used */
} tn_control;

static inline tn_kind tn_lowered_kind(const tn_lowered *lowered, const tn_node *node) {
    return node->index < lowered->kinds.count ? (tn_kind)lowered->kinds.items[node->index]
                                              : TN_KIND_LEAF;
}

static inline bool tn_op_is_control(tn_op op) {
    return op == TN_OP_WHILE || op == TN_OP_REPEAT || op == TN_OP_CASE;
}

/* The dense value that `value` shows. */
static inline tn_value tn_view_base(tn_value value) {
    return value->node->def->number == TN_OP_VIEW ? value->node->operands[0] : value;
}

/* How it shows it. */
static inline tn_layout tn_view_layout(tn_value value) {
    const tn_view_node *view = (const tn_view_node *)value->node;
    if (value->node->def->number != TN_OP_VIEW) {
        return tn_dense_layout(value->type);
    }
    return (tn_layout){value->type.rank, view->numbers, view->numbers + value->type.rank,
                       view->offset};
}

/* The dense value that `value` is all of, but for its shape, or NULL. */
tn_value tn_whole_base(tn_value value);
/* Where piece `index` of an ASSEMBLE node goes. Later pieces overwrite earlier ones. */
tn_layout tn_piece_layout(const tn_node *node, size_t index);

/* The number of the result that a node computes in this operand's memory, or -1. */
static inline int32_t tn_tied_result(const tn_node *node, size_t operand) {
    if (tn_op_is_control(node->def->number)) {
        return ((const tn_control *)node)->tied_results[operand];
    }
    return node->def->flags & TN_OP_IN_PLACE && operand == 0 ? 0 : -1;
}

/* Marks, by node index, what the block's writes and effects need. NULL when memory has run out. */
bool *tn_lowered_liveness(const tn_lowered *lowered, tn_arena *arena);
/* Appends a line for each live node. */
void tn_lowered_print(const tn_lowered *lowered, tn_text *text);

#endif
