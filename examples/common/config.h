/* The members of config.json and generation_config.json, each checked for its type and range. An
 * error names the file and the member. */
#ifndef TENON_EXAMPLES_CONFIG_H
#define TENON_EXAMPLES_CONFIG_H

#include "examples/common/files.h"

#include <float.h>

typedef struct config {
    const char *name; /* for messages */
    json_t *members;  /* NULL has none */
} config;

typedef struct interval {
    double least;
    double most;
    const char *description;
} interval;

#define POSITIVE ((interval){DBL_MIN, DBL_MAX, "a number above 0"})
#define NOT_NEGATIVE ((interval){0, DBL_MAX, "a number from 0 up"})
#define FRACTION ((interval){0, 1, "a number from 0 to 1"})

/* Says that the member must be `expected`. */
tn_status config_refuse(config file, const char *key, const char *expected);

/* A positive integer. With no such member it is `fallback`, unless that is 0. */
tn_status config_size(config file, const char *key, int64_t fallback, int64_t *out_size);

/* These four leave the value as it is if the member is absent or, except for a flag, null. */
tn_status config_count(config file, const char *key, int64_t *value);
tn_status config_number(config file, const char *key, interval allowed, double *value);
tn_status config_flag(config file, const char *key, bool *value);
tn_status config_text(config file, const char *key, const char **value);

/* `neutral` is a JSON object of the features that are not implemented, each with the value that
 * turns it off. Refuses any other value but null, [] and {}. */
tn_status config_require(config file, const char *neutral);

#endif
