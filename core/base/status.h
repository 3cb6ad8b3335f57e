/* Making statuses and logging. */
#ifndef TENON_CORE_BASE_STATUS_H
#define TENON_CORE_BASE_STATUS_H

#include <stdarg.h>
#include <tenon/base.h>

/* Needs no allocation, and may be freed like any other. */
tn_status tn_out_of_memory(void);
tn_status tn_status_new_list(tn_code code, const char *format, va_list arguments) TN_PRINTF(2, 0);
tn_status tn_status_copy(tn_status status);
/* Takes `status` and returns it with "CONTEXT: " in front. NULL stays NULL. */
tn_status tn_status_prefix(tn_status status, const char *format, ...) TN_PRINTF(2, 3);

bool tn_log_enabled(tn_log_level level);
void tn_log_message(tn_log_level level, const char *format, ...) TN_PRINTF(2, 3);

#endif
