/* Reading how a softmax's scores come from a product: through views and conversions, factors that
 * are constant, biases, and selections of one constant for the hidden keys. */
#include "core/compile/rewrite/attention.h"
#include "core/compile/rewrite/triangle.h"

#include <math.h>

enum { MOST_VISITS = 64 };
/* With fewer queries or keys, the scores are no larger than the operands. */
enum { FEWEST_TOKENS = 32 };
/* A kernel can leave out the later keys only if their fill gives them no weight. */
#define HIGHEST_CAUSAL_FILL (-1000.0)

/* ---- Products ---- */

int64_t tn_count_along(tn_type type, tn_dims axes) {
    const tn_dims extents = tn_dims_extents(type, axes);
    return tn_type_count((tn_type){type.dtype, extents.count, extents.at});
}

static bool read_axes(const tn_node *node, size_t side, tn_factor *factor) {
    const tn_type type = factor->value->type;
    if (node->def->number == TN_OP_DOT_GENERAL) {
        factor->batch =
            tn_node_dims(node, side ? "rhs_batching_dimensions" : "lhs_batching_dimensions");
        factor->contracting =
            tn_node_dims(node, side ? "rhs_contracting_dimensions" : "lhs_contracting_dimensions");
        return !tn_node_int(node, "batch_last");
    }
    const tn_type result = node->results[0].type;
    if (type.rank < 2 || type.rank != result.rank) {
        return false;
    }
    factor->batch = tn_dims_range(0, type.rank - 2);
    factor->contracting = tn_dims_range(type.rank - 1 - (int64_t)side, type.rank - (int64_t)side);
    return tn_count_along(type, factor->batch) == tn_count_along(result, factor->batch);
}

static bool is_product(const tn_node *node) {
    return node->role == TN_ROLE_PRIMAL &&
           (node->def->number == TN_OP_DOT_GENERAL || node->def->number == TN_OP_MATMUL);
}

bool tn_read_product(const tn_node *node, tn_factor out_factors[2]) {
    if (!is_product(node) || tn_node_has_open_extent(node) ||
        !tn_dtype_is_float(node->results[0].type.dtype)) {
        return false;
    }
    for (size_t side = 0; side < 2; side++) {
        tn_factor *factor = &out_factors[side];
        factor->value = node->operands[side];
        if (!tn_dtype_is_float(factor->value->type.dtype) || !read_axes(node, side, factor)) {
            return false;
        }
        tn_dims used = factor->batch;
        tn_dims_extend(&used, factor->contracting);
        factor->free = tn_dims_others(used, factor->value->type.rank);
        const int32_t first = factor->batch.count + (side ? out_factors[0].free.count : 0);
        factor->result_batch = tn_dims_range(0, factor->batch.count);
        factor->result_free = tn_dims_range(first, first + factor->free.count);
    }
    return true;
}

tn_framed tn_factor_source(const tn_factor *factor, tn_frame batch, tn_frame free,
                           tn_frame contracting) {
    const tn_dims lists[] = {factor->batch, factor->free, factor->contracting};
    const tn_frame frames[] = {batch, free, contracting};
    return tn_framed_source(
        (tn_framed){factor->value, tn_frame_assemble(factor->value->type, lists, frames, 3)});
}

void tn_match_widen(tn_attention_match *match, tn_dtype dtype) {
    if (match->dtype != dtype) {
        match->dtype = match->dtype == TN_F64 || dtype == TN_F64 ? TN_F64 : TN_F32;
    }
}

/* ---- Views ---- */

static tn_frame frame_after_broadcast(const tn_attention_match *match, const tn_node *node,
                                      const tn_frame *frame) {
    const tn_type from = node->operands[0]->type;
    const tn_type to = node->results[0].type;
    const tn_dims places = tn_node_dims(node, "broadcast_dimensions");
    tn_dims kept = {0};
    for (int32_t axis = 0; axis < from.rank; axis++) {
        if (from.shape[axis] != 1) {
            tn_dims_push(&kept, places.at[axis]);
        }
    }
    const tn_dims lists[] = {kept, tn_dims_others(kept, to.rank)};
    const int64_t added = tn_count_along(to, lists[1]);
    tn_frame frames[] = {*frame, tn_frame_of(TN_OF_KEY, 1, added)};
    if (added != 1 && (added != match->counts[TN_OF_KEY] || tn_frame_has(frame, TN_OF_KEY))) {
        return (tn_frame){.is_lost = true};
    }
    return tn_frame_assemble(to, lists, frames, 2);
}

tn_frame tn_frame_after(const tn_attention_match *match, const tn_node *node,
                        const tn_frame *frame) {
    if (tn_node_has_open_extent(node)) {
        return (tn_frame){.is_lost = true};
    }
    if (node->def->number == TN_OP_BROADCAST) {
        return frame_after_broadcast(match, node, frame);
    }
    return node->def->number == TN_OP_TRANSPOSE
               ? tn_frame_of_axes(frame, node->operands[0]->type, tn_node_dims(node, "permutation"))
               : *frame;
}

/* ---- The way back to the product ---- */

static bool only_rearranges(const tn_node *node) {
    const tn_op op = node->def->number;
    return op == TN_OP_RESHAPE || op == TN_OP_TRANSPOSE || op == TN_OP_BROADCAST ||
           op == TN_OP_CONVERT;
}

/* Whether the scores may be this operand of the node. */
static bool may_score(const tn_node *node, size_t operand) {
    switch (node->def->number) {
    case TN_OP_ADD:
        return true;
    case TN_OP_SUBTRACT:
        return operand == 0;
    case TN_OP_DIVIDE:
        return operand == 0 && !isnan(tn_uniform_number(node->operands[1]));
    case TN_OP_MULTIPLY:
        return !isnan(tn_uniform_number(node->operands[1 - operand]));
    case TN_OP_SELECT:
        return operand > 0 && !isnan(tn_uniform_number(node->operands[3 - operand]));
    default:
        return only_rearranges(node);
    }
}

/* Lists the values from the product's result to `value`, which is `depth` before the last. */
static bool find_scoring(tn_attention_match *match, tn_value value, size_t depth, int *visits) {
    const tn_node *node = value->node;
    if (depth == TN_LONGEST_SCORING || ++*visits > MOST_VISITS || node->role != TN_ROLE_PRIMAL ||
        !tn_dtype_is_float(value->type.dtype)) {
        return false;
    }
    bool is_found = is_product(node);
    for (size_t i = 0; !is_found && i < node->operand_count; i++) {
        is_found = may_score(node, i) && find_scoring(match, node->operands[i], depth + 1, visits);
    }
    if (is_found) {
        match->scoring[match->scoring_count++].value = value;
    }
    return is_found;
}

/* The scores from which a softmax subtracts their highest, or NULL. */
static tn_value scores_of(const tn_node *softmax) {
    const tn_node *node = softmax->operands[0]->node;
    if (softmax->def->number == TN_OP_SOFTMAX) {
        return softmax->operands[0];
    }
    for (int steps = 0; steps < TN_LONGEST_SCORING && only_rearranges(node); steps++) {
        node = node->operands[0]->node;
    }
    return node->def->number == TN_OP_SUBTRACT ? node->operands[0] : NULL;
}

/* ---- The way down again ---- */

static bool read_first_product(tn_attention_match *match, size_t key_side) {
    tn_framed *scores = &match->scoring[0];
    tn_factor factors[2];
    if (!tn_read_product(scores->value->node, factors)) {
        return false;
    }
    const tn_factor *q = &factors[!key_side];
    const tn_factor *k = &factors[key_side];
    const tn_dims lists[] = {q->result_batch, q->result_free, k->result_free};
    tn_frame whole[TN_OF_COLUMN];
    for (int i = 0; i < TN_OF_COLUMN; i++) {
        match->counts[i] = tn_count_along(scores->value->type, lists[i]);
        whole[i] = tn_frame_of((tn_coordinate)i, 1, match->counts[i]);
    }
    match->widths[0] = tn_count_along(q->value->type, q->contracting);
    const tn_frame columns = tn_frame_of(TN_OF_COLUMN, 1, match->widths[0]);
    scores->frame = tn_frame_assemble(scores->value->type, lists, whole, TN_OF_COLUMN);
    match->operands[TN_PIECE_Q] =
        tn_factor_source(q, whole[TN_OF_BATCH], whole[TN_OF_QUERY], columns);
    match->operands[TN_PIECE_K] =
        tn_factor_source(k, whole[TN_OF_BATCH], whole[TN_OF_KEY], columns);
    match->dtype = match->operands[TN_PIECE_Q].value->type.dtype;
    tn_match_widen(match, match->operands[TN_PIECE_K].value->type.dtype);
    match->allows_tf32 = tn_node_int(scores->value->node, "tf32");
    return match->counts[TN_OF_QUERY] >= FEWEST_TOKENS &&
           match->counts[TN_OF_KEY] >= FEWEST_TOKENS && match->counts[TN_OF_BATCH] > 0 &&
           match->widths[0] > 0;
}

tn_condition tn_condition_of(const tn_node *select, size_t kept, const tn_frame *frame) {
    const bool is_scalar = select->operands[0]->type.rank == 0;
    const tn_framed condition = {select->operands[0], is_scalar ? (tn_frame){0} : *frame};
    return (tn_condition){tn_framed_source(condition), kept == 2};
}

static bool has_late_bias(const tn_attention_match *match) {
    return match->bias_count > 0 && match->biases[match->bias_count - 1].is_late;
}

static bool scale_by(tn_attention_match *match, double factor, tn_dtype dtype) {
    match->scale *= factor;
    match->fill = tn_rounded(dtype, match->fill * factor);
    for (size_t i = 0; i < match->bias_count; i++) {
        match->biases[i].factor *= factor;
    }
    return isnormal((float)match->scale) && (factor > 0 || !has_late_bias(match));
}

/* Reads the node that gives `scoring[index]`. */
static bool read_step(tn_attention_match *match, size_t index) {
    const tn_framed *from = &match->scoring[index - 1];
    tn_framed *to = &match->scoring[index];
    const tn_node *node = to->value->node;
    const tn_op op = node->def->number;
    const tn_dtype dtype = to->value->type.dtype;
    to->frame = tn_frame_after(match, node, &from->frame);
    if (only_rearranges(node)) {
        match->fill = tn_rounded(dtype, match->fill);
        /* A bias that hides a key may overflow in f16. */
        return op != TN_OP_CONVERT || dtype != TN_F16 || match->bias_count == 0;
    }
    match->first_final = index;
    const size_t last = node->operand_count - 1;
    const size_t kept = node->operands[last] == from->value ? last : last - 1;
    tn_value other = node->operands[kept == last ? last - 1 : last];
    if (op == TN_OP_MULTIPLY || op == TN_OP_DIVIDE) {
        const double number = tn_uniform_number(other);
        return scale_by(match, op == TN_OP_DIVIDE ? 1 / number : number, dtype);
    }
    if (op == TN_OP_SELECT) {
        const double fill = tn_uniform_number(other);
        if (match->selection_count == TN_MOST_MASKS || has_late_bias(match) ||
            (match->selection_count && fill != match->fill)) {
            return false;
        }
        match->fill = fill;
        match->selections[match->selection_count++] = tn_condition_of(node, kept, &to->frame);
        return true;
    }
    const bool is_late = match->selection_count > 0;
    if (match->bias_count == TN_MOST_BIASES || (is_late && match->fill != -INFINITY)) {
        return false;
    }
    match->biases[match->bias_count++] =
        (tn_bias_term){tn_framed_source((tn_framed){other, to->frame}),
                       op == TN_OP_SUBTRACT ? -1 : 1, dtype, is_late};
    return true;
}

/* ---- The op's axes ---- */

/* The lowest and the highest place above 1 at which an axis of the scores begins a digit. */
static void find_edges(const tn_attention_match *match, tn_coordinate coordinate,
                       int64_t out_edges[2]) {
    out_edges[0] = out_edges[1] = 1;
    for (const tn_framed *x = match->scoring; x < match->scoring + match->scoring_count; x++) {
        for (int32_t axis = 0; axis < x->value->type.rank; axis++) {
            const tn_frame digits =
                tn_frame_of_axes(&x->frame, x->value->type, tn_dims_range(axis, axis + 1));
            for (int32_t i = 0; !digits.is_lost && i < digits.count; i++) {
                const int64_t unit = digits.at[i].coordinate == coordinate ? digits.at[i].unit : 1;
                if (unit > 1 && (out_edges[0] == 1 || unit < out_edges[0])) {
                    out_edges[0] = unit;
                }
                out_edges[1] = unit > out_edges[1] ? unit : out_edges[1];
            }
        }
    }
}

/* Any choice gives the right result. This one tends to need no copy: the last batch axis is the
 * head, and of two axes of queries, the shorter counts the heads that share a key head. */
static void choose_axes(tn_attention_match *match) {
    int64_t edges[2];
    find_edges(match, TN_OF_BATCH, edges);
    match->batch = tn_frame_of(TN_OF_BATCH, edges[0], match->counts[TN_OF_BATCH] / edges[0]);
    match->key_head = tn_frame_of(TN_OF_BATCH, 1, edges[0]);
    find_edges(match, TN_OF_QUERY, edges);
    const int64_t low = edges[0] == edges[1] ? edges[0] : 1;
    const int64_t high = match->counts[TN_OF_QUERY] / low;
    const tn_frame outer = tn_frame_of(TN_OF_QUERY, low, high);
    const tn_frame inner = tn_frame_of(TN_OF_QUERY, 1, low);
    match->place = high > low ? outer : inner;
    match->sharer = high > low ? inner : outer;
    match->key = tn_frame_of(TN_OF_KEY, 1, match->counts[TN_OF_KEY]);
}

/* ---- Masks ---- */

/* Takes a conjunction apart, so that no part is repeated along more axes than it must be. */
static bool add_mask(tn_attention_match *match, tn_condition mask, int depth,
                     size_t *causal_count) {
    const tn_node *node = mask.source.value->node;
    const tn_op op = node->def->number;
    tn_triangle sides;
    bool is_causal = false;
    if (tn_find_triangle(mask.source, (const tn_frame[]){match->place, match->key}, &sides)) {
        if (sides.earlier != mask.is_negated && sides.later != mask.is_negated) {
            return true;
        }
        is_causal = sides.earlier != mask.is_negated;
    }
    if (depth < TN_MOST_MASKS / 2 &&
        (op == TN_OP_NOT || op == (mask.is_negated ? TN_OP_OR : TN_OP_AND))) {
        bool fits = true;
        for (size_t i = 0; fits && i < node->operand_count; i++) {
            const tn_condition part = {
                tn_framed_source((tn_framed){node->operands[i], mask.source.frame}),
                mask.is_negated != (op == TN_OP_NOT)};
            fits = add_mask(match, part, depth + 1, causal_count);
        }
        return fits;
    }
    if (match->mask_count == TN_MOST_MASKS) {
        return false;
    }
    match->masks[match->mask_count++] = mask;
    *causal_count += is_causal;
    return true;
}

/* Beside another mask, a causal one stays a mask. A row may then be hidden altogether, and spread
 * its weight over the later keys too. */
static bool read_masks(tn_attention_match *match) {
    size_t causal_count = 0;
    for (size_t i = 0; i < match->selection_count; i++) {
        if (!add_mask(match, match->selections[i], 0, &causal_count)) {
            return false;
        }
    }
    match->is_causal = causal_count > 0 && causal_count == match->mask_count &&
                       match->fill <= HIGHEST_CAUSAL_FILL &&
                       match->place.at[0].extent >= match->counts[TN_OF_KEY];
    match->mask_count = match->is_causal ? 0 : match->mask_count;
    return match->fill < INFINITY;
}

bool tn_match_scores(tn_attention_match *match, const tn_node *softmax, size_t key_side) {
    tn_value scores = scores_of(softmax);
    if (!scores) {
        return false;
    }
    *match = (tn_attention_match){.softmax = softmax, .scale = 1};
    if (!find_scoring(match, scores, 0, &(int){0}) || !read_first_product(match, key_side)) {
        return false;
    }
    for (size_t i = 1; i < match->scoring_count; i++) {
        if (!read_step(match, i) || match->scoring[i].frame.is_lost) {
            return false;
        }
    }
    choose_axes(match);
    return read_masks(match);
}
