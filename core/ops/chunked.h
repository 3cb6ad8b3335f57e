/* A function of rows, applied to a chunk of them at a time and recomputed in the backward pass. */
#ifndef TENON_CORE_OPS_CHUNKED_H
#define TENON_CORE_OPS_CHUNKED_H

#include "core/ops/loss.h"

/* `function` maps a chunk of `rows` [N, H] and of `indices` [N] to one result with a row for each;
 * the result here has all N. It is recorded once, for `count` equal chunks, and the last of them is
 * filled up with zero rows whose index is -1. */
tn_value tn_map_chunks(tn_function function, void *context, tn_value rows, tn_value indices,
                       int64_t count);

#endif
