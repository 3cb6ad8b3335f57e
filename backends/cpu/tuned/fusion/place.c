/* Gives registers their memory. Reusing it as soon as possible keeps a tile in the nearest cache.
 */
#include "backends/cpu/tuned/fusion/plan.h"

#include <stdlib.h>

typedef struct placer {
    cpu_plan *plan;
    int32_t *last_use;
    int32_t *spare; /* registers whose memory is free, the latest last */
    int32_t spare_count;
} placer;

static void shape_register(const cpu_nest *nest, cpu_register *each) {
    const int64_t block = (int64_t)each->width * CPU_LANES;
    const int64_t row = each->has_columns ? each->width * nest->tile[nest->column_axis] : block;
    each->step = each->has_columns ? block : 0;
    each->pitch = each->has_rows ? row : 0;
    each->bytes = each->has_rows ? row * nest->tile[nest->row_axis] : row;
    each->offset = -1;
    if (each->is_packed) {
        each->step = block;
        each->bytes = block * cpu_divide_up(nest->tile[nest->row_axis], CPU_LANES);
    }
}

/* Only then may a loop write over what it reads. */
static bool same_layout(const cpu_register *a, const cpu_register *b) {
    return a->width == b->width && a->has_rows == b->has_rows && a->has_columns == b->has_columns &&
           a->is_packed == b->is_packed && a->kept == b->kept;
}

static void give_memory(placer *self, cpu_register *target) {
    cpu_plan *plan = self->plan;
    for (int32_t i = self->spare_count - 1; target->transient && i >= 0; i--) {
        if (same_layout(&plan->registers[self->spare[i]], target)) {
            target->offset = plan->registers[self->spare[i]].offset;
            self->spare_count--;
            memmove(&self->spare[i], &self->spare[i + 1],
                    (size_t)(self->spare_count - i) * sizeof *self->spare);
            return;
        }
    }
    target->offset = plan->workspace_bytes;
    plan->workspace_bytes += target->bytes * (target->kept ? plan->nest.sweep_tiles : 1);
}

static void place_step(placer *self, int32_t position) {
    cpu_plan *plan = self->plan;
    const cpu_step *step = &plan->steps[position];
    for (int32_t i = 0; i < step->source_count; i++) {
        const int32_t source = step->sources[i];
        if (plan->registers[source].transient && !plan->registers[source].is_in_chain &&
            self->last_use[source] == position) {
            self->last_use[source] = -1;
            self->spare[self->spare_count++] = source;
        }
    }
    if (step->kind == CPU_STEP_STORE || step->kind == CPU_STEP_AIM ||
        step->kind == CPU_STEP_RECALL || step->kind == CPU_STEP_FOLD ||
        plan->registers[step->target].is_in_chain) {
        return;
    }
    cpu_register *target = &plan->registers[step->target];
    give_memory(self, target);
    if (step->kind == CPU_STEP_SCAN) {
        give_memory(self, &plan->registers[step->sources[1]]);
    }
    if (step->kind == CPU_STEP_RESET) {
        target->partial_offset = plan->partial_bytes;
        plan->partial_bytes += target->bytes;
    }
}

static bool write_constants(cpu_plan *plan) {
    int64_t bytes = 0;
    for (int32_t i = 0; i < plan->register_count; i++) {
        if (plan->registers[i].is_constant) {
            plan->registers[i].offset = bytes;
            bytes += plan->registers[i].bytes;
        }
    }
    free(plan->constants);
    plan->constants = aligned_alloc(CPU_CACHE_LINE, (size_t)cpu_max(bytes, CPU_CACHE_LINE));
    for (int32_t i = 0; plan->constants && i < plan->register_count; i++) {
        const cpu_register *each = &plan->registers[i];
        for (int lane = 0; each->is_constant && lane < CPU_LANES; lane++) {
            if (each->width == sizeof(uint64_t)) {
                ((uint64_t *)(plan->constants + each->offset))[lane] = (uint64_t)each->bits;
            } else {
                ((uint32_t *)(plan->constants + each->offset))[lane] = (uint32_t)each->bits;
            }
        }
    }
    return plan->constants != NULL;
}

bool cpu_plan_place(cpu_plan *plan) {
    int32_t *lists = calloc(2 * (size_t)plan->register_count, sizeof *lists);
    if (!lists) {
        return false;
    }
    placer self = {.plan = plan, .last_use = lists, .spare = lists + plan->register_count};
    for (int32_t i = 0; i < plan->register_count; i++) {
        shape_register(&plan->nest, &plan->registers[i]);
    }
    for (int32_t i = 0; i < plan->step_count; i++) {
        for (int32_t j = 0; j < plan->steps[i].source_count; j++) {
            self.last_use[plan->steps[i].sources[j]] = i;
        }
    }
    /* The workspace begins with the table of where each register is at the moment. */
    plan->workspace_bytes =
        cpu_round_up(plan->register_count * (int64_t)sizeof(cpu_lanes), CPU_CACHE_LINE);
    plan->partial_bytes = 0;
    for (int32_t i = 0; i < plan->step_count; i++) {
        place_step(&self, i);
    }
    free(lists);
    return write_constants(plan);
}
