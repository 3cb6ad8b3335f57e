/* Communicators: groups of processes that exchange data.
 *
 * A call marked "collective" must be made by every rank of the group, in the same order. A
 * communicator is a counted reference, which graphs and programs keep. One thread at a time may
 * make collective calls on it or run programs that use it. Wherever one is taken, NULL is a group
 * of one process. <tenon/mpi.h> makes communicators from MPI's. */
#ifndef TENON_COMMUNICATOR_H
#define TENON_COMMUNICATOR_H

#include <tenon/device.h>

TN_BEGIN_DECLARATIONS

typedef struct tn_communicator tn_communicator;

/* How a group moves host memory. Each function returns when its result is complete, and gets the
 * `context` of tn_communicator_new. Counts are never 0. */
typedef struct tn_transport {
    uint32_t size;
    /* Combines `data` over the ranks in place, with the same bits on each. The type is i32, i64,
     * f32 or f64, and the combiner the sum, or for integers the maximum or the minimum. */
    tn_status (*all_reduce)(void *context, void *data, size_t count, tn_dtype dtype,
                            tn_combiner combiner);
    /* Fills `target` with each rank's `bytes` bytes, in rank order. */
    tn_status (*all_gather)(void *context, const void *source, void *target, size_t bytes);
    tn_status (*broadcast)(void *context, void *data, size_t bytes, int32_t root);
    /* Optional. `data` has `count` elements for each rank; this leaves the sum of every rank's part
     * for this rank in the first `count`. */
    tn_status (*reduce_scatter)(void *context, void *data, size_t count, tn_dtype dtype);
    /* Optional; see tn_communicator_split. */
    tn_status (*split)(void *context, int32_t colour, tn_communicator **out_communicator);
    /* Optional. Called once, when the last reference goes. */
    void (*destroy)(void *context);
} tn_transport;

/* Rank `rank` of `count`. The table is copied. On failure `destroy` is not called. */
TN_EXPORT TN_MUST_USE tn_status tn_communicator_new(const tn_transport *transport, void *context,
                                                    int32_t rank, int32_t count,
                                                    tn_communicator **out_communicator);
TN_EXPORT tn_communicator *tn_communicator_retain(tn_communicator *communicator);
TN_EXPORT void tn_communicator_release(tn_communicator *communicator);

TN_EXPORT int32_t tn_communicator_rank(const tn_communicator *communicator);
TN_EXPORT int32_t tn_communicator_count(const tn_communicator *communicator);

/* Collective. The ranks that give the same `colour`, from 0 up, form a new group, in their present
 * order. */
TN_EXPORT TN_MUST_USE tn_status tn_communicator_split(tn_communicator *communicator, int32_t colour,
                                                      tn_communicator **out_communicator);

/* Collective. Takes each rank's `status`, and fails on every rank if any of them is an error: with
 * the rank's own, or else with a copy of the lowest failed rank's. Use it on whatever can fail on
 * one rank alone, such as compiling, so that the others do not go on to wait for that rank. */
TN_EXPORT TN_MUST_USE tn_status tn_communicator_agree(tn_communicator *communicator,
                                                      tn_status status);

/* Collective. If each rank has a device of its own and the backend can connect them, as `cuda` can
 * with NCCL, programs on `device` exchange data directly from then on. Otherwise they go on through
 * host memory, which is not an error. `out_direct` may be NULL. */
TN_EXPORT TN_MUST_USE tn_status tn_communicator_connect(tn_communicator *communicator,
                                                        tn_device *device, bool *out_direct);

/* Collective. These work on host memory as those of tn_transport do. Reductions take any type of
 * number, and a sum, a maximum or a minimum; 16-bit floats are summed in f32. */
TN_EXPORT TN_MUST_USE tn_status tn_communicator_all_reduce(tn_communicator *communicator,
                                                           void *data, size_t count, tn_dtype dtype,
                                                           tn_combiner combiner);
TN_EXPORT TN_MUST_USE tn_status tn_communicator_all_gather(tn_communicator *communicator,
                                                           const void *source, void *target,
                                                           size_t bytes);
TN_EXPORT TN_MUST_USE tn_status tn_communicator_broadcast(tn_communicator *communicator, void *data,
                                                          size_t bytes, int32_t root);
TN_EXPORT TN_MUST_USE tn_status tn_communicator_reduce_scatter(tn_communicator *communicator,
                                                               void *data, size_t count,
                                                               tn_dtype dtype);

TN_END_DECLARATIONS

#endif
