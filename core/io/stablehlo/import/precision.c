/* Which of a program's products and convolutions may use TF32. */
#include "core/base/environment.h"
#include "core/io/stablehlo/import/record.h"

static bool is_modest(const hlo_literal *precision) {
    return precision->kind == HLO_TEXT &&
           (strcmp(precision->text, "DEFAULT") == 0 || strcmp(precision->text, "HIGH") == 0);
}

/* True f32 is at least as exact as any algorithm that an op can name, so those get it too. */
static bool asks_for_more(const hlo_op *op) {
    const hlo_literal *config = tn_hlo_find(&op->attributes, "precision_config");
    if (tn_hlo_find(&op->attributes, "algorithm") || (config && config->kind != HLO_LIST)) {
        return true;
    }
    for (size_t i = 0; config && i < config->items.count; i++) {
        if (!is_modest(&config->items.items[i])) {
            return true;
        }
    }
    return false;
}

bool tn_hlo_allows_tf32(const hlo_step *step) {
    bool is_allowed = false;
    tn_status status = tn_environment_switch(TN_ENV_TF32, TN_DEFAULT, false, &is_allowed);
    if (status) {
        tn_graph_fail_with(step->graph, status);
    }
    return is_allowed && step->operands[0]->type.dtype == TN_F32 &&
           step->op->results.items[0]->dtype == TN_F32 && !asks_for_more(step->op);
}
