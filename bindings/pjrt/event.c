#include "bindings/pjrt/event.h"

#include "bindings/pjrt/values.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

struct PJRT_Event {
    atomic_long references;
    atomic_bool has_succeeded;
    atomic_bool was_polled;
    tn_submission *submission;
    pjrt_watcher *watcher;
};

static PJRT_Event ready = {.has_succeeded = true};

PJRT_Event *pjrt_ready_event(void) {
    return &ready;
}

tn_status pjrt_submit(pjrt_watcher *watcher, tn_program *program, tn_tensor *const *inputs,
                      tn_tensor **outputs, PJRT_Event **out_event) {
    PJRT_Event *event = malloc(sizeof(*event));
    if (!event) {
        return pjrt_out_of_memory();
    }
    *event = (PJRT_Event){.references = 1, .watcher = watcher};
    tn_status status = tn_submit(program, inputs, outputs, &event->submission);
    if (status) {
        free(event);
        return status;
    }
    *out_event = event;
    return NULL;
}

PJRT_Event *pjrt_event_retain(PJRT_Event *event) {
    if (event != &ready) {
        atomic_fetch_add_explicit(&event->references, 1, memory_order_relaxed);
    }
    return event;
}

void pjrt_event_release(PJRT_Event *event) {
    if (event && event != &ready && atomic_fetch_sub(&event->references, 1) == 1) {
        tn_submission_free(event->submission);
        free(event);
    }
}

static bool has_ended(PJRT_Event *event) {
    return event->has_succeeded || tn_submission_has_ended(event->submission);
}

static tn_status wait_for(PJRT_Event *event) {
    if (event->has_succeeded) {
        return NULL;
    }
    TN_TRY(tn_submission_wait(event->submission));
    event->has_succeeded = true;
    return NULL;
}

static int64_t nanoseconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

void pjrt_event_poll_briefly(PJRT_Event *event) {
    enum { PATIENCE_NANOSECONDS = 2 * 1000 * 1000 };
    if (event->has_succeeded || atomic_exchange(&event->was_polled, true)) {
        return;
    }
    int64_t end = nanoseconds_now() + PATIENCE_NANOSECONDS;
    while (!has_ended(event) && nanoseconds_now() < end) {
        sched_yield();
    }
}

/* ---- Watching ---- */

typedef struct request {
    STAILQ_ENTRY(request) link;
    PJRT_Event *event;
    PJRT_Event_OnReadyCallback callback;
    void *context;
} request;

STAILQ_HEAD(request_list, request);

/* The thread stays out of the way of the one that submits runs: waking it, or meeting it at the
 * device's lock, would cost that thread more than a small run does. */
struct pjrt_watcher {
    pthread_cond_t has_news;
    struct request_list requests;
    struct request_list
        answered; /* for the next caller to free, since that takes the device's lock */
    atomic_bool may_have_news;
    bool has_thread; /* which then frees the watcher */
    bool is_busy;
    bool is_closed;
};

/* How long the thread looks for the next request before it sleeps. */
enum { VIGIL_NANOSECONDS = 200 * 1000 };

/* The lock is that of all watchers. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t are_idle;
    int busy_count;
    pid_t process; /* that has the threads */
} watchers = {.lock = PTHREAD_MUTEX_INITIALIZER, .are_idle = PTHREAD_COND_INITIALIZER};

pjrt_watcher *pjrt_watcher_new(void) {
    pjrt_watcher *watcher = calloc(1, sizeof(*watcher));
    if (watcher) {
        watcher->has_news = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        STAILQ_INIT(&watcher->requests);
        STAILQ_INIT(&watcher->answered);
    }
    return watcher;
}

void pjrt_watcher_close(pjrt_watcher *watcher) {
    pthread_mutex_lock(&watchers.lock);
    watcher->is_closed = true;
    if (watcher->has_thread) {
        pthread_cond_signal(&watcher->has_news);
    } else {
        free(watcher);
    }
    pthread_mutex_unlock(&watchers.lock);
}

static void unlock_and_free_answered(pjrt_watcher *watcher) {
    request *next = STAILQ_FIRST(&watcher->answered);
    STAILQ_INIT(&watcher->answered);
    pthread_mutex_unlock(&watchers.lock);
    while (next) {
        request *done = next;
        next = STAILQ_NEXT(done, link);
        pjrt_event_release(done->event);
        free(done);
    }
}

static void set_busy(pjrt_watcher *watcher, bool is_busy) {
    watchers.busy_count += (int)is_busy - (int)watcher->is_busy;
    watcher->is_busy = is_busy;
    if (!watchers.busy_count) {
        pthread_cond_broadcast(&watchers.are_idle);
    }
}

/* Answers the requests that there are, and then looks out for more. Hold the lock. */
static void answer_requests(pjrt_watcher *watcher) {
    struct request_list taken = STAILQ_HEAD_INITIALIZER(taken);
    STAILQ_CONCAT(&taken, &watcher->requests);
    watcher->may_have_news = false;
    pthread_mutex_unlock(&watchers.lock);
    for (request *at = STAILQ_FIRST(&taken); at; at = STAILQ_NEXT(at, link)) {
        at->callback(wait_for(at->event), at->context);
    }
    int64_t end = nanoseconds_now() + VIGIL_NANOSECONDS;
    while (!watcher->may_have_news && nanoseconds_now() < end) {
        sched_yield();
    }
    pthread_mutex_lock(&watchers.lock);
    STAILQ_CONCAT(&watcher->answered, &taken);
}

static void *watch(void *context) {
    pjrt_watcher *watcher = context;
    pthread_mutex_lock(&watchers.lock);
    for (;;) {
        if (!STAILQ_EMPTY(&watcher->requests)) {
            answer_requests(watcher);
        } else if (!STAILQ_EMPTY(&watcher->answered)) {
            unlock_and_free_answered(watcher);
            pthread_mutex_lock(&watchers.lock);
        } else if (watcher->is_closed) {
            break;
        } else {
            set_busy(watcher, false);
            pthread_cond_wait(&watcher->has_news, &watchers.lock);
        }
    }
    set_busy(watcher, false);
    pthread_mutex_unlock(&watchers.lock);
    free(watcher);
    return NULL;
}

/* No thread may be inside a driver or the client while exit takes those apart. */
static void wait_for_watchers(void) {
    if (watchers.process != getpid()) {
        return;
    }
    pthread_mutex_lock(&watchers.lock);
    while (watchers.busy_count) {
        pthread_cond_wait(&watchers.are_idle, &watchers.lock);
    }
    pthread_mutex_unlock(&watchers.lock);
}

static bool start_thread(pjrt_watcher *watcher) {
    pthread_t thread;
    if (!watchers.process && atexit(wait_for_watchers) == 0) {
        watchers.process = getpid();
    }
    return pthread_create(&thread, NULL, watch, watcher) == 0 && pthread_detach(thread) == 0;
}

/* False if there is no memory or no thread for it. */
static bool add_request(const PJRT_Event_OnReady_Args *args) {
    pjrt_watcher *watcher = args->event->watcher;
    request *added = malloc(sizeof(*added));
    pthread_mutex_lock(&watchers.lock);
    watcher->has_thread = watcher->has_thread || start_thread(watcher);
    bool is_added = added && watcher->has_thread;
    if (is_added) {
        *added = (request){.event = pjrt_event_retain(args->event),
                           .callback = args->callback,
                           .context = args->user_arg};
        STAILQ_INSERT_TAIL(&watcher->requests, added, link);
        set_busy(watcher, true);
        pthread_cond_signal(&watcher->has_news);
    } else {
        free(added);
    }
    unlock_and_free_answered(watcher);
    watcher->may_have_news = true;
    return is_added;
}

/* ---- Calls ---- */

tn_status pjrt_event_destroy(PJRT_Event_Destroy_Args *args) {
    pjrt_event_release(args->event);
    return NULL;
}

tn_status pjrt_event_is_ready(PJRT_Event_IsReady_Args *args) {
    args->is_ready = has_ended(args->event);
    return NULL;
}

tn_status pjrt_event_error(PJRT_Event_Error_Args *args) {
    return wait_for(args->event);
}

tn_status pjrt_event_await(PJRT_Event_Await_Args *args) {
    return wait_for(args->event);
}

tn_status pjrt_event_on_ready(PJRT_Event_OnReady_Args *args) {
    if (has_ended(args->event) || !add_request(args)) {
        args->callback(wait_for(args->event), args->user_arg);
    }
    return NULL;
}
