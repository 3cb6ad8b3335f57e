/* The arguments of attention's kernels, and which keys a query sees. In the common subset of CUDA C
 * and GLSL. An absent part has the address 0, and strides count bytes.
 *
 * A quick pass is also compiled with:
 *
 *   PASS         FORWARD, QUERY_GRADIENT or KEY_GRADIENTS
 *   HAS_MASK     and FILLS, if a key that the mask hides has the score FILL
 *   BIAS_BYTES   of an element of the bias, or 0; and WANTS_BIAS, if this pass gives its gradient
 *   MASK_BY_QUERY, BIAS_BY_QUERY, PAIRS_IN_VECTORS
 *                whether those differ from query to query, and can be read 16 bytes at a time
 *   SAFE         scores that are all -inf have weights of 0
 *   SURVEYS      scores stay in natural units, and where a log-sum-exp is beyond LARGEST_TRUSTED,
 *                QUERY_GRADIENT finds the highest score and the sum again */

#define FORWARD 0
#define QUERY_GRADIENT 1
#define KEY_GRADIENTS 2

/* Each of these has its address, and the strides of batch, head and time. */
#define Q 0
#define K 1
#define V 2
#define RESULT 3
#define SEED 4
#define DQ 5
#define DK 6
#define DV 7
#define LOG_SUM 8
#define MASK 9
#define BIAS 10
#define DBIAS 11
#define HAS(part) (ARGUMENT(4 * part) != u64(0))
#define HEAD_ADDRESS(part, batch, head)                                                            \
    (ARGUMENT(4 * part) + ARGUMENT(4 * part + 1) * u64(batch) + ARGUMENT(4 * part + 2) * u64(head))
#define TIME_STRIDE(part) ARGUMENT(4 * part + 3)
#define ROW_ADDRESS(part, batch, head, row)                                                        \
    (HEAD_ADDRESS(part, batch, head) + TIME_STRIDE(part) * u64(uint(row)))
/* The last three also have a stride from key to key. */
#define KEY_STRIDE(part) ARGUMENT(56 + part - MASK)
#define PAIR_ADDRESS(part, batch, head, query, key)                                                \
    (ROW_ADDRESS(part, batch, head, query) + KEY_STRIDE(part) * u64(uint(key)))

/* The address and the stride of a list of i32. */
#define ENTRY(list, n) i64(int(load_32(ARGUMENT(list) + ARGUMENT(list + 1) * u64(n))))
#define OFFSETS 48
#define KEY_LENGTHS 50
#define QUERY_BOUNDARIES 52
#define KEY_BOUNDARIES 54

#define QUERIES int(ARGUMENT(59))
#define KEYS int(ARGUMENT(60))
#define QUERY_HEADS uint(ARGUMENT(61))
#define KEY_HEADS uint(ARGUMENT(62))
#ifndef KEY_WIDTH
#define KEY_WIDTH uint(ARGUMENT(63))
#define VALUE_WIDTH uint(ARGUMENT(64))
#endif
#define DOCUMENTS uint(ARGUMENT(65))
#define IS_CAUSAL (ARGUMENT(66) != u64(0))
#define SCALE f32_from_bits(uint(ARGUMENT(67)))
#define SCALE_IN_BITS f32_from_bits(uint(ARGUMENT(68)))
#define FILL f32_from_bits(uint(ARGUMENT(69)))
#define LARGEST_TRUSTED f32_from_bits(uint(ARGUMENT(70)))
#define NOTE_ADDRESS(batch, head, query, bytes)                                                    \
    (ARGUMENT(71) + ((u64(batch) * QUERY_HEADS + u64(head)) * u64(QUERIES) + u64(query)) * (bytes))
#define VERDICTS ARGUMENT(72)

#define UNSEEN f32_from_bits(0xff800000u)
#define LOG2_E 1.4426950408889634f
#define LN_2 0.6931471805599453f

/* In CUDA C, a function must be handed the kernel's arguments. */
#ifdef __cplusplus
#define TAKES_ARGUMENTS const kernel_arguments &arguments,
#define WITH_ARGUMENTS arguments,
#else
#define TAKES_ARGUMENTS
#define WITH_ARGUMENTS
#endif

/* `high` is at least `low`. Without a comparison, which Mesa 22 gets wrong for a widened int. */
FUNCTION i64 within(i64 x, i64 low, i64 high) {
    return low + clamp_index(x - low, u64(high - low));
}

/* The first key that a query may see, and the end. Neither ever falls from one query to the next.
 */
FUNCTION uvec2 visible_keys(TAKES_ARGUMENTS uint batch, int query) {
    i64 first = i64(0);
    i64 end = i64(KEYS);
    query = query < QUERIES ? query : QUERIES - 1;
    i64 position = i64(query);
    if (DOCUMENTS > 0u) {
        uint document = 0u;
        for (uint after = DOCUMENTS; after - document > 1u;) {
            uint middle = (document + after) / 2u;
            bool has_begun = int(ENTRY(QUERY_BOUNDARIES, middle)) <= query;
            document = has_begun ? middle : document;
            after = has_begun ? after : middle;
        }
        position -= ENTRY(QUERY_BOUNDARIES, document);
        first = within(ENTRY(KEY_BOUNDARIES, document), first, end);
        end = within(ENTRY(KEY_BOUNDARIES, document + 1u), first, end);
    }
    if (ARGUMENT(KEY_LENGTHS) != u64(0)) {
        end = within(ENTRY(KEY_LENGTHS, batch), first, end);
    }
    if (IS_CAUSAL) {
        position += ARGUMENT(OFFSETS) != u64(0) ? ENTRY(OFFSETS, batch) : i64(0);
        end = within(first + position + i64(1), first, end);
    }
    return uvec2(uint(first), uint(end));
}
