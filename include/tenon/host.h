/* Functions on the host that a StableHLO program calls while it runs.
 *
 * A `stablehlo.custom_call` whose target has been registered waits for the device, gives the
 * function its operands in host memory, and sends the results back. Such calls happen once each, in
 * the order of the program, whether or not their results are used. They have no derivative, and do
 * not happen on a device that holds no data. */
#ifndef TENON_HOST_H
#define TENON_HOST_H

#include <tenon/base.h>

TN_BEGIN_DECLARATIONS

/* Dense and row-major. This struct never grows. */
typedef struct tn_host_array {
    tn_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    void *data;
    size_t bytes;
} tn_host_array;

/* Valid during the call, with all that it points to. */
typedef struct tn_host_call {
    uint32_t size;
    const char *config; /* the op's `backend_config` if that is text, or else "" */
    const tn_host_array *operands;
    size_t operand_count;
    const tn_host_array *results; /* zeros, for the function to overwrite */
    size_t result_count;
} tn_host_call;

/* Called by the thread that runs the program. An error ends the run, which returns it.
 *
 * The function must not run the program that called it. If that program has no variable and no
 * assertion, the function and other threads may use the device meanwhile. Otherwise the function
 * must not, and other threads wait. */
typedef tn_status (*tn_host_function)(const tn_host_call *call, void *context);

/* Gives `target` its function for the life of the process. Do so before loading a module that calls
 * it. A target can be registered once, and one that Tenon knows keeps Tenon's meaning. */
TN_EXPORT TN_MUST_USE tn_status tn_register_host_function(const char *target,
                                                          tn_host_function function, void *context);

TN_END_DECLARATIONS

#endif
