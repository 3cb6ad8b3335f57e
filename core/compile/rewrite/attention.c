/* Recording a matched attention. A hidden key keeps the score that the program gives it, so a row
 * that is hidden altogether stays uniform or NaN, and a value that is not finite spreads as before.
 */
#include "core/compile/rewrite/attention.h"

#include "core/compile/ir/call.h"
#include "core/ops/composite.h"
#include "core/ops/table.h"

#include <math.h>

/* Bits of the attribute `optional`. */
enum { HAS_MASK = 1 << 0, HAS_BIAS = 1 << 5 };
enum { AXES = 4, MOST_OPERANDS = 8 };
/* A 16-bit bias that swallows the scores grows by this factor, but by no more than this amount. So
 * a larger one stays larger, and one that is at least UNCHANGED stays as it is. */
#define SWALLOWING_FACTOR 0x1p16
#define MOST_GROWTH 0x1p100
#define UNCHANGED 0x1p125

/* How the op has a piece. */
typedef struct arrangement {
    tn_frame frame;
    tn_dims shape;
} arrangement;

typedef struct raising {
    tn_attention_match match;
    tn_value operands[MOST_OPERANDS]; /* the op's, as they are recorded */
    size_t operand_count;
    const tn_node *forward;
    const tn_node *backward;
} raising;

/* ---- Arrangements ---- */

static int64_t count_of(const tn_frame *frame) {
    int64_t count = 1;
    for (int32_t i = 0; i < frame->count; i++) {
        count *= frame->at[i].extent;
    }
    return count;
}

static bool overlap(const tn_frame *a, const tn_frame *b) {
    for (int32_t i = 0; i < a->count * b->count; i++) {
        const tn_digit x = a->at[i / b->count];
        const tn_digit y = b->at[i % b->count];
        if (x.coordinate == y.coordinate && x.unit < y.unit * y.extent &&
            y.unit < x.unit * x.extent) {
            return true;
        }
    }
    return false;
}

/* If there is a `source`, the axes along which it does not vary get the extent 1. */
static arrangement arrangement_of(const tn_attention_match *match, tn_attention_piece piece,
                                  const tn_frame *source) {
    const tn_frame head = tn_frame_join(match->key_head, match->sharer);
    const tn_frame columns = tn_frame_of(TN_OF_COLUMN, 1, match->widths[piece >= TN_PIECE_V]);
    const tn_frame *const axes[TN_PIECES][AXES] = {
        [TN_PIECE_Q] = {&match->batch, &match->place, &head, &columns},
        [TN_PIECE_K] = {&match->batch, &match->key, &match->key_head, &columns},
        [TN_PIECE_V] = {&match->batch, &match->key, &match->key_head, &columns},
        [TN_PIECE_BIAS] = {&match->batch, &head, &match->place, &match->key},
        [TN_PIECE_RESULT] = {&match->batch, &match->place, &head, &columns},
    };
    arrangement found = {0};
    for (size_t i = 0; i < AXES; i++) {
        const tn_frame axis =
            !source || overlap(source, axes[piece][i]) ? *axes[piece][i] : (tn_frame){0};
        found.frame = tn_frame_join(found.frame, axis);
        tn_dims_push(&found.shape, count_of(&axis));
    }
    return found;
}

/* Whether the op can have the source as that piece, by the time of that node. */
static bool is_at_hand(const tn_attention_match *match, tn_attention_piece piece,
                       const tn_framed *source, const tn_node *node) {
    const tn_node *maker = source->value->node;
    const arrangement wanted = arrangement_of(match, piece, &source->frame);
    return (maker->index < node->index || maker->def->number == TN_OP_PARAMETER) &&
           tn_frames_align(&source->frame, &wanted.frame);
}

static bool can_record(const tn_attention_match *match, const tn_attention_end *end) {
    const arrangement given = arrangement_of(match, end->piece, NULL);
    bool can = tn_frames_align(&given.frame, &end->frame);
    for (tn_attention_piece piece = 0; piece <= TN_PIECE_V; piece++) {
        can &= is_at_hand(match, piece, &match->operands[piece], end->node);
    }
    for (size_t i = 0; i < match->bias_count; i++) {
        can &= is_at_hand(match, TN_PIECE_BIAS, &match->biases[i].source, end->node) &&
               !(match->biases[i].is_late && match->is_safe);
    }
    for (size_t i = 0; i < match->mask_count; i++) {
        can &= is_at_hand(match, TN_PIECE_BIAS, &match->masks[i].source, end->node);
    }
    if (end->piece == TN_PIECE_RESULT) {
        return can && end->is_safe == match->is_safe;
    }
    return can &&
           (is_at_hand(match, TN_PIECE_RESULT, &match->operands[TN_PIECE_RESULT], end->node));
}

/* ---- The op ---- */

/* The bias is the last operand. */
static uint64_t wanted_operands(const raising *self) {
    uint64_t wanted = 0;
    for (size_t i = 0; i < self->match.end_count; i++) {
        const tn_attention_piece piece = self->match.ends[i].piece;
        if (piece != TN_PIECE_RESULT) {
            wanted |= UINT64_C(1) << (piece == TN_PIECE_BIAS ? self->operand_count - 1 : piece);
        }
    }
    return wanted;
}

static double least_swallowing(tn_dtype sum) {
    return sum == TN_F16 ? 0x1p15 : 0x1p13;
}

/* Whether a bias could grow past the fill in swallowing_as_much. */
static bool may_pass_fill(const tn_attention_match *match) {
    const bool fills = match->is_causal || match->mask_count > 0;
    for (size_t i = 0; fills && i < match->bias_count; i++) {
        const tn_bias_term *term = &match->biases[i];
        const double size = fabs(match->fill / term->factor);
        if (tn_dtype_is_half(term->dtype) && size >= least_swallowing(term->dtype) &&
            size < UNCHANGED) {
            return true;
        }
    }
    return false;
}

static const tn_node *record_role(const raising *self, tn_role role, size_t operand_count) {
    const tn_attention_match *match = &self->match;
    const bool fills = match->is_causal || match->mask_count > 0;
    const bool uses_tf32 = match->allows_tf32 && match->dtype == TN_F32;
    tn_attr attrs[8] = {
        TN_INT("causal", match->is_causal),
        TN_REAL("scale", match->scale),
        TN_INT("optional", (match->mask_count ? HAS_MASK : 0) | (match->bias_count ? HAS_BIAS : 0)),
    };
    size_t count = 3;
    if (fills) {
        attrs[count++] = TN_REAL("fill", match->fill);
    }
    if (match->is_safe) {
        attrs[count++] = TN_INT("safe", 1);
    }
    if (uses_tf32) {
        attrs[count++] = TN_INT("tf32", 1);
    }
    if (role != TN_ROLE_PRIMAL) {
        attrs[count++] = TN_INT("wanted", (int64_t)wanted_operands(self));
        attrs[count++] = TN_INT("operand_count", (int64_t)self->operand_count);
    }
    const tn_op op =
        fills || match->bias_count || match->is_safe ? TN_OP_BIASED_ATTENTION : TN_OP_ATTENTION;
    tn_graph *graph = tn_value_graph(self->operands[0]);
    return tn_emit_spec(graph, &(tn_node_spec){graph->find_op(op), role, self->operands,
                                               operand_count, attrs, count});
}

static void record_forward(raising *self) {
    const tn_role role = wanted_operands(self) ? TN_ROLE_FORWARD : TN_ROLE_PRIMAL;
    self->forward = record_role(self, role, self->operand_count);
}

static void record_backward(raising *self, tn_value seed) {
    tn_value *rest = self->operands + self->operand_count;
    rest[0] = tn_result(tn_value_graph(seed), self->forward, 0);
    rest[1] = tn_result(tn_value_graph(seed), self->forward, 1);
    rest[2] = seed;
    self->backward = record_role(self, TN_ROLE_VJP, self->operand_count + 3);
}

/* ---- Asking the plugin ---- */

static tn_value stand_in(const raising *self, tn_graph *graph, tn_attention_piece piece,
                         tn_dtype dtype) {
    const tn_dims shape = arrangement_of(&self->match, piece, NULL).shape;
    return tn_block_add_parameter(graph->root, (tn_type){dtype, shape.count, shape.at}, NULL);
}

/* The op takes seven products where the primitives take six. An accelerator does those in plain
 * f32 so much more slowly than it moves the scores that the op would take twice as long. */
static bool is_worthwhile(const tn_attention_match *match, const tn_target *target) {
    return tn_dtype_is_half(match->dtype) || match->allows_tf32 ||
           target->device->info.flags & (TN_DEVICE_HOST_MEMORY | TN_DEVICE_NO_DATA);
}

/* The op's decomposition would compute the scores twice, and so be slower than the primitives. */
static bool is_taken(raising trial, tn_rewriter *rewriter) {
    const tn_attention_match *match = &trial.match;
    const tn_target *target = tn_rewriter_target(rewriter);
    tn_arena *arena = tn_rewriter_arena(rewriter);
    tn_graph *graph = tn_graph_new();
    for (tn_attention_piece piece = 0; graph && piece <= TN_PIECE_V; piece++) {
        trial.operands[trial.operand_count++] = stand_in(&trial, graph, piece, match->dtype);
    }
    if (graph && match->mask_count) {
        trial.operands[trial.operand_count++] = stand_in(&trial, graph, TN_PIECE_BIAS, TN_BOOL);
    }
    if (graph && match->bias_count) {
        trial.operands[trial.operand_count++] =
            stand_in(&trial, graph, TN_PIECE_BIAS, match->dtype);
    }
    if (!tn_graph_failed(graph)) {
        record_forward(&trial);
    }
    if (!tn_graph_failed(graph) && wanted_operands(&trial)) {
        record_backward(&trial, stand_in(&trial, graph, TN_PIECE_RESULT, match->dtype));
    }
    const tn_call_maker maker = {arena, target->device, target->call_flags};
    bool is_taken = !tn_graph_failed(graph);
    const tn_node *const nodes[] = {trial.forward, trial.backward};
    for (size_t i = 0; is_taken && i < TN_COUNT_OF(nodes) && nodes[i]; i++) {
        is_taken = tn_call_find_kernel(target->device, tn_call_for_node(&maker, nodes[i], 0));
    }
    arena->failed |= !graph || tn_status_code(graph->error) == TN_OUT_OF_MEMORY;
    tn_graph_free(graph);
    return is_taken;
}

/* ---- Operands ---- */

/* It has the extent 1 along the axes where it does not vary. */
static tn_value arranged(tn_rewriter *rewriter, const tn_attention_match *match,
                         tn_attention_piece piece, tn_framed source, tn_dtype dtype) {
    const arrangement wanted = arrangement_of(match, piece, &source.frame);
    source.value = tn_convert(tn_rewriter_copy_of(rewriter, source.value), dtype);
    return tn_framed_arrange(source, &wanted.frame, wanted.shape);
}

static tn_value spread(const tn_attention_match *match, tn_attention_piece piece, tn_value x) {
    const tn_dims shape = arrangement_of(match, piece, NULL).shape;
    return tn_broadcast_to(x, TN_DIMS(shape));
}

static tn_value rows_of(tn_rewriter *rewriter, const tn_attention_match *match,
                        tn_attention_piece piece) {
    return spread(match, piece,
                  arranged(rewriter, match, piece, match->operands[piece], match->dtype));
}

static tn_value mask_of(tn_rewriter *rewriter, const tn_attention_match *match) {
    tn_value mask = NULL;
    for (const tn_condition *part = match->masks; part < match->masks + match->mask_count; part++) {
        tn_value own = arranged(rewriter, match, TN_PIECE_BIAS, part->source, TN_BOOL);
        mask = tn_both(mask, part->is_negated ? tn_not(own) : own);
    }
    return spread(match, TN_PIECE_BIAS, mask);
}

/* A bias that hides a row makes it uniform by swallowing the scores. The op adds in f32, where that
 * takes a larger number than in the 16 bits of this sum. */
static tn_value swallowing_as_much(tn_value bias, tn_dtype sum) {
    tn_value size = tn_abs(bias);
    tn_value grown =
        tn_minimum(tn_scale(size, SWALLOWING_FACTOR), tn_add_scalar(size, MOST_GROWTH));
    return tn_where(tn_compare_scalar(size, TN_GE, least_swallowing(sum)),
                    tn_mul(tn_sign(bias), grown), bias);
}

/* Added to a hidden key's -inf, a NaN or an infinity makes the whole row NaN. The op does not read
 * the bias of a hidden key, so the row's other keys must bring the NaN. */
static tn_value spoiling_its_rows(tn_value bias) {
    tn_value is_harmless =
        tn_all(tn_compare_scalar(bias, TN_LT, INFINITY), TN_AXES(AXES - 1), true);
    return tn_where(is_harmless, bias, tn_full_like(bias, NAN));
}

static tn_value bias_of(tn_rewriter *rewriter, const tn_attention_match *match) {
    const tn_bias_term *first = &match->biases[0];
    const bool stays_narrow = match->bias_count == 1 && first->factor == 1 &&
                              first->source.value->type.dtype == match->dtype &&
                              first->dtype != TN_F16;
    const tn_dtype dtype = stays_narrow ? match->dtype : tn_dtype_wide(match->dtype);
    tn_value sum = NULL;
    for (const tn_bias_term *term = first; term < first + match->bias_count; term++) {
        tn_value bias = arranged(rewriter, match, TN_PIECE_BIAS, term->source, dtype);
        bias = tn_dtype_is_half(term->dtype) ? swallowing_as_much(bias, term->dtype) : bias;
        bias = term->factor == 1 ? bias : tn_scale(bias, term->factor);
        bias = term->is_late ? spoiling_its_rows(bias) : bias;
        sum = sum ? tn_add(sum, bias) : bias;
    }
    return spread(match, TN_PIECE_BIAS, sum);
}

static void record_operands(raising *self, tn_rewriter *rewriter) {
    for (tn_attention_piece piece = 0; piece <= TN_PIECE_V; piece++) {
        self->operands[self->operand_count++] = rows_of(rewriter, &self->match, piece);
    }
    if (self->match.mask_count) {
        self->operands[self->operand_count++] = mask_of(rewriter, &self->match);
    }
    if (self->match.bias_count) {
        self->operands[self->operand_count++] = bias_of(rewriter, &self->match);
    }
}

/* ---- Ends ---- */

static tn_value result_for(raising *self, tn_rewriter *rewriter, tn_attention_piece piece) {
    if (self->operand_count == 0) {
        record_operands(self, rewriter);
        record_forward(self);
    }
    tn_graph *graph = tn_value_graph(self->operands[0]);
    if (piece == TN_PIECE_RESULT) {
        return tn_result(graph, self->forward, 0);
    }
    if (!self->backward) {
        record_backward(self, rows_of(rewriter, &self->match, TN_PIECE_RESULT));
    }
    const uint64_t earlier = wanted_operands(self) & ((UINT64_C(1) << piece) - 1);
    return tn_result(graph, self->backward, (size_t)__builtin_popcountll(earlier));
}

static void replace_end(tn_rewriter *rewriter, const tn_node *node, void *context,
                        tn_value *out_results) {
    raising *self = context;
    const tn_attention_end *end = self->match.ends;
    while (end->node != node) {
        end++;
    }
    tn_framed result = {result_for(self, rewriter, end->piece),
                        arrangement_of(&self->match, end->piece, NULL).frame};
    if (end->factor != 1) {
        result.value = tn_scale(tn_widen(result.value), end->factor);
    }
    result.value = tn_convert(result.value, node->results[0].type.dtype);
    out_results[0] = tn_framed_arrange(result, &end->frame, tn_value_dims(node->results));
}

static bool find_match(tn_attention_match *match, tn_rewriter *rewriter, size_t key_side) {
    if (!tn_match_scores(match, tn_rewriter_original(rewriter), key_side) ||
        !tn_match_uses(match, rewriter)) {
        return false;
    }
    for (size_t i = 0; i < match->end_count; i++) {
        if (!can_record(match, &match->ends[i])) {
            return false;
        }
    }
    return true;
}

bool tn_raise_attention(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results) {
    (void)node;
    tn_attention_match match;
    if (!tn_rewriter_target(rewriter)->fuses || tn_rewriter_target(rewriter)->keeps_attention ||
        !(find_match(&match, rewriter, 1) || find_match(&match, rewriter, 0)) ||
        may_pass_fill(&match) || !is_worthwhile(&match, tn_rewriter_target(rewriter)) ||
        !is_taken((raising){.match = match}, rewriter)) {
        return false;
    }
    raising *self = out_results ? TN_NEW(tn_rewriter_arena(rewriter), raising, 1) : NULL;
    for (size_t i = 0; self && i < match.end_count; i++) {
        self->match = match;
        tn_rewriter_replace_later(rewriter, match.ends[i].node, replace_end, self);
    }
    return true;
}
