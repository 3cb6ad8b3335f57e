#include "cli/command.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

struct cli_given {
    const cli_option *option;
    const char *value;
};

static void print_help(const cli_command *command) {
    printf("usage: tenon %s [OPTION...]%s%s\n\n%s\n", command->name, command->operands ? " " : "",
           command->operands ? command->operands : "", command->summary);
    if (command->details) {
        printf("\n%s\n", command->details);
    }
    printf("\noptions:\n");
    for (const cli_option *option = command->options; option && option->name; option++) {
        char form[64];
        snprintf(form, sizeof form, "--%s %s", option->name, option->value ? option->value : "");
        printf("  %-22s %s\n", form, option->help);
    }
    printf("  %-22s %s\n", "--help", "show this text");
}

static const cli_option *find_option(const cli_command *command, const char *name, size_t length) {
    for (const cli_option *option = command->options; option && option->name; option++) {
        if (strlen(option->name) == length && strncmp(option->name, name, length) == 0) {
            return option;
        }
    }
    return NULL;
}

/* Takes the option at `words[*index]`, and the next word too if that is its value. */
static int take_option(cli_arguments *arguments, int count, char **words, int *index) {
    const char *word = words[*index];
    const char *equals = strchr(word, '=');
    size_t length = equals ? (size_t)(equals - word) : strlen(word);
    const cli_option *option =
        word[1] == '-' ? find_option(arguments->command, word + 2, length - 2) : NULL;
    if (!option) {
        return cli_usage_error(arguments, "unknown option %.*s", (int)length, word);
    }
    const char *value = equals ? equals + 1 : NULL;
    if (value && !option->value) {
        return cli_usage_error(arguments, "--%s takes no value", option->name);
    }
    if (!value && option->value) {
        if (++*index == count) {
            return cli_usage_error(arguments, "--%s needs a value: %s", option->name,
                                   option->value);
        }
        value = words[*index];
    }
    arguments->given[arguments->given_count++] = (struct cli_given){option, value ? value : ""};
    return CLI_SUCCESS;
}

static int parse_and_run(cli_arguments *arguments, int count, char **words) {
    bool options_ended = false;
    for (int i = 0; i < count; i++) {
        if (options_ended || words[i][0] != '-' || words[i][1] == '\0') {
            arguments->operands[arguments->operand_count++] = words[i];
        } else if (strcmp(words[i], "--") == 0) {
            options_ended = true;
        } else if (strcmp(words[i], "--help") == 0 || strcmp(words[i], "-h") == 0) {
            print_help(arguments->command);
            return CLI_SUCCESS;
        } else if (take_option(arguments, count, words, &i) != CLI_SUCCESS) {
            return CLI_BAD_INPUT;
        }
    }
    if (arguments->operand_count > 0 && !arguments->command->operands) {
        return cli_usage_error(arguments, "unexpected argument '%s'", arguments->operands[0]);
    }
    return arguments->command->run(arguments);
}

int cli_invoke(const cli_command *command, int count, char **words) {
    cli_arguments arguments = {
        .command = command,
        .operands = calloc((size_t)count + 1, sizeof(char *)),
        .given = calloc((size_t)count + 1, sizeof(struct cli_given)),
    };
    int exit_status = arguments.operands && arguments.given
                          ? parse_and_run(&arguments, count, words)
                          : cli_finish(tn_status_new(TN_OUT_OF_MEMORY, "out of memory"));
    free(arguments.operands);
    free(arguments.given);
    return exit_status;
}

const char *cli_nth_value(const cli_arguments *arguments, const char *name, size_t index) {
    for (size_t i = 0; i < arguments->given_count; i++) {
        if (strcmp(arguments->given[i].option->name, name) == 0 && index-- == 0) {
            return arguments->given[i].value;
        }
    }
    return NULL;
}

const char *cli_value(const cli_arguments *arguments, const char *name) {
    for (size_t i = arguments->given_count; i-- > 0;) {
        if (strcmp(arguments->given[i].option->name, name) == 0) {
            return arguments->given[i].value;
        }
    }
    return NULL;
}

bool cli_flag(const cli_arguments *arguments, const char *name) {
    return cli_value(arguments, name) != NULL;
}

bool cli_integer(const cli_arguments *arguments, const char *name, int64_t least, int64_t most,
                 int64_t *number) {
    const char *text = cli_value(arguments, name);
    if (!text) {
        return true;
    }
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end != '\0' || errno != 0 || value < least || value > most) {
        cli_usage_error(arguments,
                        "--%s needs a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name,
                        least, most, text);
        return false;
    }
    *number = value;
    return true;
}

int cli_usage_error(const cli_arguments *arguments, const char *format, ...) {
    va_list list;
    va_start(list, format);
    fprintf(stderr, "tenon %s: ", arguments->command->name);
    vfprintf(stderr, format, list);
    fprintf(stderr, "\nSee 'tenon %s --help'.\n", arguments->command->name);
    va_end(list);
    return CLI_BAD_INPUT;
}

int cli_finish(tn_status status) {
    if (!status) {
        return CLI_SUCCESS;
    }
    tn_code code = tn_status_code(status);
    fflush(stdout);
    fprintf(stderr, "tenon: %s\n", tn_status_message(status));
    tn_status_free(status);
    bool is_input = code == TN_INVALID || code == TN_DATA_ERROR || code == TN_IO_ERROR;
    return is_input ? CLI_BAD_INPUT : CLI_BACKEND_FAILED;
}
