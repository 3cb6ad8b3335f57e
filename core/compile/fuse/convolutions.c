/* Making the elementwise ops after a convolution part of its kernel.
 *
 *   y = convolution(x, w);  z = y + bias;  r = z * logistic(z);  convolution(r, ...)
 *
 * Here r has to be stored, and nothing else reads y or z, so one CONVOLUTION_FUSION gives r. A
 * product of two matrices is offered in the same way, as a convolution with one tap. */
#include "core/compile/fuse/graph.h"
#include "core/compile/ir/call.h"

enum { MOST_NODES = 48, MOST_OPERANDS = 6, LOOK_AHEAD = 96 };

typedef struct epilogue {
    tn_fuse_graph *graph;
    tn_fuse_node *kernel;
    int32_t node_count;
    uint32_t operand_count;
    int64_t outside_uses; /* of the members' values and the kernel's */
    tn_body_node nodes[MOST_NODES];
    tn_fuse_value *values[MOST_NODES]; /* of the nodes that are the kernel or members, else NULL */
    tn_use operands[MOST_OPERANDS];
} epilogue;

static int32_t node_of(const epilogue *self, const tn_fuse_value *value) {
    for (int32_t i = 0; i < self->node_count; i++) {
        if (self->values[i] == value) {
            return i;
        }
    }
    return -1;
}

static int32_t add_node(epilogue *self, tn_body_node node, tn_fuse_value *value) {
    self->nodes[self->node_count] = node;
    self->values[self->node_count] = value;
    self->outside_uses += value ? value->uses : 0;
    return self->node_count++;
}

static int32_t add_parameter(epilogue *self, tn_dtype dtype, int64_t number, tn_fuse_value *value) {
    const tn_body_node node = {sizeof(node), TN_OP_PARAMETER, dtype, .immediate = number};
    return add_node(self, node, value);
}

/* The node for an operand, or -1 if it would have to be stored for this or be read out of order. */
static int32_t add_operand(epilogue *self, const tn_use *use) {
    tn_fuse_value *value = use->value;
    const tn_type shape = self->kernel->results->type;
    const int32_t known = node_of(self, value);
    if (known >= 0) {
        self->outside_uses--;
        return use->relation == TN_SAME ? known : -1;
    }
    if (tn_is_scalar_constant(value)) {
        return add_node(self, tn_body_node_for(value->node->lowered), NULL);
    }
    const bool is_stored = value->is_pinned || value->node->kind != TN_KIND_FUSIBLE;
    int64_t *strides = TN_NEW(&self->graph->arena, int64_t, (size_t)shape.rank);
    if (self->operand_count == MOST_OPERANDS || (!is_stored && value->count > TN_SMALL_COUNT) ||
        !strides || !tn_layout_reshape(use->layout, shape.shape, shape.rank, strides)) {
        return -1;
    }
    self->operands[self->operand_count] =
        tn_use_through(value, (tn_layout){shape.rank, shape.shape, strides, use->layout.offset});
    return add_parameter(self, value->type.dtype, self->operand_count++ - 1, NULL);
}

static bool reads_member(const epilogue *self, const tn_fuse_node *node) {
    for (size_t i = 0; i < node->operand_count; i++) {
        if (node_of(self, node->operands[i].value) >= 0) {
            return true;
        }
    }
    return false;
}

static bool add_member(epilogue *self, tn_fuse_node *node) {
    if (node->kind != TN_KIND_FUSIBLE || !(node->lowered->def->flags & TN_OP_ELEMENTWISE) ||
        self->node_count + (int32_t)node->operand_count >= MOST_NODES) {
        return false;
    }
    tn_body_node scalar = tn_body_node_for(node->lowered);
    for (size_t i = 0; i < node->operand_count; i++) {
        scalar.operands[i] = add_operand(self, &node->operands[i]);
        if (scalar.operands[i] < 0) {
            return false;
        }
    }
    add_node(self, scalar, node->results);
    return true;
}

/* Takes members up to the next kernel. Returns whether the last then has a result that must be
 * stored, and is the only one that others read. */
static bool grow(epilogue *self) {
    const tn_fuse_node *end = self->graph->nodes + self->graph->node_count;
    end = end - self->kernel > LOOK_AHEAD ? self->kernel + LOOK_AHEAD : end;
    for (tn_fuse_node *node = self->kernel + 1; node < end && node->kind < TN_KIND_BARRIER;
         node++) {
        if (node->is_dropped || !reads_member(self, node)) {
            continue;
        }
        if (!add_member(self, node)) {
            return false;
        }
        if (node->results->is_pinned) {
            return self->outside_uses == node->results->uses &&
                   node->results->type.dtype == self->kernel->results->type.dtype;
        }
    }
    return false;
}

static bool is_taken(const epilogue *self, const tn_body *body) {
    tn_fuse_graph *graph = self->graph;
    const tn_call_maker maker = {&graph->scratch, graph->target->device, graph->target->call_flags};
    const tn_type result = self->kernel->results->type;
    tn_call *call = tn_call_for_convolution_fusion(&maker, self->kernel->lowered, body);
    for (size_t i = 0; i < self->operand_count; i++) {
        const tn_use *use = &self->operands[i];
        tn_call_set_view(&maker, call, i, use->value->type.dtype, use->layout);
    }
    tn_call_set_view(&maker, call, self->operand_count, result.dtype, tn_dense_layout(result));
    const bool answer = !graph->scratch.failed && tn_call_find_kernel(maker.device, call);
    graph->arena.failed |= graph->scratch.failed;
    tn_arena_clear(&graph->scratch);
    return answer;
}

static const tn_body *body_of(const epilogue *self) {
    tn_arena *arena = &self->graph->arena;
    const size_t count = (size_t)self->node_count;
    const int32_t last = self->node_count - 1;
    const tn_body_node *nodes = tn_arena_copy(arena, self->nodes, count, sizeof(*nodes));
    const tn_body_node **pointers = TN_NEW(arena, const tn_body_node *, count);
    const tn_body body = {sizeof(body), (int32_t)self->operand_count - 1,
                          last + 1,     1,
                          pointers,     tn_arena_copy(arena, &last, 1, sizeof(last))};
    for (size_t i = 0; !arena->failed && i < count; i++) {
        pointers[i] = &nodes[i];
    }
    return tn_arena_copy(arena, &body, 1, sizeof(body));
}

/* The kernel takes the last member's place, where all its operands are ready. */
static void fuse_epilogue(tn_fuse_graph *graph, tn_fuse_node *kernel) {
    epilogue self = {.graph = graph,
                     .kernel = kernel,
                     .operand_count = 2,
                     .operands = {kernel->operands[0], kernel->operands[1]}};
    add_parameter(&self, kernel->results->type.dtype, 0, kernel->results);
    const tn_body *body = grow(&self) ? body_of(&self) : NULL;
    tn_use *operands =
        body ? tn_arena_copy(&graph->arena, self.operands, self.operand_count, sizeof(tn_use))
             : NULL;
    if (!operands || graph->arena.failed || !is_taken(&self, body)) {
        return;
    }
    tn_fuse_node fused = *kernel;
    fused.op = TN_OP_CONVOLUTION_FUSION;
    fused.epilogue = body;
    fused.operands = operands;
    fused.operand_count = self.operand_count;
    fused.results = self.values[self.node_count - 1];
    fused.results->type = kernel->results->type;
    for (int32_t i = 0; i < self.node_count; i++) {
        if (self.values[i]) {
            self.values[i]->node->kind = TN_KIND_LEAF;
            self.values[i]->node->is_dropped = true;
        }
    }
    for (size_t i = 2; i < self.operand_count; i++) {
        operands[i].value->is_pinned = true;
    }
    *fused.results->node = fused;
}

static bool may_have_epilogue(const tn_fuse_node *node) {
    const bool is_matrix_product =
        node->op == TN_OP_PRODUCT && node->operand_count == 2 && node->results->type.shape[0] == 1;
    return node->kind == TN_KIND_KERNEL && (node->op == TN_OP_CONVOLUTION || is_matrix_product) &&
           !node->results->is_pinned && !node->results->assembly;
}

void tn_fuse_convolutions(tn_fuse_graph *graph) {
    if (!tn_target_lists_fusion(graph->target, TN_OP_CONVOLUTION_FUSION)) {
        return;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        if (may_have_epilogue(&graph->nodes[i])) {
            fuse_epilogue(graph, &graph->nodes[i]);
        }
    }
}
