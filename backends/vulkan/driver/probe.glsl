/* Each thread turns its samples into the results that probe.c checks. */

#if SEES_MATRICES
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#if SEES_BF16
#extension GL_EXT_bfloat16 : require
#endif

/* Matrices of 16 by 16 whose elements are their own places: in f32, in f16 and in bf16. */
shared uvec4 numbered[64 + 32 + 32];

/* Stores a byte for each of the thread's elements. */
#define SEE(type, use, first, pitch, which)                                                        \
    {                                                                                              \
        coopmat<type, gl_ScopeSubgroup, 16, 16, use> matrix;                                       \
        coopMatLoad(matrix, numbered, first, pitch, gl_CooperativeMatrixLayoutRowMajor);           \
        uvec2 places = uvec2(0);                                                                   \
        UNROLL for (int n = 0; n < 8; n++) {                                                       \
            uint place = matrix.length() == 8 ? uint(float(matrix[n])) : 0u;                       \
            places[n / 4] |= place << n % 4 * 8;                                                   \
        }                                                                                          \
        store_64(ARGUMENT(4) + 8ul * (32u * which + gl_SubgroupInvocationID), places);             \
    }

void see_matrices() {
    uint i = THREAD_ID;
    numbered[i / 4u][i % 4u] = f32_bits(float(i));
    if (i < 128u) {
        vec2 pair = vec2(2u * i, 2u * i + 1u);
        numbered[64u + i / 4u][i % 4u] = packHalf2x16(pair);
        numbered[96u + i / 4u][i % 4u] = f32_bits(pair.x) >> 16 | f32_bits(pair.y);
    }
    BARRIER();
    if (gl_SubgroupID == 0u) {
        SEE(float, gl_MatrixUseAccumulator, 0u, 4u, 0u)
        SEE(float16_t, gl_MatrixUseA, 64u, 2u, 1u)
#if SEES_BF16
        SEE(bfloat16_t, gl_MatrixUseA, 96u, 2u, 2u)
#endif
    }
}
#endif

KERNEL {
#if SEES_MATRICES
    see_matrices();
#endif
    u64 singles = ARGUMENT(0) + 16ul * THREAD_ID;
    vec3 x = f32_from_bits(load_128(singles).xyz);
    vec3 y = vec3(fma(x.x, x.y, x.z), x.x / x.y, sqrt(x.x));
    uint halves = load_128(singles).w;
    store_128(singles, uvec4(f32_bits(y), f32_bits(unpackHalf2x16(halves & 0xffffu).x)));

    u64 narrowed = ARGUMENT(1) + 4ul * THREAD_ID;
    store_32(narrowed, packHalf2x16(vec2(f32_from_bits(load_32(narrowed)), 0.0)));

    u64 pairs = ARGUMENT(3) + 8ul * THREAD_ID;
    vec2 z = f32_from_bits(load_64(pairs));
    store_64(pairs, f32_bits(vec2(minimum_f32(z.x, z.y), maximum_f32(z.x, z.y))));
#if USES_F64
    u64 doubles = ARGUMENT(2) + 24ul * THREAD_ID;
    dvec3 a = dvec3(packDouble2x32(load_64(doubles)), packDouble2x32(load_64(doubles + 8ul)),
                    packDouble2x32(load_64(doubles + 16ul)));
    dvec3 b = dvec3(fma(a.x, a.y, a.z), a.x / a.y, sqrt(a.x));
    UNROLL for (uint i = 0u; i < 3u; i++) {
        store_64(doubles + 8ul * i, unpackDouble2x32(b[i]));
    }
#endif
}
