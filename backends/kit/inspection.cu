/* Looks through attention's results for the key heads that must be done again; inspection.h says
 * why. In the common subset of CUDA C and GLSL. It expects:
 *
 *   load_unit      gives a uvec4 with UNIT_BYTES of a row, and zeros after them
 *   EXPONENTS      the bits of a word that are its elements' exponents, and LOWEST the last of each
 *
 * A few workgroups share a key head, and each writes its own of the head's 16 bytes of verdicts. */

#define VERDICTS ARGUMENT(0)
#define KEY_HEADS uint(ARGUMENT(1))
#define INSPECTORS uint(ARGUMENT(2))
/* A log-sum-exp must lie between these two, or have the bits EXCUSED. */
#define LEAST_TRUSTED uint(ARGUMENT(3))
#define LARGEST_TRUSTED uint(ARGUMENT(4))
#define EXCUSED uint(ARGUMENT(5))

/* The log-sum-exp comes first, and then three results. One that is left out has no heads. */
#define FIELD(view, n) ARGUMENT(6 + 7 * (view) + (n))
#define HEADS_EACH(view) uint(FIELD(view, 4))
#define ROWS(view) uint(FIELD(view, 5))
#define UNITS(view) uint(FIELD(view, 6))
#define HEAD_START(view, n)                                                                        \
    (FIELD(view, 0) + FIELD(view, 1) * u64(batch) +                                                \
     FIELD(view, 2) * u64(key_head * HEADS_EACH(view) + (n)))

#define PER_ROW 8u
#define ROWS_AT_ONCE (uint(WORKGROUP_SIZE) / PER_ROW)

SHARED uint verdict;

/* Sets the sign bit of each element whose exponent is all ones. */
FUNCTION uint carry_out(uint word) {
    return (word & EXPONENTS) + LOWEST;
}

KERNEL {
    uint inspector = GROUP_ID % INSPECTORS;
    uint key_head = GROUP_ID / INSPECTORS % KEY_HEADS;
    uint batch = GROUP_ID / INSPECTORS / KEY_HEADS;
    if (THREAD_ID == 0u) {
        verdict = 0u;
    }
    BARRIER();
    bool is_flawed = false;
    KEEP_LOOP for (uint head = 0u; head < HEADS_EACH(0); head++) {
        u64 start = HEAD_START(0, head);
        KEEP_LOOP for (uint row = inspector * uint(WORKGROUP_SIZE) + THREAD_ID; row < ROWS(0);
                       row += INSPECTORS * uint(WORKGROUP_SIZE)) {
            uint bits = load_32(start + FIELD(0, 3) * u64(row));
            bool is_trusted = order_key_32(bits) > order_key_32(LEAST_TRUSTED) &&
                              order_key_32(bits) <= order_key_32(LARGEST_TRUSTED);
            is_flawed = is_flawed || (!is_trusted && bits != EXCUSED);
        }
    }
    uint carries = 0u;
    KEEP_LOOP for (int view = 1; view <= 3; view++) {
        KEEP_LOOP for (uint head = 0u; head < HEADS_EACH(view); head++) {
            u64 start = HEAD_START(view, head);
            for (uint row = inspector * ROWS_AT_ONCE + THREAD_ID / PER_ROW; row < ROWS(view);
                 row += INSPECTORS * ROWS_AT_ONCE) {
                KEEP_LOOP for (uint unit = THREAD_ID % PER_ROW; unit < UNITS(view);
                               unit += PER_ROW) {
                    uvec4 bits =
                        load_unit(start + FIELD(view, 3) * u64(row) + u64(unit * UNIT_BYTES));
                    carries |= carry_out(bits.x) | carry_out(bits.y) | carry_out(bits.z) |
                               carry_out(bits.w);
                }
            }
        }
    }
    if (is_flawed || (carries & ~EXPONENTS) != 0u) {
        verdict = 1u;
    }
    BARRIER();
    if (THREAD_ID < 16u && THREAD_ID % INSPECTORS == inspector) {
        store_8(VERDICTS + u64(GROUP_ID / INSPECTORS) * 16ul + u64(THREAD_ID), verdict);
    }
}
