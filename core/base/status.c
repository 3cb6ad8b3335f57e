#include "core/base/status.h"

#include "core/base/format.h"
#include "core/base/memory.h"
#include "core/base/text.h"

struct tn_error {
    tn_code code;
    const char *message; /* follows the struct in the same allocation */
};

static struct tn_error out_of_memory = {TN_OUT_OF_MEMORY, "out of host memory"};

const char *tn_version(void) {
    return PACKAGE_VERSION;
}

tn_status tn_out_of_memory(void) {
    return &out_of_memory;
}

tn_status tn_status_new_list(tn_code code, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = tn_format_list(NULL, 0, format, again);
    va_end(again);
    size_t size = length < 0 ? 1 : (size_t)length + 1;
    struct tn_error *error = tn_allocate(1, sizeof(*error) + size);
    if (!error) {
        return &out_of_memory;
    }
    char *message = (char *)(error + 1);
    tn_format_list(message, size, format, arguments);
    *error = (struct tn_error){.code = code == TN_OK ? TN_INTERNAL : code, .message = message};
    return error;
}

tn_status tn_status_new(tn_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tn_status status = tn_status_new_list(code, format, arguments);
    va_end(arguments);
    return status;
}

tn_status tn_status_copy(tn_status status) {
    return status ? tn_status_new(status->code, "%s", status->message) : NULL;
}

tn_status tn_status_prefix(tn_status status, const char *format, ...) {
    if (!status) {
        return NULL;
    }
    tn_text context = {0};
    va_list arguments;
    va_start(arguments, format);
    tn_text_format_list(&context, format, arguments);
    va_end(arguments);
    tn_status longer = context.failed ? &out_of_memory
                                      : tn_status_new(status->code, "%s: %s",
                                                      tn_text_string(&context), status->message);
    tn_text_free(&context);
    if (longer == &out_of_memory) {
        return status;
    }
    tn_status_free(status);
    return longer;
}

tn_code tn_status_code(tn_status status) {
    return status ? status->code : TN_OK;
}

const char *tn_status_message(tn_status status) {
    return status ? status->message : "no error";
}

void tn_status_free(tn_status status) {
    if (status != &out_of_memory) {
        tn_free(status);
    }
}
