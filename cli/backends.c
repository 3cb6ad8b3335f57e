/* `tenon backends`: the plugins on the search path and their devices. */
#include "cli/command.h"

#include <jansson.h>
#include <stdlib.h>
#include <tenon/device.h>

static bool has_dtype(const tn_device_info *info, tn_dtype dtype) {
    return (info->dtypes & TN_DTYPE_BIT(dtype)) != 0;
}

static void print_listing(const tn_backend_listing *listing, void *context) {
    ++*(size_t *)context;
    const tn_device_info *info = listing->info;
    if (!info) {
        printf("%-13s unavailable: %s\n%13s %s\n", listing->name, listing->reason, "",
               listing->path);
        return;
    }
    char device[128];
    snprintf(device, sizeof device, "%s:%d", listing->name, listing->index);
    printf("%-13s %s", device, info->name);
    if (info->memory_bytes > 0) {
        printf(", %.1f GiB", (double)info->memory_bytes / (1 << 30));
    }
    printf("\n%13s rank %d", "", info->rank);
    if (info->driver[0]) {
        printf("; %s", info->driver);
    }
    if (info->uuid[0]) {
        printf("; %s", info->uuid);
    }
    printf("\n%13s", "");
    for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
        if (has_dtype(info, dtype)) {
            printf(" %s", tn_dtype_name(dtype));
        }
    }
    printf("\n%13s %s\n", "", listing->path);
}

/* A path or a plugin's text need not be UTF-8; if it is not, its other bytes become '?'. */
static json_t *json_text(const char *text) {
    json_t *string = json_string(text);
    char *copy = string ? NULL : strdup(text);
    if (!copy) {
        return string;
    }
    for (char *next = copy; *next; next++) {
        if ((unsigned char)*next >= 0x80) {
            *next = '?';
        }
    }
    string = json_string(copy);
    free(copy);
    return string;
}

static json_t *describe(const tn_backend_listing *listing) {
    const tn_device_info *info = listing->info;
    if (!info) {
        return json_pack("{s:o, s:o, s:b, s:o}", "backend", json_text(listing->name), "path",
                         json_text(listing->path), "available", 0, "reason",
                         json_text(listing->reason));
    }
    json_t *types = json_array();
    for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
        if (has_dtype(info, dtype)) {
            json_array_append_new(types, json_string(tn_dtype_name(dtype)));
        }
    }
    return json_pack("{s:o, s:o, s:b, s:i, s:o, s:o, s:o, s:i, s:I, s:o}", "backend",
                     json_text(listing->name), "path", json_text(listing->path), "available", 1,
                     "index", listing->index, "name", json_text(info->name), "driver",
                     json_text(info->driver), "uuid", json_text(info->uuid), "rank", info->rank,
                     "memory_bytes", (json_int_t)info->memory_bytes, "types", types);
}

/* Leaves NULL in place of the list when memory runs out. */
static void collect_listing(const tn_backend_listing *listing, void *context) {
    json_t **list = context;
    if (json_array_append_new(*list, describe(listing)) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

static tn_status print_json(void) {
    json_t *list = json_array();
    tn_status status = tn_list_backends(NULL, collect_listing, &list);
    if (!status && !list) {
        status = tn_status_new(TN_OUT_OF_MEMORY, "out of memory");
    }
    if (!status) {
        json_dumpf(list, stdout, JSON_INDENT(2));
        printf("\n");
    }
    json_decref(list);
    return status;
}

static tn_status print_table(void) {
    size_t count = 0;
    TN_TRY(tn_list_backends(NULL, print_listing, &count));
    if (count == 0) {
        return tn_status_new(TN_UNAVAILABLE, "no plugin was found; TENON_BACKEND_PATH adds "
                                             "directories to search");
    }
    return NULL;
}

static int run(const cli_arguments *arguments) {
    return cli_finish(cli_flag(arguments, "json") ? print_json() : print_table());
}

const cli_command cli_backends = {
    .name = "backends",
    .summary = "List the plugins and their devices, and why any is unavailable.",
    .details = "The device of the highest rank is used unless TENON_BACKEND names another.",
    .options = (const cli_option[]){{"json", NULL, "print a JSON list"}, {0}},
    .run = run,
};
