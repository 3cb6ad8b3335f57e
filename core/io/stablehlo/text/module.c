/* Parsing modules and functions. */
#include "core/io/stablehlo/text/module.h"

#include "core/io/formats.h"
#include "core/io/stablehlo/text/parser.h"

/* private @name(%a: type) -> types attributes {...} {...} */
static bool parse_pretty_function(hlo_parser *parser, hlo_function *function) {
    hlo_scanner *scanner = &parser->scanner;
    tn_hlo_accept_word(scanner); /* its visibility */
    function->name = tn_hlo_symbol(scanner);
    if (!function->name || !tn_hlo_expect(scanner, "(")) {
        return false;
    }
    hlo_definitions parameters = {0};
    for (size_t i = 0; tn_hlo_more(scanner, ")", i); i++) {
        if (tn_hlo_peek(scanner) == 't' || tn_hlo_peek(scanner) == '!') {
            tn_hlo_type(scanner); /* a declaration's parameters have no names */
        } else {
            tn_hlo_parameter(parser, &parameters);
        }
    }
    if (scanner->tree->error ||
        (tn_hlo_accept(scanner, "->") && !tn_hlo_result_types(scanner, &function->results)) ||
        (tn_hlo_accept(scanner, "attributes") && !tn_hlo_skip_brackets(scanner))) {
        return false;
    }
    return (parameters.count == 0 && tn_hlo_peek(scanner) != '{') ||
           tn_hlo_region(parser, parameters, &function->body);
}

/* () <{properties}> ( */
static bool open_generic(hlo_scanner *scanner, hlo_literals *attributes) {
    return tn_hlo_expect(scanner, "(") && tn_hlo_expect(scanner, ")") &&
           (!tn_hlo_accept(scanner, "<") ||
            (tn_hlo_attributes(scanner, attributes) && tn_hlo_expect(scanner, ">"))) &&
           tn_hlo_expect(scanner, "(");
}

/* ) {attributes} : () -> () */
static bool close_generic(hlo_parser *parser, hlo_literals *attributes) {
    hlo_scanner *scanner = &parser->scanner;
    return tn_hlo_expect(scanner, ")") && tn_hlo_attributes(scanner, attributes) &&
           tn_hlo_expect(scanner, ":") && tn_hlo_signature(scanner, tn_hlo_fresh_signature(parser));
}

static bool parse_generic_function(hlo_parser *parser, hlo_function *function) {
    hlo_literals attributes = {0};
    if (!open_generic(&parser->scanner, &attributes) ||
        !tn_hlo_region(parser, (hlo_definitions){0}, &function->body) ||
        !close_generic(parser, &attributes)) {
        return false;
    }
    return tn_hlo_describe_function(parser->tree, &attributes);
}

static bool parse_function(hlo_parser *parser, hlo_place place, bool is_generic) {
    hlo_function *function = tn_hlo_begin_function(parser->tree, place);
    return function &&
           (is_generic ? parse_generic_function : parse_pretty_function)(parser, function) &&
           tn_hlo_end_function(parser->tree);
}

static bool parse_top_level(hlo_parser *parser, bool in_module);

static bool parse_module(hlo_parser *parser, bool is_generic) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_literals attributes = {0};
    hlo_word label;
    if (is_generic) {
        open_generic(scanner, &attributes);
    } else if (tn_hlo_peek(scanner) == '@') {
        parser->tree->module->title = tn_hlo_symbol(scanner);
    }
    if (!is_generic && tn_hlo_accept(scanner, "attributes")) {
        tn_hlo_pick_attributes(scanner, tn_hlo_module_attributes, &attributes);
    }
    tn_hlo_describe_module(parser->tree, &attributes);
    return !scanner->tree->error && tn_hlo_expect(scanner, "{") &&
           (tn_hlo_peek(scanner) != '^' ||
            (tn_hlo_name(scanner, "^", &label) && tn_hlo_expect(scanner, ":"))) &&
           parse_top_level(parser, true) && tn_hlo_expect(scanner, "}") &&
           (!is_generic || (close_generic(parser, &attributes) &&
                            tn_hlo_describe_module(parser->tree, &attributes)));
}

/* @name = <["axis"=size, ...], ...> {attributes} */
static bool parse_mesh(hlo_parser *parser) {
    hlo_scanner *scanner = &parser->scanner;
    if (!tn_hlo_symbol(scanner) || !tn_hlo_expect(scanner, "=")) {
        return false;
    }
    hlo_cursor start = scanner->at;
    bool has_axes = tn_hlo_accept(scanner, "<") && tn_hlo_accept(scanner, "[");
    for (size_t i = 0; has_axes && tn_hlo_more(scanner, "]", i); i++) {
        int64_t size;
        if (tn_hlo_string(scanner) && tn_hlo_expect(scanner, "=") &&
            tn_hlo_integer(scanner, &size)) {
            parser->tree->has_several_devices |= size > 1;
        }
    }
    scanner->at = start;
    hlo_literals attributes = {0};
    return !scanner->tree->error && tn_hlo_skip_brackets(scanner) &&
           tn_hlo_attributes(scanner, &attributes);
}

static bool parse_item(hlo_parser *parser, bool in_module) {
    hlo_scanner *scanner = &parser->scanner;
    hlo_place place = tn_hlo_place(scanner);
    if (tn_hlo_peek(scanner) == '#') {
        return tn_hlo_alias(scanner);
    }
    if (!in_module && tn_hlo_peek(scanner) == '{') {
        return tn_hlo_resources(scanner);
    }
    if (tn_hlo_accept(scanner, "func.func")) {
        return parse_function(parser, place, false);
    }
    if (tn_hlo_accept(scanner, "\"func.func\"")) {
        return parse_function(parser, place, true);
    }
    if (!in_module &&
        (tn_hlo_accept(scanner, "module") || tn_hlo_accept(scanner, "builtin.module"))) {
        return parse_module(parser, false);
    }
    if (!in_module && tn_hlo_accept(scanner, "\"builtin.module\"")) {
        return parse_module(parser, true);
    }
    if (tn_hlo_accept(scanner, "sdy.mesh")) {
        return parse_mesh(parser);
    }
    return tn_hlo_expected(scanner, in_module ? "'func.func' or '}'" : "'func.func' or 'module'");
}

static bool parse_top_level(hlo_parser *parser, bool in_module) {
    hlo_scanner *scanner = &parser->scanner;
    while (tn_hlo_peek(scanner) != (in_module ? '}' : -1)) {
        if (!parse_item(parser, in_module) || !tn_hlo_skip_location(scanner)) {
            return false;
        }
    }
    return true;
}

/* Passes a byte-order mark, and names what is plainly something else. */
static bool check_format(hlo_scanner *scanner) {
    size_t length = (size_t)(scanner->end - scanner->at.next);
    const char *other = tn_name_format(scanner->at.next, length);
    if (!other &&
        memchr(scanner->at.next, '\0', length < TN_FORMAT_BYTES ? length : TN_FORMAT_BYTES) &&
        memmem(scanner->at.next, length, TN_BYTECODE_MAGIC, strlen(TN_BYTECODE_MAGIC))) {
        other = "bytecode inside another format; of JAX's Exported, save mlir_module_serialized";
    }
    if (other) {
        return tn_hlo_fail(scanner->tree, tn_hlo_place(scanner), HLO_NOT_A_PROGRAM "%s", other);
    }
    scanner->at.next += tn_byte_order_mark(scanner->at.next, length);
    scanner->at.line_start = scanner->at.next;
    return true;
}

void tn_hlo_read_text(hlo_builder *tree, const char *text, size_t length) {
    hlo_parser parser = {
        .tree = tree,
        .scanner = {.tree = tree,
                    .at = {.next = text, .line_start = text, .line = 1},
                    .end = text + length,
                    .c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)},
    };
    if (!parser.scanner.c_locale) {
        tn_hlo_no_memory(tree);
        return;
    }
    if (check_format(&parser.scanner) && parse_top_level(&parser, false) &&
        tree->functions.count == 0) {
        tn_hlo_fail(tree, tn_hlo_place(&parser.scanner), "the text holds no function");
    }
    freelocale(parser.scanner.c_locale);
}
