/* The pretty forms of ops. Each gives the operands, attributes and regions of the generic form. */
#include "core/io/stablehlo/import/record.h"
#include "core/io/stablehlo/text/parser.h"

/* What the keywords of pretty forms are called as attributes. NULL stands for any op. */
static const struct {
    const char *op;
    const char *keyword;
    const char *attribute;
    const char *second_attribute; /* for `keyword = [...] x [...]` */
} keywords[] = {
    {"stablehlo.transpose", "dims", "permutation", NULL},
    {"stablehlo.reverse", "dims", "dimensions", NULL},
    {NULL, "dims", "broadcast_dimensions", NULL},
    {"stablehlo.iota", "dim", "iota_dimension", NULL},
    {"stablehlo.dynamic_iota", "dim", "iota_dimension", NULL},
    {NULL, "dim", "dimension", NULL},
    {"stablehlo.broadcast", "sizes", "broadcast_sizes", NULL},
    {NULL, "sizes", "slice_sizes", NULL},
    {NULL, "low", "edge_padding_low", NULL},
    {NULL, "high", "edge_padding_high", NULL},
    {NULL, "interior", "interior_padding", NULL},
    {NULL, "batching_dims", "lhs_batching_dimensions", "rhs_batching_dimensions"},
    {NULL, "contracting_dims", "lhs_contracting_dimensions", "rhs_contracting_dimensions"},
    {NULL, "precision", "precision_config", NULL},
    {"stablehlo.rng_bit_generator", "algorithm", "rng_algorithm", NULL},
    {NULL, "distribution", "rng_distribution", NULL},
    {NULL, "algorithm", "algorithm", NULL},
    {NULL, "stride", "window_strides", NULL},
    {NULL, "pad", "padding", NULL},
    {NULL, "lhs_dilate", "lhs_dilation", NULL},
    {NULL, "rhs_dilate", "rhs_dilation", NULL},
    {NULL, "reverse", "window_reversal", NULL},
    {NULL, "dimension", "dimension", NULL},
    {NULL, "dimensions", "dimensions", NULL},
    {NULL, "k", "k", NULL},
    {NULL, "tolerance", "tolerance", NULL},
    {NULL, "min_ulp_difference", "min_ulp_difference", NULL},
    {NULL, "max_ulp_difference", "max_ulp_difference", NULL},
};

static bool parse_attribute(hlo_parser *parser, hlo_op *op, const char *name) {
    hlo_literal value;
    return tn_hlo_literal(&parser->scanner, &value) &&
           tn_hlo_add(&parser->scanner, &op->attributes, name, value);
}

static bool add_text(hlo_parser *parser, hlo_op *op, const char *name, const char *text) {
    hlo_literal value = {.kind = HLO_TEXT, .text = text};
    return text && tn_hlo_add(&parser->scanner, &op->attributes, name, value);
}

static bool add_integer(hlo_parser *parser, hlo_op *op, const char *name, int64_t integer) {
    hlo_literal value = {.kind = HLO_INTEGER, .integer = integer};
    return tn_hlo_add(&parser->scanner, &op->attributes, name, value);
}

static bool parse_attributes(hlo_parser *parser, hlo_op *op) {
    return tn_hlo_attributes(&parser->scanner, &op->attributes);
}

/* A letter and a count of bits, as twice in e5m10. */
static bool parse_bit_count(hlo_parser *parser, hlo_op *op, char letter, const char *name) {
    hlo_scanner *scanner = &parser->scanner;
    if (tn_hlo_peek(scanner) != letter) {
        return tn_hlo_expected(scanner, "a format such as e5m10");
    }
    scanner->at.next++;
    int64_t bits;
    return tn_hlo_integer(scanner, &bits) && add_integer(parser, op, name, bits);
}

/* keyword = value */
static bool parse_keyword(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_cursor before = scanner->at;
    hlo_word word = tn_hlo_accept_word(scanner);
    if (hlo_word_is(word, "format")) {
        return tn_hlo_expect(scanner, "=") && parse_bit_count(parser, op, 'e', "exponent_bits") &&
               parse_bit_count(parser, op, 'm', "mantissa_bits");
    }
    for (size_t i = 0; i < TN_COUNT_OF(keywords); i++) {
        if (!hlo_word_is(word, keywords[i].keyword) ||
            (keywords[i].op && strcmp(keywords[i].op, op->opcode->name) != 0)) {
            continue;
        }
        const char *second = keywords[i].second_attribute;
        return tn_hlo_expect(scanner, "=") && parse_attribute(parser, op, keywords[i].attribute) &&
               (!second || (tn_hlo_expect(scanner, "x") && parse_attribute(parser, op, second)));
    }
    scanner->at = before;
    return tn_hlo_expected(scanner, "an operand or a keyword of this op");
}

/* Operands and keywords with commas between them; there may be none. */
static bool parse_arguments(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    if (tn_hlo_peek(scanner) == ':' || tn_hlo_peek(scanner) == '{') {
        return true;
    }
    do {
        /* A scalar's empty list of starts keeps its comma. */
        if (op->opcode->def && op->opcode->def->number == TN_OP_DYNAMIC_SLICE) {
            tn_hlo_accept(scanner, ",");
        }
        if (!(tn_hlo_peek(scanner) == '%' ? tn_hlo_operand(parser, op)
                                          : parse_keyword(parser, op))) {
            return false;
        }
    } while (tn_hlo_accept(scanner, ","));
    return true;
}

/* A plain list of types stands for the operands, its last type for all that remain. The results
 * have the same types, or a single result the last one. */
static bool expand_type_list(hlo_parser *parser, const hlo_op *op, size_t result_count) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_types *listed = &parser->signature.operands;
    const tn_type *last = listed->items[listed->count - 1];
    size_t first_result = result_count <= listed->count ? listed->count - result_count : 0;
    for (size_t i = first_result; i < listed->count; i++) {
        if (!HLO_PUSH(scanner->tree, &parser->signature.results, listed->items[i])) {
            return false;
        }
    }
    while (listed->count < op->operands.count) {
        if (!HLO_PUSH(scanner->tree, listed, last)) {
            return false;
        }
    }
    listed->count -= op->operands.count == 0;
    return true;
}

/* {attributes} : types, in any of their three spellings. */
static bool parse_ending(hlo_parser *parser, hlo_op *op, size_t result_count) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_signature *signature = tn_hlo_fresh_signature(parser);
    if (!parse_attributes(parser, op) || !tn_hlo_expect(scanner, ":")) {
        return false;
    }
    if (tn_hlo_peek(scanner) == '(') {
        return tn_hlo_signature(scanner, signature) && tn_hlo_apply_signature(parser, op);
    }
    if (!tn_hlo_types(scanner, &signature->operands)) {
        return false;
    }
    bool has_results = tn_hlo_accept(scanner, "->")
                           ? tn_hlo_result_types(scanner, &signature->results)
                           : expand_type_list(parser, op, result_count);
    return has_results && tn_hlo_apply_signature(parser, op);
}

static bool parse_plain(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    bool in_parentheses = tn_hlo_accept(scanner, "(");
    return parse_arguments(parser, op) && (!in_parentheses || tn_hlo_expect(scanner, ")")) &&
           parse_ending(parser, op, parser->named_results ? parser->named_results : 1);
}

static bool parse_barrier(hlo_parser *parser, hlo_op *op) {
    if (tn_hlo_accept(&parser->scanner, "(")) {
        return tn_hlo_expect(&parser->scanner, ")");
    }
    return parse_attributes(parser, op) && parse_arguments(parser, op) &&
           parse_ending(parser, op, op->operands.count);
}

static bool parse_return(hlo_parser *parser, hlo_op *op) {
    return parse_attributes(parser, op) &&
           (tn_hlo_peek(&parser->scanner) != '%' ||
            (parse_arguments(parser, op) && parse_ending(parser, op, 0)));
}

static bool parse_check(hlo_parser *parser, hlo_op *op) {
    return parse_arguments(parser, op) && parse_ending(parser, op, 0) &&
           parse_attributes(parser, op);
}

static bool parse_check_constant(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    return tn_hlo_operand(parser, op) && tn_hlo_expect(scanner, ",") &&
           parse_attribute(parser, op, "value") &&
           (!tn_hlo_accept(scanner, ",") || parse_keyword(parser, op)) &&
           parse_attributes(parser, op);
}

static bool parse_constant(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_literal value;
    if (!parse_attributes(parser, op) || !tn_hlo_literal(scanner, &value)) {
        return false;
    }
    if (value.kind != HLO_DENSE) {
        return tn_hlo_fail(scanner->tree, op->place, "a constant needs a dense<> value");
    }
    return tn_hlo_add(scanner, &op->attributes, "value", value) &&
           HLO_PUSH(scanner->tree, &op->results, value.dense.type);
}

static bool parse_compare(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    return parse_attribute(parser, op, "comparison_direction") && tn_hlo_expect(scanner, ",") &&
           tn_hlo_operand(parser, op) && tn_hlo_expect(scanner, ",") &&
           tn_hlo_operand(parser, op) &&
           (!tn_hlo_accept(scanner, ",") || parse_attribute(parser, op, "compare_type")) &&
           parse_ending(parser, op, 1);
}

/* %x [start:limit, start:limit:stride] */
static bool parse_slice(hlo_parser *parser, hlo_op *op) {
    static const char *const names[] = {"start_indices", "limit_indices", "strides"};
    hlo_scanner *scanner = &parser->scanner;
    hlo_literal lists[3] = {{.items = {0}}, {.items = {0}}, {.items = {0}}};
    if (!tn_hlo_operand(parser, op) || !tn_hlo_expect(scanner, "[")) {
        return false;
    }
    for (size_t axis = 0; tn_hlo_more(scanner, "]", axis); axis++) {
        int64_t range[3] = {0, 0, 1};
        if (tn_hlo_integer(scanner, &range[0]) && tn_hlo_expect(scanner, ":") &&
            tn_hlo_integer(scanner, &range[1]) && tn_hlo_accept(scanner, ":")) {
            tn_hlo_integer(scanner, &range[2]);
        }
        for (size_t i = 0; i < 3; i++) {
            hlo_literal item = {.kind = HLO_INTEGER, .integer = range[i]};
            (void)HLO_PUSH(scanner->tree, &lists[i].items, item);
        }
    }
    for (size_t i = 0; i < 3; i++) {
        lists[i].kind = HLO_LIST;
        tn_hlo_add(scanner, &op->attributes, names[i], lists[i]);
    }
    return !scanner->tree->error && parse_ending(parser, op, 1);
}

static bool parse_convolution(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    if (!tn_hlo_operands(parser, op) || !tn_hlo_expect(scanner, "dim_numbers") ||
        !tn_hlo_expect(scanner, "=") || !tn_hlo_convolution_layout(scanner, &op->attributes)) {
        return false;
    }
    bool has_window = tn_hlo_accept(scanner, ",") && tn_hlo_expect(scanner, "window") &&
                      tn_hlo_expect(scanner, "=") && tn_hlo_expect(scanner, "{");
    for (size_t i = 0; has_window && tn_hlo_more(scanner, "}", i); i++) {
        parse_keyword(parser, op);
    }
    return !scanner->tree->error && parse_ending(parser, op, 1);
}

static bool finish_call(hlo_parser *parser, hlo_op *op, const char *attribute, const char *symbol) {
    return add_text(parser, op, attribute, symbol) && tn_hlo_operands(parser, op) &&
           parse_attributes(parser, op) && tn_hlo_function_type(parser, op);
}

static bool parse_call(hlo_parser *parser, hlo_op *op) {
    return finish_call(parser, op, "callee", tn_hlo_symbol(&parser->scanner));
}

static bool parse_custom_call(hlo_parser *parser, hlo_op *op) {
    const char *target = tn_hlo_symbol(&parser->scanner);
    return target && tn_hlo_check_target(parser->tree, target, op->place) &&
           finish_call(parser, op, "call_target_name", target);
}

/* %a, %b : tuple<...> */
static bool parse_tuple(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    return parse_arguments(parser, op) && parse_attributes(parser, op) &&
           tn_hlo_expect(scanner, ":") && tn_hlo_types(scanner, &op->results);
}

/* %tuple[index] */
static bool parse_tuple_element(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    return tn_hlo_operand(parser, op) && tn_hlo_expect(scanner, "[") &&
           parse_attribute(parser, op, "index") && tn_hlo_expect(scanner, "]") &&
           parse_ending(parser, op, 1);
}

static bool parse_composite(hlo_parser *parser, hlo_op *op) {
    return add_text(parser, op, "name", tn_hlo_string(&parser->scanner)) &&
           parse_arguments(parser, op) && parse_attributes(parser, op) &&
           tn_hlo_function_type(parser, op);
}

static bool append_region(hlo_parser *parser, hlo_op *op, hlo_definitions parameters) {
    hlo_region region;
    return tn_hlo_region(parser, parameters, &region) &&
           HLO_PUSH(parser->tree, &op->regions, region);
}

/* (%value, ...), or else (%parameter: type, ...) {...} */
static bool parse_operands_or_region(hlo_parser *parser, hlo_op *op, bool is_region) {
    if (!is_region) {
        return tn_hlo_operands(parser, op);
    }
    hlo_definitions parameters = {0};
    tn_hlo_expect(&parser->scanner, "(");
    for (size_t i = 0; tn_hlo_more(&parser->scanner, ")", i); i++) {
        tn_hlo_parameter(parser, &parameters);
    }
    return !parser->tree->error && append_region(parser, op, parameters);
}

/* Any op of Shardy. On one device only its operands, its region and its types matter. */
static bool parse_sharding(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    size_t lists = 0;
    for (int next; !scanner->tree->error && (next = tn_hlo_peek(scanner)) != ':';) {
        if (next == '%') {
            tn_hlo_operand(parser, op);
        } else if (next == '(') {
            parse_operands_or_region(parser, op, lists++ > 0);
        } else if (next == '[' || next == '<' || next == '{') {
            tn_hlo_skip_brackets(scanner);
        } else if (!tn_hlo_accept(scanner, "=") && tn_hlo_accept_word(scanner).length == 0) {
            tn_hlo_expected(scanner, "':'");
        }
    }
    return !scanner->tree->error && parse_ending(parser, op, parser->named_results);
}

/* (%name = %value, ...) : types cond {...} do {...} */
static bool parse_while(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_definitions carried = {0};
    tn_hlo_expect(scanner, "(");
    for (size_t i = 0; tn_hlo_more(scanner, ")", i); i++) {
        hlo_definition parameter = {.place = tn_hlo_place(scanner), .count = 1};
        if (tn_hlo_name(scanner, "%", &parameter.name) && tn_hlo_expect(scanner, "=") &&
            tn_hlo_operand(parser, op)) {
            parameter.type = parser->tree->slots.items[op->operands.items[i]];
            (void)HLO_PUSH(scanner->tree, &carried, parameter);
        }
    }
    return !scanner->tree->error &&
           (carried.count == 0 || parse_ending(parser, op, carried.count)) &&
           (!tn_hlo_accept(scanner, "attributes") || parse_attributes(parser, op)) &&
           tn_hlo_expect(scanner, "cond") && append_region(parser, op, carried) &&
           tn_hlo_expect(scanner, "do") && append_region(parser, op, carried);
}

/* A list of operands in parentheses, whose length is appended to `counts`. */
static bool parse_counted_operands(hlo_parser *parser, hlo_op *op, hlo_literal *counts) {
    size_t before = op->operands.count;
    if (!tn_hlo_operands(parser, op)) {
        return false;
    }
    hlo_literal count = {.kind = HLO_INTEGER, .integer = (int64_t)(op->operands.count - before)};
    return HLO_PUSH(parser->tree, &counts->items, count);
}

/* (inputs) inits (values) dimension=N attributes {...} {...} : types */
static bool parse_scan(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_literal counts = {.kind = HLO_LIST, .items = {0}};
    return parse_counted_operands(parser, op, &counts) && tn_hlo_expect(scanner, "inits") &&
           parse_counted_operands(parser, op, &counts) &&
           tn_hlo_add(scanner, &op->attributes, HLO_OPERAND_COUNTS, counts) &&
           parse_keyword(parser, op) &&
           (!tn_hlo_accept(scanner, "attributes") || parse_attributes(parser, op)) &&
           append_region(parser, op, (hlo_definitions){0}) && tn_hlo_function_type(parser, op);
}

/* The region that `applies NAME` stands for: the op on two parameters, and a return. */
static bool append_applied_region(hlo_parser *parser, hlo_op *op, const hlo_opcode *applied) {
    hlo_scanner *scanner = &parser->scanner;
    if (op->operands.count != 2 || !applied->def || !applied->record) {
        return tn_hlo_fail(scanner->tree, op->place,
                           "'applies' needs one input and an elementwise op");
    }
    hlo_op *ops = tn_hlo_allocate(scanner->tree, 2, sizeof *ops);
    tn_type scalar = {.dtype = parser->tree->slots.items[op->operands.items[1]]->dtype};
    const tn_type *type = tn_hlo_tensor_type(parser->tree, scalar, op->place);
    if (!ops || !type) {
        return false;
    }
    hlo_region region = {.first_parameter = (uint32_t)parser->tree->slots.count, .first = ops};
    ops[0] = (hlo_op){.next = &ops[1], .opcode = applied, .place = op->place};
    ops[1].opcode = tn_hlo_opcode(parser->tree, (hlo_word){"return", strlen("return")}, op->place);
    for (uint32_t i = 0; i < 2; i++) {
        if (!tn_hlo_new_slot(parser->tree, type) ||
            !HLO_PUSH(scanner->tree, &region.parameters, type) ||
            !HLO_PUSH(scanner->tree, &ops[0].operands, region.first_parameter + i)) {
            return false;
        }
    }
    return ops[1].opcode && HLO_PUSH(scanner->tree, &ops[0].results, type) &&
           tn_hlo_number_results(parser->tree, &ops[0]) &&
           HLO_PUSH(scanner->tree, &ops[1].operands, ops[0].first_result) &&
           HLO_PUSH(scanner->tree, &op->regions, region);
}

/* reducer(%a0: t, %b0: t) (%a1: t, %b1: t) {...}, whose parameters are a0, a1, b0, b1. */
static bool parse_reducer(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_definitions accumulators = {0};
    hlo_definitions elements = {0};
    tn_hlo_expect(scanner, "reducer");
    while (!scanner->tree->error && tn_hlo_accept(scanner, "(")) {
        if (tn_hlo_parameter(parser, &accumulators) && tn_hlo_expect(scanner, ",") &&
            tn_hlo_parameter(parser, &elements)) {
            tn_hlo_expect(scanner, ")");
        }
    }
    for (size_t i = 0; i < elements.count; i++) {
        (void)HLO_PUSH(scanner->tree, &accumulators, elements.items[i]);
    }
    return !scanner->tree->error && append_region(parser, op, accumulators);
}

/* (%input init: %value), ..., whose operands are the inputs and then the values. */
static bool parse_reduce_operands(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_op initial = {0};
    do {
        if (!tn_hlo_expect(scanner, "(") || !tn_hlo_operand(parser, op) ||
            !tn_hlo_expect(scanner, "init") || !tn_hlo_expect(scanner, ":") ||
            !tn_hlo_operand(parser, &initial) || !tn_hlo_expect(scanner, ")")) {
            return false;
        }
    } while (tn_hlo_accept(scanner, ","));
    for (size_t i = 0; i < initial.operands.count; i++) {
        (void)HLO_PUSH(scanner->tree, &op->operands, initial.operands.items[i]);
    }
    return !scanner->tree->error;
}

static bool parse_reduce(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    if (!parse_reduce_operands(parser, op)) {
        return false;
    }
    const hlo_opcode *applied = NULL;
    if (tn_hlo_accept(scanner, "applies")) {
        hlo_place place = tn_hlo_place(scanner);
        applied = tn_hlo_opcode(parser->tree, tn_hlo_accept_word(scanner), place);
    }
    if (scanner->tree->error || !tn_hlo_expect(scanner, "across") || !parse_keyword(parser, op) ||
        !parse_attributes(parser, op) || !tn_hlo_function_type(parser, op)) {
        return false;
    }
    return applied ? append_applied_region(parser, op, applied) : parse_reducer(parser, op);
}

void tn_hlo_choose_parser(hlo_opcode *opcode) {
    static const struct {
        const char *name;
        bool (*parse)(hlo_parser *parser, hlo_op *op);
    } forms[] = {
        {"arith.constant", parse_constant},
        {"call", parse_call},
        {"func.call", parse_call},
        {"check.expect_almost_eq", parse_check},
        {"check.expect_almost_eq_const", parse_check_constant},
        {"check.expect_close", parse_check},
        {"check.expect_eq", parse_check},
        {"check.expect_eq_const", parse_check_constant},
        {"chlo.constant", parse_constant},
        {"chlo.scan", parse_scan},
        {"sdy.constant", parse_constant},
        {"stablehlo.compare", parse_compare},
        {"stablehlo.composite", parse_composite},
        {"stablehlo.constant", parse_constant},
        {"stablehlo.convolution", parse_convolution},
        {"stablehlo.custom_call", parse_custom_call},
        {"stablehlo.get_tuple_element", parse_tuple_element},
        {"stablehlo.optimization_barrier", parse_barrier},
        {"stablehlo.reduce", parse_reduce},
        {"stablehlo.slice", parse_slice},
        {"stablehlo.tuple", parse_tuple},
        {"stablehlo.while", parse_while},
    };
    bool is_sharding = strncmp(opcode->name, "sdy.", strlen("sdy.")) == 0;
    opcode->parse = !opcode->record ? parse_return : is_sharding ? parse_sharding : parse_plain;
    for (size_t i = 0; i < TN_COUNT_OF(forms); i++) {
        if (strcmp(forms[i].name, opcode->name) == 0) {
            opcode->parse = forms[i].parse;
        }
    }
}
