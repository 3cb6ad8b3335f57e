#include "backends/cuda/kernels/dnn.h"

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/convolution.h"

#include <math.h>
#include <stdlib.h>

#define DNN_FUNCTIONS(X)                                                                           \
    X(cudnnGetVersion)                                                                             \
    X(cudnnGetLastErrorString)                                                                     \
    X(cudnnCreate)                                                                                 \
    X(cudnnDestroy)                                                                                \
    X(cudnnSetStream)                                                                              \
    X(cudnnBackendCreateDescriptor)                                                                \
    X(cudnnBackendDestroyDescriptor)                                                               \
    X(cudnnBackendSetAttribute)                                                                    \
    X(cudnnBackendGetAttribute)                                                                    \
    X(cudnnBackendFinalize)                                                                        \
    X(cudnnBackendExecute)

enum { MOST_DESCRIPTORS = 200, MOST_OPERATIONS = 40, MOST_BINDINGS = 20, MOST_ENGINES = 48 };
enum { MOST_PLANS = 6, MEASURED_RUNS = 3 };

static struct { DNN_FUNCTIONS(TN_LIBRARY_POINTER) } dnn;

typedef struct dnn_setting {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values; /* NULL to leave it out */
} dnn_setting;

#define SETTINGS(...)                                                                              \
    (const dnn_setting[]){__VA_ARGS__},                                                            \
        sizeof((const dnn_setting[]){__VA_ARGS__}) / sizeof(dnn_setting)
#define LINK(name, descriptor)                                                                     \
    { name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, descriptor }

struct tn_dnn_graph {
    tn_cuda_plan base;
    bool failed;
    int descriptor_count;
    int operation_count;
    int binding_count;
    int64_t tensor_count;
    uint64_t workspace_offset;
    tn_dnn_demands demands;
    int plan_count; /* more than one until they have been measured */
    cudnnBackendDescriptor_t plans[MOST_PLANS];
    cudnnBackendDescriptor_t descriptors[MOST_DESCRIPTORS];
    cudnnBackendDescriptor_t operations[MOST_OPERATIONS];
    int64_t identifiers[MOST_BINDINGS];
    tn_argument arguments[MOST_BINDINGS];
    float numbers[MOST_BINDINGS]; /* for the arguments that are values */
};

static const char *open_library(void) {
    static const char *const names[] = {DNN_FUNCTIONS(TN_LIBRARY_NAME) NULL};
    static tn_library library = {.file = "libcudnn.so.9", .names = names, .pointers = &dnn};
    return tn_library_open(&library);
}

bool tn_dnn_is_present(const tn_backend_device *device) {
    return !(device->disabled & TN_CUDA_DNN) && !open_library();
}

size_t tn_dnn_start(tn_backend_device *device) {
    if (device->disabled & TN_CUDA_DNN) {
        return 0;
    }
    const char *failure = open_library();
    cudnnHandle_t handle = device->dnn;
    if (!failure && !handle &&
        (dnn.cudnnCreate(&handle) || dnn.cudnnSetStream(handle, device->stream))) {
        failure = "it did not start";
    }
    if (failure) {
        tn_cuda_host->log(TN_LOG_INFO, "going on without cuDNN: %s", failure);
        return 0;
    }
    device->dnn = handle;
    return dnn.cudnnGetVersion();
}

void tn_dnn_close(tn_backend_device *device) {
    if (device->dnn) {
        dnn.cudnnDestroy(device->dnn);
    }
}

/* ---- Descriptors ---- */

/* A finalised descriptor that the caller destroys, or NULL. With no settings it stays open. */
static cudnnBackendDescriptor_t create(cudnnBackendDescriptorType_t type,
                                       const dnn_setting *settings, size_t count) {
    cudnnBackendDescriptor_t descriptor = NULL;
    cudnnStatus_t status = dnn.cudnnBackendCreateDescriptor(type, &descriptor);
    for (const dnn_setting *next = settings; !status && count > 0 && next < settings + count;
         next++) {
        if (next->values) {
            status = dnn.cudnnBackendSetAttribute(descriptor, next->name, next->type, next->count,
                                                  next->values);
        }
    }
    status = status || count == 0 ? status : dnn.cudnnBackendFinalize(descriptor);
    if (!status) {
        return descriptor;
    }
    char message[512] = "";
    dnn.cudnnGetLastErrorString(message, sizeof message);
    tn_cuda_host->log(TN_LOG_DEBUG, "cuDNN refused a descriptor of type %d with status %d: %s",
                      (int)type, (int)status, message);
    if (descriptor) {
        dnn.cudnnBackendDestroyDescriptor(descriptor);
    }
    return NULL;
}

/* The same, owned by the graph. */
static cudnnBackendDescriptor_t add(tn_dnn_graph *graph, cudnnBackendDescriptorType_t type,
                                    const dnn_setting *settings, size_t count) {
    bool possible = !graph->failed && graph->descriptor_count < MOST_DESCRIPTORS;
    cudnnBackendDescriptor_t descriptor = possible ? create(type, settings, count) : NULL;
    if (descriptor) {
        graph->descriptors[graph->descriptor_count++] = descriptor;
    }
    graph->failed |= !descriptor;
    return descriptor;
}

static void add_operation(tn_dnn_graph *graph, cudnnBackendDescriptorType_t type,
                          const dnn_setting *settings, size_t count) {
    graph->failed |= graph->operation_count == MOST_OPERATIONS;
    cudnnBackendDescriptor_t operation = add(graph, type, settings, count);
    if (operation) {
        graph->operations[graph->operation_count++] = operation;
    }
}

/* ---- Tensors ---- */

tn_dnn_layout tn_dnn_dense(cudnnDataType_t type, const int64_t shape[4]) {
    return (tn_dnn_layout){type,
                           {shape[0], shape[1], shape[2], shape[3]},
                           {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1}};
}

static tn_dnn_tensor add_tensor(tn_dnn_graph *graph, tn_dnn_layout layout,
                                const tn_argument *argument) {
    const int64_t identifier = ++graph->tensor_count;
    const int64_t alignment = 16;
    const int64_t rank = layout.shape[4] ? 5 : 4;
    const bool is_virtual = !argument;
    const bool by_value = argument && argument->kind == TN_ARGUMENT_VALUE;
    graph->failed |= graph->binding_count == MOST_BINDINGS;
    if (argument && !graph->failed) {
        graph->identifiers[graph->binding_count] = identifier;
        graph->arguments[graph->binding_count++] = *argument;
    }
    cudnnBackendDescriptor_t descriptor =
        add(graph, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
            SETTINGS({CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &layout.type},
                     {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, layout.shape},
                     {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, layout.strides},
                     {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &identifier},
                     {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment},
                     {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual},
                     {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value}));
    return (tn_dnn_tensor){descriptor, layout};
}

tn_dnn_tensor tn_dnn_bound(tn_dnn_graph *graph, tn_dnn_layout layout, tn_argument argument) {
    return add_tensor(graph, layout, &argument);
}

tn_dnn_tensor tn_dnn_scratch(tn_dnn_graph *graph, tn_dnn_layout layout) {
    tn_argument argument = TN_SCRATCH(graph->workspace_offset);
    int64_t bytes = layout.shape[0] * layout.strides[0] * (int64_t)sizeof(float);
    graph->workspace_offset +=
        (uint64_t)tn_cuda_groups(bytes, TN_CUDA_ALIGNMENT) * TN_CUDA_ALIGNMENT;
    return add_tensor(graph, layout, &argument);
}

tn_dnn_tensor tn_dnn_number(tn_dnn_graph *graph, float value) {
    graph->numbers[graph->binding_count % MOST_BINDINGS] = value;
    return add_tensor(graph, tn_dnn_dense(CUDNN_DATA_FLOAT, (const int64_t[]){1, 1, 1, 1}),
                      &(tn_argument)TN_NUMBER(0));
}

tn_dnn_tensor tn_dnn_virtual(tn_dnn_graph *graph, tn_dnn_layout layout) {
    return add_tensor(graph, layout, NULL);
}

/* ---- Operations ---- */

static const cudnnDataType_t single = CUDNN_DATA_FLOAT;

tn_dnn_tensor tn_dnn_product(tn_dnn_graph *graph, tn_dnn_tensor a, tn_dnn_tensor b,
                             tn_dnn_tensor result) {
    cudnnBackendDescriptor_t options =
        add(graph, CUDNN_BACKEND_MATMUL_DESCRIPTOR,
            SETTINGS({CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &single}));
    add_operation(graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                  SETTINGS(LINK(CUDNN_ATTR_OPERATION_MATMUL_ADESC, &a.descriptor),
                           LINK(CUDNN_ATTR_OPERATION_MATMUL_BDESC, &b.descriptor),
                           LINK(CUDNN_ATTR_OPERATION_MATMUL_CDESC, &result.descriptor),
                           LINK(CUDNN_ATTR_OPERATION_MATMUL_DESC, &options)));
    return result;
}

static void add_pointwise(tn_dnn_graph *graph, cudnnPointwiseMode_t mode, const int64_t *axis,
                          const tn_dnn_tensor *const operands[3], const tn_dnn_tensor *result) {
    const cudnnDataType_t *precision =
        result->layout.type == CUDNN_DATA_BOOLEAN ? &result->layout.type : &single;
    cudnnBackendDescriptor_t options =
        add(graph, CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
            SETTINGS({CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode},
                     {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, precision},
                     {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, axis}));
    add_operation(graph, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                  SETTINGS(LINK(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &options),
                           LINK(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &operands[0]->descriptor),
                           LINK(CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                operands[1] ? &operands[1]->descriptor : NULL),
                           LINK(CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
                                operands[2] ? &operands[2]->descriptor : NULL),
                           LINK(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &result->descriptor)));
}

tn_dnn_tensor tn_dnn_pointwise(tn_dnn_graph *graph, cudnnPointwiseMode_t mode, tn_dnn_tensor x,
                               const tn_dnn_tensor *other, const tn_dnn_tensor *condition,
                               tn_dnn_tensor result) {
    add_pointwise(graph, mode, NULL, (const tn_dnn_tensor *const[]){&x, other, condition}, &result);
    return result;
}

tn_dnn_tensor tn_dnn_index(tn_dnn_graph *graph, tn_dnn_tensor x, int64_t axis,
                           tn_dnn_tensor result) {
    add_pointwise(graph, CUDNN_POINTWISE_GEN_INDEX, &axis,
                  (const tn_dnn_tensor *const[]){&x, NULL, NULL}, &result);
    return result;
}

tn_dnn_tensor tn_dnn_reduce(tn_dnn_graph *graph, cudnnReduceTensorOp_t reducer, tn_dnn_tensor x,
                            tn_dnn_tensor result) {
    cudnnBackendDescriptor_t options = add(
        graph, CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
        SETTINGS({CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &single},
                 {CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &reducer}));
    add_operation(graph, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                  SETTINGS(LINK(CUDNN_ATTR_OPERATION_REDUCTION_DESC, &options),
                           LINK(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, &x.descriptor),
                           LINK(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, &result.descriptor)));
    return result;
}

tn_dnn_tensor tn_dnn_reshape(tn_dnn_graph *graph, tn_dnn_tensor x, tn_dnn_tensor result) {
    add_operation(graph, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                  SETTINGS(LINK(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, &x.descriptor),
                           LINK(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, &result.descriptor)));
    return result;
}

void tn_dnn_convolve(tn_dnn_graph *graph, const tn_dnn_tensor tensors[TN_CONVOLUTION_PARTS],
                     tn_convolution_part written,
                     const tn_convolution_window windows[TN_CONVOLUTION_SPATIAL]) {
#define NAMES(KIND, X, W, Y)                                                                       \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_ALPHA,                                               \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_BETA,                                            \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_CONV_DESC,                                       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_##X,                                             \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_##W,                                             \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_##Y
    static const struct kind {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t alpha, beta, options, image, filter, response;
    } kinds[] = {
        [TN_IMAGE] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                      NAMES(BWD_DATA, DX, W, DY)},
        [TN_FILTER] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                       NAMES(BWD_FILTER, X, DW, DY)},
        [TN_RESPONSE] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                         NAMES(FORWARD, X, W, Y)},
    };
    const int64_t count = tensors[TN_IMAGE].layout.shape[4] ? 3 : 2;
    struct {
        int64_t strides[3], dilations[3], low[3], high[3];
    } lists;
    for (int64_t i = 0; i < count; i++) {
        const tn_convolution_window *window = &windows[TN_CONVOLUTION_SPATIAL - count + i];
        lists.strides[i] = window->stride;
        lists.dilations[i] = window->dilation;
        lists.low[i] = window->low;
        lists.high[i] = window->high;
    }
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    cudnnBackendDescriptor_t options = add(
        graph, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        SETTINGS({CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &single},
                 {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
                 {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &count},
                 {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, count, lists.low},
                 {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, count, lists.high},
                 {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, count, lists.dilations},
                 {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, count, lists.strides}));
    const struct kind *kind = &kinds[written];
    add_operation(graph, kind->type,
                  SETTINGS(LINK(kind->image, &tensors[TN_IMAGE].descriptor),
                           LINK(kind->filter, &tensors[TN_FILTER].descriptor),
                           LINK(kind->response, &tensors[TN_RESPONSE].descriptor),
                           LINK(kind->options, &options),
                           {kind->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1}},
                           {kind->beta, CUDNN_TYPE_FLOAT, 1, &(float){0}}));
}

/* ---- Plans ---- */

/* Or -1 if the library does not say. */
static int64_t workspace_of(cudnnBackendDescriptor_t plan) {
    int64_t bytes = 0;
    return dnn.cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                        CUDNN_TYPE_INT64, 1, NULL, &bytes)
               ? -1
               : bytes;
}

static void try_plan(tn_backend_device *device, tn_dnn_graph *graph, dnn_setting source) {
    cudnnBackendDescriptor_t plan = create(
        CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
        SETTINGS({CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &device->dnn}, source));
    if (!plan) {
        return;
    }
    const int64_t bytes = workspace_of(plan);
    const uint64_t limit = graph->demands.workspace_limit;
    if (bytes < 0 || (limit > 0 && (uint64_t)bytes > limit)) {
        dnn.cudnnBackendDestroyDescriptor(plan);
        return;
    }
    const uint64_t scratch = graph->workspace_offset + (uint64_t)bytes;
    graph->base.scratch_bytes =
        scratch > graph->base.scratch_bytes ? scratch : graph->base.scratch_bytes;
    graph->plans[graph->plan_count++] = plan;
}

/* A bit for each of the engine's notes of one kind, or all bits if the library does not say. */
static uint32_t notes_of(cudnnBackendDescriptor_t engine, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type) {
    int32_t notes[32];
    int64_t count = 0;
    if (dnn.cudnnBackendGetAttribute(engine, name, type, 0, &count, NULL) || count > 32 ||
        (count > 0 && dnn.cudnnBackendGetAttribute(engine, name, type, count, &count, notes))) {
        return UINT32_MAX;
    }
    uint32_t bits = 0;
    for (int64_t i = 0; i < count; i++) {
        bits |= UINT32_C(1) << (notes[i] & 31);
    }
    return bits;
}

static bool is_split(cudnnBackendDescriptor_t knob) {
    enum { SPLIT_K = 0 }; /* the header deprecates its name, but engines still have the knob */
    int32_t type = SPLIT_K;
    int64_t parts = 0;
    return dnn.cudnnBackendGetAttribute(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE,
                                        CUDNN_TYPE_KNOB_TYPE, 1, NULL, &type) ||
           dnn.cudnnBackendGetAttribute(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64,
                                        1, NULL, &parts) ||
           (type == SPLIT_K && parts > 1);
}

/* An engine that this knob splits adds each part to the stored result, and has no note that says
 * so. Others keep their parts in f32 in the workspace. True also if the library does not say. */
static bool may_sum_in_result(cudnnBackendDescriptor_t configuration) {
    cudnnBackendDescriptor_t knobs[CUDNN_KNOB_TYPE_COUNTS];
    int created = 0;
    while (created < CUDNN_KNOB_TYPE_COUNTS &&
           (knobs[created] = create(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, NULL, 0))) {
        created++;
    }
    int64_t count = 0;
    bool may =
        dnn.cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                     CUDNN_TYPE_BACKEND_DESCRIPTOR, created, &count, knobs) ||
        count > created;
    for (int i = 0; i < created; i++) {
        may = may || (i < count && is_split(knobs[i]));
        dnn.cudnnBackendDestroyDescriptor(knobs[i]);
    }
    return may;
}

static bool meets_demands(const tn_dnn_demands *demands, cudnnBackendDescriptor_t configuration) {
    if (demands->rounds_once && may_sum_in_result(configuration)) {
        return false;
    }
    if (!demands->unwanted_notes && !demands->wanted_notes && !demands->is_precompiled) {
        return true;
    }
    cudnnBackendDescriptor_t engine = create(CUDNN_BACKEND_ENGINE_DESCRIPTOR, NULL, 0);
    if (!engine) {
        return false;
    }
    int64_t count = 0;
    uint32_t numerical = UINT32_MAX;
    uint32_t behaviour = UINT32_MAX;
    if (!dnn.cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                      CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine)) {
        numerical = notes_of(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
        behaviour = notes_of(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
    }
    dnn.cudnnBackendDestroyDescriptor(engine);
    return !(numerical & demands->unwanted_notes) && !(~numerical & demands->wanted_notes) &&
           !(demands->is_precompiled && behaviour >> CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1);
}

/* Takes the first engines, in the order of the library's heuristic, that are fit and that build. */
static void build_plans(tn_backend_device *device, tn_dnn_graph *graph) {
    const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    cudnnBackendDescriptor_t whole =
        add(graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
            SETTINGS({CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                      graph->operation_count, graph->operations},
                     {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &device->dnn}));
    cudnnBackendDescriptor_t heuristic =
        add(graph, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
            SETTINGS(LINK(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &whole),
                     {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode}));
    cudnnBackendDescriptor_t engines[MOST_ENGINES];
    for (int i = 0; i < MOST_ENGINES; i++) {
        engines[i] = add(graph, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, NULL, 0);
    }
    int64_t count = 0;
    if (graph->failed || dnn.cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                      CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_ENGINES,
                                                      &count, engines)) {
        return;
    }
    const int wanted = graph->demands.is_measured ? MOST_PLANS : 1;
    for (int64_t i = 0; graph->plan_count < wanted && i < count && i < MOST_ENGINES; i++) {
        if (meets_demands(&graph->demands, engines[i])) {
            try_plan(device, graph,
                     (dnn_setting)LINK(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &engines[i]));
        }
    }
}

/* A plan's text holds its compiled kernels. */
static void store_plan(tn_backend_device *device, cudnnBackendDescriptor_t plan, const char *key) {
    const cudnnBackendAttributeName_t name = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
    int64_t bytes = 0;
    if (device->cache) {
        dnn.cudnnBackendGetAttribute(plan, name, CUDNN_TYPE_CHAR, 0, &bytes, NULL);
    }
    char *text = bytes > 0 ? calloc((size_t)bytes, 1) : NULL;
    if (text && !dnn.cudnnBackendGetAttribute(plan, name, CUDNN_TYPE_CHAR, bytes, &bytes, text)) {
        tn_cache_store(device->cache, key, text, (size_t)bytes);
    }
    free(text);
}

static void find_plans(tn_backend_device *device, tn_dnn_graph *graph, const char *key) {
    size_t bytes = 0;
    char *text = tn_cache_load(device->cache, key, &bytes);
    if (text) {
        try_plan(device, graph,
                 (dnn_setting){CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                               (int64_t)bytes, text});
        free(text);
    }
    if (graph->plan_count > 0) {
        return;
    }
    build_plans(device, graph);
    if (graph->plan_count == 1) {
        store_plan(device, graph->plans[0], key);
    }
}

/* Runs a plan a few times, each between two events. The first run loads its kernels. */
static void start_timing(tn_backend_device *device, cudnnBackendDescriptor_t plan,
                         cudnnBackendDescriptor_t pack, void *out_events[MEASURED_RUNS + 1]) {
    for (int run = 0; run <= MEASURED_RUNS; run++) {
        if (dnn.cudnnBackendExecute(device->dnn, plan, pack) ||
            tn_cuda_timer.record(device, &out_events[run])) {
            return;
        }
    }
}

/* The shortest run, since other programs on the GPU may have interrupted any. */
static double end_timing(tn_backend_device *device, void *const events[MEASURED_RUNS + 1]) {
    double shortest = INFINITY;
    for (int run = 0; run <= MEASURED_RUNS && events[run]; run++) {
        double seconds = INFINITY;
        if (run < MEASURED_RUNS && events[run + 1] &&
            !tn_cuda_timer.elapsed(device, events[run], events[run + 1], &seconds)) {
            shortest = seconds < shortest ? seconds : shortest;
        }
        tn_cuda_timer.release(device, events[run]);
    }
    return shortest;
}

/* Measures on the call's own data. No result of such a graph is in an operand's memory. */
static void keep_fastest_plan(tn_backend_device *device, tn_dnn_graph *graph,
                              cudnnBackendDescriptor_t pack) {
    void *events[MOST_PLANS][MEASURED_RUNS + 1] = {{NULL}};
    for (int i = 0; i < graph->plan_count; i++) {
        start_timing(device, graph->plans[i], pack, events[i]);
    }
    int best = 0;
    double seconds[MOST_PLANS];
    for (int i = 0; i < graph->plan_count; i++) {
        seconds[i] = end_timing(device, events[i]);
        best = seconds[i] < seconds[best] ? i : best;
    }
    tn_cuda_host->log(TN_LOG_DEBUG, "%s: plan %d of %d takes %.1f us, the first %.1f us",
                      graph->base.key, best, graph->plan_count, 1e6 * seconds[best],
                      1e6 * seconds[0]);
    for (int i = 0; i < graph->plan_count; i++) {
        if (i != best) {
            dnn.cudnnBackendDestroyDescriptor(graph->plans[i]);
        }
    }
    graph->plans[0] = graph->plans[best];
    graph->plan_count = 1;
    store_plan(device, graph->plans[0], graph->base.key);
}

static tn_code run_plan(tn_backend_device *device, const tn_call *call, tn_cuda_plan *base) {
    tn_dnn_graph *graph = (tn_dnn_graph *)base;
    const tn_stage stage = {.argument_count = graph->binding_count, .arguments = graph->arguments};
    uint64_t words[MOST_BINDINGS];
    void *pointers[MOST_BINDINGS];
    tn_stage_bind(&stage, call, tn_cuda_address, words);
    for (int i = 0; i < graph->binding_count; i++) {
        bool by_value = graph->arguments[i].kind == TN_ARGUMENT_VALUE;
        pointers[i] = by_value ? &graph->numbers[i] : (void *)(uintptr_t)words[i];
    }
    void *workspace = tn_cuda_scratch(call, graph->workspace_offset);
    int64_t count = graph->binding_count;
    cudnnBackendDescriptor_t pack = create(
        CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        SETTINGS({CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers},
                 {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, graph->identifiers},
                 {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace}));
    if (!pack) {
        return tn_cuda_out_of_memory();
    }
    if (graph->plan_count > 1 && !device->recorder) {
        keep_fastest_plan(device, graph, pack);
    }
    cudnnStatus_t status = dnn.cudnnBackendExecute(device->dnn, graph->plans[0], pack);
    dnn.cudnnBackendDestroyDescriptor(pack);
    if (!status) {
        return TN_OK;
    }
    char message[256] = "";
    dnn.cudnnGetLastErrorString(message, sizeof message);
    return tn_cuda_host->fail(TN_INTERNAL, "cuDNN failed with status %d: %s", (int)status, message);
}

static void destroy_plan(tn_cuda_plan *base) {
    tn_dnn_graph *graph = (tn_dnn_graph *)base;
    while (graph->plan_count > 0) {
        dnn.cudnnBackendDestroyDescriptor(graph->plans[--graph->plan_count]);
    }
    while (graph->descriptor_count > 0) {
        dnn.cudnnBackendDestroyDescriptor(graph->descriptors[--graph->descriptor_count]);
    }
    free(graph);
}

tn_dnn_graph *tn_dnn_begin(tn_dnn_demands demands) {
    tn_dnn_graph *graph = calloc(1, sizeof *graph);
    if (graph) {
        graph->base = (tn_cuda_plan){.run = run_plan, .destroy = destroy_plan};
        graph->demands = demands;
        graph->workspace_offset = demands.own_scratch;
    }
    return graph;
}

bool tn_dnn_finish(tn_cuda_work *work, tn_dnn_graph *graph, const char *key) {
    if (!graph->failed) {
        find_plans(work->device, graph, key);
    }
    if (graph->plan_count == 0) {
        tn_cuda_host->log(TN_LOG_INFO, "no engine takes %s", key);
        destroy_plan(&graph->base);
        return false;
    }
    tn_cuda_add_plan(work, key, &graph->base);
    return true;
}

bool tn_dnn_add(tn_cuda_work *work, const tn_call *call, const char *key, tn_dnn_builder builder) {
    if (tn_cuda_find_plan(work, key)) {
        return true;
    }
    tn_dnn_graph *graph = tn_dnn_begin((tn_dnn_demands){0});
    if (!graph) {
        return false;
    }
    builder(graph, call);
    return tn_dnn_finish(work, graph, key);
}
