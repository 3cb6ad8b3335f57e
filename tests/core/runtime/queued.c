#include "tests/core/runtime/queued.h"

#include "core/device/device.h"
#include "tests/support/support.h"

#include <stdlib.h>

enum { MOST_VIEWS = 64, MOST_RECORDED = 2048 };

typedef struct recorded_launch {
    const tn_kernel *kernel;
    void *state;
    tn_call call;
    tn_view views[MOST_VIEWS];
    const tn_view *pointers[MOST_VIEWS];
} recorded_launch;

typedef struct recording {
    size_t count;
    recorded_launch launches[MOST_RECORDED];
} recording;

queued_counts queued;
void (*queued_while_compiling)(void);

static tn_backend inner;
static recording *current;

static const tn_kernel *find_row(tn_backend_device *device, const tn_call *call) {
    for (int32_t i = 0; i < inner.kernel_count; i++) {
        const tn_kernel *row = inner.kernels[i];
        tn_op last = row->last_op ? row->last_op : row->first_op;
        if (call->op >= row->first_op && call->op <= last && call->role == row->role &&
            row->supports(device, call)) {
            return row;
        }
    }
    return NULL;
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    const tn_kernel *kernel = find_row(device, call);
    if (!current) {
        queued.launches++;
        return kernel->launch(device, call, state);
    }
    ck_assert_uint_lt(current->count, MOST_RECORDED);
    ck_assert_int_le(call->operand_count + call->result_count, MOST_VIEWS);
    recorded_launch *entry = &current->launches[current->count++];
    *entry = (recorded_launch){.kernel = kernel, .state = state, .call = *call};
    for (int32_t i = 0; i < call->operand_count + call->result_count; i++) {
        entry->views[i] =
            i < call->operand_count ? *call->operands[i] : *call->results[i - call->operand_count];
        entry->pointers[i] = &entry->views[i];
    }
    entry->call.operands = entry->pointers;
    entry->call.results = entry->pointers + call->operand_count;
    return TN_OK;
}

static tn_code begin_recording(tn_backend_device *device) {
    (void)device;
    current = calloc(1, sizeof(*current));
    return current ? TN_OK : TN_OUT_OF_MEMORY;
}

static tn_code end_recording(tn_backend_device *device, void **handle) {
    (void)device;
    free(*handle);
    *handle = current;
    current = NULL;
    return TN_OK;
}

static tn_code replay(tn_backend_device *device, void *handle) {
    const recording *recorded = handle;
    tn_code code = TN_OK;
    queued.replays++;
    for (size_t i = 0; !code && i < recorded->count; i++) {
        const recorded_launch *entry = &recorded->launches[i];
        code = entry->kernel->launch(device, &entry->call, entry->state);
    }
    return code;
}

static void release(tn_backend_device *device, void *handle) {
    (void)device;
    free(handle);
}

static tn_code record_event(tn_backend_device *device, void **out_event) {
    (void)device;
    int64_t *number = malloc(sizeof(*number));
    ck_assert_ptr_nonnull(number);
    *number = ++queued.events_recorded;
    *out_event = number;
    return TN_OK;
}

static tn_code query_event(tn_backend_device *device, void *event, int32_t *out_has_passed) {
    (void)device;
    *out_has_passed = *(int64_t *)event <= queued.events_passed;
    return TN_OK;
}

static tn_code wait_for_event(tn_backend_device *device, void *event) {
    (void)device;
    int64_t number = *(int64_t *)event;
    queued.events_passed = number > queued.events_passed ? number : queued.events_passed;
    return TN_OK;
}

static void compile(tn_backend_device *device) {
    (void)device;
    if (queued_while_compiling) {
        queued_while_compiling();
    }
}

static const void *extension(const char *name, uint32_t version) {
    static const tn_replay_extension replaying = {sizeof(replaying), begin_recording, end_recording,
                                                  replay, release};
    static const tn_events_extension events = {sizeof(events), record_event, query_event,
                                               wait_for_event, release};
    static const tn_compiler_extension compiler = {.size = sizeof(compiler), .compile = compile};
    (void)version;
    if (strcmp(name, TN_EXTENSION_REPLAY) == 0) {
        return &replaying;
    }
    if (strcmp(name, TN_EXTENSION_COMPILER) == 0) {
        return &compiler;
    }
    return strcmp(name, TN_EXTENSION_EVENTS) == 0 ? &events : NULL;
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    tn_code code = inner.describe(index, out_info);
    out_info->flags &= ~(uint64_t)TN_DEVICE_HOST_MEMORY;
    return code;
}

static tn_code allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    if (queued.is_full) {
        queued.refusals++;
        return TN_OUT_OF_MEMORY;
    }
    queued.allocations++;
    return inner.allocate(device, bytes, out_buffer);
}

static tn_code wait_for_queue(tn_backend_device *device) {
    queued.waits++;
    queued.events_passed = queued.events_recorded;
    return inner.wait(device);
}

static tn_code copy_out(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                        uint64_t bytes) {
    tn_code code = wait_for_queue(device);
    return code ? code : inner.copy_out(device, buffer, offset, target, bytes);
}

tn_device *queued_open(void) {
    enum { MOST_ROWS = 64 };
    static tn_kernel rows[MOST_ROWS];
    static const tn_kernel *pointers[MOST_ROWS];
    tn_device *device = NULL;
    tn_status missing = tn_device_open("cpu", NULL, &device);
    device = missing ? test_device("reference") : device;
    tn_status_free(missing);
    inner = device->backend;
    tn_device_release(device);

    tn_backend outer = inner;
    ck_assert_int_le(inner.kernel_count, MOST_ROWS);
    for (int32_t i = 0; i < inner.kernel_count; i++) {
        rows[i] = *inner.kernels[i];
        rows[i].launch = launch;
        pointers[i] = &rows[i];
    }
    outer.kernels = pointers;
    outer.describe = describe;
    outer.allocate = allocate;
    outer.copy_out = copy_out;
    outer.wait = wait_for_queue;
    outer.extension = extension;
    ck_ok(tn_device_open_backend(&outer, "queued", 0, NULL, &device));
    queued = (queued_counts){0};
    return device;
}
