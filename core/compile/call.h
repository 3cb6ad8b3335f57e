/* Putting nodes in the form that plugins get, and finding who takes them. */
#ifndef TENON_CORE_COMPILE_CALL_H
#define TENON_CORE_COMPILE_CALL_H

#include "core/compile/layout.h"
#include "core/device/device.h"
#include "core/graph/op.h"

/* A call with its views, operands first, where the runtime can bind them. */
typedef struct tn_draft {
    tn_call call;
    tn_view *views;
} tn_draft;

/* Where drafts are made, and for whom. A failed allocation shows in the arena, and as NULL. */
typedef struct tn_drafting {
    tn_arena *arena;
    tn_device *device;
    uint32_t call_flags;
} tn_drafting;

tn_draft *tn_draft_new(const tn_drafting *drafting, tn_op op, const char *name,
                       size_t operand_count, size_t result_count);
/* The view's offset is left as the layout's, in bytes. */
void tn_draft_set_view(const tn_drafting *drafting, tn_draft *draft, size_t index, tn_dtype dtype,
                       tn_layout layout);
/* With dense views of the node's operands, `extra_operands` unset ones, and its results. NULL also
 * if the node has a body that is not a scalar function. */
tn_draft *tn_draft_node(const tn_drafting *drafting, const tn_node *node, size_t extra_operands);
/* With its views unset. Copies the shape and the results, and keeps the nodes. */
tn_draft *tn_draft_fusion(const tn_drafting *drafting, tn_layout space, int32_t reduced,
                          const tn_body *body);
/* A fusion of this one elementwise op, iota or reduction, on dense operands. */
tn_draft *tn_draft_lone_fusion(const tn_drafting *drafting, const tn_node *node);

/* The body node for a node of a graph, with no operands filled in. */
tn_body_node tn_body_node_for(const tn_node *node);

/* The row that takes the draft, or NULL. The draft may be NULL. */
const tn_kernel *tn_draft_find_kernel(tn_device *device, const tn_draft *draft);
/* The reference's row for a draft that `device` refuses, or why there can be no fallback. */
tn_status tn_draft_find_fallback(tn_device *device, bool is_allowed, const tn_draft *draft,
                                 const tn_kernel **out_kernel);

/* Appends "NAME(f32[2,3], ...) -> f32[2]". */
void tn_call_format(const tn_call *call, tn_text *text);

#endif
