/* One run: finding the extents, binding, executing, and telling other ranks of a failure. */
#include "core/runtime/run.h"

#include "core/base/status.h"
#include "core/runtime/execute.h"
#include "core/runtime/submission.h"

#include <math.h>
#include <tenon/communicator.h>

enum { FEW_TENSORS = 16 };

typedef struct runner {
    tn_run_state run;
    tn_submission *submission; /* may be NULL */
    /* The other ranks are past the point where they could be told of a failure. */
    bool has_met_peers;
} runner;

/* Collective: fails on every rank of the program's communicators if `status` is an error on any. */
static tn_status meet_peers(runner *self, tn_status status) {
    const tn_program *program = self->run.program;
    self->has_met_peers = true;
    if (program->target.device->info.flags & TN_DEVICE_NO_DATA) {
        return status;
    }
    for (size_t i = 0; i < program->effects.communicators.count; i++) {
        status = tn_communicator_agree((tn_communicator *)program->effects.communicators.items[i],
                                       status);
    }
    return status;
}

static tn_status execute(runner *self) {
    tn_run_state *run = &self->run;
    tn_program *program = run->program;
    tn_executable *executable = run->executable;
    TN_TRY(tn_run_choose_tensors(run));
    TN_TRY(tn_program_bind_workspace(program, executable));
    if (executable->device->info.flags & TN_DEVICE_NO_DATA) {
        return NULL;
    }
    uint64_t key = 0;
    TN_TRY(tn_run_stage_in(run, &key));
    for (size_t i = 0; i < program->variable_count; i++) {
        executable->bindings[program->input_count + i].buffer = run->variables[i]->buffer;
        key = tn_hash_word(key, run->variables[i]->serial);
    }
    TN_TRY(tn_run_track(run));
    /* Before a rank enters a collective, it learns whether the others will come. */
    if (!executable->probe.is_needed || executable->has_collectives) {
        TN_TRY(meet_peers(self, NULL));
    }
    executable->device->run_may_pause =
        !program->variable_count && !executable->slots.items[tn_status_slot(executable)].is_used;
    TN_TRY(tn_execute(executable, tn_hash_word(key, program->workspace_serial)));
    /* After a probe they meet again. */
    self->has_met_peers = !executable->probe.is_needed;
    return tn_run_stage_out(run);
}

static tn_status run_executable(runner *self, tn_tensor **outputs, size_t output_count) {
    tn_run_state *run = &self->run;
    tn_device *device = run->executable->device;
    size_t input_count = run->program->input_count;
    size_t count = input_count + output_count;
    tn_tensor *few[FEW_TENSORS];
    tn_tensor **bound = count <= FEW_TENSORS ? few : tn_allocate(count, sizeof(tn_tensor *));
    if (!bound) {
        return tn_out_of_memory();
    }
    run->bound = bound;
    run->outputs = outputs;
    run->output_count = output_count;
    tn_device_lock(device);
    tn_status status = execute(self);
    if (!status && self->submission && !run->executable->probe.is_needed) {
        status = tn_submission_mark(self->submission, run->outcome);
    }
    status = tn_run_hand_over(run, status);
    tn_outcome_release(device, run->outcome);
    run->outcome = NULL;
    run->bound = NULL;
    tn_device_unlock(device);
    for (size_t i = 0; i < output_count; i++) {
        tn_tensor_release(bound[input_count + i]);
    }
    tn_free(bound == few ? NULL : bound);
    return status;
}

/* Runs a probe, and gives its symbol the size that it found. With no data, that is the limit. */
static tn_status take_size(runner *self) {
    tn_probe probe = self->run.executable->probe;
    tn_device *device = self->run.executable->device;
    double size = (double)probe.limit;
    if (!(device->info.flags & TN_DEVICE_NO_DATA)) {
        tn_tensor *tensor = NULL;
        uint64_t element = 0;
        TN_TRY(run_executable(self, &tensor, 1));
        tn_status status = tn_device_copy_out(device, tensor->buffer, 0, &element, tensor->bytes);
        size = round(tn_element_real(tensor->dtype, &element, 0));
        /* An earlier run's error may be the reason. */
        status = status || isfinite(size) ? status : tn_tensor_report(tensor);
        tn_tensor_release(tensor);
        TN_TRY(status);
    }
    if (!isfinite(size)) {
        return tn_status_new(TN_DATA_ERROR, "tenon.dynamic_truncate: the size is %s",
                             isnan(size) ? "NaN" : "infinite");
    }
    self->run.program->symbols[probe.symbol] =
        size >= (double)probe.limit ? probe.limit : (int64_t)fmax(size, 0);
    return NULL;
}

static tn_status find_executable(runner *self) {
    tn_run_state *run = &self->run;
    TN_TRY(tn_run_bind_symbols(run));
    for (;;) {
        TN_TRY(tn_program_specialise(run->program, &run->specialisation));
        run->executable = run->specialisation->executable;
        if (!run->executable->probe.is_needed) {
            return NULL;
        }
        /* Its steps on the host would run again with the rest, which only a collective can. */
        if (run->executable->calls_host) {
            return tn_status_new(TN_UNSUPPORTED,
                                 "a host function cannot come before a "
                                 "tenon.dynamic_truncate whose size the run computes");
        }
        TN_TRY(take_size(self));
    }
}

static tn_status run_locked(tn_program *program, tn_tensor *const *inputs,
                            tn_tensor *const *variables, tn_tensor **outputs,
                            tn_submission **out_submission) {
    runner self = {.run = {.program = program, .inputs = inputs, .variables = variables}};
    tn_status status =
        out_submission ? tn_submission_new(program->target.device, &self.submission) : NULL;
    status = status ? status : find_executable(&self);
    status = status ? status : run_executable(&self, outputs, program->output_count);
    status = status && !self.has_met_peers ? meet_peers(&self, status) : status;
    if (status) {
        tn_submission_free(self.submission);
    } else if (out_submission) {
        *out_submission = self.submission;
    }
    return status;
}

tn_status tn_program_run(tn_program *program, tn_tensor *const *inputs, tn_tensor *const *variables,
                         tn_tensor **outputs, tn_submission **out_submission) {
    pthread_mutex_lock(&program->lock);
    tn_status status = run_locked(program, inputs, variables, outputs, out_submission);
    pthread_mutex_unlock(&program->lock);
    return status;
}

tn_status tn_run(tn_program *program, tn_tensor *const *inputs, tn_tensor **outputs) {
    if (!program || (program->output_count && !outputs)) {
        return tn_status_new(TN_INVALID, "tn_run: the program or the list of outputs is NULL");
    }
    tn_status status = NULL;
    pthread_mutex_lock(&program->lock);
    if (!tn_try_plain_run(program, inputs, outputs, &status)) {
        status = run_locked(program, inputs, program->variables, outputs, NULL);
    }
    pthread_mutex_unlock(&program->lock);
    return status;
}

tn_status tn_submit(tn_program *program, tn_tensor *const *inputs, tn_tensor **outputs,
                    tn_submission **out_submission) {
    if (!program || (program->output_count && !outputs) || !out_submission) {
        return tn_status_new(TN_INVALID, "tn_submit: the program, the list of outputs or the place "
                                         "for the submission is NULL");
    }
    *out_submission = NULL;
    return tn_program_run(program, inputs, program->variables, outputs, out_submission);
}
