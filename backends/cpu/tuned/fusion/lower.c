/* A narrow integer lives in 32 bits, extended by its own signedness, and is wrapped after each op
 * that can leave its range. A 16-bit float has two forms, its bits and its number as an f32; both
 * are written down, and only those that are used run. */
#include "backends/cpu/tuned/fusion/lower.h"

#include <stdlib.h>

enum { MOST_VALUES_PER_NODE = 12 };

/* The values that stand for a node. They differ only for the 16-bit floats. */
typedef struct forms {
    int32_t number;
    int32_t bits;
} forms;

typedef struct lowering {
    const cpu_loops *loops;
    const cpu_nest *nest;
    const tn_body *body;
    cpu_code *code;
    forms *nodes;
    const cpu_study *study;
    int32_t shared_count; /* of the totals so far that a later box continues */
    int32_t *shared;
} lowering;

static bool is_half(tn_dtype dtype) {
    return dtype == TN_F16 || dtype == TN_BF16;
}

static tn_dtype machine_type(tn_dtype dtype) {
    if (tn_dtype_size(dtype) >= 4) {
        return dtype;
    }
    return is_half(dtype) ? TN_F32 : tn_dtype_is_signed(dtype) ? TN_I32 : TN_U32;
}

static int32_t machine_width(tn_dtype dtype) {
    return tn_dtype_size(dtype) == 8 ? 8 : 4;
}

/* The integer type of the same size as a narrow type. */
static tn_dtype narrow_integer(tn_dtype dtype, bool is_signed) {
    if (tn_dtype_size(dtype) == 1) {
        return is_signed ? TN_I8 : TN_U8;
    }
    return is_signed ? TN_I16 : TN_U16;
}

static int32_t append(lowering *self, cpu_value value) {
    cpu_value *values = self->code->values;
    for (int32_t i = 0; i < value.operand_count; i++) {
        value.axes |= values[value.operands[i]].axes;
        value.stage = (int32_t)cpu_max(value.stage, values[value.operands[i]].stage);
    }
    values[self->code->count] = value;
    return self->code->count++;
}

static int32_t constant(lowering *self, int32_t width, int64_t bits) {
    return append(self, (cpu_value){.op = TN_OP_CONSTANT, .width = width, .immediate = bits});
}

static int32_t result_width(int32_t op, tn_dtype type) {
    if (op == CPU_OP_TO_I64 || op == CPU_OP_TO_U64 || op == CPU_OP_TO_F64 ||
        op == CPU_OP_TO_ODD_F64) {
        return 8;
    }
    return op >= CPU_OP_EQUAL ? 4 : machine_width(type);
}

static int32_t apply(lowering *self, int32_t op, tn_dtype type, const int32_t *operands,
                     int32_t count) {
    cpu_value value = {
        .op = op,
        .type = type,
        .width = result_width(op, type),
        .operand_count = count,
        .loop = self->loops->map[op][type],
    };
    memcpy(value.operands, operands, (size_t)count * sizeof *operands);
    return append(self, value);
}

static int32_t unary(lowering *self, int32_t op, tn_dtype type, int32_t a) {
    return apply(self, op, type, &a, 1);
}

static int32_t binary(lowering *self, int32_t op, tn_dtype type, int32_t a, int32_t b) {
    return apply(self, op, type, (const int32_t[]){a, b}, 2);
}

/* Brings 32 bits into the range of a narrow integer or bool. */
static int32_t wrap(lowering *self, tn_dtype dtype, int32_t value) {
    const int64_t bits = dtype == TN_BOOL ? 1 : 8 * (int64_t)tn_dtype_size(dtype);
    if (bits >= 32) {
        return value;
    }
    if (!tn_dtype_is_signed(dtype)) {
        return binary(self, TN_OP_AND, TN_U32, value, constant(self, 4, (1 << bits) - 1));
    }
    const int32_t spare = constant(self, 4, 32 - bits);
    const int32_t high = binary(self, TN_OP_SHIFT_LEFT, TN_U32, value, spare);
    return binary(self, TN_OP_SHIFT_RIGHT_ARITHMETIC, TN_U32, high, spare);
}

static forms same(int32_t value) {
    return (forms){value, value};
}

static forms from_bits(lowering *self, tn_dtype dtype, int32_t bits) {
    return (forms){is_half(dtype) ? unary(self, CPU_OP_DECODE, dtype, bits) : bits, bits};
}

/* From what a machine op gave, which `dtype` may be too narrow to hold. */
static forms narrowed(lowering *self, tn_dtype dtype, int32_t value) {
    if (!is_half(dtype)) {
        return same(wrap(self, dtype, value));
    }
    const int32_t number = unary(self, CPU_OP_ROUND, dtype, value);
    return (forms){number, unary(self, CPU_OP_ENCODE, dtype, value)};
}

static int32_t cast(lowering *self, tn_dtype from, tn_dtype to, int32_t value) {
    static const int32_t ops[CPU_TYPE_COUNT] = {
        [TN_I32] = CPU_OP_TO_I32, [TN_U32] = CPU_OP_TO_U32, [TN_I64] = CPU_OP_TO_I64,
        [TN_U64] = CPU_OP_TO_U64, [TN_F32] = CPU_OP_TO_F32, [TN_F64] = CPU_OP_TO_F64,
    };
    /* There is no loop where the bits stay as they are. */
    return self->loops->map[ops[to]][from] ? unary(self, ops[to], from, value) : value;
}

static forms convert(lowering *self, tn_dtype from, tn_dtype to, int32_t value) {
    const tn_dtype source = machine_type(from);
    const tn_dtype target = machine_type(to);
    if (to == TN_BOOL) {
        const int32_t zero = constant(self, machine_width(from), 0);
        return same(binary(self, CPU_OP_NOT_EQUAL, source, value, zero));
    }
    if (is_half(to) && tn_dtype_size(from) >= 4 && from != TN_F32) {
        value = from == TN_F64 ? value : unary(self, CPU_OP_TO_ODD_F64, source, value);
        return narrowed(self, to, unary(self, CPU_OP_TO_ODD_F32, TN_F64, value));
    }
    value = cast(self, source, target, value);
    if (!tn_dtype_is_float(from) || is_half(to) || tn_dtype_size(to) >= 4) {
        return narrowed(self, to, value);
    }
    const bool is_signed = tn_dtype_is_signed(to);
    const int64_t limit = INT64_C(1) << (8 * tn_dtype_size(to) - is_signed);
    value = binary(self, TN_OP_MINIMUM, target, value, constant(self, 4, limit - 1));
    if (is_signed) {
        value = binary(self, TN_OP_MAXIMUM, target, value, constant(self, 4, -limit));
    }
    return same(value);
}

static forms lower_constant(lowering *self, tn_dtype dtype, int64_t bits) {
    if (is_half(dtype)) {
        const float number = (dtype == TN_F16 ? f16_decode : bf16_decode)((uint32_t)bits);
        const int32_t decoded = constant(self, 4, f32_bits(number));
        return (forms){decoded, constant(self, 4, bits)};
    }
    if (dtype == TN_I8 || dtype == TN_I16) {
        const int64_t sign = dtype == TN_I8 ? 0x80 : 0x8000;
        bits = (bits ^ sign) - sign;
    }
    return same(constant(self, machine_width(dtype), bits));
}

static int32_t from_stream(lowering *self, int32_t op, int32_t width, int32_t stream) {
    const uint64_t axes = self->nest->streams[stream].axes;
    return append(self, (cpu_value){.op = op, .width = width, .stream = stream, .axes = axes});
}

static forms lower_iota(lowering *self, tn_dtype dtype, int32_t stream) {
    double reach = fabs((double)self->nest->streams[stream].origin);
    for (int32_t axis = 0; axis < self->nest->rank; axis++) {
        const double step = (double)self->nest->streams[stream].strides[axis];
        reach += fabs(step) * (double)(self->nest->extents[axis] - 1);
    }
    const tn_dtype counter = reach <= INT32_MAX ? TN_I32 : TN_I64;
    const int32_t value = from_stream(self, TN_OP_IOTA, machine_width(counter), stream);
    return convert(self, counter, dtype, value);
}

/* One that stays within its table at steady steps is read like an operand. */
static forms lower_load(lowering *self, const tn_body_node *node, int32_t stream, int32_t start) {
    const cpu_stream *table = &self->nest->streams[stream];
    const int32_t width = machine_width(node->dtype);
    if (!table->is_clamped) {
        return from_bits(self, node->dtype, from_stream(self, TN_OP_PARAMETER, width, stream));
    }
    const cpu_value value = {
        .op = TN_OP_LOAD,
        .width = width,
        .operand_count = 1,
        .operands = {table->has_starts ? start : constant(self, 4, 0)},
        .stream = stream,
        .axes = table->axes,
    };
    return from_bits(self, node->dtype, append(self, value));
}

static forms lower_compare(lowering *self, const tn_body_node *node, const int32_t *numbers) {
    static const int32_t ops[] = {
        [TN_EQ] = CPU_OP_EQUAL,         [TN_NE] = CPU_OP_NOT_EQUAL, [TN_LT] = CPU_OP_LESS,
        [TN_LE] = CPU_OP_LESS_OR_EQUAL, [TN_GT] = CPU_OP_LESS,      [TN_GE] = CPU_OP_LESS_OR_EQUAL,
    };
    const tn_dtype type = machine_type(self->body->nodes[node->operands[0]]->dtype);
    const bool swap = node->immediate >= TN_GT;
    return same(binary(self, ops[node->immediate], type, numbers[swap], numbers[!swap]));
}

static forms lower_select(lowering *self, const tn_body_node *node, const int32_t *numbers) {
    const tn_dtype type = machine_type(node->dtype);
    forms result = same(apply(self, TN_OP_SELECT, type, numbers, 3));
    if (is_half(node->dtype)) {
        const int32_t bits[] = {numbers[0], self->nodes[node->operands[1]].bits,
                                self->nodes[node->operands[2]].bits};
        result.bits = apply(self, TN_OP_SELECT, TN_U32, bits, 3);
    }
    return result;
}

/* On bools, a sum or a maximum is "or", and a product or a minimum is "and". */
static tn_combiner machine_combiner(const tn_body_node *node) {
    const tn_combiner combiner = (tn_combiner)node->immediate;
    return node->dtype == TN_BOOL && combiner == TN_COMBINE_SUM ? TN_COMBINE_OR : combiner;
}

static int32_t machine_op(const tn_body_node *node) {
    return node->dtype == TN_BOOL && node->op == TN_OP_ADD ? TN_OP_OR : node->op;
}

/* A reduction or a scan of the box's part of the row, in the machine type. */
static int32_t combine_row(lowering *self, const tn_body_node *node, int32_t number) {
    const tn_dtype type = machine_type(node->dtype);
    if (!self->nest->reduces) {
        /* A sum starts from +0, which turns a lone -0 into +0. */
        const bool adds_zero = node->immediate == TN_COMBINE_SUM && tn_dtype_is_float(type);
        return adds_zero
                   ? binary(self, TN_OP_ADD, type, number, constant(self, machine_width(type), 0))
                   : number;
    }
    const int32_t total = unary(self, node->op, type, number);
    cpu_value *value = &self->code->values[total];
    if (node->op == TN_OP_SCAN_AXIS) {
        value->scanner = self->loops->scan[machine_combiner(node)][type];
        value->axes |= cpu_nest_swept_axes(self->nest);
        return total;
    }
    value->reducer = &self->loops->reduce[machine_combiner(node)][type];
    value->axes = (UINT64_C(1) << self->nest->first_swept) - 1;
    value->stage++;
    return total;
}

static forms lower_reduction(lowering *self, const tn_body_node *node, int32_t stream,
                             int32_t number) {
    static const int32_t ops[] = {
        [TN_COMBINE_SUM] = TN_OP_ADD,     [TN_COMBINE_PRODUCT] = TN_OP_MULTIPLY,
        [TN_COMBINE_MAX] = TN_OP_MAXIMUM, [TN_COMBINE_MIN] = TN_OP_MINIMUM,
        [TN_COMBINE_AND] = TN_OP_AND,     [TN_COMBINE_OR] = TN_OP_OR,
    };
    const tn_dtype type = machine_type(node->dtype);
    int32_t total = combine_row(self, node, number);
    if (self->study->box.continues) {
        const int32_t earlier = from_stream(self, TN_OP_PARAMETER, machine_width(type), stream);
        total = binary(self, ops[machine_combiner(node)], type, earlier, total);
    }
    if (self->study->box.is_continued) {
        self->shared[self->shared_count++] = total;
    }
    return narrowed(self, node->dtype, total);
}

/* The exponent, if an integer is divided by a constant power of two above 1; else 0. */
static int32_t find_divisor_bits(const lowering *self, const tn_body_node *node, int32_t divisor) {
    const cpu_value *value = &self->code->values[divisor];
    const bool divides = (node->op == TN_OP_DIVIDE || node->op == TN_OP_REMAINDER) &&
                         !tn_dtype_is_float(node->dtype) && value->op == TN_OP_CONSTANT;
    const int64_t number = value->width == 4 ? (int32_t)value->immediate : value->immediate;
    return divides && number > 0 && (number & (number - 1)) == 0 ? __builtin_ctzll((uint64_t)number)
                                                                 : 0;
}

/* A negative dividend is first raised by the divisor less 1, so that the shift truncates. */
static int32_t divide_by_shifting(lowering *self, const tn_body_node *node, int32_t x,
                                  int32_t bits) {
    const tn_dtype type = machine_type(node->dtype);
    const int32_t width = machine_width(type);
    const int64_t divisor = INT64_C(1) << bits;
    int32_t raised = x;
    if (tn_dtype_is_signed(type)) {
        const int32_t sign = binary(self, TN_OP_SHIFT_RIGHT_ARITHMETIC, type, x,
                                    constant(self, width, 8 * width - 1));
        const int32_t raise =
            binary(self, TN_OP_AND, type, sign, constant(self, width, divisor - 1));
        raised = binary(self, TN_OP_ADD, type, x, raise);
    }
    if (node->op == TN_OP_REMAINDER) {
        const int32_t whole =
            binary(self, TN_OP_AND, type, raised, constant(self, width, -divisor));
        return binary(self, TN_OP_SUBTRACT, type, x, whole);
    }
    const int32_t shift =
        tn_dtype_is_signed(type) ? TN_OP_SHIFT_RIGHT_ARITHMETIC : TN_OP_SHIFT_RIGHT_LOGICAL;
    return binary(self, shift, type, raised, constant(self, width, bits));
}

static forms lower_arithmetic(lowering *self, const tn_body_node *node, int32_t *numbers) {
    const int32_t bits = find_divisor_bits(self, node, numbers[node->operand_count - 1]);
    if (bits > 0) {
        return same(divide_by_shifting(self, node, numbers[0], bits));
    }
    const int32_t op = machine_op(node);
    const bool arithmetic = op == TN_OP_SHIFT_RIGHT_ARITHMETIC;
    if ((arithmetic || op == TN_OP_SHIFT_RIGHT_LOGICAL) && tn_dtype_size(node->dtype) < 4) {
        numbers[0] = wrap(self, narrow_integer(node->dtype, arithmetic), numbers[0]);
    }
    const int32_t value = apply(self, op, machine_type(node->dtype), numbers, node->operand_count);
    const bool stays_in_range = op == TN_OP_AND || op == TN_OP_OR || op == TN_OP_XOR;
    return stays_in_range ? same(value) : narrowed(self, node->dtype, value);
}

static forms lower_node(lowering *self, const tn_body_node *node, const cpu_fact *fact) {
    if (fact->is_affine) {
        return fact->axes ? lower_iota(self, node->dtype, fact->stream)
                          : lower_constant(self, node->dtype, fact->affine.first);
    }
    int32_t numbers[3] = {0};
    for (int32_t i = 0; i < node->operand_count; i++) {
        numbers[i] = self->nodes[node->operands[i]].number;
    }
    const tn_dtype dtype = node->dtype;
    switch (node->op) {
    case TN_OP_PARAMETER:
        return from_bits(self, dtype,
                         from_stream(self, TN_OP_PARAMETER, machine_width(dtype), fact->stream));
    case TN_OP_CONSTANT:
        return lower_constant(self, dtype, node->immediate);
    case TN_OP_IOTA:
        return lower_iota(self, dtype, fact->stream);
    case TN_OP_LOAD:
        return lower_load(self, node, fact->stream, numbers[0]);
    case TN_OP_SCAN_AXIS:
        return narrowed(self, dtype, combine_row(self, node, numbers[0]));
    case TN_OP_REDUCE_AXIS:
        return lower_reduction(self, node, fact->stream, numbers[0]);
    case TN_OP_COPY:
        return self->nodes[node->operands[0]];
    case TN_OP_COMPARE:
        return lower_compare(self, node, numbers);
    case TN_OP_SELECT:
        return lower_select(self, node, numbers);
    case TN_OP_CONVERT:
        return convert(self, self->body->nodes[node->operands[0]]->dtype, dtype, numbers[0]);
    case TN_OP_BITCAST:
        return from_bits(self, dtype, wrap(self, dtype, self->nodes[node->operands[0]].bits));
    case TN_OP_SQUARE:
        return narrowed(self, dtype,
                        binary(self, TN_OP_MULTIPLY, machine_type(dtype), numbers[0], numbers[0]));
    default:
        return lower_arithmetic(self, node, numbers);
    }
}

static bool can_lower_node(const cpu_loops *loops, const tn_body *body, const tn_body_node *node) {
    if (tn_dtype_size(node->dtype) == 0) {
        return false;
    }
    const tn_dtype type = machine_type(node->dtype);
    switch (node->op) {
    case TN_OP_PARAMETER:
    case TN_OP_CONSTANT:
    case TN_OP_IOTA:
    case TN_OP_COPY:
    case TN_OP_CONVERT:
    case TN_OP_BITCAST:
    case TN_OP_SQUARE:
        return true;
    case TN_OP_COMPARE:
        return node->immediate >= TN_EQ && node->immediate <= TN_GE;
    case TN_OP_LOAD:
        return body->nodes[node->operands[0]]->dtype == TN_I32 ||
               body->nodes[node->operands[0]]->dtype == TN_I64;
    case TN_OP_REDUCE_AXIS:
    case TN_OP_SCAN_AXIS:
        return node->immediate >= TN_COMBINE_SUM && node->immediate <= TN_COMBINE_OR &&
               loops->reduce[machine_combiner(node)][type].reset &&
               machine_type(body->nodes[node->operands[0]]->dtype) == type;
    default:
        return node->op >= TN_OP_ADD && node->op <= TN_OP_NEXT_AFTER &&
               loops->map[machine_op(node)][type];
    }
}

bool cpu_can_lower(const cpu_loops *loops, const tn_call *call) {
    const tn_body *body = tn_call_body(call, "body");
    for (int32_t i = 0; i < body->node_count; i++) {
        if (!can_lower_node(loops, body, body->nodes[i])) {
            return false;
        }
    }
    return true;
}

static void lower_body(lowering *self) {
    const tn_body *body = self->body;
    for (int32_t i = 0; i < body->node_count; i++) {
        const cpu_fact *fact = &self->study->facts[i];
        self->nodes[i] =
            fact->is_live ? lower_node(self, body->nodes[i], fact) : self->nodes[fact->same_as];
    }
    int32_t *result = self->code->results;
    for (int32_t i = 0; i < body->result_count; i++) {
        if (cpu_box_stores(self->study, i)) {
            *result++ = self->nodes[body->results[i]].bits;
        }
    }
    memcpy(result, self->shared, (size_t)self->shared_count * sizeof *result);
}

bool cpu_lower(const cpu_loops *loops, const cpu_study *study, const cpu_nest *nest,
               cpu_code *out_code) {
    const size_t count = (size_t)study->body->node_count;
    const size_t results = (size_t)nest->result_count;
    *out_code = (cpu_code){
        .values = malloc(count * MOST_VALUES_PER_NODE * sizeof(cpu_value)),
        .results = malloc(2 * results * sizeof(int32_t)),
        .result_count = nest->result_count,
    };
    lowering self = {
        .loops = loops,
        .nest = nest,
        .body = study->body,
        .code = out_code,
        .nodes = calloc(count, sizeof(forms)),
        .study = study,
    };
    const bool allocated = out_code->values && out_code->results && self.nodes;
    if (allocated) {
        self.shared = out_code->results + results;
        lower_body(&self);
    }
    free(self.nodes);
    return allocated;
}

void cpu_code_free(cpu_code *code) {
    free(code->values);
    free(code->results);
}
