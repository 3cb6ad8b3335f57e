/* Layers, and the parameters that they learn. Statistics of 16-bit floats are taken in f32. */
#ifndef TENON_NN_H
#define TENON_NN_H

#include <tenon/indexing.h>
#include <tenon/random.h>
#include <tenon/store.h>

TN_BEGIN_DECLARATIONS

/* ---- Activations ---- */

TN_EXPORT tn_value tn_relu(tn_value x);
/* x times the normal distribution function of x. */
TN_EXPORT tn_value tn_gelu(tn_value x);
/* Its approximation by tanh, which GPT-2 uses. */
TN_EXPORT tn_value tn_gelu_tanh(tn_value x);
TN_EXPORT tn_value tn_silu(tn_value x);
TN_EXPORT tn_value tn_softplus(tn_value x);

/* A negative axis counts from the end. tn_logsumexp drops the axis. */
TN_EXPORT tn_value tn_softmax(tn_value x, int64_t axis);
TN_EXPORT tn_value tn_log_softmax(tn_value x, int64_t axis);
TN_EXPORT tn_value tn_logsumexp(tn_value x, int64_t axis);

/* ---- Layers ---- */

/* Both normalise the last axis and keep x's type. `gain` and `bias` are vectors or NULL; for a
 * 16-bit x they may be f32. */
TN_EXPORT tn_value tn_layer_norm(tn_value x, tn_value gain, tn_value bias, double epsilon);
TN_EXPORT tn_value tn_rms_norm(tn_value x, tn_value gain, double epsilon);

/* In the next two, `axis` holds the channels: 1 as in PyTorch, or -1. `gain` and `bias` have an
 * element per channel, or are NULL; for a 16-bit x they may be f32. Both keep x's type. */

/* Normalises each example, along axis 0, in `groups` groups of neighbouring channels. With a group
 * for each channel this is instance normalisation. */
TN_EXPORT tn_value tn_group_norm(tn_value x, int64_t axis, int64_t groups, tn_value gain,
                                 tn_value bias, double epsilon);

typedef struct tn_batch_norm_options {
    uint32_t size;
    bool training;
    double epsilon;  /* 0 for 1e-5 */
    double momentum; /* the batch's share in the running statistics; 0 for 0.1, negative for none */
    /* Both or neither, shaped and typed as a gain is. They start as zeros and as ones. */
    tn_value running_mean;
    tn_value running_variance;
    /* If not NULL, gets the next mean and the next variance, and nothing is assigned. This is for a
     * layer inside a loop, a branch or a checkpoint, and for statistics that are not variables. */
    tn_value *out_running;
} tn_batch_norm_options;

/* Normalises each channel over all other axes, by PyTorch's rules. Inference uses the running
 * statistics. Training, or a layer without them, uses the batch's mean and biased variance.
 * Training also assigns the running statistics, which take the unbiased variance, so it needs more
 * than one element per channel. A layer that a graph uses twice updates them twice. They have no
 * gradient, so an optimiser leaves them alone. */
TN_EXPORT tn_value tn_batch_norm(tn_value x, int64_t axis, tn_value gain, tn_value bias,
                                 const tn_batch_norm_options *options);

/* x [..., in] times `weight` [out, in] transposed, plus `bias` [out] or NULL. For mixed precision,
 * f32 parameters are rounded to the type of a 16-bit x. */
TN_EXPORT tn_value tn_linear(tn_value x, tn_value weight, tn_value bias);

/* tn_convolution, plus `bias` [O] or NULL along the result's features. Parameters are rounded as
 * in tn_linear. Pooling is in <tenon/indexing.h>. */
TN_EXPORT tn_value tn_convolution_with_bias(tn_value x, tn_value kernel, tn_value bias,
                                            const tn_convolution_options *options);

/* Zeroes each element with probability `rate` and divides the others by 1 - rate. */
TN_EXPORT tn_value tn_dropout(tn_value x, double rate, tn_value key);

typedef int32_t tn_rotary_pairs;
enum {
    TN_ROTARY_HALVES = 0,     /* i with i + D / 2, as in Hugging Face's Llama */
    TN_ROTARY_INTERLEAVED = 1 /* 2i with 2i + 1 */
};

/* Turns pair i of x [B, T, H, D] by the angle positions[b, t] * frequencies[i]. `positions` is i32,
 * [B, T] or [T]; `frequencies` is [D / 2] in f32, or in f64 for an f64 x. */
TN_EXPORT tn_value tn_rotary(tn_value x, tn_value positions, tn_value frequencies,
                             tn_rotary_pairs pairs);

/* A query sees the keys that every given option allows. */
typedef struct tn_attention_options {
    uint32_t size;
    bool causal;          /* query i sees keys up to i + offset */
    double scale;         /* of the scores; 0 for 1 / sqrt(D) */
    tn_value mask;        /* bool, broadcast to [B, Hq, Tq, Tk]; true where a key is seen */
    tn_value offset;      /* i32, a scalar or [B] */
    tn_value key_lengths; /* i32, a scalar or [B]: the keys from there on are not seen */
    /* i32 [documents + 1], from 0 to Tq and to Tk and never falling; anything else is a data error.
     * A query sees the keys of its own document, and i counts from that document's start. Without
     * `key_boundaries`, the queries' serve both sides. */
    tn_value query_boundaries;
    tn_value key_boundaries;
    /* Added to the scaled scores, and broadcast like the mask. It has q's type, or f32 for a 16-bit
     * q, and gets a gradient. A key whose bias is -inf has no weight, but still counts as seen. */
    tn_value bias;
} tn_attention_options;

/* q [B, Tq, Hq, D], k [B, Tk, Hkv, D] and v [B, Tk, Hkv, Dv] give [B, Tq, Hq, Dv]; without the
 * axis B on all three, so is the result. Query head h reads key head h / (Hq / Hkv). A query that
 * sees no key gives zeros. What a query does not see may hold anything, NaN and infinity too: the
 * two do not affect each other's results or derivatives. */
TN_EXPORT tn_value tn_attention(tn_value q, tn_value k, tn_value v,
                                const tn_attention_options *options);

/* ---- Parameters ---- */

/* A new parameter is `constant`, plus `deviation` times normal numbers, plus uniform numbers from
 * -`bound` to `bound`. The numbers depend on `seed` and the parameter's name. NULL gives zeros. */
typedef struct tn_init {
    uint32_t size;
    tn_dtype dtype; /* 0 for f32 */
    double constant;
    double deviation;
    double bound;
    uint64_t seed;
} tn_init;

#define TN_INIT(...) TN_OPTIONS(tn_init, __VA_ARGS__)

/* The store's tensor `name` as a variable. If there is none, it is first made on the store's
 * device; one of another type or shape fails the graph. */
TN_EXPORT tn_value tn_parameter(tn_graph *graph, tn_store *store, const char *name,
                                const int64_t *shape, size_t rank, const tn_init *init);

/* tn_linear with the parameters NAME.weight and NAME.bias, which start uniform within
 * 1 / sqrt(in). */
TN_EXPORT tn_value tn_dense(tn_store *store, const char *name, tn_value x, int64_t outputs);

TN_END_DECLARATIONS

#endif
