/* ATTENTION: cuDNN where it applies, and the plugin's own kernels for masks, caches, packed
 * documents, f32 and deterministic gradients. */
#include "backends/cuda/attention.h"

enum { BATCH, TIME, HEADS, WIDTH };
enum { OWN_ROWS = 64, THREADS = 128, WIDEST = 128, NOTE_BYTES = 16 };
/* With fewer queries most of a tile would be empty, and the scores are small enough to store. */
enum { FEWEST_QUERIES = 16 };

static const char tiles_source[] = {
#include "backends/cuda/tiles.cu.inc"
};

static const char attention_source[] = {
#include "backends/cuda/attention.cu.inc"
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

static void add_kernel(tn_cuda_work *work, const tn_call *call, const tn_attention_parts *parts,
                       const char *name, tn_attention_part owned) {
    const tn_view *queries = parts->views[TN_QUERIES];
    const tn_view *values = parts->views[TN_VALUES];
    const tn_view *boundaries = parts->views[TN_QUERY_BOUNDARIES];
    tn_writer text = {0};
    tn_write(&text,
             "#define %s\n#define HALF %d\n#define BRAIN %d\n#define HAS_MASK %d\n#define STEP %d\n"
             "#define KEY_WIDTH %d\n#define VALUE_WIDTH %d\n#define SHARED_BYTES %u\n%s",
             name, queries->dtype != TN_F32, queries->dtype == TN_BF16,
             parts->views[TN_MASK] != NULL, streamed_rows(parts), (int)queries->shape[WIDTH],
             (int)values->shape[WIDTH], shared_bytes(parts), tiles_source);
    double scale = tn_call_real(call, "scale");
    uint64_t scale_bits;
    memcpy(&scale_bits, &scale, sizeof scale);
    tn_cuda_add_written(
        work, &text,
        (tn_cuda_template){
            .text = attention_source,
            .workgroup_size = THREADS,
            .workgroups = count_workgroups(parts->views[owned]),
            .shared_bytes = shared_bytes(parts),
            TN_ARGUMENTS(TN_NUMBER(queries->shape[BATCH]), TN_NUMBER(queries->shape[TIME]),
                         TN_NUMBER(values->shape[TIME]), TN_NUMBER(queries->shape[HEADS]),
                         TN_NUMBER(values->shape[HEADS]),
                         TN_NUMBER(boundaries ? boundaries->shape[0] - 1 : 0),
                         TN_NUMBER(tn_call_int(call, "causal")), TN_NUMBER(scale_bits),
                         TN_SCRATCH(0), STRIDE(TN_MASK, 3), BY_TIME(TN_QUERIES), BY_TIME(TN_KEYS),
                         BY_TIME(TN_VALUES), BY_TIME(TN_ATTENDED), BY_HEAD(TN_LOG_SUM),
                         BY_HEAD(TN_MASK), BY_TIME(TN_SEED), BY_TIME(TN_QUERY_GRADIENT),
                         BY_TIME(TN_KEY_GRADIENT), BY_TIME(TN_VALUE_GRADIENT), LIST(TN_OFFSETS),
                         LIST(TN_KEY_LENGTHS), LIST(TN_QUERY_BOUNDARIES),
                         LIST(TN_KEY_BOUNDARIES))});
}

static void plan_attention(tn_cuda_work *work, const tn_call *call) {
    if (tn_dnn_add_attention(work, call)) {
        return;
    }
    tn_attention_parts parts = tn_attention_parts_of(call);
    if (call->role != TN_ROLE_VJP) {
        add_kernel(work, call, &parts, "FORWARD", TN_QUERIES);
        return;
    }
    tn_cuda_add_scratch(work, (uint64_t)tn_view_count(parts.views[TN_LOG_SUM]) * NOTE_BYTES);
    add_kernel(work, call, &parts, "QUERY_GRADIENT", TN_QUERIES);
    if (parts.views[TN_KEY_GRADIENT] || parts.views[TN_VALUE_GRADIENT]) {
        add_kernel(work, call, &parts, "KEY_GRADIENTS", TN_KEYS);
    }
}

TN_CUDA_ROW(tn_cuda_attention, TN_OP_ATTENTION, TN_ROLE_PRIMAL, supports_attention, plan_attention);
TN_CUDA_ROW(tn_cuda_attention_forward, TN_OP_ATTENTION, TN_ROLE_FORWARD, supports_attention,
            plan_attention);
TN_CUDA_ROW(tn_cuda_attention_vjp, TN_OP_ATTENTION, TN_ROLE_VJP, supports_attention,
            plan_attention);
