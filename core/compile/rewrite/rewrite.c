/* Applying the patterns. */
#include "core/compile/rewrite/rewrite.h"

#include "core/base/status.h"
#include "core/compile/rewrite/copy.h"
#include "core/compile/rewrite/pattern.h"

typedef struct uses {
    const tn_user *first;
    uint32_t count;
} uses;

typedef struct promise {
    tn_replacement replace;
    void *context;
} promise;

/* The block that is being asked about or copied, at one depth. */
typedef struct level {
    const tn_block *original;
    const bool *live;
    uses *uses;        /* by the original's values; found when first wanted */
    promise *promises; /* by the original's nodes; NULL until there is one */
    const tn_block *copy;
    TN_VECTOR(tn_value) origins; /* by the copy's values: the original that each stands for */
} level;

struct tn_rewriter {
    tn_copier copier;
    tn_arena arena;
    const tn_subgraph *source;
    const tn_target *target;
    const tn_node *original;
    bool has_pattern[TN_OP_LIMIT];
    bool is_awaited[TN_OP_LIMIT]; /* a pattern contains it, and none has been met */
    level levels[TN_MAX_DEPTH + 1];
};

tn_arena *tn_rewriter_arena(tn_rewriter *rewriter) {
    return &rewriter->arena;
}

const tn_target *tn_rewriter_target(const tn_rewriter *rewriter) {
    return rewriter->target;
}

const tn_node *tn_rewriter_original(const tn_rewriter *rewriter) {
    return rewriter->original;
}

tn_value tn_rewriter_copy_of(const tn_rewriter *rewriter, tn_value original) {
    return rewriter->copier.copies[original->id];
}

void tn_rewriter_replace_later(tn_rewriter *rewriter, const tn_node *original,
                               tn_replacement replace, void *context) {
    level *at = &rewriter->levels[original->block->depth];
    if (!at->promises) {
        at->promises = TN_NEW(&rewriter->arena, promise, original->block->nodes.count);
    }
    if (at->promises) {
        at->promises[original->index] = (promise){replace, context};
    }
}

static void add_uses(tn_rewriter *rewriter, uses *table, const tn_node *node,
                     const tn_value *values, size_t count) {
    tn_user *users = count ? TN_NEW(&rewriter->arena, tn_user, count) : NULL;
    for (size_t i = 0; users && i < count; i++) {
        uses *known = &table[values[i]->id];
        users[i] = (tn_user){node, known->first};
        *known = (uses){&users[i], known->count + 1};
    }
}

static uses *find_uses(tn_rewriter *rewriter, const level *at) {
    const tn_block *block = at->original;
    const tn_subgraph *source = rewriter->source;
    uses *table = TN_NEW(&rewriter->arena, uses, block->value_count);
    if (!table) {
        return NULL;
    }
    for (size_t i = 0; i < block->nodes.count; i++) {
        const tn_node *node = block->nodes.items[i];
        add_uses(rewriter, table, node, node->operands, at->live[i] ? node->operand_count : 0);
    }
    add_uses(rewriter, table, NULL, block->results.items, block->results.count);
    if (block == source->block) {
        add_uses(rewriter, table, NULL, source->outputs, source->output_count);
        for (size_t i = 0; i < source->assignment_count; i++) {
            add_uses(rewriter, table, NULL, &source->assignments[i].value, 1);
        }
    }
    return rewriter->arena.failed ? NULL : table;
}

static uses uses_of(tn_rewriter *rewriter, tn_value value) {
    level *at = &rewriter->levels[value->node->block->depth];
    if (value->node->block == at->copy) {
        if (value->node->def->number == TN_OP_PARAMETER) {
            value = at->original->parameters.items[tn_node_int(value->node, "number")];
        } else {
            value = value->id < at->origins.count ? at->origins.items[value->id] : NULL;
        }
    }
    at->uses = at->uses ? at->uses : find_uses(rewriter, at);
    /* What a pattern has recorded on its way has one use. */
    static const tn_user unknown = {0};
    return value && at->uses ? at->uses[value->id] : (uses){&unknown, 1};
}

const tn_user *tn_rewriter_users(tn_rewriter *rewriter, tn_value value) {
    return uses_of(rewriter, value).first;
}

uint32_t tn_rewriter_uses(tn_rewriter *rewriter, tn_value value) {
    return uses_of(rewriter, value).count;
}

/* Turns on the patterns that contain this op. */
static void enable_patterns(tn_rewriter *rewriter, tn_op op) {
    for (const tn_pattern_row *row = tn_patterns; row->op; row++) {
        rewriter->has_pattern[row->op] |= row->contains == op;
    }
    rewriter->is_awaited[op] = false;
}

static void meet(tn_rewriter *rewriter, const tn_node *node) {
    if (rewriter->is_awaited[node->def->number]) {
        enable_patterns(rewriter, node->def->number);
    }
}

static level *enter(tn_rewriter *rewriter, size_t depth, const tn_block *original,
                    const bool *live) {
    level *at = &rewriter->levels[depth];
    if (at->original != original || at->live != live) {
        *at = (level){.original = original, .live = live};
    }
    return at;
}

static bool try_patterns(tn_rewriter *rewriter, const tn_node *node, tn_value *out_results) {
    tn_op op = node->def->number;
    for (const tn_pattern_row *row = tn_patterns; rewriter->has_pattern[op] && row->op; row++) {
        if (row->op == op && node->role == TN_ROLE_PRIMAL &&
            row->apply(rewriter, node, out_results)) {
            return true;
        }
    }
    return false;
}

static bool any_matches(tn_rewriter *rewriter, const tn_block *block, const bool *live) {
    for (size_t i = 0; live && i < block->nodes.count; i++) {
        const tn_node *node = block->nodes.items[i];
        tn_prefetch_header(block, i + TN_NODES_AHEAD);
        if (!live[i]) {
            continue;
        }
        for (size_t j = 0; tn_node_has_open_bodies(node) && j < node->attr_count; j++) {
            const tn_block *body =
                node->attrs[j].kind == TN_ATTR_BLOCK ? node->attrs[j].block : NULL;
            if (body && any_matches(rewriter, body, tn_block_liveness(body, &rewriter->arena))) {
                return true;
            }
        }
        meet(rewriter, node);
        if (rewriter->has_pattern[node->def->number]) {
            enter(rewriter, block->depth, block, live);
            rewriter->original = node;
            if (try_patterns(rewriter, node, NULL)) {
                return true;
            }
        }
    }
    return false;
}

static void note_origins(tn_rewriter *rewriter, level *at, const tn_node *original,
                         const tn_value *results) {
    while (at->origins.count < at->copy->value_count) {
        if (!TN_PUSH(&rewriter->arena, &at->origins, NULL)) {
            return;
        }
    }
    for (size_t i = 0; i < original->result_count && !at->copy->graph->error; i++) {
        at->origins.items[results[i]->id] = &original->results[i];
    }
}

static void visit(tn_copier *copier, const tn_node *original, const bool *live, const tn_node *copy,
                  tn_value *results) {
    tn_rewriter *rewriter = (tn_rewriter *)copier;
    level *at = enter(rewriter, copy->block->depth, original->block, live);
    at->copy = copy->block;
    meet(rewriter, copy);
    note_origins(rewriter, at, original, results);
    rewriter->original = original;
    const promise *promised = at->promises ? &at->promises[original->index] : NULL;
    if (promised && promised->replace) {
        promised->replace(rewriter, original, promised->context, results);
        note_origins(rewriter, at, original, results);
    } else if (try_patterns(rewriter, copy, results)) {
        note_origins(rewriter, at, original, results);
    }
}

tn_status tn_rewrite(const tn_target *target, tn_subgraph *source, tn_graph **out_graph) {
    const tn_subgraph recorded = *source;
    tn_rewriter rewriter = {
        .copier = {.visit = visit, .visits_bodies = true}, .source = &recorded, .target = target};
    for (const tn_pattern_row *row = tn_patterns; row->op; row++) {
        rewriter.is_awaited[row->contains] = true;
    }
    enable_patterns(&rewriter, 0);
    tn_status status = NULL;
    if (any_matches(&rewriter, source->block, source->live)) {
        memset(rewriter.levels, 0, sizeof(rewriter.levels));
        status = tn_copy_subgraph(&rewriter.copier, source, out_graph);
    }
    status = !status && rewriter.arena.failed ? tn_out_of_memory() : status;
    tn_arena_free(&rewriter.arena);
    return status;
}
