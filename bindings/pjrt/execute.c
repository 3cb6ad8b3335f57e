/* One run of an executable. */
#include "bindings/pjrt/buffer.h"
#include "bindings/pjrt/executable.h"
#include "bindings/pjrt/values.h"

#include <stdlib.h>

enum { FEW_TENSORS = 64 };

typedef struct run {
    const struct run *outer; /* the run on this thread whose host callback started this one */
    PJRT_Executable *executable;
    const PJRT_ExecuteOptions *options;
    PJRT_Buffer *const *arguments;
    tn_tensor **inputs; /* one that is not NULL stands for a read of its argument */
    tn_tensor **outputs;
} run;

static _Thread_local const run *innermost_run;

static tn_status check_call(const PJRT_LoadedExecutable_Execute_Args *args) {
    const PJRT_Executable *executable = args->executable;
    if (executable->is_deleted) {
        return tn_status_new(TN_INVALID, "%s has been deleted", executable->name);
    }
    if (args->num_devices != 1 ||
        (args->execute_device && args->execute_device != executable->device)) {
        return tn_status_new(TN_INVALID, "%s runs on %s alone", executable->name,
                             executable->device->name);
    }
    if (args->num_args != executable->argument_count) {
        return tn_status_new(TN_INVALID, "%s takes %zu arguments, not %zu", executable->name,
                             executable->argument_count, args->num_args);
    }
    for (size_t i = 0; i < args->num_args; i++) {
        const PJRT_Device *device = args->argument_lists[0][i]->device;
        if (device != executable->device) {
            return tn_status_new(TN_INVALID, "argument %zu is on %s, but %s runs on %s", i,
                                 device->name, executable->name, executable->device->name);
        }
    }
    for (const run *at = innermost_run; at; at = at->outer) {
        if (at->executable == executable) {
            return tn_status_new(TN_UNSUPPORTED, "%s cannot run inside its own host callback",
                                 executable->name);
        }
    }
    return NULL;
}

static bool must_keep(const PJRT_ExecuteOptions *options, size_t index) {
    for (size_t i = 0; options && i < options->num_non_donatable_input_indices; i++) {
        if (options->non_donatable_input_indices[i] == (int64_t)index) {
            return true;
        }
    }
    return false;
}

/* The program overwrites this input, so it gets a copy unless no one else will see the original. */
static tn_status give_up(const run *self, size_t index) {
    bool is_kept = must_keep(self->options, index);
    if (!is_kept && pjrt_buffer_claim(self->arguments[index])) {
        return NULL;
    }
    tn_tensor *copy = NULL;
    TN_TRY(pjrt_copy_tensor(self->inputs[index], &copy));
    tn_tensor_release(self->inputs[index]);
    self->inputs[index] = copy;
    if (!is_kept) {
        pjrt_buffer_clear(self->arguments[index]);
    }
    return NULL;
}

static tn_status submit(const run *self, PJRT_Event **out_event) {
    const PJRT_Executable *executable = self->executable;
    for (size_t i = 0; i < executable->argument_count; i++) {
        TN_TRY(pjrt_buffer_begin_read(self->arguments[i], &self->inputs[i]));
    }
    for (size_t i = 0; i < executable->argument_count; i++) {
        TN_TRY(executable->is_donated[i] ? give_up(self, i) : NULL);
    }
    innermost_run = self;
    tn_status status = pjrt_submit(executable->device->watcher, executable->program, self->inputs,
                                   self->outputs, out_event);
    innermost_run = self->outer;
    return status;
}

/* Takes the run's status and its outputs. */
static tn_status wrap_outputs(const run *self, tn_status status, PJRT_Event *event,
                              PJRT_Buffer **out_buffers) {
    size_t count = self->executable->results.count;
    for (size_t i = 0; i < count; i++) {
        out_buffers[i] = NULL;
        if (status) {
            tn_tensor_release(self->outputs[i]);
        } else {
            status =
                pjrt_buffer_new(self->executable->device, self->outputs[i], event, &out_buffers[i]);
        }
    }
    for (size_t i = 0; status && i < count; i++) {
        pjrt_buffer_free(out_buffers[i]);
        out_buffers[i] = NULL;
    }
    return status;
}

tn_status pjrt_loaded_executable_execute(PJRT_LoadedExecutable_Execute_Args *args) {
    TN_TRY(check_call(args));
    size_t count = args->num_args + args->executable->results.count;
    tn_tensor *few[FEW_TENSORS];
    tn_tensor **tensors = count <= FEW_TENSORS ? few : malloc(count * sizeof(tn_tensor *));
    if (!tensors) {
        return pjrt_out_of_memory();
    }
    memset(tensors, 0, count * sizeof(tn_tensor *));
    const run self = {
        .outer = innermost_run,
        .executable = args->executable,
        .options = args->options,
        .arguments = args->num_args ? args->argument_lists[0] : NULL,
        .inputs = tensors,
        .outputs = tensors + args->num_args,
    };
    PJRT_Event *event = NULL;
    tn_status status = submit(&self, &event);
    for (size_t i = 0; i < args->num_args && self.inputs[i]; i++) {
        pjrt_buffer_end_read(self.arguments[i], self.inputs[i]);
    }
    status = wrap_outputs(&self, status, event, args->output_lists[0]);
    if (!status && args->device_complete_events) {
        args->device_complete_events[0] = pjrt_event_retain(event);
    }
    pjrt_event_release(event);
    free(tensors == few ? NULL : tensors);
    return status;
}
