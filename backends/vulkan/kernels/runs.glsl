/* A run is 8 elements of 16 or 32 bits. One that does not exist stands for zeros. It is still
 * loaded, from any valid address, because a driver makes a thread wait for a load under a condition.
 */

#define PLANES (TYPE == F32 ? 2 : 1)

struct Run {
    uvec4 bits[PLANES];
    bool exists;
};

Run load_run(u64 address, bool exists) {
    Run run;
    UNROLL for (uint i = 0u; i < PLANES; i++) {
        run.bits[i] = load_input_128(address + 16ul * i);
    }
    run.exists = exists;
    return run;
}

Run run_of_zeros() {
    Run run;
    UNROLL for (uint i = 0u; i < PLANES; i++) {
        run.bits[i] = uvec4(0);
    }
    run.exists = true;
    return run;
}

/* In place of a zero. */
void put_element(inout Run run, uint i, uint bits) {
    uint word = i * PLANES / 2u;
    run.bits[word / 4u][word % 4u] |= bits << i * PLANES % 2u * 16u;
}
