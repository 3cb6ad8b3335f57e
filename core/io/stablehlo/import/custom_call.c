/* The targets of stablehlo.custom_call whose meaning Tenon knows. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/control/host_call.h"

#include <tenon/indexing.h>
#include <tenon/ops.h>

/* Its contents are unspecified. */
static void record_allocation(hlo_step *step) {
    if (tn_hlo_arity(step, 0, 1, 0)) {
        step->results[0] = tn_emit_full(step->graph, *step->op->results.items[0], 0);
    }
}

static void record_digamma(hlo_step *step) {
    if (tn_hlo_arity(step, 1, 1, 0)) {
        step->results[0] = tn_digamma(step->operands[0]);
    }
}

static void record_lgamma(hlo_step *step) {
    if (tn_hlo_arity(step, 1, 1, 0)) {
        step->results[0] = tn_lgamma(step->operands[0]);
    }
}

/* The results' shape says what k is, so an operand or an attribute that repeats it is not read. */
static void record_top_k(hlo_step *step) {
    if (tn_hlo_arity(step, step->operand_count == 2 ? 2 : 1, 2, 0)) {
        const tn_type *values = step->op->results.items[0];
        int64_t k = values->rank > 0 ? values->shape[values->rank - 1] : 0;
        step->results[0] = tn_top_k(step->operands[0], k, &step->results[1]);
    }
}

static void record_host_call(hlo_step *step, const char *target) {
    const char *config = tn_hlo_find_text(&step->op->attributes, "backend_config");
    const hlo_types *results = &step->op->results;
    tn_hlo_take_results(step,
                        tn_emit_host_call(step->graph, target, config ? config : "", step->operands,
                                          step->operand_count, results->items, results->count));
}

static const hlo_recording targets[] = {
    {"AllocateBuffer", record_allocation},
    {"LayoutConstraint", tn_hlo_pass_through},
    {"Sharding", tn_hlo_pass_through},
    {"TopK", record_top_k},
    {"annotate_device_placement", tn_hlo_pass_through},
    {"cpu_digamma_ffi", record_digamma},
    {"cpu_lgamma_ffi", record_lgamma},
    {"mhlo.topk", record_top_k},
    {"stablehlo.dynamic_top_k", record_top_k},
    {0},
};

bool tn_hlo_may_call(const char *target) {
    return tn_hlo_find_recording(targets, target) || tn_host_function_exists(target) ||
           strncmp(target, "check.", strlen("check.")) == 0;
}

void tn_hlo_custom_call(hlo_step *step) {
    const char *target = tn_hlo_find_text(&step->op->attributes, "call_target_name");
    const hlo_recording *known = target ? tn_hlo_find_recording(targets, target) : NULL;
    if (known) {
        known->record(step);
    } else if (target && tn_host_function_exists(target)) {
        record_host_call(step, target);
    } else if (!target || !tn_hlo_check(step, target, true)) {
        tn_hlo_refuse(step, "the target @%s is not supported", target ? target : "");
    }
}
