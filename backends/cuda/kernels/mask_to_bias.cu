/* Makes a dense 16-bit bias [B, H, Tq, Tk] from attention's mask, for a library that takes no mask.
 * A hidden key gets the bits HIDING: about -2e36 in bf16, and -inf in f16. */

#define TARGET ARGUMENT(0)
#define SOURCE ARGUMENT(1)
#define COUNT ARGUMENT(2)
#define HIDING uint(ARGUMENT(3))
#define HEADS ARGUMENT(4)
#define QUERIES ARGUMENT(5)
#define KEYS ARGUMENT(6)
#define STRIDE(axis) ARGUMENT(7 + (axis))

KERNEL {
    for (u64 i = u64(GROUP_ID) * WORKGROUP_SIZE + THREAD_ID; i < COUNT;
         i += u64(GROUP_COUNT) * WORKGROUP_SIZE) {
        u64 row = i / KEYS;
        u64 head = row / QUERIES;
        u64 place = head / HEADS * STRIDE(0) + head % HEADS * STRIDE(1) + row % QUERIES * STRIDE(2);
        store_16(TARGET + 2 * i, load_8(SOURCE + place + i % KEYS) ? 0 : HIDING);
    }
}
