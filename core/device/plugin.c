#include "core/device/plugin.h"

#include "core/base/environment.h"
#include "core/base/format.h"
#include "core/base/status.h"
#include "core/base/text.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PREFIX "tenon-"
#define SUFFIX ".so"

typedef TN_VECTOR(const char *) folder_list;

static _Thread_local char plugin_message[2048];

static tn_code TN_PRINTF(2, 3) keep_message(tn_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tn_format_list(plugin_message, sizeof(plugin_message), format, arguments);
    va_end(arguments);
    return code;
}

const tn_host tn_host_services = {
    .size = sizeof(tn_host),
    .abi_major = TN_ABI_MAJOR,
    .abi_minor = TN_ABI_MINOR,
    .fail = keep_message,
    .log = tn_log_message,
};

tn_status tn_plugin_status(tn_code code) {
    if (code == TN_OK) {
        return NULL;
    }
    const char *unstated = code == TN_OUT_OF_MEMORY ? "out of memory" : "the plugin gave no reason";
    tn_status status = tn_status_new(code > TN_OK && code <= TN_INTERNAL ? code : TN_INTERNAL, "%s",
                                     plugin_message[0] ? plugin_message : unstated);
    plugin_message[0] = '\0';
    return status;
}

tn_status tn_plugin_accept(const tn_backend *offered, tn_backend *out_backend) {
    tn_backend backend;
    tn_options_copy(&backend, sizeof(backend), offered);
    if (backend.abi_major < 1 || backend.abi_major > TN_ABI_MAJOR) {
        return tn_status_new(TN_UNAVAILABLE, "it needs ABI version %u.%u, and this Tenon has %d.%d",
                             backend.abi_major, backend.abi_minor, TN_ABI_MAJOR, TN_ABI_MINOR);
    }
    const struct {
        const char *name;
        bool present;
    } slots[] = {
        {"kernels", backend.kernels || backend.kernel_count <= 0},
        {"count_devices", backend.count_devices != NULL},
        {"describe", backend.describe != NULL},
        {"open", backend.open != NULL},
        {"close", backend.close != NULL},
        {"allocate", backend.allocate != NULL},
        {"free", backend.free != NULL},
        {"copy_in", backend.copy_in != NULL},
        {"copy_out", backend.copy_out != NULL},
        {"wait", backend.wait != NULL},
    };
    for (size_t i = 0; i < TN_COUNT_OF(slots); i++) {
        if (!slots[i].present) {
            return tn_status_new(TN_UNAVAILABLE, "its table lacks the required slot `%s`",
                                 slots[i].name);
        }
    }
    *out_backend = backend;
    return NULL;
}

tn_status tn_plugin_load(const char *path, tn_backend *out_backend) {
    if (access(path, R_OK) != 0) {
        return tn_status_new(TN_UNAVAILABLE, "%s", strerror(errno));
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        return tn_status_new(TN_UNAVAILABLE, "%s", dlerror());
    }
    void *symbol = dlsym(library, "tenon_backend_entry");
    dlclose(library);
    if (!symbol) {
        return tn_status_new(TN_UNAVAILABLE, "it does not export tenon_backend_entry");
    }
    const tn_backend *(*entry)(const tn_host *) = NULL;
    memcpy(&entry, &symbol, sizeof(entry));
    plugin_message[0] = '\0';
    const tn_backend *offered = entry(&tn_host_services);
    return offered ? tn_plugin_accept(offered, out_backend) : tn_plugin_status(TN_UNAVAILABLE);
}

/* A folder that does not exist is kept only if `always`, so that an error can name it. */
static void add_folder(tn_arena *arena, folder_list *folders, const char *path, bool always) {
    char resolved[PATH_MAX];
    if (realpath(path, resolved)) {
        path = resolved;
    } else if (!always) {
        return;
    }
    for (size_t i = 0; i < folders->count; i++) {
        if (strcmp(folders->items[i], path) == 0) {
            return;
        }
    }
    const char *copy = tn_arena_text(arena, path);
    if (copy) {
        (void)TN_PUSH(arena, folders, copy);
    }
}

/* The file that this code is in: the library, or a program that has the core linked in. */
static bool find_own_file(char *out_path, bool *out_is_program) {
    Dl_info self = {0};
    void *own_map = NULL;
    void *program_map = NULL;
    void *program = dlopen(NULL, RTLD_NOW);
    if (program) {
        dlinfo(program, RTLD_DI_LINKMAP, &program_map);
        dlclose(program);
    }
    if (!dladdr1(&tn_host_services, &self, &own_map, RTLD_DL_LINKMAP)) {
        return false;
    }
    *out_is_program = own_map == program_map;
    return realpath(*out_is_program ? "/proc/self/exe" : self.dli_fname, out_path) != NULL;
}

static tn_status list_folders(const char *extra_path, tn_arena *arena, folder_list *out_folders) {
    extra_path = extra_path ? extra_path : tn_environment(TN_ENV_BACKEND_PATH);
    char *extra = tn_arena_text(arena, extra_path ? extra_path : "");
    char *rest = NULL;
    /* An empty entry is skipped: it must not stand for the working directory. */
    for (char *folder = extra ? strtok_r(extra, ":", &rest) : NULL; folder;
         folder = strtok_r(NULL, ":", &rest)) {
        add_folder(arena, out_folders, folder, true);
    }
    char own[PATH_MAX];
    bool is_program = false;
    if (find_own_file(own, &is_program)) {
        char folder[PATH_MAX + sizeof(TN_BIN_TO_LIB) + 32];
        *strrchr(own, '/') = '\0';
        snprintf(folder, sizeof(folder), "%s/tenon-backends", own);
        add_folder(arena, out_folders, folder, !is_program);
        if (is_program) {
            snprintf(folder, sizeof(folder), "%s/%s/tenon-backends", own, TN_BIN_TO_LIB);
            add_folder(arena, out_folders, folder, out_folders->count == 0);
        }
    }
    return arena->failed ? tn_out_of_memory() : NULL;
}

static const char *join_path(tn_arena *arena, const char *folder, const char *name) {
    size_t size = strlen(folder) + strlen(name) + sizeof("/" PREFIX SUFFIX);
    char *path = TN_NEW(arena, char, size);
    if (path) {
        snprintf(path, size, "%s/" PREFIX "%s" SUFFIX, folder, name);
    }
    return path;
}

bool tn_is_plugin_name(const char *name, size_t length) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    return length > 0 && length <= 64 && strspn(name, allowed) == length;
}

static tn_status try_folders(const char *name, const folder_list *folders, tn_arena *arena,
                             tn_backend *out_backend) {
    tn_text reasons = {0};
    for (size_t i = 0; i < folders->count; i++) {
        const char *path = join_path(arena, folders->items[i], name);
        tn_status status = path ? tn_plugin_load(path, out_backend) : tn_out_of_memory();
        if (tn_status_code(status) != TN_UNAVAILABLE) {
            tn_text_free(&reasons);
            return status;
        }
        tn_text_format(&reasons, "\n  %s: %s", path, tn_status_message(status));
        tn_status_free(status);
    }
    tn_status status = tn_status_new(TN_UNAVAILABLE, "cannot load the backend \"%s\"; tried:%s",
                                     name, tn_text_string(&reasons));
    tn_text_free(&reasons);
    return status;
}

tn_status tn_plugin_find(const char *name, const char *extra_path, tn_backend *out_backend) {
    if (!tn_is_plugin_name(name, strlen(name))) {
        return tn_status_new(TN_UNAVAILABLE,
                             "\"%s\" is not a backend's name, which has letters, digits, _ and -; "
                             "to add a folder, set TENON_BACKEND_PATH",
                             name);
    }
    tn_arena arena = {0};
    folder_list folders = {0};
    tn_status status = list_folders(extra_path, &arena, &folders);
    if (!status) {
        status = try_folders(name, &folders, &arena, out_backend);
    }
    tn_arena_free(&arena);
    return status;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const tn_plugin_file *)left)->name, ((const tn_plugin_file *)right)->name);
}

static void scan_folder(const char *folder, tn_arena *arena, tn_plugin_files *files) {
    DIR *listing = opendir(folder);
    if (!listing) {
        return;
    }
    size_t first = files->count;
    for (struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0 || !suffix ||
            strcmp(suffix, SUFFIX) != 0) {
            continue;
        }
        const char *start = entry->d_name + strlen(PREFIX);
        size_t length = (size_t)(suffix - start);
        char *name = tn_is_plugin_name(start, length) ? TN_NEW(arena, char, length + 1) : NULL;
        if (name) {
            memcpy(name, start, length);
            (void)TN_PUSH(arena, files, (tn_plugin_file){name, join_path(arena, folder, name)});
        }
    }
    closedir(listing);
    if (files->count > first) {
        qsort(files->items + first, files->count - first, sizeof(*files->items), compare_names);
    }
}

tn_status tn_plugin_scan(const char *extra_path, tn_arena *arena, tn_plugin_files *out_files) {
    folder_list folders = {0};
    TN_TRY(list_folders(extra_path, arena, &folders));
    for (size_t i = 0; i < folders.count; i++) {
        scan_folder(folders.items[i], arena, out_files);
    }
    return arena->failed ? tn_out_of_memory() : NULL;
}

tn_status tn_plugin_count_devices(const tn_backend *backend, int32_t *out_count) {
    TN_TRY(tn_plugin_status(backend->count_devices(out_count)));
    return *out_count > 0 ? NULL : tn_status_new(TN_UNAVAILABLE, "it found no device");
}

tn_status tn_plugin_describe(const tn_backend *backend, int32_t index, tn_device_info *out_info) {
    *out_info = (tn_device_info){.size = sizeof(*out_info)};
    TN_TRY(tn_plugin_status(backend->describe(index, out_info)));
    out_info->size = sizeof(*out_info);
    out_info->name[sizeof(out_info->name) - 1] = '\0';
    out_info->driver[sizeof(out_info->driver) - 1] = '\0';
    out_info->uuid[sizeof(out_info->uuid) - 1] = '\0';
    out_info->alignment = out_info->alignment ? out_info->alignment : 64;
    if (out_info->alignment & (out_info->alignment - 1)) {
        return tn_status_new(TN_UNAVAILABLE, "its alignment is not a power of two");
    }
    return NULL;
}
