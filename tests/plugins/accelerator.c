/* A plugin that behaves as a small accelerator does. It has only f32, i32 and bool; its handles are
 * not addresses; new memory holds garbage; and nothing in its queue runs until the host needs a
 * result. The arithmetic is the template's. */
#include "backends/template/kernels.h"

#include <stdio.h>
#include <stdlib.h>

#define DTYPES (TN_DTYPE_BIT(TN_F32) | TN_DTYPE_BIT(TN_I32) | TN_DTYPE_BIT(TN_BOOL))

enum { MAX_VIEWS = 4, QUEUE_LENGTH = 4096, MAX_BUFFERS = 1 << 16, LARGEST_ALLOCATION = 1 << 28 };

typedef enum command_kind { LAUNCH, WRITE, FREE } command_kind;

typedef struct command {
    command_kind kind;
    const tn_kernel *kernel;
    const tn_call *call;
    tn_view
        views[MAX_VIEWS]; /* a launch's operands and result; otherwise the first has the place */
    void *staged;
    uint64_t bytes;
} command;

struct tn_backend_device {
    char *memory[MAX_BUFFERS]; /* by handle */
    command queue[QUEUE_LENGTH];
    size_t queued;
};

static const tn_host *host;

static char **memory_of(tn_backend_device *device, tn_buffer buffer) {
    return &device->memory[(uintptr_t)buffer];
}

static void run_launch(tn_backend_device *device, command *next) {
    const tn_view *views[MAX_VIEWS];
    tn_call call = *next->call;
    for (int32_t i = 0; i <= call.operand_count; i++) {
        next->views[i].buffer = *memory_of(device, next->views[i].buffer);
        views[i] = &next->views[i];
    }
    call.operands = views;
    call.results = views + call.operand_count;
    next->kernel->launch(NULL, &call, NULL);
}

static tn_code drain(tn_backend_device *device) {
    for (command *next = device->queue; next < device->queue + device->queued; next++) {
        char **memory = memory_of(device, next->views[0].buffer);
        if (next->kind == LAUNCH) {
            run_launch(device, next);
        } else if (next->kind == WRITE) {
            memcpy(*memory + next->views[0].offset, next->staged, next->bytes);
            free(next->staged);
        } else {
            free(*memory);
            *memory = NULL;
        }
    }
    device->queued = 0;
    return TN_OK;
}

static command *enqueue(tn_backend_device *device, command_kind kind) {
    if (device->queued == QUEUE_LENGTH) {
        drain(device);
    }
    device->queue[device->queued] = (command){.kind = kind};
    return &device->queue[device->queued++];
}

static const tn_kernel *find_kernel(tn_op op) {
    static const tn_kernel *const kernels[] = {
        [TN_OP_COPY] = &copy_kernel,
        [TN_OP_IOTA] = &iota_kernel,
        [TN_OP_REDUCE_AXIS] = &reduce_kernel,
        [TN_OP_PRODUCT] = &product_kernel,
        [TN_OP_ROW_GATHER] = &row_gather_kernel,
        [TN_OP_ROW_SCATTER] = &row_scatter_kernel,
    };
    if (op <= TN_OP_ROW_SCATTER) {
        return kernels[op];
    }
    return op >= TN_OP_ADD ? &elementwise_kernel : NULL;
}

static const tn_view *view_at(const tn_call *call, int32_t index) {
    return index < call->operand_count ? call->operands[index] : call->results[0];
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    const tn_kernel *kernel = find_kernel(call->op);
    for (int32_t i = 0; kernel && i <= call->operand_count; i++) {
        if (!(DTYPES & TN_DTYPE_BIT(view_at(call, i)->dtype))) {
            return 0;
        }
    }
    return kernel && kernel->supports(device, call);
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    (void)state;
    command *next = enqueue(device, LAUNCH);
    next->kernel = find_kernel(call->op);
    next->call = call;
    for (int32_t i = 0; i <= call->operand_count; i++) {
        next->views[i] = *view_at(call, i);
    }
    return TN_OK;
}

static tn_code count_devices(int32_t *out_count) {
    *out_count = 1;
    return TN_OK;
}

static tn_code describe(int32_t index, tn_device_info *out_info) {
    snprintf(out_info->name, sizeof out_info->name, "Small accelerator %d", index);
    out_info->dtypes = DTYPES;
    out_info->alignment = 256;
    out_info->largest_allocation = LARGEST_ALLOCATION;
    return TN_OK;
}

static tn_code open_device(int32_t index, const tn_open_options *options,
                           tn_backend_device **out_device) {
    (void)index;
    (void)options;
    *out_device = calloc(1, sizeof **out_device);
    return *out_device ? TN_OK : host->fail(TN_OUT_OF_MEMORY, "no memory for the queue");
}

static void close_device(tn_backend_device *device) {
    drain(device);
    free(device);
}

static tn_code allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    uintptr_t handle = 1;
    while (handle < MAX_BUFFERS && device->memory[handle]) {
        handle++;
    }
    char *memory = handle < MAX_BUFFERS && bytes <= LARGEST_ALLOCATION ? malloc(bytes) : NULL;
    if (!memory) {
        return host->fail(TN_OUT_OF_MEMORY, "the accelerator is full");
    }
    device->memory[handle] = memset(memory, 0xff, bytes);
    *out_buffer = (tn_buffer)handle;
    return TN_OK;
}

static void free_buffer(tn_backend_device *device, tn_buffer buffer) {
    enqueue(device, FREE)->views[0].buffer = buffer;
}

static tn_code copy_in(tn_backend_device *device, tn_buffer buffer, uint64_t offset,
                       const void *source, uint64_t bytes) {
    void *staged = malloc(bytes + 1);
    if (!staged) {
        return host->fail(TN_OUT_OF_MEMORY, "no memory to stage a copy");
    }
    command *next = enqueue(device, WRITE);
    next->views[0] = (tn_view){.buffer = buffer, .offset = offset};
    next->staged = memcpy(staged, source, bytes);
    next->bytes = bytes;
    return TN_OK;
}

static tn_code copy_out(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                        uint64_t bytes) {
    drain(device);
    memcpy(target, *memory_of(device, buffer) + offset, bytes);
    return TN_OK;
}

static const tn_kernel core_set = {
    .size = sizeof(tn_kernel),
    .first_op = TN_OP_COPY,
    .last_op = TN_OP_LAST_REQUIRED,
    .supports = supports,
    .launch = launch,
};

static const tn_backend backend = {
    .size = sizeof(tn_backend),
    .abi_major = TN_ABI_MAJOR,
    .abi_minor = TN_ABI_MINOR,
    .kernel_count = 1,
    .kernels = (const tn_kernel *const[]){&core_set},
    .count_devices = count_devices,
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_buffer,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .wait = drain,
};

const tn_backend *tenon_backend_entry(const tn_host *services) {
    host = services;
    return &backend;
}
