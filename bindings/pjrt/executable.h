/* A program compiled for one device, with all that a client asks about it. */
#ifndef TENON_BINDINGS_PJRT_EXECUTABLE_H
#define TENON_BINDINGS_PJRT_EXECUTABLE_H

#include "bindings/pjrt/compile_options.h"
#include "bindings/pjrt/device.h"

#include <stdatomic.h>

/* The results, each property in a list of its own as PJRT wants them. */
typedef struct pjrt_results {
    size_t count;
    int *types;
    size_t *ranks;
    int64_t *extents; /* of all results in a row */
    const char **memory_kinds;
    size_t *memory_kind_sizes;
} pjrt_results;

struct PJRT_Executable {
    atomic_long references;
    atomic_bool is_deleted;
    PJRT_Device *device;
    tn_program *program;
    char *name;
    size_t argument_count;
    bool *is_donated; /* for each argument: a run overwrites it with a result */
    pjrt_results results;

    tn_report report;
    uint64_t argument_bytes;
    uint64_t result_bytes;
    uint64_t donated_bytes;
    PJRT_NamedValue costs[3];
    char assignment[PJRT_ASSIGNMENT_BYTES];
    size_t assignment_size;
};

void pjrt_executable_release(PJRT_Executable *executable);

#endif
