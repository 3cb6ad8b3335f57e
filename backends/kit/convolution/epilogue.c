/* The body of a CONVOLUTION_FUSION, as a function that a kernel applies to its totals. */
#include "backends/kit/convolution/kernels.h"
#include "backends/kit/expression.h"

#include <stdlib.h>

enum { FIRST_OTHER = 2, MOST_OTHERS = 4, MOST_NODES = 48, LONGEST_SCATTERED = 4 };

static bool is_short_float(tn_dtype dtype) {
    return dtype == TN_F16 || dtype == TN_BF16 || dtype == TN_F32;
}

/* 16-bit floats stay in f32 between nodes. */
static tn_dtype held_as(tn_dtype dtype) {
    return is_short_float(dtype) ? TN_F32 : dtype;
}

static tn_dtype operand_type(const tn_body *body, const tn_body_node *node) {
    return body->nodes[node->operands[node->operand_count - 1]]->dtype;
}

static bool takes_node(const tn_dialect *dialect, const tn_body *body, const tn_body_node *node) {
    if (node->op == TN_OP_PARAMETER) {
        return is_short_float(node->dtype);
    }
    if (!is_short_float(node->dtype) && node->dtype != TN_BOOL) {
        return false;
    }
    return node->op == TN_OP_CONSTANT ||
           (node->op != TN_OP_BITCAST && node->op != TN_OP_REDUCE_PRECISION &&
            node->op != TN_OP_NEXT_AFTER &&
            tn_expression_exists(dialect, node->op, held_as(operand_type(body, node)),
                                 held_as(node->dtype)));
}

bool tn_convolution_fits_epilogue(const tn_dialect *dialect, const tn_call *call) {
    const tn_body *body = tn_call_body(call, "body");
    if (call->operand_count > FIRST_OTHER + MOST_OTHERS || body->node_count > MOST_NODES ||
        !tn_convolution_fits_kernels(call)) {
        return false;
    }
    for (int32_t i = 0; i < body->node_count; i++) {
        if (!takes_node(dialect, body, body->nodes[i])) {
            return false;
        }
    }
    for (int32_t i = FIRST_OTHER; i < call->operand_count; i++) {
        const tn_convolution_tensor other = tn_convolution_like_result(call, i);
        if (!tn_convolution_positions_fit(&other)) {
            return false;
        }
    }
    tn_convolution_problem problem;
    return tn_convolution_with_zeros(call, &problem) && problem.written == TN_RESPONSE;
}

static tn_phrase converted(tn_dtype from, tn_dtype to, tn_phrase value) {
    return tn_expression(TN_OP_CONVERT, from, to, 0, (const char *const[]){value.text, NULL, NULL});
}

static tn_phrase definition_of(tn_template *stages, const tn_body *body, int32_t number) {
    const tn_body_node *node = body->nodes[number];
    const tn_dtype held = held_as(node->dtype);
    if (node->op == TN_OP_PARAMETER) {
        return node->immediate == 0 ? tn_phrase_of("totals[(first) + e]")
                                    : tn_phrase_of("other%d_element(vector%d, e)",
                                                   (int)node->immediate, (int)node->immediate);
    }
    if (node->op == TN_OP_CONSTANT) {
        const tn_phrase name = tn_phrase_of("CONSTANT_%d", number);
        tn_template_number(stages, name.text, (int32_t)node->immediate);
        return converted(node->dtype, held,
                         tn_from_bits(node->dtype, tn_phrase_of("uint(%s)", name.text).text));
    }
    tn_phrase values[3];
    const char *operands[3] = {NULL};
    for (int32_t i = 0; i < node->operand_count; i++) {
        values[i] = tn_phrase_of("value%d", node->operands[i]);
        operands[i] = values[i].text;
    }
    const tn_dtype from = held_as(operand_type(body, node));
    if (node->op == TN_OP_CONVERT) {
        return converted(node->dtype, held, converted(from, node->dtype, values[0]));
    }
    return tn_expression(node->op, from, held, node->immediate, operands);
}

static bool is_whole(const tn_call *call, const tn_convolution_tensor *other, int axis,
                     int32_t width) {
    return width * (int32_t)tn_dtype_size(other->dtype) <= 16 &&
           tn_region_has_vectors(tn_convolution_region(call, other), other->strides,
                                 TN_CONVOLUTION_AXES, axis, width);
}

int32_t tn_convolution_epilogue_width(const tn_call *call, int axis, int32_t width) {
    for (int32_t i = FIRST_OTHER; width > LONGEST_SCATTERED && i < call->operand_count; i++) {
        const tn_convolution_tensor other = tn_convolution_like_result(call, i);
        width = is_whole(call, &other, axis, width) ? width : LONGEST_SCATTERED;
    }
    return width;
}

void tn_convolution_define_epilogue(tn_template *stages, const tn_call *call, int axis,
                                    int32_t width) {
    const tn_body *body = tn_call_body(call, "body");
    tn_writer text = {0};
    tn_write(&text, "#define FINISH(totals, first, batch, group, feature, z, y, x) {");
    for (int32_t i = FIRST_OTHER; i < call->operand_count; i++) {
        static const char *const indices[] = {"batch", "group", "feature", "z", "y", "x"};
        const tn_convolution_tensor other = tn_convolution_like_result(call, i);
        const tn_phrase name = tn_phrase_of("other%d", i - 1);
        tn_template_vectors(stages, name.text, tn_convolution_region(call, &other), width,
                            other.strides[axis], is_whole(call, &other, axis, width));
        tn_write(&text, " uvec4 vector%d = %s_fetch(0", i - 1, name.text);
        for (int own = 0; own < TN_CONVOLUTION_AXES; own++) {
            const tn_phrase stride = tn_phrase_of("%s_stride%d", name.text, own);
            if (other.strides[own] != 0) {
                tn_template_number(stages, stride.text, other.strides[own]);
                tn_write(&text, " + (%s) * %s", indices[own], stride.text);
            }
        }
        tn_write(&text, ");");
    }
    if (body) {
        tn_write(&text, " UNROLL for (int e = 0; e < %d; e++) {", width);
        for (int32_t i = 0; i < body->node_count; i++) {
            tn_write(&text, " %s value%d = %s;", tn_held_type(held_as(body->nodes[i]->dtype)), i,
                     definition_of(stages, body, i).text);
        }
        tn_write(&text, " totals[(first) + e] = value%d; }", body->results[0]);
    }
    char *macro = tn_writer_finish(&text);
    stages->definitions.failed |= !macro;
    tn_write(&stages->definitions, "%s }\n", macro ? macro : "");
    free(macro);
}
