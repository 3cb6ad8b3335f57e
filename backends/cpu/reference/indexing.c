/* Ops that move elements to places that other operands give. */
#include "backends/cpu/reference/body.h"
#include "backends/cpu/reference/kernels.h"

static int64_t index_at(const ref_array *indices, const ref_index *index) {
    return ref_to_index(indices->dtype, ref_get(indices, index));
}

static int64_t clamp(int64_t value, int64_t highest) {
    if (value > highest) {
        value = highest;
    }
    return value < 0 ? 0 : value;
}

bool ref_row_gather(ref_job *job) {
    const ref_array *table = &job->operands[0];
    const ref_array *result = &job->results[0];
    ref_index from = {0};
    ref_index to = {0};
    for (int64_t left = ref_count(result); left > 0; left--) {
        from.at[0] = clamp(index_at(&job->operands[1], &to), table->shape[0] - 1);
        from.at[1] = to.at[1];
        ref_set(result, &to, ref_get(table, &from));
        ref_advance(&to, result->shape, 2);
    }
    return true;
}

bool ref_row_scatter(ref_job *job) {
    const ref_array *updates = &job->operands[2];
    const ref_array *result = &job->results[0];
    ref_updater updater;
    if (!ref_updater_init(job, &updater)) {
        return false;
    }
    if (job->operands[0].data != result->data) {
        ref_copy(&job->operands[0], result);
    }
    ref_index from = {0};
    ref_index to = {0};
    for (int64_t left = ref_count(updates); left > 0; left--) {
        to.at[0] = index_at(&job->operands[1], &from);
        to.at[1] = from.at[1];
        if (to.at[0] >= 0 && to.at[0] < result->shape[0]) {
            ref_updater_add(&updater, &to, updates, &from);
        }
        ref_advance(&from, updates->shape, 2);
    }
    return true;
}

/* The part of `array` with the shape of `like` that begins at the clamped scalars `starts`. */
static ref_array window_at(const ref_array *array, const ref_array *like, const ref_array *starts) {
    ref_array window = *array;
    for (int32_t axis = 0; axis < array->rank; axis++) {
        int64_t start = ref_to_index(starts[axis].dtype, ref_item(&starts[axis]));
        window.data += clamp(start, array->shape[axis] - like->shape[axis]) * array->strides[axis];
        window.shape[axis] = like->shape[axis];
    }
    return window;
}

bool ref_dynamic_slice(ref_job *job) {
    ref_array source = window_at(&job->operands[0], &job->results[0], job->operands + 1);
    ref_copy(&source, &job->results[0]);
    return true;
}

bool ref_dynamic_update_slice(ref_job *job) {
    ref_array target = window_at(&job->results[0], &job->operands[1], job->operands + 2);
    ref_copy(&job->operands[0], &job->results[0]);
    ref_copy(&job->operands[1], &target);
    return true;
}

/* How a point of the slices (a gather's result or a scatter's updates) maps into the operand. */
typedef struct mapping {
    const ref_array *indices;
    int32_t operand_rank;
    int64_t vector_axis;       /* of the indices; may be their rank */
    ref_list slice_window;     /* the slices' axes that run along a window */
    ref_list slice_batch;      /* their others, which pick a vector of indices */
    ref_list operand_window;   /* the operand's axis for each of `slice_window` */
    ref_list operand_started;  /* the operand's axis for each entry of a vector */
    ref_list operand_batching; /* paired with the next */
    ref_list indices_batching;
} mapping;

typedef struct mapping_names {
    const char *window;
    const char *collapsed;
    const char *operand_batching;
    const char *indices_batching;
    const char *started;
} mapping_names;

static mapping read_mapping(const ref_job *job, const mapping_names *names,
                            const ref_array *indices, const ref_array *slices) {
    mapping map = {.indices = indices,
                   .operand_rank = job->operands[0].rank,
                   .vector_axis = tn_call_int(job->call, "index_vector_dim"),
                   .slice_window = ref_attribute(job, names->window, 0),
                   .operand_started = ref_attribute(job, names->started, 0),
                   .operand_batching = ref_attribute(job, names->operand_batching, 0),
                   .indices_batching = ref_attribute(job, names->indices_batching, 0)};
    ref_list collapsed = ref_attribute(job, names->collapsed, 0);
    map.slice_batch = ref_other_axes(slices->rank, &map.slice_window, NULL);
    map.operand_window = ref_other_axes(map.operand_rank, &collapsed, &map.operand_batching);
    return map;
}

/* Sets `out_place` to where `point` lies in the operand. Starts are clamped to `highest`, unless
 * that is NULL. */
static void locate(const mapping *map, const ref_index *point, const int64_t *highest,
                   ref_index *out_place) {
    ref_index vector = {0};
    for (int32_t i = 0; i < map->slice_batch.count; i++) {
        vector.at[i < map->vector_axis ? i : i + 1] = point->at[map->slice_batch.at[i]];
    }
    memset(out_place->at, 0, map->operand_rank * sizeof(int64_t));
    for (int32_t i = 0; i < map->operand_started.count; i++) {
        int64_t axis = map->operand_started.at[i];
        if (map->vector_axis < map->indices->rank) {
            vector.at[map->vector_axis] = i;
        }
        int64_t start = index_at(map->indices, &vector);
        out_place->at[axis] = highest ? clamp(start, highest[axis]) : start;
    }
    for (int32_t i = 0; i < map->operand_batching.count; i++) {
        out_place->at[map->operand_batching.at[i]] = vector.at[map->indices_batching.at[i]];
    }
    for (int32_t i = 0; i < map->operand_window.count; i++) {
        out_place->at[map->operand_window.at[i]] += point->at[map->slice_window.at[i]];
    }
}

static bool is_inside(const ref_array *array, const ref_index *index) {
    for (int32_t axis = 0; axis < array->rank; axis++) {
        if (index->at[axis] < 0 || index->at[axis] >= array->shape[axis]) {
            return false;
        }
    }
    return true;
}

bool ref_gather(ref_job *job) {
    static const mapping_names names = {"offset_dims", "collapsed_slice_dims",
                                        "operand_batching_dims", "start_indices_batching_dims",
                                        "start_index_map"};
    const ref_array *x = &job->operands[0];
    const ref_array *result = &job->results[0];
    mapping map = read_mapping(job, &names, &job->operands[1], result);
    ref_list highest = ref_attribute(job, "slice_sizes", 0);
    for (int32_t axis = 0; axis < x->rank; axis++) {
        highest.at[axis] = x->shape[axis] - highest.at[axis];
    }
    ref_index point = {0};
    ref_index place = {0};
    for (int64_t left = ref_count(result); left > 0; left--) {
        locate(&map, &point, highest.at, &place);
        /* Only a collapsed axis whose slice size is 0 can lead outside. */
        ref_set(result, &point, is_inside(x, &place) ? ref_get(x, &place) : 0);
        ref_advance(&point, result->shape, result->rank);
    }
    return true;
}

bool ref_scatter(ref_job *job) {
    static const mapping_names names = {"update_window_dims", "inserted_window_dims",
                                        "input_batching_dims", "scatter_indices_batching_dims",
                                        "scatter_dims_to_operand_dims"};
    int32_t count = job->call->result_count;
    const ref_array *updates = job->operands + count + 1;
    mapping map = read_mapping(job, &names, &job->operands[count], updates);
    ref_updater updater;
    if (!ref_updater_init(job, &updater)) {
        return false;
    }
    for (int32_t i = 0; i < count; i++) {
        ref_copy(&job->operands[i], &job->results[i]);
    }
    /* The updates' row-major order decides which of them is the last. */
    ref_index point = {0};
    ref_index place = {0};
    for (int64_t left = ref_count(updates); left > 0; left--) {
        locate(&map, &point, NULL, &place);
        if (is_inside(&job->results[0], &place)) {
            ref_updater_add(&updater, &place, updates, &point);
        }
        ref_advance(&point, updates->shape, updates->rank);
    }
    return true;
}
