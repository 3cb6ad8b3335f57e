#include "backends/cpu/reference/body.h"

/* The captures of all bodies are the last operands, in the order of the attributes. */
static int32_t first_capture(const tn_call *call, const tn_body *body, int32_t declared) {
    int32_t first = call->operand_count;
    for (int32_t i = call->attribute_count - 1; i >= 0; i--) {
        const tn_attribute *attribute = call->attributes[i];
        if (attribute->kind != TN_ATTRIBUTE_BODY) {
            continue;
        }
        first -= attribute->body->parameter_count - declared;
        if (attribute->body == body) {
            break;
        }
    }
    return first;
}

bool ref_function_init(ref_job *job, const char *name, int32_t declared,
                       ref_function *out_function) {
    const tn_body *body = tn_call_body(job->call, name);
    out_function->body = body;
    out_function->arguments = REF_NEW(job, ref_element, body->parameter_count);
    out_function->values = REF_NEW(job, ref_element, body->node_count);
    if (!out_function->arguments || !out_function->values) {
        return false;
    }
    const ref_array *captures = job->operands + first_capture(job->call, body, declared);
    for (int32_t i = declared; i < body->parameter_count; i++) {
        out_function->arguments[i] = ref_item(&captures[i - declared]);
    }
    return true;
}

void ref_function_step(const ref_function *function, int32_t number) {
    const tn_body_node *node = function->body->nodes[number];
    if (node->op == TN_OP_PARAMETER) {
        function->values[number] = function->arguments[node->immediate];
        return;
    }
    if (node->op == TN_OP_CONSTANT) {
        function->values[number] = (ref_element)node->immediate;
        return;
    }
    ref_scalar_op op = {.op = node->op, .to = node->dtype, .immediate = node->immediate};
    ref_element operands[3] = {0};
    for (int32_t i = 0; i < node->operand_count; i++) {
        operands[i] = function->values[node->operands[i]];
        op.from = function->body->nodes[node->operands[i]]->dtype;
    }
    function->values[number] = ref_apply(&op, operands);
}

void ref_function_call(const ref_function *function) {
    for (int32_t number = 0; number < function->body->node_count; number++) {
        ref_function_step(function, number);
    }
}

bool ref_reducer_init(ref_job *job, ref_reducer *out_reducer) {
    int32_t count = job->call->result_count;
    *out_reducer = (ref_reducer){.results = job->results, .count = count};
    if (job->call->op == TN_OP_SCATTER_FUSION || !tn_call_body(job->call, "body")) {
        out_reducer->total.combiner = (tn_combiner)tn_call_int(job->call, "combiner");
        out_reducer->next = REF_NEW(job, ref_element, 1);
        return out_reducer->next != NULL;
    }
    if (!ref_function_init(job, "body", 2 * count, &out_reducer->function)) {
        return false;
    }
    out_reducer->next = out_reducer->function.arguments + count;
    return true;
}

void ref_reducer_load(ref_reducer *reducer, const ref_array *arrays, const ref_index *index) {
    for (int32_t i = 0; i < reducer->count; i++) {
        reducer->next[i] =
            ref_convert(arrays[i].dtype, ref_get(&arrays[i], index), reducer->results[i].dtype);
    }
}

void ref_reducer_start(ref_reducer *reducer, const ref_array *initial, const ref_index *index) {
    if (initial) {
        ref_reducer_load(reducer, initial, index);
    }
    if (reducer->function.body) {
        memcpy(reducer->function.arguments, reducer->next, reducer->count * sizeof(ref_element));
        return;
    }
    tn_dtype dtype = reducer->results[0].dtype;
    reducer->total = ref_total_start(reducer->total.combiner, dtype);
    if (initial) {
        reducer->total.element = reducer->next[0];
        reducer->total.real = tn_dtype_is_float(dtype) ? ref_to_real(dtype, reducer->next[0]) : 0;
    }
}

void ref_reducer_add(ref_reducer *reducer) {
    if (!reducer->function.body) {
        ref_total_add(&reducer->total, reducer->next[0]);
        return;
    }
    ref_function_call(&reducer->function);
    for (int32_t i = 0; i < reducer->count; i++) {
        reducer->function.arguments[i] = ref_function_result(&reducer->function, i);
    }
}

void ref_reducer_store(const ref_reducer *reducer, const ref_index *index) {
    for (int32_t i = 0; i < reducer->count; i++) {
        ref_set(&reducer->results[i], index,
                reducer->function.body ? reducer->function.arguments[i]
                                       : ref_total_value(&reducer->total));
    }
}

bool ref_updater_init(ref_job *job, ref_updater *out_updater) {
    out_updater->totals = NULL;
    if (!ref_reducer_init(job, &out_updater->reducer)) {
        return false;
    }
    tn_combiner combiner = out_updater->reducer.total.combiner;
    if (tn_dtype_is_float(job->results[0].dtype) &&
        (combiner == TN_COMBINE_SUM || combiner == TN_COMBINE_PRODUCT)) {
        out_updater->totals = REF_NEW(job, ref_total, ref_count(&job->results[0]));
        return out_updater->totals != NULL;
    }
    return true;
}

void ref_updater_add(ref_updater *updater, const ref_index *target, const ref_array *updates,
                     const ref_index *source) {
    ref_reducer *reducer = &updater->reducer;
    const ref_array *result = reducer->results;
    int64_t position = 0;
    for (int32_t axis = 0; axis < result->rank; axis++) {
        position = position * result->shape[axis] + target->at[axis];
    }
    if (updater->totals && updater->totals[position].combiner) {
        reducer->total = updater->totals[position];
    } else {
        ref_reducer_start(reducer, result, target);
    }
    ref_reducer_load(reducer, updates, source);
    ref_reducer_add(reducer);
    ref_reducer_store(reducer, target);
    /* StableHLO rounds after each update; only narrower floats keep a wider total. */
    if (updater->totals && result->dtype != TN_F64) {
        updater->totals[position] = reducer->total;
    }
}
