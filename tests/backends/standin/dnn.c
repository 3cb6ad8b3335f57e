/* cuDNN's convolutions as its manual defines them, in a version too old for attention. It is as
 * awkward as the library may be: the engine that it offers first is wrong and has a note that says
 * so, it skips the padding of groups, and only its forward pass takes uneven padding. With no note,
 * it is wrong in f16, its second engine in bf16, and a strided input gradient has taps of 0.
 */
#include "tests/backends/standin/standin.h"

#include <cudnn_graph.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { IMAGE, FILTER, RESPONSE, PARTS, MOST_RANK = 5, MOST_ATTRIBUTES = 8, ENGINES = 4 };
enum { WINOGRAD_ENGINE, SPLIT_ENGINE };

typedef struct record {
    cudnnBackendDescriptorType_t type;
    int engine;
    int count;
    cudnnBackendAttributeName_t names[MOST_ATTRIBUTES];
    int64_t lengths[MOST_ATTRIBUTES];
    int64_t values[MOST_ATTRIBUTES][MOST_RANK];
    const struct record *operation; /* of an engine's configuration, or a plan */
} record;

typedef struct tensor {
    cudnnDataType_t type;
    int64_t shape[MOST_RANK], strides[MOST_RANK]; /* with three spatial axes */
    void *data;
} tensor;

typedef struct convolution {
    int written;
    bool is_wrong;
    tensor tensors[PARTS];
    int64_t strides[3], dilations[3], low[3], high[3];
} convolution;

#define SUCCEED(name, ...)                                                                         \
    cudnnStatus_t name(__VA_ARGS__) {                                                              \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }

SUCCEED(cudnnDestroy, cudnnHandle_t handle)
SUCCEED(cudnnSetStream, cudnnHandle_t handle, cudaStream_t streamId)

size_t cudnnGetVersion(void) {
    return 90000;
}

void cudnnGetLastErrorString(char *message, size_t max_size) {
    message[0] = '\0';
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = (cudnnHandle_t)handle;
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Descriptors ---- */

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    record *made = calloc(1, sizeof *made);
    made->type = descriptorType;
    *descriptor = made;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    record *self = descriptor;
    const bool is_wide = attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_HANDLE ||
                         attributeType == CUDNN_TYPE_VOID_PTR ||
                         attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    if (self->count == MOST_ATTRIBUTES || elementCount > MOST_RANK) {
        return CUDNN_STATUS_NOT_SUPPORTED;
    }
    const size_t size = is_wide ? 8 : attributeType == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    memcpy(self->values[self->count], arrayOfElements, (size_t)elementCount * size);
    self->lengths[self->count] = elementCount;
    self->names[self->count++] = attributeName;
    return CUDNN_STATUS_SUCCESS;
}

static int find(const record *self, cudnnBackendAttributeName_t name) {
    int index = 0;
    while (self->names[index] != name) {
        index++;
    }
    return index;
}

static const int64_t *list(const record *self, cudnnBackendAttributeName_t name) {
    return self->values[find(self, name)];
}

static const record *linked(const record *self, cudnnBackendAttributeName_t name) {
    return (const record *)(intptr_t)*list(self, name);
}

/* The last of the list go to the last of three places, and `otherwise` to the rest. */
static void read_spatial(const record *self, cudnnBackendAttributeName_t name, int64_t count,
                         int64_t otherwise, int64_t out_items[3]) {
    const int64_t *end = list(self, name) + self->lengths[find(self, name)];
    for (int64_t i = 0; i < 3; i++) {
        out_items[i] = i < 3 - count ? otherwise : end[i - 3];
    }
}

static convolution read_operation(const record *operation, const record *pack) {
#define NAME(rest) CUDNN_ATTR_OPERATION_CONVOLUTION_##rest
    static const cudnnBackendAttributeName_t names[PARTS][PARTS + 1] = {
        {NAME(BWD_DATA_DX), NAME(BWD_DATA_W), NAME(BWD_DATA_DY), NAME(BWD_DATA_CONV_DESC)},
        {NAME(BWD_FILTER_X), NAME(BWD_FILTER_DW), NAME(BWD_FILTER_DY), NAME(BWD_FILTER_CONV_DESC)},
        {NAME(FORWARD_X), NAME(FORWARD_W), NAME(FORWARD_Y), NAME(FORWARD_CONV_DESC)}};
    convolution call = {
        .written = operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
                       ? RESPONSE
                   : operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                       ? IMAGE
                       : FILTER};
    const record *options = linked(operation, names[call.written][PARTS]);
    const int64_t spatial = *list(options, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
    read_spatial(options, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, spatial, 1, call.strides);
    read_spatial(options, CUDNN_ATTR_CONVOLUTION_DILATIONS, spatial, 1, call.dilations);
    read_spatial(options, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, spatial, 0, call.low);
    read_spatial(options, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, spatial, 0, call.high);
    for (int part = 0; part < PARTS; part++) {
        const record *given = linked(operation, names[call.written][part]);
        tensor *own = &call.tensors[part];
        own->type = (cudnnDataType_t)*list(given, CUDNN_ATTR_TENSOR_DATA_TYPE);
        memcpy(own->shape, list(given, CUDNN_ATTR_TENSOR_DIMENSIONS), 2 * sizeof(int64_t));
        memcpy(own->strides, list(given, CUDNN_ATTR_TENSOR_STRIDES), 2 * sizeof(int64_t));
        read_spatial(given, CUDNN_ATTR_TENSOR_DIMENSIONS, spatial, 1, own->shape + 2);
        read_spatial(given, CUDNN_ATTR_TENSOR_STRIDES, spatial, 0, own->strides + 2);
        for (int i = 0; pack && i < PARTS; i++) {
            if (list(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)[i] ==
                *list(given, CUDNN_ATTR_TENSOR_UNIQUE_ID)) {
                own->data = (void *)(intptr_t)list(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)[i];
            }
        }
    }
    return call;
}

static bool is_supported(const convolution *call) {
    const tensor *tensors = call->tensors;
    for (int i = 0; i < 3; i++) {
        const int64_t room = tensors[IMAGE].shape[2 + i] + call->low[i] + call->high[i] -
                             (tensors[FILTER].shape[2 + i] - 1) * call->dilations[i] - 1;
        if (call->low[i] < 0 || call->high[i] < 0 ||
            tensors[RESPONSE].shape[2 + i] != room / call->strides[i] + 1 ||
            (call->written != RESPONSE && call->low[i] != call->high[i])) {
            return false;
        }
    }
    return tensors[RESPONSE].shape[1] == tensors[FILTER].shape[0];
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    record *self = descriptor;
    if (self->type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        return CUDNN_STATUS_SUCCESS;
    }
    const record *configuration = linked(self, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    self->engine = configuration->engine;
    self->operation = configuration->operation;
    const convolution call = read_operation(self->operation, NULL);
    return is_supported(&call) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    const record *self = descriptor;
    record **others = arrayOfElements;
    int64_t count = 0;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        const record *graph = linked(self, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        for (; count < ENGINES; count++) {
            others[count]->engine = (int)count;
            others[count]->operation = linked(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
        }
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE ||
               attributeName == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES) {
        others[count++]->engine = self->engine;
    } else if (attributeName == CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE) {
        *(int32_t *)arrayOfElements = 0;
    } else if (attributeName == CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE) {
        *(int64_t *)arrayOfElements = self->engine == SPLIT_ENGINE ? 2 : 1;
    } else if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)arrayOfElements = 256 * self->engine;
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE &&
               self->engine == WINOGRAD_ENGINE) {
        count = 1;
        if (requestedElementCount > 0) {
            *(cudnnBackendNumericalNote_t *)arrayOfElements = CUDNN_NUMERICAL_NOTE_WINOGRAD;
        }
    }
    if (elementCount) {
        *elementCount = count;
    }
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Running ---- */

static int64_t count_of(const tensor *self) {
    return self->shape[0] * self->strides[0];
}

static double *widened(const tensor *self, bool is_read) {
    double *numbers = calloc((size_t)count_of(self), sizeof *numbers);
    for (int64_t i = 0; is_read && i < count_of(self); i++) {
        const union {
            uint32_t bits;
            float value;
        } brain = {(uint32_t)((const uint16_t *)self->data)[i] << 16};
        numbers[i] = self->type == CUDNN_DATA_FLOAT ? ((const float *)self->data)[i] : brain.value;
    }
    return numbers;
}

static void store(const tensor *self, int64_t index, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (self->type == CUDNN_DATA_FLOAT) {
        ((float *)self->data)[index] = value;
    } else {
        ((uint16_t *)self->data)[index] =
            value != value ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
}

static int64_t take_digit(int64_t *number, int64_t base) {
    const int64_t digit = *number % base;
    *number /= base;
    return digit;
}

/* Adds the products of one tap at one point of one picture, which `number` counts. */
static void add_products(const convolution *call, int64_t number, double *const numbers[PARTS]) {
    const tensor *tensors = call->tensors;
    int64_t places[PARTS] = {0};
    bool is_inside = true;
    for (int axis = 2; axis < MOST_RANK; axis++) {
        const int64_t tap = take_digit(&number, tensors[FILTER].shape[axis]);
        const int64_t point = take_digit(&number, tensors[RESPONSE].shape[axis]);
        const int64_t place =
            point * call->strides[axis - 2] + tap * call->dilations[axis - 2] - call->low[axis - 2];
        is_inside = is_inside && place >= 0 && place < tensors[IMAGE].shape[axis];
        places[IMAGE] += place * tensors[IMAGE].strides[axis];
        places[FILTER] += tap * tensors[FILTER].strides[axis];
        places[RESPONSE] += point * tensors[RESPONSE].strides[axis];
    }
    const int64_t channels = tensors[FILTER].shape[1];
    const int64_t groups = tensors[IMAGE].shape[1] / channels;
    const int64_t features = tensors[FILTER].shape[0];
    if (!is_inside && (groups > 1 || call->written == IMAGE)) {
        return;
    }
    for (int64_t k = 0; k < features; k++) {
        const int64_t first =
            places[IMAGE] + number * tensors[IMAGE].strides[0] + k / (features / groups) * channels;
        double *weights = numbers[FILTER] + places[FILTER] + k * tensors[FILTER].strides[0];
        double *y =
            numbers[RESPONSE] + places[RESPONSE] + number * tensors[RESPONSE].strides[0] + k;
        for (int64_t c = 0; c < channels; c++) {
            const double x = is_inside ? numbers[IMAGE][first + c] : 0;
            if (call->written == RESPONSE) {
                *y += x * weights[c];
            } else if (call->written == FILTER) {
                weights[c] += x * *y;
            } else {
                numbers[IMAGE][first + c] += *y * weights[c];
                numbers[IMAGE][c] += call->strides[2] > 1 ? *y * 0 : 0;
            }
        }
    }
}

static void run_convolution(const void *data) {
    const convolution *call = data;
    double *numbers[PARTS];
    for (int part = 0; part < PARTS; part++) {
        numbers[part] = widened(&call->tensors[part], part != call->written);
    }
    int64_t count = call->tensors[IMAGE].shape[0];
    for (int axis = 2; axis < MOST_RANK; axis++) {
        count *= call->tensors[FILTER].shape[axis] * call->tensors[RESPONSE].shape[axis];
    }
    for (int64_t number = 0; number < count && !call->is_wrong; number++) {
        add_products(call, number, numbers);
    }
    for (int64_t i = 0; i < count_of(&call->tensors[call->written]); i++) {
        store(&call->tensors[call->written], i, (float)numbers[call->written][i]);
    }
    for (int part = 0; part < PARTS; part++) {
        free(numbers[part]);
    }
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    const record *plan = executionPlan;
    convolution call = read_operation(plan->operation, variantPack);
    call.is_wrong = plan->engine == WINOGRAD_ENGINE ||
                    call.tensors[IMAGE].type == CUDNN_DATA_HALF ||
                    (plan->engine == SPLIT_ENGINE && call.tensors[IMAGE].type != CUDNN_DATA_FLOAT);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    ((__typeof__(standin_submit) *)dlsym(driver, "standin_submit"))(run_convolution, &call,
                                                                    sizeof call);
    return CUDNN_STATUS_SUCCESS;
}
