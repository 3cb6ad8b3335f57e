#include "backends/kit/schedule.h"

#include <stdlib.h>

enum {
    USUAL_WORKGROUP = 256,
    THREADS_PER_UNIT = 1024,
    /* Registers that a thread may spend on loads in flight, and on values kept between passes. */
    LOADED_WORDS = 32,
    KEPT_WORDS = 64,
    KEPT_POINTS = 32,
    /* A second launch costs about as much as a thread takes for this many points. */
    POINTS_WORTH_SPLITTING = 64,
    /* A scan in parts reads its row twice, in three launches. */
    TRIPS_WORTH_SPLITTING = 8,
    /* Each thread of a scan goes through the totals of all subgroups of its row. */
    SUBGROUPS_PER_SCAN = 8,
    FEW_COLUMN_VECTORS = 128,
};

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* The smallest power of two that is at least `value`, but no more than `limit`. */
static int32_t power_above(int64_t value, int64_t limit) {
    int32_t power = 1;
    while (power < value && power < limit) {
        power *= 2;
    }
    return power;
}

static int32_t element_size(const tn_nest *nest, const tn_access *access) {
    return (int32_t)tn_dtype_size(nest->nodes[access->node].dtype);
}

static int64_t busy_threads(const tn_dialect *dialect) {
    return (int64_t)dialect->compute_units * THREADS_PER_UNIT;
}

static int32_t usual_workgroup(const tn_dialect *dialect) {
    return (int32_t)smaller(USUAL_WORKGROUP, dialect->largest_workgroup);
}

/* An integer is `rest` plus a multiple of `modulus`, which is a power of two. */
typedef struct congruence {
    uint64_t modulus;
    uint64_t rest;
} congruence;

static congruence congruence_of(const tn_nest *nest, int32_t number, int32_t depth) {
    const tn_nest_node *node = &nest->nodes[number];
    if (node->op == TN_OP_CONSTANT) {
        return (congruence){16, (uint64_t)node->immediate % 16};
    }
    if (depth == 0 || (node->op != TN_OP_ADD && node->op != TN_OP_MULTIPLY)) {
        return (congruence){1, 0};
    }
    congruence a = congruence_of(nest, node->operands[0], depth - 1);
    congruence b = congruence_of(nest, node->operands[1], depth - 1);
    uint64_t multiples = node->op == TN_OP_ADD
                             ? a.modulus | b.modulus
                             : 16 | a.modulus * b.modulus | a.modulus * b.rest | a.rest * b.modulus;
    uint64_t modulus = multiples & -multiples;
    return (congruence){modulus,
                        (node->op == TN_OP_ADD ? a.rest + b.rest : a.rest * b.rest) % modulus};
}

/* A shift is part of the kernel's text, so there is none where extents vary. */
static congruence start_of(const tn_nest *nest, const tn_access *access) {
    congruence start = congruence_of(nest, nest->nodes[access->node].operands[0], 3);
    return nest->extents_vary && start.rest ? (congruence){start.rest & -start.rest, 0} : start;
}

int32_t tn_access_shift(const tn_nest *nest, const tn_access *access, int32_t piece) {
    return (int32_t)(start_of(nest, access).rest % (uint64_t)piece);
}

int32_t tn_access_piece(const tn_nest *nest, const tn_access *access, int32_t axis, int32_t width) {
    if (access->strides[axis] != 1 || tn_access_is_scattered(nest, access, axis)) {
        return 1;
    }
    int32_t size = element_size(nest, access);
    int64_t multiples =
        width | 16 / size | larger(access->alignment / size, 1) | access->part_stride;
    if (access == tn_nest_scatter(nest)) {
        multiples |= nest->target_width;
    } else if (access->length > 0) {
        /* Each piece then lies wholly inside the table or wholly outside. */
        multiples |= access->length | (int64_t)start_of(nest, access).modulus;
    }
    for (int32_t other = 0; other < nest->rank; other++) {
        multiples |= other == axis ? 0 : access->strides[other];
    }
    return (int32_t)(multiples & -multiples);
}

/* Enough points for 16 bytes of the widest type that makes up much of the traffic. */
static int32_t choose_width(const tn_nest *nest, int32_t axis) {
    int64_t most = tn_access_footprint(nest, tn_nest_lead(nest));
    int32_t size = 2;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (tn_access_is_memory(nest, access) && tn_access_footprint(nest, access) >= most / 2) {
            size = (int32_t)larger(size, element_size(nest, access));
        }
    }
    int32_t width = 16 / size;
    int32_t usable = tn_access_piece(nest, tn_nest_lead(nest), axis, width);
    while (nest->shape[axis] % usable != 0) {
        usable /= 2;
    }
    return nest->extents_vary && usable != width ? 1 : usable;
}

static int32_t choose_slots(const tn_nest *nest, int32_t width, int32_t slots) {
    int64_t bytes = 0;
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (!access->stores && tn_access_is_memory(nest, access) &&
            tn_access_varies(nest, access)) {
            bytes += larger((int64_t)width * element_size(nest, access), 4);
        }
    }
    while (slots > 1 &&
           (slots * bytes > 4 * LOADED_WORDS || slots * width * nest->node_count > 2048)) {
        slots /= 2;
    }
    return slots;
}

/* The most words per point that live from one pass over the row to a later one. */
static int64_t kept_words(const tn_nest *nest) {
    int64_t most = 0;
    size_t count = (size_t)nest->node_count;
    bool *known = calloc(3 * count, sizeof *known);
    if (!known) {
        return KEPT_WORDS;
    }
    bool *used = known + count;
    bool *live = used + count;
    for (int32_t pass = 0; pass < nest->levels; pass++) {
        tn_nest_mark_pass(nest, pass, known, used);
        for (size_t n = 0; n < count; n++) {
            known[n] |= used[n];
            live[n] = false;
        }
        int64_t words = 0;
        for (int32_t later = pass + 1; later <= nest->levels; later++) {
            tn_nest_mark_pass(nest, later, known, used);
            for (size_t n = 0; n < count; n++) {
                if (used[n] && known[n] && !live[n]) {
                    live[n] = true;
                    words += tn_dtype_size(nest->nodes[n].dtype) == 8 ? 2 : 1;
                }
            }
        }
        most = larger(most, words);
    }
    free(known);
    return most;
}

/* The axis, other than the last, along which a large access is contiguous; or -1. */
static int32_t transposed_axis(const tn_nest *nest) {
    int64_t most = tn_access_footprint(nest, tn_nest_lead(nest));
    for (int32_t i = 0; i < nest->access_count; i++) {
        const tn_access *access = &nest->accesses[i];
        if (!tn_access_is_memory(nest, access) ||
            tn_access_spacing(nest, access, nest->rank - 1) <= 1 ||
            tn_access_footprint(nest, access) < most / 2) {
            continue;
        }
        for (int32_t axis = nest->kept_rank; axis < nest->rank - 1; axis++) {
            if (tn_access_spacing(nest, access, axis) == 1) {
                return axis;
            }
        }
    }
    return -1;
}

static bool computes_per_row(const tn_nest *nest) {
    int32_t count = 0;
    for (int32_t n = 0; n < nest->node_count; n++) {
        const tn_nest_node *node = &nest->nodes[n];
        count += node->needed && !node->varies && node->operand_count > 0;
    }
    return count > 2;
}

static int64_t parts_to_shorten(const tn_dialect *dialect, const tn_schedule *schedule) {
    int64_t longest =
        (int64_t)dialect->longest_walk * schedule->lanes * smaller(schedule->slots, 4);
    return longest ? tn_divide_up(schedule->row_vectors, longest) : 1;
}

static void plan_pointwise(const tn_dialect *dialect, tn_nest *nest, tn_schedule *schedule) {
    int32_t axis = transposed_axis(nest);
    if (axis >= 0 && !nest->extents_vary && schedule->row_vectors > busy_threads(dialect) / 16) {
        tn_nest_tile(nest, axis, schedule->width);
    }
    schedule->lanes = usual_workgroup(dialect);
    schedule->slots = (int32_t)smaller(schedule->slots, schedule->width >= 4 ? 2 : 4);
    if (!nest->extents_vary) {
        schedule->lanes = power_above(larger(schedule->row_vectors, 32), schedule->lanes);
        schedule->slots = schedule->row_vectors < 4 * busy_threads(dialect) ? 1 : schedule->slots;
    }
    int64_t limit = dialect->workgroup_limit;
    if (computes_per_row(nest)) {
        int64_t enough = 16 * busy_threads(dialect) / schedule->lanes;
        limit = smaller(limit, larger(enough, parts_to_shorten(dialect, schedule)));
    }
    schedule->parts = smaller(
        tn_divide_up(schedule->row_vectors, (int64_t)schedule->lanes * schedule->slots), limit);
}

/* A target that is updated many times over, and is too large for the cache, is taken a band of
 * columns at a time. So are any rows that are gathered for it. */
static void plan_bands(const tn_dialect *dialect, tn_nest *nest) {
    /* The narrowest band is one cache line. */
    enum { CACHED_ELEMENTS_PER_UNIT = 24 << 10, NARROWEST = 32, LEAST_REUSE = 2 };
    int64_t cached = (int64_t)CACHED_ELEMENTS_PER_UNIT * dialect->compute_units;
    const tn_access *target = tn_nest_scatter(nest);
    int64_t extent = nest->shape[nest->rank - 1];
    int64_t width = extent;
    while (width * target->length > cached && width % (INT64_C(2) * NARROWEST) == 0) {
        width /= 2;
    }
    if (width < extent && target->strides[nest->rank - 1] == 1 && nest->rank < TN_MAX_RANK &&
        tn_nest_extent(nest, 0, nest->rank) / nest->target_width >= LEAST_REUSE * target->length) {
        tn_nest_cut_into_bands(nest, width);
    }
}

/* A small target is summed in shared memory, by few enough workgroups that each has several points
 * for every element that it adds to the target in the end. */
static void plan_private_sums(const tn_dialect *dialect, const tn_nest *nest,
                              tn_schedule *schedule) {
    enum { SHARED_WORDS = 4096, POINTS_PER_ELEMENT = 8, GROUPS_PER_UNIT = 8, MOST_COPIES = 32 };
    int64_t elements = tn_nest_scatter(nest)->length * nest->target_width;
    int64_t groups = tn_nest_extent(nest, 0, nest->rank) / POINTS_PER_ELEMENT / elements;
    if (elements > SHARED_WORDS || groups <= dialect->compute_units / 2) {
        return;
    }
    schedule->private_copies = power_above(SHARED_WORDS / elements / 2 + 1, MOST_COPIES);
    groups = smaller(groups, (int64_t)GROUPS_PER_UNIT * dialect->compute_units);
    /* Threads that add to one word take turns, which makes their walks longer. */
    groups = larger(groups, MOST_COPIES * parts_to_shorten(dialect, schedule) - MOST_COPIES);
    schedule->parts = smaller(schedule->parts, groups);
}

/* Enough to keep the device busy, in whole waves of workgroups. */
static int64_t parts_to_fill(const tn_dialect *dialect, const tn_schedule *schedule) {
    int64_t threads = tn_divide_up(schedule->kept_vectors, schedule->members) * schedule->members *
                      schedule->lanes;
    int64_t trips = schedule->row_vectors / schedule->lanes;
    int64_t parts = smaller(busy_threads(dialect) / threads, trips / schedule->slots);
    if (parts < 2 || trips * (schedule->columns ? 4 : schedule->width) < POINTS_WORTH_SPLITTING) {
        return 1;
    }
    return parts * larger(smaller(trips / parts / 16, 8), 1);
}

static int64_t choose_parts(const tn_dialect *dialect, const tn_schedule *schedule) {
    return larger(parts_to_fill(dialect, schedule), parts_to_shorten(dialect, schedule));
}

/* Returns whether the whole row fits the registers of one workgroup. */
static bool plan_resident_rows(const tn_dialect *dialect, const tn_nest *nest, int32_t most_lanes,
                               tn_schedule *schedule) {
    int64_t words = larger(kept_words(nest), 1);
    int32_t lanes = power_above(schedule->row_vectors / 2 + 1, smaller(32, most_lanes));
    for (; lanes <= most_lanes; lanes *= 2) {
        int64_t slots = tn_divide_up(schedule->row_vectors, lanes);
        int64_t points = slots * schedule->width;
        bool fits = slots <= 8 && points <= KEPT_POINTS &&
                    points * words <= (lanes > 512 ? KEPT_WORDS / 2 : KEPT_WORDS);
        bool idle = slots > 1 && lanes < smaller(usual_workgroup(dialect), most_lanes) &&
                    schedule->kept_vectors * lanes < busy_threads(dialect) / 2;
        if (fits && !idle) {
            schedule->lanes = lanes;
            schedule->slots = (int32_t)slots;
            return true;
        }
    }
    return false;
}

static void plan_rows(const tn_dialect *dialect, const tn_nest *nest, bool may_split,
                      tn_schedule *schedule) {
    int32_t usual = usual_workgroup(dialect);
    if (nest->extents_vary) {
        schedule->lanes = schedule->row_vectors <= 256 ? (int32_t)smaller(32, usual) : usual;
        schedule->members = usual / schedule->lanes;
        schedule->parts = may_split ? choose_parts(dialect, schedule) : 1;
        return;
    }
    if (plan_resident_rows(dialect, nest, (int32_t)dialect->largest_workgroup, schedule)) {
        schedule->members = power_above(schedule->kept_vectors, usual / 2 / schedule->lanes);
        return;
    }
    schedule->lanes = usual;
    schedule->parts = may_split ? choose_parts(dialect, schedule) : 1;
    if (schedule->parts == 1) {
        /* With few rows in flight, a later pass finds its row in the cache. */
        schedule->lanes = power_above(schedule->row_vectors / 8, dialect->largest_workgroup);
    }
}

static void plan_columns(const tn_dialect *dialect, const tn_nest *nest, bool may_split,
                         tn_schedule *schedule) {
    int32_t usual = usual_workgroup(dialect);
    /* With few columns, narrow workgroups need fewer parts, whose totals take time to combine. */
    bool has_few = !nest->scans && schedule->kept_vectors <= FEW_COLUMN_VECTORS;
    int32_t members =
        nest->extents_vary ? 32 : power_above(schedule->kept_vectors, has_few ? 8 : 32);
    schedule->members = (int32_t)smaller(members, usual);
    schedule->lanes = usual / schedule->members;
    schedule->parts = may_split ? choose_parts(dialect, schedule) : 1;
    if (schedule->parts > 1 || nest->extents_vary) {
        return;
    }
    int64_t wanted = tn_divide_up(busy_threads(dialect), schedule->kept_vectors);
    schedule->lanes = power_above(smaller(wanted, schedule->row_vectors / 2),
                                  usual / power_above(schedule->kept_vectors, has_few ? 2 : 8));
    schedule->members = power_above(schedule->kept_vectors, usual / schedule->lanes);
    schedule->slots =
        (int32_t)smaller(schedule->slots, tn_divide_up(schedule->row_vectors, schedule->lanes));
    schedule->parts = may_split ? parts_to_shorten(dialect, schedule) : 1;
}

static int32_t scan_workgroup(const tn_dialect *dialect) {
    return (int32_t)smaller(usual_workgroup(dialect),
                            (int64_t)SUBGROUPS_PER_SCAN * dialect->subgroup_size);
}

static void plan_scanned_rows(const tn_dialect *dialect, const tn_nest *nest,
                              tn_schedule *schedule) {
    int32_t most = scan_workgroup(dialect);
    if (nest->extents_vary) {
        schedule->lanes = schedule->row_vectors <= 256 ? (int32_t)smaller(32, most) : most;
    } else if (!plan_resident_rows(dialect, nest, most, schedule)) {
        schedule->lanes = most;
    }
    int32_t members = usual_workgroup(dialect) / 2 / schedule->lanes;
    schedule->members = power_above(nest->extents_vary ? members : schedule->kept_vectors, members);
}

static void plan_scanned_columns(const tn_dialect *dialect, const tn_nest *nest,
                                 tn_schedule *schedule) {
    plan_columns(dialect, nest, false, schedule);
    while (schedule->lanes > SUBGROUPS_PER_SCAN &&
           schedule->lanes * schedule->members > scan_workgroup(dialect)) {
        schedule->lanes /= 2;
    }
    schedule->adjacent_slots = true;
}

static void plan_scan(const tn_dialect *dialect, const tn_nest *nest, tn_schedule *schedule) {
    (schedule->columns ? plan_scanned_columns : plan_scanned_rows)(dialect, nest, schedule);
    int64_t span = (int64_t)schedule->lanes * schedule->slots;
    int64_t trips = tn_divide_up(schedule->row_vectors, span);
    bool idles = schedule->kept_vectors * schedule->lanes < busy_threads(dialect) / 4;
    if ((idles && trips > TRIPS_WORTH_SPLITTING) || parts_to_shorten(dialect, schedule) > 1) {
        /* Short parts would have nearly as many totals as points. */
        schedule->lanes = (int32_t)larger(schedule->lanes, SUBGROUPS_PER_SCAN);
        schedule->members =
            (int32_t)smaller(schedule->members, usual_workgroup(dialect) / schedule->lanes);
        schedule->parts =
            tn_divide_up(schedule->row_vectors, (int64_t)schedule->lanes * schedule->slots);
    }
}

static bool runs_along_kept(const tn_nest *nest) {
    const tn_access *lead = tn_nest_lead(nest);
    int64_t kept = tn_access_spacing(nest, lead, nest->kept_rank - 1);
    int64_t row = tn_access_spacing(nest, lead, nest->rank - 1);
    return kept != 0 && (row == 0 || kept < row);
}

static bool scatters_vectors(const tn_dialect *dialect, const tn_nest *nest, int32_t width) {
    const tn_access *target = tn_nest_scatter(nest);
    return dialect->adds_vectors && width == 4 && nest->nodes[target->node].dtype == TN_F32 &&
           nest->nodes[target->node].immediate == TN_COMBINE_SUM &&
           tn_access_piece(nest, target, nest->rank - 1, width) == width;
}

tn_schedule tn_schedule_nest(const tn_dialect *dialect, tn_nest *nest, bool may_split) {
    tn_schedule schedule = {.columns = runs_along_kept(nest), .members = 1, .parts = 1};
    schedule.width = choose_width(nest, (schedule.columns ? nest->kept_rank : nest->rank) - 1);
    /* Single additions are quickest if neighbouring threads make them at neighbouring places. */
    if (tn_nest_scatter(nest) && !scatters_vectors(dialect, nest, schedule.width)) {
        schedule.width = 1;
    }
    schedule.slots = choose_slots(nest, schedule.width,
                                  schedule.columns && nest->levels > 0 && !nest->scans ? 8 : 4);
    schedule.kept_vectors =
        tn_nest_extent(nest, 0, nest->kept_rank) / (schedule.columns ? schedule.width : 1);
    schedule.row_vectors =
        tn_nest_extent(nest, nest->kept_rank, nest->rank) / (schedule.columns ? 1 : schedule.width);
    if (nest->scans) {
        plan_scan(dialect, nest, &schedule);
    } else if (schedule.columns) {
        plan_columns(dialect, nest, may_split, &schedule);
    } else if (nest->levels == 0 && schedule.kept_vectors == 1) {
        plan_pointwise(dialect, nest, &schedule);
        if (tn_nest_scatter(nest)) {
            plan_bands(dialect, nest);
            plan_private_sums(dialect, nest, &schedule);
        }
    } else {
        plan_rows(dialect, nest, may_split, &schedule);
    }
    /* Only whole subgroups can shuffle. */
    while (schedule.members * schedule.lanes < (int32_t)dialect->subgroup_size) {
        schedule.members *= 2;
    }
    schedule.single_trip = !nest->extents_vary &&
                           schedule.parts * schedule.lanes * schedule.slots >= schedule.row_vectors;
    return schedule;
}
