#include "core/compile/ir/executable.h"

#include "core/base/status.h"

static void release_steps(tn_executable *executable) {
    tn_device *device = executable->device;
    bool has_waited = false;
    for (size_t i = 0; i < executable->steps.count; i++) {
        const tn_step *step = &executable->steps.items[i];
        if (step->is_prepared && step->kernel->release) {
            if (!has_waited) {
                tn_status_free(tn_device_drain(device));
                has_waited = true;
            }
            const tn_device *owner = step->kind == TN_STEP_FALLBACK ? device->reference : device;
            step->kernel->release(owner->handle, step->state);
        }
    }
}

static void release_recordings(tn_device *device, const tn_segment *segment) {
    for (size_t i = 0; i < TN_RECORDINGS; i++) {
        if (segment->recordings[i].handle) {
            tn_status_free(tn_device_drain(device));
            device->replay.release(device->handle, segment->recordings[i].handle);
        }
    }
}

void tn_executable_free(tn_executable *executable) {
    if (!executable) {
        return;
    }
    tn_device_lock(executable->device);
    for (size_t i = 0; i < executable->segments.count; i++) {
        release_recordings(executable->device, &executable->segments.items[i]);
    }
    release_recordings(executable->device, &executable->batch);
    release_steps(executable);
    tn_device_unlock(executable->device);
    for (size_t i = 0; i < executable->children.count; i++) {
        tn_executable_free(executable->children.items[i]);
    }
    for (size_t i = executable->first_constant; executable->bindings && i < executable->slots.count;
         i++) {
        tn_device_free(executable->device, executable->bindings[i].buffer,
                       executable->slots.items[i].bytes);
    }
    for (size_t i = 0; i < executable->objects.count; i++) {
        tn_object_release(executable->objects.items[i]);
    }
    tn_arena_free(&executable->arena);
    tn_free(executable);
}
