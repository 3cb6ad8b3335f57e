/* Functions: their declared types, their donated arguments, and linking calls to them. */
#include "core/io/stablehlo/import/record.h"
#include "core/io/stablehlo/tree/builder.h"

#define ALIAS "tf.aliasing_output"
#define DONOR "jax.buffer_donor"

const char *const tn_hlo_module_attributes[] = {"mhlo.num_partitions", "mhlo.num_replicas", NULL};
const char *const tn_hlo_argument_attributes[] = {ALIAS, DONOR, NULL};

static int64_t find_integer(const hlo_literals *attributes, const char *name, int64_t otherwise) {
    const hlo_literal *literal = tn_hlo_find(attributes, name);
    return literal && literal->kind == HLO_INTEGER ? literal->integer : otherwise;
}

bool tn_hlo_describe_module(hlo_builder *tree, const hlo_literals *attributes) {
    const char *title = tn_hlo_find_text(attributes, "sym_name");
    tree->module->title = title ? title : tree->module->title;
    for (const char *const *name = tn_hlo_module_attributes; *name; name++) {
        tree->module->is_for_xla |= tn_hlo_find(attributes, *name) != NULL;
        tree->has_several_devices |= find_integer(attributes, *name, 1) > 1;
    }
    return true;
}

static bool has_name(const void *function, const void *name) {
    return strcmp(((const hlo_function *)function)->name, name) == 0;
}

static hlo_function *find_function(const hlo_builder *tree, const char *name) {
    return tn_index_find(&tree->function_names, tn_hash_bytes(0, name, strlen(name)), has_name,
                         name);
}

static bool check_types(hlo_builder *tree, hlo_place place, const char *what,
                        const hlo_types *actual, const hlo_types *declared, const char *function) {
    if (actual->count != declared->count) {
        return tn_hlo_fail(tree, place, "@%s declares %zu %ss, not %zu", function, declared->count,
                           what, actual->count);
    }
    for (size_t i = 0; i < actual->count; i++) {
        if (actual->items[i] != declared->items[i]) {
            return tn_hlo_fail(tree, place, "@%s declares %s %zu as %s, not %s", function, what, i,
                               tn_hlo_type_name(*declared->items[i]).text,
                               tn_hlo_type_name(*actual->items[i]).text);
        }
    }
    return true;
}

hlo_function *tn_hlo_begin_function(hlo_builder *tree, hlo_place place) {
    tree->function = tn_hlo_allocate(tree, 1, sizeof *tree->function);
    tree->slots.count = 0;
    if (tree->function) {
        tree->function->place = place;
    }
    return tree->function;
}

static void describe_argument(hlo_argument *argument, const hlo_literals *attributes) {
    argument->alias = find_integer(attributes, ALIAS, -1);
    argument->is_donated = argument->alias >= 0 || find_integer(attributes, DONOR, 0) != 0;
}

bool tn_hlo_add_parameter(hlo_builder *tree, hlo_region *region, const tn_type *type,
                          hlo_place place, const hlo_literals *attributes) {
    hlo_argument argument = {.place = place};
    describe_argument(&argument, attributes);
    return tn_hlo_new_slot(tree, type) && HLO_PUSH(tree, &region->parameters, type) &&
           (tree->depth != 1 || HLO_PUSH(tree, &tree->function->arguments, argument));
}

bool tn_hlo_describe_function(hlo_builder *tree, const hlo_literals *attributes) {
    hlo_function *function = tree->function;
    function->name = tn_hlo_find_text(attributes, "sym_name");
    const hlo_literal *type = tn_hlo_find(attributes, "function_type");
    if (!function->name || !type || type->kind != HLO_SIGNATURE) {
        return tn_hlo_fail(tree, function->place,
                           "a function needs a sym_name and a function_type");
    }
    const hlo_literal *lists = tn_hlo_find(attributes, "arg_attrs");
    size_t count = lists && lists->kind == HLO_LIST ? lists->items.count : 0;
    for (size_t i = 0; i < count && i < function->arguments.count; i++) {
        if (lists->items.items[i].kind == HLO_DICTIONARY) {
            describe_argument(&function->arguments.items[i], &lists->items.items[i].items);
        }
    }
    function->results = type->signature->results;
    return !function->body.first ||
           check_types(tree, function->place, "argument", &function->body.parameters,
                       &type->signature->operands, function->name);
}

static bool check_return(hlo_builder *tree, const hlo_function *function) {
    const hlo_op *last = function->body.first;
    while (last->next) {
        last = last->next;
    }
    hlo_types returned = {0};
    for (size_t i = 0; i < last->operands.count; i++) {
        if (!HLO_PUSH_SCRATCH(tree, &returned, tree->slots.items[last->operands.items[i]])) {
            return false;
        }
    }
    return check_types(tree, last->place, "result", &returned, &function->results, function->name);
}

bool tn_hlo_end_function(hlo_builder *tree) {
    hlo_function *function = tree->function;
    function->slot_count = (uint32_t)tree->slots.count;
    if (function->body.first && !(check_return(tree, function) && tn_hlo_flatten_tuples(tree))) {
        return false;
    }
    function->size += function->body.parameters.count / 16;
    if (find_function(tree, function->name)) {
        return tn_hlo_fail(tree, function->place, "@%s is already defined", function->name);
    }
    uint64_t hash = tn_hash_bytes(0, function->name, strlen(function->name));
    return HLO_PUSH_SCRATCH(tree, &tree->functions, function) &&
           (tn_index_add(&tree->function_names, &tree->scratch, hash, function) ||
            tn_hlo_no_memory(tree));
}

/* ---- Linking ---- */

static bool resolve_call(hlo_builder *tree, hlo_op *call) {
    const char *attribute = tn_hlo_callee_attribute(call);
    const hlo_literal *symbol = tn_hlo_find(&call->attributes, attribute);
    bool is_body = strcmp(attribute, HLO_CALLED) == 0;
    symbol = is_body ? symbol->items.items : symbol;
    const char *name = symbol && symbol->kind == HLO_TEXT ? symbol->text : NULL;
    if (!name) {
        return tn_hlo_fail(tree, call->place, "%s needs the attribute '%s'", call->opcode->name,
                           attribute);
    }
    call->callee = find_function(tree, name);
    if (!call->callee || !call->callee->body.first) {
        return tn_hlo_fail(tree, call->place, "@%s is not defined", name);
    }
    if (call->callee->is_linking) {
        return tn_hlo_fail(tree, call->place, "@%s calls itself; recursion is not supported", name);
    }
    return is_body ||
           check_types(tree, call->place, "result", &call->results, &call->callee->results, name);
}

/* Calls are inlined when recording, so their depth and the total size are bounded here. */
static bool link_function(hlo_builder *tree, hlo_function *function, uint32_t depth) {
    function->is_linking = true;
    function->height = 1;
    for (size_t i = 0; i < function->calls.count; i++) {
        hlo_op *call = function->calls.items[i];
        if (!resolve_call(tree, call)) {
            return false;
        }
        hlo_function *callee = call->callee;
        if (depth + (callee->height ? callee->height : 1) > HLO_MAX_CALL_DEPTH) {
            return tn_hlo_fail(tree, call->place, "calls nest more than %d deep",
                               HLO_MAX_CALL_DEPTH);
        }
        if (callee->height == 0 && !link_function(tree, callee, depth + 1)) {
            return false;
        }
        function->height =
            callee->height < function->height ? function->height : callee->height + 1;
        function->size += callee->size;
        if (function->size > HLO_MAX_OPS) {
            return tn_hlo_fail(tree, call->place,
                               "with its calls inlined, the program passes the limit of %d ops",
                               HLO_MAX_OPS);
        }
    }
    function->is_linking = false;
    return true;
}

/* The results of one type that no argument has taken. */
typedef struct free_results {
    const tn_type *type;
    TN_VECTOR(int64_t) indices; /* falling */
} free_results;

static bool has_type(const void *results, const void *type) {
    return ((const free_results *)results)->type == type;
}

static free_results *free_results_of(hlo_builder *tree, tn_index *index, const tn_type *type) {
    uint64_t hash = tn_hash_word(0, (uintptr_t)type);
    free_results *found = tn_index_find(index, hash, has_type, type);
    if (found) {
        return found;
    }
    found = TN_NEW(&tree->scratch, free_results, 1);
    if (!found || !tn_index_add(index, &tree->scratch, hash, found)) {
        tn_hlo_no_memory(tree);
        return NULL;
    }
    found->type = type;
    return found;
}

/* An alias is a hint, so one that does not fit is replaced rather than refused. */
static bool assign_aliases(hlo_builder *tree, hlo_function *entry) {
    bool *is_taken = tn_hlo_allocate(tree, entry->results.count, sizeof(bool));
    for (size_t i = 0; is_taken && i < entry->arguments.count; i++) {
        int64_t *alias = &entry->arguments.items[i].alias;
        if ((uint64_t)*alias < entry->results.count && !is_taken[*alias] &&
            entry->results.items[*alias] == entry->body.parameters.items[i]) {
            is_taken[*alias] = true;
        } else {
            *alias = -1;
        }
    }
    tn_index index = {0};
    for (size_t i = entry->results.count; is_taken && !tree->error && i-- > 0;) {
        free_results *left = free_results_of(tree, &index, entry->results.items[i]);
        if (left && !is_taken[i]) {
            (void)HLO_PUSH_SCRATCH(tree, &left->indices, (int64_t)i);
        }
    }
    for (size_t i = 0; !tree->error && i < entry->arguments.count; i++) {
        hlo_argument *argument = &entry->arguments.items[i];
        free_results *left = free_results_of(tree, &index, entry->body.parameters.items[i]);
        if (argument->is_donated && argument->alias < 0 && left && left->indices.count > 0) {
            argument->alias = left->indices.items[--left->indices.count];
        }
    }
    return !tree->error;
}

bool tn_hlo_link(hlo_builder *tree) {
    if (tree->has_several_devices && tree->first_placement) {
        return tn_hlo_fail(tree, tree->first_placement_place, HLO_SEVERAL_DEVICES ": '%s'",
                           tree->first_placement);
    }
    size_t count = tree->functions.count;
    hlo_function *entry = count == 1 ? tree->functions.items[0] : find_function(tree, "main");
    if (!entry) {
        return tn_hlo_fail(tree, tree->functions.items[1]->place,
                           "there are %zu functions, and none is @main", count);
    }
    if (!entry->body.first) {
        return tn_hlo_fail(tree, entry->place, "@%s has no body", entry->name);
    }
    tree->module->entry = entry;
    return link_function(tree, entry, 0) && assign_aliases(tree, entry);
}
