/* The pass `batch`: one kernel for many pointwise fusions that have the same body and do not depend
 * on each other, such as an optimiser's update of each parameter. */
#ifndef TENON_CORE_COMPILE_BATCH_BATCH_H
#define TENON_CORE_COMPILE_BATCH_BATCH_H

#include "core/compile/ir/plan.h"
#include "core/compile/ir/target.h"

tn_status tn_batch_fusions(const tn_target *target, tn_plan *plan);

#endif
