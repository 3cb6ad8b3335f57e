#include "core/io/stablehlo/text/parser.h"

/* A name keeps its binding for the whole text; the binding is in use while the name is in scope. */
typedef struct hlo_binding {
    hlo_word name;
    uint32_t first_slot;
    uint32_t count; /* 0 when out of scope */
} hlo_binding;

static uint64_t hash_word(hlo_word word) {
    return tn_hash_bytes(0, word.start, word.length);
}

static bool is_binding_of(const void *item, const void *key) {
    const hlo_word *a = &((const hlo_binding *)item)->name;
    const hlo_word *b = key;
    return a->length == b->length && memcmp(a->start, b->start, a->length) == 0;
}

static bool bind(hlo_parser *parser, const hlo_definition *definition, uint32_t first_slot) {
    uint64_t hash = hash_word(definition->name);
    hlo_binding *binding = tn_index_find(&parser->names, hash, is_binding_of, &definition->name);
    if (binding && binding->count > 0) {
        return tn_hlo_fail(parser->tree, definition->place, "%%%.*s is already defined",
                           HLO_SHOW(definition->name));
    }
    if (!binding) {
        binding = TN_NEW(&parser->tree->scratch, hlo_binding, 1);
        if (!binding || !tn_index_add(&parser->names, &parser->tree->scratch, hash, binding)) {
            return tn_hlo_no_memory(parser->tree);
        }
    }
    *binding = (hlo_binding){definition->name, first_slot, definition->count};
    return HLO_PUSH_SCRATCH(parser->tree, &parser->scope, binding);
}

bool tn_hlo_operand(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_place place = tn_hlo_place(scanner);
    hlo_word name;
    if (!tn_hlo_name(scanner, "%", &name)) {
        return false;
    }
    int64_t index = 0;
    if (scanner->at.next < scanner->end && *scanner->at.next == '#') {
        scanner->at.next++;
        if (!tn_hlo_integer(scanner, &index)) {
            return false;
        }
    }
    const hlo_binding *binding =
        tn_index_find(&parser->names, hash_word(name), is_binding_of, &name);
    if (!binding || binding->count == 0) {
        return tn_hlo_fail(scanner->tree, place, "%%%.*s is not defined", HLO_SHOW(name));
    }
    if (index < 0 || index >= binding->count) {
        return tn_hlo_fail(scanner->tree, place, "%%%.*s has only %u values", HLO_SHOW(name),
                           binding->count);
    }
    return HLO_PUSH(scanner->tree, &op->operands, binding->first_slot + (uint32_t)index);
}

bool tn_hlo_operands(hlo_parser *parser, hlo_op *op) {
    tn_hlo_expect(&parser->scanner, "(");
    for (size_t i = 0; tn_hlo_more(&parser->scanner, ")", i); i++) {
        tn_hlo_operand(parser, op);
    }
    return !parser->tree->error;
}

bool tn_hlo_parameter(hlo_parser *parser, hlo_definitions *parameters) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_definition parameter = {.place = tn_hlo_place(scanner), .count = 1};
    if (!tn_hlo_name(scanner, "%", &parameter.name) || !tn_hlo_expect(scanner, ":")) {
        return false;
    }
    parameter.type = tn_hlo_type(scanner);
    return parameter.type &&
           tn_hlo_pick_attributes(scanner, tn_hlo_argument_attributes, &parameter.attributes) &&
           tn_hlo_skip_location(scanner) && HLO_PUSH_SCRATCH(parser->tree, parameters, parameter);
}

hlo_signature *tn_hlo_fresh_signature(hlo_parser *parser) {
    parser->signature.operands.count = 0;
    parser->signature.results.count = 0;
    return &parser->signature;
}

bool tn_hlo_apply_signature(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    const hlo_signature *signature = &parser->signature;
    if (signature->operands.count != op->operands.count) {
        return tn_hlo_fail(scanner->tree, op->place, "%s has %zu operands, but types for %zu",
                           op->opcode->name, op->operands.count, signature->operands.count);
    }
    for (size_t i = 0; i < op->operands.count; i++) {
        const tn_type *actual = parser->tree->slots.items[op->operands.items[i]];
        if (actual != signature->operands.items[i]) {
            return tn_hlo_fail(scanner->tree, op->place,
                               "operand %zu of %s is %s, but is declared as %s", i,
                               op->opcode->name, tn_hlo_type_name(*actual).text,
                               tn_hlo_type_name(*signature->operands.items[i]).text);
        }
    }
    size_t count = signature->results.count;
    if (count == 0) {
        return true;
    }
    op->results = (hlo_types){
        tn_arena_copy(scanner->tree->arena, signature->results.items, count, sizeof(tn_type *)),
        count, count};
    return op->results.items || tn_hlo_no_memory(scanner->tree);
}

bool tn_hlo_function_type(hlo_parser *parser, hlo_op *op) {
    return tn_hlo_expect(&parser->scanner, ":") &&
           tn_hlo_signature(&parser->scanner, tn_hlo_fresh_signature(parser)) &&
           tn_hlo_apply_signature(parser, op);
}

/* (operands) <{properties}> (regions) {attributes} : type */
static bool parse_generic(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    if (!tn_hlo_operands(parser, op)) {
        return false;
    }
    if (tn_hlo_accept(scanner, "<") &&
        !(tn_hlo_attributes(scanner, &op->attributes) && tn_hlo_expect(scanner, ">"))) {
        return false;
    }
    bool has_regions = tn_hlo_accept(scanner, "(");
    for (size_t i = 0; has_regions && tn_hlo_more(scanner, ")", i); i++) {
        hlo_region region;
        if (tn_hlo_region(parser, (hlo_definitions){0}, &region)) {
            (void)HLO_PUSH(scanner->tree, &op->regions, region);
        }
    }
    return !scanner->tree->error && tn_hlo_attributes(scanner, &op->attributes) &&
           tn_hlo_function_type(parser, op);
}

/* `%a, %b:2 =`, onto the parser's stack of results. */
static bool parse_result_names(hlo_parser *parser, size_t *out_count) {
    hlo_scanner *scanner = &parser->scanner;
    if (tn_hlo_peek(scanner) != '%') {
        return true;
    }
    do {
        hlo_definition result = {.place = tn_hlo_place(scanner)};
        int64_t count = 1;
        if (!tn_hlo_name(scanner, "%", &result.name) ||
            (tn_hlo_accept(scanner, ":") && !tn_hlo_integer(scanner, &count))) {
            return false;
        }
        if (count < 1 || count > HLO_MAX_OPS) {
            return tn_hlo_fail(scanner->tree, result.place,
                               "the number of results is out of range");
        }
        result.count = (uint32_t)count;
        *out_count += result.count;
        if (!HLO_PUSH_SCRATCH(parser->tree, &parser->results, result)) {
            return false;
        }
    } while (tn_hlo_accept(scanner, ","));
    return tn_hlo_expect(scanner, "=");
}

/* Names the op's results with what the stack holds from `first` on. */
static bool bind_results(hlo_parser *parser, hlo_op *op, size_t first, size_t named) {
    if (named > 0 && named != op->results.count) {
        return tn_hlo_fail(parser->tree, op->place, "%s has %zu results, but %zu are named",
                           op->opcode->name, op->results.count, named);
    }
    if (!tn_hlo_number_results(parser->tree, op)) {
        return false;
    }
    uint32_t slot = op->first_result;
    for (size_t i = first; i < parser->results.count; i++) {
        if (!bind(parser, &parser->results.items[i], slot)) {
            return false;
        }
        slot += parser->results.items[i].count;
    }
    parser->results.count = first;
    return true;
}

static bool parse_op(hlo_parser *parser, hlo_op *op) {
    hlo_scanner *scanner = &parser->scanner;
    size_t first_name = parser->results.count;
    size_t named = 0;
    if (!parse_result_names(parser, &named)) {
        return false;
    }
    op->place = tn_hlo_place(scanner);
    bool is_generic = tn_hlo_peek(scanner) == '"';
    hlo_word name = tn_hlo_accept_word(scanner);
    if (is_generic && !tn_hlo_quoted(scanner, &name)) {
        return false;
    }
    if (name.length == 0) {
        return tn_hlo_expected(scanner, named ? "an op" : "an op or a return");
    }
    hlo_opcode *opcode = tn_hlo_opcode(parser->tree, name, op->place);
    if (!opcode) {
        return false;
    }
    if (!opcode->parse) {
        tn_hlo_choose_parser(opcode);
    }
    op->opcode = opcode;
    parser->named_results = named;
    return (is_generic ? parse_generic(parser, op) : opcode->parse(parser, op)) &&
           tn_hlo_skip_location(scanner) && bind_results(parser, op, first_name, named) &&
           tn_hlo_count_op(parser->tree, op);
}

/* ^name(parameters): */
static bool parse_label(hlo_parser *parser, hlo_definitions *parameters) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_word name;
    bool has_list = tn_hlo_name(scanner, "^", &name) && tn_hlo_accept(scanner, "(");
    for (size_t i = 0; has_list && tn_hlo_more(scanner, ")", i); i++) {
        tn_hlo_parameter(parser, parameters);
    }
    return !scanner->tree->error && tn_hlo_expect(scanner, ":");
}

static bool parse_block(hlo_parser *parser, hlo_definitions parameters, hlo_region *region) {
    hlo_scanner *scanner = &parser->scanner;
    if (parameters.count == 0 && tn_hlo_peek(scanner) == '^' && !parse_label(parser, &parameters)) {
        return false;
    }
    region->first_parameter = (uint32_t)parser->tree->slots.count;
    for (size_t i = 0; i < parameters.count; i++) {
        const hlo_definition *parameter = &parameters.items[i];
        if (!bind(parser, parameter, (uint32_t)parser->tree->slots.count) ||
            !tn_hlo_add_parameter(parser->tree, region, parameter->type, parameter->place,
                                  &parameter->attributes)) {
            return false;
        }
    }
    for (hlo_op **link = &region->first;; link = &(*link)->next) {
        *link = tn_hlo_allocate(scanner->tree, 1, sizeof **link);
        if (!*link || !parse_op(parser, *link)) {
            return false;
        }
        if (!(*link)->opcode->record) {
            return true;
        }
    }
}

bool tn_hlo_region(hlo_parser *parser, hlo_definitions parameters, hlo_region *out_region) {
    hlo_scanner *scanner = &parser->scanner;
    *out_region = (hlo_region){0};
    if (!tn_hlo_enter_region(parser->tree, tn_hlo_place(scanner))) {
        return false;
    }
    size_t outer_names = parser->scope.count;
    bool parsed = tn_hlo_expect(scanner, "{") && parse_block(parser, parameters, out_region) &&
                  tn_hlo_expect(scanner, "}");
    parser->tree->depth--;
    while (parser->scope.count > outer_names) {
        parser->scope.items[--parser->scope.count]->count = 0;
    }
    return parsed;
}
