#include "backends/cpu/tuned/onednn.h"

#include <dnnl_debug.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

struct cpu_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
};

dnnl_engine_t cpu_onednn_engine(tn_backend_device *device) {
    if (device->onednn || device->disabled & CPU_ONEDNN) {
        return device->onednn ? device->onednn->engine : NULL;
    }
    struct cpu_onednn *self = calloc(1, sizeof *self);
    device->onednn = self;
    if (self && dnnl_engine_create(&self->engine, dnnl_cpu, 0) == dnnl_success &&
        dnnl_stream_create(&self->stream, self->engine, dnnl_stream_in_order) == dnnl_success) {
        return self->engine;
    }
    cpu_onednn_close(device);
    return NULL;
}

void cpu_onednn_close(tn_backend_device *device) {
    if (device->onednn) {
        dnnl_stream_destroy(device->onednn->stream);
        dnnl_engine_destroy(device->onednn->engine);
        free(device->onednn);
        device->onednn = NULL;
    }
}

void cpu_onednn_describe(char *text, size_t capacity) {
    const dnnl_version_t *version = dnnl_version();
    snprintf(text, capacity, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}

cpu_team cpu_set_team(cpu_team team) {
    const cpu_team earlier = {omp_get_max_threads(), omp_get_dynamic()};
    omp_set_num_threads(team.threads);
    omp_set_dynamic(team.is_dynamic);
    return earlier;
}

bool cpu_onednn_layout_new(cpu_onednn_layout *out_layout, int rank, const dnnl_dims_t extents,
                           tn_dtype dtype, const dnnl_dims_t strides) {
    *out_layout = NULL;
    if (dtype != TN_F32 && dtype != TN_BF16) {
        return false;
    }
    const dnnl_data_type_t type = dtype == TN_F32 ? dnnl_f32 : dnnl_bf16;
#if DNNL_VERSION_MAJOR >= 3
    return (strides ? dnnl_memory_desc_create_with_strides(out_layout, rank, extents, type, strides)
                    : dnnl_memory_desc_create_with_tag(out_layout, rank, extents, type,
                                                       dnnl_format_tag_any)) == dnnl_success;
#else
    *out_layout = malloc(sizeof **out_layout);
    return *out_layout &&
           (strides ? dnnl_memory_desc_init_by_strides(*out_layout, rank, extents, type, strides)
                    : dnnl_memory_desc_init_by_tag(*out_layout, rank, extents, type,
                                                   dnnl_format_tag_any)) == dnnl_success;
#endif
}

void cpu_onednn_layout_free(cpu_onednn_layout layout) {
#if DNNL_VERSION_MAJOR >= 3
    dnnl_memory_desc_destroy(layout);
#else
    free(layout);
#endif
}

dnnl_primitive_attr_t cpu_onednn_attributes_new(void) {
    dnnl_primitive_attr_t attributes = NULL;
    if (dnnl_primitive_attr_create(&attributes) == dnnl_success &&
        dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user) ==
            dnnl_success) {
        return attributes;
    }
    dnnl_primitive_attr_destroy(attributes);
    return NULL;
}

const char *cpu_onednn_implementation(const_dnnl_primitive_desc_t description) {
    const char *name = "ref";
    dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&name);
    return name;
}

bool cpu_onednn_step_init(cpu_onednn_step *step, dnnl_engine_t engine,
                          const_dnnl_primitive_desc_t description, const int *roles, int count) {
    for (int i = 0; i <= count; i++) {
        dnnl_exec_arg_t *argument = &step->arguments[step->count++];
        argument->arg = i < count ? roles[i] : DNNL_ARG_SCRATCHPAD;
        if (dnnl_memory_create(
                &argument->memory,
                dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, argument->arg),
                engine, DNNL_MEMORY_NONE) != dnnl_success) {
            return false;
        }
    }
    step->scratch_bytes = dnnl_memory_desc_get_size(
        dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
    return dnnl_primitive_create(&step->primitive, description) == dnnl_success;
}

dnnl_status_t cpu_onednn_step_run(const tn_backend_device *device, const cpu_onednn_step *step,
                                  char *const *addresses) {
    dnnl_stream_t stream = device->onednn->stream;
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < step->count && status == dnnl_success; i++) {
        status = dnnl_memory_set_data_handle(step->arguments[i].memory, addresses[i]);
    }
    if (status == dnnl_success) {
        status = dnnl_primitive_execute(step->primitive, stream, step->count, step->arguments);
    }
    return status == dnnl_success ? dnnl_stream_wait(stream) : status;
}

void cpu_onednn_step_release(cpu_onednn_step *step) {
    for (int i = 0; i < step->count; i++) {
        dnnl_memory_destroy(step->arguments[i].memory);
    }
    dnnl_primitive_destroy(step->primitive);
}

tn_code cpu_onednn_code(dnnl_status_t status, const char *work) {
    if (status == dnnl_success) {
        return TN_OK;
    }
    return cpu_host->fail(status == dnnl_out_of_memory ? TN_OUT_OF_MEMORY : TN_INTERNAL,
                          "oneDNN failed in %s: %s", work, dnnl_status2str(status));
}
