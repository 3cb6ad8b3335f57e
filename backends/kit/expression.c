#include "backends/kit/expression.h"

#include <inttypes.h>
#include <stdio.h>

/* In the forms below $0, $1 and $2 are operands, $T is the suffix of the type that arithmetic is
 * done in, $H the type that holds an element, $S its signed twin, $W the element's width and $M a
 * mask of that width. */
typedef struct type_forms {
    const char *held;
    const char *suffix;
    const char *from_bits;
    const char *to_bits;
    const char *widen;  /* a held value as an operand of arithmetic */
    const char *narrow; /* the result of arithmetic as a held value */
} type_forms;

static const type_forms types[] = {
    [TN_BOOL] = {"uint", "u32", "$0", "$0", "$0", "$0"},
    [TN_I8] = {"uint", "i32", "extend_8($0)", "($0 & 0xffu)", "$0", "extend_8($0)"},
    [TN_I16] = {"uint", "i32", "extend_16($0)", "($0 & 0xffffu)", "$0", "extend_16($0)"},
    [TN_I32] = {"uint", "i32", "$0", "$0", "$0", "$0"},
    [TN_I64] = {"u64", "i64", "$0", "$0", "$0", "$0"},
    [TN_U8] = {"uint", "u32", "$0", "$0", "$0", "(($0) & 0xffu)"},
    [TN_U16] = {"uint", "u32", "$0", "$0", "$0", "(($0) & 0xffffu)"},
    [TN_U32] = {"uint", "u32", "$0", "$0", "$0", "$0"},
    [TN_U64] = {"u64", "u64", "$0", "$0", "$0", "$0"},
    [TN_F16] = {"uint", "f32", "$0", "$0", "f16_to_f32($0)", "f32_to_f16($0)"},
    [TN_BF16] = {"uint", "f32", "($0 << 16)", "($0 >> 16)", "f32_from_bits($0)", "round_bf16($0)"},
    [TN_F32] = {"float", "f32", "f32_from_bits($0)", "f32_bits($0)", "$0", "$0"},
    [TN_F64] = {"double", "f64", "f64_from_bits($0)", "f64_bits($0)", "$0", "$0"},
};

typedef struct op_forms {
    const char *real;
    const char *integer;
    const char *natural; /* for unsigned integers, where it differs */
    const char *boolean;
} op_forms;

static const op_forms arithmetic[TN_OP_NEXT_AFTER + 1] = {
    [TN_OP_ADD] = {.real = "$0 + $1", .integer = "$0 + $1", .boolean = "$0 | $1"},
    [TN_OP_SUBTRACT] = {.real = "$0 - $1", .integer = "$0 - $1", .boolean = "$0 ^ $1"},
    [TN_OP_MULTIPLY] = {.real = "$0 * $1", .integer = "$0 * $1", .boolean = "$0 & $1"},
    [TN_OP_DIVIDE] = {.real = "divide_$T($0, $1)", .integer = "divide_$T($0, $1)"},
    [TN_OP_REMAINDER] = {.real = "remainder_$T($0, $1)", .integer = "remainder_$T($0, $1)"},
    [TN_OP_MAXIMUM] = {.real = "maximum_$T($0, $1)",
                       .integer = "$S($0) > $S($1) ? $0 : $1",
                       .natural = "$0 > $1 ? $0 : $1",
                       .boolean = "$0 | $1"},
    [TN_OP_MINIMUM] = {.real = "minimum_$T($0, $1)",
                       .integer = "$S($0) < $S($1) ? $0 : $1",
                       .natural = "$0 < $1 ? $0 : $1",
                       .boolean = "$0 & $1"},
    [TN_OP_NEGATE] = {.integer = "$H(0) - $0"},
    [TN_OP_ABS] = {.integer = "$S($0) < $S(0) ? $H(0) - $0 : $0", .natural = "$0"},
    [TN_OP_AND] = {.integer = "$0 & $1", .boolean = "$0 & $1"},
    [TN_OP_OR] = {.integer = "$0 | $1", .boolean = "$0 | $1"},
    [TN_OP_XOR] = {.integer = "$0 ^ $1", .boolean = "$0 ^ $1"},
    [TN_OP_NOT] = {.integer = "~$0", .boolean = "$0 ^ 1u"},
    [TN_OP_SHIFT_LEFT] = {.integer = "$1 < $H($W) ? $0 << uint($1) : $H(0)"},
    [TN_OP_SHIFT_RIGHT_ARITHMETIC] = {.integer = "shift_signed_$H($0, $1, $W)"},
    [TN_OP_SHIFT_RIGHT_LOGICAL] = {.integer = "$1 < $H($W) ? ($0 & $M) >> uint($1) : $H(0)"},
    [TN_OP_POWER] = {.real = "power_$T($0, $1)", .integer = "power_$T($0, $1)"},
    [TN_OP_SIGN] = {.real = "sign_$T($0)",
                    .integer = "$S($0) < $S(0) ? ~$H(0) : $H($0 != $H(0))",
                    .natural = "$H($0 != $H(0))"},
    [TN_OP_CLAMP] = {.real = "minimum_$T(maximum_$T($1, $0), $2)"},
    [TN_OP_POPCOUNT] = {.integer = "count_ones_$H($0 & $M)"},
    [TN_OP_COUNT_LEADING_ZEROS] = {.integer = "count_leading_$H($0 & $M, $W)"},
    [TN_OP_SQUARE] = {.real = "$0 * $0", .integer = "$0 * $0"},
};

/* Functions of floats that a dialect supplies, with divide, remainder and power. */
static const char *const functions[TN_OP_NEXT_AFTER + 1] = {
    [TN_OP_FLOOR] = "floor_$T($0)",
    [TN_OP_CEIL] = "ceil_$T($0)",
    [TN_OP_ROUND_AWAY] = "round_away_$T($0)",
    [TN_OP_ROUND_EVEN] = "round_even_$T($0)",
    [TN_OP_SQRT] = "sqrt_$T($0)",
    [TN_OP_CBRT] = "cbrt_$T($0)",
    [TN_OP_EXP] = "exp_$T($0)",
    [TN_OP_EXPM1] = "expm1_$T($0)",
    [TN_OP_LOG] = "log_$T($0)",
    [TN_OP_LOG1P] = "log1p_$T($0)",
    [TN_OP_SIN] = "sin_$T($0)",
    [TN_OP_COS] = "cos_$T($0)",
    [TN_OP_TAN] = "tan_$T($0)",
    [TN_OP_TANH] = "tanh_$T($0)",
    [TN_OP_ATAN2] = "atan2_$T($0, $1)",
    [TN_OP_ERF] = "erf_$T($0)",
    [TN_OP_ERFC] = "erfc_$T($0)",
    [TN_OP_LGAMMA] = "lgamma_$T($0)",
    /* From here on, only where the dialect says that it has them. */
    [TN_OP_RSQRT] = "rsqrt_$T($0)",
    [TN_OP_LOGISTIC] = "logistic_$T($0)",
    [TN_OP_ACOS] = "acos_$T($0)",
    [TN_OP_ACOSH] = "acosh_$T($0)",
    [TN_OP_ASIN] = "asin_$T($0)",
    [TN_OP_ASINH] = "asinh_$T($0)",
    [TN_OP_ATAN] = "atan_$T($0)",
    [TN_OP_ATANH] = "atanh_$T($0)",
    [TN_OP_COSH] = "cosh_$T($0)",
    [TN_OP_SINH] = "sinh_$T($0)",
    [TN_OP_ERF_INV] = "erf_inv_$T($0)",
};

static int width_of(tn_dtype dtype) {
    return 8 * (int)tn_dtype_size(dtype);
}

static uint64_t mask_of(tn_dtype dtype) {
    return UINT64_MAX >> (64 - width_of(dtype));
}

static uint64_t sign_of(tn_dtype dtype) {
    return mask_of(dtype) ^ (mask_of(dtype) >> 1);
}

static tn_phrase bits_literal(tn_dtype dtype, uint64_t bits) {
    return tn_phrase_of("0x%" PRIx64 "%s", bits, width_of(dtype) == 64 ? "ul" : "u");
}

static tn_phrase placeholder(char letter, tn_dtype dtype, const char *const *operands) {
    switch (letter) {
    case 'T':
        return tn_phrase_of("%s", types[dtype].suffix);
    case 'H':
        return tn_phrase_of("%s", types[dtype].held);
    case 'S':
        return tn_phrase_of("%s", width_of(dtype) == 64 ? "i64" : "int");
    case 'W':
        return tn_phrase_of("%du", width_of(dtype));
    case 'M':
        return bits_literal(dtype, mask_of(dtype));
    default:
        return tn_phrase_of("%s", operands[letter - '0']);
    }
}

static tn_phrase fill(const char *form, tn_dtype dtype, const char *const *operands) {
    tn_phrase phrase = {""};
    for (const char *mark = strchr(form, '$'); mark; mark = strchr(form, '$')) {
        phrase = tn_phrase_of("%s%.*s%s", phrase.text, (int)(mark - form), form,
                              placeholder(mark[1], dtype, operands).text);
        form = mark + 2;
    }
    return tn_phrase_of("%s%s", phrase.text, form);
}

static tn_phrase fill_one(const char *form, tn_dtype dtype, const char *operand) {
    return fill(form, dtype, (const char *const[]){operand, "", ""});
}

static tn_phrase widen(tn_dtype dtype, const char *value) {
    return fill_one(types[dtype].widen, dtype, value);
}

static tn_phrase narrow(tn_dtype dtype, const char *value) {
    return fill_one(types[dtype].narrow, dtype, value);
}

const char *tn_held_type(tn_dtype dtype) {
    return types[dtype].held;
}

tn_phrase tn_from_bits(tn_dtype dtype, const char *bits) {
    return fill_one(types[dtype].from_bits, dtype, bits);
}

tn_phrase tn_to_bits(tn_dtype dtype, const char *value) {
    return fill_one(types[dtype].to_bits, dtype, value);
}

/* The float with these bits, of which the compiler then knows nothing. */
static tn_phrase hidden(tn_dtype dtype, const char *bits) {
    const char *zero = width_of(dtype) == 64 ? "u64(HIDDEN_ZERO)" : "HIDDEN_ZERO";
    return tn_from_bits(dtype, tn_phrase_of("(%s | %s)", bits, zero).text);
}

tn_phrase tn_literal(tn_dtype dtype, uint64_t bits) {
    bool is_zero = tn_dtype_is_float(dtype) && (bits & ~sign_of(dtype)) == 0;
    return (is_zero ? hidden : tn_from_bits)(dtype, bits_literal(dtype, bits).text);
}

static const char *arithmetic_form(tn_op op, tn_dtype dtype) {
    const op_forms *forms = &arithmetic[op];
    if (tn_dtype_is_float(dtype)) {
        return forms->real ? forms->real : functions[op];
    }
    if (dtype == TN_BOOL) {
        return forms->boolean;
    }
    return tn_dtype_is_unsigned(dtype) && forms->natural ? forms->natural : forms->integer;
}

/* Goes to a 16-bit float through an f32 that is rounded to odd, so that it rounds only once. */
static tn_phrase convert_to_float(tn_dtype from, tn_dtype to, const char *value) {
    bool twice = width_of(to) == 16 && width_of(from) > 16 && from != TN_F32;
    const char *type = to == TN_F64 ? "double" : "float";
    tn_phrase source =
        tn_dtype_is_signed(from) ? fill_one("$S($0)", from, value) : widen(from, value);
    if (!twice) {
        tn_phrase result = narrow(to, tn_phrase_of("%s(%s)", type, source.text).text);
        /* Mesa skips a conversion of an integer to a float and back, even where that rounds. */
        bool rounds =
            !tn_dtype_is_float(from) && width_of(from) >= 32 && width_of(from) >= width_of(to);
        return rounds ? hidden(to, tn_to_bits(to, result.text).text) : result;
    }
    const char *form = from == TN_F64             ? "odd_from_f64($0)"
                       : tn_dtype_is_signed(from) ? "odd_from_i64(i64($0))"
                                                  : "odd_from_u64(u64($0))";
    return narrow(to, fill_one(form, from, source.text).text);
}

static tn_phrase saturate(tn_dtype from, tn_dtype to, const char *value) {
    tn_phrase real = widen(from, value);
    if (width_of(to) >= 32) {
        return tn_phrase_of("%s_to_%s(%s)", types[from].suffix, types[to].suffix, real.text);
    }
    int64_t high = (int64_t)(tn_dtype_is_signed(to) ? mask_of(to) >> 1 : mask_of(to));
    int64_t low = tn_dtype_is_signed(to) ? -high - 1 : 0;
    return tn_phrase_of("clamp_i32(%s_to_i32(%s), %" PRId64 ", %" PRId64 ")", types[from].suffix,
                        real.text, low, high);
}

static tn_phrase convert(tn_dtype from, tn_dtype to, const char *value) {
    if (from == to) {
        return tn_phrase_of("%s", value);
    }
    if (to == TN_BOOL) {
        uint64_t magnitude = mask_of(from) >> tn_dtype_is_float(from);
        return tn_phrase_of("uint((%s & %s) != %s)", tn_to_bits(from, value).text,
                            bits_literal(from, magnitude).text, bits_literal(from, 0).text);
    }
    if (tn_dtype_is_float(to)) {
        return convert_to_float(from, to, value);
    }
    if (tn_dtype_is_float(from)) {
        return saturate(from, to, value);
    }
    if (tn_dtype_is_signed(from) && width_of(to) == 64) {
        return fill_one("u64(i64($S($0)))", from, value);
    }
    return narrow(to, fill_one("$H($0)", to, value).text);
}

static tn_phrase comparable(tn_dtype dtype, bool total, const char *value) {
    if (total && tn_dtype_is_float(dtype)) {
        return tn_phrase_of("order_key_%d(%s << %d)", width_of(dtype) == 64 ? 64 : 32,
                            tn_to_bits(dtype, value).text, width_of(dtype) == 16 ? 16 : 0);
    }
    return tn_dtype_is_signed(dtype) ? fill_one("$S($0)", dtype, value) : widen(dtype, value);
}

static tn_phrase compare(tn_dtype dtype, bool total, int64_t direction,
                         const char *const *operands) {
    static const char *const signs[] = {[TN_EQ] = "==", [TN_NE] = "==", [TN_LT] = "<",
                                        [TN_LE] = "<=", [TN_GT] = ">",  [TN_GE] = ">="};
    /* Some compilers make != false for NaN. */
    return tn_phrase_of("uint(%s(%s %s %s))", direction == TN_NE ? "!" : "",
                        comparable(dtype, total, operands[0]).text, signs[direction],
                        comparable(dtype, total, operands[1]).text);
}

static uint64_t infinity_of(tn_dtype dtype) {
    static const uint64_t bits[] = {[TN_F16] = 0x7c00,
                                    [TN_BF16] = 0x7f80,
                                    [TN_F32] = 0x7f800000,
                                    [TN_F64] = UINT64_C(0x7ff0000000000000)};
    return bits[dtype];
}

static tn_phrase with_bits(tn_dtype dtype, const char *value, char operation, uint64_t bits) {
    return tn_phrase_of("(%s %c %s)", tn_to_bits(dtype, value).text, operation,
                        bits_literal(dtype, bits).text);
}

static bool works_on_bits(tn_op op, tn_dtype dtype) {
    return tn_dtype_is_float(dtype) &&
           (op == TN_OP_NEGATE || op == TN_OP_ABS || op == TN_OP_IS_FINITE);
}

static tn_phrase on_bits(tn_op op, tn_dtype dtype, const char *value) {
    if (op == TN_OP_NEGATE) {
        return tn_from_bits(dtype, with_bits(dtype, value, '^', sign_of(dtype)).text);
    }
    tn_phrase magnitude = with_bits(dtype, value, '&', sign_of(dtype) - 1);
    if (op == TN_OP_ABS) {
        return tn_from_bits(dtype, magnitude.text);
    }
    return tn_phrase_of("uint(%s < %s)", magnitude.text,
                        bits_literal(dtype, infinity_of(dtype)).text);
}

bool tn_expression_exists(const tn_dialect *dialect, tn_op op, tn_dtype from, tn_dtype to) {
    if (op < TN_OP_ADD || op > TN_OP_NEXT_AFTER) {
        return false;
    }
    if (op == TN_OP_BITCAST) {
        return width_of(from) == width_of(to);
    }
    if (op == TN_OP_CONVERT || op == TN_OP_SELECT || op == TN_OP_COMPARE ||
        op == TN_OP_COMPARE_TOTAL || works_on_bits(op, from)) {
        return true;
    }
    if (op > TN_OP_LAST_REQUIRED && functions[op] &&
        !(dialect->has_function && dialect->has_function(op, from))) {
        return false;
    }
    return from == to && arithmetic_form(op, from);
}

bool tn_expression_exists_for(const tn_dialect *dialect, const tn_body *body,
                              const tn_body_node *node) {
    if (tn_dtype_size(node->dtype) == 0 || !(dialect->dtypes & TN_DTYPE_BIT(node->dtype))) {
        return false;
    }
    if (node->op == TN_OP_PARAMETER || node->op == TN_OP_CONSTANT) {
        return true;
    }
    if (node->operand_count == 0 ||
        ((node->op == TN_OP_COMPARE || node->op == TN_OP_COMPARE_TOTAL) &&
         (node->immediate < TN_EQ || node->immediate > TN_GE))) {
        return false;
    }
    tn_dtype from = body->nodes[node->operands[node->operand_count - 1]]->dtype;
    return tn_expression_exists(dialect, node->op, from, node->dtype);
}

tn_phrase tn_expression(tn_op op, tn_dtype from, tn_dtype to, int64_t immediate,
                        const char *const operands[3]) {
    if (op == TN_OP_CONVERT) {
        return convert(from, to, operands[0]);
    }
    if (op == TN_OP_BITCAST) {
        return tn_from_bits(to, tn_to_bits(from, operands[0]).text);
    }
    if (op == TN_OP_SELECT) {
        return fill("$0 != 0u ? $1 : $2", to, operands);
    }
    if (op == TN_OP_COMPARE || op == TN_OP_COMPARE_TOTAL) {
        return compare(from, op == TN_OP_COMPARE_TOTAL, immediate, operands);
    }
    if (works_on_bits(op, from)) {
        return on_bits(op, from, operands[0]);
    }
    tn_phrase wide[3];
    for (int i = 0; i < 3; i++) {
        wide[i] = widen(from, operands[i] ? operands[i] : "");
    }
    const char *const texts[] = {wide[0].text, wide[1].text, wide[2].text};
    tn_phrase result = fill(arithmetic_form(op, from), from, texts);
    /* The larger of two needs no rounding. */
    if (to == TN_BF16 && (op == TN_OP_MAXIMUM || op == TN_OP_MINIMUM)) {
        return tn_to_bits(TN_F32, result.text);
    }
    return narrow(to, result.text);
}

tn_op tn_combiner_op(tn_combiner combiner) {
    static const tn_op ops[] = {
        [TN_COMBINE_SUM] = TN_OP_ADD,     [TN_COMBINE_PRODUCT] = TN_OP_MULTIPLY,
        [TN_COMBINE_MAX] = TN_OP_MAXIMUM, [TN_COMBINE_MIN] = TN_OP_MINIMUM,
        [TN_COMBINE_AND] = TN_OP_AND,     [TN_COMBINE_OR] = TN_OP_OR};
    return combiner > 0 && combiner <= TN_COMBINE_OR ? ops[combiner] : 0;
}

uint64_t tn_combiner_identity(tn_combiner combiner, tn_dtype dtype) {
    bool real = tn_dtype_is_float(dtype);
    uint64_t ones = dtype == TN_BOOL ? 1 : mask_of(dtype);
    uint64_t sign = real || tn_dtype_is_signed(dtype) ? sign_of(dtype) : 0;
    switch (combiner) {
    case TN_COMBINE_PRODUCT:
        /* The exponent of 1 is that of infinity without its top bit. */
        return real ? infinity_of(dtype) & (infinity_of(dtype) >> 1) : 1;
    case TN_COMBINE_MAX:
        return real ? infinity_of(dtype) | sign : sign;
    case TN_COMBINE_MIN:
        return real ? infinity_of(dtype) : ones ^ sign;
    case TN_COMBINE_AND:
        return ones;
    default:
        return 0;
    }
}
