/* Forward and reverse derivatives over the whole range of each float type, against
 * tests/core/autodiff/slopes.c.
 *
 * Wherever an op's value is finite, its slope fits the wide type and the derivative fits its own,
 * that derivative is within one ULP, plus the rule's number of roundings in the wide type. */
#include "conformance/judge/format.h"
#include "core/ops/table.h"
#include "tests/core/autodiff/slopes.h"
#include "tests/support/support.h"

#include <stdlib.h>

enum { LENGTH = 256, DEFAULT_POINTS = 2048 };

static const tn_dtype dtypes[] = {TN_F16, TN_BF16, TN_F32, TN_F64};

/* The program's inputs are the operands and then these. Its outputs are the value, and a JVP and a
 * VJP by each operand. */
enum { TANGENT = SLOPE_MOST_OPERANDS, COTANGENT, INPUTS };
enum { VALUE, FIRST_JVP, MOST_OUTPUTS = 1 + 2 * SLOPE_MOST_OPERANDS };

typedef struct sweep {
    const slope_rule *rule;
    tn_dtype dtype;
    const char *backend;
    tn_device *device;
    tn_program *program;
    uint64_t state;
    int length;
    int result_length;
    double inputs[INPUTS][LENGTH];
    double *outputs[MOST_OUTPUTS];
    size_t compared;
} sweep;

/* ---- Points ---- */

static double uniform(sweep *self, double low, double high) {
    self->state = tn_hash_word(self->state, UINT64_C(0x2545f4914f6cdd1d));
    return low + (high - low) * ldexp((double)(tn_hash_word(self->state, 1) >> 11), -53);
}

static int integer(sweep *self, int low, int high) {
    return (int)floor(uniform(self, low, high + 1));
}

static double in_binades(sweep *self, int low, int high) {
    double fraction = uniform(self, 1, 2) * (integer(self, 0, 1) ? 1 : -1);
    return ldexp(fraction, integer(self, low, high));
}

static double in_any_binade(sweep *self) {
    int top = conform_top_exponent(self->dtype);
    return in_binades(self, 1 - top - conform_fraction_bits(self->dtype), top);
}

static double near(sweep *self, double landmark) {
    return landmark * (1 + in_binades(self, -conform_fraction_bits(self->dtype) - 1, -2));
}

static double draw_number(sweep *self) {
    /* Where the exponential leaves the type. */
    double reach = M_LN2 * (conform_top_exponent(self->dtype) + conform_fraction_bits(self->dtype));
    switch (integer(self, 0, 11)) {
    case 0:
        return uniform(self, -1, 1);
    case 1:
        return uniform(self, -1, 1) * 2 * sqrt(reach);
    case 2:
        return uniform(self, -1, 1) * 1.1 * reach;
    case 3:
        return integer(self, -4, 4);
    case 4:
        return near(self, integer(self, 0, 1) ? 1 : -1);
    case 5:
        return near(self, integer(self, -9, 9));
    case 6:
        return near(self, integer(self, -9, 9) * M_PI_2);
    case 7:
        return in_binades(self, conform_top_exponent(self->dtype) - 2,
                          conform_top_exponent(self->dtype));
    default:
        return in_any_binade(self);
    }
}

/* Unrelated numbers, numbers of one size, or a spread around a centre that may swallow it. */
static void draw_row(sweep *self, double *row) {
    int form = integer(self, 0, 2);
    double centre = draw_number(self);
    double spread =
        ldexp(centre, form == 1 ? 0 : -integer(self, 0, conform_fraction_bits(self->dtype) + 3));
    for (int i = 0; i < self->length; i++) {
        row[i] =
            form == 0 ? draw_number(self) : (form == 2) * centre + spread * uniform(self, -1, 1);
    }
}

static double draw_operand(sweep *self) {
    if (!self->rule->is_narrowed) {
        return draw_number(self);
    }
    int top = conform_top_exponent(tn_dtype_wide(self->dtype)) / (SLOPE_ROW + 2);
    return integer(self, 0, 15) ? in_binades(self, -top, top) : 0;
}

/* A row's seeds are summed, so they keep away from the ends of the wide type. */
static double draw_seed(sweep *self) {
    if (integer(self, 0, 2) == 0) {
        return integer(self, 0, 7) != 0;
    }
    return self->rule->is_row ? in_binades(self, -12, 12) : in_any_binade(self);
}

static double representable(tn_dtype dtype, double number) {
    uint64_t element = 0;
    double largest = conform_largest(dtype);
    tn_element_set_real(dtype, &element, 0, fmax(-largest, fmin(number, largest)));
    return tn_element_real(dtype, &element, 0);
}

static void draw_inputs(sweep *self) {
    for (int input = 0; input < INPUTS; input++) {
        double *numbers = self->inputs[input];
        for (int i = 0; i < self->length; i++) {
            numbers[i] = input < TANGENT ? draw_operand(self) : draw_seed(self);
        }
        if (input < TANGENT && self->rule->is_row && !self->rule->is_narrowed) {
            draw_row(self, numbers);
        }
        for (int i = 0; i < self->length; i++) {
            numbers[i] = representable(self->dtype, numbers[i]);
        }
    }
}

/* ---- The program ---- */

static void compile(sweep *self) {
    static const char *const names[INPUTS] = {"x", "y", "z", "tangent", "cotangent"};
    const slope_rule *rule = self->rule;
    size_t count = (size_t)rule->operand_count;
    tn_graph *graph = tn_graph_new();
    tn_value inputs[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
        inputs[i] = tn_input(graph, names[i], self->dtype, TN_SHAPE(self->length));
    }
    tn_value outputs[MOST_OUTPUTS];
    outputs[VALUE] =
        rule->record ? rule->record(inputs) : tn_emit(graph, rule->op, inputs, count, TN_NONE);
    tn_value cotangent = inputs[COTANGENT];
    self->result_length = self->length;
    if (tn_value_rank(outputs[VALUE]) == 0) {
        self->result_length = 1;
        cotangent = tn_squeeze(tn_slice_axis(cotangent, 0, 0, 1), 0);
    }
    for (size_t i = 0; i < count; i++) {
        tn_jvp(outputs, 1, &inputs[i], 1, &inputs[TANGENT], &outputs[FIRST_JVP + i]);
    }
    tn_vjp(outputs, 1, inputs, count, &cotangent, &outputs[FIRST_JVP + count]);
    ck_ok(tn_compile_graph(self->device, graph, outputs, 1 + 2 * count, NULL, &self->program));
    tn_graph_free(graph);
}

static void run(sweep *self) {
    tn_tensor *inputs[INPUTS];
    tn_tensor *outputs[MOST_OUTPUTS] = {0};
    for (int i = 0; i < INPUTS; i++) {
        inputs[i] = test_tensor(self->device, self->dtype, TN_SHAPE(self->length), self->inputs[i]);
    }
    ck_ok(tn_run(self->program, inputs, outputs));
    for (int i = 0; i < INPUTS; i++) {
        tn_tensor_release(inputs[i]);
    }
    for (int i = 0; i < MOST_OUTPUTS; i++) {
        self->outputs[i] = outputs[i] ? test_read(outputs[i]) : NULL;
        tn_tensor_release(outputs[i]);
    }
}

/* ---- Judging ---- */

typedef struct expectation {
    long double value;
    long double error;
    bool applies;
} expectation;

static void add_term(const sweep *self, const slope_query *at, double seed, expectation *sum) {
    const slope_rule *rule = self->rule;
    tn_dtype wide = tn_dtype_wide(self->dtype);
    slope truth = rule->truth(at);
    long double size = fmaxl(fabsl(truth.value), truth.size);
    long double step = (1 + rule->roundings) * (long double)conform_ulp(wide, 0);
    long double underflow = rule->may_underflow ? conform_least_normal(wide) : step;
    long double seed_error = rule->roundings * conform_roundoff(wide) * (long double)fabs(seed);
    if (seed != 0 && rule->roundings > 0) {
        seed_error = fmaxl(seed_error, conform_ulp(wide, 0));
    }
    sum->value += truth.value * seed;
    sum->error += size * seed_error + underflow * fmax(1, fabs(seed));
    /* The terms of a row must fit when they are added up, before a mean divides them. */
    long double most = conform_largest(wide) / (rule->is_row ? SLOPE_ROW * SLOPE_ROW : 1);
    /* An idiom's derivative holds even where its value has overflowed on the way. */
    bool has_value = !rule->op || isfinite(self->outputs[VALUE][at->output]);
    sum->applies &= has_value && isfinite(truth.value) && size * fmax(1, fabs(seed)) <= most;
}

/* Of element `index` of a JVP, or of a VJP. */
static expectation expect(const sweep *self, int operand, bool is_reverse, int index) {
    slope_query at = {{self->inputs[0], self->inputs[1], self->inputs[2]}, operand, index, index};
    int *other = is_reverse ? &at.output : &at.input;
    int end = !self->rule->is_row ? index + 1 : is_reverse ? self->result_length : self->length;
    expectation sum = {.applies = true};
    for (*other = self->rule->is_row ? 0 : index; *other < end; ++*other) {
        add_term(self, &at, self->inputs[is_reverse ? COTANGENT : TANGENT][*other], &sum);
    }
    sum.applies &= fabsl(sum.value) + sum.error <= conform_largest(self->dtype);
    return sum;
}

static void judge(sweep *self, int operand, bool is_reverse) {
    const double *got = self->outputs[FIRST_JVP + is_reverse * self->rule->operand_count + operand];
    for (int i = 0; i < (is_reverse ? self->length : self->result_length); i++) {
        expectation expected = expect(self, operand, is_reverse, i);
        if (!expected.applies) {
            continue;
        }
        self->compared++;
        long double bound = expected.error + conform_ulp(self->dtype, (double)expected.value);
        if (!(fabsl(got[i] - expected.value) <= bound)) {
            ck_abort_msg("%s in %s on %s: the %s by operand %d, element %d, at (%.17g, %.17g, "
                         "%.17g) with seed %g, is %.17g, not %.17Lg within %.3Lg",
                         self->rule->name, tn_dtype_name(self->dtype), self->backend,
                         is_reverse ? "VJP" : "JVP", operand, i, self->inputs[0][i],
                         self->inputs[1][i], self->inputs[2][i],
                         self->inputs[is_reverse ? COTANGENT : TANGENT][i], got[i], expected.value,
                         bound);
        }
    }
}

/* TEST_POINTS asks for more points per rule and type. */
static size_t point_count(void) {
    const char *text = getenv("TEST_POINTS");
    return text ? strtoul(text, NULL, 10) : DEFAULT_POINTS;
}

static void sweep_rule(const slope_rule *rule, tn_dtype dtype, const char *backend) {
    sweep self = {
        .rule = rule,
        .dtype = dtype,
        .backend = backend,
        .device = test_device(backend),
        .state = tn_hash_word((uint64_t)rule->op, (uint64_t)dtype),
        .length = rule->is_row ? SLOPE_ROW : LENGTH,
    };
    compile(&self);
    size_t points = point_count();
    for (size_t done = 0; done < points; done += (size_t)self.length) {
        draw_inputs(&self);
        run(&self);
        for (int operand = 0; operand < rule->operand_count; operand++) {
            judge(&self, operand, false);
            judge(&self, operand, true);
        }
        for (int i = 0; i < MOST_OUTPUTS; i++) {
            free(self.outputs[i]);
        }
    }
    ck_assert_msg(self.compared >= points / 8, "%s: only %zu derivatives were in range", rule->name,
                  self.compared);
    tn_program_free(self.program);
    tn_device_release(self.device);
}

START_TEST(derivatives_hold_over_the_whole_range) {
    const slope_rule *rule = &slope_rules[_i / TN_COUNT_OF(dtypes)];
    for (int backend = 0; backend < test_backend_count(); backend++) {
        sweep_rule(rule, dtypes[_i % TN_COUNT_OF(dtypes)], test_backend(backend));
    }
}
END_TEST

/* ---- No op is left out ---- */

/* Their rules compute no slope: they move tangents, sum them, weigh them by another operand, or
 * apply the rules of a body. */
static const tn_op linear_ops[] = {
    TN_OP_COPY,
    TN_OP_SELECT,
    TN_OP_CONVERT,
    TN_OP_REDUCE_PRECISION,
    TN_OP_NEXT_AFTER,
    TN_OP_RESHAPE,
    TN_OP_TRANSPOSE,
    TN_OP_BROADCAST,
    TN_OP_SLICE,
    TN_OP_REVERSE,
    TN_OP_CONCATENATE,
    TN_OP_PAD,
    TN_OP_DYNAMIC_SLICE,
    TN_OP_DYNAMIC_UPDATE_SLICE,
    TN_OP_GATHER,
    TN_OP_ROW_GATHER,
    TN_OP_SORT,
    TN_OP_KEY_SORT,
    TN_OP_TOP_K,
    TN_OP_SELECT_AND_SCATTER,
    TN_OP_PRODUCT,
    TN_OP_DOT_GENERAL,
    TN_OP_MATMUL,
    TN_OP_CONVOLUTION,
    TN_OP_ROTARY,
    TN_OP_MAP,
    TN_OP_BARRIER,
    TN_OP_WHILE,
    TN_OP_REPEAT,
    TN_OP_CASE,
    TN_OP_DYNAMIC_TRUNCATE,
    TN_OP_PAD_TO_MATCH,
    TN_OP_SCAN,
    TN_OP_CHECKPOINT,
    TN_OP_CUSTOM_DERIVATIVE,
    TN_OP_LINEAR_MAP,
};

/* They share the rules of REDUCE, ROW_SCATTER and REDUCE_WINDOW. */
static const tn_op combining_ops[] = {TN_OP_REDUCE_AXIS, TN_OP_SCATTER, TN_OP_SCAN_AXIS};

/* A softmax between products. Their own tests take them to large scores. */
static const tn_op scoring_ops[] = {TN_OP_ATTENTION, TN_OP_BIASED_ATTENTION, TN_OP_CROSS_ENTROPY,
                                    TN_OP_LM_LOSS};

static bool is_listed(tn_op op, const tn_op *ops, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (ops[i] == op) {
            return true;
        }
    }
    return false;
}

static bool needs_sweep(const tn_op_def *def) {
    return def && (def->linearize || def->flags & TN_OP_COMPOSITE) &&
           def->number < TN_OP_FIRST_COLLECTIVE &&
           !is_listed(def->number, linear_ops, TN_COUNT_OF(linear_ops)) &&
           !is_listed(def->number, combining_ops, TN_COUNT_OF(combining_ops)) &&
           !is_listed(def->number, scoring_ops, TN_COUNT_OF(scoring_ops));
}

START_TEST(every_op_with_a_slope_is_swept) {
    for (tn_op op = 0; op < TN_OP_LIMIT; op++) {
        const slope_rule *rule = slope_rules;
        while (rule->name && rule->op != op) {
            rule++;
        }
        const tn_op_def *def = tn_op_find(op);
        ck_assert_msg(rule->name || !needs_sweep(def),
                      "tests/core/autodiff/slopes.c has no truth for %s", def->name);
    }
}
END_TEST

/* ---- Idioms ---- */

START_TEST(a_derivative_by_the_middle_of_an_idiom_is_as_written) {
    tn_device *device = test_device(test_backend(_i));
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, NULL, 0, TEST_DATA(0));
    tn_value one = tn_scalar(graph, TN_F32, 1);
    tn_value power = tn_exp(x);
    tn_value sum = tn_add(one, power);
    tn_value y = tn_reciprocal(sum);
    ck_value(device, tn_grad(y, power), 0, -0.25);
    ck_value(device, tn_grad(y, sum), 0, -0.25);
    ck_value(device, tn_grad(y, one), 0, -0.25);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

static void written_logistic(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                             void *context) {
    (void)graph;
    (void)context;
    out_results[0] = tn_reciprocal(tn_add_scalar(tn_exp(tn_neg(arguments[0])), 1));
}

START_TEST(an_idiom_in_a_body_has_finite_derivatives_of_second_order) {
    tn_device *device = test_device(test_backend(_i));
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(3), TEST_DATA(-200, 0, 200));
    tn_value y;
    tn_checkpoint(written_logistic, NULL, &x, 1, &y, 1);
    tn_value first = tn_grad(tn_sum(y, TN_ALL_AXES, false), x);
    tn_value second = tn_grad(tn_sum(first, TN_ALL_AXES, false), x);
    ck_value(device, first, 0, 0, 0.25, 0);
    ck_value(device, second, 0, 0, 0, 0);
    ck_value(device, tn_grad(tn_sum(second, TN_ALL_AXES, false), x), 1e-6, 0, -0.125, 0);
    tn_graph_free(graph);
    tn_device_release(device);
}
END_TEST

/* TEST_OP keeps the rules whose name has that text in it. */
Suite *test_suite(void) {
    const char *filter = getenv("TEST_OP");
    const int types = TN_COUNT_OF(dtypes);
    Suite *suite = suite_create("derivative_range");
    TCase *rules = test_case(suite, "every rule");
    for (int i = 0; slope_rules[i].name; i++) {
        if (!filter || strstr(slope_rules[i].name, filter)) {
            tcase_add_loop_test(rules, derivatives_hold_over_the_whole_range, i * types,
                                (i + 1) * types);
        }
    }
    tcase_add_test(rules, every_op_with_a_slope_is_swept);
    TCase *idioms = test_case(suite, "idioms");
    tcase_add_loop_test(idioms, a_derivative_by_the_middle_of_an_idiom_is_as_written, 0,
                        test_backend_count());
    tcase_add_loop_test(idioms, an_idiom_in_a_body_has_finite_derivatives_of_second_order, 0,
                        test_backend_count());
    return suite;
}
