/* The graph on which `fuse` works: the live nodes of a lowered block, with views folded into the
 * uses of values. */
#ifndef TENON_CORE_COMPILE_FUSE_GRAPH_H
#define TENON_CORE_COMPILE_FUSE_GRAPH_H

#include "core/compile/fuse/fuse.h"

typedef struct tn_fuse_node tn_fuse_node;
typedef struct tn_group tn_group;

/* Elements as [outer, n, inner], reduced or scanned over n. With neither, n and inner are 1. */
typedef struct tn_space {
    int64_t outer;
    int64_t n;
    int64_t inner;
} tn_space;

/* How a user's elements line up with those of the value that it reads. */
typedef enum tn_relation {
    TN_SAME,   /* one to one, in order */
    TN_SPREAD, /* repeated along the n of a space */
    TN_OTHER,
} tn_relation;

/* A dense value. */
typedef struct tn_fuse_value {
    tn_fuse_node *node;
    tn_type type;
    int64_t count;
    uint32_t number; /* for side tables */
    uint32_t uses;
    uint32_t overwritten_at;        /* the first node that updates it in place, or 0 */
    bool is_pinned;                 /* something other than a fusion reads it from memory */
    bool is_exact;                  /* tested for equality, so computed only once */
    bool is_updated;                /* a parameter whose slot the block writes */
    bool is_cut;                    /* later groups load it rather than compute it again */
    struct tn_fuse_value *same_as;  /* it is another's memory, seen through a barrier */
    struct tn_fuse_value *assembly; /* its kernel writes it straight into this one, ... */
    const tn_layout *placement;     /* ... here */
    tn_logical_buffer *buffer;      /* set once some step uses it */
} tn_fuse_value;

typedef struct tn_use {
    tn_fuse_value *value;
    tn_layout layout;
    tn_relation relation;
    tn_space spread;
} tn_use;

struct tn_fuse_node {
    const tn_node *lowered;
    tn_op op;
    tn_kind kind;
    bool is_dropped;
    bool is_cheap; /* computing it again is likely to cost less than a load */
    /* A fusible gather or assembly, which reads its operands at indices that it computes. */
    bool is_indirect;
    bool computes_updates; /* a scatter that is fused with what gives its indices and updates */
    uint32_t operand_count;
    uint32_t result_count;
    /* Set after a refusal: the most nodes in its group, whose inputs are then all loaded. */
    uint32_t limit;
    /* As in a body's node, and a parameter's number. Kept here because the lowered node will have
     * left the cache. */
    int64_t immediate;
    const tn_body *epilogue; /* of a CONVOLUTION_FUSION */
    tn_use *operands;
    tn_fuse_value *results;
    tn_group *group;
    tn_fuse_node *next_member;
};

/* The nodes of one kernel, or any other node by itself. Groups run in order of `time`. */
struct tn_group {
    tn_group *merged;
    tn_fuse_node *first_member;
    tn_fuse_node *last_member;
    tn_space space;
    uint32_t time;
    uint32_t epoch; /* how many other kernels come before it */
    uint32_t size;
    uint32_t loads;
    uint32_t functions; /* members that are not cheap */
    uint32_t limit;
    bool is_fusible;
    bool is_closed; /* a later group reads it, so it cannot move later */
    /* It is of one element, and reads an updated value. As part of a reduction, where every point
     * would read that, it could not write the next in place. */
    bool updates_scalar;
    /* The latest group that it reads, and whether all those reads could be within one fusion. */
    bool is_aligned;
    tn_group *latest;
    tn_group *sibling; /* an earlier one that reads the same large value */
};

typedef struct tn_fuse_graph {
    const tn_target *target;
    const tn_lowered *lowered;
    tn_arena arena;   /* running out of it shows in `failed` */
    tn_arena scratch; /* for one question to the plugin */
    tn_fuse_node *nodes;
    size_t node_count;
    uint32_t value_count;
    tn_use *writes; /* as the lowered block's */
    bool has_asked_about_loads;
    bool takes_loads;
    bool must_retry; /* a node has changed, so the groups no longer hold */
} tn_fuse_graph;

/* Below this many elements a kernel costs its launch. */
enum { TN_SMALL_COUNT = 1 << 14 };

/* Fills a graph that has its target and its lowered block. */
void tn_fuse_graph_build(tn_fuse_graph *graph);
/* Lets assemblies fuse with their users where that is likely to pay. */
void tn_fuse_assemblies(tn_fuse_graph *graph);
void tn_fuse_epilogues(tn_fuse_graph *graph);
void tn_fuse_convolutions(tn_fuse_graph *graph);
/* Gives each node a group, and says which values are cut. It may be called again. */
void tn_fuse_groups(tn_fuse_graph *graph);

/* Makes the next attempt keep the node in a group of at most `limit`. At 1, an indirect node goes
 * back to being a gather's kernel or an assembly's copies, and a scatter to stored operands. */
void tn_fuse_limit(tn_fuse_graph *graph, tn_fuse_node *node, uint32_t limit);

tn_use tn_use_through(tn_fuse_value *value, tn_layout layout);

static inline tn_group *tn_group_root(tn_group *group) {
    while (group && group->merged) {
        if (group->merged->merged) {
            group->merged = group->merged->merged;
        }
        group = group->merged;
    }
    return group;
}

static inline tn_group *tn_group_of(const tn_fuse_node *node) {
    return tn_group_root(node->group);
}

/* As tn_prefetch_node. A node's results follow its operands. */
static inline void tn_fuse_prefetch(const tn_fuse_graph *graph, size_t index) {
    for (size_t line = 0; index < graph->node_count && line < 5; line++) {
        __builtin_prefetch((const void *)((uintptr_t)graph->nodes[index].operands + 64 * line));
    }
}

static inline bool tn_is_scalar_constant(const tn_fuse_value *value) {
    return value->node->op == TN_OP_CONSTANT && value->count == 1;
}

/* Whether the op needs a whole row of its operand. */
static inline bool tn_op_takes_rows(tn_op op) {
    return op == TN_OP_REDUCE_AXIS || op == TN_OP_SCAN_AXIS;
}

#endif
