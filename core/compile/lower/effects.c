/* Assertions and assignments, as ordinary ops on the program's status word. */
#include "core/base/status.h"
#include "core/compile/lower/lowering.h"
#include "core/ops/control/collective.h"
#include "core/ops/rules.h"

typedef struct saved_rows {
    const tn_node *scatter;
    tn_value rows;
} saved_rows;

static tn_value is_clear(tn_value word) {
    return tn_compare_scalar(word, TN_EQ, 0);
}

void tn_lower_failure(tn_lowering *lowering, tn_value failure) {
    tn_value earlier = lowering->failure;
    if (earlier) {
        tn_block *scratch = tn_block_begin(lowering->graph);
        failure = tn_where(is_clear(earlier), failure, earlier);
        tn_lower_scratch(lowering, scratch, &failure, 1);
    }
    lowering->failure = failure;
}

void tn_lower_assert(tn_lowering *lowering, const tn_node *node) {
    tn_graph *graph = lowering->graph;
    int32_t number = 0;
    tn_graph_fail_with(
        graph, tn_message_number(lowering->shared->device, tn_node_text(node, "message"), &number));
    tn_block *scratch = tn_block_begin(graph);
    tn_value holds = node->operands[0];
    holds = tn_reduce_named(holds, TN_COMBINE_AND, tn_dims_range(0, holds->type.rank));
    tn_value failure =
        tn_where(holds, tn_scalar_int(graph, TN_I32, 0), tn_scalar_int(graph, TN_I32, number));
    tn_lower_scratch(lowering, scratch, &failure, 1);
    tn_lower_failure(lowering, failure);
}

static bool saves_for(const void *item, const void *scatter) {
    return ((const saved_rows *)item)->scatter == scatter;
}

void tn_save_scattered_rows(tn_lowering *lowering, const tn_node *scatter) {
    tn_value table = tn_whole_base(scatter->operands[0]);
    if (lowering->is_body || !table || table->node->def->number != TN_OP_PARAMETER ||
        !lowering->is_assigned[tn_node_int(table->node, "number")] ||
        tn_type_count(scatter->operands[2]->type) > tn_type_count(table->type)) {
        return;
    }
    tn_graph *graph = lowering->graph;
    tn_value rows = tn_lower_op(lowering, TN_OP_ROW_GATHER, scatter->operands, 2, TN_NONE);
    saved_rows *saved = TN_GRAPH_NEW(graph, saved_rows, 1);
    if (!saved || !tn_index_add(&lowering->saved_rows, &graph->arena,
                                tn_hash_word(0, (uintptr_t)scatter), saved)) {
        tn_graph_fail_with(graph, tn_out_of_memory());
        return;
    }
    *saved = (saved_rows){scatter, rows};
}

static const saved_rows *find_saved_rows(const tn_lowering *lowering, tn_assignment assignment) {
    tn_value base = tn_whole_base(assignment.value);
    const saved_rows *saved =
        base ? tn_index_find(&lowering->saved_rows, tn_hash_word(0, (uintptr_t)base->node),
                             saves_for, base->node)
             : NULL;
    return saved && tn_whole_base(saved->scatter->operands[0]) == assignment.variable ? saved
                                                                                      : NULL;
}

/* Puts the overwritten rows back unless all is well, so that only those rows are ever written. */
static tn_value undo_unless(tn_value is_well, const saved_rows *saved) {
    tn_value indices = saved->scatter->operands[1];
    indices = tn_where(is_well, tn_full_like_int(indices, -1), indices);
    return tn_emit(tn_value_graph(is_well), TN_OP_ROW_SCATTER,
                   TN_VALUES(&saved->scatter->results[0], indices, saved->rows),
                   TN_ATTRS(TN_INT("combiner", TN_COMBINE_REPLACE)));
}

/* Only a body is searched: it has few results, and a copy there is paid for in every step. */
static bool is_written_already(const tn_lowering *lowering, tn_value base) {
    for (size_t i = 0; lowering->is_body && i < lowering->lowered.writes.count; i++) {
        if (tn_whole_base(lowering->lowered.writes.items[i].value) == base) {
            return true;
        }
    }
    return false;
}

void tn_lower_write(tn_lowering *lowering, size_t slot, tn_value value) {
    tn_graph *graph = lowering->graph;
    if (graph->error) {
        return;
    }
    tn_value base = tn_whole_base(value);
    tn_op op = base ? base->node->def->number : TN_OP_VIEW;
    if (op == TN_OP_PARAMETER && (size_t)tn_node_int(base->node, "number") == slot) {
        return;
    }
    /* What is written is first a buffer of its own, so that one write cannot spoil another, and
     * so that a fusion can store a value in two slots. */
    if (op == TN_OP_VIEW || op == TN_OP_PARAMETER || op == TN_OP_BARRIER ||
        is_written_already(lowering, base)) {
        value = tn_lower_op(lowering, TN_OP_COPY, &value, 1, TN_NONE);
    }
    if (!TN_PUSH(&graph->arena, &lowering->lowered.writes, (tn_write){slot, value})) {
        tn_graph_fail_with(graph, tn_out_of_memory());
    }
}

void tn_lower_output(tn_lowering *lowering, tn_value value, int32_t tie) {
    size_t slot = tie >= 0 ? (size_t)tie
                           : lowering->lowered.block->parameters.count + lowering->untied_outputs++;
    if (!TN_PUSH(&lowering->graph->arena, &lowering->lowered.output_slots, slot)) {
        tn_graph_fail_with(lowering->graph, tn_out_of_memory());
    }
    tn_lower_write(lowering, slot, value);
}

/* The status word after a run with this failure. A program that assigns keeps the first error of
 * its earlier runs; see "core/device/outcome.h". */
static tn_value next_word(tn_value word, tn_value failure, bool assigns) {
    tn_value half = tn_full_like_int(failure, TN_STATUS_HALF);
    tn_value first = failure;
    if (assigns) {
        tn_value earlier = tn_binary(TN_OP_SHIFT_RIGHT_LOGICAL, word, half);
        first = tn_where(tn_compare_scalar(earlier, TN_GT, TN_STATUS_HELD), earlier,
                         tn_maximum(earlier, failure));
    }
    return tn_binary(TN_OP_OR, tn_binary(TN_OP_SHIFT_LEFT, first, half), failure);
}

static void lower_assignment(tn_lowering *lowering, tn_assignment assignment, tn_value is_well,
                             const saved_rows *saved) {
    tn_value variable = assignment.variable;
    if (!tn_shape_matches(lowering->graph, variable->type, assignment.value->type)) {
        tn_graph_refuse(lowering->graph, "assign", TN_VALUES(variable, assignment.value),
                        "the value must have the variable's shape");
    }
    tn_value value = NULL;
    if (saved) {
        tn_block *scratch = tn_block_begin(lowering->graph);
        value = undo_unless(is_well, saved);
        tn_lower_scratch(lowering, scratch, &value, 1);
    } else {
        tn_type type = variable->type;
        is_well = type.rank == 0 ? is_well
                                 : tn_lower_op(lowering, TN_OP_BROADCAST, &is_well, 1,
                                               TN_ATTRS(TN_INTS("shape", type.shape, type.rank),
                                                        TN_INTS("broadcast_dimensions", NULL, 0)));
        value = tn_lower_op(lowering, TN_OP_SELECT, TN_VALUES(is_well, assignment.value, variable),
                            TN_NONE);
    }
    tn_lower_write(lowering, (size_t)tn_node_int(variable->node, "number"), value);
}

void tn_lower_assignments(tn_lowering *lowering, const tn_assignment *assignments, size_t count) {
    size_t slot = lowering->lowered.block->parameters.count - 1;
    tn_value word = lowering->lowered.block->parameters.items[slot];
    const tn_effects effects = lowering->shared->effects;
    if (!lowering->failure && !count && !effects.communicators.count) {
        return;
    }
    tn_block *scratch = tn_block_begin(lowering->graph);
    if (lowering->failure || effects.communicators.count) {
        tn_value failure = lowering->failure;
        word = next_word(word, failure ? failure : tn_full_like_int(word, 0), count > 0);
    }
    /* One rank's bad data holds the assignments of all. */
    for (size_t i = 0; i < effects.communicators.count; i++) {
        const tn_attr communicator = TN_OBJECT("communicator", effects.communicators.items[i]);
        const tn_node_spec share = {
            &tn_share_status_def, TN_ROLE_PRIMAL, &word, 1, &communicator, 1};
        word = tn_result(lowering->graph, tn_emit_spec(lowering->graph, &share), 0);
    }
    tn_value status[] = {word, is_clear(word)};
    tn_lower_scratch(lowering, scratch, status, 2);
    tn_lower_write(lowering, slot, status[0]);
    /* Scatters come last, so that they do not part an update from its select. */
    for (int scatters = 0; scatters < 2; scatters++) {
        for (size_t i = 0; i < count && !lowering->graph->error; i++) {
            const saved_rows *saved = find_saved_rows(lowering, assignments[i]);
            if ((saved != NULL) == scatters) {
                lower_assignment(lowering, assignments[i], status[1], saved);
            }
        }
    }
}
