/* AdamW and SGD against PyTorch, resuming, accumulation and loss scaling. */
#include "tests/nn_support.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define OPTIMIZER_OPTIONS(...) TN_OPTIONS(tn_optimizer_options, __VA_ARGS__)

typedef tn_status (*constructor)(tn_store *, tn_store *, const tn_optimizer_options *,
                                 tn_optimizer **);

static const double rates[] = {0.1, 0.05, 0.02, 0.1};

static tn_value add_weights(const char *name, tn_dtype dtype) {
    tn_tensor *tensor = test_tensor(device, dtype, TN_SHAPE(3), TEST_DATA(1, -2, 0.5));
    ck_ok(tn_store_put(store, name, tensor));
    tn_tensor_release(tensor);
    return tn_store_variable(graph, store, name);
}

static tn_value stored(const char *name) {
    nn_restart();
    return tn_store_variable(graph, store, name);
}

static tn_program *compile(void) {
    tn_program *program;
    ck_ok(tn_compile_graph(device, graph, NULL, 0, NULL, &program));
    nn_restart();
    return program;
}

static void run_with(tn_program *program, tn_dtype dtype, double number) {
    tn_tensor *input = test_tensor(device, dtype, TN_SCALAR, &number);
    ck_ok(tn_run(program, &input, NULL));
    tn_tensor_release(input);
}

/* Steps against the sum of fourth powers; the input is the learning rate. */
static tn_program *quartic_step(constructor make, const tn_optimizer_options *options) {
    tn_optimizer *optimizer;
    ck_ok(make(store, store, options, &optimizer));
    tn_loss loss = tn_loss_of(nn_total(tn_square(tn_square(stored("w")))));
    tn_optimizer_minimize(optimizer, loss, tn_input(graph, "rate", TN_F32, TN_SCALAR));
    tn_optimizer_free(optimizer);
    return compile();
}

static tn_value train(constructor make, const tn_optimizer_options *options) {
    tn_store_free(store);
    ck_ok(tn_store_new(device, &store));
    add_weights("w", TN_F32);
    tn_program *step = quartic_step(make, options);
    for (size_t i = 0; i < 4; i++) {
        run_with(step, TN_F32, rates[i]);
    }
    tn_program_free(step);
    return stored("w");
}

START_TEST(adamw_follows_pytorch) {
    nn_open(test_backend(_i));
    ck_value(device, train(tn_adamw_new, NULL), 1e-6, 0.736592735, -1.7323008805, 0.2511909672);
    ck_value(device,
             train(tn_adamw_new, OPTIMIZER_OPTIONS(.beta1 = 0.8, .beta2 = 0.95, .epsilon = 0.01,
                                                   .weight_decay = 0.1)),
             1e-6, 0.7161438959, -1.683111794, 0.2513643768);
    ck_value(device, train(tn_adamw_new, OPTIMIZER_OPTIONS(.beta1 = -1, .clip_norm = 2)), 1e-6,
             0.7468662879, -1.7298018575, 0.283111813);
}
END_TEST

START_TEST(sgd_follows_pytorch) {
    nn_open(test_backend(_i));
    ck_value(device, train(tn_sgd_new, NULL), 1e-6, 0.4789524589, 0.5962252123, 0.3945563532);
    ck_value(device,
             train(tn_sgd_new, OPTIMIZER_OPTIONS(.momentum = 0.9, .dampening = 0.25,
                                                 .weight_decay = 0.1, .clip_norm = 3)),
             1e-6, 0.6738501106, -0.433151965, 0.4360356548);
    ck_value(
        device,
        train(tn_sgd_new, OPTIMIZER_OPTIONS(.momentum = 0.5, .nesterov = true, .clip_norm = 3)),
        1e-6, 0.6667305197, -0.6424443901, 0.4474618396);
}
END_TEST

START_TEST(a_saved_store_resumes) {
    nn_open(test_backend(_i));
    char path[] = "optimizer-XXXXXX";
    close(mkstemp(path));
    add_weights("w", TN_F32);
    for (size_t i = 0; i < 4; i++) {
        tn_program *step = quartic_step(tn_adamw_new, NULL);
        run_with(step, TN_F32, rates[i]);
        tn_program_free(step);
        ck_ok(tn_store_save(store, path, NULL));
        tn_store_free(store);
        ck_ok(tn_store_new(device, &store));
        ck_ok(tn_store_load(store, path, NULL));
    }
    unlink(path);
    ck_value(device, stored("w"), 1e-6, 0.736592735, -1.7323008805, 0.2511909672);
    ck_value(device, stored("optimizer.step"), 0, 4);
}
END_TEST

static void choose_by_name(const char *name, const tn_tensor *parameter, tn_parameter_rule *rule,
                           void *context) {
    (void)parameter;
    (void)context;
    rule->frozen = strcmp(name, "frozen") == 0;
    if (strcmp(name, "fast") == 0) {
        rule->weight_decay = 0;
        rule->learning_rate_factor = 2;
    }
}

START_TEST(each_parameter_has_its_rule) {
    nn_open(test_backend(_i));
    tn_value sum = tn_add(add_weights("frozen", TN_F32), add_weights("fast", TN_F32));
    sum = tn_add(sum, tn_convert(add_weights("plain", TN_BF16), TN_F32));
    ck_ok(tn_store_put(store, "tied", tn_store_find(store, "plain")));
    tn_optimizer *sgd;
    ck_ok(tn_sgd_new(store, store,
                     OPTIMIZER_OPTIONS(.weight_decay = 1, .choose_rule = choose_by_name), &sgd));
    tn_value norm =
        tn_optimizer_minimize(sgd, tn_loss_of(nn_total(sum)), tn_scalar(graph, TN_F32, 0.5));
    ck_value(device, norm, 1e-6, sqrt(6));
    ck_ok(nn_run(NULL));
    ck_value(device, stored("frozen"), 0, 1, -2, 0.5);
    ck_value(device, stored("fast"), 0, 0, -3, -0.5);
    ck_value(device, stored("plain"), 0, 0, -1.5, -0.25);

    tn_value fast = stored("fast");
    tn_optimizer_apply(sgd, &fast, &fast, 1, tn_scalar(graph, TN_F32, 0.25));
    ck_ok(nn_run(NULL));
    ck_value(device, stored("fast"), 0, 0, -1.5, -0.25);
    tn_value frozen = stored("frozen");
    ck_refused(tn_optimizer_apply(sgd, &frozen, &frozen, 1, tn_scalar(graph, TN_F32, 1)), "frozen");
    tn_optimizer_free(sgd);
}
END_TEST

/* Even micro-steps have one token with a gradient of 4, odd ones three with 1 each. The micro-steps
 * 3, 4 and 7 have a data error. */
static tn_program *accumulation(tn_optimizer *optimizer) {
    tn_value total = nn_total(stored("w"));
    tn_value micro_step = tn_input(graph, "micro-step", TN_I32, TN_SCALAR);
    tn_value odd = tn_remainder(micro_step, tn_full_like(micro_step, 2));
    tn_assert(tn_compare(micro_step, TN_NE, INTS(TN_SHAPE(3), 3, 4, 7)), "a bad micro-batch");
    tn_loss loss = {tn_mul(total, tn_convert(tn_add_scalar(tn_neg(odd), 4), TN_F32)),
                    tn_add_scalar(tn_scale(odd, 2), 1)};
    tn_optimizer_accumulate(optimizer, loss, micro_step);
    return compile();
}

START_TEST(accumulation_weighs_tokens_and_skips_bad_updates) {
    nn_open(test_backend(_i));
    add_weights("w", TN_F32);
    tn_optimizer *sgd;
    ck_ok(tn_sgd_new(store, store, OPTIMIZER_OPTIONS(.micro_batches = 2, .loss_scale = 8), &sgd));
    tn_program *accumulate = accumulation(sgd);
    tn_optimizer_update(sgd, tn_input(graph, "rate", TN_F32, TN_SCALAR));
    tn_program *update = compile();
    for (int micro_step = 0; micro_step < 10; micro_step++) {
        run_with(accumulate, TN_I32, micro_step);
        /* The errors of 3 and 7 are still latched at the update; that of 4 is not. */
        if (micro_step % 2 == 1) {
            run_with(update, TN_F32, 1);
        }
        if (micro_step == 3 || micro_step == 4 || micro_step == 7) {
            ck_fails(tn_device_wait(device), TN_DATA_ERROR, "a bad micro-batch");
        }
    }
    run_with(update, TN_F32, 1);
    ck_value(device, stored("optimizer.step"), 0, 2);
    ck_value(device, stored("w"), 1e-6, 1 - 2 * 1.75, -2 - 2 * 1.75, 0.5 - 2 * 1.75);
    tn_program_free(accumulate);
    tn_program_free(update);
    tn_optimizer_free(sgd);
}
END_TEST

START_TEST(overflow_skips_a_step_and_halves_the_scale) {
    nn_open(test_backend(_i));
    tn_value half = tn_convert(add_weights("w", TN_F32), TN_F16);
    tn_optimizer *sgd;
    ck_ok(tn_sgd_new(store, store, OPTIMIZER_OPTIONS(.loss_scale = 0x1p17, .growth_interval = 2),
                     &sgd));
    tn_optimizer_minimize(sgd, tn_loss_of(nn_total(half)),
                          tn_input(graph, "rate", TN_F32, TN_SCALAR));
    tn_program *step = compile();
    static const double scales[] = {0x1p16, 0x1p15, 0x1p15, 0x1p16, 0x1p15};
    static const double taken[] = {0, 0, 1, 2, 2};
    for (size_t i = 0; i < 5; i++) {
        run_with(step, TN_F32, 1);
        ck_value(device, stored("optimizer.loss_scale"), 0, scales[i]);
        ck_value(device, stored("optimizer.step"), 0, taken[i]);
        ck_value(device, stored("w"), 0, 1 - taken[i], -2 - taken[i], 0.5 - taken[i]);
    }
    tn_program_free(step);
    tn_optimizer_free(sgd);
}
END_TEST

START_TEST(bad_settings_are_refused) {
    nn_open(test_backend(_i));
    tn_optimizer *adamw;
    ck_fails(tn_adamw_new(store, store, OPTIMIZER_OPTIONS(.beta2 = 1), &adamw), TN_INVALID,
             "beta2");
    ck_fails(tn_sgd_new(store, store, OPTIMIZER_OPTIONS(.nesterov = true), &adamw), TN_INVALID,
             "momentum");
    ck_ok(tn_adamw_new(store, store, NULL, &adamw));
    tn_value one = FLOATS(TN_SCALAR, 1);
    ck_refused(tn_optimizer_minimize(adamw, tn_loss_of(one), one), "no parameter");
    tn_value weights = add_weights("w", TN_F32);
    ck_refused(tn_optimizer_minimize(adamw, tn_loss_of(nn_total(weights)), weights),
               "float scalar");
    tn_optimizer_free(adamw);
}
END_TEST

Suite *test_suite(void) {
    const TTest *const tests[] = {
        adamw_follows_pytorch,
        sgd_follows_pytorch,
        a_saved_store_resumes,
        each_parameter_has_its_rule,
        accumulation_weighs_tokens_and_skips_bad_updates,
        overflow_skips_a_step_and_halves_the_scale,
        bad_settings_are_refused,
        NULL,
    };
    Suite *suite = suite_create("optimizers");
    nn_add_tests(suite, tests, test_backend_count());
    return suite;
}
