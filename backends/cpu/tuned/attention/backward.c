/* The backward pass forms each block's weights again from the notes on its queries.
 *
 * With enough key heads for the threads, each does whole heads and adds to the queries' gradient as
 * it goes. Otherwise that gradient has a pass of its own, which repeats two of the five products.
 * The sums are taken in the same order either way. */
#include "backends/cpu/tuned/attention/attention.h"

enum { BY_Q, BY_K, BY_V };

/* Where the gradients of a block are summed; one without data is not wanted. */
typedef struct targets {
    cpu_matrix by_q;
    cpu_matrix by_k; /* from the start of the block of keys */
    cpu_matrix by_v;
    bool by_bias;
} targets;

typedef struct backward_job {
    const cpu_attention *attention;
    bool whole_heads;
} backward_job;

static void accumulate(const cpu_attention *self, cpu_attention_space *space, cpu_pairs pairs,
                       cpu_product product) {
    if (product.c.data) {
        cpu_attention_add_seen(self, space, pairs, &product);
    }
}

/* The fill may have a weight, but it has no gradient. */
static void clear_hidden(const cpu_attention *self, const cpu_queries *queries, int64_t row,
                         int64_t first, int64_t keys, float *gradients) {
    for (int64_t key = 0; key < keys; key++) {
        gradients[key] = cpu_attention_sees(self, queries, row, first + key) ? gradients[key] : 0;
    }
}

/* Leaves the weights of some keys in `scores`, and their products' gradients in `score_gradients`.
 * The latter are 0 where a key is hidden, and so are the weights, unless there is a fill. */
static void weigh_block(const cpu_attention *self, cpu_attention_space *space,
                        const cpu_queries *queries, int64_t first, int64_t keys, bool by_bias) {
    const int64_t blocks = cpu_divide_up(keys, CPU_LANES);
    const bool has_all_keys = keys == queries->end_key - queries->first_key;
    float peaks[CPU_QUERY_BLOCK];
    cpu_attention_score_backward(self, space, queries, first, first + keys, peaks);
    for (int64_t row = 0; row < queries->count; row++) {
        const cpu_query_note *note = &cpu_attention_notes(self, queries)[row];
        float *weights = space->scores[row];
        float *gradients = space->score_gradients[row];
        const float total = self->loops->weigh_scores(weights, blocks, note->shift);
        /* A mean of these very gradients shares their rounding errors, which then cancel where one
         * key has most of the weight. The note's may have errors of its own. */
        const float mean =
            has_all_keys && total > 0
                ? cpu_attention_sum_seen(self, space, queries, row, first, first + keys) / total
                : note->mean;
        if (!isfinite(note->factor)) {
            for (int64_t key = 0; key < keys; key++) {
                bool is_weighed =
                    self->fills || cpu_attention_sees(self, queries, row, first + key);
                weights[key] = is_weighed ? NAN : 0;
            }
        } else if (note->factor != 1) {
            cpu_attention_scale(weights, keys, note->factor);
        }
        self->loops->differentiate_scores(gradients, weights, blocks, mean,
                                          self->bias_gradient ? 1 : self->scale);
        if (self->fills && (note->shift <= self->fill + CPU_VANISHING || !isfinite(note->factor))) {
            clear_hidden(self, queries, row, first, keys, gradients);
        }
        if (by_bias) {
            cpu_attention_store(self, cpu_attention_row(self->bias_gradient, queries, row, first),
                                gradients, 1, keys);
        }
        if (self->bias_gradient) {
            cpu_attention_scale(gradients, keys, self->scale);
        }
    }
}

static void differentiate_block(const cpu_attention *self, cpu_attention_space *space,
                                const cpu_queries *queries, int64_t block_start,
                                const targets *sums) {
    const int64_t first = cpu_max(block_start, queries->first_key);
    const int64_t keys = cpu_min(block_start + CPU_KEY_BLOCK, queries->end_key) - first;
    if (keys <= 0) {
        return;
    }
    const int64_t batch = queries->batch;
    const int64_t rows = queries->count;
    const int64_t key_head = cpu_attention_key_head(self, queries->head);
    const cpu_matrix weights = cpu_matrix_of_floats(space->scores[0], CPU_SCORE_STRIDE);
    const cpu_matrix gradients = cpu_matrix_of_floats(space->score_gradients[0], CPU_SCORE_STRIDE);
    const cpu_matrix upstream =
        cpu_attention_head(self->cotangent, batch, queries->start, queries->head);
    weigh_block(self, space, queries, first, keys, sums->by_bias);
    const cpu_pairs by_value = {queries, first, .rows_are_keys = true, .all_count = self->fills};
    const cpu_pairs by_key = {queries, first, .rows_are_keys = true};
    const cpu_pairs by_query = {queries, first, .rows_are_keys = false};
    accumulate(self, space, by_value,
               (cpu_product){keys, self->value_depth, rows, cpu_matrix_transposed(weights),
                             upstream, .c = cpu_matrix_at(sums->by_v, first - block_start, 0)});
    accumulate(self, space, by_key,
               (cpu_product){keys, self->depth, rows, cpu_matrix_transposed(gradients),
                             cpu_attention_head(self->q, batch, queries->start, queries->head),
                             .c = cpu_matrix_at(sums->by_k, first - block_start, 0)});
    accumulate(self, space, by_query,
               (cpu_product){rows, self->depth, keys, gradients,
                             cpu_attention_head(self->k, batch, first, key_head), .c = sums->by_q});
}

static cpu_matrix zeros(float *data, int64_t rows, int64_t depth, bool wanted) {
    memset(data, 0, (size_t)(rows * depth) * sizeof(float));
    return cpu_matrix_of_floats(wanted ? data : NULL, depth);
}

/* The gradients of one block of keys, from every query of every head that reads it. */
static void differentiate_keys(const backward_job *job, cpu_attention_space *space, int64_t batch,
                               int64_t key_head, int64_t start) {
    const cpu_attention *self = job->attention;
    const int64_t keys = cpu_min(CPU_KEY_BLOCK, self->keys - start);
    const int64_t group = self->heads / self->key_heads;
    targets sums = {
        .by_k = zeros(space->sums, keys, self->depth, self->gradients[BY_K]),
        .by_v = zeros(space->sums + CPU_KEY_BLOCK * self->depth, keys, self->value_depth,
                      self->gradients[BY_V]),
        .by_bias = self->bias_gradient,
    };
    for (int64_t head = key_head * group; head < (key_head + 1) * group; head++) {
        for (int64_t block = 0; block * self->query_block < self->queries; block++) {
            cpu_queries queries;
            cpu_attention_select(self, batch, head, block, &queries);
            if (job->whole_heads) {
                sums.by_q = cpu_attention_head(self->gradients[BY_Q], batch, queries.start, head);
            }
            for (int64_t row = 0; job->whole_heads && start == 0 && row < queries.count; row++) {
                memset(cpu_matrix_at(sums.by_q, row, 0).data, 0,
                       (size_t)self->depth * sizeof(float));
            }
            differentiate_block(self, space, &queries, start, &sums);
        }
    }
    if (sums.by_k.data) {
        cpu_attention_store(self, cpu_attention_head(self->gradients[BY_K], batch, start, key_head),
                            (float *)sums.by_k.data, keys, self->depth);
    }
    if (sums.by_v.data) {
        cpu_attention_store(self, cpu_attention_head(self->gradients[BY_V], batch, start, key_head),
                            (float *)sums.by_v.data, keys, self->value_depth);
    }
}

static void key_task(const void *context, char *workspace, int64_t begin, int64_t end) {
    const backward_job *job = context;
    const cpu_attention *self = job->attention;
    const int64_t blocks = cpu_divide_up(self->keys, CPU_KEY_BLOCK);
    const int64_t per_item = job->whole_heads ? blocks : 1;
    for (int64_t item = begin * per_item; item < end * per_item; item++) {
        differentiate_keys(job, (cpu_attention_space *)workspace, item / blocks / self->key_heads,
                           item / blocks % self->key_heads, item % blocks * CPU_KEY_BLOCK);
    }
}

static void query_task(const void *context, char *workspace, int64_t begin, int64_t end) {
    const cpu_attention *self = context;
    cpu_attention_space *space = (cpu_attention_space *)workspace;
    for (int64_t item = begin; item < end; item++) {
        cpu_queries queries;
        cpu_attention_select_item(self, item, &queries);
        const targets sums = {.by_q = zeros(space->sums, queries.count, self->depth, true)};
        for (int64_t start = 0; start < queries.end_key; start += CPU_KEY_BLOCK) {
            differentiate_block(self, space, &queries, start, &sums);
        }
        cpu_attention_store(
            self,
            cpu_attention_head(self->gradients[BY_Q], queries.batch, queries.start, queries.head),
            space->sums, queries.count, self->depth);
    }
}

void cpu_attention_backward(const tn_backend_device *device, const cpu_attention *self,
                            int32_t threads) {
    const tn_view *by_q = self->gradients[BY_Q];
    const int64_t key_heads = self->batches * self->key_heads;
    const backward_job job = {
        .attention = self,
        .whole_heads =
            by_q && by_q->dtype == TN_F32 && by_q->strides[3] == 1 && key_heads >= threads,
    };
    const int64_t query_items =
        self->batches * self->heads * cpu_divide_up(self->queries, self->query_block);
    cpu_attention_take_notes(device, self, threads);
    if (job.whole_heads) {
        cpu_parallel(device, threads, key_heads, key_task, &job);
        return;
    }
    if (self->gradients[BY_K] || self->gradients[BY_V] || self->bias_gradient) {
        cpu_parallel(device, threads, key_heads * cpu_divide_up(self->keys, CPU_KEY_BLOCK),
                     key_task, &job);
    }
    if (by_q) {
        cpu_parallel(device, threads, query_items, query_task, self);
    }
}
