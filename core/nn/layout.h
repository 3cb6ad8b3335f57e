/* A vocabulary layout, as one rank needs it. */
#ifndef TENON_CORE_NN_LAYOUT_H
#define TENON_CORE_NN_LAYOUT_H

#include <tenon/head.h>

struct tn_shard_layout {
    tn_communicator *communicator;
    int64_t vocabulary;
    int64_t widest; /* of all the shards */
    int64_t start;
    int64_t width;
};

/* How many of this rank's classes are not padding. */
static inline int64_t tn_shard_layout_real(const tn_shard_layout *layout) {
    int64_t left = layout->vocabulary - layout->start;
    if (left < 0) {
        return 0;
    }
    return left < layout->width ? left : layout->width;
}

#endif
