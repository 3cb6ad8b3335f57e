#include "bench/bench.h"
#include "examples/gpt2/model.h"

#include <stdlib.h>

#define WEIGHT_DECAY 0.01
#define LABEL_SMOOTHING 0.1
#define NORM_EPSILON 1e-5

static void state_fact(bench_rig *rig, const char *name, double value) {
    rig->step.facts[rig->step.fact_count++] = (bench_fact){name, value};
}

static void add_output(bench_rig *rig, const char *name, tn_value value) {
    rig->step.output_names[rig->step.output_count] = name;
    rig->step.outputs[rig->step.output_count++] = value;
}

static tn_dtype choose_precision(bench_rig *rig) {
    rig->step.dtype = rig->settings.size == BENCH_GPU ? rig->settings.half : TN_F32;
    return rig->step.dtype;
}

typedef enum distribution { NORMAL, UNIFORM, COIN } distribution;

/* Random numbers times `spread`; an integer type truncates them. */
static tn_status make_data(bench_rig *rig, const char *name, tn_dtype dtype, const int64_t *shape,
                           size_t rank, distribution kind, double spread) {
    tn_graph *graph = tn_graph_new();
    tn_value key = tn_random_key(graph, tn_store_count(rig->tensors));
    tn_value data = kind == NORMAL ? tn_random_normal(key, TN_F32, shape, rank)
                                   : tn_random_uniform(key, TN_F32, shape, rank);
    data = tn_scale(kind == COIN ? tn_round_even(data) : data, spread);
    tn_tensor *tensor = NULL;
    tn_status status = tn_eval(rig->device, tn_convert(data, dtype), &tensor);
    tn_graph_free(graph);
    if (!status) {
        status = tn_store_put(rig->tensors, name, tensor);
    }
    tn_tensor_release(tensor);
    return status;
}

static tn_value input(bench_rig *rig, const char *name, tn_dtype dtype, const int64_t *shape,
                      size_t rank, distribution kind, double spread) {
    tn_status status = tn_store_find(rig->tensors, name)
                           ? NULL
                           : make_data(rig, name, dtype, shape, rank, kind, spread);
    if (status) {
        tn_value failed = tn_graph_fail(rig->graph, "%s: %s", name, tn_status_message(status));
        tn_status_free(status);
        return failed;
    }
    rig->step.inputs[rig->step.input_count++] = tn_store_find(rig->tensors, name);
    return tn_input(rig->graph, name, dtype, shape, rank);
}

/* Inputs share the parameters' store, so that one file holds all that a peer needs. */
static void freeze_inputs(const char *name, const tn_tensor *parameter, tn_parameter_rule *rule,
                          void *context) {
    (void)parameter;
    (void)context;
    rule->frozen = strchr(name, '.') == NULL;
}

static tn_status train(bench_rig *rig, tn_loss loss, double learning_rate) {
    const tn_optimizer_options options = {
        .size = sizeof options,
        .weight_decay = WEIGHT_DECAY,
        .choose_rule = freeze_inputs,
    };
    if (!rig->optimizer) {
        TN_TRY(tn_adamw_new(rig->tensors, rig->state, &options, &rig->optimizer));
    }
    tn_optimizer_minimize(rig->optimizer, loss, tn_scalar(rig->graph, TN_F32, learning_rate));
    add_output(rig, "loss", tn_loss_mean(loss));
    state_fact(rig, "learning_rate", learning_rate);
    state_fact(rig, "weight_decay", WEIGHT_DECAY);
    return NULL;
}

typedef struct gpt_size {
    int64_t layers, width, heads, vocabulary, batch, tokens;
} gpt_size;

static gpt2_model describe_gpt(bench_rig *rig, const gpt_size *size, tn_dtype precision) {
    state_fact(rig, "layers", (double)size->layers);
    state_fact(rig, "heads", (double)size->heads);
    return (gpt2_model){
        .parameters = rig->tensors,
        .layers = size->layers,
        .width = size->width,
        .heads = size->heads,
        .vocabulary = size->vocabulary,
        .context = size->tokens,
        .precision = precision,
    };
}

static tn_status record_gpt2(bench_rig *rig) {
    static const gpt_size sizes[BENCH_SIZE_COUNT] = {
        {2, 32, 2, 96, 2, 16},
        {12, 768, 12, 50304, 4, 64},
        {12, 768, 12, 50304, 16, 1024},
    };
    const gpt_size *size = &sizes[rig->settings.size];
    const int64_t batch = size->batch * rig->settings.scale;
    const gpt2_model model = describe_gpt(rig, size, choose_precision(rig));
    const double classes = (double)size->vocabulary;
    tn_value ids = input(rig, "ids", TN_I32, TN_SHAPE(batch, size->tokens), UNIFORM, classes);
    tn_value labels = input(rig, "labels", TN_I32, TN_SHAPE(batch, size->tokens), UNIFORM, classes);
    /* Per token and forward: the projections, causal attention and the head. */
    const int64_t multiplies =
        size->width * (size->layers * (12 * size->width + size->tokens) + size->vocabulary);
    rig->step.flops = 6.0 * (double)multiplies * (double)(batch * size->tokens);
    return train(rig, gpt2_loss(&model, ids, labels), 1e-4);
}

static tn_status record_meta(bench_rig *rig) {
    static const gpt_size size = {96, 12288, 96, 50304, 8, 2048};
    const int64_t batch = size.batch * rig->settings.scale;
    const gpt2_model model = describe_gpt(rig, &size, TN_F32);
    state_fact(rig, "width", (double)size.width);
    state_fact(rig, "vocabulary", (double)size.vocabulary);
    state_fact(rig, "batch", (double)batch);
    state_fact(rig, "tokens", (double)size.tokens);
    tn_value ids = tn_input(rig->graph, "ids", TN_I32, TN_SHAPE(batch, size.tokens));
    tn_value loss = tn_loss_mean(gpt2_loss(&model, ids, ids));
    add_output(rig, "loss", loss);

    /* Each gradient goes to a variable of its own, as it does in PyTorch. */
    const size_t count = tn_store_count(rig->tensors);
    tn_value *parameters = calloc(2 * count + 1, sizeof(tn_value));
    if (!parameters) {
        return tn_status_new(TN_OUT_OF_MEMORY, "out of memory");
    }
    tn_value *gradients = parameters + count;
    for (size_t i = 0; i < count; i++) {
        const char *name = tn_store_name(rig->tensors, i);
        parameters[i] = tn_store_variable(rig->graph, rig->tensors, name);
    }
    tn_grads(loss, parameters, count, gradients);
    for (size_t i = 0; i < count; i++) {
        tn_assign(tn_parameter(rig->graph, rig->state, tn_store_name(rig->tensors, i),
                               tn_value_shape(gradients[i]), tn_value_rank(gradients[i]), NULL),
                  gradients[i]);
    }
    free(parameters);
    return NULL;
}

static tn_status record_lm_loss(bench_rig *rig) {
    static const struct {
        int64_t tokens, width, classes;
    } sizes[BENCH_SIZE_COUNT] = {{32, 24, 100}, {512, 768, 50304}, {8192, 4096, 128256}};
    const int64_t tokens = sizes[rig->settings.size].tokens * rig->settings.scale;
    const int64_t width = sizes[rig->settings.size].width;
    const int64_t classes = sizes[rig->settings.size].classes;
    const tn_dtype dtype = choose_precision(rig);
    tn_value operands[2];
    operands[0] = input(rig, "hidden", dtype, TN_SHAPE(tokens, width), NORMAL, 1);
    operands[1] = input(rig, "weight", dtype, TN_SHAPE(classes, width), NORMAL, 0.02);
    tn_value labels = input(rig, "labels", TN_I32, TN_SHAPE(tokens), UNIFORM, (double)classes);
    const tn_loss_options options = {
        .size = sizeof options,
        .label_smoothing = LABEL_SMOOTHING,
        .shift = TN_OFF,
    };
    tn_value loss = tn_loss_mean(tn_lm_loss(operands[0], operands[1], labels, &options));
    tn_value gradients[2];
    tn_grads(loss, operands, 2, gradients);
    add_output(rig, "loss", loss);
    add_output(rig, "hidden_gradient", gradients[0]);
    add_output(rig, "weight_gradient", gradients[1]);
    state_fact(rig, "label_smoothing", LABEL_SMOOTHING);
    rig->step.flops = 6.0 * (double)tokens * (double)(width * classes);
    return NULL;
}

static tn_status record_flow(bench_rig *rig) {
    static const struct {
        int64_t batch, channels, side;
    } sizes[BENCH_SIZE_COUNT] = {{4, 3, 8}, {64, 16, 128}, {256, 16, 128}};
    const int64_t batch = sizes[rig->settings.size].batch * rig->settings.scale;
    const int64_t channels = sizes[rig->settings.size].channels;
    const int64_t side = sizes[rig->settings.size].side;
    const int64_t shape[] = {batch, channels, side, side};
    tn_value clean = input(rig, "clean", TN_F32, shape, 4, NORMAL, 1);
    tn_value noise = input(rig, "noise", TN_F32, shape, 4, NORMAL, 1);
    tn_value prediction = input(rig, "prediction", TN_F32, shape, 4, NORMAL, 1);
    tn_value time = input(rig, "time", TN_F32, TN_SHAPE(batch), UNIFORM, 1);
    tn_value mask = input(rig, "mask", TN_F32, TN_SHAPE(batch, 1, side, side), COIN, 1);
    const tn_flow_point point = tn_linear_match(clean, noise, time);
    tn_value loss = tn_masked_mse(prediction, point.velocity, mask);
    add_output(rig, "state", point.state);
    add_output(rig, "loss", loss);
    add_output(rig, "gradient", tn_grad(loss, prediction));
    rig->step.bytes = (double)sizeof(float) * (double)(batch * side * side * (5 * channels + 1));
    return NULL;
}

static tn_status record_rows(bench_rig *rig) {
    static const struct {
        int64_t rows, width;
    } sizes[BENCH_SIZE_COUNT] = {{16, 40}, {4096, 4096}, {32768, 4096}};
    const int64_t rows = sizes[rig->settings.size].rows * rig->settings.scale;
    const int64_t width = sizes[rig->settings.size].width;
    const tn_dtype dtype = choose_precision(rig);
    tn_value x = input(rig, "x", dtype, TN_SHAPE(rows, width), NORMAL, 1);
    tn_value residual = input(rig, "residual", dtype, TN_SHAPE(rows, width), NORMAL, 1);
    tn_value gain = input(rig, "gain", dtype, TN_SHAPE(width), NORMAL, 1);
    tn_value normal = tn_layer_norm(tn_add(x, residual), gain, NULL, NORM_EPSILON);
    add_output(rig, "result", tn_softmax(normal, -1));
    rig->step.bytes = 3.0 * (double)tn_dtype_size(dtype) * (double)(rows * width);
    return NULL;
}

static tn_status record_mlp(bench_rig *rig) {
    const int64_t batch = 32 * rig->settings.scale;
    tn_value x = input(rig, "x", TN_F32, TN_SHAPE(batch, 64), NORMAL, 1);
    tn_value labels = input(rig, "labels", TN_I32, TN_SHAPE(batch), UNIFORM, 10);
    x = tn_relu(tn_dense(rig->tensors, "first", x, 128));
    x = tn_relu(tn_dense(rig->tensors, "second", x, 128));
    x = tn_dense(rig->tensors, "third", x, 10);
    return train(rig, tn_cross_entropy(x, labels, NULL), 1e-3);
}

static tn_status record_product(bench_rig *rig, tn_dtype dtype) {
    static const int64_t sides[BENCH_SIZE_COUNT] = {48, 2048, 8192};
    const int64_t side = sides[rig->settings.size];
    const int64_t rows = side * rig->settings.scale;
    tn_value a = input(rig, "a", dtype, TN_SHAPE(rows, side), NORMAL, 1);
    tn_value b = input(rig, "b", dtype, TN_SHAPE(side, side), NORMAL, 1);
    add_output(rig, "product", tn_matmul(a, b));
    rig->step.dtype = dtype;
    rig->step.flops = 2.0 * (double)rows * (double)(side * side);
    return NULL;
}

static tn_status record_gemm(bench_rig *rig) {
    return record_product(rig, TN_F32);
}

static tn_status record_gemm_16(bench_rig *rig) {
    return record_product(rig, rig->settings.half);
}

static tn_status record_dispatch(bench_rig *rig) {
    tn_value a = input(rig, "a", TN_F32, TN_SHAPE(8), NORMAL, 1);
    tn_value b = input(rig, "b", TN_F32, TN_SHAPE(8), NORMAL, 1);
    add_output(rig, "sum", tn_add(a, b));
    return NULL;
}

static tn_status record_convolution(bench_rig *rig) {
    static const struct {
        int64_t batch, side, channels;
    } sizes[BENCH_SIZE_COUNT] = {{2, 6, 8}, {8, 56, 64}, {128, 56, 128}};
    static const int64_t channels_last[] = {0, 3, 1, 2};
    static const int64_t ones[] = {1, 1};
    const int64_t batch = sizes[rig->settings.size].batch * rig->settings.scale;
    const int64_t side = sizes[rig->settings.size].side;
    const int64_t channels = sizes[rig->settings.size].channels;
    const int64_t shape[] = {batch, side, side, channels};
    const tn_dtype dtype = choose_precision(rig);
    tn_value operands[2];
    operands[0] = input(rig, "x", dtype, shape, 4, NORMAL, 1);
    operands[1] = input(rig, "kernel", dtype, TN_SHAPE(channels, 3, 3, channels), NORMAL, 0.03);
    tn_value cotangent = input(rig, "cotangent", dtype, shape, 4, NORMAL, 1);
    const tn_convolution_options options = {
        .size = sizeof options,
        .padding_low = ones,
        .padding_high = ones,
        .input_axes = channels_last,
        .kernel_axes = channels_last,
        .output_axes = channels_last,
    };
    tn_value y = tn_convolution(operands[0], operands[1], &options);
    tn_value gradients[2];
    tn_vjp(&y, 1, operands, 2, &cotangent, gradients);
    add_output(rig, "result", y);
    add_output(rig, "x_gradient", gradients[0]);
    add_output(rig, "kernel_gradient", gradients[1]);
    rig->step.flops = 6.0 * (double)(batch * side * side) * (double)(9 * channels * channels);
    return NULL;
}

static tn_status record_sort(bench_rig *rig) {
    static const int64_t sizes[BENCH_SIZE_COUNT] = {300, 1 << 20, 1 << 24};
    const int64_t count = sizes[rig->settings.size] * rig->settings.scale;
    tn_value keys = input(rig, "keys", TN_F32, TN_SHAPE(count), NORMAL, 1);
    add_output(rig, "order", tn_argsort(keys, 0, false));
    return NULL;
}

static tn_status record_scan(bench_rig *rig) {
    static const int64_t sizes[BENCH_SIZE_COUNT] = {300, 1 << 24, 1 << 26};
    const int64_t count = sizes[rig->settings.size] * rig->settings.scale;
    tn_value flags = input(rig, "flags", TN_I32, TN_SHAPE(count), COIN, 1);
    add_output(rig, "places", tn_cumsum(flags, 0));
    rig->step.dtype = TN_I32;
    rig->step.bytes = 2.0 * (double)sizeof(int32_t) * (double)count;
    return NULL;
}

static void take_recurrent_step(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                                void *weight) {
    (void)graph;
    out_results[0] = tn_tanh(tn_add(tn_matmul(arguments[0], weight), arguments[1]));
    out_results[1] = out_results[0];
}

static tn_status record_loop(bench_rig *rig) {
    enum { BATCH = 8, WIDTH = 64 };
    const int64_t steps = (rig->settings.size == BENCH_SMALL ? 10 : 1000) * rig->settings.scale;
    tn_value xs = input(rig, "xs", TN_F32, TN_SHAPE(steps, BATCH, WIDTH), NORMAL, 1);
    tn_value weight = input(rig, "weight", TN_F32, TN_SHAPE(WIDTH, WIDTH), NORMAL, 0.1);
    tn_value start = tn_full(rig->graph, TN_F32, TN_SHAPE(BATCH, WIDTH), 0);
    tn_value results[2];
    tn_scan(take_recurrent_step, weight, &start, 1, &xs, 1, NULL, results, 2);
    add_output(rig, "states", results[1]);
    return NULL;
}

const bench_workload bench_workloads[] = {
    {.name = "gpt2", .record = record_gpt2, .batch = 5, .trains = true},
    {.name = "lm-loss", .record = record_lm_loss, .batch = 1},
    {.name = "flow", .record = record_flow, .batch = 5},
    {.name = "rows", .record = record_rows, .batch = 5},
    {.name = "mlp", .record = record_mlp, .batch = 100, .trains = true},
    {.name = "gemm", .record = record_gemm, .batch = 1},
    {.name = "gemm-16", .record = record_gemm_16, .batch = 1, .only_on_gpus = true},
    {.name = "conv", .record = record_convolution, .batch = 5},
    {.name = "sort", .record = record_sort, .batch = 1},
    {.name = "scan", .record = record_scan, .batch = 5},
    {.name = "loop", .record = record_loop, .batch = 1},
    {.name = "dispatch", .record = record_dispatch, .batch = 5000},
    {.name = "meta", .record = record_meta, .batch = 1, .only_compiles = true},
    {0},
};
