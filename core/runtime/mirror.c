#include "core/runtime/mirror.h"

#include "core/base/status.h"
#include "core/runtime/execute.h"

static tn_status mirror_view(tn_device *device, const tn_view *view, tn_arena *arena,
                             tn_mirror *out_mirror) {
    *out_mirror = (tn_mirror){.view = *view};
    if (tn_view_count(view) == 0) {
        return NULL;
    }
    uint64_t size = tn_dtype_size(view->dtype);
    uint64_t before = 0;
    uint64_t after = size;
    for (int32_t axis = 0; axis < view->rank; axis++) {
        int64_t reach = (view->shape[axis] - 1) * view->strides[axis];
        *(reach < 0 ? &before : &after) += (uint64_t)(reach < 0 ? -reach : reach) * size;
    }
    out_mirror->origin = view->buffer;
    out_mirror->origin_offset = view->offset - before;
    out_mirror->bytes = before + after;
    out_mirror->view.buffer = tn_arena_allocate(arena, out_mirror->bytes, 1);
    out_mirror->view.offset = before;
    out_mirror->view.alignment = (uint32_t)size;
    if (!out_mirror->view.buffer) {
        return tn_out_of_memory();
    }
    return tn_device_copy_out(device, view->buffer, out_mirror->origin_offset,
                              out_mirror->view.buffer, out_mirror->bytes);
}

tn_status tn_mirror_views(tn_device *device, const tn_call *call, tn_arena *arena,
                          tn_mirror **out_mirrors) {
    size_t count = (size_t)call->operand_count + (size_t)call->result_count;
    tn_mirror *mirrors = *out_mirrors = TN_NEW(arena, tn_mirror, count);
    if (!mirrors) {
        return tn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        if (tn_call_target(call) >= 0 && i == count - 1) {
            mirrors[i] = mirrors[tn_call_target(call)];
        } else {
            TN_TRY(mirror_view(device, &tn_call_views(call)[i], arena, &mirrors[i]));
        }
    }
    return NULL;
}

const void *tn_mirror_element(const tn_view *view, int64_t index) {
    int64_t offset = 0;
    for (int32_t axis = view->rank - 1; axis >= 0; axis--) {
        offset += index % view->shape[axis] * view->strides[axis];
        index /= view->shape[axis];
    }
    return (const char *)view->buffer + view->offset + offset * (int64_t)tn_dtype_size(view->dtype);
}

static tn_status launch_on_mirrors(tn_device *device, const tn_step *step, tn_arena *arena) {
    tn_call *call = step->call;
    size_t count = (size_t)call->operand_count + (size_t)call->result_count;
    tn_mirror *mirrors = NULL;
    TN_TRY(tn_mirror_views(device, call, arena, &mirrors));
    for (size_t i = 0; i < count; i++) {
        tn_call_views(call)[i] = mirrors[i].view;
    }
    call->scratch = tn_arena_allocate(arena, step->scratch_bytes, 1);
    TN_TRY(call->scratch ? tn_launch(device->reference, step) : tn_out_of_memory());
    for (size_t i = (size_t)call->operand_count; i < count; i++) {
        TN_TRY(tn_device_copy_in(device, mirrors[i].origin, mirrors[i].origin_offset,
                                 mirrors[i].view.buffer, mirrors[i].bytes));
    }
    return NULL;
}

tn_status tn_launch_on_reference(tn_device *device, const tn_step *step) {
    tn_arena arena = {0};
    tn_status status = launch_on_mirrors(device, step, &arena);
    tn_arena_free(&arena);
    return status;
}
