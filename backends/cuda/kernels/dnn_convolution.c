/* A convolution or one of its gradients by cuDNN. Its fast engines want channels last and in whole
 * vectors of 16 bytes, so a tensor that is not like that passes through scratch memory. */
#include "backends/cuda/kernels/convolution.h"
#include "backends/cuda/kernels/dnn.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LAST = TN_CONVOLUTION_AXES - 1,
    VECTOR_BYTES = 16,
    PACK_THREADS = 256,
    /* A picture's few channels would leave most of each vector empty, so the taps of its last axis
     * become channels too. */
    FEW_CHANNELS = 4,
    MOST_FOLDED_CHANNELS = 64,
    FOLDED_STEP = 32, /* the quickest engines take whole multiples */
    SPARE_WORKSPACE = 32 << 20,
};

#define NOTE(name) (UINT32_C(1) << CUDNN_NUMERICAL_NOTE_##name)
/* These miss the bound of a sum, and the transforms spread a NaN to its neighbours. */
#define INEXACT_NOTES                                                                              \
    (NOTE(REDUCED_PRECISION_REDUCTION) | NOTE(FFT) | NOTE(WINOGRAD) | NOTE(WINOGRAD_TILE_4x4) |    \
     NOTE(WINOGRAD_TILE_6x6) | NOTE(WINOGRAD_TILE_13x13))

static const char pack_text[] = {
#include "backends/cuda/kernels/pack.cu.inc"
};

typedef struct staging {
    const tn_call *call;
    tn_convolution_problem given;
    tn_convolution_problem posed; /* to the library */
    bool folds;
    bool is_staged[TN_CONVOLUTION_PARTS];
    tn_region regions[TN_CONVOLUTION_PARTS]; /* of the posed tensors */
} staging;

/* ---- The problem that the library gets ---- */

static int64_t count_of(const tn_convolution_tensor *tensor) {
    return tensor->shape[TN_AXIS_OUTER] * tensor->shape[TN_AXIS_GROUP] *
           tensor->shape[TN_AXIS_CHANNEL] * tn_convolution_points(tensor);
}

static void fold_last_taps(staging *self) {
    tn_convolution_tensor *image = &self->posed.tensors[TN_IMAGE];
    tn_convolution_tensor *filter = &self->posed.tensors[TN_FILTER];
    const int64_t channels = image->shape[TN_AXIS_CHANNEL];
    const int64_t folded = channels * filter->shape[LAST];
    self->folds = self->given.written != TN_IMAGE && image->shape[TN_AXIS_GROUP] == 1 &&
                  channels <= FEW_CHANNELS && folded > channels && folded <= MOST_FOLDED_CHANNELS;
    if (!self->folds) {
        return;
    }
    const int64_t step = 2 * folded > FOLDED_STEP ? FOLDED_STEP : 1;
    image->shape[TN_AXIS_CHANNEL] = filter->shape[TN_AXIS_CHANNEL] =
        tn_cuda_groups(folded, step) * step;
    image->shape[LAST] = self->posed.tensors[TN_RESPONSE].shape[LAST];
    filter->shape[LAST] = 1;
    self->posed.windows[TN_CONVOLUTION_SPATIAL - 1] =
        (tn_convolution_window){.stride = 1, .dilation = 1, .spread = 1};
}

static void fill_vectors(tn_convolution_problem *posed) {
    tn_convolution_tensor *tensors = posed->tensors;
    const int64_t width = VECTOR_BYTES / (int64_t)tn_dtype_size(tensors[TN_IMAGE].dtype);
    int64_t *const extents[] = {
        &tensors[TN_IMAGE].shape[TN_AXIS_CHANNEL], &tensors[TN_FILTER].shape[TN_AXIS_CHANNEL],
        &tensors[TN_RESPONSE].shape[TN_AXIS_CHANNEL], &tensors[TN_FILTER].shape[TN_AXIS_OUTER]};
    for (int i = 0; tensors[TN_IMAGE].shape[TN_AXIS_GROUP] == 1 && i < 4; i++) {
        *extents[i] = tn_cuda_groups(*extents[i], width) * width;
    }
}

/* The library takes no negative padding, but leaves out a last window that does not fit. Where both
 * sides must be equal, or it cannot crop, the staged image has the difference. */
static void settle_padding(tn_convolution_problem *posed, int i, bool is_symmetric) {
    tn_convolution_window *window = &posed->windows[i];
    const int64_t surplus = window->low - window->high;
    if (window->low >= 0 && surplus >= 0 && surplus < window->stride) {
        window->high = window->low;
        return;
    }
    if (!is_symmetric && window->low >= 0 && window->high > -window->stride) {
        window->high = window->high > 0 ? window->high : 0;
        return;
    }
    const int64_t least = window->low < window->high ? window->low : window->high;
    const int64_t kept = least > 0 ? least : 0;
    posed->tensors[TN_IMAGE].shape[TN_AXIS_SPATIAL + i] += window->low + window->high - 2 * kept;
    window->low = window->high = kept;
}

/* How many zeros the staged image has before the given one on a spatial axis. */
static int64_t staged_low(const staging *self, int i) {
    return self->given.windows[i].low - self->posed.windows[i].low;
}

static void lay_out_densely(tn_convolution_tensor *tensor, bool is_filter) {
    static const int orders[][TN_CONVOLUTION_AXES] = {
        {TN_AXIS_CHANNEL, TN_AXIS_GROUP, LAST, LAST - 1, LAST - 2, TN_AXIS_OUTER},
        {TN_AXIS_CHANNEL, LAST, LAST - 1, LAST - 2, TN_AXIS_OUTER, TN_AXIS_GROUP},
    };
    int64_t stride = 1;
    for (int i = 0; i < TN_CONVOLUTION_AXES; i++) {
        const int axis = orders[is_filter][i];
        tensor->strides[axis] = stride;
        stride *= tensor->shape[axis];
    }
}

/* Whether staging keeps every element at its index, and adds none. */
static bool keeps_shape(const staging *self, tn_convolution_part part) {
    for (int i = 0; part == TN_IMAGE && i < TN_CONVOLUTION_SPATIAL; i++) {
        if (staged_low(self, i) != 0) {
            return false;
        }
    }
    const int64_t *shape = self->given.tensors[part].shape;
    return memcmp(shape, self->posed.tensors[part].shape, TN_CONVOLUTION_AXES * sizeof *shape) == 0;
}

static void place_tensor(staging *self, tn_convolution_part part, tn_template *stages) {
    const tn_convolution_tensor *given = &self->given.tensors[part];
    tn_convolution_tensor *posed = &self->posed.tensors[part];
    lay_out_densely(posed, part == TN_FILTER);
    const tn_region region = tn_convolution_region(self->call, given);
    bool is_staged = !keeps_shape(self, part) || region.alignment < VECTOR_BYTES;
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        is_staged |= given->shape[axis] > 1 && given->strides[axis] != posed->strides[axis];
    }
    self->is_staged[part] = is_staged;
    self->regions[part] =
        is_staged ? tn_template_scratch(stages, posed->dtype, count_of(posed)) : region;
}

/* False if the library would have to write an image that is cropped, or a tensor is too large. */
static bool pose(staging *self, bool is_symmetric, tn_template *stages) {
    self->posed = self->given;
    fold_last_taps(self);
    fill_vectors(&self->posed);
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        settle_padding(&self->posed, i, is_symmetric);
        const int axis = TN_AXIS_SPATIAL + i;
        const int64_t extent = self->posed.tensors[TN_IMAGE].shape[axis];
        const bool crops = staged_low(self, i) < 0 ||
                           staged_low(self, i) + self->given.tensors[TN_IMAGE].shape[axis] > extent;
        if (extent < 1 || (crops && self->given.written == TN_IMAGE)) {
            return false;
        }
    }
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        if (count_of(&self->posed.tensors[part]) > INT32_MAX) {
            return false;
        }
        place_tensor(self, part, stages);
    }
    return true;
}

/* ---- Staging ---- */

static void add_packing(const staging *self, tn_convolution_part part, tn_template *stages) {
    const tn_convolution_tensor *source = &self->given.tensors[part];
    const tn_convolution_tensor *target = &self->posed.tensors[part];
    const tn_convolution_window *window = &self->given.windows[TN_CONVOLUTION_SPATIAL - 1];
    const bool slides = self->folds && part == TN_IMAGE;
    int32_t width = VECTOR_BYTES / (int32_t)tn_dtype_size(source->dtype);
    while (target->shape[TN_AXIS_GROUP] * target->shape[TN_AXIS_CHANNEL] % width != 0) {
        width /= 2;
    }
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {
        {"ITEMS", count_of(target) / width},
        {"OUTER", source->shape[TN_AXIS_OUTER]},
        {"GROUPS", source->shape[TN_AXIS_GROUP]},
        {"CHANNELS", source->shape[TN_AXIS_CHANNEL]},
        {"TARGET_CHANNELS", target->shape[TN_AXIS_CHANNEL]},
        {"SOURCE_OUTER", source->strides[TN_AXIS_OUTER]},
        {"SOURCE_GROUP", source->strides[TN_AXIS_GROUP]},
        {"SOURCE_CHANNEL", source->strides[TN_AXIS_CHANNEL]},
        {"FOLDED",
         self->folds && part != TN_RESPONSE ? self->given.tensors[TN_FILTER].shape[LAST] : 1},
        {"STRIDE", slides ? window->stride : 1},
        {"DILATION", slides ? window->dilation : 1},
    };
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        tn_template_number(stages, numbers[i].name, numbers[i].value);
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        const int axis = TN_AXIS_SPATIAL + i;
        tn_template_number(stages, tn_phrase_of("SOURCE_%d", i).text, source->shape[axis]);
        tn_template_number(stages, tn_phrase_of("SOURCE_STEP_%d", i).text, source->strides[axis]);
        tn_template_number(stages, tn_phrase_of("TARGET_%d", i).text, target->shape[axis]);
        tn_template_number(stages, tn_phrase_of("LOW_%d", i).text,
                           part == TN_IMAGE ? staged_low(self, i) : 0);
    }
    tn_template_constant(stages, "WIDTH", width);
    tn_template_vectors(stages, "source", tn_convolution_region(self->call, source), 1, 0, false);
    tn_template_vectors(stages, "target", self->regions[part], width, 1, true);
    tn_template_add_stage(stages, pack_text, "pack", PACK_THREADS,
                          tn_cuda_groups(count_of(target) / width, PACK_THREADS));
}

static void stage_operand(const staging *self, tn_convolution_part part, tn_template *stages) {
    const tn_convolution_tensor *given = &self->given.tensors[part];
    if (!keeps_shape(self, part)) {
        add_packing(self, part, stages);
        return;
    }
    tn_template_add_copy(stages, &(tn_template_copy){TN_CONVOLUTION_AXES, given->shape,
                                                     tn_convolution_region(self->call, given),
                                                     given->strides, self->regions[part],
                                                     self->posed.tensors[part].strides, false});
}

static void unstage_result(const staging *self, tn_template *stages) {
    const tn_convolution_part part = self->given.written;
    const tn_convolution_tensor *given = &self->given.tensors[part];
    tn_convolution_tensor posed = self->posed.tensors[part];
    tn_region region = self->regions[part];
    for (int i = 0; part == TN_IMAGE && i < TN_CONVOLUTION_SPATIAL; i++) {
        region = tn_region_after(region, staged_low(self, i) * posed.strides[TN_AXIS_SPATIAL + i]);
    }
    if (part == TN_FILTER && self->folds) {
        posed.strides[LAST] = given->shape[TN_AXIS_CHANNEL];
    }
    tn_template_add_copy(stages, &(tn_template_copy){TN_CONVOLUTION_AXES, given->shape, region,
                                                     posed.strides,
                                                     tn_convolution_region(self->call, given),
                                                     given->strides, false});
}

/* ---- The plan ---- */

static tn_dnn_layout layout_of(const staging *self, tn_convolution_part part) {
    const tn_convolution_tensor *tensor = &self->posed.tensors[part];
    tn_dnn_layout layout = {tensor->dtype == TN_F32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16,
                            {tensor->shape[TN_AXIS_OUTER], tensor->shape[TN_AXIS_CHANNEL]},
                            {tensor->strides[TN_AXIS_OUTER], 1}};
    layout.shape[part != TN_FILTER] *= tensor->shape[TN_AXIS_GROUP];
    const int spatial = self->given.spatial > 2 ? 3 : 2;
    for (int i = 0; i < spatial; i++) {
        layout.shape[2 + i] = tensor->shape[TN_CONVOLUTION_AXES - spatial + i];
        layout.strides[2 + i] = tensor->strides[TN_CONVOLUTION_AXES - spatial + i];
    }
    return layout;
}

static bool pads_unevenly(const tn_convolution_problem *problem) {
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        if (problem->windows[i].low != problem->windows[i].high) {
            return true;
        }
    }
    return false;
}

/* An engine without tensor cores may accept uneven padding and then leave out the last windows, as
 * one for f32 weight gradients does in version 9.19. */
static tn_dnn_demands demands_of(const staging *self, const tn_backend_device *device,
                                 uint64_t own_scratch) {
    const tn_convolution_tensor *image = &self->posed.tensors[TN_IMAGE];
    const bool is_single = image->dtype == TN_F32;
    uint32_t unwanted = INEXACT_NOTES;
    unwanted |= is_single && self->given.tf32 ? 0 : NOTE(DOWN_CONVERT_INPUTS);
    unwanted |= is_single && !self->given.tf32 ? NOTE(TENSOR_CORE) : 0;
    unwanted |= device->deterministic ? NOTE(NONDETERMINISTIC) : 0;
    return (tn_dnn_demands){
        .unwanted_notes = unwanted,
        .wanted_notes = pads_unevenly(&self->posed) ? NOTE(TENSOR_CORE) : 0,
        .is_precompiled = true,
        .rounds_once = !is_single,
        .is_measured = !device->deterministic && !(self->call->flags & TN_CALL_EXTENTS_VARY),
        .workspace_limit =
            SPARE_WORKSPACE + (uint64_t)count_of(image) * tn_dtype_size(image->dtype),
        .own_scratch = own_scratch,
    };
}

static char *key_of(const staging *self, const tn_dnn_demands *demands, size_t version) {
    tn_writer key = {0};
    tn_write(&key, "cuDNN %zu convolution: part %d, notes %#x but %#x, once %d, measured %d",
             version, self->posed.written, demands->wanted_notes, demands->unwanted_notes,
             demands->rounds_once, demands->is_measured);
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        const tn_argument *start = &self->regions[part].start;
        const tn_dnn_layout layout = layout_of(self, part);
        tn_write(&key, "; type %d at %d:%d+%" PRId64, layout.type, start->kind, start->index,
                 (int64_t)start->value);
        for (int axis = 0; axis < 5; axis++) {
            tn_write(&key, " %" PRId64, layout.shape[axis]);
        }
    }
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        const tn_convolution_window *window = &self->posed.windows[i];
        tn_write(&key, "; %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, window->stride,
                 window->dilation, window->low, window->high);
    }
    return tn_writer_finish(&key);
}

static bool add_plan(tn_cuda_work *work, const staging *self, size_t version,
                     uint64_t own_scratch) {
    const tn_dnn_demands demands = demands_of(self, work->device, own_scratch);
    char *key = key_of(self, &demands, version);
    bool added = key && tn_cuda_find_plan(work, key);
    tn_dnn_graph *graph = key && !added ? tn_dnn_begin(demands) : NULL;
    if (graph) {
        tn_dnn_tensor tensors[TN_CONVOLUTION_PARTS];
        for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
            tensors[part] = tn_dnn_bound(graph, layout_of(self, part), self->regions[part].start);
        }
        tn_dnn_convolve(graph, tensors, self->posed.written, self->posed.windows);
        added = tn_dnn_finish(work, graph, key);
    }
    free(key);
    return added;
}

/* An implicit product multiplies padding as it does any element. Engines for groups may skip it,
 * or join groups with zeros, and none sees the zeros of a dilated input. */
static bool may_skip_zeros(const staging *self) {
    const tn_convolution_tensor *image = &self->given.tensors[TN_IMAGE];
    return image->shape[TN_AXIS_GROUP] > 1 || image->operand != 0;
}

static bool try_adding(tn_cuda_work *work, staging *self, size_t version, bool is_symmetric) {
    tn_template stages = tn_template_begin(&work->device->dialect, self->call);
    if (!pose(self, is_symmetric, &stages) ||
        !add_plan(work, self, version, stages.generated.scratch_bytes)) {
        return false;
    }
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        if (self->is_staged[part] && part != self->given.written) {
            stage_operand(self, part, &stages);
        }
    }
    work->launches_before_plan = stages.generated.stage_count;
    if (self->is_staged[self->given.written]) {
        unstage_result(self, &stages);
    }
    if (may_skip_zeros(self)) {
        tn_convolution_add_mending(&stages, self->call);
    }
    /* The stages' scratch memory is the start of the plan's. */
    const uint64_t scratch_bytes = work->scratch_bytes;
    work->scratch_bytes = 0;
    tn_cuda_add_templates(work, &stages);
    work->scratch_bytes = scratch_bytes;
    return true;
}

/* The tensor cores' engines for f16 store 0 in place of minus infinity. */
bool tn_dnn_may_convolve(const tn_backend_device *device, const tn_call *call) {
    const tn_dtype dtype = call->operands[0]->dtype;
    return dtype != TN_F16 && call->results[0]->dtype == dtype && tn_dnn_is_present(device);
}

bool tn_dnn_add_convolution(tn_cuda_work *work, const tn_call *call) {
    staging self = {.call = call};
    if (!tn_dnn_may_convolve(work->device, call) || !tn_convolution_parse(call, &self.given)) {
        return false;
    }
    const size_t version = tn_dnn_start(work->device);
    const bool has_tensor_cores = call->operands[0]->dtype != TN_F32 || self.given.tf32;
    return version > 0 && ((has_tensor_cores && try_adding(work, &self, version, false)) ||
                           try_adding(work, &self, version, true));
}
