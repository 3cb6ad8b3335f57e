/* The `cpu` backend's machine code gives exactly what its vector loops give. */
#include "core/base/memory.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { PROGRAMS = 48, INPUTS = 5, OPS = 70, MOST_VALUES = 3 * OPS };
enum { FLOAT, SIGNED, UNSIGNED, TRUTH, KINDS };

static const tn_dtype dtypes[KINDS] = {TN_F32, TN_I32, TN_U32, TN_BOOL};

typedef struct generator {
    tn_graph *graph;
    tn_device *device;
    unsigned short state[3];
    bool is_unbroken; /* one shape and no op that ends a chain, so that registers run out */
    tn_value values[KINDS][MOST_VALUES];
    size_t counts[KINDS];
} generator;

static size_t draw(generator *self, size_t limit) {
    return (size_t)nrand48(self->state) % limit;
}

/* Any earlier value, so that many are alive at once. */
static tn_value pick(generator *self, size_t kind) {
    return self->values[kind][draw(self, self->counts[kind])];
}

static void add(generator *self, size_t kind, tn_value value) {
    self->values[kind][self->counts[kind]++] = value;
}

static void add_input(generator *self, size_t kind, int64_t rows, int64_t columns) {
    static const double corners[TRUTH][8] = {
        [FLOAT] = {0, -0.0, INFINITY, -INFINITY, NAN, 0x1p-140, 2.5, -3e38},
        [SIGNED] = {0, -1, INT32_MIN, INT32_MAX, 31, 32, 33, 1},
        [UNSIGNED] = {0, 1, UINT32_MAX, 0x1p31, 31, 32, 33, 0x1p31 + 129},
    };
    double *elements = malloc((size_t)(rows * columns) * sizeof *elements);
    for (int64_t i = 0; i < rows * columns; i++) {
        const double usual =
            kind == FLOAT ? (double)draw(self, 64) / 7 - 4 : (double)draw(self, 40);
        elements[i] = draw(self, 24) == 0 ? corners[kind][draw(self, 8)] : usual;
    }
    add(self, kind,
        test_value(self->graph, self->device, dtypes[kind], TN_SHAPE(rows, columns), elements));
    free(elements);
}

static tn_value rotate(tn_value x) {
    return tn_or(tn_shift_left(x, tn_full_like(x, 13)),
                 tn_shift_right_logical(x, tn_full_like(x, 19)));
}

static tn_value through_bf16(tn_value x) {
    tn_value bits = tn_bitcast(tn_square(tn_convert(x, TN_BF16)), TN_U16);
    return tn_convert(tn_bitcast(bits, TN_BF16), TN_F32);
}

static tn_value sum_rows(tn_value x) {
    return tn_sum(x, TN_AXES(1), true);
}

/* Each list goes from the ops of floats, through those of both, to those of integers. */
static void add_op(generator *self) {
    static tn_value (*const unary[])(tn_value) = {
        tn_sqrt,      tn_rsqrt, tn_floor, tn_ceil, tn_round_even, tn_tanh,
        through_bf16, tn_abs,   tn_neg,   tn_not,  sum_rows,      rotate,
    };
    static tn_value (*const binary[])(tn_value, tn_value) = {
        tn_div,
        tn_add,
        tn_sub,
        tn_mul,
        tn_maximum,
        tn_minimum,
        tn_and,
        tn_or,
        tn_xor,
        tn_shift_left,
        tn_shift_right_logical,
        tn_shift_right_arithmetic,
    };
    const size_t kind = draw(self, 2) ? FLOAT : SIGNED + draw(self, 2);
    const size_t form = draw(self, 12);
    tn_value a = pick(self, kind);
    tn_value b = pick(self, kind);
    if (form < 2) {
        add(self, TRUTH, tn_compare(a, (tn_direction)(TN_EQ + draw(self, 6)), b));
    } else if (form < 4) {
        add(self, kind, tn_where(pick(self, TRUTH), a, b));
    } else if (form == 4) {
        add(self, FLOAT, tn_convert(pick(self, SIGNED + draw(self, 3)), TN_F32));
    } else if (form < 7) {
        const size_t first = kind == SIGNED ? 7 : 8;
        tn_value (*const op)(tn_value) =
            unary[kind == FLOAT ? draw(self, 9) : first + draw(self, 12 - first)];
        add(self, kind, self->is_unbroken && (op == tn_tanh || op == sum_rows) ? tn_neg(a) : op(a));
    } else {
        add(self, kind, binary[kind == FLOAT ? draw(self, 6) : 1 + draw(self, 11)](a, b));
    }
}

/* Every value reaches an output, and the first two replace inputs in place. */
static tn_value record(generator *self, int64_t rows, int64_t columns) {
    for (size_t kind = 0; kind < TRUTH; kind++) {
        for (int i = 0; i < INPUTS; i++) {
            add_input(self, kind, i == 3 && !self->is_unbroken ? 1 : rows,
                      i == 4 && !self->is_unbroken ? 1 : columns);
        }
        add(self, kind, tn_full(self->graph, dtypes[kind], TN_SHAPE(rows, columns), 3));
    }
    add(self, TRUTH, tn_compare(self->values[FLOAT][0], TN_LT, self->values[FLOAT][1]));
    for (int i = 0; i < OPS; i++) {
        add_op(self);
    }
    tn_value digest = self->values[SIGNED][0];
    for (size_t kind = 0; kind < KINDS; kind++) {
        for (size_t i = 0; i < self->counts[kind]; i++) {
            tn_value each = self->values[kind][i];
            each =
                kind != FLOAT
                    ? tn_convert(each, TN_I32)
                    : tn_bitcast(tn_where(tn_is_nan(each), tn_full_like(each, 77), each), TN_I32);
            digest = tn_add(tn_scale(digest, 31), each);
        }
    }
    tn_assign(self->values[SIGNED][1], tn_add(self->values[SIGNED][0], self->values[SIGNED][2]));
    tn_assign(self->values[SIGNED][0], digest);
    return digest;
}

/* The digest of the second run, which reads what the first has assigned. NULL if the processor
 * lacks the instruction set. */
static double *evaluate(int seed, const char *set, const char *disabled, size_t *out_count) {
    static const int64_t shapes[][2] = {{1, 5}, {37, 16}, {3, 1100}, {70, 3}, {9, 53}, {4, 512}};
    setenv("TENON_CPU_ISA", set, 1);
    setenv("TENON_CPU_DISABLE", disabled, 1);
    generator self = {.state = {(unsigned short)seed, 1, 2}, .is_unbroken = seed >= PROGRAMS / 2};
    tn_status status = tn_device_open("cpu", NULL, &self.device);
    unsetenv("TENON_CPU_ISA");
    unsetenv("TENON_CPU_DISABLE");
    if (status) {
        ck_fails(status, TN_UNAVAILABLE, "TENON_CPU_ISA");
        return NULL;
    }
    self.graph = tn_graph_new();
    const int64_t *shape = shapes[(size_t)seed % TN_COUNT_OF(shapes)];
    tn_value digest = record(&self, shape[0], shape[1]);
    tn_program *program = NULL;
    ck_ok(tn_compile_graph(self.device, self.graph, NULL, 0, NULL, &program));
    ck_ok(tn_run(program, NULL, NULL));
    double *values = test_eval(self.device, digest, out_count);
    tn_program_free(program);
    tn_graph_free(self.graph);
    tn_device_release(self.device);
    return values;
}

static void compare(int seed, const char *set) {
    size_t count = 0;
    double *expected = evaluate(seed, set, "machine-code", &count);
    double *actual = evaluate(seed, set, "", &count);
    ck_assert_msg(!expected || memcmp(actual, expected, count * sizeof *actual) == 0,
                  "program %d differs with %s", seed, set);
    free(expected);
    free(actual);
}

START_TEST(random_programs_give_the_same_bits) {
    compare(_i, "avx2");
    compare(_i, "avx512");
}
END_TEST

/* The setting cannot be undone, so this test comes last. Linux has had it since 6.3. */
START_TEST(they_run_where_machine_code_is_forbidden) {
    enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };
    tn_device_release(test_device("cpu"));
    prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0);
    compare(1, "");
}
END_TEST

/* Results larger than most last-level caches are written past them. */
START_TEST(large_results_are_whole) {
    const int64_t columns = _i ? 4096 : 4099;
    const int64_t rows = 2400;
    tn_device *device = test_device("cpu");
    tn_graph *graph = tn_graph_new();
    tn_tensor *tensor = NULL;
    ck_ok(tn_eval(device, tn_iota(graph, TN_I32, TN_SHAPE(rows * columns), 0), &tensor));
    tn_value x = tn_reshape(tn_variable(graph, "x", tensor), TN_SHAPE(rows, columns));
    tn_value y = tn_add(tn_scale(x, 3), tn_iota(graph, TN_I32, TN_SHAPE(columns), 0));
    tn_tensor *result = NULL;
    ck_ok(tn_eval(device, y, &result));
    int32_t *elements = malloc(tn_tensor_bytes(result));
    ck_ok(tn_tensor_read(result, elements, tn_tensor_bytes(result)));
    int64_t wrong = 0;
    for (int64_t i = 0; i < rows * columns; i++) {
        wrong += elements[i] != 3 * i + i % columns;
    }
    ck_assert_int_eq(wrong, 0);
    free(elements);
    tn_tensor_release(result);
    tn_tensor_release(tensor);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu_chains");
    TCase *tests = test_case(suite, "chains");
    tcase_add_loop_test(tests, random_programs_give_the_same_bits, 0, PROGRAMS);
    tcase_add_loop_test(tests, large_results_are_whole, 0, 2);
    tcase_add_test(tests, they_run_where_machine_code_is_forbidden);
    return suite;
}
