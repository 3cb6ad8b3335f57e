#include "conformance/waivers.h"

#include "conformance/case.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define BLANKS " \t\r\n"

/* False if the line has a glob and no reason. */
static bool parse_line(conform_waivers *waivers, char *line) {
    char *glob = line + strspn(line, BLANKS);
    if (*glob == '\0' || *glob == '#') {
        return true;
    }
    int length = (int)strcspn(glob, BLANKS);
    char *reason = glob + length + strspn(glob + length, BLANKS);
    reason[strcspn(reason, "\r\n")] = '\0';
    conform_waiver waiver = {.glob = conform_format(&waivers->arena, "%.*s", length, glob),
                             .reason = conform_format(&waivers->arena, "%s", reason)};
    CONFORM_PUSH(&waivers->arena, &waivers->list, waiver);
    return *reason != '\0';
}

tn_status conform_waivers_load(const char *path, conform_waivers *waivers) {
    FILE *file = fopen(path, "r");
    tn_status status = NULL;
    char *line = NULL;
    size_t capacity = 0;
    for (size_t number = 1; file && !status && getline(&line, &capacity, file) > 0; number++) {
        if (!parse_line(waivers, line)) {
            status = tn_status_new(TN_INVALID, "%s:%zu: a waiver needs a reason after its glob",
                                   path, number);
        }
    }
    if (!file || (!status && ferror(file))) {
        status = tn_status_new(TN_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
    }
    free(line);
    if (file) {
        fclose(file);
    }
    return status;
}

void conform_waivers_apply(conform_waivers *waivers, json_t *entry) {
    bool has_failed = conform_is(entry, "status", "failed");
    for (size_t i = 0; i < waivers->list.count; i++) {
        conform_waiver *waiver = &waivers->list.items[i];
        if (!conform_matches(waiver->glob, conform_text(entry, "name"))) {
            continue;
        }
        waiver->passed += conform_is(entry, "status", "passed");
        waiver->waived += has_failed;
        /* Nothing excuses a plugin from the core set. */
        if (has_failed && !conform_is(entry, "fault", "missing")) {
            conform_set_text(entry, "status", "waived");
            conform_set_text(entry, "waiver", waiver->reason);
        }
    }
}

json_t *conform_waivers_stale(const conform_waivers *waivers) {
    json_t *stale = conform_need(json_array());
    for (size_t i = 0; i < waivers->list.count; i++) {
        const conform_waiver *waiver = &waivers->list.items[i];
        if (waiver->passed > 0 && waiver->waived == 0) {
            json_t *item = conform_need(json_object());
            conform_set_text(item, "glob", waiver->glob);
            conform_set_text(item, "reason", waiver->reason);
            json_array_append_new(stale, item);
        }
    }
    return stale;
}
