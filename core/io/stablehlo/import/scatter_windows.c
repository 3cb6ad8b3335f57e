/* A window of a scatter that lies partly outside its operand. StableHLO writes the part inside, as
 * Tenon's op does. XLA drops the whole window, and JAX promises that of mode="drop". */
#include "core/io/stablehlo/import/record.h"

#include <tenon/ops.h>

/* For each component of an index: the extent of its axis, and the last start whose window fits. */
typedef struct index_ranges {
    tn_dims extents;
    tn_dims last_starts;
    bool has_wide_window;
} index_ranges;

static tn_dims read_axes(const hlo_step *step, const char *name) {
    tn_attr list;
    tn_hlo_read_ints(step, name, &list);
    return tn_dims_from(list.ints, list.count);
}

/* Dimension numbers that make no sense give no wide window, and the shape rule refuses them. */
static index_ranges find_ranges(const hlo_step *step, tn_type operand, tn_type updates) {
    tn_dims single = read_axes(step, "inserted_window_dims");
    tn_dims_extend(&single, read_axes(step, "input_batching_dims"));
    tn_dims spanned = tn_dims_others(single, operand.rank);
    tn_dims window_axes = read_axes(step, "update_window_dims");
    tn_dims map = read_axes(step, "scatter_dims_to_operand_dims");
    index_ranges ranges = {0};
    for (int32_t i = 0; i < map.count; i++) {
        int32_t place = tn_dims_find(&spanned, map.at[i]);
        if ((uint64_t)map.at[i] >= (uint64_t)operand.rank || place >= window_axes.count ||
            (place >= 0 && (uint64_t)window_axes.at[place] >= (uint64_t)updates.rank)) {
            return (index_ranges){0};
        }
        int64_t window = place < 0 ? 1 : updates.shape[window_axes.at[place]];
        int64_t extent = operand.shape[map.at[i]];
        tn_dims_push(&ranges.extents, extent);
        tn_dims_push(&ranges.last_starts, tn_extent_sub(step->graph, extent, window));
        ranges.has_wide_window |= tn_extent_bound(step->graph, window) > 1;
    }
    return ranges;
}

/* As for an assignment to a slice, which the compiler knows by its constant start. */
static bool is_one_start_that_fits(const hlo_step *step, tn_value indices, const tn_dims *last) {
    tn_attr starts;
    bool fits = tn_hlo_evaluate(step, indices, "", &starts) && starts.count == (size_t)last->count;
    for (int32_t i = 0; fits && i < last->count; i++) {
        fits = starts.ints[i] >= 0 && starts.ints[i] <= last->at[i];
    }
    return fits;
}

/* The items along `axis` of a tensor like `indices`, which may lack that axis if there is one. */
static tn_value spread(const tn_dims *items, tn_value indices, int64_t axis) {
    tn_graph *graph = tn_value_graph(indices);
    tn_value parts[TN_MAX_RANK];
    for (int32_t i = 0; i < items->count; i++) {
        parts[i] = tn_unsqueeze(tn_extent_value(graph, indices->type.dtype, items->at[i]), 0);
    }
    if (items->count == 1) {
        return tn_squeeze(parts[0], 0);
    }
    return tn_broadcast_in_dim(tn_concatenate(parts, (size_t)items->count, 0),
                               TN_DIMS(tn_value_dims(indices)), &axis, 1);
}

tn_value tn_hlo_drop_partial_windows(const hlo_step *step, tn_value operand, tn_value indices,
                                     tn_value updates) {
    int64_t axis = 0;
    index_ranges ranges = find_ranges(step, operand->type, updates->type);
    if (!ranges.has_wide_window || !tn_dtype_in(indices->type.dtype, TN_INTEGERS) ||
        !tn_hlo_read_int(step, "index_vector_dim", &axis) ||
        is_one_start_that_fits(step, indices, &ranges.last_starts)) {
        return indices;
    }
    bool is_narrow = indices->type.dtype == TN_I32 || tn_dtype_size(indices->type.dtype) < 4;
    for (int32_t i = 0; i < ranges.extents.count; i++) {
        is_narrow = is_narrow && tn_extent_bound(step->graph, ranges.extents.at[i]) <= INT32_MAX;
    }
    indices = tn_convert(indices, is_narrow ? TN_I32 : TN_I64);
    tn_value fits = tn_and(tn_compare(indices, TN_GE, tn_zeros_like(indices)),
                           tn_compare(indices, TN_LE, spread(&ranges.last_starts, indices, axis)));
    return tn_where(fits, indices, spread(&ranges.extents, indices, axis));
}
