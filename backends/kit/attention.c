#include "backends/kit/attention.h"

#include "backends/kit/inspection.h"

#include <math.h>

enum { BATCH, TIME, HEADS, WIDTH };

#define LOG2_E 1.4426950408889634
/* An exponential of minus this is 0 in f32. */
#define VANISHING 104.0F

const char tn_attention_text[] = {
#include "backends/kit/attention.cu.inc"
};

/* ---- Parts ---- */

static tn_argument operand_at(int32_t index) {
    return (tn_argument){TN_ARGUMENT_OPERAND, index, 0};
}

static tn_argument result_at(int32_t index) {
    return (tn_argument){TN_ARGUMENT_RESULT, index, 0};
}

static void set_part(tn_attention_parts *parts, const tn_call *call, int part,
                     tn_argument argument) {
    bool operand = argument.kind == TN_ARGUMENT_OPERAND;
    parts->views[part] = (operand ? call->operands : call->results)[argument.index];
    parts->arguments[part] = argument;
}

tn_attention_parts tn_attention_parts_of(const tn_call *call) {
    static const tn_attention_part optional[] = {
        TN_MASK, TN_OFFSETS, TN_KEY_LENGTHS, TN_QUERY_BOUNDARIES, TN_KEY_BOUNDARIES, TN_BIAS};
    tn_attention_parts parts = {0};
    int32_t next = 0;
    for (int part = TN_QUERIES; part <= TN_VALUES; part++) {
        set_part(&parts, call, part, operand_at(next++));
    }
    for (size_t i = 0; i < sizeof optional / sizeof *optional; i++) {
        if (tn_call_int(call, "optional") >> i & 1) {
            set_part(&parts, call, optional[i], operand_at(next++));
        }
    }
    if (call->role != TN_ROLE_VJP) {
        set_part(&parts, call, TN_ATTENDED, result_at(0));
        if (call->role == TN_ROLE_FORWARD) {
            set_part(&parts, call, TN_LOG_SUM, result_at(1));
        }
        return parts;
    }
    set_part(&parts, call, TN_ATTENDED, operand_at(next));
    set_part(&parts, call, TN_LOG_SUM, operand_at(next + 1));
    set_part(&parts, call, TN_SEED, operand_at(next + 2));
    for (int32_t operand = 0, result = 0; operand < next; operand++) {
        if (tn_call_int(call, "wanted") >> operand & 1) {
            int part = operand <= TN_VALUES ? TN_QUERY_GRADIENT + operand : TN_BIAS_GRADIENT;
            set_part(&parts, call, part, result_at(result++));
        }
    }
    return parts;
}

int64_t tn_attention_stride_bytes(const tn_view *view, int axis) {
    bool moves = view && view->shape[axis] > 1;
    return moves ? view->strides[axis] * (int64_t)tn_dtype_size(view->dtype) : 0;
}

/* ---- Plans ---- */

static bool is_in_vectors(const tn_attention_parts *parts) {
    int64_t multiples = 0;
    for (int part = 0; part < TN_LOG_SUM; part++) {
        const tn_view *view = parts->views[part];
        if (view) {
            multiples |= view->shape[WIDTH] * (int64_t)tn_dtype_size(view->dtype) | view->alignment;
        }
        for (int axis = BATCH; axis < WIDTH; axis++) {
            multiples |= tn_attention_stride_bytes(view, axis);
        }
    }
    return multiples % 16 == 0;
}

static bool are_pairs_in_vectors(const tn_attention_parts *parts) {
    int64_t multiples = 0;
    for (int part = TN_MASK; part < TN_OFFSETS; part++) {
        const tn_view *view = parts->views[part];
        if (view) {
            multiples |= view->shape[3] * (int64_t)tn_dtype_size(view->dtype) | view->alignment |
                         (view->strides[3] != 1);
        }
        for (int axis = 0; axis < 3; axis++) {
            multiples |= tn_attention_stride_bytes(view, axis);
        }
    }
    return multiples % 16 == 0 && !parts->views[TN_KEY_BOUNDARIES];
}

void tn_attention_keep_log_sum(tn_attention_plan *plan, uint64_t offset) {
    const int64_t *shape = plan->parts.views[TN_QUERIES]->shape;
    const int64_t layout[2][3] = {{shape[BATCH], shape[HEADS], shape[TIME]},
                                  {shape[HEADS] * shape[TIME], shape[TIME], 1}};
    memcpy(plan->kept_layout, layout, sizeof layout);
    plan->kept_log_sum = (tn_view){
        .dtype = TN_F32, .rank = 3, .shape = plan->kept_layout[0], .strides = plan->kept_layout[1]};
    plan->parts.views[TN_LOG_SUM] = &plan->kept_log_sum;
    plan->parts.arguments[TN_LOG_SUM] = (tn_argument){TN_ARGUMENT_SCRATCH, 0, offset};
}

void tn_attention_plan_init(tn_attention_plan *out_plan, const tn_call *call, uint64_t scratch) {
    const tn_attention_parts parts = tn_attention_parts_of(call);
    const tn_view *const *views = parts.views;
    const tn_dtype dtype = views[TN_QUERIES]->dtype;
    const bool is_backward = call->role == TN_ROLE_VJP;
    const bool fills = tn_call_attribute(call, "fill") != NULL;
    const bool has_key_pass = views[TN_KEY_GRADIENT] || views[TN_VALUE_GRADIENT];
    *out_plan = (tn_attention_plan){
        .call = call,
        .parts = parts,
        .first_pass = is_backward ? TN_QUERY_PASS : TN_FORWARD_PASS,
        .in_vectors = is_in_vectors(&parts),
        .pairs_in_vectors = are_pairs_in_vectors(&parts),
        .fills = fills,
        .surveys = views[TN_BIAS] || (fills && views[TN_MASK]) || tn_call_int(call, "safe"),
        .largest_trusted = dtype == TN_BF16 ? 16384 : (dtype == TN_F16 ? 2048 : 128),
        .least_trusted = fills && tn_call_int(call, "causal")
                             ? (float)tn_call_real(call, "fill") + VANISHING
                             : -INFINITY,
        .verdicts = scratch,
        .notes = scratch + tn_inspection_verdict_bytes(&parts),
    };
    /* A 16-bit result is too coarse for the f32 gradient of a bias, so every query is surveyed. */
    if (views[TN_BIAS_GRADIENT] && views[TN_BIAS_GRADIENT]->dtype != dtype) {
        out_plan->largest_trusted = -1;
    }
    out_plan->last_pass = has_key_pass ? TN_KEY_PASS : out_plan->first_pass;
    uint64_t bytes_each = is_backward ? TN_ATTENTION_NOTE_BYTES : 0;
    if (call->role == TN_ROLE_PRIMAL && fills && tn_call_int(call, "causal")) {
        tn_attention_keep_log_sum(out_plan, out_plan->notes);
        bytes_each = sizeof(float);
    }
    const int64_t *shape = views[TN_QUERIES]->shape;
    out_plan->scratch_end =
        out_plan->notes + bytes_each * (uint64_t)(shape[BATCH] * shape[TIME] * shape[HEADS]);
}

/* ---- Arguments ---- */

static tn_argument integer(int64_t number) {
    return (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)number};
}

static tn_argument real(double number) {
    float rounded = (float)number;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    return integer(bits);
}

void tn_attention_list_arguments(const tn_attention_plan *plan,
                                 tn_argument out_arguments[TN_ATTENTION_ARGUMENTS]) {
    const tn_view *const *views = plan->parts.views;
    tn_argument *next = out_arguments;
    for (int part = 0; part < TN_ATTENTION_PARTS; part++) {
        *next++ = plan->parts.arguments[part];
        *next++ = integer(tn_attention_stride_bytes(views[part], 0));
        if (part < TN_OFFSETS) {
            bool heads_come_first = part >= TN_LOG_SUM;
            *next++ = integer(tn_attention_stride_bytes(views[part], heads_come_first ? 1 : HEADS));
            *next++ = integer(tn_attention_stride_bytes(views[part], heads_come_first ? 2 : TIME));
        }
    }
    for (int part = TN_MASK; part < TN_OFFSETS; part++) {
        *next++ = integer(tn_attention_stride_bytes(views[part], 3));
    }
    for (int axis = TIME; axis <= WIDTH; axis++) {
        *next++ = integer(views[TN_QUERIES]->shape[axis]);
        *next++ = integer(views[TN_VALUES]->shape[axis]);
    }
    *next++ = integer(views[TN_QUERY_BOUNDARIES] ? views[TN_QUERY_BOUNDARIES]->shape[0] - 1 : 0);
    *next++ = integer(tn_call_int(plan->call, "causal"));
    *next++ = real(tn_call_real(plan->call, "scale"));
    *next++ = real(tn_call_real(plan->call, "scale") * LOG2_E);
    *next++ = real(plan->fills ? tn_call_real(plan->call, "fill") : -INFINITY);
    *next++ = real(plan->largest_trusted);
    *next++ = (tn_argument){TN_ARGUMENT_SCRATCH, 0, plan->notes};
    *next = (tn_argument){TN_ARGUMENT_SCRATCH, 0, plan->verdicts};
}

void tn_attention_define(const tn_attention_plan *plan, tn_attention_pass pass,
                         tn_writer *definitions) {
    const tn_view *const *views = plan->parts.views;
    tn_write(definitions, "#define SAFE %d\n", tn_call_int(plan->call, "safe") != 0);
    tn_write(definitions,
             "#define PASS %d\n#define HAS_MASK %d\n#define FILLS %d\n#define BIAS_BYTES %d\n"
             "#define WANTS_BIAS %d\n#define SURVEYS %d\n#define PAIRS_IN_VECTORS %d\n"
             "#define MASK_BY_QUERY %d\n#define BIAS_BY_QUERY %d\n%s",
             (int)pass, views[TN_MASK] != NULL, plan->fills && views[TN_MASK],
             views[TN_BIAS] ? (int)tn_dtype_size(views[TN_BIAS]->dtype) : 0,
             views[TN_BIAS_GRADIENT] && pass == TN_QUERY_PASS, plan->surveys,
             plan->pairs_in_vectors && (views[TN_MASK] || views[TN_BIAS]),
             tn_attention_stride_bytes(views[TN_MASK], 2) != 0,
             tn_attention_stride_bytes(views[TN_BIAS], 2) != 0, tn_attention_text);
}
