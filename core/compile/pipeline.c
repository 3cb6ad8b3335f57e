#include "core/compile/pipeline.h"

#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/compile/batch/batch.h"
#include "core/compile/fuse/fuse.h"
#include "core/compile/lower/lower.h"
#include "core/compile/memory/memory.h"
#include "core/compile/prepare/prepare.h"
#include "core/compile/rewrite/rewrite.h"
#include "core/compile/schedule/schedule.h"
#include "core/io/file.h"

#include <errno.h>
#include <sys/stat.h>
#include <tenon/io.h>

/* A program on its way through the passes. Each form points into the ones before it. */
typedef struct compilation {
    const tn_target *target;
    const int64_t *symbols;
    tn_subgraph source;
    tn_graph *rewritten;
    tn_graph *laid_out;
    tn_graph *folded;
    tn_graph *lowered_graph;
    const tn_lowered *lowered;
    tn_arena arena;
    tn_plan plan;
    bool holds_lock;
} compilation;

static tn_status rewrite(compilation *self) {
    return tn_target_simplifies(self->target)
               ? tn_rewrite(self->target, &self->source, &self->rewritten)
               : NULL;
}

static tn_status lay_out(compilation *self) {
    return tn_target_simplifies(self->target)
               ? tn_put_channels_last(self->target, &self->source, &self->laid_out)
               : NULL;
}

static tn_status fold(compilation *self) {
    bool folds = tn_target_simplifies(self->target) && self->target->evaluate;
    return folds ? tn_fold_constants(self->target, &self->source, &self->arena, &self->folded)
                 : NULL;
}

static tn_status lower(compilation *self) {
    self->lowered_graph = tn_graph_new();
    self->lowered = tn_lower(self->target, &self->source, self->symbols, self->lowered_graph);
    return tn_graph_status(self->lowered_graph);
}

static tn_status fuse(compilation *self) {
    self->plan.arena = &self->arena;
    return tn_fuse(self->target, self->lowered, &self->plan);
}

static tn_status batch(compilation *self) {
    return tn_batch_fusions(self->target, &self->plan);
}

/* A plugin sees one program's `prepare` calls together, so the lock is held from here on. */
static tn_status prepare(compilation *self) {
    tn_device_lock(self->target->device);
    self->holds_lock = true;
    return tn_prepare_kernels(&self->plan, false);
}

static tn_status schedule(compilation *self) {
    tn_schedule(&self->plan);
    return NULL;
}

static tn_status prepare_copies(compilation *self) {
    return tn_prepare_kernels(&self->plan, true);
}

static tn_status place_in_memory(compilation *self) {
    return tn_place_in_memory(&self->plan);
}

static tn_status load(compilation *self) {
    return tn_prepare_to_run(self->target, &self->plan);
}

/* As StableHLO, with the assigned values after the outputs. */
static void print_source(const compilation *self, tn_text *text) {
    const tn_subgraph *source = &self->source;
    size_t count = source->output_count + source->assignment_count;
    tn_value *values = tn_allocate(count, sizeof(tn_value));
    for (size_t i = 0; values && i < count; i++) {
        values[i] = i < source->output_count ? source->outputs[i]
                                             : source->assignments[i - source->output_count].value;
    }
    char *written = NULL;
    tn_status status = values
                           ? tn_stablehlo_write(source->block->graph, values, count, NULL, &written)
                           : tn_out_of_memory();
    tn_text_format(text, status ? "// This program has no text: %s\n" : "%s",
                   status ? tn_status_message(status) : written);
    tn_status_free(status);
    tn_stablehlo_free(written);
    tn_free(values);
}

static void print_lowered(const compilation *self, tn_text *text) {
    tn_lowered_print(self->lowered, text);
}

static void print_plan(const compilation *self, tn_text *text) {
    tn_plan_print(&self->plan, text);
}

static void print_executable(const compilation *self, tn_text *text) {
    tn_executable_print(self->plan.executable, text);
}

typedef struct pass {
    const char *name;
    tn_status (*run)(compilation *self);
    void (*print)(const compilation *self, tn_text *text); /* NULL if it changes nothing in print */
    bool is_optional;                                      /* the next pass can do without it */
} pass;

/* The plugin prepares kernels before `schedule`, because only then does it say which may work in
 * place, and the copies afterwards, because `schedule` removes most of them. */
static const pass passes[] = {
    {"rewrite", rewrite, print_source, true},
    {"layout", lay_out, print_source, true},
    {"fold", fold, print_source, true},
    {"lower", lower, print_lowered, false},
    {"fuse", fuse, print_plan, false},
    {"batch", batch, print_plan, true},
    {"prepare", prepare, NULL, false},
    {"schedule", schedule, print_plan, true},
    {"prepare-copies", prepare_copies, NULL, false},
    {"memory", place_in_memory, print_executable, false},
    {"load", load, NULL, false},
};

static tn_status put_text(FILE *stream, const void *text) {
    return tn_file_put(stream, tn_text_string(text), ((const tn_text *)text)->length);
}

static tn_status dump(const compilation *self, const char *folder, unsigned program, size_t stage,
                      const pass *after) {
    if (mkdir(folder, 0777) != 0 && errno != EEXIST) {
        return tn_status_new(TN_IO_ERROR, "TENON_DUMP: cannot make %s: %s", folder,
                             strerror(errno));
    }
    tn_text path = {0};
    tn_text text = {0};
    tn_text_format(&path, "%s/%03u.%zu-%s.%s", folder, program, stage, after->name,
                   after->print == print_source ? "mlir" : "txt");
    after->print(self, &text);
    tn_status status = path.failed || text.failed ? tn_out_of_memory()
                                                  : tn_file_replace(path.data, put_text, &text);
    status = tn_status_prefix(status, "TENON_DUMP: %s", tn_text_string(&path));
    tn_text_free(&path);
    tn_text_free(&text);
    return status;
}

static tn_status run_passes(compilation *self) {
    static const pass recording = {.name = "recorded", .print = print_source};
    static atomic_uint programs;
    const char *folder = tn_environment(TN_ENV_DUMP);
    unsigned program = folder ? atomic_fetch_add(&programs, 1) + 1 : 0;
    size_t stage = 0;
    TN_TRY(folder ? dump(self, folder, program, stage++, &recording) : NULL);
    for (size_t i = 0; i < TN_COUNT_OF(passes); i++) {
        TN_TRY(passes[i].run(self));
        TN_TRY(folder && passes[i].print ? dump(self, folder, program, stage++, &passes[i]) : NULL);
    }
    return NULL;
}

static void end(compilation *self) {
    if (self->holds_lock) {
        tn_device_unlock(self->target->device);
    }
    tn_executable_free(self->plan.executable);
    tn_arena_free(&self->arena);
    tn_graph_free(self->lowered_graph);
    tn_graph_free(self->folded);
    tn_graph_free(self->laid_out);
    tn_graph_free(self->rewritten);
}

tn_status tn_pipeline_compile(const tn_target *target, const tn_subgraph *source,
                              const int64_t *symbols, tn_executable **out_executable) {
    compilation self = {.target = target, .symbols = symbols, .source = *source};
    tn_status status = run_passes(&self);
    if (!status) {
        *out_executable = self.plan.executable;
        self.plan.executable = NULL;
    }
    end(&self);
    return status;
}

static const pass *find_pass(const char *name) {
    for (size_t i = 0; i < TN_COUNT_OF(passes); i++) {
        if (passes[i].print && strcmp(passes[i].name, name) == 0) {
            return &passes[i];
        }
    }
    return NULL;
}

tn_status tn_pipeline_print(const tn_target *target, const tn_subgraph *source, const char *first,
                            const char *last, tn_text *text) {
    const pass *from = find_pass(first);
    const pass *to = find_pass(last);
    if (!from || !to) {
        return tn_status_new(TN_INVALID, "there is no pass \"%s\"", from ? last : first);
    }
    compilation self = {.target = target, .source = *source};
    tn_status status = NULL;
    for (const pass *next = passes; !status && next <= to; next++) {
        status = next >= from || !next->is_optional ? next->run(&self) : NULL;
    }
    if (!status) {
        to->print(&self, text);
    }
    end(&self);
    return status;
}
