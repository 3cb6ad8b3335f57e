/* A step for each group. Groups are taken last to first, so that a value gets a buffer, and a
 * kernel to fill it, only when a later step reads it. */
#include "core/base/status.h"
#include "core/compile/fuse/body.h"
#include "core/ops/control/host_call.h"

/* Each attempt halves what the plugin refused, so this many mean that something else is wrong. */
enum { ATTEMPTS_BEFORE_UNFUSING = 16 };

typedef struct planner {
    tn_fuse_graph graph;
    tn_plan *plan;
    tn_call_maker maker; /* in the executable's arena */
    tn_body_builder builder;
    TN_VECTOR(const tn_control *) controls; /* of this attempt's steps, last to first */
    bool has_fusions;
} planner;

static uint64_t bytes_of(int64_t count, tn_dtype dtype) {
    return (uint64_t)count * tn_dtype_size(dtype);
}

static tn_logical_buffer *buffer_of(tn_plan *plan, tn_fuse_value *value) {
    while (value->same_as || value->assembly) {
        value = value->same_as ? value->same_as : value->assembly;
    }
    const tn_fuse_node *node = value->node;
    if (node->op == TN_OP_PARAMETER) {
        return &plan->slot_buffers[node->immediate];
    }
    if (!value->buffer) {
        value->buffer = tn_plan_add_buffer(plan, bytes_of(value->count, value->type.dtype));
        if (value->buffer && node->op == TN_OP_CONSTANT) {
            value->buffer->constant = tn_node_bytes(node->lowered, "value");
        }
    }
    return value->buffer;
}

static bool is_out_of_memory(const planner *self) {
    return self->graph.arena.failed || self->plan->arena->failed || self->maker.arena->failed;
}

/* Appends a step whose locations still need their buffers. NULL when memory has run out. */
static tn_step *add_step(planner *self, tn_call *call, const tn_kernel *kernel) {
    tn_executable *executable = self->plan->executable;
    size_t count = call ? (size_t)(call->operand_count + call->result_count) : 0;
    tn_step step = {.call = call,
                    .locations = TN_NEW(&executable->arena, tn_location, count + 1),
                    .location_count = count,
                    .kernel = kernel};
    if (!call || is_out_of_memory(self) || !TN_PUSH(&executable->arena, &executable->steps, step)) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        step.locations[i].offset = tn_call_views(call)[i].offset;
    }
    return &executable->steps.items[executable->steps.count - 1];
}

/* The same for a call that the plugin, or else the reference, must take. */
static tn_status add_call(planner *self, tn_call *call, tn_step **out_step) {
    const tn_target *target = self->graph.target;
    if (!call || is_out_of_memory(self)) {
        return tn_out_of_memory();
    }
    const tn_kernel *kernel = tn_call_find_kernel(target->device, call);
    tn_step_kind kind = kernel ? TN_STEP_KERNEL : TN_STEP_FALLBACK;
    if (!kernel) {
        TN_TRY(tn_call_find_fallback(target->device, target->allows_fallback, call, &kernel));
    }
    *out_step = add_step(self, call, kernel);
    if (!*out_step) {
        return tn_out_of_memory();
    }
    (*out_step)->kind = kind;
    return NULL;
}

static bool covers(const tn_step *step, size_t index) {
    const tn_view *view = &tn_call_views(step->call)[index];
    const tn_logical_buffer *buffer = step->locations[index].buffer;
    return buffer && tn_view_is_dense(view) &&
           bytes_of(tn_view_count(view), view->dtype) == buffer->bytes;
}

static void note_if_copy(tn_step *step) {
    const tn_call *call = step->call;
    step->is_copy = call->operand_count == 1 && call->result_count == 1 &&
                    (call->op == TN_OP_COPY ||
                     (call->op == TN_OP_FUSION && tn_call_body(call, "body")->node_count == 1)) &&
                    covers(step, 0) && covers(step, 1);
}

/* False if there is no fusion. `target` is the buffer of a view that has no value. */
static bool add_fusion(planner *self, tn_fusion fusion, tn_logical_buffer *target) {
    tn_step *step = fusion.kernel ? add_step(self, fusion.call, fusion.kernel) : NULL;
    if (step) {
        for (size_t i = 0; i < step->location_count; i++) {
            step->locations[i].buffer =
                fusion.values[i] ? buffer_of(self->plan, fusion.values[i]) : target;
        }
        step->flops = fusion.flops;
        note_if_copy(step);
    }
    return fusion.kernel != NULL;
}

static tn_status add_copy(planner *self, tn_group *group, const tn_use *source,
                          tn_logical_buffer *target, tn_layout layout) {
    tn_fuse_value *value = source->value;
    if (tn_layout_count(layout) == 0 ||
        (self->has_fusions &&
         add_fusion(self, tn_fuse_copy(&self->builder, group, source, layout), target))) {
        return NULL;
    }
    if (value->node->kind == TN_KIND_FUSIBLE && !value->is_pinned) {
        value->is_pinned = true;
        self->graph.must_retry = true;
    }
    if (self->graph.must_retry) {
        return NULL;
    }
    tn_call *call = tn_call_new(&self->maker, TN_OP_COPY, "tenon.copy", 1, 1);
    tn_call_set_view(&self->maker, call, 0, value->type.dtype, source->layout);
    tn_call_set_view(&self->maker, call, 1, value->type.dtype, layout);
    tn_step *step = NULL;
    TN_TRY(add_call(self, call, &step));
    step->locations[0].buffer = buffer_of(self->plan, value);
    step->locations[1].buffer = target;
    note_if_copy(step);
    return NULL;
}

static tn_status add_dense_copy(planner *self, tn_group *group, const tn_use *source,
                                tn_logical_buffer *target) {
    const tn_layout dense = {.rank = source->layout.rank, .shape = source->layout.shape};
    return add_copy(self, group, source, target, dense);
}

/* A node whose fusion was refused: its own kernel or a plain fusion, on dense operands. */
static tn_status add_dense_node(planner *self, tn_fuse_node *node) {
    tn_logical_buffer *buffers[4];
    for (size_t i = 0; i < node->operand_count; i++) {
        const tn_use *use = &node->operands[i];
        uint64_t bytes = bytes_of(tn_layout_count(use->layout), use->value->type.dtype);
        bool is_dense = use->relation == TN_SAME;
        buffers[i] =
            is_dense ? buffer_of(self->plan, use->value) : tn_plan_add_buffer(self->plan, bytes);
        TN_TRY(is_dense ? NULL : add_dense_copy(self, node->group, use, buffers[i]));
    }
    buffers[node->operand_count] = node->results->buffer;
    tn_call *call = tn_call_for_lone_fusion(&self->maker, node->lowered);
    if (!tn_call_find_kernel(self->maker.device, call)) {
        call = tn_call_for_node(&self->maker, node->lowered, 0);
    }
    tn_step *step = NULL;
    TN_TRY(add_call(self, call, &step));
    for (size_t i = 0; i <= node->operand_count; i++) {
        step->locations[i].buffer = buffers[i];
    }
    step->flops = (double)node->results->count;
    return NULL;
}

static tn_status add_fused_group(planner *self, tn_group *group) {
    tn_fuse_graph *graph = &self->graph;
    tn_fuse_node *first = group->first_member;
    bool was_retrying = graph->must_retry;
    graph->must_retry = false;
    tn_status status = NULL;
    if (!add_fusion(self, tn_fuse_group(&self->builder, group), NULL) && !graph->must_retry) {
        for (tn_fuse_node *node = first; group->limit > 1 && node; node = node->next_member) {
            tn_fuse_limit(graph, node, group->size > 1 ? group->size / 2 : 1);
        }
        status = group->limit > 1 || was_retrying ? NULL : add_dense_node(self, first);
    }
    graph->must_retry |= was_retrying;
    return status;
}

static double flops_of(const tn_node *node) {
    if (!node->def->flops) {
        return node->result_count ? (double)tn_type_count(node->results[0].type) : 0;
    }
    if (node->role == TN_ROLE_PRIMAL) {
        return node->def->flops(node);
    }
    /* A derivative of a product is two products. */
    tn_node primal = *node;
    primal.operand_count = (uint32_t)tn_node_int(node, "operand_count");
    return node->def->flops(&primal) * (node->role == TN_ROLE_FORWARD ? 1 : 2);
}

/* The result that overwrites the operand, or NULL. */
static tn_fuse_value *tied_result(const tn_fuse_node *node, size_t operand) {
    int32_t result = tn_tied_result(node->lowered, operand);
    return result < 0 ? NULL : &node->results[result];
}

static tn_call *call_for(const planner *self, const tn_fuse_node *node) {
    const tn_node *lowered = node->lowered;
    const tn_call_maker *maker = &self->maker;
    tn_call *call =
        node->epilogue ? tn_call_for_convolution_fusion(maker, lowered, node->epilogue)
        : node->kind == TN_KIND_CONTROL
            ? tn_call_new(maker, node->op, lowered->def->name, node->operand_count,
                          lowered->result_count)
            : tn_call_for_node(maker, lowered, node->operand_count - lowered->operand_count);
    for (size_t i = 0; i < node->operand_count; i++) {
        tn_layout layout = node->operands[i].layout;
        if (tied_result(node, i)) {
            layout = (tn_layout){.rank = layout.rank, .shape = layout.shape};
        }
        tn_call_set_view(maker, call, i, node->operands[i].value->type.dtype, layout);
    }
    for (size_t i = 0; i < lowered->result_count; i++) {
        const tn_fuse_value *value = &node->results[i];
        tn_call_set_view(maker, call, node->operand_count + i, value->type.dtype,
                         value->placement ? *value->placement : tn_dense_layout(value->type));
    }
    return call;
}

static tn_status keep_objects(tn_executable *executable, const tn_node *node, tn_step *step) {
    for (size_t i = node->attr_count; i-- > 0;) {
        step->object = node->attrs[i].kind == TN_ATTR_OBJECT ? node->attrs[i].object : step->object;
    }
    tn_object *objects[] = {step->object, node->def->owner};
    for (size_t i = 0; i < TN_COUNT_OF(objects); i++) {
        if (objects[i]) {
            if (!TN_PUSH(&executable->arena, &executable->objects, objects[i])) {
                return tn_out_of_memory();
            }
            tn_object_retain(objects[i]);
        }
    }
    return NULL;
}

static tn_status add_body(planner *self, const tn_lowered *body, tn_child *out_child) {
    tn_plan *parent = self->plan;
    tn_plan *plan = TN_NEW(parent->arena, tn_plan, 1);
    if (!plan || !TN_PUSH(parent->arena, &parent->bodies, plan)) {
        return tn_out_of_memory();
    }
    plan->arena = parent->arena;
    tn_status status = tn_fuse(self->graph.target, body, plan);
    if (!status && !TN_PUSH(self->maker.arena, &parent->executable->children, plan->executable)) {
        status = tn_out_of_memory();
    }
    if (status) {
        tn_executable_free(plan->executable);
        return status;
    }
    parent->executable->has_collectives |= plan->executable->has_collectives;
    parent->executable->calls_host |= plan->executable->calls_host;
    out_child->executable = plan->executable;
    return NULL;
}

static tn_status add_bodies(planner *self, const tn_control *control, tn_step *step) {
    tn_op op = control->node.def->number;
    step->kind = op == TN_OP_CASE    ? TN_STEP_CASE
                 : op == TN_OP_WHILE ? TN_STEP_WHILE
                                     : TN_STEP_REPEAT;
    step->repeats = control->repeats;
    step->may_overrun = control->may_overrun;
    step->window_count = control->windows.count;
    step->windows = tn_arena_copy(self->maker.arena, control->windows.items, step->window_count,
                                  sizeof(tn_slot_window));
    step->children = TN_NEW(self->maker.arena, tn_child, control->body_count);
    for (; step->children && step->child_count < control->body_count; step->child_count++) {
        TN_TRY(
            add_body(self, control->bodies[step->child_count], &step->children[step->child_count]));
    }
    if (step->children && op != TN_OP_CASE) {
        self->plan->bodies.items[self->plan->bodies.count - 1]->is_loop_body = true;
    }
    return self->maker.arena->failed ? tn_out_of_memory() : NULL;
}

/* This waits for the last attempt, or the attempts of nested bodies would multiply. */
static tn_status add_all_bodies(planner *self) {
    tn_executable *executable = self->plan->executable;
    size_t next = 0;
    for (size_t i = executable->steps.count; i-- > 0 && next < self->controls.count;) {
        tn_step *step = &executable->steps.items[i];
        if (step->def == self->controls.items[next]->node.def) {
            TN_TRY(add_bodies(self, self->controls.items[next++], step));
        }
    }
    return NULL;
}

/* A node that is a step by itself: a kernel, a loop, a branch or work on the host. */
static tn_status add_node(planner *self, tn_fuse_node *node) {
    tn_plan *plan = self->plan;
    for (size_t i = 0; i < node->operand_count; i++) {
        tn_fuse_value *tied = tied_result(node, i);
        TN_TRY(tied ? add_dense_copy(self, node->group, &node->operands[i], buffer_of(plan, tied))
                    : NULL);
    }
    if (node->computes_updates) {
        if (!add_fusion(self, tn_fuse_scatter(&self->builder, node),
                        buffer_of(plan, node->results))) {
            tn_fuse_limit(&self->graph, node, 1);
        }
        return NULL;
    }
    tn_step *step = NULL;
    if (node->kind < TN_KIND_HOST) {
        TN_TRY(add_call(self, call_for(self, node), &step));
        step->flops = flops_of(node->lowered);
    } else {
        step = add_step(self, call_for(self, node), NULL);
        if (!step) {
            return tn_out_of_memory();
        }
        step->kind = TN_STEP_HOST;
        plan->executable->has_collectives |= node->kind == TN_KIND_HOST;
        plan->executable->calls_host |= node->op == TN_OP_HOST_CALL;
    }
    step->def = node->lowered->def;
    for (size_t i = 0; i < node->operand_count; i++) {
        tn_fuse_value *tied = tied_result(node, i);
        step->locations[i].buffer = buffer_of(plan, tied ? tied : node->operands[i].value);
    }
    for (size_t i = 0; i < node->result_count; i++) {
        step->locations[node->operand_count + i].buffer = buffer_of(plan, &node->results[i]);
    }
    if (node->kind == TN_KIND_CONTROL &&
        !TN_PUSH(&self->graph.arena, &self->controls, (const tn_control *)node->lowered)) {
        return tn_out_of_memory();
    }
    return keep_objects(plan->executable, node->lowered, step);
}

static bool is_needed(const tn_group *group) {
    for (const tn_fuse_node *node = group->first_member; node; node = node->next_member) {
        if (node->results->buffer) {
            return true;
        }
    }
    return false;
}

/* A refused group has asked for none of its operands. The groups before it are tried all the same,
 * so that one attempt finds the refusals of every layer. */
static void assume_needed(planner *self, const tn_group *group) {
    for (const tn_fuse_node *node = group->first_member; node; node = node->next_member) {
        if (node->results->is_cut) {
            buffer_of(self->plan, node->results);
        }
    }
}

/* A gather that nothing has fused with is best left to the plugin's own kernel. */
static bool is_plain_gather(const tn_group *group) {
    const tn_fuse_node *node = group->first_member;
    const tn_fuse_value *indices = node->op == TN_OP_ROW_GATHER ? node->operands[1].value : NULL;
    return indices && group->size == 1 &&
           (indices->is_cut || indices->node->kind != TN_KIND_FUSIBLE);
}

static tn_status add_group(planner *self, tn_group *group) {
    tn_fuse_node *node = group->first_member;
    if (group->is_fusible) {
        if (self->graph.must_retry) {
            assume_needed(self, group);
        }
        return !is_needed(group)        ? NULL
               : is_plain_gather(group) ? add_node(self, node)
                                        : add_fused_group(self, group);
    }
    for (size_t i = 0; node->kind == TN_KIND_ASSEMBLE && i < node->operand_count; i++) {
        if (!node->operands[i].value->assembly) {
            TN_TRY(add_copy(self, group, &node->operands[i], buffer_of(self->plan, node->results),
                            tn_piece_layout(node->lowered, i)));
        }
    }
    return node->kind >= TN_KIND_KERNEL ? add_node(self, node) : NULL;
}

static void reverse_steps(tn_executable *executable, size_t first) {
    tn_step *steps = executable->steps.items;
    for (size_t last = executable->steps.count; first + 1 < last; first++, last--) {
        tn_step step = steps[first];
        steps[first] = steps[last - 1];
        steps[last - 1] = step;
    }
}

static tn_status add_steps(planner *self) {
    const tn_fuse_graph *graph = &self->graph;
    tn_executable *executable = self->plan->executable;
    tn_group end = {.time = (uint32_t)graph->node_count};
    for (size_t i = 0; i < graph->lowered->writes.count; i++) {
        tn_logical_buffer *slot = &self->plan->slot_buffers[graph->lowered->writes.items[i].slot];
        TN_TRY(add_dense_copy(self, &end, &graph->writes[i], slot));
    }
    reverse_steps(executable, 0);
    for (size_t i = graph->node_count; i-- > 0 && !is_out_of_memory(self);) {
        size_t first = executable->steps.count;
        /* A group's members come before its place. */
        tn_fuse_prefetch(graph, i - 2 * (size_t)TN_NODES_AHEAD);
        TN_TRY(graph->nodes[i].group->merged ? NULL : add_group(self, graph->nodes[i].group));
        reverse_steps(executable, first);
    }
    reverse_steps(executable, 0);
    return is_out_of_memory(self) ? tn_out_of_memory() : NULL;
}

static tn_status attempt(planner *self) {
    const tn_target *target = self->graph.target;
    TN_TRY(tn_plan_start(self->plan, target->device, self->graph.lowered));
    self->maker =
        (tn_call_maker){&self->plan->executable->arena, target->device, target->call_flags};
    self->graph.must_retry = false;
    self->controls.count = 0;
    tn_fuse_groups(&self->graph);
    return self->graph.arena.failed ? tn_out_of_memory() : add_steps(self);
}

static tn_status plan_steps(planner *self) {
    tn_fuse_graph *graph = &self->graph;
    tn_fuse_graph_build(graph);
    if (!graph->arena.failed && tn_target_simplifies(graph->target) && graph->target->fuses) {
        tn_fuse_epilogues(graph);
        tn_fuse_convolutions(graph);
        tn_fuse_assemblies(graph);
    }
    self->builder = (tn_body_builder){
        .graph = graph,
        .maker = &self->maker,
        .pulled = TN_NEW(&graph->arena, tn_pulled *, graph->value_count),
    };
    for (int number = 1; number == 1 || graph->must_retry; number++) {
        for (size_t i = 0; number == ATTEMPTS_BEFORE_UNFUSING && i < graph->node_count; i++) {
            tn_fuse_limit(graph, &graph->nodes[i], 1);
        }
        TN_TRY(graph->arena.failed ? tn_out_of_memory() : attempt(self));
    }
    return add_all_bodies(self);
}

tn_status tn_fuse(const tn_target *target, const tn_lowered *lowered, tn_plan *plan) {
    planner self = {
        .graph = {.target = target, .lowered = lowered},
        .plan = plan,
        .has_fusions = tn_target_lists_fusion(target, TN_OP_FUSION),
    };
    tn_status status = plan_steps(&self);
    tn_arena_free(&self.builder.scratch);
    tn_arena_free(&self.graph.scratch);
    tn_arena_free(&self.graph.arena);
    return status;
}
