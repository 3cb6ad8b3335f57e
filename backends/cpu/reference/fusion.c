/* Fusions. The core makes none for this device, but verifying another device needs them. */
#include "backends/cpu/reference/body.h"
#include "backends/cpu/reference/kernels.h"

typedef struct row_walk {
    const ref_job *job;
    ref_function function;
    ref_total *totals; /* by node; those of the scans run along with the point */
    int64_t length;
    int32_t rank;
} row_walk;

static int64_t affine_part(const tn_body_node *node, const ref_index *index, int32_t rank) {
    int64_t sum = 0;
    for (int32_t axis = 0; axis < rank; axis++) {
        sum += node->steps[axis] * index->at[axis];
    }
    return sum;
}

static ref_element load(const row_walk *walk, const tn_body_node *node, const ref_index *index) {
    const ref_array *table = &walk->job->operands[node->immediate];
    tn_dtype dtype = walk->function.body->nodes[node->operands[0]]->dtype;
    ref_element start = ref_convert(dtype, walk->function.values[node->operands[0]], TN_I64);
    int64_t at = (int64_t)(start + (uint64_t)affine_part(node, index, walk->rank));
    at = at < 0 ? 0 : at < table->shape[0] ? at : table->shape[0] - 1;
    return ref_get(table, &(ref_index){{at}});
}

/* Adds the node's operand to its total, which starts again at the row's first point. */
static ref_element accumulate(const row_walk *walk, int32_t number, int64_t point) {
    const tn_body_node *node = walk->function.body->nodes[number];
    tn_dtype from = walk->function.body->nodes[node->operands[0]]->dtype;
    ref_total *total = &walk->totals[number];
    if (point == 0) {
        *total = ref_total_start((tn_combiner)node->immediate, node->dtype);
    }
    ref_total_add(total, ref_convert(from, walk->function.values[node->operands[0]], node->dtype));
    return ref_total_value(total);
}

/* Evaluates the first `count` nodes at one point. Reductions among them keep their values. */
static void evaluate_point(const row_walk *walk, const ref_index *index, int64_t point,
                           int32_t count) {
    ref_element *values = walk->function.values;
    for (int32_t number = 0; number < count; number++) {
        const tn_body_node *node = walk->function.body->nodes[number];
        if (node->op == TN_OP_PARAMETER) {
            values[number] = ref_get(&walk->job->operands[node->immediate], index);
        } else if (node->op == TN_OP_IOTA) {
            int64_t value = node->immediate + affine_part(node, index, walk->rank);
            values[number] = ref_convert(TN_I64, (ref_element)value, node->dtype);
        } else if (node->op == TN_OP_LOAD) {
            values[number] = load(walk, node, index);
        } else if (node->op == TN_OP_SCAN_AXIS) {
            values[number] = accumulate(walk, number, point);
        } else if (node->op != TN_OP_REDUCE_AXIS) {
            ref_function_step(&walk->function, number);
        }
    }
}

static void reduce_row(const row_walk *walk, ref_index index, int32_t number) {
    const ref_array *space = &walk->job->results[0];
    for (int64_t point = 0; point < walk->length; point++) {
        evaluate_point(walk, &index, point, number);
        walk->function.values[number] = accumulate(walk, number, point);
        ref_advance(&index, space->shape, space->rank);
    }
}

bool ref_fusion(ref_job *job) {
    const ref_array *space = &job->results[0];
    const tn_body *body = tn_call_body(job->call, "body");
    int32_t reduced = (int32_t)tn_call_int(job->call, "reduced");
    row_walk walk = {
        .job = job,
        .totals = REF_NEW(job, ref_total, body->node_count),
        .length = ref_product(space->shape + space->rank - reduced, reduced),
        .rank = space->rank,
    };
    if (!walk.totals || !ref_function_init(job, "body", body->parameter_count, &walk.function)) {
        return false;
    }
    ref_index index = {0};
    for (int64_t rows = ref_count(space) / walk.length; rows > 0; rows--) {
        for (int32_t number = 0; number < body->node_count; number++) {
            if (body->nodes[number]->op == TN_OP_REDUCE_AXIS) {
                reduce_row(&walk, index, number);
            }
        }
        for (int64_t point = 0; point < walk.length; point++) {
            evaluate_point(&walk, &index, point, body->node_count);
            for (int32_t i = 0; i < body->result_count; i++) {
                ref_set(&job->results[i], &index, ref_function_result(&walk.function, i));
            }
            ref_advance(&index, space->shape, space->rank);
        }
    }
    return true;
}

bool ref_fusion_batch(ref_job *job) {
    const tn_body *body = tn_call_body(job->call, "body");
    bool done = true;
    for (int64_t left = tn_call_int(job->call, "members"); done && left > 0; left--) {
        done = ref_fusion(job);
        job->operands += body->parameter_count;
        job->results += body->result_count;
    }
    return done;
}

bool ref_scatter_fusion(ref_job *job) {
    const ref_array *target = &job->results[0];
    const tn_body *body = tn_call_body(job->call, "body");
    ref_list shape = ref_attribute(job, "shape", 1);
    row_walk walk = {.job = job, .rank = shape.count};
    ref_updater updater;
    uint64_t element = 0;
    const ref_array update = {.data = (char *)&element, .dtype = target->dtype};
    if (!ref_function_init(job, "body", body->parameter_count, &walk.function) ||
        !ref_updater_init(job, &updater)) {
        return false;
    }
    ref_index index = {0};
    for (int64_t point = 0, count = ref_product(shape.at, shape.count); point < count; point++) {
        evaluate_point(&walk, &index, 0, body->node_count);
        int64_t row = ref_to_index(body->nodes[body->results[0]]->dtype,
                                   ref_function_result(&walk.function, 0));
        if (row >= 0 && row < target->shape[0]) {
            ref_set(&update, &index, ref_function_result(&walk.function, 1));
            ref_updater_add(&updater, &(ref_index){{row, point % target->shape[1]}}, &update,
                            &index);
        }
        ref_advance(&index, shape.at, shape.count);
    }
    return true;
}

bool ref_convolution_fusion(ref_job *job) {
    const int32_t count = job->call->operand_count - 1;
    ref_array *parameters = REF_NEW(job, ref_array, count);
    if (!parameters || !ref_convolution(job)) {
        return false;
    }
    memcpy(parameters, job->operands + 1, (size_t)count * sizeof *parameters);
    parameters[0] = job->results[0];
    job->operands = parameters;
    return ref_fusion(job);
}
