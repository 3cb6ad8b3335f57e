/* The examples' tokenizer, their KV cache, and the memory of a GPT-2 step. */
#include "examples/common/tokenizer.h"

#include "examples/common/files.h"
#include "examples/gpt2/model.h"
#include "tests/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* U+0120 stands for a space. */
#define VOCABULARY                                                                                 \
    "{\"a\":0,\"b\":1,\"\\u0120\":2,\"1\":3,\"ab\":4,\"aa\":5,\"\\u0120ab\":6,\"11\":7,"           \
    "\"\\u00c3\":8,\"\\u00a9\":9,\"<|endoftext|>\":10}"
#define MODEL                                                                                      \
    "\"model\":{\"vocab\":" VOCABULARY ",\"merges\":[\"a b\",[\"a\",\"a\"],\"\\u0120 ab\",\"1 "    \
    "1\"]}"

static char folder[32];
static tokenizer *loaded;

static void make_folder(void) {
    snprintf(folder, sizeof(folder), "tokenizer-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(folder));
}

static void remove_folder(void) {
    static const char *const names[] = {"tokenizer.json", "vocab.json", "merges.txt"};
    for (size_t i = 0; i < 3; i++) {
        char path[PATH_MAX];
        ck_ok(path_join(folder, names[i], path));
        remove(path);
    }
    ck_assert_int_eq(rmdir(folder), 0);
    tokenizer_free(loaded);
    loaded = NULL;
}

static void put(const char *name, const char *text) {
    ck_ok(file_write(folder, name, text, strlen(text)));
}

static void expect_tokens(const char *text, const int32_t *expected, size_t count) {
    token_list tokens = {0};
    ck_ok(tokenizer_encode(loaded, text, strlen(text), &tokens));
    ck_assert_uint_eq(tokens.count, count);
    ck_assert_mem_eq(tokens.ids, expected, count * sizeof(int32_t));
    free(tokens.ids);
}

#define IDS(...) TN_LIST(int32_t, __VA_ARGS__)

START_TEST(earlier_merges_go_first) {
    put("vocab.json", VOCABULARY);
    put("merges.txt", "#version: 0.2\r\na b\r\na a\r\n\xc4\xa0 ab\r\n1 1\r\n");
    ck_ok(tokenizer_load(folder, &loaded));
    expect_tokens("aab aaa  ab111", IDS(0, 4, 2, 5, 0, 2, 6, 7, 3));
    expect_tokens("\xc3\xa9<|endoftext|>a", IDS(8, 9, 10, 0));
    size_t length;
    ck_assert_mem_eq(tokenizer_decode(loaded, 6, &length), " ab", 3);
    ck_assert_uint_eq(length, 3);
    token_list tokens = {0};
    ck_fails(tokenizer_encode(loaded, "ab\xff", 3, &tokens), TN_INVALID, "not UTF-8 at byte 2");
}
END_TEST

START_TEST(a_description_adds_steps_and_a_start) {
    put("tokenizer.json",
        "{" MODEL ",\"pre_tokenizer\":{\"pretokenizers\":["
        "{\"type\":\"Digits\",\"individual_digits\":true},{\"type\":\"ByteLevel\"}]},"
        "\"added_tokens\":[{\"id\":11,\"content\":\"<s>\"}],"
        "\"post_processor\":{\"single\":[{\"SpecialToken\":{\"id\":\"<s>\"}}],"
        "\"special_tokens\":{\"<s>\":{\"ids\":[11]}}}}");
    ck_ok(tokenizer_load(folder, &loaded));
    expect_tokens("aa11 ab<s>", IDS(11, 5, 3, 3, 6, 11));
    ck_assert_int_eq(tokenizer_size(loaded), 12);
}
END_TEST

START_TEST(other_files_are_refused) {
    ck_fails(tokenizer_load(folder, &loaded), TN_IO_ERROR, "vocab.json");
    put("vocab.json", VOCABULARY);
    put("merges.txt", "b b\n");
    ck_fails(tokenizer_load(folder, &loaded), TN_INVALID, "merge 1");
    put("tokenizer.json", "{" MODEL ",\"pre_tokenizer\":{\"type\":\"Metaspace\"}}");
    ck_fails(tokenizer_load(folder, &loaded), TN_INVALID, "not byte-level BPE");
    put("tokenizer.json", "{" MODEL);
    ck_fails(tokenizer_load(folder, &loaded), TN_INVALID, "tokenizer.json:1:");
}
END_TEST

static void run_with_cache(const gpt2_model *model, kv_cache *cache, const double *ids,
                           int64_t start, int64_t count, const double *expected) {
    tn_device *device = tn_store_device(model->parameters);
    tn_graph *graph = tn_graph_new();
    cache->position = tn_scalar_int(graph, TN_I32, start);
    tn_value hidden = gpt2_hidden(
        model, test_value(graph, device, TN_I32, TN_SHAPE(1, count), ids + start), cache);
    tn_program *program = NULL;
    tn_tensor *output = NULL;
    ck_ok(tn_compile(device, &hidden, 1, &program));
    ck_ok(tn_run(program, NULL, &output));
    double *actual = test_read(output);
    for (int64_t i = 0; i < count * model->width; i++) {
        ck_assert_double_eq_tol(actual[i], expected[start * model->width + i], 1e-5);
    }
    free(actual);
    tn_tensor_release(output);
    tn_program_free(program);
    tn_graph_free(graph);
}

START_TEST(a_cache_changes_no_result) {
    const double ids[] = {3, 1, 4, 1, 5, 9};
    tn_device *device = test_device(test_backend(_i));
    gpt2_model model = {
        .layers = 2, .width = 8, .heads = 2, .vocabulary = 10, .context = 8, .precision = TN_F32};
    kv_cache cache = {.capacity = 7};
    ck_ok(tn_store_new(device, &model.parameters));
    ck_ok(tn_store_new(device, &cache.tensors));
    tn_graph *graph = tn_graph_new();
    tn_value all = test_value(graph, device, TN_I32, TN_SHAPE(1, 6), ids);
    double *expected = test_eval(device, gpt2_hidden(&model, all, NULL), NULL);
    run_with_cache(&model, &cache, ids, 0, 3, expected);
    run_with_cache(&model, &cache, ids, 3, 1, expected);
    run_with_cache(&model, &cache, ids, 4, 2, expected);
    free(expected);
    tn_graph_free(graph);
    tn_store_free(cache.tensors);
    tn_store_free(model.parameters);
    tn_device_release(device);
}
END_TEST

/* Runs an AdamW step. Gives the device's peak, and what the report foresees. */
static uint64_t peak_of_a_step(const char *backend, uint64_t *out_foreseen) {
    tn_device *device = test_device(backend);
    gpt2_model model = {.layers = 4,
                        .width = 256,
                        .heads = 4,
                        .vocabulary = 4096,
                        .context = 128,
                        .precision = TN_F32};
    tn_optimizer *adamw = NULL;
    ck_ok(tn_store_new(device, &model.parameters));
    ck_ok(tn_adamw_new(model.parameters, model.parameters, NULL, &adamw));
    tn_graph *graph = tn_graph_new();
    tn_value ids = tn_iota(graph, TN_I32, TN_SHAPE(4, model.context), 1);
    tn_optimizer_minimize(adamw, gpt2_loss(&model, ids, ids), tn_scalar(graph, TN_F32, 1e-3));
    tn_program *program = NULL;
    tn_report report = {.size = sizeof report};
    tn_device_stats stats = {.size = sizeof stats};
    ck_ok(tn_compile_graph(device, graph, NULL, 0, NULL, &program));
    ck_ok(tn_run(program, NULL, NULL));
    ck_ok(tn_program_report(program, &report));
    tn_device_get_stats(device, &stats);
    *out_foreseen = report.peak_bytes;
    tn_program_free(program);
    tn_graph_free(graph);
    tn_optimizer_free(adamw);
    tn_store_free(model.parameters);
    tn_device_release(device);
    return stats.peak_bytes;
}

START_TEST(meta_foresees_the_peak_of_cpu_within_5_percent) {
    uint64_t foreseen = 0;
    double allocated = (double)peak_of_a_step("cpu", &foreseen);
    peak_of_a_step("meta", &foreseen);
    ck_assert_double_eq_tol((double)foreseen, allocated, 0.05 * allocated);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("examples");
    TCase *tcase = test_case(suite, "tokenizer");
    tcase_add_checked_fixture(tcase, make_folder, remove_folder);
    tcase_add_test(tcase, earlier_merges_go_first);
    tcase_add_test(tcase, a_description_adds_steps_and_a_start);
    tcase_add_test(tcase, other_files_are_refused);
    tcase_add_loop_test(test_case(suite, "cache"), a_cache_changes_no_result, 0,
                        test_backend_count());
    if (strcmp(test_backend(test_backend_count() - 1), "cpu") == 0) {
        tcase_add_test(test_case(suite, "memory"), meta_foresees_the_peak_of_cpu_within_5_percent);
    }
    return suite;
}
