/* What a run costs, read off its executable. */
#include "core/base/status.h"
#include "core/graph/extent.h"
#include "core/runtime/program.h"

#include <stdio.h>

static uint64_t touched_bytes(const tn_view *view) {
    uint64_t bytes = tn_dtype_size(view->dtype);
    for (int32_t axis = 0; axis < view->rank; axis++) {
        bytes *= view->strides[axis] || !view->shape[axis] ? (uint64_t)view->shape[axis] : 1;
    }
    return bytes;
}

/* Of a table, only what is looked up moves. */
static uint64_t moved_bytes(const tn_call *call, int32_t index) {
    const tn_view *views = tn_call_views(call);
    bool indexes_rows = call->op == TN_OP_ROW_GATHER || call->op == TN_OP_ROW_SCATTER;
    if (indexes_rows && (index == 0 || index == 3)) {
        return touched_bytes(&views[2]);
    }
    uint64_t bytes = touched_bytes(&views[index]);
    if (call->op == TN_OP_SCATTER_FUSION && index >= tn_call_target(call)) {
        uint64_t updated =
            (uint64_t)tn_type_count(tn_call_nest(call)) * tn_dtype_size(views[index].dtype);
        return updated < bytes ? updated : bytes;
    }
    if (index < tn_call_first_table(call) || index >= call->operand_count) {
        return bytes;
    }
    const tn_body *body = tn_call_body(call, "body");
    uint64_t each = (uint64_t)tn_type_count(tn_call_nest(call)) * tn_dtype_size(views[index].dtype);
    uint64_t loaded = 0;
    for (int32_t i = 0; i < body->node_count; i++) {
        loaded += body->nodes[i]->op == TN_OP_LOAD && body->nodes[i]->immediate == index ? each : 0;
    }
    return loaded < bytes ? loaded : bytes;
}

/* Keeps the list in falling order, with each description once. */
static void offer_tensor(tn_report *report, uint64_t bytes, tn_type type, const char *origin,
                         const char *name) {
    tn_report_tensor *list = report->largest;
    if (bytes <= list[TN_REPORT_LARGEST - 1].bytes) {
        return;
    }
    tn_report_tensor entry = {.bytes = bytes};
    tn_text text = {0};
    tn_type_format(NULL, type, &text);
    snprintf(entry.description, sizeof(entry.description), "%s %s%s", tn_text_string(&text), origin,
             name);
    tn_text_free(&text);
    size_t at = 0;
    for (; list[at].bytes >= bytes; at++) {
        if (strcmp(list[at].description, entry.description) == 0) {
            return;
        }
    }
    memmove(&list[at + 1], &list[at], (TN_REPORT_LARGEST - 1 - at) * sizeof(*list));
    list[at] = entry;
}

static void add_work(const tn_executable *executable, double times, tn_report *report);

static void add_children(const tn_step *step, double times, tn_report *report) {
    const tn_executable *dearest = NULL;
    double most_flops = -1;
    for (size_t i = 0; i < step->child_count; i++) {
        tn_report alone = {0};
        if (step->kind != TN_STEP_CASE) {
            add_work(step->children[i].executable, times * (double)step->repeats, report);
            continue;
        }
        add_work(step->children[i].executable, 1, &alone);
        if (alone.flops > most_flops) {
            most_flops = alone.flops;
            dearest = step->children[i].executable;
        }
    }
    if (dearest) {
        add_work(dearest, times, report);
    }
}

static void add_work(const tn_executable *executable, double times, tn_report *report) {
    report->decomposed_ops += executable->decomposed_ops;
    for (size_t i = executable->first_constant; i < executable->slots.count; i++) {
        report->other_bytes += executable->slots.items[i].bytes;
    }
    for (size_t i = 0; i < executable->steps.count - executable->swap_count; i++) {
        const tn_step *step = &executable->steps.items[i];
        const tn_call *call = step->call;
        add_children(step, times, report);
        if (!step->kernel) {
            continue;
        }
        report->kernels++;
        report->fallback_kernels += step->kind == TN_STEP_FALLBACK;
        report->flops += times * step->flops;
        for (int32_t j = 0; j < call->operand_count + call->result_count; j++) {
            const tn_view *view = &tn_call_views(call)[j];
            report->bytes_moved += times * (double)moved_bytes(call, j);
            if (j >= call->operand_count && step->locations[j].slot >= executable->first_output) {
                offer_tensor(report, touched_bytes(view),
                             (tn_type){view->dtype, view->rank, view->shape}, "from ", call->name);
            }
        }
    }
}

static void add_memory(const tn_program *program, const tn_executable *executable,
                       tn_report *report) {
    for (size_t i = 0; i < executable->first_constant; i++) {
        const tn_slot *slot = &executable->slots.items[i];
        if (i >= executable->first_slab) {
            report->activation_bytes += slot->bytes;
        } else if (i < program->input_count || i >= executable->first_output) {
            report->other_bytes += slot->bytes;
        } else if (i < tn_status_slot(executable)) {
            bool is_state = program->variables[i - program->input_count]->is_optimizer_state;
            *(is_state ? &report->optimizer_bytes : &report->weight_bytes) += slot->bytes;
            offer_tensor(report, slot->bytes, slot->type, is_state ? "optimiser state" : "weight",
                         "");
        }
    }
}

static tn_status specialise_at_bounds(tn_program *program, tn_executable **out_executable) {
    for (size_t i = 0; i < program->symbol_count; i++) {
        program->symbols[i] = -1;
    }
    for (size_t i = 0; program->symbol_count && i < program->input_count; i++) {
        tn_type type = program->source.block->parameters.items[i]->type;
        for (int32_t axis = 0; axis < type.rank; axis++) {
            int64_t symbol = tn_extent_symbol(program->graph, type.shape[axis]);
            if (symbol >= 0) {
                program->symbols[symbol] = tn_extent_bound(program->graph, type.shape[axis]);
            }
        }
    }
    tn_program_open_truncations(program);
    tn_specialisation *entry = NULL;
    TN_TRY(tn_program_specialise(program, &entry));
    while (entry->executable->probe.is_needed) {
        program->symbols[entry->executable->probe.symbol] = entry->executable->probe.limit;
        TN_TRY(tn_program_specialise(program, &entry));
    }
    *out_executable = entry->executable;
    return NULL;
}

tn_status tn_program_report(tn_program *program, tn_report *out_report) {
    if (!program || !out_report) {
        return tn_status_new(TN_INVALID, "tn_program_report: the program or the report is NULL");
    }
    TN_TRY(tn_options_check(out_report, "tn_report"));
    tn_report report = {.at_upper_bounds = program->symbol_count > 0};
    tn_executable *executable = NULL;
    pthread_mutex_lock(&program->lock);
    tn_status status = specialise_at_bounds(program, &executable);
    if (!status) {
        add_memory(program, executable, &report);
        add_work(executable, 1, &report);
        report.peak_bytes = report.weight_bytes + report.optimizer_bytes + report.activation_bytes +
                            report.other_bytes;
        tn_options_store(out_report, &report, sizeof(report));
    }
    pthread_mutex_unlock(&program->lock);
    return status;
}
