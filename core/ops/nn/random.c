/* Random numbers from Threefry-2x32-20 (Salmon and others, 2011), in i32 arithmetic alone. */
#include "core/ops/nn/random.h"

#include "core/device/device.h"
#include "core/ops/composite.h"
#include "core/ops/table.h"

#include <math.h>
#include <tenon/random.h>

#define KEY_PARITY 0x1BD11BDA

static bool is_key(tn_value key) {
    return key->type.dtype == TN_I32 && key->type.rank == 1 && key->type.shape[0] == 2;
}

static tn_value word(tn_value like, int64_t value) {
    return tn_scalar_int(tn_value_graph(like), TN_I32, value);
}

static tn_value rotate_left(tn_value x, int64_t count) {
    return tn_or(tn_shift_left(x, word(x, count)), tn_shift_right_logical(x, word(x, 32 - count)));
}

void tn_threefry(tn_value key, tn_value block[2]) {
    static const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    tn_value schedule[3];
    schedule[0] = tn_squeeze(tn_slice_axis(key, 0, 0, 1), 0);
    schedule[1] = tn_squeeze(tn_slice_axis(key, 0, 1, 2), 0);
    schedule[2] = tn_xor(tn_xor(schedule[0], schedule[1]), word(key, KEY_PARITY));
    block[0] = tn_add(block[0], schedule[0]);
    block[1] = tn_add(block[1], schedule[1]);
    for (int injection = 1; injection <= 5; injection++) {
        for (int round = 0; round < 4; round++) {
            block[0] = tn_add(block[0], block[1]);
            block[1] =
                tn_xor(rotate_left(block[1], rotations[(injection - 1) % 2][round]), block[0]);
        }
        block[0] = tn_add(block[0], schedule[injection % 3]);
        block[1] = tn_add(tn_add(block[1], schedule[(injection + 1) % 3]), word(key, injection));
    }
}

static bool infer_bits(tn_node *node) {
    if (!is_key(node->operands[0])) {
        return tn_rule_fail(node, "a key must be i32 [2]");
    }
    tn_type type = {.dtype = TN_I32};
    type.shape = tn_node_ints(node, "shape", &type.rank);
    return tn_rule_result(node, type);
}

static void decompose_bits(const tn_node *node, tn_value *out_results) {
    tn_graph *graph = tn_node_graph(node);
    tn_value key = node->operands[0];
    tn_dims shape = tn_node_dims(node, "shape");
    int64_t count = tn_extent_product(graph, TN_DIMS(shape));
    tn_dtype counter_type = tn_extent_bound(graph, count) > INT32_MAX ? TN_I64 : TN_I32;
    tn_value counter = tn_reshape(tn_iota(graph, counter_type, &count, 1, 0), TN_DIMS(shape));
    tn_value block[2] = {word(key, 0), tn_convert(counter, TN_I32)};
    if (counter_type == TN_I64) {
        tn_value high = tn_shift_right_logical(counter, tn_scalar_int(graph, TN_I64, 32));
        block[0] = tn_convert(high, TN_I32);
    }
    tn_threefry(key, block);
    out_results[0] = tn_xor(block[0], block[1]);
}

static tn_node *sample_bits(tn_sampler *sampler, const tn_op_def *def) {
    tn_type type = tn_sample_type(sampler, 0, 3, 0);
    tn_value key = tn_sample_operand(sampler, (tn_type){TN_I32, 1, (const int64_t[]){2}});
    return tn_emit_node(sampler->graph, def->number, &key, 1,
                        TN_ATTRS(TN_INTS("shape", type.shape, type.rank)));
}

static const tn_op_def defs[] = {
    {
        .number = TN_OP_RANDOM_BITS,
        .name = "tenon.random_bits",
        .summary = "Random words: Threefry-2x32-20 of each element's index under the key.",
        .flags = TN_OP_FLAT,
        .min_operands = 1,
        .dtypes = TN_DTYPE_BIT(TN_I32),
        .attrs = TN_ATTR_DEFS({"shape", TN_ATTR_INTS, false}),
        .infer = infer_bits,
        .decompose = decompose_bits,
        .sample = sample_bits,
    },
};

const tn_op_family tn_random_ops = {"Random numbers", defs, TN_COUNT_OF(defs)};

/* ---- Public calls ---- */

static bool infer_fresh_key(tn_node *node) {
    return tn_rule_result(node, (tn_type){TN_I32, 1, (const int64_t[]){2}});
}

static tn_status make_fresh_key(tn_device *device, const tn_call *call, tn_object *unused) {
    (void)unused;
    static _Atomic uint64_t made;
    uint64_t key = atomic_fetch_add(&made, 1);
    const tn_view *result = call->results[0];
    return tn_device_copy_in(device, result->buffer, result->offset, &key, sizeof key);
}

tn_value tn_fresh_key(tn_graph *graph) {
    /* It is in no table, because only the reader of StableHLO records it. */
    static const tn_op_def def = {
        .number = TN_OP_LIMIT - 2,
        .name = TN_FRESH_KEY,
        .flags = TN_OP_EFFECT | TN_OP_DISTINCT,
        .infer = infer_fresh_key,
        .run_on_host = make_fresh_key,
    };
    return tn_result(graph, tn_emit_spec(graph, &(tn_node_spec){.def = &def}), 0);
}

tn_value tn_random_key(tn_graph *graph, uint64_t seed) {
    uint32_t words[2] = {(uint32_t)(seed >> 32), (uint32_t)seed};
    return tn_constant(graph, TN_I32, TN_SHAPE(2), words);
}

tn_value tn_random_fold(tn_value key, tn_value data) {
    tn_value poison;
    if (!tn_values_usable("tn_random_fold", TN_VALUES(key, data), &poison)) {
        return poison;
    }
    tn_graph *graph = tn_value_graph(key);
    if (!is_key(key) || data->type.rank != 0 || !tn_dtype_in(data->type.dtype, TN_INTEGERS)) {
        return tn_graph_refuse(graph, "tn_random_fold", TN_VALUES(key, data),
                               "it takes an i32 [2] key and an integer scalar");
    }
    tn_value block[2] = {word(key, 0), tn_convert(data, TN_I32)};
    tn_threefry(key, block);
    tn_value is_first = tn_compare_scalar(tn_iota(graph, TN_I32, TN_SHAPE(2), 0), TN_EQ, 0);
    return tn_where(is_first, block[0], block[1]);
}

tn_value tn_random_fold_int(tn_value key, uint32_t data) {
    return tn_random_fold(key, word(key, (int32_t)data));
}

tn_value tn_random_bits(tn_value key, const int64_t *shape, size_t rank) {
    tn_graph *graph = tn_value_graph(key);
    if (rank > TN_MAX_RANK || (rank > 0 && !shape)) {
        return tn_graph_refuse(graph, "tenon.random_bits", &key, 1,
                               "the shape is missing or has more than %d axes", TN_MAX_RANK);
    }
    return tn_emit(graph, TN_OP_RANDOM_BITS, &key, 1, TN_ATTRS(TN_INTS("shape", shape, rank)));
}

/* The bits in a float type's significand; 0 for any other type. */
static int precision(tn_dtype dtype) {
    static const int bits[] = {[TN_F16] = 11, [TN_BF16] = 8, [TN_F32] = 24, [TN_F64] = 53};
    return tn_dtype_is_float(dtype) ? bits[dtype] : 0;
}

/* The top `count` bits of each word as a fraction, which `dtype` holds exactly. */
static tn_value fraction(tn_value bits, int count, tn_dtype dtype) {
    tn_value integer = tn_shift_right_logical(bits, word(bits, 32 - count));
    return tn_scale(tn_convert(integer, dtype), ldexp(1, -count));
}

tn_value tn_random_uniform(tn_value key, tn_dtype dtype, const int64_t *shape, size_t rank) {
    if (!tn_dtype_is_float(dtype)) {
        return tn_graph_refuse(tn_value_graph(key), "random numbers", &key, 1,
                               "%s is not a float type", tn_dtype_name(dtype));
    }
    if (dtype != TN_F64) {
        tn_value bits = tn_random_bits(key, shape, rank);
        return tn_convert(fraction(bits, precision(dtype), TN_F32), dtype);
    }
    tn_value high = fraction(tn_random_bits(tn_random_fold_int(key, 0), shape, rank), 27, dtype);
    tn_value low = fraction(tn_random_bits(tn_random_fold_int(key, 1), shape, rank), 26, dtype);
    return tn_add(high, tn_scale(low, ldexp(1, -27)));
}

tn_value tn_random_normal(tn_value key, tn_dtype dtype, const int64_t *shape, size_t rank) {
    tn_dtype wide = tn_dtype_wide(dtype);
    tn_value uniform = tn_random_uniform(key, wide, shape, rank);
    /* The middles of the steps lie evenly in (-1, 1), so no draw is infinite. */
    tn_value centred = tn_add_scalar(tn_scale(uniform, 2), ldexp(1, -precision(wide)) - 1);
    return tn_convert(tn_scale(tn_erf_inv(centred), M_SQRT2), dtype);
}
