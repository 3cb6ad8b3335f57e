#include "backends/kit/inspection.h"

#include <math.h>

enum { BATCH, TIME, HEADS, WIDTH };
enum { VERDICT_BYTES = 16, VECTOR_BYTES = 16, ROWS_PER_INSPECTOR = 64, THREADS_PER_ROW = 8 };
enum { CAREFUL_LANES = 16, CAREFUL_ROWS = TN_FOLLOWER_THREADS / CAREFUL_LANES };
/* So many workgroups with nothing to do cost no more than one. */
enum { FEW_WORKGROUPS = 1024 };

#define MINUS_INFINITY 0xff800000U

static const char inspection_text[] = {
#include "backends/kit/inspection.cu.inc"
};

static const char careful_text[] = {
#include "backends/kit/careful.cu.inc"
};

static const struct {
    uint32_t exponents;
    uint32_t lowest;
    const char *widening;
    const char *narrowing;
} formats[] = {
    [TN_F16] = {0x7c007c00, 0x04000400, "f16_to_f32(bits)", "f32_to_f16(x)"},
    [TN_BF16] = {0x7f807f80, 0x00800080, "f32_from_bits((bits) << 16)", "(round_bf16(x) >> 16)"},
    [TN_F32] = {0x7f800000, 0x00800000, "0.0f", "0u"},
};

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static int64_t element_bytes(const tn_attention_plan *plan) {
    return (int64_t)tn_dtype_size(plan->parts.views[TN_QUERIES]->dtype);
}

static int64_t unit_bytes(const tn_attention_plan *plan) {
    return plan->in_vectors ? VECTOR_BYTES : element_bytes(plan);
}

static int64_t count_units(const tn_attention_plan *plan, const tn_view *view) {
    return view->shape[WIDTH] * element_bytes(plan) / unit_bytes(plan);
}

static void add_number(tn_attention_follower *launch, int64_t number) {
    launch->arguments[launch->argument_count++] =
        (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)number};
}

static void add_real(tn_attention_follower *launch, float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    add_number(launch, bits);
}

void tn_attention_define_follower(const tn_attention_plan *plan, tn_writer *definitions) {
    const tn_dtype dtype = plan->parts.views[TN_QUERIES]->dtype;
    const int bytes = (int)unit_bytes(plan);
    tn_write(definitions,
             "#define ELEMENT_BYTES %du\n#define UNIT_BYTES %du\n#define EXPONENTS %#xu\n"
             "#define LOWEST %#xu\n#define widen_bits(bits) %s\n#define narrow_bits(x) %s\n",
             (int)element_bytes(plan), bytes, formats[dtype].exponents, formats[dtype].lowest,
             formats[dtype].widening, formats[dtype].narrowing);
    if (plan->in_vectors) {
        tn_write(definitions, "#define load_unit load_128\n");
    } else {
        tn_write(definitions, "#define load_unit(address) uvec4(load_%d(address), 0u, 0u, 0u)\n",
                 8 * bytes);
    }
}

/* ---- The inspection ---- */

/* If so, a log-sum-exp of -inf is a flaw too, and whatever spoils a gradient spoils that of the
 * queries, so the others need no inspection. */
static bool every_query_sees(const tn_attention_plan *plan) {
    const tn_view *const *views = plan->parts.views;
    return !views[TN_MASK] && !views[TN_OFFSETS] && !views[TN_KEY_LENGTHS] &&
           !views[TN_QUERY_BOUNDARIES];
}

static bool is_inspected(const tn_attention_plan *plan, int part) {
    const tn_view *const *views = plan->parts.views;
    if (plan->first_pass == TN_FORWARD_PASS) {
        return part == TN_ATTENDED;
    }
    if (every_query_sees(plan) && views[TN_QUERY_GRADIENT]) {
        return part == TN_QUERY_GRADIENT;
    }
    return part >= TN_QUERY_GRADIENT && views[part];
}

/* `view` is that of the part, or NULL to leave it out. */
static void add_view(const tn_attention_plan *plan, int part, const tn_view *view,
                     int64_t inspectors, tn_attention_follower *launch) {
    const bool is_log_sum = part == TN_LOG_SUM;
    const int axes[] = {BATCH, is_log_sum ? 1 : HEADS, is_log_sum ? 2 : TIME};
    const int64_t heads =
        view ? view->shape[axes[1]] / plan->parts.views[TN_KEYS]->shape[HEADS] : 0;
    const int64_t rows = view ? view->shape[axes[2]] : 0;
    const int64_t units = view && !is_log_sum ? count_units(plan, view) : 0;
    launch->arguments[launch->argument_count++] = plan->parts.arguments[part];
    for (int i = 0; i < 3; i++) {
        add_number(launch, tn_attention_stride_bytes(view, axes[i]));
    }
    add_number(launch, heads);
    add_number(launch, rows);
    add_number(launch, units);
    const int64_t steps = divide_up(rows, inspectors * TN_FOLLOWER_THREADS / THREADS_PER_ROW);
    launch->turns += heads * (2 + steps * (2 + divide_up(units, THREADS_PER_ROW)));
}

uint64_t tn_inspection_verdict_bytes(const tn_attention_parts *parts) {
    const int64_t *shape = parts->views[TN_KEYS]->shape;
    return (uint64_t)(shape[BATCH] * shape[HEADS]) * VERDICT_BYTES;
}

static int64_t count_inspectors(const tn_attention_plan *plan) {
    int64_t count = 1;
    for (int part = 0; part < TN_LOG_SUM; part++) {
        if (is_inspected(plan, part)) {
            int64_t wanted = divide_up(plan->parts.views[part]->shape[TIME], ROWS_PER_INSPECTOR);
            count = wanted > count ? wanted : count;
        }
    }
    return count < VERDICT_BYTES ? count : VERDICT_BYTES;
}

tn_attention_follower tn_attention_inspection(const tn_attention_plan *plan, bool follows_library) {
    const tn_view *const *views = plan->parts.views;
    const int64_t inspectors = count_inspectors(plan);
    tn_attention_follower launch = {
        .texts = {"", inspection_text},
        .workgroups = views[TN_KEYS]->shape[BATCH] * views[TN_KEYS]->shape[HEADS] * inspectors,
        .argument_count = 1,
        .arguments = {{TN_ARGUMENT_SCRATCH, 0, plan->verdicts}},
    };
    /* A plugin's own forward pass is sound for scores of any size. */
    const bool takes_any_size =
        !follows_library && (plan->surveys || plan->first_pass == TN_FORWARD_PASS);
    const float largest = takes_any_size ? INFINITY : plan->largest_trusted;
    const float least = plan->least_trusted > -largest ? plan->least_trusted : -largest;
    add_number(&launch, views[TN_KEYS]->shape[HEADS]);
    add_number(&launch, inspectors);
    add_real(&launch, least);
    add_real(&launch, largest);
    add_number(&launch, every_query_sees(plan) || plan->fills ? 0 : MINUS_INFINITY);
    add_view(plan, TN_LOG_SUM, least > -INFINITY ? views[TN_LOG_SUM] : NULL, inspectors, &launch);
    /* Always three, so that both directions share the kernel. */
    const int first = plan->first_pass == TN_FORWARD_PASS ? TN_ATTENDED : TN_QUERY_GRADIENT;
    for (int part = first; part < first + 3; part++) {
        add_view(plan, part, is_inspected(plan, part) ? views[part] : NULL, inspectors, &launch);
    }
    return launch;
}

/* ---- The careful passes ---- */

static int64_t count_careful_turns(const tn_attention_plan *plan, tn_attention_pass pass) {
    enum { LONGEST_SEARCH = 32, OVERHEAD = 8 };
    const tn_view *const *views = plan->parts.views;
    const int64_t *queries = views[TN_QUERIES]->shape;
    const int64_t *keys = views[TN_KEYS]->shape;
    const int64_t sweeps = pass == TN_KEY_PASS ? queries[HEADS] / keys[HEADS] : 2;
    const int64_t steps = divide_up((pass == TN_KEY_PASS ? queries : keys)[TIME], CAREFUL_LANES);
    return sweeps * (steps + 1) *
           (count_units(plan, views[TN_KEYS]) + count_units(plan, views[TN_VALUES]) +
            CAREFUL_LANES + OVERHEAD + (views[TN_QUERY_BOUNDARIES] ? LONGEST_SEARCH : 0));
}

tn_attention_follower tn_attention_careful_pass(const tn_attention_plan *plan,
                                                tn_attention_pass pass, int64_t most_rounds) {
    const tn_view *const *views = plan->parts.views;
    const int64_t *owned = views[pass == TN_KEY_PASS ? TN_KEYS : TN_QUERIES]->shape;
    const int64_t key_heads = owned[BATCH] * views[TN_KEYS]->shape[HEADS];
    const int64_t tiles =
        owned[BATCH] * owned[HEADS] / key_heads * divide_up(owned[TIME], CAREFUL_ROWS);
    const int64_t enough_rounds = divide_up(tiles * key_heads, FEW_WORKGROUPS);
    const int64_t rounds = enough_rounds < most_rounds ? enough_rounds : most_rounds;
    const int64_t slices = divide_up(tiles, rounds);
    tn_attention_follower launch = {
        .texts = {tn_attention_text, careful_text},
        .workgroups = key_heads * slices,
        .turns = rounds * count_careful_turns(plan, pass),
        .argument_count = TN_ATTENTION_ARGUMENTS,
    };
    tn_attention_list_arguments(plan, launch.arguments);
    add_number(&launch, pass);
    add_number(&launch, slices);
    add_number(&launch, plan->fills);
    add_number(&launch, (views[TN_BIAS] ? views[TN_BIAS] : views[TN_QUERIES])->dtype == TN_F32);
    add_number(&launch, tn_call_int(plan->call, "safe"));
    return launch;
}
