/* Ops that visit each point of one shape. */
#include "backends/cpu/reference/body.h"
#include "backends/cpu/reference/kernels.h"

bool ref_elementwise(ref_job *job) {
    const tn_call *call = job->call;
    const ref_array *result = &job->results[0];
    ref_scalar_op op = {.op = call->op,
                        .from = job->operands[call->operand_count - 1].dtype,
                        .to = result->dtype,
                        .immediate = tn_call_int(call, "direction")};
    if (call->op == TN_OP_REDUCE_PRECISION) {
        op.immediate =
            tn_call_int(call, "exponent_bits") << 32 | tn_call_int(call, "mantissa_bits");
    }
    ref_index index = {0};
    for (int64_t left = ref_count(result); left > 0; left--) {
        ref_element operands[3] = {0};
        for (int32_t i = 0; i < call->operand_count; i++) {
            operands[i] = ref_get(&job->operands[i], &index);
        }
        ref_set(result, &index, ref_apply(&op, operands));
        ref_advance(&index, result->shape, result->rank);
    }
    return true;
}

bool ref_iota(ref_job *job) {
    const ref_array *result = &job->results[0];
    int64_t axis = tn_call_int(job->call, "iota_dimension");
    ref_index index = {0};
    for (int64_t left = ref_count(result); left > 0; left--) {
        ref_set(result, &index, ref_convert(TN_I64, (ref_element)index.at[axis], result->dtype));
        ref_advance(&index, result->shape, result->rank);
    }
    return true;
}

/* A capture is a scalar, which ref_get reads at any index. */
bool ref_map(ref_job *job) {
    const ref_array *first = &job->results[0];
    ref_function function;
    if (!ref_function_init(job, "body", job->call->operand_count, &function)) {
        return false;
    }
    ref_index index = {0};
    for (int64_t left = ref_count(first); left > 0; left--) {
        for (int32_t i = 0; i < job->call->operand_count; i++) {
            function.arguments[i] = ref_get(&job->operands[i], &index);
        }
        ref_function_call(&function);
        for (int32_t i = 0; i < job->call->result_count; i++) {
            ref_set(&job->results[i], &index, ref_function_result(&function, i));
        }
        ref_advance(&index, first->shape, first->rank);
    }
    return true;
}

/* ---- Fusions. The core makes none for this device, but verifying another device needs them. ----
 */

/* Evaluates the first `count` nodes at one point. Reductions among them keep their values. */
static void evaluate_point(const ref_job *job, const ref_function *function, const ref_index *index,
                           int32_t count) {
    for (int32_t number = 0; number < count; number++) {
        const tn_body_node *node = function->body->nodes[number];
        if (node->op == TN_OP_PARAMETER) {
            function->values[number] = ref_get(&job->operands[node->immediate], index);
        } else if (node->op == TN_OP_IOTA) {
            int64_t value = node->immediate;
            for (int32_t axis = 0; axis < job->results[0].rank; axis++) {
                value += node->steps[axis] * index->at[axis];
            }
            function->values[number] = ref_convert(TN_I64, (ref_element)value, node->dtype);
        } else if (node->op != TN_OP_REDUCE_AXIS) {
            ref_function_step(function, number);
        }
    }
}

static void reduce_row(const ref_job *job, const ref_function *function, ref_index index,
                       int64_t length, int32_t number) {
    const tn_body_node *node = function->body->nodes[number];
    tn_dtype from = function->body->nodes[node->operands[0]]->dtype;
    ref_total total = ref_total_start((tn_combiner)node->immediate, node->dtype);
    for (int64_t i = 0; i < length; i++) {
        evaluate_point(job, function, &index, number);
        ref_total_add(&total, ref_convert(from, function->values[node->operands[0]], node->dtype));
        ref_advance(&index, job->results[0].shape, job->results[0].rank);
    }
    function->values[number] = ref_total_value(&total);
}

bool ref_fusion(ref_job *job) {
    const ref_array *space = &job->results[0];
    int32_t reduced = (int32_t)tn_call_int(job->call, "reduced");
    int64_t length = ref_product(space->shape + space->rank - reduced, reduced);
    ref_function function;
    if (!ref_function_init(job, "body", job->call->operand_count, &function)) {
        return false;
    }
    const tn_body *body = function.body;
    ref_index index = {0};
    for (int64_t rows = ref_count(space) / length; rows > 0; rows--) {
        for (int32_t number = 0; number < body->node_count; number++) {
            if (body->nodes[number]->op == TN_OP_REDUCE_AXIS) {
                reduce_row(job, &function, index, length, number);
            }
        }
        for (int64_t point = 0; point < length; point++) {
            evaluate_point(job, &function, &index, body->node_count);
            for (int32_t i = 0; i < body->result_count; i++) {
                ref_set(&job->results[i], &index, ref_function_result(&function, i));
            }
            ref_advance(&index, space->shape, space->rank);
        }
    }
    return true;
}
