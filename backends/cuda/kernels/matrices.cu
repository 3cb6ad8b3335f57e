/* The instructions around the tensor cores, from compute capability 8.0 on. Expects BRAIN, which is
 * 1 for bf16 and 0 for f16. */

#ifdef __CUDA_ARCH__
FUNCTION void *shared_memory() {
    extern __shared__ uvec4 memory[];
    return memory;
}

FUNCTION uint shared_address(const void *pointer) {
    return uint(__cvta_generic_to_shared(pointer));
}

/* Starts to copy 16 bytes, or zeros. */
FUNCTION void start_copy(void *target, u64 source, bool inside) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
                 "l"(source), "r"(inside ? 16 : 0)
                 : "memory");
}

FUNCTION void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

FUNCTION float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <bool TURNED> FUNCTION void load_matrices(uint (&words)[4], const void *row) {
#define LOAD_MATRICES(form)                                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                  \
                 : "r"(shared_address(row))                                                        \
                 : "memory")
    if (TURNED) {
        LOAD_MATRICES(".trans");
    } else {
        LOAD_MATRICES("");
    }
}

#if BRAIN
#define HALF_NAME "bf16"
#else
#define HALF_NAME "f16"
#endif

template <bool> FUNCTION void multiply_block(float (&c)[4], const uint (&a)[4], uint b0, uint b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF_NAME "." HALF_NAME ".f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* The same on the bits of f32 numbers, which it rounds to TF32. */
template <bool> FUNCTION void multiply_tf32(float (&c)[4], const uint (&a)[4], uint b0, uint b1) {
    uint x[6] = {a[0], a[1], a[2], a[3], b0, b1};
    UNROLL for (uint i = 0; i < 6; i++) {
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x[i]) : "f"(f32_from_bits(x[i])));
    }
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(x[4]), "r"(x[5]));
}

template <bool> FUNCTION uint pack_pair(float low, float high) {
    uint word;
    asm("cvt.rn." HALF_NAME "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
#endif
