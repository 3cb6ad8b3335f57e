#include "core/graph/sampler.h"

tn_type tn_sample_type(tn_sampler *sampler, int32_t min_rank, int32_t max_rank, int64_t least) {
    int32_t rank = (int32_t)sampler->integer(sampler, min_rank, max_rank);
    int64_t *shape = TN_GRAPH_NEW(sampler->graph, int64_t, TN_MAX_RANK);
    if (!shape) {
        return (tn_type){sampler->dtype, rank, sampler->graph->poison->type.shape};
    }
    for (int32_t axis = 0; axis < rank; axis++) {
        shape[axis] = sampler->extent(sampler, least);
    }
    return (tn_type){sampler->dtype, rank, shape};
}

void tn_sample_permutation(tn_sampler *sampler, int32_t count, int64_t *out_order) {
    for (int32_t i = 0; i < count; i++) {
        int64_t other = sampler->integer(sampler, 0, i);
        out_order[i] = other < i ? out_order[other] : i;
        out_order[other] = i;
    }
}
