/* The kernel for fusions, indexed or not: chooses tiles, parts and threads for each box. */
#include "backends/cpu/tuned/fusion/plan.h"
#include "backends/cpu/tuned/native/instructions.h"

#include <stdlib.h>

enum {
    SMALLEST_TILE = 256,
    LARGEST_TILE = 1024,
    /* Later sweeps find their row in the cache, where starting a step is much of its cost. */
    LARGEST_SWEPT_TILE = 2048,
    LARGEST_CHAINED_TILE = 4096,
    /* In deterministic mode reductions are cut as if there were this many threads. */
    NOMINAL_THREADS = 16,
    PARTS_PER_THREAD = 8,
    SMALLEST_PART = 16384,
    KEPT_BYTES = 2 << 20,
};

/* A rough count, only to tell whether threads pay. */
static double estimate_cycles(const cpu_plan *plan, const cpu_code *code) {
    double per_vector = 2.0 * code->result_count;
    for (int32_t i = 0; i < code->count; i++) {
        const cpu_value *value = &code->values[i];
        const bool is_slow = (value->op >= TN_OP_SQRT && value->op < CPU_OP_EQUAL) ||
                             value->op == TN_OP_LOAD || value->op == TN_OP_SCAN_AXIS;
        per_vector += value->op == TN_OP_PARAMETER || value->op == TN_OP_IOTA ? 2 : 0;
        if (value->axes & cpu_nest_swept_axes(&plan->nest)) {
            const bool chains = cpu_has_instructions(plan->native_bytes, value->op, value->type);
            per_vector += is_slow ? 10 : chains ? 0.4 : 1;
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
        if (each->transient && !each->is_in_chain && each->offset >= end) {
            end = each->offset + each->bytes;
            bytes += each->bytes;
        }
    }
    return bytes;
}

static bool scans(const cpu_plan *plan) {
    for (int32_t i = 0; i < plan->step_count; i++) {
        if (plan->steps[i].kind == CPU_STEP_SCAN) {
            return true;
        }
    }
    return false;
}

/* Whether one chain reads and writes memory in place. Its tile then need not fit in any cache. */
static bool is_one_chain(const cpu_plan *plan) {
    if (plan->nest.reduces || plan->sweep_count != 1) {
        return false;
    }
    const int32_t *starts = &plan->section_starts[cpu_sweep_section(0)];
    int32_t chains = 0;
    for (int32_t i = starts[0]; i < starts[1]; i += cpu_step_span(&plan->steps[i])) {
        const cpu_step *step = &plan->steps[i];
        const bool points = step->direct && step->kind != CPU_STEP_GATHER;
        if (!step->chain_length && !points && step->kind != CPU_STEP_STORE) {
            return false;
        }
        chains += step->chain_length ? 1 : 0;
    }
    return chains == 1 && !plan->nest.transposes &&
           plan->nest.extents[plan->nest.column_axis] % CPU_LANES == 0;
}

static void cut_into_parts(const tn_backend_device *device, cpu_plan *plan) {
    const cpu_nest *nest = &plan->nest;
    const int64_t threads = device->deterministic ? NOMINAL_THREADS : plan->threads;
    const int64_t enough_groups = nest->reduces ? 2 * threads : PARTS_PER_THREAD * threads;
    plan->parts = 1;
    if (threads > 1 && nest->groups < enough_groups && !scans(plan)) {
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
    const bool is_chained = is_one_chain(plan);
    const int64_t largest = is_chained              ? LARGEST_CHAINED_TILE
                            : plan->sweep_count > 1 ? LARGEST_SWEPT_TILE
                                                    : LARGEST_TILE;
    for (int64_t points = largest; points >= SMALLEST_TILE; points /= 2) {
        cpu_nest_cut(&plan->nest, points);
        if (!cpu_plan_place(plan)) {
            return false;
        }
        if (is_chained || transient_bytes(plan) <= device->processor->level1_bytes * 3 / 4) {
            break;
        }
    }
    cut_into_parts(device, plan);
    if (plan->sweep_count > 1 && (plan->parts > 1 || plan->workspace_bytes > KEPT_BYTES)) {
        return cpu_plan_schedule(plan, code, false) && cpu_plan_place(plan);
    }
    return true;
}

/* The bit of the operand that a step loads, if it does. */
static uint64_t loaded_operand(const cpu_plan *plan, const cpu_step *step) {
    const bool loads =
        step->kind == CPU_STEP_LOAD && step->stream < cpu_min(plan->operand_count, 64);
    return loads ? UINT64_C(1) << step->stream : 0;
}

/* The call's result that a step stores, or a negative number. */
static int32_t stored_result(const cpu_plan *plan, const cpu_step *step) {
    return step->kind == CPU_STEP_STORE
               ? plan->nest.streams[step->stream].view - plan->operand_count
               : -1;
}

/* A result may be the memory of an operand that no later sweep loads and that is not itself
 * stored as another result. Within a sweep, each AIM looks out for itself. */
static void allow_aliases(const cpu_plan *plan, int32_t result_count, uint64_t *may_alias) {
    uint64_t later = 0;
    for (int32_t i = plan->step_count - 1; i >= 0; i--) {
        const cpu_step *step = &plan->steps[i];
        if (stored_result(plan, step) >= 0) {
            may_alias[stored_result(plan, step)] &= ~later;
        }
        const uint64_t operand = loaded_operand(plan, step);
        later |= operand;
        for (const cpu_step *store = step; operand && store < plan->steps + plan->step_count;
             store++) {
            const bool is_copied =
                store->kind == CPU_STEP_STORE && store->sources[0] == step->target;
            for (int32_t result = 0; is_copied && result < result_count; result++) {
                may_alias[result] &= result == stored_result(plan, store) ? UINT64_MAX : ~operand;
            }
        }
    }
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    return cpu_can_lower(&device->loops, call) &&
           (call->op == TN_OP_FUSION || !cpu_is_faster_apart(call));
}

typedef struct planned_box {
    struct planned_box *next;
    uint64_t assumed;
    uint64_t truths;
    cpu_plan plan;
} planned_box;

typedef struct planned_fusion {
    planned_box *boxes;
    void *code; /* of all their chains */
    size_t code_bytes;
} planned_fusion;

static void release(tn_backend_device *device, void *state) {
    (void)device;
    planned_fusion *fusion = state;
    for (planned_box *box = fusion->boxes, *next; box; box = next) {
        next = box->next;
        free(box->plan.nest.streams);
        free(box->plan.steps);
        free(box->plan.section_starts);
        free(box->plan.registers);
        free(box->plan.constants);
        free(box->plan.kept_lanes);
        free(box);
    }
    x86_uninstall(fusion->code, fusion->code_bytes);
    free(fusion);
}

typedef struct planner {
    tn_backend_device *device;
    tn_prepared *prepared;
    planned_box **end; /* of the list */
    x86_code code;
} planner;

/* Narrows what `prepared` allows to what this box can bear too. */
static tn_code plan_box(cpu_study *study, void *context) {
    planner *self = context;
    tn_backend_device *device = self->device;
    planned_box *box = *self->end = calloc(1, sizeof *box);
    if (!box) {
        return cpu_out_of_memory();
    }
    self->end = &box->next;
    box->assumed = study->box.assumed;
    box->truths = study->box.truths;
    cpu_plan *plan = &box->plan;
    plan->operand_count = study->call->operand_count;
    plan->native_bytes = self->code.vector_bytes;
    plan->first_partial = cpu_shared_totals_bytes(study);
    cpu_code code = {0};
    const bool made = cpu_nest_arrange(&plan->nest, study) &&
                      cpu_lower(&device->loops, study, &plan->nest, &code) &&
                      cpu_pack_starts(&plan->nest, &code) &&
                      cpu_combine(&device->loops, plan->native_bytes, &code) &&
                      make_plan(device, plan, &code);
    cpu_code_free(&code);
    if (!made) {
        return cpu_out_of_memory();
    }
    const int64_t partials = plan->parts > 1 ? plan->nest.groups * plan->parts : 0;
    self->prepared->scratch_bytes =
        (uint64_t)cpu_max((int64_t)self->prepared->scratch_bytes,
                          plan->first_partial + partials * plan->partial_bytes);
    cpu_plan_traffic(plan, device);
    if (!cpu_plan_write_chains(plan, &self->code)) {
        return cpu_out_of_memory();
    }
    if (plan->threads == 1) {
        plan->kept_lanes =
            calloc(1, sizeof(cpu_kept_lanes) + (size_t)plan->register_count * sizeof(cpu_lanes));
    }
    allow_aliases(plan, study->call->result_count, self->prepared->may_alias);
    return cpu_reserve_workspace(device, (size_t)plan->workspace_bytes);
}

/* TN_UNAVAILABLE, with no message, if the system does not let its machine code run. */
static tn_code plan_fusion(tn_backend_device *device, const tn_call *call, planned_fusion *fusion,
                           tn_prepared *out_prepared) {
    const int64_t parameters = call->operand_count - tn_call_int(call, "tables");
    for (int32_t i = 0; i < call->result_count; i++) {
        out_prepared->may_alias[i] = parameters < 64 ? (UINT64_C(1) << parameters) - 1 : UINT64_MAX;
    }
    planner self = {
        .device = device,
        .prepared = out_prepared,
        .end = &fusion->boxes,
        .code.vector_bytes = device->disabled & CPU_NATIVE ? 0 : device->loops.native_bytes,
    };
    cpu_study study;
    tn_code code = cpu_study_init(&study, call) ? cpu_visit_boxes(&study, plan_box, &self)
                                                : cpu_out_of_memory();
    cpu_study_free(&study);
    if (code == TN_OK && self.code.size > 0) {
        fusion->code = x86_install(&self.code);
        fusion->code_bytes = self.code.size;
        code = fusion->code ? TN_OK : TN_UNAVAILABLE;
    }
    free(self.code.bytes);
    for (planned_box *box = fusion->boxes; box; box = box->next) {
        box->plan.code = fusion->code;
    }
    return code;
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    tn_code code;
    do {
        planned_fusion *fusion = calloc(1, sizeof *fusion);
        if (!fusion) {
            return cpu_out_of_memory();
        }
        code = plan_fusion(device, call, fusion, out_prepared);
        if (code == TN_OK) {
            out_prepared->state = fusion;
            return TN_OK;
        }
        release(device, fusion);
        if (code == TN_UNAVAILABLE) {
            cpu_host->log(TN_LOG_INFO,
                          "cpu: going on without machine code, which may not run here");
            device->disabled |= CPU_NATIVE;
        }
    } while (code == TN_UNAVAILABLE);
    return code;
}

static bool has_its_flags(const planned_box *box, const tn_call *call) {
    for (uint64_t rest = box->assumed; rest; rest &= rest - 1) {
        const int operand = __builtin_ctzll(rest);
        if ((*cpu_address(call->operands[operand]) != 0) != (box->truths >> operand & 1)) {
            return false;
        }
    }
    return true;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    const planned_fusion *fusion = state;
    for (const planned_box *box = fusion->boxes; box; box = box->next) {
        if (has_its_flags(box, call)) {
            cpu_plan_run(device, &box->plan, call);
        }
    }
    return TN_OK;
}

#define FUSION_KERNEL(op)                                                                          \
    {                                                                                              \
        .size = sizeof(tn_kernel), .first_op = (op), .supports = supports, .prepare = prepare,     \
        .launch = launch, .release = release,                                                      \
    }

const tn_kernel cpu_fusion_kernels[2] = {FUSION_KERNEL(TN_OP_FUSION),
                                         FUSION_KERNEL(TN_OP_INDEXED_FUSION)};
