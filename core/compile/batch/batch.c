/* A batch takes the place of its last member, so the others run later than they would have. Each
 * step therefore has a deadline: the first step that needs its result, or that replaces a variable
 * which it reads. Batches also end wherever a delay could cost memory, which is at any step that
 * makes a large value other than a final one. */
#include "core/compile/batch/batch.h"

#include "core/base/status.h"

enum {
    /* Fewer gain more from running beside the kernels that come between them. */
    FEWEST_MEMBERS = 8,
    MOST_MEMBERS = 64,
    OPEN_BATCHES = 8,
    SMALL_BYTES = 1 << 16,
    /* A longer fusion fills the device by itself. */
    LONGEST_MEMBER = 1 << 22,
};

typedef struct step_notes {
    size_t deadline;
    int32_t final_results; /* large ones that are copied to a slot */
} step_notes;

typedef struct batch {
    size_t members[MOST_MEMBERS];
    size_t count;
    size_t deadline;
} batch;

typedef struct batching {
    tn_plan *plan;
    tn_call_maker maker;
    tn_step *steps; /* one that has joined a batch has no call */
    step_notes *notes;
    batch open[OPEN_BATCHES];
} batching;

/* ---- Deadlines ---- */

static void lower_deadline(step_notes *notes, size_t own, size_t other) {
    if (other > own && other < notes[own].deadline) {
        notes[own].deadline = other;
    }
}

/* `updaters` has room for a step per slot, and is 0. */
static void find_deadlines(const batching *self, size_t *updaters) {
    size_t count = self->plan->executable->steps.count;
    for (size_t i = 0; i < count; i++) {
        self->notes[i].deadline = count;
        if (tn_step_writes_slot(self->plan, &self->steps[i])) {
            const tn_logical_buffer *value = tn_step_buffer(&self->steps[i], 0);
            size_t maker = tn_buffer_is_temporary(value) ? (size_t)value->first_step : i;
            updaters[tn_step_buffer(&self->steps[i], 1)->slot] = maker;
            self->notes[maker].final_results += value->bytes > SMALL_BYTES;
        }
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < self->steps[i].location_count; j++) {
            const tn_logical_buffer *buffer = tn_step_buffer(&self->steps[i], j);
            if (buffer->slot >= 0) {
                lower_deadline(self->notes, i, updaters[buffer->slot]);
            } else if (!buffer->constant) {
                lower_deadline(self->notes, (size_t)buffer->first_step, i);
            }
        }
    }
}

static bool is_plain_fusion(const tn_step *step) {
    return step->kind == TN_STEP_KERNEL && step->call->op == TN_OP_FUSION && !step->is_copy;
}

static bool ends_batches(const batching *self, size_t index) {
    const tn_step *step = &self->steps[index];
    if (!is_plain_fusion(step)) {
        return true;
    }
    int32_t large = 0;
    for (size_t i = (size_t)step->call->operand_count; i < step->location_count; i++) {
        large += tn_step_buffer(step, i)->bytes > SMALL_BYTES;
    }
    return large > self->notes[index].final_results;
}

/* ---- Members ---- */

static bool may_be_member(const tn_step *step, size_t index) {
    const tn_call *call = step->call;
    const tn_view *views = tn_call_views(call);
    bool fits = call->operand_count > 0 && views->rank == 1 && views->shape[0] <= LONGEST_MEMBER &&
                tn_call_int(call, "reduced") == 0;
    for (size_t i = 0; fits && i < step->location_count; i++) {
        bool is_result = i >= (size_t)call->operand_count;
        fits = tn_view_is_dense(&views[i]) || (!is_result && views[i].strides[0] == 0);
        fits &= !is_result || (tn_step_buffer(step, i)->first_step == (int64_t)index &&
                               tn_buffer_is_temporary(tn_step_buffer(step, i)));
    }
    const tn_body *body = tn_call_body(call, "body");
    for (int32_t i = 0; fits && i < body->node_count; i++) {
        fits = body->nodes[i]->op != TN_OP_IOTA && body->nodes[i]->op != TN_OP_REDUCE_AXIS;
    }
    return fits;
}

static bool nodes_are_equal(const tn_body_node *a, const tn_body_node *b) {
    return a->op == b->op && a->dtype == b->dtype && a->immediate == b->immediate &&
           memcmp(a->operands, b->operands, (size_t)a->operand_count * sizeof(int32_t)) == 0;
}

static bool bodies_are_equal(const tn_step *first, const tn_step *second) {
    const tn_body *a = tn_call_body(first->call, "body");
    const tn_body *b = tn_call_body(second->call, "body");
    bool equal = a->node_count == b->node_count && a->parameter_count == b->parameter_count &&
                 a->result_count == b->result_count &&
                 memcmp(a->results, b->results, (size_t)a->result_count * sizeof(int32_t)) == 0;
    for (int32_t i = 0; equal && i < a->node_count; i++) {
        equal = nodes_are_equal(a->nodes[i], b->nodes[i]);
    }
    return equal;
}

/* ---- Batches ---- */

/* A member may overwrite only what it alone reads. */
static uint64_t *limit_aliases(tn_arena *arena, const tn_step *step) {
    const tn_call *call = step->call;
    const tn_member first = tn_call_member(call, 0);
    uint64_t *limits = TN_NEW(arena, uint64_t, (size_t)call->result_count);
    for (int32_t i = 0; i < call->operand_count; i++) {
        tn_step_buffer(step, (size_t)i)->readers = 0;
    }
    for (int32_t i = 0; i < call->operand_count; i++) {
        tn_step_buffer(step, (size_t)i)->readers++;
    }
    for (int32_t result = 0; limits && result < call->result_count; result++) {
        size_t start = (size_t)(result / first.end_result) * (size_t)first.end_operand;
        for (size_t i = 0; i < (size_t)first.end_operand && i < 64; i++) {
            limits[result] |= (uint64_t)(tn_step_buffer(step, start + i)->readers == 1) << i;
        }
    }
    return limits;
}

/* The step for all the members. It has no kernel if the plugin refuses it. */
static tn_step join_members(batching *self, const batch *joined) {
    const tn_call *first = self->steps[joined->members[0]].call;
    size_t operands = (size_t)first->operand_count;
    size_t results = (size_t)first->result_count;
    tn_step step = {
        .call = tn_call_for_batch(&self->maker, tn_call_body(first, "body"), joined->count),
        .location_count = joined->count * (operands + results),
    };
    step.locations = TN_NEW(self->maker.arena, tn_location, step.location_count + 1);
    for (size_t i = 0; step.call && step.locations && i < joined->count; i++) {
        const tn_step *member = &self->steps[joined->members[i]];
        for (size_t j = 0; j < operands + results; j++) {
            size_t at = j < operands ? i * operands + j
                                     : joined->count * operands + i * results + (j - operands);
            tn_call_views(step.call)[at] = tn_call_views(member->call)[j];
            step.locations[at] = member->locations[j];
        }
        step.flops += member->flops;
    }
    step.kernel = step.locations ? tn_call_find_kernel(self->maker.device, step.call) : NULL;
    step.may_alias = step.kernel ? limit_aliases(self->maker.arena, &step) : NULL;
    return step;
}

static void close_batch(batching *self, batch *closed) {
    tn_step step = closed->count >= FEWEST_MEMBERS ? join_members(self, closed) : (tn_step){0};
    for (size_t i = 0; step.kernel && i < closed->count; i++) {
        self->steps[closed->members[i]] = i + 1 == closed->count ? step : (tn_step){0};
    }
    closed->count = 0;
}

/* The open batch with the step's body, or else an empty one, for which the shortest is closed. */
static batch *batch_for(batching *self, const tn_step *step) {
    batch *shortest = self->open;
    for (batch *next = self->open; next < self->open + OPEN_BATCHES; next++) {
        if (next->count && bodies_are_equal(&self->steps[next->members[0]], step)) {
            return next;
        }
        shortest = next->count < shortest->count ? next : shortest;
    }
    close_batch(self, shortest);
    return shortest;
}

static void visit_step(batching *self, size_t index) {
    bool ends = index == self->plan->executable->steps.count || ends_batches(self, index);
    for (batch *next = self->open; next < self->open + OPEN_BATCHES; next++) {
        if (next->count && (ends || next->deadline <= index || next->count == MOST_MEMBERS)) {
            close_batch(self, next);
        }
    }
    if (ends || !may_be_member(&self->steps[index], index)) {
        return;
    }
    batch *own = batch_for(self, &self->steps[index]);
    size_t deadline = self->notes[index].deadline;
    own->deadline = own->count == 0 || deadline < own->deadline ? deadline : own->deadline;
    own->members[own->count++] = index;
}

tn_status tn_batch_fusions(const tn_target *target, tn_plan *plan) {
    if (!target->fuses || !tn_target_lists_fusion(target, TN_OP_FUSION_BATCH)) {
        return NULL;
    }
    for (size_t i = 0; i < plan->bodies.count; i++) {
        TN_TRY(tn_batch_fusions(target, plan->bodies.items[i]));
    }
    tn_executable *executable = plan->executable;
    size_t count = executable->steps.count;
    batching self = {
        .plan = plan,
        .maker = {&executable->arena, target->device, target->call_flags},
        .steps = executable->steps.items,
        .notes = TN_NEW(plan->arena, step_notes, count),
    };
    size_t *updaters = TN_NEW(plan->arena, size_t, executable->first_slab);
    if (plan->arena->failed) {
        return tn_out_of_memory();
    }
    tn_plan_find_lifetimes(plan);
    find_deadlines(&self, updaters);
    for (size_t i = 0; i <= count; i++) {
        visit_step(&self, i);
    }
    executable->steps.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (self.steps[i].call) {
            self.steps[executable->steps.count++] = self.steps[i];
        }
    }
    return executable->arena.failed ? tn_out_of_memory() : NULL;
}
