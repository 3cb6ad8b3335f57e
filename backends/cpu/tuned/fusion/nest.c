#include "backends/cpu/tuned/fusion/nest.h"

#include <stdlib.h>

/* Lanes along an axis shorter than this would be mostly idle. */
enum { SHORTEST_COLUMNS = 9, TRANSPOSED_COLUMNS = 32, ROWS_PER_COLUMN_FOLD = 4 };
/* In a smaller tile, a step takes longer to start than to run. */
enum { FEWEST_TILE_POINTS = 256 };

/* An axis before it has its place. */
typedef struct axis {
    int32_t source; /* whose strides it has, or -1 for padding of extent 1 */
    bool reduced;
    int64_t extent;
    double distance; /* how far, on the whole, a step moves through memory */
    bool contiguous; /* for some stream that covers much of the nest */
} axis;

typedef struct axis_list {
    axis axes[CPU_MOST_AXES];
    int32_t count;
} axis_list;

/* A computed index may go anywhere in its table. */
static int64_t expected_stride(const cpu_stream *stream, const axis *along) {
    return stream->jumps >> along->source & 1 ? stream->end : llabs(stream->strides[along->source]);
}

/* Each stream has a say in proportion to the memory that it covers. */
static void weigh_axes(const cpu_nest *nest, axis_list *list) {
    for (int32_t i = 0; i < nest->stream_count; i++) {
        const cpu_stream *stream = &nest->streams[i];
        double share = 1;
        for (int32_t j = 0; j < list->count; j++) {
            const axis *each = &list->axes[j];
            share /= expected_stride(stream, each) == 0 ? (double)each->extent : 1;
        }
        for (int32_t j = 0; j < list->count && stream->dtype; j++) {
            axis *each = &list->axes[j];
            const int64_t stride = expected_stride(stream, each);
            each->distance += share * stream->element_bytes * log2(1.0 + (double)stride);
            each->contiguous |= stride == 1 && share > 0.25;
        }
    }
}

/* Farthest first; equals keep their order. */
static void sort_axes(axis_list *list) {
    for (int32_t i = 1; i < list->count; i++) {
        const axis moved = list->axes[i];
        int32_t j = i;
        for (; j > 0 && list->axes[j - 1].distance < moved.distance; j--) {
            list->axes[j] = list->axes[j - 1];
        }
        list->axes[j] = moved;
    }
}

static axis take_axis(axis_list *list, int32_t position) {
    if (position < 0) {
        return (axis){.source = -1, .extent = 1};
    }
    const axis taken = list->axes[position];
    list->count--;
    memmove(&list->axes[position], &list->axes[position + 1],
            (size_t)(list->count - position) * sizeof(axis));
    return taken;
}

static bool continues(const cpu_nest *nest, const axis *outer, const axis *inner) {
    for (int32_t i = 0; i < nest->stream_count; i++) {
        const int64_t *strides = nest->streams[i].strides;
        if ((uint64_t)strides[outer->source] !=
            (uint64_t)strides[inner->source] * (uint64_t)inner->extent) {
            return false;
        }
    }
    return outer->reduced == inner->reduced;
}

static void merge_axes(const cpu_nest *nest, axis_list *list) {
    for (int32_t i = list->count - 1; i > 0; i--) {
        if (continues(nest, &list->axes[i - 1], &list->axes[i])) {
            list->axes[i].extent *= list->axes[i - 1].extent;
            take_axis(list, i - 1);
        }
    }
}

/* The nearest axis that is long enough, else the longest. */
static int32_t find_columns(const axis_list *list) {
    int32_t longest = list->count - 1;
    for (int32_t i = list->count - 1; i >= 0; i--) {
        if (list->axes[i].extent >= SHORTEST_COLUMNS) {
            return i;
        }
        longest = list->axes[i].extent > list->axes[longest].extent ? i : longest;
    }
    return longest;
}

/* An axis along which a transposed stream is contiguous, else the nearest. One that would make a
 * tiny tile gives way to the nearest that would not, or to the longest. */
static int32_t find_rows(const axis_list *list, bool must_be_reduced, int64_t columns) {
    int32_t best = -1;
    int64_t best_points = 0;
    for (int32_t i = list->count - 1; i >= 0; i--) {
        if (must_be_reduced && !list->axes[i].reduced) {
            continue;
        }
        const int64_t points = cpu_min(list->axes[i].extent * columns, FEWEST_TILE_POINTS);
        if (list->axes[i].contiguous && points == FEWEST_TILE_POINTS) {
            return i;
        }
        best = points > best_points ? i : best;
        best_points = cpu_max(points, best_points);
    }
    return best;
}

static void place_axes(cpu_nest *nest, axis_list *list) {
    axis columns = take_axis(list, find_columns(list));
    const axis rows =
        take_axis(list, find_rows(list, nest->reduces && !columns.reduced, columns.extent));
    columns.reduced |= !nest->reduces;
    nest->transposes = rows.contiguous;
    list->axes[list->count++] = rows;
    list->axes[list->count++] = columns;

    int32_t sources[CPU_MOST_AXES];
    for (int swept = 0; swept <= 1; swept++) {
        nest->first_swept = nest->rank;
        for (int32_t i = 0; i < list->count; i++) {
            if (list->axes[i].reduced != swept) {
                continue;
            }
            nest->row_axis = i == list->count - 2 ? nest->rank : nest->row_axis;
            nest->column_axis = i == list->count - 1 ? nest->rank : nest->column_axis;
            sources[nest->rank] = list->axes[i].source;
            nest->extents[nest->rank++] = list->axes[i].extent;
        }
    }
    for (int32_t i = 0; i < nest->stream_count; i++) {
        cpu_stream *stream = &nest->streams[i];
        const cpu_stream before = *stream;
        for (int32_t j = 0; j < nest->rank; j++) {
            stream->strides[j] = sources[j] < 0 ? 0 : before.strides[sources[j]];
            stream->axes |= (uint64_t)(stream->strides[j] != 0) << j;
        }
    }
}

bool cpu_nest_arrange(cpu_nest *nest, cpu_study *study) {
    const int64_t *shape = study->box.extents;
    const int32_t kept = study->first_reduced;
    *nest = (cpu_nest){.points = 1};
    if (!cpu_collect_streams(nest, study)) {
        return false;
    }
    axis_list list = {0};
    for (int32_t i = 0; i < study->rank; i++) {
        if (shape[i] > 1) {
            list.axes[list.count++] = (axis){.source = i, .reduced = i >= kept, .extent = shape[i]};
            nest->reduces |= i >= kept;
            nest->points *= shape[i];
        }
    }
    weigh_axes(nest, &list);
    sort_axes(&list);
    merge_axes(nest, &list);
    place_axes(nest, &list);
    return true;
}

/* The size, a multiple of `unit`, of equal pieces of at most about `most`. */
static int64_t even_piece(int64_t extent, int64_t most, int64_t unit) {
    const int64_t pieces = cpu_divide_up(extent, cpu_max(most, unit));
    return cpu_round_up(cpu_divide_up(extent, pieces), unit);
}

void cpu_nest_cut(cpu_nest *nest, int64_t points) {
    const int64_t rows = nest->extents[nest->row_axis];
    int64_t most_columns = points;
    if (nest->transposes) {
        most_columns = cpu_max(TRANSPOSED_COLUMNS, points / rows);
    } else if (nest->column_axis < nest->first_swept) {
        most_columns = points / cpu_min(rows, ROWS_PER_COLUMN_FOLD);
    }
    for (int32_t i = 0; i < nest->rank; i++) {
        nest->tile[i] = 1;
    }
    const int64_t columns = even_piece(nest->extents[nest->column_axis], most_columns, CPU_LANES);
    nest->tile[nest->column_axis] = columns;
    nest->tile[nest->row_axis] = even_piece(rows, points / columns, 1);

    nest->groups = 1;
    nest->sweep_tiles = 1;
    for (int32_t i = 0; i < nest->rank; i++) {
        int64_t *count = i < nest->first_swept ? &nest->groups : &nest->sweep_tiles;
        *count *= cpu_divide_up(nest->extents[i], nest->tile[i]);
    }
}
