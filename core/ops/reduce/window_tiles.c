#include "core/ops/reduce/window_tiles.h"

#include "core/ops/combining.h"
#include "core/ops/indexing/row_numbers.h"

/* A tap's number is exact in every float type. */
enum { MOST_TAPS = 64, MOST_TERMS = 27, LONGEST_TILE = 64, NO_WINDOW = -1, NO_TAP = -2 };

static bool slides_along(const tn_geometry *geometry, int32_t axis) {
    return geometry->sizes.at[axis] != 1 || geometry->strides.at[axis] != 1 ||
           geometry->low.at[axis] != 0 || geometry->high.at[axis] != 0;
}

static bool tile_axis(tn_window_tiling *tiling, int32_t axis) {
    const tn_geometry *geometry = &tiling->geometry;
    const int64_t size = geometry->sizes.at[axis];
    const int64_t stride = geometry->strides.at[axis];
    const int64_t extent = tiling->extents.at[axis];
    const int64_t low = geometry->low.at[axis];
    int64_t tiles = extent;
    if (geometry->dilations.at[axis] != 1 || geometry->base_dilations.at[axis] != 1) {
        return false;
    }
    if (slides_along(geometry, axis)) {
        if (!tn_extent_is_known(size) || !tn_extent_is_known(extent) || !tn_extent_is_known(low) ||
            !tn_extent_is_known(tiling->windows.at[axis]) || size > MOST_TAPS ||
            stride > LONGEST_TILE || extent + low <= 0 || low >= size) {
            return false;
        }
        tiles = (extent + low + stride - 1) / stride;
    }
    tn_dims_push(&tiling->tiles, tiles);
    tn_dims_push(&tiling->overlaps, (size + stride - 1) / stride);
    tn_dims_push(&tiling->shape, tiles);
    if (stride > 1) {
        tn_dims_push(&tiling->shape, stride);
    }
    tiling->taps *= size;
    tiling->terms *= tiling->overlaps.at[axis];
    return tiling->taps <= MOST_TAPS && extent != 0 && tiling->windows.at[axis] != 0;
}

bool tn_tile_windows(tn_graph *graph, const tn_geometry *geometry, tn_dims extents,
                     tn_window_tiling *out_tiling) {
    *out_tiling = (tn_window_tiling){.geometry = *geometry,
                                     .extents = extents,
                                     .windows = tn_geometry_counts(graph, geometry, extents.at),
                                     .taps = 1,
                                     .terms = 1};
    int64_t per_tile = 1;
    for (int32_t axis = 0; axis < extents.count; axis++) {
        if (!tile_axis(out_tiling, axis) ||
            (per_tile *= geometry->strides.at[axis]) > LONGEST_TILE * LONGEST_TILE) {
            return false;
        }
    }
    return out_tiling->terms <= MOST_TERMS && out_tiling->shape.count < TN_MAX_RANK;
}

/* The digits of a row-major number. */
static tn_dims digits_of(int64_t number, const tn_dims *bases) {
    tn_dims digits = *bases;
    for (int32_t axis = bases->count - 1; axis >= 0; axis--) {
        digits.at[axis] = number % bases->at[axis];
        number /= bases->at[axis];
    }
    return digits;
}

/* ---- Picking ---- */

/* Whether a tap lies on an element in each window, or NULL if it does in all. */
static tn_value meets_element(const tn_window_tiling *tiling, tn_graph *graph, const tn_dims *tap) {
    const tn_geometry *geometry = &tiling->geometry;
    tn_value meets = NULL;
    for (int32_t axis = 0; axis < tap->count; axis++) {
        if (!slides_along(geometry, axis)) {
            continue;
        }
        const int64_t stride = geometry->strides.at[axis];
        const int64_t first = tap->at[axis] - geometry->low.at[axis];
        const int64_t after = tiling->extents.at[axis] - first;
        const int64_t bounds[] = {(stride - 1 - first) / stride, (stride - 1 + after) / stride};
        const bool is_bound[] = {first < 0, bounds[1] < tiling->windows.at[axis]};
        for (int side = 0; side < 2; side++) {
            if (is_bound[side]) {
                tn_dtype dtype = tn_index_type(graph, tiling->windows.at[axis]);
                tn_value holds =
                    tn_compare(tn_iota(graph, dtype, TN_DIMS(tiling->windows), axis),
                               side ? TN_LT : TN_GE, tn_scalar_int(graph, dtype, bounds[side]));
                meets = meets ? tn_and(meets, holds) : holds;
            }
        }
    }
    return meets;
}

static tn_value under_tap(const tn_window_tiling *tiling, tn_value padded, const tn_dims *tap) {
    tn_dims limits = tiling->windows;
    for (int32_t axis = 0; axis < tap->count; axis++) {
        if (slides_along(&tiling->geometry, axis)) {
            limits.at[axis] =
                tap->at[axis] + (limits.at[axis] - 1) * tiling->geometry.strides.at[axis] + 1;
        }
    }
    return tn_slice(padded, tap->at, limits.at, TN_DIMS(tiling->geometry.strides));
}

tn_value tn_pick_taps(const tn_window_tiling *tiling, tn_value x, tn_window_choice choice,
                      const tn_node *node, tn_value *out_picked) {
    tn_graph *graph = tn_value_graph(x);
    const tn_geometry *geometry = &tiling->geometry;
    /* A float is as wide as the elements, and every device that holds those holds it. */
    const tn_dtype dtype = tn_dtype_is_float(x->type.dtype) ? x->type.dtype : TN_I32;
    tn_value padded =
        tn_pad(x, NULL, geometry->low.at, geometry->high.at, NULL, (size_t)x->type.rank);
    tn_value taps = tn_full(graph, dtype, TN_DIMS(tiling->windows), NO_WINDOW);
    tn_value picked = NULL;
    bool all_have_picked = false;
    for (int64_t number = 0; number < tiling->taps; number++) {
        const tn_dims tap = digits_of(number, &geometry->sizes);
        tn_value next = under_tap(tiling, padded, &tap);
        tn_value meets = meets_element(tiling, graph, &tap);
        tn_value keeps = picked ? choice(picked, next, node) : NULL;
        if (keeps && !all_have_picked) {
            keeps = tn_and(keeps, tn_compare_scalar(taps, TN_GE, 0));
        }
        if (meets) {
            keeps = keeps ? tn_or(keeps, tn_not(meets)) : tn_not(meets);
        }
        tn_value own = tn_full(graph, dtype, TN_DIMS(tiling->windows), (double)number);
        taps = keeps ? tn_where(keeps, taps, own) : own;
        picked = picked ? tn_where(keeps, picked, next) : next;
        all_have_picked |= !meets;
    }
    *out_picked = picked;
    return taps;
}

/* ---- Terms ---- */

/* The windows' values with room for every term's shift, or with `sign` -1 without it again. */
static tn_value framed(const tn_window_tiling *tiling, tn_value values, tn_value filler,
                       int64_t sign) {
    tn_dims low = tn_dims_or(NULL, tiling->tiles.count, 0);
    tn_dims high = low;
    for (int32_t axis = 0; axis < low.count; axis++) {
        if (slides_along(&tiling->geometry, axis)) {
            low.at[axis] = sign * (tiling->overlaps.at[axis] - 1);
            high.at[axis] = sign * (tiling->tiles.at[axis] - tiling->windows.at[axis]);
        }
    }
    return tn_pad(values, filler, low.at, high.at, NULL, (size_t)low.count);
}

/* Where the axes that count tiles lie in the tiled shape. */
static tn_dims tile_axes(const tn_window_tiling *tiling) {
    tn_dims axes = {0};
    for (int32_t axis = 0, place = 0; axis < tiling->tiles.count; axis++) {
        tn_dims_push(&axes, place);
        place += tiling->geometry.strides.at[axis] > 1 ? 2 : 1;
    }
    return axes;
}

/* A term starts this far into the frame. Later terms are those of later windows. */
static tn_value term_of(const tn_window_tiling *tiling, tn_value frame, const tn_dims *start) {
    tn_dims limits = tiling->tiles;
    for (int32_t axis = 0; axis < limits.count; axis++) {
        limits.at[axis] = start->at[axis] ? limits.at[axis] + start->at[axis] : limits.at[axis];
    }
    const tn_dims axes = tile_axes(tiling);
    const tn_dims ones = tn_dims_or(NULL, limits.count, 1);
    return tn_broadcast_in_dim(tn_slice(frame, start->at, limits.at, TN_DIMS(ones)),
                               TN_DIMS(tiling->shape), TN_DIMS(axes));
}

/* Which tap of a term's window each element is, or NO_TAP. Tells whether all are some tap. */
static tn_value taps_of_term(const tn_window_tiling *tiling, tn_graph *graph, tn_dtype dtype,
                             const tn_dims *start, bool *out_is_covered) {
    const tn_geometry *geometry = &tiling->geometry;
    const tn_dims axes = tn_dims_others(tile_axes(tiling), tiling->shape.count);
    const tn_dims tile = tn_dims_extents(tn_dims_type(0, &tiling->shape), axes);
    const int64_t count = tn_extent_product(graph, TN_DIMS(tile));
    int64_t *numbers = TN_GRAPH_NEW(graph, int64_t, (size_t)count);
    *out_is_covered = true;
    for (int64_t i = 0; numbers && i < count; i++) {
        const tn_dims place = digits_of(i, &geometry->strides);
        int64_t number = 0;
        for (int32_t axis = 0; axis < place.count && number >= 0; axis++) {
            const int64_t shift = tiling->overlaps.at[axis] - 1 - start->at[axis];
            const int64_t tap = place.at[axis] + shift * geometry->strides.at[axis];
            const int64_t size = geometry->sizes.at[axis];
            number = tap < size ? number * size + tap : NO_TAP;
        }
        *out_is_covered &= number >= 0;
        tn_convert_elements(TN_I64, &number, dtype, (char *)numbers + i * tn_dtype_size(dtype), 1);
    }
    return tn_broadcast_in_dim(tn_constant(graph, dtype, TN_DIMS(tile), numbers),
                               TN_DIMS(tiling->shape), TN_DIMS(axes));
}

/* Where a term's window has picked the element, or with no `frame` of taps covers it. NULL for
 * everywhere. */
static tn_value reach_of_term(const tn_window_tiling *tiling, tn_graph *graph, tn_value frame,
                              const tn_dims *start) {
    bool is_covered = false;
    tn_value own =
        taps_of_term(tiling, graph, frame ? frame->type.dtype : TN_I32, start, &is_covered);
    if (frame) {
        return tn_compare(term_of(tiling, frame, start), TN_EQ, own);
    }
    return is_covered ? NULL : tn_compare_scalar(own, TN_GE, 0);
}

static tn_value frame_of_taps(const tn_window_tiling *tiling, tn_value taps) {
    return framed(tiling, taps, tn_scalar(tn_value_graph(taps), taps->type.dtype, NO_WINDOW), 1);
}

/* The elements padded to whole tiles, or with `sign` -1 cropped again. */
static tn_value to_whole_tiles(const tn_window_tiling *tiling, tn_value x, tn_value filler,
                               int64_t sign) {
    tn_dims low = tn_dims_or(NULL, tiling->tiles.count, 0);
    tn_dims high = low;
    tn_dims whole = tiling->tiles;
    for (int32_t axis = 0; axis < low.count; axis++) {
        if (slides_along(&tiling->geometry, axis)) {
            whole.at[axis] *= tiling->geometry.strides.at[axis];
            low.at[axis] = sign * tiling->geometry.low.at[axis];
            high.at[axis] = sign * (whole.at[axis] - tiling->extents.at[axis]) - low.at[axis];
        }
    }
    x = sign < 0 ? tn_reshape(x, TN_DIMS(whole)) : x;
    x = tn_pad(x, filler, low.at, high.at, NULL, (size_t)low.count);
    return sign < 0 ? x : tn_reshape(x, TN_DIMS(tiling->shape));
}

/* A sum of several terms takes many loads and selects, which each of its users would repeat. */
static tn_value computed_once(const tn_window_tiling *tiling, tn_value tiled) {
    if (tiling->terms > 1) {
        tn_optimization_barrier(&tiled, 1, &tiled);
    }
    return tiled;
}

tn_value tn_read_taps(const tn_window_tiling *tiling, tn_value x, tn_value taps) {
    tn_graph *graph = tn_value_graph(x);
    const tn_dims along_tile = tn_dims_others(tile_axes(tiling), tiling->shape.count);
    tn_value frame = frame_of_taps(tiling, taps);
    tn_value tiled = computed_once(tiling, to_whole_tiles(tiling, x, NULL, 1));
    tn_value total = NULL;
    for (int64_t term = 0; term < tiling->terms; term++) {
        const tn_dims start = digits_of(term, &tiling->overlaps);
        tn_dims rest = start;
        for (int32_t axis = 0; axis < rest.count; axis++) {
            rest.at[axis] = tiling->overlaps.at[axis] - 1 - start.at[axis];
        }
        tn_value read = tn_mask(reach_of_term(tiling, graph, frame, &start), tiled);
        read = along_tile.count > 0 ? tn_sum(read, TN_DIMS(along_tile), false) : read;
        read = tn_pad(read, NULL, start.at, rest.at, NULL, (size_t)rest.count);
        total = total ? tn_add(total, read) : read;
    }
    return framed(tiling, total, NULL, -1);
}

tn_value tn_combine_into_taps(const tn_window_tiling *tiling, const tn_node *node, tn_value values,
                              tn_value taps, tn_value initial) {
    tn_graph *graph = tn_value_graph(values);
    const tn_dtype dtype = values->type.dtype;
    const tn_combiner combiner = tn_node_combiner(node);
    const bool accumulates = combiner == TN_COMBINE_SUM || combiner == TN_COMBINE_PRODUCT;
    const tn_dtype wide = accumulates ? tn_dtype_wide(dtype) : dtype;
    tn_value value_frame = framed(tiling, values, initial, 1);
    tn_value tap_frame = taps ? frame_of_taps(tiling, taps) : NULL;
    tn_value total = tn_broadcast_to(tn_convert(initial, wide), TN_DIMS(tiling->shape));
    for (int64_t term = 0; term < tiling->terms; term++) {
        const tn_dims start = digits_of(term, &tiling->overlaps);
        tn_value next = term_of(tiling, value_frame, &start);
        tn_value reach = reach_of_term(tiling, graph, tap_frame, &start);
        if (reach && wide != dtype) {
            /* A conversion before the select would be of the frame, and be stored. */
            const double neutral = combiner == TN_COMBINE_SUM ? -0.0 : 1;
            next = tn_where(reach, next, tn_scalar(graph, dtype, neutral));
            reach = NULL;
        }
        next = tn_convert(next, wide);
        tn_node_combine(node, &total, &next, 1, &next);
        total = reach ? tn_where(reach, next, total) : next;
    }
    return to_whole_tiles(tiling, computed_once(tiling, tn_convert(total, dtype)), initial, -1);
}
