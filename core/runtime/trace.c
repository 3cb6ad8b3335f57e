/* A timeline of kernels in the Trace Event format, which Perfetto opens. */
#include "core/base/status.h"
#include "core/runtime/execute.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define ENDING "\n]\n"

enum { MOST_PENDING = 1024 };

typedef struct pending_kernel {
    tn_text name;
    void *start;
    void *stop;
} pending_kernel;

typedef struct timeline {
    tn_object object;
    LIST_ENTRY(timeline) link;
    pid_t process;
    tn_device *device;
    FILE *file;
    int64_t origin;     /* on the host's clock, in nanoseconds */
    void *origin_event; /* on the device's */
    size_t pending_count;
    pending_kernel pending[MOST_PENDING];
} timeline;

static LIST_HEAD(, timeline) open_timelines;
static pthread_mutex_t open_timelines_lock = PTHREAD_MUTEX_INITIALIZER;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void write_string(FILE *file, const char *text) {
    fputc('"', file);
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\') {
            fprintf(file, "\\u%04x", byte);
        } else {
            fputc(byte, file);
        }
    }
    fputc('"', file);
}

/* Times are printed from integers, so that the locale's decimal mark cannot get in. */
static void write_event(const timeline *trace, const char *name, int64_t start, int64_t duration) {
    fputs(",\n{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"name\":", trace->file);
    write_string(trace->file, name);
    fprintf(trace->file, ",\"ts\":%" PRId64 ".%03d,\"dur\":%" PRId64 ".%03d}", start / 1000,
            (int)(start % 1000), duration / 1000, (int)(duration % 1000));
}

static tn_status write_pending(timeline *trace) {
    const tn_timer_extension *timer = &trace->device->timer;
    tn_backend_device *handle = trace->device->handle;
    tn_code code = TN_OK;
    for (size_t i = 0; i < trace->pending_count; i++) {
        pending_kernel *kernel = &trace->pending[i];
        double start = 0;
        double duration = 0;
        if (kernel->stop) {
            code = code ? code : timer->elapsed(handle, trace->origin_event, kernel->start, &start);
            code = code ? code : timer->elapsed(handle, kernel->start, kernel->stop, &duration);
            timer->release(handle, kernel->stop);
        }
        if (kernel->stop && code == TN_OK) {
            write_event(trace, tn_text_string(&kernel->name), (int64_t)(start * 1e9),
                        (int64_t)(duration * 1e9));
        }
        timer->release(handle, kernel->start);
        tn_text_free(&kernel->name);
    }
    trace->pending_count = 0;
    return tn_device_status(trace->device, code);
}

static void end_timeline(tn_object *object) {
    timeline *trace = (timeline *)object;
    pthread_mutex_lock(&open_timelines_lock);
    LIST_REMOVE(trace, link);
    pthread_mutex_unlock(&open_timelines_lock);
    tn_status_free(write_pending(trace));
    if (trace->origin_event) {
        trace->device->timer.release(trace->device->handle, trace->origin_event);
    }
    fputs(ENDING, trace->file);
    if (fclose(trace->file) != 0) {
        tn_log_message(TN_LOG_ERROR, "cannot write %s: %s", trace->device->trace_file,
                       strerror(errno));
    }
    tn_free(trace);
}

/* Completes the files of devices that are never released, as under Python. What a device traces
 * after this overwrites the ending. */
static void complete_at_exit(void) {
    pthread_mutex_lock(&open_timelines_lock);
    for (timeline *trace = LIST_FIRST(&open_timelines); trace; trace = LIST_NEXT(trace, link)) {
        if (trace->process == getpid() && pthread_mutex_trylock(&trace->device->lock) == 0) {
            tn_status_free(write_pending(trace));
            fputs(ENDING, trace->file);
            fseek(trace->file, -(long)strlen(ENDING), SEEK_CUR);
            tn_device_unlock(trace->device);
        }
    }
    pthread_mutex_unlock(&open_timelines_lock);
}

/* The handler is added after the device's driver has started, so it runs before that ends. */
static void list_timeline(timeline *trace) {
    static bool has_handler;
    trace->process = getpid();
    pthread_mutex_lock(&open_timelines_lock);
    LIST_INSERT_HEAD(&open_timelines, trace, link);
    has_handler = has_handler || atexit(complete_at_exit) == 0;
    pthread_mutex_unlock(&open_timelines_lock);
}

static tn_status start_timeline(tn_device *device) {
    timeline *trace = tn_allocate(1, sizeof(*trace));
    if (!trace) {
        return tn_out_of_memory();
    }
    trace->file = fopen(device->trace_file, "we");
    if (!trace->file) {
        tn_free(trace);
        return tn_status_new(TN_IO_ERROR, "cannot write the trace %s: %s", device->trace_file,
                             strerror(errno));
    }
    tn_object_init(&trace->object, end_timeline);
    trace->device = device;
    trace->origin = now();
    device->attachments[TN_ATTACHED_TRACE] = &trace->object;
    fputs("[{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":", trace->file);
    write_string(trace->file, device->name);
    fputs("}}", trace->file);
    list_timeline(trace);
    return NULL;
}

static tn_status launch_between_events(timeline *trace, const tn_step *step) {
    tn_device *device = trace->device;
    if (!trace->origin_event) {
        TN_TRY(
            tn_device_status(device, device->timer.record(device->handle, &trace->origin_event)));
    }
    TN_TRY(trace->pending_count == MOST_PENDING ? write_pending(trace) : NULL);
    pending_kernel *kernel = &trace->pending[trace->pending_count];
    *kernel = (pending_kernel){0};
    TN_TRY(tn_device_status(device, device->timer.record(device->handle, &kernel->start)));
    trace->pending_count++;
    TN_TRY(tn_launch(device, step));
    TN_TRY(tn_device_status(device, device->timer.record(device->handle, &kernel->stop)));
    tn_step_format(step, &kernel->name);
    return NULL;
}

tn_status tn_launch_traced(tn_device *device, const tn_step *step) {
    TN_TRY(device->attachments[TN_ATTACHED_TRACE] ? NULL : start_timeline(device));
    timeline *trace = (timeline *)device->attachments[TN_ATTACHED_TRACE];
    if (device->timer.record) {
        return launch_between_events(trace, step);
    }
    int64_t start = now();
    TN_TRY(tn_launch(device, step));
    TN_TRY(tn_device_drain(device));
    int64_t duration = now() - start;
    tn_text name = {0};
    tn_step_format(step, &name);
    write_event(trace, tn_text_string(&name), start - trace->origin, duration);
    tn_text_free(&name);
    return NULL;
}
