/* Fixed programs for faults that a drawn case seldom meets. */
#include "conformance/cases/trial.h"

#include <math.h>
#include <tenon/tenon.h>

static const tn_accuracy as_composite = {.kind = TN_AS_COMPOSITE};

static tn_value vector(conform_trial *trial, const double *elements, size_t count) {
    return conform_fixed(trial, (tn_type){trial->sampler.dtype, 1, (int64_t[]){(int64_t)count}},
                         elements);
}

static tn_value filled(conform_trial *trial, tn_dtype dtype, int64_t count, double value) {
    double *elements = CONFORM_NEW(&trial->arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        elements[i] = value;
    }
    return conform_fixed(trial, (tn_type){dtype, 1, &count}, elements);
}

static void output_op(conform_trial *trial, tn_value value) {
    conform_output_node(trial, tn_graph_failed(trial->sampler.graph) ? NULL : value->node);
}

/* A matrix that may be stored transposed. */
static tn_value matrix(conform_trial *trial, int64_t rows, int64_t columns, bool is_transposed) {
    return is_transposed ? tn_swap_axes(conform_within(trial, 2, TN_SHAPE(columns, rows)), 0, 1)
                         : conform_within(trial, 2, TN_SHAPE(rows, columns));
}

/* The last few are whole tiles, which is when a tuned kernel is most likely to be chosen. */
static void product_tiles(conform_trial *trial) {
    static const int64_t sizes[][3] = {{1, 17, 33},    {65, 129, 17}, {129, 33, 65},
                                       {33, 65, 1},    {17, 1, 129},  {128, 64, 256},
                                       {256, 96, 128}, {64, 512, 64}, {136, 72, 264}};
    int64_t which = trial->origin->parameter;
    const int64_t *size = sizes[which % (int64_t)TN_COUNT_OF(sizes)];
    int64_t rows = conform_up_to(trial, size[0]);
    int64_t depth = conform_up_to(trial, size[1]);
    int64_t columns = conform_up_to(trial, size[2]);
    tn_value a = matrix(trial, rows, depth, which & 2);
    output_op(trial, tn_matmul(a, matrix(trial, depth, columns, which & 1)));
}

static void product_epilogue(conform_trial *trial) {
    int64_t rows = conform_up_to(trial, 128);
    int64_t columns = conform_up_to(trial, 72);
    tn_value x = matrix(trial, rows, 64, false);
    tn_value weight = matrix(trial, columns, 64, false);
    tn_value bias = conform_within(trial, 2, TN_SHAPE(columns));
    tn_value y = tn_gelu_tanh(tn_linear(x, weight, bias));
    conform_output(trial, tn_add(y, matrix(trial, rows, columns, false)));
    conform_output_cotangents(trial, TN_VALUES(x, weight, bias));
}

/* GELU as JAX writes it, without and with a bias, and then a function that only resembles it. */
static void product_activation(conform_trial *trial) {
    int64_t which = trial->origin->parameter;
    trial->accuracy.kind = TN_AS_COMPOSITE;
    tn_value a = conform_within(trial, 0.5, TN_SHAPE(200, 136));
    tn_value x = tn_matmul(a, conform_within(trial, 0.5, TN_SHAPE(136, 168)));
    x = which > 0 ? tn_add(x, conform_within(trial, 2, TN_SHAPE(168))) : x;
    tn_value cubic = tn_add(x, tn_scale(tn_mul(tn_mul(x, x), x), which < 2 ? 0.044715 : 0.5));
    tn_value gate = tn_add_scalar(tn_tanh(tn_scale(cubic, 0.7978845608)), 1);
    conform_output(trial, tn_mul(x, tn_scale(gate, 0.5)));
}

/* Both ways to write ReLU, with a bias that may be NaN or infinite, and then its mirror image. */
static void product_rectifier(conform_trial *trial) {
    int64_t which = trial->origin->parameter;
    trial->accuracy.kind = TN_AS_COMPOSITE;
    tn_value a = conform_within(trial, 0.5, TN_SHAPE(200, 136));
    tn_value x = tn_matmul(a, conform_within(trial, 0.5, TN_SHAPE(136, 168)));
    tn_value bias = conform_within(trial, 2, TN_SHAPE(168));
    x = tn_add(x, tn_div(tn_log1p(bias), tn_abs(tn_floor(bias))));
    tn_value zeros = tn_full_like(x, 0);
    conform_output(trial, which == 0   ? tn_relu(x)
                          : which == 1 ? tn_maximum(zeros, x)
                                       : tn_where(tn_compare(x, TN_LE, zeros), x, zeros));
}

static void broadcast_batch(conform_trial *trial) {
    tn_value shared = tn_broadcast_to(matrix(trial, 2, 2, false), TN_SHAPE(2, 2, 2));
    tn_value several = conform_within(trial, 2, TN_SHAPE(2, 2, 2));
    trial->repeats_operands = true;
    output_op(trial, tn_matmul(shared, several));
    output_op(trial, tn_matmul(several, shared));
}

static void empty_contraction(conform_trial *trial) {
    tn_value a = matrix(trial, 2, 0, false);
    output_op(trial, tn_matmul(a, matrix(trial, 0, 3, false)));
    output_op(trial, tn_sum(a, TN_AXES(1), false));
}

static void row_tails(conform_trial *trial) {
    static const int64_t widths[] = {1, 17, 33, 65, 129, 1025, 8193, 70001};
    int64_t width = conform_up_to(trial, widths[trial->origin->parameter]);
    tn_value x = matrix(trial, conform_up_to(trial, 3), width, false);
    conform_output(trial, tn_sum(x, TN_AXES(1), false));
    conform_output(trial, tn_max(x, TN_AXES(1), false));
    conform_output(trial, tn_sum(tn_reshape(x, TN_SHAPE(width, -1)), TN_AXES(0), false));
    conform_output(trial, tn_softmax(x, 1));
    trial->accuracy = as_composite;
}

static void many_rows(conform_trial *trial) {
    tn_value x = matrix(trial, conform_up_to(trial, 65537), 2, false);
    conform_output(trial, tn_max(x, TN_AXES(1), false));
    conform_output(trial, tn_sub(x, tn_min(x, TN_AXES(1), true)));
    conform_output(trial, tn_take(x, tn_argmax(x, 1, false), 0));
    trial->data_sets = 1;
}

static void many_batches(conform_trial *trial) {
    int64_t batches = conform_up_to(trial, 65537);
    tn_value a = conform_within(trial, 2, TN_SHAPE(batches, 2, 2));
    output_op(trial, tn_matmul(a, conform_within(trial, 2, TN_SHAPE(batches, 2, 2))));
    trial->data_sets = 1;
}

static void many_elements(conform_trial *trial) {
    int64_t count = conform_up_to(trial, (1 << 24) + 1);
    conform_output(trial, tn_not(filled(trial, TN_BOOL, count, 0)));
    trial->data_sets = 1;
}

/* A 16-bit accumulator stops at 2,048, or at 256. */
static void long_sum(conform_trial *trial) {
    tn_value ones = filled(trial, trial->sampler.dtype, conform_up_to(trial, 3000), 1);
    tn_value rows = tn_broadcast_to(ones, TN_SHAPE(2, tn_value_extent(ones, 0)));
    trial->repeats_operands = true;
    output_op(trial, tn_sum(ones, TN_ALL_AXES, false));
    output_op(trial, tn_matmul(rows, tn_swap_axes(rows, 0, 1)));
}

static void repeated_scatter(conform_trial *trial) {
    int64_t count = conform_up_to(trial, 4096);
    tn_value indices = filled(trial, TN_I32, count, 1);
    const tn_scatter_dimensions dimensions = {.size = sizeof(dimensions),
                                              .inserted_window_dims = TN_AXES(0),
                                              .scatter_dims_to_operand_dims = TN_AXES(0),
                                              .index_vector_dim = 1};
    tn_value table = filled(trial, trial->sampler.dtype, 3, 0);
    tn_value ones = filled(trial, trial->sampler.dtype, count, 1);
    conform_output(trial, tn_scatter(table, indices, ones, &dimensions, TN_COMBINE_SUM));
    conform_output(trial, tn_scatter(table, indices, conform_within(trial, 100, &count, 1),
                                     &dimensions, TN_COMBINE_REPLACE));
}

static void extremes(conform_trial *trial) {
    tn_value x = vector(trial, TN_LIST(double, 2, NAN, 7, -0.0, 0, -0.0, 0, -0.0, 0, -INFINITY,
                                       -INFINITY, -INFINITY, 5, INFINITY, INFINITY, -3, -1, -1,
                                       INFINITY, INFINITY, INFINITY, 1, 1, NAN));
    x = tn_reshape(x, TN_SHAPE(-1, 3));
    for (int64_t axis = 0; axis < 2; axis++) {
        conform_output(trial, tn_max(x, &axis, 1, false));
        conform_output(trial, tn_min(x, &axis, 1, false));
        conform_output(trial, tn_argmax(x, axis, false));
        conform_output(trial, tn_argmin(x, axis, false));
    }
    conform_output(trial, tn_argsort(x, 1, true));
}

static void masked_softmax(conform_trial *trial) {
    tn_value masked = filled(trial, trial->sampler.dtype, conform_up_to(trial, 4096), -INFINITY);
    tn_value seen = vector(trial, TN_LIST(double, 0, 0));
    tn_value row = tn_concatenate(TN_VALUES(masked, seen), 0);
    output_op(trial, tn_softmax(row, 0));
    output_op(trial, tn_log_softmax(row, 0));
    output_op(trial, tn_logsumexp(row, 0));
    output_op(trial, tn_softmax(masked, 0));
    output_op(trial, tn_logsumexp(masked, 0));
}

static void far_activations(conform_trial *trial) {
    static tn_value (*const functions[])(tn_value) = {tn_tanh,      tn_sigmoid, tn_gelu,
                                                      tn_gelu_tanh, tn_silu,    tn_softplus};
    tn_value x = vector(trial, TN_LIST(double, -1000, -120, -50, -25, 0, 25, 50, 120, 1000));
    conform_output(trial, functions[trial->origin->parameter](x));
    conform_output_cotangents(trial, &x, 1);
}

static void kinks(conform_trial *trial) {
    tn_value x = vector(trial, TN_LIST(double, 3, 0, 5, 5));
    tn_value column = matrix(trial, 2, 1, false);
    conform_output(trial, tn_prod(x, TN_ALL_AXES, false));
    conform_output(trial, tn_max(x, TN_ALL_AXES, false));
    conform_output(trial, tn_add(tn_relu(x), column));
    conform_output_cotangents(trial, TN_VALUES(x, column));
}

static void negative_padding(conform_trial *trial) {
    tn_value x = vector(trial, TN_LIST(double, 1, 2, 3));
    tn_value nine = conform_fixed(trial, (tn_type){.dtype = trial->sampler.dtype}, (double[]){9});
    conform_output(trial, tn_pad(x, nine, (int64_t[]){-1}, (int64_t[]){1}, TN_AXES(1)));
    const double starts[] = {-5, 9};
    for (size_t i = 0; i < TN_COUNT_OF(starts); i++) {
        tn_value start = conform_fixed(trial, (tn_type){.dtype = TN_I32}, &starts[i]);
        conform_output(trial, tn_dynamic_slice(x, &start, 1, TN_SHAPE(2)));
    }
}

/* A fused body may keep f32 between ops, but not across a conversion. */
static void explicit_rounding(conform_trial *trial) {
    tn_value x = conform_operand(
        trial, (tn_type){TN_F32, 1, (int64_t[]){conform_up_to(trial, 300)}}, (tn_domain){0});
    conform_output(trial, tn_sub(tn_convert(tn_convert(x, trial->sampler.dtype), TN_F32), x));
}

static void inert_arithmetic(conform_trial *trial) {
    tn_value x = vector(trial, TN_LIST(double, -0.0, 0, NAN, INFINITY, -3));
    conform_output(trial, tn_add_scalar(x, 0));
    conform_output(trial, tn_scale(x, 0));
    conform_output(trial, tn_sub(x, x));
    conform_output(trial, tn_compare(x, TN_EQ, x));
}

static tn_value alone(tn_value value) {
    tn_optimization_barrier(&value, 1, &value);
    return value;
}

/* Kernels that differ only in a constant or a type must not share a cache entry. */
static void similar_kernels(conform_trial *trial) {
    tn_value x = conform_within(trial, 100, TN_SHAPE(33));
    for (int constant = 2; constant < 5; constant++) {
        x = alone(tn_add_scalar(x, constant));
    }
    conform_output(trial, x);
    tn_value whole = alone(tn_convert(alone(tn_neg(tn_add(x, x))), TN_I32));
    conform_output(trial, tn_neg(tn_add(whole, whole)));
}

/* Each kernel reads what other threads of the one before have written, in memory that is reused. */
static void dependent_chain(conform_trial *trial) {
    int64_t side = conform_up_to(trial, 129);
    tn_value x = conform_within(trial, 100, TN_SHAPE(side, side));
    for (int64_t links = conform_up_to(trial, 60); links > 0; links--) {
        x = alone(tn_add(tn_reverse(x, TN_AXES(0)), tn_scale(tn_swap_axes(x, 0, 1), 2)));
    }
    conform_output(trial, x);
}

static void high_rank(conform_trial *trial) {
    int64_t shape[16];
    int64_t order[16];
    for (int64_t axis = 0; axis < 16; axis++) {
        shape[axis] = axis % 4 == 1 ? 1 : 2;
        order[axis] = 15 - axis;
    }
    tn_value x = tn_transpose(conform_within(trial, 100, shape, 16), order, 16);
    conform_output(trial, tn_neg(x));
    conform_output(trial, tn_max(x, TN_AXES(0, 3, 7, 12), false));
}

static void packed_documents(conform_trial *trial) {
    tn_value zeros = tn_reshape(filled(trial, trial->sampler.dtype, 4, 0), TN_SHAPE(1, 4, 1, 1));
    tn_value v = tn_reshape(vector(trial, TN_LIST(double, 10, 20, 1, 3)), TN_SHAPE(1, 4, 1, 1));
    const tn_attention_options options = {
        .size = sizeof(options),
        .causal = true,
        .query_boundaries =
            conform_fixed(trial, (tn_type){TN_I32, 1, (int64_t[]){3}}, (double[]){0, 2, 4})};
    conform_output(trial, tn_attention(zeros, zeros, v, &options));
    conform_output_cotangents(trial, &v, 1);
}

/* The sizes for which fused kernels exist. */
static void usual_attention(conform_trial *trial) {
    static const int64_t sizes[][3] = {{128, 64, 2}, {200, 64, 1}, {96, 128, 2}, {130, 32, 1}};
    const int64_t *size = sizes[trial->origin->parameter];
    int64_t length = conform_up_to(trial, size[0]);
    tn_value q = conform_within(trial, 2, TN_SHAPE(1, length, 2, size[1]));
    tn_value k = conform_within(trial, 2, TN_SHAPE(1, length, size[2], size[1]));
    tn_value v = conform_within(trial, 2, TN_SHAPE(1, length, size[2], size[1]));
    const tn_attention_options options = {.size = sizeof(options), .causal = size[1] != 32};
    conform_output(trial, tn_attention(q, k, v, &options));
    conform_output_cotangents(trial, TN_VALUES(q, k, v));
    trial->data_sets = 1;
}

/* Smoothing, padding, an ignored row of NaNs, and an upstream gradient that differs by token. */
static void token_losses(conform_trial *trial) {
    tn_value logits = vector(trial, TN_LIST(double, 0, 0, 0.6931, 1.3863, 9, 9, NAN, NAN, NAN, NAN,
                                            NAN, NAN, 1, -2, 3, 0, INFINITY, NAN));
    logits = tn_reshape(logits, TN_SHAPE(3, 6));
    tn_value labels =
        conform_fixed(trial, (tn_type){TN_I32, 1, (int64_t[]){3}}, (double[]){3, -100, 1});
    const tn_loss_options options = {
        .size = sizeof(options), .label_smoothing = 0.1, .vocabulary = 4};
    conform_output(trial, tn_cross_entropy_per_token(logits, labels, &options));
    conform_output(trial, tn_loss_mean(tn_cross_entropy(logits, labels, &options)));
    conform_output_cotangents(trial, &logits, 1);
}

/* Every label counts, so a token that predicts the next document's first one shows. */
static void packed_loss(conform_trial *trial) {
    tn_value hidden = conform_within(trial, 2, TN_SHAPE(7, 3));
    tn_value weight = conform_within(trial, 1, TN_SHAPE(5, 3));
    tn_value labels =
        conform_fixed(trial, (tn_type){TN_I32, 1, (int64_t[]){7}}, (double[]){4, 0, 3, 1, 2, 4, 1});
    const tn_loss_options options = {
        .size = sizeof(options),
        .chunk = trial->origin->parameter ? 2 : 0,
        .boundaries =
            conform_fixed(trial, (tn_type){TN_I32, 1, (int64_t[]){5}}, (double[]){0, 2, 2, 3, 7})};
    tn_loss loss = tn_lm_loss(hidden, weight, labels, &options);
    trial->accuracy = as_composite;
    conform_output(trial, loss.sum);
    conform_output(trial, loss.count);
    if (trial->origin->parameter) {
        conform_output_cotangents(trial, TN_VALUES(hidden, weight));
    }
}

#define F32 TN_DTYPE_BIT(TN_F32)
#define I32 TN_DTYPE_BIT(TN_I32)
#define HALVES (TN_DTYPE_BIT(TN_F16) | TN_DTYPE_BIT(TN_BF16))

static const struct {
    const char *name;
    void (*build)(conform_trial *trial);
    uint64_t types;
    int64_t forms; /* values of the case's parameter; 0 for one */
} corners[] = {
    {"product_tiles", product_tiles, TN_FLOATS | I32, 9},
    {"product_activation", product_activation, HALVES, 3},
    {"product_rectifier", product_rectifier, F32 | HALVES, 3},
    {"product_epilogue", product_epilogue, F32 | HALVES, 0},
    {"broadcast_batch", broadcast_batch, F32 | HALVES, 0},
    {"empty_contraction", empty_contraction, F32 | I32, 0},
    {"row_tails", row_tails, F32 | TN_DTYPE_BIT(TN_BF16), 8},
    {"many_rows", many_rows, F32, 0},
    {"many_batches", many_batches, F32, 0},
    {"many_elements", many_elements, TN_BOOLS, 0},
    {"long_sum", long_sum, F32 | HALVES, 0},
    {"repeated_scatter", repeated_scatter, F32 | HALVES | I32, 0},
    {"extremes", extremes, TN_FLOATS, 0},
    {"masked_softmax", masked_softmax, TN_FLOATS, 0},
    {"far_activations", far_activations, TN_FLOATS, 6},
    {"kinks", kinks, F32, 0},
    {"negative_padding", negative_padding, F32 | I32, 0},
    {"explicit_rounding", explicit_rounding, HALVES, 0},
    {"inert_arithmetic", inert_arithmetic, TN_FLOATS, 0},
    {"similar_kernels", similar_kernels, F32, 0},
    {"dependent_chain", dependent_chain, I32, 0},
    {"high_rank", high_rank, F32, 0},
    {"packed_documents", packed_documents, TN_FLOATS, 0},
    {"usual_attention", usual_attention, F32 | HALVES, 4},
    {"packed_loss", packed_loss, TN_FLOATS, 2},
    {"token_losses", token_losses, TN_FLOATS, 0},
};

void conform_add_corner_cases(conform_catalog *catalog) {
    for (size_t i = 0; i < TN_COUNT_OF(corners); i++) {
        for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
            int64_t forms = corners[i].forms ? corners[i].forms : 1;
            for (int64_t form = 0; form < forms && tn_dtype_in(dtype, corners[i].types); form++) {
                conform_case entry = {
                    .dtype = dtype, .parameter = form, .is_quick = true, .build = corners[i].build};
                conform_catalog_add(catalog, entry, "corner/%s/%s/%d", corners[i].name,
                                    tn_dtype_name(dtype), (int)form);
            }
        }
    }
}
