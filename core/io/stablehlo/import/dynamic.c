/* Ops that take as operands what others take as attributes, as programs with symbolic shapes have.
 * Each becomes the static op, on extents that may be symbolic. */
#include "core/graph/extent.h"
#include "core/io/stablehlo/import/record.h"
#include "core/ops/rules.h"
#include "core/ops/table.h"

#include <tenon/indexing.h>

/* Makes the last operands the attributes with these names. */
static bool take_lists(hlo_step *step, const char *const *names, size_t count) {
    size_t first = step->operand_count - count;
    for (size_t i = 0; i < count; i++) {
        tn_attr list;
        if (!tn_hlo_operand_extents(step, first + i, names[i], &list)) {
            return false;
        }
        if (strcmp(names[i], "padding") == 0) {
            tn_hlo_set_padding(step, list);
        } else {
            tn_hlo_set(step, list);
        }
    }
    step->operand_count = first;
    return true;
}

#define TAKE_LISTS(step, ...) take_lists((step), TN_LIST(char *const, __VA_ARGS__))

/* The last operand is the result's shape. */
static void record_with_shape(hlo_step *step, tn_op op, size_t operand_count) {
    tn_dims shape;
    if (tn_hlo_arity(step, operand_count, 1, 0) &&
        tn_hlo_result_shape(step, 0, operand_count - 1, &shape)) {
        step->operand_count--;
        tn_hlo_set(step, TN_INTS("shape", shape.at, shape.count));
        tn_hlo_emit(step, tn_op_find(op));
    }
}

static void record_broadcast(hlo_step *step) {
    record_with_shape(step, TN_OP_BROADCAST, 2);
}

static void record_iota(hlo_step *step) {
    record_with_shape(step, TN_OP_IOTA, 1);
}

static void record_reshape(hlo_step *step) {
    record_with_shape(step, TN_OP_RESHAPE, 2);
}

static void record_pad(hlo_step *step) {
    if (tn_hlo_arity(step, 5, 1, 0) &&
        TAKE_LISTS(step, "edge_padding_low", "edge_padding_high", "interior_padding")) {
        tn_hlo_emit(step, tn_op_find(TN_OP_PAD));
    }
}

static void record_gather(hlo_step *step) {
    if (tn_hlo_arity(step, 3, 1, 0) && TAKE_LISTS(step, "slice_sizes")) {
        tn_hlo_emit(step, tn_op_find(TN_OP_GATHER));
    }
}

static void record_convolution(hlo_step *step) {
    if (tn_hlo_arity(step, 3, 1, 0) && TAKE_LISTS(step, "padding")) {
        tn_hlo_emit_product(step, tn_op_find(TN_OP_CONVOLUTION));
    }
}

/* The sizes, where the limits are the starts plus those, or where the result states them. */
static bool find_slice_sizes(const hlo_step *step, tn_dims *out_sizes) {
    const tn_node *sum = step->operands[2]->node;
    tn_attr sizes;
    for (size_t i = 0; sum->def->number == TN_OP_ADD && i < 2; i++) {
        if (sum->operands[i] == step->operands[1] &&
            tn_hlo_evaluate(step, sum->operands[1 - i], "", &sizes)) {
            *out_sizes = tn_dims_from(sizes.ints, sizes.count);
            return true;
        }
    }
    return tn_hlo_result_shape(step, 0, step->operand_count, out_sizes);
}

static void record_slice_at_data(hlo_step *step) {
    tn_attr strides;
    tn_dims sizes;
    if (!tn_hlo_operand_extents(step, 3, "strides", &strides) || !find_slice_sizes(step, &sizes)) {
        return;
    }
    tn_value starts[TN_MAX_RANK];
    for (int32_t axis = 0; axis < sizes.count; axis++) {
        if (strides.count != (size_t)sizes.count || strides.ints[axis] != 1) {
            tn_hlo_refuse(step, "starts that depend on data need strides of 1");
            return;
        }
        starts[axis] = tn_squeeze(tn_slice_axis(step->operands[1], 0, axis, axis + 1), 0);
    }
    step->results[0] =
        tn_dynamic_slice(step->operands[0], starts, (size_t)sizes.count, TN_DIMS(sizes));
}

static void record_slice(hlo_step *step) {
    tn_attr starts;
    if (!tn_hlo_arity(step, 4, 1, 0)) {
        return;
    }
    if (!tn_hlo_evaluate(step, step->operands[1], "", &starts)) {
        record_slice_at_data(step);
    } else if (TAKE_LISTS(step, "start_indices", "limit_indices", "strides")) {
        tn_hlo_emit(step, tn_op_find(TN_OP_SLICE));
    }
}

const hlo_recording tn_hlo_dynamic_ops[] = {
    {"stablehlo.dynamic_broadcast_in_dim", record_broadcast},
    {"stablehlo.dynamic_conv", record_convolution},
    {"stablehlo.dynamic_gather", record_gather},
    {"stablehlo.dynamic_iota", record_iota},
    {"stablehlo.dynamic_pad", record_pad},
    {"stablehlo.dynamic_reshape", record_reshape},
    {"stablehlo.real_dynamic_slice", record_slice},
    {0},
};

/* ---- Custom calls ---- */

void tn_hlo_dynamic_reduce_window(hlo_step *step) {
    size_t count = step->op->results.count ? step->op->results.count : 1;
    if (tn_hlo_arity(step, 2 * count + 5, count, 0) &&
        TAKE_LISTS(step, "window_dimensions", "window_strides", "base_dilations",
                   "window_dilations", "padding")) {
        tn_hlo_set_reducer(step, tn_hlo_called_body(step), step->operands[0], false);
        tn_hlo_emit(step, tn_op_find(TN_OP_REDUCE_WINDOW));
    }
}

/* The message, with each {N} replaced by operand N + 1. */
static void format_message(const hlo_step *step, tn_text *text) {
    const char *message = tn_hlo_find_text(&step->op->attributes, "error_message");
    for (const char *next = message ? message : "a shape is not as the program needs"; *next;) {
        size_t digits = *next == '{' ? strspn(next + 1, "0123456789") : 0;
        size_t operand = 0;
        for (size_t i = 1; i <= digits && digits < 4; i++) {
            operand = 10 * operand + (size_t)(next[i] - '0');
        }
        tn_attr list;
        if (digits > 0 && digits < 4 && next[digits + 1] == '}' &&
            operand + 1 < step->operand_count &&
            tn_hlo_evaluate(step, step->operands[operand + 1], "", &list) && list.count == 1) {
            tn_extent_format(step->graph, list.ints[0], text);
            next += digits + 2;
        } else {
            tn_text_format(text, "%c", *next++);
        }
    }
}

/* What known shapes break is refused now. The rest is checked in each run. */
void tn_hlo_shape_assertion(hlo_step *step) {
    tn_attr holds;
    if (!tn_hlo_arity(step, step->operand_count ? step->operand_count : 1, 0, 0)) {
        return;
    }
    bool is_decided = tn_hlo_evaluate(step, step->operands[0], "", &holds) && holds.count == 1 &&
                      tn_extent_is_known(holds.ints[0]);
    if (is_decided && holds.ints[0] != 0) {
        return;
    }
    tn_text message = {0};
    format_message(step, &message);
    if (message.failed) {
        tn_graph_fail_with(step->graph, tn_out_of_memory());
    } else if (is_decided) {
        tn_graph_fail(step->graph, "%s", tn_text_string(&message));
    } else {
        tn_assert(step->operands[0], tn_text_string(&message));
    }
    tn_text_free(&message);
}
