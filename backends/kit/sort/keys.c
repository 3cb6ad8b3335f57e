/* The text that reads and ranks keys. */
#include "backends/kit/sort/problem.h"

#include <inttypes.h>

static const char elements[] = {
#include "backends/kit/sort/elements.cu.inc"
};

static const uint64_t infinities[] = {
    [TN_F16] = 0x7c00,
    [TN_BF16] = 0x7f80,
    [TN_F32] = 0x7f800000,
    [TN_F64] = UINT64_C(0x7ff) << 52,
};

void tn_sort_begin_stage(tn_template *stages) {
    tn_write(&stages->definitions, "%s\n", elements);
}

void tn_sort_define_array(tn_template *stages, const char *name, tn_sort_array array) {
    tn_template_argument(stages, name, array.start);
    tn_write(&stages->definitions, "#define load_%s(index) load_element_%d(%s, u64(index))\n", name,
             array.bytes, name);
    tn_write(&stages->definitions,
             "#define store_%s(index, x) store_element_%d(%s, u64(index), u64(x))\n", name,
             array.bytes, name);
}

int32_t tn_sort_rank_bits(const tn_sort_problem *problem) {
    int32_t bits = problem->height ? 0 : 8 * (int32_t)tn_dtype_size(problem->dtype);
    while (problem->height && problem->height >> bits) {
        bits++;
    }
    return bits;
}

static const char *rising_rank(const tn_sort_problem *problem) {
    if (!tn_dtype_is_float(problem->dtype)) {
        return tn_dtype_is_signed(problem->dtype) ? "key ^ SIGN" : "key";
    }
    if (problem->is_total) {
        return "key ^ (key >= SIGN ? ONES : SIGN)";
    }
    return "(key & ~SIGN) > INFINITE ? ONES : key >= SIGN ? SIGN - (key ^ SIGN) : key ^ SIGN";
}

static void define_bits(tn_template *stages, const char *name, uint64_t bits, bool is_wide) {
    tn_write(&stages->definitions, "#define %s 0x%" PRIx64 "%s\n", name, bits,
             is_wide ? "ul" : "u");
}

static void define_index_load(tn_template *stages, const tn_sort_problem *problem) {
    tn_template_argument(stages, "HEIGHT",
                         (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)problem->height});
    tn_template_argument(stages, "STRIDE",
                         (tn_argument){TN_ARGUMENT_VALUE, 0, (uint64_t)problem->index_stride});
    /* A negative index comes out above every height. */
    tn_write(&stages->definitions,
             "#define load_key(index) KEY(limit_index(u64(i64(%s(load_KEYS((index) * STRIDE)))), "
             "HEIGHT))\n",
             problem->keys.bytes == 8 ? "i64" : "int");
}

void tn_sort_define_keys(tn_template *stages, const tn_sort_problem *problem, tn_sort_array keys) {
    size_t bytes = tn_dtype_size(problem->dtype);
    uint64_t sign = UINT64_C(1) << (8 * bytes - 1);
    tn_write(&stages->definitions, "#define KEY %s\n#define KEY_WORDS %d\n",
             bytes == 8 ? "u64" : "uint", bytes == 8 ? 2 : 1);
    define_bits(stages, "SIGN", sign, bytes == 8);
    define_bits(stages, "ONES", sign | (sign - 1), bytes == 8);
    if (tn_dtype_is_float(problem->dtype)) {
        define_bits(stages, "INFINITE", infinities[problem->dtype], bytes == 8);
    }
    tn_write(&stages->definitions, "FUNCTION KEY rank_of(KEY key) {\n  return (%s)%s;\n}\n",
             rising_rank(problem), problem->descends ? " ^ ONES" : "");
    tn_sort_define_array(stages, "KEYS", keys);
    if (problem->height && keys.start.kind == TN_ARGUMENT_OPERAND) {
        define_index_load(stages, problem);
    } else {
        tn_write(&stages->definitions, "#define load_key(index) KEY(load_KEYS(index))\n");
    }
}
