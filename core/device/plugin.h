/* Finding and loading plugins. */
#ifndef TENON_CORE_DEVICE_PLUGIN_H
#define TENON_CORE_DEVICE_PLUGIN_H

#include "core/base/memory.h"

/* What the core offers to every plugin. */
extern const tn_host tn_host_services;

/* NULL for TN_OK; else `code` with the message that the plugin left on this thread. */
tn_status tn_plugin_status(tn_code code);

/* Copies a plugin's table, which may be shorter or longer than ours, and checks it. */
tn_status tn_plugin_accept(const tn_backend *offered, tn_backend *out_backend);
/* The library stays loaded for the life of the process. */
tn_status tn_plugin_load(const char *path, tn_backend *out_backend);
/* Loads the first usable `tenon-NAME.so` on the search path, to which `extra_path` (or else
 * TENON_BACKEND_PATH) adds folders. A failure lists each path and its reason. */
tn_status tn_plugin_find(const char *name, const char *extra_path, tn_backend *out_backend);

typedef struct tn_plugin_file {
    const char *name;
    const char *path;
} tn_plugin_file;

typedef TN_VECTOR(tn_plugin_file) tn_plugin_files;

/* Every plugin file in order of search, each folder sorted by name. Loads none. */
tn_status tn_plugin_scan(const char *extra_path, tn_arena *arena, tn_plugin_files *out_files);

tn_status tn_plugin_count_devices(const tn_backend *backend, int32_t *out_count);
tn_status tn_plugin_describe(const tn_backend *backend, int32_t index, tn_device_info *out_info);

/* Whether the first `length` bytes, and no more, are fit to be a backend's name. */
bool tn_is_plugin_name(const char *name, size_t length);

#endif
