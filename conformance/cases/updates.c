/* Scatters that fuse with what computes their updates, boxes that are replaced at known places, and
 * the pairwise distances whose nearest points such scatters often count. */
#include "conformance/cases/trial.h"
#include "core/ops/indexing/row_numbers.h"

#include <tenon/tenon.h>

/* Whole numbers, whose sums are exact in any order. */
static tn_value whole_numbers(conform_trial *trial, const int64_t *shape, size_t rank) {
    tn_value x =
        conform_operand(trial, (tn_type){TN_I32, (int32_t)rank, shape}, (tn_domain){-5, 5, false});
    return tn_convert(x, trial->sampler.dtype);
}

/* Some lie outside the table. */
static tn_value rows_of(conform_trial *trial, tn_dtype dtype, int64_t count, int64_t height) {
    return conform_operand(trial, (tn_type){dtype, 1, &count},
                           (tn_domain){-2, (double)height + 1, false});
}

/* Targets for global memory, with rows that are whole vectors or not, and for shared memory. The
 * last two are too large for the cache of a small device and of a large one. */
static const struct {
    int64_t count;
    int64_t height;
    int64_t width;
    tn_dtype index;
} scatters[] = {{2100, 700, 8, TN_I32},     {40001, 7, 1, TN_I32},     {2500, 1500, 3, TN_I32},
                {30000, 9, 12, TN_I32},     {3000, 5000, 1, TN_I64},   {2049, 40, 260, TN_I64},
                {600000, 257, 1, TN_I32},   {150000, 256, 16, TN_I32}, {4100, 2000, 192, TN_I32},
                {104001, 52000, 64, TN_I32}};

/* Messages along the edges of a graph, a count, and updates that come from the table itself. */
static void scattered_sums(conform_trial *trial) {
    int64_t form = trial->origin->parameter;
    int64_t count = conform_up_to(trial, scatters[form].count);
    int64_t height = conform_up_to(trial, scatters[form].height);
    int64_t width = conform_up_to(trial, scatters[form].width);
    tn_value table = whole_numbers(trial, TN_SHAPE(height, width));
    tn_value senders = rows_of(trial, TN_I32, count, height);
    tn_value receivers = rows_of(trial, scatters[form].index, count, height);
    tn_value weights = whole_numbers(trial, TN_SHAPE(count, 1));
    tn_value messages = tn_mul(tn_take(table, senders, 0), weights);
    tn_value zeros =
        tn_full(trial->sampler.graph, trial->sampler.dtype, TN_SHAPE(height, width), 0);
    tn_value ones = tn_full(trial->sampler.graph, trial->sampler.dtype, TN_SHAPE(count, width), 1);
    tn_value sums = tn_scatter_rows(zeros, receivers, messages, TN_COMBINE_SUM);
    tn_value counts = tn_scatter_rows(zeros, tn_add_scalar(senders, 1), ones, TN_COMBINE_SUM);
    conform_output(trial, tn_add(sums, counts));
    table = tn_neg(table);
    conform_output(trial,
                   tn_scatter_rows(table, senders, tn_take(table, receivers, 0), TN_COMBINE_SUM));
    trial->data_sets = 1;
}

/* Of the variant's values, which may be special ones. */
static void scattered_extremes(conform_trial *trial) {
    int64_t form = trial->origin->parameter;
    int64_t count = conform_up_to(trial, scatters[form].count);
    int64_t height = conform_up_to(trial, scatters[form].height);
    int64_t width = conform_up_to(trial, scatters[form].width);
    tn_dtype dtype = trial->sampler.dtype;
    tn_value table =
        conform_operand(trial, (tn_type){dtype, 2, (int64_t[]){height, width}}, (tn_domain){0});
    tn_value updates =
        conform_operand(trial, (tn_type){dtype, 2, (int64_t[]){count, width}}, (tn_domain){0});
    tn_value rows = rows_of(trial, scatters[form].index, count, height);
    conform_output(trial, tn_scatter_rows(table, rows, updates, TN_COMBINE_MAX));
    conform_output(trial, tn_scatter_rows(table, rows, tn_neg(updates), TN_COMBINE_MIN));
    trial->data_sets = 1;
}

/* A place that gets only -0, or nothing, keeps its -0. The rows of the updates have two axes. */
static void scattered_zeros(conform_trial *trial) {
    int64_t count = conform_up_to(trial, trial->origin->parameter ? 20000 : 2100);
    int64_t height = trial->origin->parameter ? 5 : 600;
    tn_value table =
        tn_full(trial->sampler.graph, trial->sampler.dtype, TN_SHAPE(height + 3, 8), -0.0);
    tn_value signs = conform_fixed(trial, (tn_type){trial->sampler.dtype, 2, (int64_t[]){2, 1}},
                                   (double[]){-0.0, 1});
    tn_value updates = tn_mul(tn_abs(whole_numbers(trial, TN_SHAPE(count, 1, 4))), signs);
    conform_output(trial, tn_scatter_rows(table, rows_of(trial, TN_I32, count, height),
                                          tn_reshape(updates, TN_SHAPE(count, 8)), TN_COMBINE_SUM));
}

static tn_value with_box(tn_value x, tn_value box, const int64_t *starts) {
    tn_value places[3];
    for (size_t axis = 0; axis < TN_COUNT_OF(places); axis++) {
        places[axis] = tn_scalar_int(tn_value_graph(x), TN_I32, starts[axis]);
    }
    return tn_dynamic_update_slice(x, box, places, TN_COUNT_OF(places));
}

/* The inside of a grid from its neighbours, then two faces, of which one starts out of range. */
static void boxes(conform_trial *trial) {
    int64_t side = 2 + conform_up_to(trial, trial->origin->parameter ? 30 : 9);
    tn_value grid = whole_numbers(trial, TN_SHAPE(side, side + 1, side));
    tn_value low =
        tn_slice(grid, (int64_t[]){0, 1, 1}, (int64_t[]){side - 2, side, side - 1}, NULL, 3);
    tn_value high =
        tn_slice(grid, (int64_t[]){1, 1, 2}, (int64_t[]){side - 1, side, side}, NULL, 3);
    grid = with_box(grid, tn_sub(low, high), (int64_t[]){1, 1, 1});
    grid = with_box(grid, whole_numbers(trial, TN_SHAPE(side, side + 1, 1)),
                    (int64_t[]){0, 0, side - 1});
    conform_output(trial, grid);
    conform_output(trial, with_box(grid, whole_numbers(trial, TN_SHAPE(2, side, side)),
                                   (int64_t[]){side, -1, 0}));
}

/* The nearest centre of each point, and the forces on both. */
static void pairs(conform_trial *trial) {
    static const int64_t dimensions[] = {3, 16, 2};
    int64_t depth = dimensions[trial->origin->parameter];
    tn_value points = whole_numbers(trial, TN_SHAPE(conform_up_to(trial, 530), 1, depth));
    tn_value centres = whole_numbers(trial, TN_SHAPE(conform_up_to(trial, 66), depth));
    tn_value gaps = tn_sub(points, centres);
    tn_value distances = tn_sum(tn_square(gaps), TN_AXES(2), true);
    conform_output(trial, tn_argmin(distances, 1, false));
    conform_output(trial, tn_sum(tn_mul(distances, gaps), TN_AXES(0), false));
    conform_output(trial, tn_max(tn_mul(distances, gaps), TN_AXES(1), false));
    trial->data_sets = 1;
}

#define F32 TN_DTYPE_BIT(TN_F32)
#define I32 TN_DTYPE_BIT(TN_I32)

static const conform_variant special = {.name = "special", .values = CONFORM_SPECIAL};

static const conform_family families[] = {
    {"scattered_sums", scattered_sums, &conform_dense, F32 | I32, 10, F32 | I32, 2},
    {"scattered_sums", scattered_sums, &conform_mixed, F32 | TN_DTYPE_BIT(TN_I64), 4, 0, 0},
    {"scattered_extremes", scattered_extremes, &conform_dense, F32 | I32 | TN_DTYPE_BIT(TN_U32), 4,
     I32, 2},
    {"scattered_extremes", scattered_extremes, &conform_dense,
     TN_DTYPE_BIT(TN_BF16) | TN_DTYPE_BIT(TN_I8), 6, TN_DTYPE_BIT(TN_BF16), 2},
    {"scattered_sums", scattered_sums, &conform_dense, TN_DTYPE_BIT(TN_I16), 6, 0, 0},
    {"scattered_extremes", scattered_extremes, &special, F32, 4, F32, 1},
    {"scattered_zeros", scattered_zeros, &conform_dense, F32, 2, F32, 2},
    {"boxes", boxes, &conform_dense, F32 | I32 | TN_DTYPE_BIT(TN_BF16), 2, F32, 1},
    {"boxes", boxes, &conform_mixed, F32 | TN_DTYPE_BIT(TN_I8), 2, 0, 0},
    {"pairs", pairs, &conform_dense, F32 | I32, 3, I32, 1},
    {"pairs", pairs, &conform_mixed, I32, 3, 0, 0},
};

void conform_add_update_cases(conform_catalog *catalog) {
    conform_add_families(catalog, "update", families, TN_COUNT_OF(families));
}
