/* Grouping, in two passes that are linear in the number of nodes.
 *
 * The first goes through the nodes in order. A node joins the groups of the operands that line up
 * with it, while those are open: nothing outside has read them, and no other kernel has come since.
 * Such a group can always move to the node's place, so no cycle can arise, and values live about as
 * long as they would have in the order of recording. Any other operand is loaded, or computed again
 * from values that are, whichever moves fewer bytes.
 *
 * The second moves a whole group back into an earlier one that it reads or shares an input with. */
#include "core/compile/fuse/graph.h"

#include <math.h>

enum {
    MOST_MEMBERS = 512,
    LONGEST_CHAIN = 256,       /* within a group, whose body is built by recursion */
    MOST_MERGED_MEMBERS = 256, /* where groups are joined that need not be */
    MOST_LOADS = 20,
    RECOMPUTED_NODES = 48, /* per operand */
    REPEATED_NODES = 6,    /* per broadcast operand, as they run once per element of the user */
    /* For a piece of an assembly, which is computed at every point and for every use. */
    PIECE_NODES = 32,
    SOLE_PIECE_NODES = 96,
    COSTLY_NODES = 8,  /* what a costly op counts for there */
    SCALAR_NODES = 32, /* for a scalar in a loop, which each of its users computes */
    RECENT_GROUPS = 8,
    /* Of unrelated groups that are merged to save a launch. More take long to compile, which is not
     * worth it where like groups can be batched. */
    MERGED_FUNCTIONS = 32,
    WIDE_ROW_BYTES = 64,
};

/* What grouping remembers of a value. */
typedef struct value_notes {
    tn_group *last_reader;
    uint32_t visit;
    uint16_t chain; /* the most members of its group that lead to it, one after another */
    bool prefers_store;
} value_notes;

typedef struct grouping {
    tn_fuse_graph *graph;
    value_notes *notes;
    uint32_t time;
    uint32_t epoch;
    uint32_t visit;
    int32_t budget;
} grouping;

static int64_t total_of(tn_space space) {
    return space.outer * space.n * space.inner;
}

static bool spaces_equal(tn_space a, tn_space b) {
    return a.outer == b.outer && a.n == b.n && a.inner == b.inner;
}

static bool spaces_agree(tn_space a, tn_space b) {
    return a.n == 1 || b.n == 1 || spaces_equal(a, b);
}

static bool is_open(const grouping *state, const tn_group *group) {
    return group->is_fusible && !group->is_closed && group->epoch == state->epoch;
}

/* Whether a read of a member of `group` could be an edge within it. */
static bool lines_up(const tn_group *group, tn_relation relation, tn_space spread) {
    if (relation != TN_SPREAD) {
        return relation == TN_SAME;
    }
    return spaces_equal(group->space, spread) && spread.inner == 1 &&
           tn_may_read_rows_again(spread.outer, spread.n);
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
    group->updates_scalar |= other->updates_scalar;
    group->size += other->size;
    group->loads += other->loads;
    group->functions += other->functions;
    group->limit = other->limit < group->limit ? other->limit : group->limit;
    group->sibling = group->sibling ? group->sibling : other->sibling;
}

/* ---- Loading against computing again ---- */

static bool must_be_loaded(const tn_fuse_value *value) {
    const tn_fuse_node *node = value->node;
    return value->is_cut || node->kind != TN_KIND_FUSIBLE || tn_op_takes_rows(node->op) ||
           node->limit || (value->is_exact && node->operand_count);
}

static bool repeats_elements(const tn_use *use) {
    return use->relation != TN_SAME && tn_layout_count(use->layout) > use->value->count;
}

/* Whether the node reads each element of this operand more than once. */
static bool reads_repeatedly(const tn_fuse_node *node, const tn_use *use) {
    return repeats_elements(use) ||
           (node->op == TN_OP_ROW_GATHER && node->results->count > use->value->count);
}

/* Integers are indices and masks, whose arithmetic costs little beside that on the data. */
static int32_t budget_for(const tn_fuse_value *value, bool is_repeated) {
    int32_t repeated = RECOMPUTED_NODES / REPEATED_NODES;
    return !is_repeated ? 1 : tn_dtype_is_float(value->type.dtype) ? repeated : repeated / 2;
}

/* Gathering whole rows again moves no more than loading them would. It keeps the table alive in
 * their place, so that must be the smaller of the two, and must not be waiting for an update. */
static bool may_gather_again(const tn_fuse_node *gather) {
    const tn_fuse_value *table = gather->operands[0].value;
    int64_t row_bytes =
        gather->operands[0].layout.shape[1] * (int64_t)tn_dtype_size(table->type.dtype);
    return row_bytes >= WIDE_ROW_BYTES && table->count <= gather->results->count &&
           !table->overwritten_at && !table->is_updated;
}

/* What is left of `budget` after the nodes that computing the value would take, or below 0. */
static int64_t spend_on(const tn_fuse_value *value, int64_t budget) {
    if (tn_is_scalar_constant(value) || must_be_loaded(value)) {
        return budget - !tn_is_scalar_constant(value);
    }
    budget -= value->node->is_cheap ? 1 : COSTLY_NODES;
    for (size_t i = 0; budget >= 0 && i < value->node->operand_count; i++) {
        budget = spend_on(value->node->operands[i].value, budget);
    }
    return budget;
}

/* In a loop, a kernel of its own for a scalar costs more than a few ops in each user. */
static bool is_loop_scalar(const grouping *state, const tn_fuse_value *value) {
    return value->count == 1 && state->graph->lowered->is_repeated &&
           spend_on(value, SCALAR_NODES) >= 0;
}

/* The bytes that it costs to have `value` in a kernel. Leaves its choices in the notes. */
static double weigh(grouping *state, tn_fuse_value *value, bool is_repeated, bool is_sole_user) {
    value_notes *notes = &state->notes[value->number];
    if (tn_is_scalar_constant(value)) {
        return 0;
    }
    tn_fuse_node *node = value->node;
    double bytes = (double)value->count * (double)tn_dtype_size(value->type.dtype);
    if (notes->visit == state->visit) {
        /* A stencil computes its padded input again at each offset, though from the cache. */
        return node->is_indirect && !notes->prefers_store ? 0.25 * bytes : 0;
    }
    notes->visit = state->visit;
    notes->prefers_store = true;
    if (value->is_cut || node->kind != TN_KIND_FUSIBLE) {
        /* Reading it after its update means that the update needs a copy. */
        return value->overwritten_at && value->overwritten_at < state->time ? 3 * bytes : bytes;
    }
    double stored = bytes * (1 + 1.0 / value->uses);
    bool is_scalar = is_loop_scalar(state, value);
    is_repeated &= !is_scalar;
    state->budget -= budget_for(value, is_repeated);
    /* What nothing else needs is simply moved here, as long as its inputs live no longer for it. */
    is_sole_user &= value->uses == 1 && !is_repeated && is_open(state, tn_group_of(node));
    if (must_be_loaded(value) || state->budget < 0 ||
        (is_repeated && (node->is_indirect || !node->is_cheap)) ||
        (node->op == TN_OP_ROW_GATHER && !is_sole_user && !may_gather_again(node))) {
        return stored;
    }
    double computed = node->is_cheap ? 0 : 0.25 * (double)value->count;
    for (size_t i = 0; i < node->operand_count; i++) {
        const tn_use *use = &node->operands[i];
        computed +=
            weigh(state, use->value, is_repeated || reads_repeatedly(node, use), is_sole_user);
    }
    /* The bytes of a row's index or mask are nothing beside the row's, and storing takes a launch,
     * unless its group has a reduction and so is launched anyway. */
    bool is_row_index = is_repeated && value->count > 1 && !tn_dtype_is_float(value->type.dtype) &&
                        tn_group_of(node)->space.n == 1;
    notes->prefers_store = !is_sole_user && !is_row_index && !is_scalar && computed >= stored;
    return fmin(computed, stored);
}

/* Whether the current node has an operand in that group, which could then load for both. A chain
 * that reads a few scalars again and again, as a random generator does its key, stays whole so. */
static bool is_likely_to_join(const grouping *state, const tn_group *group) {
    const tn_fuse_node *node = &state->graph->nodes[state->time];
    /* A chain of float scalars gains nothing, and would outgrow the views that a fusion may have.
     */
    if (!group || node->kind != TN_KIND_FUSIBLE ||
        (node->results->count == 1 && tn_dtype_is_float(node->results->type.dtype))) {
        return false;
    }
    for (size_t i = 0; i < node->operand_count; i++) {
        if (tn_group_of(node->operands[i].value->node) == group) {
            return is_open(state, group);
        }
    }
    return false;
}

/* False if the group has the value already. Groups that have the same large one may merge. */
static bool note_reader(grouping *state, tn_group *group, const tn_fuse_value *value,
                        tn_relation relation) {
    value_notes *notes = &state->notes[value->number];
    tn_group *reader = tn_group_root(notes->last_reader);
    if (reader && reader != group && relation == TN_SAME &&
        value->count == total_of(group->space)) {
        group->sibling = reader;
    }
    notes->last_reader = group;
    return reader != group;
}

static void load(grouping *state, tn_group *group, tn_fuse_value *value, tn_relation relation,
                 tn_space spread) {
    tn_group *maker = tn_group_of(value->node);
    value->is_cut = true;
    maker->is_closed = true;
    depend(group, maker, maker->is_fusible && lines_up(maker, relation, spread));
    bool is_shared =
        value->count == 1 &&
        is_likely_to_join(state, tn_group_root(state->notes[value->number].last_reader));
    group->loads += note_reader(state, group, value, relation) && !is_shared;
}

/* Carries out the choices of `weigh`. A value that is met twice may line up only once. */
static void settle(grouping *state, tn_group *group, const tn_use *use, tn_relation relation,
                   tn_space spread) {
    tn_fuse_value *value = use->value;
    if (use->relation != TN_SAME) {
        relation = relation == TN_SAME ? use->relation : TN_OTHER;
        spread = use->spread;
    }
    if (tn_is_scalar_constant(value)) {
        return;
    }
    if (state->notes[value->number].prefers_store || must_be_loaded(value) || --state->budget < 0) {
        load(state, group, value, relation, spread);
        return;
    }
    if (!value->node->is_cheap) {
        note_reader(state, group, value, relation);
    }
    for (size_t i = 0; i < value->node->operand_count; i++) {
        settle(state, group, &value->node->operands[i],
               value->node->is_indirect ? TN_OTHER : relation, spread);
    }
}

static bool may_compute(const tn_fuse_node *node, const tn_use *use) {
    if (node->limit || (node->kind > TN_KIND_ASSEMBLE && !node->computes_updates)) {
        return false;
    }
    if (!node->is_indirect || node->op == TN_OP_ROW_GATHER) {
        return true;
    }
    int64_t times = (int64_t)node->results->uses * use->value->uses;
    return spend_on(use->value, times <= 1 ? SOLE_PIECE_NODES : PIECE_NODES / times) >= 0;
}

static void read_from_outside(grouping *state, tn_fuse_node *node, const tn_use *use) {
    bool computes = may_compute(node, use);
    state->visit++;
    state->budget = computes ? RECOMPUTED_NODES : 0;
    weigh(state, use->value, reads_repeatedly(node, use), true);
    state->budget = computes ? 8 * RECOMPUTED_NODES : 0;
    settle(state, node->group, use, node->is_indirect ? TN_OTHER : TN_SAME, use->spread);
}

/* ---- The first pass ---- */

/* Whether the node would be in a group that updates a scalar. */
static bool joins_update(const tn_fuse_node *node, const bool *is_outside) {
    bool joins = false;
    for (size_t i = 0; node->results->count == 1 && i < node->operand_count; i++) {
        const tn_fuse_value *value = node->operands[i].value;
        joins |=
            value->count == 1 &&
            (value->is_updated || (!is_outside[i] && tn_group_of(value->node)->updates_scalar));
    }
    return joins;
}

/* Finds the groups that the node can join, and gives an operand that it cannot, or -1. */
static int find_joinable(const grouping *state, const tn_fuse_node *node, const bool *is_outside,
                         tn_group **out_groups) {
    tn_group joint = *node->group;
    for (size_t i = 0; i < node->operand_count; i++) {
        const tn_use *use = &node->operands[i];
        tn_group *group = is_outside[i] ? NULL : tn_group_of(use->value->node);
        out_groups[i] = group;
        if (!group) {
            continue;
        }
        bool reduces_rows_again = tn_op_takes_rows(node->op) && use->relation == TN_SAME &&
                                  use->value->count != total_of(group->space);
        if (!is_open(state, group) || !lines_up(group, use->relation, use->spread) ||
            !spaces_agree(joint.space, group->space) || reduces_rows_again ||
            state->notes[use->value->number].chain >= LONGEST_CHAIN ||
            (group->space.n > 1 && joins_update(node, is_outside))) {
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

static void group_fusible(grouping *state, tn_fuse_node *node) {
    tn_group *group = node->group;
    const int64_t *shape = node->operand_count ? node->operands[0].layout.shape : NULL;
    group->space = tn_op_takes_rows(node->op) && shape ? (tn_space){shape[0], shape[1], shape[2]}
                                                       : (tn_space){node->results->count, 1, 1};
    /* A gather of single elements lines up with its indices. */
    bool joins_indices = node->op == TN_OP_ROW_GATHER && shape && shape[1] == 1;
    for (size_t i = 0; node->is_indirect && i < node->operand_count - joins_indices; i++) {
        read_from_outside(state, node, &node->operands[i]);
    }
    if (node->is_indirect && !joins_indices) {
        return;
    }
    bool is_outside[3] = {joins_indices};
    tn_group *groups[3] = {NULL};
    /* Reading one operand from outside may close the group of another. */
    for (int i = find_joinable(state, node, is_outside, groups); i >= 0;
         i = find_joinable(state, node, is_outside, groups)) {
        is_outside[i] = true;
        read_from_outside(state, node, &node->operands[i]);
    }
    group->updates_scalar = joins_update(node, is_outside);
    uint16_t *chain = &state->notes[node->results->number].chain;
    for (size_t i = 0; i < node->operand_count; i++) {
        uint16_t before = groups[i] ? state->notes[node->operands[i].value->number].chain : 0;
        *chain = before >= *chain ? before + 1 : *chain;
        tn_group *other = tn_group_root(groups[i]);
        if (other && other != group) {
            depend(group, other->latest, other->is_aligned);
            absorb(group, other);
        }
    }
}

static void group_node(grouping *state, tn_fuse_node *node, tn_group *group) {
    *group = (tn_group){.first_member = node,
                        .last_member = node,
                        .time = state->time,
                        .epoch = state->epoch,
                        .size = 1,
                        .functions = !node->is_cheap,
                        .limit = node->limit ? node->limit : MOST_MEMBERS,
                        .is_fusible = node->kind == TN_KIND_FUSIBLE};
    node->group = group;
    node->next_member = NULL;
    for (size_t i = 0; i < node->result_count; i++) {
        tn_fuse_value *value = &node->results[i];
        value->is_cut = value->is_pinned;
        value->buffer = NULL;
    }
    if (node->kind == TN_KIND_FUSIBLE) {
        group_fusible(state, node);
    } else if (!node->is_dropped) {
        for (size_t i = 0; i < node->operand_count; i++) {
            read_from_outside(state, node, &node->operands[i]);
        }
        state->epoch += node->kind >= TN_KIND_BARRIER;
    }
}

/* ---- The second pass ---- */

static bool stores_only_reductions(const tn_group *group) {
    for (const tn_fuse_node *node = group->first_member; node; node = node->next_member) {
        if (node->results->is_cut && node->results->count == total_of(group->space)) {
            return false;
        }
    }
    return true;
}

static bool has_stored_value(const tn_group *group) {
    for (const tn_fuse_node *node = group->first_member; node; node = node->next_member) {
        if (node->results->is_cut) {
            return true;
        }
    }
    return false;
}

static bool try_moving_back(tn_group *group, tn_group *earlier) {
    if (!earlier || earlier->time >= group->time || !earlier->is_fusible ||
        earlier->limit < MOST_MEMBERS || !spaces_agree(group->space, earlier->space) ||
        group->size + earlier->size > MOST_MERGED_MEMBERS ||
        group->loads + earlier->loads > MOST_LOADS) {
        return false;
    }
    if ((group->updates_scalar && earlier->space.n > 1) ||
        (earlier->updates_scalar && group->space.n > 1)) {
        return false;
    }
    bool reads_it = group->latest == earlier;
    bool is_ready =
        reads_it ? group->is_aligned : !group->latest || group->latest->time < earlier->time;
    bool fits = total_of(group->space) == total_of(earlier->space) ||
                (reads_it && (group->space.n > 1) != (earlier->space.n > 1));
    /* Across other kernels, only if what it stores is small enough to live longer. */
    bool may_cross = group->epoch == earlier->epoch || total_of(group->space) <= TN_SMALL_COUNT;
    if (!is_ready || !fits || !has_stored_value(earlier) ||
        !(may_cross || stores_only_reductions(group))) {
        return false;
    }
    absorb(earlier, group);
    return true;
}

static void merge_groups(tn_fuse_graph *graph) {
    tn_group *recent[RECENT_GROUPS] = {NULL};
    size_t recent_count = 0;
    uint32_t most_functions =
        tn_target_lists_fusion(graph->target, TN_OP_FUSION_BATCH) ? MERGED_FUNCTIONS : MOST_MEMBERS;
    for (size_t i = 0; i < graph->node_count; i++) {
        tn_group *group = graph->nodes[i].group;
        if (group->merged || !group->is_fusible || group->limit < MOST_MEMBERS ||
            !has_stored_value(group)) {
            continue;
        }
        bool has_moved =
            (group->latest && !group->latest->merged && try_moving_back(group, group->latest)) ||
            try_moving_back(group, tn_group_root(group->sibling));
        bool is_small = total_of(group->space) <= TN_SMALL_COUNT;
        for (size_t j = 0; is_small && !has_moved && j < RECENT_GROUPS; j++) {
            has_moved = recent[j] && group->functions + recent[j]->functions <= most_functions &&
                        try_moving_back(group, recent[j]);
        }
        if (is_small && !has_moved) {
            recent[recent_count++ % RECENT_GROUPS] = group;
        }
    }
}

void tn_fuse_groups(tn_fuse_graph *graph) {
    grouping state = {.graph = graph,
                      .notes = TN_NEW(&graph->arena, value_notes, graph->value_count)};
    tn_group *groups = TN_NEW(&graph->arena, tn_group, graph->node_count);
    if (graph->arena.failed) {
        return;
    }
    for (; state.time < graph->node_count; state.time++) {
        tn_fuse_prefetch(graph, state.time + TN_NODES_AHEAD);
        group_node(&state, &graph->nodes[state.time], &groups[state.time]);
    }
    merge_groups(graph);
}
