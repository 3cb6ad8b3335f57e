/* The ops whose text differs from their definition in the op table. All others need no code. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/control/control.h"
#include "core/ops/rules.h"
#include "core/ops/table.h"

#include <math.h>
#include <tenon/control.h>
#include <tenon/flow.h>

static void record_plain(hlo_step *step) {
    if (step->op->regions.count > 0) {
        tn_hlo_refuse(step, "takes no region");
    }
    tn_hlo_emit(step, step->op->opcode->def);
}

static void record_constant(hlo_step *step) {
    const hlo_literal *value = tn_hlo_find(&step->op->attributes, "value");
    if (!value || value->kind != HLO_DENSE) {
        tn_hlo_refuse(step, "needs a dense<> value");
    } else if (tn_hlo_arity(step, 0, 1, 0)) {
        step->results[0] = tn_hlo_constant(step->graph, &value->dense);
    }
}

static void record_compare(hlo_step *step) {
    const char *name = tn_hlo_find_text(&step->op->attributes, "comparison_direction");
    const char *order = tn_hlo_find_text(&step->op->attributes, "compare_type");
    tn_direction direction = TN_GE;
    while (direction >= TN_EQ && !(name && strcmp(name, tn_hlo_directions[direction]) == 0)) {
        direction--;
    }
    if (direction < TN_EQ) {
        tn_hlo_refuse(step, "the direction must be EQ, NE, LT, LE, GT or GE");
    }
    if (!tn_hlo_arity(step, 2, 1, 0)) {
        return;
    }
    tn_dtype dtype = step->operands[0]->type.dtype;
    const char *usual = tn_dtype_is_float(dtype)    ? "FLOAT"
                        : tn_dtype_is_signed(dtype) ? "SIGNED"
                                                    : "UNSIGNED";
    bool is_total = order && strcmp(order, "TOTALORDER") == 0 && tn_dtype_is_float(dtype);
    if (order && !is_total && strcmp(order, usual) != 0 && strcmp(order, "NOTYPE") != 0) {
        tn_hlo_refuse(step, "%s cannot be compared as %s", tn_hlo_dtype_name(dtype), order);
    }
    tn_hlo_set(step, TN_INT("direction", direction));
    tn_hlo_emit(step, tn_op_find(is_total ? TN_OP_COMPARE_TOTAL : TN_OP_COMPARE));
}

/* In select and clamp, a scalar stands for a tensor of the shape of operand 1. */
static void record_with_scalars(hlo_step *step) {
    if (!tn_hlo_arity(step, 3, 1, 0)) {
        return;
    }
    tn_type type = step->operands[1]->type;
    size_t last = step->op->opcode->def->number == TN_OP_CLAMP ? 2 : 0;
    for (size_t i = 0; i <= last; i += 2) {
        if (step->operands[i]->type.rank == 0) {
            step->operands[i] = tn_broadcast_to(step->operands[i], type.shape, (size_t)type.rank);
        }
    }
    record_plain(step);
}

static void record_bitcast(hlo_step *step) {
    if (!tn_hlo_arity(step, 1, 1, 0)) {
        return;
    }
    tn_dtype from = step->operands[0]->type.dtype;
    tn_dtype to = step->op->results.items[0]->dtype;
    if (from == TN_BOOL || to == TN_BOOL) {
        tn_hlo_bitcast_bits(step, from, to);
        return;
    }
    bool resizes = tn_dtype_size(from) != tn_dtype_size(to);
    tn_hlo_emit(step, tn_op_find(resizes ? TN_OP_BITCAST_RESIZE : TN_OP_BITCAST));
}

/* A `?` of the result is the extent of the operand's axis that lands there. */
static void record_broadcast(hlo_step *step) {
    tn_attr axes;
    if (!tn_hlo_arity(step, 1, 1, 0) || !tn_hlo_read_ints(step, "broadcast_dimensions", &axes)) {
        return;
    }
    const tn_type *declared = step->op->results.items[0];
    tn_type from = step->operands[0]->type;
    tn_dims shape = tn_dims_from(declared->shape, (size_t)declared->rank);
    for (size_t i = 0; i < axes.count && i < (size_t)from.rank; i++) {
        int64_t axis = axes.ints[i];
        if (axis >= 0 && axis < shape.count && shape.at[axis] == HLO_DYNAMIC) {
            shape.at[axis] = from.shape[i];
        }
    }
    if (tn_dims_find(&shape, HLO_DYNAMIC) < 0 && !tn_hlo_find(&step->op->attributes, "shape")) {
        tn_hlo_set(step, TN_INTS("shape", shape.at, shape.count));
    }
    record_plain(step);
}

/* A single `?` of the result takes what the other extents leave. */
static void record_reshape(hlo_step *step) {
    if (!tn_hlo_arity(step, 1, 1, 0)) {
        return;
    }
    const tn_type *declared = step->op->results.items[0];
    tn_dims shape = tn_dims_from(declared->shape, (size_t)declared->rank);
    int32_t open = tn_dims_find(&shape, HLO_DYNAMIC);
    if (open >= 0 && !tn_hlo_find(&step->op->attributes, "shape")) {
        shape.at[open] = 1;
        if (tn_dims_find(&shape, HLO_DYNAMIC) < 0) {
            tn_dims from = tn_value_dims(step->operands[0]);
            shape.at[open] =
                tn_extent_div(step->graph, tn_extent_product(step->graph, TN_DIMS(from)),
                              tn_extent_product(step->graph, TN_DIMS(shape)));
            tn_hlo_set(step, TN_INTS("shape", shape.at, shape.count));
        }
    }
    record_plain(step);
}

void tn_hlo_set_padding(hlo_step *step, tn_attr pairs) {
    if (pairs.count % 2 != 0) {
        tn_hlo_refuse(step, "the padding needs two amounts for each axis");
    }
    size_t count = pairs.count / 2;
    int64_t *edges = TN_GRAPH_NEW(step->graph, int64_t, pairs.count);
    for (size_t i = 0; edges && i < pairs.count; i++) {
        edges[i % 2 * count + i / 2] = pairs.ints[i];
    }
    if (edges) {
        tn_hlo_set(step, TN_INTS("padding_low", edges, count));
        tn_hlo_set(step, TN_INTS("padding_high", edges + count, count));
    }
}

static void set_padding(hlo_step *step) {
    tn_attr pairs;
    if (tn_hlo_read_ints(step, "padding", &pairs) && pairs.ints) {
        tn_hlo_set_padding(step, pairs);
    }
}

/* StableHLO lets the operands of a product differ in type when the result's holds both. */
void tn_hlo_emit_product(hlo_step *step, const tn_op_def *def) {
    if (step->operands[0]->type.dtype != step->operands[1]->type.dtype) {
        step->operands[0] = tn_convert(step->operands[0], step->op->results.items[0]->dtype);
        step->operands[1] = tn_convert(step->operands[1], step->op->results.items[0]->dtype);
    }
    if (tn_hlo_allows_tf32(step)) {
        tn_hlo_set(step, TN_INT("tf32", 1));
    }
    tn_hlo_emit(step, def);
}

static void record_product(hlo_step *step) {
    if (!tn_hlo_arity(step, 2, 1, 0)) {
        return;
    }
    if (step->op->opcode->def->number == TN_OP_CONVOLUTION) {
        set_padding(step);
    }
    tn_hlo_emit_product(step, step->op->opcode->def);
}

/* A body may work in a wider type than its operands have; they are then converted first. */
static void promote(hlo_step *step, size_t first, size_t count, size_t region) {
    const hlo_types *parameters = &step->op->regions.items[region].parameters;
    for (size_t i = 0; i < count && i < parameters->count; i++) {
        tn_dtype from = step->operands[first + i]->type.dtype;
        tn_dtype to = parameters->items[i]->dtype;
        if (tn_dtype_size(to) > tn_dtype_size(from) && from != TN_BOOL &&
            tn_dtype_is_float(to) == tn_dtype_is_float(from)) {
            step->operands[first + i] = tn_convert(step->operands[first + i], to);
        }
    }
}

tn_combiner tn_hlo_set_reducer(hlo_step *step, const tn_block *body, tn_value elements,
                               bool may_replace) {
    bool fits = body && step->op->results.count == 1 && body->parameters.count == 2 &&
                body->results.count == 1;
    for (size_t i = 0; fits && i < 2; i++) {
        tn_type type = body->parameters.items[i]->type;
        fits = type.rank == 0 && type.dtype == elements->type.dtype;
    }
    tn_combiner combiner = fits ? tn_block_combiner(body) : 0;
    if (combiner == TN_COMBINE_REPLACE && !may_replace) {
        combiner = 0;
    }
    tn_hlo_set(step, combiner ? TN_INT("combiner", combiner) : TN_BLOCK("body", body));
    return combiner;
}

static size_t input_count(const hlo_step *step) {
    return step->op->results.count ? step->op->results.count : 1;
}

static void record_reduction(hlo_step *step) {
    size_t count = input_count(step);
    if (!tn_hlo_arity(step, 2 * count, count, 1)) {
        return;
    }
    promote(step, 0, count, 0);
    promote(step, count, count, 0);
    tn_combiner combiner =
        tn_hlo_set_reducer(step, tn_hlo_body(step, 0, NULL), step->operands[0], false);
    const tn_op_def *def = step->op->opcode->def;
    tn_type initial = step->operands[1]->type;
    if (def->number == TN_OP_REDUCE_WINDOW) {
        set_padding(step);
    } else if (combiner && initial.rank == 0 && initial.dtype == step->operands[0]->type.dtype &&
               tn_combiner_is_identity(combiner, step->operands[1])) {
        step->operand_count = 1;
    }
    tn_hlo_emit(step, def);
}

static void record_scatter(hlo_step *step) {
    size_t count = input_count(step);
    if (tn_hlo_arity(step, 2 * count + 1, count, 1)) {
        promote(step, 0, count, 0);
        promote(step, count + 1, count, 0);
        if (step->recorder->module->is_for_xla) {
            step->operands[count] = tn_hlo_drop_partial_windows(
                step, step->operands[0], step->operands[count], step->operands[count + 1]);
        }
        tn_hlo_set_reducer(step, tn_hlo_body(step, 0, NULL), step->operands[0], true);
        tn_hlo_emit(step, step->op->opcode->def);
    }
}

static void record_select_and_scatter(hlo_step *step) {
    if (tn_hlo_arity(step, 3, 1, 2)) {
        set_padding(step);
        tn_hlo_set(step, TN_BLOCK("select", tn_hlo_body(step, 0, NULL)));
        tn_hlo_set_reducer(step, tn_hlo_body(step, 1, NULL), step->operands[1], false);
        tn_hlo_emit(step, step->op->opcode->def);
    }
}

static void record_sort(hlo_step *step) {
    int64_t axis = -1;
    if (tn_hlo_arity(step, input_count(step), input_count(step), 1) &&
        tn_hlo_read_int(step, "dimension", &axis)) {
        tn_hlo_set(step,
                   TN_INT("dimension", axis < 0 ? axis + step->operands[0]->type.rank : axis));
        tn_hlo_set(step, TN_BLOCK("body", tn_hlo_body(step, 0, NULL)));
        tn_hlo_emit(step, step->op->opcode->def);
    }
}

static void record_map(hlo_step *step) {
    if (tn_hlo_arity(step, step->operand_count, 1, 1)) {
        tn_hlo_set(step, TN_BLOCK("body", tn_hlo_body(step, 0, NULL)));
        tn_hlo_emit(step, step->op->opcode->def);
    }
}

static void record_while(hlo_step *step) {
    if (tn_hlo_arity(step, step->operand_count, step->operand_count, 2)) {
        const tn_block *condition = tn_hlo_body(step, 0, step->operands);
        const tn_block *body = tn_hlo_body(step, 1, step->operands);
        if (condition && body) {
            tn_hlo_take_results(step, tn_emit_while(step->graph, step->operands,
                                                    step->operand_count, condition, body));
        }
    }
}

static void record_branches(hlo_step *step, tn_dtype index_dtype, size_t count) {
    if (!tn_hlo_arity(step, 1, step->op->results.count, count)) {
        return;
    }
    if (step->operands[0]->type.dtype != index_dtype) {
        tn_hlo_refuse(step, "its operand must be a tensor<%s>", tn_hlo_dtype_name(index_dtype));
    }
    const tn_block **branches = TN_GRAPH_NEW(step->graph, const tn_block *, count);
    for (size_t i = 0; branches && i < count; i++) {
        if (step->op->regions.items[i].parameters.count > 0) {
            tn_hlo_refuse(step, "a branch has no parameters");
        }
        branches[i] = tn_hlo_body(step, i, NULL);
    }
    if (!tn_graph_failed(step->graph)) {
        tn_hlo_take_results(step, tn_emit_case(step->graph, step->operands[0], branches, count));
    }
}

static void record_if(hlo_step *step) {
    record_branches(step, TN_BOOL, 2);
}

static void record_case(hlo_step *step) {
    record_branches(step, TN_I32, step->op->regions.count ? step->op->regions.count : 1);
}

static void record_check(hlo_step *step) {
    tn_hlo_check(step, step->op->opcode->name, false);
}

static bool is_in_dialect(const char *name, const char *prefix) {
    return name && strncmp(name, prefix, strlen(prefix)) == 0;
}

/* A composite that is named after one of Tenon's or CHLO's ops is that op, unless it would
 * need attributes that a composite does not keep as they are. */
static void record_composite(hlo_step *step) {
    hlo_opcode opcode = {.name = tn_hlo_find_text(&step->op->attributes, "name")};
    if (!(is_in_dialect(opcode.name, "tenon.") || is_in_dialect(opcode.name, "chlo.")) ||
        tn_hlo_choose_recorder(&opcode) || opcode.record == tn_hlo_ragged_dot ||
        opcode.record == tn_hlo_scan) {
        tn_hlo_call(step);
        return;
    }
    const hlo_literal *attributes = tn_hlo_find(&step->op->attributes, "composite_attributes");
    tn_hlo_record_as(step, &opcode,
                     attributes && attributes->kind == HLO_DICTIONARY ? attributes->items
                                                                      : (hlo_literals){0});
}

/* ---- Tenon's ops that do more when they are recorded than add a node ---- */

static bool read_axis(const hlo_step *step, size_t operand_count, int64_t *out_axis) {
    if (!tn_hlo_find(&step->op->attributes, "axis")) {
        return tn_hlo_refuse(step, "the attribute axis is missing");
    }
    return tn_hlo_arity(step, operand_count, 1, 0) && tn_hlo_read_int(step, "axis", out_axis);
}

static void record_dynamic_truncate(hlo_step *step) {
    int64_t axis = 0;
    if (read_axis(step, 2, &axis)) {
        step->results[0] = tn_dynamic_truncate(step->operands[0], step->operands[1], axis);
    }
}

static void record_pad_to_match(hlo_step *step) {
    int64_t axis = 0;
    if (read_axis(step, 2, &axis)) {
        step->results[0] = tn_pad_to_match(step->operands[0], step->operands[1], axis);
    }
}

static void record_shape_of(hlo_step *step) {
    int64_t axis = 0;
    if (read_axis(step, 1, &axis)) {
        step->results[0] = tn_shape_of(step->operands[0], axis);
    }
}

static void record_linear_match(hlo_step *step) {
    if (tn_hlo_find(&step->op->attributes, HLO_ROLE)) {
        record_plain(step);
    } else if (tn_hlo_arity(step, 3, 2, 0)) {
        tn_flow_point point =
            tn_linear_match(step->operands[0], step->operands[1], step->operands[2]);
        step->results[0] = point.state;
        step->results[1] = point.velocity;
    }
}

static void record_attention(hlo_step *step) {
    int64_t width = step->operand_count ? tn_value_extent(step->operands[0], -1) : 0;
    if (!tn_hlo_find(&step->op->attributes, "scale") && width > 0) {
        tn_hlo_set(step, TN_REAL("scale", 1 / sqrt((double)width)));
    }
    record_plain(step);
}

/* The vocabulary defaults to the stored classes: the logits' last extent, or the weight's first. */
static void record_loss(hlo_step *step) {
    if (!tn_hlo_find(&step->op->attributes, "vocabulary") && step->operand_count >= 2) {
        bool has_logits = step->op->opcode->def->number == TN_OP_CROSS_ENTROPY;
        tn_hlo_set(step, TN_INT("vocabulary", has_logits ? tn_value_extent(step->operands[0], -1)
                                                         : tn_value_extent(step->operands[1], 0)));
    }
    record_plain(step);
}

static const hlo_recording recordings[] = {
    {"arith.constant", record_constant},
    {"call", tn_hlo_call},
    {"func.call", tn_hlo_call},
    {"func.return", NULL},
    {"return", NULL},
    {"check.expect_almost_eq", record_check},
    {"check.expect_almost_eq_const", record_check},
    {"check.expect_close", record_check},
    {"check.expect_eq", record_check},
    {"check.expect_eq_const", record_check},
    {"chlo.constant", record_constant},
    {"chlo.scan", tn_hlo_scan},
    {"sdy.constant", record_constant},
    {"stablehlo.bitcast_convert", record_bitcast},
    {"stablehlo.broadcast_in_dim", record_broadcast},
    {"stablehlo.case", record_case},
    {"stablehlo.clamp", record_with_scalars},
    {"stablehlo.compare", record_compare},
    {"stablehlo.composite", record_composite},
    {"stablehlo.constant", record_constant},
    {"stablehlo.convolution", record_product},
    {"stablehlo.custom_call", tn_hlo_custom_call},
    {"stablehlo.dot_general", record_product},
    {"stablehlo.if", record_if},
    {"stablehlo.map", record_map},
    {"stablehlo.reduce", record_reduction},
    {"stablehlo.reduce_window", record_reduction},
    {"stablehlo.reshape", record_reshape},
    {"stablehlo.return", NULL},
    {"stablehlo.scatter", record_scatter},
    {"stablehlo.select", record_with_scalars},
    {"stablehlo.select_and_scatter", record_select_and_scatter},
    {"stablehlo.sort", record_sort},
    {"stablehlo.while", record_while},
    {"tenon.attention", record_attention},
    {"tenon.biased_attention", record_attention},
    {"tenon.cross_entropy", record_loss},
    {"tenon.dynamic_truncate", record_dynamic_truncate},
    {"tenon.linear_match", record_linear_match},
    {"tenon.lm_loss", record_loss},
    {HLO_NAME_EXTENT, tn_hlo_name_extent},
    {"tenon.pad_to_match", record_pad_to_match},
    {"tenon.shape_of", record_shape_of},
    {0},
};

const hlo_recording *tn_hlo_find_recording(const hlo_recording *table, const char *name) {
    while (table->name && strcmp(table->name, name) != 0) {
        table++;
    }
    return table->name ? table : NULL;
}

static const char *why_missing(const char *name) {
    static const struct {
        const char *name;
        const char *reason;
    } reasons[] = {
        {"stablehlo.complex", "complex numbers are not supported:"},
        {"stablehlo.fft", "FFT is not supported:"},
        {"stablehlo.cholesky", "factorisations are not supported:"},
        {"stablehlo.triangular_solve", "factorisations are not supported:"},
        {"stablehlo.uniform_quantize", "quantized types are not supported:"},
        {"stablehlo.uniform_dequantize", "quantized types are not supported:"},
    };
    for (size_t i = 0; i < TN_COUNT_OF(reasons); i++) {
        if (strcmp(reasons[i].name, name) == 0) {
            return reasons[i].reason;
        }
    }
    return "unknown or unsupported op";
}

/* Whether the generic form can say all that a node of this op needs. */
static bool has_text_form(const tn_op_def *def) {
    for (const tn_attr_def *attr = def->attrs; attr && attr->name; attr++) {
        if (attr->kind > TN_ATTR_TEXT && !attr->optional) {
            return false;
        }
    }
    return def->number != TN_OP_PARAMETER && def->number != TN_OP_FUSION;
}

const char *tn_hlo_choose_recorder(hlo_opcode *opcode) {
    /* CHLO had this op first, and older exports use it. */
    opcode->def =
        tn_op_find_name(strcmp(opcode->name, "chlo.tan") == 0 ? "stablehlo.tan" : opcode->name);
    static const hlo_recording *const tables[] = {
        recordings,        tn_hlo_derived_ops, tn_hlo_arithmetic_ops, tn_hlo_placement_ops,
        tn_hlo_wiring_ops, tn_hlo_chlo_ops,    tn_hlo_dynamic_ops,    tn_hlo_random_ops,
    };
    const hlo_recording *recording = NULL;
    for (size_t i = 0; !recording && i < TN_COUNT_OF(tables); i++) {
        recording = tn_hlo_find_recording(tables[i], opcode->name);
    }
    opcode->record = recording ? recording->record : record_plain;
    return recording || (opcode->def && has_text_form(opcode->def)) ? NULL
                                                                    : why_missing(opcode->name);
}

const char *tn_hlo_callee_attribute(const hlo_op *op) {
    if (op->opcode->record == tn_hlo_custom_call) {
        const hlo_literal *called = tn_hlo_find(&op->attributes, HLO_CALLED);
        return called && called->kind == HLO_LIST && called->items.count > 0 ? HLO_CALLED : NULL;
    }
    if (op->opcode->record == record_composite) {
        return "decomposition";
    }
    return op->opcode->record == tn_hlo_call ? "callee" : NULL;
}
