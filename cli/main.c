/* The `tenon` command: finds the subcommand and runs it. */
#include "cli/command.h"
#include "core/base/environment.h"

#include <errno.h>

static const cli_command *const commands[] = {
    &cli_backends, &cli_bench, &cli_conform, &cli_new_backend, &cli_run, NULL,
};

static void print_help(FILE *stream) {
    fprintf(stream, "usage: tenon COMMAND [OPTION...]\n\ncommands:\n");
    for (const cli_command *const *command = commands; *command; command++) {
        fprintf(stream, "  %-13s %s\n", (*command)->name, (*command)->summary);
    }
    fprintf(stream, "\nvariables:\n");
    for (size_t i = 0; i < TN_ENV_COUNT; i++) {
        fprintf(stream, "  %-22s %s\n", tn_environment_table[i].name, tn_environment_table[i].help);
    }
    fprintf(stream,
            "\n'tenon COMMAND --help' describes a command; 'tenon --version' gives the version.\n"
            "Exit status: 0 success, 1 a check failed, 2 bad usage, input or data,\n"
            "3 the backend is unavailable or failed.\n");
}

static int dispatch(int count, char **words) {
    if (count < 2) {
        print_help(stderr);
        return CLI_BAD_INPUT;
    }
    if (strcmp(words[1], "--help") == 0 || strcmp(words[1], "-h") == 0) {
        print_help(stdout);
        return CLI_SUCCESS;
    }
    if (strcmp(words[1], "--version") == 0) {
        printf("tenon %s\n", tn_version());
        return CLI_SUCCESS;
    }
    for (const cli_command *const *command = commands; *command; command++) {
        if (strcmp(words[1], (*command)->name) == 0) {
            return cli_invoke(*command, count - 2, words + 2);
        }
    }
    fprintf(stderr, "tenon: unknown command '%s'\nSee 'tenon --help'.\n", words[1]);
    return CLI_BAD_INPUT;
}

int main(int argc, char **argv) {
    int exit_status = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && exit_status == CLI_SUCCESS) {
        return cli_finish(tn_status_new(TN_IO_ERROR, "standard output: %s", strerror(errno)));
    }
    return exit_status;
}
