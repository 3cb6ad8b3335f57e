/* Frames say which element of an attention a value's elements are, however views have arranged
 * them.
 *
 * An index of the attention has a batch, a query, a key and a column. A frame lists digits of those
 * numbers, in the row-major order of the value's elements. For scores [B, H, Tq, Tk] it is (batch,
 * query, key); swapping the first two axes makes it (batch % H, batch / H, query, key). So a
 * reshape never changes a frame, and two values line up element by element if their frames are
 * equal. */
#ifndef TENON_CORE_COMPILE_REWRITE_FRAME_H
#define TENON_CORE_COMPILE_REWRITE_FRAME_H

#include "core/ops/dims.h"

typedef enum tn_coordinate { TN_OF_BATCH, TN_OF_QUERY, TN_OF_KEY, TN_OF_COLUMN } tn_coordinate;

/* coordinate / unit % extent */
typedef struct tn_digit {
    tn_coordinate coordinate;
    int64_t unit;
    int64_t extent;
} tn_digit;

enum { TN_MOST_DIGITS = 8 };

/* No digit has the extent 1, and none continues the one before it. What cannot be told, such as a
 * transposition of axes that do not end where digits can, is lost, and all that follows from it. */
typedef struct tn_frame {
    bool is_lost;
    int32_t count;
    tn_digit at[TN_MOST_DIGITS];
} tn_frame;

typedef struct tn_framed {
    tn_value value;
    tn_frame frame; /* it lacks the digits along which the value is to be repeated */
} tn_framed;

tn_frame tn_frame_of(tn_coordinate coordinate, int64_t unit, int64_t extent);
/* `outer` and then `inner`. */
tn_frame tn_frame_join(tn_frame outer, tn_frame inner);
bool tn_frames_equal(const tn_frame *a, const tn_frame *b);
/* Whether the digits are all of this coordinate, and make up that many values. */
bool tn_frame_covers(const tn_frame *frame, tn_coordinate coordinate, int64_t extent);
bool tn_frame_has(const tn_frame *frame, tn_coordinate coordinate);

/* The digits of these axes, in their order, given the frame of a whole value of this type. */
tn_frame tn_frame_of_axes(const tn_frame *frame, tn_type type, tn_dims axes);
/* The frame of a whole value, given those of some lists of its axes that together are all. */
tn_frame tn_frame_assemble(tn_type type, const tn_dims *lists, const tn_frame *frames,
                           size_t count);

/* One step towards the source, through a reshape, a transposition, a broadcast, or an op that
 * gives its operand. False, changing nothing, for any other op. */
bool tn_framed_step_back(tn_framed *x);
/* Goes back through all such ops, and through conversions to f32 from 16-bit floats. */
tn_framed tn_framed_source(tn_framed x);

/* Whether tn_framed_arrange can give `to`, which has all the digits of `from`. */
bool tn_frames_align(const tn_frame *from, const tn_frame *to);
/* Records views of the value that have this frame and shape. */
tn_value tn_framed_arrange(tn_framed x, const tn_frame *to, tn_dims shape);

#endif
