/* Prepares a call as stages with a pipeline each, and launches them. */
#include "backends/vulkan/driver/device.h"
#include "backends/vulkan/kernels/duration.h"
#include "backends/vulkan/kernels/stages.h"

#include <stdlib.h>

typedef struct prepared_call {
    tn_generated generated;
    tn_pooled_kernel **pipelines;
    double *stage_seconds;
    /* Room for one launch, which then allocates nothing. */
    uint64_t *arguments;
    tn_span *spans;
} prepared_call;

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    return tn_vk_supports(&device->language, call);
}

static void release(tn_backend_device *device, void *state) {
    prepared_call *prepared = state;
    for (int32_t i = 0; prepared->pipelines && i < prepared->generated.stage_count; i++) {
        if (prepared->pipelines[i]) {
            tn_kernel_pool_release(device->pipelines.pool, prepared->pipelines[i]);
        }
    }
    tn_generated_free(&prepared->generated);
    free(prepared->pipelines);
    free(prepared->stage_seconds);
    free(prepared->arguments);
    free(prepared->spans);
    free(prepared);
}

static size_t most_spans(const tn_call *call) {
    return (size_t)call->operand_count + (size_t)call->result_count + 1;
}

static tn_code fill(tn_backend_device *device, const tn_call *call, uint64_t *may_alias,
                    prepared_call *prepared) {
    tn_generated *generated = &prepared->generated;
    if (!tn_vk_generate(&device->language, call, may_alias, generated)) {
        return tn_vk_no_host_memory();
    }
    int32_t most_arguments = 1;
    for (int32_t i = 0; i < generated->stage_count; i++) {
        int32_t count = generated->stages[i].argument_count;
        most_arguments = count > most_arguments ? count : most_arguments;
    }
    prepared->pipelines = calloc((size_t)generated->stage_count + 1, sizeof(tn_pooled_kernel *));
    prepared->stage_seconds = calloc((size_t)generated->stage_count + 1, sizeof(double));
    prepared->arguments = calloc((size_t)most_arguments, sizeof(uint64_t));
    prepared->spans = calloc(most_spans(call), sizeof(tn_span));
    if (!prepared->pipelines || !prepared->stage_seconds || !prepared->arguments ||
        !prepared->spans) {
        return tn_vk_no_host_memory();
    }
    for (int32_t i = 0; i < generated->stage_count; i++) {
        tn_stage *stage = &generated->stages[i];
        prepared->stage_seconds[i] = tn_vk_stage_seconds(&device->language.traits, call, stage);
        TRY(tn_vk_pipelines_acquire(&device->pipelines, stage, &prepared->pipelines[i]));
        free(stage->source);
        stage->source = NULL;
    }
    return TN_OK;
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    prepared_call *prepared = calloc(1, sizeof(*prepared));
    if (!prepared) {
        return tn_vk_no_host_memory();
    }
    tn_code code = fill(device, call, out_prepared->may_alias, prepared);
    if (code != TN_OK) {
        release(device, prepared);
        return code;
    }
    out_prepared->state = prepared;
    out_prepared->scratch_bytes = prepared->generated.scratch_bytes;
    return TN_OK;
}

static uint64_t address_of(tn_buffer buffer) {
    return buffer ? ((const tn_vk_piece *)buffer)->address : 0;
}

static tn_code dispatch_stage(tn_backend_device *device, tn_vk_dispatch *dispatch, double seconds) {
    uint32_t total = dispatch->stage_workgroups;
    uint32_t most = tn_vk_dispatch_workgroups(&device->language.traits, total, seconds);
    for (uint32_t first = 0; first < total; first += most) {
        dispatch->first_workgroup = first;
        dispatch->workgroups = total - first < most ? total - first : most;
        dispatch->seconds = seconds * dispatch->workgroups / total;
        TRY(tn_vk_queue_dispatch(device->queue, dispatch));
    }
    return TN_OK;
}

/* Every stage counts as touching all of the call's memory, so stages also wait for each other. */
static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    prepared_call *prepared = state;
    tn_vk_dispatch dispatch = {.arguments = prepared->arguments,
                               .spans = prepared->spans,
                               .span_count =
                                   tn_call_spans(call, prepared->generated.scratch_bytes,
                                                 address_of, prepared->spans, most_spans(call))};
    for (int32_t i = 0; i < prepared->generated.stage_count; i++) {
        const tn_stage *stage = &prepared->generated.stages[i];
        TRY(tn_kernel_pool_require(device->pipelines.pool, prepared->pipelines[i]));
        tn_stage_bind(stage, call, address_of, prepared->arguments);
        dispatch.pipeline = tn_vk_pipeline_of(prepared->pipelines[i]);
        dispatch.stage_workgroups = stage->workgroup_count;
        dispatch.argument_count = (size_t)stage->argument_count;
        TRY(dispatch_stage(device, &dispatch, prepared->stage_seconds[i]));
    }
    return TN_OK;
}

const char *tn_vk_kernel_source(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)call;
    const prepared_call *prepared = state;
    return prepared->generated.stage_count > 0 ? prepared->pipelines[0]->source : NULL;
}

#define ROW(first, last, in_role)                                                                  \
    {                                                                                              \
        .size = sizeof(tn_kernel), .first_op = (first), .last_op = (last), .role = (in_role),      \
        .supports = supports, .prepare = prepare, .launch = launch, .release = release             \
    }

const tn_kernel tn_vk_kernel = ROW(TN_OP_COPY, TN_OP_FUSION, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_fusion_batch = ROW(TN_OP_FUSION_BATCH, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_indexed_fusion = ROW(TN_OP_INDEXED_FUSION, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_convolution_fusion = ROW(TN_OP_CONVOLUTION_FUSION, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_convolution = ROW(TN_OP_CONVOLUTION, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_scatter_fusion = ROW(TN_OP_SCATTER_FUSION, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_key_sort = ROW(TN_OP_KEY_SORT, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_sort = ROW(TN_OP_SORT, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_attention = ROW(TN_OP_ATTENTION, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_attention_forward = ROW(TN_OP_ATTENTION, 0, TN_ROLE_FORWARD);
const tn_kernel tn_vk_attention_vjp = ROW(TN_OP_ATTENTION, 0, TN_ROLE_VJP);
const tn_kernel tn_vk_biased_attention = ROW(TN_OP_BIASED_ATTENTION, 0, TN_ROLE_PRIMAL);
const tn_kernel tn_vk_biased_attention_forward = ROW(TN_OP_BIASED_ATTENTION, 0, TN_ROLE_FORWARD);
const tn_kernel tn_vk_biased_attention_vjp = ROW(TN_OP_BIASED_ATTENTION, 0, TN_ROLE_VJP);
