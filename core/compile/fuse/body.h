/* From a group to a fusion. Each stored value is pulled through its operands down to loads, along
 * with the index that it is wanted at. */
#ifndef TENON_CORE_COMPILE_FUSE_BODY_H
#define TENON_CORE_COMPILE_FUSE_BODY_H

#include "core/compile/fuse/nest.h"
#include "core/compile/ir/call.h"

/* A fusion, with the value that each view is of; a copy's target has none. */
typedef struct tn_fusion {
    tn_call *call;
    const tn_kernel *kernel; /* NULL if there is no fusion */
    tn_fuse_value **values;
    double flops;
} tn_fusion;

/* A value at an index, as a node of the body. */
typedef struct tn_pulled {
    struct tn_pulled *next;    /* of the same value */
    struct tn_pulled *earlier; /* of any */
    tn_fuse_value *value;
    const tn_box *box; /* where it holds */
    int32_t node;
    int64_t offset;
    int64_t strides[];
} tn_pulled;

/* Makes one body after another for a graph. */
typedef struct tn_body_builder {
    tn_fuse_graph *graph;
    const tn_call_maker *maker;
    tn_pulled **pulled; /* by value; all NULL between bodies */

    /* The rest holds for one body. */
    tn_group *group;
    const tn_fuse_node *scatter; /* or NULL */
    tn_arena scratch;            /* the owner frees it */
    tn_nest nest;
    TN_VECTOR(tn_body_node) nodes;
    tn_pulled *last_pulled;
    TN_VECTOR(const tn_pulled *) operands;
    TN_VECTOR(const tn_pulled *) results;
    TN_VECTOR(tn_fuse_value *) tables;
    TN_VECTOR(tn_fuse_node *) indirect; /* the nodes of that kind that it has computed */
    int32_t depth;
    bool scans;
    bool has_failed;
} tn_body_builder;

/* Computes the members of `group` that have a buffer. There is no fusion if it would be too large
 * or the plugin refuses it; nodes may then have been limited. */
tn_fusion tn_fuse_group(tn_body_builder *builder, tn_group *group);
/* The same for computing `source`, as `group` sees it, into a view of the same shape. */
tn_fusion tn_fuse_copy(tn_body_builder *builder, tn_group *group, const tn_use *source,
                       tn_layout target);
/* The same for a scatter with what computes its indices and updates. Its last two views have no
 * value. A refusal limits only the scatter. */
tn_fusion tn_fuse_scatter(tn_body_builder *builder, tn_fuse_node *scatter);

/* ---- Between body.c and indirect.c. Each gives the number of a node of the body. ---- */

int32_t tn_body_add(tn_body_builder *builder, tn_body_node node);
/* The operand of `user`, which may be NULL, at an index into the use's layout. */
int32_t tn_body_pull(tn_body_builder *builder, tn_fuse_node *user, const tn_use *use,
                     const tn_nest_index *index);
/* Fails the body, and has the next attempt give the node a kernel of its own. */
int32_t tn_body_isolate(tn_body_builder *builder, tn_fuse_node *node);

/* The element of a stored value at `index`, plus the node `start` unless that is -1. */
int32_t tn_body_load(tn_body_builder *builder, tn_fuse_value *table, int32_t start,
                     const tn_nest_index *index);
int32_t tn_body_gather(tn_body_builder *builder, tn_fuse_node *gather, const tn_nest_index *index);
int32_t tn_body_assemble(tn_body_builder *builder, tn_fuse_node *assembly,
                         const tn_nest_index *index);

#endif
