/* Chooses the tiles for attention in each role, and lays out its kernels' arguments. The quick
 * passes come first, then an inspection, then the careful passes. */
#include "backends/kit/inspection.h"
#include "backends/vulkan/kernels/stages.h"

static const char tiles_text[] = {
#include "backends/vulkan/kernels/attention_tiles.glsl.inc"
};
static const char plain_text[] = {
#include "backends/vulkan/kernels/attention_plain.glsl.inc"
};
static const char cooperative_text[] = {
#include "backends/vulkan/kernels/attention_cooperative.glsl.inc"
};
static const char exchanged_text[] = {
#include "backends/vulkan/kernels/attention_exchanged.glsl.inc"
};
static const char in_place_text[] = {
#include "backends/vulkan/kernels/attention_in_place.glsl.inc"
};
static const char passes_text[] = {
#include "backends/vulkan/kernels/attention.glsl.inc"
};

enum { BATCH, TIME, HEADS, WIDTH };
enum {
    WIDEST = 128,
    LONGEST = 1 << 30,
    SHARED_NOTE_BYTES = 20,
    MOST_CAREFUL_ROUNDS = 8,
    /* With fewer queries most of a tile would be empty, and the scores are small enough to store.
     */
    FEWEST_QUERIES = 16,
    /* What the searches for ranges may take of TN_VK_MOST_TURNS. */
    SEARCH_TURNS = 4096,
};

/* attention_tiles.glsl explains the words. */
typedef struct tiling {
    int32_t own;
    int32_t step;
    int32_t rows_each;
    int32_t lanes;
    int32_t width;
    const tn_vk_matrix_shape *matrix; /* NULL for plain products */
} tiling;

/* Best first. */
static const tiling plain_tilings[] = {
    {.own = 64, .step = 32, .rows_each = 4}, {.own = 32, .step = 32, .rows_each = 4},
    {.own = 32, .step = 16, .rows_each = 2}, {.own = 16, .step = 16, .rows_each = 1},
    {.own = 16, .step = 8, .rows_each = 1},  {0},
};
static const tiling cooperative_tilings[] = {
    {.own = 64, .step = 32, .rows_each = 1},
    {.own = 32, .step = 32, .rows_each = 1},
    {0},
};
static const tiling in_place_tilings[] = {
    {.own = 64, .step = 32, .rows_each = 2},
    {0},
};

static bool is_in_place(const tn_vk_matrix_shape *matrix) {
    return matrix && matrix->left_order != 0;
}

static int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static int64_t widest_row(const tn_attention_parts *parts) {
    return larger(parts->views[TN_KEYS]->shape[WIDTH], parts->views[TN_VALUES]->shape[WIDTH]);
}

/* ---- Choices ---- */

static uint32_t thread_count(const tiling *tile) {
    return (uint32_t)(tile->own / tile->rows_each * tile->lanes);
}

static int64_t tile_rows(const tiling *tile, tn_attention_pass pass) {
    if (tile->matrix) {
        return larger(tile->own, 2 * (int64_t)tile->step);
    }
    return 2 * tile->step + (pass == TN_FORWARD_PASS ? 1 : 2) * tile->own;
}

static bool fits(const tn_vk_traits *traits, const tiling *tile, tn_attention_pass pass) {
    int64_t threads = thread_count(tile);
    int64_t bytes = (int64_t)tile->step * SHARED_NOTE_BYTES + threads * 4;
    if (tile->matrix) {
        bytes += tile_rows(tile, pass) * (tile->width + 8) * 2;
        bytes += is_in_place(tile->matrix) ? 0 : tile->own * (tile->step + 8) * 6L;
    } else {
        bytes += (tile_rows(tile, pass) * (tile->width + 1) + tile->own * (tile->step + 1L)) * 4;
    }
    bool has_subgroups =
        !tile->matrix || (threads % traits->subgroup_size == 0 &&
                          traits->subgroup_size / tile->lanes * tile->rows_each >= tile->matrix->m);
    return has_subgroups && bytes <= traits->shared_bytes && threads >= tile->step &&
           threads <= traits->largest_workgroup;
}

static bool choose_among(const tn_vk_traits *traits, const tn_attention_parts *parts,
                         tn_attention_pass pass, const tn_vk_matrix_shape *matrix,
                         tiling *out_tile) {
    const tiling *choices = is_in_place(matrix) ? in_place_tilings
                            : matrix            ? cooperative_tilings
                                                : plain_tilings;
    for (const tiling *choice = choices; choice->own; choice++) {
        int64_t unit = larger(matrix ? matrix->k : (uint32_t)choice->step, 16);
        *out_tile = *choice;
        out_tile->matrix = matrix;
        out_tile->lanes = matrix
                              ? (int32_t)larger(traits->subgroup_size * choice->rows_each / 16, 1)
                              : choice->step / 4;
        out_tile->width = (int32_t)(tn_vk_divide_up(widest_row(parts), unit) * unit);
        if (fits(traits, out_tile, pass)) {
            return true;
        }
    }
    return false;
}

static bool choose_tiling(const tn_vk_traits *traits, const tn_attention_plan *plan,
                          tn_attention_pass pass, tiling *out_tile) {
    const tn_attention_parts *parts = &plan->parts;
    const tn_vk_matrix_shape *matrix = tn_vk_matrix_for(traits, parts->views[TN_KEYS]->dtype);
    return (matrix && plan->in_vectors && choose_among(traits, parts, pass, matrix, out_tile)) ||
           choose_among(traits, parts, pass, NULL, out_tile);
}

static int64_t workgroup_count(const tn_attention_parts *parts, tn_attention_pass pass,
                               const tiling *tile) {
    const int64_t *shape = parts->views[pass == TN_KEY_PASS ? TN_KEYS : TN_QUERIES]->shape;
    return shape[BATCH] * shape[HEADS] * tn_vk_divide_up(shape[TIME], tile->own);
}

/* At most how often a thread goes round a loop. */
static double turn_count(const tn_attention_parts *parts, tn_attention_pass pass,
                         const tiling *tile) {
    const int64_t *queries = parts->views[TN_QUERIES]->shape;
    const int64_t *keys = parts->views[TN_KEYS]->shape;
    int64_t heads = pass == TN_KEY_PASS ? queries[HEADS] / keys[HEADS] : 1;
    int64_t steps = tn_vk_divide_up((pass == TN_KEY_PASS ? queries : keys)[TIME], tile->step);
    return SEARCH_TURNS + (double)(heads * (steps + 1)) * (0.5 * (tile->width + tile->step) + 8);
}

static tn_attention_follower careful_pass(const tn_vk_traits *traits, const tn_attention_plan *plan,
                                          tn_attention_pass pass) {
    return tn_attention_careful_pass(plan, pass, traits->is_software ? 1 : MOST_CAREFUL_ROUNDS);
}

static bool can_launch(const tn_vk_traits *traits, int64_t workgroups, double turns) {
    return workgroups <= traits->workgroup_limit &&
           (!traits->is_software || turns <= TN_VK_MOST_TURNS);
}

static bool can_follow(const tn_vk_traits *traits, tn_attention_follower launch) {
    return can_launch(traits, launch.workgroups, (double)launch.turns);
}

static bool can_run(const tn_vk_traits *traits, const tn_attention_plan *plan,
                    tn_attention_pass pass) {
    tiling tile;
    return choose_tiling(traits, plan, pass, &tile) &&
           can_launch(traits, workgroup_count(&plan->parts, pass, &tile),
                      turn_count(&plan->parts, pass, &tile)) &&
           can_follow(traits, careful_pass(traits, plan, pass));
}

bool tn_vk_supports_attention(const tn_vk_traits *traits, const tn_call *call) {
    tn_attention_plan plan;
    tn_attention_plan_init(&plan, call, 0);
    for (int part = 0; part < TN_LOG_SUM; part++) {
        const tn_view *view = plan.parts.views[part];
        if (view && (tn_view_count(view) == 0 || view->shape[TIME] > LONGEST ||
                     (view->shape[WIDTH] > 1 && view->strides[WIDTH] != 1))) {
            return false;
        }
    }
    const tn_view *queries = plan.parts.views[TN_QUERIES];
    /* Products that may use TF32 run on cooperative matrices, and are then three times as fast. */
    if (queries->dtype == TN_F32 && tn_call_int(call, "tf32") &&
        tn_vk_matrix_for(traits, TN_BF16)) {
        return false;
    }
    return tn_vk_wide(queries->dtype) == TN_F32 && queries->shape[TIME] >= FEWEST_QUERIES &&
           widest_row(&plan.parts) <= WIDEST &&
           can_follow(traits, tn_attention_inspection(&plan, false)) &&
           can_run(traits, &plan, plan.first_pass) && can_run(traits, &plan, plan.last_pass);
}

/* ---- Stages ---- */

static void add_quick_pass(tn_vk_builder *builder, const tn_attention_plan *plan,
                           tn_attention_pass pass, bool only_surveys) {
    tiling tile;
    tn_vk_define(builder, "ONLY_SURVEYS", only_surveys);
    choose_tiling(&builder->language->traits, plan, pass, &tile);
    tn_vk_define(builder, "OWN", tile.own);
    tn_vk_define(builder, "STEP", tile.step);
    tn_vk_define(builder, "ROWS_EACH", tile.rows_each);
    tn_vk_define(builder, "LANES", tile.lanes);
    tn_vk_define(builder, "WIDTH", tile.width);
    tn_vk_define(builder, "TILE_ROWS", tile_rows(&tile, pass));
    tn_vk_define(builder, "COOPERATIVE", tile.matrix != NULL);
    tn_vk_define(builder, "IN_PLACE", is_in_place(tile.matrix));
    tn_vk_define(builder, "IN_VECTORS", plan->in_vectors);
    tn_attention_define(plan, pass, &builder->definitions);
    const char *sharing_text = is_in_place(tile.matrix) ? in_place_text : exchanged_text;
    tn_argument arguments[TN_ATTENTION_ARGUMENTS];
    tn_attention_list_arguments(plan, arguments);
    tn_vk_add_stage(builder, &(tn_vk_stage_plan){
                                 .texts = {tiles_text, tile.matrix ? cooperative_text : plain_text,
                                           tile.matrix ? sharing_text : NULL, passes_text},
                                 .matrix = tile.matrix,
                                 .dtype = plan->parts.views[TN_QUERIES]->dtype,
                                 .schedule = TN_VK_QUICK_PASS,
                                 .workgroup_size = thread_count(&tile),
                                 .workgroups = (uint64_t)workgroup_count(&plan->parts, pass, &tile),
                                 .arguments = arguments,
                                 .argument_count = TN_ATTENTION_ARGUMENTS,
                             });
}

static void add_follower(tn_vk_builder *builder, const tn_attention_plan *plan,
                         const char *schedule, tn_attention_follower launch) {
    tn_attention_define_follower(plan, &builder->definitions);
    tn_vk_add_stage(builder, &(tn_vk_stage_plan){
                                 .texts = {launch.texts[0], launch.texts[1]},
                                 .dtype = plan->parts.views[TN_QUERIES]->dtype,
                                 .schedule = schedule,
                                 .workgroup_size = TN_FOLLOWER_THREADS,
                                 .workgroups = (uint64_t)launch.workgroups,
                                 .arguments = launch.arguments,
                                 .argument_count = (size_t)launch.argument_count,
                             });
}

void tn_vk_build_attention(tn_vk_builder *builder, const tn_call *call) {
    tn_attention_plan plan;
    tn_attention_plan_init(&plan, call, 0);
    builder->generated.scratch_bytes = plan.scratch_end;
    for (tn_attention_pass pass = plan.first_pass; pass <= plan.last_pass; pass++) {
        if (plan.surveys && pass == TN_QUERY_PASS) {
            add_quick_pass(builder, &plan, pass, true);
        }
        add_quick_pass(builder, &plan, pass, false);
    }
    add_follower(builder, &plan, NULL, tn_attention_inspection(&plan, false));
    for (tn_attention_pass pass = plan.first_pass; pass <= plan.last_pass; pass++) {
        add_follower(builder, &plan, TN_VK_CAREFUL_PASS,
                     careful_pass(&builder->language->traits, &plan, pass));
    }
}
