/* Writes the kernel for a nest under a schedule.
 *
 * Names in the text, by node or access number: vN is a value at one point; hN holds a value that
 * is the same along the row, and kN one that is kept between passes; pN is an access's base, oN its
 * offset at the start of the row, and wN the words that it moves. `s` counts slots and `e` the
 * elements of a vector. */
#include "backends/common/expression.h"
#include "backends/common/schedule.h"

#include <inttypes.h>
#include <stdlib.h>

#define LINE(...) tn_write_line(&emitter->body, __VA_ARGS__)

typedef struct kernel_emitter {
    const tn_dialect *dialect;
    const tn_nest *nest;
    const tn_schedule *schedule;
    tn_writer body;
    tn_stage *stage;
    int32_t argument_capacity;
    const char *index; /* the type of positions */
    bool wide;
    int32_t vector_axis;
    int32_t kept_width; /* elements of a value that is the same along the row */
    int32_t shared_words;
    bool *used;  /* by the current pass */
    bool *known; /* computed by an earlier pass, and still in registers */
    bool *kept;
} kernel_emitter;

/* How an access moves one vector. */
typedef struct transfer {
    int32_t size;
    int32_t count; /* of elements */
    int32_t piece; /* elements per instruction */
    int32_t per_word;
    int32_t words;
} transfer;

/* ---- Numbers and positions ---- */

static int32_t add_argument(kernel_emitter *emitter, tn_argument argument) {
    tn_stage *stage = emitter->stage;
    if (stage->argument_count == emitter->argument_capacity) {
        int32_t capacity = 2 * emitter->argument_capacity + 16;
        tn_argument *grown = realloc(stage->arguments, (size_t)capacity * sizeof *grown);
        if (!grown) {
            emitter->body.failed = true;
            return 0;
        }
        stage->arguments = grown;
        emitter->argument_capacity = capacity;
    }
    stage->arguments[stage->argument_count] = argument;
    return stage->argument_count++;
}

static tn_phrase at_launch(kernel_emitter *emitter, const char *type, uint64_t value) {
    int32_t number = add_argument(emitter, (tn_argument){TN_ARGUMENT_VALUE, 0, value});
    return tn_phrase_of("%s(ARGUMENT(%d))", type, number);
}

/* Declares a number that depends on the extents. Negative ones wrap. */
static void declare(kernel_emitter *emitter, const char *name, int64_t value) {
    tn_phrase text = emitter->wide ? tn_phrase_of("%" PRIu64 "ul", (uint64_t)value)
                                   : tn_phrase_of("%" PRIu32 "u", (uint32_t)value);
    if (emitter->nest->extents_vary) {
        text = at_launch(emitter, emitter->index, (uint64_t)value);
    }
    LINE("const %s %s = %s;", emitter->index, name, text.text);
}

static bool needs_wide_positions(const tn_nest *nest, const tn_schedule *schedule) {
    const int64_t limit = INT32_MAX;
    bool wide = tn_nest_extent(nest, 0, nest->rank) > limit;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        double reach = (double)access->part_stride * (double)schedule->parts;
        for (int32_t axis = 0; axis < nest->rank; axis++) {
            reach += (double)llabs(access->strides[axis]) * (double)(nest->shape[axis] - 1);
        }
        wide |= reach > (double)limit;
    }
    return wide;
}

static void declare_numbers(kernel_emitter *emitter, int64_t blocks) {
    const tn_nest *nest = emitter->nest;
    declare(emitter, "blocks", blocks);
    declare(emitter, "parts", emitter->schedule->parts);
    declare(emitter, "kept_vectors", emitter->schedule->kept_vectors);
    declare(emitter, "row_vectors", emitter->schedule->row_vectors);
    for (int32_t axis = 1; axis < nest->rank; axis++) {
        if (axis != nest->kept_rank) {
            declare(emitter, tn_phrase_of("extent%d", axis).text, nest->shape[axis]);
        }
    }
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (access->base.kind == TN_ARGUMENT_VALUE && !nest->extents_vary) {
            LINE("const u64 p%d = %" PRIu64 "ul;", i, access->base.value);
        } else {
            LINE("const u64 p%d = ARGUMENT(%d);", i, add_argument(emitter, access->base));
        }
        for (int32_t axis = 0; axis < nest->rank; axis++) {
            if (access->strides[axis] != 0 && access->strides[axis] != 1) {
                declare(emitter, tn_phrase_of("stride%d_%d", i, axis).text, access->strides[axis]);
            }
        }
        if (access->part_stride) {
            declare(emitter, tn_phrase_of("part_stride%d", i).text, access->part_stride);
        }
    }
}

static tn_phrase stride_of(const kernel_emitter *emitter, int32_t access, int32_t axis) {
    int64_t stride = emitter->nest->accesses[access].strides[axis];
    return stride == 0 || stride == 1 ? tn_phrase_of("%du", (int)stride)
                                      : tn_phrase_of("stride%d_%d", access, axis);
}

/* Takes the number of a vector apart into the coordinates cN of the axes from `first` to `end`. */
static void write_coordinates(kernel_emitter *emitter, const char *vector, int32_t first,
                              int32_t end) {
    int32_t width = end - 1 == emitter->vector_axis ? emitter->schedule->width : 1;
    LINE("%s c%d = %s;", emitter->index, first, vector);
    for (int32_t axis = end - 1; axis > first; axis--) {
        int32_t step = axis == end - 1 ? width : 1;
        LINE("%s c%d = c%d %% (extent%d / %du);", emitter->index, axis, first, axis, step);
        LINE("c%d /= extent%d / %du;", first, axis, step);
    }
    if (width > 1) {
        LINE("c%d *= %du;", end - 1, width);
    }
}

static void write_offset(kernel_emitter *emitter, const char *name, const char *start,
                         int32_t access, int32_t first, int32_t end) {
    LINE("%s %s%d = %s;", emitter->index, name, access, start);
    for (int32_t axis = first; axis < end; axis++) {
        if (emitter->nest->accesses[access].strides[axis]) {
            LINE("%s%d += c%d * %s;", name, access, axis, stride_of(emitter, access, axis).text);
        }
    }
}

/* Declares atN, the offset of the current vector. */
static void write_position(kernel_emitter *emitter, int32_t access) {
    const tn_nest *nest = emitter->nest;
    bool varies = tn_access_varies(nest, &nest->accesses[access]);
    write_offset(emitter, "at", tn_phrase_of("o%d", access).text, access, nest->kept_rank,
                 varies ? nest->rank : nest->kept_rank);
}

/* The offset of an element of the current vector, as a signed 64-bit number in a u64. */
static tn_phrase element_offset(const kernel_emitter *emitter, int32_t access,
                                const char *element) {
    return tn_phrase_of(emitter->wide ? "(at%d + u64(%s) * %s)" : "u64(i64(int(at%d + %s * %s)))",
                        access, element, stride_of(emitter, access, emitter->vector_axis).text);
}

/* ---- Loads and stores ---- */

static transfer transfer_of(const kernel_emitter *emitter, int32_t number) {
    const tn_nest *nest = emitter->nest;
    const tn_access *access = &nest->accesses[number];
    transfer moves = {.size = (int32_t)tn_dtype_size(nest->nodes[access->node].dtype)};
    moves.count = tn_access_varies(nest, access) ? emitter->schedule->width : emitter->kept_width;
    if (!access->stores && access->strides[emitter->vector_axis] == 0) {
        moves.count = 1;
    }
    moves.piece = tn_access_piece(nest, access, emitter->vector_axis, moves.count);
    moves.per_word = moves.size >= 4 ? 1 : 4 / moves.size;
    moves.per_word = moves.per_word < moves.piece ? moves.per_word : moves.piece;
    moves.words = moves.size == 8 ? 2 * moves.count : moves.count / moves.per_word;
    return moves;
}

static tn_phrase address_of(const kernel_emitter *emitter, int32_t access, int32_t element) {
    tn_phrase offset = element_offset(emitter, access, tn_phrase_of("%du", element).text);
    return tn_phrase_of("p%d + %s * %dul", access, offset.text, transfer_of(emitter, access).size);
}

static void write_load(kernel_emitter *emitter, int32_t access, const char *slot) {
    transfer moves = transfer_of(emitter, access);
    int32_t bits = 8 * moves.piece * moves.size;
    int32_t words = bits > 32 ? bits / 32 : 1;
    write_position(emitter, access);
    for (int32_t piece = 0; piece < moves.count / moves.piece; piece++) {
        tn_phrase address = address_of(emitter, access, piece * moves.piece);
        tn_phrase first = tn_phrase_of("%s * %du + %du", slot, moves.words, piece * words);
        if (words == 1) {
            LINE("w%d[%s] = load_%d(%s);", access, first.text, bits, address.text);
            continue;
        }
        LINE("uvec%d q%d_%d = load_%d(%s);", words, access, piece, bits, address.text);
        for (int32_t word = 0; word < words; word++) {
            LINE("w%d[%s + %du] = q%d_%d.%c;", access, first.text, word, access, piece,
                 "xyzw"[word]);
        }
    }
}

/* Element `e` of what write_load loaded, or of an IOTA. */
static tn_phrase loaded_element(const kernel_emitter *emitter, int32_t access, const char *slot) {
    const tn_nest_node *node = &emitter->nest->nodes[emitter->nest->accesses[access].node];
    if (node->op == TN_OP_IOTA) {
        return tn_phrase_of("p%d + %s", access, element_offset(emitter, access, "e").text);
    }
    transfer moves = transfer_of(emitter, access);
    tn_phrase first = tn_phrase_of("w%d[%s * %du", access, slot, moves.words);
    const char *element = moves.count > 1 ? "e" : "0u";
    tn_phrase bits = tn_phrase_of("%s + %s]", first.text, element);
    if (moves.size == 8) {
        bits = tn_phrase_of("join_words(%s + 2u * %s], %s + 2u * %s + 1u])", first.text, element,
                            first.text, element);
    } else if (moves.per_word > 1) {
        bits =
            tn_phrase_of("(%s + e / %du] >> (e %% %du * %du) & 0x%xu)", first.text, moves.per_word,
                         moves.per_word, 8 * moves.size, (1u << 8 * moves.size) - 1);
    }
    return tn_from_bits(node->dtype, bits.text);
}

/* Puts `value` in the place of element `e`. */
static void write_packing(kernel_emitter *emitter, int32_t access, const char *value) {
    transfer moves = transfer_of(emitter, access);
    tn_dtype dtype = emitter->nest->nodes[emitter->nest->accesses[access].node].dtype;
    tn_phrase bits = tn_to_bits(dtype, value);
    if (moves.size == 8) {
        LINE("w%d[2u * e] = uint(%s);", access, bits.text);
        LINE("w%d[2u * e + 1u] = uint(%s >> 32);", access, bits.text);
    } else if (moves.per_word == 1) {
        LINE("w%d[e] = %s;", access, bits.text);
    } else {
        int32_t each = moves.per_word;
        LINE("w%d[e / %du] = (e %% %du == 0u ? 0u : w%d[e / %du]) | %s << (e %% %du * %du);",
             access, each, each, access, each, bits.text, each, 8 * moves.size);
    }
}

static void write_store(kernel_emitter *emitter, int32_t access) {
    transfer moves = transfer_of(emitter, access);
    int32_t bits = 8 * moves.piece * moves.size;
    int32_t words = bits > 32 ? bits / 32 : 1;
    write_position(emitter, access);
    for (int32_t piece = 0; piece < moves.count / moves.piece; piece++) {
        tn_phrase value = tn_phrase_of("w%d[%d]", access, piece * words);
        for (int32_t word = 1; word < words; word++) {
            value = tn_phrase_of("%s, w%d[%d]", value.text, access, piece * words + word);
        }
        if (words > 1) {
            value = tn_phrase_of("uvec%d(%s)", words, value.text);
        }
        LINE("store_%d(%s, %s);", bits, address_of(emitter, access, piece * moves.piece).text,
             value.text);
    }
}

/* ---- Values ---- */

static void open_elements(kernel_emitter *emitter, int32_t count) {
    LINE("UNROLL for (uint e = 0u; e < %du; e++) {", count);
}

static tn_phrase value_of(const kernel_emitter *emitter, int32_t number) {
    if (!emitter->nest->nodes[number].varies) {
        return tn_phrase_of("h%d[%s]", number, emitter->kept_width > 1 ? "e" : "0");
    }
    if (emitter->known[number]) {
        return tn_phrase_of("k%d[s * %du + e]", number, emitter->schedule->width);
    }
    return tn_phrase_of("v%d", number);
}

static tn_phrase definition_of(kernel_emitter *emitter, const tn_nest_node *node,
                               const char *slot) {
    if (node->op == TN_OP_PARAMETER || node->op == TN_OP_IOTA) {
        return loaded_element(emitter, node->access, slot);
    }
    if (node->op == TN_OP_CONSTANT && emitter->nest->extents_vary) {
        const char *type = tn_dtype_size(node->dtype) == 8 ? "u64" : "uint";
        return tn_from_bits(node->dtype, at_launch(emitter, type, (uint64_t)node->immediate).text);
    }
    if (node->op == TN_OP_CONSTANT) {
        return tn_literal(node->dtype, (uint64_t)node->immediate);
    }
    tn_phrase values[3];
    const char *operands[3] = {NULL};
    for (int32_t i = 0; i < node->operand_count; i++) {
        values[i] = value_of(emitter, node->operands[i]);
        operands[i] = values[i].text;
    }
    tn_dtype from = emitter->nest->nodes[node->operands[node->operand_count - 1]].dtype;
    return tn_expression(node->op, from, node->dtype, node->immediate, operands);
}

static bool reduces_at(const tn_nest_node *node, int32_t level) {
    return node->needed && node->op == TN_OP_REDUCE_AXIS && node->level == level;
}

static bool stores_at(const tn_nest *nest, const tn_access *access, int32_t level, bool varying) {
    return access->stores && nest->nodes[access->node].level == level &&
           tn_access_varies(nest, access) == varying;
}

static void write_combination(kernel_emitter *emitter, int32_t number, const char *other) {
    const tn_nest_node *node = &emitter->nest->nodes[number];
    tn_phrase total = value_of(emitter, number);
    tn_phrase next = tn_expression(tn_combiner_op((tn_combiner)node->immediate), node->dtype,
                                   node->dtype, 0, (const char *const[]){total.text, other, NULL});
    LINE("%s = %s;", total.text, next.text);
}

/* ---- Once per row ---- */

static void write_row_values(kernel_emitter *emitter, int32_t level) {
    const tn_nest *nest = emitter->nest;
    for (int32_t n = 0; n < nest->node_count; n++) {
        const tn_nest_node *node = &nest->nodes[n];
        if (!node->needed || node->varies || node->level != level || reduces_at(node, level)) {
            continue;
        }
        if (node->op == TN_OP_PARAMETER) {
            LINE("uint w%d[%d];", node->access, transfer_of(emitter, node->access).words);
            write_load(emitter, node->access, "0u");
        } else if (node->op == TN_OP_IOTA) {
            write_position(emitter, node->access);
        }
        LINE("%s h%d[%d];", tn_held_type(node->dtype), n, emitter->kept_width);
        LINE("UNROLL for (uint e = 0u; e < %du; e++) { h%d[e] = %s; }", emitter->kept_width, n,
             definition_of(emitter, node, "0u").text);
    }
}

/* These come last, when no thread of the row still has to read what they may overwrite. */
static void write_row_stores(kernel_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (!access->stores || tn_access_varies(nest, access)) {
            continue;
        }
        LINE("if (inside && lane == 0u%s) {", access->part_stride ? "" : " && part == 0u");
        LINE("uint w%d[%d];", i, transfer_of(emitter, i).words);
        open_elements(emitter, emitter->kept_width);
        write_packing(emitter, i, value_of(emitter, access->node).text);
        LINE("}");
        write_store(emitter, i);
        LINE("}");
    }
}

/* ---- Reductions across lanes ---- */

static void write_shuffle(kernel_emitter *emitter, int32_t number, int32_t distance) {
    tn_dtype dtype = emitter->nest->nodes[number].dtype;
    tn_phrase bits = tn_to_bits(dtype, value_of(emitter, number).text);
    tn_phrase other = tn_phrase_of("shuffle_xor(uint(%s), %du)", bits.text, distance);
    if (tn_dtype_size(dtype) == 8) {
        other = tn_phrase_of("join_words(%s, shuffle_xor(uint(%s >> 32), %du))", other.text,
                             bits.text, distance);
    }
    LINE("%s other%d = %s;", tn_held_type(dtype), distance, tn_from_bits(dtype, other.text).text);
    write_combination(emitter, number, tn_phrase_of("other%d", distance).text);
}

/* `value` is the total of run number `run`. */
static void write_combined_runs(kernel_emitter *emitter, int32_t number, int32_t runs,
                                const char *value) {
    const tn_nest_node *node = &emitter->nest->nodes[number];
    tn_phrase total = value_of(emitter, number);
    if (!emitter->schedule->columns && runs > 4 &&
        runs <= (int32_t)emitter->dialect->subgroup_size) {
        LINE("uint run = lane %% %du;", runs);
        LINE("%s = %s;", total.text, value);
        for (int32_t distance = 1; distance < runs; distance *= 2) {
            write_shuffle(emitter, number, distance);
        }
        return;
    }
    uint64_t identity = tn_combiner_identity((tn_combiner)node->immediate, node->dtype);
    LINE("%s = %s;", total.text, tn_literal(node->dtype, identity).text);
    LINE("for (uint run = 0u; run < %du; run++) {", runs);
    LINE("%s other = %s;", tn_held_type(node->dtype), value);
    write_combination(emitter, number, "other");
    LINE("}");
}

/* Each run of `covered` lanes has one total; all lanes combine those in the same order. */
static void write_exchange(kernel_emitter *emitter, int32_t number, int32_t covered) {
    const tn_schedule *schedule = emitter->schedule;
    const tn_nest_node *node = &emitter->nest->nodes[number];
    int32_t runs = schedule->lanes / covered;
    int32_t words = emitter->kept_width * runs * schedule->members;
    bool two_words = tn_dtype_size(node->dtype) == 8;
    int32_t total_words = two_words ? 2 * words : words;
    emitter->shared_words =
        total_words > emitter->shared_words ? total_words : emitter->shared_words;
    tn_phrase place = tn_phrase_of("(e * %du + run) * %du + member", runs, schedule->members);
    tn_phrase bits = tn_to_bits(node->dtype, value_of(emitter, number).text);

    LINE("if (lane %% %du == 0u) {", covered);
    LINE("uint run = lane / %du;", covered);
    open_elements(emitter, emitter->kept_width);
    LINE("exchange[%s] = uint(%s);", place.text, bits.text);
    if (two_words) {
        LINE("exchange[%s + %du] = uint(%s >> 32);", place.text, words, bits.text);
    }
    LINE("}");
    LINE("}");
    LINE("BARRIER();");
    bits = two_words ? tn_phrase_of("join_words(exchange[%s], exchange[%s + %du])", place.text,
                                    place.text, words)
                     : tn_phrase_of("exchange[%s]", place.text);
    open_elements(emitter, emitter->kept_width);
    write_combined_runs(emitter, number, runs, tn_from_bits(node->dtype, bits.text).text);
    LINE("}");
    LINE("BARRIER();");
}

static void write_reduction(kernel_emitter *emitter, int32_t number) {
    const tn_schedule *schedule = emitter->schedule;
    int32_t spacing = schedule->columns ? schedule->members : 1;
    int32_t covered = 1;
    open_elements(emitter, emitter->kept_width);
    for (;
         covered < schedule->lanes && covered * spacing < (int32_t)emitter->dialect->subgroup_size;
         covered *= 2) {
        write_shuffle(emitter, number, covered * spacing);
    }
    LINE("}");
    if (covered < schedule->lanes) {
        write_exchange(emitter, number, covered);
    }
}

/* ---- Passes over the row ---- */

static bool computes(const kernel_emitter *emitter, int32_t number) {
    return emitter->used[number] && !emitter->known[number];
}

static bool covers_row_exactly(const kernel_emitter *emitter) {
    const tn_schedule *schedule = emitter->schedule;
    return !emitter->nest->extents_vary &&
           schedule->row_vectors % ((int64_t)schedule->lanes * schedule->slots) == 0;
}

static void open_slots(kernel_emitter *emitter) {
    LINE("UNROLL for (uint s = 0u; s < %du; s++) {", emitter->schedule->slots);
    LINE("%s place = first + s * %du;", emitter->index, emitter->schedule->lanes);
}

/* A slot past the row's end loads the last vector again, so that no branch parts the loads. */
static void write_pass_loads(kernel_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    for (int32_t n = 0; n < nest->node_count; n++) {
        if (computes(emitter, n) && nest->nodes[n].op == TN_OP_PARAMETER) {
            int32_t access = nest->nodes[n].access;
            LINE("uint w%d[%d];", access,
                 emitter->schedule->slots * transfer_of(emitter, access).words);
        }
    }
    open_slots(emitter);
    write_coordinates(
        emitter,
        covers_row_exactly(emitter) ? "place" : "place < row_vectors ? place : row_vectors - 1u",
        nest->kept_rank, nest->rank);
    for (int32_t n = 0; n < nest->node_count; n++) {
        if (computes(emitter, n) && nest->nodes[n].op == TN_OP_PARAMETER) {
            write_load(emitter, nest->nodes[n].access, "s");
        }
    }
    LINE("}");
}

static void write_point(kernel_emitter *emitter, int32_t pass) {
    const tn_nest *nest = emitter->nest;
    for (int32_t n = 0; n < nest->node_count; n++) {
        const tn_nest_node *node = &nest->nodes[n];
        if (reduces_at(node, pass + 1)) {
            write_combination(emitter, n, value_of(emitter, node->operands[0]).text);
        } else if (computes(emitter, n)) {
            LINE("%s v%d = %s;", tn_held_type(node->dtype), n,
                 definition_of(emitter, node, "s").text);
            if (emitter->kept[n]) {
                LINE("k%d[s * %du + e] = v%d;", n, emitter->schedule->width, n);
            }
        }
    }
    for (int32_t i = 0; i < nest->access_count; i++) {
        if (stores_at(nest, &nest->accesses[i], pass, true)) {
            write_packing(emitter, i, value_of(emitter, nest->accesses[i].node).text);
        }
    }
}

static void write_pass_work(kernel_emitter *emitter, int32_t pass) {
    const tn_nest *nest = emitter->nest;
    open_slots(emitter);
    LINE("if (%s) {", covers_row_exactly(emitter) ? "true" : "place < row_vectors");
    write_coordinates(emitter, "place", nest->kept_rank, nest->rank);
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (stores_at(nest, access, pass, true)) {
            LINE("uint w%d[%d];", i, transfer_of(emitter, i).words);
        } else if (!tn_access_is_memory(nest, access) && computes(emitter, access->node)) {
            write_position(emitter, i);
        }
    }
    open_elements(emitter, emitter->schedule->width);
    write_point(emitter, pass);
    LINE("}");
    LINE("if (inside) {");
    for (int32_t i = 0; i < nest->access_count; i++) {
        if (stores_at(nest, &nest->accesses[i], pass, true)) {
            write_store(emitter, i);
        }
    }
    LINE("}");
    LINE("}");
    LINE("}");
}

static bool pass_has_work(const tn_nest *nest, int32_t pass) {
    for (int32_t i = 0; i < nest->access_count; i++) {
        if (stores_at(nest, &nest->accesses[i], pass, true)) {
            return true;
        }
    }
    return pass < nest->levels;
}

static void write_pass(kernel_emitter *emitter, int32_t pass) {
    const tn_nest *nest = emitter->nest;
    const tn_schedule *schedule = emitter->schedule;
    for (int32_t n = 0; n < nest->node_count; n++) {
        const tn_nest_node *node = &nest->nodes[n];
        if (reduces_at(node, pass + 1)) {
            uint64_t identity = tn_combiner_identity((tn_combiner)node->immediate, node->dtype);
            LINE("%s h%d[%d];", tn_held_type(node->dtype), n, emitter->kept_width);
            LINE("UNROLL for (uint e = 0u; e < %du; e++) { h%d[e] = %s; }", emitter->kept_width, n,
                 tn_literal(node->dtype, identity).text);
        }
    }
    int32_t span = schedule->lanes * schedule->slots;
    if (schedule->single_trip) {
        LINE("{");
        LINE("%s first = part * %du + lane;", emitter->index, span);
    } else {
        LINE("for (%s first = part * %du + lane; first < row_vectors; first += parts * %du) {",
             emitter->index, span, span);
    }
    tn_nest_mark_pass(nest, pass, emitter->known, emitter->used);
    write_pass_loads(emitter);
    write_pass_work(emitter, pass);
    LINE("}");
    for (int32_t n = 0; n < nest->node_count; n++) {
        emitter->known[n] |= emitter->used[n] && schedule->single_trip;
        if (reduces_at(&nest->nodes[n], pass + 1)) {
            write_reduction(emitter, n);
        }
    }
}

static void declare_kept_values(kernel_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    for (int32_t pass = 0; pass <= nest->levels; pass++) {
        tn_nest_mark_pass(nest, pass, emitter->known, emitter->used);
        for (int32_t n = 0; n < nest->node_count; n++) {
            if (emitter->used[n] && emitter->known[n] && !emitter->kept[n]) {
                emitter->kept[n] = true;
                LINE("%s k%d[%d];", tn_held_type(nest->nodes[n].dtype), n,
                     emitter->schedule->slots * emitter->schedule->width);
            }
            emitter->known[n] |= emitter->used[n];
        }
    }
    memset(emitter->known, 0, (size_t)nest->node_count * sizeof *emitter->known);
}

/* ---- The kernel ---- */

/* Members past the last row repeat it and store nothing, so that all reach every barrier. */
static void write_group(kernel_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    const tn_schedule *schedule = emitter->schedule;
    bool exact = !nest->extents_vary && schedule->kept_vectors % schedule->members == 0;
    bool whole = !nest->extents_vary && schedule->parts == 1;
    LINE("%s part = %s;", emitter->index, whole ? "0u" : "group / blocks");
    LINE("%s kept = (group - part * blocks) * %du + member;", emitter->index, schedule->members);
    LINE("bool inside = %s;", exact ? "true" : "kept < kept_vectors");
    write_coordinates(emitter, "inside ? kept : kept_vectors - 1u", 0, nest->kept_rank);
    for (int32_t i = 0; i < nest->access_count; i++) {
        tn_phrase start = tn_phrase_of("part * part_stride%d", i);
        write_offset(emitter, "o", nest->accesses[i].part_stride ? start.text : "0u", i, 0,
                     nest->kept_rank);
    }
    if (schedule->single_trip) {
        declare_kept_values(emitter);
    }
    for (int32_t level = 0; level <= nest->levels; level++) {
        write_row_values(emitter, level);
        if (pass_has_work(nest, level)) {
            write_pass(emitter, level);
        }
    }
    write_row_stores(emitter);
}

static void write_kernel(kernel_emitter *emitter) {
    const tn_schedule *schedule = emitter->schedule;
    int64_t blocks = tn_divide_up(schedule->kept_vectors, schedule->members);
    int64_t groups = blocks * schedule->parts;
    int64_t limit = emitter->dialect->workgroup_limit;
    emitter->stage->workgroup_count = (uint32_t)(groups < limit ? groups : limit);
    LINE("KERNEL {");
    declare_numbers(emitter, blocks);
    int32_t inner = schedule->columns ? schedule->members : schedule->lanes;
    LINE("uint %s = THREAD_ID %% %du;", schedule->columns ? "member" : "lane", inner);
    LINE("uint %s = THREAD_ID / %du;", schedule->columns ? "lane" : "member", inner);
    if (groups > limit || emitter->nest->extents_vary) {
        LINE("for (%s group = GROUP_ID; group < blocks * parts; group += GROUP_COUNT) {",
             emitter->index);
    } else {
        LINE("{");
        LINE("%s group = GROUP_ID;", emitter->index);
    }
    write_group(emitter);
    LINE("}");
    LINE("}");
}

static char *assemble(kernel_emitter *emitter) {
    char *body = tn_writer_finish(&emitter->body);
    tn_writer whole = {.failed = !body};
    if (emitter->shared_words) {
        tn_write(&whole, "SHARED uint exchange[%d];\n", emitter->shared_words);
    }
    tn_write(&whole, "%s", body ? body : "");
    free(body);
    bool uses_f64 = false;
    for (int32_t n = 0; n < emitter->nest->node_count; n++) {
        uses_f64 |= emitter->nest->nodes[n].needed && emitter->nest->nodes[n].dtype == TN_F64;
    }
    char *text = tn_writer_finish(&whole);
    char *source = text ? tn_source_with_prelude(emitter->dialect, emitter->stage->workgroup_size,
                                                 emitter->stage->argument_count, uses_f64, text)
                        : NULL;
    free(text);
    return source;
}

bool tn_emit_stage(const tn_dialect *dialect, const tn_nest *nest, const tn_schedule *schedule,
                   tn_stage *out_stage) {
    bool pointwise = nest->levels == 0 && schedule->kept_vectors == 1;
    *out_stage = (tn_stage){
        .schedule = schedule->columns ? "columns"
                    : pointwise       ? "pointwise"
                                      : "rows",
        .workgroup_size = (uint32_t)(schedule->members * schedule->lanes),
    };
    size_t count = (size_t)nest->node_count;
    bool *marks = calloc(3 * count, sizeof *marks);
    if (!marks) {
        return false;
    }
    kernel_emitter emitter = {
        .dialect = dialect,
        .nest = nest,
        .schedule = schedule,
        .stage = out_stage,
        .wide = needs_wide_positions(nest, schedule),
        .vector_axis = (schedule->columns ? nest->kept_rank : nest->rank) - 1,
        .kept_width = schedule->columns ? schedule->width : 1,
        .used = marks,
        .known = marks + count,
        .kept = marks + 2 * count,
    };
    emitter.index = emitter.wide ? "u64" : "uint";
    write_kernel(&emitter);
    out_stage->source = assemble(&emitter);
    free(marks);
    return out_stage->source != NULL;
}
