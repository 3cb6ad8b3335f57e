/* Writes the atomic additions of a scatter fusion. A small target would have all threads queue for
 * a few addresses, so each workgroup first sums in shared memory, and adds that to the target once.
 */
#include "backends/kit/emitter.h"

#include <inttypes.h>

static tn_dtype dtype_of(const tn_emitter *emitter) {
    return emitter->nest->nodes[tn_nest_scatter(emitter->nest)->node].dtype;
}

static int64_t count_elements(const tn_emitter *emitter) {
    return tn_nest_scatter(emitter->nest)->length * emitter->nest->target_width;
}

/* The bits that add nothing: -0 for a float. */
static const char *nothing(const tn_emitter *emitter) {
    return dtype_of(emitter) == TN_F32 ? "0x80000000u" : "0u";
}

static tn_phrase sum_of(const tn_emitter *emitter, const char *a, const char *b) {
    return dtype_of(emitter) == TN_F32
               ? tn_phrase_of("f32_bits(f32_from_bits(%s) + f32_from_bits(%s))", a, b)
               : tn_phrase_of("%s + %s", a, b);
}

static void write_global_addition(tn_emitter *emitter, const char *element, const char *bits) {
    int32_t access = emitter->nest->access_count - 1;
    LINE(dtype_of(emitter) == TN_F32 ? "add_atomically_f32(p%d + %s * 4ul, f32_from_bits(%s));"
                                     : "add_atomically_u32(p%d + %s * 4ul, %s);",
         access, element, bits);
}

/* Few devices add floats in shared memory. In each round of the loop some thread succeeds. */
static void write_shared_addition(tn_emitter *emitter) {
    int32_t copies = emitter->schedule->private_copies;
    LINE("uint word = (uint(element) + e) * %du + THREAD_ID %% %du;", copies, copies);
    if (dtype_of(emitter) != TN_F32) {
        LINE("shared_add(exchange[word], updates[e]);");
        return;
    }
    LINE("uint seen = exchange[word], expected;");
    LINE("do {");
    LINE("expected = seen;");
    LINE("seen = shared_compare_swap(exchange[word], expected, %s);",
         sum_of(emitter, "expected", "updates[e]").text);
    LINE("} while (seen != expected);");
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
        write_shared_addition(emitter);
        LINE("}");
    } else if (width == 1) {
        write_global_addition(emitter, "element", "updates[0]");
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
    LINE("exchange[word] = %s;", nothing(emitter));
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
         sum_of(emitter, "bits", tn_phrase_of("exchange[element * %du + copy]", copies).text).text);
    LINE("}");
    LINE("if (bits != %s) {", nothing(emitter));
    write_global_addition(emitter, "u64(element)", "bits");
    LINE("}");
    LINE("}");
}
