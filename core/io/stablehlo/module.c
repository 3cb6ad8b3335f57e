/* The public functions that read a module and say what it declares. */
#include "core/io/stablehlo/bytecode/module.h"

#include "core/base/status.h"
#include "core/io/file.h"
#include "core/io/formats.h"
#include "core/io/stablehlo/text/module.h"

#include <inttypes.h>

static tn_status read_module(tn_module *module, const char *bytes, size_t length) {
    hlo_builder tree = {.module = module, .arena = &module->arena};
    if (tn_starts_as_bytecode(bytes, length)) {
        tn_hlo_read_bytecode(&tree, bytes, length);
    } else {
        tn_hlo_read_text(&tree, bytes, length);
    }
    if (!tree.error) {
        tn_hlo_link(&tree);
    }
    tn_arena_free(&tree.scratch);
    return tree.error;
}

tn_status tn_module_parse(const char *name, const char *text, size_t length,
                          tn_module **out_module) {
    *out_module = NULL;
    if (!name || !text) {
        return tn_status_new(TN_INVALID, "tn_module_parse needs a name and a text");
    }
    if (length > HLO_MAX_BYTES) {
        return tn_status_new(TN_INVALID, "%s: larger than the limit of %" PRIu64 " bytes", name,
                             HLO_MAX_BYTES);
    }
    tn_module *module = tn_allocate(1, sizeof *module);
    if (!module) {
        return tn_out_of_memory();
    }
    module->name = tn_arena_text(&module->arena, name);
    tn_status status = module->name ? read_module(module, text, length) : tn_out_of_memory();
    if (status) {
        tn_module_free(module);
        return status;
    }
    *out_module = module;
    return NULL;
}

tn_status tn_module_load(const char *path, tn_module **out_module) {
    *out_module = NULL;
    if (!path) {
        return tn_status_new(TN_INVALID, "tn_module_load needs a path");
    }
    /* A model in another format may be past the limit, or slow to read. */
    char start[TN_FORMAT_BYTES];
    size_t length = tn_peek_file(path, start);
    const char *other = tn_starts_as_bytecode(start, length) ? NULL : tn_name_format(start, length);
    if (other) {
        return tn_status_new(TN_INVALID, "%s: " HLO_NOT_A_PROGRAM "%s", path, other);
    }
    tn_text text = {0};
    tn_status status = tn_status_prefix(tn_file_read(path, HLO_MAX_BYTES, &text), "%s", path);
    if (!status) {
        status = tn_module_parse(path, tn_text_string(&text), text.length, out_module);
    }
    tn_text_free(&text);
    return status;
}

void tn_module_free(tn_module *module) {
    if (module) {
        tn_arena_free(&module->arena);
        tn_free(module);
    }
}

const char *tn_module_name(const tn_module *module) {
    return module->title ? module->title : "";
}

size_t tn_module_argument_count(const tn_module *module) {
    return module->entry->body.parameters.count;
}

size_t tn_module_result_count(const tn_module *module) {
    return module->entry->results.count;
}

static const tn_type *type_at(const hlo_types *types, size_t index) {
    static const tn_type none = {0};
    return index < types->count ? types->items[index] : &none;
}

tn_dtype tn_module_argument_dtype(const tn_module *module, size_t index) {
    return type_at(&module->entry->body.parameters, index)->dtype;
}

size_t tn_module_argument_rank(const tn_module *module, size_t index) {
    return (size_t)type_at(&module->entry->body.parameters, index)->rank;
}

const int64_t *tn_module_argument_shape(const tn_module *module, size_t index) {
    return type_at(&module->entry->body.parameters, index)->shape;
}

bool tn_module_argument_is_token(const tn_module *module, size_t index) {
    return type_at(&module->entry->body.parameters, index) == &tn_hlo_token;
}

bool tn_module_result_is_token(const tn_module *module, size_t index) {
    return type_at(&module->entry->results, index) == &tn_hlo_token;
}

bool tn_module_argument_is_donated(const tn_module *module, size_t index) {
    const hlo_function *entry = module->entry;
    return index < entry->arguments.count && entry->arguments.items[index].is_donated;
}

int64_t tn_module_argument_alias(const tn_module *module, size_t index) {
    const hlo_function *entry = module->entry;
    return index < entry->arguments.count ? entry->arguments.items[index].alias : -1;
}
