/* SORT, as a merge sort of the elements' indices. The comparator is quick only on many pairs at
 * once, so each level's merges are cut into short stretches, and thousands of those advance in
 * step. Where a stretch starts in the two runs is found first, by bisections that do the same. */
#include "backends/cpu/tuned/sort/comparator.h"

#include <stdlib.h>

enum { LONGEST_STRETCH = 64, PAIRS_PER_THREAD = 2048, CYCLES_PER_STEP = 24 };

/* What is left of two runs, and where their merge goes on. A bisection keeps the range of its
 * answer in `left` and `left_end`, and in `right` the sum of the two positions that it compares. */
typedef struct lane {
    uint32_t left;
    uint32_t left_end;
    uint32_t right;
    uint32_t right_end;
    uint32_t target;
} lane;

typedef struct memory {
    lane lanes[CPU_MOST_PAIRS];
    uint32_t firsts[CPU_MOST_PAIRS];
    uint32_t seconds[CPU_MOST_PAIRS];
} memory;

typedef struct merging {
    tn_backend_device *device;
    const tn_call *call;
    cpu_comparator *comparator;
    int64_t count;
    int64_t length;
    int64_t inner;
    memory *memory;
    uint32_t *order; /* row after row */
    uint32_t *merged;
    uint32_t *splits; /* for each stretch, its first position in the left run */
    /* Of the level. */
    int64_t run;
    int64_t stretch;
    int64_t row_stretches;
    bool has_verdicts;
} merging;

/* The whole of both runs, with the stretch's start as the target. */
static lane runs_of(const merging *self, int64_t number) {
    const int64_t row = number / self->row_stretches * self->length;
    const int64_t start = number % self->row_stretches * self->stretch;
    const int64_t left = start & ~(2 * self->run - 1);
    const uint32_t right = (uint32_t)(row + cpu_min(left + self->run, self->length));
    const uint32_t end = (uint32_t)(row + cpu_min(left + 2 * self->run, self->length));
    return (lane){(uint32_t)(row + left), right, right, end, (uint32_t)(row + start)};
}

/* The least and the greatest split that the lengths of the runs allow. */
static int64_t lowest_split(lane runs) {
    return cpu_max(runs.left, (int64_t)runs.target - (runs.right_end - runs.right));
}

static int64_t highest_split(lane runs) {
    return cpu_min(runs.target, runs.left_end);
}

static void bisect(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const merging self = *(const merging *)context;
    for (int64_t i = begin; i < end; i++) {
        lane *own = &self.memory->lanes[i];
        uint32_t middle = own->left + (own->left_end - own->left) / 2;
        if (self.has_verdicts && own->left < own->left_end) {
            const bool overtakes = self.comparator->verdicts[i];
            own->left_end = overtakes ? middle : own->left_end;
            own->left = overtakes ? own->left : middle + 1;
            middle = own->left + (own->left_end - own->left) / 2;
        }
        const bool goes_on = own->left < own->left_end;
        self.memory->firsts[i] = self.order[goes_on ? own->right - middle : 0];
        self.memory->seconds[i] = self.order[goes_on ? middle : 0];
    }
    cpu_comparator_fetch(self.comparator, self.memory->firsts, self.memory->seconds, begin, end);
}

static void advance(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const merging self = *(const merging *)context;
    const uint8_t *verdicts = self.comparator->verdicts;
    const uint32_t last = (uint32_t)(self.count - 1);
    for (int64_t i = begin; i < end; i++) {
        lane *own = &self.memory->lanes[i];
        uint32_t left = own->left;
        uint32_t right = own->right;
        const bool has_left = left < own->left_end;
        const bool has_right = right < own->right_end;
        if (self.has_verdicts && (has_left | has_right)) {
            const uint32_t takes_right = has_right & (verdicts[i] | !has_left);
            self.merged[own->target++] = self.order[left + ((right - left) & -takes_right)];
            own->right = right += takes_right;
            own->left = left += 1 - takes_right;
        }
        self.memory->firsts[i] = self.order[right < last ? right : last];
        self.memory->seconds[i] = self.order[left < last ? left : last];
    }
    cpu_comparator_fetch(self.comparator, self.memory->firsts, self.memory->seconds, begin, end);
}

/* Each step acts on the last verdicts and poses the next questions. */
static tn_code take_steps(merging *self, cpu_task *step, int64_t lanes, int64_t questions) {
    const int32_t threads = cpu_threads_for(self->device, (double)lanes * CYCLES_PER_STEP);
    tn_code code = TN_OK;
    for (int64_t i = 0; i <= questions && !code; i++) {
        self->has_verdicts = i > 0;
        cpu_parallel(self->device, threads, lanes, step, self);
        code = i < questions ? cpu_comparator_ask(self->comparator, self->device) : TN_OK;
    }
    return code;
}

/* A comparator that is no order can make splits cross, which would lose elements. So each is kept
 * within reach of the one before. */
static tn_code find_splits(merging *self, int64_t first, int64_t lanes) {
    for (int64_t i = 0; i < lanes; i++) {
        const lane runs = runs_of(self, first + i);
        self->memory->lanes[i] = (lane){.left = (uint32_t)lowest_split(runs),
                                        .left_end = (uint32_t)highest_split(runs),
                                        .right = runs.right + runs.target - 1};
    }
    const tn_code code = take_steps(self, bisect, lanes, 1 + __builtin_ctzll((uint64_t)self->run));
    for (int64_t i = 0; i < lanes; i++) {
        const lane runs = runs_of(self, first + i);
        const int64_t earlier = runs.target == runs.left ? runs.left : self->splits[first + i - 1];
        self->splits[first + i] = (uint32_t)cpu_min(cpu_max(self->memory->lanes[i].left, earlier),
                                                    earlier + self->stretch);
    }
    return code;
}

static tn_code merge_stretches(merging *self, int64_t first, int64_t lanes) {
    for (int64_t i = 0; i < lanes; i++) {
        const lane runs = runs_of(self, first + i);
        lane *own = &self->memory->lanes[i];
        *own = runs;
        if (runs.target > runs.left) {
            own->left = self->splits[first + i];
            own->right = runs.right + (runs.target - own->left);
        }
        if (runs.target + self->stretch < runs.right_end) {
            own->left_end = self->splits[first + i + 1];
            own->right_end = runs.right + (runs.target + (uint32_t)self->stretch - own->left_end);
        }
    }
    return take_steps(self, advance, lanes, cpu_min(self->stretch, self->length));
}

static tn_code for_all_stretches(merging *self, tn_code (*work)(merging *, int64_t, int64_t)) {
    const int64_t count = self->count / self->length * self->row_stretches;
    tn_code code = TN_OK;
    for (int64_t first = 0; first < count && !code; first += self->comparator->pairs) {
        code = work(self, first, cpu_min(count - first, self->comparator->pairs));
    }
    return code;
}

static tn_code merge_level(merging *self) {
    self->stretch = cpu_min(2 * self->run, LONGEST_STRETCH);
    self->row_stretches = cpu_divide_up(self->length, self->stretch);
    tn_code code = self->stretch < 2 * self->run ? for_all_stretches(self, find_splits) : TN_OK;
    code = code ? code : for_all_stretches(self, merge_stretches);
    uint32_t *spent = self->order;
    self->order = self->merged;
    self->merged = spent;
    return code;
}

static int64_t start_of_row(const merging *self, int64_t row) {
    return row / self->inner * self->length * self->inner + row % self->inner;
}

static void number_rows(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const merging self = *(const merging *)context;
    for (int64_t row = begin; row < end; row++) {
        const int64_t start = start_of_row(&self, row);
        for (int64_t place = 0; place < self.length; place++) {
            self.order[row * self.length + place] = (uint32_t)(start + place * self.inner);
        }
    }
}

CPU_INLINE void store_row(int64_t bytes, const merging self, int32_t input, int64_t row) {
    const char *source = cpu_address(self.call->operands[input]);
    char *target = cpu_address(self.call->results[input]) + start_of_row(&self, row) * bytes;
    for (int64_t place = 0; place < self.length; place++) {
        cpu_store_bits(target, place * self.inner, bytes,
                       cpu_load_bits(source, self.order[row * self.length + place], bytes));
    }
}

static void store_rows(const void *context, char *workspace, int64_t begin, int64_t end) {
    (void)workspace;
    const merging *self = context;
    for (int32_t input = 0; input < self->call->result_count; input++) {
        for (int64_t row = begin; row < end; row++) {
            CPU_BY_WIDTH(tn_dtype_size(self->call->operands[input]->dtype), store_row, *self, input,
                         row);
        }
    }
}

static int64_t count_pairs(const tn_backend_device *device, const tn_call *call) {
    const int64_t most = cpu_min((int64_t)device->threads * PAIRS_PER_THREAD, CPU_MOST_PAIRS);
    return cpu_min(cpu_divide_up(tn_view_count(call->operands[0]), LONGEST_STRETCH / 2), most);
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    cpu_comparator comparator;
    return cpu_may_sort(device, call) && tn_view_count(call->operands[0]) <= INT32_MAX &&
           cpu_comparator_init(&comparator, device, call, count_pairs(device, call));
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    cpu_comparator *comparator = malloc(sizeof *comparator);
    if (!comparator) {
        return cpu_out_of_memory();
    }
    cpu_comparator_init(comparator, device, call, count_pairs(device, call));
    const tn_code code = cpu_comparator_prepare(comparator, device);
    if (code) {
        free(comparator);
        return code;
    }
    /* Only a row of more than one stretch has splits, so it has fewer than twice its share. */
    const int64_t count = tn_view_count(call->operands[0]);
    const int64_t words = 2 * count + 2 * count / LONGEST_STRETCH;
    out_prepared->state = comparator;
    out_prepared->scratch_bytes = (uint64_t)(comparator->bytes + 4 * words) + sizeof(memory);
    return TN_OK;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    const tn_view *first = call->operands[0];
    const int32_t axis = (int32_t)tn_call_int(call, "dimension");
    merging self = {device, call, state, tn_view_count(first), first->shape[axis], .inner = 1};
    for (int32_t later = axis + 1; later < first->rank; later++) {
        self.inner *= first->shape[later];
    }
    cpu_comparator_bind(self.comparator, cpu_scratch(call));
    self.memory = (memory *)(cpu_scratch(call) + self.comparator->bytes);
    self.order = (uint32_t *)(self.memory + 1);
    self.merged = self.order + self.count;
    self.splits = self.merged + self.count;

    const int32_t threads = cpu_threads_for(device, (double)self.count);
    cpu_parallel(device, threads, self.count / self.length, number_rows, &self);
    for (self.run = 1; self.run < self.length; self.run *= 2) {
        const tn_code code = merge_level(&self);
        if (code) {
            return code;
        }
    }
    cpu_parallel(device, threads, self.count / self.length, store_rows, &self);
    return TN_OK;
}

static void release(tn_backend_device *device, void *state) {
    cpu_comparator_release(state, device);
    free(state);
}

const tn_kernel cpu_sort_kernel = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_SORT,
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
    .release = release,
};
