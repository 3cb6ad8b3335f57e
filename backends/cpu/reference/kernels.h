/* The kernels, by the file that defines them. <tenon/backend.h> gives their operands. */
#ifndef TENON_REFERENCE_KERNELS_H
#define TENON_REFERENCE_KERNELS_H

#include "backends/cpu/reference/array.h"

/* elementwise.c */
bool ref_elementwise(ref_job *job);
bool ref_iota(ref_job *job);
bool ref_map(ref_job *job);
bool ref_fusion(ref_job *job);
bool ref_fusion_batch(ref_job *job);
bool ref_scatter_fusion(ref_job *job);
bool ref_convolution_fusion(ref_job *job);

/* movement.c */
bool ref_reshape(ref_job *job);
bool ref_transpose(ref_job *job);
bool ref_broadcast_in_dim(ref_job *job);
bool ref_slice(ref_job *job);
bool ref_reverse(ref_job *job);
bool ref_concatenate(ref_job *job);
bool ref_pad(ref_job *job);
bool ref_bitcast_resize(ref_job *job);

/* indexing.c */
bool ref_row_gather(ref_job *job);
bool ref_row_scatter(ref_job *job);
bool ref_dynamic_slice(ref_job *job);
bool ref_dynamic_update_slice(ref_job *job);
bool ref_gather(ref_job *job);
bool ref_scatter(ref_job *job);

/* reduce.c */
bool ref_reduce_axis(ref_job *job);
bool ref_scan_axis(ref_job *job);
bool ref_reduce(ref_job *job);
bool ref_reduce_window(ref_job *job);
bool ref_select_and_scatter(ref_job *job);

/* How a window slides over `rank` axes of an operand. */
typedef struct ref_window {
    int32_t rank;
    const int64_t *extents; /* the operand's */
    ref_list strides;
    ref_list dilations;
    ref_list base_dilations;
    ref_list low;
} ref_window;

/* Finds the operand's element at `offset` in the window at `position`; false if it is padding. */
bool ref_window_place(const ref_window *window, const int64_t *position, const ref_index *offset,
                      ref_index *out_place);

/* product.c */
bool ref_batched_product(ref_job *job);
bool ref_dot_general(ref_job *job);
bool ref_matmul(ref_job *job);
bool ref_convolution(ref_job *job);
long double ref_dot(const double *a, const double *b, int64_t count);

/* sort.c */
bool ref_sort(ref_job *job);
bool ref_key_sort(ref_job *job);
bool ref_top_k(ref_job *job);

/* activations.c */
bool ref_relu(ref_job *job);
bool ref_activation(ref_job *job);
bool ref_softmax(ref_job *job);
bool ref_logsumexp(ref_job *job);
bool ref_linear_match(ref_job *job);
bool ref_euler_step(ref_job *job);
double ref_logistic(double x);
double ref_softplus(double x);

typedef struct ref_exponentials {
    double peak; /* the row's maximum */
    double sum;  /* of exp(x - peak) */
    double log_sum;
    double logsumexp;
} ref_exponentials;

ref_exponentials ref_sum_exponentials(const double *x, int64_t count);

/* random.c */
bool ref_random_bits(ref_job *job);

/* norms.c */
bool ref_norm(ref_job *job);

/* attention.c */
bool ref_rotary(ref_job *job);
bool ref_attention(ref_job *job);

/* token_losses.c */
bool ref_cross_entropy(ref_job *job);
bool ref_lm_loss(ref_job *job);

/* mean_losses.c */
bool ref_mean_loss(ref_job *job);

#endif
