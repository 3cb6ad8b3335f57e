/* Listing devices, and choosing one by name or by rank. */
#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/device.h"
#include "core/device/plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

typedef struct listing_visit {
    tn_backend_visitor visit;
    void *context;
} listing_visit;

/* Takes `problem`, and returns it only if it must end the listing. */
static tn_status visit_unavailable(listing_visit visitor, tn_backend_listing listing,
                                   tn_status problem) {
    if (tn_status_code(problem) == TN_OUT_OF_MEMORY) {
        return problem;
    }
    listing.reason = tn_status_message(problem);
    visitor.visit(&listing, visitor.context);
    tn_status_free(problem);
    return NULL;
}

static tn_status describe(const tn_backend *backend, int32_t index, tn_device_info *out_info) {
    return tn_status_prefix(tn_plugin_describe(backend, index, out_info), "device %d", index);
}

static tn_status visit_devices(listing_visit visitor, tn_backend_listing listing,
                               const tn_backend *backend) {
    int32_t count = 0;
    tn_status problem = tn_plugin_count_devices(backend, &count);
    if (problem) {
        return visit_unavailable(visitor, listing, problem);
    }
    for (listing.index = 0; listing.index < count; listing.index++) {
        tn_device_info info;
        problem = describe(backend, listing.index, &info);
        listing.info = problem ? NULL : &info;
        if (problem) {
            TN_TRY(visit_unavailable(visitor, listing, problem));
        } else {
            visitor.visit(&listing, visitor.context);
        }
    }
    return NULL;
}

static tn_status visit_files(listing_visit visitor, const tn_plugin_files *files, bool *loaded) {
    for (size_t i = 0; i < files->count; i++) {
        const tn_plugin_file *file = &files->items[i];
        size_t first = 0;
        while (first < i && !(loaded[first] && strcmp(files->items[first].name, file->name) == 0)) {
            first++;
        }
        tn_backend backend;
        tn_status problem = first < i ? tn_status_new(TN_UNAVAILABLE, "%s has the same name",
                                                      files->items[first].path)
                                      : tn_plugin_load(file->path, &backend);
        loaded[i] = !problem;
        tn_backend_listing listing = {
            .size = sizeof(listing), .name = file->name, .path = file->path};
        TN_TRY(problem ? visit_unavailable(visitor, listing, problem)
                       : visit_devices(visitor, listing, &backend));
    }
    return NULL;
}

tn_status tn_list_backends(const tn_device_options *given, tn_backend_visitor visit,
                           void *context) {
    if (!visit) {
        return tn_status_new(TN_INVALID, "tn_list_backends: the visitor is NULL");
    }
    tn_device_options options;
    TN_TRY(TN_READ_OPTIONS(tn_device_options, &options, given));
    tn_arena arena = {0};
    tn_plugin_files files = {0};
    tn_status status = tn_plugin_scan(options.backend_path, &arena, &files);
    if (!status) {
        bool *loaded = TN_NEW(&arena, bool, files.count);
        status = loaded ? visit_files((listing_visit){visit, context}, &files, loaded)
                        : tn_out_of_memory();
    }
    tn_arena_free(&arena);
    return status;
}

tn_status tn_list_devices(const tn_device *device, tn_backend_visitor visit, void *context) {
    if (!device || !visit) {
        return tn_status_new(TN_INVALID, "tn_list_devices: the device or the visitor is NULL");
    }
    char *name = tn_duplicate(device->name);
    if (!name) {
        return tn_out_of_memory();
    }
    *strrchr(name, ':') = '\0';
    tn_backend_listing listing = {.size = sizeof(listing), .name = name, .path = ""};
    tn_status status = visit_devices((listing_visit){visit, context}, listing, &device->backend);
    tn_free(name);
    return status;
}

typedef struct best_device {
    char name[96];
    int32_t rank;
    tn_text passed_over;
} best_device;

static void consider_device(const tn_backend_listing *listing, void *context) {
    best_device *best = context;
    if (!listing->info || listing->info->rank <= 0) {
        tn_text_format(&best->passed_over, "\n  %s: %s", listing->path,
                       listing->info ? "it is used only when named" : listing->reason);
    } else if (listing->info->rank > best->rank) {
        best->rank = listing->info->rank;
        snprintf(best->name, sizeof(best->name), "%s:%d", listing->name, listing->index);
    }
}

/* The first device that is available and, unless `uuid` is NULL, has that UUID; else `count`. */
static tn_status find_available(const tn_backend *backend, int32_t count, const char *uuid,
                                int32_t *out_index) {
    for (*out_index = 0; *out_index < count; ++*out_index) {
        tn_device_info info;
        tn_status problem = describe(backend, *out_index, &info);
        if (!problem && (!uuid || (*uuid && strcasecmp(info.uuid, uuid) == 0))) {
            return NULL;
        }
        if (problem && tn_status_code(problem) != TN_UNAVAILABLE) {
            return problem;
        }
        tn_status_free(problem);
    }
    return NULL;
}

static tn_status find_index(const tn_backend *backend, const char *selector, int32_t *out_index) {
    int32_t count = 0;
    TN_TRY(tn_plugin_count_devices(backend, &count));
    char *end = NULL;
    long number = selector ? strtol(selector, &end, 10) : -1;
    if (number >= 0 && number < count && *selector && !*end) {
        *out_index = (int32_t)number;
        return NULL;
    }
    TN_TRY(find_available(backend, count, selector, out_index));
    if (*out_index < count) {
        return NULL;
    }
    if (!selector) {
        /* Opening the first says why it is unavailable. */
        *out_index = 0;
        return NULL;
    }
    return tn_status_new(TN_UNAVAILABLE, "it has %d device%s, none with the index or UUID \"%s\"",
                         count, count == 1 ? "" : "s", selector);
}

static tn_status open_named(char *name, const tn_device_options *options, tn_device **out_device) {
    char *selector = strchr(name, ':');
    if (selector) {
        *selector++ = '\0';
    }
    tn_backend backend;
    int32_t index = 0;
    TN_TRY(tn_plugin_find(name, options->backend_path, &backend));
    TN_TRY(tn_status_prefix(find_index(&backend, selector, &index),
                            "the backend \"%s\" is unavailable", name));
    return tn_device_open_backend(&backend, name, index, options, out_device);
}

static tn_status open_best(const tn_device_options *options, tn_device **out_device) {
    best_device best = {0};
    tn_status status = tn_list_backends(options, consider_device, &best);
    if (!status && !best.rank) {
        status = tn_status_new(TN_UNAVAILABLE,
                               "found no usable backend in TENON_BACKEND_PATH or in the folder "
                               "tenon-backends beside the library%s",
                               tn_text_string(&best.passed_over));
    }
    tn_text_free(&best.passed_over);
    return status ? status : open_named(best.name, options, out_device);
}

tn_status tn_device_open(const char *name, const tn_device_options *given, tn_device **out_device) {
    if (!out_device) {
        return tn_status_new(TN_INVALID, "tn_device_open: out_device is NULL");
    }
    *out_device = NULL;
    tn_device_options options;
    TN_TRY(TN_READ_OPTIONS(tn_device_options, &options, given));
    name = name ? name : tn_environment(TN_ENV_BACKEND);
    if (!name) {
        return open_best(&options, out_device);
    }
    char *copy = tn_duplicate(name);
    tn_status status = copy ? open_named(copy, &options, out_device) : tn_out_of_memory();
    tn_free(copy);
    return status;
}
