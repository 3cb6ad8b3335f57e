/* From a group to a fusion. Each stored value is pulled through its operands down to loads, along
 * with the index that it is wanted at: an affine function of the loop nest's axes, which counts
 * elements in row-major order. Elementwise ops and reshapes leave such an index alone; a view maps
 * it, for which an axis may have to be split. */
#include "core/compile/plan.h"

#include <stdlib.h>

enum { MOST_NODES = 1024, MOST_VIEWS = 64 };

typedef struct loop_axis {
    int64_t extent;
    int64_t whole_stride;   /* in a value over the whole space */
    int64_t reduced_stride; /* in a reduced one; 0 on the row's axes */
} loop_axis;

typedef struct index_map {
    int64_t offset;
    int64_t strides[TN_MAX_RANK];
} index_map;

/* A value at an index, as a node of the body. */
typedef struct tn_pulled {
    struct tn_pulled *next;
    tn_cell *cell;
    int32_t node;
    int64_t offset;
    int64_t strides[];
} tn_pulled;

typedef TN_VECTOR(const tn_pulled *) pulled_list;

typedef struct builder {
    tn_plan *plan;
    tn_group *group;
    tn_arena scratch;
    int32_t rank;
    int32_t reduced;
    loop_axis axes[TN_MAX_RANK];
    TN_VECTOR(tn_body_node) nodes;
    pulled_list operands;
    pulled_list results;
    int32_t depth;
    bool was_split; /* every index so far is out of date */
    bool has_failed;
} builder;

static void start_axes(builder *state, tn_space space) {
    const loop_axis axes[] = {{space.outer, space.n * space.inner, space.inner},
                              {space.inner, 1, 1},
                              {space.n, space.inner, 0}};
    for (size_t i = 0; i < TN_COUNT_OF(axes); i++) {
        if (axes[i].extent > 1 || (i == 0 && space.outer * space.n * space.inner == 1)) {
            state->axes[state->rank++] = axes[i];
        }
    }
    state->reduced = space.n > 1;
}

static void split_axis(builder *state, int32_t axis, int64_t inner) {
    loop_axis *outer = &state->axes[axis];
    memmove(outer + 1, outer, (size_t)(state->rank - axis) * sizeof(*outer));
    outer[1].extent = inner;
    *outer = (loop_axis){outer->extent / inner, outer->whole_stride * inner,
                         outer->reduced_stride * inner};
    state->reduced += axis >= state->rank - state->reduced;
    state->rank++;
    state->was_split = true;
}

static void own_index(const builder *state, bool is_reduced, index_map *out_index) {
    out_index->offset = 0;
    for (int32_t axis = 0; axis < state->rank; axis++) {
        const loop_axis *loop = &state->axes[axis];
        out_index->strides[axis] = loop->extent == 1 ? 0
                                   : is_reduced      ? loop->reduced_stride
                                                     : loop->whole_stride;
    }
}

/* Maps an index into a view to one into its base. Each axis must stay within one run. */
static bool map_index(builder *state, tn_layout layout, const index_map *index,
                      index_map *out_index) {
    tn_runs runs;
    tn_layout_runs(layout, &runs);
    int64_t rest = index->offset;
    int64_t unit = 1; /* elements per step of this run */
    out_index->offset = layout.offset;
    memset(out_index->strides, 0, (size_t)state->rank * sizeof(int64_t));
    for (int32_t run = runs.count - 1; run >= 0; unit *= runs.extents[run--]) {
        int64_t extent = runs.extents[run];
        int64_t lowest = rest % extent;
        int64_t highest = lowest;
        rest /= extent;
        out_index->offset += lowest * runs.strides[run];
        for (int32_t axis = 0; axis < state->rank; axis++) {
            int64_t size = llabs(index->strides[axis]);
            if (size < unit || size >= unit * extent) {
                continue;
            }
            int64_t step = index->strides[axis] / unit;
            int64_t length = state->axes[axis].extent;
            int64_t fitting = extent / llabs(step);
            if (size % unit) {
                return false;
            }
            if ((length - 1) * llabs(step) >= extent) {
                if (extent % step == 0 && length % fitting == 0 && state->rank < TN_MAX_RANK) {
                    split_axis(state, axis, fitting);
                }
                return false;
            }
            *(step < 0 ? &lowest : &highest) += step * (length - 1);
            out_index->strides[axis] = step * runs.strides[run];
        }
        if (lowest < 0 || highest >= extent) {
            return false;
        }
    }
    return true;
}

static bool has_stopped(const builder *state) {
    return state->was_split || state->scratch.failed || state->nodes.count > MOST_NODES ||
           state->depth > MOST_NODES;
}

static int32_t add_node(builder *state, tn_body_node node) {
    return TN_PUSH(&state->scratch, &state->nodes, node) ? (int32_t)state->nodes.count - 1 : 0;
}

static tn_pulled *note(builder *state, tn_cell *cell, const index_map *index, int32_t node) {
    size_t bytes = (size_t)state->rank * sizeof(int64_t);
    tn_pulled *pulled = tn_arena_allocate(&state->scratch, 1, sizeof(*pulled) + bytes);
    if (pulled) {
        *pulled = (tn_pulled){.cell = cell, .node = node, .offset = index->offset};
        memcpy(pulled->strides, index->strides, bytes);
    }
    return pulled;
}

/* Has the next attempt give the item a kernel of its own, where its operands line up. */
static int32_t isolate(builder *state, tn_item *item) {
    state->has_failed = true;
    if (item && item->limit != 1) {
        tn_plan_limit(state->plan, item, 1);
    }
    return 0;
}

static int32_t pull(builder *state, tn_cell *cell, const index_map *index);

static int32_t pull_use(builder *state, tn_item *user, const tn_use *use, const index_map *index) {
    static const index_map origin;
    if (use->relation == TN_SAME || use->cell->count == 1) {
        return pull(state, use->cell, use->cell->count == 1 ? &origin : index);
    }
    index_map mapped;
    if (map_index(state, use->layout, index, &mapped)) {
        return pull(state, use->cell, &mapped);
    }
    return state->was_split ? 0 : isolate(state, user);
}

static bool is_own_reduction(builder *state, tn_item *item, const index_map *index) {
    index_map reduced;
    own_index(state, true, &reduced);
    return tn_group_of(item) == state->group && index->offset == 0 &&
           memcmp(index->strides, reduced.strides, (size_t)state->rank * sizeof(int64_t)) == 0;
}

static int32_t compute(builder *state, tn_item *item, const index_map *index) {
    if (tn_item_op(item) == TN_OP_COPY) {
        return pull_use(state, item, &item->operands[0], index);
    }
    tn_body_node node = tn_body_node_for(item->node);
    index_map whole;
    if (node.op == TN_OP_IOTA) {
        node.immediate = index->offset;
        node.steps =
            tn_arena_copy(&state->scratch, index->strides, (size_t)state->rank, sizeof(int64_t));
    } else if (node.op == TN_OP_REDUCE_AXIS) {
        if (!is_own_reduction(state, item, index)) {
            return isolate(state, item);
        }
        own_index(state, false, &whole);
        index = &whole;
    }
    for (size_t i = 0; i < item->operand_count && !has_stopped(state); i++) {
        node.operands[i] = pull_use(state, item, &item->operands[i], index);
    }
    return add_node(state, node);
}

static bool is_loaded(const builder *state, const tn_cell *cell) {
    if (cell->item->kind != TN_KIND_FUSIBLE) {
        return !tn_cell_is_scalar_constant(cell);
    }
    return cell->is_cut && tn_group_of(cell->item)->time < state->group->time;
}

static int32_t pull(builder *state, tn_cell *cell, const index_map *index) {
    if (has_stopped(state)) {
        return 0;
    }
    if (cell->visit != state->plan->visit) {
        cell->visit = state->plan->visit;
        cell->pulled = NULL;
    }
    for (const tn_pulled *known = cell->pulled; known; known = known->next) {
        if (known->offset == index->offset &&
            memcmp(known->strides, index->strides, (size_t)state->rank * sizeof(int64_t)) == 0) {
            return known->node;
        }
    }
    tn_pulled *pulled = note(state, cell, index, 0);
    if (!pulled) {
        return 0;
    }
    state->depth++;
    if (is_loaded(state, cell)) {
        pulled->node = add_node(state, (tn_body_node){.size = sizeof(tn_body_node),
                                                      .op = TN_OP_PARAMETER,
                                                      .dtype = cell->type.dtype,
                                                      .immediate = (int64_t)state->operands.count});
        (void)TN_PUSH(&state->scratch, &state->operands, pulled);
    } else {
        pulled->node = compute(state, cell->item, index);
    }
    state->has_failed |= state->depth-- > MOST_NODES;
    pulled->next = cell->pulled;
    cell->pulled = pulled;
    return pulled->node;
}

static void begin_body(builder *state) {
    state->plan->visit++;
    state->nodes.count = 0;
    state->operands.count = 0;
    state->results.count = 0;
    state->was_split = false;
}

static void add_result(builder *state, tn_cell *cell, const index_map *index, int32_t node) {
    const tn_pulled *result = state->was_split ? NULL : note(state, cell, index, node);
    (void)(result && TN_PUSH(&state->scratch, &state->results, result));
}

static const tn_body_node *const *keep_nodes(const builder *state, double *out_operations) {
    tn_arena *arena = state->plan->drafting.arena;
    size_t count = state->nodes.count;
    tn_body_node *nodes = tn_arena_copy(arena, state->nodes.items, count, sizeof(*nodes));
    const tn_body_node **pointers = TN_NEW(arena, const tn_body_node *, count);
    for (size_t i = 0; nodes && pointers && i < count; i++) {
        if (nodes[i].steps) {
            nodes[i].steps =
                tn_arena_copy(arena, nodes[i].steps, (size_t)state->rank, sizeof(int64_t));
        }
        *out_operations += nodes[i].operand_count > 0;
        pointers[i] = &nodes[i];
    }
    return pointers;
}

static tn_fusion draft_fusion(builder *state) {
    const tn_drafting *drafting = &state->plan->drafting;
    size_t operand_count = state->operands.count;
    size_t view_count = operand_count + state->results.count;
    int32_t results[MOST_VIEWS];
    int64_t shape[TN_MAX_RANK];
    for (int32_t axis = 0; axis < state->rank; axis++) {
        shape[axis] = state->axes[axis].extent;
    }
    for (size_t i = 0; i < state->results.count; i++) {
        results[i] = state->results.items[i]->node;
    }
    tn_layout layout = {.rank = state->rank, .shape = shape};
    tn_fusion fusion = {.cells = TN_NEW(state->plan->arena, tn_cell *, view_count)};
    const tn_body body = {sizeof(body),
                          (int32_t)operand_count,
                          (int32_t)state->nodes.count,
                          (int32_t)state->results.count,
                          keep_nodes(state, &fusion.flops),
                          results};
    fusion.flops *= (double)tn_layout_count(layout);
    fusion.draft = tn_draft_fusion(drafting, layout, state->reduced, &body);
    for (size_t i = 0; fusion.cells && i < view_count; i++) {
        const tn_pulled *view =
            i < operand_count ? state->operands.items[i] : state->results.items[i - operand_count];
        fusion.cells[i] = view->cell;
        layout.strides = view->strides;
        layout.offset = view->offset;
        tn_draft_set_view(drafting, fusion.draft, i, state->nodes.items[view->node].dtype, layout);
    }
    return fusion.cells && !drafting->arena->failed ? fusion : (tn_fusion){0};
}

static tn_fusion finish(builder *state) {
    bool is_whole = !state->has_failed && !has_stopped(state) &&
                    state->operands.count + state->results.count <= MOST_VIEWS;
    tn_fusion fusion = is_whole ? draft_fusion(state) : (tn_fusion){0};
    state->plan->arena->failed |= state->scratch.failed;
    tn_arena_free(&state->scratch);
    return fusion;
}

tn_fusion tn_fuse_group(tn_plan *plan, tn_group *group) {
    builder state = {.plan = plan, .group = group};
    tn_space space = group->space;
    start_axes(&state, space);
    do {
        begin_body(&state);
        for (tn_item *item = group->first_member; item; item = item->next_member) {
            if (item->results->storage && !has_stopped(&state)) {
                index_map index;
                own_index(&state, item->results->count == space.outer * space.inner, &index);
                add_result(&state, item->results, &index, pull(&state, item->results, &index));
            }
        }
    } while (state.was_split);
    return finish(&state);
}

tn_fusion tn_fuse_copy(tn_plan *plan, tn_group *group, const tn_use *source, tn_layout target) {
    builder state = {.plan = plan, .group = group};
    start_axes(&state, (tn_space){tn_layout_count(target), 1, 1});
    do {
        begin_body(&state);
        index_map index;
        index_map place;
        own_index(&state, false, &index);
        if (map_index(&state, target, &index, &place)) {
            add_result(&state, NULL, &place, pull_use(&state, NULL, source, &index));
        } else {
            state.has_failed |= !state.was_split;
        }
    } while (state.was_split);
    return finish(&state);
}
