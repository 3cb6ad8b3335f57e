#include "backends/cuda/kernels/work.h"

#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/driver/replay.h"
#include "backends/kit/expression.h"

#include <stdlib.h>

static void run_out_of_memory(tn_cuda_work *work) {
    work->code = work->code ? work->code : tn_cuda_out_of_memory();
}

/* Takes the stage's source and arguments. */
static void add_stage(tn_cuda_work *work, tn_stage *stage, uint32_t shared_bytes) {
    size_t bytes = (size_t)(work->launch_count + 1) * sizeof *work->launches;
    tn_cuda_launch *launches = realloc(work->launches, bytes);
    work->launches = launches ? launches : work->launches;
    tn_pooled_kernel *kernel = NULL;
    if (launches && stage->source && stage->arguments) {
        kernel = tn_kernel_pool_acquire(work->device->kernels, stage->source,
                                        &(tn_cuda_kernel){.shared_bytes = shared_bytes});
    } else {
        free(stage->source);
    }
    stage->source = NULL;
    if (kernel) {
        launches[work->launch_count++] = (tn_cuda_launch){*stage, kernel};
    } else {
        free(stage->arguments);
        run_out_of_memory(work);
    }
    stage->arguments = NULL;
}

void tn_cuda_add_template(tn_cuda_work *work, const tn_cuda_template *kernel) {
    const tn_dialect *dialect = &work->device->dialect;
    tn_writer writer = {.failed = !kernel->definitions};
    tn_write(&writer, "%s\n%s", kernel->definitions ? kernel->definitions : "", kernel->text);
    char *text = tn_writer_finish(&writer);
    size_t bytes = (size_t)kernel->argument_count * sizeof *kernel->arguments;
    tn_stage stage = {
        .workgroup_size = kernel->workgroup_size,
        .workgroup_count = kernel->workgroups < dialect->workgroup_limit
                               ? (uint32_t)kernel->workgroups
                               : dialect->workgroup_limit,
        .argument_count = kernel->argument_count,
        .arguments = malloc(bytes),
    };
    if (text && stage.arguments) {
        memcpy(stage.arguments, kernel->arguments, bytes);
        stage.source =
            tn_source_with_prelude(dialect, stage.workgroup_size, stage.argument_count, true, text);
    }
    free(text);
    add_stage(work, &stage, kernel->shared_bytes);
}

void tn_cuda_add_written(tn_cuda_work *work, tn_writer *definitions, tn_cuda_template kernel) {
    char *text = tn_writer_finish(definitions);
    kernel.definitions = text;
    tn_cuda_add_template(work, &kernel);
    free(text);
}

void tn_cuda_add_stages(tn_cuda_work *work, tn_generated *generated) {
    if (!generated) {
        run_out_of_memory(work);
        return;
    }
    uint64_t offset = tn_cuda_add_scratch(work, generated->scratch_bytes);
    for (int32_t i = 0; i < generated->stage_count; i++) {
        tn_stage *stage = &generated->stages[i];
        for (int32_t n = 0; n < stage->argument_count; n++) {
            stage->arguments[n].value +=
                stage->arguments[n].kind == TN_ARGUMENT_SCRATCH ? offset : 0;
        }
        add_stage(work, stage, 0);
    }
    tn_generated_free(generated);
}

void tn_cuda_add_generated(tn_cuda_work *work, const tn_call *call, uint64_t *may_alias) {
    tn_generated generated;
    bool is_generated = tn_generate(&work->device->dialect, call, may_alias, &generated);
    tn_cuda_add_stages(work, is_generated ? &generated : NULL);
}

uint64_t tn_cuda_add_scratch(tn_cuda_work *work, uint64_t bytes) {
    uint64_t offset = work->scratch_bytes;
    work->scratch_bytes += (bytes + TN_CUDA_ALIGNMENT - 1) / TN_CUDA_ALIGNMENT * TN_CUDA_ALIGNMENT;
    return offset;
}

/* ---- Plans ---- */

static void use_plan(tn_cuda_work *work, tn_cuda_plan *plan) {
    plan->users++;
    work->plan = plan;
    work->launches_before_plan = work->launch_count;
    tn_cuda_add_scratch(work, plan->scratch_bytes);
}

bool tn_cuda_find_plan(tn_cuda_work *work, const char *key) {
    for (tn_cuda_plan *plan = work->device->plans; plan; plan = plan->next) {
        if (strcmp(plan->key, key) == 0) {
            use_plan(work, plan);
            return true;
        }
    }
    return false;
}

void tn_cuda_add_plan(tn_cuda_work *work, const char *key, tn_cuda_plan *plan) {
    plan->key = strdup(key);
    if (!plan->key) {
        plan->destroy(plan);
        run_out_of_memory(work);
        return;
    }
    plan->next = work->device->plans;
    work->device->plans = plan;
    use_plan(work, plan);
}

static void release_plan(tn_backend_device *device, tn_cuda_plan *plan) {
    if (!plan || --plan->users > 0) {
        return;
    }
    tn_cuda_plan **link = &device->plans;
    while (*link != plan) {
        link = &(*link)->next;
    }
    *link = plan->next;
    free(plan->key);
    plan->destroy(plan);
}

/* ---- Definitions for templates ---- */

static tn_phrase conversion(tn_dtype from, tn_dtype to, const char *value) {
    return tn_expression(TN_OP_CONVERT, from, to, 0, (const char *const[]){value, NULL, NULL});
}

tn_dtype tn_cuda_define_element(tn_writer *writer, const char *name, tn_dtype dtype) {
    static const char *const words[] = {
        [1] = "unsigned char", [2] = "unsigned short", [4] = "uint", [8] = "u64"};
    tn_dtype wide = dtype == TN_F16 || dtype == TN_BF16 ? TN_F32 : dtype;
    size_t size = tn_dtype_size(dtype);
    tn_write_line(writer, "typedef %s %s;", tn_held_type(wide), name);
    tn_write_line(writer, "FUNCTION %s load_%s(u64 base, i64 place) {", name, name);
    tn_write_line(writer, "%s bits = AT(const %s, base + place * %zu);", size == 8 ? "u64" : "uint",
                  words[size], size);
    tn_write_line(writer, "return %s;",
                  conversion(dtype, wide, tn_from_bits(dtype, "bits").text).text);
    tn_write_line(writer, "}");
    tn_write_line(writer, "FUNCTION void store_%s(u64 base, i64 place, %s value) {", name, name);
    tn_write_line(writer, "AT(%s, base + place * %zu) = %s;", words[size], size,
                  tn_to_bits(dtype, conversion(wide, dtype, "value").text).text);
    tn_write_line(writer, "}");
    return wide;
}

void tn_cuda_define_op(tn_writer *writer, const char *name, tn_op op, tn_dtype dtype) {
    const char *type = tn_held_type(dtype);
    tn_write_line(writer, "FUNCTION %s %s(%s a, %s b) {", type, name, type, type);
    tn_write_line(writer, "return %s;",
                  tn_expression(op, dtype, dtype, 0, (const char *const[]){"a", "b", NULL}).text);
    tn_write_line(writer, "}");
}

/* ---- The rows' functions ---- */

tn_code tn_cuda_prepare(tn_backend_device *device, const tn_call *call, tn_cuda_planner planner,
                        tn_prepared *out_prepared) {
    tn_cuda_work *work = calloc(1, sizeof *work);
    if (!work) {
        return tn_cuda_out_of_memory();
    }
    work->device = device;
    work->may_alias = out_prepared->may_alias;
    tn_cuda_enter(device);
    planner(work, call);
    tn_code code = tn_cuda_leave(work->code);
    if (code) {
        tn_cuda_release(device, work);
        return code;
    }
    out_prepared->state = work;
    out_prepared->scratch_bytes = work->scratch_bytes;
    return TN_OK;
}

static tn_code launch_kernel(tn_backend_device *device, const tn_call *call,
                             const tn_cuda_launch *launch) {
    tn_code code = tn_kernel_pool_require(device->kernels, launch->kernel);
    if (code) {
        return code;
    }
    const tn_cuda_kernel *kernel = launch->kernel->state;
    uint64_t words[TN_CUDA_ARGUMENT_LIMIT];
    tn_stage_bind(&launch->stage, call, tn_cuda_address, words);
    const CUlaunchConfig configuration = {.gridDimX = launch->stage.workgroup_count,
                                          .gridDimY = 1,
                                          .gridDimZ = 1,
                                          .blockDimX = launch->stage.workgroup_size,
                                          .blockDimY = 1,
                                          .blockDimZ = 1,
                                          .sharedMemBytes = kernel->shared_bytes,
                                          .hStream = device->stream};
    return tn_driver_check(
        tn_driver.cuLaunchKernelEx(&configuration, kernel->function, (void *[]){words}, NULL),
        "launching a kernel");
}

tn_code tn_cuda_run(tn_backend_device *device, const tn_call *call, void *state) {
    const tn_cuda_work *work = state;
    tn_cuda_enter(device);
    tn_code code = tn_cuda_before_launch(device, call, work->scratch_bytes);
    for (int32_t i = 0; !code && i <= work->launch_count; i++) {
        if (work->plan && i == work->launches_before_plan) {
            code = work->plan->run(device, call, work->plan);
        }
        if (!code && i < work->launch_count) {
            code = launch_kernel(device, call, &work->launches[i]);
        }
    }
    return tn_cuda_leave(code ? code : tn_cuda_after_launch(device));
}

void tn_cuda_release(tn_backend_device *device, void *state) {
    tn_cuda_work *work = state;
    tn_cuda_enter(device);
    for (int32_t i = 0; i < work->launch_count; i++) {
        tn_kernel_pool_release(device->kernels, work->launches[i].kernel);
        free(work->launches[i].stage.arguments);
    }
    release_plan(device, work->plan);
    tn_cuda_leave(TN_OK);
    free(work->launches);
    free(work);
}

static void compile(tn_backend_device *device) {
    tn_kernel_pool_compile(device->kernels);
}

static tn_code finish(tn_backend_device *device) {
    tn_cuda_enter(device);
    return tn_cuda_leave(tn_kernel_pool_finish(device->kernels));
}

/* Of several launches, the first does the bulk of the work, unless a library's call precedes it. */
static const char *source_of(tn_backend_device *device, const tn_call *call, void *state) {
    (void)device;
    (void)call;
    const tn_cuda_work *work = state;
    bool library_leads = work->plan && work->launches_before_plan == 0;
    return work->launch_count > 0 && !library_leads ? work->launches[0].kernel->source : NULL;
}

static uint64_t count_kernels(tn_backend_device *device) {
    return tn_kernel_pool_count(device->kernels);
}

const tn_compiler_extension tn_cuda_compiler = {.size = sizeof tn_cuda_compiler,
                                                .finish = finish,
                                                .source = source_of,
                                                .kernel_count = count_kernels,
                                                .compile = compile};
