/* Finds which of a body's integers are affine in the position, which conditions that settles
 * within a box, and which nodes are then left to compute. */
#include "backends/cpu/tuned/fusion/box.h"

#include <stdlib.h>

/* Affine values stay below this, so that nothing computed from two of them overflows. */
#define LARGEST_REACH 0x1p58

static double reach_of(const cpu_affine *value) {
    return (double)cpu_max(value->most, -value->least);
}

static uint64_t moving_axes(const cpu_study *study, const int64_t *steps) {
    uint64_t axes = 0;
    for (int32_t axis = 0; axis < study->rank; axis++) {
        axes |= (uint64_t)(steps[axis] != 0 && study->box.extents[axis] > 1) << axis;
    }
    return axes;
}

static void find_range(const cpu_study *study, cpu_affine *value) {
    value->least = value->most = value->first;
    for (int32_t axis = 0; axis < study->rank; axis++) {
        const int64_t span = value->steps[axis] * (study->box.extents[axis] - 1);
        *(span < 0 ? &value->least : &value->most) += span;
    }
}

/* From a value at the fusion's first point, and steps. These return false if it is too large. */
static bool set_position(const cpu_study *study, int64_t first, const int64_t *steps,
                         cpu_affine *out) {
    double reach = fabs((double)first);
    for (int32_t axis = 0; axis < study->rank; axis++) {
        reach += fabs((double)steps[axis]) * (double)(study->shape[axis] - 1);
    }
    if (reach > LARGEST_REACH) {
        return false;
    }
    out->first = first;
    for (int32_t axis = 0; axis < study->rank; axis++) {
        out->first += steps[axis] * study->box.low[axis];
        out->steps[axis] = study->box.extents[axis] > 1 ? steps[axis] : 0;
    }
    find_range(study, out);
    return true;
}

/* a + factor * b, where a may be NULL for 0. */
static bool set_sum(const cpu_study *study, const cpu_affine *a, int64_t factor,
                    const cpu_affine *b, cpu_affine *out) {
    if ((a ? reach_of(a) : 0) + fabs((double)factor) * reach_of(b) > LARGEST_REACH) {
        return false;
    }
    out->first = (a ? a->first : 0) + factor * b->first;
    for (int32_t axis = 0; axis < study->rank; axis++) {
        out->steps[axis] = (a ? a->steps[axis] : 0) + factor * b->steps[axis];
    }
    find_range(study, out);
    return true;
}

static void set_constant(const cpu_study *study, cpu_fact *fact, int64_t value) {
    fact->is_affine = fabs((double)value) <= LARGEST_REACH;
    fact->affine.first = fact->affine.least = fact->affine.most = value;
    memset(fact->affine.steps, 0, (size_t)study->rank * sizeof(int64_t));
}

static bool is_constant(const cpu_fact *fact) {
    return fact->is_affine && fact->axes == 0;
}

static bool is_index_type(tn_dtype dtype) {
    return dtype == TN_I32 || dtype == TN_U32 || dtype == TN_I64 || dtype == TN_U64;
}

static bool fits(tn_dtype dtype, const cpu_affine *value) {
    if (tn_dtype_is_unsigned(dtype)) {
        return value->least >= 0 && (dtype == TN_U64 || value->most <= UINT32_MAX);
    }
    return dtype == TN_I64 || (value->least >= INT32_MIN && value->most <= INT32_MAX);
}

/* Whether a shift leaves nothing, as when it takes the upper word of a counter. */
static bool shifts_all_out(const cpu_fact *value, const cpu_fact *count) {
    return is_constant(count) && count->affine.first >= 0 && count->affine.first < 64 &&
           value->affine.least >= 0 && value->affine.most >> count->affine.first == 0;
}

/* Of an integer op whose operands are affine. */
static bool find_affine(const cpu_study *study, const tn_body_node *node, const cpu_fact *a,
                        const cpu_fact *b, cpu_affine *out) {
    switch (node->op) {
    case TN_OP_IOTA:
        return set_position(study, node->immediate, node->steps, out);
    case TN_OP_CONVERT:
        return set_sum(study, NULL, 1, &a->affine, out);
    case TN_OP_ADD:
    case TN_OP_SUBTRACT:
        return set_sum(study, &a->affine, node->op == TN_OP_ADD ? 1 : -1, &b->affine, out);
    case TN_OP_MULTIPLY:
        return is_constant(a)
                   ? set_sum(study, NULL, a->affine.first, &b->affine, out)
                   : is_constant(b) && set_sum(study, NULL, b->affine.first, &a->affine, out);
    case TN_OP_SHIFT_RIGHT_LOGICAL:
        return shifts_all_out(a, b) && set_sum(study, NULL, 0, &a->affine, out);
    default:
        return false;
    }
}

static void study_comparison(const cpu_study *study, const tn_body_node *node, const cpu_fact *a,
                             const cpu_fact *b, cpu_fact *fact) {
    const cpu_affine *difference = &fact->affine;
    if (!set_sum(study, &a->affine, -1, &b->affine, &fact->affine)) {
        return;
    }
    const bool holds = cpu_direction_holds(node->immediate, difference->least);
    const int64_t nearest_zero = cpu_max(difference->least, cpu_min(0, difference->most));
    if (holds == cpu_direction_holds(node->immediate, difference->most) &&
        holds == cpu_direction_holds(node->immediate, nearest_zero)) {
        set_constant(study, fact, holds);
    } else {
        fact->has_difference = true;
    }
}

/* The operand whose value the node has throughout the box, or NULL. */
static const cpu_fact *find_same(const cpu_study *study, const tn_body_node *node,
                                 const cpu_fact *a, const cpu_fact *b, cpu_affine *spare) {
    if (node->op == TN_OP_SELECT && is_constant(a)) {
        return &study->facts[node->operands[a->affine.first ? 1 : 2]];
    }
    if (node->dtype == TN_BOOL && (node->op == TN_OP_AND || node->op == TN_OP_OR)) {
        const bool decisive = node->op == TN_OP_OR;
        if (is_constant(a)) {
            return a->affine.first == decisive ? a : b;
        }
        return !is_constant(b) ? NULL : b->affine.first == decisive ? b : a;
    }
    if ((node->op == TN_OP_MAXIMUM || node->op == TN_OP_MINIMUM) && a->is_affine && b->is_affine &&
        set_sum(study, &a->affine, -1, &b->affine, spare) &&
        (spare->least >= 0 || spare->most <= 0)) {
        return (spare->least >= 0) == (node->op == TN_OP_MAXIMUM) ? a : b;
    }
    return NULL;
}

static uint64_t find_axes(const cpu_study *study, const tn_body_node *node) {
    const uint64_t kept = (UINT64_C(1) << study->first_reduced) - 1;
    uint64_t axes = 0;
    for (int32_t i = 0; i < node->operand_count; i++) {
        axes |= study->facts[node->operands[i]].axes;
    }
    switch (node->op) {
    case TN_OP_PARAMETER:
        return moving_axes(study, study->call->operands[node->immediate]->strides);
    case TN_OP_IOTA:
    case TN_OP_LOAD:
        return axes | moving_axes(study, node->steps);
    case TN_OP_REDUCE_AXIS:
        return axes & kept;
    case TN_OP_SCAN_AXIS:
        return axes | (kept + 1);
    default:
        return axes;
    }
}

static void study_value(const cpu_study *study, const tn_body_node *node, const cpu_fact *a,
                        const cpu_fact *b, cpu_fact *fact) {
    const bool takes_affine = node->operand_count == 0 || (a->is_affine && b->is_affine);
    if (node->op == TN_OP_PARAMETER) {
        if (node->immediate < 64 && study->box.assumed >> node->immediate & 1) {
            set_constant(study, fact, (int64_t)(study->box.truths >> node->immediate & 1));
        }
    } else if (node->op == TN_OP_CONSTANT) {
        const bool is_huge = node->dtype == TN_U64 && node->immediate < 0;
        if (node->dtype == TN_BOOL || (is_index_type(node->dtype) && !is_huge)) {
            set_constant(study, fact,
                         node->dtype == TN_I32 ? (int32_t)node->immediate : node->immediate);
        }
    } else if (!takes_affine) {
        return;
    } else if (node->op == TN_OP_LOAD) {
        fact->has_affine_index = set_position(study, 0, node->steps, &fact->affine) &&
                                 set_sum(study, &fact->affine, 1, &a->affine, &fact->affine);
    } else if (node->op == TN_OP_COMPARE) {
        study_comparison(study, node, a, b, fact);
    } else if (node->op == TN_OP_NOT && node->dtype == TN_BOOL) {
        set_constant(study, fact, !a->affine.first);
    } else if (is_index_type(node->dtype)) {
        fact->is_affine =
            find_affine(study, node, a, b, &fact->affine) && fits(node->dtype, &fact->affine);
    }
}

static void study_node(const cpu_study *study, int32_t number) {
    const tn_body_node *node = study->body->nodes[number];
    cpu_fact *fact = &study->facts[number];
    const cpu_fact *a = node->operand_count > 0 ? &study->facts[node->operands[0]] : fact;
    const cpu_fact *b = node->operand_count > 1 ? &study->facts[node->operands[1]] : a;
    *fact = (cpu_fact){
        .same_as = number,
        .axes = find_axes(study, node),
        .affine.steps = study->steps + (ptrdiff_t)number * study->rank,
    };
    const cpu_fact *same = find_same(study, node, a, b, &fact->affine);
    if (same) {
        *fact = *same;
        return;
    }
    study_value(study, node, a, b, fact);
    if (fact->is_affine) {
        fact->axes = moving_axes(study, fact->affine.steps);
    }
}

static cpu_fact *source_of(const cpu_study *study, int32_t number) {
    return &study->facts[study->facts[number].same_as];
}

static void mark_live(const cpu_study *study) {
    const tn_body *body = study->body;
    for (int32_t i = 0; i < body->result_count; i++) {
        source_of(study, body->results[i])->is_live |= cpu_box_stores(study, i);
    }
    for (int32_t i = body->node_count - 1; i >= 0; i--) {
        const tn_body_node *node = body->nodes[i];
        cpu_fact *fact = &study->facts[i];
        fact->is_live |= node->op == TN_OP_REDUCE_AXIS && study->box.is_continued;
        if (!fact->is_live || fact->is_affine || fact->has_affine_index) {
            continue;
        }
        const bool is_logic =
            node->op == TN_OP_AND || node->op == TN_OP_OR || node->op == TN_OP_NOT;
        for (int32_t j = 0; j < node->operand_count; j++) {
            cpu_fact *operand = source_of(study, node->operands[j]);
            operand->is_live = true;
            operand->steers |= node->op == TN_OP_SELECT ? j == 0 : is_logic && fact->steers;
        }
    }
}

bool cpu_result_fills_rows(const cpu_study *study, int32_t result) {
    for (int32_t axis = study->first_reduced; axis < study->rank; axis++) {
        if (study->shape[axis] > 1 && study->call->results[result]->strides[axis] != 0) {
            return true;
        }
    }
    return false;
}

bool cpu_box_stores(const cpu_study *study, int32_t result) {
    return !study->box.is_continued || cpu_result_fills_rows(study, result);
}

void cpu_study_box(cpu_study *study, const cpu_box *box) {
    study->box = *box;
    for (int32_t i = 0; i < study->body->node_count; i++) {
        study_node(study, i);
    }
    mark_live(study);
}

bool cpu_study_init(cpu_study *study, const tn_call *call) {
    study->call = call;
    study->body = tn_call_body(call, "body");
    study->rank = 0;
    study->shape = tn_call_ints(call, "shape", &study->rank);
    study->first_reduced = study->rank - (int32_t)tn_call_int(call, "reduced");
    const size_t count = (size_t)study->body->node_count;
    study->facts = malloc(count * (sizeof(cpu_fact) + (size_t)study->rank * sizeof(int64_t)));
    study->steps = study->facts ? (int64_t *)(study->facts + count) : NULL;
    return study->facts != NULL;
}

void cpu_study_free(cpu_study *study) {
    free(study->facts);
}
