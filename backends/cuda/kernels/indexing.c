/* ROW_GATHER and ROW_SCATTER. Their kernels take every extent and stride at launch. */
#include "backends/cuda/kernels/work.h"
#include "backends/kit/expression.h"
#include "backends/kit/sort/sort.h"

enum { THREADS = 256, FEW_UPDATES = 32, QUICKLY_SORTED = 2048 };

static const char gather_source[] = {
#include "backends/cuda/kernels/gather.cu.inc"
};

static const char scatter_source[] = {
#include "backends/cuda/kernels/scatter.cu.inc"
};

static bool has_known_types(const tn_call *call) {
    tn_dtype index = call->operands[1]->dtype;
    return tn_dtype_size(call->results[0]->dtype) && (index == TN_I32 || index == TN_I64);
}

static void define_index(tn_writer *text, const tn_view *indices) {
    tn_cuda_define_element(text, "index", indices->dtype);
    tn_write_line(text, "typedef %s signed_index;", indices->dtype == TN_I64 ? "i64" : "int");
}

/* ---- Gather ---- */

static int32_t supports_gather(tn_backend_device *device, const tn_call *call) {
    (void)device;
    return has_known_types(call);
}

static int64_t widest_unit(const tn_view *table, const tn_view *result) {
    int64_t size = (int64_t)tn_dtype_size(table->dtype);
    if (table->strides[1] != 1 || result->strides[1] != 1) {
        return size;
    }
    int64_t multiples = (table->shape[1] | table->strides[0] | result->strides[0]) * size;
    multiples |= table->alignment | result->alignment | 16;
    return (multiples & -multiples) > size ? multiples & -multiples : size;
}

static void plan_gather(tn_cuda_work *work, const tn_call *call) {
    static const char *const types[] = {
        [1] = "unsigned char", [2] = "unsigned short", [4] = "uint", [8] = "uvec2", [16] = "uvec4"};
    const tn_view *table = call->operands[0];
    const tn_view *indices = call->operands[1];
    const tn_view *result = call->results[0];
    int64_t size = (int64_t)tn_dtype_size(table->dtype);
    int64_t unit = widest_unit(table, result);
    int64_t units = result->shape[1] * size / unit;
    tn_writer text = {0};
    define_index(&text, indices);
    tn_write_line(&text, "typedef %s unit;", types[unit]);
    tn_cuda_add_written(
        work, &text,
        (tn_cuda_template){.text = gather_source,
                           .workgroup_size = THREADS,
                           .workgroups = tn_cuda_groups(result->shape[0] * units, THREADS),
                           TN_ARGUMENTS(TN_NUMBER(result->shape[0]), TN_NUMBER(units),
                                        TN_NUMBER(table->shape[0]), TN_OPERAND(0),
                                        TN_NUMBER(table->strides[0] * size),
                                        TN_NUMBER(table->strides[1] * unit), TN_OPERAND(1),
                                        TN_NUMBER(indices->strides[0]), TN_RESULT(0),
                                        TN_NUMBER(result->strides[0] * size),
                                        TN_NUMBER(result->strides[1] * unit))});
}

TN_CUDA_ROW(tn_cuda_gather, TN_OP_ROW_GATHER, TN_ROLE_PRIMAL, supports_gather, plan_gather);

/* ---- Scatter ---- */

static int32_t supports_scatter(tn_backend_device *device, const tn_call *call) {
    tn_combiner combiner = (tn_combiner)tn_call_int(call, "combiner");
    tn_dtype dtype = call->results[0]->dtype;
    return has_known_types(call) && call->operands[1]->shape[0] <= INT32_MAX &&
           (combiner == TN_COMBINE_REPLACE ||
            tn_expression_exists(&device->dialect, tn_combiner_op(combiner), dtype, dtype));
}

static void define_combination(tn_writer *text, const tn_call *call) {
    static const tn_dtype words[] = {[1] = TN_U8, [2] = TN_U16, [4] = TN_U32, [8] = TN_U64};
    tn_combiner combiner = (tn_combiner)tn_call_int(call, "combiner");
    tn_dtype dtype = call->results[0]->dtype;
    if (combiner == TN_COMBINE_REPLACE) {
        tn_cuda_define_element(text, "element", words[tn_dtype_size(dtype)]);
        tn_write_line(text, "#define combine(a, b) (b)");
        return;
    }
    tn_dtype wide = tn_cuda_define_element(text, "element", dtype);
    tn_cuda_define_op(text, "combine", tn_combiner_op(combiner), wide);
}

/* One launch; scatter.cu says what the numbers mean. */
typedef struct scatter_launch {
    const char *method;
    int64_t places;
    int64_t span;
    int64_t chunk;
    uint64_t pieces_offset;
} scatter_launch;

static void add_scatter(tn_cuda_work *work, const tn_call *call, scatter_launch launch) {
    const tn_view *indices = call->operands[1];
    const tn_view *updates = call->operands[2];
    const tn_view *table = call->results[0];
    tn_writer text = {0};
    int64_t lanes = tn_cuda_groups(table->shape[1], launch.span);
    tn_write_line(&text, "#define %s\n#define SPAN %d", launch.method, (int)launch.span);
    define_index(&text, indices);
    define_combination(&text, call);
    tn_cuda_add_written(
        work, &text,
        (tn_cuda_template){
            .text = scatter_source,
            .workgroup_size = THREADS,
            .workgroups = tn_cuda_groups(launch.places * lanes, THREADS),
            TN_ARGUMENTS(TN_NUMBER(indices->shape[0]), TN_NUMBER(table->shape[1]),
                         TN_NUMBER(table->shape[0]), TN_OPERAND(1), TN_NUMBER(indices->strides[0]),
                         TN_OPERAND(2), TN_NUMBER(updates->strides[0]),
                         TN_NUMBER(updates->strides[1]), TN_RESULT(0), TN_NUMBER(table->strides[0]),
                         TN_NUMBER(table->strides[1]), TN_SCRATCH(0), TN_NUMBER(lanes),
                         TN_NUMBER(launch.places), TN_NUMBER(launch.chunk),
                         TN_SCRATCH(launch.pieces_offset))});
}

static void add_sorted_scatter(tn_cuda_work *work, const tn_call *call) {
    enum { WIDE_ROW = 256, WIDE_SPAN = 8, UNCUT_UPDATES = 2048 };
    int64_t count = call->operands[1]->shape[0];
    int64_t width = call->results[0]->shape[1];
    tn_generated sort;
    bool is_generated = tn_sort_scatter_indices(&work->device->dialect, call, &sort);
    tn_cuda_add_stages(work, is_generated ? &sort : NULL);
    scatter_launch launch = {"SORTED", count, width >= WIDE_ROW ? WIDE_SPAN : 1, UNCUT_UPDATES, 0};
    if (count > UNCUT_UPDATES) {
        /* About the square root, which makes the longest walk shortest. */
        for (launch.chunk = 2; launch.chunk * launch.chunk < count;) {
            launch.chunk *= 2;
        }
        int64_t chunks = tn_cuda_groups(count, launch.chunk);
        launch.pieces_offset =
            tn_cuda_add_scratch(work, (uint64_t)(chunks * width) * sizeof(double));
        add_scatter(
            work, call,
            (scatter_launch){"PIECES", chunks, launch.span, launch.chunk, launch.pieces_offset});
    }
    add_scatter(work, call, launch);
}

/* Atomic f32 additions flush subnormals, so they serve only where one launch cannot sort. */
static bool adds_atomically(const tn_backend_device *device, const tn_call *call) {
    tn_dtype dtype = call->results[0]->dtype;
    bool exact = dtype == TN_I32 || dtype == TN_U32;
    return tn_call_int(call, "combiner") == TN_COMBINE_SUM && !device->deterministic &&
           (exact || dtype == TN_F64 ||
            (dtype == TN_F32 && call->operands[1]->shape[0] > QUICKLY_SORTED));
}

static void plan_scatter(tn_cuda_work *work, const tn_call *call) {
    if (tn_view_count(call->operands[2]) == 0) {
        return;
    }
    int64_t count = call->operands[1]->shape[0];
    if (count <= FEW_UPDATES) {
        add_scatter(work, call, (scatter_launch){.method = "SCANNING", .places = count, .span = 1});
    } else if (adds_atomically(work->device, call)) {
        add_scatter(work, call, (scatter_launch){.method = "ATOMIC", .places = count, .span = 1});
    } else {
        add_sorted_scatter(work, call);
    }
}

TN_CUDA_ROW(tn_cuda_scatter, TN_OP_ROW_SCATTER, TN_ROLE_PRIMAL, supports_scatter, plan_scatter);
