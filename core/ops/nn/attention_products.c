/* These work on [B, Hkv, G, T, X], where G query heads share each key head, so that keys and values
 * are never repeated. */
#include "core/ops/nn/attention_products.h"

#include <math.h>

/* Up to this many queries for each key head, as in decoding, a fused sum that reads the values for
 * each query moves fewer bytes than taking them apart for products would. */
enum { FEW_QUERIES = 16 };

/* [B, T, H, X] and [B, H, T, X], each as the other. */
static tn_value swap_heads(tn_value x) {
    return tn_swap_axes(x, 1, 2);
}

/* [B, Hq, Tq, X] as [B, Hkv, G, Tq, X]. */
static tn_value group(const tn_node *node, tn_value x) {
    int64_t key_heads = extent(node, KEYS, HEADS);
    int64_t sharing = tn_extent_div(tn_node_graph(node), extent(node, QUERIES, HEADS), key_heads);
    return tn_reshape(x, TN_SHAPE(extent(node, QUERIES, BATCH), key_heads, sharing,
                                  tn_value_extent(x, 2), tn_value_extent(x, 3)));
}

static tn_value ungroup(const tn_node *node, tn_value x) {
    return tn_reshape(x, TN_SHAPE(extent(node, QUERIES, BATCH), extent(node, QUERIES, HEADS),
                                  tn_value_extent(x, 3), tn_value_extent(x, 4)));
}

/* Contracts the last axis of `x` [B, Hq, Tq, X] with `axis` of the keys or the values. */
static tn_value per_query(const tn_node *node, tn_value x, tn_value key_rows, int64_t axis,
                          tn_dtype dtype) {
    tn_product_options options = {
        .size = sizeof options, .dtype = dtype, .tf32 = tn_node_int(node, "tf32")};
    return ungroup(node,
                   tn_dot_general(group(node, x), (tn_dot_axes){TN_AXES(4), TN_AXES(0, 1)},
                                  key_rows, (tn_dot_axes){&axis, 1, TN_AXES(0, 2)}, &options));
}

tn_value tn_attention_pairs(const tn_node *node, tn_value query_rows, tn_value key_rows) {
    return per_query(node, swap_heads(query_rows), key_rows, WIDTH,
                     tn_dtype_wide(tn_value_dtype(key_rows)));
}

/* ---- Sums over tokens ---- */

typedef tn_value (*product)(const tn_node *node, tn_value matrix, tn_value rows, tn_dtype dtype);

static tn_value over_keys(const tn_node *node, tn_value matrix, tn_value rows, tn_dtype dtype) {
    return swap_heads(per_query(node, tn_convert(matrix, tn_value_dtype(rows)), rows, TIME, dtype));
}

static tn_value over_queries(const tn_node *node, tn_value matrix, tn_value rows, tn_dtype dtype) {
    tn_product_options options = {
        .size = sizeof options, .dtype = dtype, .tf32 = tn_node_int(node, "tf32")};
    tn_dot_axes axes = {TN_AXES(2, 3), TN_AXES(0, 1)};
    return swap_heads(tn_dot_general(group(node, tn_convert(matrix, tn_value_dtype(rows))), axes,
                                     group(node, swap_heads(rows)), axes, &options));
}

static tn_value finite_terms(const tn_node *node, product multiply, tn_attention_sum sum) {
    tn_value rows = sum.visible ? tn_mask(tn_is_finite(sum.rows), sum.rows) : sum.rows;
    return multiply(node, sum.matrix, rows, sum.dtype);
}

/* A NaN counts as both infinities, whose sum it is. */
static tn_value weigh(const tn_node *node, product multiply, tn_attention_sum sum) {
    tn_value result = finite_terms(node, multiply, sum);
    tn_dtype dtype = tn_value_dtype(sum.rows);
    for (int sign = -1; sum.visible && sign <= 1; sign += 2) {
        double infinity = sign * (double)INFINITY;
        tn_value reaches = tn_not(tn_compare_scalar(sum.rows, sign < 0 ? TN_GT : TN_LT, infinity));
        tn_value count =
            multiply(node, sum.visible, tn_convert(reaches, dtype), tn_dtype_wide(dtype));
        result = tn_add(
            result, tn_mask(tn_compare_scalar(count, TN_GT, 0), tn_full_like(result, infinity)));
    }
    return result;
}

static bool has_few_queries(const tn_node *node, tn_value matrix) {
    tn_graph *graph = tn_node_graph(node);
    tn_value grouped = group(node, matrix);
    double queries = (double)tn_extent_bound(graph, tn_value_extent(grouped, 2)) *
                     (double)tn_extent_bound(graph, tn_value_extent(grouped, 3));
    return queries <= FEW_QUERIES;
}

static tn_value add_visible_terms(const tn_node *node, tn_attention_sum sum) {
    tn_value rows = tn_unsqueeze(tn_unsqueeze(swap_heads(sum.rows), 2), 2);
    tn_value terms = tn_mul(tn_unsqueeze(group(node, sum.matrix), 5), tn_widen(rows));
    terms = tn_mask(tn_unsqueeze(group(node, sum.visible), 5), terms);
    return swap_heads(ungroup(node, tn_convert(tn_sum(terms, TN_AXES(4), false), sum.dtype)));
}

tn_value tn_attention_weigh_keys(const tn_node *node, tn_attention_sum sum) {
    if (sum.visible && has_few_queries(node, sum.matrix)) {
        return add_visible_terms(node, sum);
    }
    return weigh(node, over_keys, sum);
}

tn_value tn_attention_combine_keys(const tn_node *node, tn_attention_sum sum) {
    tn_value result = finite_terms(node, over_keys, sum);
    if (!sum.visible) {
        return result;
    }
    tn_value flawed = swap_heads(tn_not(tn_all(tn_is_finite(sum.rows), TN_AXES(WIDTH), false)));
    tn_value seen = tn_and(group(node, sum.visible), tn_unsqueeze(tn_unsqueeze(flawed, 2), 2));
    tn_value spoiled = swap_heads(ungroup(node, tn_any(seen, TN_AXES(4), true)));
    return tn_where(spoiled, tn_full_like(result, NAN), result);
}

tn_value tn_attention_weigh_queries(const tn_node *node, tn_attention_sum sum) {
    return weigh(node, over_queries, sum);
}

tn_value tn_attention_combine_queries(const tn_node *node, tn_attention_sum sum) {
    return finite_terms(node, over_queries, sum);
}
