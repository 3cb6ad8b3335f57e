#include "core/compile/fuse/body.h"

enum { MOST_NODES = 1024, MOST_VIEWS = 64 };

static bool has_stopped(const tn_body_builder *builder) {
    return builder->nest.was_split || builder->scratch.failed || builder->graph->arena.failed ||
           builder->nodes.count > MOST_NODES || builder->depth > MOST_NODES;
}

int32_t tn_body_add(tn_body_builder *builder, tn_body_node node) {
    return TN_PUSH(&builder->graph->arena, &builder->nodes, node)
               ? (int32_t)builder->nodes.count - 1
               : 0;
}

static size_t stride_bytes(const tn_body_builder *builder) {
    return (size_t)builder->nest.rank * sizeof(int64_t);
}

static tn_pulled *note(tn_body_builder *builder, tn_fuse_value *value, const tn_nest_index *index,
                       int32_t node) {
    tn_pulled *pulled =
        tn_arena_allocate(&builder->scratch, 1, sizeof(*pulled) + stride_bytes(builder));
    if (pulled) {
        *pulled =
            (tn_pulled){.value = value, .box = index->box, .node = node, .offset = index->offset};
        memcpy(pulled->strides, index->strides, stride_bytes(builder));
    }
    return pulled;
}

int32_t tn_body_isolate(tn_body_builder *builder, tn_fuse_node *node) {
    if (has_stopped(builder)) {
        return 0;
    }
    builder->has_failed = true;
    if (node && node->limit != 1 && node->kind == TN_KIND_FUSIBLE) {
        tn_fuse_limit(builder->graph, node, 1);
    }
    return 0;
}

static int32_t pull(tn_body_builder *builder, tn_fuse_value *value, const tn_nest_index *index);

/* An index is large, so it stays out of the frames of a long chain. */
__attribute__((noinline)) static int32_t pull_through(tn_body_builder *builder, tn_fuse_node *user,
                                                      const tn_use *use,
                                                      const tn_nest_index *index) {
    tn_nest_index mapped;
    if (tn_nest_map(&builder->nest, use->layout, index, &mapped)) {
        return pull(builder, use->value, &mapped);
    }
    return tn_body_isolate(builder, user);
}

int32_t tn_body_pull(tn_body_builder *builder, tn_fuse_node *user, const tn_use *use,
                     const tn_nest_index *index) {
    static const tn_nest_index origin;
    if (use->relation == TN_SAME || use->value->count == 1) {
        return pull(builder, use->value, use->value->count == 1 ? &origin : index);
    }
    return pull_through(builder, user, use, index);
}

/* Whether a reduction or a scan is wanted just where this nest computes it. */
static bool is_own_row(const tn_body_builder *builder, const tn_fuse_node *node,
                       const tn_nest_index *index) {
    tn_nest_index own;
    tn_nest_own_index(&builder->nest, node->op == TN_OP_REDUCE_AXIS, &own);
    return tn_group_of(node) == builder->group && !index->box && index->offset == 0 &&
           memcmp(index->strides, own.strides, stride_bytes(builder)) == 0;
}

static int32_t compute(tn_body_builder *builder, tn_fuse_node *node, const tn_nest_index *index) {
    if (node->op == TN_OP_COPY) {
        return tn_body_pull(builder, node, &node->operands[0], index);
    }
    if (node->op == TN_OP_ROW_GATHER || node->op == TN_OP_ASSEMBLE) {
        (void)TN_PUSH(&builder->graph->arena, &builder->indirect, node);
        return node->op == TN_OP_ROW_GATHER ? tn_body_gather(builder, node, index)
                                            : tn_body_assemble(builder, node, index);
    }
    tn_body_node scalar = {.size = sizeof(scalar),
                           .op = node->op,
                           .dtype = node->results->type.dtype,
                           .operand_count = (int32_t)node->operand_count,
                           .immediate = node->immediate};
    tn_nest_index whole;
    if (node->op == TN_OP_IOTA) {
        scalar.immediate = index->offset;
        scalar.steps = tn_arena_copy(&builder->scratch, index->strides, stride_bytes(builder), 1);
    } else if (tn_op_takes_rows(node->op)) {
        if (!is_own_row(builder, node, index)) {
            return tn_body_isolate(builder, node);
        }
        builder->scans |= node->op == TN_OP_SCAN_AXIS;
        tn_nest_own_index(&builder->nest, false, &whole);
        index = &whole;
    }
    for (size_t i = 0; i < node->operand_count && !has_stopped(builder); i++) {
        scalar.operands[i] = tn_body_pull(builder, node, &node->operands[i], index);
    }
    return tn_body_add(builder, scalar);
}

static bool is_loaded(const tn_body_builder *builder, const tn_fuse_value *value) {
    if (value->node->kind != TN_KIND_FUSIBLE) {
        return !tn_is_scalar_constant(value);
    }
    return value->is_cut && tn_group_of(value->node)->time < builder->group->time;
}

/* A view, or else a load from a table where a view would leave the value's memory. */
static int32_t load(tn_body_builder *builder, tn_pulled *pulled, const tn_nest_index *index) {
    pulled->box = NULL;
    if (index->box && !tn_nest_stays_within(&builder->nest, index, pulled->value->count)) {
        return tn_body_load(builder, pulled->value, -1, index);
    }
    const tn_body_node parameter = {.size = sizeof(parameter),
                                    .op = TN_OP_PARAMETER,
                                    .dtype = pulled->value->type.dtype,
                                    .immediate = (int64_t)builder->operands.count};
    (void)TN_PUSH(&builder->graph->arena, &builder->operands, pulled);
    return tn_body_add(builder, parameter);
}

static bool serves(const tn_body_builder *builder, const tn_pulled *known,
                   const tn_nest_index *index) {
    size_t bytes = stride_bytes(builder);
    const tn_box *box = known->box;
    return known->offset == index->offset && memcmp(known->strides, index->strides, bytes) == 0 &&
           (!box || (index->box && memcmp(box->low, index->box->low, bytes) == 0 &&
                     memcmp(box->high, index->box->high, bytes) == 0));
}

static int32_t pull(tn_body_builder *builder, tn_fuse_value *value, const tn_nest_index *index) {
    if (has_stopped(builder)) {
        return 0;
    }
    for (const tn_pulled *known = builder->pulled[value->number]; known; known = known->next) {
        if (serves(builder, known, index)) {
            return known->node;
        }
    }
    tn_pulled *pulled = note(builder, value, index, 0);
    if (!pulled) {
        return 0;
    }
    builder->depth++;
    pulled->node = is_loaded(builder, value) ? load(builder, pulled, index)
                                             : compute(builder, value->node, index);
    builder->has_failed |= builder->depth-- > MOST_NODES;
    pulled->next = builder->pulled[value->number];
    pulled->earlier = builder->last_pulled;
    builder->pulled[value->number] = builder->last_pulled = pulled;
    return pulled->node;
}

static void forget_pulled(tn_body_builder *builder) {
    for (; builder->last_pulled; builder->last_pulled = builder->last_pulled->earlier) {
        builder->pulled[builder->last_pulled->value->number] = NULL;
    }
}

static void begin_body(tn_body_builder *builder) {
    forget_pulled(builder);
    builder->nodes.count = 0;
    builder->operands.count = 0;
    builder->results.count = 0;
    builder->tables.count = 0;
    builder->indirect.count = 0;
    builder->nest.was_split = false;
}

static void add_result(tn_body_builder *builder, tn_fuse_value *value, const tn_nest_index *index,
                       int32_t node) {
    const tn_pulled *result = builder->nest.was_split ? NULL : note(builder, value, index, node);
    (void)(result && TN_PUSH(&builder->graph->arena, &builder->results, result));
}

static const tn_body_node *const *keep_nodes(const tn_body_builder *builder,
                                             double *out_operations) {
    tn_arena *arena = builder->maker->arena;
    size_t count = builder->nodes.count;
    tn_body_node *nodes = tn_arena_copy(arena, builder->nodes.items, count, sizeof(*nodes));
    const tn_body_node **pointers = TN_NEW(arena, const tn_body_node *, count);
    for (size_t i = 0; nodes && pointers && i < count; i++) {
        if (nodes[i].steps) {
            nodes[i].steps = tn_arena_copy(arena, nodes[i].steps, stride_bytes(builder), 1);
        }
        nodes[i].immediate += nodes[i].op == TN_OP_LOAD ? (int64_t)builder->operands.count : 0;
        *out_operations += nodes[i].operand_count > 0 && nodes[i].op != TN_OP_LOAD;
        pointers[i] = &nodes[i];
    }
    return pointers;
}

static size_t count_views(const tn_body_builder *builder) {
    return builder->operands.count + builder->tables.count + builder->results.count;
}

static void set_views(const tn_body_builder *builder, tn_layout space, const tn_fusion *fusion) {
    size_t first_table = builder->operands.count;
    size_t first_result = first_table + builder->tables.count;
    for (size_t i = 0; i < count_views(builder); i++) {
        if (i >= first_result && builder->scatter) {
            tn_type target = builder->scatter->lowered->results->type;
            tn_call_set_view(builder->maker, fusion->call, i, target.dtype,
                             tn_dense_layout(target));
            continue;
        }
        if (i >= first_table && i < first_result) {
            tn_fuse_value *table = fusion->values[i] = builder->tables.items[i - first_table];
            tn_call_set_view(builder->maker, fusion->call, i, table->type.dtype,
                             (tn_layout){.rank = 1, .shape = &table->count});
            continue;
        }
        const tn_pulled *view =
            i < first_table ? builder->operands.items[i] : builder->results.items[i - first_result];
        fusion->values[i] = view->value;
        tn_call_set_view(builder->maker, fusion->call, i, builder->nodes.items[view->node].dtype,
                         (tn_layout){space.rank, space.shape, view->strides, view->offset});
    }
}

static tn_fusion make_fusion(tn_body_builder *builder) {
    int32_t results[MOST_VIEWS];
    int64_t shape[TN_MAX_RANK];
    for (int32_t axis = 0; axis < builder->nest.rank; axis++) {
        shape[axis] = builder->nest.axes[axis].extent;
    }
    for (size_t i = 0; i < builder->results.count; i++) {
        results[i] = builder->results.items[i]->node;
    }
    const tn_layout space = {.rank = builder->nest.rank, .shape = shape};
    tn_fusion fusion = {.values =
                            TN_NEW(&builder->graph->arena, tn_fuse_value *, count_views(builder))};
    const tn_body body = {
        .size = sizeof(body),
        .parameter_count = (int32_t)builder->operands.count,
        .node_count = (int32_t)builder->nodes.count,
        .result_count = (int32_t)builder->results.count,
        .nodes = keep_nodes(builder, &fusion.flops),
        .results = results,
    };
    fusion.flops *= (double)tn_layout_count(space);
    size_t tables = builder->tables.count;
    int32_t reduced = builder->nest.reduced;
    tn_op op = builder->scans || tables ? TN_OP_INDEXED_FUSION : TN_OP_FUSION;
    fusion.call = builder->scatter
                      ? tn_call_for_scatter_fusion(builder->maker, builder->scatter->lowered, space,
                                                   reduced, tables, &body)
                      : tn_call_for_fusion(builder->maker, op, space, reduced, tables, &body);
    if (fusion.values && fusion.call) {
        set_views(builder, space, &fusion);
    }
    if (fusion.values && !builder->maker->arena->failed) {
        fusion.kernel = tn_call_find_kernel(builder->maker->device, fusion.call);
    }
    return fusion;
}

static void start(tn_body_builder *builder, tn_group *group, tn_space space) {
    builder->group = group;
    builder->scatter = NULL;
    builder->scans = false;
    builder->has_failed = false;
    tn_nest_start(&builder->nest, space);
}

static tn_fusion finish(tn_body_builder *builder) {
    bool is_whole = !builder->has_failed && !has_stopped(builder) &&
                    count_views(builder) <= MOST_VIEWS &&
                    (!builder->scans || builder->nest.reduced == 1);
    tn_fusion fusion = is_whole ? make_fusion(builder) : (tn_fusion){0};
    /* Without its indirect nodes, the group is one that any plugin would have been offered. */
    bool is_refused = !fusion.kernel && !builder->has_failed && !builder->scatter;
    for (size_t i = 0; is_refused && i < builder->indirect.count; i++) {
        if (builder->indirect.items[i]->is_indirect) {
            tn_fuse_limit(builder->graph, builder->indirect.items[i], 1);
        }
    }
    forget_pulled(builder);
    builder->graph->arena.failed |= builder->scratch.failed;
    tn_arena_clear(&builder->scratch);
    return fusion;
}

tn_fusion tn_fuse_group(tn_body_builder *builder, tn_group *group) {
    tn_space space = group->space;
    start(builder, group, space);
    do {
        begin_body(builder);
        for (tn_fuse_node *node = group->first_member; node; node = node->next_member) {
            tn_fuse_value *value = node->results;
            if (value->buffer && !has_stopped(builder)) {
                tn_nest_index index;
                tn_nest_own_index(&builder->nest, value->count == space.outer * space.inner,
                                  &index);
                add_result(builder, value, &index, pull(builder, value, &index));
            }
        }
    } while (builder->nest.was_split);
    return finish(builder);
}

tn_fusion tn_fuse_copy(tn_body_builder *builder, tn_group *group, const tn_use *source,
                       tn_layout target) {
    start(builder, group, (tn_space){tn_layout_count(target), 1, 1});
    do {
        begin_body(builder);
        tn_nest_index index;
        tn_nest_index place;
        tn_nest_own_index(&builder->nest, false, &index);
        if (tn_nest_map(&builder->nest, target, &index, &place)) {
            add_result(builder, NULL, &place, tn_body_pull(builder, NULL, source, &index));
        } else {
            tn_body_isolate(builder, NULL);
        }
    } while (builder->nest.was_split);
    return finish(builder);
}

/* Updates that are computed from the scatter's own table must be stored before it changes. */
static bool reads(const tn_body_builder *builder, const tn_fuse_value *table) {
    for (size_t i = 0; i < builder->tables.count; i++) {
        if (builder->tables.items[i] == table) {
            return true;
        }
    }
    return builder->pulled[table->number] && !tn_is_scalar_constant(table);
}

tn_fusion tn_fuse_scatter(tn_body_builder *builder, tn_fuse_node *scatter) {
    const int64_t *shape = scatter->operands[2].layout.shape;
    start(builder, scatter->group, (tn_space){shape[0], shape[1], 1});
    builder->scatter = scatter;
    do {
        begin_body(builder);
        for (size_t i = 1; i < scatter->operand_count && !has_stopped(builder); i++) {
            tn_nest_index index;
            tn_nest_own_index(&builder->nest, i == 1, &index);
            add_result(builder, NULL, &index,
                       tn_body_pull(builder, NULL, &scatter->operands[i], &index));
        }
    } while (builder->nest.was_split);
    builder->has_failed |= reads(builder, scatter->operands[0].value);
    return finish(builder);
}
