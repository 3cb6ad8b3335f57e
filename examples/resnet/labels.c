#include "examples/resnet/labels.h"

#include <stdlib.h>

static tn_status read_lines(const char *path, json_t *lines) {
    char *text;
    size_t length;
    TN_TRY(file_read(path, &text, &length));
    while (length > 0 && strchr("\r\n", text[length - 1])) {
        text[--length] = '\0';
    }
    tn_status status = NULL;
    for (const char *line = text; line < text + length && !status;) {
        const size_t count = strcspn(line, "\r\n");
        if (json_array_append_new(lines, json_stringn(line, count)) != 0) {
            status = tn_status_new(TN_INVALID, "%s:%zu: the line is not UTF-8", path,
                                   json_array_size(lines) + 1);
        }
        line += count + (strncmp(line + count, "\r\n", 2) == 0 ? 2 : 1);
    }
    free(text);
    return status;
}

tn_status labels_read(const char *path, config file, int64_t classes, json_t **out_names) {
    *out_names = NULL;
    if (path) {
        *out_names = json_array();
        TN_TRY(*out_names ? read_lines(path, *out_names) : out_of_memory());
        if (json_array_size(*out_names) != (size_t)classes) {
            return tn_status_new(TN_INVALID, "%s has %zu lines, but the model has %lld classes",
                                 path, json_array_size(*out_names), (long long)classes);
        }
    } else if (json_has_member(file.members, "label_names")) {
        *out_names = json_incref(json_object_get(file.members, "label_names"));
        for (size_t i = 0; i < (size_t)classes; i++) {
            if (!json_is_string(json_array_get(*out_names, i))) {
                return config_refuse(file, "label_names", "a list with a string for each class");
            }
        }
    }
    return NULL;
}
