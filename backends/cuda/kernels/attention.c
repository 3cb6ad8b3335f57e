/* ATTENTION: cuDNN where it applies, and the plugin's own kernels for masks, caches, packed
 * documents, f32 and deterministic gradients. An inspection and the careful kernels follow either.
 */
#include "backends/cuda/kernels/attention.h"

#include "backends/kit/inspection.h"

enum { BATCH, TIME, HEADS, WIDTH };
enum { OWN_ROWS = 64, THREADS = 128, WIDEST = 128, NOTE_BYTES = 32 };
/* With fewer queries most of a tile would be empty, and the scores are small enough to store. */
enum { FEWEST_QUERIES = 16 };

static const char matrices_source[] = {
#include "backends/cuda/kernels/matrices.cu.inc"
};

static const char tiles_source[] = {
#include "backends/cuda/kernels/tiles.cu.inc"
};

static const char attention_source[] = {
#include "backends/cuda/kernels/attention.cu.inc"
};

static int64_t stride_bytes(const tn_view *view, int axis) {
    return view && view->shape[axis] > 1 ? view->strides[axis] * (int64_t)tn_dtype_size(view->dtype)
                                         : 0;
}

/* The bytes of one row of a key's tile and one of a value's. */
static int64_t row_bytes(const tn_attention_parts *parts) {
    int64_t size = (int64_t)tn_dtype_size(parts->views[TN_KEYS]->dtype);
    int64_t keys = 16 * tn_cuda_groups(parts->views[TN_KEYS]->shape[WIDTH], 16);
    int64_t values = 16 * tn_cuda_groups(parts->views[TN_VALUES]->shape[WIDTH], 16);
    return (keys + values) * size + 32;
}

static int streamed_rows(const tn_attention_parts *parts) {
    return row_bytes(parts) <= 320 ? 64 : 32;
}

static uint32_t shared_bytes(const tn_attention_parts *parts) {
    int64_t step = streamed_rows(parts);
    return (uint32_t)(row_bytes(parts) * (OWN_ROWS + 2 * step) + 2 * step * NOTE_BYTES);
}

static int64_t count_workgroups(const tn_view *view) {
    return view->shape[BATCH] * view->shape[HEADS] * tn_cuda_groups(view->shape[TIME], OWN_ROWS);
}

/* A careful workgroup takes up to 32 groups of rows. An odd count spreads a causal head's long and
 * short ones evenly. */
static int64_t count_careful_workgroups(const tn_backend_device *device, int64_t groups) {
    int64_t enough = 2 * (int64_t)device->dialect.compute_units - 1;
    int64_t fewest = tn_cuda_groups(groups, 32);
    return groups < enough ? groups : fewest > enough ? fewest | 1 : enough;
}

static bool fits_tiles(const tn_backend_device *device, const tn_view *view) {
    int64_t multiples = view->shape[WIDTH] * (int64_t)tn_dtype_size(view->dtype) | view->alignment;
    for (int axis = 0; axis < WIDTH; axis++) {
        multiples |= stride_bytes(view, axis);
    }
    return tn_view_count(view) > 0 && multiples % 16 == 0 && view->strides[WIDTH] == 1 &&
           view->shape[WIDTH] <= WIDEST &&
           count_workgroups(view) <= device->dialect.workgroup_limit;
}

static int32_t supports_attention(tn_backend_device *device, const tn_call *call) {
    tn_attention_parts parts = tn_attention_parts_of(call);
    const tn_view *queries = parts.views[TN_QUERIES];
    for (int part = 0; part < TN_LOG_SUM; part++) {
        if (parts.views[part] && !fits_tiles(device, parts.views[part])) {
            return false;
        }
    }
    return device->architecture >= 80 && queries->shape[TIME] >= FEWEST_QUERIES &&
           (queries->dtype == TN_F16 || queries->dtype == TN_BF16 || queries->dtype == TN_F32) &&
           shared_bytes(&parts) <= (uint32_t)device->shared_bytes;
}

#define STRIDE(part, axis) TN_NUMBER(stride_bytes(parts->views[part], axis))
#define BY_TIME(part) parts->arguments[part], STRIDE(part, 0), STRIDE(part, 1), STRIDE(part, 2)
#define BY_HEAD(part) parts->arguments[part], STRIDE(part, 0), STRIDE(part, 2), STRIDE(part, 1)
#define LIST(part) parts->arguments[part], STRIDE(part, 0)

/* What the kernels of one call have in common. */
typedef struct attention_plan {
    tn_cuda_work *work;
    const tn_call *call;
    tn_attention_parts parts;
    uint64_t notes; /* offsets into the scratch memory */
    uint64_t verdicts;
} attention_plan;

static void add_kernel(const attention_plan *plan, bool is_careful, const char *name,
                       tn_attention_part owned) {
    const tn_call *call = plan->call;
    const tn_attention_parts *parts = &plan->parts;
    const tn_view *queries = parts->views[TN_QUERIES];
    const tn_view *values = parts->views[TN_VALUES];
    const tn_view *boundaries = parts->views[TN_QUERY_BOUNDARIES];
    tn_writer text = {0};
    tn_write(&text, "#define CAREFUL %d\n", is_careful);
    tn_write(&text,
             "#define %s\n#define HALF %d\n#define BRAIN %d\n#define HAS_MASK %d\n#define STEP %d\n"
             "#define KEY_WIDTH %d\n#define VALUE_WIDTH %d\n#define SHARED_BYTES %u\n%s%s",
             name, queries->dtype != TN_F32, queries->dtype == TN_BF16,
             parts->views[TN_MASK] != NULL, streamed_rows(parts), (int)queries->shape[WIDTH],
             (int)values->shape[WIDTH], shared_bytes(parts), matrices_source, tiles_source);
    int64_t groups = count_workgroups(parts->views[owned]);
    double scale = tn_call_real(call, "scale");
    uint64_t scale_bits;
    memcpy(&scale_bits, &scale, sizeof scale);
    tn_cuda_add_written(
        plan->work, &text,
        (tn_cuda_template){
            .text = attention_source,
            .workgroup_size = THREADS,
            .workgroups =
                is_careful ? count_careful_workgroups(plan->work->device, groups) : groups,
            .shared_bytes = shared_bytes(parts),
            TN_ARGUMENTS(TN_NUMBER(queries->shape[BATCH]), TN_NUMBER(queries->shape[TIME]),
                         TN_NUMBER(values->shape[TIME]), TN_NUMBER(queries->shape[HEADS]),
                         TN_NUMBER(values->shape[HEADS]),
                         TN_NUMBER(boundaries ? boundaries->shape[0] - 1 : 0),
                         TN_NUMBER(tn_call_int(call, "causal")), TN_NUMBER(scale_bits),
                         TN_SCRATCH(plan->notes), TN_SCRATCH(plan->verdicts), STRIDE(TN_MASK, 3),
                         BY_TIME(TN_QUERIES), BY_TIME(TN_KEYS), BY_TIME(TN_VALUES),
                         BY_TIME(TN_ATTENDED), BY_HEAD(TN_LOG_SUM), BY_HEAD(TN_MASK),
                         BY_TIME(TN_SEED), BY_TIME(TN_QUERY_GRADIENT), BY_TIME(TN_KEY_GRADIENT),
                         BY_TIME(TN_VALUE_GRADIENT), LIST(TN_OFFSETS), LIST(TN_KEY_LENGTHS),
                         LIST(TN_QUERY_BOUNDARIES), LIST(TN_KEY_BOUNDARIES))});
}

static void add_kernels(const attention_plan *plan, bool is_careful) {
    if (plan->call->role != TN_ROLE_VJP) {
        add_kernel(plan, is_careful, "FORWARD", TN_QUERIES);
        return;
    }
    add_kernel(plan, is_careful, "QUERY_GRADIENT", TN_QUERIES);
    if (plan->parts.views[TN_KEY_GRADIENT] || plan->parts.views[TN_VALUE_GRADIENT]) {
        add_kernel(plan, is_careful, "KEY_GRADIENTS", TN_KEYS);
    }
}

static void add_inspection(const attention_plan *plan, bool follows_library) {
    tn_attention_parts parts = plan->parts;
    const int64_t *shape = parts.views[TN_QUERIES]->shape;
    const tn_view stored_log_sum = {
        .dtype = TN_F32,
        .rank = 3,
        .shape = (const int64_t[]){shape[BATCH], shape[HEADS], shape[TIME]},
        .strides = (const int64_t[]){shape[HEADS] * shape[TIME], shape[TIME], 1},
    };
    if (follows_library && plan->call->role == TN_ROLE_PRIMAL) {
        parts.views[TN_LOG_SUM] = &stored_log_sum;
        parts.arguments[TN_LOG_SUM] = (tn_argument)TN_SCRATCH(0);
    }
    if (!follows_library && plan->call->role == TN_ROLE_FORWARD) {
        /* The plugin's own forward pass is sound for scores of any size. */
        parts.views[TN_LOG_SUM] = NULL;
    }
    const tn_inspection_request request = {
        .parts = &parts,
        .is_backward = plan->call->role == TN_ROLE_VJP,
        .in_vectors = true,
        .every_query_sees = !tn_call_int(plan->call, "optional"),
        .verdicts = TN_SCRATCH(plan->verdicts),
    };
    const tn_inspection inspection = tn_inspection_plan(&request);
    tn_writer definitions = {0};
    tn_inspection_define(&request, &definitions);
    tn_cuda_add_written(plan->work, &definitions,
                        (tn_cuda_template){.text = inspection.text,
                                           .workgroup_size = TN_INSPECTION_THREADS,
                                           .workgroups = inspection.workgroups,
                                           .arguments = inspection.arguments,
                                           .argument_count = inspection.argument_count});
}

static void plan_attention(tn_cuda_work *work, const tn_call *call) {
    const bool uses_library = tn_dnn_add_attention(work, call);
    attention_plan plan = {.work = work, .call = call, .parts = tn_attention_parts_of(call)};
    plan.verdicts = tn_cuda_add_scratch(work, tn_inspection_verdict_bytes(&plan.parts));
    if (call->role == TN_ROLE_VJP) {
        uint64_t queries = (uint64_t)tn_view_count(plan.parts.views[TN_LOG_SUM]);
        plan.notes = tn_cuda_add_scratch(work, queries * NOTE_BYTES);
    }
    if (!uses_library) {
        add_kernels(&plan, false);
    }
    add_inspection(&plan, uses_library);
    add_kernels(&plan, true);
}

TN_CUDA_ROW(tn_cuda_attention, TN_OP_ATTENTION, TN_ROLE_PRIMAL, supports_attention, plan_attention);
TN_CUDA_ROW(tn_cuda_attention_forward, TN_OP_ATTENTION, TN_ROLE_FORWARD, supports_attention,
            plan_attention);
TN_CUDA_ROW(tn_cuda_attention_vjp, TN_OP_ATTENTION, TN_ROLE_VJP, supports_attention,
            plan_attention);
