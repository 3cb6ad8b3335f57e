/* The vulkan backend's kernels for devices that are not at hand: each must compile, pass spirv-val
 * and keep within the device's limits. It links no part of the core, as a plugin does not. */
#include "backends/vulkan/kernels/duration.h"
#include "backends/vulkan/kernels/stages.h"

#include <check.h>
#include <stdio.h>
#include <stdlib.h>

#define ALL_FEATURES (2 * TN_VK_CONVOLUTION - 1)
#define MATRICES (TN_VK_COOPERATIVE | TN_VK_COOPERATIVE_BF16)
#define COMPILED_MATRICES                                                                          \
    ((TN_VK_COMPILES_COOPERATIVE ? TN_VK_COOPERATIVE : 0) |                                        \
     (TN_VK_COMPILES_BF16 ? TN_VK_COOPERATIVE_BF16 : 0))

static tn_vk_language language;

/* Subgroups of 8, 16, 32 and 64, on devices from the least that is allowed to a large one. */
static void start(int number) {
    bool is_large = number >= 2;
    tn_vk_matrix_shape shape = {.m = is_large ? 16 : 8, .n = number == 0 ? 8 : 16, .k = 16};
    shape.sums_order = shape.left_order = number == 2 ? 0x76325410 : 0;
    tn_vk_traits traits = {
        .features = number == 0 ? TN_VK_SUBGROUPS : ALL_FEATURES & ~MATRICES,
        .arithmetic = is_large ? TN_VK_FUSED_F32 | TN_VK_FUSED_F64 | TN_VK_EXACT_F16 : 0,
        .float_modes = number == 0 ? 0 : 2 * TN_VK_SUBNORMALS_F64 - 1,
        .subgroup_size = 8u << number,
        .largest_workgroup = is_large ? 1024 : 256,
        .workgroup_limit = 65535,
        .compute_units = 8u << number,
        .shared_bytes = is_large ? 48 << 10 : 16 << 10,
        .push_words = is_large ? 32 : 16,
        .submission_seconds = 0.25,
        .f16_matrix = shape,
        .bf16_matrix = shape,
    };
    traits.features |= COMPILED_MATRICES;
    traits.arithmetic |= number == 2 ? TN_VK_ORDERED_ZEROS : 0;
    tn_vk_language_init(&language, &traits, false);
}

static void expect_valid(const tn_stage *stage) {
    ck_assert_uint_le(stage->workgroup_size, language.traits.largest_workgroup);
    ck_assert_uint_le(stage->workgroup_count, language.traits.workgroup_limit);
    char *source = tn_vk_shader_link(stage->source);
    ck_assert_ptr_nonnull(source);
    tn_vk_spirv spirv;
    tn_code code = tn_vk_shader_compile(source, language.traits.float_modes, &spirv);
    ck_assert_msg(code == TN_OK, "%s", spirv.error);
    FILE *validator = popen("'" SPIRV_VAL "' --target-env vulkan1.2 -", "w");
    ck_assert_ptr_nonnull(validator);
    ck_assert_uint_eq(fwrite(spirv.words, sizeof(uint32_t), spirv.count, validator), spirv.count);
    ck_assert_int_eq(pclose(validator), 0);
    free(spirv.words);
    free(source);
}

/* Returns whether the first stage's source has `fragment`. */
static bool check_call(tn_call call, const char *fragment) {
    call.size = sizeof(call);
    call.result_count = call.result_count ? call.result_count : 1;
    ck_assert(tn_vk_supports(&language, &call));
    tn_generated generated;
    ck_assert(tn_vk_generate(&language, &call, NULL, &generated));
    for (int32_t i = 0; i < generated.stage_count; i++) {
        expect_valid(&generated.stages[i]);
    }
    bool has_fragment = strstr(generated.stages[0].source, fragment) != NULL;
    tn_generated_free(&generated);
    return has_fragment;
}

#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define VIEW(type, axes, extents, steps)                                                           \
    (&(tn_view){sizeof(tn_view), type, axes, 256, extents, steps, NULL, 0})
#define VIEWS(...) ((const tn_view *const[]){__VA_ARGS__})
#define NODE(...) (&(tn_body_node){.size = sizeof(tn_body_node), __VA_ARGS__})
#define NUMBER(key, value)                                                                         \
    (&(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_INTS, key, 1, LIST(value), 0, NULL, NULL})

/* exp(x) / sum(exp(x)) along rows, and along columns. */
START_TEST(reductions_are_valid) {
    start(_i);
    tn_dtype dtype = _i == 1 ? TN_F64 : _i == 3 ? TN_F32 : TN_F16;
    const tn_body_node *const nodes[] = {
        NODE(.op = TN_OP_PARAMETER, .dtype = dtype),
        NODE(.op = TN_OP_EXP, .dtype = dtype, .operand_count = 1),
        NODE(.op = TN_OP_REDUCE_AXIS, .dtype = dtype, .operand_count = 1, .operands = {1},
             .immediate = TN_COMBINE_SUM),
        NODE(.op = TN_OP_DIVIDE, .dtype = dtype, .operand_count = 2, .operands = {1, 2}),
    };
    tn_body body = {sizeof(body), 1, 4, 1, nodes, (const int32_t[]){3}};
    const int64_t shape[] = {100, 3000};
    const tn_attribute *const attributes[] = {
        &(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_BODY, "body", .body = &body},
        &(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_INTS, "shape", 2, .ints = shape},
        NUMBER("reduced", 1)};
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        const tn_view *view = VIEW(dtype, 2, shape, by_rows ? LIST(3000, 1) : LIST(1, 100));
        tn_call call = {.op = TN_OP_FUSION,
                        .operand_count = 1,
                        .attribute_count = 3,
                        .operands = &view,
                        .results = &view,
                        .attributes = attributes};
        ck_assert(check_call(call, "shuffle_xor(uint(") || !by_rows);
    }
}
END_TEST

/* In one workgroup, and by digits. Only subgroups of 32 or more have ballots. */
START_TEST(sorts_are_valid) {
    start(_i);
    language.traits.features |= TN_VK_SORT;
    tn_dtype dtype = _i == 1 ? TN_F64 : _i == 3 ? TN_BF16 : TN_F32;
    for (int64_t length = 100; length < 10000000; length *= 3000) {
        const int64_t shape[] = {2, length};
        const int64_t strides[] = {length, 1};
        tn_call call = {.op = TN_OP_KEY_SORT,
                        .operand_count = 1,
                        .attribute_count = 1,
                        .operands = VIEWS(VIEW(dtype, 2, shape, strides)),
                        .results = VIEWS(VIEW(TN_I32, 2, shape, strides)),
                        .attributes = (const tn_attribute *const[]){NUMBER("places", 1)}};
        ck_assert_int_eq(check_call(call, "#define SORTS_TILES"), length == 100);
    }
}
END_TEST

START_TEST(rows_past_the_limit_of_workgroups_take_further_launches) {
    start(2);
    const tn_view *view = VIEW(TN_I32, 2, LIST(140000, 2000), LIST(2000, 1));
    tn_call call = {.op = TN_OP_KEY_SORT,
                    .operand_count = 1,
                    .result_count = 1,
                    .attribute_count = 1,
                    .operands = &view,
                    .results = &view,
                    .attributes = (const tn_attribute *const[]){NUMBER("keys", 1)}};
    tn_generated generated;
    ck_assert(tn_vk_generate(&language, &call, NULL, &generated));
    uint64_t rows = 0;
    for (int32_t i = 0; i < generated.stage_count; i++) {
        const tn_stage *stage = &generated.stages[i];
        ck_assert_uint_le(stage->workgroup_count, language.traits.workgroup_limit);
        ck_assert_uint_eq(stage->arguments[stage->argument_count - 1].value, rows);
        rows += stage->workgroup_count;
    }
    ck_assert_uint_eq(rows, 140000);
    tn_generated_free(&generated);
}
END_TEST

/* The running sum of table[start + steps], with a start that lies outside the table. */
static tn_generated generate_scan(tn_dtype dtype, const int64_t *shape, const int64_t *strides,
                                  uint32_t flags) {
    const tn_body_node *const nodes[] = {
        NODE(.op = TN_OP_CONSTANT, .dtype = TN_I32, .immediate = UINT32_MAX),
        NODE(.op = TN_OP_LOAD, .dtype = dtype, .operand_count = 1, .steps = strides),
        NODE(.op = TN_OP_SCAN_AXIS, .dtype = dtype, .operand_count = 1, .operands = {1},
             .immediate = TN_COMBINE_SUM)};
    tn_body body = {sizeof(body), 0, 3, 1, nodes, (const int32_t[]){2}};
    const tn_attribute *const attributes[] = {
        &(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_BODY, "body", .body = &body},
        &(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_INTS, "shape", 2, .ints = shape},
        NUMBER("reduced", 1), NUMBER("tables", 1)};
    tn_call call = {.size = sizeof(call),
                    .op = TN_OP_INDEXED_FUSION,
                    .flags = flags,
                    .operand_count = 1,
                    .result_count = 1,
                    .attribute_count = 4,
                    .operands = VIEWS(VIEW(dtype, 1, LIST(shape[0] * shape[1]), LIST(1))),
                    .results = VIEWS(VIEW(dtype, 2, shape, strides)),
                    .attributes = attributes};
    ck_assert(tn_vk_supports(&language, &call));
    tn_generated generated;
    ck_assert(tn_vk_generate(&language, &call, NULL, &generated));
    for (int32_t i = 0; i < generated.stage_count; i++) {
        expect_valid(&generated.stages[i]);
    }
    return generated;
}

START_TEST(a_scan_of_shifted_rows_is_one_stage_with_wide_loads) {
    start(_i);
    tn_dtype dtype = _i == 1 ? TN_I64 : _i == 3 ? TN_F32 : TN_BF16;
    tn_generated generated = generate_scan(dtype, LIST(5000, 3000), LIST(3000, 1), 0);
    ck_assert_int_eq(generated.stage_count, 1);
    ck_assert_ptr_nonnull(strstr(generated.stages[0].source, "= load_128(p0"));
    tn_generated_free(&generated);
}
END_TEST

/* Along memory and across it, with more elements than 32 bits count. */
START_TEST(no_workgroup_scans_a_whole_long_row) {
    start(_i);
    language.traits.workgroup_limit = INT32_MAX;
    language.dialect.workgroup_limit = INT32_MAX;
    tn_generated generated =
        generate_scan(TN_F32, LIST(64, 1 << 27), _i % 2 ? LIST(1, 64) : LIST(1 << 27, 1),
                      _i < 2 ? 0 : TN_CALL_EXTENTS_VARY);
    const tn_stage *last = &generated.stages[generated.stage_count - 1];
    ck_assert_double_le(0x1p33 / last->workgroup_count / last->workgroup_size, 1 << 16);
    tn_generated_free(&generated);
}
END_TEST

static bool check_product(tn_dtype dtype, int64_t side, int64_t depth, bool by_columns) {
    const tn_view *result = VIEW(dtype, 3, LIST(1, side, side), LIST(0, side, 1));
    const tn_view *const *operands = VIEWS(
        VIEW(dtype, 3, LIST(1, side, depth), by_columns ? LIST(0, 1, side) : LIST(0, depth, 1)),
        VIEW(dtype, 3, LIST(1, depth, side), by_columns ? LIST(0, 1, depth) : LIST(0, side, 1)),
        result);
    const tn_attribute *tf32 = NUMBER("tf32", by_columns);
    return check_call((tn_call){.op = TN_OP_PRODUCT,
                                .operand_count = 3,
                                .attribute_count = 1,
                                .operands = operands,
                                .results = &result,
                                .attributes = &tf32},
                      "coopMatMulAdd");
}

START_TEST(products_are_valid) {
    start(_i);
    ck_assert(!check_product(TN_F32, 4096, 4096, false));
    ck_assert(!check_product(TN_I8, 33, 5001, true));
    ck_assert_int_eq(check_product(TN_F16, 4096, 4096, false), TN_VK_COMPILES_COOPERATIVE);
    ck_assert_int_eq(check_product(TN_F16, 129, 65, true), TN_VK_COMPILES_COOPERATIVE);
    ck_assert_int_eq(check_product(TN_BF16, 1152, 512, true), TN_VK_COMPILES_BF16);
    ck_assert_int_eq(check_product(TN_F32, 1152, 512, true), TN_VK_COMPILES_BF16);
}
END_TEST

#define NUMBERS(key, ...)                                                                          \
    (&(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_INTS, key,                                 \
                     sizeof(LIST(__VA_ARGS__)) / sizeof(int64_t), LIST(__VA_ARGS__), 0, NULL,      \
                     NULL})

/* A transposed convolution with channels first, whose operands are packed before the product. */
START_TEST(convolutions_are_valid_unless_masked) {
    start(1 + _i);
    tn_dtype dtype = _i == 0 ? TN_F16 : _i == 1 ? TN_BF16 : TN_F32;
    const tn_view *result = VIEW(dtype, 3, LIST(32, 64, 1997), LIST(64 * 1997, 1997, 1));
    const tn_attribute *const attributes[] = {
        NUMBERS("input_dimensions", 0, 1, 2), NUMBERS("kernel_dimensions", 0, 1, 2),
        NUMBERS("output_dimensions", 0, 1, 2), NUMBER("lhs_dilation", 2), NUMBER("tf32", 1)};
    tn_call call = {.size = sizeof(call),
                    .op = TN_OP_CONVOLUTION,
                    .flags = _i == 1 ? TN_CALL_EXTENTS_VARY : 0,
                    .operand_count = 2,
                    .result_count = 1,
                    .attribute_count = 5,
                    .operands = VIEWS(VIEW(dtype, 3, LIST(32, 44, 1000), LIST(44000, 1000, 1)),
                                      VIEW(dtype, 3, LIST(64, 44, 3), LIST(132, 3, 1))),
                    .results = &result,
                    .attributes = attributes};
    bool has_matrices = _i == 0 ? TN_VK_COMPILES_COOPERATIVE : TN_VK_COMPILES_BF16;
    ck_assert_int_eq(tn_vk_supports_convolution(&language.traits, &call), has_matrices);
    ck_assert(!has_matrices || check_call(call, "#define PACKS 1"));
    language.traits.features &= ~(uint32_t)TN_VK_COOPERATIVE_CONVOLUTION;
    ck_assert(!tn_vk_supports_convolution(&language.traits, &call));
}
END_TEST

/* Returns whether both directions use cooperative matrices. */
static bool check_attention(tn_dtype dtype, int64_t width, bool has_mask) {
    const tn_view *heads = VIEW(dtype, 4, LIST(1, 200, 2, width), LIST(0, 2 * width, width, 1));
    const tn_view *log_sum = VIEW(TN_F32, 3, LIST(1, 2, 200), LIST(0, 200, 1));
    const tn_view *operands[7] = {heads, heads, heads,
                                  VIEW(TN_BOOL, 4, LIST(1, 2, 200, 200), LIST(0, 0, 200, 1))};
    const tn_attribute *const attributes[] = {
        NUMBER("causal", 1), NUMBER("optional", has_mask), NUMBER("wanted", 7),
        &(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_REAL, "scale", .real = 0.125}};
    tn_call call = {.op = TN_OP_ATTENTION,
                    .role = TN_ROLE_FORWARD,
                    .operand_count = 3 + has_mask,
                    .result_count = 2,
                    .attribute_count = 4,
                    .operands = operands,
                    .results = VIEWS(heads, log_sum),
                    .attributes = attributes};
    bool is_cooperative = check_call(call, "coopMatMulAdd");
    operands[call.operand_count++] = heads;
    operands[call.operand_count++] = log_sum;
    operands[call.operand_count++] = heads;
    call.role = TN_ROLE_VJP;
    call.result_count = 3;
    call.results = VIEWS(heads, heads, heads);
    ck_assert_int_eq(check_call(call, "coopMatMulAdd"), is_cooperative);
    return is_cooperative;
}

START_TEST(attention_is_valid) {
    start(_i);
    ck_assert(!check_attention(_i % 2 ? TN_F32 : TN_F16, 20, _i < 2));
    ck_assert_int_eq(check_attention(_i == 2 ? TN_BF16 : TN_F16, _i == 3 ? 128 : 48, _i % 2),
                     _i == 2 ? TN_VK_COMPILES_BF16 : TN_VK_COMPILES_COOPERATIVE);
}
END_TEST

START_TEST(scatters_are_valid) {
    start(_i);
    tn_dtype dtype = _i == 0 ? TN_F16 : _i == 1 ? TN_F64 : TN_F32;
    const tn_view *table = VIEW(dtype, 2, LIST(50, 8), LIST(8, 1));
    const tn_attribute *combiner =
        NUMBER("combiner", _i == 3 ? TN_COMBINE_REPLACE : TN_COMBINE_SUM);
    tn_call call = {.op = TN_OP_ROW_SCATTER,
                    .operand_count = 3,
                    .attribute_count = 1,
                    .operands = VIEWS(table, VIEW(TN_I32, 1, LIST(3000), LIST(1)),
                                      VIEW(dtype, 2, LIST(3000, 8), LIST(8, 1))),
                    .results = &table,
                    .attributes = &combiner};
    ck_assert_int_eq(check_call(call, "rank_of("), _i != 2);
    language.is_deterministic = true;
    ck_assert(_i != 2 || check_call(call, "rank_of("));
}
END_TEST

/* The smallest device here stands for a GPU of 100 GFLOP/s, which is reset after 2 seconds. */
START_TEST(dispatches_end_before_a_slow_gpu_is_reset) {
    start(0);
    const tn_view *square = VIEW(TN_F32, 3, LIST(1, 16384, 16384), LIST(0, 16384, 1));
    tn_call call = {.op = TN_OP_PRODUCT,
                    .operand_count = 2,
                    .result_count = 1,
                    .operands = VIEWS(square, square),
                    .results = &square};
    tn_generated generated;
    ck_assert(tn_vk_generate(&language, &call, NULL, &generated));
    uint32_t total = generated.stages[0].workgroup_count;
    uint32_t most = tn_vk_dispatch_workgroups(
        &language.traits, total, tn_vk_stage_seconds(&language.traits, &call, generated.stages));
    double seconds = 2 * 0x1p42 / 100e9 * most / total;
    ck_assert_msg(seconds > 0.05 && seconds < 1, "a dispatch takes %g s", seconds);
    tn_generated_free(&generated);
}
END_TEST

/* Rows that fill the device by themselves, along memory and across it. */
START_TEST(no_workgroup_walks_a_whole_long_row) {
    start(0);
    language.dialect.workgroup_limit = INT32_MAX;
    const tn_body_node *const nodes[] = {NODE(.op = TN_OP_PARAMETER, .dtype = TN_F32),
                                         NODE(.op = TN_OP_REDUCE_AXIS, .dtype = TN_F32,
                                              .operand_count = 1, .immediate = TN_COMBINE_SUM)};
    tn_body body = {sizeof(body), 1, 2, 1, nodes, (const int32_t[]){1}};
    const int64_t shape[] = {1 << 15, 1 << 28};
    const tn_attribute *const attributes[] = {
        &(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_BODY, "body", .body = &body},
        &(tn_attribute){sizeof(tn_attribute), TN_ATTRIBUTE_INTS, "shape", 2, .ints = shape},
        NUMBER("reduced", 1)};
    tn_call call = {.op = TN_OP_FUSION,
                    .operand_count = 1,
                    .result_count = 1,
                    .attribute_count = 3,
                    .operands = VIEWS(VIEW(TN_F32, 2, shape, _i ? LIST(1, 0) : LIST(0, 1))),
                    .results = VIEWS(VIEW(TN_F32, 2, shape, LIST(1, 0))),
                    .attributes = attributes};
    tn_generated generated;
    ck_assert(tn_vk_generate(&language, &call, NULL, &generated));
    const tn_stage *first = &generated.stages[0];
    ck_assert_double_le(0x1p43 / first->workgroup_count / first->workgroup_size, 1 << 16);
    tn_generated_free(&generated);
}
END_TEST

int main(void) {
    Suite *suite = suite_create("vulkan_kernels");
    TCase *tcase = tcase_create("kernels");
    tcase_set_timeout(tcase, 300);
    tcase_add_loop_test(tcase, reductions_are_valid, 0, 4);
    tcase_add_loop_test(tcase, sorts_are_valid, 0, 4);
    tcase_add_test(tcase, rows_past_the_limit_of_workgroups_take_further_launches);
    tcase_add_loop_test(tcase, a_scan_of_shifted_rows_is_one_stage_with_wide_loads, 0, 4);
    tcase_add_loop_test(tcase, no_workgroup_scans_a_whole_long_row, 0, 4);
    tcase_add_loop_test(tcase, products_are_valid, 0, 4);
    tcase_add_loop_test(tcase, convolutions_are_valid_unless_masked, 0, 3);
    tcase_add_loop_test(tcase, attention_is_valid, 0, 4);
    tcase_add_loop_test(tcase, scatters_are_valid, 0, 4);
    tcase_add_test(tcase, dispatches_end_before_a_slow_gpu_is_reset);
    tcase_add_loop_test(tcase, no_workgroup_walks_a_whole_long_row, 0, 2);
    suite_add_tcase(suite, tcase);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
