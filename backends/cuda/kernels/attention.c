/* Attention: cuDNN where it applies, and the plugin's own kernels for masks, caches, packed
 * documents, f32, a bias's gradient and deterministic gradients. An inspection and the careful
 * kernel follow either. */
#include "backends/cuda/kernels/attention.h"

#include "backends/kit/inspection.h"

enum { BATCH, TIME, HEADS, WIDTH };
enum { OWN_ROWS = 64, THREADS = 128, WIDEST = 128, MOST_CAREFUL_ROUNDS = 32 };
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

/* Of a tile of the mask or the bias, in any pass. */
static int64_t pair_bytes(const tn_attention_plan *plan, tn_attention_part part) {
    const tn_view *view = plan->parts.views[part];
    if (!view || !plan->pairs_in_vectors) {
        return 16;
    }
    const int64_t size = (int64_t)tn_dtype_size(view->dtype);
    return tn_attention_stride_bytes(view, 2) ? OWN_ROWS * (streamed_rows(&plan->parts) * size + 16)
                                              : OWN_ROWS * size + 16;
}

static uint32_t shared_bytes(const tn_attention_plan *plan) {
    const int64_t step = streamed_rows(&plan->parts);
    const int64_t per_step = step * (row_bytes(&plan->parts) + TN_ATTENTION_NOTE_BYTES) +
                             pair_bytes(plan, TN_MASK) + pair_bytes(plan, TN_BIAS);
    return (uint32_t)(OWN_ROWS * row_bytes(&plan->parts) + 2 * per_step);
}

/* The mask and the bias are read straight from memory if there is no room for their tiles. */
static void start_plan(const tn_backend_device *device, const tn_call *call, uint64_t scratch,
                       tn_attention_plan *out_plan) {
    tn_attention_plan_init(out_plan, call, scratch);
    out_plan->pairs_in_vectors &= shared_bytes(out_plan) <= (uint32_t)device->shared_bytes;
}

static int64_t count_workgroups(const tn_view *view) {
    return view->shape[BATCH] * view->shape[HEADS] * tn_cuda_groups(view->shape[TIME], OWN_ROWS);
}

static bool fits_tiles(const tn_backend_device *device, const tn_view *view) {
    return tn_view_count(view) > 0 && view->strides[WIDTH] == 1 && view->shape[WIDTH] <= WIDEST &&
           count_workgroups(view) <= device->dialect.workgroup_limit;
}

static int32_t supports_attention(tn_backend_device *device, const tn_call *call) {
    tn_attention_plan plan;
    start_plan(device, call, 0, &plan);
    const tn_view *queries = plan.parts.views[TN_QUERIES];
    for (int part = 0; part < TN_LOG_SUM; part++) {
        if (plan.parts.views[part] && !fits_tiles(device, plan.parts.views[part])) {
            return false;
        }
    }
    return device->architecture >= 80 && plan.in_vectors &&
           queries->shape[TIME] >= FEWEST_QUERIES &&
           (queries->dtype == TN_F16 || queries->dtype == TN_BF16 || queries->dtype == TN_F32) &&
           shared_bytes(&plan) <= (uint32_t)device->shared_bytes;
}

static void add_quick_pass(tn_cuda_work *work, const tn_attention_plan *plan,
                           tn_attention_pass pass) {
    const tn_attention_parts *parts = &plan->parts;
    const tn_view *queries = parts->views[TN_QUERIES];
    tn_writer text = {0};
    tn_write(&text, "#define TF32 %d\n",
             queries->dtype == TN_F32 && tn_call_int(plan->call, "tf32"));
    tn_write(&text,
             "#define HALF %d\n#define BRAIN %d\n#define STEP %d\n#define KEY_WIDTH %d\n"
             "#define VALUE_WIDTH %d\n#define SHARED_BYTES %u\n%s%s",
             queries->dtype != TN_F32, queries->dtype == TN_BF16, streamed_rows(parts),
             (int)queries->shape[WIDTH], (int)parts->views[TN_VALUES]->shape[WIDTH],
             shared_bytes(plan), matrices_source, tiles_source);
    tn_attention_define(plan, pass, &text);
    tn_argument arguments[TN_ATTENTION_ARGUMENTS];
    tn_attention_list_arguments(plan, arguments);
    const tn_view *owned = parts->views[pass == TN_KEY_PASS ? TN_KEYS : TN_QUERIES];
    tn_cuda_add_written(work, &text,
                        (tn_cuda_template){.text = attention_source,
                                           .workgroup_size = THREADS,
                                           .workgroups = count_workgroups(owned),
                                           .shared_bytes = shared_bytes(plan),
                                           .arguments = arguments,
                                           .argument_count = TN_ATTENTION_ARGUMENTS});
}

static void add_follower(tn_cuda_work *work, const tn_attention_plan *plan,
                         tn_attention_follower launch) {
    tn_writer text = {0};
    tn_attention_define_follower(plan, &text);
    tn_write(&text, "%s", launch.texts[0]);
    tn_cuda_add_written(work, &text,
                        (tn_cuda_template){.text = launch.texts[1],
                                           .workgroup_size = TN_FOLLOWER_THREADS,
                                           .workgroups = launch.workgroups,
                                           .arguments = launch.arguments,
                                           .argument_count = launch.argument_count});
}

static void plan_attention(tn_cuda_work *work, const tn_call *call) {
    const bool uses_library = tn_dnn_add_attention(work, call);
    tn_attention_plan plan;
    start_plan(work->device, call, work->scratch_bytes, &plan);
    tn_cuda_add_scratch(work, plan.scratch_end - work->scratch_bytes);
    if (uses_library && call->role == TN_ROLE_PRIMAL) {
        tn_attention_keep_log_sum(&plan, 0);
    }
    for (tn_attention_pass pass = plan.first_pass; !uses_library && pass <= plan.last_pass;
         pass++) {
        add_quick_pass(work, &plan, pass);
    }
    add_follower(work, &plan, tn_attention_inspection(&plan, uses_library));
    for (tn_attention_pass pass = plan.first_pass; pass <= plan.last_pass; pass++) {
        add_follower(work, &plan, tn_attention_careful_pass(&plan, pass, MOST_CAREFUL_ROUNDS));
    }
}

#define ROW(name, op, role) TN_CUDA_ROW(name, op, role, supports_attention, plan_attention)

ROW(tn_cuda_attention, TN_OP_ATTENTION, TN_ROLE_PRIMAL);
ROW(tn_cuda_attention_forward, TN_OP_ATTENTION, TN_ROLE_FORWARD);
ROW(tn_cuda_attention_vjp, TN_OP_ATTENTION, TN_ROLE_VJP);
ROW(tn_cuda_biased_attention, TN_OP_BIASED_ATTENTION, TN_ROLE_PRIMAL);
ROW(tn_cuda_biased_attention_forward, TN_OP_BIASED_ATTENTION, TN_ROLE_FORWARD);
ROW(tn_cuda_biased_attention_vjp, TN_OP_BIASED_ATTENTION, TN_ROLE_VJP);
