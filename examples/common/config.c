#include "examples/common/config.h"

#include <stdlib.h>

#define MOST_SIZE (1 << 24)

static char *show(const json_t *value) {
    return json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
}

tn_status config_refuse(config file, const char *key, const char *expected) {
    char *found = show(json_object_get(file.members, key));
    tn_status status = tn_status_new(TN_INVALID, "%s: \"%s\" is %.80s, but must be %s", file.name,
                                     key, found ? found : "absent", expected);
    free(found);
    return status;
}

tn_status config_size(config file, const char *key, int64_t fallback, int64_t *out_size) {
    *out_size = json_has_member(file.members, key)
                    ? json_integer_value(json_object_get(file.members, key))
                    : fallback;
    return *out_size > 0 && *out_size <= MOST_SIZE
               ? NULL
               : config_refuse(file, key, "an integer from 1 to 2^24");
}

tn_status config_count(config file, const char *key, int64_t *value) {
    if (!json_has_member(file.members, key)) {
        return NULL;
    }
    const json_t *member = json_object_get(file.members, key);
    *value = json_is_integer(member) ? json_integer_value(member) : -1;
    return *value >= 0 && *value <= INT32_MAX
               ? NULL
               : config_refuse(file, key, "an integer from 0 to 2^31 - 1");
}

tn_status config_number(config file, const char *key, interval allowed, double *value) {
    if (!json_has_member(file.members, key)) {
        return NULL;
    }
    const json_t *member = json_object_get(file.members, key);
    *value = json_number_value(member);
    return json_is_number(member) && *value >= allowed.least && *value <= allowed.most
               ? NULL
               : config_refuse(file, key, allowed.description);
}

tn_status config_flag(config file, const char *key, bool *value) {
    const json_t *member = json_object_get(file.members, key);
    if (!member) {
        return NULL;
    }
    *value = json_is_true(member);
    return json_is_boolean(member) ? NULL : config_refuse(file, key, "true or false");
}

tn_status config_text(config file, const char *key, const char **value) {
    if (!json_has_member(file.members, key)) {
        return NULL;
    }
    *value = json_string_value(json_object_get(file.members, key));
    return *value ? NULL : config_refuse(file, key, "a string");
}

static bool is_neutral(const json_t *member, const json_t *neutral) {
    if (json_is_number(member) && json_is_number(neutral)) {
        return json_number_value(member) == json_number_value(neutral);
    }
    if (json_is_array(member) || json_is_object(member)) {
        return json_array_size(member) + json_object_size(member) == 0;
    }
    return !member || json_is_null(member) || json_equal(member, neutral);
}

static tn_status refuse_feature(config file, const char *key, const json_t *neutral) {
    char *found = show(json_object_get(file.members, key));
    char *wanted = show(neutral);
    tn_status status =
        found && wanted
            ? tn_status_new(TN_INVALID, "%s: \"%s\" is %.80s, but this example implements only %s",
                            file.name, key, found, wanted)
            : out_of_memory();
    free(found);
    free(wanted);
    return status;
}

tn_status config_require(config file, const char *neutral) {
    json_t *features = json_loads(neutral, 0, NULL);
    tn_status status = features ? NULL : out_of_memory();
    const char *key;
    json_t *value;
    json_object_foreach (features, key, value) {
        if (!status && !is_neutral(json_object_get(file.members, key), value)) {
            status = refuse_feature(file, key, value);
        }
    }
    json_decref(features);
    return status;
}
