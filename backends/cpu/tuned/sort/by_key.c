/* KEY_SORT. Threads share the rows out, or else all work on one long row at a time. */
#include "backends/cpu/tuned/sort/keys.h"

enum {
    LONGEST_COUNTED = 128,
    MOST_SELECTED = 64,
    KEYS_PER_SELECTED = 8,
    LONGEST_OWN_ROW = 1 << 18, /* longer ones would make the threads' workspaces large */
    CYCLES_PER_KEY = 24,
};

typedef enum method { COUNTING, SELECTING, RADIX } method;

typedef struct job {
    const tn_backend_device *device;
    cpu_sort_row first;
    int64_t rows;
    method method;
    int32_t row_threads; /* for each row; if 1, the rows are shared out */
} job;

/* A key's position is the number of those that come before it. Vectors compare signed words. */
#define DEFINE_COUNTING(name, word, unsigned_word)                                                 \
    CPU_INLINE void name(int64_t key_bytes, const cpu_sort_row row) {                              \
        word ranks[LONGEST_COUNTED];                                                               \
        word positions[LONGEST_COUNTED];                                                           \
        const word length = (word)row.length;                                                      \
        const word padded = (word)cpu_round_up(length, 4);                                         \
        for (word i = 0; i < padded; i++) {                                                        \
            const unsigned_word rank = cpu_rank_at(key_bytes, &row, cpu_min(i, length - 1));       \
            ranks[i] = (word)(rank ^ ~((unsigned_word)(-1) >> 1));                                 \
            positions[i] = i;                                                                      \
        }                                                                                          \
        for (word first = 0; first < padded; first += 4) {                                         \
            word counts[4] = {0};                                                                  \
            for (word j = 0; j < length; j++) {                                                    \
                _Pragma("omp simd") for (word i = 0; i < 4; i++) {                                 \
                    const word own = ranks[first + i];                                             \
                    counts[i] +=                                                                   \
                        (ranks[j] < own) | ((ranks[j] == own) & (j < positions[first + i]));       \
                }                                                                                  \
            }                                                                                      \
            for (word i = first; i < first + 4 && i < length; i++) {                               \
                cpu_move_entry(key_bytes, &row, i, counts[i - first]);                             \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_COUNTING(count_narrow, int32_t, uint32_t)
DEFINE_COUNTING(count_wide, int64_t, uint64_t)

CPU_INLINE void sort_by_counting(int64_t key_bytes, const cpu_sort_row *row) {
    if (key_bytes == 8) {
        count_wide(key_bytes, *row);
    } else {
        count_narrow(key_bytes, *row);
    }
}

/* Keeps the best so far in order. Most keys are only compared with the last of them. */
CPU_INLINE void select_first(int64_t key_bytes, const cpu_sort_row row) {
    uint64_t ranks[MOST_SELECTED];
    int64_t places[MOST_SELECTED];
    int64_t count = 0;
    for (int64_t place = 0; place < row.length; place++) {
        const uint64_t rank = cpu_rank_at(key_bytes, &row, place);
        if (count == row.kept && rank >= ranks[count - 1]) {
            continue;
        }
        count += count < row.kept;
        int64_t position = count - 1;
        for (; position > 0 && ranks[position - 1] > rank; position--) {
            ranks[position] = ranks[position - 1];
            places[position] = places[position - 1];
        }
        ranks[position] = rank;
        places[position] = place;
    }
    for (int64_t position = 0; position < count; position++) {
        cpu_move_entry(key_bytes, &row, places[position], position);
    }
}

static cpu_sort_side side_of_row(const cpu_sort_row *row, cpu_sort_side side, int64_t first) {
    return (cpu_sort_side){side.keys ? side.keys + first * row->key_bytes : NULL,
                           side.carried ? side.carried + first * row->carried_bytes : NULL};
}

static void sort_rows(const void *context, char *spare, int64_t begin, int64_t end) {
    const job *self = context;
    for (int64_t number = begin; number < end; number++) {
        cpu_sort_row row = self->first;
        row.source = side_of_row(&row, row.source, number * row.length);
        row.target = side_of_row(&row, row.target, number * row.kept);
        if (self->method == COUNTING) {
            CPU_BY_WIDTH(row.key_bytes, sort_by_counting, &row);
        } else if (self->method == SELECTING) {
            CPU_BY_WIDTH(row.key_bytes, select_first, row);
        } else {
            cpu_radix_sort(self->device, &row, self->row_threads, spare);
        }
    }
}

static cpu_key_order order_of(const tn_call *call) {
    static const uint64_t infinities[CPU_TYPE_COUNT] = {[TN_F16] = 0x7c00,
                                                        [TN_BF16] = 0x7f80,
                                                        [TN_F32] = 0x7f800000,
                                                        [TN_F64] = UINT64_C(0x7ff) << 52};
    const tn_dtype dtype = call->operands[0]->dtype;
    const uint64_t ones = UINT64_MAX >> (64 - 8 * tn_dtype_size(dtype));
    const uint64_t sign = ones ^ ones >> 1;
    const bool is_float = tn_dtype_is_float(dtype);
    const bool has_ties = is_float && !tn_call_int(call, "total_order");
    return (cpu_key_order){.ones = ones,
                           .float_sign = is_float ? sign : 0,
                           .sign = is_float || tn_dtype_is_signed(dtype) ? sign : 0,
                           .largest = has_ties ? infinities[dtype] : ones,
                           .zeros_tie = has_ties,
                           .reversal = tn_call_int(call, "descending") ? ones : 0};
}

/* Before a launch there are no addresses, but a result's array must not be NULL. */
static char *address_of(const tn_view *view) {
    static char somewhere;
    return view->buffer ? cpu_address(view) : &somewhere;
}

static cpu_sort_row first_row_of(const tn_call *call) {
    const tn_view *keys = call->operands[0];
    const int32_t gives_keys = tn_call_int(call, "keys") != 0;
    const tn_view *carried = call->result_count > gives_keys ? call->results[gives_keys] : NULL;
    return (cpu_sort_row){
        .order = order_of(call),
        .key_bytes = (int64_t)tn_dtype_size(keys->dtype),
        .carried_bytes = carried ? (int64_t)tn_dtype_size(carried->dtype) : 0,
        .length = keys->shape[keys->rank - 1],
        .kept = call->results[0]->shape[keys->rank - 1],
        .source = {address_of(keys),
                   call->operand_count > 1 ? address_of(call->operands[1]) : NULL},
        .target = {gives_keys ? address_of(call->results[0]) : NULL,
                   carried ? address_of(carried) : NULL},
    };
}

static job job_of(const tn_backend_device *device, const tn_call *call) {
    job self = {device, first_row_of(call), .method = RADIX, .row_threads = 1};
    const int64_t length = self.first.length;
    self.rows = tn_view_count(call->operands[0]) / length;
    if (self.first.kept <= MOST_SELECTED && self.first.kept * KEYS_PER_SELECTED <= length) {
        self.method = SELECTING;
    } else if (length <= LONGEST_COUNTED) {
        self.method = COUNTING;
    } else if (self.rows < device->threads || length > LONGEST_OWN_ROW) {
        /* Each pass starts the threads twice. */
        const int32_t threads = cpu_threads_for(device, 2.0 * (double)length);
        self.row_threads = threads > self.rows || length > LONGEST_OWN_ROW ? threads : 1;
    }
    return self;
}

static bool shares_rows(const job *self) {
    return self->method != RADIX ||
           (self->row_threads == 1 && self->first.length <= LONGEST_OWN_ROW);
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    return cpu_may_sort(device, call);
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    const job self = job_of(device, call);
    const int64_t bytes =
        self.method == RADIX ? cpu_radix_spare_bytes(&self.first, self.row_threads) : 0;
    out_prepared->scratch_bytes = shares_rows(&self) ? 0 : (uint64_t)bytes;
    return shares_rows(&self) ? cpu_reserve_workspace(device, (size_t)bytes) : TN_OK;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    (void)state;
    const job self = job_of(device, call);
    if (shares_rows(&self)) {
        const double cycles = (double)(self.rows * self.first.length) * CYCLES_PER_KEY;
        cpu_parallel(device, cpu_threads_for(device, cycles), self.rows, sort_rows, &self);
    } else {
        sort_rows(&self, cpu_scratch(call), 0, self.rows);
    }
    return TN_OK;
}

const tn_kernel cpu_key_sort_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_KEY_SORT,
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
};
