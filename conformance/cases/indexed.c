/* Programs that become indexed fusions on a plugin that takes them: gathers, assemblies (pads,
 * rolls and concatenations) and scans, with the functions and reductions around them. */
#include "conformance/judge/check.h"
#include "conformance/judge/evaluate.h"
#include "core/ops/reduce/scan_axis.h"

#include <tenon/tenon.h>

static int64_t form_of(const conform_trial *trial) {
    return trial->origin->parameter;
}

static bool is_float(const conform_trial *trial) {
    return tn_dtype_is_float(trial->sampler.dtype);
}

/* Of the variant's values, which may be special ones. */
static tn_value any_values(conform_trial *trial, const int64_t *shape, size_t rank) {
    return conform_operand(trial, (tn_type){trial->sampler.dtype, (int32_t)rank, shape},
                           (tn_domain){0});
}

static tn_value function_of(conform_trial *trial, tn_value x) {
    if (!is_float(trial)) {
        return tn_square(x);
    }
    trial->accuracy.kind = TN_AS_COMPOSITE;
    return tn_tanh(x);
}

/* Some lie outside a table of `height` rows. With special values, some are the type's limits. */
static tn_value indices_into(conform_trial *trial, tn_dtype dtype, int64_t count, int64_t height) {
    trial->repeats_operands = true;
    return conform_operand(trial, (tn_type){dtype, 1, &count},
                           (tn_domain){-2, (double)height + 1, false});
}

static tn_value roll(tn_value x, int64_t axis, int64_t shift) {
    int64_t extent = tn_value_extent(x, axis);
    int64_t cut = extent - (shift % extent + extent) % extent;
    return tn_concatenate(
        TN_VALUES(tn_slice_axis(x, axis, cut, extent), tn_slice_axis(x, axis, 0, cut)), axis);
}

/* ---- Gathers ---- */

/* Each reduction has indices of its own, so that no gather is shared and therefore stored. */
static void gather(conform_trial *trial) {
    static const struct {
        int64_t width;
        int64_t count;
        tn_dtype index;
    } forms[] = {{1, 1031, TN_I32}, {3, 257, TN_I64}, {64, 67, TN_I32}, {2051, 5, TN_I32},
                 {1, 77, TN_I64},   {3, 300, TN_I32}, {64, 33, TN_I64}, {100, 700, TN_I32}};
    int64_t width = conform_up_to(trial, forms[form_of(trial)].width);
    int64_t count = conform_up_to(trial, forms[form_of(trial)].count);
    int64_t height = conform_up_to(trial, 37);
    tn_value table = conform_within(trial, 2, TN_SHAPE(height, width));
    for (int64_t axis = 0; axis < 3; axis++) {
        tn_value indices = indices_into(trial, forms[form_of(trial)].index, count, height);
        tn_value y = function_of(trial, tn_take(table, indices, 0));
        conform_output(trial, axis < 2 ? tn_sum(y, &axis, 1, false) : y);
    }
}

/* Along an inner axis, by element, and by indices that are themselves gathered. */
static void gather_elements(conform_trial *trial) {
    int64_t rows = conform_up_to(trial, 19);
    int64_t width = conform_up_to(trial, 45);
    tn_value table = conform_within(trial, 2, TN_SHAPE(rows, width));
    tn_dtype index = form_of(trial) ? TN_I64 : TN_I32;
    tn_value places = tn_reshape(indices_into(trial, index, rows * 35, width), TN_SHAPE(rows, 35));
    tn_value picked = function_of(trial, tn_take_along_axis(table, places, 1));
    conform_output(trial, tn_sum(picked, TN_AXES(1), false));
    tn_value chained =
        tn_take(indices_into(trial, index, 9, width), indices_into(trial, index, 50, 9), 0);
    conform_output(trial, function_of(trial, tn_take(table, chained, 1)));
}

/* ---- Assemblies ---- */

static const tn_dims grids[] = {{1, {4099}},      {2, {35, 67}}, {3, {5, 9, 33}}, {2, {40, 128}},
                                {3, {18, 17, 3}}, {1, {7}},      {2, {3, 2500}},  {2, {300, 300}}};

static tn_dims grid_of(conform_trial *trial) {
    tn_dims shape = grids[form_of(trial)];
    for (int32_t axis = 0; axis < shape.count; axis++) {
        shape.at[axis] = conform_up_to(trial, shape.at[axis]);
    }
    return shape;
}

/* On each axis, one neighbour comes through a pad and the other through a roll. */
static tn_value neighbours(tn_value x) {
    tn_value total = x;
    for (int64_t axis = 0; axis < x->type.rank; axis++) {
        tn_value after =
            tn_slice_axis(tn_pad_axis(x, axis, 1, 1), axis, 2, x->type.shape[axis] + 2);
        total = tn_sub(tn_add(total, after), roll(x, axis, 1 + axis));
    }
    return total;
}

static void stencil(conform_trial *trial) {
    tn_dims shape = grid_of(trial);
    tn_value y = neighbours(conform_within(trial, 9, TN_DIMS(shape)));
    conform_output(trial, function_of(trial, tn_scale(y, is_float(trial) ? 0.0625 : 3)));
    y = neighbours(conform_within(trial, 9, TN_DIMS(shape)));
    conform_output(trial, tn_max(y, TN_AXES(form_of(trial) & 2 ? 0 : -1), false));
}

/* Outside its own place a piece may be computed from anything, which must leave no trace. */
static void concatenation(conform_trial *trial) {
    tn_dims shape = grid_of(trial);
    int64_t axis = (form_of(trial) & 2 ? 0 : shape.count - 1);
    tn_value first = function_of(trial, conform_within(trial, 2, TN_DIMS(shape)));
    shape.at[axis] = 1;
    tn_value second = conform_within(trial, 9, TN_DIMS(shape));
    shape.at[axis] = conform_up_to(trial, 21);
    tn_value third = tn_neg(conform_within(trial, 9, TN_DIMS(shape)));
    tn_value whole = tn_concatenate(TN_VALUES(first, second, third), axis);
    conform_output(trial, tn_sum(whole, TN_AXES(-1), false));
    whole = tn_concatenate(TN_VALUES(conform_within(trial, 9, TN_DIMS(shape)), second), axis);
    conform_output(trial, tn_sum(tn_square(whole), TN_ALL_AXES, false));
}

/* Every bit must arrive. The select gives the moved values a kernel to be fused into. */
static void movement(conform_trial *trial) {
    int64_t rows = conform_up_to(trial, 11);
    int64_t width = conform_up_to(trial, 53);
    tn_value taken =
        tn_take(any_values(trial, TN_SHAPE(7, width)), indices_into(trial, TN_I32, rows, 7), 0);
    tn_value picked =
        tn_take(any_values(trial, TN_SHAPE(29)), indices_into(trial, TN_I32, rows * width, 29), 0);
    tn_value filler = tn_reshape(any_values(trial, TN_SHAPE(1)), NULL, 0);
    tn_value padded = tn_pad(any_values(trial, TN_SHAPE(rows, width)), filler, (int64_t[]){1, -1},
                             (int64_t[]){-1, 1}, NULL, 2);
    tn_value sources[] = {tn_reshape(picked, TN_SHAPE(rows, width)), padded,
                          roll(any_values(trial, TN_SHAPE(rows, width)), 1, 5)};
    for (size_t i = 0; i < TN_COUNT_OF(sources); i++) {
        tn_type flags = {TN_BOOL, 2, (int64_t[]){rows, width}};
        taken = tn_where(conform_operand(trial, flags, (tn_domain){0}), sources[i], taken);
    }
    conform_output(trial, taken);
}

/* ---- Scans ---- */

/* As [outer, n, inner]: by rows and by columns, within a vector and past any tile or workgroup. */
static const int64_t scan_shapes[][3] = {{5, 1031, 1}, {2, 300, 35}, {67, 5, 1},  {1, 20011, 1},
                                         {3, 2100, 3}, {33, 64, 1},  {1, 7, 1300}};

static tn_value scan_operand(conform_trial *trial, tn_domain domain) {
    int64_t shape[3];
    for (int axis = 0; axis < 3; axis++) {
        shape[axis] = conform_up_to(trial, scan_shapes[form_of(trial)][axis]);
    }
    return conform_operand(trial, (tn_type){trial->sampler.dtype, 3, shape}, domain);
}

static void running_sum(conform_trial *trial) {
    conform_output(trial, tn_scan_axis(scan_operand(trial, (tn_domain){0}), TN_COMBINE_SUM));
    trial->accuracy.kind = TN_AS_SUM;
    trial->repeats_operands = true;
}

static void running_product(conform_trial *trial) {
    tn_value x =
        scan_operand(trial, is_float(trial) ? (tn_domain){0.98, 1.02, true} : (tn_domain){0});
    x = is_float(trial) ? x : tn_or(x, tn_add_scalar(tn_scale(x, 0), 1));
    conform_output(trial, tn_scan_axis(x, TN_COMBINE_PRODUCT));
    trial->accuracy.kind = TN_AS_SUM;
    trial->terms = (double)tn_value_extent(x, 1);
    trial->repeats_operands = true;
}

/* Several in one fusion. The drift keeps the extremes changing to the end of the row. */
static void running_extremes(conform_trial *trial) {
    tn_value x = scan_operand(trial, (tn_domain){0});
    tn_dtype dtype = trial->sampler.dtype;
    tn_value drift = tn_iota(trial->sampler.graph, TN_I32, x->type.shape, 3, 1);
    drift = tn_convert(tn_shift_right_logical(drift, tn_add_scalar(tn_scale(drift, 0), 5)), dtype);
    bool drifts = dtype != TN_BOOL && trial->origin->variant->values == CONFORM_ORDINARY;
    conform_output(trial, tn_scan_axis(drifts ? tn_add(x, drift) : x, TN_COMBINE_MAX));
    conform_output(trial, tn_scan_axis(drifts ? tn_sub(x, drift) : x, TN_COMBINE_MIN));
    if (!is_float(trial)) {
        conform_output(trial, tn_scan_axis(x, TN_COMBINE_AND));
        conform_output(trial, tn_scan_axis(x, TN_COMBINE_OR));
    }
}

/* A 16-bit accumulator stops at 2,048, or at 256. */
static void running_count(conform_trial *trial) {
    tn_value ones = tn_sign(scan_operand(trial, (tn_domain){1, 2, true}));
    conform_output(trial, tn_scan_axis(ones, TN_COMBINE_SUM));
    trial->accuracy = (tn_accuracy){.kind = TN_WITHIN_ULPS, .ulps = 1};
}

/* After a reduction, before one, and after another scan. */
static void scan_and_reduce(conform_trial *trial) {
    tn_value x = scan_operand(trial, (tn_domain){-2, 2, true});
    x = is_float(trial) ? tn_softmax(x, 1) : tn_sub(x, tn_max(x, TN_AXES(1), true));
    conform_output(trial, tn_scan_axis(x, TN_COMBINE_SUM));
    tn_value sums = tn_scan_axis(scan_operand(trial, (tn_domain){0, 2, true}), TN_COMBINE_SUM);
    tn_value lifted = tn_sub(sums, tn_max(sums, TN_AXES(1), true));
    conform_output(trial, tn_scan_axis(lifted, TN_COMBINE_MAX));
    trial->accuracy.kind = TN_AS_COMPOSITE;
}

/* Backwards, and of a gather and a pad. */
static void scan_of_moves(conform_trial *trial) {
    tn_value x = tn_reverse(scan_operand(trial, (tn_domain){0}), TN_AXES(1));
    conform_output(trial, tn_reverse(tn_scan_axis(x, TN_COMBINE_SUM), TN_AXES(1)));
    tn_value table = scan_operand(trial, (tn_domain){0});
    x = tn_take(table, indices_into(trial, TN_I32, 4, tn_value_extent(table, 0)), 0);
    conform_output(trial, tn_scan_axis(tn_pad_axis(x, 1, 1, -1), TN_COMBINE_SUM));
}

/* ---- Extents that are known only at run time ---- */

/* The first input is the number of rows. */
static void varying(conform_trial *trial) {
    tn_value size = conform_fixed(trial, (tn_type){.dtype = TN_I32}, (double[]){1});
    tn_value x = tn_dynamic_truncate(conform_within(trial, 99, TN_SHAPE(1100, 21)), size, 0);
    tn_value ids = tn_dynamic_truncate(indices_into(trial, TN_I32, 1100, 900), size, 0);
    conform_output(trial, tn_sum(tn_square(tn_take(x, ids, 0)), TN_AXES(1), false));
    tn_value shifted = tn_add(tn_pad_axis(x, 0, 1, 0), tn_pad_axis(roll(x, 1, 2), 0, 0, 1));
    conform_output(trial, tn_sum(tn_square(shifted), TN_AXES(0), false));
    conform_output(trial, tn_cumsum(tn_neg(x), form_of(trial)));
    conform_output(trial, tn_argsort(x, 1 - form_of(trial), false));
}

static tn_status compare_at_size(conform_executable *subject, conform_executable *reference,
                                 int32_t size) {
    conform_arrays inputs = conform_trial_data(subject->trial, size % 2);
    inputs.items[0].data = &size;
    conform_arrays got;
    conform_arrays expected;
    TN_TRY(conform_execute(reference, inputs, &expected));
    TN_TRY(conform_execute(subject, inputs, &got));
    for (size_t i = 0; i < got.count; i++) {
        size_t bytes = (size_t)got.items[i].count * tn_dtype_size(got.items[i].type.dtype);
        if (got.items[i].count != expected.items[i].count ||
            memcmp(got.items[i].data, expected.items[i].data, bytes) != 0) {
            return tn_status_new(TN_INTERNAL, "with %d rows, result %zu is not the reference's",
                                 (int)size, i);
        }
    }
    return NULL;
}

/* There are enough sizes for the core to set TN_CALL_EXTENTS_VARY on the later ones. */
static tn_status check_sizes(const conform_lab *lab, conform_trial *trial) {
    static const int32_t sizes[] = {40, 41, 42, 43, 44, 45, 3, 1100, 257, 1, 64};
    conform_executable subject;
    conform_executable reference = {0};
    tn_status status = conform_compile(trial, lab->subject, CONFORM_AS_IS, &subject);
    status = status ? status : conform_compile(trial, lab->reference, CONFORM_AS_IS, &reference);
    for (size_t i = 0; i < TN_COUNT_OF(sizes) && !status; i++) {
        status = compare_at_size(&subject, &reference, sizes[i]);
    }
    conform_executable_free(&subject);
    conform_executable_free(&reference);
    return status;
}

/* ---- The catalogue ---- */

#define F32 TN_DTYPE_BIT(TN_F32)
#define I32 TN_DTYPE_BIT(TN_I32)
#define HALVES (TN_DTYPE_BIT(TN_F16) | TN_DTYPE_BIT(TN_BF16))
#define WIDE (TN_DTYPE_BIT(TN_F64) | TN_DTYPE_BIT(TN_I64))
#define USUAL (F32 | I32 | HALVES | WIDE | TN_DTYPE_BIT(TN_I8))
#define NUMBERS (TN_ALL_DTYPES & ~TN_BOOLS)

static const conform_variant special = {.name = "special", .values = CONFORM_SPECIAL};
static const conform_variant subnormal = {.name = "subnormal", .values = CONFORM_SUBNORMAL};

static const conform_family families[] = {
    {"gather", gather, &special, USUAL, 8, F32, 4},
    {"gather", gather, &conform_mixed, USUAL, 8, I32, 3},
    {"gather_elements", gather_elements, &special, USUAL, 2, I32, 1},
    {"gather_elements", gather_elements, &conform_mixed, USUAL, 2, 0, 0},
    {"stencil", stencil, &conform_dense, USUAL, 8, F32, 4},
    {"stencil", stencil, &conform_mixed, USUAL, 8, I32, 2},
    {"concatenation", concatenation, &conform_dense, USUAL, 8, F32, 3},
    {"concatenation", concatenation, &conform_mixed, USUAL, 8, I32, 2},
    {"movement", movement, &special, TN_ALL_DTYPES, 1, TN_ALL_DTYPES, 1},
    {"movement", movement, &subnormal, TN_FLOATS, 1, TN_FLOATS, 1},
    {"movement", movement, &conform_mixed, TN_ALL_DTYPES, 1, 0, 0},
    {"running_sum", running_sum, &conform_dense, NUMBERS, 7, F32, 5},
    {"running_sum", running_sum, &conform_mixed, USUAL, 7, I32 | WIDE, 1},
    {"running_sum", running_sum, &special, TN_FLOATS, 7, F32, 1},
    {"running_product", running_product, &conform_dense, NUMBERS, 7, F32 | I32, 1},
    {"running_extremes", running_extremes, &conform_dense, TN_ALL_DTYPES, 7, I32 | TN_BOOLS, 2},
    {"running_extremes", running_extremes, &special, NUMBERS, 7, F32, 3},
    {"running_count", running_count, &conform_dense, HALVES, 5, HALVES, 2},
    {"scan_and_reduce", scan_and_reduce, &conform_dense, F32 | I32 | WIDE, 7, F32 | I32, 2},
    {"scan_of_moves", scan_of_moves, &conform_mixed, I32 | TN_DTYPE_BIT(TN_I64), 7, I32, 2},
};

void conform_add_indexed_cases(conform_catalog *catalog) {
    conform_add_families(catalog, "indexed", families, TN_COUNT_OF(families));
    for (int64_t axis = 0; axis < 2; axis++) {
        conform_case entry = {.dtype = TN_I32,
                              .parameter = axis,
                              .is_quick = axis == 1,
                              .needs_data = true,
                              .build = varying,
                              .check = check_sizes};
        conform_catalog_add(catalog, entry, "indexed/varying/i32/dense/%d", (int)axis);
    }
}
