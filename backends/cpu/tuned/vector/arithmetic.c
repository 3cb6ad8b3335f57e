/* Arithmetic, bitwise ops, comparisons and selection. A truth value is a u32 that is 0 or 1. */
#include "backends/cpu/tuned/vector/isa.h"

/* Whether a select that writes over its true side has nothing to do, as its condition is the same
 * along each row and true for all. */
static bool is_selected_already(const cpu_lanes *out, const cpu_lanes *condition,
                                const cpu_lanes *on_true, int64_t rows) {
    if (condition->step != 0 || out->data != on_true->data || out->step != on_true->step ||
        out->pitch != on_true->pitch) {
        return false;
    }
    for (int64_t row = 0; row < rows; row++) {
        if (!*(const u32 *)row_of(condition, row)) {
            return false;
        }
    }
    return true;
}

#define COMMON_LOOPS(type)                                                                         \
    BINARY(add_##type, type, type, a + b)                                                          \
    BINARY(subtract_##type, type, type, a - b)                                                     \
    BINARY(multiply_##type, type, type, (a) * (b))                                                 \
    UNARY(negate_##type, type, type, -a)                                                           \
    BINARY(equal_##type, u32, type, a == b)                                                        \
    BINARY(not_equal_##type, u32, type, a != b)

#define ORDER_LOOPS(type, larger, smaller)                                                         \
    BINARY(less_##type, u32, type, a < b)                                                          \
    BINARY(less_or_equal_##type, u32, type, a <= b)                                                \
    BINARY(maximum_##type, type, type, larger)                                                     \
    BINARY(minimum_##type, type, type, smaller)

#define FLOAT_LOOPS(type, absolute)                                                                \
    COMMON_LOOPS(type)                                                                             \
    ORDER_LOOPS(type, type##_maximum(a, b), type##_minimum(a, b))                                  \
    BINARY(divide_##type, type, type, a / b)                                                       \
    UNARY(abs_##type, type, type, absolute(a))

/* Vectors have no integer division, but a quotient of doubles truncates to that of 32-bit words. */
#define QUOTIENT(type, a, b) (sizeof(type) == 4 ? (type)((f64)(a) / (f64)(b)) : (a) / (b))

/* Whatever can overflow is done in the unsigned type, where it wraps. */
#define INTEGER_LOOPS(type, word, bits)                                                            \
    COMMON_LOOPS(word)                                                                             \
    ORDER_LOOPS(word, a > b ? a : b, a < b ? a : b)                                                \
    ORDER_LOOPS(type, a > b ? a : b, a < b ? a : b)                                                \
    BINARY(divide_##word, word, word, b == 0 ? ~(word)0 : QUOTIENT(word, a, b))                    \
    BINARY(remainder_##word, word, word, a - b * QUOTIENT(word, a, b == 0 ? 1 : b))                \
    BINARY(divide_##type, type, type,                                                              \
           b == 0    ? -1                                                                          \
           : b == -1 ? (type)(-(word)a)                                                            \
                     : QUOTIENT(type, a, b))                                                       \
    BINARY(remainder_##type, type, type, b == 0 ? a : b == -1 ? 0 : a - b * QUOTIENT(type, a, b))  \
    UNARY(abs_##type, word, type, a < 0 ? -(word)a : (word)a)                                      \
    UNARY(abs_##word, word, word, a)                                                               \
    BINARY(and_##word, word, word, (a) & (b))                                                      \
    BINARY(or_##word, word, word, a | b)                                                           \
    BINARY(xor_##word, word, word, a ^ b)                                                          \
    UNARY(not_##word, word, word, ~a)                                                              \
    BINARY(shift_left_##word, word, word, b < bits ? a << b : 0)                                   \
    BINARY(shift_logical_##word, word, word, b < bits ? a >> b : 0)                                \
    BINARY(shift_arithmetic_##word, word, word, (type)a >> (b < bits ? b : bits - 1))              \
    TERNARY(blend_##word, u32, word, a ? b : c)                                                    \
    static void select_##word(const cpu_lanes *out, const cpu_lanes *lanes,                        \
                              const int32_t *sources, int64_t rows, int64_t blocks) {              \
        if (!is_selected_already(out, &lanes[sources[0]], &lanes[sources[1]], rows)) {             \
            blend_##word(out, lanes, sources, rows, blocks);                                       \
        }                                                                                          \
    }

#define COUNT_UP(word)                                                                             \
    static void count_up_##word(const cpu_lanes *out, int64_t first, int64_t row_step,             \
                                int64_t column_step, int64_t rows, int64_t blocks) {               \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            word *results = (word *)(out->data + row * out->pitch);                                \
            word start = (word)first + (word)row * (word)row_step;                                 \
            for (int64_t block = 0; block < blocks; block++, results += CPU_LANES) {               \
                EACH_LANE(lane) {                                                                  \
                    results[lane] = start + (word)lane * (word)column_step;                        \
                }                                                                                  \
                start += CPU_LANES * (word)column_step;                                            \
            }                                                                                      \
        }                                                                                          \
    }

COUNT_UP(u32)
COUNT_UP(u64)
FLOAT_LOOPS(f32, fabsf)
FLOAT_LOOPS(f64, fabs)
INTEGER_LOOPS(i32, u32, 32)
INTEGER_LOOPS(i64, u64, 64)
BINARY(rotate_u32, u32, u32, a << b | a >> (-b & 31))

/* `wrapping` is the type whose loops serve where the sign makes no difference. */
#define NUMBER_ENTRIES(dtype, type, wrapping, word)                                                \
    {TN_OP_ADD, dtype, add_##wrapping}, {TN_OP_SUBTRACT, dtype, subtract_##wrapping},              \
        {TN_OP_MULTIPLY, dtype, multiply_##wrapping}, {TN_OP_NEGATE, dtype, negate_##wrapping},    \
        {CPU_OP_EQUAL, dtype, equal_##wrapping}, {CPU_OP_NOT_EQUAL, dtype, not_equal_##wrapping},  \
        {CPU_OP_LESS, dtype, less_##type}, {CPU_OP_LESS_OR_EQUAL, dtype, less_or_equal_##type},    \
        {TN_OP_MAXIMUM, dtype, maximum_##type}, {TN_OP_MINIMUM, dtype, minimum_##type},            \
        {TN_OP_DIVIDE, dtype, divide_##type}, {TN_OP_ABS, dtype, abs_##type},                      \
        {TN_OP_SELECT, dtype, select_##word},

#define INTEGER_ENTRIES(dtype, type, word)                                                         \
    NUMBER_ENTRIES(dtype, type, word, word){TN_OP_REMAINDER, dtype, remainder_##type},             \
        {TN_OP_AND, dtype, and_##word}, {TN_OP_OR, dtype, or_##word},                              \
        {TN_OP_XOR, dtype, xor_##word}, {TN_OP_NOT, dtype, not_##word},                            \
        {TN_OP_SHIFT_LEFT, dtype, shift_left_##word},                                              \
        {TN_OP_SHIFT_RIGHT_LOGICAL, dtype, shift_logical_##word},                                  \
        {TN_OP_SHIFT_RIGHT_ARITHMETIC, dtype, shift_arithmetic_##word},

void ISA(cpu_fill_arithmetic)(cpu_loops *loops) {
    /* clang-format off */
    static const map_entry entries[] = {
        NUMBER_ENTRIES(TN_F32, f32, f32, u32)
        NUMBER_ENTRIES(TN_F64, f64, f64, u64)
        INTEGER_ENTRIES(TN_I32, i32, u32)
        INTEGER_ENTRIES(TN_U32, u32, u32)
        INTEGER_ENTRIES(TN_I64, i64, u64)
        INTEGER_ENTRIES(TN_U64, u64, u64)
        {CPU_OP_ROTATE, TN_U32, rotate_u32},
    };
    /* clang-format on */
    ADD_ENTRIES(loops, entries)
    loops->count_up[0] = count_up_u32;
    loops->count_up[1] = count_up_u64;
}
