/* The vulkan backend on the first device, under the validation layer unless the environment says
 * otherwise. Results are held to the reference's, and functions to the C library's. */
#include "tests/core/ops/ops_support.h"

#include <dlfcn.h>
#include <float.h>
#include <stdio.h>

static void start(const char *disabled) {
    setenv("TENON_VULKAN_VALIDATE", "1", false);
    setenv("TENON_VULKAN_DISABLE", disabled, true);
    device = test_device("vulkan");
    graph = tn_graph_new();
}

/* ---- Kernels ---- */

typedef tn_value (*recipe)(tn_dtype dtype);

/* Small integers, so that sums of them are exact in any order. */
static tn_value whole_numbers(tn_dtype dtype, const int64_t *shape, size_t rank) {
    uint64_t state = 0;
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        count *= (size_t)shape[axis];
        state += (uint64_t)shape[axis] << 8 * axis;
    }
    double *elements = malloc(count * sizeof(double));
    ck_assert_ptr_nonnull(elements);
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        elements[i] = (double)((state >> 33) % 7) - (tn_dtype_is_unsigned(dtype) ? 0 : 3);
    }
    tn_value value = test_value(graph, device, dtype, shape, rank, elements);
    free(elements);
    return value;
}

static void expect_as_reference(recipe make, tn_dtype dtype) {
    size_t count = 0;
    double *results = test_eval(device, make(dtype), &count);
    tn_device *tested = device;
    tn_graph_free(graph);
    graph = tn_graph_new();
    device = test_device("reference");
    double *expected = test_eval(device, make(dtype), &count);
    tn_device_release(device);
    device = tested;
    for (size_t i = 0; i < count; i++) {
        if (results[i] != expected[i]) {
            ck_abort_msg("%s element %zu is %g, not %g", tn_dtype_name(dtype), i, results[i],
                         expected[i]);
        }
    }
    free(results);
    free(expected);
}

static tn_value row_and_column_sums(tn_dtype dtype) {
    tn_value x = whole_numbers(dtype, TN_SHAPE(37, 131));
    return tn_add(tn_sum(x, TN_AXES(0), true), tn_mul(x, tn_max(x, TN_AXES(1), true)));
}

static tn_value crowded_scatter(tn_dtype dtype) {
    tn_scatter_dimensions rows = {.size = sizeof(rows),
                                  .update_window_dims = TN_AXES(1),
                                  .inserted_window_dims = TN_AXES(0),
                                  .scatter_dims_to_operand_dims = TN_AXES(0),
                                  .index_vector_dim = 1};
    return tn_scatter(whole_numbers(dtype, TN_SHAPE(3, 5)), whole_numbers(TN_I32, TN_SHAPE(4500)),
                      whole_numbers(dtype, TN_SHAPE(4500, 5)), &rows, TN_COMBINE_SUM);
}

static tn_value ragged_product(tn_dtype dtype) {
    return tn_matmul(whole_numbers(dtype, TN_SHAPE(2, 33, 17)),
                     tn_swap_axes(whole_numbers(dtype, TN_SHAPE(65, 17)), 0, 1));
}

static tn_value large_product(tn_dtype dtype) {
    tn_value left = tn_swap_axes(whole_numbers(dtype, TN_SHAPE(24, 504)), 0, 1);
    return tn_add(tn_matmul(left, whole_numbers(dtype, TN_SHAPE(24, 248))),
                  whole_numbers(dtype, TN_SHAPE(248)));
}

static tn_value deep_product(tn_dtype dtype) {
    return tn_matmul(whole_numbers(dtype, TN_SHAPE(3, 70000)),
                     whole_numbers(dtype, TN_SHAPE(70000, 2)));
}

/* More addresses than push constants hold. */
static tn_value sum_of_many(tn_dtype dtype) {
    tn_value sum = whole_numbers(dtype, TN_SHAPE(9));
    for (int64_t i = 1; i < 40; i++) {
        sum = tn_add(sum, tn_slice_axis(whole_numbers(dtype, TN_SHAPE(9 + i)), 0, i, 9 + i));
    }
    return sum;
}

static const struct {
    const char *disabled;
    recipe make;
    tn_dtype dtype;
} cases[] = {
    {"", row_and_column_sums, TN_F64},
    {"", ragged_product, TN_I64},
    {"", large_product, TN_F32},
    {"", large_product, TN_BF16},
    {"", deep_product, TN_F16},
    {"", crowded_scatter, TN_BF16},
    {"", crowded_scatter, TN_F32},
    {"", sum_of_many, TN_I32},
    {"f64", row_and_column_sums, TN_F32},
    {"storage8", row_and_column_sums, TN_I8},
    {"storage8", crowded_scatter, TN_U8},
    {"storage16", ragged_product, TN_I16},
    {"subgroups", row_and_column_sums, TN_F32},
    {"float-controls", row_and_column_sums, TN_BF16},
    {"native-math", row_and_column_sums, TN_F16},
    {"atomics", crowded_scatter, TN_F32},
    {"cooperative", ragged_product, TN_F16},
    {"cooperative-bf16", ragged_product, TN_BF16},
};

START_TEST(kernels_agree_with_the_reference_whatever_is_masked) {
    start(cases[_i].disabled);
    expect_as_reference(cases[_i].make, cases[_i].dtype);
}
END_TEST

/* Large enough for a GPU's largest tiles, and so checked against the f32 product on the device. */
START_TEST(half_products_equal_single_ones_in_every_layout) {
    start("");
    bool is_software = tn_device_describe(device)->rank == 0;
    const int64_t shapes[][3] = {{136, 72, 40},    {2296, 2040, 584}, {1144, 1528, 72},
                                 {248, 504, 4168}, {2296, 2040, 24},  {2296, 2040, 32},
                                 {2296, 2040, 64}, {2295, 2039, 99},  {2296, 2039, 104}};
    for (size_t i = 0; i < (is_software ? 1 : sizeof(shapes) / sizeof(shapes[0])); i++) {
        int64_t rows = shapes[i][0];
        int64_t columns = shapes[i][1];
        int64_t depth = shapes[i][2];
        tn_dtype dtype = (_i + i) % 2 ? TN_BF16 : TN_F16;
        tn_value left = _i & 1 ? whole_numbers(dtype, TN_SHAPE(rows, depth))
                               : tn_swap_axes(whole_numbers(dtype, TN_SHAPE(depth, rows)), 0, 1);
        tn_value right = _i & 2
                             ? whole_numbers(dtype, TN_SHAPE(depth, columns))
                             : tn_swap_axes(whole_numbers(dtype, TN_SHAPE(columns, depth)), 0, 1);
        tn_value single = tn_matmul(tn_convert(left, TN_F32), tn_convert(right, TN_F32));
        tn_product_options wide = {.size = sizeof(wide), .dtype = TN_F32};
        tn_value bias = whole_numbers(TN_F32, TN_SHAPE(columns));
        tn_value biased = tn_add(tn_matmul_with(left, right, &wide), bias);
        tn_value agrees =
            tn_and(tn_compare(tn_matmul(left, right), TN_EQ, tn_convert(single, dtype)),
                   tn_compare(tn_sub(biased, bias), TN_EQ, single));
        ck_value(device, tn_all(agrees, TN_ALL_AXES, false), 0, 1);
    }
}
END_TEST

/* ---- Attention ---- */

enum { CAUSAL = 1, CACHED = 2, PACKED = 4, MASKED = 8, GROUPED = 16, KEYS_ALONE = 32 };

/* Lengths cross the largest tile. A software device, which compiles slowly, takes only two. */
static const struct {
    const char *disabled;
    tn_dtype dtype;
    int form;
    int64_t queries, keys, key_width, value_width;
} attentions[] = {
    {"", TN_F32, CAUSAL | CACHED | PACKED | GROUPED, 90, 140, 12, 8},
    {"subgroups", TN_F16, MASKED | KEYS_ALONE, 17, 70, 5, 9},
    {"", TN_BF16, CAUSAL, 130, 130, 16, 16},
    {"", TN_F16, CAUSAL | CACHED | PACKED | GROUPED, 300, 400, 128, 128},
    {"", TN_BF16, MASKED | KEYS_ALONE, 100, 333, 80, 24},
    {"", TN_F16, CAUSAL | GROUPED, 520, 520, 64, 64},
    {"cooperative", TN_BF16, CAUSAL | CACHED, 200, 260, 64, 64},
    {"matrix-layout", TN_BF16, CAUSAL | CACHED, 200, 260, 64, 64},
    {"", TN_F32, GROUPED, 150, 99, 128, 128},
};

enum { QUICK_ATTENTIONS = 2 };

static tn_attention_options restrictions(int form, int64_t queries, int64_t keys) {
    tn_attention_options options = {.size = sizeof(options), .causal = form & CAUSAL};
    if (form & CACHED) {
        options.offset = VECTOR(TN_I32, -2, 11);
        options.key_lengths = VECTOR(TN_I32, (double)keys + 1, (double)keys - 50);
    }
    if (form & PACKED) {
        options.query_boundaries = VECTOR(TN_I32, 0, 5, 5, 70, (double)queries);
        options.key_boundaries = VECTOR(TN_I32, 0, 0, 9, 80, (double)keys);
    }
    if (form & MASKED) {
        tn_value draws = whole_numbers(TN_I32, TN_SHAPE(2, 1, queries, keys));
        options.mask = tn_compare(draws, TN_GT, tn_zeros_like(draws));
    }
    return options;
}

/* Gives the result and the gradients, and returns how many kernels compute them. */
static uint64_t attend(int number, tn_dtype dtype, double *out_values[4], size_t out_counts[4]) {
    int form = attentions[number].form;
    int64_t queries = attentions[number].queries;
    int64_t keys = attentions[number].keys;
    int64_t key_heads = form & GROUPED ? 2 : 4;
    int64_t key_width = attentions[number].key_width;
    int64_t value_width = attentions[number].value_width;
    /* Slices that differ in length hold different numbers. */
    tn_value operands[] = {
        tn_slice_axis(whole_numbers(dtype, TN_SHAPE(2, keys + 1, key_heads, key_width)), 1, 0,
                      keys),
        tn_slice_axis(whole_numbers(dtype, TN_SHAPE(2, keys + 2, key_heads, value_width)), 1, 0,
                      keys),
        whole_numbers(dtype, TN_SHAPE(2, queries, 4, key_width)),
    };
    tn_value seed = tn_slice_axis(whole_numbers(dtype, TN_SHAPE(2, queries + 3, 4, value_width)), 1,
                                  0, queries);
    tn_attention_options options = restrictions(form, queries, keys);
    options.scale = 0.5 / sqrt((double)key_width);
    tn_value values[4] = {tn_attention(operands[2], operands[0], operands[1], &options)};
    size_t wanted = form & KEYS_ALONE ? 1 : 3;
    tn_vjp(values, 1, operands, wanted, &seed, values + 1);
    tn_program *program = NULL;
    tn_tensor *outputs[4] = {NULL};
    tn_report report = {.size = sizeof(report)};
    ck_ok(tn_compile(device, values, 1 + wanted, &program));
    ck_ok(tn_program_report(program, &report));
    ck_ok(tn_run(program, NULL, outputs));
    for (size_t i = 0; i <= wanted; i++) {
        out_counts[i] = (size_t)tn_tensor_count(outputs[i]);
        out_values[i] = test_read(outputs[i]);
        tn_tensor_release(outputs[i]);
    }
    tn_program_free(program);
    return report.kernels;
}

static void expect_attention(int number) {
    tn_dtype dtype = attentions[number].dtype;
    double *results[2][4] = {{NULL}};
    double *expected[4] = {NULL};
    size_t counts[4] = {0};
    /* Two for attention, and the others for the mask and for checking the boundaries. */
    ck_assert_uint_le(attend(number, dtype, results[0], counts), 6);
    attend(number, dtype, results[1], counts);
    ops_finish();
    device = test_device("reference");
    graph = tn_graph_new();
    attend(number, TN_F64, expected, counts);
    double epsilon = dtype == TN_F32 ? 0x1p-19 : dtype == TN_F16 ? 0x1p-10 : 0x1p-7;
    for (size_t n = 0; n < 4 && counts[n] > 0; n++) {
        ck_assert_mem_eq(results[0][n], results[1][n], counts[n] * sizeof(double));
        double largest = 0;
        for (size_t i = 0; i < counts[n]; i++) {
            largest = fmax(largest, fabs(expected[n][i]));
        }
        for (size_t i = 0; i < counts[n]; i++) {
            if (!(fabs(results[0][n][i] - expected[n][i]) <= 2 * epsilon * largest)) {
                ck_abort_msg("result %zu has %g at %zu, not %g", n, results[0][n][i], i,
                             expected[n][i]);
            }
        }
        free(results[0][n]);
        free(results[1][n]);
        free(expected[n]);
    }
}

START_TEST(attention_is_fused_and_agrees_with_the_reference) {
    int count = sizeof(attentions) / sizeof(attentions[0]);
    for (int number = _i; number < count; number += QUICK_ATTENTIONS) {
        ops_finish();
        start(attentions[number].disabled);
        count = tn_device_describe(device)->rank == 0 ? QUICK_ATTENTIONS : count;
        expect_attention(number);
    }
}
END_TEST

/* ---- Functions ---- */

static long double logistic(long double x) {
    return 1 / (1 + expl(-x));
}

static long double inverse_root(long double x) {
    return 1 / sqrtl(x);
}

/* By bisection, which the tail does on erfc, where 1 - |x| is exact. */
static long double inverse_erf(long double x) {
    long double size = fabsl(x);
    if (!(size < 1)) {
        return size == 1 ? x * INFINITY : NAN;
    }
    long double low = 0;
    long double high = size < 0.5 ? size : 6;
    for (int step = 0; step < 64; step++) {
        long double middle = (low + high) / 2;
        bool is_below = size < 0.5 ? erfl(middle) < size : erfcl(middle) > 1 - size;
        *(is_below ? &low : &high) = middle;
    }
    return copysignl(high, x);
}

static long double divide(long double a, long double b) {
    return a / b;
}

static const struct {
    const char *name;
    double ulps;
    tn_value (*unary)(tn_value);
    long double (*exact_unary)(long double);
    tn_value (*binary)(tn_value, tn_value);
    long double (*exact_binary)(long double, long double);
} functions[] = {
    {"sqrt", 1, .unary = tn_sqrt, sqrtl},
    {"rsqrt", 2, .unary = tn_rsqrt, inverse_root},
    {"cbrt", 2, .unary = tn_cbrt, cbrtl},
    {"exp", 2, .unary = tn_exp, expl},
    {"expm1", 2, .unary = tn_expm1, expm1l},
    {"log", 2, .unary = tn_log, logl},
    {"log1p", 2, .unary = tn_log1p, log1pl},
    {"logistic", 4, .unary = tn_sigmoid, logistic},
    {"sin", 2, .unary = tn_sin, sinl},
    {"cos", 2, .unary = tn_cos, cosl},
    {"tan", 2, .unary = tn_tan, tanl},
    {"tanh", 2, .unary = tn_tanh, tanhl},
    {"erf", 2, .unary = tn_erf, erfl},
    {"erfc", 8, .unary = tn_erfc, erfcl},
    {"erf_inv", 8, .unary = tn_erf_inv, inverse_erf},
    {"lgamma", 8, .unary = tn_lgamma, lgammal},
    {"round_even", 0, .unary = tn_round_even, rintl},
    {"round_away", 0, .unary = tn_round_away, roundl},
    {"divide", 1, .binary = tn_div, divide},
    {"remainder", 0, .binary = tn_remainder, fmodl},
    {"power", 2, .binary = tn_pow, powl},
    {"atan2", 2, .binary = tn_atan2, atan2l},
};

enum { FUNCTION_COUNT = sizeof(functions) / sizeof(functions[0]), POINTS = 20000, SPECIALS = 12 };

/* Every pair of special values, then numbers near 1 and of every normal size. */
static double point(size_t i, bool is_second, bool is_single) {
    static const double specials[SPECIALS] = {0.0, -0.0, 1,   -1,       2,         -3,
                                              0.5, -2.5, NAN, INFINITY, -INFINITY, 1e30};
    double value = specials[(is_second ? i / SPECIALS : i) % SPECIALS];
    if (i >= (size_t)SPECIALS * SPECIALS) {
        int reach = drand48() < 0.7 ? 7 : is_single ? 126 : 1022;
        value = ldexp(drand48() < 0.5 ? 1 + drand48() : -1 - drand48(),
                      (int)((2 * drand48() - 1) * reach));
    }
    return is_single ? (float)value : value;
}

static double ulps_off(double result, long double exact, bool is_single, double least) {
    double rounded = is_single ? (float)exact : (double)exact;
    if (!isfinite(rounded) || !isfinite(result) || exact == 0) {
        bool same = isnan(rounded) ? isnan(result)
                                   : result == rounded && !signbit(result) == !signbit(rounded);
        return same ? 0 : INFINITY;
    }
    if (fabs(rounded) < (is_single ? FLT_MIN : DBL_MIN) && result == 0) {
        return 0; /* flushed */
    }
    int exponent = ilogb(fmax(fmax(fabs(rounded), least), is_single ? FLT_MIN : DBL_MIN));
    return (double)ldexpl(fabsl(result - exact), (is_single ? 23 : 52) - exponent);
}

START_TEST(functions_keep_their_bounds) {
    start(_i % 2 ? "native-math" : "");
    bool is_single = _i < 2;
    static double points[2][POINTS];
    tn_value operands[2];
    srand48(1);
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < POINTS; i++) {
            points[side][i] = point(i, side, is_single);
        }
        operands[side] = vector_of(is_single ? TN_F32 : TN_F64, points[side], POINTS);
    }
    char faults[2048] = "";
    for (size_t f = 0; f < FUNCTION_COUNT; f++) {
        bool is_unary = functions[f].unary != NULL;
        size_t count = 0;
        double *results = test_eval(device,
                                    is_unary ? functions[f].unary(operands[0])
                                             : functions[f].binary(operands[0], operands[1]),
                                    &count);
        /* Near its roots, the bound of lgamma is absolute. */
        double least = functions[f].unary == tn_lgamma ? 1 : 0;
        for (size_t i = 0; i < count; i++) {
            long double exact = is_unary ? functions[f].exact_unary(points[0][i])
                                         : functions[f].exact_binary(points[0][i], points[1][i]);
            if (ulps_off(results[i], exact, is_single, least) > functions[f].ulps) {
                size_t used = strlen(faults);
                snprintf(faults + used, sizeof(faults) - used, "\n%s(%a, %a) is %a, not %a",
                         functions[f].name, points[0][i], points[1][i], results[i], (double)exact);
                break;
            }
        }
        free(results);
    }
    ck_assert_msg(!faults[0], "%s", faults);
}
END_TEST

/* ---- Memory, replay and timers ---- */

START_TEST(copies_pass_through_staging_whole) {
    start("");
    const int64_t count = 9 << 20;
    int32_t *elements = malloc(count * sizeof(int32_t));
    ck_assert_ptr_nonnull(elements);
    for (int32_t i = 0; i < count; i++) {
        elements[i] = i;
    }
    tn_tensor *tensor = NULL;
    ck_ok(tn_tensor_new(device, TN_I32, &count, 1, elements, &tensor));
    memset(elements, 0, count * sizeof(int32_t));
    ck_ok(tn_tensor_read(tensor, elements, count * sizeof(int32_t)));
    int32_t same = 0;
    while (same < count && elements[same] == same) {
        same++;
    }
    ck_assert_int_eq(same, count);
    tn_tensor_release(tensor);
    free(elements);
}
END_TEST

START_TEST(pieces_of_a_block_never_overlap) {
    start("");
    enum { LIVE = 24, LONGEST = 3 << 20 };
    static uint8_t bytes[LONGEST];
    tn_tensor *live[LIVE] = {NULL};
    for (int turn = 0; turn < 4 * LIVE; turn++) {
        int slot = turn * 7 % LIVE;
        if (live[slot]) {
            size_t size = tn_tensor_bytes(live[slot]);
            ck_ok(tn_tensor_read(live[slot], bytes, size));
            ck_assert(bytes[0] == slot && memcmp(bytes, bytes + 1, size - 1) == 0);
        }
        tn_tensor_release(live[slot]);
        memset(bytes, slot, sizeof(bytes));
        int64_t size = turn * INT64_C(1299709) % LONGEST + 1;
        ck_ok(tn_tensor_new(device, TN_U8, &size, 1, bytes, &live[slot]));
    }
    for (int slot = 0; slot < LIVE; slot++) {
        tn_tensor_release(live[slot]);
    }
}
END_TEST

START_TEST(replays_follow_new_inputs_and_can_be_traced) {
    char path[] = "/tmp/tenon-trace-XXXXXX";
    FILE *trace = fdopen(mkstemp(path), "r");
    ck_assert_ptr_nonnull(trace);
    if (_i > 0) {
        setenv("TENON_TRACE", path, true);
    }
    start(_i == 2 ? "timestamps" : "");
    tn_value x = INPUT(TN_F32, tn_symbol(graph, "n", 64));
    tn_value y = tn_mul(x, tn_sum(tn_cumsum(x, 0), TN_ALL_AXES, false));
    tn_program *program = NULL;
    ck_ok(tn_compile(device, &y, 1, &program));
    for (int run = 0; run < 40; run++) {
        double *results = run_on_counting(program, 2 + run % 2);
        ck_assert_double_eq(results[1], run % 2 ? 20 : 8);
        free(results);
    }
    tn_program_free(program);
    ops_finish();
    char text[4096] = "";
    ck_assert_uint_le(fread(text, 1, sizeof(text) - 1, trace), sizeof(text));
    ck_assert_int_eq(strstr(text, "\"dur\"") != NULL, _i > 0);
    fclose(trace);
    remove(path);
}
END_TEST

/* ---- Failures ---- */

static void use_faulty_loader(const char *fault) {
    char path[4096];
    snprintf(path, sizeof(path), "%s/tests/backends/.libs/vulkan_loader.so",
             getenv("TENON_BUILD_DIR"));
    setenv("TENON_VULKAN_LOADER", path, true);
    setenv("TEST_VULKAN_FAULT", fault, true);
}

static void expect_others_to_work(void) {
    ops_finish();
    ops_start(0);
    ck_value(device, tn_neg(FLOATS(1)), 0, -1);
}

START_TEST(what_is_missing_is_named) {
    static const char *const reasons[][3] = {
        {"TENON_VULKAN_LOADER", "libtenon-no-such-loader.so", "loader cannot be opened"},
        {"VK_ICD_FILENAMES", "no-such-driver.json", "no Vulkan 1.2 driver"},
        {"TEST_VULKAN_FAULT", "no-device", "found no device"},
        {"TEST_VULKAN_FAULT", "no-int64", "lacks the feature shaderInt64"},
        {"TENON_VULKAN_DISABLE", "f64,f128", "no feature is \"f128\""},
        {"TENON_VULKAN_COOPERATIVE", "yes", "must be 0 or 1"},
        {"TENON_VULKAN_SUBMISSION_MS", "2s", "must be a whole number"},
    };
    use_faulty_loader("");
    unsetenv("VK_DRIVER_FILES");
    setenv(reasons[_i][0], reasons[_i][1], true);
    ck_fails(tn_device_open("vulkan", NULL, &device), TN_UNAVAILABLE, reasons[_i][2]);
    expect_others_to_work();
}
END_TEST

static void note_listing(const tn_backend_listing *listing, void *context) {
    if (strcmp(listing->name, "vulkan") == 0 &&
        !strstr(listing->info ? "" : listing->reason, "same name")) {
        snprintf(context, 256, "%s", listing->info ? "" : listing->reason);
    }
}

START_TEST(a_device_that_is_left_out_is_listed_last_with_the_reason) {
    use_faulty_loader("old-device-first");
    char last[256] = "";
    ck_ok(tn_list_backends(NULL, note_listing, last));
    ck_assert_msg(strstr(last, "Old GPU lacks Vulkan 1.2"), "the last is \"%s\"", last);
    start("");
    ck_assert_str_eq(tn_device_name(device), "vulkan:0");
    ck_value(device, tn_neg(FLOATS(1)), 0, -1);
}
END_TEST

START_TEST(a_device_without_memory_stays_usable) {
    use_faulty_loader("");
    start("");
    tn_tensor *tensor = NULL;
    int64_t too_many = (int64_t)tn_device_describe(device)->largest_allocation + 1;
    ck_fails(tn_tensor_new(device, TN_U8, &too_many, 1, NULL, &tensor), TN_OUT_OF_MEMORY, "bytes");
    use_faulty_loader("full");
    ck_fails(tn_tensor_new(device, TN_U8, TN_SHAPE(100 << 20), NULL, &tensor), TN_OUT_OF_MEMORY,
             "out of memory");
    use_faulty_loader("");
    ck_value(device, tn_neg(FLOATS(1)), 0, -1);
}
END_TEST

START_TEST(a_lost_device_stays_lost) {
    use_faulty_loader("");
    start("");
    use_faulty_loader("lost");
    FLOATS(1);
    ck_fails(tn_device_wait(device), TN_DEVICE_LOST, "lost");
    use_faulty_loader("");
    ck_fails(tn_device_wait(device), TN_DEVICE_LOST, "lost");
    expect_others_to_work();
}
END_TEST

START_TEST(a_software_device_is_used_only_when_named) {
    start("");
    const tn_device_info *info = tn_device_describe(device);
    ck_assert_int_eq(info->rank == 0, strstr(info->name, "llvmpipe") != NULL);
    tn_device *missing = NULL;
    ck_fails(tn_device_open("vulkan:63", NULL, &missing), TN_UNAVAILABLE, "63");
}
END_TEST

/* ---- Long work ---- */

static tn_value long_product(tn_dtype dtype) {
    return tn_matmul(whole_numbers(dtype, TN_SHAPE(150, 32, 64)),
                     whole_numbers(dtype, TN_SHAPE(150, 64, 32)));
}

static tn_value long_fusion(tn_dtype dtype) {
    return tn_mul(whole_numbers(dtype, TN_SHAPE(3001, 1)), whole_numbers(dtype, TN_SHAPE(1, 1001)));
}

static tn_value long_gather(tn_dtype dtype) {
    return tn_take(whole_numbers(dtype, TN_SHAPE(4, 999)), whole_numbers(TN_I32, TN_SHAPE(2000)),
                   0);
}

static tn_value many_kernels(tn_dtype dtype) {
    tn_value x = whole_numbers(dtype, TN_SHAPE(9));
    for (int i = 0; i < 300; i++) {
        x = tn_add_scalar(tn_reverse(x, TN_AXES(0)), 1);
        tn_optimization_barrier(&x, 1, &x);
    }
    return x;
}

/* Gives the results of the last of four runs, by when they are replayed, each into cleared memory.
 */
static double *run_in_submissions(recipe make, const char *milliseconds, size_t *out_count,
                                  uint64_t *out_heaviest) {
    ops_finish();
    setenv("TENON_VULKAN_SUBMISSION_MS", milliseconds, true);
    start("");
    void *loader = dlopen(getenv("TENON_VULKAN_LOADER"), RTLD_NOW);
    uint64_t *heaviest = dlsym(loader, "test_vulkan_heaviest");
    *heaviest = 0;
    tn_program *program = NULL;
    tn_tensor *result = NULL;
    ck_ok(tn_compile(device, TN_VALUES(make(TN_F64)), &program));
    ck_ok(tn_run(program, NULL, &result));
    void *zeros = calloc(tn_tensor_bytes(result), 1);
    for (int run = 1; run < 4; run++) {
        ck_ok(tn_tensor_write(result, zeros, tn_tensor_bytes(result)));
        ck_ok(tn_run(program, NULL, &result));
    }
    double *elements = test_read(result);
    *out_count = (size_t)tn_tensor_count(result);
    *out_heaviest = *heaviest;
    free(zeros);
    tn_tensor_release(result);
    tn_program_free(program);
    dlclose(loader);
    return elements;
}

START_TEST(long_work_is_cut_into_submissions) {
    static const recipe recipes[] = {long_product, long_fusion, long_gather, many_kernels};
    use_faulty_loader("");
    size_t count = 0;
    uint64_t whole = 0;
    uint64_t cut = 0;
    double *expected = run_in_submissions(recipes[_i], "1000000", &count, &whole);
    double *results = run_in_submissions(recipes[_i], "1", &count, &cut);
    ck_assert_msg(memcmp(results, expected, count * sizeof(double)) == 0, "the results differ");
    /* A large GPU is given the three single kernels at once. */
    if (tn_device_describe(device)->rank == 0 || recipes[_i] == many_kernels) {
        ck_assert_uint_le(cut, whole / 2);
    }
    free(expected);
    free(results);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("vulkan");
    TCase *tcase = ops_case(suite, "kernels");
    tcase_add_loop_test(tcase, kernels_agree_with_the_reference_whatever_is_masked, 0,
                        sizeof(cases) / sizeof(cases[0]));
    tcase = ops_case(suite, "products");
    tcase_add_loop_test(tcase, half_products_equal_single_ones_in_every_layout, 0, 4);
    tcase = ops_case(suite, "attention");
    tcase_add_loop_test(tcase, attention_is_fused_and_agrees_with_the_reference, 0,
                        QUICK_ATTENTIONS);
    tcase = ops_case(suite, "functions");
    tcase_add_loop_test(tcase, functions_keep_their_bounds, 0, 4);
    tcase = ops_case(suite, "submissions");
    tcase_add_loop_test(tcase, long_work_is_cut_into_submissions, 0, 4);
    tcase = ops_case(suite, "device");
    tcase_add_test(tcase, copies_pass_through_staging_whole);
    tcase_add_test(tcase, pieces_of_a_block_never_overlap);
    tcase_add_loop_test(tcase, replays_follow_new_inputs_and_can_be_traced, 0, 3);
    tcase_add_loop_test(tcase, what_is_missing_is_named, 0, 7);
    tcase_add_test(tcase, a_device_that_is_left_out_is_listed_last_with_the_reason);
    tcase_add_test(tcase, a_device_without_memory_stays_usable);
    tcase_add_test(tcase, a_lost_device_stays_lost);
    tcase_add_test(tcase, a_software_device_is_used_only_when_named);
    return suite;
}
