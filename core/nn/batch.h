/* What the kinds of batch have in common. */
#ifndef TENON_CORE_NN_BATCH_H
#define TENON_CORE_NN_BATCH_H

#include <tenon/batch.h>

static inline bool tn_batch_is_packed(tn_batch_kind kind) {
    return kind == TN_PACKED_CAUSAL || kind == TN_PACKED_SEQ2SEQ;
}

static inline bool tn_batch_has_encoder(tn_batch_kind kind) {
    return kind == TN_PADDED_SEQ2SEQ || kind == TN_PACKED_SEQ2SEQ;
}

#endif
