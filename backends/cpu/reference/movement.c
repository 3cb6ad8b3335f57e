/* Ops that move elements to places known before the run. */
#include "backends/cpu/reference/kernels.h"

bool ref_reshape(ref_job *job) {
    ref_copy(&job->operands[0], &job->results[0]);
    return true;
}

bool ref_transpose(ref_job *job) {
    ref_list permutation = ref_attribute(job, "permutation", 0);
    ref_array source = ref_permute(&job->operands[0], &permutation);
    ref_copy(&source, &job->results[0]);
    return true;
}

bool ref_broadcast_in_dim(ref_job *job) {
    const ref_array *x = &job->operands[0];
    ref_list axes = ref_attribute(job, "broadcast_dimensions", 0);
    ref_array source = job->results[0];
    source.data = x->data;
    memset(source.strides, 0, sizeof(source.strides));
    for (int32_t i = 0; i < x->rank; i++) {
        source.strides[axes.at[i]] = x->shape[i] == 1 ? 0 : x->strides[i];
    }
    ref_copy(&source, &job->results[0]);
    return true;
}

bool ref_slice(ref_job *job) {
    ref_list starts = ref_attribute(job, "start_indices", 0);
    ref_list steps = ref_attribute(job, "strides", 1);
    ref_array source = job->operands[0];
    for (int32_t axis = 0; axis < source.rank; axis++) {
        source.data += starts.at[axis] * source.strides[axis];
        source.shape[axis] = job->results[0].shape[axis];
        source.strides[axis] *= source.shape[axis] > 1 ? steps.at[axis] : 0;
    }
    ref_copy(&source, &job->results[0]);
    return true;
}

bool ref_reverse(ref_job *job) {
    ref_list axes = ref_attribute(job, "dimensions", 0);
    ref_array source = job->operands[0];
    for (int32_t i = 0; i < axes.count; i++) {
        source.data += (source.shape[axes.at[i]] - 1) * source.strides[axes.at[i]];
        source.strides[axes.at[i]] *= -1;
    }
    ref_copy(&source, &job->results[0]);
    return true;
}

bool ref_concatenate(ref_job *job) {
    int64_t axis = tn_call_int(job->call, "dimension");
    ref_array target = job->results[0];
    for (int32_t i = 0; i < job->call->operand_count; i++) {
        target.shape[axis] = job->operands[i].shape[axis];
        ref_copy(&job->operands[i], &target);
        target.data += target.shape[axis] * target.strides[axis];
    }
    return true;
}

bool ref_pad(ref_job *job) {
    const ref_array *x = &job->operands[0];
    const ref_array *result = &job->results[0];
    ref_list low = ref_attribute(job, "edge_padding_low", 0);
    ref_list interior = ref_attribute(job, "interior_padding", 0);
    ref_fill(result, ref_item(&job->operands[1]));
    ref_index from = {0};
    ref_index to = {0};
    for (int64_t left = ref_count(x); left > 0; left--) {
        bool inside = true;
        for (int32_t axis = 0; axis < x->rank; axis++) {
            to.at[axis] = low.at[axis] + from.at[axis] * interior.at[axis] + from.at[axis];
            inside = inside && to.at[axis] >= 0 && to.at[axis] < result->shape[axis];
        }
        if (inside) {
            ref_set(result, &to, ref_get(x, &from));
        }
        ref_advance(&from, x->shape, x->rank);
    }
    return true;
}

/* Both sides are one stream of bits, the least significant first. A bool is one bit of it. */
bool ref_bitcast_resize(ref_job *job) {
    const ref_array *x = &job->operands[0];
    const ref_array *result = &job->results[0];
    int from_width = ref_width(x->dtype);
    int to_width = ref_width(result->dtype);
    int piece = from_width < to_width ? from_width : to_width;
    ref_index from = {0};
    ref_index to = {0};
    int consumed = 0;
    for (int64_t left = ref_count(result); left > 0; left--) {
        ref_element element = 0;
        for (int filled = 0; filled < to_width; filled += piece) {
            element |= ref_get(x, &from) >> consumed << filled;
            consumed += piece;
            if (consumed == from_width) {
                consumed = 0;
                ref_advance(&from, x->shape, x->rank);
            }
        }
        ref_set(result, &to, element & ref_all_ones(result->dtype));
        ref_advance(&to, result->shape, result->rank);
    }
    return true;
}
