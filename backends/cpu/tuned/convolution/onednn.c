/* A primitive chooses its own layouts. A tensor that lies otherwise is reordered in the scratch. */
#include "backends/cpu/tuned/convolution/onednn.h"
#include "backends/cpu/tuned/onednn.h"
#include "backends/kit/convolution.h"

#include <stdlib.h>

struct cpu_onednn_convolution {
    tn_convolution_problem problem;
    int32_t threads;
    cpu_onednn_step convolution;
    cpu_onednn_step reorders[TN_CONVOLUTION_PARTS]; /* with no primitive where none is needed */
    uint64_t copies[TN_CONVOLUTION_PARTS];          /* in the scratch */
    uint64_t scratchpad;
};

/* By the tensor that is written. */
static const int roles[TN_CONVOLUTION_PARTS][TN_CONVOLUTION_PARTS] = {
    [TN_IMAGE] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
    [TN_FILTER] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST},
    [TN_RESPONSE] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
};

typedef struct request {
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes;
    cpu_onednn_layout layouts[TN_CONVOLUTION_PARTS];
    dnnl_dims_t strides;
    dnnl_dims_t gaps;
    dnnl_dims_t low;
    dnnl_dims_t high;
} request;

#define TENSORS(of) (of)->layouts[TN_IMAGE], (of)->layouts[TN_FILTER]
#define WINDOW(of) (of)->layouts[TN_RESPONSE], (of)->strides, (of)->gaps, (of)->low, (of)->high

/* A gradient takes the description of its convolution as a hint. NULL on failure. */
static dnnl_primitive_desc_t describe(const request *asked, tn_convolution_part written,
                                      const_dnnl_primitive_desc_t hint) {
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    dnnl_primitive_desc_t description = NULL;
    dnnl_status_t status;
#if DNNL_VERSION_MAJOR >= 3
    if (written == TN_RESPONSE) {
        status = dnnl_convolution_forward_primitive_desc_create(
            &description, asked->engine, dnnl_forward_training, direct, TENSORS(asked), NULL,
            WINDOW(asked), asked->attributes);
    } else if (written == TN_IMAGE) {
        status = dnnl_convolution_backward_data_primitive_desc_create(
            &description, asked->engine, direct, TENSORS(asked), WINDOW(asked), hint,
            asked->attributes);
    } else {
        status = dnnl_convolution_backward_weights_primitive_desc_create(
            &description, asked->engine, direct, TENSORS(asked), NULL, WINDOW(asked), hint,
            asked->attributes);
    }
#else
    dnnl_convolution_desc_t operation;
    if (written == TN_RESPONSE) {
        status = dnnl_dilated_convolution_forward_desc_init(
            &operation, dnnl_forward_training, direct, TENSORS(asked), NULL, WINDOW(asked));
    } else if (written == TN_IMAGE) {
        status = dnnl_dilated_convolution_backward_data_desc_init(&operation, direct,
                                                                  TENSORS(asked), WINDOW(asked));
    } else {
        status = dnnl_dilated_convolution_backward_weights_desc_init(
            &operation, direct, TENSORS(asked), NULL, WINDOW(asked));
    }
    if (status == dnnl_success) {
        status = dnnl_primitive_desc_create(&description, &operation, asked->attributes,
                                            asked->engine, hint);
    }
#endif
    return status == dnnl_success ? description : NULL;
}

/* oneDNN has [n, g * c, spatial...], and a filter [g, k, c, spatial...] that loses a lone group. It
 * is told of the tensor's own strides, or else left to choose. */
static bool describe_tensor(const tn_convolution_problem *problem, tn_convolution_part part,
                            bool as_it_lies, cpu_onednn_layout *out_layout) {
    const tn_convolution_tensor *tensor = &problem->tensors[part];
    const int64_t groups = tensor->shape[TN_AXIS_GROUP];
    dnnl_dims_t extents;
    dnnl_dims_t strides;
    int rank = 0;
    if (part == TN_FILTER && groups > 1) {
        extents[rank] = groups;
        strides[rank++] = tensor->strides[TN_AXIS_GROUP];
    }
    for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
        if (axis == TN_AXIS_OUTER || axis == TN_AXIS_CHANNEL ||
            axis >= TN_CONVOLUTION_AXES - problem->spatial) {
            const bool has_groups = axis == TN_AXIS_CHANNEL && part != TN_FILTER;
            extents[rank] = tensor->shape[axis] * (has_groups ? groups : 1);
            strides[rank++] = tensor->strides[axis];
        }
    }
    /* The stride of a lone element means nothing, but the reorders want it to be a dense one. */
    int64_t span = 1;
    for (int axis = 0; axis < rank; axis++) {
        span = cpu_max(span, extents[axis] * strides[axis]);
    }
    for (int axis = 0; axis < rank; axis++) {
        strides[axis] = extents[axis] == 1 ? span : strides[axis];
    }
    return cpu_onednn_layout_new(out_layout, rank, extents, tensor->dtype,
                                 as_it_lies ? strides : NULL);
}

static bool has_fast_code(const_dnnl_primitive_desc_t description, tn_dtype dtype) {
    const char *name = cpu_onednn_implementation(description);
    const char *processor = strrchr(name, ':');
    const bool is_plain_gemm = strstr(name, "gemm") && !strstr(name, "brgemm");
    const bool emulates = dtype == TN_BF16 && processor && strcmp(processor, ":avx512_core") == 0;
    return !strstr(name, "ref") && !is_plain_gemm && !emulates;
}

static dnnl_primitive_desc_t describe_problem(const tn_convolution_problem *problem,
                                              request *asked) {
    for (int32_t i = 0; i < problem->spatial; i++) {
        const tn_convolution_window *window =
            &problem->windows[TN_CONVOLUTION_SPATIAL - problem->spatial + i];
        asked->strides[i] = window->stride;
        asked->gaps[i] = window->dilation - 1;
        asked->low[i] = window->low;
        asked->high[i] = cpu_max(window->high, 0);
    }
    bool is_described = true;
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        is_described &= describe_tensor(problem, part, false, &asked->layouts[part]);
    }
    dnnl_primitive_desc_t forward = is_described ? describe(asked, TN_RESPONSE, NULL) : NULL;
    dnnl_primitive_desc_t description = forward;
    if (forward && problem->written != TN_RESPONSE) {
        description = describe(asked, problem->written, forward);
        dnnl_primitive_desc_destroy(forward);
    }
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        cpu_onednn_layout_free(asked->layouts[part]);
    }
    return description;
}

/* Adds the reorder of one tensor, and room for its copy, if it needs them. */
static bool prepare_reorder(cpu_onednn_convolution *self, const request *asked,
                            const_dnnl_primitive_desc_t convolution, tn_convolution_part part) {
    static const int reorder_roles[] = {DNNL_ARG_FROM, DNNL_ARG_TO};
    const bool is_result = part == self->problem.written;
    const int role = roles[self->problem.written][part];
    cpu_onednn_const_layout chosen =
        dnnl_primitive_desc_query_md(convolution, dnnl_query_exec_arg_md, role);
    cpu_onednn_layout own;
    bool is_ready = describe_tensor(&self->problem, part, true, &own);
    if (is_ready && !dnnl_memory_desc_equal(own, chosen)) {
        dnnl_primitive_desc_t description = NULL;
        is_ready =
            dnnl_reorder_primitive_desc_create(&description, is_result ? chosen : own,
                                               asked->engine, is_result ? own : chosen,
                                               asked->engine, asked->attributes) == dnnl_success &&
            cpu_onednn_step_init(&self->reorders[part], asked->engine, description, reorder_roles,
                                 2);
        dnnl_primitive_desc_destroy(description);
        self->copies[part] = self->scratchpad;
        self->scratchpad +=
            (uint64_t)cpu_round_up((int64_t)dnnl_memory_desc_get_size(chosen), CPU_CACHE_LINE);
    }
    cpu_onednn_layout_free(own);
    return is_ready;
}

/* Whether the elements fill their memory, forwards, in any order of the axes. */
static bool is_packed(const tn_convolution_tensor *tensor) {
    int64_t count = 1;
    for (int round = 0; round < TN_CONVOLUTION_AXES; round++) {
        for (int axis = 0; axis < TN_CONVOLUTION_AXES; axis++) {
            count *= tensor->strides[axis] == count ? tensor->shape[axis] : 1;
        }
    }
    return count == tn_convolution_points(tensor) * tensor->shape[TN_AXIS_OUTER] *
                        tensor->shape[TN_AXIS_GROUP] * tensor->shape[TN_AXIS_CHANNEL];
}

/* An input gradient with a stride of 1 reads as a convolution with reversed taps. */
static bool read_problem(const tn_call *call, tn_convolution_problem *problem) {
    if (!tn_convolution_parse(call, problem) || problem->spatial == 0) {
        return false;
    }
    if (!is_packed(&problem->tensors[TN_FILTER]) && !tn_convolution_transpose(problem)) {
        return false;
    }
    bool fits = true;
    for (int i = 0; i < TN_CONVOLUTION_SPATIAL; i++) {
        const tn_convolution_window *window = &problem->windows[i];
        const int64_t taps = problem->tensors[TN_FILTER].shape[TN_AXIS_SPATIAL + i];
        const int64_t reach = (taps - 1) * window->dilation;
        fits &= window->low >= 0 && window->low <= reach && window->high > -window->stride &&
                window->high <= reach;
    }
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        const tn_convolution_tensor *tensor = &problem->tensors[part];
        const int64_t group = tensor->shape[TN_AXIS_CHANNEL] * tensor->strides[TN_AXIS_CHANNEL];
        fits &= is_packed(tensor) && (part == TN_FILTER || tensor->shape[TN_AXIS_GROUP] == 1 ||
                                      tensor->strides[TN_AXIS_GROUP] == group);
    }
    return fits;
}

static bool prepare_steps(cpu_onednn_convolution *self, dnnl_engine_t engine) {
    const tn_convolution_problem *problem = &self->problem;
    request asked = {.engine = engine, .attributes = cpu_onednn_attributes_new()};
    dnnl_primitive_desc_t description = asked.attributes ? describe_problem(problem, &asked) : NULL;
    const tn_convolution_part read = problem->written == TN_IMAGE ? TN_FILTER : TN_IMAGE;
    bool is_ready = description && has_fast_code(description, problem->tensors[read].dtype) &&
                    cpu_onednn_step_init(&self->convolution, engine, description,
                                         roles[problem->written], TN_CONVOLUTION_PARTS);
    for (tn_convolution_part part = 0; is_ready && part < TN_CONVOLUTION_PARTS; part++) {
        is_ready = prepare_reorder(self, &asked, description, part);
    }
    if (is_ready) {
        cpu_host->log(TN_LOG_DEBUG, "cpu: a convolution takes oneDNN's %s",
                      cpu_onednn_implementation(description));
    }
    dnnl_primitive_desc_destroy(description);
    dnnl_primitive_attr_destroy(asked.attributes);
    return is_ready;
}

cpu_onednn_convolution *cpu_onednn_convolution_new(tn_backend_device *device, const tn_call *call,
                                                   uint64_t *out_scratch_bytes) {
    tn_convolution_problem problem;
    dnnl_engine_t engine = read_problem(call, &problem) ? cpu_onednn_engine(device) : NULL;
    cpu_onednn_convolution *self = engine ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        return NULL;
    }
    self->problem = problem;
    self->threads = cpu_certain_threads(device->threads);
    const cpu_team earlier = cpu_set_team((cpu_team){.threads = self->threads});
    const bool is_ready = prepare_steps(self, engine);
    cpu_set_team(earlier);
    if (!is_ready) {
        cpu_onednn_convolution_free(self);
        return NULL;
    }
    uint64_t most = self->convolution.scratch_bytes;
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        most = (uint64_t)cpu_max((int64_t)most, (int64_t)self->reorders[part].scratch_bytes);
    }
    *out_scratch_bytes = self->scratchpad + most;
    return self;
}

static char *address_of(const tn_call *call, const tn_convolution_tensor *tensor) {
    return cpu_address(tn_convolution_view(call, tensor)) +
           tensor->first * (int64_t)tn_dtype_size(tensor->dtype);
}

/* For f32 and bf16, whose exponents lie alike in their most significant 16 bits. */
static bool is_finite(const char *elements, tn_dtype dtype, int64_t count) {
    enum { EXPONENT = 0x7f80 };
    int any = 0;
    if (dtype == TN_BF16) {
#pragma omp simd reduction(| : any)
        for (int64_t i = 0; i < count; i++) {
            any |= (((const uint16_t *)elements)[i] & EXPONENT) == EXPONENT;
        }
    } else {
#pragma omp simd reduction(| : any)
        for (int64_t i = 0; i < count; i++) {
            any |= (((const uint32_t *)elements)[i] >> 16 & EXPONENT) == EXPONENT;
        }
    }
    return !any;
}

bool cpu_onednn_may_convolve(const cpu_onednn_convolution *prepared, const tn_call *call) {
    bool may = cpu_certain_threads(prepared->threads) == prepared->threads;
    for (tn_convolution_part part = 0; may && part < TN_CONVOLUTION_PARTS; part++) {
        const tn_convolution_tensor *tensor = &prepared->problem.tensors[part];
        may = !prepared->problem.has_zeros || tensor->operand != 1 ||
              is_finite(address_of(call, tensor), tensor->dtype, tn_view_count(call->operands[1]));
    }
    return may;
}

static dnnl_status_t run_steps(const tn_backend_device *device, const cpu_onednn_convolution *self,
                               const tn_call *call) {
    const tn_convolution_part written = self->problem.written;
    char *scratch = cpu_scratch(call);
    char *scratchpad = scratch ? scratch + self->scratchpad : NULL;
    char *addresses[TN_CONVOLUTION_PARTS + 1] = {[TN_CONVOLUTION_PARTS] = scratchpad};
    dnnl_status_t status = dnnl_success;
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS && status == dnnl_success;
         part++) {
        char *own = address_of(call, &self->problem.tensors[part]);
        const cpu_onednn_step *reorder = &self->reorders[part];
        addresses[part] = reorder->primitive ? scratch + self->copies[part] : own;
        if (reorder->primitive && part != written) {
            status =
                cpu_onednn_step_run(device, reorder, (char *[]){own, addresses[part], scratchpad});
        }
    }
    if (status == dnnl_success) {
        status = cpu_onednn_step_run(device, &self->convolution, addresses);
    }
    if (status == dnnl_success && self->reorders[written].primitive) {
        char *own = address_of(call, &self->problem.tensors[written]);
        status = cpu_onednn_step_run(device, &self->reorders[written],
                                     (char *[]){addresses[written], own, scratchpad});
    }
    return status;
}

tn_code cpu_onednn_convolve(const tn_backend_device *device, const cpu_onednn_convolution *prepared,
                            const tn_call *call) {
    const cpu_team earlier = cpu_set_team((cpu_team){.threads = prepared->threads});
    const dnnl_status_t status = run_steps(device, prepared, call);
    cpu_set_team(earlier);
    return cpu_onednn_code(status, "a convolution");
}

void cpu_onednn_convolution_free(cpu_onednn_convolution *prepared) {
    if (!prepared) {
        return;
    }
    cpu_onednn_step_release(&prepared->convolution);
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        cpu_onednn_step_release(&prepared->reorders[part]);
    }
    free(prepared);
}
