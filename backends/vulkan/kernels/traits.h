/* What the kernels may count on. It holds no handle, so kernels can be made for any device. */
#ifndef TENON_BACKENDS_VULKAN_TRAITS_H
#define TENON_BACKENDS_VULKAN_TRAITS_H

#include <stdbool.h>
#include <stdint.h>

/* Optional features. TENON_VULKAN_DISABLE masks them by name. */
enum {
    TN_VK_F64 = 1 << 0,
    TN_VK_STORAGE_8 = 1 << 1,
    TN_VK_STORAGE_16 = 1 << 2,
    TN_VK_SUBGROUPS = 1 << 3,      /* shuffles and ballots, at `subgroup_size` */
    TN_VK_FLOAT_CONTROLS = 1 << 4, /* `float_modes` */
    TN_VK_NATIVE_MATH = 1 << 5,    /* whatever the probe finds, in `arithmetic` */
    TN_VK_FLOAT_ATOMICS = 1 << 6,
    TN_VK_COOPERATIVE = 1 << 7, /* f16 cooperative matrices */
    TN_VK_COOPERATIVE_BF16 = 1 << 8,
    TN_VK_TIMESTAMPS = 1 << 9,
    TN_VK_COOPERATIVE_CONVOLUTION = 1 << 10,
    TN_VK_SORT = 1 << 11,
    TN_VK_CONVOLUTION = 1 << 12,   /* kernels in place of the decomposition */
    TN_VK_MATRIX_LAYOUT = 1 << 13, /* whatever the probe finds of the orders below */
};

/* What Vulkan leaves open about arithmetic, and a device was seen to do. */
enum {
    TN_VK_FUSED_F32 = 1 << 0, /* fma rounds once */
    TN_VK_FUSED_F64 = 1 << 1,
    TN_VK_EXACT_F32 = 1 << 2, /* quotients and square roots are correctly rounded */
    TN_VK_EXACT_F64 = 1 << 3,
    TN_VK_EXACT_F16 = 1 << 4,     /* conversions round to nearest even and keep subnormals */
    TN_VK_ORDERED_ZEROS = 1 << 5, /* f32 min and max put -0 below +0, and NaN can be told */
};

/* Execution modes that shaders can ask for. */
enum {
    TN_VK_SPECIALS_F32 = 1 << 0, /* keep signed zeros, infinities and NaNs */
    TN_VK_SPECIALS_F64 = 1 << 1,
    TN_VK_NEAREST_F32 = 1 << 2,
    TN_VK_NEAREST_F64 = 1 << 3,
    TN_VK_SUBNORMALS_F16 = 1 << 4, /* where f64 cannot have a mode that f16 has not */
    TN_VK_SUBNORMALS_F64 = 1 << 5,
};

/* Of one cooperative product, [m, k] x [k, n], which accumulates in f32. */
typedef struct tn_vk_matrix_shape {
    uint32_t m;
    uint32_t n;
    uint32_t k;
    /* 0 unless thread 4g + l of a subgroup of 32 was seen to hold rows g and g + 8 of a matrix of
     * 16 by 16, in columns 2l, 2l + 1, 2l + 8 and 2l + 9. For those eight, row by row, each
     * hexadecimal digit from the lowest is its index among the thread's elements of the sums or of
     * the left. */
    uint32_t sums_order;
    uint32_t left_order;
} tn_vk_matrix_shape;

enum { TN_VK_MOST_PUSH_WORDS = 32 };

typedef struct tn_vk_traits {
    uint32_t features;
    uint32_t arithmetic;
    uint32_t float_modes;
    uint32_t subgroup_size;
    uint32_t largest_workgroup; /* a power of two, at least 256 */
    uint32_t workgroup_limit;
    uint32_t compute_units;
    uint32_t shared_bytes;
    uint32_t push_words;       /* 64-bit words of push constants; arguments get all but one */
    double submission_seconds; /* the most, by the estimates of duration.h */
    bool is_software;
    tn_vk_matrix_shape f16_matrix;
    tn_vk_matrix_shape bf16_matrix;
} tn_vk_traits;

#endif
