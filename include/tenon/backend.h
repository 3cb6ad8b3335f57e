/* The plugin ABI. This header stands alone: a backend needs nothing else of Tenon's.
 *
 * A plugin `tenon-NAME.so` exports `tenon_backend_entry` and resolves no symbol of the core.
 *
 * Growth. Every struct starts with its size. A reader accepts a shorter one, whose missing fields
 * count as zero, and a longer one, whose extra fields it ignores. A new field lies past the
 * struct's earlier size, never in its padding. Enumerations only grow, also into their gaps, and a
 * value that a plugin does not know means "unsupported". An op never changes its meaning.
 *
 * Threads. The core makes one call at a time on a device, from any thread, except where an
 * extension says otherwise.
 *
 * Order. A device has one in-order queue. Launches, copies and frees take effect in the order in
 * which they were called, and may do so after the call has returned.
 *
 * Lifetimes. A pointer that the core passes is valid during the call, unless stated otherwise. */
#ifndef TENON_BACKEND_H
#define TENON_BACKEND_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TN_ABI_MAJOR 1
#define TN_ABI_MINOR 1

#define TN_MAX_RANK 32

#if defined(__GNUC__)
#define TN_EXPORT __attribute__((visibility("default")))
#define TN_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define TN_EXPORT
#define TN_PRINTF(string, first)
#endif

/* Whether the struct at `pointer` is long enough to hold `field`. */
#define TN_HAS_FIELD(type, pointer, field)                                                         \
    ((pointer)->size >= offsetof(type, field) + sizeof(((type *)0)->field))

/* ---- Numbers shared with the public API ---- */

typedef int32_t tn_code;
enum {
    TN_OK = 0,
    TN_INVALID = 1,       /* the caller's arguments, program or file are wrong */
    TN_UNSUPPORTED = 2,   /* well formed, but this device or version cannot do it */
    TN_OUT_OF_MEMORY = 3, /* on the host or the device; the device stays usable */
    TN_DEVICE_LOST = 4,   /* permanent */
    TN_UNAVAILABLE = 5,   /* no such backend, driver or device */
    TN_DATA_ERROR = 6,    /* a run met a bad value, such as a label out of range */
    TN_IO_ERROR = 7,
    TN_INTERNAL = 8, /* a fault in Tenon, a plugin or a driver */
};

/* A bool is one byte, 0 or 1. Signed integers are two's complement. */
typedef int32_t tn_dtype;
enum {
    TN_BOOL = 1,
    TN_I8 = 2,
    TN_I16 = 3,
    TN_I32 = 4,
    TN_I64 = 5,
    TN_U8 = 6,
    TN_U16 = 7,
    TN_U32 = 8,
    TN_U64 = 9,
    TN_F16 = 10,
    TN_BF16 = 11,
    TN_F32 = 12,
    TN_F64 = 13,
};

#define TN_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))
#define TN_ALL_DTYPES (TN_DTYPE_BIT(TN_F64 + 1) - TN_DTYPE_BIT(TN_BOOL))

/* Bytes per element, or 0 for an unknown type. */
static inline size_t tn_dtype_size(tn_dtype dtype) {
    static const uint8_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
    return dtype > 0 && dtype <= TN_F64 ? sizes[dtype] : 0;
}

static inline int tn_dtype_is_float(tn_dtype dtype) {
    return dtype >= TN_F16 && dtype <= TN_F64;
}

static inline int tn_dtype_is_signed(tn_dtype dtype) {
    return dtype >= TN_I8 && dtype <= TN_I64;
}

static inline int tn_dtype_is_unsigned(tn_dtype dtype) {
    return dtype >= TN_U8 && dtype <= TN_U64;
}

typedef int32_t tn_direction;
enum { TN_EQ = 1, TN_NE = 2, TN_LT = 3, TN_LE = 4, TN_GT = 5, TN_GE = 6 };

/* A named reducer. Each acts as the elementwise op of that name does, and starts from that op's
 * identity (+0 for a sum). Sums and products of 16-bit floats accumulate in f32 or wider. */
typedef int32_t tn_combiner;
enum {
    TN_COMBINE_SUM = 1,
    TN_COMBINE_PRODUCT = 2,
    TN_COMBINE_MAX = 3,
    TN_COMBINE_MIN = 4,
    TN_COMBINE_AND = 5,
    TN_COMBINE_OR = 6,
    TN_COMBINE_REPLACE = 7, /* scatters only: the last update wins */
};

typedef int32_t tn_log_level;
enum { TN_LOG_ERROR = 1, TN_LOG_WARNING = 2, TN_LOG_INFO = 3, TN_LOG_DEBUG = 4 };

/* ---- Ops ----
 *
 * Comments read `(operands) {attributes} -> results`. Operands in brackets are optional: the
 * attribute `optional` has bit i set when the i-th of them is present. Axes are never negative. */
typedef int32_t tn_op;
enum {
    /* The core set, with the elementwise ops that are marked as required below. A plugin must have
     * it in f32, i32 and bool; every other op then runs by decomposition. */

    /* (x) -> x. Both views may have any strides, also on a device that otherwise wants them dense.
     */
    TN_OP_COPY = 1,
    /* () {iota_dimension} -> each element's index on that axis. */
    TN_OP_IOTA = 2,
    /* (x [outer, n, inner]) {combiner} -> [outer, inner]. */
    TN_OP_REDUCE_AXIS = 3,
    /* (a [B, M, K], b [B, K, N], [addend [B, M, N]]) {tf32} -> a x b + addend. a and b have one
     * type; the result and the addend have that type, or f32 for 16-bit floats. K may be 0. An f32
     * product is true f32 unless `tf32` is set. Only the form with no addend is required. */
    TN_OP_PRODUCT = 4,
    /* (table [N, W], indices [M]) -> [M, W]. Indices are i32 or i64 and are clamped; N > 0. */
    TN_OP_ROW_GATHER = 5,
    /* (table [N, W], indices [M], updates [M, W]) {combiner} -> [N, W]. Works in place: the result
     * is the table's own memory. Indices are i32 or i64; one out of range is dropped, and repeated
     * ones all combine. */
    TN_OP_ROW_SCATTER = 6,

    /* (operands...) {shape, reduced, body} -> results... One loop nest over `shape`, which every
     * view has too: broadcasts, transposes and slices are in the strides. No extent is 0. The last
     * `reduced` axes form a row, whatever their place in memory. The body runs at each point and
     * has one parameter per operand. A REDUCE_AXIS node in it combines its operand over the row and
     * has that value at every point of the row. A result that is the same along the row may have
     * stride 0 on the row's axes. A plugin that takes a fusion of one node needs no other kernel
     * for that op. */
    TN_OP_FUSION = 7,
    /* Nodes of bodies only. */
    TN_OP_PARAMETER = 8,
    TN_OP_CONSTANT = 9,
    /* An op that a user defined. Calls and dispatch rows carry its name. */
    TN_OP_CUSTOM = 10,
    /* (operands..., tables...) {shape, reduced, tables, body} -> results... A FUSION whose body may
     * also have LOAD and SCAN_AXIS nodes. The last `tables` operands are dense vectors, each of its
     * own length above 0. They have no parameter in the body, and no result is in their memory. */
    TN_OP_INDEXED_FUSION = 11,
    /* A node of an indexed fusion's body only: (start, i32 or i64) -> an element of the operand
     * that `immediate` numbers, which is a table. Its index is `start` plus `steps` for the point,
     * added in 64 bits and then clamped to the table. */
    TN_OP_LOAD = 12,
    /* (x [outer, n, inner]) {combiner} -> x's shape. Each element combines those along n up to and
     * including it, in any grouping, as REDUCE_AXIS would. In an indexed fusion it runs along the
     * row, which then has exactly one axis. */
    TN_OP_SCAN_AXIS = 13,
    /* (keys [..., n], [payload, of that shape]) {descending, total_order, k, keys, places} ->
     * [the keys, if `keys`], [the payload; or if `places`, where each entry stood, as i32]. Sorts
     * the last axis stably, and gives its first k entries, or all for k = 0; n fits an i32. Without
     * `total_order` the zeros tie, and so do all NaNs, as the greatest. No element's bits change.
     */
    TN_OP_KEY_SORT = 14,
    /* (operands..., tables..., target [N, W]) {shape, reduced, tables, combiner, body} -> [N, W]. A
     * ROW_SCATTER into `target`, which is dense, of indices and updates that it computes as an
     * INDEXED_FUSION without reductions or scans would. The body's two results are the index, which
     * is the same along the row, and the update. A row has W points, in row-major order. */
    TN_OP_SCATTER_FUSION = 18,
    /* (x, kernel, others...) {those of CONVOLUTION, body} -> the body of each element of the
     * CONVOLUTION and of the others' elements at its index. The others have the result's shape, and
     * the convolution has its type. */
    TN_OP_CONVOLUTION_FUSION = 22,
    /* (each member's operands in turn) {members, body} -> each member's results in turn. A member
     * is a FUSION of that body over one axis of its own extent, with no IOTA and no reduction. Its
     * views have stride 1, or 0 for an operand, and no member touches another's results. The bits
     * of `may_alias` count the operands of the result's own member. */
    TN_OP_FUSION_BATCH = 26,

    /* Elementwise ops, with the meaning that StableHLO and CHLO give them. Operands and result have
     * one shape. Those up to TN_OP_LAST_REQUIRED are in the core set. */
    TN_OP_ADD = 32,
    TN_OP_SUBTRACT = 33,
    TN_OP_MULTIPLY = 34,
    TN_OP_DIVIDE = 35,
    TN_OP_REMAINDER = 36,
    TN_OP_MAXIMUM = 37,
    TN_OP_MINIMUM = 38,
    TN_OP_NEGATE = 39,
    TN_OP_ABS = 40,
    TN_OP_AND = 41,
    TN_OP_OR = 42,
    TN_OP_XOR = 43,
    TN_OP_NOT = 44,
    TN_OP_SHIFT_LEFT = 45,
    TN_OP_SHIFT_RIGHT_ARITHMETIC = 46,
    TN_OP_SHIFT_RIGHT_LOGICAL = 47,
    TN_OP_COMPARE = 48, /* (a, b) {direction} -> bool */
    TN_OP_SELECT = 49,  /* (condition, on_true, on_false) */
    TN_OP_CONVERT = 50, /* to the result's type; to bool it is `x != 0` */
    TN_OP_BITCAST = 51, /* to the result's type, of the same width */
    TN_OP_FLOOR = 52,
    TN_OP_CEIL = 53,
    TN_OP_ROUND_AWAY = 54,
    TN_OP_ROUND_EVEN = 55,
    TN_OP_SQRT = 56,
    TN_OP_CBRT = 57,
    TN_OP_POWER = 58, /* required for floats only */
    TN_OP_EXP = 59,
    TN_OP_EXPM1 = 60,
    TN_OP_LOG = 61,
    TN_OP_LOG1P = 62,
    TN_OP_SIN = 63,
    TN_OP_COS = 64,
    TN_OP_TAN = 65,
    TN_OP_TANH = 66,
    TN_OP_ATAN2 = 67,
    TN_OP_ERF = 68,
    TN_OP_ERFC = 69,
    TN_OP_LGAMMA = 70,
    TN_OP_LAST_REQUIRED = TN_OP_LGAMMA,
    TN_OP_RSQRT = 71,
    TN_OP_LOGISTIC = 72,
    TN_OP_SIGN = 73,
    TN_OP_IS_FINITE = 74,
    TN_OP_CLAMP = 75,         /* (low, x, high) */
    TN_OP_COMPARE_TOTAL = 76, /* COMPARE in IEEE 754's total order */
    TN_OP_POPCOUNT = 77,
    TN_OP_COUNT_LEADING_ZEROS = 78,
    TN_OP_REDUCE_PRECISION = 79, /* (x) {exponent_bits, mantissa_bits} */
    TN_OP_ACOS = 80,
    TN_OP_ACOSH = 81,
    TN_OP_ASIN = 82,
    TN_OP_ASINH = 83,
    TN_OP_ATAN = 84,
    TN_OP_ATANH = 85,
    TN_OP_COSH = 86,
    TN_OP_SINH = 87,
    TN_OP_SQUARE = 88,
    TN_OP_ERF_INV = 89,
    TN_OP_DIGAMMA = 90,
    TN_OP_BESSEL_I1E = 91,
    TN_OP_NEXT_AFTER = 92,

    /* StableHLO's other primitives, with its operands and attribute names; the fields of its
     * dimension-number structs are attributes of their own. An op with a region has either the
     * attribute `combiner` or the attribute `body`; the values that a body captures follow the
     * operands, and its other parameters, as scalars. */
    TN_OP_RESHAPE = 128,
    TN_OP_TRANSPOSE = 129,            /* {permutation} */
    TN_OP_BROADCAST = 130,            /* {broadcast_dimensions} */
    TN_OP_SLICE = 131,                /* {start_indices, limit_indices, strides} */
    TN_OP_REVERSE = 132,              /* {dimensions} */
    TN_OP_CONCATENATE = 133,          /* {dimension} */
    TN_OP_PAD = 134,                  /* {edge_padding_low, edge_padding_high, interior_padding} */
    TN_OP_BITCAST_RESIZE = 135,       /* bitcast_convert between widths, little-endian */
    TN_OP_DYNAMIC_SLICE = 136,        /* (x, starts...) {slice_sizes} */
    TN_OP_DYNAMIC_UPDATE_SLICE = 137, /* (x, update, starts...) */
    /* {offset_dims, collapsed_slice_dims, operand_batching_dims, start_indices_batching_dims,
     * start_index_map, index_vector_dim, slice_sizes} */
    TN_OP_GATHER = 138,
    /* {update_window_dims, inserted_window_dims, input_batching_dims,
     * scatter_indices_batching_dims, scatter_dims_to_operand_dims, index_vector_dim} */
    TN_OP_SCATTER = 139,
    /* {lhs_batching_dimensions, rhs_batching_dimensions, lhs_contracting_dimensions,
     * rhs_contracting_dimensions, batch_last, tf32}. Operands convert to the result's type. */
    TN_OP_DOT_GENERAL = 140,
    /* {dimensions}. With a combiner there is one input, and its initial value may be absent. */
    TN_OP_REDUCE = 141,
    /* {window_dimensions, window_strides, base_dilations, window_dilations, padding_low,
     * padding_high} */
    TN_OP_REDUCE_WINDOW = 142,
    /* {window_dimensions, window_strides, padding_low, padding_high, select (a body)} */
    TN_OP_SELECT_AND_SCATTER = 143,
    /* {window_strides, padding_low, padding_high, lhs_dilation, rhs_dilation, window_reversal,
     * input_dimensions, kernel_dimensions, output_dimensions, feature_group_count,
     * batch_group_count, tf32}. The input's and the output's axes are listed as batch, feature,
     * spatial...; the kernel's as output feature, input feature, spatial... */
    TN_OP_CONVOLUTION = 144,
    TN_OP_SORT = 145,  /* {dimension, body}; stable */
    TN_OP_TOP_K = 146, /* (x) {k} -> values, i32 indices; last axis, total order, stable */
    TN_OP_MAP = 147,   /* {body} */

    /* Composites. Each has roles (see tn_role); `residuals` are what its forward role adds. The
     * "wide type" is f64 for f64 operands and f32 otherwise. */
    TN_OP_MATMUL = 192,      /* (a, b) {tf32}, as NumPy's */
    TN_OP_RELU = 193,        /* (x) */
    TN_OP_GELU = 194,        /* (x) {tanh} */
    TN_OP_SILU = 195,        /* (x) */
    TN_OP_SOFTPLUS = 196,    /* (x) */
    TN_OP_SOFTMAX = 197,     /* (x) {axis} */
    TN_OP_LOG_SOFTMAX = 198, /* (x) {axis} */
    TN_OP_LOGSUMEXP = 199,   /* (x) {axis}, which the result drops */
    /* (x [..., W], [gain [W]], [bias [W]]) {epsilon} -> x's type. Gain and bias have x's type or
     * the wide type. Residuals: the mean and 1 / deviation, both [...] in the wide type. */
    TN_OP_LAYER_NORM = 200,
    /* (x [..., W], [gain [W]]) {epsilon}. Residual: 1 / root mean square [...]. */
    TN_OP_RMS_NORM = 201,
    /* (x [B, T, H, D], positions i32 [B, T], frequencies [D / 2] in the wide type) {interleaved}.
     * Turns pairs (i, i + D / 2), or (2i, 2i + 1) when interleaved. */
    TN_OP_ROTARY = 202,
    /* (q [B, Tq, Hq, D], k [B, Tk, Hkv, D], v [B, Tk, Hkv, Dv], [mask bool [B, Hq, Tq, Tk]],
     * [offset i32 [B]], [key_lengths i32 [B]], [query_boundaries i32 [S + 1]],
     * [key_boundaries i32 [S + 1]]) {causal, scale} -> [B, Tq, Hq, Dv]. Query i sees key j when the
     * mask is true, j < key_length, both lie in the same document, and, if causal,
     * j <= i + offset, each counted from its document's start. Boundaries come in pairs and serve
     * every batch row. A query that sees no key gives zeros. Residual: the log-sum-exp of the
     * scaled scores [B, Hq, Tq] in the wide type, -inf for such a query. A query and a key that it
     * does not see have no effect on each other in any role, even through a NaN or an infinity.
     * Beside huge scores the residual is too coarse for a derivative, which must then find each
     * query's largest score and sum again. */
    TN_OP_ATTENTION = 203,
    /* (logits [..., stored], labels [...]) {ignore_index, label_smoothing, vocabulary, per_token}
     * -> the sum (or, per token, [...]) in the wide type, and the count in the labels' type. The
     * core reports a bad label; a kernel only has to stay in bounds. Residual: the log-sum-exp
     * [...] in the wide type, which beside huge logits is too coarse for a derivative. */
    TN_OP_CROSS_ENTROPY = 204,
    /* (hidden, weight [stored, H], labels, [boundaries], [bias [stored]], [scale]) {shift,
     * ignore_index, label_smoothing, vocabulary, chunk} -> sum, count. `scale` is a wide scalar
     * that leaves the results as they are. Residuals: scale times the gradient of the sum, for each
     * wanted operand and in its type. */
    TN_OP_LM_LOSS = 205,
    TN_OP_LINEAR_MATCH = 206,         /* (clean, noise, time), of one shape -> state, velocity */
    TN_OP_EULER_STEP = 207,           /* (state, velocity, [delta_time, a scalar]) {delta_time} */
    TN_OP_MASKED_MSE = 208,           /* (prediction, target, mask that broadcasts) -> a scalar */
    TN_OP_MSE = 209,                  /* (prediction, target) -> the mean */
    TN_OP_BINARY_CROSS_ENTROPY = 210, /* (logits, targets) -> the mean */
    /* (key i32 [2]) -> i32. Element n, row-major, is the xor of the two words that
     * Threefry-2x32-20 gives for the counter (n >> 32, n & 0xffffffff). */
    TN_OP_RANDOM_BITS = 211,
    /* ATTENTION with a last optional operand, [bias [B, Hq, Tq, Tk]] in q's or the wide type, which
     * is added to the scaled scores. With the real `fill`, an unseen key has that score, with no
     * gradient, and its value is weighed like any other. `fill` is -inf or finite, and goes with no
     * offset, lengths or boundaries, and if causal with Tq >= Tk. With `safe`, scores that are all
     * -inf have weights of 0 and not NaN. Both ops take PRODUCT's `tf32`. */
    TN_OP_BIASED_ATTENTION = 212,
};

/* The parts of a composite's derivative. Every role but the primal has the attributes `wanted`,
 * with bit i set when operand i is differentiated, and `operand_count`, the number of the primal's
 * operands. */
typedef int32_t tn_role;
enum {
    TN_ROLE_PRIMAL = 0,  /* (operands) -> results */
    TN_ROLE_FORWARD = 1, /* (operands) -> results, residuals */
    /* (operands, results, residuals, a tangent per wanted operand) -> a tangent per float result */
    TN_ROLE_JVP = 2,
    /* (operands, results, residuals, a cotangent per float result) -> one per wanted operand */
    TN_ROLE_VJP = 3,
};

/* ---- Calls ---- */

/* A device as its plugin defines it. */
typedef struct tn_backend_device tn_backend_device;

/* A plugin's handle of one allocation. It need not be an address, but is never NULL. */
typedef void *tn_buffer;

/* Element `index` lies `offset + tn_dtype_size(dtype) * sum(index[i] * strides[i])` bytes into the
 * buffer. A stride may be 0 or negative; on an axis of extent 1 it means nothing. `buffer` and
 * `offset` are set for `launch` alone, and may differ each time; an empty view has no buffer. */
typedef struct tn_view {
    uint32_t size;
    tn_dtype dtype;
    int32_t rank;
    uint32_t alignment; /* a power of two that divides `offset` in every launch */
    const int64_t *shape;
    const int64_t *strides;
    tn_buffer buffer;
    uint64_t offset;
} tn_view;

/* One scalar op. Its operands are the numbers of earlier nodes. */
typedef struct tn_body_node {
    uint32_t size;
    /* Elementwise, PARAMETER or CONSTANT; in a fusion also IOTA or REDUCE_AXIS; in an indexed
     * fusion also LOAD or SCAN_AXIS. */
    tn_op op;
    tn_dtype dtype;
    int32_t operand_count;
    int32_t operands[3];
    /* PARAMETER: its number. CONSTANT: the element's bits, zero-extended. COMPARE: the direction.
     * REDUCE_AXIS, SCAN_AXIS: the combiner. REDUCE_PRECISION: exponent_bits << 32 | mantissa_bits.
     * IOTA: the value at the first point. LOAD: the table's number among the operands. */
    int64_t immediate;
    const int64_t *steps; /* IOTA, LOAD: what one step along each axis of the fusion adds */
} tn_body_node;

/* A scalar function. A plugin may keep 16-bit floats in f32 between arithmetic nodes and may
 * contract a multiply and an add; a CONVERT always rounds. */
typedef struct tn_body {
    uint32_t size;
    int32_t parameter_count;
    int32_t node_count;
    int32_t result_count;
    const tn_body_node *const *nodes;
    const int32_t *results; /* node numbers */
} tn_body;

typedef int32_t tn_attribute_kind;
enum {
    TN_ATTRIBUTE_INTS = 1, /* a single integer or flag is a list of one */
    TN_ATTRIBUTE_REAL = 2,
    TN_ATTRIBUTE_TEXT = 3,
    TN_ATTRIBUTE_BODY = 4,
};

typedef struct tn_attribute {
    uint32_t size;
    tn_attribute_kind kind;
    const char *name;
    int64_t count; /* of `ints` */
    const int64_t *ints;
    double real;
    const char *text;
    const tn_body *body;
} tn_attribute;

enum {
    /* Calls like this one will come with many other extents. A plugin that generates code should
     * take extents, strides and the body's constants at launch, so that one kernel serves all. */
    TN_CALL_EXTENTS_VARY = 1,
};

/* One use of an op. At least one result has an element. The call that `prepare` gets stays valid,
 * with all it points to, until `release`, and is the one that `launch` gets. */
typedef struct tn_call {
    uint32_t size;
    tn_op op;
    tn_role role;
    uint32_t flags;
    const char *name; /* such as "stablehlo.add" */
    int32_t operand_count;
    int32_t result_count;
    int32_t attribute_count;
    const tn_view *const *operands;
    const tn_view *const *results;
    const tn_attribute *const *attributes;
    tn_buffer scratch; /* as much as `prepare` asked for, with undefined contents */
    uint64_t scratch_offset;
} tn_call;

/* What `prepare` reports. The core zeroes it, and the array, first. */
typedef struct tn_prepared {
    uint32_t size;
    void *state; /* handed to `launch` and `release` */
    uint64_t scratch_bytes;
    /* One word per result. Bit i allows that result to be the very memory of operand i, when the
     * two have the same shape, strides and element width and neither repeats an element. */
    uint64_t *may_alias;
} tn_prepared;

/* A row of the dispatch table. The first row that matches a call and supports it gets it. */
typedef struct tn_kernel {
    uint32_t size;
    tn_op first_op;
    tn_op last_op; /* inclusive; 0 for `first_op` alone */
    tn_role role;
    const char *name; /* of the custom op, when `first_op` is TN_OP_CUSTOM */
    /* Nonzero is a promise. After a refusal of strided views the core asks again with dense ones.
     * It asks often, so this should be quick. */
    int32_t (*supports)(tn_backend_device *device, const tn_call *call);
    tn_code (*prepare)(tn_backend_device *device, const tn_call *call,
                       tn_prepared *out_prepared); /* optional */
    tn_code (*launch)(tn_backend_device *device, const tn_call *call, void *state);
    void (*release)(tn_backend_device *device, void *state); /* optional; the queue is idle */
} tn_kernel;

/* ---- Devices ---- */

enum {
    TN_DEVICE_NO_DATA = 1,            /* shapes only: nothing can be read */
    TN_DEVICE_FLUSHES_SUBNORMALS = 2, /* of f32 and bf16 */
    TN_DEVICE_AS_RECORDED = 4,        /* wants the graph with no simplification */
    TN_DEVICE_HOST_MEMORY = 8,        /* a buffer is a host address and launches end at once */
    TN_DEVICE_FLUSHES_F64_SUBNORMALS = 16,
};

/* Filled in by the plugin; the core zeroes it and sets `size` first. */
typedef struct tn_device_info {
    uint32_t size;
    /* The highest rank is the default device: 100 for a GPU, 50 for a tuned CPU, 10 for anything
     * slow, 0 for a device that is used only when named. */
    int32_t rank;
    char name[128];
    char driver[128];
    char uuid[48];
    uint64_t dtypes; /* TN_DTYPE_BIT of each type that it can hold */
    uint64_t flags;
    uint64_t alignment;          /* of offsets into buffers; a power of two, 0 for 64 */
    uint64_t largest_allocation; /* 0 for no limit */
    uint64_t memory_bytes;       /* 0 if unknown */
} tn_device_info;

typedef struct tn_open_options {
    uint32_t size;
    int32_t threads;             /* 0: the plugin decides */
    int32_t deterministic;       /* no atomics, timed choices or dependence on the thread count */
    const char *cache_directory; /* may not exist yet; NULL for no cache */
} tn_open_options;

/* The core's services. Valid for the life of the process and callable from any thread. */
typedef struct tn_host {
    uint32_t size;
    uint32_t abi_major;
    uint32_t abi_minor;
    /* Keeps the message for the error that this thread is about to return, and returns `code`. */
    tn_code (*fail)(tn_code code, const char *format, ...) TN_PRINTF(2, 3);
    void (*log)(tn_log_level level, const char *format, ...) TN_PRINTF(2, 3);
} tn_host;

/* A plugin. It and all it points to are valid for the life of the process. */
typedef struct tn_backend {
    uint32_t size;
    uint32_t abi_major; /* the version that the plugin speaks to this host */
    uint32_t abi_minor;
    int32_t kernel_count;
    const tn_kernel *const *kernels;

    /* With no driver or no device, fails with TN_UNAVAILABLE and the reason. */
    tn_code (*count_devices)(int32_t *out_count);
    tn_code (*describe)(int32_t index, tn_device_info *out_info);
    tn_code (*open)(int32_t index, const tn_open_options *options, tn_backend_device **out_device);
    void (*close)(tn_backend_device *device);
    /* `bytes` is never 0. The contents are undefined. */
    tn_code (*allocate)(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer);
    void (*free)(tn_backend_device *device, tn_buffer buffer);
    /* Has done with `source` when it returns. */
    tn_code (*copy_in)(tn_backend_device *device, tn_buffer buffer, uint64_t offset,
                       const void *source, uint64_t bytes);
    /* Has filled `target` when it returns. */
    tn_code (*copy_out)(tn_backend_device *device, tn_buffer buffer, uint64_t offset, void *target,
                        uint64_t bytes);
    /* Waits until the queue is idle, and reports any error that arose in it. */
    tn_code (*wait)(tn_backend_device *device);
    /* Optional. The table of an extension below, in that version or a later one, or NULL. */
    const void *(*extension)(const char *name, uint32_t version);
} tn_backend;

/* The one exported symbol. It may be called more than once. A plugin that cannot work with this
 * host calls `host->fail` and returns NULL. */
TN_EXPORT const tn_backend *tenon_backend_entry(const tn_host *host);

/* ---- Extensions ---- */

/* Records launches once, to run them again cheaply. */
#define TN_EXTENSION_REPLAY "tenon.replay"
typedef struct tn_replay_extension {
    uint32_t size;
    /* Until `end`, the core only launches, and launches are recorded instead of run. Each of them
     * has been run directly before. */
    tn_code (*begin)(tn_backend_device *device);
    /* If `*recording` is not NULL it is an earlier recording of the same launches on other
     * buffers, which the plugin rebinds or replaces. After a failure it is released and NULL. */
    tn_code (*end)(tn_backend_device *device, void **recording);
    tn_code (*replay)(tn_backend_device *device, void *recording);
    void (*release)(tn_backend_device *device, void *recording); /* the queue is idle */
} tn_replay_extension;

/* For plugins that generate code. */
#define TN_EXTENSION_COMPILER "tenon.compiler"
typedef struct tn_compiler_extension {
    uint32_t size;
    /* Follows a program's last `prepare`, on the same thread, to compile its kernels together. */
    tn_code (*finish)(tn_backend_device *device);
    /* The source of a prepared call, for bug reports, or NULL. Valid until `release`. */
    const char *(*source)(tn_backend_device *device, const tn_call *call, void *state);
    /* How many distinct kernels the device has compiled or loaded since it was opened. */
    uint64_t (*kernel_count)(tn_backend_device *device);
    /* Optional. Does the slow part of its thread's next `finish`. Unlike other calls, it may come
     * while other threads make calls on the device, `prepare`, `compile` and `finish` included, so
     * that they run their programs meanwhile. It leaves errors for `finish` to report. */
    void (*compile)(tn_backend_device *device);
} tn_compiler_extension;

#define TN_EXTENSION_TIMER "tenon.timer"
typedef struct tn_timer_extension {
    uint32_t size;
    /* Puts an event in the queue. */
    tn_code (*record)(tn_backend_device *device, void **out_event);
    /* Waits for both events. */
    tn_code (*elapsed)(tn_backend_device *device, void *start, void *stop, double *out_seconds);
    void (*release)(tn_backend_device *device, void *event);
} tn_timer_extension;

/* Tells when the work up to some point of the queue has ended. Without it, a caller who waits for
 * one run waits for the whole queue, and holds up other threads meanwhile. */
#define TN_EXTENSION_EVENTS "tenon.events"
typedef struct tn_events_extension {
    uint32_t size;
    /* Puts an event in the queue, and sees to it that the work before it starts. */
    tn_code (*record)(tn_backend_device *device, void **out_event);
    /* Does not wait. */
    tn_code (*query)(tn_backend_device *device, void *event, int32_t *out_has_passed);
    /* Unlike any other call, this may be made while other threads make calls on the device. */
    tn_code (*wait)(tn_backend_device *device, void *event);
    /* The event need not have passed. */
    void (*release)(tn_backend_device *device, void *event);
} tn_events_extension;

/* Moves data between the devices of several processes without passing through the host. */
#define TN_EXTENSION_COLLECTIVES "tenon.collectives"
#define TN_GROUP_TOKEN_BYTES 256

typedef int32_t tn_collective_kind;
enum {
    TN_COLLECTIVE_ALL_REDUCE = 1,
    TN_COLLECTIVE_ALL_GATHER = 2,     /* the target has `count` elements from each rank */
    TN_COLLECTIVE_REDUCE_SCATTER = 3, /* a sum; the source has `count` elements for each rank */
    TN_COLLECTIVE_BROADCAST = 4,
};

/* Source and target are dense and do not overlap. */
typedef struct tn_collective {
    uint32_t size;
    tn_collective_kind kind;
    tn_dtype dtype;
    tn_combiner combiner; /* of an all-reduce */
    int32_t root;         /* of a broadcast */
    uint64_t count;       /* never 0 */
    tn_buffer source;
    uint64_t source_offset;
    tn_buffer target;
    uint64_t target_offset;
} tn_collective;

typedef struct tn_collectives_extension {
    uint32_t size;
    /* Fills TN_GROUP_TOKEN_BYTES bytes that name a new group. Every rank calls it, and all then
     * join with the first rank's token. TN_UNAVAILABLE if a library is missing. */
    tn_code (*invite)(tn_backend_device *device, void *out_token);
    /* Returns once all `count` ranks have joined. */
    tn_code (*join)(tn_backend_device *device, const void *token, int32_t rank, int32_t count,
                    void **out_group);
    /* Must give the same answer on every rank. What it refuses goes through the host. */
    int32_t (*supports)(const tn_collective *collective);
    /* Puts the collective in the device's queue. Never called while a replay is recorded. */
    tn_code (*launch)(tn_backend_device *device, void *group, const tn_collective *collective);
    void (*leave)(tn_backend_device *device, void *group); /* the queue is idle */
} tn_collectives_extension;

/* Shares memory with other libraries in the process, which is what DLPack needs to avoid a copy.
 * Every function is optional: a plugin whose buffers are plain addresses, and whose launches end at
 * once, sets `device_type` alone. */
#define TN_EXTENSION_SHARING "tenon.sharing"
typedef struct tn_sharing_extension {
    uint32_t size;
    int32_t device_type; /* DLPack's: 1 for host memory, 2 for CUDA, 10 for ROCm */
    /* What kernels need of an imported address, a power of two; 0 for the element's own size. */
    uint64_t alignment;
    /* DLPack's number for the device among those of its type. Without it, 0. */
    int32_t (*device_id)(tn_backend_device *device);
    /* The address of an allocated buffer. Without it, the handle itself. */
    tn_code (*export_buffer)(tn_backend_device *device, tn_buffer buffer, void **out_address);
    /* A buffer over `bytes` bytes, never 0, that the plugin does not own. Without it, the address
     * itself. If the address is not aligned, the buffer goes to `copy_out` alone. */
    tn_code (*import_buffer)(tn_backend_device *device, void *address, uint64_t bytes,
                             tn_buffer *out_buffer);
    /* Ends an imported buffer in place of `free`, and leaves its memory. The queue is idle. */
    void (*forget_buffer)(tn_backend_device *device, tn_buffer buffer);
    /* Waits for what other libraries have submitted to the same hardware. */
    tn_code (*wait_for_others)(tn_backend_device *device);
} tn_sharing_extension;

/* ---- Reading a call ---- */

static inline const tn_attribute *tn_call_attribute(const tn_call *call, const char *name) {
    for (int32_t i = 0; i < call->attribute_count; i++) {
        if (strcmp(call->attributes[i]->name, name) == 0) {
            return call->attributes[i];
        }
    }
    return NULL;
}

/* An absent integer or real is 0, and an absent list is empty. */
static inline int64_t tn_call_int(const tn_call *call, const char *name) {
    const tn_attribute *attribute = tn_call_attribute(call, name);
    return attribute && attribute->count > 0 ? attribute->ints[0] : 0;
}

static inline double tn_call_real(const tn_call *call, const char *name) {
    const tn_attribute *attribute = tn_call_attribute(call, name);
    return attribute ? attribute->real : 0;
}

static inline const int64_t *tn_call_ints(const tn_call *call, const char *name,
                                          int32_t *out_count) {
    const tn_attribute *attribute = tn_call_attribute(call, name);
    if (out_count) {
        *out_count = attribute ? (int32_t)attribute->count : 0;
    }
    return attribute ? attribute->ints : NULL;
}

static inline const tn_body *tn_call_body(const tn_call *call, const char *name) {
    const tn_attribute *attribute = tn_call_attribute(call, name);
    return attribute ? attribute->body : NULL;
}

/* Optional operand number `which` of an op with `required` other operands, or NULL. */
static inline const tn_view *tn_call_optional(const tn_call *call, int32_t required,
                                              int32_t which) {
    uint64_t present = (uint64_t)tn_call_int(call, "optional");
    for (int32_t i = 0; i < which; i++) {
        required += (int32_t)(present >> i & 1);
    }
    return present >> which & 1 ? call->operands[required] : NULL;
}

static inline int64_t tn_view_count(const tn_view *view) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < view->rank; axis++) {
        count *= view->shape[axis];
    }
    return count;
}

static inline int tn_view_is_dense(const tn_view *view) {
    int64_t stride = 1;
    for (int32_t axis = view->rank - 1; axis >= 0; axis--) {
        if (view->shape[axis] != 1 && view->strides[axis] != stride) {
            return tn_view_count(view) == 0;
        }
        stride *= view->shape[axis];
    }
    return 1;
}

#ifdef __cplusplus
}
#endif

#endif
