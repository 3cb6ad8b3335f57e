#include "core/runtime/reproducer.h"

#include "core/base/status.h"
#include "core/compile/ir/call.h"
#include "core/ops/indexing/row_numbers.h"
#include "core/ops/reduce/scan_axis.h"
#include "core/ops/table.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/io.h>

/* An input in the order of the view's memory, and the ops that make the view of it. */
static tn_value record_operand(tn_graph *graph, tn_store *inputs, const tn_view *view) {
    tn_dims order = {0};
    for (int32_t axis = 0; axis < view->rank; axis++) {
        int32_t at = order.count++;
        for (; at && llabs(view->strides[order.at[at - 1]]) < llabs(view->strides[axis]); at--) {
            order.at[at] = order.at[at - 1];
        }
        order.at[at] = axis;
    }
    int64_t shape[TN_MAX_RANK];
    int64_t strides[TN_MAX_RANK];
    for (int32_t i = 0; i < view->rank; i++) {
        strides[i] = view->strides[order.at[i]];
        shape[i] = strides[i] || !view->shape[order.at[i]] ? view->shape[order.at[i]] : 1;
    }
    tn_view stored = *view;
    stored.shape = shape;
    stored.strides = strides;
    size_t size = tn_dtype_size(view->dtype);
    int64_t count = tn_view_count(&stored);
    char *data = tn_graph_allocate(graph, (size_t)count, size);
    for (int64_t i = 0; data && i < count; i++) {
        memcpy(data + (size_t)i * size, tn_mirror_element(&stored, i), size);
    }
    char name[32];
    snprintf(name, sizeof(name), "arg%zu", tn_store_count(inputs));
    tn_tensor *tensor = NULL;
    size_t rank = (size_t)view->rank;
    tn_graph_fail_with(
        graph, tn_tensor_new(tn_store_device(inputs), view->dtype, shape, rank, data, &tensor));
    tn_graph_fail_with(graph, tensor ? tn_store_put(inputs, name, tensor) : NULL);
    tn_tensor_release(tensor);
    order = tn_dims_inverse(order);
    tn_value x = tn_transpose(tn_input(graph, name, view->dtype, shape, rank), TN_DIMS(order));
    return tn_broadcast_to(x, view->shape, rank);
}

static tn_value record_iota(tn_graph *graph, const tn_body_node *node, tn_dims shape) {
    tn_value sum = tn_scalar_int(graph, TN_I32, node->immediate);
    for (int32_t axis = 0; axis < shape.count; axis++) {
        tn_value index = tn_iota(graph, TN_I32, TN_DIMS(shape), axis);
        sum = tn_add(sum, tn_mul(index, tn_scalar_int(graph, TN_I32, node->steps[axis])));
    }
    return tn_convert(sum, node->dtype);
}

static tn_value record_scalar_op(tn_graph *graph, const tn_body_node *node,
                                 const tn_value *operands) {
    const tn_attr known[] = {TN_INT("dtype", node->dtype), TN_INT("direction", node->immediate),
                             TN_INT("exponent_bits", node->immediate >> 32),
                             TN_INT("mantissa_bits", node->immediate & UINT32_MAX)};
    tn_attr attrs[TN_COUNT_OF(known)];
    size_t count = 0;
    for (const tn_attr_def *def = tn_op_find(node->op)->attrs; def && def->name; def++) {
        const tn_attr *attr = tn_attr_find(known, TN_COUNT_OF(known), def->name);
        if (attr) {
            attrs[count++] = *attr;
        }
    }
    return tn_emit(graph, node->op, operands, (size_t)node->operand_count, attrs, count);
}

/* As a gather of single elements. The sum is in 64 bits only if the start is. */
static tn_value record_load(tn_value table, tn_value start, const tn_body_node *node,
                            tn_dims shape) {
    tn_body_node affine = *node;
    affine.immediate = 0;
    affine.dtype = tn_value_dtype(start);
    tn_value index = tn_add(start, record_iota(tn_value_graph(table), &affine, shape));
    tn_value elements =
        tn_gather_rows(tn_reshape(table, TN_SHAPE(-1, 1)), tn_reshape(index, TN_SHAPE(-1)));
    return tn_reshape(elements, TN_DIMS(shape));
}

static tn_value record_scan(tn_value x, const tn_body_node *node, tn_dims shape) {
    x = tn_reshape(x, TN_SHAPE(-1, shape.at[shape.count - 1], 1));
    return tn_reshape(tn_scan_axis(x, (tn_combiner)node->immediate), TN_DIMS(shape));
}

static tn_value record_scatter(const tn_call *call, tn_value target, tn_value indices,
                               tn_value updates) {
    int64_t width = call->results[0]->shape[1];
    indices = tn_slice_axis(tn_reshape(indices, TN_SHAPE(-1, width)), 1, 0, 1);
    return tn_scatter_rows(target, tn_reshape(indices, TN_SHAPE(-1)),
                           tn_reshape(updates, TN_SHAPE(-1, width)),
                           (tn_combiner)tn_call_int(call, "combiner"));
}

static void record_fusion(tn_graph *graph, const tn_call *call, const tn_value *parameters,
                          tn_value *out_results) {
    const tn_body *body = tn_call_body(call, "body");
    tn_type nest = tn_call_nest(call);
    tn_dims shape = tn_dims_from(nest.shape, (size_t)nest.rank);
    tn_dims row = tn_dims_range(shape.count - tn_call_int(call, "reduced"), shape.count);
    tn_dims kept = tn_dims_range(0, shape.count - row.count);
    tn_value *values = TN_GRAPH_NEW(graph, tn_value, (size_t)body->node_count);
    for (int32_t i = 0; values && i < body->node_count; i++) {
        const tn_body_node *node = body->nodes[i];
        tn_value operands[3] = {NULL};
        for (int32_t j = 0; j < node->operand_count; j++) {
            operands[j] = values[node->operands[j]];
        }
        if (node->op == TN_OP_PARAMETER) {
            values[i] = parameters[node->immediate];
        } else if (node->op == TN_OP_IOTA) {
            values[i] = record_iota(graph, node, shape);
        } else if (node->op == TN_OP_LOAD) {
            values[i] = record_load(parameters[node->immediate], operands[0], node, shape);
        } else if (node->op == TN_OP_SCAN_AXIS) {
            values[i] = record_scan(operands[0], node, shape);
        } else if (node->op == TN_OP_CONSTANT || node->op == TN_OP_REDUCE_AXIS) {
            bool reduces = node->op == TN_OP_REDUCE_AXIS;
            tn_value small = reduces
                                 ? tn_reduce_named(operands[0], (tn_combiner)node->immediate, row)
                                 : tn_constant(graph, node->dtype, TN_SCALAR, &node->immediate);
            values[i] = tn_emit(
                graph, TN_OP_BROADCAST, &small, 1,
                TN_ATTRS(TN_INTS("shape", shape.at, shape.count),
                         TN_INTS("broadcast_dimensions", kept.at, reduces ? kept.count : 0)));
        } else {
            values[i] = record_scalar_op(graph, node, operands);
        }
    }
    if (values && call->op == TN_OP_SCATTER_FUSION) {
        out_results[0] = record_scatter(call, parameters[tn_call_target(call)],
                                        values[body->results[0]], values[body->results[1]]);
        return;
    }
    for (int32_t i = 0; values && i < body->result_count; i++) {
        out_results[i] = values[body->results[i]];
        for (int32_t axis = kept.count; axis < shape.count; axis++) {
            if (!call->results[i]->strides[axis]) {
                out_results[i] = tn_slice_axis(out_results[i], axis, 0, 1);
            }
        }
    }
}

static void record_batch(tn_graph *graph, const tn_call *call, const tn_value *operands,
                         tn_value *out_results) {
    int32_t results_each = tn_call_body(call, "body")->result_count;
    for (int32_t first = 0; first < call->result_count; first += results_each) {
        tn_call member = *call;
        member.results += first;
        record_fusion(graph, &member, operands + tn_call_member(call, first).first_operand,
                      out_results + first);
    }
}

static tn_attr attr_from(const tn_op_def *def, const tn_attribute *attribute) {
    if (attribute->kind == TN_ATTRIBUTE_REAL) {
        return TN_REAL(attribute->name, attribute->real);
    }
    bool is_list = attribute->count != 1;
    for (const tn_attr_def *known = def->attrs; known && known->name; known++) {
        is_list |= tn_names_equal(known->name, attribute->name) && known->kind == TN_ATTR_INTS;
    }
    return is_list ? TN_INTS(attribute->name, attribute->ints, attribute->count)
                   : TN_INT(attribute->name, attribute->ints[0]);
}

static void record_op(tn_graph *graph, const tn_call *call, const tn_value *operands,
                      tn_value *out_results) {
    const tn_op_def *def = tn_op_find(call->op);
    tn_attr *attrs = TN_GRAPH_NEW(graph, tn_attr, (size_t)call->attribute_count);
    if (!def || !attrs) {
        tn_graph_fail(graph, "%s is not in the op table", call->name);
        return;
    }
    for (int32_t i = 0; i < call->attribute_count; i++) {
        attrs[i] = attr_from(def, call->attributes[i]);
    }
    const tn_node_spec spec = {def,      call->role,
                               operands, (size_t)call->operand_count,
                               attrs,    (size_t)call->attribute_count};
    const tn_node *node = tn_emit_spec(graph, &spec);
    for (int32_t i = 0; i < call->result_count; i++) {
        out_results[i] = tn_result(graph, node, (size_t)i);
    }
}

static void record_convolution_fusion(tn_graph *graph, const tn_call *call, tn_value *operands,
                                      tn_value *out_results) {
    /* The body is the last attribute, and its first parameter takes the kernel's place. */
    tn_call convolution = *call;
    convolution.op = TN_OP_CONVOLUTION;
    convolution.operand_count = 2;
    convolution.attribute_count--;
    record_op(graph, &convolution, operands, out_results);
    operands[1] = tn_convert(out_results[0], call->results[0]->dtype);
    record_fusion(graph, call, operands + 1, out_results);
}

static tn_status write_files(const tn_device *device, tn_graph *graph, const tn_value *results,
                             size_t count, const tn_store *inputs, tn_text *out_command) {
    enum { LONGEST_PATH = 1024 };
    const char *temporary = secure_getenv("TMPDIR");
    char folder[LONGEST_PATH];
    char program[LONGEST_PATH + 32];
    char data[LONGEST_PATH + 32];
    snprintf(folder, sizeof(folder), "%s/tenon-verify-XXXXXX",
             temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(folder)) {
        return tn_status_new(TN_IO_ERROR, "cannot make %s: %s", folder, strerror(errno));
    }
    snprintf(program, sizeof(program), "%s/program.mlir", folder);
    snprintf(data, sizeof(data), "%s/inputs.safetensors", folder);
    TN_TRY(tn_stablehlo_save(graph, results, count, NULL, program));
    TN_TRY(tn_store_save(inputs, data, NULL));
    tn_text_format(out_command, "TENON_VERIFY=1 TENON_BACKEND=%s tenon run %s --inputs %s",
                   device->name, program, data);
    return NULL;
}

tn_status tn_write_reproducer(tn_device *device, const tn_call *call, const tn_mirror *operands,
                              tn_text *out_command) {
    tn_store *inputs = NULL;
    TN_TRY(tn_store_new(device->reference, &inputs));
    tn_graph *graph = tn_graph_new();
    tn_value *values =
        TN_GRAPH_NEW(graph, tn_value, (size_t)(call->operand_count + call->result_count));
    tn_value *results = values ? values + call->operand_count : NULL;
    for (int32_t i = 0; values && i < call->operand_count; i++) {
        values[i] = record_operand(graph, inputs, &operands[i].view);
    }
    if (values && call->op == TN_OP_FUSION_BATCH) {
        record_batch(graph, call, values, results);
    } else if (values && call->op == TN_OP_CONVOLUTION_FUSION) {
        record_convolution_fusion(graph, call, values, results);
    } else if (values) {
        (tn_call_is_fusion(call) ? record_fusion : record_op)(graph, call, values, results);
    }
    tn_status status = tn_graph_status(graph);
    if (!status) {
        status =
            write_files(device, graph, results, (size_t)call->result_count, inputs, out_command);
    }
    tn_graph_free(graph);
    tn_store_free(inputs);
    return status;
}
