/* Each key is first tried on all pairs of samples while the others tie. To try all keys at once
 * would take too many samples, so only pairs that the rest of the body can tell apart go on. */
#include "core/compile/rewrite/sort_keys.h"

#include "core/compile/rewrite/ordering.h"
#include "core/ops/indexing/sort.h"

enum { MOST_KINDS = 4, MOST_VERDICTS = 62 };

typedef struct sample_pair {
    double left;
    double right;
} sample_pair;

typedef struct study {
    const tn_node *sort;
    const tn_block *body;
    tn_sort_keys *keys;
    tn_sample arguments[2 * TN_MOST_SORT_INPUTS];
    tn_sample values[TN_MOST_SAMPLED_VALUES];
    /* The bools through which single keys reach the nodes that combine several. */
    uint32_t verdicts[MOST_VERDICTS];
    size_t verdict_count;
    sample_pair kinds[TN_MOST_SORT_KEYS][MOST_KINDS];
    size_t kind_counts[TN_MOST_SORT_KEYS];
} study;

static bool precedes(tn_key_order order, double a, double b) {
    double lesser = order.descends ? b : a;
    double greater = order.descends ? a : b;
    if (order.is_total) {
        return tn_sample_precedes(lesser, greater);
    }
    return !tn_sample_is_nan(lesser) && (tn_sample_is_nan(greater) || lesser < greater);
}

static tn_samples samples_of(const study *self, size_t key) {
    return tn_samples_of(self->sort->operands[self->keys->inputs[key]]->type.dtype);
}

static sample_pair pair_number(tn_samples samples, size_t number) {
    return (sample_pair){samples.at[number / samples.count], samples.at[number % samples.count]};
}

static void set_pair(study *self, size_t key, sample_pair pair) {
    tn_sample *arguments = &self->arguments[2 * self->keys->inputs[key]];
    arguments[0].number = pair.left;
    arguments[1].number = pair.right;
}

static bool answers(study *self, bool expected) {
    return tn_evaluate_body(self->sort, self->arguments, self->values) &&
           (self->values[self->body->results.items[0]->id].number != 0) == expected;
}

/* ---- One key ---- */

static bool has_order(study *self, size_t key, tn_key_order order, bool is_bare) {
    tn_samples samples = samples_of(self, key);
    bool agrees = true;
    for (size_t i = 0; agrees && i < samples.count * samples.count; i++) {
        sample_pair pair = pair_number(samples, i);
        bool is_unordered =
            is_bare && (tn_sample_is_nan(pair.left) || tn_sample_is_nan(pair.right));
        set_pair(self, key, pair);
        agrees = answers(self, !is_unordered && precedes(order, pair.left, pair.right));
    }
    set_pair(self, key, (sample_pair){0});
    return agrees;
}

static bool find_order(study *self, size_t key) {
    for (int number = 0; number < 4; number++) {
        tn_key_order order = {.descends = number & 1, .is_total = number & 2};
        bool may_be_bare = self->keys->count == 1 && !order.is_total;
        if (has_order(self, key, order, false) ||
            (may_be_bare && has_order(self, key, order, true))) {
            self->keys->orders[key] = order;
            return true;
        }
    }
    return false;
}

/* ---- Several keys ---- */

static bool has_several_bits(uint32_t bits) {
    return (bits & (bits - 1)) != 0;
}

/* False if keys meet as anything but bools. */
static bool find_verdicts(study *self) {
    uint32_t sources[TN_MOST_SAMPLED_VALUES] = {0};
    for (size_t i = 0; i < 2 * self->sort->result_count; i++) {
        sources[self->body->parameters.items[i]->id] = UINT32_C(1) << i / 2;
    }
    for (size_t n = 0; n < self->body->nodes.count; n++) {
        const tn_node *node = self->body->nodes.items[n];
        uint32_t *own = &sources[node->results->id];
        for (size_t i = 0; i < node->operand_count; i++) {
            *own |= sources[node->operands[i]->id];
        }
        for (size_t i = 0; has_several_bits(*own) && i < node->operand_count; i++) {
            tn_value operand = node->operands[i];
            if (operand->type.dtype != TN_BOOL || self->verdict_count == MOST_VERDICTS) {
                return false;
            }
            if (!has_several_bits(sources[operand->id])) {
                self->verdicts[self->verdict_count++] = operand->id;
            }
        }
    }
    return true;
}

/* Keeps one pair for each combination of what the order and the verdicts say. */
static bool find_kinds(study *self, size_t key) {
    tn_samples samples = samples_of(self, key);
    tn_key_order order = self->keys->orders[key];
    uint64_t known[MOST_KINDS];
    size_t *count = &self->kind_counts[key];
    for (size_t i = 0; i < samples.count * samples.count; i++) {
        sample_pair pair = pair_number(samples, i);
        set_pair(self, key, pair);
        tn_evaluate_body(self->sort, self->arguments, self->values);
        uint64_t signature = (uint64_t)precedes(order, pair.left, pair.right) << 1 |
                             precedes(order, pair.right, pair.left);
        for (size_t v = 0; v < self->verdict_count; v++) {
            signature = signature << 1 | (self->values[self->verdicts[v]].number != 0);
        }
        size_t kind = 0;
        while (kind < *count && known[kind] != signature) {
            kind++;
        }
        if (kind == MOST_KINDS) {
            return false;
        }
        known[kind] = signature;
        self->kinds[key][kind] = pair;
        *count += kind == *count;
    }
    set_pair(self, key, (sample_pair){0});
    return true;
}

/* Tries every kind of pair for the keys from `key` on. `leader` is what the earlier ones have
 * decided: -1 for the left, 1 for the right, and 0 if they tie. */
static bool is_lexicographic(study *self, size_t key, int leader) {
    if (key == self->keys->count) {
        return answers(self, leader < 0);
    }
    tn_key_order order = self->keys->orders[key];
    for (size_t kind = 0; kind < self->kind_counts[key]; kind++) {
        sample_pair pair = self->kinds[key][kind];
        int own = precedes(order, pair.right, pair.left) - precedes(order, pair.left, pair.right);
        set_pair(self, key, pair);
        if (!is_lexicographic(self, key + 1, leader ? leader : own)) {
            return false;
        }
    }
    return true;
}

static bool combines_in_order(study *self) {
    bool is_known = find_verdicts(self);
    for (size_t key = 0; is_known && key < self->keys->count; key++) {
        is_known = find_kinds(self, key);
    }
    return is_known && is_lexicographic(self, 0, 0);
}

bool tn_find_sort_keys(const tn_node *sort, tn_sort_keys *out_keys) {
    *out_keys = (tn_sort_keys){0};
    if (sort->result_count > TN_MOST_SORT_INPUTS) {
        return false;
    }
    study self = {.sort = sort, .body = tn_node_block(sort, "body"), .keys = out_keys};
    for (size_t i = 0; i < sort->result_count; i++) {
        self.arguments[2 * i].input = self.arguments[2 * i + 1].input = (int)i;
        if (!tn_comparator_reads(self.body, i)) {
            continue;
        }
        if (out_keys->count == TN_MOST_SORT_KEYS) {
            return false;
        }
        out_keys->inputs[out_keys->count++] = i;
    }
    for (size_t key = 0; key < out_keys->count; key++) {
        if (!find_order(&self, key)) {
            return false;
        }
    }
    return out_keys->count == 1 || (out_keys->count > 1 && combines_in_order(&self));
}
