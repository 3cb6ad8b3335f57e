/* Keeps memory busy while a large fusion computes. */
#include "backends/cpu/tuned/fusion/plan.h"
#include "backends/cpu/tuned/native/instructions.h"

static int64_t covered_bytes(const cpu_nest *nest, const cpu_stream *stream) {
    int64_t bytes = stream->element_bytes;
    for (int32_t axis = 0; axis < nest->rank; axis++) {
        bytes *= stream->strides[axis] ? nest->extents[axis] : 1;
    }
    return bytes;
}

/* The elements in a tile of the stream if they are contiguous, else 0. */
static int64_t contiguous_elements(const cpu_nest *nest, const cpu_stream *stream) {
    const int64_t columns =
        cpu_min(nest->tile[nest->column_axis], nest->extents[nest->column_axis]);
    const int64_t rows = stream->strides[nest->row_axis] ? nest->tile[nest->row_axis] : 1;
    const bool whole = rows == 1 || stream->strides[nest->row_axis] == columns;
    return whole && stream->strides[nest->column_axis] == 1 ? rows * columns : 0;
}

/* The axis along which the next tile lies. With several sweeps that of the next group is wanted,
 * since only the first sweep reads from memory and only the last writes. */
static int32_t next_axis(const cpu_plan *plan) {
    const cpu_nest *nest = &plan->nest;
    const bool by_group = plan->sweep_count > 1 && plan->parts == 1;
    int32_t axis = (by_group ? nest->first_swept : nest->rank) - 1;
    while (axis >= 0 && nest->tile[axis] >= nest->extents[axis]) {
        axis--;
    }
    return axis;
}

static int32_t weight(const cpu_step *step) {
    return step->chain_length > 0 ? step->chain_length / 2
                                  : step->kind == CPU_STEP_MAP || step->kind == CPU_STEP_FOLD ||
                                        step->kind == CPU_STEP_SCAN;
}

/* Shares the requests out among the steps that compute: over all sweeps, or anew in each. */
static void share_requests(cpu_plan *plan, int32_t first_sweep, int32_t end_sweep) {
    int32_t total = 0;
    for (int pass = 0; pass < 2; pass++) {
        int32_t done = 0;
        for (int32_t sweep = first_sweep; sweep < end_sweep; sweep++) {
            const int32_t *starts = &plan->section_starts[cpu_sweep_section(sweep)];
            for (cpu_step *step = plan->steps + starts[0]; step < plan->steps + starts[1];
                 step += cpu_step_span(step)) {
                if (total > 0 && weight(step)) {
                    step->first_share = (int16_t)(done * CPU_SHARES / total);
                    step->end_share = (int16_t)((done + weight(step)) * CPU_SHARES / total);
                }
                done += weight(step);
            }
        }
        total = done;
    }
}

/* The loads of a stencil lie close together, so one lookahead serves them all. */
static bool is_requested(const cpu_plan *plan, const cpu_stream *stream) {
    for (int32_t i = 0; i < plan->lookahead_count; i++) {
        const cpu_stream *other = &plan->nest.streams[plan->lookaheads[i].stream];
        if (other->view == stream->view) {
            return true;
        }
    }
    return false;
}

/* Whether a gather takes long rows from a table that the nearer caches do not hold, by indices
 * that lie in memory, one for each row of the tile. */
static bool gathers_far_rows(const cpu_nest *nest, const cpu_stream *table, int64_t cache_bytes) {
    return table->scale != 0 && table->end * table->element_bytes >= cache_bytes &&
           table->strides[nest->column_axis] == 1 &&
           nest->streams[table->guide].axes == UINT64_C(1) << nest->row_axis &&
           nest->tile[nest->column_axis] >= nest->extents[nest->column_axis];
}

/* Whether no step takes long enough for memory to arrive meanwhile. */
static bool has_only_simple_steps(const cpu_plan *plan) {
    const int32_t *starts = &plan->section_starts[cpu_sweep_section(0)];
    for (const cpu_step *step = plan->steps + starts[0]; step < plan->steps + starts[1]; step++) {
        if (step->kind == CPU_STEP_SCAN ||
            (step->kind == CPU_STEP_MAP &&
             !cpu_has_instructions(plan->native_bytes, step->op, step->type))) {
            return false;
        }
    }
    return true;
}

static bool is_used_by_chain(const cpu_plan *plan, int32_t number) {
    for (int32_t i = 0, end = 0; i < plan->step_count; i++) {
        const cpu_step *step = &plan->steps[i];
        end = step->chain_length ? i + step->chain_length : end;
        if (i < end && (step->target == number || cpu_step_reads(step, number))) {
            return true;
        }
    }
    return false;
}

/* The register that points at the stream's memory, or -1. */
static int32_t find_pointing(const cpu_plan *plan, int32_t stream) {
    for (int32_t i = 0; i < plan->step_count; i++) {
        const cpu_step *step = &plan->steps[i];
        if (step->stream == stream && step->direct &&
            (step->kind == CPU_STEP_LOAD || step->kind == CPU_STEP_AIM)) {
            return step->target;
        }
    }
    return -1;
}

/* Requests made before a chain would come all at once, so its own loop makes them. */
static void hand_requests_to_chain(cpu_plan *plan) {
    int32_t left = 0;
    for (int32_t i = 0; i < plan->lookahead_count; i++) {
        const cpu_lookahead each = plan->lookaheads[i];
        const int32_t number = find_pointing(plan, each.stream);
        if (number < 0 || !is_used_by_chain(plan, number) ||
            each.distance != (int32_t)each.distance) {
            plan->lookaheads[left++] = each;
        } else if (!plan->nest.streams[each.stream].bypasses_caches) {
            plan->registers[number].request_distance = (int32_t)each.distance;
        }
    }
    plan->lookahead_count = left;
}

/* Whether the register is made by a chain and then only stored. */
static bool is_only_stored(const cpu_plan *plan, int32_t number) {
    int32_t maker_end = 0;
    for (int32_t i = 0, end = 0; i < plan->step_count; i++) {
        const cpu_step *step = &plan->steps[i];
        end = step->chain_length ? i + step->chain_length : end;
        maker_end = i < end && step->target == number ? end : maker_end;
        if (i >= maker_end && step->kind != CPU_STEP_STORE && cpu_step_reads(step, number)) {
            return false;
        }
    }
    return maker_end > 0;
}

static bool has_whole_lines(const cpu_nest *nest, const cpu_stream *stream) {
    bool has = stream->origin % CPU_LANES == 0;
    for (int32_t axis = 0; axis < nest->rank; axis++) {
        has &= axis == nest->column_axis || stream->strides[axis] % CPU_LANES == 0;
    }
    return has;
}

/* Memory is fastest when reads and writes flow together, so a chain writes past the caches itself.
 */
static void hand_bypasses_to_chains(cpu_plan *plan) {
    for (int32_t i = 0; i < cpu_min(plan->nest.result_count, 64); i++) {
        const int32_t number = plan->operand_count + i;
        const cpu_stream *stream = &plan->nest.streams[number];
        const int32_t aimed = stream->bypasses_caches ? find_pointing(plan, number) : -1;
        if (aimed >= 0 && is_only_stored(plan, aimed) && has_whole_lines(&plan->nest, stream)) {
            plan->registers[aimed].bypasses_caches = true;
            plan->chain_bypasses |= UINT64_C(1) << i;
        }
    }
}

void cpu_plan_traffic(cpu_plan *plan, const tn_backend_device *device) {
    cpu_nest *nest = &plan->nest;
    const cpu_processor *processor = device->processor;
    if (nest->groups == 1 && nest->sweep_tiles == 1) {
        return;
    }
    const int32_t axis = next_axis(plan);
    for (int32_t i = 0; i < nest->stream_count && axis >= 0; i++) {
        cpu_stream *stream = &nest->streams[i];
        const int64_t bytes = covered_bytes(nest, stream);
        const int64_t elements = contiguous_elements(nest, stream);
        if (bytes < processor->level2_bytes / 2 || elements == 0 || stream->has_starts ||
            is_requested(plan, stream)) {
            continue;
        }
        stream->bypasses_caches = device->loops.store_past_caches &&
                                  stream->view >= plan->operand_count &&
                                  bytes >= processor->level3_bytes && stream->element_bytes == 4 &&
                                  bytes == nest->points * 4;
        if (plan->lookahead_count < CPU_MOST_LOOKAHEADS && stream->strides[axis] != 0) {
            plan->lookaheads[plan->lookahead_count++] = (cpu_lookahead){
                .stream = i,
                .distance = nest->tile[axis] * stream->strides[axis] * stream->element_bytes,
                .lines = cpu_divide_up(elements * stream->element_bytes, CPU_CACHE_LINE),
            };
        }
    }
    for (int32_t i = 0; i < nest->stream_count && plan->far_gather_count < CPU_MOST_LOOKAHEADS;
         i++) {
        if (gathers_far_rows(nest, &nest->streams[i], processor->level2_bytes)) {
            plan->far_gathers[plan->far_gather_count++] = i;
        }
    }
    if (plan->sweep_count == 1 && has_only_simple_steps(plan)) {
        hand_requests_to_chain(plan);
    }
    hand_bypasses_to_chains(plan);
    const bool requests = plan->lookahead_count > 0 || plan->far_gather_count > 0;
    const int32_t together = plan->parts == 1 ? plan->sweep_count : 1;
    for (int32_t sweep = 0; requests && sweep < plan->sweep_count; sweep += together) {
        share_requests(plan, sweep, sweep + together);
    }
}
