/* Ops that compute nothing: tokens, tuples and casts between dialects. */
#include "core/io/stablehlo/import/record.h"

void tn_hlo_pass_through(hlo_step *step) {
    size_t count = step->op->results.count;
    if (tn_hlo_arity(step, count, count, 0)) {
        for (size_t i = 0; i < count; i++) {
            step->results[i] = step->operands[i];
        }
    }
}

static void record_token(hlo_step *step) {
    if (tn_hlo_arity(step, step->operand_count, 1, 0)) {
        step->results[0] = tn_emit_full(step->graph, tn_hlo_token, 0);
    }
}

const hlo_recording tn_hlo_wiring_ops[] = {
    {"builtin.unrealized_conversion_cast", tn_hlo_pass_through},
    {"stablehlo.after_all", record_token},
    {"stablehlo.create_token", record_token},
    {"stablehlo.get_tuple_element", tn_hlo_pass_through},
    {"stablehlo.tuple", tn_hlo_pass_through},
    {0},
};
