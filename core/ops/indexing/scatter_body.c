#include "core/ops/indexing/scatter_body.h"

#include "core/ops/combining.h"
#include "core/ops/indexing/key_sort.h"
#include "core/ops/indexing/row_numbers.h"
#include "core/ops/indexing/scatter_rows.h"

#include <tenon/control.h>
#include <tenon/indexing.h>

/* The first rounds look at every update, which is cheapest while few rows repeat. If updates are
 * left after them, a sort links each to the next of its row, and a round holds only one cursor for
 * each unfinished row. Shapes are fixed, so there is a loop for each of a falling series of widths,
 * which runs until the next is wide enough. */
enum { WHOLE_ROUNDS = 16, NARROWING = 8, NARROWEST = 16 };

/* `inside`, if it is not NULL, marks the rows in range. The body then sees ones for the others, so
 * that what a dropped update holds or reads cannot meet its zero cotangent. */
static void apply_distinct(const tn_node *node, tn_value *tables, tn_value rows,
                           const tn_value *updates, tn_value inside) {
    size_t count = node->result_count;
    tn_value *values = TN_GRAPH_NEW(tn_node_graph(node), tn_value, 2 * count);
    if (!values) {
        return;
    }
    for (size_t i = 0; i < 2 * count; i++) {
        values[i] = i < count ? tn_gather_rows(tables[i], rows) : updates[i - count];
        values[i] = inside ? tn_where(inside, values[i], tn_ones_like(values[i])) : values[i];
    }
    tn_node_combine(node, values, values + count, count, values);
    for (size_t i = 0; i < count; i++) {
        tables[i] = tn_scatter_rows(tables[i], rows, values[i], TN_COMBINE_REPLACE);
    }
}

void tn_scatter_distinct(const tn_node *node, tn_value *tables, tn_value rows,
                         const tn_value *updates) {
    apply_distinct(node, tables, rows, updates,
                   tn_rows_that_count(rows, tn_value_extent(tables[0], 0), TN_COMBINE_SUM));
}

/* What the loops' functions are given. Their state is the tables, a vector and a scalar. */
typedef struct rounds {
    const tn_node *node;
    size_t count; /* of tables */
    const tn_value *updates;
    tn_value rows;
    tn_value successors; /* by update: the next of its row, or -1 */
    int64_t narrower;    /* the width of the next loop */
} rounds;

/* The tables, then `vector` and `scalar`. NULL on failure. */
static tn_value *loop_state(const rounds *self, const tn_value *tables, tn_value vector,
                            tn_value scalar) {
    tn_value *state = TN_GRAPH_NEW(tn_node_graph(self->node), tn_value, self->count + 2);
    if (state) {
        memcpy(state, tables, self->count * sizeof(tn_value));
        state[self->count] = vector;
        state[self->count + 1] = scalar;
    }
    return state;
}

static tn_value entries_at(tn_value vector, tn_value places) {
    return tn_squeeze(tn_gather_rows(tn_unsqueeze(vector, 1), places), 1);
}

static tn_value is_present(tn_value numbers) {
    return tn_compare_scalar(numbers, TN_GE, 0);
}

static tn_value or_absent(tn_value condition, tn_value numbers) {
    return tn_where(condition, numbers, tn_full_like_int(numbers, -1));
}

/* A vector of `length` entries that has `numbers` at `places`, and otherwise -1. */
static tn_value put_at(int64_t length, tn_value places, tn_value numbers) {
    tn_value absent =
        tn_full(tn_value_graph(numbers), numbers->type.dtype, TN_SHAPE(length, 1), -1);
    return tn_squeeze(tn_scatter_rows(absent, places, tn_unsqueeze(numbers, 1), TN_COMBINE_REPLACE),
                      1);
}

/* Applies the updates with these numbers to `rows`. */
static void apply_numbered(const rounds *self, tn_value *tables, tn_value rows, tn_value numbers) {
    tn_value *chosen = TN_GRAPH_NEW(tn_node_graph(self->node), tn_value, self->count);
    for (size_t i = 0; chosen && i < self->count; i++) {
        chosen[i] = tn_gather_rows(self->updates[i], numbers);
    }
    apply_distinct(self->node, tables, rows, chosen, NULL);
}

/* ---- Rounds over cursors. The vector has the cursors, and the scalar counts those in use. ---- */

static tn_value count_present(tn_value cursors) {
    return tn_sum(tn_convert(is_present(cursors), cursors->type.dtype), TN_ALL_AXES, false);
}

static void needs_width(tn_graph *graph, const tn_value *state, tn_value *out_results,
                        void *context) {
    (void)graph;
    const rounds *self = context;
    tn_value used = state[self->count + 1];
    out_results[0] = tn_compare(used, TN_GT, tn_full_like_int(used, self->narrower));
}

static void advance_cursors(tn_graph *graph, const tn_value *state, tn_value *out_state,
                            void *context) {
    (void)graph;
    const rounds *self = context;
    tn_value cursors = state[self->count];
    tn_value in_use = is_present(cursors);
    memcpy(out_state, state, self->count * sizeof(tn_value));
    apply_numbered(self, out_state, or_absent(in_use, entries_at(self->rows, cursors)), cursors);
    out_state[self->count] = or_absent(in_use, entries_at(self->successors, cursors));
    out_state[self->count + 1] = count_present(out_state[self->count]);
}

/* The cursors in use, of which there are at most `width`, at the front of a vector that long. */
static tn_value pack_cursors(tn_value cursors, int64_t width) {
    tn_value in_use = is_present(cursors);
    tn_value places = tn_add_scalar(tn_cumsum(tn_convert(in_use, cursors->type.dtype), 0), -1);
    return put_at(width, or_absent(in_use, places), cursors);
}

/* Sets `successors`, and gives a cursor at the first pending update of each row. */
static tn_value link_updates(rounds *self, tn_value pending) {
    int64_t length = tn_value_extent(pending, 0);
    tn_sorted sorted =
        tn_sort_by_key(pending, (tn_key_sort){.gives_keys = true, .gives_places = true});
    tn_value rows = sorted.keys;
    tn_value numbers = tn_convert(sorted.carried, tn_index_type(tn_value_graph(rows), length));
    tn_value earlier = tn_slice_axis(rows, 0, 0, length - 1);
    tn_value repeats = tn_compare(earlier, TN_EQ, tn_slice_axis(rows, 0, 1, length));
    self->successors = put_at(length, tn_slice_axis(numbers, 0, 0, length - 1),
                              or_absent(repeats, tn_slice_axis(numbers, 0, 1, length)));
    tn_value is_first =
        tn_not(tn_pad(repeats, NULL, (const int64_t[]){1}, (const int64_t[]){0}, NULL, 1));
    return or_absent(tn_and(is_first, is_present(rows)), numbers);
}

static void follow_links(tn_graph *graph, const tn_value *arguments, tn_value *out_tables,
                         void *context) {
    (void)graph;
    rounds *self = context;
    tn_value pending = arguments[self->count];
    /* A row that is left has had an update in each whole round. */
    int64_t width = tn_value_extent(pending, 0) / (WHOLE_ROUNDS + 1);
    tn_value cursors = link_updates(self, pending);
    tn_value *state = loop_state(self, arguments, cursors, count_present(cursors));
    for (; state && width > 0; width = self->narrower) {
        self->narrower = width > NARROWEST ? width / NARROWING : 0;
        state[self->count] = pack_cursors(state[self->count], width);
        tn_while(needs_width, advance_cursors, self, state, self->count + 2, state);
    }
    memcpy(out_tables, state ? state : arguments, self->count * sizeof(tn_value));
}

static void keep_tables(tn_graph *graph, const tn_value *arguments, tn_value *out_tables,
                        void *context) {
    (void)graph;
    memcpy(out_tables, arguments, ((const rounds *)context)->count * sizeof(tn_value));
}

/* ---- Whole rounds. The vector has each update's row, or -1 once it is done; the scalar counts the
 * rounds left. ---- */

static tn_value any_present(tn_value numbers) {
    return tn_any(is_present(numbers), TN_ALL_AXES, false);
}

static void needs_whole_round(tn_graph *graph, const tn_value *state, tn_value *out_results,
                              void *context) {
    (void)graph;
    size_t count = ((const rounds *)context)->count;
    out_results[0] =
        tn_and(any_present(state[count]), tn_compare_scalar(state[count + 1], TN_NE, 0));
}

static void whole_round(tn_graph *graph, const tn_value *state, tn_value *out_state,
                        void *context) {
    (void)graph;
    const rounds *self = context;
    tn_value pending = state[self->count];
    tn_value is_next =
        tn_squeeze(tn_is_outermost(pending, tn_value_extent(state[0], 0), TN_COMBINE_MIN), 1);
    memcpy(out_state, state, self->count * sizeof(tn_value));
    apply_distinct(self->node, out_state, or_absent(is_next, pending), self->updates, NULL);
    out_state[self->count] = or_absent(tn_not(is_next), pending);
    out_state[self->count + 1] = tn_add_scalar(state[self->count + 1], -1);
}

void tn_scatter_in_rounds(const tn_node *node, tn_value *tables, tn_value rows,
                          const tn_value *updates) {
    tn_graph *graph = tn_node_graph(node);
    rounds self = {.node = node, .count = node->result_count, .updates = updates, .rows = rows};
    int64_t length = tn_value_extent(rows, 0);
    bool links = tn_extent_is_known(length) && length > WHOLE_ROUNDS * NARROWING;
    tn_value in_range =
        tn_squeeze(tn_rows_that_count(rows, tn_value_extent(tables[0], 0), TN_COMBINE_SUM), 1);
    tn_value *state = loop_state(&self, tables, or_absent(in_range, rows),
                                 tn_scalar_int(graph, TN_I32, links ? WHOLE_ROUNDS : -1));
    if (!state) {
        return;
    }
    tn_while(needs_whole_round, whole_round, &self, state, self.count + 2, state);
    memcpy(tables, state, self.count * sizeof(tn_value));
    if (links) {
        tn_if(any_present(state[self.count]), follow_links, keep_tables, &self, state,
              self.count + 1, tables, self.count);
    }
}

/* ---- One by one. The vector has the step's number, and there is no scalar. ---- */

static void apply_one(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    (void)graph;
    const rounds *self = context;
    tn_value step = state[self->count];
    memcpy(out_state, state, self->count * sizeof(tn_value));
    apply_numbered(self, out_state, entries_at(self->rows, step), step);
    out_state[self->count] = tn_add_scalar(step, 1);
}

void tn_scatter_one_by_one(const tn_node *node, tn_value *tables, tn_value rows,
                           const tn_value *updates) {
    tn_graph *graph = tn_node_graph(node);
    rounds self = {.node = node, .count = node->result_count, .updates = updates, .rows = rows};
    int64_t steps = tn_value_extent(rows, 0);
    tn_value *state = loop_state(&self, tables,
                                 tn_full(graph, tn_index_type(graph, steps), TN_SHAPE(1), 0), NULL);
    if (state) {
        tn_repeat(steps, apply_one, &self, state, self.count + 1, state);
        memcpy(tables, state, self.count * sizeof(tn_value));
    }
}
