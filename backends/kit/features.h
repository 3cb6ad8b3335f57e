/* Reading a variable that turns a plugin's optional features off. It needs nothing else of the kit.
 */
#ifndef TENON_BACKENDS_KIT_FEATURES_H
#define TENON_BACKENDS_KIT_FEATURES_H

#include <stdlib.h>
#include <tenon/backend.h>

/* Sets bit i if the environment variable lists `names[i]` among its items, which commas separate.
 * `names` ends with NULL. An unknown item fails with TN_UNAVAILABLE. */
static inline tn_code tn_read_disabled(const tn_host *host, const char *variable,
                                       const char *const *names, uint32_t *out_disabled) {
    const char *list = secure_getenv(variable);
    *out_disabled = 0;
    while (list && *list) {
        const size_t length = strcspn(list, ",");
        size_t bit = 0;
        while (names[bit] &&
               (strlen(names[bit]) != length || strncmp(names[bit], list, length) != 0)) {
            bit++;
        }
        if (!names[bit]) {
            return host->fail(TN_UNAVAILABLE, "%s: no feature is \"%.*s\"", variable, (int)length,
                              list);
        }
        *out_disabled |= 1U << bit;
        list += length + (list[length] == ',');
    }
    return TN_OK;
}

#endif
