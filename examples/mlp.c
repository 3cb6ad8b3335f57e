/* Teaches a small network to tell which ring a point lies in. */
#include <stdio.h>
#include <tenon/tenon.h>

static tn_status train(tn_device *device, tn_store *weights, tn_optimizer *adamw) {
    tn_graph *graph = tn_graph_new();
    tn_value key = tn_random_fold(tn_random_key(graph, 1), tn_optimizer_step_count(adamw, graph));
    tn_value points = tn_random_uniform(key, TN_F32, TN_SHAPE(256, 2));
    tn_value radii = tn_sqrt(tn_sum(tn_square(points), TN_AXES(1), false));
    tn_value rings = tn_convert(tn_scale(radii, 2), TN_I32);

    tn_value hidden = tn_relu(tn_dense(weights, "hidden", points, 64));
    tn_loss loss = tn_cross_entropy(tn_dense(weights, "output", hidden, 3), rings, NULL);
    tn_optimizer_minimize(adamw, loss, tn_scalar(graph, TN_F32, 0.01));

    tn_program *step = NULL;
    tn_tensor *mean = NULL;
    tn_status status = tn_compile(device, TN_VALUES(tn_loss_mean(loss)), &step);
    for (int i = 0; i <= 1000 && !status; i++) {
        double value;
        status = tn_run(step, NULL, &mean);
        if (!status && i % 200 == 0 && !(status = tn_tensor_item(mean, &value))) {
            printf("step %4d on %s: loss %.4f\n", i, tn_device_name(device), value);
        }
    }
    tn_tensor_release(mean);
    tn_program_free(step);
    tn_graph_free(graph);
    return status;
}

int main(void) {
    tn_device *device = NULL;
    tn_store *weights = NULL;
    tn_optimizer *adamw = NULL;
    tn_status status = tn_device_open(NULL, NULL, &device); /* TENON_BACKEND, or the best */
    status = status ? status : tn_store_new(device, &weights);
    status = status ? status : tn_adamw_new(weights, weights, NULL, &adamw);
    status = status ? status : train(device, weights, adamw);
    int failed = status != NULL;
    if (failed) {
        fprintf(stderr, "mlp: %s\n", tn_status_message(status));
    }
    tn_status_free(status);
    tn_optimizer_free(adamw);
    tn_store_free(weights);
    tn_device_release(device);
    return failed;
}
