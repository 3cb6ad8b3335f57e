/* Vulkan lets fma round twice, quotients and roots be a few ULP off, f16 conversions round
 * in any way, and min and max take either zero. Where a device does better, kernels can skip the
 * steps that make up for that. Each of these shortcomings shows on a large share of all operands,
 * so a few hundred find it. Nor does it say which thread has which element of a matrix. */
#include "backends/vulkan/driver/device.h"

#include "backends/kit/writer.h"

#include <math.h>
#include <stdlib.h>

static const char text[] = {
#include "backends/vulkan/driver/probe.glsl.inc"
};

enum { SAMPLES = 256, HOLDERS = 32, HELD = 8 };
enum { SUMS, F16_LEFT, BF16_LEFT, MATRIX_COUNT };

typedef struct samples {
    struct {
        float numbers[3];
        union {
            uint32_t half;
            float widened;
        };
    } singles[SAMPLES];
    union {
        float number;
        uint32_t half;
    } narrowed[SAMPLES];
    double doubles[SAMPLES][3];
    float pairs[SAMPLES][2];                     /* each becomes its least and its greatest */
    uint8_t places[MATRIX_COUNT][HOLDERS][HELD]; /* 16 times the row, plus the column */
} samples;

/* Finite and positive. Every fourth is subnormal. */
static uint32_t sample_half(int i) {
    return (uint32_t)(i % 4 == 0 ? 3 * i + 1 : 119 * i);
}

static float half_value(uint32_t bits) {
    int exponent = (int)(bits >> 10);
    return exponent == 0 ? ldexpf((float)bits, -24)
                         : ldexpf((float)(bits % 1024 + 1024), exponent - 25);
}

static bool orders(const float pair[2], const float got[2]) {
    if (isnan(pair[0]) || isnan(pair[1])) {
        return isnan(got[0]) && isnan(got[1]);
    }
    return !signbit(got[0]) == !(signbit(pair[0]) || signbit(pair[1])) &&
           !signbit(got[1]) == !(signbit(pair[0]) && signbit(pair[1]));
}

static void make_samples(samples *out) {
    for (int i = 0; i < SAMPLES; i++) {
        double a = sqrt(i + 1.37);
        double b = cbrt(SAMPLES - i + 0.61);
        /* The addend cancels the rounded product, and so leaves its error. */
        const double doubles[] = {a, b, -(a * b)};
        const float singles[] = {(float)a, (float)b, -((float)a * (float)b)};
        memcpy(out->doubles[i], doubles, sizeof(doubles));
        memcpy(out->singles[i].numbers, singles, sizeof(singles));
        uint32_t half = sample_half(i);
        out->singles[i].half = half;
        out->narrowed[i].number = (half_value(half) + half_value(half + 1)) / 2;
        static const float specials[] = {0.0f, -0.0f, NAN};
        out->pairs[i][0] = specials[i % 3];
        out->pairs[i][1] = specials[i / 3 % 3];
    }
}

/* The flags that the device could earn. */
static uint32_t possible_arithmetic(const tn_vk_traits *traits) {
    return TN_VK_FUSED_F32 | TN_VK_EXACT_F32 | TN_VK_EXACT_F16 |
           (traits->features & TN_VK_F64 ? TN_VK_FUSED_F64 | TN_VK_EXACT_F64 : 0) |
           (traits->float_modes & TN_VK_SPECIALS_F32 ? TN_VK_ORDERED_ZEROS : 0);
}

static uint32_t failed_arithmetic(const samples *given, const samples *got) {
    uint32_t failed = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const float *x = given->singles[i].numbers;
        const float *y = got->singles[i].numbers;
        failed |= y[0] == fmaf(x[0], x[1], x[2]) ? 0 : TN_VK_FUSED_F32;
        failed |= y[1] == x[0] / x[1] && y[2] == sqrtf(x[0]) ? 0 : TN_VK_EXACT_F32;
        const double *a = given->doubles[i];
        const double *b = got->doubles[i];
        failed |= b[0] == fma(a[0], a[1], a[2]) ? 0 : TN_VK_FUSED_F64;
        failed |= b[1] == a[0] / a[1] && b[2] == sqrt(a[0]) ? 0 : TN_VK_EXACT_F64;
        uint32_t half = sample_half(i);
        bool converts =
            got->singles[i].widened == half_value(half) && got->narrowed[i].half == half + half % 2;
        failed |= converts ? 0 : TN_VK_EXACT_F16;
        failed |= orders(given->pairs[i], got->pairs[i]) ? 0 : TN_VK_ORDERED_ZEROS;
    }
    return failed;
}

static bool is_usual(const tn_vk_matrix_shape *shape) {
    return shape->m == 16 && shape->n == 16 && shape->k == 16;
}

static bool sees_matrices(const tn_vk_traits *traits) {
    return (traits->features & TN_VK_MATRIX_LAYOUT) && (traits->features & TN_VK_COOPERATIVE) &&
           traits->subgroup_size == HOLDERS && is_usual(&traits->f16_matrix) &&
           (!(traits->features & TN_VK_COOPERATIVE_BF16) || is_usual(&traits->bf16_matrix));
}

/* As traits.h describes it. */
static uint32_t order_of(const samples *got, int matrix) {
    const uint8_t(*places)[HELD] = got->places[matrix];
    uint32_t order = 0;
    for (int digit = 0; digit < HELD; digit++) {
        int first = digit / 4 * 128 + digit / 2 % 2 * 8 + digit % 2;
        const uint8_t *match = memchr(places[0], first, HELD);
        if (!match) {
            return 0;
        }
        for (int thread = 0; thread < HOLDERS; thread++) {
            if (places[thread][match - places[0]] != first + thread / 4 * 16 + thread % 4 * 2) {
                return 0;
            }
        }
        order |= (uint32_t)(match - places[0]) << 4 * digit;
    }
    return order;
}

static void note_orders(const samples *got, int left, tn_vk_matrix_shape *shape) {
    if (order_of(got, SUMS) && order_of(got, left)) {
        shape->sums_order = order_of(got, SUMS);
        shape->left_order = order_of(got, left);
    }
}

static char *probe_source(const tn_vk_traits *traits) {
    tn_vk_language language;
    tn_vk_language_init(&language, traits, false);
    tn_writer writer = {0};
    tn_write(&writer, "#define SEES_MATRICES %d\n#define SEES_BF16 %d\n%s", sees_matrices(traits),
             (traits->features & TN_VK_COOPERATIVE_BF16) != 0, text);
    char *own = tn_writer_finish(&writer);
    bool has_f64 = traits->features & TN_VK_F64;
    char *source = own ? tn_source_with_prelude(&language.dialect, SAMPLES, 5, has_f64, own) : NULL;
    free(own);
    return source;
}

static tn_code run(tn_backend_device *device, tn_pooled_kernel *pipeline, const tn_vk_piece *piece,
                   samples *data) {
    const uint64_t arguments[] = {
        piece->address + offsetof(samples, singles), piece->address + offsetof(samples, narrowed),
        piece->address + offsetof(samples, doubles), piece->address + offsetof(samples, pairs),
        piece->address + offsetof(samples, places)};
    tn_span span = {
        .first = piece->address, .end = piece->address + sizeof(*data), .written = true};
    TRY(tn_kernel_pool_finish(device->pipelines.pool));
    tn_vk_dispatch dispatch = {.pipeline = tn_vk_pipeline_of(pipeline),
                               .workgroups = 1,
                               .stage_workgroups = 1,
                               .arguments = arguments,
                               .argument_count = COUNT_OF(arguments),
                               .spans = &span,
                               .span_count = 1};
    TRY(tn_vk_queue_write(device->queue, piece, 0, data, sizeof(*data)));
    TRY(tn_vk_queue_dispatch(device->queue, &dispatch));
    return tn_vk_queue_read(device->queue, piece, 0, data, sizeof(*data));
}

tn_code tn_vk_probe(tn_backend_device *device, tn_vk_traits *found) {
    tn_vk_traits traits = device->adapter.traits;
    traits.arithmetic = possible_arithmetic(&traits);
    tn_stage stage = {.source = probe_source(&traits), .workgroup_size = SAMPLES};
    tn_pooled_kernel *pipeline = NULL;
    tn_code code = stage.source ? tn_vk_pipelines_acquire(&device->pipelines, &stage, &pipeline)
                                : tn_vk_no_host_memory();
    free(stage.source);
    if (!pipeline) {
        return code;
    }
    samples given = {0};
    make_samples(&given);
    samples got = given;
    tn_vk_piece *piece = NULL;
    code = tn_vk_heap_allocate(&device->heap, sizeof(got), &piece);
    if (code == TN_OK) {
        code = run(device, pipeline, piece, &got);
        tn_vk_heap_free(&device->heap, piece);
    }
    tn_kernel_pool_release(device->pipelines.pool, pipeline);
    found->arithmetic = traits.arithmetic & ~failed_arithmetic(&given, &got);
    note_orders(&got, F16_LEFT, &found->f16_matrix);
    note_orders(&got, BF16_LEFT, &found->bf16_matrix);
    return code;
}
