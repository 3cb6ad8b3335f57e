/* The forward pass keeps each query's largest score so far, and rescales its sums when that grows.
 * A block of queries whose sums are not finite is done again, in case the cause was hidden. */
#include "backends/cpu/tuned/attention/attention.h"

typedef struct running_softmax {
    float peaks[CPU_QUERY_BLOCK];
    float totals[CPU_QUERY_BLOCK];
} running_softmax;

static void attend_to_keys(const cpu_attention *self, cpu_attention_space *space,
                           const cpu_queries *queries, int64_t first, int64_t end, bool is_careful,
                           running_softmax *running) {
    float peaks[CPU_QUERY_BLOCK];
    cpu_attention_score(self, space, queries, first, end, peaks);
    for (int64_t row = 0; row < queries->count; row++) {
        if (peaks[row] > running->peaks[row]) {
            if (running->peaks[row] > -INFINITY) {
                const float factor = expf(running->peaks[row] - peaks[row]);
                running->totals[row] *= factor;
                cpu_attention_scale(space->sums + row * self->value_depth, self->value_depth,
                                    factor);
            }
            running->peaks[row] = peaks[row];
        }
        const float shift = running->peaks[row] > -INFINITY ? running->peaks[row] : 0;
        running->totals[row] += self->loops->weigh_scores(
            space->scores[row], cpu_divide_up(end - first, CPU_LANES), shift);
    }
    const cpu_matrix sums = cpu_matrix_of_floats(space->sums, self->value_depth);
    const cpu_product product = {
        .rows = queries->count,
        .columns = self->value_depth,
        .depth = end - first,
        .a = cpu_matrix_of_floats(space->scores[0], CPU_SCORE_STRIDE),
        .b = cpu_attention_head(self->v, queries->batch, first,
                                cpu_attention_key_head(self, queries->head)),
        .addend = sums,
        .c = sums,
    };
    if (is_careful) {
        cpu_attention_add_seen(self, space, (cpu_pairs){queries, first, .all_count = self->fills},
                               &product);
    } else {
        cpu_attention_multiply(self, space, &product);
    }
}

static running_softmax sum_values(const cpu_attention *self, cpu_attention_space *space,
                                  const cpu_queries *queries, bool is_careful) {
    running_softmax running;
    for (int64_t row = 0; row < queries->count; row++) {
        running.peaks[row] = -INFINITY;
        running.totals[row] = 0;
    }
    memset(space->sums, 0, (size_t)(queries->count * self->value_depth) * sizeof(float));
    for (int64_t first = queries->first_key; first < queries->end_key; first += CPU_KEY_BLOCK) {
        attend_to_keys(self, space, queries, first,
                       cpu_min(first + CPU_KEY_BLOCK, queries->end_key), is_careful, &running);
    }
    return running;
}

static bool sees_any(const cpu_attention *self, const cpu_queries *queries, int64_t row) {
    for (int64_t key = queries->first_keys[row]; key < queries->end_keys[row]; key++) {
        if (cpu_attention_sees(self, queries, row, key)) {
            return true;
        }
    }
    return false;
}

/* Returns false, having stored nothing, if the fill cannot be ignored. */
static bool attend(const cpu_attention *self, cpu_attention_space *space, int64_t item) {
    cpu_queries selected;
    const cpu_queries *queries = &selected;
    cpu_attention_select_item(self, item, &selected);
    running_softmax running = sum_values(self, space, queries, false);
    for (int64_t row = 0; self->least_peak > -INFINITY && row < queries->count; row++) {
        if (running.peaks[row] <= self->least_peak) {
            return false;
        }
    }
    if (!cpu_attention_all_finite(space->sums, queries->count * self->value_depth)) {
        running = sum_values(self, space, queries, true);
    }
    for (int64_t row = 0; row < queries->count; row++) {
        float *line = space->sums + row * self->value_depth;
        if (running.totals[row] == 0 && !self->fills && !sees_any(self, queries, row)) {
            memset(line, 0, (size_t)self->value_depth * sizeof(float));
        } else if (running.totals[row] != 0 || !self->is_safe) {
            cpu_attention_scale(line, self->value_depth, 1 / running.totals[row]);
        }
        if (self->logsumexp) {
            *cpu_attention_logsumexp(self, queries, row) =
                running.peaks[row] + logf(running.totals[row]);
        }
    }
    cpu_attention_store(
        self, cpu_attention_head(self->output, queries->batch, queries->start, queries->head),
        space->sums, queries->count, self->value_depth);
    return true;
}

static void attend_blocks(const void *context, char *workspace, int64_t begin, int64_t end) {
    const cpu_attention *self = context;
    for (int64_t item = begin; item < end; item++) {
        if (!attend(self, (cpu_attention_space *)workspace, item)) {
            cpu_attention filling = *self;
            filling.fills = true;
            filling.least_peak = -INFINITY;
            attend(&filling, (cpu_attention_space *)workspace, item);
        }
    }
}

void cpu_attention_forward(const tn_backend_device *device, const cpu_attention *self,
                           int32_t threads) {
    const int64_t blocks = cpu_divide_up(self->queries, self->query_block);
    cpu_parallel(device, threads, self->batches * self->heads * blocks, attend_blocks, self);
}
