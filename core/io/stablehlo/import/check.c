#include "core/io/stablehlo/import/check.h"

#include "core/base/status.h"
#include "core/io/elements.h"
#include "core/io/stablehlo/import/record.h"

#include <math.h>
#include <tenon/ops.h>

#define FAILED " does not hold"

static const struct check_form {
    const char *name;
    tn_check_kind kind;
    bool has_constant;
    double as_op; /* the default bound */
    double as_custom_call;
} forms[] = {
    {"check.expect_eq", TN_CHECK_EQUAL, false, 0, 0},
    {"check.expect_eq_const", TN_CHECK_EQUAL, true, 0, 0},
    {"check.expect_almost_eq", TN_CHECK_NEAR, false, 1e-4, 1e-3},
    {"check.expect_almost_eq_const", TN_CHECK_NEAR, true, 1e-4, 1e-3},
    {"check.expect_close", TN_CHECK_CLOSE, false, 1, 3},
};

/* ---- As an assertion on the device ---- */

/* Floats as signed integers that count ULPs from zero. */
static tn_value ordinal(tn_value x) {
    size_t width = tn_dtype_size(x->type.dtype);
    tn_value magnitude = tn_bitcast(tn_abs(x), width == 2 ? TN_I16 : width == 4 ? TN_I32 : TN_I64);
    return tn_where(tn_compare(x, TN_LT, tn_zeros_like(x)), tn_neg(magnitude), magnitude);
}

/* An integer distance that wraps is negative, and so below `least`. */
static tn_value is_within(tn_value a, tn_value b, double least, double most) {
    tn_value distance = tn_sub(tn_maximum(a, b), tn_minimum(a, b));
    return tn_and(tn_compare(distance, TN_GE, tn_full_like(distance, least)),
                  tn_compare(distance, TN_LE, tn_full_like(distance, most)));
}

static tn_value holds_on_device(const tn_check *check) {
    tn_value a = check->actual;
    tn_value b = check->expected;
    tn_value equal = tn_compare(a, TN_EQ, b);
    if (check->kind == TN_CHECK_EQUAL || a->type.dtype == TN_BOOL) {
        return equal;
    }
    if (!tn_dtype_is_float(a->type.dtype)) {
        return is_within(a, b, check->least, check->most);
    }
    tn_value within = check->kind == TN_CHECK_NEAR
                          ? is_within(a, b, 0, check->most)
                          : is_within(ordinal(a), ordinal(b), check->least, check->most);
    return tn_where(tn_and(tn_is_finite(a), tn_is_finite(b)), within,
                    tn_or(equal, tn_and(tn_is_nan(a), tn_is_nan(b))));
}

/* ---- Recording ---- */

static bool read_check(const hlo_step *step, const struct check_form *form, tn_check *check) {
    if (!tn_hlo_arity(step, form->has_constant ? 1 : 2, 0, 0)) {
        return false;
    }
    const hlo_literal *value = tn_hlo_find(&step->op->attributes, "value");
    if (form->has_constant && (!value || value->kind != HLO_DENSE)) {
        return tn_hlo_refuse(step, "needs a dense<> value");
    }
    check->actual = step->operands[0];
    check->expected =
        form->has_constant ? tn_hlo_constant(step->graph, &value->dense) : step->operands[1];
    tn_type actual = check->actual->type;
    tn_type expected = check->expected->type;
    if (actual.dtype != expected.dtype || !tn_shape_matches(step->graph, actual, expected)) {
        return tn_hlo_refuse(step, "compares %s with %s", tn_hlo_type_name(actual).text,
                             tn_hlo_type_name(expected).text);
    }
    if (form->kind == TN_CHECK_CLOSE) {
        return tn_hlo_read_real(step, "min_ulp_difference", &check->least) &&
               tn_hlo_read_real(step, "max_ulp_difference", &check->most);
    }
    return form->kind == TN_CHECK_EQUAL || tn_hlo_read_real(step, "tolerance", &check->most);
}

static void record_check(const hlo_step *step, const char *name, tn_check *check) {
    hlo_recorder *recorder = step->recorder;
    tn_graph *graph = step->graph;
    tn_text label = {0};
    tn_hlo_format_place(recorder->module, step->op->place, &label);
    tn_text_format(&label, ": %s", name);
    bool recorded = true;
    if (recorder->checks && graph->current == recorder->top) {
        check->label = tn_arena_text(&graph->arena, tn_text_string(&label));
        recorded = check->label && TN_PUSH(&graph->arena, recorder->checks, *check);
    } else {
        tn_text_format(&label, FAILED);
        tn_assert(holds_on_device(check), tn_text_string(&label));
    }
    if (!recorded || label.failed) {
        tn_graph_fail_with(graph, tn_out_of_memory());
    }
    tn_text_free(&label);
}

bool tn_hlo_check(hlo_step *step, const char *name, bool is_custom_call) {
    for (const struct check_form *form = forms; form < forms + TN_COUNT_OF(forms); form++) {
        if (strcmp(form->name, name) != 0) {
            continue;
        }
        tn_check check = {.kind = form->kind,
                          .most = is_custom_call ? form->as_custom_call : form->as_op};
        if (read_check(step, form, &check)) {
            record_check(step, name, &check);
        }
        return true;
    }
    return false;
}

/* ---- Judging on the host ---- */

/* The element's place among the values of its type, in order. Both zeros have the same. */
static uint64_t rank_of(tn_dtype dtype, const char *elements, size_t index) {
    const uint64_t middle = UINT64_C(1) << 63;
    if (tn_dtype_is_signed(dtype)) {
        return middle + (uint64_t)tn_element_int(dtype, elements, index);
    }
    size_t width = tn_dtype_size(dtype);
    uint64_t bits = 0;
    memcpy(&bits, elements + index * width, width);
    if (!tn_dtype_is_float(dtype)) {
        return bits;
    }
    uint64_t sign = UINT64_C(1) << (8 * width - 1);
    return bits & sign ? middle - (bits ^ sign) : middle + bits;
}

static bool holds_at(const tn_check *check, tn_dtype dtype, const char *actual,
                     const char *expected, size_t index) {
    double a = tn_element_real(dtype, actual, index);
    double b = tn_element_real(dtype, expected, index);
    if (!isfinite(a) || !isfinite(b)) {
        return a == b || (check->kind != TN_CHECK_EQUAL && isnan(a) && isnan(b));
    }
    if (check->kind == TN_CHECK_NEAR && tn_dtype_is_float(dtype)) {
        return fabs(a - b) <= check->most;
    }
    uint64_t first = rank_of(dtype, actual, index);
    uint64_t second = rank_of(dtype, expected, index);
    double steps = (double)(first > second ? first - second : second - first);
    return steps >= check->least && steps <= check->most;
}

static void format_index(tn_text *text, const tn_tensor *tensor, size_t index) {
    size_t below = (size_t)tn_tensor_count(tensor);
    for (size_t axis = 0; axis < tn_tensor_rank(tensor); axis++) {
        below /= (size_t)tn_tensor_shape(tensor)[axis];
        tn_text_format(text, "%s%zu", axis ? ", " : "", index / below);
        index %= below;
    }
}

static tn_status compare(const tn_check *check, const tn_tensor *tensor, const char *actual,
                         const char *expected) {
    tn_dtype dtype = tn_tensor_dtype(tensor);
    size_t count = (size_t)tn_tensor_count(tensor);
    size_t wrong = 0;
    size_t first = 0;
    for (size_t i = count; i-- > 0;) {
        if (!holds_at(check, dtype, actual, expected, i)) {
            wrong++;
            first = i;
        }
    }
    if (wrong == 0) {
        return NULL;
    }
    tn_text text = {0};
    format_index(&text, tensor, first);
    tn_text_format(&text, "] is ");
    tn_element_format(&text, dtype, actual, first);
    tn_text_format(&text, ", expected ");
    tn_element_format(&text, dtype, expected, first);
    if (check->kind != TN_CHECK_EQUAL) {
        tn_text_format(&text, " within %g%s", check->most,
                       check->kind == TN_CHECK_CLOSE ? " ULPs" : "");
    }
    tn_status status = tn_status_new(TN_DATA_ERROR, "%s" FAILED ": index [%s; %zu of %zu differ",
                                     check->label, tn_text_string(&text), wrong, count);
    tn_text_free(&text);
    return status;
}

tn_status tn_check_judge(const tn_check *check, const tn_tensor *actual,
                         const tn_tensor *expected) {
    size_t rank = tn_tensor_rank(actual);
    if (rank > 0 &&
        memcmp(tn_tensor_shape(actual), tn_tensor_shape(expected), rank * sizeof(int64_t)) != 0) {
        return tn_status_new(TN_DATA_ERROR, "%s" FAILED ": the shapes differ", check->label);
    }
    size_t bytes = tn_tensor_bytes(actual);
    char *elements = tn_allocate(2, bytes);
    if (!elements) {
        return tn_out_of_memory();
    }
    tn_status status = tn_tensor_read(actual, elements, bytes);
    if (!status) {
        status = tn_tensor_read(expected, elements + bytes, bytes);
    }
    if (!status) {
        status = compare(check, actual, elements, elements + bytes);
    }
    tn_free(elements);
    return status;
}

bool tn_check_failed(tn_status status) {
    return status && tn_status_code(status) == TN_DATA_ERROR &&
           strstr(tn_status_message(status), ": check.expect_") &&
           strstr(tn_status_message(status), FAILED);
}
