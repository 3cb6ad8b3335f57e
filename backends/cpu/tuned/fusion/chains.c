/* A chain is a run of simple steps of one shape. It becomes one function of machine code, so the
 * values between its steps never leave the processor's registers. */
#include "backends/cpu/tuned/native/function.h"
#include "backends/cpu/tuned/native/instructions.h"

#include <stdlib.h>

/* It bounds a function's stack, and keeps its loop in the processor's cache of decoded ops. */
enum { LONGEST_CHAIN = 384 };

/* When a register's value is ready, as seen from the open chain. */
typedef enum readiness { BEFORE, WITHIN, AFTER } readiness;

typedef struct chainer {
    const cpu_plan *plan;
    cpu_step *done; /* where the next finished step goes */
    cpu_step *open; /* the chain so far */
    cpu_step *open_end;
    cpu_step *waiting; /* the steps that need it, and cannot join it */
    cpu_step *waiting_end;
    readiness *registers;
} chainer;

static bool may_chain(const chainer *self, const cpu_step *step) {
    return step->kind == CPU_STEP_MAP &&
           cpu_has_instructions(self->plan->native_bytes, step->op, step->type);
}

/* A store stays last, since its result may be the memory of an operand. */
static readiness sources_of(const chainer *self, const cpu_step *step) {
    readiness latest = step->kind == CPU_STEP_STORE ? AFTER : BEFORE;
    for (int32_t i = 0; i < step->source_count; i++) {
        latest = (readiness)cpu_max(latest, self->registers[step->sources[i]]);
    }
    return latest;
}

static int shape_of(const cpu_step *step) {
    return step->is_packed | step->has_rows << 1 | step->has_columns << 2;
}

static void append(chainer *self, cpu_step **end, cpu_step step, readiness when) {
    *(*end)++ = step;
    if (step.kind != CPU_STEP_STORE) {
        self->registers[step.target] = when;
    }
}

static void close_chain(chainer *self) {
    if (self->open_end - self->open > 1) {
        self->open->chain_length = (int32_t)(self->open_end - self->open);
    }
    for (const cpu_step *step = self->open; step < self->open_end; step++) {
        append(self, &self->done, *step, BEFORE);
    }
    for (const cpu_step *step = self->waiting; step < self->waiting_end; step++) {
        append(self, &self->done, *step, BEFORE);
    }
    self->open_end = self->open;
    self->waiting_end = self->waiting;
}

/* A step that is not for the open chain goes before it if it can, and else after it. */
static void take_step(chainer *self, cpu_step step) {
    const readiness ready = sources_of(self, &step);
    const int open_shape = shape_of(self->open_end > self->open ? self->open : &step);
    if (may_chain(self, &step) && (shape_of(&step) >= open_shape || ready != BEFORE)) {
        if (shape_of(&step) != open_shape || ready == AFTER ||
            self->open_end - self->open == LONGEST_CHAIN) {
            close_chain(self);
        }
        append(self, &self->open_end, step, WITHIN);
    } else if (ready == BEFORE) {
        append(self, &self->done, step, BEFORE);
    } else {
        append(self, &self->waiting_end, step, AFTER);
    }
}

/* Marks the values that are made and used within one chain, and nowhere else. */
static void mark_inner_values(cpu_plan *plan, int32_t *chain_of) {
    for (int32_t i = 0, end = 0, chain = 0; i < plan->step_count; i++) {
        const cpu_step *step = &plan->steps[i];
        if (i >= end) {
            chain = step->chain_length ? i + 1 : 0;
            end = i + step->chain_length;
        }
        for (int32_t j = 0; j < step->source_count; j++) {
            plan->registers[step->sources[j]].is_in_chain &= chain_of[step->sources[j]] == chain;
        }
        if (chain) {
            chain_of[step->target] = chain;
            plan->registers[step->target].is_in_chain = !step->is_placed;
        }
    }
}

bool cpu_plan_form_chains(cpu_plan *plan) {
    const size_t count = (size_t)plan->step_count + 1;
    cpu_step *lists = malloc(2 * count * sizeof *lists);
    readiness *registers = calloc((size_t)plan->register_count, sizeof *registers);
    int32_t *chain_of = calloc((size_t)plan->register_count, sizeof *chain_of);
    const bool has_memory = lists && registers && chain_of;
    if (has_memory) {
        chainer self = {plan, plan->steps, lists, lists, lists + count, lists + count, registers};
        for (int32_t section = 0; section < cpu_sweep_section(plan->sweep_count); section++) {
            const int32_t *starts = &plan->section_starts[section];
            for (int32_t i = starts[0]; i < starts[1]; i++) {
                take_step(&self, plan->steps[i]);
            }
            close_chain(&self);
        }
        mark_inner_values(plan, chain_of);
    }
    free(lists);
    free(registers);
    free(chain_of);
    return has_memory;
}

/* Numbers the registers that still need lanes, since a launch sets up each of those. The others
 * get -1. Returns how many there are. */
static int32_t number_lanes(const cpu_plan *plan, int32_t *numbers) {
    for (int32_t i = 0; i < plan->register_count; i++) {
        numbers[i] = plan->registers[i].is_in_chain || plan->registers[i].is_constant ? -1 : 0;
    }
    for (int32_t i = 0; i < plan->step_count; i += cpu_step_span(&plan->steps[i])) {
        const cpu_step *step = &plan->steps[i];
        for (int32_t j = 0; !step->chain_length && j < step->source_count; j++) {
            numbers[step->sources[j]] = 0;
        }
    }
    int32_t count = 0;
    for (int32_t i = 0; i < plan->register_count; i++) {
        numbers[i] = numbers[i] < 0 ? -1 : count++;
    }
    return count;
}

static cpu_step renumbered(cpu_step step, const int32_t *numbers) {
    step.target = step.target < 0 ? -1 : numbers[step.target];
    for (int32_t i = 0; step.source_count > 0 && i < CPU_MOST_SOURCES; i++) {
        step.sources[i] = numbers[step.sources[i]];
    }
    return step;
}

bool cpu_plan_write_chains(cpu_plan *plan, x86_code *code) {
    int32_t *numbers = malloc((size_t)plan->register_count * sizeof *numbers);
    if (!numbers) {
        return false;
    }
    const int32_t lane_count = number_lanes(plan, numbers);
    int32_t count = 0;
    const int32_t sections = cpu_sweep_section(plan->sweep_count);
    for (int32_t section = 0, i = 0; section < sections; section++) {
        plan->section_starts[section] = count;
        while (i < plan->section_starts[section + 1]) {
            cpu_step step = renumbered(plan->steps[i], numbers);
            if (step.chain_length) {
                step.kind = CPU_STEP_CHAIN;
                step.source_count = 0;
                for (int bypasses = 0; bypasses <= (plan->chain_bypasses != 0); bypasses++) {
                    step.entries[bypasses] =
                        cpu_write_function(code, plan, &plan->steps[i], numbers, bypasses);
                }
            }
            i += cpu_step_span(&step);
            plan->steps[count++] = step;
        }
    }
    plan->section_starts[sections] = plan->step_count = count;
    for (int32_t i = 0; i < plan->register_count; i++) {
        if (numbers[i] >= 0) {
            plan->registers[numbers[i]] = plan->registers[i];
        }
    }
    plan->register_count = lane_count;
    free(numbers);
    return !code->failed;
}
