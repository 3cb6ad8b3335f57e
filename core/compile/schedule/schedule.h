/* The pass `schedule`: makes updates work in place. */
#ifndef TENON_CORE_COMPILE_SCHEDULE_SCHEDULE_H
#define TENON_CORE_COMPILE_SCHEDULE_SCHEDULE_H

#include "core/compile/ir/plan.h"

/* Moves the last readers of a value before the step that updates it, merges buffers, and drops the
 * copies that are then from a buffer to itself. Kernels other than copies must be prepared. */
void tn_schedule(tn_plan *plan);

/* The first of those alone. It leaves the lifetimes set. */
void tn_schedule_readers_first(tn_plan *plan);
/* The last part of it for a loop's body: turns the copies that are left into swaps. */
void tn_schedule_swaps(tn_plan *body);

#endif
