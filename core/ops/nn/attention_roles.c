/* The decompositions of attention. Long sequences go a block of queries at a time, which bounds the
 * scores in memory and lets a causal block leave out the later keys. */
#include "core/ops/nn/attention_products.h"

#include <math.h>

#define MOST_BLOCK_BYTES 0x1p28 /* of a block's scores */
enum { CAUSAL_BLOCK = 256, BLOCK_ALIGNMENT = 64, MAX_BLOCKS = 32 };

/* Some queries, and the keys before `key_limit`, which are all that they can see. */
typedef struct block {
    int64_t start;
    int64_t limit;
    int64_t key_limit;
} block;

/* Derivatives have an entry for each required operand, and this one. */
enum { BIAS_ENTRY = REQUIRED, ENTRIES };

static bool wants(const tn_node *node, int32_t entry) {
    return tn_role_wants(node,
                         entry == BIAS_ENTRY ? tn_optional_position(node, REQUIRED, BIAS) : entry);
}

/* Whether no key after key i has a weight for query i. */
static bool is_triangular(const tn_node *node) {
    return tn_node_int(node, "causal") && !fills(node) && !optional(node, OFFSET) &&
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
    /* The gradient of a bias has an element for every key. */
    bool may_cut = is_triangular(node) && !(node->role == TN_ROLE_VJP && wants(node, BIAS_ENTRY));
    if (may_cut) {
        wanted = fmax(wanted, floor((double)queries / CAUSAL_BLOCK));
    }
    int64_t length = (int64_t)ceil((double)queries / fmin(wanted, MAX_BLOCKS) / BLOCK_ALIGNMENT) *
                     BLOCK_ALIGNMENT;
    size_t count = 0;
    for (int64_t start = 0; start < queries; start += length) {
        int64_t limit = queries - start > length ? start + length : queries;
        bool is_cut = may_cut && limit < queries && limit < keys;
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

static tn_value pairs_in(block part, tn_value x) {
    return keys_in(part, queries_in(part, x, 2), 3);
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
        visible = pairs_in(part, visible);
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

/* ---- Blocks ---- */

/* A block's softmax, in the wide type. */
typedef struct weighing {
    tn_value visible;
    tn_value weighed; /* the keys that have a weight: the visible ones, or NULL with a fill */
    tn_value weights;
    tn_value log_sum;
} weighing;

static tn_value where_visible(tn_value visible, tn_value x) {
    return visible ? tn_mask(visible, x) : x;
}

/* `q` has the block's queries alone. The derivatives weigh the keys again, since the residual is
 * too coarse for huge scores: it rounds the logarithm of their sum away. */
static weighing weigh_keys(const tn_node *node, block part, tn_value q) {
    tn_value scores = tn_attention_pairs(node, q, keys_in(part, node->operands[KEYS], TIME));
    tn_value visible = visibility(node, part, tn_value_dims(scores));
    tn_value weighed = fills(node) ? NULL : visible;
    scores = tn_scale(scores, tn_node_real(node, "scale"));
    if (optional(node, BIAS)) {
        scores = tn_add(scores, tn_widen(pairs_in(part, optional(node, BIAS))));
    }
    scores = visible && !weighed
                 ? tn_where(visible, scores, tn_full_like(scores, tn_node_real(node, "fill")))
                 : tn_mask_scores(visible, scores);
    tn_exponentials parts = tn_exponentials_of(scores, 3);
    tn_value sees = weighed ? tn_any(weighed, TN_AXES(3), true) : NULL;
    if (tn_node_int(node, "safe")) {
        sees = tn_compare_scalar(parts.total, TN_NE, 0);
    }
    tn_value total = sees ? tn_where(sees, parts.total, tn_ones_like(parts.total)) : parts.total;
    return (weighing){
        .visible = visible,
        .weighed = weighed,
        .weights = where_visible(weighed, tn_mul(parts.terms, tn_reciprocal(total))),
        .log_sum = tn_squeeze(tn_mask_scores(sees, tn_add(tn_log(total), parts.shift)), 3),
    };
}

/* Applies the Jacobian of the softmax, which is symmetric, from the keys `from` to the keys `to`.
 */
static tn_value through_softmax(tn_value weights, tn_value x, tn_value from, tn_value to) {
    x = where_visible(from, x);
    tn_value mean = tn_sum(tn_mul(weights, x), TN_AXES(3), true);
    return where_visible(to, tn_mul(weights, tn_sub(x, mean)));
}

static tn_value attend(const tn_node *node, block part, tn_value *out_normaliser) {
    weighing keys = weigh_keys(node, part, queries_in(part, node->operands[QUERIES], TIME));
    tn_value v = keys_in(part, node->operands[VALUES], TIME);
    *out_normaliser = keys.log_sum;
    return tn_attention_weigh_keys(
        node, (tn_attention_sum){keys.weights, keys.weighed, v, tn_value_dtype(v)});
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

/* `tangents` has NULL for an operand that is not wanted. */
static tn_value block_jvp(const tn_node *node, block part, const tn_value tangents[ENTRIES]) {
    tn_dtype dtype = node->operands[QUERIES]->type.dtype;
    tn_dtype wide = tn_dtype_wide(dtype);
    tn_value q = queries_in(part, node->operands[QUERIES], TIME);
    weighing keys = weigh_keys(node, part, q);
    tn_value by_scores = NULL;
    if (tangents[QUERIES]) {
        by_scores = tn_attention_pairs(node, queries_in(part, tangents[QUERIES], TIME),
                                       keys_in(part, node->operands[KEYS], TIME));
    }
    if (tangents[KEYS]) {
        by_scores = tn_tangent_add(
            by_scores, tn_attention_pairs(node, q, keys_in(part, tangents[KEYS], TIME)));
    }
    by_scores = by_scores ? tn_scale(by_scores, tn_node_real(node, "scale")) : NULL;
    if (tangents[BIAS_ENTRY]) {
        by_scores = tn_tangent_add(by_scores, tn_widen(pairs_in(part, tangents[BIAS_ENTRY])));
    }
    tn_value result = NULL;
    if (by_scores) {
        tn_value change = through_softmax(keys.weights, by_scores, keys.visible, keys.weighed);
        result = tn_attention_combine_keys(
            node, (tn_attention_sum){change, keys.weighed,
                                     keys_in(part, node->operands[VALUES], TIME), wide});
    }
    if (tangents[VALUES]) {
        tn_attention_sum sum = {keys.weights, keys.weighed, keys_in(part, tangents[VALUES], TIME),
                                wide};
        result = tn_tangent_add(result, tn_attention_weigh_keys(node, sum));
    }
    return tn_convert(result, dtype);
}

/* The transpose of the VJP would let through a hidden tangent that is not finite. */
void tn_attention_jvp(const tn_node *node, tn_value *out_results) {
    tn_value tangents[ENTRIES] = {0};
    size_t next = 2;
    for (int32_t entry = 0; entry < ENTRIES; entry++) {
        tangents[entry] = wants(node, entry) ? tn_role_saved(node, next++) : NULL;
    }
    block blocks[MAX_BLOCKS];
    tn_value results[MAX_BLOCKS];
    size_t count = plan_blocks(node, blocks);
    for (size_t i = 0; i < count; i++) {
        results[i] = block_jvp(node, blocks[i], tangents);
    }
    out_results[0] = join(results, count, TIME);
}

/* Sets entry `index` of each wanted operand's gradients. Those of the keys and the values have the
 * type `total`, in which the blocks are added. */
static void block_vjp(const tn_node *node, block part, tn_value all_queries, tn_dtype total,
                      tn_value out_gradients[ENTRIES][MAX_BLOCKS], size_t index) {
    tn_dtype dtype = all_queries->type.dtype;
    tn_value q = queries_in(part, all_queries, TIME);
    tn_value k = keys_in(part, node->operands[KEYS], TIME);
    tn_value v = keys_in(part, node->operands[VALUES], TIME);
    tn_value seed = queries_in(part, tn_role_seed(node), TIME);

    weighing keys = weigh_keys(node, part, q);
    tn_value by_scores = through_softmax(keys.weights, tn_attention_pairs(node, seed, v),
                                         keys.weighed, keys.visible);
    if (wants(node, BIAS_ENTRY)) {
        out_gradients[BIAS_ENTRY][index] = tn_convert(by_scores, optional(node, BIAS)->type.dtype);
    }
    by_scores = tn_scale(by_scores, tn_node_real(node, "scale"));
    if (tn_role_wants(node, QUERIES)) {
        out_gradients[QUERIES][index] =
            tn_attention_combine_keys(node, (tn_attention_sum){by_scores, keys.visible, k, dtype});
    }
    if (tn_role_wants(node, KEYS)) {
        /* With `safe`, a query that is not finite may have a row of zeros and not of NaNs. */
        const tn_attention_sum sum = {by_scores, keys.visible, q, total};
        out_gradients[KEYS][index] = tn_node_int(node, "safe")
                                         ? tn_attention_weigh_queries(node, sum)
                                         : tn_attention_combine_queries(node, sum);
    }
    if (tn_role_wants(node, VALUES)) {
        out_gradients[VALUES][index] = tn_attention_weigh_queries(
            node, (tn_attention_sum){keys.weights, keys.weighed, seed, total});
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
    tn_value gradients[ENTRIES][MAX_BLOCKS];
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
    if (wants(node, BIAS_ENTRY)) {
        *out_results = join(gradients[BIAS_ENTRY], count, 2);
    }
}
