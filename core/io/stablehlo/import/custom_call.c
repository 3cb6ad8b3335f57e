/* The targets of stablehlo.custom_call whose meaning Tenon knows. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/control/host_call.h"

#include <tenon/ops.h>

const hlo_literal *tn_hlo_find_setting(const hlo_step *step, const char *name) {
    const hlo_literal *config = tn_hlo_find(&step->op->attributes, "mhlo.backend_config");
    config = config ? config : tn_hlo_find(&step->op->attributes, "backend_config");
    return config && config->kind == HLO_DICTIONARY ? tn_hlo_find(&config->items, name) : NULL;
}

/* Its contents are unspecified. */
static void record_allocation(hlo_step *step) {
    if (tn_hlo_arity(step, 0, 1, 0)) {
        step->results[0] = tn_emit_full(step->graph, *step->op->results.items[0], 0);
    }
}

static void record_function(hlo_step *step, tn_value (*function)(tn_value x)) {
    if (tn_hlo_arity(step, 1, 1, 0)) {
        step->results[0] = function(step->operands[0]);
    }
}

static void record_digamma(hlo_step *step) {
    record_function(step, tn_digamma);
}

static void record_lgamma(hlo_step *step) {
    record_function(step, tn_lgamma);
}

static void record_erf(hlo_step *step) {
    record_function(step, tn_erf);
}

static void record_tan(hlo_step *step) {
    record_function(step, tn_tan);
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
    {"ApproxTopK", tn_hlo_approximate_top_k},
    {"LayoutConstraint", tn_hlo_pass_through},
    {"SPMDFullToShardShape", tn_hlo_pass_through},
    {"SPMDShardToFullShape", tn_hlo_pass_through},
    {"Sharding", tn_hlo_pass_through},
    {"TopK", tn_hlo_top_k},
    {"annotate_device_placement", tn_hlo_pass_through},
    {"cpu_digamma_ffi", record_digamma},
    {"cpu_lgamma_ffi", record_lgamma},
    {"mhlo.erf", record_erf},
    {"mhlo.tan", record_tan},
    {"mhlo.topk", tn_hlo_top_k},
    {"ragged_all_to_all", tn_hlo_ragged_all_to_all},
    {"shape_assertion", tn_hlo_shape_assertion},
    {"stablehlo.dynamic_approx_top_k", tn_hlo_approximate_top_k},
    {"stablehlo.dynamic_reduce_window", tn_hlo_dynamic_reduce_window},
    {"stablehlo.dynamic_rng_bit_generator", tn_hlo_random_bits},
    {"stablehlo.dynamic_top_k", tn_hlo_top_k},
    {"xla.sdy.FuncResultSharding", tn_hlo_pass_through},
    {"xla.sdy.GlobalToLocalShape", tn_hlo_pass_through},
    {"xla.sdy.LocalToGlobalShape", tn_hlo_pass_through},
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
