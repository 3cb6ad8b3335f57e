/* Grouping, in two passes that are linear in the number of items.
 *
 * The first goes through the items in order. An item joins the groups of the operands that line up
 * with it, while those are open: nothing outside has read them, and no other kernel has come since.
 * Such a group can always move to the item's place, so no cycle can arise, and values live about as
 * long as they would have in the order of recording. Any other operand is loaded, or computed again
 * from values that are, whichever moves fewer bytes.
 *
 * The second moves a whole group back into an earlier one that it reads or shares an input with. */
#include "core/compile/plan.h"

#include <math.h>

enum {
    MOST_MEMBERS = 256,
    MOST_LOADS = 20,
    RECOMPUTED_NODES = 48, /* per operand */
    REPEATED_NODES = 6,    /* per broadcast operand, as they run once per element of the user */
    SMALL_COUNT = 1 << 14, /* below this a kernel costs its launch */
    RECENT_GROUPS = 8,
    /* A row that is read again after its reduction runs on one processor, so there must be enough
     * rows, or short ones. */
    ENOUGH_ROWS = 32,
    SHORT_ROW = 1 << 14,
};

typedef struct grouping {
    tn_plan *plan;
    uint32_t epoch;
    int32_t budget;
} grouping;

static tn_group *root_of(tn_group *group) {
    while (group && group->merged) {
        if (group->merged->merged) {
            group->merged = group->merged->merged;
        }
        group = group->merged;
    }
    return group;
}

tn_group *tn_group_of(tn_item *item) {
    return root_of(item->group);
}

static int64_t total_of(tn_space space) {
    return space.outer * space.n * space.inner;
}

static bool spaces_equal(tn_space a, tn_space b) {
    return a.outer == b.outer && a.n == b.n && a.inner == b.inner;
}

static bool spaces_agree(tn_space a, tn_space b) {
    return a.n == 1 || b.n == 1 || spaces_equal(a, b);
}

static bool is_fusible(const tn_group *group) {
    return group->first_member->kind == TN_KIND_FUSIBLE;
}

static bool is_open(const grouping *state, const tn_group *group) {
    return is_fusible(group) && !group->is_closed && group->epoch == state->epoch;
}

/* Whether a read of a member of `group` could be an edge within it. */
static bool lines_up(const tn_group *group, tn_relation relation, tn_space spread) {
    if (relation != TN_SPREAD) {
        return relation == TN_SAME;
    }
    return spaces_equal(group->space, spread) && spread.inner == 1 &&
           (spread.n <= SHORT_ROW || spread.outer >= ENOUGH_ROWS);
}

static void depend(tn_group *group, tn_group *earlier, bool is_aligned) {
    if (earlier == group->latest) {
        group->is_aligned &= is_aligned;
    } else if (earlier && (!group->latest || earlier->time > group->latest->time)) {
        group->latest = earlier;
        group->is_aligned = is_aligned;
    }
}

static void absorb(tn_group *group, tn_group *other) {
    other->merged = group;
    group->last_member->next_member = other->first_member;
    group->last_member = other->last_member;
    if (group->space.n == 1 && other->space.n > 1) {
        group->space = other->space;
    }
    group->size += other->size;
    group->loads += other->loads;
    group->limit = other->limit < group->limit ? other->limit : group->limit;
    group->sibling = group->sibling ? group->sibling : other->sibling;
}

/* ---- Loading against computing again ---- */

static bool is_cheap(tn_op op) {
    return op < TN_OP_SQRT && op != TN_OP_DIVIDE && op != TN_OP_REMAINDER;
}

static bool must_be_loaded(const tn_cell *cell) {
    const tn_item *item = cell->item;
    return cell->is_cut || item->kind != TN_KIND_FUSIBLE || tn_item_op(item) == TN_OP_REDUCE_AXIS ||
           item->limit || (cell->is_exact && item->operand_count);
}

static bool repeats_elements(const tn_use *use) {
    return use->relation != TN_SAME && tn_layout_count(use->layout) > use->cell->count;
}

/* The bytes that it costs to have `cell` in a kernel. Leaves its choices in the cells. */
static double weigh(grouping *state, tn_cell *cell, bool is_repeated, bool is_sole_user) {
    if (cell->visit == state->plan->visit || tn_cell_is_scalar_constant(cell)) {
        return 0;
    }
    cell->visit = state->plan->visit;
    cell->prefers_store = true;
    tn_item *item = cell->item;
    double bytes = (double)cell->count * (double)tn_dtype_size(cell->type.dtype);
    if (cell->is_cut || item->kind != TN_KIND_FUSIBLE) {
        return bytes;
    }
    double stored = bytes * (1 + 1.0 / cell->uses);
    state->budget -= is_repeated ? RECOMPUTED_NODES / REPEATED_NODES : 1;
    if (must_be_loaded(cell) || state->budget < 0 || (is_repeated && !is_cheap(tn_item_op(item)))) {
        return stored;
    }
    /* What nothing else needs is simply moved here, as long as its inputs live no longer for it. */
    is_sole_user &= cell->uses == 1 && !is_repeated && is_open(state, tn_group_of(item));
    double computed = is_cheap(tn_item_op(item)) ? 0 : 0.25 * (double)cell->count;
    for (size_t i = 0; i < item->operand_count; i++) {
        const tn_use *use = &item->operands[i];
        computed += weigh(state, use->cell, is_repeated || repeats_elements(use), is_sole_user);
    }
    cell->prefers_store = !is_sole_user && computed >= stored;
    return fmin(computed, stored);
}

static void load(tn_group *group, tn_cell *cell, tn_relation relation, tn_space spread) {
    tn_group *maker = tn_group_of(cell->item);
    cell->is_cut = true;
    maker->is_closed = true;
    depend(group, maker, is_fusible(maker) && lines_up(maker, relation, spread));
    tn_group *reader = root_of(cell->last_reader);
    if (reader != group) {
        group->loads++;
        if (reader && relation == TN_SAME && cell->count == total_of(group->space)) {
            group->sibling = reader;
        }
        cell->last_reader = group;
    }
}

/* Carries out the choices of `weigh`. A cell that is met twice may line up only once. */
static void settle(grouping *state, tn_group *group, const tn_use *use, tn_relation relation,
                   tn_space spread) {
    tn_cell *cell = use->cell;
    if (use->relation != TN_SAME) {
        relation = relation == TN_SAME ? use->relation : TN_OTHER;
        spread = use->spread;
    }
    if (tn_cell_is_scalar_constant(cell)) {
        return;
    }
    if (cell->prefers_store || must_be_loaded(cell) || --state->budget < 0) {
        load(group, cell, relation, spread);
        return;
    }
    for (size_t i = 0; i < cell->item->operand_count; i++) {
        settle(state, group, &cell->item->operands[i], relation, spread);
    }
}

static void read_from_outside(grouping *state, tn_item *item, const tn_use *use) {
    bool may_compute = !item->limit && item->kind <= TN_KIND_ASSEMBLE;
    state->plan->visit++;
    state->budget = may_compute ? RECOMPUTED_NODES : 0;
    weigh(state, use->cell, repeats_elements(use), true);
    state->budget = may_compute ? 8 * RECOMPUTED_NODES : 0;
    settle(state, item->group, use, TN_SAME, use->spread);
}

/* ---- The first pass ---- */

/* Finds the groups that the item can join, and gives an operand that it cannot, or -1. */
static int find_joinable(const grouping *state, const tn_item *item, const bool *is_outside,
                         tn_group **out_groups) {
    tn_group joint = *item->group;
    for (size_t i = 0; i < item->operand_count; i++) {
        const tn_use *use = &item->operands[i];
        tn_group *group = is_outside[i] ? NULL : tn_group_of(use->cell->item);
        out_groups[i] = group;
        if (!group) {
            continue;
        }
        bool reduces_rows_again = tn_item_op(item) == TN_OP_REDUCE_AXIS &&
                                  use->relation == TN_SAME &&
                                  use->cell->count != total_of(group->space);
        if (!is_open(state, group) || !lines_up(group, use->relation, use->spread) ||
            !spaces_agree(joint.space, group->space) || reduces_rows_again) {
            return (int)i;
        }
        if ((i < 1 || out_groups[0] != group) && (i < 2 || out_groups[1] != group)) {
            joint.space = group->space.n > 1 ? group->space : joint.space;
            joint.size += group->size;
            joint.loads += group->loads;
            joint.limit = group->limit < joint.limit ? group->limit : joint.limit;
        }
        if (joint.size > joint.limit || joint.loads > MOST_LOADS) {
            return (int)i;
        }
    }
    return -1;
}

static void group_fusible(grouping *state, tn_item *item) {
    tn_group *group = item->group;
    const int64_t *shape = item->operand_count ? item->operands[0].layout.shape : NULL;
    group->space = tn_item_op(item) == TN_OP_REDUCE_AXIS && shape
                       ? (tn_space){shape[0], shape[1], shape[2]}
                       : (tn_space){item->results->count, 1, 1};
    bool is_outside[3] = {false};
    tn_group *groups[3] = {NULL};
    /* Reading one operand from outside may close the group of another. */
    for (int i = find_joinable(state, item, is_outside, groups); i >= 0;
         i = find_joinable(state, item, is_outside, groups)) {
        is_outside[i] = true;
        read_from_outside(state, item, &item->operands[i]);
    }
    for (size_t i = 0; i < item->operand_count; i++) {
        tn_group *other = root_of(groups[i]);
        if (other && other != group) {
            depend(group, other->latest, other->is_aligned);
            absorb(group, other);
        }
    }
}

static void group_item(grouping *state, tn_item *item, tn_group *group, uint32_t time) {
    *group = (tn_group){.first_member = item,
                        .last_member = item,
                        .time = time,
                        .epoch = state->epoch,
                        .size = 1,
                        .limit = item->limit ? item->limit : MOST_MEMBERS};
    item->group = group;
    item->next_member = NULL;
    for (size_t i = 0; i < item->node->result_count; i++) {
        tn_cell *cell = &item->results[i];
        cell->is_cut = cell->is_pinned;
        cell->last_reader = NULL;
        cell->storage = NULL;
    }
    if (item->kind == TN_KIND_FUSIBLE) {
        group_fusible(state, item);
    } else if (!item->is_dropped) {
        for (size_t i = 0; i < item->operand_count; i++) {
            read_from_outside(state, item, &item->operands[i]);
        }
        state->epoch += item->kind >= TN_KIND_BARRIER;
    }
}

/* ---- The second pass ---- */

static bool stores_only_reductions(const tn_group *group) {
    for (const tn_item *item = group->first_member; item; item = item->next_member) {
        if (item->results->is_cut && item->results->count == total_of(group->space)) {
            return false;
        }
    }
    return true;
}

static bool has_stored_value(const tn_group *group) {
    for (const tn_item *item = group->first_member; item; item = item->next_member) {
        if (item->results->is_cut) {
            return true;
        }
    }
    return false;
}

static bool try_moving_back(tn_group *group, tn_group *earlier) {
    if (!earlier || earlier->time >= group->time || !is_fusible(earlier) ||
        earlier->limit < MOST_MEMBERS || !spaces_agree(group->space, earlier->space) ||
        group->size + earlier->size > MOST_MEMBERS || group->loads + earlier->loads > MOST_LOADS) {
        return false;
    }
    bool reads_it = group->latest == earlier;
    bool is_ready =
        reads_it ? group->is_aligned : !group->latest || group->latest->time < earlier->time;
    bool fits = total_of(group->space) == total_of(earlier->space) ||
                (reads_it && (group->space.n > 1) != (earlier->space.n > 1));
    /* Across other kernels, only if what it stores is small enough to live longer. */
    bool may_cross = group->epoch == earlier->epoch || total_of(group->space) <= SMALL_COUNT;
    if (!is_ready || !fits || !has_stored_value(earlier) ||
        !(may_cross || stores_only_reductions(group))) {
        return false;
    }
    absorb(earlier, group);
    return true;
}

static void merge_groups(tn_plan *plan) {
    tn_group *recent[RECENT_GROUPS] = {NULL};
    size_t recent_count = 0;
    for (size_t i = 0; i < plan->item_count; i++) {
        tn_group *group = plan->items[i].group;
        if (group->merged || !is_fusible(group) || group->limit < MOST_MEMBERS ||
            !has_stored_value(group)) {
            continue;
        }
        bool has_moved =
            (group->latest && !group->latest->merged && try_moving_back(group, group->latest)) ||
            try_moving_back(group, root_of(group->sibling));
        bool is_small = total_of(group->space) <= SMALL_COUNT;
        for (size_t j = 0; is_small && !has_moved && j < RECENT_GROUPS; j++) {
            has_moved = try_moving_back(group, recent[j]);
        }
        if (is_small && !has_moved) {
            recent[recent_count++ % RECENT_GROUPS] = group;
        }
    }
}

void tn_plan_groups(tn_plan *plan) {
    grouping state = {.plan = plan};
    tn_group *groups = TN_NEW(plan->arena, tn_group, plan->item_count);
    if (!groups) {
        return;
    }
    for (size_t i = 0; i < plan->item_count; i++) {
        group_item(&state, &plan->items[i], &groups[i], (uint32_t)i);
    }
    merge_groups(plan);
}

void tn_plan_limit(tn_plan *plan, tn_item *item, uint32_t limit) {
    item->limit = limit;
    plan->must_retry = true;
}
