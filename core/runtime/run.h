/* One run of a program, as the files that prepare it see it. Hold the program's lock and the
 * device's. */
#ifndef TENON_CORE_RUNTIME_RUN_H
#define TENON_CORE_RUNTIME_RUN_H

#include "core/runtime/program.h"

typedef struct tn_run_state {
    tn_program *program;
    tn_specialisation *specialisation;
    tn_executable *executable;
    tn_tensor *const *inputs; /* may be NULL */
    tn_tensor *const *variables;
    tn_tensor **outputs;
    size_t output_count;
    /* The tensor for each input and then each output. The run owns any but the caller's own. */
    tn_tensor **bound;
    tn_outcome *outcome;
} tn_run_state;

static inline tn_tensor *tn_run_input(const tn_run_state *run, size_t index) {
    return run->inputs ? run->inputs[index] : NULL;
}

/* The slot of entry `index` of `bound`. */
static inline size_t tn_run_slot(const tn_run_state *run, size_t index) {
    size_t input_count = run->program->input_count;
    return index < input_count ? index : run->executable->output_slots[index - input_count];
}

static inline bool tn_tensor_has_type(const tn_tensor *tensor, tn_type type) {
    return tn_types_equal((tn_type){tensor->dtype, tensor->rank, tensor->shape}, type);
}

/* ---- plain_run.c ---- */

/* Does the whole run if nothing about it is special, or else nothing. Hold only the program's lock.
 */
bool tn_try_plain_run(tn_program *program, tn_tensor *const *inputs, tn_tensor **outputs,
                      tn_status *out_status);

/* ---- bind.c: the caller's tensors ---- */

/* Gives the program's symbols the inputs' extents. Needs no lock on the device. */
tn_status tn_run_bind_symbols(const tn_run_state *run);
/* Checks the device and the inputs, and fills `bound`: after a failure, with NULL. */
tn_status tn_run_choose_tensors(const tn_run_state *run);
/* Takes the run's status, and hands the outputs over unless that is an error. It leaves in the
 * outputs' entries of `bound` the tensors to release, which may be of another device. */
tn_status tn_run_hand_over(const tn_run_state *run, tn_status status);

/* ---- staging.c: tensors that differ from run to run ---- */

/* Binds the inputs and outputs, and gives a key that stands for their buffers. */
tn_status tn_run_stage_in(const tn_run_state *run, uint64_t *out_key);
tn_status tn_run_stage_out(const tn_run_state *run);

/* ---- track.c: data errors ---- */

/* Binds the status word, so that errors which the run depends on hold its assignments, and gives
 * the run and its variables an outcome if an error may concern it. */
tn_status tn_run_track(tn_run_state *run);

#endif
