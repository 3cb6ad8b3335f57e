/* Tuples exist only while a function is read. At its end each becomes a run of slots, one for each
 * of its leaves, and the ops that make and open tuples pass those slots through. */
#include "core/io/stablehlo/tree/builder.h"

typedef struct tuple_type {
    tn_type type;
    hlo_types elements;
    hlo_types leaves; /* the tensors and tokens at any depth, in order */
} tuple_type;

static const tuple_type *as_tuple(const tn_type *type) {
    return type->dtype == 0 ? (const tuple_type *)type : NULL;
}

static size_t leaf_count(const tn_type *type) {
    return as_tuple(type) ? as_tuple(type)->leaves.count : 1;
}

/* A short program can name a wide tuple many times. */
static bool count_leaves(hlo_builder *tree, const tn_type *type, hlo_place place) {
    size_t count = as_tuple(type) ? leaf_count(type) : 0;
    tree->tuple_elements += count;
    return tree->tuple_elements <= HLO_MAX_OPS ||
           tn_hlo_fail(tree, place, "the tuples pass the limit of %d elements", HLO_MAX_OPS);
}

static bool flatten_types(hlo_builder *tree, hlo_types *types, hlo_place place) {
    hlo_types flat = {0};
    for (size_t i = 0; i < types->count && count_leaves(tree, types->items[i], place); i++) {
        const tn_type *type = types->items[i];
        for (size_t j = 0; j < leaf_count(type); j++) {
            if (!HLO_PUSH(tree, &flat, as_tuple(type) ? as_tuple(type)->leaves.items[j] : type)) {
                return false;
            }
        }
    }
    *types = flat;
    return !tree->error;
}

static bool has_elements(const void *tuple, const void *key) {
    const hlo_types *a = &((const tuple_type *)tuple)->elements;
    const hlo_types *b = key;
    return a->count == b->count &&
           (a->count == 0 || memcmp(a->items, b->items, a->count * sizeof(tn_type *)) == 0);
}

const tn_type *tn_hlo_tuple_type(hlo_builder *tree, hlo_types elements, hlo_place place) {
    uint64_t hash = 0;
    for (size_t i = 0; i < elements.count; i++) {
        hash = tn_hash_word(hash, (uintptr_t)elements.items[i]);
    }
    tuple_type *tuple = tn_index_find(&tree->tuples, hash, has_elements, &elements);
    if (tuple) {
        return &tuple->type;
    }
    tuple = tn_hlo_allocate(tree, 1, sizeof *tuple);
    if (!tuple) {
        return NULL;
    }
    *tuple = (tuple_type){.elements = elements, .leaves = elements};
    bool is_kept =
        flatten_types(tree, &tuple->leaves, place) &&
        (tn_index_add(&tree->tuples, &tree->scratch, hash, tuple) || tn_hlo_no_memory(tree));
    return is_kept ? &tuple->type : NULL;
}

/* Keeps the operands that are leaves of the element which the op takes. */
static bool select_element(hlo_builder *tree, hlo_op *op, const tuple_type *tuple) {
    const hlo_literal *index = tn_hlo_find(&op->attributes, "index");
    if (!tuple || !index || index->kind != HLO_INTEGER ||
        (uint64_t)index->integer >= tuple->elements.count) {
        return tn_hlo_fail(tree, op->place, "%s needs a tuple and an index within it",
                           op->opcode->name);
    }
    size_t first = 0;
    for (int64_t i = 0; i < index->integer; i++) {
        first += leaf_count(tuple->elements.items[i]);
    }
    tree->tuple_elements += (size_t)index->integer;
    op->operands.count = leaf_count(tuple->elements.items[index->integer]);
    for (size_t i = 0; i < op->operands.count; i++) {
        op->operands.items[i] = op->operands.items[first + i];
    }
    return true;
}

/* `starts` has the new number of each slot, and of the one after the last. */
static bool flatten_operands(hlo_builder *tree, hlo_op *op, const uint32_t *starts) {
    const uint32_t *slots = op->operands.items;
    size_t count = op->operands.count;
    memset(&op->operands, 0, sizeof op->operands);
    for (size_t i = 0; i < count; i++) {
        if (!count_leaves(tree, tree->slots.items[slots[i]], op->place)) {
            return false;
        }
        for (uint32_t slot = starts[slots[i]]; slot < starts[slots[i] + 1]; slot++) {
            if (!HLO_PUSH(tree, &op->operands, slot)) {
                return false;
            }
        }
    }
    return strcmp(op->opcode->name, "stablehlo.get_tuple_element") != 0 ||
           select_element(tree, op, count == 1 ? as_tuple(tree->slots.items[slots[0]]) : NULL);
}

static bool flatten_region(hlo_builder *tree, hlo_region *region, const uint32_t *starts) {
    region->first_parameter = starts[region->first_parameter];
    flatten_types(tree, &region->parameters, region->first->place);
    for (hlo_op *op = region->first; op && !tree->error; op = op->next) {
        op->first_result = starts[op->first_result];
        if (flatten_operands(tree, op, starts)) {
            flatten_types(tree, &op->results, op->place);
        }
        for (size_t i = 0; i < op->regions.count && !tree->error; i++) {
            flatten_region(tree, &op->regions.items[i], starts);
        }
    }
    return !tree->error;
}

/* The leaves of a tuple are not donated, and results are no longer numbered as aliases say. */
static bool flatten_arguments(hlo_builder *tree, hlo_function *function) {
    const hlo_argument *arguments = function->arguments.items;
    memset(&function->arguments, 0, sizeof function->arguments);
    bool has_moved = false;
    for (size_t i = 0; i < function->results.count; i++) {
        has_moved |= as_tuple(function->results.items[i]) != NULL;
    }
    for (size_t i = 0; i < function->body.parameters.count; i++) {
        const tn_type *type = function->body.parameters.items[i];
        hlo_argument argument = arguments[i];
        argument.alias = has_moved || as_tuple(type) ? -1 : argument.alias;
        argument.is_donated = argument.is_donated && !as_tuple(type);
        for (size_t j = 0; j < leaf_count(type); j++) {
            if (!HLO_PUSH(tree, &function->arguments, argument)) {
                return false;
            }
        }
    }
    return true;
}

bool tn_hlo_flatten_tuples(hlo_builder *tree) {
    hlo_function *function = tree->function;
    if (tree->tuples.count == 0) {
        return true;
    }
    uint32_t *starts = TN_NEW(&tree->scratch, uint32_t, tree->slots.count + 1);
    if (!starts) {
        return tn_hlo_no_memory(tree);
    }
    size_t counted = tree->tuple_elements;
    for (size_t i = 0; i < tree->slots.count; i++) {
        if (!count_leaves(tree, tree->slots.items[i], function->place)) {
            return false;
        }
        starts[i + 1] = starts[i] + (uint32_t)leaf_count(tree->slots.items[i]);
    }
    function->slot_count = starts[tree->slots.count];
    bool is_flat = flatten_arguments(tree, function) &&
                   flatten_types(tree, &function->results, function->place) &&
                   flatten_region(tree, &function->body, starts);
    function->size += (tree->tuple_elements - counted) / 16;
    return is_flat;
}
