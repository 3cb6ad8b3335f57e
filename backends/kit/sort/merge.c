/* The stages of the merge sort; merge.cu says how they work. */
#include "backends/kit/sort/problem.h"

static const char kernel[] = {
#include "backends/kit/sort/merge.cu.inc"
};

/* A thread has an odd number of entries, so that its neighbours' lie in other banks. */
enum { FEW_ITEMS = 3, USUAL_ITEMS = 9, MOST_ITEMS = 17, MOST_HELD_WORDS = 36 };

typedef enum job { SORTS_TILES, FINDS_SPLITS, MERGES_TILES } job;

typedef struct merging {
    tn_template *stages;
    const tn_sort_problem *problem;
    int64_t items;
    int64_t lanes; /* the threads of a row, or of one tile of it */
    int64_t tiles; /* of a row */
    int64_t level; /* of the merge through memory, from 1 */
    tn_argument entries[2];
    tn_argument splits;
    tn_argument broken;
} merging;

/* At most `wanted`, and 0 if even one is too many. */
static int64_t items_that_fit(const tn_dialect *dialect, const tn_sort_problem *problem,
                              int64_t wanted) {
    int64_t words = tn_sort_entry_words(problem);
    int64_t shared_words = tn_sort_shared_bytes(dialect) / 4 / TN_SORT_THREADS;
    int64_t items = (shared_words - (problem->comparator ? 2 : 0)) / words;
    wanted = tn_sort_comparator_is_long(problem) && wanted > FEW_ITEMS ? FEW_ITEMS : wanted;
    items = items < wanted ? items : wanted;
    while (items > 1 && (items % 2 == 0 || items * words > MOST_HELD_WORDS)) {
        items--;
    }
    return items;
}

int64_t tn_sort_longest_tile(const tn_dialect *dialect, const tn_sort_problem *problem) {
    /* Only a large device gains from the longer code. */
    bool is_large = !problem->comparator && dialect->subgroup_size >= 32;
    return TN_SORT_THREADS * items_that_fit(dialect, problem, is_large ? MOST_ITEMS : USUAL_ITEMS);
}

static merging plan(tn_template *stages, const tn_sort_problem *problem) {
    merging self = {.stages = stages, .problem = problem};
    bool varies = stages->extents_vary;
    int64_t wanted = problem->length < USUAL_ITEMS && !varies ? problem->length | 1 : USUAL_ITEMS;
    self.items = items_that_fit(stages->dialect, problem, wanted);
    if (problem->length > self.items * TN_SORT_THREADS) {
        self.items = tn_sort_longest_tile(stages->dialect, problem) / TN_SORT_THREADS;
    }
    self.tiles = tn_sort_divide_up(problem->length, self.items * TN_SORT_THREADS);
    self.lanes = self.tiles > 1 ? TN_SORT_THREADS : tn_sort_divide_up(problem->length, self.items);
    /* Rows of nearly one length share a kernel, if as many of them then fit. */
    self.lanes = TN_SORT_THREADS / (TN_SORT_THREADS / self.lanes);
    while (varies && (self.lanes & (self.lanes - 1))) {
        self.lanes++;
    }
    return self;
}

static void define_memory(const merging *self, job chosen, bool is_last) {
    tn_template *stages = self->stages;
    tn_template_argument(stages, "BROKEN", self->broken);
    if (!is_last) {
        tn_template_argument(stages, "TARGET", self->entries[self->level % 2]);
    }
    if (chosen != SORTS_TILES) {
        tn_template_argument(stages, "SOURCE", self->entries[1 - self->level % 2]);
        tn_template_argument(stages, "SPLITS", self->splits);
        tn_template_word(stages, "LEVEL", self->level);
    }
}

static void add_stage(const merging *self, job chosen, int64_t workgroups) {
    static const char *const names[] = {"SORTS_TILES", "FINDS_SPLITS", "MERGES_TILES"};
    tn_template *stages = self->stages;
    const tn_sort_problem *problem = self->problem;
    bool is_last = chosen != FINDS_SPLITS && self->tiles <= INT64_C(1) << self->level;
    tn_sort_begin_stage(stages);
    tn_sort_define_entries(stages, problem, chosen == SORTS_TILES, is_last);
    tn_write(&stages->definitions,
             "#define %s\n#define IS_LAST %d\n#define IS_TRUSTED %d\n#define IS_STRIDED %d\n",
             names[chosen], is_last, !problem->comparator, problem->inner > 1);
    tn_template_unsigned(stages, "ITEMS", self->items);
    tn_template_unsigned(stages, "LANES", self->lanes);
    tn_template_word(stages, "ROWS", problem->rows);
    tn_template_word(stages, "LENGTH", problem->length);
    tn_template_word(stages, "KEPT", problem->kept);
    if (problem->inner > 1) {
        tn_template_word(stages, "INNER", problem->inner);
    }
    if (self->tiles > 1) {
        tn_template_word(stages, "TILES", self->tiles);
        define_memory(self, chosen, is_last);
    } else {
        tn_template_unsigned(stages, "TILES", 1);
    }
    tn_template_add_launches(stages, kernel, "merge", TN_SORT_THREADS, workgroups);
}

void tn_sort_add_merges(tn_template *stages, const tn_sort_problem *problem) {
    merging self = plan(stages, problem);
    if (self.tiles == 1) {
        add_stage(&self, SORTS_TILES,
                  tn_sort_divide_up(problem->rows, TN_SORT_THREADS / self.lanes));
        return;
    }
    int64_t tiles = problem->rows * self.tiles;
    for (int i = 0; i < (self.tiles > 2 ? 2 : 1); i++) {
        self.entries[i] = tn_sort_scratch(stages, problem->rows * problem->length * 4 *
                                                      tn_sort_entry_words(problem));
    }
    self.splits = tn_sort_scratch(stages, tiles * 4);
    self.broken = tn_sort_scratch(stages, problem->rows * 4);
    add_stage(&self, SORTS_TILES, tiles);
    while (INT64_C(1) << self.level < self.tiles) {
        self.level++;
        add_stage(&self, FINDS_SPLITS, tn_sort_divide_up(tiles, TN_SORT_THREADS));
        add_stage(&self, MERGES_TILES, tiles);
    }
}
