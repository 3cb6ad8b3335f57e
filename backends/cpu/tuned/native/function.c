/* A function is called with the lanes in RDI, the rows in RSI and the bytes of a row in RDX. RCX
 * counts those bytes. Each value in memory has the address of its row in a general register, or on
 * the stack once those have run out.
 *
 * Loads and stores keep the order of the steps, which the plan's sharing of memory relies on. */
#include "backends/cpu/tuned/native/function.h"
#include "backends/cpu/tuned/native/instructions.h"

#include <stdlib.h>

enum { MOST_VECTORS = 32, MASKS = 8, NONE = -1 };

/* Those from FIRST_SAVED on are the caller's, and have to be put back. */
static const int pointer_registers[] = {X86_R8,  X86_R8 + 1, X86_R8 + 2, X86_R8 + 3, X86_RBX,
                                        X86_RBP, X86_R8 + 4, X86_R8 + 5, X86_R8 + 6, X86_R8 + 7};
enum { POINTERS = sizeof pointer_registers / sizeof(int), FIRST_SAVED = 4 };

/* What is known of one of the plan's registers. */
typedef struct value {
    bool is_seen;
    bool moves;        /* along the row */
    bool needs_vector; /* something reads it other than as a select's condition */
    int32_t last_use;
    int vector; /* 0 for none */
    int mask;   /* 0 for none */
    x86_operand pointer;
    x86_operand copy; /* a constant, or where it was spilled */
} value;

typedef struct writer {
    x86_code *code;
    const cpu_plan *plan;
    const cpu_step *steps;
    int32_t count;
    int32_t position;
    bool bypasses;
    value *values;
    int32_t *pointed; /* the values that have pointers */
    int32_t pointer_count;
    int32_t frame_bytes;
    int32_t vector_owners[MOST_VECTORS];
    int32_t mask_owners[MASKS];
} writer;

static x86_operand take_stack(writer *self, int32_t bytes) {
    self->frame_bytes += bytes;
    return x86_memory(X86_RSP, self->frame_bytes - bytes);
}

/* Gives a value its constant or its pointer when it first appears. */
static void introduce(writer *self, int32_t number) {
    const cpu_register *planned = &self->plan->registers[number];
    value *it = &self->values[number];
    if (it->is_seen) {
        return;
    }
    it->is_seen = true;
    if (planned->is_constant) {
        it->copy = cpu_write_constant(self->code, (uint32_t)planned->bits);
    } else if (!planned->is_in_chain) {
        const bool is_one_block = !self->steps->has_columns && !self->steps->is_packed;
        it->moves = planned->step != 0 || is_one_block;
        it->pointer = self->pointer_count < POINTERS
                          ? x86_register(pointer_registers[self->pointer_count])
                          : take_stack(self, sizeof(void *));
        self->pointed[self->pointer_count++] = number;
    }
}

static void survey(writer *self) {
    for (int32_t i = 0; i < self->count; i++) {
        const cpu_step *step = &self->steps[i];
        for (int32_t j = 0; j < step->source_count; j++) {
            introduce(self, step->sources[j]);
            self->values[step->sources[j]].last_use = i;
            self->values[step->sources[j]].needs_vector |= step->op != TN_OP_SELECT || j > 0;
        }
        introduce(self, step->target);
        self->values[step->target].last_use = i;
    }
}

/* Valid until the next call, since it may use RAX. */
static x86_operand memory_of(const writer *self, const value *it) {
    if (it->copy.kind) {
        return it->copy;
    }
    const bool is_on_stack = it->pointer.kind != X86_REGISTER;
    if (is_on_stack) {
        x86_scalar(self->code, X86_LOAD, X86_RAX, it->pointer);
    }
    return (x86_operand){it->moves ? X86_INDEXED : X86_MEMORY,
                         is_on_stack ? X86_RAX : it->pointer.number, 0};
}

/* From the present step on, so that its own sources are the nearest. */
static int32_t next_use(const writer *self, int32_t number) {
    int32_t position = self->position;
    while (position < self->count && !cpu_step_reads(&self->steps[position], number)) {
        position++;
    }
    return position;
}

/* A free vector register, or else that of the value which is needed last. */
static int take_vector(writer *self, int32_t number) {
    const int end = self->code->vector_bytes == 64 ? MOST_VECTORS : MOST_VECTORS / 2;
    int chosen = CPU_FIRST_FREE_VECTOR;
    while (chosen < end && self->vector_owners[chosen] != NONE) {
        chosen++;
    }
    if (chosen == end) {
        int32_t farthest = NONE;
        for (int each = CPU_FIRST_FREE_VECTOR; each < end; each++) {
            const int32_t use = next_use(self, self->vector_owners[each]);
            chosen = use > farthest ? each : chosen;
            farthest = use > farthest ? use : farthest;
        }
        value *evicted = &self->values[self->vector_owners[chosen]];
        if (!evicted->copy.kind && !evicted->pointer.kind) {
            evicted->copy = take_stack(self, self->code->vector_bytes);
            cpu_write_store(self->code, evicted->copy, chosen, false);
        }
        evicted->vector = 0;
    }
    self->vector_owners[chosen] = number;
    return self->values[number].vector = chosen;
}

/* 0 if none is free. */
static int take_mask(writer *self, int32_t number) {
    for (int mask = CPU_FIRST_FREE_MASK; self->code->vector_bytes == 64 && mask < MASKS; mask++) {
        if (self->mask_owners[mask] == NONE) {
            self->mask_owners[mask] = number;
            return self->values[number].mask = mask;
        }
    }
    return 0;
}

static void release_if_done(writer *self, int32_t number) {
    value *it = &self->values[number];
    if (it->last_use == self->position) {
        self->vector_owners[it->vector] = NONE;
        self->mask_owners[it->mask] = NONE;
        it->vector = it->mask = 0;
    }
}

static x86_operand fetch(writer *self, int32_t number, bool may_stay_in_memory) {
    const value *it = &self->values[number];
    if (!it->vector && may_stay_in_memory &&
        (it->last_use == self->position || it->copy.kind == X86_IN_CODE)) {
        return memory_of(self, it);
    }
    if (!it->vector) {
        const int vector = take_vector(self, number);
        cpu_write_load(self->code, vector, memory_of(self, it));
    }
    return x86_register(it->vector);
}

static void write_step(writer *self) {
    const cpu_step *step = &self->steps[self->position];
    cpu_operation operation = {.op = step->op, .type = step->type};
    const bool swaps = cpu_commutes(step->op, step->type) &&
                       !self->values[step->sources[0]].vector &&
                       self->values[step->sources[1]].vector;
    if (step->op == TN_OP_SELECT) {
        operation.mask = self->values[step->sources[0]].mask;
    }
    for (int32_t i = operation.mask ? 1 : 0; i < step->source_count; i++) {
        const bool is_last = i == step->source_count - 1;
        operation.operands[i] = fetch(self, step->sources[swaps ? !i : i],
                                      is_last && cpu_reads_memory(step->op, step->type));
    }
    for (int32_t i = 0; i < step->source_count; i++) {
        release_if_done(self, step->sources[i]);
    }
    const value *result = &self->values[step->target];
    bool needs_vector = true;
    if (cpu_op_compares(step->op)) {
        operation.mask = take_mask(self, step->target);
        needs_vector = !operation.mask || result->needs_vector || result->pointer.kind;
    }
    operation.target = needs_vector ? take_vector(self, step->target) : NONE;
    cpu_write_operation(self->code, &operation);
    if (result->pointer.kind) {
        cpu_write_store(self->code, memory_of(self, result), operation.target,
                        self->bypasses && self->plan->registers[step->target].bypasses_caches);
    }
    release_if_done(self, step->target);
}

/* Sets each pointer from one field of its lanes, or adds another to it. */
static void write_pointers(const writer *self, const int32_t *numbers, size_t field, bool adds) {
    for (int32_t i = 0; i < self->pointer_count; i++) {
        const x86_operand pointer = self->values[self->pointed[i]].pointer;
        const x86_operand source = x86_memory(
            X86_RDI, (int32_t)((size_t)numbers[self->pointed[i]] * sizeof(cpu_lanes) + field));
        if (pointer.kind == X86_REGISTER) {
            x86_scalar(self->code, adds ? X86_ADD_REGISTER_MEMORY : X86_LOAD, pointer.number,
                       source);
        } else {
            x86_scalar(self->code, X86_LOAD, X86_RAX, source);
            x86_scalar(self->code, adds ? X86_ADD_MEMORY_REGISTER : X86_STORE, X86_RAX, pointer);
        }
    }
}

static void write_requests(const writer *self) {
    for (int32_t i = 0; i < self->pointer_count; i++) {
        const int32_t distance = self->plan->registers[self->pointed[i]].request_distance;
        if (distance != 0) {
            x86_operand ahead = memory_of(self, &self->values[self->pointed[i]]);
            ahead.offset = distance;
            x86_request(self->code, ahead);
        }
    }
}

static void write_loops(writer *self, const int32_t *numbers) {
    x86_code *code = self->code;
    write_pointers(self, numbers, offsetof(cpu_lanes, data), false);
    const size_t row = code->size;
    x86_scalar(code, X86_XOR, X86_RCX, x86_register(X86_RCX));
    const size_t vector = code->size;
    write_requests(self);
    for (self->position = 0; self->position < self->count; self->position++) {
        write_step(self);
    }
    x86_add_constant(code, X86_RCX, code->vector_bytes);
    x86_scalar(code, X86_COMPARE, X86_RCX, x86_register(X86_RDX));
    x86_repeat_unless_zero(code, vector);
    if (self->steps->has_rows) {
        write_pointers(self, numbers, offsetof(cpu_lanes, pitch), true);
        x86_add_constant(code, X86_RSI, -1);
        x86_repeat_unless_zero(code, row);
    }
}

static size_t write_function(writer *self, const int32_t *numbers) {
    x86_code *code = self->code;
    survey(self);
    x86_align(code);
    const size_t start = code->size;
    const int32_t used = (int32_t)cpu_min(self->pointer_count, POINTERS);
    x86_enter(code);
    for (int32_t i = FIRST_SAVED; i < used; i++) {
        x86_push(code, pointer_registers[i]);
    }
    x86_add_constant(code, X86_RSP, 0);
    const size_t frame_size_end = code->size;
    write_loops(self, numbers);
    x86_add_constant(code, X86_RSP, self->frame_bytes);
    for (int32_t i = used - 1; i >= FIRST_SAVED; i--) {
        x86_pop(code, pointer_registers[i]);
    }
    x86_leave(code);
    if (!code->failed) {
        const int32_t growth = -self->frame_bytes;
        memcpy(code->bytes + frame_size_end - sizeof growth, &growth, sizeof growth);
    }
    return start;
}

size_t cpu_write_function(x86_code *code, const cpu_plan *plan, const cpu_step *first,
                          const int32_t *numbers, bool bypasses) {
    writer self = {
        .code = code,
        .plan = plan,
        .steps = first,
        .bypasses = bypasses,
        .count = first->chain_length,
        .values = calloc((size_t)plan->register_count, sizeof(value)),
        .pointed = calloc((size_t)plan->register_count, sizeof(int32_t)),
    };
    memset(self.vector_owners, NONE, sizeof self.vector_owners);
    memset(self.mask_owners, NONE, sizeof self.mask_owners);
    if (code->size == 0) {
        cpu_write_shared_constants(code);
    }
    code->failed |= !self.values || !self.pointed;
    const size_t start = self.values && self.pointed ? write_function(&self, numbers) : 0;
    free(self.values);
    free(self.pointed);
    return start;
}
