/* A sort of which only the first or the last entries are used is a TOP_K. Each slice of its results
 * records the same one, and lowering merges them. */
#include "core/compile/rewrite/ordering.h"
#include "core/compile/rewrite/pattern.h"
#include "core/compile/rewrite/sort_keys.h"
#include "core/ops/elementwise/bits.h"
#include "core/ops/indexing/top_k.h"
#include "core/ops/rules.h"

#include <tenon/indexing.h>

enum { MOST_USERS = 16 };

typedef struct partial_sort {
    tn_rewriter *rewriter;
    const tn_node *node;
    int64_t axis;
    int64_t length;
    int64_t low; /* the entries that are used lie in [low, high) */
    int64_t high;
    int users;
    tn_sort_keys keys;
} partial_sort;

/* ---- What is used ---- */

static bool add_slice(partial_sort *self, const tn_node *slice, bool is_reversed) {
    int64_t start = tn_node_ints(slice, "start_indices", NULL)[self->axis];
    int64_t limit = tn_node_ints(slice, "limit_indices", NULL)[self->axis];
    if (!tn_extent_is_known(start) || !tn_extent_is_known(limit)) {
        return false;
    }
    int64_t low = is_reversed ? self->length - limit : start;
    int64_t high = low + limit - start;
    self->low = low < self->low ? low : self->low;
    self->high = high > self->high ? high : self->high;
    return true;
}

/* False unless all users are slices, of the value or of its reverse. */
static bool add_users(partial_sort *self, tn_value value, bool is_reversed) {
    for (const tn_user *user = tn_rewriter_users(self->rewriter, value); user; user = user->next) {
        const tn_node *node = user->node;
        if (!node || ++self->users > MOST_USERS) {
            return false;
        }
        bool fits = node->def->number == TN_OP_SLICE
                        ? add_slice(self, node, is_reversed)
                        : !is_reversed && tn_reverses_only(node, self->axis) &&
                              add_users(self, node->results, true);
        if (!fits) {
            return false;
        }
    }
    return true;
}

static bool uses_one_end(partial_sort *self) {
    self->low = self->length;
    for (size_t i = 0; i < self->node->result_count; i++) {
        if (!add_users(self, &self->node->results[i], false)) {
            return false;
        }
    }
    return self->low < self->high &&
           (self->high <= self->length / 2 || self->length - self->low <= self->length / 2);
}

/* The keys of floats are integers of their width. */
static bool has_keys(tn_rewriter *rewriter, tn_dtype dtype) {
    return !tn_dtype_is_float(dtype) ||
           tn_dtype_in(tn_signed_dtype(tn_dtype_size(dtype)),
                       tn_rewriter_target(rewriter)->device->info.dtypes);
}

static bool match(tn_rewriter *rewriter, const tn_node *sort, partial_sort *out_match) {
    int64_t axis = tn_node_int(sort, "dimension");
    int64_t length = sort->operands[0]->type.shape[axis];
    *out_match = (partial_sort){.rewriter = rewriter, .node = sort, .axis = axis, .length = length};
    return tn_extent_is_known(length) && length <= INT32_MAX && uses_one_end(out_match) &&
           tn_find_sort_keys(sort, &out_match->keys) && out_match->keys.count == 1 &&
           has_keys(rewriter, sort->operands[out_match->keys.inputs[0]]->type.dtype);
}

bool tn_is_partial_sort(tn_rewriter *rewriter, const tn_node *sort) {
    return match(rewriter, sort, &(partial_sort){0});
}

/* ---- Recording ---- */

/* Where the first or the last `count` entries of the sorted axis came from. */
static tn_value find_places(const partial_sort *self, int64_t count, bool is_suffix) {
    tn_dims order = tn_dims_others((tn_dims){1, {self->axis}}, self->node->results->type.rank);
    tn_dims_push(&order, self->axis);
    tn_key_order from_end = self->keys.orders[0];
    from_end.descends ^= is_suffix;
    tn_value keys = tn_greatest_first(self->node->operands[self->keys.inputs[0]], from_end);
    keys = tn_transpose(keys, TN_DIMS(order));
    tn_value places;
    /* Among equal keys, a suffix has the last. */
    tn_top_k(is_suffix ? tn_reverse(keys, TN_AXES(-1)) : keys, count, &places);
    if (is_suffix) {
        places =
            tn_sub(tn_full_like_int(places, self->length - 1), tn_reverse(places, TN_AXES(-1)));
    }
    order = tn_dims_inverse(order);
    return tn_transpose(places, TN_DIMS(order));
}

static tn_value record_slice(const partial_sort *self, const tn_node *slice, tn_value input,
                             bool is_reversed) {
    bool is_suffix = self->length - self->low < self->high;
    int64_t count = is_suffix ? self->length - self->low : self->high;
    tn_value places = find_places(self, count, is_suffix);
    tn_value end = tn_counts_along(input, self->axis)
                       ? tn_convert(places, input->type.dtype)
                       : tn_take_along_axis(input, places, self->axis);
    end = is_reversed ? tn_reverse(end, &self->axis, 1) : end;
    tn_dims starts = tn_node_dims(slice, "start_indices");
    tn_dims limits = tn_node_dims(slice, "limit_indices");
    tn_dims strides = tn_node_dims(slice, "strides");
    int64_t skipped = is_suffix != is_reversed ? self->length - count : 0;
    starts.at[self->axis] -= skipped;
    limits.at[self->axis] -= skipped;
    return tn_slice(end, starts.at, limits.at, TN_DIMS(strides));
}

bool tn_raise_top_k(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results) {
    bool is_reversed = node->operands[0]->node->def->number == TN_OP_REVERSE;
    tn_value sorted = is_reversed ? node->operands[0]->node->operands[0] : node->operands[0];
    const tn_node *sort = sorted->node;
    partial_sort self;
    if (sort->def->number != TN_OP_SORT || !match(rewriter, sort, &self)) {
        return false;
    }
    if (out_results) {
        tn_value input = sort->operands[sorted - sort->results];
        out_results[0] = record_slice(&self, node, input, is_reversed);
    }
    return true;
}
