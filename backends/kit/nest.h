/* The generator's form of a fusion: a loop nest whose axes it is free to reorder and merge. */
#ifndef TENON_BACKENDS_KIT_NEST_H
#define TENON_BACKENDS_KIT_NEST_H

#include "backends/kit/generator.h"

/* Room for the axes that tiling adds. */
#define TN_NEST_RANK (TN_MAX_RANK + 4)

typedef struct tn_nest_node {
    tn_op op;
    tn_dtype dtype;
    int32_t operand_count;
    int32_t operands[3];
    int64_t immediate;
    int32_t access; /* of a PARAMETER, an IOTA or a LOAD */
    /* Set by tn_nest_analyse. */
    int32_t level; /* the length of the longest chain of reductions that it waits for */
    bool varies;   /* along the row */
    bool needed;
    bool positional; /* it follows from the point's position alone */
    uint32_t axes;   /* a bit for each axis along which it may change */
    int32_t uses;
    /* Unless 0, the value only matters where SELECT number `guard / 2` takes its first choice, or
     * for an odd number its second. That SELECT's own guard holds there too. */
    int32_t guard;
} tn_nest_node;

/* A load, a store, or the steps of an IOTA or a LOAD. */
typedef struct tn_access {
    tn_argument base;
    int32_t node; /* that it gives or stores */
    bool stores;
    uint32_t alignment;
    int64_t strides[TN_NEST_RANK];
    int64_t part_stride; /* of an access to the totals of a row's parts */
    int64_t length;      /* of a LOAD's table, or the rows of a scatter's target */
} tn_access;

/* Axes below `kept_rank` are kept and the rest form the row. Each group has at least one. A
 * SCAN_AXIS node may have a second operand, the total of the parts before the current one. */
typedef struct tn_nest {
    int32_t rank;
    int32_t kept_rank;
    int64_t shape[TN_NEST_RANK];
    /* Unless 0, the last node is a SCATTER_FUSION (row, update), and the last access is its store,
     * whose strides give the column. */
    int64_t target_width;
    bool extents_vary;
    int32_t batch_capacity; /* unless 0, the kernel serves up to so many nests; see batch.c */
    bool scans_wait; /* for the totals of other parts, so each starts a level as a reduction does */
    bool scans;      /* a SCAN_AXIS is needed */
    int32_t levels;  /* the highest of any node that is needed */
    int32_t node_count;
    int32_t access_count;
    int32_t node_capacity;
    int32_t access_capacity;
    tn_nest_node *nodes;
    tn_access *accesses;
} tn_nest;

/* Both return false when memory runs out. The first analyses and orders the nest. The second leaves
 * room for one more node and two more accesses per node. */
bool tn_nest_from_call(const tn_call *call, tn_nest *out_nest);
bool tn_nest_copy(const tn_nest *nest, tn_nest *out_nest);
void tn_nest_free(tn_nest *nest);

tn_access *tn_nest_add_access(tn_nest *nest, tn_argument base, int32_t node, bool stores);
/* Finds each node's level, and drops the loads that no store needs. */
void tn_nest_analyse(tn_nest *nest);
/* Orders and merges the axes so that the last of each group is the best to run along. A nest with
 * nothing to do per row becomes one row. */
void tn_nest_order_axes(tn_nest *nest);
/* Makes a pointwise nest go through all its other axes for each `width` points of its last. */
void tn_nest_cut_into_bands(tn_nest *nest, int64_t width);
/* Cuts the row's last axis and `axis` into tiles, if their extents allow it. */
void tn_nest_tile(tn_nest *nest, int32_t axis, int64_t width);

static inline const tn_access *tn_nest_scatter(const tn_nest *nest) {
    return nest->target_width ? &nest->accesses[nest->access_count - 1] : NULL;
}

int64_t tn_nest_extent(const tn_nest *nest, int32_t first_axis, int32_t end_axis);
/* The access to memory that touches the most elements. */
const tn_access *tn_nest_lead(const tn_nest *nest);
int64_t tn_access_footprint(const tn_nest *nest, const tn_access *access);
/* How far apart neighbours on the axis are in memory, for choosing an order. */
int64_t tn_access_spacing(const tn_nest *nest, const tn_access *access, int32_t axis);
/* Whether it is a LOAD whose start changes along the axis. */
bool tn_access_is_scattered(const tn_nest *nest, const tn_access *access, int32_t axis);
bool tn_access_is_memory(const tn_nest *nest, const tn_access *access);
/* Whether it happens at every point, rather than once per row. */
bool tn_access_varies(const tn_nest *nest, const tn_access *access);

/* A pass over the row computes the operands of the next level's reductions, and what is stored at
 * every point on its own level. Sets `used[n]` for each varying node that the pass reads or
 * computes; it does not look behind nodes that are `known`, which may be NULL. */
void tn_nest_mark_pass(const tn_nest *nest, int32_t pass, const bool *known, bool *out_used);

#endif
