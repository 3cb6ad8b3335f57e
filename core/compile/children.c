/* The bodies of a loop or a branch, each an executable of its own within one step. */
#include "core/base/status.h"
#include "core/compile/plan.h"

static tn_status compile_child(tn_plan *plan, const tn_block *body, size_t carried,
                               tn_executable **out_child) {
    tn_executable *parent = plan->executable;
    tn_source source = {
        .block = body, .outputs = body->results.items, .output_count = body->results.count};
    if (!tn_source_find_live(&source, plan->arena, true)) {
        return tn_out_of_memory();
    }
    TN_TRY(tn_compile_block(plan->compilation, &source, carried, true, out_child));
    if (!TN_PUSH(&parent->arena, &parent->children, *out_child)) {
        tn_executable_free(*out_child);
        return tn_out_of_memory();
    }
    parent->may_set_status |= (*out_child)->may_set_status;
    parent->has_collectives |= (*out_child)->has_collectives;
    return NULL;
}

typedef TN_VECTOR(tn_place) place_list;

/* Gives each slot of a child a place of its step: an operand, a result, or new scratch. */
static const size_t *bind_child(tn_plan *plan, const tn_node *node, const tn_block *body,
                                const tn_executable *child, size_t first_capture,
                                place_list *places) {
    tn_arena *arena = &plan->executable->arena;
    size_t *indices = TN_NEW(arena, size_t, child->first_constant);
    size_t declared = body->parameters.count - body->captures.count;
    for (size_t slot = 0; indices && slot < child->first_constant; slot++) {
        if (slot < child->status_slot) {
            indices[slot] = slot < declared ? slot : first_capture + slot - declared;
        } else if (slot > child->status_slot && slot < child->first_slab &&
                   node->def->number == TN_OP_CASE) {
            indices[slot] = node->operand_count + slot - child->status_slot - 1;
        } else {
            uint64_t bytes = slot == child->status_slot ? 0 : child->slots.items[slot].bytes;
            indices[slot] = places->count;
            (void)TN_PUSH(arena, places, (tn_place){.storage = tn_plan_storage(plan, bytes)});
        }
    }
    return indices;
}

tn_status tn_plan_children(tn_plan *plan, const tn_node *node, tn_step *step) {
    tn_op op = node->def->number;
    tn_arena *arena = &plan->executable->arena;
    place_list places = {step->places, step->place_count, step->place_count};
    size_t first_capture = node->operand_count - tn_node_capture_count(node);
    step->kind = op == TN_OP_CASE    ? TN_STEP_CASE
                 : op == TN_OP_WHILE ? TN_STEP_WHILE
                                     : TN_STEP_REPEAT;
    step->repeats = op == TN_OP_REPEAT ? tn_node_ints(node, "count", NULL)[0] : 1;
    step->children = TN_NEW(arena, tn_child, node->attr_count);
    for (size_t i = 0; step->children && i < node->attr_count; i++) {
        if (node->attrs[i].kind != TN_ATTR_BLOCK) {
            continue;
        }
        const tn_block *body = node->attrs[i].block;
        bool carries = tn_names_equal(node->attrs[i].name, "body");
        tn_child *child = &step->children[op == TN_OP_WHILE ? carries : step->child_count];
        TN_TRY(compile_child(plan, body, carries ? node->result_count : 0, &child->executable));
        child->places = bind_child(plan, node, body, child->executable, first_capture, &places);
        first_capture += body->captures.count;
        step->child_count++;
    }
    step->places = places.items;
    step->place_count = places.count;
    return arena->failed || plan->arena->failed ? tn_out_of_memory() : NULL;
}
