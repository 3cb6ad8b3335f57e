/* The workloads of `tenon bench`, and how they are timed. They use the public API alone. */
#ifndef TENON_BENCH_H
#define TENON_BENCH_H

#include <tenon/tenon.h>

typedef enum bench_size { BENCH_SMALL, BENCH_CPU, BENCH_GPU, BENCH_SIZE_COUNT } bench_size;

enum { BENCH_MOST_VALUES = 8, BENCH_MOST_FACTS = 8, BENCH_LOSS_STEPS = 3 };

typedef struct bench_settings {
    bench_size size;
    int64_t scale;           /* multiplies the tokens or elements */
    int64_t samples;         /* 0 for as many as fit in about a second */
    tn_dtype half;           /* the type of the work that is 16-bit at the GPU size */
    const char *save_folder; /* for inputs and results, or NULL */
} bench_settings;

/* A number that a peer needs to do the same work, and that the tensors' shapes do not tell. */
typedef struct bench_fact {
    const char *name;
    double value;
} bench_fact;

/* What a workload states as it records one step. */
typedef struct bench_step {
    tn_value outputs[BENCH_MOST_VALUES];
    const char *output_names[BENCH_MOST_VALUES];
    size_t output_count;
    tn_tensor *inputs[BENCH_MOST_VALUES]; /* borrowed from the store */
    size_t input_count;
    bench_fact facts[BENCH_MOST_FACTS];
    size_t fact_count;
    tn_dtype dtype;
    double flops; /* the least that the work takes; 0 where that is no limit */
    double bytes;
} bench_step;

typedef struct bench_rig {
    bench_settings settings;
    tn_device *device;
    tn_store *tensors; /* inputs and parameters */
    tn_store *state;   /* the optimiser's */
    tn_optimizer *optimizer;
    tn_graph *graph;
    bench_step step;
} bench_rig;

typedef struct bench_workload {
    const char *name;
    tn_status (*record)(bench_rig *rig);
    bool trains;        /* its one output is a loss that each step lowers */
    bool only_compiles; /* a step is recording and compiling, on the meta backend */
    bool only_on_gpus;  /* unless it is asked for by name */
    int64_t batch;      /* the steps submitted before each wait */
} bench_workload;

/* Ends with a NULL name. */
extern const bench_workload bench_workloads[];

typedef struct bench_result {
    char device[128];
    bench_step step; /* without its values and tensors */
    double median_ms;
    double fastest_ms;
    double first_step_ms; /* recording, compiling and one run */
    int64_t samples;
    uint64_t peak_bytes;
    tn_report report;
    double losses[BENCH_LOSS_STEPS];
    bool finite; /* whether every result was */
} bench_result;

/* Opens a device of its own, so that no workload sees another's memory or kernels. */
TN_MUST_USE tn_status bench_measure(const bench_workload *workload, const bench_settings *settings,
                                    bench_result *out_result);

#endif
