/* The decompositions of attention. They work on [B, Hkv, G, T, D], where G query heads share each
 * key head, so that keys and values are never repeated. Long sequences go a block of queries at a
 * time, which bounds the scores in memory and lets a causal block leave out the later keys. */
#include "core/ops/attention.h"

#include <math.h>

#define MOST_BLOCK_BYTES 0x1p28 /* of a block's scores */
enum { CAUSAL_BLOCK = 256, BLOCK_ALIGNMENT = 64, MAX_BLOCKS = 32 };

/* Some queries, and the keys before `key_limit`, which are all that they can see. */
typedef struct block {
    int64_t start;
    int64_t limit;
    int64_t key_limit;
} block;

/* Whether query i sees no key after key i. */
static bool is_triangular(const tn_node *node) {
    return tn_node_int(node, "causal") && !optional(node, OFFSET) &&
           optional(node, QUERY_BOUNDARIES) == optional(node, KEY_BOUNDARIES);
}

/* Returns how many there are. */
static size_t plan_blocks(const tn_node *node, block out_blocks[MAX_BLOCKS]) {
    tn_dims shape = score_shape(node->operands[QUERIES], node->operands[KEYS]);
    tn_type scores = {tn_dtype_wide(node->operands[QUERIES]->type.dtype), 4, shape.at};
    int64_t queries = shape.at[2];
    int64_t keys = shape.at[3];
    out_blocks[0] = (block){0, queries, keys};
    if (!tn_shape_is_known(scores) || queries == 0) {
        return 1;
    }
    double bytes = (double)tn_dtype_size(scores.dtype);
    for (int32_t axis = 0; axis < shape.count; axis++) {
        bytes *= (double)shape.at[axis];
    }
    double wanted = fmax(ceil(bytes / MOST_BLOCK_BYTES), 1);
    if (is_triangular(node)) {
        wanted = fmax(wanted, floor((double)queries / CAUSAL_BLOCK));
    }
    int64_t length = (int64_t)ceil((double)queries / fmin(wanted, MAX_BLOCKS) / BLOCK_ALIGNMENT) *
                     BLOCK_ALIGNMENT;
    size_t count = 0;
    for (int64_t start = 0; start < queries; start += length) {
        int64_t limit = queries - start > length ? start + length : queries;
        bool is_cut = is_triangular(node) && limit < queries && limit < keys;
        out_blocks[count++] = (block){start, limit, is_cut ? limit : keys};
    }
    return count;
}

static tn_value queries_in(block part, tn_value x, int64_t axis) {
    return tn_slice_axis(x, axis, part.start, part.limit);
}

static tn_value keys_in(block part, tn_value x, int64_t axis) {
    return tn_slice_axis(x, axis, 0, part.key_limit);
}

/* ---- Which keys a query sees ---- */

/* Vectors with an element per token. */
typedef struct places {
    tn_value document; /* NULL without boundaries */
    tn_value position; /* in the document */
} places;

static places find_places(tn_graph *graph, tn_value boundaries, int64_t start, int64_t limit) {
    tn_value index = tn_iota(graph, TN_I32, TN_SHAPE(tn_extent_sub(graph, limit, start)), 0);
    if (start != 0) {
        index = tn_add_scalar(index, (double)start);
    }
    if (!boundaries) {
        return (places){NULL, index};
    }
    tn_value passed = tn_compare(boundaries, TN_LE, tn_unsqueeze(index, 1));
    tn_value first = tn_max(tn_mask(passed, boundaries), TN_AXES(1), false);
    return (places){tn_sum(tn_convert(passed, TN_I32), TN_AXES(1), false), tn_sub(index, first)};
}

/* A bool of `shape`, that of the block's scores, or NULL if every key is seen. */
static tn_value visibility(const tn_node *node, block part, tn_dims shape) {
    tn_graph *graph = tn_node_graph(node);
    places queries = find_places(graph, optional(node, QUERY_BOUNDARIES), part.start, part.limit);
    places keys = find_places(graph, optional(node, KEY_BOUNDARIES), 0, part.key_limit);
    tn_value visible = optional(node, MASK);
    if (visible) {
        visible = keys_in(part, queries_in(part, visible, 2), 3);
    }
    if (queries.document) {
        tn_value document = tn_broadcast_in_dim(queries.document, TN_DIMS(shape), TN_AXES(2));
        visible = tn_both(visible, tn_compare(document, TN_EQ, keys.document));
    }
    if (optional(node, KEY_LENGTHS)) {
        tn_value end = tn_broadcast_in_dim(optional(node, KEY_LENGTHS), TN_DIMS(shape), TN_AXES(0));
        visible =
            tn_both(visible, tn_compare(tn_iota(graph, TN_I32, TN_DIMS(shape), 3), TN_LT, end));
    }
    if (!tn_node_int(node, "causal")) {
        return visible;
    }
    tn_value own = tn_broadcast_in_dim(queries.position, TN_DIMS(shape), TN_AXES(2));
    if (!optional(node, OFFSET)) {
        return tn_both(visible, tn_compare(keys.position, TN_LE, own));
    }
    tn_value offset = tn_broadcast_in_dim(optional(node, OFFSET), TN_DIMS(shape), TN_AXES(0));
    return tn_both(visible, tn_compare(tn_sub(keys.position, own), TN_LE, offset));
}

/* ---- Products ---- */

/* [B, T, H, X] and [B, H, T, X], each as the other. */
static tn_value swap_heads(tn_value x) {
    return tn_swap_axes(x, 1, 2);
}

/* [B, Hq, Tq, X] as [B, Hkv, G, Tq, X]. */
static tn_value group(const tn_node *node, tn_value x) {
    int64_t key_heads = extent(node, KEYS, HEADS);
    int64_t sharing = tn_extent_div(tn_node_graph(node), extent(node, QUERIES, HEADS), key_heads);
    return tn_reshape(x, TN_SHAPE(extent(node, QUERIES, BATCH), key_heads, sharing,
                                  tn_value_extent(x, 2), tn_value_extent(x, 3)));
}

/* Contracts the last axis of `x` [B, Hq, Tq, X] with `axis` of the keys or the values. */
static tn_value per_query(const tn_node *node, tn_value x, tn_value per_key, int64_t axis,
                          tn_dtype dtype) {
    tn_product_options options = {.size = sizeof options, .dtype = dtype};
    tn_value product = tn_dot_general(group(node, x), (tn_dot_axes){TN_AXES(4), TN_AXES(0, 1)},
                                      per_key, (tn_dot_axes){&axis, 1, TN_AXES(0, 2)}, &options);
    tn_dims shape = tn_value_dims(x);
    shape.at[3] = tn_value_extent(product, -1);
    return tn_reshape(product, TN_DIMS(shape));
}

/* Sums `weights` [B, Hq, Tq, Tk] times `x` [B, Tq, Hq, X] over the queries, to [B, Tk, Hkv, X]. */
static tn_value per_key(const tn_node *node, tn_value weights, tn_value x, tn_dtype dtype) {
    tn_product_options options = {.size = sizeof options, .dtype = dtype};
    tn_dot_axes axes = {TN_AXES(2, 3), TN_AXES(0, 1)};
    return swap_heads(
        tn_dot_general(group(node, weights), axes, group(node, swap_heads(x)), axes, &options));
}

/* ---- Blocks ---- */

/* `q` has the block's queries alone. */
static tn_value masked_scores(const tn_node *node, block part, tn_value q) {
    tn_value scores = per_query(node, swap_heads(q), keys_in(part, node->operands[KEYS], TIME),
                                WIDTH, tn_dtype_wide(q->type.dtype));
    tn_value visible = visibility(node, part, tn_value_dims(scores));
    return tn_mask_scores(visible, tn_scale(scores, tn_node_real(node, "scale")));
}

static tn_value attend(const tn_node *node, block part, tn_value *out_normaliser) {
    tn_value q = queries_in(part, node->operands[QUERIES], TIME);
    tn_dtype dtype = q->type.dtype;
    tn_exponentials parts = tn_exponentials_of(masked_scores(node, part, q), 3);
    tn_value sees = tn_compare_scalar(parts.total, TN_NE, 0);
    tn_value total = tn_where(sees, parts.total, tn_ones_like(parts.total));
    tn_value weights = tn_convert(tn_mul(parts.terms, tn_reciprocal(total)), dtype);
    *out_normaliser = tn_squeeze(tn_mask_scores(sees, tn_add(tn_log(total), parts.shift)), 3);
    return swap_heads(
        per_query(node, weights, keys_in(part, node->operands[VALUES], TIME), TIME, dtype));
}

static tn_value join(const tn_value *parts, size_t count, int64_t axis) {
    return count == 1 ? parts[0] : tn_concatenate(parts, count, axis);
}

void tn_decompose_attention(const tn_node *node, tn_value *out_results) {
    block blocks[MAX_BLOCKS];
    tn_value results[MAX_BLOCKS];
    tn_value normalisers[MAX_BLOCKS];
    size_t count = plan_blocks(node, blocks);
    for (size_t i = 0; i < count; i++) {
        results[i] = attend(node, blocks[i], &normalisers[i]);
    }
    out_results[0] = join(results, count, TIME);
    if (node->role == TN_ROLE_FORWARD) {
        out_results[1] = join(normalisers, count, 2);
    }
}

/* Sets entry `index` of each wanted operand's gradients. Those of the keys and the values have the
 * type `total`, in which the blocks are added. */
static void block_vjp(const tn_node *node, block part, tn_value all_queries, tn_dtype total,
                      tn_value out_gradients[REQUIRED][MAX_BLOCKS], size_t index) {
    tn_dtype dtype = all_queries->type.dtype;
    tn_value q = queries_in(part, all_queries, TIME);
    tn_value k = keys_in(part, node->operands[KEYS], TIME);
    tn_value v = keys_in(part, node->operands[VALUES], TIME);
    tn_value seed = queries_in(part, tn_role_seed(node), TIME);

    tn_value scores = masked_scores(node, part, q);
    tn_value weight_gradient = per_query(node, swap_heads(seed), v, WIDTH, tn_dtype_wide(dtype));
    tn_value normaliser = tn_unsqueeze(queries_in(part, tn_role_saved(node, 1), 2), 3);
    normaliser = tn_mask(tn_compare_scalar(normaliser, TN_NE, -INFINITY), normaliser);
    tn_value weights = tn_exp(tn_sub(scores, normaliser));
    tn_value expected = tn_sum(tn_mul(weights, weight_gradient), TN_AXES(3), true);
    tn_value score_gradient = tn_mul(weights, tn_sub(weight_gradient, expected));
    score_gradient = tn_convert(tn_scale(score_gradient, tn_node_real(node, "scale")), dtype);
    weights = tn_convert(weights, dtype);

    if (tn_role_wants(node, QUERIES)) {
        out_gradients[QUERIES][index] = swap_heads(per_query(node, score_gradient, k, TIME, dtype));
    }
    if (tn_role_wants(node, KEYS)) {
        out_gradients[KEYS][index] = per_key(node, score_gradient, q, total);
    }
    if (tn_role_wants(node, VALUES)) {
        out_gradients[VALUES][index] = per_key(node, weights, seed, total);
    }
}

/* Adds the blocks' gradients, each of which covers a prefix of the keys no shorter than the last.
 */
static tn_value add_prefixes(const tn_value *parts, const block *blocks, size_t count,
                             tn_dtype dtype) {
    tn_value stretches[MAX_BLOCKS];
    size_t stretch_count = 0;
    for (size_t first = 0; first < count; first++) {
        int64_t start = first == 0 ? 0 : blocks[first - 1].key_limit;
        if (first > 0 && start == blocks[first].key_limit) {
            continue;
        }
        tn_value sum = NULL;
        for (size_t i = first; i < count; i++) {
            sum =
                tn_tangent_add(sum, tn_slice_axis(parts[i], TIME, start, blocks[first].key_limit));
        }
        stretches[stretch_count++] = tn_convert(sum, dtype);
    }
    return join(stretches, stretch_count, TIME);
}

void tn_attention_vjp(const tn_node *node, tn_value *out_results) {
    tn_dtype dtype = node->operands[QUERIES]->type.dtype;
    /* Without the barrier these scores would merge with those of the forward pass, which would then
     * stay in memory. */
    tn_value q;
    tn_optimization_barrier(&node->operands[QUERIES], 1, &q);
    block blocks[MAX_BLOCKS];
    tn_value gradients[REQUIRED][MAX_BLOCKS];
    size_t count = plan_blocks(node, blocks);
    for (size_t i = 0; i < count; i++) {
        block_vjp(node, blocks[i], q, count > 1 ? tn_dtype_wide(dtype) : dtype, gradients, i);
    }
    if (tn_role_wants(node, QUERIES)) {
        *out_results++ = join(gradients[QUERIES], count, TIME);
    }
    for (int32_t operand = KEYS; operand <= VALUES; operand++) {
        if (tn_role_wants(node, operand)) {
            *out_results++ = add_prefixes(gradients[operand], blocks, count, dtype);
        }
    }
}
