/* The template as a backend with two small devices, whose events a test can hold back. The
 * template's own entry is `template_entry`. */
#define tenon_backend_entry template_entry
#include "backends/template/plugin.c" // NOLINT(bugprone-suspicious-include)
#undef tenon_backend_entry

#include <stdatomic.h>
#include <unistd.h>

/* While this is set, no event passes. */
TN_EXPORT atomic_int pair_is_busy;

TN_EXPORT const tn_backend *tenon_backend_entry(const tn_host *services);

static tn_backend plain;

static tn_code count_two(int32_t *out_count) {
    *out_count = 2;
    return TN_OK;
}

static tn_code describe_either(int32_t index, tn_device_info *out_info) {
    tn_code code = plain.describe(0, out_info);
    snprintf(out_info->name, sizeof(out_info->name), "Half %d of a pair", index);
    out_info->largest_allocation = 1 << 20;
    return code;
}

static tn_code record_event(tn_backend_device *device, void **out_event) {
    *out_event = device;
    return TN_OK;
}

static tn_code query_event(tn_backend_device *device, void *event, int32_t *out_has_passed) {
    (void)device;
    (void)event;
    *out_has_passed = !pair_is_busy;
    return TN_OK;
}

static tn_code wait_for_event(tn_backend_device *device, void *event) {
    (void)device;
    (void)event;
    while (pair_is_busy) {
        usleep(1000);
    }
    return TN_OK;
}

static void release_event(tn_backend_device *device, void *event) {
    (void)device;
    (void)event;
}

static const void *events_alone(const char *name, uint32_t version) {
    static const tn_events_extension events = {sizeof(events), record_event, query_event,
                                               wait_for_event, release_event};
    return strcmp(name, TN_EXTENSION_EVENTS) == 0 && version == 1 ? &events : NULL;
}

const tn_backend *tenon_backend_entry(const tn_host *services) {
    static tn_backend pair;
    if (!pair.size) {
        pair = plain = *template_entry(services);
        pair.count_devices = count_two;
        pair.describe = describe_either;
        pair.extension = events_alone;
    }
    return &pair;
}
