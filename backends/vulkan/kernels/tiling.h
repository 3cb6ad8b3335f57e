/* What products and convolutions share: the choice of a tile and of a split of the sum, and the
 * stages that tiles.glsl describes. */
#ifndef TENON_BACKENDS_VULKAN_TILING_H
#define TENON_BACKENDS_VULKAN_TILING_H

#include "backends/vulkan/kernels/stages.h"

/* `batches` products of [rows, depth] by [depth, columns]. */
typedef struct tn_vk_sums {
    tn_dtype dtype; /* of the operands */
    bool tf32;
    int64_t batches;
    int64_t rows;
    int64_t columns;
    int64_t depth;
} tn_vk_sums;

typedef struct tn_vk_tiling {
    tn_vk_sums sums;
    const tn_vk_matrix_shape *matrix; /* NULL for the plain kernel */
    int32_t rows;
    int32_t columns;
    int32_t depth;
    int32_t subgroup_rows; /* of the cooperative kernel's grid */
    int32_t quads;         /* per thread and axis, in the plain kernel */
    uint32_t threads;
    int64_t parts;
} tn_vk_tiling;

/* Whether the kernels' 32-bit counters are enough. */
bool tn_vk_can_tile(const tn_vk_sums *sums);
/* The one that is expected to be quickest, on cooperative matrices if any of theirs fits. */
tn_vk_tiling tn_vk_choose_tiling(const tn_vk_traits *traits, const tn_vk_sums *sums);

/* A stage's arguments, as its op gathers them. */
typedef struct tn_vk_arguments {
    tn_argument items[96];
    size_t count;
} tn_vk_arguments;

/* Defines `name` as a new argument, converted to the GLSL `type`. */
void tn_vk_pass(tn_vk_builder *builder, tn_vk_arguments *arguments, const char *name,
                const char *type, tn_argument argument);

/* Numbers that are part of a kernel's text, so that it divides by constants, or else arguments. */
typedef struct tn_vk_numbering {
    tn_vk_builder *builder;
    tn_vk_arguments *arguments;
    bool is_literal;
} tn_vk_numbering;

/* These define `name` as an int, or as the GLSL `type` made of ints. */
void tn_vk_number(const tn_vk_numbering *to, const char *name, int64_t value);
void tn_vk_number_list(const tn_vk_numbering *to, const char *name, const char *type,
                       const int64_t *values, int count);

/* Room after what the call's stages have taken so far. */
tn_argument tn_vk_take_scratch(tn_vk_builder *builder, uint64_t bytes);

/* An op's side of the stages. */
typedef struct tn_vk_tiled_op {
    const char *text;       /* what tiles.glsl asks for */
    const char *multiplier; /* what slabs.glsl asks for, or else the whole plain kernel */
    /* Defines what those texts need, with BATCHES, ROWS, COLUMNS and RESULT_TYPE. */
    void (*define)(tn_vk_builder *builder, const void *context, tn_vk_arguments *arguments);
    const void *context;
    bool has_addend;
    bool has_whole_slabs; /* every batch's sum is a multiple of the tile's depth */
    /* Whether the result is best stored in quads of a column, and whether a quad of a row or of a
     * column is one aligned access. */
    bool stores_columns;
    bool result_in_vectors;
} tn_vk_tiled_op;

void tn_vk_add_tiled_stages(tn_vk_builder *builder, const tn_vk_tiling *tiling,
                            const tn_vk_tiled_op *op);

/* runs.glsl */
extern const char tn_vk_runs_text[];

#endif
