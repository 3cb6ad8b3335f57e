/* What all parts of the suite share. The suite is part of a command, not of the library, so it ends
 * the process when host memory runs out. */
#ifndef TENON_CONFORMANCE_SUPPORT_H
#define TENON_CONFORMANCE_SUPPORT_H

#include "core/base/memory.h"
#include "core/base/text.h"

#include <jansson.h>

_Noreturn void conform_out_of_memory(void);

static inline void *conform_need(void *pointer) {
    if (!pointer) {
        conform_out_of_memory();
    }
    return pointer;
}

#define CONFORM_NEW(arena, type, count) ((type *)conform_need(TN_NEW(arena, type, count)))
#define CONFORM_PUSH(arena, vector, ...)                                                           \
    (TN_PUSH(arena, vector, __VA_ARGS__) ? (void)0 : conform_out_of_memory())

const char *conform_format(tn_arena *arena, const char *format, ...) TN_PRINTF(2, 3);

/* Seconds on a clock that never goes back. */
double conform_now(void);

/* Random bits that depend on both arguments and on nothing else. */
uint64_t conform_mix(uint64_t seed, uint64_t counter);
/* From 0 up to, but not including, 1. */
double conform_unit(uint64_t bits);

/* Sets a string member. Whatever is not printable UTF-8, a newline or a tab becomes '?', so that a
 * plugin's text can go to a terminal, JSON or XML. */
void conform_set_text(json_t *object, const char *key, const char *text);
/* A string member, or "". */
const char *conform_text(const json_t *object, const char *key);
bool conform_is(const json_t *object, const char *key, const char *text);

/* Replaces a file whole. */
tn_status conform_write_file(const char *path, const tn_text *contents);
tn_status conform_write_json(const char *path, const json_t *value);

#endif
