/* Writes the kernel for a nest under a schedule: what it does once per row, and its passes. */
#include "backends/kit/emitter.h"

#include <inttypes.h>
#include <stdlib.h>

static void open_elements(tn_emitter *emitter, int32_t count) {
    LINE("UNROLL for (uint e = 0u; e < %du; e++) {", count);
}

static bool stores_at(const tn_nest *nest, const tn_access *access, int32_t level, bool varying) {
    return access->stores && !tn_nest_scatter(nest) && nest->nodes[access->node].level == level &&
           tn_access_varies(nest, access) == varying;
}

/* ---- Once per row ---- */

static void write_row_load(tn_emitter *emitter, int32_t number) {
    const tn_nest_node *node = &emitter->nest->nodes[number];
    int32_t start = node->operands[0];
    LINE("{");
    LINE("%s starts[%d];", tn_held_type(emitter->nest->nodes[start].dtype), emitter->kept_width);
    LINE("UNROLL for (uint e = 0u; e < %du; e++) { starts[e] = h%d[e]; }", emitter->kept_width,
         start);
    tn_emit_table_load(emitter, node->access, NULL, tn_phrase_of("h%d", number).text, "0u");
    LINE("}");
}

static void write_row_values(tn_emitter *emitter, int32_t level) {
    const tn_nest *nest = emitter->nest;
    for (int32_t n = 0; n < nest->node_count; n++) {
        const tn_nest_node *node = &nest->nodes[n];
        if (!node->needed || node->varies || node->level != level || tn_reduces_at(node, level)) {
            continue;
        }
        LINE("%s h%d[%d];", tn_held_type(node->dtype), n, emitter->kept_width);
        if (node->op == TN_OP_LOAD) {
            write_row_load(emitter, n);
            continue;
        }
        if (node->op == TN_OP_PARAMETER) {
            LINE("uint w%d[%d];", node->access, tn_transfer_of(emitter, node->access).words);
            tn_emit_load(emitter, node->access, "0u");
        } else if (node->op == TN_OP_IOTA) {
            tn_emit_position(emitter, node->access);
        }
        LINE("UNROLL for (uint e = 0u; e < %du; e++) { h%d[e] = %s; }", emitter->kept_width, n,
             tn_definition_of(emitter, n, "0u").text);
    }
}

/* These come last, when no thread of the row still has to read what they may overwrite. */
static void write_row_stores(tn_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (!access->stores || tn_access_varies(nest, access)) {
            continue;
        }
        LINE("if (inside && lane == 0u%s) {", access->part_stride ? "" : " && part == 0u");
        LINE("uint w%d[%d];", i, tn_transfer_of(emitter, i).words);
        open_elements(emitter, emitter->kept_width);
        tn_emit_packing(emitter, i, tn_value_of(emitter, access->node).text);
        LINE("}");
        tn_emit_store(emitter, i);
        LINE("}");
    }
}

/* ---- Passes over the row ---- */

static bool computes(const tn_emitter *emitter, int32_t number) {
    return emitter->used[number] && !emitter->known[number];
}

static bool covers_row_exactly(const tn_emitter *emitter) {
    const tn_schedule *schedule = emitter->schedule;
    return !emitter->nest->extents_vary &&
           schedule->row_vectors % ((int64_t)schedule->lanes * schedule->slots) == 0;
}

static void open_slots(tn_emitter *emitter) {
    LINE("UNROLL for (uint s = 0u; s < %du; s++) {", emitter->schedule->slots);
    LINE("%s place = first + s * %du;", emitter->index,
         emitter->schedule->adjacent_slots ? 1 : emitter->schedule->lanes);
}

/* A slot past the row's end loads the last vector again, so that no branch parts the loads. */
static void open_all_slots(tn_emitter *emitter) {
    open_slots(emitter);
    tn_emit_coordinates(
        emitter,
        covers_row_exactly(emitter) ? "place" : "place < row_vectors ? place : row_vectors - 1u",
        emitter->nest->kept_rank, emitter->nest->rank);
}

static void write_pass_loads(tn_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    for (int32_t n = 0; n < nest->node_count; n++) {
        if (computes(emitter, n) && nest->nodes[n].op == TN_OP_PARAMETER) {
            int32_t access = nest->nodes[n].access;
            LINE("uint w%d[%d];", access,
                 emitter->schedule->slots * tn_transfer_of(emitter, access).words);
        }
    }
    open_all_slots(emitter);
    for (int32_t n = 0; n < nest->node_count; n++) {
        if (computes(emitter, n) && nest->nodes[n].op == TN_OP_PARAMETER) {
            tn_emit_load(emitter, nest->nodes[n].access, "s");
        }
    }
    LINE("}");
}

static void write_value(tn_emitter *emitter, int32_t number) {
    LINE("%s v%d = %s;", tn_held_type(emitter->nest->nodes[number].dtype), number,
         tn_definition_of(emitter, number, "s").text);
}

/* Opens a loop over elements that has the nodes marked as wanted, and clears the marks. */
static void open_wanted_values(tn_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    for (int32_t n = nest->node_count - 1; n >= 0; n--) {
        const tn_nest_node *node = &nest->nodes[n];
        emitter->wanted[n] &= computes(emitter, n);
        for (int32_t i = 0; emitter->wanted[n] && !tn_comes_ahead(node) && i < node->operand_count;
             i++) {
            emitter->wanted[node->operands[i]] = true;
        }
        if (emitter->wanted[n] && node->op == TN_OP_IOTA) {
            tn_emit_position(emitter, node->access);
        }
    }
    open_elements(emitter, emitter->schedule->width);
    for (int32_t n = 0; n < nest->node_count; n++) {
        if (emitter->wanted[n]) {
            write_value(emitter, n);
        }
        emitter->wanted[n] = false;
    }
}

/* Whether the LOAD's value matters at a point, or no text if it always may. A piece of a
 * concatenation is bounded by its own condition and that of the next, so two guards are enough. */
static tn_phrase want_guards(tn_emitter *emitter, int32_t number) {
    const tn_nest_node *nodes = emitter->nest->nodes;
    tn_phrase test = {""};
    int32_t guard = nodes[number].guard;
    for (int32_t count = 0; guard > 0 && count < 2; count++, guard = nodes[guard / 2].guard) {
        int32_t condition = nodes[guard / 2].operands[0];
        if (emitter->used[condition] || !nodes[condition].varies) {
            emitter->wanted[condition] = true;
            test = tn_phrase_of("%s%s(%s ^ %du)", test.text, test.text[0] ? " & " : "",
                                tn_value_of(emitter, condition).text, guard % 2);
        }
    }
    return test;
}

static void write_table_load(tn_emitter *emitter, int32_t number) {
    const tn_nest_node *node = &emitter->nest->nodes[number];
    int32_t start = node->operands[0];
    int32_t width = emitter->schedule->width;
    tn_phrase test = want_guards(emitter, number);
    emitter->wanted[start] = true;
    open_all_slots(emitter);
    LINE("%s starts[%d];", tn_held_type(emitter->nest->nodes[start].dtype), width);
    LINE("uint matters = 0u;");
    open_wanted_values(emitter);
    LINE("starts[e] = %s;", tn_value_of(emitter, start).text);
    if (test.text[0]) {
        LINE("matters |= %s;", test.text);
    }
    LINE("}");
    tn_emit_table_load(emitter, node->access, test.text[0] ? "matters != 0u" : NULL,
                       tn_phrase_of("t%d", number).text, tn_phrase_of("s * %du", width).text);
    LINE("}");
}

/* What slots past the row's end hold comes after every real point, so it does no harm. */
static void write_scan(tn_emitter *emitter, int32_t number) {
    int32_t operand = emitter->nest->nodes[number].operands[0];
    emitter->wanted[operand] = true;
    open_all_slots(emitter);
    open_wanted_values(emitter);
    LINE("%s = %s;", tn_definition_of(emitter, number, "s").text,
         tn_value_of(emitter, operand).text);
    LINE("}");
    LINE("}");
    tn_emit_scan(emitter, number);
}

static void write_values_ahead(tn_emitter *emitter) {
    for (int32_t n = 0; n < emitter->nest->node_count; n++) {
        const tn_nest_node *node = &emitter->nest->nodes[n];
        if (computes(emitter, n) && tn_comes_ahead(node)) {
            LINE("%s t%d[%d];", tn_held_type(node->dtype), n,
                 emitter->schedule->slots * emitter->schedule->width);
            (node->op == TN_OP_LOAD ? write_table_load : write_scan)(emitter, n);
        }
    }
}

/* Whether a store's elements are rounded two at a time, the first waiting in pairN. */
static bool rounds_in_pairs(const tn_emitter *emitter, int32_t access) {
    int32_t number = emitter->nest->accesses[access].node;
    const tn_nest_node *node = &emitter->nest->nodes[number];
    return node->op == TN_OP_CONVERT && node->dtype == TN_BF16 && computes(emitter, number) &&
           emitter->nest->nodes[node->operands[0]].dtype == TN_F32 &&
           tn_transfer_of(emitter, access).per_word == 2;
}

static void write_stored_element(tn_emitter *emitter, int32_t access) {
    int32_t number = emitter->nest->accesses[access].node;
    if (!rounds_in_pairs(emitter, access)) {
        tn_emit_packing(emitter, access, tn_value_of(emitter, number).text);
        return;
    }
    tn_phrase value = tn_value_of(emitter, emitter->nest->nodes[number].operands[0]);
    LINE("pair%d = e %% 2u == 0u ? %s : pair%d;", access, value.text, access);
    LINE("w%d[e / 2u] = pack_bf16(pair%d, %s);", access, access, value.text);
}

static void write_point(tn_emitter *emitter, int32_t pass) {
    const tn_nest *nest = emitter->nest;
    for (int32_t n = 0; n < nest->node_count; n++) {
        if (tn_reduces_at(&nest->nodes[n], pass + 1)) {
            tn_emit_accumulation(emitter, n);
        } else if (nest->nodes[n].op == TN_OP_SCATTER_FUSION) {
            tn_emit_scatter_element(emitter, n);
        } else if (computes(emitter, n)) {
            write_value(emitter, n);
            if (emitter->kept[n]) {
                LINE("k%d[s * %du + e] = v%d;", n, emitter->schedule->width, n);
            }
        }
    }
    for (int32_t i = 0; i < nest->access_count; i++) {
        if (stores_at(nest, &nest->accesses[i], pass, true)) {
            write_stored_element(emitter, i);
        }
    }
}

static void write_pass_work(tn_emitter *emitter, int32_t pass) {
    const tn_nest *nest = emitter->nest;
    open_slots(emitter);
    LINE("if (%s) {", covers_row_exactly(emitter) ? "true" : "place < row_vectors");
    tn_emit_coordinates(emitter, "place", nest->kept_rank, nest->rank);
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (stores_at(nest, access, pass, true)) {
            LINE("uint w%d[%d];", i, tn_transfer_of(emitter, i).words);
            if (rounds_in_pairs(emitter, i)) {
                LINE("float pair%d = 0.0f;", i);
            }
        } else if (!tn_access_is_memory(nest, access) && computes(emitter, access->node)) {
            tn_emit_position(emitter, i);
        }
    }
    if (tn_nest_scatter(nest)) {
        tn_emit_scatter_start(emitter);
    }
    open_elements(emitter, emitter->schedule->width);
    write_point(emitter, pass);
    LINE("}");
    if (tn_nest_scatter(nest)) {
        tn_emit_scatter_end(emitter);
    }
    LINE("if (inside) {");
    for (int32_t i = 0; i < nest->access_count; i++) {
        if (stores_at(nest, &nest->accesses[i], pass, true)) {
            tn_emit_store(emitter, i);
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
    return pass < nest->levels || tn_nest_scatter(nest);
}

static void declare_filled(tn_emitter *emitter, const char *type, const char *name, int32_t number,
                           const char *value) {
    LINE("%s %s%d[%d];", type, name, number, emitter->kept_width);
    LINE("UNROLL for (uint e = 0u; e < %du; e++) { %s%d[e] = %s; }", emitter->kept_width, name,
         number, value);
}

static void declare_totals(tn_emitter *emitter, int32_t pass) {
    for (int32_t n = 0; n < emitter->nest->node_count; n++) {
        const tn_nest_node *node = &emitter->nest->nodes[n];
        if (tn_reduces_at(node, pass + 1)) {
            declare_filled(emitter, tn_held_type(node->dtype), "h", n, tn_identity_of(node).text);
            if (tn_notes_nans(node)) {
                declare_filled(emitter, "bool", "lost", n, "false");
            }
        }
    }
}

static void declare_carries(tn_emitter *emitter) {
    for (int32_t n = 0; n < emitter->nest->node_count; n++) {
        const tn_nest_node *node = &emitter->nest->nodes[n];
        if (!computes(emitter, n) || node->op != TN_OP_SCAN_AXIS) {
            continue;
        }
        tn_phrase carry = tn_identity_of(node);
        if (node->operand_count > 1) {
            carry = tn_phrase_of("part == 0u ? %s : h%d[e]", carry.text, node->operands[1]);
        }
        declare_filled(emitter, tn_held_type(node->dtype), "carry", n, carry.text);
    }
}

static void write_lost_nans(tn_emitter *emitter, int32_t level) {
    for (int32_t n = 0; n < emitter->nest->node_count; n++) {
        const tn_nest_node *node = &emitter->nest->nodes[n];
        if (tn_reduces_at(node, level) && tn_notes_nans(node)) {
            open_elements(emitter, emitter->kept_width);
            LINE("h%d[e] = lost%d[e] ? f32_from_bits(0x7fc00000u) : h%d[e];", n, n, n);
            LINE("}");
        }
    }
}

/* A scan needs all lanes to make the same number of trips. */
static void write_trips(tn_emitter *emitter, int32_t pass) {
    const tn_schedule *schedule = emitter->schedule;
    int32_t span = schedule->lanes * schedule->slots;
    tn_phrase own = tn_phrase_of("lane * %du", schedule->adjacent_slots ? schedule->slots : 1);
    if (schedule->single_trip) {
        LINE("{");
        LINE("%s first = part * %du + %s;", emitter->index, span, own.text);
    } else {
        LINE("for (%s first = part * %du + %s; first - %s < row_vectors; first += parts * %du) {",
             emitter->index, span, own.text, emitter->nest->scans ? own.text : "0u", span);
    }
    write_pass_loads(emitter);
    write_values_ahead(emitter);
    write_pass_work(emitter, pass);
    if (!schedule->single_trip && emitter->nest->scans) {
        tn_emit_shared_release(emitter);
    }
    LINE("}");
}

static void write_pass(tn_emitter *emitter, int32_t pass) {
    const tn_nest *nest = emitter->nest;
    tn_nest_mark_pass(nest, pass, emitter->known, emitter->used);
    declare_totals(emitter, pass);
    LINE("{");
    declare_carries(emitter);
    write_trips(emitter, pass);
    LINE("}");
    for (int32_t n = 0; n < nest->node_count; n++) {
        emitter->known[n] |= emitter->used[n] && emitter->schedule->single_trip;
    }
    write_lost_nans(emitter, pass + 1);
    tn_emit_reductions(emitter, pass + 1);
}

static void declare_kept_values(tn_emitter *emitter) {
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
static void write_group(tn_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    const tn_schedule *schedule = emitter->schedule;
    bool exact = !nest->extents_vary && schedule->kept_vectors % schedule->members == 0;
    bool whole = !nest->extents_vary && schedule->parts == 1;
    LINE("%s part = %s;", emitter->index, whole ? "0u" : "group / blocks");
    LINE("%s kept = (group - part * blocks) * %du + member;", emitter->index, schedule->members);
    LINE("bool inside = %s;", exact ? "true" : "kept < kept_vectors");
    tn_emit_coordinates(emitter, "inside ? kept : kept_vectors - 1u", 0, nest->kept_rank);
    for (int32_t i = 0; i < nest->access_count; i++) {
        tn_phrase start = tn_phrase_of("part * part_stride%d", i);
        tn_emit_offset(emitter, "o", nest->accesses[i].part_stride ? start.text : "0u", i, 0,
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

static void write_kernel(tn_emitter *emitter) {
    const tn_schedule *schedule = emitter->schedule;
    int64_t blocks = tn_divide_up(schedule->kept_vectors, schedule->members);
    int64_t groups = blocks * schedule->parts;
    int64_t limit = emitter->dialect->workgroup_limit;
    emitter->stage->workgroup_count = (uint32_t)(groups < limit ? groups : limit);
    LINE("KERNEL {");
    bool is_batched = emitter->nest->batch_capacity > 0;
    if (is_batched) {
        tn_emit_place_in_batch(emitter);
    }
    tn_emit_numbers(emitter, blocks);
    int32_t inner = schedule->columns ? schedule->members : schedule->lanes;
    LINE("uint %s = THREAD_ID %% %du;", schedule->columns ? "member" : "lane", inner);
    LINE("uint %s = THREAD_ID / %du;", schedule->columns ? "lane" : "member", inner);
    if (schedule->private_copies) {
        tn_emit_private_start(emitter);
    }
    bool loops = groups > limit || emitter->nest->extents_vary || is_batched;
    if (loops) {
        LINE("for (%s group = %s; group < blocks * parts; group += %s) {", emitter->index,
             is_batched ? "own_group" : "GROUP_ID", is_batched ? "own_groups" : "GROUP_COUNT");
    } else {
        LINE("{");
        LINE("%s group = GROUP_ID;", emitter->index);
    }
    write_group(emitter);
    if (loops) {
        tn_emit_shared_release(emitter);
    }
    LINE("}");
    if (schedule->private_copies) {
        tn_emit_private_end(emitter);
    }
    LINE("}");
}

static char *assemble(tn_emitter *emitter) {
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
    int32_t capacity = emitter->nest->batch_capacity;
    int32_t words = emitter->stage->argument_count;
    words = capacity ? tn_batch_argument_count(capacity, words) : words;
    char *source = text ? tn_source_with_prelude(emitter->dialect, emitter->stage->workgroup_size,
                                                 words, uses_f64, text)
                        : NULL;
    free(text);
    return source;
}

bool tn_emit_stage(const tn_dialect *dialect, const tn_nest *nest, const tn_schedule *schedule,
                   tn_stage *out_stage) {
    bool pointwise = nest->levels == 0 && !nest->scans && schedule->kept_vectors == 1;
    *out_stage = (tn_stage){
        .schedule = schedule->columns ? "columns"
                    : pointwise       ? "pointwise"
                                      : "rows",
        .workgroup_size = (uint32_t)(schedule->members * schedule->lanes),
    };
    size_t count = (size_t)nest->node_count;
    bool *marks = calloc(4 * count, sizeof *marks);
    if (!marks) {
        return false;
    }
    tn_emitter emitter = {
        .dialect = dialect,
        .nest = nest,
        .schedule = schedule,
        .stage = out_stage,
        .wide = tn_needs_wide_positions(nest, schedule),
        .vector_axis = (schedule->columns ? nest->kept_rank : nest->rank) - 1,
        .kept_width = schedule->columns ? schedule->width : 1,
        .used = marks,
        .known = marks + count,
        .kept = marks + 2 * count,
        .wanted = marks + 3 * count,
    };
    emitter.index = emitter.wide ? "u64" : "uint";
    write_kernel(&emitter);
    out_stage->source = assemble(&emitter);
    free(marks);
    return out_stage->source != NULL;
}
