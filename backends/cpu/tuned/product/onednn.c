#include "backends/cpu/tuned/product/onednn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { SOURCE, WEIGHTS, DESTINATION, SCRATCHPAD, ARGUMENT_COUNT };
enum { LEAST_SGEMM_SIDE = 512 };

struct cpu_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
};

struct cpu_onednn_product {
    bool accumulates;
    int32_t threads;
    dnnl_primitive_t primitive; /* NULL for dnnl_sgemm */
    dnnl_exec_arg_t arguments[ARGUMENT_COUNT];
};

/* What differs between the versions. Version 2's descriptors are plain structs. */
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t layout;

static bool layout_new(layout *out_layout, const dnnl_dims_t extents, dnnl_data_type_t type,
                       const dnnl_dims_t strides) {
    return dnnl_memory_desc_create_with_strides(out_layout, 2, extents, type, strides) ==
           dnnl_success;
}

static void layout_free(layout freed) {
    dnnl_memory_desc_destroy(freed);
}

static bool append_sum(dnnl_post_ops_t post_ops) {
    return dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef) == dnnl_success;
}

static bool describe_matmul(dnnl_primitive_desc_t *out_description, dnnl_engine_t engine,
                            const layout *layouts, dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(out_description, engine, layouts[SOURCE],
                                             layouts[WEIGHTS], NULL, layouts[DESTINATION],
                                             attributes) == dnnl_success;
}
#else
typedef dnnl_memory_desc_t *layout;

static bool layout_new(layout *out_layout, const dnnl_dims_t extents, dnnl_data_type_t type,
                       const dnnl_dims_t strides) {
    *out_layout = malloc(sizeof **out_layout);
    return *out_layout &&
           dnnl_memory_desc_init_by_strides(*out_layout, 2, extents, type, strides) == dnnl_success;
}

static void layout_free(layout freed) {
    free(freed);
}

static bool append_sum(dnnl_post_ops_t post_ops) {
    return dnnl_post_ops_append_sum(post_ops, 1) == dnnl_success;
}

static bool describe_matmul(dnnl_primitive_desc_t *out_description, dnnl_engine_t engine,
                            const layout *layouts, dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    return dnnl_matmul_desc_init(&matmul, layouts[SOURCE], layouts[WEIGHTS], NULL,
                                 layouts[DESTINATION]) == dnnl_success &&
           dnnl_primitive_desc_create(out_description, &matmul, attributes, engine, NULL) ==
               dnnl_success;
}
#endif

static bool start(tn_backend_device *device) {
    if (device->onednn || device->disabled & CPU_ONEDNN) {
        return device->onednn != NULL;
    }
    struct cpu_onednn *self = calloc(1, sizeof *self);
    device->onednn = self;
    if (self && dnnl_engine_create(&self->engine, dnnl_cpu, 0) == dnnl_success &&
        dnnl_stream_create(&self->stream, self->engine, dnnl_stream_in_order) == dnnl_success) {
        return true;
    }
    cpu_onednn_close(device);
    return false;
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

/* oneDNN divides its work by the calling thread's setting, and leaves out the share of any thread
 * that OpenMP then withholds. */
typedef struct team_setting {
    int threads;
    int is_dynamic;
} team_setting;

/* Returns the earlier setting. */
static team_setting set_team(team_setting team) {
    const team_setting earlier = {omp_get_max_threads(), omp_get_dynamic()};
    omp_set_num_threads(team.threads);
    omp_set_dynamic(team.is_dynamic);
    return earlier;
}

/* It takes what BLAS takes: whole rows or whole columns that do not overlap. */
static bool lies_by_rows(const cpu_matrix *matrix, int64_t columns) {
    return matrix->column_stride == 1 && matrix->row_stride >= columns;
}

static bool lies_in_lines(const cpu_matrix *matrix, int64_t rows, int64_t columns) {
    return lies_by_rows(matrix, columns) ||
           (matrix->row_stride == 1 && matrix->column_stride >= rows);
}

/* The older routine copies both operands into panels, which pays when each is used many times. */
static bool suits_sgemm(const cpu_product *product) {
    return product->a.dtype == TN_F32 && product->rows >= LEAST_SGEMM_SIDE &&
           product->columns >= LEAST_SGEMM_SIDE && product->depth >= LEAST_SGEMM_SIDE &&
           lies_in_lines(&product->a, product->rows, product->depth) &&
           lies_in_lines(&product->b, product->depth, product->columns) &&
           lies_by_rows(&product->c, product->columns);
}

static dnnl_status_t run_sgemm(const cpu_product *product, bool accumulates) {
    const cpu_matrix *a = &product->a;
    const cpu_matrix *b = &product->b;
    const bool a_by_rows = lies_by_rows(a, product->depth);
    const bool b_by_rows = lies_by_rows(b, product->columns);
    return dnnl_sgemm(a_by_rows ? 'N' : 'T', b_by_rows ? 'N' : 'T', product->rows, product->columns,
                      product->depth, 1, (const float *)a->data,
                      a_by_rows ? a->row_stride : a->column_stride, (const float *)b->data,
                      b_by_rows ? b->row_stride : b->column_stride, accumulates ? 1 : 0,
                      (float *)product->c.data, product->c.row_stride);
}

static bool describe_matrix(layout *out_layout, const cpu_matrix *matrix, int64_t rows,
                            int64_t columns) {
    if (!lies_in_lines(matrix, rows, columns) ||
        (matrix->dtype != TN_F32 && matrix->dtype != TN_BF16)) {
        return false;
    }
    return layout_new(out_layout, (dnnl_dims_t){rows, columns},
                      matrix->dtype == TN_F32 ? dnnl_f32 : dnnl_bf16,
                      (dnnl_dims_t){matrix->row_stride, matrix->column_stride});
}

static dnnl_primitive_desc_t describe_product(dnnl_engine_t engine, const cpu_product *product,
                                              bool accumulates) {
    layout layouts[3] = {0};
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t post_ops = NULL;
    dnnl_primitive_desc_t description = NULL;
    const bool described =
        describe_matrix(&layouts[SOURCE], &product->a, product->rows, product->depth) &&
        describe_matrix(&layouts[WEIGHTS], &product->b, product->depth, product->columns) &&
        describe_matrix(&layouts[DESTINATION], &product->c, product->rows, product->columns) &&
        dnnl_primitive_attr_create(&attributes) == dnnl_success &&
        dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user) ==
            dnnl_success &&
        dnnl_post_ops_create(&post_ops) == dnnl_success && (!accumulates || append_sum(post_ops)) &&
        dnnl_primitive_attr_set_post_ops(attributes, post_ops) == dnnl_success &&
        describe_matmul(&description, engine, layouts, attributes);
    dnnl_post_ops_destroy(post_ops);
    dnnl_primitive_attr_destroy(attributes);
    for (int i = 0; i < 3; i++) {
        layout_free(layouts[i]);
    }
    return described ? description : NULL;
}

static bool is_fast(const_dnnl_primitive_desc_t description) {
    const char *name = NULL;
    return dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&name) ==
               dnnl_success &&
           !strstr(name, "ref");
}

static bool create_arguments(cpu_onednn_product *self, dnnl_engine_t engine,
                             const_dnnl_primitive_desc_t description) {
    static const struct {
        int argument;
        dnnl_query_t query;
    } roles[ARGUMENT_COUNT] = {
        {DNNL_ARG_SRC, dnnl_query_src_md},
        {DNNL_ARG_WEIGHTS, dnnl_query_weights_md},
        {DNNL_ARG_DST, dnnl_query_dst_md},
        {DNNL_ARG_SCRATCHPAD, dnnl_query_scratchpad_md},
    };
    for (int i = 0; i < ARGUMENT_COUNT; i++) {
        self->arguments[i].arg = roles[i].argument;
        if (dnnl_memory_create(&self->arguments[i].memory,
                               dnnl_primitive_desc_query_md(description, roles[i].query, 0), engine,
                               DNNL_MEMORY_NONE) != dnnl_success) {
            return false;
        }
    }
    return true;
}

cpu_onednn_product *cpu_onednn_prepare(tn_backend_device *device, const cpu_product *product,
                                       bool accumulates, uint64_t *out_scratch_bytes) {
    cpu_onednn_product *self = start(device) ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        return NULL;
    }
    self->accumulates = accumulates;
    self->threads = cpu_certain_threads(device->threads);
    if (suits_sgemm(product)) {
        return self;
    }
    const team_setting earlier = set_team((team_setting){.threads = self->threads});
    dnnl_engine_t engine = device->onednn->engine;
    dnnl_primitive_desc_t description = describe_product(engine, product, accumulates);
    if (description && is_fast(description) && create_arguments(self, engine, description) &&
        dnnl_primitive_create(&self->primitive, description) == dnnl_success) {
        *out_scratch_bytes = dnnl_memory_desc_get_size(
            dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
    } else {
        cpu_onednn_release(self);
        self = NULL;
    }
    dnnl_primitive_desc_destroy(description);
    set_team(earlier);
    return self;
}

bool cpu_onednn_has_team(const cpu_onednn_product *prepared) {
    return cpu_certain_threads(prepared->threads) == prepared->threads;
}

static dnnl_status_t run_primitive(dnnl_stream_t stream, cpu_onednn_product *prepared,
                                   const cpu_product *product, char *scratch) {
    char *const addresses[] = {product->a.data, product->b.data, product->c.data, scratch};
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < ARGUMENT_COUNT && status == dnnl_success; i++) {
        status = dnnl_memory_set_data_handle(prepared->arguments[i].memory, addresses[i]);
    }
    if (status == dnnl_success) {
        status = dnnl_primitive_execute(prepared->primitive, stream, ARGUMENT_COUNT,
                                        prepared->arguments);
    }
    return status == dnnl_success ? dnnl_stream_wait(stream) : status;
}

tn_code cpu_onednn_multiply(tn_backend_device *device, cpu_onednn_product *prepared,
                            const cpu_product *product, char *scratch) {
    const team_setting earlier = set_team((team_setting){.threads = prepared->threads});
    const dnnl_status_t status =
        prepared->primitive ? run_primitive(device->onednn->stream, prepared, product, scratch)
                            : run_sgemm(product, prepared->accumulates);
    set_team(earlier);
    if (status != dnnl_success) {
        return cpu_host->fail(status == dnnl_out_of_memory ? TN_OUT_OF_MEMORY : TN_INTERNAL,
                              "oneDNN failed in a product: %s", dnnl_status2str(status));
    }
    return TN_OK;
}

void cpu_onednn_release(cpu_onednn_product *prepared) {
    if (!prepared) {
        return;
    }
    for (int i = 0; i < ARGUMENT_COUNT; i++) {
        dnnl_memory_destroy(prepared->arguments[i].memory);
    }
    dnnl_primitive_destroy(prepared->primitive);
    free(prepared);
}
