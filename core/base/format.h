/* Formatting that the caller's locale cannot change. */
#ifndef TENON_CORE_BASE_FORMAT_H
#define TENON_CORE_BASE_FORMAT_H

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <tenon/base.h>

/* vsnprintf in the C locale. Neither glibc nor musl allocates for that locale. */
static inline TN_PRINTF(3, 0) int tn_format_list(char *target, size_t size, const char *format,
                                                 va_list arguments) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t previous = uselocale(plain);
    int length = vsnprintf(target, size, format, arguments);
    uselocale(previous);
    if (plain) {
        freelocale(plain);
    }
    return length;
}

#endif
