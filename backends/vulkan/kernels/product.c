/* A product's operands as its kernels see them. */
#include "backends/vulkan/kernels/packing.h"

#include <stdlib.h>

static const char shared_text[] = {
#include "backends/vulkan/kernels/product.glsl.inc"
};
static const char tiled_text[] = {
#include "backends/vulkan/kernels/product_tiled.glsl.inc"
};
static const char runs_text[] = {
#include "backends/vulkan/kernels/product_runs.glsl.inc"
};

enum {
    /* A packed copy pays if each element meets this many of the other operand. */
    USES_WORTH_PACKING = 256,
    MOST_PACKED = 1 << 29,
};

/* An operand as [batch, outer, k], or the result or addend as [batch, row, column]. */
typedef struct matrix {
    tn_argument base;
    tn_dtype dtype;
    uint32_t alignment;
    int64_t shape[3];
    int64_t strides[3];
} matrix;

typedef struct product {
    matrix left;
    matrix right;
    matrix result;
    matrix addend;
    bool has_addend;
    tn_vk_sums sums;
    int64_t run; /* elements that a thread fetches together */
} product;

static matrix matrix_of(const tn_view *view, tn_argument_kind kind, int32_t index) {
    matrix made = {.base = {kind, index, 0}, .dtype = view->dtype, .alignment = view->alignment};
    for (int axis = 0; axis < 3; axis++) {
        made.shape[axis] = view->shape[axis];
        made.strides[axis] = view->shape[axis] == 1 ? 0 : view->strides[axis];
    }
    return made;
}

static matrix transposed(matrix given) {
    matrix turned = given;
    turned.shape[1] = given.shape[2];
    turned.shape[2] = given.shape[1];
    turned.strides[1] = given.strides[2];
    turned.strides[2] = given.strides[1];
    return turned;
}

/* A result that lies by columns is computed as its transpose. */
static product product_of(const tn_call *call) {
    product made = {
        .left = matrix_of(call->operands[0], TN_ARGUMENT_OPERAND, 0),
        .right = transposed(matrix_of(call->operands[1], TN_ARGUMENT_OPERAND, 1)),
        .result = matrix_of(call->results[0], TN_ARGUMENT_RESULT, 0),
        .has_addend = call->operand_count == 3,
    };
    made.addend =
        made.has_addend ? matrix_of(call->operands[2], TN_ARGUMENT_OPERAND, 2) : made.result;
    if (made.result.strides[1] == 1 && made.result.strides[2] > 1) {
        matrix left = made.left;
        made.left = made.right;
        made.right = left;
        made.result = transposed(made.result);
        made.addend = transposed(made.addend);
    }
    made.sums = (tn_vk_sums){.dtype = made.left.dtype,
                             .tf32 = tn_call_int(call, "tf32") != 0,
                             .batches = made.result.shape[0],
                             .rows = made.result.shape[1],
                             .columns = made.result.shape[2],
                             .depth = made.left.shape[2]};
    return made;
}

bool tn_vk_supports_product(const tn_call *call) {
    product work = product_of(call);
    bool has_types =
        work.left.dtype == work.right.dtype && work.addend.dtype == work.result.dtype &&
        (work.result.dtype == work.left.dtype || work.result.dtype == tn_vk_wide(work.left.dtype));
    return has_types && tn_vk_can_tile(&work.sums);
}

static bool in_vectors(const matrix *given, int axis, int64_t length) {
    int64_t size = (int64_t)tn_dtype_size(given->dtype);
    return (size == 2 || size == 4) && given->strides[axis] == 1 &&
           given->alignment >= (length * size < 16 ? length * size : 16) &&
           given->shape[axis] % length == 0 && given->strides[0] % length == 0 &&
           given->strides[3 - axis] % length == 0;
}

static bool runs_along_k(const matrix *operand) {
    int64_t outer = llabs(operand->strides[1]);
    int64_t k = llabs(operand->strides[2]);
    return outer == 0 || (k != 0 && k <= outer);
}

/* Replaces an operand that would be fetched element by element, for many tiles, by a packed copy.
 */
static void pack_if_worthwhile(tn_vk_builder *builder, const tn_call *call, int64_t uses,
                               matrix *operand) {
    int along = runs_along_k(operand) ? 2 : 1;
    int across = 3 - along;
    int64_t batches = operand->strides[0] == 0 ? 1 : operand->shape[0];
    int64_t pitch = tn_vk_whole_runs(operand->shape[along]);
    double reach = 0;
    for (int axis = 0; axis < 3; axis++) {
        reach += (double)operand->shape[axis] * (double)llabs(operand->strides[axis]);
    }
    if (in_vectors(operand, along, TN_VK_RUN) || uses < USES_WORTH_PACKING || reach > INT32_MAX ||
        (double)batches * (double)operand->shape[across] * (double)pitch > MOST_PACKED) {
        return;
    }
    tn_vk_lines lines = {.base = operand->base,
                         .dtype = operand->dtype,
                         .extents = {1, 1, 1, batches, operand->shape[across]},
                         .steps = {0, 0, 0, operand->strides[0], operand->strides[across]},
                         .length = operand->shape[along],
                         .step = operand->strides[along],
                         .extents_vary = call->flags & TN_CALL_EXTENTS_VARY};
    operand->base = tn_vk_add_pass(builder, &lines, true, NULL);
    operand->alignment = 16;
    operand->shape[along] = pitch;
    operand->strides[along] = 1;
    operand->strides[across] = pitch;
    operand->strides[0] = batches > 1 ? operand->shape[across] * pitch : 0;
}

static void define_operand(tn_vk_builder *builder, const char *side, const matrix *operand,
                           int64_t run) {
    bool along_k = runs_along_k(operand);
    tn_vk_define(builder, tn_phrase_of("%s_ALONG_K", side).text, along_k);
    tn_vk_define(builder, tn_phrase_of("%s_IN_VECTORS", side).text,
                 in_vectors(operand, along_k ? 2 : 1, run));
}

static void define_product(tn_vk_builder *builder, const void *context,
                           tn_vk_arguments *arguments) {
    const product *work = context;
    const matrix *matrices[] = {&work->left, &work->right, &work->result, &work->addend};
    for (int i = 0; i < 4; i++) {
        int64_t size = (int64_t)tn_dtype_size(matrices[i]->dtype);
        arguments->items[arguments->count++] = matrices[i]->base;
        for (int axis = 0; axis < 3; axis++) {
            arguments->items[arguments->count++] = tn_vk_value(matrices[i]->strides[axis] * size);
        }
    }
    tn_vk_pass(builder, arguments, "BATCHES", "uint", tn_vk_value(work->sums.batches));
    tn_vk_pass(builder, arguments, "ROWS", "uint", tn_vk_value(work->sums.rows));
    tn_vk_pass(builder, arguments, "COLUMNS", "uint", tn_vk_value(work->sums.columns));
    tn_vk_pass(builder, arguments, "DEPTH", "uint", tn_vk_value(work->sums.depth));
    tn_vk_define(builder, "RESULT_TYPE", work->result.dtype);
    tn_vk_define(builder, "FEW_TERMS", false);
    define_operand(builder, "LEFT", &work->left, work->run);
    define_operand(builder, "RIGHT", &work->right, work->run);
}

void tn_vk_build_product(tn_vk_builder *builder, const tn_call *call) {
    product work = product_of(call);
    tn_vk_tiling tiling = tn_vk_choose_tiling(&builder->language->traits, &work.sums);
    work.run = tiling.matrix ? TN_VK_RUN : 4;
    if (tiling.matrix) {
        pack_if_worthwhile(builder, call, work.sums.columns, &work.left);
        pack_if_worthwhile(builder, call, work.sums.rows, &work.right);
    }
    tn_vk_add_tiled_stages(
        builder, &tiling,
        &(tn_vk_tiled_op){
            .text = shared_text,
            .multiplier = tiling.matrix ? runs_text : tiled_text,
            .define = define_product,
            .context = &work,
            .has_addend = work.has_addend,
            .has_whole_slabs = work.sums.depth > 0 && work.sums.depth % tiling.depth == 0,
            .result_in_vectors = in_vectors(&work.result, 2, 4) &&
                                 (!work.has_addend || in_vectors(&work.addend, 2, 4)),
        });
}
