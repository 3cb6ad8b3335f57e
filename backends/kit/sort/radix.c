/* The stages of the radix sort; radix.cu says how they work. */
#include "backends/kit/sort/problem.h"

static const char kernel[] = {
#include "backends/kit/sort/radix.cu.inc"
};

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
    FEW_ITEMS = 8,
    MANY_ITEMS = 16,
    /* More spans would take long to sum, and a longer span long for one workgroup. */
    SPANS_PER_UNIT = 8,
    MOST_SPAN_TILES = 16,
    MOST_SUMMING_LANES = 32,
    SPANS_PER_LANE = 8,
};

/* What lies in memory before or after a pass. */
typedef struct side {
    tn_sort_array keys;
    tn_sort_array carried;
} side;

typedef struct radix {
    tn_template *stages;
    const tn_sort_problem *problem;
    int64_t items;
    int64_t span_tiles;
    int64_t tiles; /* of a row, as are the spans */
    int64_t spans;
    tn_argument tile_counts;
    tn_argument counts;
    tn_argument totals;
} radix;

static radix plan(tn_template *stages, const tn_sort_problem *problem) {
    const tn_dialect *dialect = stages->dialect;
    bool has_room = tn_sort_shared_bytes(dialect) >= 2 * MANY_ITEMS * TN_SORT_THREADS * 4 &&
                    dialect->subgroup_size >= 32 && tn_dtype_size(problem->dtype) < 8;
    int64_t enough = (int64_t)dialect->compute_units * MANY_ITEMS * TN_SORT_THREADS;
    bool is_large = problem->rows * problem->length >= enough;
    radix self = {stages, problem, .items = has_room && is_large ? MANY_ITEMS : FEW_ITEMS};
    self.tiles = tn_sort_divide_up(problem->length, self.items * TN_SORT_THREADS);
    self.span_tiles =
        tn_sort_divide_up(self.tiles, (int64_t)dialect->compute_units * SPANS_PER_UNIT);
    self.span_tiles = self.span_tiles < MOST_SPAN_TILES ? self.span_tiles : MOST_SPAN_TILES;
    self.spans = tn_sort_divide_up(self.tiles, self.span_tiles);
    self.tile_counts = tn_sort_scratch(stages, problem->rows * self.tiles * DIGITS * 4);
    self.counts = tn_sort_scratch(stages, problem->rows * self.spans * DIGITS * 4);
    self.totals = tn_sort_scratch(stages, problem->rows * DIGITS * 4);
    return self;
}

static void begin_stage(const radix *self, const char *job) {
    tn_sort_begin_stage(self->stages);
    tn_write(&self->stages->definitions, "#define %s\n", job);
    tn_template_argument(self->stages, "COUNTS", self->counts);
    tn_template_word(self->stages, "SPANS", self->spans);
}

static void define_digits(const radix *self, tn_sort_array keys, int32_t pass) {
    tn_template *stages = self->stages;
    tn_sort_define_keys(stages, self->problem, keys);
    tn_template_unsigned(stages, "ITEMS", self->items);
    tn_template_word(stages, "LENGTH", self->problem->length);
    tn_template_argument(stages, "TILE_COUNTS", self->tile_counts);
    tn_template_word(stages, "TILES", self->tiles);
    tn_template_word(stages, "SPAN_TILES", self->span_tiles);
    tn_template_word(stages, "SHIFT", pass * DIGIT_BITS);
}

static void add_counting(const radix *self, tn_sort_array keys, int32_t pass) {
    begin_stage(self, "COUNTS_DIGITS");
    define_digits(self, keys, pass);
    tn_template_add_launches(self->stages, kernel, "count", DIGITS,
                             self->problem->rows * self->spans);
}

static void add_summing(const radix *self) {
    int64_t lanes = 1;
    while (lanes < MOST_SUMMING_LANES && lanes * SPANS_PER_LANE < self->spans) {
        lanes *= 2;
    }
    begin_stage(self, "SUMS_COUNTS");
    tn_template_argument(self->stages, "TOTALS", self->totals);
    tn_template_word(self->stages, "LANES", lanes);
    tn_template_add_launches(self->stages, kernel, "sum", DIGITS, self->problem->rows * lanes);
}

/* An absent array has the address 0, so that all passes are one kernel. */
static void define_optional(tn_template *stages, const char *name, tn_sort_array array,
                            int32_t usual_bytes) {
    array.bytes = array.bytes ? array.bytes : usual_bytes;
    tn_sort_define_array(stages, name, array);
}

static void add_moving(const radix *self, side from, side to, int32_t pass, int64_t kept) {
    tn_template *stages = self->stages;
    uint32_t subgroup = stages->dialect->subgroup_size;
    begin_stage(self, "MOVES_KEYS");
    define_digits(self, from.keys, pass);
    tn_template_argument(stages, "TOTALS", self->totals);
    tn_template_word(stages, "KEPT", kept);
    define_optional(stages, "SORTED", to.keys, (int32_t)tn_dtype_size(self->problem->dtype));
    tn_write(&stages->definitions, "#define SHUFFLED %u\n#define CARRIED_WORDS %d\n",
             subgroup < 32 ? subgroup : 32, (to.carried.bytes + 3) / 4);
    if (to.carried.bytes) {
        define_optional(stages, "PAYLOAD", from.carried, to.carried.bytes);
        tn_sort_define_array(stages, "CARRIED", to.carried);
    }
    tn_template_add_launches(stages, kernel, "move", DIGITS, self->problem->rows * self->tiles);
}

/* Passes write two arrays in turn. The last one's is the result, if that can hold everything. */
static void find_arrays(const radix *self, tn_sort_array result, int32_t bytes, int32_t passes,
                        tn_sort_array *out_arrays) {
    const tn_sort_problem *problem = self->problem;
    bool holds_all = result.bytes >= bytes && problem->kept == problem->length;
    out_arrays[0] = (tn_sort_array){result.start, bytes};
    for (int32_t i = holds_all ? 1 : 0; i < 2; i++) {
        bool is_used = passes > 2 - i;
        out_arrays[i] = (tn_sort_array){
            tn_sort_scratch(self->stages, is_used * problem->rows * problem->length * bytes),
            bytes};
    }
}

void tn_sort_add_radix_passes(tn_template *stages, const tn_sort_problem *problem) {
    radix self = plan(stages, problem);
    int32_t passes = (int32_t)tn_sort_divide_up(tn_sort_rank_bits(problem), DIGIT_BITS);
    tn_sort_array keys[2];
    tn_sort_array carried[2];
    find_arrays(&self, problem->sorted_keys, (int32_t)tn_dtype_size(problem->dtype), passes, keys);
    find_arrays(&self, problem->carried, problem->carried.bytes, passes, carried);
    side from = {problem->keys, problem->payload};
    for (int32_t pass = 0; pass < passes; pass++) {
        int32_t left = passes - 1 - pass;
        side to = left ? (side){keys[left % 2], carried[left % 2]}
                       : (side){problem->sorted_keys, problem->carried};
        add_counting(&self, from.keys, pass);
        add_summing(&self);
        add_moving(&self, from, to, pass, left ? problem->length : problem->kept);
        from = to;
    }
}
