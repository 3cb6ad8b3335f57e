/* An image is a shared library for the host, after its length and whether its threads wait. */
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(library, name) ((__typeof__(name) *)dlsym(library, #name))

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier): NVRTC's header names it
    char *source;
    char log[4096];
    uint64_t *image;
    size_t bytes;
};

static const char epilogue[] = "\nextern \"C\" void standin_run(const void *words) {\n"
                               "    tenon_kernel(*(const kernel_arguments *)words);\n"
                               "}\n"
                               "unsigned long standin_argument_bytes = sizeof(kernel_arguments);\n";

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 0;
    *minor = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    *prog = calloc(1, sizeof **prog);
    (*prog)->source = strdup(src);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    free((*prog)->source);
    free((*prog)->image);
    free(*prog);
    return NVRTC_SUCCESS;
}

static nvrtcResult compile_for_gpu(nvrtcProgram program, int count, const char *const *options) {
    void *library = dlopen(STANDIN_NVRTC, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(program->log, sizeof program->log, "%s", dlerror());
        return NVRTC_ERROR_INTERNAL_ERROR;
    }
    nvrtcProgram real = NULL;
    size_t bytes = 0;
    REAL(library, nvrtcCreateProgram)(&real, program->source, "kernel.cu", 0, NULL, NULL);
    nvrtcResult result = REAL(library, nvrtcCompileProgram)(real, count, options);
    REAL(library, nvrtcGetProgramLogSize)(real, &bytes);
    char *log = calloc(bytes + 1, 1);
    REAL(library, nvrtcGetProgramLog)(real, log);
    snprintf(program->log, sizeof program->log, "%s", log);
    free(log);
    REAL(library, nvrtcDestroyProgram)(&real);
    return result;
}

static nvrtcResult compile_for_host(nvrtcProgram program) {
    char path[] = "/tmp/tenon-standin-XXXXXX";
    close(mkstemp(path));
    char command[4096];
    snprintf(command, sizeof command,
             "c++ -w -pipe -shared -fPIC -nostdlib -fno-exceptions -fno-strict-aliasing "
             "-ffp-contract=off -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error "
             "-include '%s/builtins.cu' -x c++ - -o %s -lm -lgcc",
             STANDIN_DIRECTORY, path);
    FILE *compiler = popen(command, "we");
    fprintf(compiler, "%s%s", program->source, epilogue);
    FILE *file = pclose(compiler) == 0 ? fopen(path, "rbe") : NULL;
    unlink(path);
    if (!file) {
        snprintf(program->log, sizeof program->log, "the host's compiler failed");
        return NVRTC_ERROR_COMPILATION;
    }
    fseek(file, 0, SEEK_END);
    program->bytes = (size_t)ftell(file) + 2 * sizeof *program->image;
    program->image = malloc(program->bytes);
    rewind(file);
    program->image[0] =
        fread(&program->image[2], 1, program->bytes - 2 * sizeof *program->image, file);
    const char *text = strstr(program->source, "odd_from_f64(double");
    program->image[1] = strstr(text, "BARRIER()") || strstr(text, "shuffle_xor(");
    fclose(file);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    nvrtcResult result = compile_for_gpu(prog, numOptions, options);
    return result ? result : compile_for_host(prog);
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    *logSizeRet = strlen(prog->log) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    memcpy(log, prog->log, strlen(prog->log) + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    *cubinSizeRet = prog->bytes;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    memcpy(cubin, prog->image, prog->bytes);
    return NVRTC_SUCCESS;
}
