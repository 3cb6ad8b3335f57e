#include "core/io/stablehlo/import/record.h"

#include "core/base/status.h"

#include <stdio.h>
#include <tenon/ops.h>

bool tn_hlo_refuse(const hlo_step *step, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tn_status status = tn_status_new_list(TN_INVALID, format, arguments);
    va_end(arguments);
    tn_graph_fail_with(step->graph, tn_status_prefix(status, "%s", step->op->opcode->name));
    return false;
}

bool tn_hlo_arity(const hlo_step *step, size_t operands, size_t results, size_t regions) {
    const hlo_op *op = step->op;
    if (step->operand_count != operands) {
        return tn_hlo_refuse(step, "takes %zu operands, not %zu", operands, step->operand_count);
    }
    if (op->results.count != results) {
        return tn_hlo_refuse(step, "gives %zu results, not %zu", results, op->results.count);
    }
    return op->regions.count == regions ||
           tn_hlo_refuse(step, "takes %zu regions, not %zu", regions, op->regions.count);
}

void tn_hlo_take_results(hlo_step *step, const tn_node *node) {
    if (node && node->result_count != step->op->results.count) {
        tn_hlo_refuse(step, "gives %u results, not %zu", node->result_count,
                      step->op->results.count);
    }
    for (size_t i = 0; !tn_graph_failed(step->graph) && i < step->op->results.count; i++) {
        step->results[i] = tn_result(step->graph, node, i);
    }
}

tn_value tn_hlo_constant(tn_graph *graph, const hlo_dense *dense) {
    const tn_type *type = dense->type;
    if (!dense->splat || type->rank == 0) {
        return tn_constant(graph, type->dtype, type->shape, (size_t)type->rank, dense->bytes);
    }
    return tn_broadcast_to(tn_constant(graph, type->dtype, TN_SCALAR, dense->bytes), type->shape,
                           (size_t)type->rank);
}

static bool has_declared_type(const tn_graph *graph, tn_type type, const tn_type *declared) {
    if (type.dtype != declared->dtype || type.rank != declared->rank) {
        return false;
    }
    for (int32_t axis = 0; axis < declared->rank; axis++) {
        if (declared->shape[axis] != HLO_DYNAMIC &&
            !tn_extent_matches(graph, type.shape[axis], declared->shape[axis])) {
            return false;
        }
    }
    return true;
}

/* Fails with "OWNER: WHAT 2 is ..., but is declared as ..." at the first value that differs. */
static bool check_types(tn_graph *graph, const char *owner, const char *what,
                        const tn_value *values, size_t count, const hlo_types *declared) {
    if (count != declared->count) {
        tn_graph_fail(graph, "%s: there are %zu %ss, but %zu are declared", owner, count, what,
                      declared->count);
    }
    for (size_t i = 0; i < count && !tn_graph_failed(graph); i++) {
        if (tn_value_graph(values[i]) != graph) {
            tn_graph_fail(graph, "%s: %s %zu is NULL or of another graph", owner, what, i);
        } else if (!has_declared_type(graph, values[i]->type, declared->items[i])) {
            tn_graph_fail(graph, "%s: %s %zu is %s, but is declared as %s", owner, what, i,
                          tn_hlo_type_name(values[i]->type).text,
                          tn_hlo_type_name(*declared->items[i]).text);
        }
    }
    return !tn_graph_failed(graph);
}

/* Puts the innermost place in front of a new error. */
static void locate_error(hlo_recorder *recorder, hlo_place place) {
    tn_graph *graph = recorder->graph;
    if (graph->error && !recorder->has_place) {
        graph->error = tn_hlo_locate(graph->error, recorder->module, place);
        recorder->has_place = true;
    }
}

/* MLIR's passes move constants out of bodies, where patterns and kernels would no longer see their
 * values. So a body gets its own copy of a splat, unless that is the caller's, who may want a
 * derivative by it. */
static tn_value bring_splat_inside(const hlo_recorder *recorder, tn_value value) {
    tn_graph *graph = recorder->graph;
    if (tn_graph_failed(graph) || !value || value->node->block == graph->current) {
        return value;
    }
    bool is_broadcast = value->node->def->number == TN_OP_BROADCAST;
    const tn_node *scalar = is_broadcast ? value->node->operands[0]->node : value->node;
    bool is_own = scalar->block == recorder->top ? scalar->index >= recorder->first_node
                                                 : scalar->block->depth > recorder->top->depth;
    if (!is_own || scalar->def->number != TN_OP_CONSTANT || scalar->results->type.rank != 0) {
        return value;
    }
    tn_value copy = tn_result(graph, tn_emit_like(scalar, NULL), 0);
    return is_broadcast ? tn_broadcast_to(copy, value->type.shape, (size_t)value->type.rank) : copy;
}

static tn_value *gather_operands(const hlo_recorder *recorder, const hlo_op *op,
                                 const tn_value *slots) {
    tn_graph *graph = recorder->graph;
    tn_value *operands = TN_GRAPH_NEW(graph, tn_value, op->operands.count);
    for (size_t i = 0; operands && i < op->operands.count; i++) {
        operands[i] = bring_splat_inside(recorder, slots[op->operands.items[i]]);
    }
    return operands;
}

static void record_op(hlo_recorder *recorder, const hlo_op *op, tn_value *slots) {
    hlo_step step = {
        .recorder = recorder,
        .graph = recorder->graph,
        .slots = slots,
        .op = op,
        .operands = gather_operands(recorder, op, slots),
        .operand_count = op->operands.count,
        .results = slots + op->first_result,
    };
    if (step.operands) {
        op->opcode->record(&step);
    }
    check_types(step.graph, op->opcode->name, "result", step.results, op->results.count,
                &op->results);
    locate_error(recorder, op->place);
}

/* The parameters' slots are filled. Returns the returned values, or NULL after a failure. */
static tn_value *record_region(hlo_recorder *recorder, const hlo_region *region, tn_value *slots,
                               size_t *out_count) {
    const hlo_op *op = region->first;
    for (; op->next && !tn_graph_failed(recorder->graph); op = op->next) {
        record_op(recorder, op, slots);
    }
    *out_count = op->operands.count;
    return gather_operands(recorder, op, slots);
}

static bool is_static(const tn_type *type) {
    for (int32_t axis = 0; axis < type->rank; axis++) {
        if (type->shape[axis] == HLO_DYNAMIC) {
            return false;
        }
    }
    return true;
}

static tn_value static_parameter(const hlo_step *step, const tn_type *type) {
    if (!is_static(type)) {
        tn_hlo_refuse(step, "its region's parameters need static shapes");
    }
    return tn_block_parameter(step->graph, *type);
}

const tn_block *tn_hlo_body(const hlo_step *step, size_t index, const tn_value *like) {
    tn_graph *graph = step->graph;
    const hlo_region *region = &step->op->regions.items[index];
    if (like && !check_types(graph, step->op->opcode->name, "carried value", like,
                             step->operand_count, &region->parameters)) {
        return NULL;
    }
    tn_block *block = tn_block_begin(graph);
    for (size_t i = 0; i < region->parameters.count; i++) {
        step->slots[region->first_parameter + i] =
            like ? tn_block_parameter(graph, like[i]->type)
                 : static_parameter(step, region->parameters.items[i]);
    }
    size_t count;
    const tn_value *results = record_region(step->recorder, region, step->slots, &count);
    return tn_block_end(graph, block, results, results ? count : 0);
}

const tn_value *tn_hlo_inline(const hlo_step *step, size_t index, const tn_value *arguments,
                              size_t count) {
    const hlo_region *region = &step->op->regions.items[index];
    if (!check_types(step->graph, step->op->opcode->name, "body parameter", arguments,
                     step->operand_count, &region->parameters)) {
        return NULL;
    }
    for (size_t i = 0; i < step->operand_count; i++) {
        step->slots[region->first_parameter + i] = arguments[i];
    }
    size_t returned;
    const tn_value *results = record_region(step->recorder, region, step->slots, &returned);
    if (returned != count) {
        tn_hlo_refuse(step, "its body returns %zu values, not %zu", returned, count);
    }
    return tn_graph_failed(step->graph) ? NULL : results;
}

static void record_function(hlo_recorder *recorder, const hlo_function *function,
                            const tn_value *arguments, size_t count, tn_value *out_results) {
    tn_graph *graph = recorder->graph;
    char owner[80];
    snprintf(owner, sizeof owner, "@%s", function->name);
    if (!check_types(graph, owner, "argument", arguments, count, &function->body.parameters)) {
        return;
    }
    tn_value *slots = tn_allocate(function->slot_count, sizeof(tn_value));
    if (!slots) {
        tn_graph_fail_with(graph, tn_out_of_memory());
        return;
    }
    for (size_t i = 0; i < count; i++) {
        slots[function->body.first_parameter + i] = arguments[i];
    }
    const tn_value *results = record_region(recorder, &function->body, slots, &count);
    for (size_t i = 0; results && i < count; i++) {
        out_results[i] = results[i];
    }
    tn_free(slots);
}

void tn_hlo_call(hlo_step *step) {
    record_function(step->recorder, step->op->callee, step->operands, step->operand_count,
                    step->results);
}

const tn_block *tn_hlo_called_body(const hlo_step *step) {
    tn_graph *graph = step->graph;
    const hlo_function *callee = step->op->callee;
    if (!callee) {
        tn_hlo_refuse(step, "needs a function in " HLO_CALLED);
        return NULL;
    }
    size_t count = callee->body.parameters.count;
    tn_value *values = TN_GRAPH_NEW(graph, tn_value, count + callee->results.count);
    tn_block *block = tn_block_begin(graph);
    for (size_t i = 0; values && i < count; i++) {
        values[i] = static_parameter(step, callee->body.parameters.items[i]);
    }
    if (!tn_graph_failed(graph)) {
        record_function(step->recorder, callee, values, count, values + count);
    }
    return values ? tn_block_end(graph, block, values + count, callee->results.count) : NULL;
}

void tn_hlo_record_as(const hlo_step *step, const hlo_opcode *opcode, hlo_literals attributes) {
    hlo_op op = *step->op;
    op.opcode = opcode;
    op.attributes = attributes;
    hlo_step other = *step;
    other.op = &op;
    if (!tn_graph_failed(step->graph)) {
        opcode->record(&other);
    }
}

static const tn_value *make_inputs(tn_graph *graph, const hlo_types *types) {
    tn_value *inputs = TN_GRAPH_NEW(graph, tn_value, types->count);
    for (size_t i = 0; inputs && i < types->count; i++) {
        const tn_type *type = types->items[i];
        char name[32];
        snprintf(name, sizeof name, "arg%zu", i);
        inputs[i] = is_static(type)
                        ? tn_input(graph, name, type->dtype, type->shape, (size_t)type->rank)
                        : tn_graph_fail(graph, "%s is %s, so the caller must supply the arguments",
                                        name, tn_hlo_type_name(*type).text);
    }
    return inputs;
}

tn_status tn_module_accept(const tn_module *module, size_t index, const tn_tensor *tensor) {
    const tn_type *declared = module->entry->body.parameters.items[index];
    hlo_type_name given = {"missing"};
    if (tensor) {
        tn_type type = {tn_tensor_dtype(tensor), (int32_t)tn_tensor_rank(tensor),
                        tn_tensor_shape(tensor)};
        if (has_declared_type(NULL, type, declared)) {
            return NULL;
        }
        given = tn_hlo_type_name(type);
    }
    tn_status status = tn_status_new(TN_INVALID, "the input arg%zu is %s; the program takes %s",
                                     index, given.text, tn_hlo_type_name(*declared).text);
    return tn_hlo_locate(status, module, module->entry->arguments.items[index].place);
}

void tn_module_call_checked(tn_graph *graph, const tn_module *module, const tn_value *arguments,
                            tn_value *out_results, tn_checks *checks) {
    const hlo_function *entry = module->entry;
    if (!tn_graph_failed(graph)) {
        hlo_recorder recorder = {.graph = graph,
                                 .module = module,
                                 .top = graph->current,
                                 .first_node = graph->current->nodes.count,
                                 .checks = checks};
        arguments = arguments ? arguments : make_inputs(graph, &entry->body.parameters);
        record_function(&recorder, entry, arguments, entry->body.parameters.count, out_results);
        locate_error(&recorder, entry->place);
    }
    for (size_t i = 0; tn_graph_failed(graph) && i < entry->results.count; i++) {
        out_results[i] = tn_graph_fail_with(graph, NULL);
    }
}

void tn_module_call(tn_graph *graph, const tn_module *module, const tn_value *arguments,
                    size_t argument_count, tn_value *out_results, size_t result_count) {
    size_t taken = tn_module_argument_count(module);
    size_t given = tn_module_result_count(module);
    if (!module || (result_count && !out_results)) {
        tn_graph_fail(graph, "tn_module_call: the module or the list of results is NULL");
    } else if (argument_count != (arguments ? taken : 0) || result_count != given) {
        tn_graph_fail(
            graph, "tn_module_call: the entry has %zu arguments and %zu results, not %zu and %zu",
            taken, given, argument_count, result_count);
    } else {
        tn_module_call_checked(graph, module, arguments, out_results, NULL);
    }
    for (size_t i = 0; out_results && tn_graph_failed(graph) && i < result_count; i++) {
        out_results[i] = tn_graph_fail_with(graph, NULL);
    }
}
