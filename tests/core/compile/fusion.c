/* The compiler's passes: they change no result, and they save the passes over memory they should.
 */
#include "core/device/device.h"
#include "tests/support/support.h"

#include <stdlib.h>

enum { POOL = 40, OUTPUTS = 4, VARIABLES = 3, PROGRAMS = 300, MOST_ELEMENTS = 2000 };
enum { RESULTS = OUTPUTS + VARIABLES, CARRIED = 3, BODY_OPS = 5, DEEPEST_BODY = 2 };

typedef struct generator {
    tn_graph *graph;
    tn_device *device;
    uint64_t state;
    tn_value pool[POOL];
    size_t count;
    int depth; /* of bodies */
} generator;

static int64_t draw(generator *source, int64_t limit) {
    source->state = source->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int64_t)((source->state >> 33) % (uint64_t)limit);
}

static int64_t count_of(tn_value x) {
    int64_t count = 1;
    for (size_t axis = 0; axis < tn_value_rank(x); axis++) {
        count *= tn_value_shape(x)[axis];
    }
    return count;
}

static tn_value fresh(generator *source, const int64_t *shape, size_t rank) {
    tn_value real = test_random(source->graph, source->device, TN_F32, shape, rank, source->state);
    return tn_convert(tn_scale(real, 9), TN_I32);
}

static tn_value recent(generator *source) {
    int64_t reach = draw(source, 3) && source->count > 3 ? 3 : (int64_t)source->count;
    return source->pool[source->count - 1 - (size_t)draw(source, reach)];
}

/* Some value in the shape of `x`, if need be a new one. */
static tn_value partner(generator *source, tn_value x) {
    for (int tries = 0; tries < 6; tries++) {
        tn_value other = recent(source);
        if (count_of(other) == count_of(x)) {
            return tn_reshape(other, tn_value_shape(x), tn_value_rank(x));
        }
    }
    return fresh(source, tn_value_shape(x), tn_value_rank(x));
}

static tn_value refactor(generator *source, tn_value x) {
    int64_t shape[3] = {1, 1, count_of(x)};
    for (int tries = 0; tries < 8; tries++) {
        int64_t factor = 2 + draw(source, 4);
        if (shape[2] % factor == 0) {
            shape[2] /= factor;
            shape[draw(source, 2)] *= factor;
        }
    }
    return tn_reshape(x, shape, 3);
}

static void add_random_op(generator *source);

/* Each result is an argument, perhaps another's, or a new value of that shape. */
static void random_body(tn_graph *graph, const tn_value *arguments, tn_value *results,
                        void *context) {
    generator *outer = context;
    generator source = {.graph = graph, .device = outer->device, .depth = outer->depth + 1};
    source.state = (uint64_t)draw(outer, INT32_MAX);
    source.pool[source.count++] = recent(outer);
    for (size_t i = 0; i < CARRIED; i++) {
        source.pool[source.count++] = arguments[i];
    }
    for (int i = 0; i < BODY_OPS; i++) {
        add_random_op(&source);
    }
    for (size_t i = 0; i < CARRIED; i++) {
        tn_value like = arguments[i];
        results[i] = draw(&source, 4) ? partner(&source, like) : arguments[draw(&source, CARRIED)];
        results[i] = draw(&source, 2) ? results[i] : tn_add(results[i], like);
    }
}

static tn_value random_control(generator *source, tn_value x) {
    const tn_value arguments[CARRIED] = {x, partner(source, x), partner(source, x)};
    tn_value results[CARRIED];
    if (draw(source, 3)) {
        tn_repeat(draw(source, 4), random_body, source, arguments, CARRIED, results);
    } else {
        tn_value total = tn_sum(x, TN_AXES(0, 1, 2), false);
        tn_value is_low = tn_compare(total, TN_LT, tn_scalar(source->graph, TN_I32, 0));
        tn_if(is_low, random_body, random_body, source, arguments, CARRIED, results, CARRIED);
    }
    return tn_sub(results[draw(source, CARRIED)], draw(source, 2) ? x : results[0]);
}

/* `x` with one slice replaced, at a place that the run computes. */
static tn_value random_update(generator *source, tn_value x) {
    int64_t axis = draw(source, 3);
    tn_value starts[3];
    for (int64_t i = 0; i < 3; i++) {
        starts[i] = i == axis ? fresh(source, TN_SCALAR) : tn_scalar(source->graph, TN_I32, 0);
    }
    return tn_dynamic_update_slice(x, tn_slice_axis(partner(source, x), axis, 0, 1), starts, 3);
}

/* A row that is computed from constants alone. */
static tn_value random_constant(generator *source, int64_t length) {
    int32_t elements[32];
    for (int64_t i = 0; i < length; i++) {
        elements[i] = (int32_t)draw(source, 7);
    }
    tn_value row = tn_constant(source->graph, TN_I32, TN_SHAPE(length), elements);
    return tn_sub(tn_mul(row, row), tn_reverse(row, TN_AXES(0)));
}

/* Values have rank 3 and wrapping integers, so that every order of evaluation is exact. */
static tn_value random_op(generator *source, tn_value x) {
    int64_t axis = draw(source, 3);
    int64_t extent = tn_value_extent(x, axis);
    int64_t start = draw(source, extent);
    bool may_grow = count_of(x) < MOST_ELEMENTS;
    int64_t low[3] = {draw(source, 2), 0, tn_value_extent(x, 2) > 1 ? -1 : 1};
    switch (draw(source, 25)) {
    case 0:
        return tn_transpose(x, TN_AXES(axis, (axis + 2) % 3, (axis + 1) % 3));
    case 1:
        return refactor(source, x);
    case 2:
        return tn_slice_axis(x, axis, start, start + 1 + draw(source, extent - start));
    case 3:
        return tn_reverse(x, &axis, 1);
    case 4:
        return tn_sum(x, &axis, 1, true);
    case 5:
        return tn_sub(x, tn_max(x, &axis, 1, true));
    case 6:
        return tn_mul(partner(source, x), tn_sum(x, TN_AXES(-1), true));
    case 7:
        return may_grow ? tn_concatenate(TN_VALUES(x, partner(source, x)), axis) : x;
    case 8:
        return may_grow ? tn_add(tn_pad_axis(x, axis, 0, extent),
                                 tn_pad_axis(partner(source, x), axis, extent, 0))
                        : x;
    case 9:
        return may_grow ? tn_pad(x, tn_scalar(source->graph, TN_I32, 3), low, NULL,
                                 (const int64_t[]){0, draw(source, 2), draw(source, 2)}, 3)
                        : x;
    case 10:
        return tn_add(x, tn_iota(source->graph, TN_I32, tn_value_shape(x), 3, axis));
    case 11:
        return tn_add(
            partner(source, x),
            tn_matmul(x, fresh(source, TN_SHAPE(tn_value_extent(x, 2), tn_value_extent(x, 2)))));
    case 14:
        return tn_convert(tn_transpose(tn_convert(tn_matmul(tn_transpose(x, TN_AXES(0, 2, 1)),
                                                            partner(source, x)),
                                                  TN_I16),
                                       TN_AXES(0, 2, 1)),
                          TN_I32);
    case 12:
        return tn_mul(x, partner(source, x));
    case 13:
        return tn_add(partner(source, x), tn_slice_axis(x, axis, start, start + 1));
    case 15:
        return source->depth < DEEPEST_BODY ? random_control(source, x) : x;
    case 16:
        return random_update(source, x);
    case 17:
        return tn_take(x, fresh(source, TN_SHAPE(extent)), axis);
    case 18:
        return tn_concatenate(
            TN_VALUES(tn_slice_axis(x, axis, start, extent), tn_slice_axis(x, axis, 0, start)),
            axis);
    case 19:
        return tn_add(
            tn_slice_axis(tn_pad_axis(x, axis, 2, 1), axis, start % 4, start % 4 + extent),
            partner(source, x));
    case 20:
        return tn_cumsum(x, axis);
    case 21:
        return may_grow ? tn_pad(x, fresh(source, TN_SCALAR), (const int64_t[]){1, 0, 1},
                                 (const int64_t[]){0, 2, 1}, NULL, 3)
                        : x;
    case 22:
        return tn_add(x, random_constant(source, tn_value_extent(x, 2)));
    case 23:
        return tn_add(x, tn_take(partner(source, x), fresh(source, TN_SHAPE(1)), axis));
    default:
        return tn_where(tn_compare(x, TN_LT, partner(source, x)), x, partner(source, x));
    }
}

static void add_random_op(generator *source) {
    tn_value x = recent(source);
    x = tn_value_extent(x, 2) > 24 ? tn_slice_axis(x, 2, 0, 24) : random_op(source, x);
    source->pool[source->count++] = x;
}

static tn_value random_variable(generator *source, tn_tensor **out_tensor) {
    tn_value like = recent(source);
    double *elements = calloc((size_t)count_of(like), sizeof(double));
    for (int64_t i = 0; i < count_of(like); i++) {
        elements[i] = (double)draw(source, 9) - 4;
    }
    *out_tensor = test_tensor(source->device, TN_I32, tn_value_shape(like), 3, elements);
    free(elements);
    return tn_variable(source->graph, "variable", *out_tensor);
}

/* Gives the outputs of the second run, then the variables. */
static void run_random_program(tn_device *device, uint64_t seed, tn_tensor **out_results) {
    generator source = {.graph = tn_graph_new(), .device = device, .state = seed * 977 + 5};
    int64_t shape[] = {1 + draw(&source, 4), 1 + draw(&source, 6), 1 + draw(&source, 12)};
    tn_value variables[VARIABLES];
    source.pool[source.count++] = fresh(&source, shape, 3);
    for (size_t i = 0; i < VARIABLES; i++) {
        variables[i] = random_variable(&source, &out_results[OUTPUTS + i]);
        source.pool[source.count++] = variables[i];
        while (source.count < POOL * (i + 1) / VARIABLES) {
            add_random_op(&source);
        }
    }
    for (size_t i = 0; i < VARIABLES; i++) {
        tn_value variable = variables[i];
        tn_assign(variable, draw(&source, 3)   ? tn_add(variable, partner(&source, variable))
                            : draw(&source, 2) ? random_update(&source, variable)
                                               : partner(&source, variable));
    }
    tn_value outputs[OUTPUTS];
    for (size_t i = 0; i < OUTPUTS; i++) {
        outputs[i] = recent(&source);
    }
    tn_program *program = NULL;
    ck_ok(tn_compile(device, outputs, OUTPUTS, &program));
    ck_ok(tn_run(program, NULL, out_results));
    ck_ok(tn_run(program, NULL, out_results));
    tn_program_free(program);
    tn_graph_free(source.graph);
}

static tn_backend plain_backend;

static tn_code describe_as_tuned(int32_t index, tn_device_info *out_info) {
    tn_code code = plain_backend.describe(index, out_info);
    out_info->flags &= ~(uint64_t)TN_DEVICE_AS_RECORDED;
    return code;
}

static tn_code let_batches_work_in_place(tn_backend_device *device, const tn_call *call,
                                         tn_prepared *out_prepared) {
    (void)device;
    for (int32_t i = 0; call->op == TN_OP_FUSION_BATCH && i < call->result_count; i++) {
        out_prepared->may_alias[i] = UINT64_MAX;
    }
    return TN_OK;
}

/* The reference with no more than the core set and the fusions up to `last`, so that it gets what
 * a tuned backend would. */
static tn_device *open_fusing_reference(tn_op last) {
    static tn_kernel row;
    static const tn_kernel *const rows[] = {&row};
    tn_device *device = test_device("reference");
    plain_backend = device->backend;
    tn_device_release(device);
    row = *plain_backend.kernels[0];
    row.first_op = TN_OP_COPY;
    row.last_op = last;
    row.prepare = let_batches_work_in_place;
    tn_backend tuned = plain_backend;
    tuned.kernels = rows;
    tuned.kernel_count = 1;
    tuned.describe = describe_as_tuned;
    ck_ok(tn_device_open_backend(&tuned, "fusing", 0,
                                 TN_OPTIONS(tn_device_options, .fallback = TN_OFF), &device));
    return device;
}

START_TEST(random_programs_match_the_reference) {
    tn_device *reference = test_device("reference");
    static const tn_op last_ops[] = {TN_OP_FUSION, TN_OP_INDEXED_FUSION, TN_OP_SCATTER_FUSION};
    tn_device *device = _i ? open_fusing_reference(last_ops[_i - 1]) : test_device(test_backend(1));
    const char *wanted = getenv("TEST_PROGRAMS");
    uint64_t programs = wanted ? strtoull(wanted, NULL, 10) : PROGRAMS;
    for (uint64_t seed = 0; seed < programs; seed++) {
        tn_tensor *expected[RESULTS] = {NULL};
        tn_tensor *actual[RESULTS] = {NULL};
        run_random_program(reference, seed, expected);
        run_random_program(device, seed, actual);
        for (size_t i = 0; i < RESULTS; i++) {
            double *want = test_read(expected[i]);
            double *got = test_read(actual[i]);
            ck_assert_msg(
                memcmp(want, got, (size_t)tn_tensor_count(expected[i]) * sizeof(double)) == 0,
                "seed %llu, result %zu", (unsigned long long)seed, i);
            free(want);
            free(got);
            tn_tensor_release(expected[i]);
            tn_tensor_release(actual[i]);
        }
    }
    tn_device_release(reference);
    tn_device_release(device);
}
END_TEST

static tn_report plan_on_meta(const tn_value *outputs, size_t count) {
    tn_device *device = test_device("meta");
    tn_program *program = NULL;
    tn_report report = {.size = sizeof(report)};
    ck_ok(tn_compile(device, outputs, count, &program));
    ck_ok(tn_program_report(program, &report));
    tn_program_free(program);
    tn_graph_free(tn_value_graph(outputs[0]));
    tn_device_release(device);
    return report;
}

static const double matrix_bytes = 512.0 * 256 * 4;

static tn_value matrix(tn_graph *graph) {
    return tn_input(graph, "matrix", TN_F32, TN_SHAPE(512, 256));
}

START_TEST(a_norm_and_a_softmax_take_one_pass) {
    tn_graph *graph = tn_graph_new();
    tn_value gain = tn_input(graph, "gain", TN_F32, TN_SHAPE(256));
    tn_value normed = tn_layer_norm(tn_add(matrix(graph), matrix(graph)), gain, NULL, 1e-5);
    tn_report report = plan_on_meta(TN_VALUES(tn_softmax(normed, -1)));
    ck_assert_uint_eq(report.kernels, 1);
    ck_assert_uint_eq(report.activation_bytes, 0);
    ck_assert_double_eq(report.bytes_moved, 3 * matrix_bytes + 256 * 4);
}
END_TEST

START_TEST(views_and_a_bias_fold_into_a_product) {
    tn_graph *graph = tn_graph_new();
    tn_value transposed = tn_transpose(matrix(graph), TN_AXES(1, 0));
    tn_value bias = tn_input(graph, "bias", TN_F32, TN_SHAPE(512));
    tn_report report = plan_on_meta(TN_VALUES(tn_add(tn_matmul(matrix(graph), transposed), bias)));
    ck_assert_uint_eq(report.kernels, 1);
    ck_assert_double_eq(report.flops, 2.0 * 512 * 512 * 256);
}
END_TEST

START_TEST(a_product_that_is_read_transposed_is_computed_so) {
    tn_graph *graph = tn_graph_new();
    tn_value product = tn_matmul(matrix(graph), tn_input(graph, "w", TN_F32, TN_SHAPE(256, 8)));
    tn_report report = plan_on_meta(TN_VALUES(tn_transpose(product, TN_AXES(1, 0))));
    ck_assert_uint_eq(report.kernels, 1);
}
END_TEST

START_TEST(a_column_sum_joins_the_kernel_that_makes_its_operand) {
    tn_graph *graph = tn_graph_new();
    tn_value x = tn_mul(matrix(graph), matrix(graph));
    tn_value product = tn_matmul(x, tn_input(graph, "w", TN_F32, TN_SHAPE(256, 8)));
    tn_report report = plan_on_meta(TN_VALUES(product, tn_sum(x, TN_AXES(0), false)));
    ck_assert_uint_eq(report.kernels, 2);
}
END_TEST

START_TEST(a_long_chain_reuses_its_memory) {
    tn_graph *graph = tn_graph_new();
    tn_value weights = tn_input(graph, "w", TN_F32, TN_SHAPE(256, 256));
    tn_value x = matrix(graph);
    for (int i = 0; i < 50; i++) {
        x = tn_tanh(tn_matmul(x, weights));
    }
    tn_report report = plan_on_meta(&x, 1);
    ck_assert_uint_eq(report.kernels, 100);
    ck_assert_double_le((double)report.activation_bytes, 2 * matrix_bytes);
}
END_TEST

START_TEST(equal_and_unused_ops_cost_nothing) {
    tn_graph *graph = tn_graph_new();
    tn_value x = tn_input(graph, "x", TN_F32, TN_SHAPE(64, 64));
    tn_matmul(tn_exp(x), x);
    tn_report report = plan_on_meta(TN_VALUES(tn_mul(tn_matmul(x, x), tn_matmul(x, x))));
    ck_assert_double_eq(report.flops, 2.0 * 64 * 64 * 64 + 64 * 64);
}
END_TEST

/* Compiling records a decomposition once for all the uses that it fits. */
START_TEST(uses_of_one_op_that_differ_in_anything_stay_apart) {
    tn_device *device = test_device(test_backend(1));
    tn_graph *graph = tn_graph_new();
    tn_value a = test_value(graph, device, TN_I32, TN_SHAPE(2, 2), TEST_DATA(1, 2, 3, 4));
    tn_value b = test_value(graph, device, TN_I32, TN_SHAPE(2, 2), TEST_DATA(0, 1, 2, 3));
    tn_value wide = tn_reshape(a, TN_SHAPE(1, 4));
    const tn_value uses[] = {
        tn_matmul(a, a),
        tn_matmul(a, b),
        tn_matmul(b, a),
        tn_convert(tn_matmul(tn_convert(a, TN_F32), tn_convert(b, TN_F32)), TN_I32),
        tn_sum(a, TN_AXES(0), false),
        tn_sum(a, TN_AXES(1), false),
        tn_sum(wide, TN_AXES(1), false),
        tn_pow(a, tn_full_like(a, 2)),
        tn_pow(a, tn_full_like(a, 3)),
        tn_pow(a, b),
        tn_pow(b, tn_full_like(a, 2)),
    };
    tn_value flat[TN_COUNT_OF(uses)];
    for (size_t i = 0; i < TN_COUNT_OF(uses); i++) {
        flat[i] = tn_reshape(uses[i], TN_SHAPE(-1));
    }
    ck_value(device, tn_concatenate(flat, TN_COUNT_OF(flat), 0), 0, 7, 10, 15, 22, 4, 7, 8, 15, 3,
             4, 11, 16, 4, 7, 8, 15, 4, 6, 3, 7, 10, 1, 4, 9, 16, 1, 8, 27, 64, 1, 2, 9, 64, 0, 1,
             4, 9);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

START_TEST(simplifying_keeps_signed_zero_and_nan) {
    tn_device *device = test_device(test_backend(1));
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(2), TEST_DATA(-0.0, 1.0 / 0.0));
    tn_value one = tn_scalar(graph, TN_F32, 1);
    ck_value(device, tn_div(one, tn_add_scalar(x, 0)), 0, 1.0 / 0.0, 0);
    ck_value(device, tn_div(one, tn_scale(x, 0)), 0, -1.0 / 0.0, 0.0 / 0.0);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

START_TEST(interleaving_adds_each_tensor_to_the_others_fill) {
    tn_device *device = test_device(test_backend(1));
    tn_graph *graph = tn_graph_new();
    const int64_t along[] = {0, 1};
    const int64_t none[] = {0, 0};
    tn_value a = test_value(graph, device, TN_F32, TN_SHAPE(2, 2), TEST_DATA(1, -0.0, 2, 4));
    tn_value b = test_value(graph, device, TN_F32, TN_SHAPE(2, 2), TEST_DATA(3, 5, 7, 9));
    tn_value even = tn_pad(a, tn_scalar(graph, TN_F32, 1), none, along, along, 2);
    tn_value odd = tn_pad(b, tn_scalar(graph, TN_F32, 0), along, none, along, 2);
    ck_value(device, tn_div(tn_scalar(graph, TN_F32, 240), tn_add(odd, even)), 0, 240, 60,
             1.0 / 0.0, 40, 120, 30, 60, 24);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

START_TEST(a_long_chain_that_reads_one_scalar_often_is_one_kernel) {
    tn_graph *graph = tn_graph_new();
    tn_value key = tn_input(graph, "key", TN_F32, TN_SCALAR);
    tn_value x = matrix(graph);
    for (int i = 0; i < 120; i++) {
        x = tn_add(tn_abs(x), key);
    }
    ck_assert_uint_eq(plan_on_meta(TN_VALUES(x)).kernels, 1);
}
END_TEST

/* A pass that followed both operands of each square would never end. */
START_TEST(a_short_axis_is_written_out_through_many_squarings) {
    tn_device *device = test_device(test_backend(1));
    tn_graph *graph = tn_graph_new();
    tn_value point = test_value(graph, device, TN_F32, TN_SHAPE(2), TEST_DATA(1, 2));
    tn_value rows = tn_add(tn_iota(graph, TN_F32, TN_SHAPE(200, 1, 2), 0), point);
    tn_value x = tn_sign(tn_sub(rows, tn_reshape(rows, TN_SHAPE(200, 2))));
    for (int i = 0; i < 40; i++) {
        x = tn_mul(x, x);
    }
    tn_value total = tn_sum(tn_sum(x, TN_AXES(2), false), TN_ALL_AXES, false);
    ck_value(device, total, 0, 200 * 199 * 2);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

/* Variable i starts as i + 1, and is `i` shorter than the first. It becomes twice the start of
 * itself or, in the second case, of the one before it. */
START_TEST(batched_updates_read_old_values) {
    enum { COUNT = 10, LENGTH = 20000 };
    static double elements[LENGTH];
    tn_device *device = open_fusing_reference(TN_OP_FUSION_BATCH);
    tn_graph *graph = tn_graph_new();
    tn_tensor *tensors[COUNT];
    tn_value variables[COUNT];
    for (int i = 0; i < COUNT; i++) {
        elements[0] = i + 1;
        tensors[i] = test_tensor(device, TN_F32, TN_SHAPE(LENGTH - i), elements);
        variables[i] = tn_variable(graph, (const char[]){(char)('a' + i), 0}, tensors[i]);
    }
    for (int i = 0; i < COUNT; i++) {
        tn_value read = variables[i > 0 ? i - _i : 0];
        tn_assign(variables[i], tn_scale(tn_slice_axis(read, 0, 0, LENGTH - i), 2));
    }
    tn_program *program = NULL;
    tn_report report = {.size = sizeof(report)};
    ck_ok(tn_compile_graph(device, graph, NULL, 0, NULL, &program));
    ck_ok(tn_program_report(program, &report));
    ck_assert(_i || (report.kernels <= 2 && report.activation_bytes < LENGTH));
    ck_ok(tn_run(program, NULL, NULL));
    for (int i = 0; i < COUNT; i++) {
        double *got = test_read(tensors[i]);
        ck_assert_double_eq(got[0], 2 * (i > 0 ? i - _i + 1 : 1));
        free(got);
        tn_tensor_release(tensors[i]);
    }
    tn_program_free(program);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("fusion");
    TCase *tests = test_case(suite, "passes");
    tcase_add_loop_test(tests, random_programs_match_the_reference, 0, 4);
    tcase_add_test(tests, a_norm_and_a_softmax_take_one_pass);
    tcase_add_test(tests, views_and_a_bias_fold_into_a_product);
    tcase_add_test(tests, a_product_that_is_read_transposed_is_computed_so);
    tcase_add_test(tests, a_column_sum_joins_the_kernel_that_makes_its_operand);
    tcase_add_test(tests, a_long_chain_reuses_its_memory);
    tcase_add_test(tests, equal_and_unused_ops_cost_nothing);
    tcase_add_test(tests, uses_of_one_op_that_differ_in_anything_stay_apart);
    tcase_add_test(tests, simplifying_keeps_signed_zero_and_nan);
    tcase_add_test(tests, interleaving_adds_each_tensor_to_the_others_fill);
    tcase_add_test(tests, a_long_chain_that_reads_one_scalar_often_is_one_kernel);
    tcase_add_test(tests, a_short_axis_is_written_out_through_many_squarings);
    tcase_add_loop_test(tests, batched_updates_read_old_values, 0, 2);
    return suite;
}
