/* Writes the atomic updates of a scatter fusion. A small target would have all threads queue for a
 * few addresses, so each workgroup first combines in shared memory, and updates the target once. */
#include "backends/kit/emitter.h"

#include <inttypes.h>

static const tn_nest_node *scatter_of(const tn_emitter *emitter) {
    return &emitter->nest->nodes[tn_nest_scatter(emitter->nest)->node];
}

static int64_t count_elements(const tn_emitter *emitter) {
    return tn_nest_scatter(emitter->nest)->length * emitter->nest->target_width;
}

/* The bits of an update that changes nothing, which for a sum of floats is -0. */
static uint32_t neutral_bits(const tn_emitter *emitter) {
    const tn_nest_node *node = scatter_of(emitter);
    return node->dtype == TN_F32 && node->immediate == TN_COMBINE_SUM
               ? UINT32_C(0x80000000)
               : (uint32_t)tn_combiner_identity((tn_combiner)node->immediate, node->dtype);
}

/* From bits to bits. */
static tn_phrase combined(const tn_emitter *emitter, const char *a, const char *b) {
    const tn_nest_node *node = scatter_of(emitter);
    const tn_phrase values[] = {tn_from_bits(node->dtype, a), tn_from_bits(node->dtype, b)};
    tn_phrase result =
        tn_expression(tn_combiner_op((tn_combiner)node->immediate), node->dtype, node->dtype, 0,
                      (const char *const[]){values[0].text, values[1].text, NULL});
    return tn_to_bits(node->dtype, result.text);
}

/* For what devices have no instruction for. In each round of the loop some thread succeeds. */
static void write_swapping(tn_emitter *emitter, const char *first, const char *swap,
                           const char *place, const char *bits) {
    LINE("uint seen = %s, expected;", first);
    LINE("do {");
    LINE("expected = seen;");
    LINE("uint wanted = %s;", combined(emitter, "expected", bits).text);
    LINE("if (wanted != expected) { seen = %s(%s, expected, wanted); }", swap, place);
    LINE("} while (seen != expected);");
}

static void write_global_update(tn_emitter *emitter, const char *bits) {
    const tn_nest_node *node = scatter_of(emitter);
    LINE("u64 address = p%d + u64(element) * 4ul;", emitter->nest->access_count - 1);
    if (node->immediate != TN_COMBINE_SUM) {
        write_swapping(emitter, "load_32(address)", "compare_swap", "address", bits);
    } else if (node->dtype == TN_F32) {
        LINE("add_atomically_f32(address, f32_from_bits(%s));", bits);
    } else {
        LINE("add_atomically_u32(address, %s);", bits);
    }
}

static void write_shared_update(tn_emitter *emitter) {
    const tn_nest_node *node = scatter_of(emitter);
    int32_t copies = emitter->schedule->private_copies;
    LINE("uint word = (uint(element) + e) * %du + THREAD_ID %% %du;", copies, copies);
    if (node->immediate == TN_COMBINE_SUM && node->dtype != TN_F32) {
        LINE("shared_add(exchange[word], updates[e]);");
    } else {
        write_swapping(emitter, "exchange[word]", "shared_compare_swap", "exchange[word]",
                       "updates[e]");
    }
}

void tn_emit_scatter_start(tn_emitter *emitter) {
    LINE("u64 row = 0ul;");
    LINE("uint updates[%d];", emitter->schedule->width);
}

/* A vector lies within one row. */
void tn_emit_scatter_element(tn_emitter *emitter, int32_t number) {
    const tn_nest_node *nodes = emitter->nest->nodes;
    const int32_t *operands = nodes[number].operands;
    tn_phrase row = tn_value_of(emitter, operands[0]);
    LINE("row = u64(%s);", tn_expression(TN_OP_CONVERT, nodes[operands[0]].dtype, TN_I64, 0,
                                         (const char *const[]){row.text, NULL, NULL})
                               .text);
    LINE("updates[e] = %s;",
         tn_to_bits(nodes[number].dtype, tn_value_of(emitter, operands[1]).text).text);
}

void tn_emit_scatter_end(tn_emitter *emitter) {
    const tn_nest *nest = emitter->nest;
    int32_t access = nest->access_count - 1;
    int32_t width = emitter->schedule->width;
    LINE("if (inside && row < length%d) {", access);
    tn_emit_position(emitter, access);
    LINE("u64 element = row * %" PRId64 "ul + u64(at%d);", nest->target_width, access);
    if (emitter->schedule->private_copies) {
        LINE("UNROLL for (uint e = 0u; e < %du; e++) {", width);
        write_shared_update(emitter);
        LINE("}");
    } else if (width == 1) {
        write_global_update(emitter, "updates[0]");
    } else {
        LINE("add_atomically_f32x4(p%d + element * 4ul, uvec4(updates[0], updates[1], updates[2], "
             "updates[3]));",
             access);
    }
    LINE("}");
}

void tn_emit_private_start(tn_emitter *emitter) {
    emitter->shared_words = (int32_t)count_elements(emitter) * emitter->schedule->private_copies;
    LINE("for (uint word = THREAD_ID; word < %du; word += WORKGROUP_SIZE) {",
         emitter->shared_words);
    LINE("exchange[word] = 0x%xu;", neutral_bits(emitter));
    LINE("}");
    LINE("BARRIER();");
}

void tn_emit_private_end(tn_emitter *emitter) {
    int32_t copies = emitter->schedule->private_copies;
    LINE("BARRIER();");
    LINE("for (uint element = THREAD_ID; element < %" PRId64 "u; element += WORKGROUP_SIZE) {",
         count_elements(emitter));
    LINE("uint bits = exchange[element * %du];", copies);
    LINE("for (uint copy = 1u; copy < %du; copy++) {", copies);
    LINE("bits = %s;",
         combined(emitter, "bits", tn_phrase_of("exchange[element * %du + copy]", copies).text)
             .text);
    LINE("}");
    LINE("if (bits != 0x%xu) {", neutral_bits(emitter));
    write_global_update(emitter, "bits");
    LINE("}");
    LINE("}");
}
