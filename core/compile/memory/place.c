/* Placing temporaries in slabs: the steps are walked in order, with a best-fit allocator. */
#include "core/base/status.h"
#include "core/compile/memory/memory.h"

enum { MOST_UNSHARED_BYTES = 1 << 20 };

typedef struct gap {
    int64_t slot;
    uint64_t offset;
    uint64_t bytes;
} gap;

typedef TN_VECTOR(gap) gap_list;

/* The free gaps, in two orders. */
typedef struct allocator {
    tn_plan *plan;
    tn_executable *executable;
    gap_list by_address;
    gap_list by_size;
} allocator;

static uint64_t padded_bytes(const allocator *state, const tn_logical_buffer *buffer) {
    uint64_t alignment = state->executable->device->info.alignment;
    alignment = alignment < sizeof(uint64_t) ? sizeof(uint64_t) : alignment;
    return (buffer->bytes + alignment - 1) & ~(alignment - 1);
}

static bool comes_before(const gap *a, const gap *b, bool by_size) {
    if (by_size && a->bytes != b->bytes) {
        return a->bytes < b->bytes;
    }
    return a->slot != b->slot ? a->slot < b->slot : a->offset < b->offset;
}

/* The position of the first gap that does not come before `key`. */
static size_t find(const allocator *state, const gap_list *list, gap key) {
    size_t low = 0;
    size_t high = list->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (comes_before(&list->items[middle], &key, list == &state->by_size)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void add_gap(allocator *state, gap added) {
    gap_list *lists[] = {&state->by_address, &state->by_size};
    for (size_t i = 0; added.bytes && i < TN_COUNT_OF(lists); i++) {
        size_t at = find(state, lists[i], added);
        if (TN_PUSH(state->plan->arena, lists[i], added)) {
            gap *gaps = lists[i]->items;
            memmove(&gaps[at + 1], &gaps[at], (lists[i]->count - 1 - at) * sizeof(gap));
            gaps[at] = added;
        }
    }
}

static void remove_gap(allocator *state, gap removed) {
    gap_list *lists[] = {&state->by_address, &state->by_size};
    for (size_t i = 0; !state->plan->arena->failed && i < TN_COUNT_OF(lists); i++) {
        size_t at = find(state, lists[i], removed);
        gap *gaps = lists[i]->items;
        memmove(&gaps[at], &gaps[at + 1], (--lists[i]->count - at) * sizeof(gap));
    }
}

/* Grows the last slab, from a gap at its end if there is one, or starts another. */
static void take_from_end(allocator *state, tn_logical_buffer *buffer, uint64_t bytes) {
    tn_executable *executable = state->executable;
    const gap_list *gaps = &state->by_address;
    uint64_t largest = executable->device->info.largest_allocation;
    int64_t slot = (int64_t)executable->slots.count - 1;
    bool has_slab = executable->slots.count > executable->first_slab + executable->swap_count;
    uint64_t start = has_slab ? executable->slots.items[slot].bytes : 0;
    const gap *last = gaps->count ? &gaps->items[gaps->count - 1] : NULL;
    bool ends_in_gap = last && last->slot == slot && last->offset + last->bytes == start;
    start = ends_in_gap ? last->offset : start;
    if (!has_slab || (largest && start + bytes > largest) || start + bytes < start) {
        if (!TN_PUSH(&executable->arena, &executable->slots, (tn_slot){.is_used = true})) {
            return;
        }
        slot++;
        start = 0;
    } else if (ends_in_gap) {
        remove_gap(state, *last);
    }
    executable->slots.items[slot].bytes = start + bytes;
    buffer->slot = slot;
    buffer->offset = start;
}

static void take(allocator *state, tn_logical_buffer *buffer) {
    uint64_t bytes = padded_bytes(state, buffer);
    size_t at = find(state, &state->by_size, (gap){.bytes = bytes});
    if (at == state->by_size.count) {
        take_from_end(state, buffer, bytes);
        return;
    }
    gap best = state->by_size.items[at];
    buffer->slot = best.slot;
    buffer->offset = best.offset;
    remove_gap(state, best);
    add_gap(state, (gap){best.slot, best.offset + bytes, best.bytes - bytes});
}

static bool adjoin(gap first, gap second) {
    return first.slot == second.slot && first.offset + first.bytes == second.offset;
}

static void give_back(allocator *state, const tn_logical_buffer *buffer) {
    gap freed = {buffer->slot, buffer->offset, padded_bytes(state, buffer)};
    const gap_list *gaps = &state->by_address;
    size_t at = find(state, gaps, freed);
    if (at < gaps->count && adjoin(freed, gaps->items[at])) {
        freed.bytes += gaps->items[at].bytes;
        remove_gap(state, gaps->items[at]);
    }
    if (at > 0 && adjoin(gaps->items[at - 1], freed)) {
        freed.offset = gaps->items[at - 1].offset;
        freed.bytes += gaps->items[at - 1].bytes;
        remove_gap(state, gaps->items[at - 1]);
    }
    add_gap(state, freed);
}

/* A GPU overlaps kernels that touch different memory, and sharing it makes them wait for each
 * other. A program whose buffers are this small is bound by such waits, and has little memory to
 * save. */
static bool is_better_unshared(const allocator *state) {
    const tn_executable *executable = state->executable;
    uint64_t bytes = 0;
    for (size_t i = 0; bytes <= MOST_UNSHARED_BYTES && i < executable->steps.count; i++) {
        const tn_step *step = &executable->steps.items[i];
        for (size_t j = 0; j < step->location_count; j++) {
            const tn_logical_buffer *buffer = tn_step_buffer(step, j);
            bool ends = buffer->slot < 0 && !buffer->constant && buffer->last_step == (int64_t)i;
            bytes += ends ? padded_bytes(state, buffer) : 0;
        }
    }
    return executable->device->replay.begin && bytes <= MOST_UNSHARED_BYTES;
}

/* The other half of a swap is a slab of its own, so that the two can trade their memory. */
static void place_spares(tn_executable *executable) {
    for (size_t i = executable->steps.count - executable->swap_count; i < executable->steps.count;
         i++) {
        tn_logical_buffer *spare = tn_step_buffer(&executable->steps.items[i], 0);
        spare->slot = (int64_t)executable->slots.count;
        spare->last_step = -1;
        (void)TN_PUSH(&executable->arena, &executable->slots, (tn_slot){.bytes = spare->bytes});
    }
}

/* Gaps that open after this step would never be used. */
static int64_t last_step_that_takes(const tn_plan *plan) {
    int64_t last = -1;
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const tn_logical_buffer *buffer = plan->buffers.items[i];
        if (!buffer->merged && tn_buffer_is_temporary(buffer) && buffer->first_step > last) {
            last = buffer->first_step;
        }
    }
    return last;
}

static void place_temporaries(tn_plan *plan) {
    tn_executable *executable = plan->executable;
    allocator state = {.plan = plan, .executable = executable};
    bool shares = !is_better_unshared(&state);
    const int64_t last = last_step_that_takes(plan);
    for (size_t i = 0; i < executable->steps.count && !executable->arena.failed; i++) {
        const tn_step *step = &executable->steps.items[i];
        shares &= (int64_t)i < last;
        for (size_t j = 0; j < step->location_count; j++) {
            tn_logical_buffer *buffer = tn_step_buffer(step, j);
            if (buffer->slot < 0 && !buffer->constant && buffer->bytes) {
                take(&state, buffer);
            }
        }
        for (size_t j = 0; shares && j < step->location_count; j++) {
            tn_logical_buffer *buffer = tn_step_buffer(step, j);
            if (buffer->slot >= (int64_t)executable->first_slab &&
                buffer->last_step == (int64_t)i) {
                give_back(&state, buffer);
                buffer->last_step = -1;
            }
        }
    }
}

tn_status tn_place_in_memory(tn_plan *plan) {
    tn_executable *executable = plan->executable;
    for (size_t i = 0; i < plan->bodies.count; i++) {
        TN_TRY(tn_place_in_memory(plan->bodies.items[i]));
    }
    TN_TRY(tn_bind_bodies(plan));
    tn_plan_find_lifetimes(plan);
    place_spares(executable);
    place_temporaries(plan);
    executable->first_constant = executable->slots.count;
    for (size_t i = 0; i < executable->steps.count && !executable->arena.failed; i++) {
        const tn_step *step = &executable->steps.items[i];
        for (size_t j = 0; j < step->location_count; j++) {
            tn_location *location = &step->locations[j];
            tn_logical_buffer *buffer = tn_step_buffer(step, j);
            /* What is left is a constant, or has no bytes and so gets no buffer. */
            if (buffer->slot < 0) {
                buffer->slot = (int64_t)executable->slots.count;
                if (!TN_PUSH(&executable->arena, &executable->slots,
                             (tn_slot){.bytes = buffer->bytes})) {
                    return tn_out_of_memory();
                }
            }
            executable->slots.items[buffer->slot].is_used = true;
            *location = (tn_location){.slot = (size_t)buffer->slot,
                                      .offset = location->offset + buffer->offset};
        }
    }
    executable->bindings = TN_NEW(&executable->arena, tn_binding, executable->slots.count);
    return executable->arena.failed || plan->arena->failed ? tn_out_of_memory() : NULL;
}
