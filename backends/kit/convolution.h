/* Reading a CONVOLUTION call as a plain convolution or as one of its gradients.
 *
 * A plain convolution relates three tensors. On each spatial axis, with zeros outside the image,
 *
 *   response[n, g, k, p] = sum over c and t of
 *       image[n, g, c, p * stride + t * dilation - low] * filter[k, g, c, t]
 *
 * Its gradients sum the same products into the image or into the filter. Both reach a plugin as
 * CONVOLUTION calls too, with a dilated input, reversed taps, exchanged axes or batch groups. The
 * reader undoes all that, so a kernel sees only which of the three tensors it has to write.
 *
 * Nothing here has state or needs the rest of the kit. */
#ifndef TENON_BACKENDS_KIT_CONVOLUTION_H
#define TENON_BACKENDS_KIT_CONVOLUTION_H

#include <stdbool.h>
#include <tenon/backend.h>

/* There are always three spatial axes. Those that a call lacks come first, with extent 1. */
enum { TN_CONVOLUTION_SPATIAL = 3 };

/* The axes of each tensor. The outer one is n, or the filter's k. Channels are those of a group. */
enum {
    TN_AXIS_OUTER,
    TN_AXIS_GROUP,
    TN_AXIS_CHANNEL,
    TN_AXIS_SPATIAL,
    TN_CONVOLUTION_AXES = TN_AXIS_SPATIAL + TN_CONVOLUTION_SPATIAL,
};

typedef enum tn_convolution_part {
    TN_IMAGE,
    TN_FILTER,
    TN_RESPONSE,
    TN_CONVOLUTION_PARTS,
} tn_convolution_part;

/* One of the call's views, on the axes above. Strides and `first` count elements. */
typedef struct tn_convolution_tensor {
    int32_t operand; /* its number, or -1 for the result */
    tn_dtype dtype;
    int64_t first; /* from the view's start to element 0; nonzero where the reader has reversed */
    int64_t shape[TN_CONVOLUTION_AXES];
    int64_t strides[TN_CONVOLUTION_AXES]; /* of any sign; 0 on an axis of extent 1 */
} tn_convolution_tensor;

typedef struct tn_convolution_window {
    int64_t stride;
    int64_t dilation;
    int64_t low;  /* negative where the first window starts inside the image */
    int64_t high; /* how far the last window reaches past the image; may be negative too */
    /* The distance between the image's elements, which have zeros between them.
     * tn_convolution_parse always gives 1. */
    int64_t spread;
} tn_convolution_window;

typedef struct tn_convolution_problem {
    /* TN_RESPONSE: the convolution itself. TN_IMAGE: its input gradient, or a transposed
     * convolution. TN_FILTER: its weight gradient. */
    tn_convolution_part written;
    int32_t spatial; /* how many spatial axes the call has */
    tn_convolution_tensor tensors[TN_CONVOLUTION_PARTS];
    tn_convolution_window windows[TN_CONVOLUTION_SPATIAL];
    bool tf32;
    /* Whether the call pads or dilates operand 0 with zeros. They multiply operand 1 like any other
     * element, so an infinity or a NaN there gives NaN. A kernel that skips the zeros is therefore
     * right only while operand 1 is finite. */
    bool has_zeros;
} tn_convolution_problem;

/* The call as the kind of problem that its author most likely meant. Returns false if an operand is
 * empty, if there are over three spatial axes, or if it is none of the kinds, as when a dilated
 * input also has strides. After a refusal the core offers convolutions with no dilated input. */
bool tn_convolution_parse(const tn_call *call, tn_convolution_problem *out_problem);

/* The call word for word: operand 0 is the image, with a `spread`, and operand 1 the filter. It is
 * the same function, but the "filter" of a weight gradient is about as large as the image. Returns
 * false only for an empty operand or over three spatial axes. */
bool tn_convolution_as_written(const tn_call *call, tn_convolution_problem *out_problem);

/* The same, except that a weight gradient is read as one. A kernel that follows it multiplies just
 * the zeros that the call does. */
bool tn_convolution_with_zeros(const tn_call *call, tn_convolution_problem *out_problem);

/* One of the other operands of a CONVOLUTION_FUSION, on the axes of the response as written. */
tn_convolution_tensor tn_convolution_like_result(const tn_call *call, int32_t operand);

static inline const tn_view *tn_convolution_view(const tn_call *call,
                                                 const tn_convolution_tensor *tensor) {
    return tensor->operand < 0 ? call->results[0] : call->operands[tensor->operand];
}

/* Reads a convolution as the input gradient of one whose taps run the other way, for a library that
 * takes no negative strides. Unless its strides are 1, it returns false and spoils the problem. */
bool tn_convolution_transpose(tn_convolution_problem *problem);

/* The product of the spatial extents. */
static inline int64_t tn_convolution_points(const tn_convolution_tensor *tensor) {
    const int64_t *extents = tensor->shape + TN_AXIS_SPATIAL;
    return extents[0] * extents[1] * extents[2];
}

#endif
