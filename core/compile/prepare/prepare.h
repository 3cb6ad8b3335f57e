/* The passes that give the plugin its kernels. Hold the device's lock. */
#ifndef TENON_CORE_COMPILE_PREPARE_PREPARE_H
#define TENON_CORE_COMPILE_PREPARE_PREPARE_H

#include "core/compile/ir/plan.h"
#include "core/compile/ir/target.h"

/* Prepares either the whole copies or all other kernels, and gives each its scratch buffer. */
tn_status tn_prepare_kernels(tn_plan *plan, bool copies);
/* For a plan that is placed in memory: uploads the constants, finds what can be replayed and has
 * the kernels compiled, during which it lets go of the lock if the plugin allows it. */
tn_status tn_prepare_to_run(const tn_target *target, tn_plan *plan);
/* A part of that, for an executable whose children have had their turn. */
tn_status tn_find_segments(tn_executable *executable, bool replays);

#endif
