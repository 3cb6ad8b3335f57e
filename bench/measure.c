/* Sets a workload up, times its first step, checks its results and then times the steady step. */
#include "bench/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { FEWEST_SAMPLES = 5, MOST_SAMPLES = 101, SAMPLING_MS = 1000, LONG_STEP_MS = 200 };

typedef struct measurement {
    const bench_workload *workload;
    bench_rig rig;
    tn_program *program;
    tn_tensor *outputs[BENCH_MOST_VALUES];
    bench_result *result;
} measurement;

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static tn_status record(measurement *self) {
    bench_rig *rig = &self->rig;
    tn_graph_free(rig->graph);
    rig->graph = tn_graph_new();
    rig->step = (bench_step){.dtype = TN_F32};
    TN_TRY(self->workload->record(rig));
    return tn_graph_status(rig->graph);
}

static tn_status compile(measurement *self) {
    const bench_step *step = &self->rig.step;
    tn_program_free(self->program);
    self->program = NULL;
    TN_TRY(record(self));
    TN_TRY(tn_compile(self->rig.device, step->outputs, step->output_count, &self->program));
    self->result->report.size = sizeof(tn_report);
    return tn_program_report(self->program, &self->result->report);
}

static tn_status take_steps(measurement *self, int64_t count) {
    if (self->workload->only_compiles) {
        return compile(self);
    }
    for (int64_t i = 0; i < count; i++) {
        TN_TRY(tn_run(self->program, self->rig.step.inputs, self->outputs));
    }
    return tn_device_wait(self->rig.device);
}

static tn_status save(const measurement *self, const tn_store *store, const char *kind) {
    char *path = NULL;
    if (asprintf(&path, "%s/%s.%s.safetensors", self->rig.settings.save_folder,
                 self->workload->name, kind) < 0) {
        return tn_status_new(TN_OUT_OF_MEMORY, "out of memory");
    }
    tn_status status = tn_store_save(store, path, NULL);
    free(path);
    return status;
}

static tn_status save_results(const measurement *self) {
    const bench_step *step = &self->rig.step;
    tn_store *store = NULL;
    tn_status status = tn_store_new(self->rig.device, &store);
    for (size_t i = 0; i < step->output_count && !status; i++) {
        status = tn_store_put(store, step->output_names[i], self->outputs[i]);
    }
    if (!status) {
        status = save(self, store, "results");
    }
    tn_store_free(store);
    return status;
}

static tn_status check_finite(const measurement *self, tn_tensor *output) {
    if (!tn_dtype_is_float(tn_tensor_dtype(output))) {
        return NULL;
    }
    tn_graph *graph = tn_graph_new();
    tn_value flat =
        tn_reshape(tn_variable(graph, "output", output), TN_SHAPE(tn_tensor_count(output)));
    tn_tensor *answer = NULL;
    tn_status status =
        tn_eval(self->rig.device, tn_all(tn_is_finite(flat), TN_AXES(0), false), &answer);
    tn_graph_free(graph);
    double finite = 0;
    if (!status) {
        status = tn_tensor_item(answer, &finite);
    }
    tn_tensor_release(answer);
    self->result->finite &= finite != 0;
    return status;
}

/* The data and parameters exist before the clock starts, as they do for the peers. */
static tn_status take_first_step(measurement *self) {
    const bench_rig *rig = &self->rig;
    const bool saves = rig->settings.save_folder && !self->workload->only_compiles;
    TN_TRY(record(self));
    TN_TRY(tn_device_wait(rig->device));
    if (saves) {
        TN_TRY(save(self, rig->tensors, "inputs"));
    }
    const double start = now_ms();
    TN_TRY(compile(self));
    if (!self->workload->only_compiles) {
        TN_TRY(take_steps(self, 1));
    }
    self->result->first_step_ms = now_ms() - start;
    return saves && !self->workload->trains ? save_results(self) : NULL;
}

/* Also tells how long a step takes. */
static tn_status warm_up(measurement *self, double *out_step_ms) {
    for (int i = 0; i < BENCH_LOSS_STEPS; i++) {
        if (self->workload->trains) {
            TN_TRY(tn_tensor_item(self->outputs[0], &self->result->losses[i]));
        }
        const double start = now_ms();
        TN_TRY(take_steps(self, 1));
        *out_step_ms = now_ms() - start;
    }
    return NULL;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static tn_status sample(measurement *self, double step_ms) {
    bench_result *result = self->result;
    const int64_t batch = step_ms < LONG_STEP_MS ? self->workload->batch : 1;
    result->samples = self->rig.settings.samples;
    if (result->samples == 0) {
        const double fitting = SAMPLING_MS / (step_ms * (double)batch);
        result->samples = (int64_t)fmax(FEWEST_SAMPLES, fmin(fitting, MOST_SAMPLES));
    }
    double *times = calloc((size_t)result->samples, sizeof *times);
    tn_status status = times ? NULL : tn_status_new(TN_OUT_OF_MEMORY, "out of memory");
    for (int64_t i = 0; times && i < result->samples && !status; i++) {
        const double start = now_ms();
        status = take_steps(self, batch);
        times[i] = (now_ms() - start) / (double)batch;
    }
    if (times && !status) {
        qsort(times, (size_t)result->samples, sizeof *times, compare_times);
        result->fastest_ms = times[0];
        result->median_ms = (times[(result->samples - 1) / 2] + times[result->samples / 2]) / 2;
    }
    free(times);
    return status;
}

static tn_status measure(measurement *self) {
    bench_rig *rig = &self->rig;
    bench_result *result = self->result;
    TN_TRY(tn_device_open(self->workload->only_compiles ? "meta" : NULL, NULL, &rig->device));
    snprintf(result->device, sizeof result->device, "%s", tn_device_name(rig->device));
    TN_TRY(tn_store_new(rig->device, &rig->tensors));
    TN_TRY(tn_store_new(rig->device, &rig->state));
    double step_ms = 0;
    TN_TRY(take_first_step(self));
    TN_TRY(warm_up(self, &step_ms));
    TN_TRY(sample(self, step_ms));
    tn_device_stats stats = {.size = sizeof stats};
    tn_device_get_stats(rig->device, &stats);
    result->peak_bytes =
        self->workload->only_compiles ? result->report.peak_bytes : stats.peak_bytes;
    result->step = rig->step;
    for (size_t i = 0; i < BENCH_MOST_VALUES && self->outputs[i]; i++) {
        TN_TRY(check_finite(self, self->outputs[i]));
    }
    return NULL;
}

tn_status bench_measure(const bench_workload *workload, const bench_settings *settings,
                        bench_result *out_result) {
    *out_result = (bench_result){.finite = true};
    measurement self = {.workload = workload, .rig.settings = *settings, .result = out_result};
    tn_status status = measure(&self);
    for (size_t i = 0; i < BENCH_MOST_VALUES; i++) {
        tn_tensor_release(self.outputs[i]);
    }
    tn_program_free(self.program);
    tn_graph_free(self.rig.graph);
    tn_optimizer_free(self.rig.optimizer);
    tn_store_free(self.rig.state);
    tn_store_free(self.rig.tensors);
    tn_device_release(self.rig.device);
    return status;
}
