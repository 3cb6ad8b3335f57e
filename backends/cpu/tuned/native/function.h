/* The machine code of a chain: one loop over a tile, with its values in the processor's registers.
 */
#ifndef TENON_CPU_FUNCTION_H
#define TENON_CPU_FUNCTION_H

#include "backends/cpu/tuned/fusion/plan.h"
#include "backends/cpu/tuned/native/assembler.h"

/* Appends the cpu_chain_function of the chain that `first` begins, and returns where it starts.
 * `numbers` gives each register's place in the table of lanes. With `bypasses`, it heeds their
 * `bypasses_caches`. */
size_t cpu_write_function(x86_code *code, const cpu_plan *plan, const cpu_step *first,
                          const int32_t *numbers, bool bypasses);

#endif
