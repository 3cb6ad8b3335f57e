/* Threefry-2x32 with 20 rounds (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
 */
#include "backends/cpu/reference/kernels.h"

static uint32_t threefry(const uint32_t *keys, uint64_t counter) {
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32_t first = (uint32_t)(counter >> 32) + keys[0];
    uint32_t second = (uint32_t)counter + keys[1];
    for (uint32_t round = 0; round < 20; round++) {
        int rotation = rotations[round % 8];
        first += second;
        second = (second << rotation | second >> (32 - rotation)) ^ first;
        if (round % 4 == 3) {
            uint32_t injection = round / 4 + 1;
            first += keys[injection % 3];
            second += keys[(injection + 1) % 3] + injection;
        }
    }
    return first ^ second;
}

bool ref_random_bits(ref_job *job) {
    const ref_array *result = &job->results[0];
    uint32_t keys[3] = {(uint32_t)ref_get(job->operands, &(ref_index){{0}}),
                        (uint32_t)ref_get(job->operands, &(ref_index){{1}})};
    keys[2] = keys[0] ^ keys[1] ^ UINT32_C(0x1bd11bda);
    int64_t count = ref_count(result);
    ref_index index = {0};
    for (int64_t i = 0; i < count; i++) {
        ref_set(result, &index, threefry(keys, (uint64_t)i));
        ref_advance(&index, result->shape, result->rank);
    }
    return true;
}
