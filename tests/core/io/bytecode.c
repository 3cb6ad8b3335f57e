/* StableHLO's portable bytecode: it reads as its text does, and damage is refused. */
#include "core/base/memory.h"

#include "tests/core/io/programs.h"

enum { RESULTS = 4 };

static const char *const forms[] = {"portable.mlir", "portable.mlirbc"};

/* Reads and records, from an exact copy so that a sanitizer sees any read past the end. */
static tn_status try_bytes(const char *bytes, size_t length) {
    char *copy = memcpy(malloc(length + !length), bytes, length);
    tn_module *module;
    tn_status status = tn_module_parse("p", copy, length, &module);
    free(copy);
    if (!status && tn_module_result_count(module) <= RESULTS) {
        tn_graph *graph = tn_graph_new();
        tn_value results[RESULTS];
        tn_module_call(graph, module, NULL, 0, results, tn_module_result_count(module));
        status = tn_graph_status(graph);
        tn_graph_free(graph);
    }
    tn_module_free(module);
    return status;
}

START_TEST(both_forms_give_the_right_values) {
    tn_module *module = parse_program(forms[_i]);
    tn_device *device = test_device("reference");
    tn_graph *graph = tn_graph_new();
    tn_value x = test_value(graph, device, TN_F32, TN_SHAPE(2, 3), TEST_DATA(1, 2, 3, 4, 5, 6));
    tn_value token = tn_full(graph, TN_BOOL, TN_SHAPE(0), 0);
    tn_value results[RESULTS];
    tn_module_call(graph, module,
                   TN_VALUES(token, x, tn_zeros_like(x), tn_scalar_int(graph, TN_I32, 2)), results,
                   RESULTS);
    ck_value(device, results[1], 0, 2, 1, 6, 1, 1, 12);
    ck_value(device, results[2], 0, 1200, 0, 0, 978, 0, 0);
    ck_value(device, results[3], 0, 2178, 0, 0);
    tn_graph_free(graph);
    tn_device_release(device);
    tn_module_free(module);
}
END_TEST

/* The donor comes first, but the other argument has named result 1. */
START_TEST(a_module_tells_its_tokens_and_donations) {
    static const int64_t aliases[] = {-1, 2, 1, -1, -1};
    tn_module *module = parse_program(forms[_i]);
    ck_assert_str_eq(tn_module_name(module), "portable");
    for (size_t i = 0; i < TN_COUNT_OF(aliases); i++) {
        ck_assert_int_eq(tn_module_argument_alias(module, i), aliases[i]);
        ck_assert_int_eq(tn_module_argument_is_donated(module, i), aliases[i] >= 0);
        ck_assert_int_eq(tn_module_argument_is_token(module, i), i == 0);
        ck_assert_int_eq(tn_module_result_is_token(module, i), i == 0);
    }
    tn_module_free(module);
}
END_TEST

START_TEST(bytecode_cut_anywhere_is_refused) {
    tn_text bytes = read_program("portable.mlirbc");
    for (size_t length = strlen("MLxR"); length < bytes.length; length++) {
        ck_fails(try_bytes(bytes.data, length), TN_INVALID, "the bytecode is damaged");
    }
    tn_text_free(&bytes);
}
END_TEST

/* A change may give another valid program, as in a constant or a location. */
START_TEST(a_changed_byte_is_read_or_refused_with_a_place) {
    static const uint8_t changes[] = {0x01, 0x02, 0x0C, 0x80};
    tn_text bytes = read_program("portable.mlirbc");
    uint8_t *data = (uint8_t *)bytes.data;
    size_t refused = 0;
    for (size_t at = strlen("MLxR"); at < bytes.length; at++) {
        data[at] ^= changes[_i];
        tn_status status = try_bytes(bytes.data, bytes.length);
        data[at] ^= changes[_i];
        if (status) {
            ck_fails(status, TN_INVALID, "p: byte ");
            refused++;
        }
    }
    ck_assert_uint_gt(refused, 0);
    tn_text_free(&bytes);
}
END_TEST

/* Each puts bytes in place of as many others. */
static const struct {
    const char *old;
    const char *new;
    const char *message;
} refusals[] = {
    {"v1.13.0", "v1.99.0", "too new: it is of StableHLO 1.99.0"},
    {"v1.13.0", "v2.0.10", "too new: it is of StableHLO 2.0.10"},
    {"R\x0dSt", "R\x0fSt", "too new: it is of StableHLO 1.13.0 in MLIR's format 7"},
    {"R\x0dSt", "R\x09St", "too old"},
    {"StableHLO_v", "MLIR22.0.0g", "not a portable artifact"},
    {"select_v1", "select_v7", "unknown or unsupported op 'vhlo.select_v7'"},
    {"pad_v1", "fft_v1", "FFT is not supported"},
};

START_TEST(what_cannot_be_read_is_named) {
    tn_text bytes = read_program("portable.mlirbc");
    size_t length = strlen(refusals[_i].old);
    char *place = memmem(bytes.data, bytes.length, refusals[_i].old, length);
    ck_assert_ptr_nonnull(place);
    memcpy(place, refusals[_i].new, length);
    ck_fails(try_bytes(bytes.data, bytes.length), TN_INVALID, refusals[_i].message);
    tn_text_free(&bytes);
}
END_TEST

START_TEST(bytecode_inside_another_format_is_named) {
    tn_text bytes = read_program("portable.mlirbc");
    char *wrapped = calloc(bytes.length + 8, 1);
    memcpy(wrapped + 8, bytes.data, bytes.length);
    ck_fails(try_bytes(wrapped, bytes.length + 8), TN_INVALID, "mlir_module_serialized");
    free(wrapped);
    tn_text_free(&bytes);
}
END_TEST

START_TEST(each_failed_allocation_gives_a_status) {
    tn_text bytes = read_program("portable.mlirbc");
    int64_t live = tn_live_allocations();
    bool has_failed = true;
    for (int64_t allowed = 0; has_failed; allowed++) {
        tn_fail_allocation_after(allowed);
        tn_status status = try_bytes(bytes.data, bytes.length);
        has_failed = tn_fail_allocation_after(-1) < 0;
        if (status) {
            ck_assert(has_failed);
            ck_fails(status, TN_OUT_OF_MEMORY, "");
        }
        ck_assert_int_eq(tn_live_allocations(), live);
    }
    tn_text_free(&bytes);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("bytecode");
    TCase *tests = test_case(suite, "bytecode");
    tcase_add_loop_test(tests, both_forms_give_the_right_values, 0, TN_COUNT_OF(forms));
    tcase_add_loop_test(tests, a_module_tells_its_tokens_and_donations, 0, TN_COUNT_OF(forms));
    tcase_add_test(tests, bytecode_cut_anywhere_is_refused);
    tcase_add_loop_test(tests, a_changed_byte_is_read_or_refused_with_a_place, 0, 4);
    tcase_add_loop_test(tests, what_cannot_be_read_is_named, 0, TN_COUNT_OF(refusals));
    tcase_add_test(tests, bytecode_inside_another_format_is_named);
    tcase_add_test(tests, each_failed_allocation_gives_a_status);
    return suite;
}
