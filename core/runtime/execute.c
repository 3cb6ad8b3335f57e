#include "core/runtime/execute.h"

#include "core/base/status.h"

static tn_binding resolve(const tn_executable *executable, tn_location place) {
    tn_binding binding = executable->bindings[place.slot];
    binding.offset += place.offset;
    return binding;
}

static void bind_views(const tn_executable *executable, const tn_step *step) {
    tn_call *call = step->call;
    size_t count = (size_t)call->operand_count + (size_t)call->result_count;
    for (size_t i = 0; i < count; i++) {
        tn_binding binding = resolve(executable, step->locations[i]);
        tn_call_views(call)[i].buffer = binding.buffer;
        tn_call_views(call)[i].offset = binding.offset;
    }
    if (step->scratch_bytes && step->kind == TN_STEP_KERNEL) {
        tn_binding binding = resolve(executable, step->locations[count]);
        call->scratch = binding.buffer;
        call->scratch_offset = binding.offset;
    }
}

tn_status tn_launch(tn_device *device, const tn_step *step) {
    tn_code code = step->kernel->launch(device->handle, step->call, step->state);
    if (code == TN_OK) {
        return NULL;
    }
    return tn_status_prefix(tn_device_status(device, code), "running %s", step->call->name);
}

void tn_bind_child(const tn_executable *parent, const tn_step *step, const tn_child *child) {
    for (size_t slot = 0; slot < child->executable->first_constant; slot++) {
        child->executable->bindings[slot] =
            resolve(parent, step->locations[child->locations[slot]]);
    }
}

static tn_status run_case(const tn_executable *executable, const tn_step *step, uint64_t key) {
    uint32_t index = 0;
    tn_binding place = resolve(executable, step->locations[0]);
    TN_TRY(
        tn_device_copy_out(executable->device, place.buffer, place.offset, &index, sizeof(index)));
    const tn_child *branch =
        &step->children[index < step->child_count ? index : step->child_count - 1];
    tn_bind_child(executable, step, branch);
    return tn_execute(branch->executable, key);
}

static tn_status run_step(const tn_executable *executable, tn_step *step, uint64_t key) {
    tn_device *device = executable->device;
    bind_views(executable, step);
    switch (step->kind) {
    case TN_STEP_KERNEL:
        return device->verifies     ? tn_launch_verified(device, step)
               : device->trace_file ? tn_launch_traced(device, step)
                                    : tn_launch(device, step);
    case TN_STEP_FALLBACK:
        device->stats.fallbacks++;
        return tn_launch_on_reference(device, step);
    case TN_STEP_HOST:
        return step->def->run_on_host(device, step->call, step->object);
    case TN_STEP_WHILE:
        return tn_run_while(executable, step, key);
    case TN_STEP_CASE:
        return run_case(executable, step, key);
    case TN_STEP_REPEAT:
        return tn_run_repeat(executable, step, key);
    }
    return NULL;
}

tn_status tn_execute_steps(const tn_executable *executable, const tn_segment *segment,
                           uint64_t key) {
    for (size_t i = 0; i < segment->count; i++) {
        TN_TRY(run_step(executable, &executable->steps.items[segment->first + i], key));
    }
    return NULL;
}

static tn_status record(tn_device *device, struct tn_recording *recording, tn_launcher launch,
                        const void *context) {
    TN_TRY(tn_device_status(device, device->replay.begin(device->handle)));
    tn_status status = launch(context);
    tn_status ending =
        tn_device_status(device, device->replay.end(device->handle, &recording->handle));
    tn_status_free(status ? ending : NULL);
    recording->is_current = !status && !ending;
    return status ? status : ending;
}

/* Bindings are recorded when they come a second time: those that never do would not repay it. */
tn_status tn_replay(tn_device *device, tn_segment *segment, uint64_t key, tn_launcher launch,
                    const void *context) {
    struct tn_recording *recording = NULL;
    key |= 1;
    for (size_t i = 0; i < TN_RECORDINGS; i++) {
        recording = segment->recordings[i].key == key ? &segment->recordings[i] : recording;
    }
    if (!recording) {
        recording = &segment->recordings[segment->next_entry++ % TN_RECORDINGS];
        recording->key = key;
        recording->is_current = false;
        return launch(context);
    }
    tn_status status = recording->is_current ? NULL : record(device, recording, launch, context);
    if (status && !device->lost) {
        tn_log_message(TN_LOG_WARNING, "cannot record a segment, which will run without replay: %s",
                       tn_status_message(status));
        tn_status_free(status);
        segment->is_replayable = false;
        return launch(context);
    }
    return status
               ? status
               : tn_device_status(device, device->replay.replay(device->handle, recording->handle));
}

typedef struct bound_segment {
    const tn_executable *executable;
    const tn_segment *segment;
} bound_segment;

/* The loops in a segment that is replayed record nothing themselves, so they need no key. */
static tn_status launch_segment(const void *context) {
    const bound_segment *self = context;
    return tn_execute_steps(self->executable, self->segment, 0);
}

tn_status tn_execute(tn_executable *executable, uint64_t key) {
    for (size_t i = 0; i < executable->segments.count; i++) {
        tn_segment *segment = &executable->segments.items[i];
        TN_TRY(tn_may_replay(executable, segment)
                   ? tn_replay(executable->device, segment, key, launch_segment,
                               &(bound_segment){executable, segment})
                   : tn_execute_steps(executable, segment, key));
    }
    return NULL;
}
