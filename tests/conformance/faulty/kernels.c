/* Faults in whole kernels. */
#include "tests/conformance/faulty/faulty.h"

#include <float.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

static int64_t *out_shape(work *job) {
    return job->shapes[job->call.operand_count];
}

static tn_attribute *attribute(work *job, const char *name) {
    return (tn_attribute *)tn_call_attribute(&job->call, name);
}

static bool combines(const work *job, tn_combiner combiner) {
    return tn_call_int(&job->call, "combiner") == combiner;
}

/* ---- Layouts, tails and bounds ---- */

static void ignore_transposition(work *job) {
    int32_t last = job->in->rank - 1;
    if (last == 1 && job->strides[0][0] == 1 && job->strides[0][1] == job->shapes[0][0]) {
        job->strides[0][0] = job->shapes[0][1];
        job->strides[0][1] = 1;
    }
    run_correctly(job);
}

static void align_offset(work *job) {
    job->in->offset &= ~UINT64_C(15);
    run_correctly(job);
}

static void ignore_reversal(work *job) {
    for (int32_t axis = 0; axis < job->in->rank; axis++) {
        int64_t *stride = &job->strides[0][axis];
        if (*stride < 0) {
            job->in->offset += *stride * (job->shapes[0][axis] - 1) * tn_dtype_size(job->in->dtype);
            *stride = -*stride;
        }
    }
    run_correctly(job);
}

static void fold_broadcast_batch(work *job) {
    job->strides[1][0] = job->strides[0][0] == 0 ? 0 : job->strides[1][0];
    run_correctly(job);
}

/* As if memory came zeroed. */
static void leave_zeros_unwritten(work *job) {
    double before = get(job->out, 0);
    run_correctly(job);
    set(job->out, 0, get(job->out, 0) == 0 ? before : get(job->out, 0));
}

/* The usual beta * C with a beta of 0, which is NaN if C was. */
static void scale_old_result(work *job) {
    double before = get(job->out, 0);
    run_correctly(job);
    set(job->out, 0, get(job->out, 0) + 0 * before);
}

static void write_beside(work *job, int64_t position) {
    run_correctly(job);
    if (tn_view_is_dense(job->out)) {
        address_of(job->out, 0)[position * (int64_t)tn_dtype_size(job->out->dtype)] = 0;
    }
}

static void write_after(work *job) {
    write_beside(job, tn_view_count(job->out));
}

static void write_before(work *job) {
    write_beside(job, -1);
}

static void write_input(work *job) {
    run_correctly(job);
    set(job->in, 0, get(job->out, 0));
}

/* Drops what is left of an extent after its whole tiles, if there is one. */
static void drop_tail(int64_t *extent, int64_t tile) {
    *extent -= *extent > tile ? *extent % tile : 0;
}

static void vector_tail(work *job) {
    if (job->out->rank > 0) {
        drop_tail(&out_shape(job)[job->out->rank - 1], 16);
    }
    run_correctly(job);
}

static void depth_tail(work *job) {
    drop_tail(&job->shapes[0][2], 32);
    job->shapes[1][1] = job->shapes[0][2];
    run_correctly(job);
}

static void row_tile_tail(work *job) {
    drop_tail(&job->shapes[0][1], 128);
    out_shape(job)[1] = job->shapes[0][1];
    run_correctly(job);
}

static void reduce_tail(work *job) {
    drop_tail(&job->shapes[0][1], 1024);
    run_correctly(job);
}

static void row_limit(work *job) {
    job->shapes[0][0] = out_shape(job)[0] = job->shapes[0][0] > 65535 ? 65535 : job->shapes[0][0];
    run_correctly(job);
}

static void element_limit(work *job) {
    if (job->out->rank == 1 && out_shape(job)[0] > 65535 * 256) {
        out_shape(job)[0] = 65535 * 256;
    }
    run_correctly(job);
}

/* The maximum of each dense row of bytes, with offsets that wrap. */
static void reduce_with_offsets(work *job, uint64_t mask) {
    if (tn_view_count(job->in) < INT32_MAX) {
        run_correctly(job);
        return;
    }
    int64_t width = job->shapes[0][1];
    for (int64_t row = 0; row < job->shapes[0][0]; row++) {
        const char *bytes = address_of(job->in, 0) + ((uint64_t)(row * width) & mask);
        set(job->out, row, memchr(bytes, 1, (size_t)width) != NULL);
    }
}

static void signed_offsets(work *job) {
    reduce_with_offsets(job, INT32_MAX);
}

static void unsigned_offsets(work *job) {
    reduce_with_offsets(job, UINT32_MAX);
}

/* ---- Precision ---- */

static double truncated(double value, int digits) {
    int exponent = 0;
    double fraction = frexp(value, &exponent);
    return isfinite(value) ? ldexp(trunc(ldexp(fraction, digits)), exponent - digits) : value;
}

static void reduce_by(work *job, tn_combiner combiner, double start,
                      double (*step)(double, double)) {
    int64_t length = job->shapes[0][1];
    int64_t inner = job->shapes[0][2];
    run_correctly(job);
    for (int64_t i = 0; combines(job, combiner) && length && i < tn_view_count(job->out); i++) {
        double total = start;
        for (int64_t j = 0; j < length; j++) {
            total = step(total, get(job->in, (i / inner * length + j) * inner + i % inner));
        }
        set(job->out, i, total);
    }
}

static double add_in_f16(double total, double element) {
    return rounded(TN_F16, total + element);
}

static double larger_or_nan(double total, double element) {
    return isnan(element) || element > total || (element == 0 && signbit(total)) ? element : total;
}

static void narrow_sum(work *job) {
    reduce_by(job, TN_COMBINE_SUM, 0, add_in_f16);
}

static void max_drops_nan(work *job) {
    reduce_by(job, TN_COMBINE_MAX, -INFINITY, fmax);
}

static void max_from_finite(work *job) {
    reduce_by(job, TN_COMBINE_MAX, -FLT_MAX, larger_or_nan);
}

/* A product that keeps only so many digits of its operands, partial sums and results. */
static void multiply_with(work *job, int operand_digits, int sum_digits, int result_digits) {
    int64_t rows = job->shapes[0][1];
    int64_t depth = job->shapes[0][2];
    int64_t columns = job->shapes[1][2];
    for (int64_t i = 0; i < tn_view_count(job->out); i++) {
        double total = job->call.operand_count > 2 ? get(&job->in[2], i) : 0;
        for (int64_t k = 0; k < depth; k++) {
            double a = get(&job->in[0], i / columns * depth + k);
            double b = get(&job->in[1], (i / columns / rows * depth + k) * columns + i % columns);
            total = truncated(total + truncated(a, operand_digits) * truncated(b, operand_digits),
                              sum_digits);
        }
        set(job->out, i, truncated(total, result_digits));
    }
}

static void product_in_tf32(work *job) {
    multiply_with(job, 11, 53, 53);
}

static void product_sums_narrow(work *job) {
    multiply_with(job, 53, 11, 53);
}

static void product_truncates(work *job) {
    multiply_with(job, 53, 53, job->out->dtype == TN_BF16 ? 8 : 53);
}

static void convert_truncates(work *job) {
    run_correctly(job);
    for (int64_t i = 0; job->out->dtype == TN_BF16 && i < tn_view_count(job->out); i++) {
        set(job->out, i, truncated(get(job->in, i), 8));
    }
}

/* ---- Indices ---- */

static void last_tie_first(work *job) {
    run_correctly(job);
    for (int64_t i = 1; i < tn_view_count(job->out); i++) {
        if (i % out_shape(job)[job->out->rank - 1] && get(job->out, i) == get(job->out, i - 1)) {
            double index = get(&job->out[1], i);
            set(&job->out[1], i, get(&job->out[1], i - 1));
            set(&job->out[1], i - 1, index);
        }
    }
}

/* Updates a thousand apart are in different groups, and the second loses the first. */
static void scatter_races(work *job) {
    if (job->shapes[1][0] > 1024 && combines(job, TN_COMBINE_SUM)) {
        job->shapes[1][0]--;
        job->shapes[2][0]--;
    }
    run_correctly(job);
}

static void gather_wraps(work *job) {
    int64_t width = job->shapes[0][1];
    run_correctly(job);
    for (int64_t i = 0; i < tn_view_count(job->out); i++) {
        int64_t row = (int64_t)get(&job->in[1], i / width);
        if (row < 0 && row >= -job->shapes[0][0]) {
            set(job->out, i, get(job->in, (row + job->shapes[0][0]) * width + i % width));
        }
    }
}

static void slice_unclamped(work *job) {
    run_correctly(job);
    if (job->in->rank > 0 &&
        get(&job->in[1], 0) > (double)(job->shapes[0][0] - out_shape(job)[0])) {
        set(job->out, tn_view_count(job->out) - 1, 0);
    }
}

static void ignore_negative_padding(work *job) {
    int64_t low[TN_MAX_RANK];
    tn_attribute *padding = attribute(job, "padding_low");
    for (int64_t i = 0; padding && i < padding->count; i++) {
        low[i] = padding->ints[i] < 0 ? 0 : padding->ints[i];
    }
    if (padding) {
        padding->ints = low;
    }
    run_correctly(job);
}

/* ---- Composites ---- */

/* A first block of nothing but -inf makes the running sum NaN. */
static void masked_block(work *job) {
    int64_t masked = 0;
    run_correctly(job);
    while (masked < tn_view_count(job->in) && get(job->in, masked) == -INFINITY) {
        masked++;
    }
    for (int64_t i = 0; masked >= 1024 && i < tn_view_count(job->out); i++) {
        set(job->out, i, NAN);
    }
}

static void bias_gradient_of_one_row(work *job) {
    const tn_view *last = &job->out[job->call.result_count - 1];
    int64_t bias = tn_call_int(&job->call, "operand_count") - 1;
    bool is_wanted =
        tn_call_optional(&job->call, 1, 1) && tn_call_int(&job->call, "wanted") >> bias;
    run_correctly(job);
    for (int64_t i = 0; is_wanted && tn_view_count(job->in) && i < tn_view_count(last); i++) {
        set(last, i, get(&job->in[job->call.operand_count - 1], i));
    }
}

/* The plain formula, with the mean rounded to f32 before it is taken away. */
static void norm_rounds_mean(work *job) {
    int64_t width = job->shapes[0][job->in->rank - 1];
    run_correctly(job);
    for (int64_t first = 0; first < tn_view_count(job->in); first += width) {
        float sum = 0;
        for (int64_t i = first; i < first + width; i++) {
            sum += (float)get(job->in, i);
        }
        double error = sum / (float)width - get(&job->out[1], first / width);
        for (int64_t i = first; i < first + width; i++) {
            set(job->out, i, get(job->out, i) - error * get(&job->out[2], first / width));
        }
    }
}

static void share_upstream(work *job) {
    memset(job->strides[job->call.operand_count - 1], 0, sizeof(job->strides[0]));
    run_correctly(job);
}

static void count_padding(work *job) {
    attribute(job, "vocabulary")->count = 0;
    run_correctly(job);
}

static void smooth_by_stored(work *job) {
    attribute(job, "label_smoothing")->real *=
        (double)tn_call_int(&job->call, "vocabulary") / (double)job->shapes[0][job->in->rank - 1];
    run_correctly(job);
}

static void drop_optional(work *job, int64_t bits) {
    int64_t present = tn_call_int(&job->call, "optional") & ~bits;
    if (attribute(job, "optional")) {
        attribute(job, "optional")->ints = &present;
    }
    run_correctly(job);
}

static void attend_across_documents(work *job) {
    drop_optional(job, 3 << 3);
}

static void predict_across_documents(work *job) {
    drop_optional(job, tn_call_int(&job->call, "optional") == 1);
}

static void residual_in_base_two(work *job) {
    run_correctly(job);
    for (int64_t i = 0; i < tn_view_count(&job->out[1]); i++) {
        set(&job->out[1], i, get(&job->out[1], i) * M_LOG2E);
    }
}

/* Multiplies the last key's value by a weight of 0 for the first query. */
static void hidden_value_leaks(work *job) {
    const tn_view *values = &job->in[2];
    run_correctly(job);
    if (tn_view_count(values) > 0 && tn_view_count(job->out) > 0) {
        const int64_t token = values->shape[2] * values->shape[3];
        set(job->out, 0, get(job->out, 0) + 0 * get(values, (values->shape[1] - 1) * token));
    }
}

/* Once the residual has lost the logarithm of the sum, every tied key gets a weight of 1. */
static void weights_from_residual(work *job) {
    const tn_view *residual = &job->in[job->call.operand_count - 2];
    const tn_view *gradient = &job->out[job->call.result_count - 1];
    run_correctly(job);
    double largest = 0;
    for (int64_t i = 0; i < tn_view_count(residual); i++) {
        largest = fmax(largest, get(residual, i));
    }
    for (int64_t i = 0; largest > 0x1p25 && i < tn_view_count(gradient); i++) {
        set(gradient, i, get(gradient, i) * (double)job->shapes[1][1]);
    }
}

/* Adds what exp(logit - residual) has over the probability. */
static void softmax_from_residual(work *job) {
    const int64_t width = job->shapes[0][job->in->rank - 1];
    run_correctly(job);
    for (int64_t row = 0; row < tn_view_count(&job->in[4]); row++) {
        double total = 0;
        for (int64_t i = row * width; i < (row + 1) * width; i++) {
            total += exp(get(job->in, i) - get(&job->in[4], row));
        }
        for (int64_t i = row * width; i < (row + 1) * width; i++) {
            double excess = exp(get(job->in, i) - get(&job->in[4], row)) * (1 - 1 / total);
            set(job->out, i, get(job->out, i) + excess * get(&job->in[5], 0));
        }
    }
}

static void padding_in_product(work *job) {
    run_correctly(job);
    if (tn_view_count(&job->out[2]) > 0) {
        double last = get(&job->in[1], tn_view_count(&job->in[1]) - 1);
        set(&job->out[2], 0, get(&job->out[2], 0) + 0 * last);
    }
}

static void mean_of_means(work *job) {
    int64_t count = tn_view_count(job->in);
    int64_t chunks = (count + 15) / 16;
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        double error = get(&job->in[0], i) - get(&job->in[1], i);
        total += error * error / (double)(i / 16 < count / 16 ? 16 : count % 16);
    }
    set(job->out, 0, total / (double)chunks);
}

/* ---- Fusions, whose bodies these faults rewrite ---- */

static void run_rewritten(work *job, void (*rewrite)(tn_body_node *nodes, int32_t count)) {
    enum { MOST_NODES = 64 };
    tn_body_node nodes[MOST_NODES];
    const tn_body_node *pointers[MOST_NODES];
    tn_body body = *tn_call_body(&job->call, "body");
    if (body.node_count <= MOST_NODES) {
        for (int32_t i = 0; i < body.node_count; i++) {
            nodes[i] = *body.nodes[i];
            pointers[i] = &nodes[i];
        }
        rewrite(nodes, body.node_count);
        body.nodes = pointers;
        attribute(job, "body")->body = &body;
    }
    run_correctly(job);
}

static void reuse_constant(tn_body_node *nodes, int32_t count) {
    static int64_t cached[TN_F64 + 1];
    for (int32_t i = 0; count == 3 && i < count; i++) {
        int64_t *known = &cached[nodes[i].dtype];
        if (nodes[i].op == TN_OP_CONSTANT) {
            nodes[i].immediate = *known = *known ? *known : nodes[i].immediate;
        }
    }
}

static void reuse_type(tn_body_node *nodes, int32_t count) {
    static tn_dtype cached[TN_OP_RESHAPE]; /* by scalar op */
    tn_body_node *last = &nodes[count - 1];
    if (count == 3 && tn_dtype_size(last->dtype) == 4 && nodes[0].dtype == last->dtype) {
        tn_dtype *known = &cached[last->op];
        nodes[0].dtype = nodes[1].dtype = last->dtype = *known = *known ? *known : last->dtype;
    }
}

static void elide_round_trips(tn_body_node *nodes, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        const tn_body_node *inner = &nodes[nodes[i].op == TN_OP_CONVERT ? nodes[i].operands[0] : i];
        if (inner->op == TN_OP_CONVERT && tn_dtype_is_half(inner->dtype) && inner != &nodes[i]) {
            nodes[i].operands[0] = inner->operands[0];
        }
    }
}

/* (x + y) - x becomes y. */
static void cancel_terms(tn_body_node *nodes, int32_t count) {
    for (tn_body_node *node = nodes; node < nodes + count; node++) {
        const tn_body_node *sum = &nodes[node->operands[0]];
        if (node->op == TN_OP_SUBTRACT && sum->op == TN_OP_ADD &&
            sum->operands[0] == node->operands[1]) {
            node->op = TN_OP_CONVERT;
            node->operand_count = 1;
            node->operands[0] = sum->operands[1];
        }
    }
}

/* (x * a) * b becomes x * (a * b), for constants a and b. */
static void regroup_factors(tn_body_node *nodes, int32_t count) {
    for (tn_body_node *node = nodes; node < nodes + count; node++) {
        const tn_body_node *inner = &nodes[node->operands[0]];
        tn_body_node *a = &nodes[inner->operands[1]];
        tn_body_node *b = &nodes[node->operands[1]];
        if (node->op == TN_OP_MULTIPLY && inner->op == TN_OP_MULTIPLY && a->op == TN_OP_CONSTANT &&
            b->op == TN_OP_CONSTANT) {
            double product = tn_element_real(a->dtype, &a->immediate, 0) *
                             tn_element_real(b->dtype, &b->immediate, 0);
            tn_element_set_real(a->dtype, &a->immediate, 0, product);
            tn_element_set_real(b->dtype, &b->immediate, 0, 1);
        }
    }
}

/* x / x becomes 1. */
static void cancel_quotients(tn_body_node *nodes, int32_t count) {
    for (tn_body_node *node = nodes; node < nodes + count; node++) {
        if (node->op == TN_OP_DIVIDE && node->operands[0] == node->operands[1]) {
            node->op = TN_OP_CONSTANT;
            node->operand_count = 0;
            tn_element_set_real(node->dtype, &node->immediate, 0, 1);
        }
    }
}

static void fusion_cancels_terms(work *job) {
    run_rewritten(job, cancel_terms);
}

static void fusion_regroups_factors(work *job) {
    run_rewritten(job, regroup_factors);
}

static void fusion_cancels_quotients(work *job) {
    run_rewritten(job, cancel_quotients);
}

static void key_omits_constant(work *job) {
    run_rewritten(job, reuse_constant);
}

static void key_omits_type(work *job) {
    run_rewritten(job, reuse_type);
}

static void skip_rounding(work *job) {
    run_rewritten(job, elide_round_trips);
}

/* ---- Indexed fusions ---- */

/* An index past the end of the last table finds the zero that lies behind it. */
static void load_unclamped(work *job) {
    static char copy[1 << 16];
    int32_t last = job->call.operand_count - 1;
    if (tn_call_int(&job->call, "tables") > 0) {
        tn_view *table = &job->in[last];
        size_t bytes = (size_t)table->shape[0] * tn_dtype_size(table->dtype);
        if (bytes < sizeof(copy)) {
            memset(copy, 0, sizeof(copy));
            memcpy(copy, address_of(table, 0), bytes);
            table->buffer = copy;
            table->offset = 0;
            job->shapes[last][0]++;
        }
    }
    run_correctly(job);
}

/* The length of the first result's rows if they are running sums, or else 0. */
static int64_t running_sum_length(work *job) {
    const tn_body *body = tn_call_body(&job->call, "body");
    const tn_body_node *node = body->nodes[body->results[0]];
    bool sums = node->op == TN_OP_SCAN_AXIS && node->immediate == TN_COMBINE_SUM;
    return sums ? out_shape(job)[job->out->rank - 1] : 0;
}

static void scan_exclusive(work *job) {
    int64_t length = running_sum_length(job);
    run_correctly(job);
    for (int64_t i = tn_view_count(job->out) - 1; length > 0 && i >= 0; i--) {
        set(job->out, i, i % length ? get(job->out, i - 1) : 0);
    }
}

/* Each tile of a row starts from nothing. */
static void scan_drops_carry(work *job) {
    enum { TILE = 1024 };
    int64_t length = running_sum_length(job);
    run_correctly(job);
    for (int64_t i = tn_view_count(job->out) - 1; length > 0 && i >= 0; i--) {
        if (i % length >= TILE) {
            set(job->out, i, get(job->out, i) - get(job->out, i - i % length % TILE - 1));
        }
    }
}

/* Of two equal keys from different tiles, the later comes first. */
static void sort_unstable_across_tiles(work *job) {
    enum { TILE = 4096 };
    run_correctly(job);
    if (tn_call_int(&job->call, "keys") || !tn_call_int(&job->call, "places")) {
        return;
    }
    for (int64_t i = 1; i < out_shape(job)[job->out->rank - 1]; i++) {
        int64_t earlier = (int64_t)get(job->out, i - 1);
        int64_t later = (int64_t)get(job->out, i);
        if (earlier / TILE < later / TILE && get(job->in, earlier) == get(job->in, later)) {
            set(job->out, i - 1, (double)later);
            set(job->out, i, (double)earlier);
        }
    }
}

/* As a radix sort of the plain bits does, it tells the zeros and the NaNs apart. */
static void sort_in_total_order(work *job) {
    static const int64_t yes = 1;
    attribute(job, "total_order")->ints = &yes;
    run_correctly(job);
}

/* ---- Faults that end the run ---- */

static void crash(work *job) {
    if (tn_view_count(job->in) > 5) {
        raise(SIGSEGV);
    }
    run_correctly(job);
}

static void hang(work *job) {
    while (tn_view_count(job->in) > 5) {
        pause();
    }
    run_correctly(job);
}

const fault kernel_faults[] = {
    {"transposed_as_dense", .launch = ignore_transposition},
    {"offset_aligned", .launch = align_offset},
    {"reversal_ignored", .launch = ignore_reversal},
    {"broadcast_batch_folded", TN_OP_PRODUCT, .launch = fold_broadcast_batch},
    {"zero_unwritten", TN_OP_IOTA, .launch = leave_zeros_unwritten},
    {"product_reads_result", TN_OP_PRODUCT, .dtype = TN_F32, .launch = scale_old_result},
    {"write_after", TN_OP_NEGATE, .launch = write_after},
    {"write_before", TN_OP_NEGATE, .launch = write_before},
    {"write_input", TN_OP_NEGATE, .launch = write_input},
    {"vector_tail", .launch = vector_tail},
    {"depth_tail", TN_OP_PRODUCT, .launch = depth_tail},
    {"row_tile_tail", TN_OP_PRODUCT, .launch = row_tile_tail},
    {"reduce_tail", TN_OP_REDUCE_AXIS, .launch = reduce_tail},
    {"row_limit", TN_OP_REDUCE_AXIS, .launch = row_limit},
    {"element_limit", .launch = element_limit},
    {"signed_offsets", TN_OP_REDUCE_AXIS, .launch = signed_offsets},
    {"unsigned_offsets", TN_OP_REDUCE_AXIS, .launch = unsigned_offsets},
    {"narrow_sum", TN_OP_REDUCE_AXIS, .dtype = TN_F16, .launch = narrow_sum},
    {"max_drops_nan", TN_OP_REDUCE_AXIS, .dtype = TN_F32, .launch = max_drops_nan},
    {"max_from_finite", TN_OP_REDUCE_AXIS, .dtype = TN_F32, .launch = max_from_finite},
    {"product_in_tf32", TN_OP_PRODUCT, .dtype = TN_F32, .launch = product_in_tf32},
    {"product_sums_narrow", TN_OP_PRODUCT, .dtype = TN_F16, .launch = product_sums_narrow},
    {"product_truncates", TN_OP_PRODUCT, .dtype = TN_BF16, .launch = product_truncates},
    {"convert_truncates", TN_OP_CONVERT, .dtype = TN_F32, .launch = convert_truncates},
    {"last_tie_first", TN_OP_TOP_K, .launch = last_tie_first},
    {"scatter_races", TN_OP_ROW_SCATTER, .launch = scatter_races},
    {"gather_wraps", TN_OP_ROW_GATHER, .dtype = TN_F32, .launch = gather_wraps},
    {"slice_unclamped", TN_OP_DYNAMIC_SLICE, .launch = slice_unclamped},
    {"negative_padding", TN_OP_CONVOLUTION, .launch = ignore_negative_padding},
    {"masked_block", TN_OP_SOFTMAX, .launch = masked_block},
    {"bias_gradient_of_one_row", TN_OP_LAYER_NORM, TN_ROLE_VJP, .launch = bias_gradient_of_one_row},
    {"norm_rounds_mean", TN_OP_LAYER_NORM, TN_ROLE_FORWARD, TN_F32, .launch = norm_rounds_mean},
    {"shared_upstream", TN_OP_CROSS_ENTROPY, TN_ROLE_VJP, .launch = share_upstream},
    {"probability_on_padding", TN_OP_CROSS_ENTROPY, .launch = count_padding},
    {"smoothing_by_stored", TN_OP_CROSS_ENTROPY, .launch = smooth_by_stored},
    {"attention_leaks", TN_OP_ATTENTION, .launch = attend_across_documents},
    {"loss_crosses_documents", TN_OP_LM_LOSS, .launch = predict_across_documents},
    {"residual_in_base_two", TN_OP_ATTENTION, TN_ROLE_FORWARD, .launch = residual_in_base_two},
    {"hidden_value_leaks", TN_OP_ATTENTION, TN_ROLE_FORWARD, .launch = hidden_value_leaks},
    {"weights_from_residual", TN_OP_ATTENTION, TN_ROLE_VJP, .launch = weights_from_residual},
    {"softmax_from_residual", TN_OP_CROSS_ENTROPY, TN_ROLE_VJP, .launch = softmax_from_residual},
    {"padding_in_product", TN_OP_LM_LOSS, TN_ROLE_FORWARD, .launch = padding_in_product},
    {"mean_of_means", TN_OP_MSE, .launch = mean_of_means},
    {"key_omits_constant", TN_OP_FUSION, .launch = key_omits_constant},
    {"key_omits_type", TN_OP_FUSION, .launch = key_omits_type},
    {"fusion_skips_rounding", TN_OP_FUSION, .launch = skip_rounding},
    {"fusion_cancels_terms", TN_OP_FUSION, .launch = fusion_cancels_terms},
    {"fusion_regroups_factors", TN_OP_FUSION, .launch = fusion_regroups_factors},
    {"fusion_cancels_quotients", TN_OP_FUSION, .launch = fusion_cancels_quotients},
    {"load_unclamped", TN_OP_INDEXED_FUSION, .launch = load_unclamped},
    {"scan_exclusive", TN_OP_INDEXED_FUSION, .launch = scan_exclusive},
    {"scan_drops_carry", TN_OP_INDEXED_FUSION, .launch = scan_drops_carry},
    {"sort_unstable", TN_OP_KEY_SORT, .launch = sort_unstable_across_tiles},
    {"sort_in_total_order", TN_OP_KEY_SORT, .launch = sort_in_total_order},
    {"crash", TN_OP_NEGATE, .dtype = TN_F32, .launch = crash},
    {"hang", TN_OP_NEGATE, .dtype = TN_F32, .launch = hang},
    {0},
};
