/* The FUSION kernel: chooses tiles, parts and threads for a plan. */
#include "backends/cpu/tuned/fusion/plan.h"

#include <stdlib.h>

enum {
    SMALLEST_TILE = 256,
    LARGEST_TILE = 1024,
    /* In deterministic mode reductions are cut as if there were this many threads. */
    NOMINAL_THREADS = 16,
    PARTS_PER_THREAD = 8,
    SMALLEST_PART = 16384,
    KEPT_BYTES = 2 << 20,
};

/* A rough count, only to tell whether threads pay. */
static double estimate_cycles(const cpu_plan *plan, const cpu_code *code) {
    double per_vector = 2.0 * plan->nest.stream_count;
    for (int32_t i = 0; i < code->count; i++) {
        const cpu_value *value = &code->values[i];
        if (value->axes & cpu_nest_swept_axes(&plan->nest)) {
            per_vector += value->op >= TN_OP_SQRT && value->op < CPU_OP_EQUAL ? 10 : 1;
        }
    }
    return per_vector * (double)plan->nest.points / 8;
}

/* Counts only what is touched: a register that points at an operand stands for that memory. */
static int64_t transient_bytes(const cpu_plan *plan) {
    int64_t end = 0;
    int64_t bytes = 0;
    for (int32_t i = 0; i < plan->register_count; i++) {
        const cpu_register *each = &plan->registers[i];
        if (each->transient && each->offset >= end) {
            end = each->offset + each->bytes;
            bytes += each->bytes;
        }
    }
    return bytes;
}

static void cut_into_parts(const tn_backend_device *device, cpu_plan *plan) {
    const cpu_nest *nest = &plan->nest;
    const int64_t threads = device->deterministic ? NOMINAL_THREADS : plan->threads;
    const int64_t enough_groups = nest->reduces ? 2 * threads : PARTS_PER_THREAD * threads;
    plan->parts = 1;
    if (threads > 1 && nest->groups < enough_groups) {
        const int64_t wanted = cpu_divide_up(PARTS_PER_THREAD * threads, nest->groups);
        const int64_t most =
            cpu_min(nest->sweep_tiles, nest->points / nest->groups / SMALLEST_PART);
        plan->parts = cpu_max(1, cpu_min(wanted, most));
    }
}

static bool make_plan(const tn_backend_device *device, cpu_plan *plan, const cpu_code *code) {
    plan->threads = cpu_threads_for(device, estimate_cycles(plan, code));
    if (!cpu_plan_schedule(plan, code, true)) {
        return false;
    }
    for (int64_t points = LARGEST_TILE; points >= SMALLEST_TILE; points /= 2) {
        cpu_nest_cut(&plan->nest, points);
        if (!cpu_plan_place(plan)) {
            return false;
        }
        if (transient_bytes(plan) <= device->processor->level1_bytes * 3 / 4) {
            break;
        }
    }
    cut_into_parts(device, plan);
    if (plan->sweep_count > 1 && (plan->parts > 1 || plan->workspace_bytes > KEPT_BYTES)) {
        return cpu_plan_schedule(plan, code, false) && cpu_plan_place(plan);
    }
    return true;
}

/* A result may be the memory of an operand that no later sweep loads and that is not itself
 * stored. Within a sweep, each AIM looks out for itself. */
static void allow_aliases(const cpu_plan *plan, uint64_t *may_alias) {
    uint64_t forbidden = 0;
    for (int32_t i = 0; i < plan->step_count; i++) {
        const cpu_step *load = &plan->steps[i];
        for (int32_t j = i; load->kind == CPU_STEP_LOAD && j < plan->step_count; j++) {
            const cpu_step *store = &plan->steps[j];
            if (store->kind == CPU_STEP_STORE && store->sources[0] == load->target &&
                load->stream < 64) {
                forbidden |= UINT64_C(1) << load->stream;
            }
        }
    }
    const uint64_t operands =
        plan->operand_count < 64 ? (UINT64_C(1) << plan->operand_count) - 1 : UINT64_MAX;
    for (int32_t i = plan->step_count - 1; i >= 0; i--) {
        const cpu_step *step = &plan->steps[i];
        if (step->kind == CPU_STEP_STORE) {
            may_alias[step->stream - plan->operand_count] = operands & ~forbidden;
        } else if (step->kind == CPU_STEP_LOAD && step->stream < 64) {
            forbidden |= UINT64_C(1) << step->stream;
        }
    }
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    return cpu_can_lower(&device->loops, tn_call_body(call, "body"));
}

static void release(tn_backend_device *device, void *state) {
    (void)device;
    cpu_plan *plan = state;
    free(plan->nest.streams);
    free(plan->steps);
    free(plan->section_starts);
    free(plan->registers);
    free(plan->constants);
    free(plan);
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    cpu_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        return cpu_out_of_memory();
    }
    plan->operand_count = call->operand_count;
    cpu_code code = {0};
    const bool made = cpu_nest_arrange(&plan->nest, call) &&
                      cpu_lower(&device->loops, call, &plan->nest, &code) &&
                      make_plan(device, plan, &code);
    cpu_code_free(&code);
    const tn_code status =
        made ? cpu_reserve_workspace(device, (size_t)plan->workspace_bytes) : cpu_out_of_memory();
    if (status != TN_OK) {
        release(device, plan);
        return status;
    }
    if (plan->parts > 1) {
        out_prepared->scratch_bytes =
            (uint64_t)(plan->nest.groups * plan->parts * plan->partial_bytes);
    }
    allow_aliases(plan, out_prepared->may_alias);
    out_prepared->state = plan;
    return TN_OK;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    cpu_plan_run(device, state, call);
    return TN_OK;
}

const tn_kernel cpu_fusion_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_FUSION,
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
    .release = release,
};
