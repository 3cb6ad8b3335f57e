#include "core/ops/control/host_call.h"

#include "core/base/status.h"
#include "core/device/device.h"

#include <tenon/host.h>

/* ---- The registry ---- */

typedef struct registration {
    const struct registration *next;
    tn_host_function function;
    void *context;
    char target[];
} registration;

/* The list only grows at its head, so readers need no lock. */
static const registration *_Atomic registrations;
static pthread_mutex_t registering = PTHREAD_MUTEX_INITIALIZER;

static const registration *find_registration(const char *target) {
    const registration *entry = registrations;
    while (entry && strcmp(entry->target, target) != 0) {
        entry = entry->next;
    }
    return entry;
}

static tn_status add_registration(const char *target, tn_host_function function, void *context) {
    if (find_registration(target)) {
        return tn_status_new(TN_INVALID, "the target \"%s\" has a host function already", target);
    }
    size_t bytes = strlen(target) + 1;
    registration *entry = tn_allocate(1, sizeof(*entry) + bytes);
    if (!entry) {
        return tn_out_of_memory();
    }
    entry->next = registrations;
    entry->function = function;
    entry->context = context;
    memcpy(entry->target, target, bytes);
    registrations = entry;
    return NULL;
}

tn_status tn_register_host_function(const char *target, tn_host_function function, void *context) {
    if (!target || !function) {
        return tn_status_new(TN_INVALID, "a host function needs a target and a function");
    }
    pthread_mutex_lock(&registering);
    tn_status status = add_registration(target, function, context);
    pthread_mutex_unlock(&registering);
    return status;
}

bool tn_host_function_exists(const char *target) {
    return find_registration(target) != NULL;
}

/* ---- Running ---- */

/* The function may need a lock, such as Python's, whose holder is waiting for the device. */
static tn_status call_function(tn_device *device, const registration *entry,
                               const tn_host_call *call) {
    if (!device->run_may_pause) {
        return entry->function(call, entry->context);
    }
    tn_device_unlock(device);
    tn_status status = entry->function(call, entry->context);
    tn_device_lock(device);
    device->run_may_pause = true;
    return status;
}

static tn_status make_array(const tn_view *view, tn_host_array *out_array) {
    size_t bytes = (size_t)tn_view_count(view) * tn_dtype_size(view->dtype);
    *out_array =
        (tn_host_array){view->dtype, view->rank, view->shape, tn_allocate(bytes, 1), bytes};
    return out_array->data ? NULL : tn_out_of_memory();
}

static tn_status exchange(tn_device *device, const tn_call *call, tn_host_array *operands) {
    tn_host_array *results = operands + call->operand_count;
    for (int32_t i = 0; i < call->operand_count; i++) {
        const tn_view *view = call->operands[i];
        TN_TRY(make_array(view, &operands[i]));
        TN_TRY(tn_device_copy_out(device, view->buffer, view->offset, operands[i].data,
                                  operands[i].bytes));
    }
    for (int32_t i = 0; i < call->result_count; i++) {
        TN_TRY(make_array(call->results[i], &results[i]));
    }
    const tn_host_call arguments = {
        .size = sizeof(arguments),
        .config = tn_call_attribute(call, "config")->text,
        .operands = operands,
        .operand_count = (size_t)call->operand_count,
        .results = results,
        .result_count = (size_t)call->result_count,
    };
    TN_TRY(call_function(device, find_registration(tn_call_attribute(call, "target")->text),
                         &arguments));
    for (int32_t i = 0; i < call->result_count; i++) {
        const tn_view *view = call->results[i];
        TN_TRY(tn_device_copy_in(device, view->buffer, view->offset, results[i].data,
                                 results[i].bytes));
    }
    return NULL;
}

static tn_status run_host_call(tn_device *device, const tn_call *call, tn_object *unused) {
    (void)unused;
    size_t count = (size_t)call->operand_count + (size_t)call->result_count;
    tn_host_array *arrays = tn_allocate(count, sizeof(*arrays));
    if (!arrays) {
        return tn_out_of_memory();
    }
    tn_status status = exchange(device, call, arrays);
    for (size_t i = 0; i < count; i++) {
        tn_free(arrays[i].data);
    }
    tn_free(arrays);
    return status;
}

/* ---- Recording ---- */

/* The attribute `results` has, for each result, its element type, its rank and its extents. */
static bool infer_host_call(tn_node *node) {
    int32_t count = 0;
    const int64_t *types = tn_node_ints(node, "results", &count);
    for (int64_t at = 0; at < count; at += 2 + types[at + 1]) {
        tn_type type = {(tn_dtype)types[at], (int32_t)types[at + 1], &types[at + 2]};
        if (!tn_rule_result(node, type)) {
            return false;
        }
    }
    return true;
}

static const tn_attr_def host_call_attrs[] = {
    {"target", TN_ATTR_TEXT, false},
    {"config", TN_ATTR_TEXT, false},
    {"results", TN_ATTR_INTS, false},
    {0},
};

/* It is in no table, because only the reader of StableHLO records it. */
static const tn_op_def host_call_def = {
    .number = TN_OP_HOST_CALL,
    .name = "tenon.host_call",
    .flags = TN_OP_EFFECT | TN_OP_DISTINCT,
    .max_operands = TN_VARIADIC,
    .attrs = host_call_attrs,
    .infer = infer_host_call,
    .run_on_host = run_host_call,
};

tn_node *tn_emit_host_call(tn_graph *graph, const char *target, const char *config,
                           const tn_value *operands, size_t operand_count,
                           const tn_type *const *results, size_t result_count) {
    int64_t *types = TN_GRAPH_NEW(graph, int64_t, result_count * (2 + TN_MAX_RANK));
    if (!types) {
        return NULL;
    }
    size_t count = 0;
    for (size_t i = 0; i < result_count; i++) {
        types[count++] = results[i]->dtype;
        types[count++] = results[i]->rank;
        for (int32_t axis = 0; axis < results[i]->rank; axis++) {
            types[count++] = results[i]->shape[axis];
        }
    }
    const tn_attr attrs[] = {TN_TEXT("target", target), TN_TEXT("config", config),
                             TN_INTS("results", types, count)};
    return tn_emit_spec(graph, &(tn_node_spec){.def = &host_call_def,
                                               .operands = operands,
                                               .operand_count = operand_count,
                                               .attrs = attrs,
                                               .attr_count = TN_COUNT_OF(attrs)});
}
