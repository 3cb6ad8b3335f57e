/* The kit's kernels for convolutions of f16, bf16 and f32. They sum in f32, in a fixed order. */
#ifndef TENON_BACKENDS_KIT_CONVOLUTION_KERNELS_H
#define TENON_BACKENDS_KIT_CONVOLUTION_KERNELS_H

#include "backends/kit/convolution.h"
#include "backends/kit/template.h"

/* Whether the functions below take the call: its operands have one of those types, its result has
 * that type or f32, and every position fits an int. */
bool tn_convolution_fits_kernels(const tn_call *call);
/* The same for a CONVOLUTION_FUSION, which both kernels take. */
bool tn_convolution_fits_epilogue(const tn_dialect *dialect, const tn_call *call);
/* How many products each element of the result sums. */
int64_t tn_convolution_terms(const tn_call *call);
/* Whether it has so few multiplications that it takes about as long as a launch. */
bool tn_convolution_is_small(const tn_call *call);
/* Up to so many terms, the kit's own engine takes little longer than storing the result. A pass
 * that an epilogue saves is then worth more than any faster product. */
enum { TN_CONVOLUTION_FEW_TERMS = 32 };
/* Whether it has one tap, and features next to each other. The core makes a plain product of such a
 * call if it is refused, and a product can have an epilogue. */
bool tn_convolution_is_product(const tn_call *call);

/* Whether a group has so few channels and features that a product would have nothing to reuse, as
 * in a depthwise convolution, and the filter is not huge. */
bool tn_convolution_is_narrow(const tn_call *call);
/* Each thread sums a few neighbouring results in registers. It is right for any call. */
void tn_convolution_add_direct(tn_template *stages, const tn_call *call);

/* How a workgroup of 256 threads multiplies tiles in shared memory. The text defines what
 * engine.cu does. */
typedef struct tn_convolution_engine {
    const char *text;
    int32_t depth;
    int32_t least_columns;
    int32_t most_columns;
    int32_t run; /* how many of a thread's totals at a time lie in neighbouring columns */
} tn_convolution_engine;

/* An implicit product, which is right for any call too. A NULL engine is the kit's own. */
void tn_convolution_add_tiled(tn_template *stages, const tn_call *call,
                              const tn_convolution_engine *engine);

/* Follows a kernel that has solved tn_convolution_parse's problem, and makes its infinities and
 * NaNs those of the call, whichever zeros of the call it has skipped. It may also have
 * multiplied one group by zeros in place of another's weights, or filled up the filter of a
 * strided input gradient with zeros. */
void tn_convolution_add_mending(tn_template *stages, const tn_call *call);

/* ---- For those kernels ---- */

bool tn_convolution_positions_fit(const tn_convolution_tensor *tensor);
tn_region tn_convolution_region(const tn_call *call, const tn_convolution_tensor *tensor);

/* Scratch memory for the f32 sums of several parts, each like the tensor. That gets their strides:
 * dense, with the axis `inner` and then the groups innermost. */
tn_region tn_convolution_parts(tn_template *stages, tn_convolution_tensor *tensor, int inner,
                               int64_t parts);
/* Adds up those parts into the call's result. */
void tn_convolution_add_parts(tn_template *stages, const tn_call *call,
                              const tn_convolution_tensor *result,
                              const tn_convolution_tensor *part, tn_region sums, int64_t parts);

/* Defines the problem's numbers, where i counts spatial axes and PART is IMAGE, FILTER or RESPONSE:
 *
 *   BATCH, GROUPS, CHANNELS, FEATURES        the last two are those of a group
 *   PART_i                                   extents
 *   PART_OUTER, PART_GROUP, PART_CHANNEL     strides
 *   PART_STEP_i                              strides
 *   STRIDE_i, DILATION_i, SPREAD_i, LOW_i    the window; all but the last are constants
 *   PLACE(i, point, tap)                     where a tap lies in the spread image
 *   IS_ELEMENT(i, place)                     whether an element is there, rather than a zero */
void tn_convolution_define(tn_template *stages, const tn_convolution_problem *problem);

/* Defines the statement FINISH(totals, first, batch, group, feature, z, y, x). It applies the
 * call's body, if it has one, to `width` totals from `first` on, which lie along the response's
 * `axis`. */
void tn_convolution_define_epilogue(tn_template *stages, const tn_call *call, int axis,
                                    int32_t width);
/* The most of `width` that it can take. */
int32_t tn_convolution_epilogue_width(const tn_call *call, int axis, int32_t width);

/* The features that a thread handles at once: `width` neighbours along the groups, or along the
 * features of a group. */
typedef struct tn_convolution_lanes {
    int32_t width;
    bool cross_groups;
    bool are_inner; /* neighbouring threads take neighbouring features, rather than points */
} tn_convolution_lanes;

/* Defines WIDTH, FEATURES_INNER, the vectors `image`, `filter` and `response`, and the statement
 * TAKE_FEATURES(number), which takes the next digits for `group` and `feature`. */
tn_convolution_lanes tn_convolution_define_lanes(tn_template *stages, const tn_call *call,
                                                 const tn_convolution_problem *problem);

#endif
