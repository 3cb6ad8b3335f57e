/* Encodes the few x86-64 instructions that chains need: AVX-512's in EVEX form, AVX2's in VEX. */
#ifndef TENON_CPU_ASSEMBLER_H
#define TENON_CPU_ASSEMBLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { X86_RAX, X86_RCX, X86_RDX, X86_RBX, X86_RSP, X86_RBP, X86_RSI, X86_RDI, X86_R8 };

/* It starts as zeros but for `vector_bytes`. The owner frees `bytes`. */
typedef struct x86_code {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
    bool failed;      /* memory has run out */
    int vector_bytes; /* 64 or 32 */
} x86_code;

typedef enum x86_operand_kind {
    X86_NOWHERE,
    X86_REGISTER,
    X86_MEMORY,  /* at a general register plus `offset` */
    X86_INDEXED, /* the same, plus RCX */
    X86_IN_CODE, /* `offset` bytes into the code */
} x86_operand_kind;

typedef struct x86_operand {
    x86_operand_kind kind;
    int number; /* of the register, or of the base */
    int32_t offset;
} x86_operand;

static inline x86_operand x86_register(int number) {
    return (x86_operand){X86_REGISTER, number, 0};
}

static inline x86_operand x86_memory(int base, int32_t offset) {
    return (x86_operand){X86_MEMORY, base, offset};
}

/* A vector opcode is its implied prefix, its map and its byte. */
#define X86_0F(byte) (0x100 | (byte))
#define X86_66_0F(byte) (0x1100 | (byte))
#define X86_66_0F38(byte) (0x1200 | (byte))
#define X86_66_0F3A(byte) (0x1300 | (byte))
#define X86_F2_0F(byte) (0x3100 | (byte))

typedef struct x86_instruction {
    int opcode;
    int target; /* a vector or mask register; the source of a store */
    int first;  /* a vector register; 0 where there is none */
    x86_operand second;
    int mask; /* EVEX only; 0 for none */
    bool zeroes;
    bool has_immediate;
    uint8_t immediate;
} x86_instruction;

void x86_vector(x86_code *code, x86_instruction it);

/* On 64 bits. The names give the target first. */
enum {
    X86_ADD_MEMORY_REGISTER = 0x01,
    X86_ADD_REGISTER_MEMORY = 0x03,
    X86_XOR = 0x33,
    X86_COMPARE = 0x3b,
    X86_STORE = 0x89,
    X86_LOAD = 0x8b,
};
void x86_scalar(x86_code *code, uint8_t opcode, int number, x86_operand other);
/* Its last four bytes are the constant. */
void x86_add_constant(x86_code *code, int number, int32_t constant);
/* Starts bringing a line into the second-level cache. */
void x86_request(x86_code *code, x86_operand memory);
void x86_push(x86_code *code, int number);
void x86_pop(x86_code *code, int number);
/* To an earlier position, if the last comparison or sum was not zero. */
void x86_repeat_unless_zero(x86_code *code, size_t position);
/* What a function that is called through a pointer starts with, and what it ends with. */
void x86_enter(x86_code *code);
void x86_leave(x86_code *code);

void x86_append(x86_code *code, const void *bytes, size_t count);
/* Pads with traps to a multiple of the vector's size. */
void x86_align(x86_code *code);

/* An executable, read-only copy. NULL if there is no memory or the system forbids it. */
void *x86_install(const x86_code *code);
void x86_uninstall(void *installed, size_t size);

#endif
