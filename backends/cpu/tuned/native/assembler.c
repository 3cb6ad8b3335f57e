#include "backends/cpu/tuned/native/assembler.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define APPEND(code, ...)                                                                          \
    x86_append((code), (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

void x86_append(x86_code *code, const void *bytes, size_t count) {
    if (!code->failed && code->size + count > code->capacity) {
        code->capacity = 2 * (code->size + count) + 1024;
        uint8_t *grown = realloc(code->bytes, code->capacity);
        code->failed = !grown;
        code->bytes = grown ? grown : code->bytes;
    }
    if (!code->failed) {
        memcpy(code->bytes + code->size, bytes, count);
        code->size += count;
    }
}

static void append_word(x86_code *code, int32_t word) {
    x86_append(code, &word, sizeof word);
}

void x86_align(x86_code *code) {
    while (!code->failed && code->size % (size_t)code->vector_bytes != 0) {
        APPEND(code, 0xcc);
    }
}

static int bit(int number, int position) {
    return number >> position & 1;
}

/* The ModRM byte and what follows it. An offset always has 32 bits, since EVEX scales shorter ones.
 * `trailing` bytes will end the instruction. */
static void append_operands(x86_code *code, int number, x86_operand other, size_t trailing) {
    const int middle = (number & 7) << 3;
    const int base = other.number & 7;
    if (other.kind == X86_REGISTER) {
        APPEND(code, 0xc0 | middle | base);
        return;
    }
    if (other.kind == X86_IN_CODE) {
        APPEND(code, middle | X86_RBP);
        append_word(code, other.offset - (int32_t)(code->size + sizeof(int32_t) + trailing));
        return;
    }
    const bool has_offset = other.offset != 0 || base == X86_RBP;
    const int index = other.kind == X86_INDEXED ? X86_RCX : X86_RSP;
    APPEND(code, (has_offset ? 0x80 : 0) | middle | X86_RSP, index << 3 | base);
    if (has_offset) {
        append_word(code, other.offset);
    }
}

void x86_vector(x86_code *code, x86_instruction it) {
    const int map = it.opcode >> 8 & 3;
    const int prefix = it.opcode >> 12;
    const int extensions =
        !bit(it.target, 3) << 7 | !bit(it.second.number, 4) << 6 | !bit(it.second.number, 3) << 5;
    const int source = (~it.first & 15) << 3 | 4 | prefix;
    if (code->vector_bytes == 64) {
        APPEND(code, 0x62, extensions | !bit(it.target, 4) << 4 | map, source,
               it.zeroes << 7 | 0x40 | !bit(it.first, 4) << 3 | it.mask);
    } else {
        APPEND(code, 0xc4, extensions | map, source);
    }
    APPEND(code, it.opcode & 0xff);
    append_operands(code, it.target, it.second, it.has_immediate);
    if (it.has_immediate) {
        APPEND(code, it.immediate);
    }
}

void x86_scalar(x86_code *code, uint8_t opcode, int number, x86_operand other) {
    APPEND(code, 0x48 | bit(number, 3) << 2 | bit(other.number, 3), opcode);
    append_operands(code, number, other, 0);
}

void x86_add_constant(x86_code *code, int number, int32_t constant) {
    x86_scalar(code, 0x81, 0, x86_register(number));
    append_word(code, constant);
}

void x86_request(x86_code *code, x86_operand memory) {
    APPEND(code, 0x40 | bit(memory.number, 3), 0x0f, 0x18);
    append_operands(code, 2, memory, 0); /* prefetcht1 */
}

void x86_push(x86_code *code, int number) {
    APPEND(code, 0x40 | bit(number, 3), 0x50 | (number & 7));
}

void x86_pop(x86_code *code, int number) {
    APPEND(code, 0x40 | bit(number, 3), 0x58 | (number & 7));
}

void x86_repeat_unless_zero(x86_code *code, size_t position) {
    APPEND(code, 0x0f, 0x85);
    append_word(code, (int32_t)position - (int32_t)(code->size + sizeof(int32_t)));
}

void x86_enter(x86_code *code) {
    APPEND(code, 0xf3, 0x0f, 0x1e, 0xfa); /* endbr64 */
}

void x86_leave(x86_code *code) {
    APPEND(code, 0xc5, 0xf8, 0x77, 0xc3); /* vzeroupper; ret */
}

void *x86_install(const x86_code *code) {
    void *copy = mmap(NULL, code->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) {
        return NULL;
    }
    memcpy(copy, code->bytes, code->size);
    if (mprotect(copy, code->size, PROT_READ | PROT_EXEC) != 0) {
        munmap(copy, code->size);
        return NULL;
    }
    return copy;
}

void x86_uninstall(void *installed, size_t size) {
    if (installed) {
        munmap(installed, size);
    }
}
