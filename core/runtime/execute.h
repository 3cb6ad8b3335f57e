/* Running an executable whose slots are bound. Hold the device's lock. */
#ifndef TENON_CORE_RUNTIME_EXECUTE_H
#define TENON_CORE_RUNTIME_EXECUTE_H

#include "core/compile/ir/executable.h"

/* `key` differs whenever a binding does, so that a recording is replayed only on its own buffers.
 */
tn_status tn_execute(tn_executable *executable, uint64_t key);
/* One segment of it, without replay. */
tn_status tn_execute_steps(const tn_executable *executable, const tn_segment *segment,
                           uint64_t key);

/* Not while each kernel is verified or timed. */
static inline bool tn_may_replay(const tn_executable *executable, const tn_segment *segment) {
    return segment->is_replayable && !executable->device->verifies &&
           !executable->device->trace_file;
}

/* Does the same as `launch`, which only launches kernels, through the segment's recordings. */
typedef tn_status (*tn_launcher)(const void *context);
tn_status tn_replay(tn_device *device, tn_segment *segment, uint64_t key, tn_launcher launch,
                    const void *context);

/* Gives a body of one of the parent's steps its memory. */
void tn_bind_child(const tn_executable *parent, const tn_step *step, const tn_child *child);
tn_status tn_run_repeat(const tn_executable *parent, tn_step *step, uint64_t key);
tn_status tn_run_while(const tn_executable *parent, tn_step *step, uint64_t key);

/* Launches a kernel step whose views are bound. */
tn_status tn_launch(tn_device *device, const tn_step *step);
/* The same, checked against the reference or timed, as the device's options ask. */
tn_status tn_launch_verified(tn_device *device, const tn_step *step);
tn_status tn_launch_traced(tn_device *device, const tn_step *step);
/* Runs a fallback step whose views are bound. */
tn_status tn_launch_on_reference(tn_device *device, const tn_step *step);

#endif
