/* What `tenon run` prints: results and the program's costs. */
#include "cli/run.h"
#include "core/base/memory.h"
#include "core/base/status.h"
#include "core/io/elements.h"

#include <inttypes.h>

enum { SHOWN_ELEMENTS = 8 };

static tn_status format_elements(const tn_tensor *tensor, tn_text *text) {
    void *elements = tn_allocate(tn_tensor_bytes(tensor), 1);
    if (!elements) {
        return tn_out_of_memory();
    }
    tn_status status = tn_tensor_read(tensor, elements, tn_tensor_bytes(tensor));
    size_t count = (size_t)tn_tensor_count(tensor);
    for (size_t i = 0; i < count && i < SHOWN_ELEMENTS; i++) {
        tn_text_format(text, "%s", i ? ", " : " = ");
        tn_element_format(text, tn_tensor_dtype(tensor), elements, i);
    }
    tn_text_format(text, "%s", count > SHOWN_ELEMENTS ? ", ..." : "");
    tn_free(elements);
    return status;
}

tn_status cli_print_outputs(const tn_store *store) {
    tn_status status = NULL;
    for (size_t i = 0; i < tn_store_count(store) && !status; i++) {
        const tn_tensor *tensor = tn_store_tensor(store, i);
        tn_text line = {0};
        tn_text_format(&line, "%s: %s[", tn_store_name(store, i),
                       tn_dtype_name(tn_tensor_dtype(tensor)));
        for (size_t axis = 0; axis < tn_tensor_rank(tensor); axis++) {
            tn_text_format(&line, "%s%" PRId64, axis ? "," : "", tn_tensor_shape(tensor)[axis]);
        }
        tn_text_format(&line, "]");
        if (tn_device_holds_data(tn_store_device(store))) {
            status = format_elements(tensor, &line);
        }
        if (!status) {
            printf("%s\n", tn_text_string(&line));
        }
        tn_text_free(&line);
    }
    return status;
}

tn_status cli_print_report(tn_program *program) {
    tn_report report = {.size = sizeof report};
    TN_TRY(tn_program_report(program, &report));
    const struct {
        const char *name;
        double value;
    } figures[] = {
        {"peak bytes", (double)report.peak_bytes},
        {"  weights", (double)report.weight_bytes},
        {"  optimiser state", (double)report.optimizer_bytes},
        {"  activations", (double)report.activation_bytes},
        {"  inputs, outputs, constants", (double)report.other_bytes},
        {"flops", report.flops},
        {"bytes moved", report.bytes_moved},
        {"kernels", (double)report.kernels},
        {"decomposed ops", (double)report.decomposed_ops},
        {"fallbacks", (double)report.fallback_kernels},
    };
    for (size_t i = 0; i < TN_COUNT_OF(figures); i++) {
        printf("%-29s %15.0f\n", figures[i].name, figures[i].value);
    }
    for (size_t i = 0; i < TN_REPORT_LARGEST && report.largest[i].bytes > 0; i++) {
        printf("%-29s %15" PRIu64 "  %s\n", i ? "" : "largest tensors, in bytes",
               report.largest[i].bytes, report.largest[i].description);
    }
    if (report.at_upper_bounds) {
        printf("Run-time extents count at their upper bounds.\n");
    }
    return NULL;
}
