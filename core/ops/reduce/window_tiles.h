/* Carrying values from windows back to the elements under them, with no scatter.
 *
 * Cut an axis into tiles as long as the stride. With a window of 3 and a stride of 2, tile i holds
 * taps 0 and 1 of window i, and tap 2 of window i - 1. So every element of a tile lies under the
 * same few windows. Each of those is a term: the windows' values, shifted and repeated along the
 * tile. All terms are elementwise ops on views, so they make one kernel.
 */
#ifndef TENON_CORE_OPS_REDUCE_WINDOW_TILES_H
#define TENON_CORE_OPS_REDUCE_WINDOW_TILES_H

#include "core/ops/reduce/window.h"

typedef struct tn_window_tiling {
    tn_geometry geometry;
    tn_dims extents; /* of the elements */
    tn_dims windows;
    tn_dims tiles;
    tn_dims overlaps; /* how many windows lie over a tile */
    tn_dims shape;    /* with an axis along the tile after each that has a stride */
    int64_t taps;
    int64_t terms;
} tn_window_tiling;

/* False for a window that is dilated or large, or that slides along an extent that is not known. */
bool tn_tile_windows(tn_graph *graph, const tn_geometry *geometry, tn_dims extents,
                     tn_window_tiling *out_tiling);

/* The row-major number of the tap that each window picks, or -1 where it holds only padding.
 * `out_picked` gets the element there. */
tn_value tn_pick_taps(const tn_window_tiling *tiling, tn_value x, tn_window_choice choice,
                      const tn_node *node, tn_value *out_picked);
/* The element of `x` at each window's tap, or 0. It is linear in `x`, and its transpose is as cheap
 * as the next function. */
tn_value tn_read_taps(const tn_window_tiling *tiling, tn_value x, tn_value taps);
/* Combines, as the node does, each window's value into the element at its tap, from `initial`. With
 * no `taps`, which needs an initial value that changes nothing, it goes into all its elements. */
tn_value tn_combine_into_taps(const tn_window_tiling *tiling, const tn_node *node, tn_value values,
                              tn_value taps, tn_value initial);

#endif
