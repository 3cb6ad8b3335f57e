#include "backends/vulkan/kernels/tiling.h"

#include <inttypes.h>
#include <math.h>

const char tn_vk_runs_text[] = {
#include "backends/vulkan/kernels/runs.glsl.inc"
};
static const char tiles_text[] = {
#include "backends/vulkan/kernels/tiles.glsl.inc"
};
static const char slabs_text[] = {
#include "backends/vulkan/kernels/slabs.glsl.inc"
};
static const char multiply_text[] = {
#include "backends/vulkan/kernels/multiply.glsl.inc"
};
static const char parts_text[] = {
#include "backends/vulkan/kernels/parts.glsl.inc"
};

enum {
    LEAST_PART_DEPTH = 64,
    /* Some drivers end a shader's loops after 65,535 turns in all. */
    MOST_PLAIN_DEPTH = 1 << 15,
    /* A dispatch can be cut only between workgroups, so each must be short. */
    MOST_COOPERATIVE_DEPTH = 1 << 19,
    MOST_TILES = 1 << 30,
    MOST_WAVES = 4,
    SMALLEST_SIDE = 16,
    PARTS_WORKGROUP = 256,
    MOST_PART_LANES = 32,
};

typedef struct tile_kind {
    int32_t rows;
    int32_t columns;
    int32_t subgroup_rows; /* a grid of subgroups, for cooperative matrices */
    int32_t subgroup_columns;
    int32_t quads;
    int32_t resident; /* workgroups that a compute unit runs at once */
    double rate;      /* its multiply-adds per nanosecond then, as measured on an H200 */
} tile_kind;

static const tile_kind cooperative_kinds[] = {
    {128, 256, 2, 4, 0, 1, 1290}, {128, 128, 2, 2, 0, 2, 1100},
    {128, 64, 2, 2, 0, 2, 720},   {64, 128, 2, 2, 0, 2, 720},
    {64, 64, 2, 2, 0, 4, 600},    {128, 32, 4, 1, 0, 3, 400},
    {128, 16, 4, 1, 0, 4, 240},   {0},
};
/* The smallest fits every Vulkan device. */
static const tile_kind plain_kinds[] = {
    {128, 128, 0, 0, 2, 2, 150}, {64, 64, 0, 0, 1, 4, 105}, {32, 32, 0, 0, 1, 12, 80}, {0}};
/* One matrix of 8 by 8 for each subgroup. A software driver takes minutes to compile more. */
static const tile_kind software_kinds[] = {{16, 16, 2, 2, 0, 1, 100}, {0}};

/* Nanoseconds: a wait for memory, a further launch, and a byte that one compute unit moves. */
#define WAIT_TIME 600.0
#define LAUNCH_TIME 3000.0
#define BYTE_TIME 0.04

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static int64_t tile_count(const tn_vk_sums *sums, int64_t rows, int64_t columns) {
    return sums->batches * tn_vk_divide_up(sums->rows, rows) *
           tn_vk_divide_up(sums->columns, columns);
}

bool tn_vk_can_tile(const tn_vk_sums *sums) {
    bool may_split = sums->depth > MOST_PLAIN_DEPTH;
    return sums->rows <= INT32_MAX && sums->columns <= INT32_MAX && sums->depth <= INT32_MAX &&
           (!may_split || sums->rows * sums->columns <= INT32_MAX) &&
           tile_count(sums, SMALLEST_SIDE, SMALLEST_SIDE) <=
               MOST_TILES / (sums->depth / MOST_PLAIN_DEPTH + 1);
}

/* ---- Choosing ---- */

static int64_t plane_count(const tn_vk_tiling *tiling) {
    return tiling->matrix && tiling->sums.dtype == TN_F32 ? 2 : 1;
}

/* Of one pair of slabs, however the operands lie. */
static int64_t slab_bytes(const tn_vk_tiling *tiling) {
    int64_t lines = tiling->rows + tiling->columns;
    if (!tiling->matrix) {
        return (lines + 8) * tiling->depth * (tn_dtype_size(tiling->sums.dtype) == 8 ? 8 : 4);
    }
    return 2 * (lines * tiling->depth * plane_count(tiling) +
                8 * (larger(tiling->rows, tiling->depth) + larger(tiling->columns, tiling->depth)));
}

static tn_vk_tiling tiling_of(const tn_vk_traits *traits, const tn_vk_sums *sums,
                              const tn_vk_matrix_shape *matrix, const tile_kind *kind) {
    tn_vk_tiling tiling = {.sums = *sums,
                           .matrix = matrix,
                           .rows = kind->rows,
                           .columns = kind->columns,
                           .depth = 16,
                           .subgroup_rows = kind->subgroup_rows,
                           .quads = kind->quads,
                           .parts = 1};
    if (!matrix) {
        tiling.threads = (uint32_t)(kind->rows * kind->columns / (16 * kind->quads * kind->quads));
        return tiling;
    }
    tiling.threads =
        (uint32_t)(kind->subgroup_rows * kind->subgroup_columns) * traits->subgroup_size;
    tiling.depth = (int32_t)larger(traits->is_software ? 16 : 32 / plane_count(&tiling), matrix->k);
    return tiling;
}

static bool fits(const tn_vk_traits *traits, const tile_kind *kind, const tn_vk_tiling *tiling) {
    int64_t number_bytes = tn_dtype_size(tiling->sums.dtype) == 8 ? 8 : 4;
    int64_t sum_bytes = tiling->rows * tiling->columns / (int32_t)tiling->threads * number_bytes;
    int64_t strip_bytes = 0;
    if (tiling->matrix) {
        int64_t side =
            larger(kind->rows / kind->subgroup_rows, kind->columns / kind->subgroup_columns);
        strip_bytes = kind->subgroup_rows * kind->subgroup_columns * (side + 8) *
                      larger(tiling->matrix->m, tiling->matrix->n) * number_bytes;
    }
    return larger(slab_bytes(tiling), strip_bytes) <= traits->shared_bytes &&
           tiling->threads <= traits->largest_workgroup &&
           sum_bytes <= (tiling->matrix ? 512 : 256);
}

/* A workgroup either waits for memory, slab after slab, or shares its unit's arithmetic. */
static double expected_time(const tn_vk_traits *traits, const tile_kind *kind,
                            const tn_vk_tiling *tiling) {
    const tn_vk_sums *sums = &tiling->sums;
    int64_t groups = tile_count(sums, tiling->rows, tiling->columns) * tiling->parts;
    int64_t each = tn_vk_divide_up(groups, traits->compute_units);
    double slabs = (double)tn_vk_divide_up(sums->depth, tiling->depth * tiling->parts);
    double area = (double)tiling->rows * tiling->columns;
    double slab_time = area * tiling->depth * (double)(2 * plane_count(tiling) - 1) / kind->rate;
    double ends = 4 * WAIT_TIME + 2 * area * BYTE_TIME;
    double alone = ends + slabs * fmax(slab_time, WAIT_TIME);
    double time = fmax((double)each * (slabs * slab_time + ends / kind->resident),
                       (double)tn_vk_divide_up(each, kind->resident) * alone);
    return tiling->parts == 1 ? time : time + LAUNCH_TIME + (double)each * area * 6 * BYTE_TIME;
}

/* No part is left without a slab. */
static int64_t usable_parts(const tn_vk_tiling *tiling, int64_t wanted) {
    int64_t depth = tiling->sums.depth;
    int64_t fewest =
        tn_vk_divide_up(depth, tiling->matrix ? MOST_COOPERATIVE_DEPTH : MOST_PLAIN_DEPTH);
    wanted = larger(larger(smaller(wanted, depth / LEAST_PART_DEPTH), fewest), 1);
    int64_t slabs = larger(tn_vk_divide_up(depth, tiling->depth), 1);
    return tn_vk_divide_up(slabs, tn_vk_divide_up(slabs, wanted));
}

/* Tries each kind whole, and in as many parts as give each unit a few workgroups.
 * Returns whether any fits. */
static bool choose_among(const tn_vk_traits *traits, const tn_vk_sums *sums,
                         const tn_vk_matrix_shape *matrix, const tile_kind *kinds,
                         tn_vk_tiling *out_tiling) {
    double least = INFINITY;
    for (const tile_kind *kind = kinds; kind->rows; kind++) {
        tn_vk_tiling tiling = tiling_of(traits, sums, matrix, kind);
        if (!fits(traits, kind, &tiling)) {
            continue;
        }
        int64_t tiles = tile_count(sums, kind->rows, kind->columns);
        for (int64_t each = 0; each <= MOST_WAVES + kind->resident; each++) {
            tiling.parts = usable_parts(&tiling, traits->compute_units * each / tiles);
            double time = expected_time(traits, kind, &tiling);
            if (time < least) {
                least = time;
                *out_tiling = tiling;
            }
        }
    }
    return least < INFINITY;
}

tn_vk_tiling tn_vk_choose_tiling(const tn_vk_traits *traits, const tn_vk_sums *sums) {
    const tn_vk_matrix_shape *matrix = tn_vk_matrix_for_sums(traits, sums->dtype, sums->tf32);
    bool is_tiny = matrix && traits->is_software && matrix->m == 8 && matrix->n == 8;
    tn_vk_tiling tiling = {0};
    if (!matrix || sums->depth == 0 ||
        !choose_among(traits, sums, matrix, is_tiny ? software_kinds : cooperative_kinds,
                      &tiling)) {
        choose_among(traits, sums, NULL, plain_kinds, &tiling);
    }
    return tiling;
}

/* ---- Stages ---- */

void tn_vk_pass(tn_vk_builder *builder, tn_vk_arguments *arguments, const char *name,
                const char *type, tn_argument argument) {
    tn_write(&builder->definitions, "#define %s %s(ARGUMENT(%zu))\n", name, type, arguments->count);
    arguments->items[arguments->count++] = argument;
}

void tn_vk_number_list(const tn_vk_numbering *to, const char *name, const char *type,
                       const int64_t *values, int count) {
    tn_writer *text = &to->builder->definitions;
    tn_write(text, "#define %s %s(", name, type);
    for (int i = 0; i < count; i++) {
        if (to->is_literal) {
            tn_write(text, "%" PRId64, values[i]);
        } else {
            tn_write(text, "int(ARGUMENT(%zu))", to->arguments->count);
            to->arguments->items[to->arguments->count++] = tn_vk_value(values[i]);
        }
        tn_write(text, "%s", i + 1 < count ? ", " : ")\n");
    }
}

void tn_vk_number(const tn_vk_numbering *to, const char *name, int64_t value) {
    tn_vk_number_list(to, name, "int", &value, 1);
}

tn_argument tn_vk_take_scratch(tn_vk_builder *builder, uint64_t bytes) {
    tn_argument taken = {TN_ARGUMENT_SCRATCH, 0, builder->generated.scratch_bytes};
    builder->generated.scratch_bytes += (bytes + 255) / 256 * 256;
    return taken;
}

typedef struct staging {
    tn_vk_builder *builder;
    const tn_vk_tiling *tiling;
    const tn_vk_tiled_op *op;
    tn_argument partial_sums;
} staging;

/* Either stage. The one that sums parts has no tiles, so one kernel serves all tilings. */
static void add_stage(const staging *self, bool stores_parts, tn_vk_stage_plan plan) {
    tn_vk_builder *builder = self->builder;
    const tn_vk_tiling *tiling = self->tiling;
    const tn_vk_tiled_op *op = self->op;
    bool stores_columns = op->stores_columns && tiling->parts == 1;
    tn_vk_arguments arguments = {0};
    op->define(builder, op->context, &arguments);
    tn_vk_pass(builder, &arguments, "PARTS", "uint", tn_vk_value(tiling->parts));
    tn_vk_pass(builder, &arguments, "PARTIAL_SUMS", "u64", self->partial_sums);
    tn_vk_define(builder, "TILE_ROWS", plan.texts[2] == parts_text ? 1 : tiling->rows);
    tn_vk_define(builder, "TILE_COLUMNS", plan.texts[2] == parts_text ? 1 : tiling->columns);
    tn_vk_define(builder, "TILE_DEPTH", tiling->depth);
    tn_vk_define(builder, "WIDE_TYPE", tn_vk_wide(tiling->sums.dtype));
    tn_vk_define(builder, "STORES_PARTS", stores_parts);
    tn_vk_define(builder, "STORES_COLUMNS", stores_columns);
    tn_vk_define(builder, "HAS_ADDEND", op->has_addend && !stores_parts);
    tn_vk_define(builder, "RESULT_IN_VECTORS",
                 op->result_in_vectors && stores_columns == op->stores_columns && !stores_parts);
    plan.texts[0] = tiles_text;
    plan.texts[1] = op->text;
    plan.dtype = tiling->sums.dtype;
    plan.arguments = arguments.items;
    plan.argument_count = arguments.count;
    tn_vk_add_stage(builder, &plan);
}

static void add_multiplying_stage(const staging *self) {
    tn_vk_builder *builder = self->builder;
    const tn_vk_tiling *tiling = self->tiling;
    tn_vk_stage_plan plan = {
        .texts = {[2] = self->op->multiplier},
        .matrix = tiling->matrix,
        .workgroup_size = tiling->threads,
        .workgroups =
            (uint64_t)(tile_count(&tiling->sums, tiling->rows, tiling->columns) * tiling->parts),
    };
    if (tiling->matrix) {
        const char *texts[] = {tn_vk_runs_text, slabs_text, self->op->multiplier, multiply_text};
        memcpy(plan.texts + 2, texts, sizeof(texts));
        tn_vk_define(builder, "SUBGROUP_ROWS", tiling->subgroup_rows);
    } else {
        tn_vk_define(builder, "QUADS", tiling->quads);
    }
    tn_vk_define(builder, "WHOLE_SLABS", self->op->has_whole_slabs);
    add_stage(self, tiling->parts > 1, plan);
}

static void add_summing_stage(const staging *self) {
    const tn_vk_sums *sums = &self->tiling->sums;
    int64_t quads = sums->rows * tn_vk_divide_up(sums->columns, 4);
    int64_t busy_threads = (int64_t)self->builder->language->traits.compute_units * 1024;
    int64_t lanes = 1;
    while (lanes < MOST_PART_LANES && 8 * lanes <= self->tiling->parts &&
           sums->batches * quads * lanes < busy_threads) {
        lanes *= 2;
    }
    tn_vk_define(self->builder, "LANES", lanes);
    int64_t workgroups = sums->batches * tn_vk_divide_up(quads, PARTS_WORKGROUP / lanes);
    add_stage(self, false,
              (tn_vk_stage_plan){.texts = {[2] = parts_text},
                                 .schedule = TN_VK_SIDE_PASS,
                                 .workgroup_size = PARTS_WORKGROUP,
                                 .workgroups = (uint64_t)workgroups});
}

void tn_vk_add_tiled_stages(tn_vk_builder *builder, const tn_vk_tiling *tiling,
                            const tn_vk_tiled_op *op) {
    staging self = {.builder = builder, .tiling = tiling, .op = op};
    if (tiling->parts == 1) {
        add_multiplying_stage(&self);
        return;
    }
    const tn_vk_sums *sums = &tiling->sums;
    int64_t quads = tiling->parts * sums->batches * sums->rows * tn_vk_divide_up(sums->columns, 4);
    self.partial_sums =
        tn_vk_take_scratch(builder, (uint64_t)quads * 4 * tn_dtype_size(tn_vk_wide(sums->dtype)));
    add_multiplying_stage(&self);
    add_summing_stage(&self);
}
