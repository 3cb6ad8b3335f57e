/* Teaches an encoder-decoder to spell out numbers, then tests it on numbers that it has not seen.
 *
 *     seq2seq [STEPS]
 *     mpirun -n 3 seq2seq [STEPS]      each rank holds a third of the vocabulary
 */
#include "examples/seq2seq/model.h"
#include "examples/seq2seq/numbers.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef WITH_MPI
#include <tenon/mpi.h>
#endif

enum {
    DEFAULT_STEPS = 600,
    WARM_UP_STEPS = 50,
    REPORTS = 10,
    DOCUMENTS = 32,    /* at most, in a batch */
    WORD_CELLS = 192,  /* of the decoder */
    DIGIT_CELLS = 144, /* of the encoder */
    TESTED_AT_ONCE = WORD_CELLS / MAX_WORDS,
    TEST_BATCHES = 20,
    SHOWN = 4,
};

#define PEAK_LEARNING_RATE 4e-3

typedef struct trainer {
    tn_device *device;
    tn_communicator *ranks; /* NULL without MPI */
    model net;
    tn_optimizer *adamw;
    tn_program *train;
    tn_program *predict;
    int steps;
} trainer;

static bool speaks(const trainer *run) {
    return tn_communicator_rank(run->ranks) == 0;
}

/* The capacities give every batch one shape, so one program serves them all. */
static tn_status collate(const trainer *run, const number *items, size_t count,
                         tn_batch **out_batch) {
    static const tn_collate_options options = {
        .size = sizeof options,
        .token_capacity = WORD_CELLS,
        .source_capacity = DIGIT_CELLS,
        .document_capacity = DOCUMENTS,
    };
    tn_example examples[DOCUMENTS];
    for (size_t i = 0; i < count; i++) {
        examples[i] = (tn_example){
            .inputs = {items[i].words, items[i].word_count},
            .labels = {items[i].words + 1, items[i].word_count},
            .source = {items[i].digits, items[i].digit_count},
        };
    }
    return tn_collate(run->device, TN_PACKED_SEQ2SEQ, examples, count, &options, out_batch);
}

static tn_status run_batch(const trainer *run, tn_program *program, const number *items,
                           size_t count, tn_tensor **output) {
    tn_batch *batch;
    TN_TRY(collate(run, items, count, &batch));
    tn_tensor *inputs[TN_MAX_BATCH_TENSORS];
    tn_batch_tensors(batch, inputs);
    tn_status status = tn_run(program, inputs, output);
    tn_batch_free(batch);
    return status;
}

/* ---- Programs ---- */

/* Rises for the first steps, and falls to 0 at the last. */
static tn_value learning_rate(const trainer *run, tn_graph *graph) {
    tn_value step = tn_convert(tn_optimizer_step_count(run->adamw, graph), TN_F32);
    tn_value rising = tn_scale(tn_add_scalar(step, 1), 1.0 / WARM_UP_STEPS);
    tn_value falling = tn_add_scalar(tn_scale(step, -1.0 / run->steps), 1);
    return tn_scale(tn_minimum(rising, falling), PEAK_LEARNING_RATE);
}

static tn_status compile(trainer *run, const tn_batch *sample, bool trains) {
    tn_graph *graph = tn_graph_new();
    tn_batch_values batch = {.size = sizeof batch};
    tn_batch_inputs(graph, sample, &batch);
    tn_value output;
    if (trains) {
        tn_loss loss = model_loss(&run->net, &batch);
        tn_optimizer_minimize(run->adamw, loss, learning_rate(run, graph));
        output = tn_loss_mean(loss);
    } else {
        output = model_predict(&run->net, &batch);
    }
    tn_status status = tn_compile(run->device, &output, 1, trains ? &run->train : &run->predict);
    tn_graph_free(graph);
    return status;
}

static void choose_rule(const char *name, const tn_tensor *parameter, tn_parameter_rule *rule,
                        void *context) {
    (void)parameter;
    (void)context;
    rule->sharded = strcmp(name, WORD_TABLE) == 0;
}

static tn_status build(trainer *run) {
    tn_optimizer_options options = {
        .size = sizeof options,
        .beta2 = 0.98,
        .clip_norm = 1,
        .shard_ranks = run->ranks,
        .choose_rule = choose_rule,
    };
    TN_TRY(tn_adamw_new(run->net.weights, run->net.weights, &options, &run->adamw));
    uint64_t state = 0;
    number item = number_draw(&state, false);
    tn_batch *sample;
    TN_TRY(collate(run, &item, 1, &sample));
    tn_status status = compile(run, sample, true);
    status = status ? status : compile(run, sample, false);
    tn_batch_free(sample);
    return status;
}

/* ---- Training ---- */

/* Every rank draws the same numbers, until the next one would not fit. */
static size_t draw_batch(uint64_t *state, number *out_items) {
    size_t words = 0;
    size_t digits = 0;
    for (size_t count = 0; count < DOCUMENTS; count++) {
        out_items[count] = number_draw(state, false);
        words += out_items[count].word_count;
        digits += out_items[count].digit_count;
        if (words > WORD_CELLS || digits > DIGIT_CELLS) {
            return count;
        }
    }
    return DOCUMENTS;
}

static tn_status report(const trainer *run, int step, const tn_tensor *loss) {
    double value;
    TN_TRY(tn_tensor_item(loss, &value));
    if (speaks(run)) {
        printf("step %d: loss %.4f\n", step, value);
        fflush(stdout);
    }
    return NULL;
}

static tn_status train(const trainer *run) {
    int interval = (run->steps + REPORTS - 1) / REPORTS;
    uint64_t state = 1;
    tn_tensor *loss = NULL;
    tn_status status = NULL;
    for (int step = 1; step <= run->steps && !status; step++) {
        number items[DOCUMENTS];
        size_t count = draw_batch(&state, items);
        status = run_batch(run, run->train, items, count, &loss);
        if (!status && (step == 1 || step % interval == 0)) {
            status = report(run, step, loss);
        }
    }
    tn_tensor_release(loss);
    return status;
}

/* ---- Testing ---- */

/* Replaces the names by the model's, a word at a time. */
static tn_status spell(const trainer *run, number *items) {
    tn_tensor *output = NULL;
    tn_status status = NULL;
    for (size_t length = 1; length <= MAX_WORDS && !status; length++) {
        for (size_t i = 0; i < TESTED_AT_ONCE; i++) {
            items[i].word_count = length;
        }
        int32_t next[WORD_CELLS];
        status = run_batch(run, run->predict, items, TESTED_AT_ONCE, &output);
        status = status ? status : tn_tensor_read(output, next, sizeof next);
        for (size_t i = 0; i < TESTED_AT_ONCE && !status; i++) {
            items[i].words[length] = next[(i + 1) * length - 1];
        }
    }
    tn_tensor_release(output);
    return status;
}

static void show(const number *item) {
    printf("%8d:", item->value);
    for (size_t i = 1; i <= MAX_WORDS && item->words[i] != STOP; i++) {
        printf(" %s", number_word(item->words[i]));
    }
    printf("\n");
}

static tn_status test(const trainer *run) {
    uint64_t state = 2;
    int right = 0;
    for (int round = 0; round < TEST_BATCHES; round++) {
        number truths[TESTED_AT_ONCE];
        number guesses[TESTED_AT_ONCE];
        for (size_t i = 0; i < TESTED_AT_ONCE; i++) {
            truths[i] = number_draw(&state, true);
            guesses[i] = truths[i];
            memset(guesses[i].words, STOP, sizeof guesses[i].words);
        }
        TN_TRY(spell(run, guesses));
        for (size_t i = 0; i < TESTED_AT_ONCE; i++) {
            size_t bytes = (truths[i].word_count + 1) * sizeof *truths[i].words;
            right += memcmp(truths[i].words, guesses[i].words, bytes) == 0;
            if (speaks(run) && round == 0 && i < SHOWN) {
                show(&guesses[i]);
            }
        }
    }
    if (speaks(run)) {
        printf("%d of %d unseen numbers spelled exactly\n", right, TEST_BATCHES * TESTED_AT_ONCE);
    }
    return NULL;
}

/* ---- The program ---- */

static tn_status run_trainer(trainer *run) {
#ifdef WITH_MPI
    TN_TRY(tn_mpi_world(&run->ranks));
#endif
    TN_TRY(tn_communicator_agree(run->ranks, tn_device_open(NULL, NULL, &run->device)));
    bool direct;
    TN_TRY(tn_communicator_connect(run->ranks, run->device, &direct));
    TN_TRY(model_open(&run->net, run->device, run->ranks));
    TN_TRY(tn_communicator_agree(run->ranks, build(run)));
    if (speaks(run)) {
        printf("ranks: %d on %s, with %lld classes each, connected %s\n",
               tn_communicator_count(run->ranks), tn_device_name(run->device),
               (long long)tn_shard_layout_width(run->net.layout),
               direct ? "directly" : "by the host");
    }
    TN_TRY(train(run));
    return test(run);
}

static void close_trainer(trainer *run) {
    tn_program_free(run->predict);
    tn_program_free(run->train);
    tn_optimizer_free(run->adamw);
    model_close(&run->net);
    tn_communicator_release(run->ranks);
    tn_device_release(run->device);
}

int main(int argc, char **argv) {
    char *end = "";
    long steps = argc > 1 ? strtol(argv[1], &end, 10) : DEFAULT_STEPS;
    if (argc > 2 || *end || steps < 1 || steps > INT32_MAX / 2) {
        fprintf(stderr, "usage: [mpirun -n RANKS] seq2seq [STEPS]\n");
        return 2;
    }
    trainer run = {.steps = (int)steps};
    tn_status status = run_trainer(&run);
    if (status) {
        /* Leaving at once makes mpirun stop any rank that is waiting for this one. */
        fprintf(stderr, "seq2seq: %s\n", tn_status_message(status));
        return tn_status_code(status) == TN_UNAVAILABLE ? 3 : 1;
    }
    close_trainer(&run);
#ifdef WITH_MPI
    tn_mpi_finish();
#endif
    return 0;
}
