/* Dividing an executable's steps into what can be replayed and what needs the host. A counted loop
 * of kernels is recorded whole, with the steps around it. If it is long, and its steps all have the
 * same addresses, a batch of them is recorded and replayed many times. */
#include "core/base/status.h"
#include "core/compile/prepare/prepare.h"

enum {
    SHORTEST_REPLAY = 2,
    MOST_LAUNCHES = 1 << 10,
    MOST_LAUNCHES_WITH_WINDOWS = 1 << 16,
    BATCH_LAUNCHES = 256,
    /* A loop that may overrun is tested after a few batches. */
    OVERRUN_BATCH_LAUNCHES = 32,
};

/* The launches of a step that can be recorded, or 0. */
static uint64_t count_launches(const tn_step *step) {
    if (step->kind != TN_STEP_REPEAT) {
        return step->kind == TN_STEP_KERNEL;
    }
    const tn_executable *body = step->children->executable;
    uint64_t each = body->segments.count == 1 ? body->segments.items->launches : 0;
    uint64_t most = step->window_count ? MOST_LAUNCHES_WITH_WINDOWS : MOST_LAUNCHES;
    return each && (uint64_t)step->repeats <= most / each ? each * (uint64_t)step->repeats : 0;
}

static void plan_loop(tn_step *loop, bool replays) {
    tn_executable *body = loop->children[loop->child_count - 1].executable;
    tn_segment *whole = body->segments.count == 1 ? body->segments.items : NULL;
    loop->may_overrun &= whole && whole->launches;
    if (count_launches(loop)) {
        whole->is_replayable = false;
        return;
    }
    if (!whole || !whole->launches || loop->window_count ||
        (loop->kind == TN_STEP_WHILE && !loop->may_overrun)) {
        return;
    }
    uint64_t launches = loop->may_overrun ? OVERRUN_BATCH_LAUNCHES : BATCH_LAUNCHES;
    body->batch.count = (size_t)(launches / whole->launches / 2 * 2);
    body->batch.is_replayable = replays && body->batch.count > 0;
}

tn_status tn_find_segments(tn_executable *executable, bool replays) {
    tn_step *steps = executable->steps.items;
    size_t count = executable->steps.count - executable->swap_count;
    replays &= executable->device->replay.begin != NULL;
    for (size_t first = 0, end = 0; first < count; first = end) {
        uint64_t launches = count_launches(&steps[first]);
        for (end = first + 1; end < count && launches && count_launches(&steps[end]); end++) {
            launches += count_launches(&steps[end]);
        }
        const tn_segment segment = {.first = first,
                                    .count = end - first,
                                    .launches = launches,
                                    .is_replayable = replays && launches >= SHORTEST_REPLAY};
        if (!TN_PUSH(&executable->arena, &executable->segments, segment)) {
            return tn_out_of_memory();
        }
    }
    for (size_t i = 0; executable->children.count && i < count; i++) {
        if (steps[i].kind == TN_STEP_REPEAT || steps[i].kind == TN_STEP_WHILE) {
            plan_loop(&steps[i], replays);
        }
    }
    return NULL;
}
