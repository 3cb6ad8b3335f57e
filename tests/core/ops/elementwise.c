/* Elementwise ops: broadcasting, corners, gradients, and the accuracy of decompositions. */
#include "core/ops/table.h"
#include "tests/core/ops/ops_support.h"

#include <float.h>

START_TEST(operands_broadcast_as_in_numpy) {
    ops_start(_i);
    tn_value column = counting(TN_F32, TN_SHAPE(2, 1));
    tn_value row = FLOATS(10, 20, 30);
    tn_value sum = tn_add(column, row);
    expect_shape(sum, TN_SHAPE(2, 3));
    ck_value(device, sum, 0, 11, 21, 31, 12, 22, 32);
    ck_value(device, tn_grad(total(sum), column), 0, 3, 3);
    ck_value(device, tn_grad(total(tn_mul(column, row)), row), 0, 3, 3, 3);
    ck_value(device, tn_where(VECTOR(TN_BOOL, 1, 0, 1), column, row), 0, 1, 20, 1, 2, 20, 2);
}
END_TEST

START_TEST(bad_operands_are_named) {
    ck_refused(tn_add(INPUT(TN_F32, 2, 3), INPUT(TN_F32, 4)), "stablehlo.add(f32[2,3], f32[4])");
    ck_refused(tn_mul(INPUT(TN_F32, 2), INPUT(TN_F64, 2)), "element types differ");
    ck_refused(tn_exp(INPUT(TN_I32, 2)), "stablehlo.exponential(i32[2])");
    ck_refused(tn_scale(INPUT(TN_I32, 2), 0.5), "0.5 is not a value of i32");
    ck_refused(tn_where(INPUT(TN_F32, 2), INPUT(TN_F32, 2), INPUT(TN_F32, 2)), "must be bool");
    ck_refused(tn_compare(INPUT(TN_F32, 2), 9, INPUT(TN_F32, 2)), "not a direction");
    ck_refused(tn_convert(INPUT(TN_F32, 2), 77), "not an element type");
    ck_refused(tn_bitcast(INPUT(TN_U8, 3), TN_F32), "last axis of 4");
    ck_refused(tn_reduce_precision(INPUT(TN_F32, 2), 0, 3), "no format");
    ck_refused(tn_sub(INPUT(TN_F32, 2), NULL), "operand 1 is NULL");
    ck_assert_ptr_null(tn_add(NULL, NULL));
}
END_TEST

START_TEST(a_symbol_never_stretches) {
    ops_start(_i);
    tn_value x = INPUT(TN_F32, tn_symbol(graph, "N", 8));
    tn_program *program = NULL;
    ck_ok(tn_compile(device, TN_VALUES(tn_add(x, counting(TN_F32, TN_SHAPE(2, 3)))), &program));
    double *sums = run_on_counting(program, 3);
    ck_assert_double_eq(sums[5], 9);
    tn_tensor *one = test_tensor(device, TN_F32, TN_SHAPE(1), TEST_DATA(1));
    tn_tensor *output = NULL;
    ck_fails(tn_run(program, &one, &output), TN_INVALID, "");
    free(sums);
    tn_tensor_release(one);
    tn_program_free(program);
}
END_TEST

static tn_value slope(tn_value y, tn_value x) {
    return tn_grad(total(y), x);
}

START_TEST(ties_split_the_gradient) {
    ops_start(_i);
    tn_value x = FLOATS(-1, 0, 1, 2, 3);
    tn_value zero = tn_zeros_like(x);
    ck_value(device, slope(tn_maximum(x, zero), x), 0, 0, 0.5, 1, 1, 1);
    ck_value(device, slope(tn_minimum(x, zero), x), 0, 1, 0.5, 0, 0, 0);
    ck_value(device, slope(tn_clamp(x, zero, tn_full_like(x, 2)), x), 0, 0, 0.5, 1, 0.5, 0);
    ck_value(device, slope(tn_abs(x), x), 0, -1, 0, 1, 1, 1);
}
END_TEST

START_TEST(gradients_stay_finite) {
    ops_start(_i);
    tn_value x = FLOATS(0, 0, 0, 2, -3);
    tn_value y = FLOATS(0, 1, 2, 0, 2);
    tn_value by_x = slope(tn_pow(x, y), x);
    ck_value(device, by_x, 1e-6, 0, 1, 0, 0, -6);
    ck_value(device, tn_slice_axis(slope(tn_pow(x, y), y), 0, 0, 4), 1e-6, 0, 0, 0, M_LN2);
    ck_value(device, tn_slice_axis(slope(by_x, y), 0, 3, 4), 1e-6, 0.5);
    tn_value far = FLOATS(-1e4, -200, 200, 1e4);
    ck_value(device, slope(tn_sigmoid(far), far), 1e-30, 0, 0, 0, 0);
    ck_value(device, slope(tn_tanh(far), far), 1e-30, 0, 0, 0, 0);
}
END_TEST

START_TEST(special_functions_have_their_known_slopes) {
    ops_start(_i);
    tn_value x = VECTOR(TN_F64, 1, 0.5, -0.5);
    tn_value trigamma = slope(tn_digamma(x), x);
    const double zeta3 = 1.2020569031595942;
    ck_value(device, trigamma, 1e-14, M_PI * M_PI / 6, M_PI * M_PI / 2, M_PI * M_PI / 2 + 4);
    ck_value(device, slope(trigamma, x), 1e-13, -2 * zeta3, -14 * zeta3, 16 - 14 * zeta3);
    tn_value origin = VECTOR(TN_F64, 0);
    ck_value(device, slope(tn_bessel_i1e(origin), origin), 1e-15, 0.5);
}
END_TEST

START_TEST(integers_divide_by_constants_towards_zero) {
    ops_start(_i);
    tn_value x = VECTOR(TN_I32, INT32_MIN, -9, -8, -1, 0, 7, INT32_MAX);
    tn_value four = tn_scalar(graph, TN_I32, 4);
    ck_value(device, tn_div(x, four), 0, INT32_MIN / 4, -2, -2, 0, 0, 1, INT32_MAX / 4);
    ck_value(device, tn_remainder(x, four), 0, 0, -1, 0, -1, 0, 3, 3);
    ck_value(device, tn_div(VECTOR(TN_I8, -128, -63, 127), tn_scalar(graph, TN_I8, 64)), 0, -2, 0,
             1);
    ck_value(device, tn_div(VECTOR(TN_U8, 255, 127), tn_scalar(graph, TN_U8, 128)), 0, 1, 0);
    ck_value(device, tn_remainder(VECTOR(TN_U32, UINT32_MAX, 9), tn_scalar(graph, TN_U32, 8)), 0, 7,
             1);
    ck_value(device, tn_mul(tn_scalar(graph, TN_I8, 100), tn_scalar(graph, TN_I8, -3)), 0, -44);
}
END_TEST

START_TEST(integer_and_bit_corners) {
    ops_start(_i);
    ck_value(
        device,
        tn_pow(VECTOR(TN_I32, 2, -1, -1, 1, 0, 3, 2), VECTOR(TN_I32, -1, -3, -2, -5, 0, 4, 64)), 0,
        0, -1, 1, 1, 1, 81, 0);
    ck_value(device, tn_pow(VECTOR(TN_U8, 3, 2), tn_scalar(graph, TN_U8, 6)), 0, 729 % 256, 64);
    ck_value(device, tn_popcount(VECTOR(TN_I64, 0, -1, 255)), 0, 0, 64, 8);
    ck_value(device, tn_count_leading_zeros(VECTOR(TN_I16, 0, -1, 1, 256)), 0, 16, 0, 15, 7);
    ck_value(device, tn_bitcast(FLOATS(1), TN_U8), 0, 0, 0, 0x80, 0x3f);
    ck_value(device, tn_bitcast(VECTOR(TN_U8, 0, 0, 0x80, 0x3f), TN_F32), 0, 1);
    ck_value(device,
             tn_compare_total(FLOATS(-0.0, 0, INFINITY, -2), TN_LT, FLOATS(0, -0.0, NAN, -1)), 0, 1,
             0, 1, 1);
    ck_value(device, tn_next_after(FLOATS(1, 1, 0, INFINITY, 2), FLOATS(2, 0, -1, 0, NAN)), 0,
             1 + 0x1p-23, 1 - 0x1p-24, -0x1p-149, FLT_MAX, NAN);
    ck_value(device, tn_reduce_precision(FLOATS(2049, 2051, 65520, 1e-5, NAN), 5, 10), 0, 2048,
             2052, INFINITY, 0, NAN);
}
END_TEST

/* ---- Decompositions against the C library's long double functions ---- */

static long double exact_rsqrt(long double x) {
    return 1 / sqrtl(x);
}

static long double exact_logistic(long double x) {
    return 1 / (1 + expl(-x));
}

static long double exact_erf_inv(long double x) {
    if (!(fabsl(x) < 1) || x == 0) {
        return fabsl(x) > 1 ? NAN : x / (1 - fabsl(x));
    }
    long double low = fabsl(x) / 2;
    long double high = 8 * fabsl(x);
    for (int step = 0; step < 70; step++) {
        long double middle = (low + high) / 2;
        bool is_below = fabsl(x) < 0.5 ? erfl(middle) < fabsl(x) : erfcl(middle) > 1 - fabsl(x);
        *(is_below ? &low : &high) = middle;
    }
    return copysignl(low, x);
}

static const struct {
    tn_op op;
    long double (*exact)(long double x); /* NULL for the reference backend's, in f64 */
} functions[] = {
    {TN_OP_RSQRT, exact_rsqrt},
    {TN_OP_LOGISTIC, exact_logistic},
    {TN_OP_ASIN, asinl},
    {TN_OP_ACOS, acosl},
    {TN_OP_ATAN, atanl},
    {TN_OP_SINH, sinhl},
    {TN_OP_COSH, coshl},
    {TN_OP_ASINH, asinhl},
    {TN_OP_ACOSH, acoshl},
    {TN_OP_ATANH, atanhl},
    {TN_OP_ERF_INV, exact_erf_inv},
    {TN_OP_DIGAMMA, NULL},
    {TN_OP_BESSEL_I1E, NULL},
};

enum { POINT_COUNT = 4096 };

/* Corners, every scale, the neighbours of 1, and ordinary numbers, with both signs. */
static double point(size_t index, tn_dtype dtype) {
    static const double corners[] = {0, 1, INFINITY, NAN, 89, 89.5, 710, 711, 40, 0x1p28};
    size_t number = index / 2;
    double fraction = fmod((double)number * (M_SQRT2 - 1), 1);
    double reach = dtype == TN_F32 ? 126 : 1022;
    const double kinds[] = {exp2((2 * fraction - 1) * reach),
                            1 - exp2(-53 * fraction),
                            1 + exp2(-53 * fraction),
                            fraction,
                            4 * fraction,
                            30 * fraction};
    double size =
        number < TN_COUNT_OF(corners) ? corners[number] : kinds[number % TN_COUNT_OF(kinds)];
    size = dtype == TN_F32 ? (float)size : size;
    return index % 2 ? -size : size;
}

static void expect_accurate(const tn_op_def *def, tn_dtype dtype, double x, double actual,
                            long double exact) {
    int digits = dtype == TN_F32 ? FLT_MANT_DIG : DBL_MANT_DIG;
    long double least = dtype == TN_F32 ? FLT_MIN : DBL_MIN;
    double rounded = dtype == TN_F32 ? (float)exact : (double)exact;
    bool holds;
    if (isnan(rounded)) {
        holds = isnan(actual);
    } else if (isinf(rounded) || exact == 0) {
        holds = actual == rounded && signbit(actual) == signbit(rounded);
    } else {
        long double unit = ldexpl(1, ilogbl(fmaxl(fabsl(exact), least)) + 1 - digits);
        holds = fabsl(actual - exact) <=
                fmaxl(def->accuracy.ulps * unit, ldexpl(def->accuracy.absolute, 1 - digits));
    }
    ck_assert_msg(holds, "%s(%.17g) in %s on %s is %.17g, expected %.17Lg", def->name, x,
                  tn_dtype_name(dtype), tn_device_name(device), actual, exact);
}

static double *reference_values(tn_op op, const double *points) {
    tn_device *reference = test_device("reference");
    tn_graph *own = tn_graph_new();
    tn_value x = test_value(own, reference, TN_F64, TN_SHAPE(POINT_COUNT), points);
    double *values = test_eval(reference, tn_emit(own, op, &x, 1, TN_NONE), NULL);
    tn_graph_free(own);
    tn_device_release(reference);
    return values;
}

static void check_decomposition(size_t index, tn_dtype dtype) {
    double points[POINT_COUNT];
    for (size_t i = 0; i < POINT_COUNT; i++) {
        points[i] = point(i, dtype);
    }
    tn_value x = vector_of(dtype, points, POINT_COUNT);
    const tn_node *node = tn_emit_node(graph, functions[index].op, &x, 1, TN_NONE);
    tn_value expanded = NULL;
    node->def->decompose(node, &expanded);
    double *actual = test_eval(device, expanded, NULL);
    double *reference =
        functions[index].exact ? NULL : reference_values(functions[index].op, points);
    for (size_t i = 0; i < POINT_COUNT; i++) {
        long double exact = reference ? reference[i] : functions[index].exact(points[i]);
        expect_accurate(node->def, dtype, points[i], actual[i], exact);
    }
    free(actual);
    free(reference);
}

START_TEST(decompositions_keep_their_bounds) {
    ops_start(_i % test_backend_count());
    check_decomposition((size_t)(_i / test_backend_count()), TN_F32);
    check_decomposition((size_t)(_i / test_backend_count()), TN_F64);
}
END_TEST

START_TEST(every_optional_op_decomposes) {
    for (tn_op op = TN_OP_ADD; op <= TN_OP_NEXT_AFTER; op++) {
        const tn_op_def *def = tn_op_find(op);
        ck_assert_msg(def && (def->flags & TN_OP_ELEMENTWISE), "op %d is not elementwise", op);
        ck_assert_msg(op <= TN_OP_LAST_REQUIRED || def->decompose, "%s has no decomposition",
                      def->name);
    }
}
END_TEST

START_TEST(numbers_and_names_are_unique) {
    for (const tn_op_family *const *family = tn_op_families; *family; family++) {
        for (const tn_op_def *def = (*family)->defs; def < (*family)->defs + (*family)->count;
             def++) {
            ck_assert_msg(tn_op_find(def->number) == def, "%s shares its number", def->name);
            ck_assert_msg(tn_op_find_name(def->name) == def, "%s shares its name", def->name);
            ck_assert_msg(def->summary && def->infer, "%s is incomplete", def->name);
        }
    }
    ck_assert_ptr_null(tn_op_find(-1));
    ck_assert_ptr_null(tn_op_find_name("stablehlo.fft"));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("elementwise");
    TCase *tcase = ops_case(suite, "elementwise");
    ON_EACH_BACKEND(tcase, operands_broadcast_as_in_numpy);
    tcase_add_test(tcase, bad_operands_are_named);
    ON_EACH_BACKEND(tcase, a_symbol_never_stretches);
    ON_EACH_BACKEND(tcase, ties_split_the_gradient);
    ON_EACH_BACKEND(tcase, gradients_stay_finite);
    ON_EACH_BACKEND(tcase, special_functions_have_their_known_slopes);
    ON_EACH_BACKEND(tcase, integers_divide_by_constants_towards_zero);
    ON_EACH_BACKEND(tcase, integer_and_bit_corners);
    tcase_add_loop_test(tcase, decompositions_keep_their_bounds, 0,
                        (int)TN_COUNT_OF(functions) * test_backend_count());
    tcase_add_test(tcase, every_optional_op_decomposes);
    tcase_add_test(tcase, numbers_and_names_are_unique);
    return suite;
}
