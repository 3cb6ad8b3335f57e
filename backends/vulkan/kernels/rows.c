/* The stages of a row gather or a row scatter; rows.glsl says how they work. */
#include "backends/kit/expression.h"
#include "backends/kit/sort/sort.h"
#include "backends/vulkan/kernels/stages.h"

static const char rows_text[] = {
#include "backends/vulkan/kernels/rows.glsl.inc"
};

enum {
    THREADS_LOG = 8,
    THREADS = 1 << THREADS_LOG,
    FEW_UPDATES = 32, /* up to here, each thread looks at every index and nothing is sorted */
};

typedef enum kind {
    GATHER,
    ADD_ATOMICALLY,
    SCATTER_FEW,
    COMBINE_PIECES,
    SCATTER_SORTED,
    KIND_COUNT,
} kind;

static const char *const kind_names[KIND_COUNT] = {"GATHER", "ADD_ATOMICALLY", "SCATTER_FEW",
                                                   "COMBINE_PIECES", "SCATTER_SORTED"};

typedef struct row_work {
    tn_vk_builder *builder;
    const tn_call *call;
    tn_combiner combiner; /* 0 for a gather */
    int64_t height;
    int64_t count;
    int64_t unit_bytes;
    int64_t units; /* per row */
    int64_t chunk;
    int64_t pieces_offset; /* in scratch memory, after the sort's */
} row_work;

static int bits_for(int64_t count) {
    int bits = 0;
    while (count > INT64_C(1) << bits) {
        bits++;
    }
    return bits;
}

bool tn_vk_supports_rows(const tn_vk_language *language, const tn_call *call) {
    for (int32_t i = 0; i < call->operand_count; i++) {
        if (!tn_view_is_dense(call->operands[i])) {
            return false;
        }
    }
    const tn_view *indices = call->operands[1];
    if (!tn_view_is_dense(call->results[0]) || indices->shape[0] > INT32_MAX ||
        (indices->dtype != TN_I32 && indices->dtype != TN_I64)) {
        return false;
    }
    tn_combiner combiner = (tn_combiner)tn_call_int(call, "combiner");
    tn_dtype wide = tn_vk_wide(call->results[0]->dtype);
    return call->op == TN_OP_ROW_GATHER || combiner == TN_COMBINE_REPLACE ||
           tn_expression_exists(&language->dialect, tn_combiner_op(combiner), wide, wide);
}

static bool combines(const row_work *work) {
    return work->combiner != 0 && work->combiner != TN_COMBINE_REPLACE;
}

static void define_kind(const row_work *work, kind chosen) {
    for (int i = 0; i < KIND_COUNT; i++) {
        tn_vk_define(work->builder, kind_names[i], i);
    }
    tn_vk_define(work->builder, "KIND", chosen);
    tn_vk_define(work->builder, "INDEX_BYTES",
                 (int64_t)tn_dtype_size(work->call->operands[1]->dtype));
}

/* `places` threads run down, for each unit across. */
static void add_row_stage(const row_work *work, kind chosen, int64_t places) {
    tn_vk_builder *builder = work->builder;
    tn_dtype dtype = combines(work) ? work->call->results[0]->dtype : TN_I32;
    define_kind(work, chosen);
    tn_vk_define(builder, "UNIT_BYTES", work->unit_bytes);
    tn_vk_define(builder, "REPLACES", !combines(work));
    if (combines(work)) {
        tn_dtype wide = tn_vk_wide(dtype);
        tn_phrase combined = tn_expression(tn_combiner_op(work->combiner), wide, wide, 0,
                                           (const char *const[]){"a", "b", NULL});
        tn_write(&builder->definitions, "#define COMBINE(a, b) (%s)\n", combined.text);
    }
    int across_log = bits_for(work->units) < THREADS_LOG ? bits_for(work->units) : THREADS_LOG;
    int64_t across = tn_vk_divide_up(work->units, INT64_C(1) << across_log);
    int64_t groups = across * tn_vk_divide_up(places, THREADS >> across_log);
    tn_argument result = {TN_ARGUMENT_RESULT, 0, 0};
    const tn_argument arguments[] = {
        chosen == GATHER ? (tn_argument){TN_ARGUMENT_OPERAND, 0, 0} : result,
        {TN_ARGUMENT_OPERAND, 1, 0},
        chosen == GATHER ? result : (tn_argument){TN_ARGUMENT_OPERAND, 2, 0},
        tn_vk_value(work->height),
        tn_vk_value(work->count),
        tn_vk_value(work->units),
        tn_vk_value(across_log),
        tn_vk_value(across),
        tn_vk_value(groups),
        {TN_ARGUMENT_SCRATCH, 0, 0},
        {TN_ARGUMENT_SCRATCH, 0, (uint64_t)work->pieces_offset},
        tn_vk_value(work->chunk),
    };
    tn_vk_add_stage(builder, &(tn_vk_stage_plan){
                                 .texts = {rows_text},
                                 .dtype = dtype,
                                 .workgroup_size = THREADS,
                                 .workgroups = (uint64_t)groups,
                                 .arguments = arguments,
                                 .argument_count = sizeof(arguments) / sizeof(arguments[0]),
                             });
}

static void add_sorted_scatter(row_work *work) {
    tn_vk_builder *builder = work->builder;
    builder->failed |=
        !tn_sort_scatter_indices(&builder->language->dialect, work->call, &builder->generated);
    /* About the square root, which makes the longest walk shortest. */
    work->chunk = INT64_C(1) << (bits_for(work->count) + 1) / 2;
    work->pieces_offset = (int64_t)builder->generated.scratch_bytes;
    int64_t chunks = combines(work) ? tn_vk_divide_up(work->count, work->chunk) : 0;
    size_t piece_bytes = tn_dtype_size(tn_vk_wide(work->call->results[0]->dtype));
    builder->generated.scratch_bytes += (uint64_t)(chunks * work->units) * piece_bytes;
    if (combines(work)) {
        add_row_stage(work, COMBINE_PIECES, chunks);
    }
    add_row_stage(work, SCATTER_SORTED, work->count);
}

/* Rows that are only moved go in the largest units that their length and addresses allow. */
static int64_t unit_bytes(const row_work *work, int64_t row_bytes) {
    const tn_call *call = work->call;
    int64_t size = (int64_t)tn_dtype_size(call->results[0]->dtype);
    int64_t multiples = row_bytes | 16 | call->results[0]->alignment |
                        call->operands[work->combiner ? 2 : 0]->alignment;
    int64_t largest = multiples & -multiples;
    bool is_stated =
        call->results[0]->alignment && call->operands[work->combiner ? 2 : 0]->alignment;
    return combines(work) || !is_stated || largest < size ? size : largest;
}

void tn_vk_build_rows(tn_vk_builder *builder, const tn_call *call) {
    const tn_view *table = call->operands[0];
    row_work work = {
        .builder = builder,
        .call = call,
        .combiner = (tn_combiner)tn_call_int(call, "combiner"),
        .height = table->shape[0],
        .count = call->operands[1]->shape[0],
        .chunk = FEW_UPDATES,
    };
    int64_t row_bytes = table->shape[1] * (int64_t)tn_dtype_size(table->dtype);
    work.unit_bytes = unit_bytes(&work, row_bytes);
    work.units = row_bytes / work.unit_bytes;
    const tn_vk_language *language = builder->language;
    bool may_race =
        (language->traits.features & TN_VK_FLOAT_ATOMICS) && !language->is_deterministic;
    if (work.count == 0) {
        return;
    }
    if (call->op == TN_OP_ROW_GATHER) {
        add_row_stage(&work, GATHER, work.count);
    } else if (work.count <= FEW_UPDATES) {
        add_row_stage(&work, SCATTER_FEW, work.count);
    } else if (may_race && work.combiner == TN_COMBINE_SUM && table->dtype == TN_F32) {
        add_row_stage(&work, ADD_ATOMICALLY, work.count);
    } else {
        add_sorted_scatter(&work);
    }
}
