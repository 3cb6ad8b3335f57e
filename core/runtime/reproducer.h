/* One kernel as a program of its own, for a bug report. */
#ifndef TENON_CORE_RUNTIME_REPRODUCER_H
#define TENON_CORE_RUNTIME_REPRODUCER_H

#include "core/runtime/mirror.h"

/* Writes program.mlir and inputs.safetensors to a new folder under TMPDIR, and appends the command
 * that runs them to `out_command`. Operands keep their order in memory and their broadcasts, but
 * not their gaps or offsets. */
tn_status tn_write_reproducer(tn_device *device, const tn_call *call, const tn_mirror *operands,
                              tn_text *out_command);

#endif
