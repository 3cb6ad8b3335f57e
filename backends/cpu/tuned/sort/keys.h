/* What the methods of KEY_SORT share. Keys move as their bits, and are ranked where needed. */
#ifndef TENON_CPU_SORT_KEYS_H
#define TENON_CPU_SORT_KEYS_H

#include "backends/cpu/tuned/device.h"

typedef struct cpu_key_order {
    uint64_t ones;       /* of the key's width */
    uint64_t float_sign; /* 0 for an integer */
    uint64_t sign;       /* 0 for an unsigned integer */
    uint64_t largest;    /* a greater magnitude is a NaN that ties with all others */
    uint64_t zeros_tie;  /* 0 or 1 */
    uint64_t reversal;   /* `ones` for a falling order */
} cpu_key_order;

/* The arrays of one row. Any may be NULL; a source without `carried` carries its places. */
typedef struct cpu_sort_side {
    char *keys;
    char *carried;
} cpu_sort_side;

typedef struct cpu_sort_row {
    cpu_key_order order;
    int64_t key_bytes;
    int64_t carried_bytes; /* 0 if nothing is */
    int64_t length;
    int64_t kept;
    cpu_sort_side source;
    cpu_sort_side target;
} cpu_sort_row;

/* The unsigned order of ranks is the one that is wanted. */
#define CPU_DEFINE_RANK(name, word)                                                                \
    CPU_INLINE word name(cpu_key_order order, word key) {                                          \
        const word negative = (word)0 - ((key & (word)order.float_sign) != 0);                     \
        word rank = key ^ ((negative & (word)order.ones) | (word)order.sign);                      \
        rank += negative & (word)order.zeros_tie;                                                  \
        rank |= ((word)0 - ((key & (word)~order.sign) > (word)order.largest)) & (word)order.ones;  \
        return rank ^ (word)order.reversal;                                                        \
    }

CPU_DEFINE_RANK(cpu_narrow_rank, uint32_t)
CPU_DEFINE_RANK(cpu_wide_rank, uint64_t)

CPU_INLINE uint64_t cpu_load_bits(const char *array, int64_t index, int64_t bytes) {
    return bytes == 4   ? ((const uint32_t *)array)[index]
           : bytes == 8 ? ((const uint64_t *)array)[index]
           : bytes == 2 ? ((const uint16_t *)array)[index]
                        : ((const uint8_t *)array)[index];
}

CPU_INLINE void cpu_store_bits(char *array, int64_t index, int64_t bytes, uint64_t bits) {
    if (bytes == 4) {
        ((uint32_t *)array)[index] = (uint32_t)bits;
    } else if (bytes == 8) {
        ((uint64_t *)array)[index] = bits;
    } else if (bytes == 2) {
        ((uint16_t *)array)[index] = (uint16_t)bits;
    } else {
        ((uint8_t *)array)[index] = (uint8_t)bits;
    }
}

/* Calls the inline `function` with the key's width, as a constant, before its other arguments. */
#define CPU_BY_WIDTH(bytes, function, ...)                                                         \
    ((bytes) == 4   ? function(4, __VA_ARGS__)                                                     \
     : (bytes) == 8 ? function(8, __VA_ARGS__)                                                     \
     : (bytes) == 2 ? function(2, __VA_ARGS__)                                                     \
                    : function(1, __VA_ARGS__))

CPU_INLINE uint64_t cpu_rank_at(int64_t key_bytes, const cpu_sort_row *row, int64_t place) {
    const uint64_t key = cpu_load_bits(row->source.keys, place, key_bytes);
    return key_bytes == 8 ? cpu_wide_rank(row->order, key)
                          : cpu_narrow_rank(row->order, (uint32_t)key);
}

/* Puts the source's entry `place` at `position` in the target, if that is kept. */
CPU_INLINE void cpu_move_entry(int64_t key_bytes, const cpu_sort_row *row, int64_t place,
                               int64_t position) {
    if (position >= row->kept) {
        return;
    }
    if (row->target.keys) {
        cpu_store_bits(row->target.keys, position, key_bytes,
                       cpu_load_bits(row->source.keys, place, key_bytes));
    }
    if (row->target.carried) {
        cpu_store_bits(row->target.carried, position, row->carried_bytes,
                       row->source.carried
                           ? cpu_load_bits(row->source.carried, place, row->carried_bytes)
                           : (uint64_t)place);
    }
}

static inline bool cpu_may_sort(const tn_backend_device *device, const tn_call *call) {
    bool are_dense = true;
    for (int32_t i = 0; i < call->operand_count + call->result_count; i++) {
        const tn_view *view =
            i < call->operand_count ? call->operands[i] : call->results[i - call->operand_count];
        are_dense = are_dense && tn_dtype_size(view->dtype) != 0 && tn_view_is_dense(view);
    }
    return are_dense && !(device->disabled & CPU_SORT);
}

/* How much `spare` memory the radix sort of such a row needs, on that many threads. Only whether
 * the row's arrays are NULL matters. */
int64_t cpu_radix_spare_bytes(const cpu_sort_row *row, int32_t threads);
void cpu_radix_sort(const tn_backend_device *device, const cpu_sort_row *row, int32_t threads,
                    char *spare);

#endif
