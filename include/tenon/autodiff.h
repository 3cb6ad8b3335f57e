/* Derivatives. Each function here records ordinary ops, so they nest to any order and work inside
 * the body of a loop or branch, also with respect to values from outside it.
 *
 * An input is any float value, not only a leaf. If one input is computed from another, the earlier
 * one's derivative includes the path through the later. Where an output does not depend on an
 * input the derivative is zeros. On failure every result is poisoned. */
#ifndef TENON_AUTODIFF_H
#define TENON_AUTODIFF_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

/* The gradient of `loss`, a float scalar. It has the type and shape of `input`. */
TN_EXPORT tn_value tn_grad(tn_value loss, tn_value input);
/* The gradient for each input, in one backward pass. */
TN_EXPORT void tn_grads(tn_value loss, const tn_value *inputs, size_t count,
                        tn_value *out_gradients);

/* Forward mode: given a tangent per input, of that input's type, gives one per output. */
TN_EXPORT void tn_jvp(const tn_value *outputs, size_t output_count, const tn_value *inputs,
                      size_t input_count, const tn_value *tangents, tn_value *out_tangents);
/* Reverse mode: given a cotangent per output, of that output's type, gives one per input. */
TN_EXPORT void tn_vjp(const tn_value *outputs, size_t output_count, const tn_value *inputs,
                      size_t input_count, const tn_value *cotangents, tn_value *out_cotangents);

/* `x`, with a derivative of zero. */
TN_EXPORT tn_value tn_stop_gradient(tn_value x);

/* The results of `function`. A backward pass keeps only the arguments and the outside values that
 * the function uses, and computes the rest again. No result or gradient changes. */
TN_EXPORT void tn_checkpoint(tn_function function, void *context, const tn_value *arguments,
                             size_t argument_count, tn_value *out_results, size_t result_count);

/* At least one rule is given; a missing one is the other's transpose. A rule may leave a result
 * NULL for zero. Tangents and cotangents of integers are zeros coming in, and ignored going out. */
typedef struct tn_derivative_rules {
    uint32_t size;
    /* (arguments, results, a tangent per argument) -> a tangent per result, linear in those given
     */
    tn_function jvp;
    /* (arguments, results, a cotangent per result) -> a cotangent per argument */
    tn_function vjp;
} tn_derivative_rules;

/* The results of `function`, whose derivative by its arguments is given by `rules`. Outside values
 * that it uses are differentiated as usual. All three functions are called before this returns. */
TN_EXPORT void tn_custom_derivative(tn_function function, const tn_derivative_rules *rules,
                                    void *context, const tn_value *arguments, size_t argument_count,
                                    tn_value *out_results, size_t result_count);

TN_END_DECLARATIONS

#endif
