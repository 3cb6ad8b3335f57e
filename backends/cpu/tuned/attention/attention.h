/* Attention, a block of queries against a block of keys at a time, so that the scores never leave
 * the cache. Blocks that no query sees are skipped. */
#ifndef TENON_CPU_ATTENTION_H
#define TENON_CPU_ATTENTION_H

#include "backends/cpu/tuned/product/multiply.h"

enum {
    CPU_QUERY_BLOCK = 256, /* at most */
    CPU_KEY_BLOCK = 256,
    CPU_SCORE_STRIDE = CPU_KEY_BLOCK + CPU_LANES,
    CPU_DEEPEST_HEAD = 512,
};

/* An exponential of minus this is 0 in f32. */
#define CPU_VANISHING 104.0F

/* What the backward pass knows of a query. A key's weight is exp(score - shift) * factor. */
typedef struct cpu_query_note {
    float shift;
    float factor;
    float mean; /* of the weights' gradients */
} cpu_query_note;

typedef struct cpu_attention {
    const cpu_loops *loops;
    int64_t batches;
    int64_t queries;
    int64_t heads;
    int64_t keys;
    int64_t key_heads;
    int64_t depth;
    int64_t value_depth;
    int64_t query_block;
    bool causal;
    float scale;
    bool is_safe; /* scores that are all -inf have weights of 0 */
    bool fills;   /* a key that is not seen has the score `fill`, and a weight */
    float fill;   /* -inf if the call has none */
    /* A causal call's fill is ignored where that changes nothing. A query's highest score must then
     * be above this, or its block is done again with the fill. */
    float least_peak;
    const tn_view *q;
    const tn_view *k;
    const tn_view *v;
    const tn_view *output;
    /* Any of the rest may be NULL. */
    const tn_view *mask;
    const tn_view *bias;
    const tn_view *offsets;
    const tn_view *key_lengths;
    const tn_view *query_boundaries;
    const tn_view *key_boundaries;
    const tn_view *logsumexp;
    const tn_view *cotangent;
    const tn_view *gradients[3];
    const tn_view *bias_gradient;
    cpu_query_note *notes; /* [B, Hq, Tq] of scratch for the backward pass */
} cpu_attention;

/* Some queries of one head, and the keys that each sees unless the mask hides them. */
typedef struct cpu_queries {
    int64_t batch;
    int64_t head;
    int64_t start;
    int64_t count;
    int64_t first_key; /* that must be gone through for any of them */
    int64_t end_key;
    int64_t first_keys[CPU_QUERY_BLOCK];
    int64_t end_keys[CPU_QUERY_BLOCK];
} cpu_queries;

typedef struct cpu_attention_space {
    char multiply[CPU_MULTIPLY_WORKSPACE];
    float scores[CPU_QUERY_BLOCK][CPU_SCORE_STRIDE];
    float score_gradients[CPU_QUERY_BLOCK][CPU_SCORE_STRIDE];
    float lines[2][CPU_DEEPEST_HEAD];
    float sums[]; /* two blocks of keys or of queries, as deep as a head */
} cpu_attention_space;

void cpu_attention_select(const cpu_attention *self, int64_t batch, int64_t head, int64_t block,
                          cpu_queries *out_queries);

/* The same by one number, which counts through batches, heads and blocks. */
static inline void cpu_attention_select_item(const cpu_attention *self, int64_t item,
                                             cpu_queries *out_queries) {
    const int64_t blocks = cpu_divide_up(self->queries, self->query_block);
    cpu_attention_select(self, item / blocks / self->heads, item / blocks % self->heads,
                         item % blocks, out_queries);
}

bool cpu_attention_sees(const cpu_attention *self, const cpu_queries *queries, int64_t row,
                        int64_t key);
/* False only if every query sees every key from `first` to `end`. */
bool cpu_attention_may_hide(const cpu_attention *self, const cpu_queries *queries, int64_t first,
                            int64_t end);

/* Fills `space->scores` for the keys from `first` to `end`, which lie in one block: scaled and
 * biased, and -inf or the fill where hidden. The rest of the last block of lanes is -inf. Gives
 * each row's largest. */
void cpu_attention_score(const cpu_attention *self, cpu_attention_space *space,
                         const cpu_queries *queries, int64_t first, int64_t end, float *out_peaks);

void cpu_attention_multiply(const cpu_attention *self, cpu_attention_space *space,
                            const cpu_product *product);

/* Which queries and keys the elements of a product's first operand belong to. */
typedef struct cpu_pairs {
    const cpu_queries *queries;
    int64_t first_key;
    bool rows_are_keys;
    bool all_count; /* even those that are hidden */
} cpu_pairs;

/* Adds a x b to the f32 matrix c, where a is f32 and is 0 for a pair that is hidden. Unlike a plain
 * product, this keeps an infinity or a NaN in b from the rows that do not see it. */
void cpu_attention_add_seen(const cpu_attention *self, cpu_attention_space *space, cpu_pairs pairs,
                            const cpu_product *product);

bool cpu_attention_all_finite(const float *elements, int64_t count);

static inline void cpu_attention_scale(float *line, int64_t count, float factor) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        line[i] *= factor;
    }
}

/* The matrix [tokens, depth] of one head of a view [B, T, H, D], from `token` on. */
cpu_matrix cpu_attention_head(const tn_view *view, int64_t batch, int64_t token, int64_t head);

/* A query's row of a view [B, H, Tq, Tk], from `key` on. */
cpu_matrix cpu_attention_row(const tn_view *view, const cpu_queries *queries, int64_t row,
                             int64_t key);

/* Rounds and writes dense f32 rows. */
void cpu_attention_store(const cpu_attention *self, cpu_matrix target, float *sums, int64_t rows,
                         int64_t depth);

static inline int64_t cpu_attention_key_head(const cpu_attention *self, int64_t head) {
    return head / (self->heads / self->key_heads);
}

static inline float *cpu_attention_logsumexp(const cpu_attention *self, const cpu_queries *queries,
                                             int64_t row) {
    const int64_t *strides = self->logsumexp->strides;
    return (float *)cpu_address(self->logsumexp) + queries->batch * strides[0] +
           queries->head * strides[1] + (queries->start + row) * strides[2];
}

static inline cpu_query_note *cpu_attention_notes(const cpu_attention *self,
                                                  const cpu_queries *queries) {
    return self->notes + (queries->batch * self->heads + queries->head) * self->queries +
           queries->start;
}

/* Leaves some keys' scores in `space->scores`, as cpu_attention_score does, and the gradients of
 * their weights in `space->score_gradients`. */
void cpu_attention_score_backward(const cpu_attention *self, cpu_attention_space *space,
                                  const cpu_queries *queries, int64_t first, int64_t end,
                                  float *out_peaks);
/* Sums a row of `space->scores` times that of `space->score_gradients`, over the keys that have a
 * weight. It may clear the gradients of the others. */
float cpu_attention_sum_seen(const cpu_attention *self, cpu_attention_space *space,
                             const cpu_queries *queries, int64_t row, int64_t first, int64_t end);
/* Fills `self->notes`. */
void cpu_attention_take_notes(const tn_backend_device *device, const cpu_attention *self,
                              int32_t threads);

void cpu_attention_forward(const tn_backend_device *device, const cpu_attention *self,
                           int32_t threads);
void cpu_attention_backward(const tn_backend_device *device, const cpu_attention *self,
                            int32_t threads);

#endif
