/* Defines the op "example.soft_clip", x / sqrt(1 + (x / limit)^2), and takes a loss and its
 * gradient through it. Any backend runs it by its decomposition. The plugin beside this file has
 * kernels for it and for the gradient of the loss, and says when they run:
 *
 *     TENON_BACKEND_PATH=examples/custom/.libs TENON_BACKEND=example examples/custom/custom
 */
#include <stdio.h>
#include <tenon/tenon.h>

enum { COUNT = 3 };

static void soft_clip_shape(tn_custom_use *use, const tn_value *operands, void *context) {
    (void)context;
    tn_value x = operands[0];
    if (!tn_dtype_is_float(tn_value_dtype(x)) ||
        !(tn_custom_get_attribute(use, "limit").real > 0)) {
        tn_custom_refuse(use, "it takes floats and a positive limit");
        return;
    }
    tn_custom_add_result(use, tn_value_dtype(x), tn_value_shape(x), tn_value_rank(x));
}

static tn_value shrinkage(const tn_custom_use *use, tn_value x) {
    double limit = tn_custom_get_attribute(use, "limit").real;
    return tn_rsqrt(tn_add_scalar(tn_square(tn_scale(x, 1 / limit)), 1));
}

static void soft_clip_decompose(const tn_custom_use *use, const tn_value *operands,
                                tn_value *out_results, void *context) {
    (void)context;
    out_results[0] = tn_mul(operands[0], shrinkage(use, operands[0]));
}

/* The operands are x, the result and the cotangent. Forward mode and higher orders follow. */
static void soft_clip_vjp(const tn_custom_use *use, const tn_value *operands, tn_value *out_results,
                          void *context) {
    (void)context;
    tn_value factor = shrinkage(use, operands[0]);
    out_results[0] = tn_mul(operands[2], tn_mul(factor, tn_square(factor)));
}

static const tn_custom_op_definition soft_clip_definition = {
    .size = sizeof(tn_custom_op_definition),
    .name = "example.soft_clip",
    .operand_count = 1,
    .attributes = &(const tn_custom_attribute){.name = "limit", .kind = TN_ATTRIBUTE_REAL},
    .attribute_count = 1,
    .shape = soft_clip_shape,
    .decompose = soft_clip_decompose,
    .vjp = soft_clip_vjp,
};

static tn_status compile(tn_device *device, tn_program **out_program) {
    tn_custom_op *soft_clip = NULL;
    TN_TRY(tn_custom_op_new(&soft_clip_definition, &soft_clip));
    tn_graph *graph = tn_graph_new();
    tn_value x = tn_input(graph, "x", TN_F32, TN_SHAPE(COUNT));
    tn_value target = tn_constant(graph, TN_F32, TN_SHAPE(COUNT), (const float[]){1, 1, 1});
    tn_custom_attribute limit = {"limit", TN_ATTRIBUTE_REAL, .real = 4};
    tn_value clipped;
    tn_custom_apply(soft_clip, &x, 1, &limit, 1, &clipped, 1);
    tn_value loss = tn_mse(clipped, target);
    tn_status status = tn_compile(device, TN_VALUES(loss, tn_grad(loss, x)), out_program);
    tn_graph_free(graph);
    tn_custom_op_release(soft_clip);
    return status;
}

static tn_status run(tn_program *program, tn_tensor *x, tn_tensor **outputs) {
    double loss;
    float gradient[COUNT];
    TN_TRY(tn_run(program, &x, outputs));
    TN_TRY(tn_tensor_item(outputs[0], &loss));
    TN_TRY(tn_tensor_read(outputs[1], gradient, sizeof(gradient)));
    printf("loss %.4f, gradient %.4f %.4f %.4f\n", loss, gradient[0], gradient[1], gradient[2]);
    return NULL;
}

static void print_message(tn_log_level level, const char *message, void *context) {
    (void)level;
    (void)context;
    puts(message);
}

int main(void) {
    static const float data[COUNT] = {-3, 0, 3};
    tn_device *device = NULL;
    tn_program *program = NULL;
    tn_tensor *x = NULL;
    tn_tensor *outputs[2] = {NULL, NULL};
    tn_set_log(TN_LOG_INFO, print_message, NULL);
    tn_status status = tn_device_open(NULL, NULL, &device);
    status = status ? status : compile(device, &program);
    status = status ? status : tn_tensor_new(device, TN_F32, TN_SHAPE(COUNT), data, &x);
    status = status ? status : run(program, x, outputs);
    int failed = status != NULL;
    if (failed) {
        fprintf(stderr, "custom: %s\n", tn_status_message(status));
    }
    tn_status_free(status);
    tn_tensor_release(outputs[0]);
    tn_tensor_release(outputs[1]);
    tn_tensor_release(x);
    tn_program_free(program);
    tn_device_release(device);
    return failed;
}
