#include "backends/cpu/tuned/native/instructions.h"

enum {
    LOAD = X86_0F(0x10),
    STORE = X86_0F(0x11),
    STORE_PAST_CACHES = X86_0F(0x2b),
    SQUARE_ROOT = X86_0F(0x51),
    ADD_FLOATS = X86_0F(0x58),
    MULTIPLY_FLOATS = X86_0F(0x59),
    SIGNED_TO_FLOAT = X86_0F(0x5b),
    SUBTRACT_FLOATS = X86_0F(0x5c),
    SMALLER_FLOAT = X86_0F(0x5d),
    DIVIDE_FLOATS = X86_0F(0x5e),
    LARGER_FLOAT = X86_0F(0x5f),
    COMPARE_FLOATS = X86_0F(0xc2),
    UNSIGNED_TO_FLOAT = X86_F2_0F(0x7a),
    GREATER_WORDS = X86_66_0F(0x66),
    EQUAL_WORDS = X86_66_0F(0x76),
    AND = X86_66_0F(0xdb),
    AND_NOT = X86_66_0F(0xdf),
    OR = X86_66_0F(0xeb),
    XOR = X86_66_0F(0xef),
    SUBTRACT_WORDS = X86_66_0F(0xfa),
    ADD_WORDS = X86_66_0F(0xfe),
    ROTATE = X86_66_0F38(0x15),
    ABSOLUTE = X86_66_0F38(0x1e),
    TEST_WORDS = X86_66_0F38(0x27),
    SMALLER_SIGNED = X86_66_0F38(0x39),
    SMALLER_UNSIGNED = X86_66_0F38(0x3b),
    LARGER_SIGNED = X86_66_0F38(0x3d),
    LARGER_UNSIGNED = X86_66_0F38(0x3f),
    MULTIPLY_WORDS = X86_66_0F38(0x40),
    SHIFT_RIGHT = X86_66_0F38(0x45),
    SHIFT_RIGHT_SIGNED = X86_66_0F38(0x46),
    SHIFT_LEFT = X86_66_0F38(0x47),
    BLEND_BY_MASK = X86_66_0F38(0x65),
    ROUND = X86_66_0F3A(0x08),
    COMPARE_UNSIGNED = X86_66_0F3A(0x1e),
    COMPARE_SIGNED = X86_66_0F3A(0x1f),
    BLEND_BY_VECTOR = X86_66_0F3A(0x4a),
};

/* The predicates of comparisons, and the modes of rounding without exceptions. */
enum { EQUAL = 0, LESS = 1, LESS_OR_EQUAL = 2, UNORDERED = 3, NOT_EQUAL = 4 };
enum { TO_EVEN = 8, DOWN = 9, UP = 10 };

/* The present op's own registers. Truths are in the mask with AVX-512, else in the vector. */
enum { FIRST_SPARE, SECOND_SPARE, TRUTH_VECTOR, TRUTH_MASK = 1 };

typedef enum shared_constant {
    ZERO,
    ONE,
    ALL_BITS,
    SIGN,
    MAGNITUDE,
    FLOAT_ONE,
    HALF_WIDTH,
    UPPER_HALF,
    UNDER_A_TIE,
    QUIET
} shared_constant;

typedef enum form {
    BINARY = 1,
    COMMUTING,
    UNARY,
    WITH_CONSTANT, /* the operand and a constant */
    FROM_CONSTANT, /* a constant and the operand */
    ROUNDING,
    RECIPROCAL_ROOT,
    EXTREME,
    NARROWING, /* to bf16, and then as WITH_CONSTANT */
    COMPARISON,
    SELECTION,
} form;

typedef struct recipe {
    form form;
    int opcode;
    int detail; /* a constant, a mode, a predicate, or the opcode that merges two zeros */
    bool needs_avx512;
} recipe;

/* The columns of the table. */
enum { FLOAT, SIGNED, UNSIGNED, BF16, TYPES };

#define RECIPE(...)                                                                                \
    { .form = __VA_ARGS__ }
#define WORDS(...) [SIGNED] = RECIPE(__VA_ARGS__), [UNSIGNED] = RECIPE(__VA_ARGS__)
#define COMPARISONS(predicate, needs_avx512)                                                       \
    {                                                                                              \
        RECIPE(COMPARISON, COMPARE_FLOATS, predicate),                                             \
            RECIPE(COMPARISON, COMPARE_SIGNED, predicate),                                         \
            RECIPE(COMPARISON, COMPARE_UNSIGNED, predicate, needs_avx512)                          \
    }

static const recipe recipes[CPU_OP_COUNT][TYPES] = {
    [TN_OP_ADD] = {RECIPE(COMMUTING, ADD_FLOATS), WORDS(COMMUTING, ADD_WORDS)},
    [TN_OP_SUBTRACT] = {RECIPE(BINARY, SUBTRACT_FLOATS), WORDS(BINARY, SUBTRACT_WORDS)},
    [TN_OP_MULTIPLY] = {RECIPE(COMMUTING, MULTIPLY_FLOATS), WORDS(COMMUTING, MULTIPLY_WORDS)},
    [TN_OP_DIVIDE] = {RECIPE(BINARY, DIVIDE_FLOATS)},
    [TN_OP_MAXIMUM] = {RECIPE(EXTREME, LARGER_FLOAT, AND), RECIPE(COMMUTING, LARGER_SIGNED),
                       RECIPE(COMMUTING, LARGER_UNSIGNED)},
    [TN_OP_MINIMUM] = {RECIPE(EXTREME, SMALLER_FLOAT, OR), RECIPE(COMMUTING, SMALLER_SIGNED),
                       RECIPE(COMMUTING, SMALLER_UNSIGNED)},
    [TN_OP_NEGATE] = {RECIPE(WITH_CONSTANT, XOR, SIGN), WORDS(FROM_CONSTANT, SUBTRACT_WORDS, ZERO)},
    [TN_OP_ABS] = {RECIPE(WITH_CONSTANT, AND, MAGNITUDE), RECIPE(UNARY, ABSOLUTE)},
    [TN_OP_AND] = {WORDS(COMMUTING, AND)},
    [TN_OP_OR] = {WORDS(COMMUTING, OR)},
    [TN_OP_XOR] = {WORDS(COMMUTING, XOR)},
    [TN_OP_NOT] = {WORDS(WITH_CONSTANT, XOR, ALL_BITS)},
    [TN_OP_SHIFT_LEFT] = {WORDS(BINARY, SHIFT_LEFT)},
    [TN_OP_SHIFT_RIGHT_LOGICAL] = {WORDS(BINARY, SHIFT_RIGHT)},
    [TN_OP_SHIFT_RIGHT_ARITHMETIC] = {WORDS(BINARY, SHIFT_RIGHT_SIGNED)},
    [CPU_OP_ROTATE] = {WORDS(BINARY, ROTATE, 0, true)},
    [TN_OP_SELECT] = {RECIPE(SELECTION), WORDS(SELECTION)},
    [TN_OP_FLOOR] = {RECIPE(ROUNDING, ROUND, DOWN)},
    [TN_OP_CEIL] = {RECIPE(ROUNDING, ROUND, UP)},
    [TN_OP_ROUND_EVEN] = {RECIPE(ROUNDING, ROUND, TO_EVEN)},
    [TN_OP_SQRT] = {RECIPE(UNARY, SQUARE_ROOT)},
    [TN_OP_RSQRT] = {RECIPE(RECIPROCAL_ROOT)},
    [CPU_OP_EQUAL] = COMPARISONS(EQUAL, false),
    [CPU_OP_NOT_EQUAL] = COMPARISONS(NOT_EQUAL, false),
    [CPU_OP_LESS] = COMPARISONS(LESS, true),
    [CPU_OP_LESS_OR_EQUAL] = COMPARISONS(LESS_OR_EQUAL, true),
    [CPU_OP_DECODE] = {[BF16] = RECIPE(WITH_CONSTANT, SHIFT_LEFT, HALF_WIDTH)},
    [CPU_OP_ENCODE] = {[BF16] = RECIPE(NARROWING, SHIFT_RIGHT, HALF_WIDTH)},
    [CPU_OP_ROUND] = {[BF16] = RECIPE(NARROWING, AND, UPPER_HALF)},
    [CPU_OP_TO_F32] = {[SIGNED] = RECIPE(UNARY, SIGNED_TO_FLOAT),
                       [UNSIGNED] = RECIPE(UNARY, UNSIGNED_TO_FLOAT, 0, true)},
};

static recipe find_recipe(int32_t op, tn_dtype type) {
    static const tn_dtype types[TYPES] = {TN_F32, TN_I32, TN_U32, TN_BF16};
    for (int column = 0; column < TYPES; column++) {
        if (types[column] == type) {
            return recipes[op][column];
        }
    }
    return (recipe){0};
}

bool cpu_has_instructions(int vector_bytes, int32_t op, tn_dtype type) {
    const recipe found = find_recipe(op, type);
    return vector_bytes > 0 && found.form && (vector_bytes == 64 || !found.needs_avx512);
}

bool cpu_reads_memory(int32_t op, tn_dtype type) {
    const form kind = find_recipe(op, type).form;
    return kind != WITH_CONSTANT && kind != EXTREME && kind != NARROWING && kind != SELECTION;
}

bool cpu_commutes(int32_t op, tn_dtype type) {
    return find_recipe(op, type).form == COMMUTING;
}

x86_operand cpu_write_constant(x86_code *code, uint32_t bits) {
    uint32_t lanes[CPU_LANES];
    for (int lane = 0; lane < CPU_LANES; lane++) {
        lanes[lane] = bits;
    }
    x86_align(code);
    const x86_operand place = {X86_IN_CODE, 0, (int32_t)code->size};
    x86_append(code, lanes, (size_t)code->vector_bytes);
    return place;
}

void cpu_write_shared_constants(x86_code *code) {
    static const uint32_t bits[] = {
        [ZERO] = 0,
        [ONE] = 1,
        [ALL_BITS] = ~0U,
        [SIGN] = 1U << 31,
        [MAGNITUDE] = ~0U >> 1,
        [FLOAT_ONE] = 0x3f800000,
        [HALF_WIDTH] = 16,
        [UPPER_HALF] = 0xffff0000,
        [UNDER_A_TIE] = 0x7fff,
        [QUIET] = 0x400000,
    };
    for (size_t i = 0; i < sizeof bits / sizeof bits[0]; i++) {
        cpu_write_constant(code, bits[i]);
    }
}

static x86_operand shared(const x86_code *code, int which) {
    return (x86_operand){X86_IN_CODE, 0, which * code->vector_bytes};
}

static void write(x86_code *code, int opcode, int target, int first, x86_operand second) {
    x86_vector(code, (x86_instruction){
                         .opcode = opcode, .target = target, .first = first, .second = second});
}

static void write_with(x86_code *code, int opcode, int target, int first, x86_operand second,
                       int immediate) {
    x86_vector(code, (x86_instruction){opcode, target, first, second, .has_immediate = true,
                                       .immediate = (uint8_t)immediate});
}

void cpu_write_load(x86_code *code, int number, x86_operand source) {
    write(code, LOAD, number, 0, source);
}

void cpu_write_store(x86_code *code, x86_operand target, int number, bool past_caches) {
    write(code, past_caches ? STORE_PAST_CACHES : STORE, number, 0, target);
}

static bool has_masks(const x86_code *code) {
    return code->vector_bytes == 64;
}

static int own_truths(const x86_code *code) {
    return has_masks(code) ? TRUTH_MASK : TRUTH_VECTOR;
}

static void blend(x86_code *code, int target, int truths, int on_true, int on_false) {
    if (has_masks(code)) {
        x86_vector(code, (x86_instruction){BLEND_BY_MASK, target, on_false, x86_register(on_true),
                                           .mask = truths});
    } else {
        write_with(code, BLEND_BY_VECTOR, target, on_false, x86_register(on_true), truths << 4);
    }
}

/* As f32_maximum and f32_minimum in scalar.h. */
static void write_extreme(x86_code *code, recipe how, int target, int a, int b) {
    write(code, how.opcode, FIRST_SPARE, a, x86_register(b));
    write(code, how.opcode, SECOND_SPARE, b, x86_register(a));
    write(code, how.detail, FIRST_SPARE, FIRST_SPARE, x86_register(SECOND_SPARE));
    write_with(code, COMPARE_FLOATS, own_truths(code), a, x86_register(b), UNORDERED);
    write(code, ADD_FLOATS, SECOND_SPARE, a, x86_register(b));
    blend(code, target, own_truths(code), SECOND_SPARE, FIRST_SPARE);
}

/* As bf16_encode in scalar.h. */
static void write_narrowing(x86_code *code, recipe how, int target, int a) {
    write(code, SHIFT_RIGHT, FIRST_SPARE, a, shared(code, HALF_WIDTH));
    write(code, AND, FIRST_SPARE, FIRST_SPARE, shared(code, ONE));
    write(code, ADD_WORDS, SECOND_SPARE, a, shared(code, UNDER_A_TIE));
    write(code, ADD_WORDS, FIRST_SPARE, FIRST_SPARE, x86_register(SECOND_SPARE));
    write(code, OR, SECOND_SPARE, a, shared(code, QUIET));
    write_with(code, COMPARE_FLOATS, own_truths(code), a, x86_register(a), UNORDERED);
    blend(code, FIRST_SPARE, own_truths(code), SECOND_SPARE, FIRST_SPARE);
    write(code, how.opcode, target, FIRST_SPARE, shared(code, how.detail));
}

/* AVX2 compares words only for "equal" and "greater". Returns whether the truths are inverted. */
static bool compare_vectors(x86_code *code, recipe how, int a, x86_operand b) {
    if (how.opcode == COMPARE_FLOATS) {
        write_with(code, COMPARE_FLOATS, TRUTH_VECTOR, a, b, how.detail);
        return false;
    }
    if (how.detail == LESS) {
        cpu_write_load(code, FIRST_SPARE, b);
        write(code, GREATER_WORDS, TRUTH_VECTOR, FIRST_SPARE, x86_register(a));
        return false;
    }
    write(code, how.detail == LESS_OR_EQUAL ? GREATER_WORDS : EQUAL_WORDS, TRUTH_VECTOR, a, b);
    return how.detail != EQUAL;
}

static void write_comparison(x86_code *code, recipe how, const cpu_operation *it) {
    const int a = it->operands[0].number;
    if (!has_masks(code)) {
        const bool is_inverted = compare_vectors(code, how, a, it->operands[1]);
        write(code, is_inverted ? AND_NOT : AND, it->target, TRUTH_VECTOR, shared(code, ONE));
        return;
    }
    const int mask = it->mask ? it->mask : TRUTH_MASK;
    write_with(code, how.opcode, mask, a, it->operands[1], how.detail);
    if (it->target >= 0) {
        x86_vector(code, (x86_instruction){LOAD, it->target, 0, shared(code, ONE), .mask = mask,
                                           .zeroes = true});
    }
}

static void write_selection(x86_code *code, const cpu_operation *it) {
    const int condition = it->operands[0].number;
    const int on_true = it->operands[1].number;
    const int on_false = it->operands[2].number;
    if (!has_masks(code)) {
        write(code, EQUAL_WORDS, TRUTH_VECTOR, condition, shared(code, ZERO));
        blend(code, it->target, TRUTH_VECTOR, on_false, on_true);
        return;
    }
    if (!it->mask) {
        write(code, TEST_WORDS, TRUTH_MASK, condition, x86_register(condition));
    }
    blend(code, it->target, it->mask ? it->mask : TRUTH_MASK, on_true, on_false);
}

void cpu_write_operation(x86_code *code, const cpu_operation *it) {
    const recipe how = find_recipe(it->op, it->type);
    const x86_operand a = it->operands[0];
    switch (how.form) {
    case BINARY:
    case COMMUTING:
        write(code, how.opcode, it->target, a.number, it->operands[1]);
        break;
    case UNARY:
        write(code, how.opcode, it->target, 0, a);
        break;
    case WITH_CONSTANT:
        write(code, how.opcode, it->target, a.number, shared(code, how.detail));
        break;
    case FROM_CONSTANT:
        cpu_write_load(code, FIRST_SPARE, shared(code, how.detail));
        write(code, how.opcode, it->target, FIRST_SPARE, a);
        break;
    case ROUNDING:
        write_with(code, how.opcode, it->target, 0, a, how.detail);
        break;
    case RECIPROCAL_ROOT:
        write(code, SQUARE_ROOT, SECOND_SPARE, 0, a);
        cpu_write_load(code, FIRST_SPARE, shared(code, FLOAT_ONE));
        write(code, DIVIDE_FLOATS, it->target, FIRST_SPARE, x86_register(SECOND_SPARE));
        break;
    case EXTREME:
        write_extreme(code, how, it->target, a.number, it->operands[1].number);
        break;
    case NARROWING:
        write_narrowing(code, how, it->target, a.number);
        break;
    case COMPARISON:
        write_comparison(code, how, it);
        break;
    case SELECTION:
        write_selection(code, it);
        break;
    }
}
