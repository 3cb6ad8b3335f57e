/* Classifies pictures with one of timm's ResNets, from its Hugging Face folder. */
#include "examples/resnet/labels.h"
#include "examples/resnet/model.h"
#include "examples/resnet/preprocess.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>
#include <time.h>

static const char usage[] =
    "usage: resnet --model DIR [OPTION...] PICTURE...\n\n"
    "Prints the likeliest classes of each picture. TENON_BACKEND chooses the device.\n\n"
    "  --model DIR     a Hugging Face folder, such as that of timm/resnet18.a1_in1k\n"
    "  --labels FILE   the names of the classes, one on each line\n"
    "  --top N         how many classes to print (5)\n"
    "  --logits FILE   write the logits as .npy, with a row for each picture\n"
    "  --repeat N      then run the model N more times, and print the time of one\n"
    "  --help          show this\n";

typedef struct options {
    const char *model;
    const char *labels;
    const char *logits;
    long top;
    long repeat;
    bool help;
    char **pictures;
    int picture_count;
} options;

enum { LOGITS, PROBABILITIES, CLASSES, OUTPUT_COUNT };

/* What the example holds, so that one function can release it whatever fails. */
typedef struct classifier {
    options options;
    json_t *config;
    json_t *labels;
    preprocessing steps;
    tn_device *device;
    tn_store *weights;
    tn_graph *graph;
    tn_program *program;
    tn_tensor *input;
    tn_tensor *outputs[OUTPUT_COUNT];
    int64_t classes;
    float *pixels;
    float *logits; /* of all the pictures */
    float *probabilities;
    int32_t *likeliest;
} classifier;

static bool read_count(const char *name, long *out_count) {
    char *end;
    *out_count = strtol(optarg, &end, 10);
    if (*end || *out_count < 1 || *out_count > INT32_MAX) {
        fprintf(stderr, "resnet: --%s takes a positive integer, not \"%s\"\n", name, optarg);
        return false;
    }
    return true;
}

static bool parse_options(int count, char **words, options *out_options) {
    static const struct option table[] = {
        {"model", required_argument, NULL, 'm'},
        {"labels", required_argument, NULL, 'n'},
        {"logits", required_argument, NULL, 'l'},
        {"top", required_argument, NULL, 't'},
        {"repeat", required_argument, NULL, 'r'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    *out_options = (options){.top = 5};
    bool is_valid = true;
    for (int key; is_valid && (key = getopt_long(count, words, "h", table, NULL)) != -1;) {
        switch (key) {
        case 'm':
            out_options->model = optarg;
            break;
        case 'n':
            out_options->labels = optarg;
            break;
        case 'l':
            out_options->logits = optarg;
            break;
        case 't':
            is_valid = read_count("top", &out_options->top);
            break;
        case 'r':
            is_valid = read_count("repeat", &out_options->repeat);
            break;
        case 'h':
            out_options->help = true;
            return true;
        default:
            return false;
        }
    }
    out_options->pictures = words + optind;
    out_options->picture_count = count - optind;
    return is_valid && out_options->model && out_options->picture_count > 0;
}

static tn_status compile(classifier *self, const resnet_architecture *architecture) {
    const int64_t shape[] = {1, COLOURS, self->steps.side, self->steps.side};
    self->graph = tn_graph_new();
    tn_value outputs[OUTPUT_COUNT];
    outputs[LOGITS] = resnet_logits(architecture, self->weights,
                                    tn_input(self->graph, "picture", TN_F32, shape, 4));
    TN_TRY(tn_graph_status(self->graph));
    self->classes = tn_value_extent(outputs[LOGITS], -1);
    self->options.top = self->options.top < self->classes ? self->options.top : self->classes;
    tn_value best = tn_top_k(outputs[LOGITS], self->options.top, &outputs[CLASSES]);
    outputs[PROBABILITIES] = tn_exp(tn_sub(best, tn_logsumexp(outputs[LOGITS], -1)));
    TN_TRY(tn_compile(self->device, outputs, OUTPUT_COUNT, &self->program));
    return tn_tensor_new(self->device, TN_F32, shape, 4, NULL, &self->input);
}

static tn_status open_model(classifier *self) {
    const options *given = &self->options;
    TN_TRY(file_read_json(given->model, "config.json", &self->config));
    const config file = {"config.json", self->config};
    const resnet_architecture *architecture;
    TN_TRY(resnet_identify(file, &architecture));
    TN_TRY(preprocessing_read(file, &self->steps));
    TN_TRY(tn_device_open(NULL, NULL, &self->device));
    TN_TRY(tn_store_new(self->device, &self->weights));
    TN_TRY(resnet_load(given->model, self->weights));
    TN_TRY(compile(self, architecture));
    TN_TRY(labels_read(given->labels, file, self->classes, &self->labels));
    self->pixels = malloc(tn_tensor_bytes(self->input));
    self->logits = calloc((size_t)(given->picture_count * self->classes), sizeof(float));
    self->probabilities = calloc((size_t)given->top, sizeof(float));
    self->likeliest = calloc((size_t)given->top, sizeof(int32_t));
    return self->pixels && self->logits && self->probabilities && self->likeliest ? NULL
                                                                                  : out_of_memory();
}

static tn_status classify(classifier *self, int number) {
    const char *path = self->options.pictures[number];
    picture source;
    TN_TRY(picture_read(path, &source));
    tn_status status = preprocess(&self->steps, &source, self->pixels);
    free(source.pixels);
    TN_TRY(status);
    TN_TRY(tn_tensor_write(self->input, self->pixels, tn_tensor_bytes(self->input)));
    TN_TRY(tn_run(self->program, &self->input, self->outputs));
    void *const targets[OUTPUT_COUNT] = {self->logits + number * self->classes, self->probabilities,
                                         self->likeliest};
    for (size_t i = 0; i < OUTPUT_COUNT; i++) {
        TN_TRY(tn_tensor_read(self->outputs[i], targets[i], tn_tensor_bytes(self->outputs[i])));
    }
    printf("%s\n", path);
    for (long i = 0; i < self->options.top; i++) {
        const char *name =
            json_string_value(json_array_get(self->labels, (size_t)self->likeliest[i]));
        printf("  %6.2f%%  class %d%s%s\n", 100 * self->probabilities[i], self->likeliest[i],
               name ? ": " : "", name ? name : "");
    }
    return NULL;
}

static tn_status save_logits(const classifier *self) {
    tn_tensor *all;
    TN_TRY(tn_tensor_new(self->device, TN_F32, TN_SHAPE(self->options.picture_count, self->classes),
                         self->logits, &all));
    tn_status status = tn_npy_save(all, self->options.logits);
    tn_tensor_release(all);
    return status;
}

static tn_status time_runs(classifier *self) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 0; i < self->options.repeat; i++) {
        TN_TRY(tn_run(self->program, &self->input, self->outputs));
        TN_TRY(tn_device_wait(self->device));
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    const double ms =
        (double)(end.tv_sec - start.tv_sec) * 1e3 + (double)(end.tv_nsec - start.tv_nsec) / 1e6;
    printf("a run on %s takes %.3f ms\n", tn_device_name(self->device),
           ms / (double)self->options.repeat);
    return NULL;
}

static tn_status run(classifier *self) {
    TN_TRY(open_model(self));
    for (int number = 0; number < self->options.picture_count; number++) {
        TN_TRY(classify(self, number));
    }
    TN_TRY(self->options.logits ? save_logits(self) : NULL);
    TN_TRY(self->options.repeat ? time_runs(self) : NULL);
    return fflush(stdout) == 0 ? NULL : system_error("write", "the output");
}

static void release(classifier *self) {
    free(self->likeliest);
    free(self->probabilities);
    free(self->logits);
    free(self->pixels);
    for (size_t i = 0; i < OUTPUT_COUNT; i++) {
        tn_tensor_release(self->outputs[i]);
    }
    tn_tensor_release(self->input);
    tn_program_free(self->program);
    tn_graph_free(self->graph);
    tn_store_free(self->weights);
    tn_device_release(self->device);
    json_decref(self->labels);
    json_decref(self->config);
}

int main(int argc, char **argv) {
    classifier self = {0};
    if (!parse_options(argc, argv, &self.options) || self.options.help) {
        fputs(usage, self.options.help ? stdout : stderr);
        return self.options.help ? 0 : 2;
    }
    tn_status status = run(&self);
    const int failed = status != NULL;
    if (failed) {
        fprintf(stderr, "resnet: %s\n", tn_status_message(status));
    }
    tn_status_free(status);
    release(&self);
    return failed;
}
