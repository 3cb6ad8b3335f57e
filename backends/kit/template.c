#include "backends/kit/template.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

/* The generator needs 16 bytes; libraries like more. */
enum { VECTOR_BYTES = 16, SCRATCH_ALIGNMENT = 256 };

static const char common_text[] = {
#include "backends/kit/template.cu.inc"
};

static const char *const type_names[] = {[TN_F16] = "f16", [TN_BF16] = "bf16", [TN_F32] = "f32"};

tn_template tn_template_begin(const tn_dialect *dialect, const tn_call *call) {
    return (tn_template){.dialect = dialect, .extents_vary = call->flags & TN_CALL_EXTENTS_VARY};
}

bool tn_template_end(tn_template *self, tn_generated *out_generated) {
    if (self->failed) {
        tn_generated_free(&self->generated);
    }
    *out_generated = self->generated;
    return !self->failed;
}

/* ---- Regions ---- */

tn_region tn_region_of(const tn_call *call, int32_t operand) {
    const tn_view *view = operand < 0 ? call->results[0] : call->operands[operand];
    tn_argument start = {operand < 0 ? TN_ARGUMENT_RESULT : TN_ARGUMENT_OPERAND,
                         operand < 0 ? 0 : operand, 0};
    return (tn_region){start, view->dtype, view->alignment};
}

tn_region tn_region_after(tn_region region, int64_t elements) {
    const uint64_t bytes = (uint64_t)elements * tn_dtype_size(region.dtype);
    const uint64_t multiples = region.alignment | bytes;
    region.start.value += bytes;
    region.alignment = (uint32_t)(multiples & -multiples);
    return region;
}

static uint64_t reserve_scratch(tn_template *self, uint64_t bytes) {
    const uint64_t offset = self->generated.scratch_bytes;
    self->generated.scratch_bytes +=
        (bytes + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
    return offset;
}

tn_region tn_template_scratch(tn_template *self, tn_dtype dtype, int64_t count) {
    const uint64_t offset = reserve_scratch(self, (uint64_t)count * tn_dtype_size(dtype));
    return (tn_region){{TN_ARGUMENT_SCRATCH, 0, offset}, dtype, VECTOR_BYTES};
}

bool tn_region_has_vectors(tn_region region, const int64_t *strides, int32_t rank, int32_t axis,
                           int32_t width) {
    const int64_t size = (int64_t)tn_dtype_size(region.dtype);
    int64_t multiples = region.alignment > size ? region.alignment / size : 1;
    for (int32_t other = 0; other < rank; other++) {
        multiples |= other == axis ? 0 : strides[other];
    }
    return width == 1 || (strides[axis] == 1 && multiples % width == 0);
}

/* ---- Definitions ---- */

static int32_t add_argument(tn_template *self, tn_argument argument) {
    assert(self->argument_count < TN_TEMPLATE_MOST_ARGUMENTS);
    self->arguments[self->argument_count] = argument;
    return self->argument_count++;
}

void tn_template_constant(tn_template *self, const char *name, int64_t value) {
    tn_write(&self->definitions, "#define %s (%" PRId64 ")\n", name, value);
}

void tn_template_number(tn_template *self, const char *name, int64_t value) {
    if (!self->extents_vary) {
        tn_template_constant(self, name, value);
        return;
    }
    tn_write(&self->definitions, "#define %s int(uint(ARGUMENT(%d)))\n", name,
             add_argument(self, (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)value}));
}

void tn_template_unsigned(tn_template *self, const char *name, int64_t value) {
    tn_write(&self->definitions, "#define %s %" PRId64 "u\n", name, value);
}

void tn_template_word(tn_template *self, const char *name, int64_t value) {
    tn_write(&self->definitions, "#define %s uint(ARGUMENT(%d))\n", name,
             add_argument(self, (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)value}));
}

void tn_template_argument(tn_template *self, const char *name, tn_argument argument) {
    tn_write(&self->definitions, "#define %s ARGUMENT(%d)\n", name, add_argument(self, argument));
}

static void define_whole_vectors(tn_writer *text, const char *name, tn_dtype dtype, int width) {
    const int size = (int)tn_dtype_size(dtype);
    const int words = width * size / 4;
    const char *type = type_names[dtype];
    tn_write(text, "#define %s_fetch_at(address) %s(load_%d(address))\n", name,
             words == 4   ? ""
             : words == 2 ? "from_two_words"
                          : "from_one_word",
             32 * words);
    tn_write(text, "#define %s_element(vector, e) %s_at(vector, e, %d)\n", name, type, 4 / size);
    tn_write(text, "#define %s_store(place, floats, first) store_%d(%s_address(place), %s(", name,
             32 * words, name, words == 1 ? "" : tn_phrase_of("uvec%d", words).text);
    for (int word = 0; word < words; word++) {
        tn_write(text, "%s", word > 0 ? ", " : "");
        if (size == 4) {
            tn_write(text, "f32_bits(floats[(first) + %d])", word);
        } else {
            tn_write(text, "%s_pair(floats[(first) + %d], floats[(first) + %d])", type, 2 * word,
                     2 * word + 1);
        }
    }
    tn_write(text, "))\n");
}

static void define_scattered_vectors(tn_writer *text, const char *name, tn_dtype dtype, int width) {
    const int bits = 8 * (int)tn_dtype_size(dtype);
    tn_write(text, "#define %s_fetch_at(address) uvec4(", name);
    for (int e = 0; e < 4; e++) {
        tn_write(text, "%s%s",
                 e >= width ? "0u"
                            : tn_phrase_of("load_%d((address) + %s_bytes(%d * %s_spacing))", bits,
                                           name, e, name)
                                  .text,
                 e < 3 ? ", " : ")\n");
    }
    tn_write(text, "#define %s_element(vector, e) %s_at(vector, e, 1)\n", name, type_names[dtype]);
    tn_write(
        text,
        "#define %s_store(place, floats, first) UNROLL for (int each = 0; each < %d; each++) "
        "store_%d(%s_address((place) + each * %s_spacing), %s_alone(floats[(first) + each]))\n",
        name, width, bits, name, name, type_names[dtype]);
}

void tn_template_vectors(tn_template *self, const char *name, tn_region region, int32_t width,
                         int64_t spacing, bool is_whole) {
    tn_writer *text = &self->definitions;
    tn_write(text, "#define %s_bytes(count) (u64(i64(count)) * %zuul)\n", name,
             tn_dtype_size(region.dtype));
    tn_write(text, "#define %s_address(place) (ARGUMENT(%d) + %s_bytes(place))\n", name,
             add_argument(self, region.start), name);
    tn_write(text, "#define %s_fetch(place) %s_fetch_at(%s_address(place))\n", name, name, name);
    if (is_whole && width > 1) {
        define_whole_vectors(&self->definitions, name, region.dtype, width);
        return;
    }
    tn_template_number(self, tn_phrase_of("%s_spacing", name).text, width > 1 ? spacing : 0);
    define_scattered_vectors(&self->definitions, name, region.dtype, width);
}

/* ---- Stages ---- */

/* Takes the stage's source and arguments. */
static void keep_stage(tn_template *self, tn_stage stage) {
    tn_generated *generated = &self->generated;
    const size_t count = (size_t)generated->stage_count + 1;
    tn_stage *stages =
        stage.source && stage.arguments ? realloc(generated->stages, count * sizeof *stages) : NULL;
    if (!stages) {
        free(stage.source);
        free(stage.arguments);
        self->failed = true;
        return;
    }
    generated->stages = stages;
    stages[generated->stage_count++] = stage;
}

void tn_template_add_stage(tn_template *self, const char *text, const char *schedule,
                           uint32_t workgroup_size, int64_t workgroups) {
    char *definitions = tn_writer_finish(&self->definitions);
    tn_writer writer = {.failed = !definitions};
    tn_write(&writer, "%s\n%s\n%s", common_text, definitions ? definitions : "", text);
    free(definitions);
    char *whole = tn_writer_finish(&writer);
    const int64_t limit = self->dialect->workgroup_limit;
    const size_t bytes = (size_t)self->argument_count * sizeof *self->arguments;
    tn_stage stage = {
        .source = whole ? tn_source_with_prelude(self->dialect, workgroup_size,
                                                 self->argument_count, self->uses_f64, whole)
                        : NULL,
        .schedule = schedule,
        .workgroup_size = workgroup_size,
        .workgroup_count = (uint32_t)(workgroups < limit ? workgroups : limit),
        .argument_count = self->argument_count,
        .arguments = malloc(bytes),
    };
    free(whole);
    if (stage.arguments) {
        memcpy(stage.arguments, self->arguments, bytes);
    }
    self->definitions = (tn_writer){0};
    self->uses_f64 = false;
    self->argument_count = 0;
    keep_stage(self, stage);
}

void tn_template_add_launches(tn_template *self, const char *text, const char *schedule,
                              uint32_t workgroup_size, int64_t workgroups) {
    tn_template_word(self, "FIRST_GROUP", 0);
    tn_write(&self->definitions, "#define GROUP_NUMBER (FIRST_GROUP + GROUP_ID)\n");
    tn_template_add_stage(self, text, schedule, workgroup_size, workgroups);
    const int64_t limit = self->dialect->workgroup_limit;
    for (int64_t first = limit; first < workgroups && !self->failed; first += limit) {
        const tn_stage *last = &self->generated.stages[self->generated.stage_count - 1];
        const size_t bytes = (size_t)last->argument_count * sizeof *last->arguments;
        tn_stage stage = *last;
        stage.source = strdup(last->source);
        stage.workgroup_count = (uint32_t)(workgroups - first < limit ? workgroups - first : limit);
        stage.arguments = malloc(bytes);
        if (stage.arguments) {
            memcpy(stage.arguments, last->arguments, bytes);
            stage.arguments[stage.argument_count - 1].value = (uint64_t)first;
        }
        keep_stage(self, stage);
    }
}

static bool generate_copy(const tn_template *self, const tn_template_copy *copy,
                          tn_generated *out_generated) {
    const uint32_t size = sizeof(tn_body_node);
    const tn_dtype from = copy->source.dtype;
    const tn_dtype to = copy->target.dtype;
    const tn_body_node *const nodes[] = {
        &(tn_body_node){size, TN_OP_PARAMETER, from, .immediate = 0},
        &(tn_body_node){size, TN_OP_REDUCE_AXIS, from, 1, {0}, .immediate = TN_COMBINE_SUM},
        &(tn_body_node){size, TN_OP_CONVERT, to, 1, .operands = {copy->sums}},
    };
    const int32_t result = from == to ? copy->sums : 2;
    const tn_body body = {sizeof body, 1, result + 1, 1, nodes, &result};
    const tn_attribute *const attributes[] = {
        &(tn_attribute){.name = "body", .body = &body},
        &(tn_attribute){.name = "reduced", .count = 1, .ints = (const int64_t[]){copy->sums}},
    };
    const tn_view source = {sizeof source,          from,        copy->rank,
                            copy->source.alignment, copy->shape, .strides = copy->source_strides};
    const tn_view target = {sizeof target,          to,          copy->rank,
                            copy->target.alignment, copy->shape, .strides = copy->target_strides};
    const tn_call fusion = {.op = TN_OP_FUSION,
                            .flags = self->extents_vary ? TN_CALL_EXTENTS_VARY : 0,
                            .operand_count = 1,
                            .result_count = 1,
                            .attribute_count = 2,
                            .operands = (const tn_view *const[]){&source},
                            .results = (const tn_view *const[]){&target},
                            .attributes = attributes};
    return tn_generate(self->dialect, &fusion, NULL, out_generated);
}

void tn_template_add_copy(tn_template *self, const tn_template_copy *copy) {
    tn_generated generated;
    if (!generate_copy(self, copy, &generated)) {
        self->failed = true;
        return;
    }
    const tn_argument bases[] = {
        [TN_ARGUMENT_VALUE] = {TN_ARGUMENT_VALUE, 0, 0},
        [TN_ARGUMENT_OPERAND] = copy->source.start,
        [TN_ARGUMENT_RESULT] = copy->target.start,
        [TN_ARGUMENT_SCRATCH] = {TN_ARGUMENT_SCRATCH, 0,
                                 reserve_scratch(self, generated.scratch_bytes)},
    };
    for (int32_t i = 0; i < generated.stage_count; i++) {
        const tn_stage *stage = &generated.stages[i];
        for (int32_t n = 0; n < stage->argument_count; n++) {
            const uint64_t offset = stage->arguments[n].value;
            stage->arguments[n] = bases[stage->arguments[n].kind];
            stage->arguments[n].value += offset;
        }
        keep_stage(self, *stage);
    }
    free(generated.stages);
}
