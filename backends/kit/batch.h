/* Kernels for TN_OP_FUSION_BATCH. The generator hands such calls on to these, which act as
 * tn_generator_supports and tn_generate do. */
#ifndef TENON_BACKENDS_KIT_BATCH_H
#define TENON_BACKENDS_KIT_BATCH_H

#include "backends/kit/generator.h"

bool tn_batch_supports(const tn_dialect *dialect, const tn_call *call);
bool tn_batch_generate(const tn_dialect *dialect, const tn_call *call, uint64_t *may_alias,
                       tn_generated *out_generated);

#endif
