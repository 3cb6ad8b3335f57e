/* The input and output files of `tenon run`. */
#include "cli/run.h"

#include <stdlib.h>
#include <strings.h>

static bool is_npy(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && strcasecmp(extension, ".npy") == 0;
}

/* The length of a leading "arg" with its digits, or 0. */
static size_t argument_name_length(const char *text) {
    size_t digits = strncmp(text, "arg", 3) == 0 ? strspn(text + 3, "0123456789") : 0;
    return digits > 0 && digits < 10 ? 3 + digits : 0;
}

/* argN=FILE and a file named argN.npy say which argument they are. Any other is the first one that
 * is still missing. */
static tn_status load_array(tn_store *store, const char *path) {
    char name[32];
    const char *slash = strrchr(path, '/');
    const char *base = slash ? slash + 1 : path;
    size_t given = argument_name_length(path);
    size_t own = argument_name_length(base);
    if (given > 0 && path[given] == '=') {
        snprintf(name, sizeof name, "%.*s", (int)given, path);
        path += given + 1;
    } else if (own > 0 && strcasecmp(base + own, ".npy") == 0) {
        snprintf(name, sizeof name, "%.*s", (int)own, base);
    } else {
        size_t index = 0;
        do {
            snprintf(name, sizeof name, "arg%zu", index++);
        } while (tn_store_find(store, name));
    }
    if (tn_store_find(store, name)) {
        return tn_status_new(TN_INVALID, "%s: the input %s is given twice", path, name);
    }
    tn_tensor *tensor;
    TN_TRY(tn_npy_load(tn_store_device(store), path, &tensor));
    tn_status status = tn_store_put(store, name, tensor);
    tn_tensor_release(tensor);
    return status;
}

typedef struct argument_filter {
    const tn_store *store;
    const char *repeated; /* a name in the store that the file has too */
} argument_filter;

static const char *keep_new_arguments(const char *name, void *context) {
    argument_filter *filter = context;
    for (size_t i = 0; tn_store_find(filter->store, name) && !filter->repeated; i++) {
        if (strcmp(tn_store_name(filter->store, i), name) == 0) {
            filter->repeated = tn_store_name(filter->store, i);
        }
    }
    bool is_argument = argument_name_length(name) > 0 && !name[argument_name_length(name)];
    return is_argument && !filter->repeated ? name : NULL;
}

static tn_status load_tensors(tn_store *store, const char *path) {
    argument_filter filter = {.store = store};
    const tn_load_options options = {
        .size = sizeof options, .rename = keep_new_arguments, .context = &filter};
    TN_TRY(tn_store_load(store, path, &options));
    return filter.repeated
               ? tn_status_new(TN_INVALID, "%s: the input %s is given twice", path, filter.repeated)
               : NULL;
}

/* A comma separates files only after ".npy", so other names may hold one. */
static tn_status load_list(tn_store *store, char *list) {
    for (char *next; list; list = next) {
        next = strstr(list, ".npy,");
        if (next) {
            next += strlen(".npy,");
            next[-1] = '\0';
        }
        TN_TRY(is_npy(list) ? load_array(store, list) : load_tensors(store, list));
    }
    return NULL;
}

tn_status cli_load_inputs(const cli_arguments *arguments, tn_store *store) {
    const char *value;
    for (size_t i = 0; (value = cli_nth_value(arguments, "inputs", i)); i++) {
        char *list = strdup(value);
        tn_status status =
            list ? load_list(store, list) : tn_status_new(TN_OUT_OF_MEMORY, "out of memory");
        free(list);
        TN_TRY(status);
    }
    return NULL;
}

tn_status cli_save_outputs(const tn_store *store, const char *path) {
    if (!is_npy(path)) {
        return tn_store_save(store, path, NULL);
    }
    if (tn_store_count(store) != 1) {
        return tn_status_new(TN_INVALID, "%s: a .npy file holds one tensor, but there are %zu",
                             path, tn_store_count(store));
    }
    return tn_npy_save(tn_store_tensor(store, 0), path);
}
