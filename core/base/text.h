/* A growing string. Zeroed, it is empty. After a failed allocation appending does nothing. */
#ifndef TENON_CORE_BASE_TEXT_H
#define TENON_CORE_BASE_TEXT_H

#include <stdarg.h>
#include <tenon/base.h>

typedef struct tn_text {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
} tn_text;

void tn_text_append(tn_text *text, const char *bytes, size_t length);
void tn_text_format(tn_text *text, const char *format, ...) TN_PRINTF(2, 3);
void tn_text_format_list(tn_text *text, const char *format, va_list arguments) TN_PRINTF(2, 0);
/* Never NULL. */
const char *tn_text_string(const tn_text *text);
void tn_text_free(tn_text *text);

#endif
