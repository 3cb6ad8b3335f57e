/* Putting nodes in the form that plugins get, and finding who takes them. */
#ifndef TENON_CORE_COMPILE_IR_CALL_H
#define TENON_CORE_COMPILE_IR_CALL_H

#include "core/compile/ir/layout.h"
#include "core/device/device.h"
#include "core/graph/op.h"

/* The views of a call that was made here, operands first, which the runtime binds. */
static inline tn_view *tn_call_views(const tn_call *call) {
    return (tn_view *)(call + 1);
}

static inline bool tn_call_is_fusion(const tn_call *call) {
    return call->op == TN_OP_FUSION || call->op == TN_OP_INDEXED_FUSION ||
           call->op == TN_OP_SCATTER_FUSION;
}

/* The number of operands before a fusion's tables and target. */
static inline int32_t tn_call_first_table(const tn_call *call) {
    bool has_tables = call->op == TN_OP_INDEXED_FUSION || call->op == TN_OP_SCATTER_FUSION;
    return has_tables ? tn_call_body(call, "body")->parameter_count : call->operand_count;
}

/* The shape of a fusion's loop nest. */
static inline tn_type tn_call_nest(const tn_call *call) {
    tn_type nest = {.rank = call->results[0]->rank, .shape = call->results[0]->shape};
    if (call->op == TN_OP_SCATTER_FUSION) {
        nest.shape = tn_call_ints(call, "shape", &nest.rank);
    }
    return nest;
}

/* The operand of a scatter that is also its result, or -1. */
static inline int32_t tn_call_target(const tn_call *call) {
    return call->op == TN_OP_ROW_SCATTER      ? 0
           : call->op == TN_OP_SCATTER_FUSION ? call->operand_count - 1
                                              : -1;
}

/* The operands and results of one member of a batch, or of the whole of any other call. */
typedef struct tn_member {
    int32_t first_operand;
    int32_t end_operand;
    int32_t first_result;
    int32_t end_result;
} tn_member;

static inline tn_member tn_call_member(const tn_call *call, int32_t result) {
    if (call->op != TN_OP_FUSION_BATCH) {
        return (tn_member){0, call->operand_count, 0, call->result_count};
    }
    const tn_body *body = tn_call_body(call, "body");
    int32_t index = result / body->result_count;
    return (tn_member){index * body->parameter_count, (index + 1) * body->parameter_count,
                       index * body->result_count, (index + 1) * body->result_count};
}

/* Where calls are made, and for whom. A failed allocation shows in the arena, and as NULL. */
typedef struct tn_call_maker {
    tn_arena *arena;
    tn_device *device;
    uint32_t call_flags;
} tn_call_maker;

tn_call *tn_call_new(const tn_call_maker *maker, tn_op op, const char *name, size_t operand_count,
                     size_t result_count);
/* The view's offset is left as the layout's, in bytes. */
void tn_call_set_view(const tn_call_maker *maker, tn_call *call, size_t index, tn_dtype dtype,
                      tn_layout layout);
/* With dense views of the node's operands, `extra_operands` unset ones, and its results. NULL also
 * if the node has a body that is not a scalar function. */
tn_call *tn_call_for_node(const tn_call_maker *maker, const tn_node *node, size_t extra_operands);
/* With its views unset. Copies the shape and the results, and keeps the nodes. */
tn_call *tn_call_for_fusion(const tn_call_maker *maker, tn_op op, tn_layout space, int32_t reduced,
                            size_t table_count, const tn_body *body);
/* With its views unset. Keeps the body. */
tn_call *tn_call_for_batch(const tn_call_maker *maker, const tn_body *body, size_t members);
/* The same for a SCATTER_FUSION that stands for this ROW_SCATTER. */
tn_call *tn_call_for_scatter_fusion(const tn_call_maker *maker, const tn_node *scatter,
                                    tn_layout space, int32_t reduced, size_t table_count,
                                    const tn_body *body);
/* Such a fusion that only loads dense indices and updates, to ask whether a plugin takes it. */
tn_call *tn_call_for_lone_scatter(const tn_call_maker *maker, const tn_node *scatter);
/* With its views unset, for a CONVOLUTION or a PRODUCT of two matrices. Copies the body. */
tn_call *tn_call_for_convolution_fusion(const tn_call_maker *maker, const tn_node *node,
                                        const tn_body *body);
/* A fusion of this one elementwise op, iota, reduction or scan, on dense operands. */
tn_call *tn_call_for_lone_fusion(const tn_call_maker *maker, const tn_node *node);
/* The simplest indexed fusion, to ask whether a plugin takes any. */
tn_call *tn_call_for_lone_load(const tn_call_maker *maker);

/* The body node for a node of a graph, with no operands filled in. */
tn_body_node tn_body_node_for(const tn_node *node);

/* The row that takes the call, or NULL. The call may be NULL. */
const tn_kernel *tn_call_find_kernel(tn_device *device, const tn_call *call);
/* The reference's row for a call that `device` refuses, or why there can be no fallback. */
tn_status tn_call_find_fallback(tn_device *device, bool is_allowed, const tn_call *call,
                                const tn_kernel **out_kernel);

/* Appends "NAME(f32[2,3], ...) -> f32[2]". */
void tn_call_format(const tn_call *call, tn_text *text);

#endif
