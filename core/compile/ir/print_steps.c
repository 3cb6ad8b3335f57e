/* Steps in words. */
#include "core/compile/ir/plan.h"
#include "core/ops/table.h"

#include <inttypes.h>

enum { MOST_NAMED_OPS = 24 };

/* A view's type, with 1 for each axis along which it repeats. */
static void format_touched(const tn_view *const *views, int32_t count, tn_text *text) {
    for (int32_t i = 0; i < count; i++) {
        int64_t shape[TN_MAX_RANK];
        for (int32_t axis = 0; axis < views[i]->rank; axis++) {
            shape[axis] = views[i]->strides[axis] ? views[i]->shape[axis] : 1;
        }
        tn_text_append(text, ", ", i ? 2 : 0);
        tn_type_format(NULL, (tn_type){views[i]->dtype, views[i]->rank, shape}, text);
    }
}

static void format_fusion(const tn_call *call, tn_text *text) {
    const tn_body *body = tn_call_body(call, "body");
    bool is_batch = call->op == TN_OP_FUSION_BATCH;
    if (is_batch) {
        tn_text_format(text, "batch of %d like ", (int)tn_call_int(call, "members"));
    }
    bool scatters = call->op == TN_OP_SCATTER_FUSION;
    tn_text_format(text, "%sfusion%s(",
                   scatters                           ? "scatter "
                   : call->op == TN_OP_INDEXED_FUSION ? "indexed "
                                                      : "",
                   !scatters && tn_call_int(call, "reduced") ? ".rows" : "");
    format_touched(call->operands, tn_call_member(call, 0).end_operand, text);
    tn_text_format(text, ") -> ");
    format_touched(call->results, is_batch ? body->result_count : call->result_count, text);
    int32_t named = 0;
    for (int32_t i = 0; i < body->node_count && named <= MOST_NAMED_OPS; i++) {
        if (body->nodes[i]->operand_count) {
            tn_op op = body->nodes[i]->op;
            const char *name = op == TN_OP_LOAD ? "load" : strchr(tn_op_find(op)->name, '.') + 1;
            tn_text_format(text, "%s%s", named ? " " : ": ", named < MOST_NAMED_OPS ? name : "...");
            named++;
        }
    }
}

void tn_step_format(const tn_step *step, tn_text *text) {
    if (tn_call_is_fusion(step->call) || step->call->op == TN_OP_FUSION_BATCH) {
        format_fusion(step->call, text);
    } else {
        tn_call_format(step->call, text);
    }
    if (step->kind == TN_STEP_FALLBACK) {
        tn_text_format(text, " falls back to the reference");
    }
}

/* ---- Whole programs ---- */

typedef struct printer {
    tn_text *text;
    int indent;
    bool is_placed;
    tn_arena arena;
    tn_index names; /* of the logical buffers, in the order in which they are met */
} printer;

typedef struct buffer_name {
    const tn_logical_buffer *buffer;
    size_t number;
} buffer_name;

static bool names_buffer(const void *item, const void *buffer) {
    return ((const buffer_name *)item)->buffer == buffer;
}

static void print_buffer(printer *self, const tn_logical_buffer *buffer) {
    if (buffer->slot >= 0) {
        tn_text_format(self->text, " slot%" PRId64, buffer->slot);
        return;
    }
    uint64_t hash = tn_hash_word(0, (uintptr_t)buffer);
    const buffer_name *name = tn_index_find(&self->names, hash, names_buffer, buffer);
    if (!name) {
        buffer_name *added = tn_arena_copy(&self->arena, &(buffer_name){buffer, self->names.count},
                                           1, sizeof(*added));
        name = added && tn_index_add(&self->names, &self->arena, hash, added) ? added : NULL;
    }
    self->text->failed |= !name;
    tn_text_format(self->text, " %s%zu", buffer->constant ? "constant" : "buffer",
                   name ? name->number : 0);
}

static void print_location(printer *self, const tn_executable *executable, const tn_step *step,
                           size_t index) {
    tn_location location = step->locations[index];
    if (!self->is_placed) {
        print_buffer(self, tn_step_buffer(step, index));
    } else if (location.slot >= executable->first_constant) {
        tn_text_format(self->text, " constant%zu", location.slot - executable->first_constant);
    } else if (location.slot >= executable->first_slab) {
        tn_text_format(self->text, " slab%zu", location.slot - executable->first_slab);
    } else {
        tn_text_format(self->text, " slot%zu", location.slot);
    }
    if (location.offset) {
        tn_text_format(self->text, "+%" PRIu64, location.offset);
    }
}

static void print_steps(printer *self, const tn_executable *executable) {
    for (size_t i = 0; i < executable->steps.count; i++) {
        const tn_step *step = &executable->steps.items[i];
        tn_text_format(self->text, "%*s", self->indent, "");
        tn_text_format(self->text,
                       i + executable->swap_count < executable->steps.count ? "" : "swap: ");
        tn_step_format(step, self->text);
        tn_text_format(self->text, " |");
        for (int32_t j = 0; j < step->call->operand_count + step->call->result_count; j++) {
            tn_text_format(self->text, "%s", j == step->call->operand_count ? " ->" : "");
            print_location(self, executable, step, (size_t)j);
        }
        tn_text_format(self->text, "\n");
        for (size_t j = 0; j < step->window_count; j++) {
            tn_text_format(self->text, "%*sslot%zu advances by %" PRId64 "\n", self->indent + 2, "",
                           step->windows[j].slot, step->windows[j].advance);
        }
        for (size_t j = 0; j < step->child_count; j++) {
            tn_text_format(self->text, "%*sbody %zu:\n", self->indent + 2, "", j);
            self->indent += 4;
            print_steps(self, step->children[j].executable);
            self->indent -= 4;
        }
    }
    for (size_t i = executable->first_slab; self->is_placed && i < executable->first_constant;
         i++) {
        tn_text_format(self->text, "%*sslab%zu: %" PRIu64 " bytes\n", self->indent, "",
                       i - executable->first_slab, executable->slots.items[i].bytes);
    }
}

void tn_plan_print(const tn_plan *plan, tn_text *text) {
    printer self = {.text = text};
    print_steps(&self, plan->executable);
    tn_arena_free(&self.arena);
}

void tn_executable_print(const tn_executable *executable, tn_text *text) {
    print_steps(&(printer){.text = text, .is_placed = true}, executable);
}
