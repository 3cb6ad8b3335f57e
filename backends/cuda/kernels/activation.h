/* Recognises the epilogues that cuBLASLt can add to a product. */
#ifndef TENON_BACKENDS_CUDA_ACTIVATION_H
#define TENON_BACKENDS_CUDA_ACTIVATION_H

#include <tenon/backend.h>

typedef enum tn_activation { TN_NO_ACTIVATION, TN_RELU, TN_TANH_GELU } tn_activation;

/* Which function of x a body is, where x is its one parameter or the sum of its two. GELU is
 * x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 in 16-bit floats, however that is arranged. */
tn_activation tn_activation_of(const tn_body *body);

#endif
