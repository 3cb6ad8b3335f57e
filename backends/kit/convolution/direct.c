/* Plans the direct convolution. Its threads work along the last spatial axis, where a span of
 * points and a chunk of taps read overlapping columns of the image, each of which is loaded once.
 */
#include "backends/kit/convolution/kernels.h"
#include "backends/kit/schedule.h"

enum {
    LAST = TN_CONVOLUTION_AXES - 1,
    THREADS = 128,
    THREADS_PER_UNIT = 512,
    LONGEST_SPAN = 14,
    LONGEST_CHUNK = 9,
    MOST_NARROW_PAIRS = 4, /* of a channel and a feature */
    LONGEST_WALK = 4096,
    LEAST_TILES_PER_PART = 4,
};

static const char text[] = {
#include "backends/kit/convolution/direct.cu.inc"
};

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Equal chunks, as far as can be. */
static int64_t choose_chunk(const tn_convolution_problem *problem) {
    const int64_t taps = problem->tensors[TN_FILTER].shape[LAST];
    return tn_divide_up(taps, tn_divide_up(taps, LONGEST_CHUNK));
}

/* The span whose tiles load the fewest columns, the overhang of the last included. */
static int64_t choose_span(const tn_template *stages, const tn_convolution_problem *problem) {
    const tn_convolution_window *window = &problem->windows[TN_CONVOLUTION_SPATIAL - 1];
    const int64_t points = problem->tensors[TN_RESPONSE].shape[LAST];
    const int64_t chunk = choose_chunk(problem);
    if (window->dilation > 1 || window->stride > chunk) {
        return 1;
    }
    const int64_t longest = larger(LONGEST_SPAN / window->stride, 1);
    int64_t best = longest;
    for (int64_t span = longest - 1; !stages->extents_vary && span > 0; span--) {
        if (tn_divide_up(points, span) * (2 * span * window->stride + chunk) <
            tn_divide_up(points, best) * (2 * best * window->stride + chunk)) {
            best = span;
        }
    }
    return best;
}

bool tn_convolution_is_narrow(const tn_call *call) {
    tn_convolution_problem problem;
    if (!tn_convolution_fits_kernels(call) || !tn_convolution_with_zeros(call, &problem)) {
        return false;
    }
    const tn_convolution_tensor *filter = &problem.tensors[TN_FILTER];
    const int64_t channels = filter->shape[TN_AXIS_CHANNEL];
    const int64_t walk = channels * tn_convolution_points(filter);
    return channels * filter->shape[TN_AXIS_OUTER] <= MOST_NARROW_PAIRS && walk <= LONGEST_WALK;
}

static void add_response(tn_template *stages, const tn_convolution_problem *problem, int32_t width,
                         int64_t tiles) {
    const int64_t *shape = problem->tensors[TN_RESPONSE].shape;
    const int64_t items = tiles * shape[TN_AXIS_GROUP] * shape[TN_AXIS_CHANNEL] / width;
    tn_template_number(stages, "ITEMS", items);
    tn_template_add_stage(stages, text, "direct", THREADS, tn_divide_up(items, THREADS));
}

/* The tiles are dealt out to parts, whose sums a second stage adds up. */
static void add_filter(tn_template *stages, const tn_call *call,
                       const tn_convolution_problem *problem, int32_t width, int64_t tiles) {
    const tn_convolution_tensor *filter = &problem->tensors[TN_FILTER];
    const int64_t count = tn_view_count(call->results[0]);
    const int64_t per_part = count / width / filter->shape[LAST] *
                             tn_divide_up(filter->shape[LAST], choose_chunk(problem));
    const tn_dialect *dialect = stages->dialect;
    int64_t parts = smaller((int64_t)dialect->compute_units * THREADS_PER_UNIT / per_part,
                            tiles / LEAST_TILES_PER_PART);
    parts = larger(parts, dialect->longest_walk ? tn_divide_up(tiles, dialect->longest_walk) : 1);
    const int64_t tiles_per_part = tn_divide_up(tiles, parts);
    parts = tn_divide_up(tiles, tiles_per_part);

    tn_convolution_tensor part = *filter;
    const tn_region sums = tn_convolution_parts(stages, &part, TN_AXIS_OUTER, parts);
    tn_template_vectors(stages, "sums", sums, width, 1, true);
    tn_template_number(stages, "ALL_TILES", tiles);
    tn_template_number(stages, "PARTS", parts);
    tn_template_number(stages, "TILES_PER_PART", tiles_per_part);
    tn_template_number(stages, "ITEMS", parts * per_part);
    tn_template_add_stage(stages, text, "direct", THREADS, tn_divide_up(parts * per_part, THREADS));
    tn_convolution_add_parts(stages, call, filter, &part, sums, parts);
}

void tn_convolution_add_direct(tn_template *stages, const tn_call *call) {
    tn_convolution_problem problem;
    tn_convolution_with_zeros(call, &problem);
    tn_convolution_define(stages, &problem);
    const tn_convolution_lanes lanes = tn_convolution_define_lanes(stages, call, &problem);
    const int32_t width = lanes.width;
    tn_convolution_define_epilogue(stages, call,
                                   lanes.cross_groups ? TN_AXIS_GROUP : TN_AXIS_CHANNEL, width);
    const int64_t *shape = problem.tensors[TN_RESPONSE].shape;
    const int64_t span = choose_span(stages, &problem);
    tn_template_constant(stages, "WRITES_FILTER", problem.written == TN_FILTER);
    tn_template_constant(stages, "SPAN", span);
    tn_template_constant(stages, "CHUNK", choose_chunk(&problem));
    const int64_t tiles =
        shape[TN_AXIS_OUTER] * shape[LAST - 2] * shape[LAST - 1] * tn_divide_up(shape[LAST], span);
    if (problem.written == TN_FILTER) {
        add_filter(stages, call, &problem, width, tiles);
    } else {
        add_response(stages, &problem, width, tiles);
    }
}
