/* Flow matching in the plane. A small network learns the velocity that carries the outline of a
 * heart to Gaussian noise; Euler steps against it then turn fresh noise into points of the outline.
 *
 *     flow [PICTURE.svg [TRAINING_STEPS]]
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>

enum { BATCH = 256, WIDTH = 128, FREQUENCIES = 4, SAMPLES = 2000, EULER_STEPS = 50 };
enum { DEFAULT_TRAINING_STEPS = 4000, OUTLINE_POINTS = 1000 };

#define PI 3.14159265358979323846
#define PEAK_LEARNING_RATE 5e-3

/* What the example holds, so that one function can release it whatever fails. */
typedef struct trainer {
    tn_device *device;
    tn_store *weights;
    tn_optimizer *adamw;
    tn_graph *graph;
    tn_program *program;
    tn_tensor *outputs[2];
    tn_tensor *points; /* [SAMPLES, 2] */
    tn_tensor *time;
} trainer;

static void end_phase(trainer *self) {
    for (size_t i = 0; i < 2; i++) {
        tn_tensor_release(self->outputs[i]);
        self->outputs[i] = NULL;
    }
    tn_program_free(self->program);
    tn_graph_free(self->graph);
    self->program = NULL;
    self->graph = NULL;
}

static void begin_phase(trainer *self) {
    end_phase(self);
    self->graph = tn_graph_new();
}

/* Points [N, 2] of the outline, from fractions [N, 1] of a turn. */
static tn_value heart(tn_value turns) {
    static const double harmonics[] = {13, -5, -2, -1};
    tn_value angle = tn_scale(turns, 2 * PI);
    tn_value sine = tn_sin(angle);
    tn_value x = tn_scale(tn_mul(sine, tn_square(sine)), 16);
    tn_value y = tn_full_like(angle, 2.5);
    for (int i = 0; i < 4; i++) {
        y = tn_add(y, tn_scale(tn_cos(tn_scale(angle, i + 1)), harmonics[i]));
    }
    return tn_scale(tn_concatenate(TN_VALUES(x, y), 1), 1.0 / 8);
}

/* The network: velocities [N, 2] at points [N, 2] and times [N, 1]. */
static tn_value predict(tn_store *weights, tn_value points, tn_value times) {
    tn_value features[1 + 2 * FREQUENCIES] = {tn_concatenate(TN_VALUES(points, times), 1)};
    for (int i = 0; i < FREQUENCIES; i++) {
        tn_value angles = tn_scale(features[0], 1 << i);
        features[1 + 2 * i] = tn_sin(angles);
        features[2 + 2 * i] = tn_cos(angles);
    }
    tn_value x = tn_concatenate(features, 1 + 2 * FREQUENCIES, 1);
    x = tn_silu(tn_dense(weights, "first", x, WIDTH));
    x = tn_silu(tn_dense(weights, "second", x, WIDTH));
    return tn_dense(weights, "velocity", x, 2);
}

/* Each run draws a new batch and takes a step, at a rate that falls linearly to 0. */
static tn_value record_training(trainer *self, long steps) {
    tn_graph *graph = self->graph;
    tn_value step = tn_optimizer_step_count(self->adamw, graph);
    tn_value key = tn_random_fold(tn_random_key(graph, 1), step);
    tn_value turns = tn_random_uniform(tn_random_fold_int(key, 0), TN_F32, TN_SHAPE(BATCH, 1));
    tn_value times = tn_random_uniform(tn_random_fold_int(key, 1), TN_F32, TN_SHAPE(BATCH, 1));
    tn_value noise = tn_random_normal(tn_random_fold_int(key, 2), TN_F32, TN_SHAPE(BATCH, 2));

    tn_flow_point point = tn_linear_match(heart(turns), noise, times);
    tn_value loss = tn_mse(predict(self->weights, point.state, times), point.velocity);

    tn_value left = tn_add_scalar(tn_scale(tn_convert(step, TN_F32), -1.0 / (double)steps), 1);
    tn_optimizer_minimize(self->adamw, tn_loss_of(loss), tn_scale(left, PEAK_LEARNING_RATE));
    return loss;
}

static tn_status train(trainer *self, long steps) {
    begin_phase(self);
    tn_value loss = record_training(self, steps);
    TN_TRY(tn_compile(self->device, &loss, 1, &self->program));
    for (long step = 1; step <= steps; step++) {
        TN_TRY(tn_run(self->program, NULL, self->outputs));
        if (step == 1 || step % 500 == 0) {
            double value;
            TN_TRY(tn_tensor_item(self->outputs[0], &value));
            printf("step %5ld on %s: loss %.4f\n", step, tn_device_name(self->device), value);
        }
    }
    return NULL;
}

/* Leaves noise in `points`, and 1 in `time`. */
static tn_status draw_noise(trainer *self) {
    begin_phase(self);
    tn_value noise = tn_random_normal(tn_random_key(self->graph, 2), TN_F32, TN_SHAPE(SAMPLES, 2));
    TN_TRY(tn_eval(self->device, noise, &self->points));
    return tn_tensor_new(self->device, TN_F32, TN_SCALAR, &(float){1}, &self->time);
}

/* Each run moves the points and the time one step, in place. */
static tn_status sample(trainer *self) {
    begin_phase(self);
    tn_value points = tn_variable(self->graph, "points", self->points);
    tn_value time = tn_variable(self->graph, "time", self->time);
    tn_value velocity = predict(self->weights, points, tn_broadcast_to(time, TN_SHAPE(SAMPLES, 1)));
    tn_assign(points, tn_euler_step(points, velocity, -1.0 / EULER_STEPS));
    tn_assign(time, tn_add_scalar(time, -1.0 / EULER_STEPS));
    TN_TRY(tn_compile_graph(self->device, self->graph, NULL, 0, NULL, &self->program));
    for (int step = 0; step < EULER_STEPS; step++) {
        TN_TRY(tn_run(self->program, NULL, NULL));
    }
    return NULL;
}

/* The mean distance from a point to the outline. */
static tn_status measure(trainer *self, double *out_distance) {
    begin_phase(self);
    tn_value turns = tn_iota(self->graph, TN_F32, TN_SHAPE(OUTLINE_POINTS, 1), 0);
    tn_value outline = heart(tn_scale(turns, 1.0 / OUTLINE_POINTS));
    tn_value points = tn_unsqueeze(tn_variable(self->graph, "points", self->points), 1);
    tn_value squares = tn_sum(tn_square(tn_sub(points, outline)), TN_AXES(2), false);
    tn_value distances = tn_sqrt(tn_min(squares, TN_AXES(1), false));
    TN_TRY(tn_eval(self->device, tn_mean(distances, TN_ALL_AXES, false), &self->outputs[0]));
    return tn_tensor_item(self->outputs[0], out_distance);
}

static tn_status write_picture(const trainer *self, const char *path) {
    static float points[SAMPLES][2];
    TN_TRY(tn_tensor_read(self->points, points, sizeof(points)));
    FILE *file = fopen(path, "w");
    if (!file) {
        return tn_status_new(TN_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
    }
    fputs("<svg xmlns='http://www.w3.org/2000/svg' width='600' height='600' viewBox='-3 -3 6 6'>\n"
          "<rect x='-3' y='-3' width='6' height='6' fill='white'/>\n"
          "<g fill='crimson' fill-opacity='0.5'>\n",
          file);
    for (size_t i = 0; i < SAMPLES; i++) {
        fprintf(file, "<circle cx='%.3f' cy='%.3f' r='0.015'/>\n", points[i][0], -points[i][1]);
    }
    fputs("</g>\n</svg>\n", file);
    bool failed = ferror(file);
    if (fclose(file) != 0 || failed) {
        return tn_status_new(TN_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
    }
    return NULL;
}

static tn_status run(trainer *self, const char *path, long steps) {
    TN_TRY(tn_device_open(NULL, NULL, &self->device));
    TN_TRY(tn_store_new(self->device, &self->weights));
    TN_TRY(tn_adamw_new(self->weights, self->weights, NULL, &self->adamw));
    TN_TRY(train(self, steps));
    double before;
    double after;
    TN_TRY(draw_noise(self));
    TN_TRY(measure(self, &before));
    TN_TRY(sample(self));
    TN_TRY(measure(self, &after));
    TN_TRY(write_picture(self, path));
    printf("mean distance to the outline: noise %.3f, samples %.3f\nwrote %s\n", before, after,
           path);
    return NULL;
}

int main(int argc, char **argv) {
    char *end = NULL;
    long steps = argc > 2 ? strtol(argv[2], &end, 10) : DEFAULT_TRAINING_STEPS;
    if (argc > 3 || (argc > 1 && argv[1][0] == '-') || steps < 1 || steps > INT32_MAX ||
        (end && *end)) {
        fputs("usage: flow [PICTURE.svg [TRAINING_STEPS]]\n", stderr);
        return 2;
    }
    trainer self = {0};
    tn_status status = run(&self, argc > 1 ? argv[1] : "flow.svg", steps);
    int failed = status != NULL;
    if (failed) {
        fprintf(stderr, "flow: %s\n", tn_status_message(status));
    }
    tn_status_free(status);
    end_phase(&self);
    tn_tensor_release(self.points);
    tn_tensor_release(self.time);
    tn_optimizer_free(self.adamw);
    tn_store_free(self.weights);
    tn_device_release(self.device);
    return failed;
}
