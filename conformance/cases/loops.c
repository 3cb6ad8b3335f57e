/* Loops in each form that the core runs them in: with windows into their tensors, with buffers that
 * trade places, recorded whole or in batches, and running past their end. A plugin sees the same
 * prepared calls again and again at other offsets, also many times in one recording. The data are
 * integers, so every bit must agree. */
#include "conformance/cases/trial.h"
#include "core/ops/rules.h"

#include <tenon/tenon.h>

typedef struct loop_form {
    int64_t steps;
    int64_t width;
} loop_form;

/* Rows that are aligned and not, and few enough steps to record them all and too many. */
static const loop_form forms[] = {{37, 64}, {40, 3}, {1301, 5}, {33, 4100}, {5501, 1}};

static loop_form form_of(conform_trial *trial) {
    loop_form form = forms[trial->origin->parameter];
    form.steps = conform_up_to(trial, form.steps);
    form.width = conform_up_to(trial, form.width);
    return form;
}

static tn_value mix(tn_value a, tn_value b) {
    return tn_add(tn_scale(a, 3), b);
}

static tn_value rotated(tn_value x) {
    int64_t extent = tn_value_extent(x, 0);
    return tn_concatenate(TN_VALUES(tn_slice_axis(x, 0, 1, extent), tn_slice_axis(x, 0, 0, 1)), 0);
}

static void output_all(conform_trial *trial, const tn_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        conform_output(trial, values[i]);
    }
}

/* Stacks the new state, the old one and a scalar. */
static void scan_step(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                      void *context) {
    (void)graph;
    (void)context;
    out_results[0] = out_results[1] = mix(rotated(arguments[0]), arguments[1]);
    out_results[2] = arguments[0];
    out_results[3] = tn_sum(out_results[0], TN_ALL_AXES, false);
}

static void scan(conform_trial *trial) {
    loop_form form = form_of(trial);
    tn_value first = conform_within(trial, 99, TN_SHAPE(form.width));
    tn_value sequence = conform_within(trial, 99, TN_SHAPE(form.steps, form.width));
    for (int reverse = 0; reverse < 2; reverse++) {
        tn_value results[4];
        tn_scan(scan_step, NULL, &first, 1, &sequence, 1,
                &(tn_scan_options){sizeof(tn_scan_options), .reverse = reverse}, results, 4);
        output_all(trial, results, 4);
    }
}

static tn_value rows_at(tn_value table, tn_value start, int64_t count) {
    return tn_dynamic_slice(table, TN_VALUES(start, tn_scale(start, 0)),
                            TN_SHAPE(count, tn_value_extent(table, 1)));
}

static tn_value with_row(tn_value table, tn_value row, tn_value start) {
    return tn_dynamic_update_slice(table, row, TN_VALUES(start, tn_scale(start, 0)));
}

/* The state is a counter, a row and three stacks. Slices overlap, run backwards and leave their
 * table. One stack is filled backwards, one forwards, and one is also read. */
static void slicing_step(tn_graph *graph, const tn_value *state, tn_value *out_state,
                         void *context) {
    (void)graph;
    tn_value table = context;
    tn_value step = state[0];
    tn_value back = tn_add_scalar(tn_neg(step), (double)tn_value_extent(state[2], 0) - 1);
    tn_value row = tn_sum(rows_at(table, tn_add_scalar(tn_scale(step, 2), 1), 3), TN_AXES(0), true);
    row =
        mix(mix(mix(state[1], row), rows_at(table, back, 1)), rows_at(table, tn_scale(step, 5), 1));
    out_state[0] = tn_add_scalar(step, 1);
    out_state[1] = row;
    out_state[2] = with_row(state[2], row, back);
    out_state[3] = with_row(state[3], tn_neg(row), step);
    out_state[4] = with_row(state[4], mix(row, rows_at(state[4], back, 1)), step);
}

static void slices(conform_trial *trial) {
    loop_form form = form_of(trial);
    tn_value table = conform_within(trial, 99, TN_SHAPE(2 * form.steps + 2, form.width));
    tn_value stack = conform_within(trial, 99, TN_SHAPE(form.steps, form.width));
    tn_value state[] = {tn_scalar_int(trial->sampler.graph, TN_I32, 0),
                        conform_within(trial, 99, TN_SHAPE(1, form.width)), stack, stack, stack};
    tn_repeat(form.steps, slicing_step, table, state, TN_COUNT_OF(state), state);
    output_all(trial, state + 1, TN_COUNT_OF(state) - 1);
}

/* Neither grid can be updated in place. The last value counts down. */
static void wave_step(tn_graph *graph, const tn_value *state, tn_value *out_state, void *context) {
    (void)graph;
    (void)context;
    out_state[0] = mix(rotated(state[0]), tn_sub(state[0], rotated(state[1])));
    out_state[1] = state[0];
    out_state[2] = tn_add_scalar(state[2], -1);
}

static void has_steps_left(tn_graph *graph, const tn_value *state, tn_value *out_results,
                           void *context) {
    (void)graph;
    (void)context;
    out_results[0] = tn_compare_scalar(state[2], TN_GT, 0);
}

static void start_wave(conform_trial *trial, loop_form form, tn_value *out_state) {
    out_state[0] = conform_within(trial, 99, TN_SHAPE(form.width + 1));
    out_state[1] = conform_within(trial, 99, TN_SHAPE(form.width + 1));
    out_state[2] = conform_fixed(trial, (tn_type){.dtype = TN_I32}, (double[]){(double)form.steps});
}

static void swaps(conform_trial *trial) {
    loop_form form = form_of(trial);
    tn_value state[3];
    start_wave(trial, form, state);
    tn_repeat(form.steps, wave_step, NULL, state, 3, state);
    output_all(trial, state, 2);
}

/* The first loop leaves results unused, and the last takes no step. */
static void until(conform_trial *trial) {
    tn_value state[3];
    tn_value ends[3];
    start_wave(trial, form_of(trial), state);
    tn_while(has_steps_left, wave_step, NULL, state, 3, ends);
    state[1] = ends[0];
    for (int again = 0; again < 2; again++) {
        tn_while(has_steps_left, wave_step, NULL, state, 3, state);
        output_all(trial, state, 3);
    }
}

/* Each entry starts a counted loop and one with a condition. */
static void outer_step(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                       void *context) {
    tn_value state[] = {arguments[0], arguments[1], tn_scalar_int(graph, TN_I32, 0)};
    tn_repeat(35, wave_step, NULL, state, 3, state);
    if (context) {
        state[2] = tn_and(tn_convert(tn_max(state[0], TN_ALL_AXES, false), TN_I32), context);
        tn_while(has_steps_left, wave_step, NULL, state, 3, state);
    }
    out_results[0] = state[0];
    out_results[1] = state[1];
}

static void nested(conform_trial *trial) {
    loop_form form = form_of(trial);
    tn_value first = conform_within(trial, 99, TN_SHAPE(form.width));
    tn_value sequence = conform_within(trial, 99, TN_SHAPE(form.steps / 4 + 1, form.width));
    const tn_value masks[] = {NULL, tn_scalar_int(trial->sampler.graph, TN_I32, 7)};
    for (size_t i = 0; i < TN_COUNT_OF(masks); i++) {
        tn_value results[2];
        tn_scan(outer_step, masks[i], &first, 1, &sequence, 1, NULL, results, 2);
        output_all(trial, results, 2);
    }
}

static void keep_first(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                       void *context) {
    (void)graph;
    (void)context;
    out_results[0] = arguments[0];
}

static void mix_both(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                     void *context) {
    (void)graph;
    (void)context;
    out_results[0] = mix(arguments[0], arguments[1]);
}

static void add_rotated(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                        void *context) {
    (void)graph;
    (void)context;
    out_results[0] = tn_add(rotated(arguments[0]), arguments[1]);
}

/* The index is out of range on either side in some steps. */
static void branching_step(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                           void *context) {
    (void)graph;
    (void)context;
    static const tn_function branches[] = {keep_first, mix_both, add_rotated};
    tn_case(arguments[2], branches, TN_COUNT_OF(branches), NULL, arguments, 2, out_results, 1);
    out_results[1] = out_results[0];
}

static void branches(conform_trial *trial) {
    loop_form form = form_of(trial);
    tn_value first = conform_within(trial, 99, TN_SHAPE(form.width));
    const tn_value sequences[] = {
        conform_within(trial, 99, TN_SHAPE(form.steps, form.width)),
        conform_operand(trial, (tn_type){TN_I32, 1, &form.steps}, (tn_domain){-1, 3, false})};
    tn_value results[2];
    tn_scan(branching_step, NULL, &first, 1, sequences, 2, NULL, results, 2);
    output_all(trial, results, 2);
}

#define TYPES (TN_DTYPE_BIT(TN_I32) | TN_DTYPE_BIT(TN_I8) | TN_DTYPE_BIT(TN_I64))

static const conform_family families[] = {
    {"scan", scan, &conform_dense, TN_DTYPE_BIT(TN_I32), 5, TN_DTYPE_BIT(TN_I32), 2},
    {"scan", scan, &conform_mixed, TYPES, 3, 0, 0},
    {"slices", slices, &conform_dense, TYPES, 4, TN_DTYPE_BIT(TN_I32), 2},
    {"swaps", swaps, &conform_dense, TYPES, 4, TN_DTYPE_BIT(TN_I32), 3},
    {"until", until, &conform_dense, TYPES, 4, TN_DTYPE_BIT(TN_I32), 2},
    {"branches", branches, &conform_dense, TYPES, 2, TN_DTYPE_BIT(TN_I32), 1},
    {"nested", nested, &conform_dense, TYPES, 2, TN_DTYPE_BIT(TN_I32), 1},
};

void conform_add_loop_cases(conform_catalog *catalog) {
    conform_add_families(catalog, "loop", families, TN_COUNT_OF(families));
}
