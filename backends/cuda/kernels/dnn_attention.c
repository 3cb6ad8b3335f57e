/* Attention as the graphs that cuDNN recognises and fuses. Its tensors are [B, H, T, D]. */
#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/dnn.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { OLDEST_VERSION = 91000, KEY_BLOCK = 128 };
/* Below this many scores, starting the library and building a plan costs more than they save. */
#define FEWEST_SCORES 0x1p22

typedef struct attention_graph {
    tn_dnn_graph *graph;
    tn_attention_parts parts;
    cudnnDataType_t half;
    tn_dnn_tensor q;
    tn_dnn_tensor turned_keys;
    tn_dnn_tensor scale;
    tn_dnn_tensor bias;    /* without a descriptor if there is none */
    tn_dnn_tensor log_sum; /* in the primal role, at the start of the scratch memory */
    tn_dnn_layout scores;
    tn_dnn_layout rows; /* one for each query */
} attention_graph;

static tn_dnn_layout turned(tn_dnn_layout layout) {
    return (tn_dnn_layout){
        layout.type,
        {layout.shape[0], layout.shape[1], layout.shape[3], layout.shape[2]},
        {layout.strides[0], layout.strides[1], layout.strides[3], layout.strides[2]}};
}

static tn_dnn_layout with_type(tn_dnn_layout layout, cudnnDataType_t type) {
    layout.type = type;
    return layout;
}

static tn_dnn_layout layout_of(const attention_graph *attention, tn_attention_part part) {
    const tn_view *view = attention->parts.views[part];
    const int64_t *shape = view->shape;
    const int64_t *strides = view->strides;
    return (tn_dnn_layout){attention->half,
                           {shape[0], shape[2], shape[1], shape[3]},
                           {shape[0] > 1 ? strides[0] : shape[1] * strides[1],
                            shape[2] > 1 ? strides[2] : shape[3], strides[1], 1}};
}

static tn_dnn_tensor bind(const attention_graph *attention, tn_attention_part part, bool turn) {
    tn_dnn_layout layout = part == TN_LOG_SUM ? attention->rows : layout_of(attention, part);
    return tn_dnn_bound(attention->graph, turn ? turned(layout) : layout,
                        attention->parts.arguments[part]);
}

/* Gives an f32 value of the first operand's shape. */
static tn_dnn_tensor apply(const attention_graph *attention, cudnnPointwiseMode_t mode,
                           tn_dnn_tensor x, const tn_dnn_tensor *other) {
    tn_dnn_layout layout = tn_dnn_dense(CUDNN_DATA_FLOAT, x.layout.shape);
    return tn_dnn_pointwise(attention->graph, mode, x, other, NULL,
                            tn_dnn_virtual(attention->graph, layout));
}

static tn_dnn_tensor reduce_rows(const attention_graph *attention, cudnnReduceTensorOp_t reducer,
                                 tn_dnn_tensor x) {
    return tn_dnn_reduce(attention->graph, reducer, x,
                         tn_dnn_virtual(attention->graph, attention->rows));
}

static tn_dnn_tensor hide_later_keys(const attention_graph *attention, tn_dnn_tensor scores) {
    tn_dnn_graph *graph = attention->graph;
    tn_dnn_layout indices = with_type(attention->scores, CUDNN_DATA_INT32);
    tn_dnn_tensor query = tn_dnn_index(graph, scores, 2, tn_dnn_virtual(graph, indices));
    tn_dnn_tensor key = tn_dnn_index(graph, scores, 3, tn_dnn_virtual(graph, indices));
    tn_dnn_tensor seen =
        tn_dnn_pointwise(graph, CUDNN_POINTWISE_CMP_GE, query, &key, NULL,
                         tn_dnn_virtual(graph, with_type(indices, CUDNN_DATA_BOOLEAN)));
    tn_dnn_tensor hidden = tn_dnn_number(graph, -INFINITY);
    return tn_dnn_pointwise(graph, CUDNN_POINTWISE_BINARY_SELECT, scores, &hidden, &seen,
                            tn_dnn_virtual(graph, attention->scores));
}

/* The library broadcasts an axis of one element. */
static tn_dnn_layout bias_layout(const tn_view *view, cudnnDataType_t half) {
    tn_dnn_layout layout = {.type = view->dtype == TN_F32 ? CUDNN_DATA_FLOAT : half};
    for (int64_t axis = 3, span = 1; axis >= 0; axis--) {
        bool moves = tn_attention_stride_bytes(view, (int)axis) != 0;
        layout.shape[axis] = moves ? view->shape[axis] : 1;
        layout.strides[axis] = moves ? view->strides[axis] : span;
        span = layout.shape[axis] * layout.strides[axis];
    }
    return layout;
}

static attention_graph begin_graph(tn_dnn_graph *graph, const tn_call *call) {
    attention_graph attention = {.graph = graph, .parts = tn_attention_parts_of(call)};
    const int64_t *shape = call->operands[0]->shape;
    attention.half = call->operands[0]->dtype == TN_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
    attention.rows =
        tn_dnn_dense(CUDNN_DATA_FLOAT, (const int64_t[]){shape[0], shape[2], shape[1], 1});
    attention.scores =
        tn_dnn_dense(CUDNN_DATA_FLOAT,
                     (const int64_t[]){shape[0], shape[2], shape[1], call->operands[1]->shape[1]});
    attention.q = bind(&attention, TN_QUERIES, false);
    attention.turned_keys = bind(&attention, TN_KEYS, true);
    attention.scale = tn_dnn_number(graph, (float)tn_call_real(call, "scale"));
    attention.log_sum = call->role == TN_ROLE_PRIMAL ? tn_dnn_scratch(graph, attention.rows)
                                                     : bind(&attention, TN_LOG_SUM, false);
    const tn_view *const *views = attention.parts.views;
    if (views[TN_BIAS]) {
        attention.bias = tn_dnn_bound(graph, bias_layout(views[TN_BIAS], attention.half),
                                      attention.parts.arguments[TN_BIAS]);
    }
    return attention;
}

static tn_dnn_tensor scaled_scores(const attention_graph *attention) {
    tn_dnn_tensor scores = tn_dnn_product(attention->graph, attention->q, attention->turned_keys,
                                          tn_dnn_virtual(attention->graph, attention->scores));
    scores = apply(attention, CUDNN_POINTWISE_MUL, scores, &attention->scale);
    return attention->bias.descriptor
               ? apply(attention, CUDNN_POINTWISE_ADD, scores, &attention->bias)
               : scores;
}

static void build_forward(tn_dnn_graph *graph, const tn_call *call) {
    const attention_graph attention = begin_graph(graph, call);
    tn_dnn_tensor scores = scaled_scores(&attention);
    if (tn_call_int(call, "causal")) {
        scores = hide_later_keys(&attention, scores);
    }
    tn_dnn_tensor highest = reduce_rows(&attention, CUDNN_REDUCE_TENSOR_MAX, scores);
    tn_dnn_tensor terms = apply(&attention, CUDNN_POINTWISE_SUB, scores, &highest);
    terms = apply(&attention, CUDNN_POINTWISE_EXP, terms, NULL);
    tn_dnn_tensor total = reduce_rows(&attention, CUDNN_REDUCE_TENSOR_ADD, terms);
    tn_dnn_tensor logarithm = apply(&attention, CUDNN_POINTWISE_LOG, total, NULL);
    tn_dnn_pointwise(graph, CUDNN_POINTWISE_ADD, highest, &logarithm, NULL, attention.log_sum);
    tn_dnn_tensor weights =
        tn_dnn_pointwise(graph, CUDNN_POINTWISE_DIV, terms, &total, NULL,
                         tn_dnn_virtual(graph, with_type(attention.scores, attention.half)));
    tn_dnn_tensor values = bind(&attention, TN_VALUES, false);
    tn_dnn_product(graph, weights, values, bind(&attention, TN_ATTENDED, false));
}

/* Sums weights' x `rows` over the queries, and over the heads that share a key's head. */
static void sum_per_key(const attention_graph *attention, tn_dnn_tensor weights, tn_dnn_tensor rows,
                        tn_attention_part part) {
    tn_dnn_graph *graph = attention->graph;
    tn_dnn_layout layout = turned(with_type(attention->scores, attention->half));
    weights = tn_dnn_reshape(graph, weights, tn_dnn_virtual(graph, layout));
    tn_dnn_tensor result = bind(attention, part, false);
    if (result.layout.shape[1] == layout.shape[1]) {
        tn_dnn_product(graph, weights, rows, result);
        return;
    }
    layout.shape[3] = result.layout.shape[3];
    tn_dnn_tensor per_head = tn_dnn_virtual(graph, tn_dnn_dense(attention->half, layout.shape));
    tn_dnn_reduce(graph, CUDNN_REDUCE_TENSOR_ADD, tn_dnn_product(graph, weights, rows, per_head),
                  result);
}

static void build_backward(tn_dnn_graph *graph, const tn_call *call) {
    const attention_graph attention = begin_graph(graph, call);
    tn_dnn_tensor seed = bind(&attention, TN_SEED, false);
    tn_dnn_tensor result = bind(&attention, TN_ATTENDED, false);
    tn_dnn_tensor expected = apply(&attention, CUDNN_POINTWISE_MUL, seed, &result);
    expected = reduce_rows(&attention, CUDNN_REDUCE_TENSOR_ADD, expected);
    /* The pattern has a factor for dropout here. */
    tn_dnn_tensor one = tn_dnn_number(graph, 1);
    expected = tn_dnn_pointwise(graph, CUDNN_POINTWISE_MUL, expected, &one, NULL,
                                tn_dnn_scratch(graph, attention.rows));

    tn_dnn_tensor weights =
        apply(&attention, CUDNN_POINTWISE_SUB, scaled_scores(&attention), &attention.log_sum);
    if (tn_call_int(call, "causal")) {
        weights = hide_later_keys(&attention, weights);
    }
    weights = apply(&attention, CUDNN_POINTWISE_EXP, weights, NULL);
    sum_per_key(&attention, weights, seed, TN_VALUE_GRADIENT);

    tn_dnn_tensor turned_values = bind(&attention, TN_VALUES, true);
    tn_dnn_tensor slopes =
        tn_dnn_product(graph, seed, turned_values, tn_dnn_virtual(graph, attention.scores));
    slopes = apply(&attention, CUDNN_POINTWISE_SUB, slopes, &expected);
    slopes = apply(&attention, CUDNN_POINTWISE_MUL, slopes, &weights);
    slopes = apply(&attention, CUDNN_POINTWISE_MUL, slopes, &attention.scale);
    sum_per_key(&attention, slopes, attention.q, TN_KEY_GRADIENT);

    tn_dnn_layout layout = with_type(layout_of(&attention, TN_KEYS), CUDNN_DATA_FLOAT);
    tn_dnn_tensor keys =
        tn_dnn_reshape(graph, attention.turned_keys, tn_dnn_virtual(graph, layout));
    tn_dnn_tensor sums =
        tn_dnn_scratch(graph, tn_dnn_dense(CUDNN_DATA_FLOAT, attention.q.layout.shape));
    tn_dnn_product(graph, slopes, keys, sums);
    tn_dnn_pointwise(graph, CUDNN_POINTWISE_IDENTITY, sums, NULL, NULL,
                     bind(&attention, TN_QUERY_GRADIENT, false));
}

static bool has_forward_strides(const tn_view *view) {
    for (int32_t axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] > 1 && view->strides[axis] <= 0) {
            return false;
        }
    }
    return true;
}

/* The library's backward pass accepts a bias that is the same for all queries, but reads it
 * wrongly. One that differs by batch row tends to be a mask that hides whole rows with huge
 * numbers, and each such head would have to be done again. */
static bool suits_bias(const tn_view *bias) {
    const int64_t by_head = tn_attention_stride_bytes(bias, 1);
    const int64_t by_query = tn_attention_stride_bytes(bias, 2);
    return tn_attention_stride_bytes(bias, 0) == 0 && bias->strides[3] == 1 &&
           bias->strides[2] == bias->shape[3] && bias->alignment % 16 == 0 &&
           (by_head == 0 || by_head == by_query * bias->shape[2]);
}

static bool suits_options(const tn_attention_parts *parts) {
    for (int part = TN_MASK; part < TN_ATTENTION_PARTS; part++) {
        if (parts->views[part] && !(part == TN_BIAS && suits_bias(parts->views[part]))) {
            return false;
        }
    }
    return true;
}

/* Its backward pass adds the queries' gradient atomically. */
static bool suits_library(const tn_backend_device *device, const tn_call *call,
                          const tn_attention_parts *parts) {
    const tn_view *queries = parts->views[TN_QUERIES];
    const tn_view *log_sum = parts->views[TN_LOG_SUM];
    int64_t keys = parts->views[TN_KEYS]->shape[1];
    for (int part = 0; part < TN_LOG_SUM; part++) {
        if (parts->views[part] && !has_forward_strides(parts->views[part])) {
            return false;
        }
    }
    double scores = (double)tn_view_count(queries) / (double)queries->shape[3] * (double)keys;
    return queries->dtype != TN_F32 && suits_options(parts) &&
           !(call->flags & TN_CALL_EXTENTS_VARY) && scores >= FEWEST_SCORES &&
           keys % KEY_BLOCK == 0 && queries->shape[1] % KEY_BLOCK == 0 &&
           tn_call_real(call, "scale") > 0 &&
           (!log_sum || (tn_view_is_dense(log_sum) && log_sum->alignment >= 16)) &&
           (call->role != TN_ROLE_VJP || (call->result_count == 3 && !device->deterministic));
}

static char *key_of(const tn_call *call, const tn_attention_parts *parts, size_t version) {
    tn_writer key = {0};
    tn_write(&key, "cuDNN %zu attention with a bias: role %d, type %d, causal %d, scale %a",
             version, call->role, call->operands[0]->dtype, tn_call_int(call, "causal") != 0,
             tn_call_real(call, "scale"));
    if (parts->views[TN_BIAS]) {
        tn_write(&key, ", bias %d", parts->views[TN_BIAS]->dtype);
    }
    for (int part = 0; part <= TN_BIAS; part++) {
        const tn_view *view = parts->views[part];
        for (int32_t axis = 0; view && axis < view->rank; axis++) {
            tn_write(&key, "%s %" PRId64 ":%" PRId64, axis ? "" : ";", view->shape[axis],
                     view->strides[axis]);
        }
    }
    return tn_writer_finish(&key);
}

bool tn_dnn_add_attention(tn_cuda_work *work, const tn_call *call) {
    tn_attention_parts parts = tn_attention_parts_of(call);
    size_t version = suits_library(work->device, call, &parts) ? tn_dnn_start(work->device) : 0;
    char *key = version >= OLDEST_VERSION ? key_of(call, &parts, version) : NULL;
    bool added = key && tn_dnn_add(work, call, key,
                                   call->role == TN_ROLE_VJP ? build_backward : build_forward);
    free(key);
    return added;
}
