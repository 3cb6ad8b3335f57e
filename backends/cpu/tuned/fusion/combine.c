/* Merges neighbouring f32 ops into compound loops, which saves a pass over the tile for each. */
#include "backends/cpu/tuned/fusion/lower.h"
#include "backends/cpu/tuned/native/instructions.h"

#include <stdlib.h>

typedef struct combiner {
    const cpu_loops *loops;
    cpu_code *code;
    int32_t *uses;
} combiner;

static void count_uses(const combiner *self) {
    const cpu_code *code = self->code;
    for (int32_t i = 0; i < code->result_count; i++) {
        self->uses[code->results[i]]++;
    }
    for (int32_t i = code->count - 1; i >= 0; i--) {
        for (int32_t j = 0; self->uses[i] > 0 && j < code->values[i].operand_count; j++) {
            self->uses[code->values[i].operands[j]]++;
        }
    }
}

/* A value that is already a compound has another loop, and so is not taken twice. */
static bool is_plain(const combiner *self, const cpu_value *value, int32_t op) {
    return value->op == op && value->loop == self->loops->map[op][TN_F32];
}

/* An operand that varies less than its user is cheaper where it is. */
static bool matches(const combiner *self, const cpu_value *value, const cpu_compound *compound) {
    if (!is_plain(self, value, compound->op)) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        const int32_t operand = value->operands[i];
        const cpu_value *inner = &self->code->values[operand];
        if (compound->inner[i] && (self->uses[operand] != 1 || inner->axes != value->axes ||
                                   !is_plain(self, inner, compound->inner[i]))) {
            return false;
        }
    }
    return true;
}

static void merge(const combiner *self, cpu_value *value, const cpu_compound *compound) {
    const cpu_value before = *value;
    value->operand_count = 0;
    value->loop = compound->loop;
    value->type = 0;
    for (int i = 0; i < 2; i++) {
        if (compound->inner[i]) {
            const cpu_value *inner = &self->code->values[before.operands[i]];
            value->operands[value->operand_count++] = inner->operands[0];
            value->operands[value->operand_count++] = inner->operands[1];
            self->uses[before.operands[i]] = 0;
        }
    }
    for (int32_t i = 0; i < before.operand_count; i++) {
        if (i >= 2 || !compound->inner[i]) {
            value->operands[value->operand_count++] = before.operands[i];
        }
    }
}

/* A sum of squares takes them itself. */
static void absorb_square(const combiner *self, cpu_value *value) {
    if (value->reducer != &self->loops->reduce[TN_COMBINE_SUM][TN_F32]) {
        return;
    }
    const int32_t operand = value->operands[0];
    const cpu_value *term = &self->code->values[operand];
    if (self->uses[operand] == 1 && is_plain(self, term, TN_OP_MULTIPLY) &&
        term->operands[0] == term->operands[1]) {
        value->reducer = &self->loops->sum_squares;
        value->operands[0] = term->operands[0];
        self->uses[operand] = 0;
    }
}

static bool is_shift(const combiner *self, const cpu_value *value, int32_t op) {
    return value->op == op && value->width == sizeof(uint32_t) &&
           self->code->values[value->operands[1]].op == TN_OP_CONSTANT;
}

/* x << n | x >> (32 - n), as random number generators write it. */
static void find_rotation(const combiner *self, cpu_value *value) {
    if (value->op != TN_OP_OR) {
        return;
    }
    const cpu_value *values = self->code->values;
    const bool is_swapped = values[value->operands[1]].op == TN_OP_SHIFT_LEFT;
    const cpu_value *left = &values[value->operands[is_swapped]];
    const cpu_value *right = &values[value->operands[!is_swapped]];
    if (!is_shift(self, left, TN_OP_SHIFT_LEFT) ||
        !is_shift(self, right, TN_OP_SHIFT_RIGHT_LOGICAL) ||
        left->operands[0] != right->operands[0]) {
        return;
    }
    const uint32_t count = (uint32_t)values[left->operands[1]].immediate;
    if (count < 32 && (uint32_t)values[right->operands[1]].immediate == 32 - count) {
        value->op = CPU_OP_ROTATE;
        value->loop = self->loops->map[CPU_OP_ROTATE][TN_U32];
        memcpy(value->operands, left->operands, sizeof value->operands);
    }
}

/* The f32 value that an f64 one is, or -1. */
static int32_t find_narrow(const combiner *self, int32_t number) {
    const cpu_value *value = &self->code->values[number];
    return value->op == CPU_OP_TO_F64 && value->type == TN_F32 ? value->operands[0] : -1;
}

/* f32(f64(a) * f64(b) + f64(c)), which is how a fused multiply-add arrives. */
static void find_wide_multiply_add(const combiner *self, cpu_value *value) {
    const cpu_value *values = self->code->values;
    if (value->op != CPU_OP_TO_F32 || value->type != TN_F64) {
        return;
    }
    const cpu_value *sum = &values[value->operands[0]];
    if (sum->op != TN_OP_ADD || values[sum->operands[0]].op != TN_OP_MULTIPLY) {
        return;
    }
    const cpu_value *product = &values[sum->operands[0]];
    const int32_t operands[] = {find_narrow(self, product->operands[0]),
                                find_narrow(self, product->operands[1]),
                                find_narrow(self, sum->operands[1])};
    if (operands[0] >= 0 && operands[1] >= 0 && operands[2] >= 0) {
        value->op = CPU_OP_WIDE_MULTIPLY_ADD;
        value->type = TN_F32;
        value->loop = self->loops->map[value->op][TN_F32];
        value->operand_count = 3;
        memcpy(value->operands, operands, sizeof operands);
    }
}

bool cpu_combine(const cpu_loops *loops, int native_bytes, cpu_code *code) {
    const combiner self = {loops, code, calloc((size_t)code->count, sizeof(int32_t))};
    if (!self.uses) {
        return false;
    }
    const bool rotates = !native_bytes || cpu_has_instructions(native_bytes, CPU_OP_ROTATE, TN_U32);
    for (int32_t i = 0; i < code->count; i++) {
        if (rotates) {
            find_rotation(&self, &code->values[i]);
        }
        find_wide_multiply_add(&self, &code->values[i]);
    }
    count_uses(&self);
    for (int32_t i = code->count - 1; i >= 0; i--) {
        absorb_square(&self, &code->values[i]);
        if (cpu_has_instructions(native_bytes, code->values[i].op, code->values[i].type)) {
            continue;
        }
        const cpu_compound *compound = loops->compounds;
        while (self.uses[i] > 0 && compound->op && !matches(&self, &code->values[i], compound)) {
            compound++;
        }
        if (self.uses[i] > 0 && compound->op) {
            merge(&self, &code->values[i], compound);
        }
    }
    free(self.uses);
    return true;
}
