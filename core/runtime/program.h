/* A program: the executables of one source, one per set of run-time extents, and their workspace.
 */
#ifndef TENON_CORE_RUNTIME_PROGRAM_H
#define TENON_CORE_RUNTIME_PROGRAM_H

#include "core/compile/pipeline.h"
#include "core/device/tensor.h"

#define TN_SPECIALISATIONS 32

/* How an input or an output has been bound of late. */
typedef struct tn_stage {
    uint64_t recent[TN_RECORDINGS]; /* the serials of its last few buffers */
    uint32_t next_recent;
    uint32_t unrest; /* rises with each new buffer, and falls with each recent one */
    bool is_active;
    /* While it is active, kernels use this buffer, and a routine copies to it or from it. */
    tn_buffer buffer;
    uint64_t bytes;
    uint64_t serial;
    tn_program *copy;
} tn_stage;

typedef struct tn_specialisation {
    tn_executable *executable;
    tn_stage *stages; /* for each input and then each output; made at the first run */
    size_t stage_count;
    int64_t *symbols;
    uint64_t last_use;
} tn_specialisation;

typedef struct tn_slab {
    tn_buffer buffer;
    uint64_t bytes;
} tn_slab;

struct tn_program {
    pthread_mutex_t lock; /* taken before the device's, and held while a new size is compiled */
    LIST_ENTRY(tn_program) link; /* in the device's list, if it has `variables` */
    tn_target target;
    tn_arena arena;
    size_t input_count;
    size_t output_count;
    size_t variable_count;
    const char **input_names;
    /* NULL for a program that the device itself keeps; such a one holds no references. */
    tn_tensor **variables;
    bool assigns;
    tn_status_word word;
    tn_effects effects; /* it holds a reference to each communicator */

    /* With run-time extents: a copy of the source, and this run's value of each symbol. */
    tn_graph *graph;
    tn_subgraph source;
    size_t symbol_count;
    int64_t *symbols;
    size_t sizes_compiled;
    uint64_t clock;
    tn_specialisation specialisations[TN_SPECIALISATIONS];

    TN_VECTOR(tn_slab) slabs;
    uint64_t workspace_serial;
};

/* The program holds no reference to the device or the variables yet. `folds` is whether it is
 * likely to run often enough to repay computing its constants now. */
tn_status tn_program_create(tn_device *device, const tn_subgraph *source,
                            const tn_compile_options *given, bool folds, tn_program **out_program);
/* Checks that the source's variables are on the device, and lists their tensors in the arena. */
tn_status tn_subgraph_tensors(const tn_subgraph *source, const tn_device *device, tn_arena *arena,
                              tn_tensor ***out_tensors);

/* What a program's target has as `evaluate`. */
tn_status tn_evaluate_constants(const tn_target *target, const tn_subgraph *constants,
                                void *const *out_elements);
/* Counts a compilation in the device's statistics. */
void tn_program_count_compilation(const tn_program *program);

/* Takes the program's lock. `out_submission` may be NULL. */
tn_status tn_program_run(tn_program *program, tn_tensor *const *inputs, tn_tensor *const *variables,
                         tn_tensor **outputs, tn_submission **out_submission);

/* The rest need the program's lock. */

/* Takes away the values that inputs have given to symbols which a truncation decides. */
void tn_program_open_truncations(tn_program *program);
/* The entry for the present values of the symbols, whose executable may be a probe. */
tn_status tn_program_specialise(tn_program *program, tn_specialisation **out_entry);
tn_status tn_program_bind_workspace(tn_program *program, tn_executable *executable);
void tn_program_release_workspace(tn_program *program);

#endif
