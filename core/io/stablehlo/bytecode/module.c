/* The section of ops: a module, its functions and their regions. */
#include "core/io/stablehlo/bytecode/module.h"

#include "core/io/stablehlo/bytecode/decoder.h"

/* The parts that an op has. */
enum {
    HAS_ATTRIBUTES = 0x01,
    HAS_RESULTS = 0x02,
    HAS_OPERANDS = 0x04,
    HAS_SUCCESSORS = 0x08,
    HAS_REGIONS = 0x10,
    HAS_USE_ORDERS = 0x20,
    HAS_PROPERTIES = 0x40,
};

/* Many ops may share one dictionary, and each copies it. */
enum { MAX_OP_ATTRIBUTES = 64 };

#define UNDEFINED UINT32_MAX

/* A region reserves the numbers of all its values, and those of the regions in it come after. They
 * start again from 0 in an isolated region, which uses no value from outside. */
typedef struct op_reader {
    hlo_builder *tree;
    TN_VECTOR(uint32_t) slots; /* of the values in reach */
    size_t first;              /* the entry of `slots` for the number 0 */
    size_t next;               /* the one that the innermost region defines next */
    size_t unclaimed;          /* the file has no room for more values than this */
} op_reader;

typedef struct op_header {
    bc_op_name *name;
    hlo_place place;
    uint8_t parts;
    hlo_literals attributes;
} op_header;

static bool add_attribute(hlo_builder *tree, op_header *header, const char *name,
                          const hlo_literal *value) {
    if (!value || bc_is_none(value)) {
        return value != NULL;
    }
    hlo_literal entry = *value;
    entry.name = name;
    return HLO_PUSH(tree, &header->attributes, entry);
}

/* Only the leading properties of an op outside VHLO are of use. */
static bool read_properties(bc_cursor at, op_header *header) {
    for (const char *const *name = header->name->properties; *name; name++) {
        if (!add_attribute(at.file->tree, header, *name, tn_bc_attribute(&at))) {
            return false;
        }
    }
    return header->name->dialect != BC_VHLO || tn_bc_finish(&at);
}

static bool read_module_name(bc_cursor at, op_header *header) {
    bool has_name;
    uint64_t index = tn_bc_flagged(&at, &has_name);
    return !has_name ||
           add_attribute(at.file->tree, header, "sym_name", tn_bc_attribute_at(&at, index));
}

static bool add_dictionary(const bc_cursor *at, op_header *header, const hlo_literal *dictionary) {
    if (!dictionary || dictionary->kind != HLO_DICTIONARY) {
        return tn_bc_damaged(at, "an op's attributes are not a dictionary");
    }
    if (dictionary->items.count > MAX_OP_ATTRIBUTES) {
        return tn_hlo_fail(at->file->tree, header->place, "an op has more than %d attributes",
                           MAX_OP_ATTRIBUTES);
    }
    for (size_t i = 0; i < dictionary->items.count; i++) {
        const hlo_literal *entry = &dictionary->items.items[i];
        add_attribute(at->file->tree, header, entry->name, entry);
    }
    return !bc_failed(at);
}

static bool is_named(const op_header *header, bc_dialect dialect, const char *name) {
    return header->name->dialect == dialect && hlo_word_is(header->name->name, name);
}

/* Reads up to the op's results. Its properties come first among its attributes, so they win. */
static bool read_header(bc_cursor *at, bool is_in_function, op_header *header) {
    bc_decoder *file = at->file;
    bc_cursor start = *at;
    uint64_t name = tn_bc_number(at);
    if (!tn_bc_within(at, name, file->op_names.count)) {
        return false;
    }
    *header = (op_header){.name = &file->op_names.items[name], .place = tn_bc_place(&start)};
    header->parts = tn_bc_byte(at);
    tn_bc_number(at); /* its location */
    uint64_t dictionary = header->parts & HAS_ATTRIBUTES ? tn_bc_number(at) : 0;
    if (!tn_bc_resolve(header->name, &start, is_in_function)) {
        return false;
    }
    if (header->parts & HAS_PROPERTIES) {
        uint64_t index = tn_bc_number(at);
        if (!tn_bc_within(at, index, file->properties.count) ||
            !(is_named(header, BC_BUILTIN, "module") ? read_module_name : read_properties)(
                file->properties.items[index], header)) {
            return false;
        }
    } else if (*header->name->properties) {
        return tn_bc_damaged(&start, "an op lacks its properties");
    }
    if (header->parts & (HAS_SUCCESSORS | 0x80)) {
        return tn_bc_damaged(&start, "an op has parts that StableHLO's do not");
    }
    return header->parts & HAS_ATTRIBUTES
               ? add_dictionary(at, header, tn_bc_attribute_at(at, dictionary))
               : !bc_failed(at);
}

/* The order in which MLIR kept the uses of some of `count` values. */
static void skip_use_orders(bc_cursor *at, size_t count) {
    for (size_t left = count > 1 ? tn_bc_count(at) : 1; left > 0 && !bc_failed(at); left--) {
        if (count > 1) {
            tn_bc_number(at); /* which value */
        }
        bool is_sparse;
        for (uint64_t uses = tn_bc_flagged(at, &is_sparse); uses > 0 && !bc_failed(at); uses--) {
            tn_bc_number(at);
        }
    }
}

static bool define(op_reader *reader, const bc_cursor *at, uint32_t first_slot, size_t count) {
    if (count > reader->slots.count - reader->next) {
        return tn_bc_damaged(at, "a region has more values than it says");
    }
    for (uint32_t i = 0; i < count; i++) {
        reader->slots.items[reader->next++] = first_slot + i;
    }
    return true;
}

static bool read_operands(op_reader *reader, bc_cursor *at, hlo_op *op) {
    for (size_t left = tn_bc_count(at); left > 0 && !bc_failed(at); left--) {
        uint64_t number = tn_bc_number(at);
        if (number >= reader->slots.count - reader->first ||
            reader->slots.items[reader->first + number] == UNDEFINED) {
            return tn_bc_damaged(at, "an operand is not defined");
        }
        (void)HLO_PUSH(reader->tree, &op->operands, reader->slots.items[reader->first + number]);
    }
    return !bc_failed(at);
}

static bool read_region(op_reader *reader, bc_cursor *at, hlo_region *region);

/* Isolated regions lie in a section of their own. */
static bool read_regions(op_reader *reader, bc_cursor *at, hlo_op *op) {
    bool is_isolated;
    uint8_t kind;
    uint64_t count = tn_bc_flagged(at, &is_isolated);
    bc_cursor section = is_isolated ? tn_bc_section(at, &kind) : *at;
    size_t outer_first = reader->first;
    reader->first = is_isolated ? reader->slots.count : reader->first;
    for (; count > 0 && !bc_failed(at); count--) {
        hlo_region region = {0};
        if (read_region(reader, is_isolated ? &section : at, &region)) {
            (void)HLO_PUSH(reader->tree, &op->regions, region);
        }
    }
    reader->first = outer_first;
    return is_isolated ? tn_bc_finish(&section) : !bc_failed(at);
}

static bool read_op(op_reader *reader, bc_cursor *at, hlo_op *op) {
    hlo_builder *tree = reader->tree;
    op_header header;
    if (!read_header(at, true, &header)) {
        return false;
    }
    *op = (hlo_op){
        .opcode = header.name->opcode, .place = header.place, .attributes = header.attributes};
    const char *target = tn_hlo_find_text(&op->attributes, "call_target_name");
    if ((target && !tn_hlo_check_target(tree, target, op->place)) ||
        !tn_bc_convert_attributes(tree, op) ||
        (header.parts & HAS_RESULTS && !tn_bc_value_types(at, &op->results)) ||
        (header.parts & HAS_OPERANDS && !read_operands(reader, at, op))) {
        return false;
    }
    if (header.parts & HAS_USE_ORDERS) {
        skip_use_orders(at, op->results.count);
    }
    return (!(header.parts & HAS_REGIONS) || read_regions(reader, at, op)) &&
           tn_hlo_number_results(tree, op) &&
           define(reader, at, op->first_result, op->results.count) && tn_hlo_count_op(tree, op);
}

static bool read_parameters(op_reader *reader, bc_cursor *at, hlo_region *region) {
    for (size_t left = tn_bc_count(at); left > 0 && !bc_failed(at); left--) {
        hlo_place place = tn_bc_place(at);
        bool has_location;
        const tn_type *type = tn_bc_value_type(at, tn_bc_flagged(at, &has_location));
        if (has_location) {
            tn_bc_number(at);
        }
        if (type) {
            tn_hlo_add_parameter(reader->tree, region, type, place, &(hlo_literals){0});
        }
    }
    if (tn_bc_byte(at) != 0) {
        skip_use_orders(at, region->parameters.count);
    }
    return !bc_failed(at) && define(reader, at, region->first_parameter, region->parameters.count);
}

static bool read_block(op_reader *reader, bc_cursor *at, hlo_region *region) {
    bool has_parameters;
    uint64_t left = tn_bc_flagged(at, &has_parameters);
    region->first_parameter = (uint32_t)reader->tree->slots.count;
    if (has_parameters && !read_parameters(reader, at, region)) {
        return false;
    }
    bool has_returned = false;
    for (hlo_op **link = &region->first; left > 0 && !has_returned; link = &(*link)->next, left--) {
        *link = tn_hlo_allocate(reader->tree, 1, sizeof **link);
        if (!*link || !read_op(reader, at, *link)) {
            return false;
        }
        has_returned = !(*link)->opcode->record;
    }
    return (has_returned && left == 0) || tn_bc_damaged(at, "a region does not end at its return");
}

/* Only a function that is merely declared has a region with no block. */
static bool read_region(op_reader *reader, bc_cursor *at, hlo_region *region) {
    hlo_builder *tree = reader->tree;
    uint64_t blocks = tn_bc_number(at);
    if (blocks != 1) {
        return (blocks == 0 && tree->depth == 0 && !bc_failed(at)) ||
               tn_hlo_fail(tree, tn_bc_place(at), "a region must have one block");
    }
    size_t value_count = tn_bc_count(at);
    if (value_count > reader->unclaimed) {
        return tn_bc_damaged(at, "a region has fewer values than it says");
    }
    reader->unclaimed -= value_count;
    size_t outer_count = reader->slots.count;
    size_t outer_next = reader->next;
    for (size_t i = 0; i < value_count && !bc_failed(at); i++) {
        (void)HLO_PUSH_SCRATCH(tree, &reader->slots, UNDEFINED);
    }
    if (bc_failed(at) || !tn_hlo_enter_region(tree, tn_bc_place(at))) {
        return false;
    }
    reader->next = outer_count;
    bool is_read = read_block(reader, at, region);
    tree->depth--;
    reader->slots.count = outer_count;
    reader->next = outer_next;
    return is_read;
}

static bool read_function(op_reader *reader, bc_cursor *at, const op_header *header) {
    hlo_function *function = tn_hlo_begin_function(reader->tree, header->place);
    hlo_op op = {0};
    if (!function || !read_regions(reader, at, &op)) {
        return false;
    }
    if (op.regions.count != 1) {
        return tn_bc_damaged(at, "a function has not one region");
    }
    function->body = op.regions.items[0];
    return tn_hlo_describe_function(reader->tree, &header->attributes) &&
           tn_hlo_end_function(reader->tree);
}

static bool check_devices(hlo_builder *tree, const op_header *header) {
    const hlo_literal *mesh = tn_hlo_find(&header->attributes, "mesh");
    for (size_t i = 0; mesh && mesh->kind == HLO_LIST && i < mesh->items.count; i++) {
        const hlo_literal *axis = &mesh->items.items[i];
        tree->has_several_devices |= axis->kind == HLO_INTEGER && axis->integer > 1;
    }
    return !tree->has_several_devices || tn_hlo_fail(tree, header->place, HLO_SEVERAL_DEVICES);
}

static bool read_member(op_reader *reader, bc_cursor *at) {
    op_header header;
    if (!read_header(at, false, &header)) {
        return false;
    }
    uint8_t parts = header.parts & (uint8_t) ~(HAS_ATTRIBUTES | HAS_PROPERTIES);
    if (is_named(&header, BC_VHLO, "func_v1") && parts == HAS_REGIONS) {
        return read_function(reader, at, &header);
    }
    if (is_named(&header, BC_SHARDY, "mesh") && parts == 0) {
        return check_devices(reader->tree, &header);
    }
    return tn_hlo_fail(reader->tree, header.place, "expected a function, found '%.*s.%.*s'",
                       HLO_SHOW(header.name->dialect_name), HLO_SHOW(header.name->name));
}

/* The section holds a block of one op: the module, with one isolated region of one block. */
static bool read_module(op_reader *reader, bc_cursor *at) {
    op_header header;
    bool has_flag;
    if (tn_bc_flagged(at, &has_flag) != 1 || has_flag || !read_header(at, false, &header) ||
        !is_named(&header, BC_BUILTIN, "module") || !(header.parts & HAS_REGIONS) ||
        tn_bc_flagged(at, &has_flag) != 1 || !has_flag) {
        return tn_bc_damaged(at, "it does not start with a module");
    }
    uint8_t kind;
    bc_cursor body = tn_bc_section(at, &kind);
    uint64_t blocks = tn_bc_number(&body);
    uint64_t values = tn_bc_number(&body);
    uint64_t left = tn_bc_flagged(&body, &has_flag);
    if (blocks != 1 || values != 0 || has_flag) {
        return tn_bc_damaged(&body, "the module holds more than functions");
    }
    tn_hlo_describe_module(reader->tree, &header.attributes);
    check_devices(reader->tree, &header);
    while (left > 0 && read_member(reader, &body)) {
        left--;
    }
    return tn_bc_finish(&body) && tn_bc_finish(at);
}

void tn_hlo_read_bytecode(hlo_builder *tree, const char *bytes, size_t length) {
    bc_decoder file = {.tree = tree, .start = (const uint8_t *)bytes};
    bc_cursor ops = tn_bc_open(&file, length);
    op_reader reader = {.tree = tree, .unclaimed = length};
    if (!tree->error && read_module(&reader, &ops) && tree->functions.count == 0) {
        tn_hlo_fail(tree, tn_bc_place(&ops), "the module holds no function");
    }
}
