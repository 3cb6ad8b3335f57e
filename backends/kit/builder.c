#include "backends/kit/builder.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SCRATCH_ALIGNMENT = 256 };

tn_argument tn_builder_scratch(tn_builder *builder, int64_t bytes) {
    tn_argument start = {TN_ARGUMENT_SCRATCH, 0, builder->generated.scratch_bytes};
    builder->generated.scratch_bytes +=
        ((uint64_t)bytes + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
    return start;
}

void tn_builder_constant(tn_builder *builder, const char *name, int64_t value) {
    tn_write(&builder->text, "#define %s %" PRId64 "u\n", name, value);
}

static void add_argument(tn_builder *builder, const char *name, const char *type,
                         tn_argument argument) {
    if (builder->argument_count == TN_BUILDER_MOST_ARGUMENTS) {
        builder->failed = true;
        return;
    }
    tn_write(&builder->text, "#define %s %s(ARGUMENT(%d))\n", name, type, builder->argument_count);
    builder->arguments[builder->argument_count++] = argument;
}

void tn_builder_number(tn_builder *builder, const char *name, int64_t value) {
    add_argument(builder, name, "uint", (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)value});
}

void tn_builder_argument(tn_builder *builder, const char *name, tn_argument argument) {
    add_argument(builder, name, "u64", argument);
}

static void add_stage(tn_builder *builder, const char *text, tn_stage stage) {
    tn_generated *generated = &builder->generated;
    size_t count = (size_t)generated->stage_count + 1;
    tn_stage *stages = realloc(generated->stages, count * sizeof *stages);
    if (!stages) {
        builder->failed = true;
        return;
    }
    size_t bytes = (size_t)builder->argument_count * sizeof *stage.arguments;
    stage.argument_count = builder->argument_count;
    stage.arguments = malloc(bytes);
    stage.source = tn_source_with_prelude(builder->dialect, stage.workgroup_size,
                                          stage.argument_count, builder->uses_f64, text);
    if (stage.arguments) {
        memcpy(stage.arguments, builder->arguments, bytes);
    }
    builder->failed = !stage.arguments || !stage.source;
    generated->stages = stages;
    stages[generated->stage_count++] = stage;
}

void tn_builder_launch(tn_builder *builder, const char *kernel, const char *schedule,
                       uint32_t workgroup_size, int64_t workgroups) {
    tn_builder_number(builder, "FIRST_GROUP", 0);
    tn_write(&builder->text, "#define GROUP_NUMBER (FIRST_GROUP + GROUP_ID)\n%s", kernel);
    char *text = tn_writer_finish(&builder->text);
    builder->failed |= !text;
    int64_t limit = builder->dialect->workgroup_limit;
    for (int64_t first = 0; first < workgroups && !builder->failed; first += limit) {
        int64_t count = workgroups - first < limit ? workgroups - first : limit;
        builder->arguments[builder->argument_count - 1].value = (uint64_t)first;
        add_stage(builder, text,
                  (tn_stage){.schedule = schedule,
                             .workgroup_size = workgroup_size,
                             .workgroup_count = (uint32_t)count});
    }
    free(text);
    builder->argument_count = 0;
    builder->uses_f64 = false;
}

bool tn_builder_finish(tn_builder *builder, tn_generated *out_generated) {
    if (builder->failed) {
        tn_generated_free(&builder->generated);
    }
    *out_generated = builder->generated;
    return !builder->failed;
}
