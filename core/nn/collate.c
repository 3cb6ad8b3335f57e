/* Collators: from examples to the tensors of a batch. */
#include "core/base/status.h"
#include "core/graph/graph.h"
#include "core/nn/batch.h"

/* Each side has three tensors, in this order. The encoder's follow the labels. */
enum { IDS, POSITIONS, EXTENTS /* the mask or the boundaries */, SIDE_TENSORS };
enum { DECODER = 0, LABELS = SIDE_TENSORS, ENCODER = LABELS + 1 };

struct tn_batch {
    tn_batch_kind kind;
    tn_alignment alignment;
    int32_t ignore_index;
    tn_tensor *tensors[TN_MAX_BATCH_TENSORS];
};

typedef struct collation {
    tn_device *device;
    const tn_example *examples;
    size_t count;
    tn_collate_options options; /* with the defaults filled in */
    tn_batch *batch;
    tn_arena arena;
} collation;

/* ---- Refusals ---- */

static tn_status check_tokens(const collation *job, tn_tokens tokens, bool are_labels) {
    const char *what = are_labels ? "label" : "token";
    int64_t limit = job->options.length_limit > 0 ? job->options.length_limit : INT32_MAX;
    if (tokens.count > (uint64_t)limit) {
        return tn_status_new(TN_INVALID, "its %zu %ss are over the length limit of %lld",
                             tokens.count, what, (long long)limit);
    }
    if (tokens.count > 0 && !tokens.ids) {
        return tn_status_new(TN_INVALID, "its %ss are NULL", what);
    }
    for (size_t i = 0; i < tokens.count; i++) {
        if (tokens.ids[i] < 0 && !(are_labels && tokens.ids[i] == job->options.ignore_index)) {
            return tn_status_new(TN_INVALID, "%s %zu is negative: %d", what, i, tokens.ids[i]);
        }
    }
    return NULL;
}

static tn_status check_example(const collation *job, const tn_example *example) {
    if (example->inputs.count == 0) {
        return tn_status_new(TN_INVALID, "it has no tokens");
    }
    if (example->labels.count != example->inputs.count) {
        return tn_status_new(TN_INVALID, "it has %zu tokens but %zu labels", example->inputs.count,
                             example->labels.count);
    }
    if (example->source.count > 0 && !tn_batch_has_encoder(job->batch->kind)) {
        return tn_status_new(TN_INVALID, "it has a source, but a causal batch has no encoder");
    }
    TN_TRY(check_tokens(job, example->inputs, false));
    TN_TRY(check_tokens(job, example->labels, true));
    return tn_status_prefix(check_tokens(job, example->source, false), "source");
}

static tn_status check_request(const collation *job) {
    const tn_collate_options *options = &job->options;
    tn_batch_kind kind = job->batch->kind;
    if (kind < TN_PADDED_CAUSAL || kind > TN_PACKED_SEQ2SEQ) {
        return tn_status_new(TN_INVALID, "%d is not a kind of batch", kind);
    }
    if (!job->examples || job->count == 0) {
        return tn_status_new(TN_INVALID, "the batch is empty");
    }
    if (options->alignment != TN_SAME_POSITION &&
        (options->alignment != TN_NEXT_TOKEN || tn_batch_has_encoder(kind))) {
        return tn_status_new(TN_INVALID, "this kind of batch cannot have alignment %d",
                             options->alignment);
    }
    const int64_t numbers[] = {options->pad_id, options->length_limit, options->token_capacity,
                               options->source_capacity, options->document_capacity};
    for (size_t i = 0; i < TN_COUNT_OF(numbers); i++) {
        if (numbers[i] < 0 || numbers[i] > INT32_MAX) {
            return tn_status_new(TN_INVALID, "the pad id, the limit and the capacities must be "
                                             "from 0 to 2^31 - 1");
        }
    }
    if (options->document_capacity > 0 && job->count > (uint64_t)options->document_capacity) {
        return tn_status_new(TN_INVALID, "%zu examples are over the capacity of %lld documents",
                             job->count, (long long)options->document_capacity);
    }
    for (size_t i = 0; i < job->count; i++) {
        TN_TRY(tn_status_prefix(check_example(job, &job->examples[i]), "example %zu", i));
    }
    return NULL;
}

/* ---- Placing tokens ---- */

/* One side's cells, in host memory. */
typedef struct side {
    size_t first; /* of its tensors: DECODER or ENCODER */
    bool is_packed;
    int64_t documents;
    int64_t width; /* of a row, or of all the documents when packed */
    int32_t *ids;
    int32_t *positions;
    int32_t *labels;
    uint8_t *mask;
    int32_t *boundaries;
} side;

static tn_tokens tokens_of(const collation *job, const side *cells, size_t example) {
    return cells->first == ENCODER ? job->examples[example].source : job->examples[example].inputs;
}

static tn_status measure(const collation *job, side *cells) {
    const tn_collate_options *options = &job->options;
    int64_t needed = 0;
    for (size_t i = 0; i < job->count && needed <= INT32_MAX; i++) {
        int64_t length = (int64_t)tokens_of(job, cells, i).count;
        if (cells->is_packed) {
            needed += length;
        } else if (length > needed) {
            needed = length;
        }
    }
    int64_t capacity = cells->first == ENCODER ? options->source_capacity : options->token_capacity;
    int64_t room = capacity > 0 ? capacity : INT32_MAX;
    if (needed > room) {
        return tn_status_new(TN_INVALID, "%lld %s are over the capacity of %lld", (long long)needed,
                             cells->first == ENCODER ? "source tokens" : "tokens", (long long)room);
    }
    cells->width = capacity > 0 ? capacity : needed;
    cells->documents =
        options->document_capacity > 0 ? options->document_capacity : (int64_t)job->count;
    /* Unused cells get a document of their own, so that no token attends to them. */
    if (cells->is_packed && (options->token_capacity > 0 || options->source_capacity > 0)) {
        cells->documents++;
    }
    return NULL;
}

static bool clear_cells(collation *job, side *cells) {
    size_t count = (size_t)cells->width * (cells->is_packed ? 1 : (size_t)cells->documents);
    cells->ids = TN_NEW(&job->arena, int32_t, count);
    cells->positions = TN_NEW(&job->arena, int32_t, count);
    cells->labels = TN_NEW(&job->arena, int32_t, count);
    cells->mask = TN_NEW(&job->arena, uint8_t, count);
    cells->boundaries = TN_NEW(&job->arena, int32_t, (size_t)cells->documents + 1);
    if (job->arena.failed) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        cells->ids[i] = job->options.pad_id;
        cells->labels[i] = job->options.ignore_index;
    }
    return true;
}

static void place_example(const collation *job, side *cells, size_t example, size_t start) {
    tn_tokens tokens = tokens_of(job, cells, example);
    size_t first_label = job->options.alignment == TN_NEXT_TOKEN ? 1 : 0;
    for (size_t i = 0; i < tokens.count; i++) {
        cells->ids[start + i] = tokens.ids[i];
        cells->positions[start + i] = (int32_t)i;
        cells->mask[start + i] = 1;
        if (cells->first == DECODER && i >= first_label) {
            cells->labels[start + i] = job->examples[example].labels.ids[i];
        }
    }
}

static void pad_examples(const collation *job, side *cells) {
    size_t width = (size_t)cells->width;
    for (size_t i = 0; i < job->count; i++) {
        size_t indent = job->options.pad_left ? width - tokens_of(job, cells, i).count : 0;
        place_example(job, cells, i, i * width + indent);
    }
}

static void pack_examples(const collation *job, side *cells) {
    size_t used = 0;
    for (size_t i = 0; i < (size_t)cells->documents; i++) {
        cells->boundaries[i] = (int32_t)used;
        if (i < job->count) {
            place_example(job, cells, i, used);
            used += tokens_of(job, cells, i).count;
        }
    }
    cells->boundaries[cells->documents] = (int32_t)cells->width;
}

static tn_status upload_side(const collation *job, const side *cells) {
    int64_t extents[2] = {cells->documents, cells->width};
    const int64_t *shape = cells->is_packed ? extents + 1 : extents;
    size_t rank = cells->is_packed ? 1 : 2;
    tn_tensor **tensors = job->batch->tensors + cells->first;
    TN_TRY(tn_tensor_new(job->device, TN_I32, shape, rank, cells->ids, &tensors[IDS]));
    TN_TRY(tn_tensor_new(job->device, TN_I32, shape, rank, cells->positions, &tensors[POSITIONS]));
    if (cells->first == DECODER) {
        TN_TRY(tn_tensor_new(job->device, TN_I32, shape, rank, cells->labels, &tensors[LABELS]));
    }
    if (cells->is_packed) {
        return tn_tensor_new(job->device, TN_I32, TN_SHAPE(cells->documents + 1), cells->boundaries,
                             &tensors[EXTENTS]);
    }
    return tn_tensor_new(job->device, TN_BOOL, shape, rank, cells->mask, &tensors[EXTENTS]);
}

static tn_status collate_side(collation *job, size_t first) {
    side cells = {.first = first, .is_packed = tn_batch_is_packed(job->batch->kind)};
    TN_TRY(measure(job, &cells));
    if (!clear_cells(job, &cells)) {
        return tn_out_of_memory();
    }
    if (cells.is_packed) {
        pack_examples(job, &cells);
    } else {
        pad_examples(job, &cells);
    }
    return upload_side(job, &cells);
}

static tn_status collate(collation *job) {
    bool has_encoder = tn_batch_has_encoder(job->batch->kind);
    if (!job->options.has_ignore_index && job->options.ignore_index == 0) {
        job->options.ignore_index = TN_IGNORE_INDEX;
    }
    if (job->options.alignment == 0) {
        job->options.alignment = has_encoder ? TN_SAME_POSITION : TN_NEXT_TOKEN;
    }
    job->batch->ignore_index = job->options.ignore_index;
    job->batch->alignment = job->options.alignment;
    TN_TRY(check_request(job));
    TN_TRY(collate_side(job, DECODER));
    return has_encoder ? collate_side(job, ENCODER) : NULL;
}

tn_status tn_collate(tn_device *device, tn_batch_kind kind, const tn_example *examples,
                     size_t count, const tn_collate_options *options, tn_batch **out_batch) {
    if (!out_batch) {
        return tn_status_new(TN_INVALID, "tn_collate: the result has no place");
    }
    *out_batch = NULL;
    collation job = {.device = device, .examples = examples, .count = count};
    TN_TRY(TN_READ_OPTIONS(tn_collate_options, &job.options, options));
    job.batch = tn_allocate(1, sizeof *job.batch);
    if (!job.batch) {
        return tn_out_of_memory();
    }
    job.batch->kind = kind;
    tn_status status = collate(&job);
    tn_arena_free(&job.arena);
    if (status) {
        tn_batch_free(job.batch);
        return tn_status_prefix(status, "tn_collate");
    }
    *out_batch = job.batch;
    return NULL;
}

void tn_batch_free(tn_batch *batch) {
    for (size_t i = 0; batch && i < TN_MAX_BATCH_TENSORS; i++) {
        tn_tensor_release(batch->tensors[i]);
    }
    tn_free(batch);
}

/* ---- Into a graph ---- */

size_t tn_batch_tensors(const tn_batch *batch, tn_tensor **out_tensors) {
    size_t count = 0;
    while (batch && count < TN_MAX_BATCH_TENSORS && batch->tensors[count]) {
        out_tensors[count] = batch->tensors[count];
        count++;
    }
    return count;
}

static tn_batch_side side_of(const tn_value *values, bool is_packed) {
    return (tn_batch_side){
        .ids = values[IDS],
        .positions = values[POSITIONS],
        .mask = is_packed ? NULL : values[EXTENTS],
        .boundaries = is_packed ? values[EXTENTS] : NULL,
    };
}

static void declare(tn_graph *graph, const tn_batch *batch,
                    tn_value (*make)(tn_graph *, const char *, tn_tensor *),
                    tn_batch_values *out_values) {
    static const char *const names[2][TN_MAX_BATCH_TENSORS] = {
        {"ids", "positions", "mask", "labels", "source ids", "source positions", "source mask"},
        {"ids", "positions", "boundaries", "labels", "source ids", "source positions",
         "source boundaries"},
    };
    if (!batch || !out_values || out_values->size == 0) {
        tn_graph_fail(graph, "a batch's values need a batch, and a struct with its size set");
        return;
    }
    bool is_packed = tn_batch_is_packed(batch->kind);
    tn_value values[TN_MAX_BATCH_TENSORS] = {0};
    for (size_t i = 0; i < TN_MAX_BATCH_TENSORS && batch->tensors[i]; i++) {
        values[i] = make(graph, names[is_packed][i], batch->tensors[i]);
    }
    tn_batch_values all = {
        .size = sizeof all,
        .kind = batch->kind,
        .alignment = batch->alignment,
        .ignore_index = batch->ignore_index,
        .labels = values[LABELS],
        .decoder = side_of(values + DECODER, is_packed),
        .encoder = side_of(values + ENCODER, is_packed),
    };
    tn_options_store(out_values, &all, sizeof all);
}

static tn_value input_like(tn_graph *graph, const char *name, tn_tensor *tensor) {
    return tn_input(graph, name, tn_tensor_dtype(tensor), tn_tensor_shape(tensor),
                    tn_tensor_rank(tensor));
}

void tn_batch_inputs(tn_graph *graph, const tn_batch *batch, tn_batch_values *out_values) {
    declare(graph, batch, input_like, out_values);
}

void tn_batch_variables(tn_graph *graph, const tn_batch *batch, tn_batch_values *out_values) {
    declare(graph, batch, tn_variable, out_values);
}
