/* Changing bytes seldom gives text that parses. So half of the mutations put a number at the edge
 * of some range in place of another: once, or at each place where that one stands, which keeps the
 * types of a program in agreement. Bytecode states its lengths, so most of its mutations put a
 * small number in place of one byte. */
#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

static const char *const edges[] = {
    "0",
    "1",
    "2",
    "3",
    "-1",
    "33",
    "65536",
    "2147483648",
    "4294967297",
    "1152921504606846976",
    "4611686018427387904",
    "9223372036854775807",
    "-9223372036854775808",
    "?",
};

/* The length of the number at `at`; 0 if there is none, or if it is part of a name such as f32. */
static size_t number_at(const uint8_t *data, size_t size, size_t at) {
    uint8_t before = at ? data[at - 1] : ' ';
    if ((isalnum(before) && before != 'x') || strchr("%_.#", before)) {
        return 0;
    }
    size_t end = at;
    while (end < size && isdigit(data[end])) {
        end++;
    }
    return end - at;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    size_t chosen = 0;
    int seen = 0;
    for (size_t at = 0; at < size; at++) {
        chosen = number_at(data, size, at) && rand_r(&seed) % ++seen == 0 ? at : chosen;
    }
    bool is_bytecode = size > 2 && data[2] == 0xEF;
    if (is_bytecode && rand_r(&seed) % 4 != 0) {
        data[(size_t)rand_r(&seed) % size] = (uint8_t)(rand_r(&seed) % 64 * 2 + 1);
        return size;
    }
    uint8_t *old = !is_bytecode && seen && rand_r(&seed) % 2 ? malloc(size) : NULL;
    if (!old) {
        return LLVMFuzzerMutate(data, size, capacity);
    }
    memcpy(old, data, size);
    const char *edge = edges[(size_t)rand_r(&seed) % (sizeof edges / sizeof *edges)];
    bool everywhere = rand_r(&seed) % 2;
    size_t length = number_at(old, size, chosen);
    size_t used = 0;
    for (size_t at = 0; at < size && used < capacity;) {
        if (at == chosen || (everywhere && number_at(old, size, at) == length &&
                             memcmp(old + at, old + chosen, length) == 0)) {
            for (const char *next = edge; *next && used < capacity; next++) {
                data[used++] = (uint8_t)*next;
            }
            at += length;
        } else {
            data[used++] = old[at++];
        }
    }
    free(old);
    return used;
}
