/* Each thread turns its samples into the results that probe.c checks. */

KERNEL {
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
#if EXACT_bf16
    u64 shortened = ARGUMENT(4) + 4ul * THREAD_ID;
    float wide = f32_from_bits(load_32(shortened));
    store_32(shortened, pack_bf16(wide, f32_from_bits(round_bf16(wide)) - wide));
#endif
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
