/* Kernel source from a fusion or a sort, for any GPU language that is close to C.
 *
 * The text keeps to what CUDA C and GLSL share. It reaches memory, threads and the C library's
 * functions through the dialect's prelude, which must define:
 *
 *   uint, i64, u64, uvec2, uvec4   types, with GLSL's constructors
 *   FUNCTION, SHARED, UNROLL       what precedes a function, a workgroup's array, a loop to unroll
 *   KERNEL                         the head of the entry point
 *   ARGUMENT(n)                    argument n, a u64
 *   THREAD_ID, GROUP_ID, GROUP_COUNT, BARRIER()
 *   shuffle_xor(uint, uint)        unless `subgroup_size` is 1
 *   load_N(u64), store_N(u64, x)   N bits: a uint for 8, 16 and 32, uvec2 for 64, uvec4 for 128
 *   f32_bits, f32_from_bits, f64_bits, f64_from_bits
 *   f16_to_f32(uint), f32_to_f16(float)   the second rounds to nearest even
 *   multiply_add_f32(a, b, c)      which may round once
 *   popcount_u32, leading_zeros_u32
 *   NAME_f32, NAME_f64             for each function that `functions` in expression.c names
 *   shared_add(word, uint)         adds atomically to a word of a SHARED array
 *
 * and, if the dialect has `atomic_dtypes`, these atomic operations:
 *
 *   add_atomically_u32(u64, uint), add_atomically_f32(u64, float)
 *   add_atomically_f32x4(u64, uvec4)   if it `adds_vectors`; takes the bits
 *   compare_swap(u64, expected, uint)   gives the old word
 *   shared_compare_swap(word, expected, uint)   gives the old word
 *
 * Sorts are quicker if 32 neighbouring threads share a subgroup, and the prelude has the macros
 * ballot_32(bool), which gives a bit from each of them, and SUBGROUP_BARRIER().
 *
 * It may use WORKGROUP_SIZE, ARGUMENT_COUNT and USES_F64 (0 or 1), which come before it. The
 * portable prelude, prelude.cu, comes after it; a macro can replace some of its functions.
 *
 * Nothing here has state, so any thread may call it. */
#ifndef TENON_BACKENDS_KIT_GENERATOR_H
#define TENON_BACKENDS_KIT_GENERATOR_H

#include <stdbool.h>
#include <tenon/backend.h>

typedef struct tn_dialect {
    const char *header; /* the first lines, such as a #version; may be NULL */
    const char *prelude;
    uint64_t dtypes;
    /* Whether the prelude has a function that is not in the core set. NULL: none. */
    bool (*has_function)(tn_op op, tn_dtype dtype);
    uint32_t subgroup_size;     /* threads with consecutive THREAD_IDs; a power of two */
    uint32_t largest_workgroup; /* a power of two */
    uint32_t workgroup_limit;   /* per launch */
    uint32_t compute_units;     /* each is kept busy by about 1,024 threads */
    uint32_t argument_limit;
    uint32_t longest_walk;  /* turns of a thread's loop over a row, which is cut to fit; 0: any */
    uint32_t shared_bytes;  /* that a kernel may declare; 0 for 16 KiB, the least */
    uint64_t atomic_dtypes; /* of f32, i32 and u32, those that scatters may update in any order */
    bool adds_vectors;      /* of f32 atomically, in one instruction */
} tn_dialect;

typedef enum tn_argument_kind {
    TN_ARGUMENT_VALUE,
    TN_ARGUMENT_OPERAND,
    TN_ARGUMENT_RESULT,
    TN_ARGUMENT_SCRATCH,
} tn_argument_kind;

/* `value`, plus the address of the view with this index or of the scratch memory. */
typedef struct tn_argument {
    tn_argument_kind kind;
    int32_t index;
    uint64_t value;
} tn_argument;

/* One launch. Equal sources are the same kernel. */
typedef struct tn_stage {
    char *source;
    const char *schedule; /* for a fusion, "pointwise", "rows" or "columns" */
    uint32_t workgroup_size;
    uint32_t workgroup_count;
    int32_t argument_count;
    tn_argument *arguments;
} tn_stage;

/* Launches that run one after the other. */
typedef struct tn_generated {
    int32_t stage_count;
    tn_stage *stages;
    uint64_t scratch_bytes;
} tn_generated;

static inline bool tn_is_fusion(const tn_call *call) {
    return call->op == TN_OP_FUSION || call->op == TN_OP_INDEXED_FUSION ||
           call->op == TN_OP_FUSION_BATCH || call->op == TN_OP_SCATTER_FUSION;
}

/* The points of a fusion's nest. */
static inline int64_t tn_fusion_points(const tn_call *call) {
    tn_view nest = {0};
    nest.shape = tn_call_ints(call, "shape", &nest.rank);
    return call->op == TN_OP_SCATTER_FUSION ? tn_view_count(&nest)
                                            : tn_view_count(call->results[0]);
}

static inline bool tn_is_sort(const tn_call *call) {
    return call->op == TN_OP_KEY_SORT || call->op == TN_OP_SORT;
}

/* Both take a fusion, a sort or a COPY. Buffers and scratch memory must be aligned to 16 bytes. */
bool tn_generator_supports(const tn_dialect *dialect, const tn_call *call);
/* Fills in `may_alias` as tn_prepared describes it, unless it is NULL. Returns false, with nothing
 * to free, when memory runs out. */
bool tn_generate(const tn_dialect *dialect, const tn_call *call, uint64_t *may_alias,
                 tn_generated *out_generated);
void tn_generated_free(tn_generated *generated);

/* The stage's `argument_count` words for one launch. `address` gives a buffer's device address. */
void tn_stage_bind(const tn_stage *stage, const tn_call *call, uint64_t (*address)(tn_buffer),
                   uint64_t *out_words);

/* For a plugin's own kernels: both preludes after the definitions that they expect, then `text`.
 * The caller frees it. NULL when memory runs out. */
char *tn_source_with_prelude(const tn_dialect *dialect, uint32_t workgroup_size,
                             int32_t argument_count, bool uses_f64, const char *text);

#endif
