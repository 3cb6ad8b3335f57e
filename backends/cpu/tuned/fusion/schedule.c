/* Puts each value in the outermost section where it can be computed. */
#include "backends/cpu/tuned/fusion/plan.h"

#include <stdlib.h>

typedef struct value_state {
    bool live;
    bool wanted;         /* by the sweep that is being written */
    int32_t computed_in; /* the latest section that computed it, or 0 */
    int32_t current;     /* its register */
    int32_t totals;      /* of a reduction */
} value_state;

typedef struct scheduler {
    cpu_plan *plan;
    const cpu_code *code;
    value_state *states;
    uint64_t swept;
    bool keep;
    int32_t step_capacity;
    int32_t register_capacity;
} scheduler;

static bool has_axis(uint64_t axes, int32_t axis) {
    return axes >> axis & 1;
}

/* Makes room for all that one section can add. */
static bool reserve(scheduler *self) {
    cpu_plan *plan = self->plan;
    const int32_t room = 2 * (self->code->count + self->code->result_count);
    if (plan->step_count + room > self->step_capacity) {
        self->step_capacity = 2 * plan->step_count + room;
        cpu_step *steps = realloc(plan->steps, (size_t)self->step_capacity * sizeof *steps);
        if (!steps) {
            return false;
        }
        plan->steps = steps;
    }
    if (plan->register_count + room > self->register_capacity) {
        self->register_capacity = 2 * plan->register_count + room;
        cpu_register *registers =
            realloc(plan->registers, (size_t)self->register_capacity * sizeof *registers);
        if (!registers) {
            return false;
        }
        plan->registers = registers;
    }
    return true;
}

static int32_t add_register(scheduler *self, uint64_t axes, int32_t width) {
    cpu_plan *plan = self->plan;
    plan->registers[plan->register_count] = (cpu_register){
        .width = width,
        .has_rows = has_axis(axes, plan->nest.row_axis),
        .has_columns = has_axis(axes, plan->nest.column_axis),
        .transient = (axes & self->swept) != 0,
    };
    return plan->register_count++;
}

static cpu_step *add_step(scheduler *self, cpu_step_kind kind, uint64_t axes, int32_t target) {
    cpu_plan *plan = self->plan;
    cpu_step *step = &plan->steps[plan->step_count++];
    *step = (cpu_step){
        .kind = kind,
        .has_rows = has_axis(axes, plan->nest.row_axis),
        .has_columns = has_axis(axes, plan->nest.column_axis),
        .target = target,
    };
    return step;
}

static void add_source(cpu_step *step, int32_t source) {
    /* A loop is always given all its operands; those that it does not use repeat the last. */
    for (int32_t i = step->source_count; i < CPU_MOST_SOURCES; i++) {
        step->sources[i] = source;
    }
    step->source_count++;
}

static bool is_direct(const cpu_plan *plan, int32_t stream) {
    const cpu_stream *memory = &plan->nest.streams[stream];
    return memory->element_bytes >= 4 && memory->strides[plan->nest.column_axis] == 1;
}

static int32_t result_stream(const scheduler *self, int32_t result) {
    return self->plan->operand_count + result;
}

static uint64_t result_axes(const scheduler *self, int32_t result) {
    return self->plan->nest.streams[result_stream(self, result)].axes;
}

static int32_t result_section(const scheduler *self, int32_t result) {
    const int32_t stage = self->code->values[self->code->results[result]].stage;
    return result_axes(self, result) & self->swept ? cpu_sweep_section(stage)
                                                   : cpu_stage_section(stage);
}

static void add_computation(scheduler *self, int32_t index) {
    const cpu_value *value = &self->code->values[index];
    value_state *state = &self->states[index];
    state->current = add_register(self, value->axes, value->width);
    if (value->op == TN_OP_CONSTANT) {
        self->plan->registers[state->current].is_constant = true;
        self->plan->registers[state->current].bits = value->immediate;
        return;
    }
    cpu_step *step = add_step(self, CPU_STEP_MAP, value->axes, state->current);
    step->stream = value->stream;
    step->op = value->op;
    step->type = value->type;
    step->loop = value->loop;
    step->reducer = value->reducer;
    if (value->op == TN_OP_PARAMETER) {
        step->kind = CPU_STEP_LOAD;
        step->direct = is_direct(self->plan, value->stream);
    } else if (value->op == TN_OP_IOTA) {
        step->kind = CPU_STEP_IOTA;
    } else if (value->op == TN_OP_REDUCE_AXIS) {
        step->kind = CPU_STEP_FINISH;
        add_source(step, state->totals);
    } else {
        for (int32_t i = 0; i < value->operand_count; i++) {
            add_source(step, self->states[value->operands[i]].current);
        }
    }
    if (value->is_packed) {
        cpu_register *target = &self->plan->registers[state->current];
        step->is_packed = target->is_packed = true;
        step->has_rows = target->has_rows = false;
    } else if (value->op == TN_OP_LOAD) {
        step->kind = CPU_STEP_GATHER;
        step->direct = is_direct(self->plan, value->stream);
    } else if (value->scanner) {
        step->kind = CPU_STEP_SCAN;
        step->scanner = value->scanner;
        add_source(step, add_register(self, value->axes & ~self->swept, sizeof(uint64_t)));
    }
}

static void add_stores(scheduler *self, int32_t section) {
    for (int32_t i = 0; i < self->code->result_count; i++) {
        if (result_section(self, i) == section) {
            cpu_step *step = add_step(self, CPU_STEP_STORE, result_axes(self, i), -1);
            step->stream = result_stream(self, i);
            add_source(step, self->states[self->code->results[i]].current);
        }
    }
}

static bool is_uniform(const cpu_value *value) {
    return value->axes == 0 && value->stage == 0;
}

static bool is_folded_in(const scheduler *self, int32_t index, int32_t sweep) {
    const cpu_value *value = &self->code->values[index];
    return self->states[index].live && value->reducer && value->stage == sweep + 1;
}

static void write_uniform(scheduler *self) {
    for (int32_t i = 0; i < self->code->count; i++) {
        if (self->states[i].live && is_uniform(&self->code->values[i])) {
            add_computation(self, i);
        }
    }
}

static void write_stage(scheduler *self, int32_t stage) {
    for (int32_t i = 0; i < self->code->count; i++) {
        const cpu_value *value = &self->code->values[i];
        if (self->states[i].live && value->stage == stage && !is_uniform(value) &&
            !(value->axes & self->swept)) {
            add_computation(self, i);
        }
        if (is_folded_in(self, i, stage)) {
            const int32_t width = (int32_t)value->reducer->total_width;
            self->states[i].totals = add_register(self, value->axes, width);
            add_step(self, CPU_STEP_RESET, value->axes, self->states[i].totals)->reducer =
                value->reducer;
        }
    }
    add_stores(self, cpu_stage_section(stage));
}

/* Whether its step can write wherever it is told to. */
static bool is_computed(const cpu_value *value) {
    return value->loop || value->scanner || value->op == TN_OP_LOAD;
}

/* Whether an earlier sweep has this value and is to keep it. An operand is as near as its copy. */
static bool is_recalled(const scheduler *self, int32_t index) {
    const cpu_value *value = &self->code->values[index];
    return self->keep && self->states[index].computed_in != 0 && is_computed(value);
}

static void mark_wanted(scheduler *self, int32_t sweep) {
    const cpu_code *code = self->code;
    for (int32_t i = 0; i < code->count; i++) {
        self->states[i].wanted = false;
    }
    for (int32_t i = 0; i < code->result_count; i++) {
        self->states[code->results[i]].wanted |=
            result_section(self, i) == cpu_sweep_section(sweep);
    }
    for (int32_t i = code->count - 1; i >= 0; i--) {
        const cpu_value *value = &code->values[i];
        self->states[i].wanted &= (value->axes & self->swept) != 0;
        if (is_folded_in(self, i, sweep) || (self->states[i].wanted && !is_recalled(self, i))) {
            for (int32_t j = 0; j < value->operand_count; j++) {
                self->states[value->operands[j]].wanted = true;
            }
        }
    }
}

/* The result that this sweep can compute in place, or -1. */
static int32_t find_aim(const scheduler *self, int32_t index, int32_t section) {
    for (int32_t i = 0; i < self->code->result_count; i++) {
        if (self->code->results[i] == index && result_section(self, i) == section &&
            result_axes(self, i) == self->code->values[index].axes &&
            is_direct(self->plan, result_stream(self, i))) {
            return i;
        }
    }
    return -1;
}

static void add_tile_value(scheduler *self, int32_t index, int32_t section) {
    const cpu_value *value = &self->code->values[index];
    value_state *state = &self->states[index];
    if (is_recalled(self, index)) {
        self->plan->registers[state->current].kept = true;
        add_source(add_step(self, CPU_STEP_RECALL, value->axes, state->current), state->current);
        return;
    }
    if (is_computed(value)) {
        /* What this step has to do is settled once it is known which values are kept. */
        const int32_t result = find_aim(self, index, section);
        cpu_step *step = add_step(self, CPU_STEP_AIM, value->axes, self->plan->register_count);
        step->direct = result >= 0;
        step->stream = result_stream(self, result);
    }
    add_computation(self, index);
    state->computed_in = section;
}

static void write_sweep(scheduler *self, int32_t sweep) {
    mark_wanted(self, sweep);
    for (int32_t i = 0; i < self->code->count; i++) {
        const cpu_value *value = &self->code->values[i];
        if (self->states[i].wanted) {
            add_tile_value(self, i, cpu_sweep_section(sweep));
        }
        if (is_folded_in(self, i, sweep)) {
            cpu_step *step = add_step(self, CPU_STEP_FOLD, value->axes, self->states[i].totals);
            step->reducer = value->reducer;
            add_source(step, self->states[value->operands[0]].current);
        }
    }
    add_stores(self, cpu_sweep_section(sweep));
}

static int32_t section_count(const cpu_plan *plan) {
    return cpu_sweep_section(plan->sweep_count);
}

/* Turns each AIM of a kept value into a RECALL, and drops those that have no result to aim at. */
static void settle_aims(cpu_plan *plan) {
    int32_t count = 0;
    for (int32_t section = 0; section < section_count(plan); section++) {
        const int32_t begin = plan->section_starts[section];
        plan->section_starts[section] = count;
        for (int32_t i = begin; i < plan->section_starts[section + 1]; i++) {
            cpu_step step = plan->steps[i];
            if (step.kind == CPU_STEP_AIM) {
                const bool kept = plan->registers[step.target].kept;
                step.kind = kept ? CPU_STEP_RECALL : CPU_STEP_AIM;
                plan->steps[i + 1].is_placed = kept || step.direct;
            }
            if (step.kind != CPU_STEP_AIM || step.direct) {
                plan->steps[count++] = step;
            }
        }
    }
    plan->section_starts[section_count(plan)] = count;
    plan->step_count = count;
}

/* The step that computes what an AIM has pointed at its result. */
static int32_t find_aimed(const cpu_plan *plan, int32_t aim) {
    int32_t position = aim + 1;
    while (plan->steps[position].target != plan->steps[aim].target) {
        position++;
    }
    return position;
}

/* Tells each AIM which operands are still read once its value has been computed. A result that is
 * the memory of such an operand has to wait for its STORE. */
static void mark_hazards(cpu_plan *plan, int32_t begin, int32_t end) {
    for (int32_t load = begin; load < end; load++) {
        const cpu_step *step = &plan->steps[load];
        if (step->kind != CPU_STEP_LOAD || step->stream >= cpu_min(plan->operand_count, 64)) {
            continue;
        }
        int32_t last_read = end - 1;
        while (last_read > load && !cpu_step_reads(&plan->steps[last_read], step->target)) {
            last_read--;
        }
        for (int32_t aim = begin; aim + 1 < last_read; aim++) {
            if (plan->steps[aim].kind == CPU_STEP_AIM && find_aimed(plan, aim) < last_read) {
                plan->steps[aim].later_reads |= UINT64_C(1) << step->stream;
            }
        }
    }
}

static void mark_live(scheduler *self) {
    const cpu_code *code = self->code;
    self->plan->sweep_count = 0;
    for (int32_t i = 0; i < code->result_count; i++) {
        self->states[code->results[i]].live = true;
        self->plan->sweep_count =
            (int32_t)cpu_max(self->plan->sweep_count, result_section(self, i) / 2);
    }
    for (int32_t i = code->count - 1; i >= 0; i--) {
        for (int32_t j = 0; self->states[i].live && j < code->values[i].operand_count; j++) {
            self->states[code->values[i].operands[j]].live = true;
        }
    }
}

static bool write_sections(scheduler *self) {
    cpu_plan *plan = self->plan;
    mark_live(self);
    free(plan->section_starts);
    plan->section_starts = calloc((size_t)section_count(plan) + 1, sizeof(int32_t));
    if (!plan->section_starts) {
        return false;
    }
    for (int32_t section = 0; section < section_count(plan); section++) {
        if (!reserve(self)) {
            return false;
        }
        if (section == CPU_UNIFORM_SECTION) {
            write_uniform(self);
        } else if (section == cpu_stage_section(section / 2)) {
            write_stage(self, section / 2);
        } else {
            write_sweep(self, section / 2 - 1);
        }
        plan->section_starts[section + 1] = plan->step_count;
    }
    settle_aims(plan);
    if (plan->native_bytes && !cpu_plan_form_chains(plan)) {
        return false;
    }
    for (int32_t sweep = 0; sweep < plan->sweep_count; sweep++) {
        const int32_t *starts = &plan->section_starts[cpu_sweep_section(sweep)];
        mark_hazards(plan, starts[0], starts[1]);
    }
    return true;
}

bool cpu_plan_schedule(cpu_plan *plan, const cpu_code *code, bool keep) {
    scheduler self = {
        .plan = plan,
        .code = code,
        .states = calloc((size_t)code->count, sizeof(value_state)),
        .swept = cpu_nest_swept_axes(&plan->nest),
        .keep = keep,
    };
    plan->step_count = 0;
    plan->register_count = 0;
    const bool written = self.states && write_sections(&self);
    free(self.states);
    return written;
}
