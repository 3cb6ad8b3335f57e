/* The programs in the folder of that name. */
#ifndef TENON_TESTS_CORE_IO_PROGRAMS_H
#define TENON_TESTS_CORE_IO_PROGRAMS_H

#include "core/io/file.h"

#include "tests/support/support.h"

#include <stdlib.h>

static inline tn_text read_program(const char *name) {
    tn_text path = {0};
    tn_text text = {0};
    tn_text_format(&path, "%s/tests/core/io/programs/%s", getenv("TENON_SOURCE_DIR"), name);
    ck_ok(tn_file_read(tn_text_string(&path), UINT32_MAX, &text));
    tn_text_free(&path);
    return text;
}

static inline tn_module *parse_program(const char *name) {
    tn_text text = read_program(name);
    tn_module *module;
    ck_ok(tn_module_parse(name, text.data, text.length, &module));
    tn_text_free(&text);
    return module;
}

#endif
