#include "core/compile/prepare/prepare.h"

#include "core/base/status.h"

static tn_status prepare_step(tn_plan *plan, tn_step *step) {
    tn_executable *executable = plan->executable;
    tn_device *device =
        step->kind == TN_STEP_FALLBACK ? executable->device->reference : executable->device;
    tn_prepared prepared = {
        .size = sizeof(prepared),
        .may_alias = TN_NEW(&executable->arena, uint64_t, (size_t)step->call->result_count),
    };
    if (!prepared.may_alias) {
        return tn_out_of_memory();
    }
    if (step->kernel->prepare) {
        tn_code code = step->kernel->prepare(device->handle, step->call, &prepared);
        TN_TRY(tn_status_prefix(tn_device_status(device, code), "preparing %s", step->call->name));
    }
    step->is_prepared = true;
    step->state = prepared.state;
    step->scratch_bytes = prepared.scratch_bytes;
    if (step->kind != TN_STEP_KERNEL) {
        return NULL;
    }
    int32_t first_table = tn_call_first_table(step->call);
    for (int32_t i = 0; first_table < 64 && i < step->call->result_count; i++) {
        prepared.may_alias[i] &= (UINT64_C(1) << first_table) - 1;
    }
    for (int32_t i = 0; step->may_alias && i < step->call->result_count; i++) {
        prepared.may_alias[i] &= step->may_alias[i];
    }
    step->may_alias = prepared.may_alias;
    if (step->scratch_bytes) {
        step->locations[step->location_count++].buffer =
            tn_plan_add_buffer(plan, step->scratch_bytes);
    }
    return plan->arena->failed ? tn_out_of_memory() : NULL;
}

tn_status tn_prepare_kernels(tn_plan *plan, bool copies) {
    for (size_t i = 0; i < plan->bodies.count; i++) {
        TN_TRY(tn_prepare_kernels(plan->bodies.items[i], copies));
    }
    for (size_t i = 0; i < plan->executable->steps.count; i++) {
        tn_step *step = &plan->executable->steps.items[i];
        TN_TRY(step->kernel && step->is_copy == copies ? prepare_step(plan, step) : NULL);
    }
    return NULL;
}

static tn_status upload_constants(const tn_plan *plan) {
    tn_executable *executable = plan->executable;
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const tn_logical_buffer *constant = plan->buffers.items[i];
        if (constant->constant && constant->slot >= 0) {
            tn_buffer *buffer = &executable->bindings[constant->slot].buffer;
            TN_TRY(tn_device_allocate(executable->device, constant->bytes, buffer));
            TN_TRY(tn_device_copy_in(executable->device, *buffer, 0, constant->constant,
                                     constant->bytes));
        }
    }
    return NULL;
}

static void log_steps(const tn_executable *executable) {
    bool lists_all = tn_log_enabled(TN_LOG_DEBUG);
    for (size_t i = 0; i < executable->steps.count; i++) {
        const tn_step *step = &executable->steps.items[i];
        bool is_fallback = step->kind == TN_STEP_FALLBACK;
        if (lists_all || (is_fallback && tn_log_enabled(TN_LOG_WARNING))) {
            tn_text text = {0};
            tn_step_format(step, &text);
            tn_log_message(is_fallback ? TN_LOG_WARNING : TN_LOG_DEBUG, "%s step %zu: %s",
                           executable->device->name, i, tn_text_string(&text));
            tn_text_free(&text);
        }
    }
}

static tn_status load(const tn_target *target, const tn_plan *plan) {
    for (size_t i = 0; i < plan->bodies.count; i++) {
        TN_TRY(load(target, plan->bodies.items[i]));
    }
    log_steps(plan->executable);
    TN_TRY(upload_constants(plan));
    return tn_find_segments(plan->executable, target->replays);
}

tn_status tn_prepare_to_run(const tn_target *target, tn_plan *plan) {
    tn_device *device = target->device;
    TN_TRY(load(target, plan));
    if (device->compiler.compile) {
        tn_device_unlock(device);
        device->compiler.compile(device->handle);
        tn_device_lock(device);
    }
    return device->compiler.finish
               ? tn_device_status(device, device->compiler.finish(device->handle))
               : NULL;
}
