/* Sums over the pairs that are seen. Finite rows go through the usual product, where a weight of 0
 * hides them, and each of the others is added by itself. */
#include "backends/cpu/tuned/attention/attention.h"

bool cpu_attention_all_finite(const float *elements, int64_t count) {
    int flawed = 0;
#pragma omp simd reduction(| : flawed)
    for (int64_t i = 0; i < count; i++) {
        flawed |= !(fabsf(elements[i]) < INFINITY);
    }
    return !flawed;
}

/* The terms of the rows of b from `start` to `end`. */
static void add_rows(const cpu_attention *self, cpu_attention_space *space,
                     const cpu_product *product, int64_t start, int64_t end) {
    if (start == end) {
        return;
    }
    cpu_product part = *product;
    part.depth = end - start;
    part.a = cpu_matrix_at(product->a, 0, start);
    part.b = cpu_matrix_at(product->b, start, 0);
    part.addend = product->c;
    cpu_attention_multiply(self, space, &part);
}

/* The terms of row `index` of b, which `line` holds. */
static void add_line(const cpu_attention *self, cpu_pairs pairs, const cpu_product *product,
                     int64_t index, const float *line) {
    for (int64_t row = 0; row < product->rows; row++) {
        const int64_t query = pairs.rows_are_keys ? index : row;
        const int64_t key = pairs.first_key + (pairs.rows_are_keys ? row : index);
        if (!cpu_attention_sees(self, pairs.queries, query, key)) {
            continue;
        }
        const float weight = *(const float *)cpu_matrix_at(product->a, row, index).data;
        float *sums = (float *)cpu_matrix_at(product->c, row, 0).data;
#pragma omp simd
        for (int64_t column = 0; column < product->columns; column++) {
            sums[column] += weight * line[column];
        }
    }
}

void cpu_attention_add_seen(const cpu_attention *self, cpu_attention_space *space, cpu_pairs pairs,
                            const cpu_product *product) {
    const int64_t keys = pairs.rows_are_keys ? product->rows : product->depth;
    const bool hides =
        !pairs.all_count &&
        cpu_attention_may_hide(self, pairs.queries, pairs.first_key, pairs.first_key + keys);
    float *line = space->lines[0];
    int64_t start = 0;
    for (int64_t index = 0; hides && index < product->depth; index++) {
        const cpu_matrix row = cpu_matrix_at(product->b, index, 0);
        self->loops->load_float[row.dtype]((char *)line, 0, &row, 1, product->columns);
        if (!cpu_attention_all_finite(line, product->columns)) {
            add_rows(self, space, product, start, index);
            add_line(self, pairs, product, index, line);
            start = index + 1;
        }
    }
    add_rows(self, space, product, start, product->depth);
}
