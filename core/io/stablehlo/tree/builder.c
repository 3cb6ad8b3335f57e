#include "core/io/stablehlo/tree/builder.h"

#include "core/base/status.h"
#include "core/io/stablehlo/import/record.h"

bool tn_hlo_fail(hlo_builder *tree, hlo_place place, const char *format, ...) {
    if (tree->error) {
        return false;
    }
    va_list arguments;
    va_start(arguments, format);
    tn_status status = tn_status_new_list(TN_INVALID, format, arguments);
    va_end(arguments);
    tree->error = tn_hlo_locate(status, tree->module, place);
    return false;
}

bool tn_hlo_no_memory(hlo_builder *tree) {
    if (!tree->error) {
        tree->error = tn_out_of_memory();
    }
    return false;
}

void *tn_hlo_allocate(hlo_builder *tree, size_t count, size_t size) {
    void *memory = tn_arena_allocate(tree->arena, count, size);
    if (!memory) {
        tn_hlo_no_memory(tree);
    }
    return memory;
}

const char *tn_hlo_keep(hlo_builder *tree, hlo_word word) {
    char *copy = tn_hlo_allocate(tree, word.length + 1, 1);
    return copy ? memcpy(copy, word.start, word.length) : NULL;
}

/* ---- Types and constants ---- */

static bool is_same_type(const void *item, const void *key) {
    return tn_types_equal(*(const tn_type *)item, *(const tn_type *)key);
}

static bool fits_in_memory(tn_type type) {
    int64_t shape[TN_MAX_RANK];
    for (int32_t axis = 0; axis < type.rank; axis++) {
        shape[axis] = type.shape[axis] > 0 ? type.shape[axis] : 1;
    }
    uint64_t bytes;
    return tn_shape_bytes(type.dtype, shape, (size_t)type.rank, &bytes);
}

const tn_type *tn_hlo_tensor_type(hlo_builder *tree, tn_type type, hlo_place place) {
    size_t bytes = (size_t)type.rank * sizeof *type.shape;
    uint64_t hash = tn_hash_bytes((uint64_t)type.dtype, type.shape, bytes);
    tn_type *found = tn_index_find(&tree->types, hash, is_same_type, &type);
    if (found) {
        return found;
    }
    if (type.dtype == 0 || !fits_in_memory(type)) {
        tn_hlo_fail(tree, place, "%s",
                    type.dtype == 0 ? "expected a tensor, found a tuple"
                                    : "the tensor passes the limit of 2^62 bytes");
        return NULL;
    }
    type.shape = tn_arena_copy(tree->arena, type.shape, 1, bytes);
    found = type.shape ? tn_arena_copy(tree->arena, &type, 1, sizeof type) : NULL;
    if (!found || !tn_index_add(&tree->types, &tree->scratch, hash, found)) {
        tn_hlo_no_memory(tree);
        return NULL;
    }
    return found;
}

bool tn_hlo_check_constant_type(hlo_builder *tree, const tn_type *type, hlo_place place) {
    bool is_static = type->dtype != 0 && type != &tn_hlo_token;
    for (int32_t axis = 0; axis < type->rank; axis++) {
        is_static = is_static && type->shape[axis] != HLO_DYNAMIC;
    }
    return is_static || tn_hlo_fail(tree, place, "a constant needs a static shape");
}

bool tn_hlo_set_elements(hlo_builder *tree, hlo_place place, uint8_t *bytes, size_t length,
                         hlo_dense *dense) {
    tn_dtype dtype = dense->type->dtype;
    size_t count = (size_t)tn_type_count(*dense->type);
    bool is_uniform = length == 1 && (bytes[0] == 0 || bytes[0] == UINT8_MAX);
    if (dtype == TN_BOOL && !is_uniform && length != count && length == (count + 7) / 8) {
        uint8_t *unpacked = tn_hlo_allocate(tree, count, 1);
        for (size_t i = 0; unpacked && i < count; i++) {
            unpacked[i] = bytes[i / 8] >> i % 8 & 1;
        }
        dense->bytes = unpacked;
        return unpacked != NULL;
    }
    for (size_t i = 0; dtype == TN_BOOL && i < length; i++) {
        bytes[i] = bytes[i] != 0;
    }
    dense->bytes = bytes;
    dense->splat = length == tn_dtype_size(dtype);
    return dense->splat || length == count * tn_dtype_size(dtype) ||
           tn_hlo_fail(tree, place, "the elements take %zu bytes, but %s needs %zu", length,
                       tn_hlo_type_name(*dense->type).text, count * tn_dtype_size(dtype));
}

/* ---- Ops and regions ---- */

static bool is_opcode_of(const void *opcode, const void *word) {
    return hlo_word_is(*(const hlo_word *)word, ((const hlo_opcode *)opcode)->name);
}

hlo_opcode *tn_hlo_opcode(hlo_builder *tree, hlo_word name, hlo_place place) {
    uint64_t hash = tn_hash_bytes(0, name.start, name.length);
    hlo_opcode *opcode = tn_index_find(&tree->opcodes, hash, is_opcode_of, &name);
    if (opcode) {
        return opcode;
    }
    opcode = tn_hlo_allocate(tree, 1, sizeof *opcode);
    if (!opcode) {
        return NULL;
    }
    opcode->name = tn_hlo_keep(tree, name);
    if (!opcode->name) {
        return NULL;
    }
    const char *refusal = tn_hlo_choose_recorder(opcode);
    if (refusal) {
        tn_hlo_fail(tree, place, "%s '%.*s'", refusal, HLO_SHOW(name));
        return NULL;
    }
    if (!tn_index_add(&tree->opcodes, &tree->scratch, hash, opcode)) {
        tn_hlo_no_memory(tree);
        return NULL;
    }
    if (!tree->first_placement && tn_hlo_find_recording(tn_hlo_placement_ops, opcode->name)) {
        tree->first_placement = opcode->name;
        tree->first_placement_place = place;
    }
    return opcode;
}

bool tn_hlo_check_target(hlo_builder *tree, const char *target, hlo_place place) {
    return tn_hlo_may_call(target) ||
           tn_hlo_fail(tree, place, "the custom call @%s is not supported", target);
}

bool tn_hlo_new_slot(hlo_builder *tree, const tn_type *type) {
    return HLO_PUSH_SCRATCH(tree, &tree->slots, type);
}

bool tn_hlo_number_results(hlo_builder *tree, hlo_op *op) {
    op->first_result = (uint32_t)tree->slots.count;
    for (size_t i = 0; i < op->results.count; i++) {
        if (!tn_hlo_new_slot(tree, op->results.items[i])) {
            return false;
        }
    }
    return true;
}

/* Wide ops and large constants count as several, since each call records them again. */
bool tn_hlo_count_op(hlo_builder *tree, hlo_op *op) {
    hlo_function *function = tree->function;
    function->size += 1 + (op->operands.count + op->results.count) / 16;
    const hlo_literal *value = tn_hlo_find(&op->attributes, "value");
    if (value && value->kind == HLO_DENSE && !value->dense.splat) {
        function->size += (uint64_t)tn_type_count(*value->dense.type) / 512;
    }
    if (function->size > HLO_MAX_OPS) {
        return tn_hlo_fail(tree, op->place, "the program passes the limit of %d ops", HLO_MAX_OPS);
    }
    return !tn_hlo_callee_attribute(op) || HLO_PUSH(tree, &function->calls, op);
}

bool tn_hlo_enter_region(hlo_builder *tree, hlo_place place) {
    if (tree->depth > HLO_MAX_NESTING) {
        return tn_hlo_fail(tree, place, "regions nest more than %d deep", HLO_MAX_NESTING);
    }
    tree->depth++;
    return true;
}
