/* Counter-based random numbers, with the same bits on every backend.
 *
 * A key is an i32 [2] value. A draw depends on its key and its shape alone, so each use needs a key
 * of its own: fold a run-time step count into one key, and then a number for each use. */
#ifndef TENON_RANDOM_H
#define TENON_RANDOM_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

/* A constant key: the high and the low word of `seed`. An input or a variable serves as well. */
TN_EXPORT tn_value tn_random_key(tn_graph *graph, uint64_t seed);
/* A new key from `key` and the low 32 bits of `data`, an integer scalar. */
TN_EXPORT tn_value tn_random_fold(tn_value key, tn_value data);
TN_EXPORT tn_value tn_random_fold_int(tn_value key, uint32_t data);

/* i32 words from Threefry-2x32-20. */
TN_EXPORT tn_value tn_random_bits(tn_value key, const int64_t *shape, size_t rank);
/* Uniform in [0, 1), in a float type. */
TN_EXPORT tn_value tn_random_uniform(tn_value key, tn_dtype dtype, const int64_t *shape,
                                     size_t rank);
/* Normal with mean 0 and deviation 1, in a float type. */
TN_EXPORT tn_value tn_random_normal(tn_value key, tn_dtype dtype, const int64_t *shape,
                                    size_t rank);

TN_END_DECLARATIONS

#endif
