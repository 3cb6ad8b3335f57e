/* `tenon new-backend`: writes a copy of backends/template. */
#include "cli/command.h"
#include "core/base/memory.h"
#include "core/base/status.h"
#include "core/device/plugin.h"
#include "core/io/file.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define PLACEHOLDER "@NAME@"

// clang-format off
static const struct {
    const char *name;
    const char *text;
} files[] = {
    {"Makefile", (const char[]){
#include "backends/template/project.mk.inc"
    }},
    {"README.md", (const char[]){
#include "backends/template/README.md.inc"
    }},
    {"element.c", (const char[]){
#include "backends/template/element.c.inc"
    }},
    {"kernels.c", (const char[]){
#include "backends/template/kernels.c.inc"
    }},
    {"kernels.h", (const char[]){
#include "backends/template/kernels.h.inc"
    }},
    {"plugin.c", (const char[]){
#include "backends/template/plugin.c.inc"
    }},
    {"scalar.c", (const char[]){
#include "backends/template/scalar.c.inc"
    }},
};
// clang-format on

typedef struct copy {
    const char *text;
    const char *backend;
} copy;

static tn_status write_with_name(FILE *stream, const void *context) {
    const copy *file = context;
    const char *text = file->text;
    for (const char *found; (found = strstr(text, PLACEHOLDER));) {
        TN_TRY(tn_file_put(stream, text, (size_t)(found - text)));
        TN_TRY(tn_file_put(stream, file->backend, strlen(file->backend)));
        text = found + strlen(PLACEHOLDER);
    }
    return tn_file_put(stream, text, strlen(text));
}

/* After a failure nothing is left behind, so the command can be run again. */
static tn_status write_project(const char *backend) {
    if (mkdir(backend, 0777) != 0) {
        return tn_status_new(TN_IO_ERROR, "cannot create the folder %s: %s", backend,
                             strerror(errno));
    }
    char paths[TN_COUNT_OF(files)][128];
    tn_status status = NULL;
    size_t count = 0;
    for (; count < TN_COUNT_OF(files) && !status; count++) {
        snprintf(paths[count], sizeof paths[count], "%s/%s", backend, files[count].name);
        status =
            tn_file_replace(paths[count], write_with_name, &(copy){files[count].text, backend});
        status = tn_status_prefix(status, "%s", paths[count]);
    }
    if (status) {
        while (count > 0) {
            unlink(paths[--count]);
        }
        rmdir(backend);
    }
    return status;
}

static int run(const cli_arguments *arguments) {
    if (arguments->operand_count != 1) {
        return cli_usage_error(arguments, "give one name");
    }
    const char *name = arguments->operands[0];
    if (!tn_is_plugin_name(name, strlen(name)) || name[0] == '-') {
        return cli_usage_error(arguments, "a name has up to 64 letters, digits, _ and -");
    }
    tn_status status = write_project(name);
    if (!status) {
        printf("Wrote ./%s. To build and check it:\n\n    cd %s && make check\n", name, name);
    }
    return cli_finish(status);
}

const cli_command cli_new_backend = {
    .name = "new-backend",
    .operands = "NAME",
    .summary = "Write a working plugin project to ./NAME.",
    .details = "There, 'make' builds tenon-NAME.so, finding Tenon's header with pkg-config, and\n"
               "'make check' runs the conformance suite on it. ./NAME must not exist yet.",
    .run = run,
};
