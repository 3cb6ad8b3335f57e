/* Steps in words. */
#include "core/compile/executable.h"
#include "core/ops/table.h"

enum { MOST_NAMED_OPS = 24 };

/* A view's type, with 1 for each axis along which it repeats. */
static void format_touched(const tn_view *const *views, int32_t count, tn_text *text) {
    for (int32_t i = 0; i < count; i++) {
        int64_t shape[TN_MAX_RANK];
        for (int32_t axis = 0; axis < views[i]->rank; axis++) {
            shape[axis] = views[i]->strides[axis] ? views[i]->shape[axis] : 1;
        }
        tn_text_append(text, ", ", i ? 2 : 0);
        tn_type_format(NULL, (tn_type){views[i]->dtype, views[i]->rank, shape}, text);
    }
}

static void format_fusion(const tn_call *call, tn_text *text) {
    const tn_body *body = tn_call_body(call, "body");
    tn_text_format(text, "fusion%s(", tn_call_int(call, "reduced") ? ".rows" : "");
    format_touched(call->operands, call->operand_count, text);
    tn_text_format(text, ") -> ");
    format_touched(call->results, call->result_count, text);
    int32_t named = 0;
    for (int32_t i = 0; i < body->node_count && named <= MOST_NAMED_OPS; i++) {
        if (body->nodes[i]->operand_count) {
            const char *name = strchr(tn_op_find(body->nodes[i]->op)->name, '.') + 1;
            tn_text_format(text, "%s%s", named ? " " : ": ", named < MOST_NAMED_OPS ? name : "...");
            named++;
        }
    }
}

void tn_step_format(const tn_step *step, tn_text *text) {
    if (step->draft->call.op == TN_OP_FUSION) {
        format_fusion(&step->draft->call, text);
    } else {
        tn_call_format(&step->draft->call, text);
    }
    if (step->kind == TN_STEP_FALLBACK) {
        tn_text_format(text, " falls back to the reference");
    }
}
