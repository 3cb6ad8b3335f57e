/* The stages of the merge sort; merge.cu says how they work. */
#include "backends/kit/sort/problem.h"

static const char kernel[] = {
#include "backends/kit/sort/merge.cu.inc"
};

/* A thread has an odd number of entries, so that its neighbours' lie in other banks. */
enum { FEW_ITEMS = 3, USUAL_ITEMS = 9, MOST_ITEMS = 17, MOST_HELD_WORDS = 36 };

typedef enum job { SORTS_TILES, FINDS_SPLITS, MERGES_TILES } job;

typedef struct merging {
    tn_builder *builder;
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

static merging plan(tn_builder *builder, const tn_sort_problem *problem) {
    merging self = {.builder = builder, .problem = problem};
    bool varies = problem->call->flags & TN_CALL_EXTENTS_VARY;
    int64_t wanted = problem->length < USUAL_ITEMS && !varies ? problem->length | 1 : USUAL_ITEMS;
    self.items = items_that_fit(builder->dialect, problem, wanted);
    if (problem->length > self.items * TN_SORT_THREADS) {
        self.items = tn_sort_longest_tile(builder->dialect, problem) / TN_SORT_THREADS;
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
    tn_builder *builder = self->builder;
    tn_builder_argument(builder, "BROKEN", self->broken);
    if (!is_last) {
        tn_builder_argument(builder, "TARGET", self->entries[self->level % 2]);
    }
    if (chosen != SORTS_TILES) {
        tn_builder_argument(builder, "SOURCE", self->entries[1 - self->level % 2]);
        tn_builder_argument(builder, "SPLITS", self->splits);
        tn_builder_number(builder, "LEVEL", self->level);
    }
}

static void add_stage(const merging *self, job chosen, int64_t workgroups) {
    static const char *const names[] = {"SORTS_TILES", "FINDS_SPLITS", "MERGES_TILES"};
    tn_builder *builder = self->builder;
    const tn_sort_problem *problem = self->problem;
    bool is_last = chosen != FINDS_SPLITS && self->tiles <= INT64_C(1) << self->level;
    tn_sort_begin_stage(builder);
    tn_sort_define_entries(builder, problem, chosen == SORTS_TILES, is_last);
    tn_write(&builder->text,
             "#define %s\n#define IS_LAST %d\n#define IS_TRUSTED %d\n#define IS_STRIDED %d\n",
             names[chosen], is_last, !problem->comparator, problem->inner > 1);
    tn_builder_constant(builder, "ITEMS", self->items);
    tn_builder_constant(builder, "LANES", self->lanes);
    tn_builder_number(builder, "ROWS", problem->rows);
    tn_builder_number(builder, "LENGTH", problem->length);
    tn_builder_number(builder, "KEPT", problem->kept);
    if (problem->inner > 1) {
        tn_builder_number(builder, "INNER", problem->inner);
    }
    if (self->tiles > 1) {
        tn_builder_number(builder, "TILES", self->tiles);
        define_memory(self, chosen, is_last);
    } else {
        tn_builder_constant(builder, "TILES", 1);
    }
    tn_builder_launch(builder, kernel, "merge", TN_SORT_THREADS, workgroups);
}

void tn_sort_add_merges(tn_builder *builder, const tn_sort_problem *problem) {
    merging self = plan(builder, problem);
    if (self.tiles == 1) {
        add_stage(&self, SORTS_TILES,
                  tn_sort_divide_up(problem->rows, TN_SORT_THREADS / self.lanes));
        return;
    }
    int64_t tiles = problem->rows * self.tiles;
    for (int i = 0; i < (self.tiles > 2 ? 2 : 1); i++) {
        self.entries[i] = tn_builder_scratch(builder, problem->rows * problem->length * 4 *
                                                          tn_sort_entry_words(problem));
    }
    self.splits = tn_builder_scratch(builder, tiles * 4);
    self.broken = tn_builder_scratch(builder, problem->rows * 4);
    add_stage(&self, SORTS_TILES, tiles);
    while (INT64_C(1) << self.level < self.tiles) {
        self.level++;
        add_stage(&self, FINDS_SPLITS, tn_sort_divide_up(tiles, TN_SORT_THREADS));
        add_stage(&self, MERGES_TILES, tiles);
    }
}
