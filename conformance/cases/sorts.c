/* Sorts and top-k, at the lengths where a kernel is likely to change its method. */
#include "conformance/cases/trial.h"
#include "core/ops/indexing/key_sort.h"
#include "core/ops/rules.h"

#include <tenon/tenon.h>

/* As [rows, n]: within a subgroup, past a tile, within a thread, and then ever longer. */
static const int64_t shapes[][2] = {{70, 31},   {2, 4501},   {300, 5},    {3, 1000},   {2, 4100},
                                    {3, 20011}, {1, 150001}, {130, 4400}, {1, 9000001}};

static tn_value rows_of(conform_trial *trial, tn_dtype dtype, tn_domain domain) {
    const int64_t *shape = shapes[trial->origin->parameter];
    const int64_t extents[] = {conform_up_to(trial, shape[0]), conform_up_to(trial, shape[1])};
    return conform_operand(trial, (tn_type){dtype, 2, extents}, domain);
}

static tn_value any_keys(conform_trial *trial) {
    return rows_of(trial, trial->sampler.dtype, (tn_domain){0});
}

static tn_value another_like(conform_trial *trial, tn_value x, tn_dtype dtype, tn_domain domain) {
    return conform_operand(trial, tn_type_as(x->type, dtype), domain);
}

static tn_value places_of(tn_value x, int64_t axis) {
    return tn_iota(tn_value_graph(x), TN_I32, x->type.shape, (size_t)x->type.rank, axis);
}

static void output_all(conform_trial *trial, const tn_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        conform_output(trial, values[i]);
    }
}

/* ---- By keys ---- */

static void places(conform_trial *trial) {
    tn_key_sort request = {.gives_places = true};
    request.order.descends = trial->origin->parameter % 3 == 2;
    conform_output(trial, tn_sort_by_key(any_keys(trial), request).carried);
}

/* Of a value that nothing else needs, so that a kernel may sort it in place. */
static void keys(conform_trial *trial) {
    tn_key_sort request = {.gives_keys = true};
    request.order.descends = trial->origin->parameter % 2;
    conform_output(trial, tn_sort_by_key(tn_neg(any_keys(trial)), request).keys);
}

/* In the total order, and in some forms only the first third. */
static void payload(conform_trial *trial) {
    tn_value x = any_keys(trial);
    tn_key_sort request = {
        .order = {.descends = trial->origin->parameter % 3 == 1, .is_total = true},
        .k = trial->origin->parameter % 2 ? tn_value_extent(x, 1) / 3 : 0,
        .gives_keys = true,
        .payload = another_like(trial, x, trial->sampler.dtype, (tn_domain){0}),
    };
    tn_sorted sorted = tn_sort_by_key(x, request);
    output_all(trial, TN_VALUES(sorted.keys, sorted.carried));
}

/* Rising by the first input, and then falling by the second. */
static void compare_in_turn(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                            void *context) {
    (void)graph;
    (void)context;
    tn_value goes_on =
        tn_and(tn_compare(arguments[0], TN_EQ, arguments[1]),
               tn_key_precedes(arguments[2], arguments[3], (tn_key_order){.descends = true}));
    out_results[0] = tn_or(tn_compare(arguments[0], TN_LT, arguments[1]), goes_on);
}

static void two_keys(conform_trial *trial) {
    tn_value second = tn_transpose(any_keys(trial), TN_AXES(1, 0));
    tn_value inputs[] = {another_like(trial, second, TN_I32, (tn_domain){-3, 3, true}), second,
                         places_of(second, 0)};
    tn_sort_with(inputs, 3, 0, compare_in_turn, NULL, inputs);
    output_all(trial, inputs, 3);
}

static void top_k(conform_trial *trial) {
    static const int64_t wanted[] = {2, 50, 3, 7, 700, 16, 5, 20, 300};
    tn_value x = any_keys(trial);
    int64_t k = wanted[trial->origin->parameter];
    tn_value results[2];
    results[0] = tn_top_k(x, k < tn_value_extent(x, 1) ? k : tn_value_extent(x, 1), &results[1]);
    output_all(trial, results, 2);
}

/* ---- By other comparators ---- */

/* By size, after raising to the floor that `context` points to, and then by the second input. */
static void compare_sizes(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                          void *context) {
    (void)graph;
    tn_value floor = *(const tn_value *)context;
    tn_value a = tn_abs(tn_maximum(arguments[0], floor));
    tn_value b = tn_abs(tn_maximum(arguments[1], floor));
    tn_value goes_on =
        tn_and(tn_compare(a, TN_EQ, b), tn_compare(arguments[2], TN_GT, arguments[3]));
    out_results[0] = tn_or(tn_compare(a, TN_LT, b), goes_on);
}

/* Odd forms sort the first axis. */
static void comparator(conform_trial *trial) {
    int64_t axis = 1 - trial->origin->parameter % 2;
    tn_value x = tn_transpose(any_keys(trial), TN_AXES(1 - axis, axis));
    tn_value floor =
        conform_operand(trial, (tn_type){.dtype = trial->sampler.dtype}, (tn_domain){-3, 1, true});
    tn_value inputs[] = {x, another_like(trial, x, TN_BOOL, (tn_domain){0}), places_of(x, axis)};
    tn_sort_with(inputs, 3, axis, compare_sizes, &floor, inputs);
    output_all(trial, inputs, 3);
}

/* Where the second input is true, each remainder by 3 comes before the next, in a circle. */
static void compare_in_circle(tn_graph *graph, const tn_value *arguments, tn_value *out_results,
                              void *context) {
    (void)graph;
    (void)context;
    tn_value three = tn_full_like_int(arguments[0], 3);
    tn_value next = tn_binary(TN_OP_REMAINDER, tn_add_scalar(arguments[0], 1), three);
    tn_value circles = tn_compare(next, TN_EQ, tn_binary(TN_OP_REMAINDER, arguments[1], three));
    out_results[0] = tn_where(arguments[2], circles, tn_compare(arguments[0], TN_LT, arguments[1]));
}

/* A comparator that is no order may give any permutation, but loses nothing and harms no other row.
 * It is one only in the odd rows. */
static void no_order(conform_trial *trial) {
    tn_value x = rows_of(trial, TN_I32, (tn_domain){0, 1000, true});
    tn_value is_even = tn_compare_scalar(tn_and(places_of(x, 0), tn_full_like_int(x, 1)), TN_EQ, 0);
    tn_value inputs[] = {x, is_even, places_of(x, 1)};
    tn_sort_with(inputs, 3, 1, compare_in_circle, NULL, inputs);
    conform_output(trial, tn_where(is_even, tn_sort(inputs[2], 1, false), inputs[2]));
}

/* ---- The catalogue ---- */

#define F32 TN_DTYPE_BIT(TN_F32)
#define I32 TN_DTYPE_BIT(TN_I32)
#define BF16 TN_DTYPE_BIT(TN_BF16)
#define I64 TN_DTYPE_BIT(TN_I64)
#define WIDTHS (F32 | BF16 | I64 | TN_DTYPE_BIT(TN_F64) | TN_DTYPE_BIT(TN_I8))

static const conform_variant special = {.name = "special", .values = CONFORM_SPECIAL};

/* It has the forms from `first` to `last`. The quick level has those below `quick_forms`. */
static const struct family {
    const char *name;
    void (*build)(conform_trial *trial);
    const conform_variant *variant;
    uint64_t types;
    int64_t first;
    int64_t last;
    uint64_t quick_types;
    int64_t quick_forms;
} families[] = {
    {"places", places, &special, TN_ALL_DTYPES, 0, 2, F32, 3},
    {"places", places, &special, F32 | I64, 3, 7, 0, 0},
    {"places", places, &conform_dense, I32, 8, 8, 0, 0},
    {"keys", keys, &special, WIDTHS, 0, 6, BF16, 2},
    {"payload", payload, &special, WIDTHS, 0, 5, I64, 2},
    {"two_keys", two_keys, &special, F32 | I64, 0, 3, F32, 1},
    {"top_k", top_k, &special, F32 | I32 | BF16, 0, 7, F32, 2},
    {"comparator", comparator, &conform_dense, WIDTHS, 0, 5, F32, 2},
    {"no_order", no_order, &conform_dense, I32, 0, 5, I32, 2},
};

static void add_family(conform_catalog *catalog, const struct family *family, tn_dtype dtype) {
    for (int64_t form = family->first; form <= family->last; form++) {
        conform_case entry = {
            .dtype = dtype,
            .variant = family->variant,
            .parameter = form,
            .is_quick = tn_dtype_in(dtype, family->quick_types) &&
                        form<family->quick_forms, .is_huge = shapes[form][1]> 1 << 20,
            .build = family->build,
        };
        conform_catalog_add(catalog, entry, "sort/%s/%s/%s/%d", family->name, tn_dtype_name(dtype),
                            family->variant->name, (int)form);
    }
}

void conform_add_sort_cases(conform_catalog *catalog) {
    for (size_t i = 0; i < TN_COUNT_OF(families); i++) {
        for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
            if (tn_dtype_in(dtype, families[i].types)) {
                add_family(catalog, &families[i], dtype);
            }
        }
    }
}
