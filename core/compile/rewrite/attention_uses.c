/* Following the scores through the softmax and its derivative, node by node in the order of
 * recording. Every way must end in a product that the op gives too, or in the bias's gradient. */
#include "core/compile/rewrite/attention.h"
#include "core/compile/rewrite/softmax_terms.h"
#include "core/compile/rewrite/triangle.h"
#include "core/ops/combiner.h"

#include <math.h>

enum { MOST_FACTS = 128, MOST_PENDING = 64 };

typedef enum stage {
    TERMS, /* what the exponentials lead to, known or not */
    SCORES,
    PEAK, /* the highest score of each row */
    PEAK_IS_FINITE,
    SUNKEN,     /* whether a score is -inf */
    AFLOAT,     /* the opposite */
    SUNKEN_ROW, /* whether all of a row are */
    AFLOAT_ROW,
    SHIFTED, /* the scores less their peak */
} stage;

/* What a value is. */
typedef struct fact {
    tn_framed of;
    stage stage;
    tn_terms terms;
    bool is_safe;        /* it is set to 0 in the sunken rows */
    uint32_t selections; /* bit i: it is set to 0 where the match's selection i hides a key */
} fact;

typedef struct walk {
    tn_attention_match *match;
    tn_rewriter *rewriter;
    bool has_failed;
    bool has_weight_gradient;
    size_t fact_count;
    size_t pending_count;
    const tn_node *pending[MOST_PENDING];
    fact facts[MOST_FACTS];
} walk;

static const fact unknown = {.terms = {.is_unknown = true}};

static const fact *fact_of(const walk *self, tn_value value) {
    for (size_t i = self->fact_count; i-- > 0;) {
        if (self->facts[i].of.value == value) {
            return &self->facts[i];
        }
    }
    return NULL;
}

static bool is_at(const fact *known, stage wanted) {
    return known && known->stage == wanted;
}

static fact at_stage(stage reached, tn_frame frame) {
    return frame.is_lost ? unknown
                         : (fact){.of.frame = frame, .stage = reached, .terms = tn_unknown_terms};
}

static bool is_unknown(const fact *known) {
    return known->stage == TERMS && known->terms.is_unknown;
}

/* ---- The nodes to look at ---- */

static void add_pending(walk *self, const tn_node *node) {
    for (size_t i = 0; i < self->pending_count; i++) {
        if (self->pending[i] == node) {
            return;
        }
    }
    self->has_failed |= self->pending_count == MOST_PENDING;
    if (!self->has_failed) {
        self->pending[self->pending_count++] = node;
    }
}

static const tn_node *take_earliest(walk *self) {
    size_t earliest = 0;
    for (size_t i = 1; i < self->pending_count; i++) {
        earliest = self->pending[i]->index < self->pending[earliest]->index ? i : earliest;
    }
    const tn_node *node = self->pending[earliest];
    self->pending[earliest] = self->pending[--self->pending_count];
    return node;
}

/* ---- Ends ---- */

static bool add_end(tn_attention_match *match, tn_attention_end end) {
    for (size_t i = 0; i < match->end_count; i++) {
        if (match->ends[i].node == end.node) {
            return true;
        }
    }
    if (match->end_count == TN_MOST_ENDS || end.frame.is_lost) {
        return false;
    }
    match->ends[match->end_count++] = end;
    return true;
}

/* The number by which it is a multiple of the gradient of the scores that are seen, or 0. */
static double score_gradient_ratio(const tn_attention_match *match, const fact *known) {
    const bool is_selected =
        known->selections + 1 == 1U << match->selection_count || match->fill == -INFINITY;
    return is_selected ? tn_terms_ratio(&known->terms, &tn_score_gradient_terms) : 0;
}

static bool end_as_bias_gradient(tn_attention_match *match, const fact *known) {
    const double ratio = match->bias_count ? score_gradient_ratio(match, known) : 0;
    return ratio != 0 && add_end(match, (tn_attention_end){known->of.value->node, TN_PIECE_BIAS,
                                                           known->of.frame, ratio, false});
}

static void learn(walk *self, tn_value value, fact known) {
    self->has_failed |= self->fact_count == MOST_FACTS;
    if (self->has_failed) {
        return;
    }
    known.of.value = value;
    self->facts[self->fact_count++] = known;
    for (const tn_user *user = tn_rewriter_users(self->rewriter, value); user && !self->has_failed;
         user = user->next) {
        if (user->node) {
            add_pending(self, user->node);
        } else {
            self->has_failed = !end_as_bias_gradient(self->match, &known);
        }
    }
}

static bool are_same(const tn_framed *a, const tn_framed *b) {
    return a->value == b->value && tn_frames_equal(&a->frame, &b->frame);
}

/* Whether the piece is `source`, or can be since it has not been met. */
static bool identify(tn_attention_match *match, tn_attention_piece piece, tn_framed source,
                     int64_t width) {
    int64_t *known_width = &match->widths[piece >= TN_PIECE_V];
    *known_width = *known_width ? *known_width : width;
    match->operands[piece] = match->operands[piece].value ? match->operands[piece] : source;
    return width > 0 && width == *known_width && are_same(&match->operands[piece], &source);
}

static bool covers(const tn_attention_match *match, const tn_frame *frame, tn_coordinate which) {
    return tn_frame_covers(frame, which, match->counts[which]);
}

/* The weights, or their scores' gradient, summed with another factor over the keys or the queries.
 */
static bool end_in_product(walk *self, const tn_node *node, const tn_factor factors[2]) {
    tn_attention_match *match = self->match;
    const size_t side = fact_of(self, factors[1].value) != NULL;
    const tn_factor *own = &factors[side];
    const tn_factor *other = &factors[!side];
    const fact *known = fact_of(self, own->value);
    const tn_frame batch = tn_frame_of_axes(&known->of.frame, own->value->type, own->batch);
    const tn_frame kept = tn_frame_of_axes(&known->of.frame, own->value->type, own->free);
    const tn_frame summed = tn_frame_of_axes(&known->of.frame, own->value->type, own->contracting);
    const bool sums_keys = covers(match, &summed, TN_OF_KEY);
    const double of_weights =
        known->selections ? 0 : tn_terms_ratio(&known->terms, &tn_weight_terms);
    const double of_gradient = score_gradient_ratio(match, known);
    if (!covers(match, &batch, TN_OF_BATCH) ||
        !covers(match, &kept, sums_keys ? TN_OF_QUERY : TN_OF_KEY) ||
        !(sums_keys || covers(match, &summed, TN_OF_QUERY)) ||
        (of_weights == 0 && of_gradient == 0)) {
        return false;
    }
    /* By whether it is of the weights and whether it sums the keys: the other factor, and the end.
     */
    static const tn_attention_piece pieces[2][2][2] = {
        {{TN_PIECE_Q, TN_PIECE_K}, {TN_PIECE_K, TN_PIECE_Q}},
        {{TN_PIECE_RESULT, TN_PIECE_V}, {TN_PIECE_V, TN_PIECE_RESULT}},
    };
    const tn_attention_piece *pair = pieces[of_weights != 0][sums_keys];
    const int64_t width = tn_count_along(other->value->type, other->free);
    const tn_frame columns = tn_frame_of(TN_OF_COLUMN, 1, width);
    const tn_dims lists[] = {own->result_batch, own->result_free, other->result_free};
    const tn_frame frames[] = {batch, kept, columns};
    if (of_weights != 0) {
        tn_match_widen(match, own->value->type.dtype);
    }
    return identify(match, pair[0], tn_factor_source(other, batch, columns, summed), width) &&
           add_end(match,
                   (tn_attention_end){
                       node, pair[1], tn_frame_assemble(node->results[0].type, lists, frames, 3),
                       of_weights != 0 ? of_weights : of_gradient / match->scale, known->is_safe});
}

/* The gradient of the weights comes from outside: it is a product of the result's with the values.
 */
static bool find_weight_gradient(walk *self, tn_framed x) {
    tn_attention_match *match = self->match;
    for (int steps = 0; steps < TN_LONGEST_SCORING; steps++) {
        if (x.value->node->def->number == TN_OP_CONVERT) {
            x.value = x.value->node->operands[0];
        } else if (!tn_framed_step_back(&x)) {
            break;
        }
    }
    tn_factor factors[2];
    if (self->has_weight_gradient || !tn_read_product(x.value->node, factors) ||
        fact_of(self, x.value)) {
        return false;
    }
    const tn_frame batch = tn_frame_of_axes(&x.frame, x.value->type, factors[0].result_batch);
    const int64_t width = tn_count_along(factors[0].value->type, factors[0].contracting);
    const tn_frame columns = tn_frame_of(TN_OF_COLUMN, 1, width);
    tn_frame rows[2];
    for (size_t side = 0; side < 2; side++) {
        rows[side] = tn_frame_of_axes(&x.frame, x.value->type, factors[side].result_free);
    }
    const size_t v = covers(match, &rows[1], TN_OF_KEY);
    if (!covers(match, &batch, TN_OF_BATCH) || !covers(match, &rows[v], TN_OF_KEY) ||
        !covers(match, &rows[!v], TN_OF_QUERY)) {
        return false;
    }
    self->has_weight_gradient = true;
    self->has_failed |= !identify(match, TN_PIECE_V,
                                  tn_factor_source(&factors[v], batch, rows[v], columns), width) ||
                        !identify(match, TN_PIECE_RESULT,
                                  tn_factor_source(&factors[!v], batch, rows[!v], columns), width);
    learn(self, x.value, (fact){.of = x, .terms = tn_weight_gradient_terms});
    return true;
}

/* ---- What a node's result is ---- */

static bool sums_rows(const walk *self, const fact *known, tn_dims axes) {
    const tn_frame reduced = tn_frame_of_axes(&known->of.frame, known->of.value->type, axes);
    return covers(self->match, &reduced, TN_OF_KEY);
}

static fact after_reduction(const walk *self, const tn_node *node) {
    const fact *known = fact_of(self, node->operands[0]);
    const tn_block *body = tn_node_block(node, "body");
    const tn_combiner combiner =
        body ? tn_block_combiner(body) : (tn_combiner)tn_node_int(node, "combiner");
    if (!known || !tn_combiner_op(combiner) ||
        (node->operand_count > 1 && !tn_combiner_is_identity(combiner, node->operands[1]))) {
        return unknown;
    }
    const tn_type type = node->operands[0]->type;
    const tn_dims axes = tn_node_dims(node, "dimensions");
    if (tn_count_along(type, axes) == 1 || tn_terms_are_zero(&known->terms)) {
        return *known;
    }
    const tn_frame frame =
        tn_frame_of_axes(&known->of.frame, type, tn_dims_others(axes, type.rank));
    if (!sums_rows(self, known, axes) || known->selections || frame.is_lost) {
        return unknown;
    }
    if (combiner == TN_COMBINE_MAX && known->stage == SCORES) {
        return at_stage(PEAK, frame);
    }
    if (known->stage == SUNKEN || known->stage == AFLOAT) {
        const bool keeps_stage =
            combiner == (known->stage == SUNKEN ? TN_COMBINE_AND : TN_COMBINE_OR);
        return keeps_stage ? at_stage(known->stage == SUNKEN ? SUNKEN_ROW : AFLOAT_ROW, frame)
                           : unknown;
    }
    return combiner == TN_COMBINE_SUM
               ? (fact){.of.frame = frame, .terms = tn_terms_sum_rows(known->terms)}
               : unknown;
}

static fact after_softmax(const walk *self, const tn_node *node, const fact *known) {
    const bool is_whole = node->def->number == TN_OP_SOFTMAX;
    const int64_t axis = tn_node_int(node, "axis");
    if (node != self->match->softmax || known->stage != (is_whole ? SCORES : SHIFTED) ||
        (is_whole && (axis < 0 || !sums_rows(self, known, tn_dims_range(axis, axis + 1))))) {
        return unknown;
    }
    return (fact){.of = known->of, .terms = is_whole ? tn_weight_terms : tn_exponential_terms};
}

static fact after_selection(const walk *self, const tn_node *node, const fact *const known[3]) {
    const size_t kept = known[1] ? 1 : 2;
    const double other = tn_uniform_number(node->operands[3 - kept]);
    if (is_at(known[0], PEAK_IS_FINITE) && is_at(known[1], PEAK) && other == 0) {
        return *known[1];
    }
    if (!is_at(known[kept], TERMS) || other != 0) {
        return unknown;
    }
    fact result = *known[kept];
    if (known[0]) {
        result.is_safe = known[0]->stage == (kept == 1 ? AFLOAT_ROW : SUNKEN_ROW) &&
                         tn_terms_ratio(&result.terms, &tn_weight_terms) != 0;
        self->match->is_safe |= result.is_safe;
        return result.is_safe ? result : unknown;
    }
    const tn_condition condition = tn_condition_of(node, kept, &result.of.frame);
    bool is_known = false;
    for (size_t i = 0; i < self->match->selection_count; i++) {
        const tn_condition *selection = &self->match->selections[i];
        if (are_same(&selection->source, &condition.source) &&
            selection->is_negated == condition.is_negated) {
            result.selections |= 1U << i;
            is_known = true;
        }
    }
    return is_known ? result : unknown;
}

static fact after_arithmetic(const tn_node *node, const fact *const known[3]) {
    const tn_terms minus_one = tn_terms_of_number(-1);
    fact result = {0};
    tn_terms x[2] = {0};
    uint32_t selections[2] = {0};
    for (size_t i = 0; i < node->operand_count && i < 2; i++) {
        x[i] =
            known[i] ? known[i]->terms : tn_terms_of_number(tn_uniform_number(node->operands[i]));
        if (known[i] && !tn_terms_are_zero(&x[i])) {
            result.of = known[i]->of;
            selections[i] = known[i]->selections;
        }
    }
    result.selections = selections[0] | selections[1];
    const bool may_add = selections[0] == selections[1] || !x[0].count || !x[1].count;
    switch (node->def->number) {
    case TN_OP_ADD:
        result.terms = may_add ? tn_terms_add(x[0], x[1]) : tn_unknown_terms;
        return result;
    case TN_OP_SUBTRACT:
        result.terms =
            may_add ? tn_terms_add(x[0], tn_terms_multiply(x[1], minus_one)) : tn_unknown_terms;
        return result;
    case TN_OP_NEGATE:
        result.terms = tn_terms_multiply(x[0], minus_one);
        return result;
    case TN_OP_MULTIPLY:
        result.terms = tn_terms_multiply(x[0], x[1]);
        return result;
    case TN_OP_DIVIDE:
        result.terms =
            tn_terms_multiply(x[0], selections[1] ? tn_unknown_terms : tn_terms_power(x[1], -1));
        return result;
    case TN_OP_SQUARE:
        result.terms = tn_terms_multiply(x[0], x[0]);
        return result;
    case TN_OP_POWER:
        result.terms = selections[0] ? tn_unknown_terms
                                     : tn_terms_power(x[0], tn_uniform_number(node->operands[1]));
        return result;
    default:
        return unknown;
    }
}

static bool line_up(const fact *const known[3]) {
    const fact *first = NULL;
    for (size_t i = 0; i < 3; i++) {
        if (!known[i] || is_unknown(known[i]) || tn_terms_are_zero(&known[i]->terms)) {
            continue;
        }
        first = first ? first : known[i];
        if (!tn_frames_equal(&first->of.frame, &known[i]->of.frame)) {
            return false;
        }
    }
    return true;
}

/* Of an op on this value and -inf. */
static fact after_minus_infinity(const tn_node *node, const fact *known) {
    const tn_op op = node->def->number;
    const int64_t direction = op == TN_OP_COMPARE ? tn_node_int(node, "direction") : 0;
    if ((direction == TN_EQ || direction == TN_NE) && known->stage == SCORES) {
        return at_stage(direction == TN_EQ ? SUNKEN : AFLOAT, known->of.frame);
    }
    return op == TN_OP_MAXIMUM && known->stage == PEAK ? *known : unknown;
}

static fact after_elementwise(const walk *self, const tn_node *node, const fact *const known[3]) {
    const tn_op op = node->def->number;
    if (!line_up(known)) {
        return unknown;
    }
    if (op == TN_OP_SUBTRACT && is_at(known[0], SCORES) && is_at(known[1], PEAK)) {
        return at_stage(SHIFTED, known[0]->of.frame);
    }
    if (op == TN_OP_IS_FINITE && is_at(known[0], PEAK)) {
        return at_stage(PEAK_IS_FINITE, known[0]->of.frame);
    }
    if (op == TN_OP_NOT) {
        static const stage opposites[SHIFTED + 1] = {[SUNKEN] = AFLOAT,
                                                     [AFLOAT] = SUNKEN,
                                                     [SUNKEN_ROW] = AFLOAT_ROW,
                                                     [AFLOAT_ROW] = SUNKEN_ROW};
        return at_stage(opposites[known[0]->stage], known[0]->of.frame);
    }
    const size_t own = !known[0];
    if (node->operand_count == 2 && tn_uniform_number(node->operands[!own]) == -INFINITY) {
        return after_minus_infinity(node, known[own]);
    }
    return op == TN_OP_SELECT ? after_selection(self, node, known) : after_arithmetic(node, known);
}

static bool keeps_elements(const tn_node *node) {
    const tn_op op = node->def->number;
    return op == TN_OP_RESHAPE || op == TN_OP_TRANSPOSE || op == TN_OP_BROADCAST ||
           op == TN_OP_STOP_GRADIENT ||
           (op == TN_OP_CONVERT && tn_dtype_is_float(node->results[0].type.dtype));
}

static fact after(const walk *self, const tn_node *node, const fact *const known[3]) {
    const tn_op op = node->def->number;
    if (keeps_elements(node)) {
        fact result = *known[0];
        result.of.frame = tn_frame_after(self->match, node, &result.of.frame);
        return result.of.frame.is_lost && !tn_terms_are_zero(&result.terms) ? unknown : result;
    }
    if (op == TN_OP_EXP || op == TN_OP_SOFTMAX) {
        return after_softmax(self, node, known[0]);
    }
    return op == TN_OP_REDUCE ? after_reduction(self, node) : after_elementwise(self, node, known);
}

/* ---- The walk ---- */

static bool is_followed(const tn_node *node) {
    const tn_op op = node->def->number;
    return node->role == TN_ROLE_PRIMAL && node->result_count == 1 && node->operand_count <= 3 &&
           !tn_node_has_open_extent(node) &&
           (node->def->flags & TN_OP_ELEMENTWISE || keeps_elements(node) || op == TN_OP_REDUCE ||
            op == TN_OP_SOFTMAX);
}

/* Whether all that the node takes from the attention is the gradient of the bias. */
static bool takes_bias_gradient(walk *self, const tn_node *node) {
    for (size_t i = 0; i < node->operand_count; i++) {
        const fact *known = fact_of(self, node->operands[i]);
        if (known && !end_as_bias_gradient(self->match, known)) {
            return false;
        }
    }
    return true;
}

/* If so, the node must wait for the views of that gradient. */
static bool meets_weight_gradient(walk *self, const tn_node *node, const fact *const known[3]) {
    const size_t own = !known[0];
    return node->operand_count == 2 && node->def->flags & TN_OP_ELEMENTWISE && !known[!own] &&
           known[own]->terms.count > 0 && !known[own]->terms.is_unknown &&
           find_weight_gradient(self, (tn_framed){node->operands[!own], known[own]->of.frame});
}

static void visit(walk *self, const tn_node *node) {
    if (node->result_count == 1 && fact_of(self, node->results)) {
        return;
    }
    if (!is_followed(node)) {
        tn_factor factors[2];
        self->has_failed |=
            !(tn_read_product(node, factors) && end_in_product(self, node, factors)) &&
            !takes_bias_gradient(self, node);
        return;
    }
    const fact *known[3] = {0};
    for (size_t i = 0; i < node->operand_count; i++) {
        known[i] = fact_of(self, node->operands[i]);
    }
    if (meets_weight_gradient(self, node, known)) {
        add_pending(self, node);
        return;
    }
    const fact result = after(self, node, known);
    if (!is_unknown(&result) || !takes_bias_gradient(self, node)) {
        learn(self, node->results, result);
    }
}

bool tn_match_uses(tn_attention_match *match, tn_rewriter *rewriter) {
    walk self = {.match = match, .rewriter = rewriter};
    for (size_t i = 0; i < match->scoring_count; i++) {
        const tn_framed *scores = &match->scoring[i];
        learn(&self, scores->value,
              i < match->first_final ? unknown : at_stage(SCORES, scores->frame));
    }
    while (self.pending_count > 0 && !self.has_failed) {
        visit(&self, take_earliest(&self));
    }
    if (self.has_failed || !match->operands[TN_PIECE_V].value) {
        return false;
    }
    tn_match_widen(match, match->operands[TN_PIECE_V].value->type.dtype);
    return match->end_count > 0;
}
