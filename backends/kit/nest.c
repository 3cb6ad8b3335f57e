#include "backends/kit/nest.h"

#include <assert.h>
#include <stdlib.h>

static bool allocate(tn_nest *nest) {
    nest->nodes = calloc((size_t)nest->node_capacity, sizeof *nest->nodes);
    nest->accesses = calloc((size_t)nest->access_capacity, sizeof *nest->accesses);
    if (!nest->nodes || !nest->accesses) {
        tn_nest_free(nest);
        return false;
    }
    return true;
}

bool tn_nest_copy(const tn_nest *nest, tn_nest *out_nest) {
    *out_nest = *nest;
    out_nest->node_capacity = 2 * nest->node_count;
    out_nest->access_capacity = nest->access_count + 2 * nest->node_count;
    if (!allocate(out_nest)) {
        return false;
    }
    memcpy(out_nest->nodes, nest->nodes, (size_t)nest->node_count * sizeof *nest->nodes);
    memcpy(out_nest->accesses, nest->accesses, (size_t)nest->access_count * sizeof *nest->accesses);
    return true;
}

void tn_nest_free(tn_nest *nest) {
    free(nest->nodes);
    free(nest->accesses);
    *nest = (tn_nest){0};
}

tn_access *tn_nest_add_access(tn_nest *nest, tn_argument base, int32_t node, bool stores) {
    assert(nest->access_count < nest->access_capacity);
    tn_access *access = &nest->accesses[nest->access_count++];
    *access = (tn_access){.base = base, .node = node, .stores = stores, .alignment = 16};
    return access;
}

/* ---- From a call ---- */

static int32_t add_node(tn_nest *nest, tn_nest_node node) {
    assert(nest->node_count < nest->node_capacity);
    nest->nodes[nest->node_count] = node;
    return nest->node_count++;
}

static int32_t add_conversion(tn_nest *nest, int32_t node, tn_dtype dtype) {
    if (nest->nodes[node].dtype == dtype) {
        return node;
    }
    return add_node(
        nest, (tn_nest_node){
                  .op = TN_OP_CONVERT, .dtype = dtype, .operand_count = 1, .operands = {node}});
}

static void set_strides(const tn_nest *nest, tn_access *access, const int64_t *strides) {
    for (int32_t axis = 0; axis < nest->rank; axis++) {
        access->strides[axis] = nest->shape[axis] == 1 ? 0 : strides[axis];
    }
}

static void add_view(tn_nest *nest, const tn_call *call, tn_argument_kind kind, int32_t index,
                     int32_t node) {
    bool stores = kind == TN_ARGUMENT_RESULT;
    const tn_view *view = stores ? call->results[index] : call->operands[index];
    tn_access *access = tn_nest_add_access(nest, (tn_argument){kind, index, 0}, node, stores);
    access->alignment = view->alignment;
    set_strides(nest, access, view->strides);
}

static void add_table(tn_nest *nest, const tn_call *call, const tn_body_node *load) {
    const tn_view *table = call->operands[load->immediate];
    tn_argument base = {TN_ARGUMENT_OPERAND, (int32_t)load->immediate, 0};
    tn_access *access = tn_nest_add_access(nest, base, nest->node_count, false);
    access->alignment = table->alignment;
    access->length = table->shape[0];
    set_strides(nest, access, load->steps);
}

/* Reductions and scans of 16-bit floats get f32 accumulators, and an IOTA counts in i64. */
static int32_t import_node(tn_nest *nest, const tn_call *call, const tn_body_node *source,
                           const int32_t *numbers) {
    tn_nest_node node = {.op = source->op,
                         .dtype = source->dtype,
                         .operand_count = source->operand_count,
                         .immediate = source->immediate};
    for (int32_t i = 0; i < source->operand_count; i++) {
        node.operands[i] = numbers[source->operands[i]];
    }
    if (node.op == TN_OP_PARAMETER) {
        add_view(nest, call, TN_ARGUMENT_OPERAND, (int32_t)node.immediate, nest->node_count);
    } else if (node.op == TN_OP_IOTA) {
        tn_argument start = {TN_ARGUMENT_VALUE, 0, (uint64_t)node.immediate};
        set_strides(nest, tn_nest_add_access(nest, start, nest->node_count, false), source->steps);
        node.dtype = TN_I64;
    } else if (node.op == TN_OP_LOAD) {
        add_table(nest, call, source);
    } else if (node.op == TN_OP_REDUCE_AXIS || node.op == TN_OP_SCAN_AXIS) {
        node.dtype = node.dtype == TN_F16 || node.dtype == TN_BF16 ? TN_F32 : node.dtype;
        node.operands[0] = add_conversion(nest, node.operands[0], node.dtype);
    }
    return add_conversion(nest, add_node(nest, node), source->dtype);
}

static void add_scatter(tn_nest *nest, const tn_call *call, int32_t row, int32_t update) {
    const tn_view *target = call->results[0];
    int32_t node = add_node(nest, (tn_nest_node){.op = TN_OP_SCATTER_FUSION,
                                                 .dtype = target->dtype,
                                                 .operand_count = 2,
                                                 .operands = {row, update},
                                                 .immediate = tn_call_int(call, "combiner")});
    tn_access *access =
        tn_nest_add_access(nest, (tn_argument){TN_ARGUMENT_RESULT, 0, 0}, node, true);
    access->length = target->shape[0];
    nest->target_width = target->shape[1];
    for (int32_t axis = nest->kept_rank; axis < nest->rank; axis++) {
        access->strides[axis] =
            nest->shape[axis] == 1 ? 0 : tn_nest_extent(nest, axis + 1, nest->rank);
    }
}

static bool import_body(tn_nest *nest, const tn_call *call, const tn_body *body) {
    int32_t *numbers = calloc((size_t)body->node_count, sizeof *numbers);
    if (!numbers) {
        return false;
    }
    for (int32_t i = 0; i < body->node_count; i++) {
        numbers[i] = import_node(nest, call, body->nodes[i], numbers);
    }
    if (call->op == TN_OP_SCATTER_FUSION) {
        add_scatter(nest, call, numbers[body->results[0]], numbers[body->results[1]]);
    }
    for (int32_t i = 0; !nest->target_width && i < body->result_count; i++) {
        add_view(nest, call, TN_ARGUMENT_RESULT, i, numbers[body->results[i]]);
    }
    free(numbers);
    return true;
}

bool tn_nest_from_call(const tn_call *call, tn_nest *out_nest) {
    tn_view space = *call->results[0];
    if (call->op == TN_OP_SCATTER_FUSION) {
        space.shape = tn_call_ints(call, "shape", &space.rank);
    }
    const tn_view *first = &space;
    const tn_body_node parameter = {.op = TN_OP_PARAMETER, .dtype = first->dtype};
    const tn_body identity = {.node_count = 1,
                              .result_count = 1,
                              .nodes = (const tn_body_node *const[]){&parameter},
                              .results = (const int32_t[]){0}};
    const tn_body *body = call->op == TN_OP_COPY ? &identity : tn_call_body(call, "body");
    *out_nest = (tn_nest){
        .rank = first->rank,
        .kept_rank = first->rank - (int32_t)tn_call_int(call, "reduced"),
        .extents_vary = call->flags & TN_CALL_EXTENTS_VARY,
        .node_capacity = 3 * body->node_count + 1,
        .access_capacity = body->node_count + body->result_count,
    };
    for (int32_t axis = 0; axis < first->rank; axis++) {
        out_nest->shape[axis] = first->shape[axis];
    }
    if (!allocate(out_nest) || !import_body(out_nest, call, body)) {
        tn_nest_free(out_nest);
        return false;
    }
    tn_nest_analyse(out_nest);
    tn_nest_order_axes(out_nest);
    return true;
}

/* ---- Analysis ---- */

int64_t tn_nest_extent(const tn_nest *nest, int32_t first_axis, int32_t end_axis) {
    int64_t extent = 1;
    for (int32_t axis = first_axis; axis < end_axis; axis++) {
        extent *= nest->shape[axis];
    }
    return extent;
}

bool tn_access_is_scattered(const tn_nest *nest, const tn_access *access, int32_t axis) {
    const tn_nest_node *node = &nest->nodes[access->node];
    return access->length > 0 && (nest->nodes[node->operands[0]].axes >> axis & 1);
}

/* Computed places are worse than contiguous ones, but may well be near each other. */
int64_t tn_access_spacing(const tn_nest *nest, const tn_access *access, int32_t axis) {
    return tn_access_is_scattered(nest, access, axis) ? 2 : llabs(access->strides[axis]);
}

int64_t tn_access_footprint(const tn_nest *nest, const tn_access *access) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < nest->rank; axis++) {
        count *= tn_access_spacing(nest, access, axis) ? nest->shape[axis] : 1;
    }
    return count;
}

bool tn_access_is_memory(const tn_nest *nest, const tn_access *access) {
    return access->stores || nest->nodes[access->node].op != TN_OP_IOTA;
}

static uint32_t axes_of(const tn_nest *nest, const tn_access *access) {
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < nest->rank; axis++) {
        axes |= (uint32_t)(access->strides[axis] != 0) << axis;
    }
    return axes;
}

bool tn_access_varies(const tn_nest *nest, const tn_access *access) {
    return axes_of(nest, access) >> nest->kept_rank || nest->nodes[access->node].varies;
}

/* Among equals, a store comes first and a LOAD last. */
const tn_access *tn_nest_lead(const tn_nest *nest) {
    const tn_access *lead = NULL;
    int64_t best = 0;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        int64_t footprint =
            tn_access_is_memory(nest, access) ? tn_access_footprint(nest, access) : 0;
        bool wins_tie = access->stores || (lead && lead->length > 0 && access->length == 0);
        if (footprint > best || (footprint == best && wins_tie)) {
            lead = access;
            best = footprint;
        }
    }
    return lead;
}

static void mark_needed(tn_nest *nest) {
    for (int32_t n = 0; n < nest->node_count; n++) {
        nest->nodes[n].uses = 0;
    }
    for (int32_t i = 0; i < nest->access_count; i++) {
        nest->nodes[nest->accesses[i].node].uses += nest->accesses[i].stores;
    }
    for (int32_t n = nest->node_count - 1; n >= 0; n--) {
        tn_nest_node *node = &nest->nodes[n];
        node->needed = node->uses > 0;
        for (int32_t i = 0; node->needed && i < node->operand_count; i++) {
            nest->nodes[node->operands[i]].uses++;
        }
    }
}

static bool takes_rows(const tn_nest_node *node) {
    return node->op == TN_OP_REDUCE_AXIS || node->op == TN_OP_SCAN_AXIS;
}

static void analyse_node(const tn_nest *nest, tn_nest_node *node) {
    bool reads = node->op == TN_OP_PARAMETER || node->op == TN_OP_LOAD;
    bool has_access = node->needed && (reads || node->op == TN_OP_IOTA);
    node->axes = has_access ? axes_of(nest, &nest->accesses[node->access]) : 0;
    node->positional = !reads && !takes_rows(node);
    node->level = 0;
    for (int32_t i = 0; i < node->operand_count; i++) {
        const tn_nest_node *operand = &nest->nodes[node->operands[i]];
        node->axes |= operand->axes;
        node->positional &= operand->positional;
        node->level = operand->level > node->level ? operand->level : node->level;
    }
    if (node->op == TN_OP_REDUCE_AXIS) {
        node->axes &= (1u << nest->kept_rank) - 1;
        node->level++;
    } else if (node->op == TN_OP_SCAN_AXIS) {
        node->axes |= 1u << nest->kept_rank;
        node->level += nest->scans_wait;
    } else if (node->op == TN_OP_SCATTER_FUSION) {
        /* Every point adds, even if all add the same. */
        node->axes = UINT32_MAX;
    }
    node->varies = node->axes >> nest->kept_rank;
}

enum { NO_USE_SEEN = -1 };

/* The innermost guard that holds wherever either does. */
static int32_t common_guard(const tn_nest *nest, int32_t seen, int32_t guard) {
    while (seen > 0 && guard > 0 && seen != guard) {
        int32_t *inner = seen < guard ? &seen : &guard;
        *inner = nest->nodes[*inner / 2].guard;
    }
    return seen == 0 ? 0 : guard;
}

/* A choice against a constant is padding, which drops too little to be worth a test. */
static int32_t guard_of_operand(const tn_nest *nest, int32_t user, int32_t position) {
    const tn_nest_node *node = &nest->nodes[user];
    if (node->op == TN_OP_SELECT && position > 0 && nest->nodes[node->operands[0]].positional &&
        nest->nodes[node->operands[3 - position]].op != TN_OP_CONSTANT) {
        return 2 * user + position - 1;
    }
    return takes_rows(node) ? 0 : node->guard;
}

static void find_guards(tn_nest *nest) {
    for (int32_t n = 0; n < nest->node_count; n++) {
        nest->nodes[n].guard = NO_USE_SEEN;
    }
    for (int32_t i = 0; i < nest->access_count; i++) {
        if (nest->accesses[i].stores) {
            nest->nodes[nest->accesses[i].node].guard = 0;
        }
    }
    for (int32_t n = nest->node_count - 1; n >= 0; n--) {
        const tn_nest_node *node = &nest->nodes[n];
        for (int32_t i = 0; node->needed && i < node->operand_count; i++) {
            tn_nest_node *operand = &nest->nodes[node->operands[i]];
            operand->guard = common_guard(nest, operand->guard, guard_of_operand(nest, n, i));
        }
    }
}

void tn_nest_analyse(tn_nest *nest) {
    mark_needed(nest);
    int32_t count = 0;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (nest->nodes[access->node].needed) {
            if (!access->stores) {
                nest->nodes[access->node].access = count;
            }
            nest->accesses[count++] = *access;
        }
    }
    nest->access_count = count;
    nest->levels = 0;
    nest->scans = false;
    for (int32_t n = 0; n < nest->node_count; n++) {
        tn_nest_node *node = &nest->nodes[n];
        analyse_node(nest, node);
        nest->levels = node->needed && node->level > nest->levels ? node->level : nest->levels;
        nest->scans |= node->needed && node->op == TN_OP_SCAN_AXIS;
    }
    find_guards(nest);
}

void tn_nest_mark_pass(const tn_nest *nest, int32_t pass, const bool *known, bool *out_used) {
    memset(out_used, 0, (size_t)nest->node_count * sizeof *out_used);
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        const tn_nest_node *node = &nest->nodes[access->node];
        out_used[access->node] |= access->stores && node->varies && node->level == pass;
    }
    for (int32_t n = nest->node_count - 1; n >= 0; n--) {
        const tn_nest_node *node = &nest->nodes[n];
        bool reduces = node->needed && node->op == TN_OP_REDUCE_AXIS && node->level == pass + 1;
        if (!reduces && (!out_used[n] || (known && known[n]))) {
            continue;
        }
        for (int32_t i = 0; i < node->operand_count; i++) {
            out_used[node->operands[i]] = nest->nodes[node->operands[i]].varies;
        }
    }
}

/* ---- Axes ---- */

/* Makes a new axis of extent 1 at `position`. */
static void insert_axis(tn_nest *nest, int32_t position) {
    size_t bytes = (size_t)(nest->rank - position) * sizeof(int64_t);
    memmove(&nest->shape[position + 1], &nest->shape[position], bytes);
    nest->shape[position] = 1;
    for (int32_t i = 0; i < nest->access_count; i++) {
        int64_t *strides = nest->accesses[i].strides;
        memmove(&strides[position + 1], &strides[position], bytes);
        strides[position] = 0;
    }
    nest->rank++;
}

static void remove_axis(tn_nest *nest, int32_t position) {
    size_t bytes = (size_t)(nest->rank - position - 1) * sizeof(int64_t);
    memmove(&nest->shape[position], &nest->shape[position + 1], bytes);
    for (int32_t i = 0; i < nest->access_count; i++) {
        int64_t *strides = nest->accesses[i].strides;
        memmove(&strides[position], &strides[position + 1], bytes);
    }
    nest->rank--;
    nest->kept_rank -= position < nest->kept_rank;
}

static void swap_with_next(int64_t *entry) {
    int64_t first = entry[0];
    entry[0] = entry[1];
    entry[1] = first;
}

static void sort_axes(tn_nest *nest, int32_t first, int32_t end) {
    tn_nest_analyse(nest);
    const tn_access *lead = tn_nest_lead(nest);
    int64_t distances[TN_NEST_RANK];
    for (int32_t axis = first; axis < end; axis++) {
        /* An axis that the access does not move along counts as its outermost. */
        int64_t spacing = tn_access_spacing(nest, lead, axis);
        distances[axis] = spacing ? spacing : INT64_MAX;
    }
    for (int32_t next = first + 1; next < end; next++) {
        for (int32_t axis = next - 1; axis >= first && distances[axis] < distances[axis + 1];
             axis--) {
            swap_with_next(&distances[axis]);
            swap_with_next(&nest->shape[axis]);
            for (int32_t i = 0; i < nest->access_count; i++) {
                swap_with_next(&nest->accesses[i].strides[axis]);
            }
        }
    }
}

static bool merges_with_next(const tn_nest *nest, int32_t axis) {
    for (int32_t i = 0; i < nest->access_count; i++) {
        const int64_t *strides = nest->accesses[i].strides;
        if (strides[axis] != strides[axis + 1] * nest->shape[axis + 1]) {
            return false;
        }
    }
    return axis + 1 != nest->kept_rank;
}

static bool works_by_rows(const tn_nest *nest) {
    if (nest->levels > 0 || nest->scans) {
        return true;
    }
    for (int32_t i = 0; nest->kept_rank < nest->rank && i < nest->access_count; i++) {
        if (nest->accesses[i].stores && !tn_access_varies(nest, &nest->accesses[i])) {
            return true;
        }
    }
    return false;
}

void tn_nest_order_axes(tn_nest *nest) {
    for (int32_t axis = nest->rank - 1; axis >= 0; axis--) {
        if (nest->shape[axis] == 1) {
            remove_axis(nest, axis);
        }
    }
    if (!works_by_rows(nest)) {
        nest->kept_rank = 0;
    }
    sort_axes(nest, 0, nest->kept_rank);
    sort_axes(nest, nest->kept_rank, nest->rank);
    for (int32_t axis = nest->rank - 2; axis >= 0; axis--) {
        if (merges_with_next(nest, axis)) {
            nest->shape[axis + 1] *= nest->shape[axis];
            remove_axis(nest, axis);
        }
    }
    if (nest->kept_rank == nest->rank) {
        insert_axis(nest, nest->rank);
    }
    if (nest->kept_rank == 0) {
        insert_axis(nest, 0);
        nest->kept_rank = 1;
    }
    tn_nest_analyse(nest);
}

/* Moves the largest factor of `axis` that divides `most` to a new axis at `position`, after it. */
static void split_axis(tn_nest *nest, int32_t axis, int64_t most, int32_t position) {
    int64_t factor = most;
    while (nest->shape[axis] % factor != 0) {
        factor /= 2;
    }
    insert_axis(nest, position);
    nest->shape[position] = factor;
    nest->shape[axis] /= factor;
    for (int32_t i = 0; i < nest->access_count; i++) {
        int64_t *strides = nest->accesses[i].strides;
        strides[position] = strides[axis];
        strides[axis] *= factor;
    }
}

/* Neighbouring threads then cover 2 vectors of the last axis by 32 points of the other, so that
 * each touches whole sectors of memory along both, with no detour through shared memory. */
void tn_nest_tile(tn_nest *nest, int32_t axis, int64_t width) {
    int32_t last = nest->rank - 1;
    if (nest->rank + 3 > TN_NEST_RANK) {
        return;
    }
    split_axis(nest, last, 2 * width, last + 1);
    split_axis(nest, axis, 32, last + 1);
    split_axis(nest, last, 4, last + 1);
    tn_nest_analyse(nest);
}

void tn_nest_cut_into_bands(tn_nest *nest, int64_t width) {
    insert_axis(nest, nest->kept_rank);
    int32_t last = nest->rank - 1;
    nest->shape[nest->kept_rank] = nest->shape[last] / width;
    nest->shape[last] = width;
    for (int32_t i = 0; i < nest->access_count; i++) {
        int64_t *strides = nest->accesses[i].strides;
        strides[nest->kept_rank] = strides[last] * width;
    }
    tn_nest_analyse(nest);
}
