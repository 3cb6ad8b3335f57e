/* Elements of any type, for the backend's own kernels. A `number` is what sums of TYPE accumulate
 * in, and a `quad` is four of them. Types and sizes are constants once the calls are inlined. */

#define BOOL 1
#define I8 2
#define I16 3
#define I64 5
#define U8 6
#define U16 7
#define U64 9
#define F16 10
#define BF16 11
#define F32 12
#define F64 13

#if TYPE == F64
#define number double
#define quad dvec4
#elif TYPE >= F16
#define number float
#define quad vec4
#elif TYPE == I64 || TYPE == U64
#define number u64
#define quad u64vec4
#else
#define number uint
#define quad uvec4
#endif

uint size_of(uint type) {
    return type == BOOL || type == I8 || type == U8                    ? 1u
           : type == I16 || type == U16 || type == F16 || type == BF16 ? 2u
           : type == I64 || type == U64 || type == F64                 ? 8u
                                                                       : 4u;
}

number widen(u64 bits, uint type) {
    uint low = uint(bits);
#if TYPE == F64
    return f64_from_bits(bits);
#elif TYPE >= F16
    return type == F16 ? f16_to_f32(low) : f32_from_bits(type == BF16 ? low << 16 : low);
#else
    return type == I8 ? number(extend_8(low)) : type == I16 ? number(extend_16(low)) : number(bits);
#endif
}

u64 narrow(number x, uint type) {
#if TYPE == F64
    return f64_bits(x);
#elif TYPE >= F16
    return u64(type == F16 ? f32_to_f16(x) : type == BF16 ? round_bf16(x) >> 16 : f32_bits(x));
#else
    return type == BOOL ? u64(x != number(0)) : u64(x) & ~0ul >> (64u - 8u * size_of(type));
#endif
}

u64 load_bits(u64 address, uint size) {
    if (size == 8u) {
        return packUint2x32(load_64(address));
    }
    return u64(size == 4u ? load_32(address) : size == 2u ? load_16(address) : load_8(address));
}

void store_bits(u64 address, uint size, u64 bits) {
    if (size == 8u) {
        store_64(address, unpackUint2x32(bits));
    } else if (size == 4u) {
        store_32(address, uint(bits));
    } else if (size == 2u) {
        store_16(address, uint(bits));
    } else {
        store_8(address, uint(bits));
    }
}

number load_number(u64 address, uint type) {
    return widen(load_bits(address, size_of(type)), type);
}

void store_number(u64 address, uint type, number x) {
    store_bits(address, size_of(type), narrow(x, type));
}

/* These two move four neighbours of 2 or 4 bytes at once, from an address that suits all four. */
quad load_quad(u64 address, uint type) {
    uvec4 bits;
    if (size_of(type) == 4u) {
        bits = load_128(address);
    } else {
        bits = load_64(address).xxyy >> uvec4(0, 16, 0, 16) & 0xffffu;
    }
    return quad(widen(u64(bits.x), type), widen(u64(bits.y), type), widen(u64(bits.z), type),
                widen(u64(bits.w), type));
}

void store_quad(u64 address, uint type, quad x) {
    uvec4 bits = uvec4(narrow(x.x, type), narrow(x.y, type), narrow(x.z, type), narrow(x.w, type));
    if (size_of(type) == 4u) {
        store_128(address, bits);
    } else {
        store_64(address, bits.xz | bits.yw << 16);
    }
}
