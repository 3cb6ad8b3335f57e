/* Recognises the epilogues that cuBLASLt can add to a product. */
#ifndef TENON_BACKENDS_CUDA_ACTIVATION_H
#define TENON_BACKENDS_CUDA_ACTIVATION_H

#include <stdbool.h>
#include <tenon/backend.h>

/* Whether a body of 16-bit floats is x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, however it
 * is arranged, where x is its one parameter or the sum of its two. */
bool tn_body_is_tanh_gelu(const tn_body *body);

#endif
