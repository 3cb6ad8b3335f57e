/* Shape ops as strides. A chain of them becomes one VIEW of a dense value, and what puts pieces
 * together becomes an ASSEMBLE: a buffer that each piece is copied into. */
#include "core/base/status.h"
#include "core/compile/lower/lowering.h"

static const tn_op_def view_def = {.number = TN_OP_VIEW, .name = "tenon.view"};

static bool infer_stated_shape(tn_node *node) {
    tn_type type = {.dtype = node->operands[0]->type.dtype};
    type.shape = tn_node_ints(node, "shape", &type.rank);
    return tn_rule_result(node, type);
}

/* The last two have an entry for each operand. */
static const tn_attr_def layout_attrs[] = {{"shape", TN_ATTR_INTS, false},
                                           {"strides", TN_ATTR_INTS, false},
                                           {"offsets", TN_ATTR_INTS, false},
                                           {0}};

static const tn_op_def assemble_def = {.number = TN_OP_ASSEMBLE,
                                       .name = "tenon.assemble",
                                       .min_operands = 1,
                                       .max_operands = TN_VARIADIC,
                                       .attrs = layout_attrs,
                                       .infer = infer_stated_shape};

/* A layout that can be edited. */
typedef struct window {
    tn_value base;
    int32_t rank;
    int64_t offset;
    int64_t shape[TN_MAX_RANK];
    int64_t strides[TN_MAX_RANK];
} window;

static bool has_shape(tn_type type, tn_layout layout) {
    return tn_types_equal(type, (tn_type){type.dtype, layout.rank, layout.shape});
}

static bool shows_window(const void *item, const void *key) {
    const tn_view_node *view = item;
    const window *wanted = key;
    size_t bytes = (size_t)wanted->rank * sizeof(int64_t);
    return view->base == wanted->base && view->offset == wanted->offset &&
           view->result.type.rank == wanted->rank &&
           memcmp(view->numbers, wanted->shape, bytes) == 0 &&
           memcmp(view->numbers + wanted->rank, wanted->strides, bytes) == 0;
}

static uint64_t hash_window(const void *key) {
    const window *view = key;
    size_t bytes = (size_t)view->rank * sizeof(int64_t);
    uint64_t hash = tn_hash_word(tn_hash_word(0, view->base->id), (uint64_t)view->offset);
    return tn_hash_bytes(tn_hash_bytes(hash, view->shape, bytes), view->strides, bytes);
}

static tn_memo_key key_of(const window *view) {
    return (tn_memo_key){view->base->id, view, hash_window, shows_window};
}

static tn_value add_view(tn_lowering *lowering, const window *wanted) {
    tn_graph *graph = lowering->graph;
    int32_t rank = wanted->rank;
    tn_view_node *view =
        tn_graph_allocate(graph, 1, sizeof(*view) + 2 * (size_t)rank * sizeof(int64_t));
    if (!view || lowering->lowered.block->value_count > UINT32_MAX / 2 ||
        !tn_memo_add(&lowering->views, &graph->arena, key_of(wanted), view)) {
        return tn_graph_fail_with(graph, tn_out_of_memory());
    }
    view->node = (tn_node){.def = &view_def,
                           .block = lowering->lowered.block,
                           .operand_count = 1,
                           .result_count = 1,
                           .operands = &view->base,
                           .results = &view->result};
    view->result = (struct tn_value_record){.node = &view->node,
                                            .type = {wanted->base->type.dtype, rank, view->numbers},
                                            .id = lowering->lowered.block->value_count++};
    view->base = wanted->base;
    view->offset = wanted->offset;
    for (int32_t axis = 0; axis < rank; axis++) {
        view->numbers[axis] = wanted->shape[axis];
        view->numbers[rank + axis] = wanted->strides[axis];
    }
    tn_value result = NULL;
    tn_lower_keep(lowering, &view->node, TN_KIND_VIEW, &result);
    return result;
}

/* The offset in a piece of the element at `place` of its assembly, or false if it is not there. */
static bool locate_in_piece(const tn_node *assembly, size_t number, int64_t place,
                            int64_t *out_offset) {
    tn_layout box = tn_piece_layout(assembly, number);
    tn_layout piece = tn_view_layout(assembly->operands[number]);
    int64_t strides[TN_MAX_RANK];
    tn_layout_strides(piece, strides);
    *out_offset = piece.offset;
    place -= box.offset;
    for (int32_t axis = 0; place > 0 && axis < box.rank; axis++) {
        int64_t index = box.shape[axis] > 1 ? place / box.strides[axis] : 0;
        if (index >= box.shape[axis]) {
            return false;
        }
        place -= index * box.strides[axis];
        *out_offset += index * strides[axis];
    }
    return place == 0;
}

/* A view of one element of a constant or a small assembly, as that number or its piece; or NULL. */
static tn_value find_element(tn_lowering *lowering, tn_value base, tn_layout layout) {
    enum { SMALL_ASSEMBLY = 16 };
    const tn_node *node = base->node;
    int64_t count = tn_type_count(base->type);
    if (node->def->number == TN_OP_CONSTANT && count > 1) {
        const char *elements = tn_node_bytes(node, "value");
        return tn_lower_splat(lowering, (tn_type){base->type.dtype, layout.rank, layout.shape},
                              elements + (size_t)layout.offset * tn_dtype_size(base->type.dtype));
    }
    for (size_t i = node->operand_count;
         node->def == &assemble_def && count <= SMALL_ASSEMBLY && i-- > 0;) {
        tn_layout within = layout;
        if (locate_in_piece(node, i, layout.offset, &within.offset)) {
            return tn_lower_view(lowering, tn_view_base(node->operands[i]), within);
        }
    }
    return NULL;
}

tn_value tn_lower_view(tn_lowering *lowering, tn_value base, tn_layout layout) {
    if (tn_lowering_has_stopped(lowering)) {
        return lowering->graph->poison;
    }
    if (!layout.offset && has_shape(base->type, layout) && tn_layout_is_dense(layout)) {
        return base;
    }
    tn_value element = lowering->shared->simplifies && tn_layout_count(layout) == 1
                           ? find_element(lowering, base, layout)
                           : NULL;
    if (element) {
        return element;
    }
    window wanted;
    wanted.base = base;
    wanted.rank = layout.rank;
    wanted.offset = layout.offset;
    int64_t count = 1;
    for (int32_t axis = layout.rank - 1; axis >= 0; axis--) {
        int64_t extent = wanted.shape[axis] = layout.shape[axis];
        /* An axis of extent 1 gets its dense stride, so that equal views look equal. */
        wanted.strides[axis] = layout.strides && extent != 1 ? layout.strides[axis] : count;
        count *= extent;
    }
    if (count == 0) {
        return tn_lower_empty(lowering, (tn_type){base->type.dtype, layout.rank, layout.shape});
    }
    tn_view_node *known = tn_memo_find(&lowering->views, key_of(&wanted));
    return known ? &known->result : add_view(lowering, &wanted);
}

tn_value tn_lower_whole(tn_lowering *lowering, tn_value value) {
    return tn_whole_base(value) ? value : tn_lower_op(lowering, TN_OP_COPY, &value, 1, TN_NONE);
}

static void open_window(tn_value value, window *out_window) {
    tn_layout layout = tn_view_layout(value);
    out_window->base = tn_view_base(value);
    out_window->rank = layout.rank;
    out_window->offset = layout.offset;
    for (int32_t axis = 0; axis < layout.rank; axis++) {
        out_window->shape[axis] = layout.shape[axis];
    }
    tn_layout_strides(layout, out_window->strides);
}

static tn_value close_window(tn_lowering *lowering, const window *view) {
    return tn_lower_view(lowering, view->base,
                         (tn_layout){view->rank, view->shape, view->strides, view->offset});
}

static tn_value lower_reshape(tn_lowering *lowering, tn_value x, tn_type type) {
    int64_t strides[TN_MAX_RANK];
    tn_layout layout = tn_view_layout(x);
    if (tn_layout_reshape(layout, type.shape, type.rank, strides)) {
        return tn_lower_view(lowering, tn_view_base(x),
                             (tn_layout){type.rank, type.shape, strides, layout.offset});
    }
    return tn_lower_view(lowering, tn_lower_whole(lowering, x), tn_dense_layout(type));
}

static tn_value lower_restride(tn_lowering *lowering, const tn_node *node, tn_value x) {
    static const char *const list_names[] = {"permutation", "broadcast_dimensions", "strides",
                                             "dimensions"};
    tn_op op = node->def->number;
    tn_type type = node->results[0].type;
    window old;
    open_window(x, &old);
    int32_t count = 0;
    const int64_t *list = tn_node_ints(node, list_names[op - TN_OP_TRANSPOSE], &count);
    int64_t strides[TN_MAX_RANK] = {0};
    if (op == TN_OP_SLICE || op == TN_OP_REVERSE) {
        memcpy(strides, old.strides, (size_t)old.rank * sizeof(int64_t));
    }
    for (int32_t axis = 0; op == TN_OP_SLICE && axis < old.rank; axis++) {
        old.offset += tn_node_ints(node, "start_indices", NULL)[axis] * old.strides[axis];
    }
    for (int32_t i = 0; i < count; i++) {
        if (op == TN_OP_TRANSPOSE) {
            strides[i] = old.strides[list[i]];
        } else if (op == TN_OP_BROADCAST) {
            strides[list[i]] = old.shape[i] == 1 ? 0 : old.strides[i];
        } else if (op == TN_OP_SLICE) {
            strides[i] *= type.shape[i] > 1 ? list[i] : 1;
        } else {
            old.offset += (old.shape[list[i]] - 1) * old.strides[list[i]];
            strides[list[i]] = -old.strides[list[i]];
        }
    }
    return tn_lower_view(lowering, old.base,
                         (tn_layout){type.rank, type.shape, strides, old.offset});
}

tn_value tn_lower_view_op(tn_lowering *lowering, const tn_node *node, tn_value x) {
    tn_type type = node->results[0].type;
    if (tn_type_count(type) == 0) {
        return tn_lower_empty(lowering, type);
    }
    return node->def->number == TN_OP_RESHAPE ? lower_reshape(lowering, x, type)
                                              : lower_restride(lowering, node, x);
}

static tn_value assemble(tn_lowering *lowering, tn_type type, const tn_value *pieces, size_t count,
                         const int64_t *strides, const int64_t *offsets) {
    const tn_attr attrs[] = {TN_INTS("shape", type.shape, type.rank),
                             TN_INTS("strides", strides, count * (size_t)type.rank),
                             TN_INTS("offsets", offsets, count)};
    return tn_lower_spec(lowering,
                         &(tn_node_spec){&assemble_def, TN_ROLE_PRIMAL, pieces, count, attrs, 3});
}

tn_value tn_lower_overlay(tn_lowering *lowering, tn_value whole, tn_value piece,
                          const int64_t *starts) {
    tn_type type = whole->type;
    int64_t strides[2 * TN_MAX_RANK];
    int64_t offsets[2] = {0};
    tn_layout_strides(tn_dense_layout(type), strides);
    for (int32_t axis = 0; axis < type.rank; axis++) {
        strides[type.rank + axis] = strides[axis];
        offsets[1] += starts[axis] * strides[axis];
    }
    return assemble(lowering, type, TN_VALUES(whole, piece), strides, offsets);
}

static tn_value concatenate(tn_lowering *lowering, tn_type type, int64_t axis,
                            const tn_value *operands, size_t operand_count) {
    tn_graph *graph = lowering->graph;
    size_t rank = (size_t)type.rank;
    tn_value *pieces = TN_GRAPH_NEW(graph, tn_value, operand_count);
    int64_t *offsets = TN_GRAPH_NEW(graph, int64_t, operand_count);
    int64_t *strides = TN_GRAPH_NEW(graph, int64_t, operand_count * rank);
    size_t count = 0;
    int64_t start = 0;
    for (size_t i = 0; strides && i < operand_count; i++) {
        if (operands[i]->type.shape[axis]) {
            tn_layout_strides(tn_dense_layout(type), &strides[count * rank]);
            offsets[count] = start * strides[axis];
            pieces[count++] = operands[i];
            start += operands[i]->type.shape[axis];
        }
    }
    return count == 1 ? pieces[0] : assemble(lowering, type, pieces, count, strides, offsets);
}

/* The scalar `fill` in the shape of `type`, but with `extent` on `axis` if that is not negative. */
static tn_value repeat(tn_lowering *lowering, tn_value fill, tn_type type, int32_t axis,
                       int64_t extent) {
    window view = {.base = tn_view_base(fill), .rank = type.rank};
    view.offset = tn_view_layout(fill).offset;
    for (int32_t i = 0; i < type.rank; i++) {
        view.shape[i] = i == axis ? extent : type.shape[i];
    }
    return close_window(lowering, &view);
}

static int64_t cropped(int64_t edge, int64_t step) {
    return edge < 0 ? (step - 1 - edge) / step : 0;
}

static tn_value lower_pad(tn_lowering *lowering, const tn_node *node) {
    tn_type type = node->results[0].type;
    tn_value fill = node->operands[1];
    int32_t interior_count = 0;
    const int64_t *low = tn_node_ints(node, "edge_padding_low", NULL);
    const int64_t *high = tn_node_ints(node, "edge_padding_high", NULL);
    const int64_t *interior = tn_node_ints(node, "interior_padding", &interior_count);
    int64_t strides[2 * TN_MAX_RANK]; /* of the fill, then of the operand */
    int64_t offsets[2] = {0};
    tn_layout_strides(tn_dense_layout(type), strides);
    window kept;
    open_window(node->operands[0], &kept);
    int32_t padded_axes = 0;
    int32_t padded = 0;
    for (int32_t axis = 0; axis < type.rank; axis++) {
        int64_t step = axis < interior_count && kept.shape[axis] > 1 ? interior[axis] + 1 : 1;
        int64_t first = cropped(low[axis], step);
        kept.shape[axis] -= first + cropped(high[axis], step);
        if (kept.shape[axis] <= 0) {
            return repeat(lowering, fill, type, -1, 0);
        }
        kept.offset += first * kept.strides[axis];
        offsets[1] += (low[axis] + first * step) * strides[axis];
        strides[type.rank + axis] = kept.shape[axis] > 1 ? step * strides[axis] : 0;
        if (kept.shape[axis] != type.shape[axis]) {
            padded_axes += step > 1 ? 2 : 1;
            padded = axis;
        }
    }
    tn_value x = close_window(lowering, &kept);
    if (padded_axes > 1) {
        return assemble(lowering, type, TN_VALUES(repeat(lowering, fill, type, -1, 0), x), strides,
                        offsets);
    }
    if (!padded_axes) {
        return x;
    }
    int64_t before = offsets[1] / strides[padded];
    int64_t after = type.shape[padded] - before - kept.shape[padded];
    const tn_value pieces[] = {repeat(lowering, fill, type, padded, before), x,
                               repeat(lowering, fill, type, padded, after)};
    return concatenate(lowering, type, padded, pieces, 3);
}

bool tn_lower_shape_op(tn_lowering *lowering, tn_node *node, tn_value *out_results) {
    if (tn_op_is_view(node->def->number)) {
        out_results[0] = tn_lower_view_op(lowering, node, node->operands[0]);
        return true;
    }
    switch (node->def->number) {
    case TN_OP_ASSEMBLE:
        tn_lower_keep(lowering, node, TN_KIND_ASSEMBLE, out_results);
        return true;
    case TN_OP_CONCATENATE:
        out_results[0] =
            concatenate(lowering, node->results[0].type, tn_node_int(node, "dimension"),
                        node->operands, node->operand_count);
        return true;
    case TN_OP_PAD:
        out_results[0] = lower_pad(lowering, node);
        return true;
    default:
        return false;
    }
}

enum { MOST_ADDED_PIECES = 16 };

/* The axis along which the node is a concatenation, or -1. */
static int32_t joined_axis(const tn_node *node) {
    if (node->def != &assemble_def || node->operand_count > MOST_ADDED_PIECES) {
        return -1;
    }
    /* The first piece of any other assembly fills the whole result. */
    for (int32_t axis = 0; axis < node->results[0].type.rank; axis++) {
        if (node->operands[0]->type.shape[axis] != node->results[0].type.shape[axis]) {
            return axis;
        }
    }
    return -1;
}

static tn_value slice_along(tn_lowering *lowering, tn_value x, int32_t axis, int64_t start,
                            int64_t extent) {
    window view;
    open_window(x, &view);
    view.offset += start * view.strides[axis];
    view.shape[axis] = extent;
    return close_window(lowering, &view);
}

tn_value tn_add_assemblies(tn_lowering *lowering, const tn_node *sum) {
    const tn_node *sides[] = {sum->operands[0]->node, sum->operands[1]->node};
    int32_t axis = joined_axis(sides[0]);
    if (axis < 0 || joined_axis(sides[1]) != axis) {
        return NULL;
    }
    tn_value pieces[2 * MOST_ADDED_PIECES];
    size_t count = 0;
    size_t at[2] = {0};
    int64_t used[2] = {0};
    while (at[0] < sides[0]->operand_count && !lowering->graph->error) {
        tn_value parts[] = {sides[0]->operands[at[0]], sides[1]->operands[at[1]]};
        if (!tn_value_splat(parts[0]) && !tn_value_splat(parts[1])) {
            return NULL;
        }
        int64_t left[] = {parts[0]->type.shape[axis] - used[0],
                          parts[1]->type.shape[axis] - used[1]};
        int64_t extent = left[0] < left[1] ? left[0] : left[1];
        for (size_t side = 0; side < 2; side++) {
            parts[side] = slice_along(lowering, parts[side], axis, used[side], extent);
            used[side] = left[side] == extent ? 0 : used[side] + extent;
            at[side] += left[side] == extent;
        }
        pieces[count++] = tn_lower_op(lowering, TN_OP_ADD, parts, 2, sum->attrs, sum->attr_count);
    }
    return concatenate(lowering, sum->results[0].type, axis, pieces, count);
}
