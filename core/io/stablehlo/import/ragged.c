/* chlo.ragged_dot: a product in which one axis of the left side is cut into groups. Each group gets
 * a copy of that side that is zero outside it, so the work grows with the number of groups. */
#include "core/io/stablehlo/import/record.h"
#include "core/ops/rules.h"

#include <tenon/indexing.h>

typedef struct side {
    tn_value value;
    tn_dims contracting;
    tn_dims batch;
} side;

static bool read_axes(const hlo_step *step, const char *name, tn_value of, tn_dims *out_axes) {
    tn_attr list;
    if (!tn_hlo_read_ints(step, name, &list)) {
        return false;
    }
    bool fits = list.count <= (size_t)of->type.rank;
    for (size_t i = 0; fits && i < list.count; i++) {
        fits = list.ints[i] >= 0 && list.ints[i] < of->type.rank;
    }
    *out_axes = tn_dims_from(list.ints, fits ? list.count : 0);
    return fits || tn_hlo_refuse(step, "the attribute %s is out of range", name);
}

/* The axes that the sizes of the groups may vary along: the batch axes, and those of the ragged
 * axis's own kind that come before it. */
static tn_dims leading_axes(const side *self, int64_t ragged) {
    tn_dims kind = self->contracting;
    if (tn_dims_find(&kind, ragged) < 0) {
        tn_dims_extend(&kind, self->batch);
        kind = tn_dims_others(kind, self->value->type.rank);
    }
    kind.count = tn_dims_find(&kind, ragged);
    tn_dims axes = self->batch;
    tn_dims_extend(&axes, kind);
    return axes;
}

static void shift_axes(tn_dims *axes) {
    for (int32_t i = 0; i < axes->count; i++) {
        axes->at[i]++;
    }
}

/* Gives the side a first axis for the groups. */
static void separate_groups(side *self, int64_t ragged, tn_value sizes) {
    tn_dims shape = tn_dims_from(TN_SHAPE(tn_value_extent(sizes, -1)));
    tn_dims_extend(&shape, tn_value_dims(self->value));
    tn_dims axes = sizes->type.rank > 1 ? leading_axes(self, ragged) : (tn_dims){0};
    shift_axes(&axes);
    tn_dims_push(&axes, 0);
    sizes = tn_convert(sizes, tn_dtype_size(sizes->type.dtype) == 8 ? TN_I64 : TN_I32);
    tn_value ends = tn_cumsum(sizes, -1);
    tn_value starts = tn_broadcast_in_dim(tn_sub(ends, sizes), TN_DIMS(shape), TN_DIMS(axes));
    ends = tn_broadcast_in_dim(ends, TN_DIMS(shape), TN_DIMS(axes));
    tn_value place = tn_iota(tn_value_graph(sizes), sizes->type.dtype, TN_DIMS(shape), ragged + 1);
    tn_value is_inside = tn_and(tn_compare(place, TN_GE, starts), tn_compare(place, TN_LT, ends));
    self->value = tn_mask(is_inside, tn_broadcast_to(self->value, TN_DIMS(shape)));
    shift_axes(&self->contracting);
    shift_axes(&self->batch);
}

static void put_groups_first(side *self) {
    tn_dims batch = {.count = 1};
    tn_dims_extend(&batch, self->batch);
    self->batch = batch;
}

static tn_dot_axes dot_axes(const side *self) {
    return (tn_dot_axes){TN_DIMS(self->contracting), TN_DIMS(self->batch)};
}

void tn_hlo_ragged_dot(hlo_step *step) {
    if (!tn_hlo_arity(step, 3, 1, 0)) {
        return;
    }
    side lhs = {.value = step->operands[0]};
    side rhs = {.value = step->operands[1]};
    tn_value sizes = step->operands[2];
    tn_dims ragged;
    tn_dims groups;
    if (!read_axes(step, "lhs_contracting_dimensions", lhs.value, &lhs.contracting) ||
        !read_axes(step, "rhs_contracting_dimensions", rhs.value, &rhs.contracting) ||
        !read_axes(step, "lhs_batching_dimensions", lhs.value, &lhs.batch) ||
        !read_axes(step, "rhs_batching_dimensions", rhs.value, &rhs.batch) ||
        !read_axes(step, "lhs_ragged_dimensions", lhs.value, &ragged) ||
        !read_axes(step, "rhs_group_dimensions", rhs.value, &groups)) {
        return;
    }
    if (ragged.count != 1) {
        tn_hlo_refuse(step, "it takes one ragged axis");
        return;
    }
    int32_t contracted = tn_dims_find(&lhs.contracting, ragged.at[0]);
    bool is_free = contracted < 0 && tn_dims_find(&lhs.batch, ragged.at[0]) < 0;
    if (groups.count != is_free || contracted >= rhs.contracting.count ||
        !tn_dtype_in(sizes->type.dtype, TN_INTEGERS) || sizes->type.rank == 0) {
        tn_hlo_refuse(step, "it takes sizes that are integers, and an axis of groups just if the "
                            "ragged one is free");
        return;
    }
    if (is_free) {
        separate_groups(&lhs, ragged.at[0], sizes);
        tn_dims_push(&lhs.contracting, 0);
        tn_dims_push(&rhs.contracting, groups.at[0]);
    } else if (contracted >= 0) {
        separate_groups(&lhs, ragged.at[0], sizes);
        separate_groups(&rhs, rhs.contracting.at[contracted], sizes);
        put_groups_first(&lhs);
        put_groups_first(&rhs);
    }
    tn_dtype dtype = step->op->results.items[0]->dtype;
    if (tn_value_dtype(lhs.value) != tn_value_dtype(rhs.value)) {
        lhs.value = tn_convert(lhs.value, dtype);
        rhs.value = tn_convert(rhs.value, dtype);
    }
    step->results[0] = tn_dot_general(
        lhs.value, dot_axes(&lhs), rhs.value, dot_axes(&rhs),
        TN_OPTIONS(tn_product_options, .dtype = dtype, .tf32 = tn_hlo_allows_tf32(step)));
}
