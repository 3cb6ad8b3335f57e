/* A SORT whose comparator orders by keys is a KEY_SORT for each, from the last key to the first. */
#include "core/compile/rewrite/ordering.h"
#include "core/compile/rewrite/pattern.h"
#include "core/compile/rewrite/sort_keys.h"
#include "core/ops/indexing/row_numbers.h"

#include <tenon/indexing.h>

typedef struct raising {
    const tn_node *sort;
    int64_t axis;
    tn_dims order; /* the axes, with the sorted one last */
    tn_sort_keys keys;
    bool is_mirrored;
    tn_value inputs[TN_MOST_SORT_INPUTS];
    bool is_used[TN_MOST_SORT_INPUTS];
} raising;

static tn_value input_of(const raising *self, size_t input) {
    return tn_transpose(self->inputs[input], TN_DIMS(self->order));
}

static bool counts(const raising *self, size_t input) {
    return tn_counts_along(self->inputs[input], self->axis);
}

/* JAX sorts downwards by reversing the inputs, and then the results. A sort of reversed inputs is
 * the reverse of the opposite sort, ties included, so nothing has to be reversed. */
static void find_inputs(raising *self) {
    const tn_node *sort = self->sort;
    self->is_mirrored = true;
    for (size_t i = 0; i < sort->result_count; i++) {
        self->is_mirrored &= tn_reverses_only(sort->operands[i]->node, self->axis);
    }
    for (size_t i = 0; i < sort->result_count; i++) {
        tn_value input = sort->operands[i];
        self->inputs[i] = self->is_mirrored ? input->node->operands[0] : input;
    }
    for (size_t key = 0; key < self->keys.count; key++) {
        self->keys.orders[key].descends ^= self->is_mirrored;
    }
}

/* The order that all keys but the first give, or NULL if there are none. */
static tn_value sort_by_later_keys(const raising *self) {
    tn_value places = NULL;
    for (size_t key = self->keys.count - 1; key > 0; key--) {
        size_t input = self->keys.inputs[key];
        tn_key_sort request = {
            .order = self->keys.orders[key], .gives_places = !places, .payload = places};
        if (!places && !request.order.descends && counts(self, input)) {
            continue;
        }
        tn_value keys = input_of(self, input);
        keys = places ? tn_take_along_axis(keys, places, -1) : keys;
        places = tn_sort_by_key(keys, request).carried;
    }
    return places;
}

/* A single other input travels with the keys. Several are gathered by the places. */
static void record_sorts(const raising *self, tn_value *out_results) {
    size_t first = self->keys.inputs[0];
    size_t others = 0;
    size_t other = 0;
    for (size_t i = 0; i < self->sort->result_count; i++) {
        others += i != first && self->is_used[i];
        other = i != first && self->is_used[i] ? i : other;
    }
    tn_value places = sort_by_later_keys(self);
    tn_value keys = input_of(self, first);
    keys = places ? tn_take_along_axis(keys, places, -1) : keys;
    bool travels = others == 1 && !places && !counts(self, other);
    tn_key_sort request = {.order = self->keys.orders[0],
                           .gives_keys = self->is_used[first] || others == 0,
                           .gives_places = others > 0 && !travels && !places,
                           .payload = travels ? input_of(self, other) : places};
    tn_sorted sorted = tn_sort_by_key(keys, request);

    tn_dims back = tn_dims_inverse(self->order);
    for (size_t i = 0; i < self->sort->result_count; i++) {
        tn_type type = self->sort->results[i].type;
        if (!self->is_used[i]) {
            out_results[i] = tn_emit_full(tn_node_graph(self->sort), type, 0);
            continue;
        }
        tn_value result = i == first ? sorted.keys
                          : travels  ? sorted.carried
                          : counts(self, i)
                              ? tn_convert(sorted.carried, type.dtype)
                              : tn_take_along_axis(input_of(self, i), sorted.carried, -1);
        result = tn_transpose(result, TN_DIMS(back));
        out_results[i] = self->is_mirrored ? tn_reverse(result, &self->axis, 1) : result;
    }
}

bool tn_raise_key_sort(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results) {
    raising self = {.sort = node, .axis = tn_node_int(node, "dimension")};
    tn_type type = node->operands[0]->type;
    if (tn_extent_exceeds(tn_node_graph(node), type.shape[self.axis], INT32_MAX) ||
        tn_type_is_empty(type) || !tn_find_sort_keys(node, &self.keys) ||
        tn_is_partial_sort(rewriter, node)) {
        return false;
    }
    /* Without that kernel, one network for all keys is quicker than one for each. */
    if (self.keys.count > 1 &&
        !tn_device_lists_op(tn_rewriter_target(rewriter)->device, TN_OP_KEY_SORT, TN_ROLE_PRIMAL)) {
        return false;
    }
    if (out_results) {
        self.order = tn_dims_others((tn_dims){1, {self.axis}}, type.rank);
        tn_dims_push(&self.order, self.axis);
        for (size_t i = 0; i < node->result_count; i++) {
            self.is_used[i] = tn_rewriter_uses(rewriter, &node->results[i]) > 0;
        }
        find_inputs(&self);
        record_sorts(&self, out_results);
    }
    return true;
}
