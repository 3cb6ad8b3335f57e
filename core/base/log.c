#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/base/text.h"

#include <pthread.h>
#include <stdio.h>

typedef struct log_sink {
    tn_log_level level;
    tn_log_callback callback;
    void *context;
} log_sink;

static const char *const level_names[] = {"off", "error", "warning", "info", "debug"};

static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static log_sink chosen_sink;

static void print_message(tn_log_level level, const char *message, void *context) {
    (void)context;
    fprintf(stderr, "tenon: %s: %s\n", level_names[level], message);
}

static tn_log_level level_from_environment(void) {
    const char *name = tn_environment(TN_ENV_LOG);
    if (!name || strcmp(name, "0") == 0) {
        return 0;
    }
    for (tn_log_level level = 0; level <= TN_LOG_DEBUG; level++) {
        if (strcmp(name, level_names[level]) == 0) {
            return level;
        }
    }
    return TN_LOG_INFO;
}

static log_sink current_sink(void) {
    pthread_mutex_lock(&sink_lock);
    log_sink sink = chosen_sink;
    pthread_mutex_unlock(&sink_lock);
    if (!sink.callback) {
        sink = (log_sink){.level = level_from_environment(), .callback = print_message};
    }
    return sink;
}

void tn_set_log(tn_log_level level, tn_log_callback callback, void *context) {
    pthread_mutex_lock(&sink_lock);
    chosen_sink = (log_sink){.level = level, .callback = callback, .context = context};
    pthread_mutex_unlock(&sink_lock);
}

bool tn_log_enabled(tn_log_level level) {
    return level <= current_sink().level;
}

void tn_log_message(tn_log_level level, const char *format, ...) {
    log_sink sink = current_sink();
    if (level < TN_LOG_ERROR || level > sink.level) {
        return;
    }
    tn_text message = {0};
    va_list arguments;
    va_start(arguments, format);
    tn_text_format_list(&message, format, arguments);
    va_end(arguments);
    sink.callback(level, tn_text_string(&message), sink.context);
    tn_text_free(&message);
}
