/* A parsed convolution is the function that StableHLO defines, and is named for what it is. */
#include "backends/kit/convolution.h"

#include "tests/support/support.h"

enum { MOST_ELEMENTS = 4096 };

/* A call with one spatial axis. Extents and axes are listed as its attributes list them. */
typedef struct example {
    int64_t extents[3][3];
    int64_t axes[3][3];
    int64_t stride, low, spread, dilation, reversed, feature_groups, batch_groups;
    int64_t shapes[3][3];
    int64_t strides[3][3];
} example;

static bool parse(example *given, tn_convolution_problem *out_problem) {
    tn_view views[3];
    for (int i = 0; i < 3; i++) {
        int64_t *shape = given->shapes[i];
        for (int axis = 0; axis < 3; axis++) {
            shape[given->axes[i][axis]] = given->extents[i][axis];
        }
        memcpy(given->strides[i], (int64_t[]){shape[1] * shape[2], shape[2], 1}, 3 * sizeof *shape);
        views[i] =
            (tn_view){.dtype = TN_F32, .rank = 3, .shape = shape, .strides = given->strides[i]};
    }
#define LIST(text, length, items)                                                                  \
    &(tn_attribute) {                                                                              \
        .name = (text), .count = (length), .ints = (items)                                         \
    }
    const tn_attribute *const attributes[] = {
        LIST("input_dimensions", 3, given->axes[0]),
        LIST("kernel_dimensions", 3, given->axes[1]),
        LIST("output_dimensions", 3, given->axes[2]),
        LIST("window_strides", 1, &given->stride),
        LIST("padding_low", 1, &given->low),
        LIST("lhs_dilation", 1, &given->spread),
        LIST("rhs_dilation", 1, &given->dilation),
        LIST("window_reversal", 1, &given->reversed),
        LIST("feature_group_count", 1, &given->feature_groups),
        LIST("batch_group_count", 1, &given->batch_groups),
    };
    const tn_call call = {.operands = (const tn_view *const[]){&views[0], &views[1]},
                          .results = (const tn_view *const[]){&views[2]},
                          .attribute_count = sizeof attributes / sizeof *attributes,
                          .attributes = attributes};
    return tn_convolution_parse(&call, out_problem);
}

static int64_t element(int32_t operand, int64_t place) {
    return (place * 7919 + operand * 31) % 101 + 1;
}

static int64_t place_in(const example *given, int view, int64_t a, int64_t b, int64_t c) {
    const int64_t *strides = given->strides[view];
    const int64_t *axes = given->axes[view];
    return a * strides[axes[0]] + b * strides[axes[1]] + c * strides[axes[2]];
}

static int64_t defined_sum(const example *given, int64_t batch, int64_t feature, int64_t point) {
    const int64_t *kernel = given->extents[1];
    const int64_t row = feature / (kernel[0] / given->batch_groups) * given->extents[2][0] + batch;
    const int64_t first = feature / (kernel[0] / given->feature_groups) * kernel[1];
    int64_t sum = 0;
    for (int64_t term = 0; term < kernel[1] * kernel[2]; term++) {
        const int64_t tap = term % kernel[2];
        const int64_t at = point * given->stride + tap * given->dilation - given->low;
        if (at >= 0 && at % given->spread == 0 && at / given->spread < given->extents[0][2]) {
            const int64_t stored = given->reversed ? kernel[2] - 1 - tap : tap;
            sum +=
                element(0, place_in(given, 0, row, first + term / kernel[2], at / given->spread)) *
                element(1, place_in(given, 1, feature, term / kernel[2], stored));
        }
    }
    return sum;
}

static int64_t take_digit(int64_t *number, int64_t base) {
    const int64_t digit = *number % base;
    *number /= base;
    return digit;
}

static void add_term(const tn_convolution_problem *problem, const int64_t indices[3][4],
                     int64_t *sums) {
    int64_t product = 1;
    int64_t target = 0;
    for (tn_convolution_part part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        const tn_convolution_tensor *tensor = &problem->tensors[part];
        int64_t place = tensor->first + indices[part][3] * tensor->strides[TN_CONVOLUTION_AXES - 1];
        for (int axis = 0; axis < TN_AXIS_SPATIAL; axis++) {
            place += indices[part][axis] * tensor->strides[axis];
        }
        target = part == problem->written ? place : target;
        product *= part == problem->written ? 1 : element(tensor->operand, place);
    }
    sums[target] += product;
}

static void solve(const tn_convolution_problem *problem, int64_t *sums) {
    const int last = TN_CONVOLUTION_AXES - 1;
    const int64_t *image = problem->tensors[TN_IMAGE].shape;
    const int64_t *filter = problem->tensors[TN_FILTER].shape;
    const int64_t points = problem->tensors[TN_RESPONSE].shape[last];
    const tn_convolution_window *window = &problem->windows[TN_CONVOLUTION_SPATIAL - 1];
    for (int64_t term = 0;
         term < image[0] * image[1] * image[2] * filter[0] * filter[last] * points; term++) {
        int64_t rest = term;
        const int64_t n = take_digit(&rest, image[TN_AXIS_OUTER]);
        const int64_t g = take_digit(&rest, image[TN_AXIS_GROUP]);
        const int64_t c = take_digit(&rest, image[TN_AXIS_CHANNEL]);
        const int64_t k = take_digit(&rest, filter[TN_AXIS_OUTER]);
        const int64_t t = take_digit(&rest, filter[last]);
        const int64_t at = rest * window->stride + t * window->dilation - window->low;
        if (at >= 0 && at < image[last]) {
            add_term(problem, (const int64_t[3][4]){{n, g, c, at}, {k, g, c, t}, {n, g, k, rest}},
                     sums);
        }
    }
}

static int64_t draw(uint64_t *state, int64_t least, int64_t most) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return least + (int64_t)(*state >> 33) % (most - least + 1);
}

static example draw_example(uint64_t *state) {
    static const int64_t orders[6][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                         {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    example drawn = {.feature_groups = 1, .batch_groups = 1};
    int64_t *const steps[] = {&drawn.stride, &drawn.spread, &drawn.dilation};
    for (int i = 0; i < 3; i++) {
        *steps[i] = draw(state, 0, 1) ? 1 : draw(state, 2, 3);
        memcpy(drawn.axes[i], orders[draw(state, 0, 5)], sizeof drawn.axes[i]);
        for (int axis = 0; axis < 3; axis++) {
            drawn.extents[i][axis] = draw(state, 1, axis == 2 ? 6 : 3);
        }
    }
    drawn.low = draw(state, -2, 4);
    drawn.reversed = draw(state, 0, 1);
    const int64_t groups = draw(state, 1, 3);
    *(draw(state, 0, 1) ? &drawn.feature_groups : &drawn.batch_groups) = groups;
    drawn.extents[2][1] = drawn.extents[1][0] *= groups;
    drawn.extents[0][0] = drawn.extents[2][0] * drawn.batch_groups;
    drawn.extents[0][1] = drawn.extents[1][1] * drawn.feature_groups;
    return drawn;
}

START_TEST(every_reading_gives_the_defined_sums) {
    uint64_t state = 1;
    int kinds[TN_CONVOLUTION_PARTS] = {0};
    for (int trial = 0; trial < 2000; trial++) {
        example given = draw_example(&state);
        tn_convolution_problem problem;
        if (!parse(&given, &problem)) {
            ck_assert(given.spread > 1 && (given.stride > 1 || given.dilation > 1));
            continue;
        }
        kinds[problem.written]++;
        int64_t sums[MOST_ELEMENTS] = {0};
        solve(&problem, sums);
        const int64_t *extents = given.extents[2];
        int64_t wrong = 0;
        for (int64_t i = 0; i < extents[0] * extents[1] * extents[2]; i++) {
            int64_t point = i;
            const int64_t batch = take_digit(&point, extents[0]);
            const int64_t feature = take_digit(&point, extents[1]);
            wrong += sums[place_in(&given, 2, batch, feature, point)] !=
                     defined_sum(&given, batch, feature, point);
        }
        ck_assert_msg(wrong == 0, "trial %d", trial);
    }
    ck_assert(kinds[TN_IMAGE] > 100 && kinds[TN_FILTER] > 100 && kinds[TN_RESPONSE] > 100);
}
END_TEST

/* As JAX writes them for an image [2, 8, 4], a filter [3, 4, 5], a stride of 2 and padding 0, 1. */
START_TEST(a_convolution_and_its_gradients_are_one_problem) {
    example calls[TN_CONVOLUTION_PARTS] = {
        [TN_RESPONSE] = {{{2, 4, 8}, {5, 4, 3}, {2, 5, 4}},
                         {{0, 2, 1}, {2, 1, 0}, {0, 2, 1}},
                         .stride = 2,
                         .spread = 1,
                         .dilation = 1},
        [TN_IMAGE] = {{{2, 5, 4}, {4, 5, 3}, {2, 4, 8}},
                      {{0, 2, 1}, {1, 2, 0}, {0, 2, 1}},
                      .stride = 1,
                      .low = 2,
                      .spread = 2,
                      .dilation = 1,
                      .reversed = 1},
        [TN_FILTER] = {{{4, 2, 8}, {5, 2, 4}, {4, 5, 3}},
                       {{2, 0, 1}, {2, 0, 1}, {1, 2, 0}},
                       .stride = 1,
                       .spread = 1,
                       .dilation = 2},
    };
    calls[_i].feature_groups = calls[_i].batch_groups = 1;
    tn_convolution_problem problem;
    ck_assert(parse(&calls[_i], &problem));
    ck_assert_int_eq(problem.written, _i);
    const tn_convolution_window window = {.stride = 2, .dilation = 1, .high = 1, .spread = 1};
    ck_assert_mem_eq(&problem.windows[2], &window, sizeof window);
    const int64_t strides[][TN_CONVOLUTION_AXES] = {
        {32, 0, 1, 0, 0, 4}, {1, 0, 5, 0, 0, 20}, {20, 0, 1, 0, 0, 5}};
    for (int part = 0; part < TN_CONVOLUTION_PARTS; part++) {
        ck_assert_mem_eq(problem.tensors[part].strides, strides[part], sizeof strides[part]);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("convolution reader");
    TCase *tcase = test_case(suite, "reader");
    tcase_add_test(tcase, every_reading_gives_the_defined_sums);
    tcase_add_loop_test(tcase, a_convolution_and_its_gradients_are_one_problem, 0,
                        TN_CONVOLUTION_PARTS);
    return suite;
}
