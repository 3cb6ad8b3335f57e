#include "backends/cpu/tuned/product/onednn.h"
#include "backends/cpu/tuned/onednn.h"

#include <stdlib.h>

enum { SOURCE, WEIGHTS, DESTINATION, MATRIX_COUNT };
enum { LEAST_SGEMM_SIDE = 512 };

struct cpu_onednn_product {
    bool accumulates;
    int32_t threads;
    cpu_onednn_step matmul; /* with no primitive for dnnl_sgemm */
};

#if DNNL_VERSION_MAJOR >= 3
static bool append_sum(dnnl_post_ops_t post_ops) {
    return dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef) == dnnl_success;
}

static bool describe_matmul(dnnl_primitive_desc_t *out_description, dnnl_engine_t engine,
                            const cpu_onednn_layout *layouts, dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(out_description, engine, layouts[SOURCE],
                                             layouts[WEIGHTS], NULL, layouts[DESTINATION],
                                             attributes) == dnnl_success;
}
#else
static bool append_sum(dnnl_post_ops_t post_ops) {
    return dnnl_post_ops_append_sum(post_ops, 1) == dnnl_success;
}

static bool describe_matmul(dnnl_primitive_desc_t *out_description, dnnl_engine_t engine,
                            const cpu_onednn_layout *layouts, dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    return dnnl_matmul_desc_init(&matmul, layouts[SOURCE], layouts[WEIGHTS], NULL,
                                 layouts[DESTINATION]) == dnnl_success &&
           dnnl_primitive_desc_create(out_description, &matmul, attributes, engine, NULL) ==
               dnnl_success;
}
#endif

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

static bool describe_matrix(cpu_onednn_layout *out_layout, const cpu_matrix *matrix, int64_t rows,
                            int64_t columns) {
    return lies_in_lines(matrix, rows, columns) &&
           cpu_onednn_layout_new(out_layout, 2, (dnnl_dims_t){rows, columns}, matrix->dtype,
                                 (dnnl_dims_t){matrix->row_stride, matrix->column_stride});
}

static dnnl_primitive_desc_t describe_product(dnnl_engine_t engine, const cpu_product *product,
                                              bool accumulates) {
    cpu_onednn_layout layouts[MATRIX_COUNT] = {0};
    dnnl_primitive_attr_t attributes = cpu_onednn_attributes_new();
    dnnl_post_ops_t post_ops = NULL;
    dnnl_primitive_desc_t description = NULL;
    const bool described =
        describe_matrix(&layouts[SOURCE], &product->a, product->rows, product->depth) &&
        describe_matrix(&layouts[WEIGHTS], &product->b, product->depth, product->columns) &&
        describe_matrix(&layouts[DESTINATION], &product->c, product->rows, product->columns) &&
        attributes && dnnl_post_ops_create(&post_ops) == dnnl_success &&
        (!accumulates || append_sum(post_ops)) &&
        dnnl_primitive_attr_set_post_ops(attributes, post_ops) == dnnl_success &&
        describe_matmul(&description, engine, layouts, attributes);
    dnnl_post_ops_destroy(post_ops);
    dnnl_primitive_attr_destroy(attributes);
    for (int i = 0; i < MATRIX_COUNT; i++) {
        cpu_onednn_layout_free(layouts[i]);
    }
    return described ? description : NULL;
}

cpu_onednn_product *cpu_onednn_prepare(tn_backend_device *device, const cpu_product *product,
                                       bool accumulates, uint64_t *out_scratch_bytes) {
    static const int roles[MATRIX_COUNT] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    dnnl_engine_t engine = cpu_onednn_engine(device);
    cpu_onednn_product *self = engine ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        return NULL;
    }
    self->accumulates = accumulates;
    self->threads = cpu_certain_threads(device->threads);
    if (suits_sgemm(product)) {
        return self;
    }
    const cpu_team earlier = cpu_set_team((cpu_team){.threads = self->threads});
    dnnl_primitive_desc_t description = describe_product(engine, product, accumulates);
    if (description && !strstr(cpu_onednn_implementation(description), "ref") &&
        cpu_onednn_step_init(&self->matmul, engine, description, roles, MATRIX_COUNT)) {
        *out_scratch_bytes = self->matmul.scratch_bytes;
    } else {
        cpu_onednn_release(self);
        self = NULL;
    }
    dnnl_primitive_desc_destroy(description);
    cpu_set_team(earlier);
    return self;
}

bool cpu_onednn_has_team(const cpu_onednn_product *prepared) {
    return cpu_certain_threads(prepared->threads) == prepared->threads;
}

tn_code cpu_onednn_multiply(tn_backend_device *device, cpu_onednn_product *prepared,
                            const cpu_product *product, char *scratch) {
    const cpu_team earlier = cpu_set_team((cpu_team){.threads = prepared->threads});
    char *const addresses[] = {product->a.data, product->b.data, product->c.data, scratch};
    const dnnl_status_t status = prepared->matmul.primitive
                                     ? cpu_onednn_step_run(device, &prepared->matmul, addresses)
                                     : run_sgemm(product, prepared->accumulates);
    cpu_set_team(earlier);
    return cpu_onednn_code(status, "a product");
}

void cpu_onednn_release(cpu_onednn_product *prepared) {
    if (!prepared) {
        return;
    }
    cpu_onednn_step_release(&prepared->matmul);
    free(prepared);
}
