#include "core/compile/call.h"

#include "core/base/status.h"

tn_draft *tn_draft_new(const tn_drafting *drafting, tn_op op, const char *name,
                       size_t operand_count, size_t result_count) {
    size_t count = operand_count + result_count;
    tn_draft *draft = TN_NEW(drafting->arena, tn_draft, 1);
    tn_view *views = TN_NEW(drafting->arena, tn_view, count);
    const tn_view **pointers = TN_NEW(drafting->arena, const tn_view *, count);
    if (drafting->arena->failed) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        pointers[i] = &views[i];
    }
    draft->views = views;
    draft->call = (tn_call){
        .size = sizeof(tn_call),
        .op = op,
        .flags = drafting->call_flags,
        .name = name,
        .operand_count = (int32_t)operand_count,
        .result_count = (int32_t)result_count,
        .operands = pointers,
        .results = pointers + operand_count,
    };
    return draft;
}

void tn_draft_set_view(const tn_drafting *drafting, tn_draft *draft, size_t index, tn_dtype dtype,
                       tn_layout layout) {
    int64_t *numbers = TN_NEW(drafting->arena, int64_t, 2 * (size_t)layout.rank);
    if (!draft || !numbers) {
        return;
    }
    for (int32_t axis = 0; axis < layout.rank; axis++) {
        numbers[axis] = layout.shape[axis];
    }
    tn_layout_strides(layout, numbers + layout.rank);
    uint64_t offset = (uint64_t)layout.offset * tn_dtype_size(dtype);
    uint64_t multiple = offset | drafting->device->info.alignment | UINT64_C(1) << 30;
    draft->views[index] = (tn_view){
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

static const tn_body *draft_body(tn_arena *arena, const tn_block *block) {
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

static bool draft_attribute(tn_arena *arena, const tn_attr *attr, tn_attribute *out_attribute) {
    *out_attribute = (tn_attribute){.size = sizeof(tn_attribute), .name = attr->name};
    if (attr->kind == TN_ATTR_BLOCK) {
        out_attribute->kind = TN_ATTRIBUTE_BODY;
        out_attribute->body = draft_body(arena, attr->block);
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

static tn_attribute *draft_attributes(tn_arena *arena, tn_draft *draft, const tn_attr *attrs,
                                      size_t count, size_t spare) {
    tn_attribute *attributes = TN_NEW(arena, tn_attribute, count + spare);
    const tn_attribute **pointers = TN_NEW(arena, const tn_attribute *, count + spare);
    size_t kept = 0;
    if (arena->failed) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        if (attrs[i].kind != TN_ATTR_BYTES && attrs[i].kind != TN_ATTR_OBJECT &&
            !draft_attribute(arena, &attrs[i], &attributes[kept++])) {
            return NULL;
        }
    }
    for (size_t i = 0; i < kept + spare; i++) {
        pointers[i] = &attributes[i];
    }
    draft->call.attributes = pointers;
    draft->call.attribute_count = (int32_t)(kept + spare);
    return arena->failed ? NULL : attributes + kept;
}

tn_draft *tn_draft_node(const tn_drafting *drafting, const tn_node *node, size_t extra_operands) {
    size_t operand_count = node->operand_count + extra_operands;
    tn_draft *draft = tn_draft_new(drafting, node->def->number, node->def->name, operand_count,
                                   node->result_count);
    if (!draft) {
        return NULL;
    }
    draft->call.role = node->role;
    for (size_t i = 0; i < node->operand_count; i++) {
        tn_type type = node->operands[i]->type;
        tn_draft_set_view(drafting, draft, i, type.dtype, tn_dense_layout(type));
    }
    for (size_t i = 0; i < node->result_count; i++) {
        tn_type type = node->results[i].type;
        tn_draft_set_view(drafting, draft, operand_count + i, type.dtype, tn_dense_layout(type));
    }
    return draft_attributes(drafting->arena, draft, node->attrs, node->attr_count, 0) ? draft
                                                                                      : NULL;
}

tn_draft *tn_draft_fusion(const tn_drafting *drafting, tn_layout space, int32_t reduced,
                          const tn_body *body) {
    tn_arena *arena = drafting->arena;
    tn_draft *draft = tn_draft_new(drafting, TN_OP_FUSION, "tenon.fusion",
                                   (size_t)body->parameter_count, (size_t)body->result_count);
    tn_body *kept = tn_arena_copy(arena, body, 1, sizeof(*body));
    tn_attribute *last = draft_attributes(
        arena, draft,
        TN_ATTRS(TN_INTS("shape", space.shape, space.rank), TN_INT("reduced", reduced)), 1);
    if (!last) {
        return NULL;
    }
    kept->results =
        tn_arena_copy(arena, body->results, (size_t)body->result_count, sizeof(int32_t));
    *last = (tn_attribute){
        .size = sizeof(*last), .kind = TN_ATTRIBUTE_BODY, .name = "body", .body = kept};
    return arena->failed ? NULL : draft;
}

tn_draft *tn_draft_lone_fusion(const tn_drafting *drafting, const tn_node *node) {
    static const int64_t unit_step[] = {1};
    int32_t last = (int32_t)node->operand_count;
    bool is_copy = node->def->number == TN_OP_COPY;
    tn_body_node *nodes = TN_NEW(drafting->arena, tn_body_node, (size_t)last + 1);
    const tn_body_node **pointers = TN_NEW(drafting->arena, const tn_body_node *, (size_t)last + 1);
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

    bool reduces = node->def->number == TN_OP_REDUCE_AXIS;
    int64_t count = tn_type_count(node->results[0].type);
    const int64_t *whole = reduces ? node->operands[0]->type.shape : (const int64_t[]){count, 1, 1};
    const int64_t shape[] = {whole[0], whole[2], whole[1]};
    const int64_t operand_strides[] = {whole[1] * whole[2], 1, whole[2]};
    const int64_t result_strides[] = {whole[2], 1, 0};
    tn_layout layout = {.rank = reduces ? 3 : 1, .shape = shape, .strides = operand_strides};
    tn_draft *draft = tn_draft_fusion(drafting, layout, reduces, &body);
    for (int32_t i = 0; i <= last; i++) {
        layout.strides = i < last ? operand_strides : result_strides;
        tn_draft_set_view(drafting, draft, (size_t)i, nodes[i].dtype, layout);
    }
    return drafting->arena->failed ? NULL : draft;
}

const tn_kernel *tn_draft_find_kernel(tn_device *device, const tn_draft *draft) {
    if (!draft) {
        return NULL;
    }
    for (int32_t i = 0; i < draft->call.operand_count + draft->call.result_count; i++) {
        if (!tn_dtype_in(draft->views[i].dtype, device->info.dtypes)) {
            return NULL;
        }
    }
    return tn_device_find_kernel(device, &draft->call);
}

tn_status tn_draft_find_fallback(tn_device *device, bool is_allowed, const tn_draft *draft,
                                 const tn_kernel **out_kernel) {
    tn_device *reference = NULL;
    tn_status status = is_allowed ? tn_device_reference(device, &reference)
                                  : tn_status_new(TN_UNSUPPORTED, "fallback is off");
    *out_kernel = status ? NULL : tn_draft_find_kernel(reference, draft);
    if (!status && (!*out_kernel || !(reference->info.flags & TN_DEVICE_HOST_MEMORY))) {
        status = tn_status_new(TN_UNSUPPORTED, "nor has the reference");
    }
    if (status) {
        tn_text text = {0};
        tn_call_format(&draft->call, &text);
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
