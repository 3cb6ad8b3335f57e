#include "bench/bench.h"
#include "examples/gpt2/model.h"

#include <stdlib.h>

#define WEIGHT_DECAY 0.01
#define LABEL_SMOOTHING 0.1
#define NORM_EPSILON 1e-5

static void state_fact(bench_session *session, const char *name, double value) {
    session->step.facts[session->step.fact_count++] = (bench_fact){name, value};
}

static void add_output(bench_session *session, const char *name, tn_value value) {
    session->step.output_names[session->step.output_count] = name;
    session->step.outputs[session->step.output_count++] = value;
}

static tn_dtype choose_precision(bench_session *session) {
    session->step.dtype = session->settings.size == BENCH_GPU ? session->settings.half : TN_F32;
    return session->step.dtype;
}

typedef enum distribution { NORMAL, UNIFORM, COIN } distribution;

/* Random numbers times `spread`; an integer type truncates them. */
static tn_status make_data(bench_session *session, const char *name, tn_dtype dtype,
                           const int64_t *shape, size_t rank, distribution kind, double spread) {
    tn_graph *graph = tn_graph_new();
    tn_value key = tn_random_key(graph, tn_store_count(session->tensors));
    tn_value data = kind == NORMAL ? tn_random_normal(key, TN_F32, shape, rank)
                                   : tn_random_uniform(key, TN_F32, shape, rank);
    data = tn_scale(kind == COIN ? tn_round_even(data) : data, spread);
    tn_tensor *tensor = NULL;
    tn_status status = tn_eval(session->device, tn_convert(data, dtype), &tensor);
    tn_graph_free(graph);
    if (!status) {
        status = tn_store_put(session->tensors, name, tensor);
    }
    tn_tensor_release(tensor);
    return status;
}

static tn_value input(bench_session *session, const char *name, tn_dtype dtype,
                      const int64_t *shape, size_t rank, distribution kind, double spread) {
    tn_status status = tn_store_find(session->tensors, name)
                           ? NULL
                           : make_data(session, name, dtype, shape, rank, kind, spread);
    if (status) {
        tn_value failed = tn_graph_fail(session->graph, "%s: %s", name, tn_status_message(status));
        tn_status_free(status);
        return failed;
    }
    session->step.inputs[session->step.input_count++] = tn_store_find(session->tensors, name);
    return tn_input(session->graph, name, dtype, shape, rank);
}

/* Inputs share the parameters' store, so that one file holds all that a peer needs. */
static void freeze_inputs(const char *name, const tn_tensor *parameter, tn_parameter_rule *rule,
                          void *context) {
    (void)parameter;
    (void)context;
    rule->frozen = strchr(name, '.') == NULL;
}

static tn_status train(bench_session *session, tn_loss loss, double learning_rate) {
    const tn_optimizer_options options = {
        .size = sizeof options,
        .weight_decay = WEIGHT_DECAY,
        .choose_rule = freeze_inputs,
    };
    if (!session->optimizer) {
        TN_TRY(tn_adamw_new(session->tensors, session->state, &options, &session->optimizer));
    }
    tn_optimizer_minimize(session->optimizer, loss,
                          tn_scalar(session->graph, TN_F32, learning_rate));
    add_output(session, "loss", tn_loss_mean(loss));
    state_fact(session, "learning_rate", learning_rate);
    state_fact(session, "weight_decay", WEIGHT_DECAY);
    return NULL;
}

typedef struct gpt_size {
    int64_t layers, width, heads, vocabulary, batch, tokens;
} gpt_size;

static gpt2_model describe_gpt(bench_session *session, const gpt_size *size, tn_dtype precision) {
    state_fact(session, "layers", (double)size->layers);
    state_fact(session, "heads", (double)size->heads);
    return (gpt2_model){
        .parameters = session->tensors,
        .layers = size->layers,
        .width = size->width,
        .heads = size->heads,
        .vocabulary = size->vocabulary,
        .context = size->tokens,
        .precision = precision,
    };
}

static tn_status record_gpt2(bench_session *session) {
    static const gpt_size sizes[BENCH_SIZE_COUNT] = {
        {2, 32, 2, 96, 2, 16},
        {12, 768, 12, 50304, 4, 64},
        {12, 768, 12, 50304, 16, 1024},
    };
    const gpt_size *size = &sizes[session->settings.size];
    const int64_t batch = size->batch * session->settings.scale;
    const gpt2_model model = describe_gpt(session, size, choose_precision(session));
    const double classes = (double)size->vocabulary;
    tn_value ids = input(session, "ids", TN_I32, TN_SHAPE(batch, size->tokens), UNIFORM, classes);
    tn_value labels =
        input(session, "labels", TN_I32, TN_SHAPE(batch, size->tokens), UNIFORM, classes);
    /* Per token and forward: the projections, causal attention and the head. */
    const int64_t multiplies =
        size->width * (size->layers * (12 * size->width + size->tokens) + size->vocabulary);
    session->step.flops = 6.0 * (double)multiplies * (double)(batch * size->tokens);
    return train(session, gpt2_loss(&model, ids, labels), 1e-4);
}

static tn_status record_meta(bench_session *session) {
    static const gpt_size size = {96, 12288, 96, 50304, 8, 2048};
    const int64_t batch = size.batch * session->settings.scale;
    const gpt2_model model = describe_gpt(session, &size, TN_F32);
    state_fact(session, "width", (double)size.width);
    state_fact(session, "vocabulary", (double)size.vocabulary);
    state_fact(session, "batch", (double)batch);
    state_fact(session, "tokens", (double)size.tokens);
    tn_value ids = tn_input(session->graph, "ids", TN_I32, TN_SHAPE(batch, size.tokens));
    tn_value loss = tn_loss_mean(gpt2_loss(&model, ids, ids));
    add_output(session, "loss", loss);

    /* Each gradient goes to a variable of its own, as it does in PyTorch. */
    const size_t count = tn_store_count(session->tensors);
    tn_value *parameters = calloc(2 * count + 1, sizeof(tn_value));
    if (!parameters) {
        return tn_status_new(TN_OUT_OF_MEMORY, "out of memory");
    }
    tn_value *gradients = parameters + count;
    for (size_t i = 0; i < count; i++) {
        const char *name = tn_store_name(session->tensors, i);
        parameters[i] = tn_store_variable(session->graph, session->tensors, name);
    }
    tn_grads(loss, parameters, count, gradients);
    for (size_t i = 0; i < count; i++) {
        tn_assign(tn_parameter(session->graph, session->state, tn_store_name(session->tensors, i),
                               tn_value_shape(gradients[i]), tn_value_rank(gradients[i]), NULL),
                  gradients[i]);
    }
    free(parameters);
    return NULL;
}

static tn_status record_lm_loss(bench_session *session) {
    static const struct {
        int64_t tokens, width, classes;
    } sizes[BENCH_SIZE_COUNT] = {{32, 24, 100}, {512, 768, 50304}, {8192, 4096, 128256}};
    const int64_t tokens = sizes[session->settings.size].tokens * session->settings.scale;
    const int64_t width = sizes[session->settings.size].width;
    const int64_t classes = sizes[session->settings.size].classes;
    const tn_dtype dtype = choose_precision(session);
    tn_value operands[2];
    operands[0] = input(session, "hidden", dtype, TN_SHAPE(tokens, width), NORMAL, 1);
    operands[1] = input(session, "weight", dtype, TN_SHAPE(classes, width), NORMAL, 0.02);
    tn_value labels = input(session, "labels", TN_I32, TN_SHAPE(tokens), UNIFORM, (double)classes);
    const tn_loss_options options = {
        .size = sizeof options,
        .label_smoothing = LABEL_SMOOTHING,
        .shift = TN_OFF,
    };
    tn_value loss = tn_loss_mean(tn_lm_loss(operands[0], operands[1], labels, &options));
    tn_value gradients[2];
    tn_grads(loss, operands, 2, gradients);
    add_output(session, "loss", loss);
    add_output(session, "hidden_gradient", gradients[0]);
    add_output(session, "weight_gradient", gradients[1]);
    state_fact(session, "label_smoothing", LABEL_SMOOTHING);
    session->step.flops = 6.0 * (double)tokens * (double)(width * classes);
    return NULL;
}

static tn_status record_flow(bench_session *session) {
    static const struct {
        int64_t batch, channels, side;
    } sizes[BENCH_SIZE_COUNT] = {{4, 3, 8}, {64, 16, 128}, {256, 16, 128}};
    const int64_t batch = sizes[session->settings.size].batch * session->settings.scale;
    const int64_t channels = sizes[session->settings.size].channels;
    const int64_t side = sizes[session->settings.size].side;
    const int64_t shape[] = {batch, channels, side, side};
    tn_value clean = input(session, "clean", TN_F32, shape, 4, NORMAL, 1);
    tn_value noise = input(session, "noise", TN_F32, shape, 4, NORMAL, 1);
    tn_value prediction = input(session, "prediction", TN_F32, shape, 4, NORMAL, 1);
    tn_value time = input(session, "time", TN_F32, TN_SHAPE(batch), UNIFORM, 1);
    tn_value mask = input(session, "mask", TN_F32, TN_SHAPE(batch, 1, side, side), COIN, 1);
    const tn_flow_point point = tn_linear_match(clean, noise, time);
    tn_value loss = tn_masked_mse(prediction, point.velocity, mask);
    add_output(session, "state", point.state);
    add_output(session, "loss", loss);
    add_output(session, "gradient", tn_grad(loss, prediction));
    session->step.bytes =
        (double)sizeof(float) * (double)(batch * side * side * (5 * channels + 1));
    return NULL;
}

static tn_status record_rows(bench_session *session) {
    static const struct {
        int64_t rows, width;
    } sizes[BENCH_SIZE_COUNT] = {{16, 40}, {4096, 4096}, {32768, 4096}};
    const int64_t rows = sizes[session->settings.size].rows * session->settings.scale;
    const int64_t width = sizes[session->settings.size].width;
    const tn_dtype dtype = choose_precision(session);
    tn_value x = input(session, "x", dtype, TN_SHAPE(rows, width), NORMAL, 1);
    tn_value residual = input(session, "residual", dtype, TN_SHAPE(rows, width), NORMAL, 1);
    tn_value gain = input(session, "gain", dtype, TN_SHAPE(width), NORMAL, 1);
    tn_value normal = tn_layer_norm(tn_add(x, residual), gain, NULL, NORM_EPSILON);
    add_output(session, "result", tn_softmax(normal, -1));
    session->step.bytes = 3.0 * (double)tn_dtype_size(dtype) * (double)(rows * width);
    return NULL;
}

static tn_status record_mlp(bench_session *session) {
    const int64_t batch = 32 * session->settings.scale;
    tn_value x = input(session, "x", TN_F32, TN_SHAPE(batch, 64), NORMAL, 1);
    tn_value labels = input(session, "labels", TN_I32, TN_SHAPE(batch), UNIFORM, 10);
    x = tn_relu(tn_dense(session->tensors, "first", x, 128));
    x = tn_relu(tn_dense(session->tensors, "second", x, 128));
    x = tn_dense(session->tensors, "third", x, 10);
    return train(session, tn_cross_entropy(x, labels, NULL), 1e-3);
}

static tn_status record_product(bench_session *session, tn_dtype dtype) {
    static const int64_t sides[BENCH_SIZE_COUNT] = {48, 2048, 8192};
    const int64_t side = sides[session->settings.size];
    const int64_t rows = side * session->settings.scale;
    tn_value a = input(session, "a", dtype, TN_SHAPE(rows, side), NORMAL, 1);
    tn_value b = input(session, "b", dtype, TN_SHAPE(side, side), NORMAL, 1);
    add_output(session, "product", tn_matmul(a, b));
    session->step.dtype = dtype;
    session->step.flops = 2.0 * (double)rows * (double)(side * side);
    return NULL;
}

static tn_status record_gemm(bench_session *session) {
    return record_product(session, TN_F32);
}

static tn_status record_gemm_16(bench_session *session) {
    return record_product(session, session->settings.half);
}

static tn_status record_dispatch(bench_session *session) {
    tn_value a = input(session, "a", TN_F32, TN_SHAPE(8), NORMAL, 1);
    tn_value b = input(session, "b", TN_F32, TN_SHAPE(8), NORMAL, 1);
    add_output(session, "sum", tn_add(a, b));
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
    {.name = "dispatch", .record = record_dispatch, .batch = 5000},
    {.name = "meta", .record = record_meta, .batch = 1, .only_compiles = true},
    {0},
};
