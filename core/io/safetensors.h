/* The safetensors format: a length, a JSON header, and the tensors' bytes with no gaps. */
#ifndef TENON_CORE_IO_SAFETENSORS_H
#define TENON_CORE_IO_SAFETENSORS_H

#include "core/io/file.h"

#include <jansson.h>

#define TN_SAFETENSORS_METADATA "__metadata__"
#define TN_SAFETENSORS_VERSION_KEY "tenon.version"
#define TN_SAFETENSORS_VERSION "1"
/* The format's own limit. */
#define TN_SAFETENSORS_MAX_HEADER 100000000

typedef struct tn_safetensors_entry {
    const char *name;
    const char *dtype_name;
    tn_dtype dtype; /* 0 for one that Tenon lacks */
    size_t rank;
    int64_t *shape;
    uint64_t begin; /* in the file */
    uint64_t end;
} tn_safetensors_entry;

/* An open file whose header agrees with itself and with the file's size. */
typedef struct tn_safetensors {
    tn_source source;
    json_t *header;
    json_t *metadata; /* strings; NULL if there is none */
    tn_safetensors_entry *entries;
    size_t count;
} tn_safetensors;

/* After a failure there is nothing to close. */
tn_status tn_safetensors_open(const char *path, tn_safetensors *out_file);
void tn_safetensors_close(tn_safetensors *file);

const char *tn_safetensors_dtype_name(tn_dtype dtype);
/* A JSON object, or an error that calls the text `what`. */
tn_status tn_json_parse_object(const char *what, const char *text, size_t length,
                               json_t **out_object);

#endif
