#include "core/compile/rewrite/frame.h"

#include "core/graph/op.h"

#include <tenon/ops.h>

/* Keeps a long chain of views from making its users quadratic. */
enum { LONGEST_CHAIN = 24 };

static const tn_frame lost = {.is_lost = true};

static void push(tn_frame *frame, tn_digit digit) {
    frame->is_lost |= frame->count == TN_MOST_DIGITS;
    if (!frame->is_lost) {
        frame->at[frame->count++] = digit;
    }
}

static void append(tn_frame *frame, tn_digit digit) {
    tn_digit *last = frame->count ? &frame->at[frame->count - 1] : NULL;
    if (last && last->coordinate == digit.coordinate && last->unit == digit.unit * digit.extent) {
        *last = (tn_digit){digit.coordinate, digit.unit, last->extent * digit.extent};
    } else if (digit.extent > 1) {
        push(frame, digit);
    }
}

tn_frame tn_frame_of(tn_coordinate coordinate, int64_t unit, int64_t extent) {
    tn_frame frame = {0};
    append(&frame, (tn_digit){coordinate, unit, extent});
    return frame;
}

tn_frame tn_frame_join(tn_frame outer, tn_frame inner) {
    outer.is_lost |= inner.is_lost;
    for (int32_t i = 0; i < inner.count; i++) {
        append(&outer, inner.at[i]);
    }
    return outer;
}

static bool digits_equal(tn_digit a, tn_digit b) {
    return a.coordinate == b.coordinate && a.unit == b.unit && a.extent == b.extent;
}

bool tn_frames_equal(const tn_frame *a, const tn_frame *b) {
    bool are_equal = !a->is_lost && !b->is_lost && a->count == b->count;
    for (int32_t i = 0; are_equal && i < a->count; i++) {
        are_equal = digits_equal(a->at[i], b->at[i]);
    }
    return are_equal;
}

bool tn_frame_covers(const tn_frame *frame, tn_coordinate coordinate, int64_t extent) {
    int64_t count = 1;
    for (int32_t i = 0; i < frame->count; i++) {
        count *= frame->at[i].coordinate == coordinate ? frame->at[i].extent : 0;
    }
    return !frame->is_lost && count == extent;
}

bool tn_frame_has(const tn_frame *frame, tn_coordinate coordinate) {
    for (int32_t i = 0; i < frame->count; i++) {
        if (frame->at[i].coordinate == coordinate) {
            return true;
        }
    }
    return false;
}

/* ---- Axes ---- */

/* The digits of position / unit % extent, where the position counts through the whole frame. */
static tn_frame cut(const tn_frame *frame, int64_t unit, int64_t extent) {
    tn_frame part = {.is_lost = frame->is_lost};
    int64_t covered = 1;
    for (int32_t i = frame->count - 1; i >= 0; i--) {
        const tn_digit digit = frame->at[i];
        const int64_t top = covered * digit.extent;
        const int64_t low = unit > covered ? unit : covered;
        const int64_t high = unit * extent < top ? unit * extent : top;
        if (low < high) {
            part.is_lost |= low % covered != 0 || high % low != 0 || top % high != 0;
            part = tn_frame_join(
                tn_frame_of(digit.coordinate, digit.unit * (low / covered), high / low), part);
        }
        covered = top;
    }
    part.is_lost |= extent < 1 || covered % (unit * extent) != 0;
    return part;
}

tn_frame tn_frame_of_axes(const tn_frame *frame, tn_type type, tn_dims axes) {
    if (!tn_shape_is_known(type) || tn_type_count(type) == 0) {
        return lost;
    }
    tn_frame joined = {.is_lost = frame->is_lost};
    for (int32_t i = 0; i < axes.count;) {
        /* Neighbours are cut as one, since the end of one need not be that of a digit. */
        int64_t extent = type.shape[axes.at[i]];
        for (i++; i < axes.count && axes.at[i] == axes.at[i - 1] + 1; i++) {
            extent *= type.shape[axes.at[i]];
        }
        const int32_t after = (int32_t)axes.at[i - 1] + 1;
        const tn_type inner = {type.dtype, type.rank - after, type.shape + after};
        joined = tn_frame_join(joined, cut(frame, tn_type_count(inner), extent));
    }
    return joined;
}

tn_frame tn_frame_assemble(tn_type type, const tn_dims *lists, const tn_frame *frames,
                           size_t count) {
    tn_dims order = {0};
    tn_frame whole = {0};
    for (size_t i = 0; i < count; i++) {
        tn_dims_extend(&order, lists[i]);
        whole = tn_frame_join(whole, frames[i]);
    }
    const tn_dims shape = tn_dims_extents(type, order);
    return tn_frame_of_axes(&whole, (tn_type){type.dtype, shape.count, shape.at},
                            tn_dims_inverse(order));
}

/* ---- Going back ---- */

static tn_frame before(const tn_framed *x) {
    const tn_node *node = x->value->node;
    switch (node->role == TN_ROLE_PRIMAL ? node->def->number : 0) {
    case TN_OP_RESHAPE:
    case TN_OP_STOP_GRADIENT:
        return x->frame;
    case TN_OP_TRANSPOSE:
        return tn_frame_of_axes(&x->frame, x->value->type,
                                tn_dims_inverse(tn_node_dims(node, "permutation")));
    case TN_OP_BROADCAST: {
        const tn_dims places = tn_node_dims(node, "broadcast_dimensions");
        tn_dims kept = {0};
        for (int32_t axis = 0; axis < places.count; axis++) {
            if (node->operands[0]->type.shape[axis] != 1) {
                tn_dims_push(&kept, places.at[axis]);
            }
        }
        return tn_frame_of_axes(&x->frame, x->value->type, kept);
    }
    default:
        return lost;
    }
}

bool tn_framed_step_back(tn_framed *x) {
    const tn_frame frame = before(x);
    if (frame.is_lost || !tn_shape_is_known(x->value->node->operands[0]->type)) {
        return false;
    }
    *x = (tn_framed){x->value->node->operands[0], frame};
    return true;
}

tn_framed tn_framed_source(tn_framed x) {
    for (int steps = 0; steps < LONGEST_CHAIN; steps++) {
        const tn_node *node = x.value->node;
        if (node->def->number == TN_OP_CONVERT && x.value->type.dtype == TN_F32 &&
            tn_dtype_wide(node->operands[0]->type.dtype) == TN_F32) {
            x.value = node->operands[0];
        } else if (!tn_framed_step_back(&x)) {
            break;
        }
    }
    return x;
}

/* ---- Arranging ---- */

/* The highest place inside the digit at which one of the frame's begins or ends, or its unit. */
static int64_t highest_edge(tn_digit digit, const tn_frame *frame) {
    int64_t highest = digit.unit;
    for (int32_t i = 0; i < 2 * frame->count; i++) {
        const tn_digit other = frame->at[i / 2];
        const int64_t edge = other.unit * (i % 2 ? other.extent : 1);
        if (other.coordinate == digit.coordinate && edge > highest &&
            edge < digit.unit * digit.extent) {
            highest = edge;
        }
    }
    return highest;
}

/* Cuts the digits wherever those of `other` end. The result's may continue each other. */
static tn_frame refine(const tn_frame *frame, const tn_frame *other) {
    tn_frame fine = {.is_lost = frame->is_lost || other->is_lost};
    for (int32_t i = 0; i < frame->count; i++) {
        for (tn_digit rest = frame->at[i]; rest.extent > 1 && !fine.is_lost;) {
            const int64_t edge = highest_edge(rest, other);
            const int64_t top = rest.unit * rest.extent;
            fine.is_lost = edge % rest.unit != 0 || top % edge != 0;
            push(&fine, (tn_digit){rest.coordinate, edge, top / edge});
            rest.extent = edge / rest.unit;
        }
    }
    return fine;
}

bool tn_frames_align(const tn_frame *from, const tn_frame *to) {
    return !refine(from, to).is_lost && !refine(to, from).is_lost;
}

static tn_dims extents_of(const tn_frame *frame) {
    tn_dims extents = {0};
    for (int32_t i = 0; i < frame->count; i++) {
        tn_dims_push(&extents, frame->at[i].extent);
    }
    return extents;
}

tn_value tn_framed_arrange(tn_framed x, const tn_frame *to, tn_dims shape) {
    const tn_frame source = refine(&x.frame, to);
    const tn_frame target = refine(to, &x.frame);
    tn_dims order = {0};
    tn_dims places = {0};
    for (int32_t place = 0; place < target.count; place++) {
        for (int32_t i = 0; i < source.count; i++) {
            if (digits_equal(source.at[i], target.at[place])) {
                tn_dims_push(&order, i);
                tn_dims_push(&places, place);
            }
        }
    }
    const tn_dims given = extents_of(&source);
    const tn_dims spread = extents_of(&target);
    tn_value value = tn_transpose(tn_reshape(x.value, TN_DIMS(given)), TN_DIMS(order));
    if (places.count < target.count) {
        value = tn_broadcast_in_dim(value, TN_DIMS(spread), TN_DIMS(places));
    }
    return tn_reshape(value, TN_DIMS(shape));
}
