/* Layers that are plain compositions of ops, and initialised parameters. */
#include "core/base/status.h"
#include "core/ops/composite.h"

#include <math.h>
#include <tenon/nn.h>
#include <tenon/program.h>
#include <tenon/store.h>

tn_value tn_linear(tn_value x, tn_value weight, tn_value bias) {
    tn_value operands[] = {x, weight, bias};
    size_t count = bias ? 3 : 2;
    tn_value poison;
    if (!tn_values_usable("tn_linear", operands, count, &poison)) {
        return poison;
    }
    tn_graph *graph = tn_value_graph(x);
    tn_type table = weight->type;
    if (x->type.rank == 0 || table.rank != 2 ||
        !tn_extent_matches(graph, tn_value_extent(x, -1), table.shape[1]) ||
        (bias && !tn_shape_matches(graph, bias->type, tn_row_type(table, table.dtype)))) {
        return tn_graph_refuse(graph, "tn_linear", operands, count,
                               "it takes x [..., in], a weight [out, in] and a bias [out]");
    }
    tn_dtype dtype = x->type.dtype;
    tn_dot_axes x_axes = {TN_AXES(x->type.rank - 1), NULL, 0};
    tn_dot_axes weight_axes = {TN_AXES(1), NULL, 0};
    tn_value y = tn_dot_general(x, x_axes, tn_round_parameter(weight, dtype), weight_axes, NULL);
    return bias ? tn_add(y, tn_round_parameter(bias, dtype)) : y;
}

tn_value tn_dropout(tn_value x, double rate, tn_value key) {
    tn_value poison;
    if (!tn_values_usable("tn_dropout", TN_VALUES(x, key), &poison)) {
        return poison;
    }
    if (!tn_dtype_is_float(x->type.dtype) || !(rate >= 0 && rate <= 1)) {
        return tn_graph_refuse(tn_value_graph(x), "tn_dropout", TN_VALUES(x, key),
                               "it takes floats and a rate from 0 to 1, not %g", rate);
    }
    if (rate == 0) {
        return x;
    }
    tn_value draws = tn_random_uniform(key, TN_F32, x->type.shape, (size_t)x->type.rank);
    tn_value scaled = tn_scale(tn_widen(x), rate < 1 ? 1 / (1 - rate) : 1);
    return tn_mask(tn_compare_scalar(draws, TN_GE, rate), tn_convert(scaled, x->type.dtype));
}

/* FNV-1a, which unlike the core's own hash is fixed for good: a seed must keep its meaning. */
static uint64_t name_key(const char *name, uint64_t seed) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (const unsigned char *next = (const unsigned char *)name; *next; next++) {
        hash = (hash ^ *next) * UINT64_C(0x100000001b3);
    }
    return hash ^ seed;
}

static tn_value record_initial(tn_value key, const int64_t *shape, size_t rank,
                               const tn_init *init) {
    tn_dtype wide = init->dtype == TN_F64 ? TN_F64 : TN_F32;
    tn_value value = tn_full(tn_value_graph(key), wide, shape, rank, init->constant - init->bound);
    if (init->deviation != 0) {
        tn_value draws = tn_random_normal(key, wide, shape, rank);
        value = tn_add(value, tn_scale(draws, init->deviation));
    }
    if (init->bound != 0) {
        tn_value own_key = init->deviation != 0 ? tn_random_fold_int(key, 2) : key;
        tn_value draws = tn_random_uniform(own_key, wide, shape, rank);
        value = tn_add(value, tn_scale(draws, 2 * init->bound));
    }
    return tn_convert(value, init->dtype);
}

/* The key is a tensor, so that parameters of one shape share a program. */
static tn_status add_initialised(tn_store *store, const char *name, const int64_t *shape,
                                 size_t rank, const tn_init *init) {
    tn_device *device = tn_store_device(store);
    uint64_t bits = name_key(name, init->seed);
    uint32_t words[2] = {(uint32_t)(bits >> 32), (uint32_t)bits};
    tn_tensor *key;
    TN_TRY(tn_tensor_new(device, TN_I32, TN_SHAPE(2), words, &key));
    tn_graph *graph = tn_graph_new();
    tn_tensor *tensor = NULL;
    tn_status status = tn_out_of_memory();
    if (graph) {
        tn_value value = record_initial(tn_variable(graph, "key", key), shape, rank, init);
        status = tn_eval(device, value, &tensor);
    }
    if (!status) {
        status = tn_store_put(store, name, tensor);
    }
    tn_tensor_release(tensor);
    tn_graph_free(graph);
    tn_tensor_release(key);
    return tn_status_prefix(status, "parameter \"%s\"", name);
}

static bool needs_values(const tn_store *store, const char *name, const tn_init *init) {
    return !tn_store_find(store, name) &&
           (init->constant != 0 || init->deviation != 0 || init->bound != 0) &&
           !(tn_device_describe(tn_store_device(store))->flags & TN_DEVICE_NO_DATA);
}

tn_value tn_parameter(tn_graph *graph, tn_store *store, const char *name, const int64_t *shape,
                      size_t rank, const tn_init *init) {
    if (tn_graph_failed(graph) || !store || !name) {
        return tn_graph_fail(graph, "tn_parameter needs a store and a name");
    }
    tn_init own;
    tn_status status = TN_READ_OPTIONS(tn_init, &own, init);
    if (own.dtype == 0) {
        own.dtype = TN_F32;
    }
    if (!status && needs_values(store, name, &own)) {
        status = add_initialised(store, name, shape, rank, &own);
    }
    tn_tensor *tensor = NULL;
    if (!status) {
        status = tn_store_ensure(store, name, own.dtype, shape, rank, NULL, NULL, &tensor);
    }
    return status ? tn_graph_fail_with(graph, status) : tn_variable(graph, name, tensor);
}

static tn_value dense_parameter(tn_value x, tn_store *store, const char *layer, const char *part,
                                const int64_t *shape, size_t rank) {
    tn_graph *graph = tn_value_graph(x);
    tn_text name = {0};
    tn_text_format(&name, "%s.%s", layer, part);
    tn_init init = {
        .size = sizeof init,
        .dtype = tn_dtype_wide(x->type.dtype),
        .bound = 1 / sqrt(fmax((double)tn_value_extent(x, -1), 1)),
    };
    tn_value parameter =
        name.failed ? tn_graph_fail_with(graph, tn_out_of_memory())
                    : tn_parameter(graph, store, tn_text_string(&name), shape, rank, &init);
    tn_text_free(&name);
    return parameter;
}

tn_value tn_dense(tn_store *store, const char *name, tn_value x, int64_t outputs) {
    tn_value poison;
    if (!tn_values_usable("tn_dense", &x, 1, &poison)) {
        return poison;
    }
    if (!name || x->type.rank == 0 || !tn_dtype_is_float(x->type.dtype)) {
        return tn_graph_refuse(tn_value_graph(x), "tn_dense", &x, 1,
                               "it takes a name and floats [..., in]");
    }
    int64_t shape[2] = {outputs, tn_value_extent(x, -1)};
    tn_value weight = dense_parameter(x, store, name, "weight", shape, 2);
    return tn_linear(x, weight, dense_parameter(x, store, name, "bias", shape, 1));
}
