/* A libFuzzer target for the file readers. FUZZ_READER picks stablehlo, bytecode, safetensors or
 * npy. The first two differ only in what they start from. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <tenon/tenon.h>
#include <unistd.h>

enum { MOST_RESULTS = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition) {
        abort();
    }
}

static void compile(tn_graph *graph, const tn_value *results, size_t count) {
    static tn_device *meta;
    require(meta || !tn_device_open("meta", NULL, &meta));
    tn_program *program = NULL;
    tn_status status = tn_compile_graph(meta, graph, results, count, NULL, &program);
    require(tn_status_code(status) != TN_INTERNAL);
    tn_status_free(status);
    tn_program_free(program);
}

/* Each `?` is a symbol. */
static tn_value *make_arguments(tn_graph *graph, const tn_module *module) {
    tn_value *arguments = calloc(tn_module_argument_count(module) + 1, sizeof(tn_value));
    for (size_t i = 0; i < tn_module_argument_count(module); i++) {
        int64_t shape[TN_MAX_RANK];
        size_t rank = tn_module_argument_rank(module, i);
        for (size_t axis = 0; axis < rank; axis++) {
            int64_t extent = tn_module_argument_shape(module, i)[axis];
            shape[axis] = extent < 0 ? tn_symbol(graph, "n", 6) : extent;
        }
        arguments[i] = tn_input(graph, "x", tn_module_argument_dtype(module, i), shape, rank);
    }
    return arguments;
}

/* Whatever is recorded is also compiled and written, and what is written must parse. */
static void read_stablehlo(const uint8_t *data, size_t size) {
    tn_module *module;
    tn_status_free(tn_module_parse("fuzz", (const char *)data, size, &module));
    if (module && tn_module_result_count(module) <= MOST_RESULTS) {
        tn_graph *graph = tn_graph_new();
        tn_value results[MOST_RESULTS];
        tn_value *arguments = make_arguments(graph, module);
        tn_module_call(graph, module, arguments, tn_module_argument_count(module), results,
                       tn_module_result_count(module));
        free(arguments);
        compile(graph, results, tn_module_result_count(module));
        char *text;
        tn_status_free(
            tn_stablehlo_write(graph, results, tn_module_result_count(module), NULL, &text));
        if (text) {
            tn_module *again;
            require(!tn_module_parse("written", text, strlen(text), &again));
            tn_module_free(again);
        }
        tn_stablehlo_free(text);
        tn_graph_free(graph);
    }
    tn_module_free(module);
}

static void read_tensors(const uint8_t *data, size_t size, bool is_npy) {
    static tn_device *device;
    require(device || !tn_device_open("reference", NULL, &device));
    int descriptor = memfd_create("input", 0);
    /* A bare header, which ends at the first NUL, is given its length, so that it can change size.
     */
    if (!is_npy && size > 0 && data[0] == '{') {
        uint64_t length = strnlen((const char *)data, size);
        require(write(descriptor, &length, sizeof length) == sizeof length);
    }
    require(write(descriptor, data, size) == (ssize_t)size);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    if (is_npy) {
        tn_tensor *tensor;
        tn_status_free(tn_npy_load(device, path, &tensor));
        tn_tensor_release(tensor);
    } else {
        tn_store *store;
        require(!tn_store_new(device, &store));
        const tn_load_options halves = {.size = sizeof halves, .float_dtype = TN_F16};
        tn_status status = tn_store_load(store, path, size % 2 ? &halves : NULL);
        /* What has loaded once loads again, now over the tensors that it made. */
        require(status || !tn_store_load(store, path, NULL));
        tn_status_free(status);
        tn_store_free(store);
    }
    close(descriptor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *reader = getenv("FUZZ_READER");
    if (!reader || strcmp(reader, "stablehlo") == 0 || strcmp(reader, "bytecode") == 0) {
        read_stablehlo(data, size);
    } else {
        read_tensors(data, size, strcmp(reader, "npy") == 0);
    }
    return 0;
}
