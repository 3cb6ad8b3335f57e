/* rng_bit_generator, with the bits that XLA gives on a CPU, and rng, which has no state. */
#include "core/ops/nn/random.h"

#include "core/io/stablehlo/import/record.h"
#include "core/ops/composite.h"

#include <tenon/random.h>

/* Entry `index` of the state, as a scalar. The first is the key, and the others count. */
static tn_value state_word(tn_value state, int64_t index) {
    return tn_squeeze(tn_slice_axis(state, 0, index, index + 1), 0);
}

static tn_value low_half(tn_value x) {
    return tn_convert(x, TN_I32);
}

static tn_value high_half(tn_value x) {
    return low_half(tn_shift_right_logical(x, tn_full_like(x, 32)));
}

static tn_value unsigned_wide(tn_value x) {
    return tn_convert(tn_bitcast(x, TN_U32), TN_U64);
}

static tn_value join_halves(tn_value low, tn_value high) {
    tn_value upper = unsigned_wide(high);
    return tn_or(unsigned_wide(low), tn_shift_left(upper, tn_full_like(upper, 32)));
}

/* The values side by side on a new axis. */
static tn_value stack(tn_value *values, size_t count, int64_t axis) {
    for (size_t i = 0; i < count; i++) {
        values[i] = tn_unsqueeze(values[i], axis);
    }
    return tn_concatenate(values, count, axis);
}

static int64_t divide_up(tn_graph *graph, int64_t count, int64_t size) {
    return tn_extent_div(graph, tn_extent_add(graph, count, size - 1), size);
}

typedef struct draw {
    tn_value bits; /* i32, or u64 */
    tn_value state;
} draw;

/* ---- Threefry-2x32-20 ---- */

/* The axis along which a block's two words lie next to each other: the first of even extent, or
 * else the longest. An extent that only a run knows counts as odd. */
static int32_t find_pairing_axis(const tn_dims *shape) {
    int32_t longest = 0;
    for (int32_t axis = 0; axis < shape->count; axis++) {
        if (tn_extent_is_known(shape->at[axis]) && shape->at[axis] % 2 == 0) {
            return axis;
        }
        longest = shape->at[axis] > shape->at[longest] ? axis : longest;
    }
    return longest;
}

static draw draw_threefry(tn_value state, tn_dims shape, bool is_wide) {
    tn_graph *graph = tn_value_graph(state);
    tn_dims blocks = shape.count > 0 ? shape : tn_dims_from(TN_SHAPE(1));
    int32_t axis = find_pairing_axis(&blocks);
    int64_t length = blocks.at[axis];
    blocks.at[axis] = is_wide ? length : divide_up(graph, length, 2);
    int64_t count = tn_extent_product(graph, TN_DIMS(blocks));
    tn_value key = state_word(state, 0);
    tn_value start = state_word(state, 1);
    tn_value counter =
        tn_add(tn_reshape(tn_iota(graph, TN_U64, &count, 1, 0), TN_DIMS(blocks)), start);
    tn_value words[2] = {low_half(counter), high_half(counter)};
    tn_threefry(stack((tn_value[]){low_half(key), high_half(key)}, 2, 0), words);
    tn_value next[2] = {key, tn_add(start, tn_extent_value(graph, TN_U64, count))};
    if (is_wide) {
        return (draw){tn_reshape(join_halves(words[0], words[1]), TN_DIMS(shape)),
                      stack(next, 2, 0)};
    }
    blocks.at[axis] = tn_extent_mul(graph, blocks.at[axis], 2);
    tn_value paired = tn_reshape(stack(words, 2, axis + 1), TN_DIMS(blocks));
    return (draw){tn_reshape(tn_slice_axis(paired, axis, 0, length), TN_DIMS(shape)),
                  stack(next, 2, 0)};
}

/* ---- Philox-4x32-10 (Salmon and others, 2011) ---- */

static void philox(tn_value key, tn_value words[4]) {
    static const uint32_t multipliers[2] = {0xD2511F53, 0xCD9E8D57};
    static const uint32_t key_steps[2] = {0x9E3779B9, 0xBB67AE85};
    tn_graph *graph = tn_value_graph(key);
    tn_value keys[2] = {low_half(key), high_half(key)};
    for (int round = 0; round < 10; round++) {
        tn_value products[2];
        for (size_t i = 0; i < 2; i++) {
            products[i] =
                tn_mul(unsigned_wide(words[2 * i]), tn_scalar_int(graph, TN_U64, multipliers[i]));
        }
        for (size_t i = 0; i < 2; i++) {
            words[2 * i] = tn_xor(tn_xor(high_half(products[1 - i]), words[2 * i + 1]), keys[i]);
            words[2 * i + 1] = low_half(products[1 - i]);
            keys[i] = tn_add(keys[i], tn_scalar_int(graph, TN_I32, (int32_t)key_steps[i]));
        }
    }
}

/* A counter of 128 bits, plus `amount`. */
static void advance(const tn_value counter[2], tn_value amount, tn_value out_sum[2]) {
    out_sum[0] = tn_add(counter[0], amount);
    out_sum[1] = tn_add(counter[1], tn_convert(tn_compare(out_sum[0], TN_LT, amount), TN_U64));
}

/* In a state of two words, the key is also the upper half of the counter. */
static draw draw_philox(tn_value state, tn_dims shape, bool is_wide) {
    tn_graph *graph = tn_value_graph(state);
    size_t length = (size_t)state->type.shape[0];
    int64_t count = tn_extent_product(graph, TN_DIMS(shape));
    int64_t per_block = is_wide ? 2 : 4;
    int64_t blocks = divide_up(graph, count, per_block);
    tn_value next[3] = {state_word(state, 0)};
    const tn_value start[2] = {state_word(state, 1), state_word(state, length == 3 ? 2 : 0)};
    advance(start, tn_extent_value(graph, TN_U64, blocks), next + 1);
    tn_value counter[2];
    advance(start, tn_iota(graph, TN_U64, &blocks, 1, 0), counter);
    tn_value words[4] = {low_half(counter[0]), high_half(counter[0]), low_half(counter[1]),
                         high_half(counter[1])};
    philox(next[0], words);
    for (size_t i = 0; is_wide && i < 2; i++) {
        words[i] = join_halves(words[2 * i], words[2 * i + 1]);
    }
    tn_value all = tn_reshape(stack(words, (size_t)per_block, 1),
                              TN_SHAPE(tn_extent_mul(graph, blocks, per_block)));
    return (draw){tn_reshape(tn_slice_axis(all, 0, 0, count), TN_DIMS(shape)),
                  stack(next, length, 0)};
}

/* As a custom call, it has the shape as a second operand. */
void tn_hlo_random_bits(hlo_step *step) {
    static const tn_dtype words[] = {[1] = TN_I8, [2] = TN_I16, [4] = TN_I32, [8] = TN_I64};
    tn_dims shape;
    if (!tn_hlo_arity(step, step->operand_count == 2 ? 2 : 1, 2, 0) ||
        !tn_hlo_result_shape(step, 1, 1, &shape)) {
        return;
    }
    const char *algorithm = tn_hlo_find_text(&step->op->attributes, "rng_algorithm");
    bool is_threefry = algorithm && strcmp(algorithm, "THREE_FRY") == 0;
    if (!is_threefry &&
        !(algorithm && (strcmp(algorithm, "PHILOX") == 0 || strcmp(algorithm, "DEFAULT") == 0))) {
        tn_hlo_refuse(step, "the algorithm must be DEFAULT, THREE_FRY or PHILOX");
        return;
    }
    tn_type state = step->operands[0]->type;
    tn_dtype dtype = step->op->results.items[1]->dtype;
    if (state.dtype != TN_U64 || state.rank != 1 || state.shape[0] < 2 ||
        state.shape[0] > (is_threefry ? 2 : 3) || dtype == TN_BOOL) {
        tn_hlo_refuse(step, "it makes numbers from a state of two ui64, or three for PHILOX");
        return;
    }
    size_t size = tn_dtype_size(dtype);
    draw drawn = (is_threefry ? draw_threefry : draw_philox)(step->operands[0], shape, size == 8);
    step->results[0] = drawn.state;
    step->results[1] = tn_bitcast(tn_convert(drawn.bits, words[size]), dtype);
}

/* ---- rng ---- */

/* 64 bits make the bias of the remainder too small to see in any narrower type. */
static tn_value uniform_integers(tn_value key, tn_value low, tn_value high, tn_dims shape) {
    tn_value bits = join_halves(tn_random_bits(tn_random_fold_int(key, 0), TN_DIMS(shape)),
                                tn_random_bits(tn_random_fold_int(key, 1), TN_DIMS(shape)));
    tn_value start = tn_convert(low, TN_U64);
    tn_value range = tn_sub(tn_convert(high, TN_U64), start);
    range = tn_maximum(range, tn_ones_like(range));
    return tn_convert(tn_add(start, tn_remainder(bits, range)), low->type.dtype);
}

/* Rounding could give `high` itself, which the interval leaves out. */
static tn_value uniform_floats(tn_value key, tn_value low, tn_value high, tn_dims shape) {
    tn_dtype dtype = low->type.dtype;
    tn_value part = tn_random_uniform(key, tn_dtype_wide(dtype), TN_DIMS(shape));
    tn_value span = tn_sub(tn_widen(high), tn_widen(low));
    tn_value drawn = tn_convert(tn_add(tn_widen(low), tn_mul(part, span)), dtype);
    return tn_where(tn_compare(drawn, TN_EQ, high), low, drawn);
}

static void record_rng(hlo_step *step) {
    tn_dims shape;
    if (!tn_hlo_arity(step, 3, 1, 0) || !tn_hlo_result_shape(step, 0, 2, &shape)) {
        return;
    }
    const char *name = tn_hlo_find_text(&step->op->attributes, "rng_distribution");
    tn_value a = step->operands[0];
    tn_value b = step->operands[1];
    tn_dtype dtype = a->type.dtype;
    if (a->type.rank != 0 || !tn_types_equal(a->type, b->type)) {
        tn_hlo_refuse(step, "its first two operands must be scalars of one type");
    } else if (name && strcmp(name, "UNIFORM") == 0) {
        step->results[0] = (tn_dtype_is_float(dtype) ? uniform_floats : uniform_integers)(
            tn_fresh_key(step->graph), a, b, shape);
    } else if (name && strcmp(name, "NORMAL") == 0) {
        tn_value normal = tn_random_normal(tn_fresh_key(step->graph), dtype, TN_DIMS(shape));
        step->results[0] = tn_add(a, tn_mul(b, normal));
    } else {
        tn_hlo_refuse(step, "the distribution must be UNIFORM or NORMAL");
    }
}

static void record_fresh_key(hlo_step *step) {
    if (tn_hlo_arity(step, 0, 1, 0)) {
        step->results[0] = tn_fresh_key(step->graph);
    }
}

const hlo_recording tn_hlo_random_ops[] = {
    {"stablehlo.rng", record_rng},
    {"stablehlo.rng_bit_generator", tn_hlo_random_bits},
    {TN_FRESH_KEY, record_fresh_key},
    {0},
};
