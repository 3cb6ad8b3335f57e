/* The names of a model's classes. */
#ifndef TENON_EXAMPLES_RESNET_LABELS_H
#define TENON_EXAMPLES_RESNET_LABELS_H

#include "examples/common/config.h"

/* A list with a string for each class: the lines of the file `path`, or without one the member
 * "label_names" of config.json. NULL if there is neither. The caller releases it, also on failure.
 */
tn_status labels_read(const char *path, config file, int64_t classes, json_t **out_names);

#endif
