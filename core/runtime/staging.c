/* A recording holds for the buffers that it was made with. When a caller keeps passing others for
 * an input or an output, such as the batches of a data set, the kernels get a fixed buffer in its
 * place, and a routine copies between the two. */
#include "core/base/status.h"
#include "core/runtime/routine.h"
#include "core/runtime/run.h"

enum {
    NEW_BUFFER_UNREST = 2,
    STAGING_UNREST = 4 * TN_RECORDINGS,
    BYTES_PER_LAUNCH = 4 << 20, /* a GPU copies about this much in the time of a launch */
};

static uint64_t count_replayed_kernels(const tn_executable *executable) {
    uint64_t count = executable->batch.is_replayable ? executable->batch.count : 0;
    for (size_t i = 0; i < executable->segments.count; i++) {
        const tn_segment *segment = &executable->segments.items[i];
        count += segment->is_replayable ? segment->launches : 0;
    }
    for (size_t i = 0; i < executable->children.count; i++) {
        count += count_replayed_kernels(executable->children.items[i]);
    }
    return count;
}

static void observe(tn_stage *stage, uint64_t serial) {
    for (size_t i = 0; i < TN_RECORDINGS; i++) {
        if (stage->recent[i] == serial) {
            stage->unrest -= stage->unrest > 0;
            return;
        }
    }
    stage->recent[stage->next_recent++ % TN_RECORDINGS] = serial;
    stage->unrest += stage->unrest < STAGING_UNREST ? NEW_BUFFER_UNREST : 0;
}

/* Whether kernels read or write the tensor, and only one of the two. */
static bool can_stage(const tn_run_state *run, size_t index) {
    size_t slot = tn_run_slot(run, index);
    const tn_slot *use = &run->executable->slots.items[slot];
    return use->is_used && use->bytes &&
           (slot >= run->executable->first_output || !use->is_written);
}

/* Stages the tensors that keep changing, if their copies cost less than replay saves. */
static void choose_stages(const tn_run_state *run) {
    tn_specialisation *entry = run->specialisation;
    uint64_t launches = 0;
    for (size_t i = 0; i < entry->stage_count; i++) {
        tn_stage *stage = &entry->stages[i];
        if (can_stage(run, i)) {
            observe(stage, run->bound[i]->serial);
            stage->is_active = stage->unrest >= (stage->is_active ? 1 : STAGING_UNREST);
            launches += stage->is_active ? 1 + run->bound[i]->bytes / BYTES_PER_LAUNCH : 0;
        }
    }
    bool repays = !launches || 2 * launches < count_replayed_kernels(run->executable);
    for (size_t i = 0; !repays && i < entry->stage_count; i++) {
        entry->stages[i].is_active = false;
    }
}

static tn_status open_stage(const tn_run_state *run, size_t index, tn_stage *stage) {
    tn_device *device = run->executable->device;
    const tn_slot *slot = &run->executable->slots.items[tn_run_slot(run, index)];
    TN_TRY(stage->copy ? NULL : tn_routine_new_copy(device, slot->type, &stage->copy));
    if (!stage->buffer) {
        stage->bytes = slot->bytes;
        stage->serial = tn_next_serial();
        TN_TRY(tn_device_allocate(device, slot->bytes, &stage->buffer));
    }
    return NULL;
}

/* A run can do without a stage that the device has no memory or no kernel for. It is tried again
 * after as many new buffers as it first took. */
static tn_status open_or_give_up(const tn_run_state *run, size_t index, tn_stage *stage) {
    tn_status status = open_stage(run, index, stage);
    if (tn_status_code(status) != TN_OUT_OF_MEMORY && tn_status_code(status) != TN_UNSUPPORTED) {
        return status;
    }
    tn_status_free(status);
    stage->is_active = false;
    stage->unrest = 0;
    return NULL;
}

static tn_status copy(const tn_stage *stage, tn_buffer source, tn_buffer target) {
    return tn_routine_run(stage->copy, (const tn_binding[]){{source, 0}, {target, 0}});
}

/* Binds the stages in place of their tensors, and gives the key. */
static tn_status bind_for_replay(const tn_run_state *run, size_t count, uint64_t *out_key) {
    tn_specialisation *entry = run->specialisation;
    if (!entry->stages) {
        entry->stages = tn_allocate(count, sizeof(tn_stage));
        if (!entry->stages) {
            return tn_out_of_memory();
        }
        entry->stage_count = count;
    }
    /* A lone kernel cannot repay a copy. */
    if (run->executable->steps.count > 1 || run->executable->children.count) {
        choose_stages(run);
    }
    for (size_t i = 0; i < count; i++) {
        size_t slot = tn_run_slot(run, i);
        const tn_tensor *tensor = run->bound[i];
        tn_stage *stage = &entry->stages[i];
        if (!tensor || !run->executable->slots.items[slot].is_used) {
            continue;
        }
        TN_TRY(stage->is_active ? open_or_give_up(run, i, stage) : NULL);
        if (stage->is_active) {
            TN_TRY(i < run->program->input_count ? copy(stage, tensor->buffer, stage->buffer)
                                                 : NULL);
            run->executable->bindings[slot].buffer = stage->buffer;
        }
        *out_key = tn_hash_word(*out_key, stage->is_active ? stage->serial : tensor->serial);
    }
    return NULL;
}

tn_status tn_run_stage_in(const tn_run_state *run, uint64_t *out_key) {
    tn_executable *executable = run->executable;
    size_t count = run->program->input_count + run->output_count;
    for (size_t i = 0; i < count; i++) {
        size_t slot = tn_run_slot(run, i);
        tn_tensor *tensor = run->bound[i];
        if (!tensor || !executable->slots.items[slot].is_used) {
            continue;
        }
        executable->bindings[slot].buffer = tensor->buffer;
        /* The device's own programs are never freed, which is what empties the pool. */
        if (run->program->variables) {
            tn_pool_enrol(tensor);
        }
    }
    return executable->device->replay.begin ? bind_for_replay(run, count, out_key) : NULL;
}

tn_status tn_run_stage_out(const tn_run_state *run) {
    const tn_specialisation *entry = run->specialisation;
    for (size_t i = run->program->input_count; i < entry->stage_count; i++) {
        const tn_stage *stage = &entry->stages[i];
        TN_TRY(stage->is_active ? copy(stage, stage->buffer, run->bound[i]->buffer) : NULL);
    }
    return NULL;
}
