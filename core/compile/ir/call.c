#include "core/compile/ir/call.h"

#include "core/base/status.h"

tn_call *tn_call_new(const tn_call_maker *maker, tn_op op, const char *name, size_t operand_count,
                     size_t result_count) {
    size_t count = operand_count + result_count;
    tn_call *call = tn_arena_allocate(
        maker->arena, 1, sizeof(*call) + count * (sizeof(tn_view) + sizeof(tn_view *)));
    if (maker->arena->failed) {
        return NULL;
    }
    const tn_view *views = tn_call_views(call);
    const tn_view **pointers = (const tn_view **)(views + count);
    for (size_t i = 0; i < count; i++) {
        pointers[i] = &views[i];
    }
    *call = (tn_call){
        .size = sizeof(tn_call),
        .op = op,
        .flags = maker->call_flags,
        .name = name,
        .operand_count = (int32_t)operand_count,
        .result_count = (int32_t)result_count,
        .operands = pointers,
        .results = pointers + operand_count,
    };
    return call;
}

void tn_call_set_view(const tn_call_maker *maker, tn_call *call, size_t index, tn_dtype dtype,
                      tn_layout layout) {
    int64_t *numbers = TN_NEW(maker->arena, int64_t, 2 * (size_t)layout.rank);
    if (!call || !numbers) {
        return;
    }
    for (int32_t axis = 0; axis < layout.rank; axis++) {
        numbers[axis] = layout.shape[axis];
    }
    tn_layout_strides(layout, numbers + layout.rank);
    uint64_t offset = (uint64_t)layout.offset * tn_dtype_size(dtype);
    uint64_t multiple = offset | maker->device->info.alignment | UINT64_C(1) << 30;
    tn_call_views(call)[index] = (tn_view){
        .size = sizeof(tn_view),
        .dtype = dtype,
        .rank = layout.rank,
        .alignment = (uint32_t)(multiple & -multiple),
        .shape = numbers,
        .strides = numbers + layout.rank,
        .offset = offset,
    };
}

tn_body_node tn_body_node_for(const tn_node *node) {
    tn_body_node scalar = {
        .size = sizeof(scalar),
        .op = node->def->number,
        .dtype = node->results[0].type.dtype,
        .operand_count = (int32_t)node->operand_count,
    };
    switch (scalar.op) {
    case TN_OP_PARAMETER:
        scalar.immediate = tn_node_int(node, "number");
        break;
    case TN_OP_CONSTANT:
        memcpy(&scalar.immediate, tn_node_bytes(node, "value"), tn_dtype_size(scalar.dtype));
        break;
    case TN_OP_COMPARE:
    case TN_OP_COMPARE_TOTAL:
        scalar.immediate = tn_node_int(node, "direction");
        break;
    case TN_OP_REDUCE_AXIS:
    case TN_OP_SCAN_AXIS:
        scalar.immediate = tn_node_int(node, "combiner");
        break;
    case TN_OP_REDUCE_PRECISION:
        scalar.immediate =
            tn_node_int(node, "exponent_bits") << 32 | tn_node_int(node, "mantissa_bits");
        break;
    default:
        break;
    }
    return scalar;
}

static bool passes_scalar_on(tn_op op) {
    return op == TN_OP_RESHAPE || op == TN_OP_BROADCAST || op == TN_OP_TRANSPOSE ||
           op == TN_OP_COPY;
}

static bool is_scalar_node(const tn_node *node) {
    tn_op op = node->def->number;
    return node->role == TN_ROLE_PRIMAL && node->result_count == 1 &&
           tn_shape_is_known(node->results[0].type) && tn_type_count(node->results[0].type) == 1 &&
           (node->def->flags & TN_OP_ELEMENTWISE || op == TN_OP_PARAMETER || op == TN_OP_CONSTANT ||
            passes_scalar_on(op));
}

static const tn_body *make_body(tn_arena *arena, const tn_block *block) {
    tn_body *body = TN_NEW(arena, tn_body, 1);
    tn_body_node *nodes = TN_NEW(arena, tn_body_node, block->nodes.count);
    const tn_body_node **pointers = TN_NEW(arena, const tn_body_node *, block->nodes.count);
    int32_t *numbers = TN_NEW(arena, int32_t, block->nodes.count);
    int32_t *results = TN_NEW(arena, int32_t, block->results.count);
    int32_t count = 0;
    if (arena->failed) {
        return NULL;
    }
    for (size_t i = 0; i < block->nodes.count; i++) {
        const tn_node *node = block->nodes.items[i];
        if (!is_scalar_node(node)) {
            return NULL;
        }
        if (passes_scalar_on(node->def->number)) {
            numbers[i] = numbers[node->operands[0]->node->index];
            continue;
        }
        nodes[count] = tn_body_node_for(node);
        for (size_t j = 0; j < node->operand_count; j++) {
            nodes[count].operands[j] = numbers[node->operands[j]->node->index];
        }
        pointers[count] = &nodes[count];
        numbers[i] = count++;
    }
    for (size_t i = 0; i < block->results.count; i++) {
        results[i] = numbers[block->results.items[i]->node->index];
    }
    *body = (tn_body){sizeof(*body), (int32_t)block->parameters.count,
                      count,         (int32_t)block->results.count,
                      pointers,      results};
    return body;
}

static bool make_attribute(tn_arena *arena, const tn_attr *attr, tn_attribute *out_attribute) {
    *out_attribute = (tn_attribute){.size = sizeof(tn_attribute), .name = attr->name};
    if (attr->kind == TN_ATTR_BLOCK) {
        out_attribute->kind = TN_ATTRIBUTE_BODY;
        out_attribute->body = make_body(arena, attr->block);
        return out_attribute->body != NULL;
    }
    if (attr->kind == TN_ATTR_REAL) {
        out_attribute->kind = TN_ATTRIBUTE_REAL;
        out_attribute->real = attr->real;
    } else if (attr->kind == TN_ATTR_TEXT) {
        out_attribute->kind = TN_ATTRIBUTE_TEXT;
        out_attribute->text = tn_arena_text(arena, attr->text);
    } else {
        bool is_list = attr->kind == TN_ATTR_INTS;
        out_attribute->kind = TN_ATTRIBUTE_INTS;
        out_attribute->count = is_list ? (int64_t)attr->count : 1;
        out_attribute->ints = tn_arena_copy(arena, is_list ? attr->ints : &attr->integer,
                                            (size_t)out_attribute->count, sizeof(int64_t));
    }
    return true;
}

static tn_attribute *make_attributes(tn_arena *arena, tn_call *call, const tn_attr *attrs,
                                     size_t count, size_t spare) {
    tn_attribute *attributes = TN_NEW(arena, tn_attribute, count + spare);
    const tn_attribute **pointers = TN_NEW(arena, const tn_attribute *, count + spare);
    size_t kept = 0;
    if (arena->failed) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        if (attrs[i].kind != TN_ATTR_BYTES && attrs[i].kind != TN_ATTR_OBJECT &&
            !make_attribute(arena, &attrs[i], &attributes[kept++])) {
            return NULL;
        }
    }
    for (size_t i = 0; i < kept + spare; i++) {
        pointers[i] = &attributes[i];
    }
    call->attributes = pointers;
    call->attribute_count = (int32_t)(kept + spare);
    return arena->failed ? NULL : attributes + kept;
}

tn_call *tn_call_for_node(const tn_call_maker *maker, const tn_node *node, size_t extra_operands) {
    size_t operand_count = node->operand_count + extra_operands;
    tn_call *call =
        tn_call_new(maker, node->def->number, node->def->name, operand_count, node->result_count);
    if (!call) {
        return NULL;
    }
    call->role = node->role;
    for (size_t i = 0; i < node->operand_count; i++) {
        tn_type type = node->operands[i]->type;
        tn_call_set_view(maker, call, i, type.dtype, tn_dense_layout(type));
    }
    for (size_t i = 0; i < node->result_count; i++) {
        tn_type type = node->results[i].type;
        tn_call_set_view(maker, call, operand_count + i, type.dtype, tn_dense_layout(type));
    }
    return make_attributes(maker->arena, call, node->attrs, node->attr_count, 0) ? call : NULL;
}

/* Gives the call these attributes, and then the body. */
static tn_call *with_body(tn_arena *arena, tn_call *call, const tn_attr *attrs, size_t attr_count,
                          const tn_body *body) {
    tn_body *kept = tn_arena_copy(arena, body, 1, sizeof(*body));
    tn_attribute *last = make_attributes(arena, call, attrs, attr_count, 1);
    if (!last) {
        return NULL;
    }
    kept->results =
        tn_arena_copy(arena, body->results, (size_t)body->result_count, sizeof(int32_t));
    *last = (tn_attribute){
        .size = sizeof(*last), .kind = TN_ATTRIBUTE_BODY, .name = "body", .body = kept};
    return arena->failed ? NULL : call;
}

tn_call *tn_call_for_batch(const tn_call_maker *maker, const tn_body *body, size_t members) {
    tn_call *call =
        tn_call_new(maker, TN_OP_FUSION_BATCH, "tenon.fusion_batch",
                    members * (size_t)body->parameter_count, members * (size_t)body->result_count);
    const tn_attr count = TN_INT("members", (int64_t)members);
    tn_attribute *last = make_attributes(maker->arena, call, &count, 1, 1);
    if (!last) {
        return NULL;
    }
    *last = (tn_attribute){
        .size = sizeof(*last), .kind = TN_ATTRIBUTE_BODY, .name = "body", .body = body};
    return call;
}

tn_call *tn_call_for_fusion(const tn_call_maker *maker, tn_op op, tn_layout space, int32_t reduced,
                            size_t table_count, const tn_body *body) {
    bool is_indexed = op == TN_OP_INDEXED_FUSION;
    tn_call *call =
        tn_call_new(maker, op, is_indexed ? "tenon.indexed_fusion" : "tenon.fusion",
                    (size_t)body->parameter_count + table_count, (size_t)body->result_count);
    const tn_attr attrs[] = {TN_INTS("shape", space.shape, space.rank), TN_INT("reduced", reduced),
                             TN_INT("tables", (int64_t)table_count)};
    return with_body(maker->arena, call, attrs, is_indexed ? 3 : 2, body);
}

tn_call *tn_call_for_scatter_fusion(const tn_call_maker *maker, const tn_node *scatter,
                                    tn_layout space, int32_t reduced, size_t table_count,
                                    const tn_body *body) {
    tn_call *call = tn_call_new(maker, TN_OP_SCATTER_FUSION, "tenon.scatter_fusion",
                                (size_t)body->parameter_count + table_count + 1, 1);
    return with_body(maker->arena, call,
                     TN_ATTRS(TN_INTS("shape", space.shape, space.rank), TN_INT("reduced", reduced),
                              TN_INT("tables", (int64_t)table_count),
                              TN_INT("combiner", tn_node_int(scatter, "combiner"))),
                     body);
}

tn_call *tn_call_for_convolution_fusion(const tn_call_maker *maker, const tn_node *node,
                                        const tn_body *body) {
    /* A product's batch axis, of extent 1, serves as the spatial one. */
    static const int64_t rows_first[] = {1, 2, 0};
    static const int64_t columns_first[] = {2, 1, 0};
    const tn_attr of_product[] = {
        TN_INTS("input_dimensions", rows_first, 3), TN_INTS("kernel_dimensions", columns_first, 3),
        TN_INTS("output_dimensions", rows_first, 3), TN_INT("tf32", tn_node_int(node, "tf32"))};
    const bool is_product = node->def->number == TN_OP_PRODUCT;
    const tn_body_node **nodes =
        TN_NEW(maker->arena, const tn_body_node *, (size_t)body->node_count);
    for (int32_t i = 0; nodes && i < body->node_count; i++) {
        nodes[i] = tn_arena_copy(maker->arena, body->nodes[i], 1, sizeof(tn_body_node));
    }
    tn_body copy = *body;
    copy.nodes = nodes;
    tn_call *call = tn_call_new(maker, TN_OP_CONVOLUTION_FUSION, "tenon.convolution_fusion",
                                (size_t)body->parameter_count + 1, 1);
    return with_body(maker->arena, call, is_product ? of_product : node->attrs,
                     is_product ? TN_COUNT_OF(of_product) : node->attr_count, &copy);
}

tn_call *tn_call_for_lone_scatter(const tn_call_maker *maker, const tn_node *scatter) {
    tn_type updates = scatter->operands[2]->type;
    const tn_layout layouts[] = {{2, updates.shape, (const int64_t[]){1, 0}, 0},
                                 tn_dense_layout(updates)};
    tn_body_node *nodes = TN_NEW(maker->arena, tn_body_node, 2);
    const tn_body_node **pointers = TN_NEW(maker->arena, const tn_body_node *, 2);
    if (!nodes || !pointers) {
        return NULL;
    }
    const tn_body body = {sizeof(body), 2, 2, 2, pointers, (const int32_t[]){0, 1}};
    tn_call *call = tn_call_for_scatter_fusion(maker, scatter, layouts[1], 1, 0, &body);
    for (size_t i = 0; i < 2; i++) {
        nodes[i] = (tn_body_node){.size = sizeof(*nodes),
                                  .op = TN_OP_PARAMETER,
                                  .dtype = scatter->operands[1 + i]->type.dtype,
                                  .immediate = (int64_t)i};
        pointers[i] = &nodes[i];
        tn_call_set_view(maker, call, i, nodes[i].dtype, layouts[i]);
        tn_call_set_view(maker, call, 2 + i, updates.dtype,
                         tn_dense_layout(scatter->results->type));
    }
    return maker->arena->failed ? NULL : call;
}

tn_call *tn_call_for_lone_fusion(const tn_call_maker *maker, const tn_node *node) {
    static const int64_t unit_step[] = {1};
    int32_t last = (int32_t)node->operand_count;
    bool is_copy = node->def->number == TN_OP_COPY;
    tn_body_node *nodes = TN_NEW(maker->arena, tn_body_node, (size_t)last + 1);
    const tn_body_node **pointers = TN_NEW(maker->arena, const tn_body_node *, (size_t)last + 1);
    if (!nodes || !pointers) {
        return NULL;
    }
    nodes[last] = tn_body_node_for(node);
    nodes[last].steps = node->def->number == TN_OP_IOTA ? unit_step : NULL;
    pointers[last] = &nodes[last];
    for (int32_t i = 0; i < last; i++) {
        nodes[i] = (tn_body_node){.size = sizeof(*nodes),
                                  .op = TN_OP_PARAMETER,
                                  .dtype = node->operands[i]->type.dtype,
                                  .immediate = i};
        nodes[last].operands[i] = i;
        pointers[i] = &nodes[i];
    }
    int32_t result = last - is_copy;
    const tn_body body = {sizeof(body), last, result + 1, 1, pointers, &result};

    bool scans = node->def->number == TN_OP_SCAN_AXIS;
    bool has_row = scans || node->def->number == TN_OP_REDUCE_AXIS;
    int64_t count = tn_type_count(node->results[0].type);
    const int64_t *whole = has_row ? node->operands[0]->type.shape : (const int64_t[]){count, 1, 1};
    const int64_t shape[] = {whole[0], whole[2], whole[1]};
    const int64_t operand_strides[] = {whole[1] * whole[2], 1, whole[2]};
    const int64_t result_strides[] = {whole[2], 1, 0};
    tn_layout layout = {.rank = has_row ? 3 : 1, .shape = shape, .strides = operand_strides};
    tn_call *call = tn_call_for_fusion(maker, scans ? TN_OP_INDEXED_FUSION : TN_OP_FUSION, layout,
                                       has_row, 0, &body);
    for (int32_t i = 0; i <= last; i++) {
        layout.strides = i < last || scans ? operand_strides : result_strides;
        tn_call_set_view(maker, call, (size_t)i, nodes[i].dtype, layout);
    }
    return maker->arena->failed ? NULL : call;
}

tn_call *tn_call_for_lone_load(const tn_call_maker *maker) {
    static const int64_t shape[] = {2};
    static const int64_t no_step[] = {0};
    static const tn_body_node index = {sizeof(index), TN_OP_PARAMETER, TN_I32, 0, {0}, 0, NULL};
    static const tn_body_node load = {sizeof(load), TN_OP_LOAD, TN_F32, 1, {0}, 1, no_step};
    static const tn_body_node *const nodes[] = {&index, &load};
    const tn_body body = {sizeof(body), 1, 2, 1, nodes, (const int32_t[]){1}};
    const tn_layout layout = {.rank = 1, .shape = shape};
    tn_call *call = tn_call_for_fusion(maker, TN_OP_INDEXED_FUSION, layout, 0, 1, &body);
    for (size_t i = 0; i < 3; i++) {
        tn_call_set_view(maker, call, i, i ? TN_F32 : TN_I32, layout);
    }
    return maker->arena->failed ? NULL : call;
}

const tn_kernel *tn_call_find_kernel(tn_device *device, const tn_call *call) {
    if (!call) {
        return NULL;
    }
    for (int32_t i = 0; i < call->operand_count + call->result_count; i++) {
        if (!tn_dtype_in(tn_call_views(call)[i].dtype, device->info.dtypes)) {
            return NULL;
        }
    }
    return tn_device_find_kernel(device, call);
}

tn_status tn_call_find_fallback(tn_device *device, bool is_allowed, const tn_call *call,
                                const tn_kernel **out_kernel) {
    tn_device *reference = NULL;
    tn_status status = is_allowed ? tn_device_reference(device, &reference)
                                  : tn_status_new(TN_UNSUPPORTED, "fallback is off");
    *out_kernel = status ? NULL : tn_call_find_kernel(reference, call);
    if (!status && (!*out_kernel || !(reference->info.flags & TN_DEVICE_HOST_MEMORY))) {
        status = tn_status_new(TN_UNSUPPORTED, "nor has the reference");
    }
    if (status) {
        tn_text text = {0};
        tn_call_format(call, &text);
        status = tn_status_prefix(status, "%s has no kernel for %s", device->name,
                                  tn_text_string(&text));
        tn_text_free(&text);
    }
    return status;
}

static void format_views(const tn_view *const *views, int32_t count, tn_text *text) {
    for (int32_t i = 0; i < count; i++) {
        tn_text_append(text, ", ", i ? 2 : 0);
        tn_type_format(NULL, (tn_type){views[i]->dtype, views[i]->rank, views[i]->shape}, text);
    }
}

void tn_call_format(const tn_call *call, tn_text *text) {
    static const char *const roles[] = {"", ".forward", ".jvp", ".vjp"};
    tn_text_format(text, "%s%s(", call->name, roles[call->role]);
    format_views(call->operands, call->operand_count, text);
    tn_text_format(text, ") -> ");
    format_views(call->results, call->result_count, text);
}
