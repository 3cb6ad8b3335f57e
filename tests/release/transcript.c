/* Takes the environment's locale, and prints all that Tenon makes of some fractions: results,
 * program text and a message. tests/release/locale.sh compares two locales. */
#include <locale.h>
#include <stdio.h>
#include <tenon/tenon.h>

static const char program[] = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n"
                              "  %c = stablehlo.constant dense<2.5e-1> : tensor<2xf32>\n"
                              "  %y = stablehlo.multiply %x, %c : tensor<2xf32>\n"
                              "  return %y : tensor<2xf32>\n"
                              "}\n";

static tn_status transcribe(tn_device *device, tn_graph *graph, const tn_module *module,
                            tn_tensor *input) {
    tn_value x = tn_variable(graph, "x", input);
    tn_value y = NULL;
    tn_module_call(graph, module, &x, 1, &y, 1);
    y = tn_add_scalar(y, 1.5);

    tn_tensor *result = NULL;
    float numbers[2];
    TN_TRY(tn_eval(device, y, &result));
    tn_status status = tn_tensor_read(result, numbers, sizeof numbers);
    tn_tensor_release(result);
    TN_TRY(status);
    printf("hundredths: %d %d\n", (int)(100 * numbers[0]), (int)(100 * numbers[1]));

    char *text = NULL;
    TN_TRY(tn_stablehlo_write(graph, TN_VALUES(tn_rms_norm(y, NULL, 0.125)), NULL, &text));
    puts(text);
    tn_stablehlo_free(text);

    tn_rms_norm(y, NULL, -0.5);
    status = tn_graph_status(graph);
    puts(tn_status_message(status));
    tn_status_free(status);
    return NULL;
}

int main(void) {
    setlocale(LC_ALL, "");
    fprintf(stderr, "a half is %.1f\n", 0.5);
    tn_device *device = NULL;
    tn_module *module = NULL;
    tn_tensor *input = NULL;
    tn_graph *graph = tn_graph_new();
    tn_status status = tn_device_open(NULL, NULL, &device);
    status = status ? status : tn_module_parse("text", program, sizeof program - 1, &module);
    status = status ? status : tn_tensor_new(device, TN_F32, TN_SHAPE(2), (float[]){1, 3}, &input);
    status = status ? status : transcribe(device, graph, module, input);
    int failed = status != NULL;
    if (failed) {
        fprintf(stderr, "%s\n", tn_status_message(status));
    }
    tn_status_free(status);
    tn_graph_free(graph);
    tn_tensor_release(input);
    tn_module_free(module);
    tn_device_release(device);
    return failed;
}
