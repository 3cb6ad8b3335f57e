/* Attention's kernels: the primal, forward and VJP roles in f32, f16 and bf16. */
#include "backends/cpu/tuned/attention/attention.h"

enum { REQUIRED_OPERANDS = 3, MULTIPLIES_PER_CYCLE = 8, SHORT_BLOCK = 96, BLOCKS_PER_THREAD = 4 };

static cpu_attention describe(const tn_backend_device *device, const tn_call *call) {
    const tn_view *q = call->operands[0];
    const tn_view *v = call->operands[2];
    const bool fills = tn_call_attribute(call, "fill") != NULL;
    cpu_attention self = {
        .loops = &device->loops,
        .batches = q->shape[0],
        .queries = q->shape[1],
        .heads = q->shape[2],
        .keys = v->shape[1],
        .key_heads = v->shape[2],
        .depth = q->shape[3],
        .value_depth = v->shape[3],
        .causal = tn_call_int(call, "causal"),
        .scale = (float)tn_call_real(call, "scale"),
        .is_safe = tn_call_int(call, "safe"),
        .fills = fills,
        .fill = fills ? (float)tn_call_real(call, "fill") : -INFINITY,
        .least_peak = -INFINITY,
        .q = q,
        .k = call->operands[1],
        .v = v,
        .mask = tn_call_optional(call, REQUIRED_OPERANDS, 0),
        .offsets = tn_call_optional(call, REQUIRED_OPERANDS, 1),
        .key_lengths = tn_call_optional(call, REQUIRED_OPERANDS, 2),
        .query_boundaries = tn_call_optional(call, REQUIRED_OPERANDS, 3),
        .key_boundaries = tn_call_optional(call, REQUIRED_OPERANDS, 4),
        .bias = tn_call_optional(call, REQUIRED_OPERANDS, 5),
    };
    if (call->role != TN_ROLE_VJP) {
        self.output = call->results[0];
        self.logsumexp = call->role == TN_ROLE_FORWARD ? call->results[1] : NULL;
        return self;
    }
    const tn_view *const *rest = call->operands + tn_call_int(call, "operand_count");
    self.output = rest[0];
    self.logsumexp = rest[1];
    self.cotangent = rest[2];
    self.notes = (cpu_query_note *)cpu_scratch(call);
    const int64_t wanted = tn_call_int(call, "wanted");
    for (int32_t i = 0, result = 0; i < REQUIRED_OPERANDS; i++) {
        self.gradients[i] = wanted >> i & 1 ? call->results[result++] : NULL;
    }
    self.bias_gradient = wanted >> REQUIRED_OPERANDS ? call->results[call->result_count - 1] : NULL;
    return self;
}

static bool is_finite(const cpu_attention *self, const tn_view *view) {
    const int64_t *shape = view->shape;
    float line[CPU_DEEPEST_HEAD];
    for (int64_t token = 0; token < shape[0] * shape[1]; token++) {
        for (int64_t head = 0; head < shape[2]; head++) {
            const cpu_matrix row =
                cpu_attention_head(view, token / shape[1], token % shape[1], head);
            self->loops->load_float[view->dtype]((char *)line, 0, &row, 1, shape[3]);
            if (!cpu_attention_all_finite(line, shape[3])) {
                return false;
            }
        }
    }
    return true;
}

static bool all_exceed(const tn_view *logsumexp, float least) {
    const int64_t *shape = logsumexp->shape;
    const int64_t *strides = logsumexp->strides;
    for (int64_t head = 0; head < shape[0] * shape[1]; head++) {
        const float *row = (const float *)cpu_address(logsumexp) + head / shape[1] * strides[0] +
                           head % shape[1] * strides[1];
        for (int64_t query = 0; query < shape[2]; query++) {
            if (!(row[query * strides[2]] > least && row[query * strides[2]] < INFINITY)) {
                return false;
            }
        }
    }
    return true;
}

/* Half of a causal call's work is saved if the later keys have no weight, and that weight of 0
 * multiplies only finite numbers. */
static void ignore_needless_fill(cpu_attention *self) {
    const float least = self->fill + CPU_VANISHING;
    if (!self->fills || self->mask || !is_finite(self, self->v) ||
        (self->cotangent &&
         !(all_exceed(self->logsumexp, least) && is_finite(self, self->cotangent)))) {
        return;
    }
    self->fills = false;
    self->least_peak = least;
}

/* The keys are packed again for each block of queries, so long blocks are faster. Short ones leave
 * out more of the hidden keys, and share out better. */
static int64_t choose_query_block(const tn_backend_device *device, const cpu_attention *self,
                                  int32_t threads) {
    const int64_t blocks = cpu_divide_up(self->queries, CPU_QUERY_BLOCK);
    const bool are_few =
        self->batches * self->heads * blocks < (int64_t)BLOCKS_PER_THREAD * threads;
    if (self->causal || self->query_boundaries || are_few || device->deterministic) {
        return SHORT_BLOCK;
    }
    return cpu_divide_up(self->queries, blocks);
}

static int32_t supports(tn_backend_device *device, const tn_call *call) {
    const tn_view *q = call->operands[0];
    const tn_view *v = call->operands[2];
    return tn_dtype_size(q->dtype) != 0 && device->loops.load_float[q->dtype] &&
           tn_view_count(q) > 0 && tn_view_count(v) > 0 && q->shape[3] <= CPU_DEEPEST_HEAD &&
           v->shape[3] <= CPU_DEEPEST_HEAD;
}

static tn_code prepare(tn_backend_device *device, const tn_call *call, tn_prepared *out_prepared) {
    const int64_t *shape = call->operands[0]->shape;
    if (call->role == TN_ROLE_VJP) {
        out_prepared->scratch_bytes =
            (uint64_t)(shape[0] * shape[1] * shape[2]) * sizeof(cpu_query_note);
    }
    const size_t depths = (size_t)(call->operands[0]->shape[3] + call->operands[2]->shape[3]);
    return cpu_reserve_workspace(device, sizeof(cpu_attention_space) +
                                             CPU_KEY_BLOCK * depths * sizeof(float));
}

static tn_code launch(tn_backend_device *device, const tn_call *call, void *state) {
    (void)state;
    cpu_attention self = describe(device, call);
    ignore_needless_fill(&self);
    const double scores = (double)(self.batches * self.heads * self.queries) * (double)self.keys;
    const int32_t threads = cpu_threads_for(
        device, scores * (double)(self.depth + self.value_depth) / MULTIPLIES_PER_CYCLE);
    self.query_block = choose_query_block(device, &self, threads);
    (call->role == TN_ROLE_VJP ? cpu_attention_backward : cpu_attention_forward)(device, &self,
                                                                                 threads);
    return TN_OK;
}

#define KERNEL(op, which)                                                                          \
    {                                                                                              \
        .size = sizeof(tn_kernel), .first_op = (op), .role = (which), .supports = supports,        \
        .prepare = prepare, .launch = launch,                                                      \
    }

const tn_kernel cpu_attention_kernels[6] = {
    KERNEL(TN_OP_ATTENTION, TN_ROLE_PRIMAL),
    KERNEL(TN_OP_ATTENTION, TN_ROLE_FORWARD),
    KERNEL(TN_OP_ATTENTION, TN_ROLE_VJP),
    KERNEL(TN_OP_BIASED_ATTENTION, TN_ROLE_PRIMAL),
    KERNEL(TN_OP_BIASED_ATTENTION, TN_ROLE_FORWARD),
    KERNEL(TN_OP_BIASED_ATTENTION, TN_ROLE_VJP),
};
