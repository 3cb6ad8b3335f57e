#include "core/ops/table.h"

#include <pthread.h>
#include <stdlib.h>

/* In the order of the op reference. */
// clang-format off
const tn_op_family *const tn_op_families[] = {
    &tn_leaf_ops,
    &tn_arithmetic_ops,
    &tn_function_ops,
    &tn_special_ops,
    &tn_bit_ops,
    &tn_conversion_ops,
    &tn_shape_ops,
    &tn_slice_ops,
    &tn_reduce_ops,
    &tn_scan_axis_ops,
    &tn_dot_ops,
    &tn_product_ops,
    &tn_gather_ops,
    &tn_scatter_ops,
    &tn_sort_ops,
    &tn_key_sort_ops,
    &tn_map_ops,
    &tn_window_ops,
    &tn_convolution_ops,
    &tn_while_ops,
    &tn_scan_ops,
    &tn_case_ops,
    &tn_checkpoint_ops,
    &tn_custom_derivative_ops,
    &tn_extent_ops,
    &tn_flow_ops,
    &tn_activation_ops,
    &tn_norm_ops,
    &tn_rotary_ops,
    &tn_attention_ops,
    &tn_random_ops,
    &tn_cross_entropy_ops,
    &tn_lm_loss_ops,
    &tn_chunked_ops,
    &tn_collective_ops,
    NULL,
};
// clang-format on

/* Built once, and constant from then on. */
static const tn_op_def *by_number[TN_OP_LIMIT];
static const tn_op_def *by_name[TN_OP_LIMIT];
static size_t op_count;
static pthread_once_t indexed = PTHREAD_ONCE_INIT;

static int compare_name(const void *name, const void *entry) {
    return strcmp(name, (*(const tn_op_def *const *)entry)->name);
}

static int compare_entries(const void *a, const void *b) {
    return compare_name((*(const tn_op_def *const *)a)->name, b);
}

static void build_indexes(void) {
    for (const tn_op_family *const *family = tn_op_families; *family; family++) {
        for (size_t i = 0; i < (*family)->count; i++) {
            by_number[(*family)->defs[i].number] = &(*family)->defs[i];
        }
    }
    for (tn_op number = 0; number < TN_OP_LIMIT; number++) {
        if (by_number[number]) {
            by_name[op_count++] = by_number[number];
        }
    }
    qsort(by_name, op_count, sizeof(by_name[0]), compare_entries);
}

const tn_op_def *tn_op_find(tn_op number) {
    pthread_once(&indexed, build_indexes);
    return number >= 0 && number < TN_OP_LIMIT ? by_number[number] : NULL;
}

const tn_op_def *tn_op_find_name(const char *name) {
    pthread_once(&indexed, build_indexes);
    const tn_op_def *const *entry =
        bsearch(name, by_name, op_count, sizeof(by_name[0]), compare_name);
    return entry ? *entry : NULL;
}

tn_graph *tn_graph_new(void) {
    return tn_graph_create(tn_op_find);
}
