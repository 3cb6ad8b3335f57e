/* How the points of a nest are dealt out to threads.
 *
 * A thread handles a vector of neighbouring points at a time, along the last kept axis or the last
 * axis of the row. A workgroup has `members` vectors of kept points, and `lanes` threads run along
 * the row of each. The row may be cut into `parts`, each with workgroups of its own. A pointwise
 * nest is one long row in many parts. Where a row with a scan is cut, each part is one trip. */
#ifndef TENON_BACKENDS_KIT_SCHEDULE_H
#define TENON_BACKENDS_KIT_SCHEDULE_H

#include "backends/kit/nest.h"

typedef struct tn_schedule {
    bool columns; /* vectors, and neighbouring threads, lie along the kept axis */
    int32_t width;
    int32_t members;
    int32_t lanes;
    int32_t slots;       /* vectors that a thread loads before it uses the first */
    bool single_trip;    /* the slots cover the row, so values stay in registers between passes */
    bool adjacent_slots; /* a thread's slots follow each other, rather than being `lanes` apart */
    int32_t private_copies; /* of a scatter's target in each workgroup's shared memory, or 0 */
    int64_t parts;
    int64_t kept_vectors;
    int64_t row_vectors;
} tn_schedule;

/* May tile the nest's axes. With reductions or scans and more than one part, the nest must be run
 * in stages. A nest with a scan may always be split. */
tn_schedule tn_schedule_nest(const tn_dialect *dialect, tn_nest *nest, bool may_split);

/* How many of a vector's elements the access can move with one instruction. */
int32_t tn_access_piece(const tn_nest *nest, const tn_access *access, int32_t axis, int32_t width);

/* How many elements after the start of a piece a LOAD's vector begins. */
int32_t tn_access_shift(const tn_nest *nest, const tn_access *access, int32_t piece);

/* Returns false when memory runs out. */
bool tn_emit_stage(const tn_dialect *dialect, const tn_nest *nest, const tn_schedule *schedule,
                   tn_stage *out_stage);

/* Of a kernel that serves `capacity` nests, with `words` arguments for each. */
static inline int32_t tn_batch_argument_count(int32_t capacity, int32_t words) {
    return capacity + 1 + capacity * words;
}

static inline int64_t tn_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

#endif
