/* The state of writing one kernel, and how it reaches memory.
 *
 * Names in the text, by node or access number: vN is a value at one point; hN holds a value that
 * is the same along the row, and kN one that is kept between passes; pN is an access's base, oN its
 * offset at the start of the row, and wN the words that it moves; tN holds a trip's values of a
 * LOAD or a scan. `s` counts slots and `e` the elements of a vector. */
#ifndef TENON_BACKENDS_KIT_EMITTER_H
#define TENON_BACKENDS_KIT_EMITTER_H

#include "backends/kit/expression.h"
#include "backends/kit/schedule.h"

#define LINE(...) tn_write_line(&emitter->body, __VA_ARGS__)

typedef struct tn_emitter {
    const tn_dialect *dialect;
    const tn_nest *nest;
    const tn_schedule *schedule;
    tn_writer body;
    tn_stage *stage;
    int32_t argument_capacity;
    const char *index; /* the type of positions */
    bool wide;
    int32_t vector_axis;
    int32_t kept_width; /* elements of a value that is the same along the row */
    int32_t shared_words;
    int32_t shared_in_use; /* words that a thread may still be reading */
    bool *used;            /* by the current pass */
    bool *known;           /* computed by an earlier pass, and still in registers */
    bool *kept;
    bool *wanted; /* by the LOAD or the scan that is being written */
} tn_emitter;

/* How an access moves one vector. */
typedef struct tn_transfer {
    int32_t size;
    int32_t count; /* of elements */
    int32_t piece; /* elements per instruction */
    int32_t per_word;
    int32_t words;
} tn_transfer;

/* ---- emit_value.c ---- */

/* The name of a node's value at element `e` of slot `s`. */
tn_phrase tn_value_of(const tn_emitter *emitter, int32_t number);
/* The expression that computes it. */
tn_phrase tn_definition_of(tn_emitter *emitter, int32_t number, const char *slot);
/* Whether the node is computed for a whole trip, into tN, before the nodes that use it. */
bool tn_comes_ahead(const tn_nest_node *node);
/* Whether a reduction notes NaNs in lostN, which is cheaper where max and min drop them. */
bool tn_notes_nans(const tn_nest_node *node);
/* Adds the current point to the thread's total of a reduction. */
void tn_emit_accumulation(tn_emitter *emitter, int32_t number);

/* ---- emit_access.c ---- */

tn_phrase tn_emit_at_launch(tn_emitter *emitter, const char *type, uint64_t value);
/* Declares own_group, own_groups and own_words for the nest that this workgroup serves. */
void tn_emit_place_in_batch(tn_emitter *emitter);
bool tn_needs_wide_positions(const tn_nest *nest, const tn_schedule *schedule);
void tn_emit_numbers(tn_emitter *emitter, int64_t blocks);
/* Takes the number of a vector apart into the coordinates cN of the axes from `first` to `end`. */
void tn_emit_coordinates(tn_emitter *emitter, const char *vector, int32_t first, int32_t end);
void tn_emit_offset(tn_emitter *emitter, const char *name, const char *start, int32_t access,
                    int32_t first, int32_t end);
/* Declares atN, the offset of the current vector. */
void tn_emit_position(tn_emitter *emitter, int32_t access);
tn_transfer tn_transfer_of(const tn_emitter *emitter, int32_t number);
void tn_emit_load(tn_emitter *emitter, int32_t access, const char *slot);
/* Element `e` of what tn_emit_load loaded, or of an IOTA. */
tn_phrase tn_loaded_element(const tn_emitter *emitter, int32_t access, const char *slot);
/* Fills `target` from index `first` on with the current vector of a LOAD, whose starts are in the
 * array `starts`. Memory is only read if `condition` holds; that may be NULL. */
void tn_emit_table_load(tn_emitter *emitter, int32_t access, const char *condition,
                        const char *target, const char *first);
/* Puts `value` in the place of element `e`. */
void tn_emit_packing(tn_emitter *emitter, int32_t access, const char *value);
void tn_emit_store(tn_emitter *emitter, int32_t access);

/* ---- emit_scatter.c ---- */

/* What comes before the loop over a vector's elements, in it for the scatter's node, and after. */
void tn_emit_scatter_start(tn_emitter *emitter);
void tn_emit_scatter_element(tn_emitter *emitter, int32_t number);
void tn_emit_scatter_end(tn_emitter *emitter);
/* What a workgroup with private copies of the target does first and last. */
void tn_emit_private_start(tn_emitter *emitter);
void tn_emit_private_end(tn_emitter *emitter);

/* ---- emit_lanes.c ---- */

/* Writes `target` = `a` combined with `b`, by the combiner of a reduction or a scan. */
void tn_emit_combination(tn_emitter *emitter, int32_t number, const char *target, const char *a,
                         const char *b);
tn_phrase tn_identity_of(const tn_nest_node *node);
/* Gives every lane of a row the row's totals of the reductions on a level. */
void tn_emit_reductions(tn_emitter *emitter, int32_t level);
/* Scans tN across the row's lanes, starting from carryN, which it advances. */
void tn_emit_scan(tn_emitter *emitter, int32_t number);
/* Waits until no thread reads shared memory. A loop whose body uses any must end with this. */
void tn_emit_shared_release(tn_emitter *emitter);

static inline bool tn_reduces_at(const tn_nest_node *node, int32_t level) {
    return node->needed && node->op == TN_OP_REDUCE_AXIS && node->level == level;
}

#endif
