/* Rotary positions and attention, one query at a time. */
#include "backends/cpu/reference/kernels.h"

#include <math.h>

bool ref_rotary(ref_job *job) {
    const ref_array *operand = &job->operands[0];
    double *x = ref_read_reals(job, operand);
    const int64_t *positions = ref_read_integers(job, &job->operands[1]);
    const double *frequencies = ref_read_reals(job, &job->operands[2]);
    if (job->out_of_memory) {
        return false;
    }
    bool interleaved = tn_call_int(job->call, "interleaved");
    tn_dtype wide = job->operands[2].dtype;
    int64_t half = operand->shape[3] / 2;
    int64_t heads = ref_product(operand->shape, 3);
    for (int64_t head = 0; head < heads; head++) {
        int64_t token = head / operand->shape[2];
        double position = ref_to_real(wide, ref_from_real(wide, (double)positions[token]));
        for (int64_t i = 0; i < half; i++) {
            double angle = ref_to_real(wide, ref_from_real(wide, position * frequencies[i]));
            double *first = x + head * 2 * half + (interleaved ? 2 * i : i);
            double *second = first + (interleaved ? 1 : half);
            double turned = *first * cos(angle) - *second * sin(angle);
            *second = *first * sin(angle) + *second * cos(angle);
            *first = turned;
        }
    }
    ref_write_reals(job->results, x);
    return true;
}

typedef struct attention {
    int64_t batches;
    int64_t queries;
    int64_t heads;
    int64_t keys;
    int64_t key_heads;
    int64_t depth;
    int64_t value_depth;
    int64_t documents;
    bool causal;
    double scale;
    bool is_safe;
    bool fills;
    double fill;
    const double *q;
    const double *k;
    const double *v;
    const ref_array *mask;
    const double *bias;
    const int64_t *offsets;
    const int64_t *key_lengths;
    const int64_t *query_boundaries;
    const int64_t *key_boundaries;

    /* Of the current query: the keys that it weighs, as rows of k and v, and their weights. */
    int64_t seen;
    int64_t *rows;
    int64_t *pairs; /* as elements of the bias; -1 where the score is the fill */
    double *weights;
} attention;

static bool read_attention(ref_job *job, attention *out_state) {
    const ref_array *q = &job->operands[0];
    const ref_array *v = &job->operands[2];
    const ref_array *boundaries = ref_optional(job, 3, 3);
    *out_state = (attention){
        .batches = q->shape[0],
        .queries = q->shape[1],
        .heads = q->shape[2],
        .keys = v->shape[1],
        .key_heads = v->shape[2],
        .depth = q->shape[3],
        .value_depth = v->shape[3],
        .documents = boundaries ? boundaries->shape[0] - 1 : 0,
        .causal = tn_call_int(job->call, "causal"),
        .scale = tn_call_attribute(job->call, "scale") ? tn_call_real(job->call, "scale")
                                                       : 1 / sqrt((double)q->shape[3]),
        .is_safe = tn_call_int(job->call, "safe"),
        .fills = tn_call_attribute(job->call, "fill") != NULL,
        .fill = tn_call_real(job->call, "fill"),
        .bias = ref_read_reals(job, ref_optional(job, 3, 5)),
        .q = ref_read_reals(job, q),
        .k = ref_read_reals(job, &job->operands[1]),
        .v = ref_read_reals(job, v),
        .mask = ref_optional(job, 3, 0),
        .offsets = ref_read_integers(job, ref_optional(job, 3, 1)),
        .key_lengths = ref_read_integers(job, ref_optional(job, 3, 2)),
        .query_boundaries = ref_read_integers(job, boundaries),
        .key_boundaries = ref_read_integers(job, ref_optional(job, 3, 4)),
        .rows = REF_NEW(job, int64_t, v->shape[1]),
        .pairs = REF_NEW(job, int64_t, v->shape[1]),
        .weights = REF_NEW(job, double, v->shape[1]),
    };
    return !job->out_of_memory;
}

typedef struct key_range {
    int64_t begin;
    int64_t end;
} key_range;

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* The keys that a query sees unless the mask hides them. */
static key_range visible_keys(const attention *state, int64_t batch, int64_t query) {
    key_range range = {0, state->query_boundaries ? 0 : state->keys};
    int64_t first_query = 0;
    for (int64_t i = 0; state->query_boundaries && i < state->documents; i++) {
        if (query >= state->query_boundaries[i] && query < state->query_boundaries[i + 1]) {
            first_query = state->query_boundaries[i];
            range.begin = state->key_boundaries[i];
            range.end = smaller(state->key_boundaries[i + 1], state->keys);
        }
    }
    if (state->key_lengths) {
        range.end = smaller(range.end, state->key_lengths[batch]);
    }
    if (state->causal) {
        int64_t offset = state->offsets ? state->offsets[batch] : 0;
        range.end = smaller(range.end, range.begin + query - first_query + offset + 1);
    }
    range.begin = range.begin < 0 ? 0 : range.begin;
    return range;
}

/* Weighs the keys for row `row` of q, and returns the log-sum-exp of their scores. */
static double weigh_keys(attention *state, int64_t row) {
    int64_t head = row % state->heads;
    int64_t query = row / state->heads % state->queries;
    int64_t batch = row / state->heads / state->queries;
    int64_t key_head = head / (state->heads / state->key_heads);
    key_range range = visible_keys(state, batch, query);
    ref_index cell = {{batch, head, query}};
    state->seen = 0;
    for (int64_t key = 0; key < state->keys; key++) {
        cell.at[3] = key;
        bool is_seen =
            key >= range.begin && key < range.end && (!state->mask || ref_get(state->mask, &cell));
        if (!is_seen && !state->fills) {
            continue;
        }
        int64_t key_row = (batch * state->keys + key) * state->key_heads + key_head;
        int64_t pair = ((batch * state->heads + head) * state->queries + query) * state->keys + key;
        long double score =
            ref_dot(state->q + row * state->depth, state->k + key_row * state->depth, state->depth);
        score = score * state->scale + (state->bias ? state->bias[pair] : 0);
        state->rows[state->seen] = key_row;
        state->pairs[state->seen] = is_seen ? pair : -1;
        state->weights[state->seen++] = is_seen ? (double)score : state->fill;
    }
    ref_exponentials terms = ref_sum_exponentials(state->weights, state->seen);
    for (int64_t i = 0; i < state->seen; i++) {
        bool is_sunken = state->is_safe && terms.peak == -INFINITY;
        state->weights[i] = is_sunken ? 0 : exp(state->weights[i] - terms.peak) / terms.sum;
    }
    return terms.logsumexp;
}

static void add_scaled(double *target, double factor, const double *source, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        target[i] += factor * source[i];
    }
}

static bool forward(ref_job *job, attention *state) {
    int64_t count = state->batches * state->queries * state->heads;
    int64_t width = state->value_depth;
    double *output = REF_NEW(job, double, count *width);
    double *logsumexp = REF_NEW(job, double, count);
    if (job->out_of_memory) {
        return false;
    }
    for (int64_t row = 0; row < count; row++) {
        logsumexp[row] = weigh_keys(state, row);
        for (int64_t i = 0; i < state->seen; i++) {
            add_scaled(output + row * width, state->weights[i], state->v + state->rows[i] * width,
                       width);
        }
    }
    ref_write_reals(&job->results[0], output);
    if (job->call->role == TN_ROLE_FORWARD) {
        ref_array heads_last = ref_axis_last(&job->results[1], 1);
        ref_write_reals(&heads_last, logsumexp);
    }
    return true;
}

static bool backward(ref_job *job, attention *state) {
    int64_t depth = state->depth;
    int64_t width = state->value_depth;
    const double *cotangent = ref_read_reals(job, ref_cotangent(job));
    double *by_q = REF_NEW(job, double, ref_count(&job->operands[0]));
    double *by_k = REF_NEW(job, double, ref_count(&job->operands[1]));
    double *by_v = REF_NEW(job, double, ref_count(&job->operands[2]));
    const ref_array *bias_gradient = ref_gradient(job, ref_optional(job, 3, 5));
    double *by_bias = bias_gradient ? REF_NEW(job, double, ref_count(bias_gradient)) : NULL;
    double *by_weight = REF_NEW(job, double, state->keys);
    if (job->out_of_memory) {
        return false;
    }
    for (int64_t row = 0; row < state->batches * state->queries * state->heads; row++) {
        const double *upstream = cotangent + row * width;
        weigh_keys(state, row);
        for (int64_t i = 0; i < state->seen; i++) {
            by_weight[i] = (double)ref_dot(upstream, state->v + state->rows[i] * width, width);
            add_scaled(by_v + state->rows[i] * width, state->weights[i], upstream, width);
        }
        long double mean = ref_dot(by_weight, state->weights, state->seen);
        for (int64_t i = 0; i < state->seen; i++) {
            if (state->pairs[i] < 0) {
                continue;
            }
            double by_score = (double)(state->weights[i] * (by_weight[i] - mean));
            if (by_bias) {
                by_bias[state->pairs[i]] = by_score;
            }
            by_score *= state->scale;
            add_scaled(by_q + row * depth, by_score, state->k + state->rows[i] * depth, depth);
            add_scaled(by_k + state->rows[i] * depth, by_score, state->q + row * depth, depth);
        }
    }
    ref_write_reals(ref_gradient(job, &job->operands[0]), by_q);
    ref_write_reals(ref_gradient(job, &job->operands[1]), by_k);
    ref_write_reals(ref_gradient(job, &job->operands[2]), by_v);
    ref_write_reals(bias_gradient, by_bias);
    return true;
}

bool ref_attention(ref_job *job) {
    attention state;
    if (!read_attention(job, &state)) {
        return false;
    }
    return job->call->role == TN_ROLE_VJP ? backward(job, &state) : forward(job, &state);
}
