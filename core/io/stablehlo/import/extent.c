/* Run-time extents in attributes: sums of products of numbers, named extents and div, min, max. */
#include "core/io/stablehlo/import/record.h"

#include "core/base/status.h"

#include <errno.h>
#include <stdlib.h>

typedef struct named_extent {
    int64_t number;
    int64_t extent;
} named_extent;

typedef struct evaluator {
    const hlo_step *step;
    const char *next;
    int depth;
    bool failed;
} evaluator;

static bool has_number(const void *item, const void *number) {
    return ((const named_extent *)item)->number == *(const int64_t *)number;
}

static named_extent *find_extent(const hlo_recorder *recorder, int64_t number) {
    return tn_index_find(&recorder->extents, tn_hash_word(0, (uint64_t)number), has_number,
                         &number);
}

void tn_hlo_name_extent(hlo_step *step) {
    int64_t axis = -1;
    int64_t number = 0;
    if (!tn_hlo_arity(step, 1, 0, 0) || !tn_hlo_read_int(step, "axis", &axis) ||
        !tn_hlo_read_int(step, "number", &number)) {
        return;
    }
    if (axis < 0 || axis >= step->operands[0]->type.rank) {
        tn_hlo_refuse(step, "the axis is missing or out of range");
        return;
    }
    named_extent *named = find_extent(step->recorder, number);
    if (!named) {
        named = TN_GRAPH_NEW(step->graph, named_extent, 1);
        if (!named || !tn_index_add(&step->recorder->extents, &step->graph->arena,
                                    tn_hash_word(0, (uint64_t)number), named)) {
            tn_graph_fail_with(step->graph, tn_out_of_memory());
            return;
        }
    }
    *named = (named_extent){number, step->operands[0]->type.shape[axis]};
}

static bool accept(evaluator *state, const char *token) {
    bool found = !state->failed && strncmp(state->next, token, strlen(token)) == 0;
    state->next += found ? strlen(token) : 0;
    return found;
}

static int64_t take_number(evaluator *state) {
    char *end;
    errno = 0;
    long long number = strtoll(state->next, &end, 10);
    state->failed |= end == state->next || errno != 0 || number < 0;
    state->next = end;
    return state->failed ? 0 : number;
}

static int64_t take_sum(evaluator *state);

static int64_t take_factor(evaluator *state) {
    static const struct {
        const char *opening;
        int64_t (*apply)(tn_graph *graph, int64_t a, int64_t b);
    } functions[] = {{"div(", tn_extent_div}, {"min(", tn_extent_min}, {"max(", tn_extent_max}};
    for (size_t i = 0; i < TN_COUNT_OF(functions); i++) {
        if (state->depth < HLO_MAX_NESTING && accept(state, functions[i].opening)) {
            state->depth++;
            int64_t a = take_sum(state);
            state->failed |= !accept(state, ",");
            int64_t b = take_sum(state);
            state->failed |= !accept(state, ")");
            state->depth--;
            return state->failed ? 0 : functions[i].apply(state->step->graph, a, b);
        }
    }
    if (!accept(state, "s")) {
        return take_number(state);
    }
    const named_extent *named = find_extent(state->step->recorder, take_number(state));
    state->failed |= !named;
    return named ? named->extent : 0;
}

static int64_t take_product(evaluator *state) {
    int64_t product = take_factor(state);
    while (accept(state, "*")) {
        product = tn_extent_mul(state->step->graph, product, take_factor(state));
    }
    return product;
}

static int64_t take_sum(evaluator *state) {
    tn_graph *graph = state->step->graph;
    int64_t sum = *state->next == '-' ? 0 : take_product(state);
    for (bool adds; (adds = accept(state, "+")) || accept(state, "-");) {
        sum = (adds ? tn_extent_add : tn_extent_sub)(graph, sum, take_product(state));
    }
    return sum;
}

bool tn_hlo_evaluate_extent(const hlo_step *step, const char *text, int64_t *out_extent) {
    evaluator state = {.step = step, .next = text};
    *out_extent = take_sum(&state);
    if (state.failed || *state.next != '\0') {
        return tn_hlo_refuse(step, "'%.80s' is neither an integer nor a known run-time extent",
                             text);
    }
    return !tn_graph_failed(step->graph);
}
