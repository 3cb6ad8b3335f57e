/* What the subcommands of `tenon` share: their description, options, errors and exit statuses. */
#ifndef TENON_CLI_COMMAND_H
#define TENON_CLI_COMMAND_H

#include <stdio.h>
#include <tenon/base.h>

enum {
    CLI_SUCCESS = 0,
    CLI_CHECK_FAILED = 1,
    CLI_BAD_INPUT = 2,      /* usage, input or data */
    CLI_BACKEND_FAILED = 3, /* unavailable or failed */
};

/* Written --name, or --name VALUE or --name=VALUE if it has a `value`. */
typedef struct cli_option {
    const char *name;
    const char *value; /* the placeholder in the help, or NULL for a flag */
    const char *help;
} cli_option;

typedef struct cli_command cli_command;

typedef struct cli_arguments {
    const cli_command *command;
    char **operands; /* what is not an option, in order */
    size_t operand_count;
    struct cli_given *given;
    size_t given_count;
} cli_arguments;

struct cli_command {
    const char *name;
    const char *operands; /* for the usage line; NULL if it takes none */
    const char *summary;
    const char *details;       /* more paragraphs of help, or NULL */
    const cli_option *options; /* ends with a NULL name; --help is implied */
    int (*run)(const cli_arguments *arguments);
};

extern const cli_command cli_backends;
extern const cli_command cli_bench;
extern const cli_command cli_conform;
extern const cli_command cli_new_backend;
extern const cli_command cli_run;

/* Parses the words after the subcommand's name and runs it, or prints its help. */
int cli_invoke(const cli_command *command, int count, char **words);

bool cli_flag(const cli_arguments *arguments, const char *name);
/* The last value given for an option, or NULL. */
const char *cli_value(const cli_arguments *arguments, const char *name);
/* Value number `index` of an option that may be repeated, or NULL. */
const char *cli_nth_value(const cli_arguments *arguments, const char *name, size_t index);
/* Leaves `*number` alone if the option is absent. False, after a message, for a bad value. */
bool cli_integer(const cli_arguments *arguments, const char *name, int64_t least, int64_t most,
                 int64_t *number);

/* Prints the message with a pointer to --help, and returns CLI_BAD_INPUT. */
int cli_usage_error(const cli_arguments *arguments, const char *format, ...) TN_PRINTF(2, 3);
/* Prints and frees a failed status, and returns the exit status for it; CLI_SUCCESS for NULL. */
int cli_finish(tn_status status);

#endif
