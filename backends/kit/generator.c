/* Turns a call into stages. A row that is too long for one workgroup takes two launches per level
 * of reductions: one leaves a total per part in scratch memory, and one combines those. For
 * a scan, the second scans the totals, and later launches start each part from the one before. */
#include "backends/kit/batch.h"
#include "backends/kit/expression.h"
#include "backends/kit/schedule.h"
#include "backends/kit/sort/sort.h"

#include <stdlib.h>

static const char portable_prelude[] = {
#include "backends/kit/prelude.cu.inc"
};

char *tn_source_with_prelude(const tn_dialect *dialect, uint32_t workgroup_size,
                             int32_t argument_count, bool uses_f64, const char *text) {
    tn_writer writer = {0};
    tn_write(&writer,
             "%s#define WORKGROUP_SIZE %u\n#define ARGUMENT_COUNT %d\n#define USES_F64 %d\n",
             dialect->header ? dialect->header : "", workgroup_size, argument_count, uses_f64);
    tn_write(&writer, "%s\n%s\n%s", dialect->prelude, portable_prelude, text);
    return tn_writer_finish(&writer);
}

/* ---- What is supported ---- */

static bool has_type(const tn_dialect *dialect, tn_dtype dtype) {
    return tn_dtype_size(dtype) != 0 && (dialect->dtypes & TN_DTYPE_BIT(dtype));
}

static bool supports_node(const tn_dialect *dialect, const tn_body *body,
                          const tn_body_node *node) {
    if (node->op == TN_OP_IOTA || node->op == TN_OP_LOAD) {
        return has_type(dialect, node->dtype);
    }
    if (node->op == TN_OP_REDUCE_AXIS || node->op == TN_OP_SCAN_AXIS) {
        tn_op op = tn_combiner_op((tn_combiner)node->immediate);
        return has_type(dialect, node->dtype) &&
               tn_expression_exists(dialect, op, node->dtype, node->dtype);
    }
    return tn_expression_exists_for(dialect, body, node);
}

static bool selects_by_position(const tn_body *body, const tn_body_node *node) {
    if (node->op != TN_OP_SELECT) {
        return false;
    }
    const tn_body_node *condition = body->nodes[node->operands[0]];
    return condition->op == TN_OP_COMPARE && body->nodes[condition->operands[0]]->op == TN_OP_IOTA;
}

/* Every point computes every piece of a concatenation. For many pieces of narrow elements that
 * takes longer than storing the whole and reading it again, once launches no longer count. */
static bool has_too_many_pieces(const tn_call *call, const tn_body *body) {
    enum { LARGE = 1 << 22, CHOICES_PER_BYTE = 2 };
    if (call->op != TN_OP_INDEXED_FUSION || tn_call_int(call, "reduced") > 0 ||
        tn_view_count(call->results[0]) < LARGE) {
        return false;
    }
    for (int32_t n = 0; n < body->node_count; n++) {
        size_t choices = 0;
        for (const tn_body_node *node = body->nodes[n]; selects_by_position(body, node);
             node = body->nodes[node->operands[2]]) {
            choices++;
        }
        if (choices > CHOICES_PER_BYTE * tn_dtype_size(body->nodes[n]->dtype)) {
            return true;
        }
    }
    return false;
}

/* Atomic additions of f32 flush subnormals, so they serve only where one launch cannot sort. */
static bool scatters_atomically(const tn_dialect *dialect, const tn_call *call) {
    enum { FEW_UPDATES = 2048 };
    const tn_view *target = call->results[0];
    int64_t combiner = tn_call_int(call, "combiner");
    return (combiner == TN_COMBINE_SUM || combiner == TN_COMBINE_MAX ||
            combiner == TN_COMBINE_MIN) &&
           has_type(dialect, target->dtype) &&
           (dialect->atomic_dtypes & TN_DTYPE_BIT(target->dtype)) &&
           !(call->flags & TN_CALL_EXTENTS_VARY) && target->shape[1] <= INT32_MAX &&
           tn_fusion_points(call) / target->shape[1] > FEW_UPDATES;
}

bool tn_generator_supports(const tn_dialect *dialect, const tn_call *call) {
    if (call->op == TN_OP_FUSION_BATCH) {
        return tn_batch_supports(dialect, call);
    }
    if (tn_is_sort(call)) {
        return tn_sort_supports(dialect, call);
    }
    if (call->op == TN_OP_COPY) {
        return has_type(dialect, call->results[0]->dtype);
    }
    const tn_body *body = tn_is_fusion(call) ? tn_call_body(call, "body") : NULL;
    if (!body || has_too_many_pieces(call, body) ||
        (call->op == TN_OP_SCATTER_FUSION && !scatters_atomically(dialect, call))) {
        return false;
    }
    int64_t accesses = call->result_count;
    int64_t constants = 0;
    for (int32_t n = 0; n < body->node_count; n++) {
        tn_op op = body->nodes[n]->op;
        if (!supports_node(dialect, body, body->nodes[n])) {
            return false;
        }
        accesses += op == TN_OP_PARAMETER || op == TN_OP_IOTA || op == TN_OP_LOAD;
        accesses += op == TN_OP_REDUCE_AXIS || op == TN_OP_SCAN_AXIS ? 2 : 0;
        constants += op == TN_OP_CONSTANT || op == TN_OP_LOAD;
    }
    int64_t rank = call->results[0]->rank;
    int64_t numbers = (accesses + 1) * (rank + 1) + constants + 4;
    return accesses + (call->flags & TN_CALL_EXTENTS_VARY ? numbers : 0) <= dialect->argument_limit;
}

/* ---- Stages ---- */

typedef struct generation {
    const tn_dialect *dialect;
    const tn_nest *nest;
    tn_schedule schedule;
    tn_generated *generated;
    uint64_t
        *totals; /* per reduction or scan: where its totals lie in scratch; those of parts follow */
} generation;

static bool add_stage(generation *work, const tn_nest *nest, const tn_schedule *schedule) {
    tn_generated *generated = work->generated;
    size_t count = (size_t)generated->stage_count + 1;
    tn_stage *stages = realloc(generated->stages, count * sizeof *stages);
    if (!stages) {
        return false;
    }
    generated->stages = stages;
    return tn_emit_stage(work->dialect, nest, schedule, &stages[generated->stage_count++]);
}

static bool is_reduction(const tn_nest_node *node) {
    return node->needed && node->op == TN_OP_REDUCE_AXIS;
}

static bool is_scan(const tn_nest_node *node) {
    return node->needed && node->op == TN_OP_SCAN_AXIS;
}

static bool has_totals(const tn_nest_node *node) {
    return is_reduction(node) || is_scan(node);
}

static int64_t count_rows(const tn_nest *nest) {
    return tn_nest_extent(nest, 0, nest->kept_rank);
}

static uint64_t bytes_of_totals(const tn_nest *nest, int32_t node) {
    uint64_t rows = (uint64_t)count_rows(nest);
    return (rows * tn_dtype_size(nest->nodes[node].dtype) + 15) / 16 * 16;
}

/* An access to a reduction's totals, or to those of its parts. */
static tn_access *add_totals(const generation *work, tn_nest *nest, int32_t reduction, int32_t node,
                             bool of_parts, bool stores) {
    uint64_t offset =
        work->totals[reduction] + (of_parts ? bytes_of_totals(work->nest, reduction) : 0);
    tn_access *access =
        tn_nest_add_access(nest, (tn_argument){TN_ARGUMENT_SCRATCH, 0, offset}, node, stores);
    for (int32_t axis = 0; axis < nest->kept_rank; axis++) {
        access->strides[axis] =
            nest->shape[axis] == 1 ? 0 : tn_nest_extent(nest, axis + 1, nest->kept_rank);
    }
    return access;
}

/* A copy of the nest that loads the reductions up to `done`, and has only the stores of one kind
 * and level. What is the same along the row on level 0 goes with level 1. */
static bool begin_stage(const generation *work, int32_t done, int32_t level, bool varying,
                        tn_nest *out_nest) {
    const tn_nest *whole = work->nest;
    if (!tn_nest_copy(whole, out_nest)) {
        return false;
    }
    out_nest->scans_wait = false;
    out_nest->access_count = 0;
    for (int32_t i = 0; i < whole->access_count; i++) {
        const tn_access *access = &whole->accesses[i];
        int32_t own = whole->nodes[access->node].level;
        own += !varying && own == 0;
        if (!access->stores || (own == level && tn_access_varies(whole, access) == varying)) {
            out_nest->accesses[out_nest->access_count++] = *access;
        }
    }
    for (int32_t n = 0; n < whole->node_count; n++) {
        if (is_reduction(&whole->nodes[n]) && whole->nodes[n].level <= done) {
            out_nest->nodes[n] =
                (tn_nest_node){.op = TN_OP_PARAMETER, .dtype = whole->nodes[n].dtype};
            add_totals(work, out_nest, n, n, false, false);
        }
    }
    return true;
}

/* Makes room for `count` nodes at the front. */
static void shift_nodes(tn_nest *nest, int32_t count) {
    memmove(nest->nodes + count, nest->nodes, (size_t)nest->node_count * sizeof *nest->nodes);
    nest->node_count += count;
    for (int32_t n = count; n < nest->node_count; n++) {
        for (int32_t i = 0; i < nest->nodes[n].operand_count; i++) {
            nest->nodes[n].operands[i] += count;
        }
    }
    for (int32_t i = 0; i < nest->access_count; i++) {
        nest->accesses[i].node += count;
    }
}

/* Gives a scan the running total of the part before, through a new first node. Part 0 reads the
 * place of the row's total instead, and ignores it. */
static void add_carry(const generation *work, tn_nest *nest, int32_t scan) {
    shift_nodes(nest, 1);
    tn_nest_node *node = &nest->nodes[scan + nest->node_count - work->nest->node_count];
    node->operands[node->operand_count++] = 0;
    nest->nodes[0] = (tn_nest_node){.op = TN_OP_PARAMETER, .dtype = node->dtype};
    tn_access *access = add_totals(work, nest, scan, 0, true, false);
    access->part_stride = count_rows(nest);
    access->base.value -= (uint64_t)count_rows(nest) * tn_dtype_size(node->dtype);
}

static bool add_pass_stage(generation *work, int32_t pass) {
    const tn_nest *whole = work->nest;
    tn_nest nest;
    if (!begin_stage(work, pass, pass, true, &nest)) {
        return false;
    }
    for (int32_t n = 0; n < whole->node_count; n++) {
        if (has_totals(&whole->nodes[n]) && whole->nodes[n].level == pass + 1) {
            nest.nodes[n].op = TN_OP_REDUCE_AXIS;
            add_totals(work, &nest, n, n, true, true)->part_stride = count_rows(whole);
        }
    }
    for (int32_t n = 0; n < whole->node_count; n++) {
        if (is_scan(&whole->nodes[n]) && whole->nodes[n].level <= pass) {
            add_carry(work, &nest, n);
        }
    }
    tn_nest_analyse(&nest);
    bool done = nest.access_count == 0 || add_stage(work, &nest, &work->schedule);
    tn_nest_free(&nest);
    return done;
}

static generation plan(const tn_dialect *dialect, tn_nest *nest, bool may_split,
                       tn_generated *generated) {
    tn_schedule schedule = tn_schedule_nest(dialect, nest, may_split);
    if (nest->scans && schedule.parts > 1) {
        nest->scans_wait = true;
        tn_nest_analyse(nest);
    }
    return (generation){
        .dialect = dialect, .nest = nest, .schedule = schedule, .generated = generated};
}

static bool add_stages(generation *work);

/* The row of this stage is the parts. A scan's totals are replaced by their running totals. */
static bool add_combining_stage(generation *work, int32_t level) {
    const tn_nest *whole = work->nest;
    tn_nest nest;
    if (!begin_stage(work, level - 1, level, false, &nest)) {
        return false;
    }
    nest.rank = nest.kept_rank + 1;
    nest.shape[nest.kept_rank] = work->schedule.parts;
    int32_t count = 0;
    for (int32_t n = 0; n < whole->node_count; n++) {
        count += has_totals(&whole->nodes[n]) && whole->nodes[n].level == level;
    }
    shift_nodes(&nest, count);
    for (int32_t n = 0, load = 0; n < whole->node_count; n++) {
        const tn_nest_node *node = &whole->nodes[n];
        if (has_totals(node) && node->level == level) {
            nest.nodes[load] = (tn_nest_node){.op = TN_OP_PARAMETER, .dtype = node->dtype};
            nest.nodes[n + count].operands[0] = load;
            add_totals(work, &nest, n, load++, true, false)->strides[nest.kept_rank] =
                count_rows(whole);
            add_totals(work, &nest, n, n + count, is_scan(node), true)->strides[nest.kept_rank] =
                is_scan(node) ? count_rows(whole) : 0;
        }
    }
    tn_nest_analyse(&nest);
    tn_nest_order_axes(&nest);
    /* Only a row with a scan has so many parts that they may need parts themselves. */
    generation combining = plan(work->dialect, &nest, whole->scans, work->generated);
    bool done = add_stages(&combining);
    tn_nest_free(&nest);
    return done;
}

static bool add_stages(generation *work) {
    const tn_nest *nest = work->nest;
    if (nest->levels == 0 || work->schedule.parts == 1) {
        return add_stage(work, nest, &work->schedule);
    }
    work->totals = calloc((size_t)nest->node_count, sizeof *work->totals);
    bool done = work->totals != NULL;
    for (int32_t n = 0; done && n < nest->node_count; n++) {
        if (has_totals(&nest->nodes[n])) {
            work->totals[n] = work->generated->scratch_bytes;
            work->generated->scratch_bytes +=
                bytes_of_totals(nest, n) * (uint64_t)(1 + work->schedule.parts);
        }
    }
    for (int32_t level = 0; done && level <= nest->levels; level++) {
        done = (level == 0 || add_combining_stage(work, level)) && add_pass_stage(work, level);
    }
    free(work->totals);
    return done;
}

/* A result that is stored at every point may replace an operand that is loaded at every point, if
 * no later pass loads it. */
static bool find_aliases(const tn_nest *nest, const tn_call *call, uint64_t *may_alias) {
    bool *used = calloc((size_t)nest->node_count, sizeof *used);
    if (!used) {
        return false;
    }
    uint64_t unsafe = 0;
    for (int32_t n = 0; n < nest->node_count; n++) {
        const tn_nest_node *node = &nest->nodes[n];
        bool per_row = node->needed && node->op == TN_OP_PARAMETER && !node->varies;
        unsafe |= per_row && node->immediate < 64 ? UINT64_C(1) << node->immediate : 0;
    }
    int64_t views = call->operand_count - tn_call_int(call, "tables");
    uint64_t operands = views < 64 ? (UINT64_C(1) << views) - 1 : UINT64_MAX;
    for (int32_t pass = nest->levels; pass >= 0; pass--) {
        for (int32_t i = 0; i < nest->access_count; i++) {
            const tn_access *access = &nest->accesses[i];
            if (access->stores && nest->nodes[access->node].level == pass) {
                bool alone = tn_nest_extent(nest, 0, nest->rank) == 1 && nest->levels == 0;
                may_alias[access->base.index] = alone ? operands
                                                : tn_access_varies(nest, access)
                                                    ? operands & ~unsafe
                                                    : 0;
            }
        }
        tn_nest_mark_pass(nest, pass, NULL, used);
        for (int32_t n = 0; n < nest->node_count; n++) {
            const tn_nest_node *node = &nest->nodes[n];
            bool loads = used[n] && node->op == TN_OP_PARAMETER;
            unsafe |= loads && node->immediate < 64 ? UINT64_C(1) << node->immediate : 0;
        }
    }
    free(used);
    return true;
}

bool tn_generate(const tn_dialect *dialect, const tn_call *call, uint64_t *may_alias,
                 tn_generated *out_generated) {
    if (call->op == TN_OP_FUSION_BATCH) {
        return tn_batch_generate(dialect, call, may_alias, out_generated);
    }
    if (tn_is_sort(call)) {
        return tn_sort_generate(dialect, call, may_alias, out_generated);
    }
    *out_generated = (tn_generated){0};
    tn_nest nest;
    if (!tn_nest_from_call(call, &nest)) {
        return false;
    }
    generation work = plan(dialect, &nest, true, out_generated);
    bool done = (!may_alias || tn_nest_scatter(&nest) || find_aliases(&nest, call, may_alias)) &&
                add_stages(&work);
    tn_nest_free(&nest);
    if (!done) {
        tn_generated_free(out_generated);
    }
    return done;
}

void tn_generated_free(tn_generated *generated) {
    for (int32_t i = 0; i < generated->stage_count; i++) {
        free(generated->stages[i].source);
        free(generated->stages[i].arguments);
    }
    free(generated->stages);
    *generated = (tn_generated){0};
}

void tn_stage_bind(const tn_stage *stage, const tn_call *call, uint64_t (*address)(tn_buffer),
                   uint64_t *out_words) {
    for (int32_t i = 0; i < stage->argument_count; i++) {
        const tn_argument *argument = &stage->arguments[i];
        out_words[i] = argument->value;
        if (argument->kind == TN_ARGUMENT_SCRATCH) {
            out_words[i] += address(call->scratch) + call->scratch_offset;
        } else if (argument->kind != TN_ARGUMENT_VALUE) {
            const tn_view *view = argument->kind == TN_ARGUMENT_OPERAND
                                      ? call->operands[argument->index]
                                      : call->results[argument->index];
            out_words[i] += address(view->buffer) + view->offset;
        }
    }
}
