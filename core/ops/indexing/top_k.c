/* Each method takes keys [rows, n] and gives the places [rows, k] of the greatest in the total
 * order, in that order. Of equal keys the earlier comes first. */
#include "core/ops/indexing/top_k.h"

#include "core/ops/elementwise/bits.h"
#include "core/ops/indexing/row_numbers.h"
#include "core/ops/reduce/extremes.h"

#include <tenon/indexing.h>

enum {
    FEW_ROUNDS = 4,
    MOST_ROUNDS = 16,
    SHORT_ROW = 128, /* is not worth cutting into chunks */
    /* Counting takes two kernels where a sort takes dozens, but its work is quadratic. */
    LONGEST_COUNTED_ROW = 256,
    MOST_COUNTED_ROWS = 8,
    /* Up to here a plugin sorts in one launch, which is quicker than the several of cutting. */
    LONGEST_SORTED_ROW = 4096,
    MOST_SORTED_KEYS = 1 << 22,
};

typedef tn_value finder(tn_value keys, int64_t k);

/* Integers of at least 32 bits, in the same order. */
static tn_value integers_for(tn_value keys) {
    tn_dtype dtype = tn_value_dtype(keys);
    keys = tn_dtype_is_float(dtype) ? tn_total_order_key(keys) : keys;
    return tn_dtype_size(dtype) < sizeof(int32_t) ? tn_convert(keys, TN_I32) : keys;
}

static tn_value lowest_like(tn_value keys) {
    return tn_combiner_identity(tn_value_graph(keys), TN_COMBINE_MAX, tn_value_dtype(keys));
}

/* Each round finds the greatest of what comes after the last one's. */
static tn_value find_in_rounds(tn_value keys, int64_t k) {
    tn_graph *graph = tn_value_graph(keys);
    tn_value places = tn_iota(graph, TN_I32, keys->type.shape, 2, 1);
    tn_value none = tn_combiner_identity(graph, TN_COMBINE_MIN, TN_I32);
    tn_value found[MOST_ROUNDS];
    tn_value is_left = NULL;
    for (int64_t round = 0; round < k; round++) {
        tn_value left = is_left ? tn_where(is_left, keys, lowest_like(keys)) : keys;
        tn_value best = tn_max(left, TN_AXES(1), true);
        tn_value ties = tn_compare(keys, TN_EQ, best);
        tn_value hits = is_left ? tn_and(ties, is_left) : ties;
        found[round] = tn_min(tn_where(hits, places, none), TN_AXES(1), true);
        is_left = tn_or(tn_compare(keys, TN_LT, best),
                        tn_and(ties, tn_compare(places, TN_GT, found[round])));
    }
    return tn_concatenate(found, (size_t)k, 1);
}

/* A key's rank is the number of those that come before it. */
static tn_value find_by_counting(tn_value keys, int64_t k) {
    tn_graph *graph = tn_value_graph(keys);
    int64_t length = tn_value_extent(keys, 1);
    tn_value places = tn_iota(graph, TN_I32, &length, 1, 0);
    tn_value own = tn_unsqueeze(keys, 2);
    tn_value other = tn_unsqueeze(keys, 1);
    tn_value leads = tn_where(tn_compare(places, TN_LT, tn_unsqueeze(places, 1)),
                              tn_compare(other, TN_GE, own), tn_compare(other, TN_GT, own));
    tn_value ranks = tn_sum(tn_convert(leads, TN_I32), TN_AXES(2), false);
    tn_value wanted = tn_iota(graph, TN_I32, TN_SHAPE(k, 1), 0);
    return tn_sum(tn_mask(tn_compare(tn_unsqueeze(ranks, 1), TN_EQ, wanted), places), TN_AXES(2),
                  false);
}

/* The k greatest keys lie in the k chunks with the greatest maxima, or after the last whole chunk.
 * Those are kept in their order, so ties still go to the earlier key. */
static tn_value find_in_chunks(tn_value keys, int64_t k, finder *find_greatest) {
    tn_graph *graph = tn_value_graph(keys);
    int64_t rows = tn_value_extent(keys, 0);
    int64_t length = tn_value_extent(keys, 1);
    int64_t size = 2;
    while (4 * size * size * k <= 2 * length) {
        size *= 2;
    }
    int64_t count = length / size;
    tn_value chunks =
        tn_reshape(tn_slice_axis(keys, 1, 0, count * size), TN_SHAPE(rows, count, size));
    tn_value chosen = find_greatest(tn_max(integers_for(chunks), TN_AXES(2), false), k);
    chosen = tn_take_along_axis(chosen, find_greatest(tn_not(chosen), k), 1);
    chosen = tn_pad(chosen, tn_scalar(graph, TN_I32, (double)count), NULL, (const int64_t[]){0, 1},
                    NULL, 2);

    tn_value firsts = tn_unsqueeze(tn_mul(chosen, tn_full_like_int(chosen, size)), 2);
    tn_value places = tn_add(firsts, tn_iota(graph, TN_I32, &size, 1, 0));
    places = tn_reshape(places, TN_SHAPE(rows, (k + 1) * size));
    places = tn_slice_axis(places, 1, 0, k * size + length % size);
    return tn_take_along_axis(places, find_greatest(tn_take_along_axis(keys, places, 1), k), 1);
}

static bool chunks_shorten(int64_t length, int64_t k) {
    return k > 1 && length > SHORT_ROW && length >= 8 * k;
}

static tn_value find_without_key_sort(tn_value keys, int64_t k) {
    if (tn_graph_failed(tn_value_graph(keys))) {
        return tn_value_graph(keys)->poison;
    }
    int64_t length = tn_value_extent(keys, 1);
    if (chunks_shorten(length, k)) {
        return find_in_chunks(keys, k, find_without_key_sort);
    }
    if (k > FEW_ROUNDS && length <= LONGEST_COUNTED_ROW &&
        tn_value_extent(keys, 0) <= MOST_COUNTED_ROWS) {
        return find_by_counting(integers_for(keys), k);
    }
    return k <= MOST_ROUNDS && 4 * (k - 1) < length
               ? find_in_rounds(integers_for(keys), k)
               : tn_slice_axis(tn_argsort(integers_for(keys), 1, true), 1, 0, k);
}

/* They fuse with what makes the keys. */
static bool takes_rounds(int64_t length, int64_t k) {
    return k == 1 || (k <= FEW_ROUNDS && length <= SHORT_ROW);
}

static bool takes_chunks(tn_type keys, int64_t k) {
    int64_t length = keys.shape[keys.rank - 1];
    return chunks_shorten(length, k) &&
           (length > LONGEST_SORTED_ROW || tn_type_count(keys) > MOST_SORTED_KEYS);
}

static tn_value find_with_key_sort(tn_value keys, int64_t k) {
    if (tn_graph_failed(tn_value_graph(keys))) {
        return tn_value_graph(keys)->poison;
    }
    if (takes_rounds(tn_value_extent(keys, 1), k)) {
        return find_in_rounds(integers_for(keys), k);
    }
    if (takes_chunks(keys->type, k)) {
        return find_in_chunks(keys, k, find_with_key_sort);
    }
    return tn_sort_by_key(keys, (tn_key_sort){.order = {true, true}, .k = k, .gives_places = true})
        .carried;
}

/* The same for the last axis of any rank. */
static tn_value find_places(tn_value x, int64_t k, finder *find_greatest) {
    tn_graph *graph = tn_value_graph(x);
    if (tn_graph_failed(graph)) {
        return graph->poison;
    }
    tn_dims shape = tn_value_dims(x);
    int64_t length = shape.at[shape.count - 1];
    shape.at[shape.count - 1] = k;
    if (tn_type_is_empty(tn_dims_type(TN_I32, &shape))) {
        return tn_emit_full(graph, tn_dims_type(TN_I32, &shape), 0);
    }
    tn_value keys = tn_reshape(x, TN_SHAPE(tn_type_count(x->type) / length, length));
    return tn_reshape(find_greatest(keys, k), TN_DIMS(shape));
}

tn_value tn_greatest_first(tn_value x, tn_key_order order) {
    bool is_float = tn_dtype_is_float(tn_value_dtype(x));
    if (order.descends && (order.is_total || !is_float)) {
        return x;
    }
    if (order.is_total && is_float) {
        return tn_not(tn_total_order_key(x));
    }
    tn_value falling = tn_extreme_keys(x, TN_COMBINE_MAX);
    return order.descends ? tn_not(falling) : falling;
}

tn_value tn_select_places(tn_value keys, tn_key_order order, int64_t k) {
    return find_places(tn_greatest_first(keys, order), k, find_without_key_sort);
}

void tn_decompose_top_k(const tn_node *node, tn_value *out_results) {
    tn_graph *graph = tn_node_graph(node);
    tn_value x = node->operands[0];
    int64_t k = tn_node_int(node, "k");
    if (!tn_shape_is_known(x->type)) {
        return;
    }
    if (tn_type_is_empty(node->results[1].type)) {
        out_results[0] = tn_emit_full(graph, node->results[0].type, 0);
        out_results[1] = tn_emit_full(graph, node->results[1].type, 0);
    } else if (takes_rounds(tn_value_extent(x, -1), k) || takes_chunks(x->type, k)) {
        out_results[1] = find_places(x, k, find_with_key_sort);
        out_results[0] = tn_take_along_axis(x, out_results[1], -1);
    } else {
        tn_sorted sorted = tn_sort_by_key(
            x,
            (tn_key_sort){.order = {true, true}, .k = k, .gives_keys = true, .gives_places = true});
        out_results[0] = sorted.keys;
        out_results[1] = sorted.carried;
    }
}
