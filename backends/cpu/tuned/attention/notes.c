/* The first step of the backward pass: how each query weighs its keys, and the mean gradient of
 * those weights. The forward pass's results tell both where they are precise enough. */
#include "backends/cpu/tuned/attention/attention.h"

/* Up to here, the rounding of a log-sum-exp changes a weight by less than 1e-6. */
#define LARGEST_TRUSTED 32.0F

static float dot(const cpu_attention *self, const float *a, const float *b, int64_t count) {
    float sum = 0;
    const cpu_matrix column = {(char *)b, TN_F32, 1, 0};
    self->loops->add_dots[TN_F32](&sum, a, &column, count, 1);
    return sum;
}

/* The mean is the output times its cotangent. Where one key has most of the weight, the mean nearly
 * cancels its gradient, and a 16-bit output is too coarse. Returns whether the notes will do. */
static bool read_results(const cpu_attention *self, cpu_attention_space *space,
                         const cpu_queries *queries, cpu_query_note *out_notes) {
    if (self->output->dtype != TN_F32) {
        return false;
    }
    const tn_view *const views[] = {self->output, self->cotangent};
    for (int64_t row = 0; row < queries->count; row++) {
        for (int i = 0; i < 2; i++) {
            const cpu_matrix line =
                cpu_attention_head(views[i], queries->batch, queries->start + row, queries->head);
            self->loops->load_float[TN_F32]((char *)space->lines[i], 0, &line, 1,
                                            self->value_depth);
        }
        const float logsumexp = *cpu_attention_logsumexp(self, queries, row);
        out_notes[row] = (cpu_query_note){
            .shift = logsumexp == -INFINITY ? 0 : logsumexp,
            .factor = 1,
            .mean = dot(self, space->lines[0], space->lines[1], self->value_depth),
        };
        if (!(fabsf(out_notes[row].shift) <= LARGEST_TRUSTED) || !isfinite(out_notes[row].mean)) {
            return false;
        }
    }
    return true;
}

float cpu_attention_sum_seen(const cpu_attention *self, cpu_attention_space *space,
                             const cpu_queries *queries, int64_t row, int64_t first, int64_t end) {
    float *gradients = space->score_gradients[row];
    const float sum = dot(self, space->scores[row], gradients, end - first);
    if (isfinite(sum) || self->fills) {
        return sum;
    }
    for (int64_t key = first; key < end; key++) {
        if (!cpu_attention_sees(self, queries, row, key)) {
            gradients[key - first] = 0;
        }
    }
    return dot(self, space->scores[row], gradients, end - first);
}

/* Goes through the keys in the very blocks that the gradients will, so that every score rounds as
 * it will then. */
static void survey_keys(const cpu_attention *self, cpu_attention_space *space,
                        const cpu_queries *queries, cpu_query_note *out_notes) {
    float totals[CPU_QUERY_BLOCK] = {0};
    for (int64_t row = 0; row < queries->count; row++) {
        out_notes[row] = (cpu_query_note){.shift = -INFINITY};
    }
    for (int64_t first = queries->first_key, end = 0; first < queries->end_key; first = end) {
        end = cpu_min((first / CPU_KEY_BLOCK + 1) * CPU_KEY_BLOCK, queries->end_key);
        float peaks[CPU_QUERY_BLOCK];
        cpu_attention_score_backward(self, space, queries, first, end, peaks);
        for (int64_t row = 0; row < queries->count; row++) {
            cpu_query_note *note = &out_notes[row];
            if (peaks[row] > note->shift) {
                const float decay = expf(note->shift - peaks[row]);
                totals[row] *= decay;
                note->mean *= decay;
                note->shift = peaks[row];
            }
            totals[row] +=
                self->loops->weigh_scores(space->scores[row], cpu_divide_up(end - first, CPU_LANES),
                                          note->shift > -INFINITY ? note->shift : 0);
            note->mean += cpu_attention_sum_seen(self, space, queries, row, first, end);
        }
    }
    for (int64_t row = 0; row < queries->count; row++) {
        if (totals[row] == 0 && self->is_safe) {
            out_notes[row].shift = 0;
            totals[row] = 1;
        }
        out_notes[row].factor = 1 / totals[row];
        out_notes[row].mean /= totals[row];
    }
}

static void note_task(const void *context, char *workspace, int64_t begin, int64_t end) {
    const cpu_attention *self = context;
    cpu_attention_space *space = (cpu_attention_space *)workspace;
    for (int64_t item = begin; item < end; item++) {
        cpu_queries queries;
        cpu_attention_select_item(self, item, &queries);
        cpu_query_note *notes = cpu_attention_notes(self, &queries);
        if (!read_results(self, space, &queries, notes)) {
            survey_keys(self, space, &queries, notes);
        }
    }
}

void cpu_attention_take_notes(const tn_backend_device *device, const cpu_attention *self,
                              int32_t threads) {
    const int64_t blocks = cpu_divide_up(self->queries, self->query_block);
    cpu_parallel(device, threads, self->batches * self->heads * blocks, note_task, self);
}
