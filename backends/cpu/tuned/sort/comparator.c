#include "backends/cpu/tuned/sort/comparator.h"

static const tn_kernel *const fusion_kernel = &cpu_fusion_kernels[0];

static bool is_input(const tn_body_node *node, int32_t input) {
    return node->op == TN_OP_PARAMETER && node->immediate / 2 == input;
}

static bool reads(const tn_body *body, int32_t input) {
    bool is_read = is_input(body->nodes[body->results[0]], input);
    for (int32_t n = 0; n < body->node_count; n++) {
        for (int32_t i = 0; i < body->nodes[n]->operand_count; i++) {
            is_read |= is_input(body->nodes[body->nodes[n]->operands[i]], input);
        }
    }
    return is_read;
}

static int32_t operand_of(const tn_call *sort, int32_t parameter) {
    return parameter < 2 * sort->result_count ? parameter / 2 : parameter - sort->result_count;
}

/* A view that varies has an array of its own. Another repeats an element of the sort's operand. */
static void add_view(cpu_comparator *self, int32_t number, tn_dtype dtype, bool varies) {
    self->views[number] = (tn_view){
        .size = sizeof(tn_view),
        .dtype = dtype,
        .rank = 1,
        .alignment = varies ? CPU_CACHE_LINE : (uint32_t)tn_dtype_size(dtype),
        .shape = &self->pairs,
        .strides = &self->strides[varies],
        .offset = (uint64_t)self->bytes,
    };
    self->view_list[number] = &self->views[number];
    self->bytes +=
        cpu_round_up(varies * self->pairs * (int64_t)tn_dtype_size(dtype), CPU_CACHE_LINE);
}

static void add_attributes(cpu_comparator *self, const tn_body *body) {
    const tn_attribute number = {sizeof number, TN_ATTRIBUTE_INTS, .count = 1};
    self->attributes[0] = self->attributes[1] = number;
    self->attributes[0].name = "shape";
    self->attributes[0].ints = &self->pairs;
    self->attributes[1].name = "reduced";
    self->attributes[1].ints = &self->strides[0];
    self->attributes[2] = (tn_attribute){sizeof number, TN_ATTRIBUTE_BODY, "body", .body = body};
    for (int i = 0; i < 3; i++) {
        self->attribute_list[i] = &self->attributes[i];
    }
}

bool cpu_comparator_init(cpu_comparator *self, tn_backend_device *device, const tn_call *sort,
                         int64_t pairs) {
    const tn_body *body = tn_call_body(sort, "body");
    if (!body || sort->operand_count > CPU_MOST_SORT_OPERANDS) {
        return false;
    }
    *self = (cpu_comparator){.sort = sort, .pairs = pairs, .strides = {0, 1}};
    for (int32_t parameter = 0; parameter < body->parameter_count; parameter++) {
        const int32_t operand = operand_of(sort, parameter);
        const bool varies = operand < sort->result_count && reads(body, operand);
        add_view(self, parameter, sort->operands[operand]->dtype, varies);
        if (varies && parameter % 2 == 0) {
            self->read_inputs[self->read_count++] = operand;
        }
    }
    add_view(self, body->parameter_count, TN_BOOL, true);
    add_attributes(self, body);
    self->fusion = (tn_call){
        .size = sizeof(tn_call),
        .op = TN_OP_FUSION,
        .name = sort->name,
        .operand_count = body->parameter_count,
        .result_count = 1,
        .attribute_count = 3,
        .operands = self->view_list,
        .results = &self->view_list[body->parameter_count],
        .attributes = self->attribute_list,
        .scratch_offset = (uint64_t)self->bytes,
    };
    return fusion_kernel->supports(device, &self->fusion);
}

tn_code cpu_comparator_prepare(cpu_comparator *self, tn_backend_device *device) {
    uint64_t may_alias = 0;
    tn_prepared prepared = {.size = sizeof prepared, .may_alias = &may_alias};
    const tn_code code = fusion_kernel->prepare(device, &self->fusion, &prepared);
    self->state = prepared.state;
    self->bytes += cpu_round_up((int64_t)prepared.scratch_bytes, CPU_CACHE_LINE);
    return code;
}

void cpu_comparator_release(cpu_comparator *self, tn_backend_device *device) {
    fusion_kernel->release(device, self->state);
}

void cpu_comparator_bind(cpu_comparator *self, char *memory) {
    for (int32_t i = 0; i <= self->fusion.operand_count; i++) {
        tn_view *view = &self->views[i];
        view->buffer = memory;
        if (view->strides[0] == 0) {
            const tn_view *operand = self->sort->operands[operand_of(self->sort, i)];
            view->buffer = operand->buffer;
            view->offset = operand->offset;
        }
    }
    self->fusion.scratch = memory;
    self->verdicts = (const uint8_t *)cpu_address(self->fusion.results[0]);
}

CPU_INLINE void fetch(int64_t bytes, char *target, const char *source, const uint32_t *indices,
                      int64_t begin, int64_t end) {
    for (int64_t pair = begin; pair < end; pair++) {
        cpu_store_bits(target, pair, bytes, cpu_load_bits(source, indices[pair], bytes));
    }
}

void cpu_comparator_fetch(const cpu_comparator *self, const uint32_t *firsts,
                          const uint32_t *seconds, int64_t begin, int64_t end) {
    for (int32_t i = 0; i < 2 * self->read_count; i++) {
        const int32_t input = self->read_inputs[i / 2];
        const tn_view *source = self->sort->operands[input];
        CPU_BY_WIDTH(tn_dtype_size(source->dtype), fetch,
                     cpu_address(&self->views[2 * input + i % 2]), cpu_address(source),
                     i % 2 ? seconds : firsts, begin, end);
    }
}

tn_code cpu_comparator_ask(cpu_comparator *self, tn_backend_device *device) {
    return fusion_kernel->launch(device, &self->fusion, self->state);
}
