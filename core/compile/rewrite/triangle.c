#include "core/compile/rewrite/triangle.h"

#include "core/graph/op.h"

#include <math.h>

enum { QUERY, KEY };
enum { MOST_VISITS = 64 };
/* Whole numbers up to here add up exactly in f32 and in i32. */
#define MOST_EXACT 0x1p21

/* slopes[QUERY] * query + slopes[KEY] * key + sides[key > query] */
typedef struct formula {
    double slopes[2];
    double sides[2];
} formula;

typedef struct search {
    const tn_frame *places; /* NULL if only uniform values are wanted */
    int visits;
} search;

double tn_rounded(tn_dtype dtype, double number) {
    double element;
    tn_element_set_real(dtype, &element, 0, number);
    return tn_element_real(dtype, &element, 0);
}

static bool is_flat(const formula *x) {
    return x->slopes[QUERY] == 0 && x->slopes[KEY] == 0;
}

/* Whether the type holds every element of `x` exactly. */
static bool holds_ramp(const search *self, tn_dtype dtype, const formula *x) {
    double largest = fabs(x->sides[0]);
    for (int side = QUERY; side <= KEY; side++) {
        largest += fabs(x->slopes[side]) * (double)self->places[side].at[0].extent;
    }
    return (dtype == TN_I32 || dtype == TN_I64 || dtype == TN_F32) && largest <= MOST_EXACT &&
           x->sides[0] == x->sides[1] && x->sides[0] == floor(x->sides[0]);
}

static bool read_iota(const search *self, const tn_framed *x, formula *out) {
    const int64_t axis = tn_node_int(x->value->node, "iota_dimension");
    const tn_frame along =
        tn_frame_of_axes(&x->frame, x->value->type, tn_dims_range(axis, axis + 1));
    for (int side = QUERY; side <= KEY; side++) {
        out->slopes[side] = tn_frames_equal(&along, &self->places[side]);
    }
    return !is_flat(out) && holds_ramp(self, x->value->type.dtype, out);
}

static bool read_matrix(const search *self, const tn_framed *x, formula *out) {
    const tn_frame by_rows = tn_frame_join(self->places[QUERY], self->places[KEY]);
    if (!tn_frames_equal(&x->frame, &by_rows)) {
        return false;
    }
    const void *elements = tn_node_bytes(x->value->node, "value");
    const tn_dtype dtype = x->value->type.dtype;
    const size_t keys = (size_t)self->places[KEY].at[0].extent;
    out->sides[0] = tn_element_real(dtype, elements, 0);
    out->sides[1] = tn_element_real(dtype, elements, 1);
    for (size_t query = 0; query < (size_t)self->places[QUERY].at[0].extent; query++) {
        for (size_t key = 0; key < keys; key++) {
            if (tn_element_real(dtype, elements, query * keys + key) != out->sides[key > query]) {
                return false;
            }
        }
    }
    return true;
}

static bool holds(tn_direction direction, double a, double b) {
    const bool answers[] = {[TN_EQ] = a == b, [TN_NE] = a != b,  [TN_LT] = (a < b),
                            [TN_LE] = a <= b, [TN_GT] = (a > b), [TN_GE] = a >= b};
    return answers[direction];
}

/* An order of ramps that depends on query - key alone changes once, so two places tell where. */
static bool compare_ramps(tn_direction direction, const formula *a, const formula *b,
                          formula *out) {
    const double slope = a->slopes[KEY] - b->slopes[KEY];
    if (direction == TN_EQ || direction == TN_NE || a->slopes[QUERY] - b->slopes[QUERY] != -slope ||
        a->sides[0] != a->sides[1] || b->sides[0] != b->sides[1]) {
        return false;
    }
    out->sides[0] = holds(direction, a->sides[0], b->sides[0]);
    out->sides[1] = holds(direction, a->sides[0] + slope, b->sides[0]);
    return out->sides[0] != out->sides[1];
}

static bool combine_ramps(const search *self, const tn_node *node, const formula *x, formula *out) {
    const tn_op op = node->def->number;
    if (op == TN_OP_COMPARE) {
        return compare_ramps((tn_direction)tn_node_int(node, "direction"), &x[0], &x[1], out);
    }
    if (op == TN_OP_MULTIPLY) {
        /* PyTorch's `arange` multiplies an iota by its step. */
        const size_t step = is_flat(&x[1]);
        *out = x[!step];
        return is_flat(&x[step]) && x[step].sides[0] == 1 && x[step].sides[1] == 1;
    }
    const double sign = op == TN_OP_SUBTRACT ? -1 : 1;
    for (int i = 0; i < 2; i++) {
        out->slopes[i] = x[0].slopes[i] + sign * x[1].slopes[i];
        out->sides[i] = x[0].sides[i] + sign * x[1].sides[i];
    }
    return (op == TN_OP_ADD || op == TN_OP_SUBTRACT || op == TN_OP_CONVERT) &&
           holds_ramp(self, node->results[0].type.dtype, out);
}

/* NaN for an op that is not known here. */
static double compute(const tn_node *node, double a, double b, double c) {
    const tn_dtype dtype = node->results[0].type.dtype;
    const bool is_float = tn_dtype_is_float(dtype);
    switch (node->def->number) {
    case TN_OP_CONVERT:
        return is_float || dtype == TN_BOOL || a == tn_rounded(dtype, a) ? a : NAN;
    case TN_OP_SELECT:
        return a != 0 ? b : c;
    case TN_OP_COMPARE:
        return holds((tn_direction)tn_node_int(node, "direction"), a, b);
    case TN_OP_NOT:
        return dtype == TN_BOOL ? 1 - a : NAN;
    case TN_OP_AND:
        return dtype == TN_BOOL ? a * b : NAN;
    case TN_OP_OR:
        return dtype == TN_BOOL ? a + b : NAN;
    case TN_OP_NEGATE:
        return is_float ? -a : NAN;
    case TN_OP_SUBTRACT:
        return is_float ? a - b : NAN;
    case TN_OP_MULTIPLY:
        return is_float ? a * b : NAN;
    case TN_OP_DIVIDE:
        return is_float ? a / b : NAN;
    case TN_OP_POWER:
        return is_float ? pow(a, b) : NAN;
    case TN_OP_SQRT:
        return sqrt(a);
    case TN_OP_RSQRT:
        return 1 / sqrt(a);
    default:
        return NAN;
    }
}

static bool evaluate(search *self, tn_framed x, formula *out);

static bool evaluate_elementwise(search *self, const tn_framed *x, formula *out) {
    const tn_node *node = x->value->node;
    formula operands[3] = {0};
    bool has_ramp = false;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        if (i == TN_COUNT_OF(operands) ||
            !evaluate(self, (tn_framed){node->operands[i], x->frame}, &operands[i])) {
            return false;
        }
        has_ramp |= !is_flat(&operands[i]);
    }
    if (has_ramp) {
        return combine_ramps(self, node, operands, out);
    }
    for (int i = 0; i < 2; i++) {
        double exact =
            compute(node, operands[0].sides[i], operands[1].sides[i], operands[2].sides[i]);
        if (isnan(exact)) {
            return false;
        }
        out->sides[i] = tn_rounded(x->value->type.dtype, exact);
    }
    return true;
}

static bool evaluate(search *self, tn_framed x, formula *out) {
    const tn_node *node = x.value->node;
    const tn_op op = node->def->number;
    const double number = tn_splat_number(x.value);
    *out = (formula){.sides = {number, number}};
    if (!isnan(number)) {
        /* A double cannot tell all 64-bit integers apart. */
        return tn_dtype_is_float(x.value->type.dtype) || fabs(number) <= MOST_EXACT;
    }
    *out = (formula){0};
    if (++self->visits > MOST_VISITS || node->role != TN_ROLE_PRIMAL) {
        return false;
    }
    if (op == TN_OP_IOTA || op == TN_OP_CONSTANT) {
        return self->places && (op == TN_OP_IOTA ? read_iota : read_matrix)(self, &x, out);
    }
    if (node->def->flags & TN_OP_ELEMENTWISE) {
        return evaluate_elementwise(self, &x, out);
    }
    if (!self->places) {
        return tn_op_is_view(op) && evaluate(self, (tn_framed){.value = node->operands[0]}, out);
    }
    return tn_framed_step_back(&x) && evaluate(self, x, out);
}

bool tn_find_triangle(tn_framed x, const tn_frame places[2], tn_triangle *out_triangle) {
    formula found;
    if (!evaluate(&(search){.places = places}, x, &found) || !is_flat(&found)) {
        return false;
    }
    *out_triangle = (tn_triangle){found.sides[0], found.sides[1]};
    return true;
}

double tn_uniform_number(tn_value value) {
    formula found;
    return evaluate(&(search){0}, (tn_framed){.value = value}, &found) ? found.sides[0] : NAN;
}
