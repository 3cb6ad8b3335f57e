/* Running a loop. The body is bound once, and between steps only its windows and swaps move. */
#include "core/base/status.h"
#include "core/runtime/execute.h"

#include <math.h>
#include <time.h>

/* A GPU idles for at least this long while the host reads a condition and submits more work. */
#define LEAST_WAIT_SECONDS 15e-6

typedef struct loop {
    const tn_executable *parent;
    tn_step *step;
    tn_executable *body;
    uint64_t key;
    int64_t done; /* steps */
} loop;

/* The copy that swap number `index` stands for: its source is the spare slot. */
static const tn_location *swap_of(const tn_executable *body, size_t index) {
    return body->steps.items[body->steps.count - 1 - index].locations;
}

static void swap_slots(tn_executable *body) {
    for (size_t i = 0; i < body->swap_count; i++) {
        const tn_location *pair = swap_of(body, i);
        tn_binding spare = body->bindings[pair[0].slot];
        body->bindings[pair[0].slot] = body->bindings[pair[1].slot];
        body->bindings[pair[1].slot] = spare;
    }
}

static void advance(const loop *self) {
    swap_slots(self->body);
    for (size_t i = 0; i < self->step->window_count; i++) {
        const tn_slot_window *window = &self->step->windows[i];
        self->body->bindings[window->slot].offset += (uint64_t)window->advance;
    }
}

/* For the bindings of the next step. */
static uint64_t current_key(const loop *self) {
    int64_t phase = self->step->window_count ? self->done
                    : self->body->swap_count ? self->done % 2
                                             : 0;
    return tn_hash_word(self->key, (uint64_t)phase);
}

/* A batch is an even number of steps with no windows, so it leaves the bindings as they were. */
static tn_status launch_batch(const void *context) {
    const loop *self = context;
    tn_status status = NULL;
    for (size_t i = 0; i < self->body->batch.count; i++) {
        status = status ? status : tn_execute_steps(self->body, self->body->segments.items, 0);
        advance(self);
    }
    return status;
}

static tn_status take_steps(loop *self, int64_t count) {
    tn_segment *batch = &self->body->batch;
    for (int64_t end = self->done + count; self->done < end;) {
        if (tn_may_replay(self->body, batch) && end - self->done >= (int64_t)batch->count &&
            (!self->body->swap_count || self->done % 2 == 0)) {
            TN_TRY(tn_replay(self->body->device, batch, self->key, launch_batch, self));
            self->done += (int64_t)batch->count;
            continue;
        }
        TN_TRY(tn_execute(self->body, current_key(self)));
        advance(self);
        self->done++;
    }
    return NULL;
}

static loop start(const tn_executable *parent, tn_step *step, uint64_t key) {
    const tn_child *body = &step->children[step->child_count - 1];
    tn_bind_child(parent, step, body);
    for (size_t i = 0; i < step->window_count; i++) {
        body->executable->bindings[step->windows[i].slot].offset += step->windows[i].start;
    }
    return (loop){.parent = parent, .step = step, .body = body->executable, .key = key};
}

/* Leaves the swapped values in the slots that they came in. */
static tn_status finish(const loop *self) {
    tn_executable *body = self->body;
    if (!body->swap_count || self->done % 2 == 0) {
        return NULL;
    }
    swap_slots(body);
    const tn_segment copies = {.first = body->steps.count - body->swap_count,
                               .count = body->swap_count};
    return tn_execute_steps(body, &copies, 0);
}

tn_status tn_run_repeat(const tn_executable *parent, tn_step *step, uint64_t key) {
    loop self = start(parent, step, key);
    TN_TRY(take_steps(&self, step->repeats));
    return finish(&self);
}

/* ---- Loops with a condition ---- */

static tn_status test(const loop *self, uint8_t *out_goes_on) {
    tn_executable *condition = self->step->children[0].executable;
    memcpy(condition->bindings, self->body->bindings, condition->first_output * sizeof(tn_binding));
    TN_TRY(tn_execute(condition, current_key(self)));
    tn_binding answer = condition->bindings[condition->output_slots[0]];
    return tn_device_copy_out(condition->device, answer.buffer, answer.offset, out_goes_on, 1);
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* What a run has seen of its stretches, each of which is some steps and a test. */
typedef struct pace {
    double fastest_step; /* the least that one took for each step, in seconds */
    double shortest;     /* the least that one took in all */
} pace;

/* How many steps to take before the next test. In a loop of N steps that each take t, K at a time
 * cost N / K waits and K / 2 needless steps, which is least for K * K = 2 * N * wait / t. N is
 * guessed from this run and the last. The results do not depend on K. */
static int64_t choose_stretch(const loop *self, pace seen) {
    if (self->done < 2) {
        /* Two lengths tell a step's time from a wait's. */
        return self->done + 1;
    }
    double done = (double)self->done;
    double length = fmax(done, (double)self->step->last_length);
    double wait = fmax(LEAST_WAIT_SECONDS, seen.shortest - seen.fastest_step);
    int64_t count = (int64_t)fmax(1, fmin(sqrt(2 * length * wait / seen.fastest_step), 4 * done));
    int64_t batch = self->body->batch.is_replayable ? (int64_t)self->body->batch.count : 1;
    /* Whole batches, which start after an even number of steps. */
    return count > batch ? count / batch * batch + (batch > 1 ? self->done % 2 : 0) : count;
}

static tn_status take_stretch(loop *self, pace *seen, uint8_t *out_goes_on) {
    int64_t count = choose_stretch(self, *seen);
    double started = seconds_now();
    TN_TRY(take_steps(self, count));
    TN_TRY(test(self, out_goes_on));
    double seconds = seconds_now() - started;
    *seen =
        (pace){fmin(seen->fastest_step, seconds / (double)count), fmin(seen->shortest, seconds)};
    return NULL;
}

tn_status tn_run_while(const tn_executable *parent, tn_step *step, uint64_t key) {
    loop self = start(parent, step, key);
    pace seen = {INFINITY, INFINITY};
    uint8_t goes_on = 0;
    tn_bind_child(parent, step, &step->children[0]);
    TN_TRY(test(&self, &goes_on));
    while (goes_on && step->may_overrun) {
        TN_TRY(take_stretch(&self, &seen, &goes_on));
    }
    while (goes_on) {
        TN_TRY(take_steps(&self, 1));
        TN_TRY(test(&self, &goes_on));
    }
    step->last_length = self.done;
    return finish(&self);
}
