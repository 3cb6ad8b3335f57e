/* Which keys a query sees, and its scores for them. */
#include "backends/cpu/tuned/attention/attention.h"

/* A bias is too large for the cache, so its rows are requested this far ahead. */
enum { ROWS_AHEAD = 3 };

static int64_t integer_at(const tn_view *view, int64_t index) {
    return ((const int32_t *)cpu_address(view))[index * view->strides[0]];
}

/* The document that holds a query, or -1. Bad boundaries give some document, or none. */
static int64_t find_document(const tn_view *boundaries, int64_t query) {
    int64_t low = 0;
    int64_t high = boundaries->shape[0];
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (integer_at(boundaries, middle) <= query) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < boundaries->shape[0] ? low - 1 : -1;
}

static void find_keys(const cpu_attention *self, int64_t batch, int64_t query, int64_t *out_first,
                      int64_t *out_end) {
    int64_t first = 0;
    int64_t end = self->keys;
    if (self->query_boundaries) {
        const int64_t document = find_document(self->query_boundaries, query);
        if (document < 0) {
            end = 0;
        } else {
            query -= integer_at(self->query_boundaries, document);
            first = integer_at(self->key_boundaries, document);
            end = cpu_min(end, integer_at(self->key_boundaries, document + 1));
        }
    }
    if (self->key_lengths) {
        end = cpu_min(end, integer_at(self->key_lengths, batch));
    }
    if (self->causal) {
        const int64_t offset = self->offsets ? integer_at(self->offsets, batch) : 0;
        end = cpu_min(end, first + query + offset + 1);
    }
    *out_first = cpu_max(first, 0);
    *out_end = end;
}

void cpu_attention_select(const cpu_attention *self, int64_t batch, int64_t head, int64_t block,
                          cpu_queries *out_queries) {
    cpu_queries *queries = out_queries;
    queries->batch = batch;
    queries->head = head;
    queries->start = block * self->query_block;
    queries->count = cpu_min(self->query_block, self->queries - queries->start);
    queries->first_key = self->keys;
    queries->end_key = 0;
    for (int64_t row = 0; row < queries->count; row++) {
        find_keys(self, batch, queries->start + row, &queries->first_keys[row],
                  &queries->end_keys[row]);
        if (queries->first_keys[row] < queries->end_keys[row]) {
            queries->first_key = cpu_min(queries->first_key, queries->first_keys[row]);
            queries->end_key = cpu_max(queries->end_key, queries->end_keys[row]);
        }
    }
    if (self->fills || self->bias_gradient) {
        queries->first_key = 0;
        queries->end_key = self->keys;
    }
}

cpu_matrix cpu_attention_row(const tn_view *view, const cpu_queries *queries, int64_t row,
                             int64_t key) {
    const int64_t *strides = view->strides;
    const int64_t offset = queries->batch * strides[0] + queries->head * strides[1] +
                           (queries->start + row) * strides[2] + key * strides[3];
    return (cpu_matrix){
        .data = cpu_address(view) + offset * (int64_t)tn_dtype_size(view->dtype),
        .dtype = view->dtype,
        .row_stride = strides[2],
        .column_stride = strides[3],
    };
}

bool cpu_attention_sees(const cpu_attention *self, const cpu_queries *queries, int64_t row,
                        int64_t key) {
    return key >= queries->first_keys[row] && key < queries->end_keys[row] &&
           (!self->mask || *cpu_attention_row(self->mask, queries, row, key).data);
}

bool cpu_attention_may_hide(const cpu_attention *self, const cpu_queries *queries, int64_t first,
                            int64_t end) {
    bool hides = self->mask != NULL;
    for (int64_t row = 0; row < queries->count && !hides; row++) {
        hides = queries->first_keys[row] > first || queries->end_keys[row] < end;
    }
    return hides;
}

cpu_matrix cpu_attention_head(const tn_view *view, int64_t batch, int64_t token, int64_t head) {
    const int64_t *strides = view->strides;
    const int64_t offset = batch * strides[0] + token * strides[1] + head * strides[2];
    return (cpu_matrix){
        .data = cpu_address(view) + offset * (int64_t)tn_dtype_size(view->dtype),
        .dtype = view->dtype,
        .row_stride = strides[1],
        .column_stride = strides[3],
    };
}

void cpu_attention_multiply(const cpu_attention *self, cpu_attention_space *space,
                            const cpu_product *product) {
    (cpu_product_is_thin(product) ? cpu_multiply_thin : cpu_multiply)(self->loops, space->multiply,
                                                                      product);
}

void cpu_attention_store(const cpu_attention *self, cpu_matrix target, float *sums, int64_t rows,
                         int64_t depth) {
    const cpu_lanes source = {(char *)sums, CPU_LANES * sizeof(float),
                              depth * (ptrdiff_t)sizeof(float)};
    self->loops->store_float[target.dtype](&target, &source, rows, depth);
}

static void add_bias(const cpu_attention *self, cpu_attention_space *space, cpu_matrix bias,
                     int64_t count, float *scores) {
    const float *terms = (const float *)bias.data;
    const float scale = self->scale;
    const int64_t bytes = bias.column_stride == 1 ? count * (int64_t)tn_dtype_size(bias.dtype) : 0;
    const uintptr_t ahead = (uintptr_t)bias.data +
                            (uintptr_t)(ROWS_AHEAD * bias.row_stride) * tn_dtype_size(bias.dtype);
    for (int64_t offset = 0; offset < bytes; offset += CPU_CACHE_LINE) {
        __builtin_prefetch((const void *)(ahead + (uintptr_t)offset));
    }
    if (bias.dtype != TN_F32 || bias.column_stride != 1) {
        self->loops->load_float[bias.dtype]((char *)space->lines[0], 0, &bias, 1, count);
        terms = space->lines[0];
    }
#pragma omp simd
    for (int64_t key = 0; key < count; key++) {
        scores[key] = scores[key] * scale + terms[key];
    }
}

/* Scales the scores too, since a scale of 0 or less would spoil the fill. */
static void apply_mask(cpu_matrix mask, float scale, float fill, int64_t count, float *scores) {
    const char *seen = mask.data;
    if (mask.column_stride == 1) {
#pragma omp simd
        for (int64_t key = 0; key < count; key++) {
            const float scaled = scores[key] * scale;
            scores[key] = seen[key] ? scaled : fill;
        }
        return;
    }
    for (int64_t key = 0; key < count; key++) {
        scores[key] = seen[key * mask.column_stride] ? scores[key] * scale : fill;
    }
}

/* Makes a row of products into scores, and gives the largest. */
static float finish_row(const cpu_attention *self, cpu_attention_space *space,
                        const cpu_queries *queries, int64_t row, int64_t first, int64_t count) {
    float *scores = space->scores[row];
    float scale = self->scale;
    if (self->bias) {
        add_bias(self, space, cpu_attention_row(self->bias, queries, row, first), count, scores);
        scale = 1;
    }
    if (self->mask) {
        apply_mask(cpu_attention_row(self->mask, queries, row, first), scale, self->fill, count,
                   scores);
        scale = 1;
    }
    const int64_t from = cpu_min(cpu_max(queries->first_keys[row] - first, 0), count);
    int64_t to = cpu_min(cpu_max(queries->end_keys[row] - first, 0), count);
    if (self->fills && to < count) {
        cpu_attention_scale(scores, to, scale);
        for (scale = 1; to < count; to++) {
            scores[to] = self->fill;
        }
    }
    return self->loops->scale_scores(scores, cpu_divide_up(count, CPU_LANES), scale, (int32_t)from,
                                     (int32_t)to);
}

void cpu_attention_score(const cpu_attention *self, cpu_attention_space *space,
                         const cpu_queries *queries, int64_t first, int64_t end, float *out_peaks) {
    const int64_t count = end - first;
    const int64_t key_head = cpu_attention_key_head(self, queries->head);
    const cpu_product product = {
        .rows = queries->count,
        .columns = count,
        .depth = self->depth,
        .a = cpu_attention_head(self->q, queries->batch, queries->start, queries->head),
        .b = cpu_matrix_transposed(cpu_attention_head(self->k, queries->batch, first, key_head)),
        .c = cpu_matrix_of_floats(space->scores[0], CPU_SCORE_STRIDE),
    };
    cpu_attention_multiply(self, space, &product);
    for (int64_t row = 0; row < queries->count; row++) {
        out_peaks[row] = finish_row(self, space, queries, row, first, count);
    }
}

void cpu_attention_score_backward(const cpu_attention *self, cpu_attention_space *space,
                                  const cpu_queries *queries, int64_t first, int64_t end,
                                  float *out_peaks) {
    const int64_t key_head = cpu_attention_key_head(self, queries->head);
    const cpu_product product = {
        .rows = queries->count,
        .columns = end - first,
        .depth = self->value_depth,
        .a = cpu_attention_head(self->cotangent, queries->batch, queries->start, queries->head),
        .b = cpu_matrix_transposed(cpu_attention_head(self->v, queries->batch, first, key_head)),
        .c = cpu_matrix_of_floats(space->score_gradients[0], CPU_SCORE_STRIDE),
    };
    cpu_attention_score(self, space, queries, first, end, out_peaks);
    cpu_attention_multiply(self, space, &product);
}
