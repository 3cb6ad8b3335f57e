/* The radix sort of one row: a pass for each byte in which its ranks differ, from the lowest. */
#include "backends/cpu/tuned/sort/keys.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, SAMPLED_KEYS = 32 };

/* Each thread has a part of the row. */
typedef struct pass {
    cpu_sort_row row;
    int64_t parts;
    int shift;
    uint32_t (*counts)[DIGITS]; /* of each part; then where its next key with that digit goes */
} pass;

static int64_t part_start(const pass *self, int64_t part) {
    return self->row.length * part / self->parts;
}

CPU_INLINE void count_part(int64_t key_bytes, const pass self, int64_t part) {
    uint32_t *counts = memset(self.counts[part], 0, sizeof *self.counts);
    const int64_t end = part_start(&self, part + 1);
    for (int64_t place = part_start(&self, part); place < end; place++) {
        counts[(cpu_rank_at(key_bytes, &self.row, place) >> self.shift) % DIGITS]++;
    }
}

static void count_parts(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const pass *self = context;
    for (int64_t part = begin; part < end; part++) {
        CPU_BY_WIDTH(self->row.key_bytes, count_part, *self, part);
    }
}

static void sum_counts(const pass *self) {
    uint32_t total = 0;
    for (int digit = 0; digit < DIGITS; digit++) {
        for (int64_t part = 0; part < self->parts; part++) {
            const uint32_t count = self->counts[part][digit];
            self->counts[part][digit] = total;
            total += count;
        }
    }
}

CPU_INLINE void move_part(int64_t key_bytes, const pass self, int64_t part) {
    uint32_t *positions = self.counts[part];
    const int64_t end = part_start(&self, part + 1);
    for (int64_t place = part_start(&self, part); place < end; place++) {
        const uint64_t digit = (cpu_rank_at(key_bytes, &self.row, place) >> self.shift) % DIGITS;
        cpu_move_entry(key_bytes, &self.row, place, positions[digit]++);
    }
}

static void move_parts(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const pass *self = context;
    for (int64_t part = begin; part < end; part++) {
        CPU_BY_WIDTH(self->row.key_bytes, move_part, *self, part);
    }
}

static int count_bytes_set(uint64_t bits) {
    int count = 0;
    for (; bits; bits >>= DIGIT_BITS) {
        count += bits % DIGITS != 0;
    }
    return count;
}

/* Has a bit in each byte where ranks differ, and at least one. Mostly the first keys show all. */
CPU_INLINE uint64_t find_differences(int64_t key_bytes, const cpu_sort_row row) {
    const uint64_t first = cpu_rank_at(key_bytes, &row, 0);
    uint64_t differences = 0;
    for (int64_t start = 0; start < row.length && count_bytes_set(differences) < key_bytes;
         start = 2 * start + SAMPLED_KEYS) {
        const int64_t end = cpu_min(2 * start + SAMPLED_KEYS, row.length);
        for (int64_t place = start; place < end; place++) {
            differences |= cpu_rank_at(key_bytes, &row, place) ^ first;
        }
    }
    return differences ? differences : 1;
}

/* Passes write two sides in turn, which lie at these offsets after the counts. One of them is the
 * target, where that can hold the whole row, and then has the offset -1. */
typedef struct spare_layout {
    int64_t keys[2];
    int64_t carried[2];
    int64_t bytes;
} spare_layout;

static void place_arrays(const cpu_sort_row *row, const char *target, int64_t element_bytes,
                         int64_t *offsets, int64_t *bytes) {
    for (int side = 0; side < 2; side++) {
        const bool is_target = side == 0 && target && row->kept == row->length;
        offsets[side] = is_target ? -1 : *bytes;
        *bytes += is_target ? 0 : cpu_round_up(row->length * element_bytes, CPU_CACHE_LINE);
    }
}

static spare_layout lay_out(const cpu_sort_row *row, int32_t threads) {
    spare_layout layout = {.bytes = threads * (int64_t)sizeof(uint32_t[DIGITS])};
    place_arrays(row, row->target.keys, row->key_bytes, layout.keys, &layout.bytes);
    place_arrays(row, row->target.carried, row->carried_bytes, layout.carried, &layout.bytes);
    return layout;
}

int64_t cpu_radix_spare_bytes(const cpu_sort_row *row, int32_t threads) {
    return lay_out(row, threads).bytes;
}

void cpu_radix_sort(const tn_backend_device *device, const cpu_sort_row *row, int32_t threads,
                    char *spare) {
    const spare_layout layout = lay_out(row, threads);
    uint64_t differences = CPU_BY_WIDTH(row->key_bytes, find_differences, *row);
    pass self = {.row = *row, .parts = threads, .counts = (uint32_t(*)[DIGITS])spare};
    for (; differences; self.shift += DIGIT_BITS, differences >>= DIGIT_BITS) {
        if (differences % DIGITS == 0) {
            continue;
        }
        const int later = count_bytes_set(differences) - 1;
        self.row.kept = later ? row->length : row->kept;
        self.row.target = row->target;
        if (later && layout.keys[later % 2] >= 0) {
            self.row.target.keys = spare + layout.keys[later % 2];
        }
        if (later && layout.carried[later % 2] >= 0 && row->carried_bytes) {
            self.row.target.carried = spare + layout.carried[later % 2];
        }
        cpu_parallel(device, threads, self.parts, count_parts, &self);
        sum_counts(&self);
        cpu_parallel(device, threads, self.parts, move_parts, &self);
        self.row.source = self.row.target;
    }
}
