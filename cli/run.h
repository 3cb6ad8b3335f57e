/* The parts of `tenon run`. */
#ifndef TENON_CLI_RUN_H
#define TENON_CLI_RUN_H

#include "cli/command.h"

#include <tenon/tenon.h>

/* Loads every --inputs file into `store`, under the names arg0, arg1 and so on. */
tn_status cli_load_inputs(const cli_arguments *arguments, tn_store *store);
/* Safetensors, or .npy for a path that ends so. */
tn_status cli_save_outputs(const tn_store *store, const char *path);
/* Each tensor's name, type and first elements. */
tn_status cli_print_outputs(const tn_store *store);
tn_status cli_print_report(tn_program *program);

#endif
