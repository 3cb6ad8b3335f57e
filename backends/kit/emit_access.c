/* Writes a kernel's numbers, positions, loads and stores. */
#include "backends/kit/emitter.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Numbers and positions ---- */

static int32_t add_argument(tn_emitter *emitter, tn_argument argument) {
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

static tn_phrase read_argument(tn_emitter *emitter, tn_argument argument) {
    return tn_phrase_of("ARGUMENT(%s%d)", emitter->nest->batch_capacity ? "own_words + " : "",
                        add_argument(emitter, argument));
}

tn_phrase tn_emit_at_launch(tn_emitter *emitter, const char *type, uint64_t value) {
    return tn_phrase_of("%s(%s)", type,
                        read_argument(emitter, (tn_argument){TN_ARGUMENT_VALUE, 0, value}).text);
}

void tn_emit_place_in_batch(tn_emitter *emitter) {
    int32_t capacity = emitter->nest->batch_capacity;
    LINE("int own_nest = 0;");
    LINE("UNROLL for (int i = 1; i < %d; i++) {", capacity);
    LINE("own_nest += GROUP_ID >= uint(ARGUMENT(i)) ? 1 : 0;");
    LINE("}");
    LINE("const uint own_group = GROUP_ID - uint(ARGUMENT(own_nest));");
    LINE("const uint own_groups = uint(ARGUMENT(own_nest + 1)) - uint(ARGUMENT(own_nest));");
    LINE("const int own_words = %d + own_nest * (ARGUMENT_COUNT / %d - 1);", capacity + 1,
         capacity);
}

/* Declares a number that depends on the extents. Negative ones wrap. */
static void declare(tn_emitter *emitter, const char *name, int64_t value) {
    tn_phrase text = emitter->wide ? tn_phrase_of("%" PRIu64 "ul", (uint64_t)value)
                                   : tn_phrase_of("%" PRIu32 "u", (uint32_t)value);
    if (emitter->nest->extents_vary) {
        text = tn_emit_at_launch(emitter, emitter->index, (uint64_t)value);
    }
    LINE("const %s %s = %s;", emitter->index, name, text.text);
}

static double reach_of(const tn_nest *nest, const tn_access *access) {
    double reach = 0;
    for (int32_t axis = 0; axis < nest->rank; axis++) {
        reach += (double)llabs(access->strides[axis]) * (double)(nest->shape[axis] - 1);
    }
    return reach;
}

bool tn_needs_wide_positions(const tn_nest *nest, const tn_schedule *schedule) {
    const int64_t limit = INT32_MAX;
    bool wide = tn_nest_extent(nest, 0, nest->rank) > limit;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        double parts = (double)access->part_stride * (double)schedule->parts;
        /* A shifted LOAD reaches one piece further. */
        wide |= parts + reach_of(nest, access) + 16 > (double)limit;
    }
    return wide;
}

void tn_emit_numbers(tn_emitter *emitter, int64_t blocks) {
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
            LINE("const u64 p%d = %s;", i, read_argument(emitter, access->base).text);
        }
        for (int32_t axis = 0; axis < nest->rank; axis++) {
            if (access->strides[axis] != 0 && access->strides[axis] != 1) {
                declare(emitter, tn_phrase_of("stride%d_%d", i, axis).text, access->strides[axis]);
            }
        }
        if (access->length > 0 && nest->extents_vary) {
            LINE("const u64 length%d = %s;", i,
                 tn_emit_at_launch(emitter, "u64", (uint64_t)access->length).text);
        } else if (access->length > 0) {
            LINE("const u64 length%d = %" PRId64 "ul;", i, access->length);
        }
        if (access->part_stride) {
            declare(emitter, tn_phrase_of("part_stride%d", i).text, access->part_stride);
        }
    }
}

static tn_phrase stride_of(const tn_emitter *emitter, int32_t access, int32_t axis) {
    int64_t stride = emitter->nest->accesses[access].strides[axis];
    return stride == 0 || stride == 1 ? tn_phrase_of("%du", (int)stride)
                                      : tn_phrase_of("stride%d_%d", access, axis);
}

void tn_emit_coordinates(tn_emitter *emitter, const char *vector, int32_t first, int32_t end) {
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

void tn_emit_offset(tn_emitter *emitter, const char *name, const char *start, int32_t access,
                    int32_t first, int32_t end) {
    LINE("%s %s%d = %s;", emitter->index, name, access, start);
    for (int32_t axis = first; axis < end; axis++) {
        if (emitter->nest->accesses[access].strides[axis]) {
            LINE("%s%d += c%d * %s;", name, access, axis, stride_of(emitter, access, axis).text);
        }
    }
}

void tn_emit_position(tn_emitter *emitter, int32_t access) {
    const tn_nest *nest = emitter->nest;
    bool varies = tn_access_varies(nest, &nest->accesses[access]);
    tn_emit_offset(emitter, "at", tn_phrase_of("o%d", access).text, access, nest->kept_rank,
                   varies ? nest->rank : nest->kept_rank);
}

/* The offset of an element of the current vector, as a signed 64-bit number in a u64. */
static tn_phrase element_offset(const tn_emitter *emitter, int32_t access, const char *element) {
    return tn_phrase_of(emitter->wide ? "(at%d + u64(%s) * %s)" : "u64(i64(int(at%d + %s * %s)))",
                        access, element, stride_of(emitter, access, emitter->vector_axis).text);
}

/* ---- Loads and stores ---- */

tn_transfer tn_transfer_of(const tn_emitter *emitter, int32_t number) {
    const tn_nest *nest = emitter->nest;
    const tn_access *access = &nest->accesses[number];
    tn_transfer moves = {.size = (int32_t)tn_dtype_size(nest->nodes[access->node].dtype)};
    moves.count = tn_access_varies(nest, access) ? emitter->schedule->width : emitter->kept_width;
    if (!access->stores && tn_access_spacing(nest, access, emitter->vector_axis) == 0) {
        moves.count = 1;
    }
    moves.piece = tn_access_piece(nest, access, emitter->vector_axis, moves.count);
    moves.per_word = moves.size >= 4 ? 1 : 4 / moves.size;
    moves.per_word = moves.per_word < moves.piece ? moves.per_word : moves.piece;
    moves.words = moves.size == 8 ? 2 * moves.count : moves.count / moves.per_word;
    return moves;
}

static tn_phrase address_of(const tn_emitter *emitter, int32_t access, int32_t element) {
    tn_phrase offset = element_offset(emitter, access, tn_phrase_of("%du", element).text);
    return tn_phrase_of("p%d + %s * %dul", access, offset.text,
                        tn_transfer_of(emitter, access).size);
}

static int32_t words_per_piece(tn_transfer moves) {
    return moves.piece * moves.size > 4 ? moves.piece * moves.size / 4 : 1;
}

/* Loads one piece into the access's words from index `first` on. */
static void write_piece(tn_emitter *emitter, int32_t access, const char *address,
                        const char *first) {
    tn_transfer moves = tn_transfer_of(emitter, access);
    int32_t bits = 8 * moves.piece * moves.size;
    int32_t words = words_per_piece(moves);
    if (words == 1) {
        LINE("w%d[%s] = load_%d(%s);", access, first, bits, address);
        return;
    }
    LINE("{");
    LINE("uvec%d piece = load_%d(%s);", words, bits, address);
    for (int32_t word = 0; word < words; word++) {
        LINE("w%d[%s + %du] = piece.%c;", access, first, word, "xyzw"[word]);
    }
    LINE("}");
}

void tn_emit_load(tn_emitter *emitter, int32_t access, const char *slot) {
    tn_transfer moves = tn_transfer_of(emitter, access);
    tn_emit_position(emitter, access);
    for (int32_t piece = 0; piece < moves.count / moves.piece; piece++) {
        tn_phrase first =
            tn_phrase_of("%s * %du + %du", slot, moves.words, piece * words_per_piece(moves));
        write_piece(emitter, access, address_of(emitter, access, piece * moves.piece).text,
                    first.text);
    }
}

static tn_phrase unpacked(const tn_emitter *emitter, int32_t access, const char *slot,
                          const char *element) {
    tn_transfer moves = tn_transfer_of(emitter, access);
    tn_phrase first = tn_phrase_of("w%d[%s * %du", access, slot, moves.words);
    tn_phrase bits = tn_phrase_of("%s + %s]", first.text, element);
    if (moves.size == 8) {
        bits = tn_phrase_of("join_words(%s + 2u * %s], %s + 2u * %s + 1u])", first.text, element,
                            first.text, element);
    } else if (moves.per_word > 1) {
        bits = tn_phrase_of("(%s + %s / %du] >> (%s %% %du * %du) & 0x%xu)", first.text, element,
                            moves.per_word, element, moves.per_word, 8 * moves.size,
                            (1u << 8 * moves.size) - 1);
    }
    return tn_from_bits(emitter->nest->nodes[emitter->nest->accesses[access].node].dtype,
                        bits.text);
}

tn_phrase tn_loaded_element(const tn_emitter *emitter, int32_t access, const char *slot) {
    if (!tn_access_is_memory(emitter->nest, &emitter->nest->accesses[access])) {
        return tn_phrase_of("p%d + %s", access, element_offset(emitter, access, "e").text);
    }
    return unpacked(emitter, access, slot, tn_transfer_of(emitter, access).count > 1 ? "e" : "0u");
}

void tn_emit_packing(tn_emitter *emitter, int32_t access, const char *value) {
    tn_transfer moves = tn_transfer_of(emitter, access);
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

void tn_emit_store(tn_emitter *emitter, int32_t access) {
    tn_transfer moves = tn_transfer_of(emitter, access);
    int32_t bits = 8 * moves.piece * moves.size;
    int32_t words = words_per_piece(moves);
    tn_emit_position(emitter, access);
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

/* ---- Loads from tables ---- */

/* Whether every index of a LOAD fits an int before it is clamped. */
static bool has_narrow_indices(const tn_emitter *emitter, const tn_access *access) {
    const tn_nest *nest = emitter->nest;
    const tn_nest_node *start = &nest->nodes[nest->nodes[access->node].operands[0]];
    if (emitter->wide || access->length > INT32_MAX || start->dtype != TN_I32) {
        return false;
    }
    double reach = reach_of(nest, access);
    return reach == 0 || (start->op == TN_OP_CONSTANT &&
                          (double)llabs((int32_t)start->immediate) + reach + 16 < INT32_MAX);
}

/* Declares `index`, of piece `p`, and `clamped`, where that piece is read. */
static void write_indices(tn_emitter *emitter, int32_t number, int32_t piece, int32_t shift) {
    const tn_nest *nest = emitter->nest;
    const tn_access *access = &nest->accesses[number];
    const char *start = piece > 1 ? "starts[0]" : "starts[p]";
    tn_phrase element = tn_phrase_of("(p * %du)", piece);
    if (has_narrow_indices(emitter, access)) {
        LINE("int index = int(%s + at%d + %s * %s - %du);", start, number, element.text,
             stride_of(emitter, number, emitter->vector_axis).text, shift);
        LINE("int clamped = int(clamp_i32(uint(index), 0, int(length%d) - %d));", number, piece);
        return;
    }
    tn_dtype dtype = nest->nodes[nest->nodes[access->node].operands[0]].dtype;
    LINE("i64 index = i64(%s + %s - %dul);",
         tn_expression(TN_OP_CONVERT, dtype, TN_I64, 0, (const char *const[]){start, NULL, NULL})
             .text,
         element_offset(emitter, number, element.text).text, shift);
    LINE("i64 clamped = clamp_index(index, length%d - %dul);", number, piece);
}

/* A vector that starts within a piece takes one piece more. A piece outside the table is replaced
 * by the nearest one inside, whose outermost element then stands for all. */
void tn_emit_table_load(tn_emitter *emitter, int32_t access, const char *condition,
                        const char *target, const char *first) {
    const tn_nest *nest = emitter->nest;
    const tn_access *table = &nest->accesses[access];
    const char *type = tn_held_type(nest->nodes[table->node].dtype);
    tn_transfer moves = tn_transfer_of(emitter, access);
    int32_t count = tn_access_varies(nest, table) ? emitter->schedule->width : emitter->kept_width;
    int32_t shift = tn_access_shift(nest, table, moves.piece);
    tn_emit_position(emitter, access);
    LINE("UNROLL for (uint p = 0u; p < %du; p++) {", moves.count / moves.piece + (shift > 0));
    write_indices(emitter, access, moves.piece, shift);
    LINE("uint w%d[%d];", access, words_per_piece(moves));
    for (int32_t word = 0; condition && word < words_per_piece(moves); word++) {
        LINE("w%d[%d] = 0u;", access, word);
    }
    LINE("if (%s) {", condition ? condition : "true");
    write_piece(emitter, access, tn_phrase_of("p%d + u64(clamped) * %dul", access, moves.size).text,
                "0u");
    LINE("}");
    LINE("%s edge = %s;", type, unpacked(emitter, access, "0u", "0u").text);
    if (moves.piece > 1) {
        LINE("edge = index < clamped ? edge : %s;",
             unpacked(emitter, access, "0u", tn_phrase_of("%du", moves.piece - 1).text).text);
        LINE("UNROLL for (uint e = 0u; e < %du; e++) {", moves.piece);
        LINE("uint i = p * %du + e - %du;", moves.piece, shift);
        LINE("%s element = %s;", type, unpacked(emitter, access, "0u", "e").text);
        LINE("if (i < %du) { %s[%s + i %% %du] = index == clamped ? element : edge; }", count,
             target, first, count);
        LINE("}");
    } else if (moves.count < count) {
        LINE("UNROLL for (uint e = 0u; e < %du; e++) { %s[%s + e] = edge; }", count, target, first);
    } else {
        LINE("%s[%s + p] = edge;", target, first);
    }
    LINE("}");
}
