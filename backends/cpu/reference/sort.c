/* Stable ordering along one axis. */
#include "backends/cpu/reference/body.h"
#include "backends/cpu/reference/kernels.h"

#include <math.h>

/* One row of each operand, and the order found for it. */
typedef struct sorter {
    const ref_function *comparator; /* NULL: the first operand's own order, as below */
    tn_dtype dtype;
    bool descends;
    bool is_total;
    int32_t count;
    int64_t length;
    ref_element *rows; /* [count, length] */
    int64_t *order;
    int64_t *spare;
} sorter;

static bool sorter_allocate(ref_job *job, sorter *state) {
    state->rows = REF_NEW(job, ref_element, state->count * state->length);
    state->order = REF_NEW(job, int64_t, state->length);
    state->spare = REF_NEW(job, int64_t, state->length);
    return state->rows && state->order && state->spare;
}

static bool is_less(const sorter *state, ref_element a, ref_element b) {
    if (state->is_total || !tn_dtype_is_float(state->dtype)) {
        return ref_order_key(state->dtype, a) < ref_order_key(state->dtype, b);
    }
    double x = ref_to_real(state->dtype, a);
    double y = ref_to_real(state->dtype, b);
    return x < y || (isnan(y) && !isnan(x));
}

static bool goes_before(const sorter *state, int64_t a, int64_t b) {
    if (!state->comparator) {
        return state->descends ? is_less(state, state->rows[b], state->rows[a])
                               : is_less(state, state->rows[a], state->rows[b]);
    }
    for (int32_t i = 0; i < state->count; i++) {
        state->comparator->arguments[2 * i] = state->rows[i * state->length + a];
        state->comparator->arguments[2 * i + 1] = state->rows[i * state->length + b];
    }
    ref_function_call(state->comparator);
    return ref_function_result(state->comparator, 0);
}

/* A merge sort, which stays in bounds whatever the comparator answers; qsort need not. */
static void merge_sort(const sorter *state, int64_t begin, int64_t end) {
    if (end - begin < 2) {
        return;
    }
    int64_t middle = begin + (end - begin) / 2;
    merge_sort(state, begin, middle);
    merge_sort(state, middle, end);
    int64_t left = begin;
    int64_t right = middle;
    for (int64_t i = begin; i < end; i++) {
        bool take_right = left == middle || (right < end && goes_before(state, state->order[right],
                                                                        state->order[left]));
        state->spare[i] = state->order[take_right ? right++ : left++];
    }
    memcpy(state->order + begin, state->spare + begin, (end - begin) * sizeof(int64_t));
}

/* Orders the row of `inputs` that `index` names on all axes but the last. */
static void sort_row(const sorter *state, const ref_array *inputs, ref_index index) {
    for (int64_t position = 0; position < state->length; position++) {
        index.at[inputs->rank - 1] = position;
        for (int32_t i = 0; i < state->count; i++) {
            state->rows[i * state->length + position] = ref_get(&inputs[i], &index);
        }
        state->order[position] = position;
    }
    merge_sort(state, 0, state->length);
}

bool ref_sort(ref_job *job) {
    int32_t count = job->call->result_count;
    int64_t axis = tn_call_int(job->call, "dimension");
    int32_t last = job->operands[0].rank - 1;
    ref_function comparator;
    sorter state = {
        .comparator = &comparator, .count = count, .length = job->operands->shape[axis]};
    ref_array *inputs = REF_NEW(job, ref_array, count);
    ref_array *outputs = REF_NEW(job, ref_array, count);
    if (!inputs || !outputs || !sorter_allocate(job, &state) ||
        !ref_function_init(job, "body", 2 * count, &comparator)) {
        return false;
    }
    for (int32_t i = 0; i < count; i++) {
        inputs[i] = ref_axis_last(&job->operands[i], axis);
        outputs[i] = ref_axis_last(&job->results[i], axis);
    }
    ref_index index = {0};
    for (int64_t rows = ref_product(inputs->shape, last); rows > 0; rows--) {
        sort_row(&state, inputs, index);
        for (int64_t position = 0; position < state.length; position++) {
            for (int32_t i = 0; i < count; i++) {
                ref_set(&outputs[i], &index, state.rows[i * state.length + state.order[position]]);
            }
            ref_advance(&index, outputs->shape, outputs->rank);
        }
    }
    return true;
}

/* Either of `keys` and `carried` may be NULL. Without a payload, `carried` gets the places. */
static bool sort_by_key(ref_job *job, sorter state, const ref_array *keys,
                        const ref_array *carried) {
    const ref_array *x = &job->operands[0];
    const ref_array *first = &job->results[0];
    int32_t last = x->rank - 1;
    state.dtype = x->dtype;
    state.count = job->call->operand_count;
    state.length = x->shape[last];
    if (!sorter_allocate(job, &state)) {
        return false;
    }
    ref_index index = {0};
    for (int64_t rows = ref_product(x->shape, last); rows > 0; rows--) {
        sort_row(&state, job->operands, index);
        for (int64_t position = 0; position < first->shape[last]; position++) {
            int64_t place = state.order[position];
            if (keys) {
                ref_set(keys, &index, state.rows[place]);
            }
            if (carried) {
                ref_set(carried, &index,
                        state.count > 1 ? state.rows[state.length + place] : (ref_element)place);
            }
            ref_advance(&index, first->shape, first->rank);
        }
    }
    return true;
}

bool ref_key_sort(ref_job *job) {
    const tn_call *call = job->call;
    int32_t gives_keys = tn_call_int(call, "keys") != 0;
    sorter order = {.descends = tn_call_int(call, "descending"),
                    .is_total = tn_call_int(call, "total_order")};
    return sort_by_key(job, order, gives_keys ? &job->results[0] : NULL,
                       call->result_count > gives_keys ? &job->results[gives_keys] : NULL);
}

bool ref_top_k(ref_job *job) {
    return sort_by_key(job, (sorter){.descends = true, .is_total = true}, &job->results[0],
                       &job->results[1]);
}
