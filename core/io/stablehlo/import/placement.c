/* Collectives and Shardy's ops, as they are in a program for one device. */
#include "core/io/stablehlo/import/record.h"
#include "core/io/stablehlo/tree/builder.h"

#include <tenon/indexing.h>
#include <tenon/ops.h>

/* Whether the attribute, if it lists devices, has at most `most` entries and none but device 0.
 * `out_count` gets their number. */
static bool names_one_device(const hlo_step *step, const hlo_literal *list, int64_t most,
                             int64_t *out_count) {
    const hlo_dense *devices = list && list->kind == HLO_DENSE ? &list->dense : NULL;
    *out_count = devices ? tn_type_count(*devices->type) : 0;
    bool is_alone = *out_count <= most;
    for (int64_t i = 0; is_alone && i < *out_count; i++) {
        size_t index = devices->splat ? 0 : (size_t)i;
        is_alone = tn_element_int(devices->type->dtype, devices->bytes, index) == 0;
    }
    return is_alone || tn_hlo_refuse(step, HLO_SEVERAL_DEVICES);
}

/* A group of one gathers, splits and reduces only its own operand. A reducer may be of a wider
 * type, which the results then have. */
static void record_collective(hlo_step *step) {
    const hlo_types *results = &step->op->results;
    int64_t members;
    if (!tn_hlo_arity(step, results->count, results->count, step->op->regions.count) ||
        !names_one_device(step, tn_hlo_find(&step->op->attributes, "replica_groups"), 1,
                          &members)) {
        return;
    }
    for (size_t i = 0; i < results->count; i++) {
        step->results[i] = step->op->regions.count > 0
                               ? tn_convert(step->operands[i], results->items[i]->dtype)
                               : step->operands[i];
    }
}

/* A device that nobody sends to gets zeros. */
static void record_permute(hlo_step *step) {
    int64_t ends;
    if (tn_hlo_arity(step, 1, 1, 0) &&
        names_one_device(step, tn_hlo_find(&step->op->attributes, "source_target_pairs"), 2,
                         &ends)) {
        step->results[0] = ends > 0 ? step->operands[0] : tn_zeros_like(step->operands[0]);
    }
}

/* (rows, target, starts, counts, starts in the target, counts again): the target, with each run of
 * rows copied to its place. */
void tn_hlo_ragged_all_to_all(hlo_step *step) {
    int64_t members;
    if (!tn_hlo_arity(step, 6, 1, 0) ||
        !names_one_device(step, tn_hlo_find_setting(step, "replica_groups"), 1, &members)) {
        return;
    }
    tn_value target = step->operands[1];
    tn_value runs[3];
    for (size_t i = 0; i < TN_COUNT_OF(runs); i++) {
        runs[i] = tn_reshape(tn_convert(step->operands[2 + i], TN_I64), TN_SHAPE(-1, 1));
    }
    tn_value places = tn_iota(step->graph, TN_I64, TN_SHAPE(tn_value_extent(target, 0)), 0);
    tn_value offsets = tn_sub(places, runs[2]);
    tn_value zeros = tn_zeros_like(offsets);
    tn_value is_sent =
        tn_and(tn_compare(offsets, TN_GE, zeros), tn_compare(offsets, TN_LT, runs[1]));
    tn_value sources =
        tn_sum(tn_where(is_sent, tn_add(offsets, runs[0]), zeros), TN_AXES(0), false);
    tn_value is_received = tn_broadcast_in_dim(tn_any(is_sent, TN_AXES(0), false),
                                               TN_DIMS(tn_value_dims(target)), TN_AXES(0));
    step->results[0] = tn_where(is_received, tn_take(step->operands[0], sources, 0), target);
}

static void record_device_number(hlo_step *step) {
    if (tn_hlo_arity(step, 0, 1, 0)) {
        step->results[0] = tn_scalar_int(step->graph, TN_U32, 0);
    }
}

static void record_computation(hlo_step *step) {
    size_t count = step->op->results.count;
    const tn_value *results = tn_hlo_arity(step, step->operand_count, count, 1)
                                  ? tn_hlo_inline(step, 0, step->operands, count)
                                  : NULL;
    for (size_t i = 0; results && i < count; i++) {
        step->results[i] = results[i];
    }
}

static void record_group(hlo_step *step) {
    tn_hlo_arity(step, 1, 0, 0);
}

const hlo_recording tn_hlo_placement_ops[] = {
    {"sdy.all_gather", tn_hlo_pass_through},
    {"sdy.all_reduce", tn_hlo_pass_through},
    {"sdy.all_slice", tn_hlo_pass_through},
    {"sdy.all_to_all", tn_hlo_pass_through},
    {"sdy.collective_permute", tn_hlo_pass_through},
    {"sdy.data_flow_edge", tn_hlo_pass_through},
    {"sdy.func_data_flow_edge", tn_hlo_pass_through},
    {"sdy.manual_computation", record_computation},
    {"sdy.named_computation", record_computation},
    {"sdy.propagation_barrier", tn_hlo_pass_through},
    {"sdy.reduce_scatter", tn_hlo_pass_through},
    {"sdy.replicated_to_unreduced", tn_hlo_pass_through},
    {"sdy.reshard", tn_hlo_pass_through},
    {"sdy.return", NULL},
    {"sdy.sharded_to_unreduced", tn_hlo_pass_through},
    {"sdy.sharding_constraint", tn_hlo_pass_through},
    {"sdy.sharding_group", record_group},
    {"stablehlo.all_gather", record_collective},
    {"stablehlo.all_reduce", record_collective},
    {"stablehlo.all_to_all", record_collective},
    {"stablehlo.collective_broadcast", record_collective},
    {"stablehlo.collective_permute", record_permute},
    {"stablehlo.partition_id", record_device_number},
    {"stablehlo.reduce_scatter", record_collective},
    {"stablehlo.replica_id", record_device_number},
    {0},
};
